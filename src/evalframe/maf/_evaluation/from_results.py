"""The framework's `EvalResults` as our results.

Each model's evaluation is read as a `Log`, which `combine` aligns with the others. What is
particular to this format is that several evaluators, and each executor of a workflow, list the
same trials separately, and without their ids.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agent_framework import EvalItemResult, EvalResults, EvalScoreResult

from evalframe._core import TRIAL_COLUMNS, Case, Metric, Part, Trial, Turn, Verdict, warn
from evalframe._core.errors import whole_number
from evalframe._core.formatting import counted
from evalframe._core.plain import digest, plain
from evalframe._io.cases.fields import input_id
from evalframe._io.logs.combine import combine
from evalframe._io.logs.log import (
    UNNAMED,
    Log,
    LoggedTrial,
    distinct,
    exchange,
    marked,
    strike_keys,
    unseen,
)
from evalframe._results import Results
from evalframe._store.rows import MetricInfo
from evalframe.maf._evaluation.item_results import (
    ANY_NUMBER,
    FOUNDRY,
    PASS_OR_FAIL,
    SentItem,
    echo_of,
    error_of,
    foundry_measure,
    match_results,
    passed_of,
    reason_of,
    sample_of,
    scores_of,
    value_of,
)
from evalframe.maf._evaluation.to_results import DECLARED, MEASURED, PER_EXECUTOR
from evalframe.metrics._apply import combined, failed, inapplicable

Evaluation = EvalResults | Sequence[EvalResults]  # of one agent, by one evaluator or several
_ItemsByTrial = dict[int, list[EvalItemResult]]  # by the trial's position

_LOCAL_REASON = re.compile(r"score=(-?\d+\.\d{3}|nan|-?inf)")  # LocalEvaluator's, for a number
_UNBOUNDED = Metric(float, "score")
_NO_ITEM = "The evaluator counted this item, and gave no result for it."


@dataclass(slots=True)
class _ItemTrial(LoggedTrial):
    query: str | None = None  # as its item has it, where a case's is "" if there is none


@dataclass
class _ScoreColumn:
    name: str
    declared: dict[str, Any]  # fields of `MetricInfo`
    verdicts: dict[int, Verdict]  # by the trial's position


def from_eval_results(
    results: Evaluation | Mapping[str, Evaluation], *, repetitions: int | None = None
) -> Results:
    """What `evaluate_agent` or `evaluate_workflow` returned, as results for any analysis.

    Items with the same query are repetitions of one case. The cases of several models are matched
    as `ef.load` matches those of several logs.

    Parameters
    ----------
    results
        One `EvalResults`, a list with those of several evaluators on the same items, or a mapping
        from a model's name to either.
    repetitions
        The `num_repetitions` of the evaluation. It is needed only if items carry no query, or
        the same query was listed twice.

    Returns
    -------
    Results
        `trials` has a row for each item and a column for each score. An executor's score has one
        named like ``writer.relevance``. An errored item's scores are missing.

    See Also
    --------
    to_eval_results : The other way.
    evalframe.load : Other tools' logs.

    Notes
    -----
    `LocalEvaluator` keeps a bare number only in its reason, from which it is read back to three
    decimals. An item's ``token_usage`` becomes the trial's tokens. An executor's score counts
    towards ``passed``.

    Examples
    --------
    >>> import asyncio
    >>> import evalframe as ef
    >>> from agent_framework import EvalItem, LocalEvaluator, Message, keyword_check
    >>> items = [
    ...     EvalItem([Message("user", ["Capital of Peru?"]), Message("assistant", [answer])])
    ...     for answer in ("Lima", "Cusco")
    ... ]
    >>> evaluated = asyncio.run(LocalEvaluator(keyword_check("Lima")).evaluate(items))
    >>> results = ef.maf.from_eval_results({"guide": evaluated})
    >>> results.trials[["model", "repetition", "response", "keyword_check"]]
       model  repetition response  keyword_check
    0  guide           0     Lima            1.0
    1  guide           1    Cusco            0.0
    """
    if repetitions is not None:
        repetitions = whole_number("repetitions", repetitions)
    named: dict[str | None, object]
    if isinstance(results, Mapping) and results:
        named = {str(name): given for name, given in results.items()}
    else:
        named = {None: results}
    read = {name: _read(_as_list(given), repetitions) for name, given in named.items()}
    # Judged over all models, or one that only ever scored 1 of 5 would get a scale of its own.
    unbounded = {
        column.name
        for _, columns in read.values()
        for column in columns
        if any(v.value is not None and not 0 <= v.value <= 1 for v in column.verdicts.values())
    }
    return combine([_log(name, *each, unbounded) for name, each in read.items()], "`results`")


def _as_list(given: object) -> list[EvalResults]:
    listed: list[Any] = list(given) if isinstance(given, list | tuple) and given else [given]
    for each in listed:
        if not isinstance(each, EvalResults):
            raise TypeError(
                "`results` is what evaluate_agent or evaluate_workflow returns once awaited, or a "
                f"mapping from model names to that, got {type(each).__name__}."
            )
    return listed


def _read(
    evaluation: list[EvalResults], repetitions: int | None
) -> tuple[list[_ItemTrial], list[_ScoreColumn]]:
    if any(results.items for results in evaluation):
        fullest = max(evaluation, key=_fullness)
    else:
        fullest = _from_executors(evaluation)
    trials = _trials(fullest, repetitions)
    found: list[tuple[str, _ScoreColumn]] = []
    for provider, results in zip(distinct(r.provider for r in evaluation), evaluation, strict=True):
        if results is fullest:
            items = {at: [item] for at, item in enumerate(results.items)}
        else:
            items = _evaluator_items(trials, results)
        found += [(provider, column) for column in _all_columns(results, trials, items)]
    # A name that is taken gets its provider's in front.
    uses = Counter([*TRIAL_COLUMNS, *trials[0].case.columns, *(each.name for _, each in found)])
    for provider, column in found:
        if uses[column.name] > 1:
            column.name = f"{provider}.{column.name}"
    return trials, [column for _, column in found]


def _log(
    name: str | None, trials: list[_ItemTrial], columns: list[_ScoreColumn], unbounded: set[str]
) -> Log:
    log = Log([*trials], name=name, label=name or "model")
    for column in columns:
        declared = dict(column.declared)
        if not declared.get("scale") and "threshold" not in declared:
            declared["scale"] = ANY_NUMBER if column.name in unbounded else (0, 1)
        identity = digest(["maf", column.name])
        log.metrics[column.name] = MetricInfo(identity, [], [], **plain(declared))
        for at, verdict in column.verdicts.items():
            trials[at].verdicts[column.name] = verdict
    strike_keys(log)
    return log


# The trials


def _own_metadata(item: EvalItemResult) -> Mapping[str, Any]:
    """The metadata of an item that we made, or nothing."""
    found = item.metadata or {}
    return found if {"model", "case", "repetition", "errors"} <= found.keys() else {}


def _fullness(results: EvalResults) -> tuple[int, bool, bool, bool]:
    """How much these results say about the trials. Foundry's may be in any order."""
    items = results.items
    has_queries = all(item.input_text is not None for item in items)
    return len(items), results.provider != FOUNDRY, all(map(_own_metadata, items)), has_queries


