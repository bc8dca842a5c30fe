"""promptfoo's output, of versions 2 and 3, as JSON or JSON Lines."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from evalframe._core import Case, Message, Trial, Turn, Verdict
from evalframe._core.cells import clean, folded
from evalframe._core.plain import digest
from evalframe._core.secrets import Redactor
from evalframe._io.cases.chat import messages_in
from evalframe._io.cases.fields import calls_made, context_of
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.log import NUMBER, PASS_FAIL, Log, LoggedTrial, distinct, exchange, scored
from evalframe._io.logs.outputs import add_reply
from evalframe._io.records import (
    Amount,
    CamelRecord,
    Count,
    IfFilled,
    Items,
    Json,
    Nested,
    Object,
    Record,
    finite,
    located,
    spelt,
)
from evalframe._io.status import status_of
from evalframe._io.tables.columns import CASE_NAMES, spellings
from evalframe.metrics._apply import failed, inapplicable

_SIGNATURE = {"provider", "prompt", "success", "vars"}  # of a result
_VARS = spellings({name: CASE_NAMES[name] for name in ("query", "expected", "context")})
_OWN_VAR = re.compile("__|_conversation$")  # promptfoo's own, which differ from run to run
_LONGEST_LABEL = 40
_ERROR = 2  # as `failureReason`
# How versions with no `graderError` word a grader's fault.
_GRADER_FAULT = re.compile(r"API (call )?error|Could not extract JSON|\S+ produced malformed")


class _Provider(Record):
    id: str = ""
    label: str = ""


class _Prompt(Record):
    raw: str = ""
    label: str = ""
    display: str = ""


class _TestCase(Record):
    description: str | None = None
    vars: Object
    assertions: Items[Json] = Field(alias="assert")
    threshold: Any = None
    metadata: Object


class _TokenUsage(Record):
    prompt: Count = None
    completion: Count = None


class _Response(CamelRecord):
    output: Any = None
    error: Any = None
    cached: Any = None
    cost: Amount = None
    token_usage: Nested[_TokenUsage]


class _Component(Record):
    """What one assertion found."""

    passed: Any = Field(None, alias="pass")
    reason: Any = None  # a user's own assertion may return anything
    assertion: Object
    metadata: Object

    @property
    def is_graders_fault(self) -> bool:
        return bool(self.metadata.get("graderError") or _GRADER_FAULT.match(str(self.reason)))


class _Grading(CamelRecord):
    reason: Any = None
    component_results: Items[_Component]


class _Result(CamelRecord):
    test_idx: Count = None
    prompt_idx: Count = None
    provider: Nested[_Provider]
    prompt: Nested[_Prompt]
    test_case: IfFilled[_TestCase] = None  # version 2 has none
    vars: Object
    response: Nested[_Response]
    error: Any = None  # a failed assertion is written here too
    failure_reason: Any = None
    grading_result: IfFilled[_Grading] = None
    success: bool | None = None
    score: Any = None
    named_scores: Object
    cost: Amount = None
    latency_ms: Amount = None

    @property
    def is_graded(self) -> bool:
        return bool(self.grading_result or self.success)

    @property
    def components(self) -> list[_Component]:
        return self.grading_result.component_results if self.grading_result else []


class _Heading(Record):
    provider: str | None = None
    label: str | None = None


class _Head(Record):
    prompts: Items[_Heading]


class _Grid(Record):
    head: Nested[_Head]


class _Summary(Record):
    results: Items[Any]
    table: Nested[_Grid]  # of version 2


_Target = tuple[int, str, str]  # the position of the prompt, the provider, and the prompt's label
_TestKey = tuple[str | None, str, str]  # the description, and hashes of variables and assertions


@dataclass(slots=True)
class _Reading:
    """One result. Its model and its case can be named only once all the others are known."""

    position: int  # of its test
    target: _Target
    test: _TestKey
    metrics: list[str]  # that its assertions name
    logged: LoggedTrial


def _read(contents: LogInput) -> Log | None:
    if (found := _summary_in(contents)) is None:
        return None
    source = contents.source
    with located(source):
        summary = _Summary.read(found)
    log, readings = Log(metrics={"success": PASS_FAIL, "score": NUMBER}), []
    for number, record in enumerate(summary.results, start=1):
        with located(f"{source}, result {number}"):
            readings.append(_read_result(_Result.read(record), log))
    readings.sort(key=lambda each: each.position)  # they come as they finish
    with located(source):
        models = _models([each.target for each in readings], summary.table.head.prompts)
    ids = _ids({each.test for each in readings})

    for each, model in zip(readings, models, strict=True):
        logged = each.logged
        logged.case = replace(logged.case, id=ids[each.test])
        logged.trial.model, logged.trial.case = model, logged.case.id
        log.trials.append(logged)
        log.metrics |= {name: NUMBER for name in logged.verdicts if name not in log.metrics}
    log.refuse_gaps(source)
    _complete_metrics(log, readings)
    return log


READER = Reader(_read)


def _is_result(record: Any) -> bool:
    return isinstance(record, dict) and set(record) >= _SIGNATURE


def _summary_in(contents: LogInput) -> Json | None:
    """The part of an output file that has ``results`` and ``stats``."""
    for holder in (contents.document.get("results"), contents.document):
        if not isinstance(holder, dict) or not isinstance(holder.get("results"), list):
            continue
        if any(map(_is_result, holder["results"])) or {"version", "stats"} <= set(holder):
            return holder
    return {"results": contents.records} if any(map(_is_result, contents.records)) else None


def _complete_metrics(log: Log, readings: list[_Reading]) -> None:
    """Say which metrics lie between 0 and 1, and which don't apply to each trial."""
    skipped = inapplicable("No assertion of this test has that metric.")
    log.fill(skipped)
    for name in log.metrics:
        values = [logged.verdicts[name].value for logged in log.trials if logged.verdicts]
        if name != "success" and all(value is None or 0 <= value <= 1 for value in values):
            log.metrics[name] = replace(NUMBER, scale=[0, 1])
    for each in readings:
        # A crash is the worst score only where there would have been one.
        if not each.logged.verdicts:
            own = {"success", "score", *each.metrics}
            each.logged.verdicts = {name: skipped for name in log.metrics if name not in own}


