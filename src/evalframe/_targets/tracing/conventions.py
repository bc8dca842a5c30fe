"""An OpenTelemetry span as an operation, by the GenAI conventions or by OpenInference's.

Instrumentation may leave content out, mask it or cut it short. What can't be read stays unknown.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

from evalframe._core import Message, Rejected
from evalframe._core.call import result_text
from evalframe._core.case import parsed_arguments
from evalframe._core.plain import plain
from evalframe._targets.protocols.usage import finish_reason
from evalframe._targets.tracing.operations import Kind, Operation, answer, offer_in, request
from evalframe._targets.tracing.replies import read_reply

Attributes = Mapping[str, Any]

_KINDS: dict[str, Kind] = {
    # gen_ai.operation.name
    **dict.fromkeys(("chat", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), "agent"),
    "embeddings": "embedding",
    "execute_tool": "tool",
    "retrieval": "retrieval",
    # openinference.span.kind
    "LLM": "model",
    "AGENT": "agent",
    "CHAIN": "agent",
    "EMBEDDING": "embedding",
    "TOOL": "tool",
    "RETRIEVER": "retrieval",
}
_MODEL = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "embedding.model_name")
_SENT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_RECEIVED = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
_CACHED = ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read")
_WRITTEN = (
    "gen_ai.usage.cache_creation.input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_THOUGHT = ("gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning")
_COST = ("gen_ai.usage.cost", "operation.cost", "llm.cost.total")
_DETAILS = "gen_ai.client.inference.operation.details"  # an event that may hold the content
_MASK = "__REDACTED__"
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError)


@dataclass(slots=True)
class RecordedSpan:
    """A span as any recorder has it. Times are nanoseconds since the epoch."""

    name: str
    scope: str  # the instrumentation that made it
    attributes: Attributes
    events: Sequence[tuple[str, Attributes]]
    start_ns: int | None
    end_ns: int | None
    failure: str | None  # the description of an error status, which may be empty


def read_span(span: RecordedSpan, found: Operation, *, with_texts: bool) -> Operation:
    """Fill in a new operation. `with_texts` also reads the query and answer of enclosing spans."""
    attributes = {name: value for name, value in span.attributes.items() if value != _MASK}
    for name, more in span.events:
        if name == _DETAILS:
            attributes = {**more, **attributes}
    found.kind, found.name = _kind(span, attributes), span.name
    found.source, found.error = span.scope, _error(span)
    found.start = span.start_ns / 1e9 if span.start_ns else None
    found.end = span.end_ns / 1e9 if span.end_ns else None
    if found.kind in ("model", "embedding", "agent"):
        _read_measures(attributes, found)
    if found.kind in ("agent", "other") and not with_texts:
        return found
    for read in _CONTENT_READERS[found.kind]:
        with suppress(*_MALFORMED, Rejected):
            read(attributes, found)
    return found


def _kind(span: RecordedSpan, attributes: Attributes) -> Kind:
    stated = _first(attributes, "gen_ai.operation.name", "openinference.span.kind")
    if stated is None:  # older conventions, or a span that lost attributes to the SDK's limit
        return "model" if _first(attributes, *_SENT) is not None else "other"
    is_handoff = span.scope.endswith(".openai_agents") and span.name.startswith("handoff")
    if is_handoff and "tool.name" not in attributes:
        return "other"  # the model's request has the name of its tool
    return _KINDS.get(str(stated), "other")


def _error(span: RecordedSpan) -> str | None:
    if span.failure is None:
        return None
    for name, event in reversed(span.events):
        if name == "exception" and event.get("exception.type"):
            kind = str(event["exception.type"]).rpartition(".")[2]
            return ": ".join(filter(None, (kind, str(event.get("exception.message") or ""))))
    return span.failure or str(span.attributes.get("error.type") or "The span ended in an error.")


def _read_measures(attributes: Attributes, found: Operation) -> None:
    model = _first(attributes, *_MODEL)
    found.name = None if model is None else str(model)
    sent, received = _first(attributes, *_SENT), _first(attributes, *_RECEIVED)
    received = 0 if found.kind == "embedding" else received
    found.note_usage(
        sent, received, *(_first(attributes, *n) for n in (_CACHED, _WRITTEN, _THOUGHT))
    )
    found.cost_usd = _amount(_first(attributes, *_COST))
    reason = _first(attributes, "gen_ai.response.finish_reasons", "llm.finish_reason")
    with suppress(*_MALFORMED):
        reason = _decoded(reason)
    reason = next(iter(reason), None) if _is_list(reason) else reason
    found.finish_reason = finish_reason(reason) if reason else None
    wait = _amount(attributes.get("gen_ai.response.time_to_first_chunk"))
    if wait is not None and found.start is not None:
        found.first_token = found.start + wait


# A model call's content


def _read_prompt(attributes: Attributes, call: Operation) -> None:
    call.prompt = _messages(attributes, "gen_ai.input.messages", "llm.input_messages", "prompt")
    results = (each for each in call.prompt if each["role"] == "tool")
    call.answers = [answer(each.get("tool_call_id"), each["content"]) for each in results]


def _read_output(attributes: Attributes, call: Operation) -> None:
    said = _messages(attributes, "gen_ai.output.messages", "llm.output_messages", "completion")
    said = [message for message in said if message["role"] == "assistant"]
    if not any(message["content"] or message.get("tool_calls") for message in said):
        # A role alone may be all that masking left. The provider's own reply may be there too.
        if "gen_ai.output.messages" in attributes and said:
            call.text, call.requests = None if said[-1]["content"] is None else "", []
        else:
            _read_quoted_reply(attributes, call)
        return
    if all(message["content"] is not None for message in said):
        call.text = "".join(str(message["content"]) for message in said)
    made = (each for message in said for each in message.get("tool_calls", ()))
    call.requests = [_request(each) for each in made]


def _request(made: dict[str, Any]) -> Operation:
    found = request(made["function"]["name"], made["function"]["arguments"], made["id"])
    if made["function"]["arguments"] is None:
        found.arguments = None
    return found


def _read_quoted_reply(attributes: Attributes, call: Operation) -> None:
    reply = _decoded(attributes["output.value"])
    quoted = Operation("model")
    reply = reply[0] if _is_list(reply) else reply
    if read_reply({name: value for name, value in reply.items() if value is not None}, quoted):
        call.learn(quoted)


def _read_final_tool(attributes: Attributes, call: Operation) -> None:
    """pydantic-ai asks for a structured answer through a tool that is none of the agent's."""
    if not call.requests:
        return
    names = {
        each["name"] for each in _decoded(attributes["model_request_parameters"])["output_tools"]
    }
    for final in (each for each in call.requests if each.name in names):
        call.text = result_text(final.arguments)
    call.requests = [each for each in call.requests if each.name not in names]


