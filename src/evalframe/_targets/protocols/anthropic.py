"""Anthropic's Messages."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from evalframe._core import Call, Content, Span, text_of, tool_call
from evalframe._core.call import ToolDefinition
from evalframe._core.case import parsed_arguments
from evalframe._targets.protocols.base import (
    NATIVE,
    Decoder,
    Json,
    Request,
    Route,
    StreamedToolCall,
    WireProtocol,
    bearer,
    rename_options,
    with_plain_format,
)
from evalframe._targets.protocols.usage import finish_reason, note_charge, token_count

_VERSION = "2023-06-01"
# The API needs a limit. This one cuts few answers short, and the SDK sends it without a stream.
_MAX_TOKENS = 16_000
_OPTION_NAMES = {
    "max_completion_tokens": "max_tokens",
    "stop": "stop_sequences",
    "user": "metadata.user_id",
    "reasoning_effort": "output_config.effort",
    "response_format": "output_config.format",
}
_TOOL_CHOICES = {"required": "any"}


def read_options(options: Json) -> Json:
    options = with_plain_format(options)
    if wish := options.get("response_format"):
        if "json_schema" not in wish:
            raise ValueError(
                'With api="anthropic", `response_format` is a pydantic model or of the type '
                f'"json_schema", got {wish!r}.'
            )
        options["response_format"] = _json_format(wish["json_schema"]["schema"])
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    choice = options.get("tool_choice")
    if isinstance(choice, str):
        options["tool_choice"] = {"type": _TOOL_CHOICES.get(choice, choice)}
    elif choice and "function" in choice:
        options["tool_choice"] = {"type": "tool", "name": choice["function"]["name"]}
    if options.pop("parallel_tool_calls", True) is False:
        choice = options.get("tool_choice", {"type": "auto"})
        options["tool_choice"] = {**choice, "disable_parallel_tool_use": True}
    rename_options(options, _OPTION_NAMES)
    return options


def encode(request: Request) -> Json:
    """This API takes no seed."""
    system = _blocks(request.system)
    messages: list[Json] = []
    for message in request.messages:
        if message["role"] in ("system", "developer"):
            system += _blocks(message.get("content"))
            continue
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = _message_blocks(message)
        if messages and messages[-1]["role"] == role:  # as the results of parallel calls must be
            messages[-1]["content"] += blocks
        elif blocks:  # an empty reply can't be sent back
            messages.append({"role": role, "content": blocks})
    thinking = request.options.get("thinking") or {}
    body = {
        "model": request.model,
        "messages": messages,
        "max_tokens": _MAX_TOKENS + thinking.get("budget_tokens", 0),
        "stream": True,
        **request.options,
    }
    if system:
        body["system"] = system
    if request.tools is not None:
        body["tools"] = list(map(_tool, request.tools))
    if request.schema is not None:
        wish = _json_format(request.schema)
        body["output_config"] = {**body.get("output_config", {}), "format": wish}
    return body


def sign_in(api_key: str | None) -> dict[str, str | None]:
    """The SDK sends the key as a bearer token, and older servers read only `x-api-key`."""
    return {**bearer(api_key), "x-api-key": api_key, "anthropic-version": _VERSION}


def _json_format(schema: Mapping[str, Any]) -> Json:
    return {"type": "json_schema", "schema": _closed(schema)}


def _closed(schema: Any) -> Any:
    """The API takes only objects that allow no further properties."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, Mapping):
        return schema
    closed = {name: _closed(value) for name, value in schema.items()}
    if closed.get("type") == "object":
        closed.setdefault("additionalProperties", False)
    return closed


def _tool(definition: ToolDefinition) -> Json:
    if "function" not in definition:
        return dict(definition)
    fields = dict(definition["function"])
    schema = fields.pop("parameters", None) or {"type": "object", "properties": {}}
    return {**fields, "input_schema": schema}


def _message_blocks(message: Mapping[str, Any]) -> list[Json]:
    if NATIVE in message:
        return list(message[NATIVE])
    if message["role"] == "tool":
        result = text_of(message.get("content"))
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": result}]
    blocks = _blocks(message.get("content"))
    for call in message.get("tool_calls") or ():
        known = tool_call(call)
        arguments = known["arguments"] if isinstance(known["arguments"], dict) else {}
        blocks.append(
            {"type": "tool_use", "id": call["id"], "name": known["name"], "input": arguments}
        )
    return blocks


def _blocks(content: Content | None) -> list[Json]:
    parts: Sequence[Json] = (
        [{"type": "text", "text": content}] if isinstance(content, str) else content or ()
    )
    return [_block(part) for part in parts if part["type"] != "text" or part["text"]]


def _block(part: Json) -> Json:
    if part["type"] == "image_url":
        return {"type": "image", "source": _source(part["image_url"]["url"])}
    if part["type"] == "file" and "file_data" in part["file"]:
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    return part


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    head, _, data = url.removeprefix("data:").partition(",")
    return {"type": "base64", "media_type": head.partition(";")[0], "data": data}


