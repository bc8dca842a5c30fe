"""Executors run a conversation or a scoring job. This one runs them in its own process.

The other, in `cluster`, runs them as Dask tasks, on workers that each use this one.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from evalframe._core import Case, Message, Target, Trial, Verdict
from evalframe._core.errors import describe
from evalframe._core.fingerprint import FileEvent
from evalframe._core.plain import digest
from evalframe._core.reasoning import separate_reasoning
from evalframe._core.scenario import TEARDOWN_S, Scenario
from evalframe._core.secrets import Redactor
from evalframe._engine.conversation import (
    SCRIPT,
    Caller,
    Notify,
    derived_seed,
    may_do_without_schema,
    one_question,
)
from evalframe._engine.dispatch import TrialPermits
from evalframe._engine.loop import Expired, contain
from evalframe._engine.pacer import Pacer, short_collections
from evalframe._engine.permits import Permits, TrialJob
from evalframe._engine.prices import Prices
from evalframe._engine.settings import Settings
from evalframe._engine.tracking import Owner, Tracker
from evalframe._store.rows import TrialRow, pack_trial, to_json, unpack_trial
from evalframe.metrics._apply import Scorer, failed

Callee = tuple[str, Target]  # anything that a run calls, with its name


@dataclass(frozen=True)
class Workload:
    """The code that a run executes. With no targets, it only scores."""

    targets: Mapping[str, Target]
    scorers: Sequence[Scorer]
    scenario: Scenario = SCRIPT
    tracker: Tracker = field(default_factory=Tracker)

    def judges(self) -> list[Callee]:
        return [judge for scorer in self.scorers for judge in scorer.metric.judges.items()]

    def callees(self) -> list[Callee]:
        """The targets, the judges and the scenario's own models. One may occur twice."""
        return [*self.targets.items(), *self.judges(), *self.scenario.targets.items()]

    def judge_fingerprints(self) -> list[str]:
        """In the order of `judges`. A stored answer is found by its judge's."""
        metrics = (scorer.metric for scorer in self.scorers)
        return [self.tracker.judges[each.name, name] for each in metrics for name in each.judges]

    def secrets(self) -> list[str]:
        return [key for _, target in self.callees() for key in target.secrets()]


class ScoreJob(NamedTuple):
    """One metric to apply, to one trial or to a batch."""

    metric: str
    items: list[tuple[Case, Trial]]
    trial_id: int  # of the first trial, under which judges' answers are stored


@dataclass
class Diagnostics:
    """What an executor has noticed, for the run's record and its closing warnings."""

    prices: dict[str, dict[str, Any]] = field(default_factory=dict)  # those used, by model
    unpriced: set[str] = field(default_factory=set)  # models that answered at an unknown cost
    stalls: int = 0  # of the event loop, while calls were timed on it
    stalled_s: float = 0.0
    warnings: list[str] = field(default_factory=list)
    files: dict[Owner, list[FileEvent]] = field(default_factory=dict)  # a worker's, since its last


class Executor(Protocol):
    """Runs jobs, any number at once, and asks `permits` before each call.

    A job raises CancelledError if the run halts, or a target that it needs stops, before it has an
    outcome.
    """

    async def open(self, needed: Sequence[Callee], stack: AsyncExitStack) -> None:
        """Get ready to call these until `stack` is closed. Raises `Fatal` if it can't."""

    async def converse(self, job: TrialJob, permits: TrialPermits, notify: Notify | None) -> Trial:
        """Hold one conversation, with its retries. Its texts are as they were said."""

    async def score(self, job: ScoreJob, permits: TrialPermits) -> list[Verdict]:
        """One verdict for each of the job's trials."""

    def diagnostics(self) -> Diagnostics: ...


