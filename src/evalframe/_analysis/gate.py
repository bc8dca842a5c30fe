"""Pass, fail or inconclusive: whether the data shows that a requirement is met."""

from collections.abc import Hashable
from dataclasses import replace
from math import inf, isfinite, nan
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale, alpha_of, column, listed
from evalframe._analysis.baseline import SIDES, Sides, read_sides
from evalframe._analysis.comparisons import (
    Comparison,
    check_models,
    common,
    comparisons_of,
    with_every_group,
)
from evalframe._analysis.estimates import Estimate, mean_of, quantiles_of
from evalframe._analysis.judges.comparisons import pair_of, read_models_and_labels
from evalframe._analysis.judges.debias import read_judged
from evalframe._analysis.judges.labelled import Labelled
from evalframe._analysis.reading import Data, frame_of, read_sample
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import RowNotes, records_level, table
from evalframe._core import Evaluated, wording
from evalframe._core.errors import check_choice
from evalframe._core.frames import as_pandas
from evalframe._core.notes import without
from evalframe._stats.cases import Codes
from evalframe._stats.means import choose

# `seen_low` and `seen_high` are the limits among the trials that have a value.
_LIMITS = ("estimate", "ci_low", "ci_high", "bound_low", "bound_high", "seen_low", "seen_high")


