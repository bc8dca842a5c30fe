"""The requests that an agent sends through the openai or the anthropic SDK, under any framework.

Frameworks hide what matters to a measurement. The SDK retries in silence, usage is often not asked
for, and a stream that was cut off may pass for an answer. So each request of a trial is sent with
no retries and within our limits, asks for its usage, and must be seen to end.
"""

import json
import sys
import types
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager
from copy import copy
from typing import Any

from evalframe._core.errors import BrokenReply
from evalframe._targets.agents.common import request_seed
from evalframe._targets.agents.watch import Watch, current_watch
from evalframe._targets.bodies import limited_client
from evalframe._targets.patches import Method, Patch
from evalframe._targets.protocols import PROTOCOLS
from evalframe._targets.protocols.base import Decoder, WireProtocol, broken_off
from evalframe._targets.rejections import refused_fields
from evalframe._targets.tracing.capture import Scope, current_scope, inside
from evalframe._targets.tracing.operations import Operation
from evalframe._targets.tracing.replies import decoder_of, json_of, note_decoded

_CLIENTS = {"openai": ("OpenAI", "AsyncOpenAI"), "anthropic": ("Anthropic", "AsyncAnthropic")}
_SOURCE = "evalframe.sdk"
_MALFORMED = (json.JSONDecodeError, UnicodeDecodeError, TypeError, AttributeError, LookupError)


def sdk_patches() -> list[Patch]:
    """For the SDKs that have been imported, as they are once an agent has a client."""
    return [
        Patch(getattr(sys.modules[sdk], name), "request", (), hook)
        for sdk, names in _CLIENTS.items()
        for name, hook in zip(names, (_request, _request_async), strict=True)
        if hasattr(sys.modules.get(sdk), name)
    ]


class _Request:
    """One request for a model's reply, from its options to its last event."""

    def __init__(
        self,
        watch: Watch,
        protocol: WireProtocol,
        client: Any,
        options: Any,
        kwargs: dict[str, Any],
    ) -> None:
        if client not in watch.clients:
            watch.clients[client] = limited_client(client, _send), set()
        self.watch, self._options, self.kwargs = watch, options, dict(kwargs)
        self.client, self._refused = watch.clients[client]  # the fields that its server won't take
        self.call = watch.begin(Operation("model", options.json_data.get("model"), source=_SOURCE))
        self.call.origin = _origin_of(client)
        self.reader = _Reader(watch, self.call, decoder_of(protocol))
        self.is_streamed = bool(kwargs.get("stream") and kwargs.get("stream_cls"))
        if self.is_streamed:
            self.kwargs["stream_cls"] = _watched(kwargs["stream_cls"], self.reader)
        self._unasked: dict[str, Any] = {}
        if protocol is PROTOCOLS["chat"]:
            if self.is_streamed:
                self._unasked["stream_options"] = {"include_usage": True}
            if watch.call.seed is not None:
                self._unasked["seed"] = request_seed(watch.call.seed, watch.requests_sent)
        watch.requests_sent += 1
        self._left_out = set(self._refused)

    def options(self) -> Any:
        options, body = copy(self._options), self._options.json_data
        added = {k: v for k, v in self._unasked.items() if k not in self._left_out}
        options.json_data = body | {k: v for k, v in added.items() if body.get(k) is None}
        return options

    def can_do_without(self, error: Exception) -> bool:
        """Whether the server refused a field that we added. It is then left out."""
        named = refused_fields(error, self._unasked.keys() - self._left_out)
        self._left_out |= named
        return bool(named)

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            with inside(Scope(self.watch, self.call)):
                yield
        except BaseException as error:
            self.watch.end(self.call, error)
            raise
        self._refused |= self._left_out  # only now: a refusal may have just quoted the request

    def received(self, reply: Any) -> Any:
        if self.is_streamed:
            return reply
        # A raw response keeps what it has parsed, for the caller that asks next.
        parsed = reply.parse() if type(reply).__name__ == "LegacyAPIResponse" else reply
        if hasattr(parsed, "model_dump"):
            with self.reader:
                self.reader.decoder.read_whole(json_of(parsed))
        else:  # a body that the caller reads itself
            self.watch.end(self.call)
        return reply


