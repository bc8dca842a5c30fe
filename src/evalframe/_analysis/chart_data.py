"""What charts show besides estimates: distributions, single trials, and wins case by case."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import column
from evalframe._analysis.comparisons import Comparison, common
from evalframe._analysis.keys import occurrence, spelled
from evalframe._analysis.reading import Data, rows_of
from evalframe._analysis.sample import Sample
from evalframe._analysis.values import status_test
from evalframe._stats.cases import Codes, Floats, Mask
from evalframe._stats.paired import ROUNDING


def shares(sample: Sample) -> Floats:
    """For each of `runs`, its share of its group, in which every case weighs the same."""
    cases = sample.cases
    return np.asarray((1 / (cases.n[cases.group] * cases.count))[sample.runs.cell])


def ecdfs(sample: Sample) -> list[tuple[Floats, Floats]]:
    """Each group's distinct values, and the share at or below each. A timeout never arrives."""
    runs, weights, found = sample.runs, shares(sample), []
    for group in range(sample.n_groups):
        own = (runs.group == group) & ~sample.censored
        values, at = np.unique(runs.value[own], return_inverse=True)
        found.append((values, np.bincount(at, weights[own]).cumsum()))
    return found


def histograms(sample: Sample, edges: Floats) -> Floats:
    """Each group's share in each bin. The edges must hold all values."""
    runs, groups = sample.runs, np.arange(sample.n_groups + 1)
    return np.histogram2d(runs.group, runs.value, (groups, edges), weights=shares(sample))[0]


def wins(comparison: Comparison, a: int, b: int) -> tuple[int, int, int]:
    """The cases on which a's mean is better than b's, the same, and worse."""
    first, second = comparison.members[a], comparison.members[b]
    cases = common([first.scored, second.scored])
    mine, theirs = first.on(cases).mean, second.on(cases).mean
    lead, slack = comparison.sign * (mine - theirs), ROUNDING * np.maximum(abs(mine), abs(theirs))
    won, lost = int((lead > slack).sum()), int((lead < -slack).sum())
    return won, len(cases) - won - lost, lost


@dataclass(frozen=True)
class TrialGrid:
    """Every trial, as groups × cases × repetitions."""

    value: Floats  # NaN where there is none
    present: Mask  # the trial exists, or was asked for
    crashed: Mask  # it ended in an error or a timeout
    repetitions: list[Any]


def grid(data: Data, sample: Sample, repetition: Any, most_cells: int) -> TrialGrid:
    """Place the rows of a sample that was taken from `data`."""
    frame, rows = rows_of(data, sample.name), sample.rows
    if len(frame) > len(rows.value):
        frame = frame[frame.notna().any(axis=1).to_numpy()]
    case = rows.case if sample.case_labels is not None else occurrence(rows.group)
    place, names = _repetitions(frame, rows.group * (case.max() + 1) + case, repetition)
    shape = (sample.n_groups, int(case.max()) + 1, len(names))
    if np.prod(shape, dtype=float) > most_cells:
        raise ValueError(
            f"{shape[0]:,} groups × {shape[1]:,} cases × {shape[2]:,} repetitions are past the "
            f"limit of {most_cells:,} cells. Filter the data."
        )
    found = TrialGrid(np.full(shape, np.nan), np.zeros(shape, bool), np.zeros(shape, bool), names)
    at = rows.group, case, place
    found.value[at], found.present[at] = rows.value, True
    found.crashed[at] = status_test(frame)("error", "timeout")
    return found


def _repetitions(frame: pd.DataFrame, cell: Codes, name: Any) -> tuple[Codes, list[Any]]:
    """Each row's repetition: as numbered, if that tells a case's trials apart, else in order."""
    name = spelled(frame, name) if name == "repetition" else name
    place = occurrence(cell)
    if name is not None:
        codes, labels = pd.factorize(column(frame, name, "repetition"), sort=True)
        if codes.min() >= 0 and not occurrence(cell * len(labels) + codes).any():
            return codes, list(labels)
    return place, list(range(place.max() + 1))
