"""Where the framework's model calls and tool calls are seen.

Tools are timed by middleware. For the rest, the methods in `PATCHES` are wrapped while a run
lasts, since neither middleware nor telemetry can do their jobs: tests/maf/agents/test_hooks.py
shows that for each. Outside a trial and the tasks that it starts, they only call the original.
"""

import copy
import inspect
import logging
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from agent_framework import (
    AgentMiddlewareLayer,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    FunctionMiddleware,
    FunctionTool,
    Message,
    MiddlewareTermination,
    RawAgent,
)

from evalframe._core import Call, Span
from evalframe._core.plain import plain
from evalframe._core.streams import StreamClock
from evalframe._core.trial import tool_name
from evalframe._targets.agents.common import refuse_unstoppable, request_seed
from evalframe._targets.bodies import limited_client
from evalframe._targets.patches import Method, Patch, misfit, patched
from evalframe._targets.protocols.base import broken_off
from evalframe._targets.protocols.usage import finish_reason, is_broken
from evalframe._targets.threads import in_thread
from evalframe._targets.tracing.mapping import CANCELLED
from evalframe.maf import _internals as internals
from evalframe.maf._agents import decoys
from evalframe.maf._agents.observer import (
    Scope,
    current_scope,
    error_text,
    inside,
    is_outage,
    note_usage,
    reasoning_in,
    require_whole,
)
from evalframe.maf._agents.recorder import ToolRequest
from evalframe.maf._agents.wire import Tap
from evalframe.maf._messages import call_id, call_name, is_call, is_hosted, is_result, result_text
from evalframe.maf._parts import is_framework, is_openai_client, sdk_of, tool_function

# Model calls


class ModelCall:
    """The span of one call of a chat client, below all middleware."""

    def __init__(self, scope: Scope, client: Any, options: Mapping[str, Any], stream: bool) -> None:
        self.observer, self.parent, self.stream = scope.observer, scope.parent, stream
        self.is_openai = is_openai_client(client)
        self.hosted: list[ToolRequest] = []
        self.clock = StreamClock()
        self.tap: Tap | None = None
        if sdk_of(client):
            self.tap = Tap(self.observer.call, _unasked(self.observer.call, options))
        self.passed_on = False  # to another client, whose call takes over the span
        model = options.get("model") or getattr(client, "model", None)
        if scope.outer_call and not scope.outer_call.passed_on:
            scope.outer_call.passed_on = True
            self.span: Span = scope.outer_call.span
            self.span.name = model
        else:
            self.span = Span("model", model, parent=self.parent, error=CANCELLED)
            self.span.start_s = self.observer.call.elapsed()
            self.observer.add_span(self.span)

    def time_update(self, update: ChatResponseUpdate) -> None:
        """For a client whose HTTP exchange can't be seen."""
        for content in update.contents:
            if content.type == "text_reasoning":
                self.clock.thought += len(content.text or "")
            elif content.type == "text":
                self.clock.answer += len(content.text or "")
            elif content.type == "function_call":
                self.clock.answer += len(f"{content.name or ''}{content.arguments or ''}")
        self.clock.tick()

    def time_hosted_tools(self, update: ChatResponseUpdate) -> None:
        if self.observer.ended:
            return
        for content in update.contents:
            if not (is_call(content) or is_result(content)):
                continue
            id_ = call_id(content)
            if request := next((each for each in self.hosted if each.id == id_), None):
                if is_result(content):
                    request.span.end_s = self.observer.call.elapsed()
            elif is_hosted(content) and content.type != "function_result":
                name = call_name(content)
                request = self.observer.request_tool(id_, name, self.parent, hosted=True)
                self.hosted.append(request)
                self.observer.start_tool(request)

    def note_end(self) -> None:
        """This runs while the exception that ended the call, if any, is being handled."""
        error = sys.exception()
        if self.span.end_s is None and not self.observer.ended and isinstance(error, Exception):
            self.span.end_s = self.observer.call.elapsed()
            self.span.error = None if isinstance(error, StopAsyncIteration) else error_text(error)

    def note_response(self, response: ChatResponse[Any]) -> None:
        if self.passed_on or self.observer.ended:
            return
        span = self.span
        span.end_s, span.error = span.end_s or self.observer.call.elapsed(), None
        span.name = response.model or span.name
        span.finish_reason = response.finish_reason and finish_reason(response.finish_reason)
        note_usage(span, response.usage_details)
        if self.tap is None:
            span.max_gap_s = self.clock.max_gap_s
            self.clock.note_pace(span, response.text)
        try:
            reasoning = self.tap.note(span) if self.tap else None
            if is_broken(span.finish_reason):
                raise broken_off(span.finish_reason)
            if self.is_openai:  # other clients need not give a finish reason
                require_whole(response, streamed=self.stream)
        except Exception as error:
            span.error = error_text(error)
            raise
        self.observer.call.note_reasoning(reasoning or reasoning_in(response.messages))
        self.observer.note_calls(response.messages, self.parent, self.hosted)

    async def unstreamed(
        self, reply: Awaitable[ChatResponse[Any]], scope: Scope
    ) -> ChatResponse[Any]:
        try:
            with inside(scope):
                response = await reply
        except Exception:
            if self.tap:  # the framework can't read an error that came with the status 200
                self.tap.note(self.span)
            raise
        finally:
            self.note_end()
        self.note_response(response)
        return response


