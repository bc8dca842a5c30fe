"""What decides the behaviour of the framework's objects: the same in every process, with no key.

`describe_part` gives the JSON of an agent, a workflow or a part of one. `fingerprint_evaluator`
hashes an evaluator, which may hold such parts. Stores keep both, so a change here has users pay
for their trials and scores again.
"""

import copy
import dataclasses
import dis
import inspect
import re
from collections.abc import Callable, Mapping, Set
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any
from urllib.parse import urlsplit

from agent_framework import (
    BaseChatClient,
    FanOutEdgeGroup,
    FunctionExecutor,
    FunctionTool,
    InMemoryHistoryProvider,
    MCPStdioTool,
    SwitchCaseEdgeGroup,
    SwitchCaseEdgeGroupCase,
    Workflow,
)

from evalframe._core import addresses
from evalframe._core.fingerprint import fingerprint
from evalframe._core.fingerprint.origin import is_users_class
from evalframe._core.plain import digest, plain
from evalframe._core.secrets import is_key_name, without_keys
from evalframe.maf import _internals as internals
from evalframe.maf._parts import (
    default_options,
    held_by,
    is_agent,
    is_framework,
    is_mcp,
    sdk_of,
    tool_function,
    tools_of,
)

# What the framework makes up for an object that has no name.
RANDOM_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|WorkflowAgent_[0-9a-f]{8}")

_MAX_DEPTH = 6  # of the objects within an evaluator
_FILLING_METHODS = ("append", "extend", "add", "update", "setdefault", "insert")


def describe_part(thing: Any, within: tuple[int, ...] = ()) -> Any:
    """Describe an agent, a workflow or any part. `within` has the ids of those around it."""
    if id(thing) in within:  # agents that call each other
        return {"again": within.index(id(thing))}
    within = (*within, id(thing))
    if isinstance(thing, Workflow):
        return _workflow(thing, within)
    if isinstance(thing, BaseChatClient):
        found = _client(thing)
    elif isinstance(thing, FunctionTool):
        found = _function_tool(thing)
    elif isinstance(thing, FunctionExecutor):
        found = {"code": fingerprint(internals.function_of(thing))}
    elif is_agent(thing):
        found = _agent(thing, within)
    elif is_mcp(thing):
        found = _mcp_tool(thing)
    elif isinstance(thing, Mapping) or hasattr(thing, "model_dump"):  # a hosted tool
        return without_keys(thing)
    else:
        found = {"code": _code(thing, never_run=True)}
    client = getattr(thing, "client", None) if is_agent(thing) else None
    uses = [describe_part(each, within) for each in held_by(thing) if each is not client]
    return {**found, "uses": uses} if uses else found


def host_and_path(sdk: Any) -> list[str | None]:
    """Host, path and any port."""
    url = urlsplit(str(sdk.base_url))
    if url.port is None:
        return [url.hostname, url.path]
    return [url.hostname, addresses.address_of(str(sdk.base_url))]


def _agent(agent: Any, within: tuple[int, ...]) -> dict[str, Any]:
    options = dict(default_options(agent))
    options.pop("tools", None)
    client = getattr(agent, "client", None)
    helpers = list(getattr(agent, "middleware", None) or ())
    for provider in getattr(agent, "context_providers", None) or ():
        if not _is_default_history(provider):
            helpers.append(provider)
    if compaction := getattr(agent, "compaction_strategy", None):
        helpers.append(compaction)
    return {
        "name": getattr(agent, "name", None),
        "model": options.pop("model", None),
        "instructions": plain(options.pop("instructions", None)),
        "tools": [describe_part(tool, within) for tool in tools_of(agent)],
        "options": without_keys(options),
        "client": describe_part(client, within) if isinstance(client, BaseChatClient) else None,
        "code": digest([_code(each) for each in (agent, *helpers)]),
    }


def _is_default_history(provider: object) -> bool:
    """The framework adds this provider by itself, when the agent is first used in a session."""
    kind = InMemoryHistoryProvider
    return type(provider) is kind and vars(provider) == vars(kind())


def _client(client: BaseChatClient[Any]) -> dict[str, Any]:
    sdk = sdk_of(client)
    helpers = [*getattr(client, "chat_middleware", ()), *getattr(client, "function_middleware", ())]
    if not is_framework(type(client)):
        helpers.insert(0, client)
    limits = dict(getattr(client, "function_invocation_configuration", None) or {})
    limits["additional_tools"] = [tool.name for tool in limits.get("additional_tools") or ()]
    return {
        "class": type(client).__name__,
        "model": plain(getattr(client, "model", None)),
        "host": host_and_path(sdk)[0] if sdk else None,
        addresses.ADDRESS: addresses.address_of(str(sdk.base_url)) if sdk else None,
        "code": digest([limits, [_code(each) for each in helpers]]),
    }


def _function_tool(tool: FunctionTool) -> dict[str, Any]:
    function = tool_function(tool)
    if function and (owner := internals.owner_of(tool)) is not None:
        function = MethodType(function, owner)
    limits = tool.max_invocations, tool.max_invocation_exceptions
    return {
        **tool.to_json_schema_spec()["function"],
        "approval_mode": tool.approval_mode,
        "code": digest([limits, None if is_framework(function) else fingerprint(function)]),
    }


