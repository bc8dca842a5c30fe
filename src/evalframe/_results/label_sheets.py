"""Reading labels from a sheet, a frame or a list of dicts. One bad row refuses them all."""

import os
import re
from collections.abc import Mapping, Sequence
from math import isfinite, isnan
from pathlib import Path
from typing import Any

import pandas as pd

from evalframe._analysis.arguments import Scale
from evalframe._analysis.judges.ratings import TRIAL as KEY
from evalframe._analysis.values import as_grade, as_label
from evalframe._core import near_matches, warn
from evalframe._core.cells import cell_text, folded, is_blank, shown
from evalframe._core.formatting import counted
from evalframe._core.frames import as_pandas
from evalframe._core.spreadsheets import without_guard
from evalframe._io.tables.files import File, read_table
from evalframe._io.tables.table import Table, from_frame, from_records
from evalframe._results.labels import (
    RATINGS,
    Labellable,
    answer_of,
    as_stored,
    default_labeller,
    removal,
)
from evalframe._store.labels import Label, TrialLabels
from evalframe._store.rows import TrialRow
from evalframe._store.study import Study

LabelSource = pd.DataFrame | str | os.PathLike[str] | Sequence[Mapping[str, Any]]
Cells = dict[str, Any]

# The columns that are read. A sheet gives a case's own column of such a name another.
READ = ("id", "label", "labeller", "scale", "metric", "drawn", *KEY)
_SHEET_ID = re.compile(r"t([0-9a-f]{6})([0-9a-f]{10})?-([0-9a-f]{12})")
_SCALE = re.compile(r"from (\S+) to (\S+)")


def scale_text(scale: Scale) -> str:
    """A cell of the column ``scale``, by which a sheet of grades comes back as one."""
    return f"from {scale[0]:g} to {scale[1]:g}"


def read_labels(
    metric: Labellable, study: Study, source: LabelSource, labeller: str | None, scale: Scale | None
) -> TrialLabels:
    """The labels to add to those of `study`."""
    table = _table(source)
    if "label" not in map(folded, table.names()):
        hint = near_matches("label", table.names())
        raise ValueError(f"{table.source} needs a column 'label'. {hint}")
    rows, known = _rows(table, metric.metric), metric.counting(study)
    scale = metric.checked_scale(study, scale or _stated_scale(rows))
    if scale is None:
        scale = metric.checked_scale(study, _implied_scale(metric, rows))
    # Two files may be two colleagues', so neither replaces the other's labels.
    unnamed = table.path.name if table.path else default_labeller()
    finder, has_name = _Finder(metric), labeller is not None
    found: dict[tuple[int, str], Label] = {}
    first: dict[tuple[int, str], int] = {}
    for position, cells in rows.items():
        try:
            if isnan(answer := _answer(cells["label"], scale)):
                continue
            row, label = finder.find(cells)
        except ValueError as error:
            raise ValueError(f"{table.location(position)}: {error}") from None
        has_name = has_name or _labeller(cells) is not None
        key = row.id, labeller or _labeller(cells) or unnamed
        if key in found and answer_of(found[key]) != answer:
            both = "with two grades" if scale else "both pass and fail"
            raise ValueError(
                f"{table.location(first[key], position)}: one trial is labelled {both}. If two "
                "people labelled it, name them in a column 'labeller'."
            )
        label |= {"labeller": key[1], "question": metric.question(row)}
        found[key] = found.get(key, {}) | as_stored(answer, scale) | label
        first.setdefault(key, position)
    if not found:
        wanted = f"a grade {scale_text(scale)}" if scale else "pass or fail"
        raise ValueError(f"{table.source} has no label yet. Fill in 'label' with {wanted}.")
    new: TrialLabels = {}
    for (trial, _), label in found.items():
        new.setdefault(trial, []).append(label)
    if not has_name:
        _warn_of_disagreement(known, new, unnamed)
    return new


