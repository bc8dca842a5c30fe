"""Writing a run's rows from a thread, so that a slow disk or a lock delays no timed call."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from evalframe._core import StoreError
from evalframe._core.errors import describe
from evalframe._store.figures import BlockLayout
from evalframe._store.file import Store
from evalframe._store.rows import ScoreRow, TrialRow

CHECKPOINT_S = 1.0  # the longest that a committed row is only in the log beside the file


@dataclass
class Batch:
    """Rows that are committed together."""

    trials: list[TrialRow] = field(default_factory=list)
    scores: list[ScoreRow] = field(default_factory=list)
    others: defaultdict[str, list[Sequence[Any]]] = field(default_factory=lambda: defaultdict(list))

    def __bool__(self) -> bool:
        return bool(self.trials or self.scores or self.others)

    def extend(self, later: "Batch") -> None:
        self.trials += later.trials
        self.scores += later.scores
        for table, rows in later.others.items():
            self.others[table] += rows


class Writer:
    """Does its jobs in order. It calls back from its own thread."""

    def __init__(
        self,
        store: Store,
        layout: BlockLayout,
        new_files: Callable[[], list[Any]],
        on_failure: Callable[[StoreError], None],
    ) -> None:
        self._store, self._layout = store, layout
        self._new_files, self._on_failure = new_files, on_failure
        self.failure: StoreError | None = None  # why the last write failed
        self._unwritten = Batch()  # after a failure, for one more try
        self._checkpoint_at: float | None = None
        self._has_begun = False
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._n_given = self._n_done = 0  # of jobs
        self._using_store = threading.Lock()
        self._thread = threading.Thread(target=self._work, name="evalframe store", daemon=True)
        self._thread.start()

    def write(self, batch: Batch, done: Callable[[], None] | None = None) -> None:
        def job() -> None:
            self._unwritten.extend(batch)
            self._attempt(self._commit)
            if done:
                done()

        self._give(job)

    def try_at_once(self, batch: Batch) -> bool:
        """Commit in the caller's thread, if nothing is in the way. If not, `write` the batch."""
        # The thread has to learn when a checkpoint is due, and to report what fails.
        is_routine = self._checkpoint_at is not None and not self._unwritten
        if not (is_routine and self._n_done == self._n_given):
            return False
        if not self._using_store.acquire(blocking=False):
            return False
        try:
            if self._checkpoint_at is None:  # it has just been made
                return False
            self._store.wait_for_locks(False)
            self._store_rows(batch)
        except Exception:
            return False
        finally:
            self._using_store.release()
        return True

    def read_answer(self, trial: int, question: str, done: Callable[[Any], None]) -> None:
        def job() -> None:
            try:
                done(self._store.answer(trial, question))
            except StoreError as error:
                done(error)

        self._give(job)

    def close(self, run: int) -> None:
        """Wait for every write. `failure` then says whether the store has all of this run."""
        self._jobs.put(None)
        self._thread.join()
        if self.failure is None:
            self._attempt(lambda: self._store.finish(run))

    def _give(self, job: Callable[[], None]) -> None:
        self._n_given += 1
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            due = self._checkpoint_at
            if due is not None and monotonic() >= due:
                with self._using_store:
                    self._checkpoint_at = due = None
                    self._attempt(self._store.checkpoint)
            try:
                job = self._jobs.get(timeout=None if due is None else max(due - monotonic(), 0))
            except Empty:
                continue
            if job is None:
                return
            with self._using_store:
                job()
            self._n_done += 1

    def _commit(self) -> None:
        if self._store_rows(self._unwritten):
            self._unwritten, self.failure = Batch(), None
        if not self._has_begun:  # so that no copy of the file can pass for a finished study
            self._has_begun = True
            self._store.checkpoint()
        elif self._checkpoint_at is None:
            self._checkpoint_at = monotonic() + CHECKPOINT_S

    def _store_rows(self, batch: Batch) -> bool:
        """With the files that have been read since the last commit. False if there is nothing."""
        if files := self._new_files():
            batch.others["files_read"] += files
        if batch:
            self._store.write({**batch.others, **self._layout.rows(batch.trials, batch.scores)})
        return bool(batch)

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            self._store.wait_for_locks(True)
            step()
        except Exception as error:  # any, since those who wait for this thread would hang
            if not isinstance(error, StoreError):
                error = StoreError(
                    f"Can't write to the store {self._store.path}: {describe(error)}"
                )
            self.failure = error
            self._on_failure(error)
