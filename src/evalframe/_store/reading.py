"""From the runs of a store to a study: that of one run, or of each model's latest."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evalframe._core.formatting import counted
from evalframe._store import figures
from evalframe._store.catalog import Catalog, StoredRun
from evalframe._store.changes import CaseChanges, defining
from evalframe._store.faults import as_damage
from evalframe._store.figures import NONE, SCORE_STATUSES, UNAVAILABLE, Columns, Finder
from evalframe._store.lazy import StoredCases, StoredScores, StoredTrials
from evalframe._store.rows import NOT_ASKED, MetricInfo, unpack_parts
from evalframe._store.runs import RunRecord, first_id, restricted
from evalframe._store.study import Study

# A store this small has all its text checked at once, and a larger one as it is read.
CHECKED_TRIALS = 1_000
_CHECKED_BYTES = 10_000_000

MIXED = "mixed"  # the identity of a metric whose models were scored by different versions of it

Holders = dict[str, list[StoredRun]]  # for each model, the runs that have its trials, oldest first


def latest_study(catalog: Catalog) -> Study:
    """Each model as its latest run asked for it, with the scores that were added since."""
    holders = _holders(catalog.runs)
    latest = next((run["models"] for run in catalog.records[::-1] if "models" in run), ())
    # A model that never got a trial, such as one with a mistyped name, is no part of the study.
    answered = {
        run: np.flatnonzero(np.bincount(catalog.held("trials", run)["model"]))
        for run in _distinct(holders)
    }
    holders = {
        model: runs
        for model, runs in holders.items()
        if model in latest or any(catalog.code(model) in answered[run] for run in runs)
    }
    study = _study(catalog, holders)
    study.left_out = _left_out(catalog, study, holders)
    return study


def run_names(catalog: Catalog) -> list[str]:
    """Those that have trials of their own, oldest first. Scoring adds to the run that it scores."""
    return list(dict.fromkeys(run.name for run in _by_start(catalog.runs) if run.contents.models))


def scored_by(catalog: Catalog, name: str) -> list[str]:
    """The runs whose trials a call of `score` of this name scored."""
    amended = {id_ for run in catalog.runs if run.name == name for id_ in run.contents.amends}
    return list(dict.fromkeys(run.name for run in catalog.runs if run.id in amended))


def named_study(catalog: Catalog, name: str) -> Study:
    """One run as it stood, with the scores that were added to it since."""
    return study_held_by(catalog, [run for run in catalog.runs if run.name == name])


def study_held_by(catalog: Catalog, runs: Sequence[StoredRun]) -> Study:
    return replace(_study(catalog, _holders(runs)), by_name=True)


def _by_start(runs: Iterable[StoredRun]) -> list[StoredRun]:
    return sorted(runs, key=lambda run: first_id(run.record))


def _holders(runs: Sequence[StoredRun]) -> Holders:
    """A run that called a target replaces the model's earlier ones. Imported trials add up."""
    found: Holders = {}
    for run in runs:
        adds = "imported" in run.record and not run.is_format_1
        for model in run.contents.models:
            earlier = found.get(model, [])
            if adds and earlier and "imported" in earlier[-1].record:
                earlier.append(run)
            else:
                found[model] = [run]
    return found


def _distinct(holders: Holders) -> list[StoredRun]:
    return sorted({run for runs in holders.values() for run in runs}, key=lambda run: run.id)


def _study(catalog: Catalog, holders: Holders) -> Study:
    with as_damage(catalog.snapshot.path):
        study = _Reader(catalog, holders).study()
    shown = {run["id"] for run in study.runs}
    study.other_runs = [run for run in catalog.records if run["id"] not in shown]
    check_if_small(catalog, study)
    return study


def check_if_small(catalog: Catalog, study: Study) -> None:
    if len(study.trials) > CHECKED_TRIALS:
        return
    (pages,), (page,) = (catalog.snapshot.query(f"PRAGMA page_{n}")[0] for n in ("count", "size"))
    if pages * page <= _CHECKED_BYTES:
        for row in study.trials.values():
            study.trial_of(row)
        for scores in study.scores.values():
            for score in scores.values():
                unpack_parts(score)


