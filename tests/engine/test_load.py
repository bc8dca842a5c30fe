"""The process's own work stays out of the calls: metrics that compute, and threads left behind."""

import asyncio
import gc
import threading
import time

import pytest

import evalframe as ef
from tests.support.quick import run

pytestmark = pytest.mark.filterwarnings("ignore:No trial of")


@pytest.mark.parametrize("is_async", [False, True])
def test_no_call_is_timed_while_a_metric_computes(is_async):
    in_flight, seen = set(), []

    async def target(repetition):
        in_flight.add(repetition)
        await asyncio.sleep(0.001 * (1 + repetition % 5))
        in_flight.remove(repetition)
        return "fine"

    def compute(response):
        end, most = time.thread_time() + 0.025, 0
        while time.thread_time() < end:
            most = max(most, len(in_flight))
        seen.append(most)
        return True

    async def compute_on_the_loop(response):
        return compute(response)

    run(
        target,
        metrics=[compute_on_the_loop if is_async else compute],
        repetitions=12,
        concurrency=3,
    )
    assert seen == [0] * 12


def test_a_collection_during_a_call_leaves_out_what_was_there_before():
    earlier = [[]]

    def target(query):
        return str(any(each is earlier for each in gc.get_objects()))

    assert run(target).trials.response.tolist() == ["False"]
    assert any(each is earlier for each in gc.get_objects())


def test_a_metric_that_waits_runs_beside_calls_and_others():
    together = threading.Barrier(4)

    def waits(response):
        return together.wait(20) >= 0

    assert run(str.upper, metrics=[waits], repetitions=8, concurrency=4).trials.passed.all()


def test_calls_that_overrun_their_timeout_count_until_they_end():
    running, peaks = set(), []

    def slow(repetition):
        running.add(repetition)
        peaks.append(len(running))
        time.sleep(0.08)
        running.remove(repetition)
        return "late"

    trials = run(slow, repetitions=16, concurrency=4, timeout=0.01).trials
    assert (set(trials.status), len(peaks), max(peaks)) == ({"timeout"}, 16, 4)


@pytest.fixture
def never(monkeypatch):
    monkeypatch.setattr("evalframe._engine.limiter._SHORTEST_HANG_S", 0.05)
    yield (event := threading.Event())
    event.set()


def test_a_target_that_only_hangs_is_stopped(never):
    calls = []

    def hangs(query):
        calls.append(never.wait())

    async def fine(query):
        return query

    with pytest.raises(ef.RunStopped, match="'hangs' hangs") as stop:
        run([hangs, fine], repetitions=40, concurrency=4, timeout=0.1)
    counts = stop.value.results.trials.groupby("model").status.value_counts().to_dict()
    assert counts == {("fine", "ok"): 40, ("hangs", "timeout"): 4}


def test_a_target_that_hangs_on_some_cases_goes_on(never):
    def target(query):
        return never.wait() if query == "hang" else query

    trials = run(target, ["hang", "a", "b"], repetitions=3, concurrency=2, timeout=0.1).trials
    assert trials.status.value_counts().to_dict() == {"ok": 6, "timeout": 3}
