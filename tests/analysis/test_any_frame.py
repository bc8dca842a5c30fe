"""What every describing function owes to a frame, however it was made."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import evalframe as ef

FUNCTIONS = [ef.summary, ef.quantiles, ef.pass_k, ef.variance, ef.flaky]
LIMITS = ["estimate", "ci_low", "ci_high"]
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda each: each.__name__)


@pytest.fixture
def trials():
    keys = pd.MultiIndex.from_product([["a", "b"], list("uvwxyz"), range(4)])
    frame = keys.to_frame(index=False, name=["model", "case", "repetition"])
    frame["passed"] = (np.random.default_rng(0).random(len(frame)) < 0.7) * 1.0
    frame.loc[3, "passed"] = np.nan
    return frame


def worded(frame, true, false):
    return frame.assign(passed=frame["passed"].map({1: true, 0: false}))


VARIANTS = {
    "nullable": lambda f: f.astype({"passed": "boolean", "case": "string"}),
    "integers": lambda f: f.astype({"passed": "Int8"}),
    "arrow": lambda f: f.astype({"passed": "boolean"}).convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda f: f.astype("category").astype({"model": pd.CategoricalDtype([*"abc"])}),
    "objects": lambda f: worded(f, True, False).astype(object),
    "words": lambda f: worded(f, "TRUE", " false"),
    "repeated index": lambda f: f.set_axis([7] * len(f)),
    "keys in the index": lambda f: f.set_index(["model", "case"]),
    "shuffled": lambda f: f.sample(frac=1, random_state=0),
    "capitals": lambda f: f.rename(columns={"model": "Model", "case": "CASE"}),
    "csv with empty rows": lambda f: pd.read_csv(io.StringIO(f.to_csv(index=False) + ",,,\n,,,\n")),
}


@each_function
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_form_of_a_frame_changes_nothing(trials, function, variant):
    frame = VARIANTS[variant](trials)
    before = frame.copy(deep=True)
    found, expected = function(frame, "passed"), function(trials, "passed")
    assert_frame_equal(found[[*LIMITS, "note"]], expected[[*LIMITS, "note"]])
    assert found.iloc[:, 0].tolist() == expected["model"].tolist()
    assert_frame_equal(frame, before)


@each_function
def test_a_wrong_name_lists_near_matches(trials, function):
    with pytest.raises(ValueError, match=r"`value` is 'pased'.*Did you mean 'passed'"):
        function(trials, "pased")
    with pytest.raises(ValueError, match=r"`by` is 'modle'.*Did you mean 'model'"):
        function(trials, "passed", by="modle")


@pytest.mark.parametrize("function", FUNCTIONS[:4])
def test_a_group_with_no_values_or_no_label_keeps_its_row(trials, function):
    frame = pd.concat([trials, trials.assign(model="c", passed=np.nan), trials.assign(model=None)])
    table = function(frame, "passed")
    empty, unlabelled = table[table["model"] == "c"], table[table["model"].isna()]
    assert empty[LIMITS].isna().all(axis=None)
    assert set(empty["note"].str[:21]) == {"No trial has a value."}
    assert unlabelled["note"].str.contains("no group label").all()
    assert len(empty) == len(unlabelled) > 0


def test_without_names_the_measures_are_found_and_labels_are_not(trials):
    frame = trials.assign(user_id=7, seed=1, run=2, text="x", wait=pd.Timedelta("2s"), f1=0.5)
    table = ef.summary(pd.read_csv(io.StringIO(worded(frame, True, False).to_csv())))
    assert table["metric"].unique().tolist() == ["passed", "f1"]
    assert ef.summary(frame, by=None).set_index("metric")["estimate"]["wait"] == 2


def test_a_bare_column_is_one_group_of_independent_rows():
    (row,) = ef.summary(pd.DataFrame({"id": range(4), "ok": [1, 1, 0, 1]})).itertuples()
    assert (row.metric, row.estimate, row.n_cases) == ("ok", 0.75, 4)
    assert "independent" in row.note


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.rename(columns={"case": "task_id"}), "Pass case='task_id'"),
        (lambda f: f.rename(columns={"model": "provider"}), "Pass by='provider'"),
        (lambda f: f.assign(case=f["case"].shift()), "empty in 1 row"),
        (lambda f: f.assign(passed="maybe"), "more than numbers.*maybe"),
        (lambda f: f.assign(passed=pd.Timestamp(0)), "more than numbers"),
        (lambda f: f.assign(case=[[1]] * len(f)), "astype"),
        (lambda f: pd.concat([f, f["passed"]], axis=1), "2 columns of that name"),
        (lambda f: f.iloc[:0], "no rows"),
        (lambda f: f["passed"], "got Series"),
    ],
)
def test_an_unclear_frame_gets_a_message(trials, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ef.summary(change(trials), "passed")


def test_a_group_column_is_never_overwritten(trials):
    with pytest.raises(ValueError, match="Rename it"):
        ef.summary(trials.assign(method="rag"), by="method")


def test_an_infinite_value_is_missing_with_a_note():
    (row,) = ef.summary(pd.DataFrame({"x": [1, 3, np.inf]}), case=None).itertuples()
    assert (row.estimate, row.n_missing, "infinite" in row.note) == (2, 1, True)


def frames(values):
    row = st.tuples(st.sampled_from("ab"), st.integers(0, 4), values)
    rows = st.lists(row, min_size=1, max_size=30)
    return rows.map(partial(pd.DataFrame, columns=["model", "case", "x"]))


PASSES = st.sampled_from([0.0, 1.0, np.nan])
SCORES = st.sampled_from([0.1, 0.1, 0.7, 0.85, 1.0, np.nan])
AMOUNTS = st.sampled_from([0.0, 1e-7, 2.5, 2.5, 3e6, np.nan])
ANY = frames(PASSES) | frames(SCORES) | frames(AMOUNTS) | frames(st.integers(-3, 3))
OVER = st.sampled_from([None, "cases", "repetitions"])
METHODS = [
    partial(ef.summary, method=each, n_resamples=50) for each in ("t", "wilson", "bootstrap")
]


def check_invariants(function, frame, over, seed):
    table = function(frame, "x", over=over)
    whole = table.dropna(subset=LIMITS)
    assert ((whole["ci_low"] <= whole["estimate"]) & (whole["estimate"] <= whole["ci_high"])).all()
    assert (table.drop(whole.index)["note"] != "").all()
    shuffled = function(frame.sample(frac=1, random_state=seed), "x", over=over)
    assert_frame_equal(shuffled[LIMITS], table[LIMITS], atol=1e-6)
    return table


@pytest.mark.parametrize("function", [ef.summary, ef.quantiles, ef.variance, *METHODS])
@settings(max_examples=15)
@given(frame=ANY, over=OVER, seed=st.integers(0, 9))
def test_intervals_hold_their_estimates_in_any_row_order(function, frame, over, seed):
    check_invariants(function, frame, over, seed)


@settings(max_examples=15)
@given(frame=frames(PASSES), over=OVER, seed=st.integers(0, 9))
def test_pass_k_stays_a_probability_in_any_row_order(frame, over, seed):
    table = check_invariants(partial(ef.pass_k, k=[1, 2, 3]), frame, over, seed)
    assert table[LIMITS].stack().dropna().between(0, 1).all()


@settings(max_examples=15)
@given(frame=ANY, function=st.sampled_from([ef.summary, ef.quantiles, ef.variance]))
def test_relabelling_changes_nothing(frame, function):
    renamed = pd.DataFrame({"llm": frame["model"] * 2, "task": -frame["case"], "y": frame["x"]})
    found = function(renamed, "y", by="llm", case="task")
    assert_frame_equal(found[LIMITS], function(frame, "x")[LIMITS], atol=1e-6)


@settings(max_examples=15)
@given(frame=frames(PASSES) | frames(SCORES))
def test_duplicated_repetitions_do_not_narrow_an_interval_for_new_cases(frame):
    once, twice = (ef.summary(pd.concat([frame] * n), "x", over="cases") for n in (1, 2))
    assert_frame_equal(once[LIMITS], twice[LIMITS])


def test_a_column_in_by_is_not_taken_for_a_column_of_cases():
    trials = pd.DataFrame({"task": ["math"] * 4 + ["code"] * 4, "passed": [1, 1, 1, 0, 1, 0, 0, 0]})
    table = ef.summary(trials, by="task")
    assert table[["estimate", "n_cases"]].to_numpy().tolist() == [[0.25, 4], [0.75, 4]]


def test_categorical_passes_are_in_the_default_summary():
    trials = pd.DataFrame({"passed": pd.Categorical([True, True, True, False]), "cost_usd": 1.0})
    assert ef.summary(trials).set_index("metric")["estimate"]["passed"] == 0.75


def test_timeouts_and_errors_are_seen_however_the_status_column_is_spelled():
    trials = pd.DataFrame({"Status": ["ok", "timeout", "error"], "latency_s": [1, 9, 0.1]})
    row = ef.summary(trials).iloc[0]
    assert row[["estimate", "censored", "n_missing"]].tolist() == [5, True, 1]
