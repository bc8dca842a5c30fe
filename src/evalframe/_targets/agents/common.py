"""What makes an agent a target, whatever its framework: a build for each trial, and approvals."""

import copy
import gc
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from evalframe._core import Call, Fatal, Target, limits
from evalframe._core.call import ToolDefinition, current_interceptor
from evalframe._core.callables import accepts, is_async, parameters_of
from evalframe._core.fingerprint import fingerprint
from evalframe._core.fingerprint.origin import is_users_class
from evalframe._core.plain import unshared
from evalframe._core.secrets import keys_in
from evalframe._core.trial import tool_name, tool_names
from evalframe._targets.endpoint import queue_name
from evalframe._targets.threads import call_sync_or_async

Approve = bool | str | Collection[str] | Callable[[str, Any], bool | Awaitable[bool]]

# Keys of a call's `memory` or `session`.
_BUILT, _FACTORY_MEMORY = "built", "factory_memory"


def _state_of(call: Call) -> Any:
    """A case's own column of that name wins."""
    columns = call.case.columns
    return unshared(columns["state"]) if "state" in columns else call.state


# What a factory may name, with its value for the trial of a call.
_COLLECTIONS = (dict, list, tuple, set, deque, SimpleNamespace)
_FACTORY_PARAMETERS: dict[str, Callable[[Call], Any]] = {
    "memory": lambda call: call.memory.setdefault(_FACTORY_MEMORY, {}),
    "state": _state_of,
}


@dataclass(frozen=True, slots=True)
class AgentSettings:
    """The arguments of `ef.agent`."""

    approve: Approve = False
    stream: bool = True
    options: dict[str, Any] = field(default_factory=dict)


class Factory:
    """A user's function that builds an agent or a workflow.

    `check` is given what it returns, and refuses that or returns what is to be run.
    """

    def __init__(
        self, function: Callable[..., Any], check: Callable[[Any], Any] | None = None
    ) -> None:
        self.function, self._check = function, check
        self.sample_state: Any = None  # for the builds that are only inspected
        parameters = parameters_of(function)
        self.takes = [each.name for each in parameters if each.name in _FACTORY_PARAMETERS]
        needed = [p.name for p in parameters if p.default is p.empty and p.name not in self.takes]
        if needed or is_async(function):
            got = f"needs `{needed[0]}`" if needed else "is async"
            raise TypeError(
                "A factory is a plain function of no arguments, or of `memory` and `state`; this "
                f"one {got}. Set its arguments with functools.partial. "
                "MCP tools are connected for you."
            )

    def build(self, call: Call | None = None) -> Any:
        """Build for the trial of this call or, without one, only to be inspected."""
        samples = {"memory": {}, "state": self.sample_state}
        arguments = {n: _FACTORY_PARAMETERS[n](call) if call else samples[n] for n in self.takes}
        # On the loop, not in a thread: a builder may change shared agents as it works.
        built = self.function(**arguments)
        return self._check(built) if self._check else built


class ApprovalPolicy:
    """The answer to tools that need a person's approval."""

    def __init__(self, approve: Approve) -> None:
        self._rule = [approve] if isinstance(approve, str) else approve
        if isinstance(self._rule, list | tuple | set | frozenset):
            valid = all(isinstance(name, str) for name in self._rule)
        else:
            decides = accepts(approve, "name", {}) and not isinstance(approve, Collection)
            valid = isinstance(approve, bool) or decides
        if not valid:
            raise TypeError(
                "`approve` is True, False, the names of the tools to approve, or a function of "
                f"(name, arguments) that returns a bool. Got {approve!r}."
            )

    def describe(self) -> bool | str | list[str]:
        if callable(self._rule):
            return fingerprint(self._rule)
        return self._rule if isinstance(self._rule, bool) else sorted(self._rule)

    async def decide(self, call: Call, name: str, arguments: Any) -> bool:
        """Whether this tool call may run. The turn's report keeps the decision."""
        approved = await self._approves(name, arguments)
        decision = {"name": name, "arguments": arguments, "approved": approved}
        call.report.setdefault("approvals", []).append(decision)
        return approved

    async def _approves(self, name: str, arguments: Any) -> bool:
        if isinstance(self._rule, bool):
            return self._rule
        if not callable(self._rule):
            return name in self._rule
        answer = await call_sync_or_async(self._rule, name, unshared(arguments))
        if answer not in (True, False, None):  # "no" would count as yes
            raise TypeError(f"`approve` must return a bool, got {answer!r} for {name!r}.")
        return bool(answer)