def read_removals(metric: Labellable, study: Study, source: LabelSource) -> TrialLabels:
    """The marks that remove the labels of these rows' trials, or only their labellers'."""
    table, finder = _table(source), _Finder(metric)
    stored, found = study.labels.get(metric.metric, {}), TrialLabels()
    known = metric.counting(study)
    for position, cells in _rows(table, metric.metric).items():
        try:
            trial = finder.find(cells)[0].id
        except ValueError as error:
            raise ValueError(f"{table.location(position)}: {error}") from None
        for label in stored[trial] if trial in known else ():
            is_named = _labeller(cells) in (None, label.get("labeller"))
            is_kind = is_blank(cells["drawn"]) or as_label(cells["drawn"]) == ("draw" in label)
            if is_named and is_kind and "removed" not in label and metric.answers(label, trial):
                found.setdefault(trial, []).append(removal(label))
    if not found:
        raise ValueError(
            f"{table.source} names no label of {metric.metric!r}. Pass rows of results.labels."
        )
    return found


def _warn_of_disagreement(known: TrialLabels, new: TrialLabels, labeller: str) -> None:
    """Without a name, a correction can't be told from a second opinion."""
    replaced: set[int] = set()
    kept: set[int] = set()
    for trial, (label,) in new.items():
        for old in known.get(trial, ()):
            if answer_of(old) != answer_of(label) and ("draw" in old) == ("draw" in label):
                (replaced if old.get("labeller") in (None, labeller) else kept).add(trial)
    if replaced:
        warn(
            f"This changes {counted(len(replaced), 'earlier label')} of {labeller!r}. To keep two "
            "people's labels side by side, add each one's with `labeller=`."
        )
    if kept:
        warn(
            f"{labeller!r} disagrees with another labeller on {counted(len(kept), 'trial')}, and "
            "both are kept. To correct someone's labels, give their name as `labeller=`."
        )


def _labeller(cells: Cells) -> str | None:
    return (
        None if is_blank(cells["labeller"]) else without_guard(cell_text(cells["labeller"])).strip()
    )


def _rows(table: Table, metric: str) -> dict[int, Cells]:
    """By position. Where rows name their metric, those of others are left out."""
    names = {folded(name): name for name in table.names()}
    rows = [{name: row.get(names.get(name, "")) for name in READ} for row in table.rows]
    own = {at: cells for at, cells in enumerate(rows) if str(cells["metric"]) == metric}
    return own or dict(enumerate(rows))


def _stated_scale(rows: dict[int, Cells]) -> Scale | None:
    for cells in rows.values():
        if match := _SCALE.fullmatch(str(cells["scale"]).strip()):
            return as_grade(match[1]), as_grade(match[2])
    return None


def _implied_scale(metric: Labellable, rows: dict[int, Cells]) -> Scale | None:
    """The metric's own scale, or its rubric's, if the labels are grades that fit it."""
    numbers = [each for cells in rows.values() if isfinite(each := as_grade(cells["label"]))]
    if set(numbers) <= {0, 1}:
        return None
    info, scales = metric.info, []
    if info.scale and all(map(isfinite, info.scale)):
        scales.append((info.scale[0], info.scale[1]))
    if info.question and info.question["rated"]:
        scales.append(RATINGS)
    return next((s for s in scales if s[0] <= min(numbers) and max(numbers) <= s[1]), None)


def _answer(cell: Any, scale: Scale | None) -> float:
    """NaN for an empty cell."""
    grade = as_grade(cell)
    if scale is None:
        try:
            return as_label(cell)
        except ValueError as error:
            hint = "" if isnan(grade) else " For grades, give their range, as in scale=(0, 10)."
            raise ValueError(f"{error}{hint}") from None
    if (
        scale[0] <= grade <= scale[1]
        or is_blank(cell)
        or str(cell).strip().lower() in ("na", "n/a")
    ):
        return grade
    raise ValueError(f"these labels are grades {scale_text(scale)}, got {shown(cell)}.")


