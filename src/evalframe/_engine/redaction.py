"""Keeping keys out of whatever is recorded."""

import os
import re
from collections.abc import Iterable

_MARK = "[redacted]"
_SHORTEST = 8  # a shorter key is a placeholder, such as "none", that may well be in a reply
_WORD = re.compile(r"[A-Za-z][a-z ]{,14}")  # and so is one such as "anything"
_KEY_LIKE = re.compile(
    r"\bsk-[\w*-]{8,}|(?<=Bearer )[\w.~+/=-]{12,}|(?<=key=)[\w.-]{12,}|(?<=token=)[\w.-]{12,}"
    r"|(?<=://)[^\s/@:]+:[^\s/@]+(?=@)"
)
_MAX_ERROR_CHARS = 2000


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        named = re.compile(r"(API_?KEY|ACCESS_KEY|_TOKEN)$", re.IGNORECASE)
        found = {value.strip() for name, value in os.environ.items() if named.search(name)}
        keys = {key for key in found if len(key) >= 16} | set(secrets)
        self._all = sorted((key for key in keys if len(key) >= _SHORTEST), key=len, reverse=True)
        self._keys = [key for key in self._all if not _WORD.fullmatch(key)]

    def within(self, data: bytes) -> list[str]:
        """The known keys that stand in `data`."""
        return [key for key in self._all if key.encode(errors="replace") in data]

    def text(self, text: str) -> str:
        """Strike out known keys. A broken surrogate, which no file can hold, becomes "?"."""
        for key in self._keys:
            text = text.replace(key, _MARK)
        return text if text.isascii() else text.encode(errors="replace").decode()

    def error(self, text: str) -> str:
        """Also strike out whatever looks like a key, since errors often quote the request."""
        for key in self._all:
            text = text.replace(key, _MARK)
        return _KEY_LIKE.sub(_MARK, self.text(text))[:_MAX_ERROR_CHARS]
