"""The difference between two models' means, with its interval and p-value.

Bounded scores come scaled to [0, 1]. Each interval leaves out 0 exactly when p < α.
"""

from math import exp, hypot, inf, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from evalframe._stats import clusters, sequential
from evalframe._stats.cases import Cases, Codes, Floats
from evalframe._stats.means import rerun_variance, wilson

# The weight of each pseudo-case, by kind of value.
PSEUDO_WEIGHT = {"binary": 1.0, "graded": 0.125, "smooth": 0.125, "unbounded": 0.5}
# Relative differences below this come from the order in which floats were added up.
ROUNDING = 1e-12


class Difference(NamedTuple):
    """The first mean minus the second."""

    estimate: float
    low: float
    high: float
    p_value: float
    method: str


class Moments(NamedTuple):
    """All that the paired methods need to know of the per-case differences."""

    n: int
    mean: float
    variance: float  # ddof 0
    lowest: float
    highest: float


def moments(a: Floats, b: Floats) -> Moments:
    """Summarise the differences between two models' means on the same cases."""
    d = a - b
    n, mean, lowest, highest = len(d), float(d.mean()), float(d.min()), float(d.max())
    if max(-lowest, highest) <= ROUNDING * np.abs(a).max():
        return Moments(n, 0, 0, 0, 0)
    d -= mean
    return Moments(n, mean, float(d @ d) / n, lowest, highest)


def paired(d: Moments, kind: str, alpha: float) -> Difference:
    """The difference on new cases like these.

    Scores get a pseudo-case on either side. For pass rates that is Bonett and Price (2012) on
    case means, with a continuity term added. Half the weight for repeated cases would add power,
    but covers too little where repetitions nearly always agree.

    Examples
    --------
    >>> paired(moments(np.ones(8), np.ones(8)), "binary", 0.05).high  # doctest: +ELLIPSIS
    0.277...
    """
    if kind == "unbounded":
        return _paired_unbounded(d, alpha)
    weight, binary = PSEUDO_WEIGHT[kind], kind == "binary"
    biggest = max(-d.lowest, d.highest)
    reach = min(1, 2.5 * biggest) if kind == "smooth" and biggest > 0 else 1
    total, square = d.n + 2 * weight, d.variance + d.mean**2
    centre = d.n * d.mean / total
    se = sqrt(((d.n * square + 2 * weight * reach**2) / total - centre**2) / total)
    continuity = square**2 / total if binary else 0
    df = inf if binary else max(d.n - 1, 1)
    half = _critical(df, alpha) * se + continuity
    p_value = _p_value(df, max(abs(centre) - continuity, 0), se)
    low, high = max(centre - half, -1), min(centre + half, 1)
    return Difference(d.mean, low, high, p_value, f"paired, {kind}")


def _paired_unbounded(d: Moments, alpha: float) -> Difference:
    """A t-interval in which each limit allows for half an unseen case far out on its own side.

    The larger model has the longer tail, so that side reaches further. Each pseudo-case lies at
    or beyond 0, which keeps a few equal differences from passing for certainty.

    In simulation, the paired t-interval and the method for smooth scores covered too little.
    Combining the two models' own intervals covered enough, but loses the pairing when cases differ
    far more than models do.
    """
    method, weight = "paired, unbounded", PSEUDO_WEIGHT["unbounded"]
    if d.n < 2:
        return Difference(d.mean, -inf, inf, 1, method)
    sd, total = sqrt(d.variance * d.n / (d.n - 1)), d.n + weight
    below, above = (4, 5) if d.mean >= 0 else (5, 4)
    ends = min(d.lowest, d.mean - below * sd, 0), max(d.highest, d.mean + above * sd, 0)
    limits, p_values = [], []
    for side, end in zip((-1, 1), ends, strict=True):
        centre = (d.n * d.mean + weight * end) / total
        squares = d.n * (d.variance + (d.mean - centre) ** 2) + weight * (end - centre) ** 2
        se = sqrt(squares / (total * (total - 1)))
        limits.append(centre + side * _critical(d.n - 1, alpha) * se)
        p_values.append(_p_value(d.n - 1, max(-side * centre, 0), se))
    return Difference(d.mean, limits[0], limits[1], min(p_values), method)


def clustered(
    found: Difference, differences: Cases, cluster: Codes, alpha: float, *, bounded: bool
) -> Difference:
    """The wider of an ordinary interval and Student's t over the clusters of the cases.

    Where scores differ in only a few clusters, the sample may lack one in which they differ
    throughout. Up to half of such a cluster is added to the variance.
    """
    values = clusters.pseudo_values(differences, cluster)
    method, n = f"{found.method}, clustered", int(values.n[0])
    if n < 2:
        return Difference(found.estimate, nan, nan, 1, method)
    se, limit = sqrt(values.variance[0] / n), inf
    if bounded:
        tied = clusters.share_without(differences, cluster, np.abs(differences.mean) > ROUNDING)
        se, limit = hypot(se, tied[0] ** 2 / (2 * n)), 1
    half, p_value = _critical(n - 1, alpha) * se, _p_value(n - 1, abs(found.estimate), se)
    low = max(min(found.low, found.estimate - half), -limit)
    high = min(max(found.high, found.estimate + half), limit)
    return Difference(found.estimate, low, high, max(found.p_value, p_value), method)


