"""The one mapping from operations to a turn's spans, messages and report."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from evalframe._core import Call, Message, Span
from evalframe._core.call import request_and_results, tool_messages
from evalframe._core.trial import tokens_used
from evalframe._targets.tracing.duplicates import distinct
from evalframe._targets.tracing.operations import SPAN_FIELDS, Operation

# The errors of calls that got no result.
CANCELLED = "Cancelled before it finished."
UNANSWERED = "The call never got a result."
DENIED = "Not run: approval was denied."

Clock = Callable[[float | None], float | None]  # from the epoch's time to the turn's


@dataclass(slots=True)
class Trace:
    """What one turn did. Times count from its start."""

    spans: list[Span] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)  # the tool calls and their results
    report: dict[str, Any] = field(default_factory=dict)
    replies: list[Operation] = field(default_factory=list)  # model calls outside any tool
    ttft_s: float | None = None
    waited_s: float = 0.0


def trace_of(
    operations: Sequence[Operation],
    origin: float = 0.0,
    *,
    unanswered: str | None = None,
    without_waits: bool = False,
) -> Trace:
    """Map a turn's operations, which are used up. `origin` is its start, since the epoch.

    `unanswered` is the error of a call that never got a result, where we would have seen one.
    `without_waits` takes the time that was lost to failed attempts out of all later times.
    """
    ordered = sorted(
        distinct(operations), key=lambda each: inf if each.start is None else each.start
    )
    calls = [each for each in ordered if each.kind == "model"]
    attempts = _failed_attempts(calls)
    answered = [each for each in calls if each not in attempts]
    ran = [each for each in ordered if each.kind == "tool" and each.name is not None]
    requested = _match_requests(answered, ran)
    _add_results(ordered, unanswered)
    waits = _waits(attempts, [*answered, *ran]) if without_waits else []

    def clock(time: float | None) -> float | None:
        if time is None:
            return None
        lost = sum(min(time, end) - start for start, end in waits if start < time)
        return max(time - origin - lost, 0.0)

    trace = Trace(waited_s=sum(end - start for start, end in waits))
    trace.replies = [each for each in answered if each.enclosing_tool() is None]
    positions: dict[Operation, int] = {}
    for each in ordered:
        tool = each.enclosing_tool()
        parent = None if tool is None else positions.get(tool)
        made: list[Operation] = []
        if each.kind == "model" or (each.kind == "embedding" and each.has_usage):
            trace.spans.append(_model_span(each, parent, clock, failed=each in attempts))
            made = [] if each in attempts else each.requests or []
        elif each.kind == "tool" and each.name is not None and each not in requested:
            made = [each]
        for call in made:
            positions[call] = len(trace.spans)
            trace.spans.append(_tool_span(call, parent, clock))
        if made and parent is None:
            ids = [call.call_id or f"call_{positions[call]}" for call in made]
            trace.messages += request_and_results(trace.spans[-len(made) :], ids, each.text)
    trace.report = _report(ordered, answered, has_tool_spans=bool(ran))
    first_tokens = [each.first_token for each in answered if each.first_token is not None]
    trace.ttft_s = clock(min(first_tokens, default=None))
    return trace


def _failed_attempts(calls: list[Operation]) -> dict[Operation, Operation]:
    """The model calls that gave nothing and were followed by another, each with that one."""
    attempts = {}
    for at, call in enumerate(calls):
        if call.error and not call.has_usage and call.end is not None:
            later = (each for each in calls[at + 1 :] if (each.start or 0) >= call.end)
            tool = call.enclosing_tool()
            if retry := next((each for each in later if each.enclosing_tool() is tool), None):
                attempts[call] = retry
    return attempts


def _waits(
    attempts: dict[Operation, Operation], work: list[Operation]
) -> list[tuple[float, float]]:
    """From the start of each failed attempt to that of the next, if nothing else went on."""
    waits: list[tuple[float, float]] = []
    for attempt, retry in attempts.items():
        start, end, around = attempt.start or 0, retry.start or 0, set(attempt.ancestors())
        others = (each for each in work if each not in around and each.start is not None)
        if not any((each.start or 0) < end and (each.end or inf) > start for each in others):
            waits.append((max(start, waits[-1][1]) if waits else start, end))
    return [(start, end) for start, end in waits if start < end]


def _match_requests(calls: list[Operation], ran: list[Operation]) -> set[Operation]:
    """Put each tool's run in the place of the request for it. Returns the runs that had one."""
    waiting = defaultdict(list)
    for number, call in enumerate(calls):
        for at, asked in enumerate(call.requests or ()):
            waiting[asked.name].append((number, at, asked))
    matched = set()
    for run in ran:
        # Not by the id alone: a tool's span may lack it, and some servers repeat theirs.
        ranked = [
            (asked.call_id == run.call_id, number, asked.arguments == run.arguments, -at)
            for number, at, asked in waiting[run.name]
            if (calls[number].start or 0) <= (run.start or inf)
            and run not in calls[number].ancestors()
        ]
        if ranked:
            _, number, _, minus_at = max(ranked)
            requests = calls[number].requests or []
            asked, requests[-minus_at] = requests[-minus_at], run
            waiting[run.name].remove((number, -minus_at, asked))
            if asked.arguments is not None:  # as the model gave them, before any conversion
                run.arguments = asked.arguments
            run.learn(asked)
            matched.add(run)
    return matched


