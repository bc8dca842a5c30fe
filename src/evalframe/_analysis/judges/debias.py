"""The pass rate, or the mean grade, that the labels imply."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isfinite, nan
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import (
    By,
    Missing,
    Over,
    Scale,
    alpha_of,
    check_scale,
    column,
    listed,
)
from evalframe._analysis.estimates import estimate_table
from evalframe._analysis.judges.labelled import ENOUGH_LABELS, Labelled
from evalframe._analysis.judges.ratings import TRIAL, metric_named, refuse_pooling
from evalframe._analysis.keys import spelled
from evalframe._analysis.reading import Data, is_results, read_sample
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import records_level
from evalframe._analysis.values import grades_of, labels_of, numbers, status_test
from evalframe._core import warn
from evalframe._core.evaluated import (
    GRADE_HIGH,
    GRADE_LOW,
    LABEL,
    PASSED_OVER,
    VOTE_PASSED,
    KeepsLabels,
)
from evalframe._core.formatting import counted
from evalframe._core.frames import as_pandas
from evalframe._stats.cases import Floats, Mask, mean_of_known


@records_level
def debias(
    data: Data,
    value: str | Sequence[str],
    *,
    label: str | Sequence[str] = "label",
    scale: Scale | None = None,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the pass rate or mean grade that labels on every trial would show, from a few.

    The labels decide the rate, and the judge's score in `value` only narrows its interval, so a
    poor judge costs width and not truth. Each group is corrected with its own labels, and gets a
    warning below 30. A crashed trial fails without a label. Several labels of one trial are
    averaged, and the estimate is then the mean over people like those labellers.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The judge's verdict or score, on any scale. In a frame, a list names several judges.
    label
        A frame's column of passes and fails or of grades, missing on unlabelled rows, or a column
        for each labeller. The labelled rows must be a random draw within each group. `Results`
        uses its labels from `sample`, and no others.
    scale
        The lowest and highest grade in a frame, such as ``(1, 5)``, unless they are 0 and 1.
    by, case, over
        As in `summary`.
    higher_is_better
        Whether a high `value` speaks for a pass. Grades run the same way as `value`.
    clustered_by
        As in `summary`.
    missing
        With ``"bound"``, the interval holds however the trials lost to an outage would have gone,
        and whatever labels the draw lacks. ``"ignore"`` takes them to be like the others.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per group: ``metric, estimate, ci_low, ci_high, judge_estimate, n_labels,
        n_cases, n_trials, n_missing, over, method, note``. ``judge_estimate`` is the rate by the
        metric's pass mark, or without one the mean of `value`. With grades it is that mean, and
        the estimate is on `scale`, or for `Results` on the metric's scale.

    See Also
    --------
    sample : Draw the trials to label.
    Results.with_labels : Keep the labels.
    compare : With `label`, whether two corrected rates differ.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": range(400), "judged": [True, True, True, False] * 100})
    >>> trials["label"] = pd.Series([True, True, False, False] * 10)
    >>> ef.debias(trials, "judged")[["estimate", "ci_low", "ci_high", "judge_estimate"]].round(2)
       estimate  ci_low  ci_high  judge_estimate
    0       0.5    0.37     0.65            0.75
    """
    alpha = alpha_of(confidence_level)
    if not (values := listed(value)):
        raise ValueError(f"`value` must name a judge's column, got {value!r}.")
    if is_results(data) and (len(values) > 1 or scale is not None):
        raise ValueError(
            "Results know their judges and the scale of their labels. Name one metric in `value`, "
            "and leave out `scale`."
        )
    first = judged_value(data, values[0])
    sample = read_sample(
        data,
        first,
        by=by,
        case=case,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
    )
    trials = read_labelled(data, sample, label, scale=scale, other_judges=values[1:])
    return estimate_table(trials.sample, trials.estimate(over, alpha), **trials.columns(over))


def read_judged(
    read: Callable[..., Sample], data: Data, value: str, label: str, **reading: Any
) -> Labelled:
    """The trials for `label=` in another analysis, which `read` reads with these keywords.

    As in `debias`, the judge may have any scale, so `scale` is that of any grades among the labels.
    """
    sample = read(data, judged_value(data, value), **reading | {"scale": None, "kind": None})
    if reading["scale"] is not None:
        sample = replace(sample, scale=check_scale(reading["scale"]), scale_known=True)
    return read_labelled(data, sample, label)


def judged_value(data: Data, value: str) -> str:
    """The judge's column. Labels on `Results` are about one metric, so "passed" needs just one."""
    return metric_named(data, value, "passed") if is_results(data) else value


