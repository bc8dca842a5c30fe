"""Asking one judge, and making a metric of what a whole panel answers."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import fsum
from typing import Any, TypeVar

from evalframe._core import Ask, Message, Metric, Part, Score, Target, Trial, Verdict
from evalframe._core.plain import digest
from evalframe._core.score import Split
from evalframe._core.trial import cost_with_attempts
from evalframe.metrics._apply import reaches
from evalframe.metrics._define import checked
from evalframe.metrics.judged.answers import AnswerFormat, Unreadable, read_answer
from evalframe.metrics.judged.panel import Ballot, JudgeLike, Panel, Tally, Votes, as_panel
from evalframe.metrics.judged.prompt import CLOSING, FRAME, Block, compose, text_in

T = TypeVar("T")
Grade = Callable[..., Awaitable[Score]]  # of a Judge, and then of the inputs that it names

_ATTEMPTS = 2
# Raise it whenever a change to the judging path could alter a score. Rubrics count by their text.
_VERSION = 2


class JudgeFailed(Exception):
    """The judge gave no usable answer, which says nothing about the reply that it was shown."""


class Judge:
    """One judge at work on one row of `scores`. Every question reaches a judge through here."""

    def __init__(self, target: Target, ask: Ask, repetition: int) -> None:
        self._send = partial(ask, target, repetition=repetition)
        self._costs: list[float | None] = []

    async def score(self, grade: Callable[["Judge"], Awaitable[Score]]) -> Part:
        """The row for what `grade` finds out with this judge, and for what that cost."""
        try:
            score = await grade(self)
        except JudgeFailed as error:
            return Part(status="error", reason=str(error), cost_usd=self._cost())
        return Part(
            score=None if score.value is None else float(score.value),
            status="not_applicable" if score.value is None else "ok",
            reason=score.reason or None,
            cost_usd=self._cost(),
        )

    async def send(self, message: Message, **options: Any) -> Trial:
        """One call, whatever comes of it. `options` are those of `Ask`."""
        answer = await self._send([message], **options)
        self._costs.append(cost_with_attempts(answer))
        return answer

    async def ask(
        self, task: str, material: Sequence[Block], format_: AnswerFormat[T]
    ) -> tuple[T, Any]:
        """The judge's answer and its reasons. After an unusable reply it is asked once more."""
        text = text_in(material)

        def is_usable(reply: str) -> bool:
            try:
                read_answer(reply, format_, text)
            except Unreadable:
                return False
            return True

        replies: list[str] = []
        reminder = ""
        for _ in range(_ATTEMPTS):
            message = compose(task, material, format_.template, reminder)
            answer = await self.send(message, schema=format_.schema, accept=is_usable)
            if answer.status != "ok":
                problem = f"The judge's call ended in {answer.status}: {answer.error}"
                break
            replies.append(answer.response or answer.reasoning or "")  # only for the reason
            try:
                if answer.cut_off:
                    raise Unreadable("it was cut off at the token limit")
                return read_answer(answer.response or "", format_, text)
            except Unreadable as error:
                problem = f"The judge's reply can't be used: {error}."
                # Without it, a judge at temperature 0 would only say the same again.
                reminder = f" Your last reply could not be used: {error}. Be brief."
        raw = (f"\nReply: {reply}" for reply in dict.fromkeys(reversed(replies)))
        raise JudgeFailed(problem + "".join(raw))

    def _cost(self) -> float | None:
        known = [cost for cost in self._costs if cost is not None]
        return fsum(known) if len(known) == len(self._costs) else None


def judged_metric(
    grade: Grade,
    judge: JudgeLike,
    wording: object,
    name: str,
    threshold: float,
    split: Split,
    **fields: Any,
) -> Metric:
    """A metric in which each judge of a panel runs `grade`, and they vote.

    `wording` is all that the metric tells its judges, and `fields` are further ones of `Metric`.
    """
    panel = as_panel(judge)
    if threshold is None:
        raise ValueError(f"`threshold` of the metric {name!r} must be from 0 to 1, got None.")
    fields.setdefault("kind", "binary" if panel.counts_passes else "graded")
    made = Metric(
        _PanelScoring(grade, panel, threshold),
        name,
        threshold=threshold,
        scale=(0, 1),
        split=split,
        identity=identity_of(wording, panel),
        judges=panel.judges,
        **fields,
    )
    return checked(made)


def identity_of(wording: object, panel: Panel) -> list[Any]:
    return [_VERSION, digest([FRAME, CLOSING, wording]), *panel.identity]


@dataclass(frozen=True)
class _PanelScoring:
    """The function of a judged metric. It names `ask` and the inputs that `grade` names."""

    grade: Grade
    panel: Panel
    threshold: float

    @property
    def __signature__(self) -> inspect.Signature:
        judge, *inputs = inspect.signature(self.grade).parameters.values()
        return inspect.Signature([judge.replace(name="ask"), *inputs])

    def for_metric(self, metric: Metric) -> "_PanelScoring":
        """The same after `ef.metric` has changed the metric. The vote needs the new pass mark."""
        if metric.batch_size or not metric.higher_is_better or tuple(metric.scale or ()) != (0, 1):
            raise ValueError(
                f"The metric {metric.name!r} scores one trial at a time from 0 to 1, where 1 is "
                "best or safe. Its `scale`, `higher_is_better` and `batch_size` can't be changed."
            )
        return replace(self, threshold=metric.threshold or 0.0)

    async def __call__(self, ask: Ask, **inputs: Any) -> Verdict:
        async def cast(target: Target, repetition: int) -> Ballot:
            part = await Judge(target, ask, repetition).score(partial(self.grade, **inputs))
            part = replace(part, passed=self._passes(part.score))
            return Ballot(part.score, part.status, (part,))

        def count(votes: Votes) -> Tally:
            value = self.panel.combine(votes, self.threshold)
            return Tally(value, self._passes(value))

        verdict = await self.panel.poll(cast, count)
        return replace(verdict, passed=self._passes(verdict.value))

    def _passes(self, score: float | None) -> bool | None:
        return None if score is None else reaches(score, self.threshold)
