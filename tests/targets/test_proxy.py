"""What a proxy sees of a request to a TLS endpoint."""

import socketserver
import threading
import warnings
from contextlib import suppress

import openai
import pytest

import evalframe as ef
from tests.support.quick import run


@pytest.fixture
def tunnel_requests(request, monkeypatch):
    """The requests that a proxy on loopback gets. It opens no tunnel."""
    seen = []
    status = getattr(request, "param", 502)

    class Refuse(socketserver.StreamRequestHandler):
        def handle(self):
            seen.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            self.wfile.write(f"HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n".encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Refuse) as proxy:
        for name in ("no_proxy", "NO_PROXY", "https_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"me:proxy-password@127.0.0.1:{proxy.server_address[1]}")
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield seen
        proxy.shutdown()


def test_no_credential_is_sent_to_the_proxy(tunnel_requests):
    target = ef.chat(
        "simulated",
        base_url="https://127.0.0.2:9/v1?api-version=1",
        api_key="key-that-stays-inside-tls",
        extra_headers={"X-Team-Token": "header-that-stays-inside-tls"},
    )
    with warnings.catch_warnings(action="ignore"), suppress(ef.RunStopped):
        run(target, retries=0)
    assert tunnel_requests[0].startswith("CONNECT 127.0.0.2:9 ")
    assert "inside-tls" not in "".join(tunnel_requests)


@pytest.mark.parametrize("tunnel_requests", [407, 405], indirect=True)
@pytest.mark.parametrize("through_sdk", [False, True])
def test_a_proxy_that_refuses_stops_the_run_with_the_cause(tunnel_requests, through_sdk):
    settings = {"base_url": "https://127.0.0.2:9/v1", "api_key": "key-for-tests"}
    if through_sdk:
        settings = {"client": openai.AsyncOpenAI(**settings)}
    with pytest.raises(ef.RunStopped, match=r"proxy refuses.*40[57]") as stop:
        run(ef.chat("simulated", **settings))
    assert "proxy-password" not in str(stop.value)
    assert len(tunnel_requests) == 1
