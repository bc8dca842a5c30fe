"""After an early stop, every table has an interval that holds, or none."""

import json

import pandas as pd
import pytest

import evalframe as ef
from evalframe._stats import sequential
from tests.support.judges import filled, judge, model, study

LABELLED = {"value": "good", "label": "label"}
PANEL = ef.panel({"strict": judge("RIGHT"), "easy": judge("RIGHT", "POLITE"), "any": judge("R")})
RULES = {
    "threshold": ef.until(at_least=0.6),
    "pair": ef.until(between=("alpha", "beta")),
    "race": ef.until(best=True),
}


def prefers_the_first(query):
    return json.dumps({"reason": "simulated", "winner": "A"})


def votes_on(data):
    return ef.pairwise(data, prefers_the_first, repetitions=1, progress=False).votes


def mean_score(trials):
    return trials["good"].mean()


ANALYSES = {
    "summary": ef.summary,
    "quantiles": ef.quantiles,
    "pass_k": ef.pass_k,
    "variance": ef.variance,
    "compare": ef.compare,
    "rank": ef.rank,
    "leaderboard": ef.leaderboard,
    "gate": lambda data: ef.gate(data, at_least=0.5),
    "gate on a baseline": lambda data: ef.gate(data, baseline="beta"),
    "clusters": lambda data: ef.summary(data, "passed", clustered_by="topic"),
    "trend": ef.trend,
    "effects": lambda data: ef.effects(data, factors="model"),
    "estimate": lambda data: ef.estimate(data, mean_score),
    "classification": lambda data: ef.classification(data, "passed", "passed"),
    "consistency": lambda data: ef.consistency(data, "passed", case="topic"),
    "availability": ef.availability,
    "agreement": ef.agreement,
    "calibrate": lambda data: ef.calibrate(data).table,
    "debias": lambda data: ef.debias(data, "good"),
    "compare with labels": lambda data: ef.compare(data, **LABELLED),
    "rank with labels": lambda data: ef.rank(data, **LABELLED),
    "gate with labels": lambda data: ef.gate(data, **LABELLED, at_least=0.1),
    "position bias": lambda data: ef.pairwise(
        data, prefers_the_first, repetitions=1, progress=False
    ).position_bias(),
    "votes": lambda data: ef.bradley_terry(votes_on(data), case="case"),
    "a filter": lambda data: ef.summary(data.filter("model == 'alpha' and passed")),
    "scored again": lambda data: ef.summary(
        ef.score(data, [ef.metrics.regex("RIGHT")], progress=False)
    ),
}


@pytest.fixture(scope="module", params=RULES)
def stopped(request):
    targets, rule = {"alpha": model(8), "beta": model(1)}, RULES[request.param]
    results = study(PANEL, targets, cases=60, repetitions=2, stop=rule, concurrency=2, seed=0)
    assert results.stopped == "decided"
    return results.with_labels(filled(ef.sample(results, "good", 12)), "good")


@pytest.mark.filterwarnings("ignore::evalframe.EvalframeWarning")
@pytest.mark.parametrize("name", ANALYSES)
def test_an_interval_is_one_that_allows_for_the_stop(stopped, name):
    table = ANALYSES[name](stopped)
    has_interval = table[["ci_low", "ci_high"]].notna().any(axis=1)
    assert all(row["method"] == sequential.METHOD for _, row in table[has_interval].iterrows())
    assert table["note"].str.contains("decided which trials").all()


@pytest.mark.filterwarnings("ignore::evalframe.EvalframeWarning")
def test_corrected_ranks_stay_open(stopped):
    table = ef.rank(stopped, **LABELLED)
    assert table[["rank_low", "rank_high"]].values.tolist() == [[1, 2]] * 2
    assert table["p_best"].isna().all()


