"""The driver's side of the workers: which are there and fit, and answering their messages."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pkgutil import resolve_name
from time import monotonic
from typing import Any, NamedTuple
from uuid import uuid4

import dask.config
from dask.utils import parse_timedelta

from evalframe._core import Fatal, Target
from evalframe._core.errors import describe
from evalframe._engine.cluster import queues, worker
from evalframe._engine.conversation import Notify
from evalframe._engine.dispatch import TrialPermits
from evalframe._engine.executor import Diagnostics
from evalframe._engine.limiter import Permit, PermitRequest
from evalframe._engine.permits import RunState
from evalframe._targets.threads import in_thread

POLL_S = 0.5
CLOSING_S = 2
_PATIENCE_S = 60  # with no worker, unless Dask's `no-workers-timeout` is set
_FAILED_STARTS = 3  # in a row, after which a worker that is starting gives no more hope
# Dask can wait for one item, or take all that are there. Many workers need the second now and then.
_DRAIN_EVERY = 4
_DRIVER = "driver"  # the sender of the messages that we put into our own inbox


class Done(NamedTuple):
    """How a job ended on its worker."""

    result: Any
    seconds: float
    diagnostics: Diagnostics


@dataclass(eq=False)
class Assignment:
    """One try at a job, on one worker."""

    number: int
    pickled: bytes
    permits: TrialPermits
    notify: Notify | None
    first_call: Target | None  # if it is certain to begin with a call of this
    # None if the worker is lost. It is cancelled if the run halts first.
    outcome: asyncio.Future[Done | None] = field(default_factory=asyncio.Future)
    attempts: int = 0  # at the job's calls, that were permitted to start
    billed: bool = False  # whether one of those costs money

    def finish(self, done: Done | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(done)


class RemoteSession:
    """A worker's session as the driver sees it: the jobs that it holds, and their permits."""

    _last_ended: Assignment

    def __init__(
        self,
        address: str,
        outbox: queues.Outbox,
        targets: Sequence[Target],
        state: RunState,
    ) -> None:
        self.address, self.outbox = address, outbox
        self.assignments: dict[int, Assignment] = {}
        self.ended = asyncio.Event()
        self._targets, self._state = targets, state
        self._held: dict[int, tuple[TrialPermits, Permit]] = {}  # by the number of each request
        self._released: set[int] = set()
        self._serving: dict[int, asyncio.Task[None]] = {}  # by the number of each request

    def serve(self, request: int, work: Coroutine[Any, Any, Any]) -> None:
        """Reply to a request with the result of `work`, unless the session ends first."""

        def reply(task: asyncio.Task[Any]) -> None:
            del self._serving[request]
            if task.cancelled():
                if request not in self._released and not self.ended.is_set():
                    self.outbox.send("declined", request)
                self._released.discard(request)
            elif error := task.exception():
                self._state.halt("fault", describe(error))
            else:
                self.outbox.send("reply", request, task.result())

        self._serving[request] = asyncio.create_task(work)
        self._serving[request].add_done_callback(reply)

    def assign(self, assignments: list[Assignment]) -> list[worker.Claimed]:
        """Hand jobs over. Where the first call is known, its permit follows unasked."""
        claimed = []
        for job in assignments:
            self.assignments[job.number] = job
            request = None
            if job.first_call:
                request = -1 - job.number  # the worker's own requests count up from 0
                self.serve(
                    request, self._hold_permit(request, job, job.first_call, PermitRequest())
                )
            claimed.append(worker.Claimed(job.number, job.pickled, request))
        return claimed

    def receive(self, message: queues.Message) -> None:
        """Do for a job what its `Permits` would do in this process, or take its result."""
        job, targets = self._job, self._targets
        match message:
            case ("permit", request, number, target, details):
                work = self._hold_permit(request, job(number), targets[target], details)
                self.serve(request, work)
            case ("release", request) if request in self._serving:
                self._released.add(request)
                self._serving[request].cancel()
            case ("report", request, report) if request in self._held:
                permits, permit = self._held[request]
                permits.report(permit, report)
            case ("done", number, *done):
                self._pop(number).finish(Done(*done))
            case ("charge", number, usd):
                job(number).permits.charge(usd)
            case ("back_off", request, number, seconds):
                self.serve(request, job(number).permits.back_off(seconds))
            case ("answered", number, target, answered):
                job(number).permits.note_answered(targets[target], answered)
            case ("weigh", request, number, target, name):
                self.serve(request, job(number).permits.weigh_rejection(targets[target], name))
            case ("stop", number, target, why):
                job(number).permits.stop(targets[target], why)
            case ("broken_call", number):
                job(number).permits.count_broken_call()
            case ("atypical", number):
                job(number).permits.mark_atypical()
            case ("stored_answer", request, number, *question):
                self.serve(request, job(number).permits.stored_answer(*question))
            case ("store_answer", request, number, *answer):
                self.serve(request, job(number).permits.store_answer(*answer))
            case ("event", number, *event) if number in self.assignments:
                if notify := self.assignments[number].notify:
                    notify(*event)
            case ("halt", reason, fault):
                self._state.halt(reason, fault)
            case ("failed", number, error):
                self._state.halt("fault", f"On a worker: {error}")
                self._pop(number).outcome.cancel()
            case ("cancelled", number):
                self._pop(number).outcome.cancel()

    def end(self) -> None:
        """Take back its permits. The jobs that it still holds are lost."""
        self.ended.set()
        for task in self._serving.values():
            task.cancel()
        for assignment in self.assignments.values():
            assignment.finish(None)
        self.assignments.clear()

    def _pop(self, number: int) -> Assignment:
        self._last_ended = self.assignments.pop(number)
        return self._last_ended

    def _job(self, number: int) -> Assignment:
        # A metric may leave a judge's call running. Any job's permits lead to the same run.
        return self.assignments.get(number) or self._last_ended

    async def _hold_permit(
        self, number: int, job: Assignment, target: Target, request: PermitRequest
    ) -> None:
        permit = await job.permits.acquire(target, request)
        self._held[number] = job.permits, permit
        try:
            if not permit.refusal:
                job.attempts = max(job.attempts, request.attempt)
                job.billed |= target.billed
            self.outbox.send("reply", number, permit)
            await asyncio.Future()  # until it is released, which cancels this
        finally:
            del self._held[number]
            job.permits.release(permit)


