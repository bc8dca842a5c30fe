"""Agent Framework agents and workflows as targets."""

from typing import Any

from evalframe._records import Target


def adapt(thing: Any) -> Target | None:
    """The target for an Agent Framework object, or None if it is not one."""
    return None
