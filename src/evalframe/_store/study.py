"""A study in memory: its definitions, their trials and scores, and the trials not yet run."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalframe._core import Case, Trial
from evalframe._core.case import own_column_names
from evalframe._core.plain import digest
from evalframe._core.reasoning import separate_reasoning
from evalframe._store import figures
from evalframe._store.figures import Columns, Figures
from evalframe._store.labels import Labels
from evalframe._store.lazy import StoredCases, StoredScores, StoredTrials, texts_of
from evalframe._store.rows import (
    MEASURED,
    Key,
    MetricInfo,
    ModelInfo,
    ScoreRow,
    TrialRow,
    own_columns,
    pack_trial,
    to_json,
    unpack_trial,
)
from evalframe._store.runs import RunRecord, models_of

_RECORDED = {"kind": "recorded"}
# The measurements of format 1, whose order in `_content_id` must never change.
FIRST_MEASURED = (
    *("latency_s", "ttft_s", "input_tokens", "output_tokens"),
    *("cost_usd", "attempts", "started_at"),
)


@dataclass
class Study:
    """One version of each model, case and metric, and at most one trial for each key."""

    models: dict[str, ModelInfo] = field(default_factory=dict)
    cases: Mapping[str, Case] = field(default_factory=dict)
    metrics: dict[str, MetricInfo] = field(default_factory=dict)
    trials: Mapping[Key, TrialRow] = field(default_factory=dict)
    scores: dict[str, Mapping[int, ScoreRow]] = field(default_factory=dict)  # by metric, trial id
    labels: Labels = field(default_factory=dict)
    runs: list[RunRecord] = field(default_factory=list)  # that asked for or scored these trials
    other_runs: list[RunRecord] = field(default_factory=list)  # of the same store
    left_out: str = ""  # a sentence on what else the store holds
    by_name: bool = False  # whether its run was asked for by name, so that no other is listed
    edited: bool = False  # by `assign` or `rename`, so that its store has it in another form

    def ordered(self) -> list[TrialRow]:
        """The trials in the order of the models and the cases, then by repetition."""
        models, cases = figures.positions(self.models), figures.positions(self.cases)
        return sorted(
            self.trials.values(),
            key=lambda row: (models[row.model], cases[row.case], row.repetition),
        )

    def trial_of(self, row: TrialRow) -> Trial:
        """A new object each time, with its whole conversation."""
        return unpack_trial(row, self.cases[row.case])

    def figures(self, rows: Sequence[TrialRow] | None = None) -> Figures:
        """These trials as columns. By default all, in the order of `ordered`."""
        if rows is None and isinstance(self.trials, StoredTrials):
            trials = self.trials.columns
        else:
            rows = self.ordered() if rows is None else rows
            trials = figures.columns_of_trials(rows, self.models, self.cases)
        scores = {}
        for name in self.metrics:
            own = self.scores[name]
            if isinstance(own, StoredScores) and own.trials is trials:
                scores[name] = own.columns
            else:
                scores[name] = figures.columns_of_scores(own, trials["id"])
        return Figures(trials, scores)

    def texts(self, *names: str) -> list[list[Any]]:
        """Some texts of every trial, such as its response, in the order of `ordered`."""
        if isinstance(self.trials, StoredTrials):
            return list(map(self.trials.texts, names))
        rows = self.ordered()
        return [texts_of(rows, name) for name in names]

    def trial_ids(self) -> list[int]:
        if isinstance(self.trials, StoredTrials):
            ids: list[int] = self.trials.columns["id"].tolist()
            return ids
        return [row.id for row in self.trials.values()]

    def case_columns(self) -> list[str]:
        """The names of the cases' own columns."""
        if isinstance(self.cases, StoredCases):
            return self.cases.columns
        return own_column_names(self.cases.values())

    def trial_columns(self) -> set[str]:
        """The user's columns that belong to single trials, and not to their cases."""
        return {name for row in self.trials.values() for name in own_columns(row)}

    def has_retrieved_context(self) -> bool:
        """Whether any trial has passages that its target retrieved."""
        return any(row.retrieved for row in self.trials.values())

    def all_runs(self) -> list[RunRecord]:
        """With those of its store that it does not show, oldest first."""
        return sorted([*self.other_runs, *self.runs], key=lambda run: run["id"])

    def run_of_each_model(self) -> dict[str, RunRecord]:
        """Trials that were recorded elsewhere have none, until they are scored or saved."""
        return {model: run for run in self.runs for model in models_of(run) if model in self.models}

    def unrun(self, trials: Columns | None = None) -> "Unrun":
        return Unrun(self, self.figures().trials if trials is None else trials)

    def skipped(self) -> Iterator[tuple[str, str, str]]:
        """Each model and case that can't be put to it, with the reason."""
        for model, cases, run in _latest_requests(self.runs, self.models, self.cases):
            if reasons := run.get("skipped", {}).get(model):
                yield from ((model, case, reasons[case]) for case in cases if reasons.get(case))


def study_of(cases: Sequence[Case], trials: Sequence[Trial]) -> Study:
    """A study of trials that were recorded elsewhere."""
    info, by_id = ModelInfo(_RECORDED, []), {case.id: case for case in cases}
    inputs = {id_: input_digest(digest(_RECORDED), case, ()) for id_, case in by_id.items()}
    rows = {}
    for trial in trials:
        separate_reasoning(trial)
        row = pack_trial(trial, by_id[trial.case])
        id_ = _content_id(row, trial.columns, inputs[trial.case])
        rows[row.model, row.case, row.repetition] = row._replace(id=id_)
    return Study({trial.model: info for trial in trials}, by_id, trials=rows)


