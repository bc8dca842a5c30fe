"""pydantic-ai: an agent as a target, and the result of its run."""

import base64
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import pydantic_ai
from pydantic_ai import Agent, AgentRunResult, DeferredToolRequests, FunctionToolset, Tool
from pydantic_ai import messages as said
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ReinjectSystemPrompt
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.toolsets import ApprovalRequiredToolset, WrapperToolset

from evalframe._core import Capabilities, Content, Message, Target, text_of, tool_call
from evalframe._core.call import current_interceptor, result_text
from evalframe._core.plain import plain
from evalframe._targets.adapters import Adapter, Returned
from evalframe._targets.agents.common import AgentSettings, Factory, decoys_for, refuse_unstoppable
from evalframe._targets.agents.rehearsal import ready
from evalframe._targets.agents.traced import TracedAgent, checked_patches
from evalframe._targets.agents.watch import Watch, current_watch
from evalframe._targets.patches import Method, Patch
from evalframe._targets.protocols.usage import finish_reason
from evalframe._targets.tracing.operations import Operation, answer, beyond, offer, request

_HISTORY = "history"  # a key of the call's session
_SYSTEM_ROLES = ("system", "developer")


# Reading its messages


def _read_response(response: said.ModelResponse, call: Operation, final: Iterable[str]) -> None:
    """`final` names the tools through which it gives a structured answer, which are no calls."""
    usage = response.usage
    call.name, call.text = response.model_name or call.name, response.text or ""
    cached = usage.cache_read_tokens, usage.cache_write_tokens
    thought = usage.details.get("reasoning_tokens")
    call.note_usage(usage.input_tokens, usage.output_tokens, *cached, thought)
    call.finish_reason = response.finish_reason and finish_reason(response.finish_reason)
    call.reasoning = response.thinking
    hosted = {each.call_id: each for each in _answers(response)}
    call.requests = []
    for part in response.parts:
        if isinstance(part, said.BaseToolCallPart) and part.tool_name not in final:
            made = request(part.tool_name, part.args, part.tool_call_id)
            if made.call_id in hosted:
                made.learn(hosted[made.call_id])
            call.requests.append(made)


def _answers(message: said.ModelMessage) -> list[Operation]:
    found = []
    for part in message.parts:
        if isinstance(part, said.BaseToolReturnPart):
            text = part.model_response_str(wrap_if_error=False)
            found.append(answer(part.tool_call_id, text, failed=part.outcome != "success"))
    return found


def _to_prompt(content: Content | None) -> Any:
    if not isinstance(content, list):
        return content or ""
    return [p["text"] if p["type"] == "text" else _to_image(p["image_url"]["url"]) for p in content]


def _to_image(url: str) -> Any:
    if not url.startswith("data:"):
        return said.ImageUrl(url)
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    return said.BinaryContent(base64.b64decode(data), media_type=kind)


def _to_history(messages: Sequence[Message]) -> list[said.ModelMessage]:
    history: list[said.ModelMessage] = []
    names: dict[str | None, str] = {}
    for message in messages:
        text = text_of(message.get("content"))
        if message["role"] == "user":
            history.append(said.ModelRequest([said.UserPromptPart(_to_prompt(message["content"]))]))
        elif message["role"] == "tool":
            id_ = message.get("tool_call_id") or ""
            history.append(said.ModelRequest([said.ToolReturnPart(names.get(id_, ""), text, id_)]))
        elif message["role"] == "assistant":
            parts: list[Any] = [said.TextPart(text)] if text else []
            for each in message.get("tool_calls") or ():
                made = tool_call(each)
                names[each["id"]] = made["name"]
                parts.append(said.ToolCallPart(made["name"], made["arguments"], each["id"]))
            history.append(said.ModelResponse(parts))
    return history


# Hooks


