"""OpenAI's Responses. Every request holds its whole conversation, so trials share no state."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from evalframe._core import Call, Content, Span, text_of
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
    json_format,
    rename_options,
    with_plain_format,
)
from evalframe._targets.protocols.usage import finish_reason, read_usage, token_count
from evalframe._targets.rejections import raise_stated_error, rejection

_OPTION_NAMES = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "verbosity": "text.verbosity",
    "response_format": "text.format",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read_options(options: Json) -> Json:
    if "conversation" in options:
        raise TypeError("With `conversation`, trials would see each other. Leave it out.")
    options = with_plain_format(options)
    if "response_format" in options:
        options["response_format"] = _flat(options["response_format"])
    if isinstance(options.get("tool_choice"), dict):
        options["tool_choice"] = _flat(options["tool_choice"])
    rename_options(options, _OPTION_NAMES)
    return options


def encode(request: Request) -> Json:
    """This API takes no seed."""
    items = [item for message in request.messages for item in _items(message)]
    body = {"model": request.model, "input": items, "stream": True, **request.options}
    if request.system:
        instructions = (body.get("instructions"), text_of(request.system))
        body["instructions"] = "\n\n".join(filter(None, instructions))
    if request.tools is not None:
        body["tools"] = list(map(_tool, request.tools))
        if body.get("store") is False:  # then reasoning can only go back in this form
            body.setdefault("include", ["reasoning.encrypted_content"])
    if request.schema is not None:
        wish = _flat(json_format(request.schema, strict=True))
        body["text"] = {**body.get("text", {}), "format": wish}
    return body


def _flat(typed: Mapping[str, Any]) -> Json:
    """Chat Completions nests an object's fields under its type's name, and this API does not."""
    fields = dict(typed)
    inner: Json = fields.pop(fields.get("type", ""), {})
    return inner | fields


def _tool(definition: ToolDefinition) -> Json:
    if "function" not in definition:
        return dict(definition)
    # Here the default is strict, which would make every parameter required.
    usual = {
        "type": "function",
        "strict": False,
        "parameters": {"type": "object", "properties": {}},
    }
    return {**usual, **definition["function"]}


def _items(message: Mapping[str, Any]) -> Iterator[Json]:
    role, content = message["role"], message.get("content")
    if NATIVE in message:
        yield from message[NATIVE]
    elif role == "tool":
        output = text_of(content)
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
    elif role != "assistant":
        yield {"type": "message", "role": role, "content": _content(content or "")}
    else:
        calls = message.get("tool_calls") or ()
        if content or not calls:
            yield {"type": "message", "role": role, "content": text_of(content)}
        for call in calls:
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _content(content: Content) -> Content:
    return content if isinstance(content, str) else list(map(input_part, content))


def input_part(part: Json) -> Json:
    """A part of a message's content, from Chat Completions' form."""
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        url, detail = part["image_url"]["url"], part["image_url"].get("detail", "auto")
        return {"type": "input_image", "image_url": url, "detail": detail}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    return part


class Response(Decoder):
    """Deltas are timed as they come. The last event repeats everything, and has the last word."""

    def __init__(self, call: Call, model: str) -> None:
        super().__init__(call, model)
        self._items: list[Json] = []
        self._thought_part: Any = None

    def read_event(self, event: Json) -> None:
        kind = event["type"]
        if kind == "response.output_text.delta":
            self.add_text(event["delta"])
        elif kind == "response.refusal.delta":
            self.add_text(event["delta"])
            self.call.report["refusal"] = True
        elif kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
            self._read_thought(event, is_summary="summary" in kind)
        elif kind == "response.function_call_arguments.delta":
            self.clock.answer += len(event["delta"])
        elif kind == "response.output_item.added" and event["item"]["type"] == "function_call":
            self.clock.answer += len(event["item"].get("name") or "")
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _LAST_EVENTS:
            self.read_whole({"status": kind.removeprefix("response."), **event["response"]})
            self.end_stream()
        elif kind == "error":
            raise rejection(None, json.dumps(event).encode())

    def read_whole(self, body: Json) -> None:
        raise_stated_error(body)
        span = self.span
        span.name = str(body.get("model") or span.name)
        span.service_tier = str(body["service_tier"]) if body.get("service_tier") else None
        if usage := body.get("usage"):
            read_usage(span, usage)
        self._items = body.get("output") or self._items
        self._read_items()
        if body.get("status") == "completed":
            # llama.cpp says so of a reply that it has cut at the limit, too.
            limit = token_count(self.sent.get("max_output_tokens"))
            is_at_limit = limit is not None and span.output_tokens == limit
            span.finish_reason = "length" if is_at_limit else "stop"
        elif body.get("status") == "incomplete":
            reason = (body.get("incomplete_details") or {}).get("reason")
            span.finish_reason = finish_reason(reason or "length")

    def fields_to_return(self) -> Json:
        return {NATIVE: self._items}

    def _read_thought(self, event: Json, *, is_summary: bool) -> None:
        self.clock.hides_thoughts |= is_summary
        part = event.get("item_id"), event.get("summary_index")
        if self.thoughts and part != self._thought_part:
            self.thoughts.append("\n\n")
        self._thought_part = part
        self.add_thought(event["delta"])

    def _read_items(self) -> None:
        """Take the tool calls, and any text or thoughts that did not come as deltas."""
        texts, thoughts = [], []
        for item in self._items:
            if item["type"] == "message":
                for part in item.get("content") or ():
                    texts.append(part.get("text") or part.get("refusal") or "")
                    if part.get("refusal"):
                        self.call.report["refusal"] = True
            elif item["type"] == "reasoning":
                parts = item.get("content") or item.get("summary") or ()
                thoughts += [part["text"] for part in parts]
                self.clock.hides_thoughts |= not item.get("content")
            elif item["type"] == "function_call":
                self._read_function_call(item)
            elif item["type"].endswith("_call"):
                self.hosted.append(_hosted_call(item))
        self.span.billed_tools = dict(Counter(filter(None, map(_billed_tool, self._items)))) or None
        if not self.texts and any(texts):
            self.add_text("".join(texts))
        if not self.thoughts and thoughts:
            self.thoughts.append("\n\n".join(thoughts))

    def _read_function_call(self, item: Json) -> None:
        tool = StreamedToolCall(item["call_id"], item["name"], item.get("arguments") or "")
        streamed_chars = self.clock.answer
        self.add_tool_call(tool)
        self.clock.answer = streamed_chars or self.clock.answer  # its deltas are counted already


def _billed_tool(item: Json) -> str | None:
    """The hosted tool that this item is a call of, if that has a fee beside the tokens."""
    tool: str = item["type"].removesuffix("_call")
    if tool == "web_search":  # opening a page, or looking through it, is free
        return tool if (item.get("action") or {}).get("type", "search") == "search" else None
    return tool if tool in ("file_search", "code_interpreter", "image_generation") else None


def _hosted_call(item: Json) -> Span:
    name = str(item.get("name") or item["type"].removesuffix("_call"))
    given = item.get("arguments") or item.get("action") or {}
    arguments = parsed_arguments(given)
    error = str(item["error"]) if item.get("error") else None
    return Span("tool", name, arguments=arguments, result=item.get("output"), error=error)


PROTOCOL = WireProtocol(
    name="responses",
    route=Route("responses", bearer, "responses", ("model", "input", "stream")),
    encode=encode,
    decoder=Response,
    optional_fields=frozenset({"include", "text"}),
    read_options=read_options,
)
