"""Agreement among judges, for many groups at once, with limits from a jackknife over cases.

Each coefficient is a function of sums over items, so leaving out each case in turn costs one pass.
Each limit adds part of an unseen case, so that perfect agreement on a few items keeps some width.
A result has three rows (the estimate and its limits) and a column per group.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from evalframe._stats.cases import Codes, Floats, Mask, ratio, renumber, sums, t_quantile
from evalframe._stats.means import beta_limits

SCALE_POINTS = 11  # numbers with more distinct values than this are no rating scale
_BLOCK = 16_384  # cases at a time, whose sums then stay in the processor's cache


class _Local(NamedTuple):
    """The distinct codes that each group uses, ascending, as cells."""

    cell: Codes  # of each element
    group: Codes  # of each cell
    code: Codes  # likewise
    n: Codes  # of each group
    start: Codes  # likewise

    @property
    def position(self) -> Codes:
        """Each element's place among its own group's codes."""
        return (np.arange(len(self.group)) - self.start[self.group])[self.cell]


def _local(group: Codes, codes: Codes, n_groups: int) -> _Local:
    width = int(codes.max(initial=0)) + 1
    used, cell = renumber(group * width + codes if n_groups > 1 else codes, n_groups * width)
    n = np.bincount(used // width, minlength=n_groups)
    return _Local(cell, used // width, used % width, n, n.cumsum() - n)


class _Rows(NamedTuple):
    """Ratings, with each item's number of them and the share of its pairs that differ."""

    item: Codes
    judge: Codes
    x: Any
    size: Floats
    discord: Floats

    def moments(self) -> tuple[Floats, Floats]:
        return sums(self.item, self.x, len(self.size)), sums(self.item, self.x**2, len(self.size))


