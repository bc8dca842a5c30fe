"""A quick subset of the simulations behind the comparing sections of docs/validation.md."""

import pytest

import evalframe as ef
from tests.validation import section_comparing_ranks as ranks
from tests.validation import section_comparing_sizes as sizes
from tests.validation import section_comparisons as pairs


@pytest.mark.parametrize(
    ("scenario", "arguments"),
    [
        (pairs.rate_difference, (5, 1, (0.9, 0.2), (0.6, 0.8))),
        (pairs.rate_difference, (15, 3, (0.95, 0.9), (0.99, 1))),
        (pairs.score_difference, (8, 1, "rating, mostly 5", 1.5, 0.9)),
        (pairs.score_difference, (8, 5, "high", 1.5, 0.9)),
        (pairs.latency_difference, (15, 1, "lognormal 1", 5, 0.9)),
        (pairs.rerun_rates, (5, 3, (0.95, 0.7))),
        (pairs.rerun_values, (1, 10, "rating, mostly 5", 1)),
    ],
)
def test_differences_are_covered(scenario, arguments):
    assert scenario(600, *arguments)["evalframe"] >= 0.92


def test_rank_ranges_hold_together():
    assert ranks.rank_ranges(8, 50, 1, 0.02)["evalframe"] >= 0.92


@pytest.mark.parametrize("design", [(10, 30, 3), (10, 1, 20)])
def test_ten_identical_models_have_a_winner_in_at_most_5_percent(design):
    assert ranks.false_winners(*design, studies=60)["winner"] <= 0.05


def test_strengths_are_covered_where_cases_favour_some_models():
    found = ranks.vote_strengths(4, 30, 40, 1)
    assert found["evalframe"] >= 0.92 > found["Votes as independent"]


def test_a_planned_study_has_its_power():
    assert 0.74 <= sizes.planned_power((0.8, 0.5), 3, 100)[1] <= 0.92


@pytest.mark.parametrize(
    ("rule", "rates", "n_cases", "repetitions"),
    [
        (ef.until(at_least=0.9), {"a": [0.9]}, 150, 1),
        (ef.until(between=("a", "b")), {"a": [0.5], "b": [0.5]}, 100, 1),
        (ef.until(at_least=0.5, over="repetitions"), {"a": [1] * 15 + [0] * 15}, 30, 2),
    ],
)
def test_early_stopping_keeps_its_error_rate(rule, rates, n_cases, repetitions):
    found = sizes.stopped(rule, rates, n_cases, repetitions, 200)
    assert (found["verdict"] != "inconclusive").mean() <= 0.05


def test_early_stopping_saves_half_where_the_answer_is_clear():
    found = sizes.stopped(ef.until(between=("a", "b")), {"a": [0.7], "b": [0.5]}, 252, 1, 100)
    assert found["trials"].mean() < 252 / 2 and (found["verdict"] == "better").mean() > 0.9
