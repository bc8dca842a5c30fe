"""Lent tools, for targets that have no tools of that form: endpoints and plain functions."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from evalframe._core import Call, Message, Span
from evalframe._core.call import ToolDefinition, tool_messages
from evalframe._core.target import Respond

RunTool = Callable[[str, Any], str]  # takes a call's name and arguments, and gives its result


async def run_tool_loop(
    respond: Respond, call: Call, run_tool: RunTool, *, rounds: int, enough: Callable[[], bool]
) -> str:
    """Answer the tool calls of a target that only asks for them, until it replies with text.

    There is no text if it still asks after `rounds` model calls, or once `enough` is true.
    """
    exchange: list[Message] = []  # as the provider wants it, with its own ids and signatures
    for number in range(rounds):
        part = replace(call, messages=call.messages + exchange, spans=[], produced=[])
        try:
            text = await respond(part)
        finally:
            call.spans += part.spans
            call.rate_limits = part.rate_limits
        if number == 0:
            call.started = part.started
        offset, call.ttft_s = part.started - call.started, part.ttft_s
        for span in part.spans:
            if span.start_s is not None and span.end_s is not None:
                span.start_s, span.end_s = span.start_s + offset, span.end_s + offset
        asked = [span for span in part.spans if span.kind == "tool"]
        if part.reply is not None:  # any before those were run by the provider
            asked = asked[len(asked) - len(part.reply["tool_calls"]) :]
        for span in asked:
            span.result = run_tool(span.name or "", span.arguments)
        # The turn's number only makes the ids of the calls, which must differ between rounds.
        messages = tool_messages(part.spans, call.turn * rounds + number)
        call.produced += messages
        if not asked:
            call.ended = part.ended
            return text
        messages[0]["content"] = text or None
        exchange += messages if part.reply is None else _with_results(part.reply, asked)
        # A call that the token limit cut short is no valid JSON, and servers reject it.
        if enough() or any(span.finish_reason == "length" for span in part.spans):
            break
    return ""


def _with_results(reply: dict[str, Any], answered: list[Span]) -> list[Message]:
    messages = [cast(Message, reply)]
    for request, span in zip(reply["tool_calls"], answered, strict=True):
        messages.append({"role": "tool", "tool_call_id": request["id"], "content": span.result})
    return messages


def as_function(definition: ToolDefinition, run_tool: RunTool) -> Callable[..., str]:
    """A tool with text parameters as a plain function, which any framework can read.

    It takes any arguments, or a call with a wrong one would go unseen.
    """
    spec = definition["function"]
    name, parameters = spec["name"], list(spec["parameters"]["properties"])

    def tool(*args: Any, **kwargs: Any) -> str:
        return run_tool(name, dict(zip(parameters, args, strict=False)) | kwargs)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    listed = [inspect.Parameter(each, kind, annotation=str) for each in parameters]
    tool.__name__ = tool.__qualname__ = name
    tool.__doc__ = spec["description"]
    tool.__annotations__ = dict.fromkeys((*parameters, "return"), str)
    vars(tool)["__signature__"] = inspect.Signature(listed, return_annotation=str)
    return tool
