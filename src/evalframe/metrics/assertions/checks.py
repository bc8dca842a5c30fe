"""What the checks of `ef.expect` share: the chain, what a check sees, and what it finds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from evalframe._core import Span, Trial, near_matches
from evalframe._core.callables import name_of
from evalframe._core.errors import whole_number
from evalframe._core.formatting import count, counted
from evalframe._core.plain import plain
from evalframe._core.score import UserCode
from evalframe.metrics._inputs import UNSEEN_CALLS, UNSEEN_REPLY
from evalframe.metrics.assertions.tool_names import known_tools, meant_tool
from evalframe.metrics.code.matching import quoted

_MAX_LISTED = 12


class Mismatch(NamedTuple):
    """How a check was broken."""

    expected: str
    actual: str


class Uncheckable(Exception):
    """What a check is about was not recorded, so it neither holds nor is broken."""


@dataclass(frozen=True, slots=True)
class TrialPart:
    """The part of a trial that a check is about: all of it, or one executor's steps."""

    trial: Trial
    # The reply, or each output of the executor: none if it did not run. None if not recorded.
    recorded_replies: Sequence[str] | None
    tool_calls: Sequence[Span]
    spans: Sequence[Span]
    sees_all_calls: bool
    executor: str | None = None

    @property
    def replies(self) -> Sequence[str]:
        if self.recorded_replies is None:
            raise Uncheckable(UNSEEN_REPLY)
        return self.recorded_replies

    def calls(self, tool: str | None = None) -> list[Span]:
        """The known calls of one tool, or of all. Every check on tools reads them from here."""
        return [call for call in self.tool_calls if tool in (None, call.name)]

    def require_all_calls(self, tool: str | None = None) -> None:
        """Call this before a verdict that one more call, of this tool or of any, could change."""
        if not self.sees_all_calls:
            raise Uncheckable(UNSEEN_CALLS)
        if tool is not None and (meant := meant_tool(tool, known_tools(self.trial))):
            raise Uncheckable(f"there is no tool {tool!r}. Did you mean {meant!r}?")

    def steps(self) -> list[Span]:
        self.require_workflow()
        steps = (span for span in self.trial.spans if span.kind == "step")
        return [step for step in steps if self.executor in (None, step.name)]

    def require_workflow(self) -> None:
        if not any(span.kind == "step" for span in self.trial.spans):
            raise Uncheckable("the trial has no workflow steps; is the target an ef.workflow?")

    def require_executor(self, name: str) -> None:
        """A misspelt executor never runs, and would pass every check that forbids something."""
        known = {each for turn in self.trial.turns for each in turn.get("executors", ())}
        if known and name not in known:
            raise Uncheckable(f"the workflow has no executor {name!r}. {near_matches(name, known)}")

    def within(self, executor: str) -> "TrialPart":
        self.require_executor(executor)
        self.require_workflow()
        outputs = []
        inside: set[int] = set()  # by id, since two spans can be equal
        for at, span in enumerate(self.trial.spans):
            if span.kind == "step" and span.name == executor:
                outputs.append(str(span.result or ""))
                inside.update(map(id, [span, *self.trial.spans_under(at)]))
        calls = [call for call in self.tool_calls if id(call) in inside]
        spans = [span for span in self.spans if id(span) in inside]
        return TrialPart(self.trial, outputs, calls, spans, self.sees_all_calls, executor)


Test = Callable[[TrialPart], Mismatch | None]


@dataclass(frozen=True, slots=True)
class Check:
    """One link of a chain."""

    method: str
    test: Test
    arguments: str  # as the user would type them
    identity: list[Any]  # part of the metric's, so stores hold it and it must not change
    because: str | None
    tool: str | None  # the one that it names, if any
    executor: str | None
    runs_user_code: bool


@dataclass(frozen=True, slots=True, repr=False)
class Chain:
    """A name and its checks so far. Each subclass adds the checks on one subject."""

    name: str
    _checks: tuple[Check, ...] = ()

    def _add(
        self,
        method: str,
        test: Test,
        args: Sequence[object],
        options: Mapping[str, Any],
        because: str | None,
        *,
        tool: str | None = None,
    ) -> Self:
        """A longer chain. `args` and `options` are the method's, with None for a default."""
        if because is not None and not isinstance(because, str):
            raise TypeError(f"`because` is text that says why the check matters, got {because!r}.")
        options = {name: value for name, value in options.items() if value is not None}
        typed = [as_typed(value) for value in args]
        typed += [f"{name}={as_typed(value)}" for name, value in options.items()]
        check = Check(
            method,
            test,
            arguments=", ".join(typed),
            identity=[method, [_identity(value) for value in args], _identity(options), because],
            because=because,
            tool=tool,
            executor=optional_name("executor", options.get("executor")),
            runs_user_code=any(callable(value) for _, value in leaves(options)),
        )
        return replace(self, _checks=(*self._checks, check))

    def __repr__(self) -> str:
        links = (f".{check.method}({check.arguments})" for check in self._checks)
        return f"expect({self.name!r}){''.join(links)}"


