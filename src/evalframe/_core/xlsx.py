"""An Excel file of plain values, in which text stays text."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalframe._core.text import writable

Grid = Sequence[Sequence[Any]]  # of text, finite numbers, booleans and None, with a header first

_CELL_LIMIT = 32_767  # Excel's, in UTF-16 units
_ROW_LIMIT = 1_048_576
_CUT = " [cut off: a cell holds no more]"
# The prefix keeps it text after someone edits the cell, too.
_TEXT = {"quote_prefix": True, "text_wrap": True, "valign": "top"}


def write_workbook(
    path: Path, sheets: Mapping[str, Grid], *, choices: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Write a sheet for each grid. `choices` gives the columns of these names a drop-down."""
    from xlsxwriter import Workbook

    for name, grid in sheets.items():
        if len(grid) > _ROW_LIMIT:
            raise ValueError(
                f"An Excel sheet holds {_ROW_LIMIT:,} rows, and {name!r} has {len(grid):,}. "
                "Write a .csv or .parquet file instead."
            )
    with path.open("wb") as file, Workbook(file, {"in_memory": True}) as book:
        heading, text = book.add_format(_TEXT | {"bold": True}), book.add_format(_TEXT)
        for name, grid in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for row, cells in enumerate(grid):
                _write_row(sheet, row, cells, text if row else heading)
            for column, cells in enumerate(zip(*grid[:1000], strict=True)):
                longest = max(len(str(cell or "")) for cell in cells)
                sheet.set_column(column, column, min(max(2 + longest, 10), 60))
                if choices and cells[0] in choices and len(grid) > 1:
                    rule = {"validate": "list", "source": list(choices[cells[0]])}
                    sheet.data_validation(1, column, len(grid) - 1, column, rule)


def _write_row(sheet: Any, row: int, cells: Sequence[Any], style: Any) -> None:
    """By type, since `write` would make formulas and links of some texts."""
    for column, value in enumerate(cells):
        if value is None or value == "":
            continue
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif not isinstance(value, str):
            sheet.write_number(row, column, value)
        elif value.startswith("<r>"):  # XlsxWriter would take it for the XML of rich text
            sheet.write_rich_string(row, column, "<", "r", _fitted(value)[2:], style)
        else:
            sheet.write_string(row, column, _fitted(value), style)


def _fitted(text: str) -> str:
    text = writable(text)
    units = text.encode("utf-16-le")
    if len(units) <= 2 * _CELL_LIMIT:
        return text
    return units[: 2 * (_CELL_LIMIT - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
