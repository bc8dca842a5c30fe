"""`FoundryEvals` and any other `Evaluator` as metrics: sending items, and reading what returns."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from agent_framework import (
    ConversationSplit,
    ConversationSplitter,
    EvalItem,
    EvalItemResult,
    EvalResults,
    EvalScoreResult,
    Evaluator,
)

from evalframe._core import Metric, Verdict, near_matches
from evalframe._core.errors import describe
from evalframe._core.plain import digest, plain
from evalframe._core.score import UserCode
from evalframe._core.secrets import Redactor
from evalframe._io.logs.log import marked
from evalframe.maf import _internals as internals
from evalframe.maf._describe import fingerprint_evaluator, host_and_path
from evalframe.maf._evaluation.item_results import (
    ANY_NUMBER,
    PASS_OR_FAIL,
    Echo,
    SentItem,
    echo_of,
    error_of,
    foundry_measure,
    item_number,
    match_results,
    passed_of,
    reason_of,
    sample_of,
    scores_of,
    value_of,
)
from evalframe.maf._evaluation.items import OPTIONAL_INPUTS, Inputs, item_metric, item_of
from evalframe.maf._parts import keys_within, walk
from evalframe.metrics._apply import failed

# The name of a score, or None for the only score or else the item's status.
ScoreName = str | None
ResultOrReason = EvalItemResult | str  # a trial's result, or why there is none

FOUNDRY_DEFAULTS = ("relevance", "coherence", "task_adherence", "tool_call_accuracy")
_FOUNDRY_REQUIRES = {"groundedness": ["context"], "similarity": ["expected"]}
_READ_INSTRUCTIONS = (*PASS_OR_FAIL, "intent_resolution", "tool_call_accuracy")  # and rubrics
_FOUNDRY_BATCH_SIZE = 50  # a run has to finish within the evaluator's timeout, by default 180 s


def evaluator_metrics(
    evaluator: Evaluator, scores: Sequence[str], settings: dict[str, Any]
) -> list[Metric]:
    """A metric for each of the named scores, or else one for the evaluator."""
    names: list[ScoreName] = [*scores] or [None]
    external, code = (
        _ExternalEvaluator(evaluator, names),
        UserCode(evaluator, fingerprint_evaluator),
    )
    return [
        external.metric(score, score or evaluator.name, ["maf", 1, code, score], settings)
        for score in names
    ]


def foundry_metrics(evals: Any, settings: dict[str, Any]) -> list[Metric]:
    """A metric with runs of its own for each evaluator, so that one added later costs only that."""
    from agent_framework.foundry import FoundryEvals

    client, model, split, chosen = internals.foundry_settings(evals)
    known = [value for name, value in vars(FoundryEvals).items() if name.isupper()]
    split_identity = plain(split) if isinstance(split, ConversationSplit) else UserCode(split)
    metrics = []
    evaluators: Sequence[Any] = FOUNDRY_DEFAULTS if chosen is None else chosen
    for each in evaluators:
        if not isinstance(each, str):  # a reference to a rubric
            builtin, name = "", each.display_name or each.name
        elif each in known or each.startswith("builtin."):
            builtin = name = each.removeprefix("builtin.")
        else:
            raise ValueError(f"Foundry has no evaluator {each!r}. {near_matches(each, known)}")
        settled = plain(["foundry", 1, builtin or each, model, host_and_path(client)])
        identity = [*settled, split_identity]
        usual = {
            "batch_size": _FOUNDRY_BATCH_SIZE,
            "optional": chosen is None,
            **foundry_measure(builtin),
        }
        required = ["tools"] if builtin.startswith("tool_") else _FOUNDRY_REQUIRES.get(builtin, [])
        if builtin in _READ_INSTRUCTIONS or not builtin:
            required = [*required, "trial"]
        single = internals.foundry_with_only(evals, each)
        external = _ExternalEvaluator(single, [None], split, partial(_foundry_echoes, client))
        metrics.append(external.metric(None, name, identity, usual | settings, required))
    return metrics


async def _foundry_echoes(client: Any, results: EvalResults) -> list[Echo]:
    """Read the output again, since FoundryEvals drops each result's row number and its reason."""
    pages = client.evals.runs.output_items.list(run_id=results.run_id, eval_id=results.eval_id)
    outputs = {each.id: each async for each in pages}
    echoes = []
    for item in results.items:
        output = outputs[item.item_id]
        for score, raw in zip(item.scores, output.results or (), strict=True):
            score.sample = {"reason": getattr(raw, "reason", None), **sample_of(score)}
        row = output.datasource_item or {}
        row = row.get("item", row)
        echo = Echo(item_number(output.datasource_item_id), row.get("query"), row.get("response"))
        if "query" in row:
            echo = echo._replace(reference=(row.get("ground_truth"), row.get("context") or None))
        echoes.append(echo)
    return echoes


