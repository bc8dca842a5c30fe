"""Coverage of `pass_k` and `variance` over new cases."""

from itertools import product

import numpy as np
from scipy import special

import evalframe as ef
from tests.validation import studies as sim

ORDER = 14
STUDIES = 1000
PASS_K_GRID = list(product((5, 15, 50), (4, 10), (2, 4), (0.5, 0.8, 0.95, 0.99), (0, 0.3, 0.8)))
PASS_GRID = list(product((10, 30, 100), (2, 5, "random"), (0.5, 0.8, 0.95), (0.1, 0.5, 0.9)))
LIGHT = ("tight", "middling", "rating, middling")
HEAVY = ("high",)
STATISTICS = ("std", "between", "within", "icc")


def pass_all(n, repetitions, k, rate, icc):
    rng = sim.seeded("pass^k", n, repetitions, k, rate, icc)
    trials, passes, _, _ = sim.pass_studies(rng, 2 * STUDIES, n, repetitions, rate, icc)
    truth = rate**k
    if icc:  # the kth moment of the beta distribution
        size = 1 / icc - 1
        truth = special.poch(rate * size, k) / special.poch(size, k)
    table = ef.pass_k(trials, k=k, by="study").query("metric == 'pass^k'")
    own = special.comb(passes, k) / special.comb(repetitions, k)
    return {
        **sim.outcome("evalframe", sim.limits_of(table), truth),
        **sim.outcome("CLT on case values", sim.clt_limits(own), truth),
        **sim.outcome("Bootstrap of cases", sim.bootstrap_limits(rng, own), truth),
    }


def _coverages(table, total, between):
    """Coverage among the studies that get an interval, and the share of those."""
    truths = np.sqrt(total), between, total - between, between / total
    given = table.dropna(subset=["ci_low", "ci_high"])
    return {"given": len(given) / len(table)} | {
        name: sim.covered(sim.limits_of(given[given["statistic"] == name]), truth).mean()
        for name, truth in zip(STATISTICS, truths, strict=True)
    }


def pass_variance(n, design, rate, icc):
    rng = sim.seeded("pass variance", n, design, rate, icc)
    trials, *_ = sim.pass_studies(rng, STUDIES, n, design, rate, icc)
    return _coverages(ef.variance(trials, by="study"), rate * (1 - rate), icc * rate * (1 - rate))


def value_variance(n, design, shape, icc):
    rng = sim.seeded("variance", n, design, shape, icc)
    trials, _ = sim.latent_studies(rng, STUDIES, n, design, shape, icc)
    effects = np.sqrt(icc) * special.ndtri((np.arange(2000) + 0.5) / 2000)
    between = sim.reruns_of(effects, shape, icc, 500).mean(axis=1).var()
    table = ef.variance(trials, "value", by="study", scale=sim.scale_of(shape))
    return _coverages(table, sim.population(shape).var(), between)


def value_grid(shapes):
    return list(product((10, 30, 100), (2, 5, "random"), shapes, (0.1, 0.8)))


def render():
    results = sim.run(pass_all, PASS_K_GRID)
    passes = sim.run(pass_variance, PASS_GRID)
    light, heavy = (sim.run(value_variance, value_grid(shapes)) for shapes in (LIGHT, HEAVY))
    given = min(each["given"].mean() for each in (passes, light, heavy))

    def pooled(family):
        return sim.worst_and_mean(family[list(STATISTICS)].stack().dropna())

    return f"""\
## Reliability over new cases

`ef.pass_k` on 5 to 50 cases, with k of 2 or 4, in {2 * STUDIES:,} studies a scenario.

{sim.coverage_table({"pass^k": results}, ["CLT on case values", "Bootstrap of cases"])}

On 10 to 100 cases, the four statistics of `ef.variance` cover {pooled(passes)} for passes,
{pooled(light)} for symmetric scores and {pooled(heavy)} for skewed ones. That counts the studies
that get an interval, at least {given:.0%} of each kind.
"""
