import csv
import json
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import jsonschema
import matplotlib.pyplot as plt
import openpyxl
import pandas as pd
import pypdf
import pytest
import xmlschema

import evalframe as ef
from tests.support.quick import run

pytestmark = pytest.mark.filterwarnings("ignore:No trial of", "ignore:Interrupted")

ACTIVE = '=1+1 <b>x</b> $x^$ \x1b @octocat [a](http://example.com) | #read("x") \\input{x}'
CASES = [{"case": f"c{n}", "query": f"say {n}", "expected": f"say {n}"} for n in range(20)]
SUFFIXES = ["html", "pdf", "md", "tex", "json", "csv", "xlsx", "parquet", "xml", "sarif"]


def good(query):
    return query


def bad(query, repetition):
    """Simulated: case 0 passes, 1 is flaky, 2 crashes, 3 is unavailable, and the rest fail."""
    number = int(query.split()[1])
    if number == 2:
        raise OSError(f"can't open {sys.prefix}/x.txt with sk-abcdefghijklmnop")
    if number == 3:
        raise ef.Unavailable("busy")
    return query if number == 0 or (number == 1 and repetition) else ACTIVE


def study(targets, cases=CASES, **options):
    return run(targets, cases, [ef.metrics.exact_match], **{"repetitions": 2, **options}, retries=0)


@pytest.fixture(scope="module")
def results():
    return study({"good": good, "<i>bad_$x^$": bad})


