"""What every reader returns: one source's trials and scores, before they meet any other's."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from evalframe._core import Case, Message, Metric, Score, Trial, Turn, Verdict
from evalframe._core.secrets import Redactor, keys_in_data
from evalframe._io.cases.chat import final_text
from evalframe._io.cases.fields import calls_made
from evalframe._io.tables.table import refuse_gaps
from evalframe._store.rows import MetricInfo, ModelInfo
from evalframe.metrics._apply import failed, verdict_of

UNNAMED = ""  # the model of a source that names none
POSITION = re.compile(r"row-\d+")  # the id of a row that has neither an id nor a query

IMPORTED = "imported"  # the identity of a metric whose code we don't have
PASS_FAIL = MetricInfo(IMPORTED, [], [], scale=[0, 1], kind="binary")
NUMBER = MetricInfo(IMPORTED, [], [], marked=False)
UNSCORED = failed("The log has no score for this trial.")


class NoLog(ValueError):
    """A sound file that holds no trials, such as a summary that lies beside the logs."""


@dataclass(slots=True)
class LoggedTrial:
    """One trial with its case and its scores. A repetition that is taken becomes the next free."""

    case: Case
    trial: Trial
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by metric
    labels: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # likewise


@dataclass
class Log:
    """One source's trials. `combine` turns one log or several into `Results`.

    A reader fills in `trials`, and `metrics` with every name among their verdicts. The rest is
    optional.
    """

    trials: list[LoggedTrial] = field(default_factory=list)
    metrics: dict[str, MetricInfo] = field(default_factory=dict)
    task: str | None = None  # the set of cases within which its ids mean something
    improvised: set[str] = field(default_factory=set)  # cases whose user says new things each time
    warnings: list[str] = field(default_factory=list)
    holds_leftovers: bool = False  # the failed requests of a model that only another source names
    unpriced: bool = False  # its model calls have tokens, and `load` is to price and total them

    # What the caller says of the source.
    label: str = "model"  # tells it from the other sources, and names an UNNAMED model
    name: str | None = None  # the user's name for its model. Logs of one name are pooled

    # Of a table.
    renamed: set[str] = field(default_factory=set)  # the keys of `columns=` that it had
    maybe_levels: set[str] = field(default_factory=set)  # both metrics and columns, until combined

    # Of results that we ran ourselves.
    models: dict[str, ModelInfo] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)
    untried: list[Case] = field(default_factory=list)  # as after an early stop

    @property
    def is_anonymous(self) -> bool:
        """Whether its cases are known only by their position."""
        return all(POSITION.fullmatch(logged.case.id) for logged in self.trials)

    def refuse_gaps(self, source: str) -> None:
        """Call it before `fill`, which gives every trial every metric."""
        filled = sum(len(logged.verdicts) for logged in self.trials)
        refuse_gaps(len(self.trials), len(self.metrics), filled, source)

    def fill(self, verdict: Verdict) -> None:
        """Give each answered trial this verdict for the metrics that have none of it."""
        for logged in self.trials:
            if logged.trial.status == "ok":
                logged.verdicts = dict.fromkeys(self.metrics, verdict) | logged.verdicts


def unseen(case: str) -> Case:
    """A case of which only the id is known."""
    return Case(case, (Turn(""),))


def unanswered(model: str, case: Case, repetition: int, why: str) -> LoggedTrial:
    """A trial that was asked for and never ran. It counts as missing, as after an outage."""
    asked: Message = {"role": "user", "content": case.turns[0].content, "turn": 0}
    trial = Trial(model, case.id, repetition, status="unavailable", error=why, conversation=[asked])
    return LoggedTrial(case, trial)


def exchange(query: str, response: str | None) -> list[Message]:
    """The conversation of a log that has only the two texts."""
    messages: list[Message] = [{"role": "user", "content": query, "turn": 0}]
    if response is not None:
        messages.append({"role": "assistant", "content": response})
    return messages


def dialogue(model: str, case: Case, repetition: int, messages: list[Message]) -> Trial:
    """A whole conversation as one turn, since its user takes another course each time."""
    if not any(message["role"] == "user" for message in messages):
        messages.insert(0, {"role": "user", "content": case.query})
    opening = next(message for message in messages if message["role"] == "user")
    opening["turn"], opening["content"] = 0, opening["content"] or ""
    trial = Trial(model, case.id, repetition, conversation=messages)
    trial.response, trial.spans = final_text(messages), calls_made(messages)
    trial.turns = [{"tool_calls_seen": True}]
    return trial


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with repeats numbered."""
    seen = Counter[str]()
    found = []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return found


def marked(value: Any, passed: bool | None, reason: str | None, metric: Metric) -> Verdict:
    """A number checked against the metric's range, with the evaluator's own pass or fail."""
    if value is None:
        return failed(f"The evaluator gave no number. {reason or ''}".strip())
    found = verdict_of(Score(value, reason or ""), metric)
    if found.status != "ok" or passed is None:
        return found
    return replace(
        found, passed=bool(passed), parts=(replace(found.parts[0], passed=bool(passed)),)
    )


def scored(
    value: float | None, info: MetricInfo, reason: str | None = None, passed: bool | None = None
) -> Verdict:
    """A verdict by what is declared of the metric, unless the log says whether it `passed`."""
    metric = Metric(
        float,
        "score",
        threshold=float(info.higher_is_better) if info.kind == "binary" else info.threshold,
        scale=(info.scale[0], info.scale[1]) if info.scale else None,
        higher_is_better=info.higher_is_better,
    )
    return marked(value, passed, reason, metric)


def strike_keys(log: Log) -> None:
    """As in a run: known keys go everywhere, and from errors whatever looks like one."""
    cases = {id(logged.case): logged.case for logged in log.trials}
    holders: list[Any] = [case.columns for case in cases.values()]
    holders += [[logged.trial.columns, logged.trial.turns] for logged in log.trials]
    redactor = Redactor(keys_in_data(holders))
    cases = {at: _struck(case, redactor) for at, case in cases.items()}
    for logged in log.trials:
        trial, logged.case = logged.trial, cases[id(logged.case)]
        trial.error = trial.error and redactor.error(trial.error)
        for name in ("response", "conversation", "turns", "columns"):
            setattr(trial, name, redactor.value(getattr(trial, name)))
        for span in trial.spans:
            span.arguments, span.result = redactor.value([span.arguments, span.result])
            span.error = span.error and redactor.error(span.error)
        for name, verdict in logged.verdicts.items():
            if any(part.reason for part in verdict.parts):
                clean = redactor.error if verdict.status == "error" else redactor.text
                parts = (replace(p, reason=p.reason and clean(p.reason)) for p in verdict.parts)
                logged.verdicts[name] = replace(verdict, parts=tuple(parts))


def _struck(case: Case, redactor: Redactor) -> Case:
    turns = tuple(replace(turn, content=redactor.value(turn.content)) for turn in case.turns)
    names = ("history", "expected", "context", "columns")
    return replace(case, turns=turns, **{n: redactor.value(getattr(case, n)) for n in names})
