"""Pairs of models, and each one's chance of being best, by the rates that the labels imply."""

from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from evalframe._analysis.comparisons import Comparison, read_models
from evalframe._analysis.judges.debias import read_judged
from evalframe._analysis.judges.labelled import Labelled
from evalframe._analysis.pairs import Pair
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._core import wording
from evalframe._core.notes import Note
from evalframe._stats import ranks
from evalframe._stats.cases import Codes, Floats
from evalframe._stats.debias import Corrected, covariance, difference
from evalframe._stats.paired import Difference


def read_models_and_labels(
    data: Data, value: str, label: str | None, **reading: Any
) -> tuple[Sample, Labelled | None]:
    """As `read_models`. With a `label`, the sample is that of the labelled trials."""
    if label is None:
        return read_models(data, value, **reading), None
    trials = read_judged(read_models, data, value, label, **reading)
    return trials.sample, trials


def pair_of(comparison: Comparison, a: int, b: int, alpha: float, trials: Labelled | None) -> Pair:
    """Two models by their scores, or by their labels if there are labelled `trials`."""
    if trials is None:
        return Pair(comparison, a, b, alpha)
    return CorrectedPair(comparison, a, b, alpha, trials)


@dataclass(frozen=True)
class CorrectedPair(Pair):
    """The difference between two corrected rates. What is missing counts as in any other pair."""

    trials: Labelled

    @property
    def has_gaps(self) -> bool:
        groups = self.comparison.groups[[self.a, self.b]]
        return super().has_gaps or bool(self.trials.has_gaps[groups].any())

    @cached_property
    def observed(self) -> Difference:
        return self._between(*self._observed_rates, self.scored[0].case)

    def pushed(self, side: int) -> Difference:
        if not self.has_gaps or np.isnan(self.observed.estimate):
            return self.observed
        a = _rate(self.trials, self.comparison, self.a, self.cases, side)
        b = _rate(self.trials, self.comparison, self.b, self.cases, -side)
        return self._between(a, b, self.cases)

    @property
    def caveats(self) -> tuple[Note, ...]:
        return self.comparison.caveats

    def notes(self, *, means: bool = True) -> list[Note]:
        notes, comparison = super().notes(means=False), self.comparison
        if not len(self.scored[0].case):
            return notes
        for index, rate in zip((self.a, self.b), self._observed_rates, strict=True):
            if own := self.trials.notes_on(comparison.groups[index], rate):
                notes.append(wording.ABOUT_MODEL(model=comparison.names[index], notes=tuple(own)))
        return notes

    @cached_property
    def _observed_rates(self) -> tuple[Corrected | None, Corrected | None]:
        cases = self.scored[0].case
        a, b = (_rate(self.trials, self.comparison, index, cases) for index in (self.a, self.b))
        return a, b

    def _between(self, a: Corrected | None, b: Corrected | None, cases: Codes) -> Difference:
        comparison = self.comparison
        if a is None or b is None:
            return Difference(nan, nan, nan, nan, "none")
        if not comparison.sample.higher_is_better:  # a rate of 1 is then the lowest grade
            a, b = b, a
        if comparison.stopped:
            return Difference(comparison.unit * (a.estimate - b.estimate), nan, nan, nan, "none")
        clusters = comparison.clusters_of(cases) if comparison.clustered else None
        found = difference(a, b, self.alpha, clusters)
        estimate, low, high = (comparison.unit * each for each in found[:3])
        return Difference(estimate, low, high, found.p_value, found.method)


def corrected_chance_of_best(
    trials: Labelled,
    comparison: Comparison,
    order: list[int],
    tried: Codes,
    cases: Codes,
    rng: np.random.Generator,
) -> Floats:
    """For the models in `order`, from the `cases` that all have among those `tried`."""
    clusters = comparison.clusters_of(cases) if comparison.clustered else None
    rates = [rate for index in order if (rate := _rate(trials, comparison, index, cases))]
    if not rates or len(rates) < len(order) or (clusters is not None and np.ptp(clusters) == 0):
        return np.full(len(order), nan)
    draws = rng.multivariate_normal(np.zeros(len(rates)), covariance(rates, clusters), ranks.DRAWS)
    for at, (index, rate) in enumerate(zip(order, rates, strict=True)):
        ends = [rate, rate]
        if comparison.bounds_missing:
            ends = [_rate(trials, comparison, index, tried, side) or rate for side in (-1, 1)]
        low, high = sorted(each.estimate for each in ends)
        draws[:, at] += rng.uniform(low, high, ranks.DRAWS)
    return ranks.share_of_wins(draws)


def _rate(
    trials: Labelled, comparison: Comparison, index: int, cases: Codes, side: int = 0
) -> Corrected | None:
    paired_on = None if comparison.independent else cases
    return trials.rate(int(comparison.groups[index]), comparison.fixed, paired_on, side)
