"""Fitting a table, and the notes under it, into the width of a terminal or a notebook."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

from rich.cells import cell_len, set_cell_size

from evalframe._core import formatting
from evalframe._core.notes import Note, grouped
from evalframe._core.text import printable
from evalframe._display.rendering import text_table
from evalframe._display.reports.document import TextColumn, TextTable

WIDTH = 100
GAP = 2  # between two columns
LONGEST_NAME = 60
READABLE_NAME = 28  # a name is cut below this only for a column that can't be left out

_SHORTEST_NAME = 8
_NAME_IN_A_NOTE = 40
_MOST_ROWS_NAMED = 3
_MOST_KEYS_TRIED = 2


def width_of(columns: Iterable[TextColumn], limit: int = LONGEST_NAME) -> int:
    """That of a table whose texts are cut to `limit`. Headings and numbers are never cut."""
    widths = []
    for column in columns:
        widest = max(map(cell_len, column.cells), default=0)
        widest = min(widest, limit) if column.kind == "text" else widest
        widths.append(max(widest, cell_len(column.name)))
    return sum(widths) + GAP * (len(widths) - 1)


def longest_that_fits(columns: Sequence[TextColumn]) -> int:
    """The length to which the texts must be cut."""
    limits = range(LONGEST_NAME, _SHORTEST_NAME, -1)
    return next((each for each in limits if width_of(columns, each) <= WIDTH), _SHORTEST_NAME)


def shortened(columns: Sequence[TextColumn], limit: int) -> list[TextColumn]:
    """With names cut to what sets them apart. A name reads the same in each column."""
    cut = [each for each in columns if each.kind == "text" and _is_wider(each, limit)]
    names = list(dict.fromkeys(cell for column in cut for cell in column.cells))
    short = dict(zip(names, formatting.short_names(names, limit, cell_len), strict=True))
    return [
        TextColumn(each.name, [short[cell] for cell in each.cells]) if each in cut else each
        for each in columns
    ]


def fitted_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A widget's table as text. The names and the queries give way, and never a number."""
    columns = [
        TextColumn(name, cells, "text" if name in ("case", "model", "query") else "number")
        for name, *cells in zip(header, *rows, strict=True)
    ]
    return text_table(header, TextTable(shortened(columns, longest_that_fits(columns))).rows)


def _is_wider(column: TextColumn, limit: int) -> bool:
    return any(cell_len(cell) > limit for cell in column.cells)


def start_of(text: str, room: int) -> str:
    """As much of a sentence as fits."""
    return text if cell_len(text) <= room else f"{set_cell_size(text, room - 1).rstrip()}…"


def wrapped(text: str, indent: str = "") -> list[str]:
    """The lines of a text. Those after the first are indented further."""
    indents = {"initial_indent": indent, "subsequent_indent": indent + "  "}
    return wrapped_to(printable(text), WIDTH, break_on_hyphens=False, **indents)


def wrapped_to(text: str, columns: int, **options: Any) -> list[str]:
    """As `textwrap.wrap`, which counts characters, although a Chinese one takes two columns."""
    for width in range(columns, 0, -1):
        lines = textwrap.wrap(text, width, **options)
        if all(cell_len(each) <= columns for each in lines):
            break
    return lines


def footnotes(
    notes: Sequence[Iterable[Note]],
    keys: Sequence[TextColumn],
    most: int,
    rest: str,
    *,
    longest_name: int = _NAME_IN_A_NOTE,
) -> list[str]:
    """Each of the rows' notes once, in up to `most` lines. A last one says where the `rest` is.

    Notes about the same rows share a line. `keys` are the columns that tell the rows apart.
    """
    by_rows: dict[tuple[int, ...], list[Note]] = {}
    for note, rows in grouped(notes, range(len(notes))).items():
        by_rows.setdefault(tuple(rows), []).append(note)
    # Many notes differ only in a count, and must not crowd out one of another kind.
    codes: set[str] = set()
    fresh, repeated = [], []
    for about, own in by_rows.items():
        if codes.issuperset(note.code for note in own):
            repeated.append(about)
        else:
            fresh.append(about)
        codes.update(note.code for note in own)
    chosen = set([*fresh, *repeated][:most])
    keys = [_as_label(key) for key in keys if len(set(key.cells)) > 1]
    keys = shortened(keys, longest_name)
    lines = []
    for about, own in by_rows.items():
        if about in chosen:
            text = " ".join(formatting.line(note.text, 600) for note in own)
            is_about_all = len(about) == len(notes)
            lines.append(text if is_about_all else f"{_name_rows(about, keys)}: {text}")
    if n_more := sum(len(own) for about, own in by_rows.items() if about not in chosen):
        lines.append(f"{formatting.counted(n_more, 'more note is', 'more notes are')} {rest}.")
    return lines


def _as_label(key: TextColumn) -> TextColumn:
    """A number needs its column's name, as in "q 0.99"."""
    if key.kind != "number":
        return key
    return TextColumn(key.name, [f"{key.name} {cell}" for cell in key.cells])


def _name_rows(rows: Sequence[int], keys: Sequence[TextColumn]) -> str:
    """By the fewest columns that pick out just these rows, such as the model alone."""
    if not keys:
        return formatting.counted(len(rows), "row")
    sizes = range(1, _MOST_KEYS_TRIED + 1)
    candidates = (some for size in sizes for some in combinations(keys, size))
    chosen = next((some for some in candidates if _picks_out(rows, some)), keys)
    names = list(dict.fromkeys(", ".join(key.cells[at] for key in chosen) for at in rows))
    named = "; ".join(names[:_MOST_ROWS_NAMED])
    more = len(names) - _MOST_ROWS_NAMED
    return f"{named} and {more:,} more" if more > 0 else named


def _picks_out(rows: Sequence[int], keys: Sequence[TextColumn]) -> bool:
    """Whether these columns name just these rows, and in fewer labels than there are rows."""
    labels = TextTable(keys).rows
    own = {labels[at] for at in rows}
    return len(own) < len(rows) and sum(label in own for label in labels) == len(rows)
