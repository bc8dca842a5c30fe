"""Between the framework's `EvalItem` and our cases and trials, in both directions."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agent_framework import ConversationSplit, EvalItem, ExpectedToolCall, FunctionTool, Message

from evalframe._core import Case, Metric, Trial, Turn, tool_call
from evalframe._core.call import tool_messages
from evalframe._core.cells import cell_text
from evalframe._core.errors import describe
from evalframe._core.formatting import as_text
from evalframe._core.plain import digest
from evalframe._io.cases.fields import input_id
from evalframe.maf._messages import final_text, from_framework, is_refusal, to_framework, tool_spans
from evalframe.metrics.code.matching import accepted_answers

# Our name for each part that an item may lack.
OPTIONAL_INPUTS = {
    "expected_output": "expected",
    "context": "context",
    "expected_tool_calls": "expected_tools",
    "tools": "tools",
}

Inputs = dict[str, Any]  # what a metric is given of a trial, by parameter

_MODEL = "model"  # an item doesn't say what answered it


# From items


def records_of(items: Sequence[EvalItem]) -> tuple[list[Case], list[Trial]]:
    """A trial for each item. Items that ask and expect the same are repetitions of one case."""
    records = list(map(_record_or_outage, items))
    variants = defaultdict(set)
    for case, _ in records:
        variants[case.id].add(digest(case))
    cases, seen = {}, Counter[str]()
    for case, trial in records:
        trial.case = f"{case.id}-{digest(case)[:8]}" if len(variants[case.id]) > 1 else case.id
        trial.repetition = seen[trial.case]
        seen[trial.case] += 1
        cases[trial.case] = replace(case, id=trial.case)
    return list(cases.values()), [trial for _, trial in records]


def _record_or_outage(item: EvalItem) -> tuple[Case, Trial]:
    try:
        return _record(item)
    except Exception as error:  # in the user's splitter; no fault of the agent's
        reason = f"The item could not be read. {describe(error)}"
        return Case("unread", (Turn(""),)), Trial(_MODEL, "", 0, status="unavailable", error=reason)


def _record(item: EvalItem) -> tuple[Case, Trial]:
    """The item as a trial whose last turn is the response side of the item's split."""
    before, after = map(list, item.split_messages())
    asked = from_framework(before) or [{"role": "user", "content": ""}]
    # Each user message starts a turn, and so does the last before the split, whatever its role.
    starts = [at for at, message in enumerate(asked[:-1]) if message["role"] == "user"]
    starts.append(len(asked) - 1)
    for turn, at in enumerate(starts):
        asked[at]["turn"] = turn
    history = tuple(asked[: starts[0]])
    turns = tuple(Turn(asked[at]["content"] or "") for at in starts)
    context, calls = item.context or None, item.expected_tool_calls
    case = Case(
        input_id((history, turns), context),
        turns,
        expected=item.expected_output,
        context=context,
        expected_tools=None if calls is None else [tool_call(vars(call)) for call in calls],
        history=history,
    )
    if item.split_strategy in (None, ConversationSplit.LAST_TURN):
        response = final_text(after)
    else:
        response = "\n".join(m.text for m in after if m.role == "assistant" and m.text)
    offered = [tool.to_json_schema_spec() for tool in item.tools or ()]
    reports: list[dict[str, Any]] = [{"tools": offered} if offered else {} for _ in turns]
    for report in reports:
        report["tool_calls_seen"] = True
    if is_refusal(after):
        reports[-1]["refusal"] = True
    return case, Trial(
        _MODEL,
        case.id,
        0,
        response=response,
        conversation=asked + from_framework(after),
        spans=tool_spans(_with_turns(before, after, len(turns) - 1)),
        turns=reports,
    )


def _with_turns(
    before: Sequence[Message], after: Sequence[Message], last: int
) -> Iterator[tuple[int, Message]]:
    """Each message with its turn. None on the query side is in the turn that is scored."""
    turn = -1
    for message in before:
        if message.role == "user":
            turn += 1
        yield min(turn, last - 1), message
    for message in after:
        yield last, message


# To items


def item_metric(
    score: Callable[[Metric, Inputs], Awaitable[Any]],
    name: str,
    required: Sequence[str],
    optional: Sequence[str],
    /,
    **settings: Any,
) -> Metric:
    """A metric whose `score` gets the inputs that `item_of` reads, and the metric itself.

    It does not apply to a trial without the `required` inputs. `settings` are fields of `Metric`.
    """
    made = Metric(score, name, **settings)
    return replace(made, fn=_ItemScorer(score, required, optional, made))


@dataclass(frozen=True)
class _ItemScorer:
    """A metric's function whose parameters depend on the check or evaluator behind it."""

    score: Callable[[Metric, Inputs], Awaitable[Any]]
    required: Sequence[str]
    optional: Sequence[str]
    metric: Metric

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.KEYWORD_ONLY
        needed = ("query_messages", "response_messages", "seen_tool_calls", *self.required)
        parameters = {name: inspect.Parameter(name, kind) for name in needed}
        for name in self.optional:
            parameters.setdefault(name, inspect.Parameter(name, kind, default=None))
        return inspect.Signature(list(parameters.values()))

    def for_metric(self, metric: Metric) -> "_ItemScorer":
        """The same after `ef.metric` has changed the pass mark or the range."""
        return replace(self, metric=metric)

    async def __call__(self, **inputs: Any) -> Any:
        return await self.score(self.metric, inputs)


def item_of(inputs: Inputs) -> EvalItem:
    """The item for a trial, from what an `item_metric` is given."""
    asked, said = inputs["query_messages"], inputs["response_messages"]
    if not any(message.get("tool_calls") for message in (*asked, *said)):
        # A workflow's step and a table's row have their calls as spans only.
        said = tool_messages(inputs["seen_tool_calls"], 0) + said
    if (trial := inputs.get("trial")) and trial.turns and "system" in trial.turns[0]:
        asked = [{"role": "system", "content": trial.turns[0]["system"]}, *asked]
    before, after = to_framework(asked), to_framework(said)
    context, calls = inputs.get("context"), inputs.get("expected_tools")
    is_last_turn = len(ConversationSplit.LAST_TURN(before + after)[0]) == len(before)
    return EvalItem(
        before + after,
        tools=[_tool(definition) for definition in inputs.get("tools") or ()] or None,
        context="\n\n".join(context) if isinstance(context, list) else context,
        expected_output=_expected_text(inputs.get("expected")),
        expected_tool_calls=None if calls is None else [ExpectedToolCall(**c) for c in calls],
        # Left unset, an evaluator's own default split still counts.
        split_strategy=None if is_last_turn else lambda conversation: (before, after),
    )


def _expected_text(expected: Any) -> str | None:
    if isinstance(expected, list | tuple) and len(answers := accepted_answers(expected)) == 1:
        expected = answers[0]
    if isinstance(expected, Mapping | list | tuple):
        return as_text(expected)
    return None if expected is None else cell_text(expected)


def _tool(definition: Any) -> FunctionTool:
    fields = {"name": definition} if isinstance(definition, str) else definition
    fields = fields.get("function", fields)
    return FunctionTool(
        name=fields.get("name") or fields["type"],
        description=fields.get("description") or "",
        input_model=fields.get("parameters") or {"type": "object", "properties": {}},
    )
