"""Replies as providers' APIs return them, alone or in the files of their batch APIs."""

from typing import Any

from evalframe._core.cells import json_text, shown, unpacked
from evalframe._io.cases.chat import function_call
from evalframe._io.cases.wrappers import as_known_reply
from evalframe._io.records import Count, Identifier, Items, Json, Nested, Record
from evalframe._io.status import status_of
from evalframe._io.tables.columns import TRIAL_NAMES, column_for
from evalframe._io.tables.table import Row, Table

_CUT_OFF = ("max_tokens", "max_output_tokens")  # other words for "length"


class _Details(Record):
    cached_tokens: Count = None
    reasoning_tokens: Count = None


class _Usage(Record):
    """The fields of Chat Completions, of the Responses API and of Anthropic's Messages."""

    prompt_tokens: Count = None
    completion_tokens: Count = None
    prompt_tokens_details: Nested[_Details]
    completion_tokens_details: Nested[_Details]
    input_tokens: Count = None
    output_tokens: Count = None
    input_tokens_details: Nested[_Details]
    output_tokens_details: Nested[_Details]
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None

    def columns(self) -> Row:
        read = _first(self.prompt_tokens, self.input_tokens)
        if read is not None:  # Anthropic counts what its cache holds apart
            read += (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        return {
            "input_tokens": read,
            "output_tokens": _first(self.completion_tokens, self.output_tokens),
            "cached_tokens": _first(
                self.prompt_tokens_details.cached_tokens,
                self.input_tokens_details.cached_tokens,
                self.cache_read_input_tokens,
            ),
            "reasoning_tokens": _first(
                self.completion_tokens_details.reasoning_tokens,
                self.output_tokens_details.reasoning_tokens,
            ),
        }


class _Part(Record):
    """An item of a response's output, or a block of a message's content."""

    type: str = ""
    text: str = ""
    refusal: str = ""
    thinking: str = ""
    content: list["_Part"] | str = ""
    summary: Items["_Part"]
    id: str | None = None
    call_id: str | None = None
    name: str = ""
    arguments: Any = None
    input: Any = None


class _ChatMessage(Record):
    content: list[_Part] | str = ""
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: Items[Json]


class _Choice(Record):
    message: Nested[_ChatMessage]
    text: str = ""  # of the older Completions
    finish_reason: str | None = None


class _Incomplete(Record):
    reason: str | None = None


class _Body(Record):
    model: str | None = None
    usage: Nested[_Usage]
    choices: Items[_Choice]
    output: Items[_Part]
    content: Items[_Part]
    status: str | None = None
    stop_reason: str | None = None
    incomplete_details: Nested[_Incomplete]
    error: Any = None


class _HttpResponse(Record):
    status_code: Count = None
    body: Any = None


class _Result(Record):
    type: str
    message: Any = None
    error: Any = None


class _BatchLine(Record):
    custom_id: Identifier
    response: _HttpResponse | None = None  # OpenAI's
    error: Any = None
    result: _Result | None = None  # Anthropic's


def _first(*counts: int | None) -> int | None:
    return next((count for count in counts if count is not None), None)


# A reply in its envelope


def has_envelopes(table: Table) -> bool:
    name = column_for(table, "response", TRIAL_NAMES)
    return name is not None and any(map(is_envelope, table.column(name)))


def with_replies(table: Table) -> Table:
    name = column_for(table, "response", TRIAL_NAMES)
    assert name is not None
    stated = {ours for ours in TRIAL_NAMES if column_for(table, ours, TRIAL_NAMES)}
    stated.update(table.names())

    def unwrap(row: Row) -> None:
        if is_envelope(row.get(name)):
            found = opened(row[name])
            row[name] = found.pop("response", None)
            row |= {key: value for key, value in found.items() if key not in stated}

    table.map(unwrap)
    if "model" not in stated:
        _share_model(table.rows)
    return table


def _as_body(cell: Any) -> Any:
    """A table or a log may also hold the reply as the text of its JSON."""
    if isinstance(cell, str):
        return (
            unpacked(cell) if cell.startswith("{") and '"usage"' in cell.replace("'", '"') else cell
        )
    return as_known_reply(cell)


def is_envelope(cell: Any) -> bool:
    cell = _as_body(cell)
    if not isinstance(cell, dict):
        return False
    choices = cell.get("choices")
    if isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices):
        has_replies = any({"message", "finish_reason"} & set(choice) for choice in choices)
        return has_replies or "completion" in str(cell.get("object"))
    return cell.get("object") == "response" or (cell.get("type") == "message" and "usage" in cell)


def opened(cell: Any) -> Row:
    """Our columns. Several choices give lists, which `repeated` makes into repetitions."""
    envelope = _as_body(cell)
    body = _Body.read(envelope)
    if body.choices:
        replies = list(map(_of_choice, body.choices))
    elif "choices" in envelope:
        return {"model": body.model, "status": "unavailable", "error": "The reply has no choices."}
    elif body.status not in (None, "completed", "incomplete"):
        error = _error_text(body.error) or f"The response is {body.status}."
        return {"model": body.model, "status": "unavailable", "error": error}
    else:
        reason = body.stop_reason or body.incomplete_details.reason or "stop"
        replies = [_of_parts(body.output or body.content, reason)]
    found: Row = {}
    for key in replies[0]:
        values = [reply[key] for reply in replies]
        if any(values):
            found[key] = values if len(values) > 1 else values[0]
    counts = {name: count for name, count in body.usage.columns().items() if count is not None}
    return {"model": body.model} | found | counts


