"""The numbers themselves, unrounded: JSON, CSV, Excel and Parquet."""

import json
import math
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from evalframe import __version__
from evalframe._analysis.stops import stop_caveats, with_stop_column
from evalframe._core import require_extra
from evalframe._core.formatting import as_text, is_missing
from evalframe._core.plain import plain
from evalframe._core.spreadsheets import write_sheet
from evalframe._core.xlsx import Grid, write_workbook
from evalframe._display.reports.cases import findings_of
from evalframe._display.reports.conclusion import conclusion_of
from evalframe._display.reports.findings import alerts
from evalframe._display.reports.gates import gate_findings
from evalframe._display.reports.report import Report
from evalframe._results import Results


def _tables(report: Report) -> Iterator[tuple[str, pd.DataFrame]]:
    if report.is_table:
        yield "table", report.frame
        return
    if report.gates is not None:
        yield "gates", report.gates
    if report.is_ranked:
        yield "leaderboard", report.leaderboard
    for suite in report.suites:
        yield from suite.tables().items()
    further = {
        "groups": report.groups if report.by and report.has_values else None,
        "effects": report.effects,
        "trend": report.trend,
        "runs": report.runs,
        "availability": report.availability,
    }
    yield from ((name, each) for name, each in further.items() if isinstance(each, pd.DataFrame))
    if report.measures:
        yield "summary", report.summary
    yield "trials", _trials(report)
    if isinstance(report.given, Results):  # of every run, as the trials are
        yield "scores", report.scrub.frame(report.given.scores)
        if len(labels := report.given.labels):
            yield "labels", report.scrub.frame(labels)


def _trials(report: Report) -> pd.DataFrame:
    """Whoever loads the file must learn of an early stop, or their intervals would not hold."""
    if not isinstance(report.given, Results):
        return report.frame
    return with_stop_column(report.frame, stop_caveats(report.given))


def as_json(report: Report) -> str:
    """A table as a list of rows. For trials, an object that also holds the verdict."""
    tables = {name: _records(frame) for name, frame in _tables(report)}
    whole: Any = tables.get("table")
    if whole is None:
        verdict = conclusion_of(report)
        cases = findings_of(report)
        gates = []
        if report.gates is not None:
            gates = gate_findings(report.gates, cases, report.main_suite.findings_explain)
        findings = [
            {"rule": each.rule.id, "level": each.rule.level, "model": each.model, "name": each.name}
            | {"message": each.message, "evidence": each.evidence}
            for each in (*alerts(gates), *alerts(cases))
        ]
        whole = {
            "evalframe": __version__,
            "value": report.value,
            "confidence_level": report.interval_options["confidence_level"],
            "clustered_by": _json(report.clustered_by),
            "missing": report.missing,
            "stopped": None if report.results is None else report.results.stopped,
            "verdict": {key: getattr(verdict, key) for key in ("headline", "details", "caveats")},
            "findings": findings,
            "provenance": _json(report.provenance),
            **{name: [] for name in ("gates", "leaderboard", "summary", "trials", "scores")},
            **tables,
        }
    return json.dumps(whole, ensure_ascii=False, allow_nan=False) + "\n"


def _json(value: Any) -> Any:
    """JSON has no NaN or infinity. The first is missing; the second must not read as missing."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else json.dumps(value)
    if isinstance(value, dict):
        return {str(key): _json(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_json(each) for each in value]
    if is_missing(value):
        return None
    return value.total_seconds() if isinstance(value, timedelta) else _json(plain(value))


def _values(cells: "pd.Series[Any]") -> list[Any]:
    """As `_json` gives them. Most columns are plain, and need no look at each cell."""
    is_plain = cells.dtype.kind in "biu" or isinstance(cells.dtype, pd.StringDtype)
    if is_plain or (cells.dtype.kind == "f" and not cells.isin((math.inf, -math.inf)).any()):
        return list(cells.astype(object).where(cells.notna(), None).tolist())
    return list(map(_json, cells.tolist()))


def _rows(frame: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    return zip(*(_values(cells) for _, cells in frame.items()), strict=True)


def _names(frame: pd.DataFrame) -> list[str]:
    names = pd.Index(map(str, frame.columns))
    if names.has_duplicates:
        name = names[names.duplicated()][0]
        raise ValueError(f"`data` has two columns named {name!r}. Rename or drop one of them.")
    return list(names)


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    names = _names(frame)
    return [dict(zip(names, row, strict=True)) for row in _rows(frame)]


def _cells(frame: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    columns = []
    for _, cells in frame.items():
        values = _values(cells)
        if cells.dtype == object:
            values = [as_text(each) if isinstance(each, (list, dict)) else each for each in values]
        columns.append(values)
    return zip(*columns, strict=True)


def write_csv(report: Report, path: Path) -> None:
    frame = _trials(report)
    write_sheet(path, _names(frame), _cells(frame))


def write_excel(report: Report, path: Path) -> None:
    sheets: dict[str, Grid] = {
        name: [_names(frame), *_cells(frame)] for name, frame in _tables(report)
    }
    if not report.is_table:
        verdict = conclusion_of(report)
        lines = ["verdict", verdict.headline, *verdict.details, *verdict.caveats]
        sheets = {"verdict": [[text] for text in lines], **sheets}
    write_workbook(path, sheets)


def write_parquet(report: Report, path: Path) -> None:
    require_extra("parquet", "Writing Parquet", "pyarrow")
    frame = _trials(report)
    frame = frame.set_axis(_names(frame), axis=1)
    for name, cells in frame.items():
        # A column has one type, but `expected` may hold a number here and a list there.
        kind = pd.api.types.infer_dtype(cells)
        if kind in ("mixed", "mixed-integer", "unknown-array"):
            frame[name] = [None if is_missing(cell) else as_text(_json(cell)) for cell in cells]
    frame.to_parquet(path, index=False)
