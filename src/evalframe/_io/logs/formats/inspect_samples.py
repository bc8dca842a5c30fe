"""One sample of an Inspect log as a case and a trial."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Tag

from evalframe._core import Case, Content, Message, Span, Trial, Turn, limits, text_of
from evalframe._core.cells import TOO_DEEP, clean
from evalframe._core.trial import total_of
from evalframe._io.cases.chat import final_text, function_call, user_positions
from evalframe._io.cases.fields import calls_made
from evalframe._io.records import (
    Amount,
    ByName,
    Count,
    Identifier,
    IfFilled,
    Items,
    Json,
    Moment,
    Nested,
    Object,
    Record,
    finite,
    spelt,
)
from evalframe._io.status import status_of

_LINKS = ("attachment://", "tc://")
_FREE_USES = 4  # a text stands in the input, a message and a span without being a repeat


class _Error(Record):
    message: str | None = None
    type: str | None = None


class _ContentPart(Record):
    type: str | None = None
    text: str = ""
    image: str = ""


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _ToolCall(Record):
    id: str | None = None
    function: str = ""
    arguments: Object


class _ChatMessage(Record):
    role: str = "user"
    content: Annotated[Items[_ContentPart], BeforeValidator(_as_parts)]
    tool_calls: Items[_ToolCall]
    tool_call_id: Any = None  # a user's message may have a list of them
    error: IfFilled[_Error] = None


class _Usage(Record):
    input_tokens: Count = None
    output_tokens: Count = None
    total_tokens: Count = None
    input_tokens_cache_read: Count = None
    input_tokens_cache_write: Count = None
    total_cost: Amount = None


class _Choice(Record):
    message: Object  # read only for the sample's own output
    stop_reason: str | None = None


class _ModelOutput(Record):
    model: str | None = None
    choices: Items[_Choice]
    completion: str | None = None
    usage: Nested[_Usage]


class _Event(Record):
    event: str | None = None
    type: Any = None  # of a span or a step
    timestamp: Moment = None
    working_start: Any = None
    events: "Items[_AnyEvent]"  # older logs keep a sub-agent's inside the call that started it


class _ModelEvent(_Event):
    completed: Moment = None
    model: str | None = None
    tools: Items[Json]
    output: Nested[_ModelOutput]
    error: str | None = None
    cache: Any = None


class _ToolEvent(_Event):
    completed: Moment = None
    function: str = ""
    arguments: Object
    result: Any = None
    error: IfFilled[_Error] = None


def _kind_of(event: Any) -> str:
    kind = event.get("event") if isinstance(event, dict) else None
    return f"({kind})" if kind in ("model", "tool") else "(other)"


# Kinds of event use one name, such as `output` or `error`, for values of different types.
_AnyEvent = Annotated[
    Annotated[_ModelEvent, Tag("(model)")]
    | Annotated[_ToolEvent, Tag("(tool)")]
    | Annotated[_Event, Tag("(other)")],
    Discriminator(_kind_of),
]


class _Limit(Record):
    type: str | None = None


class _SampleScore(Record):
    value: Any = None
    explanation: str | None = None
    reason: str | None = None


def _as_messages(asked: Any) -> Any:
    return [{"role": "user", "content": asked}] if isinstance(asked, str) else asked


class InspectSample(Record):
    id: Identifier
    epoch: Count = None
    input: Annotated[Items[_ChatMessage], BeforeValidator(_as_messages)]
    choices: Items[Any]
    target: Any = None
    metadata: Object
    messages: Items[_ChatMessage]
    output: Nested[_ModelOutput]
    scores: ByName[_SampleScore]
    events: Items[_AnyEvent]
    model_usage: ByName[_Usage]
    started_at: Moment = None
    working_time: float | None = None
    error: IfFilled[_Error] = None
    error_retries: Items[Any]
    invalidation: Any = None
    limit: IfFilled[_Limit] = None
    attachments: ByName[str | None]


class Attachments:
    """Puts back the long texts that a sample holds once, however often it uses them."""

    def __init__(self) -> None:
        self._texts: dict[str, str | None] = {}
        self._uses = Counter[str]()
        self._repeated = 0  # characters, over the whole log

    def begin(self, sample: InspectSample) -> None:
        self._texts, self._uses = sample.attachments, Counter()

    def resolved(self, value: Any, depth: int = 0) -> Any:
        if depth > limits.MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if isinstance(value, dict):
            return {key: self.resolved(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resolved(item, depth + 1) for item in value]
        if not isinstance(value, str) or not value.startswith(_LINKS):
            return value
        key = value.partition("://")[2]
        text = self._texts.get(key) or value
        self._uses[key] += 1
        if self._uses[key] > _FREE_USES:
            self._repeated += len(text)
        if self._repeated > limits.MAX_FILE_BYTES:
            raise ValueError(
                f"attachments repeat past the limit of {limits.MAX_FILE_BYTES:,} characters."
            )
        return text


def read_sample(sample: InspectSample, model: str, attachments: Attachments) -> tuple[Case, Trial]:
    attachments.begin(sample)
    given = [_message(each, attachments) for each in sample.input]
    if not any(message["role"] == "user" for message in given):
        given.append({"role": "user", "content": ""})
    asking = user_positions(given)
    columns = clean(attachments.resolved(sample.metadata))
    if sample.choices:
        columns["choices"] = attachments.resolved(sample.choices)
    case = Case(
        sample.id,
        (Turn(given[asking[-1]]["content"] or ""),),
        expected=None if sample.target in ("", []) else attachments.resolved(sample.target),
        history=tuple(given[: asking[-1]]),
        columns=columns,
    )

    # Whatever follows the case's last message is the solver's work, also in the user's role.
    conversation = [_message(each, attachments) for each in sample.messages]
    spoken = user_positions(conversation)
    if not spoken:
        conversation, spoken = [*(each.copy() for each in given), *conversation], asking
    start = spoken[: len(asking)][-1]
    conversation[start]["turn"] = 0
    trial = Trial(model, case.id, (sample.epoch or 1) - 1, conversation=conversation)
    trial.turns = [{"tool_calls_seen": bool(sample.messages)}]
    trial.response = _output(sample.output, attachments) or final_text(conversation[start:]) or ""

    solving, scoring = _phases(sample.events)
    _measure(trial, sample, solving, attachments)
    if not trial.tool_calls:
        trial.spans += calls_made(conversation[start:])
    if sample.error:
        trial.error = sample.error.message or "The sample ended in an error."
        if trial.error.startswith(("CancelledError", "KeyboardInterrupt")):
            trial.status = "unavailable"
        elif not scoring or any(event.event == "error" for event in solving):
            trial.status = status_of(trial.error)
    if sample.invalidation:
        trial.status, trial.error = "unavailable", "The sample was marked as invalid in Inspect."
    if sample.limit and sample.limit.type:
        trial.columns["limit"] = sample.limit.type
    return case, trial


def _output(output: _ModelOutput, attachments: Attachments) -> str:
    if output.completion:
        return str(attachments.resolved(output.completion))
    if not output.choices:
        return ""
    return text_of(_content(_ChatMessage.read(output.choices[0].message).content, attachments))


def _message(logged: _ChatMessage, attachments: Attachments) -> Message:
    message: Message = {"role": logged.role or "user"}
    message["content"] = _content(logged.content, attachments)
    if logged.tool_calls:
        message["tool_calls"] = [
            function_call(each.id, each.function, attachments.resolved(each.arguments))
            for each in logged.tool_calls
        ]
    if logged.role == "tool":
        message["tool_call_id"] = spelt(logged.tool_call_id)
        message["content"] = message["content"] or _error_text(logged.error, attachments) or ""
    return message


def _error_text(error: _Error | None, attachments: Attachments) -> str | None:
    return attachments.resolved(error.message or error.type) if error else None


def _content(logged: list[_ContentPart], attachments: Attachments) -> Content:
    """Text, and the images that the log itself holds. Reasoning is no part of the answer."""
    parts: list[Json] = []
    for part in logged:
        if part.type == "text":
            parts.append({"type": "text", "text": attachments.resolved(part.text)})
        elif part.type in ("audio", "video", "document"):
            parts.append({"type": "text", "text": f"[{part.type}]"})
        elif part.type == "image":
            image = attachments.resolved(part.image)
            if image.startswith("data:"):
                parts.append({"type": "image_url", "image_url": {"url": image}})
            else:
                parts.append({"type": "text", "text": f"[image: {image}]"})
    return text_of(parts) if all(part["type"] == "text" for part in parts) else parts


def _phases(events: list[_AnyEvent]) -> tuple[list[_Event], list[_Event]]:
    """The events of the solver and those of the scorers, without the set-up before them."""

    def starts(*kinds: str) -> Iterator[int]:
        for at, event in enumerate(events):
            if event.event in ("span_begin", "step") and event.type in kinds:
                yield at

    end = next(starts("scorers", "scorer"), len(events))
    return events[next(starts("solvers", "solver"), 0) : end], events[end:]


def _measure(
    trial: Trial, sample: InspectSample, events: list[_Event], attachments: Attachments
) -> None:
    """Inspect's own totals for a sample include its scorers' time and tokens, so add up ours."""
    trial.attempts = 1 + len(sample.error_retries)
    if events:
        trial.started_at = events[0].timestamp
        ends = [event for event in events if event.event in ("span_end", "step")]
        waits_known = sample.working_time is not None  # else a converter made them up
        trial.latency_s = _working_time(events[0], (ends or events)[-1], waits_known)
    else:
        trial.spans = [_model_span(name, usage) for name, usage in sample.model_usage.items()]
        trial.started_at = sample.started_at
        if (seconds := finite(sample.working_time)) is not None and seconds >= 0:
            trial.latency_s = seconds
    for event in _flattened(events):
        if not isinstance(event, _ModelEvent | _ToolEvent):
            continue
        if isinstance(event, _ToolEvent):
            span = _tool_span(event, attachments)
        else:
            span = _model_call(event)
            if event.cache == "read":
                trial.latency_s = None  # the time of a look-up, not of the model
            if event.tools and "tools" not in trial.turns[0]:
                tools = attachments.resolved(event.tools)
                trial.turns[0]["tools"] = [{"type": "function", "function": t} for t in tools]
        span.start_s = _since(trial.started_at, event.timestamp)
        span.end_s = _since(trial.started_at, event.completed)
        trial.spans.append(span)
    calls = [span for span in trial.spans if span.kind == "model" and not span.error]
    for name in ("input_tokens", "output_tokens", "cost_usd"):
        setattr(trial, name, total_of([getattr(span, name) for span in calls]))


def _flattened(events: list[_Event]) -> Iterator[_Event]:
    pending = events[::-1]
    while pending:
        yield (event := pending.pop())
        pending += event.events[::-1]


def _since(start: float | None, time: float | None) -> float | None:
    return None if start is None or time is None else max(time - start, 0.0)


def _working_time(first: _Event, last: _Event, waits_known: bool) -> float | None:
    """The time between two events, less the waits for a connection or a rate limit if known."""
    wall = _since(first.timestamp, last.timestamp)
    begin, end = finite(first.working_start), finite(last.working_start)
    if not waits_known or wall is None or begin is None or end is None or end < begin:
        return wall
    return min(wall, end - begin)


def _tool_span(event: _ToolEvent, attachments: Attachments) -> Span:
    span = Span("tool", event.function, arguments=attachments.resolved(event.arguments))
    span.error = _error_text(event.error, attachments)
    if span.error:
        return span
    if isinstance(event.result, list):
        parts = _ChatMessage.read({"content": event.result}).content
        span.result = text_of(_content(parts, attachments))
    span.result = span.result or spelt(attachments.resolved(event.result))
    return span


def _model_call(event: _ModelEvent) -> Span:
    span = _model_span(event.output.model or event.model, event.output.usage)
    span.error = event.error
    if event.output.choices:
        reason = event.output.choices[0].stop_reason
        span.finish_reason = "length" if reason in ("max_tokens", "model_length") else reason
    return span


def _model_span(name: str | None, usage: _Usage) -> Span:
    span = Span("model", name, output_tokens=usage.output_tokens, cost_usd=usage.total_cost)
    if usage.input_tokens is None:
        return span
    span.input_tokens, span.cached_tokens = usage.input_tokens, usage.input_tokens_cache_read
    # Older versions count cached tokens in `input_tokens` already, which the total gives away.
    if (usage.total_tokens or 0) - (usage.output_tokens or 0) != usage.input_tokens:
        span.input_tokens += (span.cached_tokens or 0) + (usage.input_tokens_cache_write or 0)
    return span
