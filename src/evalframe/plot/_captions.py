"""What a chart says about its own numbers, from the table that it draws."""

import pandas as pd

from evalframe.plot._style import printable

_ESTIMANDS = {"cases": "new cases like these", "repetitions": "these same cases, run again"}
_MOST_NOTES = 3


def basis(table: pd.DataFrame, confidence_level: float, row: str) -> str:
    """The level, estimand, method and sample size. `row` is what one row is, such as "model"."""
    rows = table[table["estimate"].notna()]
    if rows.empty:
        return "No trial has a value."
    over = " or ".join(_ESTIMANDS[each] for each in rows["over"].unique())
    methods = ", ".join(rows["method"].dropna().unique())
    size = f"{_range(rows['n_cases'], 'case')} and {_range(rows['n_trials'], 'trial')}"
    return (
        f"Mean and {100 * confidence_level:g}% interval for {over}. Method: {methods}. "
        f"{size}{f' per {row}' if len(table) > 1 else ''}."
    )


def notes(table: pd.DataFrame, labels: list[str]) -> list[str]:
    """The table's notes, each once, with the rows that it is about."""
    about: dict[str, list[str]] = {}
    for label, note in zip(labels, table["note"], strict=True):
        for sentence in note.removesuffix(".").split(". ") if note else ():
            # A row's own label counts its missing trials.
            if not sentence.startswith(("No value in ", "No trial has a value")):
                about.setdefault(printable(sentence), []).append(label)
    said = [
        f"{sentence}{_which(rows, len(labels))}."
        for sentence, rows in sorted(about.items(), key=lambda item: -len(item[1]))
    ]
    if len(said) > _MOST_NOTES:
        return [*said[:_MOST_NOTES], "The table's `note` column has more."]
    return said


def _which(rows: list[str], of: int) -> str:
    if len(rows) == of:
        return ""
    names = ", ".join(rows)
    return f" ({names})" if len(names) <= 40 else f" ({len(rows)} of {of} rows)"


def _range(counts: "pd.Series[int]", noun: str) -> str:
    low, high = counts.min(), counts.max()
    return f"{low:,}{'' if low == high else f'–{high:,}'} {noun}{'' if high == 1 else 's'}"
