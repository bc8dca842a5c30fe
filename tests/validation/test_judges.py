"""The published figures about judges, and the hardest scenarios with fewer studies."""

from functools import partial
from itertools import islice

import numpy as np
import pytest

from tests.validation import section_agreement as agreement
from tests.validation import section_debias as debias
from tests.validation import section_debiased_ranks as ranks
from tests.validation import section_grades as grades
from tests.validation import studies as sim


@pytest.mark.parametrize("name", agreement.FIGURES)
def test_published_figures(name, shared_data):
    recompute, count, tolerance = agreement.FIGURES[name]
    ours, published = recompute(shared_data)
    assert len(ours) == count
    np.testing.assert_allclose(ours, published, rtol=0, atol=tolerance + 1e-12)


def test_agreement_is_covered():
    grid = [agreement.GRID[3], agreement.GRID[21], agreement.REPEATED_GRID[2]]
    assert sim.run(partial(agreement.coverage, studies=1000), grid).min().min() >= 0.92


@pytest.mark.parametrize(
    ("grid", "target"), [(debias.GRID[1::7], 0.92), (debias.REPEATED_GRID[7::12], 0.9)]
)
def test_corrected_rates_are_covered_where_the_judge_is_not(grid, target):
    results = sim.run(partial(debias.rate, studies=400), grid)
    assert results["evalframe"].min() >= target
    assert results["The judge alone"].min() < 0.6


def test_corrected_grades_are_covered():
    assert (
        sim.run(partial(grades.graded, studies=400), grades.GRID[3::4])["evalframe"].min() >= 0.93
    )


def test_judges_save_a_fifth_of_the_labels_on_hanna(shared_data):
    results = grades.hanna(shared_data, 100, 3, draws=100)
    assert results["evalframe"].mean() >= 0.93
    assert results["saved"].mean() >= 0.2


def test_corrected_differences_and_ranks_are_covered():
    found = ranks.contest(20, 5, 30, (0.6, 0.6, 0.6), "lenient", studies=200)
    assert min(found["difference, with labels"], found["ranks"]) >= 0.92
    assert found["no false verdict, with labels"] >= 0.95


def test_corrected_rates_and_differences_are_covered_in_clusters():
    design = 150, 10, (0.7, 0.5), 0.4
    assert min(ranks.corrected_coverage(*design, clustered_by="passage")) >= 0.93
    assert ranks.corrected_coverage(*design)[0] < 0.9
    assert min(ranks.corrected_coverage(150, 10, (0.95, 0.9), 0.7, clustered_by="passage")) >= 0.93


def test_corrected_rates_and_differences_are_covered_if_failures_are_lost():
    design = 100, 10, (0.6, 0.6), 0, 0.4
    assert min(ranks.corrected_coverage(*design)) >= 0.93
    assert max(ranks.corrected_coverage(*design, missing="ignore")) < 0.9


def test_real_judges_with_all_but_50_labels_hidden(shared_data):
    results = sim.run(
        debias.real, [next(debias.llmbar(shared_data)), *islice(debias.hanna(shared_data), 1)]
    )
    assert results["evalframe"].min() >= 0.92
