"""A chart's `order=` and `labels=`: which names it draws, in what order, and as what text.

Both act on the finished table of an analysis, so neither can change a number. Two names may be
shown as the same text: tell rows apart by their keys, and never by their labels.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.tables import notes_of
from evalframe._core import formatting, near_matches, wording
from evalframe._core.notes import Note
from evalframe._stats.cases import Codes
from evalframe.plot import _captions, _groups
from evalframe.plot._groups import Key

Order = Sequence[Hashable] | None
Labels = Mapping[Any, str] | None

_Listed = list[str | EllipsisType]  # names as text, where `...` stands for all the others
_PLURALS = {name: f"{name}s" for name in ("model", "judge", "case", "attack", "factor", "level")}
_NOTES_ON_MODELS = {
    template.code: template
    for template in (
        wording.MODEL_LACKS_CASES,
        wording.MODEL_LOST_CASES,
        wording.MODEL_MISSING_TRIALS,
        wording.MODEL_TIMED_OUT,
        wording.ABOUT_MODEL,
        wording.APPLIES_TO_SOME,
        wording.SPELT_ALIKE,
    )
}


@dataclass(frozen=True)
class Names:
    """The checked `order` and `labels` of one chart. `read_names` makes it."""

    order: Mapping[Hashable, _Listed] = field(default_factory=dict)  # by the column that has them
    texts: Mapping[str, str] = field(default_factory=dict)
    left_out: str = ""  # a sentence for the caption, if `order` leaves names out

    def text(self, name: object) -> str:
        """What one name is shown as."""
        return formatting.flat(self.texts.get(str(name), name))

    def label_of(self, key: Key) -> str:
        return _groups.label_of(tuple(map(self.text, key)))

    def labels_of(self, keys: pd.DataFrame) -> list[str]:
        return [self.label_of(key) for key in _groups.keys_of(keys)]

    def measure_name(self, column: object) -> str:
        """What a measure is called in the middle of a sentence."""
        if str(column) in self.texts:
            return self.text(column)
        return _captions.measure_name(column, inline=True)

    def measure_title(
        self,
        column: object,
        higher_is_better: bool | None = None,
        *,
        opening: str = "",
        log: bool = False,
    ) -> str:
        """As `_captions.measure_title`. The user's own text gets no unit or direction added."""
        if str(column) not in self.texts:
            return _captions.measure_title(column, higher_is_better, opening=opening, log=log)
        title = f"{opening} {self.text(column)}".strip()
        return f"{title}, log scale" if log else title

    def notes_of(self, table: pd.DataFrame) -> list[tuple[Note, ...]]:
        """Each row's notes, which call the models as the chart does."""
        return [tuple(map(self._renamed, notes)) for notes in notes_of(table)]

    def _renamed(self, note: Note) -> Note:
        template, parameters = _NOTES_ON_MODELS.get(note.code), dict(note.parameters)
        if template is None or not self.texts:
            return note
        for name in parameters.keys() & {"model", "one", "other"}:
            parameters[name] = self.texts.get(str(parameters[name]), parameters[name])
        if counts := parameters.get("counts"):
            renamed = {self.text(model): each for model, each in counts.items()}
            if len(renamed) == len(counts):  # two models may be shown as the same text
                parameters["counts"] = renamed
        if "notes" in parameters:
            parameters["notes"] = list(map(self._renamed, parameters["notes"]))
        return template(**parameters)

    def positions(self, keys: pd.DataFrame) -> Codes:
        """The rows to draw, from first to last. Pass them in the chart's own order.

        Rows that the columns before an ordered one keep together stay together.
        """
        ordered = [index for index, name in enumerate(keys.columns) if name in self.order]
        if not ordered:
            return np.arange(len(keys))
        places = np.array([self._places(keys.iloc[:, [i]]) for i in range(ordered[-1] + 1)])
        rows = np.lexsort(places[::-1])
        return rows[(places[:, rows] >= 0).all(axis=0)]

    def _places(self, column: pd.DataFrame) -> list[int]:
        """Where each cell's name stands in its column's order, or -1 if it is left out."""
        cells = [cell for (cell,) in _groups.keys_of(column)]
        listed = self.order.get(column.columns[0], [...])
        others = [cell for cell in dict.fromkeys(cells) if cell not in listed]
        in_order = [name for each in listed for name in (others if each is ... else [each])]
        place = {name: index for index, name in enumerate(in_order)}
        return [place.get(cell, -1) for cell in cells]


