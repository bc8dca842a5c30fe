"""A run's limits hold across all its workers."""

import asyncio
import os
import signal
import time

import pytest

import evalframe as ef
from tests.engine.cluster.gates import eventually, once
from tests.support.endpoint import Answer, in_turn
from tests.support.judge import by_rule, judge_at
from tests.support.quick import chat, run

pytestmark = pytest.mark.xdist_group("cluster")

PRICES = {"simulated": (1, 1)}
DOLLAR = Answer("hi", usage=(1_000_000, 0), delay=0.02)


def test_two_workers_of_one_thread_hold_64_calls(client, tmp_path):
    def meets(query, repetition):
        (tmp_path / str(repetition)).touch()
        while len(os.listdir(tmp_path)) < 64:  # noqa: PTH208
            time.sleep(0.1)
        return query

    results = run(meets, repetitions=64, concurrency=64, cluster=client)
    assert list(results.trials.status) == ["ok"] * 64


def test_concurrency_counts_targets_and_judges_together(client, endpoint):
    def script(body):
        text = "hi" if body["model"] == "simulated" else by_rule(body)
        return once(lambda: endpoint.peak >= 3, Answer(text, delay=0.1))

    endpoint.script = script
    metric = ef.metrics.fluency(ef.panel([judge_at(endpoint, name) for name in "abcd"]))
    run(chat(endpoint), metrics=[metric], repetitions=4, concurrency=3, cluster=client)
    assert (len(endpoint.requests), endpoint.peak) == (20, 3)


def test_the_rate_limit_counts_retries_and_judges(client, endpoint):
    busy = Answer(status=429, headers={"retry-after-ms": "1"})
    replies = in_turn(*[once(lambda: len(endpoint.requests) >= 6, busy)] * 6, "hi")
    endpoint.script = lambda body: replies(body) if body["model"] == "simulated" else by_rule(body)
    metrics = [ef.metrics.fluency(judge_at(endpoint))]
    run(chat(endpoint), metrics=metrics, repetitions=6, requests_per_minute=600, cluster=client)
    assert len(endpoint.times) == 18
    # Twelve calls ask for their turn after the sixth arrives. A limit per worker would halve it.
    assert endpoint.times[-1] - endpoint.times[5] > 1.1


def test_retry_after_holds_for_the_other_worker(client):
    def answer(query, repetition):
        if repetition == 0:
            raise ef.Unavailable(f"from {os.getpid()}", retry_after=1)
        return f"from {os.getpid()}"

    trials = run(answer, repetitions=2, concurrency=1, retries=0, cluster=client).trials
    assert list(trials.status) == ["unavailable", "ok"]
    assert not trials.error[0].endswith(trials.response[1])
    assert (trials.started_at[1] - trials.started_at[0]).total_seconds() >= 1


def test_the_cost_cap(client, endpoint):
    endpoint.script = in_turn(DOLLAR, Answer("a b", finish=None), DOLLAR)
    with pytest.warns(UserWarning, match=r"\$5\.00 spent, \$1\.00 assumed"):
        results = run(
            chat(endpoint), repetitions=40, max_cost_usd=6.5, prices=PRICES, cluster=client
        )
    assert (len(endpoint.requests), results.stopped) == (6, "cost_cap")


def test_a_stopping_rule_decides_as_it_does_locally(client):
    def right(response):
        return int(response) % 10 > 0

    study = str.strip, [*map(str, range(400))], [right]
    there, here = (run(*study, stop=ef.until(at_least=0.5), cluster=c) for c in (client, None))
    assert there.decisions == here.decisions
    assert (there.stopped, there.decisions[0].verdict) == ("decided", "pass")
    assert len(there) < 100


def test_a_wrong_key_stops_every_worker(client, endpoint):
    events = []

    def three_ended():
        return sum(event.kind == "trial_end" for event in events) == 3

    endpoint.script = in_turn("a", "b", "c", once(three_ended, Answer(status=401)))
    with pytest.raises(ef.RunStopped, match="'simulated' can't be used") as stopped:
        run(chat(endpoint), repetitions=200, concurrency=4, on_event=events.append, cluster=client)
    assert len(stopped.value.results) == 3
    assert len(endpoint.requests) <= 3 + 4


def test_an_interrupt_returns_what_finished_and_ends_the_calls(client, tmp_path, request):
    # A shell starts its background jobs deaf to Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    async def answer(query, repetition):
        try:
            if repetition >= 5 and (tmp_path / "slow").exists():
                (tmp_path / "begun").touch()
                await asyncio.sleep(100)
        except asyncio.CancelledError:
            (tmp_path / "cancelled").touch()
            raise
        return query

    async def interrupt(event):
        ended.append(event)
        if len(ended) == 5:
            await eventually((tmp_path / "begun").exists)
            signal.raise_signal(signal.SIGINT)

    ended, options = [], {"repetitions": 12, "store": tmp_path / "s.db", "cluster": client}
    (tmp_path / "slow").touch()
    with pytest.warns(UserWarning, match="Interrupted with 5 trials"):
        begun = run(answer, on_event=interrupt, **options)
    asyncio.run(eventually((tmp_path / "cancelled").exists))
    (tmp_path / "slow").unlink()
    resumed = run(answer, **options)
    assert list(resumed.trials.repetition) == list(range(12))
    assert list(resumed.trials.started_at[:5]) == list(begun.trials.started_at)


@pytest.mark.filterwarnings("ignore:No trial of")
def test_a_timeout_is_measured_on_the_worker(client):
    trials = run(lambda query: time.sleep(2), timeout=0.1, cluster=client).trials
    assert (trials.status[0], trials.latency_s[0]) == ("timeout", pytest.approx(0.1))


def test_a_model_that_stops_or_is_rejected_once_leaves_the_others(client, endpoint):
    spent = in_turn("a", "b", Answer(status=400))

    def script(body):
        if body["model"] == "spent":
            return spent(body)
        return Answer(status=400) if body["messages"][-1]["content"] == "odd" else "fine"

    endpoint.script = script
    targets = [chat(endpoint, "spent"), chat(endpoint, "good")]
    with pytest.raises(ef.RunStopped, match="'spent' can't be used") as stopped:
        run(targets, ["odd", *"abcde"], cluster=client)
    counts = stopped.value.results.trials.groupby("model").status.value_counts().to_dict()
    assert counts == {("spent", "ok"): 2, ("good", "ok"): 5, ("good", "error"): 1}


def test_a_trial_that_backs_off_holds_no_slot_and_keeps_its_attempt(client, endpoint):
    endpoint.script = in_turn(Answer(status=503), "fine")
    results = run(chat(endpoint), ["a", "b"], concurrency=1, cluster=client)
    assert ef.availability(results)[["outcome", "n"]].values.tolist() == [["ok", 2], ["server", 1]]
    assert endpoint.peak == 1


def test_metrics_see_a_key_that_only_the_workers_know(client):
    key = "only-on-workers-0123456789"
    client.run(lambda: os.environ.update(THEIR_API_KEY=key))
    try:
        with pytest.warns(UserWarning, match="1 trial held a key"):
            results = run(
                lambda query: os.environ["THEIR_API_KEY"],
                metrics=[ef.metric(lambda response: "0123" not in response, name="safe")],
                cluster=client,
            )
    finally:
        client.run(lambda: os.environ.pop("THEIR_API_KEY"))
    assert results.trials[["response", "safe"]].values.tolist() == [["[redacted]", 0]]
