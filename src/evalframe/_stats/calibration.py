"""Maps from judges' scores in [0, 1] to the probability that an item passes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize, special

from evalframe._stats.cases import Codes, Floats, mean_of_known, sums

CurveMethod = Literal["platt", "isotonic"]
# A curve is plain JSON: "intercept" and "slope" on the log-odds, or the points "x" and "y".
Curve = dict[str, list[float] | float]
FOLDS = 5


def _log_odds(score: Floats) -> Floats:
    return np.asarray(special.logit(np.clip(score, 0.02, 0.98)))


def fit_curve(score: Floats, label: Floats, method: CurveMethod) -> Curve:
    """Platt's (1999) logistic fit to smoothed labels, or the best fit that never falls.

    Platt's targets are (n₊ + 1)/(n₊ + 2) for a pass and 1/(n₋ + 2) for a fail. The fit is on the
    log-odds of the score, clipped to [0.02, 0.98].
    """
    if method == "isotonic":
        x, at, count = np.unique(score.round(12), return_inverse=True, return_counts=True)
        y = optimize.isotonic_regression(sums(at, label, len(x)) / count, weights=count).x
        corner = (np.diff(y, prepend=-1) != 0) | (np.diff(y, append=2) != 0)
        return {"x": x[corner].tolist(), "y": y[corner].tolist()}
    passes, odds = label.sum(), _log_odds(score)
    target = np.where(label > 0, (passes + 1) / (passes + 2), 1 / (len(label) - passes + 2))
    # Centred, so that a judge who always says the same gets a flat curve.
    design, line = np.c_[np.ones(len(score)), odds - odds.mean()], np.zeros(2)
    for _ in range(200):
        p = special.expit(design @ line)
        curvature = (design.T * p * (1 - p)) @ design + 1e-6 * np.eye(2)
        step = np.linalg.solve(curvature, design.T @ (target - p))
        line += step / max(1, np.abs(design @ step).max() / 2)
        if np.abs(step).max() < 1e-7:
            break
    return {"intercept": float(line[0] - line[1] * odds.mean()), "slope": float(line[1])}


def follow(curve: Curve, score: Floats) -> Floats:
    """The curve's probability at each score, and NaN at NaN."""
    if "x" in curve:
        return np.where(np.isnan(score), np.nan, np.interp(score, curve["x"], curve["y"]))
    return np.asarray(special.expit(curve["intercept"] + curve["slope"] * _log_odds(score)))


@dataclass(frozen=True)
class Maps:
    """Each judge's curve and the panel's. A judge with no labelled rating has None."""

    own: list[Curve | None]
    # The panel's curve takes the mean of the judges' log-odds under these Platt curves, in which
    # a judge who tells nothing is flat and so has no say.
    inputs: list[Curve | None]
    panel: Curve | None

    def each(self, scores: Floats) -> Floats:
        """Each judge's probabilities, from and as judges × items."""
        return _follow_each(self.own, scores)

    def together(self, scores: Floats) -> Floats:
        """The panel's probabilities. An item with one rating gets that judge's."""
        each = self.each(scores)
        alone = np.fmax.reduce(each, axis=0)
        if self.panel is None:
            return np.asarray(alone)
        pooled = follow(self.panel, _pooled(self.inputs, scores))
        return np.where((~np.isnan(each)).sum(axis=0) > 1, pooled, alone)


def _follow_each(curves: list[Curve | None], scores: Floats) -> Floats:
    pairs = zip(curves, scores, strict=True)
    return np.array([row * np.nan if curve is None else follow(curve, row) for curve, row in pairs])


def _pooled(inputs: list[Curve | None], scores: Floats) -> Floats:
    odds = _log_odds(_follow_each(inputs, scores))
    return np.asarray(special.expit(mean_of_known(odds)))


def fit_maps(scores: Floats, label: Floats, method: CurveMethod) -> Maps:
    """Fit all curves to scores, as judges × items with NaN for a gap, and the items' labels."""

    def fit(row: Floats, how: CurveMethod) -> Curve | None:
        rated = ~np.isnan(row)
        return fit_curve(row[rated], label[rated], how) if rated.any() else None

    own = [fit(row, method) for row in scores]
    inputs = own if method == "platt" else [fit(row, "platt") for row in scores]
    return Maps(own, inputs, fit(_pooled(inputs, scores), method) if len(scores) > 1 else None)


def cross_fitted(
    scores: Floats, label: Floats, case: Codes, method: CurveMethod, rng: np.random.Generator
) -> Floats:
    """Probabilities from maps that never saw the item's case: a row per judge, then the panel's."""
    cases, at = np.unique(case, return_inverse=True)
    fold = rng.permutation(len(cases))[at] % FOLDS
    found = np.full((len(scores) + 1, len(label)), np.nan)
    for number in np.unique(fold):
        held = fold == number
        maps = fit_maps(scores[:, ~held], label[~held], method)
        found[:, held] = np.vstack([maps.each(scores[:, held]), maps.together(scores[:, held])])
    return found
