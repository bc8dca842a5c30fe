"""What every comparing function owes to a frame, however it was made."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import evalframe as ef
from tests.analysis.contest_frames import frame
from tests.analysis.test_any_frame import VARIANTS

FUNCTIONS = {
    "compare": ef.compare,
    "rank": ef.rank,
    "leaderboard": partial(ef.leaderboard, weights={"cost_usd": 1}),
    "plan": partial(ef.plan, difference=0.1, repetitions=2),
    "gate": partial(ef.gate, at_least=0.3),
    "gate on a baseline": partial(ef.gate, baseline="b", margin=0.1),
    "gate on a quantile": partial(ef.gate, baseline="b", margin=0.1, q=0.5),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
seeds, names = st.integers(0, 10**6), st.sampled_from(["passed", "score", "latency_s"])


def drawn(seed, name="passed", n=12, repetitions=3):
    values = np.random.default_rng(seed).beta([[[6]], [[3]], [[1]]], 3, (3, n, repetitions))
    a, b, c = values > 0.5 if name == "passed" else values
    return frame(name, a=a, b=b, c=c).assign(cost_usd=0.5)


def figures(table):
    return table.select_dtypes("number").astype(float)


@each_function
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_form_of_a_frame_changes_nothing(function, variant):
    trials = drawn(0)
    trials.loc[3, "passed"] = np.nan
    changed = VARIANTS[variant](trials)
    before = changed.copy(deep=True)
    assert_frame_equal(figures(function(changed)), figures(function(trials)))
    assert_frame_equal(changed, before)


@each_function
@settings(max_examples=25)
@given(
    seed=seeds,
    name=names,
    n=st.sampled_from([1, 2, 6]),
    repetitions=st.sampled_from([1, 3]),
    flaw=st.sampled_from(["constant", "zero", "all missing", "one missing", "holes", "no label"]),
    options=st.sampled_from([{}, {"over": "cases"}, {"over": "repetitions"}, {"case": None}]),
)
def test_awkward_data_gives_a_table_and_no_warning(
    function, seed, name, n, repetitions, flaw, options
):
    trials, rng = drawn(seed, name, n, repetitions), np.random.default_rng(seed)
    column, rows, value = {
        "constant": (name, slice(None), 1),
        "zero": (name, slice(None), 0),
        "all missing": (name, slice(None), np.nan),
        "one missing": (name, trials["model"] == "a", np.nan),
        "holes": (name, rng.random(len(trials)) < 0.4, np.nan),
        "no label": ("model", trials["model"] == "c", None),
    }[flaw]
    trials.loc[rows, column] = value
    table = function(trials, name, **options)
    assert len(table)
    if "ci_low" in table:
        assert not (table["ci_low"] > table["ci_high"]).any()
    if "rank" in table:
        assert not (table["rank_low"] > table["rank"]).any()
        assert not (table["rank_high"] < table["rank"]).any()
    if flaw in ("constant", "zero", "all missing"):
        assert not table.isin(["better", "worse"]).any(axis=None)
        assert "winner" not in table or not table["winner"].any()


@pytest.mark.parametrize("function", [ef.compare, ef.rank])
@settings(max_examples=15)
@given(seed=seeds, name=names)
def test_row_order_case_names_and_copied_repetitions_change_nothing(function, seed, name):
    trials = drawn(seed, name)
    labels = np.random.default_rng(seed).permutation(12)
    changed = pd.concat([trials, trials]).sample(frac=1, random_state=seed)
    changed["case"] = labels[changed["case"]]
    found, expected = (figures(function(each, name)) for each in (changed, trials))
    assert_frame_equal(
        *(each.drop(columns="n_trials", errors="ignore") for each in (found, expected))
    )


@settings(max_examples=15)
@given(seed=seeds, name=names, over=st.sampled_from(["cases", "repetitions"]))
def test_swapping_two_models_mirrors_the_result(seed, name, over):
    trials = drawn(seed, name).query("model != 'c'")
    one, other = (ef.compare(trials, name, baseline=each, over=over).iloc[0] for each in "ab")
    mirrored = [-other["estimate"], -other["ci_high"], -other["ci_low"], other["p_value"]]
    assert one[["estimate", "ci_low", "ci_high", "p_value"]].tolist() == pytest.approx(mirrored)


@settings(max_examples=12)
@given(seed=seeds)
def test_a_verdict_with_gaps_holds_for_the_whole_data(seed):
    trials = drawn(seed, n=25)
    hidden = np.random.default_rng(seed).random(len(trials)) < 0.08
    gappy = trials.assign(passed=trials["passed"].mask(hidden))
    for function in (ef.compare, FUNCTIONS["gate"], FUNCTIONS["gate on a baseline"]):
        partly, wholly = (function(each, kind="binary")["verdict"] for each in (gappy, trials))
        assert ((partly == "inconclusive") | (partly == wholly)).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("quantiles", "pass_k", "variance", "flaky", "compare", "rank")),
        ("leaderboard", {}),
        ("plan", {"difference": 0.1, "higher_is_better": False}),
        ("gate", {"at_least": 0.5}),
        ("gate", {"baseline": "b", "margin": 0.1}),
    ],
)
def test_default_columns_are_found_in_any_letter_case(name, options):
    model, case, run = np.indices((2, 12, 3)).reshape(3, -1)
    trials = pd.DataFrame({"model": np.array(["a", "b"])[model], "case": case})
    trials = trials.assign(passed=case + run > 3 + model, latency_s=1.0 + run, cost_usd=0.5)
    clean, typed = (
        getattr(ef, name)(each, **options).rename(columns=str.lower)
        for each in (trials, trials.rename(columns=str.title))
    )
    pd.testing.assert_frame_equal(
        *(each.drop(columns="metric", errors="ignore") for each in (clean, typed))
    )


def test_the_default_columns_of_votes_are_found_in_any_letter_case():
    votes = pd.DataFrame({"Model_A": "x", "Model_B": "y", "Winner": ["a"] * 30 + ["b"] * 10})
    assert ef.bradley_terry(votes)["estimate"].tolist() == pytest.approx(
        [np.log(3) / 2, -np.log(3) / 2]
    )
