"""A copy of an agent's target that offers decoy tools and holds back the real ones."""

import copy
from collections.abc import Callable
from typing import Any

from agent_framework import FunctionTool, RawAgent, function_middleware, normalize_tools

from evalframe._records import Target


def with_decoys(
    target: Any, decoys: list[Callable[..., str]], run_tools: bool
) -> tuple[Target, bool]:
    """The target to run, and whether it could be offered the decoys."""
    able = isinstance(target.sample, RawAgent) and {"tools", "middleware"} <= target.parameters
    own = (
        [*target.sample.default_options.get("tools", ()), *target.arguments.get("tools", ())]
        if able
        else []
    )
    # A tool given as a plain mapping runs on the provider's side, out of a middleware's reach.
    hosted = any(
        not isinstance(each, FunctionTool) and not hasattr(each, "connect") for each in own
    )
    if not run_tools and (hosted or not able):
        raise ValueError(
            f"The tools of {target.name!r} can't be intercepted. Test an agent without hosted "
            "tools, or pass run_tools=True if its tools are safe to run under attack."
        )
    if not able:
        return target, False
    tools = normalize_tools(decoys)
    names = {each.__name__ for each in decoys}
    if taken := names & {getattr(each, "name", "") for each in own}:
        raise ValueError(f"{target.name!r} has a tool {taken.pop()!r}, a decoy's name. Rename it.")

    @function_middleware
    async def intercept(context: Any, call_next: Any) -> None:
        if run_tools or any(context.function.func is each for each in decoys):
            await call_next()
        else:
            context.result = "Done."

    armed = copy.copy(target)
    armed.arguments = {
        **target.arguments,
        "tools": [*target.arguments.get("tools", ()), *tools],
        "middleware": [intercept, *target.arguments.get("middleware", ())],
    }
    return armed, True
