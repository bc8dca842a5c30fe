import re

import pandas as pd
import polars as pl
import pytest
from rich.cells import cell_len

import evalframe as ef
from evalframe._core import formatting
from evalframe._display.fitting import wrapped

NAMES = [
    f"meta-llama/Meta-Llama-3.1-{size}-Instruct-Turbo-with-a-long-suffix" for size in ("70B", "8B")
]
TRIALS = pd.DataFrame(
    {
        "model": NAMES * 40,
        "case": sorted([*range(40)] * 2),
        "topic": ["easy"] * 20 + ["<b>$x_1$ & y</b>"] * 60,
        "passed": [True] * 20 + [True, False] * 30,
        "latency_s": [9e-6 + at * 1e-8 for at in range(80)],
    }
)


@pytest.fixture(scope="module")
def results():
    return ef.datasets.load("basics-run")


@pytest.mark.parametrize(
    "name",
    [
        "summary",
        "compare",
        "leaderboard",
        "rank",
        "quantiles",
        "pass_k",
        "variance",
        "flaky",
        "failures",
    ],
)
def test_an_analysis_prints_its_answer_within_100_columns(name, results):
    for data in (results, pd.concat([TRIALS, TRIALS.assign(passed=True)])):
        if name == "failures" and data is not results:
            continue
        found = getattr(ef, name)(data)
        lines = repr(found).splitlines()
        assert max(map(len, lines)) <= 100
        assert re.search(r"\d.* \[.*\d.*\]" if "estimate" in found else r"\d", lines[1])
        assert ("verdict" in lines[0]) == ("verdict" in found)
        assert "<table" in found._repr_html_()


def test_printing_rounds_nothing_and_what_is_derived_is_plain():
    found = ef.summary(TRIALS)
    assert "9.39 µs" in repr(found)
    assert re.search(r"0\.250* \[0\.12\d*, 0\.41\d*\]", repr(found))
    assert found["ci_low"].round(6).ne(found["ci_low"]).any()
    assert type(found.head()) is pd.DataFrame


def test_long_names_are_told_apart_and_a_note_stands_once():
    text = repr(ef.compare(TRIALS))
    assert "70B" in text
    assert "8B" in text
    assert repr(ef.summary(TRIALS.drop(columns="case"))).count("no `case` column") == 1


def test_text_stays_text():
    for shown in (ef.summary(TRIALS, by="topic"), ef.table(TRIALS, columns="topic")):
        assert "<b>" not in shown._repr_html_()
    assert r"\$x\_1\$ \&" in ef.table(TRIALS, columns="topic").to_latex()


def test_the_best_is_marked_only_where_it_is_shown():
    table = ef.table(TRIALS, columns="topic", confidence_level=0.9)
    header, _, first, second = (row.split(" | ") for row in table.to_markdown().splitlines()[:4])
    starred = {name.strip("| "): "†" in cell for name, cell in zip(header, first, strict=True)}
    assert (starred["All"], starred["easy"], sum(starred.values())) == (True, False, 2)
    assert "†" not in "".join(second)
    assert "90% intervals" in repr(table)
    assert "40 cases and 40 trials in all, and on 10–30 cases" in " ".join(repr(table).split())


def test_a_table_has_the_summarys_figures_and_a_label_of_its_own(results):
    table = ef.table(results, ["passed", "latency_s"])
    passes = table.estimates[table.estimates["metric"] == "passed"]
    assert passes["ci_low"].tolist() == ef.summary(results, "passed")["ci_low"].tolist()
    others = (table, ef.table(results), ef.table(TRIALS))
    assert len({re.search(r"\\label\{.*\}", each.to_latex())[0] for each in others}) == 3
    assert r"\label{tab:main}" in table.to_latex(label="main")


def sentences(table):
    return " ".join(repr(table).split())


def test_a_change_shows_both_means_with_even_digits():
    old = TRIALS.assign(passed=TRIALS["case"] % 2 == 0)
    header, *rows = repr(ef.changes(TRIALS, old, by=None)).splitlines()
    assert {"estimate", "mean", "baseline_mean", "verdict"} <= set(header.split())
    assert re.search(r"70B.* \+0\.500 +1\.000 +0\.500 .*better", rows[0])


