"""`until(best=True)`, on simulated models whose results are a table."""

import asyncio

import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from evalframe._stats.race import Contest
from tests.cli.test_commands import printed

RACE = ef.until(best=True)


def right(response):
    return response == "yes"


def cases(n):
    return [{"case": f"c{at}", "query": str(at)} for at in range(n)]


def models(calls=None, **rates):
    """Each passes that share of every hundred cases, and all that a weaker one passes."""

    def model(name, rate):
        async def answer(query):
            if calls is not None:
                calls.append(name)
            return "yes" if int(query) * 37 % 100 < 100 * rate else "no"

        return ef.target(answer, version=str(rate))

    return {name: model(name, rate) for name, rate in rates.items()}


def race(targets, n=200, metrics=(right,), stop=RACE, **options):
    options = {"repetitions": 1, "progress": False, **options}
    return ef.run(targets, cases(n), list(metrics), stop=stop, **options)


def verdicts(results):
    return dict(zip(results.decisions["model"], results.decisions["verdict"], strict=True))


@pytest.fixture(scope="module")
def won():
    return race(models(weak=0.1, fair=0.6, good=0.9))


def test_weak_models_drop_out_first(won):
    assert list(verdicts(won).items()) == [
        ("good", "best"),
        ("fair", "dropped"),
        ("weak", "dropped"),
    ]
    n = won.trials["model"].value_counts()
    assert n["weak"] < n["fair"] < 100
    assert won.stopped == "decided"


def test_it_says_that_it_answers_for_these_cases(won, tmp_path):
    assert won.decisions["note"].str.contains("these cases").all()
    ef.export(won, tmp_path / "report.md")
    for text in (repr(won), (tmp_path / "report.md").read_text()):
        assert "good is the best of 3 models on passed" in text
        assert "these 200 cases" in text
        assert f"{len(won)} of the full run's 600 trials" in text


def test_trials_that_were_not_needed_are_not_missing(won):
    assert ef.summary(won, "passed")["n_missing"].tolist() == [0, 0, 0]
    assert ef.leaderboard(won)["selected_estimate"].isna().all()


def test_a_dropped_model_has_no_ordinary_interval_even_in_a_slice(won):
    ordinary = ef.summary(won.trials.query("model == 'fair'"), "passed").iloc[0]
    for results in (won, won.filter("model == 'fair'")):
        row = ef.summary(results, "passed").set_index("model").loc["fair"]
        assert row["ci_low"] < ordinary["ci_low"] < ordinary["ci_high"] < row["ci_high"]


def test_verdicts_follow_a_rename_and_a_filter(won):
    assert verdicts(won.rename(models={"good": "new"}))["new"] == "best"
    assert verdicts(won.filter("model == 'weak'")) == {"weak": "dropped"}


def test_a_finished_race_resumes_without_a_call_and_loads(tmp_path):
    calls, store = [], tmp_path / "race.db"
    targets = models(calls, a=0.2, b=0.7, c=0.9)
    first = race(targets, store=store)
    calls.clear()
    again = race(targets, store=store)
    assert not calls
    for other in (again, ef.load(store)):
        pd.testing.assert_frame_equal(other.decisions, first.decisions)
    full = race(targets, stop=None, store=store)
    assert len(calls) == 600 - len(first)
    assert full.decisions == []
    assert ef.leaderboard(full)["selected_estimate"][0] == pytest.approx(0.9)


def priced(rate):
    async def answer(query):
        text = "yes" if int(query) * 37 % 100 < 100 * rate else "no"
        return ef.Reply(text, input_tokens=10_000, output_tokens=0)

    return answer


def test_a_capped_race_owes_nothing_of_dropped_models_and_resumes(tmp_path):
    targets = {"weak": priced(0), "close": priced(0.85), "good": priced(0.9)}
    prices = dict.fromkeys(targets, (1, 1))
    options = {"store": tmp_path / "race.db", "concurrency": 2, "prices": prices}
    with pytest.warns(UserWarning, match="cost cap"):
        capped = race(targets, max_cost_usd=0.7, **options)
    assert capped.trials["cost_usd"].sum() <= 0.7 + 1e-9
    assert capped.stopped == "cost_cap"
    assert verdicts(capped) == {"weak": "dropped", "close": "undecided", "good": "undecided"}
    assert {model for (model, _, _), why in capped._unrun if why != "decided"} == {"close", "good"}
    assert ef.summary(capped, "passed").set_index("model")["n_missing"]["weak"] == 0
    assert not ef.summary(capped, "passed")["method"].str.contains("pseudo-case").any()
    resumed = race(targets, **options)
    pd.testing.assert_frame_equal(resumed.decisions, race(targets).decisions)


def test_a_tie_is_reported_as_one():
    results = race(models(a=0.7, b=0.7, c=0.1), 100)
    assert verdicts(results) == {"a": "undecided", "b": "undecided", "c": "dropped"}
    assert "a and b tie" in repr(results)


def test_one_case_in_a_hundred_settles_it_at_the_end():
    assert verdicts(race(models(a=0.7, b=0.71), 100)) == {"b": "best", "a": "dropped"}


def test_a_tolerance_ends_a_tie_early():
    results = race(models(a=0.7, b=0.7), 400, stop=ef.until(best=True, tolerance=0.1))
    assert sorted(verdicts(results).values()) == ["best", "undecided"]
    assert len(results) < 300
    assert "within 0.1 of the best" in repr(results)


