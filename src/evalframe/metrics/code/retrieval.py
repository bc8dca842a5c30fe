"""Whether the passages that matter were retrieved, and how high."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalframe._core import Metric, Score
from evalframe._core.cells import cell_text, unpacked
from evalframe._core.errors import whole_number
from evalframe.metrics._define import builtin, factory, signature_of
from evalframe.metrics.code.matching import accepted_answers, has_words, normalized, quoted

Ranks = dict[str, int | None]  # of each relevant item, from 1; None if it was not retrieved


@factory
def recall_at_k(
    k: int = 5, *, relevant: str = "expected", name: str = "recall_at_k", threshold: float = 1.0
) -> Metric:
    """The share of the relevant items that are among the first `k` passages of `context`.

    Parameters
    ----------
    k
        How many passages count, best first.
    relevant
        The column that lists a case's relevant items: ids, passages or quotations from them.
        An item is found in a passage that equals it, or that holds it as whole words.
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `context`, which is what the target retrieved or else the case's, and the column
        that `relevant` names.

    See Also
    --------
    mrr : How high the first relevant passage stands.
    context_recall : A judge decides, where the relevant items are not listed.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.recall_at_k(2)(context=["d7", "d10", "d1"], expected=["d1", "d7"])
    Score(value=0.5, reason="1 of 2 relevant items are in the first 2; missing: 'd1'")
    """
    k = whole_number("k", k)

    def score(ranks: Ranks) -> Score:
        absent = [quoted(item) for item, rank in ranks.items() if rank is None]
        found = len(ranks) - len(absent)
        reason = f"{found} of {len(ranks)} relevant items are in the first {k}"
        if absent:
            reason += f"; missing: {', '.join(absent[:5])}"
        return Score(found / len(ranks), reason)

    identity = ["recall_at_k", 2, k, relevant]
    return builtin(_on_ranks(score, relevant, k), name, threshold, identity, "graded")


@factory
def mrr(
    k: int | None = None, *, relevant: str = "expected", name: str = "mrr", threshold: float = 0.5
) -> Metric:
    """One over the rank of the first relevant passage in `context`, and 0 if there is none.

    Parameters
    ----------
    k
        How many passages count, best first. By default all do.
    relevant, name, threshold
        As in `recall_at_k`.

    Returns
    -------
    Metric
        Its mean over the cases is the mean reciprocal rank.

    See Also
    --------
    recall_at_k : How many of the relevant items were retrieved.
    context_precision : A judge decides, where the relevant items are not listed.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.mrr()(context=["d7", "d1"], expected=["d1"])
    Score(value=0.5, reason='the first relevant passage has rank 2')
    """
    k = None if k is None else whole_number("k", k)

    def score(ranks: Ranks) -> Score:
        best = min((rank for rank in ranks.values() if rank is not None), default=None)
        if best is None:
            where = f"in the first {k}" if k else "retrieved"
            return Score(0.0, f"no relevant passage {where}")
        return Score(1 / best, f"the first relevant passage has rank {best}")

    identity = ["mrr", 2, k, relevant]
    return builtin(_on_ranks(score, relevant, k), name, threshold, identity, "graded")


def _on_ranks(score: Callable[[Ranks], Score], column: str, k: int | None) -> Callable[..., Any]:
    """A scoring function that asks for `context` and for the user's `column`."""
    if not isinstance(column, str) or not column.isidentifier() or column == "context":
        raise ValueError(
            "`relevant` names the column that lists the relevant items, such as 'relevant_ids', "
            f"got {column!r}. The name can't be 'context' or hold a space."
        )
    signature = signature_of(["context", column])

    def fn(*args: Any, **kwargs: Any) -> Score | None:
        context, items = signature.bind(*args, **kwargs).args
        ranks = _ranks([context] if isinstance(context, str) else context[:k], items)
        return score(ranks) if ranks else None

    fn.__signature__ = signature  # type: ignore[attr-defined]
    return fn


def _ranks(context: Sequence[Any], relevant: Any) -> Ranks:
    passages = [_texts(passage) for passage in context]
    texts = [text for passage in passages for text in passage]
    only_ids = all(map(_is_id, texts))
    has_ids = only_ids or any(isinstance(passage, Mapping) for passage in context)
    relevant = unpacked(relevant)
    if isinstance(relevant, str) and relevant.strip() not in texts:
        typed = re.split(r"[,;|\n]", relevant)  # ids as they are typed into one cell
        if only_ids or (has_ids and any(each.strip() in texts for each in typed)):
            relevant = typed
    if isinstance(relevant, dict):  # graded judgements, as in TREC
        relevant = [item for item, grade in relevant.items() if grade > 0]

    def holds(text: str, item: str) -> bool:
        # The id "doc-1" is no part of the id "doc-1-2".
        if has_ids and _is_id(text):
            return text == item
        return has_words(text.casefold(), item.casefold())

    def rank(item: str) -> int | None:
        for at, passage in enumerate(passages, start=1):
            if any(holds(text, item) for text in passage):
                return at
        return None

    items = [normalized(cell_text(item), ignore_case=False) for item in accepted_answers(relevant)]
    return {item: rank(item) for item in items}


def _texts(passage: Any) -> list[str]:
    """A passage's text, or a record's fields. Its numbers, such as a page or rank, are no ids."""
    if not isinstance(passage, Mapping):
        return [normalized(cell_text(passage), ignore_case=False)]
    texts = []
    for key, value in passage.items():
        named_as_id = str(key).lower().rpartition("_")[2] == "id"
        if named_as_id or isinstance(value, str | Mapping):
            texts += _texts(value)
    return texts


def _is_id(text: str) -> bool:
    return text.isascii() and " " not in text
