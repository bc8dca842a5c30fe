"""Calling a target: one conversation, with its deadlines, retries, timing and cost."""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter, time
from typing import Any, NamedTuple

from evalframe._core import (
    Call,
    Case,
    Fatal,
    Message,
    Span,
    Status,
    Target,
    Trial,
    Turn,
    Unavailable,
)
from evalframe._core.call import EventKind, check_reply_length
from evalframe._core.choices import ORDER, choices_of, reordered, shuffled_order, with_choices_shown
from evalframe._core.errors import describe
from evalframe._core.plain import digest
from evalframe._core.reasoning import may_hold_thoughts, separate_reasoning
from evalframe._core.scenario import Dialogue, Scenario, Script, TeardownFailed
from evalframe._core.secrets import Redactor
from evalframe._core.streams import total_measures
from evalframe._core.target import Respond
from evalframe._core.text import well_formed
from evalframe._core.trial import FAULT, tokens_used
from evalframe._engine.limiter import CallReport, Permit, PermitRequest
from evalframe._engine.loop import Expired, contain
from evalframe._engine.pacer import Pacer
from evalframe._engine.permits import Permits, TrialJob
from evalframe._engine.prices import Prices
from evalframe._engine.provider import backoff_s
from evalframe._engine.settings import Settings
from evalframe._targets.faults import Fault, classify
from evalframe._targets.threads import Threads, watched

SCRIPT = Script()

_UNCOUNTED = (
    "The cost of {name!r} can't be counted, as it has no known price or reports no token usage, "
    "so `max_cost_usd` can't be kept. Give its price in `prices=`, or run without the cap."
)
_jitter = random.Random()  # the global generator is the user's

# Told of an event, with its time since the trial's start. It may be called from any thread.
Notify = Callable[[EventKind, float, Span | None], None]


def derived_seed(seed: int | None, *key: object) -> int | None:
    """A trial's or a question's own seed. It has 31 bits, which every provider accepts."""
    return None if seed is None else int(digest([seed, *key]), 16) % 2**31


def one_question(id_: str, messages: Sequence[Message]) -> Case:
    """A case that puts the last of these messages, with the others as its history."""
    return Case(id_, (Turn(messages[-1]["content"] or ""),), history=tuple(messages[:-1]))


@dataclass(slots=True)
class Kept:
    """What a target keeps from turn to turn of a trial."""

    session: dict[str, Any] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)
    on_trial_end: list[Callable[[], None]] = field(default_factory=list)


