"""One row of existing responses as a trial."""

import math
import re
from datetime import datetime
from typing import Any, cast, get_args

import pandas as pd

from evalframe._cases.chat import Script, final_text, json_text, last_asked, messages_in
from evalframe._cases.fields import call_of, calls_in
from evalframe._cases.table import Row, as_text, is_blank, shown, unpacked
from evalframe._records import Message, Span, Status, Trial, text_of

_STATUSES = {status: status for status in get_args(Status)} | {"success": "ok"}
_NOT_KNOWN = ("na", "n/a", "nan", "<na>", "none", "null", "-")
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d{1,2}|\d{4,})")  # 1,234 could be either


def trial_of(row: Row, script: Script, case: str) -> Trial:
    """The trial, without its repetition and the user's own columns."""
    model = row.get("model", "model")
    if is_blank(model) or isinstance(model, list | dict):
        raise ValueError(f"`model` must be a name, got {shown(model)}. Fill it in.")
    turn = len(script[1]) - 1
    produced = _produced(row)
    response = final_text(produced) if produced else _response(row.get("response"))
    spans = _listed_calls(row.get("tool_calls"), turn) or _calls_made(produced, turn)
    error = None if _unknown(row.get("error")) or row["error"] is False else str(row["error"])
    status = _status(row.get("status"), error, answered=response is not None or bool(spans))
    if status == "ok":
        response = response or ""  # a file can't tell an empty answer from none; the status does
    elif error is None and is_blank(row.get("status")):
        error = "The data holds no response."
    if not produced and response is not None:
        produced = [{"role": "assistant", "content": response}]
    reports: list[dict[str, Any]] = [{} for _ in script[1]]
    if isinstance(tools := unpacked(row.get("tools")), list):
        reports[-1]["tools"] = tools
    return Trial(
        as_text(model).strip(),
        case,
        0,
        status=status,
        response=response,
        error=error,
        latency_s=_number(row, "latency_s"),
        ttft_s=_number(row, "ttft_s"),
        input_tokens=whole_number(row, "input_tokens"),
        output_tokens=whole_number(row, "output_tokens"),
        cost_usd=_number(row, "cost_usd"),
        attempts=whole_number(row, "attempts"),
        started_at=_moment(row),
        conversation=[*_asked(script), *produced],
        spans=spans,
        turns=reports,
    )


def _asked(script: Script) -> list[Message]:
    history, turns = script
    asked = [{"role": "user", "content": t.content, "turn": at} for at, t in enumerate(turns)]
    return [*map(dict, history), *asked]


def _produced(row: Row) -> list[Message]:
    """The messages after the last query, where the response or the query is a chat log."""
    log = messages_in(row.get("response") if "response" in row else row.get("query")) or []
    if any(message["role"] == "user" for message in log):
        return log[last_asked(log) + 1 :]
    return log


def _response(value: Any) -> str | None:
    if isinstance(value, list | dict):
        return json_text(value)
    return None if value is None else as_text(value)


def _status(value: Any, error: str | None, *, answered: bool) -> Status:
    if is_blank(value):
        # With no word on why a response is absent, it is neither a failure nor an answer.
        return "error" if error else "ok" if answered else "unavailable"
    status = _STATUSES.get(str(value).strip().casefold())
    if status is None:
        raise ValueError(
            f"`status` is one of {', '.join(get_args(Status))}, got {shown(value)}. "
            "Change the values, or rename the column if it means something else."
        )
    return cast(Status, status)


def _listed_calls(value: Any, turn: int) -> list[Span]:
    spans = []
    for call in calls_in(value, "tool_calls") or ():
        if isinstance(call, Span):
            spans.append(call)
            continue
        tool, stated = call_of(call), call if isinstance(call, dict) else {}
        span = Span("tool", tool["name"], turn=turn, arguments=tool["arguments"])
        span.result = stated.get("result")
        span.error = str(stated["error"]) if stated.get("error") else None
        spans.append(span)
    return spans


def _calls_made(messages: list[Message], turn: int) -> list[Span]:
    spans, by_id = [], {}
    for message in messages:
        for call in message.get("tool_calls", ()):
            spans += _listed_calls([call], turn)
            by_id[call.get("id") if isinstance(call, dict) else None] = spans[-1]
        if message["role"] == "tool" and message.get("tool_call_id") in by_id:
            by_id[message.get("tool_call_id")].result = text_of(message["content"])
    return spans


def _unknown(value: Any) -> bool:
    return is_blank(value) or (isinstance(value, str) and value.strip().casefold() in _NOT_KNOWN)


def _number(row: Row, name: str) -> float | None:
    value = row.get(name)
    if _unknown(value):
        return None
    if isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value):
        value = value.replace(",", ".")
    try:
        number = math.nan if isinstance(value, bool) else float(cast(Any, value))
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(
            f"`{name}` must be a number of at least 0, got {shown(value)}. Write it with a "
            "decimal point and no unit or thousands separator, or leave it empty."
        )
    return number


def whole_number(row: Row, name: str) -> int | None:
    number = _number(row, name)
    if number is not None and not number.is_integer():
        raise ValueError(f"`{name}` must be a whole number, got {shown(row[name])}.")
    return None if number is None else int(number)


def _moment(row: Row) -> float | None:
    """Seconds since the epoch. A time with no zone is taken as UTC."""
    value = row.get("started_at")
    if isinstance(value, str) and not _unknown(value) and not value.replace(".", "", 1).isdigit():
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise ValueError(
                f"`started_at` must be written as in 2025-01-31 14:30:00, got {shown(value)}. "
                "Change it, or drop the column."
            ) from None
    if isinstance(value, datetime):
        return pd.Timestamp(value).timestamp()
    seconds = _number(row, "started_at")
    return (
        seconds / 1000 if seconds and seconds > 1e11 else seconds
    )  # pandas' JSON has milliseconds
