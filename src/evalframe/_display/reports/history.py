"""Several runs in one report: which of them it is about, and what it may say of their edits."""

from dataclasses import replace
from typing import Any

import pandas as pd

from evalframe._analysis.keys import has_several_runs
from evalframe._analysis.trend import order_of_runs
from evalframe._core.formatting import listing
from evalframe._io.logs.combine import combine
from evalframe._io.logs.stores import log_of
from evalframe._results import Results
from evalframe._store.runs import RunRecord, models_of


def latest_results(results: Results) -> Results:
    """Each model's latest run, since no analysis pools runs."""
    latest: dict[str, Results] = {}
    for part in results._parts():
        latest |= dict.fromkeys(part._study.models, part)
    parts = [part for part in results._parts() if part in latest.values()]
    if len(parts) < 2:
        return results._parts()[-1]
    logs = []
    for part in parts:
        own = [model for model in part._study.models if latest[model] is part]
        log = log_of(of_models(part, own))
        log.label = f"the run of {listing(own)}"
        logs.append(log)
    return combine(logs, "`data`")


def of_models(results: Results, models: list[str]) -> Results:
    return results.filter(lambda trials: trials["model"].isin(models))


def latest_rows(trials: pd.DataFrame) -> pd.DataFrame:
    """The same for a frame."""
    if not has_several_runs(trials):
        return trials
    place = trials["run"].map({run: at for at, run in enumerate(order_of_runs(trials, "run"))})
    is_latest = place == place.groupby(trials["model"], dropna=False).transform("max")
    return trials[is_latest].reset_index(drop=True)


def with_edits_unquoted(results: Results) -> Results:
    """A run's record quotes the prompts and code that were edited, which stay in the store."""
    studies = []
    for study in results._studies():
        known: set[str] = set()
        unquoted = {}
        for run in study.all_runs():
            unquoted[run["id"]] = {**run, "changes": _changes(run, known)}
            known.update(models_of(run))
        runs, others = (
            [unquoted[run["id"]] for run in each] for each in (study.runs, study.other_runs)
        )
        studies.append(replace(study, runs=runs, other_runs=others))
    return results._like(studies)


def _changes(run: RunRecord, known: set[str]) -> list[list[Any]]:
    """What a run changed, without how. `known` are the models of earlier runs."""
    subjects = list(dict.fromkeys(model for model, _ in run.get("changes", ())))
    phrases = []
    if new := [model for model in subjects if model is not None and model not in known]:
        phrases.append(f"added {listing(new)}")
    if edited := [model for model in subjects if model in known]:
        phrases.append(f"changed the code, settings or cases of {listing(edited)}")
    if None in subjects:
        phrases.append("changed the metrics")
    return [[None, phrase] for phrase in phrases]
