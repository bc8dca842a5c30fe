"""Which work starts next: in the order given, except that a model that must wait is passed over.

`concurrency` trials are busy at a time. One that waits for its provider is not busy, so another
takes its place. The later trials of a model that can take no more are set aside, and are the first
to start once it can.
"""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, NamedTuple

from evalframe._core import Target
from evalframe._engine.budget import Budget, CapReached, TrialCost
from evalframe._engine.journal import Journal
from evalframe._engine.limiter import CallReport, Limiter, Permit, PermitRequest
from evalframe._engine.permits import Evidence, HaltReason, RunState, TrialJob
from evalframe._targets.faults import Fault

_NO_ROOM = Fault("outage", "broken_reply", "a retry would not fit under the cost cap.")
_POLL_S = 0.01
_FEWEST_WAITING = 32  # trials of one model that may wait at once, or four times `concurrency`

# A trial that is not busy waits for its provider, or for the evidence on an unknown rejection.
Phase = Literal["busy", "waiting", "suspect"]


class Work(NamedTuple):
    """A trial to complete, or a batch to score."""

    kind: Hashable  # what is of one kind starts in order, and is expected to cost alike
    target: Target | None  # the one that it calls first, if that is known
    do: Callable[["TrialPermits"], Awaitable[None]]  # raises CancelledError if it has no outcome
    is_wanted: Callable[[], bool]  # asked just before it would start
    on_end: Callable[[], None]  # whether or not it was done


@dataclass
class Shared:
    """What all the jobs of a run have in common."""

    state: RunState
    limiter: Limiter
    budget: Budget
    journal: Journal
    # By the id and name of a target: a job that it has answered, for checks. None stands for a
    # judge whose answered questions are all in earlier runs.
    answered: dict[tuple[int, str], TrialJob | None] = field(default_factory=dict)
    n_retries: int = 0
    n_dropped: int = 0  # pieces of work that were left undone, as a target has stopped
    capped: bool = False  # whether the cap has left work undone