@pytest.fixture(scope="module")
def files(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    return {suffix: ef.export(results, folder / f"report.{suffix}") for suffix in SUFFIXES}


def verdict(data, folder, **options):
    return json.loads(ef.export(data, folder / "r.json", **options).read_text())["verdict"]


def elements(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


def test_the_page_is_whole_self_contained_and_inert(files):
    page = files["html"].read_text()
    assert "good has the best pass rate" in page
    for title in ("Leaderboard", "Charts", "Failures", "wrong answer", "Methods", "Provenance"):
        assert title in page
    found = elements(page)
    assert not {"script", "link", "iframe", "b", "i"} & {tag for tag, _ in found}
    links = [each[name] for _, each in found for name in ("src", "href") if name in each]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert sum(tag in ("img", "svg") for tag, _ in found) >= 4
    assert "&lt;b&gt;x" in page


def test_drawing_leaves_no_figure_open(results, tmp_path):
    before = plt.get_fignums()
    ef.export(results.trials.query("model == 'good'"), tmp_path / "r.html")
    assert plt.get_fignums() == before


def test_the_pdf_shows_markup_as_text(files):
    text = " ".join(page.extract_text() for page in pypdf.PdfReader(files["pdf"]).pages)
    assert "good has the best pass rate" in text
    assert "#read(" in text


def test_markdown_neither_mentions_nor_links_nor_breaks_a_table(files):
    from markdown_it import MarkdownIt

    text = files["md"].read_text()
    page = MarkdownIt("commonmark").enable("table").render(text)
    tags = {tag for tag, _ in elements(page)}
    assert "table" in tags
    assert not {"a", "i", "img"} & tags
    assert "<b>x" not in page
    assert "@octocat" not in re.sub(r"<code>.*?</code>", "", page)
    assert len(text) < 65_536  # GitHub's limit for a comment


def test_latex_is_escaped(files):
    text = files["tex"].read_text()
    assert r"\begin{tabular}" in text
    assert "$x^$" not in text
    assert r"bad\_" in text
    assert not re.search(r"\d%", text)


def test_spreadsheets_hold_no_formula(files):
    with files["csv"].open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 80
    assert not [row for row in rows if row["response"].startswith("=")]
    book = openpyxl.load_workbook(files["xlsx"])
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert any("1+1" in str(cell.value) for cell in cells)
    assert not [cell for cell in cells if cell.data_type == "f"]


def test_data_files_keep_the_numbers(results, files):
    columns = ["model", "case", "repetition", "passed", "latency_s", "exact_match"]
    pd.testing.assert_frame_equal(
        pd.read_parquet(files["parquet"])[columns], results.trials[columns]
    )
    whole = json.loads(files["json"].read_text())
    assert [row["estimate"] for row in whole["leaderboard"]] == pytest.approx([1, 1.5 / 19])
    assert len(whole["trials"]) == 80


@pytest.mark.parametrize("suffix", ["html", "md", "tex", "json", "csv", "xml", "sarif"])
def test_no_key_folder_or_control_character_is_written(files, suffix):
    text = files[suffix].read_text()
    for unwanted in (f"{sys.prefix}/x.txt", "abcdefghijklmnop", "\x1b"):
        assert unwanted not in text


def outcomes(path, suite):
    tests = ElementTree.parse(path).findall(f"testsuite[@name='{suite}']/testcase")
    return {test.get("name"): test[0].tag if len(test) else "passed" for test in tests}


def test_junit_tells_failures_from_outages(files):
    assert set(outcomes(files["xml"], "good").values()) == {"passed"}
    found = outcomes(files["xml"], "<i>bad_$x^$")
    assert [found[case] for case in ("c0", "c1", "c4")] == ["passed", "failure", "failure"]
    assert found["c2"] != "passed"
    assert found["c3"] not in ("passed", "failure")


@pytest.fixture(scope="module")
def gates(results):
    limits = {"easy": 0.5, "close": 0.95}
    return pd.concat(ef.gate(results, at_least=x).assign(gate=name) for name, x in limits.items())


@pytest.mark.parametrize("gated", [False, True])
def test_junit_and_sarif_follow_their_schemas(results, gates, gated, shared_data, tmp_path):
    options, schemas = {"gates": gates if gated else None}, shared_data / "schemas"
    junit = ef.export(results, tmp_path / "r.xml", **options)
    for schema in ("junit-ant/JUnit.xsd", "junit-jenkins/junit-10.xsd"):
        xmlschema.XMLSchema(str(schemas / schema)).validate(str(junit))
    log = json.loads(ef.export(results, tmp_path / "r.sarif", **options).read_text())
    assert log["runs"][0]["results"]
    jsonschema.validate(log, json.loads((schemas / "sarif/sarif-schema-2.1.0.json").read_text()))


def test_an_inconclusive_gate_is_never_shown_as_passed(results, gates, tmp_path):
    assert gates.query("model == 'good'").verdict.tolist() == ["pass", "inconclusive"]
    found = outcomes(ef.export(results, tmp_path / "r.xml", gates=gates), "good")
    assert [found[name] == "passed" for name in ("easy", "close")] == [True, False]


def test_sarif_has_what_code_scanning_requires(results, tmp_path):
    (tmp_path / ".git").mkdir()
    source = tmp_path / "evals" / "my cases.csv"
    source.parent.mkdir()
    pd.DataFrame(CASES).to_csv(source, index=False)
    [log] = json.loads(ef.export(results, tmp_path / "r.sarif", source=source).read_text())["runs"]
    for rule in log["tool"]["driver"]["rules"]:
        assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
    for alert in log["results"]:
        place = alert["locations"][0]["physicalLocation"]
        assert place["artifactLocation"]["uri"] == "evals/my%20cases.csv"
        assert set(place["region"]) == {"startLine", "startColumn", "endLine", "endColumn"}
        assert (
            place["region"]["startLine"]
            == int(re.search(r"c(\d+)", alert["message"]["text"])[1]) + 2
        )
    marks = {alert["partialFingerprints"]["primaryLocationLineHash"] for alert in log["results"]}
    assert len(marks) == len(log["results"]) == 19


def test_the_verdict_claims_no_more_than_the_data(results, tmp_path):
    assert "No winner" in verdict(study({"a": good, "b": good}), tmp_path)["headline"]
    assert "says nothing" in verdict(study(lambda query: 1 / 0), tmp_path)["headline"]
    assert "2" in " ".join(verdict(results, tmp_path)["caveats"])  # the unavailable trials
    early = study({"good": good, "bad": bad}, stop=ef.until(at_least=0.5), concurrency=1)
    assert "decided which trials" in " ".join(verdict(early, tmp_path)["caveats"])


def interrupted(query):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "make",
    [
        lambda: study(good, CASES[:1]),
        lambda: study(good, CASES[:1], repetitions=1),
        lambda: study(lambda query: 1 / 0, CASES[:2]),
        lambda: study(interrupted, CASES[:2]),
        lambda: study({"a": good, "b": bad}, CASES[3:4]),
        lambda: run(good, "ab"),
    ],
    ids=["one case", "one trial", "all errors", "no trials", "one model unavailable", "no metric"],
)
def test_small_and_odd_studies_export(make, tmp_path):
    data = make()
    for suffix in set(SUFFIXES) - {"pdf"}:
        assert ef.export(data, tmp_path / f"r.{suffix}").stat().st_size


def test_a_foreign_frame_and_a_table(shared_data, tmp_path):
    trials = pd.read_csv(shared_data / "tau-bench-airline" / "trials.csv")
    assert "42" in verdict(trials, tmp_path, value="reward", case="task_id")["headline"]
    table = ef.pass_k(trials, "reward", case="task_id")
    assert "0.273" in ef.export(table, tmp_path / "t.tex").read_text()  # the published pass^2


def test_small_times_and_costs_have_units_that_suit_them(tmp_path):
    trials = pd.DataFrame({"model": "a", "case": range(9), "passed": True})
    trials = trials.assign(latency_s=9e-6, cost_usd=2.5e-5)
    for data in (trials, ef.leaderboard(trials), ef.summary(trials)):
        text = ef.export(data, tmp_path / "r.md").read_text(encoding="utf-8")
        assert "| 9 µs |" in text
        assert "`$0.025` per 1,000 |" in text
        assert "0.0000" not in text


def test_a_mistake_is_refused_and_leaves_the_old_file(results, tmp_path):
    with pytest.raises(ValueError, match=r"\.html, \.pdf"):
        ef.export(results, tmp_path / "r.docx")
    path = tmp_path / "r.md"
    path.write_text("old")
    with pytest.raises((ValueError, KeyError), match="exact_match"):
        ef.export(results, path, value="exact_mach")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("r.md", "old")]


