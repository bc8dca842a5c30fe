"""Blocking calls, off the event loop.

The standard executors won't do: they queue calls beyond a fixed number of threads, which would
count as latency, and they join their threads at exit, so one hung call would block it.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_S = 10
_idle: list[SimpleQueue[Callable[[], Callable[[], None]]]] = []  # the inbox of each idle thread

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `fn` in a daemon thread at once. If this is cancelled, the call is left to itself."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()
    context = contextvars.copy_context()

    def settle(outcome: tuple[Any, BaseException | None]) -> None:
        if not future.done():
            future.set_result(outcome)

    def job() -> Callable[[], None]:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(fn, *args, **kwargs), None
        except BaseException as error:
            outcome = None, error

        def report() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(settle, outcome)

        return report

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="evalframe", daemon=True).start()
    inbox.put(job)
    result, error = await future
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _work(inbox: SimpleQueue[Callable[[], Callable[[], None]]]) -> None:
    while True:
        try:
            report = inbox.get(timeout=_IDLE_S)()
        except Empty:
            with suppress(ValueError):  # just taken, so a job is on its way
                _idle.remove(inbox)
                return
        else:
            # Idle before reporting, so that the caller's next job finds this thread.
            _idle.append(inbox)
            report()
            del report
