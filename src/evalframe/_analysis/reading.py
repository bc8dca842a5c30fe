"""`Results` or anyone's frame, turned into a `Sample`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import isfinite
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import (
    By,
    Kind,
    Missing,
    Scale,
    check_missing,
    check_scale,
    column,
    listed,
)
from evalframe._analysis.keys import Keys, read_clusters, read_keys, resolved
from evalframe._analysis.lapses import with_lapses
from evalframe._analysis.partly_scored import set_aside_in_frame
from evalframe._analysis.sample import Sample
from evalframe._analysis.stops import stop_caveats
from evalframe._analysis.values import (
    cut_short_and_failed,
    infer_scale,
    is_resource,
    is_spent,
    measured_columns,
    numbers,
)
from evalframe._core import Evaluated, Measure, registry, wording
from evalframe._core.errors import check_choice
from evalframe._core.evaluated import ALTERNATIVE, SET_ASIDE
from evalframe._core.formatting import counted
from evalframe._core.frames import as_pandas, is_frame
from evalframe._core.notes import Note
from evalframe._core.suite import check_pass_rate
from evalframe._stats.cases import Runs

Data = pd.DataFrame | Evaluated


def read_sample(
    data: Data,
    value: Any,
    *,
    by: By = "model",
    case: str | None = "case",
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
) -> Sample:
    """Read one measure. Arguments win over what `Results` declares, and that over inference.

    The plain defaults of `by` and `case` may be absent from the data; a name in a list may not.
    """
    if value is None or pd.api.types.is_list_like(value):
        raise TypeError(f"`value` must be the name of one column, got {value!r}.")
    samples = read_samples(
        data,
        value,
        by=by,
        case=case,
        scale=scale,
        kind=kind,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
    )
    return next(samples)


def read_samples(
    data: Data,
    values: Any,
    *,
    by: By = "model",
    case: str | None = "case",
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
) -> Iterator[Sample]:
    """Read the measures named, or all for None. A frame's keys are factorised only once."""
    check_choice("kind", kind, ("binary", "graded", "smooth", None))
    check_choice("higher_is_better", higher_is_better, (True, False, None))
    check_missing(missing)
    scale = None if scale is None else check_scale(scale)
    if lean := getattr(type(data), "_figures", None):  # `Results` leave their long text on disk
        data = lean(data, [*listed(values), *listed(by), case, clustered_by])
    data = as_pandas(data)
    trials = frame_of(data)
    results = None if isinstance(data, pd.DataFrame) else data
    declared = measures_of(data)
    names = [resolved(trials, name) for name in listed(values)]
    refuse_table(data, names)
    if values is None:
        names = list(declared) or measured_columns(trials, [*listed(by), case, clustered_by])
    if not names:
        raise ValueError(
            "Found no column of measurements. Name one with `value=`; the columns are "
            f"{', '.join(map(repr, trials.columns[:20]))}."
        )
    keyed, keys, unit = None, None, unit_of(data)
    for name in names:
        frame = rows_of(data, name)
        series = column(frame, name, "value")
        if keys is None or frame is not keyed:
            keyed = frame
            keys = read_keys(frame, by, case, given_order=results is not None, unit=unit)
        known = declared.get(name, Measure(higher_is_better=not is_spent(series)))
        direction = known.higher_is_better if higher_is_better is None else bool(higher_is_better)
        measure = Measure(scale or known.scale, kind or known.kind, direction)
        notes = [*stop_caveats(data), *keys.notes]
        if frame.empty and not trials.empty and values is not None:
            # Whoever names a metric gets a row for each group, to say why it has no estimate.
            every = read_keys(trials, by, case, given_order=True)
            keys = replace(every, group=keys.group, case=keys.case)
            notes.append(wording.APPLIES_TO_NO_TRIAL(metric=name))
        elif frame is not trials and not frame.empty and "model" in keys.groups:
            keys = _with_every_model(keys, frame, trials)
        if results is not None and name == "passed" and name not in declared:
            check_pass_rate(declared, "`value` is")
            # Only crashes have a value then, which would read as a pass rate of 0.
            series = pd.Series(np.nan, index=series.index, name=name)
            notes.append(wording.NO_PASS_MARK)
        notes += [*applied_caveats(data, name, frame), *suite_caveats(data, name)]
        sample = sample_from(frame, series, keys, measure, notes, has_unrun=name in declared)
        if results is not None:
            sample = with_lapses(sample, results, frame, keys.kept)
        elif name == "passed" and sample.set_aside is None:
            rows = frame if keys.kept is None else frame[keys.kept]
            sample = replace(sample, set_aside=set_aside_in_frame(rows, sample.rows.value))
        if clustered_by is not None:
            clusters = read_clusters(column(frame, clustered_by, "clustered_by"), keys)
            sample = replace(sample, clusters=clusters)
        yield replace(sample, missing_rule=missing)


