"""An anytime-valid test of a mean by betting (Waudby-Smith and Ramdas 2024).

A gambler who stakes a fixed share of their wealth on "the mean is above m" cannot expect to gain
if it is not. By Ville's inequality, they then ever reach 2/α with a chance of at most α/2.
"""

import numpy as np
from numpy.typing import NDArray

# A mixture of stakes: small ones suit a narrow margin, large ones end a clear case quickly.
_STAKES = np.array([0.1, 0.2, 0.35, 0.55, 0.8])


def log_growth(low: float, high: float, threshold: float) -> NDArray[np.float64]:
    """How one observation in [0, 1] changes the log wealth of each bet, upward ones first.

    The observation is known to lie between `low` and `high`. Each side is paid for the end that
    suits it least, so that a missing value can only delay a verdict.
    """
    gains = [(low - threshold) / threshold, (threshold - high) / (1 - threshold)]
    growth: NDArray[np.float64] = np.log1p(np.outer(gains, _STAKES))
    return growth


def side_shown(log_wealth: NDArray[np.float64], alpha: float) -> int:
    """1 if the mean is shown to lie above the threshold, -1 if below, and otherwise 0.

    Examples
    --------
    >>> [side_shown(n * log_growth(1, 1, 0.9), 0.05) for n in (58, 59)]
    [0, 1]
    """
    above, below = np.logaddexp.reduce(log_wealth, axis=1) >= np.log(len(_STAKES) * 2 / alpha)
    return int(above) - int(below)
