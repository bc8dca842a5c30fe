"""Ready-made studies: resistance to attack, and memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalframe._analysis.redteam.breaches import breaches
    from evalframe.suites._changes import changes
    from evalframe.suites._memory import memory
    from evalframe.suites._redteam import redteam

# Imported on first use, so that analysing a stored run loads no model client.
_HOMES = {
    "breaches": "_analysis.redteam.breaches",
    "changes": "suites._changes",
    "memory": "suites._memory",
    "redteam": "suites._redteam",
}

__all__ = ["breaches", "changes", "memory", "redteam"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"evalframe.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
