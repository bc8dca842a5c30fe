"""Closeness in meaning, by embeddings."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from evalframe._core import Metric, Score
from evalframe._core.score import Split
from evalframe._targets.embedding import embedder
from evalframe.metrics._define import factory
from evalframe.metrics.code.matching import accepted_answers, quoted
from evalframe.metrics.judged.judge import Judge, JudgeFailed, judged_metric
from evalframe.metrics.judged.prompt import written

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI


@factory
def embedding_similarity(
    model: str | Callable[[list[str]], object],
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    client: "AsyncOpenAI | OpenAI | None" = None,
    name: str = "embedding_similarity",
    threshold: float = 0.8,
    split: Split = "auto",
    **options: object,
) -> Metric:
    """The cosine between the embeddings of the reply and of `expected`, and 0 if it is negative.

    Each embedding model has its own range of usual values, so set `threshold` from examples. A
    negation can be very close to what it negates.

    Parameters
    ----------
    model
        The name of a model at an OpenAI-compatible endpoint, or a function, sync or async, from
        a list of texts to a vector for each.
    base_url, api_key, client
        For an endpoint, as in `ef.chat`.
    name, threshold, split
        As in `relevance`.
    **options
        For an endpoint, further fields of the request, such as ``dimensions``.

    Returns
    -------
    Metric
        It needs `expected`. Of a list of expected answers, the closest counts.

    See Also
    --------
    answer_correctness : A judge compares the two, and notices a negation.

    Examples
    --------
    >>> import evalframe as ef
    >>> vectors = {"At nine.": [4, 3], "9 am": [1, 0]}  # a simulated model
    >>> metric = ef.metrics.embedding_similarity(lambda texts: [vectors[text] for text in texts])
    >>> rows = [{"query": "When do you open?", "response": "At nine.", "expected": "9 am"}]
    >>> ef.score(rows, metric, progress=False).scores["reason"][0]
    "cosine 0.800 to '9 am'"
    """
    endpoint = {"base_url": base_url, "api_key": api_key, "client": client}
    options |= {key: value for key, value in endpoint.items() if value is not None}
    target = embedder(model, options)
    return judged_metric(_grade, target, "embedding_similarity", name, threshold, split, kind=None)


async def _grade(judge: Judge, response: str, expected: object) -> Score:
    answers = [written(answer) for answer in accepted_answers(expected)]
    if not answers:
        return Score(None, "There is no `expected`.")
    if not response.strip():
        return Score(0.0, "The reply is empty.")
    # An embedder answers a list of texts with the cosine of the first to each other one.
    found = await judge.send({"role": "user", "content": json.dumps([response, *answers])})
    if found.status != "ok":
        raise JudgeFailed(f"The embedding call ended in {found.status}: {found.error}")
    cosine, closest = max(zip(json.loads(found.response or ""), answers, strict=True))
    return Score(min(max(cosine, 0.0), 1.0), f"cosine {cosine:.3f} to {quoted(closest)}")
