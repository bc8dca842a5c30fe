"""Coverage of `compare` and `rank` with labels."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.section_clusters import COUNTS, clustered_normals
from tests.validation.section_debias import hidden, judged

ORDER = 76
STUDIES = 400
# Cases, repetitions, labels a model, the models' true rates, and the first model's judge.
GRID = [
    (*design, rates, judge)
    for design, (rates, judge) in product(
        ((200, 1, 30), (20, 5, 30), (10, 10, 50)),
        (((0.6, 0.6, 0.6), "lenient"), ((0.5, 0.7, 0.9), "lenient"), ((0.8, 0.95, 0.97), "good")),
    )
]


def contest(cases, repetitions, labels, rates, judge, studies=STUDIES):
    """Three models on shared cases. The judge may be lenient to the first alone."""
    rng = sim.seeded("debiased contest", cases, repetitions, labels, rates, judge)
    study, model, case, _ = np.indices((studies, 3, cases, repetitions)).reshape(4, -1)
    cell, truth = (study * 3 + model) * cases + case, np.array(rates)
    ease = rng.standard_normal((studies, cases))[study, case] * 0.4**0.5
    ease += rng.standard_normal(cell.max() + 1)[cell] * 0.4**0.5
    passed = ease + rng.standard_normal(len(cell)) * 0.2**0.5 < special.ndtri(truth)[model]
    score = np.where(
        model == 0, judged(rng, passed, cell, judge), judged(rng, passed, cell, "good")
    )
    trials = pd.DataFrame({"study": study, "model": model, "case": case, "score": score})
    trials["label"] = hidden(rng, passed, study * 3 + model, labels)

    found = {}
    for name, options in {"with labels": {"label": "label"}, "judge alone": {}}.items():
        pairs = ef.compare(trials, "score", by="study", **options)
        gaps = truth[pairs["model_a"]] - truth[pairs["model_b"]]
        held = pd.Series(sim.covered(sim.limits_of(pairs), gaps))
        found[f"difference, {name}"] = (
            held.groupby([pairs["model_a"], pairs["model_b"]]).mean().min()
        )
        side = pairs["verdict"].map({"better": 1, "worse": -1})
        false = (side.notna() & (side != np.sign(gaps))).groupby(pairs["study"]).any()
        found[f"no false verdict, {name}"] = 1 - false.mean()
    ranks = ef.rank(trials, "score", by="study", label="label")
    own = truth[ranks["model"], None]
    held = (ranks["rank_low"] <= 1 + (truth > own).sum(axis=1)) & (
        ranks["rank_high"] >= (truth >= own).sum(axis=1)
    )
    return found | {"ranks": held.groupby(ranks["study"]).all().mean()}


def corrected_coverage(studies, n_clusters, rates, icc, lost=0.0, n_labels=50, **options):
    """Of the first model's rate, and of its lead. It loses this share of its failures."""
    rng = sim.seeded("corrected clusters", n_clusters, rates, icc, lost)
    trials = clustered_normals(rng, studies, n_clusters, 20, icc, 2)
    passed = (trials["z"] < special.ndtri(rates)[trials["model"]]).to_numpy()
    gone = (trials["model"] == 0) & ~passed & (rng.random(len(passed)) < lost)
    trials["score"] = np.where(gone, np.nan, passed != (rng.random(len(passed)) < 0.1))
    trials["status"] = np.where(gone, "unavailable", "ok")
    lot = trials["score"] * 0 + rng.random(len(passed))
    is_drawn = lot.groupby([trials["study"], trials["model"]]).rank() <= n_labels
    trials["label"] = np.where(is_drawn, passed, np.nan)
    own = ef.debias(trials[trials["model"] == 0], "score", by="study", **options)
    lead = ef.compare(trials, "score", label="label", by="study", **options)
    truths = rates[0], rates[0] - rates[1]
    return [
        sim.covered(sim.limits_of(t), x).mean() for t, x in zip((own, lead), truths, strict=True)
    ]


def _in_clusters(rates, icc):
    """The coverage of a rate and that of a difference, for each number of clusters."""
    found = [corrected_coverage(STUDIES, n, rates, icc, clustered_by="passage") for n in COUNTS]
    return np.transpose(found)


def render():
    usual, rare = _in_clusters((0.7, 0.5), 0.4), _in_clusters((0.98, 0.9), 0.7)
    lost = corrected_coverage(STUDIES, 10, (0.6, 0.6), 0, lost=0.4)
    results = sim.run(contest, GRID)
    found = {name: sim.worst_and_mean(results[name]) for name in results}
    return f"""\
## Differences and ranks corrected by labels

Three models get 30 or 50 labels each, and the judge may favour one ({len(results)} scenarios of
{STUDIES} studies). With `label=`, the interval of the worst pair covers
{found["difference, with labels"]}, and the rank ranges together cover {found["ranks"]}. The share
of studies with no false verdict is {found["no false verdict, with labels"]}. By the judge alone,
the interval covers {found["difference, judge alone"]}, and that share is
{found["no false verdict, judge alone"]}.

With 5 to 25 clusters, corrected rates and differences cover {sim.worst_and_mean(usual)}, so the
target of 0.93 is {sim.verdict(usual.min() >= 0.93)}. Where rare failures gather in few clusters,
rates cover {sim.worst_and_mean(rare[0])} and differences {sim.worst_and_mean(rare[1])}, so it is
{sim.verdict(rare.min() >= 0.93)}. If one model loses 40% of its failures, coverage is at least
{min(lost):.3f}.
"""