def _call_model(
    scope: Scope, original: Method, client: Any, messages: Sequence[Message], **kwargs: Any
) -> Any:
    observer, options = scope.observer, kwargs.get("options") or {}
    if observer.outage:  # the answer would be thrown away
        raise observer.outage
    if any(not each.finished for each in observer.requests):
        observer.note_results(_since_last_call(messages), scope.parent)
    hosted = _note_tools(scope, options)
    for name in hosted:
        refuse_unstoppable(name, hosted=True)
    seed = observer.call.seed
    if seed is not None and is_openai_client(client):
        kwargs["options"] = {**options, "seed": request_seed(seed, observer.model_calls)}
    if scope.parent is None:
        observer.call.note_system(options.get("instructions"))
    observer.model_calls += 1
    client = _without_retries(client, observer.sdk_copies)
    call = ModelCall(scope, client, options, bool(kwargs.get("stream")))
    inner = Scope(observer, scope.parent, None if call.is_openai else call, call.tap)
    try:
        with inside(inner):
            reply = original(client, messages, **kwargs)
    except BaseException:
        call.note_end()
        raise
    if not call.stream:
        return call.unstreamed(reply, inner)
    if hosted:
        reply.with_transform_hook(call.time_hosted_tools)
    if call.tap is None:
        reply.with_transform_hook(call.time_update)
    if inner.outer_call or call.tap:
        reply.with_pull_context_manager(partial(inside, inner))
    return reply.with_cleanup_hook(call.note_end).with_result_hook(call.note_response)


def _unasked(call: Call, options: Mapping[str, Any]) -> set[str]:
    """The fields of a request that we or the framework add, and that a server may refuse."""
    added = {"stream_options"}
    if options.get("seed") is None:
        added.add("seed")
    if call.schema is not None:  # a judge's prompt states the format too
        added.add("response_format")
    return added


def _since_last_call(messages: Sequence[Message]) -> Sequence[Message]:
    start = len(messages)
    while start and not any(map(is_call, messages[start - 1].contents)):
        start -= 1
    return messages[start:]


def _note_tools(scope: Scope, options: Mapping[str, Any]) -> list[str]:
    """Note the tools on offer, and return the names of those that the provider hosts."""
    observer, hosted = scope.observer, []
    tools = options.get("tools") or ()
    for tool in tools if isinstance(tools, list | tuple) else [tools]:
        spec = tool.to_json_schema_spec() if isinstance(tool, FunctionTool) else plain(tool)
        if isinstance(spec, dict) and "function" in spec:
            observer.note_offer(spec["function"]["name"], spec)
        elif isinstance(spec, dict):  # by name only: its settings may hold a key
            hosted.append(name := tool_name(spec))
            observer.note_offer(name)
    if options.get("tool_choice") == "none" and any(
        each.span.parent == scope.parent for each in observer.requests
    ):
        observer.call.report["forced_answer"] = True  # the framework ended the tool loop
    return hosted


async def _send(refused: set[str], send: Method, request: Any, **options: Any) -> Any:
    """`refused` are the fields that this client's server won't take, as far as is known."""
    scope = current_scope()
    if scope is None or scope.tap is None:
        return await send(request, **options)
    return await scope.tap.send(send, request, refused, **options)


def _without_retries(client: Any, sdk_copies: MutableMapping[Any, Any]) -> Any:
    """A copy of the client on the same connections, with no retries and our limits on a reply."""
    sdk = sdk_of(client)
    if sdk is None:
        return client
    if sdk not in sdk_copies:
        sdk_copies[sdk] = limited_client(sdk, partial(_send, set()))
    own = copy.copy(client)
    for name, value in vars(client).items():
        if value is sdk:
            vars(own)[name] = sdk_copies[sdk]
    return own


# Tool calls


