import re

import ipywidgets as w
import pandas as pd
import polars as pl
import pytest

import evalframe as ef
from evalframe._core.formatting import column_digits, estimate
from tests.display.widgets.clicking import choose, click, control, links, markup, text, visible
from tests.display.widgets.studies import HOSTILE, half_read, mostly_right, study
from tests.support.quick import chat, run


@pytest.fixture(scope="module")
def results():
    return study()


def figures(table):
    rows = table.to_dict("records")
    return list(map(estimate, rows, column_digits(rows)))


def repetitions(panel):
    return [int(number) for number in re.findall(r"Repetition (\d+)", text(panel))]


def test_the_ranking_is_that_of_the_filtered_trials(results):
    panel, trials = ef.explore(results), results.trials
    assert all(figure in text(panel) for figure in figures(ef.rank(results)))
    choose(panel, "Filter", "level")
    control(panel, "from").value = 4
    choose(panel, "Filter", "tags")
    choose(panel, "has", "even")
    choose(panel, "Metric", "length")
    kept = trials[(trials["level"] >= 4) & (trials["level"] % 2 == 0)]
    assert "where level from 4 to 23 and tags has even" in text(panel)
    assert all(figure in text(panel) for figure in figures(ef.rank(kept, "length")))
    assert set(links(panel)[2:]) <= set(kept["case"])
    click(panel, "Clear filters")
    assert "24 cases, 96 trials" in text(panel)
    assert control(panel, "Filter").label == "none"


def test_a_filter_that_nothing_meets_leaves_no_number(results):
    panel = ef.explore(results)
    choose(panel, "Filter", "level")
    control(panel, "from").value = 99
    assert "No trial" in text(panel)
    assert "0.94" not in text(panel)
    assert links(panel) == []
    assert "No trial" in repr(panel)


def test_filters_for_text_gaps_and_booleans():
    cases = [
        {"case": f"c{n}", "query": f"Sum ({n})", "hard": n < 2 if n < 5 else None, "rung": n % 11}
        for n in range(60)
    ]
    panel = ef.explore(run({"m": str.upper}, cases, [ef.metrics.contains("SUM")]))
    for column, option, expected in (
        ("hard", "True", 2),
        ("hard", "(empty)", 55),
        ("rung", "10", 5),
    ):
        choose(panel, "Filter", column)
        choose(panel, "is", option)
        assert f"{expected} cases, {expected} trials" in text(panel)
        click(panel, "Clear filters")
    choose(panel, "Filter", "query")
    control(panel, "contains").value = "SUM (5"
    assert links(panel)[1:] == ["c5", *(f"c{n}" for n in range(50, 59))]


@pytest.mark.parametrize("kind", [list, pd.DataFrame, pl.DataFrame])
def test_a_column_of_lists_is_filtered_by_tag(kind):
    tags = [["a", "ab"], ["ab"], [], None, ["b", "a"]]
    cases = kind([{"case": f"c{n}", "query": "q", "tags": own} for n, own in enumerate(tags)])
    panel = ef.explore(ef.run(str.upper, cases, [ef.metrics.contains("Q")], progress=False))
    choose(panel, "Filter", "tags")
    assert list(dict(control(panel, "has").options)) == ["anything", "(no tag)", "a", "ab", "b"]
    for tag, expected in (("a", ["c0", "c4"]), ("ab", ["c0", "c1"]), ("(no tag)", ["c2", "c3"])):
        choose(panel, "has", tag)
        assert links(panel)[1:] == expected


def test_results_of_a_polars_frame_open_in_both_widgets():
    frame = pl.DataFrame({"model": ["a", "b"], "case": ["c", "c"], "query": ["q", "q"]})
    frame = frame.with_columns(response=pl.Series(["yes", "no"]))
    results = ef.score(frame, [ef.metrics.contains("yes")], progress=False)
    assert links(ef.explore(results, compare=("a", "b"))) == ["a", "b", "c"]
    assert "0 of 2 labelled" in text(ef.label(results, "contains"))
    with pytest.raises(TypeError, match=r"ef\.score"):
        ef.explore(frame)


@pytest.mark.filterwarnings("ignore:The metric")
def test_the_ranking_allows_for_trials_whose_other_metric_went_missing():
    results = run(str.strip, map(str, range(40)), [mostly_right, half_read])
    assert figures(ef.summary(results, "passed"))[0].startswith("0.80 [")
    assert figures(ef.summary(results, "passed"))[0] in text(ef.explore(results))


def test_long_names_are_told_apart():
    names = [f"{'vendor/' * 9}Meta-Llama-3.1-{n}B-Instruct{'-turbo' * 9}" for n in (70, 8)]
    targets = dict(zip(names, (str.upper, str.lower), strict=True))
    panel = ef.explore(run(targets, metrics=[ef.metrics.regex("Q")]), compare=names)
    for shown in (links(panel)[:2], list(dict(control(panel, "Model").options))[1:]):
        assert "70B" in shown[0] and "8B" in shown[1]
    lines = repr(panel).splitlines()
    assert "70B" in lines[2] and "8B" in lines[3]
    assert max(map(len, lines)) <= 100


