"""An endpoint's address and keys, and two ways to post to it: ourselves, or through an SDK."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from time import perf_counter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from evalframe._core import Call, Content, Fatal, Target
from evalframe._core.addresses import ADDRESS, SENT_WITH, address_of
from evalframe._core.callables import is_async
from evalframe._core.plain import digest
from evalframe._core.secrets import (
    keys_in_url,
    keys_of,
    keys_of_client,
    without_keys,
    without_possible_keys,
)
from evalframe._targets.bodies import error_body, limited_client, yield_after_large
from evalframe._targets.protocols import PROTOCOLS
from evalframe._targets.protocols.base import Decoder, Json, Route
from evalframe._targets.providers import AZURE, locate, provider_at, proxy_for
from evalframe._targets.rejections import rejection
from evalframe._targets.threads import in_thread

if TYPE_CHECKING:
    import aiohttp

Post = Callable[[Json, Decoder], Awaitable[None]]  # sends a body, and feeds the decoder the reply

# llama-server closes a kept connection just after a stream, as the next request is sent on it.
# A hang-up this quick on a kept connection is taken for that, and is no outage.
_STALE_S = 0.25
_STALE_RESENDS = 2

_SDKS_OWN_HEADERS = ("x-stainless", "user-agent", "accept", "content-type", "anthropic-version")
_ACCOUNT_HEADERS = ("openai-organization", "openai-project")


@dataclass(frozen=True, repr=False)  # its text would show the key
class Endpoint:
    base_url: str
    api_key: str | None
    client: Any  # the user's SDK client, if they gave one. It then holds the address and the key
    headers: Mapping[str, str]
    query: Mapping[str, Any]
    missing_key: str | None = None  # the variable to set, where a key is needed and none is given

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    def describe(self) -> dict[str, Any]:
        """Headers and a query may choose a model or a feature. Keys and ids choose nothing."""
        sent = {**self.query, **self.headers}
        if self.client is not None:
            sent = {**self.client.default_query, **self.client.default_headers, **sent}
        settings = {
            name.lower(): digest(str(value))  # it may be a secret all the same
            for name, value in sent.items()
            if isinstance(value, str | int | float)
            and not name.lower().startswith(_SDKS_OWN_HEADERS + _ACCOUNT_HEADERS)
            and not any(keys_of({name: value}))
            and without_possible_keys(str(value)) == str(value)
        }
        described = {"host": self.host, ADDRESS: address_of(self.base_url)}
        return {**described, SENT_WITH: settings} if settings else described

    def secrets(self) -> list[str]:
        found = [*keys_in_url(self.base_url)]
        found += keys_of([self.query, self.headers, {"api_key": self.api_key}])
        if self.client is not None:
            found += keys_of_client(self.client)
        return found

    def connect(self, route: Route) -> AbstractAsyncContextManager[Post]:
        if self.client is None:
            return _own_connection(self, route)
        return nullcontext(_through_client(self, route))


class EndpointTarget(Target):
    """A model at an endpoint, with the user's fields for each request to it."""

    model: str
    billed = True
    system: Content | None = None
    template: str | None = None

    def __init__(self, kind: str, model: str, endpoint: Endpoint, options: Json) -> None:
        self.name = self.model = model
        self.base_url = endpoint.base_url
        self.queue = queue_name(endpoint.base_url, endpoint.secrets(), model)
        self._kind, self._endpoint, self.options = kind, endpoint, options

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self._kind,
            "model": self.model,
            **self._endpoint.describe(),
            "system": self.system,
            "template": self.template,
            "options": without_keys(self.options),
        }

    def secrets(self) -> list[str]:
        return [*self._endpoint.secrets(), *keys_of(self.options)]


def queue_name(base_url: str, keys: Iterable[str], model: str) -> str:
    """The name that all callers of a model at one address share, if they have the same key."""
    parts = urlsplit(base_url)
    account = digest(sorted({key for key in keys if key}))[:8]
    return f"{model} at {parts.hostname}:{parts.port or ''}{parts.path.rstrip('/')} ({account})"


def endpoint_of(
    base_url: str | None = None,
    api_key: str | None = None,
    client: Any = None,
    extra_headers: Mapping[str, str] | None = None,
    extra_query: Mapping[str, Any] | None = None,
    *,
    api: str = "chat",
    model: str = "",
) -> Endpoint:
    """The endpoint that these arguments of `ef.chat` name."""
    query = dict(extra_query or {})
    headers = {
        name: _header_value(f"The header {name!r}", value)
        for name, value in (extra_headers or {}).items()
    }
    if client is not None:
        if base_url is not None or api_key is not None:
            raise TypeError("Give either `client`, or `base_url` and `api_key`, not both.")
        resource = PROTOCOLS[api].route.resource.partition(".")[0]
        if not (hasattr(client, "with_options") and hasattr(type(client), resource)):
            raise TypeError(
                f'`client` must be an openai client, or with api="anthropic" an anthropic one, '
                f"got {type(client).__name__} with api={api!r}."
            )
        return Endpoint(str(client.base_url), None, client, headers, query)
    if not isinstance(api_key, str | None):
        raise TypeError("`api_key` is text. For a token provider, pass an openai `client=`.")
    found = locate(base_url, api_key, api=api, model=model, query=query)
    api_key = _header_value("The API key", found.api_key)
    endpoint = Endpoint(found.base_url, api_key, None, found.headers | headers, query)
    if any(endpoint.secrets()):
        return endpoint
    return replace(endpoint, missing_key=found.key_variable)


