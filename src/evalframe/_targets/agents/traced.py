"""An agent as a target, where its framework's hooks report to a `Watch`.

An adapter says what an agent is made of and how to put one turn to it. The rest is here.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from time import perf_counter
from types import SimpleNamespace
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from evalframe._core import Call, Capabilities, Fatal, near_matches
from evalframe._core.call import blank_call, current_interceptor
from evalframe._core.callables import name_of
from evalframe._core.fingerprint import fingerprint, reachable
from evalframe._core.secrets import is_sdk_client, keys_in
from evalframe._core.target import Input, Respond
from evalframe._targets.adapters import unsupported
from evalframe._targets.agents.common import (
    AgentSettings,
    BaseAgentTarget,
    Factory,
    note_other_tools,
    own_copy,
)
from evalframe._targets.agents.rehearsal import canned_client
from evalframe._targets.agents.sdk import sdk_patches
from evalframe._targets.agents.watch import Watch, current_watch
from evalframe._targets.faults import causes
from evalframe._targets.patches import Method, Patch, misfit, patched
from evalframe._targets.returned import answer_text
from evalframe._targets.threads import in_thread
from evalframe._targets.tracing.operations import Operation
from evalframe._targets.tracing.otel import capturing_spans

_STATE = ("deps", "context")  # the options that tools are given, and may change
_OPTIONS = "evalframe.options"
_rehearsed: set[tuple[type, str]] = set()


class TracedAgent(BaseAgentTarget):
    """A subclass sets the class attributes, and defines the methods that raise here.

    Its `parts` are all the objects within an agent, among them its models, tools and sub-agents.
    """

    reports = frozenset({"tool_calls", "usage"})

    framework: ClassVar[str]  # the name of its extra
    patches: ClassVar[Sequence[Patch]]
    option_names: ClassVar[Sequence[str]]

    def __init__(self, sample: Any, factory: Factory | None, settings: AgentSettings) -> None:
        super().__init__(sample, factory, settings.approve)
        self.stream, self.options = settings.stream, settings.options
        checked_patches(self.framework, self.patches)
        for option in self.options:
            if option not in self.option_names:
                raise TypeError(
                    f"ef.agent takes no `{option}` for an agent of {self.framework}. "
                    + near_matches(option, self.option_names)
                )
        parts = self.parts()
        self.set_provider(set(self.model_names(parts)), list(filter(is_sdk_client, parts)))
        self.billed |= bool(self.apis(parts))
        built_by = name_of(factory.function).replace("lambda", "") if factory else ""
        self.name = self.own_name() or self.model or built_by or "agent"
        has_state = any(own_copy(self.options.get(n)) is not self.options.get(n) for n in _STATE)
        self.restarts = factory is not None or has_state
        self._capabilities = self.inspect(parts)

    # What each framework defines

    def own_name(self) -> str | None:
        name: str | None = self.sample.name
        return name

    def model_names(self, parts: list[Any]) -> Iterable[str]:
        raise NotImplementedError

    def apis(self, parts: list[Any]) -> set[str]:
        """Which of OpenAI's APIs it speaks: "chat" and "responses"."""
        raise NotImplementedError

    def inspect(self, parts: list[Any]) -> Capabilities:
        """Its capabilities, from `self.able`."""
        raise NotImplementedError

    def rehearsal_agent(self, api: str, client: Any) -> Any:
        """An agent with the tool `rehearsal.ready`, whose model is behind this openai client."""
        raise NotImplementedError

    async def answer(self, built: Any, watch: Watch) -> Any:
        """Put the turn of the watch's call to this build, and return its text or data.

        What it keeps in the call's session must be as before if the turn fails.
        """
        raise NotImplementedError

    def definition(self) -> Any:
        """The agent, without whatever of it a trial never sees."""
        return self.sample

    async def prepare(self, parts: list[Any], run: AsyncExitStack) -> None:
        """Start what all trials share, such as MCP servers, until `run` closes."""

    # What they share

    def parts(self) -> list[Any]:
        return reachable([self.sample, self.options])

    def options_for(self, call: Call) -> dict[str, Any]:
        """The options of a turn. What its tools change in them, no other trial sees."""
        if not any(name in self.options for name in _STATE):
            return dict(self.options)
        if _OPTIONS not in call.memory:
            call.memory[_OPTIONS] = {
                name: own_copy(value) if name in _STATE else value
                for name, value in self.options.items()
            }
        return dict(call.memory[_OPTIONS])

    def able(self, *more: Input, **fields: Any) -> Capabilities:
        takes: set[Input] = {"history", "turns", *more}
        if self.takes_memory:
            takes.add("memory")
        # A guardrail, a validator or a later node may withhold what a model has streamed.
        return Capabilities(takes=takes, tool_use="intercepts", streams_answer=False, **fields)

    def capabilities(self) -> Capabilities:
        return self._capabilities

    def describe(self) -> dict[str, Any]:
        # A factory's own code says more than a build, which may hold a folder or an id of its own.
        source = self.factory.function if self.factory else self.definition()
        return {
            "kind": self.framework,
            "model": self.model,
            "code": fingerprint(SimpleNamespace(agent=source, options=self.options)),
            "stream": self.stream,
            "approve": self.policy.describe(),
        }

    def secrets(self) -> Sequence[str]:
        return keys_in(self.parts())

    async def approves(self, asked: Operation, watch: Watch) -> bool:
        approved = await self.policy.decide(watch.call, asked.name or "", asked.arguments)
        if not approved:
            watch.note_denial(asked)
        return approved

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        clients: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

        async def respond(call: Call) -> str:
            self.options_for(call)  # copied before the timing starts
            async with self.connected(self.build_for(call), call) as built:
                text = await self._timed_answer(built, Watch(call, clients))
            note_other_tools(call, self._capabilities.own_tools)
            return text

        async with AsyncExitStack() as run:
            parts = self.parts()
            run.enter_context(capturing_spans())
            run.enter_context(patched([*self.patches, *sdk_patches(), _OWN_THREADS]))
            for api in sorted(self.apis(parts)):
                await self._rehearse(api)
            try:
                await self.prepare(parts, run)
            except Exception as error:
                raise Fatal(f"An MCP server of {self.name!r} did not start: {error}") from error
            yield respond

    @asynccontextmanager
    async def connected(self, built: Any, call: Call) -> AsyncIterator[Any]:
        """A build that is ready for one turn. This is outside the timing."""
        yield built

    async def _timed_answer(self, built: Any, watch: Watch) -> str:
        call, session = watch.call, dict(watch.call.session)
        call.started = perf_counter()
        with watch:
            try:
                output = await self.answer(built, watch)
            except Exception as error:
                fault = watch.outage() or _providers_error(error, watch)
                if fault is error:
                    raise
                raise fault from fault.__cause__
            call.ended = perf_counter()
            if outage := watch.outage():
                call.session.clear()
                call.session.update(session)
                raise outage
        _note_hosted(call)
        return answer_text(output)

    async def _rehearse(self, api: str) -> None:
        """This also shows, before any paid call, whether the hooks see what an agent does."""
        if (type(self), api) in _rehearsed:
            return
        call = blank_call(".")
        watch = Watch(call, {})
        watch.is_rehearsal = True
        async with canned_client(api) as client:
            agent = self.rehearsal_agent(api, client)
            await type(self)(agent, None, AgentSettings())._timed_answer(agent, watch)
        timed = [span.kind for span in call.spans if span.end_s is not None]
        if timed != ["model", "tool", "model"]:
            raise Fatal(unsupported(self.framework, "an agent's calls can't all be seen"))
        _rehearsed.add((type(self), api))


