"""tau2-bench's results: its tasks, and the simulated conversations with their rewards."""

from itertools import pairwise
from typing import Any

from evalframe._core import Case, Message, Status, Trial
from evalframe._core.cells import clean
from evalframe._core.trial import total_of
from evalframe._io.cases.build import cases_in
from evalframe._io.cases.chat import function_call
from evalframe._io.cases.tau2 import with_goals
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.formats.tau_bench import add_rewards
from evalframe._io.logs.log import UNNAMED, Log, LoggedTrial, dialogue, unseen
from evalframe._io.records import (
    Amount,
    Count,
    Identifier,
    Items,
    Json,
    Moment,
    Nested,
    Object,
    Record,
    finite,
    located,
    spelt,
)
from evalframe._io.status import status_of
from evalframe._io.tables.table import from_records

# By the reason why a simulation ended. After any other, its reward says how it went.
_STATUSES: dict[str, Status] = {
    "infrastructure_error": "unavailable",
    "user_error": "unavailable",  # the simulator's fault
    "timeout": "timeout",
    "agent_error": "error",
    "too_many_errors": "error",
    "context_window_exceeded": "error",
    "unexpected_error": "error",
}


class _Call(Record):
    id: str = ""
    name: str
    arguments: Object


class _Usage(Record):
    prompt_tokens: Count = None
    completion_tokens: Count = None


class _Message(Record):
    role: str
    content: str | None = None
    tool_calls: Items[_Call]
    usage: _Usage | None = None
    timestamp: Moment = None
    # Of a tool's result.
    id: str = ""
    requestor: str = "assistant"
    error: bool = False

    @property
    def is_the_users(self) -> bool:
        return self.role == "user" or (self.role == "tool" and self.requestor == "user")


class _Reward(Record):
    reward: Any = None


class _Simulation(Record):
    task_id: Identifier
    trial: Count = None
    start_time: Moment = None
    duration: Amount = None
    termination_reason: str | None = None
    agent_cost: Amount = None
    user_cost: Amount = None
    reward_info: Nested[_Reward]
    reward: Any = None  # only in the index
    messages: Items[_Message]
    info: Object


class _Party(Record):
    llm: str | None = None


class _Environment(Record):
    domain_name: str | None = None


class _Info(Record):
    num_trials: Count = None
    agent_info: Nested[_Party]
    environment_info: Nested[_Environment]


class _Results(Record):
    info: Nested[_Info]
    tasks: Items[Json]
    simulations: Items[Any]
    simulation_index: Items[Any]  # where each simulation has a file of its own


def _read(contents: LogInput) -> Log | None:
    keys, source = set(contents.document), contents.source
    if not ({"info", "tasks"} <= keys and {"simulations", "simulation_index"} & keys):
        return None
    with located(source):
        results = _Results.read(contents.document)
    cases: dict[str, Case] = {}
    if results.tasks:
        tasks = from_records(results.tasks, source, "task", range(1, len(results.tasks) + 1))
        cases = {case.id: case for case in cases_in(with_goals(tasks))}

    log, rewards = Log(task=results.info.environment_info.domain_name), []
    model = results.info.agent_info.llm or UNNAMED
    for number, record in enumerate(results.simulations or results.simulation_index, start=1):
        with located(f"{source}, simulation {number}"):
            simulation = _Simulation.read(clean(record))
            case = cases.get(simulation.task_id) or unseen(simulation.task_id)
            log.trials.append(LoggedTrial(case, _trial(simulation, model, case)))
        reward = simulation.reward_info.reward
        rewards.append(finite(simulation.reward if reward is None else reward))
    add_rewards(log, rewards)
    planned = len(cases) * (results.info.num_trials or 1)
    if len(log.trials) < planned:
        log.warnings.append(
            f"{source} holds {len(log.trials):,} of the {planned:,} simulations that its tasks and "
            "`num_trials` call for. The figures are of those that it holds."
        )
    return log


READER = Reader(_read)


def _trial(simulation: _Simulation, model: str, case: Case) -> Trial:
    # The agent sees neither the user's own tool calls nor their results.
    seen = [
        each
        for each in simulation.messages
        if not (each.is_the_users and (each.role == "tool" or each.tool_calls))
    ]
    trial = dialogue(model, case, simulation.trial or 0, list(map(_message, seen)))
    failures = {each.content for each in seen if each.role == "tool" and each.error}
    for span in trial.spans:
        if span.result in failures:
            span.error, span.result = span.result or "The tool failed.", None

    usages = [each.usage for each in seen if each.role == "assistant" and each.usage]
    trial.input_tokens = total_of([usage.prompt_tokens for usage in usages])
    trial.output_tokens = total_of([usage.completion_tokens for usage in usages])
    trial.cost_usd = simulation.agent_cost or None  # it writes 0 for a model with no known price
    trial.started_at = simulation.start_time
    reason = simulation.termination_reason
    trial.columns = {
        "termination_reason": reason,
        "duration_s": simulation.duration,
        "user_cost": simulation.user_cost,
    }
    trial.status = _STATUSES.get(reason or "", "ok")
    if trial.status == "ok":
        trial.response, trial.latency_s = trial.response or "", _agent_time(simulation.messages)
    else:
        trial.error = spelt(simulation.info.get("error")) or f"The simulation ended in {reason}."
        if reason == "unexpected_error":
            trial.status = status_of(trial.error)
    return trial


def _message(logged: _Message) -> Message:
    message: Message = {"role": logged.role, "content": logged.content}
    if logged.role == "tool":
        message["tool_call_id"] = logged.id
    if calls := logged.tool_calls:
        message["tool_calls"] = [function_call(c.id, c.name, c.arguments) for c in calls]
    return message


def _agent_time(messages: list[_Message]) -> float | None:
    """Without the simulated user's, which `duration` includes. A message is stamped at its end."""
    waits = []
    for before, message in pairwise(messages):
        if before.timestamp is None or message.timestamp is None:
            return None
        if not message.is_the_users:
            waits.append(message.timestamp - before.timestamp)
    return sum(waits) if waits and min(waits) >= 0 and max(waits) > 0 else None
