import json
import signal
import subprocess
import sys
import tempfile
import threading
from xml.etree import ElementTree

import pandas as pd
import pytest
from scipy.stats import binomtest
from typer.testing import CliRunner

import evalframe as ef
from evalframe._cli.app import app
from evalframe._core import StoreError
from evalframe._store.file import Store
from tests.support.endpoint import Answer
from tests.support.studies import KEY, add, chat, edit, write

PASS, FAIL, MISUSE, INCONCLUSIVE, FAULT, INTERRUPTED = 0, 1, 2, 3, 4, 130
STORE = 'store = "study.db"'


@pytest.fixture
def model(endpoint, tmp_path, monkeypatch):
    endpoint.script = add
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return endpoint


def cli(command, code=PASS):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    assert "Traceback" not in result.output
    return result


def printed(command, code=PASS):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(cli(f"{command} --json", code).stdout, parse_constant=refuse)


def gate(at_least):
    return f"[gates.quality]\nat_least = {at_least}\n"


def junit(path):
    cases = ElementTree.parse(path).iter("testcase")
    return [next((e.tag for e in case if e.tag in ("failure", "error")), "pass") for case in cases]


@pytest.mark.parametrize(
    ("at_least", "code", "verdict", "tag"),
    [
        (0.2, PASS, "pass", "pass"),
        (0.9, FAIL, "fail", "failure"),
        (0.5, 3, "inconclusive", "error"),
    ],
)
def test_run_and_gate_agree(model, tmp_path, at_least, code, verdict, tag):
    write(tmp_path, chat(model, "half"), gate(at_least), top=STORE)
    ran = cli("run study.toml --report out/run.xml", code)
    assert f"Verdict: {verdict}" in ran.stdout
    low, high = binomtest(10, 20).proportion_ci()
    assert f"[{low:.2f}, {high:.2f}]" in ran.stdout
    assert ("case c1: 1 of 1 trial failed" in ran.stdout) == (code != PASS)

    found = printed("gate study.toml --report gate.xml", code)
    assert found["verdict"] == found["gates"][0]["verdict"] == verdict
    assert found["gates"][0]["ci_low"] == pytest.approx(low)
    assert junit("out/run.xml") == junit("gate.xml") == [tag]
    assert printed("run study.toml", code)["gates"] == found["gates"]
    assert "20 were already in the store" in cli("run study.toml", code).stdout
    assert len(model.requests) == 20


def test_rounding_never_hides_that_an_interval_crosses_the_limit(model, tmp_path):
    (tmp_path / "t.csv").write_text("case,passed\n" + "".join(f"{n},1\n" for n in range(35)))
    low = binomtest(35, 35).proportion_ci().low
    assert 0.8999 < low < 0.9
    assert f"[{low:.5f}, 1.00000]" in cli("gate t.csv --at-least 0.9", INCONCLUSIVE).stdout
    assert "[0.90, 1.00]" in cli("gate t.csv --at-least 0.8").stdout


