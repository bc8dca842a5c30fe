"""Writing a study to a store, without mixing up or losing what is there."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from evalframe._core import StoreError
from evalframe._store import changes, labels, reading
from evalframe._store.catalog import Catalog, StoredRun
from evalframe._store.contents import Writes, counts_of, new_file_rows
from evalframe._store.definitions import CaseList
from evalframe._store.figures import BlockLayout
from evalframe._store.file import Store, open_store, try_lock
from evalframe._store.rows import NOT_ASKED
from evalframe._store.runs import (
    Contents,
    RunRecord,
    as_ranges,
    first_id,
    models_of,
    new_record,
    next_name,
    unused_name,
)
from evalframe._store.study import Study

_UNNAMED = re.compile(r"run-\d+")


def save(path: Path, studies: Sequence[Study], *, overwrite: bool) -> None:
    """Add the studies to a store, or put them in place of all but the labels of their trials."""
    with open_store(path, write=True) as store:
        lock = try_lock(path)
        if lock is None:
            raise StoreError(f"A run is using {path}. Wait for it to end, or choose another path.")
        try:
            if overwrite:
                with suppress(StoreError):  # overwriting is also the way out of a damaged store
                    studies = _with_labels(studies, store.labels())
            for at, study in enumerate(studies):
                catalog = None if overwrite and not at else store.catalog()
                if catalog and not at:
                    refuse_conflict(catalog, study)
                    _refuse_edits(catalog, study)
                if unowned := study.models.keys() - study.run_of_each_model().keys():
                    record = new_record([*study.runs, *(catalog.records if catalog else ())])
                    imported = [name for name in study.models if name in unowned]
                    study = replace(study, runs=[*study.runs, record | {"imported": imported}])
                add(store, catalog, study, CaseList(study.cases))
        finally:
            lock.release()


def _with_labels(studies: Sequence[Study], stored: labels.Labels) -> list[Study]:
    """A widget or a colleague may have labelled their trials since they were read."""
    return [
        replace(each, labels=labels.merged(each.labels, labels.of_trials(stored, each.trial_ids())))
        for each in studies
    ]


def refuse_conflict(catalog: Catalog, study: Study) -> None:
    """Trials may not push others out of view, unless their run has a name to tell them by."""
    known, names = {run["id"] for run in catalog.records}, {run.name for run in catalog.runs}
    runs = study.run_of_each_model()

    def is_told_apart(run: RunRecord) -> bool:
        return run["id"] in known or not (run["name"] in names or _UNNAMED.fullmatch(run["name"]))

    joining = [name for name in study.models if name not in runs or not is_told_apart(runs[name])]
    if joining and (conflict := _conflict(reading.latest_study(catalog), study, joining)):
        raise StoreError(
            f"These trials can't join those in {catalog.snapshot.path}: {conflict}. Choose "
            "another path, or replace the store with `results.save(path, overwrite=True)`."
        )


def _conflict(held: Study, study: Study, models: Collection[str]) -> str:
    answered = [r for r in held.trials.values() if r.model in models and r.status != "unavailable"]
    found, needs, compare = [], set(), changes.CaseChanges()
    as_text = any(run.get("format_1") for run in held.runs)
    for name in dict.fromkeys(row.model for row in answered):
        old, new = held.models[name], study.models[name]
        needs.update(old.needs)
        is_same = old.format_1 and changes.is_same_but_for_address(old, new)
        if not is_same and old.version != new.version:
            found.append(changes.target_change(name, old, new))
    for id_ in dict.fromkeys(row.case for row in answered if row.case in study.cases):
        fields = compare.fields(held.cases[id_], study.cases[id_], as_text=as_text)
        if fields := fields & changes.defining(needs):
            found.append(changes.case_change(id_, fields))
    if found:
        return changes.listed(found)
    for row in answered:
        own = study.trials.get((row.model, row.case, row.repetition))
        if own and own.id != row.id and own.status != "unavailable":
            return (
                f"it holds another trial for model {row.model!r}, case {row.case!r}, "
                f"repetition {row.repetition}"
            )
    return ""


def _refuse_edits(catalog: Catalog, study: Study) -> None:
    known = {run["id"] for run in catalog.records}
    if study.edited and any(run["id"] in known for run in study.runs):
        raise StoreError(
            f"{catalog.snapshot.path} holds these trials as they were before `assign` or `rename`. "
            "Choose another path, or replace the store with `results.save(path, overwrite=True)`."
        )


def add(store: Store, catalog: Catalog | None, study: Study, cases: CaseList) -> Study:
    """Write what the store lacks, or with no `catalog` replace all that it holds.

    The store's own prices and scores stand, since they may have been corrected. Returns
    the study with the names and origins that its runs and trials have there.
    """
    records = {run["id"]: run for run in catalog.records} if catalog else {}
    stored = {run.id: run for run in catalog.runs} if catalog else {}
    trial_makers, score_makers = (_makers(catalog, kind) for kind in ("trials", "scores"))
    study = _with_origins(study, trial_makers)
    study.runs = _with_free_names(study.runs, records)
    trials = [row for row in study.trials.values() if row.id not in trial_makers]
    scores = [
        row
        for own in study.scores.values()
        for row in own.values()
        if row.id not in score_makers and row.id != NOT_ASKED
    ]

    writes, owners = Writes(), study.run_of_each_model()
    for run in study.runs:
        models = [name for name, owner in owners.items() if owner is run]
        if run["id"] not in records:
            writes.add(*_as_new_run(run, study, models, cases, writes))
        elif catalog and models and run["id"] in stored:
            _complete(catalog, stored[run["id"]], run, study, models, writes)
    new_labels = _new_labels(catalog, study)
    if trials or scores or writes.runs or new_labels or catalog is None:
        layout = BlockLayout(study.models, study.cases, study.metrics)
        writes.definitions += layout.definitions
        infos = chain(study.models.values(), study.metrics.values())
        files = new_file_rows(infos, catalog.files if catalog else {})
        rows = {**writes.rows(), **layout.rows(trials, scores), "labels": new_labels}
        store.write({**rows, "files_read": files}, erase=catalog is None)
    return study


def _makers(catalog: Catalog | None, kind: str) -> dict[int, int]:
    """The run that made each stored trial or score."""
    found: dict[int, int] = {}
    if catalog:
        for run in catalog.makers(kind):
            found |= dict.fromkeys(catalog.read_blocks(kind, run)["id"].tolist(), run)
    return found


def _with_origins(study: Study, makers: Mapping[int, int]) -> Study:
    """A trial from elsewhere counts as made by the run that first brought it to the store."""
    owners, trials = study.run_of_each_model(), {}
    for key, row in study.trials.items():
        maker = makers.get(row.id) or row.run or owners[row.model]["id"]
        trials[key] = row if maker == row.run else row._replace(run=maker)
    return replace(study, trials=trials)


def _with_free_names(runs: list[RunRecord], stored: Mapping[int, RunRecord]) -> list[RunRecord]:
    names = {first_id(run): run["name"] for run in stored.values()}
    found = []
    for run in runs:
        if first_id(run) not in names:
            name, taken = run["name"], set(names.values())
            if name in taken and _UNNAMED.fullmatch(name):
                name = next_name([{"name": each} for each in taken])
            elif name in taken:
                name = unused_name(name, taken)
            names[first_id(run)] = name
        found.append(run | {"name": names[first_id(run)]})
    return found


def _as_new_run(
    run: RunRecord, study: Study, models: list[str], cases: CaseList, writes: Writes
) -> tuple[RunRecord, Contents | None]:
    """Its contents are the study as it stands, which may since have been scored or filtered."""
    if models:
        counts = counts_of(study, run, models)
        return run | {"counts": counts}, writes.contents(study, cases, models, study.metrics)
    if metrics := [name for name in run.get("metrics", ()) if name in study.metrics]:
        contents = writes.contents(study, cases, [], metrics, of_all_models=True)
        return run, replace(contents, amends=[each["id"] for each in study.runs if models_of(each)])
    return run, None


def _complete(
    catalog: Catalog,
    stored: StoredRun,
    record: RunRecord,
    study: Study,
    models: list[str],
    writes: Writes,
) -> None:
    """The store may have only a part of this run: after a full disk, or from a slice of it."""
    held = catalog.held("trials", stored)["id"]
    ids = [row.id for row in study.trials.values() if row.model in models]
    if "imported" in record and stored.contents.trials and not stored.is_format_1:
        # The trials of earlier imports stand beside its own.
        others = [run for run in catalog.runs if run.id < stored.id and "imported" in run.record]
        held = np.concatenate([held, *(catalog.held("trials", run)["id"] for run in others)])
    if np.isin(ids, held).all():
        return
    before = reading.study_held_by(catalog, [stored])
    cases = CaseList({**study.cases, **before.cases})
    new, old = writes.contents(study, cases, models, study.metrics), stored.contents
    held_scores = catalog.held("scores", stored)["id"].tolist()
    scores = (row.id for own in study.scores.values() for row in own.values())
    contents = replace(
        old,
        models=new.models | old.models,
        metrics=new.metrics | old.metrics,
        cases=new.cases,
        versions=new.versions,
        columns=new.columns,
        sources=sorted({*old.sources, *new.sources}),
        trials=as_ranges([*held.tolist(), *ids]),
        scores=as_ranges([*held_scores, *scores]),
    )
    merged = dict(record)
    for key in record.keys() & stored.record.keys() & {"models", "imported", "cases"}:
        merged[key] = list(dict.fromkeys([*record[key], *stored.record[key]]))
    writes.add(merged, contents)


def _new_labels(catalog: Catalog | None, study: Study) -> list[tuple[Any, ...]]:
    labelled = [trial for own in study.labels.values() for trial in own]
    held = catalog.labels(np.array(labelled, np.int64)) if catalog else {}
    return list(labels.new_rows(study.labels, held))
