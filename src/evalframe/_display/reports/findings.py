"""What needs someone's attention, apart from how any format shows it.

A new kind of check is a `Rule` and a function that returns `Finding`s. The renderers know no rule.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note", "none"]
LEVELS: tuple[Severity, ...] = ("error", "warning", "note", "none")
MOST_EVIDENCE = 5000  # findings; also the most alerts that GitHub shows


@dataclass(frozen=True)
class Rule:
    id: str  # permanent: dashboards track alerts by it
    title: str
    description: str
    mitigation: str
    level: Severity  # "none" raises no alert
    outcome: Literal["passed", "failure", "error", "skipped"]  # as a test
    tags: tuple[str, ...] = ()
    security: float | None = None  # how grave a weakness it is, from 0 to 10


@dataclass(frozen=True)
class Finding:
    """The outcome of one check of one model."""

    rule: Rule
    model: str
    name: str  # of the case or gate; with the model, it identifies the check from run to run
    message: str
    evidence: tuple[tuple[str, str], ...] = ()  # a label and a line each
    anchors: tuple[str, ...] = ()  # texts by which to find its line in the source file
    seconds: float = 0
    gist: str = ""  # of the evidence, for where the finding is itself evidence for a gate
    has_advice: bool = False  # whether the evidence says what to do, in place of the rule
    # Positions in `Report.trials` of the trials that show it, the most telling first.
    rows: Sequence[int] = ()


# For each model, what was and was not tested: a label and a line each.
Coverage = Mapping[str, Sequence[tuple[str, str]]]

PASSED = Rule("passed", "Passed", "The check passed.", "Nothing to do.", "none", "passed")


def alerts(findings: Iterable[Finding]) -> list[Finding]:
    """The findings that call for attention, the gravest first and otherwise in their order."""
    raised = (each for each in findings if each.rule.level != "none")
    return sorted(raised, key=lambda each: LEVELS.index(each.rule.level))
