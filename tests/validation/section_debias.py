"""Coverage of `debias`, with simulated and with real judges."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.stats.proportion import proportion_confint

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.page import markdown_table
from tests.validation.section_published import DATA

ORDER = 75
STUDIES = 1000
# Sensitivity, specificity, and whether the scores are graded.
JUDGES = {"good": (0.97, 0.95, False), "lenient": (0.95, 0.5, False), "graded": (0.85, 0.85, True)}
# Cases, repetitions, ICC, labels, true rate, judge, and the share of trials that crash.
GRID = [(330, 1, 0, *rest, 0) for rest in product((30, 50), (0.5, 0.7, 0.85, 0.97), JUDGES)]
REPEATED_GRID = [
    (cases, repetitions, icc, labels, rate, judge, crashes)
    for (cases, repetitions, labels, crashes), icc, rate, judge in product(
        ((10, 10, 50, 0), (20, 3, 30, 0), (20, 10, 50, 0), (60, "random", 30, 0.1)),
        (0.3, 0.8),
        (0.5, 0.8, 0.95),
        ("good", "lenient"),
    )
]
FIXED_GRID = [
    (cases, repetitions, 0.5, 30, rate, judge, 0)
    for (cases, repetitions), rate, judge in product(
        ((1, 100), (20, 5)), (0.5, 0.9), ("good", "lenient")
    )
]


def judged(rng, passed, case, judge):
    """A judge's scores. Half of its noise is shared by the trials of a case."""
    sensitivity, specificity, graded = JUDGES[judge]
    noise = rng.standard_normal(case.max() + 1)[case] + rng.standard_normal(len(case))
    z = np.where(passed, special.ndtri(sensitivity), -special.ndtri(specificity)) + noise / 2**0.5
    return special.expit(2 * z) if graded else (z > 0) * 1.0


def hidden(rng, labels, group, n, eligible=True):
    """The labels of `n` random eligible rows in each group, and missing elsewhere."""
    place = pd.Series(np.where(eligible, rng.random(len(group)), 2)).groupby(group).rank("first")
    return np.where((place <= n) & eligible, labels, np.nan)


def rate(cases, repetitions, icc, labels, mean, judge, crashes, over="cases", studies=STUDIES):
    rng = sim.seeded("debias", cases, repetitions, icc, labels, mean, judge, crashes, over)
    trials, _, _, rates = sim.pass_studies(rng, studies, cases, repetitions, mean, icc)
    passed, study = trials.pop("passed").to_numpy(), trials["study"].to_numpy()
    crashed = rng.random(len(trials)) < crashes
    trials["score"] = (
        judged(rng, passed, study * cases + trials["case"].to_numpy(), judge) * ~crashed
    )
    trials["label"] = hidden(rng, passed, study, labels, ~crashed)
    if crashes:
        trials["status"] = np.where(crashed, "error", "ok")
    truth = (mean if over == "cases" else rates.mean(axis=1)) * (1 - crashes)
    table = ef.debias(trials, "score", by="study", over=over)
    raw = ef.summary(trials, "score", by="study", over=over)
    known = trials.groupby("study")["label"]
    alone = proportion_confint(known.sum().to_numpy(), known.count().to_numpy(), method="beta")
    return {
        **sim.outcome("evalframe", sim.limits_of(table), truth),
        **sim.outcome("The judge alone", sim.limits_of(raw), truth),
        **sim.outcome("Clopper–Pearson on the labels", alone, truth),
    }


def llmbar(data):
    """For each judge: whether the first output is the better, by its verdict and by the label."""
    rows = pd.read_csv(data / "llmbar" / "judgments.csv").query("prompt == 'Vanilla' and ~swapped")
    for _, own in rows.groupby("judge"):
        yield own["winner"].map({1: 1.0, 2: 0.0}).to_numpy(), (own["gold"] == 1).to_numpy()


def hanna(data):
    """For each judge and criterion: whether it, and the workers' mean, rate a story 3 or more."""
    rows = pd.read_csv(data / "hanna" / "ratings.csv")
    for (_, own), judge in product(rows.groupby("criterion"), rows.columns[-5:]):
        workers = own[["human_1", "human_2", "human_3"]].mean(axis=1)
        yield (own[judge] >= 3).to_numpy() * 1.0, (workers >= 3).to_numpy()


def real(score, passed, draws=STUDIES):
    """All but 50 labels are hidden, and the truth is the rate over all of them."""
    study = np.arange(draws).repeat(len(score))
    labels = hidden(sim.seeded("real", score.tobytes()), np.tile(passed, draws), study, 50)
    trials = pd.DataFrame({"study": study, "score": np.tile(score, draws), "label": labels})
    table = ef.debias(trials, "score", by="study", case=None)
    raw = ef.summary(pd.DataFrame({"score": score}), case=None)
    return {
        **sim.outcome("evalframe", sim.limits_of(table), passed.mean()),
        **sim.outcome("judge", sim.limits_of(raw), passed.mean()),
        "error": (table["estimate"] - passed.mean()).abs().mean(),
        "judge error": abs(raw["estimate"][0] - passed.mean()),
    }


def _real_row(name, results):
    return [
        name,
        sim.worst_and_mean(results["evalframe"]),
        f"{results['judge'].sum():.0f} of {len(results)}",
        f"{results['evalframe width'].mean():.2f} / {results['judge width'].mean():.2f}",
        f"{results['error'].mean():.3f} / {results['judge error'].mean():.3f}",
    ]


def render():
    single, repeated = sim.run(rate, GRID), sim.run(rate, REPEATED_GRID)
    fixed = sim.run(rate, [(*each, "repetitions") for each in FIXED_GRID])
    families = {"Independent items": single, "Repetitions": repeated, '`over="repetitions"`': fixed}
    sources = {"LLMBar": llmbar, "HANNA": hanna}
    real_rows = [_real_row(name, sim.run(real, each(DATA))) for name, each in sources.items()]
    real_header = [
        *("Data", "Corrected coverage", "Raw judges that cover"),
        *("Mean width, corrected / raw", "Mean error, corrected / raw"),
    ]
    return f"""\
## Rates corrected by labels

`ef.debias` with 30 or 50 random labels and simulated judges, good or lenient, in {STUDIES:,}
studies a scenario.

{sim.coverage_table(families, ["Clopper–Pearson on the labels", "The judge alone"])}

The target of 0.92 for independent items is {sim.verdict(single["evalframe"].min() >= 0.92)}, and
that of 0.90 with repetitions is {sim.verdict(repeated["evalframe"].min() >= 0.90)}.

For real judges, all but 50 labels are hidden, {STUDIES:,} times over. The truth is the rate over
all labels. In LLMBar (Zeng et al.) it is how often the first output is the better one. In HANNA
(Chhun et al.) it is how often crowd workers rate a story 3 or more. "Raw" is the judge's own rate.

{markdown_table(real_header, real_rows)}
"""
