"""When a call may start: the rate limit, and keeping our own load out of the timings."""

import asyncio
from time import perf_counter

_QUIET_S = 0.0005  # a turn of the loop that took less than this found little to do
_INSTANT_S = 0.001
_STREAK = 16
_PATIENCE_S = 0.25  # how long to wait for a quiet moment on a loop that others keep busy
_TICK_S = 0.02
_STALL_S = 0.03


class RateLimit:
    """Spaces calls evenly, because providers enforce a limit per minute over shorter spans."""

    def __init__(self, per_minute: float) -> None:
        self._gap, self._next, self._turn = 60 / per_minute, 0.0, asyncio.Lock()

    async def wait(self) -> None:
        async with self._turn:
            await asyncio.sleep(max(0.0, self._next - perf_counter()))
            self._next = perf_counter() + self._gap


class Pacer:
    """Starts a call only when the loop is idle.

    A saturated client reports its own queue as the model's latency. Replies in flight are
    therefore served first, and new calls get the CPU time that is left.
    """

    def __init__(self) -> None:
        self.stalled_s = 0.0  # how long the loop was blocked while several calls were timed on it
        self.stalls = 0
        self.in_flight = 0
        self._turn = asyncio.Lock()
        self._instant = 0  # calls in a row that took no time
        self._crowded = False

    async def wait(self) -> None:
        if self._instant >= _STREAK:  # they wait for nothing, so nothing can keep them waiting
            return
        async with self._turn:
            deadline, quiet = perf_counter() + _PATIENCE_S, 0
            while quiet < 2 and (before := perf_counter()) < deadline:
                await asyncio.sleep(0)
                quiet = quiet + 1 if perf_counter() - before < _QUIET_S else 0

    def began(self) -> None:
        self.in_flight += 1
        self._crowded = self._crowded or self.in_flight > 1

    def ended(self, seconds: float | None) -> None:
        self.in_flight -= 1
        self._instant = self._instant + 1 if seconds is not None and seconds < _INSTANT_S else 0

    async def watch(self) -> None:
        while True:
            before, self._crowded = perf_counter(), self.in_flight > 1
            await asyncio.sleep(_TICK_S)
            late = perf_counter() - before - _TICK_S
            if late > _STALL_S and self._crowded:
                self.stalled_s += late
                self.stalls += 1
