"""From a sample to its estimates: the path that every statistic takes, and means and quantiles.

A statistic reads a `Sample`, computes a value and its limits for each group from the sample's
arrays, hands them to `estimate_of`, and returns `estimate_table`. If it never falls when a value
rises, `spanning_missing` makes its interval hold whatever the missing trials were.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from evalframe._analysis.arguments import Over, Rng
from evalframe._analysis.sample import Sample
from evalframe._analysis.stops import allowing_for_stop
from evalframe._analysis.tables import RowNotes, table
from evalframe._core import wording
from evalframe._core.notes import Note
from evalframe._stats import clusters, means, sequential
from evalframe._stats.cases import Cases, Codes, Floats, Mask, Runs, ratio
from evalframe._stats.means import Limits, choose
from evalframe._stats.quantiles import Distribution, runs_needed

MeanMethod = Literal["auto", "strict", "t", "wilson", "bootstrap"]

# From here on a sample nearly always holds enough of an event that befalls one case in twenty.
ENOUGH_CASES = 200
_STRICT = 'method="strict"'


@dataclass(frozen=True)
class Estimate:
    """An estimate with its interval, for each group of a sample."""

    value: Floats
    limits: Limits
    fixed: Mask  # about these same cases run again
    method: ArrayLike
    notes: RowNotes
    censored: Mask | bool = False  # timeouts make `value` a lower limit

    @property
    def low(self) -> Floats:
        """The lower limit. An interval always holds its estimate, and never stands without."""
        return np.minimum(self.limits[0], self.value)

    @property
    def high(self) -> Floats:
        """The upper limit."""
        return np.maximum(self.limits[1], self.value)

    def columns(self, **further: Any) -> dict[str, Any]:
        """The columns that every table of estimates has, around the `further` ones."""
        return {
            "estimate": self.value,
            "ci_low": self.low,
            "ci_high": self.high,
            **further,
            "over": np.where(self.fixed, "repetitions", "cases"),
            "method": self.method,
            "note": self.notes,
        }


def estimate_of(
    sample: Sample,
    over: Over,
    value: Floats,
    limits: Limits,
    method: ArrayLike,
    *,
    method_notes: RowNotes | None = None,
    censored: Mask | bool = False,
    group: Codes | None = None,
    allows_for_stop: Mask | bool = False,
) -> Estimate:
    """A statistic's figures as an estimate, with the notes that hold whatever the statistic.

    Parameters
    ----------
    value, limits, method
        One for each group, or with `group` for each row. Limits are for the estimand that
        ``sample.fixed(over)`` gives, and NaN where there are none.
    method_notes
        For each group, what limits this method. Further notes can be added to the estimate's.
    group
        Each row's group, where a group has several rows.
    allows_for_stop
        For each group, whether the limits hold after an early stop. If not, it then gets none.
    """
    fixed, notes = sample.fixed(over), sample.notes()
    if method_notes is not None:
        notes.extend(method_notes)
    cases = sample.cases
    notes.add(~fixed & sample.one_case, wording.ONE_CASE, unit=sample.unit)
    unrepeated = fixed & (cases.n > 1) & (cases.runs == cases.n)
    notes.add(unrepeated, wording.NOT_REPEATED, unit=sample.unit)
    invalid = sample.stopped & ~np.asarray(allows_for_stop)
    for at in np.flatnonzero(sample.stopped & allows_for_stop).tolist():
        notes.rows[at] = allowing_for_stop(notes.rows[at])
    if group is not None:
        fixed, notes, invalid = fixed[group], notes.take(group), invalid[group]
    if invalid.any():
        limits = choose(invalid, (value * np.nan,) * 2, limits)
        method = np.where(invalid, "none", method)
    return Estimate(value, limits, fixed, method, notes, censored)


def spanning_missing(
    sample: Sample, estimates_of: Callable[[Sample], list[Estimate]], group: Codes | None = None
) -> list[Estimate]:
    """The sample's estimates, with intervals that reach as far as its uncertain trials could.

    `group` is each row's group, where a group has several rows.
    """
    seen = estimates_of(sample)
    if not sample.needs_bounds.any():
        return seen
    at = slice(None) if group is None else group
    no_floor = sample.open_ended[at] & (not isfinite(sample.scale[0]))
    # An interval that leaves out known failures is no guide to what the others could have been.
    bounds_alone = sample.count(sample.set_aside)[at] > 0

    def spanned(own: Estimate, down: Estimate, up: Estimate) -> Estimate:
        low, high = np.where(no_floor, -np.inf, down.low), up.high
        both = np.minimum(own.low, low), np.maximum(own.high, high)
        limits = choose(bounds_alone, (low, high), both)
        return replace(own, limits=choose(sample.needs_bounds[at], limits, own.limits))

    lowest, highest = (estimates_of(sample.pushed(side)) for side in (-1, 1))
    return list(map(spanned, seen, lowest, highest))


def widest(where: Mask, limits: Limits, others: Limits) -> Limits:
    """Limits that also span the `others`, in these groups. NaN in either leaves none."""
    both = np.minimum(limits[0], others[0]), np.maximum(limits[1], others[1])
    return choose(where, both, limits)


def estimate_table(
    sample: Sample, estimate: Estimate, labels: Mapping[str, Any] | None = None, **further: Any
) -> pd.DataFrame:
    """The table of an estimate for each group.

    `labels` stand before the estimate, and by default name the metric. The `further` columns stand
    after its interval, and by default are the sample's sizes.
    """
    labels = {"metric": sample.name} if labels is None else labels
    return table(sample.keys, {**labels, **estimate.columns(**further or sample.sizes())})


def units_of(sample: Sample, fixed: Mask) -> tuple[Runs, Mask]:
    """The runs, with those of a lone case as cases of their own, and the groups still fixed."""
    lone = fixed & sample.one_case
    return sample.runs.independent(lone), fixed & ~lone


def mean_of(
    sample: Sample,
    over: Over,
    alpha: float,
    *,
    method: MeanMethod = "auto",
    spread: Distribution | None = None,
    n_resamples: int = 9999,
    rng: Rng = 0,
) -> Estimate:
    """The mean of the case means. `spread` saves sorting the sample's runs again."""
    if sample.clusters is not None and method in ("wilson", "bootstrap"):
        raise ValueError(
            f"`method` is {method!r}, which knows no clusters. With `clustered_by`, use 'auto', "
            "'strict' or 't'."
        )

    def means_of(each: Sample) -> list[Estimate]:
        own = spread if each is sample else None
        return [_mean(each, over, alpha, method, own, n_resamples, rng)]

    if method not in ("auto", "strict"):  # a cited method is left as the textbook has it
        return means_of(sample)[0]
    return spanning_missing(sample, means_of)[0]


