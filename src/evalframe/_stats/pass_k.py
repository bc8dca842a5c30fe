"""The chance that k fresh runs of a case all pass (Yao et al. 2024), for each group and k."""

import numpy as np
from numpy.typing import ArrayLike

from evalframe._stats.cases import Cases, Codes, Floats, Mask, ratio, renumber
from evalframe._stats.means import Limits, beta_limits, choose, rerun_rate_limits


def all_pass(passes: ArrayLike, runs: ArrayLike, ks: Codes) -> Floats:
    """C(passes, k) / C(runs, k), with a row per case and a column per k.

    Unbiased, unlike ``(passes / runs) ** k``. NaN where a case has fewer than k runs.

    Examples
    --------
    >>> all_pass([4, 1], [5, 1], np.array([1, 2]))
    array([[0.8, 0.6],
           [1. , nan]])
    """
    drawn = np.arange(min(ks.max(), np.max(runs, initial=0) + 1))
    chances = ratio(np.subtract.outer(passes, drawn).clip(0), np.subtract.outer(runs, drawn))
    return np.cumprod(chances, axis=1, dtype=np.float64)[:, np.minimum(ks, len(drawn)) - 1]


def pass_all(
    cases: Cases,
    ks: Codes,
    *,
    fixed: Mask,
    one_case: Mask,
    alpha: float,
    cluster: Codes | None = None,
) -> tuple[Floats, Limits, Codes]:
    """The estimate, its limits and the number of cases with k runs, as (groups, ks) arrays.

    Cases with the same `cluster` are variants. Each has its own k runs, and together they count
    as one case.
    """
    group, runs = cases.group, cases.count
    passes, copies = np.rint(cases.mean * runs).astype(np.intp), np.ones_like(runs)
    if cluster is None:  # cases with the same record are handled once, however many there are
        width = int(runs.max(initial=0)) + 1
        record = (group * width + runs) * width + passes
        records, position = renumber(record, cases.n_groups * width**2)
        group, runs, passes = records // width**2, records // width % width, records % width
        copies = np.bincount(position, minlength=len(records))
    usable = runs[:, None] >= ks

    def together(values: ArrayLike) -> Floats:
        """For each case, the sum over its cluster."""
        own = np.where(usable, values, 0.0)
        if cluster is None:
            return own
        out = np.zeros_like(own)
        np.add.at(out, cluster, own)
        return out[cluster]

    share = ratio(1, together(1))

    def total(values: ArrayLike) -> Floats:
        out = np.zeros((cases.n_groups, len(ks)))
        np.add.at(out, group, np.where(usable, np.multiply(copies[:, None] * share, values), 0))
        return out

    own, n = all_pass(passes, runs, ks), np.rint(total(1))
    estimate = np.minimum(ratio(total(own), n), 1)  # shares add up to 1 only within rounding
    limits = beta_limits(n, estimate, total((together(own) * share - estimate[group]) ** 2), alpha)

    if fixed.any():
        # A case is worth at least runs / k independent tries (Hoeffding 1963), and the
        # jackknife errs on the high side of its variance (Efron and Stein 1981).
        tries, fails = runs[:, None] / ks, (runs - passes)[:, None]
        jackknife = passes[:, None] * (all_pass(passes - 1, runs - 1, ks) - own) ** 2
        jackknife += fails * (all_pass(passes, runs - 1, ks) - own) ** 2
        jackknife *= 1 - 1 / runs[:, None]
        distance = (own - estimate[group]) ** 2 * ratio(n, n - 1)[group]
        variance = total(share * np.where(tries > 1, jackknife, distance))
        variance = np.where(total(tries > 1) > 0, ratio(variance, n**2), np.nan)
        fewest = np.full(n.shape, np.inf)
        np.minimum.at(fewest, group, np.where(usable, tries / share, np.inf))
        step, size = ratio(1 / fewest, n), ratio(n**2, total(share / tries))
        rerun = rerun_rate_limits(estimate, variance, step, size, alpha)
        limits = choose(fixed[:, None], rerun, limits)

    if (fixed & one_case).any():
        rate = cases.estimate
        low, high = beta_limits(cases.runs, rate, cases.runs * rate * (1 - rate), alpha)
        powers = low[:, None] ** ks, high[:, None] ** ks
        limits = choose((fixed & one_case)[:, None], powers, limits)
    return estimate, limits, n.astype(np.intp)
