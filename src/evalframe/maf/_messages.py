"""Between the framework's messages and ours, which are in OpenAI's chat format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from agent_framework import AgentResponse, ChatResponse, Content, Message

from evalframe._core import Message as ChatMessage
from evalframe._core import Span, text_of, tool_call
from evalframe._core.case import parsed_arguments
from evalframe._core.formatting import as_text
from evalframe._core.plain import plain
from evalframe._targets.adapters import Returned
from evalframe._targets.tracing.mapping import UNANSWERED
from evalframe._targets.tracing.operations import Operation

# From ours to the framework's


def to_framework(messages: Iterable[ChatMessage]) -> list[Message]:
    return [Message(message["role"], _to_contents(message)) for message in messages]


def _to_contents(message: ChatMessage) -> list[Content]:
    content = message.get("content")
    if message["role"] == "tool":
        return [
            Content.from_function_result(message["tool_call_id"] or "", result=text_of(content))
        ]
    parts = [_text_part(content)] if isinstance(content, str) else content or []
    calls = [
        Content.from_function_call(each["id"], **tool_call(each))
        for each in message.get("tool_calls") or ()
    ]
    return [*map(_to_content, parts), *calls]


def _to_content(part: dict[str, Any]) -> Content:
    if part["type"] == "text":
        return Content.from_text(part["text"])
    if part["type"] != "image_url":
        raise ValueError(f"An agent can be sent text and images, got a {part['type']!r} part.")
    image = part["image_url"]
    return Content.from_uri(
        image["url"],
        # The clients leave out an address that has no media type.
        media_type=None if image["url"].startswith("data:") else "image/*",
        additional_properties={"detail": image["detail"]} if "detail" in image else None,
    )


# From the framework's to ours


def from_framework(messages: Iterable[Message]) -> list[ChatMessage]:
    """A conversation. One of the framework's messages may hold calls, results and an answer."""
    converted = []
    for message in messages:
        if message.role not in ("assistant", "tool"):
            converted.append(_chat_message(message.role, _prompt_parts(message)))
            continue
        converted += tool_exchange([message])
        answer = final_answer([message])
        if answer["content"]:
            converted.append(answer)
    return converted


def tool_exchange(messages: Iterable[Message]) -> list[ChatMessage]:
    """The tool calls, each group with the text that came before it, and their results."""
    exchange: list[ChatMessage] = []
    for message in messages:
        said: list[Content] = []
        request: ChatMessage | None = None
        for content in message.contents:
            if is_call(content):
                if request is None:
                    request = {"role": "assistant", "content": None, "tool_calls": []}
                    exchange.append(request)
                request["content"] = _text(said) or None
                request["tool_calls"].append(_tool_call(content))
            elif is_result(content):
                id_, text = call_id(content), result_text(content)
                exchange.append({"role": "tool", "tool_call_id": id_, "content": text})
                said, request = [], None
            else:
                said.append(content)
    return exchange


def final_answer(messages: Sequence[Message]) -> ChatMessage:
    """What the assistant said after its last use of a tool, with any images."""
    images = [url for contents in _final_contents(messages) for url in _image_urls(contents)]
    return _chat_message("assistant", [_text_part(final_text(messages)), *map(_image_part, images)])


def final_text(messages: Sequence[Message]) -> str:
    return "\n\n".join(filter(None, map(_text, _final_contents(messages))))


def is_refusal(messages: Sequence[Message]) -> bool:
    return any(
        content.additional_properties.get("model_output_kind") == "refusal"
        for contents in _final_contents(messages)
        for content in contents
    )


def tool_spans(messages: Iterable[tuple[int, Message]]) -> list[Span]:
    """The tool calls of a finished conversation, whose messages each come with their turn."""
    spans = []
    waiting = defaultdict(list)  # by id, which some servers repeat
    for turn, message in messages:
        for content in message.contents:
            if is_call(content):
                span = Span("tool", call_name(content), arguments=call_arguments(content))
                # A hosted call may have no result to show.
                span.turn, span.error = turn, None if is_hosted(content) else UNANSWERED
                spans.append(span)
                waiting[call_id(content)].append(span)
            elif is_result(content) and waiting[call_id(content)]:
                span = waiting[call_id(content)].pop(0)
                span.error = result_error(content)
                span.result = None if span.error else result_text(content)
    return spans


