"""Reading what the framework streams, returns and raises into the record of an attempt."""

import json
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agent_framework import (
    AgentResponse,
    AgentResponseUpdate,
    ChatResponse,
    Content,
    FunctionTool,
    Message,
)
from agent_framework.exceptions import ChatClientException

from evalframe._core import Call, Fatal, Rejected, Span, Unavailable
from evalframe._core.errors import BrokenReply, describe
from evalframe._targets.faults import causes, classify
from evalframe._targets.protocols.base import broken_off
from evalframe._targets.protocols.usage import note_tokens, token_count
from evalframe._targets.tracing.mapping import CANCELLED
from evalframe.maf._agents import decoys
from evalframe.maf._agents.recorder import Recorder, ToolRequest
from evalframe.maf._agents.wire import Tap
from evalframe.maf._messages import (
    call_arguments,
    call_id,
    call_name,
    is_approval_request,
    is_call,
    is_hosted,
    is_result,
    result_error,
    result_text,
)
from evalframe.maf._parts import is_framework

if TYPE_CHECKING:
    from evalframe.maf._agents.hooks import ModelCall

_EMPTY_WITHOUT_TEXT = ("text", "text_reasoning", "usage")  # types of content
_UNREADABLE = (json.JSONDecodeError, UnicodeDecodeError, TypeError, AttributeError)


class Observer(Recorder):
    """A recorder that reads the framework's objects, with what the hooks need in one attempt."""

    def __init__(
        self,
        call: Call,
        tool_copies: dict[FunctionTool, FunctionTool],
        sdk_copies: MutableMapping[Any, Any],
    ) -> None:
        super().__init__(call)
        self.tool_copies = tool_copies  # the trial's own, which count its calls alone
        self.sdk_copies = sdk_copies  # the run's own, with retries off
        self.model_calls = 0
        self.outage: BaseException | None = None  # one that a tool met and the agent swallowed

    def note_update(self, update: AgentResponseUpdate) -> None:
        """Note an update that reached the caller. The first few are often empty."""
        for content in update.contents:
            if content.type == "text" and content.text and content.merge_mode != "replace":
                self.note_text(content.text)
        if self.call.ttft_s is None and _has_content(update):
            self.call.first_token()

    def note_calls(
        self, messages: Iterable[Message], parent: int | None, streamed: Sequence[ToolRequest] = ()
    ) -> None:
        """Note the tool calls and results in a reply. `streamed` are its known hosted calls."""
        by_id = {each.id: each for each in streamed}
        for content in _contents(messages):
            if is_approval_request(content) and content.function_call:
                content = content.function_call
                if self.find_request(call_id(content), parent):
                    continue
            id_ = call_id(content)
            if is_call(content):
                hosted = is_hosted(content)
                if not (hosted and id_ in by_id):
                    by_id[id_] = self.request_tool(id_, call_name(content), parent, hosted=hosted)
                by_id[id_].span.arguments = call_arguments(content)
                if hosted and (error := result_error(content)):
                    self.finish_tool(by_id[id_], error=error)
            elif is_result(content) and id_ in by_id:
                self._note_result(by_id[id_], content)
        for request in by_id.values():
            if request.hosted and request.span.end_s is not None:  # its kind has no result to show
                self.finish_tool(request)

    def note_results(self, messages: Iterable[Message], parent: int | None) -> None:
        """Finish the calls that no tool ran for: unknown ones, or those middleware answered."""
        for content in filter(is_result, _contents(messages)):
            if request := self.find_request(call_id(content), parent):
                self._note_result(request, content)

    def note_reported(self, response: AgentResponse[Any], parent: int | None) -> None:
        """Take the word of an agent whose model calls could not be seen."""
        self.call.report["tool_calls_seen"] = True
        if response.usage_details:
            span = Span("model", None, parent=parent, finish_reason=response.finish_reason)
            note_usage(span, response.usage_details)
            self.add_span(span)
        self.call.note_reasoning(reasoning_in(response.messages))
        self.note_calls(response.messages, parent)

    def close(self) -> None:
        if not self.ended:
            for request in self.requests:
                if request.hosted:
                    decoys.note_hosted(request.span.name or "", request.span.arguments)
        super().close()

    def _note_result(self, request: ToolRequest, result: Content) -> None:
        if request.hosted:
            request.span.arguments = call_arguments(result) or request.span.arguments
        error = result_error(result)
        self.finish_tool(request, None if error else result_text(result), error)


