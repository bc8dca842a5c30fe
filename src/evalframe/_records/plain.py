"""Any value as JSON, for storing and hashing. Nothing is ever pickled."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping, Set
from datetime import date, time
from enum import Enum
from typing import Any


def plain(value: Any) -> Any:
    """The nearest JSON value. An object with no such form becomes its text."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, type):
        schema = getattr(value, "model_json_schema", None)
        return schema() if schema else value.__qualname__
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    for method in ("tolist", "model_dump"):  # NumPy, pydantic
        if hasattr(value, method):
            return plain(getattr(value, method)())
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def digest(value: Any) -> str:
    """A short hash of a value's JSON form. Stores hold these, so it must never change."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def unshared(value: Any) -> Any:
    """A copy of nested lists and dicts, to hand to code that might change them in place."""
    if type(value) is dict:
        return {key: unshared(item) for key, item in value.items()}
    if type(value) is list:
        return [unshared(item) for item in value]
    return value
