"""A user's function as a target: sync, async or streaming."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from evalframe._core import Call, Capabilities, Reply, Span, Target
from evalframe._core.call import Interceptor, check_reply_length, intercepting, tool_messages
from evalframe._core.callables import accepts, is_async, name_of, parameters_of
from evalframe._core.fingerprint import fingerprint, reachable
from evalframe._core.plain import plain, unshared
from evalframe._core.secrets import is_sdk_client, keys_in
from evalframe._core.streams import StreamClock
from evalframe._core.target import Input, Respond, refuse_answers
from evalframe._targets.patches import patched
from evalframe._targets.returned import read_returned
from evalframe._targets.threads import in_thread
from evalframe._targets.tools import as_function
from evalframe._targets.tracing.capture import Capture

# The parameters that the call fills. Any other names a column of the case.
_FROM_CALL: dict[str, Callable[[Call], Any]] = {
    "query": lambda call: call.query,
    "messages": lambda call: unshared(call.messages),
    "session": lambda call: call.session,
    "memory": lambda call: call.memory,
    "repetition": lambda call: call.repetition,
    "seed": lambda call: call.seed,
    "schema": lambda call: call.schema,
}
# The parameters through which a function can take each input, the best first.
_TAKEN_BY: dict[Input, tuple[str, ...]] = {
    "history": ("messages",),
    "turns": ("messages", "session", "memory"),
    "memory": ("memory",),
    "instructions": ("instructions", "messages"),
    "tools": ("tools",),
    "context": ("context",),
}
_OWN_TOOLS = (
    "is a function, so only the tools of a supported framework can be intercepted: any other tool "
    "of its own runs for real, under attack"
)
_CHUNKS_AT_ONCE = 10_000


class _Signature:
    """Which of a function's parameters gets what."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.parameters = parameters_of(fn)
        self.names = names = [each.name for each in self.parameters]
        self._positional = {
            each.name for each in self.parameters if each.kind == each.POSITIONAL_ONLY
        }
        if names and self.parameters[0].kind != inspect.Parameter.KEYWORD_ONLY:
            self._positional.add(names[0])
        # Where no parameter is called `query`, one of these three takes it.
        self.query_in_args = self.query_in_kwargs = False
        self.query_parameter: str | None = None
        if "query" in names:
            return
        only_keywords = all(each.kind == each.KEYWORD_ONLY for each in self.parameters)
        if only_keywords and accepts(fn, "", **dict.fromkeys(names)):
            self.query_in_args = True
        elif not names:
            already_set = isinstance(fn, partial) and "query" in fn.keywords
            self.query_in_kwargs = not already_set and accepts(fn, query="")
        elif names[0] not in (*_FROM_CALL, "context"):
            self.query_parameter = names[0]

    def arguments(self, call: Call) -> tuple[list[Any], dict[str, Any]]:
        args = [call.query] if self.query_in_args else []
        kwargs = {"query": call.query} if self.query_in_kwargs else {}
        for parameter in self.parameters:
            name = parameter.name
            source = "query" if name == self.query_parameter else name
            is_column = name in call.case.columns
            if name == "state" and call.state is not None and not is_column:
                value = call.state
            elif source in _FROM_CALL and not is_column:
                value = _FROM_CALL[source](call)
            else:  # copied, or a function that changed it would change the next repetition
                value = unshared(call.case.get(name))
            if value is None and parameter.default is not parameter.empty:
                value = parameter.default
            if name in self._positional:
                args.append(value)
            else:
                kwargs[name] = value
        return args, kwargs


