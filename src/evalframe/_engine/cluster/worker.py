"""What runs on a Dask worker: the tasks, and the session that they share.

A session holds one run's targets and metrics, open, on an event loop and a thread of their own.
On Dask's loop, a target that blocks would stop the worker's heartbeat.
"""

import asyncio
import concurrent.futures
import json
import pickle
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from time import perf_counter, process_time, thread_time
from typing import Any, NamedTuple, cast
from uuid import uuid4

import distributed

import evalframe
from evalframe._core import Fatal, Span, Target
from evalframe._core.call import EventKind
from evalframe._core.errors import describe
from evalframe._core.plain import plain
from evalframe._core.secrets import Redactor
from evalframe._engine.cluster import payload, queues
from evalframe._engine.executor import LocalExecutor, ScoreJob
from evalframe._engine.limiter import CallReport, Permit, PermitRequest
from evalframe._engine.pacer import Pacer
from evalframe._engine.permits import Evidence, HaltReason, TrialJob
from evalframe._engine.prices import Prices
from evalframe._engine.settings import Settings
from evalframe._store.rows import pack_trial
from evalframe._targets.threads import in_thread

INSTALL = "Install the same versions on the workers as here."

# A thread that computes keeps the interpreter from a timed call for this long. Python's is 5 ms.
_SWITCH_S = 0.0005
_TICK_S = 0.1
_LINGER_S = 0.04  # the time that Dask takes to bring the next scoring job
_IDLE, _BUSY = 0.2, 0.5  # shares of one core
_SILENCE_S = 2, 30  # the first and the longest wait before looking whether the driver is gone

_lock = threading.Lock()
_sessions: dict[tuple[str, str], "_Session"] = {}  # by run and worker, as a process may have many
_idle_loops: list[asyncio.AbstractEventLoop] = []
_switch_intervals: list[float] = []  # one for each session; the first is the process's own


class SessionSetup(NamedTuple):
    """What the driver gives a session when it starts."""

    payload: bytes
    needed: list[int]  # the targets and judges to open, by their index in `Workload.callees`
    judge_fingerprints: list[str]  # the driver's, since a function's copy may have another
    settings: Settings
    prices: Mapping[str, Any]
    secrets: list[str]  # to strike out; only those that the payload holds anyway
    wants_events: bool
    has_store: bool


class Claimed(NamedTuple):
    """A job, as the driver hands it to the task that claims it."""

    number: int
    pickled: bytes
    first_permit: int | None  # the request that the driver has made on its behalf, to save a trip


def versions() -> str:
    """What must be the same at both ends, since functions travel as compiled code."""
    return f"evalframe {evalframe.__version__} on Python {'.'.join(map(str, sys.version_info[:2]))}"


async def join(wanted: str, run: str, driver: str, dask_worker: Any) -> str | None:
    """For `Client.run`: load a run's targets and metrics, or say why this worker can't."""
    if versions() != wanted:
        return f"has {versions()}, and this process has {wanted}. {INSTALL}"
    return await in_thread(_session(dask_worker, run, driver).refusal.result)


def run_task(wanted: str, run: str, driver: str, task: int, sync_metric: str | None) -> None:
    """The Dask task: claim some jobs, and last until they are done.

    It keeps its Dask thread only for a sync metric that computes, so that Dask spreads these
    over the workers and counts them as load. Otherwise it makes way for the next task.
    """
    if versions() != wanted:
        return
    session = _session(distributed.get_worker(), run, driver)
    if session.refusal.exception() or session.refusal.result():
        return  # the driver hears why from `join`
    ends = [session.start(task, sync_metric), session.ended]
    wait = partial(concurrent.futures.wait, ends, return_when=concurrent.futures.FIRST_COMPLETED)
    while session.load.computes(sync_metric):
        if wait(_TICK_S).done:
            return
    distributed.secede()  # type: ignore[no-untyped-call]
    wait()


def _session(worker: Any, run: str, driver: str) -> "_Session":
    with _lock:
        if (run, worker.address) not in _sessions:
            _sessions[run, worker.address] = _Session(worker, run, driver)
        return _sessions[run, worker.address]


