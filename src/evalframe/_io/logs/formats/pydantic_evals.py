"""A report of pydantic-evals, as an object or as its JSON."""

import re
from collections import defaultdict
from typing import Any

from pydantic import Field

from evalframe._core import Case, Trial, Turn
from evalframe._core.cells import clean
from evalframe._core.plain import plain
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.log import NUMBER, PASS_FAIL, UNNAMED, Log, LoggedTrial, exchange, scored
from evalframe._io.logs.outputs import add_reply
from evalframe._io.records import (
    Amount,
    ByName,
    Count,
    Identifier,
    Items,
    Nested,
    Object,
    Record,
    finite,
    located,
    spelt,
)
from evalframe._io.status import status_of
from evalframe.metrics._apply import failed, inapplicable

_REPEAT = re.compile(r" \[(\d{1,9})/\d+\]$")  # ends the name of a repeated case


class _FromEvaluator(Record):
    source: Any = None

    @property
    def evaluator(self) -> str:
        """Its class and arguments. It may return several results under names of its own."""
        return repr(clean(self.source))


class _Result(_FromEvaluator):
    value: Any = None
    reason: str | None = None


class _Assertion(_Result):
    value: bool | None = None


class _EvaluatorFailure(_FromEvaluator):
    name: str | None = None
    error_message: str | None = None


class _Usage(Record):
    input_tokens: Count = None
    output_tokens: Count = None
    cost: Amount = None


class _ReportCase(Record):
    name: Identifier
    source_case_name: str | None = None  # only with `repeat=`
    inputs: Any = None
    expected_output: Any = None
    metadata: Any = None


class _Answered(_ReportCase):
    output: Any = None
    task_duration: Amount = None
    metrics: Object
    usage: Nested[_Usage] = Field(validation_alias="metrics")
    attributes: Object
    assertions: ByName[_Assertion]
    scores: ByName[_Result]
    labels: ByName[_Result]
    evaluator_failures: Items[_EvaluatorFailure]


class _Crashed(_ReportCase):
    error_message: str | None = None


class _Report(Record):
    name: str = UNNAMED
    dataset_name: str | None = None
    cases: Items[_Answered]
    failures: Items[_Crashed]


def _is_report(value: Any) -> bool:
    """By name, since the package need not be installed."""
    return any(kind.__name__ == "EvaluationReport" for kind in type(value).__mro__)


def _read(contents: LogInput) -> Log | None:
    is_saved = {"name", "cases", "failures"} <= set(contents.document)
    if not is_saved and not _is_report(contents.data):
        return None
    with located(contents.source):
        report = _Report.read(contents.document if is_saved else plain(contents.data))
        log = Log(task=report.dataset_name)
        log.trials = [_answered(row, report.name, log) for row in report.cases]
        _add_results(log, report.cases)
        log.trials += [_crashed(row, report.name) for row in report.failures]
    log.refuse_gaps(contents.source)
    log.fill(inapplicable("No evaluator of this case gave that result."))
    return log


READER = Reader(_read, takes=_is_report)


def _asked(row: _ReportCase, model: str) -> LoggedTrial:
    repeat = _REPEAT.search(row.name) if row.source_case_name else None
    metadata, query = clean(row.metadata), spelt(row.inputs) or ""
    case = Case(
        row.source_case_name or row.name,
        (Turn(query),),
        expected=clean(row.expected_output),
        columns=metadata if isinstance(metadata, dict) else {},
    )
    repetition = max(int(repeat[1]) - 1, 0) if repeat else 0
    trial = Trial(model, case.id, repetition, conversation=exchange(query, None))
    return LoggedTrial(case, trial)


def _answered(row: _Answered, model: str, log: Log) -> LoggedTrial:
    logged = _asked(row, model)
    trial, usage = logged.trial, row.usage
    trial.latency_s, trial.cost_usd = row.task_duration, usage.cost
    trial.input_tokens, trial.output_tokens = usage.input_tokens, usage.output_tokens
    own = {name: value for name, value in row.metrics.items() if name not in _Usage.model_fields}
    trial.columns = clean(row.attributes | own)
    add_reply(trial, "" if row.output is None else row.output, logged.case.expected, log)
    return logged


def _crashed(row: _Crashed, model: str) -> LoggedTrial:
    logged = _asked(row, model)
    logged.trial.error = row.error_message or "The task failed."
    logged.trial.status = status_of(logged.trial.error)
    return logged


def _add_results(log: Log, rows: list[_Answered]) -> None:
    # For each evaluator, the names of its results, and whether each is a label.
    gives: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for logged, row in zip(log.trials, rows, strict=True):
        for name, assertion in row.assertions.items():
            gives[assertion.evaluator][name] = False
            info, passed = log.metrics.setdefault(name, PASS_FAIL), assertion.value
            logged.verdicts[name] = scored(finite(passed), info, assertion.reason, passed)
        for name, score in row.scores.items():
            gives[score.evaluator][name] = False
            log.metrics[name] = NUMBER  # also if it is a bool in other cases
            logged.verdicts[name] = scored(finite(score.value), NUMBER, score.reason)
        for name, label in row.labels.items():
            gives[label.evaluator][name] = True
            logged.trial.columns[name] = spelt(label.value)

    for logged, row in zip(log.trials, rows, strict=True):
        for failure in row.evaluator_failures:
            message = failure.error_message or "The evaluator failed."
            # An evaluator that never gave a result may have been an assertion, so it counts as one.
            lost = gives[failure.evaluator] or {failure.name or "evaluator": False}
            for name, is_label in lost.items():
                if is_label:
                    logged.trial.columns[f"{name}_error"] = message
                else:
                    log.metrics.setdefault(name, PASS_FAIL)
                    logged.verdicts.setdefault(name, failed(message))