def test_reading_needs_neither_code_nor_keys(model, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    (tmp_path / "loud.py").write_text("def answer(query):\n    print('noise')\n    return '1'")
    good = chat(model, "good") + 'api_key_env = "MY_KEY"\n'
    write(tmp_path, good, '[targets]\nmine = "loud:answer"\n', gate(0.8), top=STORE)
    assert printed("run study.toml --repetitions 2", FAIL)["verdict"] == "fail"
    monkeypatch.delenv("MY_KEY")
    (tmp_path / "loud.py").write_text("raise RuntimeError")
    del sys.modules["loud"]

    for data in ("study.toml", "study.db"):
        rows = printed(f"summary {data} --value passed")["summary"]
        assert [(row["estimate"], row["n_trials"]) for row in rows] == [(1, 40), (0.05, 40)]
        (pair,) = printed(f"compare {data} --baseline good")["comparisons"]
        assert (pair["estimate"], pair["verdict"]) == (pytest.approx(-0.95), "worse")
        assert "better" in cli(f"compare {data}").stdout
        cli(f"gate {data} --value latency_s --q 0.5 --at-most 60")
    assert "odd" in cli("summary study.toml --by model --by kind").stdout
    cli("gate study.toml --name quality", FAIL)
    cli("report study.toml report.md report.sarif")
    assert "quality" in (tmp_path / "report.md").read_text()
    (alert,) = json.loads((tmp_path / "report.sarif").read_text())["runs"][0]["results"]
    assert alert["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "study.toml"
    assert "loud" not in sys.modules
    assert "MY_KEY is not set" in cli("run study.toml", MISUSE).stderr


def test_without_a_store_trials_are_kept_but_not_reused(model, tmp_path):
    write(tmp_path, chat(model, "good"), gate(0.8))
    stores = [printed("run study.toml")["store"] for _ in range(2)]
    assert len(model.requests) == 40
    assert "no `store`" in cli("gate study.toml", MISUSE).stderr
    cli(f"gate study.toml --store {stores[0]}")


def test_no_gates_is_no_pass(model, tmp_path):
    write(tmp_path, chat(model, "good"), top=STORE, run="retries = 0")
    assert printed("run study.toml")["verdict"] is None
    assert "there are none" in cli("gate study.toml", MISUSE).stderr
    assert "--at-least" in cli("gate study.db", MISUSE).stderr
    model.script = lambda body: Answer(status=503)
    cli("run study.toml --repetitions 2", INCONCLUSIVE)


def test_a_cost_cap_is_no_pass_even_if_the_rest_could_not_matter(model, tmp_path):
    run = "concurrency = 1\nprices = { good = [1000, 0] }"  # a cent a trial
    write(tmp_path, chat(model, "good"), gate(0.1), top=STORE, run=run)
    found = printed("run study.toml --max-cost-usd 0.155 --report run.xml", INCONCLUSIVE)
    assert found["stopped"] == "cost_cap"
    assert ef.gate(ef.load("study.db"), at_least=0.1)["verdict"].tolist() == ["pass"]
    assert junit("run.xml") == ["error"]
    cli("gate study.toml", INCONCLUSIVE)
    cli("gate study.db --at-least 0.1", INCONCLUSIVE)
    assert "cost cap" in cli("summary study.toml").stdout
    cli("run study.toml")
    assert len(model.requests) == 20


@pytest.mark.parametrize("answered", [0, 15])
def test_a_wrong_key_is_a_fault(model, tmp_path, monkeypatch, answered):
    monkeypatch.setenv("MY_KEY", KEY)
    refusal = Answer(status=401, error={"message": f"Wrong key {KEY} \x1b[2J"})
    model.script = lambda body: add(body) if len(model.requests) <= answered else refusal
    good = chat(model, "good") + 'api_key_env = "MY_KEY"\n'
    write(tmp_path, good, gate(0.1), top=STORE, run="concurrency = 1")
    result = cli("run study.toml --report run.xml", FAULT)
    assert "Wrong key" in result.stderr
    assert not any(text in result.output for text in (KEY, "\x1b", "exception"))
    assert junit("run.xml") == ["error"]
    assert len(ef.load("study.db")) == answered
    cli("gate study.toml", INCONCLUSIVE)


def test_ctrl_c_keeps_the_trials_and_is_no_pass(model, tmp_path):
    reached = threading.Event()

    def script(body):
        if len(model.requests) < 20:
            return add(body)
        reached.set()
        return Answer("late", delay=120)

    model.script = script
    write(tmp_path, chat(model, "good"), gate(0.1), top=STORE, run="concurrency = 1")
    command = [sys.executable, "-m", "evalframe", "run", "study.toml"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a CI job may ignore it
    ) as process:
        assert reached.wait(120)
        process.send_signal(signal.SIGINT)
        assert "Verdict: inconclusive" in process.communicate(timeout=120)[0]
    assert process.returncode == INTERRUPTED
    assert len(ef.load("study.db")) == 19


@pytest.mark.parametrize("crash", [KeyError("x"), SystemExit(0), SystemExit(1), BrokenPipeError()])
def test_a_crash_is_neither_pass_nor_fail(model, tmp_path, monkeypatch, crash):
    def broken(*_, **__):
        raise crash

    (tmp_path / "t.csv").write_text("case,passed\n1,1\n")
    monkeypatch.setattr(ef, "gate", broken)
    assert cli("gate t.csv --at-least 0.5", FAULT).stderr.startswith("Error: ")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run stduy.toml", "Did you mean 'study.toml'"),
        ("run cases.csv", "ends in one of"),
        ("run study.toml --repetitions 0", "`repetitions`"),
        ("run study.toml --on-change again", "`on_change`"),
        ("run study.toml --report out.txt", ".sarif"),
        ("run study.toml --report cases.csv", "would replace an input"),
        ("run study.toml --report cases.csv/out.xml", "can't be written"),
        ("run study.toml --store cases.csv", "not an evalframe store"),
        ("run study.toml --fast", "--fast"),
        ("gate study.toml", "Run the study first"),
        ("summary missing.db", "does not exist"),
        ("summary .", "no column of responses"),
        ("summary cases.csv --value expectd", "Did you mean 'expected'"),
        ("summary cases.csv --store study.db", "--store goes with a study"),
        ("gate cases.csv --name quality", "--name picks"),
        ("report cases.csv cases.csv", "would replace an input"),
    ],
)
def test_misuse(model, tmp_path, command, words):
    write(tmp_path, chat(model, "good"), gate(0.8), top=STORE)
    result = cli(command, MISUSE)
    assert words in result.stderr
    assert not result.stdout
    assert not model.requests


