"""The room that a chart is drawn in. A chart can be drawn again, so `save` can change its width."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, ScaledTranslation

from evalframe.plot import _style
from evalframe.plot._style import INERT, LINE

_NARROW_PT = 300  # a journal's single column is narrower
_THEME = (
    "font.",
    "mathtext.",
    "text.",
    "lines.",
    "patch.",
    "hatch.",
    "legend.",
    "xtick.",
    "ytick.",
)


class Page:
    """One chart in one Axes. Lengths are in points.

    `draw(page)` adds the data, sets the axis labels, `key` and `said` here, and calls `settle`.
    It is a module's function or a partial of one, so that the figure can still be pickled.
    """

    def __init__(self, ax: Axes, draw: Callable[["Page"], None], *, free: bool) -> None:
        self.ax, self.draw = ax, draw
        self.free = free  # the figure's height follows the chart, and not the other way round
        self.largest_pt, self.captioned = 8.5, True
        # `save` may be called outside the style context that the chart was drawn in.
        self.theme = {name: mpl.rcParams[name] for name in mpl.rcParams if name.startswith(_THEME)}
        self.wanted = 0.0  # the height of the whole chart, where nothing has to shrink
        self._drawn: list[Artist] = []
        self._footer: list[Artist] = []
        self._left_as: dict[str, Any] = {}
        self._edits: dict[str, Any] = {}

    def render(self) -> None:
        """Draw, or draw again. What the user has added or relabelled in between stays."""
        self._note_edits()
        self.erase()
        self.width, self.height = np.divide(_style.cell(self.ax).size, self._pixels)
        self.narrow = self.width < _NARROW_PT
        self.size = min(self.largest_pt, 7.0 if self.narrow else 8.5)
        self.small = max(6.0, self.size - 1.5)
        self.xlabel, self.ylabel = "", ""
        self.key: list[tuple[Artist, str]] = []
        self.numbered = False  # the key's entries
        self.said: list[str] = []
        before = set(self.ax.get_children())
        _style.tidy(self.ax, self.size - 0.5)
        self.draw(self)
        before.update(self._footer)
        self._drawn = [artist for artist in self.ax.get_children() if artist not in before]

    def erase(self) -> None:
        present = set(self.ax.get_children())
        for artist in present.intersection([*self._drawn, *self._footer]):
            artist.remove()
        self._drawn, self._footer = [], []

    @property
    def spare(self) -> float:
        """About how much height a figure of fixed size leaves for the data."""
        lines = self._caption_lines(0.9 * self.width)
        key_rows = ceil(len(self.key) / self._key_columns(0.9 * self.width)[1]) if self.key else 0
        title = 20 if self.ax.get_title() else 0
        return float(self.height - 42 - title - self.small * (LINE * len(lines) + 1.6 * key_rows))

    @property
    def area(self) -> tuple[float, float]:
        """The width and height of the data's part, once settled."""
        return self.ax.bbox.width / self._pixels, self.ax.bbox.height / self._pixels

    def settle(self, height: float) -> None:
        """Put the labels, key and caption round the data, which would like this height."""
        figure = self.ax.figure.figure
        self.ax.set(**{name: value for name, value in self._edits.items() if name.endswith("lim")})
        self._height = height
        # In a grid, this chart's labels take room from the others.
        pages = [page for page in pages_of(figure) if page is not self] + [self]
        for page in pages:
            if page is not self:
                page._note_edits()
            page._label()
        self._arrange()
        for page in pages:
            page._add_footer()
        self.wanted = height + (self._whole().height - self.ax.bbox.height) / self._pixels + 8
        if self.free:
            share = _style.cell(self.ax).height / figure.bbox.height
            figure.set_figheight(max(page.wanted for page in pages if page.free) / 72 / share)
        self._arrange()
        for page in pages:
            page._left_as = page._editable()

    def extent(self, artist: Artist) -> Bbox:
        """Where an artist lies, in points from the lower left corner of the data's part."""
        return Bbox((artist.get_window_extent().get_points() - self.ax.bbox.p0) / self._pixels)

    @property
    def _pixels(self) -> float:
        return self.ax.figure.dpi / 72

    def _editable(self) -> dict[str, Any]:
        return {n: getattr(self.ax, f"get_{n}")() for n in ("xlabel", "ylabel", "xlim", "ylim")}

    def _note_edits(self) -> None:
        now = self._editable()
        self._edits |= {name: now[name] for name, was in self._left_as.items() if now[name] != was}
        self._left_as = {}

    def _whole(self) -> Bbox:
        return self.ax.get_tightbbox(for_layout_only=True) or self.ax.bbox

    def _label(self) -> None:
        for artist in set(self._footer).intersection(self.ax.get_children()):
            artist.remove()
        self._footer = []
        self._set_label("x", self.width)
        self._set_label("y", self._height if self.free else min(self._height, self.spare))

    def _set_label(self, axis: str, room: float) -> None:
        text = self._edits.get(f"{axis}label")
        label = getattr(self.ax, f"{axis}axis").label
        if text is not None:  # the user's own, which may well be mathematics
            label.set(text=text, parse_math=True)
            return
        (text,) = _style.fitted([getattr(self, f"{axis}label")], room, self.size, 3)
        label.set(text=text, fontsize=self.size, **INERT)

    def _arrange(self) -> None:
        figure, ax = self.ax.figure.figure, self.ax
        engine, cell = figure.get_layout_engine(), _style.cell(ax)
        if engine and len(figure.axes) > 1:
            engine.execute(figure)
        elif cell is not ax.bbox:  # what the engine will do, in a fraction of its time
            # Without an engine, nothing makes up for text that is wider at another resolution.
            cell, whole = cell.padded(-(3 if engine else 7) * self._pixels), self._whole()
            lower, upper = cell.p0 + (ax.bbox.p0 - whole.p0), cell.p1 - (whole.p1 - ax.bbox.p1)
            if not engine:  # the user's placing stands, as far as the labels allow
                lower, upper = np.maximum(ax.bbox.p0, lower), np.minimum(ax.bbox.p1, upper)
            if (lower < upper).all():
                to_figure = ax.figure.transSubfigure.inverted()
                ax.set_position(Bbox([lower, upper]).transformed(to_figure))
                ax.set_in_layout(True)

    def _add_footer(self) -> None:
        """The key and the small print belong to the Axes, so they also work in a grid."""
        ax, pixels, whole = self.ax, self._pixels, self._whole()
        middle, unwrapped = ax.bbox.x0 + ax.bbox.width / 2, ax.get_xlabel()
        self._set_label("x", 1.9 * min(middle - whole.x0, whole.x1 - middle) / pixels)
        whole = whole if ax.get_xlabel() == unwrapped else self._whole()
        left, top = (whole.p0 - ax.bbox.p0) / pixels - (0, 5)
        room = 0.96 * whole.width / pixels
        if self.key:
            labels, columns = self._key_columns(room)
            order = np.concatenate(self._key_places(columns))
            shift = ScaledTranslation(left / 72, top / 72, ax.figure.dpi_scale_trans)
            legend = ax.legend(
                [self.key[at][0] for at in order],
                ["key"] * len(labels),  # it would parse the real ones, and skip those with a "_"
                loc="upper left",
                bbox_to_anchor=(0, 0),
                bbox_transform=ax.transAxes + shift,
                ncols=columns,
                fontsize=self.small,
                frameon=False,
                borderpad=0,
                borderaxespad=0,
                handlelength=2,
                handletextpad=0.5,
                columnspacing=1.2,
                labelspacing=0.4,
            )
            for text, at in zip(legend.get_texts(), order, strict=True):
                text.set(text=labels[at], **INERT)
            top -= self.extent(legend).height + 5
            self._footer.append(legend)
        if lines := self._caption_lines(room):
            caption = ax.annotate(
                "\n".join(lines),
                xy=(0, 0),
                xycoords="axes fraction",
                xytext=(left, top),
                textcoords="offset points",
                verticalalignment="top",
                fontsize=self.small,
                color=_style.ink(0.7),
                gid="caption",
                **INERT,
            )
            self._footer.append(caption)

    def _caption_lines(self, room: float) -> list[str]:
        text = " ".join(filter(None, self.said))
        return _style.wrapped(text, room, self.small) if text and self.captioned else []

    def _key_columns(self, room: float) -> tuple[list[str], int]:
        handle, many = 3.7 * self.small, len(self.key) > 12
        names = [label for _, label in self.key]
        column = room / (1 + many) - handle - 2 * self.small * self.numbered
        labels = _style.fitted(names, column, self.small, 1 if many else 2)
        if self.numbered:
            labels = [f"{at + 1}  {label}" for at, label in enumerate(labels)]
        widths = np.array([_style.width_pt(label, self.small) + handle for label in labels])
        fitting = (
            n
            for n in range(min(len(labels), 8), 1, -1)
            if sum(widths[at].max() for at in self._key_places(n)) <= room + self.small
        )
        return labels, next(fitting, 1)

    def _key_places(self, columns: int) -> list[Any]:
        """The entries of each column. A short key reads across, and a long one down."""
        entries = np.arange(len(self.key))
        if len(entries) > 8:
            return np.array_split(entries, columns)
        return [entries[first::columns] for first in range(columns)]


