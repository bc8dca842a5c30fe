"""The hardest scenarios for clusters of variants and for changes against a baseline."""

from tests.validation import section_probes as probes


def test_variants_are_covered_where_independent_cases_are_not():
    found = probes.clustered(30, 4, 5, 0.3, (2, 0.3))
    assert (
        min(found[name] for name in ("rate", "tries", "within", "same rate", "same tries")) > 0.93
    )
    assert max(found["rate, naive"], found["tries, naive"]) < 0.85


def test_noise_is_seldom_called_a_change_and_a_real_one_is_found():
    quiet = probes.changed(5, 0, 0, n_pairs=100)
    assert quiet["false"] <= 0.05 < 0.9 < quiet["naive"]
    moved = probes.changed(5, 10, 1, n_pairs=20)
    assert moved["power"] > 0.95
    assert moved["false"] <= 0.05
