"""What each factor of a grid does to a score, alone and with another."""

from collections.abc import Sequence
from itertools import combinations, product
from math import isfinite, prod
from typing import Any, cast

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import Missing, Scale, alpha_of, column, listed
from evalframe._analysis.comparisons import without_unrun
from evalframe._analysis.keys import check_same_clusters, resolved
from evalframe._analysis.reading import Data, frame_of, is_results, read_sample
from evalframe._analysis.sample import Sample, most_known
from evalframe._analysis.tables import RowNotes, records_level, table
from evalframe._analysis.values import is_numeric, numbers
from evalframe._core import limits, wording
from evalframe._core.evaluated import Recorded
from evalframe._core.trial import COLUMNS
from evalframe._stats import factorial, paired
from evalframe._stats.cases import Codes, Floats, Mask, Runs
from evalframe._stats.means import Limits
from evalframe._stats.paired import Difference

TIMES = " × "
METHOD = "paired contrasts, Bonferroni"
_MOST_CANDIDATES = 10  # columns, of which every subset is tried as the factors


@records_level
def effects(
    data: Data,
    value: str = "passed",
    *,
    factors: str | Sequence[str] | None = None,
    case: str = "case",
    scale: Scale | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate how each level of each factor changes a score, and how each two factors interact.

    A level's effect is its mean minus the mean over its factor's levels, paired by case. An
    interaction is what a pair of levels adds to their two effects. It is on the scale of the
    score, so a ceiling alone can cause one.

    Parameters
    ----------
    data
        `Results` of a `grid`, or a frame with a column for each factor and every combination.
    value
        The column of scores.
    factors
        The factors' columns. The default is those of the grid or, in a frame, the columns that
        tell its models apart.
    case, scale, higher_is_better, clustered_by, missing
        As in `compare`.
    confidence_level
        With which all the intervals hold together, for new cases like these.

    Returns
    -------
    DataFrame
        ``factor`` (such as "system" or "base_model × system"), ``level, estimate, ci_low, ci_high,
        verdict, n_cases, n_missing, over, method, note``. ``verdict`` is "better", "worse" or
        "inconclusive". The estimates are of the cases that every combination has a value for.

    See Also
    --------
    grid : Make the targets.
    evalframe.plot.effects : Draw this table.
    leaderboard : The best combination, and its score without its luck.

    Examples
    --------
    >>> import evalframe as ef
    >>> def answer(query, case_of, times):
    ...     return case_of(query) * times
    >>> targets = ef.grid(answer, case_of={"loud": str.upper, "quiet": str.lower}, times=[1, 2])
    >>> results = ef.run(targets, list("abcdefghij"), [ef.metrics.regex("[A-Z]")], progress=False)
    >>> ef.effects(results)[["factor", "level", "estimate", "verdict"]][1:3].values.tolist()
    [['case_of', 'quiet', -0.5, 'worse'], ['times', '1', 0.0, 'inconclusive']]
    """
    alpha = alpha_of(confidence_level)
    names = _factors(data, value, factors)
    sample = read_sample(
        data,
        value,
        by=names,
        case=case,
        scale=scale,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
    )
    if sample.case_labels is None:
        raise ValueError("Effects are paired by case, and `data` has none. Name them with `case=`.")
    levels, groups = _cells(sample, names)
    is_planned = _has_trials(sample, groups)
    sample = without_unrun(sample)
    has_run = _has_trials(sample, groups)
    tried = has_run.any(axis=1) & (has_run == is_planned).all(axis=1)
    sizes = [len(each) for each in levels.values()]
    weights = np.vstack([factorial.contrasts(sizes, term) for term in factorial.terms(sizes)])
    means = _matrix(sample, groups)
    complete = np.asarray(~np.isnan(means).any(axis=1))
    if complete.sum() < 2:
        raise ValueError("Fewer than two cases have a value in every combination of the factors.")

    by_case = means[complete] @ weights.T
    estimate = by_case.mean(axis=0)
    low, high = _limits(sample, groups, weights, complete, by_case, alpha)
    absent = (~has_run[tried]).sum(axis=0)
    n_missing = int(sample.n_missing[groups].sum() + absent.sum())
    if missing == "bound" and (n_missing or sample.n_doubtful[groups].any()):
        lowest, highest = _limits_at_worst(sample, groups, weights, tried, absent, alpha)
        low, high = np.minimum(low, lowest), np.maximum(high, highest)
    low, high = np.minimum(low, estimate), np.maximum(high, estimate)
    if sample.n_censored[groups].any():
        low = high = estimate * np.nan

    notes = RowNotes(len(estimate), sample.caveats)
    notes.add(
        n_missing > 0, wording.MISSING_TRIALS, n=n_missing, total=len(sample.missing) + absent.sum()
    )
    notes.add(len(groups) < sample.n_groups, wording.OUTSIDE_GRID)
    notes.add(sample.n_censored[groups].any(), wording.TIMED_OUT, n=sample.n_censored.sum())
    if sample.clusters is not None:
        clusters = sample.clusters[complete[sample.rows.case]]
        notes.add(np.ptp(clusters) == 0, wording.NEEDS_TWO_CLUSTERS)
    gains, losses = (low > 0, high < 0) if sample.higher_is_better else (high < 0, low > 0)
    columns = {
        "estimate": np.where(np.abs(estimate) < 1e-12 * np.nanmax(np.abs(means)), 0, estimate),
        "ci_low": low,
        "ci_high": high,
        "verdict": np.select([gains, losses], ["better", "worse"], "inconclusive"),
        "n_cases": int(complete.sum()),
        "n_missing": n_missing,
        "over": "cases",
        "method": METHOD if clustered_by is None else f"{METHOD}, clustered",
        "note": notes,
    }
    return table(_labels(levels), columns)


def _limits(
    sample: Sample, groups: Codes, weights: Floats, cases: Mask, by_case: Floats, alpha: float
) -> Limits:
    """Of all contrasts at once, from their values on these `cases`, as cases × contrasts."""
    if sample.bounded:
        width = sample.scale[1] - sample.scale[0]
        step, span = width * np.abs(weights).max(axis=1), width * np.abs(weights).sum(axis=1) / 2
        reach = span if (sample.kinds[groups] == "binary").any() else step
    else:
        step = reach = np.abs(by_case).max(axis=0)
        span = np.ones(len(weights))
    alpha /= len(weights)
    low, high = factorial.limits(by_case, step, reach, alpha)
    if sample.clusters is None:
        return low, high

    # On the scale of its span, each contrast is a paired difference like any other.
    check_same_clusters(sample.rows.case, sample.clusters)
    cluster, n = np.zeros(len(cases), dtype=np.intp), len(by_case)
    cluster[sample.rows.case] = sample.clusters
    for at, values in enumerate((by_case / span).T):
        gaps = Runs(1, np.zeros(n, dtype=np.intp), np.arange(n), values).cases
        plain = Difference(values.mean(), low[at] / span[at], high[at] / span[at], 1, METHOD)
        found = paired.clustered(plain, gaps, cluster[cases], alpha, bounded=sample.bounded)
        low[at], high[at] = found.low * span[at], found.high * span[at]
    return low, high


def _limits_at_worst(
    sample: Sample, groups: Codes, weights: Floats, tried: Mask, absent: Codes, alpha: float
) -> Limits:
    """Each limit with all that is unknown against it. `absent` counts a combination's lost cases.

    As in `compare`, a few missing times or costs lie within those seen, and more may lie anywhere.
    """
    (bottom, top), seen = sample.scale, sample.extremes[groups]
    ends = bottom if isfinite(bottom) else seen.min(), top if isfinite(top) else seen.max()
    least, most = (
        np.nan_to_num(_matrix(sample.filled(end), groups), nan=end)[tried] for end in ends
    )
    plus, minus = np.maximum(weights, 0).T, np.minimum(weights, 0).T
    low = _limits(sample, groups, weights, tried, least @ plus + most @ minus, alpha)[0]
    high = _limits(sample, groups, weights, tried, most @ plus + least @ minus, alpha)[1]

    is_open = ~most_known(sample.cases.runs[groups], sample.n_missing[groups] + absent)
    adds, subtracts = (plus[is_open] > 0).any(axis=0), (minus[is_open] < 0).any(axis=0)
    if not isfinite(top):
        low, high = np.where(subtracts, -np.inf, low), np.where(adds, np.inf, high)
    if not isfinite(bottom):
        low, high = np.where(adds, -np.inf, low), np.where(subtracts, np.inf, high)
    return low, high


def _has_trials(sample: Sample, groups: Codes) -> Mask:
    """Cases × combinations, whether or not the trials have a value."""
    return ~np.isnan(_matrix(sample.filled(0), groups))


def _factors(data: Data, value: str, given: str | Sequence[str] | None) -> list[Any]:
    trials = frame_of(data)
    if given is not None:
        return list(dict.fromkeys(resolved(trials, name) for name in listed(given)))
    found: list[Any] = []
    if is_results(data):
        models = cast(Recorded, data).provenance["models"].values()
        found = list(dict.fromkeys(name for each in models for name in each.get("factors", ())))
    if not found and (model := resolved(trials, "model")) in trials:
        ours = (*(each.name for each in COLUMNS), model, value)
        others = [name for name in trials if name not in ours]
        by_model = trials[others].astype(str).groupby(trials[model].to_numpy())
        is_constant = by_model.nunique(dropna=False).max() == 1
        models = by_model.first().loc[:, is_constant]
        scores = numbers(column(trials, resolved(trials, value), "value"))
        copies = [name for name in models if _equals(trials[name], scores)]
        found = _crossed(models[[*copies, *models.columns.drop(copies)]])
    if found := [name for name in found if trials[name].astype(str).nunique(dropna=False) > 1]:
        return found
    raise ValueError(
        "Found no factors. Make the targets with ef.grid, or name the columns, as in "
        'factors=["model", "prompt"].'
    )


def _equals(cells: "pd.Series[Any]", scores: Floats) -> bool:
    return is_numeric(cells) and np.array_equal(numbers(cells), scores, equal_nan=True)


def _crossed(models: pd.DataFrame) -> list[Any]:
    """The columns that lay the models out as a grid, or all where none do.

    A score may be the same throughout each model too. Scores stand before the factors, so the later
    columns are tried first.
    """
    names = [name for name in models if models[name].nunique(dropna=False) > 1]
    for size in range(len(names), 1, -1) if len(names) <= _MOST_CANDIDATES else ():
        for some in combinations(names[::-1], size):
            grid = models[list(some)]
            if _is_complete(grid) or _is_complete(grid.dropna(how="all")):
                return list(some[::-1])
    return [name for name in names if models[name].nunique() > 1]


def _is_complete(cells: pd.DataFrame) -> bool:
    """Whether the rows are each combination once, where an empty cell is a level too."""
    size = prod(cells.nunique(dropna=False).tolist())
    return len(cells) == size and not cells.duplicated().any()


def _cells(sample: Sample, names: list[Any]) -> tuple[dict[Any, list[Any]], Codes]:
    """Each factor's levels, and the group of each combination in turn."""
    if others := [name for name in sample.keys if name not in names]:
        raise ValueError(f"The data has several values of {others[0]!r}. Pick one with a filter.")
    keys = sample.keys[names].dropna()
    if len(names) > 1:
        # An empty cell that completes the grid is a level, such as no system prompt.
        for grid in (sample.keys[names].dropna(how="all"), sample.keys[names]):
            if _is_complete(grid):
                keys = grid.astype(object).where(grid.notna(), None)
    levels = {name: keys[name].drop_duplicates().tolist() for name in names}
    for name, each in levels.items():
        if len(each) < 2:
            raise ValueError(f"The factor {name!r} has only one level. Leave it out of `factors`.")
    group_of = dict(zip(keys.itertuples(index=False, name=None), keys.index, strict=True))
    size = prod(map(len, levels.values()))
    for cell in product(*levels.values()):
        if cell not in group_of:
            named = ", ".join(f"{name}={level!r}" for name, level in zip(names, cell, strict=True))
            raise ValueError(
                f"The grid is incomplete: it has {len(keys):,} of its {size:,} combinations, and "
                f"lacks {named}. Run the rest, filter the data to a complete grid, or name the "
                "right columns in `factors`."
            )
    if size > limits.MAX_GRID_MODELS:
        raise ValueError(
            f"That is {size:,} combinations, past the limit of {limits.MAX_GRID_MODELS:,}."
        )
    return levels, np.array([group_of[cell] for cell in product(*levels.values())])


def _matrix(sample: Sample, groups: Codes) -> Floats:
    """Cases × combinations."""
    return sample.case_means()[:, groups]


def _labels(levels: dict[Any, list[Any]]) -> pd.DataFrame:
    names, rows = list(levels), []
    for term in factorial.terms([len(each) for each in levels.values()]):
        factor = TIMES.join(str(names[at]) for at in term)
        for cell in product(*(levels[names[at]] for at in term)):
            rows.append((factor, TIMES.join(map(str, cell))))
    return pd.DataFrame(rows, columns=["factor", "level"])
