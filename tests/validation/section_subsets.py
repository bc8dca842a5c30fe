"""`subset` with `extrapolate`, and `suspect_cases`, on real and simulated benchmarks."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.page import markdown_table

ORDER = 68
DATA = Path(__file__).parents[3] / "shared" / "data"
LETTERS = list("ABCDEFGHIJ")


def mmlu_picks(folder=DATA):
    """Every tenth question: each model's letter, and the key."""
    picks = pd.read_csv(folder / "mmlu-pro" / "picks.csv").iloc[::10]
    return picks.iloc[:, 3:].to_numpy(), picks["answer"].to_numpy()


def mmlu(folder=DATA):
    picks, key = mmlu_picks(folder)
    return (picks == key[:, None]).astype(float)


def llmbar(folder=DATA):
    judgments = pd.read_csv(folder / "llmbar" / "judgments.csv")
    judgments["right"] = judgments["winner"] == judgments["gold"]
    table = judgments.pivot_table("right", "item_id", ["judge", "prompt"])
    return table.to_numpy(float)


def simulated(rng, spread, skill=0.5, cases=600, models=24):
    """Passes under a Rasch model whose cases' difficulty has this standard deviation."""
    logits = rng.normal(skill, 0.8, models) - rng.normal(0, spread, (cases, 1))
    return (rng.random(logits.shape) < special.expit(logits)).astype(float)


def trials(table):
    """Cases × models as one row for each."""
    case, model = np.indices(table.shape).reshape(2, -1)
    return pd.DataFrame({"model": model, "case": case, "passed": table.ravel()})


def subset_study(table, n, draws, weaker_only=False):
    """Each held-out model's coverage, and the gain in effective size over a random subset."""
    order = np.argsort(table.mean(axis=0))
    held_out = order[-6:] if weaker_only else order[2::4]
    earlier, new = trials(np.delete(table, held_out, axis=1)), trials(table[:, held_out])
    truth = table[:, held_out].mean(axis=0)
    found = pd.concat(
        ef.extrapolate(new.merge(ef.subset(earlier, n, rng=draw)[["case", "inclusion"]]), earlier)
        for draw in range(draws)
    )
    low, high = (found[name].to_numpy().reshape(draws, -1) for name in ("ci_low", "ci_high"))
    # The textbook's t interval for a simple random sample, with its finite correction.
    plain = table[:, held_out].var(axis=0, ddof=1) / n * (1 - n / len(table))
    plain_width = 2 * stats.t.ppf(0.975, n - 1) * np.sqrt(plain)
    gain = np.mean((plain_width / (high - low).mean(axis=0)) ** 2)
    return ((low <= truth) & (truth <= high)).mean(axis=0), gain


def flipped(table):
    """A wrong key between two answers turns every result round."""

    def plant(rng, models, wrong):
        chosen = table[:, rng.choice(table.shape[1], models, replace=False)]
        return np.where(wrong[:, None], 1 - chosen, chosen)

    return plant, len(table)


def rekeyed(picks, key, letters):
    """A wrong key among `letters`, which passes the models that happened to choose it."""

    def plant(rng, models, wrong):
        other = np.array([rng.choice([each for each in letters if each != k]) for k in key])
        chosen = picks[:, rng.choice(picks.shape[1], models, replace=False)]
        return (chosen == np.where(wrong, other, key)[:, None]).astype(float)

    return plant, len(key)


def four_choices(rng):
    right = simulated(rng, 1.3, skill=1) == 1
    picks = np.where(right, "A", rng.choice(list("BCD"), right.shape))
    return rekeyed(picks, np.full(len(picks), "A"), list("ABCD"))


def found_in_first_tenth(planted, models, draws):
    (plant, size), rng, shares = planted, np.random.default_rng(models), []
    for _ in range(draws):
        wrong = rng.permutation(size) < size // 20
        listed = ef.suspect_cases(trials(plant(rng, models, wrong)))["case"].to_numpy()
        shares.append(wrong[listed[: size // 10]].sum() / wrong.sum())
    return np.mean(shares)


def render():
    rng = np.random.default_rng(0)
    benchmarks = {
        "MMLU-Pro": (mmlu(), False),
        "MMLU-Pro, from weaker models only": (mmlu(), True),
        "LLMBar": (llmbar(), False),
        "Simulated, very mixed difficulty": (simulated(rng, 2.5), False),
        "Simulated, cases alike": (simulated(rng, 0), False),
        "Simulated, rates near 0.95": (simulated(rng, 1, skill=3.3), False),
    }
    coverages, gains = [], {}
    for name, (table, weaker_only) in benchmarks.items():
        few, _ = subset_study(table, 30, 200, weaker_only)
        many, gains[name] = subset_study(table, 100, 200, weaker_only)
        coverages += [few, many]
    lowest_mean = min(each.mean() for each in coverages)
    keys = {
        "LLMBar, the other answer": flipped(llmbar()),
        "Simulated, four choices": four_choices(rng),
        "MMLU-Pro, another letter": rekeyed(*mmlu_picks(), LETTERS),
        "MMLU-Pro, an answer nobody gives": rekeyed(*mmlu_picks(), ["?"]),
    }
    found = []
    for name, planted in keys.items():
        shares = [found_in_first_tenth(planted, models, 60) for models in (5, 12, 24)]
        cells = [f"{each:.0%}" for each in shares]
        found.append([name, *cells, sim.verdict(min(shares[1:]) >= 0.7)])
    return f"""\
## Subsets and suspect cases

`ef.extrapolate` covers {sim.worst_and_mean(np.concatenate(coverages))} for held-out models, in 200
draws of 30 or 100 cases. Here the target of 0.94 is for each benchmark's mean. The lowest is
{lowest_mean:.3f}, so it is {sim.verdict(lowest_mean >= 0.94)}.

The gain says how many random cases each of 100 chosen ones is worth. Its target of 1.5 is
{sim.verdict(gains["LLMBar"] >= 1.5)} on LLMBar and {sim.verdict(gains["MMLU-Pro"] >= 1.5)} on
MMLU-Pro.

{markdown_table(["Benchmark", "Gain"], [[name, f"{gain:.2f}"] for name, gain in gains.items()])}

For `ef.suspect_cases`, one case in twenty gets a wrong key, in 60 draws. The table shows how many
of these reach the first tenth of its list. On MMLU-Pro they compete with real cases that hardly any
model passes.

{markdown_table(["Wrong key", "5 models", "12", "24", "Target: 70% from 12"], found)}
"""
