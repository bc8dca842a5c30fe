"""`run` and `score`, assembled from the layers below."""

import inspect
import os
import sys
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeAlias

import pandas as pd

from evalframe._core import Case, Event, Metric, RunStopped, StoreError, limits, warn
from evalframe._core.errors import in_kernel
from evalframe._core.suite import check_pass_rate
from evalframe._engine.conversation import SCRIPT
from evalframe._engine.execute import execute, score_study
from evalframe._engine.executor import Workload
from evalframe._engine.loop import block_on
from evalframe._engine.prepare import (
    check_context_is_seen,
    check_executors,
    check_factors,
    check_tool_names,
    checked_prices,
    metric_infos,
    model_infos,
)
from evalframe._engine.progress import MakeDisplay
from evalframe._engine.samplers import Rounds, Sampler
from evalframe._engine.settings import OnChange, Settings
from evalframe._engine.stopping import Until
from evalframe._engine.user import user as User
from evalframe._engine.world import World
from evalframe._io.cases import as_cases
from evalframe._io.trials import as_responses
from evalframe._results import Results
from evalframe._results.history import results_of
from evalframe._store.file import is_store, open_store, store_path
from evalframe._store.study import Study, study_of
from evalframe._targets import Targets, as_targets, with_own_memory
from evalframe.metrics._apply import Scorer
from evalframe.metrics._define import MetricLike, as_metrics
from evalframe.metrics.assertions.tool_names import refuse_misspelt_tools, tools_in

P = ParamSpec("P")


class DaskClient(Protocol):
    """A ``dask.distributed.Client``, which need not be installed."""

    @property
    def submit(self) -> Callable[..., Any]: ...


# The signatures quote these names, so that `ef.run?` shows them and not what they stand for.
StrPath: TypeAlias = str | os.PathLike[str]
CaseLike: TypeAlias = str | Mapping[str, Any] | Case
Cases: TypeAlias = StrPath | pd.DataFrame | Mapping[str, Any] | Iterable[CaseLike]
Responses: TypeAlias = Results | StrPath | pd.DataFrame | Iterable[Mapping[str, Any]]
Metrics: TypeAlias = MetricLike | Mapping[str, MetricLike] | Iterable["Metrics"]
Price: TypeAlias = tuple[float, float] | Mapping[str, float]


