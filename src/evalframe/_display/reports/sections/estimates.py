"""The sections that are tables of estimates."""

from collections.abc import Iterator
from dataclasses import replace

from evalframe._analysis.tables import keep_notes, notes_of
from evalframe._core.formatting import UNKNOWN, is_missing, listing, percent, short_names
from evalframe._core.wording import NO_WINNER
from evalframe._display.reports.document import (
    Block,
    Fold,
    Section,
    TextColumn,
    TextTable,
)
from evalframe._display.reports.report import Report
from evalframe._display.reports.tables import (
    RESOURCES,
    column_of,
    estimate_cell,
    rank_column,
    resource_column,
    table_notes,
    table_of,
)

_MOST_UNFOLDED = 12  # rows of all measures, on a page


def leaderboard(report: Report, max_rows: int) -> Iterator[Section]:
    if report.is_ranked:
        yield Section("Leaderboard", [_leaderboard_table(report, max_rows)])


def of_suites(report: Report, max_rows: int) -> Iterator[Section]:
    for suite in report.suites:
        yield from suite.sections(max_rows)


def all_measures(report: Report, max_rows: int) -> Iterator[Section]:
    if not report.measures:
        return
    rows = report.summary
    rows = keep_notes(rows[["metric", *rows.columns.drop("metric")]], rows)
    table = table_of(rows, max_rows, "measures")
    table = replace(table, caption=" ".join(["Means.", table.caption, *report.assumptions]))
    block: Block = table
    if report.is_page and len(rows) > _MOST_UNFOLDED:
        block = Fold(f"Each model's {listing(report.measures, 8)}", [table])
    yield Section("All measures", [block], folded=True)


def _leaderboard_table(report: Report, max_rows: int) -> TextTable:
    """The leaderboard, less the columns of which nothing is known."""
    board = report.leaderboard
    rows = board[:max_rows]
    models = short_names(rows["model"], 120)
    estimates = [estimate_cell(row, report.quantity) for row in rows.to_dict("records")]
    columns = [TextColumn("Model", models), TextColumn(report.estimate_title, estimates, "number")]
    caption = [
        f"{'Higher' if report.sample.higher_is_better else 'Lower'} is better.",
        report.about_intervals(rows),
    ]
    if len(board) > 1:
        columns.insert(0, rank_column(rows))
        caption.append("The rank ranges hold for all models at once.")
    k = rows["k"].max()
    if not is_missing(k) and k > 1:
        columns.append(
            TextColumn(f"All {k} pass", [percent(p) for p in rows["pass_all"]], "number")
        )
        caption.append(f"“All {k} pass” is the chance that {k} runs of a case all pass.")
    for name in RESOURCES:
        if rows[name].notna().any():
            columns.append(resource_column(name, rows[name]))
    columns += [column_of(name, rows[name]) for name in ("n_cases", "n_trials")]
    if rows["n_missing"].any():
        columns.append(column_of("n_missing", rows["n_missing"]))
    if any(UNKNOWN in column.cells for column in columns):
        caption.append("A dash means unknown.")
    own = notes_of(board)[:max_rows]
    if any(NO_WINNER in each for each in own):  # it is noted in the leader's row
        own = [(*each, NO_WINNER) for each in own]
    notes = table_notes(own, [TextColumn("Model", models)], len(board))
    return TextTable(columns, " ".join(caption), notes, "leaderboard")
