"""Exact tests of whether a count has changed, and a bound on the false discoveries among many."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from math import comb

import numpy as np

from evalframe._stats.cases import Codes, Floats
from evalframe._stats.paired import ROUNDING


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


def discrete_fdr(p_values: Floats, nulls: Sequence[Floats], alpha: float) -> Floats:
    """P-values adjusted so that at most `alpha` of those up to `alpha` are false, on average.

    It is Benjamini and Hochberg's step-up, in which a test counts only as far as it could have
    given so small a p-value (after Döhler, Durand and Roquain 2018). A count that never varies
    costs the others nothing. `nulls` holds each test's `null_chances`. P-values above `alpha`
    become 1.
    """
    order = np.argsort(p_values)[: np.count_nonzero(p_values <= alpha)]
    cuts = np.append(p_values[order], alpha) * (1 + 1e3 * ROUNDING)
    expected = np.zeros(len(order))
    for chances in nulls:
        attainable = np.minimum(*tails(chances))
        by_size = np.argsort(attainable)
        below = np.r_[0, chances[by_size].cumsum()][np.searchsorted(attainable[by_size], cuts)]
        expected += below[:-1] / (1 - below[-1])
    rates = expected / np.arange(1, len(order) + 1)
    adjusted = np.where(np.isnan(p_values), np.nan, 1)
    adjusted[order] = np.minimum.accumulate(rates[::-1])[::-1]
    return np.clip(adjusted, p_values, 1)
