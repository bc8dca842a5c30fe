"""Compressed files, which are read as the one file that they hold."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")

# By the first bytes, since a browser may unpack a download and leave its name.
_STREAMS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


def plain_name(path: PurePath) -> PurePath:
    """The path without the suffix of its compression."""
    return path.with_suffix("") if path.suffix.lower() in SUFFIXES else path


class Packed:
    """The file inside a compressed one."""

    def __init__(self, name: str, source: str, opener: Callable[[], Any]) -> None:
        self.name, self._source, self._opener = name, source, opener

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _unpacking(self._source), self._opener() as file:
            yield file

    def is_larger(self, limit: int) -> bool:
        """The size that a file states may be false, so count, and keep nothing meanwhile."""
        with self.open() as file:
            while limit >= 0 and (data := file.read(2**20)):
                limit -= len(data)
        return limit < 0


def packed_in(path: Path, source: str) -> Packed | None:
    """None for a plain file, and for an archive that is a format itself, such as a workbook."""
    with path.open("rb") as file:
        start = file.read(10)
    for signature, opener in _STREAMS.items():
        if re.match(signature, start):
            return Packed(plain_name(path).name, source, partial(opener, path))
    if path.suffix.lower() == ".zip" and start.startswith(b"PK"):
        return _only_member(path, source)
    return None


def _only_member(path: Path, source: str) -> Packed | None:
    with _unpacking(source), zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own.
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePath(member.filename).name.startswith(".")
        ]
    if len(members) != 1:
        return None
    (member,) = members
    # zipfile unpacks the other methods whole, with no limit.
    is_encrypted = member.flag_bits & 1
    if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{source} has a password, or is not packed with Deflate. Unpack it.")

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            yield file

    return Packed(member.filename, source, opened)


@contextmanager
def _unpacking(source: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, NotImplementedError) as error:
        raise damaged(source, error) from None


def damaged(source: str, error: Exception) -> ValueError:
    return ValueError(
        f"{source} is a damaged archive ({error}). Copy it again, once its writer has ended."
    )