def _named(metric: Any) -> str:
    return f"named_{metric}" if metric in ("success", "score") else str(metric)


def _read_result(result: _Result, log: Log) -> _Reading:
    test = result.test_case or _TestCase.read({})
    given = clean(test.vars or result.vars)
    variables = {name: value for name, value in given.items() if not _OWN_VAR.match(name)}
    assertions = clean(test.assertions or [each.assertion for each in result.components])
    metrics = [_named(each["metric"]) for each in assertions if each.get("metric")]
    case = _case(test, variables)
    logged = LoggedTrial(case, _trial(result, case, log))
    if logged.trial.status == "ok":
        logged.verdicts = _verdicts(result, test, metrics)
    provider, prompt = result.provider, result.prompt
    return _Reading(
        result.test_idx or 0,
        (result.prompt_idx or 0, provider.label or provider.id, prompt.label or prompt.display),
        # Version 2 shows the assertions only where they ran, so there they tell no test apart.
        (test.description, digest(variables), digest(assertions) if result.test_case else ""),
        metrics,
        logged,
    )


def _models(targets: list[_Target], headings: list[_Heading]) -> list[str]:
    """A name for each result's pair of provider and prompt."""
    redactor = Redactor()  # a provider's address may hold a key
    keys = [
        (position, redactor.error(provider) if "://" in provider else provider, prompt)
        for position, provider, prompt in targets
    ]
    pairs = sorted(set(keys))
    n_distinct = len({(each.provider, each.label) for each in headings})
    if n_distinct < len(headings) and len(pairs) < len(headings):
        raise ValueError(
            "two of its providers have one name, so their results can't be told apart. Give each "
            "a `label`, and run it again."
        )
    several = len({prompt for _, _, prompt in pairs}) > 1
    names = (f"{name} / {_short(prompt)}" if several else name for _, name, prompt in pairs)
    name_of = dict(zip(pairs, distinct(names), strict=True))
    return [name_of[key] for key in keys]


def _short(label: str) -> str:
    """A prompt with no label goes by its whole text."""
    line = " ".join(label.split())
    return line if len(line) <= _LONGEST_LABEL else f"{line[:30]}… {digest(label)[:4]}"


