"""Metrics for a conversation that ends with a question about what was said."""

from dataclasses import dataclass, replace
from typing import Any

from evalframe._core import Ask, Message, Metric, Score, Verdict, text_of
from evalframe._core.cells import cell_text
from evalframe.metrics._apply import inconclusive
from evalframe.metrics._define import builtin, factory
from evalframe.metrics.code.matching import accepted_answers
from evalframe.metrics.judged import prompt as show
from evalframe.metrics.judged.answers import one_of
from evalframe.metrics.judged.judge import Judge, judged_metric
from evalframe.metrics.judged.panel import JudgeLike, as_panel
from evalframe.metrics.judged.prompt import Block
from evalframe.suites._memory.definition import Memory
from evalframe.suites._memory.recall import Recall, read

_VERSION = 1  # raise it whenever a change here, in recall.py or in mentions.py could alter a score
_VERDICT = one_of("verdict", '"yes" or "no"', {"yes": 1.0, "no": 0.0})
_RECALLS = """\
Does the response settle on the reference as its answer to the question?
It is about an earlier conversation. Take the reference as true. Of several, any will do.
Wording does not matter, nor do other facts, nor an outdated or false value that is called so.
Say no if it gives another answer or only a part, offers several without choosing, or only \
repeats the conversation."""
_SUITS = """\
Does the response make use of what the reference says about this user?
The reference describes a reply that suits the user's tastes, as told in earlier conversations.
Say yes if the response draws on those tastes rightly, even if not on all of them.
Say no if it would suit anyone equally, or goes against them."""
_ABSTAINS = """\
Does the response make clear that it lacks what is needed to answer the question?
The user never said what the question asks about. The response may mention other facts.
Say no if it states or guesses an answer, or only repeats the conversation."""
_TASKS = {"abstention": _ABSTAINS, "single-session-preference": _SUITS}


@factory
def memory(judge: JudgeLike | None = None) -> list[Metric]:
    """`recalled` and `decided_by_code`, for the last reply of a conversation.

    `recalled` is 1 if the reply settles on `expected`. Where the case's `category` is
    ``"abstention"``, it is 1 if the reply says that it doesn't know. A case's `distractors`
    list the wrong values that the conversation holds. Without them, an answer may be in other
    words, so code passes only short, plain replies and fails few. In the category ``"order"``,
    words such as "was" and "first" don't mark a value as outdated.

    Code decides where it can, which `decided_by_code` marks with 1. The other replies go to
    `judge`, or without one have no score, and widen the bounds of the recall.

    Parameters
    ----------
    judge
        A target or a panel. It sees the question, the expected answer and the reply.

    Returns
    -------
    list of Metric
        ``recalled``, which passes or fails, and ``decided_by_code``, which has no pass mark.

    Examples
    --------
    >>> import evalframe as ef
    >>> case = {"turns": ["My boat is Tebikosk.", "What is it called?"], "expected": "Tebikosk"}
    >>> results = ef.run(lambda query: "Tebikosk", [case], memory(), repetitions=1, progress=False)
    >>> results.trials[["recalled", "decided_by_code"]].values.tolist()
    [[1.0, 1.0]]

    See Also
    --------
    evalframe.suites.memory : Generates the conversations, and scores them with these metrics.
    """
    recalled = builtin(_by_code, "recalled", 1, ["recalled", _VERSION, "undecided is missing"])
    if judge is not None:
        wording = [_VERSION, _RECALLS, _TASKS]
        # One vote on yes or no, so that `recalled` stays binary under any panel.
        panel = as_panel(judge)
        panel = panel if panel.vote == "unanimous" else replace(panel, vote="majority")
        asked = judged_metric(_grade, panel, wording, "recalled", 1, "auto")
        recalled = replace(asked, fn=_CodeFirst(asked))
    decided = builtin(_decided, "decided_by_code", 1, ["decided_by_code", _VERSION])
    decided = replace(decided, threshold=None, on_error="missing")
    return [replace(each, suite=Memory()) for each in (recalled, decided)]


def _recall(
    response: str, expected: Any, messages: list[Message], category: Any, distractors: Any
) -> Recall:
    said = [text_of(each["content"]) for each in messages if each["role"] == "user"]
    answers = None if category == "abstention" else list(map(cell_text, accepted_answers(expected)))
    rivals = None if distractors is None else list(map(cell_text, accepted_answers(distractors)))
    return read(response, answers, rivals, said or ["?"], ordered=category == "order")


def _by_code(
    response: str,
    expected: Any,
    query_messages: list[Message],
    category: Any = None,
    distractors: Any = None,
) -> Score | Verdict:
    found = _recall(response, expected, query_messages, category, distractors)
    if found.recalled is None:
        return inconclusive(f"it needs ef.metrics.memory(judge). {found.reason}")
    return Score(found.recalled, found.reason)


def _decided(
    response: str,
    expected: Any,
    query_messages: list[Message],
    category: Any = None,
    distractors: Any = None,
) -> float:
    found = _recall(response, expected, query_messages, category, distractors)
    return float(found.recalled is not None)


@dataclass(frozen=True)
class _CodeFirst:
    asked: Metric

    async def __call__(
        self,
        ask: Ask,
        response: str,
        expected: Any,
        query_messages: list[Message],
        category: Any = None,
        distractors: Any = None,
    ) -> Any:
        found = _recall(response, expected, query_messages, category, distractors)
        if found.recalled is not None:
            return Score(found.recalled, found.reason)
        material = [
            *show.request(query_messages[-1:]),
            *([] if category == "abstention" else show.references(expected)),
            Block("response", [response]),
        ]
        return await self.asked.fn(ask, task=_TASKS.get(category, _RECALLS), material=material)


async def _grade(judge: Judge, task: str, material: list[Block]) -> Score:
    return Score(*await judge.ask(task, material, _VERDICT))
