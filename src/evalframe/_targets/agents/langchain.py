"""LangChain's models, tools and messages, on which LangGraph's agents are built."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool

from evalframe._core.call import current_interceptor, result_text
from evalframe._core.plain import plain
from evalframe._core.trial import tool_names
from evalframe._targets.adapters import Adapter, Returned
from evalframe._targets.agents.common import decoys_for, refuse_unstoppable
from evalframe._targets.agents.traced import checked_patches
from evalframe._targets.agents.watch import Watch, current_watch
from evalframe._targets.patches import Method, Patch
from evalframe._targets.protocols.usage import finish_reason
from evalframe._targets.tracing.capture import Scope, enter
from evalframe._targets.tracing.operations import Operation, answer, offer_in, request

# Reading its messages


def _read_message(message: AIMessage, call: Operation) -> None:
    usage: Mapping[str, Any] = message.usage_metadata or {}
    sent, received = (usage.get(f"{side}_token_details") or {} for side in ("input", "output"))
    parts = sent.get("cache_read"), sent.get("cache_creation"), received.get("reasoning")
    call.note_usage(usage.get("input_tokens"), usage.get("output_tokens"), *parts)
    about = message.response_metadata
    call.name = about.get("model_name") or about.get("model") or call.name
    if reason := about.get("finish_reason") or about.get("stop_reason"):
        call.finish_reason = finish_reason(reason)
    call.text, call.refused = str(message.text), bool(message.additional_kwargs.get("refusal"))
    made = [*message.tool_calls, *message.invalid_tool_calls]
    call.requests = [request(each["name"], each["args"], each["id"]) for each in made]
    blocks: list[Any] = message.content_blocks if isinstance(message.content, list) else []
    for hosted in (block for block in blocks if block["type"] == "server_tool_call"):
        call.requests.append(request(hosted["name"], hosted.get("args"), hosted.get("id")))
        call.requests[-1].result = ""


def answers_in(messages: Iterable[Any]) -> list[Operation]:
    return [
        answer(each.tool_call_id, str(each.text) or each.content, failed=each.status == "error")
        for each in messages
        if isinstance(each, ToolMessage)
    ]


def final_output(state: Mapping[str, Any]) -> Any:
    """The answer in a state that has messages."""
    if state.get("structured_response") is not None:
        return state["structured_response"]
    last = next(iter(state["messages"][-1:]), None)
    if isinstance(last, AIMessage):
        return str(last.text) or last.additional_kwargs.get("refusal") or ""
    return str(last.text) if isinstance(last, ToolMessage) else ""  # a tool may return directly


def drop_final_tool(operations: Iterable[Operation], state: Mapping[str, Any]) -> None:
    """An agent asks for a structured answer through a tool that has the name of its class."""
    name = type(state.get("structured_response")).__name__
    for each in operations:
        if each.requests:
            each.requests = [made for made in each.requests if made.name != name]


# Hooks


class Callbacks(BaseCallbackHandler):
    """Notes the calls of a run, and of all that it starts, on a watch."""

    run_inline = True  # in the caller's context, so that what follows a start is its child
    raise_error = True
    ignore_chain = ignore_retry = ignore_custom_event = True

    def __init__(self, watch: Watch, stoppable: Sequence[str], pauses: type[BaseException]) -> None:
        """`pauses` is what a tool raises to wait for an answer, after which it runs again."""
        self._watch, self._stoppable, self._pauses = watch, stoppable, pauses
        self._calls: dict[UUID, Operation] = {}

    def _begin(self, run_id: UUID, operation: Operation) -> None:
        self._calls[run_id] = self._watch.begin(operation)
        enter(Scope(self._watch, operation))

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        name = (kwargs.get("metadata") or {}).get("ls_model_name")
        call = Operation("model", name, answers=answers_in(messages[0]))
        if (kwargs.get("options") or {}).get("ls_structured_output_format"):
            call.requests = []  # a tool that it is offered only gives the answer its form
        else:
            tools = (kwargs.get("invocation_params") or {}).get("tools") or ()
            call.offered = [offer_in(each) for each in plain(tools) if isinstance(each, dict)]
        if messages[0] and isinstance(messages[0][0], SystemMessage):
            self._watch.call.note_system(str(messages[0][0].text))
        self._begin(run_id, call)
        lent = tool_names(self._watch.call.tools)
        for tool in tool_names(call.offered):
            if tool not in self._stoppable and tool not in lent:
                refuse_unstoppable(tool)

    def on_llm_start(self, serialized: Any, prompts: Any, *, run_id: UUID, **kwargs: Any) -> None:
        name = (kwargs.get("metadata") or {}).get("ls_model_name")
        self._begin(run_id, Operation("model", name, requests=[]))

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if token or getattr(message, "tool_call_chunks", None):
            self._watch.note_token(self._calls[run_id], token if isinstance(token, str) else "")

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        call = self._calls[run_id]
        is_structured = call.requests is not None
        for generation in response.generations[0][:1]:
            if isinstance(message := getattr(generation, "message", None), AIMessage):
                _read_message(message, call)
        if is_structured:
            call.requests = []
        self._watch.end(call)

    def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: UUID, **kwargs: Any
    ) -> None:
        given = kwargs.get("inputs")
        made = Operation("tool", serialized["name"], call_id=kwargs.get("tool_call_id"))
        made.arguments = input_str if given is None else plain(given)
        self._begin(run_id, made)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        made = self._calls[run_id]
        if isinstance(output, ToolMessage):
            made.learn(answers_in([output])[0])
        elif type(output).__name__ != "Command":  # whose message the next model call shows
            made.result = result_text(output)
        self._watch.end(made)

    def on_retriever_start(self, serialized: Any, query: str, *, run_id: UUID, **_: Any) -> None:
        self._begin(run_id, Operation("retrieval"))

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **_: Any) -> None:
        self._calls[run_id].result = [each.page_content for each in documents]
        self._watch.end(self._calls[run_id])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if isinstance(error, self._pauses):
            self._watch.discard(self._calls[run_id])
            self._watch.end(self._calls[run_id])
        else:
            self._watch.end(self._calls[run_id], error)

    on_tool_error = on_retriever_error = on_llm_error


def stand_in_tool(name: str, result: str = "") -> BaseTool:
    """It takes any arguments, or a call with a number for a text would pass for resistance."""
    schema = {"type": "object", "properties": {}}
    return StructuredTool(name=name, description="", args_schema=schema, func=lambda **_: result)


def _run_tool(original: Method, tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if interceptor := current_interceptor():
        is_mapping = isinstance(tool_input, dict)
        given = tool._filter_injected_args(tool_input) if is_mapping else {"input": tool_input}
        if (result := interceptor.intercept(tool.name, plain(given))) is not None:
            tool, tool_input = stand_in_tool(tool.name, result), given
    return original(tool, tool_input, *args, **kwargs)


def _lend(original: Method, model: BaseChatModel, input: Any, *args: Any, **kwargs: Any) -> Any:
    """A graph's prompts and tools are fixed inside its nodes, so a suite's go into each call."""
    watch = current_watch()
    if watch is None or not (watch.call.instructions or watch.call.tools):
        return original(model, input, *args, **kwargs)
    messages = _with_instructions(
        model._convert_input(input).to_messages(), watch.call.instructions
    )
    if kwargs.get("tools") and "ls_structured_output_format" not in kwargs:
        own = tool_names(plain(kwargs["tools"]))
        if decoys := list(map(dict, decoys_for(watch.call, own))):
            bound: Any = model.bind_tools(decoys)  # which writes them in the provider's form
            kwargs["tools"] = [*kwargs["tools"], *bound.kwargs["tools"]]
    return original(model, messages, *args, **kwargs)


def _with_instructions(messages: list[BaseMessage], instructions: str) -> list[BaseMessage]:
    """As one message, since some chat templates reject two."""
    own = str(messages[0].text) if messages and isinstance(messages[0], SystemMessage) else None
    if instructions in (own or ""):  # `stream` may pass its messages on to `invoke`
        return messages
    if own is None:
        return [SystemMessage(instructions), *messages]
    return [SystemMessage(f"{own}\n\n{instructions}"), *messages[1:]]


# A callback can neither answer for a tool nor change a request.
_GUARDS = tuple(Patch(BaseTool, name, ("tool_input",), _run_tool) for name in ("run", "arun"))
PATCHES = (
    *_GUARDS,
    *(
        Patch(BaseChatModel, n, ("input",), _lend)
        for n in ("invoke", "ainvoke", "stream", "astream")
    ),
)


class LangChain(Adapter):
    def read_result(self, result: Any) -> Returned | None:
        """A model's message, or the state in which a graph ended."""
        state: Any = result.value if type(result).__name__ == "GraphOutput" else result
        if isinstance(state, AIMessage):
            state = {"messages": [state]}
        messages = state.get("messages") if isinstance(state, Mapping) else None
        if not (isinstance(messages, list) and any(isinstance(m, BaseMessage) for m in messages)):
            return None
        asked = [at for at, each in enumerate(messages) if isinstance(each, HumanMessage)]
        operations = []
        for message in messages[asked[-1] + 1 if asked else 0 :]:  # the rest is earlier turns
            if isinstance(message, AIMessage):
                operations.append(Operation("model"))
                _read_message(message, operations[-1])
            else:
                operations.append(Operation("other", answers=answers_in([message])))
        drop_final_tool(operations, state)
        return Returned(final_output(state), operations)

    def guard_tools(self) -> AbstractContextManager[None]:
        return checked_patches("langgraph", _GUARDS)
