"""A reply in a provider's own JSON as a model call, read by the decoder of its wire protocol."""

from typing import Any

from evalframe._core import Span
from evalframe._core.call import blank_call
from evalframe._targets.protocols import PROTOCOLS
from evalframe._targets.protocols.base import Decoder, Json, WireProtocol
from evalframe._targets.tracing.operations import SPAN_FIELDS, Operation, request


def read_reply(reply: Json, call: Operation) -> bool:
    """Note a whole reply, without its nulls, on its call. False if its form is unknown."""
    if reply.get("role") == "assistant" and "type" not in reply:  # a completion's message alone
        reply = {"choices": [{"message": reply}]}
    if reply.get("choices") and "message" in reply["choices"][0]:
        protocol = "chat"
    elif reply.get("object") == "response":
        protocol = "responses"
    elif reply.get("type") == "message" and "model" in reply:
        protocol = "anthropic"
    else:
        return False
    decoder = decoder_of(PROTOCOLS[protocol])
    decoder.read_whole(reply)
    note_decoded(decoder, call)
    return True


def decoder_of(protocol: WireProtocol) -> Decoder:
    """On a call of its own, since the trial's is timed and recorded elsewhere."""
    return protocol.decoder(blank_call(), "")


def note_decoded(decoder: Decoder, call: Operation) -> None:
    call.text = decoder.measure()
    call.name = decoder.span.name or call.name
    note_measures(decoder, call)
    call.reasoning = "".join(decoder.thoughts) or None
    call.refused = bool(decoder.call.report.get("refusal"))
    call.requests = [
        Operation("tool", s.name, arguments=s.arguments, result=s.result or "", error=s.error)
        for s in decoder.hosted
    ]
    call.requests += [request(tool.name, tool.arguments, tool.id) for tool in decoder.tools]


def note_measures(decoder: Decoder, call: Operation | Span) -> None:
    """Put what a decoder has read of usage, pace and the finish reason on the call's record."""
    for name in SPAN_FIELDS:
        if (value := getattr(decoder.span, name)) is not None:
            setattr(call, name, value)


def json_of(model: Any) -> Json:
    """An SDK's object as the JSON that it was made from."""
    found: Json = model.model_dump(exclude_none=True, warnings=False)
    return found
