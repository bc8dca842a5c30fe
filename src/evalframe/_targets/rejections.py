"""Reading an error response, whichever provider wrote it and whichever library raised it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from evalframe._core import Rejected
from evalframe._core.rate_limits import DURATION, retry_after_in, seconds_to_wait

_MODEL_CLIENTS = ("openai", "anthropic", "litellm", "groq", "mistralai", "cohere", "pydantic_ai")
# The fields that name an error for programs to read, at any depth of its body.
_CODE_FIELDS = ("code", "type", "status", "reason", "error_type", "quotaId")
_QUOTED_REQUEST = ("input", "body")
_MAX_DEPTH = 6

# An error in a stream has no status of its own, so its code stands for one.
_STATUS_OF_CODE = {
    "rate_limit_.*|too_many_requests|RESOURCE_EXHAUSTED": 429,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "invalid_.*": 400,
}
_WAIT_IN_WORDS = re.compile(
    rf"(?i:try again|retry) (?:in|after) (?:(?P<duration>{DURATION.pattern})\b"
    r"|(?P<seconds>\d+(?:\.\d+)?) seconds?)"
)


@dataclass(frozen=True, slots=True)
class Rejection:
    """An error that a server sent."""

    status: int | None  # None for an error in a stream that implies none
    from_model: bool  # or else from any server, such as a page that a function fetched
    codes: frozenset[str]
    parameter: str  # the field of the request that it blames, if any
    message: str
    headers: Mapping[str, Any]
    wait_s: float | None


def rejection(status: int | None, body: bytes, headers: Any = None) -> Rejected:
    """The exception for an error response, or for an error event in a stream."""
    text = body.decode(errors="replace")
    error = _inner_error(text)
    message = error.get("message", text) if isinstance(error, dict) else error
    where = f"HTTP {status}" if status else "Error in the stream"
    return Rejected(f"{where}: {message}", status, error, headers)


def raise_stated_error(reply: Mapping[str, Any]) -> None:
    """For a reply with the status 200, which an SDK takes for an answer whatever it holds."""
    if reply.get("error"):
        raise rejection(None, json.dumps({"error": reply["error"]}, default=str).encode())


def refused_fields(error: BaseException, fields: Iterable[str]) -> set[str]:
    """Those of these fields of a request that its rejection names."""
    if getattr(error, "status_code", None) not in (400, 422):
        return set()
    return set(re.findall(r"\w+", f"{error} {vars(error).get('body')}")).intersection(fields)


def read_rejection(error: BaseException) -> Rejection | None:
    """What the server said, or None if this exception holds no server's error."""
    # LangChain raises the SDK's errors as subclasses of its own.
    packages = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    from_model = isinstance(error, Rejected) or not packages.isdisjoint(_MODEL_CLIENTS)
    body = _inner_error(getattr(error, "body", None)) if from_model else None
    fields = list(_fields(body))
    codes = frozenset(str(value) for name, value in fields if name in _CODE_FIELDS)
    status = _status(error)
    if status is None and body is None:
        return None
    details = body if isinstance(body, dict) else {}
    if status is None:
        status = _as_status(details.get("code")) or _implied_status(codes)

    message = _words(details, error)
    response = getattr(error, "response", None)
    headers = getattr(error, "headers", None) or getattr(response, "headers", None) or {}
    wait_s = retry_after_in(headers)
    if wait_s is None:
        wait_s = _wait_in_body(dict(fields), message)
    parameter = str(details.get("param") or "")
    return Rejection(status, from_model, codes, parameter, message, headers, wait_s)


def _inner_error(body: Any) -> Any:
    """The error object of a body. Gemini wraps it in a list."""
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return body
    if isinstance(body, list) and body and isinstance(body[0], dict):
        body = body[0]
    if isinstance(body, dict):
        return body.get("error") or body
    return body


def _fields(value: Any, depth: int = 0) -> Iterator[tuple[str, str | int | float]]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, list):
        for each in value:
            yield from _fields(each, depth + 1)
    elif isinstance(value, dict):
        for name, each in value.items():
            if isinstance(each, str | int | float):
                yield name, each
            elif name not in _QUOTED_REQUEST:
                yield from _fields(each, depth + 1)


def _words(details: Mapping[str, Any], error: BaseException) -> str:
    """The server's own, without the request that a validator quotes: a prompt may say anything."""
    stated = details.get("message") or details.get("detail")
    if isinstance(stated, dict | list):
        return " ".join(str(each) for name, each in _fields(stated) if name not in _QUOTED_REQUEST)
    return str(stated or error)


def _status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(holder, name, None), int) and _as_status(status):
                return status
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's, as for Bedrock
        return _as_status(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    if hasattr(error, "grpc_status_code"):  # Google's API core, as for Vertex AI
        code = getattr(error, "code", None)
        return _as_status(int(code)) if isinstance(code, int) else None
    return None


def _as_status(code: Any) -> int | None:
    """Not 200, which some SDKs give an error in a stream."""
    return int(code) if re.fullmatch(r"[345]\d\d", str(code)) else None


def _implied_status(codes: frozenset[str]) -> int | None:
    for pattern, status in _STATUS_OF_CODE.items():
        if any(re.fullmatch(pattern, code) for code in codes):
            return status
    return None


def _wait_in_body(fields: Mapping[str, Any], message: str) -> float | None:
    for name in ("retryDelay", "retry_after", "retry_after_seconds"):
        if (wait_s := seconds_to_wait(fields.get(name))) is not None:
            return wait_s
    found = _WAIT_IN_WORDS.search(message)
    return seconds_to_wait(found["duration"] or found["seconds"]) if found else None
