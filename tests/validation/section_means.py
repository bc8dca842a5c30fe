"""Coverage of `summary` over new cases."""

from itertools import product

from statsmodels.stats.proportion import proportion_confint

import evalframe as ef
from tests.validation import studies as sim

ORDER = 10
SIZES = (5, 8, 15, 30, 60, 200)
PASS_GRID = [
    (n, design, rate, icc)
    for n, design, rate, icc in product(
        SIZES,
        (1, 2, 5, 20, "random", "hard"),
        (0.5, 0.7, 0.85, 0.95, 0.99),
        (0, 0.1, 0.5, 0.9, "trap"),
    )
    if (design != 1 or icc == 0) and (design != "hard" or icc in (0.1, 0.5))
]
DESIGNS = ((1, 0), (5, 0.1), (5, 0.5), (5, 0.9))  # repetitions, and the latent ICC
SCORE_GRID = list(product(SIZES, DESIGNS, sim.SCORES | sim.RATINGS))
LATENCY_GRID = list(product(SIZES, DESIGNS, sim.LATENCIES))


def n_studies(n):
    return 2000 if n <= 60 else 1000


def pass_rate(n, design, rate, icc):
    rng = sim.seeded("pass rate", n, design, rate, icc)
    trials, passes, counts, _ = sim.pass_studies(rng, n_studies(n), n, design, rate, icc)
    pooled = proportion_confint(passes.sum(axis=1), counts.sum(axis=1), method="wilson")
    return {
        "n": n,
        "rate": rate,
        **sim.outcome("evalframe", sim.limits_of(ef.summary(trials, "passed", by="study")), rate),
        **sim.outcome("Wilson on pooled trials", pooled, rate),
        **sim.outcome("CLT on case means", sim.clt_limits(passes / counts), rate),
        **sim.outcome("Bootstrap of cases", sim.bootstrap_limits(rng, passes / counts), rate),
    }


def mean_value(n, design, shape, method="auto"):
    rng = sim.seeded("mean", n, design, shape)
    trials, _ = sim.latent_studies(rng, n_studies(n), n, design[0], shape, design[1])
    table = ef.summary(trials, "value", by="study", scale=sim.scale_of(shape), method=method)
    truth, means = sim.population(shape).mean(), sim.case_means(trials, n)
    return {
        **sim.outcome("evalframe", sim.limits_of(table), truth),
        **sim.outcome("CLT on case means", sim.clt_limits(means), truth),
        **sim.outcome("Bootstrap of cases", sim.bootstrap_limits(rng, means), truth),
        **noted(table, truth),
    }


def noted(table, truth):
    """The shares of studies that get a warning, and that miss the truth without one."""
    warned = table["note"].str.contains("crash|far above|far slower").to_numpy()
    held = sim.covered(sim.limits_of(table), truth)
    return {"warned": warned.mean(), "silent miss": (~held & ~warned).mean()}


def width_against_clt(rates):
    usual = rates.query("n >= 30 and rate <= 0.85")
    return (usual["evalframe width"] / usual["CLT on case means width"]).median()


def render():
    rates, scores = sim.run(pass_rate, PASS_GRID), sim.run(mean_value, SCORE_GRID)
    latencies = sim.run(mean_value, LATENCY_GRID)
    families = {"Pass rates": rates, "Bounded scores": scores, "Latencies": latencies}
    rivals = ["CLT on case means", "Bootstrap of cases", "Wilson on pooled trials"]
    width = width_against_clt(rates)
    return f"""\
## Means over new cases

`ef.summary` on 5 to 200 cases with 1 to 20 repetitions, in 1,000 or 2,000 studies a scenario. Pass
rates run from 0.5 to 0.99, and scores and latencies take many shapes. The bootstrap gets 500
of the studies.

{sim.coverage_table(families, rivals)}

The target of 0.94 for pass rates is {sim.verdict(rates["evalframe"].min() >= 0.94)}, and that of
0.92 for scores is {sim.verdict(scores["evalframe"].min() >= 0.92)}. With 30 or more cases and rates
up to 0.85, the width is {width:.2f}, so the target of at most 1.15 is {sim.verdict(width <= 1.15)}.
These smooth latencies get a needless note about spikes in
{latencies["warned"].mean():.0%} of studies.
"""
