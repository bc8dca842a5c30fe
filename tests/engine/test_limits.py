"""Limits that find themselves, on a virtual clock against simulated providers."""

import asyncio
import random

import numpy as np
import pytest

import evalframe as ef
from tests.support.virtual import Simulated, bucket, fixed, now, rejected, simulate, sliding


def down(call):
    return rejected(503)


@pytest.mark.parametrize(
    "limit", [lambda: bucket(20, 20), lambda: bucket(20, 1), lambda: sliding(20), lambda: fixed(20)]
)
def test_an_unstated_limit_is_found(limit):
    target = Simulated(limit())
    results, seconds = simulate(target, 600, concurrency=64)
    assert set(results.trials.status) == {"ok"}
    assert target.share_rejected <= 0.15
    assert 600 / seconds >= 0.85 * 20


def test_a_limit_per_minute_is_outlasted():
    target = Simulated(sliding(100, period=60))
    results, seconds = simulate(target, 250, concurrency=16)
    assert set(results.trials.status) == {"ok"}
    assert 120 < seconds < 180


def test_the_pace_recovers_once_the_limit_is_lifted():
    limit = bucket(20, 20)
    target = Simulated(lambda call: limit(call) if now() < 3 else None)
    _, seconds = simulate(target, 900, concurrency=16)
    assert sum(at > seconds - 1 for at in target.answered) >= 150  # of the 160 possible


def test_rejections_that_come_at_any_rate_do_not_slow_a_run_to_a_crawl():
    rng = random.Random(0)
    target = Simulated(lambda call: rejected(429) if rng.random() < 0.3 else None)
    _, seconds = simulate(target, 400, concurrency=16, retries=8)
    assert seconds < 40


@pytest.mark.parametrize(("states", "cost"), [("requests", 1), ("tokens", 10)])
def test_stated_limits_are_kept(states, cost):
    target = Simulated(fixed(50 * cost, period=60, states=states, cost=cost))
    results, seconds = simulate(target, 200, concurrency=8)
    assert set(results.trials.status) == {"ok"}
    assert len(target.sent) <= 200 + 2  # to learn that nothing comes back before the reset
    assert 180 < seconds < 182


def test_a_reset_is_not_expected_early_where_requests_take_time_to_arrive():
    class Distant(Simulated):
        async def respond(self, call):
            if len(self.sent) % 50 > 10:  # as when a new connection has to be opened
                await asyncio.sleep(0.2)
            return await super().respond(call)

    target = Distant(fixed(50, period=60, states="requests"))
    _, seconds = simulate(target, 200, concurrency=8)
    assert len(target.sent) <= 200 + 4
    assert 180 < seconds < 185


def test_a_stated_limit_that_refills_is_used_as_it_refills():
    left, last = 60.0, 0.0

    def gate(call):
        nonlocal left, last
        left, last = min(60, left + now() - last) - 1, now()
        stated = {"limit": 60, "remaining": int(left), "reset": f"{60 - left:.3f}s"}
        call.note_headers({f"x-ratelimit-{name}-requests": stated[name] for name in stated})
        assert left >= 0

    results, seconds = simulate(Simulated(gate), 70, concurrency=4)
    assert set(results.trials.status) == {"ok"}
    assert seconds < 15


def test_a_stated_wait_holds_for_the_queue_and_for_no_other():
    first = [rejected(429, headers={"Retry-After": "20"})]
    targets = {
        "told": Simulated(lambda call: first.pop() if first else None, queue="one"),
        "same key": Simulated(queue="one"),
        "other": Simulated(queue="two"),
    }
    simulate(targets, 10, concurrency=1)
    told_at = targets["told"].sent[0]
    for name in ("told", "same key"):
        assert not [at for at in targets[name].sent if told_at < at < told_at + 20]
    assert targets["other"].answered[-1] < 1.3


@pytest.mark.parametrize("status", [503, 429, 402])
@pytest.mark.parametrize("cap", [None, 1000])
def test_a_healthy_model_is_not_held_up_by_one_that_fails(status, cap):
    options = {"concurrency": 8, "max_cost_usd": cap, "prices": {"good": (1, 1), "bad": (1, 1)}}
    _, alone = simulate({"good": Simulated()}, 200, **options)
    good, bad = Simulated(), Simulated(lambda call: rejected(status))
    found, seconds = simulate({"good": good, "bad": bad}, 200, **options)
    assert len(good.answered) == 200
    assert alone / good.answered[-1] > 0.9
    assert len(bad.sent) < 100
    if status == 402:
        assert found.results.trials.model.tolist() == ["good"] * 200
    else:
        assert found.trials.status.value_counts().to_dict() == {"ok": 200, "unavailable": 200}
        assert seconds < 120


def test_a_provider_that_comes_back_loses_nothing():
    target = Simulated(lambda call: rejected(503) if 1 < now() < 100 else None)
    results, seconds = simulate(target, 300, concurrency=8)
    assert set(results.trials.status) == {"ok"}
    assert len(target.sent) < 300 + 130
    assert seconds < 115


