"""The SQLite file. Nothing in it is overwritten but a trial that an outage left unanswered."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sys import intern
from typing import Any

from evalframe._records import StoreError
from evalframe._records.plain import plain
from evalframe._store.rows import MetricInfo, ModelInfo, ScoreRow, TrialRow, to_json, unpack_case
from evalframe._store.study import Study

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"EvFr")
_SCHEMA = {
    # The last body of a kind and name is the current one.
    "definitions": "(kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL)",
    "runs": "(id INTEGER PRIMARY KEY, body TEXT NOT NULL)",
    "trials": """(
        id INTEGER PRIMARY KEY, model TEXT NOT NULL, case_id TEXT NOT NULL,
        repetition INTEGER NOT NULL, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
        response TEXT, error TEXT, latency_s REAL, ttft_s REAL, input_tokens INTEGER,
        output_tokens INTEGER, cost_usd REAL, attempts INTEGER, started_at REAL,
        detail TEXT NOT NULL, UNIQUE (repetition, model, case_id, fingerprint))""",
    "scores": """(
        trial INTEGER, metric TEXT, fingerprint TEXT, value REAL, passed INTEGER,
        status TEXT NOT NULL, parts TEXT NOT NULL,
        PRIMARY KEY (trial, metric, fingerprint)) WITHOUT ROWID""",
    # What judges have replied, by a hash of the question.
    "answers": """(
        trial INTEGER, question TEXT, body TEXT NOT NULL,
        PRIMARY KEY (trial, question)) WITHOUT ROWID""",
    "labels": """(
        trial INTEGER, metric TEXT, body TEXT NOT NULL,
        PRIMARY KEY (trial, metric)) WITHOUT ROWID""",
}

Rows = Mapping[str, Sequence[Sequence[Any]]]  # by table


def is_store(path: Path) -> bool:
    """Whether a file is a SQLite database, as opposed to a table or a log."""
    # Asked of SQLite: to open and close the file ourselves would drop this process's locks on it.
    if not path.is_file():
        return False
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection:
            return bool(connection.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorname != "SQLITE_NOTADB"


def store_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f'A store is the path of a file, such as "study.db", got {path!r}.')
    return Path(path).expanduser().resolve()


@contextmanager
def open_store(path: Path, *, write: bool = False) -> Iterator["Store"]:
    """Open a store, after checking that it is one. For writing, make it if it is not there."""
    if not write and not path.exists():
        raise FileNotFoundError(f"There is no store at {path}.")
    with _explained(path):
        if write:
            path.parent.mkdir(parents=True, exist_ok=True)
        address = f"{path.as_uri()}?mode={'rwc' if write else 'rw'}"
        connection = sqlite3.connect(address, uri=True, timeout=30, isolation_level=None)
    try:
        with _explained(path):
            _prepare(connection, path, write)
        try:
            yield Store(path, connection)
        finally:
            # Back to a single file, which also opens from a read-only folder. This fails, and
            # does no harm, while another process has the store open.
            with suppress(sqlite3.Error):
                if write:
                    connection.execute("PRAGMA busy_timeout = 0")
                    connection.execute("PRAGMA journal_mode = DELETE")
    finally:
        connection.close()


def _prepare(connection: sqlite3.Connection, path: Path, write: bool) -> None:
    connection.execute("PRAGMA trusted_schema = OFF")
    owner, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty database.
    new = write and not owner and not tables and path.stat().st_size != 1
    if owner != _APPLICATION_ID and not new:
        raise StoreError(_foreign(path))
    if version > FORMAT:
        raise StoreError(
            f"{path} has store format {version}, from a newer evalframe; this one reads up to "
            f"format {FORMAT}. Upgrade evalframe to open it. The file was left as it is."
        )
    if new:
        creations = [f"CREATE TABLE IF NOT EXISTS {name} {body};" for name, body in _SCHEMA.items()]
        connection.executescript(
            f"BEGIN IMMEDIATE; {' '.join(creations)} PRAGMA application_id = {_APPLICATION_ID}; "
            f"PRAGMA user_version = {FORMAT}; COMMIT;"
        )


def _foreign(path: Path) -> str:
    return f"{path} is not an evalframe store. It was left as it is; choose another path."


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorname", "")
        if code == "SQLITE_NOTADB":
            raise StoreError(_foreign(path)) from None
        if code.startswith("SQLITE_CORRUPT"):
            raise StoreError(f"The store {path} is damaged ({error}). Use a backup.") from error
        full = code.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
        advice = "Is the disk full?" if full else "Is it a file that you may write?"
        raise StoreError(f"Can't use the store {path}: {error}. {advice}") from error


class Store:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._db = path, connection

    def stream(self) -> None:
        """Prepare for many small commits, each of which survives the process being killed."""
        with _explained(self.path):
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")

    def write(self, rows: Rows, *, erase: bool = False) -> None:
        """Commit rows, all or none. With `erase`, in place of all that the store holds."""
        with _explained(self.path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for table in _SCHEMA if erase else ():
                self._db.execute(f"DELETE FROM {table}")
            for table, batch in rows.items():
                if batch:
                    marks = ",".join("?" * len(batch[0]))
                    self._db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", batch)

    def answer(self, trial: int, question: str) -> dict[str, Any] | None:
        query = "SELECT body FROM answers WHERE trial = ? AND question = ?"
        with _explained(self.path):
            found = self._db.execute(query, (trial, question)).fetchone()
        return json.loads(found[0]) if found else None

    def definitions(self) -> Study:
        """The current models, cases and metrics, with no trials."""
        found: dict[str, dict[str, Any]] = {"model": {}, "case": {}, "metric": {}}
        with _explained(self.path):
            for kind, name, body in self._db.execute("SELECT * FROM definitions ORDER BY rowid"):
                found[kind][name] = json.loads(body)
        return Study(
            {name: ModelInfo(**body) for name, body in found["model"].items()},
            {name: unpack_case(body) for name, body in found["case"].items()},
            {name: MetricInfo(**body) for name, body in found["metric"].items()},
        )

    def read(self, wanted: Study | None = None) -> Study:
        """The trials and scores that match these definitions, by default the store's own."""
        with _explained(self.path), self._db:
            self._db.execute("BEGIN")  # one snapshot, though a run may be writing
            wanted = wanted or self.definitions()
            study = Study(dict(wanted.models), dict(wanted.cases), dict(wanted.metrics))
            cases = self._read_trials(study)
            self._read_scores(study, cases)
            for trial, metric, body in self._db.execute("SELECT * FROM labels"):
                if trial in cases:
                    study.labels.setdefault(metric, {})[trial] = json.loads(body)
            runs = self._db.execute("SELECT body FROM runs ORDER BY id")
            study.runs = [json.loads(body) for (body,) in runs]
        return study

    def _read_trials(self, study: Study) -> dict[int, str]:
        current = {name: info.fingerprints(study.cases) for name, info in study.models.items()}
        for id_, model, case, repetition, mark, status, *rest in self._db.execute(
            "SELECT * FROM trials"
        ):
            if model in current and current[model].get(case) == mark:
                key = intern(model), intern(case), repetition
                row = (id_, *key, current[model][case], intern(status), *rest)
                study.trials[key] = TrialRow._make(row)
        return {row.id: row.case for row in study.trials.values()}

    def _read_scores(self, study: Study, cases: dict[int, str]) -> None:
        current = {name: info.fingerprints(study.cases) for name, info in study.metrics.items()}
        study.scores = {name: {} for name in study.metrics}
        for trial, metric, mark, value, passed, status, parts in self._db.execute(
            "SELECT * FROM scores"
        ):
            if metric in current and trial in cases and current[metric][cases[trial]] == mark:
                passed = None if passed is None else bool(passed)
                study.scores[metric][trial] = ScoreRow(
                    trial, intern(metric), intern(mark), value, passed, status, parts
                )


def definition_rows(study: Study, stored: Study) -> list[tuple[str, str, str]]:
    """The rows that make the study's definitions the current ones."""

    def differing(kind: str, new: Mapping[str, Any], old: Mapping[str, Any]) -> Iterable[Any]:
        for name, value in new.items():
            body = to_json(plain(value))
            if name not in old or body != to_json(plain(old[name])):
                yield kind, name, body

    return [
        *differing("model", study.models, stored.models),
        *differing("case", study.cases, stored.cases),
        *differing("metric", study.metrics, stored.metrics),
    ]
