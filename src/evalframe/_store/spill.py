"""Long text on disk, so that a study's memory does not depend on the size of its conversations.

The text of new rows goes to a nameless temporary file, and that of stored rows stays in a private
`Snapshot`. Results therefore hold no lock on their store, and outlive whatever is done to it.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import IO, Any, Self

from evalframe._store.rows import MEASURED_TEXTS, ScoreRow, TrialRow
from evalframe._store.snapshot import temporary_folder

IN_MEMORY = 32_000_000  # characters of a study that need no file
SHORT = 200  # characters that take little more memory than a pointer to them would
_BATCH = 250_000  # characters in one write
TRIAL_TEXTS = ("response", "error", "detail", "columns", *MEASURED_TEXTS)
SCORE_TEXTS = ("parts", "extra")
_long_texts = attrgetter("response", "detail", *MEASURED_TEXTS)


class Spiller:
    """Moves the long text of rows to disk, once they have more of it than memory should hold."""

    def __init__(self) -> None:
        self._room, self._gathered = IN_MEMORY, 0
        self._waiting: list[tuple[dict[Any, Any], Any, Any]] = []
        self._file: _File | None = None

    def offer(self, rows: dict[Any, Any], key: Any, row: TrialRow | ScoreRow) -> None:
        """`row`, which is `rows[key]`, may later be replaced by one with its text on disk."""
        if type(row) is TrialRow:
            size = max(map(len, filter(None, _long_texts(row))))
        elif type(row) is ScoreRow:
            size = len(row.parts)
        else:
            return
        if size <= SHORT:
            return
        if self._room >= size:
            self._room -= size
            return
        self._waiting.append((rows, key, row))
        self._gathered += size
        if self._gathered >= _BATCH:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._gathered = self._waiting, [], 0
        if not waiting:
            return
        with suppress(OSError):  # with no room on disk, the text stays where it is
            file = self._file = self._file or _File()
            batch = bytearray()
            spilled = [_spill(row, file, batch) for _, _, row in waiting]
            file.append(batch)
            for (rows, key, row), new in zip(waiting, spilled, strict=True):
                if rows.get(key) is row:
                    rows[key] = new


class _File:
    """Only its maker appends. Any thread, or a forked process, may read."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile(  # noqa: SIM115
            buffering=0, prefix="evalframe-", dir=temporary_folder()
        )
        weakref.finalize(self, self._file.close).atexit = False
        self._lock, self.size = threading.Lock(), 0

    def append(self, data: bytearray) -> None:
        with self._lock:
            self._file.seek(self.size)
            if self._file.write(data) != len(data):
                raise OSError("The disk is full.")
            self.size += len(data)

    def read(self, start: int, size: int) -> bytes:
        if hasattr(os, "pread"):  # forked processes share one position in the file
            return os.pread(self._file.fileno(), size, start)
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


class Pointer:
    """Stands in a row's cell for a text that is on disk."""

    __slots__ = ()

    def read(self, field: str) -> Any:
        raise NotImplementedError


class _InFile(Pointer):
    __slots__ = ("file", "size", "start")

    def __init__(self, file: _File, start: int, size: int) -> None:
        self.file, self.start, self.size = file, start, size

    def read(self, field: str) -> str:
        return self.file.read(self.start, self.size).decode(errors="surrogatepass")


def _read(cell: Any, field: str) -> Any:
    return cell.read(field) if isinstance(cell, Pointer) else cell


class _RowOnDisk(tuple[Any, ...]):
    """A row that has pointers in some of its cells, and gives their text to whoever asks."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __init_subclass__(cls, texts: tuple[str, ...]) -> None:
        for field in texts:
            setattr(cls, field, _text_property(cls._fields.index(field), field))

    def __iter__(self) -> Iterator[Any]:
        return map(_read, tuple.__iter__(self), self._fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__bases__[-1], tuple(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _replace(self, **changes: Any) -> Self:
        return tuple.__new__(type(self), map(changes.get, self._fields, tuple.__iter__(self)))


def _text_property(at: int, field: str) -> property:
    return property(lambda row: _read(row[at], field))


class TrialOnDisk(_RowOnDisk, TrialRow, texts=TRIAL_TEXTS):  # type: ignore[misc]
    __slots__ = ()


class ScoreOnDisk(_RowOnDisk, ScoreRow, texts=SCORE_TEXTS):  # type: ignore[misc]
    __slots__ = ()


def _spill(row: TrialRow | ScoreRow, file: _File, batch: bytearray) -> _RowOnDisk:
    is_score = isinstance(row, ScoreRow)
    cells: list[Any] = list(row)
    for at in map(row._fields.index, SCORE_TEXTS if is_score else TRIAL_TEXTS):
        if cells[at] and len(cells[at]) > SHORT:
            data = cells[at].encode(errors="surrogatepass")
            cells[at] = _InFile(file, file.size + len(batch), len(data))
            batch.extend(data)
    return tuple.__new__(ScoreOnDisk if is_score else TrialOnDisk, cells)