def test_a_provider_is_waited_for_while_others_work():
    slow, late = Simulated(delay=40), Simulated(lambda call: rejected(503) if now() < 60 else None)
    results, _ = simulate({"slow": slow, "late": late}, 40, concurrency=8)
    assert set(results.trials.status) == {"ok"}


def test_trials_that_were_never_sent_say_so_and_are_asked_on_resume(tmp_path):
    results, _ = simulate(Simulated(down), 100, retries=1, store=tmp_path / "s.db")
    unsent = results.trials.query("attempts == 0")
    assert len(unsent) > 50 and unsent.error.str.contains("provider is down.*503").all()
    results, _ = simulate(Simulated(), 100, store=tmp_path / "s.db")
    assert set(results.trials.status) == {"ok"}


@pytest.mark.parametrize("n", [3, 10])
def test_a_small_run_gets_all_its_retries(n):
    results, seconds = simulate(Simulated(down), n, concurrency=16)
    assert results.trials.attempts.tolist() == [5] * n
    assert seconds < 10


def test_cases_that_always_fail_take_no_others_with_them():
    target = Simulated(lambda call: rejected(500) if int(call.query) % 4 else None)
    results, _ = simulate(target, 200)
    assert (results.trials.status == "ok").sum() == 50


def test_a_call_that_waits_holds_no_slot():
    first = [rejected(503)]
    target = Simulated(lambda call: first.pop() if first else None, delay=0.05)
    simulate(target, 4, concurrency=1)
    assert target.queries[-1] == target.queries[0]
    assert (target.peak, len(set(target.queries[:4]))) == (1, 4)


def test_healthy_models_stay_side_by_side():
    targets = {"fast": Simulated(delay=0.01), "slow": Simulated(delay=1), "bad": Simulated(down)}
    simulate(targets, 100, concurrency=8)
    fast, slow = targets["fast"], targets["slow"]
    assert fast.queries == slow.queries
    assert np.abs(np.subtract(fast.sent, slow.sent)).max() <= 1.01


def test_a_targets_own_limits_leave_the_others_alone():
    narrow, spaced, free = (Simulated(queue="same") for _ in range(3))
    targets = {
        "narrow": ef.target(narrow, concurrency=2),
        "spaced": ef.target(spaced, requests_per_minute=60),
        "free": free,
    }
    simulate(targets, 40, concurrency=16)
    assert narrow.peak == 2
    assert np.diff(spaced.sent) == pytest.approx(1)
    assert free.answered[-1] < 0.5


@pytest.mark.parametrize("limit", ["concurrency", "requests_per_minute"])
@pytest.mark.parametrize("value", [0, -1, True, "2", float("nan")])
def test_a_bad_limit_is_refused(limit, value):
    with pytest.raises(ValueError, match=f"`{limit}` must be"):
        ef.target(str.upper, **{limit: value})


def test_a_judge_has_its_own_queue():
    class Judge(Simulated):
        async def respond(self, call):
            await super().respond(call)
            return '{"reason": "fine", "score": 5}'

    judge = Judge(bucket(20, 20))
    results, seconds = simulate(Simulated(), 300, [ef.metrics.fluency(judge)], concurrency=16)
    assert results.trials.fluency.notna().all()
    assert judge.share_rejected < 0.15 and seconds < 18


def test_every_failed_attempt_is_a_span_that_no_metric_sees(capsys):
    faults = [rejected(429, headers={"Retry-After": "2"}), rejected(503)]
    target = Simulated(lambda call: faults.pop() if faults else None)

    async def clean(trial):
        return not any(span.error for span in trial.spans)

    results, _ = simulate(target, 1, [clean], progress=True)
    attempts = results.spans.query("kind == 'attempt'")
    assert attempts.name.tolist() == ["server", "rate_limit"]
    assert attempts.error.tolist() == ["HTTP 503: simulated", "HTTP 429: simulated"]
    assert results.trials[["clean", "attempts", "input_tokens"]].values.tolist() == [[1, 3, 10]]
    assert "2 retries" in capsys.readouterr().err
    assert ["retries", "2"] in map(str.split, repr(results).splitlines())
    assert "attempt rate_limit" in repr(results.trial("Simulated", results.trials.case[0]))
    ef.plot.timeline(results.trial("Simulated", results.trials.case[0]))


def test_the_display_counts_judges_and_failed_attempts():
    class Judge(ef.Target):
        async def respond(self, call):
            return ef.Reply('{"reason": "r", "score": 5}', input_tokens=4_000_000, output_tokens=0)

    faults = [rejected(503)]

    def gate(call):  # as an agent whose second model call fails
        if faults:
            call.record(ef.Reply("", input_tokens=2_000_000, output_tokens=0))
            return faults.pop()
        return None

    prices = {"Simulated": (1, 1), "Judge": (1, 1)}
    target = Simulated(gate, tokens=1_000_000)
    results, _ = simulate(target, 1, [ef.metrics.fluency(Judge())], prices=prices)
    shown = dict(line.rsplit(None, 1) for line in repr(results).splitlines() if "$" in line)
    assert shown == {
        "total cost": "$7.00",
        "of it, judges": "$4.00",
        "of it, failed attempts": "$2.00",
    }
    assert results.trials.cost_usd.tolist() == [1]
