"""Simulated studies of several models whose true differences are known."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special, stats

from tests.validation import studies as sim


def frame_of(values, name="value"):
    """Trials, from an array of studies × models × cases × repetitions."""
    study, model, case, _ = np.indices(values.shape).reshape(4, -1)
    return pd.DataFrame({"study": study, "model": model, "case": case, name: values.ravel()})


def latent(rng, shape, icc, correlation, *, same_cases=False):
    """Standard normals of that shape. Models find the same cases hard, as `correlation` says."""
    studies, models, n, _ = shape
    drawn = 1 if same_cases else studies
    shared, own = rng.standard_normal((drawn, 1, n, 1)), rng.standard_normal((drawn, models, n, 1))
    effects = np.sqrt(icc) * (np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own)
    return effects + np.sqrt(1 - icc) * rng.standard_normal(shape), effects


def passes(rng, studies, rates, n, repetitions, icc=0.6, correlation=0.8):
    z, _ = latent(rng, (studies, len(rates), n, repetitions), icc, correlation)
    return z < special.ndtri(rates)[:, None, None]


@cache
def true_mean(shape, shift=0):
    z = special.ndtri((np.arange(200_000) + 0.5) / 200_000) + shift
    return 0.95 * sim.SHAPES[shape](z, False).mean() + 0.05 * sim.SHAPES[shape](z, True).mean()


def t_limits(differences):
    n = differences.shape[1]
    half = stats.t.ppf(0.975, n - 1) * differences.std(axis=1, ddof=1) / np.sqrt(n)
    return differences.mean(axis=1) - half, differences.mean(axis=1) + half


def screened(scenario, grid, first=200, again=1500):
    """Run every scenario briefly, and those that look weak again, at length and on fresh seeds."""

    def outcomes(*arguments):
        found = scenario(first, *arguments)
        return scenario(again, *arguments) if found["evalframe"] < 0.95 else found

    return sim.run(outcomes, grid)
