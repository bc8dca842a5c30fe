"""Intervals for cases that come in clusters, such as questions about one passage.

Cases still weigh equally, so no estimate changes. The variance is that of a jackknife which
leaves out one cluster at a time. Callers keep their ordinary interval where it is the wider.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from evalframe._stats.cases import Cases, Codes, Floats, Mask, Runs, ratio, t_quantile
from evalframe._stats.means import Limits, beta_limits

# A few clusters, skewed or of unequal size, tend to understate their own variance.
_INFLATION = 1.12


def pseudo_values(cases: Cases, cluster: Codes) -> Cases:
    """The clusters as independent cases, whose mean has the jackknife's variance.

    A lone cluster has the value NaN.
    """
    clusters = Runs(cases.n_groups, cases.group, cluster, cases.mean).cases
    n, estimate = cases.n[clusters.group], cases.estimate[clusters.group]
    left_out = ratio(n * estimate - clusters.count * clusters.mean, n - clusters.count)
    departure = clusters.average(left_out)[clusters.group] - left_out
    influence = (clusters.n[clusters.group] - 1) * departure * np.sqrt(_INFLATION)
    ones = np.ones_like(clusters.count)
    return replace(clusters, mean=estimate + influence, count=ones, squares=np.zeros(len(ones)))


def score_limits(cases: Cases, cluster: Codes, alpha: float) -> Limits:
    """Clopper-Pearson at the effective size, for a score in [0, 1].

    A few failures can't show how much failures cluster. So for the limit on their side, the design
    effect is drawn towards that of whole clusters passing or failing together: all the way where
    there is no failure, and hardly at all once most clusters have one. Rare passes are alike.
    """
    values = pseudo_values(cases, cluster)
    mean, variance = values.estimate.clip(0, 1), ratio(values.variance, values.n)
    shrink = (special.ndtri(1 - alpha / 2) / t_quantile(values.n - 1, alpha)) ** 2
    spread = mean * (1 - mean)
    is_flat = (variance <= 1e-18) | (spread <= 1e-12)
    size = np.where(is_flat, values.n, shrink * ratio(spread, variance))

    mostly_passes = mean > 0.5
    rare = np.where(mostly_passes[cases.group], 1 - cases.mean, cases.mean).clip(0, 1)
    pull = share_without(cases, cluster, rare > 0) ** 2 / (1 + cases.total(rare))
    # This allows for the same skew as `_INFLATION`, so only the larger of the two counts.
    cautious = np.minimum(
        size, ratio(1, ratio(1 - pull, size * _INFLATION) + ratio(pull, values.n))
    )

    def limits(n: Floats) -> Limits:
        return beta_limits(n, mean, n * mean * (1 - mean), alpha)

    low, _ = limits(np.where(mostly_passes, cautious, size))
    _, high = limits(np.where(mostly_passes, size, cautious))
    return low, high


def share_without(cases: Cases, cluster: Codes, marked: Mask) -> Floats:
    """The share of each group's clusters that have none of the `marked` cases."""
    clusters = Runs(cases.n_groups, cases.group, cluster, marked.astype(float)).cases
    return clusters.average(clusters.mean == 0)


def equal_share(cases: Cases, cluster: Codes) -> Floats:
    """Kish's number of equally large clusters, as a share of the number that there are."""
    clusters = Runs(cases.n_groups, cases.group, cluster, cases.mean).cases
    return ratio(cases.n**2, clusters.n * clusters.total(clusters.count**2))
