"""The section that `by=` asks for: the headline measure in each group of cases."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from evalframe import plot
from evalframe._analysis.tables import notes_of, reorder
from evalframe._core.formatting import counted, counted_range, is_missing, line, short_names
from evalframe._display.reports.document import Block, Fold, Section, TextColumn, TextTable
from evalframe._display.reports.drawing import charts_of
from evalframe._display.reports.report import Report
from evalframe._display.reports.tables import column_of, estimate_cell, table_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_UNFOLDED = 40  # rows; on a page, more are folded by group
# Of the chart, past which the tables are easier to read.
_MOST_PANELS, _MOST_ROWS, _MOST_MARKS = 24, 60, 600


def groups(report: Report, max_rows: int) -> Iterator[Section]:
    if not report.by or not report.has_values:
        return
    every, by = report.groups, report.by
    blocks: list[Block] = [*charts_of(report, _drawn(report))]
    if report.is_page and len(every) > _MOST_UNFOLDED and every["model"].nunique() > 1:
        blocks += _folds(report, 10 * max_rows)
    else:
        blocks.append(groups_table(report, every, by, max_rows, "groups"))
    yield Section(f"By {_in_words(by)}", blocks)


def groups_table(
    report: Report, every: pd.DataFrame, by: Sequence[Any], max_rows: int, label: str
) -> TextTable:
    """Rows of `summary`, with those of a group together and its best model first."""
    rows = reorder(every, _order(report, every, by)[:max_rows])
    names = TextColumn(_in_words(by).capitalize(), _names(rows, by))
    return _table(report, rows, [names], len(every), label)


def _order(report: Report, every: pd.DataFrame, by: Sequence[Any]) -> Any:
    group = every.groupby(list(by), sort=False, dropna=False, observed=True).ngroup()
    sign = -1 if report.sample.higher_is_better else 1
    return np.lexsort((sign * every["estimate"].to_numpy(), group.to_numpy()))


def _table(
    report: Report, rows: pd.DataFrame, labels: list[TextColumn], n_rows: int, label: str = ""
) -> TextTable:
    if report.sample.n_groups > 1:
        labels = [*labels, TextColumn("Model", short_names(rows["model"]))]
    estimates = [estimate_cell(row, report.quantity) for row in rows.to_dict("records")]
    columns = [*labels, TextColumn(report.estimate_title, estimates, "number")]
    if len(labels) > 1:
        columns[0] = labels[0].without_repeats()
    for name in ("n_cases", "n_trials", "n_missing"):
        if rows[name].any():
            columns.append(column_of(name, rows[name]))
    caption = f"{report.about_intervals(rows)} Each interval stands alone."
    notes = table_notes(notes_of(rows), labels, n_rows)
    return TextTable(columns, caption, notes, label)


def _folds(report: Report, max_rows: int) -> Iterator[Block]:
    every, by = report.groups, report.by
    rows = reorder(every, _order(report, every, by))
    places = rows.groupby(list(by), sort=False, dropna=False, observed=True).ngroup()
    n_groups = places.max() + 1
    n_shown = min(n_groups, max(1, max_rows // every["model"].nunique()))
    for place in range(n_shown):
        own = reorder(rows, np.flatnonzero(places == place))
        low, high = map(report.format_value, own["estimate"].agg(["min", "max"]))
        hint = f"The {report.label} runs from {low} to {high}"
        hint += f", on {counted_range(own['n_cases'], 'case')}."
        yield Fold(_names(own[:1], by)[0], [_table(report, own, [], len(own))], hint=hint)
    if n_shown < n_groups:
        rest = counted(n_groups - n_shown, "more group is", "more groups are")
        yield Fold(f"{rest} in the Excel and JSON exports.", [])


def _names(rows: pd.DataFrame, by: Sequence[Any]) -> list[str]:
    cells = rows[list(by)].itertuples(index=False, name=None)
    return [
        ", ".join("(none)" if is_missing(each) else line(each) for each in row) for row in cells
    ]


def _in_words(by: Sequence[Any]) -> str:
    return " and ".join(line(name, 60) for name in by)


def _drawn(report: Report) -> "Iterator[tuple[str, Axes]]":
    every, by = report.groups, report.by
    if not report.is_ranked or len(every) > _MOST_MARKS:
        return
    data, value, keywords = report.data, report.value, report.keywords_for_value
    description = f"Each model's {report.label} by {_in_words(by)}"
    n_panels = every[by[0]].nunique(dropna=False)
    if report.sample.n_groups == 1:  # a panel would have a single row
        if len(every) <= _MOST_ROWS:
            yield description, plot.ranking(data, value, by=by, **keywords)
    elif n_panels <= _MOST_PANELS and len(every.drop_duplicates(["model", *by[1:]])) <= _MOST_ROWS:
        panels = plot.ranking(data, value, by=[*by[1:], "model"], facet=by[0], **keywords)
        yield description, panels[0]