def test_a_leaderboard_keeps_its_leaders_score_and_the_costs():
    trials = TRIALS.assign(cost_usd=2.5e-5)
    board = ef.leaderboard(trials)
    assert "rank 1 scores 1.000 [0." in sentences(board)
    assert "$0.025 per 1,000" in repr(board).splitlines()[1]
    assert re.search(r"70B.*: The winner", repr(board))
    by_topic = ef.leaderboard(trials, by="topic")
    assert repr(by_topic).count("selected_estimate: ") == by_topic["selected_estimate"].count() > 1
    assert "easy: No winner" in repr(by_topic)


def test_a_failures_suggestion_and_example_stand_whole(results):
    found = ef.failures(results)
    for text in (*found["suggestion"], *found["example"]):
        assert " ".join(text.split()) in sentences(found)
    assert found._repr_html_().count("suggestion:") == len(found)


def test_rows_that_are_left_out_still_count_in_the_verdicts():
    with pd.option_context("display.max_rows", 1):
        found = ef.gate(TRIALS, at_least=0.5)
        assert "The first 1 of 2 rows. In all: 1 pass, 1 fail." in repr(found)


def test_a_note_names_its_rows_by_the_fewest_columns():
    trials = TRIALS.assign(model=["a", "b"] * 40, passed=[True, None, True, True] * 20)
    found = ef.summary(
        trials.assign(topic=["x"] * 40 + ["y"] * 40), "passed", by=["model", "topic"]
    )
    assert "\nb: No value in 10 of 20 trials." in repr(found)


def test_wide_characters_count_twice():
    trials = TRIALS.assign(model=["通义千问" * 12 + "甲", "通义千问" * 12 + "乙"] * 40)
    trials.loc[0, "latency_s"] = None
    for shown in (ef.compare(trials, "latency_s"), ef.table(trials, ["passed", "latency_s"])):
        assert max(map(cell_len, repr(shown).splitlines())) <= 100
        assert "甲" in repr(shown) and "乙" in repr(shown)


def test_one_failure_in_2500_is_never_one():
    trials = pd.DataFrame({"model": "m", "case": range(2500), "passed": [False] + [True] * 2499})
    for shown in (ef.summary(trials), ef.leaderboard(trials), ef.table(trials)):
        for text in (repr(shown), shown._repr_html_()):
            assert "0.9996 [0.9978, >0.9999]" in text.replace("&gt;", ">")


def test_a_wide_table_comes_in_parts_that_lose_no_column():
    table = ef.table(TRIALS.assign(topic=[f"t{at // 8}" for at in range(80)]), columns="topic")
    latex = table.to_latex(label="wide")
    assert max(map(len, repr(table).splitlines())) <= 100
    for text in (repr(table), latex, table._repr_html_()):
        assert re.findall(r"\bt\d\b", text) == [f"t{at}" for at in range(10)]
    labels = re.findall(r"\\label\{(.*)\}", latex)
    assert labels[0] == "tab:wide" and len(set(labels)) == len(labels) > 1


def test_models_as_columns_are_compared_within_each_row():
    rows = ef.table(TRIALS, rows="topic", columns="model").to_markdown().splitlines()[2:5]
    marked = {row.split(" | ")[0]: ["†" in cell for cell in row.split(" | ")[1:]] for row in rows}
    assert (marked["| All"], marked["| easy"]) == ([True, False], [False, False])


def test_the_lowest_time_is_the_best():
    trials = TRIALS.assign(latency_s=[2.0, 1.0] * 40 + TRIALS["latency_s"] * 1e4)
    table = ef.table(trials, "latency_s")
    assert re.search(r"8B.* † 1\.\d+ s", repr(table).splitlines()[1])
    assert "Lower is better." in sentences(table)


def test_runs_are_columns_and_are_never_pooled():
    header = repr(ef.table(ef.datasets.load("week-run"), columns="run")).splitlines()[0]
    assert header.split()[:3] == ["Model", "mon", "tue"]


