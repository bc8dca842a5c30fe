"""The spans of one attempt of an agent or a workflow, noted as they happen.

At a timeout the engine takes the record as it stands, without waiting for any clean-up. So a
span says that it never finished until it does, and nothing is noted once the attempt is over.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from evalframe._core import Call, Span
from evalframe._core.call import check_reply_length
from evalframe._targets.tracing.mapping import CANCELLED, DENIED, UNANSWERED


@dataclass(slots=True)
class ToolRequest:
    """A tool call that a model asked for."""

    id: str
    index: int  # of its span
    span: Span
    hosted: bool = False  # the provider runs it
    finished: bool = False


class Recorder:
    """Notes on a `Call` what its agents do. A `parent` is the index of the enclosing span."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.requests: list[ToolRequest] = []
        self._offered: dict[str, dict[str, Any]] = {}
        self._streamed_chars = 0
        self._closed = False

    @property
    def ended(self) -> bool:
        return self._closed or self.call.abandoned

    def add_span(self, span: Span) -> int:
        self.call.spans.append(span)
        return len(self.call.spans) - 1

    def note_text(self, text: str) -> None:
        """Note a piece of text that was streamed to the caller."""
        if not self._streamed_chars:
            self.call.report["first_text_s"] = self.call.elapsed()
        if self.call.chunks is not None:
            self.call.chunks.append(text)
        self._streamed_chars += len(text)
        check_reply_length(self._streamed_chars)

    def note_offer(self, name: str, definition: dict[str, Any] | None = None) -> None:
        """Note a tool that a model was offered."""
        if name not in self._offered:
            self._offered[name] = definition or {"type": "function", "function": {"name": name}}
            self.call.report["tools"] = list(self._offered.values())

    def note_denial(self, id_: str | None, name: str) -> None:
        for request in self.requests:
            if not request.finished and request.id == id_ and request.span.name == name:
                self.finish_tool(request, error=DENIED)
                return

    def request_tool(
        self, id_: str, name: str, parent: int | None, *, hosted: bool = False
    ) -> ToolRequest:
        span = Span("tool", name, parent=parent, error=UNANSWERED)
        request = ToolRequest(id_, self.add_span(span), span, hosted)
        self.requests.append(request)
        if hosted:
            self.note_offer(name)
        return request

    def unfinished(self, parent: int | None) -> Iterator[ToolRequest]:
        """The calls that have no result yet, oldest first."""
        return (each for each in self.requests if not each.finished and each.span.parent == parent)

    def find_request(self, id_: str, parent: int | None) -> ToolRequest | None:
        """The oldest unfinished call with this id. Some servers repeat their ids."""
        return next((each for each in self.unfinished(parent) if each.id == id_), None)

    def start_tool(self, request: ToolRequest) -> None:
        request.span.start_s, request.span.error = self.call.elapsed(), CANCELLED
        self.call.emit("tool_start", replace(request.span, error=None))

    def finish_tool(
        self, request: ToolRequest, result: str | None = None, error: str | None = None
    ) -> None:
        if request.finished or self.ended:
            return
        request.finished = True
        span = request.span
        if span.start_s is None:  # it never ran here, so it has no times
            self.call.emit("tool_start", replace(span, error=None))
        elif span.end_s is None and error != CANCELLED:
            span.end_s = self.call.elapsed()
        span.result, span.error = result, error
        self.call.emit("tool_end", replace(span))

    def close(self) -> None:
        """End the attempt. A call that is still open stays unanswered or cancelled."""
        for request in self.requests:
            self.finish_tool(request, error=request.span.error)
        self._closed = True