def read_labelled(
    data: Data,
    sample: Sample,
    label: Any,
    *,
    scale: Scale | None = None,
    other_judges: Sequence[Any] = (),
) -> Labelled:
    """Find the labels of a sample that was taken from `data`, with all of its rows."""
    data, sample = as_pandas(data), replace(sample, set_aside=None)  # labels replace the scores
    plain = isinstance(data, pd.DataFrame)
    verdict, scores = sample.rows.value, sample.rows.value[np.newaxis]
    if isinstance(data, pd.DataFrame):
        frame = data if len(data) == len(verdict) else data[data.notna().any(axis=1).to_numpy()]
        refuse_pooling(frame, list(sample.keys.columns))
        _refuse_several_judges(frame, sample)
        labels, grades = _frame_labels(frame, sample, label, scale)
        labels, repeated = _averaged_by_trial(frame, sample, labels)
        passed_over = np.zeros(len(frame), dtype=bool)
        if other_judges:
            others = [numbers(column(frame, name, "value")) for name in other_judges]
            scores = np.vstack([verdict, *others])
            scores[~np.isfinite(scores)] = nan
            verdict = mean_of_known(scores)
    else:
        if isinstance(data, KeepsLabels):
            data._sync_labels()
        frame = data._rows(sample.name)
        labels, grades = _drawn_labels(frame, sample.name, label)
        repeated = np.zeros(len(frame), dtype=bool)
        if "model" not in sample.keys and frame["model"].nunique() > 1:
            raise ValueError(
                "Labels are drawn for each model apart, so those of several are no random sample "
                'of their pooled trials. Keep "model" in `by`, as in by=["model", "topic"].'
            )
        passed_over = frame[PASSED_OVER].to_numpy() == 1
        if grades:
            scores = _panel_scores(data._ratings(sample.name), frame, scores)
        elif frame[VOTE_PASSED].notna().any():
            verdict = frame[VOTE_PASSED].to_numpy(dtype=float)
    if grades:
        grades = grades if sample.higher_is_better else (grades[1], grades[0])
        labels = (labels - grades[0]) / (grades[1] - grades[0])

    has_status = status_test(frame, "ok" if plain else "unrun")
    failed, inapplicable = has_status("error", "timeout"), has_status("not_applicable")
    if plain and (failed & ~np.isnan(labels) & sample.missing).any():
        failed = failed & ~sample.missing  # there was a reply to label, so it is the judge's status
    unknown = (failed & sample.missing) | has_status("unavailable", "unrun")
    kept = ~repeated & ~inapplicable
    trials = Labelled(
        _on_scale_of_labels(_excusing(sample, inapplicable), grades, unknown).subset(kept),
        scores[:, kept] if sample.higher_is_better else -scores[:, kept],
        labels[kept],
        grades is not None,
        verdict[kept],
        (failed & ~unknown)[kept],
        passed_over[kept],
    )
    _warn_of_few_labels(trials)
    return trials


def _on_scale_of_labels(sample: Sample, grades: Scale | None, unknown: Mask) -> Sample:
    """The sample of `Labelled`, from that of the judge's scores. `grades` are worst and best."""
    worst, best = grades or (0.0, 1.0)
    alternative = None
    if sample.alternative is not None:
        change = (sample.alternative - sample.rows.value) * (1 if sample.higher_is_better else -1)
        alternative = np.select([change < 0, change > 0], [worst, best], nan)
    return replace(
        sample,
        rows=replace(sample.rows, value=np.where(unknown, nan, (worst + best) / 2)),
        timed_out=np.zeros(len(unknown), dtype=bool),
        scale=(min(worst, best), max(worst, best)),
        scale_known=True,
        declared_kind="graded" if grades else "binary",
        higher_is_better=best > worst,
        alternative=alternative,
    )


def _excusing(sample: Sample, inapplicable: Mask) -> Sample:
    """So that a case which the metric does not apply to is not taken for one that was lost."""
    if not inapplicable.any() or not len(sample.keys.columns):
        return sample
    models = sample.keys.iloc[:, -1].to_numpy()[sample.rows.group[inapplicable]]
    by_model = pd.Series(sample.rows.case[inapplicable]).groupby(models, sort=False)
    return replace(sample, excused={model: cases.unique() for model, cases in by_model})


def _warn_of_few_labels(trials: Labelled) -> None:
    sample = trials.sample
    n_labels = sample.count(~np.isnan(trials.label) & ~trials.crashed & ~sample.missing)
    if len(few := n_labels[(n_labels > 0) & (n_labels < ENOUGH_LABELS)]):
        warn(
            f"A rate of {sample.name!r} rests on {counted(few.min(), 'label')}, and its interval "
            f"is shown to hold from {ENOUGH_LABELS} on. Label more trials."
        )
    if (10 * sample.count(trials.passed_over) > n_labels).any():
        warn(
            f"A rate of {sample.name!r} may be biased: its draw lacks "
            f"{counted(trials.passed_over.sum(), 'label')}, left empty or on trials added since. "
            "ef.sample hands those trials out first."
        )


