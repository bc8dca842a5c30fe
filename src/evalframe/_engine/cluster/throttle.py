"""How many calls of a sync metric a worker makes at once."""

import asyncio
from time import perf_counter, process_time, thread_time

_TICK_S = 0.1
_IDLE, _BUSY = 0.2, 0.5  # shares of one core


class Throttle:
    """As many as the worker has threads, and more for as long as they leave the CPU idle.

    A metric that waits for a service needs many threads. One that computes gains nothing from
    them, and each would be one more that a timed call has to queue behind for the interpreter.
    """

    def __init__(self, threads: int) -> None:
        self._least = self._limit = threads
        self._wanted = 0  # calls that run or wait
        self._places = asyncio.Semaphore(threads)

    async def __aenter__(self) -> None:
        self._wanted += 1
        try:
            await self._places.acquire()
        except asyncio.CancelledError:
            self._wanted -= 1
            raise

    async def __aexit__(self, *_: object) -> None:
        self._wanted -= 1
        self._places.release()

    async def adapt(self) -> None:
        while True:
            began, used, short = perf_counter(), _other_threads(), self._wanted > self._limit
            await asyncio.sleep(_TICK_S)
            share = (_other_threads() - used) / (perf_counter() - began)
            if share < _IDLE and short and self._wanted > self._limit:
                for _ in range(min(self._limit, self._wanted - self._limit)):
                    self._limit += 1
                    self._places.release()
            elif share > _BUSY and self._limit > self._least:
                await self._places.acquire()
                self._limit -= 1


def _other_threads() -> float:
    return process_time() - thread_time()
