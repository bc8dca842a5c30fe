"""A run beside an earlier one: which model, case and trial of one is which of the other."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from evalframe._analysis import shared_trials
from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale, column, listed
from evalframe._analysis.comparisons import Comparison, comparisons_of
from evalframe._analysis.keys import (
    default_by,
    default_case,
    has_several_runs,
    read_clusters,
    read_keys,
    resolved,
    spelled,
)
from evalframe._analysis.reading import Data, frame_of, measures_of, read_sample, rows_of, unit_of
from evalframe._analysis.sample import Sample
from evalframe._analysis.stops import stop_caveats
from evalframe._analysis.tables import RowNotes
from evalframe._analysis.values import status_test
from evalframe._core import Evaluated, near_matches, wording
from evalframe._core.frames import as_pandas
from evalframe._core.notes import Note, find
from evalframe._stats.cases import Codes, Floats, Mask, Runs

SIDES = ("new", "baseline")  # what notes call the two runs
_IDENTITY = ("repetition", "started_at", "latency_s", "version", "reused")


@dataclass(frozen=True)
class Sides:
    """One measure of a run's trials, and then of its baseline's. Masks have an entry per trial."""

    groups: pd.DataFrame  # the model, if the data names one, and the `by` columns
    model: Codes  # of each group
    sample: Sample  # group g of the run is its group 2g, and that of the baseline 2g + 1
    shared: Mask  # the run's copy of one of the baseline's trials
    rescored: Mask  # shared, and some of that model's shared trials now have another value
    redone: Mask  # asked again only because it had failed in the baseline

    @cached_property
    def group(self) -> Codes:
        return self.sample.rows.group // 2

    @cached_property
    def is_new(self) -> Mask:
        return np.asarray(self.sample.rows.group % 2 == 0)

    @cached_property
    def case(self) -> Codes:
        """Each trial's case as it was run, and 0 throughout where there are no cases."""
        rows = self.sample.unclustered.rows
        return rows.case if self.sample.case_labels is not None else 0 * rows.case

    def count(self, where: Mask) -> Codes:
        """The number of these trials in each group."""
        return np.bincount(self.group[where], minlength=len(self.groups))

    def count_cases(self, where: Mask) -> Codes:
        """The number of cases in each group that have any of these trials."""
        first = np.unique(self._cell[where], return_index=True)[1]
        return np.bincount(self.group[where][first], minlength=len(self.groups))

    def on_both_sides(self, where: Mask) -> Mask:
        """Those of these trials whose case has such a trial in the other run too."""
        cell = self._cell
        both = np.intersect1d(cell[where & self.is_new], cell[where & ~self.is_new])
        return where & np.isin(cell, both)

    @cached_property
    def matched(self) -> Mask:
        """Whether both runs have the trial's case."""
        return self.on_both_sides(np.ones(len(self.group), dtype=bool))

    def comparisons(self, kept: Mask, over: Over) -> list[Comparison]:
        """For each group, some of its trials as a comparison of the two `SIDES`."""
        stop = find(self.sample.caveats, wording.STOPPED_EARLY)
        sample = replace(self.sample.subset(kept), caveats=(stop,) if stop else ())
        return comparisons_of(sample, over)

    def notes(self, left_out: Mask) -> RowNotes:
        """For each group, what only one run has, and which of the run's trials are no evidence."""
        notes = RowNotes(len(self.groups))
        in_new, paired = self.count(self.is_new) > 0, self.count(self.matched) > 0
        notes.add(~paired & in_new, wording.NOT_IN_BASELINE)
        notes.add(~paired & ~in_new, wording.NOT_IN_THIS_RUN)
        unmatched = self.count_cases(~self.matched)
        notes.add(paired & (unmatched > 0), wording.UNMATCHED_CASES, n=unmatched)
        shared, redone = self.count(left_out & self.shared), self.count(left_out & self.redone)
        notes.add(shared > 0, wording.SHARED_TRIALS, n=shared)
        notes.add(redone > 0, wording.REDONE_TRIALS, n=redone)
        notes.add(self.count(self.rescored) > 0, wording.RESCORED)
        return notes

    @cached_property
    def _cell(self) -> Codes:
        return self.group * (int(self.case.max(initial=0)) + 1) + self.case


