"""A test run of DeepEval, as it keeps it in ``.deepeval`` or in its folder of results."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from pydantic import AliasChoices, Field, model_validator

from evalframe._core import Case, Message, Trial, Turn, Verdict
from evalframe._core.cells import clean
from evalframe._core.plain import digest
from evalframe._io.cases.fields import calls_listed, context_of, expected_tools_of, passages_in
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.log import (
    NUMBER,
    PASS_FAIL,
    UNNAMED,
    Log,
    LoggedTrial,
    dialogue,
    distinct,
    exchange,
    scored,
)
from evalframe._io.logs.outputs import add_reply
from evalframe._io.records import (
    Amount,
    CamelRecord,
    Count,
    Items,
    Object,
    finite,
    located,
    spelt,
)
from evalframe._store.rows import MetricInfo
from evalframe.metrics._apply import failed, inapplicable

_NUMBERED = re.compile(r"(conversational_)?test_case_\d+")  # the name of a test that has none


class _Score(CamelRecord):
    name: str = Field(validation_alias=AliasChoices("name", "metric"))
    score: Any = None
    threshold: Any = None
    success: bool | None = None
    reason: Any = None
    error: Any = None
    flaky: bool = False  # then it does not decide whether the test passes
    evaluation_cost: Amount = None


class _Label(CamelRecord):
    name: str
    label: Any = None


class _Tool(CamelRecord):
    name: str
    input_parameters: Any = None
    output: Any = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data  # as in older versions

    def call(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": self.input_parameters, "result": self.output}


class _Exchange(CamelRecord):
    input: Any = None
    actual_output: Any = None
    retrieval_context: Any = None
    tools_called: Items[_Tool]


class _Turn(_Exchange):
    """A message. In older versions, an input with its output."""

    role: str | None = None
    content: str = ""


class _Test(_Exchange):
    name: str = ""
    expected_output: Any = None
    context: Any = None
    expected_tools: list[_Tool] | None = None
    success: bool | None = None
    scores: Items[_Score] = Field(
        validation_alias=AliasChoices("metricsData", "metrics_data", "metricsMetadata")
    )
    classifications: Items[_Label]
    completion_time: Amount = None  # `runDuration` is the time that its metrics took
    token_cost: Amount = None
    input_token_count: Count = None
    output_token_count: Count = None
    metadata: Object = Field(validation_alias=AliasChoices("metadata", "additionalMetadata"))
    tags: Items[Any]
    # Of a conversation.
    turns: Items[_Turn]
    scenario: str | None = None
    expected_outcome: str | None = None


class _Run(CamelRecord):
    test_cases: Items[Any]
    conversational_test_cases: Items[Any]
    hyperparameters: Object
    dataset_alias: str | None = None


def _read(contents: LogInput) -> Log | None:
    document = contents.document.get("testRunData", contents.document)
    if not _is_run(document):
        return None
    with located(contents.source):
        run = _Run.read(document)
    settings = {name.casefold(): value for name, value in run.hyperparameters.items()}
    model = settings["model"] if isinstance(settings.get("model"), str) else UNNAMED
    log, tests = Log(task=run.dataset_alias), []
    for number, record in enumerate([*run.test_cases, *run.conversational_test_cases], start=1):
        with located(f"{contents.source}, test {number}"):
            tests.append(_Test.read(clean(record)))
            log.trials.append(_logged_trial(tests[-1], model, log))
    _name_cases(log)
    _add_scores(log, tests)
    log.refuse_gaps(contents.source)
    log.fill(inapplicable("This test has no such metric."))
    return log


READER = Reader(_read)


def _is_run(document: Any) -> bool:
    """Other tools' files of cases have `testCases` too."""
    if not isinstance(document, dict):
        return False
    tests = document.get("testCases", document.get("test_cases"))
    if not isinstance(tests, list):
        return "conversationalTestCases" in document
    signs = {"metricsScores", "metricsData", "metrics_data", "conversationalTestCases"}
    return any(isinstance(each, dict) and signs & set(each) for each in (document, *tests[:1]))


