"""Across repetitions: the routes that workflows took, and how each executor did."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Over, column, listed
from evalframe._analysis.keys import has_several_runs, read_keys
from evalframe._analysis.quantiles import quantiles
from evalframe._analysis.reading import unit_of
from evalframe._analysis.stops import caveats_by_group, stop_caveats
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import RowNotes, notes_of, records_level, table
from evalframe._core import Span, Trial
from evalframe._core.evaluated import Recorded

_ESTIMATE = ["estimate", "ci_low", "ci_high"]
_COLUMNS = [*_ESTIMATE, "n_cases", "n_trials", "n_missing", "over", "method"]
_LABEL, _VALUE = "_label", "_value_s"  # the suffix has `quantiles` heed timeouts
_ROWS_AT_ONCE = 1_000_000


@records_level
def paths(
    results: Recorded,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate how often a workflow takes each path.

    Parameters
    ----------
    results
        The `Results` of a run that has a `workflow` among its targets.
    by, case, over
        As in `summary`.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per group and path that it took, the most common first: ``path, estimate, ci_low,
        ci_high, n_cases, n_trials, n_missing, over, method, note``. A path reads like
        ``plan → (search + recall) → review[draft → check]``, with parallel steps in parentheses,
        a nested workflow in brackets and ``|`` between turns. One that a failure cut short
        ends in ``(error)`` or ``(timeout)``. Outages are missing.

    See Also
    --------
    edges : Single edges.
    steps : Single executors.
    evalframe.plot.workflow : The graph, with these figures on it.

    Examples
    --------
    >>> import evalframe as ef
    >>> from agent_framework import WorkflowBuilder, WorkflowContext, executor
    >>> @executor
    ... async def draft(text: str, ctx: WorkflowContext[str]):
    ...     await ctx.send_message(text)
    >>> @executor
    ... async def review(text: str, ctx: WorkflowContext[str, str]):
    ...     await ctx.yield_output(text)
    >>> def build():
    ...     return WorkflowBuilder(start_executor=draft).add_edge(draft, review).build()
    >>> results = ef.run(ef.workflow(build), ["Hello"], repetitions=2, progress=False)
    >>> ef.paths(results)[["path", "estimate"]]
                 path  estimate
    0  draft → review       1.0
    """
    trials = _WorkflowTrials(results, by, case, over, confidence_level)
    taken = pd.Series(trials.each(_path), dtype=object)
    codes, names = pd.factorize(taken, sort=True)
    known = np.where(codes < 0, np.nan, 0.0)
    found = trials.shares(
        len(names), lambda label: trials.frame.assign(**{_VALUE: known + (codes == label)})
    )
    found = found[found["estimate"] > 0].sort_values("estimate", ascending=False, kind="stable")
    return trials.labelled(found, pd.DataFrame({"path": list(names)}))


