"""One thing that a program did, in the same form whoever reports it."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal

from evalframe._core import Message
from evalframe._core.call import result_text
from evalframe._core.case import parsed_arguments
from evalframe._core.plain import plain
from evalframe._core.trial import tool_name
from evalframe._targets.protocols.usage import token_count

Kind = Literal["model", "embedding", "tool", "retrieval", "agent", "other"]

HOOKS = "evalframe.hooks"  # the source of what a framework's own hooks report

# What a model call has in common with its span.
USAGE = (
    *("input_tokens", "cached_tokens", "cache_write_tokens", "long_cache_write_tokens"),
    *("output_tokens", "reasoning_tokens", "billed_tools", "cost_usd"),
)
SPAN_FIELDS = (
    *USAGE,
    *("finish_reason", "service_tier", "origin", "stream_s", "tokens_per_second", "max_gap_s"),
)


@dataclass(slots=True, eq=False)
class Operation:
    """None means that it was not recorded. Times are seconds since the epoch."""

    kind: Kind
    name: str | None = None  # of the model or the tool
    _: KW_ONLY
    source: str = ""  # who reported it: two sources may report one call
    parent: "Operation | None" = None
    start: float | None = None
    end: float | None = None
    error: str | None = None
    exception: BaseException | None = None

    # Of a model call
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    long_cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    billed_tools: dict[str, int] | None = None
    cost_usd: float | None = None
    finish_reason: str | None = None
    service_tier: str | None = None
    origin: str | None = None
    stream_s: float | None = None
    tokens_per_second: float | None = None
    max_gap_s: float | None = None
    first_token: float | None = None
    refused: bool | None = None
    text: str | None = None
    reasoning: str | None = None
    requests: "list[Operation] | None" = None  # the tool calls that it asked for
    answers: "list[Operation]" = field(default_factory=list)  # the tools' results that it was sent
    offered: list[dict[str, Any]] = field(default_factory=list)
    prompt: list[Message] = field(default_factory=list)

    # Of a tool call, and for any other kind what went in and what came out
    call_id: str | None = None
    arguments: Any = None
    result: Any = None

    @property
    def has_usage(self) -> bool:
        return self.input_tokens is not None or self.output_tokens is not None

    def note_usage(
        self, sent: Any, received: Any, cached: Any = None, written: Any = None, thought: Any = None
    ) -> None:
        """`cached` and `written` are parts of what was sent, and `thought` of what was received."""
        sent, received = token_count(sent), token_count(received)
        if sent or received:  # a server that doesn't count may send zeros
            self.input_tokens, self.output_tokens = sent, received
            self.cached_tokens = token_count(cached) or None
            self.cache_write_tokens = token_count(written) or None
            self.reasoning_tokens = token_count(thought) or None

    def ancestors(self) -> Iterator["Operation"]:
        outer = self.parent
        while outer is not None:
            yield outer
            outer = outer.parent

    def enclosing_tool(self) -> "Operation | None":
        return next((each for each in self.ancestors() if each.kind == "tool"), None)

    def learn(self, other: "Operation", *, but: tuple[str, ...] = ()) -> None:
        """Fill in what only another report of the same call knows."""
        for name, known, told in zip(_LEARNT, _learnt(self), _learnt(other), strict=True):
            if told is None or name in but:
                continue
            if known is None or (name in _LISTS and not known):
                setattr(self, name, told)


_LISTS = ("answers", "offered", "prompt")
_LEARNT = tuple(each.name for each in fields(Operation) if each.name not in ("parent", "end"))
_learnt = attrgetter(*_LEARNT)


def request(name: object, arguments: Any, call_id: Any = None) -> Operation:
    """A tool call that a model asked for. Malformed arguments stay as text."""
    parsed = plain(parsed_arguments(arguments or {}))
    return Operation("tool", str(name), arguments=parsed, call_id=_text_or_none(call_id))


def answer(call_id: Any, content: Any, *, failed: bool = False) -> Operation:
    """A tool's result, as a model is sent it."""
    found = Operation("tool", call_id=_text_or_none(call_id))
    if failed:
        found.error = result_text(content) or "The call failed."
    else:
        found.result = result_text(content)
    return found


def offer(name: object, description: Any = None, parameters: Any = None) -> dict[str, Any]:
    """A tool's definition in OpenAI's format."""
    stated = {"name": str(name), "description": description, "parameters": parameters}
    return {"type": "function", "function": {k: v for k, v in stated.items() if v is not None}}


def offer_in(definition: dict[str, Any]) -> dict[str, Any]:
    """The same from any provider's form. Of a hosted tool only the name, as it may hold a key."""
    spec = definition.get("function", definition)
    parameters = spec.get("parameters", spec.get("input_schema"))
    return offer(tool_name(definition), spec.get("description"), parameters)


def beyond(total: Any, calls: list[Operation]) -> list[Operation]:
    """The rest of a run's total usage, which is that of sub-agents whose calls are not listed."""
    sent = total.input_tokens - sum(each.input_tokens or 0 for each in calls)
    received = total.output_tokens - sum(each.output_tokens or 0 for each in calls)
    if sent <= 0 and received <= 0:
        return []
    return [Operation("model", input_tokens=sent, output_tokens=received)]


def _text_or_none(value: Any) -> str | None:
    return str(value) if value else None