def _mean(
    sample: Sample,
    over: Over,
    alpha: float,
    method: MeanMethod,
    spread: Distribution | None,
    n_resamples: int,
    rng: Rng,
) -> Estimate:
    """The mean of the trials that have a value."""
    fixed, notes = sample.fixed(over), RowNotes(sample.n_groups)
    runs, rerun = units_of(sample, fixed)
    units, (low, high) = runs.cases, sample.scale
    name: ArrayLike = method
    if method == "bootstrap":
        draws = np.random.default_rng(rng)
        limits = means.bootstrap_limits(runs, rerun, alpha, n_resamples, draws)
    elif method == "wilson":
        limits = _wilson(sample, units, rerun, alpha, notes)
    elif method == "t" or not isfinite(low):
        name, limits = "t", means.t_limits(units, rerun, alpha)
    elif sample.bounded:
        kinds = np.full(sample.n_groups, "binary") if method == "strict" else sample.kinds
        name = "pseudo-case (strict)" if method == "strict" else "pseudo-case (" + kinds + ")"
        scaled = units.rescaled(low, high)
        limits = means.score_limits(scaled, kinds, alpha)
        if rerun.any():
            limits = choose(rerun, means.rerun_score_limits(scaled, kinds, alpha), limits)
        limits = low + limits[0] * (high - low), low + limits[1] * (high - low)
        if (kinds != "binary").any():
            spread = spread or Distribution(sample.runs)
            crashed = (kinds != "binary") & _has_crashes(sample, units, spread)
            notes.add(crashed, wording.CRASHES, option=_STRICT)
    else:
        name = "pseudo-case (log t, approximate)"
        shifted = replace(units, mean=np.maximum(units.mean - low, 0))
        limits = means.positive_limits(shifted, alpha)
        if rerun.any():
            limits = choose(rerun, means.rerun_positive_limits(shifted, alpha), limits)
        limits = low + limits[0], low + limits[1]
        note_spikes(notes, units, spread or Distribution(sample.runs), units.n > 0)

    textbook_method = method not in ("auto", "strict")
    if sample.case_clusters is not None:
        limits = widest(~fixed, limits, _cluster_limits(sample, method, alpha))
        name = np.where(fixed, name, np.char.add(np.asarray(name, dtype=str), ", clustered"))
        notes.add(~fixed & (_n_clusters(sample) == 1), wording.NEEDS_TWO_CLUSTERS)
    betting = sample.can_bet(fixed) & sample.bounded & (not textbook_method)
    if betting.any():
        limits = choose(betting, _betting_limits(sample, fixed, alpha), limits)
        name = np.where(betting, sequential.METHOD, name)
    notes.add(textbook_method, wording.TEXTBOOK)
    if not sample.bounded and not sample.scale_known and not textbook_method:
        notes.add(True, wording.SCALE_GUESSED)
    alone = (units.n == 1) & np.isnan(limits[0])
    notes.add(alone, wording.INTERVAL_NEEDS_TWO, unit=np.where(fixed, "trial", sample.unit))
    # Timeouts all stand at their limit, so they are no sign that nothing varies.
    flat = (limits[1] - limits[0] <= 1e-12 * np.abs(units.estimate)) & (sample.n_censored == 0)
    if not textbook_method and not sample.scale_known:
        limits = choose(flat, (units.estimate * np.nan,) * 2, limits)

    censored = sample.n_censored > 0
    limits = limits[0], np.where(censored, np.inf, limits[1])
    if not textbook_method:
        limits = np.maximum(limits[0], low), np.minimum(limits[1], high)
    value = sample.cases.estimate
    found = estimate_of(
        sample,
        over,
        value,
        limits,
        name,
        method_notes=notes,
        censored=censored,
        allows_for_stop=betting,
    )
    found.notes.add(flat, wording.NO_SPREAD)
    found.notes.add(censored, wording.TIMED_OUT, n=sample.n_censored)
    return found