class _Session:
    """One worker's part in one run."""

    _outbox: queues.Outbox
    _setup: SessionSetup
    _redactor: Redactor
    _executor: LocalExecutor

    def __init__(self, worker: Any, run: str, driver: str) -> None:
        self._worker, self._run, self._driver, self._id = worker, run, driver, uuid4().hex
        # Once it has loaded: why it takes no tasks, or None if it does.
        self.refusal: concurrent.futures.Future[str | None] = concurrent.futures.Future()
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.load = _Load()
        self.halted = False
        self.indices: dict[int, int] = {}  # in `Workload.callees`, by the id of each target
        self._unfit = self._driver_gone = False
        self._leaving = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._numbers = count()
        # By request. A reply that comes unasked may be here before anyone waits for it.
        self._replies: defaultdict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        # Loops are used again, since a module's async client is tied to the one it first met.
        self._loop = _idle_loops.pop() if _idle_loops else asyncio.new_event_loop()
        threading.Thread(target=self._main, name="evalframe run", daemon=True).start()

    def start(self, task: int, sync_metric: str | None) -> concurrent.futures.Future[None]:
        return asyncio.run_coroutine_threadsafe(self._run_task(task, sync_metric), self._loop)

    def send(self, *message: Any) -> None:
        self._outbox.send(*message)

    def request(self, kind: str, *arguments: Any) -> int:
        """Send a message that the driver replies to, and return its number."""
        number = next(self._numbers)
        self.send(kind, number, *arguments)
        return number

    async def reply(self, request: int) -> Any:
        try:
            return await self._replies[request]
        finally:
            del self._replies[request]

    async def ask(self, kind: str, *arguments: Any) -> Any:
        return await self.reply(self.request(kind, *arguments))

    def _main(self) -> None:
        worker, trouble = self._worker, "the run has ended"
        try:
            client = distributed.Client(  # type: ignore[no-untyped-call]
                worker.scheduler.address,
                security=worker.security,
                set_as_default=False,
                name="evalframe",
            )
            with closing(client):
                if queues.running_flag(client, self._run).is_set():
                    self._attend(client)
        except Exception as error:
            trouble = describe(error)
        finally:
            if not self._unfit:  # or each task that strays here would try to load again
                with _lock:
                    del _sessions[self._run, worker.address]
            if not self.refusal.done():
                self.refusal.set_exception(ConnectionError(f"Can't join the run: {trouble}"))
            self.ended.set_result(None)

    def _attend(self, client: distributed.Client) -> None:
        to_driver = queues.driver_inbox(client, self._run)
        inbox = queues.worker_inbox(client, self._run, self._id)
        try:
            with _switching_often():
                self._loop.run_until_complete(self._serve(client, inbox, to_driver))
        finally:
            _idle_loops.append(self._loop)
        # Last, since the driver's next run may start on hearing it, and should find the loop.
        if self._driver_gone:
            queues.running_flag(client, self._run).clear()
        else:
            to_driver.put(queues.pack(self._id, [("left",)]))
        for queue in (to_driver, inbox):
            queues.close(queue, n_gone=int(self._driver_gone))

    async def _serve(self, client: distributed.Client, inbox: Any, to_driver: Any) -> None:
        self._outbox = queues.Outbox(to_driver, self._id, lambda _: self._leaving.set())
        to_self = queues.Outbox(inbox, self._id, lambda _: None)
        reader = asyncio.create_task(self._read(client, inbox))
        reader.add_done_callback(lambda _: self._leaving.set())
        async with AsyncExitStack() as stack:
            self._tasks.add(asyncio.create_task(self._open(stack)))
            await self._leaving.wait()
            self.halted = True
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=1)
        if not reader.done():  # the scheduler would wait for ever to serve its pending `get`
            to_self.send("leave")
            await to_self.flush()
        await asyncio.wait([reader], timeout=1)
        if not reader.cancel():
            reader.exception()  # a lost connection, which nobody is left to hear of
        await self._outbox.flush()

    async def _read(self, client: distributed.Client, inbox: Any) -> None:
        while True:
            for message in queues.unpack(await self._next_item(client, inbox))[1]:
                match message:
                    case ("reply", number, value):
                        if not (reply := self._replies[number]).done():
                            reply.set_result(value)
                    case ("declined", number):  # the run has halted, or the target has stopped
                        self._replies[number].cancel()
                    case ("leave",):
                        return

    async def _next_item(self, client: distributed.Client, inbox: Any) -> bytes:
        item: asyncio.Task[bytes] = asyncio.create_task(in_thread(inbox.get))
        patience, longest = _SILENCE_S
        try:
            while not (await asyncio.wait([item], timeout=patience))[0]:
                if await in_thread(self._is_driver_gone, client):
                    self._driver_gone = True
                    self._leaving.set()
                patience = min(2 * patience, longest)
            return item.result()
        finally:
            item.cancel()

    def _is_driver_gone(self, client: Any) -> bool:
        """Whether it was killed, or ended the run without telling us."""
        if not queues.running_flag(client, self._run).is_set():
            return True
        events = client.get_events(self._driver)
        return bool(events) and events[-1][1].get("action") == "remove-client"

    async def _open(self, stack: AsyncExitStack) -> None:
        self._setup = setup = await self.ask("hello", self._worker.address)
        redactor = Redactor(setup.secrets)
        try:
            workload = payload.unpack(setup.payload)
            redactor = Redactor([*setup.secrets, *workload.secrets()])
            self._redactor = redactor
            prices, callees = Prices(setup.prices), workload.callees()
            self.indices = {id(target): at for at, (_, target) in enumerate(callees)}
            self._executor = LocalExecutor(
                workload,
                setup.settings,
                prices,
                redactor,
                setup.judge_fingerprints,
                Pacer(_LINGER_S),
            )
            await self._executor.open([callees[at] for at in setup.needed], stack)
        except Fatal as error:
            self._refuse(f"can't start. {error}")
        except (Exception, SystemExit) as error:
            self._refuse(
                f"can't load the targets and metrics. {redactor.error(describe(error))}\n"
                "A worker needs the packages, modules and environment variables that they use. "
                'Send a module of your own with client.upload_file("agent.py").'
            )
        else:
            self.refusal.set_result(None)
            await self.load.watch()

    def _refuse(self, why: str) -> None:
        self._unfit = True
        self.refusal.set_result(why)
        self._leaving.set()

    def _spawn(self, work: Any) -> asyncio.Task[Any]:
        """Start work that is cancelled when the session ends."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _run_task(self, task: int, sync_metric: str | None) -> None:
        if not self._leaving.is_set():
            await self._spawn(self._run_batch(task, sync_metric))

    async def _run_batch(self, task: int, sync_metric: str | None) -> None:
        running = []
        for job in await self.ask("claim", task):
            running.append(self._spawn(self._run_job(job, sync_metric)))
            # One at a time while they compute, since together they have one Dask thread.
            while self.load.computes(sync_metric) and not running[-1].done():
                await asyncio.wait(running[-1:], timeout=_TICK_S)
        if running:
            await asyncio.wait(running)
        await self._outbox.flush()  # so that the results reach the driver before the task's end

    async def _run_job(self, claimed: Claimed, sync_metric: str | None) -> None:
        number = claimed.number
        permits = _RemotePermits(self, claimed, has_store=self._setup.has_store)
        began = perf_counter()
        try:
            job: TrialJob | ScoreJob = pickle.loads(claimed.pickled)
            if isinstance(job, TrialJob):
                notify = partial(self._notify, number) if self._setup.wants_events else None
                trial = await self._executor.converse(job, permits, notify)
                # As a row it is plain data, whatever objects the target's tools returned.
                row = pack_trial(trial, job.case)
                # The driver strikes keys out, and doesn't know those of our environment.
                result: Any = row, self._redactor.found_in([*row, json.loads(row.detail)])
            else:
                with self.load.running(sync_metric):
                    result = await self._executor.score(job, permits)
        except asyncio.CancelledError:
            if not self._leaving.is_set():  # the run has halted, or a target has stopped
                self.send("cancelled", number)
            raise
        except Exception as error:  # not raised, as the loop would log it, with any key in it
            self.send("failed", number, describe(error))
        else:
            seconds = perf_counter() - began
            self.send("done", number, result, seconds, self._executor.diagnostics())

    def _notify(self, job: int, kind: EventKind, at: float, span: Span | None) -> None:
        span = span and replace(span, arguments=plain(span.arguments), result=plain(span.result))
        self._loop.call_soon_threadsafe(self.send, "event", job, kind, at, span)


class _RemotePermits:
    """`Permits` for one job, as messages to the driver."""

    def __init__(self, session: _Session, job: Claimed, *, has_store: bool) -> None:
        self._session, self._job, self._has_store = session, job.number, has_store
        self._first_permit = job.first_permit

    @property
    def halted(self) -> bool:
        return self._session.halted

    def halt(self, reason: HaltReason, fault: str = "") -> None:
        self._session.halted = True
        self._session.send("halt", reason, fault)

    def stop(self, target: Target, why: str) -> None:
        self._session.send("stop", self._job, self._index(target), why)

    async def acquire(self, target: Target, request: PermitRequest) -> Permit:
        number, self._first_permit = self._first_permit, None
        if number is None:
            number = self._session.request("permit", self._job, self._index(target), request)
        try:
            permit: Permit = await self._session.reply(number)
        except asyncio.CancelledError:
            self._session.send("release", number)
            raise
        return permit._replace(number=number)  # the driver knows it by its request

    def report(self, permit: Permit, report: CallReport) -> None:
        self._session.send("report", permit.number, report)

    def release(self, permit: Permit) -> None:
        self._session.send("release", permit.number)

    async def back_off(self, seconds: float) -> None:
        await self._session.ask("back_off", self._job, seconds)

    def note_answered(self, target: Target, job: TrialJob) -> None:
        self._session.send("answered", self._job, self._index(target), job)

    async def weigh_rejection(self, target: Target, name: str) -> Evidence:
        evidence: Evidence = await self._session.ask("weigh", self._job, self._index(target), name)
        return evidence

    def charge(self, usd: float) -> None:
        self._session.send("charge", self._job, usd)

    def count_broken_call(self) -> None:
        self._session.send("broken_call", self._job)

    def mark_atypical(self) -> None:
        self._session.send("atypical", self._job)

    async def stored_answer(self, trial: int, question: str) -> dict[str, Any] | None:
        if not self._has_store:
            return None
        answer = await self._session.ask("stored_answer", self._job, trial, question)
        return cast(dict[str, Any] | None, answer)

    async def store_answer(self, trial: int, question: str, body: str) -> None:
        if self._has_store:
            await self._session.ask("store_answer", self._job, trial, question, body)

    def _index(self, target: Target) -> int:
        return self._session.indices[id(target)]


class _Load:
    """Tells the sync metrics that compute from those that wait, by the CPU time in use.

    A metric that waits for a service needs many threads. One that computes gains nothing from
    them, and each would be one more that a timed call has to queue behind for the interpreter.
    """

    def __init__(self) -> None:
        self._running: Counter[str | None] = Counter()
        self._waiting: set[str | None] = set()

    def computes(self, sync_metric: str | None) -> bool:
        """It is taken to, until it has been seen to leave the CPU idle."""
        return sync_metric is not None and sync_metric not in self._waiting

    @contextmanager
    def running(self, sync_metric: str | None) -> Iterator[None]:
        self._running[sync_metric] += 1
        try:
            yield
        finally:
            self._running[sync_metric] -= 1

    async def watch(self) -> None:
        while True:
            began, used, before = perf_counter(), _cpu_of_other_threads(), set(+self._running)
            await asyncio.sleep(_TICK_S)
            share = (_cpu_of_other_threads() - used) / (perf_counter() - began)
            throughout = before & set(+self._running) - {None}
            if share < _IDLE:
                self._waiting |= throughout
            elif share > _BUSY and throughout <= self._waiting:  # no other metric explains it
                self._waiting -= throughout


def _cpu_of_other_threads() -> float:
    return process_time() - thread_time()


@contextmanager
def _switching_often() -> Iterator[None]:
    with _lock:
        _switch_intervals.append(sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_S)
    try:
        yield
    finally:
        with _lock:
            sys.setswitchinterval(_switch_intervals.pop())
