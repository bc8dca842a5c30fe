"""Many runs in one store: what each takes, what it says, and what loading shows."""

import json

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import evalframe as ef
from tests.support.endpoint import Endpoint
from tests.support.judge import by_rule, judge_at
from tests.support.quick import chat, only, run

pytestmark = pytest.mark.filterwarnings("ignore:No trial of")

CALLS = []


@pytest.fixture
def store(tmp_path):
    CALLS.clear()
    return tmp_path / "study.db"


def bot(prompt):
    async def answer(query):
        CALLS.append(query)
        return f"{prompt} {query}"

    return {"bot": answer}


def says(word):
    return ef.metrics.contains(word, name="says")


@pytest.fixture
def week(store):
    run(bot("Be brief."), "ab", [says("brief")], store=store, name="mon")
    run(bot("Be kind."), "ab", [says("brief")], store=store, name="tue", on_change="rerun")
    run(bot("Be kind."), "abc", [says("kind")], store=store, name="wed")
    return store


def test_each_run_has_its_own_rows_and_scores(week):
    history = ef.load(week, runs="all")
    trials = history.trials
    assert trials["run"].tolist() == ["mon"] * 2 + ["tue"] * 2 + ["wed"] * 3
    assert trials["reused"].tolist() == [False] * 4 + [True, True, False]
    assert trials["says"].tolist() == [1, 1, 0, 0, 1, 1, 1]
    assert trials.groupby("version", sort=False).size().tolist() == [2, 5]
    assert history.scores["run"].tolist() == trials["run"].tolist()
    assert history.trial("bot", trials["case"][0], run="mon").response == "Be brief. a"
    assert ef.load(week, runs=["wed", "mon"]).runs["run"].tolist() == ["mon", "wed"]
    assert_frame_equal(ef.load(week, runs="wed").trials, ef.load(week).trials)


def test_the_runs_say_what_changed(week):
    runs = ef.load(week).runs
    assert list(runs)[:7] == [
        "run",
        "started_at",
        "n_new",
        "n_reused",
        "cost_usd",
        "concurrency",
        "changes",
    ]
    assert runs[["run", "n_new", "n_reused"]].values.tolist() == [
        ["mon", 2, 0],
        ["tue", 2, 0],
        ["wed", 1, 2],
    ]
    assert runs["changes"].tolist() == [
        "",
        "the target 'bot' has changed (prompt: 'Be brief.' is now 'Be kind.')",
        "1 case is new; the metric 'says' has changed (its code or settings)",
    ]


def test_yesterdays_prompt_can_be_read_but_reaches_no_report(week, tmp_path):
    assert ef.load(week, runs="mon").provenance["models"]["bot"]["parts"]["prompt"] == "Be brief."
    text = ef.export(ef.load(week), tmp_path / "r.json").read_text()
    assert "Be brief" not in text
    assert "CALLS.append" not in text


def test_a_refusal_shows_the_difference_and_the_ways_on(week):
    CALLS.clear()
    with pytest.raises(ValueError, match=r"'Be kind\.' is now 'Be rude\.'") as refusal:
        run(bot("Be rude."), "ab", store=week, name="thu")
    assert all(way in str(refusal.value) for way in ('"rerun"', '"keep"', "version="))
    assert (CALLS, len(ef.load(week).runs)) == ([], 3)


def test_a_notebook_is_told_what_was_reused_on_stdout(week, capsys, monkeypatch):
    monkeypatch.setattr("evalframe._core.errors.in_kernel", lambda: True)
    capsys.readouterr()
    run(bot("Be kind."), "abd", store=week)
    printed = capsys.readouterr()
    assert "2 reused from 'tue', 1 new" in printed.out
    assert "reused" not in printed.err


def test_a_run_and_its_display_say_what_was_reused(week, capsys):
    capsys.readouterr()
    results = run(bot("Be kind."), "abd", store=week)
    words = "2 reused from 'tue', 1 new"
    assert words in capsys.readouterr().err
    assert words in repr(results)
    assert "2 reused from" in results._repr_html_()


