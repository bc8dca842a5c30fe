"""Whole trials by group and case, for the analyses that read more than one number of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, column
from evalframe._analysis.judges.ratings import TRIAL
from evalframe._analysis.keys import has_several_runs, read_clusters, read_keys
from evalframe._analysis.partly_scored import set_aside_in_frame
from evalframe._analysis.reading import Data, frame_of, is_results, measures_of, rows_of, unit_of
from evalframe._analysis.stops import caveats_by_group, stop_caveats
from evalframe._analysis.tables import RowNotes
from evalframe._analysis.values import is_numeric, is_resource, numbers, status_test
from evalframe._core import wording
from evalframe._core.evaluated import SET_ASIDE
from evalframe._core.notes import Note
from evalframe._stats.cases import Codes, Mask


@dataclass(frozen=True)
class TrialGroups:
    """Arrays have an entry for each row of `frame`."""

    frame: pd.DataFrame
    keys: pd.DataFrame  # one row per group, with the `by` columns
    group: Codes
    variant: Codes  # the case as it was run
    case: Codes  # as in a `Sample`, where the variants of one count as one
    unit: Codes  # what was sampled: the case, or its cluster
    missing: Mask  # lost to an outage
    id_columns: tuple[Any, ...]  # those that name the case and the cluster
    caveats: tuple[Note, ...]
    clustered: bool  # `unit` is the user's cluster, within which each case keeps its weight

    def rows_of(self, group: int) -> Codes:
        return np.flatnonzero(self.group == group)

    def n_cases(self, rows: Codes) -> int:
        return len(np.unique(self.case[rows]))

    def notes(self, groups: Sequence[int]) -> RowNotes:
        """A fresh set of notes, with a row for each of these groups."""
        return caveats_by_group(self.caveats, self.keys.take(groups))

    @property
    def needs_two(self) -> Note:
        """Why a single `unit` gets no interval."""
        if self.clustered:
            return wording.NEEDS_TWO_CLUSTERS
        return wording.INTERVAL_NEEDS_TWO(unit="case")

    def method(self, name: str) -> str:
        return f"{name}, clustered" if self.clustered else name


def read_trial_groups(
    data: Data, by: By, case: str | None, clustered_by: str | None
) -> TrialGroups:
    frame = rows_of(data, "latency_s") if is_results(data) else frame_of(data)
    keys = read_keys(frame, by, case, given_order=is_results(data), unit=unit_of(data))
    unit, named = keys.case, [] if keys.cases is None else [keys.cases.name]
    if keys.variants:
        named.append(keys.variants.labels.name)
    if clustered_by is not None:
        unit = read_clusters(column(frame, clustered_by, "clustered_by"), keys)
        named.append(clustered_by)
    frame = frame if keys.kept is None else frame[keys.kept]

    # Trials run in random order, so unlike an outage, those not yet run hide no selection.
    has_status = status_test(frame, "unrun" if is_results(data) else "ok")
    ran, caveats = ~has_status("unrun"), (*stop_caveats(data), *keys.notes)
    if not ran.all():
        frame, caveats = frame[ran], (*caveats, wording.NOT_YET_RUN(n=int((~ran).sum())))
    return TrialGroups(
        frame=frame,
        keys=keys.groups,
        group=keys.group[ran],
        variant=(keys.variants.code if keys.variants else keys.case)[ran],
        case=keys.case[ran],
        unit=unit[ran],
        missing=has_status("unavailable")[ran],
        id_columns=tuple(named),
        caveats=caveats,
        clustered=clustered_by is not None,
    )


def unscored_trials(data: Data, frame: pd.DataFrame) -> dict[str, Mask]:
    """For each score that some replies lack, the rows of `frame` that `summary` leaves out of it.

    `frame` has trials of `data`. Of a plain frame, only ``passed`` is known to be a score.
    """
    if not is_results(data):
        if "passed" not in frame or not is_numeric(frame["passed"]):
            return {}
        passed = numbers(frame["passed"])
        aside = set_aside_in_frame(frame, passed)
        return {"passed": np.isnan(passed) if aside is None else np.isnan(passed) | aside}
    key, found = [*TRIAL, "run"] if has_several_runs(frame) else TRIAL, {}
    for name in measures_of(data):
        if is_resource(frame[name]) or not frame[name].isna().any():
            continue
        rows = rows_of(data, name)
        left_out = rows[name].isna()
        if SET_ASIDE in rows:
            left_out |= rows[SET_ASIDE].isin([True])
        keys = pd.MultiIndex.from_frame(rows.loc[left_out, key])
        found[name] = pd.MultiIndex.from_frame(frame[key]).isin(keys)
    return found
