"""Strengths from pairwise votes (Bradley and Terry 1952), with a cluster-robust covariance."""

import numpy as np
from scipy import sparse, special

from evalframe._stats.cases import Codes, Floats, sums


def fit(a: Codes, b: Codes, share: Floats, cluster: Codes, n_models: int) -> tuple[Floats, Floats]:
    """Log-odds that sum to 0, and their covariance.

    `share` is what model `a` won of each vote: 1, ½ or 0. The models must all be connected by
    votes, and `cluster` must hold the codes 0 to n − 1. With one cluster the covariance is NaN.

    Examples
    --------
    >>> a, b = np.zeros(4, dtype=int), np.ones(4, dtype=int)
    >>> strength, _ = fit(a, b, np.array([1, 1, 1, 0.5]), np.arange(4), 2)
    >>> float(np.exp(strength[0] - strength[1]).round(6))  # 4 to 1, with one draw added
    4.0
    """
    size = (n_models, n_models)
    won = sums(a * n_models + b, share, n_models**2).reshape(size)
    won += sums(b * n_models + a, 1 - share, n_models**2).reshape(size)
    # One drawn game per model, spread over its rivals, keeps an unbeaten model finite.
    added = (1 - np.eye(n_models)) / (n_models - 1)
    games, won = won + won.T + added, won + added / 2

    strength = np.zeros(n_models)
    for _ in range(200):
        chance = special.expit(strength[:, None] - strength)
        # The information is singular along "all strengths up by 1", and this is its pseudo-inverse.
        inverse = np.linalg.inv(_information(games, chance) + 1 / n_models) - 1 / n_models
        step = inverse @ (won - games * chance).sum(axis=1)
        strength += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-10:
            break

    n_votes, n = len(a), int(cluster.max()) + 1
    if n < 2:
        return strength, np.full(size, np.nan)
    surprise = share - chance[a, b]
    scores = sparse.csr_array(
        (np.r_[surprise, -surprise], (np.r_[cluster, cluster], np.r_[a, b])), shape=(n, n_models)
    )
    small_sample = n / (n - 1) * n_votes / max(n_votes - n_models + 1, 1)
    spread = (scores.T @ scores).toarray() * small_sample + _information(added, chance)
    return strength, inverse @ spread @ inverse


def _information(games: Floats, chance: Floats) -> Floats:
    weights = games * chance * (1 - chance)
    return np.asarray(np.diag(weights.sum(axis=1)) - weights)
