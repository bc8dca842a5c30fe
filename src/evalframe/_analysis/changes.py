"""The cases and slices that broke or got fixed since an earlier run."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from math import comb, inf, nan, prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale, alpha_of, check_over
from evalframe._analysis.baseline import Sides, read_sides
from evalframe._analysis.pairs import Pair
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import RowNotes, records_level, reorder, table
from evalframe._core import wording
from evalframe._core.notes import NoteTemplate
from evalframe._stats.cases import Codes, Floats, Mask, ratio, split, sums
from evalframe._stats.exact import Tails, count_test, discrete_fdr, rank_test

_VERDICTS = np.array(["worse", "better", "inconclusive"])  # in the order of the rows


@records_level
def changes(
    results: Data,
    baseline: Data,
    value: str = "passed",
    *,
    by: By = "case",
    models: Mapping[str, str] | None = None,
    model: str = "model",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Name the cases or slices that got worse or better since an earlier run, apart from noise.

    Among a model's rows that are called changed, at most ``1 - confidence_level`` are noise, on
    average. If nothing has changed, that is also the chance that any row is. A trial that both
    runs hold is no evidence of a change, and a verdict holds whatever the missing trials were.

    Parameters
    ----------
    results, baseline
        One run each, as `Results` or as frames of trials. Cases are matched by their id.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    by
        ``"case"`` tests each case, which takes at least four repetitions in each run. Other
        columns test slices, which should be chosen before looking, and None the run as a whole.
    models
        For a model of `results`, its name in the baseline. By default that is the same name, or
        else the baseline's only model.
    model, case
        The columns that name the model and the case.
    over
        ``"repetitions"`` asks whether these very cases changed, by an exact test within each
        case. ``"cases"`` asks about new cases like these, with the p-value of `compare`. The
        default is the first where each row is one case, and otherwise the second.
    scale, kind
        As in `summary`.
    higher_is_better
        The good end of the scale, which decides between ``better`` and ``worse``.
    clustered_by, missing
        As in `compare`. Clusters bear only on tests over new cases.
    confidence_level
        One minus the share of false discoveries that is allowed.

    Returns
    -------
    DataFrame
        One row per model and group, the worse ones first. ``estimate`` is ``mean`` minus
        ``baseline_mean``, on the cases that have a value in both runs. ``verdict`` is ``worse``,
        ``better`` or ``inconclusive``, by ``p_adjusted``. ``n_shared`` counts the trials that
        both runs hold.

        After ``model`` and the `by` columns come ``metric, estimate, mean, baseline_mean,
        p_value, p_adjusted, verdict, n_cases, n_trials, n_baseline, n_shared, n_missing, over,
        method, note``.

    See Also
    --------
    trend : Every run's estimate, with an alarm on drift.
    gate : Require that a run is no worse than an earlier one.
    compare : Two models of one run.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> old = pd.DataFrame({"model": "bot", "case": list("abc") * 5})
    >>> old["passed"] = old["case"] != "a"
    >>> new = old.assign(passed=old["case"] != "b")
    >>> ef.changes(new, old)[["case", "estimate", "verdict"]]
      case  estimate       verdict
    0    b      -1.0         worse
    1    a       1.0        better
    2    c       0.0  inconclusive
    """
    alpha = alpha_of(confidence_level)
    check_over(over)
    sides = read_sides(
        results,
        baseline,
        value,
        by=by,
        models=models,
        model=model,
        case=case,
        scale=scale,
        kind=kind,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
    )
    found = find_changes(sides, over, alpha)
    sample, notes = sides.sample, found.notes
    mean, baseline_mean, n_cases = _paired_means(sides)
    estimate = mean - baseline_mean
    # Ranks, or the new trials alone, can move one way while the mean moves the other.
    agrees = found.direction * estimate > 0
    notes.add((found.direction != 0) & ~agrees, wording.MEAN_DISAGREES)
    notes.extend(RowNotes(len(estimate), sample.caveats))
    gain = found.direction * agrees * (1 if sample.higher_is_better else -1)
    verdict = np.select([gain < 0, gain > 0], [0, 1], 2)
    columns = {
        "metric": sample.name,
        "estimate": estimate,
        "mean": mean,
        "baseline_mean": baseline_mean,
        "p_value": found.p_value,
        "p_adjusted": found.p_adjusted,
        "verdict": _VERDICTS[verdict],
        "n_cases": n_cases,
        "n_trials": sides.count(sides.is_new & ~sample.missing),
        "n_baseline": sides.count(~sides.is_new & ~sample.missing),
        "n_shared": sides.count(sides.shared),
        "n_missing": sides.count(sample.missing),
        "over": found.over,
        "method": found.method,
        "note": notes,
    }
    order = np.lexsort((-np.nan_to_num(np.abs(estimate)), verdict, sides.model))
    return reorder(table(sides.groups, columns), order)


@dataclass(frozen=True)
class Changes:
    """What the tests show, with an entry for each group."""

    p_value: Floats  # NaN where the runs have no case in common
    p_adjusted: Floats
    direction: Codes  # 1 if the value is shown to have risen, -1 if to have fallen, or else 0
    over: list[str]
    method: list[str]
    notes: RowNotes


@dataclass(frozen=True)
class _Test:
    p_value: float
    rose: bool
    over: str
    method: str
    null: Floats | None = None
    repetitions_needed: int = 0  # if these are too few for any outcome to count


