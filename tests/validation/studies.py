"""Simulated studies of one model whose true figures are known, and their scoring.

A frame holds many studies side by side, told apart by the column `study`.
"""

import zlib
from functools import cache

import numpy as np
import pandas as pd
from scipy import special, stats

from tests.validation.page import markdown_table


def seeded(*scenario):
    """A generator of its own for each scenario, so that a subset gives the same figures."""
    return np.random.default_rng(zlib.crc32(repr(scenario).encode()))


def frame_of(counts, name, values):
    """Trials, from the runs of each (study, case) and the values in that order."""
    study, case = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), axis=1)
    return pd.DataFrame({"study": study, "case": case, name: np.ravel(values)})


def repetitions_of(rng, shape, design):
    if design == "random":
        return rng.choice([1, 1, 2, 3, 5, 20], shape)
    return np.full(shape, design)


def case_rates(rng, shape, rate, icc):
    """Each case's true pass rate. With "trap", half of all failures come from hopeless cases."""
    if icc == "trap":
        hopeless = (1 - rate) / 2
        return np.where(rng.random(shape) < hopeless, 0, rate / (1 - hopeless))
    if icc == 0:
        return np.full(shape, rate)
    return rng.beta(rate * (1 / icc - 1), (1 - rate) * (1 / icc - 1), shape)


def pass_studies(rng, studies, n, design, rate, icc):
    """The trials, and each case's passes, runs and true rate. "hard" reruns hard cases more."""
    rates = case_rates(rng, (studies, n), rate, icc)
    hard = np.where(rates < rate, 12, 2)
    counts = hard if design == "hard" else repetitions_of(rng, rates.shape, design)
    passed = rng.random(counts.sum()) < rates.ravel().repeat(counts.ravel())
    passes = np.add.reduceat(passed, counts.cumsum() - counts.ravel(), dtype=int)
    return frame_of(counts, "passed", passed), passes.reshape(counts.shape), counts, rates


def _rating(*shares):
    return lambda z, odd: 1.0 + np.searchsorted(special.ndtri(np.cumsum(shares)), z)


# A shape maps a standard normal, and whether the case is one of an odd 5%, to a value.
SCORES = {
    "tight": lambda z, odd: 0.8 + 0.02 * z,
    "middling": lambda z, odd: special.expit(0.8 * z),
    "high": lambda z, odd: special.expit(2.5 + z),
    "U-shaped": lambda z, odd: special.expit(1 + 3 * z),
    "ceiling": lambda z, odd: np.clip(1.1 + 0.25 * z, 0, 1),
}
RATINGS = {
    "rating, middling": _rating(0.1, 0.2, 0.4, 0.2),
    "rating, mostly 5": _rating(0.02, 0.03, 0.05, 0.2),
    "rating, mostly 4": _rating(0.001, 0.009, 0.07, 0.85),
    "rating, polarised": _rating(0.12, 0.02, 0.02, 0.04),
}
LOGNORMALS = {
    f"lognormal {sigma}": lambda z, odd, sigma=sigma: np.exp(sigma * z) for sigma in (0.3, 0.6, 1)
}
LATENCIES = LOGNORMALS | {"exponential": lambda z, odd: 0.2 - special.log_ndtr(-z)}
SHAPES = {
    **SCORES,
    **RATINGS,
    **LATENCIES,
    "crashes": lambda z, odd: np.where(odd, 0, np.minimum(0.9 + 0.02 * z, 1)),
    "spikes": lambda z, odd: np.exp(0.3 * z) * np.where(z > 1.645, 4, 1),
    "slow cases": lambda z, odd: np.exp(0.3 * z) * np.where(odd, 4, 1),
}


def scale_of(shape):
    if shape in RATINGS:
        return 1, 5
    return (0, 1) if shape in SCORES or shape == "crashes" else (0, np.inf)


def _normal_grid(size):
    return special.ndtri((np.arange(size) + 0.5) / size)


@cache
def population(shape):
    """Equally likely values of one run on a new case."""
    z, odd = np.meshgrid(_normal_grid(50_000), np.arange(20) == 0)
    return np.sort(SHAPES[shape](z, odd), axis=None)


def latent_studies(rng, studies, n, design, shape, icc, *, same_cases=False):
    """Trials with the column `value`, and each case's latent effect.

    With `same_cases`, all studies rerun one set of cases.
    """
    drawn = (1 if same_cases else studies, n)
    effects = np.sqrt(icc) * rng.standard_normal(drawn)
    parts = effects, rng.random(drawn) < 0.05, repetitions_of(rng, drawn, design)
    effect, odd, counts = (np.broadcast_to(part, (studies, n)) for part in parts)
    each = counts.ravel()
    z = effect.ravel().repeat(each) + np.sqrt(1 - icc) * rng.standard_normal(each.sum())
    return frame_of(counts, "value", SHAPES[shape](z, odd.ravel().repeat(each))), effects


def reruns_of(effects, shape, icc, size=4000):
    """Equally likely values of a run, with a row for each of the cases with these effects."""
    return SHAPES[shape](effects.reshape(-1, 1) + np.sqrt(1 - icc) * _normal_grid(size), False)


def case_means(trials, n):
    """The case means of the column `value`, with a row per study."""
    cell = trials["study"].to_numpy() * n + trials["case"].to_numpy()
    return (np.bincount(cell, trials["value"]) / np.bincount(cell)).reshape(-1, n)


def limits_of(table):
    return table["ci_low"].to_numpy(), table["ci_high"].to_numpy()


def covered(limits, truth):
    """Whether each interval holds the truth. A missing interval does not."""
    return (limits[0] <= truth + 1e-12) & (truth - 1e-12 <= limits[1])


def outcome(name, limits, truth):
    """One method's coverage and mean width in one scenario."""
    width = np.subtract(limits[1], limits[0])
    finite = width[np.isfinite(width)]
    return {
        name: covered(limits, truth).mean(),
        f"{name} width": finite.mean() if len(finite) else np.nan,
    }


def clt_limits(means):
    half = stats.norm.ppf(0.975) * means.std(axis=1, ddof=1) / np.sqrt(means.shape[1])
    return means.mean(axis=1) - half, means.mean(axis=1) + half


def bootstrap_limits(rng, means):
    """The percentile bootstrap over cases: the first 500 studies, with 499 resamples."""
    n = means.shape[1]
    shares = rng.multinomial(n, np.full(n, 1 / n), 499).T / n
    resampled = np.sort(means[:500] @ shares, axis=1)
    return resampled[:, 12], resampled[:, -13]


def run(scenario, grid):
    """A row of outcomes for each scenario of the grid."""
    return pd.DataFrame([scenario(*each) for each in grid])


def worst_and_mean(coverages):
    return f"{coverages.min():.3f} ({coverages.mean():.3f})"


def coverage_table(families, rivals):
    """A row for each family of scenarios. A family may lack any rival but the first."""
    rows = []
    for name, results in families.items():
        coverages = [
            worst_and_mean(results[method]) if method in results else ""
            for method in ("evalframe", *rivals)
        ]
        width = (results["evalframe width"] / results[f"{rivals[0]} width"]).median()
        rows.append([name, len(results), *coverages, f"{width:.2f}"])
    return markdown_table(["Data", "Scenarios", "evalframe", *rivals, "Width"], rows)


def span(values, spec):
    """The least and the greatest of some figures, or just one if they read the same."""
    low, high = format(min(values), spec), format(max(values), spec)
    return low if low == high else f"{low} to {high}"


def verdict(met):
    return "met" if met else "**missed**"
