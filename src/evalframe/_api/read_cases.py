"""`read_cases`, from a table or from another tool's log."""

import os
from collections.abc import Mapping
from typing import Literal

import pandas as pd

from evalframe._core import Case
from evalframe._core.errors import check_choice
from evalframe._io.cases.build import frame_of_cases
from evalframe._io.cases.layouts import in_our_layout
from evalframe._io.logs.log import Log
from evalframe._io.logs.readers import log_in
from evalframe._io.tables.files import read_table
from evalframe._io.tables.table import Row, Table, from_records


def read_cases(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    first_index: Literal[0, 1] | None = None,
) -> pd.DataFrame:
    """Read and check a file of cases: CSV, TSV, Excel, JSON, JSON Lines, YAML or Parquet.

    Text stays as it was typed, so ``007`` and ``NA`` are not taken for a number and a gap. A row
    that could not be run is refused, with its number. `run` also takes the path itself; read it
    first to look at the cases, to filter them or to rename their columns.

    Parameters
    ----------
    path
        The file, which may be compressed. Its suffix says which format it has. Another tool's log
        gives the cases that it ran.
    columns
        Maps the file's names to ours, as in ``DataFrame.rename``. The usual names, such as
        ``question`` or ``ground_truth``, are known already, in any letter case.
    first_index
        Whether answers that are positions among the ``choices`` count from 0 or from 1. It is
        needed only where the file does not show it, by naming the first choice or the last.

    Returns
    -------
    DataFrame
        One row per case. It has ``case``, those of the next five that the file has, and then the
        file's own columns.

        - ``case``: the id, as text. If the file has none, a hash of what the target is given.
        - ``query``: text, chat messages or content parts.
        - ``expected``: the right answer, or a list of accepted ones.
        - ``context``: a passage, or a list of them.
        - ``expected_tools``: a list of mappings with ``name`` and ``arguments``.
        - ``turns``: a conversation, in place of ``query``.

        A multiple-choice file also gets ``choices``, a list of texts, whatever its layout.

    See Also
    --------
    run : Put the cases to models.
    load : Read trials, as against cases.
    datasets.load : The case sets that come with evalframe.

    Notes
    -----
    Our own name for a column wins over another. Two other names for one column are refused unless
    they hold the same. Beside another reference column, ``answer`` stays your own. The names
    ``test_id``, ``instruction``, ``problem``, ``truth``, ``ideal`` and ``expected_output`` are also
    known. A hashed id is the same in every format and row order, and stays when you correct
    ``expected``. Cases with the same input get a suffix made from their other columns.

    The choices of a multiple-choice case may be given as:

    - ``choices``, ``options`` or ``endings``: a list, a mapping, labelled records or one text, with
      or without letters.
    - ``answers``, if a letter, an index or flags point into it.
    - Columns such as ``A`` to ``D``, or ``option1``.
    - The right answer beside ``Incorrect Answer 1``, ``distractor1`` or a list
      ``incorrect_answers``. These are then mixed.

    Its answer is a letter, the file's own label, a choice's text or an index, in ``expected``,
    ``answerKey``, ``answer_index`` or ``label``; or flags beside the choices. It becomes a letter.
    A function that names ``choices`` gets the list, and a template's ``{choices}`` the lettered
    lines.

    In a workbook, a date reads as ``2025-01-31``, and a cell that is merged downwards fills its
    rows. An error, or a formula with no saved result, is refused. Tool names in a cell may be
    separated by commas or bars. JSON and YAML may also hold cases by their ids, or lists by column,
    and a repeated key is refused. In Parquet, a null inside an object is an absent key. Other
    tools' assertions, such as promptfoo's ``__expected``, are kept as columns and are not run.

    Some benchmarks have layouts of their own:

    - tau2: ``query`` is the user's goal, and ``expected_tools`` has the agent's actions.
      ``persona``, ``known_info``, ``unknown_info``, ``task_instructions``, ``user_actions``,
      ``initial_state`` and the other criteria are columns.
    - MT-Bench: ``turns`` has a ``reference`` for each. A list named ``expected`` holds accepted
      answers to the last turn instead.
    - GAIA: the cases also have ``file_name`` and ``file_path``, and a withheld answer is missing.
      PNG, JPEG, GIF and WebP attachments are sent as images. Text, Markdown, CSV, TSV, JSON, XML,
      HTML, YAML and Python files are sent as text.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "cases.csv")
    ...     _ = path.write_text("id;Frage;Answer;topic\\nbond;His number?;007;film\\n")
    ...     read_cases(path, columns={"Frage": "query"})
       case        query expected topic
    0  bond  His number?      007  film
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"`path` is the name of a file, got a {type(path).__name__}. "
            "A list or a DataFrame can go to ef.run as it is."
        )
    check_choice("first_index", first_index, (None, 0, 1))
    if not columns and (log := log_in(path)):
        table = _table_of(log)
    else:
        table = in_our_layout(read_table(path, columns), "read_cases", columns)
    return frame_of_cases(table, first_index)


def _table_of(log: Log) -> Table:
    cases = {logged.case.id: logged.case for logged in log.trials}
    return from_records(list(map(_row_of, cases.values())), log.label, "case", list(cases))


def _row_of(case: Case) -> Row:
    row: Row = {"case": case.id}
    if len(case.turns) > 1:
        turns = ({"query": turn.content, "expected": turn.expected} for turn in case.turns)
        row["turns"] = [*case.history, *turns]
    elif case.history:
        row["query"] = [*case.history, {"role": "user", "content": case.turns[0].content}]
    else:
        row["query"] = case.turns[0].content
    for name in ("expected", "context", "expected_tools"):
        if case.get(name) is not None:
            row[name] = case.get(name)
    return row | {name: value for name, value in case.columns.items() if name not in row}
