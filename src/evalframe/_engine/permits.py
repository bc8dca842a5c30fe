"""What a job asks of the user's process, wherever it runs: permits, the budget and halting."""

import asyncio
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol

from evalframe._core import Case, Target
from evalframe._engine.limiter import CallReport, Permit, PermitRequest

HaltReason = Literal["interrupt", "fault"]


class TrialJob(NamedTuple):
    """One conversation to hold."""

    model: str
    case: Case
    repetition: int
    seed: int | None
    schema: Mapping[str, Any] | None = None  # a judge's wish for JSON of this schema


class Evidence(NamedTuple):
    """What the rest of a run says about an unknown rejection."""

    is_the_requests: bool  # the target answers others
    check: TrialJob | None = None  # or else, a job that it has answered before, if there is one


class Permits(Protocol):
    """All that a job needs from the user's process. From a Dask worker, it asks by message.

    Whatever waits raises CancelledError if the run halts or the target stops first.
    """

    @property
    def halted(self) -> bool:
        """Whether no further call may start."""

    def halt(self, reason: HaltReason, fault: str = "") -> None:
        """End the run."""

    def stop(self, target: Target, why: str) -> None:
        """End the calls to one target. The others go on."""

    async def acquire(self, target: Target, request: PermitRequest) -> Permit:
        """Wait until the target may be called. The call is in flight until it is released."""

    def report(self, permit: Permit, report: CallReport) -> None: ...

    def release(self, permit: Permit) -> None: ...

    async def back_off(self, seconds: float) -> None:
        """Wait before a retry, and let another trial run in the meantime."""

    def note_answered(self, target: Target, job: TrialJob) -> None:
        """Offer a job as the check of later unknown rejections."""

    async def weigh_rejection(self, target: Target, name: str) -> Evidence:
        """Wait for other calls to show whose fault an unknown rejection is."""

    def charge(self, usd: float) -> None: ...

    def count_broken_call(self) -> None:
        """A paid call broke off, so that its cost is not known."""

    def mark_atypical(self) -> None:
        """The job's cost says little about what others will cost."""

    async def stored_answer(self, trial: int, question: str) -> dict[str, Any] | None:
        """A judge's answer that is already paid for."""

    async def store_answer(self, trial: int, question: str, body: str) -> None:
        """Return once a judge's answer is on disk."""


class RunState:
    """Whether a run goes on, and if not, why."""

    def __init__(self) -> None:
        self.stopped: str | None = None  # why no further trial starts; as in `Results.stopped`
        self.fault = ""
        self.halted = asyncio.Event()  # once set, not even a trial under way may make a call

    def halt(self, reason: HaltReason, fault: str = "") -> None:
        if not self.halted.is_set():
            self.stopped, self.fault = reason, fault
            self.halted.set()
