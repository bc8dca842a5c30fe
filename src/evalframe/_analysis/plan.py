"""From a pilot run to the size and cost of a study that can detect a difference."""

from collections.abc import Hashable, Sequence
from itertools import combinations
from math import inf, nan
from numbers import Real

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Over, Scale, alpha_of, column, counts
from evalframe._analysis.comparisons import (
    Comparison,
    check_models,
    comparisons_of,
    read_models,
    without_unrun,
)
from evalframe._analysis.keys import read_keys, resolved
from evalframe._analysis.pairs import Pair
from evalframe._analysis.reading import Data, frame_of, read_sample
from evalframe._analysis.sample import most_known
from evalframe._analysis.tables import RowNotes, records_level, table
from evalframe._core import wording
from evalframe._core.notes import Note, without
from evalframe._stats.cases import Codes
from evalframe._stats.means import within_variance
from evalframe._stats.power import (
    MOST,
    Pilot,
    cases_needed,
    pilot_of,
    repetitions_needed,
    with_clusters,
)

_REPETITIONS = (1, 2, 3, 5, 10, 20)
_POWERS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98)  # of a curve
_NOISIEST = 3  # of the pairs, for a curve; the rest need less


@records_level
def plan(
    data: Data,
    value: str = "passed",
    *,
    difference: float,
    power: float = 0.8,
    repetitions: int | Sequence[int] | None = None,
    baseline: Hashable | None = None,
    cost: str = "cost_usd",
    model: str = "model",
    case: str | None = "case",
    by: By = None,
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Say how many cases and repetitions `compare` needs in order to detect a difference.

    The study is one of the pilot's models, and is sized for the noisiest of the pairs that
    `compare` would test. A pilot of one model plans for a rival that varies as much.

    Parameters
    ----------
    data
        The pilot: `Results`, or any frame with one row per trial.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    difference
        The smallest difference worth finding, in the value's own units: 0.05 for five points.
    power
        The chance of finding it if it is there.
    repetitions
        The designs to list. With ``over="repetitions"`` the cases are given instead, and the one
        row says how often to repeat them.
    cost
        The column of each trial's cost in US dollars. The default may be absent.
    baseline, model, case, by, over, scale, kind, confidence_level
        As in `compare`.
    higher_is_better
        As in `compare`. It changes no size, because the test is two-sided.
    clustered_by
        Plan for whole clusters of the size that they have in the pilot.

    Returns
    -------
    DataFrame
        One row per design: ``repetitions, n_cases, n_models, n_trials, cost_usd, over, note``.
        Trials and cost cover all models, and an unknown cost is missing. With `clustered_by`,
        ``n_clusters`` follows ``n_cases``.

    See Also
    --------
    compare : The test that is planned for.
    variance : Whether repetitions or cases help more.
    evalframe.plot.power : The sizes at other powers.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> pilot = pd.DataFrame({"model": "a", "case": "hello", "passed": [True, False] * 10})
    >>> ef.plan(pilot, difference=0.2)[["repetitions", "n_cases", "n_trials"]]
       repetitions  n_cases  n_trials
    0          102        1       204
    """
    alpha = alpha_of(confidence_level)
    if not isinstance(difference, Real) or not 0 < abs(difference) < inf:
        raise ValueError(f"`difference` must be a number other than 0, got {difference!r}.")
    if not isinstance(power, Real) or not 0.5 <= power < 1:
        raise ValueError(f"`power` must be from 0.5 to under 1, such as 0.8, got {power!r}.")
    designs = None if repetitions is None else counts("repetitions", repetitions)
    frame = frame_of(data)
    # One model's trials need no such column. `read_keys` objects if another seems to be meant.
    if model == "model" and not read_keys(frame, model, None, given_order=False).groups.shape[1]:
        data = frame.assign(model="pilot")
    sample = read_models(
        data,
        value,
        model=model,
        by=by,
        case=case,
        scale=scale,
        kind=kind,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
    )
    if baseline is not None:
        check_models(sample, baseline)
    if abs(difference) >= sample.scale[1] - sample.scale[0]:
        raise ValueError(
            f"`difference` is {difference!r}, which spans the whole scale of {value!r}. "
            "Use 0.05 for five percentage points, or pass a wider `scale`."
        )
    prices, names = {}, list(sample.keys.columns)
    cost = resolved(frame, cost)
    if cost != "cost_usd" or cost in frame.columns:
        column(frame, cost, "cost")
        spent = without_unrun(read_sample(data, cost, by=names, case=case))
        known = np.where(most_known(spent.cases.runs, spent.n_missing), spent.cases.estimate, nan)
        prices = dict(zip(spent.keys.itertuples(index=False), known, strict=True))

    rows, groups, row_notes, n_clusters = [], [], [], []
    for comparison in comparisons_of(without_unrun(sample), over):
        keys = sample.keys.iloc[comparison.groups].itertuples(index=False)
        price = float(np.mean([prices.get(key, nan) for key in keys]))
        n_models = max(len(comparison.names), 2)
        sizes, notes = _sizes(comparison, baseline, abs(difference), power, alpha, designs)
        for repeats, n_cases in sizes:
            n_trials = np.ceil(repeats * n_cases * n_models * _variants(comparison).mean())
            groups.append(comparison.groups[0])
            size = repeats, n_cases, n_models, n_trials
            rows.append((*size, n_trials * price, comparison.over))
            row_notes.append(notes)
            n_clusters.append(np.round(n_cases / _cluster_size(comparison)))
    names = ["repetitions", "n_cases", "n_models", "n_trials", "cost_usd", "over"]
    found = pd.DataFrame(rows, columns=names).astype(dict.fromkeys(names[:4], "Int64"))
    if clustered_by is not None:
        found.insert(2, "n_clusters", pd.Series(n_clusters).astype("Int64"))
    columns = {**{name: found[name] for name in found.columns}, "note": RowNotes.of(row_notes)}
    return table(sample.keys.iloc[groups, :-1], columns)


def _sizes(
    comparison: Comparison,
    baseline: Hashable | None,
    difference: float,
    power: float,
    alpha: float,
    designs: list[int] | None,
) -> tuple[list[tuple[float, float]], list[Note]]:
    """The (repetitions, cases) of each design, with NaN where unknown, and what limits them."""
    pilots = _pilots_of(comparison, baseline)
    notes = list(without(comparison.sample.caveats, wording.STOPPED_EARLY))  # it has no interval
    reruns = comparison.fixed or comparison.independent
    if not pilots or any(np.isnan(each.within if reruns else each.among) for each in pilots):
        if comparison.clustered and pilots:
            return [(nan, nan)], [*notes, wording.NEEDS_TWO_CLUSTERS]
        return [(nan, nan)], [*notes, wording.PILOT_TOO_SMALL(needs_repetitions=comparison.fixed)]
    # Holm's method holds the smallest p-value to this level.
    gap, alpha = difference / comparison.unit, alpha / len(pilots)
    if reruns:
        needed = max(repetitions_needed(gap, each, power, alpha) for each in pilots)
        sizes = [
            (1.0, needed) if comparison.independent else (needed, max(p.n_cases for p in pilots))
        ]
    else:
        if any(np.isnan(each.within) for each in pilots):
            notes.append(wording.PILOT_NOT_REPEATED)
            designs = designs or [1]
        sizes = [
            (repeats, max(cases_needed(gap, each, repeats, power, alpha) for each in pilots))
            for repeats in designs or _REPETITIONS
        ]
    if any(inf in size for size in sizes):
        notes.append(wording.SIZE_TOO_LARGE(most=MOST))
    if len(comparison.names) == 1:
        notes.append(wording.ASSUMED_RIVAL)
    units = min(each.n_runs if reruns else each.n_cases for each in pilots)
    unit = "trial" if reruns else "case"
    if comparison.clustered:
        units, unit = round(units / _cluster_size(comparison)), "cluster"
    if units < 30:
        notes.append(wording.ROUGH_PLAN(n=units, unit=unit))
    if any(each.n_missing or each.n_censored for each in comparison.members):
        notes.append(wording.PILOT_HAS_GAPS)
    return [(nan, nan) if inf in size else size for size in sizes], notes


def power_curve(
    comparison: Comparison,
    repetitions: int,
    *,
    difference: float,
    baseline: Hashable | None,
    alpha: float,
) -> pd.DataFrame:
    """The ``size`` that reaches each ``power``: cases, or repetitions where cases are given."""
    pilots, reruns = _pilots_of(comparison, baseline), comparison.fixed or comparison.independent
    gap, alpha = abs(difference) / comparison.unit, alpha / len(pilots)
    if reruns:
        pilots = sorted(pilots, key=lambda each: -each.within / each.n_cases)[:_NOISIEST]
        sizes = [max(repetitions_needed(gap, p, power, alpha) for p in pilots) for power in _POWERS]
    else:
        pilots = sorted(
            pilots, key=lambda p: -p.between - p.shared - np.nan_to_num(p.within) / repetitions
        )
        sizes = [
            max(cases_needed(gap, p, repetitions, power, alpha) for p in pilots[:_NOISIEST])
            for power in _POWERS
        ]
    curve = pd.DataFrame({"power": _POWERS, "size": sizes})
    return curve[curve["size"] > 2]  # the search starts at 2, which may have more power than asked


def _pilots_of(comparison: Comparison, baseline: Hashable | None) -> list[Pilot]:
    """How each pair that would be tested varies."""
    names, sample = comparison.names, comparison.sample
    if len(names) == 1:
        own = comparison.members[0].on(comparison.members[0].scored)
        pairs = {(0, 0): (own, own)}
    else:
        pairs = {
            (a, b): Pair(comparison, a, b, nan).scored
            for a, b in combinations(range(len(names)), 2)
            if baseline is None or baseline in (names[a], names[b])
        }
    withins = None
    if sample.variants is not None and not comparison.fixed:
        # On new cases, repetitions do nothing about the differences among a case's variants.
        withins = within_variance(sample.unclustered.cases)[comparison.groups] / comparison.unit**2
    pilots = [
        pilot_of(
            a.cases,
            b.cases,
            comparison.kind([a, b]),
            rival_unseen=len(names) == 1,
            withins=None if withins is None else withins[list(models)].tolist(),
        )
        for models, (a, b) in pairs.items()
        if len(a.case)
    ]
    if comparison.clustered:
        sampled = [(a, b) for a, b in pairs.values() if len(a.case)]
        pilots = [
            with_clusters(
                each, a.cases, b.cases, comparison.clusters_of(a.case), rival_unseen=len(names) == 1
            )
            for each, (a, b) in zip(pilots, sampled, strict=True)
        ]
    # One repetition of a case is one run of each of its variants.
    share = float(np.mean(1 / _variants(comparison)))
    return [each._replace(within=each.within * share) for each in pilots]


def _cluster_size(comparison: Comparison) -> float:
    """The mean number of cases in a cluster."""
    if comparison.sample.clusters is None:
        return 1
    cases = np.unique(np.concatenate([each.case for each in comparison.members]))
    return len(cases) / len(np.unique(comparison.clusters_of(cases))) if len(cases) else nan


def _variants(comparison: Comparison) -> Codes:
    """How many variants each of the comparison's cases has."""
    sample = comparison.sample
    if sample.variants is not None:
        own = np.isin(sample.cases.group, comparison.groups)
        if own.any():
            return np.bincount(sample.cluster)[own]
    return np.ones(1, dtype=np.intp)
