"""Checks of the arguments that the analysis functions share."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from evalframe._core import near_matches
from evalframe._core.errors import check_choice, whole_number

By = str | Sequence[str] | None
Over = Literal["cases", "repetitions"] | None
Kind = Literal["binary", "graded", "smooth"]
Missing = Literal["bound", "ignore"]
Scale = tuple[float, float]
Rng = int | np.random.Generator | None


def alpha_of(confidence_level: float) -> float:
    """The error rate that goes with a confidence level."""
    if not isinstance(confidence_level, Real) or not 0 < confidence_level < 1:
        raise ValueError(
            f"`confidence_level` must lie between 0 and 1, got {confidence_level!r}. "
            "Use 0.95 for 95%."
        )
    return 1 - float(confidence_level)


def check_over(over: Over) -> None:
    check_choice("over", over, ("cases", "repetitions", None))


def check_missing(missing: Missing) -> None:
    check_choice("missing", missing, get_args(Missing))


def check_scale(scale: Any) -> Scale:
    """`scale` as a pair of floats."""
    ends = listed(scale)
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not ends[0] < ends[1]:
        raise ValueError(
            f"`scale` must be the lowest and the highest possible value, got {scale!r}. "
            "Use (1, 5) for a five-point rating, or (0, math.inf) for a time or a count."
        )
    return float(ends[0]), float(ends[1])


def counts(argument: str, value: Any) -> list[int]:
    """One positive whole number or several, as a list."""
    return [whole_number(argument, item) for item in listed(value) or [value]]


def listed(value: Any) -> list[Any]:
    """One item, several or None, as a list."""
    if value is None:
        return []
    return list(value) if pd.api.types.is_list_like(value) else [value]


def column(frame: pd.DataFrame, name: Any, argument: str) -> "pd.Series[Any]":
    """The column that `argument` names. A level of the index counts as one."""
    if not isinstance(name, Hashable):
        raise TypeError(f"`{argument}` must be the name of one column, got {name!r}.")
    if name in frame.columns:
        found = frame[name]
        if isinstance(found, pd.DataFrame):
            raise ValueError(
                f"`{argument}` is {name!r}, and the data has {found.shape[1]} columns of that "
                "name. Rename or drop all but one."
            )
        return found
    if name is not None and name in frame.index.names:
        return frame.index.get_level_values(frame.index.names.index(name)).to_series()
    raise ValueError(
        f"`{argument}` is {name!r}, and the data has no such column. "
        f"{near_matches(name, frame.columns)}"
    )
