"""Results at a glance, in a terminal and in a notebook."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
from rich.cells import cell_len

from evalframe._analysis.quantiles import quantiles
from evalframe._analysis.reading import applied_counts
from evalframe._analysis.summary import summary
from evalframe._core import wording
from evalframe._core.formatting import (
    UNKNOWN,
    column_digits,
    counted,
    dollars,
    quantity_of,
    seconds,
    short_names,
)
from evalframe._core.suite import Suite, suites_in
from evalframe._core.trial import MEASURES
from evalframe._display import captions
from evalframe._display.fitting import GAP, WIDTH, width_of, wrapped
from evalframe._display.rendering import macros, text_table
from evalframe._display.reports.document import TextColumn
from evalframe._results.fields import ambiguous_counts
from evalframe._results.history import run_name
from evalframe._results.runs import reuse_in_words, trials_by_origin
from evalframe._results.spending import Spent, spending
from evalframe._store.runs import is_unfinished

if TYPE_CHECKING:
    from evalframe._results.results import Results

_STOPPED = {
    "decided": "Stopped early, once its question was decided. The verdict holds at its "
    "confidence level, and so does any interval below.",
    "interrupt": "Interrupted: {left}.",
    "cost_cap": "Stopped at the cost cap: {left}.",
    "fault": "Stopped by a fault: {left}.",
}
_MOST_MISSING = 2_000_000  # trials not run; each takes a row of memory in an estimate
_MOST_MODELS_ACROSS = 4
_MOST_RUNS = 20
_HTML_WIDTH = 80  # characters; a notebook beside its file browser is narrower than a terminal
_SHORTEST_NAME = 20
_LONGEST_NAME = 44  # of a model or a column

# A column's title, and its cell for each model that has one.
_Column = tuple[str, dict[Any, str]]


class _Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]  # each opens with its name


class _Overview(NamedTuple):
    lines: list[str]
    tables: list[_Table]  # none where nothing can be estimated
    caption: str


class _Run(NamedTuple):
    """What is shown of one run."""

    lines: list[str]
    rows: dict[str, dict[str, str]]  # for each model, best first, its cells by their titles
    sole_metric: str | None  # the title of the only metric that decides `passed`
    caption: str


def as_text(results: "Results") -> str:
    lines, tables, caption = _overview(results, WIDTH)
    parts = ["\n".join(map(_paragraph, lines))]
    parts += [text_table(header, rows, right=range(1, len(header))) for header, rows in tables]
    return "\n\n".join([*parts, _paragraph(caption)] if tables else parts)


def _paragraph(text: str) -> str:
    return "\n".join(wrapped(text))


def as_html(results: "Results") -> str:
    return str(macros("results.html").overview(*_overview(results, _HTML_WIDTH)))


def _overview(results: "Results", width: int) -> _Overview:
    parts = results._parts()
    runs = [_run(part) for part in parts[-_MOST_RUNS:]]
    if len(parts) == 1:
        lines, rows = runs[0].lines, runs[0].rows
    else:
        lines, rows = [*_history_lines(results)], {}
        for part, run in zip(parts[-_MOST_RUNS:], runs, strict=True):
            name = run_name(part._study)
            lines += [f"{name}: {line}" for line in run.lines[1:]]
            rows |= {f"{model} ({name})": cells for model, cells in run.rows.items()}
    titles = list(dict.fromkeys(title for cells in rows.values() for title in cells))
    if not titles:
        return _Overview(lines, [], "")
    sole = runs[-1].sole_metric
    if sole in titles and all(cells.get("passed") == cells.get(sole) for cells in rows.values()):
        titles = [sole, *(title for title in titles if title not in ("passed", sole))]
    caption = next(run.caption for run in runs[::-1] if run.caption)
    most = pd.get_option("display.max_rows") or len(rows)
    if len(parts) == 1 and len(rows) > most:
        caption = f"The first {most:,} of {len(rows):,} models. {caption}"
        rows = dict(list(rows.items())[:most])
    return _Overview(lines, _tables(rows, titles, width), caption)


def _tables(rows: dict[str, dict[str, str]], titles: list[str], width: int) -> list[_Table]:
    """One table if it fits the width, and otherwise several that each have some of the columns."""
    columns = [
        [heading, *(cells.get(title, UNKNOWN) for cells in rows.values())]
        for title, heading in zip(titles, short_names(titles, _LONGEST_NAME, cell_len), strict=True)
    ]
    widest = max(cell_len(cell) for column in columns for cell in column)
    room = max(min(width - widest - GAP, _LONGEST_NAME), _SHORTEST_NAME)
    names = ["", *short_names(rows, room, cell_len)]
    # A few models read better across, where they fit.
    if len(rows) <= _MOST_MODELS_ACROSS and _width(_Table(names, columns)) <= width:
        return [_Table(names, columns)]
    groups = [[names, columns[0]]]
    for column in columns[1:]:
        if _width(_of_columns([*groups[-1], column])) <= width:
            groups[-1].append(column)
        else:
            groups.append([names, column])
    return list(map(_of_columns, groups))


def _of_columns(columns: list[list[str]]) -> _Table:
    header, *rows = map(list, zip(*columns, strict=True))
    return _Table(header, rows)


def _width(table: _Table) -> int:
    columns = zip(table.header, *table.rows, strict=True)
    return width_of(TextColumn(title, cells, "number") for title, *cells in columns)


def _history_lines(results: "Results") -> Iterator[str]:
    n_runs = len(results._parts())
    shown = f", of which the last {_MOST_RUNS} are shown" if n_runs > _MOST_RUNS else ""
    yield f"Results: {counted(len(results), 'trial')} in {n_runs} runs{shown}"
    # The rows can't be added up, since a trial that is reused stands in several.
    if (costs := results.runs["cost_usd"]).sum():
        total = f"{'at least ' if costs.isna().any() else ''}{dollars(costs.sum())}"
        yield f"These runs spent {total}. A row also counts the trials that its run reused."


def _run(results: "Results") -> _Run:
    # The frame without its long texts, unless the user has already asked for the whole.
    results = results._figures([])
    study, trials = results._study, results.trials
    lines = list(_status_lines(results))
    if trials.empty or results._unrun.owed > _MOST_MISSING:
        return _Run(lines, {}, None, "")
    spent = spending(study, trials, results._tables.figures.trials["id"])
    if len(spent) > 1 and any(each.total_usd for each in spent.values()):
        lines.append(_spending_line(list(spent.values())))
    estimates = _estimates(results)
    columns = [
        *(_metric_column(results, name, table) for name, table in estimates.items()),
        *_time_columns(results),
        *_total_columns(results, spent),
    ]
    models = _best_first(results, estimates)
    rows = {
        model: {title: cells.get(model, UNKNOWN) for title, cells in columns} for model in models
    }
    measures, infos = results._measures(), results._tables.infos
    marked = [name for name in estimates if name in infos and infos[name].marked]
    sole = captions.metric_title(marked[0], measures[marked[0]]) if len(marked) == 1 else None
    is_sorted = len(models) > 1 and bool(estimates)
    return _Run(lines, rows, sole, _caption(results, is_sorted))


def _best_first(results: "Results", estimates: dict[str, pd.DataFrame]) -> list[str]:
    """By the first measure, and where that ties by the next. No value comes last."""
    measures = results._measures()
    merits = pd.DataFrame(index=list(results._study.models))
    for name, table in estimates.items():
        sign = 1 if measures[name].higher_is_better else -1
        # The order of a sum must not break a tie.
        merits[name] = sign * table.set_index("model")["estimate"].astype("float32")
    return list(merits.sort_values(list(estimates), ascending=False, kind="stable").index)


def _status_lines(results: "Results") -> Iterator[str]:
    study, statuses = results._study, Counter(results.trials["status"])
    size = (
        f"Results: {counted(statuses.total(), 'trial')} of {counted(len(study.models), 'model')} "
        f"on {counted(len(study.cases), 'case')}"
    )
    counts = ", ".join(f"{n:,} {status}" for status, n in statuses.most_common())
    yield f"{size} ({counts})" if counts else size
    reused, n_new = trials_by_origin(study, results._tables.figures.trials)
    if reused:
        yield f"Trials: {reuse_in_words(reused, n_new)}."
    if n_redone := results._n_redone():
        yield wording.REDONE(n=n_redone).text
    if study.left_out:
        yield study.left_out
    if results.stopped and any(map(is_unfinished, study.runs)):
        yield "Its run is unfinished: killed, or still going when the store was read or copied."
    if results.stopped:
        n = len(results._unrun)
        left = f"{counted(n, 'trial')} not run" if n else "scores or retries may be missing"
        yield _STOPPED[results.stopped].format(left=left)
    if skipped := Counter(model for model, _, _ in study.skipped()):
        listed = ", ".join(f"{n:,} for {model}" for model, n in skipped.items())
        yield f"Cases that don't apply, and were skipped: {listed}."
    answered = Counter(results.trials.loc[results.trials["status"] == "ok", "model"])
    for metric, by_model in ambiguous_counts(study, results._tables.figures.trials).items():
        listed = ", ".join(
            f"{n:,} of {answered[model]:,} replies of {model}" for model, n in by_model.items()
        )
        yield f"No marked answer, and several that {metric} could have read: {listed}."
    if results._race:
        yield from results._race.sentences()
    for each in results._decisions:
        against = " against ".join(each.models)
        mark = "" if each.at_least is None else f" at least {each.at_least:g}"
        seen = counted(each.n_observations, "observation")
        yield f"{against}, {each.value}{mark}: {each.verdict} after {seen}"


def _estimates(results: "Results") -> dict[str, pd.DataFrame]:
    """The summary of the pass rate and of each metric."""
    return {
        name: summary(results, name)
        for name in captions.in_display_order(results._measures())
        if (name not in MEASURES or name in results._study.metrics) and len(results._rows(name))
    }


def _metric_column(results: "Results", name: str, table: pd.DataFrame) -> _Column:
    measure, rows = results._measures()[name], table.to_dict("records")
    cells = {
        row["model"]: captions.with_missing(captions.estimate_text(row, digits), row)
        for row, digits in zip(rows, column_digits(rows, quantity_of(name)), strict=True)
    }
    for model, (n, total) in applied_counts(results, results._rows(name)).items():
        if n < total and model in cells and not measure.suite:
            cells[model] += f", applied to {n:,} of {total:,}"
    return captions.metric_title(name, measure), cells


def _time_columns(results: "Results") -> Iterator[_Column]:
    trials = results.trials
    timed_out = set(trials.loc[trials["status"] == "timeout", "model"])
    for name, title in (("latency_s", "latency"), ("ttft_s", "first token")):
        if trials[name].isna().all():
            continue
        cells = {}
        for model, rows in quantiles(results, name, q=(0.5, 0.9)).groupby("model", observed=True):
            cells[model] = " / ".join(map(seconds, rows["estimate"]))
            if model in timed_out:
                cells[model] += " (with timeouts)"
        yield f"{title} P50 / P90", cells


def _spending_line(spent: list[Spent]) -> str:
    at_least = "" if all(each.is_whole for each in spent) else "at least "
    parts = {
        "judges": sum(each.judges_usd for each in spent),
        "failed attempts": sum(each.failed_usd for each in spent),
        "the simulated user": sum(each.user_usd for each in spent),
    }
    named = ", ".join(f"{dollars(usd)} on {name}" for name, usd in parts.items() if usd)
    total = f"Spent {at_least}{dollars(sum(each.total_usd for each in spent))} in all"
    return f"{total}, with {named}." if named else f"{total}."


def _total_columns(results: "Results", spent: dict[str, Spent]) -> Iterator[_Column]:
    trials = results.trials
    totals = {
        model: dollars(each.total_usd) if each.is_whole else f"≥ {dollars(each.total_usd)}"
        for model, each in spent.items()
        if each.is_known
    }
    if totals:
        yield "total cost", totals
    if any(each.judges_usd for each in spent.values()):
        yield "of it, judges", {model: dollars(spent[model].judges_usd) for model in totals}
    if any(each.failed_usd for each in spent.values()):
        yield "of it, failed attempts", {m: dollars(spent[m].failed_usd) for m in totals}
    if any(each.user_usd for each in spent.values()):
        yield "of it, simulated user", {m: dollars(spent[m].user_usd) for m in totals}
    if any(each.user_s for each in spent.values()):
        yield "simulated user's time", {m: seconds(each.user_s) for m, each in spent.items()}
    retries = (trials["attempts"] - 1).clip(lower=0).groupby(trials["model"]).sum()
    if retries.any():
        yield "retries", {model: f"{n:,}" for model, n in retries.items()}
    if (trials["status"] != "ok").any():
        unanswered = {}
        for model, statuses in trials.groupby("model")["status"]:
            counts = Counter(statuses[statuses != "ok"])
            unanswered[model] = ", ".join(f"{n:,} {status}" for status, n in counts.items()) or "0"
        yield "unanswered", unanswered


def _caption(results: "Results", is_sorted: bool) -> str:
    measures = results._measures()
    suites = suites_in(measures)
    over = "repetitions" if len(results._study.cases) == 1 else "cases"
    sentences = [captions.means_caption(over, measures["latency_s"].unit)]
    if is_sorted:
        sentences.append("Sorted best first.")
    sentences += [suite.guidance for suite in suites if suite.guidance]
    sentences.append(f"See {suites[0].analysis if suites else Suite.analysis} for more.")
    return " ".join(sentences)