def _identity(value: object) -> Any:
    if isinstance(value, re.Pattern):
        return {"re.compile": [value.pattern, int(value.flags)]}
    if isinstance(value, Mapping):
        return {str(key): _identity(item) for key, item in value.items()}
    if callable(value):
        return {"function": UserCode(value)}
    if isinstance(value, list | tuple) and any(callable(each) for _, each in leaves(value)):
        return list(map(_identity, value))
    return plain(value)


def leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Each value inside nested mappings and lists, with its path."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for at, item in enumerate(value):
            yield from leaves(item, f"{path}[{at}]")
    else:
        yield path, value


def as_typed(value: object) -> str:
    """An argument as it was typed, in the same way in every process."""
    if isinstance(value, Mapping):
        items = [f"{key!r}: {as_typed(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(as_typed, value))) + "}"
    if callable(value):
        return f"<{name_of(value)}>"
    return quoted(value)


def joined(items: Iterable[object], separator: str = ", ") -> str:
    """The first few items, for a reason."""
    texts = [str(item) for item in items]
    if len(texts) > _MAX_LISTED:
        texts[_MAX_LISTED:] = [f"{len(texts) - _MAX_LISTED} more"]
    return separator.join(texts) or "none"


def checked_name(argument: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise TypeError(f"`{argument}` is a name, as text, got {value!r}.")
    return value


def optional_name(argument: str, value: object) -> str | None:
    return None if value is None else checked_name(argument, value)


def count_bounds(
    *, times: int | None = None, at_least: int | None = None, at_most: int | None = None
) -> tuple[float, float]:
    """The lowest and highest count that these arguments allow."""
    if times is not None:
        if at_least is not None or at_most is not None:
            raise ValueError("Give either `times`, or `at_least` and `at_most`.")
        times = whole_number("times", times, 0)
        return times, times
    low = 0 if at_least is None else whole_number("at_least", at_least, 0)
    high = math.inf if at_most is None else whole_number("at_most", at_most, 0)
    if low > high:
        raise ValueError(f"`at_least` is {low}, above `at_most`, {high}, so nothing could pass.")
    if low == 0 and high == math.inf:
        raise ValueError("Every count would pass. Give `at_least` above 0, or `at_most`.")
    return low, high


def describe_bounds(low: float, high: float, noun: str) -> str:
    """Such as "at least 1 call" or "2 to 3 calls"."""
    if low == high:
        return counted(low, noun)
    if high == math.inf:
        return f"at least {counted(low, noun)}"
    if low == 0:
        return f"at most {counted(high, noun)}"
    return f"{count(low)} to {counted(high, noun)}"


def order_stages(argument: str, items: Sequence[object], strict: bool) -> list[list[str]]:
    """The names of an order, in which a set stands for several in any order among themselves."""
    stages = []
    for item in items:
        if isinstance(item, list | tuple):
            raise TypeError(
                f"Give the {argument} one by one, not as {item!r}. Put those that may come in any "
                'order in a set: ("a", {"b", "c"}, "d").'
            )
        names = item if isinstance(item, set | frozenset) else [item]
        stages.append(sorted(checked_name(argument, name) for name in names))
    if not all(stages) or len(stages) < (1 if strict else 2):
        raise ValueError(f"An order needs at least two {argument}, got {list(items)!r}.")
    return stages


def order_mismatch(stages: list[list[str]], found: Sequence[str], strict: bool) -> Mismatch | None:
    has_others = len(found) != sum(map(len, stages))
    if _in_order(stages, found) and not (strict and has_others):
        return None
    order = " → ".join(each[0] if len(each) == 1 else f"({' + '.join(each)})" for each in stages)
    return Mismatch(f"exactly {order}" if strict else order, joined(found, " → "))


def _in_order(stages: list[list[str]], found: Sequence[str]) -> bool:
    remaining = iter(found)
    for stage in stages:
        pending = Counter(stage)
        while pending:
            name = next(remaining, None)
            if name is None:
                return False
            pending -= Counter([name])
    return True
