"""Trials of which a random few have labels, and the rates that those imply."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from evalframe._analysis.arguments import Over
from evalframe._analysis.estimates import Estimate
from evalframe._analysis.sample import Sample
from evalframe._core import wording
from evalframe._core.notes import Note
from evalframe._stats.cases import Codes, Floats, Mask, Runs, split
from evalframe._stats.debias import METHOD, Corrected, corrected

ENOUGH_LABELS = 30


@dataclass(frozen=True)
class Labelled:
    """Arrays have an entry for each of the sample's rows.

    The sample has the scale and the direction of the labels. Its values say only which trials are
    missing: those with no reply to label and no known outcome, as after an outage.
    """

    sample: Sample
    scores: Floats  # a row for each judge; a higher one speaks for a better label
    label: Floats  # from 0, which is a fail or the worst grade, to 1
    graded: bool
    verdict: Floats  # what the judge alone says
    crashed: Mask  # known to fail
    passed_over: Mask  # a draw reached it, and it has no label
    _whole_rates: dict[Any, Corrected | None] = field(default_factory=dict, init=False)

    def rate(
        self, group: int, fixed: bool, cases: Codes | None = None, side: int = 0
    ) -> Corrected | None:
        """A group's rate from 0 to 1, on these `cases` or all of its own. None without a label.

        With a `side`, all that is unknown pushes the estimate down (-1) or up (1) on the sample's
        scale: lost and doubtful trials, gaps in the draw, and the `cases` that the group lacks.
        """
        rows = self._rows(group, side)
        if cases is None or np.array_equal(cases, np.unique(self.sample.rows.case[rows])):
            key = group, fixed, side
            if key not in self._whole_rates:  # each pair of a ranking asks again
                self._whole_rates[key] = self._correct(rows, rows[:0], fixed, side)
            return self._whole_rates[key]
        own = self.sample.rows.case[rows]
        lacking = np.setdiff1d(cases, own) if side else cases[:0]
        return self._correct(rows[np.isin(own, cases)], lacking, fixed, side)

    def in_units(self, rate: Any) -> Any:
        """A rate from 0 to 1, on the sample's scale."""
        return self.sample.worst + (self.sample.best - self.sample.worst) * rate

    @cached_property
    def has_gaps(self) -> Mask:
        """For each group, whether any outcome or label is unknown that could bias its rate."""
        sample = self.sample
        return np.asarray(sample.n_lost + sample.n_doubtful + sample.count(self.passed_over) > 0)

    def estimate(self, over: Over, alpha: float) -> Estimate:
        """Each group's rate, with an interval that spans what is unknown unless it is ignored."""
        sample, fixed = self.sample, self.sample.fixed(over)
        value, low, high = self.figures(over, alpha)
        if sample.missing_rule != "ignore" and self.has_gaps.any():
            low = np.minimum(low, self.figures(over, alpha, -1)[1])
            high = np.maximum(high, self.figures(over, alpha, 1)[2])

        notes = sample.group_notes()
        for group, rate in enumerate(self._rates(over)):
            notes.rows[group] += tuple(self.notes_on(group, rate))
        notes.add(sample.n_missing > 0, wording.NO_REPLY_OR_SCORE, n=sample.n_missing)
        notes.add(sample.n_doubtful > 0, wording.DOUBTFUL_TRIALS, n=sample.n_doubtful)
        notes.add(~fixed & sample.one_case, wording.ONE_CASE, unit=sample.unit)
        clustered = ~fixed & (sample.clusters is not None)
        lone = clustered & np.isnan(low) & ~np.isnan(value) & ~sample.stopped
        notes.add(lone, wording.NEEDS_TWO_CLUSTERS)
        method = np.where(clustered, f"{METHOD}, clustered", METHOD)
        return Estimate(value, (low, high), fixed, method, notes)

    def figures(self, over: Over, alpha: float, side: int = 0) -> Floats:
        """The estimate and its two limits, as 3 × groups. `side` is as in `rate`."""
        found = np.full((3, self.sample.n_groups), nan)
        for group, rate in enumerate(self._rates(over, side)):
            if rate is None:
                continue
            found[0, group] = self.in_units(rate.estimate)
            if not self.sample.stopped[group]:
                limits = rate.limits(alpha, None if rate.fixed else self._clusters(group, side))
                found[1:, group] = np.sort(self.in_units(np.array(limits)))
        return found

    def at_rates(self, over: Over) -> Sample:
        """The sample with each reply at its group's rate, for what needs only the groups' means."""
        sample = self.sample
        rates = np.array([rate.estimate if rate else nan for rate in self._rates(over)])
        values = np.where(sample.missing, nan, self.in_units(rates)[sample.rows.group])
        return replace(sample, rows=replace(sample.rows, value=values))

    def columns(self, over: Over) -> dict[str, Any]:
        """The columns that follow the interval in the table of `debias`."""
        rows, judged = self.sample.rows, ~np.isnan(self.verdict) & ~self.sample.missing
        verdicts = Runs(rows.n_groups, rows.group[judged], rows.case[judged], self.verdict[judged])
        n_labels = [rate.n_labels if rate else 0 for rate in self._rates(over)]
        return {
            "judge_estimate": verdicts.cases.estimate,
            "n_labels": np.array(n_labels, dtype=int),
            **self.sample.sizes(),
        }

    def notes_on(self, group: int, rate: Corrected | None) -> list[Note]:
        """What the labels and the judge leave open about one of a group's rates."""
        rows, found = self._rows(group, 0), []
        if rate is None:
            found.append(wording.NO_LABEL if len(rows) else wording.NO_VALUE)
        elif 0 < rate.n_labels < ENOUGH_LABELS:
            found.append(wording.FEW_LABELS(n=rate.n_labels, enough=ENOUGH_LABELS))
        elif rate.correlation * rate.n_labels**0.5 < -2:
            found.append(wording.LABELS_AGAINST_JUDGE)
        if n := int(self.passed_over[rows].sum()):
            is_ignored = self.sample.missing_rule == "ignore"
            found.append(wording.DRAW_LACKS_LABELS(n=n, is_ignored=is_ignored))
        if n := int(self.crashed[rows].sum()):
            found.append(wording.CRASHES_FAIL(n=n))
        if n := int((np.isnan(self.scores[0, rows]) & ~self.crashed[rows]).sum()):
            found.append(wording.UNJUDGED_TRIALS(n=n))
        return found

    def _rates(self, over: Over, side: int = 0) -> list[Corrected | None]:
        fixed = self.sample.fixed(over).tolist()
        return [self.rate(group, each, side=side) for group, each in enumerate(fixed)]

    @cached_property
    def _rows_that_ran(self) -> list[Codes]:
        sample = self.sample
        ran = None if sample.unrun is None else ~sample.unrun
        return split(sample.rows.group, sample.n_groups, ran)

    def _rows(self, group: int, side: int) -> Codes:
        rows = self._rows_that_ran[group]
        return rows if side else rows[~self.sample.missing[rows]]

    def _clusters(self, group: int, side: int) -> Codes | None:
        """For each case of the group's whole rate."""
        if self.sample.clusters is None:
            return None
        rows = self._rows(group, side)
        first = np.unique(self.sample.rows.case[rows], return_index=True)[1]
        return self.sample.clusters[rows[first]]

    def _correct(self, rows: Codes, lacking: Codes, fixed: bool, side: int) -> Corrected | None:
        """The rate of these rows, and of one lost trial for each case that is `lacking`."""
        sample, label = self.sample, self.label[rows]
        known, end = np.where(self.crashed[rows], 0.0, nan), nan
        if side:
            end = float((side > 0) == sample.higher_is_better)
            is_unknown = sample.missing[rows]
            if sample.alternative is not None:
                is_unknown = is_unknown | (sample.alternative[rows] == self.in_units(end))
            known[is_unknown] = end
        label = np.where(self.passed_over[rows], end, label)

        case = np.unique(np.append(sample.rows.case[rows], lacking), return_inverse=True)[1]
        scores = np.pad(self.scores[:, rows], [(0, 0), (0, len(lacking))], constant_values=nan)
        label = np.append(label, np.full(len(lacking), nan))
        known = np.append(known, np.full(len(lacking), end))
        # Independent rows are neither repeated nor paired, which is what `fixed` computes.
        fixed = fixed or (sample.case_labels is None and sample.clusters is None)
        return corrected(case, scores, label, known, fixed=fixed, graded=self.graded)