async def arun(
    targets: "Targets",
    cases: "Cases",
    metrics: "Metrics" = (),
    *,
    setup: Callable[..., object] | None = None,
    user: User | None = None,
    repetitions: int = 10,
    concurrency: int = 8,
    timeout: float | None = 120,
    retries: int = 4,
    requests_per_minute: float | None = None,
    max_cost_usd: float | None = None,
    prices: "Mapping[str, Price] | None" = None,
    seed: int | None = None,
    shuffle_choices: bool = False,
    store: "StrPath | None" = None,
    name: str | None = None,
    reuse: bool = True,
    redo: str | Collection[str] = (),
    on_change: OnChange = "raise",
    stop: Until | None = None,
    cluster: "int | DaskClient | None" = None,
    on_event: Callable[[Event], object] | None = None,
    progress: bool = True,
) -> Results:
    """Run every case on every target `repetitions` times, and score the replies.

    `run` blocks, also in a notebook, and `arun` is awaited. An interrupt returns the trials
    that have finished.

    Parameters
    ----------
    targets
        A function, `chat`, `local`, an agent, a workflow or a `Target`; a list of these; or a
        mapping from names to these.
    cases
        A list of queries or dicts, a DataFrame, or the path of a file.
    metrics
        Functions that name what they need, such as ``response`` and ``expected``, and
        metrics from `evalframe.metrics`.
    setup
        A function that names columns of the case, and returns or yields a fresh ``state`` for each
        trial, outside its timing. Targets, factories, users and metrics may name ``state``.
    user
        A simulated `user`, who holds the conversation. Each case's query is then its goal.
    repetitions
        Trials of each case on each target.
    concurrency
        The most calls in flight at once, to targets and judges together.
    timeout
        Seconds per attempt at a turn. A trial that takes longer fails, and is not retried.
        It also limits each call of a metric. None is no limit.
    retries
        Further attempts after an outage: 429, 5xx, a lost connection or a cut stream.
    requests_per_minute
        Spaces out all calls, with retries and judges.
    max_cost_usd
        Start no trial that is expected to take this run's spending past this sum.
    prices
        US dollars per million input and output tokens, as ``{"model": (0.15, 0.60)}``.
    seed
        Fixes the order of trials, and gives each trial a seed of its own.
    shuffle_choices
        Show a case's ``choices`` in another order in each repetition, so that a liking for one
        position shows as flakiness. The trials' column ``choice_order`` has the order.
    store
        A file that keeps every trial as it finishes. Running again does only the missing work.
    name
        The run's name in the store, by default ``"run-1"`` and so on. Using it again resumes it.
    reuse
        With False, no trial of another run is taken, as when you watch a model for drift.
    redo
        Ask stored trials again that ended in a ``"timeout"`` or an ``"error"``. The results count
        them, since redoing only failures flatters a model.
    on_change
        If a stored target, case, seed or timeout has changed: ``"raise"``, ``"rerun"`` the trials
        that it affects, or ``"keep"`` them. The earlier run stays in the store.
    stop
        A rule from `until` that ends the run once its question is decided.
    cluster
        A ``dask.distributed.Client``, or a number of local workers to start, that make the
        calls and apply the metrics. Targets and metrics are sent to them, with their API keys.
    on_event
        A function that is told of each first token, tool start, tool end and trial end.
    progress
        Show a bar and, in a notebook, the estimates so far.

    Returns
    -------
    Results
        Its frame `trials` has a row for each ``model``, ``case`` and ``repetition``, with:

        - ``query``, ``expected``, ``response``: those of the last turn.
        - ``status``: ``"ok"``, ``"error"``, ``"timeout"``, or ``"unavailable"`` after an outage;
          and ``error``, which says why.
        - ``passed``: whether every metric that applies passed.
        - ``latency_s``, ``ttft_s``, ``input_tokens``, ``output_tokens``, ``cost_usd``: missing
          where they are not known.
        - ``run``, ``version``: the run's name and the target's version in it; and ``reused``,
          whether an earlier run made the trial.
        - ``n_turns``, and ``ended``: ``"user"``, ``"max_turns"`` or ``"script"``.
        - ``attempts``, ``started_at``, a column for each metric, and the cases' own columns.

        `scores` has each score with its reason, and `spans` each model call, tool call and step.

    Raises
    ------
    RunStopped
        If a wrong key, an unknown model or a spent quota has stopped a model, once the others have
        finished, or on a full disk. It carries `results`.

    See Also
    --------
    score : Apply metrics to replies that already exist.
    load : Open a store without running anything.
    until : End a run once its question is decided.
    summary, compare : Estimates and verdicts from the results.

    Notes
    -----
    A rejection that is not known is a trial's error only if the target answers a later request. If
    none is left, or after 16 such rejections in a row, the run repeats the first turn of a trial
    that was answered. That call is paid for and not stored. If it fails too, or there is no such
    trial, the model stops.

    Each outage and rejection is a span of kind ``"attempt"``, which metrics don't see. A call that
    outlives its timeout, as a thread does, counts as in flight until it ends, or for twice
    `timeout` and at least 5 s. A target that only hangs is stopped. `on_event` runs on the event
    loop, so keep it quick. The closing warnings are never raised, even under ``-W error``, since
    that would lose the results.

    `setup` may be async, and may also name ``query``, ``case``, ``repetition`` and ``seed``. A sync
    one shares a thread with its snapshots, its teardown and a sync target, as sqlite3 demands. A
    teardown is awaited for up to a minute, and gives a warning if it raises. An object that trials
    share and change stops the run. A case's own column ``state`` wins over the trial's state.
    `setup` and `user` are part of each target's fingerprint.

    On a cluster, each conversation and score is a Dask task named ``trial-<model>`` or
    ``score-<metric>``. Quick work shares a task, up to 128 jobs, unless it may cost money or has a
    rate limit. A worker holds any number of calls at once, whatever its number of threads. Use
    ``Client.upload_file`` for a module that the workers lack. A worker that joins with another
    version is left out, with a warning. A ``LocalCluster`` of your own gives up on a dead worker
    after Dask's ``distributed.deploy.lost-worker-timeout``.

    Examples
    --------
    >>> import evalframe as ef
    >>> cases = [{"query": "hi", "expected": "HI"}, {"query": "no", "expected": "yes"}]
    >>> metrics = [ef.metrics.exact_match()]
    >>> results = ef.run({"loud": str.upper}, cases, metrics, repetitions=3, progress=False)
    >>> results.trials.groupby("query")["passed"].mean().to_dict()
    {'hi': 1.0, 'no': 0.0}
    """
    settings = Settings(
        repetitions=repetitions,
        concurrency=concurrency,
        timeout=timeout,
        retries=retries,
        requests_per_minute=requests_per_minute,
        max_cost_usd=max_cost_usd,
        seed=seed,
        shuffle_choices=shuffle_choices,
        name=name,
        reuse=reuse,
        redo=redo,
        on_change=on_change,
        cluster=cluster,
        on_event=on_event,
        progress=progress,
    )
    if not isinstance(stop, Until | None):
        raise TypeError(f"`stop` must come from ef.until(...), got {stop!r}.")
    world, listed = World(setup, user), as_cases(cases)
    world.check(listed)
    given = as_targets(await world.with_sample_state(targets, listed))
    named = {name: with_own_memory(name, each) for name, each in given.items()}
    if (total := len(named) * len(listed) * settings.repetitions) > limits.MAX_TRIALS:
        raise ValueError(
            f"That is {total:,} trials, and a run takes at most {limits.MAX_TRIALS:,}."
        )
    scorers = list(map(Scorer, as_metrics(metrics)))
    if stop and not scorers:
        raise ValueError("`stop` needs something to decide. Pass a metric in `metrics=`.")
    if stop and any(scorer.metric.audits_user for scorer in scorers):
        raise ValueError(
            "`stop` can't allow for the simulated user's lapses. Run without it, and use ef.gate."
        )
    retrieves = any("passages" in target.reports for target in named.values())
    workload = Workload(named, scorers, world if world.provides else SCRIPT)
    study = Study(
        model_infos(
            named,
            listed,
            workload.tracker,
            seed=settings.seed,
            shuffle_choices=settings.shuffle_choices,
            world=world,
        ),
        {case.id: case for case in listed},
        metric_infos(
            scorers, listed, workload.tracker, retrieves=retrieves, provides=world.provides
        ),
        scores={scorer.metric.name: {} for scorer in scorers},
    )
    if stop and stop.value == "passed":
        check_pass_rate(study.metrics, "`stop` watches")
    check_factors(named.values(), listed, study.metrics)
    check_executors(scorers, study.models)
    check_tool_names([scorer.metric for scorer in scorers], named)
    check_context_is_seen(scorers, named, listed)
    sampler: Sampler
    if stop:
        sampler = stop.sampler(study, settings, [scorer.metric for scorer in scorers])
    else:
        sampler = Rounds(study.models, study.cases, settings.repetitions, settings.seed)
    return await execute(
        study,
        workload,
        sampler,
        settings,
        prices=checked_prices(prices, workload, settings.max_cost_usd),
        path=None if store is None else store_path(store),
        display=_live_estimates() if progress else None,
    )