@dataclass(frozen=True)
class RatedItems:
    """Ratings of items that each have two or more. Items are in the order of their groups."""

    ids: Codes  # each group's number, as given to `rated_items`
    group: Codes  # of each item
    case: Codes  # likewise
    item: Codes  # of each rating
    judge: Codes
    category: Codes
    values: Floats  # of each category, ascending

    @cached_property
    def cases(self) -> _Local:
        return _local(self.group, self.case, len(self.ids))

    @cached_property
    def judges(self) -> _Local:
        return _local(self.group[self.item], self.judge, len(self.ids))

    @cached_property
    def categories(self) -> _Local:
        return _local(self.group[self.item], self.category, len(self.ids))

    @cached_property
    def counts(self) -> Codes:
        """The number of ratings in each cell of `categories`."""
        return np.bincount(self.categories.cell)

    @cached_property
    def commonest(self) -> Codes:
        """Each group's commonest cell of `categories`."""
        return np.lexsort([-self.counts, self.categories.group])[self.categories.start]

    @cached_property
    def n_items(self) -> Codes:
        return np.bincount(self.group)

    @cached_property
    def mean_size(self) -> Floats:
        return sums(self.group, self.rows.size, len(self.ids)) / self.n_items

    @cached_property
    def rows(self) -> _Rows:
        n, category = len(self.group), self.categories.position
        size, cells = np.bincount(self.item).astype(float), _local(self.item, category, n)
        alike = sums(cells.group, np.bincount(cells.cell) ** 2, n)
        discord = (size**2 - alike) / (size * (size - 1))
        return _Rows(self.item, self.judges.position, category, size, discord)

    def only(self, items: Mask) -> "RatedItems":
        """The ratings of some of the items."""
        if items.all():
            return self
        rows, group = items[self.item], self.ids[self.group]
        ratings = self.item[rows], self.judge[rows], self.category[rows]
        return rated_items(group, self.case, *ratings, self.values)

    def unseen(self, a: Any, b: Any) -> _Rows:
        """An item for each group, on which the judges alternate between two ratings."""
        size = np.ceil(self.mean_size).astype(np.intp)
        item = np.repeat(np.arange(len(size)), size)
        judge = np.arange(len(item)) - (size.cumsum() - size)[item]
        discord = (a != b) * 2 * (size // 2) * (size - size // 2) / (size * (size - 1))
        x = np.where(judge % 2, b[item], a[item])
        return _Rows(item, judge, x, size.astype(float), discord)


def rated_items(
    group: Codes, case: Codes, item: Codes, judge: Codes, category: Codes, values: Floats
) -> RatedItems:
    """The items with two or more ratings. `group` and `case` are indexed by item."""
    pairable = np.bincount(item, minlength=len(group)) > 1
    if not pairable.all():
        rows, group, case = pairable[item], group[pairable], case[pairable]
        item, judge, category = (pairable.cumsum() - 1)[item[rows]], judge[rows], category[rows]
    ids, group = renumber(group, int(group.max(initial=0)) + 1)
    return RatedItems(ids, group, case, item, judge, category, values)


def pooled_share(group: Codes, case: Codes, values: Floats, n_groups: int, alpha: float) -> Floats:
    """The mean over items of a value in [0, 1], with limits that take cases as the unit."""
    cases, n_items = _local(group, case, n_groups), np.bincount(group, minlength=n_groups)
    mean = ratio(sums(group, values, n_groups), n_items)
    gaps = sums(cases.cell, values - mean[group], len(cases.group))
    squares = sums(cases.group, gaps**2, n_groups) * ratio(cases.n, n_items) ** 2
    low, high = beta_limits(cases.n, mean, squares, alpha)
    return np.array([mean, np.minimum(low, mean), np.maximum(high, mean)])


def _jackknife(
    rated: RatedItems,
    sums_of: Callable[[_Rows], list[Floats]],
    formula: Callable[[Floats, Any], Any],
    rows: tuple[_Rows, _Rows, _Rows],
    alpha: float,
    *,
    weight: float = 0.5,
    constant: Codes | None = None,
) -> Floats:
    """`rows` are those seen, and those added for the lower and for the upper limit.

    `formula` gets the sums, one kind a row, and each column's `constant`. The added item counts
    as `weight` times the average case. With θ̂ the plain estimate and θ the padded one, a limit is
    θ ∓ t(n − 1)·√[Σ(θ₋ᵢ − θ)² + (θ̂ − θ)²/weight], clipped to [−1, 1].
    """
    cases, (seen, *unseen) = rated.cases, (sums_of(each) for each in rows)
    if len(cases.group) < len(rated.group):
        seen = [sums(cases.cell, each, len(cases.group)) for each in seen]
    per_case, constant = np.array(seen), cases.n if constant is None else constant
    total, critical = np.add.reduceat(per_case, cases.start, axis=1), t_quantile(cases.n - 1, alpha)
    blocks = [slice(at, at + _BLOCK) for at in range(0, len(cases.group), _BLOCK)]
    moves = np.empty(len(cases.group))
    with np.errstate(invalid="ignore", divide="ignore"):
        found = [formula(total, constant)]
        for sign, item in zip((-1, 1), unseen, strict=True):
            padded = total + weight * rated.n_items / cases.n * np.array(item)
            centre = formula(padded, constant)
            for block in blocks:
                own = cases.group[block] if len(rated.ids) > 1 else slice(None)
                without = padded[:, own] - per_case[:, block]
                moves[block] = formula(without, constant[own]) - centre[own]
            variance = np.add.reduceat(moves**2, cases.start) + (found[0] - centre) ** 2 / weight
            limit = centre + sign * critical * np.sqrt(variance)
            found.append(np.where(np.isfinite(limit), limit.clip(-1, 1), sign))
    estimate = np.where(np.isfinite(found[0]), found[0], np.nan)
    return np.array([estimate, np.minimum(found[1], estimate), np.maximum(found[2], estimate)])


def _dot(a: Floats, b: Floats) -> Any:
    return np.einsum("ki,ki->i", a, b)


def categorical(rated: RatedItems, name: str, alpha: float) -> Floats:
    """Nominal alpha, Fleiss' kappa, Gwet's AC1, or for groups of two judges Cohen's kappa.

    On the unseen item of the lower limit, the judges alternate between the commonest category and
    the rarest other one. On that of the upper limit all choose the rarest, or for AC1 the
    commonest.
    """
    cells = rated.categories
    widths = np.maximum(cells.n, 2)  # a judge could always have said something else
    width, common = int(widths.max()), rated.commonest - cells.start
    others = np.arange(len(cells.group)) != rated.commonest[cells.group]
    rare = np.lexsort([rated.counts, ~others, cells.group])[cells.start] - cells.start
    rare = np.where(cells.n > 1, rare, 1)

    def sums_of(rows: _Rows) -> list[Floats]:
        n, row, depth, share = len(rows.size), rows.x, width, None
        if name == "cohen_kappa":
            row, depth = rows.judge * width + row, 2 * width
        elif name != "krippendorff_alpha":
            share = (1 / rows.size)[rows.item]
        weight = rows.size if name == "krippendorff_alpha" else np.ones(n)
        tally = np.bincount(row * n + rows.item, share, depth * n).reshape(depth, n)
        return [rows.discord * weight, weight, *tally]

    def formula(t: Floats, k: Codes) -> Any:
        chance = _dot(t[2 : 2 + width], t[-width:]) / t[1] ** 2
        if name == "gwet_ac1":
            chance = (1 - chance) / (k - 1)
        elif name == "krippendorff_alpha":
            chance = (chance * t[1] - 1) / (t[1] - 1)
        return 1 - t[0] / t[1] / (1 - chance)

    lower = rated.unseen(common, rare)
    if name == "gwet_ac1":
        rows = rated.rows, lower, rated.unseen(common, common)
        return _jackknife(rated, sums_of, formula, rows, alpha, weight=1, constant=widths)
    found = _jackknife(
        rated, sums_of, formula, (rated.rows, lower, rated.unseen(rare, rare)), alpha
    )
    return np.where(cells.n > 1, found, np.nan)


def ordered_alpha(rated: RatedItems, alpha: float, *, ranks: bool) -> Floats:
    """Krippendorff's interval alpha or, on `ranks` that are held fixed, his ordinal alpha."""

    def sums_of(rows: _Rows) -> list[Floats]:
        m, (s1, s2) = rows.size, rows.moments()
        return [(m * s2 - s1**2) / (m - 1), m, s1, s2]

    def formula(t: Floats, _: Codes) -> Any:
        return 1 - t[0] * (t[1] - 1) / (t[1] * t[3] - t[2] ** 2)

    return _jackknife(rated, sums_of, formula, _on_scale(rated, ranks=ranks), alpha)


def icc_one_way(rated: RatedItems, alpha: float) -> Floats:
    """Shrout and Fleiss' (1979) ICC(1,1), with the usual mean size where ratings are missing."""

    def sums_of(rows: _Rows) -> list[Floats]:
        m, (s1, s2) = rows.size, rows.moments()
        return [np.ones(len(m)), m, m**2, s1, s2, s1**2 / m]

    def formula(t: Floats, _: Codes) -> Any:
        n, total = t[0], t[1]
        between, within = (t[5] - t[3] ** 2 / total) / (n - 1), (t[4] - t[5]) / (total - n)
        size = (total - t[2] / total) / (n - 1)
        return (between - within) / (between + (size - 1) * within)

    return _jackknife(rated, sums_of, formula, _on_scale(rated), alpha)


def icc_two_way(rated: RatedItems, alpha: float) -> Floats:
    """Their ICC(2,1). Every judge of a group must have rated each of its items."""

    def sums_of(rows: _Rows) -> list[Floats]:
        s1, s2 = rows.moments()
        columns = np.zeros((rated.judges.n.max(), len(s1)))
        columns[rows.judge, rows.item] = rows.x
        return [np.ones(len(s1)), s2, s1**2, *columns]

    def formula(t: Floats, k: Codes) -> Any:
        n, grand = t[0], t[3:].sum(axis=0) ** 2 / (t[0] * k)
        items, judges = t[2] / k - grand, _dot(t[3:], t[3:]) / n - grand
        error = (t[1] - grand - items - judges) / ((n - 1) * (k - 1))
        items, judges = items / (n - 1), judges / (k - 1)
        return (items - error) / (items + (k - 1) * error + k * (judges - error) / n)

    return _jackknife(rated, sums_of, formula, _on_scale(rated), alpha, constant=rated.judges.n)


def _on_scale(rated: RatedItems, *, ranks: bool = False) -> tuple[_Rows, _Rows, _Rows]:
    """The ratings as numbers, an unseen dispute, and an unseen item at the far end of the scale.

    The dispute is between the commonest rating and one two steps away. With more values than a
    rating scale has, it is between the mean and a value 1.5 standard deviations away.
    """
    cells, counts = rated.categories, rated.counts
    values, own = rated.values[cells.code], cells.group
    low, high = values[cells.start], values[cells.start + cells.n - 1]
    total = np.add.reduceat(counts, cells.start)

    def mean(per_cell: Any) -> Floats:
        return np.asarray(np.add.reduceat(per_cell * counts, cells.start) / total)

    points = cells.n <= SCALE_POINTS
    usual = np.where(points, values[rated.commonest], mean(values))
    pass_fail = (cells.n == 2) & (low == 0) & (high == 1)
    steps = np.where(pass_fail, 1, 2 * ratio(high - low, cells.n - 1))
    reach = np.where(points, steps, 1.5 * np.sqrt(mean((values - usual[own]) ** 2)))
    down = usual >= (low + high) / 2
    other = np.where(down, usual - reach, usual + reach)
    far = np.where(down, np.minimum(low, other), np.maximum(high, other))
    if ranks:
        x = (2 * counts.cumsum() - counts - 2 * (total.cumsum() - total)[own]) / total[own]
        a, b, c = (mean(np.sign(each[own] - values) + 1) for each in (usual, other, far))
    else:  # centred and scaled, which keeps the sums' rounding small
        x = ratio(values - usual[own], (high - low)[own])
        a, b, c = (ratio(each - usual, high - low) for each in (usual, other, far))
    x = np.where(cells.n[own] > 1, x, np.nan)
    return rated.rows._replace(x=x[cells.cell]), rated.unseen(a, b), rated.unseen(c, c)


def effective_size(size: Floats, agreement: Floats) -> Floats:
    """Kish's number of unrelated judges that are worth as much as `size` who agree this well.

    Examples
    --------
    >>> effective_size(np.array(3), np.array([0.5, -0.1, 1.0]))
    array([1.5, 1. , 3. ])
    """
    return np.asarray(size / (1 + (size - 1) * np.maximum(agreement[[0, 2, 1]], 0)))


def dawid_skene(
    item: Codes, judge: Codes, category: Codes, weight: Floats, *, prior: float = 1.0
) -> Floats:
    """Dawid and Skene's (1979) probability of each true category, as items × categories.

    Every item needs a rating. EM starts from the shares of the votes. A `prior` of 1 credits each
    judge with one right rating and half of every kind per category, so that a few items can't make
    a judge infallible. With 0 it is the paper's maximum likelihood.
    """
    n_judges, width = int(judge.max()) + 1, int(category.max()) + 1
    said = sparse.csr_array(
        (weight, (item, judge * width + category)), (int(item.max()) + 1, n_judges * width)
    )
    belief = said @ np.tile(np.eye(width), (n_judges, 1))
    belief /= belief.sum(axis=1, keepdims=True)
    credit = prior * (0.5 + np.eye(width)) + 1e-100
    for _ in range(500):
        tally = np.asarray(said.T @ belief)
        confusion = tally.reshape(n_judges, width, width) + credit  # judge × said × true
        confusion /= confusion.sum(axis=1, keepdims=True)
        evidence = said @ np.log(confusion).reshape(-1, width)
        shares = belief.sum(axis=0) + prior + 1e-100
        before, belief = belief, special.softmax(evidence + np.log(shares), axis=1)
        if np.abs(belief - before).max() < 1e-6:
            break
    return np.asarray(belief)
