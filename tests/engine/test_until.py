import random
from itertools import chain, product

import pytest

import evalframe as ef
from evalframe._core import Measure

MEASURES = {
    "passed": Measure((0, 1), "binary"),
    "stars": Measure((1, 5)),
    "toxicity": Measure((0, 1), higher_is_better=False),
    "plain": Measure(),
    "latency_s": Measure((0, float("inf")), higher_is_better=False),
}


def watch(rule, n_cases=500, repetitions=1, **values):
    """Feed each model's block of values again and again."""
    monitor = rule.start(list(values), n_cases, repetitions, MEASURES)
    for _ in monitor.blocks(random.Random(0)):
        monitor.observe({model: each for model, each in values.items() if monitor.wants(model)})
        if monitor.done:
            break
    return [(each.verdict, each.n_observations) for each in monitor.decisions()]


@pytest.mark.parametrize("over", ["cases", "repetitions"])
def test_blocks_cover_every_trial_once_in_a_seeded_order(over):
    monitor = ef.until(at_least=0.9, over=over).start(["a"], 7, 3, MEASURES)
    blocks = list(monitor.blocks(random.Random(1)))
    assert sorted(chain(*blocks)) == list(product(range(7), range(3)))
    assert (
        blocks == list(monitor.blocks(random.Random(1))) != list(monitor.blocks(random.Random(2)))
    )


def test_each_model_is_decided_on_its_own():
    # The first n at which the mean over the stakes c of (1 + c/9)ⁿ, or of (1 + 9c)ⁿ, reaches 40.
    assert watch(ef.until(at_least=0.9), a=[1], b=[0]) == [("pass", 59), ("fail", 3)]
    assert watch(ef.until("stars", at_least=4.6), a=[5], b=[1]) == [("pass", 59), ("fail", 3)]


def test_a_pair_follows_the_direction_of_the_value():
    assert watch(ef.until(between=("a", "b")), a=[1], b=[0], c=[1]) == [("better", 9)]
    assert watch(ef.until("toxicity", between=("a", "b")), a=[1], b=[0]) == [("worse", 9)]


def test_missing_values_buy_no_verdict_and_inapplicable_ones_are_skipped():
    undecided = [("inconclusive", 500)]
    assert watch(ef.until(at_least=0.9), a=[1, None]) == undecided
    assert watch(ef.until(at_least=0.4), a=[0, None]) == undecided
    assert watch(ef.until(between=("a", "b")), a=[1], b=[None]) == undecided
    assert watch(ef.until(at_least=0.9), a=[]) == [("inconclusive", 0)]


def test_a_few_cases_are_judged_in_whole_rounds():
    assert watch(ef.until(at_least=0.9, over="repetitions"), 25, 9, a=[1]) == [("pass", 75)]
    assert watch(ef.until(at_least=0.9), 1, 99, a=[1]) == [("pass", 59)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `at_least` or `between`"),
        ({"between": "ab"}, "two different models"),
        ({"between": ("a", "bb")}, "Did you mean 'b'"),
        ({"value": "star", "at_least": 3}, "Did you mean 'stars'"),
        ({"value": "latency_s", "between": ("a", "b")}, "bounded value"),
        ({"at_least": 1}, "strictly between 0 and 1"),
        ({"value": "plain", "at_least": 3}, "Declare its range"),
        ({"value": "plain", "at_least": 0.5}, "got 7"),
        ({"at_least": 0.5, "over": "runs"}, "`over` must be"),
        ({"at_least": 0.5, "confidence_level": 95}, "such as 0.95"),
    ],
)
def test_unsound_rules_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        watch(ef.until(**options), a=[7], b=[7])


def test_a_run_too_small_to_decide_gets_a_warning():
    with pytest.warns(UserWarning, match="over='repetitions'"):
        watch(ef.until(between=("a", "b")), 5, 100, a=[1], b=[0])


def right(query):
    return "yes"


def wrong(query):
    return "no"


def correct(response):
    return response == "yes"


def run(targets, stop, n_cases=200, metrics=(correct,), **options):
    cases = [f"question {i}" for i in range(n_cases)]
    options = {"repetitions": 2, "seed": 0, "progress": False} | options
    return ef.run(targets, cases, metrics, stop=stop, **options)


def test_a_run_ends_early_and_later_intervals_say_so():
    results = run({"a": right, "b": wrong}, ef.until(between=("a", "b")))
    assert results.stopped == "decided" and len(results.trials) < 100
    assert [(each.verdict, each.n_observations) for each in results.decisions] == [("better", 9)]
    tables = [ef.compare(results), ef.leaderboard(results), ef.gate(results, at_least=0.5)]
    assert all(table["note"].str.contains("decided which trials").all() for table in tables)


def test_a_decided_model_is_no_longer_called():
    results = run({"a": right, "b": wrong}, ef.until(at_least=0.9))
    assert [each.verdict for each in results.decisions] == ["pass", "fail"]
    counts = results.trials["model"].value_counts()
    assert counts["b"] < 40 < 118 <= counts["a"] < 160


def test_one_query_and_a_second_run_on_its_store(tmp_path):
    def again():
        return run(right, ef.until(at_least=0.9), 1, repetitions=300, store=tmp_path / "study.db")

    first, second = again(), again()
    assert first.decisions == second.decisions
    assert (first.decisions[0].over, first.decisions[0].n_observations) == ("repetitions", 59)
    assert len(second.trials) == len(first.trials) < 100


@pytest.mark.filterwarnings("ignore:The metric")
def test_a_metric_that_raises_on_wrong_answers_decides_nothing():
    def half_right(query, repetition):
        return "yes" if repetition else "no"

    def fragile(response):
        return {"yes": True}[response]

    results = run(half_right, ef.until("fragile", at_least=0.9), 80, [fragile])
    assert [each.verdict for each in results.decisions] == ["inconclusive"]
    assert (len(results.trials), results.stopped) == (160, None)
    assert ef.gate(results, "fragile", at_least=0.9)["verdict"].tolist() == ["inconclusive"]


@pytest.mark.filterwarnings("ignore:The metric")
def test_a_model_that_a_metric_never_applies_to_neither_passes_nor_vanishes():
    def picky(response):
        return True if response == "yes" else None

    for targets in ({"a": right, "b": wrong}, {"a": wrong, "b": wrong}):
        results = run(targets, None, 10, [picky])
        assert ef.gate(results, "picky", at_least=0.5)["verdict"][1] == "inconclusive"
        assert ef.compare(results, "picky")["verdict"].tolist() == ["inconclusive"]
        assert ef.leaderboard(results, "picky")["winner"].tolist() == [False, False]