def _live_estimates() -> MakeDisplay | None:
    """Only in a kernel. It is imported before the run, since an import would hold up the calls."""
    if not in_kernel():
        return None
    from evalframe._display.widgets.live import Live

    return Live


def _blocking(start: Callable[P, Coroutine[Any, Any, Results]]) -> Callable[P, Results]:
    """`run`, with the signature and the docstring of `arun`."""
    signature = inspect.signature(start)

    @wraps(start, assigned=("__module__", "__doc__", "__annotations__"))
    def run(*args: P.args, **kwargs: P.kwargs) -> Results:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:  # Python's own would name `arun`
            raise TypeError(f"run() {error}") from None
        return block_on(start(*args, **kwargs))

    run.__qualname__ = "run"
    return run


run = _blocking(arun)


def score(
    data: "Responses",
    metrics: "Metrics",
    *,
    columns: Mapping[str, str] | None = None,
    concurrency: int = 8,
    timeout: float | None = 120,
    retries: int = 4,
    requests_per_minute: float | None = None,
    max_cost_usd: float | None = None,
    prices: "Mapping[str, Price] | None" = None,
    seed: int | None = None,
    store: "StrPath | None" = None,
    cluster: "int | DaskClient | None" = None,
    progress: bool = True,
) -> Results:
    """Score replies that already exist. No target is called.

    Parameters
    ----------
    data
        Results, the path of a store, or a DataFrame, list of dicts or file with the columns
        ``query`` and ``response``. Earlier scores are kept, except those of a changed metric.
    metrics
        As for `run`.
    columns
        Maps the data's column names to ours, as in ``{"answer": "response"}``.
    concurrency, timeout, retries, requests_per_minute, max_cost_usd, prices, seed
        As for `run`. They apply to judges and metrics.
    store
        A file that keeps the trials and each score, so that scoring can be resumed. If `data`
        is a store or came from one, that is the default.
    cluster, progress
        As for `run`.

    Returns
    -------
    Results
        The same trials. The frame `trials` gains a column for each metric, and its ``passed`` is
        worked out anew. `scores` gains the rows of these metrics, with ``score``, ``passed``,
        ``status``, ``reason`` and the judges' ``cost_usd``. Results given as `data` stay as they
        are.

    Raises
    ------
    RunStopped
        On a judge's wrong key, a spent quota or a full disk. It carries `results`.

    See Also
    --------
    run : Call targets, and score their replies.
    load : Read a store, or another tool's log.
    pairwise : Have a judge choose between two models' replies.

    Notes
    -----
    A table may also have ``attempts`` and ``started_at``. ``trial`` or ``epoch`` stands for
    ``repetition``, and ``actual_output`` for ``response``. A column ``latency`` counts only if its
    cells state a unit. Numbers may have a decimal comma; ``3,125`` goes by the table's other
    numbers, or is refused. With the status ``ok``, an empty response is an empty answer. Your own
    columns that differ within a case, such as labels, belong to the trial.

    In place of one text, a response may be:

    - A list of repetitions, with any lists of scores or measurements beside it. One figure for them
      all is missing in each. One verdict for them all is refused, and so is a list that may be a
      single answer.
    - A list beside ``turns``, or MT-Bench's ``choices``, with the reply to each turn. If there is
      only the last reply, only that turn is scored.
    - What the API of OpenAI, Anthropic, Gemini or Ollama returned, or a LangChain message. It gives
      its text, tool calls and finish reason and, for the first two, its model and tokens.
    - Another object, if you name its field, as in ``columns={"output.text": "response"}``.

    In a table with a column for each model, each cell is a trial and ``answer`` is what is
    expected. Models are told by names such as ``gpt-4o`` or ``response_a``, or with a warning by
    their values. To choose them yourself, map each to ``response``, ``passed`` or ``score``.

    Examples
    --------
    >>> import evalframe as ef
    >>> replies = [{"query": "2 + 2?", "response": "It is 4.", "expected": 4}]
    >>> results = ef.score(replies, [ef.metrics.numeric_match()], progress=False)
    >>> results.trials["passed"].tolist()
    [True]
    """
    settings = Settings(
        concurrency=concurrency,
        timeout=timeout,
        retries=retries,
        requests_per_minute=requests_per_minute,
        max_cost_usd=max_cost_usd,
        seed=seed,
        cluster=cluster,
        progress=progress,
    )
    listed = as_metrics(metrics)
    if isinstance(data, str | os.PathLike) and is_store(store_path(data)):
        from evalframe._api.load import load  # a run has no use for the log readers

        data = load(data)
    elif isinstance(data, str | os.PathLike) and not columns:
        from evalframe._api.load import priced
        from evalframe._io.logs.combine import combine
        from evalframe._io.logs.readers import log_in

        if log := log_in(data):
            data = combine([priced(log)], "`data`")
    if isinstance(data, Results):
        studies, store = data._studies(), store or _own_store(data)
    else:
        names = [metric.name for metric in listed]
        try:
            studies = [study_of(*as_responses(data, columns=columns, metrics=names))]
        except (ValueError, IsADirectoryError) as error:
            if isinstance(data, str | os.PathLike):
                error.add_note("If this is another tool's log, use ef.score(ef.load(path), ...).")
            raise
    for metric in listed:
        trials = (each.trial_of(row) for each in studies for row in each.trials.values())
        refuse_misspelt_tools(metric, tools_in(trials, metric.tools))
    path = None if store is None else store_path(store)
    return block_on(_score_each_run(studies, listed, settings, prices, path))


