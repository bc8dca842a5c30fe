"""Agent Framework agents and workflows as targets."""

from typing import Any

from evalframe._records import Target


def adapt(thing: Any) -> Target | None:
    """The target for an Agent Framework object, or None if it is not one."""
    # Checked by shape first, so that a plain function doesn't wait for the framework to load.
    if isinstance(thing, type) or not any(hasattr(thing, name) for name in ("run", "build")):
        return None
    from evalframe._targets.agents.agent import agent
    from evalframe._targets.agents.parts import is_agent, is_workflow

    return agent(thing) if is_agent(thing) or is_workflow(thing) else None
