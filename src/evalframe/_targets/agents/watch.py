"""What an adapter's hooks note an agent's calls on, and how an outage is told from a failure."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from time import time
from typing import Any

from evalframe._core import Call, Fatal, Span, Unavailable
from evalframe._core.call import check_reply_length
from evalframe._core.errors import describe
from evalframe._targets.faults import causes, classify
from evalframe._targets.tracing.capture import Capture, Scope, current_scope, inside
from evalframe._targets.tracing.mapping import DENIED, UNANSWERED, add_trace, trace_of
from evalframe._targets.tracing.operations import HOOKS, Operation


class Watch(Capture):
    """The capture of an agent that an adapter runs."""

    def __init__(self, call: Call, clients: MutableMapping[Any, Any]) -> None:
        super().__init__(call)
        self.clients = clients  # the run's copy of each SDK client, with retries off
        self.requests_sent = 0
        self._denied: list[Operation] = []
        self._streamed_chars = 0

    def begin(self, operation: Operation) -> Operation:
        scope = current_scope()
        around = [scope.parent, *scope.parent.ancestors()] if scope and scope.parent else []
        operation.parent = next((each for each in around if each.end is None), None)
        operation.source, operation.start = operation.source or HOOKS, time()
        self.operations.append(operation)
        if operation.kind == "tool":
            self.call.emit("tool_start", self._event_span(operation))
        return operation

    def end(self, operation: Operation, error: BaseException | None = None) -> None:
        """An operation that is cancelled gets no end."""
        if self.closed or operation.end is not None or not isinstance(error, Exception | None):
            return
        operation.end = time()
        if error is not None:
            fail(operation, error)
        if operation.kind == "tool":
            self.call.emit("tool_end", self._event_span(operation))

    @contextmanager
    def timing(self, operation: Operation) -> Iterator[Operation]:
        """Note an operation, with all that happens inside as its children."""
        try:
            with inside(Scope(self, self.begin(operation))):
                yield operation
        except BaseException as error:
            self.end(operation, error)
            raise
        self.end(operation)

    def discard(self, operation: Operation) -> None:
        """For a tool that only asked for approval, and is called again once it has it."""
        operation.kind = "other"

    def note_token(self, model_call: Operation, text: str = "") -> None:
        """Note a piece of text, of reasoning or of a tool call that a model has streamed."""
        if model_call.first_token is None:
            model_call.first_token = time()
            self.call.first_token()
        self._streamed_chars += len(text)
        check_reply_length(self._streamed_chars)

    def note_results(self, answers: list[Operation]) -> None:
        """Note the results that calls got, for those that no tool ran for, such as handoffs."""
        self.operations.append(Operation("other", answers=answers))

    def note_denial(self, asked: Operation) -> None:
        self._denied.append(asked)

    def outage(self) -> BaseException | None:
        """An outage that the agent did not get over, even if it carried on and gave an answer.

        Any other failure of a tool is for the agent to cope with, and so is part of the trial.
        """
        answered = [each for each in self.operations if each.kind == "model" and _is_whole(each)]
        for failed in reversed(self.operations):
            error = failed.exception
            if error is None or classify(error).owner == "request":
                continue
            if failed.kind == "tool":
                if any(isinstance(each, Unavailable | Fatal) for each in causes(error)):
                    return error
            elif not any(_takes_over(each, failed) for each in answered):
                return error
        return None

    def note(self, operations: list[Operation], origin: float) -> None:
        self._mark_denied(operations)
        trace = trace_of(operations, origin, unanswered=UNANSWERED, without_waits=True)
        add_trace(self.call, trace)
        if trace.waited_s:
            self.call.started += trace.waited_s
            self.call.ttft_s = trace.ttft_s

    def _mark_denied(self, operations: list[Operation]) -> None:
        requests = [asked for each in operations for asked in each.requests or ()]
        for denied in self._denied:
            for asked in requests:
                is_same = (asked.name, asked.arguments) == (denied.name, denied.arguments)
                if is_same and not asked.error and denied.call_id in (None, asked.call_id):
                    asked.error = DENIED
                    break

    def _event_span(self, tool: Operation) -> Span:
        span = Span("tool", tool.name, arguments=tool.arguments, result=tool.result)
        now = self.call.elapsed()
        span.start_s = now - (time() - (tool.start or 0))
        span.end_s, span.error = None if tool.end is None else now, tool.error
        return span


def current_watch() -> Watch | None:
    """None unless an adapter's target is running: a function's own agents are left alone."""
    scope = current_scope()
    return scope.capture if scope and isinstance(scope.capture, Watch) else None


def fail(operation: Operation, error: BaseException) -> None:
    operation.exception, operation.error = error, describe(error)


def _is_whole(call: Operation) -> bool:
    return call.end is not None and not call.error


def _takes_over(later: Operation, failed: Operation) -> bool:
    """Whether the agent's own retry or fallback got the answer that a failed call did not."""
    if later in failed.ancestors():
        return True
    is_after = (later.start or 0) >= (failed.end or failed.start or 0)
    return is_after and later.enclosing_tool() is failed.enclosing_tool()
