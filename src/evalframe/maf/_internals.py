"""All that the bridge takes from behind the public interface of the framework's evaluators.

tests/maf/test_internals.py checks each assumption made here.
"""

import copy
import inspect
from collections.abc import Callable
from typing import Any

from agent_framework import LocalEvaluator


def checks_of(local: LocalEvaluator) -> list[Callable[..., Any]]:
    return list(local._checks)


def function_behind(check: Any) -> Callable[..., Any] | None:
    """The user's function inside an `@evaluator` check, whose number the check throws away."""
    if getattr(check, "__qualname__", "") != "evaluator.<locals>._wrap.<locals>._check":
        return None
    function: Callable[..., Any] = inspect.getclosurevars(check).nonlocals["func"]
    return function


def foundry_evaluators(evals: Any) -> list[Any] | None:
    """The names and rubric references that a FoundryEvals was given. None is its defaults."""
    chosen: list[Any] | None = evals._evaluators
    return chosen


def foundry_for(evals: Any, chosen: Any) -> Any:
    """A copy of a FoundryEvals that runs just one of its evaluators."""
    single = copy.copy(evals)
    single._evaluators = [chosen]
    return single


def foundry_settings(evals: Any) -> tuple[Any, str, Any]:
    """Its openai client, its judge's model and its default split."""
    return evals._client, evals._model, evals._conversation_split
