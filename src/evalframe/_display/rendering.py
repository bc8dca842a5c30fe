"""The one way to HTML, and the one way to a table for a terminal. In both, text stays text.

All HTML comes from the macros and pages in `templates`, which can import one another.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from io import StringIO
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from markupsafe import Markup

from evalframe._core import formatting
from evalframe._core.text import writable

TEMPLATES = PackageLoader("evalframe._display", "templates")

_FOLD_CHARS, _FOLD_LINES = 500, 8
_MAX_CHARS = 100_000  # of one text; more would stall the notebook
_EMBEDDED_IMAGE = re.compile(r"data:image/(png|jpe?g|gif|webp);base64,[A-Za-z0-9+/=\s]+")
_TABLE_WIDTH = 100_000  # never reached, so that no cell is wrapped and a row stays one line


def macros(template: str) -> Any:
    """A template's macros, as functions that return HTML."""
    return html_environment().get_template(template).module


@cache
def html_environment() -> Environment:
    environment = Environment(
        loader=TEMPLATES,
        autoescape=True,
        finalize=_spelt_out,
        undefined=StrictUndefined,
        extensions=[_JoinLines],
        auto_reload=False,
    )
    environment.filters.update(
        amount=formatting.amount,
        as_text=formatting.as_text,
        fold=_fold,
        number=formatting.number,
        percent_along=_percent_along,
        seconds=formatting.seconds,
        whole=formatting.count,
    )
    environment.tests.update(embedded_image=_EMBEDDED_IMAGE.fullmatch)
    environment.tests.update(missing=formatting.is_missing)
    return environment


class _JoinLines(Extension):
    """Drop a template's own line breaks and indentation, which would show in pre-wrapped text."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type == "data":
                yield token._replace(value=re.sub(r"\n\s*", "", token.value))
            else:
                yield token


def _spelt_out(value: object) -> object:
    """Escaping leaves control characters as they are, so each value loses them first."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return writable(value)
    return value


class _FoldedText(NamedTuple):
    start: str
    rest: str  # behind the fold
    n_folded: int  # characters after the start
    n_omitted: int  # of those, the ones that not even `rest` has


def _fold(text: str) -> _FoldedText:
    start = "\n".join(text[:_FOLD_CHARS].split("\n")[:_FOLD_LINES])
    rest = text[len(start) :]
    if len(rest) < 80 and rest.count("\n") < 3:  # less than the fold's own label is worth
        return _FoldedText(text, "", 0, 0)
    if not rest.startswith("\n") and (space := start.rfind(" ", -30)) > 0:
        start, rest = text[:space], text[space:]
    kept = rest[:_MAX_CHARS].removeprefix("\n").removeprefix(" ")
    return _FoldedText(start, kept, len(rest), max(len(rest) - _MAX_CHARS, 0))


def _percent_along(value: float, low: float, high: float) -> float:
    """Where a value lies on an axis, from 0 to 100."""
    return min(max(100 * (value - low) / ((high - low) or 1), 0), 100)


def text_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> str:
    """Aligned columns, with each cell on one line. `right` has the positions of the numbers."""
    # Here, since a report is written without it.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def literal(cell: str) -> Text:
        # In a plain string, rich would read markup and emoji codes.
        return Text(formatting.line(cell, 200))

    table = Table(box=None, pad_edge=False)
    for at, name in enumerate(header):
        table.add_column(literal(name), justify="right" if at in right else "left", no_wrap=True)
    for row in rows:
        table.add_row(*map(literal, row))
    # The text also goes into notebooks and exceptions, so the real terminal must not shape it.
    output = StringIO()
    console = Console(
        file=output,
        width=_TABLE_WIDTH,
        color_system=None,
        force_terminal=False,
        force_jupyter=False,
    )
    console.print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