class _ToolTimer(FunctionMiddleware):
    async def process(
        self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        if (scope := current_scope()) is None:
            await call_next()
            return
        observer, request = scope.observer, _request_for(scope, context)
        observer.start_tool(request)
        try:
            with inside(Scope(observer, request.index)):
                await call_next()
        except MiddlewareTermination as end:
            observer.finish_tool(request, result_text(end.result))
            raise
        except BaseException as error:
            observer.finish_tool(request, error=error_text(error))
            if is_outage(error):
                observer.outage = error
            raise
        observer.finish_tool(request, result_text(context.result))


_TOOL_TIMER = _ToolTimer()  # one for all, since a client keeps its pipeline while that is equal


def _request_for(scope: Scope, context: FunctionInvocationContext) -> ToolRequest:
    id_, name = context.metadata.get("call_id", ""), context.function.name
    for request in scope.observer.unfinished(scope.parent):
        # The framework makes up an id for a call that came without one.
        if request.id in (id_, "") and request.span.name == name and request.span.start_s is None:
            return request
    request = scope.observer.request_tool(id_, name, scope.parent)
    request.span.arguments = plain(context.arguments)
    return request


def _add_tool_timer(scope: Scope, original: Method, client: Any, *args: Any, **kwargs: Any) -> Any:
    kwargs["middleware"] = [*(kwargs.get("middleware") or ()), _TOOL_TIMER]
    return original(client, *args, **kwargs)


async def _run_tool(original: Method, tool: FunctionTool, arguments: Mapping[str, Any]) -> Any:
    # Before the scope is asked for: a tool is held back also once its trial has timed out.
    if (stand_in := decoys.stand_in(tool, arguments)) is not None:
        return stand_in
    if (scope := current_scope()) is None:
        return await original(tool, arguments)
    copies = scope.observer.tool_copies
    if tool not in copies:
        # Limits such as `max_invocations` count for the object's life, so each trial has its own.
        own = copies[tool] = copy.copy(tool)
        own.invocation_count = own.invocation_exception_count = 0
    function = tool_function(tool)
    # Some of the framework's own sync tools must stay on the loop, and it knows which.
    if inspect.iscoroutinefunction(function) or is_framework(function):
        return await original(copies[tool], arguments)
    return await _run_in_own_thread(scope, copies[tool], arguments)


async def _run_in_own_thread(scope: Scope, tool: FunctionTool, arguments: Mapping[str, Any]) -> Any:
    """Not in the framework's thread pool, whose queue would count and a hung tool would block."""
    call = scope.observer.call

    def timed() -> tuple[Any, float, float]:
        start = call.elapsed()
        return tool(**arguments), start, call.elapsed()

    result, start, end = await in_thread(timed)
    if inspect.isawaitable(result):
        return await result
    if scope.parent is not None and not scope.observer.ended:
        span = call.spans[scope.parent]
        if span.kind == "tool" and span.name == tool.name:
            span.start_s, span.end_s = start, end
    return result


# Agents


class _CopiedProviders(list[Any]):
    """Marks the copy of an agent, so that its inner layers don't copy it again."""


def _run_agent(scope: Scope, original: Method, agent: Any, *args: Any, **kwargs: Any) -> Any:
    # A run in a session inserts a history provider into the agent's own list.
    providers = getattr(agent, "context_providers", None)
    if providers is not None and not isinstance(providers, _CopiedProviders):
        agent = copy.copy(agent)
        agent.context_providers = _CopiedProviders(providers)
        decoys.lend(agent, scope.observer.call, kwargs)
    return original(agent, *args, **kwargs)


# Putting the hooks in place


def _in_trials(hook: Method) -> Method:
    def call(original: Method, /, *args: Any, **kwargs: Any) -> Any:
        if scope := current_scope():
            return hook(scope, original, *args, **kwargs)
        return original(*args, **kwargs)

    return call


PATCHES = (
    # Middleware can't swap the client for one without retries, and a raw client takes none.
    Patch(
        BaseChatClient, "get_response", ("messages", "stream", "options"), _in_trials(_call_model)
    ),
    # A run's middleware does not reach its sub-agents, nor the agents that its tools call.
    Patch(FunctionInvocationLayer, "get_response", ("middleware",), _in_trials(_add_tool_timer)),
    # Middleware can't swap the tool, and does not see one that the user's code invokes.
    Patch(FunctionTool, internals.INVOKE_FUNCTION, ("call_kwargs",), _run_tool),
    # Middleware can't swap the agent for a copy.
    Patch(RawAgent, "run", ("tools",), _in_trials(_run_agent)),
    # Where there is middleware, the copy comes first: both layers must meet the same object.
    Patch(AgentMiddlewareLayer, "run", ("tools",), _in_trials(_run_agent)),
)


def check_patches() -> None:
    """Refuse a version of the framework that the patches don't fit."""
    if difference := misfit(PATCHES):
        raise internals.unsupported(difference)
    internals.check_tools()


@contextmanager
def hooked() -> Iterator[None]:
    """Keep the hooks in place until the last run that needs them has ended."""
    check_patches()
    logger, keep = logging.getLogger("agent_framework"), partial(_is_worth_logging)
    logger.addFilter(keep)  # an object of its own, which no other run removes
    try:
        with patched(PATCHES):
            yield
    finally:
        logger.removeFilter(keep)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # Each failed tool call is in its span. A line for each would bury the progress bar.
    return not (current_scope() and str(record.msg).startswith("Function "))
