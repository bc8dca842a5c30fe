"""The case sets that come with evalframe."""

from evalframe.datasets._load import load

__all__ = ["load"]
