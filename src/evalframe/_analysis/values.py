"""A column as numbers, and what is known about those numbers."""

import re
from collections.abc import Callable, Collection
from math import inf
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from evalframe._analysis.arguments import Scale, column
from evalframe._analysis.keys import spelled
from evalframe._stats.cases import Floats, Mask

_WORDS = {
    **dict.fromkeys(("true", "yes", "pass", "passed"), 1.0),
    **dict.fromkeys(("false", "no", "fail", "failed"), 0.0),
    "": np.nan,
}
# Numbers that name or order rows, and so have no mean.
_LABEL = re.compile(
    r"(.*[ _.])?(id|idx|index|seed|timestamp|at)|unnamed: \d+|level_\d+|attempts|temperature"
    r"|(judge_)?rep(etition|eat|licate)?|run|trial|epoch|turn|span|request|fold|round"
    r"|iteration|simulation|model|case|query|expected|response|error(_code)?|status(_code)?",
    re.IGNORECASE,
)


def numbers(values: "pd.Series[Any]") -> Floats:
    """A column as floats, with NaN for missing. True is 1, and a duration is in seconds."""
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    if values.dtype.kind in "biuf":
        return values.to_numpy(dtype=float, na_value=np.nan)
    try:
        codes, distinct = pd.factorize(values)
        return np.array([*map(_number, distinct), np.nan])[codes]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`value` is {values.name!r}, a column that holds more than numbers and booleans "
            f"({str(error)[:120]}). Name another column, or map its values to numbers first."
        ) from None


def _number(value: Any) -> float:
    if isinstance(value, str) and (word := value.strip().casefold()) in _WORDS:
        return _WORDS[word]
    return float(value)


def measured_columns(frame: pd.DataFrame, keys: Collection[Any]) -> list[Any]:
    """The columns of a plain frame that hold measurements."""
    taken = {str(key).casefold() for key in keys}
    return [
        name
        for name in dict.fromkeys(frame.columns)
        if str(name).casefold() not in taken
        and not _LABEL.fullmatch(str(name))
        and _is_numeric(column(frame, name, "value"))
    ]


def _is_numeric(values: "pd.Series[Any]") -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.dtype.categories.to_series()
        return types.infer_dtype(values) == "boolean"  # other categories are mostly labels
    # Booleans with gaps come back from a CSV file as objects.
    inferred = ("boolean", "integer", "floating", "mixed-integer-float", "decimal")
    return values.dtype.kind in "biufm" or types.infer_dtype(values) in inferred


def is_resource(values: "pd.Series[Any]") -> bool:
    """Whether the name or type says that this is time, money or tokens."""
    name = str(values.name).casefold()
    bare = name in ("latency", "ttft", "duration", "cost", "tokens")
    return bare or name.endswith(("_s", "_ms", "_usd", "_tokens")) or values.dtype.kind == "m"


def is_spent(values: "pd.Series[Any]") -> bool:
    """Whether less is better: a resource, but not a speed such as `tokens_per_s`."""
    return is_resource(values) and not str(values.name).casefold().endswith(("_per_s", "_per_usd"))


def infer_scale(values: Floats, *, resource: bool) -> Scale:
    """The widest of [0, 1], [0, inf) and all numbers that the values call for."""
    if (values < 0).any():
        return -inf, inf
    return (0.0, inf) if resource or (values > 1).any() else (0.0, 1.0)


def outcomes(frame: pd.DataFrame, name: Any) -> tuple[Mask, Mask]:
    """The rows where a time is only a lower limit, and those where it is no answer's time."""
    name = str(name).casefold()
    is_time = "latency" in name or name.endswith(("_s", "_ms"))
    if not is_time:
        return np.zeros(len(frame), dtype=bool), np.zeros(len(frame), dtype=bool)
    has_status = status_test(frame)
    # A first token that came before the timeout was timed exactly, and a speed is no duration.
    cut_short = "ttft" not in name and not name.endswith("_per_s")
    return has_status("timeout") & cut_short, has_status("error", "unavailable")


def status_test(frame: pd.DataFrame, absent: str = "ok") -> Callable[..., Mask]:
    """A function that finds the rows with any of some statuses, however they are spelt.

    An empty cell counts as `absent`, and a frame with no such column is "ok" throughout.
    """
    codes, words = np.zeros(len(frame), dtype=np.intp), ["ok"]
    if (name := spelled(frame, "status")) is not None:
        codes, distinct = pd.factorize(column(frame, name, "status"))
        words = [*(str(each).strip().casefold() for each in distinct), absent]
    return lambda *statuses: np.isin(words, statuses)[codes]
