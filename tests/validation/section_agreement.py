"""Coverage of `agreement`, and the figures that others have published about judges."""

from itertools import combinations, product

import krippendorff
import numpy as np
import pandas as pd
from scipy import special

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.section_published import matched

ORDER = 70
STUDIES = 1500
# The share of each category, and the level of measurement.
SHAPES = {
    "even": ((0.5, 0.5), "nominal"),
    "mostly passes": ((0.05, 0.95), "nominal"),
    "three kinds": ((0.6, 0.3, 0.1), "nominal"),
    "rating": ((0.1, 0.2, 0.4, 0.2, 0.1), "interval"),
    "mostly 5": ((0.02, 0.03, 0.05, 0.2, 0.7), "ordinal"),
    "continuous": (None, "interval"),
}
PANELS = ((30, 2, 0), (30, 5, 0.2), (100, 3, 0.2))  # items, judges, and the share missing
GRID = [(n, 1, *panel, *rest) for (n, *panel), *rest in product(PANELS, SHAPES, (0.5, 0.95))]
REPEATED_GRID = [(20, 5, 2, 0, shape, rho) for shape, rho in product(list(SHAPES)[:4], (0.5, 0.95))]


def ratings_of(rng, cases, repetitions, judges, shape, rho):
    """A shared quality, plus each judge's noise and bias. A case decides 90% of both."""

    def latent(width):
        shared, own = (rng.standard_normal((cases, each, width)) for each in (1, repetitions))
        return np.sqrt(0.9) * shared + np.sqrt(0.1) * own

    z = (
        np.sqrt(rho) * latent(1)
        + np.sqrt(1 - rho) * latent(judges)
        + np.linspace(-0.1, 0.1, judges)
    )
    shares = SHAPES[shape][0]
    if shares is None:
        return special.expit(z).reshape(-1, judges)
    return np.searchsorted(special.ndtri(np.cumsum(shares)[:-1]), z).reshape(-1, judges) * 1.0


def truths(x, shape):
    """Each coefficient by its definition, on a population of complete ratings."""
    shares, level = SHAPES[shape]
    pairs = list(combinations(x.T, 2))
    within = np.mean([(a - b) ** 2 for a, b in pairs]) / 2
    between = np.mean([np.cov(a, b)[0, 1] for a, b in pairs])
    found = {
        "krippendorff_alpha": 1 - within / x.var(),
        "icc_1_1": 1 - within / x.var(),
        "icc_2_1": between / (between + within),
    }
    if shares is None:
        return found
    same = np.mean([a == b for a, b in pairs])
    own = np.array([np.bincount(each.astype(int)) / len(x) for each in x.T])
    pooled = own.mean(axis=0)
    chances = {
        "fleiss_kappa": pooled @ pooled,
        "gwet_ac1": pooled @ (1 - pooled) / (len(pooled) - 1),
        "percent": 0,
    } | ({"cohen_kappa": own[0] @ own[1]} if len(own) == 2 else {})
    found |= {name: (same - chance) / (1 - chance) for name, chance in chances.items()}
    return found | {"krippendorff_alpha": krippendorff.alpha(x.T, level_of_measurement=level)}


def coverage(n, repetitions, judges, missing, shape, rho, studies=STUDIES):
    rng = sim.seeded("agreement", n, repetitions, judges, missing, shape, rho)
    truth = truths(ratings_of(rng, 40_000, 1, judges, shape, rho), shape)
    x = ratings_of(rng, studies * n, repetitions, judges, shape, rho).ravel()
    study, case, repetition, judge = np.indices((studies, n, repetitions, judges)).reshape(4, -1)
    ratings = pd.DataFrame(
        {"study": study, "case": case, "item": case * repetitions + repetition, "judge": judge}
    ).assign(score=np.where(rng.random(len(x)) < missing, np.nan, x))
    table = ef.agreement(ratings, by="study", level=SHAPES[shape][1]).dropna(subset="estimate")
    return {
        name: sim.covered(sim.limits_of(rows), truth[name]).mean()
        for name, rows in table.groupby("statistic")
        if name in truth
    }


def _estimate(table, statistic):
    return table.loc[table["statistic"] == statistic, "estimate"].tolist()


def _textbook(data, name, item):
    wide = pd.read_csv(data / "textbook-agreement" / name)
    return wide.melt(item, var_name="judge", value_name="score").rename(columns={item: "item"})


