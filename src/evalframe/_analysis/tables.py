"""The table that an analysis returns, and the notes that it carries."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from evalframe._core import registry, wording
from evalframe._core.notes import VERBATIM, Note, NoteKind, find, joined

Arguments = ParamSpec("Arguments")

LEVEL = "confidence_level"  # the key in a table's `attrs`, which pandas drops where tables disagree


class AnalysisTable(pd.DataFrame):
    """The result of an analysis: a DataFrame that prints its answer, and knows its notes as codes.

    Anything made from it is a plain DataFrame, which has only the text of the ``note`` column.
    """

    # pandas pickles the attributes that are named here.
    _metadata = ["_notes", "_limits", "_if_empty"]  # noqa: RUF012
    # By the text of a cell, not by row, so that sorting or dropping rows in place keeps it right.
    _notes: Mapping[str, tuple[Note, ...]] = {}
    # Of a gate: the numbers in each ``requirement``, by its text.
    _limits: Mapping[str, tuple[float, ...]] = {}
    _if_empty = "The table has no rows."

    def __repr__(self) -> str:
        if not self._is_as_made():
            return super().__repr__()
        return str(registry.display("table_text")(self))

    def _repr_html_(self) -> str | None:
        if not self._is_as_made():
            return pd.DataFrame(self)._repr_html_()  # type: ignore[no-any-return, operator]
        return str(registry.display("table_html")(self))

    def _is_as_made(self) -> bool:
        """With columns or an index that were changed in place, pandas' own display says more."""
        return len(self.columns) > 0 and self.columns.is_unique and self.index.names == [None]


class RowNotes:
    """The notes gathered for each row of a table. Every row starts with those that are `shared`."""

    def __init__(self, n_rows: int, shared: Iterable[Note] = ()) -> None:
        self.rows: list[tuple[Note, ...]] = [tuple(shared)] * n_rows

    @classmethod
    def of(cls, rows: Iterable[Iterable[Note]]) -> "RowNotes":
        notes = cls(0)
        notes.rows = list(map(tuple, rows))
        return notes

    def add(self, where: ArrayLike, kind: NoteKind, **parameters: Any) -> None:
        """Add a note to the rows of a mask, where True stands for all rows.

        A parameter that is an array has a value for each row.
        """
        rows = np.flatnonzero(np.broadcast_to(where, len(self.rows)))
        if not len(rows):
            return
        by_row = {
            name: values[rows].tolist()
            for name, values in parameters.items()
            if isinstance(values, np.ndarray)
        }
        if isinstance(kind, Note) or not by_row:
            note = kind if isinstance(kind, Note) else kind(**parameters)
            for row in rows.tolist():
                self.rows[row] += (note,)
            return
        written: dict[tuple[Any, ...], Note] = {}  # many rows tend to share their values
        for row, values in zip(rows.tolist(), zip(*by_row.values(), strict=True), strict=True):
            if values not in written:
                written[values] = kind(**parameters | dict(zip(by_row, values, strict=True)))
            self.rows[row] += (written[values],)

    def extend(self, other: "RowNotes") -> None:
        """Add each row's notes from those of a table with the same rows."""
        self.rows = [own + more for own, more in zip(self.rows, other.rows, strict=True)]

    def take(self, positions: ArrayLike) -> "RowNotes":
        """The notes of another table, whose row i has those of row `positions[i]`."""
        return RowNotes.of(map(self.rows.__getitem__, np.asarray(positions).tolist()))


def records_level(analysis: Callable[Arguments, pd.DataFrame]) -> Callable[Arguments, pd.DataFrame]:
    """Decorate a public analysis, so that an export of its table can state the intervals' level."""
    default = signature(analysis).parameters[LEVEL].default

    @wraps(analysis)
    def recording(*args: Arguments.args, **kwargs: Arguments.kwargs) -> pd.DataFrame:
        found = analysis(*args, **kwargs)
        level: Any = kwargs.get(LEVEL, default)
        found.attrs[LEVEL] = float(level)
        return found

    return recording


def table(keys: pd.DataFrame, columns: Mapping[str, Any]) -> AnalysisTable:
    """An `AnalysisTable` of the groups' labels and then `columns`. Its ``note`` is `RowNotes`."""
    for name in keys.columns:
        if name in columns:
            raise ValueError(
                f"Can't group by {name!r}, because the result has a column of that name. "
                f"Rename it first: data.rename(columns={{{name!r}: '{name}_name'}})."
            )
    keys = keys.reset_index(drop=True)
    cells, by_text = dict([*keys.items(), *columns.items()]), {}
    if "note" in columns:
        rows = columns["note"].rows
        texts = list(map(joined, rows))
        by_text = dict(zip(texts, rows, strict=True))
        cells["note"] = pd.Series(texts, dtype=str)
    found = AnalysisTable(cells, index=keys.index)
    found._notes = by_text
    return _without_invalid_limits(found)


