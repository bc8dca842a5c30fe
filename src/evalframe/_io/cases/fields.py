"""One row as a case, and the passages and tool calls in its cells."""

import re
from collections import defaultdict
from typing import Any

from evalframe._core import Case, Message, Span, ToolCall, text_of, tool_call
from evalframe._core.cells import cell_text, is_blank, shown, unpacked
from evalframe._core.plain import digest, plain
from evalframe._io.cases.chat import Script, script_of_query, script_of_turns
from evalframe._io.tables.table import Row

_TOOL_NAME = re.compile(r"[\w.:/ -]+")
_PASSAGE_KEYS = ("text", "content", "page_content")


def script_of(row: Row) -> Script:
    query, turns = row.get("query"), row.get("turns")
    if is_blank(turns) or turns == []:
        return script_of_query(query)
    script = script_of_turns(turns)
    if not is_blank(query):
        raise ValueError(
            "it has both a query and `turns`. Move the query into the turns, or remove one of them."
        )
    return script


def case_of(row: Row, script: Script, own: list[str], default_id: str) -> Case:
    history, turns = script
    name, expected = row.get("case"), row.get("expected")
    if isinstance(name, list | dict):
        raise ValueError(f"a case's id is text or a number, got {shown(name)}.")
    return Case(
        id=default_id if is_blank(name) else cell_text(name).strip(),
        turns=turns,
        expected=None if is_blank(expected) else expected,
        context=context_of(row.get("context")),
        expected_tools=expected_tools_of(row.get("expected_tools")),
        history=history,
        columns={name: row.get(name) for name in own},
    )


def input_id(script: Script, context: str | list[str] | None = None) -> str:
    """A hash of what a target is given. Stores hold these, so it must never change."""
    history, turns = script
    return digest([history, [[turn.content, turn.reset] for turn in turns], passages_in(context)])


def from_repr(cell: Any) -> Any:
    """A list or a mapping again, if the cell is exactly how Python and `to_csv` write one."""
    value = unpacked(cell)
    return value if repr(value) == cell else cell


def context_of(value: Any) -> str | list[str] | None:
    if is_blank(value):
        return None
    if isinstance(value, str):
        found = unpacked(value)
        is_list = isinstance(found, list) and all(isinstance(item, str) for item in found)
        return found if is_list else value
    if isinstance(value, list):
        return [_passage(item) for item in value if not is_blank(item)]
    return _passage(value)


def passages_in(context: str | list[str] | None) -> list[str]:
    return [context] if isinstance(context, str) else context or []


def _passage(value: Any) -> str:
    if isinstance(value, dict):
        texts = [value[key] for key in _PASSAGE_KEYS if isinstance(value.get(key), str)]
        return texts[0] if texts else str(plain(value))
    return cell_text(getattr(value, "page_content", value))


def _calls_in(value: Any, column: str) -> list[Any] | None:
    """The tool calls in a cell: a list, one call, JSON, or names with separators between them."""
    if is_blank(value):
        return None
    value = unpacked(value)
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    names = [name.strip() for name in re.split(r"[,;|\n]", value) if name.strip()]
    if not all(_TOOL_NAME.fullmatch(name) for name in names):
        raise ValueError(
            f"`{column}` holds names, as in search, book, or JSON, as in "
            f'[{{"name": "search", "arguments": {{"city": "Rome"}}}}]. Got {shown(value)}.'
        )
    return names


def _call_of(call: Any) -> ToolCall:
    """A tool call, also with the words that other tools use for its arguments."""
    if isinstance(call, dict) and call.get("arguments") is None:
        for key in ("args", "kwargs", "parameters", "input", "input_parameters"):
            if call.get(key) is not None:
                return tool_call({**call, "arguments": call[key]})
    return tool_call(call)


def calls_listed(value: Any, turn: int) -> list[Span]:
    """The calls in a cell of `tool_calls`, each with its result or error if it states one."""
    spans = []
    for call in _calls_in(value, "tool_calls") or ():
        if isinstance(call, Span):
            spans.append(call)
            continue
        tool, stated = _call_of(call), call if isinstance(call, dict) else {}
        span = Span("tool", tool["name"], turn=turn, arguments=tool["arguments"])
        span.result = stated.get("result")
        span.error = str(stated["error"]) if stated.get("error") else None
        spans.append(span)
    return spans


def calls_made(messages: list[Message]) -> list[Span]:
    """The calls in a conversation, each with the result that a later message gives it."""
    spans: list[Span] = []
    waiting: defaultdict[str, list[Span]] = defaultdict(list)  # by id, which logs may reuse
    turn = 0
    for message in messages:
        turn = message.get("turn", turn)
        if not isinstance(made := message.get("tool_calls", []), list):
            raise ValueError(f"a message's `tool_calls` must be a list, got {shown(made)}.")
        for call in made:
            spans += calls_listed([call], turn)
            waiting[str(call.get("id") if isinstance(call, dict) else None)].append(spans[-1])
        if message["role"] == "tool" and (calls := waiting[str(message.get("tool_call_id"))]):
            calls.pop(0).result = text_of(message["content"])
    return spans


def expected_tools_of(value: Any) -> list[ToolCall] | None:
    calls = _calls_in(value, "expected_tools")
    if calls is None:
        return None
    tools = [_call_of(_from_bfcl(call)) for call in calls]
    for tool in tools:
        if not isinstance(tool["arguments"], dict | None):
            raise ValueError(
                f"the expected arguments of {tool['name']!r} must map names to values, "
                f"got {shown(tool['arguments'])}."
            )
    return tools


def _from_bfcl(call: Any) -> Any:
    """Rewrite ``{tool: {argument: [accepted values]}}`` in our own form."""
    if isinstance(call, dict) and len(call) == 1:
        ((name, arguments),) = call.items()
        if _lists_accepted_values(arguments):
            return {"name": name, "arguments": _alternatives(arguments)}
    return call


def _lists_accepted_values(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, list) for each in value.values())


def _alternatives(value: Any) -> Any:
    if isinstance(value, list):
        return [_alternatives(item) for item in value]
    if not _lists_accepted_values(value):
        return value
    # BFCL's "" says that the argument may be left out.
    return {
        name: {"any_of": [None if each == "" else _alternatives(each) for each in accepted]}
        for name, accepted in value.items()
    }
