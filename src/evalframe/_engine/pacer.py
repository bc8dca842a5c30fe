"""Keeping this process's own work out of the latencies that it measures."""

import asyncio
import gc
import types
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager, suppress
from time import perf_counter, process_time, thread_time
from typing import Any, TypeVar

from evalframe._engine.loop import contain
from evalframe._targets.threads import Threads, watched

T = TypeVar("T")

_QUIET_S = 0.0005  # a turn of the loop that took less than this found little to do
_INSTANT_S = 0.001  # a call that took less than this waited for nothing
_STREAK = 16  # after this many such calls in a row, calls start without a pause
_PATIENCE_S = 0.25  # how long to wait for a quiet moment on a loop that others keep busy
_WIDEST_GAP_S = 0.002  # between calls that are ready to start together
_WIDEST_SPREAD_S = 0.1  # and from the first of them to the last
_TIMER_S = 0.001  # the loop's timers are no finer than this
_TICK_S = 0.02
_STALL_S = 0.03  # a tick that is this late counts as a stall

_LIGHT_S = 0.002  # a metric that takes less CPU time than this disturbs no call
_HEAVY_S = 0.02  # and one that takes more does, however long it also waits
_UNMEASURED_S = 0.1  # what a metric is taken to need before its first score
_OLD = 12  # a call that has lasted this many times a metric's CPU time is hardly made longer by it
_LOOK_S = 0.1  # long enough for a busy machine to give this process a turn
_IDLE = 0.08  # a share of one core, below which a metric is waiting for something

_GARBAGE_KEPT_S = 30
_collected_at = perf_counter()


