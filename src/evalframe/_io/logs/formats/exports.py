"""Our own trials as a table, with what `export` does to them undone."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from evalframe._core import Part, Verdict
from evalframe._core.cells import cell_text, unpacked
from evalframe._core.score import ScoreStatus
from evalframe._core.spreadsheets import without_guard
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.formats.table import (
    own_columns,
    read_rows,
    warnings_about_cases,
    warnings_about_copies,
    with_our_names,
)
from evalframe._io.logs.formats.table_scores import ScoreColumns, measured_names
from evalframe._io.logs.log import NUMBER, UNSCORED, Log
from evalframe._io.logs.options import Options
from evalframe._io.records import (
    Amount,
    Count,
    Identifier,
    Items,
    Json,
    Record,
    finite,
    located,
    spelt,
)
from evalframe._io.tables.delimited import from_grid
from evalframe._io.tables.table import Table, from_records, restore_types

# Every export has had these. Not `TRIAL_COLUMNS`, which grows while old files stay as they are.
_SIGNATURE = {
    *("model", "case", "repetition", "query", "expected", "response", "status", "error", "passed"),
    *("latency_s", "ttft_s", "input_tokens", "output_tokens", "cost_usd", "attempts", "started_at"),
}
_NUMBERS = ("turn", "judge_repetition", "score", "passed", "cost_usd")  # of the scores
_STATUSES: dict[str, ScoreStatus] = {"ok": "ok", "not_applicable": "not_applicable"}


class _Export(Record):
    trials: Items[Json]
    scores: Items[Json]


class _ScoreRow(Record):
    model: Any = None
    case: Any = None
    repetition: Any = None
    metric: Identifier
    score: Any = None
    passed: Any = None
    status: Any = None
    reason: Any = None
    cost_usd: Amount = None
    turn: Count = None
    executor: Any = None
    judge: Any = None
    judge_repetition: Count = None

    def part(self) -> Part:
        passed = finite(self.passed)
        return Part(
            score=finite(self.score),
            passed=None if passed is None else bool(passed),
            status=_STATUSES.get(str(self.status), "error"),
            reason=spelt(self.reason),
            cost_usd=self.cost_usd,
            turn=self.turn,
            executor=spelt(self.executor),
            judge=spelt(self.judge),
            judge_repetition=self.judge_repetition,
        )


def _read(contents: LogInput) -> Log | None:
    if (tables := _tables(contents)) is None:
        return None
    table, details = tables
    if not table.rows:
        return Log()
    table.refuse_gaps()
    options = contents.options or Options()
    _restore_cells(table)
    headings, named = table.names(), options.cells_in(table)
    renamed = with_our_names(table, contents.columns)
    if details.rows:
        metrics = set(map(cell_text, details.column("metric")))
        candidates = [name for name in own_columns(table) if name in metrics]
    else:
        candidates = [n for n in measured_names(own_columns(table)) if n not in options.labels]
    scores = ScoreColumns(table, candidates, known=bool(details.rows))
    log = read_rows(table, None)
    log.renamed = renamed
    # With no pass mark, only the crashes have a value in `passed`, which is no pass rate.
    marks = zip(log.trials, scores.cells.get("passed", ()), strict=False)
    if not any(value is not None and logged.trial.status == "ok" for logged, value in marks):
        scores.cells.pop("passed", None)
    scores.add_to(log, headings)
    log.warnings += warnings_about_cases(table, log, set(candidates) - set(scores.cells))
    log.warnings += warnings_about_copies(table, log)
    if details.rows:
        _add_details(log, details)
    log.fill(UNSCORED)
    options.keep_labels(log, {n: cells for n, cells in named.items() if n not in log.metrics})
    return log


READER = Reader(_read, tabular=True)


def _tables(contents: LogInput) -> tuple[Table, Table] | None:
    """The trials and the scores, which only JSON and Excel have. None if this is no export."""
    source = contents.source
    if {"evalframe", "trials"} <= set(contents.document):
        with located(source):
            export = _Export.read(contents.document)
        return from_records(export.trials, source, "row"), from_records(
            export.scores, source, "row"
        )
    if {"verdict", "trials"} <= set(contents.sheets):
        trials, scores = contents.sheets["trials"], contents.sheets.get("scores", [])
        known = contents.header_names
        return from_grid(trials, known, source), from_grid(scores, known, source)
    if set(contents.table.names()) >= _SIGNATURE:
        return contents.table, Table([], source, [])
    return None


def _restore_cells(table: Table) -> None:
    if not table.untyped:
        return
    for row in table.rows:
        for name, cell in row.items():
            if isinstance(cell, str):
                row[name] = without_guard(cell)
        if isinstance(expected := unpacked(row.get("expected")), list):
            row["expected"] = expected


def _add_details(log: Log, details: Table) -> None:
    """Each score's reason, status and verdict, and its rows for turns and judges."""
    restore_types(details, _NUMBERS)
    by_metric: defaultdict[str, defaultdict[tuple[str, ...], list[Part]]]
    by_metric = defaultdict(lambda: defaultdict(list))
    for row in replace(details, source=f"the scores of {details.source}").map(_ScoreRow.read):
        key = cell_text(row.model), cell_text(row.case), cell_text(row.repetition)
        by_metric[row.metric][key].append(row.part())
    outcomes = [name for name, info in log.metrics.items() if name not in by_metric and info.marked]
    voted = False
    for name, by_trial in by_metric.items():
        for logged in log.trials:
            trial, known = logged.trial, logged.verdicts.get(name)
            if parts := by_trial.get((trial.model, trial.case, str(trial.repetition))):
                logged.verdicts[name] = _verdict(known.value if known else None, parts)
                voted = voted or _is_vote(parts)
        every_part = [part for parts in by_trial.values() for part in parts]
        marked = any(part.passed is not None for part in every_part)
        log.metrics[name] = replace(NUMBER, marked=marked, higher_is_better=_rises(every_part))
    if not voted:  # `passed` follows from the scores again
        for name in outcomes:
            del log.metrics[name]
            for logged in log.trials:
                logged.verdicts.pop(name, None)


def _is_vote(parts: list[Part]) -> bool:
    """Whether several judges' rows stand for one verdict, which the export then lacks."""
    return len({(part.judge, part.judge_repetition) for part in parts}) > 1


def _verdict(value: float | None, parts: list[Part]) -> Verdict:
    if value is None and len(parts) == 1:
        value = parts[0].score
    if value is None:
        skipped = all(part.status == "not_applicable" for part in parts)
        return Verdict(None, None, "not_applicable" if skipped else "error", tuple(parts))
    marks = {part.passed for part in parts} - {None}
    return Verdict(value, all(marks) if marks and not _is_vote(parts) else None, "ok", tuple(parts))


def _rises(parts: list[Part]) -> bool:
    """An export does not say which end is the good one, but its verdicts show it."""
    passes = [part.score for part in parts if part.passed and part.score is not None]
    fails = [part.score for part in parts if part.passed is False and part.score is not None]
    if passes and fails:
        return max(passes) >= min(fails)
    return not (set(passes) == {0} or set(fails) == {1})
