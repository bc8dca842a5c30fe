"""The executor that runs jobs as Dask tasks: batching them, and what to do when they are lost."""

import asyncio
import operator
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pkgutil import resolve_name
from statistics import median
from typing import Any
from uuid import uuid4

import cloudpickle
from dask.task_spec import Task

from evalframe._core import Case, Target, Trial, Verdict
from evalframe._core.callables import is_async
from evalframe._core.errors import describe
from evalframe._core.formatting import counted
from evalframe._core.scenario import Script
from evalframe._core.secrets import Redactor
from evalframe._engine.cluster import payload, worker
from evalframe._engine.cluster.local import local_client
from evalframe._engine.cluster.pool import (
    CLOSING_S,
    POLL_S,
    Assignment,
    Done,
    RemoteSession,
    WorkerPool,
)
from evalframe._engine.conversation import Notify
from evalframe._engine.dispatch import TrialPermits
from evalframe._engine.executor import Callee, Diagnostics, ScoreJob, Workload
from evalframe._engine.permits import RunState, TrialJob
from evalframe._engine.prices import Prices
from evalframe._engine.settings import Settings
from evalframe._store.rows import unpack_trial
from evalframe.metrics._apply import failed

# A task costs Dask about 5 ms, so short jobs share one, up to this much work or this many.
_BATCH_S = 0.02
_BATCH_JOBS = 128
# Until the first job is done, nobody knows whether they are short. Past this many, they are
# submitted no faster than Dask starts them, so that most can still be batched.
_UNMEASURED_TASKS = 32
_TASK_S = 0.005

_SUSPECT = 2  # a job that has lost this many workers gets the next to itself, to show who did it
_HOPELESS = 3  # cases that kill workers, for a target or metric that has never finished
_MOST_TASK_ERRORS = 20  # of one job, whose tasks never got as far as claiming it
_KILLED = "It ended the worker's process, also when it ran alone."


@dataclass(eq=False)
class _Kind:
    """What is known of the jobs of one target, or of one metric."""

    name: str
    label: str  # of its tasks, on Dask's dashboard
    batchable: bool  # until it is seen to cost money or to meet an outage
    sync_metric: bool = False
    first_call: Target | None = None  # as in `Assignment`
    # Of the latest jobs to finish, in seconds.
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=9))
    n_tasks: int = 0
    open_batch: "_Task | None" = None  # the latest, which more may join until a worker claims it
    deadly_cases: set[str] = field(default_factory=set)

    def batch_size(self) -> int:
        if not (self.batchable and self.durations):
            return 1
        return int(_BATCH_S / max(median(self.durations), _BATCH_S / _BATCH_JOBS)) or 1


@dataclass(eq=False)
class _Waiting:
    """A job that waits for a task."""

    kind: _Kind
    assignment: Assignment
    losses: int
    task_errors: int = 0


@dataclass(eq=False)
class _Task:
    jobs: list[_Waiting]
    future: Any
    claimed_by: RemoteSession | None = None

    def close(self) -> None:
        """Let no more jobs join it."""
        kind = self.jobs[0].kind
        if kind.open_batch is self:
            kind.open_batch = None


