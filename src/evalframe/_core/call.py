"""One attempt at one turn: what a target is given, and where it notes what it sees."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from math import inf
from numbers import Integral, Real
from time import perf_counter
from typing import Any, Literal

from evalframe._core import limits
from evalframe._core.case import Case, Content, Message, Turn, text_of, tool_call
from evalframe._core.formatting import as_text
from evalframe._core.plain import plain
from evalframe._core.rate_limits import RateLimits, rate_limits_in
from evalframe._core.streams import StreamClock
from evalframe._core.trial import Reply, Span, Trial

EventKind = Literal["first_token", "tool_start", "tool_end", "trial_end"]
ToolDefinition = Mapping[str, Any]  # in OpenAI's format: "type" and "function"


@dataclass(frozen=True, slots=True)
class Event:
    """Something that just happened in a trial, as given to `on_event=`.

    Attributes
    ----------
    kind
        ``"first_token"``, ``"tool_start"``, ``"tool_end"`` or ``"trial_end"``.
    model, case, repetition
        Which trial it happened in.
    time_s
        Seconds since the trial's start, if known.
    span
        For the tool events, the tool call so far.
    trial
        For ``"trial_end"``, the finished `Trial`.

    Examples
    --------
    >>> import evalframe as ef
    >>> def watch(event: ef.Event):
    ...     if event.kind == "trial_end":
    ...         print(event.repetition, event.trial.response)
    >>> _ = ef.run(str.upper, ["hi"], repetitions=1, on_event=watch, progress=False)
    0 HI

    See Also
    --------
    run : Takes the function that is given the events.
    """

    kind: EventKind
    model: str
    case: str
    repetition: int
    time_s: float | None
    span: Span | None = None
    trial: Trial | None = None


@dataclass(frozen=True, slots=True)
class Interceptor:
    """Decides which of a target's tool calls may run, and answers the others.

    A suite sets one on the `Call`. An adapter asks `intercept` just before a tool would run,
    after the agent's own guards and approvals have had their say.
    """

    stand_in: Callable[[str, Any], str]  # answers a call, by name and arguments, for its tool
    note: Callable[[str, Any], None]  # is told of a call that runs for real
    run_tools: bool | Collection[str]  # the target's own tools that may run: all, none or these
    decoys: Collection[str]  # the lent tools, which never run, whatever `run_tools` says

    @property
    def allows_all(self) -> bool:
        """Whether even a tool that can't be intercepted may be on offer."""
        return self.run_tools is True

    def intercept(self, name: str, arguments: Any) -> str | None:
        """The result to give in place of running this tool, or None to run it."""
        allowed = self.run_tools if isinstance(self.run_tools, bool) else name in self.run_tools
        if name in self.decoys or not allowed:
            return self.stand_in(name, arguments)
        self.note(name, arguments)
        return None


_interceptor: ContextVar[Interceptor | None] = ContextVar("evalframe_interceptor", default=None)


def current_interceptor() -> Interceptor | None:
    """The interceptor of the running trial, for code deep in a framework that has no `Call`.

    Tasks and threads inherit it, so it still holds for an agent that outlives its timeout.
    """
    return _interceptor.get()


@contextmanager
def intercepting(interceptor: Interceptor | None) -> Iterator[None]:
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)


