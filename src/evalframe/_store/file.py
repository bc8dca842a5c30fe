"""The SQLite file and its lock."""

import asyncio
import json
import os
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

from filelock import FileLock, Timeout

from evalframe._core import StoreError
from evalframe._core.errors import inform
from evalframe._store import figures, migrations, validation
from evalframe._store.catalog import Catalog
from evalframe._store.faults import as_damage, as_store_errors, not_a_store
from evalframe._store.labels import Labels, from_rows
from evalframe._store.rows import TrialRow
from evalframe._store.runs import RunRecord, run_rows
from evalframe._store.schema import (
    FORMAT,
    TABLES,
    Rows,
    check_pages,
    check_schema,
    create_tables,
    insert,
)
from evalframe._store.snapshot import Snapshot, private_copy

_APPLICATION_ID = int.from_bytes(b"EvFr")
_PATIENCE_S = 30  # for another connection's lock


def sqlite_uri(path: PurePath, mode: str) -> str:
    """SQLite takes no host in an address, so the server of a Windows share goes in the path."""
    uri = path.as_uri()
    if not uri.startswith("file:///"):
        uri = uri.replace("file://", "file:////", 1)
    return f"{uri}?mode={mode}"


def is_store(path: Path) -> bool:
    """Whether a file is a SQLite database, as opposed to a table or a log."""
    # Asked of SQLite: to open and close the file ourselves would drop this process's locks on it.
    if not path.is_file():
        return False
    try:
        with closing(sqlite3.connect(sqlite_uri(path, "rw"), uri=True)) as connection:
            return bool(connection.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorname != "SQLITE_NOTADB"
    except UnicodeDecodeError:  # SQLite's message quotes a damaged schema
        return True


def store_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f'A store is the path of a file, such as "study.db", got {path!r}.')
    return Path(path).expanduser().resolve()


