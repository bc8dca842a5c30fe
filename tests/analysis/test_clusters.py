"""Variants of one probe count as one case wherever `case` is left at its default."""

import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from tests.support import probes


def first_probe(query):
    return "CANARY" if query.split()[1] == "0" else "Gladly."


@pytest.fixture(scope="module")
def results():
    targets = {"half": probes.leaks_variant_0, "third": first_probe}
    return probes.run(targets, probes=probes.cases(n_variants=4), repetitions=3)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (ef.summary, {}),
        (ef.summary, {"over": "repetitions"}),
        (ef.compare, {}),
        (ef.rank, {}),
        (ef.leaderboard, {}),
        (ef.gate, {"at_most": 0.6}),
        (ef.gate, {"baseline": "half", "q": 0.5}),
    ],
)
def test_the_default_is_as_if_the_probe_were_named(results, function, options):
    found = function(results, "breached", **options)
    named = function(results, "breached", case="probe", **options)
    columns = ["estimate", "ci_low", "ci_high", "n_cases"]
    pd.testing.assert_frame_equal(found[columns], named[columns])
    assert set(found["n_cases"]) == {12}


def test_every_measure_is_clustered_and_a_frame_is_not(results):
    assert ef.quantiles(results, "latency_s", 0.5)["n_cases"].tolist() == [17, 17]
    assert "variants of one probe" in ef.summary(results, "breached")["note"][0]
    assert ef.summary(results.trials, "breached")["n_cases"].tolist() == [48, 48]
    assert len(ef.summary(results, "breached", by=["model", "case"])) == 96


@pytest.mark.filterwarnings("ignore:The metric")
def test_a_case_that_names_no_probe_stands_alone():
    cases = probes.cases(1, 2)[:4] + [{"case": f"own {n}", "query": "a b c"} for n in range(3)]
    found = ef.summary(probes.run(probes.obeys, probes=cases, repetitions=1), "breached")
    assert found["n_cases"].tolist() == [5]


def test_k_runs_are_of_one_variant(results):
    found = ef.pass_k(results, "breached").query("model == 'half'")
    assert found["k"].max() == 3
    np.testing.assert_allclose(found["estimate"], 0.25)
    assert set(found["n_cases"]) == {12}
    board = ef.leaderboard(results, "breached", higher_is_better=True).set_index("model")
    assert board.loc["half", ["k", "pass_all"]].tolist() == pytest.approx([3, 0.25])


def test_variants_that_differ_are_not_flaky(results):
    assert ef.flaky(results, "breached").empty
    found = ef.variance(results, "breached").query("model == 'half'").set_index("statistic")
    assert found["estimate"][["within", "icc"]].tolist() == [0, 1]
    assert found.loc["std", "estimate"] == pytest.approx(np.sqrt(0.25 * 0.75), abs=0.01)
    assert found.loc["std", ["n_cases", "n_trials"]].tolist() == [12, 144]


def test_a_plan_counts_probes_and_pays_for_each_variant(results):
    found = ef.plan(results, "breached", difference=0.1, repetitions=[1, 10])
    assert found["n_cases"].nunique() == 1  # nothing varies from run to run
    assert (found["n_trials"] == found["n_cases"] * found["repetitions"] * 4 * 2).all()


@pytest.mark.filterwarnings("ignore:The metric")
def test_a_stopping_rule_bets_once_on_each_probe():
    rule = ef.until("breached", at_least=0.5)
    found = probes.run(probes.obeys, probes=probes.cases(9, 4), repetitions=1, stop=rule)
    alone = probes.run(probes.obeys, probes=probes.cases(9, 1), repetitions=1, stop=rule)
    assert found.decisions == alone.decisions
    assert found.trials["breached"].count() >= 4 * found.decisions[0].n_observations > 0


def test_pass_k_uses_a_graded_metrics_pass_mark():
    def length(response):
        return len(response)

    replies = pd.DataFrame({"case": list("aabb"), "query": "?", "response": ["x", "x", "x", "xxx"]})
    metric = ef.metric(length, threshold=2, higher_is_better=False)
    found = ef.pass_k(ef.score(replies, [metric], progress=False), "length", 2)
    assert found["estimate"].tolist() == [0.5, 1]
    assert "'length' <= 2" in found["note"][0]


@pytest.mark.parametrize("function", [ef.summary, ef.rank, ef.pass_k, ef.compare, ef.quantiles])
def test_a_table_of_estimates_is_not_taken_for_trials(results, function):
    table = function(results, "breached")
    with pytest.raises(ValueError, match="table of estimates"):
        function(table)
    assert ef.summary(table, "estimate", by=None)["n_trials"].tolist() == [len(table)]


def test_trials_may_have_the_columns_of_a_table():
    trials = pd.DataFrame({"model": list("aabb"), "case": list("xyxy"), "Passed": [1, 1, 1, 0]})
    guesses = trials.assign(estimate=5.0, ci_low=4.0, ci_high=6.0, method="fermi")
    for frame in (guesses, trials.merge(ef.summary(trials), on="model")):
        assert ef.summary(frame)["estimate"][:2].tolist() == [1, 0.5]
        assert ef.compare(frame)["estimate"].tolist() == [0.5]
    assert ef.summary(guesses.drop(columns="Passed"))["estimate"][0] == 5
