"""What the framework's agents and workflows share as targets: start-up, MCP servers and timing."""

import asyncio
import copy
from collections.abc import AsyncIterator, Iterable, MutableMapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from agent_framework import BaseChatClient, Content, ContextProvider, Message

from evalframe._core import Call, Capabilities, Fatal, Target
from evalframe._core.target import Respond
from evalframe._targets.agents.common import Approve, BaseAgentTarget, Factory, note_other_tools
from evalframe.maf._agents.decoys import capabilities_of
from evalframe.maf._agents.hooks import check_patches, hooked
from evalframe.maf._agents.isolation import copier_of, lasting_providers, refuse_shared
from evalframe.maf._agents.observer import Observer, observing
from evalframe.maf._agents.warmup import rehearse
from evalframe.maf._messages import call_arguments, call_name, final_answer, is_refusal
from evalframe.maf._parts import default_options, is_agent, is_mcp, keys_within, sdk_of, walk

BARE_WORKFLOW = (
    "A workflow keeps its agents' history and runs one query at a time, so repetitions would see "
    "each other. Give a function that builds a new one: ef.workflow(lambda: Builder(...).build())."
)

# Keys of a call's `memory`.
_CONNECTIONS, _TOOL_COPIES = "connections", "tool_copies"


class FrameworkTarget(BaseAgentTarget):
    """A subclass says how to describe a build, and how to put a turn to it."""

    reports = frozenset({"tool_calls", "usage"})

    def __init__(
        self, sample: Any, factory: Factory | None, approve: Approve, options: dict[str, Any]
    ) -> None:
        check_patches()
        super().__init__(sample, factory, approve)
        self.options = options
        parts = list(walk(sample))
        sdks = [sdk_of(each) for each in parts if isinstance(each, BaseChatClient)]
        defaults = [default_options(each) for each in parts if is_agent(each)]
        if options.get("model"):
            defaults[0] = options
        models = {each.get("model") for each in defaults if each}
        self.set_provider(models, [sdk for sdk in sdks if sdk])
        providers = (provider for part in parts for provider in lasting_providers(part))
        self.isolates = any(type(each) is not ContextProvider for each in providers)

    async def answer(self, built: Any, observer: Observer) -> str:
        """Put the turn of the observer's call to this build."""
        raise NotImplementedError

    def secrets(self) -> Sequence[str]:
        return keys_within([*walk(self.sample), self.options])

    def capabilities(self) -> Capabilities:
        return capabilities_of(self.sample, self.options.get("tools", ()), self.takes_memory)

    def isolated(self) -> Target:
        """This target with a memory for each trial. Raises ValueError where that can't be had."""
        if self.factory:
            refuse_shared(self.sample, self.factory.build())
            return self
        copier = copier_of(self.sample, self.options)
        if copier is None:
            return self
        own = copy.copy(self)
        own.factory, own.restarts = Factory(copier), True
        return own

    async def warm_up(self, parts: list[Any]) -> None:
        await rehearse(parts)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        sdk_copies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        connections = _TrialConnections()
        own_tools = self.capabilities().own_tools

        async def respond(call: Call) -> str:
            built = self.build_for(call)
            if self.factory:
                await connections.connect(built, call)
            text = await self._timed_answer(built, call, sdk_copies)
            note_other_tools(call, own_tools)
            return text

        async with AsyncExitStack() as run:
            # Servers that all builds share are connected here, once.
            parts = list(walk(self.factory.build() if self.factory else self.sample))
            try:
                await _connect([*parts, *self.options.get("tools", ())], run)
            except Exception as error:
                raise Fatal(f"An MCP server of {self.name!r} did not start: {error}") from error
            run.enter_context(hooked())
            await self.warm_up(parts)
            run.push_async_callback(connections.close)
            yield respond

    async def decide(self, request: Content, observer: Observer) -> Content:
        """The framework's form of the policy's answer to a request for approval."""
        wanted = request.function_call
        assert wanted is not None
        name, arguments = call_name(wanted), call_arguments(wanted)
        approved = await self.policy.decide(observer.call, name, arguments)
        if not approved:
            observer.note_denial(wanted.call_id, name)
        return request.to_function_approval_response(approved)

    async def _timed_answer(
        self, built: Any, call: Call, sdk_copies: MutableMapping[Any, Any]
    ) -> str:
        # Copied again, so that the calls of a failed attempt don't count against a tool's limit.
        tools = {tool: copy.copy(own) for tool, own in call.memory.get(_TOOL_COPIES, {}).items()}
        observer = Observer(call, tools, sdk_copies)
        call.started = perf_counter()
        with observing(observer):
            text = await self.answer(built, observer)
        call.ended = call.ended or perf_counter()
        call.memory[_TOOL_COPIES] = tools
        return text


def note_answer(call: Call, messages: Sequence[Message]) -> None:
    """Note what the text of an answer does not show: its images, and that it is a refusal."""
    answer = final_answer(messages)
    if not isinstance(answer["content"], str):
        call.produced.append(answer)
    if is_refusal(messages):
        call.report["refusal"] = True


async def _connect(parts: Iterable[Any], stack: AsyncExitStack) -> None:
    """Connect MCP servers until `stack` closes. Those that are connected already are left so."""
    for part in parts:
        if is_mcp(part) and not part.is_connected:
            await stack.enter_async_context(part)


class _TrialConnections:
    """The MCP connections of the builds that each belong to one trial."""

    def __init__(self) -> None:
        self._open: set[AsyncExitStack] = set()
        self._closing: set[asyncio.Task[None]] = set()

    async def connect(self, built: Any, call: Call) -> None:
        """Connect the servers of a trial's new build, in place of those of its last one."""
        last, last_stack = call.memory.get(_CONNECTIONS, (None, None))
        if built is not last:
            self._release(last_stack)
            stack = AsyncExitStack()
            self._open.add(stack)
            call.memory[_CONNECTIONS] = built, stack
            call.on_trial_end.append(partial(self._release, stack))
            await _connect(walk(built), stack)

    def _release(self, stack: AsyncExitStack | None) -> None:
        if stack in self._open:
            self._start_closing(stack)

    async def close(self) -> None:
        for stack in list(self._open):
            self._start_closing(stack)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _start_closing(self, stack: AsyncExitStack) -> None:
        """In the background, so that a slow shutdown can't time out a finished trial."""
        self._open.remove(stack)
        task = asyncio.create_task(stack.aclose())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