def _from_executors(evaluation: list[EvalResults]) -> EvalResults:
    """Without overall items, the queries as the executors saw them."""
    subs = [sub for each in evaluation for sub in each.sub_results.values() if sub.items]
    if not subs:
        ended = ", ".join(f"{each.provider!r} ended in {each.status!r}" for each in evaluation)
        raise ValueError(f"These results hold no items, and counts can't be analysed: {ended}.")
    # Any executor's queries count, as a switch sends each query to only one of them.
    items: list[EvalItemResult] = []
    for sub in sorted(subs, key=lambda sub: -len(sub.items)):
        known = tuple({item.input_text or "" for item in items})
        new = [item for item in sub.items if not (item.input_text or "").endswith(known)]
        items += [EvalItemResult("", "pass", input_text=item.input_text) for item in new]
    return EvalResults(provider=evaluation[0].provider, items=items)


def _trials(results: EvalResults, repetitions: int | None) -> list[_ItemTrial]:
    counts = results.result_counts or {}
    counted = sum(counts.get(name, 0) for name in ("passed", "failed", "errored"))
    n_lost = counted - len(results.items)
    trials = list(map(_trial, results.items, _case_ids(results, repetitions, n_lost)))
    for at in range(n_lost):  # so that they count as missing
        trial = Trial(UNNAMED, f"lost-{at}", 0, status="unavailable", error=_NO_ITEM)
        trials.append(_ItemTrial(unseen(trial.case), trial))
    return trials


