"""A report as plain blocks. All text in them is literal: a renderer escapes every string.

Only a page can fold, so only its document has the blocks `Fold` and `Conversation`.
"""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple

from markupsafe import Markup

# The tone of each of a gate's verdicts.
TONES = {"pass": "good", "fail": "bad", "inconclusive": "open"}


@dataclass(frozen=True)
class Paragraph:
    type: ClassVar[str] = "paragraph"  # by which a template tells the blocks apart
    text: str


@dataclass(frozen=True)
class Bullets:
    type: ClassVar[str] = "bullets"
    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    """Labelled lines under a title, such as a finding's evidence or a model's settings."""

    type: ClassVar[str] = "facts"
    title: str
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class TextColumn:
    name: str
    cells: Sequence[str]
    kind: Literal["text", "number", "verdict"] = "text"  # a verdict is a key of `TONES`

    def without_repeats(self) -> "TextColumn":
        """With each label only at the first of its rows."""
        rest = ("" if cell == above else cell for above, cell in pairwise(self.cells))
        return TextColumn(self.name, [*self.cells[:1], *rest])


@dataclass(frozen=True)
class TextTable:
    type: ClassVar[str] = "table"
    columns: Sequence[TextColumn]
    caption: str = ""
    notes: Sequence[str] = ()
    label: str = ""  # of letters and hyphens; only a table with one is written to LaTeX

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def naming_column(self) -> int | None:
        """The position of the one that heads each row, where rows are shown as cards."""
        return next((at for at, each in enumerate(self.columns) if each.kind == "text"), None)


@dataclass(frozen=True)
class Chart:
    type: ClassVar[str] = "chart"
    description: str
    svg: str
    inches: float  # its width
    narrow_svg: str = ""  # the same, laid out for a phone, if it is for a page

    @property
    def url(self) -> str:
        return _data_url(self.svg)

    @property
    def narrow_url(self) -> str:
        return _data_url(self.narrow_svg)


def _data_url(svg: str) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


@dataclass(frozen=True)
class Fold:
    """A line that opens to show its blocks, if it has any."""

    type: ClassVar[str] = "fold"
    title: str
    blocks: Sequence["Block"]
    tag: str = ""  # a word or two after the title
    hint: str = ""  # a second line
    is_open: bool = False


@dataclass(frozen=True)
class Conversation:
    """A whole trial. It is rendered beforehand, since its size decides whether it is shown."""

    type: ClassVar[str] = "conversation"
    html: Markup


Block = Paragraph | Bullets | Facts | TextTable | Chart | Fold | Conversation


class Font(NamedTuple):
    name: str
    path: str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False  # where space is short


@dataclass(frozen=True)
class Conclusion:
    """The verdict in words, with which a report opens."""

    headline: str
    details: Sequence[str] = ()
    caveats: Sequence[str] = ()
    tone: str = "neutral"  # only gates give it one of the `TONES`


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    conclusion: Conclusion | None
    sections: Sequence[Section]
