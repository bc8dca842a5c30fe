"""`filter`, `assign` and `rename`, and results of several runs."""

import pickle

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import evalframe as ef
from evalframe._core.evaluated import PASSED_OVER
from evalframe._results.counting import outcomes
from evalframe._results.outcomes import overall
from tests.support.quick import only, run

pytestmark = pytest.mark.filterwarnings("ignore::evalframe.EvalframeWarning")

CASES = [{"case": f"c{n}", "query": str(n), "topic": "odd" if n % 2 else "even"} for n in range(12)]


def below(limit):
    async def answer(query):
        return ef.Reply("yes" if int(query) < limit else "no", tool_calls=["look"])

    return answer


def study(limits=(9, 3), **options):
    targets = dict(zip("ab", map(below, limits), strict=True))
    return run(targets, CASES, [ef.metrics.contains("yes")], repetitions=2, **options)


@pytest.fixture(scope="module")
def results():
    found = study()
    return found.with_labels(ef.sample(found, "contains", 12).assign(label=True), "contains")


def test_a_slice_keeps_its_scores_spans_and_labels(results):
    topic = "odd"  # noqa: F841 (the condition names it)
    mask = results.trials["topic"] == "odd"
    for condition in ("topic == @topic", lambda t: t["topic"] == "odd", mask, mask.to_numpy()):
        part = results.filter(condition)
        for name in ("trials", "scores", "spans", "labels"):
            whole = getattr(results, name)
            odd = whole[whole["case"].str[1:].astype(int) % 2 == 1].reset_index(drop=True)
            assert_frame_equal(getattr(part, name), odd)
    assert part._rows("contains")[PASSED_OVER].sum() == 0


def test_reports_and_widgets_work_on_a_slice(results, tmp_path):
    part = results.filter("topic == 'odd'").assign(hard=lambda t: t["query"].astype(int) > 5)
    part = part.rename(models={"a": "Ours"}, columns={"topic": "kind"})
    table = ef.summary(part, "passed", by=["model", "hard"])
    assert table["estimate"].tolist() == pytest.approx([1, 1 / 3, 1 / 3, 0])
    assert "Ours" in ef.export(part, tmp_path / "r.html").read_text()
    assert ef.explore(part) and ef.label(part, "contains", 2)
    assert set(ef.failures(part)["model"]) == {"Ours", "b"}
    part.save(tmp_path / "s.db")
    assert_frame_equal(ef.load(tmp_path / "s.db").trials, part.trials)
    assert ef.load(tmp_path / "s.db").stopped is None


def test_renaming_a_model_leaves_its_draw_whole(results):
    before, after = (
        ef.debias(each, "contains") for each in (results, results.rename(models={"a": "z"}))
    )
    assert after["model"].tolist() == ["z", "b"]
    assert_frame_equal(*(pd.DataFrame(each).drop(columns="model") for each in (before, after)))


def test_what_a_filter_leaves_out_is_not_missing_and_what_never_ran_still_is(results):
    assert ef.summary(results.filter("passed"), "passed")["n_missing"].tolist() == [0, 0]
    assert len(results.filter("topic == 'none'")) == 0

    async def stopping(query, repetition):
        if repetition == 1:
            raise KeyboardInterrupt
        return "yes"

    cut = run(stopping, CASES, [ef.metrics.contains("yes")], repetitions=3, concurrency=1)
    for condition in ("topic == 'odd'", cut.trials["topic"] == "odd"):
        row = only(ef.summary(cut.filter(condition), "passed"))
        assert (row.n_trials, row.n_missing) == (6, 12)
    assert cut.filter("repetition == 0").trials["repetition"].tolist() == [0] * 12
    assert only(ef.summary(cut.filter("repetition < 2"), "passed")).n_missing == 12