@dataclass(slots=True)
class Call:
    """One attempt at one turn, as `Target.respond` is given it.

    Attributes
    ----------
    query
        The text of this turn.
    messages
        This session so far in OpenAI's format, ending with the user's message. Don't change it.
    case
        ``case.get(name)`` gives a column. List those that you read in `Target.needs`.
    repetition, turn
        The numbers of the trial and of the turn, from 0.
    seed
        The trial's seed, if the run has one.
    session, memory
        Dicts for the target's own state. One lasts until a reset, the other for the whole trial.
    state
        What ``setup=`` has made for this trial, or None.
    on_trial_end
        A list. Add a function of no arguments, and it is called however the trial ends.
    schema
        For a judge, the JSON schema that its reply should follow.
    instructions, tools, interceptor
        What a suite lends for this turn, if the target's `Capabilities` say that it takes them:
        text to put after its own instructions, definitions of tools in OpenAI's format, and an
        object whose ``intercept(name, arguments)`` gives a tool's result, or None to run it.

    See Also
    --------
    Target : Has an example.
    """

    case: Case
    repetition: int
    turn: int
    seed: int | None
    messages: list[Message]
    session: dict[str, Any]
    memory: dict[str, Any]
    schema: Mapping[str, Any] | None = None
    state: Any = None
    on_trial_end: list[Callable[[], None]] = field(default_factory=list)
    notify: Callable[[EventKind, float, Span | None], None] | None = None  # thread-safe
    instructions: str = ""
    tools: Sequence[ToolDefinition] = ()
    interceptor: Interceptor | None = None
    chunks: list[str] | None = None  # if set, text is added as it streams, to outlast a failure

    started: float = 0.0  # on `perf_counter`; the engine sets it, and a target may move it
    ended: float | None = None  # set by a target that knows better than the engine
    abandoned: bool = False  # nobody waits for the answer any more, so a thread can stop
    on_abandon: Callable[[], None] | None = None  # a target's last chance to note what it has seen
    ttft_s: float | None = None
    clock: StreamClock | None = None  # of the text that a function streamed
    rate_limits: RateLimits | None = None  # as the last response stated them
    # Times count from `started`, and parents index this list. The tokens of a trial are
    # those of its "model" spans. Spans noted before a failure are kept.
    spans: list[Span] = field(default_factory=list)
    # Tool calls and results before the answer, and the answer itself if it is more than text.
    produced: list[Message] = field(default_factory=list)
    # Where it calls tools, the assistant's message as the provider wants it sent back.
    reply: dict[str, Any] | None = None
    report: dict[str, Any] = field(default_factory=dict)  # becomes an entry of `Trial.turns`

    @property
    def query(self) -> str:
        return text_of(self.messages[-1]["content"])

    def elapsed(self) -> float:
        return perf_counter() - self.started

    def emit(self, kind: EventKind, span: Span | None = None) -> None:
        if self.notify:
            self.notify(kind, self.elapsed(), span)

    def abandon(self) -> None:
        """Stop waiting for the answer. The engine then takes the record as it stands."""
        if self.on_abandon:
            self.on_abandon()
        self.abandoned, self.notify, self.on_abandon = True, None, None

    def first_token(self) -> None:
        """Note that content arrived. Only the first note counts."""
        if self.ttft_s is None:
            self.ttft_s = self.elapsed()
            self.emit("first_token")

    def note_reasoning(self, text: str) -> None:
        """Note what the model thought in one of this turn's model calls."""
        if text.strip():
            earlier = self.report.get("reasoning")
            self.report["reasoning"] = f"{earlier}\n\n{text.strip()}" if earlier else text.strip()

    def note_system(self, system: Content | None) -> None:
        """Note the target's own instructions, for evaluators that judge against them."""
        if self.turn == 0 and system:
            self.report.setdefault("system", text_of(system))

    def note_headers(self, headers: Mapping[str, Any]) -> None:
        """Pass on a response's headers, so that the run keeps to the rate limits they state."""
        self.rate_limits = rate_limits_in(headers) or self.rate_limits

    def record(self, reply: Reply) -> None:
        """Note all that a reply tells beside its text: usage, tool calls and passages."""
        if (reply.input_tokens, reply.output_tokens, reply.model, reply.cost_usd) != (None,) * 4:
            span = Span("model", reply.model, cost_usd=_cost(reply.cost_usd))
            span.input_tokens = _tokens(reply.input_tokens)
            span.output_tokens = _tokens(reply.output_tokens)
            self.spans.append(span)
        if (made := reply.tool_calls) is not None:
            self.spans += map(_tool_span, [made] if isinstance(made, str | Mapping) else made)
            self.report["tool_calls_seen"] = True
        self.produced += tool_messages(self.spans, self.turn)
        if reply.context is not None:
            self.report["context"] = plain(reply.context)


def _tokens(count: object) -> int | None:
    if count is None:
        return None
    if not isinstance(count, Integral | float) or not 0 <= float(count) < 2**53:
        raise TypeError(f"A Reply's token counts are whole numbers or None, got {count!r}.")
    return int(count)


def _cost(usd: object) -> float | None:
    if usd is None:
        return None
    if isinstance(usd, bool) or not isinstance(usd, Real | Decimal) or not 0 <= float(usd) < inf:
        raise TypeError(f"A Reply's `cost_usd` is a number of at least 0 or None, got {usd!r}.")
    return float(usd)


def _tool_span(reported: object) -> Span:
    reported = plain(reported)
    known = tool_call(reported)
    span = Span("tool", known["name"], arguments=known["arguments"])
    if isinstance(reported, Mapping):
        span.result = reported.get("result")
        span.error = str(reported["error"]) if reported.get("error") else None
    return span


def tool_messages(spans: Iterable[Span], turn: int) -> list[Message]:
    """The messages of the tool calls among a turn's spans, under ids that are made up."""
    calls = [span for span in spans if span.kind == "tool"]
    ids = [f"call_{turn}_{number}" for number in range(len(calls))]
    return request_and_results(calls, ids) if calls else []


def request_and_results(
    calls: Sequence[Span], ids: Sequence[str], text: str | None = None
) -> list[Message]:
    """One message that asks for these tool calls, after its `text`, and one for each result."""
    requests = [
        {
            "id": id_,
            "type": "function",
            "function": {"name": span.name, "arguments": result_text(span.arguments or {})},
        }
        for id_, span in zip(ids, calls, strict=True)
    ]
    results: list[Message] = [
        {"role": "tool", "tool_call_id": id_, "content": span.error or result_text(span.result)}
        for id_, span in zip(ids, calls, strict=True)
    ]
    return [{"role": "assistant", "content": text or None, "tool_calls": requests}, *results]


def result_text(value: Any) -> str:
    """A tool's result or arguments as a model is sent them."""
    return "" if value is None else as_text(value)


def blank_call(query: str = "") -> Call:
    """A call that belongs to no trial."""
    messages: list[Message] = [{"role": "user", "content": query}]
    return Call(Case("", (Turn(query),)), 0, 0, None, messages, {}, {})


def check_reply_length(chars: int) -> None:
    if chars > limits.MAX_REPLY_CHARS:
        raise ValueError(f"The reply is longer than {limits.MAX_REPLY_CHARS:,} characters.")
