"""What a function returns: understood, or an error. No object is scored by a guess at its text."""

import dataclasses
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python

from evalframe._core import Call, Reply
from evalframe._core.fingerprint.origin import is_users_class
from evalframe._core.formatting import as_text
from evalframe._core.plain import plain
from evalframe._targets.adapters import Returned, adapters_in_use, find_agent
from evalframe._targets.protocols.base import broken_off
from evalframe._targets.protocols.usage import is_broken
from evalframe._targets.rejections import raise_stated_error
from evalframe._targets.tracing.capture import current_scope
from evalframe._targets.tracing.mapping import trace_of
from evalframe._targets.tracing.operations import Operation
from evalframe._targets.tracing.replies import json_of, read_reply

# Their objects are envelopes around an answer, so the JSON of one is not what the model said.
_SDKS = ("openai", "anthropic", "litellm", "groq", "mistralai", "ollama", "cohere", "together")
_LIBRARIES = (
    *(*_SDKS, "google", "agent_framework", "agents", "pydantic_ai", "langchain_core", "langgraph"),
    *("llama_index", "crewai", "autogen_agentchat", "haystack", "semantic_kernel", "strands"),
)
_SCALARS = (str, Number, Enum, date, time, timedelta, UUID, PurePath, type(None))


def read_returned(call: Call, result: Any) -> str:
    """The answer's text. All else that the result tells is noted on the call."""
    if isinstance(result, str):
        return result
    if isinstance(result, Reply):
        call.record(result)
        # A model's message that only calls tools has None for its content.
        return "" if result.text is None and result.tool_calls else answer_text(result.text)
    if (returned := _read_result(result)) is None:
        return answer_text(result)
    trace = trace_of(returned.operations)
    call.spans += trace.spans
    call.produced += trace.messages
    call.report.update(trace.report)
    if trace.replies and is_broken(reason := trace.replies[-1].finish_reason):
        raise broken_off(reason)
    return answer_text(returned.output)


def answer_text(output: Any) -> str:
    """Text as it is, and plain data or a pydantic model as JSON."""
    if isinstance(output, str) and not isinstance(output, Enum):
        return output
    unknown = output if output is None else _unknown_part(output, set())
    if unknown is None and output is not None:
        return as_text(plain(_json_ready(output)))
    if unknown is output and isinstance(text := getattr(output, "text", None), str):
        return text
    got = type(output).__name__
    if unknown is not output:
        got += f" that holds {type(unknown).__name__}"
    is_agent = find_agent(output) is not None or hasattr(output, "run")
    raise TypeError(
        f"A target returns text or ef.Reply, got {got}. Plain data, a pydantic model and the "
        "result of a supported SDK or framework will also do."
        + (" Give a factory to ef.agent or ef.workflow." if is_agent else "")
    )


def _read_result(result: Any) -> Returned | None:
    if _package_of(result) in _SDKS and hasattr(result, "model_dump"):
        call, reply = Operation("model"), json_of(result)
        raise_stated_error(reply)
        if read_reply(reply, call):
            return Returned(call.text or "", _with_other_calls(call, result))
    for adapter in adapters_in_use():
        if returned := adapter.read_result(result):
            return returned
    return None


def _with_other_calls(returned: Operation, result: Any) -> list[Operation]:
    """All the model calls of a function, which may have run a tool loop or a chain of prompts."""
    scope = current_scope()
    replies = scope.capture.sdk_replies if scope else []
    calls = [Operation("model", origin=origin) for _, origin in replies]
    for call, (reply, _) in zip(calls, replies, strict=True):
        if hasattr(reply, "model_dump"):  # what a stream or a raw response held is unknown
            read_reply(json_of(reply), call)
    if any(_holds(reply, result) for reply, _ in replies):
        return calls
    if replies and not hasattr(replies[-1][0], "model_dump"):  # the result was read from that one
        returned.origin = calls.pop().origin
    return [*calls, returned]


def _holds(reply: Any, result: Any) -> bool:
    messages = (getattr(each, "message", None) for each in getattr(reply, "choices", None) or ())
    return reply is result or any(each is result for each in messages)


def _unknown_part(value: Any, seen: set[int]) -> Any:
    """The first object within `value` that is not data, or None."""
    if isinstance(value, _SCALARS) or id(value) in seen:
        return None
    seen.add(id(value))
    parts: Iterable[Any]
    if _package_of(value) in _LIBRARIES or isinstance(value, type):
        return value
    if isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, list | tuple | Set):
        parts = value
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, each.name) for each in dataclasses.fields(value)]
    else:
        return None if hasattr(value, "model_dump") or hasattr(value, "tolist") else value
    unknown = (_unknown_part(part, seen) for part in parts)
    return next((each for each in unknown if each is not None), None)


def _json_ready(output: Any) -> Any:
    """A pydantic model knows best how its fields are written."""
    is_model = hasattr(type(output), "__pydantic_serializer__")
    return to_jsonable_python(output, by_alias=False, fallback=plain) if is_model else output


def _package_of(value: Any) -> str:
    """The library that defines its class. A module of the user's may be named `agents` too."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    return "" if package not in _LIBRARIES or is_users_class(kind) else package
