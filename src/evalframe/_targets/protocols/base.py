"""What a wire protocol consists of: a route, an encoder and a decoder.

The rest is shared: connections, proxies, the framing of a stream, limits on its size, timing,
and the table of faults.
"""

import json
import secrets
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from evalframe._core import Call, Content, Message, Span
from evalframe._core.call import ToolDefinition, check_reply_length, tool_messages
from evalframe._core.case import parsed_arguments
from evalframe._core.errors import BrokenReply
from evalframe._core.plain import plain
from evalframe._core.streams import StreamClock
from evalframe._targets.bodies import SizeLimit
from evalframe._targets.protocols.usage import is_broken
from evalframe._targets.rejections import rejection

Json = dict[str, Any]

# In an assistant's message: its content in the protocol's own form, to be sent back as it is.
NATIVE = "native"

_DATA_LINES = (b"data:", b"error:", BOM_UTF8 + b"data:")
_BLANK = b" \t\r\n" + BOM_UTF8
_TOOL_CHARS = 100  # what a tool call counts for besides its text, so that empty ones add up too
_decode = json.JSONDecoder().decode  # `json.loads` would look for an encoding in every event


@dataclass(slots=True)
class Request:
    """What is asked of a model, before any protocol spells it."""

    model: str
    system: Content | None
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition] | None
    seed: int | None
    schema: Mapping[str, Any] | None  # of the JSON that a judge is to reply with
    options: Mapping[str, Any]  # the user's own fields, in the protocol's words


@dataclass(slots=True)
class StreamedToolCall:
    id: str
    name: str
    arguments: str  # JSON, once all of it has arrived
    extras: Json = field(default_factory=dict)  # the provider's own fields, such as a signature


class Decoder:
    """Is fed the body of one response as it arrives, and notes what it holds on the call.

    A protocol defines `read_event` and `read_whole`. They pass content to the `add_` methods, and
    put the model's name, the usage and the finish reason on `span`. They needn't check the shape
    of what they are given: the exceptions that a wrong one causes count as a malformed reply.
    """

    def __init__(self, call: Call, model: str) -> None:
        self.call = call
        self.span = Span("model", model, start_s=0.0)
        self.clock = StreamClock()
        self.streamed: bool | None = None  # some servers ignore `stream`, so the body decides
        self.sent: Json = {}  # the body of the request, where it is known
        self.done = False
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.tools: list[StreamedToolCall] = []
        self.hosted: list[Span] = []  # calls of the tools that the provider runs itself
        self._limit = SizeLimit()
        self._pending = bytearray()

    def read_event(self, event: Json) -> None:
        """Read one event of a stream."""
        raise NotImplementedError

    def read_whole(self, body: Json) -> None:
        """Read a reply that was not streamed."""
        raise NotImplementedError

    def fields_to_return(self) -> Json:
        """What the assistant's message holds besides its text and tool calls."""
        return {}

    @property
    def complete(self) -> bool:
        """Whether the model has finished its answer. Usage may still be on its way."""
        return self.span.finish_reason is not None and not is_broken(self.span.finish_reason)

    def add_text(self, text: str) -> None:
        self.clock.answer += len(_checked(text))
        self.texts.append(text)
        if self.call.chunks is not None:
            self.call.chunks.append(text)

    def add_thought(self, text: str) -> None:
        """Reasoning is no part of the answer, but it counts as the first token."""
        self.clock.thought += len(_checked(text))
        self.thoughts.append(text)

    def add_tool_call(self, tool: StreamedToolCall) -> None:
        self.clock.answer += len(_checked(tool.name)) + len(_checked(tool.arguments))
        self.tools.append(tool)

    def add_arguments(self, tool: StreamedToolCall, fragment: str) -> None:
        self.clock.answer += len(fragment)
        tool.arguments += fragment

    def end_stream(self) -> None:
        """Note the stream's last event, so that the wait for the connection's end is not timed."""
        self._time_content()
        self.done, self.call.ended = True, perf_counter()

    def feed(self, data: bytes) -> None:
        self._limit.add(data, streamed=bool(self.streamed))
        self._pending += data
        # Some servers send blank lines to keep the connection open, and a few begin with a BOM.
        if self.streamed is None and (start := data.lstrip(_BLANK)[:1]):
            self.streamed = start != b"{"
        if self.streamed and b"\n" in data:
            *lines, self._pending = self._pending.split(b"\n")
            self._read_lines(lines)

    def flush(self) -> None:
        """Read what is left, once the body has ended."""
        if self.streamed is False:
            self._parse(self._pending.lstrip(_BLANK), self.read_whole)
            self._check_length()
        elif self._pending.rstrip().endswith(b"}"):  # a last event with no line break
            self._read_lines([self._pending])

    def measure(self) -> str:
        """Complete the span's measures, once the body has ended, and give the answer's text."""
        self.flush()
        span, text = self.span, "".join(self.texts)
        if self.tools and span.finish_reason == "stop":
            span.finish_reason = "tool_calls"
        span.max_gap_s = self.clock.max_gap_s
        if span.max_gap_s is None and self.streamed and len(self.texts) > 1:
            span.max_gap_s = 0.0  # they all came at once
        self.clock.note_pace(span, text)
        return text

    def finish(self) -> str:
        """Note the reply on the call, once the body has ended, and give the answer's text."""
        text, call, span = self.measure(), self.call, self.span
        if span.finish_reason is None:
            if self.streamed is False:
                raise BrokenReply(f"The reply holds no answer: {bytes(self._pending[:200])!r}")
            raise broken_off(None)
        call.ended = call.ended or perf_counter()
        span.end_s = call.ended - call.started
        call.spans.append(span)  # also a broken one, since its tokens are paid for
        if not self.complete:
            error = broken_off(span.finish_reason)
            span.error = str(error)
            raise error
        call.note_reasoning("".join(self.thoughts))
        call.spans += self.hosted
        for tool in self.tools:
            call.spans.append(
                Span("tool", tool.name, arguments=parsed_arguments(tool.arguments) or {})
            )
        if self.tools or self.hosted:
            call.produced += tool_messages(call.spans, call.turn)
            call.reply = self._message(text)
        return text

    def _message(self, text: str) -> Json:
        calls = [
            {
                "id": tool.id or secrets.token_hex(5)[:9],  # Mistral takes no other form
                "type": "function",
                "function": {"name": tool.name, "arguments": tool.arguments or "{}"},
                **tool.extras,
            }
            for tool in self.tools
        ]
        message = {"role": "assistant", "content": text or None, "tool_calls": calls}
        return message | self.fields_to_return()

    def _read_lines(self, lines: list[bytearray]) -> None:
        try:
            for line in lines:
                if line.startswith(_DATA_LINES) and not self.done:
                    self._read_line(line)
        finally:
            # Once for all that came together, and also before an error that came with it.
            self._time_content()
        self._check_length()

    def _time_content(self) -> None:
        if self.clock.tick():
            self.call.first_token()

    def _read_line(self, line: bytearray) -> None:
        name, _, payload = line.partition(b":")
        payload = payload.strip()
        if payload == b"[DONE]":
            self.end_stream()
        elif name == b"error":
            raise rejection(None, bytes(payload))
        elif payload:
            self._parse(payload, self.read_event)

    def _parse(self, payload: bytearray, read: Callable[[Json], None]) -> None:
        try:
            found = _decode(payload.decode("utf-8", "surrogatepass"))
            if found.get("error"):
                raise rejection(None, bytes(payload))
            read(found)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise BrokenReply(f"The reply is malformed: {bytes(payload[:200])!r}") from error

    def _check_length(self) -> None:
        check_reply_length(self.clock.thought + self.clock.answer + _TOOL_CHARS * len(self.tools))