def _table(source: LabelSource) -> Table:
    source = as_pandas(source)
    if isinstance(source, pd.DataFrame):
        return from_frame(source, "`labels`")
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source).expanduser())
    if isinstance(source, list | tuple) and all(isinstance(row, dict) for row in source):
        return from_records(source, "`labels`", "item")
    raise TypeError(
        "The labels come as the frame or file from ef.sample, or as a frame with the columns "
        f"model, case, repetition and label, got {type(source).__name__}."
    )


def _from_file(path: Path) -> Table:
    """Of a workbook, the sheet with the labels. People add others for their notes."""
    file = File(path, path.name)
    if path.is_file() and file.suffix in (".xlsx", ".xlsm"):
        from evalframe._io.tables.excel import from_sheets  # openpyxl is slow to import

        sheets = {
            title: grid
            for title, grid in file.sheets.items()
            if any(_is_header(cells) for _, cells in grid)
        }
        # An export has its labels on a sheet of that name, and its trials may have such a column.
        sheets = {"labels": sheets["labels"]} if "labels" in sheets else sheets
        if sheets:
            table = from_sheets(sheets, {"label", "id", "case"}, file.source)
            table.path = path
            return table
    return read_table(path, {"label": "label"})


def _is_header(cells: Sequence[Any]) -> bool:
    names = {folded(cell) for cell in cells if isinstance(cell, str)}
    return "label" in names and not names.isdisjoint(("id", "case"))


class _Finder:
    """Finds the trial of a row, by its id from a draw or else by its key."""

    def __init__(self, metric: Labellable) -> None:
        self._metric, self._study = metric, metric.study
        self._replies: dict[str, dict[str, TrialRow]] = {}
        self._repeated = any(row.repetition for row in metric.rows.values())

    def find(self, cells: Cells) -> tuple[TrialRow, Label]:
        if match := _SHEET_ID.fullmatch(str(cells["id"]).strip().lower()):
            return self._by_id(match), {"draw": match[1]}
        if is_blank(cells["case"]):
            raise ValueError(
                "a trial is named by its `id` from ef.sample, or by `model`, `case` and "
                f"`repetition`, got the id {shown(cells['id'])} and no case."
            )
        return self._by_key(cells), {}

    def _by_id(self, match: re.Match[str]) -> TrialRow:
        metric, (draw, asked, reply) = self._metric, match.groups()
        if draw not in self._replies:
            self._replies[draw] = {metric.reply_id(draw, row): row for row in metric.rows.values()}
        if (row := self._replies[draw].get(reply)) is None:
            raise ValueError(
                f"the id {match[0]!r} is that of no trial here. The sheet comes from other "
                "results, the trial was run again, or the id was changed."
            )
        # A sheet that was drawn for another metric serves this one on the user's word.
        now = metric.question_id(row)
        if asked and asked[:4] == now[:4] and asked != now:
            raise ValueError(
                f"the criteria of {metric.metric!r}, or a column that it reads, changed after this "
                "sheet was drawn. Draw again, or add the sheet to the run that it came from."
            )
        return row

    def _by_key(self, cells: dict[str, Any]) -> TrialRow:
        study = self._study
        key = {name: cell_text(cells[name]) for name in KEY if not is_blank(cells[name])}
        if len(study.models) == 1:
            key.setdefault("model", next(iter(study.models)))
        if not self._repeated:
            key.setdefault("repetition", "0")
        if lacking := [name for name in KEY if name not in key]:
            raise ValueError(f"a label is about one trial, so it needs its `{lacking[0]}`.")
        for name, known in (("model", study.models), ("case", study.cases)):
            if key[name] not in known:
                raise ValueError(
                    f"there is no {name} {key[name]!r}. {near_matches(key[name], known)}"
                )
        number = key["repetition"].strip().removesuffix(".0")
        row = study.trials.get(
            (key["model"], key["case"], int(number) if number.isdecimal() else -1)
        )
        if row is None:
            raise ValueError(f"that case has no repetition {number!r}; they count from 0.")
        return row
