"""A run's figures so far, kept as arrays, since building `Results` again would stall the run."""

from array import array
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from math import nan

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalframe._core import Measure
from evalframe._core.evaluated import SET_ASIDE
from evalframe._results import counting
from evalframe._results.outcomes import as_seen, has_pass_rate, measures
from evalframe._store.figures import (
    NONE,
    SCORE_STATUSES,
    STATUSES,
    Columns,
    Figures,
    positions,
    take,
    trial_keys,
)
from evalframe._store.rows import TrialRow
from evalframe._store.study import Study

MOST_TRIALS = 100_000  # of one model; it bounds the longest step
_STEP = 10_000  # trials in one snapshot, unless one model has more
_MOST_METRICS = 4

# A trial's record has these numbers, and then those of each metric's score.
_OF_TRIAL = {"case": int, "repetition": int, "status": int, "latency_s": float}
_OF_SCORE = {"id": int, "value": float, "passed": int, "status": int}
_NO_SCORE = (NONE, nan, NONE, NONE)


@dataclass(frozen=True)
class Snapshot:
    """One measure of some models, which are numbered. Analysis reads it as it reads `Results`."""

    trials: pd.DataFrame
    measures: Mapping[str, Measure]
    rows: Mapping[str, pd.DataFrame]  # of each measure
    stopped: str | None = None

    def _measures(self) -> Mapping[str, Measure]:
        return self.measures

    def _rows(self, value: str) -> pd.DataFrame:
        return self.rows[value]

    def _skipped(self) -> pd.DataFrame:
        return pd.DataFrame(columns=["model", "case", "reason"])

    def _ratings(self, value: str) -> pd.DataFrame:
        raise TypeError("A run's tally has no judges' ratings.")


class Tally:
    """What the trials count as is left to `counting`, so the figures are those of `Results`."""

    def __init__(self, study: Study, unscored: Collection[str]) -> None:
        """`unscored` names the metrics that are scored only after the last call."""
        self._study, self._awaits_metrics = study, bool(unscored)
        self._cases, self._units = positions(study.cases), _units(study)
        # For each metric, the kinds of score so far, as `as_seen` takes them.
        self._kinds: dict[str, set[tuple[bool, bool]]] = {
            name: set() for name in study.metrics if name not in unscored
        }
        self._width = len(_OF_TRIAL) + len(_OF_SCORE) * len(self._kinds)
        self._records = {model: array("d") for model in study.models}
        self.counts = dict.fromkeys(study.models, 0)
        self.n_trials = 0

    def add(self, row: TrialRow) -> None:
        self.n_trials += 1
        self.counts[row.model] += 1
        if self.counts[row.model] > MOST_TRIALS:
            return
        latency = nan if row.latency_s is None else row.latency_s
        record = [self._cases[row.case], row.repetition, STATUSES.index(row.status), latency]
        for name, kinds in self._kinds.items():
            if (score := self._study.scores[name].get(row.id)) is None:
                record += _NO_SCORE
                continue
            value = nan if score.value is None else score.value
            passed = NONE if score.passed is None else score.passed
            record += (score.id, value, passed, SCORE_STATUSES.index(score.status))
            if score.status == "ok":
                kinds.add((score.passed is not None, score.value in (0, 1)))
        self._records[row.model].extend(record)

    def figures(self, counts: Mapping[str, int]) -> Iterator[Figures]:
        """The first `counts` trials of a few models at a time, in the order that `Results` have."""
        records = list(self._records.values())
        for sizes in _groups(counts):
            parts = [np.frombuffer(records[at][: n * self._width]) for at, n in sizes.items()]
            columns = iter(np.concatenate(parts).reshape(-1, self._width).T)
            trials: Columns = {name: next(columns).astype(kind) for name, kind in _OF_TRIAL.items()}
            trials["model"] = np.repeat(list(sizes), list(sizes.values()))
            order = np.argsort(trial_keys(trials))
            scores: dict[str, Columns] = {
                metric: {
                    name: next(columns).astype(kind)[order] for name, kind in _OF_SCORE.items()
                }
                for metric in self._kinds
            }
            yield Figures(take(trials, order), scores)

    def snapshots(self, figures: Figures) -> Iterator[tuple[str, Snapshot]]:
        """Each measure that is shown, and that applies to any of these trials."""
        infos = {
            name: as_seen(self._study.metrics[name], kinds) for name, kinds in self._kinds.items()
        }
        known = measures(infos)
        names = [name for name in infos if name in known][:_MOST_METRICS]  # a category has no mean
        # With a metric to come only failures are settled, and the pass rate would read 0.
        if has_pass_rate(infos) and not self._awaits_metrics:
            names.insert(0, "passed")
        audits = [name for name, measure in known.items() if measure.audits_user]
        found = counting.outcome_columns(self._study, infos, figures, figures)
        for name in dict.fromkeys([*names, "latency_s"]):
            rows = {
                each: self._rows(figures.trials, found, each, audits) for each in (name, *audits)
            }
            if len(rows[name]):
                yield name, Snapshot(rows[name], {each: known[each] for each in rows}, rows)

    def _rows(
        self, trials: Columns, outcomes: dict[str, Columns], name: str, audits: list[str]
    ) -> pd.DataFrame:
        """What `Evaluated._rows` gives for a measure."""
        columns = {
            "model": trials["model"],
            "case": self._units[trials["case"]],
            "status": pd.Categorical.from_codes(trials["status"], pd.Index(STATUSES)),
            **{audit: outcomes[audit]["value"] for audit in audits},
        }
        if name not in outcomes:
            return pd.DataFrame(columns | {name: trials[name]}, copy=False)
        columns[name] = outcomes[name]["value"]
        if (aside := counting.set_aside(trials, outcomes, name)).any():
            columns[SET_ASIDE] = aside
        rows = pd.DataFrame(columns, copy=False)
        applies = outcomes[name]["status"] != counting.NOT_APPLICABLE
        return rows if applies.all() else rows[applies]


def _groups(counts: Mapping[str, int]) -> Iterator[dict[int, int]]:
    """The models by their positions, with the trials that count, in groups of about `_STEP`."""
    group: dict[int, int] = {}
    for at, n in enumerate(counts.values()):
        if group and n + sum(group.values()) > _STEP:
            yield group
            group = {}
        if n:
            group[at] = min(n, MOST_TRIALS)
    if group:
        yield group


def _units(study: Study) -> NDArray[np.intp]:
    """A number for each case, which the variants of one unit share, as they do in `summary`."""
    unit = measures(study.metrics)["passed"].unit
    if unit is None:
        return np.arange(len(study.cases))
    numbers: dict[object, int] = {}
    names = ((id_, case.get(unit)) for id_, case in study.cases.items())
    keys = ((id_,) if name is None else str(name) for id_, name in names)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
