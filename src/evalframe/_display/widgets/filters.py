"""Filtering trials by the columns of their cases."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets as w
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalframe._core.formatting import as_text, excerpt, is_missing
from evalframe._core.trial import TRIAL_COLUMNS, YIELDING
from evalframe._display.widgets.controls import ANY, RootWidget, dropdown, set_visible, toolbar
from evalframe._results import Results

_MOST_CHOICES = 50
_MOST_TAGS = 500
_LISTS = (list, tuple, set, frozenset, np.ndarray)


class _Filter(NamedTuple):
    control: Any
    words: Callable[[], str]  # empty while it lets every trial through
    keeps: Callable[["pd.Series[Any]"], "pd.Series[Any]"]


class Filters:
    """One filter for each column, made when first asked for. A trial must meet them all."""

    def __init__(self, root: RootWidget, results: Results, changed: Callable[[], None]) -> None:
        self._root, self._trials, self._changed = root, results.trials, changed
        self._made: dict[str, _Filter] = {}
        parts = results._parts()
        own = {name for part in parts for name in part._tables.own_names}
        ours = {*TRIAL_COLUMNS, *results._measures(), *YIELDING - own}
        columns = dict.fromkeys(name for part in parts for name in part.trials if name not in ours)
        names = [*columns, "case", "query", "expected"]
        options = [(str(name), name) for name in names if self._trials[name].notna().any()]
        self._column = root._watched(dropdown("Filter", [("none", ANY), *options]), self._open)
        self._slot, self._clear = toolbar(), root._button("Clear filters", self._reset)
        self.box = toolbar(self._column, self._slot, self._clear)
        set_visible(self._clear, False)

    def words(self) -> list[str]:
        return [f"{name} {each.words()}" for name, each in self._made.items() if each.words()]

    def mask(self, trials: pd.DataFrame) -> NDArray[np.bool_]:
        kept = np.ones(len(trials), dtype=bool)
        for name, each in self._made.items():
            if each.words():
                # One run may lack a column that another has.
                values = trials[name] if name in trials else pd.Series(np.nan, trials.index)
                kept &= each.keeps(values).to_numpy(dtype=bool, na_value=False)
        return kept

    def _open(self) -> None:
        if (name := self._column.value) is ANY:
            self._slot.children, self._made = [], {}
            self._apply()
            return
        if name not in self._made:
            self._made[name] = self._filter(self._trials[name])
        self._slot.children = [self._made[name].control]

    def _reset(self) -> None:
        self._column.value = ANY
        self._column.focus()  # the button that had it is gone

    def _apply(self) -> None:
        set_visible(self._clear, bool(self.words()))
        self._changed()

    def _filter(self, values: "pd.Series[Any]") -> _Filter:
        if values.dtype.kind in "iuf" and values.nunique() > _MOST_CHOICES // 4:
            return self._range(float(values.min()), float(values.max()))
        if 0 < len(tags := _tags(values)) <= _MOST_TAGS:
            return self._tag(sorted(tags, key=str.casefold))
        in_order = values.drop_duplicates().sort_values() if values.dtype.kind in "iuf" else None
        texts = _texts(values if in_order is None else in_order).unique()
        if len(texts) > _MOST_CHOICES:
            return self._search()
        return self._choice(sorted(texts, key=str.casefold) if in_order is None else list(texts))

    def _choice(self, texts: list[str]) -> _Filter:
        options = [("anything", ANY), *((text or "(empty)", text) for text in texts)]
        box = self._root._watched(dropdown("is", options), self._apply)
        return _Filter(
            box,
            lambda: "" if box.value is ANY else f"is {box.label}",
            lambda values: _texts(values) == box.value,
        )

    def _tag(self, tags: list[str]) -> _Filter:
        options = [("anything", ANY), *((tag or "(no tag)", tag) for tag in tags)]
        box = self._root._watched(dropdown("has", options), self._apply)
        return _Filter(
            box,
            lambda: "" if box.value is ANY else f"has {box.label}",
            lambda values: _each(values, lambda cell: box.value in _tags_of(cell)),
        )

    def _search(self) -> _Filter:
        box = w.Text(
            description="contains", placeholder="text, then Enter", continuous_update=False
        )
        return _Filter(
            self._root._watched(box, self._apply),
            lambda: f"contains “{excerpt(box.value, 80)}”" if box.value.strip() else "",
            lambda values: _texts(values).str.contains(box.value.strip(), case=False, regex=False),
        )

    def _range(self, least: float, most: float) -> _Filter:
        low, high = (
            self._root._watched(w.FloatText(end, description=word), self._apply)
            for word, end in (("from", least), ("to", most))
        )
        low.layout.width = high.layout.width = "11em"
        return _Filter(
            toolbar(low, high),
            lambda: (
                f"from {low.value:.10g} to {high.value:.10g}"
                if (low.value, high.value) != (least, most)
                else ""
            ),
            lambda values: values.between(low.value, high.value),
        )


def _texts(values: "pd.Series[Any]") -> "pd.Series[str]":
    """Any column as text, since a cell may hold a list or a dict. A gap is empty text."""
    if isinstance(values.dtype, pd.StringDtype):
        return values.fillna("")
    gaps = values.isna().to_numpy()
    if values.dtype != object:  # few distinct values, each written once
        codes, distinct = pd.factorize(values)
        return pd.Series(np.array([*map(str, distinct), ""], dtype=object)[codes])
    return _each(values, as_text).mask(gaps, "")


def _each(values: "pd.Series[Any]", function: Callable[[Any], Any]) -> "pd.Series[Any]":
    """A function of each cell. The trials of a case share one object, which is read once."""
    cells = values.tolist()
    found = {key: function(cell) for key, cell in {id(cell): cell for cell in cells}.items()}
    return pd.Series([found[id(cell)] for cell in cells], dtype=object)


def _tags(values: "pd.Series[Any]") -> set[str]:
    """All the items of a column of lists, and nothing for any other column."""
    if values.dtype != object:
        return set()
    cells = {id(cell): cell for cell in values.tolist()}.values()
    if not any(isinstance(cell, _LISTS) for cell in cells):
        return set()
    return {tag for cell in cells for tag in _tags_of(cell)}


def _tags_of(cell: Any) -> list[str]:
    """A lone value is one tag, and a cell with none has empty text."""
    items = cell if isinstance(cell, _LISTS) else [cell]
    return [as_text(item) for item in items if not is_missing(item)] or [""]
