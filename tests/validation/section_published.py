"""Figures that others have published, recomputed from their raw data."""

from pathlib import Path

import numpy as np
import pandas as pd

import evalframe as ef

ORDER = 90
DATA = Path(__file__).parents[3] / "shared" / "data"


# Each function gives our figures and the published ones, in the same order.
def tau_bench(data):
    trials = pd.read_csv(data / "tau-bench-airline" / "trials.csv")
    table = ef.pass_k(trials, "reward", case="task_id")
    return table.query("metric == 'pass^k'")["estimate"], [0.420, 0.273, 0.220, 0.200]


def _humaneval(data, value):
    folder, run = data / "humaneval-agents", ["strategy", "model", "run"]
    table = ef.summary(pd.read_csv(folder / "trials.csv"), value, by=run, case="task_id")
    return table.merge(pd.read_csv(folder / "published.csv"), on=run, validate="1:1")


def humaneval_accuracy(data):
    both = _humaneval(data, "passed")
    return both["estimate"], both["accuracy"]


def humaneval_cost(data):
    # The published total of an `ldb` run includes a first draft that its trials leave out.
    both = _humaneval(data, "cost_usd").query("strategy != 'ldb'")
    return both["estimate"] * both["n_cases"], both["total_cost"]


def humaneval_cost_std(data):
    both = _humaneval(data, "cost_usd")
    return both["std"], both["stddev_cost"]


def llmperf(data):
    folder, shares = data / "llmperf-70b", (25, 50, 75, 90, 95, 99)
    published = pd.read_csv(folder / "published.csv").melt(
        ["provider", "metric"], [f"p{share}" for share in shares], "percentile"
    )
    answered = pd.read_csv(folder / "requests.csv").query("error_code.isna()")
    metrics, qs = published["metric"].unique(), np.divide(shares, 100)
    table = ef.quantiles(answered, metrics, qs, by="provider", case=None)
    both = table.assign(percentile=table["q"].map("p{:.0%}".format).str.rstrip("%")).merge(
        published
    )
    return both["estimate"], both["value"]


def _hanna(data, **options):
    cell = ["system", "criterion"]
    ratings = pd.read_csv(data / "hanna" / "ratings.csv").melt(
        [*cell, "story_id"], ["human_1", "human_2", "human_3"]
    )
    table = ef.summary(ratings, "value", by=cell, scale=(1, 5), **options)
    return table.merge(pd.read_csv(data / "hanna" / "published.csv"))


def hanna_means(data):
    both = _hanna(data, case="story_id")
    return both["estimate"], both["mean"]


def hanna_t_intervals(data):
    both = _hanna(data, case=None, method="t")
    return both["ci_high"] - both["estimate"], both["ci95_half_width"]


# What is recomputed, how many figures there are, and half a unit of their last printed digit.
FIGURES = {
    "τ-bench airline, GPT-4o (Sierra): pass^1 to pass^4": (tau_bench, 4, 5e-4),
    "HumanEval agents (Kapoor et al.): accuracy of each run": (humaneval_accuracy, 45, 1e-9),
    "The same: total cost of the runs with complete logs": (humaneval_cost, 25, 1e-9),
    "The same: standard deviation of cost": (humaneval_cost_std, 45, 1e-9),
    "LLMPerf, Llama 2 70B (Anyscale): P25 to P99 of four measures": (llmperf, 192, 1e-9),
    "HANNA (Chhun et al.): mean ratings": (hanna_means, 66, 5e-3),
    'The same: half-widths of intervals, with `method="t"`': (hanna_t_intervals, 66, 5e-3),
}


def matched(figures):
    """How many of the published figures are met within their tolerance, as "3 of 4"."""
    met = total = 0
    for recompute, count, tolerance in figures.values():
        met += (np.abs(np.subtract(*recompute(DATA))) <= tolerance + 1e-12).sum()
        total += count
    return f"{met} of {total}"


def render():
    return f"""\
## Published means, quantiles and pass^k

From each project's own trials, evalframe reproduces {matched(FIGURES)} published figures to their
last printed digit. They are pass^k on τ-bench (Sierra), the accuracy and cost of HumanEval agents
(Kapoor et al.), latency quantiles from LLMPerf (Anyscale), and HANNA's mean ratings with their t
intervals (Chhun et al.).
"""