class Dispatcher:
    """Does one stream of work of `n_kinds` kinds, and sets up to `most_set_aside` pieces aside."""

    def __init__(
        self, shared: Shared, budget: Budget, concurrency: int, *, n_kinds: int, most_set_aside: int
    ) -> None:
        self.shared, self.budget = shared, budget
        self._concurrency, self._most_set_aside = concurrency, most_set_aside
        self._n_kinds = n_kinds
        self._most_waiting = max(4 * concurrency, _FEWEST_WAITING)
        self._set_aside: defaultdict[Hashable, deque[tuple[int, Work]]] = defaultdict(deque)
        self._order, self._loop = count(), asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._n_set_aside = self._n_busy = self._n_changes = 0
        self._suspects: Counter[Hashable] = Counter()
        self._wants_more, self._ended = asyncio.Event(), asyncio.Event()
        self._has_all = self._is_closed = False
        self._crash: BaseException | None = None

    async def run(self, works: AsyncIterator[Work]) -> None:
        """Return once all is done, or the cap or a halt has let that under way end."""
        self.shared.limiter.on_room = self._start_more
        reader = asyncio.create_task(self._read(works))
        reader.add_done_callback(self._on_read)
        try:
            await self._ended.wait()
        finally:
            self._is_closed = True
            for task in (reader, *self._tasks):
                task.cancel()
        if self._crash:
            raise self._crash

    async def is_stuck(self) -> bool:
        """Whether, for a moment, nothing goes on but waits for evidence."""
        n_changes = self._n_changes
        await asyncio.sleep(_POLL_S)
        return n_changes == self._n_changes and not (self._n_busy or self.budget.waiting.total())

    def move(self, cost: TrialCost, before: Phase, after: Phase) -> None:
        """A trial has begun or ended a wait."""
        for phase, step in ((before, -1), (after, 1)):
            if phase == "busy":
                self._n_busy += step
            elif phase == "waiting":
                self.budget.waiting[cost.kind] += step
            else:
                self._suspects[cost.kind] += step
        # Its evidence must come from other trials, so it can't keep them out.
        if after == "suspect":
            self.budget.pause(cost)
        elif before == "suspect":
            self.budget.admit(cost)
        self._start_more()

    async def _read(self, works: AsyncIterator[Work]) -> None:
        async for work in works:
            self._set_aside[work.kind].append((next(self._order), work))
            self._n_set_aside += 1
            n_tasks = len(self._tasks)
            self._start_more()
            if len(self._tasks) == n_tasks:
                await asyncio.sleep(0)  # or a long look ahead would hold up the calls in flight
            while not self._wants_more.is_set():
                await self._wants_more.wait()

    def _on_read(self, reader: asyncio.Task[None]) -> None:
        self._has_all = True
        self._note_crash(reader)
        self._start_more()

    def _start_more(self) -> None:
        self._n_changes += 1
        self._is_closed |= self.shared.state.halted.is_set()
        try:
            if self._start_all() and self._n_set_aside < self._most_set_aside:
                self._wants_more.set()
            else:
                self._wants_more.clear()
        except Exception as error:  # from a sampler; whoever called this can't pass it on
            self._crashed(error)
        is_over = self._is_closed or (self._has_all and not self._n_set_aside)
        if is_over and not self._tasks:
            self._ended.set()

    def _start_all(self) -> bool:
        """Start what can start, and say whether there is room for work of some other kind."""
        while self._n_busy < self._concurrency and not self._is_closed:
            ready = [each for each in self._set_aside.values() if each and self._is_free(each)]
            if not ready:
                return sum(map(bool, self._set_aside.values())) < self._n_kinds
            if not self._start_first(min(ready)):  # by the order of their first pieces
                break
        return False

    def _is_free(self, queue: deque[tuple[int, Work]]) -> bool:
        """Whether the next of a kind could do anything but wait."""
        kind, target = queue[0][1][:2]
        if target is not None:
            lane = self.shared.limiter.lane(target)
            if lane.stopped:
                return True
            if lane.firsts and lane.is_held:
                return False
        n_waiting = self.budget.waiting.get(kind, 0)
        if n_waiting + self._suspects.get(kind, 0) >= self._most_waiting:
            return False
        return not n_waiting or self.budget.fits(kind)

    def _start_first(self, queue: deque[tuple[int, Work]]) -> bool:
        """False if the budget has no room for it. Then cheaper work may not overtake it."""
        shared, work = self.shared, queue[0][1]
        if not work.is_wanted():
            work.on_end()
        elif work.target and shared.limiter.lane(work.target).stopped:
            shared.n_dropped += 1
            work.on_end()
        elif self.budget.can_not_count(work.kind):
            shared.capped = True
            work.on_end()
        elif self.budget.fits(work.kind):
            permits = TrialPermits(self, TrialCost(work.kind))
            self.budget.admit(permits.cost)
            self._n_busy += 1
            self._tasks.add(task := self._loop.create_task(self._do(work, permits)))
            task.add_done_callback(self._on_done)
        else:
            if not self._tasks:
                shared.capped = self._is_closed = True
            return False
        queue.popleft()
        self._n_set_aside -= 1
        return True

    async def _do(self, work: Work, permits: "TrialPermits") -> None:
        try:
            await work.do(permits)
        except CapReached:
            self.shared.capped = self._is_closed = True
        except asyncio.CancelledError:
            permits.mark_atypical()
            self.shared.n_dropped += 1
            raise
        finally:
            permits.end()
            self._n_busy -= 1
            self.budget.settle(permits.cost)
            if not (self._is_closed or self.shared.state.halted.is_set()):
                work.on_end()

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._note_crash(task)
        self._start_more()

    def _note_crash(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._crashed(error)

    def _crashed(self, error: BaseException) -> None:
        self._crash, self._is_closed = self._crash or error, True
        self._ended.set()


class TrialPermits:
    """`Permits` in the user's process, for the conversation and the scoring of one trial."""

    def __init__(self, dispatcher: Dispatcher, cost: TrialCost) -> None:
        self.cost = cost
        self._dispatcher, self._shared = dispatcher, dispatcher.shared
        self._n_waiting = self._n_suspects = 0  # of its calls; its judges may have several
        self._has_ended = False

    @property
    def halted(self) -> bool:
        return self._shared.state.halted.is_set()

    def halt(self, reason: HaltReason, fault: str = "") -> None:
        self._shared.state.halt(reason, fault)

    def stop(self, target: Target, why: str) -> None:
        self._shared.limiter.stop(target, why)

    async def acquire(self, target: Target, request: PermitRequest) -> Permit:
        was_held = False

        def on_held() -> None:
            nonlocal was_held
            was_held = True
            self._count_waits(waiting=1)

        if self.halted:
            raise asyncio.CancelledError
        if request.retries_used and not self._dispatcher.budget.fits_retry(self.cost):
            self._shared.capped = True
            return Permit(-1, refusal=_NO_ROOM)
        try:
            permit = await self._shared.limiter.acquire(target, request, on_held)
        finally:
            if was_held:
                self._count_waits(waiting=-1)
        if request.retries_used and not permit.refusal:
            self._shared.n_retries += 1
        return permit

    def report(self, permit: Permit, report: CallReport) -> None:
        self._shared.limiter.report(permit, report)

    def release(self, permit: Permit) -> None:
        self._shared.limiter.release(permit)

    async def back_off(self, seconds: float) -> None:
        with self._waiting(waiting=1):
            await asyncio.sleep(seconds)

    def note_answered(self, target: Target, job: TrialJob) -> None:
        self._shared.answered[id(target), job.model] = job

    async def weigh_rejection(self, target: Target, name: str) -> Evidence:
        limiter, answered = self._shared.limiter, self._shared.answered
        key, is_stuck = (id(target), name), self._dispatcher.is_stuck
        with self._waiting(suspects=1):
            if await limiter.answers_again(target, is_stuck, lambda: bool(answered.get(key))):
                return Evidence(is_the_requests=True)
        if check := answered.get(key):
            return Evidence(False, check)
        # A judge's score is missing either way, and a stop would meet every resumed run.
        return Evidence(key in answered and not limiter.lane(target).rejects_all)

    def charge(self, usd: float) -> None:
        self._shared.budget.charge(self.cost, usd)

    def charge_lost_work(self) -> None:
        """Paid calls were lost with their worker. Raises `CapReached` if no repeat fits."""
        self._dispatcher.budget.charge_lost_work(self.cost)

    def count_broken_call(self) -> None:
        self._dispatcher.budget.charge_broken_call(self.cost)

    def mark_atypical(self) -> None:
        self.cost.typical = False

    async def stored_answer(self, trial: int, question: str) -> dict[str, Any] | None:
        return await self._shared.journal.stored_answer(trial, question)

    async def store_answer(self, trial: int, question: str, body: str) -> None:
        self._shared.journal.add_answer(trial, question, body)
        await self._shared.journal.commit()

    def end(self) -> None:
        """A metric may leave a judge's call waiting, which is then no longer this trial's wait."""
        if self._n_waiting or self._n_suspects:
            self._count_waits(waiting=-self._n_waiting, suspects=-self._n_suspects)
        self._has_ended = True

    @contextmanager
    def _waiting(self, *, waiting: int = 0, suspects: int = 0) -> Iterator[None]:
        self._count_waits(waiting=waiting, suspects=suspects)
        try:
            yield
        finally:
            self._count_waits(waiting=-waiting, suspects=-suspects)

    def _count_waits(self, *, waiting: int = 0, suspects: int = 0) -> None:
        if self._has_ended:
            return
        before = self._phase()
        self._n_waiting += waiting
        self._n_suspects += suspects
        if (after := self._phase()) != before:
            self._dispatcher.move(self.cost, before, after)

    def _phase(self) -> Phase:
        if self._n_suspects:
            return "suspect"
        return "waiting" if self._n_waiting else "busy"