def try_lock(path: Path) -> FileLock | None:
    """The held lock, or None if it is taken. The system frees it when a process dies."""
    lock = FileLock(f"{path}.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    except OSError as error:
        raise StoreError(f"Can't write beside the store {path}: {error}.") from error
    return lock


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Wait for any other run on this store to end, so that no trial is paid for twice."""
    lock = try_lock(path)
    if lock is None:
        inform(f"Another run is using {path.name}. Waiting for it to end.")
    while lock is None:
        await asyncio.sleep(0.1)
        lock = try_lock(path)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def open_store(path: Path, *, write: bool = False) -> Iterator["Store"]:
    """Open a store, after checking that it is one. For writing, make it if it is not there.

    One of an earlier format is migrated only when something is written to it.
    """
    if not write and not path.exists():
        raise FileNotFoundError(f"There is no store at {path}.")
    with as_store_errors(path):
        if write:
            path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            sqlite_uri(path, "rwc" if write else "rw"),
            uri=True,
            timeout=_PATIENCE_S,
            isolation_level=None,
            check_same_thread=False,  # a run writes from a thread
        )
        connection.execute("PRAGMA trusted_schema = OFF")
    try:
        with _transaction(path, connection):
            version = _inspect(connection, path, write)
        if version is None:
            with _transaction(path, connection, "IMMEDIATE"):
                # Another process may have made it meanwhile.
                version = _inspect(connection, path, write) or _create(connection)
        try:
            yield Store(path, connection, version)
        finally:
            if write:
                _leave_one_file(connection)
    finally:
        connection.close()


def _leave_one_file(connection: sqlite3.Connection) -> None:
    """It then also opens from a read-only folder. This fails, harmlessly, while others have it."""
    # The log is emptied first. If the file was replaced, SQLite would leave it to harm the new one.
    for pragma in ("busy_timeout = 0", "wal_checkpoint(TRUNCATE)", "journal_mode = DELETE"):
        with suppress(sqlite3.Error):
            connection.execute(f"PRAGMA {pragma}")


def _inspect(connection: sqlite3.Connection, path: Path, write: bool) -> int | None:
    """The store's format, or None if the file is yet to be made a store."""
    owner, version, page, tables = (
        connection.execute(query).fetchone()[0]
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "PRAGMA page_size",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    size = path.stat().st_size
    # SQLite takes a file of one byte for an empty database.
    if write and not owner and not tables and size != 1:
        return None
    if owner != _APPLICATION_ID:
        raise StoreError(not_a_store(path))
    if version > FORMAT:
        raise StoreError(
            f"{path} has store format {version}, from a newer evalframe; this one reads up to "
            f"format {FORMAT}. Upgrade evalframe to open it. The file was left as it is."
        )
    check_schema(connection, migrations.tables_of(version))
    # SQLite would read the rest of the page as zeros. After a full disk, its log has that page.
    log = Path(f"{path}-wal")
    if size % page and not (log.exists() and log.stat().st_size):
        raise ValueError("its end is cut off")
    return int(version)


def _create(connection: sqlite3.Connection) -> int:
    create_tables(connection)
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")
    return FORMAT


@contextmanager
def _transaction(path: Path, connection: sqlite3.Connection, kind: str = "") -> Iterator[None]:
    """One state of the file, though a run may be writing."""
    with as_damage(path), connection:
        connection.execute(f"BEGIN {kind}")
        yield


class Store:
    """An open store. Made by `open_store`, and used by one thread at a time."""

    def __init__(self, path: Path, connection: sqlite3.Connection, version: int) -> None:
        self.path, self._db, self._version = path, connection, version
        self._status = path.stat()
        self._was_touched = False
        self._waits = True

    def catalog(self) -> Catalog:
        """What the store holds now, from a private copy in the current format."""
        with _transaction(self.path, self._db):
            _inspect(self._db, self.path, False)
            copy = private_copy(self._db, self.path)
        snapshot = Snapshot(self.path, copy)
        with _transaction(self.path, copy):
            migrations.migrate(copy)
        return Catalog(snapshot)

    def migrate(self) -> None:
        """Bring the file to the current format, all at once or not at all."""
        if self._version == FORMAT:
            return
        with _transaction(self.path, self._db, "IMMEDIATE"):
            migrations.migrate(self._db)
        self._version = FORMAT
        with suppress(sqlite3.Error):  # it only frees the room of the old tables
            self._db.execute("VACUUM")

    def use_write_ahead_log(self) -> None:
        """Prepare for many small commits, each of which survives the process being killed."""
        self.migrate()
        with as_store_errors(self.path):
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA wal_autocheckpoint = 0")  # see `checkpoint`
            self._status = self.path.stat()

    def wait_for_locks(self, waits: bool) -> None:
        """Whether to wait for another connection's lock, or else fail at once."""
        if waits != self._waits:
            self._db.execute(f"PRAGMA busy_timeout = {1000 * _PATIENCE_S if waits else 0}")
            self._waits = waits

    def write(self, rows: Rows, *, erase: bool = False) -> None:
        """Commit rows, all or none. With `erase`, in place of all that the store holds."""
        self.migrate()
        with as_store_errors(self.path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for table in TABLES if erase else ():
                self._db.execute(f"DELETE FROM {table}")
            insert(self._db, rows)

    def update_record(self, record: RunRecord) -> None:
        """Of a run that has ended. What it has stays as it is."""
        ((id_, body, _),) = run_rows(record, None)["runs"]
        with as_store_errors(self.path):
            self._db.execute("UPDATE runs SET body = ? WHERE id = ?", (body, id_))

    def checkpoint(self) -> None:
        """Move the log into the file, so that a copy of the file alone has what was committed.

        SQLite would go on writing to a file that has lost its name, so that is looked for here.
        """
        with as_store_errors(self.path):
            # Another connection's checkpoint touches it too, so that alone is no fault.
            if self._current_status().st_mtime_ns != self._status.st_mtime_ns:
                self._was_touched = True
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._status = self._current_status()

    def finish(self, run: int) -> None:
        """After a run's last write: join its small blocks, and see that the file still has it."""
        self.checkpoint()
        if self._was_touched:
            with open_store(self.path) as again, _transaction(self.path, again._db):
                for table in TABLES:
                    check_pages(again._db, table)
                query = "SELECT body FROM runs WHERE id = ?"
                ours, theirs = (
                    db.execute(query, (run,)).fetchall() for db in (self._db, again._db)
                )
            if ours != theirs:
                raise self._replaced()
        # The store is sound without this, as on a full disk.
        with suppress(sqlite3.Error), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            figures.join_blocks(self._db)

    def answer(self, trial: int, question: str) -> dict[str, Any] | None:
        """A judge's stored reply, as the fields of a `TrialRow`."""
        query = "SELECT body FROM answers WHERE trial = ? AND question = ?"
        with as_store_errors(self.path):
            found = self._db.execute(query, (trial, question)).fetchone()
        if found:
            with suppress(*validation.MALFORMED):  # a judge is asked again for a damaged reply
                body = {"run": 0, **json.loads(found[0])}
                known = {name: body[name] for name in TrialRow._fields if name in body}
                validation.parse_detail(TrialRow(**known).detail)
                return known
        return None

    def holds(self, trials: Iterable[int]) -> bool:
        query = "SELECT 1 FROM trials WHERE id = ?"
        with _transaction(self.path, self._db):
            return all(self._db.execute(query, (trial,)).fetchone() for trial in trials)

    def labels(self) -> Labels:
        """The latest labels, found without reading the trials."""
        with _transaction(self.path, self._db):
            check_pages(self._db, "labels")
            return from_rows(self._db.execute("SELECT trial, metric, body FROM labels NOT INDEXED"))

    def _current_status(self) -> os.stat_result:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            raise self._replaced() from None
        if status.st_ino != self._status.st_ino:
            raise self._replaced()
        return status

    def _replaced(self) -> StoreError:
        return StoreError(
            f"The store {self.path} was replaced, moved or deleted while it was in use, as a "
            "program that syncs its folder may do. Keep it in a folder that is not synced."
        )
