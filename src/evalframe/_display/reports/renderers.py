"""A document through its templates: as a page, as a PDF, and its tables as LaTeX."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from evalframe._core.plain import digest
from evalframe._display.rendering import TEMPLATES, html_environment
from evalframe._display.reports.document import TONES, Document, Font, TextColumn, TextTable

# LaTeX
_PAGE_LINES = 32
_LONG_CELL = 40  # characters; a column with a longer cell wraps
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        # After the end of a row, a bracket or a star would be read as its argument.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        **{
            unicodedata.lookup(f"greek small letter {name.replace('mbda', 'mda')}"): f"$\\{name}$"
            for name in _GREEK.split()
        },
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "†": r"\dag{}",
        "×": r"$\times$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "−": "$-$",
        "∞": r"$\infty$",
        "–": "--",
        "µ": r"$\mu$",
        "…": r"\dots{}",
        "\ufffd": "?",
    }
)
# What pdfLaTeX can't set without further packages, and would stop at: all but most Latin letters
# and a few signs.
_OTHER_SCRIPT = re.compile("[^\0-žȘ-ț‐—‘’“”•€™←-↓]|[«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų]")


def as_html(document: Document, fonts: Sequence[Font]) -> str:
    page = html_environment().get_template("report.html")
    names = [re.sub(r"[^\w .-]", "", font.name) for font in fonts]  # they stand in CSS
    return page.render(document=document, tones=TONES, fonts=names) + "\n"


def as_pdf(document: Document, fonts: Sequence[Font]) -> bytes:
    """Set by Typst. The text goes in as data, so it is never read as markup."""
    import matplotlib as mpl
    import typst

    content: dict[str, Any] = asdict(document) | {"tones": TONES}
    content["fonts"] = [font.name for font in fonts]
    for section, plain in zip(document.sections, content["sections"], strict=True):
        for block, fields in zip(section.blocks, plain["blocks"], strict=True):
            fields["type"] = block.type
    folders: list[Any] = [Path(mpl.get_data_path(), "fonts", "ttf")]  # the charts' typeface
    folders += [Path(font.path).parent for font in fonts]
    return typst.compile(
        (files("evalframe._display") / "templates" / "report.typ").read_bytes(),
        format="pdf",
        font_paths=folders,
        sys_inputs={"report": json.dumps(content)},
    )


def as_latex(document: Document, path: Path, *, captioned: bool) -> str:
    """The tables, to ``\\input`` into a paper. With `captioned`, the first has the title."""
    tables: list[dict[str, Any]] = []
    for section in document.sections:
        for block in section.blocks:
            if isinstance(block, TextTable) and block.label and block.columns:
                title = document.title if captioned and not tables else section.title
                labelled = replace(block, label=f"{_label_of(path)}-{block.label}")
                tables.append(_latex_table(labelled, title))
    return _as_latex(tables)


def table_as_latex(table: TextTable, title: str) -> str:
    return _as_latex([_latex_table(table, title)])


def _as_latex(tables: list[dict[str, Any]]) -> str:
    template = _latex_environment().get_template("report.tex")
    text = template.render(tables=tables, has_other_scripts=False)
    return template.render(tables=tables, has_other_scripts=True) if r"\efchar" in text else text


def _label_of(path: Path) -> str:
    """From the file and its folder, so that it differs between files and outlasts new figures."""
    parts = [path.parent.name, path.stem] if path.parent.name else [path.stem]
    if all(re.fullmatch("[A-Za-z0-9]+(-[A-Za-z0-9]+)*", part) for part in parts):
        return ":".join(parts)
    return "-".join([*re.findall("[A-Za-z0-9]+", path.stem), digest(parts)[:4]])


@cache
def _latex_environment() -> Environment:
    # Jinja's own delimiters all mean something in LaTeX.
    return Environment(
        loader=TEMPLATES,
        block_start_string="<@",
        block_end_string="@>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
        trim_blocks=True,
        finalize=_latex_escaped,
        undefined=StrictUndefined,
        auto_reload=False,
    )


def _latex_escaped(value: object) -> str:
    text = unicodedata.normalize("NFC", str(value))  # LaTeX knows no combining accents
    # Two hyphens in a row would be set as a dash.
    text = re.sub("-(?=-)", "-\0", text).translate(_ESCAPES).replace("\0", "{}")
    return _OTHER_SCRIPT.sub(lambda found: rf"\efchar{{{found[0]}}}{{{ord(found[0]):04X}}}", text)


class _LatexColumn(NamedTuple):
    heading: tuple[str, ...]  # one line or two
    is_number: bool
    wraps: bool


def _latex_table(table: TextTable, title: str) -> dict[str, Any]:
    """A float can't break across pages, so a long table becomes several."""
    rows = table.rows
    longest = max((_length(cell) for row in rows for cell in row), default=0)
    lines_per_row = 1 if longest <= _LONG_CELL else 1 + longest // 32
    step = max(_PAGE_LINES // lines_per_row, 1)
    return {
        "title": title.removesuffix("."),
        "caption": table.caption.strip(),
        "label": table.label,
        "columns": [_latex_column(column) for column in table.columns],
        "pages": [rows[at : at + step] for at in range(0, len(rows), step)] or [[]],
        "notes": table.notes,
    }


def _length(cell: str) -> int:
    """In characters, where one of another script may be printed as its code."""
    return len(_OTHER_SCRIPT.sub("[U+0000]", cell.translate(dict.fromkeys(_ESCAPES, "x"))))


def _latex_column(column: TextColumn) -> _LatexColumn:
    """Its heading takes two lines, if on one it would widen a column of numbers."""
    words, widest = column.name.split(), max(map(_length, column.cells), default=0)
    is_number = column.kind == "number"
    heading: tuple[str, ...] = (column.name,)
    if is_number and len(words) > 1 and len(column.name) > widest + 2:
        halves = [(" ".join(words[:at]), " ".join(words[at:])) for at in range(1, len(words))]
        heading = min(halves, key=lambda pair: (pair[1][0] != "[", max(map(len, pair))))
    return _LatexColumn(heading, is_number, widest > _LONG_CELL)