@records_level
def edges(
    results: Recorded,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the share of trials that take each edge of a workflow at least once.

    Parameters
    ----------
    results
        The `Results` of a run that has a `workflow` among its targets.
    by, case, over
        As in `summary`.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per group and edge of the graph, taken or not: ``source, target, kind, condition,
        parent, estimate, ci_low, ci_high, n_cases, n_trials, n_missing, over, method, note``.
        ``kind`` is ``direct``, ``condition``, ``switch``, ``selection``, ``fan_out``,
        ``fan_in``, ``handoff`` or ``group_chat``. ``parent`` is the executor that runs a nested
        workflow. Outages are missing.

    See Also
    --------
    paths : Whole routes.
    steps : Single executors.
    evalframe.plot.workflow : The graph, with these figures on it.

    Examples
    --------
    >>> import evalframe as ef
    >>> from agent_framework import WorkflowBuilder, WorkflowContext, executor
    >>> @executor
    ... async def draft(text: str, ctx: WorkflowContext[str]):
    ...     await ctx.send_message(text)
    >>> @executor
    ... async def review(text: str, ctx: WorkflowContext[str, str]):
    ...     await ctx.yield_output(text)
    >>> def build():
    ...     return WorkflowBuilder(start_executor=draft).add_edge(draft, review).build()
    >>> results = ef.run(ef.workflow(build), ["Hello"], repetitions=2, progress=False)
    >>> ef.edges(results)[["source", "target", "estimate"]]
      source  target  estimate
    0  draft  review       1.0
    """
    trials = _WorkflowTrials(results, by, case, over, confidence_level)
    hops = trials.each(lambda trial: {tuple(hop) for turn in trial.turns for hop in turn["edges"]})
    labels, models = trials.parts("edges", ("source", "target"))

    def rows(label: int) -> pd.DataFrame:
        edge = labels[label]["source"], labels[label]["target"]
        return trials.of(models[label], [None if each is None else edge in each for each in hops])

    names = ["source", "target", "kind", "condition", "parent"]
    return trials.labelled(trials.shares(len(labels), rows), pd.DataFrame(labels, columns=names))


@records_level
def steps(
    results: Recorded,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate how often each executor of a workflow runs and fails, and how slow it can be.

    Parameters
    ----------
    results
        The `Results` of a run that has a `workflow` among its targets.
    by, case, over
        As in `summary`.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        Rows per group and executor: ``executor, kind, parent, entry, exit, metric, estimate,
        ci_low, ci_high, n_cases, n_trials, n_missing, over, method, note``. ``metric`` is

        - ``reached``: the share of trials in which it ran;
        - ``failed``: the share of those in which it raised, or was running at a timeout;
        - ``latency_p90_s``: the 90th percentile of its time in a trial, summed over a loop's
          rounds. A timeout counts as "at least so long", and its errors are left out.

        Outages are missing, and so is a step that was cancelled because another failed.

    See Also
    --------
    paths : Whole routes.
    edges : Single edges.
    evalframe.plot.workflow : The graph, with these figures on it.

    Examples
    --------
    >>> import evalframe as ef
    >>> from agent_framework import WorkflowBuilder, WorkflowContext, executor
    >>> @executor
    ... async def draft(text: str, ctx: WorkflowContext[str]):
    ...     await ctx.send_message(text)
    >>> @executor
    ... async def review(text: str, ctx: WorkflowContext[str, str]):
    ...     await ctx.yield_output(text)
    >>> def build():
    ...     return WorkflowBuilder(start_executor=draft).add_edge(draft, review).build()
    >>> results = ef.run(ef.workflow(build), ["Hello"], repetitions=2, progress=False)
    >>> ef.steps(results).query("metric == 'reached'")[["executor", "estimate"]]
      executor  estimate
    0    draft       1.0
    3   review       1.0
    """
    trials = _WorkflowTrials(results, by, case, over, confidence_level)
    visits = trials.each(_visits)
    labels, models = trials.parts("nodes", ("id",))

    def reached(label: int) -> pd.DataFrame:
        name = labels[label]["id"]
        return trials.of(models[label], [None if each is None else name in each for each in visits])

    def visited(field: str, label: int) -> pd.DataFrame:
        own = [each and each.get(labels[label]["id"]) for each in visits]
        ran = np.array([bool(visit) for visit in own], dtype=bool)
        values = np.array([getattr(visit, field) for visit in own if visit], dtype=float)
        status = [visit.status for visit in own if visit] if field == "seconds" else "ok"
        return trials.frame[ran].assign(**{_VALUE: values, "status": status})

    p90 = partial(quantiles, q=0.9)
    measured = {
        "reached": trials.shares(len(labels), reached),
        "failed": trials.shares(len(labels), partial(visited, "failed")),
        "latency_p90_s": trials.estimates(p90, len(labels), partial(visited, "seconds")),
    }
    tables = [found.assign(_metric=name) for name, found in measured.items() if len(found)]
    found = pd.concat(tables, ignore_index=True).sort_values(_LABEL, kind="stable")
    nodes = pd.DataFrame(labels, columns=["id", "kind", "parent", "entry", "exit"])
    return trials.labelled(found, nodes.rename(columns={"id": "executor"}))


def _path(trial: Trial) -> str:
    path = " | ".join(turn["path"] for turn in trial.turns)
    return path if trial.status == "ok" else f"{path} ({trial.status})".strip()


@dataclass(frozen=True, slots=True)
class _Visit:
    """What one executor did in one trial."""

    failed: bool | None
    seconds: float | None
    status: str = "ok"


def _visits(trial: Trial) -> dict[str | None, _Visit]:
    spans: dict[str | None, list[Span]] = defaultdict(list)
    for span in trial.spans:
        if span.kind == "step":
            spans[span.name].append(span)
    return {name: _visit(own, trial) for name, own in spans.items()}


def _visit(spans: list[Span], trial: Trial) -> _Visit:
    cut = any(span.end_s is None for span in spans)
    if any(span.error and span.end_s is not None for span in spans):
        return _Visit(True, None)
    if cut and trial.status != "timeout":
        return _Visit(None, None)
    ends = [trial.latency_s if span.end_s is None else span.end_s for span in spans]
    seconds = sum((end or 0) - (span.start_s or 0) for span, end in zip(spans, ends, strict=True))
    return _Visit(cut, max(seconds, 0), "timeout" if cut else "ok")


class _WorkflowTrials:
    """The trials of the workflows in a study, and the keywords that estimates share."""

    def __init__(self, results: Recorded, by: By, case: str | None, over: Over, level: float):
        if not hasattr(results, "_each_trial"):
            raise TypeError(
                f"`results` must be the Results of a run, got {type(results).__name__}. "
                "A frame of trials doesn't hold a workflow's steps; ef.load(path) reads a store."
            )
        models = results.provenance["models"]
        self.graphs = {name: info["graph"] for name, info in models.items() if "graph" in info}
        rows = results._rows("latency_s")
        rows = rows[rows["model"].isin(list(self.graphs))].reset_index(drop=True)
        if rows.empty:
            raise ValueError(
                f"These results have no trial of a workflow; their models are {list(models)}. "
                "Run one with ef.run(ef.workflow(factory), cases)."
            )
        self.results, self.by = results, list(dict.fromkeys(listed(by)))
        self.is_history = has_several_runs(rows)
        if self.is_history and "run" not in self.by:
            self.by.append("run")
        self.keywords: dict[str, Any] = {"case": case, "over": over, "confidence_level": level}
        runs = rows["run"] if self.is_history else repeat(None)
        self.keys = list(zip(runs, rows["model"], rows["case"], rows["repetition"], strict=False))
        named = dict.fromkeys(self.by, "by") | ({} if case is None else {case: "case"})
        self.frame = pd.DataFrame(
            {name: column(rows, name, argument) for name, argument in named.items()}, rows.index
        )
        if case == "case" and case not in self.by:
            units = read_keys(rows, None, case, given_order=True, unit=unit_of(results))
            self.frame[case] = units.case
        self.model = rows["model"]

    def each(self, read: Callable[[Trial], Any]) -> list[Any]:
        """`read` of each trial; None for an outage, or a trial that has not run."""
        found = {}
        runs = self.results.trials["run"] if self.is_history else repeat(None)
        for run, trial in zip(runs, self.results._each_trial(), strict=False):
            if trial.model in self.graphs and trial.status != "unavailable":
                # A turn that failed before the workflow started has reported nothing.
                trial.turns = [{"edges": [], "path": "", **turn} for turn in trial.turns]
                found[run, trial.model, trial.case, trial.repetition] = read(trial)
        return [found.get(key) for key in self.keys]

    def parts(self, kind: str, key: Sequence[str]) -> tuple[list[dict[str, Any]], list[list[str]]]:
        """The distinct nodes or edges of the graphs, and for each the models that have it."""
        models: dict[tuple[tuple[str, Any], ...], list[str]] = defaultdict(list)
        for name, graph in self.graphs.items():
            order = {node["id"]: at for at, node in reversed(list(enumerate(graph["nodes"])))}
            seen = set()
            for part in sorted(graph[kind], key=lambda part: [order[part[each]] for each in key]):
                # An id that nested workflows repeat is one executor here.
                if (ids := tuple(part[each] for each in key)) not in seen:
                    seen.add(ids)
                    models[tuple(part.items())].append(name)
        return [dict(part) for part in models], list(models.values())

    def of(self, models: list[str], values: list[bool | None]) -> pd.DataFrame:
        frame = self.frame.assign(**{_VALUE: np.array(values, dtype=float)})
        return frame[self.model.isin(models)]

    def shares(self, n_labels: int, rows: Callable[[int], pd.DataFrame]) -> pd.DataFrame:
        def share(frame: pd.DataFrame, value: str, **keywords: Any) -> pd.DataFrame:
            frame = frame.rename(columns={value: "_share"})
            return summary(frame, "_share", scale=(0, 1), kind="binary", **keywords)

        return self.estimates(share, n_labels, rows)

    def estimates(
        self,
        method: Callable[..., pd.DataFrame],
        n_labels: int,
        rows: Callable[[int], pd.DataFrame],
    ) -> pd.DataFrame:
        """`method` for each label and group, on the rows that `rows` gives for that label."""
        tables, batch = [], max(1, _ROWS_AT_ONCE // len(self.frame))
        for first in range(0, n_labels, batch):
            labels = range(first, min(first + batch, n_labels))
            frame = pd.concat([rows(at).assign(**{_LABEL: at}) for at in labels], ignore_index=True)
            if len(frame):
                found = method(frame, _VALUE, by=[*self.by, _LABEL], **self.keywords)
                # As cells, the notes stay with their rows through all that follows.
                tables.append(found.assign(note=pd.Series(notes_of(found), dtype=object)))
        if not tables:
            return pd.DataFrame(columns=[*self.by, _LABEL, *_COLUMNS, "note"])
        return pd.concat(tables, ignore_index=True).sort_values(_LABEL, kind="stable")

    def labelled(self, found: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
        """The final table, with its groups in the order of the trials."""

        def position(values: "pd.Series[Any]") -> Any:
            return pd.Index(self.frame[values.name].unique()).get_indexer(pd.Index(values))

        for name in reversed(self.by):
            found = found.sort_values(name, key=position, kind="stable")
        found = found.reset_index(drop=True)
        notes = caveats_by_group(tuple(stop_caveats(self.results)), found[self.by])
        notes.extend(RowNotes.of(found["note"]))
        own = labels.iloc[found[_LABEL].to_numpy(dtype=int)].reset_index(drop=True)
        own = own.assign(metric=found["_metric"]) if "_metric" in found else own
        columns = {str(name): each for name, each in (*own.items(), *found[_COLUMNS].items())}
        return table(found[self.by], {**columns, "note": notes})
