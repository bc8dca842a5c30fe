"""Between the framework's `EvalItem` and our cases and trials."""

import inspect
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agent_framework import ConversationSplit, EvalItem, ExpectedToolCall, FunctionTool, Message

from evalframe import _records
from evalframe._cases.fields import input_id
from evalframe._records import Case, Span, Trial, Turn, tool_call
from evalframe._records.errors import describe
from evalframe._records.plain import digest, plain
from evalframe._targets.agents import contents
from evalframe._targets.agents.watch import UNANSWERED
from evalframe.metrics._builtin import accepted, spelled

MODEL = "model"  # an item doesn't say what answered it

# Our name for each optional part of an item.
EXTRAS = ("expected", "context", "expected_tools", "tools")


def records_of(items: Sequence[EvalItem]) -> tuple[list[Case], list[Trial]]:
    """A trial for each item. Items that ask and expect the same are repetitions of one case."""
    pairs = list(map(_guarded, items))
    variants = defaultdict(set)
    for case, _ in pairs:
        variants[case.id].add(digest(case))
    cases, seen = {}, Counter[str]()
    for case, trial in pairs:
        trial.case = f"{case.id}-{digest(case)[:8]}" if len(variants[case.id]) > 1 else case.id
        trial.repetition = seen[trial.case]
        seen[trial.case] += 1
        cases[trial.case] = replace(case, id=trial.case)
    return list(cases.values()), [trial for _, trial in pairs]


def _guarded(item: EvalItem) -> tuple[Case, Trial]:
    try:
        return _record(item)
    except Exception as error:  # in the user's splitter; no fault of the agent's
        reason = f"The item could not be read. {describe(error)}"
        return Case("unread", (Turn(""),)), Trial(MODEL, "", 0, status="unavailable", error=reason)


def _record(item: EvalItem) -> tuple[Case, Trial]:
    """The item as a trial whose last turn is the response side of the item's split."""
    before, after = map(list, item.split_messages())
    asking = [each for message in before for each in _converted(message)]
    asking = asking or [{"role": "user", "content": ""}]
    starts = [at for at, message in enumerate(asking[:-1]) if message["role"] == "user"]
    starts.append(len(asking) - 1)
    for turn, at in enumerate(starts):
        asking[at]["turn"] = turn
    script = tuple(asking[: starts[0]]), tuple(Turn(asking[at]["content"] or "") for at in starts)
    calls = item.expected_tool_calls
    case = Case(
        input_id(script, item.context or None),
        script[1],
        item.expected_output,
        item.context or None,
        None if calls is None else [tool_call(vars(call)) for call in calls],
        script[0],
    )
    if item.split_strategy in (None, ConversationSplit.LAST_TURN):
        response = contents.final_text(after)
    else:
        response = "\n".join(m.text for m in after if m.role == "assistant" and m.text)
    last = len(starts) - 1
    offered = [tool.to_json_schema_spec() for tool in item.tools or ()]
    reports: list[dict[str, Any]] = [{"tools": offered} if offered else {} for _ in starts]
    if contents.is_refusal(after):
        reports[-1]["refusal"] = True
    return case, Trial(
        MODEL,
        case.id,
        0,
        response=response,
        conversation=asking + [each for message in after for each in _converted(message)],
        spans=_spans(
            [*zip(_turns(before, last), before, strict=True), *((last, m) for m in after)]
        ),
        turns=reports,
    )


def _turns(before: Sequence[Message], last: int) -> Iterable[int]:
    """The turn of each message on the query side, which is never the turn that is scored."""
    turn = -1
    for message in before:
        turn += message.role == "user"
        yield min(turn, last - 1)


def _converted(message: Message) -> list[_records.Message]:
    if message.role in ("assistant", "tool"):
        made = contents.transcript([message])
        answered = made and made[-1]["role"] == "assistant" and "tool_calls" not in made[-1]
        text = "" if answered else contents.final_text([message])
        return [*made, {"role": "assistant", "content": text}] if text else made
    parts: list[dict[str, Any]] = []
    for content in message.contents:
        if content.uri and (content.media_type or "").startswith("image"):
            parts.append({"type": "image_url", "image_url": {"url": content.uri}})
        elif text := contents.result_text(content):
            parts.append({"type": "text", "text": text})
    pictured = any(part["type"] == "image_url" for part in parts)
    return [{"role": message.role, "content": parts if pictured else _records.text_of(parts)}]


def _spans(messages: Iterable[tuple[int, Message]]) -> list[Span]:
    spans: list[Span] = []
    waiting = defaultdict(list)  # by id, which some servers repeat
    for turn, message in messages:
        for content in message.contents:
            if contents.is_call(content):
                name, arguments = contents.call_name(content), contents.call_arguments(content)
                spans.append(Span("tool", name, turn=turn, arguments=arguments))
                # A hosted call may have no result to show.
                spans[-1].error = None if contents.is_hosted(content) else UNANSWERED
                waiting[contents.call_id(content)].append(spans[-1])
            elif contents.is_result(content) and (calls := waiting[contents.call_id(content)]):
                span = calls.pop(0)
                span.error = contents.result_error(content)
                span.result = None if span.error else contents.result_text(content)
    return spans


def item_of(inputs: Mapping[str, Any]) -> EvalItem:
    """An item from what a metric is given: the two sides of the split, and any of `EXTRAS`."""
    before, after = (contents.to_framework(inputs[f"{n}_messages"]) for n in ("query", "response"))
    whole, cut = before + after, len(before)
    context, calls = inputs.get("context"), inputs.get("expected_tools")
    usual = len(ConversationSplit.LAST_TURN(whole)[0]) == cut
    return EvalItem(
        whole,
        tools=[_tool(definition) for definition in inputs.get("tools") or ()] or None,
        context="\n\n".join(context) if isinstance(context, list) else context,
        expected_output=_expected_text(inputs.get("expected")),
        expected_tool_calls=None if calls is None else [ExpectedToolCall(**c) for c in calls],
        # Left unset, an evaluator's own default split still counts.
        split_strategy=None if usual else lambda conversation: (before, after),
    )


def _expected_text(expected: Any) -> str | None:
    if isinstance(expected, list | tuple) and len(answers := accepted(expected)) == 1:
        expected = answers[0]
    if isinstance(expected, Mapping | list | tuple):
        return json.dumps(plain(expected), ensure_ascii=False)
    return None if expected is None else spelled(expected)


def _tool(definition: Any) -> FunctionTool:
    fields = {"name": definition} if isinstance(definition, str) else definition
    fields = fields.get("function", fields)
    return FunctionTool(
        name=fields.get("name") or fields["type"],
        description=fields.get("description") or "",
        input_model=fields.get("parameters") or {"type": "object", "properties": {}},
    )


def signature(required: Iterable[str], optional: Iterable[str]) -> inspect.Signature:
    """The parameters of a metric that builds items. It doesn't apply without those required."""
    needed = dict.fromkeys(("query_messages", "response_messages", *required))
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [inspect.Parameter(name, kind) for name in needed]
        + [inspect.Parameter(name, kind, default=None) for name in optional if name not in needed]
    )
