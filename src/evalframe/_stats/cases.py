"""Runs reduced to cases, for many groups at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]


def ratio(top: ArrayLike, bottom: ArrayLike) -> Floats:
    """`top / bottom`, and NaN without a warning where `bottom` is not positive."""
    return np.asarray(np.divide(top, np.where(np.greater(bottom, 0), bottom, np.nan)))


def t_quantile(df: ArrayLike, alpha: float) -> Floats:
    """Student's two-sided critical value, and NaN where `df` is not positive."""
    distinct, position = np.unique(np.asarray(df, dtype=float), return_inverse=True)
    return np.asarray(special.stdtrit(distinct, 1 - alpha / 2)[position])


def sums(codes: Codes, values: ArrayLike, size: int) -> Floats:
    """The sum of `values` under each of `size` codes."""
    return np.bincount(codes, np.asarray(values), size).astype(float, copy=False)


def mean_of_known(rows: Floats) -> Floats:
    """The mean of each column without its NaN, and NaN without a warning if it has only those."""
    return ratio(np.nansum(rows, axis=0), (~np.isnan(rows)).sum(axis=0))


def split(group: Codes, n_groups: int, rows: Mask | None = None) -> list[Codes]:
    """The positions of each group's rows, among those of a mask or else among all."""
    at = np.arange(len(group)) if rows is None else np.flatnonzero(rows)
    if n_groups == 1:
        return [at]
    at = at[np.argsort(group[at], kind="stable")]
    return np.split(at, np.cumsum(np.bincount(group[at], minlength=n_groups))[:-1])


def renumber(codes: Codes, size: int) -> tuple[Codes, Codes]:
    """The codes in use, ascending, and each element's position among them."""
    if size > 8 * len(codes):
        return np.unique(codes, return_inverse=True)
    used = np.zeros(size, dtype=bool)
    used[codes] = True
    if used.all():
        return np.arange(size), codes
    return np.flatnonzero(used), (np.cumsum(used) - 1)[codes]


@dataclass(frozen=True)
class Cases:
    """One entry per group and case that has a run, sorted by group and then by case.

    The properties and methods give one number per group: NaN where it is undefined.
    """

    n_groups: int
    group: Codes
    case: Codes  # the same code is the same case in every group
    mean: Floats
    count: Codes
    squares: Floats  # the sum of squared distances of the runs from `mean`

    def total(self, values: ArrayLike) -> Floats:
        """The sum over each group's cases."""
        return self._reduce(np.add, values, 0)

    def average(self, values: ArrayLike) -> Floats:
        """The mean over each group's cases, which weigh equally."""
        return ratio(self.total(values), self.n)

    def spread(self, values: Floats) -> Floats:
        """The variance (ddof 1) over each group's cases."""
        return ratio(self.total((values - self.average(values)[self.group]) ** 2), self.n - 1)

    def least(self, values: ArrayLike) -> Floats:
        """The minimum over each group's cases."""
        return self._reduce(np.minimum, values, np.nan)

    def most(self, values: ArrayLike) -> Floats:
        """The maximum over each group's cases."""
        return self._reduce(np.maximum, values, np.nan)

    def _reduce(self, operation: np.ufunc, values: ArrayLike, empty: float) -> Floats:
        filled, out = self.n > 0, np.full(self.n_groups, empty, dtype=float)
        starts = (np.cumsum(self.n) - self.n)[filled]
        out[filled] = operation.reduceat(np.asarray(values, dtype=float), starts)
        return out

    @cached_property
    def n(self) -> Codes:
        """The number of cases."""
        return np.bincount(self.group, minlength=self.n_groups)

    @cached_property
    def runs(self) -> Codes:
        """The number of runs."""
        return self.total(self.count).astype(np.intp)

    @cached_property
    def estimate(self) -> Floats:
        """The mean of the case means."""
        return self.average(self.mean)

    @cached_property
    def variance(self) -> Floats:
        """The variance (ddof 1) of the case means."""
        return self.spread(self.mean)

    def rescaled(self, low: float, high: float) -> "Cases":
        """The same cases, on a scale where `low` is 0 and `high` is 1."""
        width = high - low
        mean = np.clip((self.mean - low) / width, 0, 1)
        return Cases(
            self.n_groups, self.group, self.case, mean, self.count, self.squares / width**2
        )


@dataclass(frozen=True)
class Runs:
    """Values, each with its group and case."""

    n_groups: int
    group: Codes
    case: Codes
    value: Floats

    @cached_property
    def _cells(self) -> tuple[Codes, Codes, Codes]:
        width = int(self.case.max(initial=0)) + 1
        used, cell = renumber(self.group * width + self.case, self.n_groups * width)
        group = used // width
        return cell, group, used - group * width

    @property
    def cell(self) -> Codes:
        """Each run's position in `cases`."""
        return self._cells[0]

    @cached_property
    def cases(self) -> Cases:
        """Each case's mean, count and sum of squares."""
        cell, group, case = self._cells
        count = np.bincount(cell, minlength=len(group))
        mean = sums(cell, self.value, len(group)) / count
        squares = sums(cell, (self.value - mean[cell]) ** 2, len(group))
        return Cases(self.n_groups, group, case, mean, count, squares)

    def independent(self, groups: Mask) -> "Runs":
        """The same runs, where each run of the chosen groups is a case of its own."""
        if not groups.any():
            return self
        case = np.where(groups[self.group], np.arange(len(self.case)), self.case)
        return Runs(self.n_groups, self.group, case, self.value)
