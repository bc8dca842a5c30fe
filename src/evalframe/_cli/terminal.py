"""Tables for a terminal or a CI log, in which text from a user or a model stays text."""

import re
import sys

import pandas as pd

from evalframe._analysis.tables import keep_notes, notes_of
from evalframe._core import formatting
from evalframe._core.formatting import counted
from evalframe._core.notes import grouped
from evalframe._display.analysis import TableView
from evalframe._display.fitting import wrapped

_MOST_ROWS = 200
_MOST_NOTES = 5
_CI_COMMAND = re.compile(r"##(?=(vso)?\[)|^ *:(?=:)", re.MULTILINE)  # what a CI runner would obey
_ASCII_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "µ": "u", "≥": ">=", "∞": "inf", "…": "...", "“": '"', "”": '"'}
)


def print_output(text: str) -> None:
    """Write to standard output, which in a CI job on Windows is not UTF-8."""
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_ASCII_SIGNS)  # an escape before a digit would garble the number
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _inert(text: str) -> str:
    return _CI_COMMAND.sub(r"\g<0> ", text)


def one_line(value: object, width: int = 80) -> str:
    """One short line, with nothing in it that could steer a terminal or a CI runner."""
    return _inert(formatting.line(value, width))


def paragraph(text: str, indent: str = "") -> str:
    """A text of `one_line`, wrapped to the width of the tables."""
    return _inert("\n".join(wrapped(text, indent)))


def format_value(value: object, metric: object) -> str:
    """One value of a metric, in the units that its name implies."""
    return formatting.amount(value, formatting.quantity_of(metric))


def format_table(frame: pd.DataFrame, *hide: str) -> str:
    """An analysis as it prints in Python, less the columns to `hide`."""
    return _inert(TableView(frame, _MOST_ROWS, hide).text())


def format_comparisons(rows: pd.DataFrame) -> str:
    measures = formatting.listing(map(repr, rows["metric"].unique()))
    return "\n".join(
        [
            format_table(rows, "metric"),
            paragraph(f"The measure is {measures}. Inconclusive does not mean equal."),
        ]
    )


def format_changes(overall: pd.DataFrame, rows: pd.DataFrame, run: str, baseline: str) -> str:
    """Each model's change as a whole, and then the groups that are shown to have changed."""
    is_open = rows["verdict"] == "inconclusive"
    changed, rest = keep_notes(rows[~is_open], rows), keep_notes(rows[is_open], rows)
    title = one_line(f"Run {run!r} against {baseline!r}, in {rows['metric'].iloc[0]!r}:", 300)
    parts = [f"{paragraph(title)}\n{format_table(overall, 'metric')}"]
    if len(changed):
        parts.append(format_table(changed, "metric"))
    lines = [
        f"Of {counted(len(rows), 'row')} tested, {len(changed):,} changed and "
        f"{counted(len(rest), 'is', 'are')} inconclusive, which does not mean unchanged."
    ]
    notes = grouped(notes_of(rest), rest.index)
    for note, about in list(notes.items())[:_MOST_NOTES]:
        lines.append(f"In {formatting.count(len(about))} of those: {one_line(note.text, 600)}")
    return "\n\n".join([*parts, "\n".join(map(paragraph, lines))])
