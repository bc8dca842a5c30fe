"""Two models or two runs side by side in the explorer."""

import re

import pandas as pd
import pytest

import evalframe as ef
from evalframe._core.formatting import estimate
from tests.display.widgets.clicking import choose, click, control, links, markup, text
from tests.display.widgets.studies import HOSTILE, study
from tests.support.quick import only, run


@pytest.fixture(scope="module")
def results():
    return study()


@pytest.fixture(scope="module")
def week():
    return ef.datasets.load("week-run")


def difference(table):
    return f": {estimate(only(table).to_dict(), signed=True)}"


def cards(panel):
    return re.findall(r"Repetition (\d+) (\w+)", text(panel))


def scored(rows, *columns):
    frame = pd.DataFrame(rows, columns=["model", "case", "status", *columns])
    return ef.load(frame.assign(query="q", response="r"))


def test_two_models_show_the_difference_of_compare_and_the_cases_that_differ(results):
    panel = ef.explore(results)
    choose(panel, "Compare with", "hasty")
    assert control(panel, "Model").label == "careful"
    assert difference(ef.compare(results, baseline="hasty")) in text(panel)
    assert "careful is better than hasty" in text(panel)
    assert "Of 24 cases, careful does better on 12, worse on 0 and the same on 12" in text(panel)
    listed = links(panel)[2:]
    click(panel, "Next cases")
    always = [f"c{n:02}" for n in range(1, 24, 2) if n not in (3, 5)]
    assert listed + links(panel)[2:] == [*always, "c05", "c00"]
    assert "+0.500" in text(panel) and "+0.250" in text(panel)

    choose(panel, "Filter", "topic")
    choose(panel, "is", "travel")
    travel = results.filter("topic == 'travel'")
    assert difference(ef.compare(travel, baseline="hasty")) in text(panel)
    assert "does not show which is better" in text(panel)
    assert links(panel)[2:] == ["c00"]
    choose(panel, "Model", "all")
    assert control(panel, "Compare with").label == "none"
    assert "against" not in text(panel)


def test_the_verdict_allows_for_the_other_models():
    passes = {"a": 26, **{f"m{n}": 20 for n in range(8)}}
    rows = [(name, case, "ok", case < n) for name, n in passes.items() for case in range(40)]
    results = scored(rows, "correct")
    row = ef.compare(results, baseline="m0").iloc[0]
    assert row["p_value"] < 0.05 < row["p_adjusted"]
    assert "does not show" in text(ef.explore(results, compare=("a", "m0")))


def test_each_side_opens_on_the_repetition_that_shows_the_difference(results):
    panel = ef.explore(results, compare=("hasty", "careful"))
    choose(panel, "Order", "Better first")
    assert links(panel)[2:4] == ["c00", "c05"]
    click(panel, "c00")
    assert cards(panel) == [("3", "error"), ("0", "pass")]
    assert "out of ideas" in text(panel)
    click(panel, "Next case")
    seen = cards(panel)
    for _ in range(3):
        click(panel, "Next repetitions")
        seen += cards(panel)
    assert [number for number, _ in seen[1::2]] == ["0", "3", "1", "2"]
    assert [verdict for _, verdict in seen[::2]] == ["fail"] * 4
    # After its title, a card is what the trial itself displays.
    own = results.trial("careful", "c05", 2)._repr_html_()
    assert own[own.index("Conversation") :] in markup(panel)


def test_runs_are_never_pooled_and_start_with_the_latest_change(week):
    panel = ef.explore(week)
    rows = ef.summary(week, "passed").to_dict("records")
    assert len(rows) == 6
    for row in rows:
        assert f"{estimate(row)} 12 cases, 60 trials" in text(panel)
    assert links(panel)[:6] == [f"quiz bot ({row['run']})" for row in rows[::-1]]
    assert "quiz bot (sat) against quiz bot (fri)" in text(panel)
    choose(panel, "Model", "all")
    assert "of 72" in text(panel)
    click(panel, links(panel)[6])
    assert len(cards(panel)) == 3


