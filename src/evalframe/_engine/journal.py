"""Writing to the store as a run goes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from evalframe._records import StoreError
from evalframe._store.file import Store

_LATER_S = 0.05


class Journal:
    """Commits all the rows that arrive in one turn of the loop together."""

    def __init__(self, store: Store | None, on_failure: Callable[[StoreError], None]) -> None:
        self.store, self._on_failure = store, on_failure
        self._rows: defaultdict[str, list[Sequence[Any]]] = defaultdict(list)
        self._soon: asyncio.Handle | None = None
        self._later: asyncio.Handle | None = None

    async def commit(self) -> None:
        """Return once every row noted so far is on disk."""
        if self.store is not None:
            self._soon = self._soon or asyncio.get_running_loop().call_soon(self.flush)
            await asyncio.sleep(0)  # callbacks run in order, so the flush comes first

    def note(self, table: str, row: Sequence[Any]) -> None:
        """Write a row with the next commit, or shortly if none comes."""
        if self.store is not None:
            self._rows[table].append(row)
            self._later = self._later or asyncio.get_running_loop().call_later(_LATER_S, self._due)

    def _due(self) -> None:
        self._later = None
        self.flush()

    def flush(self) -> None:
        self._soon = None
        if self.store is not None and self._rows:
            try:
                self.store.write(self._rows)
            except StoreError as error:  # the rows stay, for one more try when the run ends
                self._on_failure(error)
            else:
                self._rows.clear()

    def close(self) -> None:
        self.flush()
        self.store = None
