"""`until(best=True)` and `selected_estimate`, on real and simulated tables of results."""

import random

import numpy as np
import pandas as pd

import evalframe as ef
from evalframe._analysis.comparisons import read_models
from evalframe._analysis.selection import selected_scores
from evalframe._core import Measure
from tests.validation import studies as sim
from tests.validation.page import markdown_table
from tests.validation.section_subsets import DATA, llmbar, mmlu, trials

ORDER = 67
MEASURES = {"passed": Measure((0, 1), "binary")}


def right(response):
    return response == "True"


def replayed(table):
    """Targets that answer as the columns of cases × models did, and their cases."""

    def model(column):
        async def answer(query):
            return str(column[int(query)] == 1)

        return ef.target(answer, version="1")

    targets = {f"m{at}": model(column) for at, column in enumerate(table.T.tolist())}
    return targets, [{"case": str(at), "query": str(at)} for at in range(len(table))]


def whole_race(table, seed):
    """Through `ef.run`: the share of the full run's calls, and whether the best model won."""
    options = {"stop": ef.until(best=True), "repetitions": 1, "seed": seed, "progress": False}
    results = ef.run(*replayed(table), [right], **options)
    winners = results.decisions.query("verdict == 'best'")["model"].tolist()
    return len(results) / table.size, winners == [f"m{table.mean(axis=0).argmax()}"]


def race(table, seed, tolerance=0.0):
    """Through the engine's monitor alone: each model's verdict, and the share of the calls."""
    rows, models = table.tolist(), list(map(str, range(table.shape[1])))
    monitor = ef.until(best=True, tolerance=tolerance).start_race(models, len(rows), 1, MEASURES)
    for ((case, _),) in monitor.blocks(random.Random(seed)):
        monitor.observe({name: [value] for name, value in zip(models, rows[case], strict=True)})
        if monitor.done:
            break
    standings = pd.DataFrame(monitor.record()["race"]["standings"].values())
    return standings["verdict"].to_numpy(), standings["n_observations"].sum() / table.size


def near_tie(rng, n_models, *, opposed=False, behind=1, size=100):
    """The first model passes `behind` more cases than each other one."""
    rivals = np.arange(size) < size // 2
    table = np.stack([rng.permutation(rivals) for _ in range(n_models)], axis=1).astype(float)
    if opposed:  # the noisiest differences that there are
        table[:, 1:] = 1 - table[:, :1]
    table[np.flatnonzero(table[:, 0] == 0)[:behind], 0] = 1
    return table


def with_losses(table, rng):
    """Some of the best model's passes go missing, and some of its rivals' failures."""
    against_the_best = table == (np.arange(table.shape[1]) == 0)
    return np.where(against_the_best & (rng.random(table.shape) < 0.05), np.nan, table)


def mistakes(n_studies, n_models, *, tolerance=0.0, missing=False, **shape):
    """How often a wrong model won, how often the best was dropped, and how often none won."""
    rng, found = np.random.default_rng(n_models), []
    for seed in range(n_studies):
        table = near_tie(rng, n_models, **shape)
        verdicts, _ = race(with_losses(table, rng) if missing else table, seed, tolerance)
        found.append(["best" in verdicts[1:], verdicts[0] == "dropped", "best" not in verdicts])
    return np.mean(found, axis=0)


def selected(data):
    """What `leaderboard` gives its first row, without its tests of every pair."""
    unset = dict.fromkeys(["by", "scale", "kind", "higher_is_better"])
    sample = read_models(data, "passed", model="model", case="case", **unset)
    means = sample.cases.estimate
    found = selected_scores(sample, means, means == means.max(), None, 0.05, 0)
    return means.argmax(), means.max(), *found[:, means.argmax()]


def winners_curse(draw, truth, n_studies):
    """The bias of the leader's plain and corrected scores, and the coverage of the latter."""
    rng = np.random.default_rng(0)
    found = [selected(trials(draw(rng))) for _ in range(n_studies)]
    leader, plain, corrected, low, high = np.array(found).T
    true = truth[leader.astype(int)]
    return (plain - true).mean(), (corrected - true).mean(), ((low <= true) & (true <= high)).mean()