def _read_offers(attributes: Attributes, call: Operation) -> None:
    listed = _decoded(attributes.get("gen_ai.tool.definitions")) or [
        _decoded(each["tool.json_schema"]) for each in _items(attributes, "llm.tools")
    ]
    call.offered = list(map(offer_in, listed))


def _messages(attributes: Attributes, whole: str, flat: str, older: str) -> list[Message]:
    if whole in attributes:
        return [each for item in _decoded(attributes[whole]) for each in _of_parts(item)]
    items = _items(attributes, flat) or _items(attributes, f"gen_ai.{older}")
    return [_of_flat({k.removeprefix("message."): v for k, v in item.items()}) for item in items]


def _of_parts(item: dict[str, Any]) -> Iterator[Message]:
    """A message of the GenAI conventions, which may hold the results of several tools."""
    texts, calls = [], []
    for part in item["parts"]:
        if part["type"] == "text":
            texts.append(part.get("content"))
        elif part["type"] in ("tool_call", "server_tool_call"):
            calls.append(_call(part.get("id"), part["name"], part.get("arguments")))
        elif part["type"] == "tool_call_response" and part.keys() & {"response", "result"}:
            content = result_text(part.get("response", part.get("result")))
            yield {"role": "tool", "tool_call_id": part.get("id"), "content": content}
    if texts or calls or item["role"] == "assistant":
        message = _message(item["role"], texts, calls)
        if None in texts:  # the instrumentation records that there was text, but not what it was
            message["content"] = None
        yield message


