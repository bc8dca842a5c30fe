"""The mean that a few random labels imply, narrowed by judges' scores of every trial.

For passes this is PPI++ (Angelopoulos, Duchi and Zrnic 2023), with half a label added at each
corner of (label, score), so that a judge who has not yet been seen to err is not taken to be
perfect. For grades it is the regression estimator of `assisted`. Both sum the variance by case.

With n labels y, scores f and the centred errors e = y − λf, case i of C has the share
Uᵢ = λ(f̄ᵢ − f̄)/C + Σe/n over its labels. The variance is ΣUᵢ²·C/(C − 1), plus what the corners
add to var(e)/n, with t(min(C, n) − 1). For grades, e are the leave-one-out residuals, and 1/(8n²)
is added. For the same cases run again, trials are the units and f is centred within its case.

A difference subtracts the two models' shares on their common cases. Each model adds its corners'
variance, but at least 1/(C + 2)², and the centre shrinks by C/(C + 2).
"""

from dataclasses import dataclass, replace
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy import special

from evalframe._stats import clusters, paired
from evalframe._stats.assisted import ridge_fit
from evalframe._stats.cases import Cases, Codes, Floats, Mask, Runs, sums
from evalframe._stats.means import beta_limits
from evalframe._stats.paired import Difference

METHOD = "prediction-powered"
_CORNER_LABELS, _CORNER_SCORES = np.array([[0.0, 0, 1, 1], [0, 1, 0, 1]])


@dataclass(frozen=True)
class Corrected:
    """One model's rate, and the parts of its error."""

    estimate: float
    centre: float  # of the interval: the estimate, moved away from the nearer end
    shares: Floats  # each independent unit's share of the error; their squares sum to a variance
    padding: float  # the variance that pseudo-labels add
    case_rates: Floats  # by label where there is one, and otherwise as the judge predicts
    n_labels: int
    fixed: bool  # about these same cases, so the units are trials
    correlation: float = 0  # of labels and scores

    @property
    def variance(self) -> float:
        return float(self.shares @ self.shares) + self.padding

    @property
    def cases(self) -> Cases:
        """A value for each case, such that their mean has this estimate and this error."""
        n = len(self.shares)
        values = self.estimate + n * (self.shares - self.shares.mean())
        return Runs(1, np.zeros(n, dtype=np.intp), np.arange(n), values).cases

    def limits(self, alpha: float, cluster: Codes | None = None) -> tuple[float, float]:
        """With each case's `cluster`, they are for new clusters, and NaN if there is only one."""
        df = min(len(self.shares), self.n_labels or len(self.shares)) - 1
        half = float(special.stdtrit(df, 1 - alpha / 2)) * sqrt(self.variance) if df > 0 else 1
        low, high = self.centre - half, self.centre + half
        # Many labels on a few cases say no more about new cases than a label on every trial would.
        rates = self.case_rates
        n = len(self.shares) if self.fixed else len(rates)
        squares = 0 if self.fixed else ((rates - rates.mean()) ** 2).sum()
        floor = beta_limits(n, np.array(self.estimate), np.array(squares), alpha)
        low, high = max(min(low, float(floor[0])), 0), min(max(high, float(floor[1])), 1)
        if cluster is None:
            return low, high
        least, most = clusters.score_limits(self.cases, cluster, alpha)
        return float(np.minimum(low, least[0])), float(np.maximum(high, most[0]))


def corrected(
    case: Codes,
    scores: Floats,
    label: Floats,
    known: Floats,
    *,
    fixed: bool = False,
    graded: bool = False,
) -> Corrected | None:
    """Correct one model's trials, or give None if they lack labels. Cases weigh equally.

    `case` counts from 0 with no gaps. `scores` has a row per judge: a higher one speaks for a
    better label, on any scale, and NaN is a trial that the judge failed on. `label` is in [0, 1],
    and NaN on trials that were not drawn. `known` is the outcome of a trial that needs no label,
    such as 0 for a crash, and otherwise NaN. The labels stand for the others only.
    """
    answered = np.isnan(known)
    drawn = np.flatnonzero(answered & ~np.isnan(label))
    if not len(case) or (not len(drawn) and answered.any()):
        return None
    count = np.bincount(case)
    n_cases, weight = len(count), 1 / (len(count) * count[case])
    units = len(case) if fixed else n_cases
    mass, settled = weight[answered].sum(), float(weight[~answered] @ known[~answered])
    judges = np.array([_stretched(each, answered) for each in scores])
    y, w = label[drawn], weight[drawn] / weight[drawn].sum()
    if len(drawn):
        predict = _predict_grades if graded else _predict_passes
        found = predict(y, w, drawn, judges, weight * answered / mass)
    else:  # every outcome is known
        found = _Prediction(0, 0, known, y, 0)
    predicted = np.where(answered, found.values, known)
    means = sums(case, predicted, n_cases) / count
    errors = mass * w * found.errors
    if fixed:
        # A case that ran once shows no variance of its own, so the overall mean stands in.
        own = np.where(count > 1, means, means.mean())[case]
        shares = weight * (predicted - own) * np.sqrt(count / np.maximum(count - 1, 1))[case]
        shares[drawn] += errors
    else:
        shares = (means - means.mean()) / n_cases + sums(case[drawn], errors, n_cases)
    predicted[drawn] = y
    plain = _Fit(y, judges[:, drawn].mean(axis=0), w)
    rate = Corrected(
        estimate=settled + float(mass * np.clip(found.estimate, 0, 1)),
        centre=settled + float(mass * np.clip(found.centre, 0, 1)),
        shares=shares * sqrt(units / max(units - 1, 1)),
        padding=float(mass**2 * found.padding),
        case_rates=sums(case, predicted, n_cases) / count,
        n_labels=len(drawn),
        fixed=fixed,
        correlation=plain.covariance / sqrt(max(plain.var_y * plain.var_f, 1e-24)),
    )
    return _moved_inwards(rate) if graded else rate


