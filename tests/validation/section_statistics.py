"""Coverage of `estimate` and `classification`, on cases resampled from real and simulated data."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.page import markdown_table

ORDER = 69
DATA = Path(__file__).parents[3] / "shared" / "data"
SPARSE = 2  # an agent that has a cost on few of the cases


def cost_per_success(trials):
    return trials["cost_usd"].to_numpy().sum() / trials["passed"].to_numpy().sum()


def correlation(trials):
    return np.corrcoef(trials["cost_usd"].to_numpy(), trials["passed"].to_numpy())[0, 1]


def agents(folder=DATA):
    trials = pd.read_csv(folder / "humaneval-agents" / "trials.csv")
    trials["model"] = trials.groupby(["strategy", "model"]).ngroup()
    trials["case"] = trials["task_id"].factorize()[0]
    return trials[["model", "case", "passed", "cost_usd"]].astype({"passed": bool})


def resampled(population, n, studies, rng):
    """Studies of `n` cases, drawn with replacement."""
    picks = pd.DataFrame(np.indices((studies, n)).reshape(2, -1).T, columns=["study", "case"])
    picks["source"] = rng.choice(population["case"].unique(), len(picks))
    return picks.merge(population.rename(columns={"case": "source"})).drop(columns="source")


def coverage(table, truth):
    """Of the studies that got an interval."""
    holds = (table["ci_low"] <= truth) & (truth <= table["ci_high"])
    return holds[table["ci_low"].notna()].mean()


def estimate_coverage(population, statistic, n, studies):
    """Of one model's statistic or, of two, the second's minus the first's."""
    values = [statistic(rows) for _, rows in population.groupby("model")]
    baseline = population["model"].min() if len(values) == 2 else None
    trials = resampled(population, n, studies, np.random.default_rng(n))
    found = ef.estimate(trials, statistic, baseline=baseline, by=["study", "model"])
    return coverage(found, values[-1] - (len(values) - 1) * values[0])


def mmlu_letters(folder=DATA):
    picks = pd.read_csv(folder / "mmlu-pro" / "picks.csv")
    answers = {"expected": picks["answer"], "response": picks.iloc[:, 3].fillna("none")}
    return pd.DataFrame(answers).reset_index(names="case")


def simulated_labels(shares, accuracy):
    rng = np.random.default_rng(0)
    actual = rng.choice(len(shares), 20_000, p=shares)
    wrong = (actual + rng.integers(1, len(shares), len(actual))) % len(shares)
    predicted = np.where(rng.random(len(actual)) < accuracy, actual, wrong)
    return pd.DataFrame({"expected": actual, "response": predicted}).reset_index(names="case")


def classification_coverage(population, n, studies):
    """For each metric; of the categories', the mean."""
    truth = ef.classification(population, by=None)[["metric", "category", "estimate"]]
    trials = resampled(population, n, studies, np.random.default_rng(n))
    found = ef.classification(trials, by="study").drop(columns="estimate").merge(truth)
    return {name: coverage(rows, rows["estimate"]) for name, rows in found.groupby("metric")}


def render():
    trials, rows = agents(), []
    singles = [own for _, own in trials.groupby("model")]
    pairs = [pd.concat([singles[SPARSE], own]) for own in singles if own is not singles[SPARSE]]
    for name, populations, statistic in (
        ("Cost per success, of each agent", singles, cost_per_success),
        ("Its difference from an agent with rare costs", pairs, cost_per_success),
        ("Correlation of cost and success, of one agent", [singles[7]], correlation),
    ):
        few, more = (
            np.array([estimate_coverage(each, statistic, n, 200) for each in populations])
            for n in (20, 50)
        )
        met = sim.verdict(few.min() >= 0.86 and more.min() >= 0.93)
        rows.append([name, sim.worst_and_mean(few), sim.worst_and_mean(more), met])
    labelled = [
        mmlu_letters(),
        simulated_labels([0.9, 0.1], 0.95),
        simulated_labels([0.55, 0.25, 0.15, 0.05], 0.7),
    ]
    classes = sim.run(classification_coverage, product(labelled, (20, 50, 200), [500])).stack()
    return f"""\
## Any statistic, and categories

`ef.estimate` gets 200 studies resampled from the nine HumanEval agents. Some have
nearly all of their cost on a few cases, which a small sample often lacks.

{markdown_table(["Statistic", "20 cases", "50 cases", "Target: 0.86 and 0.93"], rows)}

The measures of `ef.classification` cover {sim.worst_and_mean(classes)} with 20 to 200 cases, on
MMLU-Pro's letters and two simulated sets of uneven classes (500 studies each).
"""
