"""`Results` or anyone's frame, turned into the arrays that every analysis starts from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalframe._analysis import values as columns
from evalframe._analysis.arguments import (
    By,
    Kind,
    Over,
    Scale,
    check_choice,
    check_scale,
    column,
    listed,
)
from evalframe._analysis.keys import Keys, Variants, read_keys, resolved
from evalframe._analysis.redteam.refusals import is_probed, refusal_caveats, refuse_pass_rate
from evalframe._analysis.tables import Notes, counted
from evalframe._records import Evaluated, Measure
from evalframe._stats.cases import Cases, Codes, Floats, Mask, Runs, ratio, sums

Data = pd.DataFrame | Evaluated


@dataclass(frozen=True)
class Sample:
    """One measure of every trial. Properties give one entry per group unless they say otherwise.

    To compare models, take it with the model's column last in `by`: each model then is a group.
    """

    name: Any
    keys: pd.DataFrame  # one row per group, with the `by` columns
    case_labels: "pd.Index[Any] | None"  # by case code; None where rows are independent
    rows: Runs  # every trial, with NaN where its value is missing; never to be changed
    timed_out: Mask  # for each of `rows`: the true value is at least the one recorded
    scale: Scale  # either end may be infinite
    scale_known: bool  # declared, or implied by the name, rather than guessed from the values
    declared_kind: Kind | None
    higher_is_better: bool
    caveats: tuple[str, ...]  # notes that apply to every result
    variants: Variants | None = None  # where a case of `rows` is a cluster of several

    @property
    def n_groups(self) -> int:
        return len(self.keys)

    @property
    def bounded(self) -> bool:
        """Whether the scale has two finite ends."""
        return all(map(isfinite, self.scale))

    @property
    def worst(self) -> float:
        """The bad end of the scale."""
        return self.scale[not self.higher_is_better]

    @property
    def best(self) -> float:
        """The good end of the scale."""
        return self.scale[self.higher_is_better]

    @cached_property
    def missing(self) -> Mask:
        """For each of `rows`: it has no value."""
        return np.isnan(self.rows.value)

    @cached_property
    def runs(self) -> Runs:
        """The trials that have a value."""
        if not self.missing.any():
            return self.rows
        rows, kept = self.rows, ~self.missing
        return Runs(self.n_groups, rows.group[kept], rows.case[kept], rows.value[kept])

    @cached_property
    def censored(self) -> Mask:
        """For each of `runs`: it timed out."""
        return self.timed_out[~self.missing]

    @property
    def cases(self) -> Cases:
        """Mean, count and sum of squares for each group and case, in the value's own units."""
        return self.runs.cases

    @cached_property
    def unclustered(self) -> "Sample":
        """The sample with each variant as a case, for what is about repeating the same input."""
        if self.variants is None:
            return self
        rows = replace(self.rows, case=self.variants.code)
        caveats = tuple(each for each in self.caveats if each != self.variants.note)
        labels = self.variants.labels
        return replace(self, rows=rows, case_labels=labels, caveats=caveats, variants=None)

    @cached_property
    def cluster(self) -> Codes:
        """For each of `unclustered.cases`, its position in `cases`."""
        found = np.empty(len(self.unclustered.cases.mean), dtype=np.intp)
        found[self.unclustered.runs.cell] = self.runs.cell
        return found

    @cached_property
    def n_missing(self) -> Codes:
        return np.bincount(self.rows.group[self.missing], minlength=self.n_groups)

    @cached_property
    def n_censored(self) -> Codes:
        return np.bincount(self.runs.group[self.censored], minlength=self.n_groups)

    @cached_property
    def pass_fail(self) -> Mask:
        """Whether every value of the group is 0 or 1."""
        runs = self.runs
        other = runs.group[(runs.value != 0) & (runs.value != 1)]
        return np.asarray(np.bincount(other, minlength=self.n_groups) == 0)

    @cached_property
    def likert(self) -> bool:
        """Whether the values are whole points on a rating scale of up to 11."""
        low, high = self.scale
        return 2 <= high - low <= 10 and bool((self.runs.value % 1 == 0).all())

    @cached_property
    def kind_sums(self) -> Floats:
        """What `kind_of` needs, as a row per group. Add rows to pool groups. Needs `bounded`."""
        cases, runs = self.cases.rescaled(*self.scale), self.runs
        at_end = (runs.value == self.scale[0]) | (runs.value == self.scale[1])
        totals = (
            cases.runs,
            cases.total(cases.mean * cases.count),
            cases.total(cases.squares + cases.mean**2 * cases.count),
            sums(runs.group, at_end, self.n_groups),
        )
        return np.stack(totals, axis=-1)

    def kind_of(self, kind_sums: Floats) -> NDArray[np.str_]:
        """The declared kind of score, or else the one that each row of `kind_sums` suggests."""
        if self.declared_kind:
            return np.full(kind_sums.shape[:-1], self.declared_kind)
        mean, square, at_end = (ratio(kind_sums[..., i], kind_sums[..., 0]) for i in (1, 2, 3))
        binary = square - mean**2 >= 0.75 * mean * (1 - mean) - 1e-12
        graded = self.likert | (at_end >= 0.1)
        return np.select([binary, graded], ["binary", "graded"], "smooth")

    @cached_property
    def kinds(self) -> NDArray[np.str_]:
        """Each group's kind of score: "binary", "graded" or "smooth". Needs `bounded`."""
        return self.kind_of(self.kind_sums)

    @cached_property
    def one_case(self) -> Mask:
        """Whether the group is about a single case, counting those whose values are missing."""
        return np.asarray((self.rows.cases.n == 1) & (self.case_labels is not None))

    def fixed(self, over: Over) -> Mask:
        """Whether the group's interval is about these same cases run again."""
        check_choice("over", over, ("cases", "repetitions", None))
        return self.one_case if over is None else np.full(self.n_groups, over == "repetitions")

    def filled(self, value: float) -> "Sample":
        """The sample if every missing trial had had this finite value."""
        if not self.missing.any():
            return self
        rows = replace(self.rows, value=np.where(self.missing, value, self.rows.value))
        return replace(self, rows=rows, timed_out=self.timed_out & ~self.missing)

    def subset(self, kept: Mask) -> "Sample":
        """The sample with only some of its rows, and all of its groups."""
        rows, variants = self.rows, self.variants
        return replace(
            self,
            rows=Runs(rows.n_groups, rows.group[kept], rows.case[kept], rows.value[kept]),
            timed_out=self.timed_out[kept],
            variants=variants and replace(variants, code=variants.code[kept]),
        )

    def notes(self) -> Notes:
        """A fresh set of notes, with what limits any result about each group."""
        notes, n_runs, n_missing = Notes(self.n_groups), self.cases.runs, self.n_missing
        for caveat in self.caveats:
            notes.add(True, caveat)
        notes.add(self.keys.isna().any(axis=1), "These rows have no group label.")
        notes.add(n_runs == 0, "No trial has a value.")
        notes.add(
            (n_runs > 0) & (n_missing > 0),
            lambda i: f"No value in {n_missing[i]:,} of {n_missing[i] + n_runs[i]:,} trials.",
        )
        return notes


