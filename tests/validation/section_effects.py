"""`effects`: how often all its intervals hold, and how often it finds a false effect."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import evalframe as ef
from tests.validation import studies as sim

ORDER = 67
STUDIES = 300
DATA = Path(__file__).parents[3] / "shared" / "data"


def llmbar(folder=DATA):
    """Cases × judges × prompts."""
    judgments = pd.read_csv(folder / "llmbar" / "judgments.csv")
    judgments["right"] = judgments["winner"] == judgments["gold"]
    table = judgments.pivot_table("right", "item_id", ["judge", "prompt"])
    return table.to_numpy(float).reshape(-1, 6, 4)


def simulated(shape, skill, effect):
    rng = np.random.default_rng(0)
    logits = skill + rng.normal(0, 1.5, (20_000, *[1] * len(shape))) + rng.normal(0, effect, shape)
    return (rng.random(logits.shape) < special.expit(logits)).astype(float)


def rare_breakage():
    """Everything passes, but one level fails throughout on 3% of the cases."""
    cells = np.ones((100, 2, 4))
    cells[:3, 0] = 0
    return cells


def trials(cells):
    names = ["case", *"abc"[: cells.ndim - 1]]
    frame = pd.DataFrame(np.indices(cells.shape).reshape(cells.ndim, -1).T, columns=names)
    return frame.assign(passed=cells.ravel())


def true_effects(cells):
    """From marginal means, as in a textbook's analysis of variance."""
    means, axes = cells.mean(axis=0), range(cells.ndim - 1)

    def margin(*kept):
        return means.mean(axis=tuple(each for each in axes if each not in kept))

    found = [margin(a) - margin() for a in axes]
    for a, b in ((a, b) for a in axes for b in axes if a < b):
        found.append((margin(a, b) - margin(a)[:, None] - margin(b) + margin()).ravel())
    return np.concatenate(found)


def study(cells, n, draws):
    """The share of studies whose intervals all hold, and of null studies with an effect."""
    rng, truth, holds, alarms = np.random.default_rng(n), true_effects(cells), [], []
    for _ in range(draws):
        drawn = cells[rng.integers(len(cells), size=n)]
        shuffled = rng.permuted(drawn.reshape(n, -1), axis=1).reshape(drawn.shape)
        real, null = (
            ef.effects(trials(each), factors=list("abc"[: cells.ndim - 1]))
            for each in (drawn, shuffled)
        )
        holds.append(((real["ci_low"] <= truth) & (truth <= real["ci_high"])).all())
        alarms.append((null["verdict"] != "inconclusive").any())
    return np.mean(holds), np.mean(alarms)


def clustered(n_clusters, skill, spread, draws, clustered_by="passage"):
    """How often all intervals hold, where each passage of 10 cases favours some cells of 3 × 2."""
    rng, holds = np.random.default_rng(n_clusters), []
    effect = rng.normal(0, 0.5, (3, 2))

    def chances(n):
        shared = rng.normal(0, 1, (n, 1, 1, 1)) + rng.normal(0, spread, (n, 1, 3, 2))
        logits = skill + effect + shared + rng.normal(0, 1, (n, 10, 1, 1))
        return special.expit(logits).reshape(-1, 3, 2)

    truth = true_effects(chances(20_000))
    for _ in range(draws):
        drawn = chances(n_clusters)
        frame = trials(rng.random(drawn.shape) < drawn)
        frame["passage"] = frame["case"] // 10
        found = ef.effects(frame, factors=["a", "b"], clustered_by=clustered_by)
        holds.append(((found["ci_low"] <= truth) & (truth <= found["ci_high"])).all())
    return np.mean(holds)


def render():
    grids = [llmbar(), simulated((2, 2), 0.5, 0.5), simulated((3, 2, 2), 3, 0.5), rare_breakage()]
    holds, alarms = np.transpose([study(cells, n, STUDIES) for cells in grids for n in (30, 100)])
    designs = product((5, 10, 25), [(0.5, 0.5), (0.5, 1.5), (3.5, 2)])
    in_clusters = np.array([clustered(n, *design, STUDIES) for n, design in designs])
    return f"""\
## Effects of factors

`ef.effects` on 30 or 100 cases from LLMBar's judges and prompts and from three simulated grids, in
{STUDIES} studies each. All of a study's intervals together cover {sim.worst_and_mean(holds)}, so
the target of 0.94 is {sim.verdict(holds.min() >= 0.94)}. Shuffled results show a false effect in at
most {alarms.max():.1%} of studies, so the target of 5% is {sim.verdict(alarms.max() <= 0.05)}.
With 5 to 25 clusters and `clustered_by=`, they cover {sim.worst_and_mean(in_clusters)}.
"""
