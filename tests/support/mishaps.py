"""What a simulated endpoint can do wrong. Each is a handler that an `Endpoint` script returns."""

import asyncio
import json
import zlib
from contextlib import suppress
from functools import partial

from aiohttp import web

from tests.support.endpoint import Answer, respond, too_long

_HEAD = {"id": "r", "created": 1, "model": "simulated"}
_STREAM, _JSON = "text/event-stream", "application/json"
_WHOLE_START = b'{"choices": [{"index": 0, "message": {"role": "assistant", "content": "'
_EVENT_START = b'data: {"choices": [{"index": 0, "delta": {"content": "'


def event(finish=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    fields = {**_HEAD, "object": "chat.completion.chunk", "choices": choices}
    return f"data: {json.dumps(fields)}\n\n".encode()


# A verdict and a right answer, so that a reply which is wrongly kept would also be scored.
BAIT = event(role="assistant", content='{"reason": "right", "score": 5}')
END = event("stop") + b"data: [DONE]\n\n"


def answering(answer):
    return partial(respond, answer=answer)


async def _begun(request, body, start, status=200, headers=()):
    kind = _STREAM if body.get("stream") and status == 200 else _JSON
    response = web.StreamResponse(status=status, headers={"Content-Type": kind, **dict(headers)})
    await response.prepare(request)
    await response.write(start)
    return response


def sending(streamed, whole, *, then="end", **head):
    """Sends these bytes, and then ends the body, drops the connection or hangs."""

    async def handler(request, body):
        response = await _begun(request, body, streamed if body.get("stream") else whole, **head)
        if then == "drop":
            request.transport.close()
        elif then == "hang":
            await asyncio.Event().wait()
        return response

    return handler


def endless(piece, *, start=b"", gap=0, status=200, gzip=False):
    """Repeats `piece` until the client hangs up. With no stream, it is one endless text."""

    async def handler(request, body):
        first, more = start, piece
        if not body.get("stream"):
            first, more = _WHOLE_START, b"x" * len(piece)
        packer = zlib.compressobj(wbits=31)
        if gzip:  # each block stands alone after a full flush, so one can be repeated
            first = packer.compress(first) + packer.flush(zlib.Z_FULL_FLUSH)
            more = (packer.compress(more) + packer.flush(zlib.Z_FULL_FLUSH)) * 1000
        headers = {"Content-Encoding": "gzip"} if gzip else {}
        response = await _begun(request, body, first, status, headers)
        with suppress(ConnectionError):
            while True:
                await response.write(more)
                await asyncio.sleep(gap)
        return response

    return handler


async def _silent(request, body):
    await asyncio.Event().wait()


async def _hung_up(request, body):
    request.transport.close()
    return web.Response()


_EMPTY = json.dumps({**_HEAD, "choices": []}).encode()
_ERROR = json.dumps({"error": {"message": "overloaded", "type": "server_error"}}).encode()
_PAGE = {"Content-Type": "text/html"}
MEGABYTE = b"x" * 1_000_000
RETRY_AFTER_S = 0.6  # longer than the first wait without one

# The provider's fault: to be retried, and never scored.
OUTAGES = {
    "429": answering(Answer(status=429)),
    "429 with Retry-After": answering(
        Answer(status=429, headers={"Retry-After": str(RETRY_AFTER_S)})
    ),
    "500": answering(Answer(status=500)),
    "502 page": sending(
        b"<h1>Bad gateway</h1>", b"<h1>Bad gateway</h1>", status=502, headers=_PAGE
    ),
    "500 with an endless body": endless(MEGABYTE, status=500),
    "503 with a dripping body": endless(b" ", gap=0.1, status=503),
    "dropped at once": _hung_up,
    "dropped midway": sending(BAIT, _WHOLE_START + b"right", then="drop"),
    "cut": sending(BAIT, _WHOLE_START + b"right"),
    "cut within an event": sending(BAIT + END[:40], b"{"),
    "malformed event": sending(BAIT + b'data: {"choices": [{\n\n' + END, b'{"choices": [{]}'),
    "event of another shape": sending(BAIT + b'data: {"choices": 7}\n\n' + END, b'{"choices": 7}'),
    "not UTF-8": sending(BAIT + event(content="?").replace(b"?", b"\xff") + END, b'{"\xff": 1}'),
    "damaged gzip": sending(BAIT + END, _EMPTY, headers={"Content-Encoding": "gzip"}),
    "error event": sending(BAIT + b"data: " + _ERROR + b"\n\n", _ERROR),
    "empty choices": sending(b"data: " + _EMPTY + b"\n\ndata: [DONE]\n\n", _EMPTY),
    "empty body": sending(b"", b""),
}
# The model's fault: a failed trial, which is not tried again.
TIMEOUTS = {
    "hang": _silent,
    "hang midway": sending(BAIT, _WHOLE_START, then="hang"),
    "endless drip": endless(event(content="and "), start=BAIT, gap=0.1),
    "endless drip in one line": endless(b"x", start=BAIT + _EVENT_START, gap=0.1),
}
FLOODS = {
    "endless flood": endless(event(content=MEGABYTE.decode()), start=BAIT),
    "endless flood in one line": endless(MEGABYTE, start=BAIT + _EVENT_START),
}
# A known rejection: an unknown one may be checked by repeating a request that was answered.
ERRORS = {"400": answering(too_long()), **FLOODS}