class Pacer:
    """Starts a call only when the loop is idle, and lets calls and computing metrics take turns.

    A saturated client reports its own queue as the model's latency. Replies in flight are
    therefore served first, and new calls get the CPU time that is left. A metric that computes
    holds the interpreter, in a thread too, so it waits for the calls in flight, and new calls
    wait for it. They wait `linger_s` longer, where the next metric can't be seen to be coming.
    """

    def __init__(self, linger_s: float = 0.0) -> None:
        self.stalled_s = 0.0  # how long the loop was blocked while several calls were timed on it
        self.stalls = 0
        self.in_flight = 0
        self._linger_s = linger_s
        self._turn = asyncio.Lock()
        self._instant = 0  # calls in a row that took no time
        self._crowded = False
        self._last_start = self._next_start = 0.0
        self._n_began = self._most_in_flight = 0
        self._cpu_before_s = 0.0
        self._n_computing = 0  # metrics that compute, or wait to
        self._no_metric, self._no_call = asyncio.Event(), asyncio.Event()
        self._no_metric.set()
        self._one_metric = asyncio.Lock()
        # By metric, the CPU time of its latest scores, or 0 for one that hardly computed.
        self._cpu_s: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=8))

    @property
    def is_computing(self) -> bool:
        return self._n_computing > 0

    async def wait(self) -> None:
        while True:
            if self._n_computing:
                await self._no_metric.wait()
            if self._instant < _STREAK:  # or they wait for nothing, so nothing can delay them
                await self._wait_for_quiet()
            if not self._n_computing:
                return

    def began(self) -> None:
        if not self._n_began:
            self._cpu_before_s = thread_time()
        self._n_began += 1
        self.in_flight += 1
        self._most_in_flight = max(self._most_in_flight, self.in_flight)
        self._crowded = self._crowded or self.in_flight > 1
        self._last_start = perf_counter()
        self._no_call.clear()

    def ended(self, seconds: float | None) -> None:
        self.in_flight -= 1
        self._instant = self._instant + 1 if seconds is not None and seconds < _INSTANT_S else 0
        if not self.in_flight:
            self._no_call.set()

    async def watch(self) -> None:
        while True:
            before, self._crowded = perf_counter(), self.in_flight > 1
            await asyncio.sleep(_TICK_S)
            late = perf_counter() - before - _TICK_S
            if late > _STALL_S and self._crowded and not self._n_computing:
                self.stalled_s += late
                self.stalls += 1

    async def apart_from_calls(
        self, metric: str, work: Callable[[], Coroutine[Any, Any, T]], timeout: float | None
    ) -> tuple[T | None, BaseException | None]:
        """As `contain`, for a metric. One that computes, or may, is kept from the calls."""
        threads = Threads()

        async def measured() -> T:
            watched.set(threads)
            began = perf_counter()
            try:
                return await _adding_cpu_time(work(), threads)
            finally:
                cpu_s = threads.cpu_s
                computed = cpu_s > _HEAVY_S or cpu_s > max(_LIGHT_S, (perf_counter() - began) / 20)
                self._cpu_s[metric].append(cpu_s if computed else 0.0)

        if not self._expected_cpu_s(metric):
            return await contain(measured, timeout)
        self._n_computing += 1
        self._no_metric.clear()
        scoring: asyncio.Task[tuple[T | None, BaseException | None]] | None = None
        try:
            try:
                async with self._one_metric:
                    await self._wait_for_calls(self._expected_cpu_s(metric))
                    is_alone = bool(self.in_flight) or not self._cpu_s[metric]
                    scoring = asyncio.create_task(contain(measured, timeout))
                    if is_alone:
                        await self._while_computing(scoring, metric)
                if not is_alone:
                    await self._while_computing(scoring, metric)
            finally:
                asyncio.get_running_loop().call_later(self._linger_s, self._end_computing)
            return await scoring
        finally:
            if scoring:
                scoring.cancel()

    def _expected_cpu_s(self, metric: str) -> float:
        return max(self._cpu_s[metric], default=_UNMEASURED_S)

    async def _wait_for_calls(self, cpu_s: float) -> None:
        if self.in_flight and cpu_s:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._last_start + _OLD * cpu_s - perf_counter()):
                    await self._no_call.wait()

    async def _while_computing(self, scoring: "asyncio.Task[Any]", metric: str) -> None:
        """Wait for a score, or until it leaves the CPU idle."""
        while self._expected_cpu_s(metric):
            began, used = perf_counter(), process_time()
            if (await asyncio.wait([scoring], timeout=_LOOK_S))[0]:
                return
            if process_time() - used < _IDLE * (perf_counter() - began):
                self._cpu_s[metric].append(0.0)
                return

    def _end_computing(self) -> None:
        self._n_computing -= 1
        if not self._n_computing:
            self._no_metric.set()

    async def _wait_for_quiet(self) -> None:
        async with self._turn:
            await self._keep_apart()
            deadline, quiet = perf_counter() + _PATIENCE_S, 0
            while quiet < 2 and not self._n_computing and (before := perf_counter()) < deadline:
                await asyncio.sleep(0)
                quiet = quiet + 1 if perf_counter() - before < _QUIET_S else 0

    async def _keep_apart(self) -> None:
        """Space the starts by the CPU time that a trial takes, which bounds their rate anyway.

        Calls that start in a burst are answered in one. The replies then queue for the loop, and
        hold back the next calls, which start in a burst again.
        """
        if not self.in_flight:
            return
        cpu_s = (thread_time() - self._cpu_before_s) / self._n_began
        gap_s = min(cpu_s, _WIDEST_GAP_S, _WIDEST_SPREAD_S / self._most_in_flight)
        if (early_s := self._next_start - perf_counter()) > _TIMER_S:
            await asyncio.sleep(early_s - _TIMER_S)
        self._next_start = max(self._next_start, perf_counter() - _TIMER_S) + gap_s


@contextmanager
def short_collections() -> Iterator[None]:
    """Keep the garbage collector off all that existed before the run.

    A full collection stops every thread, for 0.15 s with only pandas loaded and for longer in a
    notebook full of data, and that time would count as the latency of each call in flight.
    """
    global _collected_at
    # Runs that follow each other would otherwise keep each other's garbage for ever.
    if perf_counter() - _collected_at > _GARBAGE_KEPT_S:
        gc.collect()
        _collected_at = perf_counter()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@types.coroutine
def _adding_cpu_time(work: Awaitable[T], threads: Threads) -> Generator[Any, Any, T]:
    """Await `work`, and count the CPU time of its own steps on the loop, not that of others'."""
    steps = work.__await__()
    resume: Callable[[Any], Any] = steps.send
    given: Any = None
    while True:
        began = thread_time()
        try:
            awaited = resume(given)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            threads.cpu_s += thread_time() - began
        try:
            resume, given = steps.send, (yield awaited)
        except BaseException as error:
            resume, given = steps.throw, error