def _case_ids(results: EvalResults, repetitions: int | None, n_lost: int) -> list[str]:
    items, queries = results.items, [item.input_text for item in results.items]
    if all(map(_own_metadata, items)):
        return [_own_metadata(item)["case"] for item in items]
    ids = [
        f"item-{at}" if query is None else input_id(((), (Turn(query),)))
        for at, query in enumerate(queries)
    ]
    if repetitions is None:
        if None in queries:
            warn(
                f"Items of {results.provider!r} have no `input_text`, so each is taken as a case "
                "of its own. If they were repeated, the intervals are too narrow: pass "
                "`repetitions=`."
            )
        return ids
    n_cases = len(items) // repetitions
    if n_lost > 0 or queries != queries[:n_cases] * repetitions:
        raise ValueError(
            f"`repetitions` is {repetitions}, but the {len(items)} items of {results.provider!r} "
            "are not that many rounds of the same queries. Leave it out to group them by their "
            "query."
        )
    return distinct(ids[:n_cases]) * repetitions  # a query may be listed with two expected outputs


def _trial(item: EvalItemResult, case_id: str) -> _ItemTrial:
    own, usage, query = _own_metadata(item), item.token_usage or {}, item.input_text or ""
    status = own.get("status", "ok")  # None for a trial of ours that was not run
    measured: dict[str, Any] = {name: own.get(name) for name in MEASURED}
    trial = Trial(
        own.get("model", UNNAMED),
        case_id,
        own.get("repetition", 0),  # the aligner numbers those that repeat
        status=status or "unavailable",
        response=item.output_text,
        error=own.get("error") if status else item.error_message,
        input_tokens=usage.get("prompt_tokens"),
        output_tokens=usage.get("completion_tokens"),
        conversation=exchange(query, item.output_text),
        **measured,
    )
    case = Case(case_id, (Turn(query),), own.get("expected"), columns=own.get("columns", {}))
    return _ItemTrial(case, trial, query=item.input_text)


# The items that are about each trial


def _evaluator_items(trials: Sequence[_ItemTrial], results: EvalResults) -> _ItemsByTrial:
    """Another evaluator's item for each trial that it surely has one for."""
    echoes = list(map(echo_of, results.items))
    if results.provider == FOUNDRY:  # its ids are the service's own
        echoes = [echo._replace(number=None) for echo in echoes]
    sent = [SentItem(t.query, t.trial.response, (t.case.id, t.trial.response)) for t in trials]
    # At first without the response: ours leaves out what an agent said before it called a tool.
    matches = match_results([each._replace(response=None) for each in sent], echoes)
    if len(matches) < len(echoes):
        matches = max(matches, match_results(sent, echoes), key=len)
    if echoes and not matches:
        raise ValueError(
            f"The items of {results.provider!r} can't be matched to the other evaluators' items, "
            "by id or by text. Convert those results by themselves, or score the trials with "
            "ef.score(results, ef.maf.metric(evaluator))."
        )
    for at, position in matches.items():
        _require_same_response(sent[at].response or "", echoes[position].response or "")
    return {at: [results.items[position]] for at, position in matches.items()}


def _require_same_response(one: str, other: str) -> None:
    shorter, longer = sorted(("".join(text.split()) for text in (one, other)), key=len)
    if not longer.endswith(shorter):
        raise ValueError(
            f"The results in a list must be about the same responses, got {one[:60]!r} and "
            f"{other[:60]!r}. For several agents, pass a mapping from their names to results."
        )