def test_two_runs_show_what_changes_finds(week):
    panel = ef.explore(week, compare=("fri", "thu"))
    new, old = (week.filter(f"run == {name!r}") for name in ("fri", "thu"))
    assert difference(ef.changes(new, old, by=None)) in text(panel)
    assert "quiz bot (fri) is worse than quiz bot (thu)" in text(panel)
    by_case = ef.changes(new, old).set_index("case")
    listed = by_case.loc[links(panel)[6:]]
    assert set(listed.index) == set(by_case.query("estimate != 0").index)
    assert listed["estimate"].abs().round(9).is_monotonic_decreasing
    shown = re.findall(r"−(\d\.\d+)( worse)?", text(panel))
    expected = [(f"{-row.estimate:.3f}", row.verdict == "worse") for row in listed.itertuples()]
    assert [(size, bool(word)) for size, word in shown[-len(listed) :]] == expected
    assert "−1.000 worse" in repr(panel)
    click(panel, listed.index[0])
    assert [verdict for _, verdict in cards(panel)] == ["fail", "pass"]


def test_reused_trials_are_no_evidence(week):
    panel = ef.explore(week, compare=("wed", "tue"))
    assert "No new evidence" in text(panel)
    assert links(panel)[6:] == []


def test_runs_with_other_models_cases_metrics_and_columns(tmp_path):
    store, upper = tmp_path / "s.db", ef.metrics.regex("[A-Z]")
    cases = [{"case": name, "query": name} for name in "abc"]
    run({"bot": str.upper, "rival": str.strip}, cases[:2], [upper], store=store, name="mon")
    later = [case | {"topic": "x"} for case in cases[1:]]
    metrics = [upper, ef.metrics.contains("b")]
    run({"bot": str.lower}, later, metrics, store=store, name="tue", on_change="rerun")
    history = ef.load(store, runs="all")
    panel = ef.explore(history, "regex")
    assert "bot (tue) against bot (mon)" in text(panel)
    assert "Another 2 cases lack a value" in text(panel)
    assert links(panel)[3:] == ["b"]
    choose(panel, "Metric", "contains")
    assert "No case has a value on both sides" in text(panel)
    choose(panel, "Metric", "regex")
    choose(panel, "Filter", "topic")
    choose(panel, "is", "x")
    assert links(panel) == ["bot (tue)"]
    assert "rival (mon) against bot (mon)" in text(ef.explore(history, compare=("rival", "bot")))
    assert "bot (mon) against bot (tue)" in text(ef.explore(history, compare=("mon", "tue")))


def test_less_time_is_better_and_a_timeout_only_bounds_a_difference():
    rows = [
        *[("a", "slow", "ok", 5.0), ("b", "slow", "ok", 1.0)],
        *[("a", "quick", "ok", 1.0), ("b", "quick", "timeout", 9.0)],
        *[("a", "crash", "error", 0.1), ("b", "crash", "ok", 2.0)],
    ]
    panel = ef.explore(scored(rows, "latency_s"), "latency_s", compare=("a", "b"))
    assert links(panel)[2:] == ["quick", "slow"]
    assert "≤ −8 s" in text(panel)
    assert "Another 1 case lacks" in text(panel)
    choose(panel, "Order", "Worse first")
    assert links(panel)[2:] == ["slow", "quick"]


def test_names_stay_text():
    targets = {HOSTILE: str.upper, HOSTILE + "2": str.lower}
    results = run(targets, [{"case": "c", "query": HOSTILE}], [ef.metrics.regex("IMG")])
    panel = ef.explore(results, compare=tuple(targets))
    assert "<img" not in (markup(panel) + panel._repr_mimebundle_()["text/html"]).lower()
    click(panel, "c")
    assert len(cards(panel)) == 2
    assert "<img" not in markup(panel).lower()


def test_a_model_is_not_compared_with_itself(results):
    panel = ef.explore(results, compare=("careful", "hasty"))
    click(panel, "hasty")
    assert "choose two different models" in text(panel)
    assert "against" not in text(panel)


@pytest.mark.parametrize(
    ("pair", "error", "words"),
    [
        ("careful", TypeError, "two models or two runs"),
        (("careful", 1), TypeError, "two models or two runs"),
        (("carful", "hasty"), ValueError, "'carful'.*'careful'"),
        (("hasty", "hasty"), ValueError, "two different"),
    ],
)
def test_a_pair_that_is_none(results, pair, error, words):
    with pytest.raises(error, match=words):
        ef.explore(results, compare=pair)
