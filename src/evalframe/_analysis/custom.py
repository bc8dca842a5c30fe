"""An interval for any function of a frame of trials, and for its difference between models."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, SupportsFloat

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype, is_numeric_dtype

from evalframe._analysis.arguments import (
    By,
    Missing,
    Rng,
    Scale,
    alpha_of,
    check_missing,
    check_scale,
)
from evalframe._analysis.keys import check_same_clusters
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import RowNotes, records_level, table
from evalframe._analysis.trial_groups import TrialGroups, read_trial_groups, unscored_trials
from evalframe._core import near_matches, wording
from evalframe._core.callables import name_of
from evalframe._core.notes import Note
from evalframe._stats import jackknife
from evalframe._stats.cases import Codes, Floats, sums

Statistic = Callable[[pd.DataFrame], SupportsFloat]

_PSEUDO_CASES = 30
_MOST_LEFT_OUT_SINGLY = 400  # cases; more are left out in groups, to keep the calls few
_GROUPS = 100
_FEW_LEVELS = 10  # of a column of numbers that are only labels or ratings


@records_level
def estimate(
    data: Data,
    statistic: Statistic,
    *,
    baseline: Hashable | None = None,
    by: By = "model",
    case: str | None = "case",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    scale: Scale | None = None,
    confidence_level: float = 0.95,
    rng: Rng = 0,
) -> pd.DataFrame:
    """Estimate any statistic of the trials, with an interval for new cases like these.

    It leaves out each case in turn, and adds made-up cases that mix the columns of real ones, so
    `statistic` is called up to 430 times for each model. Past 400 cases, it leaves out 100 random
    groups instead. That fails for a statistic that jumps, such as a median or a maximum, which
    gets no interval: use `quantiles` for those. The
    made-up cases lie within the values seen, so where a few rare cases make up most of a cost, a
    sample of 20 often lacks them and its interval is too narrow.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    statistic
        A function from a frame of trials to a number. Trials lost to an outage are left out, and
        so are those that `summary` leaves out of a score which the function reads.
    baseline
        A model's name. Each other model's statistic minus this one's is estimated, on the cases
        that both ran.
    by, case, clustered_by
        As in `summary`.
    missing
        With ``"bound"``, each limit moves as if the trials that are left out had been like the
        worst case found for it, real or made up. That bounds a pass rate, and is approximate for
        other statistics. ``"ignore"`` takes them to be like the others.
    scale
        The lowest and the highest value that the statistic can take, which bound the interval.
    confidence_level
        Of each interval.
    rng
        A seed or a generator, for the made-up cases.

    Returns
    -------
    DataFrame
        One row per model: ``metric`` (the function's name), ``baseline`` if one is given, and
        ``estimate, ci_low, ci_high, n_cases, n_trials, n_missing, over, method, note``.

    See Also
    --------
    summary : Means, with narrower intervals.
    classification : Accuracy and F1.
    quantiles : Medians and percentiles.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": range(60), "passed": [True, True, False] * 20})
    >>> def cost_per_success(trials):
    ...     return trials["cost_usd"].sum(skipna=False) / trials["passed"].sum()
    >>> found = ef.estimate(trials.assign(cost_usd=0.02), cost_per_success)
    >>> found[["estimate", "ci_low", "ci_high"]].round(3).values.tolist()
    [[0.03, 0.024, 0.036]]
    """
    alpha, draws = alpha_of(confidence_level), np.random.default_rng(rng)
    if not callable(statistic):
        raise TypeError(
            f"`statistic` must be a function from a frame of trials to a number, got "
            f"{statistic!r}. For the mean of a column, use ef.summary."
        )
    check_missing(missing)
    ends = (-np.inf, np.inf) if scale is None else check_scale(scale)
    trials = read_trial_groups(data, by, case, clustered_by)
    for name, unscored in unscored_trials(data, trials.frame).items():
        if (unscored & ~trials.missing).any() and _reads(statistic, trials, name):
            trials = replace(trials, missing=trials.missing | unscored)
    groups = [[group] for group in range(len(trials.keys))]
    labels: dict[str, Any] = {"metric": name_of(statistic)}
    if baseline is not None:
        groups = _pairs(trials.keys, baseline)
        labels["baseline"] = [baseline] * len(groups)
        ends = (ends[0] - ends[1], ends[1] - ends[0])
    firsts = [each[0] for each in groups]
    rows = [_estimate(trials, each, statistic, missing, alpha, draws) for each in groups]
    notes = trials.notes(firsts)
    notes.extend(RowNotes.of(row.notes for row in rows))
    value, low, high = np.array([(row.value, row.low, row.high) for row in rows]).reshape(-1, 3).T
    columns = {
        "estimate": value,
        "ci_low": np.minimum(low, value).clip(*ends),
        "ci_high": np.maximum(high, value).clip(*ends),
        "n_cases": [row.n_cases for row in rows],
        "n_trials": [row.n_trials for row in rows],
        "n_missing": [row.n_missing for row in rows],
        "over": "cases",
        "method": trials.method(jackknife.METHOD),
        "note": notes,
    }
    return table(trials.keys.take(firsts), labels | columns)


def _reads(statistic: Statistic, trials: TrialGroups, name: str) -> bool:
    """Whether the statistic needs this column."""
    rows = trials.frame.take(trials.rows_of(0)).reset_index(drop=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            statistic(rows.drop(columns=name))
    except Exception:  # any other fault shows again, once it has all the columns
        return True
    return False


def _pairs(keys: pd.DataFrame, baseline: Hashable) -> list[list[int]]:
    """Each other model's group, with the baseline's that has the same other labels."""
    if not isinstance(baseline, Hashable) or not len(keys.columns):
        raise TypeError("`baseline` must be the name of a model, and the data must have models.")
    name = next((each for each in keys if str(each).casefold() == "model"), keys.columns[-1])
    models = keys[name].tolist()
    if baseline not in models:
        raise ValueError(
            f"`baseline` is {baseline!r}, and there is no such model. "
            f"{near_matches(baseline, models)}"
        )
    others = list(map(tuple, keys.drop(columns=name).astype(str).to_numpy()))
    bases = {others[at]: at for at, model in enumerate(models) if model == baseline}
    pairs = [
        [at, bases[others[at]]]
        for at, model in enumerate(models)
        if model != baseline and others[at] in bases
    ]
    if not pairs:
        raise ValueError(f"There is no other model to compare with {baseline!r}.")
    return pairs


@dataclass
class _Row:
    n_cases: int
    n_trials: int
    n_missing: int
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    notes: list[Note] = field(default_factory=list)


def _estimate(
    trials: TrialGroups,
    groups: list[int],
    statistic: Statistic,
    missing: Missing,
    alpha: float,
    rng: np.random.Generator,
) -> _Row:
    """Of one group, or of the first of two minus the second."""
    positions = [trials.rows_of(group) for group in groups]
    n_missing = sum(int(trials.missing[each].sum()) for each in positions)
    answered = [each[~trials.missing[each]] for each in positions]
    shared = np.intersect1d(trials.variant[answered[0]], trials.variant[answered[-1]])
    kept = [each[np.isin(trials.variant[each], shared)] for each in answered]
    both = np.concatenate(kept)
    units = np.unique(trials.unit[both])
    row = _Row(trials.n_cases(both), len(both), n_missing)
    check_same_clusters(trials.case[both], trials.unit[both])
    if n_missing:
        row.notes.append(wording.MISSING_TRIALS(n=n_missing, total=sum(map(len, positions))))
    unpaired = len(np.unique(trials.variant[np.concatenate(positions)])) - len(shared)
    if unpaired and len(groups) > 1:
        row.notes.append(wording.UNPAIRED_CASES(n=unpaired))
    if not len(units):
        return row

    sides = [
        _Side(trials, each, np.searchsorted(units, trials.unit[each]), statistic) for each in kept
    ]
    signs = np.array([1, -1][: len(sides)])
    row.value = float(signs @ [side.value for side in sides])
    n = len(units)
    if n < 2 or not np.isfinite(row.value):
        row.notes.append(trials.needs_two if n < 2 else wording.STATISTIC_UNDEFINED)
        return row

    part = np.arange(n) if n <= _MOST_LEFT_OUT_SINGLY else rng.permutation(n) % _GROUPS
    each_left_out = np.array([side.left_out(part) for side in sides])
    if not np.isfinite(each_left_out).all():
        row.notes.append(wording.STATISTIC_UNDEFINED)
        return row
    if any(side.jumps(values) for side, values in zip(sides, each_left_out, strict=True)):
        row.notes.append(wording.STATISTIC_JUMPS)
        return row

    left_out = signs @ each_left_out
    parts = len(left_out)
    deviation = left_out.mean() - left_out
    squares = n * (n - 1) * (parts - 1) / parts * (deviation @ deviation)
    added = signs @ np.array([list(side.with_pseudo_cases(rng)) for side in sides])
    influences = (n + 1) * (added[np.isfinite(added)] - row.value)
    influences = np.append(influences, (n - 1) * deviation if parts == n else 0)
    extremes = influences.min(), influences.max()
    low, high = jackknife.limits(row.value, n, squares, extremes, alpha, df=parts - 1)
    if high - low <= 1e-12 * abs(row.value):
        row.notes.append(wording.STATISTIC_JUMPS)
        return row
    row.low, row.high = float(low), float(high)
    if missing == "bound":
        lost = min(sum(float(trials.missing[each].mean()) for each in positions), 1)
        row.low += lost * min(extremes[0], 0)
        row.high += lost * max(extremes[1], 0)
    return row


class _Side:
    """One model's trials, and the statistic with cases taken away or added."""

    def __init__(self, trials: TrialGroups, rows: Codes, unit: Codes, statistic: Statistic) -> None:
        self._frame = trials.frame.take(rows).reset_index(drop=True)
        self._unit, self._statistic = unit, statistic
        self._fixed = {*trials.keys.columns, *trials.id_columns, "repetition"}
        self._ids = trials.id_columns
        with np.errstate(divide="ignore", invalid="ignore"):
            value: Any = statistic(self._frame.copy())
        if value is not pd.NA and not isinstance(value, Real | np.bool_):
            raise TypeError(f"`statistic` must return one number, got {type(value).__name__}.")
        self.value = float(value) if isinstance(value, Real | np.bool_) else np.nan

    def _on(self, frame: pd.DataFrame) -> float:
        """NaN where it is undefined, as the area under a curve is with one class left."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return float(self._statistic(frame))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return np.nan

    def left_out(self, part: Codes) -> Floats:
        """The statistic without each part of the cases."""
        of_row = part[self._unit]
        frames = (self._frame.take(np.flatnonzero(of_row != at)) for at in range(part.max() + 1))
        return np.array([self._on(frame) for frame in frames])

    def jumps(self, left_out: Floats) -> bool:
        """Whether it takes few values, though it follows a column that has many.

        A share of slow trials takes few too, but it does not move when all times move a little.
        """
        levels = len(np.unique(np.round(left_out / (np.abs(left_out).max() or 1), 11)))
        rows_at_once = np.bincount(self._unit).max() * (self._unit.max() + 1) / len(left_out)
        if levels > min(2 * rows_at_once + 1, len(left_out) / 2):
            return False
        moved = self._frame.copy()
        for name, cells in self._frame.items():
            is_number = is_numeric_dtype(cells) and name not in self._fixed
            # By case, since a cost that only a few cases incur gives a sum few values too.
            if is_number and cells.groupby(self._unit).mean().nunique() > 2 * levels:
                moved[name] = cells * (1 + 1e-7)
        return bool(
            1e-10 * abs(self.value) < abs(self._on(moved) - self.value) < 1e-5 * abs(self.value)
        )

    def with_pseudo_cases(self, rng: np.random.Generator) -> Iterator[float]:
        """The statistic with one made-up case, whose columns are each chosen on their own."""
        frame, n = self._frame, int(self._unit.max()) + 1
        order = np.argsort(self._unit, kind="stable")
        starts = np.searchsorted(self._unit[order], np.arange(n + 1))
        shapes = [
            order[starts[unit] : starts[unit + 1]] for unit in rng.integers(n, size=_PSEUDO_CASES)
        ]
        made = frame.take(np.concatenate(shapes)).reset_index(drop=True)
        number = np.repeat(np.arange(_PSEUDO_CASES), list(map(len, shapes)))
        for at, (name, cells) in enumerate(frame.items()):
            if name in self._ids:
                made.isetitem(at, _new_ids(made[name], cells))  # type: ignore[arg-type]
            elif name in self._fixed:
                continue
            elif _is_pass_fail(cells):
                passes = pd.Series((rng.random(_PSEUDO_CASES) < 0.5)[number])
                made.isetitem(at, passes.astype(cells.dtype))  # type: ignore[arg-type]
            else:
                donors = rng.choice(self._donors(cells), _PSEUDO_CASES)
                rows = [
                    np.resize(order[starts[donor] : starts[donor + 1]], len(shape))
                    for donor, shape in zip(donors, shapes, strict=True)
                ]
                made.isetitem(at, cells.take(np.concatenate(rows)).reset_index(drop=True))  # type: ignore[arg-type]
        both = pd.concat([frame, made], ignore_index=True)
        for at in range(_PSEUDO_CASES):
            yield self._on(both[np.concatenate([np.ones(len(frame), bool), number == at])])

    def _donors(self, cells: "pd.Series[Any]") -> Codes:
        """The cases from which a column is taken: of a measure, its lowest and its highest."""
        n = int(self._unit.max()) + 1
        if is_float_dtype(cells) or (is_numeric_dtype(cells) and cells.nunique() > _FEW_LEVELS):
            values = cells.to_numpy(float, na_value=np.nan)
            means = sums(self._unit, values, n) / np.bincount(self._unit)
            if not np.isnan(means).all():
                return np.array([np.nanargmin(means), np.nanargmax(means)])
        return np.arange(n)


def _is_pass_fail(cells: "pd.Series[Any]") -> bool:
    if is_numeric_dtype(cells):
        return bool(cells.notna().any() and cells.dropna().isin([0, 1]).all())
    return cells.dtype == object and infer_dtype(cells) == "boolean"


def _new_ids(ids: "pd.Series[Any]", taken: "pd.Series[Any]") -> "pd.Series[Any]":
    """So that a statistic that groups by case sees one more."""
    if is_numeric_dtype(ids):
        return ids.add(taken.max() - taken.min() + 1)
    return ids.astype(str) + " (made up)"
