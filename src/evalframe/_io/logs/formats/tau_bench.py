"""tau-bench's trajectories: OpenAI's messages, with a reward and the expected actions."""

from dataclasses import replace
from typing import Any

from evalframe._core import Case, Turn
from evalframe._core.cells import clean
from evalframe._io.cases.chat import messages_in
from evalframe._io.cases.fields import expected_tools_of
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.log import NUMBER, PASS_FAIL, UNNAMED, Log, LoggedTrial, dialogue, scored
from evalframe._io.records import (
    Amount,
    Count,
    Identifier,
    Items,
    Json,
    Nested,
    Record,
    finite,
    located,
    spelt,
)
from evalframe._io.status import status_of

_SIGNATURE = {"task_id", "traj", "reward"}


class _Task(Record):
    instruction: str = ""
    outputs: Items[Any]
    actions: list[Any] | None = None


class _Info(Record):
    task: Nested[_Task]
    user_cost: Amount = None
    error: Any = None


class _Trajectory(Record):
    task_id: Identifier
    trial: Count = None
    reward: Any = None
    traj: Items[Json]
    info: Nested[_Info]


def _read(contents: LogInput) -> Log | None:
    if not any(isinstance(each, dict) and set(each) >= _SIGNATURE for each in contents.records):
        return None
    log, rewards = Log(), []
    for number, record in enumerate(contents.records, start=1):
        with located(f"{contents.source}, record {number}"):
            trajectory = _Trajectory.read(clean(record))
            log.trials.append(_logged_trial(trajectory))
        rewards.append(finite(trajectory.reward))
    add_rewards(log, rewards)
    return log


READER = Reader(_read)


def add_rewards(log: Log, rewards: list[float | None]) -> None:
    info = PASS_FAIL
    if not set(rewards) <= {0, 1, None}:  # tau-bench passes a reward within 1e-6 of 1
        info = replace(NUMBER, threshold=1 - 1e-6, marked=True)
    log.metrics["reward"] = info
    for logged, reward in zip(log.trials, rewards, strict=True):
        if logged.trial.status == "ok":
            logged.verdicts["reward"] = scored(reward, info)


def _logged_trial(trajectory: _Trajectory) -> LoggedTrial:
    """The customer is simulated anew each time, so the case is the instruction that it follows."""
    info, task = trajectory.info, trajectory.info.task
    case = Case(
        trajectory.task_id,
        (Turn(task.instruction),),
        expected=task.outputs or None,
        expected_tools=expected_tools_of(task.actions),
    )
    messages = messages_in(trajectory.traj) or []
    if trajectory.traj and not messages:
        raise ValueError("each message in 'traj' must have a 'role'.")
    trial = dialogue(UNNAMED, case, trajectory.trial or 0, messages)
    for span in trial.spans:
        if str(span.result).startswith("Error:"):  # how its tools report one
            span.error, span.result = span.result, None
    trial.columns = {"user_cost": info.user_cost}
    if info.error:
        trial.error = spelt(info.error) or ""
        trial.status = status_of(trial.error)
    else:
        trial.response = trial.response or ""
    return LoggedTrial(case, trial)
