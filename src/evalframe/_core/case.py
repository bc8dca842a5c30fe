"""A case: what a target is asked, and what is expected of it."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Required, TypedDict

from evalframe._core.plain import too_deep

# Conversations use OpenAI's chat format, which is plain JSON and familiar to users.
Content = str | list[dict[str, Any]]  # text, or parts of type "text" and "image_url"
ToolCall = dict[str, Any]  # "name", and "arguments" (None where they are not stated)


class Message(TypedDict, total=False):
    """One message of a conversation, wherever it came from."""

    role: Required[str]  # "system", "user", "assistant" or "tool"
    content: Content | None
    name: str
    tool_calls: list[dict[str, Any]]  # as OpenAI writes them, with an id and a function
    tool_call_id: str | None
    turn: int  # on the user's message that begins a turn of a trial
    reset: bool  # on such a message, if a new session began before it


def text_of(content: Content | None) -> str:
    """The text in a message's content, without its images."""
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(part["text"] for part in content if part.get("type") == "text")


def tool_call(call: object) -> ToolCall:
    """Normalise a name, a ``{"name", "arguments"}`` mapping or an OpenAI tool call."""
    if isinstance(call, str):
        return {"name": call, "arguments": None}
    fields = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(fields, Mapping) or not isinstance(fields.get("name"), str):
        raise ValueError(
            f'A tool call is a name or {{"name": ..., "arguments": {{...}}}}, got {call!r}.'
        )
    return {"name": fields["name"], "arguments": parsed_arguments(fields.get("arguments"))}


def parsed_arguments(arguments: Any) -> Any:
    """A model's malformed arguments stay as text, for metrics to mark as wrong."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(arguments)
            return arguments if too_deep(parsed) else parsed
    return arguments


@dataclass(frozen=True, slots=True)
class Turn:
    """One user message. With `reset`, a new session starts before it."""

    content: Content
    expected: Any = None
    reset: bool = False


@dataclass(frozen=True, slots=True)
class Case:
    """One query or scripted conversation. None stands for every missing value."""

    id: str
    turns: tuple[Turn, ...]
    expected: Any = None  # of the last turn
    context: str | list[str] | None = None
    expected_tools: list[ToolCall] | None = None
    history: tuple[Message, ...] = ()  # system or example messages before the first turn
    columns: Mapping[str, Any] = field(default_factory=dict)  # the user's own
    # From a store: the stored form of each value of which only a likeness could be made again.
    approximate: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def query(self) -> str:
        """The text of the last turn, which the response answers."""
        return text_of(self.turns[-1].content)

    @property
    def all_expected(self) -> list[Any]:
        """What is expected of each turn that has an answer."""
        answers = [*(turn.expected for turn in self.turns[:-1]), self.get("expected")]
        return [answer for answer in answers if answer is not None]

    def get(self, name: str) -> Any:
        """The value of a column, ours or the user's."""
        if name == "expected":
            return self.turns[-1].expected if self.expected is None else self.expected
        if name in ("query", "context", "expected_tools"):
            return getattr(self, name)
        return self.id if name == "case" else self.columns.get(name)

    def as_row(self) -> dict[str, Any]:
        """The case as a user would write it, so that it can be run again."""
        row: dict[str, Any] = {"case": self.id}
        if len(self.turns) == 1 and not self.history:
            row["query"] = self.turns[0].content
        else:
            row["turns"] = [*self.history, *map(_turn_as_written, self.turns)]
        for name in ("expected", "context", "expected_tools"):
            if self.get(name) is not None:
                row[name] = self.get(name)
        return row | dict(self.columns)

    def has(self, name: str) -> bool:
        """Whether the case, or for `expected` any of its turns, gives this column a value."""
        if name == "expected" and any(turn.expected is not None for turn in self.turns):
            return True
        return self.get(name) is not None


def own_column_names(cases: Iterable[Case]) -> list[str]:
    """The user's own columns of any of these cases, in the order of their first use."""
    return list(dict.fromkeys(name for case in cases for name in case.columns))


def _turn_as_written(turn: Turn) -> dict[str, Any]:
    written: dict[str, Any] = {"query": turn.content}
    if turn.expected is not None:
        written["expected"] = turn.expected
    if turn.reset:
        written["reset"] = True
    return written