def test_lost_failures_win_nothing():
    def fragile(response):
        if response == "lost":
            raise RuntimeError("no verdict")
        return response == "yes"

    targets = {"hides": lambda query: "yes" if int(query) % 2 else "lost", **models(honest=0.8)}
    with pytest.warns(UserWarning, match="fragile"):
        results = race(targets, 100, [fragile])
    assert set(verdicts(results).values()) == {"undecided"}
    assert "Missing values" in repr(results)


def test_cases_that_a_metric_does_not_apply_to_do_not_stretch_the_tolerance():
    contest = Contest(2, 1000, 0.1, 0.05)
    for _ in range(900):
        contest.observe(np.full(2, np.nan), np.full(2, np.nan))
    assert not contest.is_over
    while not contest.is_over:
        contest.observe(np.array([0.0, 0.5]), np.array([0.0, 0.5]))
    assert contest.winner == 1


def test_repetitions_race_on_few_cases():
    results = race(models(a=0, b=1), 1, repetitions=200)
    assert verdicts(results) == {"b": "best", "a": "dropped"}
    assert len(results) < 60


def test_lower_can_be_better_on_any_scale():
    faults = ef.metric(
        lambda response: len(response), name="faults", scale=(0, 4), higher_is_better=False
    )
    results = race(models(yes=1, no=0), 100, [faults], ef.until("faults", best=True))
    assert verdicts(results) == {"no": "best", "yes": "dropped"}


@pytest.mark.parametrize(
    ("rates", "keywords", "message"),
    [
        ({"a": 1, "b": 0}, {"value": "latency_s"}, "has no bound"),
        ({"a": 1, "b": 0}, {"value": "cost_usd"}, "has no bound"),
        ({"a": 1}, {}, "at least two models"),
        ({"a": 1, "b": 0}, {"tolerance": 2}, "less than 1"),
        ({"a": 1, "b": 0}, {"tolerance": -0.1}, "at least 0"),
        ({"a": 1, "b": 0}, {"at_least": 0.5}, "takes no `at_least`"),
        ({"a": 1, "b": 0}, {"over": "cases"}, "takes no `over`"),
        ({"a": 1, "b": 0}, {"best": False, "at_least": 0.5, "tolerance": 0.1}, "for a race"),
    ],
)
def test_bad_races_are_refused_before_any_call(rates, keywords, message):
    calls = []
    with pytest.raises(ValueError, match=message):
        race(models(calls, **rates), stop=ef.until(**{"best": True, **keywords}))
    assert not calls


def length(response):
    return len(response) / 3


def annotated(response) -> float | None:
    return len(response) / 3


@pytest.mark.parametrize(
    "metric", [ef.metric(annotated, name="length"), ef.metric(length, threshold=1)]
)
def test_a_metric_known_to_give_numbers_needs_a_scale_before_any_call(metric):
    calls = []
    with pytest.raises(ValueError, match="number with no scale"):
        race(models(calls, a=0.9, b=0.1), metrics=[metric], stop=ef.until("length", best=True))
    assert not calls


def test_any_other_number_ends_the_race_at_once_and_keeps_the_calls_in_flight(tmp_path):
    calls, rule = [], ef.until("length", best=True)

    async def slow(query):
        calls.append(query)
        await asyncio.sleep(0.01 * len(calls) if len(calls) < 8 else 0)
        return "yes"

    targets = {"slow": ef.target(slow, version="1"), **models(calls, weak=0.1)}
    options = {"stop": rule, "store": tmp_path / "race.db", "concurrency": 4}
    with pytest.raises(ef.RunStopped, match="number with no scale") as stopped:
        race(targets, metrics=[length], **options)
    results = stopped.value.results
    assert len(results) == len(calls) < 20
    assert set(verdicts(results).values()) == {"undecided"}
    resumed = race(targets, metrics=[ef.metric(length, scale=(0, 1))], **options)
    assert verdicts(resumed)["slow"] == "best" and len(resumed) == len(calls)


@pytest.mark.parametrize(
    ("metric", "value"), [(right, "right"), (lambda response: {"ok": right(response)}, "right.ok")]
)
def test_a_plain_function_that_passes_or_fails_races_by_its_name(metric, value):
    metrics, rule = [ef.metric(metric, name="right")], ef.until(value, best=True)
    results = race(models(a=0.9, b=0.1), metrics=metrics, stop=rule)
    assert verdicts(results) == {"a": "best", "b": "dropped"}


def test_the_chart_ends_each_curve_at_the_mean_that_was_read():
    results = race(models(weak=0.1, fair=0.6, good=0.9), concurrency=1)
    ax = ef.plot.race(results)
    ends = [line.get_xydata()[0] for line in ax.lines if line.get_gid() in ("best", "dropped")]
    seen = results.trials.groupby("model")["passed"].agg(["size", "mean"])
    assert np.array(ends) == pytest.approx(seen.loc[["good", "fair", "weak"]].to_numpy(float), 1e-5)
    with pytest.raises(ValueError, match="those of a race"):
        ef.plot.race(results.trials)


def test_a_study_file_races(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "racers.py").write_text(
        "def echo(query):\n    return query\n\n\ndef mute(query):\n    return '?'\n"
    )
    (tmp_path / "cases.csv").write_text(
        "query,expected\n" + "".join(f"q{n},q{n}\n" for n in range(60))
    )
    (tmp_path / "study.toml").write_text(
        'cases = "cases.csv"\nstore = "race.db"\nmetrics = ["exact_match"]\n'
        '[targets]\necho = "racers:echo"\nmute = "racers:mute"\n'
        "[run.stop]\nbest = true\ntolerance = 0.01\n"
    )
    decisions = printed("run study.toml")["decisions"]
    assert (decisions[0]["model"], decisions[0]["verdict"]) == ("echo", "best")
