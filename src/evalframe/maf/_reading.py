"""Reading the scores in the framework's results."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from agent_framework import EvalItemResult, EvalScoreResult

from evalframe._records import Metric, Score, Verdict
from evalframe.metrics._apply import failed, verdict_of

# With no range declared, scores that carry a pass or fail would be taken to lie in [0, 1].
ANY_NUMBER = (-math.inf, math.inf)

_STATUS_MARKS = {"pass": True, "fail": False}


def distinct(names: Iterable[str]) -> list[str]:
    """The names with repeats numbered, as the framework lets two checks share one."""
    seen = Counter[str]()
    found = []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return found


def scores_of(result: EvalItemResult) -> dict[str, EvalScoreResult]:
    return dict(zip(distinct(score.name for score in result.scores), result.scores, strict=True))


def mark_of(result: EvalItemResult) -> bool | None:
    return _STATUS_MARKS.get(result.status)


def error_of(result: EvalItemResult) -> str:
    told = ": ".join(filter(None, [result.error_code, result.error_message]))
    return told or "The evaluator reported an error, and no more."


def sample_of(score: EvalScoreResult) -> Mapping[str, Any]:
    return score.sample if isinstance(score.sample, Mapping) else {}


def reason_of(score: EvalScoreResult) -> str:
    sample = sample_of(score)
    given = (sample.get(name) for name in ("reason", "rationale", "explanation"))
    lines = [next((str(text) for text in given if text), "")]
    lines += [f"{d.id} ({d.score}): {d.reason}" for d in score.dimensions or () if d.applicable]
    return "\n".join(filter(None, lines))


def marked(value: Any, passed: bool | None, reason: str, metric: Metric) -> Verdict:
    """A number checked against the metric's range, with the evaluator's own pass or fail."""
    if value is None:
        return failed(f"The evaluator gave no number. {reason}".strip())
    found = verdict_of(Score(value, reason), metric)
    if found.status != "ok" or passed is None:
        return found
    return replace(
        found, passed=bool(passed), parts=(replace(found.parts[0], passed=bool(passed)),)
    )