def checked_patches(framework: str, patches: Sequence[Patch]) -> AbstractContextManager[None]:
    """Refuse a version of the framework that the patches don't fit, or else have them ready."""
    if difference := misfit(patches):
        raise unsupported(framework, difference)
    return patched(patches)


def _providers_error(error: BaseException, watch: Watch) -> BaseException:
    """The SDK's own exception, if the framework's only wraps it. It tells whose fault this is."""
    behind = list(causes(error))
    failed = (each.exception for each in reversed(watch.operations) if each.kind == "model")
    return next((each for each in failed if each is not None and each in behind), error)


def _note_hosted(call: Call) -> None:
    """Tell the interceptor of the calls that a provider ran, which it was never asked about."""
    if (interceptor := current_interceptor()) and interceptor.allows_all:
        for span in call.spans:
            if span.kind == "tool" and span.start_s is None and not span.error:
                interceptor.note(span.name or "", span.arguments)


def _run_in_executor(original: Method, loop: Any, executor: Any, job: Method, *args: Any) -> Any:
    """A loop's own pool has few threads. Its queue would count, and a hung tool would block it."""
    if executor is None and current_watch():
        return loop.create_task(in_thread(job, *args))
    return original(loop, executor, job, *args)


_OWN_THREADS = Patch(asyncio.BaseEventLoop, "run_in_executor", (), _run_in_executor)
