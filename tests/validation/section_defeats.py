"""The kinds of data for which the default intervals are too narrow."""

from itertools import product

import pandas as pd

from tests.validation import studies as sim
from tests.validation.page import markdown_table
from tests.validation.section_means import SIZES, mean_value
from tests.validation.section_quantiles import quantile

ORDER = 80
GRID = list(product(SIZES, ((1, 0), (5, 0.1), (5, 0.9))))
REPEATED = list(product(SIZES, ((3, 0.3), (10, 0), (10, 0.3))))


def _means(shape, method="auto"):
    return pd.DataFrame([mean_value(*each, shape, method) for each in GRID])


def _p90(method="auto"):
    found = pd.concat(quantile(*each, "slow cases", method=method) for each in REPEATED)
    return found[found["q"] == 0.9]


def _row(name, results, strict=None):
    return [
        name,
        sim.worst_and_mean(results["evalframe"]),
        "" if strict is None else sim.worst_and_mean(strict["evalframe"]),
        f"{results['warned'].mean():.0%}",
        f"{results['silent miss'].max():.0%} ({results['silent miss'].mean():.0%})",
    ]


def render():
    rows = [
        _row(
            "Mean of tight scores, 5% of them 0",
            _means("crashes"),
            _means("crashes", "strict"),
        ),
        _row("Mean latency, 5% of runs 4× slower", _means("spikes")),
        _row("Mean latency, 5% of cases 4× slower", _means("slow cases")),
        _row("P90 latency, 5% of cases 4× slower", _p90(), _p90("strict")),
    ]
    header = ["Scenario", "Coverage", '`method="strict"`', "Gets a note", "Misses without one"]
    return f"""\
## Where the intervals fail

A small sample often holds no sign of a rare event, and then its interval leaves the event out.
Each row has {len(GRID)} scenarios with 5 to 200 cases.

{markdown_table(header, rows)}
"""