def _checked(text: str) -> str:
    if type(text) is not str:
        raise TypeError("Content is text.")
    return text


def broken_off(reason: str | None) -> BrokenReply:
    """For a reply that the model did not finish, given its finish reason."""
    if reason is None:
        return BrokenReply("The reply was cut off or empty: it has no finish reason.")
    return BrokenReply(f"The server broke off its reply, with the finish reason {reason!r}.")


@dataclass(frozen=True, slots=True)
class Route:
    """Where and how a request is posted."""

    path: str  # after the base URL
    sign_in: Callable[[str | None], Mapping[str, str | None]]  # the headers, given the key
    resource: str  # of an SDK's client, as in "chat.completions"
    named: tuple[str, ...]  # the fields that its `create` must be given by name


@dataclass(frozen=True, slots=True, kw_only=True)
class WireProtocol:
    name: str  # stores hold it, as the kind of the target
    route: Route
    encode: Callable[[Request], Json]
    decoder: type[Decoder]
    # Fields that `encode` adds unasked. They are left out for a server that refuses them.
    optional_fields: frozenset[str] = frozenset()
    read_options: Callable[[Json], Json] = dict  # the user's fields, as they are sent and stored


def bearer(api_key: str | None) -> dict[str, str | None]:
    return {"Authorization": api_key and f"Bearer {api_key}"}


def json_format(schema: Mapping[str, Any], *, strict: bool) -> Json:
    """The `response_format` that asks for JSON of this schema."""
    return {
        "type": "json_schema",
        "json_schema": {"name": "reply", "schema": schema, "strict": strict},
    }


def with_plain_format(options: Json) -> Json:
    """As in the SDK, `response_format` may be a pydantic model."""
    if isinstance(model := options.get("response_format"), type):
        return {**options, "response_format": json_format(plain(model), strict=False)}
    return dict(options)


def rename_options(options: Json, names: Mapping[str, str]) -> None:
    """Move options from Chat Completions' names to a protocol's own. "a.b" is a field of "a"."""
    for old, new in names.items():
        if old not in options:
            continue
        outer, _, inner = new.rpartition(".")
        holder = options
        if outer:
            holder = options[outer] = dict(options.get(outer) or {})
        if inner in holder:
            raise TypeError(f"`{old}` and `{new}` mean the same here, so give only one of them.")
        holder[inner] = options.pop(old)
