"""Recognising the framework's objects, and finding the parts and keys within them."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from agent_framework import (
    BaseChatClient,
    Executor,
    FunctionExecutor,
    FunctionTool,
    Workflow,
    WorkflowAgent,
)

from evalframe._core.secrets import is_sdk_client, keys_in, keys_of
from evalframe.maf import _internals as internals


def is_agent(thing: object) -> bool:
    # Asked of the class, since a mock in a user's tool claims to have every attribute.
    return all(hasattr(type(thing), name) for name in ("run", "create_session"))


def is_workflow(thing: object) -> bool:
    """Whether it is a workflow in any form: built, unbuilt or dressed as an agent."""
    if isinstance(thing, Workflow | WorkflowAgent):
        return True
    name = type(thing).__name__
    return is_framework(type(thing)) and (name.endswith("Builder") or "Workflow" in name)


def is_mcp(tool: object) -> bool:
    return hasattr(tool, "is_connected") and hasattr(tool, "connect")


def is_framework(code: object) -> bool:
    """Whether a class or function comes with the framework."""
    return str(getattr(code, "__module__", "")).startswith("agent_framework")


def is_a(thing: object, class_name: str) -> bool:
    """`isinstance` for a class in a package of the framework that may not be installed."""
    return any(kind.__name__ == class_name for kind in type(thing).__mro__)


def is_openai_client(client: object) -> bool:
    """Whether it is one of the framework's two OpenAI chat clients, or derives from one."""
    return any(
        kind.__module__.startswith("agent_framework_openai") for kind in type(client).__mro__
    )


def sdk_of(client: object) -> Any:
    """The provider's own client inside a chat client, as openai's and its relatives' are."""
    return next(filter(is_sdk_client, getattr(client, "__dict__", {}).values()), None)


def default_options(agent: object) -> Mapping[str, Any]:
    """An agent's chat options. A custom or remote agent has none."""
    return getattr(agent, "default_options", None) or {}


def tools_of(agent: object) -> list[Any]:
    mcp_tools = getattr(agent, "mcp_tools", None) or ()
    return [*(default_options(agent).get("tools") or ()), *mcp_tools]


def tool_function(tool: FunctionTool) -> Callable[..., Any] | None:
    """The function that a tool runs, also where one tool was made of another."""
    return tool.func.func if isinstance(tool.func, FunctionTool) else tool.func


def walk(thing: object, seen: set[int] | None = None) -> Iterator[Any]:
    """`thing` and every part within it, each once."""
    seen = set() if seen is None else seen
    if id(thing) in seen:
        return
    seen.add(id(thing))
    yield thing
    tools = tools_of(thing) if is_agent(thing) else []
    for part in (*held_by(thing), *tools):
        yield from walk(part, seen)


def held_by(thing: object) -> list[Any]:
    """The agents, workflows, chat clients and executors that something refers to."""
    if isinstance(thing, Workflow):
        return list(thing.executors.values())
    if isinstance(thing, FunctionTool):
        if agent := internals.agent_behind(thing):
            return [agent]
        values = [*_used_by(thing.func), *_attributes(internals.owner_of(thing))]
    elif isinstance(thing, FunctionExecutor):
        values = _used_by(internals.function_of(thing))
    elif isinstance(thing, BaseChatClient | Executor) or is_agent(thing):
        values = _attributes(thing)
        # A Magentic orchestrator's agent is in its manager.
        managers = [each for each in values if type(each).__name__.endswith("Manager")]
        values += [each for manager in managers for each in _attributes(manager)]
    else:
        return []
    kinds = Workflow | BaseChatClient
    return [each for each in values if isinstance(each, kinds) or is_agent(each)]


def outer_variables(function: Any) -> dict[str, Any]:
    """What a function of the user's takes from its closure, and then from its module."""
    if not is_framework(function):
        with suppress(TypeError, ValueError):  # not a Python function, or a cell still empty
            found = inspect.getclosurevars(function)
            return {**found.nonlocals, **dict(sorted(found.globals.items()))}
    return {}


def keys_within(parts: Sequence[Any]) -> list[str]:
    """The keys that these parts hold, also in their SDKs' clients and in their options."""
    sdks = [sdk_of(each) for each in parts if isinstance(each, BaseChatClient)]
    options = [each for each in parts if isinstance(each, Mapping)]
    options += [getattr(each, name, {}) for each in parts for name in ("default_options", "env")]
    return sorted({*keys_in([*parts, *sdks]), *keys_of(options)})


def _used_by(function: object) -> list[Any]:
    """The objects that a function takes from its `self`, its closure or its module."""
    of_self = _attributes(getattr(function, "__self__", None))
    return of_self + _with_teams_unpacked(outer_variables(function).values())


def _attributes(thing: object) -> list[Any]:
    return _with_teams_unpacked(getattr(thing, "__dict__", {}).values())


def _with_teams_unpacked(values: Iterable[Any]) -> list[Any]:
    """The values, with the members of a list or dict of agents in its place."""
    found: list[Any] = []
    for value in values:
        members = value.values() if isinstance(value, dict) else value
        if isinstance(value, dict | list | tuple) and is_agent(next(iter(members), None)):
            found += members
        else:
            found.append(value)
    return found
