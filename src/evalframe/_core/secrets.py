"""What a key looks like, where to find one, and how to keep it out of what is recorded or shown.

Every pattern for a key is here. They differ by place, because the cost of a mistake does: a
harmless value that is taken for a key disappears from replies, from a store or from a study file.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from evalframe._core.plain import plain
from evalframe._core.text import well_formed

# In the settings of a target. Stores hold what these let through, so they are part of the format.
_KEY_NAME = re.compile(r"(?i)(api_?key|(^|[_-])(key|token)$|secret|password|authorization)")
_SIGN_IN_NAME = re.compile(
    r"(?i)(^|[_-])(auth(entication)?|cookie|credentials?|sig(nature)?|connection_string)$"
)
_SCHEME = re.compile(r"(?i)^(Bearer|Basic|Token) +(?=\S+$)")

# In data. Narrower, since a case may well have an `answer_key` or a `secret`.
_DATA_NAME = re.compile(
    r"(?i)api.?key|(access|auth|bearer).?(key|token)|client.?secret|authorization"
)
_DATA_VALUE = re.compile(r"(?:Bearer +|Basic +)?([\w.~+/=-]{12,})")
# The same data written out, as JSON, as JSON inside JSON, or as Python.
_NAMED_IN_TEXT = re.compile(
    rf"(?P<name>{_DATA_NAME.pattern.removeprefix('(?i)')}|(?P<password>passw(or)?d))"
    r"""\\*["']?\s*[:=]\s*\\*["'](?P<value>[^"'\\\n]+)""",
    re.IGNORECASE,
)

# In a file that is meant to be shared.
_SIGN_IN_LINE = re.compile(r"(?i)^(\S*-)?(auth|cookie): |: (Bearer |sk-)\S+$")
_RANDOM = re.compile(r"[A-Za-z0-9]{20}")  # no word is that long, and nearly every key is

# In a program's variables.
_CERTAIN_NAME = re.compile(r"(?i)(api.?(key|token|secret)|passw(or)?d|authorization)s?$")
_CHOOSES = re.compile(r"(?i)(model|prompt|template|config|variant|version|answer)_?key$")
_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_POSSIBLE_KEY = re.compile(rf"(?<![\w+=-])[\w+=-]*?([A-Za-z0-9]{{20}}|{_UUID})[\w+=-]*")
_LONG_WORD = re.compile(r"(?=.*[\d-])\S{16,}|[A-Za-z]{20,}")

# In the environment.
_VARIABLE_NAME = re.compile(
    r"(?i)(API|ACCESS)_?KEY|(^|_)(KEY|TOKEN|PAT|CREDENTIALS?|CONNECTION_?STRING|DSN)(_|\d*$)"
)
_PASSWORD_NAME = re.compile(r"(?i)SECRET|PASSW(OR)?D|PASSPHRASE|_(PASS|PWD)$")
_ABOUT_A_KEY = re.compile(  # as in SSH_KEY_PATH and KEY_VAULT_NAME
    r"(?i)_(FILE|PATH|DIR|UR[LI]|ENDPOINT|HOST|NAME|ID|TYPE|HEADER|MODEL|LIMIT|LENGTH|ENABLED)$"
)
_SHORTEST_VARIABLE = 16
_SHORTEST_PASSWORD = 4

# In the text of an error, which often quotes the request or a connection string.
_KEY_IN_TEXT = re.compile(
    r"\b(sk-|gsk_|xai-|AIza)[\w*-]{8,}|\beyJ[\w-]{8,}\.[\w.-]{16,}|(?<=Bearer )[\w.~+/=-]{12,}"
    r"|(?i:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=\bsig=))[\w.~+/=%-]{12,}"
    r"|(?i:(?<=password=)|(?<=;pwd=))[^\s;&'\"]+|(?<=://)[^\s/@:]*:[^\s/@]+(?=@)"
)

# Servers that need no key are given a placeholder, which may well be in a reply.
_SHORTEST = 8  # as "none" is
_WORD = re.compile(r"[A-Za-z][a-z ]{,14}")  # and so is "anything"

_MARK = "[redacted]"
_MAX_ERROR_CHARS = 2000


# Recognising a key


def is_key_name(name: object) -> bool:
    """Whether a setting, attribute or variable of this name holds a key."""
    return bool(_KEY_NAME.search(str(name)))


def is_written_key(name: str, value: object) -> bool:
    """Whether a header or a request's field, as written in a file, is a key."""
    return isinstance(value, str) and bool(
        is_key_name(name) or _SIGN_IN_LINE.search(f"{name}: {value}")
    )


