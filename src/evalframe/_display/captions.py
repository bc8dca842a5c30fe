"""The words that stand with estimates, alike in the display of results, widgets and reports."""

from collections.abc import Iterable, Mapping, Sequence

from evalframe._core import Measure
from evalframe._core.formatting import Digits, Quantity, Row, estimate, is_missing, line
from evalframe._core.notes import Note, grouped
from evalframe._core.suite import suites_in

_MOST_ROWS_NAMED = 3


def in_display_order(measures: Mapping[str, Measure]) -> list[str]:
    """The pass rate if there is one, then the headlines of the run's suites, and then the rest."""
    first = ["passed", *(suite.headline for suite in suites_in(measures))]
    return [name for name in dict.fromkeys([*first, *measures]) if name in measures]


def metric_title(name: str, measure: Measure) -> str:
    """A metric's name, with a warning where a high figure is bad."""
    return name if measure.higher_is_better else f"{name} (lower is better)"


def estimate_text(row: Row, digits: Digits | Quantity = "number") -> str:
    return "no value" if is_missing(row["estimate"]) else estimate(row, digits)


def with_missing(text: str, row: Row) -> str:
    """`text`, followed by the number of a row's trials that have no value, if there are any."""
    return f"{text}, {row['n_missing']:,} missing" if row["n_missing"] else text


def means_caption(over: str, unit: str | None) -> str:
    noun = unit or "case"
    about = f"new {noun}s like these" if over == "cases" else f"this {noun} run again"
    return f"Means with 95% intervals for {about}."


def note_lines(notes: Iterable[Iterable[Note]], labels: Sequence[str]) -> list[str]:
    """Each of the rows' notes once. One that is not about all rows opens with their labels."""
    lines = []
    for note, rows in grouped(notes, range(len(labels))).items():
        text = line(note.text, 600)
        if len(rows) < len(labels):
            named = "; ".join(line(labels[at], 80) for at in rows[:_MOST_ROWS_NAMED])
            if len(rows) > _MOST_ROWS_NAMED:
                named += f" and {len(rows) - _MOST_ROWS_NAMED:,} more"
            text = f"{named}: {text}"
        lines.append(text)
    return lines
