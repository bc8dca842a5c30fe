"""How steady a model is: pass^k, the sources of variance, and the flakiest cases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isfinite

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Missing, Over, Scale, alpha_of, column, counts
from evalframe._analysis.estimates import (
    Estimate,
    estimate_of,
    estimate_table,
    mean_of,
    note_spikes,
    spanning_missing,
    units_of,
    widest,
)
from evalframe._analysis.keys import occurrence
from evalframe._analysis.reading import Data, frame_of, measures_of, read_sample
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import (
    RowNotes,
    interleave,
    records_level,
    reorder,
    saying_if_empty,
    table,
)
from evalframe._core import wording
from evalframe._core.errors import whole_number
from evalframe._stats import clusters, components, sequential
from evalframe._stats.cases import Cases, Codes, Floats, Mask, Runs
from evalframe._stats.means import Limits, choose
from evalframe._stats.paired import ROUNDING
from evalframe._stats.pass_k import all_pass, pass_all
from evalframe._stats.quantiles import Distribution


@records_level
def pass_k(
    data: Data,
    value: str = "passed",
    k: int | Sequence[int] | None = None,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the chance that k runs of a case all pass (pass^k), or that any does (pass@k).

    Both estimators are unbiased (Yao et al. 2024; Chen et al. 2021). A case with fewer than k
    trials is left out, with a note.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        A column of passes and failures, or a metric of `Results` that has a `threshold`.
    k
        One number or several. The default is from 1 to the number of repetitions.
    by, case, over
        As in `summary`.
    clustered_by, missing
        As in `summary`.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per group, metric and k: ``metric`` (``"pass^k"`` or ``"pass@k"``), ``k,
        estimate, ci_low, ci_high, n_cases, over, method, note``.

    See Also
    --------
    flaky : The cases that pass only sometimes.
    variance : How much of the variation lies within cases.
    evalframe.plot.pass_k : Both curves.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": "hello", "passed": [True] * 9 + [False]})
    >>> ef.pass_k(trials, k=5)[["metric", "k", "estimate"]]
       metric  k  estimate
    0  pass^k  5       0.5
    1  pass@k  5       1.0
    """
    alpha = alpha_of(confidence_level)
    sample = as_passes(
        read_sample(data, value, by=by, case=case, clustered_by=clustered_by, missing=missing), data
    )
    each = sample.unclustered
    planned = each.rows.cases if sample.missing.any() else each.cases
    repetitions = int(np.nanmax(planned.least(planned.count), initial=1))
    ks = np.array(range(1, repetitions + 1) if k is None else counts("k", k))
    group, k_of_row = np.repeat(np.arange(sample.n_groups), len(ks)), np.tile(ks, sample.n_groups)

    def rows(metric: str) -> pd.DataFrame:
        found, n = chance_of(sample, ks, over, alpha, every=metric == "pass^k")
        found.notes.add(not sample.higher_is_better, wording.PASS_IS_ONE, metric=sample.name)
        columns = {"metric": metric, "k": k_of_row, **found.columns(n_cases=n)}
        return table(sample.keys.iloc[group], columns)

    return interleave([rows("pass^k"), rows("pass@k")], len(ks))


def as_passes(sample: Sample, data: Data) -> Sample:
    """The sample as 1 and 0, by its metric's pass mark if it is graded."""
    measure = measures_of(data).get(sample.name)
    sign = ">=" if sample.higher_is_better else "<="
    if measure is not None and measure.threshold is not None and measure.kind != "binary":
        mark = measure.threshold
        direction = 1 if sample.higher_is_better else -1

        def met(values: Floats) -> Floats:
            return np.where(np.isnan(values), np.nan, (values - mark) * direction >= -ROUNDING)

        return replace(
            sample,
            rows=replace(sample.rows, value=met(sample.rows.value)),
            alternative=None if sample.alternative is None else met(sample.alternative),
            scale=(0, 1),
            declared_kind="binary",
            higher_is_better=True,
            caveats=(*sample.caveats, wording.PASS_MARK(metric=sample.name, sign=sign, mark=mark)),
        )
    if not sample.pass_fail.all():
        mark = float(np.mean(sample.scale) if sample.bounded else np.median(sample.runs.value))
        raise ValueError(
            f"`value` must be a column of passes and failures, but {sample.name!r} holds "
            f"{np.setdiff1d(sample.runs.value, (0, 1))[0]:g}. Choose a pass mark first, as in "
            f"trials.assign(passed=trials[{sample.name!r}] {sign} {mark:g})."
        )
    return sample


