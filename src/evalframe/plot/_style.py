"""How all charts look: a model's colour and marker, the grid, and text that fits its room."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, Literal, NamedTuple
from zlib import crc32

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from evalframe._core import formatting
from evalframe._core.shortening import shorten
from evalframe.plot import _fonts

LINE_HEIGHT = 1.25  # in font sizes
_LONGEST = 600  # characters of a name that are measured
# For every text that holds a user's words, so that `$x^$` is never read as mathematics.
INERT: dict[str, Any] = {"parse_math": False, "usetex": False}

# Okabe and Ito's palette without its yellow, which vanishes on white, and with grey for its
# black, which vanishes in a dark theme. A wine red takes the yellow's place, since a chart draws up
# to eight curves. The markers tell models apart in a grey print.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255")
_MARKERS = ("o", "s", "D", "^", "v", "P", "X", "<")
DASHES = ("-", "--", "-.", ":")


class Look(NamedTuple):
    color: str
    marker: str

    def handle(self, **style: Any) -> Line2D:
        """A sample for a chart's legend."""
        own: dict[str, Any] = {"color": self.color, "marker": self.marker, "markersize": 4}
        return Line2D([], [], linewidth=1.3, **own | style)


GREY = Look("#777777", "o")  # for a legend's entry that stands for every model

_looks: dict[str, Look] = {}


def looks(models: Iterable[object]) -> list[Look]:
    """Each model's colour and marker, which it keeps for as long as the process lives.

    A newcomer gets what is rarest among the models beside it. Its name breaks ties, so that the
    same models look the same in another process too. If two that got the same look in separate
    charts meet, the later one counts as a newcomer.
    """
    names = [str(model) for model in models]
    present, taken = set(names), set[Look]()
    if len(present) <= len(_COLORS) * len(_MARKERS):
        for name in [name for name in _looks if name in present]:
            if _looks[name] in taken:
                del _looks[name]
            else:
                taken.add(_looks[name])
    for name in sorted(set(names) - _looks.keys()):
        beside = [_looks[other] for other in set(names) if other in _looks]
        _looks[name] = _rarest_look(name, beside)
    return [_looks[name] for name in names]


def _rarest_look(name: str, beside: list[Look]) -> Look:
    uses = Counter(beside)
    colors = Counter(look.color for look in beside)
    markers = Counter(look.marker for look in beside)
    return min(
        (Look(*pair) for pair in product(_COLORS, _MARKERS)),
        key=lambda look: (
            uses[look],
            colors[look.color],
            markers[look.marker],
            _COLORS.index(look.color) // 4 + _MARKERS.index(look.marker) // 4,  # clearest first
            crc32(f"{name}{look}".encode(errors="replace")),
        ),
    )


def nth_look(number: int) -> Look:
    """A look for something that is not a model, and need not be remembered."""
    turn, color = divmod(number, len(_COLORS))
    return Look(_COLORS[color], _MARKERS[(color + turn) % len(_MARKERS)])


def ink(alpha: float = 1) -> tuple[float, float, float, float]:
    """The theme's text colour, faded."""
    return mpl.colors.to_rgba(mpl.rcParams["text.color"], alpha)


def is_light(color: Any) -> bool:
    """Whether dark text is easier to read on this colour than white."""
    return bool(np.dot(mpl.colors.to_rgb(color), (0.299, 0.587, 0.114)) > 0.5)


def style_axes(ax: Axes, tick_size: float) -> None:
    """Light guides for reading values off the horizontal axis, and no box."""
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.grid(visible=False)
    add_grid(ax, "x")
    ax.set_axisbelow(True)
    ax.tick_params(labelsize=tick_size)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.get_offset_text().set_fontsize(tick_size)


def add_grid(ax: Axes, axis: Literal["x", "y"]) -> None:
    ax.grid(axis=axis, color=ink(), alpha=0.12, linewidth=0.6)


def text_width(text: str, size: float) -> float:
    """In points, at this font size."""
    font = FontProperties(family=_fonts.families_for(text), size=size)
    return max(_line_width(line, font) for line in text.split("\n"))


@lru_cache(maxsize=4096)
def _line_width(line: str, font: FontProperties) -> float:
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]


def wrap(text: str, room: float, size: float) -> list[str]:
    """The lines of `text` in a column that is `room` points wide."""
    width = text_width(text, size)
    if width <= room:
        return [text]
    characters = max(6, int(len(text) * room / width))
    while True:
        lines = textwrap.wrap(text, characters)
        if characters <= 6 or text_width("\n".join(lines), size) <= room:
            return lines
        characters -= 1


def fit_names(names: Sequence[str], room: float, size: float, *, max_lines: int) -> list[str]:
    """Names wrapped to a column. Too long a one is shortened, and keeps what sets it apart."""
    names = [name if len(name) <= _LONGEST else formatting.line(name, _LONGEST) for name in names]
    if max_lines == 1:
        return shorten(names, room, lambda name: text_width(name, size))
    labels = shorten(names, max_lines, lambda name: len(wrap(name, room, size)))
    return ["\n".join(wrap(label, room, size)) for label in labels]
