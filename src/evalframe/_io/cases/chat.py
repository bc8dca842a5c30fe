"""Queries, chat messages and scripted turns."""

from dataclasses import replace
from typing import Any

from evalframe._core import Content, Message, Turn, text_of
from evalframe._core.cells import cell_text, folded, is_blank, json_text, shown, unpacked
from evalframe._io.tables.columns import ANSWER_NAMES, CASE_NAMES, spellings

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")} | {
    "human": "user",
    "ai": "assistant",
}
_TURN_KEYS = spellings(
    {name: CASE_NAMES[name] for name in ("query", "expected")},
    ANSWER_NAMES,
    {"query": ("user", "content"), "reset": ()},
)
_TURN_FORMS = 'A turn is text, {"query": ..., "expected": ...} or {"reset": true}.'
# An attribute of each thing that talks: a target, a simulated user, and the frameworks' agents.
_OF_MODELS = ("respond", "max_turns", "run", "astream", "handoffs")

Script = tuple[tuple[Message, ...], tuple[Turn, ...]]  # the history, and the turns


class EmptyQuery(ValueError):
    def __str__(self) -> str:
        return "the query is empty. Fill it in, or remove the case."


def messages_in(value: Any) -> list[Message] | None:
    """The chat messages that a cell holds, in OpenAI's format. None if it holds something else."""
    if isinstance(value, str):
        value = unpacked(value) if "role" in value else None
    if isinstance(value, dict):
        value = unpacked(value.get("messages", [value]))
    if not isinstance(value, list) or not value:
        return None
    if not all(isinstance(item, dict) and "role" in item for item in value):
        return None
    return [_message(item) for item in value]


def _message(item: dict[str, Any]) -> Message:
    role = _ROLES.get(str(item["role"]).casefold())
    if role is None:
        raise ValueError(f"a message's role is one of {', '.join(_ROLES)}, got {item['role']!r}.")
    content = item.get("content")
    message: Message = {"role": role, "content": None}
    for key in ("name", "tool_calls", "tool_call_id"):
        if item.get(key) is not None:
            message[key] = item[key]
    if isinstance(content, list):
        # Azure AI's agents put tool calls and their results among the content.
        parts = []
        for part in content:
            kind = part.get("type") if isinstance(part, dict) else None
            if kind == "tool_call":
                arguments = part.get("arguments", {})
                call = function_call(part.get("tool_call_id"), part.get("name"), arguments)
                message["tool_calls"] = [*message.get("tool_calls", ()), call]
            else:
                parts.append(json_text(part.get("tool_result")) if kind == "tool_result" else part)
        content = parts or None
    if role == "tool" and isinstance(content, dict):
        content = json_text(content)
    if content is not None:
        message["content"] = _content(content)
    return message


def function_call(id_: Any, name: Any, arguments: Any) -> dict[str, Any]:
    """One of a message's `tool_calls`."""
    function = {"name": name, "arguments": json_text(arguments)}
    return {"id": id_, "type": "function", "function": function}


def _content(value: Any) -> Content:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | bytes):
        raise ValueError(
            f"a query is text, chat messages or a list of content parts, got {shown(value)}."
        )
    if not isinstance(value, list):
        return cell_text(value)
    parts = [_part(part) for part in value]
    return text_of(parts) if len(parts) == 1 and parts[0]["type"] == "text" else parts


def _part(part: Any) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("text", "input_text", "output_text") and not isinstance(
        part.get("text"), list | dict | None
    ):
        return {"type": "text", "text": cell_text(part["text"])}
    if kind in ("image_url", "input_image"):
        image = part.get("image_url")
        image = {"url": image} if isinstance(image, str) else image
        if isinstance(image, dict) and isinstance(image.get("url"), str):
            stated = {key: value for key, value in image.items() if value is not None}
            return {"type": "image_url", "image_url": stated}
    raise ValueError(
        'a content part is {"type": "text", "text": ...} or '
        f'{{"type": "image_url", "image_url": {{"url": ...}}}}, got {shown(part)}.'
    )