def chance_of(
    sample: Sample, ks: Codes, over: Over, alpha: float, *, every: bool
) -> tuple[Estimate, Codes]:
    """The chance that `every` one of k runs is a 1, or else any, and the cases that it rests on.

    There is a row for each group and k. The k runs are of one variant.
    """
    used = []

    def chances(each: Sample) -> list[Estimate]:
        found, n = _chance(each, ks, over, alpha, every)
        used.append(n)
        return [found]

    group = np.repeat(np.arange(sample.n_groups), len(ks))
    # Values of 0 and 1 are passes and failures, even on a wider scale.
    passes = sample if sample.scale == (0, 1) else replace(sample, scale=(0, 1))
    (found,) = spanning_missing(passes, chances, group)
    return found, used[0]


def _chance(
    sample: Sample, ks: Codes, over: Over, alpha: float, every: bool
) -> tuple[Estimate, Codes]:
    """`chance_of`, among the trials that have a value."""
    each, fixed = sample.unclustered, sample.fixed(over)
    cases = each.cases
    wanted = cases if every else replace(cases, mean=1 - cases.mean)
    value, (low, high), used = pass_all(
        wanted,
        ks,
        fixed=fixed,
        one_case=each.one_case,
        alpha=alpha,
        cluster=None if each is sample else sample.cluster,
    )
    method = np.where(fixed & each.one_case, "clopper-pearson", "pseudo-case (binary)")
    betting = sample.can_bet(fixed) & (~fixed | each.one_case)
    if sample.clusters is not None or betting.any():
        for at, k in enumerate(ks.tolist()):
            limits = low[:, at], high[:, at]
            low[:, at], high[:, at] = _widened(sample, wanted, k, limits, fixed, betting, alpha)
        clustered = ~fixed & (sample.clusters is not None)
        method = np.where(clustered, np.char.add(method, ", clustered"), method)
        method = np.where(betting, sequential.METHOD, method)
    if not every:  # some run is a 1 unless all of them are 0
        value, low, high = 1 - value, 1 - high, 1 - low
    group, k_of_row = np.repeat(np.arange(sample.n_groups), len(ks)), np.tile(ks, sample.n_groups)
    limits = low.ravel(), high.ravel()
    found = estimate_of(
        sample, over, value.ravel(), limits, method[group], group=group, allows_for_stop=betting
    )
    n, notes, unit = used.ravel(), found.notes, sample.unit
    short = sample.cases.n[group] - n
    notes.add((short > 0) & (n == 0), wording.NO_CASE_HAS_K, k=k_of_row, unit=unit)
    notes.add((short > 0) & (n > 0), wording.CASES_UNDER_K, n=short, k=k_of_row, unit=unit)
    short_variants = (short == 0) & (cases.least(cases.count)[group] < k_of_row)
    notes.add(short_variants, wording.VARIANTS_UNDER_K, k=k_of_row)
    return found, n


def _widened(
    sample: Sample, runs: Cases, k: int, limits: Limits, fixed: Mask, betting: Mask, alpha: float
) -> Limits:
    """Limits for pass^k that allow for clusters, or for an early stop. `runs` are by variant."""
    passes = np.rint(runs.mean * runs.count)
    own, usable = all_pass(passes, runs.count, np.array([k]))[:, 0], runs.count >= k
    cases = Runs(sample.n_groups, runs.group[usable], sample.cluster[usable], own[usable]).cases
    if sample.case_clusters is not None:
        by_cluster = clusters.score_limits(cases, sample.case_clusters[cases.case], alpha)
        limits = widest(~fixed, limits, by_cluster)
    if betting.any():
        by_case = sequential.mean_limits(cases.group, cases.mean, sample.n_groups, alpha)
        # One case's chance is a power of its rate.
        group = runs.group.repeat(runs.count)
        place = occurrence(np.arange(len(passes)).repeat(runs.count))
        outcomes = (place < passes.repeat(runs.count)).astype(float)
        low, high = sequential.mean_limits(group, outcomes, sample.n_groups, alpha)
        limits = choose(betting, choose(fixed, (low**k, high**k), by_case), limits)
    return limits


