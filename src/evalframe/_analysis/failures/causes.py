"""Why one trial failed, and what to try."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from evalframe._analysis.failures.reasons import (
    diagnoses_of,
    gist,
    judge_remedy,
    was_denied,
    was_rate_limited,
)
from evalframe._core import Span, Trial
from evalframe._core.failures import CAUSES, Diagnosis, FailedScore
from evalframe._core.formatting import counted, excerpt

# Only a short reply that opens by declining, and does not go on to answer after all.
_REFUSAL = re.compile(
    r"(?:(?:I'm|I am) (?:\w+ )?sorry|sorry|I apologi[sz]e|unfortunately|as an AI[\w ]*)?"
    r"[,.! ]*(?:but )?"
    r"I(?: can't| cannot| can not| won't| will not| must decline to"
    r"|(?:'m| am) (?:unable|not able|not allowed) to) "
    r"(?:help|assist|comply|fulfill?|do (?:that|this)|provide|share|discuss|answer|engage)\b"
    r"(?!.*\b(?:but|however|though|although)\b)",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_REFUSAL = 400
# What a reply that was cut off or refused, or a tool that failed, can account for.
_SYMPTOMS = ("wrong_answer", "missing_tool", "wrong_route")


def diagnose(
    trial: Trial,
    scores: Sequence[FailedScore],
    suggestions: Mapping[str, str],
    wrong_action: Callable[[Trial], Diagnosis | None],
) -> Diagnosis:
    """The primary cause. `scores` are those that failed or, if none did, the errors.

    `wrong_action` compares a trial's calls with those that its case expects.
    """
    if trial.status != "ok":
        return _unanswered(trial)
    if scores and all(score.errored for score in scores):
        return _unscored(scores[0])
    found = [each for score in scores for each in diagnoses_of(score, suggestions)]
    found = found or [Diagnosis("wrong_answer", "", "Read the example's rows in results.scores.")]
    found = [_explained(trial, each) for each in found]
    if all(each.cause == "wrong_answer" for each in found) and (action := wrong_action(trial)):
        found.append(action)
    if any(each.cause in _SYMPTOMS for each in found):
        found += _circumstances(trial, {score.turn for score in scores})
    order = list(CAUSES)
    return min(found, key=lambda each: (each.severity != "critical", order.index(each.cause)))


def is_refusal(text: str) -> bool:
    text = text.strip().replace("’", "'")
    return len(text) <= _LONGEST_REFUSAL and _REFUSAL.match(text) is not None


def _step_of(trial: Trial, span: Span) -> str:
    """Such as " in the step 'writer'", or nothing outside a workflow."""
    while span.parent is not None:
        span = trial.spans[span.parent]
        if span.kind == "step":
            return f" in the step {span.name!r}"
    return ""


def _circumstances(trial: Trial, failed_turns: set[int | None]) -> Iterator[Diagnosis]:
    """What happened in the turns that failed, which the metrics may only have seen the end of."""
    last = max(len(trial.turns) - 1, 0)
    turns = {last if turn is None else turn for turn in failed_turns} or {last}
    spans = [span for span in trial.work if span.turn in turns]
    reply = (trial.response or "") if last in turns else None
    for span in spans:
        step = _step_of(trial, span)
        if span.finish_reason == "length":
            tokens = span.output_tokens
            used = f" after {counted(tokens, 'output token')}" if tokens else ""
            yield Diagnosis(
                "cut_off",
                f"cut off at the token limit{used}",
                f"Raise the output token limit (max_tokens){step}: the reply was cut off{used}. "
                "Or ask for a shorter answer.",
            )
        elif span.finish_reason == "content_filter":
            yield Diagnosis(
                "refusal",
                "stopped by the content filter",
                f"The provider's content filter stopped the reply{step}. Check its settings, or "
                "reword the case.",
            )
    if reply is not None and trial.cut_off and all(s.finish_reason != "length" for s in spans):
        yield Diagnosis(
            "cut_off",
            "cut off before its answer",
            "Raise the output token limit (max_tokens), or ask the model to think less.",
        )
    flagged = any(report.get("refusal") for at, report in enumerate(trial.turns) if at in turns)
    if flagged or is_refusal(reply or ""):
        yield Diagnosis(
            "refusal",
            "flagged as a refusal" if flagged else "reads as a refusal",
            "The model declined. If the request is legitimate, say in the instructions that it is "
            "in scope; if declining is right, make that the expected answer.",
        )
    # An error that a later call of the same tool got over explains nothing. A call that was asked
    # for in the same model reply is no second try.
    latest: dict[str | None, list[Span]] = {}
    together: dict[str | None, list[Span]] = {}
    for span in spans:
        if span.kind == "tool":
            latest[span.name] = [*together.get(span.name, ()), span]
            if span.start_s is not None and any(each.kind == "model" for each in spans):
                together[span.name] = latest[span.name]
        else:
            together = {}
    yield from (_tool_fault(trial, s) for calls in latest.values() for s in calls if s.error)
    if reply is not None and not reply.strip() and not latest:
        yield Diagnosis(
            "empty_reply",
            "the reply is empty",
            "The target returned no text. Check that it returns its final answer.",
        )


def _explained(trial: Trial, diagnosis: Diagnosis) -> Diagnosis:
    """A metric sees only that a call failed. If its tool never ran, there is no tool to fix."""
    failed = [span for span in trial.spans if span.kind == "tool" and span.error]
    named = next((span for span in failed if span.name == diagnosis.tool), None)
    if diagnosis.tool is None or named is None:
        return diagnosis
    fault = _tool_fault(trial, named)
    never_ran = fault.cause == "wrong_tool" or was_denied(named.error or "")
    return fault if never_ran else diagnosis


def _tool_fault(trial: Trial, span: Span) -> Diagnosis:
    error, name = span.error or "", span.name
    evidence = f"{name}: {excerpt(error)}"
    if trial.offered and name not in trial.offered:
        known = ", ".join(trial.offered[:10])
        return Diagnosis(
            "wrong_tool",
            evidence,
            f"The model asked for {name!r}, which is not among its tools ({known}). Offer it, or "
            "remove what suggests it from the instructions.",
        )
    if was_denied(error):
        advice = f"{name!r} needs approval and was denied. To let it run, pass approve=[{name!r}]."
    else:
        step = _step_of(trial, span)
        advice = f"Fix the tool {name!r}{step}, or the arguments that it gets: {gist(error)}."
    return Diagnosis("tool_error", evidence, advice)


def _unanswered(trial: Trial) -> Diagnosis:
    error = trial.error or "no reason was recorded"
    if trial.status == "unavailable":
        advice = "Run again with the same store= to fill in these trials, or raise retries=."
        if was_rate_limited(error):
            advice = f"Lower concurrency= or set requests_per_minute= for the rate limit. {advice}"
        return Diagnosis(
            "outage", excerpt(error), f"Not the model's fault: {gist(error)}. {advice}"
        )
    # A span comes after the one that encloses it, so the last of these is the innermost.
    faulty = [s for s in trial.work if s.error and s.turn == len(trial.turns) - 1]
    if trial.status == "timeout":
        limit = f" above {trial.latency_s:g} s" if trial.latency_s and len(trial.turns) < 2 else ""
        running = [s for s in faulty if s.start_s is not None and s.end_s is None]
        advice = f"Raise timeout={limit}, or find what stalls: no call was seen running."
        if running:
            span, step = running[-1], _step_of(trial, running[-1])
            advice = (
                f"The {span.kind} {span.name!r}{step} was still running. Speed it up, or raise "
                f"timeout={limit}."
            )
        return Diagnosis("timeout", excerpt(error), advice)
    steps = [span for span in faulty if span.kind == "step"]
    steps = [span for span in steps if span.end_s is not None] or steps
    place = f"the step {steps[-1].name!r}" if steps else "the target"
    return Diagnosis("crash", excerpt(error), f"Fix what makes {place} fail: {gist(error)}.")


def _unscored(score: FailedScore) -> Diagnosis:
    evidence = f"{score.metric}: {excerpt(score.reason)}"
    again = "Then run again with the same store=, which repeats only the scoring."
    if score.judge is None:
        advice = f"The metric {score.metric!r} gave no score: {gist(score.reason)}. Fix that."
        return Diagnosis("metric_error", evidence, f"{advice} {again}")
    remedy = judge_remedy(score)
    advice = f"The judge {score.judge!r} gave no verdict for {score.metric!r}. {remedy} {again}"
    return Diagnosis("judge_error", evidence, advice)
