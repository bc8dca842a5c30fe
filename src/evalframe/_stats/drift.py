"""An alarm for a fall in the score of cases that are run again and again.

It is a Shiryaev-Roberts mixture over the run in which a shift began and over its size. If each
run's z were standard normal, Ville's inequality would bound the chance of any false alarm in
`HORIZON` runs by α. Here z is only close to that, so the bound is shown by simulation.

In the k-th run after the first, let yᵢ be case i's mean, mᵢ its mean over all runs so far, and τ
the tolerance. For a fall that began after b runs, with vᵢ the case's variance up to that fall:

    z = Σ(mᵢ − yᵢ) / √(¼ + (Σvᵢ + (nτ)²)·k/(k + 1))
    Λ(b, δ) = Π exp(μz − μ²/2) over the runs since, with μ = δb/√(k(k + 1))

The alarm sounds when the weighted mean of Λ over b and the sizes δ reaches 1/α. Λ is 1 for a b
that is yet to come.
"""

from math import log, sqrt

import numpy as np

from evalframe._stats.cases import Codes, Floats, ratio

HORIZON = 50  # the number of runs that share one allowance for false alarms
_SIZES = np.array([1, 2, 4])  # of a shift, in standard errors of one run
# Each run's share of the allowance. Early runs get more, since they have little past to go by.
_SHARES = 1 / (np.arange(HORIZON) + 5)
_SHARES /= _SHARES.sum()
# Keeps one flipped case among steady ones from passing for many standard errors.
_LEAST_VARIANCE = 0.25


class DriftDetector:
    """Takes one run after another, and compares each case with its own past.

    Values are on a scale of about 0 to 1, on which higher is better. `tolerance` is the standard
    deviation of the harmless shifts that a whole run shares.

    Examples
    --------
    >>> detector, cases = DriftDetector(40, alpha=0.05, tolerance=0.01), np.arange(40)
    >>> [detector.add(cases, 1.0 * (cases >= broken)) for broken in (0, 0, 1, 15, 15)]
    [0, 0, 0, -1, 0]
    """

    def __init__(self, n_cases: int, *, alpha: float, tolerance: float) -> None:
        self._n_cases, self._alpha, self._tolerance = n_cases, alpha, tolerance
        self.restart()

    def restart(self) -> None:
        """Forget all runs so far."""
        self._count, self._total, self._squares = np.zeros((3, self._n_cases))
        self._n_compared = 0
        self._renew_allowance()

    def add(self, cases: Codes, values: Floats) -> int:
        """-1 if this run completes the evidence of a fall, 1 if of a rise, and otherwise 0.

        After either, this run is the level that later ones are held to. Without that, a fall
        that only undoes part of an earlier rise would never show.
        """
        known = self._count[cases] > 0
        self._record(cases, values)
        if not known.any():
            return 0
        side = self._weigh(cases[known], values[known])
        if side:
            self.restart()
            self._record(cases, values)
        return side

    def _renew_allowance(self) -> None:
        # Both have an entry for each run in which a shift may have begun.
        self._variances: list[Floats] = []  # of each case, up to that run
        self._log_evidence = np.zeros((2, len(_SIZES), HORIZON))  # of a fall, and of a rise

    def _record(self, cases: Codes, values: Floats) -> None:
        self._count[cases] += 1
        self._total[cases] += values
        self._squares[cases] += values**2

    def _weigh(self, cases: Codes, values: Floats) -> int:
        if len(self._variances) == HORIZON:
            self._renew_allowance()
        self._n_compared += 1
        spread = np.maximum(self._squares - ratio(self._total**2, self._count), 0)
        self._variances.append(ratio(spread, self._count - 1))
        k, n_starts = self._n_compared, len(self._variances)

        # The runs since a shift began pull the mean along, so each shows less of it than the last.
        runs_before = np.arange(k - n_starts, k) + 1
        expected = np.outer(_SIZES, runs_before / sqrt(k * (k + 1)))
        z = self._z(cases, values)
        evidence = self._log_evidence[..., :n_starts]
        evidence += np.array([-expected * z, expected * z]) - expected**2 / 2

        weighted = evidence + np.log(_SHARES[:n_starts] / len(_SIZES))
        mixed = np.logaddexp.reduce(weighted.reshape(2, -1), axis=1)
        fell, rose = mixed >= log(1 / self._alpha - _SHARES[n_starts:].sum())
        return -1 if fell else int(rose)

    def _z(self, cases: Codes, values: Floats) -> Floats:
        """How far the newest run lies above all runs so far, for each run as a shift's first.

        A shift inflates the variance, so that is taken as it stood when the shift began. Few runs
        may understate it, so it is at least half of today's.
        """
        count, k = self._count[cases], self._n_compared
        then = np.array([each[cases] for each in self._variances])
        variance = np.where(np.isnan(then), then[-1], then) @ (1 - 1 / count)
        variance = np.maximum(variance, variance[-1] / 2)
        shared = (len(cases) * self._tolerance) ** 2 * k / (k + 1)
        excess = (values - self._total[cases] / count).sum()
        return np.asarray(excess / np.sqrt(variance + _LEAST_VARIANCE + shared))
