"""One case in the explorer: a mark for each repetition, and its conversations side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isnan
from typing import Any, NamedTuple

import ipywidgets as w
import numpy as np
import pandas as pd

from evalframe._core.formatting import amount, excerpt, quantity_of
from evalframe._display.outline import Outline
from evalframe._display.rendering import macros
from evalframe._display.trial import shown_trial
from evalframe._display.widgets.controls import (
    Pager,
    RootWidget,
    dropdown,
    set_visible,
    toolbar,
)
from evalframe._display.widgets.selection import Selection
from evalframe._display.widgets.sides import Side

_SIDE_BY_SIDE = 3  # repetitions of one model
_MOST_MARKS = 10  # in a row of a list of cases
_MOST_MARKS_OF_OPEN_CASE = 200
_CRASH_GLYPHS = {"error": "!", "timeout": "T"}


class _Column(NamedTuple):
    """A trial among others. In a comparison it stands under its side's name and marks."""

    outline: Outline | None
    name: str = ""
    marks: str = ""


class CaseView:
    """A few repetitions of one side at a time, or one of each of two sides, on one time axis."""

    def __init__(
        self, root: RootWidget, sides: Sequence[Side], back: Callable[[], None], steps: Pager
    ) -> None:
        self._sides, self._html = sides, macros("explore.html")
        self._among: Selection | None = None
        self._case = ""
        self._baseline: int | None = None
        self._trials: dict[int, Selection] = {}  # by side
        self._numbers: dict[int, list[int]] = {}  # each side's repetitions, as they are shown
        options = [(side.name, at) for at, side in enumerate(sides)]
        self._side = root._watched(dropdown("On model", options), self._choose)
        self._pager = Pager(root, "repetitions", _SIDE_BY_SIDE, self._draw)
        self._title, self._columns = w.HTML(), w.HTML()
        self.back = root._button("← All cases", back)
        self.box = w.VBox(
            [
                toolbar(self.back, steps.box),
                self._title,
                toolbar(self._side, self._pager.box),
                self._columns,
            ]
        )

    def open(self, among: Selection, case: str, side: int, baseline: int | None) -> None:
        self._among = None  # so that setting the side draws nothing
        self._side.value = side
        self._among, self._case, self._baseline = among, case, baseline
        set_visible(self._side, baseline is None and len(self._sides) > 1)
        self._choose()

    def _choose(self) -> None:
        if (among := self._among) is None:
            return
        side, baseline, case = self._side.value, self._baseline, self._case
        shown = [side] if baseline is None else [side, baseline]
        self._trials = {each: among.of_case(each, case) for each in shown}
        merits = {each: _merits(own) for each, own in self._trials.items()}
        # What differs between a bad run and a good one is what one comes to see.
        if baseline is None:
            known = merits[side].dropna()
            first: list[Any] = [known.idxmin(), known.idxmax()] if known.nunique() > 1 else []
            self._numbers = {side: list(dict.fromkeys([*first, *merits[side].index]))}
            order = "Below, the worst and the best come first." if first else ""
            marks = strip(self._trials[side], among, _MOST_MARKS_OF_OPEN_CASE)
        else:
            worse = min(shown, key=lambda each: among.sign * np.nanmean(self._trials[each].values))
            self._numbers = {
                each: list(merits[each].sort_values(ascending=each == worse, kind="stable").index)
                for each in shown
            }
            order, marks = "", ""
            if any(own.nunique() > 1 for own in merits.values()):
                order = "The worse side starts with its worst repetition, the other with its best."
        n_repetitions = max(map(len, self._numbers.values()))
        sentences = [legend(among), order] if n_repetitions else []
        self._title.value = self._html.case_header(
            case, query_of(self._sides[side], case, 400), marks, sentences
        )
        self._pager.size = _SIDE_BY_SIDE if baseline is None else 1
        self._pager.go(0, n_repetitions)

    def _draw(self) -> None:
        assert self._among is not None
        columns: list[_Column] = []
        for side, numbers in self._numbers.items():
            outlines = [self._outline(side, number) for number in numbers[self._pager.page]]
            if self._baseline is None:
                columns += map(_Column, outlines)
            else:
                marks = strip(self._trials[side], self._among, _MOST_MARKS_OF_OPEN_CASE)
                columns.append(_Column(next(iter(outlines), None), self._sides[side].name, marks))
        end_s = max((each.outline.end_s for each in columns if each.outline), default=0)
        self._columns.value = self._html.side_by_side(columns, end_s)

    def _outline(self, side: int, repetition: int) -> Outline:
        model, _, results = self._sides[side]
        study = results._study
        row = study.trials[model, self._case, int(repetition)]
        found = shown_trial(study, row, results._tables)._outline()
        return replace(found, title=f"Repetition {repetition}")


def _merits(trials: Selection) -> "pd.Series[float]":
    """By repetition, for those that ran. Higher is better, and a crash is the worst."""
    rows = trials.trials
    merits = np.where(rows["status"].isin(_CRASH_GLYPHS), -np.inf, trials.sign * trials.values)
    has_run = rows["status"].notna().to_numpy()
    return pd.Series(merits[has_run], index=rows["repetition"][has_run]).sort_index()


def query_of(side: Side, case: str, limit: int) -> str:
    found = side.results._cases().get(case)  # another run may lack it
    return excerpt(found.query, limit) if found else ""


class _Mark(NamedTuple):
    title: str
    value: float
    glyph: str  # without one, a bar shows the value
    tone: str  # of the glyph: "good", "bad" or "unknown"


def strip(trials: Selection, among: Selection, most: int = _MOST_MARKS) -> Any:
    """A mark for each of the first repetitions, on the scale of all the trials `among`."""
    shown = trials.only(np.argsort(trials.trials["repetition"].to_numpy())[:most])
    rows, marks = shown.trials, []
    for number, status, value in zip(rows["repetition"], rows["status"], shown.values, strict=True):
        if isnan(value):  # also after a crash, unless the metric counts that against the model
            look = _CRASH_GLYPHS.get(status, "?"), "unknown"
        elif status in _CRASH_GLYPHS:
            look = _CRASH_GLYPHS[status], "bad"
        elif not among.pass_fail:
            look = "", ""
        elif bool(value) == among.measure.higher_is_better:
            look = "✓", "good"
        else:
            look = "✗", "bad"
        title = f"repetition {number}: {amount(value, quantity_of(among.value))}"
        marks.append(_Mark(title, value, *look))
    return macros("explore.html").strip(marks, len(trials.trials) - len(marks), among.axis)


def legend(among: Selection) -> str:
    """What the marks of a strip mean."""
    values = "✓ pass, ✗ fail" if among.pass_fail else "bars show the value"
    others = "!\u00a0error, T\u00a0timeout, ?\u00a0no value"  # no line may end with a glyph
    return f"One mark a repetition, for “{among.value}”: {values}, {others}."
