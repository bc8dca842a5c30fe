"""A few of the simulations behind the section on clusters, missing trials and early stops."""

from tests.validation import section_clusters as clusters


def test_clustered_rates_and_differences_are_covered_at_little_more_width():
    for found in (clusters.rate(5, 20, 0.8, 0.4), clusters.difference(10, 20, (0.8, 0.6), 0.4)):
        assert found["evalframe"] >= 0.93 > 0.85 > found["plain"]
        assert found["evalframe width"] <= 1.1 * found["jackknife width"]


def test_rare_failures_that_gather_in_few_clusters_are_covered():
    for n_clusters in (10, 25):
        found = clusters.rate(n_clusters, 20, 0.95, 0.7)
        assert found["evalframe"] >= 0.93 > found["jackknife"]
    found = clusters.difference(10, 20, (0.99, 0.95), 0.7)
    assert found["evalframe"] >= 0.93 > found["jackknife"]


def test_lost_failures_are_covered():
    assert clusters.lost_failures(0.4, "bound") >= 0.95


def test_a_stopped_run_is_covered():
    found = clusters.after_stop([0.85], 300)
    assert found["evalframe"] >= 0.95 > found["plain"]
