"""Where a run lives in a worker's process: on a thread and an event loop of its own.

On Dask's loop, a target that blocks would stop the worker's heartbeat.
"""

import asyncio
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import evalframe

# A thread that computes keeps the interpreter from a timed call for this long. Python's is 5 ms.
_SWITCH_S = 0.0005

_idle: list[asyncio.AbstractEventLoop] = []  # kept, as a module's async client is tied to its loop
_intervals: list[float] = []  # one per run under way; the first is the process's own
_lock = threading.Lock()


def versions() -> str:
    """What must be the same at both ends, since functions travel as compiled code."""
    return f"evalframe {evalframe.__version__} on Python {'.'.join(map(str, sys.version_info[:2]))}"


def host(relay: str, wanted: str, dask_worker: Any) -> str:
    """Run by Dask on a worker. It returns its versions, and joins the run if they are `wanted`."""
    if versions() == wanted:
        # Not in the thread, where an import error would reach nobody.
        from evalframe._engine.cluster.station import attend

        work = attend(
            dask_worker.scheduler.address,
            relay,
            dask_worker.connection_args,
            dask_worker.state.nthreads,
        )
        threading.Thread(target=_live, args=(work,), name="evalframe run", daemon=True).start()
    return versions()


def _live(work: Any) -> None:
    with _lock:
        loop = _idle.pop() if _idle else asyncio.new_event_loop()
    with _switching_often(), suppress(OSError):  # the run has ended before we could join it
        loop.run_until_complete(work)
    _idle.append(loop)


@contextmanager
def _switching_often() -> Iterator[None]:
    with _lock:
        _intervals.append(sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_S)
    try:
        yield
    finally:
        with _lock:
            sys.setswitchinterval(_intervals.pop())
