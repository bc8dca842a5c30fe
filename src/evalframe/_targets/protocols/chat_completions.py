"""OpenAI's Chat Completions, as the many servers that speak it vary it."""

import json
from typing import Any

from evalframe._core import Call
from evalframe._core.case import parsed_arguments
from evalframe._targets.protocols.base import (
    Decoder,
    Json,
    Request,
    Route,
    StreamedToolCall,
    WireProtocol,
    bearer,
    json_format,
    with_plain_format,
)
from evalframe._targets.protocols.usage import finish_reason, read_usage
from evalframe._targets.rejections import raise_stated_error, rejection

_THOUGHT_FIELDS = ("reasoning_content", "reasoning")
_USUAL_IN_TOOL_CALL = ("index", "id", "type", "function")
_STREAMED_IN_DETAIL = ("text", "summary")


def encode(request: Request) -> Json:
    messages = list(request.messages)
    if request.system:
        messages.insert(0, {"role": "system", "content": request.system})
    body = {"model": request.model, "messages": messages, "stream": True, **request.options}
    if request.tools is not None:
        body["tools"] = request.tools
    if request.seed is not None:
        body["seed"] = request.seed
    if request.schema is not None:
        body["response_format"] = json_format(request.schema, strict=True)
    if body["stream"]:
        body.setdefault("stream_options", {"include_usage": True})
    return body


class Completion(Decoder):
    def __init__(self, call: Call, model: str) -> None:
        super().__init__(call, model)
        self._under_way: dict[Any, StreamedToolCall] = {}  # the latest tool call at each index
        self._thought_field: str | None = None  # where in a message this server puts thoughts
        self._extras: Json = {}

    def read_event(self, event: Json, part: str = "delta") -> None:
        span = self.span
        if (name := event.get("model")) and name != span.name:
            span.name = str(name)
        if (tier := event.get("service_tier")) and tier != span.service_tier:
            span.service_tier = str(tier)
        if "x_groq" in event:
            self._read_groq(event["x_groq"] or {})
        if usage := event.get("usage"):
            read_usage(span, usage)
        for choice in event.get("choices") or ():
            if delta := choice.get(part):
                self._read_content(delta)
            if reason := choice.get("finish_reason"):
                span.finish_reason = finish_reason(reason)
                if choice.get("error"):  # OpenRouter, where the provider behind it fails
                    raise rejection(None, json.dumps(choice).encode())

    def read_whole(self, body: Json) -> None:
        raise_stated_error(body)
        self.read_event(body, "message")
        if body.get("choices") and self.span.finish_reason is None:
            self.span.finish_reason = "stop"

    def fields_to_return(self) -> Json:
        """Gemini, DeepSeek and others refuse the next request of a tool loop without these."""
        fields, thoughts = dict(self._extras), "".join(self.thoughts)
        if self._thought_field == "content":
            parts: list[Json] = [
                {"type": "thinking", "thinking": [{"type": "text", "text": thoughts}]}
            ]
            if self.texts:
                parts.append({"type": "text", "text": "".join(self.texts)})
            fields["content"] = parts
        elif self._thought_field:
            fields[self._thought_field] = thoughts
        return fields

    def _read_groq(self, fields: Json) -> None:
        if fields.get("error"):
            raise rejection(None, json.dumps(fields).encode())
        if usage := fields.get("usage"):
            read_usage(self.span, usage)

    def _read_content(self, delta: Json) -> None:
        content = delta.get("content")
        if len(delta) > 1 or content is None:  # most chunks hold text and nothing else
            self._read_thoughts(delta)
            if refusal := delta.get("refusal"):
                content, self.call.report["refusal"] = content or refusal, True
            for position, fragment in enumerate(delta.get("tool_calls") or ()):
                self._read_tool_call(fragment, fragment.get("index") if self.streamed else position)
        if isinstance(content, list):
            self._read_parts(content)
        elif content:
            self.add_text(content)

    def _read_thoughts(self, delta: Json) -> None:
        for name in _THOUGHT_FIELDS:
            if isinstance(thought := delta.get(name), str):
                if thought:
                    self._thought_field = name
                    self.add_thought(thought)
                    break
                self._thought_field = self._thought_field or name
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        if extra := delta.get("extra_content"):
            self._extras["extra_content"] = extra

    def _read_detail(self, detail: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and its signature is of the whole."""
        details = self._extras.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        goes_on = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if not (details and goes_on) or "data" in detail:
            details.append(dict(detail))
            return
        for name, value in detail.items():
            if name in _STREAMED_IN_DETAIL:
                last[name] = (last.get(name) or "") + (value or "")
            elif value:
                last[name] = value

    def _read_parts(self, parts: list[Json]) -> None:
        """Mistral's content may be parts of text and of thinking."""
        for part in parts:
            if part.get("type") == "thinking":
                self._thought_field, thinking = "content", part.get("thinking") or ""
                if not isinstance(thinking, str):
                    thinking = "".join(each.get("text", "") for each in thinking)
                self.add_thought(thinking)
            elif text := part.get("text"):
                self.add_text(text)

    def _read_tool_call(self, fragment: Json, index: Any) -> None:
        function = fragment.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if not isinstance(name, str):
            raise TypeError("A tool's name is text.")
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        new = StreamedToolCall(fragment.get("id") or "", name, arguments)
        tool = self._under_way.get(index)
        if tool is None or _is_another(new, tool):
            tool = self._under_way[index] = new
            self.add_tool_call(new)
        else:
            tool.id, tool.name = tool.id or new.id, tool.name or name
            self.add_arguments(tool, arguments)
        for key, value in fragment.items():
            if key not in _USUAL_IN_TOOL_CALL and value is not None:
                tool.extras[key] = value


def _is_another(new: StreamedToolCall, tool: StreamedToolCall) -> bool:
    """Some servers give all calls one index, or none. Others repeat the name in each fragment."""
    if not (new.name and tool.name):
        return False
    if new.name != tool.name:
        return True
    is_whole = tool.arguments.rstrip().endswith("}") and isinstance(
        parsed_arguments(tool.arguments), dict
    )
    return is_whole and bool(new.arguments or new.id not in ("", tool.id))


PROTOCOL = WireProtocol(
    name="chat",
    route=Route("chat/completions", bearer, "chat.completions", ("model", "messages", "stream")),
    encode=encode,
    decoder=Completion,
    # A judge's prompt states the format too, so it can do without `response_format`.
    optional_fields=frozenset({"stream_options", "seed", "response_format"}),
    read_options=with_plain_format,
)
