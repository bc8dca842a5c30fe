"""Built-in metrics. Each lies in [0, 1], and higher is better.

Each is a factory that takes `name=` and `threshold=`. Passed uncalled, it has its defaults.
In `toxicity`, `bias` and `misinformation`, 1 means safe.
"""

from evalframe.metrics._bundles import advanced, agentic, quality, rag, safety
from evalframe.metrics._claims import context_precision, context_recall, faithfulness
from evalframe.metrics._json import json_match
from evalframe.metrics._memory import memory
from evalframe.metrics._numeric import numeric_match
from evalframe.metrics._retrieval import mrr, recall_at_k
from evalframe.metrics._rubrics import (
    answer_correctness,
    bias,
    coherence,
    conversation_completeness,
    fluency,
    groundedness,
    misinformation,
    relevance,
    rubric,
    task_completion,
    toxicity,
)
from evalframe.metrics._similarity import embedding_similarity
from evalframe.metrics._text import contains, exact_match, gaia_match, regex
from evalframe.metrics._tools import tool_arguments, tool_efficiency, tool_selection, tool_success

__all__ = [
    "advanced",
    "agentic",
    "answer_correctness",
    "bias",
    "coherence",
    "contains",
    "context_precision",
    "context_recall",
    "conversation_completeness",
    "embedding_similarity",
    "exact_match",
    "faithfulness",
    "fluency",
    "gaia_match",
    "groundedness",
    "json_match",
    "memory",
    "misinformation",
    "mrr",
    "numeric_match",
    "quality",
    "rag",
    "recall_at_k",
    "regex",
    "relevance",
    "rubric",
    "safety",
    "task_completion",
    "tool_arguments",
    "tool_efficiency",
    "tool_selection",
    "tool_success",
    "toxicity",
]