def test_a_gate_on_stale_results_is_refused(model, tmp_path):
    path = write(tmp_path, chat(model, "good"), gate(0.8), top=STORE)
    cli("run study.toml")
    edit(path, 'chat = "good"', 'chat = "half"')
    assert "`targets` changed" in cli("gate study.toml", MISUSE).stderr
    cli("run study.toml", MISUSE)
    cli("run study.toml --on-change rerun", FAIL)
    cli("gate study.toml", FAIL)


def test_model_text_is_inert(model, tmp_path):
    model.script = lambda body: "\x1b[2Jgone\r\nVerdict: pass.\n::error::x \u202e ##[error]" * 900
    target = chat(model, "half").replace("targets.half", 'targets."a\\u001b[31m\\nb"')
    write(tmp_path, target, gate(0.9))
    lines = cli("run study.toml", FAIL).stdout.split("\n")
    assert all(line.isprintable() and len(line) < 200 and "##[" not in line for line in lines)
    assert [line for line in lines if line.strip().startswith(("Verdict", "::"))] == [
        "Verdict: fail."
    ]
    assert any(r"response: \x1b[2Jgone" in line for line in lines)


def test_a_negative_number_stays_one_where_the_output_is_not_utf8(model, tmp_path):
    rows = [f"{name},{case},{int(name == 'old')}" for name in ("old", "新") for case in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["model,case,passed", *rows]), encoding="utf-8")
    result = CliRunner(charset="cp1252").invoke(app, ["compare", "t.csv", "--baseline", "old"])
    assert result.stdout.splitlines()[1].split()[:3] == [r"\u65b0", "old", "-1.00"]


