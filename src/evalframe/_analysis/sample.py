"""One measure of every trial, as the arrays that every analysis starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isfinite
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalframe._analysis.arguments import Kind, Over, Scale, check_over
from evalframe._analysis.keys import Variants
from evalframe._analysis.stops import caveats_by_group, stopped_groups, stopped_over
from evalframe._analysis.tables import RowNotes
from evalframe._core import wording
from evalframe._core.notes import Note
from evalframe._stats.cases import Cases, Codes, Floats, Mask, Runs, ratio, sums

# The fields of a `Sample` that, unless they are None, have an entry for each of its `rows`.
ROW_FIELDS = ("timed_out", "unrun", "set_aside", "alternative", "clusters")


def most_known(n_runs: Any, n_missing: Any) -> Any:
    """Whether at most a tenth of the trials lack a value.

    A time or cost has no worst case. Up to here it is judged by the values seen, so that one
    error in a thousand trials voids nothing. Beyond, it counts as unknown.
    """
    return (n_runs > 0) & (10 * n_missing <= n_runs + n_missing)


@dataclass(frozen=True)
class Sample:
    """One measure of every trial. Properties give one entry per group unless they say otherwise.

    To compare models, read it with the model's column last in `by`: each model then is a group.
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
    caveats: tuple[Note, ...]  # notes that apply to every result
    variants: Variants | None = None  # where a case of `rows` is a cluster of several
    unit: str = "case"  # what notes call a case
    # Whether intervals span the bounds. "strict" assumes nothing of a missing time or cost.
    missing_rule: Literal["bound", "ignore", "strict"] = "bound"
    unrun: Mask | None = None  # missing only because it is yet to run
    set_aside: Mask | None = None  # counts as `missing`, but in the bounds as its value in `rows`
    alternative: Floats | None = None  # what a doubtful value may have been, and otherwise NaN
    clusters: Codes | None = None  # each row's value of `clustered_by`
    # By model, the cases that it lacks for a known reason, such as a metric that does not apply.
    excused: Mapping[Any, Codes] = field(default_factory=dict)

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
        """For each of `rows`: it has no value that an estimate may use."""
        empty = np.isnan(self.rows.value)
        return empty if self.set_aside is None else empty | self.set_aside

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
    def case_clusters(self) -> Codes | None:
        """For each of `cases`, its value of `clustered_by`."""
        if self.clusters is None:
            return None
        found = np.empty(len(self.cases.mean), dtype=np.intp)
        found[self.runs.cell] = self.clusters[~self.missing]
        return found

    def count(self, where: Mask | None) -> Codes:
        """The number of these rows."""
        group = self.rows.group[:0] if where is None else self.rows.group[where]
        return np.bincount(group, minlength=self.n_groups)

    @cached_property
    def n_missing(self) -> Codes:
        return self.count(self.missing)

    @cached_property
    def n_lost(self) -> Codes:
        """The missing trials that ran. They may be the hard ones, unlike those not yet run."""
        return self.n_missing - self.count(self.unrun)

    @cached_property
    def n_doubtful(self) -> Codes:
        return self.count(None if self.alternative is None else ~np.isnan(self.alternative))

    @cached_property
    def needs_bounds(self) -> Mask:
        """Whether the group's interval must span what its uncertain trials could have been."""
        any_known = self.cases.runs + self.count(self.set_aside) > 0
        uncertain = self.n_lost + self.n_doubtful > 0
        return np.asarray(uncertain & any_known & (self.missing_rule != "ignore"))

    @cached_property
    def open_ended(self) -> Mask:
        """Whether missing values may lie beyond those seen, where the scale has no end."""
        trusted = most_known(self.cases.runs, self.n_lost) & (self.missing_rule != "strict")
        return np.asarray((self.n_lost > 0) & ~trusted)

    @cached_property
    def extremes(self) -> Floats:
        """The lowest and the highest value, as a row per group."""
        found = np.full((2, self.n_groups), np.nan)
        np.fmin.at(found[0], self.runs.group, self.runs.value)
        np.fmax.at(found[1], self.runs.group, self.runs.value)
        return found.T

    @cached_property
    def stopped(self) -> Mask:
        """Whether the data itself chose how many trials the group has."""
        return stopped_groups(self.caveats, self.keys)

    @cached_property
    def stopped_by_rounds(self) -> Mask:
        """Whether it chose the number of repetitions, and not that of the cases."""
        return np.asarray(stopped_over(self.caveats, self.keys) == "repetitions")

    def can_bet(self, fixed: Mask) -> Mask:
        """Whether it was stopped, and its trials came as the independent draws that a bet needs."""
        in_order = (fixed == self.stopped_by_rounds) | self.one_case
        return np.asarray(self.stopped & in_order & (fixed | (self.clusters is None)))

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
        check_over(over)
        if over is None:
            return self.one_case | self.stopped_by_rounds
        return np.full(self.n_groups, over == "repetitions")

    def settled(self, side: int) -> "Sample":
        """The sample with the values set aside, and the doubtful ones down (-1) or up (1)."""
        if self.set_aside is None and self.alternative is None:
            return self
        value = self.rows.value
        if self.alternative is not None:
            further = side * (self.alternative - value) > 0
            value = np.where(further, self.alternative, value)
        return replace(self, rows=replace(self.rows, value=value), set_aside=None, alternative=None)

    def filled(self, value: float) -> "Sample":
        """The sample if every uncertain trial had gone towards this end of a finite scale."""
        return self.settled(1 if value > self.scale[0] else -1)._with_missing_at(value)

    def pushed(self, side: int) -> "Sample":
        """The trials that ran, with all that is uncertain at its lowest (-1) or highest (1).

        Where the scale has no end, the most extreme value seen stands in. If the group is
        `open_ended`, it counts upwards as a timeout does, and downwards it is no limit.
        """
        sample = (self if self.unrun is None else self.subset(~self.unrun)).settled(side)
        end, group = self.scale[side > 0], sample.rows.group
        if isfinite(end):
            return sample._with_missing_at(end)
        found = sample._with_missing_at(np.nan_to_num(self.extremes[:, int(side > 0)])[group])
        beyond = sample.missing & self.open_ended[group] & (side > 0)
        return replace(found, timed_out=found.timed_out | beyond)

    def _with_missing_at(self, value: float | Floats) -> "Sample":
        if not self.missing.any():
            return self
        rows = replace(self.rows, value=np.where(self.missing, value, self.rows.value))
        return replace(self, rows=rows, timed_out=self.timed_out & ~self.missing, unrun=None)

    def subset(self, kept: Mask | Codes) -> "Sample":
        """The sample with only some of its rows, and all of its groups."""
        rows, variants = self.rows, self.variants
        by_row = {name: getattr(self, name) for name in ROW_FIELDS}
        return replace(
            self,
            rows=Runs(rows.n_groups, rows.group[kept], rows.case[kept], rows.value[kept]),
            variants=variants and replace(variants, code=variants.code[kept]),
            **{name: each[kept] for name, each in by_row.items() if each is not None},
        )

    def case_means(self) -> Floats:
        """Cases × groups, with NaN where there is no value. Needs `case_labels`."""
        assert self.case_labels is not None
        matrix = np.full((len(self.case_labels), self.n_groups), np.nan)
        matrix[self.cases.case, self.cases.group] = self.cases.mean
        return matrix

    def sizes(self) -> dict[str, Codes]:
        """The columns that say what each group's estimate rests on."""
        return {"n_cases": self.cases.n, "n_trials": self.cases.runs, "n_missing": self.n_missing}

    def group_notes(self) -> RowNotes:
        """A fresh set of notes, with what holds for each group whatever its values."""
        notes = caveats_by_group(self.caveats, self.keys)
        notes.add(self._unlabelled, wording.NO_GROUP_LABEL)
        return notes

    def notes(self) -> RowNotes:
        """A fresh set of notes, with what limits any estimate of each group."""
        return RowNotes.of(self._notes.rows)

    @cached_property
    def _unlabelled(self) -> Mask:
        return np.asarray(self.keys.isna().to_numpy().any(axis=1), dtype=bool)

    @cached_property
    def _notes(self) -> RowNotes:
        notes, n_runs, n_missing = self.group_notes(), self.cases.runs, self.n_missing
        n_aside = self.count(self.set_aside)
        notes.add(n_runs + n_aside == 0, wording.NO_VALUE)
        partly = (n_runs + n_aside > 0) & (n_missing > 0)
        notes.add(partly, wording.MISSING_TRIALS, n=n_missing, total=n_missing + n_runs)
        notes.add(n_aside > 0, wording.SET_ASIDE, n=n_aside)
        notes.add(self.n_doubtful > 0, wording.DOUBTFUL_TRIALS, n=self.n_doubtful)
        return notes