def _header_value(what: str, value: Any) -> Any:
    """As it can be sent. One that can't would fail every trial, as if the model had."""
    if not isinstance(value, str | int | float):
        return value  # None, or an SDK's mark for a header to leave out
    text = str(value).strip()
    if not text.isprintable():
        raise ValueError(f"{what} holds a line break or an invisible character. Copy it again.")
    return text


@asynccontextmanager
async def _own_connection(endpoint: Endpoint, route: Route) -> AsyncIterator[Post]:
    """Post with aiohttp, which takes a quarter of the SDK's CPU time and so times more truly."""
    import aiohttp

    if endpoint.missing_key:
        raise Fatal(f"There is no API key. Set {endpoint.missing_key}, or pass `api_key=`.")
    tls: Any = True
    if urlsplit(endpoint.base_url).scheme == "https":
        import httpx2

        tls = httpx2.create_ssl_context()  # trusts what the SDK trusts

    async def note_reuse(_: Any, context: SimpleNamespace, __: Any) -> None:
        context.trace_request_ctx["reused"] = True

    trace = aiohttp.TraceConfig()
    trace.on_connection_reuseconn.append(note_reuse)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        cookie_jar=aiohttp.DummyCookieJar(),
        trace_configs=[trace],
    ) as session:
        yield _Connection(session, endpoint, route).post


class _Connection:
    def __init__(self, session: "aiohttp.ClientSession", endpoint: Endpoint, route: Route) -> None:
        parts = urlsplit(endpoint.base_url)
        query = urlencode({**dict(parse_qsl(parts.query)), **endpoint.query})
        self._session = session
        self._url = parts._replace(path=f"{parts.path}/{route.path}", query=query).geturl()
        self._has_path = bool(parts.path)

        headers = dict(route.sign_in(endpoint.api_key))
        if provider_at(self._url) is AZURE or "api-version=" in self._url:
            headers["api-key"] = endpoint.api_key
        headers.update(endpoint.headers)
        self._headers = {name.lower(): value for name, value in headers.items() if value}
        self._has_key = any(endpoint.secrets())
        # Looked up once: aiohttp's `trust_env` would do it in a thread for every request.
        self._proxy = proxy_for(self._url)

    async def post(self, body: Json, decoder: Decoder) -> None:
        async with await self._send(body, decoder.call) as reply:
            decoder.call.note_headers(reply.headers)
            if reply.status >= 300:
                text = await error_body(reply.status, reply.content.iter_any())
                error = rejection(reply.status, text, reply.headers)
                if reply.status == 404 and not self._has_path:
                    error.args = (f"{error} (`base_url` usually ends in /v1.)",)
                elif reply.status == 401 and not self._has_key:
                    error.args = (f"{error} (No key was sent. Pass it as `api_key=`.)",)
                raise error
            if reply.content_type == "text/html":
                raise rejection(None, b"the server sent a web page. Is `base_url` right?")
            while not decoder.done and (data := await reply.content.readany()):
                decoder.feed(data)
                await yield_after_large(data)
            if not reply.content.at_eof():
                # Only a body that is read to its end frees the connection for the next call.
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.05):
                        await reply.content.readany()

    async def _send(self, body: Json, call: Call) -> "aiohttp.ClientResponse":
        import aiohttp

        resends = 0
        while True:
            began, seen = perf_counter(), {"reused": False}
            try:
                return await self._session.post(
                    self._url,
                    json=body,
                    # Not on the session, whose headers aiohttp also sends in a proxy's CONNECT.
                    headers=self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,  # a redirect could carry the key to another host
                    trace_request_ctx=seen,
                )
            except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
                was_stale = seen["reused"] and perf_counter() - began <= _STALE_S
                if not was_stale or resends == _STALE_RESENDS:
                    raise
            resends += 1
            call.started = perf_counter()


def _through_client(endpoint: Endpoint, route: Route) -> Post:
    resource = attrgetter(route.resource)(limited_client(endpoint.client))

    def request(body: Json) -> Any:
        return resource.with_streaming_response.create(
            **{name: value for name, value in body.items() if name in route.named},
            extra_body={name: value for name, value in body.items() if name not in route.named},
            extra_headers=endpoint.headers,
            extra_query=endpoint.query,
        )

    def post_blocking(body: Json, decoder: Decoder) -> None:
        with request(body) as reply:
            decoder.call.note_headers(reply.headers)
            for data in reply.iter_bytes():
                if decoder.call.abandoned or decoder.done:
                    break
                decoder.feed(data)

    async def post(body: Json, decoder: Decoder) -> None:
        async with request(body) as reply:
            decoder.call.note_headers(reply.headers)
            async for data in reply.iter_bytes():
                if decoder.done:
                    break
                decoder.feed(data)

    if is_async(endpoint.client.close):
        return post
    return partial(in_thread, post_blocking)
