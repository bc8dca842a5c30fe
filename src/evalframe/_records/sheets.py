"""Writing rows as a spreadsheet in which text stays text."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalframe._records.text import printable

SUFFIXES = (".xlsx", ".csv")
_CELL_LIMIT = 32_767  # Excel's, in UTF-16 units
_CUT = " [cut off: a cell holds no more]"
_NOT_CHARACTERS = re.compile("[\ud800-\udfff\ufffe\uffff]")
_EXCEL_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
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
    grid = [[_clean(c) if isinstance(c, str) else c for c in row] for row in (header, *rows)]
    path.parent.mkdir(parents=True, exist_ok=True)
    if suffix == ".xlsx":
        _write_excel(path, grid, choices or {})
        return
    # Excel needs the byte order mark to read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_disarmed(cell) for cell in row] for row in grid)


def _clean(text: str) -> str:
    return _NOT_CHARACTERS.sub("\ufffd", printable(text.replace("\r\n", "\n")))


def _disarmed(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _fitted(text: str) -> str:
    units = _EXCEL_ESCAPE.sub("_x005F_", text).encode("utf-16-le")
    if len(units) <= 2 * _CELL_LIMIT:
        return units.decode("utf-16-le")
    return units[: 2 * (_CELL_LIMIT - len(_CUT))].decode("utf-16-le", "ignore") + _CUT


def _write_excel(path: Path, grid: list[list[Any]], choices: Mapping[str, Sequence[str]]) -> None:
    from openpyxl import Workbook  # slow to import
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet, wrapped = book.worksheets[0], Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(grid, start=1):
        for at, value in enumerate(row, start=1):
            cell = sheet.cell(number, at, _fitted(value) if isinstance(value, str) else value)
            cell.alignment = wrapped
            if isinstance(value, str):
                # The prefix keeps it text after someone edits the cell, too.
                cell.data_type, cell.quotePrefix = "s", True
    for at, (name, *cells) in enumerate(zip(*grid, strict=True), start=1):
        top: Any = sheet.cell(1, at)
        top.font, letter = Font(bold=True), top.column_letter
        longest = max(len(str(cell or "")) for cell in (name, *cells))
        sheet.column_dimensions[letter].width = min(max(longest + 2, 10), 60)
        if name in choices and cells:
            rule = DataValidation("list", formula1=f'"{",".join(choices[name])}"', allow_blank=True)
            rule.add(f"{letter}2:{letter}{len(grid)}")
            sheet.add_data_validation(rule)
    sheet.freeze_panes = "A2"
    book.save(path)
