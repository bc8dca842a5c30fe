"""What the charts of judges show besides the tables of `agreement` and `calibrate`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import Scale, alpha_of
from evalframe._analysis.judges.agreement import Level, agreement_of
from evalframe._analysis.judges.debias import judged_value, read_labelled
from evalframe._analysis.judges.labelled import Labelled
from evalframe._analysis.judges.ratings import ItemScores, Ratings, read_ratings
from evalframe._analysis.keys import spelled
from evalframe._analysis.reading import Data, read_sample
from evalframe._analysis.sample import Sample
from evalframe._analysis.values import categories_of
from evalframe._core import Measure
from evalframe._core.errors import EvalframeWarning
from evalframe._core.evaluated import LABEL
from evalframe._core.formatting import number, percent, short_names
from evalframe._stats.calibration import CurveMethod, cross_fitted, fit_curve, follow
from evalframe._stats.cases import Codes, Floats, mean_of_known

_DRAWS = 400


def judges_agreement(
    data: Data,
    value: str,
    *,
    pairwise: bool = False,
    level: Level | None,
    confidence_level: float,
    **layout: Any,
) -> pd.DataFrame:
    """The table of `agreement`, without the rows of labellers."""
    ratings = read_ratings(data, value, **layout)
    return agreement_of(ratings, level, pairwise, alpha_of(confidence_level))


def labels_agreement(
    ratings: Ratings, verdicts: pd.DataFrame, confidence_level: float
) -> pd.DataFrame:
    """The pairwise table of `agreement`, for the `verdicts` that `against_labels` gives."""
    found = read_ratings(verdicts, "score", item="item", judge="judge", case="case", by="group")
    found = replace(found, caveats=ratings.caveats)
    return agreement_of(found, None, True, alpha_of(confidence_level))


def labelled_trials(
    data: Data, value: str, *, label: str, scale: Scale | None, **reading: Any
) -> tuple[Sample, Labelled]:
    """The judge's scores and the labels as `debias` reads them, for the scale of each."""
    sample = read_sample(data, judged_value(data, value), **reading)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EvalframeWarning)  # `debias` has given them
        return sample, read_labelled(data, sample, label, scale=scale)


def held_out(
    ratings: Ratings,
    only: int | None,
    *,
    label: Any,
    method: CurveMethod,
    scale: Scale | None,
    higher_is_better: bool | None,
    rng: Any,
) -> pd.DataFrame:
    """Each labelled item's ``score`` in [0, 1], cross-fitted ``probability``, ``label``, ``unit``.

    They are those of the judge at position `only`, or else the panel's, with `calibrate`'s folds.
    """
    scores, declared = ItemScores(ratings), ratings.measure or Measure()
    rising = declared.higher_is_better if higher_is_better is None else higher_is_better
    ends = (declared.scale or (0, 1)) if scale is None else scale
    matrix, labels = scores.by_judge(scores.scaled(ends, rising)), scores.labels(label)
    used = np.flatnonzero(~np.isnan(labels) & ~np.isnan(matrix).all(axis=0))
    matrix, labels, units = matrix[:, used], labels[used], scores.units(used)[0]
    chances = cross_fitted(matrix, labels, units, method, np.random.default_rng(rng))
    mean = mean_of_known(matrix)
    score, chance = (mean, chances[-1]) if only is None else (matrix[only], chances[only])
    return pd.DataFrame({"score": score, "probability": chance, "label": labels, "unit": units})


def reliability_curve(chance: Floats, label: Floats) -> tuple[Floats, Floats]:
    """The corners of the isotonic fit of labels on stated chances (Dimitriadis et al. 2021)."""
    curve = fit_curve(chance, label, "isotonic")
    return np.asarray(curve["x"]), np.asarray(curve["y"])


def consistency_band(chance: Floats, unit: Codes, alpha: float, rng: Any) -> pd.DataFrame:
    """Where that fit would lie, point by point, if the chances were true: ``x, low, high``.

    A case's items share one random draw, which allows for their erring together.
    """
    draws, at = np.random.default_rng(rng), np.unique(unit, return_inverse=True)[1]
    chance = chance.round(3)  # finer steps can't be seen, and would slow each fit
    xs = np.unique(np.quantile(chance, np.linspace(0, 1, 101), method="nearest"))
    fits = [
        follow(fit_curve(chance, 1.0 * (draws.random(at.max() + 1)[at] < chance), "isotonic"), xs)
        for _ in range(_DRAWS)
    ]
    low, high = np.quantile(fits, [alpha / 2, 1 - alpha / 2], axis=0)
    return pd.DataFrame({"x": xs, "low": low, "high": high})


def against_labels(ratings: Ratings, label: Any) -> pd.DataFrame | None:
    """Passes and fails on the labelled items, for `agreement`. The last ``judge`` is the labels.

    ``group`` numbers the rows of ``ratings.keys.groups``. None if the default column has no labels,
    or the ratings have no pass mark.
    """
    frame, scores = ratings.frame, ItemScores(ratings)
    if label == "label":
        name = spelled(frame, label) if ratings.measure is None else LABEL
        if name is None or frame[name].isna().all():
            return None
    if marks := scores.marks():
        passes = marks[0]
    else:
        found = categories_of(ratings.value)
        if found.kind == "text" or not set(found.values) <= {0, 1}:
            return None
        passes = scores.by_judge(np.append(found.values, np.nan)[found.codes])
    labels = scores.labels(label)
    used = np.flatnonzero(~np.isnan(labels))
    said = np.vstack([passes, labels])[:, used]
    judge, item = np.nonzero(~np.isnan(said))
    case = scores.units(used)[0][item]
    groups = np.empty(len(scores.items), dtype=np.intp)
    groups[scores.item] = ratings.keys.group[ratings.item]
    columns = {"group": groups[used][item], "judge": judge, "item": item, "case": case}
    return pd.DataFrame(columns | {"score": said[judge, item] > 0.5})


def prevalence(ratings: Ratings) -> list[tuple[str, int, int]]:
    """What each judge tends to say, and its numbers of ratings that are missing, and not."""
    found, each = categories_of(ratings.value), []
    for judge in range(len(ratings.judges)):
        codes = found.codes[ratings.judge == judge]
        rated = codes[codes >= 0]
        if not len(rated):
            usual = "no rating"
        elif found.kind in ("text", "ordered"):
            counts = np.bincount(rated)
            commonest = short_names(found.names, 16)[counts.argmax()]
            usual = f"{percent(counts.max() / len(rated), 0)} {commonest}"
        elif set(found.values) <= {0, 1}:
            usual = f"{percent(found.values[rated].mean(), 0)} pass"
        else:
            usual = f"mean {number(found.values[rated].mean())}"
        each.append((usual, len(codes) - len(rated), len(rated)))
    return each