class MessageReply(Decoder):
    def __init__(self, call: Call, model: str) -> None:
        super().__init__(call, model)
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, list[str]] = {}  # of each block's text, thinking or JSON
        self._usage: Json = {}

    def read_event(self, event: Json) -> None:
        kind = event["type"]
        if kind == "content_block_delta":
            self._read_delta(event["index"], event["delta"])
        elif kind == "content_block_start":
            self._start_block(event["index"], event["content_block"])
        elif kind == "message_start":
            self._read_head(event["message"])
        elif kind == "message_delta":
            self._read_usage(event.get("usage") or {})
            self._end(event["delta"].get("stop_reason"))
        elif kind == "message_stop":
            self.end_stream()

    def read_whole(self, body: Json) -> None:
        self._read_head(body)
        for index, block in enumerate(body.get("content") or ()):
            self._start_block(index, block)
        self._end(body.get("stop_reason"))

    def fields_to_return(self) -> Json:
        """Thinking goes back with its signature, or the next request of a tool loop is refused."""
        blocks = self._blocks.values()
        return {NATIVE: [block for block in blocks if block["type"] != "text" or block["text"]]}

    def _read_head(self, message: Json) -> None:
        self.span.name = str(message.get("model") or self.span.name)
        self._read_usage(message.get("usage") or {})

    def _start_block(self, index: int, block: Json) -> None:
        self._blocks[index], self._pieces[index] = block, []
        if block["type"] == "text" and block.get("text"):
            self._read_delta(index, {"type": "text_delta", "text": block["text"]})
        elif block["type"] == "thinking":
            if self.thoughts:
                self.thoughts.append("\n\n")
            self._read_delta(index, {"type": "thinking_delta", "thinking": block["thinking"]})
        elif block["type"].endswith("tool_use"):
            self.clock.answer += len(block["name"])

    def _read_delta(self, index: int, delta: Json) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            self.add_text(delta["text"])
            self._pieces[index].append(delta["text"])
        elif kind == "thinking_delta" and delta["thinking"]:
            self.add_thought(delta["thinking"])
            self._pieces[index].append(delta["thinking"])
        elif kind == "input_json_delta":
            self.clock.answer += len(delta["partial_json"])
            self._pieces[index].append(delta["partial_json"])
        elif kind == "signature_delta":
            self._blocks[index]["signature"] = delta["signature"]

    def _end(self, reason: str | None) -> None:
        if reason is None or self.span.finish_reason is not None:
            return
        for index, block in self._blocks.items():
            self._end_block(block, "".join(self._pieces[index]))
        self.span.finish_reason = finish_reason(reason)
        if reason == "refusal":
            self.call.report["refusal"] = True

    def _end_block(self, block: Json, streamed: str) -> None:
        kind = block["type"]
        if kind in ("text", "thinking"):
            block[kind] = streamed
        if kind == "redacted_thinking" or (kind == "thinking" and not streamed):
            self.clock.hides_thoughts = True
        if not kind.endswith("tool_use"):
            return
        given = streamed or json.dumps(block.get("input") or {})
        tool = StreamedToolCall(block["id"], str(block["name"]), given)
        arguments = parsed_arguments(tool.arguments)
        block["input"] = arguments if isinstance(arguments, dict) else {}
        if kind == "tool_use":
            self.tools.append(tool)
        else:
            self.hosted.append(Span("tool", tool.name, arguments=arguments))

    def _read_usage(self, update: Json) -> None:
        """Counts are totals so far, and the input is only what no cache held or took."""
        self._usage |= {name: value for name, value in update.items() if value is not None}
        usage, span = self._usage, self.span
        note_charge(span, usage)
        tier = "fast" if usage.get("speed") == "fast" else usage.get("service_tier")
        span.service_tier = str(tier) if tier else None
        if n_searches := token_count(usage.get("server_tool_use", {}).get("web_search_requests")):
            span.billed_tools = {"web_search": n_searches}
        read, written = (token_count(usage.get(f"{side}_tokens")) for side in ("input", "output"))
        if not (read or written):
            return
        span.cached_tokens = token_count(usage.get("cache_read_input_tokens"))
        span.cache_write_tokens = token_count(usage.get("cache_creation_input_tokens"))
        for_an_hour = usage.get("cache_creation", {}).get("ephemeral_1h_input_tokens")
        span.long_cache_write_tokens = token_count(for_an_hour) or None
        if read is not None:
            span.input_tokens = read + (span.cached_tokens or 0) + (span.cache_write_tokens or 0)
        span.output_tokens = written
        thinking = usage.get("output_tokens_details", {}).get("thinking_tokens")
        span.reasoning_tokens = token_count(thinking)


PROTOCOL = WireProtocol(
    name="anthropic",
    route=Route("messages", sign_in, "messages", ("model", "messages", "max_tokens", "stream")),
    encode=encode,
    decoder=MessageReply,
    optional_fields=frozenset({"output_config"}),
    read_options=read_options,
)
