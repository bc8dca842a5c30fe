"""Gathering what happens in one attempt, across the tasks and threads that it starts."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from time import perf_counter, time
from typing import Any, NamedTuple

from evalframe._core import Call
from evalframe._core.call import Interceptor, current_interceptor, intercepting
from evalframe._targets.patches import Method, Patch
from evalframe._targets.tracing.mapping import add_trace, trace_of
from evalframe._targets.tracing.operations import Operation


class Capture:
    """The operations of one attempt. They are noted on its call when it is closed."""

    is_rehearsal = False  # then no span may reach the user's exporters

    def __init__(self, call: Call) -> None:
        self.call = call
        self.operations: list[Operation] = []
        # Called at the close, for what can be read only once it has stopped changing.
        self.readers: list[Callable[[], Operation]] = []
        # All that a function got from a model through an SDK, each with its origin.
        self.sdk_replies: list[tuple[Any, str]] = []
        self.closed = False

    def __enter__(self) -> None:
        """Record what runs inside. At a timeout the engine closes it, without waiting for this."""
        self.call.on_abandon = self.close
        self._scope_token = _scope.set(Scope(self))

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if raised is None:  # the mapping is no part of the latency
            self.call.ended = self.call.ended or perf_counter()
        _scope.reset(self._scope_token)
        self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self.operations or self.readers:
            operations = [*self.operations, *(read() for read in list(self.readers))]
            self.note(operations, origin=time() - (perf_counter() - self.call.started))

    def note(self, operations: list[Operation], origin: float) -> None:
        add_trace(self.call, trace_of(operations, origin))


class Scope(NamedTuple):
    """Where running code is within an attempt."""

    capture: Capture
    parent: Operation | None = None


_scope: ContextVar[Scope | None] = ContextVar("evalframe_capture", default=None)


def current_scope() -> Scope | None:
    """None outside a trial, and in code that outlives its attempt."""
    scope = _scope.get()
    return None if scope is None or scope.capture.closed else scope


def enter(scope: Scope) -> None:
    """For a hook that is told of a start, and has no way to wrap what follows."""
    _scope.set(scope)


@contextmanager
def inside(scope: Scope | None) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


# A task inherits context variables and a thread does not, so ours are handed over.


def _carry(
    scope: Scope | None, interceptor: Interceptor | None, job: Method, /, *args: Any, **kwargs: Any
) -> Any:
    with inside(scope), intercepting(interceptor):
        return job(*args, **kwargs)


def _start(original: Method, thread: threading.Thread) -> Any:
    scope, interceptor = current_scope(), current_interceptor()
    if scope or interceptor:
        vars(thread)["run"] = partial(_carry, scope, interceptor, thread.run)
    return original(thread)


def _submit(original: Method, pool: Any, job: Method, /, *args: Any, **kwargs: Any) -> Any:
    scope, interceptor = current_scope(), current_interceptor()
    if not (scope or interceptor):
        return original(pool, job, *args, **kwargs)
    # A worker that this starts will serve other trials too, so it belongs to none.
    with inside(None), intercepting(None):
        return original(pool, partial(_carry, scope, interceptor, job), *args, **kwargs)


THREAD_PATCHES = (
    Patch(threading.Thread, "start", (), _start),
    Patch(ThreadPoolExecutor, "submit", (), _submit),
)
