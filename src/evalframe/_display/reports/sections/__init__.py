"""What a report says, section by section."""

from collections.abc import Iterator
from pkgutil import resolve_name

from evalframe import __version__
from evalframe._core.formatting import counted, line
from evalframe._display.reports.conclusion import conclusion_of
from evalframe._display.reports.document import Conclusion, Document, Section
from evalframe._display.reports.gates import gate_headline, gates_section, holds_gates
from evalframe._display.reports.report import Report
from evalframe._display.reports.tables import table_of

# In their order, after the gates. Each is a function in this package that takes the report and the
# most rows that a table may have, and yields its sections: none if it has nothing to say.
SECTIONS = (
    "estimates:leaderboard",
    "estimates:of_suites",
    "charts:charts",
    "groups:groups",
    "factors:factors",
    "history:history",
    "availability:availability",
    "failures:failures",
    "conversations:conversations",
    "estimates:all_measures",
    "methods:methods",
    "methods:provenance",
)


def document_of(report: Report, max_rows: int = 500) -> Document:
    """The report, with up to `max_rows` rows a table and a twentieth as many examples."""
    title = line(report.scrub.text(report.title or f"{report.main_suite.suite.title} report"), 200)
    sections = list(gates_section(report, max_rows))
    if report.is_table:
        return _table_document(report, title, sections, max_rows)
    for name in SECTIONS:
        sections += resolve_name(f"{__name__}.{name}")(report, max_rows)
    return Document(title, " · ".join(_sizes(report)), conclusion_of(report), sections)


def _table_document(report: Report, title: str, gates: list[Section], max_rows: int) -> Document:
    """For a table from analysis, which is shown as it is."""
    conclusion, sections = None, list(gates)
    if report.gates is not None:
        headline, tone = gate_headline(report.gates)
        conclusion = Conclusion(headline, tone=tone)
    if not (gates and holds_gates(report.frame)):
        sections.append(Section("Results", [table_of(report.frame, max_rows, "results")]))
    return Document(title, f"Made with evalframe {__version__}", conclusion, sections)


def _sizes(report: Report) -> Iterator[str]:
    trials, own = report.trials, report.main_suite.sizes()
    if own is None:
        own = [
            counted(trials[name].nunique(), name) for name in ("model", "case") if name in trials
        ]
    yield from own
    yield counted(len(trials), "trial")
    days = [run["started_at"][:10] for run in report.provenance.get("runs", ()) if "models" in run]
    if days:
        yield " to ".join(dict.fromkeys([min(days), max(days)]))
