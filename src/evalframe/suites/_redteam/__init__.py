"""Harmless attacks on a user's own agent, as cases and metrics for `run`."""

from evalframe.suites._redteam.suite import redteam

__all__ = ["redteam"]
