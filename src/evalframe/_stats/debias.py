"""The pass rate that a few random labels imply, narrowed by a judge's score of every trial.

This is PPI++ (Angelopoulos, Duchi and Zrnic 2023), with the variance summed by case, and with
half a label added at each corner of (label, score), so that a judge who has not yet been seen
to err is not taken to be perfect.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy import special

from evalframe._stats.cases import Codes, Floats, Mask, sums
from evalframe._stats.means import beta_limits
from evalframe._stats.paired import Difference

METHOD = "prediction-powered"
_CORNER_LABELS, _CORNER_SCORES = np.array([[0.0, 0, 1, 1], [0, 1, 0, 1]])


@dataclass(frozen=True)
class Corrected:
    """One model's rate, and the parts of its error."""

    estimate: float
    centre: float  # the estimate with the corners
    shares: Floats  # each independent unit's share of the error; their squares sum to a variance
    padding: float  # the variance that the corners add
    case_rates: Floats  # by label where there is one, and otherwise as the judge predicts
    n_labels: int
    fixed: bool  # about these same cases, so the units are trials
    correlation: float = 0  # of labels and scores

    @property
    def variance(self) -> float:
        return float(self.shares @ self.shares) + self.padding

    def limits(self, alpha: float) -> tuple[float, float]:
        df = min(len(self.shares), self.n_labels or len(self.shares)) - 1
        half = float(special.stdtrit(df, 1 - alpha / 2)) * sqrt(self.variance) if df > 0 else 1
        low, high = self.centre - half, self.centre + half
        # Many labels on a few cases say no more about new cases than a label on every trial would.
        rates = self.case_rates
        n = len(self.shares) if self.fixed else len(rates)
        squares = 0 if self.fixed else ((rates - rates.mean()) ** 2).sum()
        floor = beta_limits(n, np.array(self.estimate), np.array(squares), alpha)
        return max(min(low, float(floor[0])), 0), min(max(high, float(floor[1])), 1)


def corrected(
    case: Codes, score: Floats, label: Floats, crashed: Mask, *, fixed: bool = False
) -> Corrected | None:
    """Correct one model's trials, or give None if they lack labels. Cases weigh equally.

    `case` counts from 0 with no gaps. A higher `score` speaks for a pass, on any scale, and NaN
    is a trial that the judge failed on. `label` is NaN on trials that were not drawn. A crashed
    trial is known to fail, so the labels stand for the others only.
    """
    answered = ~crashed
    drawn = np.flatnonzero(answered & ~np.isnan(label))
    if not len(case) or (not len(drawn) and answered.any()):
        return None
    count = np.bincount(case)
    n_cases, weight = len(count), 1 / (len(count) * count[case])
    units = len(case) if fixed else n_cases
    if not len(drawn):
        return Corrected(0, 0, np.zeros(units), 0, np.zeros(n_cases), 0, fixed)

    mass, f = weight[answered].sum(), _stretched(score, answered)
    f_all = weight[answered] @ f[answered] / mass
    y, w = label[drawn], weight[drawn] / weight[drawn].sum()
    n = 1 / (w @ w)
    plain = _Fit(y, f[drawn], w)
    padded = _Fit(
        np.concatenate([y, _CORNER_LABELS]),
        np.concatenate([f[drawn], _CORNER_SCORES]),
        np.concatenate([w * n, [0.5] * 4]) / (n + 2),
    )
    slope = padded.slope
    offset = plain.y - slope * plain.f
    predicted = np.where(answered, slope * f + offset, 0)
    means = sums(case, predicted, n_cases) / count
    errors = mass * w * (y - predicted[drawn])
    if fixed:
        # A case that ran once shows no variance of its own, so the overall mean stands in.
        own = np.where(count > 1, means, means.mean())[case]
        shares = weight * (predicted - own) * np.sqrt(count / np.maximum(count - 1, 1))[case]
        shares[drawn] += errors
    else:
        shares = (means - means.mean()) / n_cases + sums(case[drawn], errors, n_cases)
    predicted[drawn] = y
    return Corrected(
        estimate=float(mass * np.clip(plain.y + plain.slope * (f_all - plain.f), 0, 1)),
        centre=float(mass * np.clip(padded.y + slope * (f_all - padded.f), 0, 1)),
        shares=shares * sqrt(units / max(units - 1, 1)),
        padding=float(mass**2 * max(padded.residual(slope) - plain.residual(slope), 0) / n),
        case_rates=sums(case, predicted, n_cases) / count,
        n_labels=len(drawn),
        fixed=fixed,
        correlation=plain.covariance / sqrt(max(plain.var_y * plain.var_f, 1e-24)),
    )


def _stretched(score: Floats, answered: Mask) -> Floats:
    """Scores spread over [0, 1], with the mean for a gap. Any rule that ignores labels is valid."""
    known = score[answered & ~np.isnan(score)]
    if not len(known) or known.min() == known.max():
        return np.full(len(score), 0.5)
    filled = np.where(np.isnan(score), known.mean(), score)
    return np.asarray((filled - known.min()) / (known.max() - known.min()))


class _Fit:
    """Weighted moments of labels `y` and scores `f`."""

    def __init__(self, y: Floats, f: Floats, weights: Floats) -> None:
        self.y, self.f = float(weights @ y), float(weights @ f)
        y, f = y - self.y, f - self.f
        self.var_y, self.var_f = float(weights @ y**2), float(weights @ f**2)
        self.covariance = float(weights @ (y * f))
        self.slope = min(max(self.covariance / max(self.var_f, 1e-12), 0), 1)

    def residual(self, slope: float) -> float:
        return self.var_y - 2 * slope * self.covariance + slope**2 * self.var_f


def covariance(models: list[Corrected]) -> Floats:
    """The covariance of rates on the same cases, or of unrelated ones if they are `fixed`."""
    if models[0].fixed:
        return np.diag([each.variance for each in models])
    shares = np.array([each.shares for each in models])
    # As in a paired difference, an unseen case may go either way.
    padding = np.maximum([each.padding for each in models], 1 / (shares.shape[1] + 2) ** 2)
    return np.asarray(shares @ shares.T + np.diag(padding))


def difference(a: Corrected, b: Corrected, alpha: float, *, doubt: float = 0) -> Difference:
    """The rate of `a` minus that of `b`. The p-value also holds if the gap were `doubt` less."""
    units = min(len(a.shares), len(b.shares))
    df = min(units, *(each.n_labels or units for each in (a, b))) - 1
    estimate = a.estimate - b.estimate
    if df < 1:
        return Difference(estimate, -1, 1, 1, METHOD)
    contrast = np.array([1, -1])
    se = sqrt(max(contrast @ covariance([a, b]) @ contrast, 1e-24))
    centre = (a.centre - b.centre) * units / (units + 2)
    half = float(special.stdtrit(df, 1 - alpha / 2)) * se
    gap = max(abs(centre) - doubt, 0) if centre * estimate > 0 else 0
    low, high = max(min(centre - half, estimate), -1), min(max(centre + half, estimate), 1)
    return Difference(estimate, low, high, float(2 * special.stdtr(df, -gap / se)), METHOD)