def independent(rates, n_cases):
    return lambda rng: (rng.random((n_cases, len(rates))) < rates).astype(float), rates


def resampled(table, n_cases):
    return lambda rng: table[rng.integers(len(table), size=n_cases)], table.mean(axis=0)


def humaneval():
    runs = pd.read_csv(DATA / "humaneval-agents" / "trials.csv")
    return runs.pivot_table("passed", ["task_id", "run"], ["strategy", "model"]).to_numpy(float)


def _top(table, n):
    return table[:, np.argsort(-table.mean(axis=0))[:n]]


def _savings():
    fields = {
        "MMLU-Pro": mmlu()[:1000],
        "Its top 5 models": _top(mmlu()[:1000], 5),
        "All its models on 100 cases": mmlu()[:1000:10],
        "HumanEval, 9 agents": humaneval(),
        "Its top 5 agents": _top(humaneval(), 5),
        "10 simulated models, nearly tied": near_tie(np.random.default_rng(0), 10),
    }
    for name, table in fields.items():
        shares = ([race(table, seed, each)[1] for seed in range(5)] for each in (0, 0.02))
        yield [name, *(f"{np.mean(each):.0%}" for each in shares)]


def _near_ties(missing):
    ties = [
        {"n_models": 2, "opposed": True},
        {"n_models": 10},
        {"n_models": 2, "opposed": True, "behind": 6, "tolerance": 0.05},
    ]
    found = [mistakes(200, missing=missing, **shape) for shape in ties]
    return pd.DataFrame(found, columns=["wrong", "dropped", "undecided"]).max()


def _curses():
    """Equal configurations, and then unequal ones."""
    fields = [
        independent(np.full(50, 0.5), 100),
        independent(np.full(50, 0.9), 30),
        independent(np.full(10, 0.5), 1000),
        independent(np.linspace(0.4, 0.7, 20), 100),
        resampled(mmlu(), 50),
        resampled(llmbar(), 50),
    ]
    found = [winners_curse(*field, 100) for field in fields]
    return pd.DataFrame(found, columns=["plain", "corrected", "coverage"])


def render():
    table = mmlu()[:1000]
    shares, won = np.array([whole_race(table, seed) for seed in range(2)]).T
    savings = markdown_table(["Share of the calls", "No tolerance", "Tolerance 0.02"], _savings())
    complete, missing = _near_ties(missing=False), _near_ties(missing=True)
    worst, curses = np.maximum(complete, missing), _curses()
    honest = curses["corrected"].abs().max() <= 0.02 and curses["coverage"].min() >= 0.94
    return f"""\
## Races and winners

Replaying MMLU-Pro's {table.shape[1]} models on {len(table):,} cases through `ef.run`, two races
made {sim.span(shares, ".1%")} of the full run's calls, and {won.sum():.0f} named the best model.
The target of 15% is {sim.verdict(shares.max() <= 0.15)}. A race saves little where models are close
or cases few. Each cell averages five races, without the calls in flight when a model drops out.

{savings}

In three kinds of near-tie, 200 races each, a wrong model won in at most {worst["wrong"]:.1%} and
the best was dropped in at most {worst["dropped"]:.1%}, also with missing trials. The target of
5% is {sim.verdict(worst["wrong"] <= 0.05)}. Up to {complete["undecided"]:.1%} ended with no winner,
or {missing["undecided"]:.0%} when 5% of trials went missing against the best model.

In {len(curses)} real and simulated fields of 10 to 50 models (100 studies each), the leader's plain
score is too high by {sim.span(curses["plain"], ".3f")}. The bias of `selected_estimate` is
{sim.span(curses["corrected"], "+.3f")}, and it covers {sim.worst_and_mean(curses["coverage"])}.
The targets of 0.02 and 0.94 are {sim.verdict(honest)}. To save time, these simulations call the
function behind `ef.leaderboard`, and a test checks that the two agree.
"""