def refuse_table(data: Data, values: list[Any]) -> None:
    """Raise for one of our own tables, unless the caller has named columns of it.

    Ours have only labels before the estimate, and end alike. Trials may have such columns too.
    """
    data = as_pandas(data)
    if not isinstance(data, pd.DataFrame):
        return
    names = list(data.columns)
    if names[-3:] != ["over", "method", "note"] or "estimate" not in names:
        return
    if values and all(resolved(data, name) in [*names, *data.index.names] for name in values):
        return
    if not measured_columns(data.iloc[:, : names.index("estimate")], ["k", "q"]):
        raise ValueError(
            "`data` is a table of estimates, and this takes the trials. Pass the results "
            "themselves, as in ef.plot.ranking(results)."
        )


def applied_counts(data: Data, rows: pd.DataFrame) -> dict[Any, tuple[int, int]]:
    """For each model, how many of its trials are among a measure's rows, and how many it has."""
    applied = rows.loc[rows["status"].notna(), "model"].value_counts()  # not those yet to run
    totals = frame_of(data)["model"].value_counts(sort=False)
    return {model: (int(applied.get(model, 0)), int(total)) for model, total in totals.items()}


def applied_caveats(data: Data, value: Any, rows: pd.DataFrame) -> list[Note]:
    """That a metric left trials out. A suite's own metrics share the cases out by design."""
    measure = measures_of(data).get(value)
    if measure is None or measure.suite or rows is frame_of(data) or rows.empty:
        return []
    counts = applied_counts(data, rows)
    if all(n == total for n, total in counts.values()):
        return []
    return [wording.APPLIES_TO_SOME(metric=value, counts=counts)]


def suite_caveats(data: Data, value: Any) -> list[Note]:
    """The caveats on a column, of the suites that the data records or whose columns it has."""
    recorded = [each.suite for each in measures_of(data).values() if each.suite]
    notes: list[Note] = []
    for name in dict.fromkeys([*recorded, *registry.suites_with_columns(frame_of(data).columns)]):
        suite = registry.suite_class(name)
        notes += suite().caveats(data, value) if suite else [wording.UNKNOWN_SUITE(name=name)]
    return notes


def measures_of(data: Data) -> Mapping[str, Measure]:
    """What `Results` declare about their columns. A frame declares nothing."""
    return data._measures() if is_results(data) else {}


def unit_of(data: Data) -> str | None:
    """The column whose value the variants of one case share, if `Results` declare one."""
    return next((each.unit for each in measures_of(data).values() if each.unit), None)


def _with_every_model(keys: Keys, frame: pd.DataFrame, trials: pd.DataFrame) -> Keys:
    """The keys of `frame`, with empty groups for the models that its metric never applies to."""
    names, absent = list(keys.groups.columns), ~trials["model"].isin(keys.groups["model"])
    if not absent.any():
        return keys
    both = pd.concat([frame[names], trials.loc[absent, names]], ignore_index=True)
    places = pd.factorize(pd.concat([trials["model"], both["model"]]))[0][len(trials) :]
    order = np.argsort(places, kind="stable")
    every = read_keys(both.take(order), names, None, given_order=True)
    return replace(keys, groups=every.groups, group=every.group[np.argsort(order)[: len(frame)]])


