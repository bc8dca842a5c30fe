"""Coverage of `compare`."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

import evalframe as ef
from tests.validation import rivals
from tests.validation import studies as sim
from tests.validation.page import markdown_table

ORDER = 60
SIZES = (5, 8, 15, 30, 60, 200)
RATES = [(0.5, 0.5), (0.6, 0.5), (0.8, 0.5), (0.95, 0.95), (0.95, 0.9), (0.99, 0.9), (0.95, 0.7)]
RATES += [(0.9, 0.2)]
LINKS = [(0.1, 0.5), (0.6, 0.8), (0.95, 0), (0.99, 1)]  # latent ICC; correlation of the models
RATE_GRID = list(product(SIZES, (1, 3, 10), RATES, LINKS))
SCORE_GRID = list(product(SIZES[:5], (1, 5), sim.SCORES | sim.RATINGS, (0, 0.5, 1.5), (0.3, 0.9)))
LATENCY_GRID = list(product(SIZES, (1, 5), sim.LATENCIES, (1, 1.25, 5), (0, 0.9)))
TEXTBOOK = ["Paired t", "Paired CLT", "Bootstrap of cases"]


def scored(rng, values, truth, **options):
    table = ef.compare(rivals.frame_of(values), "value", by="study", **options)
    means = values.mean(axis=3)
    differences = means[:, 0] - means[:, 1]
    low, high = rivals.t_limits(differences)
    return {
        **sim.outcome("evalframe", sim.limits_of(table), truth),
        **sim.outcome("Paired t", (low, high), truth),
        **sim.outcome("Paired CLT", sim.clt_limits(differences), truth),
        **sim.outcome("Bootstrap of cases", sim.bootstrap_limits(rng, differences), truth),
        "truth": truth,
        "verdicts": (table["verdict"] != "inconclusive").mean(),
        "t verdicts": np.mean((low > 0) | (high < 0)),
        "warned": table["note"].str.contains("crash|far above").mean(),
    }


def rate_difference(studies, n, repetitions, rates, link):
    rng = sim.seeded("rate difference", studies, n, repetitions, rates, link)
    values = rivals.passes(rng, studies, rates, n, repetitions, *link)
    return scored(rng, values, rates[0] - rates[1])


def score_difference(studies, n, repetitions, shape, shift, correlation):
    rng = sim.seeded("score difference", studies, n, repetitions, shape, shift, correlation)
    z, _ = rivals.latent(rng, (studies, 2, n, repetitions), 0.6, correlation)
    z[:, 0] += shift
    odd = rng.random((studies, 2, n, 1)) < 0.05
    truth = rivals.true_mean(shape, shift) - rivals.true_mean(shape)
    return scored(rng, sim.SHAPES[shape](z, odd), truth, scale=sim.scale_of(shape))


def latency_difference(studies, n, repetitions, shape, factor, correlation):
    """The first model is `factor` times as slow."""
    rng = sim.seeded("latency difference", studies, n, repetitions, shape, factor, correlation)
    z, _ = rivals.latent(rng, (studies, 2, n, repetitions), 0.6, correlation)
    values = sim.SHAPES[shape](z, rng.random((studies, 1, n, 1)) < 0.05)
    values[:, 0] *= factor
    return scored(rng, values, (factor - 1) * rivals.true_mean(shape), scale=(0, np.inf))


def rerun_rates(studies, n, repetitions, rates):
    rng = sim.seeded("rerun rate difference", studies, n, repetitions, rates)
    icc = 0.5 if n > 1 else 0
    z, effects = rivals.latent(rng, (studies, 2, n, repetitions), icc, 0.8, same_cases=True)
    cuts = special.ndtri(rates)[:, None, None]
    truths = special.ndtr((cuts - effects[0]) / np.sqrt(1 - icc)).mean(axis=(1, 2))
    return _rerun(z < cuts, truths[0] - truths[1])


def rerun_values(studies, n, repetitions, shape, shift):
    rng = sim.seeded("rerun difference", studies, n, repetitions, shape, shift)
    icc = 0.5 if n > 1 else 0
    z, effects = rivals.latent(rng, (studies, 2, n, repetitions), icc, 0.8, same_cases=True)
    z[:, 0] += shift
    a, b = (
        sim.reruns_of(each, shape, icc).mean() for each in (effects[0, 0] + shift, effects[0, 1])
    )
    return _rerun(sim.SHAPES[shape](z, False), a - b, scale=sim.scale_of(shape))


def _rerun(values, truth, **options):
    """Beside Welch's interval, with the variance taken within cases."""
    table = ef.compare(rivals.frame_of(values), "value", by="study", over="repetitions", **options)
    n, repetitions = values.shape[2:]
    parts = values.var(axis=3, ddof=1).mean(axis=2) / (n * repetitions) + 1e-100
    df = parts.sum(axis=1) ** 2 / (parts**2).sum(axis=1) * n * (repetitions - 1)
    half, means = stats.t.ppf(0.975, df) * np.sqrt(parts.sum(axis=1)), values.mean(axis=(2, 3))
    gap = means[:, 0] - means[:, 1]
    return {
        **sim.outcome("evalframe", sim.limits_of(table), truth),
        **sim.outcome("Welch", (gap - half, gap + half), truth),
    }