class _WatchedModel(WrapperModel):
    def __init__(self, wrapped: Model, watch: Watch) -> None:
        super().__init__(wrapped)
        self._watch = watch

    def _call(self, messages: list[Any], parameters: ModelRequestParameters) -> Operation:
        call = Operation("model", self.model_name, answers=_answers(messages[-1]))
        call.offered = [
            offer(each.name, each.description, each.parameters_json_schema)
            for each in parameters.function_tools
        ]
        self._watch.call.note_system(getattr(messages[-1], "instructions", None))
        call.offered += map(offer, _hosted(parameters.native_tools))
        return call

    async def request(self, messages: Any, model_settings: Any, parameters: Any) -> Any:
        with self._watch.timing(self._call(messages, parameters)) as call:
            response = await self.wrapped.request(messages, model_settings, parameters)
            _read_response(response, call, [each.name for each in parameters.output_tools])
        return response

    @asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, parameters: Any, run_context: Any = None
    ) -> AsyncIterator[Any]:
        opening = self.wrapped.request_stream(messages, model_settings, parameters, run_context)
        with self._watch.timing(self._call(messages, parameters)) as call:
            async with opening as stream:
                yield stream
            _read_response(stream.get(), call, [each.name for each in parameters.output_tools])


@dataclass
class _WatchedTools(WrapperToolset[Any]):
    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        if (watch := current_watch()) is None:
            return await self._run(name, tool_args, ctx, tool)
        made = Operation("tool", name, call_id=ctx.tool_call_id, arguments=plain(tool_args))
        with watch.timing(made):
            try:
                result = await self._run(name, tool_args, ctx, tool)
            except (ApprovalRequired, CallDeferred):
                watch.discard(made)
                raise
            shown = result.return_value if isinstance(result, said.ToolReturn) else result
            made.result = result_text(shown)
        return result

    async def _run(self, name: str, arguments: dict[str, Any], ctx: Any, tool: Any) -> Any:
        if interceptor := current_interceptor():
            if not ctx.tool_call_approved and _needs_approval(tool, arguments, ctx):
                raise ApprovalRequired
            if (stand_in := interceptor.intercept(name, plain(arguments))) is not None:
                return stand_in
        return await self.wrapped.call_tool(name, arguments, ctx, tool)


def _needs_approval(tool: Any, arguments: dict[str, Any], ctx: Any) -> bool:
    """Whether a toolset around the tool would ask for it, further in than an interceptor stands."""
    while tool is not None:
        toolset = getattr(tool, "source_toolset", tool.toolset)
        while isinstance(toolset, WrapperToolset):
            asks = isinstance(toolset, ApprovalRequiredToolset) and toolset.approval_required_func
            if asks and asks(ctx, tool.tool_def, arguments):
                return True
            toolset = toolset.wrapped
        tool = getattr(tool, "source_tool", None)
    return False


@dataclass
class _Hooks(AbstractCapability[Any]):
    """Given to every run within a trial, so that sub-agents are seen and guarded too."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model | None:
        watch = current_watch()
        return None if watch is None else _WatchedModel(model, watch)

    def get_wrapper_toolset(self, toolset: Any) -> Any:
        return _WatchedTools(toolset)

    async def prepare_model_request(self, ctx: Any, request_context: Any) -> Any:
        for hosted in _hosted(request_context.model_request_parameters.native_tools):
            refuse_unstoppable(hosted, hosted=True)
        return request_context


@dataclass
class _Driver(AbstractCapability[Any]):
    """Given to the run that we start: it answers approvals, and lends what a suite has for it."""

    target: "PydanticAgent"
    watch: Watch

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_instructions(self) -> Any:
        call = self.watch.call
        stated = [text_of(m["content"]) for m in call.messages if m["role"] in _SYSTEM_ROLES]
        return "\n\n".join(filter(None, (*stated, call.instructions))) or None

    def get_toolset(self) -> Any:
        own = self.target.capabilities().own_tools
        specs = [each["function"] for each in decoys_for(self.watch.call, own)]
        decoys = [
            Tool.from_schema(_nothing, spec["name"], spec["description"], spec["parameters"])
            for spec in specs
        ]
        return FunctionToolset(decoys) if decoys else None

    async def handle_deferred_tool_calls(self, ctx: Any, *, requests: DeferredToolRequests) -> Any:
        decisions = {
            part.tool_call_id: await self.target.approves(
                request(part.tool_name, part.args, part.tool_call_id), self.watch
            )
            for part in requests.approvals
        }
        return requests.build_results(approvals=decisions) if decisions else None


async def _nothing(**_: Any) -> str:
    return ""


def _iterate(original: Method, agent: Any, *args: Any, **kwargs: Any) -> Any:
    if current_watch() or current_interceptor():
        kwargs["capabilities"] = [*(kwargs.get("capabilities") or ()), _Hooks()]
        for function in _output_functions([kwargs.get("output_type") or agent.output_type]):
            refuse_unstoppable(function)
    return original(agent, *args, **kwargs)


def _hosted(tools: Iterable[AbstractNativeTool]) -> list[str]:
    """Every agent has the search among its own tools' definitions, which acts on nothing."""
    return [each.kind for each in tools if each.kind != "tool_search"]


