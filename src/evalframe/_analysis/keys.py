"""Which group and which case each row belongs to."""

import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, column, listed
from evalframe._core import wording
from evalframe._core.formatting import counted
from evalframe._core.notes import Note
from evalframe._core.trial import HISTORY
from evalframe._stats.cases import Codes, Mask, Runs, renumber

_DEFAULTS = ("model", "passed", "latency_s", "ttft_s", "cost_usd", "model_a", "model_b", "winner")
# What other tools call these columns.
_LOOKALIKES = {
    "case": re.compile(
        r"(test.?)?(case|task|question|query|prompt|item|sample|example|problem|instance|input)"
        r"(.?(id|idx|index|name|no|number))?|q?id",
        re.IGNORECASE,
    ),
    "model": re.compile(
        r"(model|llm|agent|provider|system|strategy|variant|target)(.?(id|name))?", re.IGNORECASE
    ),
}


class ColumnNeeded(ValueError):
    """The data lacks a default column, and `candidate` may be the one that is meant."""

    def __init__(self, message: str, candidate: str | None = None) -> None:
        super().__init__(message)
        self.candidate = candidate


@dataclass(frozen=True)
class Variants:
    """The cases as they were run, where several of them count as one."""

    code: Codes  # of each row
    labels: "pd.Index[Any]"
    note: Note


@dataclass(frozen=True)
class Keys:
    """Codes for the rows of a frame, and what the codes stand for."""

    groups: pd.DataFrame  # one row per group, with the `by` columns
    group: Codes
    case: Codes
    cases: "pd.Index[Any] | None"  # None where rows are independent, each with a code of its own
    kept: Mask | None  # the rows that have codes, if empty ones were left out
    notes: tuple[Note, ...]
    variants: Variants | None = None


def read_keys(
    frame: pd.DataFrame, by: By, case: str | None, *, given_order: bool, unit: str | None = None
) -> Keys:
    """Factorise the `by` and `case` columns.

    Labels are sorted, so that the order of the rows changes nothing. With `given_order`, models
    and cases stay in the order in which they first appear. Unless `case` names another column,
    the cases that share a value of `unit` count as one. Runs are always kept apart.
    """
    notes: list[Note] = []
    names = list(dict.fromkeys(default_by(frame) if _is(by, "model") else listed(by)))
    if "run" not in names and has_several_runs(frame):
        names.append("run")
    if _is(case, "case"):
        case = default_case(frame, names, notes)

    arguments = dict.fromkeys(names, "by") | ({} if case is None else {case: "case"})
    unsorted = ["model", "case"] if given_order else []
    if is_history(frame):
        unsorted.append("run")
    coded = {
        name: factorise(column(frame, name, argument), sort=name not in unsorted)
        for name, argument in arguments.items()
    }
    kept = None
    if coded and all(codes.min(initial=0) < 0 for codes, _ in coded.values()):
        kept = frame.notna().any(axis=1).to_numpy()  # spreadsheets often end in empty rows
        coded = {name: (codes[kept], labels) for name, (codes, labels) in coded.items()}
    n_rows = len(frame) if kept is None else int(kept.sum())

    if "model" in names and not given_order:
        notes += _spelt_alike(coded["model"][1])
    groups, group = _combine({name: coded[name] for name in names}, n_rows)
    if case is None:
        return Keys(groups, group, np.arange(n_rows), None, kept, tuple(notes))
    codes, labels = coded[case]
    if unnamed := np.count_nonzero(codes < 0):
        raise ValueError(
            f"The `case` column {case!r} is empty in {counted(unnamed, 'row')}, so it is unknown "
            f"what they repeat. Fill it in, drop them with data.dropna(subset=[{case!r}]), or "
            "pass case=None if all rows are independent."
        )
    keys = Keys(groups, group, codes, labels.rename(case), kept, tuple(notes))
    if case == "case" and case not in names and unit is not None and unit in frame.columns:
        return _clustered(keys, frame[unit] if kept is None else frame.loc[kept, unit])
    return keys


def _spelt_alike(models: "pd.Index[Any]") -> list[Note]:
    first: dict[str, Any] = {}
    for model in models:
        if (other := first.setdefault(" ".join(str(model).casefold().split()), model)) != model:
            return [wording.SPELT_ALIKE(one=str(other), other=str(model))]
    return []


def is_history(frame: pd.DataFrame) -> bool:
    """Whether its column `run` is ours. In another tool's table it may count repetitions."""
    return frame.columns.is_unique and all(name in frame.columns for name in HISTORY)


def has_several_runs(frame: pd.DataFrame) -> bool:
    """Whether a model has the rows of several runs, which no analysis may pool."""
    if not is_history(frame) or frame["run"].nunique() < 2:
        return False
    if "model" not in frame.columns:
        return True
    return bool((frame.groupby("model", observed=True)["run"].nunique() > 1).any())


def _clustered(keys: Keys, units: "pd.Series[Any]") -> Keys:
    """The keys with each unit as one case. A case that names no unit stands alone."""
    assert keys.cases is not None
    named, labels = factorise(units, sort=False)
    codes = np.where(named < 0, len(labels) + keys.case, named)
    labels = labels.append(keys.cases).rename(units.name)
    used, codes = renumber(codes, len(labels))
    if len(used) == len(keys.cases):
        return keys
    note = wording.VARIANTS(unit=units.name)
    variants = Variants(keys.case, keys.cases, note)
    return replace(
        keys, case=codes, cases=labels[used], notes=(*keys.notes, note), variants=variants
    )