def test_a_column_may_differ_between_the_trials_of_a_case_and_a_metric_may_read_it(tmp_path):
    results = study(store=tmp_path / "s.db")
    metric = ef.metric(lambda mark: mark, name="marked")
    for mark in (range(48), results.trials["repetition"], 5):
        results = ef.score(results.assign(mark=mark), metric, progress=False)
        assert results.trials["marked"].tolist() == results.trials["mark"].tolist()
    with pytest.raises(OSError, match="before `assign`"):
        results.save(tmp_path / "s.db")


def test_scores_and_labels_of_a_slice_go_to_its_store(tmp_path):
    part = study(store=tmp_path / "s.db").filter("model == 'a'").rename(models={"a": "z"})
    part = ef.score(part, [ef.metrics.regex("no")], progress=False)
    part.with_labels([{"case": "c1", "repetition": 0, "label": "pass"}], "regex")
    loaded = ef.load(tmp_path / "s.db")
    assert loaded.trials.groupby("model")["regex"].count().to_dict() == {"a": 24, "b": 0}
    assert loaded.labels["model"].tolist() == ["a"]


def test_the_whole_can_be_saved_after_its_slice(results, tmp_path):
    results.filter("model == 'b' and topic == 'odd'").save(tmp_path / "s.db")
    results.save(tmp_path / "s.db")
    key = ["model", "case", "repetition"]
    frames = (
        each.trials.set_index(key).sort_index() for each in (results, ef.load(tmp_path / "s.db"))
    )
    assert_frame_equal(*frames)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda r: r.filter("topik == 'odd'"), "topik.*The columns are"),
        (lambda r: r.filter("repetition + 1"), "True or False"),
        (lambda r: r.filter([True]), "each of the 48 trials"),
        (lambda r: r.assign(passed=True), "evalframe fills"),
        (lambda r: r.rename(models={"a": "b"}), "two of them"),
        (lambda r: r.rename(models={"aa": "c"}), "Did you mean 'a'"),
    ],
)
def test_a_mistake_is_named(results, attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(results)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    store = tmp_path_factory.mktemp("history") / "s.db"
    study(store=store, name="tue")
    study((6, 3), store=store, name="fri", on_change="rerun")
    return ef.load(store, runs="all")


@pytest.mark.parametrize(
    "analysis", ["summary", "quantiles", "pass_k", "rank", "leaderboard", "trend"]
)
def test_no_analysis_pools_runs(history, analysis):
    for data in (history, history.trials, pickle.loads(pickle.dumps(history))):
        table = getattr(ef, analysis)(data, "latency_s" if analysis == "quantiles" else "passed")
        assert len(table[["model", "run"]].drop_duplicates()) == 4


def test_a_history_is_summarised_in_order_and_sliced_like_any_results(history):
    table = ef.summary(history, "passed", by=None)
    assert table[["run", "estimate"]].values.tolist() == [["tue", 0.5], ["fri", 0.375]]
    assert "a (fri)" in repr(history)
    part = history.filter("model == 'a'").assign(one=1).rename(models={"a": "z"})
    assert ef.summary(part, "passed")["estimate"].tolist() == [0.75, 0.5]
    assert "a (fri) against a (tue)" in repr(ef.explore(history))
    for needs_one in (ef.failures, lambda each: ef.sample(each, "contains", 1)):
        with pytest.raises(ValueError, match=r"2 runs.*filter"):
            needs_one(history)


def test_columns_count_as_single_trials_do():
    def target(query):
        if query == "crash":
            raise ValueError
        if query == "outage":
            raise ef.Unavailable
        return query

    def verdict(at):
        def metric(response):
            return {"p": True, "f": False, "n": None}[response[at]]

        return metric

    cases = [one + other for one in "pfne" for other in "pfne"] + ["crash", "outage"]
    results = run(target, cases, {"one": verdict(0), "other": verdict(1)}, retries=0)
    rows, infos = results._tables.rows, results._tables.infos
    found = outcomes(results._study, rows)
    for at, row in enumerate(rows):
        scored = [(info, found[name][at]) for name, info in infos.items()]
        assert found["passed"][at] == overall(row.status, scored)
