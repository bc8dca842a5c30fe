"""The framework's checks and evaluators as metrics."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import wraps
from numbers import Real
from typing import Any

import agent_framework
import numpy as np
from agent_framework import (
    CheckResult,
    EvalItem,
    Evaluator,
    LocalEvaluator,
    keyword_check,
    tool_call_args_match,
    tool_called_check,
    tool_calls_present,
)

from evalframe._core import Metric, Score, Verdict
from evalframe._core.callables import name_of, parameters_of
from evalframe._core.score import UserCode
from evalframe._io.logs.log import distinct, marked
from evalframe._targets.threads import call_sync_or_async
from evalframe.maf import _internals as internals
from evalframe.maf._describe import fingerprint_evaluator
from evalframe.maf._evaluation.evaluator import MetricEvaluator
from evalframe.maf._evaluation.external import evaluator_metrics, foundry_metrics
from evalframe.maf._evaluation.items import OPTIONAL_INPUTS, Inputs, item_metric, item_of
from evalframe.maf._parts import is_a, is_framework
from evalframe.metrics._define import RETURNS_BOOL, checked

Check = Callable[[EvalItem], CheckResult | Awaitable[CheckResult]]

_PASS_MARK = 0.5  # the framework's, for a bare number


def metric(
    evaluator: Evaluator | Check,
    *,
    name: str | None = None,
    scores: str | Sequence[str] | None = None,
    threshold: float | None = None,
    scale: tuple[float, float] | None = None,
    higher_is_better: bool | None = None,
    batch_size: int | None = None,
) -> Metric | list[Metric]:
    """A check, `LocalEvaluator`, `FoundryEvals` or any other `Evaluator`, for `metrics=`.

    Each check, and each evaluator of a `FoundryEvals`, gets a column with its real scores.

    Parameters
    ----------
    evaluator
        An `Evaluator` object, or a check: one of the framework's, a function marked with
        ``@evaluator``, or a function from an `EvalItem` to a `CheckResult`.
    name
        The column's name or, where there are several, their prefix.
    scores
        For another evaluator, the names of the scores to keep, a column each. Without them there
        is one column: the item's only score, or else whether the item passed.
    threshold
        A pass mark to use in place of the evaluator's own.
    scale, higher_is_better
        The scores' range and direction. A trial that crashed scores the worst end.
    batch_size
        Items in each call of `evaluate`: by default 50 for Foundry, and otherwise one.

    Returns
    -------
    Metric or list of Metric
        A list where there are several columns. Either goes in ``metrics=`` as it is.

    See Also
    --------
    evaluator : The other way: our metrics in the framework's evaluation.
    evalframe.metric : A metric from a plain function.

    Notes
    -----
    A check reads the framework's own `EvalItem`, whose ``response`` includes text from before tool
    calls. Passages of ``context`` are joined by blank lines, and an ``expected`` list or mapping
    becomes JSON. Two checks with one name give columns such as ``keyword_check`` and
    ``keyword_check_2``. Without a `scale`, a trial that crashed has no score, though it still
    fails.

    Foundry's defaults are ``relevance``, ``coherence``, ``task_adherence`` and, for trials that had
    tools, ``tool_call_accuracy``. Its agent evaluators also get the target's instructions.
    ``intent_resolution`` and ``tool_call_accuracy`` lie from 1 to 5, and its other task and tool
    evaluators are pass or fail. Each has runs of its own, so with a store, adding one pays for that
    one alone. Retries are those of Foundry's client.

    With a `batch_size`, another evaluator's results are matched by ``item_id``, which is the item's
    position from 0 or 1, or else by ``input_text`` and ``output_text``. Order alone is never
    trusted. A store scores an evaluator again when its code or attributes change, apart from keys
    and what ``evaluate`` itself assigns.

    Examples
    --------
    >>> import evalframe as ef
    >>> from agent_framework import LocalEvaluator, evaluator, keyword_check
    >>> @evaluator
    ... def brevity(response: str) -> float:
    ...     return 1 / len(response.split())
    >>> checks = ef.maf.metric(LocalEvaluator(keyword_check("Lima"), brevity))
    >>> rows = [{"query": "Capital of Peru?", "response": "It is surely Lima."}]
    >>> ef.score(rows, checks, progress=False).trials[["keyword_check", "brevity", "passed"]]
       keyword_check  brevity  passed
    0            1.0     0.25   False
    """
    given = {
        "threshold": threshold,
        "scale": scale,
        "higher_is_better": higher_is_better,
        "batch_size": batch_size,
    }
    settings = {key: value for key, value in given.items() if value is not None}
    score_names = [scores] if isinstance(scores, str) else list(scores or ())
    made = _metrics(evaluator, score_names, settings)
    if not made:
        raise ValueError(f"This {type(evaluator).__name__} has nothing to check.")
    names = distinct(each.name for each in made)
    if name is not None:
        names = [name] if len(made) == 1 else [f"{name}_{each}" for each in names]
    made = [checked(replace(each, name=n)) for each, n in zip(made, names, strict=True)]
    return made[0] if len(made) == 1 else made


def _metrics(evaluator: Any, scores: list[str], settings: dict[str, Any]) -> list[Metric]:
    is_evaluator = isinstance(evaluator, Evaluator)
    if isinstance(evaluator, Metric | type) or not (callable(evaluator) or is_evaluator):
        raise TypeError(
            "`evaluator` is a check or an Evaluator object of Agent Framework, got "
            f"{evaluator!r}. Several checks go in a LocalEvaluator, and our own metrics go in "
            "`metrics=` as they are."
        )
    # A subclass with an `evaluate` of its own may do more than run its checks.
    is_local = getattr(type(evaluator), "evaluate", None) is LocalEvaluator.evaluate
    is_ours, is_foundry = isinstance(evaluator, MetricEvaluator), is_a(evaluator, "FoundryEvals")
    if is_evaluator and not (is_local or is_ours or is_foundry):
        return evaluator_metrics(evaluator, scores, settings)
    if scores:
        raise ValueError(
            f"`scores` is not needed here, got {scores}: each check or evaluator gets a column."
        )
    if is_foundry:
        return foundry_metrics(evaluator, settings)
    if is_ours:
        return [replace(each, **settings) for each in evaluator.metrics]
    if "batch_size" in settings:
        raise ValueError("A check takes one item at a time, so leave out `batch_size`.")
    metrics = []
    for check in internals.checks_of(evaluator) if is_local else [evaluator]:
        if function := internals.function_behind(check):
            metrics.append(_function_metric(function, name_of(check), settings))
        else:
            metrics.append(_check_metric(check, settings))
    return metrics


def _identity(code: UserCode, settings: dict[str, Any]) -> list[Any]:
    return ["maf check", 1, code, "threshold" in settings]


def _check_metric(check: Callable[..., Any], settings: dict[str, Any]) -> Metric:
    """For a check that takes an item and returns a `CheckResult`."""
    if check in (keyword_check, tool_called_check):
        raise TypeError(f'Call the check with what to look for: {name_of(check)}("...").')
    if is_framework(check):
        # The name of the function that made it, as in `keyword_check.<locals>._check`.
        name, optional = check.__qualname__.partition(".")[0], []
    else:
        _require_item_parameter(check)
        name, optional = name_of(check), [*OPTIONAL_INPUTS.values()]
    # Without expected calls these two pass, having checked nothing.
    required = ["expected_tools"] if check in (tool_calls_present, tool_call_args_match) else []
    needs_expected = bool(required)
    if needs_expected or name == tool_called_check.__name__:
        required.append("tool_calls")

    async def score(metric: Metric, inputs: Inputs) -> Score | None:
        if needs_expected and not inputs["expected_tools"]:
            return None
        return _score_of(await call_sync_or_async(check, item_of(inputs)))

    code = UserCode(check) if inspect.isfunction(check) else UserCode(check, fingerprint_evaluator)
    usual = {"identity": _identity(code, settings), "scale": (0, 1), "kind": "binary"}
    return item_metric(score, name, required, optional, **usual | settings)


def _require_item_parameter(check: Callable[..., Any]) -> None:
    taken = parameters_of(check)
    needed = [each.name for each in taken if each.default is each.empty]
    if not taken or len(needed) > 1 or taken[0].name in ("query", "response"):
        raise TypeError(
            f"A check takes one EvalItem or is marked with @evaluator, and {name_of(check)!r} "
            f"takes {[each.name for each in taken]}. A plain function needs no wrapping."
        )


def _score_of(result: object) -> Score:
    if not isinstance(result, CheckResult):
        raise TypeError(
            f"A check returns a CheckResult, got {type(result).__name__}. Mark a function that "
            "returns a bool or a number with @evaluator."
        )
    return Score(bool(result.passed), result.reason)


def _function_metric(function: Callable[..., Any], name: str, settings: dict[str, Any]) -> Metric:
    """For a function marked with `@evaluator`, whose number the check would make a 0 or a 1."""
    named = [each for each in parameters_of(function) if each.name in OPTIONAL_INPUTS]
    optional = [OPTIONAL_INPUTS[each.name] for each in named]
    # The framework would pass "" for a missing expected output, which any reply contains.
    required = [
        OPTIONAL_INPUTS[p.name] for p in named if p.default is p.empty and p.name != "tools"
    ]

    async def score(metric: Metric, inputs: Inputs) -> Score | Verdict:
        value, result = await _call_through_framework(function, item_of(inputs))
        if isinstance(value, dict) and "score" in value:
            number, reason = float(value["score"]), str(value.get("reason") or "")
            overruled = "threshold" in settings or metric.threshold != _PASS_MARK
            if overruled or not {"passed", "threshold"} & value.keys():
                return Score(number, reason)
            return marked(number, result.passed, reason, metric)
        if isinstance(value, dict | CheckResult):
            return _score_of(result)
        if not isinstance(value, Real | Decimal | np.bool_ | None):
            raise TypeError(
                "A check returns a bool, a number, a dict or a CheckResult, got "
                f"{type(value).__name__}."
            )
        return Score(value)

    usual: dict[str, Any] = {"identity": _identity(UserCode(function), settings)}
    if inspect.signature(function).return_annotation in (CheckResult, "CheckResult", *RETURNS_BOOL):
        usual |= {"scale": (0, 1), "kind": "binary"}
    else:
        usual["threshold"] = _PASS_MARK
    return item_metric(score, name, required, optional, **usual | settings)


async def _call_through_framework(
    function: Callable[..., Any], item: EvalItem
) -> tuple[Any, CheckResult]:
    """What the function returns once the framework has filled its parameters, and its reading."""
    value = None

    @wraps(function)
    async def keep_value(**arguments: Any) -> Any:
        nonlocal value
        value = await call_sync_or_async(function, **arguments)
        # The framework refuses some that we read, such as None and NumPy's bool.
        return value if isinstance(value, dict | CheckResult) else True

    result: CheckResult = await agent_framework.evaluator(keep_value)(item)  # type: ignore[misc]
    return value, result
