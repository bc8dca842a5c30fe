"""The section on what each factor of a grid does to the headline measure."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from evalframe import plot
from evalframe._analysis.tables import notes_of
from evalframe._core import limits
from evalframe._core.formatting import counted, digits_for, estimate, line
from evalframe._display.reports.document import Paragraph, Section, TextColumn, TextTable
from evalframe._display.reports.drawing import charts_of
from evalframe._display.reports.report import Report
from evalframe._display.reports.tables import table_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def factors(report: Report, max_rows: int) -> Iterator[Section]:
    found = report.effects
    if isinstance(found, str):
        yield Section("Factors", [Paragraph(f"Their effects can't be estimated. {found}")])
    elif found is not None:
        charts = charts_of(report, _drawn(report)) if len(found) <= limits.MAX_CHART_ROWS else []
        yield Section("Factors", [*charts, _effects_table(report, found, max_rows)])


def _drawn(report: Report) -> "Iterator[tuple[str, Axes]]":
    ax = plot.effects(report.data, report.value, **report.keywords_for_effects)
    yield f"Each factor's effect on the {report.label}", ax


def _effects_table(report: Report, every: pd.DataFrame, max_rows: int) -> TextTable:
    records = every[:max_rows].to_dict("records")
    labels = [
        TextColumn(name.capitalize(), [line(row[name]) for row in records])
        for name in ("factor", "level")
    ]
    digits = digits_for(records, report.quantity)
    effects = [estimate(row, digits, signed=True) for row in records]
    columns = [
        labels[0].without_repeats(),
        labels[1],
        TextColumn(f"Effect [{report.level} interval]", effects, "number"),
        TextColumn("Verdict", [row["verdict"] for row in records]),
    ]
    points = ", in percentage points" if report.is_rate else ""
    caption = (
        f"A level's {report.label} minus the mean over its factor's levels{points}, on "
        f"{counted(every['n_cases'].iloc[0], 'case')}. An interaction (×) is what two levels add "
        f"to their own effects. The {report.level} intervals hold together."
    )
    notes = table_notes(notes_of(every)[:max_rows], labels, len(every))
    return TextTable(columns, caption, notes, "effects")