def stopped(differences: Floats, alpha: float) -> Difference:
    """The difference by the bets of `until`, which holds however the run was stopped."""
    values, ones = (differences + 1) / 2, np.ones(len(differences))
    group, even = np.zeros(len(values), dtype=np.intp), np.array([0.5])
    wealth = max(sequential.log_wealth(group, x, ones, even)[0] for x in (values, 1 - values))
    low, high = (2 * float(end[0]) - 1 for end in sequential.mean_limits(group, values, 1, alpha))
    estimate, p_value = float(differences.mean()), min(1, 2 * exp(-max(wealth, 0)))
    return Difference(estimate, min(low, estimate), max(high, estimate), p_value, sequential.METHOD)


def stopped_rerun(a: Cases, b: Cases, alpha: float) -> Difference:
    """The same for runs that can't be paired: as if they had differed as widely as they can."""
    estimate, n = float(a.estimate[0] - b.estimate[0]), int(min(a.runs[0], b.runs[0]))
    # So many are 1, at most one lies between, and the others are -1.
    shares = np.clip(n * (estimate + 1) / 2 - np.arange(n), 0, 1)
    return stopped(2 * shares - 1, alpha)._replace(estimate=estimate)


def rerun(a: Cases, b: Cases, kind: str, alpha: float) -> Difference:
    """The difference on these same cases run again. `a` and `b` each hold one model.

    Two models' runs of a case are not paired, so with one case this is a two-sample method.
    The squared standard error is the two models' `rerun_variance`, plus the square of what one
    unseen run at `rerun_reach` would move. The degrees of freedom are Satterthwaite's, or infinite
    for passes.
    """
    n, d = len(a.mean), moments(a.mean, b.mean)
    if n == 1 and kind == "binary":
        return _newcombe(a.mean[0], int(a.count[0]), b.mean[0], int(b.count[0]), alpha)
    if n > 1 and min(a.count.max(), b.count.max()) == 1:
        # Nothing shows how a case varies from run to run. The spread across cases bounds that.
        return paired(d, kind, alpha)
    method = "welch, padded" if n == 1 else f"fixed cases, {kind}"
    if kind == "unbounded" and min(a.runs[0], b.runs[0]) == 1:
        return Difference(d.mean, -inf, inf, 1, method)

    noise = np.nan_to_num([rerun_variance(each)[0] for each in (a, b)])
    reach = rerun_reach([a, b], kind)
    se = sqrt(noise.sum() + (reach / (n * min(a.count.min(), b.count.min()))) ** 2)
    dfs = np.maximum([a.runs[0] - n, b.runs[0] - n], 1)
    df = noise.sum() ** 2 / (noise**2 / dfs).sum() if (noise**2).any() else dfs.min()
    df = inf if kind == "binary" else df
    half, limit = _critical(df, alpha) * se, inf if kind == "unbounded" else 1
    low, high = max(d.mean - half, -limit), min(d.mean + half, limit)
    return Difference(d.mean, low, high, _p_value(df, abs(d.mean), se), method)


def rerun_reach(models: list[Cases], kind: str) -> float:
    """How far from its case's mean one unseen run is allowed to lie."""
    if kind in ("binary", "graded"):
        return sqrt(3) if kind == "binary" else 1
    size = max(float(np.abs(each.mean).max()) for each in models)
    sd = max(sqrt(each.squares.sum() / max((each.count - 1).sum(), 1)) for each in models)
    varies = sd > ROUNDING * size
    if kind == "smooth":
        return min(1, 3 * sd) if varies else 1
    return 3 * sd if varies else size


def _newcombe(rate_a: float, n_a: int, rate_b: float, n_b: int, alpha: float) -> Difference:
    """Newcombe's (1998) hybrid of two Wilson intervals, for independent runs.

    It is too eager: it tells 2 of 2 from 0 of 2. So the "N − 1" chi-squared test, with the
    continuity correction of Hauck and Anderson (1986), must agree before 0 is left out. By exact
    enumeration, equal models then get a verdict in at most 4.9% of studies, at every size from 2
    to 100 runs each.
    """
    estimate = float(rate_a - rate_b)
    gap, sign = abs(estimate), 1 if estimate >= 0 else -1

    def margin(z: float, side: int) -> float:
        return hypot(
            wilson(rate_a, n_a, side * z) - rate_a, wilson(rate_b, n_b, -side * z) - rate_b
        )

    pooled, n = (rate_a * n_a + rate_b * n_b) / (n_a + n_b), n_a + n_b
    clear = gap - 0.5 / min(n_a, n_b)
    variance = pooled * (1 - pooled) * n**2 / (n_a * n_b * (n - 1))
    z = clear / sqrt(variance) if clear > ROUNDING else 0
    if z and margin(z, -sign) > gap:
        z = optimize.brentq(lambda z: margin(z, -sign) - gap, 0, z)
    critical, p_value = _critical(inf, alpha), _p_value(inf, z, 1)
    low, high = estimate - margin(critical, -1), estimate + margin(critical, 1)
    if p_value >= alpha:
        low, high = min(low, 0), max(high, 0)
    return Difference(estimate, low, high, p_value, "newcombe")


def _critical(df: float, alpha: float) -> float:
    return float(special.stdtrit(df, 1 - alpha / 2))


def _p_value(df: float, distance: float, se: float) -> float:
    if distance == 0:
        return 1
    return float(2 * special.stdtr(df, -distance / se)) if se > 0 else 0
