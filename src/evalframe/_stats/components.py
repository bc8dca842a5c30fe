"""How much runs vary, and how that splits between and within cases, one value per group."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from evalframe._stats.cases import Cases, Floats, Runs, ratio, t_quantile
from evalframe._stats.means import (
    Limits,
    beta_limits,
    between_squares,
    rerun_df,
    rerun_variance,
    within_variance,
)


def standard_deviation(cases: Cases) -> Floats:
    """The standard deviation (ddof 1) of all runs, as pandas gives it."""
    pooled = ratio(cases.total(cases.mean * cases.count), cases.runs)
    squares = cases.squares + cases.count * (cases.mean - pooled[cases.group]) ** 2
    return np.sqrt(ratio(_beyond_rounding(cases.total(squares), cases), cases.runs - 1))


def components(cases: Cases) -> tuple[Floats, Floats, Floats]:
    """The variance between cases, the variance within them, and the former's share (ICC)."""
    within = _beyond_rounding(within_variance(cases), cases)
    among = _beyond_rounding(cases.variance, cases)
    between = np.maximum(among - within * cases.average(1 / cases.count), 0)
    return between, within, ratio(between, between + within)


def _beyond_rounding(variance: Floats, cases: Cases) -> Floats:
    """The mean of 0.1, 0.1 and 0.1 is not 0.1, which must not pass for variation."""
    return np.where(variance <= (1e-12 * cases.estimate) ** 2, 0, variance)


def _log_limits(
    variance: Floats, error: Floats, df: ArrayLike, n: ArrayLike, alpha: float
) -> Limits:
    """Limits for a variance with the relative standard `error`, stretched upward for skew."""
    half = t_quantile(df, alpha) * error
    variance = np.where(variance > 0, variance, np.nan)
    with np.errstate(over="ignore"):
        return variance * np.exp(-half), variance * np.exp(half * (1 + ratio(5, np.sqrt(n))))


def _mean_square_limits(cases: Cases, squares: Floats, df: ArrayLike, alpha: float) -> Limits:
    """Limits for the mean of per-case `squares`, no narrower than normal data with `df` gives."""
    mean = _beyond_rounding(cases.average(squares), cases)
    error = np.sqrt(np.maximum(ratio(cases.spread(squares), cases.n * mean**2), ratio(2, df)))
    return _log_limits(mean, error, cases.n - 1, cases.n, alpha)


def total_limits(cases: Cases, alpha: float) -> Limits:
    """Approximate limits for the variance of one run on a new case."""
    squares = cases.squares / cases.count + between_squares(cases)
    return _mean_square_limits(cases, squares, cases.runs - 1, alpha)


def rerun_total_limits(runs: Runs, alpha: float) -> Limits:
    """Approximate limits for the variance of one more run on any of these same cases."""
    cases = runs.cases
    squares = replace(runs, value=(runs.value - cases.estimate[runs.group]) ** 2).cases
    total, df = _beyond_rounding(squares.estimate, cases), rerun_df(cases)
    # What normal runs would give, as a floor: few runs tend to hide their own tails.
    within = np.minimum(ratio(within_variance(cases), total), 1)
    normal = ratio(2 * within * (2 - within), df)
    error = np.sqrt(np.fmax(ratio(rerun_variance(squares), total**2), normal))
    return _log_limits(total, error, df, df, alpha)


def _repeated(cases: Cases) -> Cases:
    kept = cases.count > 1
    group, case, count = cases.group[kept], cases.case[kept], cases.count[kept]
    return Cases(cases.n_groups, group, case, cases.mean[kept], count, cases.squares[kept])


def within_limits(cases: Cases, alpha: float) -> Limits:
    """Approximate limits for the variance within a new case."""
    cases = _repeated(cases)
    own = cases.squares / (cases.count - 1)
    return _mean_square_limits(cases, own, cases.runs - cases.n, alpha)


def between_and_icc_limits(cases: Cases, alpha: float) -> tuple[Limits, Limits]:
    """Approximate limits for the variance between cases, and for its share.

    They are recovered from the limits of the two mean squares (MOVER; Zou and Donner 2008).
    """
    among, within, share = cases.variance, within_variance(cases), cases.average(1 / cases.count)
    among_low, among_high = _mean_square_limits(cases, between_squares(cases), cases.n - 1, alpha)
    within_low, within_high = within_limits(cases, alpha)
    between = among - share * within
    low = between - np.hypot(among - among_low, share * np.nan_to_num(within_high - within))
    high = between + np.hypot(among_high - among, share * np.nan_to_num(within - within_low))

    def icc(among_limit: Floats, within_limit: Floats, sign: int) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log(ratio(among_limit, among)), np.log(ratio(within_limit, within))
            odds = np.maximum(ratio(among, within) * np.exp(sign * np.hypot(*logs)) - share, 0)
        return 1 - ratio(1, 1 + odds)

    return (np.maximum(low, 0), np.maximum(high, 0)), (
        icc(among_low, within_high, -1),
        icc(among_high, within_low, 1),
    )


def binary_total_limits(rate: Limits) -> Limits:
    """Limits for p(1 - p), from those of the pass rate p."""
    low, high = rate
    nearest = np.clip(0.5, low, high)
    return np.minimum(low * (1 - low), high * (1 - high)), nearest * (1 - nearest)


def binary_within_limits(cases: Cases, alpha: float) -> Limits:
    """Limits for half the chance that two runs of a new case disagree."""
    cases = _repeated(cases)
    disagree = 2 * cases.squares / (cases.count - 1)
    scatter = np.nan_to_num(cases.spread(disagree)) * (cases.n - 1)
    low, high = beta_limits(cases.n, cases.average(disagree), scatter, alpha)
    return np.minimum(low / 2, 0.25), np.minimum(high / 2, 0.25)


def binary_icc_limits(cases: Cases, alpha: float) -> Limits:
    """Limits for the ICC of passes: a jackknife of Krippendorff's alpha with a pseudo-case.

    The runs of the pseudo-case alternate for the lower limit, and for the upper one all have
    the rarer outcome.
    """
    cases = _repeated(cases)
    runs = np.round(cases.average(cases.count))

    def parts(passes: Floats, count: Floats) -> Floats:
        return np.stack([ratio(passes * (count - passes), count - 1), passes, count - passes])

    def coefficient(totals: Floats) -> Floats:
        disagreement, passes, failures = totals
        return 1 - ratio(disagreement * (passes + failures - 1), passes * failures)

    own = parts(np.round(cases.mean * cases.count), cases.count.astype(float))
    totals = np.stack([cases.total(part) for part in own])
    mostly_pass, critical = totals[1] >= totals[2], t_quantile(cases.n - 1, alpha)

    def limit(passes: Floats, sign: int) -> Floats:
        padded = totals + parts(passes, runs)
        centre = coefficient(padded)
        left_out = coefficient(padded[:, cases.group] - own) - centre[cases.group]
        variance = cases.total(left_out**2) + np.nan_to_num(coefficient(totals) - centre) ** 2
        return np.clip(np.nan_to_num(centre + sign * critical * np.sqrt(variance), nan=sign), 0, 1)

    alternating = np.where(mostly_pass, np.ceil(runs / 2), np.floor(runs / 2))
    return limit(alternating, -1), limit(np.where(mostly_pass, 0, runs), 1)
