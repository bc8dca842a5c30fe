"""Missing, doubtful and partly scored trials, clusters of cases, and runs that stopped early."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evalframe as ef
from evalframe._core.evaluated import ALTERNATIVE

FIGURES = ["estimate", "ci_low", "ci_high"]


def frame(value="passed", **models):
    return pd.concat(
        pd.DataFrame({"model": name, "case": range(len(own)), value: np.array(own, dtype=float)})
        for name, own in models.items()
    ).reset_index(drop=True)


def exact(passes, n):
    return stats.binomtest(passes, n).proportion_ci()


def test_an_interval_spans_the_missing_trials_unless_told_not_to():
    trials = frame(a=[1] * 30 + [0] * 10 + [np.nan] * 10)
    for function in (ef.summary, ef.rank, ef.pass_k, lambda d, **k: ef.gate(d, at_least=0.5, **k)):
        bound, ignored = (function(trials, missing=m).iloc[0] for m in ("bound", "ignore"))
        assert list(bound[FIGURES]) == pytest.approx([0.75, exact(30, 50).low, exact(40, 50).high])
        assert list(ignored[FIGURES]) == pytest.approx([0.75, *exact(30, 40)])
    with pytest.raises(ValueError, match="`missing`"):
        ef.summary(trials, missing="drop")


def test_a_doubtful_trial_widens_one_side_only():
    trials = frame(a=[1] * 30 + [0] * 20, b=[0] * 25 + [1] * 15 + [0] * 10)
    trials[ALTERNATIVE] = np.where(trials["case"] >= 40, 1, np.nan)
    row = ef.summary(trials, "passed").iloc[0]
    assert list(row[FIGURES]) == pytest.approx([0.6, exact(30, 50).low, exact(40, 50).high])
    assert (row.bound_low, row.bound_high, row.n_missing) == (0.6, 0.8, 0)
    assert ef.compare(trials)["verdict"][0] == "inconclusive"


def test_a_few_missing_times_lie_within_those_seen_except_for_a_gate():
    times = list(np.linspace(1, 2, 50))
    few, many = (frame("latency_s", a=times + [np.nan] * n) for n in (1, 20))
    assert ef.summary(few)["ci_high"][0] < 2
    assert ef.summary(many)["ci_high"][0] == np.inf
    assert ef.gate(few, "latency_s", at_most=5)["ci_high"][0] == np.inf


def test_an_effect_on_a_time_allows_for_missing_times_as_a_comparison_does():
    times = np.linspace(1, 2, 50)
    many = frame("latency_s", a=np.where(times < 1.5, times, np.nan), b=times + 0.2)
    row = ef.effects(many, "latency_s", factors="model").iloc[0]
    assert (row.verdict, row.ci_high) == ("inconclusive", np.inf) and np.isfinite(row.ci_low)
    ignoring = ef.effects(many, "latency_s", factors="model", missing="ignore")
    one = frame("latency_s", a=[np.nan, *times[1:]], b=times + 0.2)
    assert ignoring["verdict"][0] == ef.effects(one, "latency_s", factors="model")["verdict"][0]
    assert ignoring["verdict"][0] == "better"


@pytest.mark.filterwarnings("ignore::evalframe.EvalframeWarning")
def test_trials_not_yet_run_widen_no_interval():
    def bot(query, case_of):
        return ef.Reply(case_of(query), cost_usd=1)

    targets = ef.grid(bot, case_of={"loud": str.upper, "quiet": lambda text: "none"})
    cases = [{"query": "ab"[n % 2], "expected": "AB"[n % 2], "case": n} for n in range(200)]
    options = {"repetitions": 1, "max_cost_usd": 60, "progress": False}
    results = ef.run(targets, cases, [ef.metrics.exact_match()], **options)
    assert results.stopped == "cost_cap"
    assert ef.effects(results)["verdict"].tolist() == ["better", "worse"]
    found, expected = (ef.classification(each)[FIGURES] for each in (results, results.trials))
    pd.testing.assert_frame_equal(found, expected)


def test_a_model_has_one_figure_whatever_its_rivals_lack():
    trials = frame(new=[1] * 27 + [0] * 13, old=[1] * 24 + [0] * 4 + [np.nan] * 12)
    own = ef.summary(trials).set_index("model")[FIGURES]
    for function in (ef.rank, ef.leaderboard):
        table = function(trials).set_index("model")
        pd.testing.assert_frame_equal(table.loc[own.index, FIGURES], own)
        assert table["rank"].to_dict() == {"old": 1, "new": 2}
        assert list(table["rank_high"]) == [2, 2]


def test_lost_rows_count_as_missing_trials():
    gaps = frame(a=[1] * 28 + [np.nan] * 12, b=[1] * 18 + [0] * 10 + [1] * 12)
    columns = [*FIGURES, "p_value", "verdict"]
    lost = ef.compare(gaps.dropna())
    pd.testing.assert_frame_equal(lost[columns], ef.compare(gaps)[columns])
    assert lost["ci_low"][0] < 0 and lost["verdict"][0] == "inconclusive"
    assert ef.gate(gaps.dropna(), baseline="b")["verdict"][0] == "inconclusive"
    assert ef.compare(gaps.dropna(), missing="ignore")["verdict"][0] == "better"
    assert list(ef.rank(gaps.dropna(), missing="ignore")["rank_high"]) == [1, 2]


def test_an_interval_leaves_out_zero_exactly_when_there_is_a_verdict():
    rng = np.random.default_rng(0)
    study, model, case = np.indices((150, 2, 30)).reshape(3, -1)
    passed = np.where(rng.random(len(case)) < 0.06, np.nan, rng.random(len(case)) < 0.3 + model / 2)
    trials = pd.DataFrame({"study": study, "model": model, "case": case, "passed": passed})
    table = ef.compare(trials.sample(frac=0.97, random_state=0), by="study")
    decided = table["verdict"] != "inconclusive"
    assert 0.1 < decided.mean() < 0.9
    assert (decided == ((table["ci_low"] > 0) | (table["ci_high"] < 0))).all()


def test_all_passing_is_never_likelier_than_passing():
    trials = pd.DataFrame({"model": "a", "case": np.arange(60) // 3, "passed": 1.0})
    trials.loc[:17, "passed"] = [0, 0, np.nan] * 6
    row = ef.leaderboard(trials).iloc[0]
    assert (row.k, row.pass_all, row.estimate) == (2, pytest.approx(0.7), pytest.approx(0.7))
    assert np.isnan(ef.leaderboard(trials, k=3)["pass_all"][0])


def judged(fails, crashes=lambda n: False):
    """A bot that is right in 4 of 5 replies, and a judge that passes all that it can read."""

    def bot(query):
        if crashes(int(query)):
            raise RuntimeError("crashed")
        return query if int(query) % 5 else "wrong"

    def readable(query) -> bool:
        if fails(int(query)):
            raise ValueError("unreadable")
        return True

    cases = [{"query": str(n), "expected": str(n)} for n in range(100)]
    metrics = [ef.metrics.exact_match(), ef.metric(readable, threshold=1, scale=(0, 1))]
    return ef.run(bot, cases, metrics, repetitions=1, progress=False)


@pytest.mark.filterwarnings("ignore::evalframe.EvalframeWarning")
def test_a_judge_that_fails_does_not_lower_the_pass_rate():
    results = judged(lambda n: n % 2)
    row = ef.summary(results, "passed").iloc[0]
    assert (row.estimate, row.bound_low, row.bound_high) == pytest.approx((0.8, 0.4, 0.8))
    assert results.trials["passed"].eq(False).sum() == 20
    with_crashes = ef.summary(judged(lambda n: n % 2, lambda n: n >= 80), "passed")
    assert with_crashes["estimate"][0] == pytest.approx(0.64)


@pytest.mark.filterwarnings("ignore::evalframe.EvalframeWarning")
def test_known_failures_give_no_estimate_but_can_fail_a_gate():
    results = judged(lambda n: n % 2, lambda n: n == 95)
    results = results.filter(lambda trials: trials["query"].astype(int) % 2 == 1)
    row = ef.summary(results, "passed").iloc[0]
    assert np.isnan(row.estimate) and (row.bound_low, row.bound_high) == (0, 0.8)
    assert [ef.gate(results, at_least=x)["verdict"][0] for x in (0.5, 0.95)] == [
        "inconclusive",
        "fail",
    ]


@pytest.mark.filterwarnings("ignore::evalframe.EvalframeWarning")
def test_the_frame_of_trials_and_its_csv_give_the_same_pass_rate(tmp_path):
    results = judged(lambda n: n % 2, lambda n: n >= 80)
    ef.export(results, tmp_path / "trials.csv")
    columns = [*FIGURES, "n_missing", "bound_low", "bound_high"]
    expected = ef.summary(results, "passed")[columns]
    for trials in (results.trials, pd.read_csv(tmp_path / "trials.csv")):
        pd.testing.assert_frame_equal(ef.summary(trials, "passed")[columns], expected)
    for kept in (lambda t: t["query"].astype(int) < 40, lambda t: t["query"].astype(int) % 2 == 1):
        found, expected = ef.summary(results.trials[kept], "passed"), results.filter(kept)
        pd.testing.assert_frame_equal(found[columns], ef.summary(expected, "passed")[columns])


def test_a_frame_sets_no_failure_aside_for_a_score_that_passes_lack_too():
    trials = frame(a=[1] * 6 + [0] * 3 + [np.nan]).assign(repetition=0, status="ok")
    trials = trials.assign(exact=trials["passed"].fillna(1), optional=np.nan)
    assert ef.summary(trials, "passed")["estimate"][0] == pytest.approx(6 / 9)
    # Nor one that has no score at all, as another tool may record a crash.
    trials = trials.drop(columns="optional").assign(exact=[1] * 6 + [np.nan] * 4)
    assert ef.summary(trials, "passed")["estimate"][0] == pytest.approx(6 / 9)


def test_tight_scores_allow_for_a_crash():
    scores = np.random.default_rng(0).normal(0.9, 0.005, 20)
    assert ef.summary(frame("f1", a=scores))["ci_low"][0] < 0.95 * 0.9


def test_times_have_an_approximate_mean_and_no_interval_for_their_spread():
    trials = frame("latency_s", a=np.linspace(1, 2, 30))
    assert "approximate" in ef.summary(trials)["method"][0]
    std = ef.variance(trials, "latency_s").iloc[0]
    assert std.estimate > 0 and np.isnan(std.ci_low) and "quantiles" in std.note


@pytest.fixture
def passages():
    """Each of ten passages decides all of its eight cases."""
    trials = frame(a=[1] * 64 + [0] * 16, b=[1] * 40 + [0] * 40)
    return trials.assign(passage=trials["case"] // 8)


def test_clusters_widen_intervals_and_change_no_estimate(passages):
    for function in (ef.summary, ef.compare, ef.rank, ef.leaderboard, ef.pass_k):
        plain, found = (function(passages, "passed", clustered_by=c) for c in (None, "passage"))
        assert list(found["estimate"]) == list(plain["estimate"])
        assert (found["ci_low"] < plain["ci_low"] - 0.1).all()
    assert ef.compare(passages, clustered_by="passage")["verdict"][0] == "inconclusive"
    old = passages[passages["model"] == "b"]
    for data, requirement in [
        (passages, {"at_least": 0.6}),
        (passages, {"baseline": "b"}),
        (passages[passages["model"] == "a"], {"baseline": old}),
    ]:
        verdicts = [
            ef.gate(data, **requirement, clustered_by=c)["verdict"][0] for c in (None, "passage")
        ]
        assert verdicts == ["pass", "inconclusive"]
    plain, found = (ef.plan(passages, difference=0.2, clustered_by=c) for c in (None, "passage"))
    assert found["n_cases"][0] == 8 * found["n_clusters"][0] > 4 * plain["n_cases"][0]


def test_bad_clusters_are_refused_and_one_has_no_interval(passages):
    for labels, message in [(np.nan, "is empty in"), (range(160), "different clusters")]:
        with pytest.raises(ValueError, match=message):
            ef.compare(passages.assign(passage=labels), clustered_by="passage")
    with pytest.raises(ValueError, match="several values in the case"):
        ef.summary(passages, "passed", by=None, clustered_by="model")
    for function in (ef.summary, ef.compare):
        row = function(passages.assign(passage=1), clustered_by="passage").iloc[0]
        assert np.isnan(row.ci_low) and "two clusters" in row.note


def stopped(rule):
    cases = [{"query": f"q{n}", "expected": f"Q{n}"} for n in range(200)]
    targets, metrics = {"good": str.upper, "bad": str.lower}, [ef.metrics.exact_match()]
    return ef.run(targets, cases, metrics, repetitions=1, stop=rule, progress=False)


def test_after_a_stop_intervals_agree_with_the_decision_or_are_left_out():
    results = stopped(ef.until(at_least=0.9))
    good = ef.summary(results, "passed").iloc[0]
    assert 0.9 <= good.ci_low < exact(good.n_cases, good.n_cases).low - 0.02
    assert ef.pass_k(results)["ci_low"][0] == ef.rank(results)["ci_low"][0] == good.ci_low
    assert np.isfinite(ef.quantiles(results, q=0.5)["ci_high"][0])
    for table in (
        ef.summary(results, "latency_s"),
        ef.compare(results, "latency_s"),
        ef.variance(results),
    ):
        assert table["ci_low"].isna().all() and table["note"].str.contains("no interval").all()


def test_after_a_stop_the_difference_holds():
    results = stopped(ef.until(between=("good", "bad")))
    row = ef.compare(results).iloc[0]
    ordinary = ef.compare(results.trials, baseline="bad", missing="ignore")
    assert row.verdict == "better" and 0 < row.ci_low < ordinary["ci_low"][0]
    assert list(ef.leaderboard(results)["winner"]) == [True, False]