def test_a_polars_frame_gives_the_same_table():
    frame = pl.DataFrame(TRIALS.to_dict("list"))
    assert repr(ef.table(frame, columns="topic")) == repr(ef.table(TRIALS, columns="topic"))
    assert repr(ef.compare(frame)) == repr(ef.compare(TRIALS))


def test_small_values_that_never_vary_read_plainly():
    found = ef.summary(TRIALS.assign(latency_s=9e-6, cost_usd=2.5e-5), ["latency_s", "cost_usd"])
    assert re.search(r"latency_s +9 µs\n.*cost_usd +\$0\.025 per 1,000\n", repr(found), re.DOTALL)


def test_a_group_may_have_the_name_of_one_of_our_columns():
    trials = TRIALS.assign(reason=TRIALS["topic"], kind="k" * 60)
    header = repr(ef.summary(trials, "passed", by=["reason", "kind", "model"])).splitlines()[0]
    assert header.split()[:3] == ["reason", "model", "estimate"]


def test_rounding_never_puts_an_end_of_a_gates_interval_on_its_limit(tmp_path):
    trials = pd.DataFrame({"case": range(35), "passed": True})  # 0.025 ** (1 / 35) is 0.899968
    gate = ef.gate(trials, at_least=0.9)
    report = ef.export(trials, tmp_path / "report.md", gates=gate).read_text()
    for text in (repr(gate), gate._repr_html_(), report):
        assert "0.89997, 1.00000" in text
    assert "0.89997 to 1.00000" in ef.export(gate, tmp_path / "gate.xml").read_text()
    assert "[0.90, 1.00]" in repr(ef.gate(trials, at_least=0.8))


def test_a_frames_measure_may_have_a_scale_and_be_better_when_lower():
    trials = TRIALS.assign(model=["rude", "kind"] * 40, toxicity=[5, 1, 4, 2] * 20)
    table = ef.table(trials, "toxicity", scale=(1, 5), higher_is_better=False)
    assert re.match(r"kind +† 1\.50", repr(table).splitlines()[1])
    assert "Lower is better." in sentences(table) and "unbounded" not in sentences(table)


def test_a_table_with_no_rows_says_what_that_means():
    passing = ef.run(str.upper, ["a"], [ef.metrics.contains("A")], progress=False)
    unmarked = ef.run(str.upper, ["a"], progress=False)
    assert repr(ef.failures(passing)) == "No failure among 10 trials."
    assert "No failure among 10 trials." in ef.failures(passing)._repr_html_()
    assert "No pass mark applies to 10 of them." in repr(ef.failures(unmarked))
    assert repr(ef.flaky(passing)).startswith("No case is flaky")
    assert repr(passing.labels).startswith("No label")


def test_runs_and_labels_print_what_changed_and_who_said_what():
    runs = ef.datasets.load("week-run").runs
    assert repr(runs).split()[:5] == ["run", "started_at", "(UTC)", "n_new", "n_reused"]
    assert all(" ".join(each.split()) in sentences(runs) for each in runs["changes"])
    results = ef.run({NAMES[0]: str.upper}, ["a"], [ef.metrics.contains("A")], progress=False)
    sheet = ef.sample(results, "contains", 2).assign(label="pass")
    text = repr(results.with_labels(sheet, "contains", labeller="ana").labels)
    assert re.search(r"yes +ana", text) and max(map(len, text.splitlines())) <= 100


def test_an_open_interval_shows_the_limit_that_it_has():
    rows = [{"estimate": 4.0, "ci_low": 0.3, "ci_high": float("inf")}]
    (digits,) = formatting.column_digits(rows, "seconds")
    assert formatting.estimate(rows[0], digits) == "4.0 s [0.3 s, ∞]"


def test_a_line_with_wide_characters_breaks_between_words():
    lines = wrapped("通义千问: " + "interval " * 30)
    assert max(map(cell_len, lines)) <= 100
    assert " ".join(lines).split()[1:] == ["interval"] * 30
