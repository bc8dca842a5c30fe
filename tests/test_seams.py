"""A target and a suite that are defined here, outside their packages, get a display and a report.

The targets are simulated: each is polite in a known share of its replies.
"""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from matplotlib import pyplot as plt

import evalframe as ef
from evalframe._core.notes import Note
from evalframe._core.suite import Suite
from evalframe._display.reports import sections
from evalframe._display.reports.document import Conclusion, Section
from evalframe._display.reports.findings import Finding, Rule
from evalframe._display.reports.suite_report import SuiteReport
from evalframe._display.reports.tables import table_of
from tests.display.widgets.clicking import text

ONLY_ENGLISH = Note("only_english", "Only English manners were tested.")
RUDE = Rule("rude", "Rude reply", "It said no please.", "Ask it to be polite.", "error", "failure")
CASES = [
    {"case": f"c{n}", "query": str(n), "mood": "cross" if n % 2 else "calm"} for n in range(20)
]


class Waiter(ef.Target):
    reports = frozenset({"usage"})

    def __init__(self, patience):
        self.patience = patience

    async def respond(self, call):
        words = "Please sit." if int(call.query) < self.patience else "Sit."
        return ef.Reply(words, input_tokens=1, output_tokens=len(words.split()))


class MannersReport(SuiteReport):
    def tables(self):
        found = ef.summary(self.report.data, "polite", by=["model", "mood"])
        return {"moods": self.report.scrub.frame(found)}

    def sections(self, max_rows):
        yield Section("By <mood>", [table_of(self.tables()["moods"], max_rows, "moods")])

    def charts(self):
        _, ax = plt.subplots()
        ax.plot(self.tables()["moods"]["estimate"])
        yield "Politeness by mood", ax


class Manners(Suite):
    name = "manners"
    headline = "polite"
    title = "Manners"
    label = "politeness"
    guidance = "Polite does not mean right."
    analysis = "manners.explain"

    def caveats(self, data, value):
        return [ONLY_ENGLISH] if value == "polite" else []

    def report_class(self):
        return MannersReport


class Unranked(Suite):
    """It has no report class."""

    name = "unranked manners"
    headline = "polite"
    label = "politeness"
    names_winner = False
    pass_rate_fault = "counts silence as polite"


class StrictReport(SuiteReport):
    findings_explain = "polite"

    def conclusion(self):
        return Conclusion(
            f"{len(self.findings())} replies were rude.", caveats=["Tone is unheard."]
        )

    def findings(self):
        rude = self.report.trials.query("polite == 0")
        return [Finding(RUDE, row.model, row.case, "No please.") for row in rude.itertuples()]


class Strict(Suite):
    name = "strict manners"
    headline = "polite"

    def report_class(self):
        return StrictReport


def run_suite(suite, **options):
    polite = replace(ef.metrics.contains("Please"), name="polite", suite=suite)
    targets = {"patient": Waiter(18), "curt": Waiter(4)}
    metrics = [ef.metrics.contains("it"), polite]
    return ef.run(targets, CASES, metrics, repetitions=1, progress=False, **options)


def exported(results, path, **options):
    return ef.export(results, path, **options).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """As they come back from a store."""
    store = tmp_path_factory.mktemp("seams") / "manners.db"
    run_suite(Manners(), store=store)
    return ef.load(store)


def test_the_display_has_the_suites_headline_and_guidance(results):
    for shown in (" ".join(repr(results).split()), results._repr_html_()):
        assert shown.index("polite") < shown.index("contains")
        assert "Polite does not mean right. See manners.explain for more." in shown
    assert "polite 0.90 [" in " ".join(repr(results).split())
    assert "tokens 1 in / 2 out" in results.trial("patient", "c0")._repr_html_()
    explorer = text(ef.explore(results, "polite"))
    assert Manners.guidance in explorer
    assert ONLY_ENGLISH.text in explorer


def test_the_report_has_the_suites_headline_caveat_chart_and_section(results, tmp_path):
    page = exported(results, tmp_path / "r.html")
    assert "<h1>Manners report</h1>" in page
    assert "patient has the best politeness of the 2 models." in page
    assert "Its politeness is 90.0%" in page
    assert f"<li>{ONLY_ENGLISH.text}</li>" in page.partition("<nav>")[0]
    assert 'alt="Politeness by mood"' in page
    assert page.index("<h2>Leaderboard") < page.index("<h2>By &lt;mood&gt;</h2>")
    assert "-moods}" in exported(results, tmp_path / "r.tex")
    assert "### By `<mood>`" in exported(results, tmp_path / "r.md")


def test_the_data_files_have_the_suites_table(results, tmp_path):
    whole = json.loads(exported(results, tmp_path / "r.json"))
    assert whole["value"] == "polite"
    assert [row["estimate"] for row in whole["moods"]] == pytest.approx([0.9, 0.9, 0.2, 0.2])


def test_a_suite_can_refuse_a_winner_and_a_pass_rate(tmp_path):
    results = run_suite(Unranked())
    whole = json.loads(exported(results, tmp_path / "r.json"))
    assert whole["verdict"]["headline"].endswith("politeness runs from 20.0% to 90.0%.")
    assert whole["leaderboard"] == []
    assert "passed" not in repr(results)
    assert "Ranking by polite" in text(ef.explore(results))


def test_a_suite_can_give_the_conclusion_and_the_findings(tmp_path):
    results = run_suite(Strict())
    verdict = json.loads(exported(results, tmp_path / "r.json"))["verdict"]
    assert verdict["headline"] == "18 replies were rude."
    assert verdict["caveats"] == ["Tone is unheard."]
    assert "18 with “Rude reply”" in exported(results, tmp_path / "r.md")
    junit = ElementTree.fromstring(exported(results, tmp_path / "r.xml"))
    assert [each.get("type") for each in junit.iter("failure")] == ["rude"] * 18
    gates = ef.gate(results, "polite", at_least=0.9)
    assert "Rude reply: No please." in exported(results, tmp_path / "r.xml", gates=gates)


def test_a_section_for_every_report_is_one_file_and_one_line(results, tmp_path, monkeypatch):
    (tmp_path / "size.py").write_text(
        f"from {Section.__module__} import Paragraph, Section\n"
        "def size(report, max_rows):\n"
        "    yield Section('Size', [Paragraph(f'{len(report.trials)} rows')])\n"
    )
    monkeypatch.setattr(sections, "__path__", [*sections.__path__, str(tmp_path)])
    monkeypatch.setattr(sections, "SECTIONS", (*sections.SECTIONS, "size:size"))
    assert exported(results.trials, tmp_path / "r.md").endswith("### Size\n\n40 rows\n")
