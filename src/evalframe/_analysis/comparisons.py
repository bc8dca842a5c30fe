"""The models that are compared with each other, and what each has on its cases."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale, check_over, column, listed
from evalframe._analysis.keys import (
    check_same_clusters,
    group_numbers,
    has_several_runs,
    read_keys,
    resolved,
)
from evalframe._analysis.reading import (
    Data,
    frame_of,
    is_results,
    read_sample,
    refuse_table,
    rows_of,
)
from evalframe._analysis.sample import Sample
from evalframe._core import near_matches, wording
from evalframe._core.notes import Note, without
from evalframe._stats.cases import Cases, Codes, Floats, split, sums


@dataclass(frozen=True)
class ModelCases:
    """One model's trials, summed up by case. A bounded value is scaled to [0, 1]."""

    case: Codes  # ascending; includes cases on which every value is missing
    mean: Floats  # 0 where `count` is 0
    count: Codes
    squares: Floats
    at_end: Floats  # the number of values at an end of the scale
    missing: Codes
    censored: Codes
    cluster: Codes | None = None  # see `Comparison.clusters_of`

    def on(self, cases: Codes) -> "ModelCases":
        """The same model on these cases. All trials of a case that it lacks are missing."""
        if cases is self.case or np.array_equal(cases, self.case):
            return self
        has = np.isin(cases, self.case, assume_unique=True)
        at = np.searchsorted(self.case, cases[has])

        def taken(values: Any, absent: int = 0) -> Any:
            found = np.full(len(cases), absent, dtype=values.dtype)
            found[has] = values[at]
            return found

        repetitions = max(round((self.n_runs + self.n_missing) / max(len(self.case), 1)), 1)
        return ModelCases(
            cases,
            taken(self.mean),
            taken(self.count),
            taken(self.squares),
            taken(self.at_end),
            taken(self.missing, repetitions),
            taken(self.censored),
        )

    def filled(self, value: float) -> "ModelCases":
        """The same model if every missing trial had had this value."""
        if not self.n_missing:
            return self
        count, gap = self.count + self.missing, value - self.mean
        return replace(
            self,
            mean=self.mean + gap * self.missing / count,
            count=count,
            squares=self.squares + gap**2 * self.count * self.missing / count,
            missing=0 * self.missing,
        )

    @cached_property
    def scored(self) -> Codes:
        """The cases that have a value."""
        return self.case[self.count > 0] if self.n_missing else self.case

    @cached_property
    def n_runs(self) -> int:
        return int(self.count.sum())

    @cached_property
    def n_missing(self) -> int:
        return int(self.missing.sum())

    @cached_property
    def n_censored(self) -> int:
        return int(self.censored.sum())

    @cached_property
    def cases(self) -> Cases:
        """The model as one group. Every case must have a value."""
        return Cases(1, 0 * self.case, self.case, self.mean, self.count, self.squares)

    @cached_property
    def kind_sums(self) -> Floats:
        """What `Sample.kind_of` needs."""
        totals = self.mean * self.count
        square = self.squares.sum() + totals @ self.mean
        return np.array([self.n_runs, totals.sum(), square, self.at_end.sum()])


def common(cases: Sequence[Codes]) -> Codes:
    """The cases that are in every one of these ascending lists."""

    def both(a: Codes, b: Codes) -> Codes:
        return a if np.array_equal(a, b) else a[np.isin(a, b, assume_unique=True)]

    return reduce(both, cases)


