"""Finding the keys among a target's settings, at any depth."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from evalframe._records.code import SECRET_NAME
from evalframe._records.plain import plain

_SIGN_IN = re.compile(
    r"(?i)(^|[_-])(auth(entication)?|cookie|credentials?|sig(nature)?|connection_string)$"
)
_SCHEME = re.compile(r"(?i)^(Bearer|Basic|Token) +(?=\S+$)")


def _is_key(name: object, value: Any) -> bool:
    # Not every header: striking out a harmless value would change the replies that hold it.
    named = SECRET_NAME.search(str(name)) or _SIGN_IN.search(str(name))
    return isinstance(value, str) and bool(named or _SCHEME.match(value))


def keys_of(settings: Any) -> Iterator[str]:
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from [_SCHEME.sub("", value)] if _is_key(name, value) else keys_of(value)
    elif isinstance(settings, list | tuple):
        for each in settings:
            yield from keys_of(each)


def without_keys(settings: Any) -> Any:
    """The settings as JSON that is fit to be stored."""
    settings = plain(settings)
    if isinstance(settings, dict):
        return {n: _setting(n, value) for n, value in settings.items() if not _is_key(n, value)}
    return list(map(without_keys, settings)) if isinstance(settings, list) else settings


def _setting(name: str, value: Any) -> Any:
    if name.endswith("headers") and isinstance(value, dict):
        return sorted(value)  # any header's value may be a credential
    is_address = name == "server_url" and isinstance(value, str)
    return urlsplit(value).hostname if is_address else without_keys(value)
