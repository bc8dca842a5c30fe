"""The files whose rows must be rewritten before they can be read as ours.

To add one, write a module beside this one, and add a line to `LAYOUTS`. A layout that only has
other names for our columns needs neither: add those to `tables.columns`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from evalframe._io.cases import (
    envelopes,
    gaia,
    longmemeval,
    mt_bench,
    nested,
    repeated,
    tau2,
    wide,
    wrappers,
)
from evalframe._io.tables.columns import request
from evalframe._io.tables.table import Table

# The last two are commands: one that has only a file, and one whose options name its columns.
Caller = Literal["read_cases", "run", "score", "load", "command", "options"]

_OF_TRIALS: tuple[Caller, ...] = ("score", "load", "command", "options")


@dataclass(frozen=True)
class CaseLayout:
    matches: Callable[[Table], bool]  # sees the file's own column names
    rewrite: Callable[[Table], Table]  # may change the table that it is given
    callers: tuple[Caller, ...] = ("read_cases", "run", *_OF_TRIALS)


LAYOUTS = (
    # `load` opens no file that a log names.
    CaseLayout(gaia.is_gaia, gaia.with_attachments, ("read_cases", "run", "score")),
    # Its own columns are easier to filter by, and a response needs no history.
    CaseLayout(longmemeval.has_sessions, longmemeval.with_sessions, ("run",)),
    CaseLayout(tau2.has_scenarios, tau2.with_goals),
    CaseLayout(nested.has_stems, nested.with_stems_as_queries),
    CaseLayout(nested.has_answer_records, nested.with_accepted_answers),
    CaseLayout(mt_bench.has_prompt_lists, mt_bench.with_prompts_as_turns),
    CaseLayout(mt_bench.has_references, mt_bench.with_a_reference_per_turn),
    CaseLayout(mt_bench.has_answers, mt_bench.with_answers_as_responses, _OF_TRIALS),
    CaseLayout(envelopes.is_batch_output, envelopes.with_batch_replies, _OF_TRIALS),
    CaseLayout(envelopes.is_batch_input, envelopes.with_requests_as_cases),
    CaseLayout(wide.is_wide, wide.with_a_row_per_model, ("score", "load", "command")),
    # A guess with a warning, which nobody reads in CI.
    CaseLayout(wide.has_alike_columns, wide.with_a_row_per_model, ("score", "load")),
    CaseLayout(envelopes.has_envelopes, envelopes.with_replies, _OF_TRIALS),
    # `score` refuses these, since it could be told the field before anything is paid for.
    CaseLayout(
        wrappers.has_wrapped_texts, wrappers.with_texts_unwrapped, ("load", "command", "options")
    ),
    CaseLayout(repeated.has_lists, repeated.with_a_row_per_reply, _OF_TRIALS),
)


def in_our_layout(table: Table, caller: Caller, columns: Mapping[str, str] | None = None) -> Table:
    """The table as each layout that knows it rewrites it, in turn.

    Rename its columns by its `requested` afterwards, and not by `columns`.
    """
    request(table, columns)
    for layout in LAYOUTS:
        if table.rows and caller in layout.callers and layout.matches(table):
            table = layout.rewrite(table)
    return table
