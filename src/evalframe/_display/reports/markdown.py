"""A report as GitHub's Markdown, fit for a comment on a pull request."""

import re
from itertools import groupby

from evalframe._display.rendering import macros
from evalframe._display.reports.document import (
    TONES,
    Block,
    Bullets,
    Document,
    Facts,
    Paragraph,
    TextColumn,
    TextTable,
)

MOST_CHARACTERS = 65_000  # a comment holds 65,536
_SIGNS = {"good": "✅ ", "bad": "❌ ", "open": "⚠️ ", "neutral": ""}
# Markup, mentions, references to issues and commits, addresses, formulas and emoji codes.
_ACTIVE = re.compile(
    r"[\\`*~|@#$&]|<(?![\d=]|$)|\](?=[(:\[])|\[[\^!]|\[[xX]?\]|(?<![^\W_])_|_(?![^\W_])"
    r"|://|www\.|:[\w+-]+:(?!\d)|\bgh-\d|\b(?=\d*[a-f])[0-9a-f]{7,40}\b",
    re.IGNORECASE,
)
_OPENS_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+>=\[])")


def inert(text: str) -> str:
    """One line of text, with whatever GitHub would act on in a code span.

    A backslash would not do: GitHub finds mentions and references after it has removed those.
    """
    parts = []
    for active, group in groupby(text.split(), key=lambda word: bool(_ACTIVE.search(word))):
        words = " ".join(group)
        if active:
            fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
            pad = " " if len(fence) > 1 else ""
            words = f"{fence}{pad}{words}{pad}{fence}"
        parts.append(words)
    return " ".join(parts)


def as_markdown(document: Document) -> str:
    parts = [f"## {inert(document.title)}", _line(document.subtitle)]
    if conclusion := document.conclusion:
        parts += [f"### {_SIGNS[conclusion.tone]}{inert(conclusion.headline)}"]
        parts += [*map(_line, conclusion.details), block_as_markdown(Bullets(conclusion.caveats))]
    for section in document.sections:
        blocks = map(block_as_markdown, section.blocks)
        if section.folded:
            title, body = " ".join(section.title.split()), "\n\n".join(filter(None, blocks))
            parts.append(str(macros("report.md").folded(title, body)))
        else:
            parts += [f"### {inert(section.title)}", *blocks]
    return "\n\n".join(filter(None, parts)) + "\n"


def _line(text: str) -> str:
    return _OPENS_BLOCK.sub(r"\1\\\2", inert(text))


def block_as_markdown(block: Block) -> str:
    match block:
        case Paragraph(text):
            return _line(text)
        case Bullets(items):
            return "\n".join(f"- {_line(item)}" for item in items)
        case Facts(title, pairs):
            lines = [f"- {_line(f'{label}: {text}')}" for label, text in pairs]
            return "\n".join([f"#### {inert(title)}", "", *lines])
        case TextTable(columns, caption, notes):
            rows = [
                [_cell(TextColumn("", ()), column.name) for column in columns],
                ["--:" if column.kind == "number" else ":--" for column in columns],
                *(list(map(_cell, columns, row)) for row in block.rows),
            ]
            grid = "\n".join(f"| {' | '.join(row)} |" for row in rows) if columns else ""
            return "\n\n".join(
                filter(None, [grid, _line(caption), block_as_markdown(Bullets(notes))])
            )
        case _:
            return ""  # a comment can't embed an image


def _cell(column: TextColumn, text: str) -> str:
    sign = _SIGNS[TONES[text]] if column.kind == "verdict" else ""
    return sign + inert(text).replace("|", r"\|")
