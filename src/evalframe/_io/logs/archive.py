"""The JSON of a log, and the files of it in a ZIP archive, unpacked singly and within limits."""

import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from evalframe._core import limits
from evalframe._io.records import Json
from evalframe._io.tables.compressed import damaged
from evalframe._io.tables.documents import json_values
from evalframe._io.tables.files import File

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_DAMAGE = (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError, UnicodeError)
# An escaped backslash, a pair of surrogates, or (the group) half of a pair.
_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)")


def json_values_in(text: str, source: str) -> tuple[list[Any], list[int]]:
    """As `json_values`, less the half emojis that JavaScript cuts off, which no frame can hold."""
    if "\\ud" in text or "\\uD" in text:
        text = _ESCAPE.sub(lambda found: "\\ufffd" if found[1] else found[0], text)
    return json_values(text, source)


class Archive:
    def __init__(self, file: zipfile.ZipFile, size: int, source: str) -> None:
        self._file, self._size, self._source = file, size, source
        # Of two members with one name the last holds, which is how Inspect replaces a sample.
        self.members = {member.filename: member for member in file.infolist()}

    def refuse_size(self) -> None:
        total = sum(member.file_size for member in self.members.values())
        allowed = max(limits.MAX_EXPANSION_FREE_BYTES, limits.MAX_EXPANSION * self._size)
        limit = min(allowed, limits.MAX_UNPACKED_BYTES)
        if total > limit:
            raise ValueError(
                f"{self._source} unpacks to {total:,} bytes, past the limit of {limit:,} for an "
                "archive of its size. Split the log."
            )
        end = self._file.start_dir  # of the members' data
        for name, member in self.members.items():
            if member.file_size > limits.MAX_FILE_BYTES:
                raise ValueError(
                    f"{self._source}: {name} unpacks to {member.file_size:,} bytes, past the "
                    f"limit of {limits.MAX_FILE_BYTES:,} for one sample. Remove that sample."
                )
            if member.compress_type not in _METHODS or not 0 <= member.header_offset < end:
                raise zipfile.BadZipFile(f"{name} is not packed with Deflate or Zstandard")

    def read(self, name: str) -> Json:
        member, location = self.members[name], f"{self._source}, {name}"
        with self._file.open(member) as file:
            # With no size, `read` would unpack all before it sees that the stated size is false.
            text = file.read(member.file_size + 1).decode("utf-8-sig")
        values, _ = json_values_in(text, location)
        if len(values) != 1 or not isinstance(values[0], dict):
            raise ValueError(f"{location} must hold one JSON object. The log is damaged.")
        return values[0]


@contextmanager
def open_archive(file: File) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(file.seekable()) as opened:
            yield Archive(opened, file.path.stat().st_size, file.source)
    except _DAMAGE as error:
        raise damaged(file.source, error) from None