def report(data, tmp_path, **options):
    return json.loads(ef.export(data, tmp_path / "r.json", **options).read_text(encoding="utf-8"))


def test_steadiness_is_the_published_figure_with_an_interval(shared_data, tmp_path):
    trials = pd.read_csv(shared_data / "tau-bench-airline" / "trials.csv")
    verdict = report(trials, tmp_path, case="task_id")["verdict"]
    assert "is 42.0% (95% interval" in verdict["headline"]
    assert "4 times out of 4 is 20.0% (95% interval" in verdict["details"][0]


def test_json_lists_the_cases_beside_the_gates(results, gates, tmp_path):
    rules = {each["rule"] for each in report(results, tmp_path, gates=gates)["findings"]}
    assert {"gate-inconclusive", "case-failing", "case-flaky", "case-not-run"} <= rules


def test_after_an_early_stop_only_the_decision_is_claimed(tmp_path):
    cases = [{"query": f"q{n}", "expected": f"q{n}"} for n in range(60)]
    stopped = study({"a": good, "b": lambda query: "no"}, cases, stop=ef.until(between=("a", "b")))
    verdict = report(stopped, tmp_path)["verdict"]
    assert verdict["headline"].startswith("a is better than b on passed, decided after")
    assert not verdict["details"]
    assert "The intervals allow for it" in verdict["caveats"][0]


def test_a_large_study_stays_within_githubs_limits(tmp_path):
    trials = pd.DataFrame({"case": range(6000), "passed": False, "response": "long " * 100})
    assert len(ef.export(trials, tmp_path / "r.md").read_text(encoding="utf-8")) <= 65_536
    (found,) = json.loads(ef.export(trials, tmp_path / "r.sarif").read_bytes())["runs"]
    assert len(found["results"]) == 5000
    assert "5,000 of 6,000" in json.dumps(found["invocations"])


def test_a_note_stands_once_and_whole_whatever_a_name_holds(tmp_path):
    names = ["St. Olaf", "b", "c"]
    rows = [
        {"model": name, "case": case, "passed": case % 2} for name in names for case in range(9)
    ]
    table = ef.compare(pd.DataFrame(rows[1:]))
    lines = ef.export(table, tmp_path / "t.md").read_text().splitlines()
    (note,) = [line for line in lines if "lacks" in line]
    assert note.endswith("Counted as missing: 1 case that 'St. Olaf' lacks.")


def test_a_column_that_may_name_the_models_is_suggested(tmp_path):
    trials = pd.DataFrame({"model_name": ["a", "b"], "case": 1, "passed": True})
    with pytest.raises(ValueError, match="Pass model='model_name' to compare"):
        ef.export(trials, tmp_path / "r.md")
