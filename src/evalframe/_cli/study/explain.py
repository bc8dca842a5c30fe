"""Why gates did not pass: their intervals, and the cases that hold them back."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any

import pandas as pd

from evalframe._analysis.arguments import listed
from evalframe._analysis.reading import frame_of
from evalframe._analysis.tables import keep_notes, reorder
from evalframe._cli.study.gates import Data, Gate
from evalframe._cli.terminal import format_table, format_value, one_line
from evalframe._core.formatting import count, counted, is_missing, out_of
from evalframe._results import Results

_MOST_GROUPS, _MOST_CASES, _MOST_SCORES = 5, 5, 3
_ORDER = {"fail": 0, "inconclusive": 1, "pass": 2}
_STOPPED = {
    "decided": "The run ended once its question was decided, and any interval allows for that.",
    "interrupt": "The run was interrupted before its end.",
    "cost_cap": "The run stopped at its cost cap.",
    "fault": "A fault stopped the run before its end.",
}

Group = Mapping[Any, Any]  # a value for each of some columns


def describe_ending(data: Data) -> list[str]:
    """Lines that say why a run ended early, and what its `stop` rule decided."""
    if not isinstance(data, Results):
        return []
    lines = [_STOPPED[data.stopped]] if data.stopped else []
    if data._race:
        lines += [one_line(sentence, 500) for sentence in data._race.sentences()]
    for each in data._decisions:
        limit = "" if each.at_least is None else f" at least {each.at_least:g}"
        question = f"{' against '.join(each.models)}, {each.value}{limit}"
        lines.append(f"{one_line(question, 200)}: {each.verdict}, n = {count(each.n_observations)}")
    return lines


def explain_gates(data: Data, gates: Mapping[str, Gate], rows: pd.DataFrame) -> str:
    """The gates' table, then the worst cases of the rows that did not pass."""
    # Those come first, so that a long table never hides one.
    rows = reorder(rows, rows["verdict"].map(_ORDER).argsort(kind="stable"))
    gates = {name: gate.with_baseline(data) for name, gate in gates.items()}
    verdict_last = rows[[*rows.columns.drop("verdict"), "verdict"]]  # so that a line ends in it
    parts = [format_table(keep_notes(verdict_last, rows), "n_trials", "bound_low")]
    if isinstance(data, Results):
        for row in rows[rows["verdict"] != "pass"].head(_MOST_GROUPS).to_dict("records"):
            parts.append("\n".join(_explain_row(data, gates[row["gate"]], row)))
    return "\n\n".join(parts)


def _explain_row(results: Results, gate: Gate, row: Mapping[Any, Any]) -> Iterator[str]:
    by = listed(gate.keywords.get("by", "model"))
    if _earlier_run(gate) is not None:
        by = list(dict.fromkeys(["model", *by]))
    elif _has_baseline(gate):
        by = by or ["model"]
    group = {name: row[name] for name in by}
    about = " / ".join(one_line(each) for each in group.values()) or "all trials"
    verb = "fails" if row["verdict"] == "fail" else "is inconclusive"
    yield f"Gate {one_line(row['gate'])} {verb} for {about}."

    trials = _select(results.trials, group)
    if _has_baseline(gate):
        shortfalls = _behind_baseline(results, gate, group, trials)
    else:
        shortfalls = _past_limits(gate, trials)
    yield from _worst_cases(results, gate, trials, shortfalls)
    if row["n_missing"]:
        example = _example_of_missing(results, trials[trials[gate.value].isna()])
        yield f"  Trials with no value: {count(row['n_missing'])}.{example}"
    elif not shortfalls.any() and row["n_trials"] and not results.stopped:
        yield "  No case falls short, but there are too few to show that the requirement is met."


def _has_baseline(gate: Gate) -> bool:
    return gate.keywords.get("baseline") is not None


def _earlier_run(gate: Gate) -> pd.DataFrame | None:
    """The trials of the gate's baseline, if that is a run."""
    baseline = gate.keywords.get("baseline")
    return frame_of(baseline) if isinstance(baseline, Results | pd.DataFrame) else None


