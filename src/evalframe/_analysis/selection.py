"""The leader's score without the luck that made it lead."""

import numpy as np

from evalframe._analysis.arguments import Over, Rng
from evalframe._analysis.comparisons import Comparison, comparisons_of
from evalframe._analysis.estimates import mean_of
from evalframe._analysis.keys import occurrence
from evalframe._analysis.sample import Sample
from evalframe._stats.cases import Codes, Floats, Mask, renumber, sums
from evalframe._stats.selection import luck_of_leading

# Past this many, cases are resampled in random bundles, which vary as their cases do.
_MOST_UNITS = 256


def selected_scores(
    sample: Sample, estimates: Floats, leaders: Mask, over: Over, alpha: float, rng: Rng
) -> Floats:
    """The corrected estimate and its two limits, as 3 × groups. NaN for all but the `leaders`.

    The limit on the good side is the usual one. The other holds for every model tried at once,
    and so for whichever leads (Bonferroni).
    """
    found = np.full((3, sample.n_groups), np.nan)
    n_tried, draws = np.zeros(sample.n_groups, np.intp), np.random.default_rng(rng)
    comparisons = comparisons_of(sample, over)
    for comparison in comparisons:
        groups = comparison.groups[np.isfinite(estimates[comparison.groups])]
        # Best first, so that a seeded result does not depend on what the models are called.
        groups = groups[np.argsort(-comparison.sign * estimates[groups], kind="stable")]
        first = groups[leaders[groups]]
        if len(first):
            luck = _luck(comparison, groups, leaders[groups], draws) if len(groups) > 1 else 0
            found[0, first] = np.clip(estimates[first] - comparison.sign * luck, *sample.scale)
            n_tried[first] = len(groups)

    over = over if any(each.fixed for each in comparisons) else "cases"
    leading = sample.subset(leaders[sample.rows.group])
    usual = mean_of(leading, over, alpha)
    for n in np.unique(n_tried[n_tried > 0]).tolist():
        wide = mean_of(leading, over, alpha / n)
        low, high = (wide.low, usual.high) if sample.higher_is_better else (usual.low, wide.high)
        own = n_tried == n
        found[1:, own] = np.minimum(low, found[0])[own], np.maximum(high, found[0])[own]
    return found


def _luck(comparison: Comparison, groups: Codes, leaders: Mask, rng: np.random.Generator) -> float:
    group, unit, value, weight = _units(comparison, groups)
    used, unit = renumber(unit, int(unit.max()) + 1)
    n_units = min(len(used), _MOST_UNITS)
    if len(used) > n_units:
        unit = (rng.permutation(len(used)) % n_units)[unit]
    cell, shape = group * n_units + unit, (len(groups), n_units)
    totals = sums(cell, comparison.sign * value * weight, len(groups) * n_units).reshape(shape)
    weights = sums(cell, weight, len(groups) * n_units).reshape(shape)
    return luck_of_leading(totals, weights, leaders, rng)


def _units(comparison: Comparison, groups: Codes) -> tuple[Codes, Codes, Floats, Floats]:
    """Values with their model's place in `groups`, the unit that is resampled, and their weight.

    That is the case, or its cluster. Where these same cases would run again, it is the repetition.
    """
    sample = comparison.sample
    place = np.full(sample.n_groups, -1)
    place[groups] = np.arange(len(groups))
    cases, runs = sample.cases, sample.runs
    own = place[cases.group] >= 0
    if comparison.fixed and cases.count[own].min() > 1:
        kept = own[runs.cell]
        cell = runs.cell[kept]
        repetition = occurrence(cell)
        return place[runs.group[kept]], repetition, runs.value[kept], 1 / cases.count[cell]
    unit = cases.case if sample.case_clusters is None else sample.case_clusters
    return place[cases.group[own]], unit[own], cases.mean[own], np.ones(own.sum())