@dataclass(frozen=True)
class _Side:
    """One run's trials. `rows` and `sample.rows` are in the same order."""

    rows: pd.DataFrame
    sample: Sample
    models: list[Any]  # with those that the measure never applies to; [""] if none is named
    model: "pd.Series[Any]"
    model_column: Any
    case_column: Any


def read_sides(
    results: Data,
    baseline: Data,
    value: Any,
    *,
    by: By,
    models: Mapping[Any, Any] | None = None,
    pairs: dict[Any, Any] | None = None,
    model: str = "model",
    case: str | None = "case",
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
) -> Sides:
    """Read one measure of two runs, with a group for each model and each value of `by`.

    `pairs`, from `pair_models`, is for a caller who knows of models that have no rows.
    """
    reading = {
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "missing": missing,
    }
    new = _read_side(results, "results", value, listed(by), model, case, reading)
    try:
        old = _read_side(baseline, "baseline", value, listed(by), model, case, reading)
    except ValueError as error:
        raise ValueError(f"In `baseline`: {error}") from None
    if (new.case_column is None) != (old.case_column is None):
        raise ValueError(
            "Only one of the two runs names its cases, so they can't be paired. Add the column, "
            "or pass case=None if all rows are independent."
        )
    # What `Results` declare about the measure holds for a frame beside them too.
    declares = old if not measures_of(results) and measures_of(baseline) else new
    measure = _on_common_scale(declares.sample, new.sample, old.sample)
    caveats = dict.fromkeys([*new.sample.caveats, *stop_caveats(baseline)])
    if new.case_column is None and case is not None:
        caveats[wording.NO_CASE_COLUMN] = None
    return _side_by_side(
        new,
        old,
        pairs or pair_models(new.models, old.models, models),
        [new.case_column or name if name == "case" else name for name in listed(by)],
        unit_of(results) or unit_of(baseline) if case == "case" else None,
        replace(measure, caveats=tuple(caveats)),
        clustered_by,
    )


def _read_side(
    data: Data,
    argument: str,
    value: Any,
    by: list[Any],
    model: str,
    case: str | None,
    reading: Mapping[str, Any],
) -> _Side:
    data = as_pandas(data)
    if not isinstance(data, pd.DataFrame | Evaluated):
        raise TypeError(
            f"`{argument}` must be Results or a DataFrame, got {type(data).__name__}. "
            "Use ef.load(path, runs=name) for a stored run."
        )
    if isinstance(data, pd.DataFrame):
        data = data.dropna(how="all")  # spreadsheets often end in empty rows
    trials = frame_of(data)
    if model != "model" or spelled(trials, "model") is not None:
        model_column = resolved(trials, model)
    else:
        model_column = None
        default_by(trials.drop(columns=by, errors="ignore"))  # refuses to pool unnamed models
    grouping = [] if model_column is None else [model_column]
    case_column = default_case(trials, grouping, []) if case == "case" else case
    if has_several_runs(trials):
        raise ValueError(
            f"`{argument}` holds the runs {trials['run'].unique().tolist()[:10]}, and this "
            "compares one run with one other. Load each with ef.load(path, runs=name), or see "
            "all of them with ef.trend."
        )

    sample = read_sample(data, value, by=None, case=None, **reading)
    rows = rows_of(data, sample.name)
    if model_column is None:
        return _Side(rows, sample, [""], pd.Series("", index=rows.index), None, case_column)
    names = [*column(trials, model_column, "model").unique()]
    own = column(rows, model_column, "model")
    if own.isna().any():
        raise ValueError(
            f"The column {model_column!r} is empty in some rows. Fill it in, or drop them."
        )
    models = list(dict.fromkeys(pd.Index([*names, *own.unique()]).tolist()))
    return _Side(rows, sample, models, own, model_column, case_column)


def _on_common_scale(declared: Sample, *samples: Sample) -> Sample:
    ends = np.array([each.scale for each in samples])
    if not declared.scale_known:
        return replace(declared, scale=(float(ends.min()), float(ends.max())))
    if all(each.scale_known for each in samples) and (ends != ends[0]).any():
        raise ValueError(
            f"{declared.name!r} has the scale {samples[0].scale} in one run and "
            f"{samples[1].scale} in the other, so its values can't be compared. Score both runs "
            "with one metric."
        )
    low, high = declared.scale
    if any(((each.runs.value < low) | (each.runs.value > high)).any() for each in samples):
        raise ValueError(
            f"One run has values of {declared.name!r} outside the scale of {low:g} to {high:g} "
            "that the other declares. Score both runs with one metric, or pass `scale`."
        )
    return declared


