"""LangGraph: a compiled graph as a target. Its models and tools are LangChain's."""

import copy
import inspect
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableBinding
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from langsmith import tracing_context

from evalframe._core import Call, Capabilities, Target, limits, near_matches
from evalframe._core.plain import plain
from evalframe._core.target import Input
from evalframe._core.trial import tool_name, tool_names
from evalframe._targets.adapters import Adapter
from evalframe._targets.agents import langchain
from evalframe._targets.agents.common import AgentSettings, Factory, too_many_approvals
from evalframe._targets.agents.rehearsal import ready
from evalframe._targets.agents.traced import TracedAgent
from evalframe._targets.agents.watch import Watch, current_watch
from evalframe._targets.patches import Method, Patch
from evalframe._targets.tracing.mapping import DENIED
from evalframe._targets.tracing.operations import request

# Keys of a call's `session` and `memory`.
_MESSAGES, _THREAD, _SAVER, _ASKED, _STORE = "messages", "thread", "saver", "asked", "store"
_CACHE = "cache"
_ENTRY_POINTS = ("invoke", "ainvoke", "run", "arun")  # of a tool


def _tools_by_name(original: Method, node: ToolNode) -> Any:
    watch = current_watch()
    if watch is None or not watch.call.tools:
        return original(node)
    names = tool_names(watch.call.tools)
    return {name: langchain.stand_in_tool(name) for name in names} | original(node)


