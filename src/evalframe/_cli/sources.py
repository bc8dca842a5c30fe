"""What a command reads: a study's results, a store, or a plain table of trials."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import evalframe as ef
from evalframe._analysis.arguments import listed
from evalframe._analysis.values import numbers
from evalframe._cases import files
from evalframe._cases.cells import restore_types
from evalframe._store.file import is_store, store_path
from evalframe._study import document
from evalframe._study.gates import Data
from evalframe._study.study import StudyFile

_NO_VALUE = ["NA", "N/A", "n/a", "#N/A", "<NA>", "None", "null", "NULL"]


@dataclass(frozen=True)
class Source:
    data: Data
    path: Path
    study: StudyFile | None = None

    @property
    def is_results(self) -> bool:
        return isinstance(self.data, ef.Results)


def read(path: Path, store: Path | None, options: Mapping[str, Any]) -> Source:
    """`options` are the keywords of the analysis, which say what the columns of a table are."""
    path = path.expanduser()
    if path.suffix.lower() in document.SUFFIXES:
        study = ef.study(path)
        return Source(study.load(store), path, study)
    if store:
        raise ValueError(f"--store goes with a study file, and {path.name} is none.")
    if path.suffix.lower() in files.SUFFIXES and not is_store(store_path(path)):
        labels = [name for key in ("model", "case", "by") for name in listed(options.get(key))]
        return Source(_table(path, labels, listed(options.get("value"))), path)
    if not is_store(store_path(path)):
        raise ValueError(
            f"{str(path)!r} {'is not' if path.exists() else 'does not exist. Name'} a study file "
            f"({', '.join(document.SUFFIXES)}), a store, or a table such as a CSV file."
        )
    return Source(ef.load(path), path)


def _table(path: Path, labels: Collection[str], values: Collection[str]) -> pd.DataFrame:
    header = ("model", "passed", "score", "latency_s", *labels, *values)
    try:
        table = files.read_table(path, {name: name for name in header})
    except ValueError:
        if (exported := _exported(path)) is None:
            raise
        return exported
    keys = {name.casefold() for name in ("model", "case", *labels)}
    own = [name for name in table.names() if name.casefold() not in keys]
    restore_types(table, own)
    frame = pd.DataFrame(table.rows)
    for name in frame.columns:
        column = frame[name]
        if name not in own:  # as text, like the names on a command line
            frame[name] = column.map(str, na_action="ignore")
        elif column.dtype.kind == "O" and column.notna().any():
            with suppress(ValueError):  # a column of text stays one
                frame[name] = numbers(column.mask(column.isin(_NO_VALUE)))
    # "Passed" and "PASSED" are the measure that the defaults mean.
    spelt = [name for name in own if name.casefold() == "passed" and name not in values]
    return frame if "passed" in own else frame.rename(columns=dict.fromkeys(spelt[:1], "passed"))


def _exported(path: Path) -> pd.DataFrame | None:
    """The trials in a workbook or JSON file from `ef.export`, which holds other tables too."""
    with suppress(Exception):  # the first reader's message is the one to show
        if path.suffix.lower() == ".json":
            return pd.DataFrame(json.loads(path.read_bytes())["trials"])
        options: dict[str, Any] = {"keep_default_na": False, "na_values": [""]}
        return pd.read_excel(path, "trials", dtype={"model": str, "case": str}, **options)
    return None