def test_the_worst_flakiest_and_missing_come_first(results):
    panel = ef.explore(results)
    click(panel, "careful")
    assert links(panel)[2:4] == ["c03", "c05"]
    click(panel, "careful")
    assert control(panel, "Model").label == "all"
    choose(panel, "Order", "Flakiest first")
    assert links(panel)[2:4] == list(ef.flaky(results).sort_values("std")["case"])[::-1]
    choose(panel, "Metric", "length")
    choose(panel, "Order", "Most missing first")
    assert links(panel)[2] == "c00"  # the crash


def test_the_worst_latency_is_the_longest_and_a_timeout_is_a_lower_limit():
    frame = pd.DataFrame(
        {
            "case": ["quick", "slow", "stuck"],
            "query": ["a", "b", "c"],
            "response": ["a", "b", None],
            "status": ["ok", "ok", "timeout"],
            "latency_s": [1.0, 2.0, 9.0],
        }
    )
    panel = ef.explore(ef.score(frame, [ef.metrics.contains("a")], progress=False), "latency_s")
    assert links(panel)[1:] == ["stuck", "slow", "quick"]
    assert "lower is better" in text(panel)
    assert "≥ 4.00 s [0.26 s, ∞]" in text(panel)
    assert "≥ 9 s" in text(panel)


def test_a_case_opens_with_its_worst_and_best_repetition(results):
    panel = ef.explore(results)
    choose(panel, "Order", "Flakiest first")
    click(panel, "c05")
    assert repetitions(panel) == [1, 0, 2]
    assert "second thinks it False" in text(panel)
    click(panel, "Next repetitions")
    assert repetitions(panel) == [3]
    choose(panel, "On model", "hasty")
    assert repetitions(panel) == [0, 1, 2]
    click(panel, "Next case")
    assert repetitions(panel) == [3, 0, 1]
    assert "out of ideas" in text(panel)


def test_repetitions_share_a_time_axis(endpoint):
    panel = ef.explore(run(chat(endpoint), [{"case": "c", "query": "q"}], repetitions=3))
    click(panel, "c")
    axes = re.findall(r"Timeline 0 s (\S+ m?s \S+ m?s)", text(panel))
    assert len(axes) == 3
    assert len(set(axes)) == 1


def test_paging_reaches_every_model_and_case_with_the_same_few_widgets():
    models = {f"m{n:02}": str.upper for n in range(12)}
    cases = [{"case": f"c{n:02}", "query": f"q{n}"} for n in range(25)]
    panel = ef.explore(run(models, cases, [ef.metrics.contains("Q")]))
    n_widgets = len(list(visible(panel)))
    click(panel, "Next models")
    click(panel, "m11")
    seen = links(panel)[2:]
    for _ in range(2):
        click(panel, "Next cases")
        seen += links(panel)[2:]
        assert len(list(visible(panel))) <= n_widgets
    assert seen == [case["case"] for case in cases]
    assert control(panel, "Next cases").disabled
    click(panel, "c21")
    click(panel, "← All cases")
    assert "cases 21–25 of 25" in text(panel)


def test_a_run_cut_short_counts_its_missing_trials():
    def dear(query):
        return ef.Reply(query, input_tokens=1_000_000, output_tokens=0)

    options = {"repetitions": 3, "max_cost_usd": 2.5, "prices": {"dear": (1, 1)}, "concurrency": 1}
    with pytest.warns(UserWarning, match="cost cap"):
        results = run({"dear": dear}, list("abcd"), [ef.metrics.contains("a")], **options)
    panel = ef.explore(results)
    assert "10 trials not yet run" in text(panel)
    click(panel, links(panel)[-1])
    assert "has no trial of this case" in text(panel)


def test_every_name_and_reply_stays_text():
    case = {"case": HOSTILE, "query": HOSTILE, HOSTILE: HOSTILE}
    metric = ef.metric(lambda response: ef.Score(True, HOSTILE), name=HOSTILE + "!")
    panel = ef.explore(run({HOSTILE: str.strip}, [case], [metric]), HOSTILE + "!")
    choose(panel, "Filter", HOSTILE)
    choose(panel, "is", HOSTILE)
    for opened in (False, True):
        if opened:
            [each for each in visible(panel) if each.tooltip == HOSTILE][-1].click()
            assert repetitions(panel) == [0]
        assert "<img" not in markup(panel) + panel._repr_mimebundle_()["text/html"]
        for each in visible(panel):
            if isinstance(each, w.HTML) and "$" in each.value:
                assert each.value.startswith('<div class="tex2jax_ignore mathjax_ignore"')


def test_the_output_has_tables_for_where_no_widget_runs(results):
    bundle = ef.explore(results)._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle
    for kind in ("text/plain", "text/html"):
        assert all(part in bundle[kind] for part in (*figures(ef.rank(results)), "c03"))


def test_an_error_is_shown_in_place_of_stale_numbers(results, monkeypatch):
    panel = ef.explore(results)
    with monkeypatch.context() as patch:
        patch.setattr("evalframe._display.widgets.sides.rank", lambda *_: 1 / 0)
        choose(panel, "Metric", "length")
    assert "ZeroDivisionError" in text(panel)
    assert "0.94" not in text(panel)
    choose(panel, "Metric", "correct")
    assert "Error" not in text(panel)


def test_bad_arguments(results):
    with pytest.raises(TypeError, match=r"got DataFrame.*ef\.score"):
        ef.explore(results.trials)
    with pytest.raises(ValueError, match=r"'corect'.*'correct'"):
        ef.explore(results, "corect")
