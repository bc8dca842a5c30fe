"""The runs in a snapshot, with the definitions and the figures that each of them has."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, wraps
from itertools import compress, count, groupby
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from evalframe._core import Case, limits
from evalframe._store import figures, validation
from evalframe._store.definitions import known_fields
from evalframe._store.faults import as_damage
from evalframe._store.figures import Columns
from evalframe._store.labels import Labels, from_rows
from evalframe._store.lazy import read_cases
from evalframe._store.rows import MetricInfo, ModelInfo
from evalframe._store.runs import Contents, RunRecord, in_ranges, is_unfinished
from evalframe._store.schema import check_pages
from evalframe._store.snapshot import Snapshot

F = TypeVar("F", bound=Callable[..., Any])

_SCANNED = ("runs", "figures", "labels", "files_read")  # the other tables are read by id
_MAX_PAIRS = 10 * limits.MAX_TRIALS  # of a model and a case, in all the different runs of a store


@dataclass(eq=False)
class StoredRun:
    record: RunRecord
    contents: Contents

    @property
    def id(self) -> int:
        return int(self.record["id"])

    @property
    def name(self) -> str:
        return str(self.record["name"])

    @property
    def is_format_1(self) -> bool:
        return bool(self.record.get("format_1"))


def _read_once(method: F) -> F:
    """Remember a method's results, and report what makes no sense to it as damage."""

    @wraps(method)
    def remembered(self: "Catalog", *arguments: Any) -> Any:
        key = method.__name__, *arguments
        if key not in self._known:
            with as_damage(self.snapshot.path):
                self._known[key] = method(self, *arguments)
        return self._known[key]

    return cast(F, remembered)