def _of_choice(choice: _Choice) -> Row:
    message = choice.message
    text = _text(message.content) or message.refusal or choice.text
    reasoning = message.reasoning_content or message.reasoning
    return _reply(text, reasoning, message.tool_calls, choice.finish_reason)


def _of_parts(parts: list[_Part], finish_reason: str) -> Row:
    thoughts, calls = [], []
    for part in parts:
        if part.type in ("thinking", "reasoning"):
            thoughts.append(part.thinking or _text(part.content) or _text(part.summary))
        elif part.type in ("function_call", "tool_use"):
            arguments = part.arguments or part.input or {}
            calls.append(function_call(part.call_id or part.id, part.name, arguments))
    return _reply(_text(parts), "\n".join(filter(None, thoughts)), calls, finish_reason)


def _text(content: list[_Part] | str) -> str:
    if isinstance(content, str):
        return content
    said = (part for part in content if part.type not in ("thinking", "reasoning"))
    return "".join(
        _text(part.content) if part.type == "message" else part.text or part.refusal
        for part in said
    )


def _reply(text: str, reasoning: str, calls: list[Json], finish_reason: str | None) -> Row:
    message = {"role": "assistant", "content": text, "tool_calls": calls or None}
    return {
        "response": [message],
        "reasoning": reasoning or None,
        "finish_reason": "length" if finish_reason in _CUT_OFF else finish_reason,
    }


def _share_model(rows: list[Row]) -> None:
    """A request that failed names no model, but is a trial of the one that the others name."""
    models = {str(row["model"]) for row in rows if row.get("model") is not None}
    for row in rows:
        if not models:
            row.pop("model", None)
        elif row.get("model") is None:
            row["model"] = next(iter(models)) if len(models) == 1 else "unknown"


# The files of a batch


def is_batch_output(table: Table) -> bool:
    return "custom_id" in table.rows[0] and any(map(_is_batch_line, table.rows))


def _is_batch_line(row: Row) -> bool:
    response, result = unpacked(row.get("response")), unpacked(row.get("result"))
    if isinstance(response, dict):
        return bool({"status_code", "body"} & set(response))
    if isinstance(result, dict):
        return result.get("type") in ("succeeded", "errored", "canceled", "expired")
    return "response" in row and response is None and isinstance(unpacked(row.get("error")), dict)


def with_batch_replies(table: Table) -> Table:
    """Any other columns stay, as after a join with the cases."""
    has_case = "case" in table.names() or "case" in table.requested.values()

    def rewrite(row: Row) -> Row:
        fields = {name: unpacked(row.get(name)) for name in ("response", "error", "result")}
        line = _BatchLine.read(fields | {"custom_id": row.get("custom_id")})
        own = {name: cell for name, cell in row.items() if name not in ("id", *fields)}
        if not has_case and "custom_id" not in table.requested:
            own["case"] = own.pop("custom_id")
        found = {"response": None} | _outcome(line)
        return own | {key: value for key, value in found.items() if own.get(key) is None}

    table.rows = table.map(rewrite)
    _share_model(table.rows)
    return table


def _outcome(line: _BatchLine) -> Row:
    if line.result is not None:
        if line.result.type == "succeeded":
            return _answer(line.result.message)
        error = _error_text(line.result.error) or f"The request is {line.result.type}."
        # There is no HTTP status. Any other error is the provider's or the account's.
        is_refused = error.startswith(("invalid_request_error", "request_too_large"))
        return {"status": status_of(error) if is_refused else "unavailable", "error": error}

    response = line.response or _HttpResponse.read({})
    code, body = response.status_code, response.body
    error = _error_text(line.error or (body.get("error") if isinstance(body, dict) else None))
    if code is not None and code >= 300:
        error = f"HTTP {code}: {error or _error_text(body)}"
        return {"status": status_of(error), "error": error}
    if error or body is None:  # it was never answered, as when the batch expired
        return {"status": "unavailable", "error": error or "The batch holds no response."}
    return _answer(body)


def _answer(body: Any) -> Row:
    if not is_envelope(body):
        raise ValueError(
            f"the body is no reply of a chat model, got {shown(body)}. Batches of Chat "
            "Completions, Completions, Responses and Messages are read."
        )
    return opened(body)


def _error_text(error: Any) -> str:
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    if isinstance(error, dict) and error.get("message"):
        kind = error.get("code") or error.get("type")
        return f"{kind}: {error['message']}" if kind else str(error["message"])
    return json_text(error) if error else ""


def is_batch_input(table: Table) -> bool:
    return "custom_id" in table.rows[0] and _request(table.rows[0]) is not None


def with_requests_as_cases(table: Table) -> Table:
    def rewrite(row: Row) -> Row:
        request = _request(row)
        if request is None:
            raise ValueError("the request has no `messages`, `input` or `prompt`.")
        query = request.get("messages") or request.get("input") or request.get("prompt")
        if system := request.get("system") or request.get("instructions"):
            asked = query if isinstance(query, list) else [{"role": "user", "content": query}]
            query = [{"role": "system", "content": system}, *asked]
        own = {k: cell for k, cell in row.items() if k not in ("method", "url", "body", "params")}
        if "case" not in row and "custom_id" not in table.requested:
            own["case"] = own.pop("custom_id", None)
        return {"query": query} | own

    table.rows = table.map(rewrite)
    return table


def _request(row: Row) -> Json | None:
    request = unpacked(row.get("body") or row.get("params"))
    asks = isinstance(request, dict) and {"messages", "input", "prompt"} & set(request)
    return request if asks else None
