"""The HTTP exchange of an agent's model call, read as `ef.chat` reads its own.

The framework drops most of what a provider says beside the answer: reasoning, cache hits under
other names, the service tier and the charge. So our own decoder sees the same bytes.

The other frameworks are watched at the SDK's `request`, by `_targets.agents.sdk`. Here the hooks
already swap each client for a copy, so no SDK is patched.
"""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from time import perf_counter
from typing import Any

from evalframe._core import Call, Rejected, Span, Unavailable
from evalframe._targets.protocols import PROTOCOLS
from evalframe._targets.protocols.base import Decoder
from evalframe._targets.rejections import refused_fields, rejection
from evalframe._targets.tracing.replies import decoder_of, note_measures


class Tap:
    """Watches the request of one model call. `unasked` are fields that the user did not set."""

    def __init__(self, call: Call, unasked: set[str]) -> None:
        self._call, self._unasked = call, unasked
        self._decoder: Decoder | None = None
        self._origin: str | None = None
        self._rejected: Rejected | None = None

    async def send(
        self, send: Callable[..., Any], request: Any, refused: set[str], **options: Any
    ) -> Any:
        """Send a request without the fields in `refused`, and add those that the server names."""
        without = refused & self._unasked
        while True:
            began = perf_counter()
            response = await send(_without(request, without), **options)
            self._call.note_headers(response.headers)
            if response.status_code not in (400, 422):
                break
            error = rejection(response.status_code, await response.aread())
            named = refused_fields(error, self._unasked - without)
            named = {name for name in named if name in json.loads(request.content)}
            if not named:
                break
            without = without | named
            if len(self._call.spans) == 1:  # then nothing else is being timed
                self._call.started += perf_counter() - began
        if response.status_code < 300:
            refused |= without  # only now: a refusal may have just quoted the request
            self._listen(request.url, response)
        return response

    def note(self, span: Span) -> str | None:
        """Put what the response stated on the span, and give its reasoning if it was read."""
        span.origin = self._origin
        self._read(Decoder.measure)
        if self._rejected:
            raise self._rejected from None
        if self._decoder is None:
            return None
        note_measures(self._decoder, span)
        return "".join(self._decoder.thoughts)

    def _listen(self, url: Any, response: Any) -> None:
        protocol = next((p for p in PROTOCOLS.values() if url.path.endswith(p.route.path)), None)
        if protocol is None:
            return
        self._decoder, self._origin = decoder_of(protocol), f"{url.scheme}://{url.host}"
        if response.is_stream_consumed:
            self._read(Decoder.feed, response.content)
        else:
            response.aiter_bytes = partial(self._passing_on, response.aiter_bytes)

    async def _passing_on(self, read: Any, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async with aclosing(read(*args, **kwargs)) as chunks:
            async for data in chunks:
                self._read(Decoder.feed, data)
                yield data

    def _read(self, step: Callable[..., object], *args: Any) -> None:
        """Whether a reply can be read at all is for the agent's own client to say."""
        try:
            if self._decoder is not None:
                step(self._decoder, *args)
        except Rejected as error:
            self._decoder, self._rejected = None, error
        except (Unavailable, ValueError):
            self._decoder = None


def _without(request: Any, names: set[str]) -> Any:
    if not names or "json" not in request.headers.get("content-type", ""):
        return request
    body = {name: each for name, each in json.loads(request.content).items() if name not in names}
    headers = {name: each for name, each in request.headers.items() if name != "content-length"}
    return type(request)(
        request.method, request.url, headers=headers, json=body, extensions=request.extensions
    )
