"""Agreement among judges, with limits from a jackknife over cases.

Each coefficient is a function of sums over items, so leaving out each case in turn costs one pass.
Each limit adds part of an unseen case, so that perfect agreement on a few items keeps some width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, isfinite, nan, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from evalframe._stats.cases import Codes, Floats, renumber, sums
from evalframe._stats.means import beta_limits

SCALE_POINTS = 11  # numbers with more distinct values than this are no rating scale

Formula = Callable[[Floats], Any]  # from sums, one kind a row, to the coefficient


class Coefficient(NamedTuple):
    estimate: float
    low: float
    high: float


UNDEFINED = Coefficient(nan, nan, nan)


@dataclass(frozen=True)
class Panel:
    """Ratings of items that each have two or more. All codes count from 0, with no gaps."""

    item: Codes
    judge: Codes
    category: Codes
    case: Codes  # of each item
    values: Floats  # of each category, ascending

    @cached_property
    def size(self) -> Floats:
        """Each item's number of ratings."""
        return np.bincount(self.item, minlength=len(self.case)).astype(float)

    @cached_property
    def n_judges(self) -> int:
        return int(self.judge.max(initial=-1)) + 1

    @cached_property
    def n_cases(self) -> int:
        return int(self.case.max(initial=-1)) + 1

    @cached_property
    def counts(self) -> Codes:
        return np.bincount(self.category)

    @cached_property
    def discord(self) -> Floats:
        """For each item, the share of its pairs of ratings that differ."""
        n, width = len(self.case), len(self.values)
        used, cell = renumber(self.item * width + self.category, n * width)
        alike = sums(used // width, np.bincount(cell) ** 2, n)
        return (self.size**2 - alike) / (self.size * (self.size - 1))

    def only(self, kept: Any) -> "Panel":
        """The panel on the items of a mask."""
        rows = kept[self.item]
        item, judge, category = self.item[rows], self.judge[rows], self.category[rows]
        return panel_of(item, judge, category, self.case, self.values)

    def by_case(self, per_item: Sequence[Floats]) -> Floats:
        if self.n_cases == len(self.case):
            return np.array(per_item)
        return np.array([sums(self.case, each, self.n_cases) for each in per_item])


def panel_of(item: Codes, judge: Codes, category: Codes, case: Codes, values: Floats) -> Panel:
    """A panel of the items with two or more ratings. `case` and `values` are indexed by code."""
    items, item = renumber(item, len(case))
    pairable = np.bincount(item, minlength=len(items)) > 1
    if not pairable.all():
        rows = pairable[item]
        return panel_of(items[item[rows]], judge[rows], category[rows], case, values)
    categories, category = renumber(category, len(values))
    return Panel(item, _dense(judge), category, _dense(case[items]), values[categories])


def _dense(codes: Codes) -> Codes:
    return renumber(codes, int(codes.max(initial=0)) + 1)[1]


def pooled_share(case: Codes, values: Floats, alpha: float) -> Coefficient:
    """The mean over items of a value in [0, 1], with limits that take cases as the unit."""
    if not len(values):
        return UNDEFINED
    mean, case = values.mean(), _dense(case)
    n = int(case.max()) + 1
    squares = ((sums(case, values - mean, n) * n / len(values)) ** 2).sum()
    low, high = beta_limits(n, mean, squares, alpha)
    return Coefficient(float(mean), min(float(low), mean), max(float(high), mean))


def _jackknife(
    panel: Panel, formula: Formula, per_case: Floats, unseen: Floats, alpha: float, weight: float
) -> Coefficient:
    """`unseen` has the sums of two items: that for the lower limit, and that for the upper."""
    total, n = per_case.sum(axis=1), panel.n_cases
    limits = []
    with np.errstate(invalid="ignore", divide="ignore"):
        estimate = float(formula(total))
        if not isfinite(estimate):
            return UNDEFINED
        for sign, item in zip((-1, 1), unseen.T, strict=True):
            padded = total + weight * len(panel.case) / n * item
            centre = float(formula(padded))
            moves = formula(padded[:, None] - per_case) - centre
            spread = sqrt(moves @ moves + (estimate - centre) ** 2 / weight)
            limit = centre + sign * float(special.stdtrit(n - 1, 1 - alpha / 2)) * spread
            limits.append(min(max(limit, -1), 1) if isfinite(limit) else sign)
    return Coefficient(estimate, min(limits[0], estimate), max(limits[1], estimate))


def _unseen(panel: Panel, *pairs: tuple[float, float]) -> Panel:
    """An item for each pair, on which the judges alternate between its two values."""
    size = ceil(panel.size.mean())
    item, judge = np.divmod(np.arange(len(pairs) * size), size)
    values, category = np.unique(np.array(pairs)[item, judge % 2], return_inverse=True)
    return Panel(item, judge, category, np.arange(len(pairs)), values)


def categorical(panel: Panel, alpha: float) -> dict[str, Coefficient]:
    """Nominal alpha, Fleiss' kappa and Gwet's AC1, and for two judges Cohen's kappa."""
    width = max(len(panel.values), 2)  # a judge could always have said something else
    counts = np.r_[panel.counts, 0][:width]
    common = int(counts.argmax())
    rare = int(np.where(np.arange(width) == common, np.inf, counts).argmin())
    unseen = _unseen(panel, (common, rare), (rare, rare), (common, common))
    seen, added = (
        _category_sums(each, category, width, panel.n_judges == 2)
        for each, category in (
            (panel, panel.category),
            (unseen, unseen.values.astype(np.intp)[unseen.category]),
        )
    )

    def nominal(t: Floats) -> Any:
        return 1 - t[0] * (t[1] - 1) / (t[1] ** 2 - _dot(t[2:], t[2:]))

    def fleiss(t: Floats) -> Any:
        return 1 - t[0] * t[1] / (t[1] ** 2 - _dot(t[2:], t[2:]))

    def gwet(t: Floats) -> Any:
        return 1 - t[0] / t[1] / (1 - (1 - _dot(t[2:], t[2:]) / t[1] ** 2) / (width - 1))

    def cohen(t: Floats) -> Any:
        return 1 - t[0] * t[1] / (t[1] ** 2 - _dot(t[2 : 2 + width], t[2 + width :]))

    found = {"gwet_ac1": _jackknife(panel, gwet, seen[1], added[1][:, ::2], alpha, 1)}
    formulas = {"krippendorff_alpha": nominal, "fleiss_kappa": fleiss, "cohen_kappa": cohen}
    if len(panel.values) > 1:
        for (name, formula), own, extra in zip(formulas.items(), seen, added, strict=False):
            found[name] = _jackknife(panel, formula, own, extra[:, :2], alpha, 0.5)
    return found


def _dot(a: Floats, b: Floats) -> Any:
    return np.einsum("k...,k...->...", a, b)


def _category_sums(panel: Panel, category: Codes, width: int, two: bool) -> list[Floats]:
    """Each case's sums for alpha, for Fleiss' kappa and AC1, and with `two` judges for Cohen's."""
    n, size, discord = panel.n_cases, panel.size, panel.discord
    case = panel.item if n == len(size) else panel.case[panel.item]

    def tally(row: Codes, rows: int, weights: Floats | None = None) -> Any:
        return np.bincount(row * n + case, weights, rows * n).reshape(rows, n)

    per_item = panel.by_case([discord, np.ones(len(size))])
    found = [
        np.concatenate([panel.by_case([discord * size, size]), tally(category, width)]),
        np.concatenate([per_item, tally(category, width, (1 / size)[panel.item])]),
    ]
    if two:
        found.append(np.concatenate([per_item, tally(panel.judge * width + category, 2 * width)]))
    return found


def ordered_alpha(panel: Panel, alpha: float, *, ranks: bool) -> Coefficient:
    """Krippendorff's interval alpha or, on `ranks` that are held fixed, his ordinal alpha."""

    def per_item(each: Panel, x: Floats) -> list[Floats]:
        m, (s1, s2) = each.size, _moments(each, x)
        return [(m * s2 - s1**2) / (m - 1), m, s1, s2]

    def formula(t: Floats) -> Any:
        return 1 - t[0] * (t[1] - 1) / (t[1] * t[3] - t[2] ** 2)

    return _ordered(panel, per_item, formula, alpha, ranks=ranks)


def icc_one_way(panel: Panel, alpha: float) -> Coefficient:
    """Shrout and Fleiss' (1979) ICC(1,1), with the usual mean size where ratings are missing."""

    def per_item(each: Panel, x: Floats) -> list[Floats]:
        m, (s1, s2) = each.size, _moments(each, x)
        return [np.ones(len(m)), m, m**2, s1, s2, s1**2 / m]

    def formula(t: Floats) -> Any:
        n, total = t[0], t[1]
        between, within = (t[5] - t[3] ** 2 / total) / (n - 1), (t[4] - t[5]) / (total - n)
        size = (total - t[2] / total) / (n - 1)
        return (between - within) / (between + (size - 1) * within)

    return _ordered(panel, per_item, formula, alpha)


def icc_two_way(panel: Panel, alpha: float) -> Coefficient:
    """Their ICC(2,1). Every judge must have rated every item."""
    k = panel.n_judges

    def per_item(each: Panel, x: Floats) -> list[Floats]:
        s1, s2 = _moments(each, x)
        columns = np.empty((k, len(s1)))
        columns[each.judge, each.item] = x
        return [np.ones(len(s1)), s2, s1**2, *columns]

    def formula(t: Floats) -> Any:
        n, grand = t[0], t[3:].sum(axis=0) ** 2 / (t[0] * k)
        items, judges = t[2] / k - grand, _dot(t[3:], t[3:]) / n - grand
        error = (t[1] - grand - items - judges) / ((n - 1) * (k - 1))
        items, judges = items / (n - 1), judges / (k - 1)
        return (items - error) / (items + (k - 1) * error + k * (judges - error) / n)

    return _ordered(panel, per_item, formula, alpha)


def _moments(panel: Panel, x: Floats) -> tuple[Floats, Floats]:
    return sums(panel.item, x, len(panel.case)), sums(panel.item, x * x, len(panel.case))


def _ordered(
    panel: Panel,
    per_item: Callable[[Panel, Floats], list[Floats]],
    formula: Formula,
    alpha: float,
    *,
    ranks: bool = False,
) -> Coefficient:
    values, counts = panel.values, panel.counts
    if len(values) < 2 or len(panel.case) < 2:
        return UNDEFINED
    usual, other, far = _unseen_values(values, counts)
    unseen = _unseen(panel, (usual, other), (far, far))
    below = np.r_[0, np.cumsum(counts)] / len(panel.item)

    def sums_of(each: Panel) -> Floats:
        x = (each.values - usual) / (values[-1] - values[0])  # keeps the sums' rounding small
        if ranks:
            left, right = (
                values.searchsorted(each.values),
                values.searchsorted(each.values, "right"),
            )
            x = below[left] + below[right]
        return each.by_case(per_item(each, x[each.category]))

    return _jackknife(panel, formula, sums_of(panel), sums_of(unseen), alpha, 0.5)


def _unseen_values(values: Floats, counts: Codes) -> tuple[float, float, float]:
    """The usual rating, one that clearly differs from it, and the far end of the scale."""
    low, high = values[0], values[-1]
    if len(values) <= SCALE_POINTS:
        usual = values[counts.argmax()]
        reach = 1 if values.tolist() == [0, 1] else 2 * np.median(np.diff(values))
    else:
        usual = np.average(values, weights=counts)
        reach = 1.5 * sqrt(np.average((values - usual) ** 2, weights=counts))
    if usual >= (low + high) / 2:
        return usual, usual - reach, min(low, usual - reach)
    return usual, usual + reach, max(high, usual + reach)


def effective_size(size: float, agreement: Coefficient) -> Coefficient:
    """Kish's number of unrelated judges that are worth as much as `size` who agree this well.

    Examples
    --------
    >>> effective_size(3, Coefficient(0.5, -0.1, 1.0))
    Coefficient(estimate=1.5, low=1.0, high=3.0)
    """
    estimate, high, low = (size / (1 + (size - 1) * max(each, 0)) for each in agreement)
    return Coefficient(estimate, low, high)