def test_without_reuse_a_run_takes_only_its_own(week):
    CALLS.clear()
    for repetitions in (1, 1, 2):
        options = {"store": week, "name": "thu", "reuse": False, "repetitions": repetitions}
        results = run(bot("Be new."), "ab", **options)
    assert (len(CALLS), results.trials["reused"].any()) == (4, False)
    assert results.runs[["run", "n_new", "n_reused"]].values.tolist()[3:] == [["thu", 4, 0]]
    run(bot("Be new."), "ab", store=week, reuse=False)
    assert len(CALLS) == 6


def test_a_name_that_is_used_for_other_trials_loses_none(week, capsys):
    run(bot("Be rude."), "ab", store=week, name="mon", on_change="rerun")
    assert "is now 'mon (1)'" in capsys.readouterr().err
    assert ef.load(week, runs="mon").trials["response"][0] == "Be rude. a"
    assert ef.load(week, runs="mon (1)").trials["response"][0] == "Be brief. a"


def test_models_that_are_run_one_by_one_under_a_name_are_one_run(store):
    for name in "xy":
        run({name: str.upper}, store=store, name="mon")
    assert ef.load(store, runs="mon").trials["model"].tolist() == ["x", "y"]
    assert only(ef.load(store).runs).n_new == 2


def test_a_version_replaces_the_fingerprint(store):
    def versioned(prompt, version):
        return {"bot": ef.target(bot(prompt)["bot"], version=version)}

    for prompt in ("old", "new"):
        assert only(run(versioned(prompt, 1), store=store).trials).version == "1"
    with pytest.raises(ValueError, match="version: '1' is now '2'"):
        run(versioned("new", "2"), store=store)
    assert len(CALLS) == 1

    def scores(limit, version):
        metric = ef.metric(lambda response: len(response) > limit, name="m", version=version)
        return only(ef.score(store, metric, progress=False).trials).m

    assert [scores(0, "a"), scores(99, "a"), scores(99, "b")] == [1, 1, 0]


def test_what_is_too_large_to_check_is_refused_on_a_store_only(store, monkeypatch):
    monkeypatch.setattr("evalframe._core.limits.MAX_FINGERPRINT_BYTES", 1000)
    corpus = "x" * 2000

    def search(query):
        return corpus[:3]

    with pytest.raises(ValueError, match=r"`corpus`.*version="):
        run(search, store=store)
    assert len(run(search)) == len(run(ef.target(search, version="1"), store=store)) == 1


def test_a_metrics_values_count_as_they_are_when_the_run_starts(store):
    from agent_framework import evaluator

    limit = {"n": 0}

    def target(query):
        return ef.Reply("abc", tool_calls=[{"name": "f", "arguments": {"x": 3}}])

    @evaluator
    def long(response: str) -> bool:
        return len(response) > limit["n"]

    check = ef.expect().called("f", arguments={"x": lambda x: x > limit["n"]})
    metrics = [check, ef.maf.metric(long), ef.metric(lambda response: limit["n"] < 3, name="own")]
    results = run(target, metrics=metrics, store=store)
    assert results.scores["passed"].tolist() == [True] * 3
    limit["n"] = 9
    assert ef.score(results, metrics, progress=False).scores["passed"].tolist() == [False] * 3


def test_another_port_or_path_is_a_change(store, endpoint):
    run(chat(endpoint), store=store)
    with Endpoint() as other:
        for url in (other.url, f"{endpoint.url}/other"):
            with pytest.raises(ValueError, match="address: "):
                run(ef.chat("simulated", base_url=url, api_key="none"), store=store)
    run(ef.chat("simulated", base_url=f"{endpoint.url}/", api_key="none"), store=store)
    assert len(endpoint.requests) == 1


def test_a_server_of_ours_may_move(store):
    from evalframe._core.addresses import serving

    for _ in range(2):
        with Endpoint() as server, serving(server.url, "a local model"):
            url = server.url
            results = run({"chat": chat(server), "own": lambda query: url[:4]}, store=store)  # noqa: B023
    assert results.trials["reused"].all()


def test_another_seed_is_a_change_where_it_reaches_the_target(store):
    seeded = {"seeded": lambda query, seed: str(seed)}
    run(seeded | bot("p"), store=store, seed=1)
    assert only(run(bot("p"), store=store, seed=2).trials).reused
    with pytest.raises(ValueError, match="seed: 1 is now 2"):
        run(seeded, store=store, seed=2)