def _output_functions(outputs: Iterable[Any]) -> list[str]:
    """The names of the functions that a model calls by answering, which may act as tools do."""
    names = []
    for output in outputs:
        if isinstance(output, list | tuple):
            names += _output_functions(output)
        elif isinstance(output, pydantic_ai.ToolOutput):
            names += _output_functions([output.output])
        elif isinstance(output, pydantic_ai.NativeOutput | pydantic_ai.PromptedOutput):
            names += _output_functions([output.outputs])
        elif inspect.isroutine(output):
            names.append(output.__name__)
    return names


# A run's capabilities don't reach the agents that its tools call.
_PATCHES = (Patch(Agent, "iter", ("capabilities",), _iterate),)


class PydanticAgent(TracedAgent):
    framework, patches = "pydantic-ai", _PATCHES
    option_names = tuple(inspect.signature(AbstractAgent.run).parameters)[2:]

    def model_names(self, parts: list[Any]) -> Iterable[str]:
        models = (each for each in parts if isinstance(each, Model))
        return [each.model_name for each in models if not isinstance(each, WrapperModel)]

    def apis(self, parts: list[Any]) -> set[str]:
        kinds = {base.__name__ for p in parts if isinstance(p, Model) for base in type(p).__mro__}
        known = {"OpenAIChatModel": "chat", "OpenAIResponsesModel": "responses"}
        return {api for name, api in known.items() if name in kinds}

    def inspect(self, parts: list[Any]) -> Capabilities:
        agents = [each for each in parts if isinstance(each, AbstractAgent)]
        functions = _output_functions(each.output_type for each in agents)
        return self.able(
            "instructions",
            "tools",
            own_tools=_tool_names([self.sample, *agents], self.options),
            hosted_tools=_hosted(each for each in parts if isinstance(each, AbstractNativeTool)),
            unstoppable=f"has the output function {functions[0]!r}" if functions else None,
        )

    def rehearsal_agent(self, api: str, client: Any) -> Any:
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
        return Agent(kind("m", provider=OpenAIProvider(openai_client=client)), tools=[ready])

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        # Its banner would break into the progress bar, and comes with a check for updates.
        was_enabled, pydantic_ai.BANNER_ENABLED = pydantic_ai.BANNER_ENABLED, False
        try:
            async with super().open() as respond:
                yield respond
        finally:
            pydantic_ai.BANNER_ENABLED = was_enabled

    async def prepare(self, parts: list[Any], run: AsyncExitStack) -> None:
        for toolset in () if self.factory else self.sample.toolsets:
            if type(toolset).__module__ == "pydantic_ai.mcp":
                await run.enter_async_context(toolset)

    async def answer(self, built: Any, watch: Watch) -> Any:
        call, options = watch.call, self.options_for(watch.call)
        more: list[Any] = [_Driver(self, watch)]
        history = call.session.get(_HISTORY) or _to_history(call.messages[:-1])
        if history and _HISTORY not in call.session:
            more.append(ReinjectSystemPrompt())  # or a case's history would displace the agent's
        options["capabilities"] = [*options.get("capabilities", ()), *more]
        if self.stream and _can_stream(options.get("model") or built.model):
            own = options.get("event_stream_handler") or built.event_stream_handler
            options["event_stream_handler"] = _token_reader(watch, own)
        prompt = _to_prompt(call.messages[-1]["content"])
        result = await built.run(prompt, message_history=history, infer_name=False, **options)
        call.session[_HISTORY] = result.all_messages()
        return _output(result)


