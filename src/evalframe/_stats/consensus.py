"""Dawid and Skene's (1979) estimate of each item's true category."""

import numpy as np
from scipy import sparse, special

from evalframe._stats.cases import Codes, Floats


def dawid_skene(
    item: Codes, judge: Codes, category: Codes, weight: Floats, *, prior: float = 1.0
) -> Floats:
    """The probability of each category, as items × categories. Every item needs a rating.

    EM starts from the shares of the votes. A `prior` of 1 credits each judge with one right
    rating and half of every kind per category, so that a few items can't make a judge infallible.
    With 0 it is the paper's maximum likelihood.
    """
    n_judges, width = int(judge.max()) + 1, int(category.max()) + 1
    said = sparse.csr_array(
        (weight, (item, judge * width + category)), (int(item.max()) + 1, n_judges * width)
    )
    belief = said @ np.tile(np.eye(width), (n_judges, 1))
    belief /= belief.sum(axis=1, keepdims=True)
    credit = prior * (0.5 + np.eye(width)) + 1e-100
    for _ in range(500):
        tally = np.asarray(said.T @ belief)
        confusion = tally.reshape(n_judges, width, width) + credit  # judge × said × true
        confusion /= confusion.sum(axis=1, keepdims=True)
        evidence = said @ np.log(confusion).reshape(-1, width)
        shares = belief.sum(axis=0) + prior + 1e-100
        before, belief = belief, special.softmax(evidence + np.log(shares), axis=1)
        if np.abs(belief - before).max() < 1e-6:
            break
    return np.asarray(belief)
