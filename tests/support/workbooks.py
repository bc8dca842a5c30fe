"""Workbooks written part by part, as no spreadsheet program would write them."""

import io
import zipfile

import openpyxl

SHEET, STRINGS = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
_TYPES = "[Content_Types].xml"
_SPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'


def sheet(rows, after="", before=""):
    """A sheet with the header `query`, then these rows."""
    head = '<row r="1"><c r="A1" t="inlineStr"><is><t>query</t></is></c></row>'
    return f"{before}<worksheet {_SPACE}><sheetData>{head}{rows}</sheetData>{after}</worksheet>"


def text_row(number, text, column="A"):
    return (
        f'<row r="{number}"><c r="{column}{number}" t="inlineStr"><is><t>{text}</t></is></c></row>'
    )


def shared(text):
    """The parts that hold one text, for any number of cells to show."""
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = f'<Override PartName="/{STRINGS}" ContentType="{kind}"/></Types>'
    return {
        STRINGS: f"<sst {_SPACE}><si><t>{text}</t></si></sst>",
        _TYPES: parts_of()[_TYPES].decode().replace("</Types>", listed),
    }


def parts_of(rows=(("query",), ("a",))):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(saved)
    with zipfile.ZipFile(saved) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_workbook(path, parts, compression=zipfile.ZIP_DEFLATED):
    """A workbook of one case, with these parts in place of its own."""
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, content in (parts_of() | parts).items():
            archive.writestr(name, content)
    return path
