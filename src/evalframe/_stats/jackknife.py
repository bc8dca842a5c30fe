"""Limits for any smooth statistic: the jackknife, with one pseudo-case at the worst place found.

The plain jackknife and the bootstrap know only what the sample holds, so they miss the rare
mistake or the costly case that a small sample lacks. The pseudo-case stands in for it.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from evalframe._stats.cases import Floats

METHOD = "jackknife with a pseudo-case"


def limits(
    estimate: ArrayLike,
    n: int,
    squares: ArrayLike,
    extremes: tuple[ArrayLike, ArrayLike],
    alpha: float,
    df: int | None = None,
) -> tuple[Floats, Floats]:
    """From the sum of squares of `n` cases' influences, and the lowest and highest influence.

    A case's influence is n - 1 times the amount by which the statistic, with that case left out,
    lies below the mean of such values. A pseudo-case's is n + 1 times the change that it makes.
    """
    t = special.stdtrit(df or n - 1, 1 - alpha / 2)

    def limit(extreme: Floats, side: int) -> Floats:
        variance = (np.asarray(squares) + extreme**2 * n / (n + 1)) / n
        shifted = np.asarray(estimate) + extreme / (n + 1)
        return np.asarray(shifted + side * t * np.sqrt(variance / (n + 1)))

    return limit(np.asarray(extremes[0]), -1), limit(np.asarray(extremes[1]), 1)