class DaskExecutor:
    """Dask decides where and when a task runs. Whether it runs twice is decided here."""

    _pool: WorkerPool

    def __init__(
        self,
        workload: Workload,
        cases: Iterable[Case],
        settings: Settings,
        prices: Prices,
        redactor: Redactor,
        state: RunState,
        has_store: bool,
    ) -> None:
        sent = [scorer for scorer in workload.scorers if not scorer.metric.instant]
        self._workload = workload = replace(workload, scorers=sent)
        self._payload = payload.pack(workload, cases)
        self._settings, self._prices, self._redactor = settings, prices, redactor
        self._state, self._has_store = state, has_store
        self._models, self._metrics = _kinds(workload, settings)
        self._id = uuid4().hex
        self._numbers = count()
        self._waiting: deque[_Waiting] = deque()
        self._more_waiting = asyncio.Event()
        self._tasks: dict[int, _Task] = {}
        self._n_under_way = self._n_lost = 0
        self._left_out: str | None = None  # why a worker that joined late was not used
        self._one_suspect = asyncio.Lock()
        self._reserved: RemoteSession | None = None  # for that suspect
        self._seen = Diagnostics(prices.used)

    async def open(self, needed: Sequence[Callee], stack: AsyncExitStack) -> None:
        settings, callees = self._settings, self._workload.callees()
        client = settings.cluster
        if isinstance(client, int):
            client = await stack.enter_async_context(local_client(client))
        wanted = {(name, id(target)) for name, target in needed}
        setup = worker.SessionSetup(
            self._payload,
            [at for at, (name, target) in enumerate(callees) if (name, id(target)) in wanted],
            self._workload.judge_fingerprints(),
            replace(settings, cluster=None, on_event=None),
            self._prices.given,
            self._redactor.within(self._payload),
            wants_events=settings.on_event is not None,
            has_store=self._has_store,
        )
        self._pool = WorkerPool(
            client,
            setup,
            [target for _, target in callees],
            self._state,
            claim=self._claim,
            has_work=lambda: self._n_under_way > 0,
        )
        await stack.enter_async_context(self._pool.connected())
        await self._pool.wait_for_those_present()
        await stack.enter_async_context(self._submitting())

    async def converse(self, job: TrialJob, permits: TrialPermits, notify: Notify | None) -> Trial:
        kind = self._models[job.model]
        done, lost_attempts = await self._do(kind, job, job.case, permits, notify)
        if done is None:
            killed = Trial(job.model, job.case.id, job.repetition, status="error", error=_KILLED)
            return replace(killed, attempts=lost_attempts, conversation=list(job.case.history))
        row, keys = done.result
        if keys:
            self._redactor.add(keys)
        trial = unpack_trial(row, job.case)
        if trial.attempts != 1 or trial.status == "unavailable" or _uses_a_model(trial):
            kind.batchable = False
        # Its latency leaves out the wait for permits, which a crash's time can't.
        kind.durations.append(done.seconds if trial.latency_s is None else trial.latency_s)
        trial.attempts = (trial.attempts or 0) + lost_attempts
        # A worker doesn't know the keys that are only in this process's environment.
        trial.error = trial.error and self._redactor.error(trial.error)
        for span in trial.spans:
            span.error = span.error and self._redactor.error(span.error)
        return trial

    async def score(self, job: ScoreJob, permits: TrialPermits) -> list[Verdict]:
        kind, (case, _) = self._metrics[job.metric], job.items[0]
        done, _ = await self._do(kind, job, case, permits, None)
        if done is None:
            return [failed(_KILLED)] * len(job.items)
        kind.durations.append(done.seconds)
        verdicts: list[Verdict] = done.result
        return verdicts

    def diagnostics(self) -> Diagnostics:
        warnings = list(self._seen.warnings)
        if self._n_lost:
            warnings.append(
                "Workers were lost while they held "
                f"{counted(self._n_lost, 'trial or score', 'trials or scores')}. Calls "
                "that were made again for these may be charged twice."
            )
        if self._left_out:
            warnings.append(
                f"A worker that joined the cluster was not used, since it {self._left_out}"
            )
        return replace(self._seen, warnings=warnings)

    async def _do(
        self,
        kind: _Kind,
        job: TrialJob | ScoreJob,
        case: Case,
        permits: TrialPermits,
        notify: Notify | None,
    ) -> tuple[Done | None, int]:
        """How the job ended, or None if it kills its workers; and the attempts that were lost."""
        pickled, lost_attempts = cloudpickle.dumps(job), 0
        for losses in range(_SUSPECT + 1):
            assignment = Assignment(next(self._numbers), pickled, permits, notify, kind.first_call)
            async with self._isolation() if losses == _SUSPECT else nullcontext():
                done = await self._outcome(_Waiting(kind, assignment, losses))
            if done is not None:
                self._take_in(done.diagnostics)
                return done, lost_attempts
            if losses == 0:
                self._n_lost += 1
            lost_attempts += assignment.attempts
            if assignment.billed:
                permits.charge_lost_work()
        permits.mark_atypical()
        kind.deadly_cases.add(case.id)
        if not kind.durations and len(kind.deadly_cases) >= _HOPELESS:
            permits.halt("fault", f"{kind.name!r} ends the process of every worker that runs it.")
        return None, lost_attempts

    async def _outcome(self, job: _Waiting) -> Done | None:
        if self._state.halted.is_set():
            raise asyncio.CancelledError
        self._enqueue([job])
        self._n_under_way += 1
        try:
            return await job.assignment.outcome
        finally:
            self._n_under_way -= 1

    @asynccontextmanager
    async def _isolation(self) -> AsyncIterator[None]:
        """The next worker to claim the job in this block is given no other until its end."""
        async with self._one_suspect:
            try:
                yield
            finally:
                self._reserved = None

    def _take_in(self, theirs: Diagnostics) -> None:
        self._seen.warnings = self._seen.warnings or theirs.warnings
        ours = self._seen
        ours.prices |= theirs.prices
        ours.unpriced |= theirs.unpriced
        self._workload.tracker.add_events(theirs.files)
        if theirs.stalled_s > ours.stalled_s:  # the worst worker's
            ours.stalls, ours.stalled_s = theirs.stalls, theirs.stalled_s

    def _enqueue(self, jobs: list[_Waiting]) -> None:
        self._waiting.extend(jobs)
        self._more_waiting.set()

    @asynccontextmanager
    async def _submitting(self) -> AsyncIterator[None]:
        submitter = asyncio.create_task(self._submit_tasks())
        try:
            yield
        finally:
            submitter.cancel()
            self._left_out = next(iter(self._pool.unfit.values()), None)
            # Dask's task stream shows only the tasks that are still wanted when they end.
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSING_S):
                    while any(map(_is_ending, self._tasks.values())):
                        await asyncio.sleep(_TASK_S)
            tasks, self._tasks = self._tasks, {}
            for task in tasks.values():
                task.future.release()

    async def _submit_tasks(self) -> None:
        try:
            while True:
                while not self._waiting:
                    self._more_waiting.clear()
                    await self._more_waiting.wait()
                job = self._waiting.popleft()
                if self._join_batch(job):
                    continue
                self._submit(job, await self._allowed_workers())
                kind = job.kind
                early = kind.batchable and not kind.durations and kind.n_tasks > _UNMEASURED_TASKS
                await asyncio.sleep(_TASK_S if early else 0)
        except Exception as error:  # as from a client that was closed
            self._state.halt("fault", f"Dask takes no more tasks. {describe(error)}")

    async def _allowed_workers(self) -> list[str] | None:
        """None for any, as long as none is unfit or reserved. It waits while all are."""
        while True:
            excluded = set(self._pool.unfit)
            if self._reserved:
                excluded.add(self._reserved.address)
            if excluded.isdisjoint(self._pool.present):
                return None
            if allowed := self._pool.present - excluded:
                return sorted(allowed)
            await asyncio.sleep(POLL_S / 10)

    def _join_batch(self, job: _Waiting) -> bool:
        """Add a job to a task that has room for it, if there is one. A lost job goes alone."""
        task = job.kind.open_batch
        if task is None or job.losses or len(task.jobs) >= job.kind.batch_size():
            return False
        task.jobs.append(job)
        return True

    def _submit(self, job: _Waiting, allowed: list[str] | None) -> None:
        number, kind = next(self._numbers), job.kind
        kind.n_tasks += 1
        future = self._pool.client.submit(
            operator.call,
            # By name, since the scheduler would need evalframe to read the function itself.
            Task(None, resolve_name, f"{worker.__name__}:run_task"),
            *self._pool.ticket,
            number,
            kind.name if kind.sync_metric else None,
            key=(f"{kind.label}-{self._id}", number),
            # The others give their thread back at once, so they go first.
            priority=0 if kind.sync_metric else 1,
            workers=allowed,
            allow_other_workers=allowed is not None,  # or it might wait for ever for dead ones
        )
        task = self._tasks[number] = _Task([job], future)
        if not job.losses:
            kind.open_batch = task
        future.add_done_callback(partial(self._on_done, asyncio.get_running_loop(), number))

    async def _claim(self, session: RemoteSession, number: int) -> list[worker.Claimed]:
        """A task's jobs, for the first worker that starts it. If Dask runs it again, none."""
        task = self._tasks.get(number)
        if task is None or task.claimed_by or session is self._reserved:
            return []
        if task.jobs[0].losses == _SUSPECT:
            self._reserved = session
            while session.assignments:
                await asyncio.sleep(POLL_S / 10)
            if session is not self._reserved:  # Dask has given the task up, or run it again
                return []
        task.close()
        assignments = [job.assignment for job in task.jobs]
        if self._state.halted.is_set():
            for assignment in assignments:
                assignment.outcome.cancel()
            return []
        task.claimed_by = session
        return session.assign(assignments)

    def _on_done(self, loop: asyncio.AbstractEventLoop, number: int, future: Any) -> None:
        """Dask calls this in a thread of its own."""
        error = None
        if future.status == "error":
            with suppress(Exception):  # the client has closed since
                error = future.exception()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self._task_ended, number, error)

    def _task_ended(self, number: int, error: BaseException | None) -> None:
        if (task := self._tasks.pop(number, None)) is None:
            return
        task.close()
        task.future.release()
        if session := task.claimed_by:
            if held := session.assignments.keys() & {job.assignment.number for job in task.jobs}:
                self._pool.check_after_inbox(session, list(held))
            return
        # Nothing was called. It met a worker that is unfit or reserved, or Dask gave it up.
        first = task.jobs[0]
        if first.losses == _SUSPECT:
            self._reserved = None
        if error is not None:
            first.task_errors += 1
            if first.task_errors == _MOST_TASK_ERRORS:
                self._state.halt("fault", f"Dask can't run our tasks. {describe(error)}")
        asyncio.get_running_loop().call_later(POLL_S, self._enqueue, task.jobs)


