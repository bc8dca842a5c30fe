"""All of trials and scores that is not text: as columns in memory, and as blocks in a store.

Reading 100,000 rows cell by cell takes five times as long as reading them from a CSV file. So each
commit packs its rows into a block of fixed-width records, which NumPy reads at once. A block names
its layout, which lists its measurements: a new one needs no new format, and is missing in old
blocks. Of two records with one id, the later counts.
"""

import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from math import nan
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from evalframe._core import Status
from evalframe._core.score import ScoreStatus
from evalframe._core.text import well_formed
from evalframe._store.definitions import Definition, define
from evalframe._store.rows import (
    MEASURED_NUMBERS,
    MEASURED_TEXTS,
    ScoreRow,
    TrialRow,
    to_json,
)

# Arrays of one length. `model`, `case`, `metric` and `status` are positions in their lists, a
# missing number is NaN, and any other missing value is `NONE`.
Columns = dict[str, NDArray[Any]]

NONE = -1
STATUSES: tuple[Status, ...] = get_args(Status)
SCORE_STATUSES: tuple[ScoreStatus, ...] = get_args(ScoreStatus)
OK, ERROR, TIMEOUT, UNAVAILABLE = map(STATUSES.index, ("ok", "error", "timeout", "unavailable"))
FLAGS = ("has_columns", "retrieved", "redone")

# With the codes that `struct` and NumPy share. A trial's measurements follow, as "d".
_TRIAL = {"id": "q", "model": "i", "case": "i", "repetition": "q", "status": "b"}
_TRIAL |= dict.fromkeys(FLAGS, "?")
_SCORE = {"id": "q", "trial": "q", "metric": "i", "value": "d", "passed": "b", "status": "b"}
_pack_trial = struct.Struct(f"<{''.join(_TRIAL.values())}{len(MEASURED_NUMBERS)}d").pack
_pack_score = struct.Struct(f"<{''.join(_SCORE.values())}").pack
_numbers, _flags = attrgetter(*MEASURED_NUMBERS), attrgetter(*FLAGS)
_STATUS_CODES = {None: NONE} | {name: at for at, name in enumerate(STATUSES)}
_SCORE_CODES = {name: at for at, name in enumerate(SCORE_STATUSES)}

_BLOCK_BYTES = 4_000_000
_BLOCK_ROWS = 40_000


class Figures(NamedTuple):
    """Some trials, and for each metric their scores, row for row."""

    trials: Columns
    scores: dict[str, Columns]


def take(columns: Columns, rows: NDArray[Any]) -> Columns:
    """The rows at these positions, or where this mask is true."""
    if rows.dtype == bool:
        if rows.all():
            return dict(columns)
        rows = np.flatnonzero(rows)
    return {name: values.take(rows) for name, values in columns.items()}