class Caller:
    """Makes a run's calls in one process, to targets and judges alike."""

    def __init__(
        self, settings: Settings, prices: Prices, redactor: Redactor, pacer: Pacer
    ) -> None:
        self.settings, self.prices, self.redactor, self.pacer = settings, prices, redactor, pacer
        self.unpriced: set[str] = set()  # models that answered at an unknown cost
        self.responders: dict[int, Respond] = {}  # by the id of each open target
        self._answered: set[tuple[int, str]] = set()  # as in `Shared.answered`
        self.warnings: list[str] = []
        self._abandoned: set[asyncio.Task[None]] = set()

    async def open(self, name: str, target: Target, stack: AsyncExitStack) -> None:
        """Start a target. Raises `Fatal` if it can't be used."""
        if id(target) in self.responders:
            return
        self.prices.may_price(name, target)  # loads the price list before anything is timed
        try:
            self.responders[id(target)] = await stack.enter_async_context(target.open())
        except Fatal as error:
            raise Fatal(self.redactor.error(f"{name!r} can't be used. {error}")) from None

    def close(self) -> None:
        for task in self._abandoned:
            task.cancel()

    async def converse(
        self,
        target: Target,
        job: TrialJob,
        permits: Permits,
        scenario: Scenario = SCRIPT,
        notify: Notify | None = None,
        *,
        continues: Kept | None = None,
    ) -> Trial:
        """Run one trial. Its texts are as they were said, so they may hold keys.

        Raises CancelledError if the run halts or the target stops before it has an outcome.
        """
        order = shuffled_order(job.case, job.repetition) if self.settings.shuffle_choices else None
        conversation = _Conversation(
            self, target, _shown(job, target, order), permits, scenario, notify, continues=continues
        )
        trial = await conversation.run()
        if order:
            trial.columns[ORDER] = order
        if trial.status == "ok" and (id(target), job.model) not in self._answered:
            self._answered.add((id(target), job.model))
            permits.note_answered(target, job)
        if conversation.unknown_rejection and not may_do_without_schema(target, job):
            await self._require_other_answer(target, trial, permits, scenario)
        return trial

    def release_after(self, left: list[asyncio.Future[Any]], release: Callable[[], None]) -> None:
        """An abandoned call keeps its permit for as long as it really runs."""

        async def outlast() -> None:
            await asyncio.wait(left)
            release()

        self._abandoned.add(task := asyncio.create_task(outlast()))
        task.add_done_callback(self._abandoned.discard)

    async def _require_other_answer(
        self, target: Target, rejected: Trial, permits: Permits, scenario: Scenario
    ) -> None:
        """Stop the target unless it answers another request, which shows that it can be used."""
        evidence = await permits.weigh_rejection(target, rejected.model)
        if evidence.is_the_requests:
            return
        found = "It has answered no request"
        if evidence.check:
            job = _shown(evidence.check, target, None)
            check = _Conversation(self, target, job, permits, scenario, is_check=True)
            if (await check.run()).status == "ok":
                return
            found = "A request that it had answered before now fails too"
        permits.stop(
            target,
            f"{rejected.model!r} can't be used. {rejected.error}\n{found}, so the cause is taken "
            "to lie with the account or the settings, and these trials are missing.",
        )
        raise asyncio.CancelledError


def _shown(job: TrialJob, target: Target, order: str | None) -> TrialJob:
    """With the case's choices, if it has any, put to the target in this order."""
    if not choices_of(job.case):
        return job
    return job._replace(case=with_choices_shown(reordered(job.case, order), target.needs))


def may_do_without_schema(target: Target, job: TrialJob) -> bool:
    """Then a rejection says nothing yet, since the question is put again without it."""
    return job.schema is not None and target.model is not None


class _Failure(NamedTuple):
    fault: Fault
    message: str  # with no key in it
    was_sent: bool = True