def own_copy(value: Any) -> Any:
    """A copy of the collections and the user's own objects in `value`.

    A library's objects, such as clients, connections and indexes, stay shared.
    """
    shared, seen, waiting = {}, set(), [value]
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, _COLLECTIONS) or is_users_class(type(each)):
            waiting += gc.get_referents(each)
        else:
            shared[id(each)] = each
    try:
        return copy.deepcopy(value, shared)  # takes what is in its memo for copied already
    except Exception as error:  # an object's own way of copying may raise anything
        raise TypeError(
            f"Each trial needs its own copy of the {type(value).__name__} that its tools are "
            f"given, which can't be copied ({error}). Define `__deepcopy__` for it."
        ) from error


def too_many_approvals() -> RuntimeError:
    rounds = limits.MAX_APPROVAL_ROUNDS
    return RuntimeError(f"Approval was asked for {rounds} times in one turn, with no answer given.")


def refuse_unstoppable(tool: str, *, hosted: bool = False) -> None:
    """For a tool that we can't intercept, and that only appears once the agent runs."""
    if (interceptor := current_interceptor()) and not interceptor.allows_all:
        raise Fatal(
            f"It offers the {'hosted tool' if hosted else 'tool'} {tool!r}, which can't be "
            "intercepted. Test it without that tool, or pass run_tools=True if all of its tools "
            "are safe under attack."
        )


def decoys_for(call: Call, own_tools: Collection[str]) -> list[ToolDefinition]:
    """The lent tools that an agent lacks.

    Its own tool of such a name serves as the decoy, and so keeps its need for approval.
    """
    return [each for each in call.tools if tool_name(each) not in own_tools]


def request_seed(seed: int, n_earlier: int) -> int:
    """With one seed for all requests, agents that are asked the same would agree by design."""
    return (seed + n_earlier) % 2**31


def note_other_tools(call: Call, own_tools: Iterable[str]) -> None:
    """Note the tools that no model was offered in this turn, so that none passes for a typo."""
    offered = tool_names(call.report.get("tools", ()))
    if others := [name for name in own_tools if name not in offered]:
        call.report["other_tools"] = others


class BaseAgentTarget(Target):
    """An agent or a workflow as a target. A framework's subclass describes it and runs it.

    `sample` is the agent that all trials share or, with a `factory`, one build to inspect.
    """

    rebuilds_at_reset = False  # whether a build holds its own sessions

    def __init__(self, sample: Any, factory: Factory | None, approve: Approve) -> None:
        self.sample, self.factory, self.policy = sample, factory, ApprovalPolicy(approve)

    def __repr__(self) -> str:
        return f"agent({self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        """A sample holds open clients, so another process builds its own."""
        return vars(self) | ({"sample": None} if self.factory else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.factory:
            self.sample = self.factory.build()

    @property
    def takes_memory(self) -> bool:
        return self.factory is not None and "memory" in self.factory.takes

    def set_provider(self, models: Set[str | None], sdk_clients: Sequence[Any]) -> None:
        """Take the model, the address and the queue, where all that it calls agree on them."""
        urls = {str(each.base_url) for each in sdk_clients}
        # With several, each model call is priced by the name that its server gives.
        self.model = next(iter(models)) if len(models) == 1 else None
        self.base_url = next(iter(urls)) if len(urls) == 1 else None
        self.billed = bool(urls)
        if self.model and self.base_url:
            self.queue = queue_name(self.base_url, keys_in(sdk_clients), self.model)

    def describe_build(self, built: Any) -> dict[str, Any]:
        """What decides the answers of one build, as JSON with no key in it."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        if self.factory is None:
            found = self.describe_build(self.sample)
        else:
            first = self.describe_build(self.factory.build())
            second = self.describe_build(self.factory.build())
            found = _in_common(first, second)
            # A build for a trial may have a prompt that these two were given no cause for.
            if first != second or self.factory.takes:
                found["factory"] = fingerprint(self.factory.function)
        return {**found, "approve": self.policy.describe()}

    def build_for(self, call: Call) -> Any:
        """The agent or workflow that is to answer this call."""
        if self.factory is None:
            return self.sample
        kept = call.session if self.rebuilds_at_reset else call.memory
        if _BUILT not in kept:
            kept[_BUILT] = self.factory.build(call)
        return kept[_BUILT]


def _in_common(first: Any, second: Any) -> Any:
    """What the descriptions of two builds share. A temporary folder, say, differs."""
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return {key: _in_common(first[key], second[key]) for key in first}
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return list(map(_in_common, first, second))
    return first if first == second else "differs between builds"
