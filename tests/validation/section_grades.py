"""Coverage and width of `debias` with grades, several labellers and several judges."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.page import markdown_table
from tests.validation.section_debias import hidden
from tests.validation.section_published import DATA

ORDER = 75.5
STUDIES = 1000
DRAWS = 500
LABELLERS = ["human_1", "human_2", "human_3"]
# Cases, repetitions, the share of variance between cases, labelled trials, and labellers of each.
DESIGNS = [(200, 1, 0, 30, 1), (20, 5, 0.5, 30, 2), (10, 10, 0.8, 50, 1), (60, 3, 0.3, 50, 1)]
GRID = [(*design, shape) for design, shape in product(DESIGNS, sim.RATINGS)]


def graded(cases, repetitions, icc, labels, labellers, shape, studies=STUDIES):
    """Labellers see a trial's quality through their own noise. The judge is noisier, and kind."""
    rng = sim.seeded("grades", cases, repetitions, icc, labels, labellers, shape)
    counts = np.full((studies, cases), repetitions)
    shared, habit = rng.standard_normal((2, counts.size)).repeat(repetitions, axis=1)
    quality = icc**0.5 * shared + (1 - icc) ** 0.5 * rng.standard_normal(len(shared))
    noise = 0.5 * habit + 0.5 * rng.standard_normal(len(quality))
    trials = sim.frame_of(counts, "score", special.expit(1 + quality + noise))
    drawn = hidden(rng, 0.0, trials["study"].to_numpy(), labels)
    for name in LABELLERS[:labellers]:
        view = 0.8**0.5 * quality + 0.2**0.5 * rng.standard_normal(len(quality))
        trials[name] = sim.RATINGS[shape](view, False) + drawn
    table = ef.debias(trials, "score", label=LABELLERS[:labellers], scale=(1, 5), by="study")
    truth = sim.population(shape).mean()
    return {"repeated": repetitions > 1, **sim.outcome("evalframe", sim.limits_of(table), truth)}


def criteria(data):
    return pd.read_csv(data / "hanna" / "ratings.csv").groupby("criterion")


def real(name, ratings, labels, labellers, draws=DRAWS):
    """The truth is the mean of all ratings. A lone labeller is any one of the story's three."""
    rng, size = sim.seeded("hanna", name, labels, labellers), len(ratings)
    humans, judges = ratings[LABELLERS].to_numpy(float), ratings.iloc[:, -5:].clip(1, 5)
    rows = rng.random((draws, size)).argsort(axis=1)[:, :labels]
    given = rng.permuted(humans[rows], axis=2)[:, :, :labellers]
    trials = pd.DataFrame(np.tile(judges, (draws, 1)), columns=judges.columns)
    trials["study"] = np.arange(draws).repeat(size)
    for at, labeller in enumerate(LABELLERS[:labellers]):
        column = np.full((draws, size), np.nan)
        np.put_along_axis(column, rows, given[:, :, at], axis=1)
        trials[labeller] = column.ravel()
    options = {"label": LABELLERS[:labellers], "scale": (1, 5), "by": "study", "case": None}
    table = ef.debias(trials, list(judges.columns), **options)
    found = sim.outcome("evalframe", sim.limits_of(table), humans.mean())
    spread = given.mean(axis=2).std(axis=1, ddof=1).mean()
    alone = 2 * special.stdtrit(labels - 1, 0.975) * spread / labels**0.5
    return found | {"saved": 1 - (found["evalframe width"] / alone) ** 2}


def hanna(data, labels, labellers, draws=DRAWS):
    return sim.run(real, [(*each, labels, labellers, draws) for each in criteria(data)])


def render():
    simulated = sim.run(graded, GRID)
    single, repeated = (each["evalframe"] for _, each in simulated.groupby("repeated"))
    found = {design: hanna(DATA, *design) for design in ((100, 3), (100, 1), (30, 3))}
    rows = [
        [
            f"{labels} by {labellers}",
            sim.worst_and_mean(each["evalframe"]),
            f"{each['saved'].mean():.0%}",
            sim.span(each["saved"], ".0%"),
        ]
        for (labels, labellers), each in found.items()
    ]
    worst = min(each["evalframe"].min() for each in (simulated, *found.values()))
    return f"""\
## Grades corrected by labels

On simulated ratings from 1 to 5, `ef.debias` covers {sim.worst_and_mean(single)} for independent
items and {sim.worst_and_mean(repeated)} with repetitions. On HANNA's six criteria, five judges
assist one or three crowd workers, in {DRAWS} draws. The saving is against a t interval of the same
width on labels alone.

{markdown_table(["Stories, by labellers", "Coverage", "Labels saved", "By criterion"], rows)}

The target of 0.93 is {sim.verdict(worst >= 0.93)}. That of a fifth saved at 100 stories is
{sim.verdict(found[100, 3]["saved"].mean() >= 0.2)} with three labellers, and
{sim.verdict(found[100, 1]["saved"].mean() >= 0.2)} with one, whose own noise no judge can predict.
"""
