"""Intervals for a mean, one per group. Cases are the sampling unit (Miller 2024).

Most add a fraction of an unseen case, so that a sample with no failure keeps some width.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from evalframe._stats.cases import Cases, Floats, Mask, Runs, ratio, t_quantile

Limits = tuple[Floats, Floats]


def choose(where: Mask, chosen: Limits, otherwise: Limits) -> Limits:
    """`np.where` for both limits."""
    return np.where(where, chosen[0], otherwise[0]), np.where(where, chosen[1], otherwise[1])


def beta_limits(
    n: ArrayLike,
    mean: Floats,
    squares: Floats,
    alpha: float,
    *,
    weight: ArrayLike = 1.0,
) -> Limits:
    """Limits for the mean of `n` values in [0, 1], with a pseudo-case of `weight` at each end.

    At weight 1 this is a two-moment form of Gaffke's (2005) bound, and Clopper-Pearson for
    values that are all 0 or 1.

    Examples
    --------
    >>> np.round(beta_limits(10, np.array(0.5), np.array(2.5), 0.05), 3)
    array([0.187, 0.813])
    """
    n, weight = np.asarray(n), np.asarray(weight)

    def limit(end: float, level: float) -> Floats:
        centre = (n * mean + weight * end) / (n + weight)
        scatter = squares + n * (mean - centre) ** 2 + weight * (end - centre) ** 2
        variance = scatter / ((n + weight) * (n + weight + 1))
        size = ratio(centre * (1 - centre), variance) - 1
        # SciPy's inverse is slow and unreliable for huge shapes, where the beta is normal.
        normal = centre + special.ndtri(level) * np.sqrt(variance)
        size = np.where((size < 1e9) & (variance > 1e-24), size, np.nan)
        beta = special.betaincinv(centre * size, (1 - centre) * size, level)
        return np.asarray(np.where(np.isnan(beta), np.clip(normal, 0, 1), beta))

    return limit(0, alpha / 2), limit(1, 1 - alpha / 2)


def score_limits(cases: Cases, kinds: NDArray[np.str_], alpha: float) -> Limits:
    """Limits for the mean over new cases of a score in [0, 1].

    The pseudo-cases stand at the ends of the scale, since tight scores give no sign of a crash.
    """
    mean, variance = cases.estimate, np.nan_to_num(cases.variance)
    weight = np.where((kinds == "binary") | (cases.n == 1), 1, 0.5)
    return beta_limits(cases.n, mean, variance * (cases.n - 1), alpha, weight=weight)


def between_squares(cases: Cases) -> Floats:
    """Each case's squared distance from its group's mean, scaled so that they average to s²."""
    unbias = ratio(cases.n, cases.n - 1)[cases.group]
    return (cases.mean - cases.estimate[cases.group]) ** 2 * unbias


def rerun_variance(cases: Cases) -> Floats:
    """The variance of the estimate if these same cases ran again.

    A case with one run shows no variance of its own, so its distance from the mean stands in.
    """
    own = ratio(cases.squares, cases.count * (cases.count - 1))
    return ratio(cases.total(np.where(cases.count > 1, own, between_squares(cases))), cases.n**2)


def rerun_step(cases: Cases) -> Floats:
    """The most that one run can move the estimate, as a share of the scale."""
    return ratio(1, cases.n * cases.least(cases.count))


def rerun_size(cases: Cases) -> Floats:
    """The number of equally weighted runs that would be as precise as these."""
    return ratio(cases.n**2, cases.total(1 / cases.count))


def rerun_df(cases: Cases) -> Floats:
    """The degrees of freedom of `rerun_variance`."""
    return np.asarray(cases.runs - cases.n + np.maximum(cases.total(cases.count == 1) - 1, 0))


def rerun_rate_limits(
    mean: Floats, variance: Floats, step: Floats, size: Floats, alpha: float
) -> Limits:
    """Limits for the pass rate of fixed cases: a padded normal interval within Clopper-Pearson.

    It is mean ± z·√(variance + 3·step²). A `variance` of NaN leaves Clopper-Pearson alone.
    """
    low, high = beta_limits(size, mean, size * mean * (1 - mean), alpha)
    half = special.ndtri(1 - alpha / 2) * np.sqrt(variance + 3 * step**2)
    return np.fmax(low, mean - half), np.fmin(high, mean + half)


def rerun_score_limits(cases: Cases, kinds: NDArray[np.str_], alpha: float) -> Limits:
    """Limits for the mean of a score in [0, 1] if these same cases ran again.

    Unless it is binary, they are mean ± t·√(variance + step²). If no case was repeated, they are
    those for new cases.
    """
    mean, step, repeated = cases.estimate, rerun_step(cases), cases.runs > cases.n
    variance = np.where(repeated, rerun_variance(cases), np.nan)
    half = t_quantile(rerun_df(cases), alpha) * np.sqrt(variance + step**2)
    padded = np.maximum(mean - half, 0), np.minimum(mean + half, 1)
    return choose(
        kinds == "binary",
        rerun_rate_limits(mean, variance, step, rerun_size(cases), alpha),
        choose(repeated, padded, score_limits(cases, kinds, alpha)),
    )


def within_variance(cases: Cases) -> Floats:
    """The pooled variance among the runs of a case."""
    return ratio(cases.total(cases.squares), cases.runs - cases.n)


def positive_limits(cases: Cases, alpha: float) -> Limits:
    """Limits for the mean over new cases of a time or cost: t on the log scale."""
    n, mean = cases.n, cases.estimate
    # Case means can tie by chance while their runs vary, as with small counts.
    tied = cases.variance <= (1e-12 * mean) ** 2
    variance = np.where(tied, n * rerun_variance(cases), cases.variance)
    critical = t_quantile(n - 1, alpha)

    def limit(end: Floats, sign: int) -> Floats:
        centre = (n * mean + end / 2) / (n + 0.5)
        scatter = (n - 1) * variance + n * (mean - centre) ** 2 + (end - centre) ** 2 / 2
        return _log_limit(centre, sign * critical * np.sqrt(ratio(scatter, n**2 - 0.25)))

    far = np.maximum(cases.most(cases.mean), mean + 4 * np.sqrt(variance))
    return limit(cases.least(cases.mean), -1), limit(far, 1)


def rerun_positive_limits(cases: Cases, alpha: float) -> Limits:
    """Limits for the mean time or cost if these same cases ran again.

    The upper limit adds half a run that lies four standard deviations above its case's mean.
    """
    mean, variance = cases.estimate, rerun_variance(cases)
    # Satterthwaite's degrees of freedom, since the slowest cases carry most of the variance.
    shares = np.nan_to_num(ratio(cases.squares, cases.count * (cases.count - 1)))
    effective = ratio(cases.total(shares) ** 2, cases.total(shares**2 / (cases.count + 1))) - 2
    critical = t_quantile(np.fmin(np.maximum(effective, 1), rerun_df(cases)), alpha)
    jump = 4 * np.sqrt(variance / rerun_size(cases))
    limits = (
        _log_limit(mean, -critical * np.sqrt(variance)),
        _log_limit(mean + jump / 2, critical * np.sqrt(variance + jump**2 / 2)),
    )
    return choose(cases.runs > cases.n, limits, positive_limits(cases, alpha))


def _log_limit(centre: Floats, offset: Floats) -> Floats:
    with np.errstate(over="ignore"):  # two wild cases at a high confidence level: unbounded
        return np.where(centre == 0, offset, centre * np.exp(ratio(offset, centre)))


# The usual intervals, for those who must cite one. `fixed` marks the groups that are run again.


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
