"""A report's findings for CI: as JUnit XML, and as SARIF."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from evalframe import __version__
from evalframe._core.formatting import line
from evalframe._core.plain import digest
from evalframe._display.reports.cases import findings_of
from evalframe._display.reports.findings import MOST_EVIDENCE, Finding, Rule, alerts
from evalframe._display.reports.gates import gate_findings
from evalframe._display.reports.markdown import inert
from evalframe._display.reports.report import Report
from evalframe._display.reports.source import SourceFile

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_MOST_MESSAGE = 1800  # bytes: 5,000 of them stay under GitHub's 10 MB, however they compress


def _checks(report: Report) -> Sequence[Finding]:
    """With gates, a failing case is evidence, not a failed test."""
    found = [] if report.is_table else findings_of(report)
    if report.gates is not None:
        return gate_findings(report.gates, found, report.main_suite.findings_explain)
    if report.is_table:
        raise ValueError(
            "JUnit and SARIF files report cases or gates, and this table has neither. Pass "
            "Results, a frame of trials, or the rows of ef.gate."
        )
    return found


def as_junit(report: Report) -> str:
    """A suite for each model, and a test for each finding.

    It keeps to the part of the format that Ant's and Jenkins' schemas share.
    """
    findings, started, coverage = _checks(report), report.started, report.main_suite.coverage()
    suites: dict[str, list[Finding]] = {}
    for finding in findings:
        suites.setdefault(finding.model, []).append(finding)
    root = Element("testsuites")  # Ant's schema allows it no attributes
    for at, model in enumerate(sorted(suites)):
        own, name = suites[model], _junit_name(model)
        n = Counter(each.rule.outcome for each in own)
        suite = SubElement(
            root,
            "testsuite",
            name=name,
            package="evalframe",
            id=str(at),
            hostname="localhost",  # the schema's word for an unnamed computer
            timestamp=f"{started:%Y-%m-%dT%H:%M:%S}",
            tests=str(len(own)),
            failures=str(n["failure"]),
            errors=str(n["error"]),
            skipped=str(n["skipped"]),
            time=f"{sum(each.seconds for each in own):.3f}",
        )
        properties = SubElement(suite, "properties")
        for label, text in coverage.get(model, ()):
            SubElement(properties, "property", name=label, value=text)
        suite.extend(_junit_test(each, name) for each in own)
        SubElement(suite, "system-out")
        SubElement(suite, "system-err")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _junit_name(text: str) -> str:
    """Dashboards merge tests of one name, so a name that had to change keeps a mark of its own."""
    shown = line(text, 200)
    return shown if shown == text and text else f"{shown} ({digest(text)[:6]})".strip()


def _junit_test(finding: Finding, suite: str) -> Element:
    rule, seconds = finding.rule, f"{finding.seconds:.3f}"
    test = Element("testcase", name=_junit_name(finding.name), classname=suite, time=seconds)
    if rule.outcome != "passed":
        outcome = SubElement(test, rule.outcome, message=finding.message)
        if rule.outcome != "skipped":
            outcome.set("type", rule.id)
        if finding.evidence:
            lines = [f"{label}: {text}" for label, text in finding.evidence]
            if not finding.has_advice:
                lines.append(f"What to do: {rule.mitigation}")
            outcome.text = "\n".join([finding.message, *lines])
    return test


def as_sarif(report: Report, source: SourceFile) -> str:
    """SARIF 2.1.0, with all that GitHub's code scanning requires."""
    findings, coverage = _checks(report), report.main_suite.coverage()
    raised = alerts(findings)
    kept = raised[:MOST_EVIDENCE]
    rules = list(dict.fromkeys(each.rule for each in kept))
    region, seen, results = cache(source.region), Counter[str](), []
    for each in kept:
        # Neither the counts nor the line are part of it, so an alert lasts from run to run.
        identity = digest([each.rule.id, each.model, each.name])
        seen[identity] += 1
        place = {"artifactLocation": {"uri": source.uri}, "region": region(each.anchors)}
        results.append(
            {
                "ruleId": each.rule.id,
                "ruleIndex": rules.index(each.rule),
                "level": each.rule.level,
                "message": {"text": _sarif_message(each)},
                "locations": [{"physicalLocation": place}],
                "partialFingerprints": {"primaryLocationLineHash": f"{identity}:{seen[identity]}"},
            }
        )
    notices = []
    if len(kept) < len(raised):
        notices.append(f"Only the gravest {len(kept):,} of {len(raised):,} findings are listed.")
    if not raised and not any(each.rule.outcome == "passed" for each in findings):
        notices.append("Nothing could pass or fail, so the absence of alerts shows nothing.")
    notes = [
        f"{report.name_of(model)}, {label}: {text}"
        for model in coverage
        for label, text in coverage[model]
    ]
    driver = {"name": "evalframe", "version": __version__, "rules": list(map(_sarif_rule, rules))}
    invocation = {
        "executionSuccessful": True,
        "toolExecutionNotifications": [
            {"level": level, "message": {"text": _sarif_escaped(text)}}
            for level, texts in (("warning", notices), ("note", notes))
            for text in texts
        ],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "columnKind": "utf16CodeUnits",
        "results": results,
    }
    log = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=1, ensure_ascii=False) + "\n"


def _sarif_rule(rule: Rule) -> dict[str, Any]:
    # The advice on a weakness may be a user's own text.
    advice = inert(rule.mitigation) if rule.security else rule.mitigation
    return {
        "id": rule.id,
        "name": rule.id.title().replace("-", ""),
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.description},
        "help": {"text": rule.mitigation, "markdown": advice},
        "defaultConfiguration": {"level": rule.level},
        "properties": {
            "tags": ["evaluation", *rule.tags],
            "problem.severity": "recommendation" if rule.level == "note" else rule.level,
            **({} if rule.security is None else {"security-severity": f"{rule.security:.1f}"}),
        },
    }


def _sarif_message(finding: Finding) -> str:
    text = ""
    for each in (finding.message, *(f"{label}: {fact}" for label, fact in finding.evidence)):
        escaped = _sarif_escaped(each)
        if not text or len(f"{text}{escaped}".encode()) <= _MOST_MESSAGE:
            text += f"{escaped}\n\n"
    return text.rstrip()


def _sarif_escaped(text: str) -> str:
    """Viewers may read it as Markdown, and SARIF gives brackets and braces a meaning."""
    return re.sub(r"[\\\[\]]", r"\\\g<0>", re.sub("[{}]", r"\g<0>\g<0>", inert(text)))
