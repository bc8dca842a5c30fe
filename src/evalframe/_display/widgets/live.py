"""The estimates so far, while a run goes on in a notebook.

It is a plain output that is updated in place, and emptied at the end. A closed widget would leave
its first state in the saved notebook.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import pandas as pd
from IPython.display import DisplayHandle

from evalframe._analysis.quantiles import quantiles
from evalframe._analysis.summary import summary
from evalframe._core import Measure
from evalframe._core.errors import describe
from evalframe._core.formatting import Quantity, Row, excerpt
from evalframe._display import captions
from evalframe._display.rendering import macros, text_table
from evalframe._display.widgets.selection import axis_of
from evalframe._display.widgets.tally import MOST_TRIALS, Tally
from evalframe._store.rows import TrialRow
from evalframe._store.study import Study

_AFTER_S = 2.0  # so that nothing flashes up in a short run
_EVERY_S = 1.0
# The most of the run's time that goes into estimates after the first. A thread would not be free
# either: it would hold the interpreter's lock at moments that we can't count.
_SHARE = 0.02


class _Estimates(NamedTuple):
    """A column of the table. Its models are numbered."""

    title: str
    table: pd.DataFrame
    measure: Measure
    quantity: Quantity


class Live:
    def __init__(self, study: Study, total: int, unscored: Collection[str]) -> None:
        self._tally, self._total = Tally(study, unscored), total
        self._output: Any = None
        self._fault: str | None = None
        self._has_estimate = False
        # Loading these takes longer than any step, and would make the replies that wait look slow.
        self._html = macros("live.html")
        text_table([], [])

    def add(self, row: TrialRow) -> None:
        try:
            self._tally.add(row)
        except Exception as error:  # a display's fault must not cost a trial
            self._fault = describe(error)

    async def watch(self) -> None:
        await asyncio.sleep(_AFTER_S)
        seen = 0
        try:
            while self._fault is None:
                if seen < self._tally.n_trials:
                    seen = self._tally.n_trials
                    # Resting would hold the first estimate of a large run back for many seconds.
                    await _paced(self._update(), _SHARE if self._has_estimate else 1)
                await asyncio.sleep(_EVERY_S)
        except Exception as error:
            self._fault = describe(error)
        text = f"The live estimates stopped, and the run goes on. {self._fault}"
        self._show(excerpt(text, 1000), self._html.fault(text))

    def close(self) -> None:
        if self._output is not None:
            self._output.update({}, raw=True)

    def _update(self) -> Iterator[None]:
        """One new table, in steps that each take a few milliseconds."""
        counts = dict(self._tally.counts)  # trials go on finishing between the steps
        tables, known = defaultdict(list), {}
        for figures in self._tally.figures(counts):
            yield
            for name, some in self._tally.snapshots(figures):
                yield
                known[name] = some.measures[name]
                analysis = partial(quantiles, q=0.5) if name == "latency_s" else summary
                tables[name].append(analysis(some, name))
                yield
        columns = []
        for name in sorted(known, key=lambda name: (name != "passed", name == "latency_s")):
            if (table := pd.concat(tables[name]))["estimate"].isna().all():
                continue
            if name == "latency_s":
                columns.append(_Estimates("latency P50", table, known[name], "seconds"))
            else:
                title = captions.metric_title(name, known[name])
                columns.append(_Estimates(title, table, known[name], "number"))
        yield from self._draw(columns, counts)
        self._has_estimate |= bool(columns)

    def _draw(self, columns: list[_Estimates], counts: dict[str, int]) -> Iterator[None]:
        text_rows = [[model, f"{n:,}"] for model, n in counts.items()]
        html_rows = [list(row) for row in text_rows]
        for column in columns:
            axis = axis_of(column.table, column.measure)
            rows = {row["model"]: row for row in column.table.to_dict("records")}
            for at, n_trials in enumerate(counts.values()):
                row = rows.get(at)
                text = _cell(row, column, min(n_trials, MOST_TRIALS)) if row else "no value"
                text_rows[at].append(text)
                html_rows[at].append(self._html.cell(text, row, axis))
        header = ["model", "trials", *(column.title for column in columns)]
        title = f"Provisional estimates, after {sum(counts.values()):,} of {self._total:,} trials"
        sentences = [
            "With 95% intervals, which don't hold if you stop because of what they show: "
            "stop=ef.until(...) does that safely. Slow trials come in last."
        ]
        if max(counts.values()) > MOST_TRIALS:
            sentences.append(f"Only each model's first {MOST_TRIALS:,} trials count here.")
        html = self._html.estimates(title, header, html_rows, sentences)
        yield
        self._show("\n".join([title, text_table(header, text_rows), " ".join(sentences)]), html)
        yield

    def _show(self, text: str, html: str) -> None:
        bundle = {"text/plain": text, "text/html": str(html)}
        if self._output is None:
            self._output = DisplayHandle()  # type: ignore[no-untyped-call]
            self._output.display(bundle, raw=True)
        else:
            self._output.update(bundle, raw=True)


def _cell(row: Row, column: _Estimates, n_trials: int) -> str:
    text = captions.with_missing(captions.estimate_text(row, column.quantity), row)
    n_applied = row["n_trials"] + row["n_missing"]
    if n_applied < n_trials and not column.measure.suite:
        return f"{text}, applied to {n_applied:,}"
    return text


async def _paced(steps: Iterator[None], share: float) -> None:
    """Rest after each step for so long that the steps keep to this share of the time."""
    began = perf_counter()
    for _ in steps:
        await asyncio.sleep((perf_counter() - began) * (1 / share - 1))
        began = perf_counter()
