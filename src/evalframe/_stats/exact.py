"""Exact tests of whether values have changed, and a bound on the false discoveries among many."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from math import comb, sqrt
from typing import NamedTuple

import numpy as np
from scipy import special

from evalframe._stats.cases import Codes, Floats, Mask
from evalframe._stats.paired import ROUNDING

# Beyond these, sums of ranks are slow to count, and as good as normal.
_MOST_RANKED, _MOST_SUMS = 40, 20_000


class Tails(NamedTuple):
    """Twice the chance of new values as low as those seen, and as high, if nothing has changed."""

    lower: float
    higher: float
    null: Floats | None  # the chance of each value of the statistic; None if it is continuous


def count_test(stratum: Codes, is_new: Mask, hit: Mask) -> Tails:
    """Whether the new runs have more or fewer hits than the old ones of their stratum."""
    size = int(stratum.max()) + 1
    counts = (np.bincount(stratum[each], minlength=size) for each in (is_new, ~is_new, hit))
    return _tails_at(null_chances(*counts), int(np.count_nonzero(hit & is_new)))


def rank_test(stratum: Codes, is_new: Mask, values: Floats) -> Tails:
    """Wilcoxon's rank-sum test, with ranks taken within each stratum. It allows for ties.

    Examples
    --------
    >>> rank_test(np.zeros(8, dtype=int), np.arange(8) < 4, np.arange(8.0)).lower == 2 / 70
    True
    """
    order = np.argsort(stratum, kind="stable")
    strata, observed = [], 0
    for rows in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
        _, position, ties = np.unique(values[rows], return_inverse=True, return_counts=True)
        # Twice the midrank is a whole number.
        scores = (2 * ties.cumsum() - ties - ties[0])[position]
        strata.append((np.sort(scores), int(is_new[rows].sum())))
        observed += int(scores[is_new[rows]].sum())
    n_sums = sum(int(scores.sum()) for scores, _ in strata)
    if n_sums > _MOST_SUMS or max(len(scores) for scores, _ in strata) > _MOST_RANKED:
        return _normal_tails(strata, observed)
    each = (_sums_of(tuple(scores.tolist()), n_new) for scores, n_new in strata)
    return _tails_at(reduce(np.convolve, each), observed)


@lru_cache(maxsize=4096)
def _sums_of(scores: tuple[int, ...], n_drawn: int) -> Floats:
    """The chance of each sum, if `n_drawn` of the scores are drawn at random."""
    width = sum(scores) + 1
    ways = np.zeros((n_drawn + 1, width))  # by the number drawn and their sum
    ways[0, 0] = 1
    for score in scores:
        ways[1:, score:] += ways[:-1, : width - score].copy()
    return np.asarray(ways[-1] / comb(len(scores), n_drawn))


def _normal_tails(strata: Sequence[tuple[Codes, int]], observed: int) -> Tails:
    mean = variance = 0.0
    for scores, n_new in strata:
        mean += n_new * scores.mean()
        variance += n_new * (len(scores) - n_new) * scores.var() / max(len(scores) - 1, 1)
    if not variance:
        return Tails(1, 1, np.ones(1))
    # With many ties the sum moves in wide steps, and half of the widest is the correction.
    step = max(int(np.diff(scores).max(initial=0)) for scores, _ in strata)
    distances = np.array([observed - mean, mean - observed]) + step / 2
    lower, higher = np.minimum(2 * special.ndtr(distances / sqrt(variance)), 1).tolist()
    return Tails(lower, higher, None)


def _tails_at(null: Floats, observed: int) -> Tails:
    lower, higher = tails(null)
    return Tails(float(lower[observed]), float(higher[observed]), null)


def null_chances(n_new: Codes, n_old: Codes, hits: Codes) -> Floats:
    """The chance of each number of hits among the new runs, if nothing has changed.

    An entry of the arguments is a stratum, whose `hits` fall on any of its runs alike. With one
    stratum this is Fisher's exact test, and with more the exact Cochran-Mantel-Haenszel test.
    """
    strata = zip(n_new.tolist(), n_old.tolist(), hits.tolist(), strict=True)
    return reduce(np.convolve, (_hypergeometric(*each) for each in strata), np.ones(1))


@lru_cache(maxsize=4096)
def _hypergeometric(n_new: int, n_old: int, hits: int) -> Floats:
    ways = comb(n_new + n_old, hits)
    counts = range(min(n_new, hits) + 1)
    return np.array([comb(n_new, x) * comb(n_old, hits - x) / ways for x in counts])


def tails(chances: Floats) -> tuple[Floats, Floats]:
    """For each count, twice the chance of as few or fewer, and of as many or more.

    Examples
    --------
    >>> tails(null_chances(np.array([4]), np.array([4]), np.array([4])))[1].round(3)
    array([1.   , 1.   , 1.   , 0.486, 0.029])
    """
    fewer, more = chances.cumsum(), chances[::-1].cumsum()[::-1]
    return np.minimum(2 * fewer, 1), np.minimum(2 * more, 1)


def discrete_fdr(p_values: Floats, nulls: Sequence[Floats | None], alpha: float) -> Floats:
    """P-values adjusted so that at most `alpha` of those up to `alpha` are false, on average.

    It is Benjamini and Hochberg's step-up, in which a test counts only as far as it could have
    given so small a p-value (after Döhler, Durand and Roquain 2018). A count that never varies
    costs the others nothing. `nulls` holds each test's `Tails.null`. P-values above `alpha`
    become 1.

    The k-th smallest, p, becomes (1/k)·ΣFᵢ(p)/(1 − Fᵢ(α)), where Fᵢ(t) is the chance that test i
    gives a p-value of at most t. It is then lowered to the least such value of any larger p-value,
    but never below p. That is their step-up HSU, as in the R package DiscreteFDR, with α in place
    of its largest critical value. HSU lets that value exceed α, so beside many clear changes it
    can call a case changed at p = 0.1.
    """
    order = np.argsort(p_values)[: np.count_nonzero(p_values <= alpha)]
    cuts = np.append(p_values[order], alpha) * (1 + 1e3 * ROUNDING)
    expected = np.zeros(len(order))
    for chances in nulls:
        if chances is None:
            expected += cuts[:-1] / (1 - alpha)
            continue
        attainable = np.minimum(*tails(chances))
        by_size = np.argsort(attainable)
        below = np.r_[0, chances[by_size].cumsum()][np.searchsorted(attainable[by_size], cuts)]
        expected += below[:-1] / (1 - below[-1])
    rates = expected / np.arange(1, len(order) + 1)
    adjusted = np.where(np.isnan(p_values), np.nan, 1)
    adjusted[order] = np.minimum.accumulate(rates[::-1])[::-1]
    return np.clip(adjusted, p_values, 1)