class _Reader:
    """Joins what several runs have, each for its own models."""

    def __init__(self, catalog: Catalog, holders: Holders) -> None:
        self._catalog, self._holders, self._runs = catalog, holders, _distinct(holders)
        self._models = list(holders)
        if len(self._runs) == 1:
            self._models = [name for name in self._runs[0].contents.models if name in holders]
        self._other_ids: dict[StoredRun, dict[str, str]] = {}

    def study(self) -> Study:
        catalog, snapshot = self._catalog, self._catalog.snapshot
        ids, versions = self._cases()
        trials = self._trials(ids)
        columns = dict.fromkeys(name for run in self._runs for name in run.contents.columns)
        study = Study(
            {name: catalog.model(self._holders[name][-1], name) for name in self._models},
            StoredCases(snapshot, ids, versions, list(columns)),
            trials=StoredTrials(snapshot, trials, self._models, ids),
            labels=catalog.labels(trials["id"]),
        )
        scores = _Scores(catalog, trials, len(self._models))
        scoring = []
        for run in catalog.runs:
            own = self._mask(run)
            amended = np.array([self._is_amended(name, run) for name in self._models], bool)
            if own.any() or amended.any():
                scoring.append(run.id)
                scores.add(run, own, amended)
        for name, info, found in scores.by_metric():
            study.metrics[name] = info
            study.scores[name] = StoredScores(snapshot, name, found, trials)
        study.runs = self._records(set(scoring))
        return study

    def _mask(self, run: StoredRun) -> NDArray[np.bool_]:
        return np.array([run in self._holders[name] for name in self._models], bool)

    def _is_amended(self, model: str, by: StoredRun) -> bool:
        return any(run.id in by.contents.amends for run in self._holders[model])

    def _cases(self) -> tuple[list[str], NDArray[np.int64]]:
        """Where runs mean different cases by one id, the older gets another, or they would pair."""
        catalog = self._catalog
        if len({(run.contents.cases, run.contents.versions) for run in self._runs}) == 1:
            return catalog.names(self._runs[0].contents.cases), catalog.versions(self._runs[0])
        of_run = {
            run: dict(
                zip(catalog.names(run.contents.cases), catalog.versions(run).tolist(), strict=True)
            )
            for run in self._runs
        }
        newest = {id_: version for cases in of_run.values() for id_, version in cases.items()}
        changes = CaseChanges()
        other_ids: dict[int, str] = {}  # by definition
        for run in self._runs[::-1]:
            needs = [
                need for name in run.contents.models for need in catalog.model(run, name).needs
            ]
            needs += [n for name in run.contents.metrics for n in catalog.metric(run, name).needs]
            for id_, version in of_run[run].items():
                if version == newest[id_]:
                    continue
                old, new = catalog.case(version), catalog.case(newest[id_])
                if changes.fields(old, new, as_text=run.is_format_1) & defining(needs):
                    other = other_ids.setdefault(version, f"{id_} ({run.name})")
                    self._other_ids.setdefault(run, {})[id_] = other
        newest |= {id_: version for version, id_ in other_ids.items()}
        return list(newest), np.array(list(newest.values()), np.int64)

    def _trials(self, ids: list[str]) -> Columns:
        catalog = self._catalog
        models, parts = catalog.codes(self._models), []
        for run in self._runs:
            held = dict(catalog.held("trials", run))
            own = catalog.names(run.contents.cases)
            case = catalog.positions(held["case"], catalog.codes_of(run.contents.cases))
            model = catalog.positions(held["model"], models)
            wanted = (case != NONE) & (model != NONE) & self._mask(run)[model]
            if own is not ids and own:
                other, position = self._other_ids.get(run, {}), figures.positions(ids)
                case = np.array([position[other.get(id_, id_)] for id_ in own], np.int32)[case]
            parts.append(figures.take(held | {"model": model, "case": case}, wanted))
        trials = figures.concat(parts or [figures.no_trials()])
        return figures.take(trials, figures.last_of_each(figures.trial_keys(trials)))

    def _records(self, scoring: set[int]) -> list[RunRecord]:
        """The runs behind the study, each as if it had asked only for what is shown of it."""
        by_id = {run.id: run for run in self._runs}
        resumed = {first_id(run.record) for run in self._runs}
        # In format 1, every run asked for a part of the one study.
        whole = {
            name: runs[0]
            for name, runs in self._holders.items()
            if runs[0].is_format_1 and runs[0].record.get("whole")
        }
        found = []
        for record in self._catalog.records:
            run = by_id.get(record["id"])
            models = [name for name in self._models if run in self._holders[name]]
            is_part = bool(whole) and record.get("format_1") and not record.get("whole")
            if is_part:
                models += [name for name in record.get("models", ()) if name in whole]
                run = whole[models[-1]] if models and models[-1] in whole else run
            is_scoring = record["id"] in scoring or (is_part and "models" not in record)
            if models or is_scoring or first_id(record) in resumed:
                other = self._other_ids.get(run, {}) if run else {}
                cases = (
                    {id_: other.get(id_, id_) for id_ in record.get("cases", ())} if other else None
                )
                found.append(restricted(record, {name: name for name in models}, cases))
        return found


