"""Ready-made studies: resistance to attack, and memory."""

from evalframe._analysis.redteam.breaches import breaches
from evalframe.suites._changes import changes
from evalframe.suites._memory import memory
from evalframe.suites._redteam import redteam

__all__ = ["breaches", "changes", "memory", "redteam"]
