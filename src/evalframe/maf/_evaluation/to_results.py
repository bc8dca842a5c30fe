"""Our results as the framework's `EvalResults`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from numbers import Real
from statistics import median
from typing import Any

from agent_framework import EvalItemResult, EvalResults, EvalScoreResult

from evalframe._core import Part, Trial, near_matches
from evalframe._core.score import SKIPPED
from evalframe._core.trial import MEASUREMENTS, total_of
from evalframe._results import Results, counting, frames
from evalframe._results.outcomes import FAILED, Outcome
from evalframe._store.rows import MetricInfo, TrialRow, unpack_parts
from evalframe._store.study import Study

Scale = tuple[float, float] | None

PER_EXECUTOR = "evalframe-executor"  # the `eval_id` of a sub-result that repeats its parent's parts
# The measurements in an item's metadata. These two have a field of their own, `token_usage`.
MEASURED = tuple(c.name for c in MEASUREMENTS if c.name not in ("input_tokens", "output_tokens"))
# What a score's sample says of its metric.
DECLARED = ("threshold", "scale", "kind", "higher_is_better", "on_error")

_COUNTED_AS = {"pass": "passed", "fail": "failed", "error": "errored"}
_TRIAL_FAULTS = {"error": "TargetError", "timeout": "Timeout", "unavailable": "Unavailable"}
_NOTHING_CHECKED = (
    "No metric with a pass mark applied. Give a number one with ef.metric(fn, threshold=...), "
    "and each metric the inputs that it needs."
)
_MAX_REASONS = 5  # in the `error` of the results
_MAX_REASON_CHARS = 300


def to_eval_results(
    results: Results, *, model: str | None = None, scale: Scale = None
) -> EvalResults:
    """Results as the framework's `EvalResults`, with an item for each trial.

    A trial that crashed or timed out is a failed item. One that met an outage, was not run, lacks
    a score or met no pass mark is an errored item. Either makes `raise_for_status()` raise.
    Scores of a workflow's executors are in `sub_results`.

    Parameters
    ----------
    results
        From `ef.run`, `ef.score` or `ef.load`.
    model
        Only this model's trials.
    scale
        Report every metric that has a range on this one, such as Foundry's ``(1, 5)``.

    Returns
    -------
    agent_framework.EvalResults
        Each item has the trial's query, response, scores and token usage, and in `metadata` its
        ``model``, ``case``, ``repetition`` and measurements. A score's `sample` has its
        ``reason``, its ``cost_usd`` and, under ``parts``, a row for each judge or turn.

    See Also
    --------
    from_eval_results : The other way.
    evalframe.gate : A pass or fail that allows for chance.

    Notes
    -----
    An item's ``error_code`` is ``TargetError`` or ``Timeout`` for a failed item, and
    ``MetricError``, ``Unavailable``, ``NotRun`` or ``NothingChecked`` for an errored one. A crash
    is no errored item, since it would then drop out of ``total``. In `sub_results`, an executor
    with no pass mark of its own takes its trial's status, and a panel shows its median.

    Examples
    --------
    >>> import evalframe as ef
    >>> cases = [{"query": "paris", "expected": "Paris"}, {"query": "cusco", "expected": "Lima"}]
    >>> results = ef.run(str.title, cases, ef.metrics.exact_match, repetitions=2, progress=False)
    >>> converted = ef.maf.to_eval_results(results)
    >>> converted.passed, converted.total, converted.all_passed
    (2, 4, False)
    """
    if not isinstance(results, Results):
        raise TypeError(
            f"`results` come from ef.run, ef.score or ef.load, got {type(results).__name__}."
        )
    study, scale = results._study, checked_scale(scale)
    if model is not None and model not in study.models:
        raise ValueError(f"There is no model {model!r}. {near_matches(model, study.models)}")
    rows = [*study.ordered(), *(frames.unrun_row(key) for key, _ in study.unrun())]
    rows = [row for row in rows if model in (None, row.model)]
    items = item_results_of(study, rows, scale)
    by_executor = defaultdict(list)
    infos = counting.observed_metrics(study)
    for row, item in zip(rows, items, strict=True):
        for executor, each in _executor_items(study, infos, row, item, scale):
            by_executor[executor].append(each)
    run_id = model or ", ".join(study.models)
    found = eval_results_of(items, provider="evalframe", run_id=run_id)
    for executor, listed in by_executor.items():
        found.sub_results[executor] = eval_results_of(listed, provider="evalframe", run_id=executor)
        found.sub_results[executor].eval_id = PER_EXECUTOR
    return found


def checked_scale(scale: Any) -> Scale:
    if scale is None:
        return None
    ends = scale if isinstance(scale, tuple | list) else ()
    finite = all(isinstance(end, Real) and math.isfinite(end) for end in ends)
    if len(ends) != 2 or not finite or not ends[0] < ends[1]:
        raise ValueError(f"`scale` must be (lowest, highest), such as (1, 5), got {scale!r}.")
    return float(ends[0]), float(ends[1])


def eval_results_of(
    items: list[EvalItemResult],
    *,
    provider: str,
    run_id: str,
    status: str = "completed",
    stop_reason: str | None = None,
) -> EvalResults:
    """The framework reads only the counts, so they are always taken from the items."""
    zeros = dict.fromkeys(_COUNTED_AS.values(), 0)
    per_metric: dict[str, dict[str, int]] = defaultdict(zeros.copy)
    reasons = Counter[str]()
    for item in items:
        for score in item.scores:
            if score.passed is not None:
                per_metric[score.name]["passed" if score.passed else "failed"] += 1
            if score.passed is False and not (item.metadata or {}).get("error"):
                reason = (score.sample or {}).get("reason") or f"scored {score.score:g}"
                reasons[f"{score.name}: {reason}"] += 1
        for name in (item.metadata or {}).get("errors", ()):
            per_metric[name]["errored"] += 1
        if item.error_message:
            reasons[item.error_message] += 1
    listed = [
        text[:_MAX_REASON_CHARS] + (f" ({n} items)" if n > 1 else "")
        for text, n in reasons.most_common(_MAX_REASONS)
    ]
    if len(reasons) > _MAX_REASONS:
        listed.append(f"and {len(reasons) - _MAX_REASONS} more")
    return EvalResults(
        provider=provider,
        eval_id="evalframe",
        run_id=run_id,
        status=status,
        result_counts=zeros | Counter(_COUNTED_AS[item.status] for item in items),
        error="; ".join(filter(None, [stop_reason, *listed]))
        or (None if items else "There is no item."),
        per_evaluator=dict(per_metric),
        items=items,
    )


def item_results_of(study: Study, rows: Sequence[TrialRow], scale: Scale) -> list[EvalItemResult]:
    infos, found = counting.observed_metrics(study), counting.outcomes(study, rows)
    return [
        _item(study, infos, row, {name: each[at] for name, each in found.items()}, scale)
        for at, row in enumerate(rows)
    ]


def _item(
    study: Study,
    infos: dict[str, MetricInfo],
    row: TrialRow,
    outcomes: dict[str, Outcome],
    scale: Scale,
) -> EvalItemResult:
    scores, errors = [], {}
    for name, info in infos.items():
        (value, passed, status), stored = outcomes[name], study.scores[name].get(row.id)
        parts = unpack_parts(stored) if stored else []
        if value is not None:
            scores.append(_score(name, info, value, passed, parts, scale))
        elif status != "not_applicable":
            errors[name] = _reason([p for p in parts if p.status == "error"]) or "Not scored."
    passed, code, message = outcomes["passed"].passed, None, None
    if not row.status:
        code, message = "NotRun", "The trial was not run."
    elif row.status != "ok":
        code, message = _TRIAL_FAULTS[row.status], row.error or row.status
    elif errors:
        code, message = "MetricError", _joined(errors)
    elif passed is None:
        code, message = "NothingChecked", _NOTHING_CHECKED
    metadata = {name: getattr(row, name) for name in ("model", "case", "repetition", *MEASURED)}
    metadata |= {"status": row.status or None, "error": row.error, "errors": errors}
    case = study.cases[row.case]
    metadata |= {"expected": case.get("expected"), "columns": dict(case.columns)}
    # The framework leaves errored items out of its total, which would hide a crash.
    failed = passed is False or row.status in FAILED
    return EvalItemResult(
        f"{row.model}/{row.case}/{row.repetition}",
        _status(failed=failed, errored=code is not None),
        scores,
        error_code=code,
        error_message=message,
        input_text=case.query,
        output_text=row.response,
        token_usage=_usage(row.input_tokens, row.output_tokens),
        metadata=metadata,
    )


def _status(*, failed: bool, errored: bool) -> str:
    if failed:
        return "fail"
    return "error" if errored else "pass"


def _score(
    name: str, info: MetricInfo, value: float, passed: bool | None, parts: list[Part], scale: Scale
) -> EvalScoreResult:
    low, high = info.scale or (-math.inf, math.inf)
    scale = scale if math.isfinite(high - low) else None

    def mapped(x: float | None) -> float | None:
        if scale is None or x is None:
            return x
        return scale[0] + (x - low) / (high - low) * (scale[1] - scale[0])

    measure = {field: getattr(info, field) for field in DECLARED}
    if scale:
        measure |= {"scale": list(scale), "threshold": mapped(info.threshold)}
        measure["kind"] = "graded" if info.kind == "binary" else info.kind
    costs = [part.cost_usd for part in parts if part.cost_usd is not None]
    sample = {
        "reason": _reason(parts),
        "cost_usd": sum(costs) if costs else None,
        "parts": [asdict(part) | {"score": mapped(part.score)} for part in parts],
        "measure": measure,
    }
    return EvalScoreResult(name, float(mapped(value) or 0), passed, sample)


def _reason(parts: Sequence[Part]) -> str | None:
    def labelled(part: Part) -> str:
        turn = None if part.turn is None else f"turn {part.turn}"
        label = ", ".join(filter(None, [turn, part.executor, part.judge]))
        return f"[{label}] {part.reason}" if label else str(part.reason)

    explained = [part for part in parts if part.reason not in (None, "", SKIPPED)]
    if len(explained) == len(parts) == 1:
        return explained[0].reason
    return "\n".join(map(labelled, explained)) or None


def _joined(errors: dict[str, str]) -> str:
    return "; ".join(f"{name}: {reason}" for name, reason in errors.items())


def _usage(prompt: int | None, completion: int | None) -> dict[str, int] | None:
    total = None if prompt is None or completion is None else prompt + completion
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}
    return {name: n for name, n in counts.items() if n is not None} or None


def _executor_items(
    study: Study, infos: dict[str, MetricInfo], row: TrialRow, whole: EvalItemResult, scale: Scale
) -> Iterator[tuple[str, EvalItemResult]]:
    scores, errors = defaultdict(list), defaultdict[str, dict[str, str]](dict)
    for name, info in infos.items():
        if (stored := study.scores[name].get(row.id)) is None:
            continue
        grouped = defaultdict(list)
        for part in unpack_parts(stored):
            if part.executor is not None and part.status != "not_applicable":
                grouped[part.executor].append(part)
        for executor, parts in grouped.items():
            values = [part.score for part in parts if part.score is not None]
            if not values or (stored.value is None and any(p.status == "error" for p in parts)):
                errors[executor][name] = _reason(parts) or "Not scored."
                continue
            value, passed = stored.value, stored.passed
            if len(grouped) > 1 or value is None:
                # A panel's vote is kept for the trial, not for each of several executors.
                marks = [part.passed for part in parts if part.passed is not None]
                value, passed = median(values), passed or (median(marks) > 0.5 if marks else None)
            scores[executor].append(_score(name, info, value, passed, parts, scale))
    if executors := dict.fromkeys([*scores, *errors]):
        trial = study.trial_of(row)
        for executor in executors:
            yield executor, _step_item(trial, executor, whole, scores[executor], errors[executor])


def _step_item(
    trial: Trial,
    executor: str,
    whole: EvalItemResult,
    scores: list[EvalScoreResult],
    errors: dict[str, str],
) -> EvalItemResult:
    marks = {score.passed for score in scores} - {None}
    if marks or errors:
        status = _status(failed=False in marks, errored=bool(errors))
    else:  # with numbers but no pass mark of its own, an executor stands or falls with its trial
        status = whole.status
    item = EvalItemResult(whole.item_id, status, scores)
    item.metadata = {name: getattr(trial, name) for name in ("model", "case", "repetition")}
    item.metadata |= {"executor": executor, "errors": errors}
    if errors:
        item.error_code, item.error_message = "MetricError", _joined(errors)
    steps = [at for at, s in enumerate(trial.spans) if s.kind == "step" and s.name == executor]
    if steps:
        step = trial.spans[steps[-1]]
        item.input_text, item.output_text = str(step.arguments or ""), str(step.result or "")
        calls = [span for span in trial.spans_under(steps[-1]) if span.kind == "model"]
        item.token_usage = _usage(
            total_of([span.input_tokens for span in calls]),
            total_of([span.output_tokens for span in calls]),
        )
    return item
