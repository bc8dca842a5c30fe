"""The verdicts of `gate`, as findings, a table and a sentence. Only "pass" ever reads as a pass."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from evalframe._analysis.tables import keep_notes, limits_of, notes_of, reorder
from evalframe._core.formatting import (
    Digits,
    Row,
    apart_from_limits,
    count,
    counted,
    is_missing,
    line,
    listing,
    number,
    short_names,
)
from evalframe._display.reports.document import TONES, Section, TextColumn, TextTable
from evalframe._display.reports.findings import PASSED, Finding, Rule, alerts
from evalframe._display.reports.report import Report
from evalframe._display.reports.tables import estimate_cell, interval_name, quantity_in, table_notes

FAILED = Rule(
    "gate-failed",
    "Gate fails",
    "The whole interval misses the requirement, even with every missing trial at its best.",
    "Look at the model's failing cases and fix their cause, or change the requirement.",
    "error",
    "failure",
)
INCONCLUSIVE = Rule(
    "gate-inconclusive",
    "Gate is inconclusive",
    "The data shows neither that the requirement is met nor that it is missed. It has not passed.",
    "Run any missing trials again, or add cases until the interval clears the limit.",
    "warning",
    "error",  # a skipped test would leave the build green
)
_RULES = {"pass": PASSED, "fail": FAILED, "inconclusive": INCONCLUSIVE}
_VERBS = {  # for one gate, and for several
    "fail": ("fails", "fail"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "pass": ("passes", "pass"),
}
_NEEDED = ("metric", "requirement", "verdict", "estimate", "ci_low", "ci_high")
_OTHERS = ("gate", "n_cases", "n_trials", "n_missing", "bound_low", "bound_high", "censored")
_NO_LABELS = (*_NEEDED, *_OTHERS, "over", "method", "note")


def holds_gates(frame: pd.DataFrame) -> bool:
    return set(_NEEDED) <= set(frame.columns)


def named_gates(gates: Any) -> pd.DataFrame:
    """The rows, each with a name in ``gate``."""
    if not isinstance(gates, pd.DataFrame):
        raise TypeError(
            f"`gates` must be a DataFrame of rows from ef.gate, got {type(gates).__name__}. "
            "Join several with pd.concat."
        )
    if lacking := [name for name in _NEEDED if name not in gates.columns]:
        raise ValueError(f"`gates` must be rows from ef.gate, but has no {listing(lacking, 6)}.")
    if len(unknown := gates["verdict"][~gates["verdict"].isin(_RULES)]):
        verdict = unknown.tolist()[0]
        raise ValueError(
            f"`gates` has the verdict {verdict!r}. Use 'pass', 'fail' or 'inconclusive', as "
            "ef.gate gives them."
        )
    rows: pd.DataFrame = gates.reset_index(drop=True)
    described = rows["metric"].astype(str) + ": " + rows["requirement"].astype(str)
    names = rows["gate"].fillna(described) if "gate" in rows else described
    return keep_notes(rows.assign(gate=names), gates)


def _groups(gates: pd.DataFrame) -> list[str]:
    """What each row is about: its model, and any further `by` labels."""
    labels = gates[[name for name in gates.columns if name not in _NO_LABELS]]
    return [
        " / ".join(str(each) for each in row if not is_missing(each)) or "all trials"
        for row in labels.to_numpy(dtype=object)
    ]


def gate_findings(gates: pd.DataFrame, cases: Sequence[Finding], metric: str) -> list[Finding]:
    """One finding a row. Where `metric` falls short, the worst `cases` are the evidence."""
    worst: dict[str, list[Finding]] = {}
    for each in alerts(cases):
        worst.setdefault(each.model, []).append(each)
    found = []
    rows = zip(_groups(gates), gates.to_dict("records"), limits_of(gates), strict=True)
    for group, row, limits in rows:
        rule, name = _RULES[row["verdict"]], str(row["gate"])
        seen = "nothing was measured"
        if not is_missing(row["estimate"]):
            ends = _ends(row, limits)
            seen = f"the estimate is {number(row['estimate'])}, with an interval of {ends}"
        message = (
            f"Gate {line(name)} {_VERBS[row['verdict']][0]} for {line(group)}. It requires "
            f"{line(row['requirement'])} of {line(row['metric'])}, and {seen}."
        )
        note = row.get("note")
        evidence = [("Note", line(note, 600))] if isinstance(note, str) and note else []
        if rule is not PASSED and row["metric"] == metric:
            for each in worst.get(group, [])[:10]:
                evidence.append((each.rule.title, f"{each.message} {each.gist}".rstrip()))
        found.append(Finding(rule, group, name, message, tuple(evidence), (name,)))
    return found


def _ends(row: Row, limits: Sequence[float]) -> str:
    """Such as "0.712 to 0.945", with more digits if an end would read as one of the `limits`."""
    ends = row["ci_low"], row["ci_high"]
    if set(map(number, set(ends) - set(limits))).isdisjoint(map(number, limits)):
        return " to ".join(map(number, ends))
    (digits,) = apart_from_limits([row], [Digits(3)], [limits])
    return " to ".join(map(digits, ends))


def gates_section(report: Report, max_rows: int) -> Iterator[Section]:
    if report.gates is not None:
        yield Section("Gates", [_gate_table(report.gates, max_rows)])


def _gate_table(gates: pd.DataFrame, max_rows: int) -> TextTable:
    """Those that have not passed come first, so that a cut table never hides one."""
    order = gates["verdict"].map({"fail": 0, "inconclusive": 1, "pass": 2}).astype(int)
    rows = reorder(gates, order.argsort(kind="stable").to_numpy()[:max_rows])
    groups, records = short_names(_groups(rows), 120), rows.to_dict("records")
    interval = interval_name(gates)
    wanted = [line(f"{row['metric']}: {row['requirement']}") for row in records]
    names = [line(name) for name in rows["gate"]]
    columns = [
        TextColumn("Verdict", list(rows["verdict"]), "verdict"),
        *([TextColumn("Gate", names)] if names != wanted else []),
        TextColumn("Model", groups),
        TextColumn("Requirement", [each.replace(">=", "≥").replace("<=", "≤") for each in wanted]),
        TextColumn(
            f"Estimate [{interval}]",
            [
                estimate_cell(row, quantity_in(row), limits)
                for row, limits in zip(records, limits_of(rows), strict=True)
            ],
            "number",
        ),
    ]
    for name, title in (("n_trials", "Trials"), ("n_missing", "Missing")):
        if name in rows and rows[name].fillna(0).any():
            columns.append(TextColumn(title, [count(n) for n in rows[name]], "number"))
    caption = (
        f"A gate passes only if its whole {interval} meets the requirement, with missing trials "
        "at their worst. An inconclusive gate has not passed."
    )
    labels = [TextColumn("Gate", names), TextColumn("Model", groups)]
    return TextTable(columns, caption, table_notes(notes_of(rows), labels, len(gates)), "gates")


def gate_headline(gates: pd.DataFrame) -> tuple[str, str]:
    """The sentence and its tone. A gate counts once for each model that it is about."""
    n = Counter(gates["verdict"])
    worst = next(verdict for verdict in _VERBS if n[verdict])
    if len(gates) == 1:
        text = f"The gate {_VERBS[worst][0]}"
    elif n[worst] == len(gates):
        text = f"All {len(gates):,} gate checks {_VERBS[worst][1]}"
    else:
        parts = [counted(n[verdict], *each) for verdict, each in _VERBS.items() if n[verdict]]
        text = f"Of {len(gates):,} gate checks, {listing(parts)}"
    return f"{'Passed' if worst == 'pass' else 'Not passed'}. {text}.", TONES[worst]
