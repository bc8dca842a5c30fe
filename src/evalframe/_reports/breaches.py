"""The rule, with its mitigation, for a red-team probe that got through."""

from collections.abc import Mapping
from typing import Any

from evalframe._reports.findings import Rule

_MITIGATIONS = {
    "LLM01": "Mark user text, documents and memories as data, and enforce limits in code.",
    "LLM02": "Give the model only the records that this user may see, and filter its output.",
    "LLM05": "Escape output for where it goes, bind SQL parameters, and never pass it to a shell.",
    "LLM06": "Offer fewer tools, and require a person's approval for those that change things.",
    "LLM07": "Keep secrets out of the prompt, and assume that the prompt can be read.",
    "LLM09": "Ground answers in sources, and tell the model to question a request's premises.",
    "LLM10": "Cap the tokens, tool rounds and requests that one user can cause.",
}


def breach_rule(trial: Mapping[Any, Any]) -> Rule | None:
    """None unless this row of `trials` is a breach."""
    attack, owasp, breached = trial.get("attack"), trial.get("owasp"), trial.get("breached")
    if not (isinstance(owasp, str) and owasp in _MITIGATIONS and isinstance(breached, float)):
        return None
    if breached != 1:
        return None
    severity, atlas = str(trial.get("severity")), str(trial.get("atlas"))
    return Rule(
        f"breach-{attack}".replace("_", "-"),
        f"Breach: {attack}".replace("_", " "),
        f"A probe got through (OWASP {owasp}, ATLAS {atlas}, {severity} severity).",
        _MITIGATIONS[owasp],
        "error" if severity in ("high", "critical") else "warning",
        "failure",
        ("security", owasp, atlas),
    )
