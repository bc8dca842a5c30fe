"""A column as numbers, labels or categories, as people and programs really write them."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from math import inf, isfinite, nan
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from evalframe._analysis.arguments import Scale, column
from evalframe._analysis.keys import spelled
from evalframe._core.passfail import WORDS, WORDS_AND_ABBREVIATIONS
from evalframe._stats.cases import Codes, Floats, Mask

_BLANKS = ("", "na", "n/a", "nan", "<na>")  # among ratings and labels
# Numbers that name or order rows, and so have no mean.
_LABEL = re.compile(
    r"(.*[ _.])?(id|idx|index|seed|timestamp|at)|unnamed: \d+|level_\d+|attempts|temperature"
    r"|(judge_)?rep(etition|eat|licate)?|run|trial|epoch|turn|span|request|fold|round"
    r"|iteration|simulation|version|reused|model|case|query|expected|response|error(_code)?|status(_code)?",
    re.IGNORECASE,
)


# Durations in nanoseconds and sizes in bytes can be as large as a Unix time.
_LARGE_AMOUNT = re.compile(r"duration|latency|elapsed|bytes|size|memory|flop|param", re.IGNORECASE)
_UNIX_TIMES = 1e9, 2.2e9  # the years 2001 to 2039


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
    if not isinstance(value, str):
        return float(value)
    word = value.strip().casefold()
    return float(WORDS.get(word, value)) if word else nan


def measured_columns(frame: pd.DataFrame, keys: Collection[Any]) -> list[Any]:
    """The columns of a plain frame that hold measurements.

    Words such as yes and no often describe a case, so they count only in ``passed``, or for want
    of another score.
    """
    taken = {str(key).casefold() for key in keys}
    candidates = {
        name: column(frame, name, "value")
        for name in dict.fromkeys(frame.columns)
        if str(name).casefold() not in taken and not _LABEL.fullmatch(str(name))
    }
    numeric = [name for name, cells in candidates.items() if is_numeric(cells)]
    numeric = [name for name in numeric if not holds_unix_times(candidates[name])]
    has_score = not all(is_resource(candidates[name]) for name in numeric)
    worded = [spelled(frame, "passed")] if has_score else list(candidates)
    return [
        name
        for name, cells in candidates.items()
        if name in numeric or (name in worded and _is_verdicts(cells))
    ]


def holds_unix_times(values: "pd.Series[Any]") -> bool:
    """Whether numbers are moments since 1970, in seconds or in a finer unit. 0 stands for none."""
    if values.dtype.kind not in "iuf" or _LARGE_AMOUNT.search(str(values.name)):
        return False
    first, last = _UNIX_TIMES
    if not (values >= first).any():
        return False
    stated = values[values > 0]
    low, high = stated.min(), stated.max()
    return any(first * unit <= low and high <= last * unit for unit in (1, 1e3, 1e6, 1e9))


def _is_verdicts(values: "pd.Series[Any]") -> bool:
    """Whether a column holds words for pass and fail, and nothing else."""

    def words(cells: "pd.Series[Any]") -> set[str]:
        return {str(cell).strip().casefold() for cell in cells.dropna().tolist()} - {""}

    # The first rows spare most columns of text a full reading.
    if not words(values.iloc[:20]) <= WORDS.keys():
        return False
    return bool(found := words(values)) and found <= WORDS.keys()


def is_numeric(values: "pd.Series[Any]") -> bool:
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


def cut_short_and_failed(frame: pd.DataFrame, name: Any) -> tuple[Mask, Mask]:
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


def as_label(cell: Any) -> float:
    """1 for a pass, 0 for a fail and NaN for a blank.

    Examples
    --------
    >>> [as_label(cell) for cell in (" Yes", "FALSE", 1, None)]
    [1.0, 0.0, 1.0, nan]
    """
    word = "" if cell is None else str(cell).strip().casefold()
    if word in _BLANKS:
        return nan
    if word in WORDS_AND_ABBREVIATIONS:
        return float(WORDS_AND_ABBREVIATIONS[word])
    if _number_or_nan(word) in (0, 1):
        return float(word)
    raise ValueError(
        f"a label is pass or fail (or yes/no, true/false, 1/0) or left empty, got {cell!r:.80}."
    )


def as_grade(cell: Any) -> float:
    """The number in a cell, also with a decimal comma, and NaN for anything else."""
    return _number_or_nan(str(cell).replace(",", "."))


def grades_of(values: "pd.Series[Any]") -> Floats:
    """The numbers in a column of labels, with NaN for blanks and for words."""
    if values.dtype.kind in "iuf":
        return values.to_numpy(dtype=float, na_value=nan)
    codes, distinct = pd.factorize(values.astype(str))
    return np.array([*map(as_grade, distinct), nan])[codes]


def labels_of(values: "pd.Series[Any]") -> Floats:
    """A column of labels as 1, 0 and NaN."""
    try:
        codes, distinct = pd.factorize(values)
        return np.array([*map(as_label, distinct), nan])[codes]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`label` is {values.name!r}, and {error} Cut ratings into pass and fail first, as in "
            f"data[{values.name!r}].ge(4).where(data[{values.name!r}].notna())."
        ) from None


@dataclass(frozen=True)
class Categories:
    """The distinct ratings in a column."""

    codes: Codes  # for each row; -1 where there is no rating
    names: list[Any]  # in their order, if they have one
    values: Floats  # ascending: the ratings themselves if they are numbers, or else positions
    kind: str  # "boolean", "number", "ordered" or "text"


def categories_of(ratings: "pd.Series[Any]") -> Categories:
    """Tell a column's ratings apart, but not by spelling: "Pass " is "pass", and "4" is 4.0."""
    if ratings.dtype.kind in "iuf":
        numbers = ratings.to_numpy(dtype=float, na_value=nan)
        codes, distinct = pd.factorize(np.where(np.isfinite(numbers), numbers, nan), sort=True)
        # The order of a sum must not make two categories of one score.
        apart = np.diff(distinct, prepend=-np.inf) > 1e-14 * np.abs(distinct)
        values = np.asarray(distinct[apart], dtype=float)
        return Categories(np.r_[apart.cumsum() - 1, -1][codes], values.tolist(), values, "number")
    if isinstance(ratings.dtype, pd.CategoricalDtype):
        order = ratings.dtype.categories
        if ratings.dtype.ordered and order.dtype.kind not in "biuf":
            ranks = np.asarray(ratings.cat.codes, dtype=np.intp)
            return Categories(ranks, order.tolist(), np.arange(len(order), dtype=float), "ordered")
    try:
        codes, cells = pd.factorize(ratings)
    except TypeError as error:
        raise TypeError(
            f"`value` is {ratings.name!r}, and a rating is one number, boolean or word ({error})."
        ) from None
    words = [str(cell).strip().casefold() for cell in cells]
    said = {word for word in words if word not in _BLANKS}
    meaning: dict[str, Any]
    if all(isfinite(_number_or_nan(word)) for word in said):
        kind, meaning = "number", {word: float(word) for word in said}
    elif said <= WORDS_AND_ABBREVIATIONS.keys():
        kind, meaning = "boolean", {word: WORDS_AND_ABBREVIATIONS[word] for word in said}
    else:
        # "N/A" may be a judge's answer among other words.
        kind, meaning = "text", {word: word for word in words if word}
    names = sorted(set(meaning.values()))
    position = {name: at for at, name in enumerate(names)}
    codes = np.array([*(position.get(meaning.get(word), -1) for word in words), -1])[codes]
    if kind != "text":
        return Categories(codes, names, np.array(names, dtype=float), kind)
    spelling = dict(sorted(zip(words, (str(cell).strip() for cell in cells), strict=True)))
    return Categories(codes, [spelling[n] for n in names], np.arange(len(names), dtype=float), kind)


def _number_or_nan(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return nan