def pages_of(figure: Figure) -> list[Page]:
    """The charts in a figure, less those whose Axes have been cleared since."""
    pages: Iterable[Page | None] = (getattr(ax, "_evalframe_page", None) for ax in figure.axes)
    return [page for page in pages if page and set(page._drawn) & set(page.ax.get_children())]


def chart(ax: Any, draw: Callable[[Page], None]) -> Axes:
    """Draw in `ax`, or in a new figure that is as tall as the chart needs."""
    return charts(None if ax is None else [ax], [draw])[0]


def charts(axes: Sequence[Any] | None, draws: Sequence[Callable[[Page], None]]) -> list[Axes]:
    """Draw charts side by side, on one y axis unless the user gives the Axes."""
    n, free = len(draws), axes is None
    if axes is None:
        size = (max(_style.WIDTH_IN, 0.8 + 2.9 * n), 4)
        _, grid = plt.subplots(1, n, figsize=size, layout="constrained", sharey=True, squeeze=False)
        axes = list(grid[0])
    if len(axes) != n or not all(isinstance(each, Axes) for each in axes):
        wanted = "a matplotlib Axes" if n == 1 else f"{n} matplotlib Axes, one for each measure"
        raise TypeError(f"`ax` must be {wanted}, got {axes[0] if len(axes) == 1 else axes!r}.")
    for ax, draw in zip(axes, draws, strict=True):
        if earlier := getattr(ax, "_evalframe_page", None):
            earlier.erase()
        ax._evalframe_page = Page(ax, draw, free=free)
        ax._evalframe_page.render()
    return list(axes)
