"""Parsing and checking a store's JSON, since a file may be damaged or made by someone else.

Each `parse_` function raises one of `MALFORMED`. What users and models may fill freely is not
checked.

The schemas are written for pydantic-core. Importing pydantic's models would add more than a tenth
to the time that it takes to open a small store.
"""

import json
from collections.abc import Callable
from datetime import datetime
from fractions import Fraction
from typing import Any

from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from evalframe._core import Decision, limits
from evalframe._core.plain import too_deep

MALFORMED = (ValueError, TypeError, LookupError, RecursionError, OverflowError)


def _record(
    required: dict[str, CoreSchema] | None = None, optional: dict[str, CoreSchema] | None = None
) -> CoreSchema:
    """A JSON object, which may have further fields."""
    fields = {name: core.typed_dict_field(each) for name, each in (required or {}).items()}
    for name, each in (optional or {}).items():
        fields[name] = core.typed_dict_field(each, required=False)
    return core.typed_dict_schema(fields, strict=True)


def _list(items: CoreSchema, **lengths: Any) -> CoreSchema:
    return core.list_schema(items, strict=True, fail_fast=True, **lengths)


def _by_name(values: CoreSchema) -> CoreSchema:
    return core.dict_schema(values_schema=values, strict=True)


def _either(expected: str, *choices: CoreSchema) -> CoreSchema:
    return core.union_schema(
        list(choices), custom_error_type="kind", custom_error_message=f"Input should be {expected}"
    )


def _validator(schema: CoreSchema) -> SchemaValidator:
    return SchemaValidator(schema, core.CoreConfig(hide_input_in_errors=True))


def _check_text_part(part: dict[str, Any]) -> None:
    if part.get("type") == "text" and not isinstance(part.get("text"), str):
        raise ValueError("a part of type text has no text")


_or_null = core.nullable_schema
_after = core.no_info_after_validator_function

_ANY = core.any_schema()
_BOOL = core.bool_schema(strict=True)
_TEXT = core.str_schema(strict=True)
_NAMES = _list(_TEXT)
_OBJECT = core.is_instance_schema(dict)
# By instance, since a user's True may have been stored where a number belongs.
_WHOLE = core.is_instance_schema(int)
_NUMBER = core.is_instance_schema((int, float), cls_repr="int or float")
_COUNT = core.chain_schema([_NUMBER, core.int_schema(gt=-(2**63), lt=2**63)])  # 3.0 is one too
# A threshold, or an end of a scale. One that was a `Fraction` is stored as its text.
_FRACTION = core.str_schema(pattern=r"^-?\d{1,99}(/[1-9]\d{0,99})?$", strict=True)
_BOUND = _either("a number", _NUMBER, _after(lambda text: float(Fraction(text)), _FRACTION))

_CONTENT = _either("text or a list of parts", _TEXT, _list(_after(_check_text_part, _OBJECT)))
_MESSAGE = _record({"role": _TEXT}, optional={"turn": _or_null(_WHOLE)})
_SPAN = _record(
    {"kind": _TEXT, "name": _ANY},
    optional={
        "parent": _or_null(core.chain_schema([_WHOLE, _COUNT])),
        "turn": core.chain_schema([_WHOLE, _COUNT]),
        "start_s": _or_null(_NUMBER),
        "end_s": _or_null(_NUMBER),
        "cost_usd": _or_null(_NUMBER),
        "input_tokens": _or_null(_COUNT),
        "output_tokens": _or_null(_COUNT),
        "cached_tokens": _or_null(_NUMBER),
        "cache_write_tokens": _or_null(_COUNT),
        "long_cache_write_tokens": _or_null(_COUNT),
        "reasoning_tokens": _or_null(_COUNT),
        "billed_tools": _or_null(core.dict_schema(_TEXT, _COUNT)),
        "service_tier": _or_null(_TEXT),
        "origin": _or_null(_TEXT),
        "turns_lost": _or_null(_COUNT),
        "stream_s": _or_null(_NUMBER),
        "tokens_per_second": _or_null(_NUMBER),
        "max_gap_s": _or_null(_NUMBER),
    },
)
_PART = _record(
    optional={
        "score": _or_null(_NUMBER),
        "passed": _or_null(_BOOL),
        "status": _TEXT,
        "reason": _or_null(_TEXT),
        "cost_usd": _or_null(_NUMBER),
        "turn": _or_null(_WHOLE),
        "executor": _or_null(_TEXT),
        "judge": _or_null(_TEXT),
        "judge_repetition": _or_null(_WHOLE),
        "key": _or_null(_TEXT),
        "answer": _or_null(_TEXT),
        "ambiguous": _or_null(_BOOL),
        "inconclusive": _BOOL,
    }
)
_DECISION = _record(
    {
        "value": _ANY,
        "verdict": _ANY,
        "at_least": _or_null(_NUMBER),
        "models": _NAMES,
        "over": _ANY,
        "confidence_level": _ANY,
        "n_observations": _WHOLE,
    }
)