def _mcp_tool(tool: Any) -> dict[str, Any]:
    if isinstance(tool, MCPStdioTool):
        # Hashed, since a key may be among the arguments.
        server = digest([PurePath(tool.command or "").name, tool.args])
    else:
        server = str(urlsplit(getattr(tool, "url", "")).hostname)
    names = ("allowed_tools", "approval_mode", "tool_name_prefix")
    settings = {name: plain(getattr(tool, name, None)) for name in names}
    return {"name": tool.name, "server": server, **settings}


def _workflow(workflow: Workflow, within: tuple[int, ...]) -> dict[str, Any]:
    routing = []
    for group in workflow.edge_groups:
        if conditions := _conditions(group):
            edges = [[edge.source_id, edge.target_id] for edge in group.edges]
            routing.append((edges, [_code(each) for each in conditions]))
    executors = sorted(workflow.executors.items())
    return {
        "executors": {id_: describe_part(executor, within) for id_, executor in executors},
        "routing": digest(sorted(routing)),
        "max_iterations": workflow.max_iterations,
    }


def _conditions(group: Any) -> list[Callable[..., Any]]:
    """The user's functions that decide where an edge group sends a message."""
    if isinstance(group, SwitchCaseEdgeGroup):  # its selection function is the framework's own
        return [case.condition for case in group.cases if isinstance(case, SwitchCaseEdgeGroupCase)]
    found = [internals.condition_of(edge) for edge in group.edges]
    if isinstance(group, FanOutEdgeGroup):
        found.append(group.selection_func)
    return [each for each in found if each is not None]


def _code(thing: Any, *, never_run: bool = False) -> str:
    """A user's code by its fingerprint; the framework's by its name and settings alone.

    Private attributes are mostly state, so they count only in an object that has never run.
    """
    if isinstance(thing, FunctionType | MethodType):
        return thing.__name__ if is_framework(thing) else fingerprint(thing)
    fields = getattr(thing, "__dict__", {})
    ids = {name for name, value in fields.items() if _is_random_id(value)}
    if is_agent(thing) and "id" in fields:
        ids.add("id")
    if not is_framework(type(thing)):
        return fingerprint(_without_attributes(thing, ids))
    settings = []
    for name, value in fields.items():
        is_state = name in ids or (name.startswith("_") and not never_run)
        if is_state or is_key_name(name):
            continue
        if isinstance(value, str | int | float | FunctionType):
            settings.append(_code(value) if callable(value) else value)
    return digest([type(thing).__name__, settings])


def _is_random_id(value: object) -> bool:
    return isinstance(value, str) and bool(RANDOM_ID.fullmatch(value))


def _without_attributes(thing: object, names: Set[str]) -> object:
    if names:
        thing = copy.copy(thing)
        for name in names:
            del vars(thing)[name]
    return thing


def fingerprint_evaluator(evaluator: object) -> str:
    """A hash of the code and the settings of an evaluator, or of a check that is an object."""
    package = _package_of(evaluator)
    code = getattr(evaluator, "evaluate", evaluator)
    if isinstance(code, MethodType):  # the function alone, since its object is read below
        code = code.__func__
    settings = _settings(evaluator, package, 0)
    return digest([fingerprint(type(evaluator)), fingerprint(code), settings])


def _package_of(thing: object) -> str:
    return type(thing).__module__.partition(".")[0]


def _settings(thing: object, package: str, depth: int) -> dict[str, Any]:
    """The attributes of an object within an evaluator of `package`, less its state and keys."""
    slots = [name for kind in type(thing).__mro__ for name in vars(kind).get("__slots__", ())]
    fields = {name: getattr(thing, name, None) for name in slots if not name.startswith("__")}
    fields |= getattr(thing, "__dict__", {})
    state = _state_attributes(type(thing))
    return {
        name: _setting(value, package, depth + 1)
        for name, value in fields.items()
        if name not in state and not is_key_name(name)
    }


def _setting(value: Any, package: str, depth: int) -> Any:
    if _is_random_id(value):
        return None
    if value is None or isinstance(value, str | int | float | Enum | PurePath | re.Pattern):
        return plain(value)
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        kept = {str(k): v for k, v in value.items() if not is_key_name(str(k))}
        return {name: _setting(each, package, depth + 1) for name, each in kept.items()}
    if isinstance(value, Set | list | tuple):
        found = [_setting(each, package, depth + 1) for each in value]
        return sorted(found, key=repr) if isinstance(value, Set) else found
    if isinstance(value, BaseChatClient) or is_agent(value):
        return describe_part(value)
    if hasattr(value, "base_url"):
        return host_and_path(value)
    if isinstance(value, FunctionType | MethodType | partial | type):
        return fingerprint(value)
    if is_users_class(type(value)) and _package_of(value) != package:
        return fingerprint(value)
    is_record = dataclasses.is_dataclass(value) or hasattr(value, "model_dump")
    if is_record or _package_of(value) == package:
        return [type(value).__name__, _settings(value, package, depth)]
    return plain(value) if hasattr(value, "tolist") else type(value).__name__


def _state_attributes(kind: type) -> set[str]:
    """The attributes that `evaluate`, or a method that it calls, assigns or fills."""
    methods = dict(inspect.getmembers_static(kind, inspect.isfunction))
    found, pending = set(), ["evaluate", "__call__"]
    while pending:
        if (method := methods.pop(pending.pop(), None)) is None:
            continue
        pending += method.__code__.co_names
        steps = list(dis.get_instructions(method))
        for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
            filled = second.argval in _FILLING_METHODS or third.opname == "STORE_SUBSCR"
            if step.opname == "STORE_ATTR" or (step.opname == "LOAD_ATTR" and filled):
                found.add(step.argval)
    return found
