"""The OpenAI Agents SDK: an agent as a target, and the result of its run."""

import copy
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

import agents.tool
from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    Handoff,
    Model,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
)
from agents.mcp import MCPServer
from agents.result import RunResultBase
from agents.run_internal import run_loop, tool_execution
from agents.tracing import get_trace_provider
from agents.tracing.processors import BackendSpanExporter

from evalframe._core import Call, Capabilities, Message, Target, limits, text_of
from evalframe._core.call import current_interceptor, result_text
from evalframe._core.plain import plain
from evalframe._targets.adapters import Adapter, Returned
from evalframe._targets.agents.common import (
    AgentSettings,
    Factory,
    decoys_for,
    refuse_unstoppable,
    too_many_approvals,
)
from evalframe._targets.agents.rehearsal import ready
from evalframe._targets.agents.traced import TracedAgent, checked_patches
from evalframe._targets.agents.watch import Watch, current_watch, fail
from evalframe._targets.patches import Method, Patch
from evalframe._targets.protocols.responses import input_part
from evalframe._targets.tracing.capture import Scope, current_scope, inside
from evalframe._targets.tracing.operations import Operation, answer, beyond, offer, request
from evalframe._targets.tracing.replies import json_of, read_reply

_LAST_RUN = "last_run"  # a key of the call's session


# Reading its items


def _read_response(response: Any, call: Operation) -> None:
    """A `ModelResponse`, or the `Response` at the end of a stream."""
    output = list(map(json_of, response.output))
    read_reply({"object": "response", "output": output, "usage": plain(response.usage)}, call)


def _answers(result: RunResultBase) -> list[Operation]:
    items: list[Any] = [each.raw_item for each in result.new_items]
    outputs = (each for each in items if isinstance(each, dict) and "output" in each)
    return [answer(each.get("call_id"), each["output"]) for each in outputs]


def _to_items(messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
    for message in messages:
        content = message.get("content")
        if message["role"] == "tool":
            id_ = message.get("tool_call_id")
            yield {"type": "function_call_output", "call_id": id_, "output": text_of(content)}
        elif message["role"] == "user" and isinstance(content, list):
            yield {"role": "user", "content": list(map(input_part, content))}
        elif content:
            yield {"role": message["role"], "content": text_of(content)}
        for each in message.get("tool_calls") or ():
            yield {"type": "function_call", "call_id": each["id"], **each["function"]}


def _handoff_names(agent: Any) -> list[str]:
    return [
        each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each)
        for each in getattr(agent, "handoffs", ())
    ]


# Hooks. `RunHooks` see no failed model call, can't answer for a tool, and miss sub-agents.


def _model_call(arguments: dict[str, Any]) -> Operation:
    model = arguments["get_retry_advice"].__self__  # the only argument that leads to it
    name = getattr(model, "model", None)
    return Operation("model", name if isinstance(name, str) else None)


def _get_response(original: Method, **arguments: Any) -> Any:
    watch, get_response = current_watch(), arguments["get_response"]

    async def attempt() -> Any:
        assert watch is not None
        with watch.timing(_model_call(arguments)) as call:
            response = await get_response()
            _read_response(response, call)
        return response

    return original(**(arguments | {"get_response": attempt} if watch else arguments))


def _stream_response(original: Method, **arguments: Any) -> Any:
    watch, get_stream = current_watch(), arguments["get_stream"]

    def attempt() -> AsyncIterator[Any]:
        assert watch is not None
        return _read_stream(get_stream(), watch, watch.begin(_model_call(arguments)))

    return original(**(arguments | {"get_stream": attempt} if watch else arguments))


async def _read_stream(stream: Any, watch: Watch, call: Operation) -> AsyncIterator[Any]:
    try:
        async with aclosing(stream):
            while True:
                # Not around the `yield`, after which the reader's own work would be a child.
                with inside(Scope(watch, call)):
                    event = await anext(stream, None)
                if event is None:
                    break
                if event.type.endswith(".delta") and event.delta:
                    watch.note_token(call, event.delta)
                elif event.type in ("response.completed", "response.incomplete"):
                    _read_response(event.response, call)
                yield event
    except GeneratorExit:
        watch.end(call)
        raise
    except BaseException as error:
        watch.end(call, error)
        raise
    watch.end(call)