def concat(parts: Sequence[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def no_trials(n: int = 0) -> Columns:
    """Trials of which nothing is known."""
    columns = {name: np.zeros(n, code) for name, code in (_TRIAL | {"run": "q"}).items()}
    columns["status"] += NONE
    return columns | {name: np.full(n, nan) for name in MEASURED_NUMBERS}


def no_scores(n: int = 0) -> Columns:
    columns = {name: np.full(n, NONE, code) for name, code in (_SCORE | {"run": "q"}).items()}
    return columns | {"value": np.full(n, nan)}


class Finder:
    """Finds rows by their ids."""

    def __init__(self, ids: NDArray[np.int64]) -> None:
        self._order = np.argsort(ids)
        self._sorted = ids[self._order]

    def find(self, ids: NDArray[np.int64]) -> NDArray[np.intp]:
        """The position of each, or `NONE`."""
        if not len(self._sorted):
            return np.full(len(ids), NONE)
        at = np.searchsorted(self._sorted, ids).clip(max=len(self._sorted) - 1)
        return np.where(self._sorted[at] == ids, self._order[at], NONE)


def trial_keys(trials: Columns) -> NDArray[np.int64]:
    """A number for each trial that sorts by model, case and repetition."""
    repetition = trials["repetition"]
    if len(repetition) and (repetition.min() < 0 or repetition.max() > len(repetition)):
        repetition = np.unique(repetition, return_inverse=True)[1]
    cell = trials["model"].astype(np.int64) * (trials["case"].max(initial=0) + 1) + trials["case"]
    return np.asarray(cell * (repetition.max(initial=0) + 1) + repetition)


def last_of_each(keys: NDArray[Any]) -> NDArray[np.intp]:
    """The position of the last row with each key, in the order of the keys."""
    order = np.argsort(keys)
    ordered = keys[order]
    is_last = np.append(ordered[1:] != ordered[:-1], True)[: len(keys)]
    return order if is_last.all() else np.argsort(keys, kind="stable")[is_last]


# From rows in memory


def positions(names: Iterable[str]) -> dict[str, int]:
    return {name: at for at, name in enumerate(names)}


def columns_of_trials(
    rows: Sequence[TrialRow], models: Iterable[str], cases: Iterable[str]
) -> Columns:
    def cells(name: str) -> Iterator[Any]:
        return map(attrgetter(name), rows)

    coded: dict[str, Mapping[Any, int]] = {
        "model": positions(models),
        "case": positions(cases),
        "status": _STATUS_CODES,
    }
    columns = {}
    for name, code in (_TRIAL | {"run": "q"}).items():
        values = map(coded[name].__getitem__, cells(name)) if name in coded else cells(name)
        columns[name] = np.fromiter(values, code, len(rows))
    return columns | {name: np.array(list(cells(name)), float) for name in MEASURED_NUMBERS}


def columns_of_scores(scores: Mapping[int, ScoreRow], trials: NDArray[np.int64]) -> Columns:
    """A row for each of these trials, whether or not it has a score."""
    found = list(map(scores.get, trials.tolist()))
    scored = np.flatnonzero([row is not None for row in found])
    rows = [row for row in found if row is not None]
    columns = no_scores(len(trials))
    columns["id"][scored] = [row.id for row in rows]
    columns["run"][scored] = [row.run for row in rows]
    columns["value"][scored] = np.array([row.value for row in rows], float)
    columns["passed"][scored] = [NONE if row.passed is None else row.passed for row in rows]
    columns["status"][scored] = [_SCORE_CODES[row.status] for row in rows]
    return columns


# To a store


class BlockLayout:
    """Turns trials and scores into rows of the tables `figures`, `trials` and `scores`."""

    def __init__(self, models: Iterable[str], cases: Iterable[str], metrics: Iterable[str]) -> None:
        self._models, self._cases, self._metrics = map(positions, (models, cases, metrics))
        names = define("names", list(self._cases))
        body = {
            "models": list(self._models),
            "cases": names.id,
            "metrics": list(self._metrics),
            "measurements": MEASURED_NUMBERS,
        }
        self._own = define("layout", body)
        self.definitions: list[Definition] = [names, self._own]

    def rows(
        self, trials: Sequence[TrialRow], scores: Sequence[ScoreRow]
    ) -> dict[str, Iterable[Sequence[Any]]]:
        """Text is read one row at a time, as it is written."""
        rows: dict[str, Iterable[Sequence[Any]]] = {"figures": self.blocks(trials, scores)}
        if trials:
            rows["trials"] = map(_trial_texts, trials)
        if scores:
            rows["scores"] = ((row.id, row.extra, row.parts) for row in scores)
        return rows

    def blocks(self, trials: Sequence[TrialRow], scores: Sequence[ScoreRow]) -> Iterator[Any]:
        yield from self._blocks("trials", trials, self._trial)
        yield from self._blocks("scores", scores, self._score)

    def _blocks(
        self, kind: str, rows: Sequence[Any], pack: Callable[[Any], bytes]
    ) -> Iterator[tuple[Any, ...]]:
        for run, own in groupby(sorted(rows, key=attrgetter("run", "id")), attrgetter("run")):
            listed = list(own)
            for start in range(0, len(listed), _BLOCK_ROWS):
                data = b"".join(map(pack, listed[start : start + _BLOCK_ROWS]))
                yield None, run, kind, self._own.id, zlib.crc32(data), data

    def _trial(self, row: TrialRow) -> bytes:
        key = self._models[row.model], self._cases[row.case], row.repetition
        numbers = [nan if value is None else value for value in _numbers(row)]
        return _pack_trial(row.id, *key, _STATUS_CODES[row.status], *_flags(row), *numbers)

    def _score(self, row: ScoreRow) -> bytes:
        value = nan if row.value is None else row.value
        passed = NONE if row.passed is None else int(row.passed)
        metric, status = self._metrics[row.metric], _SCORE_CODES[row.status]
        return _pack_score(row.id, row.trial, metric, value, passed, status)


def _trial_texts(row: TrialRow) -> tuple[Any, ...]:
    measured = {name: text for name in MEASURED_TEXTS if (text := getattr(row, name)) is not None}
    columns = row.columns if row.has_columns else None
    as_json = to_json(measured) if measured else None
    response, error = (text and well_formed(text) for text in (row.response, row.error))
    return row.id, response, error, columns, as_json, row.detail


def join_blocks(db: sqlite3.Connection) -> None:
    """Join the small blocks that commits leave. The order of each run's records stays."""
    query = "SELECT run, kind, layout, id, length(data) FROM figures ORDER BY run, kind, id"
    for _, blocks in groupby(db.execute(query).fetchall(), lambda block: block[:3]):
        ids: list[int] = []
        size = 0
        for *_, id_, length in blocks:
            if size + length > _BLOCK_BYTES:
                _join(db, ids)
                ids, size = [], 0
            ids.append(id_)
            size += length
        _join(db, ids)


def _join(db: sqlite3.Connection, ids: list[int]) -> None:
    if len(ids) < 2:
        return
    same = "id BETWEEN ?1 AND ?2 AND (run, kind) = (SELECT run, kind FROM figures WHERE id = ?1)"
    ends = ids[0], ids[-1]
    blocks = db.execute(f"SELECT checksum, data FROM figures WHERE {same} ORDER BY id", ends)
    checksums, parts = zip(*blocks, strict=True)
    if checksums == tuple(map(zlib.crc32, parts)):  # or damage would get a valid checksum
        data = b"".join(parts)
        db.execute(f"DELETE FROM figures WHERE {same} AND id != ?1", ends)
        update = "UPDATE figures SET checksum = ?, data = ? WHERE id = ?"
        db.execute(update, (zlib.crc32(data), data, ids[0]))


# From a store. Damage raises ValueError.


def read_trials(data: bytes, measurements: Sequence[str]) -> Columns:
    records = _records(data, _TRIAL | dict.fromkeys(measurements, "d"))
    _check_range(records["status"], 0, len(STATUSES))
    columns = {name: records[name] for name in _TRIAL}
    for name in MEASURED_NUMBERS:
        columns[name] = records[name] if name in measurements else np.full(len(records), nan)
    return columns


def read_scores(data: bytes) -> Columns:
    records = _records(data, _SCORE)
    _check_range(records["status"], 0, len(SCORE_STATUSES))
    _check_range(records["passed"], NONE, 2)
    return {name: records[name] for name in _SCORE}


def checked_data(blocks: Iterable[tuple[int, bytes]]) -> bytes:
    parts = []
    for checksum, data in blocks:
        if zlib.crc32(data) != checksum:
            raise ValueError("a block of figures fails its checksum")
        parts.append(data)
    return b"".join(parts)


def recoded(codes: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    _check_range(codes, 0, len(new))
    return new.take(codes)


def _records(data: bytes, fields: Mapping[str, str]) -> NDArray[Any]:
    return np.frombuffer(data, np.dtype([(name, f"<{code}") for name, code in fields.items()]))


def _check_range(codes: NDArray[Any], low: int, stop: int) -> None:
    if len(codes) and not low <= codes.min() <= codes.max() < stop:
        raise ValueError("a block of figures has an unknown code")
