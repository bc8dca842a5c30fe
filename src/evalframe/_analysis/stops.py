"""Whether the values themselves settled how many trials there are, by a stopping rule or a race.

`Results` know it from the record of their run. Rows that leave them, as an export or as votes, say
it in a column.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.keys import has_several_runs
from evalframe._analysis.tables import RowNotes
from evalframe._core import Evaluated, wording
from evalframe._core.evaluated import STOP_COLUMN, STOP_MARKS, EarlyStops, Sampled, marked_stop
from evalframe._core.frames import as_pandas, is_frame
from evalframe._core.notes import Note, find, without
from evalframe._stats.cases import Mask


def early_stops(data: pd.DataFrame | Evaluated) -> EarlyStops:
    """Empty unless a run stopped on its outcomes."""
    if not is_frame(data):
        return data._early_stops() if isinstance(data, Sampled) else {}
    if STOP_COLUMN not in getattr(data, "columns", ()):
        return {}
    frame = as_pandas(data)
    by_run: Iterable[tuple[Any, pd.Series[Any]]] = [(None, frame[STOP_COLUMN])]
    if has_several_runs(frame):
        by_run = frame.groupby("run", observed=True)[STOP_COLUMN]
    return {run: over for run, marks in by_run if (over := marked_stop(marks))}


def stop_caveats(data: pd.DataFrame | Evaluated) -> list[Note]:
    """What an early stop, or asking failures again, means for every interval from this data."""
    notes = []
    if stops := early_stops(data):
        notes.append(wording.STOPPED_EARLY(stops=stops))
    if isinstance(data, Sampled) and (n := data._n_redone()):
        notes.append(wording.REDONE(n=n))
    return notes


def with_stop_column(rows: pd.DataFrame, caveats: Iterable[Note]) -> pd.DataFrame:
    """The rows, with a column that tells any later analysis of an early stop, if there was one."""
    overs = stopped_over(caveats, rows)
    if not (overs != "").any():
        return rows
    return rows.assign(**{STOP_COLUMN: pd.Series(overs).map(STOP_MARKS).array})


def stopped_over(caveats: Iterable[Note], keys: pd.DataFrame) -> Any:
    """For each row of `keys`, what its stopping rule asked about, or empty text for none."""
    stop = find(caveats, wording.STOPPED_EARLY)
    stops: EarlyStops = stop.parameters["stops"] if stop else {}
    if stops and None not in stops and "run" in keys:
        return keys["run"].astype(object).map(stops).fillna("").to_numpy(dtype=str)
    return np.full(len(keys), max(stops.values(), default=""))


def stopped_groups(caveats: Iterable[Note], keys: pd.DataFrame) -> Mask:
    """For each group in `keys`, whether the data itself chose how many trials it has."""
    return np.asarray(stopped_over(caveats, keys) != "")


def caveats_by_group(caveats: tuple[Note, ...], keys: pd.DataFrame) -> RowNotes:
    """The caveats for each group in `keys`. That of an early stop takes its interval away."""
    unstopped, stopped = without(caveats, wording.STOPPED_EARLY), stopped_groups(caveats, keys)
    return RowNotes.of(caveats if each else unstopped for each in stopped.tolist())


def allowing_for_stop(notes: Iterable[Note]) -> tuple[Note, ...]:
    """The notes of a row whose interval holds after an early stop."""
    stop = wording.STOPPED_EARLY.code
    return tuple(wording.ALLOWS_FOR_STOP if note.code == stop else note for note in notes)