async def _send(send: Method, request: Any, **options: Any) -> Any:
    """Pass on the rate limits that each response states."""
    response = await send(request, **options)
    if watch := current_watch():
        watch.call.note_headers(response.headers)
    return response


def _protocol_of(options: Any) -> WireProtocol | None:
    """None for a request that asks no model for a reply."""
    path = options.url.partition("?")[0]
    found = (
        each
        for each in PROTOCOLS.values()
        if path in (f"/{each.route.path}", f"/v1/{each.route.path}")
    )
    return next(found, None) if isinstance(options.json_data, dict) else None


def _origin_of(client: Any) -> str:
    return f"{client.base_url.scheme}://{client.base_url.host}"


def _noted(reply: Any, client: Any, options: Any) -> Any:
    """A function's own requests are left as they are. It may return just the last of many."""
    if (scope := current_scope()) and _protocol_of(options):
        scope.capture.sdk_replies.append((reply, _origin_of(client)))
    return reply


def _request(original: Method, client: Any, cast_to: Any, options: Any, **kwargs: Any) -> Any:
    if (watch := current_watch()) is None or (protocol := _protocol_of(options)) is None:
        return _noted(original(client, cast_to, options, **kwargs), client, options)
    request = _Request(watch, protocol, client, options, kwargs)
    with request.sending():
        while True:
            try:
                reply = original(request.client, cast_to, request.options(), **request.kwargs)
                return request.received(reply)
            except Exception as error:
                if not request.can_do_without(error):
                    raise


async def _request_async(
    original: Method, client: Any, cast_to: Any, options: Any, **kwargs: Any
) -> Any:
    if (watch := current_watch()) is None or (protocol := _protocol_of(options)) is None:
        return _noted(await original(client, cast_to, options, **kwargs), client, options)
    request = _Request(watch, protocol, client, options, kwargs)
    with request.sending():
        while True:
            try:
                reply = await original(request.client, cast_to, request.options(), **request.kwargs)
                return request.received(reply)
            except Exception as error:
                if not request.can_do_without(error):
                    raise


def _watched(stream_class: Any, reader: "_Reader") -> type:
    """A subclass of an SDK's ``Stream[Event]`` that shows each event to the reader.

    A class for each request, since the caller of a raw response makes the stream itself, later.
    """
    base = stream_class.__origin__

    def events(stream: Any) -> Iterator[Any]:
        with reader, closing(base.__stream__(stream)) as source:
            for event in source:
                reader.read(event)
                yield event

    async def events_async(stream: Any) -> AsyncIterator[Any]:
        with reader:
            async with aclosing(base.__stream__(stream)) as source:
                async for event in source:
                    reader.read(event)
                    yield event

    members = {"__stream__": events_async if hasattr(base, "__aiter__") else events}
    return types.new_class(base.__name__, (stream_class,), exec_body=lambda ns: ns.update(members))


class _Reader:
    """Decodes one reply as `ef.chat` would, and on leaving raises unless it was whole."""

    def __init__(self, watch: Watch, call: Operation, decoder: Decoder) -> None:
        self._watch, self._call, self.decoder = watch, call, decoder

    def read(self, event: Any) -> None:
        self.decoder.read_event(json_of(event))
        if self.decoder.clock.tick():  # also for reasoning, which a framework may drop
            self._watch.note_token(self._call)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        fault = error
        if isinstance(error, _MALFORMED):
            fault = BrokenReply(f"The reply is malformed: {error}")
        elif isinstance(error, GeneratorExit):  # the caller has all that it wants
            fault = None
        elif error is None and not self.decoder.complete:
            fault = broken_off(self.decoder.span.finish_reason)
        if fault is None and not self._watch.closed:
            note_decoded(self.decoder, self._call)
        self._watch.end(self._call, fault)
        if fault is not None and fault is not error:
            raise fault from error
