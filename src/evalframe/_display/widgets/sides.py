"""What the explorer sets side by side, and what the analyses say of it under the filters."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evalframe._analysis.changes import changes
from evalframe._analysis.compare import compare
from evalframe._analysis.rank import rank
from evalframe._analysis.tables import keep_notes, stack
from evalframe._core import Evaluated, Measure, near_matches
from evalframe._core.evaluated import EarlyStops
from evalframe._display.widgets.selection import Selection
from evalframe._results import Results
from evalframe._results.history import run_name
from evalframe._stats.cases import Mask

Keeps = Callable[[pd.DataFrame], Mask]  # which rows of a frame of trials meet the filters


class Side(NamedTuple):
    """A model in one run."""

    model: str
    run: str | None  # None unless the results hold several
    results: Results  # of that run alone

    @property
    def name(self) -> str:
        return self.model if self.run is None else f"{self.model} ({self.run})"


def sides_of(results: Results) -> list[Side]:
    """With the latest run first."""
    parts = results._parts()
    return [
        Side(model, run_name(part._study) if len(parts) > 1 else None, part)
        for part in parts[::-1]
        for model in part._study.models
    ]


def find_pair(sides: Sequence[Side], names: object) -> tuple[int, int]:
    """The two sides that are named. A name that fits several gets the one most like the other."""
    if not isinstance(names, tuple | list) or [isinstance(n, str) for n in names] != [True, True]:
        raise TypeError(
            f"`compare` must name two models or two runs, as in ('new', 'old'), got {names!r}."
        )
    found = []
    for name in names:
        fits = [at for at, side in enumerate(sides) if name in (side.model, side.run, side.name)]
        if not fits:
            known = dict.fromkeys(n for side in sides for n in (side.model, side.run) if n)
            raise ValueError(
                f"`compare` names {name!r}, which is no model or run of these results. "
                f"{near_matches(name, known)} To hold several runs, load them with runs=."
            )
        found.append(fits)
    pairs = [(a, b) for a, b in product(*found) if a != b]
    if not pairs:
        raise ValueError(f"`compare` must name two different models or runs, got {names!r}.")
    return next((pair for pair in pairs if _is_alike(*(sides[at] for at in pair))), pairs[0])


def _is_alike(one: Side, other: Side) -> bool:
    return one.model == other.model or one.run == other.run


def latest_change(sides: Sequence[Side]) -> tuple[int, int] | None:
    """The latest run of a model that was run before, and that model's previous run."""
    for at, side in enumerate(sides):
        for before in range(at + 1, len(sides)):
            if sides[before].model == side.model:
                return at, before
    return None


class _Slice:
    """The trials of one run that meet the filters. Analysis reads it as it reads `Results`.

    It is far quicker than `Results.filter`, which builds the frames again.
    """

    def __init__(self, results: Results, keeps: Keeps) -> None:
        self._results, self._keeps = results, keeps
        self._of_measure: dict[str, pd.DataFrame] = {}

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self._kept(self._results.trials)

    @property
    def stopped(self) -> str | None:
        return self._results.stopped

    def _early_stops(self) -> EarlyStops:
        return self._results._early_stops()

    def _n_redone(self) -> int:
        return self._results._n_redone()

    def _measures(self) -> Mapping[str, Measure]:
        return self._results._measures()

    def _rows(self, value: str) -> pd.DataFrame:
        if value not in self._of_measure:
            rows = self._results._rows(value)
            is_all = rows is self._results.trials
            self._of_measure[value] = self.trials if is_all else self._kept(rows)
        return self._of_measure[value]

    def _skipped(self) -> pd.DataFrame:
        return self._results._skipped()

    def _ratings(self, value: str) -> pd.DataFrame:
        return self._kept(self._results._ratings(value))

    def _kept(self, frame: pd.DataFrame) -> pd.DataFrame:
        mask = self._keeps(frame)
        return frame if mask.all() else frame[mask]


class Analyses:
    """One measure of the trials that meet the filters. No analysis is given more than one run."""

    def __init__(self, sides: Sequence[Side], value: str, measure: Measure, keeps: Keeps) -> None:
        self._sides, self._value, self._measure, self._keeps = sides, value, measure, keeps
        runs = {side.run: side.results for side in sides}
        slices = {run: _Slice(own, keeps) for run, own in runs.items() if value in own._measures()}
        self._runs = {
            run: own for run, own in slices.items() if len(own.trials) and len(own._rows(value))
        }

    @cached_property
    def selection(self) -> Selection:
        columns = ["case", "repetition", "status", self._value]
        parts = [
            own._rows(self._value)[columns].assign(side=self._numbers(run, own._rows(self._value)))
            for run, own in self._runs.items()
        ]
        empty = pd.DataFrame(columns=[*columns, "side"])
        trials = pd.concat(parts, ignore_index=True) if parts else empty
        return Selection(trials, self._value, self._measure)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The table of `rank` for each run, with each row's ``side``."""
        tables = []
        for run, own in self._runs.items():
            table = rank(own, self._value)
            tables.append(keep_notes(table.assign(side=self._numbers(run, table)), table))
        return stack(tables) if tables else pd.DataFrame({"side": []})

    def _numbers(self, run: str | None, frame: pd.DataFrame) -> Any:
        """The side of each row of one run."""
        numbers = {side.model: at for at, side in enumerate(self._sides) if side.run == run}
        codes, models = pd.factorize(frame["model"])
        return np.array([numbers[model] for model in models])[codes]

    def difference(self, side: int, baseline: int) -> pd.DataFrame:
        """One row: of `compare` for two models of one run, and otherwise of `changes`."""
        ours, theirs = self._sides[side], self._sides[baseline]
        if ours.run != theirs.run:
            return self.changes(side, baseline, by=None)
        # With all the other models, since the pair was picked after a look at the ranking.
        table = compare(self._runs[ours.run], self._value, baseline=theirs.model)
        return keep_notes(table[table["model_a"] == ours.model], table)

    def changes(self, side: int, baseline: int, *, by: str | None) -> pd.DataFrame:
        return changes(self._alone(side), self._alone(baseline), self._value, by=by)

    def _alone(self, number: int) -> Evaluated:
        side = self._sides[number]
        return _Slice(
            side.results,
            lambda trials: self._keeps(trials) & (trials["model"] == side.model).to_numpy(bool),
        )