def _frame_labels(
    frame: pd.DataFrame, sample: Sample, label: Any, scale: Scale | None
) -> tuple[Floats, Scale | None]:
    """Each row's mean label, and the scale if they are grades."""
    names = [(spelled(frame, n) if n == "label" else None) or n for n in listed(label)]
    if not names:
        raise ValueError(f"`label` must name a column of labels, got {label!r}.")
    columns = [column(frame, name, "label") for name in names]
    given = np.array([grades_of(each) for each in columns])
    known = given[~np.isnan(given)]
    if scale is None and np.isin(known, (0, 1)).all():
        given = np.array([labels_of(each) for each in columns])
    else:
        usual = sample.scale if sample.scale_known and sample.bounded else (0, 1)
        low, high = scale = check_scale(usual if scale is None else scale)
        if not isfinite(high - low):
            raise ValueError(f"Grades need a `scale` with two finite ends, got {scale}.")
        if len(outside := known[(known < low - 1e-9) | (known > high + 1e-9)]):
            raise ValueError(
                f"`label` is {label!r}, and a label is pass or fail, or a grade from {low:g} to "
                f"{high:g}, got {outside[0]:g}. Give the grades' range, as in scale=(1, 5)."
            )
        for each, read in zip(columns, given, strict=True):
            if (~np.isnan(labels_of(each[np.isnan(read)]))).any():
                raise ValueError(
                    f"The `label` column {each.name!r} has passes or fails where grades are "
                    "expected. Use one kind, and give `scale` only for grades."
                )
    if np.isnan(given).all():
        raise ValueError(f"The `label` column {names[0]!r} is empty in every row.")
    return mean_of_known(given), scale


def _trial_ids(frame: pd.DataFrame, sample: Sample) -> pd.DataFrame | None:
    """What tells a group's trials apart, if the frame says."""
    item = spelled(frame, "item")
    names = [item] if item is not None else [spelled(frame, n) for n in ("case", "repetition")]
    if None in names:
        return None
    ids = [sample.rows.group, *(column(frame, name, "item").array for name in names)]
    return pd.DataFrame(dict(enumerate(ids)))


def _averaged_by_trial(frame: pd.DataFrame, sample: Sample, labels: Floats) -> tuple[Floats, Mask]:
    """With a row per trial and labeller, the first has the mean label. Also gives the others."""
    if spelled(frame, "labeller") is None or (ids := _trial_ids(frame, sample)) is None:
        return labels, np.zeros(len(frame), dtype=bool)
    by_trial = pd.Series(labels).groupby([ids[name] for name in ids], dropna=False)
    repeated = ids.duplicated().to_numpy()
    return np.where(repeated, nan, by_trial.transform("mean")), repeated


def _panel_scores(ratings: pd.DataFrame, trials: pd.DataFrame, vote: Floats) -> Floats:
    """Each judge's own score of each trial, which says more about a grade than their vote."""
    if ratings["judge"].nunique() < 2:
        return vote
    key = [*TRIAL, "run"] if ratings["run"].nunique() > 1 else TRIAL
    wide = ratings.pivot_table("score", key, "judge", sort=False)
    found = wide.reindex(pd.MultiIndex.from_frame(trials[key])).to_numpy(dtype=float)
    return found.T if found.size else vote


def _drawn_labels(frame: pd.DataFrame, metric: str, label: Any) -> tuple[Floats, Scale | None]:
    if not (isinstance(label, str) and label == "label"):
        raise ValueError(
            f"`label` is {label!r}, but Results are corrected with their stored labels: pass label="
            f'"label". If {label!r} is a column that is filled in on a random draw, pass '
            "results.trials as the data."
        )
    if LABEL not in frame or frame[LABEL].isna().all():
        raise ValueError(
            f"{metric!r} has no labels from a random draw, and hand-picked ones would bias the "
            f"rate. Fill in sheet = ef.sample(results, {metric!r}, 50), and then keep what "
            f"results.with_labels(sheet, {metric!r}) returns. Labels that were given for other "
            "criteria, or another `expected`, do not count."
        )
    scales = frame.loc[frame[LABEL].notna(), [GRADE_LOW, GRADE_HIGH]].drop_duplicates()
    if len(scales) > 1:
        raise ValueError(f"The runs have different kinds of label for {metric!r}. Take one run.")
    low, high = map(float, scales.iloc[0])
    return frame[LABEL].to_numpy(dtype=float), (low, high) if isfinite(low) else None


def _refuse_several_judges(frame: pd.DataFrame, sample: Sample) -> None:
    """One label copied to each judge's row would count as several."""
    judge = spelled(frame, "judge")
    if judge is None or judge == sample.name or judge in sample.keys.columns:
        return
    ids = _trial_ids(frame, sample)
    if ids is not None and ids.duplicated().any():
        raise ValueError(
            "The data has a row per item and judge, and a rate needs a row per trial. Add "
            f"{judge!r} to `by`, or give each judge a column and list those in `value`."
        )
