"""What all charts have in common: a model's look, inert text, and the frame round the data."""

import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from os.path import commonprefix
from typing import Any, NamedTuple
from zlib import crc32

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

WIDTH_IN = 5.5  # the text width of NeurIPS and ICLR
LINE = 1.25  # the height of a line of text, in font sizes
# For every text that holds a user's words, so that `$x^$` is never read as mathematics.
INERT: dict[str, Any] = {"parse_math": False, "usetex": False}

# Okabe and Ito's palette without its yellow, which vanishes on white, and with grey for its
# black, which vanishes in a dark theme. The markers tell models apart in a grey print.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_MARKERS = ("o", "s", "D", "^", "v", "P", "X", "<")


class Look(NamedTuple):
    color: str
    marker: str

    def handle(self, **style: Any) -> Line2D:
        """A sample for a chart's key."""
        own: dict[str, Any] = {"color": self.color, "marker": self.marker, "markersize": 4}
        return Line2D([], [], linewidth=1.3, **own | style)


_looks: dict[str, Look] = {}


def looks(models: Iterable[object]) -> list[Look]:
    """Each model's colour and marker, which it keeps for as long as the process lives.

    A newcomer gets what is rarest among the models beside it. Its name breaks ties, so that the
    same models look the same in another process too.
    """
    names = [str(model) for model in models]
    for name in sorted(set(names) - _looks.keys()):
        beside = [_looks[other] for other in set(names) if other in _looks]
        taken = Counter[object]([*beside, *(part for look in beside for part in look)])
        _looks[name] = min(
            (Look(*pair) for pair in product(_COLORS, _MARKERS)),
            key=lambda look: (
                taken[look],
                taken[look.color],
                taken[look.marker],
                _COLORS.index(look.color) // 4 + _MARKERS.index(look.marker) // 4,  # clearest first
                crc32(f"{name}{look}".encode(errors="replace")),
            ),
        )
    return [_looks[name] for name in names]


def printable(value: object) -> str:
    """One line without control characters, which no font has and SVG forbids."""
    line = " ".join(str(value).split())
    return "".join("�" if unicodedata.category(c) in ("Cc", "Cs") else c for c in line)


def ink(alpha: float = 1) -> tuple[float, float, float, float]:
    """The theme's text colour, faded."""
    return mpl.colors.to_rgba(mpl.rcParams["text.color"], alpha)


def width_pt(text: str, size: float) -> float:
    font = FontProperties(size=size)
    return max(_line_width(line, font) for line in text.split("\n"))


@lru_cache(maxsize=4096)
def _line_width(line: str, font: FontProperties) -> float:
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]


def wrapped(text: str, room_pt: float, size: float) -> list[str]:
    """The lines of `text` in a column of this width."""
    if width_pt(text, size) <= room_pt:
        return [text]
    characters = max(6, int(len(text) * room_pt / width_pt(text, size)))
    while True:
        lines = textwrap.wrap(text, characters)
        if characters <= 6 or width_pt("\n".join(lines), size) <= room_pt:
            return lines
        characters -= 1


def fitted(names: Sequence[str], room_pt: float, size: float, max_lines: int) -> list[str]:
    """Names wrapped to a column. Too long a one loses its middle, but not what sets it apart."""

    def shortened(name: str, head: float = 0.5) -> str:
        lines = wrapped(name[:400], room_pt, size)
        kept = sum(map(len, lines[:max_lines])) + 2
        while len(lines) > max_lines and kept > 4:
            kept -= max(1, kept // 12)
            start = round(head * kept)
            lines = wrapped(f"{name[:start]}…{name[len(name) - kept + start :]}", room_pt, size)
        return "\n".join(lines)

    labels = {name: shortened(name) for name in names}
    for _ in range(3):
        alike: dict[str, list[str]] = {}
        for name, label in labels.items():
            alike.setdefault(label, []).append(name)
        for group in (group for group in alike.values() if len(group) > 1):
            shared = commonprefix(group)  # noqa: RUF071 (these are no paths)
            start = max(*map(shared.rfind, " -_/"), len(shared) - 9, -1) + 1  # of that word
            labels |= {name: shortened("…" * bool(start) + name[start:], 1) for name in group}
    uses = Counter(labels.values())
    return [
        labels[name] if uses[labels[name]] == 1 else "\n".join(wrapped(name, room_pt, size))
        for name in names
    ]


def cell(ax: Axes) -> Bbox:
    """The share of the figure, in pixels, that its place in the grid gives to `ax`."""
    place = ax.get_subplotspec()
    if place is None or place.get_topmost_subplotspec() is not place:  # no grid, or a nested one
        return ax.bbox
    grid = place.get_gridspec()
    xs, ys = (
        np.cumsum([0, *ratios]) / sum(ratios)
        for ratios in (np.array(grid.get_width_ratios()), np.array(grid.get_height_ratios()))
    )
    columns, rows = place.colspan, place.rowspan
    share = Bbox([[xs[columns.start], 1 - ys[rows.stop]], [xs[columns.stop], 1 - ys[rows.start]]])
    return share.transformed(ax.figure.transSubfigure)


def tidy(ax: Axes, size: float) -> None:
    """Light guides for reading values off the horizontal axis, and no box."""
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.grid(visible=False)
    ax.grid(axis="x", color=ink(), alpha=0.12, linewidth=0.6)
    ax.set_axisbelow(True)
    ax.tick_params(labelsize=size)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.get_offset_text().set_fontsize(size)


def text_on(color: Any) -> str:
    """Black or white, whichever is easier to read on this colour."""
    return "black" if np.dot(mpl.colors.to_rgb(color), (0.299, 0.587, 0.114)) > 0.5 else "white"


def in_turn(number: int) -> Look:
    """Looks for things that are not models, and need not be remembered."""
    return Look(_COLORS[number % len(_COLORS)], _MARKERS[number % len(_MARKERS)])
