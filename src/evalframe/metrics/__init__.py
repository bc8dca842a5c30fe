"""Built-in metrics. Each lies in [0, 1], and higher is better.

Each is a factory that takes `name=` and `threshold=`. Passed uncalled, it has its defaults.
"""

from evalframe.metrics._json import json_match
from evalframe.metrics._numeric import numeric_match
from evalframe.metrics._retrieval import mrr, recall_at_k
from evalframe.metrics._text import contains, exact_match, gaia_match, regex
from evalframe.metrics._tools import tool_arguments, tool_efficiency, tool_selection, tool_success

__all__ = [
    "contains",
    "exact_match",
    "gaia_match",
    "json_match",
    "mrr",
    "numeric_match",
    "recall_at_k",
    "regex",
    "tool_arguments",
    "tool_efficiency",
    "tool_selection",
    "tool_success",
]