@pytest.fixture
def timed_out(store):
    import asyncio

    async def slow(query):
        CALLS.append(query)
        await asyncio.sleep(0.1 if query == "slow" else 0)
        return query

    def again(**options):
        return run(slow, ["slow", "a", "b"], [ef.metrics.regex(".")], store=store, **options)

    assert again(timeout=0.03).trials["passed"].mean() == pytest.approx(2 / 3)
    return again


def test_a_longer_timeout_is_a_change_and_redone_trials_are_counted(timed_out, store):
    with pytest.raises(ValueError, match=r"1 trial had timed out.*redo="):
        timed_out(timeout=600)
    results = timed_out(timeout=600, redo="timeout")
    assert (CALLS.count("slow"), len(CALLS), results.trials["passed"].all()) == (2, 4, True)
    for each in (results, timed_out(timeout=600), ef.load(store)):
        assert each.runs["n_redone"].iloc[-1] == 1
        assert "1 trial was asked again" in repr(each)
        assert "flatters" in ef.summary(each, "passed")["note"][0]
    assert ef.load(store, runs="run-1").trials["status"][0] == "timeout"
    with pytest.raises(ValueError, match="timeout is shorter"):
        timed_out(timeout=0.03)


def test_keeping_timeouts_is_asked_once(timed_out):
    timed_out(timeout=600, on_change="keep")
    assert timed_out(timeout=600).trials["status"][0] == "timeout"


def test_loading_gives_what_the_last_run_gave_and_says_what_it_leaves_out(store, capsys):
    never = ef.metrics.contains("never", name="bad")
    run(str.upper, ["capitol", "b"], [ef.metrics.regex("AL|B"), never], store=store)
    results = run(str.upper, ["capital", "b"], [ef.metrics.regex("AL|B")], store=store)
    capsys.readouterr()
    loaded = ef.load(store)
    assert_frame_equal(loaded.trials, results.trials)
    assert loaded.trials["passed"].all()
    ef.score(store, [says("B")], progress=False)
    for told in (*capsys.readouterr().err.splitlines()[:2], " ".join(repr(loaded).split())):
        assert "leaves out 1 case and 1 earlier run, with 1 trial and the metric 'bad'" in told
        assert 'runs="all"' in told


def test_loading_counts_no_cases_where_it_leaves_none_out(store):
    run(str.upper, ["a"], [ef.metrics.contains("never", name="bad")], store=store)
    run(str.upper, ["a"], [ef.metrics.regex("A")], store=store)
    told = " ".join(repr(ef.load(store)).split())
    assert "leaves out 1 earlier run, with the metric 'bad'" in told


def test_a_resumed_study_leaves_nothing_out(store, capsys):
    for repetitions in (1, 2):
        run(str.upper, store=store, repetitions=repetitions)
    capsys.readouterr()
    assert len(ef.load(store)) == 2
    assert not capsys.readouterr().err


def test_each_model_has_the_cases_and_metrics_of_its_own_run(store):
    def cases(query):
        return [{"case": "edited", "query": query}, {"case": "same", "query": "s"}]

    run({"x": str.upper}, cases("old"), [says("S")], store=store, name="mon")
    run({"y": str.upper}, cases("new"), [ef.metrics.regex("NEW")], store=store, name="tue")
    trials = ef.load(store).trials.set_index(["model", "case"])
    assert trials["query"].to_dict() == {
        ("x", "edited (mon)"): "old",
        ("x", "same"): "s",
        ("y", "edited"): "new",
        ("y", "same"): "s",
    }
    assert trials["passed"].to_dict() == dict(
        zip(trials.index, [True, False, True, False], strict=True)
    )
    assert ef.summary(ef.load(store), ["says", "regex"])["n_missing"].sum() == 0
    scored = ef.score(store, [says("S")], progress=False)
    assert scored.trials["says"].tolist() == ef.load(store).trials["says"].tolist() == [1, 0, 0, 1]


def test_models_scored_by_different_versions_of_a_metric_are_pointed_out(store):
    run({"x": str.upper}, metrics=[says("Q")], store=store)
    run({"y": str.upper}, metrics=[says("Z")], store=store)
    assert "different versions of the metric 'says'" in repr(ef.load(store))
    assert ef.score(store, [says("Z")], progress=False).trials["says"].tolist() == [0, 0]
    assert "different versions" not in repr(ef.load(store))