@dataclass(frozen=True)
class Comparison:
    """The models of one `by` group."""

    sample: Sample
    groups: Codes  # each model's group in `sample`
    names: list[Any]
    members: list[ModelCases]
    ends: tuple[list[ModelCases], list[ModelCases]]  # as `Sample.settled`, downwards and upwards
    fixed: bool  # about these same cases run again
    caveats: tuple[Note, ...]  # the notes that hold for every result

    @property
    def independent(self) -> bool:
        """Whether there are no cases to pair by. Each model then pools its rows as one."""
        return self.sample.case_labels is None

    @property
    def over(self) -> str:
        return "repetitions" if self.fixed else "cases"

    @property
    def sign(self) -> int:
        """1 if higher is better, and otherwise -1."""
        return 1 if self.sample.higher_is_better else -1

    @property
    def unit(self) -> float:
        """The size, in the value's own units, of 1 in a member's means."""
        return self.sample.scale[1] - self.sample.scale[0] if self.sample.bounded else 1

    @property
    def extremes(self) -> Floats:
        """Each model's lowest and highest value."""
        return self.sample.extremes[self.groups]

    @property
    def stopped(self) -> bool:
        """Whether the data itself chose how many trials the models have."""
        return bool(self.sample.stopped[self.groups].any())

    @property
    def clustered(self) -> bool:
        """Whether the question is about new clusters of cases."""
        return self.sample.clusters is not None and not self.fixed

    @property
    def bounds_missing(self) -> bool:
        """Whether verdicts must hold however the missing trials would have turned out."""
        return self.sample.missing_rule != "ignore"

    def cases_of(self, models: Sequence[int]) -> Codes:
        """The cases that any of these models has, less those that one lacks for a known reason.

        Otherwise a model would look better for having lost the rows of its failures.
        """
        own = [self.members[index].case for index in models]
        shared = common(own)
        if self.stopped or all(len(each) == len(shared) for each in own):
            return shared
        cases: Codes = reduce(np.union1d, own)
        for index, present in zip(models, own, strict=True):
            excused = self.sample.excused.get(self.names[index], present)
            cases = np.setdiff1d(cases, np.setdiff1d(excused, present))
        return cases

    def clusters_of(self, cases: Codes) -> Codes:
        """Each case's value of `clustered_by`."""
        known, clusters = self._clusters
        return clusters[np.searchsorted(known, cases)]

    @cached_property
    def _clusters(self) -> tuple[Codes, Codes]:
        cases = np.concatenate([each.case for each in self.members])
        every = np.concatenate([each.cluster for each in self.members if each.cluster is not None])
        check_same_clusters(cases, every)
        known, first = np.unique(cases, return_index=True)
        return known, every[first]

    def kind(self, members: Sequence[ModelCases]) -> str:
        """The kind of value, judged by these models alone."""
        if not self.sample.bounded:
            return "unbounded"
        return self.sample.declared_kind or str(
            self.sample.kind_of(reduce(np.add, (each.kind_sums for each in members)))
        )


