"""Coverage of `compare` and `rank` with labels."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import evalframe as ef
from tests.validation import studies as sim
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


def render():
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
"""