def _without_invalid_limits(found: AnalysisTable) -> AnalysisTable:
    """After an early stop, no interval or test stands unless its method has replaced the note."""
    texts = [text for text, notes in found._notes.items() if find(notes, wording.STOPPED_EARLY)]
    if texts:
        rows = found["note"].isin(texts)
        for name in found.columns.intersection(["ci_low", "ci_high", "p_value", "p_adjusted"]):
            found[name] = found[name].mask(rows)
        if "verdict" in found.columns:
            found.loc[rows, "verdict"] = "inconclusive"
        if "method" in found.columns:
            found.loc[rows, "method"] = "none"
    return found


def notes_of(table: pd.DataFrame) -> list[tuple[Note, ...]]:
    """Each row's notes, as codes with parameters.

    In a plain DataFrame, or a cell that was edited, the whole text is one note whose code is
    `VERBATIM`. So pass what you make from an analysis through `keep_notes` first.

    Examples
    --------
    >>> import evalframe as ef
    >>> (notes,) = notes_of(ef.summary(pd.DataFrame({"case": [1, 2], "passed": [1, None]})))
    >>> [(note.code, note.parameters) for note in notes]
    [('missing_trials', {'n': 1, 'total': 2})]
    """
    if "note" not in table.columns:
        return [()] * len(table)
    known = table._notes if isinstance(table, AnalysisTable) else {}

    def notes(text: Any) -> tuple[Note, ...]:
        if not isinstance(text, str) or not text:
            return ()
        return tuple(dict.fromkeys(known[text])) if text in known else (Note(VERBATIM, text),)

    return list(map(notes, table["note"].tolist()))


def keep_notes(derived: pd.DataFrame, *sources: pd.DataFrame) -> AnalysisTable:
    """Rows that were picked, sorted or joined from these analyses, with their notes again."""
    found = AnalysisTable(derived)
    found.attrs = derived.attrs
    analyses = [source for source in sources if isinstance(source, AnalysisTable)]
    found._notes = {text: notes for each in analyses for text, notes in each._notes.items()}
    found._limits = {text: ends for each in analyses for text, ends in each._limits.items()}
    return found


def limits_of(table: pd.DataFrame) -> list[tuple[float, ...]]:
    """For each row of a gate, the numbers that its interval was held against."""
    known = table._limits if isinstance(table, AnalysisTable) else {}
    return [known.get(text, ()) for text in table.get("requirement", [""] * len(table))]


def saying_if_empty(frame: pd.DataFrame, sentence: str) -> pd.DataFrame:
    """A table that prints its answer, which is this sentence if it has no rows."""
    found = keep_notes(frame, frame)
    if found.empty:
        found._if_empty = sentence
    return found


def with_notes(frame: pd.DataFrame, notes: Iterable[Iterable[Note]]) -> pd.DataFrame:
    """A copy of a table, with these as each row's notes."""
    written = table(frame.iloc[:, :0], {"note": RowNotes.of(notes)})
    found = keep_notes(frame.assign(note=written["note"].array), frame, written)
    return _without_invalid_limits(found)


def by_columns(table: pd.DataFrame, before: str = "metric") -> list[Any]:
    """The columns that name a table's groups. They stand before its first own column."""
    columns = list(table.columns)
    return columns[: columns.index(before)]


def reorder(table: pd.DataFrame, positions: ArrayLike) -> pd.DataFrame:
    """The rows at these positions, numbered from 0."""
    return keep_notes(table.take(np.asarray(positions)).reset_index(drop=True), table)


def where(found: pd.DataFrame, column: str, value: object) -> pd.DataFrame:
    """The rows that have this value in a column, with their notes."""
    return keep_notes(found[found[column] == value], found)


def stack(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One table after the other."""
    return keep_notes(pd.concat(tables, ignore_index=True), *tables)


def interleave(tables: Sequence[pd.DataFrame], rows_per_group: int = 1) -> pd.DataFrame:
    """Stack tables of the same groups, so that a group's rows stand together."""
    group = np.concatenate([np.arange(len(each)) // rows_per_group for each in tables])
    return reorder(stack(tables), np.argsort(group, kind="stable"))
