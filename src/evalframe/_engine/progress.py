"""Telling the user how a run is going: the progress bar, and `on_event`."""

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from time import perf_counter
from typing import Any, Protocol

from evalframe._core import Event
from evalframe._core.errors import describe
from evalframe._core.formatting import counted, dollars
from evalframe._core.text import printable
from evalframe._engine.dispatch import Shared
from evalframe._store.rows import TrialRow
from evalframe._store.study import Study

_REFRESH_S = 0.2
_WORDS = {
    "failed": "failed",
    "error": "errors",
    "timeout": "timeouts",
    "unavailable": "unavailable",
}


class Display(Protocol):
    """Shows more of a run than its bar does. It works on the loop, and must not raise."""

    def add(self, row: TrialRow) -> None:
        """Take note of a trial that is finished and scored."""

    async def watch(self) -> None:
        """Keep the display up to date, until cancelled."""

    def close(self) -> None: ...


# From the study, the number of trials asked for, and the metrics that are scored only at the end.
MakeDisplay = Callable[[Study, int, Collection[str]], Display]


class Progress:
    """The bar, with the failures, retries and spending so far, and the display beside it."""

    def __init__(
        self,
        total: int,
        done: int,
        shared: Shared,
        failed: Callable[[TrialRow], bool],
        *,
        show: bool,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.n_left = total - done
        self._shared, self._failed, self._shown, self._new = shared, failed, 0.0, 0
        self._bar: Any = None
        self._output: Any = None
        self.display: Display | None = None
        if show and done < total:
            from tqdm.auto import tqdm

            bar = partial(tqdm, total=total, initial=done, unit="trial", leave=False, mininterval=0)
            if any(kind.__module__ == "tqdm.notebook" for kind in tqdm.__mro__):
                from IPython.display import display

                # A saved notebook shows even a closed widget, as 0%, so we empty its output.
                self._bar = bar(display=False)
                self._output = display(self._bar.container, display_id=True)  # type: ignore[no-untyped-call]
            else:
                self._bar = bar()

    def advance(self, row: TrialRow) -> None:
        if self.display:
            self.display.add(row)
        if self._bar is not None:
            self.counts["failed" if self._failed(row) else row.status] += 1
            self._new += 1
            if perf_counter() - self._shown > _REFRESH_S:
                self.refresh()

    def refresh(self) -> None:
        if self._bar is not None:
            parts = [
                f"{self.counts[key]} {word}" for key, word in _WORDS.items() if self.counts[key]
            ]
            shared, parts = self._shared, parts or ["0 failed"]
            if shared.n_retries:
                parts.append(counted(shared.n_retries, "retry", "retries"))
            if shared.budget.spent is not None:
                parts.append(dollars(shared.budget.spent))
            parts += map(printable, shared.limiter.notices())
            self._bar.set_postfix_str(", ".join(parts), refresh=False)
            self._bar.update(self._new)
        self._shown, self._new = perf_counter(), 0

    async def tick(self) -> None:
        while self._bar is not None:
            await asyncio.sleep(1)
            self.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self.refresh()
            self._bar.close()
        if self._output is not None:
            self._output.update({}, raw=True)


class Events:
    """Hands events to the user's function, on the loop. Its faults never cost a trial."""

    def __init__(self, listener: Callable[[Event], Any]) -> None:
        self._listener = listener
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self.pending: set[asyncio.Task[None]] = set()
        self.fault: str | None = None

    def emit(self, event: Event) -> None:
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.emit, event)
            return
        try:
            if inspect.isawaitable(result := self._listener(event)):
                task = self._loop.create_task(self._await(result))
                self.pending.add(task)
                task.add_done_callback(self.pending.discard)
        except Exception as error:
            self.fault = self.fault or describe(error)

    async def _await(self, result: Any) -> None:
        try:
            await result
        except Exception as error:
            self.fault = self.fault or describe(error)
