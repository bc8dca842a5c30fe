"""The three frames of a study, and their display."""

from evalframe._results.results import Results

__all__ = ["Results"]
