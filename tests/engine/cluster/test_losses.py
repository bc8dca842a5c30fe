"""Workers that die, join and restart."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections import Counter

import dask.config
import pytest
from distributed import Client, Scheduler

import evalframe as ef
from evalframe._engine.cluster.executor import DaskExecutor
from tests.engine.cluster.gates import once, wait_until_clean
from tests.support.endpoint import Answer
from tests.support.quick import chat, run

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.mark.parametrize("calls", [20, 36])
def test_a_killed_worker_loses_no_trial_and_its_calls_count(client, endpoint, tmp_path, calls):
    """It dies with eight calls under way, either well short of the cost cap or at it."""
    address, victim = min(client.run(os.getpid).items())
    dollar = Answer("hi", usage=(1_000_000, 0))

    def script(body):
        if len(endpoint.requests) == calls:
            os.kill(victim, signal.SIGKILL)
            while client.run_on_scheduler(lambda dask_scheduler: address in dask_scheduler.workers):
                time.sleep(0.05)
        held = len(endpoint.requests) > calls - 8
        return once(lambda: len(endpoint.requests) >= calls, dollar) if held else dollar

    endpoint.script = script
    options = {"repetitions": 40, "store": tmp_path / "s.db", "prices": {"simulated": (1, 1)}}
    with pytest.warns(UserWarning) as warned:
        capped = run(chat(endpoint), max_cost_usd=36.5, cluster=client, **options)
    said, lost = " ".join(str(each.message) for each in warned), 36 - len(capped)
    assert lost >= 1
    assert f"${lost}.00 assumed" in said and "Workers were lost" in said
    assert capped.trials.attempts.sum() - len(capped) == (lost if calls == 20 else 0)
    assert (len(endpoint.requests), capped.stopped) == (36, "cost_cap")

    run(chat(endpoint), cluster=client, **options)
    stored = ef.load(tmp_path / "s.db").trials
    assert (list(stored.repetition), set(stored.status)) == (list(range(40)), {"ok"})
    assert len(endpoint.requests) == 40 + lost
    wait_until_clean(client)


def test_a_run_that_is_held_up_does_not_blame_its_workers(client):
    def blocks(event):
        time.sleep(1.1 if event.repetition == 0 else 0)

    with dask.config.set({"distributed.scheduler.no-workers-timeout": "1s"}):
        results = run(str.upper, repetitions=3, concurrency=1, on_event=blocks, cluster=client)
    assert len(results) == 3


@pytest.mark.filterwarnings("ignore:Workers were lost")
def test_a_trial_that_kills_its_workers_fails_alone(client):
    def answer(query):
        time.sleep(0.05 if query == "deadly" else 0.3)
        if query == "deadly":
            os._exit(1)
        return str(os.getpid())

    trials = run(answer, ["deadly", *"abcdefg"], cluster=client).trials.set_index("query")
    assert trials.status.to_dict() == {"deadly": "error", **dict.fromkeys("abcdefg", "ok")}
    assert "ended the worker's process" in trials.error["deadly"]
    assert trials.attempts["deadly"] == 3  # so one was made on a worker that had restarted


@pytest.mark.filterwarnings("ignore:Workers were lost")
def test_a_lost_batch_is_retried_singly_and_each_call_counts(client, tmp_path, monkeypatch):
    async def answer(query, repetition):
        with (tmp_path / "calls").open("a") as calls:
            print(repetition, file=calls)
        if repetition == 150 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return query

    async def claim(self, session, task, claim=DaskExecutor._claim):
        if jobs := await claim(self, session, task):
            batches.append([job.losses for job in self._tasks[task].jobs])
        return jobs

    batches = []
    monkeypatch.setattr(DaskExecutor, "_claim", claim)
    trials = run(answer, repetitions=300, concurrency=32, cluster=client).trials
    assert (list(trials.repetition), set(trials.status)) == (list(range(300)), {"ok"})
    retried = [batch for batch in batches if any(batch)]
    assert max(map(len, batches)) > 1 and retried == [[1]] * len(retried)
    # A call that had its permit counts, also if the worker died just before making it.
    called = Counter(map(int, (tmp_path / "calls").read_text().split()))
    assert (trials.attempts >= [called[n] for n in range(300)]).all()
    assert trials.attempts[150] == called[150] == 2
    assert trials.attempts.sum() <= 300 + len(retried)


@pytest.mark.filterwarnings("ignore:Workers were lost")
def test_a_frozen_worker_is_given_up_when_the_scheduler_drops_it(client, tmp_path):
    address, victim = min(client.run(os.getpid).items())

    def freezes(response):
        if os.getpid() == victim:
            (tmp_path / "frozen").touch()
            os.kill(victim, signal.SIGSTOP)
        return True

    async def drop(dask_scheduler):
        while not (tmp_path / "frozen").exists():
            await asyncio.sleep(0.05)
        await dask_scheduler.remove_worker(address, stimulus_id="as after its time to live")

    client.run_on_scheduler(drop, wait=False)
    try:
        results = run(str.upper, "abcdef", [freezes], cluster=client)
    finally:
        os.kill(victim, signal.SIGKILL)
    assert (tmp_path / "frozen").exists()
    assert list(results.trials.freezes) == [1] * 6


def test_an_async_client_whose_only_worker_joins_late_and_dies(tmp_path):
    def answer(query, repetition):
        if repetition == 3:
            os._exit(1)
        return query

    async def main():
        place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with (
            Scheduler(port=0, dashboard=False, **place) as scheduler,
            Client(scheduler.address, asynchronous=True, set_as_default=False) as client,
        ):
            command = [sys.executable, "-m", "dask", "worker", scheduler.address, "--no-nanny"]
            command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            options = {"repetitions": 3, "concurrency": 1, "cluster": client, "progress": False}
            options["store"] = tmp_path / "s.db"
            with subprocess.Popen([*command, f"--local-directory={tmp_path}"]) as worker:
                try:
                    assert len(await ef.arun(answer, ["q"], **options)) == 3
                    with (
                        dask.config.set({"distributed.scheduler.no-workers-timeout": "1s"}),
                        pytest.raises(ef.RunStopped, match="no worker to use for 1 s") as stopped,
                    ):
                        await ef.arun(answer, ["q"], **options | {"repetitions": 5})
                finally:
                    worker.kill()
            assert (len(stopped.value.results), client.status) == (3, "running")

    asyncio.run(main())
