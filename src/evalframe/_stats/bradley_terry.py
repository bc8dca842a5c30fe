"""Strengths from pairwise votes (Bradley and Terry 1952), with a cluster-robust covariance."""

import numpy as np
from scipy import sparse, special

from evalframe._stats.cases import Codes, Floats, sums


def fit(
    a: Codes, b: Codes, share: Floats, cluster: Codes, n_models: int
) -> tuple[Floats, Floats, Floats]:
    """Log-odds that sum to 0: the estimate, the centre for intervals, and the centre's covariance.

    `share` is what model `a` won of each vote: 1, ½ or 0. The models must all be connected by
    votes, and `cluster` must hold the codes 0 to n − 1. With one cluster the covariance is NaN.

    For the centre, each model gets one drawn game more, spread over its rivals. The estimate is
    the plain maximum of the likelihood, or the centre where an unbeaten model makes that infinite.
    The covariance is a sandwich, scaled by n/(n − 1)·G/(G − K + 1) for G votes on K models.

    Examples
    --------
    >>> a, b = np.zeros(4, dtype=int), np.ones(4, dtype=int)
    >>> estimate, centre, _ = fit(a, b, np.array([1, 1, 1, 0.5]), np.arange(4), 2)
    >>> np.exp([estimate[0] - estimate[1], centre[0] - centre[1]])  # the odds
    array([7., 4.])
    """
    size = (n_models, n_models)
    won = sums(a * n_models + b, share, n_models**2).reshape(size)
    won += sums(b * n_models + a, 1 - share, n_models**2).reshape(size)
    added = (1 - np.eye(n_models)) / (n_models - 1)
    centre, inverse = _newton(won + added / 2, np.zeros(n_models))
    finite = sparse.csgraph.connected_components(sparse.csr_array(won), connection="strong")[0] == 1
    estimate = _newton(won, centre)[0] if finite else centre

    n_votes, n = len(a), int(cluster.max()) + 1
    if n < 2:
        return estimate, centre, np.full(size, np.nan)
    chance = special.expit(centre[:, None] - centre)
    surprise = share - chance[a, b]
    scores = sparse.csr_array(
        (np.r_[surprise, -surprise], (np.r_[cluster, cluster], np.r_[a, b])), shape=(n, n_models)
    )
    small_sample = n / (n - 1) * n_votes / max(n_votes - n_models + 1, 1)
    spread = (scores.T @ scores).toarray() * small_sample + _information(added, chance)
    return estimate, centre, inverse @ spread @ inverse


def _newton(won: Floats, strength: Floats) -> tuple[Floats, Floats]:
    """The most likely strengths, and the pseudo-inverse of their information."""
    games, shift = won + won.T, 1 / len(won)
    for _ in range(200):
        chance = special.expit(strength[:, None] - strength)
        # The information is singular only along "all strengths up by 1".
        inverse = np.linalg.inv(_information(games, chance) + shift) - shift
        step = inverse @ (won - games * chance).sum(axis=1)
        strength = strength + step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-10:
            break
    return strength, inverse


def _information(games: Floats, chance: Floats) -> Floats:
    weights = games * chance * (1 - chance)
    return np.asarray(np.diag(weights.sum(axis=1)) - weights)
