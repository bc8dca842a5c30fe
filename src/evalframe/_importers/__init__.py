"""Opening results that were saved earlier."""

import os

from evalframe._results import Results
from evalframe._store.file import open_store, store_path


def load(path: str | os.PathLike[str]) -> Results:
    """Open a store, with every trial that matches its current targets and cases."""
    with open_store(store_path(path)) as store:
        study = store.read()
    # A model that never got a trial, such as one with a mistyped name, is no part of the study.
    latest = next((run["models"] for run in study.runs[::-1] if "models" in run), ())
    known = {*latest, *(model for model, _, _ in study.trials)}
    study.models = {name: info for name, info in study.models.items() if name in known}
    return Results(study, store.path)