class GraphAgent(TracedAgent):
    framework = "langgraph"
    reports = frozenset({"tool_calls", "usage", "passages"})
    patches = (*langchain.PATCHES, Patch(ToolNode, "tools_by_name", (), _tools_by_name))
    option_names = ("config", "context", "input_key", "output_key")

    def __init__(self, sample: Any, factory: Factory | None, settings: AgentSettings) -> None:
        self.input_key = settings.options.get("input_key") or _input_key(sample)
        super().__init__(sample, factory, settings)
        fields = [name for name in sample.stream_channels_list if not name.startswith("__")]
        for option in ("input_key", "output_key"):
            if self.options.get(option) not in (None, *fields):
                raise ValueError(
                    f"`{option}` must be a field of the graph's state, got "
                    f"{self.options[option]!r}. {near_matches(self.options[option], fields)}"
                )
        # A checkpoint holds what a failed turn did, and so may a store.
        self.restarts = bool(factory or sample.checkpointer or sample.store is not None)
        self.isolates = sample.store is not None

    def own_name(self) -> str | None:
        return None if self.sample.name == "LangGraph" else str(self.sample.name)

    def model_names(self, parts: list[Any]) -> Iterable[str]:
        models = (each for each in parts if isinstance(each, BaseChatModel))
        names = (getattr(m, "model_name", None) or getattr(m, "model", None) for m in models)
        return [name for name in names if isinstance(name, str)]

    def apis(self, parts: list[Any]) -> set[str]:
        models = (each for each in parts if type(each).__module__.startswith("langchain_openai"))
        chats: list[Any] = [each for each in models if isinstance(each, BaseChatModel)]
        return {"responses" if each.use_responses_api else "chat" for each in chats}

    def inspect(self, parts: list[Any]) -> Capabilities:
        tools = [each for each in parts if isinstance(each, BaseTool)]
        names = list(dict.fromkeys(each.name for each in tools))
        bindings = [each.kwargs for each in parts if isinstance(each, RunnableBinding)]
        bound = [
            tool_name(tool)
            for kwargs in bindings
            if "ls_structured_output_format" not in kwargs
            for tool in plain(kwargs.get("tools") or ())
            if isinstance(tool, dict)
        ]
        loose = [name for name in bound if name not in names]
        loose += [each.name for each in tools if _runs_itself(each)]
        takes: list[Input] = []
        if any(isinstance(each, BaseChatModel) for each in parts):
            takes.append("instructions")
            if any(isinstance(each, ToolNode) for each in parts):
                takes.append("tools")
        if self.sample.store is not None:
            takes.append("memory")
        unstoppable = None
        if loose:
            unstoppable = f"has the tool {loose[0]!r}, which is hosted or run by its own code"
        able = self.able(*takes, own_tools=names + loose, unstoppable=unstoppable)
        if self.input_key == "messages":
            return able
        # It is given the query alone, and only its checkpoints can hold the earlier ones.
        unseen = {"history"} if self.sample.checkpointer else {"history", "turns"}
        return replace(able, takes=able.takes - unseen)

    def definition(self) -> Any:
        return self.sample.copy({"checkpointer": bool(self.sample.checkpointer)})

    def isolated(self) -> Target:
        """A store in memory is copied for each trial, and any other must come from a factory."""
        store = self.sample.store
        is_shared = self.factory is None or self.factory.build().store is store
        if store is not None and is_shared and not isinstance(store, InMemoryStore):
            raise ValueError(f"the graph has a {type(store).__name__}, which trials would share")
        return self

    def rehearsal_agent(self, api: str, client: Any) -> Any:
        from langchain_openai import ChatOpenAI

        chat: Any = ChatOpenAI
        model = chat(
            model="m",
            api_key="none",
            base_url=str(client.base_url),
            client=client.chat.completions,
            async_client=client.chat.completions,
            root_async_client=client,
            use_responses_api=api == "responses",
            cache=False,
        ).bind_tools([ready])

        async def ask(state: MessagesState) -> Any:
            return {"messages": [await model.ainvoke(state["messages"])]}

        graph = StateGraph(MessagesState).add_node(ask).add_node(ToolNode([ready]))
        graph.add_edge(START, "ask").add_conditional_edges("ask", tools_condition)
        return graph.add_edge("tools", "ask").compile()

    @asynccontextmanager
    async def connected(self, built: Any, call: Call) -> AsyncIterator[Any]:
        """The graph with the trial's own checkpoints, cache and store, in place of the user's."""
        own: dict[str, Any] = {}
        if built.checkpointer:
            saver = InMemorySaver(serde=getattr(built.checkpointer, "serde", None))
            own["checkpointer"] = call.session.setdefault(_SAVER, saver)
        if built.cache is not None:  # or a repetition would replay the first one's nodes
            cache: InMemoryCache[Any] = InMemoryCache(serde=built.cache.serde)
            own["cache"] = call.memory.setdefault(_CACHE, cache)
        is_shared = built.store is self.sample.store and isinstance(built.store, InMemoryStore)
        if is_shared and self.isolates:
            if _STORE not in call.memory:
                shared = (built.store.index_config, built.store.embeddings)  # they hold a client
                call.memory[_STORE] = copy.deepcopy(
                    built.store, {id(each): each for each in shared}
                )
            own["store"] = call.memory[_STORE]
        yield built.copy(own) if own else built

    async def answer(self, built: Any, watch: Watch) -> Any:
        call = watch.call
        callbacks = langchain.Callbacks(watch, self.capabilities().own_tools, GraphBubbleUp)
        thread = {"thread_id": call.session.setdefault(_THREAD, str(uuid4()))}
        ours: Any = {"callbacks": [callbacks], "configurable": thread}
        config = merge_configs(self.options.get("config"), ours)
        given, context = self._input(built, call), self.options_for(call).get("context")
        with tracing_context(enabled=False):
            for _ in range(limits.MAX_APPROVAL_ROUNDS):
                state = await self._run(built, given, config, context)
                is_over, given = await self._resumption(built, state, config, watch)
                if is_over:
                    break
            else:
                raise too_many_approvals()
        interrupts = state.pop("__interrupt__", None)
        call.session[_MESSAGES] = state.get("messages")
        call.session[_ASKED] = bool(interrupts and built.checkpointer)
        if interrupts:  # a question for the user, whose next message resumes the graph
            return interrupts[0].value
        if isinstance(state.get("messages"), list):
            langchain.drop_final_tool(watch.operations, state)
            watch.note_results(langchain.answers_in(state["messages"]))
        return self._output(state)

    def _input(self, built: Any, call: Call) -> Any:
        if call.session.get(_ASKED):
            return Command(resume=call.query)
        if self.input_key != "messages":
            return {self.input_key: call.query}
        new: list[Any] = list(call.messages)
        earlier = call.session.get(_MESSAGES)
        if earlier is None:
            return {"messages": convert_to_messages(new)}
        kept = [] if built.checkpointer else earlier
        return {"messages": [*kept, *convert_to_messages(new[-1:])]}

    async def _run(self, built: Any, given: Any, config: Any, context: Any) -> dict[str, Any]:
        """The state in which the graph ends or pauses. To ask for messages makes models stream."""
        state: dict[str, Any] = {}
        interrupts: list[Any] = []
        async for mode, chunk in built.astream(
            given,
            config,
            context=context,
            stream_mode=["values", "messages"] if self.stream else ["values"],
            output_keys=built.output_channels,
        ):
            if mode == "values":
                interrupts += chunk.get("__interrupt__", ())
                state = state | chunk
        return state | {"__interrupt__": interrupts}

    async def _resumption(
        self, built: Any, state: dict[str, Any], config: Any, watch: Watch
    ) -> tuple[bool, Any]:
        """Whether the turn is over, and if it only waits for approvals, the input that resumes."""
        interrupts = state["__interrupt__"]
        if not built.checkpointer:
            return True, None
        if interrupts:
            if not all(_is_review(each.value) for each in interrupts):
                return True, None
            answers = {each.id: await self._review(each.value, watch) for each in interrupts}
            return False, Command(resume=answers)
        has_breakpoints = built.interrupt_before_nodes or built.interrupt_after_nodes
        waiting = (await built.aget_state(config)).next if has_breakpoints else ()
        pending = getattr((state.get("messages") or [None])[-1], "tool_calls", None)
        if not (waiting and pending):
            return True, None
        asked = [request(each["name"], each["args"], each["id"]) for each in pending]
        if not all([await self.approves(each, watch) for each in asked]):
            # A breakpoint stands before all the calls of a reply, so none of them runs.
            denials = [ToolMessage(DENIED, tool_call_id=m["id"], status="error") for m in pending]
            await built.aupdate_state(config, {"messages": denials}, as_node=waiting[0])
        return False, None

    async def _review(self, wanted: Mapping[str, Any], watch: Watch) -> dict[str, Any]:
        decisions = []
        for action in wanted["action_requests"]:
            approved = await self.approves(request(action["name"], action["args"]), watch)
            decisions.append({"type": "approve" if approved else "reject"})
        return {"decisions": decisions}

    def _output(self, state: dict[str, Any]) -> Any:
        if key := self.options.get("output_key"):
            found = state.get(key)
            return str(found.text) if isinstance(found, BaseMessage) else found
        if isinstance(state.get("messages"), list):
            messages = convert_to_messages(state["messages"][-1:])
            return langchain.final_output(state | {"messages": messages})
        written = {name: value for name, value in state.items() if name != self.input_key}
        return next(iter(written.values())) if len(written) == 1 else written or state