def _logged_trial(test: _Test, model: str, log: Log) -> LoggedTrial:
    messages = [message for turn in test.turns for message in _messages(turn)]
    asked = "\n".join(str(each["content"]) for each in messages if each["role"] == "user")
    tools = test.expected_tools
    case = Case(
        test.name,
        (Turn(spelt(test.input) or test.scenario or asked),),
        expected=test.expected_outcome if test.turns else test.expected_output,
        context=context_of(test.context),
        expected_tools=None
        if tools is None
        else expected_tools_of([tool.call() for tool in tools]),
        columns=test.metadata | ({"tags": test.tags} if test.tags else {}),
    )
    if test.turns:
        trial = dialogue(model, case, 0, messages)
    else:
        trial = Trial(model, case.id, 0, conversation=exchange(case.query, None))
        add_reply(trial, test.actual_output, case.expected, log)
        if test.tools_called:  # they are added below, with their results
            trial.spans = []
    if trial.response is None and test.success is None and not test.scores:
        trial.status, trial.error = "unavailable", "The test has no output and no score."
    else:
        trial.response = trial.response or ""

    passages: list[str] = []
    for each in (test, *test.turns):
        trial.spans += calls_listed([tool.call() for tool in each.tools_called], 0)
        passages += passages_in(context_of(each.retrieval_context))
    trial.turns = [{"context": passages} if passages else {}]
    if any("tools_called" in each.model_fields_set for each in (test, *test.turns)):
        trial.turns[0]["tool_calls_seen"] = True
    trial.latency_s, trial.cost_usd = test.completion_time, test.token_cost
    trial.input_tokens, trial.output_tokens = test.input_token_count, test.output_token_count
    trial.columns |= {each.name: spelt(each.label) for each in test.classifications}
    return LoggedTrial(case, trial)


def _messages(turn: _Turn) -> list[Message]:
    if turn.role is not None:
        return [{"role": turn.role, "content": turn.content}]
    return [
        {"role": "user", "content": spelt(turn.input) or ""},
        {"role": "assistant", "content": spelt(turn.actual_output) or ""},
    ]


def _name_cases(log: Log) -> None:
    """Tests of one function share a name, and the repetitions of an unnamed test don't."""
    keys = []
    names: dict[tuple[str, str], str] = {}
    for case in (logged.case for logged in log.trials):
        content = digest([case.query, case.expected, case.context, case.expected_tools])
        keys.append(("" if _NUMBERED.fullmatch(case.id) else case.id, content))
        names.setdefault(keys[-1], case.id or content)
    ids = dict(zip(names, distinct(names.values()), strict=True))
    for logged, key in zip(log.trials, keys, strict=True):
        logged.case = replace(logged.case, id=ids[key])
        logged.trial.case = ids[key]


def _add_scores(log: Log, tests: list[_Test]) -> None:
    by_metric: defaultdict[str, list[tuple[LoggedTrial, _Score]]] = defaultdict(list)
    for logged, test in zip(log.trials, tests, strict=True):
        names = distinct(score.name for score in test.scores)
        for name, score in zip(names, test.scores, strict=True):
            by_metric[name].append((logged, score))
    for name, given in by_metric.items():
        info = log.metrics[name] = _info([score for _, score in given])
        for logged, score in given:
            logged.verdicts[name] = _verdict(score, info)

    # A test also fails by a classifier, or by the metrics of a component in its trace.
    if any(map(_has_other_grounds, tests)):
        log.metrics["success"] = PASS_FAIL
        for logged, test in zip(log.trials, tests, strict=True):
            if test.success is not None and not any(score.error for score in test.scores):
                logged.verdicts["success"] = scored(float(test.success), PASS_FAIL)


def _has_other_grounds(test: _Test) -> bool:
    marks = [each.success for each in test.scores if each.success is not None and not each.flaky]
    return test.success is not None and (not marks or (all(marks) and not test.success))


def _info(scores: list[_Score]) -> MetricInfo:
    """Its verdicts show which end is good, since that of toxicity or bias varies by version."""
    values = [value for each in scores if (value := finite(each.score)) is not None]
    deciding = [each for each in scores if not each.flaky]
    thresholds = {finite(each.threshold) for each in deciding}
    return replace(
        NUMBER,
        threshold=thresholds.pop() if len(thresholds) == 1 and deciding == scores else None,
        scale=[0, 1] if all(0 <= value <= 1 for value in values) else None,
        higher_is_better=not any(map(_shows_lower_is_better, scores)),
        marked=any(each.success is not None for each in deciding),
    )


def _shows_lower_is_better(score: _Score) -> bool:
    value, threshold = finite(score.score), finite(score.threshold)
    if value is None or threshold is None or score.error or value == threshold:
        return False
    return score.success == (value < threshold)


def _verdict(score: _Score, info: MetricInfo) -> Verdict:
    if score.error:
        return failed(spelt(score.error) or "")
    passed = None if score.flaky else score.success
    verdict = scored(finite(score.score), info, spelt(score.reason), passed)
    return replace(verdict, parts=(replace(verdict.parts[0], cost_usd=score.evaluation_cost),))