def pair_models(new: list[Any], old: list[Any], given: Mapping[Any, Any] | None) -> dict[Any, Any]:
    """Each model's baseline, which is None for a model that has none."""
    if given is None:
        pairs = {name: name if name in old else old[0] if len(old) == 1 else None for name in new}
        if all(each is None for each in pairs.values()):
            raise ValueError(
                f"`results` has the models {new}, and `baseline` has {old}. Give them the same "
                "names with `rename`, or tell `changes` as in models={'new name': 'old name'}."
            )
        return pairs
    if not isinstance(given, Mapping) or not given:
        raise TypeError(f"`models` must map new names to old ones, got {given!r}.")
    for argument, asked, known in (("results", given, new), ("baseline", given.values(), old)):
        for name in asked:
            if name not in known:
                raise ValueError(
                    f"`models` names {name!r}, which is no model of `{argument}`. "
                    + near_matches(name, known)
                )
    return pair_models(new, old, None) | dict(given) if set(new) & set(old) else dict(given)


def _side_by_side(
    new: _Side,
    old: _Side,
    pairs: dict[Any, Any],
    by: list[Any],
    unit: str | None,
    measure: Sample,
    clustered_by: str | None,
) -> Sides:
    ours, our_model = _rows_of_models(new, list(pairs))
    theirs, their_model = _rows_of_models(old, list(pairs.values()))
    model = np.r_[our_model, their_model]
    is_new = np.arange(len(model)) < len(ours)
    rows = new.rows.iloc[ours], old.rows.iloc[theirs]
    values = np.r_[new.sample.rows.value[ours], old.sample.rows.value[theirs]]

    by = [name for name in dict.fromkeys(by) if name not in (new.model_column, "model")]
    ids = None if new.case_column is None else _case_ids(rows, new.case_column, old.case_column)
    cases = pd.DataFrame(index=range(len(model)))
    if ids is not None:
        cases["case"] = ids
        if unit is not None and new.case_column not in by and unit in rows[0]:
            cases[unit] = _labels(rows, unit, ids)
    keys = read_keys(cases, None, None if ids is None else "case", given_order=True, unit=unit)
    labels = {name: ids if name == new.case_column else _labels(rows, name, ids) for name in by}
    groups, group, group_model = _groups(model, len(pairs), labels)
    if new.model_column is not None:
        groups.insert(0, new.model_column, pd.Index(list(pairs))[group_model])

    def joined(name: str, absent: float) -> Any:
        """One of the samples' optional arrays, for the rows of both runs."""
        parts = getattr(new.sample, name), getattr(old.sample, name)
        if parts[0] is None and parts[1] is None:
            return None
        taken = zip(parts, (ours, theirs), strict=True)
        return np.concatenate(
            [np.full(len(at), absent) if of is None else of[at] for of, at in taken]
        )

    clusters = None
    if clustered_by is not None:
        column(rows[0], clustered_by, "clustered_by")
        clusters = read_clusters(_labels(rows, clustered_by, ids).rename(clustered_by), keys)
    caveats: tuple[Note, ...] = (*measure.caveats, *keys.notes)
    sample = replace(
        measure,
        # Numbers stand for the groups, since their labels may be missing or named anything.
        keys=pd.DataFrame({"group": np.arange(len(groups)).repeat(2), "side": SIDES * len(groups)}),
        case_labels=keys.cases,
        rows=Runs(2 * len(groups), 2 * group + ~is_new, keys.case, values),
        timed_out=np.r_[new.sample.timed_out[ours], old.sample.timed_out[theirs]],
        caveats=caveats,
        variants=keys.variants,
        unrun=joined("unrun", False),
        set_aside=joined("set_aside", False),
        alternative=joined("alternative", np.nan),
        clusters=clusters,
    )
    as_run = keys.variants.code if keys.variants else keys.case
    cell = model if ids is None else model * len(as_run) + as_run
    overlap = _overlap(rows, model, cell, values)
    return Sides(groups, group_model, sample, *overlap)