def read_response(response: object) -> Returned | None:
    """What an agent's or a chat client's response tells, where a function returns it."""
    if not isinstance(response, AgentResponse | ChatResponse):
        return None
    call = Operation(
        "model", getattr(response, "model", None), refused=is_refusal(response.messages)
    )
    usage: Mapping[str, Any] = response.usage_details or {}
    counts = ("input_token_count", "output_token_count", "cache_read_input_token_count")
    call.note_usage(*map(usage.get, counts))
    call.finish_reason = response.finish_reason
    call.requests = [
        Operation("tool", span.name, arguments=span.arguments, result=span.result, error=span.error)
        for span in tool_spans((0, message) for message in response.messages)
    ]
    return Returned(final_text(response.messages), [call])


def _final_contents(messages: Sequence[Message]) -> list[list[Content]]:
    """What follows the last use of a tool, message by message."""
    kept: list[list[Content]] = []
    for message in messages:
        kept.append([])
        for content in message.contents:
            # A generated image is part of the answer, not a step towards it.
            if (is_call(content) or content.type == "function_result") and not content.image_id:
                kept = [[]]
            elif message.role == "assistant":
                kept[-1].append(content)
    return kept


def _chat_message(role: str, parts: list[dict[str, Any]]) -> ChatMessage:
    has_image = any(part["type"] == "image_url" for part in parts)
    return {"role": role, "content": parts if has_image else text_of(parts)}


def _prompt_parts(message: Message) -> list[dict[str, Any]]:
    parts = []
    for content in message.contents:
        if url := _image_url(content):
            parts.append(_image_part(url))
        elif text := result_text(content):
            parts.append(_text_part(text))
    return parts


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _image_part(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def _tool_call(call: Content) -> dict[str, Any]:
    function = {"name": call_name(call), "arguments": as_text(call_arguments(call))}
    return {"id": call_id(call), "type": "function", "function": function}


def _text(contents: Iterable[Content]) -> str:
    return "".join(each.text or "" for each in contents if each.type == "text")


def _image_url(content: Content) -> str | None:
    return content.uri if (content.media_type or "").startswith("image") else None


def _image_urls(contents: Iterable[Content]) -> Iterator[str]:
    for content in contents:
        if content.type == "image_generation_tool_result" and content.outputs:
            outputs = content.outputs
            yield from _image_urls(outputs if isinstance(outputs, list) else [outputs])
        url = _image_url(content)
        if url and not content.additional_properties.get("is_partial_image"):
            yield url


# Reading one content. Each kind of hosted tool has types and fields of its own.


def is_call(content: Content) -> bool:
    return content.type == "function_call" or content.type.endswith("_tool_call")


def is_result(content: Content) -> bool:
    return content.type == "function_result" or content.type.endswith("_tool_result")


def is_hosted(call: Content) -> bool:
    """Whether the provider runs this call itself."""
    return call.type != "function_call" or bool(call.hosted or call.informational_only)


def is_approval_request(value: object) -> bool:
    return isinstance(value, Content) and value.type == "function_approval_request"


def call_id(content: Content) -> str:
    return content.call_id or content.image_id or ""


def call_name(call: Content) -> str:
    return call.name or call.tool_name or call.type.partition("_tool_")[0]


def call_arguments(call: Content) -> Any:
    if call.inputs:
        return {"code": result_text(call.inputs)}
    if call.commands:
        return {"commands": list(call.commands)}
    # A streamed hosted call starts empty, and its last event has the arguments.
    given = _hosted_arguments(call.raw_representation) if is_result(call) else call.arguments
    return plain(parsed_arguments(given or {}))


def _hosted_arguments(item: object) -> Any:
    given: Any = getattr(item, "action", None) or getattr(item, "arguments", None)
    if not given and (queries := getattr(item, "queries", None)):
        return {"queries": queries}
    return given.model_dump(exclude_none=True) if hasattr(given, "model_dump") else given


def result_text(value: object) -> str:
    """A tool's result as the model sees it, with a placeholder for what is not text."""
    if isinstance(value, Content):
        if is_result(value):
            found = (value.items, value.result, value.output, value.outputs)
            return result_text(next((each for each in found if each is not None), None))
        if value.type in ("data", "uri"):
            return f"[{value.media_type or 'file'}]"
        return value.text or value.stdout or ""
    if isinstance(value, list) and all(isinstance(each, Content) for each in value):
        return "\n".join(filter(None, map(result_text, value)))
    return "" if value is None else as_text(value)


def result_error(result: Content) -> str | None:
    if error := result.exception or getattr(result.raw_representation, "error", None):
        return str(error)
    return "The provider reports that the call failed." if result.status == "failed" else None