class Catalog:
    """It keeps what it has read, so it is dropped once a study has been taken from it.

    In its columns, models, cases and metrics have the codes that `codes` gives their names.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._known: dict[Any, Any] = {}
        self._codes: defaultdict[str, int] = defaultdict(count().__next__)
        self.records: list[RunRecord] = []  # oldest first
        self.runs: list[StoredRun] = []  # those that have contents
        with as_damage(snapshot.path):
            for table in _SCANNED:
                check_pages(snapshot.connection, table)
            for row in snapshot.query("SELECT id, body, contents FROM runs ORDER BY id"):
                self._add_run(*row)
            asked = {(tuple(r["models"]), id(r["cases"])): r for r in self.records if "models" in r}
            pairs = sum(len(run["models"]) * len(run["cases"]) for run in asked.values())
            if pairs > _MAX_PAIRS:
                raise ValueError(f"its runs claim {pairs:,} pairs of a model and a case")

    def _add_run(self, id_: int, body: str, contents: str | None) -> None:
        record = validation.parse_run(body, self.names)
        if record["id"] != id_ or "name" not in record:
            raise ValueError("a run lacks its id or its name")
        self.records.append(record)
        if contents is not None:
            self.runs.append(
                run := StoredRun(record, Contents(**validation.parse_contents(contents)))
            )
            if is_unfinished(record) and run.contents.holds_own:
                self._count_new_trials(run)

    def _count_new_trials(self, run: StoredRun) -> None:
        """Its record has the counts with which it began."""
        made = self.made_by("trials", run.id)
        for model, counts in run.record.get("counts", {}).items():
            own = made["model"] == self.code(model)
            counts["new"] += int(own.sum())
            counts["redone"] += int(made["redone"][own].sum())

    # Names

    def code(self, name: str) -> int:
        return self._codes[name]

    def codes(self, names: Iterable[str]) -> NDArray[np.int32]:
        return np.fromiter(map(self._codes.__getitem__, names), np.int32)

    def positions(self, codes: NDArray[Any], among: NDArray[np.int32]) -> NDArray[np.int32]:
        """Where each of `codes` is in `among`, or `NONE`."""
        table = np.full(len(self._codes), figures.NONE, np.int32)
        table[among] = np.arange(len(among))
        return table.take(codes)

    @_read_once
    def names(self, definition: int) -> list[str]:
        return validation.parse_names(self._body(definition))

    @_read_once
    def codes_of(self, definition: int) -> NDArray[np.int32]:
        codes = self.codes(self.names(definition))
        if np.bincount(codes).max(initial=0) > 1:
            raise ValueError("a case is listed twice")
        return codes

    # Definitions

    def model(self, run: StoredRun, name: str) -> ModelInfo:
        return self._model(run.contents.models[name])

    def metric(self, run: StoredRun, name: str) -> MetricInfo:
        return self._metric(run.contents.metrics[name])

    def versions(self, run: StoredRun) -> NDArray[np.int64]:
        """The definition of each of its cases, in the order of their names."""
        return self._versions(run.contents.versions, run.contents.cases)

    @_read_once
    def case(self, definition: int) -> Case:
        return read_cases(self.snapshot, [definition])[0]

    @cached_property
    def files(self) -> dict[str, dict[str, str | None]]:
        """By version, as in `Versioned.files`."""
        found: dict[str, dict[str, str | None]] = {}
        with as_damage(self.snapshot.path):
            for version, name, digest in self.snapshot.query("SELECT * FROM files_read"):
                (name,) = validation.parse_names(name)
                found.setdefault(version, {})[name] = digest
        return found

    @_read_once
    def _model(self, definition: int) -> ModelInfo:
        info = ModelInfo(**known_fields(ModelInfo, validation.parse_model(self._body(definition))))
        info.files.update(self.files.get(info.version, {}))
        return info

    @_read_once
    def _metric(self, definition: int) -> MetricInfo:
        body = validation.parse_metric(self._body(definition))
        info = MetricInfo(**known_fields(MetricInfo, body))
        info.files.update(self.files.get(info.version, {}))
        return info

    @_read_once
    def _versions(self, definition: int, names: int) -> NDArray[np.int64]:
        versions = np.array(validation.parse_ids(self._body(definition)), np.int64)
        if len(versions) != len(self.names(names)):
            raise ValueError("a run's cases lack their definitions")
        return versions

    @_read_once
    def _layout(self, definition: int) -> dict[str, Any]:
        return validation.parse_layout(self._body(definition))

    def _body(self, definition: int) -> str:
        body: str = self.snapshot.texts("definitions", "body", [definition])[0]
        return body

    # Figures

    def held(self, kind: str, run: StoredRun) -> Columns:
        """The "trials" or "scores" that a run has. Those that it made come last."""
        ranges = run.contents.trials if kind == "trials" else run.contents.scores
        parts = []
        for source in run.contents.sources if ranges else ():
            if source != run.id or not run.contents.holds_own:
                made = self.made_by(kind, source)
                parts.append(figures.take(made, in_ranges(made["id"], ranges)))
        if run.contents.holds_own:
            parts.append(self.made_by(kind, run.id))
        return figures.concat(parts or [_empty(kind)])

    @_read_once
    def made_by(self, kind: str, run: int) -> Columns:
        return self.read_blocks(kind, run)

    def read_blocks(self, kind: str, run: int) -> Columns:
        """As `made_by`, for one who needs them only for a moment."""
        query = "SELECT layout, checksum, data FROM figures WHERE run = ? AND kind = ? ORDER BY id"
        parts = []
        with as_damage(self.snapshot.path):
            for layout, own in groupby(self.snapshot.query(query, (run, kind)), lambda row: row[0]):
                data = figures.checked_data(row[1:] for row in own)
                parts.append(self._read_block(kind, self._layout(layout), data))
        if not parts:
            return _empty(kind)
        found = figures.concat(parts)
        found["run"] = np.broadcast_to(np.int64(run), len(found["id"]))
        if (found["id"][1:] > found["id"][:-1]).all():
            return found
        return figures.take(found, figures.last_of_each(found["id"]))

    def _read_block(self, kind: str, layout: dict[str, Any], data: bytes) -> Columns:
        if kind == "scores":
            found = figures.read_scores(data)
            found["metric"] = figures.recoded(found["metric"], self.codes(layout["metrics"]))
            return found
        found = figures.read_trials(data, layout["measurements"])
        found["model"] = figures.recoded(found["model"], self.codes(layout["models"]))
        found["case"] = figures.recoded(found["case"], self.codes_of(layout["cases"]))
        return found

    def makers(self, kind: str) -> list[int]:
        """The runs that made any "trials", or any "scores"."""
        query = "SELECT DISTINCT run FROM figures WHERE kind = ? AND typeof(run) = 'integer'"
        return [run for (run,) in self.snapshot.query(query, (kind,))]

    def labels(self, trials: NDArray[np.int64]) -> Labels:
        """The latest labels of these trials."""
        rows = self.snapshot.query("SELECT trial, metric, body FROM labels ORDER BY id")
        if not rows:
            return {}
        with as_damage(self.snapshot.path):
            wanted = np.isin(np.array([row[0] for row in rows], np.int64), trials)
            return from_rows(compress(rows, wanted))


def _empty(kind: str) -> Columns:
    return figures.no_trials() if kind == "trials" else figures.no_scores()