def test_scoring_results_of_a_store_pays_once_and_is_saved(store, endpoint):
    endpoint.script = by_rule
    results = run(lambda query: "It is worth 4.", "ab", store=store)
    judged = ef.metrics.fluency(judge_at(endpoint))
    for metric in (judged, judged, ef.metric(judged, threshold=0.99)):
        scored = ef.score(results, [metric], progress=False)
    scored.with_labels([{"case": scored.trials["case"][0], "label": "pass"}], "fluency")
    loaded = ef.load(store)
    assert (len(endpoint.requests), len(loaded.labels)) == (2, 1)
    assert_frame_equal(loaded.scores, scored.scores)
    assert not loaded.trials["passed"].any()
    assert "fluency" not in results.trials


def test_scoring_results_whose_store_is_gone_makes_no_new_one(store):
    results = run(str.upper, store=store)
    store.unlink()
    with pytest.warns(UserWarning, match="not saved"):
        assert only(ef.score(results, [says("Q")], progress=False).trials).says == 1
    assert not store.exists()


def test_scoring_one_run_leaves_the_others_and_scoring_all_pays_once_a_trial(week):
    ef.score(ef.load(week, runs="tue"), [says("a")], progress=False)
    assert ef.load(week, runs="all").trials["says"].tolist() == [1, 1, 1, 0, 1, 1, 1]

    def length(response):
        CALLS.append(response)
        return len(response)

    CALLS.clear()
    scored = ef.score(ef.load(week, runs="all"), [length], progress=False)
    assert (len(CALLS), scored.trials["length"].count()) == (5, 7)
    assert_frame_equal(ef.load(week, runs="all").trials, scored.trials)
    assert len(ef.load(week).runs) == 5


def test_a_history_can_be_saved(week, tmp_path):
    history = ef.load(week, runs="all")
    history.save(tmp_path / "copy.db")
    copy = ef.load(tmp_path / "copy.db", runs="all")
    for name in ("trials", "scores", "runs"):
        assert_frame_equal(getattr(copy, name), getattr(history, name))


def test_named_runs_without_a_store_can_be_saved_side_by_side(store):
    for name in ("mon", "tue"):
        run(bot(name), name=name).save(store)
    assert ef.load(store, runs="all").trials["response"].tolist() == ["mon q", "tue q"]


def test_imported_trials_add_up(store):
    for query in "ab":
        ef.score([{"query": query, "response": query}], [says("a")], store=store, progress=False)
    assert ef.load(store).trials["says"].tolist() == [1, 0]


def test_a_cases_own_run_becomes_case_run():
    trials = run(
        str.upper, [{"query": "q", "run": 7, "version": "x", "reused": "y"}], name="n"
    ).trials
    assert trials[["run", "case_run", "version", "reused"]].values.tolist() == [["n", 7, "x", "y"]]


def test_context_is_kept_in_the_frame_and_the_export(tmp_path):
    def target(query):
        return ef.Reply("r", context=["found"] if query == "search" else None)

    def passages(context):
        return ef.Score(True, json.dumps(context))

    results = run(target, [{"query": "q", "context": ["given"]}, {"query": "search"}])
    for data in (results.trials, ef.load(ef.export(results, tmp_path / "r.json"))):
        reasons = ef.score(data, [passages], progress=False).scores["reason"]
        assert reasons.tolist() == ['["given"]', '["found"]']


@pytest.mark.parametrize(
    "options",
    [{"name": "all"}, {"name": " "}, {"name": 3}, {"reuse": "no"}, {"redo": "ok"}, {"redo": True}],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        run(str.upper, **options)


def test_loading_runs_that_are_not_there(week):
    with pytest.raises(ValueError, match=r"no run 'tues'\. Did you mean 'tue'"):
        ef.load(week, runs="tues")
    with pytest.raises(TypeError, match="`runs` is"):
        ef.load(week, runs=[])
    with pytest.raises(ValueError, match="one store"):
        ef.load(pd.DataFrame({"passed": [1]}), runs="all")
