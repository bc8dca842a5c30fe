"""One finding for each model and case. An outage is neither a pass nor the model's failure."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.values import numbers
from evalframe._core.formatting import counted, is_missing, line, number
from evalframe._display.reports.findings import LEVELS, MOST_EVIDENCE, PASSED, Finding, Rule
from evalframe._display.reports.report import Report, statuses_of
from evalframe._results.outcomes import FAILED
from evalframe._store.rows import unpack_parts

FAILING = Rule(
    "case-failing",
    "Case fails",
    "The model passed no trial of this case.",
    "Read the reply and the metric's reason. Fix the prompt, tools or model, or the expectation.",
    "error",
    "failure",
)
ERRORED = Rule(
    "case-errored",
    "Case ends in errors",
    "The target raised an error or timed out on this case, and gave no answer that was scored.",
    "Fix the error that the target raised, or raise `timeout` if it only needs longer.",
    "error",
    "error",
)
FLAKY = Rule(
    "case-flaky",
    "Case is flaky",
    "The model passed some trials of this case and failed others.",
    "Compare a passing and a failing repetition. Make the instructions more definite, or lower "
    "the temperature.",
    "warning",
    "failure",
)
INCOMPLETE = Rule(
    "case-incomplete",
    "Case is incomplete",
    "No trial of this case failed, but some have no outcome, so it does not count as passed.",
    "Run the study again with the same store, which does only the missing work.",
    "note",
    "skipped",
)
NOT_RUN = Rule(
    "case-not-run",
    "Case was not run",
    "An outage or a stopped run left this case without an answer. That is not the model's fault.",
    INCOMPLETE.mitigation,
    "note",
    "skipped",
)
UNMARKED = Rule(
    "case-unmarked",
    "Case has no pass mark",
    "No metric with a pass mark applies to this case.",
    "Give a metric a `threshold`, or the case what the metric needs.",
    "none",
    "skipped",
)
RULES = (FAILING, ERRORED, FLAKY, INCOMPLETE, NOT_RUN, UNMARKED, PASSED)

# What became of a trial, and how to say so. A case's example is its first trial in this order.
_OUTCOMES = {
    "failed": "failed",
    "crashed": "ended in an error or timeout",
    "unscored": "had no score",
    "outage": "met an outage",
    "unrun": "did not run",
    "unmarked": "had no pass mark",
    "passed": "passed",
}


def findings_of(report: Report, *, with_evidence: bool = True) -> Sequence[Finding]:
    """Those of the run's suite if it has its own, and otherwise those of the cases."""
    own = report.main_suite.findings()
    return _case_findings(report, MOST_EVIDENCE if with_evidence else 0) if own is None else own


def _case_findings(report: Report, most_evidence: int) -> list[Finding]:
    """The gravest first, and among those the cases that failed most often."""
    rows = _rows(report)
    if rows.empty:
        return []
    groups = rows.groupby(["model", "case"], sort=False, dropna=False, observed=True)
    group, outcome = groups.ngroup().to_numpy(), rows["_outcome"].to_numpy()
    counts = np.zeros((groups.ngroups, len(_OUTCOMES)), dtype=int)
    np.add.at(counts, (group, outcome), 1)
    failed, crashed, unscored, outage, unrun, _, passed = counts.T
    total, bad = counts.sum(axis=1), failed + crashed
    conditions = [
        (failed > 0) & (passed == 0),
        (crashed > 0) & (passed == 0),
        bad > 0,
        (unscored > 0) | ((outage + unrun > 0) & (outage + unrun < total)),
        outage + unrun > 0,
        passed == 0,
    ]
    rule = np.select(conditions, range(len(conditions)), len(conditions))
    level = np.array([LEVELS.index(each.level) for each in RULES])[rule]
    order = np.lexsort((-bad / total, level))
    by_outcome = np.lexsort((outcome, group))
    starts = np.searchsorted(group[by_outcome], np.arange(groups.ngroups))
    examples = rows.iloc[by_outcome[starts[order]]]
    waited = np.nan_to_num(numbers(rows["latency_s"]), posinf=0) if "latency_s" in rows else None
    seconds = np.zeros(len(rule)) if waited is None else np.bincount(group, waited)

    detailed = examples[: min(most_evidence, np.count_nonzero(level < LEVELS.index("none")))]
    records = detailed.to_dict("records")
    keys = report.scrub.frame(examples[["model", "case"]])
    # A study may have a million findings, and has far fewer names and tallies.
    name, tally = cache(partial(line, limit=60)), cache(_tally)
    every, found = by_outcome.tolist(), []
    columns = (
        keys["model"],
        keys["case"],
        rule[order],
        starts[order],
        seconds[order],
        counts[order],
    )
    for place, cells in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        model, case, own_rule, start, took, own_counts = cells
        row = records[place] if place < len(records) else {}
        found.append(
            Finding(
                RULES[own_rule],
                str(model),
                str(case),
                f"{report.name_of(model)} on case {name(case)}: {tally(tuple(own_counts))}.",
                _evidence(report, row) if row else (),
                tuple(text for text in (row.get("query"), str(case)) if isinstance(text, str)),
                took,
                rows=_telling(every[start : start + sum(own_counts)], own_counts),
            )
        )
    return found


