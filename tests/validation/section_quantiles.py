"""Coverage of `quantiles` over new cases."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.page import markdown_table
from tests.validation.section_means import SIZES, noted

ORDER = 12
QS = (0.5, 0.9, 0.99)
DESIGNS = [(1, 0), *product((3, 10, "random"), (0, 0.3, 0.8))]  # repetitions, and the latent ICC
GRID = list(product(SIZES, DESIGNS))
STUDIES, RESAMPLED = 1000, 200


def pooled_limits(values, q):
    """The exact interval between order statistics, as if all trials were independent."""
    padded = np.concatenate([[0], np.sort(values), [np.inf]])
    low, high = stats.binom.ppf([0.025, 0.975], len(values), q).astype(int)
    return padded[low], padded[high + 1]


def bootstrap_limits(rng, values, case, n):
    """The percentile bootstrap over cases, with 199 resamples, for each of `QS`."""
    order = np.argsort(values)
    drawn = rng.multinomial(n, np.full(n, 1 / n), 199) / np.bincount(case)
    shares = drawn[:, case[order]].cumsum(axis=1) / n
    found = np.sort([values[order][(shares < q - 1e-9).sum(axis=1)] for q in QS])
    return found[:, [4, -5]]


def rival_limits(rng, trials, n):
    """Each rival's limits, as (q, low or high, study)."""
    ends = np.searchsorted(trials["study"], np.arange(1, RESAMPLED + 1))
    values, cases = (np.split(trials[name].to_numpy(), ends)[:-1] for name in ("value", "case"))
    pooled = [[pooled_limits(each, q) for q in QS] for each in values]
    drawn = [bootstrap_limits(rng, each, case, n) for each, case in zip(values, cases, strict=True)]
    return {"pooled": np.moveaxis(pooled, 0, -1), "bootstrap": np.moveaxis(drawn, 0, -1)}


def quantile(n, design, shape="lognormal 0.6", *, method="auto", rivals=False, timeouts=0):
    """A row of outcomes for each of `QS`. `timeouts` is the share of trials that time out."""
    rng = sim.seeded("quantile", n, design, shape)
    trials, _ = sim.latent_studies(rng, STUDIES, n, design[0], shape, design[1])
    others = rival_limits(rng, trials, n) if rivals else {}
    trials = trials.rename(columns={"value": "latency_s"})
    if timeouts:
        limit = np.quantile(sim.population(shape), 1 - timeouts)
        status = pd.Categorical.from_codes((trials["latency_s"] > limit) * 1, ["ok", "timeout"])
        trials = trials.assign(status=status, latency_s=trials["latency_s"].clip(upper=limit))
    table = ef.quantiles(trials, q=QS, by="study", method=method)
    rows = []
    for i, (q, truth) in enumerate(zip(QS, np.quantile(sim.population(shape), QS), strict=True)):
        own = table[table["q"] == q]
        row = {"q": q, "bounded": np.isfinite(own["ci_high"]).mean(), **noted(own, truth)}
        row |= sim.outcome("evalframe", sim.limits_of(own), truth)
        for name, limits in others.items():
            row |= sim.outcome(name, limits[i], truth)
        rows.append(row)
    return pd.DataFrame(rows)


def render():
    results = pd.concat(quantile(*each, rivals=True) for each in GRID)
    timed = list(product(SIZES, ((1, 0), (3, 0.3), (10, 0.8)), (0.02, 0.2)))
    censored = pd.concat(quantile(n, design, timeouts=share) for n, design, share in timed)
    rows = [
        [
            f"P{q * 100:g}",
            sim.worst_and_mean(own["evalframe"]),
            f"{own['bounded'].mean():.0%}",
            sim.worst_and_mean(own["pooled"]),
            sim.worst_and_mean(own["bootstrap"]),
            sim.worst_and_mean(censored.loc[censored["q"] == q, "evalframe"]),
        ]
        for q, own in results.groupby("q")
    ]
    header = ["Quantile", "evalframe", "Has an upper limit", "Pooled trials", "Bootstrap"]
    p90 = results[results["q"] == 0.9]
    return f"""\
## Quantiles over new cases

`ef.quantiles` on lognormal latencies, in {len(GRID)} scenarios of {STUDIES:,} studies with 5 to 200
cases. The rivals get {RESAMPLED} of them. An infinite limit counts as covering. In the last column,
2% or 20% of trials time out.

{markdown_table([*header, "evalframe, with timeouts"], rows)}

For P90, the target of 0.92 is {sim.verdict(p90["evalframe"].min() >= 0.92)}, and that of
an upper limit in 55% of studies is {sim.verdict(p90["bounded"].mean() >= 0.55)}.
"""