def read_clusters(labels: "pd.Series[Any]", keys: Keys) -> Codes:
    """A code for each row's cluster, from the column of `clustered_by`."""
    codes = factorise(labels, sort=True)[0]
    codes = codes if keys.kept is None else codes[keys.kept]
    if unnamed := np.count_nonzero(codes < 0):
        raise ValueError(
            f"The `clustered_by` column {labels.name!r} is empty in {counted(unnamed, 'row')}. "
            "Fill it in: a case that stands alone needs a label of its own."
        )
    cell = Runs(len(keys.groups), keys.group, keys.case, np.zeros(len(codes))).cell
    of_case = np.empty(len(codes), dtype=np.intp)
    of_case[cell] = codes
    if (split := of_case[cell] != codes).any():
        assert keys.cases is not None  # or every row would be a case
        raise ValueError(
            f"`clustered_by` is {labels.name!r}, which has several values in the case "
            f"{keys.cases[keys.case[split]].tolist()[0]!r}. Name a column that groups whole "
            "cases, or give the cases of different clusters different ids."
        )
    return codes


def check_same_clusters(case: Codes, cluster: Codes) -> None:
    """Raise unless a case has one cluster throughout the rows of models that are compared."""
    of_case = np.empty(case.max(initial=0) + 1, dtype=np.intp)
    of_case[case] = cluster
    if (of_case[case] != cluster).any():
        raise ValueError(
            "`clustered_by` puts one case in different clusters for different models. Name a "
            "column that describes the case, such as its passage."
        )


def _is(argument: object, default: str) -> bool:
    return isinstance(argument, str) and argument == default


def spelled(frame: pd.DataFrame, default: str) -> Any:
    """The column that has a default name, in any letter case, or None."""
    names = [*frame.columns, *frame.index.names]
    if default in names:
        return default
    return next((name for name in names if str(name).strip().casefold() == default), None)


def resolved(frame: pd.DataFrame, name: Any) -> Any:
    """The name itself, or for an argument's default, the frame's spelling of it."""
    if isinstance(name, str) and name in _DEFAULTS:
        return spelled(frame, name) or name
    return name


def _lookalikes(frame: pd.DataFrame, default: str) -> list[str]:
    names = [name for name in (*frame.columns, *frame.index.names) if isinstance(name, str)]
    typos = get_close_matches(default, names, cutoff=0.8)
    return [name for name in names if name in typos or _LOOKALIKES[default].fullmatch(name)]


def default_by(frame: pd.DataFrame) -> list[Any]:
    if (name := spelled(frame, "model")) is not None:
        return [name]
    for name in _lookalikes(frame, "model"):
        if column(frame, name, "by").astype(str).nunique() > 1:
            raise ColumnNeeded(
                f"The data has no column 'model' to group by. Pass by={name!r} for a row per "
                f"{name}, or by=None to pool all rows.",
                name,
            )
    return []


def default_case(frame: pd.DataFrame, by: list[Any], notes: list[Note]) -> Any:
    if (name := spelled(frame, "case")) is not None:
        return name
    groups = [column(frame, each, "by").array for each in by]
    for name in _lookalikes(frame, "case"):
        if name in by:  # it is the same throughout a group, so it can't tell its cases apart
            continue
        # Repetitions taken for independent rows would give an interval that is far too narrow.
        ids = column(frame, name, "case").astype(str).array
        if pd.DataFrame(dict(enumerate([*groups, ids]))).dropna().duplicated().any():
            raise ColumnNeeded(
                f"The data has no column 'case', and {name!r} has repeated values. Pass "
                f"case={name!r} if those rows repeat one case, or case=None if all rows are "
                "independent.",
                name,
            )
    notes.append(wording.NO_CASE_COLUMN)
    return None


def factorise(values: "pd.Series[Any]", *, sort: bool) -> tuple[Codes, "pd.Index[Any]"]:
    try:
        codes, labels = pd.factorize(values, sort=sort)
    except TypeError as error:
        raise TypeError(
            f"The column {values.name!r} can't label groups or cases ({error}). "
            "Turn it into text first, with .astype(str)."
        ) from error
    return codes.astype(np.intp, copy=False), pd.Index(labels)


def occurrence(codes: Codes) -> Codes:
    """For each element, how many before it have the same code."""
    return np.asarray(pd.Series(codes).groupby(codes).cumcount(), dtype=np.intp)


def group_numbers(keys: pd.DataFrame) -> Codes:
    """A number for each distinct row, in the order of appearance. With no columns, all are 0."""
    if not keys.shape[1]:
        return np.zeros(len(keys), dtype=np.intp)
    grouped = keys.groupby(list(keys), sort=False, dropna=False, observed=True)
    return np.asarray(grouped.ngroup(), dtype=np.intp)


def _combine(
    coded: dict[Any, tuple[Codes, "pd.Index[Any]"]], n_rows: int
) -> tuple[pd.DataFrame, Codes]:
    """The combinations of labels that occur, and each row's. A missing label sorts last."""
    group, n_groups = np.zeros(n_rows, dtype=np.intp), 1
    positions: dict[Any, Codes] = {}
    for name, (codes, labels) in coded.items():
        width = len(labels)
        if codes.min(initial=0) < 0:
            codes, width = np.where(codes < 0, width, codes), width + 1
        used, group = renumber(group * width + codes, n_groups * width)
        positions = {earlier: each[used // width] for earlier, each in positions.items()}
        positions[name], n_groups = used % width, len(used)
    columns = {
        name: pd.Series(coded[name][1]).reindex(each).reset_index(drop=True)
        for name, each in positions.items()
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(n_groups)), group