def _input_key(graph: Any) -> str:
    builder = getattr(graph, "builder", None)
    fields = list(builder.schemas[builder.input_schema]) if builder else []
    if "messages" in fields:
        return "messages"
    if len(fields) != 1 or fields == ["__root__"]:
        raise TypeError(
            "The graph's input has no `messages`, so it is not clear where the query goes"
            f"{f' among {fields}' if fields else ''}. Name the fields of its state, as in "
            'ef.agent(graph, input_key="question", output_key="answer"), or call it in a function.'
        )
    return str(fields[0])


def _is_review(value: Any) -> bool:
    """Whether an interrupt is that of LangChain's `HumanInTheLoopMiddleware`."""
    return isinstance(value, Mapping) and "action_requests" in value


def _runs_itself(tool: BaseTool) -> bool:
    """Whether its class replaces a method on the way to the one at which tools are intercepted."""
    owners = (
        kind for kind in type(tool).__mro__ if not kind.__module__.startswith("langchain_core")
    )
    return any(name in vars(kind) for kind in owners for name in _ENTRY_POINTS)


class LangGraph(Adapter):
    def agent_in(self, thing: Any) -> Any:
        if isinstance(thing, StateGraph):
            raise TypeError("The graph is not compiled. Pass graph.compile().")
        if inspect.ismethod(thing) and thing.__name__ in ("invoke", "ainvoke"):
            thing = thing.__self__
        return thing if isinstance(thing, Pregel) else None

    def target(self, sample: Any, factory: Factory | None, settings: AgentSettings) -> Target:
        return GraphAgent(sample, factory, settings)

    def guard_tools(self) -> AbstractContextManager[None]:
        return nullcontext()  # LangChain's adapter guards them