def is_key_value(name: object, value: str) -> bool:
    """Whether a program's variable holds a key. A short `key` or `stop_token` is a setting."""
    if _CERTAIN_NAME.search(str(name)):
        return len(value.split()) <= 2  # a sentence in `PASSWORD_POLICY` is none
    if _CHOOSES.search(str(name)) and not looks_random(value):
        return False  # as in MODEL_KEY = "claude-sonnet-4-5"
    return _is_key_setting(name, value) and bool(_LONG_WORD.fullmatch(_SCHEME.sub("", value)))


def may_name_key(name: str) -> bool:
    """Whether a variable of this name is better not shown, although its value counts."""
    patterns = (_KEY_NAME, _SIGN_IN_NAME, _VARIABLE_NAME, _PASSWORD_NAME)
    return name.lower() == "pwd" or any(pattern.search(name) for pattern in patterns)


def without_possible_keys(text: str) -> str:
    """For showing a program's text: without any word that looks random, whatever it is."""
    return _POSSIBLE_KEY.sub(_MARK, text)


def looks_random(text: str) -> bool:
    """Whether what should be a name may be a key that was pasted in its place."""
    return bool(_RANDOM.search(text))


def url_has_key(url: str) -> bool:
    """Whether an address holds a user name or a key. Raises ValueError if it is malformed."""
    parts = urlsplit(url)
    return bool(parts.username) or any(is_key_name(name) for name, _ in parse_qsl(parts.query))


def _is_key_setting(name: object, value: object) -> bool:
    # Not every header: striking out a harmless value would change the replies that hold it.
    named = is_key_name(name) or _SIGN_IN_NAME.search(str(name))
    return isinstance(value, str) and bool(named or _SCHEME.match(value))


# Finding keys


def keys_of(settings: Any) -> Iterator[str]:
    """The keys in nested settings, such as headers or the fields of a request."""
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            if _is_key_setting(name, value):
                yield _SCHEME.sub("", value)
            else:
                yield from keys_of(value)
    elif isinstance(settings, list | tuple):
        for each in settings:
            yield from keys_of(each)


def keys_in_url(url: str) -> Iterator[str]:
    return keys_of(dict(parse_qsl(urlsplit(url).query)))


def keys_of_client(client: Any) -> Iterator[str]:
    """The keys that an SDK's client sends."""
    yield from keys_in_url(str(client.base_url))
    for name in ("api_key", "auth_token", "default_headers", "default_query"):
        yield from keys_of({name: getattr(client, name, None)})


def is_sdk_client(value: object) -> bool:
    """Whether it is a client of the openai SDK, or of one of its relatives."""
    return hasattr(type(value), "with_options") and hasattr(value, "max_retries")


def keys_in(parts: Iterable[Any]) -> list[str]:
    """The keys that the objects within an agent hold: its clients, its settings and its tools."""
    keys: set[str] = set()
    for part in parts:
        keys.update(keys_of_client(part) if is_sdk_client(part) else _keys_held_by(part))
    return sorted(keys)


def _keys_held_by(thing: object) -> Iterator[str]:
    """Those in its headers, and in its own attributes, as the clients of other SDKs have them."""
    if isinstance(thing, type | ModuleType):
        return
    attributes = getattr(thing, "__dict__", {})
    for name, value in attributes.items():
        if not _CERTAIN_NAME.search(str(name)):
            continue
        text = value.get_secret_value() if hasattr(type(value), "get_secret_value") else value
        if isinstance(text, str) and is_key_value(name, text):
            yield _SCHEME.sub("", text)
    settings = thing if isinstance(thing, dict) else attributes
    for name, value in settings.items():
        if isinstance(name, str) and name.endswith("headers") and isinstance(value, Mapping):
            yield from keys_of(value)


def keys_in_data(value: Any, name: object = "") -> Iterator[str]:
    """The keys among nested data, such as the columns of another tool's log."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from keys_in_data(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from keys_in_data(each, name)
    elif isinstance(value, str) and (found := _DATA_VALUE.fullmatch(value)):
        has_digit = re.search(r"\d", value)  # "not_authorized" is no key
        if (has_digit and _DATA_NAME.search(str(name))) or value.startswith("Bearer "):
            yield found[1]


def keys_in_text(text: str) -> Iterator[str]:
    """The keys and passwords that a text gives under their names, as a tool's JSON does."""
    for found in _NAMED_IN_TEXT.finditer(text):
        value = found["value"]
        if not found["password"]:
            yield from keys_in_data(value, found["name"])
        elif len(value) >= _SHORTEST_PASSWORD and " " not in value and not value.isalpha():
            yield value  # "required" and "too short" are remarks on a password


def without_named_keys(text: str) -> str:
    """Without `keys_in_text`, even those that are too short to strike out of other texts."""

    def struck(found: re.Match[str]) -> str:
        key = next(keys_in_text(found[0]), None)
        return found[0] if key is None else found[0].removesuffix(key) + _MARK

    return _NAMED_IN_TEXT.sub(struck, text)