class _Conversation:
    """One trial, from its first attempt to its outcome. A check ends after its first turn."""

    def __init__(
        self,
        caller: Caller,
        target: Target,
        job: TrialJob,
        permits: Permits,
        scenario: Scenario,
        notify: Notify | None = None,
        *,
        is_check: bool = False,
        continues: Kept | None = None,
    ) -> None:
        self.unknown_rejection = False
        self._caller, self._target, self._job = caller, target, job
        self._permits, self._scenario, self._notify = permits, scenario, notify
        self._settings, self._redactor = caller.settings, caller.redactor
        self._restarts = target.restarts or scenario.restarts
        self._is_check = is_check
        self._continues = continues  # if this is one turn of a simulated user's conversation
        self._state: Any = None
        self._on_trial_end: list[Callable[[], None]] = []
        self._of_own_targets: dict[str, Kept] = {}  # the scenario's
        self._attempts = 1
        self._outages = 0  # those that count against `retries`: of this turn, unless it restarts
        self._failed: list[Span] = []
        self._began = 0.0  # the first attempt, on `perf_counter`

    async def run(self) -> Trial:
        job = self._job
        while True:
            history = list(job.case.history)
            trial = Trial(job.model, job.case.id, job.repetition, conversation=history)
            try:
                async with self._scenario.start(job.case, trial, self._ask, job.seed) as dialogue:
                    try:
                        outage = await self._take_turns(trial, dialogue)
                    finally:
                        self._end_trial()
            except TeardownFailed as error:
                if not self._caller.warnings:
                    cause = self._redactor.error(str(error))
                    self._caller.warnings.append(f"A teardown of `setup` failed. {cause}")
            except Unavailable as error:  # the scenario's, since the target's are contained
                self._fail(trial, "unavailable", self._redactor.error(describe(error)))
                self._attempts -= 1  # no request to the target has failed
                outage = None
            except asyncio.CancelledError:
                self._charge(trial)  # its earlier turns are paid for
                raise
            self._charge(trial)
            if outage is None:
                break
            note_lost_turns(self._failed[-1], len(trial.turns), trial.spans)
            await self._wait_after(outage)
        trial.attempts = self._attempts
        trial.n_turns = None if trial.status == "unavailable" else len(trial.turns)
        total_measures(trial)
        trial.reasoning = trial.reasoning and well_formed(trial.reasoning)
        trial.spans += self._failed
        if trial.cost_usd is None:
            self._note_unknown_cost(trial)
        return trial

    def _end_trial(self) -> None:
        self._of_own_targets.clear()
        while self._on_trial_end:
            self._on_trial_end.pop()()

    async def _take_turns(self, trial: Trial, dialogue: Dialogue) -> Fault | None:
        """Fill in the trial. If it has to start over, return the outage that makes it."""
        job = self._job
        history: list[Message] = list(job.case.history)
        kept = self._continues or Kept(on_trial_end=self._on_trial_end)
        session, memory = dict(kept.session), dict(kept.memory)  # a failure may spoil these
        self._state = dialogue.state
        turn = await dialogue.next_turn(trial.conversation)
        while turn is not None:
            if turn.reset:
                history, session = list(job.case.history), {}
            messages: list[Message] = [*history, {"role": "user", "content": turn.content}]
            number = len(trial.turns)
            call = Call(
                dialogue.case,
                job.repetition,
                number,
                job.seed,
                messages,
                session,
                memory,
                job.schema,
            )
            call.state, call.on_trial_end = dialogue.state, kept.on_trial_end
            outcome = await self._attempt(call, trial)
            if isinstance(outcome, str):
                self._record(trial, turn, call, outcome)
                kept.session, kept.memory = session, memory
                if self._is_check:
                    return None
                history = [*call.messages, {"role": "assistant", "content": trial.response}]
                if not self._restarts:
                    self._outages = 0
                turn = await dialogue.next_turn(trial.conversation)
                continue

            fault, message, was_sent = outcome
            if not was_sent:
                self._attempts -= 1
            elif fault.kind not in ("error", "timeout"):  # those are the trial, with its own spans
                self._note_failed_attempt(call, outcome)
            if not was_sent or fault.owner != "outage" or self._outages >= self._settings.retries:
                self._record(trial, turn, call, None)
                self._fail(trial, fault.status, message)
                self.unknown_rejection = fault.owner == "unknown"
                return None
            self._attempts += 1
            self._outages += 1
            self._charge_wasted(call)
            _add_usage(self._failed[-1], call.spans)
            if self._restarts:
                return fault
            await self._wait_after(fault)
        return None

    async def _wait_after(self, outage: Fault) -> None:
        if outage.wait_s is None:  # or else the provider's whole queue waits for that long
            await self._permits.back_off(backoff_s(self._outages - 1) * _jitter.uniform(0.75, 1))

    async def _acquire(self) -> Permit:
        """A permit for a call that can be timed truly if it starts right now."""
        permits, pacer = self._permits, self._caller.pacer
        request = PermitRequest(self._attempts, self._outages, self._is_check)
        while True:
            permit = await permits.acquire(self._target, request)
            if permit.refusal or (permit.spaced and not pacer.is_computing):
                return permit
            if permit.spaced:  # calls that waited with their permits would all start at once
                permits.release(permit)
                await pacer.wait()
                continue
            try:
                await pacer.wait()
            except asyncio.CancelledError:
                permits.release(permit)
                raise
            return permit

    async def _attempt(self, call: Call, trial: Trial) -> str | _Failure:
        """Call the target once. A fault that stops it, or the run, raises CancelledError."""
        permits, permit = self._permits, await self._acquire()
        if permit.refusal:
            message = f"Not sent, since {permit.refusal.cause}"
            return _Failure(permit.refusal, message, was_sent=False)
        left_running: list[asyncio.Future[Any]] = []
        try:
            if permits.halted:
                raise asyncio.CancelledError
            outcome = await self._call(call, trial, left_running)
        except BaseException:
            permits.release(permit)
            raise
        if isinstance(outcome, str):
            permits.report(permit, CallReport(None, call.rate_limits, tokens_used(call.spans)))
            permits.release(permit)
            return outcome

        failure = self._assess(outcome, call)
        fault = failure.fault
        rate_limits = fault.rate_limits or call.rate_limits
        permits.report(permit, CallReport(fault, rate_limits, still_running=bool(left_running)))
        if isinstance(outcome, KeyboardInterrupt):
            permits.halt("interrupt")
        elif fault.owner == "account":
            permits.stop(self._target, f"{self._job.model!r} can't be used. {fault.cause}")
        if left_running:
            self._caller.release_after(left_running, partial(permits.release, permit))
        else:
            permits.release(permit)
        if isinstance(outcome, KeyboardInterrupt) or fault.owner == "account":
            self._charge_wasted(call)
            raise asyncio.CancelledError
        return failure

    async def _call(
        self, call: Call, trial: Trial, left_running: list[asyncio.Future[Any]]
    ) -> str | BaseException:
        """The target's answer, or what went wrong. What outlives the timeout is `left_running`."""
        respond, threads = self._caller.responders[id(self._target)], Threads()

        async def timed() -> str:
            watched.set(threads)
            trial.started_at, call.started = trial.started_at or time(), perf_counter()
            text = await respond(call)
            call.ended = call.ended or perf_counter()
            check_reply_length(len(text or ""))
            return text

        if self._notify:
            call.notify = partial(_shifted, self._notify, trial.latency_s or 0.0)
        timeout, pacer = self._settings.timeout, self._caller.pacer
        pacer.began()
        try:
            text, error = await contain(timed, timeout, left_running)
        finally:
            pacer.ended(call.ended and call.ended - call.started)
            call.abandon()
        self._began = self._began or call.started
        if left_running:
            left_running += threads.outcomes
        # A target that blocks the loop keeps the timer from firing.
        if error is None and timeout and (call.ended or 0) - call.started > timeout:
            error = Expired()
        if error is None:
            return text or ""
        if isinstance(error, Expired) and timeout:
            call.ended = call.started + timeout
        else:
            call.ended = perf_counter()
        return error

    def _assess(self, error: BaseException, call: Call) -> _Failure:
        if isinstance(error, Expired):
            fault = Fault("request", "timeout")
            message = f"No answer within {self._settings.timeout or 0:g} s."
        else:
            fault, message = classify(error), self._redactor.error(describe(error))
            fault = replace(fault, cause=self._redactor.error(fault.cause))
        # Some servers meet a schema with a 500, as if it were an outage.
        is_about_schema = fault.kind == "parameter" or "response_format" in fault.cause
        if is_about_schema and may_do_without_schema(self._target, self._job):
            fault = Fault("request", "rejected", fault.cause)
        if fault.kind in ("timeout", "broken_reply") or call.ttft_s is not None:
            target = self._target
            if target.billed or self._caller.prices.may_price(self._job.model, target):
                self._permits.count_broken_call()
        return _Failure(fault, message)

    def _note_failed_attempt(self, call: Call, failure: _Failure) -> None:
        span = Span("attempt", failure.fault.kind, turn=call.turn, error=failure.message)
        span.finish_reason, span.start_s = FAULT, call.started - self._began
        span.end_s = (call.ended or call.started) - self._began
        self._failed.append(span)

    async def _ask(self, name: str, messages: Sequence[Message]) -> Trial:
        """A scenario's question to one of its own targets."""
        job, target = self._job, self._scenario.targets[name]
        seed = derived_seed(job.seed, name, len(messages))
        case = one_question(job.case.id, self._redactor.value(messages))  # for another provider
        known = {"goal": job.case.query, **job.case.columns}
        columns = {column: value for column, value in known.items() if column in target.needs}
        case = replace(case, context=job.case.context, columns=columns)
        question = TrialJob(name, case, job.repetition, seed)
        kept = self._of_own_targets.setdefault(name, Kept(on_trial_end=self._on_trial_end))
        return await self._caller.converse(
            target, question, self._permits, Script(self._state), continues=kept
        )

    def _record(self, trial: Trial, turn: Turn, call: Call, text: str | None) -> None:
        """Add a turn to the trial, whose times and span positions go on from the earlier turns."""
        offset, first = trial.latency_s or 0.0, len(trial.spans)
        for span in call.spans:
            span.turn = call.turn
            span.parent = None if span.parent is None else first + span.parent
            span.start_s = None if span.start_s is None else offset + span.start_s
            span.end_s = None if span.end_s is None else offset + span.end_s
            span.error = span.error and self._redactor.error(span.error)
            trial.spans.append(span)
        asked: Message = {**call.messages[-1], "turn": call.turn}
        if turn.reset:
            asked["reset"] = True
        start = len(trial.conversation)
        trial.conversation += [asked, *call.produced]
        if text is not None:
            trial.response = well_formed(text)
            last = trial.conversation[-1]
            if last["role"] != "assistant" or last.get("tool_calls"):
                trial.conversation.append({"role": "assistant", "content": trial.response})
        trial.turns.append(dict(call.report))
        trial.reasoning = trial.finish_reason = None  # both are about the last turn
        if call.produced or may_hold_thoughts(trial.response or ""):
            separate_reasoning(trial, start)
        trial.latency_s = offset + (call.ended or call.started) - call.started
        if call.turn == 0:
            trial.ttft_s = call.ttft_s

    def _fail(self, trial: Trial, status: Status, message: str) -> None:
        trial.status, trial.response, trial.error = status, None, message
        if status != "timeout":  # a quick failure must not pass for a quick answer
            trial.latency_s = trial.ttft_s = None
        self._permits.mark_atypical()

    def _charge(self, trial: Trial) -> None:
        if trial.spans:
            self._caller.prices.apply(trial, self._target)
        for span in trial.spans:
            if span.kind == "model" and span.cost_usd is not None:
                self._permits.charge(span.cost_usd)

    def _charge_wasted(self, call: Call) -> None:
        """The model calls that an attempt completed before it failed."""
        job = self._job
        wasted = Trial(job.model, job.case.id, job.repetition, status="error", spans=call.spans)
        self._charge(wasted)

    def _note_unknown_cost(self, trial: Trial) -> None:
        answered = trial.status == "ok"
        if answered and self._target.listed:
            self._caller.unpriced.add(trial.model)
        if self._target.billed:
            self._permits.mark_atypical()
            if answered and self._settings.max_cost_usd is not None:
                self._permits.stop(self._target, _UNCOUNTED.format(name=trial.model))


def note_lost_turns(attempt: Span, n_turns: int, spans: Sequence[Span]) -> None:
    """Put on a failed attempt the answered turns that have to be done again, and their cost."""
    attempt.turns_lost = (attempt.turns_lost or 0) + n_turns or None
    _add_usage(attempt, spans)


def _add_usage(attempt: Span, wasted: Sequence[Span]) -> None:
    """Put on a failed attempt what is known to have been spent in vain."""
    for span in wasted:
        for name in ("input_tokens", "output_tokens", "cost_usd"):
            if span.kind in ("model", "user") and (used := getattr(span, name)) is not None:
                setattr(attempt, name, (getattr(attempt, name) or 0) + used)


def _shifted(notify: Notify, offset: float, kind: EventKind, at: float, span: Span | None) -> None:
    notify(kind, offset + at, span)