def is_results(data: Data) -> TypeGuard[Evaluated]:
    """Ask this, and not whether it is a DataFrame: a frame may also be one of Polars."""
    return not is_frame(data)


def frame_of(data: Data) -> pd.DataFrame:
    """The frame itself, in pandas, or the trials of `Results`."""
    data = as_pandas(data)
    if isinstance(data, pd.DataFrame):
        if data.empty:
            raise ValueError("`data` has no rows, so there is nothing to estimate.")
        return data
    trials = getattr(data, "trials", None)
    if not isinstance(data, Evaluated) or not isinstance(trials, pd.DataFrame):
        raise TypeError(
            f"`data` must be Results or a DataFrame, got {type(data).__name__}. "
            "Use ef.load(path) for a store, or pd.DataFrame(...) for other data."
        )
    return trials


def rows_of(data: Data, value: Any) -> pd.DataFrame:
    """The rows that a column is about. For a measure of `Results`, see `Evaluated._rows`."""
    trials = frame_of(data)
    if not is_results(data) or value not in data._measures():
        return trials
    return data._rows(value)


def sample_from(
    frame: pd.DataFrame,
    series: "pd.Series[Any]",
    keys: Keys,
    measure: Measure,
    caveats: list[Note],
    *,
    has_unrun: bool = False,
) -> Sample:
    """One column of a frame whose keys have been read.

    With `has_unrun`, a row without a status is a trial not yet run, as in `Evaluated._rows`.
    """
    name, values = series.name, numbers(series)
    timed_out, failed = cut_short_and_failed(frame, name)
    if infinite := np.count_nonzero(np.isinf(values)):
        caveats.append(wording.INFINITE_VALUES(n=int(infinite), metric=name))
    if infinite or failed.any():
        values = np.where(failed | np.isinf(values), np.nan, values)
    if keys.kept is not None:
        values, timed_out = values[keys.kept], timed_out[keys.kept]

    def by_row(cells: "pd.Series[Any]") -> Any:
        return cells.to_numpy() if keys.kept is None else cells.to_numpy()[keys.kept]

    unrun = set_aside = alternative = None
    if has_unrun and "status" in frame.columns and np.isnan(values).any():
        unrun = by_row(frame["status"].isna()) & np.isnan(values)
    if SET_ASIDE in frame.columns:
        set_aside = by_row(frame[SET_ASIDE].isin([True])) & ~np.isnan(values)
    if ALTERNATIVE in frame.columns:
        alternative = by_row(frame[ALTERNATIVE].astype(float))

    resource = is_resource(series)
    scale = measure.scale or infer_scale(values, resource=resource)
    slack = 1e-9 * max(abs(end) for end in (*scale, 1) if isfinite(end))  # rounding error
    outside = (values < scale[0] - slack) | (values > scale[1] + slack)
    if outside.any():
        raise ValueError(
            f"{name!r} has {counted(outside.sum(), 'value')} outside its scale of {scale[0]:g} to "
            f"{scale[1]:g}, such as {values[outside][0]:g}. Pass a `scale` that holds them, or "
            "set them to missing."
        )
    if measure.kind and not all(map(isfinite, scale)):
        raise ValueError(
            f"`kind` is {measure.kind!r}, which describes a score between two ends, but {name!r} "
            "has none. Pass `scale=(lowest, highest)` too."
        )
    return Sample(
        name=name,
        keys=keys.groups,
        case_labels=keys.cases,
        rows=Runs(len(keys.groups), keys.group, keys.case, values),
        timed_out=timed_out,
        scale=scale,
        scale_known=resource or measure.scale is not None,
        declared_kind=measure.kind,
        higher_is_better=measure.higher_is_better,
        caveats=tuple(caveats),
        variants=keys.variants,
        unrun=unrun,
        set_aside=set_aside,
        alternative=alternative,
    )