def _keys_in_environment() -> tuple[set[str], set[str]]:
    """Those that no reply would hold by chance, and those that it might, such as "postgres"."""
    certain, doubtful = set(), set()
    for name, value in os.environ.items():
        is_password, value = bool(_PASSWORD_NAME.search(name)), value.strip()
        if not (is_password or _VARIABLE_NAME.search(name)) or _ABOUT_A_KEY.search(name):
            continue
        if value.startswith(("/", "~")) and os.path.exists(value):  # noqa: PTH110 (Path may raise)
            continue
        is_mixed = not (value.isalpha() or value.isdigit())
        if len(value) >= _SHORTEST_VARIABLE or (
            is_password and is_mixed and len(value) >= _SHORTEST
        ):
            certain.add(value)
        elif len(value) >= (_SHORTEST_PASSWORD if is_password else _SHORTEST):
            doubtful.add(value)
    return certain, doubtful - {"true", "false", "none"}


def _spellings(key: str) -> set[str]:
    """An error may quote a key as it stands in an address, in JSON or in Python."""
    return {key, quote(key, safe="", errors="replace"), json.dumps(key)[1:-1], repr(key)[1:-1]}


# Keeping keys out


def without_keys(settings: Any) -> Any:
    """The settings as JSON that is fit to be stored."""
    settings = plain(settings)
    if isinstance(settings, list):
        return list(map(without_keys, settings))
    if not isinstance(settings, dict):
        return settings
    return {
        name: _stored_setting(name, value)
        for name, value in settings.items()
        if not _is_key_setting(name, value)
    }


def _stored_setting(name: str, value: Any) -> Any:
    if name.endswith("headers") and isinstance(value, dict):
        return sorted(value)  # any header's value may be a credential
    if name == "server_url" and isinstance(value, str):
        return urlsplit(value).hostname
    return without_keys(value)


class Redactor:
    """Strikes out the keys that it is given, and those in the environment."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        keys, doubtful = _keys_in_environment()
        words = sorted(set().union(*map(_spellings, doubtful)), key=len, reverse=True)
        self._words_in_errors = [re.compile(rf"(?<!\w){re.escape(word)}(?!\w)") for word in words]
        self._all: list[str] = []
        self.add([*keys, *secrets])

    @property
    def has_keys(self) -> bool:
        return bool(self._certain)

    def add(self, secrets: Iterable[str]) -> None:
        keys = {*self._all, *secrets}
        # Longest first, since one key may be a part of another.
        self._all = sorted((key for key in keys if len(key) >= _SHORTEST), key=len, reverse=True)
        self._certain = [key for key in self._all if not _WORD.fullmatch(key)]
        self._in_errors = sorted(set().union(*map(_spellings, self._all)), key=len, reverse=True)

    def within(self, data: bytes) -> list[str]:
        """The known keys that stand in `data`."""
        return [key for key in self._all if key.encode(errors="replace") in data]

    def text(self, text: str) -> str:
        """Strike out known keys, and mend the text."""
        for key in self._certain:
            text = text.replace(key, _MARK)
        return well_formed(text)

    def found_in(self, value: Any) -> list[str]:
        """The keys that `value` would strike out of this."""
        if isinstance(value, str):
            return [key for key in self._certain if key in value]
        if isinstance(value, dict):
            value = list(value.values())
        if not isinstance(value, list | tuple):
            return []
        return [key for each in value for key in self.found_in(each)]

    def pieces(self, text: str) -> str:
        """Also strike out any telling part of a known key, in upper or lower case."""
        text = self.text(text)
        starts = ((key, at) for key in self._certain for at in range(len(key) - _SHORTEST + 1))
        pieces = "|".join(re.escape(key[at : at + _SHORTEST]) for key, at in starts)
        hidden = [False] * len(text)
        for found in re.finditer(f"(?=({pieces}))", text, re.IGNORECASE):
            hidden[found.start(1) : found.end(1)] = [True] * len(found[1])
        runs = groupby(zip(hidden, text, strict=True), key=itemgetter(0))
        return "".join(_MARK if is_key else "".join(c for _, c in run) for is_key, run in runs)

    def value(self, value: Any) -> Any:
        """As `text`, for every text among the values of nested dicts, lists and tuples."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {name: self.value(each) for name, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.value, value))
        return value

    def error(self, text: str) -> str:
        """As `strictly`, and shortened to fit a cell."""
        return self.strictly(text)[:_MAX_ERROR_CHARS]

    def strictly(self, text: str) -> str:
        """Also strike out whatever looks like a key."""
        for key in self._in_errors:
            text = text.replace(key, _MARK)
        for word in self._words_in_errors:
            text = word.sub(_MARK, text)
        return _KEY_IN_TEXT.sub(_MARK, self.text(text))
