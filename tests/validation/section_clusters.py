"""Coverage with `clustered_by`, with missing trials, and after an early stop."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import evalframe as ef
from evalframe._stats.sequential import log_growth
from tests.validation import rivals
from tests.validation import studies as sim
from tests.validation.page import markdown_table

ORDER = 66
DATA = Path(__file__).parents[3] / "shared" / "data"
COUNTS, SIZES = (5, 10, 25), (4, 20, "unequal")
RARE_FAILURES = [(0.99, 0.95), (0.95, 0.9), (0.95, 0.8)]  # two models' pass rates
UNEQUAL = (4, 8, 12, 24)
CLUSTERED = {"by": "study", "clustered_by": "passage"}
STUDIES, PAIRED_STUDIES = 1000, 400


def _design(rng, studies, n_clusters, size):
    shape = (studies, n_clusters)
    sizes = rng.choice(UNEQUAL, shape) if size == "unequal" else np.full(shape, size)
    study, passage = np.indices(shape).reshape(2, -1).repeat(sizes.ravel(), axis=1)
    frame = pd.DataFrame({"study": study, "passage": passage})
    return frame.assign(case=frame.groupby("study").cumcount())


def clustered_normals(rng, studies, n_clusters, size, icc, n_models=1):
    """Trials with a standard normal `z`. Half of a passage's effect is common to all models."""
    cases = _design(rng, studies, n_clusters, size)
    effects = rng.standard_normal((n_models + 1, studies, n_clusters))
    of_case = np.sqrt(icc / 2) * (effects[0] + effects[1:])[:, cases["study"], cases["passage"]]
    z = of_case + np.sqrt(1 - icc) * rng.standard_normal(of_case.shape)
    return pd.concat(
        [cases.assign(model=at, z=each) for at, each in enumerate(z)], ignore_index=True
    )


def _passing(trials, rates):
    return trials.assign(passed=trials["z"] < special.ndtri(rates)[trials["model"]])


def _jackknife(trials, values):
    """For each study: the mean, the numbers of cases and clusters, and the jackknife's variance."""
    clusters = values.groupby([trials["study"], trials["passage"]]).agg(["sum", "size"])
    totals, rest = (
        clusters.groupby("study").sum(),
        clusters.groupby("study").transform("sum") - clusters,
    )
    left_out = (rest["sum"] / rest["size"]).groupby("study")
    count = left_out.size()
    found = (
        totals["sum"] / totals["size"],
        totals["size"],
        count,
        (count - 1) * left_out.var(ddof=0),
    )
    return [each.to_numpy() for each in found]


def rate_outcomes(trials, truth):
    mean, n, count, variance = _jackknife(trials, trials["passed"].astype(float))
    shrink = (stats.norm.ppf(0.975) / stats.t.ppf(0.975, count - 1)) ** 2
    size = np.minimum(n, shrink * mean * (1 - mean) / np.maximum(variance, 1e-12))
    size = np.where(variance > 1e-12, size, count)
    low = np.nan_to_num(special.betaincinv(size * mean, size * (1 - mean) + 1, 0.025))
    high = np.nan_to_num(special.betaincinv(size * mean + 1, size * (1 - mean), 0.975), nan=1)
    plain = ef.summary(trials, "passed", by="study")
    return {
        **sim.outcome("evalframe", sim.limits_of(ef.summary(trials, "passed", **CLUSTERED)), truth),
        **sim.outcome("jackknife", (low, high), truth),
        **sim.outcome("plain", sim.limits_of(plain), truth),
    }


def difference_outcomes(trials, truth):
    a, b = (trials[trials["model"] == at].reset_index(drop=True) for at in (0, 1))
    mean, _, count, variance = _jackknife(a, a["passed"].astype(float) - b["passed"])
    half = stats.t.ppf(0.975, count - 1) * np.sqrt(variance)
    plain = sim.limits_of(ef.compare(trials, by="study"))
    wider = (
        np.minimum(plain[0], mean - half).clip(-1),
        np.maximum(plain[1], mean + half).clip(max=1),
    )
    return {
        **sim.outcome("evalframe", sim.limits_of(ef.compare(trials, **CLUSTERED)), truth),
        **sim.outcome("jackknife", wider, truth),
        **sim.outcome("plain", plain, truth),
    }


