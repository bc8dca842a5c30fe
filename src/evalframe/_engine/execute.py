"""From a checked study to Results: the store, the run's record, and how a run ends."""

import asyncio
import platform
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import perf_counter
from typing import Any

from evalframe._core import Metric, Part, RunStopped, warn
from evalframe._core.errors import describe, inform
from evalframe._core.formatting import counted, dollars, out_of, seconds
from evalframe._core.secrets import Redactor
from evalframe._core.text import printable
from evalframe._engine.executor import Executor, LocalExecutor, Workload
from evalframe._engine.journal import Journal
from evalframe._engine.loop import on_interrupt
from evalframe._engine.permits import RunState
from evalframe._engine.planning import plan_for_run, plan_for_scoring, with_metrics
from evalframe._engine.prepare import checked_prices, metric_infos
from evalframe._engine.prices import Prices
from evalframe._engine.progress import MakeDisplay
from evalframe._engine.runner import Runner
from evalframe._engine.samplers import FixedOrder, Sampler
from evalframe._engine.settings import Settings
from evalframe._results import Results
from evalframe._results.runs import reuse_in_words, trials_by_origin
from evalframe._store.contents import counts_of
from evalframe._store.file import Store, locked, open_store
from evalframe._store.rows import ScoreRow, pack_trial, unpack_parts, unpack_trial
from evalframe._store.runs import RunRecord, models_of
from evalframe._store.study import Study
from evalframe.metrics._apply import Scorer
from evalframe.metrics.assertions.tool_names import unknown_tools

_PACKAGES = ("evalframe", "openai", "agent-framework-core", "genai-prices", "pandas", "scipy")
_RECORDED_SETTINGS = (
    "concurrency",
    "timeout",
    "retries",
    "requests_per_minute",
    "max_cost_usd",
    "seed",
    "on_change",
    "reuse",
    "redo",
)


async def execute(
    study: Study,
    workload: Workload,
    sampler: Sampler,
    settings: Settings,
    *,
    prices: Prices,
    path: Path | None,
    display: MakeDisplay | None = None,
    resumes: RunRecord | None = None,
) -> Results:
    """Do the study's missing work. With `resumes`, a scoring counts as a part of that one."""
    began, state, redactor = perf_counter(), RunState(), Redactor(workload.secrets())
    tracker = workload.tracker
    if path is not None:
        tracker.refuse_too_large()
    executor: Executor | None = None
    if settings.cluster is not None:
        from evalframe._engine.cluster.executor import DaskExecutor  # Dask is optional, and slow

        # It refuses what can't be sent, before a store is created.
        cases, has_store = study.cases.values(), path is not None
        executor = DaskExecutor(workload, cases, settings, prices, redactor, state, has_store)
    async with _opened(path) as store:
        if workload.targets:
            plan = plan_for_run(store, study, settings)
        else:
            names = [scorer.metric.name for scorer in workload.scorers]
            plan = plan_for_scoring(store, study, names, resumes)
        study, record = plan.study, plan.record
        tracker.name_judges(study, plan.judges)
        fingerprints = workload.judge_fingerprints()
        executor = executor or LocalExecutor(workload, settings, prices, redactor, fingerprints)
        if store:
            store.use_write_ahead_log()
        journal = Journal(
            plan,
            store,
            tracker,
            redactor,
            settings.concurrency,
            lambda e: state.halt("fault", str(e)),
        )
        runner = Runner(
            study,
            workload,
            settings,
            sampler=sampler,
            executor=executor,
            journal=journal,
            state=state,
            redactor=redactor,
        )
        with on_interrupt(lambda: state.halt("interrupt")):
            try:
                record |= _opening_record(runner, record)
                _reprice(runner, prices)
                await journal.begin()
                await runner.run(display)
            except Exception as error:
                if not study.trials:
                    raise
                state.stopped, state.fault = "fault", describe(error)
                raise _run_stopped(redactor.error(state.fault), Results(study, path)) from error
            finally:
                record |= _closing_record(runner, perf_counter() - began)
                record["counts"] = counts_of(study, record, models_of(record))
                journal.close()
                tracker.settle()
    results = Results(study, path)
    if path is not None:
        inform(f"{printable(path.name)}: {_what_was_reused(results, record)}.")
    if plan.renamed:
        kept = plan.renamed[0][0]["name"]
        inform(f"The earlier run {record['name']!r} had other trials, and is now {kept!r}.")
    if state.stopped == "fault" or journal.failure:
        raise _run_stopped(redactor.error(state.fault or str(journal.failure)), results)
    for message in _closing_warnings(runner, results, record["duration_s"]):
        warn(redactor.error(message), raisable=False)
    return results


