"""When each call may start, and which targets have stopped. It lives in the user's process.

A call starts once every limit has room for it at the same moment, so one that waits holds
nothing. The limits are the run's, the target's own, and those of its provider's queue.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from math import ceil, inf
from typing import NamedTuple

from evalframe._core import Target
from evalframe._core.rate_limits import RateLimits
from evalframe._engine.provider import ProviderQueue, Sent
from evalframe._engine.settings import Settings
from evalframe._targets.faults import Fault

_MOST_SUSPECTS = 16  # unknown rejections with no answer between, after which calls are held back
_CHECK_S = 2  # before another check, should one be lost with its worker

# A call that has outlived its timeout counts for twice that long again, and at least for this.
_SHORTEST_HANG_S = 5
_FEWEST_HUNG = 3


class PermitRequest(NamedTuple):
    """A call that asks to start."""

    attempt: int = 1  # of its trial
    retries_used: int = 0  # of its turn
    is_check: bool = False  # it repeats an answered request, to see whether the target still works


class Permit(NamedTuple):
    number: int
    spaced: bool = False  # its moment was chosen to keep a rate, so the call should not be put off
    refusal: Fault | None = None  # no call is to be made. Its cause completes "Not sent, since"


class CallReport(NamedTuple):
    """What became of a call."""

    fault: Fault | None  # with no key in its cause
    rate_limits: RateLimits | None = None
    tokens: int | None = None
    still_running: bool = False  # it was abandoned at its timeout, and can't be stopped


@dataclass(eq=False, slots=True)
class _Waiter:
    request: PermitRequest
    order: int
    permit: asyncio.Future[Permit]
    on_held: Callable[[], None] | None  # until it is called


@dataclass(eq=False)
class Lane:
    """The calls to one target."""

    name: str
    target: Target
    provider: ProviderQueue
    stopped: str | None = None  # why it takes no more calls
    in_flight: int = 0  # with those that were abandoned
    next_start: float = -inf
    # Those that wait. While a provider is down, first attempts and last retries wait for it.
    checks: deque[_Waiter] = field(default_factory=deque)
    retries: deque[_Waiter] = field(default_factory=deque)
    last_retries: deque[_Waiter] = field(default_factory=deque)
    firsts: deque[_Waiter] = field(default_factory=deque)
    is_held: bool = False  # whether the target itself holds them up, rather than the run
    not_told: list[_Waiter] = field(default_factory=list)  # of that
    answered_start: float = -inf  # the latest start of a call that was answered
    n_hanging: int = 0  # abandoned calls since the last sign of life
    n_suspects: int = 0  # unknown rejections that wait for their verdict
    n_unanswered: int = 0  # unknown rejections since the last answer
    checked_at: float = -inf

    def queues(self) -> tuple[deque[_Waiter], ...]:
        return self.checks, self.last_retries, self.retries, self.firsts

    @property
    def rejects_all(self) -> bool:
        return self.n_unanswered >= _MOST_SUSPECTS

    @property
    def in_doubt(self) -> bool:
        """Whether only a check may start."""
        return self.n_suspects > 0 and self.rejects_all


@dataclass(slots=True)
class _Running:
    lane: Lane
    sent: Sent
    write_off: asyncio.TimerHandle | None = None  # once it is abandoned


class Limiter:
    """Gives out permits, oldest request first among those that may start.

    `on_room` is called when a target's calls may have stopped waiting, or the target has stopped.
    """

    def __init__(self, callees: Iterable[tuple[str, Target]], settings: Settings) -> None:
        self.stops: list[str] = []  # why each target that has stopped did so
        self.on_room: Callable[[], None] = lambda: None
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[int, Lane] = {}
        self._providers: dict[object, ProviderQueue] = {}
        for name, target in callees:
            queue = target.queue or id(target)
            provider = self._providers.setdefault(queue, ProviderQueue(settings.retries))
            self._lanes.setdefault(id(target), Lane(name, target, provider))
        self._running: dict[int, _Running] = {}
        self._waiting: dict[Lane, None] = {}  # the lanes that have waiters
        self._numbers = count()
        self._next_start = -inf
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def lane(self, target: Target) -> Lane:
        return self._lanes[id(target)]

    def expect(self, n_trials: int) -> None:
        """Say how many trials each target has left, which decides how long an outage may last."""
        for provider in self._providers.values():
            provider.n_rounds = ceil(n_trials / self._settings.concurrency)

    def notices(self) -> list[str]:
        """For the progress bar, what has become of each target that takes no calls."""
        return [
            f"{lane.name} {'stopped' if lane.stopped else 'down'}"
            for lane in self._lanes.values()
            if lane.stopped or lane.provider.down_since is not None
        ]

    async def acquire(
        self, target: Target, request: PermitRequest, on_held: Callable[[], None]
    ) -> Permit:
        """Wait for a permit, which must be released. Raises CancelledError if none will come.

        `on_held` is called once the wait is the target's doing, rather than the run's.
        """
        lane, now = self.lane(target), self._loop.time()
        if self._closed or lane.stopped:
            raise asyncio.CancelledError
        provider = lane.provider
        if provider.given_up and now < provider.probe_at():
            return Permit(-1, refusal=provider.given_up)
        is_plain = not (self._waiting or lane.in_doubt) and provider.down_since is None
        if is_plain and max(self._run_ready_at(), self._lane_ready_at(lane)) <= now:
            return self._start(lane, request, now, is_probe=False)

        waiter = _Waiter(request, next(self._numbers), self._loop.create_future(), on_held)
        queue = self._queue_for(lane, request)
        queue.append(waiter)
        lane.not_told.append(waiter)
        self._waiting[lane] = None
        self._grant()
        try:
            return await waiter.permit
        except asyncio.CancelledError:
            waiter.on_held = None
            if waiter in queue:
                queue.remove(waiter)
            elif not waiter.permit.cancelled():
                self.release(waiter.permit.result())
            raise

    def report(self, permit: Permit, report: CallReport) -> None:
        running = self._running[permit.number]
        lane, sent, fault, now = running.lane, running.sent, report.fault, self._loop.time()
        provider = lane.provider
        if fault is None:
            provider.answered(sent, now, report.tokens)
            lane.answered_start = max(lane.answered_start, sent.at)
            lane.n_hanging, lane.n_unanswered, lane.checked_at = 0, 0, -inf
        elif fault.owner == "outage":
            provider.met_outage(fault, sent, now, others_work=self._others_work(provider, now))
        elif fault.kind != "timeout":
            provider.is_up()
        if report.rate_limits:
            rejected = fault is not None and fault.kind == "rate_limit"
            provider.read_limits(report.rate_limits, sent, now, rejected=rejected)
        if report.still_running:
            lane.n_hanging += 1
            patience_s = max(2 * (self._settings.timeout or 0), _SHORTEST_HANG_S)
            running.write_off = self._loop.call_later(patience_s, self._write_off, permit)

    def release(self, permit: Permit) -> None:
        running = self._running.pop(permit.number, None)
        if running is None:  # refused, or written off
            return
        lane = running.lane
        if running.write_off:  # it was only slow
            running.write_off.cancel()
            lane.n_hanging = 0
        lane.in_flight -= 1
        lane.provider.ended(running.sent, self._loop.time())
        self._grant()

    def stop(self, target: Target, why: str) -> None:
        """Give no more permits for this target. Its calls in flight may finish."""
        lane = self.lane(target)
        if lane.stopped:
            return
        lane.stopped = why
        self.stops.append(why)
        self._dismiss(lane)
        for number, running in list(self._running.items()):
            if running.lane is lane and running.write_off:
                self.release(Permit(number))
        self.on_room()

    def close(self) -> None:
        """The run has halted, so nobody waits any longer."""
        self._closed = True
        for lane in list(self._waiting):
            self._dismiss(lane)
        for timer in (self._timer, *(running.write_off for running in self._running.values())):
            if timer:
                timer.cancel()

    async def answers_again(
        self,
        target: Target,
        run_is_stuck: Callable[[], Awaitable[bool]],
        can_check: Callable[[], bool],
    ) -> bool:
        """After an unknown rejection, whether the target answers a call that starts from now on.

        False once no such call is to be expected: it has rejected many in a row, or the run has
        nothing else to do. If the caller `can_check`, the others wait for its check.
        """
        lane, rejected_at = self.lane(target), self._loop.time()
        lane.n_suspects += 1
        lane.n_unanswered += 1
        try:
            while True:
                is_stuck = await run_is_stuck()
                if lane.answered_start >= rejected_at:
                    return True
                if self._closed or lane.stopped:
                    raise asyncio.CancelledError
                now = self._loop.time()
                is_checking = lane.checks or now < lane.checked_at + _CHECK_S
                if (is_stuck or lane.in_doubt) and not (self._live_calls(lane) or is_checking):
                    lane.checked_at = now if can_check() else -inf
                    return False
        finally:
            lane.n_suspects -= 1
            self._loop.call_soon(self._grant)  # after the target has been stopped, if it will be

    def _live_calls(self, lane: Lane) -> bool:
        return any(each.lane is lane and not each.write_off for each in self._running.values())

    def _queue_for(self, lane: Lane, request: PermitRequest) -> deque[_Waiter]:
        if request.is_check:
            return lane.checks
        if not request.retries_used:
            return lane.firsts
        return lane.last_retries if request.retries_used == self._settings.retries else lane.retries

    def _run_ready_at(self) -> float:
        return inf if len(self._running) >= self._settings.concurrency else self._next_start

    def _lane_ready_at(self, lane: Lane) -> float:
        target, provider = lane.target, lane.provider
        is_full = lane.in_flight >= (target.concurrency or inf)
        if is_full or provider.in_flight >= (target.slots or inf):
            return inf
        return max(lane.next_start, provider.ready_at())

    def _next_of(self, lane: Lane) -> tuple[float, deque[_Waiter], bool] | None:
        """When the lane's next call may start, its queue, and whether that call is a probe."""
        at, provider = self._lane_ready_at(lane), lane.provider
        if lane.in_doubt or lane.checks:
            return (at, lane.checks, False) if lane.checks else None
        # A new trial is the better test of a provider: an old one has fewer tries left, and may be
        # a case that always fails.
        newest = lane.firsts or lane.retries or lane.last_retries
        if provider.down_since is None:
            oldest = lane.last_retries or lane.retries or lane.firsts
            return at, newest if provider.is_used_up else oldest, False
        if lane.retries and (provider.given_up or not provider.is_used_up):
            return at, lane.retries, False
        if lane.last_retries and provider.given_up:
            return at, lane.last_retries, False
        return max(at, provider.probe_at()), newest, True

    def _grant(self) -> None:
        """Start every call that may start now, and set the timer for the next."""
        if not self._waiting:
            return
        while True:
            now, wake_at = self._loop.time(), inf
            ready: list[tuple[int, Lane, deque[_Waiter], bool]] = []
            for lane in list(self._waiting):
                self._tidy(lane, now)
                found = self._next_of(lane) if lane in self._waiting else None
                lane.is_held = not (found and found[0] <= now)
                if found and not lane.is_held:
                    ready.append((found[1][0].order, lane, found[1], found[2]))
                else:
                    wake_at = min(wake_at, found[0] if found else inf)
                    self._tell_held(lane)
            run_ready_at = self._run_ready_at()
            if not ready or run_ready_at > now:
                break
            _, lane, queue, is_probe = min(ready)
            waiter = queue.popleft()
            waiter.on_held = None
            waiter.permit.set_result(self._start(lane, waiter.request, now, is_probe=is_probe))
        if ready:
            wake_at = min(wake_at, run_ready_at)
        if self._timer:
            self._timer.cancel()
        self._timer = None if wake_at == inf else self._loop.call_at(wake_at, self._grant)
        self.on_room()

    def _tidy(self, lane: Lane, now: float) -> None:
        """Drop the waiters that have left, and refuse those that wait for a provider in vain."""
        given_up = lane.provider.given_up
        while given_up and lane.firsts and now < lane.provider.probe_at():
            waiter = lane.firsts.popleft()
            waiter.on_held = None
            if not waiter.permit.done():
                waiter.permit.set_result(Permit(-1, refusal=given_up))
        for queue in lane.queues():
            while queue and queue[0].permit.done():
                queue.popleft()
        if not any(lane.queues()):
            lane.not_told.clear()
            del self._waiting[lane]

    def _tell_held(self, lane: Lane) -> None:
        waiters, lane.not_told = lane.not_told, []
        for waiter in waiters:
            if on_held := waiter.on_held:
                waiter.on_held = None
                on_held()

    def _start(self, lane: Lane, request: PermitRequest, now: float, *, is_probe: bool) -> Permit:
        # Evenly, because providers enforce a limit per minute over shorter spans.
        of_run, own = self._settings.requests_per_minute, lane.target.requests_per_minute
        if of_run:
            self._next_start = now + 60 / of_run
        if own:
            lane.next_start = now + 60 / own
        lane.in_flight += 1
        is_first = not request.retries_used
        sent = lane.provider.send(now, is_first_attempt=is_first, is_probe=is_probe)
        number = next(self._numbers)
        self._running[number] = _Running(lane, sent)
        return Permit(number, spaced=bool(of_run or own) or lane.provider.is_paced)

    def _dismiss(self, lane: Lane) -> None:
        self._waiting.pop(lane, None)
        for queue in lane.queues():
            while queue:
                queue.popleft().permit.cancel()

    def _others_work(self, provider: ProviderQueue, now: float) -> bool:
        return any(
            other.down_since is None and (other.in_flight or other.answered_at > now - 1)
            for other in self._providers.values()
            if other is not provider
        )

    def _write_off(self, permit: Permit) -> None:
        """An abandoned call is taken never to end. It gives up its slot, or its target stops."""
        running = self._running[permit.number]
        lane, most = running.lane, _FEWEST_HUNG
        if lane.answered_start > -inf:  # some cases may hang, and others not
            most = max(most, 2 * self._settings.concurrency)
        if lane.n_hanging >= most and not lane.stopped:
            self.stop(
                lane.target,
                f"{lane.name!r} hangs: {lane.n_hanging} calls in a row are still running long "
                "after their timeout, and can't be ended. Give its own client a timeout.",
            )
        else:
            running.write_off = None
            self.release(permit)