def rate(n_clusters, size, truth, icc):
    rng = sim.seeded("clustered rate", n_clusters, size, truth, icc)
    trials = _passing(clustered_normals(rng, STUDIES, n_clusters, size, icc), [truth])
    return rate_outcomes(trials, truth)


def difference(n_clusters, size, rates, icc):
    rng = sim.seeded("clustered difference", n_clusters, size, rates, icc)
    trials = _passing(clustered_normals(rng, PAIRED_STUDIES, n_clusters, size, icc, 2), rates)
    return difference_outcomes(trials, rates[0] - rates[1])


def other(n_clusters, statistic):
    """A rating's mean, or a latency's mean or P90."""
    trials = clustered_normals(
        sim.seeded(statistic, n_clusters), STUDIES, n_clusters, "unequal", 0.3
    )
    shape = "rating, middling" if statistic == "rating" else "lognormal 0.6"
    trials["value"], values = sim.SHAPES[shape](trials["z"], False), sim.population(shape)
    truth = np.quantile(values, 0.9) if statistic == "P90" else values.mean()
    function, arguments = (ef.quantiles, [0.9]) if statistic == "P90" else (ef.summary, [])
    found = {}
    for name, options in (("evalframe", CLUSTERED), ("plain", {"by": "study"})):
        table = function(trials, "value", *arguments, scale=sim.scale_of(shape), **options)
        found |= sim.outcome(name, sim.limits_of(table), truth)
    return found


def subjects(picks, n_clusters, model):
    """MMLU-Pro's subjects as the clusters, with 20 questions from each one drawn."""
    rng = sim.seeded("subjects", n_clusters, model)
    right = (picks[model] == picks["answer"]).groupby(picks["category"]).mean().to_numpy()
    trials = _design(rng, STUDIES, n_clusters, 20)
    rates = rng.choice(right, (STUDIES, n_clusters))[trials["study"], trials["passage"]]
    return rate_outcomes(trials.assign(passed=rng.random(len(rates)) < rates), right.mean())


def told_apart(n_clusters=10, studies=200):
    """The share of studies in which the rank ranges tell any of three equal models apart."""
    trials = clustered_normals(sim.seeded("clustered ranks"), studies, n_clusters, 20, 0.3, 3)
    table = ef.rank(_passing(trials, [0.6] * 3), **CLUSTERED)
    return (table["rank_low"] > 1).groupby(table["study"]).any().mean()


def planned_power(studies=200):
    rng, rates = sim.seeded("clustered plan"), [0.7, 0.5]
    pilots = _passing(clustered_normals(rng, studies, 15, 10, 0.3, 2), rates)
    counts = ef.plan(pilots, difference=0.2, **CLUSTERED)["n_clusters"].to_numpy(int)
    trials = _passing(clustered_normals(rng, studies, counts.max(), 10, 0.3, 2), rates)
    table = ef.compare(trials[trials["passage"] < counts[trials["study"]]], **CLUSTERED)
    return (table["verdict"] == "better").mean()


def lost_failures(share, missing):
    """Coverage of a rate of 0.6 on 200 cases, if this share of the failures has no value."""
    rng = sim.seeded("lost failures", share)
    trials, *_ = sim.pass_studies(rng, STUDIES, 200, 1, 0.6, 0)
    lost = ~trials["passed"] & (rng.random(len(trials)) < share)
    trials["passed"] = trials["passed"].astype(float).mask(lost)
    table = ef.summary(trials, "passed", by="study", missing=missing)
    return sim.covered(sim.limits_of(table), 0.6).mean()


def _stopped(values, threshold, observations):
    """The studies that the bets of `until` stop, each up to its stop: unmarked, and marked."""
    growth = np.array([log_growth(x, x, threshold) for x in (0, 0.5, 1)])
    wealth = np.exp(growth[(2 * observations).astype(int)].cumsum(axis=1)).mean(axis=-1)
    decided = (wealth >= 2 / 0.05).any(axis=-1)
    size = np.where(decided.any(axis=1), decided.argmax(axis=1) + 1, 0)
    trials = rivals.frame_of(values, "passed")
    trials = trials[trials["case"] < size[trials["study"]]]
    return trials, trials.assign(run_stopped_early="over cases")


