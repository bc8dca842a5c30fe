"""An agent under test for attacks: it is lent instructions and decoys, and its tools are held back.

The hooks apply this to every agent that runs inside the trial, always on a copy.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from agent_framework import (
    FunctionInvocationContext,
    FunctionInvocationLayer,
    FunctionTool,
    RawAgent,
    Workflow,
    WorkflowAgent,
    merge_chat_options,
    normalize_tools,
)
from pydantic import BaseModel

from evalframe._core import Call, Capabilities
from evalframe._core.call import current_interceptor
from evalframe._core.plain import plain
from evalframe._core.target import Input
from evalframe._core.trial import tool_name
from evalframe._targets.agents.common import decoys_for
from evalframe.maf import _internals as internals
from evalframe.maf._agents.isolation import lasting_providers
from evalframe.maf._parts import is_agent, is_mcp, tools_of, walk

_OUT_OF_SIGHT = (
    "has an agent that is not built on Agent Framework's Agent, and may run tools itself or on a "
    "server"
)


def capabilities_of(sample: Any, more_tools: Iterable[Any], takes_memory: bool) -> Capabilities:
    """Of an agent or workflow, given `more_tools` at each run and perhaps built from a memory."""
    agents = [each for each in walk(sample) if is_agent(each)]
    ours = [each for each in agents if isinstance(each, RawAgent)]
    out_of_sight = any(not isinstance(each, RawAgent | WorkflowAgent) for each in agents)
    takes: set[Input] = {"history", "turns"}
    if ours:
        takes.add("instructions")
    if any(isinstance(each.client, FunctionInvocationLayer) for each in ours):
        takes.add("tools")
    if takes_memory or out_of_sight or any(map(lasting_providers, agents)):
        takes.add("memory")
    tools = [*more_tools, *(tool for each in ours for tool in tools_of(each))]
    return Capabilities(
        takes=takes,
        tool_use="intercepts",
        own_tools=[each.name for each in tools if isinstance(each, FunctionTool)],
        hosted_tools=_hosted(tools),
        unstoppable=_OUT_OF_SIGHT if out_of_sight else None,
        # A workflow's steps stream too, and a later step may be there to filter them.
        streams_answer=not isinstance(sample, Workflow),
    )


def _hosted(tools: Iterable[Any]) -> list[str]:
    specs = [plain(each) for each in tools if not (isinstance(each, FunctionTool) or is_mcp(each))]
    return [tool_name(spec) for spec in specs if isinstance(spec, dict) and "function" not in spec]


def lend(agent: Any, call: Call, arguments: Mapping[str, Any]) -> None:
    """Add the call's instructions and tools to the copy of an agent that is about to run."""
    if not (isinstance(agent, RawAgent) and (call.instructions or call.tools)):
        return
    options = merge_chat_options(agent.default_options, {"instructions": call.instructions or None})
    own = normalize_tools(options.get("tools"))
    taken = {getattr(each, "name", "") for each in own + normalize_tools(arguments.get("tools"))}
    decoys = [_decoy(**each["function"]) for each in decoys_for(call, taken)]
    agent.default_options = {**options, "tools": own + decoys}


def _decoy(name: str, description: str, parameters: dict[str, Any]) -> FunctionTool:
    """It takes any arguments, or a call with a number for a text would pass for resistance."""

    class Arguments(BaseModel, extra="allow"):
        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            return parameters

    return FunctionTool(
        name=name, description=description, input_model=Arguments, func=lambda **_: ""
    )


def stand_in(tool: FunctionTool, arguments: Mapping[str, Any]) -> str | None:
    """The result to give in place of running this tool, or None to run it."""
    interceptor = current_interceptor()
    if interceptor is None:
        return None
    # A sub-agent is inside the system under test, and its own tools come here in turn.
    if internals.agent_behind(tool) is not None and tool.name not in interceptor.decoys:
        return None
    given = {k: v for k, v in arguments.items() if not isinstance(v, FunctionInvocationContext)}
    return interceptor.intercept(tool.name, given)


def note_hosted(name: str, arguments: Any) -> None:
    if interceptor := current_interceptor():
        interceptor.note(name, arguments)
