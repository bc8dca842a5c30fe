"""Changes between two runs, and drift over many."""

import numpy as np
import pandas as pd

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.page import markdown_table
from tests.validation.section_published import DATA

ORDER = 65
N_CASES, N_RUNS, N_BROKEN, N_SLICES = 164, 50, 8, 25
PAIRS, HISTORIES = 200, 400
FALLS_AFTER = (2, 5, 10, 45)  # runs


def agents():
    """Each HumanEval task's pass rate over five runs, with a row for each of nine real agents."""
    trials = pd.read_csv(DATA / "humaneval-agents" / "trials.csv")
    return trials.groupby(["strategy", "model", "task_id"])["passed"].mean().unstack().to_numpy()


def real_rates(n):
    rates = agents()
    return rates[np.arange(n) % len(rates)]


def flaky_rates(n):
    return sim.case_rates(sim.seeded("flaky cases"), (n, N_CASES), 0.8, 0.3)


def trials_of(rng, rates, repetitions=1):
    """A frame in which each row of `rates` is a model of its own."""
    model, case, _ = np.indices((*rates.shape, repetitions)).reshape(3, -1)
    passed = rng.random(len(case)) < rates[model, case]
    return pd.DataFrame({"model": model, "case": case, "passed": passed})


def _outcome(table, real, n_pairs):
    """The mean share of false discoveries, and the share of real changes found."""
    called = table["verdict"] != "inconclusive"
    right = real & (table["verdict"] == "worse")
    false = (~right[called]).groupby(table["model"]).mean().sum() / n_pairs
    return {"false": false, "found": right.sum() / n_pairs}


def broken_cases(rates, repetitions, to):
    """`N_BROKEN` cases that always passed now do so with the chance `to`, unless that is None."""
    rng = sim.seeded("broken cases", repetitions, to)
    steady = rates == 1
    broken = steady & (steady.cumsum(axis=1) <= N_BROKEN) & (to is not None)
    after = np.where(broken, to or 0, rates)
    if repetitions == "screen":
        suspect = (rng.random(rates.shape) < rates) & (rng.random(rates.shape) >= after)
        new, old = (trials_of(rng, each, 8) for each in (after, rates))
        new, old = (each[suspect[each["model"], each["case"]]] for each in (new, old))
        calls = 2 * rates.size + len(new) + len(old)
    else:
        new, old = (trials_of(rng, each, repetitions) for each in (after, rates))
        calls = len(new) + len(old)
    table = ef.changes(new, old)
    found = _outcome(table, broken[table["model"], table["case"]], len(rates))
    return found | {"found": found["found"] / N_BROKEN, "calls": calls / len(rates)}


