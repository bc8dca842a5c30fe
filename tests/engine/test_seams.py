"""A scenario and a sampler from outside the engine, and what the engine promises them."""

from contextlib import asynccontextmanager

import pytest

import evalframe as ef
from evalframe._core import Turn
from evalframe._engine.samplers import FixedOrder
from evalframe._targets import as_target
from tests.support.endpoint import Answer, in_turn, too_long
from tests.support.quick import chat, only
from tests.support.seams import Counting, SimulatedUser, run_with


def test_a_scenario_plays_the_user_from_the_conversation_so_far():
    def user(messages):
        return "DONE" if len(messages) > 4 else f"after {messages[-1]['content']}"

    scenario = SimulatedUser(as_target(user))
    results = run_with(Counting(), scenario=scenario, repetitions=3)
    said = [each["content"] for each in results.trial("Counting", "c", 2).conversation]
    assert said == ["after goal", "1", "after 1", "2"]  # each trial counts in a state of its own
    assert list(results.trials.response) == ["2"] * 3
    assert scenario.torn_down == [{"count": 2}] * 3


def test_a_retry_starts_from_a_fresh_state_and_every_ending_tears_down():
    class Flaky(Counting):
        faults = iter([None, ef.Unavailable(retry_after=0), None, ValueError("broken")])

        async def respond(self, call):
            text = await super().respond(call)
            if fault := next(self.faults):
                raise fault
            return text

    scenario = SimulatedUser(as_target(lambda query: "more"))
    with pytest.warns(UserWarning, match="No trial"):
        trial = only(run_with(Flaky(), scenario=scenario).trials)
    assert (trial.status, trial.attempts) == ("error", 2)
    assert scenario.torn_down == [{"count": 2}, {"count": 2}]


def test_a_failing_user_leaves_the_trial_missing(endpoint):
    endpoint.script = in_turn("hello", too_long())
    with pytest.warns(UserWarning, match="No trial"):
        trial = only(run_with(Counting(), scenario=SimulatedUser(chat(endpoint))).trials)
    assert trial.status == "unavailable"
    assert trial[["response", "passed", "latency_s"]].isna().all()


def test_the_users_calls_count_towards_the_cap_and_not_towards_the_trial(endpoint):
    endpoint.script = lambda body: Answer(
        "DONE" if len(body["messages"]) > 1 else "hello", usage=(1_000_000, 0)
    )
    options = {"max_cost_usd": 5, "prices": {"user": (1, 1)}, "seed": 0, "repetitions": 9}
    with pytest.warns(UserWarning, match=r"cost cap of \$5\.00, with \$4\.00 spent|is not known"):
        results = run_with(Counting(), scenario=SimulatedUser(chat(endpoint)), **options)
    assert (len(results), results.stopped) == (2, "cost_cap")
    assert results.trials.cost_usd.isna().all()
    assert len({body["seed"] for body in endpoint.requests}) == 4


def test_a_scenario_is_outside_the_timing(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("evalframe._engine.conversation.perf_counter", lambda: now[0])

    class Clocked(ef.Target):
        async def respond(self, call):
            now[0] += 1
            return "hi"

    class Slow:
        def __init__(self):
            self.targets, self.restarts, self.state = {}, False, None

        @asynccontextmanager
        async def start(self, case, trial, ask, seed):
            now[0] += 10
            self.case = case
            yield self

        async def next_turn(self, conversation):
            now[0] += 10
            return Turn("hello") if len(conversation) < 4 else None

    assert only(run_with(Clocked(), scenario=Slow()).trials).latency_s == 2


class DropLosers(FixedOrder):
    """A crude race: a model is out at its first failed trial."""

    adaptive = True

    def __init__(self, models, repetitions):
        self.left = list(models)
        keys = ((model, "c", n) for n in range(repetitions) for model in models)
        super().__init__(key for key in keys if key[0] in self.left)

    def observe(self, key, outcomes):
        if outcomes.values("passed", [key]) == {key[0]: [0.0]}:
            self.left.remove(key[0])


def test_a_sampler_is_told_outcomes_also_of_stored_trials(tmp_path):
    @ef.metric(batch_size=10)  # which may not be put off, since the sampler reads it
    def right(response):
        return [each == "yes" for each in response]

    targets = {
        "good": lambda query: "yes",
        "tiring": lambda query, repetition: "yes" if repetition < 2 else "no",
    }
    options = {"repetitions": 6, "concurrency": 1, "path": tmp_path / "s.db"}
    first, again = (
        run_with(targets, [right], sampler=DropLosers(list(targets), 6), **options)
        for _ in range(2)
    )
    assert first.trials.model.value_counts().to_dict() == {"good": 6, "tiring": 3}
    assert list(again.trials.started_at) == list(first.trials.started_at)
