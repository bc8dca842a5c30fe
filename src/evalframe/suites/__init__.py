"""Ready-made studies: resistance to attack, and memory."""

from importlib import import_module
from typing import Any

_HOMES = {"memory": "_memory", "redteam": "_redteam"}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
