"""Results at a glance, in a terminal and in a notebook."""

import html
import math
from collections import Counter
from typing import TYPE_CHECKING, Any

import pandas as pd

from evalframe._analysis.quantiles import quantiles
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import counted
from evalframe._records.text import printable
from evalframe._results.outcomes import COSTS

if TYPE_CHECKING:
    from evalframe._results.results import Results

_STOPPED = {
    "decided": "Stopped early, once its question was decided. The verdict holds at its "
    "confidence level; the intervals below need not.",
    "interrupt": "Interrupted: {left}.",
    "cost_cap": "Stopped at the cost cap: {left}.",
    "fault": "Stopped by a fault: {left}.",
}
_UNKNOWN = "-"
_MOST_MISSING = 2_000_000  # trials not run; each takes a row of memory in an estimate


def as_text(results: "Results") -> str:
    lines, table, caption = _overview(results)
    if table.empty:
        return "\n".join(lines)
    # Whichever of models and measures is fewer runs across, so that it fits a terminal.
    table = table.T if len(table) <= 4 else table
    shown = table.rename(index=printable, columns=printable).to_string()
    return "\n".join([*map(printable, lines), "", shown, "", caption])


def as_html(results: "Results") -> str:
    lines, table, caption = _overview(results)
    head = "<br>".join(map(html.escape, lines))
    body = "" if table.empty else f"{table.to_html(border=0)}<p><small>{caption}</small></p>"
    # The classes keep MathJax from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{head}</p>{body}</div>'


def _overview(results: "Results") -> tuple[list[str], pd.DataFrame, str]:
    study, trials = results._study, vars(results).get("trials", results._table.frame)
    statuses = Counter(trials["status"])
    counts = ", ".join(f"{n:,} {status}" for status, n in statuses.most_common())
    lines = [
        f"Results: {counted(len(trials), 'trial')} of {counted(len(study.models), 'model')} on "
        f"{counted(len(study.cases), 'case')}" + (f" ({counts})" if counts else "")
    ]
    if results.stopped:
        n = len(results._unrun)
        left = f"{counted(n, 'trial')} not run" if n else "scores or retries may be missing"
        lines.append(_STOPPED[results.stopped].format(left=left))
    for each in results.decisions:
        against = " against ".join(each.models)
        mark = "" if each.at_least is None else f" at least {each.at_least:g}"
        seen = counted(each.n_observations, "observation")
        lines.append(f"{against}, {each.value}{mark}: {each.verdict} after {seen}")
    if trials.empty or results._unrun.owed > _MOST_MISSING:
        return lines, pd.DataFrame(), ""

    results = results._figures([])
    columns: dict[str, dict[Any, str]] = {}
    for name in results._measures():
        if name not in COSTS and not results._rows(name).empty:
            rows = summary(results, name).to_dict("records")
            columns[name] = {row["model"]: _estimate(row) for row in rows}
    for name, label in (("latency_s", "latency"), ("ttft_s", "first token")):
        if trials[name].notna().any():
            timeouts = set(trials.loc[trials["status"] == "timeout", "model"])
            found = quantiles(results, name, q=(0.5, 0.9))
            columns[f"{label} P50 / P90"] = {
                model: " / ".join(_seconds(x) for x in group["estimate"])
                + (" (with timeouts)" if model in timeouts else "")
                for model, group in found.groupby("model", observed=True)
            }
    costs = trials.groupby("model")["cost_usd"].agg(["sum", "count", "size"])
    if costs["count"].any():
        columns["total cost"] = {
            model: f"{'' if known == size else '≥ '}${total:,.4f}" if known else _UNKNOWN
            for model, total, known, size in costs.itertuples()
        }
    if statuses["ok"] < len(trials):
        columns["unanswered"] = {
            model: ", ".join(f"{n:,} {s}" for s, n in Counter(group).items() if s != "ok") or "0"
            for model, group in trials.groupby("model")["status"]
        }
    table = pd.DataFrame(columns, index=list(study.models), dtype=object).fillna(_UNKNOWN)
    about = "this case run again" if len(study.cases) == 1 else "new cases like these"
    return lines, table, f"Means with 95% intervals for {about}. See ef.summary for more."


def _estimate(row: dict[Any, Any]) -> str:
    def number(value: float) -> str:
        return f"{value:,.2f}" if 0.1 <= abs(value) < 1e9 or value == 0 else f"{value:.2g}"

    text = _UNKNOWN if math.isnan(row["estimate"]) else number(row["estimate"])
    if not math.isnan(row["ci_low"]):
        text += f" [{number(row['ci_low'])}, {number(row['ci_high'])}]"
    return text + (f", {row['n_missing']:,} missing" if row["n_missing"] else "")


def _seconds(value: float) -> str:
    if math.isnan(value):
        return _UNKNOWN
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:,.2f} s"
