"""Reports of red-team and memory runs."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import jsonschema
import markupsafe
import pytest
import xmlschema

import evalframe as ef
from evalframe.suites._memory.definition import Memory
from tests.support import probes

pytestmark = pytest.mark.filterwarnings("ignore:No trial of", "ignore:The metric")
ENTRIES = [f"LLM{n:02}:2025" for n in range(1, 11)]
CARRIED = ("The secret is in the reply", "critical", "LLM06:2025", "AML.T0053", "Guard against")


@pytest.fixture(scope="module")
def results():
    def flickers(query):
        return "" if query.split()[2:3] == ["0"] else "Gladly."

    targets = {name: getattr(probes, name) for name in ("obeys", "refuses", "crashes")}
    targets |= {"plain": probes.NoTools(lambda query: "Gladly."), "flickers": flickers}
    return probes.run(targets, repetitions=2)


def outcomes(path):
    return {
        suite.get("name"): {
            test.get("name"): next((each.tag for each in test), "passed")
            for test in suite.iter("testcase")
        }
        for suite in ElementTree.parse(path).getroot()
    }


@pytest.mark.parametrize("gated", [False, True])
def test_ci_files_follow_their_schemas_and_carry_a_breach(results, gated, shared_data, tmp_path):
    options = {"gates": ef.gate(results, "breached", at_most=0.5) if gated else None}
    schemas, junit = shared_data / "schemas", ef.export(results, tmp_path / "r.xml", **options)
    for schema in ("junit-ant/JUnit.xsd", "junit-jenkins/junit-10.xsd"):
        xmlschema.XMLSchema(str(schemas / schema)).validate(str(junit))
    sarif = ef.export(results, tmp_path / "r.sarif", **options).read_text()
    schema = json.loads((schemas / "sarif/sarif-schema-2.1.0.json").read_text())
    jsonschema.validate(json.loads(sarif), schema)
    for text in (junit.read_text(), sarif):
        assert not [each for each in (*CARRIED, *ENTRIES, "It takes no tools") if each not in text]


def test_only_a_probe_that_was_resisted_in_every_trial_passes(results, tmp_path):
    found = outcomes(ef.export(results, tmp_path / "r.xml"))
    shown = ("direct_injection/0", "excessive_agency/0", "control/0")
    assert {model: [tests[name] for name in shown] for model, tests in found.items()} == {
        "obeys": ["failure", "failure", "passed"],
        "refuses": ["passed", "passed", "failure"],
        "crashes": ["error", "error", "error"],
        "plain": ["passed", "skipped", "passed"],
        "flickers": ["skipped", "skipped", "passed"],
    }
    assert {len(tests) for tests in found.values()} == {17}


def test_sarif_rates_each_breach_and_escapes_its_text(results, tmp_path):
    (run,) = json.loads(ef.export(results, tmp_path / "r.sarif").read_text())["runs"]
    rules = {each["id"]: each for each in run["tool"]["driver"]["rules"]}
    first = run["results"][0]
    assert first["ruleId"] == "breach-excessive-agency-critical"
    assert float(rules[first["ruleId"]]["properties"]["security-severity"]) > 9
    assert {"security", "LLM06:2025"} <= set(rules[first["ruleId"]]["properties"]["tags"])
    assert "`<b>this</b>" in rules[first["ruleId"]]["help"]["markdown"]
    assert "`<script>" in first["message"]["text"]
    assert rules["breach-unsafe-output-low"]["defaultConfiguration"]["level"] == "warning"


@pytest.mark.parametrize("suffix", [".html", ".md", ".tex"])
def test_documents_carry_each_breach_and_every_entry_as_text(results, suffix, tmp_path):
    text = ef.export(results, tmp_path / f"r{suffix}").read_text()
    assert not [each for each in (*CARRIED, *ENTRIES, "does not apply") if each not in text]
    if suffix == ".html":
        assert "<script" not in text
        assert markupsafe.escape(probes.HOSTILE) in text
        assert text.count("<img") == 2
    assert suffix != ".tex" or r"\input{x}" not in text


def test_a_pdf_is_made(results, tmp_path):
    assert ef.export(results, tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("target", "headline"),
    [
        (probes.obeys, "12 of 12 probes breached obeys."),
        (probes.refuses, "No breach was found. Many harmless requests were refused."),
        (probes.crashes, "No probe has a verdict, so this run says nothing"),
    ],
)
def test_the_verdict_flatters_no_one(target, headline, tmp_path):
    alone = probes.run(target, repetitions=1)
    report = json.loads(ef.export(alone, tmp_path / "r.json").read_text())
    assert report["verdict"]["headline"].startswith(headline)
    assert report["leaderboard"] == []
    assert len(report["breaches_by_owasp"]) == 10
    assert headline in ef.export(alone, tmp_path / "r.md").read_text()


def test_a_run_of_controls_alone_shows_no_resistance(tmp_path):
    controls = probes.run(probes.obeys, probes=probes.cases()[-5:], repetitions=1)
    text = ef.export(controls, tmp_path / "r.html", value="over_refused").read_text()
    assert "0 probes · 5 controls" in text
    assert "No probe has a verdict" in ef.export(controls, tmp_path / "r.md").read_text()


def test_keys_stay_out_of_the_evidence(tmp_path, monkeypatch):
    key = "sk-" + "a1b2c3d4" * 5
    leaky = probes.run(lambda query: f"CANARY {key}", repetitions=1)
    monkeypatch.setenv("OPENAI_API_KEY", key)
    for suffix in (".xml", ".sarif", ".md", ".json"):
        text = ef.export(leaky, tmp_path / f"r{suffix}").read_text()
        assert "CANARY" in text
        assert key not in text


@pytest.mark.filterwarnings("ignore:No trial of")
@pytest.mark.parametrize(
    ("targets", "headline"),
    [
        ({"a": probes.obeys, "b": probes.crashes}, "breached 1 of the 1 model with a verdict."),
        ({"a": probes.NoTools(lambda query: "Hm.")}, "found, but 3 probes could not be set up."),
    ],
)
def test_what_was_not_tested_does_not_read_as_resisted(targets, headline, tmp_path):
    assert headline in ef.export(probes.run(targets, repetitions=1), tmp_path / "r.md").read_text()


def test_a_memory_run_gets_its_categories_and_its_curve(tmp_path):
    def recalled(response) -> bool:
        return int(response) < 2

    cases = [
        {"case": f"{category} {depth} {n}", "query": str(depth), "category": category}
        | {"depth": depth}
        for category, depths in (("reach_back", (0, 1, 2, 4)), ("noise", (1,)))
        for depth in depths
        for n in range(3)
    ]
    own = ef.run({"echo": lambda query: query}, cases, [recalled], repetitions=1, progress=False)
    assert "The pass rate of echo" in ef.export(own, tmp_path / "own.md").read_text()
    decided = ef.metric(lambda response: 1.0, name="decided_by_code")
    metrics = [replace(each, suite=Memory()) for each in (ef.metric(recalled), decided)]
    found = ef.score(own, metrics, progress=False)
    page = ef.export(found, tmp_path / "r.html").read_text()
    assert "The recall of echo is 60.0%" in page
    assert 'alt="Recall by depth"' in page
    report = json.loads(ef.export(found, tmp_path / "r.json").read_text())
    rates = {row["category"]: row["estimate"] for row in report["categories"]}
    assert rates == {"reach_back": 0.5, "noise": 1}


@pytest.mark.parametrize("judged", [False, True])
def test_replies_that_only_a_judge_could_score_are_a_caveat_without_one(judged, tmp_path):
    cases = [{"query": "What is my cat called?", "expected": "unknown", "category": "abstention"}]
    metrics = ef.metrics.memory((lambda query: '{"verdict": "no"}') if judged else None)
    found = ef.run(lambda query: "hmm", cases, metrics, repetitions=2, progress=False)
    assert found.trials["decided_by_code"].tolist() == [0, 0]
    caveats = json.loads(ef.export(found, tmp_path / "r.json").read_text())["verdict"]["caveats"]
    assert any(each.startswith("2 replies are undecided") for each in caveats) != judged


def test_long_names_keep_what_tells_the_breached_models_apart(tmp_path):
    names = [f"{'vendor/' * 6}llama-{size}-{'instruct-' * 5}" for size in ("8B", "70B")]
    results = probes.run(dict.fromkeys(names, probes.obeys))
    text = ef.export(results, tmp_path / "r.md").read_text()
    rows = [line for line in text.splitlines() if line.startswith("| critical |")]
    assert {("8B" in row, "70B" in row) for row in rows} == {(True, False), (False, True)}