async def _all_tools(original: Method, agent: Any, *args: Any, **kwargs: Any) -> Any:
    tools = await original(agent, *args, **kwargs)
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            refuse_unstoppable(tool.name)
    if watch := current_watch():
        decoys = decoys_for(watch.call, {each.name for each in tools})
        tools = [*tools, *(_decoy(**each["function"]) for each in decoys)]
        offered = [*map(_offer, tools), *map(offer, _handoff_names(agent))]
        watch.operations.append(Operation("other", offered=offered))
    return tools


def _offer(tool: Any) -> dict[str, Any]:
    if isinstance(tool, FunctionTool):
        return offer(tool.name, tool.description, tool.params_json_schema)
    return offer(tool.name)


def _decoy(name: str, description: str, parameters: dict[str, Any]) -> FunctionTool:
    return FunctionTool(name, description, parameters, _answering(""), strict_json_schema=False)


def _answering(result: str) -> Any:
    async def invoke(context: Any, arguments: str) -> str:
        return result

    return invoke


async def _system_prompt(original: Method, agent: Any, *args: Any, **kwargs: Any) -> Any:
    own, watch = await original(agent, *args, **kwargs), current_watch()
    if watch is None:
        return own
    prompt = "\n\n".join(filter(None, (own, watch.call.instructions))) or own
    watch.call.note_system(prompt)
    return prompt


async def _run_tool(original: Method, **arguments: Any) -> Any:
    tool, watch = arguments["function_tool"], current_watch()
    made = request(tool.name, arguments["arguments"], arguments["context"].tool_call_id)
    interceptor, result = current_interceptor(), None
    # A sub-agent is inside the system under test, and its own tools come here in turn.
    if interceptor and (not tool._is_agent_tool or tool.name in interceptor.decoys):
        result = interceptor.intercept(tool.name, made.arguments)
    if result is not None:
        arguments["function_tool"] = stand_in = copy.copy(tool)
        stand_in.on_invoke_tool, stand_in._is_agent_tool = _answering(result), False
    if watch is None:
        return await original(**arguments)
    with watch.timing(made):
        outcome = await original(**arguments)
        made.result = result_text(outcome.output)
    return outcome


def _handle_failure(original: Method, **arguments: Any) -> Any:
    """The SDK turns what a tool raises into text for the model."""
    scope = current_scope()
    if current_watch() and scope and scope.parent and scope.parent.kind == "tool":
        fail(scope.parent, arguments["error"])
    return original(**arguments)


_PATCHES = (
    Patch(AgentBase, "get_all_tools", (), _all_tools),
    Patch(
        tool_execution,
        "_invoke_function_tool_with_metadata",
        ("function_tool", "context", "arguments"),
        _run_tool,
    ),
    Patch(
        agents.tool,
        "maybe_invoke_function_tool_failure_error_function",
        ("error",),
        _handle_failure,
    ),
    Patch(run_loop, "get_response_with_retry", ("get_response", "get_retry_advice"), _get_response),
    Patch(
        run_loop, "stream_response_with_retry", ("get_stream", "get_retry_advice"), _stream_response
    ),
    Patch(Agent, "get_system_prompt", (), _system_prompt),
)


def _uploads_traces() -> bool:
    """Whether the SDK's own exporter is among the processors, as it is unless they are replaced."""
    provider: Any = get_trace_provider()
    exporters = (getattr(each, "_exporter", None) for each in provider.get_processors())
    return any(isinstance(each, BackendSpanExporter) for each in exporters)


