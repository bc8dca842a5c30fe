"""What all charts have in common: a model's look, inert text, and the frame round the data."""

import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple
from zlib import crc32

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

WIDTH_IN = 5.5  # the text width of NeurIPS and ICLR
CAPTION_PT = 7
# For every text that holds a user's words, so that `$x^$` is never read as mathematics.
INERT: dict[str, Any] = {"parse_math": False, "usetex": False}

# Okabe and Ito's palette without its yellow, which vanishes on white, and with grey for its
# black, which vanishes in a dark theme. The markers tell models apart in a grey print.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_MARKERS = ("o", "s", "D", "^", "v", "P", "X", "<")


class Look(NamedTuple):
    color: str
    marker: str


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
    return max(
        text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]
        for line in text.split("\n")
    )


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
    """Names wrapped to a column. Too long a one loses its middle, unless that makes two alike."""

    def shortened(name: str) -> list[str]:
        lines, kept = wrapped(name[:400], room_pt, size), min(len(name), 400) // 2
        while len(lines) > max_lines and kept > 3:
            kept -= max(1, kept // 8)
            lines = wrapped(f"{name[:kept]}…{name[-kept:]}", room_pt, size)
        return lines

    labels = ["\n".join(shortened(name)) for name in names]
    uses = Counter(labels)
    return [
        label if uses[label] == 1 else "\n".join(wrapped(name, room_pt, size))
        for name, label in zip(names, labels, strict=True)
    ]


def room(ax: Axes) -> tuple[float, float]:
    """Width and height, in points, of the part of the figure that `ax` and its labels may use."""
    cell, points = _cell(ax), 72 / ax.figure.dpi
    return cell.width * points, cell.height * points


def keep_inside(ax: Axes) -> None:
    """Shrink `ax` until its labels show, in a figure that has no layout engine to do so."""
    figure = ax.figure.figure
    if figure.get_layout_engine() or _cell(ax) is ax.bbox:
        return
    cell, whole = _cell(ax).padded(-3), ax.get_tightbbox() or ax.bbox
    lower = np.maximum(ax.bbox.p0, cell.p0 + (ax.bbox.p0 - whole.p0))
    upper = np.minimum(ax.bbox.p1, cell.p1 - (whole.p1 - ax.bbox.p1))
    if (lower < upper).all():
        ax.set_position(Bbox([lower, upper]).transformed(ax.figure.transSubfigure.inverted()))
        ax.set_in_layout(True)  # so that a later tight_layout() still counts it


def _cell(ax: Axes) -> Bbox:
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


def tidy(ax: Axes) -> None:
    """Light guides for reading values off the horizontal axis, and no box."""
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.grid(visible=False)
    ax.grid(axis="x", color=ink(), alpha=0.12, linewidth=0.6)
    ax.set_axisbelow(True)
    ax.tick_params(axis="x", labelsize=8)
    ax.tick_params(axis="y", length=0)


def caption(ax: Axes, lines: Sequence[str]) -> None:
    """Small print under the axis. It belongs to `ax`, so it also works in a grid of charts."""
    ax.annotate(
        "\n".join(lines),
        xy=(0, 0),
        xycoords=(partial(_with_row_labels, ax), ax.xaxis.label),
        xytext=(0, -6),
        textcoords="offset points",
        annotation_clip=False,
        verticalalignment="top",
        fontsize=CAPTION_PT,
        color=ink(0.7),
        gid="caption",
        **INERT,
    )


def _with_row_labels(ax: Axes, renderer: Any) -> Bbox:
    return Bbox.union([ax.yaxis.get_tightbbox(renderer) or ax.bbox, ax.bbox])
