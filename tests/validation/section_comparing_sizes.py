"""The power of planned studies, and the errors and savings of early stopping."""

import random
from itertools import product

import numpy as np
import pandas as pd

import evalframe as ef
from evalframe._core import Measure
from tests.validation import rivals
from tests.validation import studies as sim
from tests.validation.page import markdown_table

ORDER = 64
PLANS = [((0.6, 0.5), 1), ((0.6, 0.5), 5), ((0.8, 0.5), 3), ((0.98, 0.88), 1), ((0.98, 0.88), 5)]


def planned_power(rates, repetitions, pilot_cases, studies=300):
    """Each study has a pilot of its own, and then as many cases as its plan says."""
    rng = sim.seeded("plan", rates, repetitions, pilot_cases)
    pilots = rivals.frame_of(rivals.passes(rng, studies, rates, pilot_cases, 5), "passed")
    plans = ef.plan(pilots, difference=rates[0] - rates[1], repetitions=repetitions, by="study")
    sizes = plans["n_cases"].to_numpy(int)
    trials = rivals.frame_of(rivals.passes(rng, studies, rates, sizes.max(), repetitions), "passed")
    table = ef.compare(trials[trials["case"] < sizes[trials["study"]]], by="study")
    return np.median(sizes), (table["verdict"] == "better").mean()


def stopped(rule, rates, n_cases, repetitions, studies):
    """Each study's verdict and trials per model. `rates` maps a model to its cases' pass rates.

    This drives the rule as a run does, without the cost of calling a target.
    """
    rng, outcomes = random.Random(repr((rule, n_cases, repetitions, list(rates)))), []
    for _ in range(studies):
        monitor, used = rule.start(list(rates), n_cases, repetitions, {"passed": Measure()}), 0
        for block in monitor.blocks(rng):
            monitor.observe(
                {
                    model: [rng.random() < own[case % len(own)] for case, _ in block]
                    for model, own in rates.items()
                }
            )
            used += len(block)
            if monitor.done:
                break
        outcomes.append((monitor.decisions()[0].verdict, used))
    return pd.DataFrame(outcomes, columns=["verdict", "trials"])


def _stopping_rows():
    threshold, pair = ef.until(at_least=0.9), ef.until(between=("a", "b"))
    few = ef.until(at_least=0.7, over="repetitions")
    questions = [
        *((f"≥ 0.9? Truly {p}", threshold, {"a": [p]}, 231, 1) for p in (0.7, 0.9, 0.95, 0.99)),
        *((f"{p} against 0.5", pair, {"a": [p], "b": [0.5]}, 252, 1) for p in (0.5, 0.6, 0.7, 0.8)),
        ("≥ 0.7? Truly 0.7, on three cases", few, {"a": [1, 1, 0.1]}, 3, 80),
        ("≥ 0.7? Truly 0.9, on three cases", few, {"a": [1, 1, 0.7]}, 3, 80),
    ]
    for question, *design in questions:
        found, planned = stopped(*design, studies=400), design[2] * design[3]
        verdicts = [
            found["verdict"].isin(each).mean() for each in (["pass", "better"], ["fail", "worse"])
        ]
        saved = 1 - found["trials"].mean() / planned
        yield [question, *(f"{each:.1%}" for each in verdicts), f"{saved:.0%}"]


def render():
    powers = [planned_power(*design, pilot)[1] for design, pilot in product(PLANS, (15, 100))]
    header = ["Question", "Pass or better", "Fail or worse", "Trials saved"]
    return f"""\
## Planning and early stopping

Studies that `ef.plan` sizes for a power of 0.8 reach {sim.span(powers, ".2f")}, in {len(powers)}
scenarios of 300 studies. Each study has its own pilot of 15 or 100 cases.

`ef.until` gets 400 runs a row, of about 240 trials a model. At that size a fixed test has 80% power
for a rate of 0.95 or a gap of 0.1, so stopping early costs power on close calls. Where the truth is
on the line, each verdict may occur in at most 2.5% of runs.

{markdown_table(header, _stopping_rows())}
"""
