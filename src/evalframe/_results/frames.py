"""The frames of scores and spans, and the columns that all frames are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evalframe._core import Part
from evalframe._core.text import well_formed
from evalframe._results.outcomes import FAILED, Outcome
from evalframe._store.rows import TrialRow, detail_of, unpack_parts
from evalframe._store.study import Study

_KEY = {"model": "str", "case": "str", "repetition": "int64"}
_USAGE = {"input_tokens": "Int64", "output_tokens": "Int64", "cost_usd": "float64"}
_SCORES = {
    **_KEY,
    "metric": "str",
    "turn": "Int64",
    "executor": "str",
    "judge": "str",
    "judge_repetition": "Int64",
    "score": "float64",
    "passed": "boolean",
    "status": "str",
    "reason": "str",
    "cost_usd": "float64",
    "answer": "str",
}
_SPANS = {
    **_KEY,
    "span": "int64",
    "parent": "Int64",
    "turn": "Int64",
    "kind": "str",
    "name": "str",
    "start_s": "float64",
    "end_s": "float64",
    "arguments": "object",
    "result": "object",
    "error": "str",
    **_USAGE,
}


def unrun_row(key: tuple[str, str, int]) -> TrialRow:
    """A trial that has not run, and so has nothing but its key."""
    return TrialRow(-1, 0, *key, None)  # type: ignore[arg-type]


def scores_frame(
    study: Study, rows: Sequence[TrialRow], found: dict[str, list[Outcome]]
) -> pd.DataFrame:
    def parts(at: int, row: TrialRow, name: str) -> list[Part]:
        if score := study.scores[name].get(row.id):
            return unpack_parts(score)
        if row.status not in FAILED:
            return []
        value, passed, status = found[name][at]
        part = Part(score=value, passed=passed, reason=f"The trial ended in: {row.status}.")
        return [replace(part, status=status)]  # type: ignore[arg-type]

    fields = list(_SCORES)[4:]
    records = (
        (row.model, row.case, row.repetition, name, *(getattr(part, field) for field in fields))
        for at, row in enumerate(rows)
        for name in study.metrics
        for part in parts(at, row, name)
    )
    return frame_of_records(records, _SCORES)


def spans_frame(rows: Sequence[TrialRow]) -> pd.DataFrame:
    fields = list(_SPANS)[4:]
    records = (
        (row.model, row.case, row.repetition, at, *map(span.get, fields))
        for row in rows
        for at, span in enumerate(detail_of(row).get("spans", ()))
    )
    return frame_of_records(records, _SPANS)


def served(rows: Sequence[TrialRow]) -> dict[str, list[str]]:
    """The names under which each model's calls were answered."""
    found: dict[str, dict[str, None]] = {}
    for row in rows:
        for span in detail_of(row).get("spans", ()):
            if span["kind"] == "model" and span["name"] is not None:
                found.setdefault(row.model, {})[str(span["name"])] = None
    return {model: list(names) for model, names in found.items()}


def frame_of_records(records: Iterable[tuple[Any, ...]], dtypes: dict[str, str]) -> pd.DataFrame:
    columns = dict(zip(dtypes, zip(*records, strict=True), strict=False))
    return pd.DataFrame({n: column(columns.get(n, ()), dtype) for n, dtype in dtypes.items()})


def column(values: Any, dtype: str) -> "pd.Series[Any]":
    """From a sequence with None, or an array of floats with NaN, for what is missing."""
    if dtype == "datetime":
        seconds = np.asarray(values, float)  # a log may give a number that is no time at all
        micro = np.where(np.abs(seconds) < 9e12, np.round(seconds * 1e6), np.iinfo(np.int64).min)
        moments = pd.DatetimeIndex(micro.astype(np.int64).view("datetime64[us]"), tz="UTC")
        return pd.Series(moments)
    if isinstance(values, np.ndarray) and dtype == "Int64":
        known = np.abs(values) < 2**63
        whole = np.where(known, values, 0).astype(np.int64)
        return pd.Series(pd.arrays.IntegerArray(whole, ~known), copy=False)
    if isinstance(values, np.ndarray):
        return pd.Series(values, dtype=dtype, copy=False)
    # Before pandas 3, "str" would turn None into the text "None".
    text = "str" if int(pd.__version__.partition(".")[0]) >= 3 else "object"
    return _series(list(values), text if dtype == "str" else dtype)


def inferred(values: list[Any]) -> "pd.Series[Any]":
    """A column of the user's. A gap must not turn whole numbers into floats."""
    kinds = set(map(type, values))
    if kinds == {int, type(None)} and all(abs(value or 0) < 2**63 for value in values):
        return column(values, "Int64")
    if kinds & {pd.DataFrame, pd.Series, np.ndarray}:  # which pandas would take apart
        return pd.Series(np.fromiter(values, object, len(values)), dtype=object)
    return _series(values, "boolean" if kinds == {bool, type(None)} else None)


def _series(values: list[Any], dtype: str | None) -> "pd.Series[Any]":
    try:
        return pd.Series(values, dtype=dtype)
    except UnicodeEncodeError:  # half of an emoji becomes "?", as it does in a reply
        mended = [well_formed(v) if type(v) is str else v for v in values]
        return pd.Series(mended, dtype=dtype)