_ID = core.int_schema(ge=-(2**63), lt=2**63, strict=True)
_STANDING = _record(
    {
        "verdict": core.literal_schema(["best", "undecided", "dropped"]),
        "n_observations": _ID,
        "means": _list(_list(_NUMBER, min_length=2, max_length=2)),
    }
)
_RACE = _record(
    {
        "value": _TEXT,
        "ending": core.literal_schema(["won", "tied", "unknown", "unfinished"]),
        "standings": _by_name(_STANDING),
        **dict.fromkeys(["tolerance", "confidence_level"], _NUMBER),
        **dict.fromkeys(["n_models", "n_cases", "n_trials", "n_planned"], _ID),
    }
)
_RANGES = _list(_list(_ID, min_length=2, max_length=2))
_VERSIONED = {
    "files_digest": _TEXT,
    "kept": _NAMES,
    "format_1": _BOOL,
    "parts": _by_name(core.tuple_schema([_TEXT, _or_null(_TEXT)])),
}

_MODEL = _validator(
    _record(
        {"description": _OBJECT, "needs": _NAMES},
        optional={
            "identity": _TEXT,
            "seed": _or_null(_WHOLE),
            "drawn_as": _or_null(_TEXT),
            "factors": _OBJECT,
            **_VERSIONED,
        },
    )
)
_CASE = _validator(
    _record(
        {
            "id": _TEXT,
            "turns": _list(_record({"content": _CONTENT}), min_length=1),
            "history": _list(_MESSAGE),
        },
        optional={
            "columns": _OBJECT,
            "context": _or_null(_either("text or a list", _TEXT, _list(_ANY))),
            "expected_tools": _or_null(_list(_record({"name": _TEXT, "arguments": _ANY}))),
        },
    )
)
_METRIC = _validator(
    _record(
        {"identity": _TEXT, "needs": _NAMES, "requires": _NAMES},
        optional={
            "threshold": _or_null(_BOUND),
            "scale": _or_null(_list(_BOUND, min_length=2, max_length=2)),
            "kind": _or_null(_TEXT),
            "on_error": _TEXT,
            "judges": _or_null(_by_name(_OBJECT)),
            "unit": _or_null(_TEXT),
            "suite": _or_null(_TEXT),
            "texts": _or_null(_TEXT),
            "audits_user": _BOOL,
            "question": _or_null(_record({"text": _TEXT, "uses": _NAMES, "rated": _BOOL})),
            **_VERSIONED,
        },
    )
)
_RUN = _validator(
    _record(
        {"id": _WHOLE},
        optional={
            "started_at": _after(datetime.fromisoformat, _TEXT),
            "stopped": _or_null(core.literal_schema(["decided", "interrupt", "cost_cap", "fault"])),
            "decisions": _list(_DECISION),
            "race": _RACE,
            "skipped": core.dict_schema(values_schema=core.dict_schema(values_schema=_TEXT)),
            "versions": _OBJECT,
            "study": _record({"file": _OBJECT, "metrics": _NAMES}),
            "name": _TEXT,
            "resumes": _ID,
            "imported": _NAMES,
            "metrics": _NAMES,
            "changes": _list(core.tuple_schema([_or_null(_TEXT), _TEXT])),
            "counts": _by_name(_record({"new": _ID, "reused": _ID, "redone": _ID})),
            "unrun": _by_name(_by_name(_list(_ID))),
            "seed": _or_null(_WHOLE),
            "timeout": _or_null(_NUMBER),
            "cost_usd": _or_null(_NUMBER),
            "concurrency": _ID,
        },
    )
)
# The further fields of a run that called targets.
_REQUEST = _validator(_record({"models": _NAMES, "repetitions": _WHOLE, "stopped": _ANY}))
_CONTENTS = _validator(
    _record(
        {
            "models": _by_name(_ID),
            "metrics": _by_name(_ID),
            "cases": _ID,
            "versions": _ID,
            "columns": _NAMES,
            "sources": _list(_ID),
            "trials": _RANGES,
            "scores": _RANGES,
            "holds_own": _BOOL,
            "amends": _list(_ID),
            "judges": _by_name(_TEXT),
        }
    )
)
_LAYOUT = _validator(
    _record({"models": _NAMES, "cases": _ID, "metrics": _NAMES, "measurements": _NAMES})
)
_IDS = _validator(_list(_ID))
_TEXTS = _validator(_list(core.is_instance_schema(str)))
_FINITE = core.float_schema(strict=True, allow_inf_nan=False)
_LABEL = _validator(
    _record(
        optional={
            "passed": _BOOL,
            "grade": _FINITE,
            "scale": _list(_FINITE, min_length=2, max_length=2),
            "removed": _BOOL,
            "draw": _TEXT,
            "labeller": _TEXT,
            "labelled_at": _after(datetime.fromisoformat, _TEXT),
            "question": _TEXT,
        },
    )
)
_WORLD = {
    "state_changes": _list(_record({"path": _list(_ANY)})),
    "state_error": _TEXT,
    "user_instructions": _TEXT,
}
_DETAIL = _validator(
    _record(
        {"conversation": _list(_MESSAGE)},
        optional={"spans": _list(_SPAN), "turns": _list(_OBJECT), "columns": _OBJECT, **_WORLD},
    )
)
_PARTS = _validator(_list(_PART))


