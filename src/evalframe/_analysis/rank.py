"""Ranks, with the ranges that the data leaves open."""

from dataclasses import replace
from functools import partial
from itertools import combinations
from math import isfinite

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale, alpha_of
from evalframe._analysis.comparisons import (
    Comparison,
    common,
    comparisons_of,
    without_unrun,
)
from evalframe._analysis.estimates import comparison_notes, estimate_table, for_comparison, mean_of
from evalframe._analysis.judges.comparisons import (
    corrected_chance_of_best,
    pair_of,
    read_models_and_labels,
)
from evalframe._analysis.judges.labelled import Labelled
from evalframe._analysis.pairs import missing_range
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import RowNotes, records_level, reorder
from evalframe._core import wording
from evalframe._core.notes import Note
from evalframe._stats import ranks
from evalframe._stats.cases import Codes, Floats
from evalframe._stats.means import rerun_step, rerun_variance
from evalframe._stats.paired import rerun_reach


@records_level
def rank(
    data: Data,
    value: str = "passed",
    *,
    label: str | None = None,
    model: str = "model",
    case: str | None = "case",
    by: By = None,
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    rng: Rng = 0,
) -> pd.DataFrame:
    """Rank the models by their means, best first, with ranges from paired differences.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    label, model, case, by, over, scale, kind, higher_is_better
        As in `compare`.
    clustered_by, missing
        As in `compare`.
    confidence_level
        Of each interval, and of all rank ranges in a group together.
    rng
        The seed or generator of the draws for ``p_best``.

    Returns
    -------
    DataFrame
        One row per model. ``estimate`` and its interval are those of `summary`, and ``rank``
        follows them. The ranges from ``rank_low`` to ``rank_high`` hold for all models at once,
        and however the missing trials would have turned out. ``p_best`` is the share of
        resampled studies in which the model comes first; it describes, and is no test. A model
        with no value has no rank, and may lie anywhere among the others. With `label`, the
        estimates and the further columns are those of `debias`.

        The columns are ``metric, estimate, ci_low, ci_high, rank, rank_low, rank_high, p_best,
        n_cases, n_trials, n_missing, over, method, note``.

    See Also
    --------
    compare : The differences that the ranges come from.
    leaderboard : Ranks beside steadiness, speed and cost.
    evalframe.plot.ranks : The ranges as a chart.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> passes = {"a": 36, "b": 35, "c": 10}
    >>> trials = pd.DataFrame(
    ...     {"model": model, "case": case, "passed": case < n}
    ...     for model, n in passes.items()
    ...     for case in range(40)
    ... )
    >>> ef.rank(trials)[["model", "estimate", "rank", "rank_low", "rank_high"]]
      model  estimate  rank  rank_low  rank_high
    0     a     0.900     1         1          2
    1     b     0.875     2         1          2
    2     c     0.250     3         3          3
    """
    alpha = alpha_of(confidence_level)
    sample, labelled = read_models_and_labels(
        data,
        value,
        label,
        model=model,
        by=by,
        case=case,
        scale=scale,
        kind=kind,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
    )
    return ranking(without_unrun(sample), labelled, over, alpha, rng)[0]


def ranking(
    sample: Sample, labelled: Labelled | None, over: Over, alpha: float, rng: Rng
) -> tuple[pd.DataFrame, Codes]:
    """The table of `rank`, and the number of each row's comparison."""
    found = comparisons_of(sample, over)
    over = over if any(each.fixed for each in found) else "cases"
    if labelled:
        mean, sizes = labelled.estimate(over, alpha), labelled.columns(over)
        by_model = RowNotes(sample.n_groups)
    else:
        mean, sizes = mean_of(sample, over, alpha), sample.sizes()
        by_model = comparison_notes(sample)
    places, notes = np.full((4, sample.n_groups), np.nan), RowNotes(sample.n_groups)
    draws, order = np.random.default_rng(rng), []
    for comparison in found:
        groups = comparison.groups
        merit = comparison.sign * mean.value[groups]
        # Best first, so that a seeded result does not depend on what the models are called.
        ranked = np.argsort(-merit, kind="stable")[: np.isfinite(merit).sum()].tolist()
        models = ranked or list(range(len(groups)))
        tried = comparison.cases_of(models)
        cases = common([comparison.members[index].scored for index in models])
        places[:3, groups] = _places(comparison, labelled, merit, alpha)
        if ranked and len(cases) and not comparison.stopped:
            chance = partial(corrected_chance_of_best, labelled) if labelled else _chance_of_best
            places[3, groups[ranked]] = chance(comparison, ranked, tried, cases, draws)
        order.append(groups[np.argsort(places[0, groups], kind="stable")])
        for index, group in enumerate(groups.tolist()):
            own = comparison.caveats
            if comparison.members[index].n_runs:
                own = (*map(for_comparison, mean.notes.rows[group]), *by_model.rows[group])
            on_rank = _notes(comparison, index, ranked, tried, cases, places[3, group])
            notes.rows[group] = (*own, *on_rank)

    rows = estimate_table(
        sample,
        replace(mean, notes=notes),
        rank=pd.Series(places[0], dtype="Int64"),
        rank_low=pd.Series(places[1], dtype="Int64"),
        rank_high=pd.Series(places[2], dtype="Int64"),
        p_best=places[3],
        **sizes,
    )
    numbers = np.repeat(np.arange(len(order)), list(map(len, order)))
    return reorder(rows, np.concatenate(order)), numbers