def read_models(
    data: Data,
    value: Any,
    *,
    model: str,
    by: By,
    case: str | None,
    scale: Scale | None,
    kind: Kind | None,
    higher_is_better: bool | None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
) -> Sample:
    """Read one measure, with a group for each model within each `by` group."""
    frame = frame_of(data)
    refuse_table(data, listed(value))
    model = resolved(frame, model)
    column(frame, model, "model")
    if model in listed(by):
        raise ValueError(
            f"`by` holds {model!r}, the column of the models to compare. Leave it out: `by` is "
            "for separate comparisons, such as one per category."
        )
    by = [*listed(by), model]
    if "run" not in by and has_several_runs(frame):
        by.insert(-1, "run")  # the model must stay last
    sample = read_sample(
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
    return _with_excuses(with_every_group(sample, data), data)


def _with_excuses(sample: Sample, data: Data) -> Sample:
    """`Results` know of cases that are skipped, yet to run, or beyond what a metric applies to."""
    labels = sample.case_labels
    if not is_results(data) or labels is None:
        return sample
    if not sample.count(sample.unrun).any() and (sample.rows.cases.n == len(labels)).all():
        return sample
    names = [sample.keys.columns[-1], labels.name]
    frames = frame_of(data), rows_of(data, sample.name), data._skipped()
    known = pd.concat([each[names] for each in frames if set(names) <= set(each.columns)])
    codes = pd.Series(labels.get_indexer(pd.Index(known[labels.name])))
    by_model = codes.groupby(known[names[0]].to_numpy(), sort=False)
    return replace(sample, excused={name: own.unique() for name, own in by_model})


def with_every_group(sample: Sample, data: Data) -> Sample:
    """The sample with empty groups for the trials of `Results` that its metric never applies to.

    A model that silently dropped out of a table could not fail a gate, or contest a win.
    """
    if not is_results(data) or not len(trials := frame_of(data)):
        return sample
    keys = read_keys(trials, list(sample.keys.columns), None, given_order=True).groups
    if keys.shape[1]:
        keys = pd.concat([sample.keys, keys]).drop_duplicates(ignore_index=True)
    if len(keys) <= sample.n_groups:
        return sample
    return replace(sample, keys=keys, rows=replace(sample.rows, n_groups=len(keys)))


def without_unrun(sample: Sample) -> Sample:
    """The sample less the trials not yet run.

    Trials run in random order, so unlike errors and outages, these hide no selection.
    """
    if sample.unrun is None or not sample.unrun.any():
        return sample
    note = wording.NOT_YET_RUN(n=int(sample.unrun.sum()))
    return replace(sample.subset(~sample.unrun), caveats=(*sample.caveats, note))


def comparisons_of(sample: Sample, over: Over) -> list[Comparison]:
    """Split a sample whose last key is the model. Rows that name no model are left out."""
    check_over(over)
    if sample.clusters is not None and sample.case_labels is None:
        raise ValueError(
            "`clustered_by` groups cases, and a comparison of these rows has none. Name their "
            "column with `case=`, or pass the clusters' column as `case` to pair by cluster."
        )
    keys, by_group = sample.keys, _members(sample)
    lowest = highest = by_group
    if sample.set_aside is not None or sample.alternative is not None:
        lowest, highest = (_members(sample.settled(side)) for side in (-1, 1))
    named = keys.iloc[:, -1].notna().to_numpy()
    if not named.any():
        raise ValueError(f"The `model` column {keys.columns[-1]!r} is empty in every row.")
    if not named.all():
        unnamed = np.count_nonzero(~named[sample.rows.group])
        note = wording.NO_MODEL(n=int(unnamed), column=keys.columns[-1])
        sample = replace(sample, caveats=(*sample.caveats, note))
    by = keys.iloc[:, :-1]
    number = group_numbers(by)
    names, unlabelled = keys.iloc[:, -1].tolist(), by.isna().any(axis=1).to_numpy()
    found = []
    for groups in split(number, number.max() + 1, named):
        members = [by_group[group] for group in groups]
        seen = {case for each in members for case in each.case[:2].tolist()}
        one_case = len(seen) == 1 and sample.case_labels is not None
        if members:
            by_default = one_case or bool(sample.stopped_by_rounds[groups].any())
            fixed = by_default if over is None else over == "repetitions"
            own = [names[group] for group in groups]
            notes = sample.caveats
            if not sample.stopped[groups].any():
                notes = without(notes, wording.STOPPED_EARLY)
            if unlabelled[groups[0]]:
                notes += (wording.NO_GROUP_LABEL,)
            ends = [lowest[group] for group in groups], [highest[group] for group in groups]
            found.append(Comparison(sample, groups, own, members, ends, fixed, notes))
    return found


def check_models(sample: Sample, baseline: Hashable | None) -> None:
    """Raise unless there are two models, and any `baseline` is one of them."""
    models = sample.keys.iloc[:, -1]
    names = models.dropna().unique().tolist()
    if baseline is not None and not pd.api.types.is_scalar(baseline):
        raise TypeError(
            f"`baseline` must be the name of a model, got {type(baseline).__name__}. To compare "
            "with an earlier run, use ef.changes(results, baseline, by=None)."
        )
    if baseline is not None and baseline not in names:
        raise ValueError(
            f"`baseline` is {baseline!r}, and the column {models.name!r} has no such model. "
            + near_matches(baseline, names)
        )
    if len(names) < 2:
        raise ValueError(
            f"A comparison needs two models, and the column {models.name!r} holds only "
            f"{names!r}. Name another column with `model=`, or describe one model with ef.summary."
        )


def _members(sample: Sample) -> list[ModelCases]:
    rows, runs = sample.rows, sample.runs
    if sample.case_labels is None:
        rows, runs = (replace(each, case=0 * each.case) for each in (rows, runs))
    every, scored = rows.cases, runs.cases
    size = len(scored.mean)
    at_end, censored = np.zeros(size), np.zeros(size, dtype=np.intp)
    if sample.bounded:
        scored = scored.rescaled(*sample.scale)
        if not sample.declared_kind:
            ends = (runs.value == sample.scale[0]) | (runs.value == sample.scale[1])
            at_end = sums(runs.cell, ends, size)
    if sample.timed_out.any():
        censored = np.bincount(runs.cell[sample.censored], minlength=size)

    def spread(values: Any) -> Any:
        """Give the cases without a value a place too."""
        if size == len(every.mean):
            return values
        placed = np.zeros(len(every.mean), dtype=values.dtype)
        placed[rows.cell[~sample.missing]] = values[runs.cell]
        return placed

    count = spread(scored.count)
    values = (spread(scored.mean), count, spread(scored.squares), spread(at_end))
    arrays: tuple[Any, ...] = (every.case, *values, every.count - count, spread(censored))
    if sample.clusters is not None:
        clusters = np.empty(len(every.case), dtype=np.intp)
        clusters[rows.cell] = sample.clusters
        arrays += (clusters,)
    edges = np.searchsorted(every.group, np.arange(sample.n_groups + 1)).tolist()
    return [ModelCases(*(each[start:end] for each in arrays)) for start, end in pairwise(edges)]