def parse_model(text: str) -> dict[str, Any]:
    body: dict[str, Any] = _load_shallow(text)
    _MODEL.validate_python(body)
    return body


def parse_case(text: str) -> dict[str, Any]:
    body: dict[str, Any] = _load_shallow(text)
    _CASE.validate_python(body)
    return body


def parse_metric(text: str) -> dict[str, Any]:
    body: dict[str, Any] = _load_shallow(text)
    body.update(_METRIC.validate_python(body))  # with numbers in place of fractions
    return body


def parse_run(text: str, names: Callable[[int], list[str]] | None = None) -> dict[str, Any]:
    """`names` gives the list of cases for which the record has an id, as it has since format 2."""
    body: dict[str, Any] = _load_shallow(text)
    _RUN.validate_python(body)
    for decision in body.get("decisions", ()):
        Decision(**decision)  # which takes no further field
    if body.keys() & {"models", "cases", "study"}:
        if names is None:
            _TEXTS.validate_python(body["cases"])
        else:
            body["cases"] = names(body["cases"])
        _REQUEST.validate_python(body)
        total = max(len(body["models"]) * len(body["cases"]), 1) * body["repetitions"]
        if not 0 < total <= limits.MAX_TRIALS:
            raise ValueError(f"a run claims {total:,} trials, of at most {limits.MAX_TRIALS:,}")
    return body


def parse_contents(text: str) -> dict[str, Any]:
    body: dict[str, Any] = _CONTENTS.validate_python(json.loads(text))
    return body


def parse_layout(text: str) -> dict[str, Any]:
    body: dict[str, Any] = _LAYOUT.validate_python(json.loads(text))
    return body


def parse_names(text: str) -> list[str]:
    body: list[str] = _TEXTS.validate_python(json.loads(text))
    return body


def parse_ids(text: str) -> list[int]:
    body: list[int] = _IDS.validate_python(json.loads(text))
    return body


def parse_object(text: str) -> dict[str, Any]:
    body = _load_shallow(text)
    if not isinstance(body, dict):
        raise ValueError("a record is no JSON object")
    return body


def parse_label(text: str) -> dict[str, Any]:
    body: dict[str, Any] = _load_shallow(text)
    _LABEL.validate_python(body)
    if "grade" in body or "scale" in body:
        low, high = body["scale"]
        if not low <= body["grade"] <= high or low == high:
            raise ValueError("a label's grade is off its scale")
    elif "passed" not in body and "removed" not in body:
        raise ValueError("a label has no answer")
    return body


def parse_detail(text: str) -> dict[str, Any]:
    body: dict[str, Any] = json.loads(text)
    _DETAIL.validate_python(body)
    return body


def parse_parts(text: str) -> list[dict[str, Any]]:
    body: list[dict[str, Any]] = json.loads(text)
    _PARTS.validate_python(body)
    return body


def _load_shallow(text: str) -> Any:
    """Parse JSON that is later hashed and copied by functions that recurse."""
    body = json.loads(text)
    brackets = text.count("[") + text.count("{")  # far quicker than the walk that it may spare
    if brackets > limits.MAX_STORED_DEPTH and too_deep(body, limits.MAX_STORED_DEPTH):
        raise ValueError(f"its JSON is nested more than {limits.MAX_STORED_DEPTH} deep")
    return body


def describe_damage(error: BaseException) -> str:
    """One of `MALFORMED`, in a few words."""
    if isinstance(error, RecursionError):
        return "its JSON is nested too deeply"
    if isinstance(error, json.JSONDecodeError):
        return "it holds invalid JSON"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "a record"
        words = f"{field}: {first['msg']}"
    elif isinstance(error, LookupError):
        words = f"unexpected or missing: {error}"
    else:
        words = str(error)
    return ascii(words[:200])[1:-1]
