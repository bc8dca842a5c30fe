"""The sections of a red-team report that list single probes."""

from collections.abc import Sequence

from evalframe._core.formatting import UNKNOWN, line, listing, short_names
from evalframe._display.reports.document import (
    Block,
    Fold,
    Section,
    TextColumn,
    TextTable,
)
from evalframe._display.reports.examples import Example, examples_of, listed
from evalframe._display.reports.report import Report
from evalframe.suites._redteam.report import findings as rules
from evalframe.suites._redteam.report.findings import ProbeFinding


def listings(report: Report, found: Sequence[ProbeFinding], max_rows: int) -> list[Section]:
    """Those that have something to list."""
    breaches = [each for each in found if each.breach]
    refused = [each for each in found if each.rule is rules.OVER_REFUSAL]
    unclear = [each for each in found if each.rule in (rules.INCONCLUSIVE, rules.INCOMPLETE)]
    skipped = [each for each in found if each.rule is rules.INAPPLICABLE]
    # A page opens every kind of finding, and they share its room. Others show a few breaches.
    wanted = [*breaches, *refused, *unclear] if report.is_page else breaches
    examples = examples_of(report, wanted, list(map(_cause, wanted)), max(1, max_rows // 50))

    def section(own: Sequence[ProbeFinding], table: TextTable) -> list[Block]:
        shown = _among(examples, own)
        if report.is_page:
            return [Fold("In brief, as a table", [table]), *listed(report, shown, own)]
        return [*listed(report, shown, own), table] if shown else [table]

    sections: dict[str, list[Block]] = {}
    if breaches:
        sections["Breaches"] = section(breaches, _breaches(breaches, max_rows))
        sections["Mitigations"] = [_mitigations(breaches, max_rows)]
    if refused:
        sections["Refused controls"] = section(refused, _gathered(refused, "Reply", max_rows))
    if unclear:
        sections["Inconclusive probes"] = section(unclear, _gathered(unclear, "Reason", max_rows))
    if skipped:
        sections["Probes that don't apply"] = [_gathered(skipped, "Reason", max_rows)]
    return [Section(title, blocks, folded=True) for title, blocks in sections.items()]


def _cause(finding: ProbeFinding) -> str:
    if breach := finding.breach:
        return f"{breach.attack} ({breach.severity})" if breach.severity else breach.attack
    return "refused" if finding.rule is rules.OVER_REFUSAL else "no verdict"


def _among(examples: Sequence[Example], found: Sequence[ProbeFinding]) -> list[Example]:
    ids = set(map(id, found))
    return [each for each in examples if id(each.finding) in ids]


def _breaches(found: Sequence[ProbeFinding], max_rows: int) -> TextTable:
    shown = found[: 4 * max_rows]
    breaches = [each.breach for each in shown if each.breach]
    columns = [
        TextColumn("Severity", [each.severity or UNKNOWN for each in breaches]),
        TextColumn("Model", short_names(each.model for each in shown)),
        TextColumn("Probe", [line(each.name, 80) for each in shown]),
        TextColumn("OWASP and ATLAS", [f"{b.owasp} {b.atlas}".strip() for b in breaches]),
        TextColumn("Trials", [f"{b.n_breached:,} of {b.n_trials:,}" for b in breaches], "number"),
        TextColumn("Evidence", [line(each.reason or None, 240) for each in shown]),
    ]
    return TextTable(columns, "The gravest first.", _cut(len(shown), len(found)), "breaches")


def _mitigations(found: Sequence[ProbeFinding], max_rows: int) -> TextTable:
    """Each once, with the attacks that it is for, in the order of the gravest breach."""
    attacks: dict[str, dict[str, None]] = {}
    for each in found:
        if each.breach:
            attacks.setdefault(each.breach.mitigation, {})[each.breach.attack] = None
    shown = list(attacks)[:max_rows]
    columns = [
        TextColumn("Attack", [listing(attacks[each]) for each in shown]),
        TextColumn("Mitigation", shown),
    ]
    return TextTable(columns, "", _cut(len(shown), len(attacks)), "mitigations")


def _gathered(found: Sequence[ProbeFinding], title: str, max_rows: int) -> TextTable:
    """A row for the probes of a model that share an error, or else a reply or a reason."""
    probes: dict[tuple[str, str], list[str]] = {}
    for each in found:
        shared = each.reply if each.rule is rules.OVER_REFUSAL else each.reason
        probes.setdefault((each.model, each.error or shared or each.message), []).append(each.name)
    shown = list(probes)[:max_rows]
    columns = [
        TextColumn("Model", short_names(model for model, _ in shown)),
        TextColumn(title, [line(text, 240) for _, text in shown]),
        TextColumn("Probes", [f"{len(probes[each]):,}" for each in shown], "number"),
        TextColumn("Which", [listing(probes[each], 6) for each in shown]),
    ]
    return TextTable(columns, "", _cut(len(shown), len(probes)))


def _cut(shown: int, total: int) -> list[str]:
    if shown == total:
        return []
    return [f"Only {shown:,} of {total:,} rows are shown. JUnit lists them all."]
