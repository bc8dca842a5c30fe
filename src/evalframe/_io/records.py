"""The base of the pydantic models that describe a log's JSON, and the types of their fields.

A model names only the fields that we read, since tools add others all the time.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from evalframe._core.cells import cell_text, clean, json_text, shown

T = TypeVar("T")

_LARGEST = 10**15  # no time, count or price is larger, and sums of these stay exact
_NEEDS = {
    **dict.fromkeys(("model_type", "dict_type"), "an object"),
    **dict.fromkeys(("float_type", "int_type"), "a number"),
    **dict.fromkeys(("greater_than_equal", "less_than"), "a number from 0 to 1e15"),
    "list_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
}
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


class Record(BaseModel):
    """An object in a log. A field that is null counts as absent, and no type is converted."""

    model_config = ConfigDict(
        strict=True,
        hide_input_in_errors=True,  # a log may hold a key
        defer_build=True,  # so that only the formats that are met cost time
        protected_namespaces=(),  # a field may well be named `model_usage`
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict) and None in data.values():
            return {name: value for name, value in data.items() if value is not None}
        return {} if data is None else data

    @classmethod
    def read(cls, data: Any) -> Self:
        """The record, or a ValueError that names the field. Call it inside `located`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise ValueError(
                f"{_fault(error.errors()[0])}. The log is damaged or was edited, so write it "
                "again with the tool that made it."
            ) from None


class CamelRecord(Record):
    """One whose keys are in camelCase, or as its fields are named."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


def _fault(error: ErrorDetails) -> str:
    path = ".".join(map(str, error["loc"]))
    subject = shown(path) if path else "it"
    if error["type"] == "missing":
        return f"{subject} is missing"
    if error["type"] == "value_error":  # from a validator of ours
        return f"{subject} {error['ctx']['error']}"
    if error["type"] not in _NEEDS:
        return f"{subject} can't be read ({error['msg']})"
    value = error["input"]
    got = shown(value) if isinstance(value, int | float | None) else _KINDS.get(type(value))
    return f"{subject} must be {_NEEDS[error['type']]}, got {got or type(value).__name__}"


@contextmanager
def located(location: str) -> Iterator[None]:
    """Put the file and the record in front of the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from None


def _unless_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _rounded(value: Any) -> Any:
    return round(value) if isinstance(value, float) and math.isfinite(value) else _unless_nan(value)


def _number_as_text(value: Any) -> Any:
    return cell_text(value) if type(value) in (int, float) else value


def _seconds(value: Any) -> float | None:
    if value == "":
        return None
    try:
        time = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise ValueError("must be a time, as in 2025-01-31T14:30:00") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _unless_empty(value: Any) -> Any:
    return None if value == {} else value


Json = dict[str, Any]
_IN_RANGE = Field(ge=0, lt=_LARGEST)

# These may be absent, and are then empty.
Object = Annotated[Json, Field(default_factory=dict)]
Items = Annotated[list[T], Field(default_factory=list)]
ByName = Annotated[dict[str, T], Field(default_factory=dict)]
Nested = Annotated[T, Field(default_factory=dict, validate_default=True)]  # a record

# These need the default None.
Amount = Annotated[Annotated[float, _IN_RANGE] | None, BeforeValidator(_unless_nan)]
Count = Annotated[Annotated[int, _IN_RANGE] | None, BeforeValidator(_rounded)]
Moment = Annotated[float | None, BeforeValidator(_seconds)]  # seconds since the epoch
IfFilled = Annotated[T | None, BeforeValidator(_unless_empty)]  # a record, unless it is {}

Identifier = Annotated[str, BeforeValidator(_number_as_text)]  # written as text or as a number


def finite(value: Any) -> float | None:
    """A field of any type as a score: a number or a truth value within a float's range."""
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else None


def spelt(value: Any) -> str | None:
    """A field of any type, such as an input or an output, as text."""
    return None if value is None else json_text(clean(value))