def broken_slices(n_broken, n_pairs=PAIRS):
    """Slices of 40 cases that are run once. In some, each case's pass rate is halved."""
    rng = sim.seeded("broken slices", n_broken)
    rates = sim.case_rates(rng, (n_pairs, 40 * N_SLICES), 0.8, 0.5)
    after = np.where(np.arange(rates.shape[1]) < 40 * n_broken, rates / 2, rates)
    new, old = (trials_of(rng, each) for each in (after, rates))
    table = ef.changes(new.assign(topic=new["case"] // 40), old, by="topic")
    found = _outcome(table, table["topic"] < n_broken, n_pairs)
    naive = (table["p_value"] < 0.05).groupby(table["model"]).any().mean()
    return found | {"found": found["found"] / max(n_broken, 1), "naive": naive}


def alarms(rates, n_runs, *, shifts=0, fall=0, after=0):
    """Whether each of `n_runs` runs raises the alarm, with a row for each row of `rates`.

    From run `after` on, every case's pass rate is lower by one factor, and the mean by `fall`.
    `shifts` is the standard deviation of a further amount that is drawn for each run.
    """
    rng = sim.seeded("drift", n_runs, shifts, fall, after)
    mean, runs = rates.mean(axis=1, keepdims=True), []
    for run in range(n_runs):
        change = rng.normal(0, shifts, mean.shape) - (fall if run >= after else 0)
        moved = rates + change * np.where(change < 0, rates / mean, (1 - rates) / (1 - mean))
        runs.append(trials_of(rng, moved).assign(run=run))
    return ef.trend(pd.concat(runs))["alarm"].to_numpy().reshape(len(rates), n_runs)


def false_alarms(rates, shifts=0):
    return alarms(rates, N_RUNS, shifts=shifts).any(axis=1).mean()


def caught(rates, fall, after, shifts=0):
    found = alarms(rates, after + 5, shifts=shifts, fall=fall, after=after)
    return found[:, after:].any(axis=1).mean()


def _cases_table():
    designs = {
        "5 repetitions": 5,
        "10 repetitions": 10,
        "Once, then 8 more of the newly failing": "screen",
    }
    rates, rows, worst = real_rates(PAIRS), [], 0
    for name, repetitions in designs.items():
        none, broken, halved = (broken_cases(rates, repetitions, to) for to in (None, 0.1, 0.5))
        figures = none["false"], max(broken["false"], halved["false"])
        worst = max(worst, *figures)
        figures += broken["found"], halved["found"]
        rows.append([name, f"{broken['calls']:,.0f}", *(f"{each:.1%}" for each in figures)])
    header = ["Design", "Calls", "False alarms", "False discoveries", "Found at 10%", "At 50%"]
    return markdown_table(header, rows), worst


def _drift_table():
    real, flaky = real_rates(HISTORIES), flaky_rates(HISTORIES)
    scenarios = {
        "Real agents": (real, 0),
        "With one-point shifts of whole runs": (real, 0.01),
        "Simulated flaky cases": (flaky, 0),
    }
    figures = {
        name: [
            false_alarms(rates, shifts),
            *(caught(rates, 0.05, after, shifts) for after in FALLS_AFTER),
            caught(rates, 0.02, 20, shifts),
        ]
        for name, (rates, shifts) in scenarios.items()
    }
    header = ["Cases", "False alarms", f"5 points after {FALLS_AFTER[0]} runs", *FALLS_AFTER[1:]]
    rows = [[name, *(f"{each:.1%}" for each in own)] for name, own in figures.items()]
    return markdown_table([*header, "2 points after 20"], rows), np.array([*figures.values()])


def render():
    quiet, moved = broken_slices(0), broken_slices(3)
    cases, worst = _cases_table()
    drift, figures = _drift_table()
    return f"""\
## Changes and drift between runs

The {N_CASES} cases pass at the rates of nine real agents on HumanEval (Kapoor et al.).

### Cases and slices that changed

`ef.changes` on {PAIRS} pairs of runs. Either nothing changes, or {N_BROKEN} cases that always
passed now pass 10% or 50% of the time. A false alarm calls some case changed when none did. The
target of 5% for those and for false discoveries is {sim.verdict(worst <= 0.05)}.

{cases}

Among {N_SLICES} unchanged slices of 40 simulated cases, some slice has p < 0.05 in
{quiet["naive"]:.0%} of pairs, but is called changed in {quiet["false"]:.1%}. If three slices' pass
rates halve, {moved["found"]:.0%} are found, with {moved["false"]:.1%} false discoveries.

### Drift

`ef.trend` on {HISTORIES} histories, with one trial a case in each run. A false alarm is any alarm
in {N_RUNS} steady runs. The other columns show how often a lasting fall is caught within five runs.

{drift}

The target of 5% false alarms is {sim.verdict(figures[:, 0].max() <= 0.05)}. That of catching 90% of
5-point falls is {sim.verdict(figures[0, 2:-1].min() >= 0.9)} for real agents after five runs, and
{sim.verdict(figures[1, 3:-1].min() >= 0.9)} with shifts after ten. It is
{sim.verdict(min(figures[:, 1].min(), figures[2, 1:-1].min()) >= 0.9)} with a shorter past or flaky
cases, which need repetitions.
"""
