import asyncio
import itertools

import pytest

import evalframe as ef
from tests.support.endpoint import Answer, in_turn
from tests.support.quick import chat, run

pytestmark = pytest.mark.filterwarnings("ignore:Stopped at the cost cap")

PRICES = {"simulated": (1, 1), "mine": (1, 1)}
DOLLAR = Answer("hi", usage=(1_000_000, 0), delay=0.02)


@pytest.mark.parametrize("status", [400, 429, 503])
def test_a_rejected_request_uses_none_of_the_cap(endpoint, status):
    endpoint.script = in_turn(DOLLAR, *[Answer(status=status)] * 4, DOLLAR)
    results = run(chat(endpoint), repetitions=8, retries=0, max_cost_usd=4.5, prices=PRICES)
    assert (len(results), results.trials.cost_usd.sum(), results.stopped) == (8, 4, None)


@pytest.mark.parametrize("broken", [Answer("a b", finish=None), Answer("a", delay=5)])
def test_a_call_that_breaks_off_counts_as_the_dearest_trial(endpoint, broken):
    endpoint.script = in_turn(DOLLAR, broken, DOLLAR)
    with pytest.warns(UserWarning, match=r"\$3\.00 spent, \$1\.00 assumed"):
        run(chat(endpoint), repetitions=9, timeout=1, max_cost_usd=4.5, prices=PRICES)
    assert len(endpoint.requests) == 4


@pytest.mark.parametrize("first", [None, ef.Reply("a", input_tokens=1, output_tokens=0)])
def test_a_failed_or_cheap_first_trial_does_not_let_all_others_through(first):
    calls = itertools.count()

    async def mine(query):
        if next(calls) == 0:
            return first
        await asyncio.sleep(0.05)
        return ef.Reply("a", input_tokens=1_000_000, output_tokens=0)

    results = run(mine, repetitions=40, concurrency=32, max_cost_usd=3.5, prices=PRICES)
    assert results.trials.cost_usd.sum() == pytest.approx(3, abs=0.001)


def test_a_free_batch_is_scored_when_the_cap_is_spent(endpoint):
    @ef.metric(batch_size=4)
    def fine(response):
        return [True] * len(response)

    endpoint.script = in_turn(DOLLAR)
    results = run(chat(endpoint), metrics=[fine], repetitions=2, max_cost_usd=2, prices=PRICES)
    assert (list(results.trials.fine), results.stopped) == ([1, 1], None)


def test_a_resumed_stopping_rule_ends_at_the_cap(endpoint, tmp_path):
    answers = itertools.chain([Answer(status=503)] * 2, itertools.cycle(["hi", "no"]))
    endpoint.script = lambda body: next(answers)
    cases = [{"query": str(number), "expected": "hi"} for number in range(40)]
    study = chat(endpoint), cases, [ef.metrics.exact_match()]
    options = {"store": tmp_path / "s.db", "stop": ef.until(at_least=0.5), "prices": PRICES}
    run(*study, concurrency=1, retries=0, **options)
    endpoint.script = in_turn(DOLLAR)
    resumed = ef.arun(*study, repetitions=1, max_cost_usd=1.5, progress=False, **options)
    results = asyncio.run(asyncio.wait_for(resumed, 20))
    assert (len(endpoint.requests), results.stopped) == (41, "cost_cap")


@pytest.mark.parametrize("broken", [Answer("a", delay=5), Answer("a b", finish=None)])
def test_a_few_calls_of_unknown_cost_stop_their_model(endpoint, broken):
    endpoint.script = lambda body: broken if body["model"] == "simulated" else "fine"
    targets = {"simulated": chat(endpoint), "mine": chat(endpoint, "mine")}
    timeout = 0.3 if broken.delay else None
    with pytest.warns(UserWarning, match="3 calls timed out or broke off|No trial|cost cap"):
        results = run(
            targets, repetitions=20, timeout=timeout, retries=0, max_cost_usd=3, prices=PRICES
        )
    assert results.trials.model.value_counts().to_dict() == {"mine": 20, "simulated": 3}
    assert results.stopped == "cost_cap"


def test_calls_that_broke_off_before_the_first_answer_count_once_it_is_known(endpoint):
    endpoint.script = in_turn(*[Answer("a b", finish=None)] * 2, DOLLAR)
    with pytest.warns(UserWarning, match=r"\$2\.00 spent, \$2\.00 assumed"):
        run(chat(endpoint), repetitions=9, retries=0, max_cost_usd=4.5, prices=PRICES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_answered", [0, 1])
def test_retries_of_calls_that_break_off_keep_to_the_cap(endpoint, monkeypatch, n_answered):
    monkeypatch.setattr("evalframe._engine.conversation.backoff_s", lambda retries: 0)
    endpoint.script = in_turn(*[DOLLAR] * n_answered, Answer("a b", finish=None))
    results = run(chat(endpoint), repetitions=9, max_cost_usd=3, prices=PRICES)
    assert (len(endpoint.requests), results.stopped) == (3, "cost_cap")
    assert results.trials.error.dropna().str.endswith("under the cost cap.").tolist() == [True]


def test_a_judges_cost_has_its_failed_attempts(endpoint, monkeypatch):
    monkeypatch.setattr("evalframe._engine.conversation.backoff_s", lambda retries: 0)
    verdict = Answer('{"reason": "r", "score": 5}', usage=DOLLAR.usage)
    endpoint.script = in_turn(Answer("{", usage=DOLLAR.usage, finish="abort"), verdict)
    results = run(str.upper, metrics=[ef.metrics.fluency(chat(endpoint))], prices=PRICES)
    assert results.scores.cost_usd.tolist() == [2]