def _n_clusters(sample: Sample) -> Codes:
    cases = sample.cases
    assert sample.case_clusters is not None
    return Runs(sample.n_groups, cases.group, sample.case_clusters, cases.mean).cases.n


def _cluster_limits(sample: Sample, method: MeanMethod, alpha: float) -> Limits:
    assert sample.case_clusters is not None
    low, high = sample.scale
    if sample.bounded and method != "t":
        scaled = sample.cases.rescaled(low, high)
        limits = clusters.score_limits(scaled, sample.case_clusters, alpha)
        return low + limits[0] * (high - low), low + limits[1] * (high - low)
    values = clusters.pseudo_values(sample.cases, sample.case_clusters)
    if method == "t" or not isfinite(low):
        return means.t_limits(values, np.zeros(sample.n_groups, dtype=bool), alpha)
    limits = means.positive_limits(replace(values, mean=values.mean - low), alpha)
    return low + limits[0], low + limits[1]


def _betting_limits(sample: Sample, fixed: Mask, alpha: float) -> Limits:
    """As in `until`, an observation is a case, or a trial where the cases are `fixed`."""
    low, high = sample.scale
    units = sample.runs.independent(fixed).cases.rescaled(low, high)
    limits = sequential.mean_limits(units.group, units.mean, sample.n_groups, alpha)
    return low + limits[0] * (high - low), low + limits[1] * (high - low)


def _wilson(sample: Sample, units: Cases, rerun: Mask, alpha: float, notes: RowNotes) -> Limits:
    graded = ~sample.pass_fail | (sample.scale != (0, 1))
    notes.add(graded, wording.WILSON_NEEDS_PASSES)
    low, high = means.wilson_limits(units.rescaled(0, 1), rerun, alpha)
    return np.where(graded, np.nan, low.clip(0, 1)), np.where(graded, np.nan, high.clip(0, 1))


def quantiles_of(
    sample: Sample, qs: list[float], over: Over, alpha: float, *, strict: bool = False
) -> list[Estimate]:
    """Each quantile in `qs`. Timeouts stand at their limit, and for the upper limit at infinity."""
    return spanning_missing(sample, lambda each: _quantiles(each, qs, over, alpha, strict))


def _quantiles(
    sample: Sample, qs: list[float], over: Over, alpha: float, strict: bool
) -> list[Estimate]:
    """The quantiles of the trials that have a value."""
    fixed, runs = sample.fixed(over), sample.runs
    spread = uncut = Distribution(runs)
    beyond = np.inf
    if sample.censored.any():
        # A finite stand-in for infinity keeps the interpolation free of inf - inf.
        beyond = 2 * np.abs(runs.value).max() + 1
        uncut = Distribution(replace(runs, value=np.where(sample.censored, beyond, runs.value)))
    slow = _slow_cases(sample.cases) & ~fixed & (not strict and not sample.bounded)
    # A scale that was only guessed from the values can't bound the values yet to come.
    ceiling = sample.scale[1] if sample.scale_known else np.inf

    betting, by_cluster = sample.can_bet(fixed), None
    name: ArrayLike = "order statistics (strict)" if strict else "order statistics"
    if sample.case_clusters is not None:
        by_cluster = Distribution(replace(runs, case=sample.case_clusters[runs.cell]))
        name = np.where(fixed, name, np.char.add(str(name), ", clustered"))
    name = np.where(betting, sequential.METHOD, name)

    def limits_of(values: Distribution, q: float) -> tuple[Limits, Floats]:
        size = values.effective_size(q, fixed=fixed, strict=strict)
        if by_cluster is not None and sample.case_clusters is not None:
            # A cluster's trials are alike in the way that a case's repetitions are.
            worth = by_cluster.effective_size(q, fixed=fixed, strict=strict)
            worth *= clusters.equal_share(sample.cases, sample.case_clusters)
            size = np.where(fixed, size, np.minimum(size, worth))
        limits = values.limits(q, size, alpha)
        if betting.any():
            draws = np.where(fixed, sample.cases.runs, sample.cases.n).astype(float)
            limits = choose(betting, values.stopped_limits(q, draws, alpha), limits)
        return limits, size

    def estimate(q: float) -> Estimate:
        value, ((low, high), size) = spread.quantile(q), limits_of(spread, q)
        censored = np.zeros(sample.n_groups, dtype=bool)
        if uncut is not spread:
            ((_, high), size), censored = limits_of(uncut, q), uncut.quantile(q) > value
        limits = np.maximum(low, sample.scale[0]), np.where(high >= beyond, ceiling, high)
        found = estimate_of(
            sample, over, value, limits, name, censored=censored, allows_for_stop=betting
        )
        found.notes.add(censored, wording.TIMED_OUT, n=sample.n_censored)
        found.notes.add(
            np.isinf(high) & ~sample.stopped,
            wording.NO_UPPER_LIMIT,
            needed=runs_needed(q, alpha),
            size=np.nan_to_num(size + 1e-6).astype(int),
        )
        found.notes.add(high == beyond if isfinite(beyond) else False, wording.TIMEOUTS_HIDE_LIMIT)
        found.notes.add(slow & (q > 0.5) & (high < beyond), wording.SLOW_CASES)
        return found

    return [estimate(q) for q in qs]