def _select(rows: pd.DataFrame, group: Group) -> pd.DataFrame:
    for name, label in group.items():
        rows = rows[rows[name].isna() if pd.isna(label) else rows[name].isin([label])]
    return rows


def _past_limits(gate: Gate, trials: pd.DataFrame) -> "pd.Series[float]":
    """How far each trial lies outside the gate's limits."""
    values = trials[gate.value].astype(float)
    low, high = gate.keywords.get("at_least"), gate.keywords.get("at_most")
    inside = values.clip(-inf if low is None else low, inf if high is None else high)
    return (values - inside).abs().fillna(0)


def _behind_baseline(
    results: Results, gate: Gate, group: Group, trials: pd.DataFrame
) -> "pd.Series[float]":
    """How far each trial lies behind the baseline's mean, in the cases that are behind it."""
    theirs = _earlier_run(gate)
    if theirs is None:
        model = "model" if "model" in group else next(iter(group))
        theirs = _select(results.trials, {**group, model: gate.keywords["baseline"]})
    elif "model" in theirs and theirs["model"].nunique() > 1:
        theirs = _select(theirs, {"model": group["model"]})
    means = theirs[gate.value].astype(float).groupby(theirs["case"]).mean()
    lost = trials["case"].map(means).astype(float) - trials[gate.value].astype(float)
    measure = results._measures().get(gate.value)
    if not gate.keywords.get("higher_is_better", measure is None or measure.higher_is_better):
        lost = -lost
    is_behind = lost.groupby(trials["case"]).transform("mean") > 1e-12
    return lost.clip(lower=0).where(is_behind, 0).fillna(0)


def _worst_cases(
    results: Results, gate: Gate, trials: pd.DataFrame, shortfalls: "pd.Series[float]"
) -> Iterator[str]:
    if gate.value == "passed":
        verb = "failed"
    else:
        verb = "did worse" if _has_baseline(gate) else "missed the limit"
    by_case = shortfalls.groupby(trials["case"], sort=False)
    totals = by_case.sum()
    worst = totals[totals > 0].sort_values(ascending=False, kind="stable")
    for case in worst.index[:_MOST_CASES]:
        own = by_case.get_group(case)
        yield f"  case {one_line(case)}: {out_of((own > 0).sum(), len(own), 'trial')} {verb}"
        worst_trial = trials.loc[own.index].iloc[own.argmax()]
        for name, text in _trial_fields(results, worst_trial, gate.value):
            yield f"    {name}: {text}"
    if len(worst) > _MOST_CASES:
        yield f"  and {counted(len(worst) - _MOST_CASES, 'more case')}."


def _trial_fields(results: Results, trial: Any, value: str) -> Iterator[tuple[str, str]]:
    """What was asked and answered, and the reasons for the scores at fault."""
    for name in ("query", "expected", "response", "error"):
        is_unknown = name == "query" and not trial[name]  # as in a table of scores alone
        if not is_missing(trial[name]) and not is_unknown:
            yield name, one_line(trial[name], 160) or "(empty)"
    if value != "passed":
        yield one_line(value), format_value(trial[value], value)
    if trial["status"] != "ok":
        return
    key = {name: trial[name] for name in ("model", "case", "repetition")}
    scores = _select(results.scores, key)
    at_fault = scores["passed"].isin([False]) if value == "passed" else scores["metric"] == value
    for score in scores[at_fault].head(_MOST_SCORES).to_dict("records"):
        if isinstance(score["reason"], str) and score["reason"]:
            yield one_line(score["metric"]), one_line(score["reason"], 160)
        elif value == "passed":
            yield one_line(score["metric"]), format_value(score["score"], score["metric"])


def _example_of_missing(results: Results, missing: pd.DataFrame) -> str:
    scores = results.scores.merge(missing[["model", "case", "repetition"]])
    causes = [*missing["error"].dropna(), *scores["reason"][scores["status"] == "error"]]
    return f" For example: {one_line(causes[0], 200)}" if causes else ""