async def score_study(
    given: Study,
    metrics: Sequence[Metric],
    settings: Settings,
    *,
    prices: Mapping[str, Any] | None = None,
    path: Path | None = None,
    resumes: RunRecord | None = None,
) -> Results:
    """Results with these metrics added. No target is called, and `given` is left as it is."""
    workload = Workload({}, list(map(Scorer, metrics)))
    infos = metric_infos(
        workload.scorers,
        list(given.cases.values()),
        workload.tracker,
        retrieves=given.has_retrieved_context(),
        trial_columns=given.trial_columns(),
        provides={name for info in given.models.values() for name in info.provides},
    )
    study = with_metrics(given, infos, {each.metric.name: each.needs for each in workload.scorers})
    by_round = sorted(study.trials, key=lambda key: (key[2], key[1]))
    return await execute(
        study,
        workload,
        FixedOrder(by_round),
        settings,
        prices=checked_prices(prices, workload, settings.max_cost_usd),
        path=path,
        resumes=resumes,
    )


@asynccontextmanager
async def _opened(path: Path | None) -> AsyncIterator[Store | None]:
    if path is None:
        yield None
        return
    with open_store(path, write=True):  # refuses a foreign file before a lock is put beside it
        pass
    async with locked(path):
        with open_store(path, write=True) as store:
            yield store


def _reprice(runner: Runner, prices: Prices) -> None:
    """The user's prices also win for trials that were stored before they were given."""
    study, workload = runner.study, runner.workload
    if not (prices.given and workload.targets):
        return
    read_cost = [s.metric.name for s in workload.scorers if {"trial", "cost_usd"} & set(s.needs)]
    for row in study.trials.values():
        if row.input_tokens is None:
            continue
        case, target = study.cases[row.case], workload.targets[row.model]
        trial = unpack_trial(row, case)
        if prices.given.keys() & {row.model, target.model, *(span.name for span in trial.spans)}:
            prices.apply(trial, target)
        if trial.cost_usd != row.cost_usd:
            runner.journal.put_row(pack_trial(trial, case, row.id, row.run, redone=row.redone))
            runner.journal.drop_scores(row, read_cost)


@cache
def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _opening_record(runner: Runner, planned: RunRecord) -> dict[str, Any]:
    study, settings = runner.study, runner.settings
    record: dict[str, Any] = {
        "versions": _versions(),
        "stopped": "interrupt",  # what stands if the process is killed
        **{name: getattr(settings, name) for name in _RECORDED_SETTINGS},
    }
    if runner.workload.targets:
        record["models"], record["cases"] = list(study.models), list(study.cases)
        record["repetitions"] = settings.repetitions
    if any(runner.skipped.values()):
        record["skipped"] = runner.skipped
    record["counts"] = counts_of(study, planned, models_of(planned | record))
    if race := _verdicts(runner).get("race"):  # so that one that is killed is still known as one
        record["race"] = race
    return record


def _verdicts(runner: Runner) -> dict[str, Any]:
    record = runner.sampler.record()
    if "race" in record:
        n_planned = sum(map(runner.n_planned, runner.study.models))
        record["race"] |= {"n_trials": len(runner.study.trials), "n_planned": n_planned}
        if runner.state.stopped and not runner.sampler.decided:
            # Trials that a cap or a fault kept from running have reached it as missing values.
            record["race"]["ending"] = "unfinished"
    return record


def _closing_record(runner: Runner, duration_s: float) -> dict[str, Any]:
    stopped, task = runner.state.stopped, asyncio.current_task()
    if stopped is None and task and task.cancelling():
        stopped = "interrupt"
    record = _verdicts(runner)
    if record and (runner.sampler.decided or stopped is None):
        stopped = "decided"
    diagnostics = runner.executor.diagnostics()
    return record | {
        "stopped": stopped,
        "prices": diagnostics.prices,
        "cost_usd": runner.budget.spent,
        "duration_s": duration_s,
        "loop_stalled_s": diagnostics.stalled_s,
    }


