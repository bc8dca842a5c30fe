"""The cases of one measure, in the order in which one looks for trouble.

A case's mean here is that of its known values. It describes the case, and estimates nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.values import cut_short_and_failed, numbers
from evalframe._core import Measure
from evalframe._stats.cases import Floats

ORDERS = ("Worst first", "Flakiest first", "Best first", "Most missing first", "As given")
PAIR_ORDERS = ("Largest difference first", "Worse first", "Better first", "As given")

Axis = tuple[float, float]  # its two ends


def axis_of(table: pd.DataFrame, measure: Measure) -> Axis:
    """One axis for a table's estimates and intervals."""
    return _axis_for(table[["estimate", "ci_low", "ci_high"]].to_numpy(dtype=float), measure.scale)


def _axis_for(values: Floats, scale: Axis | None) -> Axis:
    """The scale's ends where it has them, and otherwise what holds 0 and these values."""
    values = values[np.isfinite(values)]
    low, high = scale or (-np.inf, np.inf)
    return (
        low if isfinite(low) else values.min(initial=0),
        high if isfinite(high) else values.max(initial=0),
    )


@dataclass(frozen=True)
class Selection:
    """Some trials of one measure. A side is a model in one run, and is known by its number."""

    trials: pd.DataFrame  # side, case, repetition, status, and the measure
    value: str
    measure: Measure

    def only(self, rows: Any) -> "Selection":
        """The trials at these positions, or under this mask."""
        return replace(self, trials=self.trials.iloc[rows])

    def of_case(self, side: int, case: str) -> "Selection":
        own = self.only((self.trials["side"] == side).to_numpy())
        return own.only((own.trials["case"] == case).to_numpy())

    @cached_property
    def values(self) -> Floats:
        """As an analysis reads them: the time until a crash is no latency."""
        values = numbers(self.trials[self.value])
        return np.where(self._cut_short_and_failed[1] | np.isinf(values), np.nan, values)

    @cached_property
    def _cut_short_and_failed(self) -> tuple[Any, Any]:
        return cut_short_and_failed(self.trials, self.value)

    @cached_property
    def axis(self) -> Axis:
        return _axis_for(self.values, self.measure.scale)

    @cached_property
    def pass_fail(self) -> bool:
        graded = (self.values > 0) & (self.values < 1)
        return self.measure.scale == (0, 1) and not graded.any()

    @property
    def sign(self) -> int:
        """The factor that makes higher better."""
        return 1 if self.measure.higher_is_better else -1

    @cached_property
    def cell(self) -> Any:
        """For each trial, the number of its side and case."""
        return self.trials.groupby(["side", "case"], sort=False).ngroup().to_numpy()

    @cached_property
    def _cells(self) -> pd.DataFrame:
        cells = pd.Series(self.values).groupby(self.cell).agg(["mean", "std", "size", "count"])
        first = self.trials.iloc[np.unique(self.cell, return_index=True)[1]]
        return cells.assign(
            cell=cells.index,
            side=first["side"].array,
            case=first["case"].array,
            given=pd.factorize(first["case"])[0],
            censored=np.bincount(self.cell, self._cut_short_and_failed[0], len(cells)) > 0,
        )

    def cases(self, order: str, side: int | None) -> pd.DataFrame:
        """A row per side and case. Ties go by the case's mean on all sides."""
        cells = self._cells
        merit = _rounded(self.sign * cells["mean"])
        overall = merit.groupby(cells["given"]).transform("mean")
        keys = {
            "Worst first": [merit, overall],
            "Flakiest first": [-_rounded(cells["std"]), merit],
            "Best first": [-merit, -overall],
            "Most missing first": [cells["count"] - cells["size"], merit],
            "As given": [],
        }[order]
        cells = cells.iloc[np.lexsort([cells["given"], *keys[::-1]])]
        return cells if side is None else cells[cells["side"] == side]

    def paired(self, side: int, baseline: int) -> pd.DataFrame:
        """A row per case that either side has. The baseline's columns end in ``_baseline``.

        ``difference`` is missing unless both sides have a value.
        """
        ours, theirs = (self._cells[self._cells["side"] == each] for each in (side, baseline))
        both = ours.merge(theirs, "outer", on=["case", "given"], suffixes=("", "_baseline"))
        # The order of a sum must not make a difference.
        is_same = np.isclose(both["mean"], both["mean_baseline"], rtol=1e-12, atol=0)
        return both.assign(difference=(both["mean"] - both["mean_baseline"]).mask(is_same, 0))

    def differing(self, paired: pd.DataFrame, order: str) -> pd.DataFrame:
        """The rows of `paired` that differ. Ties stay in the order of the cases."""
        rows = paired[paired["difference"].abs() > 0]
        gain = _rounded(self.sign * rows["difference"])
        keys = {
            "Largest difference first": [-gain.abs()],
            "Worse first": [gain],
            "Better first": [-gain],
            "As given": [],
        }[order]
        return rows.iloc[np.lexsort([rows["given"], *keys[::-1]])]


def _rounded(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Single precision lets the spreads of 1 in 4 and 3 in 4 tie, as they do in `flaky`."""
    return values.astype(np.float32)