def take(
    data: Data,
    value: Any,
    *,
    by: By = "model",
    case: str | None = "case",
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
) -> Sample:
    """Read one measure. Arguments win over what `Results` declares, and that over inference.

    The plain defaults of `by` and `case` may be absent from the data; a name in a list may not.
    """
    if value is None or pd.api.types.is_list_like(value):
        raise TypeError(f"`value` must be the name of one column, got {value!r}.")
    samples = take_each(
        data, value, by=by, case=case, scale=scale, kind=kind, higher_is_better=higher_is_better
    )
    return next(samples)


def take_each(
    data: Data,
    values: Any,
    *,
    by: By = "model",
    case: str | None = "case",
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
) -> Iterator[Sample]:
    """Read the measures named, or all for None. A frame's keys are factorised only once."""
    check_choice("kind", kind, ("binary", "graded", "smooth", None))
    check_choice("higher_is_better", higher_is_better, (True, False, None))
    scale = None if scale is None else check_scale(scale)
    if hasattr(type(data), "_figures"):  # `Results`, which can leave their long text on disk
        data = data._figures([*listed(values), *listed(by), case])  # type: ignore[union-attr, operator]
    trials = frame_of(data)
    results = None if isinstance(data, pd.DataFrame) else data
    declared = {} if results is None else results._measures()
    names = [resolved(trials, name) for name in listed(values)]
    refuse_table(data, names)
    if values is None:
        names = list(declared) or columns.measured_columns(trials, [*listed(by), case])
        names = [name for name in names if name != "passed" or not is_probed(data)]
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
        known = declared.get(name, Measure(higher_is_better=not columns.is_spent(series)))
        direction = known.higher_is_better if higher_is_better is None else bool(higher_is_better)
        measure = Measure(scale or known.scale, kind or known.kind, direction)
        notes = [*caveats_of(data), *keys.notes]
        if frame.empty and not trials.empty and values is not None:
            # Whoever names a metric gets a row for each group, to say why it has no estimate.
            every = read_keys(trials, by, case, given_order=True)
            keys = replace(every, group=keys.group, case=keys.case)
            notes.append(f"{name!r} applies to no trial.")
        elif frame is not trials and not frame.empty and "model" in keys.groups:
            keys = _with_every_model(keys, frame, trials)
        if results is not None and name == "passed" and name not in declared:
            refuse_pass_rate(data, name)
            # Only crashes have a value then, which would read as a pass rate of 0.
            series = pd.Series(np.nan, index=series.index, name=name)
            notes.append("No metric has a pass mark; give one with `threshold=`.")
        notes += refusal_caveats(data, trials, name)
        yield sample_from(frame, series, keys, measure, notes)