def _own_store(results: Results) -> Path | None:
    """The store that they came from, if it can still take their scores."""
    path = results._path
    if path is None:
        return None
    if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK) and is_store(path):
        with suppress(StoreError), open_store(path) as store:
            if all(store.holds(study.trial_ids()[:1]) for study in results._studies()):
                return path
    warn(
        f"The store {path} is gone, read-only or holds other trials now, so these scores are not "
        "saved. Give `store=` to keep them.",
        raisable=False,
    )
    return None


async def _score_each_run(
    given: list[Study],
    metrics: list[Metric],
    settings: Settings,
    prices: "Mapping[str, Price] | None",
    path: Path | None,
) -> Results:
    """One after another, so that a trial which several runs share is paid for once."""
    studies, record = list(given), None
    for at, study in enumerate(given):
        try:
            scored = await score_study(
                study, metrics, settings, prices=prices, path=path, resumes=record
            )
        except RunStopped as error:
            studies[at] = error.results._study
            error.results = results_of(studies, path)
            raise
        studies[at] = scored._study
        record = scored._study.runs[-1]
        if record["stopped"]:
            break
        if settings.max_cost_usd is not None and record["cost_usd"]:
            left = max(settings.max_cost_usd - record["cost_usd"], sys.float_info.min)
            settings = replace(settings, max_cost_usd=left)
    return results_of(studies, path)
