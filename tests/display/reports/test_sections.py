"""The sections that only some studies have: groups, history, factors and availability."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import evalframe as ef
from evalframe._cli.app import app
from evalframe._display.reports.sections import charts
from tests.support import probes
from tests.support.quick import run

LIMITS = ["estimate", "ci_low", "ci_high"]


def text_of(data, folder, suffix="md", **options):
    return ef.export(data, folder / f"r.{suffix}", **options).read_text(encoding="utf-8")


def whole(data, folder, **options):
    return json.loads(text_of(data, folder, "json", **options))


def assert_same(records, table):
    assert np.allclose(pd.DataFrame(records)[LIMITS].astype(float), table[LIMITS], equal_nan=True)


@pytest.fixture(scope="module")
def trials():
    """Simulated: four cases share a passage and its outcome, and a tenth have no value."""
    rows = [
        {"model": model, "case": case, "passage": case // 4, "category": "xy"[case % 2]}
        | {"passed": np.nan if case % 10 == 3 else float(case // 4 < good)}
        for model, good in (("a", 4), ("b", 8))
        for case in range(40)
    ]
    return pd.DataFrame(rows)


@pytest.mark.parametrize("options", [{}, {"clustered_by": "passage"}, {"missing": "ignore"}])
def test_a_report_has_the_figures_of_summary(trials, options, tmp_path):
    found = whole(trials, tmp_path, by="category", **options)
    totals = ef.summary(trials, "passed", **options)
    assert_same(found["groups"], ef.summary(trials, "passed", by=["model", "category"], **options))
    assert_same(found["summary"][:2], totals)
    assert_same(found["leaderboard"], totals[::-1])
    text = text_of(trials, tmp_path, **options)
    assert f"{totals['ci_low'][1]:.1%}" in text
    assert ("clustered by passage" in text) == ("clustered_by" in options)
    assert ("like the others" in text) == ("missing" in options)


def test_groups_are_in_every_format_that_has_tables(trials, tmp_path):
    for suffix in ("html", "md", "tex"):
        assert "By category" in text_of(trials, tmp_path, suffix, by=["model", "category"])
    assert 'alt="Each model&#39;s pass rate by category"' in (tmp_path / "r.html").read_text()
    book = openpyxl.load_workbook(ef.export(trials, tmp_path / "r.xlsx", by="category"))
    assert book["groups"].max_row == 5


def test_the_command_takes_the_same_options(trials, tmp_path):
    trials.to_csv(tmp_path / "t.csv", index=False)
    options = ["--by", "category", "--clustered-by", "passage", "--missing", "ignore"]
    done = CliRunner().invoke(app, ["report", f"{tmp_path}/t.csv", f"{tmp_path}/r.json", *options])
    assert done.exit_code == 0, done.output
    keywords = {"by": ["model", "category"], "clustered_by": "passage", "missing": "ignore"}
    found = json.loads((tmp_path / "r.json").read_text())["groups"]
    assert_same(found, ef.summary(trials, "passed", **keywords))


def test_a_frames_own_column_model_can_group_other_rivals(shared_data, tmp_path):
    agents = pd.read_csv(shared_data / "humaneval-agents" / "trials.csv")
    found = whole(agents, tmp_path, model="strategy", case="task_id", by="model")["groups"]
    assert_same(found, ef.summary(agents, "passed", by=["strategy", "model"], case="task_id"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "categry"}, "`by` is 'categry'.*category"),
        ({"clustered_by": "pasage"}, "`clustered_by` is 'pasage'.*passage"),
        ({"missing": "drop"}, "`missing`.*'ignore'"),
    ],
)
def test_a_mistyped_option_is_refused_in_any_format(trials, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ef.export(trials, tmp_path / "r.csv", **options)


def test_options_that_would_change_nothing_are_refused(trials, tmp_path):
    with pytest.raises(ValueError, match="`by` is about trials"):
        ef.export(ef.summary(trials, "passed"), tmp_path / "r.md", by="category")
    with pytest.raises(ValueError, match="red-team report takes neither"):
        ef.export(probes.run(probes.obeys, repetitions=1), tmp_path / "r.md", missing="ignore")


def test_many_models_get_a_ranking_and_charts_of_the_best(tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "_MOST_MODELS", 3)
    monkeypatch.setattr(charts, "_N_BEST", 2)
    drawn, draw = [], ef.plot.tradeoff
    monkeypatch.setattr(ef.plot, "tradeoff", lambda d, *a, **k: drawn.append(d) or draw(d, *a, **k))
    costs = {"cheap": 1, "dear": 9, "second": 6, "best": 5}
    rows = [
        {"model": model, "case": case, "passed": case <= at, "cost_usd": cost}
        for at, (model, cost) in enumerate(costs.items())
        for case in range(5)
    ]
    assert "The ranking has all 4 models" in text_of(pd.DataFrame(rows), tmp_path, "html")
    assert set(drawn[0]["model"]) == {"best", "second", "cheap"}


def test_a_plain_study_has_none_of_these_sections(tmp_path):
    text = text_of(run(str.upper, "ab", [ef.metrics.contains("A")]), tmp_path)
    assert not [each for each in ("By ", "History", "Factors", "Availability") if each in text]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Simulated: "bot" is edited twice and then fails half. "old" ran only on the first day."""
    path = tmp_path_factory.mktemp("history") / "bot.db"
    cases = [{"case": f"c{n}", "query": str(n), "expected": "yes"} for n in range(40)]

    def bot(prompt, n_failing):
        return lambda query: "yes" if prompt and int(query) >= n_failing else "no"

    for name, n_failing in {"mon": 2, "tue": 3, "wed": 20}.items():
        targets = {"bot": bot(f"PRIVATE {name}", n_failing)}
        if name == "mon":
            targets["old"] = bot("", 0)
        run(targets, cases, [ef.metrics.exact_match()], store=path, name=name, on_change="rerun")
    return path


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_history_leads_with_each_models_latest_run(store, as_frame, tmp_path):
    history = ef.load(store, runs="all")
    found = whole(history.trials if as_frame else history, tmp_path)
    assert {row["model"]: row["estimate"] for row in found["leaderboard"]} == {"bot": 0.5, "old": 0}
    assert_same(found["trend"], ef.trend(history))
    assert "an alarm for bot in run wed" in " ".join(found["verdict"]["caveats"])
    assert len(found["trials"]) == 160
    assert len(found["findings"]) == 60


