"""Paths, edges and steps across repetitions."""

import asyncio
from itertools import cycle

import numpy as np
import pytest
from agent_framework import Case, Default, WorkflowBuilder, WorkflowContext, executor
from scipy.stats import binomtest

import evalframe as ef
from tests.maf.agents.flows import final, passing
from tests.maf.agents.scripts import run

ESTIMATE = [
    "estimate",
    "ci_low",
    "ci_high",
    "n_cases",
    "n_trials",
    "n_missing",
    "over",
    "method",
    "note",
]


def routed(*script):
    """A workflow whose first step says these words in turn, or for "same" repeats the query."""
    words = cycle(script)

    @executor
    async def route(text: str, ctx: WorkflowContext[str]):
        word = next(words)
        if word == "outage":
            raise ef.Unavailable("down")
        await asyncio.sleep(30 if word == "hang" else 0)
        await ctx.send_message(text if word == "same" else word)

    def build():
        check = passing("check", fail="bad")
        cases = [
            Case(lambda text: text == "easy", final("quick")),
            Case(lambda text: False, final("never")),
            Default(check),
        ]
        builder = WorkflowBuilder(start_executor=route).add_switch_case_edge_group(route, cases)
        return builder.add_edge(check, final("deep")).build()

    return ef.workflow(build)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """20 trials of one query: 12 easy, 4 hard, 2 that fail and 2 outages. Read from a store."""
    flow = routed(*["easy"] * 6, "hard", "hard", "bad", "outage")
    store = tmp_path_factory.mktemp("flows") / "study.db"
    run({"flow": flow, "plain": lambda query: query}, repetitions=20, retries=0, store=store)
    return ef.load(store)


def test_paths(results):
    paths = ef.paths(results)
    assert list(paths.columns) == ["model", "path", *ESTIMATE]
    assert dict(zip(paths["path"], paths["estimate"], strict=True)) == pytest.approx(
        {"route → quick": 12 / 18, "route → check → deep": 4 / 18, "route → check (error)": 2 / 18}
    )
    assert paths["estimate"].is_monotonic_decreasing
    top = paths.iloc[0]
    assert (top["model"], top["n_trials"], top["n_missing"], top["over"]) == (
        "flow",
        18,
        2,
        "repetitions",
    )
    # The two missing trials may have taken this path, or not.
    wilson, exact = (binomtest(12, 20).proportion_ci(method=name) for name in ("wilson", "exact"))
    assert exact.low - 1e-9 <= top["ci_low"] <= wilson.low + 0.01
    wilson, exact = (binomtest(14, 20).proportion_ci(method=name) for name in ("wilson", "exact"))
    assert wilson.high - 0.01 <= top["ci_high"] <= exact.high + 1e-9


def test_edges_are_the_whole_graph(results):
    edges = ef.edges(results)
    assert list(edges.columns) == [
        "model",
        "source",
        "target",
        "kind",
        "condition",
        "parent",
        *ESTIMATE,
    ]
    assert edges[["source", "target", "kind"]].to_numpy().tolist() == [
        ["route", "check", "switch"],
        ["route", "never", "switch"],
        ["route", "quick", "switch"],
        ["check", "deep", "direct"],
    ]
    assert list(edges["estimate"]) == pytest.approx([6 / 18, 0, 12 / 18, 4 / 18])
    assert edges["condition"][0] == "default"
    # Never taken is not impossible, and the two missing trials may have taken it.
    assert edges["ci_high"][1] == pytest.approx(binomtest(2, 20).proportion_ci().high)


def test_steps(results):
    steps = ef.steps(results)
    assert list(steps.columns) == [
        "model",
        "executor",
        "kind",
        "parent",
        "entry",
        "exit",
        "metric",
        *ESTIMATE,
    ]
    rows = steps.set_index(["executor", "metric"])
    assert rows.loc[("check", "reached"), "estimate"] == pytest.approx(6 / 18)
    assert rows.loc[("check", "failed"), "estimate"] == pytest.approx(2 / 6)
    assert rows.loc[("route", "failed"), "estimate"] == 0  # an outage is no failure
    assert list(steps[steps["executor"] == "never"]["metric"]) == ["reached"]
    assert set(steps[steps["exit"]]["executor"]) == {"quick", "never", "deep"}
    spans = results.spans[(results.spans["name"] == "check") & results.spans["error"].isna()]
    p90 = np.quantile(spans["end_s"] - spans["start_s"], 0.9)
    assert rows.loc[("check", "latency_p90_s"), "estimate"] == pytest.approx(p90)


def test_a_step_that_timed_out_failed_and_took_at_least_so_long():
    results = run(routed("hang", "easy"), repetitions=2, timeout=1)
    rows = ef.steps(results).set_index(["executor", "metric"])
    assert rows.loc[("route", "failed"), "estimate"] == 0.5
    slowest = rows.loc[("route", "latency_p90_s")]
    assert (slowest["estimate"] > 0.5, slowest["ci_high"]) == (True, np.inf)
    assert "route (timeout)" in list(ef.paths(results)["path"])


def test_the_case_is_the_unit_and_groups_keep_their_order():
    cases = [
        {"case": f"c{9 - n}", "query": ["easy", "hard"][n % 2], "topic": "yx"[n % 2]}
        for n in range(10)
    ]
    results = run({"z": routed("same"), "a": routed("easy")}, cases, repetitions=3)
    paths = ef.paths(results)
    assert (list(paths["model"]), list(paths["estimate"])) == (["z", "z", "a"], [0.5, 0.5, 1])
    assert list(paths.loc[0, ["ci_low", "ci_high"]]) == pytest.approx([0.19, 0.81], abs=0.01)
    assert list(ef.paths(results, by=["model", "topic"])["topic"]) == ["y", "x", "y", "x"]
    assert list(ef.paths(results, by=None)["estimate"]) == [0.75, 0.25]
    assert ef.paths(results, over="repetitions")["ci_low"][0] > paths["ci_low"][0]
    assert ef.edges(results, confidence_level=0.5)["ci_low"][0] > ef.edges(results)["ci_low"][0]
    assert list(ef.steps(results, by=["model", "case"])["case"].unique()[:2]) == ["c9", "c8"]


def test_only_outages_give_no_estimate():
    results = run(routed("outage"), retries=0)
    assert ef.paths(results).empty
    assert ef.edges(results)["estimate"].isna().all()
    assert ef.steps(results)["estimate"].isna().all()


def test_other_input_is_refused(results):
    with pytest.raises(TypeError, match="Results of a run"):
        ef.paths(results.trials)
    with pytest.raises(ValueError, match="no trial of a workflow"):
        ef.edges(run(lambda query: query))
    with pytest.raises((KeyError, ValueError), match="modle"):
        ef.steps(results, by="modle")


def test_each_run_of_a_history_has_its_own_paths(tmp_path):
    store = tmp_path / "runs.db"
    for word in ("easy", "hard"):
        run({"flow": routed(word)}, repetitions=2, store=store, name=word, reuse=False)
    paths = ef.paths(ef.load(store, runs="all"))
    assert paths[["run", "path", "estimate", "n_trials"]].values.tolist() == [
        ["easy", "route → quick", 1, 2],
        ["hard", "route → check → deep", 1, 2],
    ]
