import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.power import NormalIndPower, TTestPower
from statsmodels.stats.proportion import proportion_effectsize

import evalframe as ef
from tests.analysis.contest_frames import frame, only, passing


@pytest.fixture
def pilot():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 40, 4)) < rng.random((2, 40, 1))
    return frame(a=a, b=b).assign(cost_usd=[0.01] * 160 + [0.03] * 160)


def test_repetitions_trade_against_cases_at_a_cost(pilot):
    table = ef.plan(pilot, difference=0.1)
    assert table["repetitions"].tolist() == [1, 2, 3, 5, 10, 20]
    assert table["n_cases"].is_monotonic_decreasing and table["n_trials"].is_monotonic_increasing
    assert (table["n_trials"] == 2 * table["repetitions"] * table["n_cases"]).all()
    assert table["cost_usd"].tolist() == pytest.approx((0.02 * table["n_trials"]).tolist())


def test_an_unknown_cost_stays_unknown(pilot):
    pilot.loc[pilot["model"] == "a", "cost_usd"] = np.nan
    assert ef.plan(pilot, difference=0.1)["cost_usd"].isna().all()


def test_large_studies_approach_the_textbook_size():
    a, b = np.random.default_rng(0).normal(10, 1, (2, 200))
    row = only(ef.plan(frame("latency_s", a=a, b=b), "latency_s", difference=0.05, power=0.9))
    expected = TTestPower().solve_power(0.05 / (a - b).std(ddof=1), alpha=0.05, power=0.9)
    assert 1 <= row["n_cases"] / expected < 1.04
    assert "no repetitions" in row["note"]


def test_one_query_is_planned_in_repetitions():
    row = only(ef.plan(frame(a=[passing(20, 40)]).drop(columns="model"), difference=0.1))
    expected = NormalIndPower().solve_power(
        proportion_effectsize(0.55, 0.45), alpha=0.05, power=0.8
    )
    expected += 1 / 0.1  # what a continuity correction of 1/(2n) costs
    assert row["repetitions"] == pytest.approx(expected, rel=0.02)
    assert (row["n_cases"], row["over"]) == (1, "repetitions")


def test_a_perfect_pilot_does_not_promise_a_tiny_study():
    perfect = frame(a=np.ones((10, 3)), b=np.ones((10, 3)))
    n = only(ef.plan(perfect, difference=0.1, repetitions=1))["n_cases"]
    worse = np.random.default_rng(0).random((400, n)) < 0.9
    studies = pd.concat(frame(a=np.ones(n), b=b).assign(study=i) for i, b in enumerate(worse))
    assert (ef.compare(studies, by="study")["verdict"] == "better").mean() > 0.75


def test_more_pairs_need_more_cases(pilot):
    three = pd.concat([pilot, pilot.query("model == 'b'").assign(model="c")])
    sizes = [
        only(ef.plan(data, difference=0.1, repetitions=1, baseline=baseline))["n_cases"]
        for data, baseline in [(pilot, None), (three, "a"), (three, None)]
    ]
    assert sizes[0] < sizes[1] < sizes[2]


def test_a_pilot_too_small_to_vary_gives_no_size():
    row = only(ef.plan(frame(a=[1], b=[0]), difference=0.1))
    assert pd.isna(row["n_trials"]) and "The pilot needs" in row["note"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"difference": 0}, "other than 0"),
        ({"difference": 5}, "five percentage points"),
        ({"difference": 0.1, "power": 80}, "such as 0.8"),
        ({"difference": 0.1, "repetitions": [0]}, "at least 1"),
    ],
)
def test_bad_arguments(pilot, options, message):
    with pytest.raises(ValueError, match=message):
        ef.plan(pilot, **options)