def note_usage(span: Span, usage: Mapping[str, Any] | None) -> None:
    def count(kind: str) -> int | None:
        return token_count((usage or {}).get(f"{kind}_token_count"))

    if note_tokens(
        span, count("input"), count("output"), count("total"), count("reasoning_output")
    ):
        span.cached_tokens = count("cache_read_input")
        span.cache_write_tokens = count("cache_creation_input")


def reasoning_in(messages: Iterable[Message]) -> str:
    return "".join(each.text or "" for each in _contents(messages) if each.type == "text_reasoning")


def _contents(messages: Iterable[Message]) -> Iterator[Content]:
    return (content for message in messages for content in message.contents)


def _has_content(update: AgentResponseUpdate) -> bool:
    if any(each.text or each.type not in _EMPTY_WITHOUT_TEXT for each in update.contents):
        return True
    # The Chat Completions client drops reasoning, which leaves an empty update.
    chunk = getattr(update.raw_representation, "raw_representation", None)
    return any(
        getattr(choice.delta, name, None)
        for choice in getattr(chunk, "choices", None) or ()
        for name in ("reasoning_content", "reasoning")
    )


# Which attempt the running code belongs to


@dataclass(frozen=True, slots=True)
class Scope:
    """Where running code is within an attempt. Tasks and threads inherit it."""

    observer: Observer
    parent: int | None = None  # the enclosing step or tool call
    outer_call: "ModelCall | None" = None  # of a client that may only pass it on to another
    tap: Tap | None = None  # of the model call that is under way


_scope: ContextVar[Scope | None] = ContextVar("evalframe_scope", default=None)


def current_scope() -> Scope | None:
    """None outside a trial, and in code that outlives its attempt."""
    scope = _scope.get()
    return None if scope is None or scope.observer.ended else scope


@contextmanager
def inside(scope: Scope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Record what runs inside, and raise its faults in a form that the engine knows."""
    try:
        with inside(Scope(observer)):
            yield
        if observer.outage:
            raise observer.outage
    except Exception as error:
        fault = _underlying_fault(observer.outage or error)
        if fault is error:
            raise
        raise fault from fault.__cause__
    finally:
        observer.close()


# Providers' faults that the framework hides, or reports in a form of its own


def require_whole(response: ChatResponse[Any], *, streamed: bool) -> None:
    """Raise for an OpenAI reply that was cut off or failed, which the framework lets through."""
    if response.finish_reason is not None:
        return
    raw = response.raw_representation
    while isinstance(raw, list) and raw:
        raw = raw[-1]
    raw = getattr(raw, "response", raw)
    if error := getattr(raw, "error", None):
        raise _rejection(error)
    # Some compatible servers name no reason in a reply that is not streamed, and so is whole.
    if streamed or not getattr(raw, "choices", None):
        raise broken_off(None)


def is_outage(error: BaseException) -> bool:
    """Whether a tool failed because a model was out of reach, or said that it was an outage.

    Any other failure of a tool is for the agent to cope with, and so is part of the trial.
    """
    kinds = ChatClientException | Unavailable | Rejected
    if not any(isinstance(each, kinds) for each in causes(error)):
        return False
    return classify(_underlying_fault(error)).owner != "request"


def error_text(error: BaseException) -> str:
    """The `error` of a span that this exception ended."""
    return describe(_underlying_fault(error)) if isinstance(error, Exception) else CANCELLED


def _underlying_fault(error: BaseException) -> BaseException:
    """The exception that tells the engine whose fault this is."""
    for each in causes(error):
        # The Responses client raises with the stream's `error` event.
        event = getattr(each, "event", None) if is_framework(type(each)) else None
        if getattr(event, "type", None) == "error":
            return _rejection(event)
        if isinstance(each, ChatClientException) and isinstance(each.__cause__, _UNREADABLE):
            reason = str(each.__cause__)
            if "unexpected keyword argument" in reason or "not JSON serializable" in reason:
                return Fatal(f"The agent's client can't send one of its options: {reason}")
            return BrokenReply(f"The reply is malformed: {reason}")
    # The framework's wrapper only buries the provider's message.
    return (error.__cause__ or error) if isinstance(error, ChatClientException) else error


def _rejection(error: Any) -> Rejected:
    fields = error if isinstance(error, dict) else vars(error)
    code, message = fields.get("code"), fields.get("message")
    body = {"code": code, "message": message}
    if kind := fields.get("type"):
        body["type"] = kind
    return Rejected(f"Error in the stream: {message} ({code})", None, body)