def _kinds(workload: Workload, settings: Settings) -> tuple[dict[str, _Kind], dict[str, _Kind]]:
    """Of each model and each metric. Work that is priced or throttled is never batched."""
    limited = settings.requests_per_minute is not None or settings.max_cost_usd is not None
    scripted = isinstance(workload.scenario, Script)  # any other does its own work first
    models, metrics = {}, {}
    for name, target in workload.targets.items():
        own_limit = target.slots or target.concurrency or target.requests_per_minute
        single = limited or own_limit or target.billed or workload.scenario.targets
        models[name] = _Kind(
            name, f"trial-{name}", batchable=not single, first_call=target if scripted else None
        )
    for scorer in workload.scorers:
        name, judged = scorer.metric.name, bool(scorer.metric.judges)
        sync = not (judged or is_async(scorer.metric.fn))
        metrics[name] = _Kind(name, f"score-{name}", batchable=not judged, sync_metric=sync)
    return models, metrics


def _uses_a_model(trial: Trial) -> bool:
    return any(span.kind == "model" for span in trial.spans)


def _is_ending(task: _Task) -> bool:
    """Whether all its results are in, so that Dask is about to report its end."""
    outcomes = [job.assignment.outcome for job in task.jobs]
    return all(each.done() and not each.cancelled() and each.result() for each in outcomes)
