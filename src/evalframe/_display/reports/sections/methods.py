"""The sections on how the figures were made, and how the trials came about."""

from collections.abc import Iterator, Mapping
from typing import Any

from evalframe import __version__
from evalframe._core.formatting import dollars, line
from evalframe._core.wording import ESTIMANDS, methods_in_words
from evalframe._display.reports.document import (
    Block,
    Bullets,
    Facts,
    Paragraph,
    Section,
)
from evalframe._display.reports.report import Report

_RUN_KEYS = ("repetitions", "seed", "concurrency", "timeout", "retries", "max_cost_usd", "stopped")


def methods(report: Report, max_rows: int) -> Iterator[Section]:
    if report.has_values:
        yield Section("Methods", [Bullets(list(_methods(report)))], folded=True)


def provenance(report: Report, max_rows: int) -> Iterator[Section]:
    yield Section("Provenance", list(_provenance(report, max_rows // 5)), folded=True)


def _methods(report: Report) -> Iterator[str]:
    board = report.leaderboard
    if (own := report.main_suite.methods()) is not None:
        yield from own
    elif report.keywords_for_any["case"] is None:
        yield "The data names no cases, so each row counts as an independent one."
    else:
        yield (
            "Cases weigh equally, however often each ran. Repetitions of a case are not counted "
            "as further cases."
        )
    names = methods_in_words(board["method"]) or "none"
    yield (
        f"Each interval has a confidence level of {report.level}, and is for "
        f"{ESTIMANDS[board['over'].iloc[0]]}. Method for the {report.label}: {names}."
    )
    yield from report.assumptions
    if not report.is_ranked:
        return
    spans_missing = report.missing == "bound"
    if len(board) > 1:
        however = ", however the missing trials would have turned out" if spans_missing else ""
        yield (
            "Models are ranked by their estimates. The rank ranges come from tests of every pair, "
            f"adjusted for their number. A winner must beat every other model{however}. "
            "Overlapping intervals do not show that two models are alike."
        )
    if report.results is not None:
        spanned = ", and intervals span what it could have been" if spans_missing else ""
        yield (
            "A trial passes if every metric that applies passes. An error or timeout of the "
            "target is a failure. An outage, or a metric's own error, leaves the value "
            f"missing{spanned}."
        )
        yield (
            "Latency covers the attempt that answered, without queueing, earlier attempts or "
            "scoring. Cost is that of the target, without judges. The intervals of their means "
            "are approximate."
        )
    if any(metric["judges"] for metric in report.provenance.get("metrics", {}).values()):
        yield "Some scores come from model judges. The intervals do not allow for a judge's bias."


def _provenance(report: Report, most: int) -> Iterator[Block]:
    found = report.provenance
    if not found:
        yield Paragraph("The trials came as a table, which does not record how they were made.")
    for kind in ("model", "metric"):
        described = list(found.get(f"{kind}s", {}).items())
        if described:
            pairs = [(line(name), _settings(info)) for name, info in described[:most]]
            more = [("…", f"{len(described) - most:,} more")] if len(described) > most else []
            yield Facts(f"{kind.capitalize()}s", pairs + more)
    runs = found.get("runs", [])
    for at, run in list(enumerate(runs, start=1))[-3:]:
        facts = {
            "Started": run.get("started_at"),
            "Settings": _settings({name: run.get(name) for name in _RUN_KEYS}),
            "Known cost": run.get("cost_usd") and dollars(run["cost_usd"]),
            "Prices (USD per million tokens)": _settings(run.get("prices") or {}),
            "Versions": _settings(run.get("versions") or {}),
        }
        title = f"{'Run' if 'models' in run else 'Scoring run'} {at} of {len(runs)}"
        yield Facts(title, [(name, line(text, 900)) for name, text in facts.items() if text])
    yield Paragraph(f"This report was made with evalframe {__version__}.")


def _settings(described: Mapping[str, Any]) -> str:
    filled = ((k, v) for k, v in described.items() if v is not None and v not in ("", [], {}))
    return line("; ".join(f"{name}: {line(value, 200)}" for name, value in filled), 900)
