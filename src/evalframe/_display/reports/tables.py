"""The tables of analysis, rounded and labelled for a reader."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from evalframe._analysis.tables import LEVEL, notes_of
from evalframe._core.formatting import (
    UNKNOWN,
    Quantity,
    Row,
    amount,
    amounts,
    apart_from_limits,
    count,
    counted,
    digits_for,
    estimate,
    is_missing,
    level,
    line,
    p_value,
    quantity_of,
)
from evalframe._core.notes import Note
from evalframe._core.wording import ESTIMANDS, methods_in_words
from evalframe._display.fitting import footnotes
from evalframe._display.reports.document import TONES, TextColumn, TextTable

_MOST_NOTES = 12
_MOST_COLUMNS = 24
_TITLES = {
    "n_cases": "Cases",
    "n_trials": "Trials",
    "n_missing": "Missing",
    "n_new": "New trials",
    "n_items": "Items",
    "n_labels": "Labels",
    "n_unpaired": "Unpaired",
    "std": "SD",
    "p90": "P90",
    "p_value": "p",
    "p_adjusted": "Adjusted p",
    "p_best": "P(best)",
    "model_a": "Model A",
    "model_b": "Model B",
    "cost_usd": "Cost (USD)",
    "k": "k",
    "q": "q",
}
_WORDS = ("model", "case", "metric", "statistic", "median", "verdict", "winner", "pareto", "judge")
_TITLES |= {name: name.capitalize() for name in (*_WORDS, "query", "rating", "requirement")}

# Those of a leaderboard, whose cells have their units.
RESOURCES = {
    "latency_p90_s": "P90 latency",
    "ttft_p90_s": "P90 first token",
    "cost_usd": "Cost per trial",
}
IN_THE_MEASURES_UNITS = ("std", "median", "p90")


def estimate_cell(row: Row, quantity: Quantity = "number", limits: Sequence[float] = ()) -> str:
    """An estimate with its interval. A fraction has three decimals or more, as in the text."""
    digits = digits_for([row], quantity)
    if (
        quantity in ("number", "share")
        and not is_missing(row["estimate"])
        and abs(row["estimate"]) <= 1
    ):
        digits = replace(digits, decimals=max(digits.decimals, 1 if quantity == "share" else 3))
    (digits,) = apart_from_limits([row], [digits], [limits])
    return estimate(row, digits)


def table_of(frame: pd.DataFrame, max_rows: int, label: str = "") -> TextTable:
    """Any frame. Our own columns are recognised: an interval joins its estimate, and so on."""
    rows = frame[:max_rows]
    names = set(rows.columns) if rows.columns.is_unique else set()
    replaced: dict[Any, TextColumn | None] = {}  # None hides a column
    caption: list[str] = []
    if {"estimate", "ci_low", "ci_high"} <= names:
        replaced, caption = _estimate_columns(rows, interval_name(frame))
    if {"rank", "rank_low", "rank_high"} <= names:
        replaced = {"rank": rank_column(rows), **replaced, "rank_low": None, "rank_high": None}
    has_notes = "note" in names and bool(names & {"estimate", "n_trials"})
    if has_notes:
        replaced["note"] = None
    every = (replaced[name] if name in replaced else column_of(name, c) for name, c in rows.items())
    columns = [column for column in every if column is not None]

    labels = [column for column in columns if column.kind == "text"][:2]
    labels = labels or [TextColumn("row", [str(n + 1) for n in range(len(rows))], "number")]
    row_notes = notes_of(frame)[:max_rows] if has_notes else [()] * len(rows)
    notes = table_notes(row_notes, labels, len(frame))
    if len(columns) > _MOST_COLUMNS:
        notes.append(f"Not shown: {counted(len(columns) - _MOST_COLUMNS, 'more column')}.")
    if not len(rows):
        notes.append("The table has no rows.")
    return TextTable(columns[:_MOST_COLUMNS], " ".join(caption), notes, label)


def interval_name(frame: pd.DataFrame) -> str:
    """Such as "95% interval". A table that was read from a file no longer knows its level."""
    return f"{level(frame.attrs[LEVEL])} interval" if LEVEL in frame.attrs else "interval"


def _estimate_columns(
    rows: pd.DataFrame, interval: str
) -> tuple[dict[Any, TextColumn | None], list[str]]:
    """The columns that are joined or hidden in a table of estimates, and what its caption says."""
    names, caption = set(rows.columns), []
    records = [(row, quantity_in(row)) for row in rows.to_dict("records")]
    cells = [estimate_cell(*each) for each in records]
    joined = {"estimate": TextColumn(f"Estimate [{interval}]", cells, "number")}
    numeric = set(rows.select_dtypes("number").columns)
    for name in numeric.intersection(IN_THE_MEASURES_UNITS):
        cells = [amount(row[name], quantity) for row, quantity in records]
        joined[name] = TextColumn(_TITLES[name], cells, "number")
    if "pareto" in names:
        joined |= {name: resource_column(name, rows[name]) for name in numeric & RESOURCES.keys()}
    hidden = {"ci_low", "ci_high", "censored", "method"}
    if {"model_a", "model_b"} <= names:
        caption.append("The estimate is A − B, and the verdict is about A.")
    if "over" in names and len(over := rows["over"].dropna().unique()) == 1:
        caption.append(f"The {interval}s are for {ESTIMANDS.get(over[0], line(over[0]))}.")
        hidden.add("over")
    if "method" in names and (methods := line(methods_in_words(rows["method"]), 600)):
        caption.append(f"Method: {methods}.")
    if "n_missing" in names and not rows["n_missing"].any():
        hidden |= {"n_missing", "bound_low", "bound_high"}
    elif {"n_missing", "bound_low", "bound_high"} <= names:
        cells = [_bounds(row, quantity) if row["n_missing"] else "" for row, quantity in records]
        joined["bound_low"] = TextColumn("With missing", cells, "number")
        hidden.add("bound_high")
        caption.append("“With missing” puts the missing trials at either end of the scale.")
    if len(rows):
        hidden |= {name for name in names - {"estimate"} if rows[name].isna().all()}
    return {**joined, **dict.fromkeys(hidden)}, caption


def quantity_in(row: Row) -> Quantity:
    """What a row of an analysis estimates. A statistic of a time need not be a time."""
    return "number" if "statistic" in row else quantity_of(row.get("metric"))


def _bounds(row: Row, quantity: Quantity) -> str:
    return f"{amount(row['bound_low'], quantity)} to {amount(row['bound_high'], quantity)}"


def resource_column(name: str, cells: "pd.Series[Any]") -> TextColumn:
    """One of `RESOURCES`."""
    texts = [amount(cell, quantity_of(name)) for cell in cells]
    return TextColumn(RESOURCES[name], texts, "number")


def column_of(name: Any, cells: "pd.Series[Any]") -> TextColumn:
    """A column of a frame, written as its name and its type suggest."""
    title, kind = _TITLES.get(name, line(name, 60)), cells.infer_objects().dtype.kind
    if name == "verdict" and cells.isin(TONES).all():
        return TextColumn(title, list(cells), "verdict")
    if kind == "b":
        return TextColumn(title, [_yes_or_no(cell) for cell in cells])
    if kind not in "iuf":
        return TextColumn(title, [line(cell, 240) for cell in cells])
    if str(name).startswith("n_") and (cells.dropna() % 1 == 0).all():
        texts = [count(cell) for cell in cells]
    elif kind != "f":  # perhaps a year or an id, which takes no separator
        texts = [line(cell) for cell in cells]
    elif name in ("p_value", "p_adjusted"):
        texts = [p_value(cell) for cell in cells]
    elif name == "q":
        texts = [f"{cell:g}" for cell in cells]
    else:
        texts = amounts(cells)
    return TextColumn(title, texts, "number")


def _yes_or_no(cell: Any) -> str:
    if is_missing(cell):
        return UNKNOWN
    return "yes" if cell else "no"


def rank_column(rows: pd.DataFrame) -> TextColumn:
    cells = []
    for rank, low, high in zip(rows["rank"], rows["rank_low"], rows["rank_high"], strict=True):
        if is_missing(rank) or low == high:
            cells.append(count(rank))
        else:
            cells.append(f"{count(rank)} ({count(low)}–{count(high)})")
    return TextColumn("Rank (range)", cells, "number")


def table_notes(
    notes: Sequence[Sequence[Note]], keys: Sequence[TextColumn], n_rows: int
) -> list[str]:
    """The lines under a table, from the notes of the rows that are shown, of `n_rows` in all."""
    lines = footnotes(notes, keys, _MOST_NOTES, "in the Excel and JSON exports", longest_name=80)
    if len(notes) < n_rows:
        lines.insert(0, f"Only the first {len(notes):,} of {n_rows:,} rows are shown.")
    return lines