def _rows_of_models(side: _Side, names: list[Any]) -> tuple[Codes, Codes]:
    """The positions of each named model's rows, one model after another, and their models."""
    by_name = side.model.groupby(side.model.to_numpy(), sort=False).indices
    found = [np.asarray(by_name.get(name, ()), dtype=np.intp) for name in names]
    return np.concatenate(found), np.arange(len(names)).repeat(list(map(len, found)))


def _case_ids(rows: tuple[pd.DataFrame, pd.DataFrame], *names: Any) -> "pd.Series[Any]":
    ids = [column(each, name, "case") for each, name in zip(rows, names, strict=True)]
    if is_numeric_dtype(ids[0]) != is_numeric_dtype(ids[1]):  # a CSV file reads "7" as 7
        ids = [each.convert_dtypes().astype(str).mask(each.isna()) for each in ids]
    return pd.concat([each for each in ids if len(each)] or ids, ignore_index=True)


def _labels(
    rows: tuple[pd.DataFrame, pd.DataFrame], name: Any, ids: "pd.Series[Any] | None"
) -> "pd.Series[Any]":
    """A column of both runs. Where it describes the case, the newer run's word holds for both."""
    ours = column(rows[0], name, "by").reset_index(drop=True)
    in_both = name in [*rows[1].columns, *rows[1].index.names]
    n_rows, parts = len(ours) + len(rows[1]), [ours]
    if in_both and len(rows[1]):
        parts.append(column(rows[1], name, "by"))
    labels = pd.concat(parts, ignore_index=True).reindex(range(n_rows))
    if ids is not None:
        case = pd.factorize(ids, use_na_sentinel=False)[0]
        try:
            describes_case = (ours.groupby(case[: len(ours)]).nunique(dropna=False) <= 1).all()
        except TypeError as error:
            raise TypeError(
                f"The column {name!r} can't label groups ({error}). Turn it into text first."
            ) from error
        if describes_case:
            first = np.unique(case, return_index=True)[1]
            return labels.take(first[case]).reset_index(drop=True)
    if not in_both:
        raise ValueError(f"`by` is {name!r}, and `baseline` has no such column.")
    return labels


def _groups(
    model: Codes, n_models: int, labels: Mapping[Any, Any]
) -> tuple[pd.DataFrame, Codes, Codes]:
    """The groups' labels, each row's group and each group's model. Every model has a group."""
    absent = np.setdiff1d(np.arange(n_models), model)
    every = np.r_[model, absent]
    frame = pd.DataFrame(labels, index=range(len(model))).reindex(range(len(every)))
    by = [every, *(frame[name] for name in labels)]
    number = frame.groupby(by, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    _, first, number = np.unique(number, return_index=True, return_inverse=True)
    order = np.lexsort((first, every[first]))
    group = np.argsort(order)[number[: len(model)]]
    return frame.iloc[first[order]].reset_index(drop=True), group, every[first[order]]


def _overlap(
    rows: tuple[pd.DataFrame, pd.DataFrame], model: Codes, cell: Codes, values: Floats
) -> tuple[Mask, Mask, Mask]:
    """`Sides.shared`, `rescored` and `redone`."""
    names = [name for name in _IDENTITY if name in rows[0] and name in rows[1]]
    parts = [shared_trials.with_comparable_times(each[names]) for each in rows]
    both = pd.concat(parts, ignore_index=True)
    if "reused" in rows[0]:
        both["reused"] = np.concatenate([shared_trials.was_reused(each) for each in rows])
    is_new, code = np.arange(len(both)) < len(rows[0]), shared_trials.trial_codes(both, cell)
    original = np.full(len(both), -1)
    original[code[~is_new]] = np.flatnonzero(~is_new)
    original = original[code]
    shared = is_new & shared_trials.is_repeat(both, original >= 0)
    changed = shared & shared_trials.differ(values, values[original])
    rescored = shared & np.isin(model, model[changed])

    redone = np.zeros(len(both), dtype=bool)
    if shared.any() and "repetition" in both:
        slot = shared_trials.trial_codes(both[["repetition"]], cell)
        failed = slot[~is_new][status_test(rows[1])("error", "timeout")]
        redone = is_new & ~shared & np.isin(slot, failed) & np.isin(model, model[shared])
    return shared, rescored, redone