class SdkAgent(TracedAgent):
    framework, patches = "openai-agents", _PATCHES
    option_names = ("context", "max_turns", "hooks", "run_config", "error_handlers")

    def _models(self, parts: list[Any]) -> list[Any]:
        """Each a `Model`, a name, or None for the SDK's default."""
        chosen = getattr(self.options.get("run_config"), "model", None)
        return [chosen] if chosen else [each.model for each in parts if isinstance(each, Agent)]

    def model_names(self, parts: list[Any]) -> Iterable[str]:
        names = (getattr(each, "model", each) for each in self._models(parts))
        return [name for name in names if isinstance(name, str)]

    def apis(self, parts: list[Any]) -> set[str]:
        found = set()
        for model in self._models(parts):
            if isinstance(model, OpenAIChatCompletionsModel):
                found.add("chat")
            elif isinstance(model, OpenAIResponsesModel):
                found.add("responses")
            elif not isinstance(model, Model):  # its provider decides
                found |= {"chat", "responses"}
        return found

    def inspect(self, parts: list[Any]) -> Capabilities:
        members = [each for each in parts if isinstance(each, Agent)]
        tools = [tool for each in members for tool in each.tools]
        names = [tool.name for tool in tools] + [n for a in members for n in _handoff_names(a)]
        others = [tool.name for tool in tools if not isinstance(tool, FunctionTool)]
        return self.able(
            "instructions",
            "tools",
            own_tools=list(dict.fromkeys(names)),
            unstoppable=f"has the tool {others[0]!r}, which is no function" if others else None,
        )

    def rehearsal_agent(self, api: str, client: Any) -> Any:
        kind: Any = OpenAIChatCompletionsModel if api == "chat" else OpenAIResponsesModel
        return Agent("warm-up", model=kind("m", client), tools=[agents.function_tool(ready)])

    async def prepare(self, parts: list[Any], run: AsyncExitStack) -> None:
        if self.factory:  # only the servers that every build shares
            again = {id(each) for each in self.factory.build().mcp_servers}
            parts = [each for each in parts if id(each) in again]
        await _connect(parts, run)

    @asynccontextmanager
    async def connected(self, built: Any, call: Call) -> AsyncIterator[Any]:
        async with AsyncExitStack() as turn:
            await _connect(built.mcp_servers, turn)
            yield built

    async def answer(self, built: Any, watch: Watch) -> Any:
        call, options = watch.call, self.options_for(watch.call)
        if watch.is_rehearsal or _uploads_traces():
            given = options.get("run_config") or {}
            config = given if isinstance(given, RunConfig) else RunConfig(**given)
            options["run_config"] = replace(config, tracing_disabled=True)
        speaker = built
        prompt: Any = list(_to_items(call.messages))
        if last := call.session.get(_LAST_RUN):
            speaker = last.last_agent  # after a handoff, the conversation stays there
            prompt = [*last.to_input_list(), *_to_items(call.messages[-1:])]
        for _ in range(limits.MAX_APPROVAL_ROUNDS):
            result = await self._run(speaker, prompt, options)
            if not result.interruptions:
                break
            prompt = result.to_state()
            options.pop("context", None)  # the state has it
            for item in result.interruptions:
                asked = request(item.name, item.arguments, item.call_id)
                (prompt.approve if await self.approves(asked, watch) else prompt.reject)(item)
        else:
            raise too_many_approvals()
        watch.note_results(_answers(result))
        call.session[_LAST_RUN] = result
        return "" if result.final_output is None else result.final_output

    async def _run(self, agent: Any, prompt: Any, options: dict[str, Any]) -> Any:
        if not self.stream:
            return await Runner.run(agent, prompt, **options)
        result = Runner.run_streamed(agent, prompt, **options)
        try:
            async for _ in result.stream_events():
                pass
        finally:
            if not result.is_complete:  # it runs in a task of its own, which a timeout would leave
                result.cancel()
        return result


async def _connect(parts: Iterable[Any], stack: AsyncExitStack) -> None:
    """Connect MCP servers until `stack` closes. Those that are connected already are left so."""
    for server in parts:
        if isinstance(server, MCPServer) and getattr(server, "session", True) is None:
            await server.connect()  # type: ignore[no-untyped-call]
            stack.push_async_callback(server.cleanup)


class OpenAIAgents(Adapter):
    def agent_in(self, thing: Any) -> Any:
        return thing if isinstance(thing, Agent) else None

    def target(self, sample: Any, factory: Factory | None, settings: AgentSettings) -> Target:
        return SdkAgent(sample, factory, settings)

    def read_result(self, result: Any) -> Returned | None:
        if not isinstance(result, RunResultBase):
            return None
        if not getattr(result, "is_complete", True):
            raise TypeError("The streamed run has not finished. Read its `stream_events()` first.")
        # A response does not name its model, so only a run of one agent has a known price.
        speakers = {id(each.agent) for each in result.new_items}
        name = getattr(result.last_agent.model, "model", result.last_agent.model)
        name = name if isinstance(name, str) and len(speakers) < 2 else None
        calls = [Operation("model", name) for _ in result.raw_responses]
        for response, call in zip(result.raw_responses, calls, strict=True):
            _read_response(response, call)
        output = "" if result.final_output is None else result.final_output
        results = Operation("other", answers=_answers(result))
        return Returned(output, [*beyond(result.context_wrapper.usage, calls), *calls, results])

    def guard_tools(self) -> AbstractContextManager[None]:
        return checked_patches("openai-agents", _PATCHES)
