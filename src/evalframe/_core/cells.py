"""The plain values that the cells of a table stand for, and column names as people type them."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from evalframe._core import limits

TOO_DEEP = f"values are nested more than {limits.MAX_DEPTH} deep, which is the limit."

_STRING = re.compile(r"""'(?:[^'\\\n]++|\\.)*+'?|"(?:[^"\\\n]++|\\.)*+"?""")
_LITERAL = re.compile(r"(?:[][{}(),:.\s\de+-]++|True|False|None)*+")
_UNKNOWN = ("", "na", "n/a", "nan", "#n/a", "<na>", "none", "null", "-")


def folded(name: str) -> str:
    """A name without its letter case and punctuation: ``Ground Truth`` is ``ground_truth``."""
    return re.sub(r"[\W_]+", "", name.casefold()) if not name.startswith("__") else name


def clean(value: Any, depth: int = 0) -> Any:
    """A copy in Python's own types, with None for every kind of missing value."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if depth > limits.MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Series([value]).iloc[0]  # `item` would give a count of nanoseconds
    elif isinstance(value, np.floating):
        value = float(str(value))  # `item` would turn a 32-bit 0.1 into 0.10000000149
    elif isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: clean(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list) or kind is tuple:
        return [clean(item, depth + 1) for item in value]
    if value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value):
        return None
    return value


def without_padding(value: Any, depth: int = 0) -> Any:
    """Parquet and Polars give each object in a column the keys of all, with nulls to fill up."""
    if not isinstance(value, dict | list):
        return value
    if depth > limits.MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, list):
        return [without_padding(item, depth + 1) for item in value]
    return {k: without_padding(item, depth + 1) for k, item in value.items() if item is not None}


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_unknown(value: Any) -> bool:
    """Whether a cell that should hold a number or a status says that there is none."""
    return value is None or (isinstance(value, str) and value.strip().casefold() in _UNKNOWN)


def cell_text(value: Any) -> str:
    """A scalar as the user wrote it. A frame with gaps holds 7 as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def json_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def unpacked(value: Any) -> Any:
    """The list or mapping that a cell spells, in JSON or as pandas saves one; else the cell."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("[", "{"):
        return value
    try:
        return clean(json.loads(value))
    except (ValueError, RecursionError):
        pass
    # Python's parser takes hundreds of bytes for each item.
    if (
        len(value) > limits.MAX_LITERAL_CHARS
        and len(rest := _STRING.sub("0", value)) > limits.MAX_LITERAL_CHARS
    ):
        if not _LITERAL.fullmatch(rest):
            return value
        raise ValueError(
            f"a cell in Python's notation is past the limit of {limits.MAX_LITERAL_CHARS:,} "
            "characters outside its strings. Write it as JSON."
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes, in text that is no list
            found = ast.literal_eval(value.strip())
        return clean(found) if isinstance(found, list | dict) else value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def shown(value: Any) -> str:
    """A value for an error message, cut short."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
