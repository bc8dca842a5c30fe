"""The section on what became of the requests, if any of them failed."""

from collections.abc import Iterator

from evalframe._analysis.tables import notes_of, reorder
from evalframe._core.formatting import count, line, percent, short_names
from evalframe._display.reports.document import Block, Fold, Section, TextColumn, TextTable
from evalframe._display.reports.report import Report
from evalframe._display.reports.tables import estimate_cell, table_notes

_MOST_UNFOLDED = 12  # models, on a page


def availability(report: Report, max_rows: int) -> Iterator[Section]:
    if (every := report.availability) is None:
        return
    is_answer = (every["outcome"] == "ok").to_numpy()
    rows = reorder(every, is_answer.nonzero()[0][:max_rows])
    models = short_names(rows["model"])
    shares = [estimate_cell(row, "share") for row in rows.to_dict("records")]
    columns = [
        TextColumn("Model", models),
        TextColumn(f"Answered [{report.level} interval]", shares, "number"),
        TextColumn("Requests", [count(n) for n in rows["n_requests"]], "number"),
    ]
    for outcome, own in every[~is_answer].groupby("outcome", sort=False):
        title = line(outcome, 40).replace("_", " ").capitalize()
        columns.append(TextColumn(title, [count(n) for n in own["n"][:max_rows]], "number"))
    caption = (
        "Each attempt is a request, so this counts the failures that a retry has hidden. The "
        f"{report.level} intervals describe the time of the run, since outages come in spells."
    )
    notes = table_notes(notes_of(rows), columns[:1], int(is_answer.sum()))
    block: Block = TextTable(columns, caption, notes, "availability")
    if report.is_page and len(rows) > _MOST_UNFOLDED:
        low, high = map(percent, rows["estimate"].agg(["min", "max"]))
        block = Fold(
            f"The share of requests that were answered runs from {low} to {high}.", [block]
        )
    yield Section("Availability", [block], folded=True)
