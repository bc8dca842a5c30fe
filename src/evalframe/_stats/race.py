"""A race for the model with the highest mean over a finite list, read in random order.

Each model bets on leading each rival, without replacement (Waudby-Smith and Ramdas 2024). The
bets against a truly best model sum to a supermartingale that starts at K - 1, so by Ville's
inequality it is dropped, or one more than the tolerance behind it is named, with a chance of at
most α.

To bet that its lead over all N values exceeds g, a model multiplies its wealth on the t-th
difference d by 1 + c((1 + d)/(1 + m) − 1). Here c is the stake, m = (Ng − S)/(N − t + 1), and S
sums the earlier differences.
"""

import numpy as np

from evalframe._stats.cases import Codes, Floats, Mask
from evalframe._stats.sequential import STAKES

_MOST_WEALTH = 1e100  # far past any bar, and far from overflow


class Contest:
    """The evidence so far. Its matrices are leader × rival, over the models in `alive`.

    Examples
    --------
    >>> contest = Contest(n_models=2, size=100, tolerance=0, alpha=0.05)
    >>> while not contest.is_over:
    ...     contest.observe(low=np.array([0.0, 1.0]), high=np.array([0.0, 1.0]))
    >>> contest.winner, contest.n_seen
    (1, 7)
    """

    def __init__(self, n_models: int, size: int, tolerance: float, alpha: float) -> None:
        self.alive: Codes = np.arange(n_models)
        self.winner: int | None = None
        self.n_seen, self._size = 0, size
        self._bar = (n_models - 1) / alpha
        self._rounding = 1e-12 * size
        # The leads that are bet against: none, which drops a rival, and last the one that is
        # tolerated, which names a winner.
        self._margins = np.array([0, -tolerance] if tolerance else [0.0])[:, None, None]
        self._leads = np.zeros((len(self._margins), n_models, n_models))
        self._wealth = np.ones((len(STAKES), *self._leads.shape))
        self._close_enough = np.eye(n_models, dtype=bool)
        self._from_dropped = np.zeros(n_models)  # the evidence against each, as they left it

    @property
    def is_over(self) -> bool:
        return self.winner is not None or self.n_seen == self._size

    @property
    def is_tied(self) -> bool:
        """Whether the models that are left have the same total, with nothing missing."""
        among = self._leads[0][~np.eye(len(self.alive), dtype=bool)]
        return bool((np.abs(among) <= self._rounding).all())

    def observe(self, low: Floats, high: Floats) -> None:
        """Take the next value of each model in `alive`, known to lie between two ends in [0, 1].

        Each bet gets the end that suits it least, so that a missing value can only delay a
        verdict. NaN says that there is no such value: it is no part of that model's mean.
        """
        absent = np.isnan(low)
        lead = np.where(absent, 0, low)[:, None] - np.where(absent, 1, high)
        # What neither model has must not use up any of the margin.
        lead = np.where(absent[:, None] & absent, self._margins, lead)
        # What the rest would average, if the lead over the whole list were just the margin.
        expected = (self._size * self._margins - self._leads) / (self._size - self.n_seen)
        gain = (1 + lead) / np.maximum(1 + expected, 1e-9) - 1
        self._wealth *= 1 + STAKES[:, None, None, None] * gain
        np.minimum(self._wealth, _MOST_WEALTH, out=self._wealth)
        self._leads += lead
        self.n_seen += 1
        if self.n_seen < self._size:
            self._weigh_evidence()
        else:
            self._compare_totals()
        named = self._close_enough.all(axis=1)
        if named.any():
            ahead = np.where(named, self._leads[0].sum(axis=1), -np.inf)
            self.winner = int(self.alive[ahead.argmax()])

    def _weigh_evidence(self) -> None:
        evidence = self._wealth.mean(axis=0)
        np.fill_diagonal(evidence[0], 0)
        self._close_enough |= evidence[-1] >= self._bar
        against = self._from_dropped + evidence[0].sum(axis=0)
        kept = (against < self._bar) | (against == against.min())
        if not kept.all():
            self._from_dropped += evidence[0][~kept].sum(axis=0)
            self._keep(kept)

    def _compare_totals(self) -> None:
        ahead = self._leads > self._size * self._margins + self._rounding
        self._close_enough = ahead[-1] | np.eye(len(self.alive), dtype=bool)
        self._keep(~ahead[0].any(axis=0))

    def _keep(self, kept: Mask) -> None:
        self.alive, self._from_dropped = self.alive[kept], self._from_dropped[kept]
        self._close_enough = self._close_enough[kept][:, kept]
        self._leads = self._leads[:, kept][..., kept]
        self._wealth = self._wealth[:, :, kept][..., kept]