async def _stated_echoes(results: EvalResults) -> list[Echo]:
    return list(map(echo_of, results.items))


@dataclass
class _PendingItem:
    """An item that has been sent, and the scores that have yet to be read from its result."""

    task: "asyncio.Task[list[ResultOrReason]]"
    position: int
    unread: set[ScoreName]


class _ExternalEvaluator:
    """An evaluator whose scores are a metric each, and share one call for each trial."""

    def __init__(
        self,
        evaluator: Evaluator,
        scores: Sequence[ScoreName],
        split: ConversationSplitter | None = None,
        read_echoes: Callable[[EvalResults], Awaitable[list[Echo]]] = _stated_echoes,
    ) -> None:
        self._evaluator, self._scores = evaluator, scores
        self._split, self._read_echoes = split, read_echoes
        self._pending: dict[str, _PendingItem] = {}  # by a hash of the trial's inputs
        self._first_names: list[str] | None = None  # of the scores in the first result

    def metric(
        self,
        score: ScoreName,
        name: str,
        identity: Any,
        settings: dict[str, Any],
        required: Sequence[str] = (),
    ) -> Metric:
        """The metric that gives this score. A threshold in `settings` overrules the evaluator."""

        async def verdicts_for(metric: Metric, inputs: Inputs) -> Verdict | list[Verdict]:
            batched = isinstance(inputs["model"], list)
            rows = _rows_of(inputs) if batched else [inputs]
            results = await self._shared_results(score, rows)
            verdicts = [self._redacted(self._verdict(each, score, metric)) for each in results]
            return verdicts if batched else verdicts[0]

        # The trial's key tells apart those that are otherwise alike.
        required = ["model", "case", "repetition", *required]
        settings = {"identity": identity, "scale": ANY_NUMBER} | settings
        return item_metric(verdicts_for, name, required, [*OPTIONAL_INPUTS.values()], **settings)

    async def _shared_results(self, score: ScoreName, rows: list[Inputs]) -> list[ResultOrReason]:
        if len(self._scores) == 1:
            return await self._evaluate(rows)
        keys = list(map(digest, rows))
        new = {k: row for k, row in zip(keys, rows, strict=True) if not self._is_pending(k, score)}
        if new:
            task = asyncio.create_task(self._evaluate(list(new.values())))
            for position, key in enumerate(new):
                self._pending[key] = _PendingItem(task, position, set(self._scores))
        items = [self._pending[key] for key in keys]
        for key, item in zip(keys, items, strict=True):
            item.unread.discard(score)
            if not item.unread:
                self._pending.pop(key, None)
        return [(await item.task)[item.position] for item in items]

    def _is_pending(self, key: str, score: ScoreName) -> bool:
        item = self._pending.get(key)
        if item is None or score not in item.unread or item.task.cancelled():
            return False
        return item.task.done() or item.task.get_loop() is asyncio.get_running_loop()

    async def _evaluate(self, rows: list[Inputs]) -> list[ResultOrReason]:
        try:
            items = list(map(item_of, rows))
            sent = [self._as_sent(item, row) for item, row in zip(items, rows, strict=True)]
            results = await self._evaluator.evaluate(items, eval_name="evalframe")
            if not isinstance(results, EvalResults):
                raise TypeError(f"`evaluate` returns EvalResults, got {type(results).__name__}.")
            if results.items:
                found, echoes = results.items, await self._read_echoes(results)
            elif results.status == "completed":
                found = _from_counts(results, len(rows))
                echoes = list(map(echo_of, found))
            else:
                ended = f"The evaluator's run ended in: {results.status}. {results.error or ''}"
                return [ended.strip()] * len(rows)
        except Exception as error:
            return [describe(error)] * len(rows)
        matches = match_results(sent, echoes)
        unmatched = (
            "The evaluator gave no result that is surely this trial's "
            f"({len(found)} results for {len(rows)} items)."
        )
        if len(found) in (0, len(rows)) and len(rows) > 1:
            unmatched += " With batch_size=1 there is no doubt."
        return [found[matches[at]] if at in matches else unmatched for at in range(len(rows))]

    def _as_sent(self, item: EvalItem, row: Inputs) -> SentItem:
        split = EvalItem(item.conversation, split_strategy=item.split_strategy or self._split)
        messages = [message.to_dict() for message in item.conversation]
        content = digest([messages, *map(row.get, OPTIONAL_INPUTS.values())])
        reference = item.expected_output, item.context or None
        return SentItem(split.query, split.response, content, reference)

    def _verdict(self, result: ResultOrReason, name: ScoreName, metric: Metric) -> Verdict:
        if isinstance(result, str):
            return failed(result)
        scores, item_passed = scores_of(result), passed_of(result)
        if result.is_error and (name not in scores or scores[name].score is None):
            return failed(error_of(result))
        if name is None:
            if not self._is_like_the_first(list(scores)):
                names = list(scores) or self._first_names
                return failed(f"The scores differ between items. Name them, as in scores={names}.")
            if len(scores) != 1:
                reason = "; ".join(_score_text(*each) for each in scores.items())
                return marked(item_passed, item_passed, reason, metric)
            (name,) = scores
        elif name not in scores:
            return failed(f"There is no score {name!r}. {near_matches(name, scores)}")
        score = scores[name]
        if metric.threshold is not None:
            passed = None
        elif score.passed is None and len(scores) == 1:
            passed = item_passed
        else:
            passed = score.passed
        return marked(
            value_of(score, is_binary=metric.kind == "binary"), passed, reason_of(score), metric
        )

    def _is_like_the_first(self, names: list[str]) -> bool:
        """One column must not hold a score for some trials and a pass or fail for others."""
        if self._first_names is None:
            self._first_names = names
        return names == self._first_names or 1 not in (len(names), len(self._first_names))

    def _redacted(self, verdict: Verdict) -> Verdict:
        """The engine knows the keys of targets and judges, but not an evaluator's."""
        if verdict.status != "error":
            return verdict
        attributes = getattr(self._evaluator, "__dict__", {})
        keys = keys_within(
            [attributes, *(part for each in attributes.values() for part in walk(each))]
        )
        for each in attributes.values():
            if isinstance(key := getattr(each, "api_key", None), str):
                keys.append(key)
        return failed(Redactor(keys).error(verdict.parts[0].reason or ""))


def _rows_of(batch: Inputs) -> list[Inputs]:
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


def _from_counts(results: EvalResults, n_sent: int) -> list[EvalItemResult]:
    """An evaluator may report only counts, which say all about a single item."""
    counts = results.result_counts or {}
    names = {"passed": "pass", "failed": "fail", "errored": "error"}
    statuses = [status for name, status in names.items() for _ in range(counts.get(name, 0))]
    if n_sent != 1 or len(statuses) != 1:
        return []
    return [EvalItemResult("0", statuses[0], error_message=results.error)]


def _score_text(name: str, score: EvalScoreResult) -> str:
    mark = {True: " (pass)", False: " (fail)", None: ""}[score.passed]
    return f"{name}={score.score}{mark} {reason_of(score)}".strip()