def input_digest(target: str, case: Case, needs: Sequence[str]) -> str:
    """A hash of what a target is given. Stores hold these, so it must never change."""
    turns = [(turn.content, turn.reset) for turn in case.turns]
    return digest([target, case.history, turns, [case.get(name) for name in needs]])


def _content_id(row: TrialRow, columns: Mapping[str, Any], inputs: str) -> int:
    """An id that follows from the content lets a store of any format know the trial next time."""
    detail = f'{row.detail[:-1]},"columns":{to_json(columns)}}}' if columns else row.detail
    cells = [0, row.model, row.case, row.repetition, inputs, row.status, row.response, row.error]
    cells += [*attrgetter(*FIRST_MEASURED)(row), detail]
    later = {name: getattr(row, name) for name in MEASURED if name not in FIRST_MEASURED}
    cells += [pair for pair in sorted(later.items()) if pair[1] is not None]
    return int(digest(cells), 16) >> 1


def _latest_requests(
    runs: Sequence[RunRecord], models: Collection[str], cases: Collection[str]
) -> Iterator[tuple[str, list[str], RunRecord]]:
    """For each model, each run with the cases that it was the latest to put to that model."""
    requests = [run for run in runs if run.get("models")]
    if len(requests) > 1:
        latest = {(tuple(run["models"]), tuple(run["cases"])): run for run in requests}
        kept = set(map(id, latest.values()))
        requests = [run for run in requests if id(run) in kept]
    every_case, of_model = list(cases), defaultdict(list)
    for run in requests[::-1]:
        known = every_case
        if run["cases"] != every_case:
            known = [case for case in dict.fromkeys(run["cases"]) if case in cases]
        for model in dict.fromkeys(run["models"]):
            of_model[model].append((known, run))
    for model in models:
        covered: set[str] = set()
        for known, run in of_model[model]:
            yield model, [case for case in known if case not in covered] if covered else known, run
            if run is not of_model[model][-1][1]:
                covered.update(known)


class Gap(NamedTuple):
    """The repetitions that one model lacks of one case."""

    model: str
    case: str
    repetitions: NDArray[np.int64]
    reason: str


class Unrun:
    """Each trial that the latest run of its model and case asked for in vain, and why.

    They are counted without being listed, since a run that stopped early may have left millions.
    `trials` are the study's own, in order.
    """

    def __init__(self, study: Study, trials: Columns) -> None:
        self._study, self._trials = study, trials
        starts = np.searchsorted(trials["model"], np.arange(len(study.models) + 1))
        self._rows = {name: slice(*starts[at : at + 2]) for at, name in enumerate(study.models)}
        self.reasons: Counter[str] = Counter()  # how many trials each has left out
        for model, listed, run in self._wanted():
            if "unrun" in run:
                left = sum(len(gap.repetitions) for gap in self._gaps(model, listed, run))
            else:
                left = len(listed) * run["repetitions"] - len(self._done(model, listed, run)[0])
            if left:
                self.reasons[_reason(run, model)] += left

    def __len__(self) -> int:
        return self.reasons.total()

    @property
    def owed(self) -> int:
        """How many a resumed run would make. The others were not needed for a decision."""
        return len(self) - self.reasons["decided"]

    def gaps(self) -> Iterator[Gap]:
        for model, listed, run in self._wanted() if self else ():
            yield from self._gaps(model, listed, run)

    def items(self) -> Iterator[tuple[Key, str]]:
        for gap in self.gaps():
            for repetition in gap.repetitions.tolist():
                yield (gap.model, gap.case, repetition), gap.reason

    __iter__ = items

    def _wanted(self) -> Iterator[tuple[str, list[str], RunRecord]]:
        study = self._study
        for model, listed, run in _latest_requests(study.runs, study.models, study.cases):
            if skipped := run.get("skipped", {}).get(model):
                listed = [case for case in listed if case not in skipped]
            yield model, listed, run

    def _done(self, model: str, listed: list[str], run: RunRecord) -> tuple[Any, Any]:
        """The case and the repetition of each trial that answers this request."""
        case, repetition = (self._trials[n][self._rows[model]] for n in ("case", "repetition"))
        asked = (repetition >= 0) & (repetition < run["repetitions"])
        if len(listed) < len(self._study.cases):
            position = figures.positions(self._study.cases)
            asked &= np.isin(case, [position[id_] for id_ in listed])
        return case[asked], repetition[asked]

    def _gaps(self, model: str, listed: list[str], run: RunRecord) -> Iterator[Gap]:
        if "unrun" in run:
            owed = run["unrun"].get(model, {})
            for id_ in filter(owed.get, listed):
                yield Gap(model, id_, np.array(owed[id_], np.int64), _reason(run, model))
            return
        case, repetition = self._done(model, listed, run)
        position, n = figures.positions(self._study.cases), run["repetitions"]
        starts = np.searchsorted(case, np.arange(len(position) + 1)).tolist()
        for id_ in listed:
            start, stop = starts[position[id_]], starts[position[id_] + 1]
            if stop - start < n:
                yield Gap(
                    model, id_, np.delete(np.arange(n), repetition[start:stop]), _reason(run, model)
                )


def _reason(run: RunRecord, model: str) -> str:
    # Nothing more is owed of a dropped model, however the race ended.
    if "race" in run and run["race"]["standings"].get(model, {}).get("verdict") == "dropped":
        return "decided"
    return str(run["stopped"] or "interrupt")