def _executor_items(trials: Sequence[_ItemTrial], executor: str, sub: EvalResults) -> _ItemsByTrial:
    """An executor's items for each trial. They are in the order of the trials, and name none."""
    positions: dict[str | None, list[int]] = {}
    for at, trial in enumerate(trials):
        positions.setdefault(trial.query, []).append(at)
    has_other_input = any(item.input_text not in positions for item in sub.items)
    if has_other_input and len(sub.items) == len(trials):
        return {at: [item] for at, item in enumerate(sub.items)}
    by_query, n_strays = defaultdict(list), 0
    for item in sub.items:
        if queries := _queries_behind(item.input_text or "", positions):
            by_query[queries[0]].append(item)
        else:
            n_strays += 1
    if n_strays:
        warn(
            f"Left out, since no query matches: {counted(n_strays, 'item')} of {executor!r}. "
            f"Convert them by themselves: from_eval_results(results.sub_results[{executor!r}])."
        )
    if any(len(positions[query]) not in (1, len(items)) for query, items in by_query.items()):
        warn(
            f"The executor {executor!r} did not run exactly once in each repetition, and its items "
            "don't say in which it did. Its scores are with the right cases, spread evenly over "
            "their repetitions. ef.run(ef.workflow(...)) records this exactly."
        )
    found = defaultdict(list)
    for query, items in by_query.items():
        repeats = positions[query]
        for number, item in enumerate(items):
            found[repeats[number * len(repeats) // len(items)]].append(item)
    return found


def _queries_behind(text: str, queries: Mapping[str | None, object]) -> Sequence[str | None]:
    """The queries that an executor's input may stem from, the likeliest first.

    It may begin with earlier trials' queries, since the framework reuses the workflow.
    """
    if text in queries:
        return [text]
    if len(queries) == 1:
        return list(queries)
    return sorted((each for each in queries if each and text.endswith(each)), key=len, reverse=True)


# The scores


def _all_columns(
    results: EvalResults, trials: Sequence[_ItemTrial], items: _ItemsByTrial
) -> Iterator[_ScoreColumn]:
    """One evaluator's scores of the whole, and then of each executor."""
    if results.items or not results.sub_results:  # the framework's own sum over them has no items
        yield from _columns(results, trials, items, None)
    for executor, sub in results.sub_results.items():
        if sub.eval_id != PER_EXECUTOR:
            for column in _columns(sub, trials, _executor_items(trials, executor, sub), executor):
                yield replace(column, name=f"{executor}.{column.name}")


def _columns(
    results: EvalResults, trials: Sequence[_ItemTrial], items: _ItemsByTrial, executor: str | None
) -> Iterator[_ScoreColumn]:
    if executor is not None and results.status == "completed":
        absent = inapplicable("The executor did not run.")
    else:
        absent = failed(
            f"{results.provider} gave no result for this trial (its run: {results.status})."
        )
    answered = [at for at, each in enumerate(trials) if each.trial.status == "ok"]
    scores_by_item = list(map(scores_of, results.items))
    for name in _score_names(results.items):
        scores = [each[name] for each in scores_by_item if name in each]
        in_reason = results.provider == "Local" and all(_in_reason(s) is not None for s in scores)
        is_binary = results.provider == FOUNDRY and name in PASS_OR_FAIL
        verdicts = {}
        for at in answered:
            found = [_verdict(item, name, in_reason, is_binary) for item in items.get(at, ())]
            verdicts[at] = _joined(found, executor) if found else absent
        yield _ScoreColumn(name or results.provider, _declared(results, name, scores), verdicts)


def _score_names(items: Sequence[EvalItemResult]) -> list[str | None]:
    """None stands for the items' own statuses, where the scores don't account for those."""
    scored = [name for item in items for name in scores_of(item)]
    errored = [name for item in items for name in _own_metadata(item).get("errors", ())]
    names: list[str | None] = list(dict.fromkeys(scored + errored))
    if names and all(_status_follows(item, len(names)) for item in items):
        return names
    return [*names, None]


def _status_follows(item: EvalItemResult, n_scores: int) -> bool:
    """Whether the item's status follows from its scores, so that `passed` will agree with it."""
    if _own_metadata(item):
        return True
    if item.is_error:
        return len(item.scores) < n_scores or any(each.score is None for each in item.scores)
    marks = {score.passed for score in item.scores} - {None}
    return passed_of(item) is None or (bool(marks) and all(marks) == passed_of(item))


def _in_reason(score: EvalScoreResult) -> float | None:
    """The number that LocalEvaluator made a 0 or a 1, as its reason still has it."""
    found = _LOCAL_REASON.fullmatch(reason_of(score))
    return float(found[1]) if found else None


def _declared(
    results: EvalResults, name: str | None, scores: list[EvalScoreResult]
) -> dict[str, Any]:
    if scores and isinstance(measure := sample_of(scores[0]).get("measure"), Mapping):
        return {key: measure[key] for key in DECLARED if key in measure}
    return foundry_measure(name or "") if results.provider == FOUNDRY else {}


def _verdict(item: EvalItemResult, name: str | None, in_reason: bool, is_binary: bool) -> Verdict:
    if name is None:
        passed = passed_of(item)
        return failed(error_of(item)) if passed is None else marked(passed, passed, "", _UNBOUNDED)
    score, own = scores_of(item).get(name), _own_metadata(item)
    if score is None:
        if own and name in own["errors"]:
            return failed(own["errors"][name])
        return failed(error_of(item)) if item.is_error and not own else inapplicable(None)
    if in_reason:
        return marked(_in_reason(score), score.passed, "", _UNBOUNDED)
    value = value_of(score, is_binary=is_binary)
    verdict = marked(value, score.passed, reason_of(score), _UNBOUNDED)
    if own and (parts := sample_of(score).get("parts")):
        return replace(verdict, parts=tuple(Part(**part) for part in parts))
    return verdict


def _joined(verdicts: list[Verdict], executor: str | None) -> Verdict:
    if executor is None:
        return verdicts[0]
    parts = tuple(replace(part, executor=executor) for each in verdicts for part in each.parts)
    return combined(verdicts, parts)