def refuse_table(data: Data, values: list[Any]) -> None:
    """Raise for one of our own tables, unless the caller has named columns of it.

    Ours have only labels before the estimate, and end alike. Trials may have such columns too.
    """
    if not isinstance(data, pd.DataFrame):
        return
    names = list(data.columns)
    if names[-3:] != ["over", "method", "note"] or "estimate" not in names:
        return
    if values and all(resolved(data, name) in [*names, *data.index.names] for name in values):
        return
    if not columns.measured_columns(data.iloc[:, : names.index("estimate")], ["k", "q"]):
        raise ValueError(
            "`data` is a table of estimates, and this takes the trials. Pass the results "
            "themselves, as in ef.plot.ranking(results)."
        )


def caveats_of(data: Data) -> list[str]:
    """What limits every interval from this data."""
    if isinstance(data, pd.DataFrame) or data.stopped != "decided":
        return []
    return [
        "The run stopped as soon as its question was decided, so only that decision holds "
        "at its confidence level: this interval does not."
    ]


def unit_of(data: Data) -> str | None:
    """The column whose value the variants of one case share, if `Results` declare one."""
    measures = () if isinstance(data, pd.DataFrame) else data._measures().values()
    return next((each.unit for each in measures if each.unit), None)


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


def frame_of(data: Data) -> pd.DataFrame:
    """The frame itself, or the trials of `Results`."""
    if isinstance(data, pd.DataFrame):
        if data.empty:
            raise ValueError("`data` has no rows, so there is nothing to estimate.")
        return data
    trials = getattr(data, "trials", None)
    if not isinstance(data, Evaluated) or not isinstance(trials, pd.DataFrame):
        raise TypeError(
            f"`data` must be Results or a pandas DataFrame, got {type(data).__name__}. "
            "Use ef.load(path) for a store, or pd.DataFrame(...) for other data."
        )
    return trials


def rows_of(data: Data, value: Any) -> pd.DataFrame:
    """The rows that a column is about. For a measure of `Results`, see `Evaluated._rows`."""
    trials = frame_of(data)
    if isinstance(data, pd.DataFrame) or value not in data._measures():
        return trials
    return data._rows(value)


def sample_from(
    frame: pd.DataFrame, series: "pd.Series[Any]", keys: Keys, measure: Measure, caveats: list[str]
) -> Sample:
    """One column of a frame whose keys have been read."""
    name, values = series.name, columns.numbers(series)
    timed_out, failed = columns.outcomes(frame, name)
    if infinite := np.count_nonzero(np.isinf(values)):
        caveats.append(f"Counted as missing: {counted(infinite, 'infinite value')} in {name!r}.")
    if infinite or failed.any():
        values = np.where(failed | np.isinf(values), np.nan, values)
    if keys.kept is not None:
        values, timed_out = values[keys.kept], timed_out[keys.kept]

    resource = columns.is_resource(series)
    scale = measure.scale or columns.infer_scale(values, resource=resource)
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
    )
