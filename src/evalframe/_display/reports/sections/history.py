"""The section on a study's runs, and on how the headline measure moved over them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from evalframe import plot
from evalframe._analysis.tables import notes_of, reorder
from evalframe._core.formatting import (
    count,
    dollars,
    line,
    minute,
    short_names,
)
from evalframe._display.reports.document import Block, Paragraph, Section, TextColumn, TextTable
from evalframe._display.reports.drawing import charts_of
from evalframe._display.reports.report import Report
from evalframe._display.reports.tables import column_of, estimate_cell, table_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 12  # models, in the chart
_HOW_TO_GET_THE_TREND = (
    'For the trend over these runs, load them with runs="all", or use evalframe report --history.'
)


def history(report: Report, max_rows: int) -> Iterator[Section]:
    blocks: list[Block] = []
    if (trend := report.trend) is not None:
        if trend["model"].nunique() <= _MOST_LINES:
            blocks += charts_of(report, _drawn(report))
        blocks.append(_trend_table(report, trend, max_rows))
    if (runs := report.runs) is not None:
        blocks.append(_runs_table(runs, max_rows))
        if report.history is None:
            blocks.append(Paragraph(_HOW_TO_GET_THE_TREND))
    if blocks:
        yield Section("History", blocks, folded=trend is None)


def _drawn(report: Report) -> "Iterator[tuple[str, Axes]]":
    assert report.history is not None
    ax = plot.trend(report.history, report.value, **report.keywords_for_value)
    yield f"The {report.label} in each run", ax


def _trend_table(report: Report, every: pd.DataFrame, max_rows: int) -> TextTable:
    """Each model's latest runs, and any that raised an alarm."""
    n_latest = max(2, max_rows // every["model"].nunique())
    age = every.groupby("model", sort=False, observed=True).cumcount(ascending=False)
    rows = reorder(every, np.flatnonzero((age < n_latest) | every["alarm"]))
    labels = [
        TextColumn("Model", short_names(rows["model"])),
        TextColumn("Run", short_names(rows["run"])),
    ]
    estimates = [estimate_cell(row, report.quantity) for row in rows.to_dict("records")]
    columns = [
        labels[0].without_repeats(),
        labels[1],
        TextColumn(report.estimate_title, estimates, "number"),
        TextColumn("Alarm", ["yes" if alarm else "no" for alarm in rows["alarm"]]),
        column_of("n_trials", rows["n_trials"]),
        column_of("n_new", rows["n_new"]),
    ]
    if rows["n_missing"].any():
        columns.append(column_of("n_missing", rows["n_missing"]))
    caption = (
        f"{report.about_intervals(rows)} An alarm means that the {report.label} has drifted for "
        "the worse by more than chance explains."
    )
    notes = table_notes(notes_of(rows), labels, len(rows))
    if len(rows) < len(every):
        notes.insert(0, f"Only each model's last {n_latest:,} runs and its alarms are shown.")
    return TextTable(columns, caption, notes, "trend")


def _runs_table(every: pd.DataFrame, max_rows: int) -> TextTable:
    rows = every.tail(max_rows)
    columns = [
        TextColumn("Run", short_names(rows["run"])),
        TextColumn("Started (UTC)", [minute(at) for at in rows["started_at"]]),
        column_of("n_new", rows["n_new"]),
        TextColumn("Reused", [count(n) for n in rows["n_reused"]], "number"),
    ]
    if rows["cost_usd"].gt(0).any():
        columns.append(TextColumn("Known cost", [dollars(x) for x in rows["cost_usd"]], "number"))
    for name in ("changes", "stopped"):
        if (cells := rows[name].fillna("")).ne("").any():
            columns.append(TextColumn(name.capitalize(), [line(each, 240) for each in cells]))
    notes = []
    if len(rows) < len(every):
        notes.append(f"Only the last {len(rows):,} of {len(every):,} runs are shown.")
    return TextTable(columns, "The runs, oldest first.", notes)
