"""The section on what failed: how many cases, for which causes, and some examples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import pandas as pd

from evalframe._analysis.failures.table import diagnosed, failures_table
from evalframe._core.failures import Diagnosis
from evalframe._core.formatting import line, short_names
from evalframe._display.reports import cases
from evalframe._display.reports.document import (
    Block,
    Fold,
    Paragraph,
    Section,
    TextColumn,
    TextTable,
)
from evalframe._display.reports.examples import examples_of, listed
from evalframe._display.reports.findings import PASSED, Finding, alerts
from evalframe._display.reports.report import Report

_MOST_UNFOLDED = 12  # rows of causes, which would otherwise push the findings far down a page


def failures(report: Report, max_rows: int) -> Iterator[Section]:
    own = report.main_suite.failure_sections(max_rows)
    if own is None:
        yield Section("Failures", list(_failures(report, max_rows)), folded=True)
    else:
        yield from own


def _failures(report: Report, max_rows: int) -> Iterator[Block]:
    found = cases.findings_of(report, with_evidence=False)
    n = Counter(each.rule for each in found)
    states = {
        cases.FAILING: "failing",
        cases.ERRORED: "ending in errors",
        cases.FLAKY: "flaky",
        cases.INCOMPLETE: "incomplete",
        cases.NOT_RUN: "not run",
        cases.UNMARKED: "without a pass mark",
        PASSED: "passing every trial",
    }
    states |= {rule: f"with “{rule.title}”" for rule in n if rule not in states}  # a suite's own
    tally = ", ".join(f"{n[rule]:,} {words}" for rule, words in states.items() if n[rule])
    each = ", counted once for each model" if len({f.model for f in found}) > 1 else ""
    yield Paragraph(f"Cases{each}: {tally or 'none'}.")
    diagnosis_of: dict[int, Diagnosis] = {}
    if report.results is not None:
        diagnoses = list(diagnosed(report.results))
        diagnosis_of = {row: diagnosis for row, _, diagnosis in diagnoses}
        table = report.scrub.frame(failures_table(report.results, diagnoses, "model"))
        yield from _causes(report, table, max_rows if report.is_page else max(2, max_rows // 10))

    def diagnosis(finding: Finding) -> Diagnosis | None:
        return diagnosis_of.get(finding.rows[0]) if finding.rows else None

    raised = _led_by_rarest_cause(alerts(found), diagnosis_of)
    causes = [
        _in_words(d.cause) if (d := diagnosis(each)) else states[each.rule] for each in raised
    ]
    most = max(1, max_rows // (5 if report.with_charts else 20))  # a comment has least room
    examples = examples_of(report, raised, causes, most)
    for example in examples:
        if (own := diagnosis(example.finding)) and own.evidence:
            example.diagnosis = report.scrub.excerpts(own.evidence)
    yield from listed(report, examples, raised)


def _led_by_rarest_cause(
    findings: Iterable[Finding], diagnosis_of: Mapping[int, Diagnosis]
) -> list[Finding]:
    """A case may fail in several ways. A sample of first trials should not hide the rare ones."""
    # A trial of low severity has no verdict, and so is not what the model is found to do wrong.
    cause_of = {row: each.cause for row, each in diagnosis_of.items() if each.severity != "low"}
    n_trials, found = Counter(cause_of.values()), []
    for finding in findings:
        rows = list(finding.rows)
        if failed := [at for at, row in enumerate(rows) if row in cause_of]:
            lead = min(failed, key=lambda at: n_trials[cause_of[rows[at]]])
            rows[0], rows[lead] = rows[lead], rows[0]
            finding = replace(finding, rows=rows)
        found.append(finding)
    return found


def _in_words(cause: object) -> str:
    return str(cause).replace("_", " ")


def _causes(report: Report, found: pd.DataFrame, most: int) -> Iterator[Block]:
    if found.empty:
        return
    rows, longest = found.head(most), 1500 if report.with_charts else 300
    columns = [
        TextColumn("Model", short_names(rows["model"])),
        TextColumn("Cause", [_in_words(each) for each in rows["cause"]]),
        TextColumn("Trials", [f"{n:,}" for n in rows["n_trials"]], "number"),
        TextColumn("Cases", [f"{n:,}" for n in rows["n_cases"]], "number"),
        TextColumn(
            "What to try", [line(report.scrub.excerpts(s), longest) for s in rows["suggestion"]]
        ),
    ]
    some = f" These are {len(rows):,} of {len(found):,} rows." if len(rows) < len(found) else ""
    table = TextTable(columns, f"Trials that failed or got no verdict, by cause.{some}")
    if report.is_page and len(rows) > _MOST_UNFOLDED:
        totals = found.groupby("cause")["n_trials"].sum().sort_values(ascending=False)
        hint = ", ".join(f"{_in_words(cause)} {n:,}" for cause, n in totals.items())
        yield Fold("Trials by cause, with what to try", [table], hint=hint)
    else:
        yield table
