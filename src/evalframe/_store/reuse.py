"""What a new run takes from a store: the trials and scores that still hold, and no others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from evalframe._core.addresses import without_addresses
from evalframe._core.fingerprint import file_digests
from evalframe._core.formatting import counted
from evalframe._core.plain import digest
from evalframe._store import changes, figures, labels
from evalframe._store.catalog import Catalog, StoredRun
from evalframe._store.definitions import CaseList
from evalframe._store.figures import NONE, OK, STATUSES, TIMEOUT, UNAVAILABLE, Columns, Finder
from evalframe._store.lazy import StoredScores, StoredTrials
from evalframe._store.reading import check_if_small
from evalframe._store.rows import Key, MetricInfo, ModelInfo, TrialRow
from evalframe._store.runs import RunRecord, first_id, new_record, unused_name
from evalframe._store.study import Study

Info = TypeVar("Info", ModelInfo, MetricInfo)


@dataclass(frozen=True, kw_only=True)
class ReuseOptions:
    """The options of a run that decide what it takes."""

    repetitions: int
    timeout: float | None
    name: str | None = None
    reuse: bool = True
    redo: Collection[str] = ()
    on_change: str = "raise"


@dataclass
class Plan:
    """A run that is about to start."""

    study: Study  # with the trials and scores that it takes
    record: RunRecord
    cases: CaseList | None = None  # only with a store
    redo: set[Key] = field(default_factory=set)  # the trials that it asks again
    # The trials that outages took from the runs whose answers it reuses.
    lost: Mapping[Key, TrialRow] = field(default_factory=dict)
    judges: dict[str, str] = field(default_factory=dict)  # as in `Contents`
    renamed: list[tuple[RunRecord, Any]] = field(default_factory=list)  # with their contents


def plan_run(catalog: Catalog, wanted: Study, options: ReuseOptions) -> Plan:
    """Raises ValueError if something has changed, and `on_change` does not say what to do."""
    return _Planner(catalog, wanted).run(options)


def plan_scoring(catalog: Catalog, given: Study, metrics: Sequence[str]) -> Plan:
    """`given` has trials that the store holds, and these metrics are to be applied to them."""
    return _Planner(catalog, given).scoring(metrics)


class _Planner:
    def __init__(self, catalog: Catalog, study: Study) -> None:
        self._catalog = catalog
        self._study = replace(
            study, models=dict(study.models), metrics=dict(study.metrics), scores=dict(study.scores)
        )
        self._cases = CaseList(study.cases)
        self._codes = catalog.codes(self._cases.ids)
        self._newest_first = catalog.runs[::-1]
        self._written = {
            n for own in catalog.files.values() for n, hashed in own.items() if not hashed
        }
        self._compare = changes.CaseChanges()
        self._compared: dict[tuple[int, bool], tuple[NDArray[np.int64], dict[int, set[str]]]] = {}
        self._refusals: dict[str, None] = {}
        self._has_changed_target = False
        self._lost = [figures.no_trials()]  # as in `Plan`, the latest first
        self._n_timed = [0, 0]  # trials that a longer, and a shorter, timeout would change

    def run(self, options: ReuseOptions) -> Plan:
        catalog, study = self._catalog, self._study
        own = [run for run in self._newest_first if run.name == options.name]
        others = [run for run in self._newest_first if run.name != options.name]
        pool = own + others if options.reuse else own
        parts = [
            self._take_trials(
                at, name, [run for run in pool if name in run.contents.models], options
            )
            for at, name in enumerate(study.models)
        ]
        if options.on_change == "raise":
            self._refuse(options)
        found = figures.concat(parts)
        again = found.pop("again")
        trials = figures.take(found, ~again)
        models, ids = list(study.models), self._cases.ids
        study.trials = dict(StoredTrials(catalog.snapshot, trials, models, ids).items())
        study.labels = catalog.labels(trials["id"])
        for name in study.metrics:
            self._take_scores(name, trials, keep=options.on_change == "keep")
        check_if_small(catalog, study)

        plan = Plan(study, new_record(catalog.records, options.name), self._cases)
        plan.redo = set(StoredTrials(catalog.snapshot, figures.take(found, again), models, ids))
        oldest_first = figures.concat(self._lost[::-1])
        plan.lost = StoredTrials(catalog.snapshot, oldest_first, models, ids)
        plan.judges = self._former_judges(study.metrics, keep=options.on_change == "keep")
        plan.record["changes"] = self._changes(options)
        study.other_runs = list(catalog.records)
        if own and self._holds_more(own, found["id"]):
            self._set_aside(own, plan)
        elif own:
            plan.record["resumes"] = first_id(own[0].record)
        return plan

    def scoring(self, metrics: Sequence[str]) -> Plan:
        catalog, study = self._catalog, self._study
        trials = figures.columns_of_trials(list(study.trials.values()), study.models, study.cases)
        for name in metrics:
            self._take_scores(name, trials, keep=False)
        study.labels = labels.merged(study.labels, catalog.labels(trials["id"]))
        shown = {run["id"] for run in study.runs}
        study.other_runs = [run for run in catalog.records if run["id"] not in shown]
        plan = Plan(study, new_record(study.all_runs()), self._cases)
        plan.judges = self._former_judges(metrics, keep=False)
        plan.record["changes"] = [[None, each] for each in self._metric_changes(metrics)]
        return plan

    # Versions

    def _version(self, info: Info, earlier: Sequence[Info]) -> tuple[Info, bool]:
        """The target or metric as one of the store's versions or as a new one, and whether new."""
        earlier = list({each.version: each for each in earlier[::-1]}.values())[::-1]
        alike = [e for e in earlier if not e.format_1 and e.fingerprint == info.fingerprint]
        for each in alike:
            if not changes.edited_files(each, self._written):
                known = {"files_digest": each.files_digest, "kept": each.kept}
                return replace(info, **known, files=dict(each.files)), False  # type: ignore[arg-type]
        if alike:
            # It starts with these files, which a cache may keep it from opening again.
            names = {name for each in alike for name in each.files} - self._written
            files: dict[str, str | None] = {**file_digests(sorted(names))}
            return replace(info, files_digest=digest([files, len(alike)]), files=files), True
        # The first address that is used with a version from format 1 is taken for its own.
        same = [each for each in earlier if changes.is_same_but_for_address(each, info)]
        kept = [each.version for each in same] if all(each.format_1 for each in same) else []
        return replace(info, kept=kept, files_digest="", files={}), True

    def _differences(self, run: StoredRun) -> tuple[NDArray[np.int64], dict[int, set[str]]]:
        """That run's definition of each wanted case, or `NONE`; and the fields that differ."""
        key = run.contents.versions, run.is_format_1
        if key not in self._compared:
            catalog = self._catalog
            at = catalog.positions(self._codes, catalog.codes_of(run.contents.cases))
            theirs = np.append(catalog.versions(run), NONE)[at]
            fields = {}
            for position in np.flatnonzero(
                (at != NONE) & (theirs != self._cases.versions)
            ).tolist():
                old = catalog.case(int(theirs[position]))
                new = self._study.cases[self._cases.ids[position]]
                fields[position] = self._compare.fields(old, new, as_text=run.is_format_1)
            self._compared[key] = theirs, fields
        return self._compared[key]

    def _unchanged(self, run: StoredRun, compared: Collection[str]) -> NDArray[np.bool_]:
        """Which of the wanted cases that run had, with the same values in these fields."""
        theirs, fields = self._differences(run)
        same: NDArray[np.bool_] = theirs != NONE
        same[[at for at, names in fields.items() if not names.isdisjoint(compared)]] = False
        return same

    # Trials

    def _trials_of(self, run: StoredRun, model: str, *, lost: bool = False) -> Columns:
        """The answered ones, or those `lost` to an outage, which are always asked again."""
        held = self._catalog.held("trials", run)
        is_own = held["model"] == self._catalog.code(model)
        return figures.take(held, is_own & ((held["status"] == UNAVAILABLE) == lost))

    def _note_lost(self, run: StoredRun, model: str, at: int, holds: NDArray[np.bool_]) -> None:
        lost = self._trials_of(run, model, lost=True)
        lost["case"] = self._catalog.positions(lost["case"], self._codes)
        lost["model"] = np.full(len(lost["id"]), at, np.int32)
        self._lost.append(figures.take(lost, (lost["case"] != NONE) & holds[lost["case"]]))

    def _usable_runs(self, name: str, pool: list[StoredRun], on_change: str) -> list[StoredRun]:
        """Those whose version of the model counts as the wanted one, in the order of preference."""
        catalog = self._catalog
        earlier = [catalog.model(r, name) for r in self._newest_first if name in r.contents.models]
        info, is_new = self._version(self._study.models[name], earlier)
        accepted = {info.version, *info.kept}
        usable = [run for run in pool if catalog.model(run, name).version in accepted]
        for run in pool:
            old = catalog.model(run, name)
            if old.version in accepted:
                break
            if len(self._trials_of(run, name)["id"]):  # a mistyped model has none, and is no loss
                self._refusals[changes.target_change(name, old, info, self._written)] = None
                self._has_changed_target = True
                if on_change == "keep":
                    kept = {old.version, *old.kept} - accepted
                    usable += [each for each in pool if catalog.model(each, name).version in kept]
                    info = replace(info, kept=sorted({*info.kept, *kept})) if is_new else info
                    # The kept trials read these, so the next edit to one of them is a change.
                    info.files.update(file_digests(old.files.keys() - self._written))
                break
        self._study.models[name] = info
        return usable

    def _take_trials(
        self, at: int, name: str, pool: list[StoredRun], options: ReuseOptions
    ) -> Columns:
        """For each case and repetition, the first that holds. "again" marks those to be redone."""
        n_cases, n = len(self._codes), options.repetitions
        free = np.ones(n_cases * n, bool)
        last = np.full(n_cases, NONE, np.int64)  # each case's definition when it was last asked
        parts = [figures.no_trials() | {"again": np.zeros(0, bool)}]
        for run in self._usable_runs(name, pool, options.on_change):
            found = self._trials_of(run, name)
            found["case"] = self._catalog.positions(found["case"], self._codes)
            found = figures.take(found, found["case"] != NONE)
            holds = self._cases_that_hold(run, name, found["case"], last, options.on_change)
            asked = (found["repetition"] >= 0) & (found["repetition"] < n)
            found = figures.take(found, holds[found["case"]] & asked)
            slots = found["case"].astype(np.int64) * n + found["repetition"]
            found = figures.take(found, free[slots])
            free[slots] = False
            found["model"] = np.full(len(found["id"]), at, np.int32)
            parts.append(found | {"again": self._to_redo(found, run, options)})
            if len(found["id"]):
                self._note_lost(run, name, at, holds)
            if not free.any():
                break
        return figures.concat(parts)

    def _cases_that_hold(
        self, run: StoredRun, model: str, answered: NDArray[Any], last: NDArray[Any], on_change: str
    ) -> NDArray[np.bool_]:
        """Notes the cases that have changed since they were last asked, and fills in `last`."""
        needs = self._study.models[model].needs
        theirs, fields = self._differences(run)
        same = self._unchanged(run, changes.defining(needs))
        is_latest = (last == NONE) & (same | (np.bincount(answered, minlength=len(last)) > 0))
        last[is_latest] = theirs[is_latest]
        for at in np.flatnonzero(is_latest & ~same & (theirs != NONE)).tolist():
            id_ = self._cases.ids[at]
            self._refusals[changes.case_change(id_, fields[at] & changes.defining(needs))] = None
            n_turns = len(self._catalog.case(int(theirs[at])).turns)
            if on_change == "keep" and n_turns != len(self._study.cases[id_].turns):
                raise ValueError(
                    f"The case {id_!r} has another number of turns now, so its replies can't be "
                    'kept. Pass on_change="rerun".'
                )
        holds = self._unchanged(run, changes.given_to(needs))
        return holds | ((theirs == last) & (theirs != NONE)) if on_change == "keep" else holds

    def _to_redo(self, trials: Columns, run: StoredRun, options: ReuseOptions) -> NDArray[np.bool_]:
        status = trials["status"]
        again = np.isin(status, [STATUSES.index(each) for each in options.redo])
        if "timeout" not in run.record:
            return again
        now, before = options.timeout or inf, run.record["timeout"] or inf
        # A run with a shorter limit may have reused a trial that had this one.
        roomy = [
            r["id"] for r in self._catalog.records if (r.get("timeout", now / 2) or inf) >= now
        ]
        cut_short = (status == TIMEOUT) & (now > before) & ~np.isin(trials["run"], roomy) & ~again
        too_slow = (status == OK) & (now < before) & (trials["latency_s"] > now)
        self._n_timed[0] += int(cut_short.sum())
        self._n_timed[1] += int(too_slow.sum())
        return again if options.on_change == "keep" else again | cut_short | too_slow

    def _refuse(self, options: ReuseOptions) -> None:
        found, ways = list(self._refusals), []
        n_cut_short, n_too_slow = self._n_timed
        if n_cut_short:
            found.append(
                f"the timeout is longer, and {counted(n_cut_short, 'trial')} had timed out"
            )
            ways.append('redo=("timeout",) to ask just those again, which the results will count')
        if n_too_slow:
            found.append(f"the timeout is shorter than {counted(n_too_slow, 'trial')} took")
        if not found:
            return
        ways += [
            'on_change="rerun" to ask again wherever a reply could differ (the earlier run stays '
            "in the store, for ef.load(path, runs=...))",
            'on_change="keep" if the change can\'t affect the replies',
        ]
        if self._has_changed_target:
            own_word = ' To say yourself when a target changes, use ef.target(it, version="1").'
        else:
            own_word = ""
        raise ValueError(
            f"Since its trials were stored in {self._catalog.snapshot.path.name}, "
            f"{changes.listed(found)}. Nothing was called. Pass {', or '.join(ways)}.{own_word}"
        )

    # Scores

    def _take_scores(self, name: str, trials: Columns, *, keep: bool) -> None:
        catalog, study = self._catalog, self._study
        pool = [run for run in self._newest_first if name in run.contents.metrics]
        earlier = [catalog.metric(run, name) for run in pool]
        info, is_new = self._version(study.metrics[name], earlier)
        if keep and is_new and earlier and _cannot_be_compared(earlier[0], info):
            info = replace(info, kept=sorted({*info.kept, earlier[0].version}))
        study.metrics[name] = info

        found, finder = figures.no_scores(len(trials["id"])), Finder(trials["id"])
        for run, old in zip(pool, earlier, strict=True):
            if not ((found["status"] == NONE) & (trials["status"] != UNAVAILABLE)).any():
                break
            if old.version not in (info.version, *info.kept):
                continue
            held = catalog.held("scores", run)
            is_error = held["status"] == figures.SCORE_STATUSES.index("error")
            held = figures.take(held, (held["metric"] == catalog.code(name)) & ~is_error)
            rows = finder.find(held["trial"])
            usable = rows != NONE
            same = self._unchanged(run, {*info.needs, *old.needs})
            usable[usable] = same[trials["case"][rows[usable]]] & (
                found["id"][rows[usable]] == NONE
            )
            for column in found:
                found[column][rows[usable]] = held[column][usable]
        stored = StoredScores(catalog.snapshot, name, found, trials)
        study.scores[name] = {**study.scores[name], **dict(stored.items())}

    def _former_judges(self, metrics: Collection[str], *, keep: bool) -> dict[str, str]:
        """Answers from format 1 go to the first judge that can be taken for theirs."""
        catalog = self._catalog
        found = {new: old for run in catalog.runs for new, old in run.contents.judges.items()}
        former = [
            pair
            for run in self._newest_first
            for name in run.contents.metrics
            if run.is_format_1
            for pair in (catalog.metric(run, name).judges or {}).items()
        ]
        for info in map(self._study.metrics.__getitem__, metrics):
            for name, new in (info.judges or {}).items():
                for old in (description for each, description in former if each == name):
                    same = digest(old) == digest(without_addresses(new))
                    same = same or (keep and changes.differ_only_in_code(old, new))
                    if same and digest(old) not in found.values():
                        found.setdefault(digest(new), digest(old))
        return found

    # The run's place in the history

    def _holds_more(self, own: list[StoredRun], taken: NDArray[np.int64]) -> bool:
        """Whether the run of this name has trials that would be lost from view."""
        for model in self._study.models:
            run = next((each for each in own if model in each.contents.models), None)
            if run and not np.isin(self._trials_of(run, model)["id"], taken).all():
                return True
        return False

    def _set_aside(self, own: list[StoredRun], plan: Plan) -> None:
        old = own[0].name
        new = unused_name(old, {run["name"] for run in self._catalog.records})
        contents = {run.id: run.contents for run in own}
        for at, record in enumerate(plan.study.other_runs):
            if record["name"] == old:
                plan.study.other_runs[at] = record = record | {"name": new}
                plan.renamed.append((record, contents.get(record["id"])))

    def _changes(self, options: ReuseOptions) -> list[list[str | None]]:
        """Since each model's last run, whatever is done about it."""
        catalog, found = self._catalog, []
        last = next((run for run in self._newest_first if run.contents.models), None)
        if last is None:
            return []
        for name, info in self._study.models.items():
            run = next((each for each in self._newest_first if name in each.contents.models), None)
            if run is None:
                found.append([name, f"the target {name!r} is new"])
                continue
            old, phrases = catalog.model(run, name), self._case_changes(run, info)
            if old.version != info.version and not (old.format_1 and old.version in info.kept):
                phrases.insert(0, changes.target_change(name, old, info, self._written))
            if run.record.get("timeout", options.timeout) != options.timeout:
                phrases.append(f"timeout: {run.record['timeout']} is now {options.timeout}")
            found += [[name, phrase] for phrase in phrases]
        general = self._metric_changes(self._study.metrics)
        general += [
            f"the metric {name!r} is gone"
            for name in last.contents.metrics
            if name not in self._study.metrics
        ]
        return [*found, *([None, phrase] for phrase in general)]  # type: ignore[list-item]

    def _case_changes(self, run: StoredRun, model: ModelInfo) -> list[str]:
        theirs, fields = self._differences(run)
        needs = [need for info in self._study.metrics.values() for need in info.needs]
        compared = changes.defining([*model.needs, *needs])
        edited = [
            changes.case_change(self._cases.ids[at], names & compared)
            for at, names in fields.items()
            if names & compared
        ]
        n_shared = int(np.count_nonzero(theirs != NONE))
        n_new, n_gone = len(theirs) - n_shared, len(self._catalog.versions(run)) - n_shared
        found = [changes.listed(edited)] if edited else []
        if n_new:
            found.append(f"{counted(n_new, 'case is', 'cases are')} new")
        if n_gone:
            found.append(f"{counted(n_gone, 'case is', 'cases are')} gone")
        return found

    def _metric_changes(self, metrics: Collection[str]) -> list[str]:
        found = []
        for name in metrics:
            run = next((each for each in self._newest_first if name in each.contents.metrics), None)
            info = self._study.metrics[name]
            if run is None:
                found.append(f"the metric {name!r} is new")
            elif (old := self._catalog.metric(run, name)).version not in (info.version, *info.kept):
                found.append(changes.metric_change(name, old, info, self._written))
        return found if self._catalog.runs else []


def _cannot_be_compared(old: MetricInfo, new: MetricInfo) -> bool:
    """Whether all that may tell them apart is a hash of the user's code from format 1."""
    before, after = changes.marks_and_judges(old), changes.marks_and_judges(new)
    return old.format_1 and bool(new.parts) and changes.differ_only_in_code(before, after)
