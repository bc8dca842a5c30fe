"""Listing runs, comparing two, and gating on an earlier one."""

import pytest

import evalframe as ef
from evalframe._cli.pytest_plugin import _run_once
from tests.cli.test_commands import FAIL, INCONCLUSIVE, MISUSE, STORE, cli, model, printed  # noqa: F401
from tests.support.studies import chat, edit, write

HELD = '[gates.held]\nbaseline_run = "release"\nmargin = 0.2\n'


@pytest.fixture
def week(tmp_path, monkeypatch):
    """A store in which two of ten cases break on Tuesday, and Wednesday reuses every trial."""
    monkeypatch.chdir(tmp_path)
    cases = [{"case": f"c{n}", "query": str(n), "expected": str(n), "n": n % 2} for n in range(10)]

    def broken(query):
        return "?" if query in "37" else query

    for name, target in {"mon": lambda query: query, "tue": broken, "wed": broken}.items():
        options = {"store": "bot.db", "name": name, "on_change": "rerun", "progress": False}
        ef.run({"bot": target}, cases, [ef.metrics.exact_match()], repetitions=5, **options)


def test_runs_are_listed_in_order(week):
    rows = printed("runs bot.db")["runs"]
    assert [(row["run"], row["n_new"], row["n_reused"]) for row in rows] == [
        ("mon", 50, 0),
        ("tue", 50, 0),
        ("wed", 0, 50),
    ]
    lines = cli("runs bot.db").stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines if line[0] != " "] == [row["run"] for row in rows]
    assert lines[2].startswith("  changes: ") and max(map(len, lines)) <= 100


def test_two_runs_are_compared(week):
    found = printed("changes bot.db --run tue")
    assert (found["run"], found["baseline_run"]) == ("tue", "mon")
    assert found["overall"][0]["estimate"] == pytest.approx(-0.2)
    assert [row["case"] for row in found["changes"] if row["verdict"] == "worse"] == ["c3", "c7"]
    text = cli("changes bot.db --baseline-run mon").stdout
    assert "c7" in text
    assert "c8" not in text
    assert "No new evidence: 50 trials" in cli("changes bot.db").stdout
    sliced = printed("changes bot.db --run tue --by n --over repetitions")["changes"]
    assert [(row["n"], row["verdict"]) for row in sliced] == [(1, "worse"), (0, "inconclusive")]


def test_an_earlier_run_is_read_by_name(week):
    for option, rate in (("--run mon", 1), ("", 0.8)):
        (row,) = printed(f"summary bot.db --value passed {option}")["summary"]
        assert row["estimate"] == pytest.approx(rate)


def test_the_functions_take_a_stores_runs(week):
    history = ef.load("bot.db", runs="all")
    table = ef.trend(history)
    assert table["run"].tolist() == ["mon", "tue", "wed"]
    assert table["estimate"].tolist() == pytest.approx([1, 0.8, 0.8])
    assert table["n_new"].tolist() == [50, 50, 0]
    assert (table["changes"] != "").tolist() == [False, True, False]
    with pytest.raises(ValueError, match="holds the runs"):
        ef.changes(history, ef.load("bot.db", runs="mon"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("changes bot.db --run tues", "Did you mean 'tue'"),
        ("changes bot.db --baseline-run mond", "Did you mean 'mon'"),
        ("changes bot.db --run mon", "No run precedes 'mon'"),
        ("runs none.db", "does not exist"),
        ("runs trials.csv", "Only a store keeps runs"),
        ("gate trials.csv --baseline-run mon", "from no store"),
        ("gate bot.db --baseline-run mon --baseline bot", "one baseline"),
    ],
)
def test_misuse_is_explained(week, tmp_path, command, message):
    (tmp_path / "trials.csv").write_text("model,case,passed\na,1,1\n")
    assert message in cli(command, MISUSE).stderr


def test_a_study_is_held_to_an_earlier_run(model, tmp_path):  # noqa: F811
    path = write(tmp_path, chat(model, "good"), HELD, top=STORE, cases=40)
    assert "gates.held.baseline_run" in cli("run study.toml", MISUSE).stderr
    assert not model.requests
    cli("run study.toml --name release", INCONCLUSIVE)
    assert "No new evidence: 40 trials" in cli("run study.toml --name same", INCONCLUSIVE).stdout
    assert len(model.requests) == 40
    cli("run study.toml --name again --no-reuse")
    assert len(model.requests) == 80

    edit(path, 'chat = "good"', 'chat = "half"')
    failed = cli("run study.toml --name worse --on-change rerun --report r.xml", FAIL).stdout
    assert "mean - mean of run 'release' >= -0.2" in failed
    assert "1 of 1 trial failed" in failed
    cli("gate study.toml --report r.md", FAIL)
    cli("gate study.toml --run again")
    cli("gate study.db --run release --baseline-run worse")


def test_each_pytest_worker_finds_the_baseline(model, tmp_path):  # noqa: F811
    study = ef.study(write(tmp_path, chat(model, "good"), HELD, top=STORE, run="reuse = false"))
    study.run(name="release")
    first, second = (_run_once(study, tmp_path) for _ in range(2))
    assert study.verdict(first) == study.verdict(second) == "pass"


def test_a_run_redoes_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "uneven_bot.py").write_text("def answer(query):\n    return 1 / int(query[0])\n")
    write(tmp_path, '[targets]\nbot = "uneven_bot:answer"', top=STORE, cases=3)
    cli("run study.toml")
    cli("run study.toml --name retry --redo error --redo timeout")
    last = printed("runs study.toml")["runs"][-1]
    assert (last["run"], last["n_new"], last["n_reused"]) == ("retry", 1, 2)
