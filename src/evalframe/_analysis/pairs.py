"""One model against another, allowing for the trials that have no value."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isfinite, nan

import numpy as np

from evalframe._analysis.arguments import Scale
from evalframe._analysis.comparisons import Comparison, ModelCases, common
from evalframe._analysis.sample import most_known
from evalframe._analysis.stops import allowing_for_stop
from evalframe._core import wording
from evalframe._core.notes import Note
from evalframe._stats import paired
from evalframe._stats.cases import Codes, Floats
from evalframe._stats.paired import Difference


@dataclass(frozen=True)
class Pair:
    """The difference between models `a` and `b` of a comparison, in the value's own units."""

    comparison: Comparison
    a: int
    b: int
    alpha: float

    @cached_property
    def cases(self) -> Codes:
        """The cases that the pair is judged on. One of the two may lack some."""
        return self.comparison.cases_of([self.a, self.b])

    @cached_property
    def _members(self) -> tuple[ModelCases, ModelCases]:
        members = self.comparison.members
        return members[self.a].on(self.cases), members[self.b].on(self.cases)

    @cached_property
    def scored(self) -> tuple[ModelCases, ModelCases]:
        """The two models, on the cases where both have a value."""
        a, b = self._members
        cases = common([a.scored, b.scored])
        return a.on(cases), b.on(cases)

    @cached_property
    def kind(self) -> str:
        return self.comparison.kind(self.scored)

    @property
    def n_cases(self) -> int:
        a, b = self.scored
        return a.n_runs + b.n_runs if self.comparison.independent else len(a.case)

    @property
    def n_unpaired(self) -> int:
        """The number of cases that only one of the two has."""
        own = [self.comparison.members[each].case for each in (self.a, self.b)]
        return sum(map(len, own)) - 2 * len(common(own))

    @property
    def n_missing(self) -> int:
        """The number of their trials that have no value."""
        return self._n_missing(self.a) + self._n_missing(self.b)

    @property
    def has_gaps(self) -> bool:
        """Whether any trial is missing or doubtful, or any case is lost."""
        doubtful = self.comparison.sample.n_doubtful
        of_a, of_b = self.comparison.groups[self.a], self.comparison.groups[self.b]
        return any(each.n_missing for each in self._members) or doubtful[of_a] + doubtful[of_b] > 0

    @cached_property
    def observed(self) -> Difference:
        """The difference among the trials that have a value. A timeout leaves one end open."""
        a, b = self.scored
        if not len(a.case):
            return Difference(nan, nan, nan, nan, "none")
        found = self._difference(a, b)
        if isfinite(found.p_value) and (a.n_censored or b.n_censored):
            low, high = -inf if b.n_censored else found.low, inf if a.n_censored else found.high
            return found._replace(low=low, high=high)
        return found

    @cached_property
    def difference(self) -> Difference:
        """`observed`, with an interval and a p-value that hold whatever the missing trials were.

        The p-value is the larger of two: as observed, and with all unknowns against the leader.
        """
        seen = self.observed
        if not isfinite(seen.p_value):
            return seen
        side = int(np.sign(seen.estimate))
        if not (self.has_gaps and self.comparison.bounds_missing):
            may_catch_up = side and self._members[side > 0].n_censored
            return seen._replace(p_value=1) if may_catch_up else seen
        down, up = self.pushed(-1), self.pushed(1)
        worst = down if side > 0 else up
        return seen._replace(
            low=float(np.minimum(seen.low, down.low)),
            high=float(np.maximum(seen.high, up.high)),
            p_value=max(seen.p_value, worst.p_value) if side * worst.estimate > 0 else 1,
        )

    @property
    def p_value(self) -> float:
        return self.difference.p_value

    def pushed(self, side: int) -> Difference:
        """The difference if all that is unknown had pushed it up (1) or down (-1)."""
        if not len(self.scored[0].case):
            return self.observed
        comparison, up = self.comparison, side > 0
        a, b = (
            comparison.ends[up][self.a].on(self.cases),
            comparison.ends[not up][self.b].on(self.cases),
        )
        fills = [
            self._missing_range(each)[is_up] if each.n_missing else 0
            for each, is_up in ((a, up), (b, not up))
        ]
        if (a if up else b).n_censored or not all(map(isfinite, fills)):
            return Difference(side * inf, side * inf, side * inf, 1, self.observed.method)
        if not self.has_gaps:
            return self.observed
        return self._difference(a.filled(fills[0]), b.filled(fills[1]))

    @property
    def caveats(self) -> tuple[Note, ...]:
        """The comparison's, as they stand for a difference of means."""
        caveats = self.comparison.caveats
        return allowing_for_stop(caveats) if self._can_bet else caveats

    def notes(self, *, means: bool = True) -> list[Note]:
        """What limits a difference of means, or else a difference of any kind."""
        notes, comparison = [], self.comparison
        for index, rival in ((self.a, self.b), (self.b, self.a)):
            name, own = comparison.names[index], comparison.members[index]
            if self.n_unpaired and not comparison.independent:
                lacking = np.setdiff1d(comparison.members[rival].case, own.case)
                lost = int(np.isin(lacking, self.cases).sum()) if comparison.bounds_missing else 0
                if lost:
                    notes.append(wording.MODEL_LOST_CASES(n=lost, model=name))
                if len(lacking) > lost:
                    notes.append(wording.MODEL_LACKS_CASES(n=len(lacking) - lost, model=name))
            member = self._members[index == self.b]
            if n_missing := self._n_missing(index):
                total = member.n_runs + n_missing
                notes.append(wording.MODEL_MISSING_TRIALS(model=name, n=n_missing, total=total))
            if member.n_censored and means:
                notes.append(wording.MODEL_TIMED_OUT(model=name, n=member.n_censored))
        cases = self.scored[0].case
        if not len(cases):
            notes.append(wording.NO_SHARED_CASE)
        elif len(cases) == 1 and not (comparison.fixed or comparison.independent):
            notes.append(wording.ONE_SHARED_CASE)
        elif comparison.clustered and np.ptp(comparison.clusters_of(cases)) == 0:
            notes.append(wording.NEEDS_TWO_CLUSTERS)
        elif means and not comparison.stopped and not self.observed.low < self.observed.high:
            notes.append(wording.NEVER_DIFFER)
        return notes

    def _n_missing(self, index: int) -> int:
        own = self.comparison.members[index]
        return int(own.missing[np.isin(own.case, self.cases)].sum()) if own.n_missing else 0

    @cached_property
    def _can_bet(self) -> bool:
        """Whether the run was stopped, and an interval that allows for that exists."""
        comparison, sample = self.comparison, self.comparison.sample
        if not comparison.stopped or not sample.bounded or comparison.independent:
            return False
        fixed = np.full(sample.n_groups, comparison.fixed)
        groups = comparison.groups[[self.a, self.b]]
        if not (sample.can_bet(fixed) | ~sample.stopped)[groups].all():
            return False
        # Models that stopped in different rounds have no common sequence of differences.
        a, b = (each.n_runs + each.n_missing for each in self._members)
        return not comparison.fixed or abs(a - b) <= len(self.cases)

    def _difference(self, a: ModelCases, b: ModelCases) -> Difference:
        comparison, alpha = self.comparison, self.alpha
        if self._can_bet and comparison.fixed:
            found = paired.stopped_rerun(a.cases, b.cases, alpha)
        elif self._can_bet:
            found = paired.stopped(a.mean - b.mean, alpha)
        elif comparison.stopped:
            found = Difference(float(np.mean(a.mean - b.mean)), nan, nan, nan, "none")
        elif comparison.fixed or comparison.independent:
            found = paired.rerun(a.cases, b.cases, self.kind, alpha)
        else:
            found = paired.paired(paired.moments(a.mean, b.mean), self.kind, alpha)
            if comparison.clustered:
                gaps, bounded = replace(a.cases, mean=a.mean - b.mean), comparison.sample.bounded
                clusters = comparison.clusters_of(a.case)
                found = paired.clustered(found, gaps, clusters, alpha, bounded=bounded)
        estimate, low, high = (comparison.unit * each for each in found[:3])
        if low == high and not comparison.sample.scale_known:
            low = high = nan
        return Difference(estimate, low, high, found.p_value, found.method)

    def _missing_range(self, member: ModelCases) -> Scale:
        return missing_range(self.comparison, member, self.comparison.extremes[[self.a, self.b]])


def missing_range(comparison: Comparison, member: ModelCases, seen: Floats) -> Scale:
    """The range allowed for a model's missing values, given the extremes of those `seen`."""
    sample = comparison.sample
    low, high = (0, 1) if sample.bounded else sample.scale
    if sample.missing_rule == "strict" or not most_known(member.n_runs, member.n_missing):
        return low, high
    return low if isfinite(low) else seen.min(), high if isfinite(high) else seen.max()
