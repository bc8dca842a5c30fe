"""How right each judge is, and what its scores say about the chance of a pass."""

import json
import os
from collections.abc import Hashable, Iterator
from dataclasses import asdict, dataclass
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import Over, Rng, Scale, alpha_of, check_scale
from evalframe._analysis.judges.labelled import ENOUGH_LABELS
from evalframe._analysis.judges.ratings import PANEL, Item, ItemScores, read_ratings
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import LEVEL, keep_notes, table, with_notes
from evalframe._core import Measure, near_matches, wording
from evalframe._core.errors import check_choice
from evalframe._core.notes import Note
from evalframe._core.plain import plain
from evalframe._stats.agreement import pooled_share
from evalframe._stats.calibration import FOLDS, CurveMethod, Maps, cross_fitted, fit_maps
from evalframe._stats.cases import Codes, Floats, Mask, mean_of_known

_FORMAT = {"format": "evalframe calibration", "version": 1}


@dataclass(frozen=True)
class _Fitted:
    """All that `apply` needs, as plain JSON. A change here is a change of the file's format."""

    value: Any
    item: Any
    judge: Any
    judges: list[Any]
    method: str
    scale: list[float]
    higher_is_better: bool
    maps: dict[str, Any]


class Calibration:
    """Judges' accuracy against labels, and maps from their scores to the probability of a pass.

    Made by `calibrate` or `Calibration.load`.

    Attributes
    ----------
    table : DataFrame
        For each ``judge``, and for the ``"panel"`` if there are several, a row per ``statistic``:
        ``accuracy``, ``sensitivity`` (the share of true passes that it passed), ``specificity``
        (of true fails that it failed) and ``brier`` (the squared error of its calibrated
        probability, cross-fitted: 0 is perfect, and always saying ½ gives 0.25).

    See Also
    --------
    calibrate : Makes one.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> ratings = pd.DataFrame({"score": [0.9] * 30 + [0.2] * 10, "label": [1] * 24 + [0] * 16})
    >>> ef.calibrate(ratings).table["statistic"].tolist()
    ['accuracy', 'sensitivity', 'specificity', 'brier']
    """

    def __init__(self, table: pd.DataFrame, fitted: _Fitted) -> None:
        self.table, self._fitted = table, fitted

    def apply(
        self, data: Data, value: str | None = None, *, only: Hashable | None = None
    ) -> pd.DataFrame:
        """Give each item that the same judges scored its ``probability`` of a pass.

        Parameters
        ----------
        data
            Laid out as for `calibrate`. It needs no labels.
        value
            Another metric or column than the one that was fitted.
        only
            The one judge to use, in place of the panel.

        Returns
        -------
        DataFrame
            One row per item: the columns that name it, ``probability`` and ``n_judges``.

        See Also
        --------
        calibrate : Fits the maps.

        Examples
        --------
        >>> import evalframe as ef
        >>> import pandas as pd
        >>> ratings = pd.DataFrame({"score": [0.9] * 30 + [0.2] * 10, "label": [1] * 24 + [0] * 16})
        >>> ef.calibrate(ratings).apply(pd.DataFrame({"score": [0.9]})).round(2)
           item  probability  n_judges
        0     0         0.78         1
        """
        fitted = self._fitted
        value = fitted.value if value is None else value
        ratings = read_ratings(data, value, item=fitted.item, judge=fitted.judge, case=None)
        scores, names = ItemScores(ratings), fitted.judges
        given = [plain(name) for name in scores.judges]
        if given == [plain(ratings.name)] and names == [fitted.value]:
            given = names  # a judge with no name of its own goes by that of its column
        for name in given if only is None else [plain(only)]:
            if name not in names or name not in given:
                known = [each for each in names if only is None or each in given]
                raise ValueError(
                    f"The judge {name!r} must be both in the data and calibrated. "
                    f"{near_matches(name, known)} Pass one as `only=`, or calibrate again."
                )
        found = scores.by_judge(
            scores.scaled((fitted.scale[0], fitted.scale[1]), fitted.higher_is_better)
        )
        aligned = np.full((len(names), found.shape[1]), np.nan)
        for name, row in zip(given, found, strict=True):
            if only is None or name == plain(only):
                aligned[names.index(name)] = row
        columns = {
            "probability": Maps(**fitted.maps).together(aligned),
            "n_judges": (~np.isnan(aligned)).sum(axis=0),
        }
        return table(scores.items, columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table and the maps as JSON."""
        rows = self.table.astype(object).where(self.table.notna(), None).to_dict("list")
        body = plain({**_FORMAT, "fitted": asdict(self._fitted), "table": rows})
        Path(path).expanduser().write_text(json.dumps(body, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        """Read what `save` wrote."""
        try:
            body = json.loads(Path(path).expanduser().read_bytes())
            if (found := {name: body[name] for name in _FORMAT}) != _FORMAT:
                raise ValueError(f"it says {found}, and this evalframe reads {_FORMAT}")
            fitted = _Fitted(**body["fitted"])
            Maps(**fitted.maps).together(np.zeros((len(fitted.judges), 1)))
            figures = dict.fromkeys(("estimate", "ci_low", "ci_high"), float)
            return cls(keep_notes(pd.DataFrame(body["table"]).astype(figures)), fitted)
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(
                f"{path} is not a calibration that `save` wrote ({error!r})."
            ) from None

    def __repr__(self) -> str:
        return f"Calibration of {self._fitted.value!r} ({self._fitted.method})\n{self.table!r}"

    def _repr_html_(self) -> str | None:
        return self.table._repr_html_()  # type: ignore[no-any-return, operator]


def calibrate(
    data: Data,
    value: str = "score",
    *,
    label: str = "label",
    item: Item = "item",
    judge: str = "judge",
    method: CurveMethod = "platt",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    threshold: float | None = None,
    higher_is_better: bool | None = None,
    confidence_level: float = 0.95,
    rng: Rng = 0,
) -> Calibration:
    """Measure each judge against labels, and fit a map from scores to the probability of a pass.

    The data is laid out as for `agreement`. Any labels serve, also hand-picked ones, and the result
    then describes items like those. A repeated judge's scores are averaged. Where a judge failed,
    the interval allows for its being right or wrong. Grades pass at the metric's mark, and a
    trial's labellers vote, with a tie left out. The panel is its vote, or in a frame the majority.

    Parameters
    ----------
    data, value, item, judge, case, over
        As in `agreement`.
    label
        The column of passes and fails, missing on unlabelled items. For `Results`, the default
        is the labels stored by `with_labels`.
    method
        ``"platt"`` fits a logistic curve. ``"isotonic"`` fits any rising shape, and needs about
        100 labels to do as well.
    scale, threshold, higher_is_better
        The scores' range, and the pass mark at which a judge's accuracy is measured. By default
        those of the metric, or else 0 to 1 and the middle of the scale.
    confidence_level
        Of the intervals.
    rng
        Deals the cases into the five folds of the Brier score.

    Returns
    -------
    Calibration
        Its ``table`` has the columns ``metric, judge, statistic, estimate, ci_low, ci_high,
        n_labels, over, method, note``, and ``apply`` turns further scores into probabilities.

    See Also
    --------
    debias : A pass rate that is corrected by labels.
    agreement : How far judges agree, without labels.
    evalframe.plot.calibration : The reliability diagram.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> ratings = pd.DataFrame({"score": [0.9] * 30 + [0.2] * 10, "label": [1] * 24 + [0] * 16})
    >>> fitted = ef.calibrate(ratings)
    >>> fitted.table["estimate"].tolist()[:3]
    [0.85, 1.0, 0.625]
    >>> fitted.apply(pd.DataFrame({"score": [0.2, 0.9]}))["probability"].round(2).tolist()
    [0.06, 0.78]
    """
    alpha = alpha_of(confidence_level)
    check_choice("method", method, get_args(CurveMethod))
    check_choice("higher_is_better", higher_is_better, (True, False, None))
    ratings = read_ratings(data, value, item=item, judge=judge, case=case, over=over)
    scores, declared = ItemScores(ratings), ratings.measure or Measure()
    low, high = scale = check_scale((declared.scale or (0, 1)) if scale is None else scale)
    if not isfinite(high - low):
        raise ValueError(f"Calibration needs a `scale` with two finite ends, got {scale}.")
    if threshold is not None and not (isinstance(threshold, Real) and low <= threshold <= high):
        raise ValueError(f"`threshold` must lie from {low:g} to {high:g}, got {threshold!r}.")
    rising = declared.higher_is_better if higher_is_better is None else bool(higher_is_better)

    per_row, labels = scores.scaled(scale, rising), scores.labels(label)
    matrix = scores.by_judge(per_row)
    used = np.flatnonzero(~np.isnan(labels) & ~np.isnan(matrix).all(axis=0))
    if not len(used):
        raise ValueError(f"No item has both a score in {ratings.name!r} and a label.")
    marks = scores.marks() if threshold is None else None
    if marks is None:
        mark = (
            0.5 if threshold is None else abs((low if rising else high) - threshold) / (high - low)
        )
        marks = _majority(
            scores.by_judge(np.where(np.isnan(per_row), np.nan, per_row >= mark - 1e-12))
        )
    held_out = np.full((len(matrix) + 1, len(labels)), np.nan)
    folds = scores.units(used)[0], method, np.random.default_rng(rng)
    chances = cross_fitted(matrix[:, used], labels[used], *folds)
    held_out[: len(chances), used] = chances
    maps = asdict(fit_maps(matrix[:, used], labels[used], method))
    # In a frame, a judge may never have been asked. In `Results` it was asked, and failed.
    failed = np.zeros(len(labels), dtype=bool)
    if ratings.measure is not None:
        failed = scores.by_item(np.where(ratings.frame["status"] == "error", 1.0, 0.0)) > 0
        used = np.union1d(used, np.flatnonzero(failed & ~np.isnan(labels)))
    labels, failed, (units, about) = labels[used], failed[used], scores.units(used)
    held_out = held_out[:, used]

    names = list(scores.judges)
    if len(names) > 1:
        names.append(f"{PANEL} (all)" if PANEL in names else PANEL)
    shared = [wording.ONLY_THE_VOTE] if scores.only_vote else []
    rows, notes = [], []
    for name, said, chance in zip(names, np.vstack(marks)[:, used], held_out, strict=False):
        for row, how, own in _rows(said, chance, labels, failed, units, method, alpha):
            rows.append(
                {"metric": ratings.name, "judge": name, **row, "over": about, "method": how}
            )
            notes.append([*ratings.caveats, *own, *shared])
    fitted = plain([ratings.name, item, judge, scores.judges, method, scale, rising, maps])
    found = with_notes(pd.DataFrame(rows), notes)
    found.attrs[LEVEL] = float(confidence_level)
    return Calibration(found, _Fitted(*fitted))


def _majority(passes: Floats) -> tuple[Floats, Floats]:
    """The judges' passes, and the panel's by majority. A tie is half right."""
    share = mean_of_known(passes)
    return passes, (1 + np.sign((share - 0.5).round(9))) / 2


def _rows(
    said: Floats,
    chance: Floats,
    labels: Floats,
    failed: Mask,
    units: Codes,
    method: str,
    alpha: float,
) -> Iterator[tuple[dict[str, Any], str, list[Note]]]:
    """One judge's figures, each with its method and notes.

    Where a failure left it with no verdict, the interval holds whether that was right or wrong.
    """
    right, every = 1 - np.abs(said - labels), np.ones(len(labels), dtype=bool)
    statistics = {
        "accuracy": (right, every, wording.NO_SCORED_LABEL),
        "sensitivity": (right, labels == 1, wording.NO_LABELLED_PASS),
        "specificity": (right, labels == 0, wording.NO_LABELLED_FAIL),
        "brier": ((chance - labels) ** 2, every, wording.FOLDS_NEED_TWO_CASES),
    }
    rated = int(np.count_nonzero(~np.isnan(said)))
    for name, (figures, among, undefined) in statistics.items():
        known = among & ~np.isnan(figures)
        cases = units[known]
        estimate, low, high = pooled_share(0 * cases, cases, figures[known], 1, alpha)[:, 0]
        notes = [] if known.any() else [undefined]
        lost = among & failed & ~known
        if lost.any() and known.any():
            cases = units[known | lost]
            for outcome in (0.0, 1.0):
                filled = np.where(lost, outcome, figures)[known | lost]
                _, least, most = pooled_share(0 * cases, cases, filled, 1, alpha)[:, 0]
                low, high = min(low, least), max(high, most)
        if 0 < rated < len(labels):
            notes.append(wording.UNSCORED_LABELS(n=len(labels) - rated))
        if name == "brier" and 0 < rated < ENOUGH_LABELS:
            notes.append(wording.MAP_ON_FEW_LABELS(n=rated))
        yield (
            {
                "statistic": name,
                "estimate": float(estimate),
                "ci_low": float(low),
                "ci_high": float(high),
                "n_labels": int(known.sum()),
            },
            f"{method}, {FOLDS} folds" if name == "brier" else "pseudo-case",
            notes,
        )
