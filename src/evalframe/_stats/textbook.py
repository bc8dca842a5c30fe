"""The usual intervals for a mean, for those who must cite one. `fixed` marks reruns."""

from typing import Any

import numpy as np
from scipy import special

from evalframe._stats.cases import Cases, Floats, Mask, Runs, ratio, t_quantile
from evalframe._stats.means import Limits, rerun_df, rerun_size, rerun_variance


def t_limits(cases: Cases, fixed: Mask, alpha: float) -> Limits:
    """Student's t on the case means, or with the variance within cases."""
    variance = np.where(fixed, rerun_variance(cases), ratio(cases.variance, cases.n))
    half = t_quantile(np.where(fixed, rerun_df(cases), cases.n - 1), alpha) * np.sqrt(variance)
    return cases.estimate - half, cases.estimate + half


def wilson_limits(cases: Cases, fixed: Mask, alpha: float) -> Limits:
    """Wilson's (1927) score interval, where n counts cases, or runs."""
    n, z = np.where(fixed, rerun_size(cases), cases.n), special.ndtri(1 - alpha / 2)
    return wilson(cases.estimate, n, -z), wilson(cases.estimate, n, z)


def wilson(rate: Any, n: Any, z: float) -> Any:
    """One of Wilson's limits: the lower one for a negative `z`."""
    return (n * rate + z**2 / 2 + z * (n * rate * (1 - rate) + z**2 / 4) ** 0.5) / (n + z**2)


def bootstrap_limits(
    runs: Runs, fixed: Mask, alpha: float, n_resamples: int, rng: np.random.Generator
) -> Limits:
    """The percentile bootstrap, which draws whole cases, or the runs within each case."""
    cases, limits = runs.cases, np.full((2, runs.n_groups), np.nan)
    # Values are sorted, so that the order of the rows does not change a seeded result.
    values = runs.value[np.lexsort((runs.value, runs.cell))] if fixed.any() else runs.value
    case_ends, run_ends = np.cumsum(cases.n), np.cumsum(cases.runs)
    for group in np.flatnonzero(cases.n > 1):
        own = slice(case_ends[group] - cases.n[group], case_ends[group])
        if fixed[group] and cases.runs[group] > cases.n[group]:
            pool = values[run_ends[group] - cases.runs[group] : run_ends[group]]
            strata = cases.count[own]
        else:
            pool, strata = np.sort(cases.mean[own]), cases.n[group : group + 1]
        means = _resampled_means(pool, strata.tolist(), n_resamples, rng)
        limits[:, group] = np.quantile(means, [alpha / 2, 1 - alpha / 2])
    return limits[0], limits[1]


def _resampled_means(
    pool: Floats, strata: list[int], n_resamples: int, rng: np.random.Generator
) -> Floats:
    means = np.zeros(n_resamples)
    for stratum in np.split(pool, np.cumsum(strata)[:-1]):
        batch = max(1, 2**20 // len(stratum))  # keeps memory flat
        for start in range(0, n_resamples, batch):
            part = means[start : start + batch]
            part += rng.choice(stratum, (len(part), len(stratum))).mean(axis=1)
    return means / len(strata)
