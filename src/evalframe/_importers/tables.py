"""A plain table with one row per trial, which may be a log of messages or an export of ours."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from evalframe._analysis.values import is_spent, measured_columns
from evalframe._cases.names import folded
from evalframe._cases.table import Table, as_text, refuse_gaps, shown
from evalframe._cases.trials import DECIMAL_COMMA, is_unknown
from evalframe._importers import exports
from evalframe._importers.log import Log, NoLog
from evalframe._importers.rows import Columns, own_columns, read_rows, with_our_names
from evalframe._importers.scores import NUMBER, PASS_FAIL, UNSCORED, scored
from evalframe._store.rows import MetricInfo

Cells = list[Any]

# Without `passed`, the first of these that holds nothing but passes and fails stands for it.
_MARKS = (
    *("pass", "success", "correct", "iscorrect", "resolved", "solved"),
    *("outcome", "verdict", "result", "reward", "score"),
)
_SCORES = ("score", "reward", "rating")
_WORDS = {
    **dict.fromkeys(("true", "yes", "pass", "passed", "correct", "success"), True),
    **dict.fromkeys(("false", "no", "fail", "failed", "incorrect", "failure"), False),
}
_OF_TRIALS = {"response", "status", "error", "latency_s", "latency_ms", "ttft_s", "ttft_ms"}
_WHOLE = re.compile(r"[-+]?\d+")


def read_trials(table: Table, columns: Columns, scores: Table | None = None) -> Log:
    """`scores` is the table of that name in an export."""
    if not table.rows:
        raise NoLog(f"{table.source} holds no trials.")
    before = table.names()
    refuse_gaps(len(table.rows), len(before), sum(map(len, table.rows)), table.source)
    exported = exports.is_export(table)
    if exported:
        exports.restore(table)
    had = with_our_names(table, columns)
    found = _score_columns(table)
    names, mark = set(table.names()), _mark(found)
    for row in table.rows:
        for name in found:
            row.pop(name, None)
    answered = [any(c[at] is not None for c in found.values()) for at in range(len(table.rows))]
    telling = mark or names & _OF_TRIALS or any(folded(name) in _SCORES for name in found)
    silent = not (telling or (found and names & {"model", "repetition"}))
    log = Log() if silent and "query" not in names else read_rows(table, answered)
    if silent and not any(entry.trial.response or entry.trial.spans for entry in log.entries):
        raise NoLog(
            f"{table.source} has no column of responses, scores or times among "
            f"{', '.join(map(repr, before[:30]))}. Say which is which, as in columns={{'its name': "
            "'passed'}. A file of cases is read by ef.read_cases."
        )
    log.columns = had
    for name, cells in found.items():
        if name == "passed" and exported and not exports.has_marks(log, cells):
            continue
        info = PASS_FAIL if name == mark else _declared(name)
        if name == "passed":
            name = next(n for n in ("outcome", "recorded_outcome", "passed") if n not in before)
        log.metrics[name] = info
        for entry, cell in zip(log.entries, cells, strict=True):
            # A crash fails whatever its cell says. Its other scores stand, or it would raise them.
            counts = ("ok",) if info is PASS_FAIL else ("ok", "error", "timeout")
            if cell is not None and entry.trial.status in counts:
                entry.verdicts[name] = scored(float(cell), info)
    if scores is not None:
        exports.add_scores(log, scores)
    log.fill(UNSCORED)
    return log


def _declared(name: str) -> MetricInfo:
    if is_spent(pd.Series(name=name, dtype=float)):
        return replace(NUMBER, higher_is_better=False)
    return NUMBER


def _value(cell: Any) -> Any:
    """The bool, int or float in a cell, or None. Anything else is a ValueError."""
    if is_unknown(cell):
        return None
    if isinstance(cell, str):
        text = cell.strip()
        if text.casefold() in _WORDS:
            return _WORDS[text.casefold()]
        if not re.match(r"0\d", text) and "_" not in text:  # 007 is a name
            text = text.replace(",", ".") if DECIMAL_COMMA.fullmatch(text) else text
            cell = int(text) if _WHOLE.fullmatch(text) else float(text)
    if not isinstance(cell, int | float) or not abs(cell) < 1e300:
        raise ValueError
    return cell


def _score_columns(table: Table) -> dict[str, Cells]:
    """The columns that measure a trial, as against those that describe its case."""
    own, found = own_columns(table), {}
    measures = measured_columns(pd.DataFrame(columns=own, dtype=float), ())
    for name in [*measures, *(["passed"] if "passed" in table.names() else [])]:
        cells = [row.get(name) for row in table.rows]
        try:
            values = list(map(_value, cells))
        except ValueError:
            values = []
        if name == "passed" or (folded(name) in _SCORES and not values):
            _refuse_strays(table, name, cells)
        if name == "passed" or any(value is not None for value in values):
            found[name] = values
    return {name: v for name, v in found.items() if not _describes_the_case(table, name, v)}


def _refuse_strays(table: Table, name: str, cells: Cells) -> None:
    """One odd cell must not quietly turn the scores into a column of text."""
    values: Cells = [math.nan] * len(cells)
    for at, cell in enumerate(cells):
        with suppress(ValueError):
            values[at] = _value(cell)
    if name == "passed":
        strays = [at for at, value in enumerate(values) if value not in (0, 1, None)]
        need = "true or false, yes or no, pass or fail, or 1 or 0"
    else:
        strays = [at for at, value in enumerate(values) if value is math.nan]
        need = "a number with a decimal point and no unit or thousands separator"
        if len(strays) + values.count(None) == len(cells):
            return
    for at in strays:
        raise ValueError(
            f"{table.place(at)}: `{name}` is {need}, got {shown(cells[at])}. Correct or empty "
            "the cell, or give the column another name in `columns`."
        )


def _describes_the_case(table: Table, name: str, values: Cells) -> bool:
    """Whether these are whole numbers, such as a level, that are the same in a case's every row."""
    if name == "passed" or folded(name) in (*_MARKS, *_SCORES):
        return False
    if any(isinstance(value, float) for value in values):
        return False
    seen: defaultdict[str, list[Any]] = defaultdict(list)
    for row, value in zip(table.rows, values, strict=True):
        if (case := row.get("case", row.get("query"))) is not None:
            seen[as_text(case)].append(value)
    groups = seen.values()
    return any(len(each) > 1 for each in groups) and all(len(set(each)) == 1 for each in groups)


def _mark(found: dict[str, Cells]) -> str | None:
    binary = {folded(name): name for name, values in found.items() if set(values) <= {0, 1, None}}
    return next((binary[name] for name in ("passed", *_MARKS) if name in binary), None)