class _Scores:
    """Gathers each metric's scores, row for row with the trials, from the oldest run on."""

    def __init__(self, catalog: Catalog, trials: Columns, n_models: int) -> None:
        self._catalog, self._trials, self._n_models = catalog, trials, n_models
        self._finder = Finder(trials["id"])
        self._columns: dict[str, Columns] = {}
        # For each metric and model, the latest run that applied the one to the other.
        self._applied: dict[str, dict[int, StoredRun]] = {}

    def add(self, run: StoredRun, own: NDArray[np.bool_], amended: NDArray[np.bool_]) -> None:
        """`own` are the models that the run asked, and `amended` those that it may have scored."""
        catalog, model = self._catalog, self._trials["model"]
        held = catalog.held("scores", run)
        row = self._finder.find(held["trial"])
        shown = row != NONE
        shown[shown] = (own | amended)[model[row[shown]]]
        for name in run.contents.metrics:
            some = np.flatnonzero(shown & (held["metric"] == catalog.code(name)))
            rows, info = row[some], catalog.metric(run, name)
            models = np.flatnonzero(own | (np.bincount(model[rows], minlength=len(own)) > 0))
            if not len(models):
                continue
            applied = self._applied.setdefault(name, {})
            if name not in self._columns:
                self._columns[name] = figures.no_scores(len(model))
            outdated = [
                at
                for at in applied.keys() & set(models.tolist())
                if catalog.metric(applied[at], name).version not in (info.version, *info.kept)
            ]
            if outdated:
                self._columns[name] = _without(self._columns[name], np.isin(model, outdated))
            for field in ("id", "run", "value", "passed", "status"):
                self._columns[name][field][rows] = held[field][some]
            applied.update(dict.fromkeys(models.tolist(), run))

    def by_metric(self) -> Iterable[tuple[str, MetricInfo, Columns]]:
        """An older version on another scale gets a column of its own."""
        for name, applied in self._applied.items():
            shown: dict[str, tuple[MetricInfo, list[int]]] = {}
            for model, run in sorted(applied.items(), key=lambda pair: -pair[1].id):
                info = self._catalog.metric(run, name)
                alike = (each for each, (other, _) in shown.items() if info.is_comparable(other))
                title = next(alike, f"{name} ({run.name})" if shown else name)
                first, models = shown.setdefault(title, (info, []))
                models.append(model)
                if info.version not in (first.version, *first.kept):
                    # `score` must not take the older scores for those of this version.
                    shown[title] = replace(first, identity=MIXED), models
            for title, (info, models) in shown.items():
                yield title, info, self._only_for(self._columns[name], models)

    def _only_for(self, columns: Columns, models: list[int]) -> Columns:
        if len(models) == self._n_models:
            return columns
        others = ~np.isin(self._trials["model"], models)
        columns = _without(columns, others)
        columns["id"][others] = NOT_ASKED
        columns["status"][others] = SCORE_STATUSES.index("not_applicable")
        return columns


def _without(scores: Columns, dropped: NDArray[np.bool_]) -> Columns:
    blank = figures.no_scores(1)
    return {name: np.where(dropped, blank[name], values) for name, values in scores.items()}


def _left_out(catalog: Catalog, study: Study, holders: Holders) -> str:
    """What the store holds beyond this study, in a sentence or two. Empty if nothing."""
    sentences = [
        f"The models were scored by different versions of the metric {name!r}. To compare like "
        "with like, apply it again with ef.score."
        for name, info in study.metrics.items()
        if info.identity == MIXED
    ]
    shown_runs = {run.name for run in _distinct(holders)}
    n_runs = len(set(run_names(catalog)) - shown_runs)
    if not n_runs:
        return " ".join(sentences)
    trials = study.figures().trials
    finder, n_trials, cases = Finder(trials["id"]), 0, set()
    models, ids = catalog.codes(study.models), catalog.codes(study.cases)
    shown_cells = models[trials["model"]].astype(np.int64) << 32 | ids[trials["case"]]
    for maker in catalog.makers("trials"):
        made = catalog.read_blocks("trials", maker)
        hidden = (finder.find(made["id"]) == NONE) & (made["status"] != UNAVAILABLE)
        if hidden.any():
            n_trials += int(hidden.sum())
            cells = made["model"][hidden].astype(np.int64) << 32 | made["case"][hidden]
            cases.update(made["case"][hidden][~np.isin(cells, shown_cells)].tolist())
    metrics = {name for run in catalog.runs for name in run.contents.metrics} - set(study.metrics)
    if n_trials or metrics:
        what = counted(n_runs, "earlier run")
        if cases:
            what = f"{counted(len(cases), 'case')} and {what}"
        details = [counted(n_trials, "trial")] if n_trials else []
        details += [f"the metric {name!r}" for name in sorted(metrics)[:3]]
        sentences.insert(
            0,
            f"Each model is as its latest run asked for it, which leaves out {what}, with "
            f'{" and ".join(details)}. To get them, pass runs="all" or a name to ef.load.',
        )
    return " ".join(sentences)