def _ids(tests: set[_TestKey]) -> dict[_TestKey, str]:
    """Repeats have a `testIdx` each, so a test is known by what it holds."""
    described = Counter(description for description, _, _ in tests)
    names = {}
    for test in tests:
        description, variables, _ = test
        names[test] = description if description and described[description] == 1 else variables
    uses = Counter(names.values())
    return {t: name if uses[name] == 1 else f"{name}-{digest(t)[:8]}" for t, name in names.items()}


def _case(test: _TestCase, variables: Json) -> Case:
    """Each prompt words the query anew, so the case's own is made of the test's variables."""
    given: Json = {}  # the first variable that is named like `expected`, and like `context`
    asked: Json = {}
    for name, value in variables.items():
        role = _VARS.get(folded(name), "query")
        if role == "query" or role in given:
            asked[name] = value
        else:
            given[role] = value
    texts = {name: spelt(value) or "" for name, value in asked.items()}
    lines = texts.values() if len(texts) == 1 else (f"{n}: {texts[n]}" for n in sorted(texts))
    columns = {name: value for name, value in asked.items() if _VARS.get(folded(name)) != "query"}
    if test.description:
        columns = {"description": test.description, **columns}
    return Case(
        "",
        (Turn("\n".join(lines)),),
        expected=given.get("expected"),
        context=context_of(given.get("context")),
        columns={**clean(test.metadata), **columns},
    )


def _trial(result: _Result, case: Case, log: Log) -> Trial:
    response, output = result.response, result.response.output
    trial = Trial("", "", 0)
    trial.conversation = _conversation(result.prompt.raw or case.query)
    if calls := _tool_calls(output):
        trial.response = (spelt(output.get("content")) if isinstance(output, dict) else None) or ""
        trial.conversation.append(
            {"role": "assistant", "content": trial.response, "tool_calls": calls}
        )
        trial.spans = calls_made(trial.conversation[-1:])
    else:
        add_reply(trial, output, case.expected, log)
    if response.error or (output is None and not result.is_graded):
        trial.error = spelt(response.error or result.error) or "No output."
        trial.status = status_of(trial.error)
    else:
        trial.response = trial.response or ""
    trial.cost_usd = response.cost
    if trial.cost_usd is None:
        trial.cost_usd = result.cost or None  # it writes 0 for no price
    if not response.cached and trial.status != "unavailable":
        trial.input_tokens = response.token_usage.prompt
        trial.output_tokens = response.token_usage.completion
        if result.latency_ms or (result.latency_ms == 0 and trial.status == "ok"):
            trial.latency_s = result.latency_ms / 1000
    return trial


def _conversation(prompt: str) -> list[Message]:
    try:
        messages = messages_in(prompt) or []
    except ValueError:  # in some provider's own format
        messages = []
    asked = [message for message in messages if message["role"] == "user"]
    if not asked:
        return exchange(prompt, None)
    asked[-1] |= {"turn": 0, "content": asked[-1]["content"] or ""}
    return messages


def _tool_calls(output: Any) -> list[Any]:
    calls = output.get("tool_calls") if isinstance(output, dict) else output
    if not isinstance(calls, list):
        return []
    functions = [call.get("function") if isinstance(call, dict) else None for call in calls]
    return calls if all(isinstance(each, dict) and "name" in each for each in functions) else []


def _verdicts(result: _Result, test: _TestCase, metrics: list[str]) -> dict[str, Verdict]:
    grading = result.grading_result
    reason = spelt(grading.reason if grading else None) or spelt(result.error)
    if result.failure_reason == _ERROR or not result.is_graded:
        return dict.fromkeys(["success", "score", *metrics], failed(reason or "Not graded."))
    failures = [each for each in result.components if not each.passed]
    if not result.success:
        reason = "\n".join(filter(None, (spelt(each.reason) for each in failures))) or reason
    found = {
        "success": scored(finite(result.success), PASS_FAIL, reason),
        "score": scored(finite(result.score), NUMBER),
        **{_named(n): scored(finite(value), NUMBER) for n, value in result.named_scores.items()},
    }
    if faults := [each for each in failures if each.is_graders_fault]:
        lost = failed(f"The grader failed: {faults[0].reason}")
        names = [_named(each.assertion.get("metric")) for each in faults]
        found |= {name: lost for name in ("score", *names) if name in found}
        # Unless another assertion settles it.
        if not result.success and (len(faults) == len(failures) or test.threshold is not None):
            found["success"] = lost
    return found