def read_names(
    order: Order, labels: Labels, keys: pd.DataFrame, measures: Iterable[object] = ()
) -> Names:
    """Check `order` and `labels` against `keys`, the columns that name the chart's groups.

    `labels` may also rename the `measures`, for an axis's title. A name that stands in several
    columns orders the last of them.
    """
    columns = {name: _texts_by_name(keys[[name]]) for name in reversed(keys.columns)}
    known = {name: text for each in columns.values() for name, text in each.items()}
    texts = _read_labels(labels, known | {name: str(name) for name in measures})
    if order is None:
        return Names(texts=texts)
    by_column = _read_order(order, columns)
    names = Names(by_column, texts)
    if not len(names.positions(keys)):
        raise ValueError(
            f"`order` is {list(order)!r}, and no trial has these names together. "
            "Add `...` to the list to draw the others too."
        )
    return Names(by_column, texts, _left_out(by_column, columns))


def _texts_by_name(column: pd.DataFrame) -> dict[Any, str]:
    """A column's names as text, to be looked up by their value (1 for 1.0) or by that text."""
    column = column.drop_duplicates()
    texts = [text for (text,) in _groups.keys_of(column)]
    values = column.iloc[:, 0].tolist()
    found = {value: text for value, text in zip(values, texts, strict=True) if pd.notna(value)}
    return found | {text: text for text in texts}


def _find(name: object, known: Mapping[Any, str]) -> str | None:
    if isinstance(name, Hashable) and name in known:
        return known[name]
    return known.get(_groups.NO_LABEL if formatting.is_missing(name) else str(name))


def _read_labels(labels: object, known: Mapping[Any, str]) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping | pd.Series):
        raise TypeError(
            f"`labels` must map names to the text to show, got {labels!r}. "
            "Use labels={'gpt-4o-2024-08-06': 'GPT-4o'}."
        )
    given, texts = dict(labels.items()), {}
    for name, text in given.items():
        if not isinstance(text, str):
            raise TypeError(f"`labels` must give text for {name!r}, got {text!r}.")
        if (found := _find(name, known)) is not None:
            texts[found] = text
    # One mapping may serve all the charts of a paper, so it may hold names that this one lacks.
    if given and not texts:
        first = next(iter(given))
        raise ValueError(
            f"`labels` renames nothing in this chart, which has no {first!r}. Its keys are the "
            f"names in the data. {near_matches(first, known.values())}"
        )
    return texts


def _read_order(
    order: Sequence[Hashable], columns: Mapping[Any, Mapping[Any, str]]
) -> dict[Hashable, _Listed]:
    if not pd.api.types.is_list_like(order) or isinstance(order, set | frozenset | Mapping):
        raise TypeError(f"`order` must be a list of names, such as ['b', 'a'], got {order!r}.")
    given = list(order)
    named = [name for name in given if name is not ...]
    if not given or len(given) - len(named) > 1:
        raise ValueError(
            f"`order` must hold names, and `...` at most once for all the others, got {given!r}."
        )
    # A column that has all the names takes them, even if another has some of them too.
    candidates = [
        column
        for column, known in columns.items()
        if None not in [_find(name, known) for name in named]
    ]
    homes = {}
    for index, name in enumerate(given):
        if name is not ...:
            homes[index] = _column_of(name, {each: columns[each] for each in candidates or columns})
    found: dict[Hashable, _Listed] = {column: [] for column in homes.values()}
    for index, name in enumerate(given):
        if name is ...:
            for listed in found.values():
                listed.append(...)
            continue
        listed, text = found[homes[index]], _find(name, columns[homes[index]])
        if text in listed:
            raise ValueError(f"`order` holds {name!r} twice. Name it once.")
        listed.append(str(text))
    return found


def _column_of(name: object, columns: Mapping[Hashable, Mapping[Any, str]]) -> Hashable:
    for column, known in columns.items():
        if _find(name, known) is not None:
            return column
    every = [text for known in columns.values() for text in known.values()]
    raise ValueError(
        f"`order` holds {name!r}, and the chart has no such name. It takes the names in the data, "
        f"and not their `labels`. {near_matches(name, every)}"
    )


def _left_out(order: Mapping[Hashable, _Listed], columns: Mapping[Any, Mapping[Any, str]]) -> str:
    counts = []
    for column, listed in order.items():
        total = len(set(columns[column].values()))
        if ... not in listed and len(listed) < total:
            name = _captions.measure_name(column, inline=True)
            noun = _PLURALS.get(name.casefold(), f"values of {name}")
            counts.append(f"{len(listed):,} of {total:,} {formatting.flat(noun)}")
    if not counts:
        return ""
    return f"Shown: {formatting.listing(counts)}. The analysis includes them all."