class _Prediction(NamedTuple):
    """What labels and judges say of the trials that have a reply."""

    estimate: float
    centre: float
    values: Floats  # the label expected of each trial
    errors: Floats  # of the labelled ones
    padding: float


def _predict_passes(
    y: Floats, w: Floats, drawn: Codes, judges: Floats, weight: Floats
) -> _Prediction:
    """The weights of the labels, `w`, sum to 1, and so do those of all trials."""
    f = judges.mean(axis=0)
    f_all, n = float(weight @ f), 1 / float(w @ w)
    plain = _Fit(y, f[drawn], w)
    padded = _Fit(
        np.concatenate([y, _CORNER_LABELS]),
        np.concatenate([f[drawn], _CORNER_SCORES]),
        np.concatenate([w * n, [0.5] * 4]) / (n + 2),
    )
    slope = padded.slope
    values = plain.y + slope * (f - plain.f)
    return _Prediction(
        estimate=plain.y + plain.slope * (f_all - plain.f),
        centre=padded.y + slope * (f_all - padded.f),
        values=values,
        errors=y - values[drawn],
        padding=max(padded.residual(slope) - plain.residual(slope), 0) / n,
    )


def _predict_grades(
    y: Floats, w: Floats, drawn: Codes, judges: Floats, weight: Floats
) -> _Prediction:
    """A grade is one person's view, so the error stays even where every trial has one."""
    fit, held_out = ridge_fit(y, drawn, judges.T)
    seen = len(drawn) / np.count_nonzero(weight)
    offset = float(w @ (seen * (y - fit[drawn]) + (1 - seen) * held_out))
    estimate = float(weight @ fit) + offset
    # Part of a pseudo-label keeps the interval open when every residual happens to be small.
    padding = float(w @ w) ** 2 / 8
    return _Prediction(estimate, estimate, fit + offset, held_out - w @ held_out, padding)


def _moved_inwards(rate: Corrected) -> Corrected:
    """Grades near an end are skewed, so the centre moves as that of Wilson's 95% interval does."""
    smoothed = (rate.n_labels * rate.estimate + 0.5) / (rate.n_labels + 1)
    pull = 4 * rate.variance / (smoothed * (1 - smoothed))
    return replace(rate, centre=(rate.estimate + pull / 2) / (1 + pull))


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


def covariance(models: list[Corrected], cluster: Codes | None = None) -> Floats:
    """The covariance of rates on the same cases, or of unrelated ones if they are `fixed`."""
    if models[0].fixed:
        return np.diag([each.variance for each in models])
    shares = np.array([each.shares for each in models])
    # As in a paired difference, an unseen case may go either way.
    padding = np.maximum([each.padding for each in models], 1 / (shares.shape[1] + 2) ** 2)
    if cluster is not None:
        values = np.array([clusters.pseudo_values(each.cases, cluster).mean for each in models])
        n = values.shape[1]
        shares = (values - values.mean(axis=1, keepdims=True)) / sqrt(n * (n - 1))
    return np.asarray(shares @ shares.T + np.diag(padding))


def difference(a: Corrected, b: Corrected, alpha: float, cluster: Codes | None) -> Difference:
    """The rate of `a` minus that of `b`, for new cases or, given each case's, new clusters."""
    found = _difference(a, b, alpha)
    if cluster is None:
        return found
    differences = replace(a.cases, mean=a.cases.mean - b.cases.mean)
    return paired.clustered(found, differences, cluster, alpha, bounded=True)


def _difference(a: Corrected, b: Corrected, alpha: float) -> Difference:
    units = min(len(a.shares), len(b.shares))
    df = min(units, *(each.n_labels or units for each in (a, b))) - 1
    estimate = a.estimate - b.estimate
    if df < 1:
        return Difference(estimate, -1, 1, 1, METHOD)
    contrast = np.array([1, -1])
    se = sqrt(max(contrast @ covariance([a, b]) @ contrast, 1e-24))
    centre = (a.centre - b.centre) * units / (units + 2)
    half = float(special.stdtrit(df, 1 - alpha / 2)) * se
    gap = abs(centre) if centre * estimate > 0 else 0
    low, high = max(min(centre - half, estimate), -1), min(max(centre + half, estimate), 1)
    return Difference(estimate, low, high, float(2 * special.stdtr(df, -gap / se)), METHOD)
