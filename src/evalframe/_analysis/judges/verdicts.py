"""Ratings and labels, as people and programs really write them."""

from dataclasses import dataclass
from math import isfinite, nan
from typing import Any

import numpy as np
import pandas as pd

from evalframe._stats.cases import Codes, Floats

# Columns that `Results._rows` and `Results._ratings` add for a metric that has labels.
LABEL = "_label"  # 1 or 0; in `_rows`, only if it came from a random draw
PASSED_OVER = "_passed_over"  # a draw reached this trial, and it has no label from one
CRASHED = "_crashed"  # no reply, so its score is no judge's
VOTE = "_vote"  # the metric's value for the trial
VOTE_PASSED = "_vote_passed"

# A spreadsheet saves TRUE and FALSE in its own language.
_PASS = "1 1.0 1,0 true t yes y pass passed p correct wahr vrai verdadero verdadeiro vero waar"
_FAIL = "0 0.0 0,0 false f no n fail failed incorrect falsch faux falso onwaar"
_WORDS = dict.fromkeys(_PASS.split(), 1.0) | dict.fromkeys(_FAIL.split(), 0.0)
_BLANKS = ("", "na", "n/a", "nan", "<na>")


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
    if word in _WORDS:
        return _WORDS[word]
    if _number(word) in (0, 1):
        return float(word)
    raise ValueError(
        f"a label is pass or fail (or yes/no, true/false, 1/0) or left empty, got {cell!r:.80}."
    )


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
    if all(isfinite(_number(word)) for word in said):
        kind, meaning = "number", {word: float(word) for word in said}
    elif said <= _WORDS.keys():
        kind, meaning = "boolean", {word: bool(_WORDS[word]) for word in said}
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


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return nan