def _of_flat(item: Attributes) -> Message:
    parts = _items(item, "contents")
    texts = [item.get("content")]
    texts += [
        p.get("message_content.text") for p in parts if p.get("message_content.type") == "text"
    ]
    calls = [
        _call(
            _first(each, "tool_call.id", "id"),
            _first(each, "tool_call.function.name", "name"),
            _first(each, "tool_call.function.arguments", "arguments") or "{}",
        )
        for each in _items(item, "tool_calls")
    ]
    message = _message(item.get("role", "assistant"), texts, calls)
    if "tool_call_id" in item:
        message["tool_call_id"] = item["tool_call_id"]
    return message


def _message(role: Any, texts: list[Any], calls: list[dict[str, Any]]) -> Message:
    role = {"model": "assistant", "ai": "assistant", "human": "user"}.get(role, str(role))
    message: Message = {"role": role, "content": "".join(str(each) for each in texts if each)}
    if calls:
        message["tool_calls"] = calls
    return message


def _call(id_: Any, name: Any, arguments: Any) -> dict[str, Any]:
    function = {
        "name": str(name),
        "arguments": None if arguments is None else result_text(arguments),
    }
    return {"id": id_, "type": "function", "function": function}


# The content of other spans


def _read_tool(attributes: Attributes, call: Operation) -> None:
    call.name = str(_first(attributes, "gen_ai.tool.name", "tool.name") or call.name)
    call.call_id = _first(attributes, "gen_ai.tool.call.id", "tool.id", "tool_call.id")
    given = _first(attributes, "gen_ai.tool.call.arguments", "tool_arguments", "input.value")
    given = {} if given == "None" else plain(given)  # Agent Framework's word for no arguments
    call.arguments = parsed_arguments(given)
    result = _first(attributes, "gen_ai.tool.call.result", "tool_response", "output.value")
    call.result = None if result is None else result_text(result)


def _read_tool_message(attributes: Attributes, call: Operation) -> None:
    """LangChain's tools return a message, and report some failures only in it."""
    message = _decoded(attributes["output.value"])
    if message["type"] == "tool":
        sent = message.get("data", message)
        told = answer(sent["tool_call_id"], sent["content"], failed=sent.get("status") == "error")
        call.call_id, call.result, call.error = told.call_id, told.result, call.error or told.error


def _read_passages(attributes: Attributes, found: Operation) -> None:
    documents = _decoded(attributes.get("gen_ai.retrieval.documents"))
    if documents is not None:
        found.result = [str(each["content"]) for each in documents]
    elif documents := _items(attributes, "retrieval.documents"):
        found.result = [str(each["document.content"]) for each in documents]


def _read_texts(attributes: Attributes, found: Operation) -> None:
    """What went in and came out, where those are plain text."""
    if attributes.get("input.mime_type") != "application/json":
        found.arguments = attributes.get("input.value")
    if attributes.get("output.mime_type") != "application/json":
        found.result = _first(attributes, "final_result", "output.value")


_CONTENT_READERS = {
    "model": (_read_prompt, _read_output, _read_final_tool, _read_offers),
    "agent": (_read_prompt, _read_output, _read_texts),
    "tool": (_read_tool, _read_tool_message),
    "retrieval": (_read_passages,),
    "embedding": (),
    "other": (_read_texts,),
}


# Attributes


def _first(attributes: Attributes, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) is not None), None)


def _items(attributes: Attributes, name: str) -> list[dict[str, Any]]:
    """The list that was flattened into attributes such as ``name.0.role``."""
    items: dict[int, dict[str, Any]] = {}
    prefix = f"{name}."
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]


def _decoded(value: Any) -> Any:
    """Structured values are JSON text where the exporter or the SDK can't nest them."""
    return json.loads(value) if isinstance(value, str) else plain(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _amount(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < inf else None