def _what_was_reused(results: Results, record: RunRecord) -> str:
    study = results._study
    if "models" in record:
        words = reuse_in_words(*trials_by_origin(study, results._tables.figures.trials))
        return f"run {record['name']!r} has {counted(len(results), 'trial')}: {words}"
    names = {run["id"]: repr(run["name"]) for run in study.all_runs()}
    makers = Counter(row.run for name in record["metrics"] for row in study.scores[name].values())
    n_new, reused = makers.pop(record["id"], 0), Counter[str]()
    for maker, n in makers.items():
        reused[names.get(maker, "an earlier run")] += n
    return f"{counted(reused.total() + n_new, 'score')}: {reuse_in_words(reused, n_new)}"


def _run_stopped(fault: str, results: Results) -> RunStopped:
    return RunStopped(
        f"The run stopped. {fault}\nThis exception's `results` has the "
        f"{counted(len(results), 'finished trial')}.",
        results,
        reason=f"The run stopped. {fault}",
    )


def _closing_warnings(runner: Runner, results: Results, duration_s: float) -> Iterator[str]:
    budget, diagnostics = runner.budget, runner.executor.diagnostics()
    again = "Run it again to resume." if results._path else "With `store=`, a run can be resumed."
    finished = f"{counted(len(results), 'trial')} finished"
    if runner.state.stopped == "interrupt":
        yield f"Interrupted with {finished}. {again}"
    if runner.state.stopped == "cost_cap":
        spent = f"{dollars(budget.spent or 0)} spent"
        if budget.assumed:
            spent += f", {dollars(budget.assumed)} assumed for calls that broke off"
        cap = dollars(budget.cap)
        yield f"Stopped at the cost cap of {cap}, with {spent} and {finished}. {again}"
    if runner.state.stopped == "cost_cap" and budget.n_unknown:
        yield (
            f"{counted(budget.n_unknown, 'call')} timed out or broke off before any had shown its "
            "cost, so the model was stopped to keep the cap. Raise `timeout`, or run without it."
        )
    if runner.state.stopped == "interrupt":
        yield from runner.shared.limiter.stops
    if runner.as_said:
        yield (
            f"{counted(len(runner.as_said), 'trial')} held a key. This run's metrics saw it, and "
            "it is struck out of the results, so a metric that is added later gives no score there."
        )
    if budget.cap is not None and diagnostics.unpriced:
        unpriced = sorted(diagnostics.unpriced)
        yield f"The cost of {unpriced} is not known, so `max_cost_usd` left it out."
    yield from _about_models(runner.study, list(runner.workload.targets))
    for scorer in runner.workload.scorers:
        yield from _about_metric(runner.study, scorer.metric)
    if diagnostics.stalls >= 3 and diagnostics.stalled_s > 0.25 * duration_s:
        yield (
            f"The event loop was blocked for {seconds(diagnostics.stalled_s)} of this run, so "
            "latencies may be too high. Is there a blocking call in an async function? Make that "
            "function sync, or lower `concurrency`."
        )
    yield from diagnostics.warnings
    if runner.events and runner.events.fault:
        yield f"`on_event` raised {runner.events.fault}"


def _about_models(study: Study, models: list[str]) -> Iterator[str]:
    answered = Counter(row.model for row in study.trials.values() if row.status == "ok")
    for model in models:
        if answered[model]:
            continue
        if example := next((row for row in study.trials.values() if row.model == model), None):
            yield f"No trial of {model!r} was answered. For example: {example.error}"


def _about_metric(study: Study, metric: Metric) -> Iterator[str]:
    yield from unknown_tools(metric, map(study.trial_of, study.trials.values()))
    scores = study.scores[metric.name].values()
    if errors := [score for score in scores if score.status == "error"]:
        broken = next((s for s in errors if not _fault(s).inconclusive), None)
        ended = "failed on" if broken else "could not decide"
        yield (
            f"The metric {metric.name!r} {ended} {out_of(len(errors), len(scores), 'trial')}, "
            f"whose scores are missing. For example: {_fault(broken or errors[0]).reason or ''}"
        )
    elif metric.judges and (
        lost := [part for s in scores for part in unpack_parts(s) if part.status == "error"]
    ):
        yield (
            f"{metric.name!r} lacks {counted(len(lost), 'rating')} where the other judges decided "
            f"the vote. For example, from {lost[0].judge!r}: {lost[0].reason}"
        )
    elif scores and not metric.optional and all(score.status != "ok" for score in scores):
        reason = unpack_parts(next(iter(scores)))[0].reason or ""
        yield f"The metric {metric.name!r} applied to no trial. {reason}"


def _fault(score: ScoreRow) -> Part:
    """The part that says why a score is missing."""
    return next((part for part in unpack_parts(score) if part.status == "error"), Part())