class LocalExecutor:
    """Runs jobs on the current event loop."""

    def __init__(
        self,
        workload: Workload,
        settings: Settings,
        prices: Prices,
        redactor: Redactor,
        judge_fingerprints: Sequence[str],
        pacer: Pacer | None = None,
    ) -> None:
        self._workload, self._settings = workload, settings
        self._caller = Caller(settings, prices, redactor, pacer or Pacer())
        self._scorers = {scorer.metric.name: scorer for scorer in workload.scorers}
        judges = (id(judge) for _, judge in workload.judges())
        self._fingerprints = dict(zip(judges, judge_fingerprints, strict=True))
        self._schemaless: set[int] = set()  # the ids of judges that reject structured output
        self._n_under_way = 0  # conversations
        self._all_ended: asyncio.Future[None] | None = None  # while someone waits for that

    async def open(self, needed: Sequence[Callee], stack: AsyncExitStack) -> None:
        tracker = self._workload.tracker
        stack.enter_context(tracker.watching())
        for name, target in needed:
            # Ours only start a server or a connection, but the user's may read a prompt.
            owner = tracker.owner_with_code(name, self._metrics_of(target))
            with tracker.recording(*owner) if owner else nullcontext():
                await self._caller.open(name, target, stack)
        stack.enter_context(short_collections())
        stack.callback(asyncio.create_task(self._caller.pacer.watch()).cancel)
        stack.callback(self._caller.close)
        stack.push_async_callback(self._wait_for_teardowns)

    async def converse(self, job: TrialJob, permits: Permits, notify: Notify | None) -> Trial:
        target, scenario = self._workload.targets[job.model], self._workload.scenario
        self._n_under_way += 1
        try:
            with self._workload.tracker.recording("target", job.model):
                return await self._caller.converse(target, job, permits, scenario, notify)
        finally:
            self._n_under_way -= 1
            if self._all_ended and not self._n_under_way:
                self._all_ended.set_result(None)
                self._all_ended = None

    async def score(self, job: ScoreJob, permits: Permits) -> list[Verdict]:
        scorer, timeout = self._scorers[job.metric], self._settings.timeout
        # A judge's calls have their own deadlines, and a batch takes as long as its size needs.
        limit = None if scorer.metric.judges or timeout is None else timeout * len(job.items)
        work = partial(scorer.score, job.items, partial(self._ask_judge, job, permits))
        with self._workload.tracker.recording("metric", job.metric):
            if self._workload.targets and not scorer.metric.judges:
                verdicts, error = await self._caller.pacer.apart_from_calls(job.metric, work, limit)
            else:
                verdicts, error = await contain(work, limit)
        if error is None:
            return verdicts or []
        if isinstance(error, KeyboardInterrupt):
            permits.halt("interrupt")
        judge_stopped = scorer.metric.judges and isinstance(error, asyncio.CancelledError)
        if permits.halted or judge_stopped:
            raise asyncio.CancelledError
        reason = f"No score within {limit:g} s." if isinstance(error, Expired) else describe(error)
        return [failed(reason)] * len(job.items)

    def diagnostics(self) -> Diagnostics:
        caller, pacer = self._caller, self._caller.pacer
        files = self._workload.tracker.unsent_events()
        return Diagnostics(
            caller.prices.used,
            caller.unpriced,
            pacer.stalls,
            pacer.stalled_s,
            caller.warnings,
            files,
        )

    async def _wait_for_teardowns(self) -> None:
        """Of the trials that a halt has cancelled. Once the run returns, its loop stands still."""
        if self._n_under_way:
            self._all_ended = self._all_ended or asyncio.get_running_loop().create_future()
            await asyncio.wait([self._all_ended], timeout=TEARDOWN_S)

    def _metrics_of(self, judge: Target) -> list[str]:
        return [
            name
            for name, scorer in self._scorers.items()
            if any(each is judge for each in scorer.metric.judges.values())
        ]

    async def _ask_judge(
        self,
        job: ScoreJob,
        permits: Permits,
        judge: Target,
        messages: Sequence[Message],
        *,
        schema: Mapping[str, Any] | None = None,
        repetition: int = 0,
        accept: Callable[[str], bool] | None = None,
    ) -> Trial:
        """`Ask`, once its first two arguments are bound."""
        # Another metric may know the same judge by another name.
        judges = self._scorers[job.metric].metric.judges
        name = next(name for name, each in judges.items() if each is judge)
        fingerprint = self._fingerprints[id(judge)]
        messages = self._caller.redactor.value(messages)  # a key goes to no other provider
        question = digest([name, fingerprint, messages, schema, repetition])
        case = one_question(question, messages)
        if stored := await permits.stored_answer(job.trial_id, question):
            answer = unpack_trial(TrialRow(**stored), case)
            separate_reasoning(answer)  # format 1 stored them together
            if accept is None or accept(answer.response or ""):
                return answer

        _, about = job.items[0]
        seed = derived_seed(
            self._settings.seed, about.model, about.case, about.repetition, question
        )
        answer = await self._call_judge(
            judge, TrialJob(name, case, repetition, seed, schema), permits
        )
        whole = answer.status == "ok" and not answer.cut_off
        if whole and (accept is None or accept(answer.response or "")):
            # Not the question: it can be made again, and would multiply the store's size.
            row = pack_trial(replace(answer, conversation=[]), case, job.trial_id)
            await permits.store_answer(job.trial_id, question, to_json(row._asdict()))
        return answer

    async def _call_judge(self, judge: Target, job: TrialJob, permits: Permits) -> Trial:
        """Ask for structured output, and do without where the server rejects that."""
        if id(judge) in self._schemaless:
            job = job._replace(schema=None)
        answer = await self._caller.converse(judge, job, permits)
        if answer.status == "error" and may_do_without_schema(judge, job):
            answer = await self._caller.converse(judge, job._replace(schema=None), permits)
            if answer.status == "ok":
                self._schemaless.add(id(judge))
        return answer