# Given a session and the number of a task that has started there, the jobs that it may run.
Claim = Callable[[RemoteSession, int], Coroutine[Any, Any, list[worker.Claimed]]]


class WorkerPool:
    """The workers of one run, as they come and go."""

    _inbox: Any
    _to_self: queues.Outbox

    def __init__(
        self,
        client: Any,
        setup: worker.SessionSetup,
        targets: Sequence[Target],
        state: RunState,
        *,
        claim: Claim,
        has_work: Callable[[], bool],
    ) -> None:
        self.client, self._run = client, uuid4().hex
        self.ticket = worker.versions(), self._run, client.id  # how a worker finds this run
        self.present: set[str] = set()  # addresses, like the keys below
        self.unfit: dict[str, str] = {}  # why each can't take part
        self._fit: set[str] = set()
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._ever_fit = False
        self._failed_starts = 0
        self._sessions: dict[str, RemoteSession] = {}  # by their ids; ended ones stay
        self._n_left = 0  # sessions that said so, and closed the queues themselves
        self._setup, self._targets, self._state = setup, targets, state
        self._claim, self._has_work = claim, has_work
        setting = dask.config.get("distributed.scheduler.no-workers-timeout", None)
        self._patience_s: float = parse_timedelta(setting or _PATIENCE_S)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        try:
            await self._list_workers()
            self._inbox = await in_thread(queues.driver_inbox, self.client, self._run)
            await in_thread(queues.running_flag(self.client, self._run).set)
        except Exception as error:  # a closed client raises all sorts
            raise Fatal(f"The scheduler can't be reached: {describe(error)}") from None
        self._to_self = queues.Outbox(self._inbox, _DRIVER, self._unreachable)
        reader, watcher = asyncio.create_task(self._read()), asyncio.create_task(self._watch())
        try:
            yield
        finally:
            for task in (watcher, *self._joining.values()):
                task.cancel()
            try:
                await self._close(reader)
            finally:
                reader.cancel()

    async def wait_for_those_present(self) -> None:
        """Have them load, so that an unfit one is found before any call. Raises `Fatal`."""
        self._join_newcomers(await self._list_workers())
        while self._joining and not self.unfit:
            await asyncio.wait(self._joining.values(), return_when=asyncio.FIRST_COMPLETED)
        if self.unfit:
            address, why = min(self.unfit.items())
            raise Fatal(f"The worker at {address} {why}")

    def check_after_inbox(self, session: RemoteSession, jobs: list[int] | None = None) -> None:
        """End a session once all that it has sent is read, or only if it then holds these jobs."""
        id_ = next(id_ for id_, each in self._sessions.items() if each is session)
        self._to_self.send("check", id_, jobs)

    async def _list_workers(self) -> set[str]:
        listing = asyncio.create_task(in_thread(self.client.nthreads, asynchronous=False))
        try:
            # Counted in steps, so that a time when this process was held up counts for little.
            for _ in range(round(max(self._patience_s, 10))):
                if (await asyncio.wait([listing], timeout=1))[0]:
                    return set(listing.result())
        finally:
            listing.cancel()
        raise TimeoutError("It does not answer.")

    async def _watch(self) -> None:
        """Notice workers that come and go, and stop the run if there is none for too long."""
        last_hope = monotonic()
        while True:
            await asyncio.sleep(POLL_S)
            known = self._live_sessions()  # a later one may be missing from the list
            try:
                self._join_newcomers(await self._list_workers())
            except Exception as error:
                self._unreachable(error)
                return
            for session in known:
                if session.address not in self.present:
                    self.check_after_inbox(session)
            starting = self._joining and self._failed_starts < _FAILED_STARTS
            if self._fit or starting or not self._has_work():
                last_hope = monotonic()
            elif monotonic() - last_hope >= self._patience_s:
                self._state.halt("fault", self._why_no_worker())
                return

    def _why_no_worker(self) -> str:
        message = f"The cluster has had no worker to use for {self._patience_s:g} s."
        if self._failed_starts >= _FAILED_STARTS:
            return f"{message} Workers die or can't be reached as they load targets and metrics."
        if self.unfit:
            return f"{message} The last {list(self.unfit.values())[-1]}"
        return message

    def _join_newcomers(self, present: set[str]) -> None:
        self.present = present
        self._fit &= present
        for address in present - self._fit - self.unfit.keys() - self._joining.keys():
            self._joining[address] = asyncio.create_task(self._join(address))

    async def _join(self, address: str) -> None:
        run = self.client.run
        try:
            # First by itself, since Dask gives no ImportError for a function that it can't find.
            await in_thread(run, resolve_name, f"{worker.__name__}:__name__", workers=[address])
            why = (await in_thread(run, worker.join, *self.ticket, workers=[address]))[address]
        except ImportError as error:
            why = f"lacks {worker.versions()} ({describe(error)}). {worker.INSTALL}"
        except Exception:  # it died, or can't be reached; if it is still listed, we try again
            self._failed_starts += 1
            return
        finally:
            del self._joining[address]
        if why is None:
            self._fit.add(address)
            self._ever_fit, self._failed_starts = True, 0
            return
        self.unfit[address] = why
        if not self._ever_fit:
            self._state.halt("fault", f"The worker at {address} {why}")

    async def _read(self) -> None:
        try:
            for n in count(1):
                if n % _DRAIN_EVERY:
                    items = [await in_thread(self._inbox.get)]
                else:
                    items = await in_thread(self._inbox.get, batch=True)
                for sender, messages in map(queues.unpack, items):
                    for message in messages:
                        if message == ("stop",):
                            return
                        await self._receive(sender, message)
        except Exception as error:
            self._unreachable(error)

    async def _receive(self, sender: str, message: queues.Message) -> None:
        session = self._sessions.get(sender)
        match message:
            case ("hello", request, address):
                await self._welcome(sender, request, address)
            case ("check", id_, jobs):
                session = self._sessions[id_]
                if jobs is None or session.assignments.keys() & jobs:
                    self._end(session)
            case ("left",) if session:
                self._n_left += 1
                self._end(session)
            case _ if session is None or session.ended.is_set():
                pass  # given up for lost, so its jobs are done elsewhere and must not count twice
            case ("claim", request, task):
                session.serve(request, self._claim(session, task))
            case _:
                session.receive(message)

    async def _welcome(self, id_: str, request: int, address: str) -> None:
        for earlier in self._live_sessions():
            if earlier.address == address:  # it was restarted on the same port
                self._end(earlier)
        queue = await in_thread(queues.worker_inbox, self.client, self._run, id_)
        outbox = queues.Outbox(queue, _DRIVER, self._unreachable)
        self._sessions[id_] = RemoteSession(address, outbox, self._targets, self._state)
        outbox.send("reply", request, self._setup)

    def _live_sessions(self) -> list[RemoteSession]:
        return [session for session in self._sessions.values() if not session.ended.is_set()]

    def _end(self, session: RemoteSession) -> None:
        if not session.ended.is_set():
            session.end()
            session.outbox.send("leave")  # in case it is alive after all
            self._fit.discard(session.address)

    def _unreachable(self, error: Exception) -> None:
        self._state.halt("fault", f"The scheduler can't be reached: {describe(error)}")

    async def _close(self, reader: asyncio.Task[None]) -> None:
        """End the sessions, and leave nothing of the run on the scheduler."""
        live = self._live_sessions()
        for session in live:
            session.outbox.send("leave")
        with suppress(TimeoutError):  # a worker is stuck in the user's code
            async with asyncio.timeout(0 if reader.done() else CLOSING_S):
                for session in live:
                    await session.ended.wait()
        for session in self._live_sessions():
            self._end(session)
        with suppress(Exception):  # a scheduler that is gone holds nothing
            async with asyncio.timeout(CLOSING_S):
                await in_thread(queues.running_flag(self.client, self._run).clear)
                self._to_self.send("stop")
                await self._to_self.flush()
                await reader
                for session in self._sessions.values():
                    await session.outbox.flush()
                    queues.close(session.outbox.queue, n_gone=1)
                queues.close(self._inbox, n_gone=len(self._sessions) - self._n_left)
