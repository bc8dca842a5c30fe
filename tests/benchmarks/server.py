"""A simulated model that answers in 100 ms, on bare sockets so that it is never the bottleneck."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import contextmanager

DELAY_S = 0.1
HEAD = {"id": "r", "created": 1, "model": "gpt-4o-mini"}
USAGE = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}


def _response(kind, body):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


def _event(**fields):
    return f"data: {json.dumps({**HEAD, 'object': 'chat.completion.chunk', **fields})}\n\n"


def _delta(finish=None, **delta):
    return _event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


_PARTS = [_delta(role="assistant"), *(_delta(content=word) for word in ("It", " is", " 4"))]
_PARTS += [_delta("stop"), _event(choices=[], usage=USAGE), "data: [DONE]\n\n"]
STREAMED = _response("text/event-stream", "".join(_PARTS))
_CHOICE = {
    "index": 0,
    "message": {"role": "assistant", "content": "It is 4"},
    "finish_reason": "stop",
}
_WHOLE = {**HEAD, "object": "chat.completion", "choices": [_CHOICE], "usage": USAGE}
WHOLE = _response("application/json", json.dumps(_WHOLE))


class Protocol(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.data = transport, b""

    def data_received(self, data):
        self.data += data
        head, ended, body = self.data.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if ended and length and len(body) >= int(length[1]):
            self.data = b""
            reply = STREAMED if re.search(rb'"stream": ?true', body) else WHOLE
            asyncio.get_running_loop().call_later(DELAY_S, self.transport.write, reply)


@contextmanager
def serving():
    """The server's address, while it runs in a process of its own."""
    command = [sys.executable, "-m", __spec__.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.terminate()


async def _serve():
    server = await asyncio.get_running_loop().create_server(Protocol, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve())
