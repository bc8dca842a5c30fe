"""A table as cases: their ids, and the checks that span rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from evalframe._core import TRIAL_COLUMNS, Case
from evalframe._core.cells import cell_text, is_blank, shown, unpacked
from evalframe._core.plain import digest
from evalframe._io.cases.chat import EmptyQuery
from evalframe._io.cases.choices import add_choices
from evalframe._io.cases.fields import case_of, context_of, input_id, script_of
from evalframe._io.cases.layouts import in_our_layout
from evalframe._io.tables.columns import ANSWER_NAMES, CASE_NAMES, CHAT_NAMES, rename, way_out
from evalframe._io.tables.files import table_of
from evalframe._io.tables.table import Row, Table, restore_types

# A function that names one of these gets our value, so a column of that name would be hidden.
_INJECTED = ("messages", "session", "seed", "conversation", "tool_calls", "trial")


def frame_of_cases(table: Table, first_index: int | None = None) -> pd.DataFrame:
    cases = cases_in(table, first_index)
    for row, case in zip(table.rows, cases, strict=True):
        tidy = {name: getattr(case, name) for name in ("expected", "context", "expected_tools")}
        plain_query = case.turns[0].content == case.query and case.turns[0].expected is None
        if is_blank(row.get("turns")) and plain_query and len(case.turns) == 1 and not case.history:
            tidy["query"] = case.query
        if "turns" in row:
            tidy["turns"] = unpacked(row["turns"])
        row.update({name: value for name, value in tidy.items() if name in row}, case=case.id)
    present = table.names()
    names = [name for name in CASE_NAMES if name in present] + list(cases[0].columns)
    frame = pd.DataFrame(dict(enumerate(_column(table.column(n)) for n in names)))
    return frame.set_axis(pd.Index(_column(names)), axis="columns")


def _column(values: list[Any]) -> "pd.Series[Any]":
    """A column whose type changes no value, as floats would for whole numbers with gaps."""
    kinds = {type(value) for value in values} - {type(None)}
    if len(kinds) != 1 or not kinds <= {str, int, float, bool}:
        return pd.Series(values, dtype=object)
    if None in values and kinds <= {int, bool}:
        return pd.Series(values, dtype=object).convert_dtypes()
    try:
        return pd.Series(values)
    except UnicodeEncodeError:  # half of an emoji, as a text that was cut short in JSON may end
        return pd.Series(values, dtype=object)


def as_cases(cases: Any) -> list[Case]:
    """The `cases` of `ef.run`: strings or dicts, one query, a DataFrame, a Series or a path."""
    if isinstance(cases, list) and cases and all(isinstance(case, Case) for case in cases):
        return list(cases)
    table = in_our_layout(table_of(cases, "cases"), "run")
    built = cases_in(table)
    refuse_clashes(table, built[0].columns, (*TRIAL_COLUMNS, *_INJECTED))
    return built


def refuse_clashes(table: Table, own: Iterable[str], taken: Iterable[str]) -> None:
    clashes = [name for name in own if name in taken]
    if not clashes:
        return
    name = clashes[0]
    use = "a column of the results" if name in TRIAL_COLUMNS else "a value given to functions"
    message = (
        f"{table.source} has a column {name!r}, which is also the name of {use}. "
        f"Drop it or rename it, as in {way_out(name, f'case_{name}')}."
    )
    if len(clashes) > 1:
        message += f" The same goes for {', '.join(map(repr, clashes[1:]))}."
    if "response" in clashes:
        message += (
            " If 'response' holds the right answers, rename it to 'expected'. "
            "To score responses that you already have, use ef.score."
        )
    raise ValueError(message)


def cases_in(table: Table, first_index: int | None = None) -> list[Case]:
    if not table.rows:
        raise ValueError(f"{table.source} holds no cases. Give at least one query.")
    rename(table, table.requested, CASE_NAMES, CHAT_NAMES, ANSWER_NAMES)
    add_choices(table, first_index=first_index)
    names = table.names()
    own = [name for name in names if name not in CASE_NAMES]
    if "query" not in names and "turns" not in names:
        raise ValueError(
            f"{table.source} has no column for the query among {', '.join(map(repr, names))}. "
            f"Say which it is, as in {way_out('its name', 'query')}."
        )
    restore_types(table, own)
    cases = table.map(lambda row: _case(row, own))
    _make_ids_unique(table, cases)
    return cases


def _case(row: Row, own: list[str]) -> Case:
    try:
        script = script_of(row)
    except EmptyQuery as error:
        # So that a row of totals or a footnote is known for what it is.
        first = next((cell for cell in row.values() if not is_blank(cell)), None)
        if first is None:
            raise
        raise ValueError(f"{error} Its first value is {shown(first)}.") from None
    unnamed = is_blank(row.get("case"))
    default_id = input_id(script, context_of(row.get("context"))) if unnamed else ""
    return case_of(row, script, own, default_id)


def _make_ids_unique(table: Table, cases: list[Case]) -> None:
    """Tell cases with one input apart by their other columns, and refuse what still repeats."""
    counts = Counter(case.id for case in cases)
    if len(counts) == len(cases):
        return
    first: dict[str, int] = {}
    for position, case in enumerate(cases):
        unnamed = is_blank(table.rows[position].get("case"))
        if unnamed and counts[case.id] > 1:
            own = {name: cell_text(v) for name, v in case.columns.items() if not is_blank(v)}
            expected = [
                cell_text(case.expected),
                *(cell_text(turn.expected) for turn in case.turns),
            ]
            rest = digest([own, expected, case.expected_tools])
            case = cases[position] = replace(case, id=f"{case.id}-{rest[:8]}")
        if first.setdefault(case.id, position) != position:
            fault = (
                "the same case is there twice. Remove one, and use repetitions= to ask it again; "
                "or give each an id in a `case` column."
                if unnamed
                else f"the id {case.id!r} is used twice. Give each case its own, or rename the "
                "column to have ids made from the queries."
            )
            raise ValueError(f"{table.location(first[case.id], position)}: {fault}")
