"""Each run's estimate in order, and an alarm when the score drifts down."""

from collections.abc import Mapping
from itertools import pairwise
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype

from evalframe._analysis import shared_trials
from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale, alpha_of, column, listed
from evalframe._analysis.estimates import estimate_table, mean_of
from evalframe._analysis.keys import default_by, factorise, group_numbers, occurrence, spelled
from evalframe._analysis.reading import Data, frame_of, read_sample, rows_of
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import records_level, reorder
from evalframe._core import wording
from evalframe._core.frames import as_pandas
from evalframe._stats.cases import Codes, Floats, Mask, Runs
from evalframe._stats.drift import DriftDetector


@records_level
def trend(
    history: Data,
    value: str = "passed",
    *,
    by: By = "model",
    run: str = "run",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    tolerance: float = 0.01,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Give each run's estimate in order, with an alarm where the score has drifted for the worse.

    The alarm compares each case with its own past, and adds up the evidence from run to run. So
    it can be read after every run: the chance of any false alarm in 50 runs stays within
    ``1 - confidence_level``. A trial that an earlier run holds too is no new evidence. After an
    alarm, or a rise that is as clear, later runs are held to the new level.

    Parameters
    ----------
    history
        Several runs, as from ``ef.load(path, runs="all")``, or any frame of trials that says
        which run each belongs to.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    by
        The columns whose groups are each followed, such as ``["model", "category"]``. Each
        group has its own chance of a false alarm.
    run
        The column that names the run. In a frame, numbers, dates and ordered categories are
        sorted. Other names go by ``started_at``, or else by the order of the rows.
    case, over, scale, kind
        As in `summary`.
    higher_is_better
        The good end of the scale. Only drift away from it raises the alarm.
    tolerance
        The usual size of harmless shifts that a whole run shares, as a share of the scale. For a
        time or a cost, it is roughly a share of the value.
    clustered_by, missing
        As in `summary`. They bear on the intervals, and not on the alarm.
    confidence_level
        Of the intervals, and of the alarm.

    Returns
    -------
    DataFrame
        One row per group and run, in order. The interval is that of `summary` for the run alone.
        ``alarm`` is true in the run that completes the evidence, which may come some runs after
        the fall. ``changes`` says what was edited since the run before, and ``n_new`` counts the
        trials that no earlier run holds.

        After the `by` columns come ``run, metric, estimate, ci_low, ci_high, alarm, changes,
        n_cases, n_trials, n_new, n_missing, over, method, note``.

    See Also
    --------
    changes : The cases that broke between two runs.
    evalframe.plot.trend : The same as a chart.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> history = pd.DataFrame(
    ...     {"run": day, "case": case, "passed": case >= n_failing}
    ...     for day, n_failing in {"mon": 5, "tue": 6, "wed": 5, "thu": 20}.items()
    ...     for case in range(50)
    ... )
    >>> ef.trend(history)[["run", "estimate", "alarm"]]
       run  estimate  alarm
    0  mon      0.90  False
    1  tue      0.88  False
    2  wed      0.90  False
    3  thu      0.60   True
    """
    alpha = alpha_of(confidence_level)
    if not isinstance(tolerance, Real) or not isfinite(tolerance) or not 0 <= tolerance < 1:
        raise ValueError(
            f"`tolerance` must be at least 0 and below 1, got {tolerance!r}. Use 0.01 for shifts "
            "of one point."
        )
    history = as_pandas(history)
    if isinstance(history, pd.DataFrame):
        history = history.dropna(how="all")  # spreadsheets often end in empty rows
    trials = frame_of(history)
    order = order_of_runs(history, run)
    run = order.name
    by = default_by(trials) if isinstance(by, str) and by == "model" else listed(by)
    by = [name for name in by if name != run]
    sample = read_sample(
        history,
        value,
        by=[*by, run],
        case=case,
        scale=scale,
        kind=kind,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
    )
    rows = shared_trials.with_comparable_times(rows_of(history, sample.name))
    position = order.get_indexer(pd.Index(sample.keys[run]))
    series = group_numbers(sample.keys[by])
    in_order = np.lexsort((position, series))

    repeated, rescored = _repeats(sample, rows, series, position)
    fresh = ~sample.missing & (~repeated | rescored[sample.rows.group])
    scores = _by_case(sample.unclustered, rows, fresh, series)
    shift = _shifts(scores, series, in_order, rescored, alpha, tolerance)

    mean = mean_of(sample, over, alpha)
    n_repeated = np.bincount(sample.rows.group[repeated], minlength=sample.n_groups)
    mean.notes.add(rescored, wording.RESCORED)
    mean.notes.add(n_repeated > 0, wording.SEEN_TRIALS, n=n_repeated)
    mean.notes.add(shift > 0, wording.NEW_LEVEL)
    sizes = sample.sizes()
    found = estimate_table(
        sample,
        mean,
        alarm=shift < 0,
        changes=pd.Series(_edits(history, sample, rows, run, series, in_order), dtype=str),
        n_cases=sizes["n_cases"],
        n_trials=sizes["n_trials"],
        n_new=sizes["n_trials"] - n_repeated,
        n_missing=sizes["n_missing"],
    )
    return reorder(found, in_order)


def order_of_runs(history: Data, run: Any) -> "pd.Index[Any]":
    """The runs' names, earliest first, under the name of their column."""
    trials = frame_of(history)
    if run == "run" and (run := spelled(trials, "run")) is None:
        raise ValueError(
            "`history` has no column 'run'. Load a store's runs with "
            'ef.load(path, runs="all"), or name the column with `run=`.'
        )
    names = column(trials, run, "run")
    if names.isna().any():
        raise ValueError(f"The `run` column {run!r} is empty in some rows. Fill it in.")
    if run == "run" and (recorded := _recorded_runs(history)):
        return factorise(pd.Series([*recorded, *names.unique()]), sort=False)[1].rename(run)
    return _order_in_frame(trials, names).rename(run)


def _order_in_frame(trials: pd.DataFrame, names: "pd.Series[Any]") -> "pd.Index[Any]":
    if isinstance(names.dtype, pd.CategoricalDtype) and not names.dtype.ordered:
        names = names.astype(names.dtype.categories.dtype)
    if isinstance(names.dtype, pd.CategoricalDtype) or not is_string_dtype(names):
        return factorise(names, sort=True)[1]

    codes, order = factorise(names, sort=False)
    if order.str.fullmatch(r"\d+").all():
        return order[np.argsort(order.astype(float), kind="stable")]
    times = pd.Series(pd.to_datetime(order, utc=True, errors="coerce", format="ISO8601"))
    if times.isna().any() and "started_at" in trials:
        started = shared_trials.with_comparable_times(trials[["started_at"]])["started_at"]
        times = started.mask(shared_trials.was_reused(trials)).groupby(codes).max()
    # A run that made no call has no time, and stays behind the one before it.
    return order.take(times.ffill().sort_values(kind="stable", na_position="first").index.tolist())


def _recorded_runs(history: Data) -> Mapping[Any, str]:
    """The runs of `Results` in order, each with what changed since the one before."""
    runs = None if isinstance(history, pd.DataFrame) else getattr(history, "runs", None)
    if runs is None:
        return {}
    return dict(zip(runs["run"], runs["changes"].fillna(""), strict=True))


def _repeats(
    sample: Sample, rows: pd.DataFrame, series: Codes, position: Codes
) -> tuple[Mask, Mask]:
    """The trials that an earlier run has scored too, and the groups that score them otherwise."""
    group, rescored = sample.rows.group, np.zeros(sample.n_groups, dtype=bool)
    if "started_at" not in rows and "reused" not in rows:
        return np.zeros(len(group), dtype=bool), rescored
    case = sample.unclustered.rows.case if sample.case_labels is not None else 0
    code = shared_trials.trial_codes(rows, series[group] * len(group) + case)
    scored = np.flatnonzero(~sample.missing)
    scored = scored[np.lexsort((position[group[scored]], code[scored]))]
    first = pd.Series(position[group[scored]]).groupby(code[scored]).transform("min").to_numpy()
    seen, previous = np.zeros(len(group), dtype=bool), np.zeros(len(group), dtype=np.intp)
    seen[scored] = position[group[scored]] > first
    previous[scored[1:]] = scored[:-1]
    repeated, values = shared_trials.is_repeat(rows, seen), sample.rows.value
    rescored[group[repeated & shared_trials.differ(values, values[previous])]] = True
    return repeated, rescored


def _by_case(sample: Sample, rows: pd.DataFrame, fresh: Mask, series: Codes) -> Runs:
    """The fresh scores, each with the case whose past it is compared with.

    With a single case, or none, a run's trials are interchangeable, and each stands for a case.
    """
    group, scores = sample.rows.group[fresh], _scores(sample)[fresh]
    case = _case_versions(sample, rows)[fresh]
    several = np.bincount(series, ~sample.one_case) > 0
    pooled = ~several[series[group]] | (sample.case_labels is None)
    if pooled.any():
        # They are matched at random, since rows that are sorted by value would look too steady.
        order = np.random.default_rng(0).permutation(np.lexsort((scores, group)))
        place = occurrence(group[order])
        case = pd.factorize(case * len(case) + pooled * place[np.argsort(order)])[0]
    return Runs(sample.n_groups, group, case, scores)


def _case_versions(sample: Sample, rows: pd.DataFrame) -> Codes:
    """Each trial's case, where one that is edited under the same id becomes another."""
    if sample.case_labels is None:
        return np.zeros(len(rows), dtype=np.intp)
    # In other tools' trials, `query` may be the whole prompt, whose edits are what is watched.
    if "reused" not in rows:
        return sample.rows.case
    texts = {name: rows[name].astype(str).array for name in ("query", "expected") if name in rows}
    return group_numbers(pd.DataFrame({"case": sample.rows.case, **texts}))


def _scores(sample: Sample) -> Floats:
    """The values on a scale of about 0 to 1, on which higher is better."""
    values, sign = sample.rows.value, 1 if sample.higher_is_better else -1
    if sample.bounded:
        return sign * values / (sample.scale[1] - sample.scale[0])
    # Far from 0 this is a logarithm, so that a lone spike can't raise the alarm.
    sizes = np.abs(sample.runs.value[sample.runs.value != 0])
    return np.asarray(sign * np.arcsinh(values / (np.median(sizes) if len(sizes) else 1)))


def _shifts(
    scores: Runs, series: Codes, in_order: Codes, rescored: Mask, alpha: float, tolerance: float
) -> Codes:
    """For each group, -1 if its run shows a fall, 1 if a rise, and otherwise 0."""
    cases, shift = scores.cases, np.zeros(scores.n_groups, dtype=np.intp)
    edges = np.r_[0, cases.n.cumsum()]
    n_cases = int(cases.case.max(initial=0)) + 1
    for groups in np.split(in_order, np.flatnonzero(np.diff(series[in_order])) + 1):
        detector = DriftDetector(n_cases, alpha=alpha, tolerance=tolerance)
        for group in groups:
            if rescored[group]:  # the metric has changed, so earlier scores are on another scale
                detector.restart()
            own = slice(edges[group], edges[group + 1])
            shift[group] = detector.add(cases.case[own], cases.mean[own])
    return shift


def _edits(
    history: Data, sample: Sample, rows: pd.DataFrame, run: Any, series: Codes, in_order: Codes
) -> list[str]:
    """For each group, what changed since the run before. A frame shows only that something did."""
    if run == "run" and (recorded := _recorded_runs(history)):
        return [recorded.get(name, "") for name in sample.keys[run]]
    edits = [""] * sample.n_groups
    if "version" in rows:
        versions = rows["version"].groupby(sample.rows.group).unique().map(frozenset)
        for before, now in pairwise(in_order):
            if series[before] == series[now] and versions.get(before) != versions.get(now):
                edits[now] = "a new version"
    return edits