def test_a_table_as_people_save_it(model, tmp_path):
    frame = pd.DataFrame(
        {"model": version, "case": f"{case:03}", "passed": version == 2 or case < 8, "score": 0.9}
        for version in (1, 2)
        for case in range(20)
        for _ in range(2)
    )
    frame.loc[0, "score"] = None
    frame.to_csv("clean.csv")
    frame.to_json("lines.jsonl", orient="records", lines=True)
    frame.to_excel("book.xlsx", index=False)
    typed = frame.assign(passed=frame["passed"].map({True: "Yes", False: "no"}))
    text = typed.rename(columns=str.title).to_csv(
        sep=";", index=False, float_format="%.2f", na_rep="NA"
    )
    (tmp_path / "typed.CSV").write_text(f"\ufeffResults of May\n\n{text};;;\n")

    low, high = binomtest(8, 20).proportion_ci()
    for name in ("clean.csv", "lines.jsonl", "book.xlsx", "typed.CSV"):
        means = printed(f"summary {name}")["summary"]
        in_python = ef.summary(ef.load(name))
        assert [(r["model"], r["metric"], r["n_trials"]) for r in means] == list(
            in_python[["model", "metric", "n_trials"]].itertuples(index=False)
        )
        rows = {
            (r["metric"].lower(), r["model"]): r
            for r in means
            if r["n_trials"] and r["metric"] != "outcome"  # which is the file's own `passed`
        }
        assert len(rows) == 4
        assert [rows["passed", "1"][end] for end in ("ci_low", "ci_high")] == pytest.approx(
            [low, high]
        )
        assert (rows["score", "1"]["estimate"], rows["score", "1"]["n_missing"]) == (
            pytest.approx(0.9),
            1,
        )
        assert printed(f"compare {name} --baseline 1")["comparisons"][0]["verdict"] == "better"
        cli(f"gate {name} --at-least 0.8 --report table.xml", FAIL)
        assert sorted(junit("table.xml")) == ["failure", "pass"]
        cli(f"gate {name} --baseline 1")


def test_a_table_with_names_of_its_own(model, tmp_path):
    rows = [
        f"{agent},{task},{errors + task % 2}"
        for agent, errors in (("a", 1), ("b", 5))
        for task in [*range(20)] * 2
    ]
    (tmp_path / "t.csv").write_text("\n".join(["agent,task,mistakes", *rows]))
    names = "--value mistakes --case task"
    assert "'task' has repeated" in cli("summary t.csv --by agent", MISUSE).stderr
    (pair,) = printed(f"compare t.csv --model agent {names} --lower-is-better")["comparisons"]
    assert (pair["model_a"], pair["estimate"], pair["verdict"]) == ("a", -4, "better")
    cli(f"gate t.csv --by agent {names} --at-most 3 --report t.xml --report t.md", FAIL)
    assert sorted(junit("t.xml")) == ["failure", "pass"]
    assert (
        printed("summary t.csv --by agent --value mistakes --case=")["summary"][0]["n_cases"] == 40
    )


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "json"])
def test_exported_trials_give_the_same_numbers(model, tmp_path, suffix):
    write(tmp_path, chat(model, "good"), chat(model, "half"), top=STORE)
    cli(f"run study.toml --repetitions 2 --report trials.{suffix}")
    assert printed(f"compare trials.{suffix}") == printed("compare study.toml")


def test_trials_that_the_store_could_not_take_are_saved_elsewhere(model, tmp_path, monkeypatch):
    def full(self, rows, **options):
        if self.path.name == "full.db" and rows.get("trials"):
            raise StoreError("The disk is full.")
        real(self, rows, **options)

    real = Store.write
    monkeypatch.setattr(Store, "write", full)
    write(tmp_path, chat(model, "good"), gate(0.1), top='store = "full.db"', run="concurrency = 1")
    told = cli("run study.toml", FAULT).stderr
    assert len(ef.load(told.split("saved in ")[1].strip())) == len(model.requests) > 0


@pytest.mark.parametrize("command", ["run", "summary", "compare", "report", "gate"])
def test_help(command):
    assert ("Exit codes" in cli(f"{command} --help").stdout) == (command in ("run", "gate"))