def _asked(value: Any) -> Content:
    """What the user says in one turn, which must be something."""
    if isinstance(value, str) and "image_url" in value:
        parts = unpacked(value)
        if isinstance(parts, list) and all(isinstance(p, dict) and "type" in p for p in parts):
            value = parts
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        if len(value) > 1:
            raise ValueError(
                f"the query is a list of texts, {shown(value)}. For a conversation, name the "
                "column `turns`; for separate queries, give each its own row."
            )
        value = value[0]
    if callable(value) or any(hasattr(value, name) for name in _OF_MODELS):
        raise ValueError(
            f"a query or a turn is text, got {type(value).__name__}. For a user who reacts to the "
            "replies, make the query its goal, and pass user=ef.user(model) to ef.run."
        )
    content = "" if value is None else _content(value)
    if not content or is_blank(content):
        raise EmptyQuery
    return content


def script_of_query(query: Any) -> Script:
    """A query's last user message is put to the target; what comes before it is history."""
    if isinstance(query, list) and query and all(isinstance(turn, list) for turn in query):
        # BFCL has one list of messages for each turn.
        return script_of_turns([message for turn in query for message in turn])
    messages = messages_in(query)
    if messages is None:
        return (), (Turn(_asked(query)),)
    last = last_asked(messages)
    answer = final_text(messages[last:])
    return tuple(messages[:last]), (Turn(_asked(messages[last]["content"]), answer),)


def user_positions(messages: list[Message]) -> list[int]:
    return [at for at, message in enumerate(messages) if message["role"] == "user"]


def last_asked(messages: list[Message]) -> int:
    asked = user_positions(messages)
    if not asked:
        raise ValueError('the messages hold no query. Add one with the role "user".')
    return asked[-1]


def final_text(messages: list[Message]) -> str | None:
    """The assistant's last words in these messages."""
    texts = [text_of(m["content"]) for m in messages if m["role"] == "assistant"]
    return next((text for text in reversed(texts) if text), None)


def script_of_turns(value: Any) -> Script:
    items = unpacked(value)
    if not isinstance(items, list):
        raise ValueError(
            '`turns` is a list, in a spreadsheet written as JSON: ["Hello", "And then?"]. '
            f"Got {shown(value)}."
        )
    history: list[Message] = []
    turns: list[Turn] = []
    reset = False
    for item in items:
        if isinstance(item, dict) and item.get("role") is not None:
            message = _message(item)
            if message["role"] != "user":
                if not turns:
                    history.append(message)
                elif message["role"] in ("system", "developer"):
                    raise ValueError("a system message must come before the first turn.")
                elif answer := final_text([message]):
                    turns[-1] = replace(turns[-1], expected=answer)
                continue
            item = {"query": message["content"], "expected": item.get("expected")}
        fields = _turn_fields(item)
        reset = reset or fields.get("reset", False)
        if "query" in fields or set(fields) != {"reset"}:
            turns.append(Turn(_asked(fields.get("query")), fields.get("expected"), reset))
            reset = False
    if not turns:
        raise ValueError(f"`turns` holds no query. {_TURN_FORMS}")
    if reset:
        raise ValueError("`turns` ends with a reset. Add the query that follows it, or remove it.")
    return tuple(history), tuple(turns)


def _turn_fields(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict):
        return {"query": item}
    fields: dict[str, Any] = {}
    for key, value in item.items():
        if is_blank(value):
            continue
        ours = _TURN_KEYS.get(folded(str(key)))
        if ours is None or ours in fields:
            raise ValueError(f"the key {key!r} has no place in a turn. {_TURN_FORMS}")
        fields[ours] = value
    if "reset" in fields:
        flag = str(fields["reset"]).casefold()
        if flag not in ("true", "yes", "1", "false", "no", "0"):
            raise ValueError(f"`reset` is true or false, got {shown(fields['reset'])}.")
        fields["reset"] = flag in ("true", "yes", "1")
    return fields
