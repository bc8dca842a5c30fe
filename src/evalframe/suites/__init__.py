"""Ready-made studies: cases and metrics for `run`."""

from evalframe.suites._redteam.suite import redteam

__all__ = ["redteam"]
