"""The memory suite."""

from evalframe.suites._memory.suite import memory

__all__ = ["memory"]
