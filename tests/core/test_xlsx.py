"""Workbooks that we write, read back by openpyxl and by LibreOffice."""

import csv
import subprocess

import openpyxl
import pytest

from evalframe._core.xlsx import write_workbook
from tests.support.programs import program

TEXTS = [
    *("=1+1", "+1", "-1", "@SUM(A1)", "{=A1}", "007", "1e5", "TRUE", "#N/A", "2024-01-02"),
    *(
        "http://example.com",
        "<r>x</r>",
        "a & b ]]>",
        " padded ",
        "two\nlines",
        "_x0041_",
        "通义 🙂",
    ),
]
VALUES = [0, -3, 1 / 3, 1e-300, 1.5e20, True, False, None]


def test_text_stays_text_and_numbers_are_not_rounded(tmp_path):
    sheets = {
        "texts": [["=name"], *([each] for each in [*TEXTS, "\x1b\ud800"])],
        "a & b": [[f"c{n}" for n in range(32)], VALUES * 4],
        "empty": [[]],
    }
    write_workbook(tmp_path / "a.xlsx", sheets)
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert book.sheetnames == list(sheets)
    cells = book["texts"]["A"]
    assert [cell.value for cell in cells] == ["=name", *TEXTS, "\\x1b\ufffd"]
    assert {(cell.data_type, cell.quotePrefix, cell.hyperlink) for cell in cells} == {
        ("s", True, None)
    }
    assert [cell.font.b for cell in cells[:2]] == [True, False]
    assert book["texts"].freeze_panes == "A2"
    assert [repr(cell.value) for cell in book["a & b"][2]] == list(map(repr, VALUES * 4))


def test_libreoffice_shows_each_text_as_it_was(tmp_path):
    write_workbook(tmp_path / "a.xlsx", {"texts": [["text"], *([each] for each in TEXTS)]})
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    as_utf8 = "csv:Text - txt - csv (StarCalc):44,34,76"
    command = [program("soffice"), profile, "--headless", "--convert-to", as_utf8, "a.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert [text for (text,) in csv.reader(file)] == ["text", *TEXTS]


def test_a_text_that_no_cell_holds_is_cut_and_says_so(tmp_path):
    write_workbook(tmp_path / "a.xlsx", {"s": [["text"], ["🙂" * 20_000]]})
    text = openpyxl.load_workbook(tmp_path / "a.xlsx")["s"]["A2"].value
    assert len(text.encode("utf-16-le")) <= 2 * 32_767
    assert text.endswith("🙂 [cut off: a cell holds no more]")


def test_a_column_gets_its_drop_down(tmp_path):
    grid = [["id", "label"], ["a", None], ["b", None]]
    write_workbook(tmp_path / "a.xlsx", {"s": grid}, choices={"label": ["pass", "fail"]})
    (rule,) = openpyxl.load_workbook(tmp_path / "a.xlsx")["s"].data_validations.dataValidation
    assert (str(rule.sqref), rule.formula1) == ("B2:B3", '"pass,fail"')


def test_more_rows_than_a_sheet_holds_are_refused(tmp_path):
    with pytest.raises(ValueError, match="holds 1,048,576 rows"):
        write_workbook(tmp_path / "a.xlsx", {"s": [["a"]] * 1_048_577})