def find_changes(
    sides: Sides, over: Over, alpha: float, missing_note: NoteTemplate = wording.COUNTED_AGAINST
) -> Changes:
    """Test each group, and bound the false discoveries among each model's groups."""
    # A shared trial counts once, for the baseline. If it is scored anew, that is the change.
    left_out = (sides.shared & ~sides.rescored) | sides.redone
    evidence = sides.on_both_sides(~left_out)
    units = sides.sample.rows.cases
    single = sides.sample.case_labels is not None and (units.n <= 1).all()
    exact = over == "repetitions" or (over is None and single)
    if exact:
        tests = _exact_tests(sides, evidence, alpha)
    else:
        tests = [
            _paired_test(Pair(each, 0, 1, alpha)) for each in sides.comparisons(evidence, over)
        ]

    p_value = np.array([each.p_value for each in tests], dtype=float)
    tested = ~np.isnan(p_value)
    p_value[~tested & (sides.count(sides.matched) > 0)] = 1
    adjusted = p_value.copy()
    for model in np.unique(sides.model[tested]):
        own = np.flatnonzero(tested & (sides.model == model))
        if exact:
            adjusted[own] = discrete_fdr(p_value[own], [tests[at].null for at in own], alpha)
        else:
            adjusted[own] = stats.false_discovery_control(p_value[own])

    notes, n_missing = sides.notes(left_out), sides.count(evidence & sides.sample.missing)
    notes.add((n_missing > 0) & (sides.sample.missing_rule != "ignore"), missing_note, n=n_missing)
    needed = np.array([each.repetitions_needed for each in tests])
    notes.add(needed > 0, wording.TOO_FEW_TRIALS, needed=needed)
    direction = np.where([each.rose for each in tests], 1, -1) * (adjusted <= alpha)
    overs, methods = [each.over for each in tests], [each.method for each in tests]
    return Changes(p_value, adjusted, direction, overs, methods, notes)


def _paired_test(pair: Pair) -> _Test:
    found = pair.observed
    return _Test(pair.p_value, found.estimate > 0, pair.comparison.over, found.method)


def _exact_tests(sides: Sides, evidence: Mask, alpha: float) -> list[_Test]:
    sample = sides.sample
    values = sample.rows.value
    two_valued = bool(np.isin(sample.runs.value, sample.scale).all()) and sample.bounded
    if two_valued:
        values = (values - sample.scale[0]) / (sample.scale[1] - sample.scale[0])
    if sample.missing_rule == "ignore":
        evidence = evidence & ~sample.missing
    tests = []
    for rows in split(sides.group, len(sides.groups), evidence):
        stratum = np.unique(sides.case[rows], return_inverse=True)[1]
        trials = stratum, sides.is_new[rows], values[rows], sample.timed_out[rows]
        tests.append(_exact_test(*trials, two_valued, alpha))
    return tests


def _exact_test(
    stratum: Codes, is_new: Mask, values: Floats, timed_out: Mask, two_valued: bool, alpha: float
) -> _Test:
    """If nothing has changed, each case's values fall on the trials of both runs alike."""
    if not len(values):
        return _Test(nan, False, "repetitions", "none")

    def tails(of: Floats, rows: Any) -> Tails:
        if two_valued:
            return count_test(stratum[rows], is_new[rows], of[rows] > 0)
        return rank_test(stratum[rows], is_new[rows], of[rows])

    missing = np.isnan(values)
    seen = Tails(1, 1, np.ones(1)) if missing.all() else tails(values, ~missing)
    rose, p_value = seen.higher < seen.lower, min(seen.lower, seen.higher)
    if missing.any() or timed_out.any():
        # A case that now crashes must not pass for fixed, nor one that used to for broken.
        raised = is_new != rose
        filled = np.where(missing, -inf, values)
        filled[raised & (missing | timed_out)] = inf
        worst = tails(filled, slice(None))
        p_value = max(p_value, worst.higher if rose else worst.lower)
    method = "exact, counts" if two_valued else "ranks"
    needed = _repetitions_needed(stratum, is_new, alpha)
    return _Test(p_value, rose, "repetitions", method, seen.null, needed)


def _repetitions_needed(stratum: Codes, is_new: Mask, alpha: float) -> int:
    sizes = zip(np.bincount(stratum).tolist(), np.bincount(stratum[is_new]).tolist(), strict=True)
    chances = [1 / comb(total, new) for total, new in sizes]  # of the most extreme outcome
    if 2 * prod(chances) <= alpha:
        return 0
    return next(r for r in count(1) if 2 * (1 / comb(2 * r, r)) ** len(chances) <= alpha)


def _paired_means(sides: Sides) -> tuple[Floats, Floats, Codes]:
    """Each group's mean in the run and in the baseline, and the number of cases behind them.

    A group that has no case with a value in both runs gets the mean of the run that has any.
    """
    sample, n_groups = sides.sample, len(sides.groups)
    paired = sides.on_both_sides(~sample.missing)
    in_one_run = (sides.count(sides.is_new & ~sample.missing) == 0) | (
        sides.count(~sides.is_new & ~sample.missing) == 0
    )
    cases = sample.subset(paired | in_one_run[sides.group]).cases
    means = ratio(sums(cases.group, cases.mean, 2 * n_groups), cases.n).reshape(-1, 2)
    return means[:, 0], means[:, 1], np.where(in_one_run, 0, cases.n[::2])