def _tool_names(agents: list[Any], options: dict[str, Any]) -> list[str]:
    """Of the function tools that no wrapper renames. An MCP server's are known once it runs."""
    toolsets = [
        *options.get("toolsets", ()),
        *(each for agent in agents for each in agent.toolsets),
    ]
    names: list[str] = []
    for toolset in toolsets:
        while isinstance(toolset, ApprovalRequiredToolset):
            toolset = toolset.wrapped
        names += toolset.tools if isinstance(toolset, FunctionToolset) else ()
    return list(dict.fromkeys(names))


def _can_stream(model: Any) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return getattr(type(model), "request_stream", None) is not Model.request_stream


def _token_reader(watch: Watch, own_handler: Any) -> Any:
    async def read(events: AsyncIterable[Any]) -> AsyncIterator[Any]:
        async for event in events:
            if isinstance(event, said.PartStartEvent | said.PartDeltaEvent):
                is_start = isinstance(event, said.PartStartEvent)
                piece = event.part if isinstance(event, said.PartStartEvent) else event.delta
                text = getattr(piece, "content" if is_start else "content_delta", None)
                if text != "":
                    watch.note_token(_streaming_call(watch), text if isinstance(text, str) else "")
            yield event

    async def handle(context: Any, events: AsyncIterable[Any]) -> None:
        passing = read(events)
        if own_handler:
            await own_handler(context, passing)
        async for _ in passing:
            pass

    return handle


def _streaming_call(watch: Watch) -> Operation:
    return next(each for each in reversed(watch.operations) if each.kind == "model")


def _output(result: AgentRunResult[Any]) -> Any:
    """A run that waits for calls to be made elsewhere has only the text beside them."""
    if isinstance(result.output, DeferredToolRequests) or result.output is None:
        return result.response.text or ""
    return result.output


class PydanticAI(Adapter):
    def agent_in(self, thing: Any) -> Any:
        if inspect.ismethod(thing) and thing.__name__ in ("run", "run_sync"):
            thing = thing.__self__
        return thing if isinstance(thing, AbstractAgent) else None

    def target(self, sample: Any, factory: Factory | None, settings: AgentSettings) -> Target:
        return PydanticAgent(sample, factory, settings)

    def read_result(self, result: Any) -> Returned | None:
        if isinstance(result, said.ModelResponse):
            return Returned(result.text or "", _operations([result], ()))
        if not isinstance(result, AgentRunResult):
            return None
        messages = result.new_messages()
        returns = (part for each in messages for part in each.parts)
        final = [
            part.tool_name
            for part in returns
            if isinstance(part, said.BaseToolCallPart) and part.tool_name.startswith("final_result")
        ]
        calls = _operations(messages, final)
        return Returned(_output(result), [*beyond(result.usage, calls), *calls])

    def guard_tools(self) -> AbstractContextManager[None]:
        return checked_patches("pydantic-ai", _PATCHES)


def _operations(messages: Sequence[said.ModelMessage], final: Iterable[str]) -> list[Operation]:
    found = []
    for message in messages:
        if isinstance(message, said.ModelResponse):
            found.append(Operation("model"))
            _read_response(message, found[-1], final)
        else:
            found.append(Operation("other", answers=_answers(message)))
    return found