def test_only_the_run_that_stopped_loses_its_intervals(tmp_path):
    targets, store = {"alpha": model(8), "beta": model(1)}, tmp_path / "runs.db"
    study(PANEL, targets, store=store, name="short", stop=RULES["pair"], concurrency=2, seed=0)
    study(PANEL, targets, store=store, name="whole", seed=0)
    history = ef.load(store, runs="all")
    for table in (ef.estimate(history, mean_score), ef.summary(history, "latency_s")):
        assert (table["ci_low"].isna() == (table["run"] == "short")).all()
    leaders = ef.leaderboard(history).query("rank == 1")
    assert leaders[["run", "model"]].values.tolist() == [["short", "alpha"], ["whole", "alpha"]]
    assert leaders["selected_estimate"].isna().tolist() == [True, False]
    assert ef.compare(history)[["model_a", "model_b"]].values.tolist() == [["alpha", "beta"]] * 2


def test_asking_failures_again_is_no_early_stop(tmp_path):
    targets = {"alpha": model(8, crashes=[3])}
    study(PANEL, targets, cases=10, store=tmp_path / "redo.db")
    again = study(PANEL, targets, cases=10, store=tmp_path / "redo.db", redo="error")
    row = ef.estimate(again, mean_score).iloc[0]
    assert row.ci_low < row.estimate and "asked again" in row.note


FIGURES = ["estimate", "ci_low", "ci_high", "over", "method"]
CASES = [{"query": f"q{n}", "expected": f"Q{n}"} for n in range(40)]


def shouting(**options):
    targets = {"loud": str.upper, "quiet": str.lower}
    options = {"repetitions": 2, "concurrency": 2, "seed": 0, "progress": False} | options
    return ef.run(targets, options.pop("cases", CASES), [ef.metrics.exact_match()], **options)


def figures(data):
    return pd.DataFrame(ef.summary(data, "passed")[FIGURES])


@pytest.mark.parametrize("suffix", ["json", "xlsx", "csv", "parquet"])
@pytest.mark.parametrize(
    "options",
    [
        {"stop": ef.until(best=True)},
        {"stop": ef.until(at_least=0.5, over="repetitions"), "cases": CASES[:3], "repetitions": 20},
    ],
)
def test_an_export_remembers_the_stop(tmp_path, suffix, options):
    results = shouting(**options)
    loaded = ef.load(ef.export(results, tmp_path / f"run.{suffix}"))
    loaded.save(tmp_path / "again.db")
    assert loaded.stopped == "decided"
    assert set(figures(results)["method"]) == {sequential.METHOD}
    for data in (loaded, loaded.trials, ef.load(tmp_path / "again.db")):
        pd.testing.assert_frame_equal(figures(data), figures(results))


def test_a_new_run_on_the_cases_of_a_stopped_one_is_not_stopped(tmp_path):
    loaded = ef.load(ef.export(shouting(stop=ef.until(best=True)), tmp_path / "run.json"))
    again = shouting(cases=ef.subset(loaded, 4))
    assert again.stopped is None and sequential.METHOD not in set(figures(again)["method"])
    assert "run_stopped_early" not in pd.read_csv(ef.export(shouting(), tmp_path / "whole.csv"))


def test_each_run_of_a_history_has_the_interval_that_it_has_alone(tmp_path):
    store, rule = tmp_path / "runs.db", ef.until(at_least=0.5, over="repetitions")
    few = {"cases": CASES[:3], "repetitions": 20, "store": store}
    alone = [figures(shouting(name="short", stop=rule, **few)), figures(shouting(**few))]
    expected = pd.concat(alone).sort_index(kind="stable").reset_index(drop=True)
    history = ef.load(store, runs="all")
    for data in (history, pd.read_csv(ef.export(history, tmp_path / "runs.csv"))):
        pd.testing.assert_frame_equal(figures(data), expected)


def test_votes_after_a_stop_leave_the_ranks_open():
    votes = pd.concat([votes_on(shouting(stop=ef.until(best=True)))] * 20).assign(winner="a")
    assert ef.bradley_terry(votes.drop(columns="run_stopped_early"))["rank_high"].tolist() == [1, 2]
    assert ef.bradley_terry(votes)["rank_high"].tolist() == [2, 2]


def test_a_leaderboard_does_not_contradict_the_race():
    note = ef.leaderboard(shouting(stop=ef.until(best=True), repetitions=5, cases=CASES[:3]))[
        "note"
    ]
    assert "holds all the same" in note[0] and "No winner" not in note[0]