def _places(
    comparison: Comparison, labelled: Labelled | None, merit: Floats, alpha: float
) -> Floats:
    """Each model's rank, and the two ends of its range."""
    leads, p_values = np.full((2, len(merit) * (len(merit) - 1) // 2), np.nan)
    for i, (a, b) in enumerate(combinations(range(len(merit)), 2)):
        if isfinite(merit[a]) and isfinite(merit[b]):
            pair = pair_of(comparison, a, b, alpha, labelled)
            leads[i], p_values[i] = comparison.sign * pair.observed.estimate, pair.p_value
    low, high = ranks.rank_ranges(len(merit), leads, p_values, alpha)
    point = ranks.point_ranks(merit)
    return np.stack([point, np.minimum(low, point), np.maximum(high, point)])


def _chance_of_best(
    comparison: Comparison, order: list[int], tried: Codes, cases: Codes, rng: np.random.Generator
) -> Floats:
    """For the models in `order`. NaN where a timeout or a missing value could be any size."""
    unknown = np.full(len(order), np.nan)
    members = [comparison.members[index].on(cases) for index in order]
    shifts = np.array([_shift(comparison, index, tried, cases) for index in order])
    if not np.isfinite(shifts).all():
        return unknown
    kind, size = comparison.kind(members), (ranks.DRAWS, len(members))
    means = comparison.sign * np.array([each.mean for each in members])
    if comparison.independent or (
        comparison.fixed and max(each.count.max() for each in members) > 1
    ):
        models = [each.cases for each in members]
        noise = np.nan_to_num([rerun_variance(each)[0] for each in models])
        steps = rerun_reach(models, kind) * np.array([rerun_step(each)[0] for each in models])
        draws = rng.normal(means.mean(axis=1), np.sqrt(noise + steps**2 / 2), size)
    else:
        reach = float(np.ptp(means, axis=0).max()) if kind in ("smooth", "unbounded") else 1
        if comparison.clustered:
            means, reach = ranks.by_cluster(means, reach, comparison.clusters_of(cases))
            if means.shape[1] < 2:
                return unknown
        draws = ranks.paired_draws(means, reach, rng)
    if shifts.any():
        draws += comparison.sign * rng.uniform(shifts[:, 0], shifts[:, 1], size)
    return ranks.share_of_wins(draws)


def _shift(comparison: Comparison, index: int, tried: Codes, cases: Codes) -> list[float]:
    """How far down and up the missing trials could move a model's mean from that on `cases`."""
    member = comparison.members[index].on(tried)
    if member.n_censored:
        return [0, np.inf]
    is_doubtful = comparison.sample.n_doubtful[comparison.groups[index]] > 0
    is_complete = not member.n_missing and len(tried) == len(cases) and not is_doubtful
    if is_complete or not comparison.bounds_missing:
        return [0, 0]
    seen, mean = comparison.extremes[np.isfinite(comparison.extremes)], member.on(cases).mean.mean()
    ends = missing_range(comparison, member, seen) if member.n_missing else (0, 0)
    return [
        settled[index].on(tried).filled(end).mean.mean() - mean if isfinite(end) else end
        for settled, end in zip(comparison.ends, ends, strict=True)
    ]


def _notes(
    comparison: Comparison, index: int, ranked: list[int], tried: Codes, cases: Codes, p_best: float
) -> list[Note]:
    member, notes = comparison.members[index], []
    if index not in ranked:
        return [] if member.n_runs else [wording.NO_RANK]  # its own notes say that it has no label
    lost = len(tried) - len(common([tried, member.case])) if comparison.bounds_missing else 0
    if lost:
        notes.append(wording.RANK_ALLOWS_FOR_CASES(n=lost))
    elif lacking := max(len(each.case) for each in comparison.members) - len(member.case):
        notes.append(wording.OTHER_CASES(n=lacking))
    if len(ranked) < len(comparison.members):
        notes.append(wording.UNRANKED_RIVAL)
    if member.n_missing and comparison.bounds_missing:
        notes.append(wording.RANK_ALLOWS_FOR_MISSING(n=member.n_missing))
    if not len(cases):
        notes.append(wording.NO_COMMON_CASE)
    elif np.isnan(p_best) and not comparison.stopped:
        notes.append(wording.P_BEST_UNKNOWN)
    return notes
