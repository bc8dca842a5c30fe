"""How steady a model is: pass^k, the sources of variance, and the flakiest cases."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from evalframe._analysis import signs
from evalframe._analysis.arguments import By, Over, Scale, alpha_of, column, counts
from evalframe._analysis.estimates import Estimate, mean_of, note_design, units_of
from evalframe._analysis.intake import Data, Sample, frame_of, take
from evalframe._analysis.tables import counted, interleave, table
from evalframe._stats import components
from evalframe._stats.cases import Floats, Mask, Runs
from evalframe._stats.means import Limits, choose
from evalframe._stats.pass_k import pass_all
from evalframe._stats.quantiles import Distribution


def pass_k(
    data: Data,
    value: str = "passed",
    k: int | Sequence[int] | None = None,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the chance that k runs of a case all pass (pass^k), or that any does (pass@k).

    Both estimators are unbiased (Yao et al. 2024; Chen et al. 2021). A case with fewer than k
    trials is left out, with a note.

    Parameters
    ----------
    k
        One number or several. The default is from 1 to the number of repetitions.
    by, case, over
        As in `summary`.

    Returns
    -------
    DataFrame
        One row per group, metric and k: ``metric`` (``"pass^k"`` or ``"pass@k"``), ``k,
        estimate, ci_low, ci_high, n_cases, over, method, note``.

    Examples
    --------
    >>> trials = pd.DataFrame({"case": "hello", "passed": [True] * 9 + [False]})
    >>> pass_k(trials, k=5)[["metric", "k", "estimate"]]
       metric  k  estimate
    0  pass^k  5       0.5
    1  pass@k  5       1.0
    """
    alpha, sample = alpha_of(confidence_level), take(data, value, by=by, case=case)
    if not sample.pass_fail.all():
        mark = np.mean(sample.scale) if sample.bounded else np.median(sample.runs.value)
        test = f"{'>=' if sample.higher_is_better else '<='} {mark:g}"
        raise ValueError(
            f"`value` must be a column of passes and failures, but {value!r} holds "
            f"{np.setdiff1d(sample.runs.value, (0, 1))[0]:g}. Choose a pass mark first, as in "
            f"trials.assign(passed=trials[{sample.name!r}] {test})."
        )
    planned = sample.rows.cases if sample.missing.any() else sample.cases
    repetitions = int(np.nanmax(planned.least(planned.count), initial=1))
    ks = np.array(range(1, repetitions + 1) if k is None else counts("k", k))
    cases, fixed = sample.cases, sample.fixed(over)

    group = np.repeat(np.arange(sample.n_groups), len(ks))
    k_of_row, shared = np.tile(ks, sample.n_groups), sample.notes()
    note_design(shared, sample, fixed)
    method = np.where(fixed & sample.one_case, "clopper-pearson", "pseudo-case (binary)")[group]

    def rows(metric: str, passes: Floats) -> pd.DataFrame:
        value, (low, high), used = pass_all(
            replace(cases, mean=passes), ks, fixed=fixed, one_case=sample.one_case, alpha=alpha
        )
        if metric == "pass@k":  # some run passes unless all of them fail
            value, low, high = 1 - value, 1 - high, 1 - low
        n, notes = used.ravel(), shared.take(group)
        short = cases.n[group] - n
        notes.add((short > 0) & (n == 0), lambda i: f"No case has {k_of_row[i]} trials.")
        notes.add(
            (short > 0) & (n > 0),
            lambda i: f"Leaves out {counted(short[i], 'case')} with under {k_of_row[i]} trials.",
        )
        found = Estimate(value.ravel(), (low.ravel(), high.ravel()), fixed[group], method, notes)
        columns = {"metric": metric, "k": k_of_row, **found.columns(n_cases=n)}
        return table(sample.keys.iloc[group], columns).set_axis(group)

    return interleave([rows("pass^k", cases.mean), rows("pass@k", 1 - cases.mean)])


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

    More repetitions shrink only the part within cases; the rest takes more cases. `by`, `case`,
    `over` and `scale` are as in `summary`.

    Returns
    -------
    DataFrame
        Four rows per group: ``statistic, estimate, ci_low, ci_high, n_cases, n_trials, over,
        method, note``. ``std`` is the standard deviation of all trials. ``between`` and
        ``within`` are variances, and ``icc`` is the share of ``between`` in their sum: 1 means
        that a case always gives the same result. With several cases, the last three intervals
        are always about new cases.

    Examples
    --------
    >>> trials = pd.DataFrame({"case": list("aabbcc"), "score": [1, 3, 4, 6, 7, 9]})
    >>> variance(trials, "score")[["statistic", "estimate"]].round(2)
      statistic  estimate
    0       std       2.9
    1   between       8.0
    2    within       2.0
    3       icc       0.8
    """
    alpha, sample = alpha_of(confidence_level), take(data, value, by=by, case=case, scale=scale)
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

    shared, std = sample.notes(), components.standard_deviation(cases)
    shared.add(std == 0, "The values do not vary.")
    shared.add(sample.n_censored > 0, "Timeouts count at their limit, which understates this.")
    if not sample.bounded:
        units = units_of(sample, fixed)[0].cases
        signs.note_spikes(shared, units, Distribution(sample.runs), units.n > 0)
    method = np.where(binary, "pseudo-case (binary)", "log t (approximate)")

    def rows(statistic: str, value: Floats, limits: Limits) -> pd.DataFrame:
        notes = shared.take(np.arange(sample.n_groups))
        if statistic == "std":
            note_design(notes, sample, fixed)
            notes.add(cases.runs == 1, "Needs at least two trials.")
        else:
            notes.add((cases.runs == cases.n) & (cases.n > 0), "Needs repeated cases.")
            notes.add((cases.n == 1) & (statistic != "within"), "Needs at least two cases.")
            notes.add(fixed & ~lone, "This interval is for new cases.")
        unbounded = np.isnan(limits[0] + limits[1]) & ~np.isnan(value)
        notes.add(unbounded, "Too little variation or too few cases for an interval.")
        found = Estimate(value, limits, fixed if statistic == "std" else lone, method, notes)
        columns = found.columns(n_cases=cases.n, n_trials=cases.runs)
        return table(sample.keys, {"statistic": statistic, **columns})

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


def flaky(
    data: Data,
    value: str = "passed",
    *,
    n: int | None = 10,
    by: By = "model",
    case: str = "case",
    scale: Scale | None = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """List the cases whose repetitions disagree most, up to `n` a group, or all for None.

    Cases that always give the same value are not listed. `by`, `case` and `scale` are as in
    `summary`.

    Returns
    -------
    DataFrame
        One row per group and case, by falling ``std``: ``query`` (if the data has it),
        ``estimate, ci_low, ci_high`` for the case's own mean or pass rate, ``std, n_trials,
        n_missing, over, method, note``. Each interval stands alone: it does not allow for the
        case having been picked as an extreme.

    Examples
    --------
    >>> trials = pd.DataFrame({"case": list("aabbcc"), "passed": [1, 1, 0, 1, 0, 0]})
    >>> flaky(trials)[["case", "estimate", "n_trials"]]
      case  estimate  n_trials
    0    b       0.5         2
    """
    alpha = alpha_of(confidence_level)
    limit = np.inf if n is None else counts("n", [n])[0]
    whole = take(data, value, by=by, case=case, scale=scale)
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
    columns = mean_of(sample, "repetitions", alpha).columns(
        std=std, n_trials=sample.cases.runs, n_missing=sample.n_missing
    )
    # Single precision lets 1 of 4 and 3 of 4 tie, whatever the order of their sums.
    order = np.lexsort((-std.astype(np.float32), cells.group))
    order = order[std[order] > 0]
    place = np.arange(len(order)) - np.searchsorted(cells.group[order], cells.group[order])
    found = table(keys, columns).iloc[order[place < limit]].reset_index(drop=True)

    trials = frame_of(data)
    if "query" in trials.columns and "query" not in keys.columns:
        queries = column(trials, "query", "query").set_axis(column(trials, name, "case"))
        queries = queries[~queries.index.duplicated()]
        found.insert(len(keys.columns), "query", queries.reindex(found[name]).array)
    return found