# Each function gives our figures and the published ones, in the same order.
def krippendorff_example(data):
    ratings = _textbook(data, "krippendorff_2011.csv", "unit")
    tables = [ef.agreement(ratings, level=level) for level in ("nominal", "ordinal", "interval")]
    return _estimate(pd.concat(tables), "krippendorff_alpha"), [0.743, 0.815, 0.849]


def fleiss_example(data):
    table = ef.agreement(_textbook(data, "fleiss_1971.csv", "subject"), level="nominal")
    return _estimate(table, "fleiss_kappa"), [0.4302445]


def shrout_example(data):
    table = ef.agreement(_textbook(data, "shrout_fleiss_1979.csv", "target"))
    return _estimate(table, "icc_1_1") + _estimate(table, "icc_2_1"), [0.17, 0.29]


def hanna_icc(data):
    published = {
        "Coherence": -0.054757,
        "Complexity": 0.278044,
        "Empathy": 0.115955,
        "Engagement": 0.180231,
        "Relevance": 0.137622,
        "Surprise": 0.051228,
    }
    ratings = pd.read_csv(data / "hanna" / "ratings.csv").melt(
        ["story_id", "criterion"], ["human_1", "human_2", "human_3"], "judge", "score"
    )
    table = ef.agreement(ratings, item="story_id", by="criterion")
    return _estimate(table, "icc_1_1"), list(published.values())


def _llmbar(data, figures, name):
    judged = pd.read_csv(data / "llmbar" / "judgments.csv")
    published = pd.read_csv(data / "llmbar" / "published.csv")
    return figures(judged, published), published[name]


def llmbar_accuracy(data):
    def figures(judged, published):
        # The source counts a reply with no verdict as wrong.
        judged["score"] = judged["winner"].fillna(3 - judged["gold"]) == 1
        judged["label"] = judged["gold"] == 1
        tables = [
            ef.calibrate(rows, item=["item_id", "swapped"], case="item_id")
            .table.query("statistic == 'accuracy'")
            .assign(subset=subset, prompt=prompt)
            for (subset, prompt), rows in judged.groupby(["subset", "prompt"])
        ]
        return published.merge(pd.concat(tables))["estimate"]

    return _llmbar(data, figures, "accuracy")


def llmbar_positions(data):
    def figures(judged, published):
        # It counts two replies with no verdict as agreeing.
        cell, verdicts = ["subset", "judge", "prompt"], judged.fillna({"winner": 0})
        table = ef.agreement(
            verdicts, "winner", item="item_id", judge="swapped", by=cell, case=None
        )
        return published.merge(table.query("statistic == 'percent'"))["estimate"]

    return _llmbar(data, figures, "positional_agreement")


# What is recomputed, how many figures there are, and half a unit of their last printed digit.
FIGURES = {
    "Krippendorff (2011): nominal, ordinal and interval alpha": (krippendorff_example, 3, 5e-4),
    "Fleiss (1971): kappa": (fleiss_example, 1, 5e-8),
    "Shrout and Fleiss (1979): ICC(1,1) and ICC(2,1)": (shrout_example, 2, 5e-3),
    "HANNA (Chhun et al.): ICC(1,1) of its crowd workers": (hanna_icc, 6, 5e-7),
    "LLMBar (Zeng et al.): each judge's accuracy, from `calibrate`": (llmbar_accuracy, 120, 1e-9),
    "The same: agreement between the two orders": (llmbar_positions, 120, 1e-9),
}


def render():
    single, repeated = (sim.run(coverage, grid).stack().dropna() for grid in (GRID, REPEATED_GRID))
    worst = min(single.min(), repeated.min())
    return f"""\
## Agreement among judges

With 30 or 100 items, 2 to 5 judges and up to 20% of ratings missing, the coefficients of
`ef.agreement` cover {sim.worst_and_mean(single)}. On 20 cases with five repetitions they cover
{sim.worst_and_mean(repeated)}. A scenario has {STUDIES:,} studies, less those in which a
coefficient is undefined. The target of 0.92 is {sim.verdict(worst >= 0.92)}.

`ef.agreement` and `ef.calibrate` reproduce {matched(FIGURES)} published figures to their last
printed digit. These come from Krippendorff (2011), Fleiss (1971), Shrout and Fleiss (1979), HANNA
(Chhun et al.) and LLMBar (Zeng et al.).
"""