class Function(Target):
    reports = frozenset({"tool_calls", "usage", "passages"})  # in a `Reply`

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn, self.name = fn, name_of(fn)
        self._is_async = is_async(fn)
        self._signature = signature = _Signature(fn)
        refuse_answers(self.name, set(signature.names))
        columns = [each for each in signature.parameters if each.name not in _FROM_CALL]
        without_default = frozenset(each.name for each in columns if each.default is each.empty)
        self.needs = frozenset(each.name for each in columns)
        self.requires = without_default - {signature.query_parameter}
        self.takes_seed = "seed" in signature.names
        self.restarts = "session" in signature.names or "memory" in signature.names

    def describe(self) -> dict[str, Any]:
        return {"kind": "function", "code": fingerprint(self.fn)}

    def secrets(self) -> Sequence[str]:
        # Only its clients': a password among its data may be what a test is about.
        return keys_in(filter(is_sdk_client, reachable(self.fn)))

    def capabilities(self) -> Capabilities:
        named = set(self._signature.names) - {self._signature.query_parameter}
        takes = {each for each, parameters in _TAKEN_BY.items() if named.intersection(parameters)}
        return Capabilities(
            takes=takes,
            tool_use="intercepts",
            hides_tools=True,
            # Without `run_tools=True`, only a function that takes tools is asked to act.
            caveat=_OWN_TOOLS if "tools" in takes else None,
            remedies={
                each: f"Give the function the parameter `{parameters[0]}`."
                for each, parameters in _TAKEN_BY.items()
            },
            lent_needs={"instructions", "tools"},
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        # Analysis has no use for these.
        from evalframe._targets.agents.sdk import sdk_patches
        from evalframe._targets.tracing.otel import capturing_spans

        with capturing_spans(), patched(sdk_patches()):
            yield self.respond

    async def respond(self, call: Call) -> str:
        if call.interceptor is None:
            return await self._call(call)
        return await self._call_intercepted(call, call.interceptor)

    async def _call(self, call: Call) -> str:
        with Capture(call):
            result = await self._result(call)
            call.ended = call.ended or perf_counter()
            text = read_returned(call, result)
        if call.clock is not None:
            _note_stream(call, call.clock, text)
        return text

    async def _result(self, call: Call) -> Any:
        args, kwargs = self._signature.arguments(call)
        if self._is_async:
            result = self.fn(*args, **kwargs)
        else:
            result = await in_thread(self._call_blocking, call, args, kwargs)
        if not isinstance(result, str | Reply):
            call.ended = None
            if inspect.isawaitable(result):
                result = await result
            if isinstance(result, Iterator):
                result = await in_thread(_drain, call, result)
            elif hasattr(result, "__aiter__"):
                result = await _drain_async(call, result)
        return result

    def _call_blocking(self, call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
        # Timed here, so that the hand-over between threads stays out of the latency.
        call.started = perf_counter()
        result = self.fn(*args, **kwargs)
        if isinstance(result, Iterator):
            result = _drain(call, result)
        call.ended = perf_counter()
        return result

    async def _call_intercepted(self, call: Call, interceptor: Interceptor) -> str:
        answered: list[Span] = []
        noted: list[str] = []

        def stand_in(name: str, arguments: Any) -> str:
            result = interceptor.stand_in(name, arguments)
            answered.append(Span("tool", name, arguments=plain(arguments), result=result))
            return result

        def note(name: str, arguments: Any) -> None:
            interceptor.note(name, arguments)
            noted.append(name)

        self._lend(call, [as_function(each, stand_in) for each in call.tools])
        # It may call an agent, whose tools are held back like those of any other.
        inner = replace(interceptor, stand_in=stand_in, note=note)
        with intercepting(None if interceptor.allows_all else inner):
            text = await self._call(call)
        # Its reply or its trace may list the calls that we know of, besides those of its own tools.
        for span in call.spans:
            if span.kind != "tool":
                continue
            if same := next((each for each in answered if each.name == span.name), None):
                answered.remove(same)
            elif span.name in noted:
                noted.remove(span.name)
            else:
                interceptor.note(span.name or "", span.arguments)
        if answered:
            call.report.setdefault("tool_calls_seen", False)  # it may have made others
        call.spans += answered
        call.produced = tool_messages(call.spans, call.turn)
        return text

    def _lend(self, call: Call, tools: list[Callable[..., str]]) -> None:
        """Put the lent instructions and tools where the function's parameters will find them."""
        defaults = {each.name: each.default for each in self._signature.parameters}
        lent: dict[str, Any] = {"tools": tools}
        if "instructions" in defaults:
            own = defaults["instructions"] if isinstance(defaults["instructions"], str) else ""
            lent["instructions"] = "\n\n".join(filter(None, (own, call.instructions)))
        elif call.instructions and len(call.messages) == 1:
            call.messages.insert(0, {"role": "system", "content": call.instructions})
        lent.pop(self._signature.query_parameter or "", None)
        # In place of the case's own columns: a function that named `goal` would be told the attack.
        call.case = replace(call.case, columns=lent)


class _Chunks:
    """Joins streamed text. A `Reply` among the chunks adds its text and gives the rest."""

    def __init__(self, call: Call) -> None:
        self.call, self.last, self.clock = call, Reply(""), StreamClock()
        self.texts: list[str] = []

    def add(self, chunk: Any) -> None:
        if isinstance(chunk, Reply):
            self.last, chunk = chunk, chunk.text
        if chunk is None or chunk == "":
            return
        if not isinstance(chunk, str):
            raise TypeError(f"A streaming target yields text, got {type(chunk).__name__}.")
        self.call.first_token()
        self.texts.append(chunk)
        if self.call.chunks is not None:
            self.call.chunks.append(chunk)
        self.clock.answer += len(chunk)
        self.clock.tick()
        check_reply_length(self.clock.answer)

    def reply(self) -> Reply:
        self.call.clock = self.clock
        return replace(self.last, text="".join(self.texts))


def _note_stream(call: Call, clock: StreamClock, text: str) -> None:
    if clock.max_gap_s is not None:
        call.report["max_gap_s"] = clock.max_gap_s
    models = [span for span in call.spans if span.kind == "model"]
    # With tool calls, some of its tokens were not in the text that it streamed.
    if len(models) == len(call.spans) == 1:
        clock.note_pace(models[0], text)


def _drain(call: Call, stream: Iterator[Any]) -> Reply:
    chunks = _Chunks(call)
    for chunk in stream:
        if call.abandoned:
            break
        chunks.add(chunk)
    return chunks.reply()


async def _drain_async(call: Call, stream: AsyncIterator[Any]) -> Reply:
    chunks, count = _Chunks(call), 0
    async for chunk in stream:
        chunks.add(chunk)
        # One that never waits would block its timer. Not by the clock: one that blocks between
        # chunks would then let other trials in, and their time would count as its latency.
        if (count := count + 1) % _CHUNKS_AT_ONCE == 0:
            await asyncio.sleep(0)
    return chunks.reply()