@records_level
def gate(
    data: Data,
    value: str = "passed",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    q: float | None = None,
    baseline: Hashable | Data | None = None,
    margin: float = 0,
    label: str | None = None,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    method: Literal["auto", "strict"] = "auto",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Decide whether each model meets a requirement.

    A gate passes only if the whole interval meets the requirement, and fails only if the whole
    interval misses it. The interval spans the missing trials at their worst and at their best. With
    nothing measured it is inconclusive. So test for ``verdict == "pass"``.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    at_least, at_most
        The limits for the mean, or for the quantile `q`. Give either or both.
    q
        Gate this quantile, such as 0.9 for P90, in place of the mean.
    baseline, margin
        Require instead that a model is no worse than `baseline` by more than `margin`, in the
        value's own units. The baseline is a model, named in the `by` column ``model`` or else the
        first. Or it is an earlier run, as `Results` or a frame: each model is then held to its
        namesake, or to that run's only model. A trial that both runs hold is no evidence, so a
        run that reused them all is inconclusive.
    label
        Gate the rate that labels imply, as in `debias` and `compare`. It takes no `q`, and no
        earlier run as the baseline.
    by, case, over, scale, kind, higher_is_better
        As in `summary`.
    method
        ``"strict"`` allows for rare crashes among tight scores, or for a few slow cases.
    clustered_by
        As in `summary`.
    missing
        With ``"bound"``, the interval and the verdict allow for every trial with no value, even
        one not yet run, and for the cases that only one of two models has. ``"ignore"`` takes
        them to be like the others.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per group, with ``requirement`` in words and ``verdict``: ``pass``, ``fail`` or
        ``inconclusive``. Against a baseline, the estimate is the model's minus the baseline's.
        ``bound_low`` and ``bound_high`` are the estimate with the missing trials at either end.

        The columns are ``metric, requirement, estimate, ci_low, ci_high, verdict, n_cases,
        n_trials, n_missing, bound_low, bound_high, over, method, note``.

    See Also
    --------
    changes : The cases that broke since an earlier run.
    until : Stop a run as soon as such a question is decided.
    export : Gates as JUnit or SARIF, for CI.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": range(50), "passed": True})
    >>> ef.gate(trials, at_least=0.9)[["requirement", "ci_low", "verdict"]].round(2)
       requirement  ci_low verdict
    0  mean >= 0.9    0.93    pass
    """
    alpha = alpha_of(confidence_level)
    check_choice("method", method, ("auto", "strict"))
    baseline = as_pandas(baseline)
    check_requirement(at_least, at_most, q, baseline, margin)
    if label is not None and (q is not None or isinstance(baseline, pd.DataFrame | Evaluated)):
        raise ValueError(
            f"`label` is {label!r}, and labels correct the mean of one run. Leave out `q`, and "
            "give a limit or the name of a model as the baseline."
        )
    statistic, strict = "mean" if q is None else f"P{100 * q:.12g}", method == "strict"
    reading: dict[str, Any] = {
        "case": case,
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "missing": missing,
    }
    if baseline is None and label is not None:
        trials = read_judged(_read_groups, data, value, label, by=by, **reading)
        sample = _assuming_nothing(trials.sample)
        _check_within(sample, at_least=at_least, at_most=at_most)
        keys = sample.keys
        found, notes = _corrected_level(replace(trials, sample=sample), over, alpha)
    elif baseline is None:
        sample = _assuming_nothing(_read_groups(data, value, by=by, **reading))
        boolean = column(frame_of(data), sample.name, "value").dtype.kind == "b"
        if sample.scale_known or boolean:
            _check_within(sample, at_least=at_least, at_most=at_most)
        keys, (found, notes) = sample.keys, _level(sample, q, over, alpha, strict)
    else:
        if isinstance(baseline, pd.DataFrame | Evaluated):
            sides = read_sides(data, baseline, value, by=by, **reading)
            sample, rival = _for_margin(sides.sample, margin, strict), _name_of_run(baseline)
            keys, rows = _against_run(replace(sides, sample=sample), q, over, alpha, strict)
        else:
            names = listed(by) or ["model"]
            model = next((name for name in names if str(name).casefold() == "model"), names[0])
            others = [name for name in names if name != model]
            sample, labelled = read_models_and_labels(
                data, value, label, model=model, by=others, **reading
            )
            check_models(sample, baseline)
            sample, rival = _for_margin(sample, margin, strict), repr(baseline)
            labelled = labelled and replace(labelled, sample=sample)
            by_group = {
                comparison.groups[index]: _against(
                    comparison, index, baseline, q, alpha, strict, labelled
                )
                for comparison in comparisons_of(sample, over)
                for index, name in enumerate(comparison.names)
                if name != baseline
            }
            keys, rows = sample.keys.iloc[list(by_group)], list(by_group.values())
        notes = RowNotes.of(row.pop("note") for row in rows)
        found = pd.DataFrame(rows)
        at_least, at_most = (0 - margin, None) if sample.higher_is_better else (None, margin)
        statistic = f"{statistic} - {statistic} of {rival}"
    if not len(keys):
        raise ValueError("`data` has no trials, so there is nothing to gate.")

    limits = {sign: end for sign, end in ((">=", at_least), ("<=", at_most)) if end is not None}
    wanted = " and ".join(f"{sign} {end:.12g}" for sign, end in limits.items())
    requirement = f"{statistic} {wanted}"
    least, most = -inf if at_least is None else at_least, inf if at_most is None else at_most
    columns = _decide(found, notes, least, most)
    decided = table(keys, {"metric": sample.name, "requirement": requirement, **columns})
    decided._limits = {requirement: tuple(limits.values())}
    return decided


def _read_groups(data: Data, value: str, **reading: Any) -> Sample:
    return with_every_group(read_sample(data, value, **reading), data)


def _decide(found: pd.DataFrame, notes: RowNotes, least: float, most: float) -> dict[str, Any]:
    """The columns from the estimate on, with each row's verdict and any reason for it."""

    def verdict(low: Any, high: Any) -> Any:
        shown = [(low >= least) & (high <= most), (high < least) | (low > most)]
        return np.select(shown, ["pass", "fail"], "inconclusive")

    as_seen = verdict(found.pop("seen_low"), found.pop("seen_high"))
    sure = verdict(found["ci_low"], found["ci_high"])
    met = found["estimate"].between(least, most) & (as_seen == "inconclusive")
    reasons = RowNotes(len(found))
    reasons.add((sure != as_seen) & (sure == "inconclusive"), wording.MISSING_COULD_CHANGE_VERDICT)
    reasons.add(met & (sure == as_seen), wording.ONLY_ESTIMATE_MEETS)
    reasons.extend(notes)
    found.insert(3, "verdict", sure)
    return {**{name: found[name].to_numpy() for name in found.columns}, "note": reasons}


def _level(
    sample: Sample, q: float | None, over: Over, alpha: float, strict: bool
) -> tuple[pd.DataFrame, RowNotes]:
    """Each group's mean or quantile."""

    def estimate(of: Sample) -> Estimate:
        if q is None:
            return mean_of(of, over, alpha, method="strict" if strict else "auto")
        return quantiles_of(of, [q], over, alpha, strict=strict)[0]

    ignoring = replace(sample, missing_rule="ignore")
    found = estimate(sample)
    seen = estimate(ignoring) if sample.needs_bounds.any() else found
    lowest = highest = seen
    if sample.missing.any() or sample.n_doubtful.any():
        strictly = replace(sample, missing_rule="strict")
        lowest, highest = (estimate(strictly.pushed(side)) for side in (-1, 1))
    no_floor = (sample.n_missing > 0) & (not isfinite(sample.scale[0]))
    columns = found.columns(
        **sample.sizes(),
        bound_low=np.where(no_floor, -inf, lowest.value),
        bound_high=np.where(highest.censored, sample.scale[1], highest.value),
        seen_low=seen.low,
        seen_high=seen.high,
    )
    # Known failures can settle a gate although no trial is fully scored.
    only_failures = np.isnan(found.value) & sample.needs_bounds
    columns["ci_low"], columns["ci_high"] = choose(
        only_failures, found.limits, (found.low, found.high)
    )
    del columns["note"]
    return pd.DataFrame(columns), found.notes


def _corrected_level(trials: Labelled, over: Over, alpha: float) -> tuple[pd.DataFrame, RowNotes]:
    """As `_level`, for the rates that labels imply."""
    found, (_, seen_low, seen_high) = trials.estimate(over, alpha), trials.figures(over, alpha)
    columns = found.columns(
        **trials.sample.sizes(),
        bound_low=trials.figures(over, alpha, -1)[0],
        bound_high=trials.figures(over, alpha, 1)[0],
        seen_low=seen_low,
        seen_high=seen_high,
    )
    del columns["note"]
    return pd.DataFrame(columns), found.notes


def _assuming_nothing(sample: Sample) -> Sample:
    """For a gate, a trial not yet run is missing too, and a missing time may be any length."""
    rule: Any = "ignore" if sample.missing_rule == "ignore" else "strict"
    return replace(sample, unrun=None, missing_rule=rule)


def _for_margin(sample: Sample, margin: float, strict: bool) -> Sample:
    """The sample as it is compared with a baseline."""
    if sample.bounded and margin >= sample.scale[1] - sample.scale[0]:
        raise ValueError(
            f"`margin` is {margin!r}, which spans the whole scale of {sample.name!r}, so anything "
            "would pass. Use 0.05 for five percentage points, or pass a wider `scale`."
        )
    sample = _assuming_nothing(sample)
    return replace(sample, declared_kind="binary") if strict and sample.bounded else sample


def _name_of_run(baseline: Data) -> str:
    trials = frame_of(baseline)
    names = trials["run"].unique().tolist() if "run" in trials else []
    return f"run {names[0]!r}" if len(names) == 1 else "the baseline run"


def _against_run(
    sides: Sides, q: float | None, over: Over, alpha: float, strict: bool
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """The groups that the run has, and each one's mean or quantile less the baseline's."""
    left_out = sides.shared | sides.redone
    notes, rows = sides.notes(left_out), []
    comparisons = sides.comparisons(sides.on_both_sides(~left_out), over)
    # What only the baseline has was not asked of this run.
    asked = np.flatnonzero((sides.count(sides.is_new) > 0) | (sides.count(~sides.is_new) == 0))
    for group in asked:
        row = _against(comparisons[group], 0, SIDES[1], q, alpha, strict)
        own = without(row["note"], wording.NO_SHARED_CASE) if notes.rows[group] else row["note"]
        # Whether the interval holds after an early stop is for the row's own notes to say.
        caveats = without(sides.sample.caveats, wording.STOPPED_EARLY)
        rows.append(row | {"note": [*caveats, *notes.rows[group], *own]})
    return sides.groups.iloc[asked], rows


def _against(
    comparison: Comparison,
    index: int,
    baseline: Hashable | None,
    q: float | None,
    alpha: float,
    strict: bool,
    labelled: Labelled | None = None,
) -> dict[str, Any]:
    """One model's mean or quantile, less the baseline's."""
    row: dict[str, Any] = dict.fromkeys(_LIMITS[:3], nan)
    row |= dict.fromkeys(("n_cases", "n_trials", "n_missing"), 0) | dict.fromkeys(_LIMITS[3:], nan)
    row |= {"over": comparison.over, "method": "none", "note": [wording.NO_BASELINE]}
    if baseline not in comparison.names:
        return row
    pair = pair_of(comparison, index, comparison.names.index(baseline), alpha, labelled)
    seen, down, up = pair.observed, pair.pushed(-1), pair.pushed(1)
    limits = [*pair.difference[:3], down.estimate, up.estimate, seen.low, seen.high]
    caveats = pair.caveats if q is None else without(comparison.caveats, wording.STOPPED_EARLY)
    row |= {
        "n_cases": pair.n_cases,
        "n_trials": sum(each.n_runs for each in pair.scored),
        "n_missing": pair.n_missing,
        "method": seen.method,
        "note": [*caveats, *pair.notes(means=q is None)],
    }
    if q is not None and pair.n_cases:
        # Two intervals at half the error rate each hold together, however the models correlate.
        sample, groups = comparison.sample, comparison.groups[[pair.a, pair.b]]
        kept = np.isin(sample.rows.group, groups)
        if not comparison.independent:
            both = common([comparison.members[each].case for each in (pair.a, pair.b)])
            kept &= np.isin(sample.rows.case, pair.cases if comparison.bounds_missing else both)
        sample = sample.subset(kept)
        if not comparison.independent and comparison.bounds_missing:
            sample = _with_lost_cases(sample, groups)
        over: Over = "repetitions" if comparison.fixed else "cases"
        levels, notes = _level(sample, q, over, alpha / 2, strict)
        ours, theirs = levels[list(_LIMITS)].to_numpy(dtype=float)[groups].tolist()
        limits = [ours[i] - theirs[opposite] for i, opposite in enumerate((0, 2, 1, 4, 3, 6, 5))]
        row["method"] = "order statistics, bonferroni"
        row["note"] += [note for group in groups for note in notes.rows[group]]
    return row | dict(zip(_LIMITS, map(float, limits), strict=True))


def _with_lost_cases(sample: Sample, groups: Codes) -> Sample:
    """A sample of two groups, in which each has missing trials where only the other has a case."""
    rows, is_first = sample.rows, sample.rows.group == groups[0]
    in_both = np.intersect1d(rows.case[is_first], rows.case[~is_first])
    alone = np.flatnonzero(~np.isin(rows.case, in_both))
    if not len(alone):
        return sample
    found = sample.subset(np.r_[np.arange(len(rows.case)), alone])
    is_copy = np.arange(len(found.rows.case)) >= len(rows.case)
    group = np.where(is_copy, groups.sum() - found.rows.group, found.rows.group)
    value = np.where(is_copy, nan, found.rows.value)
    return replace(found, rows=replace(found.rows, group=group, value=value))


def check_requirement(
    at_least: float | None,
    at_most: float | None,
    q: float | None,
    baseline: object,
    margin: float,
) -> None:
    """Raise unless these arguments of `gate` state one requirement."""
    numbers = {"at_least": at_least, "at_most": at_most, "q": q, "margin": margin}
    for name, number in numbers.items():
        left_out = number is None and name != "margin"
        if not left_out and not (isinstance(number, Real) and isfinite(number)):
            raise ValueError(f"`{name}` must be a finite number, got {number!r}.")
    if (at_least is None and at_most is None) == (baseline is None):
        raise ValueError(
            "A gate needs either a limit, such as at_least=0.9 or at_most=2, or a baseline, such "
            f"as baseline='old'. Got at_least={at_least!r}, at_most={at_most!r} and "
            f"{'no' if baseline is None else 'a'} baseline."
        )
    if at_least is not None and at_most is not None and at_least > at_most:
        raise ValueError(f"`at_least` ({at_least!r}) is above `at_most` ({at_most!r}). Swap them.")
    if q is not None and not 0 < q < 1:
        raise ValueError(f"`q` must lie strictly between 0 and 1, got {q!r}. Use 0.9 for P90.")
    if margin < 0 or (margin and baseline is None):
        raise ValueError(
            f"`margin` is how much worse than a `baseline` a model may be, got {margin!r}. "
            "Use it as in baseline='old', margin=0.05."
        )


def _check_within(sample: Sample, **limits: float | None) -> None:
    low, high = sample.scale
    for name, limit in limits.items():
        if limit is not None and not low <= limit <= high:
            raise ValueError(
                f"`{name}` is {limit!r}, outside the scale of {sample.name!r}, which runs from "
                f"{low:g} to {high:g}. Give it in the value's own units, such as 0.9 for 90%."
            )
