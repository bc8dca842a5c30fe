"""Writing rows as a spreadsheet in which text stays text."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from evalframe._core.text import writable
from evalframe._core.xlsx import write_workbook

SUFFIXES = (".xlsx", ".csv")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|\t")


def write_sheet(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    choices: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write text, numbers, booleans and None. In Excel, `choices` gives columns a drop-down."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"A spreadsheet's name ends in .xlsx or .csv, got {path.name!r}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if suffix == ".xlsx":
        write_workbook(path, {"Sheet": [header, *rows]}, choices=choices)
        return
    # Excel needs the byte order mark to read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_guarded, row) for row in chain([header], rows))


def _guarded(cell: Any) -> Any:
    """An apostrophe in front keeps a spreadsheet from taking a CSV file's text for a formula."""
    if not isinstance(cell, str):
        return cell
    text = writable(cell)
    return f"'{text}" if _FORMULA.match(text) else text


def without_guard(text: str) -> str:
    """The text of a cell as it was before `write_sheet` guarded it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
