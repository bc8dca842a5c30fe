"""The cells of an analysis's table as text, with even digits down each column."""

from collections.abc import Hashable, Sequence
from math import isfinite
from typing import Any

import pandas as pd

from evalframe._analysis.tables import limits_of
from evalframe._core import formatting
from evalframe._core.formatting import Digits, Row, is_missing, line
from evalframe._display.reports.document import TextColumn
from evalframe._display.reports.tables import (
    IN_THE_MEASURES_UNITS,
    column_of,
    interval_name,
    quantity_in,
    rank_column,
)

Axis = tuple[float, float]

_ESTIMATE = ("estimate", "ci_low", "ci_high")
_CHANGE = ("estimate", "mean", "baseline_mean")
_LONGEST_TEXT = 240


class Cells:
    """Writes the columns of some rows of an analysis."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.rows: list[Row] = list(frame.to_dict("records"))
        self.has_estimates = "estimate" in frame and frame["estimate"].dtype.kind == "f"
        self.has_intervals = self.has_estimates and set(_ESTIMATE) <= set(frame.columns)
        self._scales = _scales(self.rows) if self.has_estimates else [list(range(len(frame)))]
        self._digits: dict[int, Digits] = {}
        self._signed: set[int] = set()
        limits = limits_of(frame)
        for scale in self._scales if self.has_estimates else ():
            rows = [self.rows[at] for at in scale]
            digits = formatting.column_digits(rows, quantity_in(rows[0]))
            digits = formatting.apart_from_limits(rows, digits, [limits[at] for at in scale])
            self._digits |= zip(scale, digits, strict=True)
            has_negative = frame["estimate"].iloc[scale].lt(0).any()
            if "model_a" in frame or (has_negative and "statistic" not in frame):
                self._signed.update(scale)

    def label(self, name: Any) -> TextColumn:
        """A column that says what a row is about. A number in it is written as it was given."""
        cells = [line(row[name], _LONGEST_TEXT) for row in self.rows]
        is_number = self.frame[name].dtype.kind in "iuf"
        return TextColumn(line(name, 30), cells, "number" if is_number else "text")

    def column(self, name: Any) -> TextColumn:
        """Under its own name, since that is what a user types next."""
        names = set(self.frame.columns)
        if name in _CHANGE and set(_CHANGE) <= names and not self.has_intervals:
            return TextColumn(name, self._change(name), "number")
        if name == "estimate" and self.has_estimates:
            title = f"estimate [{interval_name(self.frame)}]" if self.has_intervals else name
            return TextColumn(title, [self.estimate(at) for at in range(len(self.rows))], "number")
        if name == "rank" and {"rank_low", "rank_high"} <= names:
            return TextColumn("rank (range)", rank_column(self.frame).cells, "number")
        if name == "bound_low" and self.has_estimates and {"bound_high", "n_missing"} <= names:
            return TextColumn("bounds", list(map(self._bounds, range(len(self.rows)))), "number")
        if name in ("started_at", "labelled_at") and self.frame[name].dtype.kind == "M":
            return TextColumn(f"{name} (UTC)", list(map(formatting.minute, self.frame[name])))
        is_count = str(name).startswith("n_")
        if self.frame[name].dtype.kind == "f" and not is_count and name != "p_adjusted":
            return TextColumn(line(name, 30), self._amounts(name), "number")
        found = column_of(name, self.frame[name])
        return TextColumn(
            line(name, 30), found.cells, "number" if found.kind == "number" else "text"
        )

    def estimate(self, at: int, prefix: str = "") -> str:
        """A row's estimate with its interval, or that of its columns with this prefix."""
        row = self.rows[at]
        if prefix:
            row = {name: row.get(prefix + name) for name in _ESTIMATE}
        return formatting.table_cell(row, self._digits[at], signed=at in self._signed)

    @property
    def are_fractions(self) -> bool:
        return self.has_estimates and all(map(_is_fraction, self.rows))

    def axes(self) -> list[Axis | None]:
        """The ends of each row's bar, which it shares with the rows that it can be held against."""
        axes: list[Axis | None] = [None] * len(self.rows)
        for scale in self._scales:
            values = [value for at in scale for value in _finite(self.rows[at])]
            if "model_a" in self.frame:  # a difference is read against none
                values.append(0)
            for at in scale:
                if len(set(values)) > 1 and not is_missing(self.rows[at]["estimate"]):
                    axes[at] = min(values), max(values)
        return axes

    def axis_ends(self) -> list[str]:
        """The ends of the bars' axis, if they all have the same."""
        axes = {axis: at for at, axis in enumerate(self.axes()) if axis}
        if len(axes) != 1:
            return []
        ((axis, at),) = axes.items()
        return [self._digits[at].bare(end) for end in axis]

    def _amounts(self, name: Any) -> list[str]:
        if name == "judge_estimate" and self.has_estimates:
            return [self._digits[at](row[name]) for at, row in enumerate(self.rows)]
        if name in IN_THE_MEASURES_UNITS:
            return self._by_scale([name])[name]
        quantity = formatting.quantity_of(name)
        if quantity == "unit_cost" and not self.has_estimates:
            quantity = "dollars"  # only beside an estimate is a cost that of one trial
        return formatting.amounts(self.frame[name], quantity)

    def _change(self, name: str) -> list[str]:
        texts = self._by_scale(_CHANGE)[name]
        if name != "estimate":
            return texts
        return [
            f"+{text}" if row[name] > 0 and not text.startswith("<") else text
            for row, text in zip(self.rows, texts, strict=True)
        ]

    def _by_scale(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Columns in the units of each row's measure, all with the same digits."""
        texts = {name: [""] * len(self.rows) for name in names}
        for scale in self._scales:
            places = [(name, at) for name in names for at in scale]
            values = [self.rows[at][name] for name, at in places]
            written = formatting.amounts(values, quantity_in(self.rows[scale[0]]))
            for (name, at), text in zip(places, written, strict=True):
                texts[name][at] = text
        return texts

    def _bounds(self, at: int) -> str:
        row, digits = self.rows[at], self._digits[at]
        if not row["n_missing"]:
            return ""
        return f"{digits.bare(row['bound_low'])} to {digits(row['bound_high'])}"


def _finite(row: Row) -> list[float]:
    values = (row.get(name) for name in _ESTIMATE)
    return [value for value in values if isinstance(value, float) and isfinite(value)]


def _is_fraction(row: Row) -> bool:
    return quantity_in(row) == "number" and all(abs(value) <= 1 for value in _finite(row))


def _scales(rows: Sequence[Row]) -> list[list[int]]:
    """The positions of the rows that share digits and an axis: all fractions, or one measure."""
    measures: dict[Hashable, list[int]] = {}
    for at, row in enumerate(rows):
        measures.setdefault((str(row.get("metric")), str(row.get("statistic"))), []).append(at)
    scales: dict[Hashable, list[int]] = {}
    for measure, own in measures.items():
        are_fractions = all(_is_fraction(rows[at]) for at in own)
        scales.setdefault("fractions" if are_fractions else measure, []).extend(own)
    return list(scales.values())
