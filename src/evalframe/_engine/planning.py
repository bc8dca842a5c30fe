"""Where a run starts from: its record, and the trials and scores that it need not make."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from evalframe._core.plain import digest
from evalframe._engine.settings import Settings
from evalframe._store import saving
from evalframe._store.changes import edited_files
from evalframe._store.file import Store
from evalframe._store.reuse import Plan, ReuseOptions, plan_run, plan_scoring
from evalframe._store.rows import NOT_ASKED, MetricInfo, own_columns
from evalframe._store.runs import RunRecord, first_id, new_record
from evalframe._store.study import Study


def plan_for_run(store: Store | None, wanted: Study, settings: Settings) -> Plan:
    """The record is the last of the study's runs. The store is not changed."""
    if store is None:
        plan = Plan(wanted, new_record([], settings.name))
    else:
        options = ReuseOptions(
            repetitions=settings.repetitions,
            timeout=settings.timeout,
            name=settings.name,
            reuse=settings.reuse,
            redo=settings.redo,
            on_change=settings.on_change,
        )
        plan = plan_run(store.catalog(), wanted, options)
    plan.study.runs = [plan.record]
    return plan


def plan_for_scoring(
    store: Store | None, study: Study, metrics: Sequence[str], resumes: RunRecord | None
) -> Plan:
    """The record is the last of the study's runs. The store gets the trials that it lacks."""
    catalog = store.catalog() if store else None
    if catalog is None:
        plan = Plan(study, new_record(study.all_runs()))
    else:
        saving.refuse_conflict(catalog, study)
        plan = plan_scoring(catalog, study, metrics)
    plan.record["metrics"] = list(metrics)
    if resumes:
        plan.record |= {"name": resumes["name"], "resumes": first_id(resumes)}
    if imported := [name for name in study.models if name not in study.run_of_each_model()]:
        plan.record["imported"] = imported
    plan.study.runs = [*plan.study.runs, plan.record]
    if store and plan.cases:
        plan.study = saving.add(store, catalog, plan.study, plan.cases)
        plan.record = plan.study.runs[-1]
    return plan


def with_metrics(
    given: Study, infos: Mapping[str, MetricInfo], inputs: Mapping[str, Collection[str]]
) -> Study:
    """A copy with these metrics, and with those of their scores that still hold.

    `inputs` are the names of each metric's parameters.
    """
    study = replace(given, metrics=dict(given.metrics), scores=dict(given.scores), left_out="")
    trial_columns = given.trial_columns()
    for name, info in infos.items():
        # A case's values are compared where a score is reused, and a trial's own count here.
        if read := sorted(trial_columns.intersection(inputs[name]) if given.edited else ()):
            values = {
                r.id: [own_columns(r).get(each) for each in read] for r in given.trials.values()
            }
            info = replace(info, identity=digest([info.identity, values]))
        old = given.metrics.get(name)
        study.metrics[name], study.scores[name] = info, {}
        if old and old.fingerprint == info.fingerprint and not edited_files(old):
            known = {"files_digest": old.files_digest, "kept": old.kept, "files": dict(old.files)}
            study.metrics[name] = replace(info, **known)  # type: ignore[arg-type]
            scores = given.scores[name].items()
            study.scores[name] = {trial: row for trial, row in scores if row.id != NOT_ASKED}
    return study