@records_level
def variance(
    data: Data,
    value: str = "passed",
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Split the variation of a measure into that between cases and that within them.

    More repetitions shrink only the part within cases; the rest takes more cases.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    by, case, over, scale
        As in `summary`.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        Four rows per group: ``statistic, estimate, ci_low, ci_high, n_cases, n_trials, over,
        method, note``. ``std`` is the standard deviation of all trials. ``between`` and
        ``within`` are variances, and ``icc`` is the share of ``between`` in their sum: 1 means
        that a case always gives the same result. With several cases, the last three intervals
        are always about new cases. For a time or cost, only ``icc`` has an interval.

    See Also
    --------
    plan : How many cases and repetitions a comparison needs.
    flaky : The cases that vary most.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": list("aabbcc"), "score": [1, 3, 4, 6, 7, 9]})
    >>> ef.variance(trials, "score")[["statistic", "estimate"]].round(2)
      statistic  estimate
    0       std       2.9
    1   between       8.0
    2    within       2.0
    3       icc       0.8
    """
    alpha, sample = (
        alpha_of(confidence_level),
        read_sample(data, value, by=by, case=case, scale=scale),
    )
    if sample.variants is None:
        return _variance(sample, over, alpha)
    # Variants are neither repetitions nor independent cases. One of each cluster at a time are
    # independent, and the mean of such tables is no less precise than any one of them.
    tables = [_variance(each, over, alpha) for each in _one_variant_each(sample)]
    figures = pd.concat(tables)[["estimate", "ci_low", "ci_high"]].groupby(level=0).mean()
    found = tables[0]
    found[figures.columns] = figures
    found["n_trials"] = np.repeat(sample.cases.runs, len(found) // sample.n_groups)
    return found


def _one_variant_each(sample: Sample) -> Iterator[Sample]:
    """Samples in which the variants of each cluster take turns, from staggered starts."""
    each, cluster = sample.unclustered, sample.cluster
    place, size = occurrence(cluster), np.bincount(cluster)
    for turn in range(size.max(initial=1)):
        kept = sample.missing.copy()
        kept[~sample.missing] = (place == (cluster + turn) % size[cluster])[each.runs.cell]
        yield sample.subset(kept)


def _variance(sample: Sample, over: Over, alpha: float) -> pd.DataFrame:
    cases, fixed = sample.cases, sample.fixed(over)
    lone = fixed & sample.one_case
    between, within, icc = components.components(cases)
    binary = sample.pass_fail & (sample.scale == (0, 1))

    total = _total_limits(sample, binary, over, alpha)
    within_limits = components.within_limits(cases, alpha)
    between_limits, icc_limits = components.between_and_icc_limits(cases, alpha)
    if binary.any():
        share = components.binary_icc_limits(cases, alpha)
        whole = _total_limits(sample, binary, "cases", alpha)
        icc_limits = choose(binary, share, icc_limits)
        between_limits = choose(binary, (share[0] * whole[0], share[1] * whole[1]), between_limits)
        within_limits = choose(binary, components.binary_within_limits(cases, alpha), within_limits)

    shared, std = RowNotes(sample.n_groups), components.standard_deviation(cases)
    shared.add(std == 0, wording.CONSTANT)
    shared.add(sample.n_censored > 0, wording.TIMEOUTS_UNDERSTATE)
    if not sample.bounded:
        units = units_of(sample, fixed)[0].cases
        note_spikes(shared, units, Distribution(sample.runs), units.n > 0)
    method = np.where(binary, "pseudo-case (binary)", "log t (approximate)")

    def rows(statistic: str, value: Floats, limits: Limits) -> pd.DataFrame:
        # On real latencies these intervals held as little as half the time.
        withheld = statistic != "icc" and isfinite(sample.scale[0]) and not sample.bounded
        if withheld:
            limits = value * np.nan, value * np.nan
        if statistic == "std":
            found = estimate_of(sample, over, value, limits, method, method_notes=shared)
            found.notes.add(cases.runs == 1, wording.NEEDS_TWO_TRIALS)
        else:
            # A part of the variance is about new cases, whatever `over` says, unless there is one.
            found = Estimate(value, limits, lone, method, sample.notes())
            found.notes.extend(shared)
            found.notes.add((cases.runs == cases.n) & (cases.n > 0), wording.NEEDS_REPETITIONS)
            found.notes.add((cases.n == 1) & (statistic != "within"), wording.NEEDS_TWO_CASES)
            found.notes.add(fixed & ~lone, wording.FOR_NEW_CASES)
        no_limits = np.isnan(limits[0] + limits[1]) & ~np.isnan(value)
        reason = wording.SPREAD_HAS_NO_INTERVAL if withheld else wording.TOO_LITTLE_VARIATION
        found.notes.add(no_limits, reason)
        if withheld:
            found = replace(found, method="none")
            found.notes.add(no_limits & (not sample.scale_known), wording.SCALE_GUESSED)
        labels = {"statistic": statistic}
        return estimate_table(sample, found, labels, n_cases=cases.n, n_trials=cases.runs)

    return interleave(
        [
            rows("std", std, (np.sqrt(total[0]), np.sqrt(total[1]))),
            rows("between", between, between_limits),
            rows("within", within, choose(lone, total, within_limits)),
            rows("icc", icc, icc_limits),
        ]
    )


def _total_limits(sample: Sample, binary: Mask, over: Over, alpha: float) -> Limits:
    """Limits for the variance of one trial."""
    runs, rerun = units_of(sample, sample.fixed(over))
    rerun = rerun & (runs.cases.runs > runs.cases.n)
    limits = components.total_limits(runs.cases, alpha)
    if rerun.any():
        limits = choose(rerun, components.rerun_total_limits(runs, alpha), limits)
    if binary.any():
        rate = mean_of(sample, over, alpha, method="strict")
        limits = choose(binary, components.binary_total_limits(rate.limits), limits)
    return limits


@records_level
def flaky(
    data: Data,
    value: str = "passed",
    *,
    n: int | None = 10,
    by: By = "model",
    case: str = "case",
    scale: Scale | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """List the cases whose repetitions disagree most, up to `n` a group, or all for None.

    Cases that always give the same value are not listed.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    n
        The most cases to list for a group. None lists all.
    by, case, scale
        As in `summary`.
    missing
        As in `summary`.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per group and case, by falling ``std``: ``query`` (if the data has it),
        ``estimate, ci_low, ci_high`` for the case's own mean or pass rate, ``std, n_trials,
        n_missing, over, method, note``. Each interval stands alone: it does not allow for the
        case having been picked as an extreme.

    See Also
    --------
    failures : Where a flaky case's failing repetitions go wrong.
    evalframe.plot.heatmap : Every case and repetition.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": list("aabbcc"), "passed": [1, 1, 0, 1, 0, 0]})
    >>> ef.flaky(trials)[["case", "estimate", "n_trials"]]
      case  estimate  n_trials
    0    b       0.5         2
    """
    alpha = alpha_of(confidence_level)
    limit = np.inf if n is None else whole_number("n", n)
    whole = read_sample(data, value, by=by, case=case, scale=scale, missing=missing).unclustered
    if whole.n_groups and not len(whole.rows.value):
        raise ValueError(f"{value!r} applies to no trial, so no case can be flaky.")
    if whole.case_labels is None or ((whole.rows.cases.count == 1).all() and whole.n_groups):
        raise ValueError(
            f"No case is repeated, so none can be flaky. `case` is {case!r}; it must name the "
            "column whose value the repetitions of a case share."
        )
    cells, name = whole.rows.cases, whole.case_labels.name
    keys = whole.keys.iloc[cells.group].reset_index(drop=True)
    keys[name] = whole.case_labels[cells.case]
    each = Runs(len(keys), whole.rows.cell, whole.rows.case, whole.rows.value)
    sample = replace(whole, keys=keys, rows=each)

    std = components.standard_deviation(sample.cases)
    mean = mean_of(sample, "repetitions", alpha)
    every = estimate_table(
        sample, mean, {}, std=std, n_trials=sample.cases.runs, n_missing=sample.n_missing
    )
    # Single precision lets 1 of 4 and 3 of 4 tie, whatever the order of their sums.
    order = np.lexsort((-std.astype(np.float32), cells.group))
    order = order[std[order] > 0]
    place = occurrence(cells.group[order])
    found = reorder(every, order[place < limit])

    trials = frame_of(data)
    if "query" in trials.columns and "query" not in keys.columns:
        queries = column(trials, "query", "query").set_axis(column(trials, name, "case"))
        queries = queries[~queries.index.duplicated()]
        found.insert(len(keys.columns), "query", queries.reindex(found[name]).array)
    if len(order):
        return found
    return saying_if_empty(found, f"No case is flaky: none has trials that differ in {value!r}.")
