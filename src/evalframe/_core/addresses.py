"""A server's address as a store records it, since another port or path may be another model."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from evalframe._core.plain import digest
from evalframe._core.secrets import looks_random, without_keys

ADDRESS = "address"  # its key in a target's description
SENT_WITH = "headers or query"  # and that of what else goes with each request, where there is any

DEFAULT_PORTS = {"http": 80, "https": 443}
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost):(\d+)")
_served: dict[int, str] = {}  # by port, what each of our own servers serves


@contextmanager
def serving(url: str, model: str) -> Iterator[None]:
    """A server of ours gets a new port at each start, so it counts by its model instead."""
    port = urlsplit(url).port or 0
    outer, _served[port] = _served.get(port), model
    try:
        yield
    finally:
        if outer is None:
            _served.pop(port, None)


def without_own_ports(text: str) -> str:
    """The text with the model of each of our running servers in place of its address."""
    if not _served:
        return text
    return _LOOPBACK.sub(lambda found: _served.get(int(found[1]), found[0]), text)


def address_of(url: str) -> str:
    """Its host, port and path. The query, and a step that may be a key, count by their hashes."""
    parts = urlsplit(url)
    port = "" if parts.port in (None, DEFAULT_PORTS.get(parts.scheme)) else f":{parts.port}"
    steps = (digest(s) if looks_random(s) else s for s in parts.path.rstrip("/").split("/"))
    fields = without_keys(dict(parse_qsl(parts.query)))
    query = f"?{digest(fields)}" if fields else ""
    return without_own_ports(f"{parts.hostname}{port}") + "/".join(steps) + query


def without_addresses(description: Any) -> Any:
    """A description as store format 1 recorded it, which had only the host."""
    if isinstance(description, list):
        return list(map(without_addresses, description))
    if not isinstance(description, Mapping):
        return description
    dropped = (ADDRESS, SENT_WITH) if "host" in description else ()
    return {key: without_addresses(each) for key, each in description.items() if key not in dropped}