def comparison_notes(sample: Sample) -> RowNotes:
    """For each model, any reason to think that the interval of a difference is too narrow."""
    notes, cases = RowNotes(sample.n_groups), sample.cases
    notes.add(not sample.bounded and not sample.scale_known, wording.SCALE_GUESSED)
    if not sample.n_groups or cases.n.min() >= ENOUGH_CASES:
        return notes
    if not sample.bounded:
        note_spikes(notes, cases, Distribution(sample.runs), cases.n > 0)
    elif (sample.kinds != "binary").any() and not sample.likert:
        # Tight scores, whether or not a crash among them has shown itself yet.
        crashed = _has_crashes(sample, cases, Distribution(sample.runs))
        deviation, room = np.sqrt(cases.variance), np.abs(cases.estimate - sample.worst)
        varies = deviation > 1e-9 * (sample.scale[1] - sample.scale[0])
        tight = (sample.kinds == "smooth") & varies & (12 * deviation < room)
        notes.add(crashed, wording.CRASHES, option=_STRICT)
        few = cases.n < ENOUGH_CASES / 2
        notes.add(tight & ~crashed & few, wording.TIGHT_SCORES, option=_STRICT)
    return RowNotes.of(map(for_comparison, row) for row in notes.rows)


def _has_crashes(sample: Sample, units: Cases, spread: Distribution) -> Mask:
    """Whether a small sample has a few scores far from the tight rest."""
    low, high = sample.scale
    median, middle = spread.quantile(0.5), spread.quantile(0.75) - spread.quantile(0.25)
    farthest = np.maximum(median - spread.reaching(0), spread.reaching(1) - median)
    crashed = farthest > np.maximum(10 * middle, (high - low) / 4)
    return np.asarray(crashed & (units.n < ENOUGH_CASES) & (not sample.likert))


def note_spikes(notes: RowNotes, units: Cases, spread: Distribution, where: Mask) -> None:
    """Flag a few values far above the rest, which unsettle a mean or a variance."""
    spiked = (units.n < ENOUGH_CASES) & _has_outlier(spread)
    notes.add(where & spiked, wording.SPIKES, either_way=False)


def _slow_cases(cases: Cases) -> Mask:
    """Whether a few repeated cases are far slower than the rest."""
    suspect = (cases.runs > cases.n) & (cases.n <= ENOUGH_CASES)
    if not suspect.any():
        return suspect
    means = Distribution(Runs(cases.n_groups, cases.group, cases.case, cases.mean))
    return suspect & _has_outlier(means)


def _has_outlier(spread: Distribution) -> Mask:
    """Tukey's fence on the log scale, so that the long tail of ordinary latencies passes."""
    lower, upper, top = spread.quantile(0.25), spread.quantile(0.75), spread.reaching(1)
    fence = upper * np.minimum(ratio(upper, lower), 1e6) ** 2
    return np.asarray((spread.size >= 5) & (top > fence) & (top > 2.5 * spread.quantile(0.5)))


def for_comparison(note: Note) -> Note:
    """A note on a mean, as the comparing functions put it. They have no `method`."""
    for template in (wording.CRASHES, wording.TIGHT_SCORES):
        if note.code == template.code:
            return template(option='kind="binary"')
    return wording.SPIKES(either_way=True) if note.code == wording.SPIKES.code else note
