"""Coverage of `over="repetitions"`: the same cases, run again."""

from itertools import product

import numpy as np

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.page import markdown_table

ORDER = 16
STUDIES = 1000
DESIGNS = [(1, 10), (1, 50), *product((3, 10, 50), (2, 5, 20, "random"))]  # cases, repetitions
PASS_GRID = list(product(DESIGNS, (0.5, 0.85, 0.97), (0, 0.3, 0.9)))
PASS_K_GRID = [(*each, k) for each in PASS_GRID for k in (2, 5) if each[0][1] in (5, 10, 20, 50)]
SCORE_GRID = list(product(DESIGNS, ("tight", "high", "ceiling", "rating, mostly 5"), (0.1, 0.8)))
LATENCY_GRID = list(product(DESIGNS, sim.LOGNORMALS, (0.1, 0.8)))


def _both(function, trials, truth, *args, pick=lambda table: table, **options):
    """Outcomes for the same cases, and the width that new cases would have had."""
    same = pick(function(trials, *args, by="study", over="repetitions", **options))
    new = pick(function(trials[trials["study"] < 100], *args, by="study", **options))
    limits = sim.limits_of(same)
    return sim.outcome("same", limits, truth) | sim.outcome("new", sim.limits_of(new), np.nan)


def pass_rate(design, rate, icc):
    rng = sim.seeded("rerun pass rate", design, rate, icc)
    trials, _, _, rates = sim.pass_studies(rng, STUDIES, *design, rate, icc)
    return _both(ef.summary, trials, rates.mean(axis=1), "passed")


def pass_all(design, rate, icc, k):
    rng = sim.seeded("rerun pass^k", design, rate, icc, k)
    trials, _, _, rates = sim.pass_studies(rng, STUDIES, *design, rate, icc)
    truth = (rates**k).mean(axis=1)
    return _both(ef.pass_k, trials, truth, k=k, pick=lambda t: t[t["metric"] == "pass^k"])


def _latent(name, design, shape, icc):
    rng = sim.seeded(name, design, shape, icc)
    trials, effects = sim.latent_studies(rng, STUDIES, *design, shape, icc, same_cases=True)
    return trials, sim.reruns_of(effects, shape, icc), {"scale": sim.scale_of(shape)}


def mean_value(design, shape, icc):
    trials, reruns, options = _latent("rerun mean", design, shape, icc)
    return _both(ef.summary, trials, reruns.mean(), "value", **options)


def p90(design, shape, icc):
    trials, reruns, options = _latent("rerun P90", design, shape, icc)
    return _both(ef.quantiles, trials, np.quantile(reruns, 0.9), "value", 0.9, **options)


def std(design, shape, icc):
    trials, reruns, options = _latent("rerun std", design, shape, icc)
    options["pick"] = lambda table: table[table["statistic"] == "std"]
    return _both(ef.variance, trials, reruns.std(), "value", **options)


def render():
    light, heavy = ([each for each in SCORE_GRID if each[1] == s] for s in ("tight", "high"))
    latencies = [each for each in LATENCY_GRID if each[1] == "lognormal 0.3"]
    families = {
        "Pass rate": (pass_rate, PASS_GRID),
        "Bounded score": (mean_value, SCORE_GRID),
        "Mean latency": (mean_value, LATENCY_GRID),
        "P90 latency": (p90, latencies),
        "pass^k": (pass_all, PASS_K_GRID),
        "`std`, tight scores": (std, light),
        "`std`, skewed scores": (std, heavy),
    }
    rows = []
    for name, (scenario, grid) in families.items():
        results = sim.run(scenario, grid)
        several = np.array([each[0][0] > 1 for each in grid])
        width = (results["same width"] / results["new width"])[several].dropna().median()
        one, many = (sim.worst_and_mean(results.loc[own, "same"]) for own in (~several, several))
        rows.append([name, one, many, f"{width:.2f}"])
    header = ["Estimate", "One case", "Several cases", "Width against new cases"]
    return f"""\
## The same cases, run again

`over="repetitions"` on 1 to 50 cases with up to 50 repetitions, in {STUDIES:,} studies a scenario.
The truth is that of the cases at hand.

{markdown_table(header, rows)}
"""