def _add_results(ordered: list[Operation], unanswered: str | None) -> None:
    """Give a call that no tool reported on the result that a later model call was sent."""
    sent: dict[str | None, Operation] = {}
    for each in reversed(ordered):
        for call in (each.requests or ()) if each.kind == "model" else ():
            if call.result is not None or call.error:
                continue
            if call.call_id and (told := sent.get(call.call_id)):
                call.result, call.error = told.result, told.error
            elif call.start is None:
                call.error = unanswered
        sent |= {told.call_id: told for told in each.answers}


def _model_span(call: Operation, parent: int | None, clock: Clock, *, failed: bool) -> Span:
    span = Span("attempt" if failed else "model", call.name, parent=parent, error=_error(call))
    span.start_s, span.end_s = clock(call.start), clock(call.end)
    for name in SPAN_FIELDS:
        setattr(span, name, getattr(call, name))
    return span


def _tool_span(call: Operation, parent: int | None, clock: Clock) -> Span:
    span = Span("tool", call.name, parent=parent, arguments=call.arguments, error=_error(call))
    span.start_s, span.end_s = clock(call.start), clock(call.end)
    span.result = None if span.error else call.result
    return span


def _error(call: Operation) -> str | None:
    is_under_way = call.start is not None and call.end is None
    return CANCELLED if is_under_way else call.error


def _report(
    ordered: list[Operation], answered: list[Operation], *, has_tool_spans: bool
) -> dict[str, Any]:
    report: dict[str, Any] = {}
    replies = [each for each in answered if not each.error]
    if answered or has_tool_spans:
        # Model spans alone show that there were no calls only if they say what was asked for.
        show_requests = bool(replies) and all(each.requests is not None for each in replies)
        report["tool_calls_seen"] = has_tool_spans or show_requests
    offered = {tool["function"]["name"]: tool for each in ordered for tool in each.offered}
    if offered:
        report["tools"] = list(offered.values())
    retrieved = [each.result for each in ordered if each.kind == "retrieval"]
    if retrieved and None not in retrieved:
        report["context"] = list(dict.fromkeys(text for found in retrieved for text in found))
    if thoughts := [each.reasoning for each in replies if each.reasoning]:
        report["reasoning"] = "\n\n".join(thoughts)
    if replies and replies[-1].refused:
        report["refusal"] = True
    return report


def add_trace(call: Call, trace: Trace) -> None:
    """Note a trace on a call, where the target's reply may have told of the same work."""
    stated, traced = call.spans, trace.spans
    if _adds_usage(stated, traced):
        traced = _without_models(traced)
    else:
        stated = [span for span in stated if span.kind != "model"]
    unmatched = [span for span in traced if span.kind == "tool"]
    more = []
    for span in stated:
        alike = [each for each in unmatched if span.kind == "tool" and each.name == span.name]
        if not alike:
            more.append(span)
            continue
        same = max(alike, key=lambda each: each.arguments == span.arguments)
        unmatched = [each for each in unmatched if each is not same]
        for name in ("arguments", "result", "error"):  # a trace may hold no content
            if getattr(same, name) is None:
                setattr(same, name, getattr(span, name))
    call.spans = traced + more
    call.produced = tool_messages(call.spans, call.turn) if call.produced else trace.messages
    is_seen = call.report.get("tool_calls_seen")
    call.report.update(trace.report | call.report)
    if is_seen is False and trace.report.get("tool_calls_seen"):
        call.report["tool_calls_seen"] = True


def _adds_usage(stated: list[Span], traced: list[Span]) -> bool:
    """Whether a reply tells of a cost or of tokens that the trace does not hold."""
    told = [span for span in stated if span.kind == "model"]
    seen = [span for span in traced if span.kind == "model"]
    if not seen or any(span.cost_usd is not None for span in told):
        return bool(told)
    return tokens_used(told) > tokens_used(seen)


def _without_models(spans: list[Span]) -> list[Span]:
    kept = [at for at, span in enumerate(spans) if span.kind != "model"]
    positions = {old: new for new, old in enumerate(kept)}
    for span in spans:
        span.parent = None if span.parent is None else positions.get(span.parent)
    return [spans[at] for at in kept]
