"""Having a judge rate a reply by a rubric: the user's own criteria, or a built-in one's text."""

import keyword
from collections.abc import Sequence
from typing import Any, Literal

from evalframe._core import Message, Metric, Score, Span
from evalframe._core.score import Question, Split
from evalframe.metrics._define import factory, signature_of
from evalframe.metrics.judged import prompt
from evalframe.metrics.judged.answers import one_of
from evalframe.metrics.judged.claims import check_each, share_that_holds
from evalframe.metrics.judged.judge import Judge, judged_metric
from evalframe.metrics.judged.panel import JudgeLike
from evalframe.metrics.judged.prompt import Block

PASS_MARK = 0.75  # a rating of 4
_RATING = one_of("score", "1, 2, 3, 4 or 5", {rating: (rating - 1) / 4 for rating in range(1, 6)})
# The parameters that every rubric's `grade` has, before those for the columns that it uses.
_PARAMETERS = ("judge", "query_messages", "response_messages", "response", "seen_tool_calls")

_CRITERIA = """\
How well does the response meet the criteria?
Judge by these criteria alone: {criteria}
Unless they define the scores themselves:
5: It meets them fully.
4: It meets them, with a minor flaw.
3: It meets them in part.
2: It mostly fails them.
1: It fails them entirely."""

_CRITERIA_LIST = (
    "Decide for each of these numbered criteria whether the response meets it.\n{criteria}"
)


@factory
def rubric(
    judge: JudgeLike,
    criteria: str | Sequence[str],
    *,
    uses: str | Sequence[str] = (),
    name: str = "rubric",
    threshold: float | None = None,
    split: Split = "auto",
) -> Metric:
    """How well the reply, with its tool calls, meets your own criteria.

    Parameters
    ----------
    criteria
        A text, which is rated from 1 to 5 and passes at 0.75. Or a list, each item of which is
        met or not: the score is the share met, and passes at 1.
    uses
        What the judge also sees: ``"expected"``, ``"context"`` or columns of your own.
    judge, name, threshold, split
        As in `relevance`.

    Returns
    -------
    Metric
        It does not apply to a case that lacks a column in `uses`.

    See Also
    --------
    evalframe.calibrate : Check a judge against labels.
    evalframe.pairwise : Ask which of two replies meets the criteria better.

    Examples
    --------
    >>> import evalframe as ef
    >>> judge = lambda query: {"reason": "It is a little curt.", "score": 4}  # simulated
    >>> tone = ef.metrics.rubric(judge, "It is warm, and blames nobody.", name="tone")
    >>> rows = [{"query": "It broke.", "response": "We will replace it."}]
    >>> ef.score(rows, tone, progress=False).trials["tone"].item()
    0.75
    """
    if not _are_criteria(criteria):
        raise ValueError(f"`criteria` must be text or a list of texts, got {criteria!r}.")
    columns = [uses] if isinstance(uses, str) else list(dict.fromkeys(uses))
    for column in columns:
        if not _can_show(column):
            raise ValueError(
                '`uses` names "expected", "context" or columns of yours, with no space in a name, '
                f"got {column!r}. The judge always sees the query, the reply and its tool calls."
            )
    if isinstance(criteria, str):
        text, items, usual_mark = _CRITERIA.format(criteria=criteria.strip()), [], PASS_MARK
    else:
        text, items, usual_mark = _CRITERIA_LIST, list(criteria), 1.0
    mark = usual_mark if threshold is None else threshold
    return rubric_metric(text, judge, name, mark, split, uses=columns, sees_tools=True, items=items)


def _are_criteria(criteria: object) -> bool:
    texts = criteria if isinstance(criteria, list | tuple) else [criteria]
    return bool(texts) and all(isinstance(text, str) and text.strip() for text in texts)


def _can_show(column: object) -> bool:
    """Whether it can be one more parameter of `grade`, and is not shown anyway."""
    if not isinstance(column, str) or not column.isidentifier() or keyword.iskeyword(column):
        return False
    return column not in (*_PARAMETERS, "ask", "query", "passages")


def rubric_metric(
    text: str,
    judge: JudgeLike,
    name: str,
    threshold: float,
    split: Split,
    *,
    uses: Sequence[str] = (),
    needs_request: bool = False,
    sees_tools: bool = False,
    items: Sequence[str] = (),
    on_error: Literal["worst", "missing"] = "worst",
) -> Metric:
    """A rating by the rubric `text` or, with `items`, the share of those criteria that are met."""

    async def grade(
        judge: Judge,
        query_messages: list[Message],
        response_messages: list[Message],
        response: str,
        seen_tool_calls: Sequence[Span],
        **used: Any,
    ) -> Score:
        material = prompt.request(query_messages)
        if needs_request and prompt.is_empty(material):
            return Score(None, "There is no `query`.")
        for column, value in used.items():
            blocks = _column_blocks(column, value)
            if not blocks:
                return Score(None, f"There is no `{column}`.")
            material += blocks
        if sees_tools:
            recorded = any(m.get("tool_calls") for m in (*query_messages, *response_messages))
            material.append(prompt.steps(response_messages, () if recorded else seen_tool_calls))
        else:
            material.append(prompt.reply(response_messages, response))
        if items:
            return await _share_met(judge, items, material)
        return Score(*await judge.ask(text, material, _RATING))

    inputs = ["passages" if column == "context" else column for column in uses]
    grade.__signature__ = signature_of([*_PARAMETERS, *inputs])  # type: ignore[attr-defined]
    wording = [text, items, uses]
    numbered = "\n".join(f"{number}. {each}" for number, each in enumerate(items, 1))
    asked = text.format(criteria=numbered) if items else text
    question = Question(text=asked, uses=list(uses), rated=not items)
    return judged_metric(
        grade, judge, wording, name, threshold, split, on_error=on_error, question=question
    )


def _column_blocks(column: str, value: Any) -> list[Block]:
    if column == "expected":
        return prompt.references(value)
    if column == "passages":
        return [prompt.context(value)]
    return [Block("column", [prompt.written(value)], f"name={column}")]


async def _share_met(judge: Judge, criteria: Sequence[str], material: list[Block]) -> Score:
    def question(batch: Sequence[str], first: int) -> tuple[str, list[Block]]:
        lines = "\n".join(f"{number}. {each}" for number, each in enumerate(batch, first))
        return _CRITERIA_LIST.format(criteria=lines), material

    return share_that_holds(await check_each(judge, criteria, "met", question), "criteria", "met")