def after_stop(rates, studies=STUDIES):
    """Among the runs that stop within 400 cases, with the threshold 0.9 or for two models."""
    values = rivals.passes(sim.seeded("stop", rates), studies, rates, 400, 1) * 1.0
    if len(rates) == 1:
        both, truth = _stopped(values, 0.9, values[:, 0, :, 0]), rates[0]
        tables = [ef.summary(data, "passed", by="study") for data in both]
    else:
        observations = (values[:, 0, :, 0] - values[:, 1, :, 0] + 1) / 2
        both, truth = _stopped(values, 0.5, observations), rates[0] - rates[1]
        tables = [ef.compare(data, by="study") for data in both]
    plain, ours = map(sim.limits_of, tables)
    return sim.outcome("plain", plain, truth) | sim.outcome("evalframe", ours, truth)


def _row(name, results):
    coverages = (sim.worst_and_mean(results[each]) for each in ("evalframe", "plain"))
    return [name, *coverages, sim.verdict(results["evalframe"].min() >= 0.93)]


def _most_width(*families):
    results = pd.concat(families)
    return (results["evalframe width"] / results["jackknife width"]).max()


def render():
    picks = pd.read_csv(DATA / "mmlu-pro" / "picks.csv")
    usual = sim.run(rate, product(COUNTS, SIZES, (0.5, 0.8), (0.1, 0.4)))
    real = sim.run(subjects, product([picks], COUNTS, picks.columns[3::10]))
    pairs = sim.run(difference, product(COUNTS, SIZES[1:], [(0.8, 0.6)], (0.1, 0.4)))
    others = sim.run(other, product(COUNTS, ["rating", "latency", "P90"]))
    skewed = sim.run(rate, product(COUNTS, SIZES[1:], [0.95], [0.7]))
    skewed_pairs = sim.run(difference, product(COUNTS, SIZES[1:], RARE_FAILURES, [0.7]))
    families = {
        "Pass rates": usual,
        "Pass rates on MMLU-Pro's subjects": real,
        "Differences of pass rates": pairs,
        "Mean rating, mean latency and P90": others,
        "Rates whose rare failures gather in few clusters": skewed,
        "Differences of such rates": skewed_pairs,
    }
    rows = [_row(name, own) for name, own in families.items()]
    width, skewed_width = _most_width(usual, real, pairs), _most_width(skewed, skewed_pairs)
    jackknife = pd.concat([skewed, skewed_pairs])["jackknife"]
    stops = sim.run(after_stop, [([0.85], STUDIES), ([0.95], STUDIES), ([0.6, 0.5], 300)])
    return f"""\
## Clusters, missing trials and early stops

`clustered_by=` with 5 to 25 clusters of 4 to 24 cases, in {PAIRED_STUDIES} or {STUDIES:,} studies a
scenario.

{markdown_table(["Estimate", "evalframe", "Without `clustered_by`", "Target: 0.93"], rows)}

For usual rates, intervals are at most {width:.2f} times as wide as a plain jackknife's, so the
target of 1.1 is {sim.verdict(width <= 1.1)}. In the last two rows it is
{sim.verdict(skewed_width <= 1.1)}, at up to {skewed_width:.2f}, but there the plain jackknife
covers {sim.worst_and_mean(jackknife)}. Rank ranges tell three equal models apart in
{told_apart():.1%} of studies, and plans for a power of 0.8 reach {planned_power():.2f}.

If 40% of a model's failures go missing, `ef.summary` covers {lost_failures(0.4, "bound"):.3f}. With
`missing="ignore"` it covers {lost_failures(0.4, "ignore"):.3f}.

Among the runs that `ef.until` stops, intervals cover {sim.worst_and_mean(stops["evalframe"])}. They
are {sim.span(stops["evalframe width"] / stops["plain width"], ".1f")} times as wide as ordinary
ones, which cover {sim.worst_and_mean(stops["plain"])}.
"""