def _telling(rows: list[int], counts: list[int]) -> list[int]:
    """Of a case's trials in the order of `_OUTCOMES`, those that went wrong.

    One that passed comes second, to compare the first with.
    """
    *wrong, _, _, n_passed = counts
    found = rows[: sum(wrong)]
    if found and n_passed:
        found.insert(1, rows[-n_passed])
    return found


def _rows(report: Report) -> pd.DataFrame:
    """Every trial that was asked for, with its place in `_OUTCOMES`."""
    results = report.results
    rows = report.trials if results is None else results.trials
    if rows.empty and results is None:
        return rows
    status, passed, marked = statuses_of(rows), _passed(report, rows), np.ones(len(rows), bool)
    if results is not None:
        marked[results._tables.done.skips["passed"]] = False
    if passed is None:
        passed, marked = np.full(len(rows), np.nan), np.zeros(len(rows), bool)
    outcomes = {
        "outage": status == "unavailable",
        "crashed": status.isin(FAILED),
        "failed": passed == 0,
        "passed": passed == 1,
        "unscored": marked,
    }
    codes = {name: at for at, name in enumerate(_OUTCOMES)}
    outcome = np.select(
        list(outcomes.values()), [codes[name] for name in outcomes], codes["unmarked"]
    )
    rows = rows.assign(_outcome=outcome)
    if "case" not in rows:
        rows["case"] = [f"row {n}" for n in range(1, len(rows) + 1)]
    if results is None or not results._unrun:
        return rows
    # A run that stopped because its question was decided has left no work undone.
    keys = [key for key, reason in results._unrun.items() if reason != "decided"]
    unrun = pd.DataFrame(keys, columns=["model", "case", "repetition"]).assign(
        _outcome=codes["unrun"]
    )
    return pd.concat([rows, unrun], ignore_index=True) if keys else rows


def _passed(report: Report, rows: pd.DataFrame) -> Any:
    """1, 0 or NaN for each trial. None where a frame has nothing to pass or fail."""
    if report.results is not None:
        return numbers(rows["passed"])
    if report.value != "passed" and "passed" in report.measures:
        found = numbers(rows["passed"])
        return found if np.isin(found[~np.isnan(found)], (0, 1)).all() else None
    if not report.is_rate:
        return None
    found = numbers(rows[report.value])
    return found if report.sample.higher_is_better else 1 - found


def _tally(counts: Sequence[int]) -> str:
    seen = [(n, words) for n, words in zip(counts, _OUTCOMES.values(), strict=True) if n]
    if len(seen) == 1:
        n, words = seen[0]
        return f"the one trial {words}" if n == 1 else f"all {n:,} trials {words}"
    parts = ", ".join(f"{n:,} {words}" for n, words in seen)
    return f"of {counted(sum(counts), 'trial')}, {parts}"


def evidence_at(report: Report, row: int) -> tuple[tuple[str, str], ...]:
    """The evidence of the trial at this position of `report.trials`."""
    trials = report.trials if report.results is None else report.results.trials
    return _evidence(report, trials[row : row + 1].to_dict("records")[0])


def _evidence(report: Report, row: dict[Any, Any]) -> tuple[tuple[str, str], ...]:
    """One trial that shows the problem."""
    shown = {"query": "Query", "expected": "Expected", "response": "Reply", "error": "Error"}
    pairs = [
        (label, line(report.scrub.value(row[name], strictly=name == "error"), 300) or "(empty)")
        for name, label in shown.items()
        if not is_missing(row.get(name))
    ]
    pairs += _failed_scores(report, row)
    if pairs and not is_missing(row.get("repetition")):
        pairs.append(("Repetition", line(row["repetition"])))
    return tuple(pairs)


def _failed_scores(report: Report, row: dict[Any, Any]) -> list[tuple[str, str]]:
    """Each metric that failed a trial or gave it no score, with its reason."""
    if report.results is None:
        return []
    study = report.results._tables.study
    trial = study.trials.get((row["model"], row["case"], row["repetition"]))
    if trial is None:
        return []
    pairs = []
    for metric, scores in study.scores.items():
        score = scores.get(trial.id)
        if score is None:
            continue
        if score.status == "error":
            result = "No score."
        elif score.passed is not None and not score.passed:
            result = f"Scored {number(score.value)}."
        else:
            continue
        reasons = (part.reason for part in unpack_parts(score) if part.reason and not part.passed)
        reason = report.scrub.strictly(next(reasons, ""))
        pairs.append((line(metric, 60), line(f"{result} {reason}", 300)))
    return pairs
