"""Rank ranges, false winners and Bradley-Terry."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special

import evalframe as ef
from tests.validation import rivals
from tests.validation import studies as sim

ORDER = 62
DATA = Path(__file__).parents[3] / "shared" / "data"
RANK_GRID = list(product((3, 8), (5, 15, 50, 200), (1, 5), (0.002, 0.02, 0.1)))
VOTE_GRID = list(product((4, 10), (10, 30, 100), (10, 40), (0, 1)))


def rank_ranges(n_models, n, repetitions, gap):
    rng, studies = sim.seeded("ranks", n_models, n, repetitions, gap), 100 if n_models < 5 else 40
    values = rivals.passes(rng, studies, 0.9 - gap * np.arange(n_models), n, repetitions)
    table = ef.rank(rivals.frame_of(values), "value", by="study")
    held = (table["model"] + 1).between(table["rank_low"], table["rank_high"])

    # Each model's own 95% range of bootstrap ranks, with ties broken at random.
    resampled = values.mean(axis=3) @ rng.multinomial(n, np.full(n, 1 / n), 400).T
    ranks = (-resampled + rng.random(resampled.shape) * 1e-6).argsort(axis=1).argsort(axis=1)
    low, high = np.quantile(ranks, [0.025, 0.975], axis=2)
    truth = np.arange(n_models)
    return {
        "evalframe": held.groupby(table["study"]).all().mean(),
        "evalframe width": (table["rank_high"] - table["rank_low"] + 1).mean(),
        "Bootstrap of ranks": ((low <= truth) & (truth <= high)).all(axis=1).mean(),
        "Bootstrap of ranks width": (high - low + 1).mean(),
    }


def false_winners(n_models, n, repetitions, studies=200):
    """Among identical models, the shares of studies with a winner, and with any verdict at all."""
    rng = sim.seeded("winners", n_models, n, repetitions)
    values = rivals.passes(rng, studies, [0.6] * n_models, n, repetitions, 0.6 * (n > 1), 1)
    board = ef.leaderboard(rivals.frame_of(values, "passed"), by="study")
    board["split"], board["sure"] = board["rank_low"] > 1, board["p_best"] > 0.95
    return board.groupby("study")[["winner", "split", "sure"]].any().mean()


def simulated_votes(rng, studies, strengths, n, per_case, case_sd):
    """Random pairings. Each case suits each model more or less, and close games are ties."""
    k, size = len(strengths), (studies, n, per_case)
    a = rng.integers(k, size=size)
    b = (a + rng.integers(1, k, size)) % k
    form = strengths + case_sd * rng.standard_normal((studies, n, k))
    lead = np.take_along_axis(form, a, 2) - np.take_along_axis(form, b, 2) + rng.logistic(size=size)
    study, case, _ = np.indices(size)
    winner = np.select([lead > 0.5, lead < -0.5], ["a", "b"], "tie")
    columns = {"study": study, "case": case, "model_a": a, "model_b": b, "winner": winner}
    return pd.DataFrame({name: each.ravel() for name, each in columns.items()})


def true_strengths(strengths, case_sd):
    """What a fit to endless votes gives: case effects and ties pull the log-odds together."""
    noise = np.sqrt(2) * case_sd * special.ndtri((np.arange(2000) + 0.5) / 2000)
    lead = (strengths[:, None] - strengths)[..., None] + noise
    share = (special.expit(lead - 0.5) + special.expit(lead + 0.5)).mean(axis=2) / 2

    def excess(fitted):
        return (share - special.expit(fitted[:, None] - fitted)).sum(axis=1) - fitted.sum()

    return optimize.fsolve(excess, strengths)


def vote_strengths(n_models, n, per_case, case_sd, studies=100):
    rng, strengths = (
        sim.seeded("votes", n_models, n, per_case, case_sd),
        np.linspace(1, -1, n_models),
    )
    votes = simulated_votes(rng, studies, strengths, n, per_case, case_sd)
    truth, found = true_strengths(strengths, case_sd), {}
    for name, case in {"Votes as independent": None, "evalframe": "case"}.items():
        table = ef.bradley_terry(votes, by="study", case=case)
        found |= sim.outcome(name, sim.limits_of(table), truth[table["model"].to_numpy(int)])
    held = (table["model"] + 1).between(table["rank_low"], table["rank_high"])
    return found | {"ranks": held.groupby(table["study"]).all().mean()}


def llmfao(data, judge):
    """Our table beside the published one."""
    prefix = "" if judge == "crowd" else f"{judge}-"
    votes = pd.read_csv(data / "llmfao" / f"{prefix}crowd-comparisons.csv")
    published = pd.read_csv(data / "llmfao" / "published.csv")
    published = published[published["judge"].str.replace("-", "").str.lower() == judge]
    table = ef.bradley_terry(votes, a="left", b="right", case="prompt")
    return table.merge(published, on="model", suffixes=("", "_published"), validate="1:1")


def render():
    ranks, votes = sim.run(rank_ranges, RANK_GRID), sim.run(vote_strengths, VOTE_GRID)
    designs = [(2, 50, 5, 1000), (2, 1, 50, 1000), (10, 50, 5, 200), (10, 1, 20, 200)]
    false = sim.run(false_winners, designs).max()
    real = [llmfao(DATA, judge) for judge in ("crowd", "gpt4", "gpt3")]
    same = sum((each["rank"] == each["rank_published"]).sum() for each in real)
    widths = [(each["rank_high"] - each["rank_low"] + 1).median() for each in real]
    return f"""\
## Ranks and winners

The ranges of `ef.rank` cover {sim.worst_and_mean(ranks["evalframe"])}, where a study counts only if
they hold every model's true rank. There are {len(ranks)} scenarios of 3 or 8 models, with 40 or 100
studies each. The target of 0.92 is {sim.verdict(ranks["evalframe"].min() >= 0.92)}.
Bootstrapped ranks cover {sim.worst_and_mean(ranks["Bootstrap of ranks"])}.

Among 2 or 10 identical models, `ef.leaderboard` names a winner in at most {false["winner"]:.1%} of
studies, and tells any two apart in at most {false["split"]:.1%}. `p_best` is no test: it exceeds
0.95 in up to {false["sure"]:.1%}.

With `case=`, the strengths of `ef.bradley_terry` cover {sim.worst_and_mean(votes["evalframe"])} and
its rank ranges {sim.worst_and_mean(votes["ranks"])}, over {len(votes)} scenarios of 100 studies.
Without it, strengths cover {sim.worst_and_mean(votes["Votes as independent"])}.

On Dmitry Ustalov's [LLMFAO](https://github.com/dustalov/llmfao) (CC BY 4.0), it reproduces {same}
of the {sum(map(len, real))} published ranks, from crowd votes and two sets of model-labelled ones.
With only 13 prompts, the median range spans {sim.span(widths, ".0f")} of the {len(real[0])} ranks.
"""
