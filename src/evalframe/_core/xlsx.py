"""An Excel file of plain values, written directly as the XML of ECMA-376.

openpyxl and XlsxWriter make objects for each cell, which takes ten times as long. Nothing here can
write a formula or a link, so text stays text.
"""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, quoteattr
from zipfile import ZIP_DEFLATED, ZipFile

from evalframe._core.text import writable

Grid = Sequence[Sequence[Any]]  # of text, finite numbers, booleans and None, with a header first

_CELL_LIMIT = 32_767  # Excel's, in UTF-16 units
_ROW_LIMIT = 1_048_576
_CUT = " [cut off: a cell holds no more]"
_EXCEL_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")

_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"

_TEXT_STYLE, _HEADING_STYLE = 1, 2  # positions among the `cellXfs`
# The prefix keeps it text after someone edits the cell, too.
_TEXT_FORMAT = (
    '<xf numFmtId="0" fontId="{font}" fillId="0" borderId="0" xfId="0" quotePrefix="1" '
    'applyFont="1" applyAlignment="1"><alignment vertical="top" wrapText="1"/></xf>'
)
_STYLES = (
    f'<styleSheet xmlns="{_MAIN}">'
    '<fonts count="2"><font><sz val="11"/><name val="Calibri"/></font>'
    '<font><b/><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills count="2"><fill><patternFill patternType="none"/></fill>'
    '<fill><patternFill patternType="gray125"/></fill></fills>'
    '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
    '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
    '<cellXfs count="3"><xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>'
    f"{_TEXT_FORMAT.format(font=0)}{_TEXT_FORMAT.format(font=1)}</cellXfs>"
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
    "</styleSheet>"
)
_FROZEN_HEADER = (
    '<sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    '<selection pane="bottomLeft"/></sheetView></sheetViews>'
)


def write_workbook(
    path: Path, sheets: Mapping[str, Grid], *, choices: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Write a sheet for each grid. `choices` gives the columns of these names a drop-down."""
    for name, grid in sheets.items():
        if len(grid) > _ROW_LIMIT:
            raise ValueError(
                f"An Excel sheet holds {_ROW_LIMIT:,} rows, and {name!r} has {len(grid):,}. "
                "Write a .csv or .parquet file instead."
            )
    texts: dict[str, int] = {}  # each with its number, by which the cells refer to it
    parts = {f"worksheets/sheet{n}.xml": "worksheet" for n in range(1, len(sheets) + 1)}
    parts |= {"styles.xml": "styles", "sharedStrings.xml": "sharedStrings"}
    contents = [_sheet(grid, texts, choices or {}) for grid in sheets.values()]
    contents += [iter([_STYLES]), _shared_strings(texts)]  # last, once the sheets have filled it
    files = {
        "[Content_Types].xml": _content_types({"workbook.xml": "sheet.main", **parts}),
        "_rels/.rels": _relationships({"xl/workbook.xml": "officeDocument"}),
        "xl/workbook.xml": _workbook(list(sheets)),
        "xl/_rels/workbook.xml.rels": _relationships(parts),
        **{f"xl/{name}": content for name, content in zip(parts, contents, strict=True)},
    }
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=3) as archive:
        for name, pieces in files.items():
            with io.TextIOWrapper(archive.open(name, "w"), encoding="utf-8", newline="") as file:
                file.write(_DECLARATION)
                file.writelines(pieces)


def _content_types(parts: Mapping[str, str]) -> Iterator[str]:
    yield f'<Types xmlns="{_PACKAGE}/content-types">'
    relationships = "application/vnd.openxmlformats-package.relationships+xml"
    yield f'<Default Extension="rels" ContentType="{relationships}"/>'
    yield '<Default Extension="xml" ContentType="application/xml"/>'
    for name, kind in parts.items():
        yield f'<Override PartName="/xl/{name}" ContentType="{_MEDIA_TYPE}.{kind}+xml"/>'
    yield "</Types>"


def _relationships(parts: Mapping[str, str]) -> Iterator[str]:
    yield f'<Relationships xmlns="{_PACKAGE}/relationships">'
    for n, (name, kind) in enumerate(parts.items(), start=1):
        yield f'<Relationship Id="rId{n}" Type="{_RELATIONS}/{kind}" Target="{name}"/>'
    yield "</Relationships>"


def _workbook(names: Sequence[str]) -> Iterator[str]:
    yield f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}">'
    yield "<bookViews><workbookView/></bookViews><sheets>"
    for n, name in enumerate(names, start=1):
        yield f'<sheet name={quoteattr(name)} sheetId="{n}" r:id="rId{n}"/>'
    yield "</sheets></workbook>"


def _sheet(
    grid: Grid, texts: dict[str, int], choices: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    from openpyxl.utils import get_column_letter  # slow to import

    letters = [get_column_letter(n) for n in range(1, len(grid[0]) + 1)]
    corner = f"{letters[-1]}{len(grid)}" if letters else "A1"
    yield f'<worksheet xmlns="{_MAIN}"><dimension ref="A1:{corner}"/>{_FROZEN_HEADER}'
    if letters:
        yield f"<cols>{''.join(_widths(grid))}</cols>"
    yield "<sheetData>"
    for n, row in enumerate(grid, start=1):
        style, cells = _HEADING_STYLE if n == 1 else _TEXT_STYLE, []
        for letter, value in zip(letters, row, strict=True):
            if value is None or value == "":
                continue
            if isinstance(value, str):
                number = texts.setdefault(value, len(texts))
                cells.append(f'<c r="{letter}{n}" s="{style}" t="s"><v>{number}</v></c>')
            elif isinstance(value, bool):
                cells.append(f'<c r="{letter}{n}" t="b"><v>{value:d}</v></c>')
            else:
                cells.append(f'<c r="{letter}{n}"><v>{value}</v></c>')
        yield f'<row r="{n}">{"".join(cells)}</row>'
    yield "</sheetData>"
    rules = [
        f'<dataValidation type="list" allowBlank="1" sqref="{letter}2:{letter}{len(grid)}">'
        f'<formula1>"{escape(",".join(choices[name]))}"</formula1></dataValidation>'
        for letter, name in zip(letters, grid[0], strict=True)
        if name in choices and len(grid) > 1
    ]
    if rules:
        yield f'<dataValidations count="{len(rules)}">{"".join(rules)}</dataValidations>'
    yield "</worksheet>"


def _widths(grid: Grid) -> Iterator[str]:
    for n, cells in enumerate(zip(*grid[:1000], strict=True), start=1):
        width = min(max(2 + max(len(str(cell or "")) for cell in cells), 10), 60)
        yield f'<col min="{n}" max="{n}" width="{width}" customWidth="1"/>'


def _shared_strings(texts: Mapping[str, int]) -> Iterator[str]:
    yield f'<sst xmlns="{_MAIN}">'
    for text in texts:
        yield f'<si><t xml:space="preserve">{escape(_fitted(text))}</t></si>'
    yield "</sst>"


def _fitted(text: str) -> str:
    units = _EXCEL_ESCAPE.sub("_x005F_", writable(text)).encode("utf-16-le")
    if len(units) <= 2 * _CELL_LIMIT:
        return units.decode("utf-16-le")
    return units[: 2 * (_CELL_LIMIT - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