def _reruns(sizes):
    """Pass rates, scores and latencies together, at these numbers of cases and repetitions."""
    families = [
        (rerun_rates, [(each,) for each in RATES]),
        (rerun_values, list(product(sim.SCORES | sim.RATINGS, (0, 1)))),
        (rerun_values, list(product(sim.LATENCIES, (0, 1)))),
    ]
    return pd.concat(
        rivals.screened(scenario, [(*a, *b) for a, b in product(sizes, grid)], again=1000)
        for scenario, grid in families
    )


def _defeat_rows():
    few = (8, 30, 60)
    for name, scenario, grid in [
        ("5% of cases crash to 0", score_difference, product(few, [1], ["crashes"], (0, 1), [0.9])),
        (
            "5% of runs are 4× slower",
            latency_difference,
            product(few, [1], ["spikes"], (1, 5), [0]),
        ),
        (
            "5% of cases are 4× slower",
            latency_difference,
            product(few, [5], ["slow cases"], (1, 5), [0.9]),
        ),
    ]:
        found = sim.run(scenario, [(500, *each) for each in grid])
        coverages = [sim.worst_and_mean(found[each]) for each in ("evalframe", "Paired t")]
        yield [name, *coverages, f"{found['warned'].mean():.0%}"]


def render():
    families = {
        "Pass rates": rivals.screened(rate_difference, RATE_GRID),
        "Bounded scores": rivals.screened(score_difference, SCORE_GRID),
        "Latencies": rivals.screened(latency_difference, LATENCY_GRID),
    }
    worst = min(each["evalframe"].min() for each in families.values())
    found = families["Latencies"].query("truth > 0").mean()
    one, several = _reruns([(1, 5), (1, 10), (1, 50)]), _reruns([(5, 3), (30, 5)])
    return f"""\
## Differences between two models

`ef.compare` on 5 to 200 cases with 1 to 10 repetitions. Each scenario gets 200 studies. If fewer
than 95% cover, it is run afresh with at least 1,000, and that figure stands. So the rivals' worst
figures are noisier.

{sim.coverage_table(families, TEXTBOOK)}

The target of 0.92 is {sim.verdict(worst >= 0.92)}. The width costs power: evalframe finds a real
difference in latency in {found["verdicts"]:.0%} of studies, and the paired t-test in
{found["t verdicts"]:.0%}.

With `over="repetitions"`, coverage is {sim.worst_and_mean(one["evalframe"])} for one case and
{sim.worst_and_mean(several["evalframe"])} for several. Welch's interval covers
{sim.worst_and_mean(one["Welch"])} and {sim.worst_and_mean(several["Welch"])}.

Rare events can defeat a comparison of 8 to 60 cases, since a sample may hold none:

{markdown_table(["Data", "evalframe", "Paired t", "Gets a note"], _defeat_rows())}
"""