def test_a_history_is_written_in_every_format_and_quotes_no_edit(store, tmp_path, monkeypatch):
    history, drawn = ef.load(store, runs="all"), []
    assert "PRIVATE" in " ".join(history.runs["changes"])
    draw = ef.plot.trend
    monkeypatch.setattr(ef.plot, "trend", lambda *a, **k: drawn.append(draw(*a, **k)) or drawn[0])
    for suffix in ("html", "md", "tex", "json", "csv", "xml", "sarif"):
        assert "PRIVATE" not in text_of(history, tmp_path, suffix)
    assert "PRIVATE" not in " ".join(text.get_text() for text in drawn[0].texts)
    page = (tmp_path / "r.html").read_text()
    assert 'alt="The pass rate in each run"' in page
    assert "changed the code, settings or cases of bot" in page
    assert len(pd.read_csv(tmp_path / "r.csv")) == 160


def test_the_latest_results_of_a_store_list_its_runs(store, tmp_path):
    text = text_of(ef.load(store), tmp_path)
    assert "| tue |" in text
    assert 'runs="all"' in text
    assert "PRIVATE" not in text


def test_the_command_adds_the_trend_when_asked(store, tmp_path):
    done = CliRunner().invoke(app, ["report", str(store), f"{tmp_path}/r.json", "--history"])
    assert done.exit_code == 0, done.output
    assert len(json.loads((tmp_path / "r.json").read_text())["trend"]) == 4


def test_a_grid_gets_its_effects_or_the_reason_why_not(tmp_path):
    def answer(query, case_of, times):
        return case_of(query) * times

    targets = ef.grid(answer, case_of={"loud": str.upper, "quiet": str.lower}, times=[1, 2])
    results = run(targets, "abcdefghij", [ef.metrics.regex("[A-Z]")])
    assert_same(whole(results, tmp_path)["effects"], ef.effects(results))
    assert "| quiet | −50" in text_of(results, tmp_path)
    partial = results.filter("case_of == 'loud' or times == 1")
    assert "can't be estimated. The grid is incomplete" in text_of(partial, tmp_path)


def test_failures_that_a_retry_hid_are_counted(tmp_path):
    outages = [ef.Unavailable("Too many requests.", retry_after=0)] * 2

    def target(query):
        if outages:
            raise outages.pop()
        return "Hello."

    results = run(target, ["Hi"], repetitions=8, concurrency=1)
    assert_same(whole(results, tmp_path)["availability"], ef.availability(results))
    text = text_of(results, tmp_path)
    assert "| Requests | Rate limit |" in text
    assert "| target | 80.0% [" in text
    assert "Availability" not in text_of(results.trials, tmp_path)  # its rows are no requests
