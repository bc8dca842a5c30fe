"""Recognising one trial in two runs, so that it counts as evidence only once."""

import numpy as np
import pandas as pd

from evalframe._analysis.keys import group_numbers
from evalframe._stats.cases import Codes, Floats, Mask


def trial_codes(rows: pd.DataFrame, cell: Codes) -> Codes:
    """A code for each row, which two rows share if they may hold the same trial.

    `cell` stands for a row's model and case. A trial is known by its repetition and its times.
    Rows without a time are told apart by their `version` alone: see `is_repeat`.
    """
    names = ["repetition", "started_at", "latency_s"] if _is_timed(rows).any() else ["repetition"]
    parts = {name: rows[name].array for name in names if name in rows}
    if "version" in rows:
        parts["version"] = rows["version"].mask(_is_timed(rows)).array
    return group_numbers(pd.DataFrame({"cell": cell, **parts}))


def is_repeat(rows: pd.DataFrame, code_was_seen: Mask) -> Mask:
    """Whether each row repeats a trial. One without a time does only if it says it was reused."""
    return code_was_seen & (_is_timed(rows) | was_reused(rows))


def was_reused(rows: pd.DataFrame) -> Mask:
    if "reused" not in rows:
        return np.zeros(len(rows), dtype=bool)
    return rows["reused"].isin([True]).to_numpy(dtype=bool)


def differ(a: Floats, b: Floats) -> Mask:
    """Whether both values are known, and further apart than saving them as text would put them."""
    return np.asarray(~np.isclose(a, b) & ~np.isnan(a) & ~np.isnan(b))


def with_comparable_times(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with their times in one form, whether or not they have been through a text file."""
    if "started_at" not in rows:
        return rows
    started = pd.to_datetime(rows["started_at"], utc=True, errors="coerce", format="ISO8601")
    rows = rows.assign(started_at=started.dt.as_unit("us"))
    if "latency_s" in rows:
        rows = rows.assign(latency_s=pd.to_numeric(rows["latency_s"], errors="coerce").round(9))
    return rows


def _is_timed(rows: pd.DataFrame) -> Mask:
    if "started_at" not in rows:
        return np.zeros(len(rows), dtype=bool)
    return rows["started_at"].notna().to_numpy(dtype=bool)
