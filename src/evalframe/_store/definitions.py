"""Targets, metrics and cases as a store keeps them: each once, under a hash of its JSON."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from evalframe._core import Case, Turn
from evalframe._core.case import own_column_names
from evalframe._core.plain import plain
from evalframe._store.rows import MetricInfo, ModelInfo, to_json
from evalframe._store.values import Encoder, decode, is_approximate


class Definition(NamedTuple):
    """A row of the table `definitions`."""

    id: int
    kind: str
    body: str


def define(kind: str, body: Any) -> Definition:
    text = to_json(body)
    hashed = hashlib.sha256(f"{kind} {text}".encode()).digest()
    return Definition(int.from_bytes(hashed[:8]) >> 1, kind, text)


def define_info(info: ModelInfo | MetricInfo) -> Definition:
    """Its files have a table of their own, since a run finds them as it goes."""
    body = {each.name: getattr(info, each.name) for each in fields(info) if each.name != "files"}
    return define("model" if isinstance(info, ModelInfo) else "metric", body)


def known_fields(kind: type[ModelInfo | MetricInfo], body: dict[str, Any]) -> dict[str, Any]:
    """Without the fields that a later release may add within this format."""
    return {f.name: body[f.name] for f in fields(kind) if f.name in body and f.name != "files"}


class CaseList:
    """The cases of a run, in order, as definitions."""

    def __init__(self, cases: Mapping[str, Case]) -> None:
        encoder = Encoder()
        each = [define("case", pack_case(case, encoder)) for case in cases.values()]
        self.ids = list(cases)
        self.versions = [definition.id for definition in each]
        self.columns = own_column_names(cases.values())
        self.of_ids = define("names", self.ids)
        self.of_versions = define("versions", self.versions)
        self.definitions = [self.of_ids, self.of_versions, *each]


def pack_case(case: Case, encoder: Encoder) -> dict[str, Any]:
    encode, stored = encoder.encode, case.approximate
    return {
        "id": case.id,
        "turns": [
            {"content": plain(turn.content), "expected": encode(turn.expected), "reset": turn.reset}
            for turn in case.turns
        ],
        "expected": stored.get("expected") or encode(case.expected),
        "context": plain(case.context),
        "expected_tools": case.expected_tools and encode(list(case.expected_tools)),
        "history": plain(case.history),
        "columns": {str(n): stored.get(n) or encode(v) for n, v in case.columns.items()},
    }


def unpack_case(body: dict[str, Any]) -> Case:
    columns = body.get("columns", {})
    encoded = {**columns, "expected": body.get("expected")}
    return Case(
        body["id"],
        tuple(
            Turn(turn["content"], decode(turn.get("expected")), turn.get("reset", False))
            for turn in body["turns"]
        ),
        decode(body.get("expected")),
        body.get("context"),
        decode(body.get("expected_tools")),
        tuple(body["history"]),
        {name: decode(value) for name, value in columns.items()},
        {name: value for name, value in encoded.items() if is_approximate(value)},
    )
