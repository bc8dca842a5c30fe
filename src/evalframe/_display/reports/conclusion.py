"""The result in plain words, which never claim more than the tables do."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from evalframe._analysis.reading import suite_caveats
from evalframe._analysis.reliability import pass_k
from evalframe._analysis.stops import early_stops
from evalframe._core import Decision
from evalframe._core.formatting import (
    counted,
    is_missing,
    level,
    line,
    listing,
    percent,
    seconds,
    unit_cost,
)
from evalframe._core.wording import ESTIMANDS
from evalframe._display.reports.document import Conclusion
from evalframe._display.reports.gates import gate_headline
from evalframe._display.reports.report import Report
from evalframe._results.outcomes import FAILED

_STOPS = {
    "interrupt": "The run was interrupted",
    "cost_cap": "The run stopped at its cost cap",
    "fault": "A fault stopped the run",
}
_MOST_DECISIONS = 10
MOST_MODELS_DESCRIBED = 4  # with a sentence each


def conclusion_of(report: Report) -> Conclusion:
    """Gates lead it, if there are any."""
    own = report.main_suite.conclusion()
    if report.statuses.empty:
        sentences = ["No trial has run, so there is no result."]
    elif own is not None:
        sentences = [own.headline, *own.details, *_decisions(report)]
    else:
        sentences = _result(report)
    caveats = [
        *_history(report),
        *_stop(report),
        *(_caveats(report) if own is None else own.caveats),
    ]
    if report.gates is None:
        return Conclusion(sentences[0], sentences[1:], caveats)
    headline, tone = gate_headline(report.gates)
    return Conclusion(headline, sentences, caveats, tone)


def _result(report: Report) -> list[str]:
    """The headline, and what else there is to say."""
    if (report.statuses != "ok").all():
        return ["No trial gave an answer, so this study says nothing about the answers' quality."]
    if not report.has_values:
        return [f"No trial has a value of {line(report.value)}, so there is no result."]
    decisions = _decisions(report)
    if report.results is not None and early_stops(report.results):
        # The question that stopped the run is the one that the report answers.
        return decisions or ["The run stopped early, so its intervals name no winner."]
    if not report.is_ranked:
        return [*_unranked(report), *decisions]
    rows = report.leaderboard.to_dict("records")
    return [
        *_standing(report, rows),
        *decisions,
        *_steadiness(report, rows),
        *_resources(report, rows),
    ]


def _unranked(report: Report) -> list[str]:
    """For a suite that names no winner, and has no conclusion of its own."""
    rows = report.summary[report.summary["metric"] == report.value]
    sentences = [
        f"The {report.label} of {report.name_of(row['model'])} is {_estimate(report, row)}."
        for row in rows[:MOST_MODELS_DESCRIBED].to_dict("records")
    ]
    if len(rows) == 1:
        return sentences
    low, high = (report.format_value(x) for x in rows["estimate"].agg(["min", "max"]))
    ends = f"is {low}" if low == high else f"runs from {low} to {high}"
    headline = f"Among the {len(rows):,} models, the observed {report.label} {ends}."
    return [headline, *sentences] if len(rows) <= MOST_MODELS_DESCRIBED else [headline]


def _standing(report: Report, rows: list[dict[Any, Any]]) -> list[str]:
    top, label = rows[0], report.label
    name, estimate = report.name_of(top["model"]), _estimate(report, top)
    if is_missing(top["estimate"]):
        return ["No winner: no model has an estimate, so they can't be ranked."]
    if len(rows) == 1:
        of = "" if top["model"] == "all trials" else f" of {name}"
        return [f"The {label}{of} is {estimate}."]
    if top["winner"]:
        return [
            f"{name} has the best {label} of the {len(rows)} models.",
            f"Its {label} is {estimate}, and it beats each other model by more than chance "
            f"explains. Next is {report.name_of(rows[1]['model'])}, at "
            f"{_estimate(report, rows[1])}.",
        ]
    tied = [row["model"] for row in rows if not is_missing(row["rank"]) and row["rank"] == 1]
    contenders = [
        row["model"] for row in rows if is_missing(row["rank_low"]) or row["rank_low"] == 1
    ]
    lead = f"{name} has the best estimate, {estimate}."
    if len(tied) > 1:
        best = report.format_value(top["estimate"])
        lead = f"{_listing(report, tied)} share the best estimate, {best}."
    if len(contenders) > 1:
        who = "them" if len(contenders) == len(rows) else _listing(report, contenders)
        lead += f" Any of {who} could be the best, which does not mean that they are equal."
    return [
        f"No winner: the data does not show that one of the {len(rows)} models has the best "
        f"{label}.",
        lead,
    ]


def _listing(report: Report, models: Iterable[Any]) -> str:
    return listing(map(report.name_of, models))


def _estimate(report: Report, row: dict[Any, Any]) -> str:
    if is_missing(row["estimate"]):
        return "an unknown value"
    show, summary = report.format_value, report.summary
    own = summary[(summary["metric"] == report.value) & (summary["model"] == row["model"])]
    text = ("at least " if own["censored"].any() else "") + show(row["estimate"])
    if row["n_missing"]:
        text += f" among the {counted(row['n_trials'], 'trial')} with a value"
    if is_missing(row["ci_low"]):
        return f"{text} (too little data for an interval)"
    return f"{text} ({report.level} interval {show(row['ci_low'])} to {show(row['ci_high'])})"


def _decisions(report: Report) -> list[str]:
    if report.results is None:
        return []
    if race := report.results._race:
        return list(map(report.scrub.text, race.sentences()))
    decisions = report.results._decisions
    return [report.scrub.text(_decision(report, each)) for each in decisions[:_MOST_DECISIONS]]


def _decision(report: Report, made: Decision) -> str:
    first, value = report.name_of(made.models[0]), line(made.value)
    if made.at_least is None:
        other = report.name_of(made.models[-1])
        claim = f"{first} is {made.verdict} than {other} on {value}"
        question = f"which of {first} and {other} is better on {value}"
    else:
        verb = "reaches" if made.verdict == "pass" else "falls short of"
        claim = f"{first} {verb} {made.at_least:g} on {value}"
        question = f"whether {first} reaches {made.at_least:g} on {value}"
    seen = counted(made.n_observations, "case" if made.over == "cases" else "round")
    if made.verdict == "inconclusive":
        return f"After {seen}, the stopping rule had not decided {question}."
    return f"{claim}, decided after {seen} with {level(made.confidence_level)} confidence."


def _steadiness(report: Report, rows: list[dict[Any, Any]]) -> list[str]:
    top, k = rows[0], rows[0]["k"]
    if (
        is_missing(top["pass_all"])
        or k < 2
        or not (report.is_rate and report.sample.higher_is_better)
    ):
        return []
    found = report.scrub.frame(pass_k(report.data, report.value, int(k), **report.keywords_for_any))
    own = found[(found["metric"] == "pass^k") & (found["model"] == top["model"])]
    name = "it" if len(rows) == 1 else report.name_of(top["model"])
    return [
        f"The chance that {name} passes a case {k} times out of {k} is {percent(row['estimate'])} "
        f"({report.level} interval {percent(row['ci_low'])} to {percent(row['ci_high'])})."
        for row in own.dropna(subset="ci_low").to_dict("records")
    ]


def _resources(report: Report, rows: list[dict[Any, Any]]) -> list[str]:
    """Ranges alone: to call one model the fastest or cheapest would take a test of its own."""
    sentences = []
    for name, what, write in (
        ("latency_p90_s", "P90 latency", seconds),
        ("cost_usd", "cost per trial", unit_cost),
    ):
        known = sorted(
            (row[name], report.name_of(row["model"])) for row in rows if not is_missing(row[name])
        )
        if not known:
            continue
        (low, least), (high, most) = known[0], known[-1]
        if write(low) == write(high):
            whose = "" if len(known) == len(rows) else f" for {listing([n for _, n in known])}"
            sentences.append(f"The observed {what} is {write(low)}{whose}.")
        else:
            sentences.append(
                f"The observed {what} runs from {write(low)} ({least}) to {write(high)} ({most})."
            )
    return [" ".join(sentences)] if sentences else []


def _history(report: Report) -> Iterator[str]:
    if report.history is None:
        return
    yield "These figures are of each model's latest run. The history has the earlier ones."
    if report.trend is not None and len(alarms := report.trend[report.trend["alarm"]]):
        last = alarms.drop_duplicates("model", keep="last")[["model", "run"]].to_numpy()
        where = listing(f"{report.name_of(model)} in run {line(run, 20)}" for model, run in last)
        yield f"The {report.label} drifted for the worse, with an alarm for {where}."


def _stop(report: Report) -> list[str]:
    """The caveat on a run that was stopped."""
    results = report.results
    if results is None or not results.stopped:
        return []
    if results.stopped == "decided":
        return [
            "The results so far decided which trials were run. That can bias the estimates. "
            "The intervals allow for it, and are left out where none would hold."
        ]
    unrun = counted(len(results._unrun), "trial has", "trials have")
    left = f"{unrun} not run" if results._unrun else "some scores or retries may be missing"
    return [f"{_STOPS[results.stopped]}, and {left}."]


def _caveats(report: Report) -> Iterator[str]:
    results = report.results
    for note in suite_caveats(report.data, report.value):
        yield report.scrub.text(note.text)
    yield from _faults(report)
    if results is not None and len(skipped := report.scrub.frame(results._skipped())):
        yield (
            f"{counted(skipped['case'].nunique(), 'case')} could not be put to "
            f"{_listing(report, skipped['model'].unique())}. {line(skipped['reason'].iloc[0], 300)}"
        )
    for suite in report.suites:
        yield from suite.caveats()
    if not report.has_values:
        if results is not None and (results.scores["status"] == "error").any():
            yield "A metric or judge gave no score, which is not the model's failure."
        return
    yield from _gaps(report)
    yield from _lapses(report)
    board = report.leaderboard
    if report.sample.one_case.all():
        yield "There is only one case, so the result says nothing about other cases."
    elif (board["over"] == "repetitions").all():
        yield f"The intervals are for {ESTIMANDS['repetitions']}, not for new ones."
    if report.named_value is None and not report.suites and not report.is_rate:
        yield f"Nothing here has a pass mark, so the headline is the {report.label}."
    unpriced = list(board.loc[board["cost_usd"].isna(), "model"])
    if unpriced and (results is not None or "cost_usd" in report.trials):
        whose = "" if len(unpriced) == len(board) else f" of {_listing(report, unpriced)}"
        yield f"The cost{whose} is unknown, which does not mean free."


def _faults(report: Report) -> list[str]:
    n, total, sentences = Counter(report.statuses), len(report.statuses), []
    if crashed := sum(n[status] for status in FAILED):
        how = " or ".join(w for s, w in zip(FAILED, ("an error", "a timeout"), strict=True) if n[s])
        ours = ", which counts as a failure" if report.results is not None else ""
        sentences.append(f"{crashed:,} of {counted(total, 'trial')} ended in {how}{ours}.")
    if n["unavailable"]:
        ours = (
            ", which counts as neither a pass nor a failure" if report.results is not None else ""
        )
        sentences.append(f"{n['unavailable']:,} of {counted(total, 'trial')} met an outage{ours}.")
    if n["timeout"] and "latency_s" in report.trials:
        sentences.append("A timeout took at least its limit, so the true times may be longer.")
    return sentences


def _lapses(report: Report) -> list[str]:
    if not (n := report.sample.n_doubtful.sum()):
        return []
    rows = report.summary[report.summary["metric"] == report.value]
    return [
        f"A lapse of the simulated user may have decided {counted(n, 'trial')}. Allowing for that, "
        f"{_widest_bounds(report, rows, len(rows))}."
    ]


def _gaps(report: Report) -> list[str]:
    rows = report.summary[report.summary["metric"] == report.value]
    gaps = rows[rows["n_missing"] > 0]
    if gaps.empty:
        return []
    lost, total = gaps["n_missing"].sum(), (rows["n_missing"] + rows["n_trials"]).sum()
    text = f"Of {counted(total, 'trial')}, {counted(lost, 'has', 'have')} no value"
    if not report.sample.bounded:
        return [f"{text}, and the estimates leave those out."]
    return [f"{text}. Counting them, {_widest_bounds(report, gaps, len(rows))}."]


def _widest_bounds(report: Report, rows: pd.DataFrame, n_models: int) -> str:
    widest = rows.iloc[(rows["bound_high"] - rows["bound_low"]).fillna(0).argmax()]
    low, high = report.format_value(widest["bound_low"]), report.format_value(widest["bound_high"])
    of = f" of {report.name_of(widest['model'])}" if n_models > 1 else ""
    return f"the {report.label}{of} could be anywhere from {low} to {high}"
