"""A chart in its Axes: the labels, legend and caption round the data, and the figure's height.

A chart can be drawn again, which is how `save` lays it out for another width.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from inspect import signature
from math import ceil
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import Bbox, ScaledTranslation

from evalframe._core import near_matches
from evalframe.plot import _fonts, _style
from evalframe.plot._style import INERT, LINE_HEIGHT

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

# Adds the data, sets the page's axis labels, legend and caption, and calls `Page.arrange`. It is a
# module's function or a partial of one, so that the figure can still be pickled.
Draw = Callable[["Page"], None]

WIDTH_IN = 5.5  # the text width of NeurIPS and ICLR
NARROW_PT = 300  # a journal's single column is narrower
_FONT_PT, _NARROW_FONT_PT = 8.5, 7.0
_GAP_PT = 5  # above the legend, and above the caption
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


def chart(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Decorate a public chart, so that a misspelt keyword is answered with the right one."""
    known = signature(function).parameters

    @wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        for name in kwargs:
            if name not in known:
                hint = near_matches(name, known)
                raise TypeError(f"{function.__name__} takes no `{name}`. {hint}")
        return function(*args, **kwargs)

    return checked


def draw_chart(ax: object, draw: Draw) -> Axes:
    """Draw in `ax`, or in a new figure that is as tall as the chart needs."""
    return draw_side_by_side(None if ax is None else [ax], [draw])[0]


def draw_side_by_side(axes: Sequence[Any] | None, draws: Sequence[Draw]) -> list[Axes]:
    """Draw whole charts in a row, on one y axis unless the user gives the Axes."""
    n, sets_height = len(draws), axes is None
    if axes is None:
        size = (max(WIDTH_IN, 0.8 + 2.9 * n), 4)
        _, grid = plt.subplots(1, n, figsize=size, layout="constrained", sharey=True, squeeze=False)
        axes = list(grid[0])
    if len(axes) != n or not all(isinstance(each, Axes) for each in axes):
        wanted = "a matplotlib Axes" if n == 1 else f"{n} matplotlib Axes, one for each measure"
        raise TypeError(f"`ax` must be {wanted}, got {axes[0] if len(axes) == 1 else axes!r}.")
    for ax, draw in zip(axes, draws, strict=True):
        Page(ax, draw, sets_height=sets_height).render()
    return list(axes)


def page_in(ax: Axes) -> "Page | None":
    """The chart that was last drawn in `ax`."""
    return getattr(ax, "_evalframe_page", None)


def pages_of(figure: Figure) -> list["Page"]:
    """The charts in a figure, less those whose Axes have been cleared since."""
    return [page for page in map(page_in, figure.axes) if page and page.is_drawn]


def grid_cell(ax: Axes) -> Bbox:
    """The share of the figure, in pixels, that its place in the grid gives to `ax`."""
    place = ax.get_subplotspec()
    if place is None or place.get_topmost_subplotspec() is not place:  # no grid, or a nested one
        return ax.bbox
    grid = place.get_gridspec()
    widths, heights = np.array(grid.get_width_ratios()), np.array(grid.get_height_ratios())
    xs = np.cumsum([0, *widths]) / widths.sum()
    ys = 1 - np.cumsum([0, *heights]) / heights.sum()
    columns, rows = place.colspan, place.rowspan
    share = Bbox([[xs[columns.start], ys[rows.stop]], [xs[columns.stop], ys[rows.start]]])
    return share.transformed(ax.figure.transSubfigure)


def adjust_subplots(axes: Sequence[Axes], lower: Any, upper: Any, spacing: Any = (0, 0)) -> None:
    """Tell a figure with no layout engine, which holds only these Axes, where they are being put.

    Otherwise a later `tight_layout` would measure their labels from their old places. The corners
    are in pixels, and `spacing` is the gaps as shares of one Axes' width and height.
    """
    figure = axes[0].figure.figure
    if not figure.get_layout_engine() and set(axes) == {
        ax for ax in figure.axes if ax.get_visible()
    }:
        (left, bottom), (right, top) = figure.transFigure.inverted().transform([lower, upper])
        figure.subplots_adjust(left, bottom, right, top, *spacing)


class Page:
    """One chart in one Axes. Lengths are in points."""

    # For the chart to read.
    is_panel = False  # one of those that `facet` makes
    panel = 0  # which of them
    width: float
    full_width: float  # of which the rows' names may take a share
    height: float
    narrow: bool
    font_size: float
    # For the chart to set before it calls `arrange`.
    xlabel: str
    ylabel: str
    legend: list[tuple[Artist, str]]
    numbered_legend: bool
    caption: list[str]  # sentences, of which empty ones are dropped

    def __init__(self, ax: Axes, draw: Draw, *, sets_height: bool) -> None:
        if earlier := page_in(ax):
            earlier.erase()
        ax._evalframe_page = self  # type: ignore[attr-defined]
        self.ax, self.draw = ax, draw
        self.sets_height = sets_height  # the figure follows the chart, and not the other way round
        self.largest_font_size = _FONT_PT
        self.shows_caption = True
        # `save` may be called outside the style context that the chart was drawn in.
        self.theme = {name: mpl.rcParams[name] for name in mpl.rcParams if name.startswith(_THEME)}
        self.full_height = 0.0  # of the whole chart, where nothing has to shrink
        self._data_height = 0.0  # that the data would like
        self._artists: list[Artist] = []
        self._footer: list[Artist] = []  # the legend and the caption
        self._as_drawn: dict[str, Any] = {}  # the labels and limits, to tell the user's edits by
        self._edits: dict[str, Any] = {}

    def render(self) -> None:
        """Draw, or draw again. What the user has added or relabelled in between stays."""
        _fonts.draw_with_glyphs(self.ax.figure.figure, self._render)

    def _render(self) -> None:
        self._record_edits()
        self.erase()
        self._set_size(*np.divide(grid_cell(self.ax).size, self._pixels_per_pt))
        _style.style_axes(self.ax, self.tick_size)
        self._draw()

    def _set_size(self, width: float, height: float, *, small_text: bool = False) -> None:
        self.width, self.full_width, self.height = width, width, height
        self.narrow = width < NARROW_PT
        wanted = _NARROW_FONT_PT if self.narrow or small_text else _FONT_PT
        self.font_size = min(self.largest_font_size, wanted)

    def _draw(self) -> None:
        self.xlabel, self.ylabel = "", ""
        self.legend, self.numbered_legend, self.caption = [], False, []
        others = set(self.ax.get_children())
        self.draw(self)
        others.update(self._footer)
        self._artists = [artist for artist in self.ax.get_children() if artist not in others]

    def erase(self) -> None:
        self._remove([*self._artists, *self._footer])
        self._artists, self._footer = [], []

    @property
    def is_drawn(self) -> bool:
        return self._has_artists

    @property
    def fills_figure(self) -> bool:
        """Whether the figure holds this chart alone, and so can take the height that it needs."""
        return len(self.ax.figure.figure.axes) == 1

    @property
    def shows_limits(self) -> bool:
        """Whether the figures beside the rows have room for their intervals."""
        return not self.narrow and not self.is_panel

    @property
    def tick_size(self) -> float:
        return self.font_size - 0.5

    @property
    def small_size(self) -> float:
        """The font size of the legend, the caption and other small print."""
        return max(6.0, self.font_size - 1.5)

    @property
    def curve_height(self) -> float:
        """A good height for the data, where its vertical axis has numbers."""
        return min(0.55 * self.width, 200)

    @property
    def spare_height(self) -> float:
        """About how much height a figure of fixed size leaves for the data."""
        axis, title = 42, 20 if self.ax.get_title() else 0
        return self.height - axis - title - self._footer_height(0.9 * self.width)

    @property
    def data_size(self) -> tuple[float, float]:
        """The width and height of the data's part, once arranged."""
        return self.ax.bbox.width / self._pixels_per_pt, self.ax.bbox.height / self._pixels_per_pt

    def arrange(self, data_height: float) -> None:
        """Put the labels, legend and caption round the data, which would like this height."""
        figure = self.ax.figure.figure
        self._apply_limits()
        self._data_height = data_height
        # In a grid, this chart's labels take room from the others.
        others = [page for page in pages_of(figure) if page is not self and not page.is_panel]
        for page in others:
            page._record_edits()
        pages = [*others, self]
        for page in pages:
            page._remove(page._footer)
            page._footer = []
            page._label_axes()
        self._place_axes()
        for page in pages:
            page._add_footer()
        if self.sets_height:
            share = grid_cell(self.ax).height / figure.bbox.height
            tallest = max(page.full_height for page in pages if page.sets_height)
            figure.set_figheight(tallest / 72 / share)
        self._place_axes()
        for page in pages:
            page._as_drawn = page._labels_and_limits()

    @property
    def _pixels_per_pt(self) -> float:
        return self.ax.figure.dpi / 72

    @property
    def _has_artists(self) -> bool:
        return not set(self._artists).isdisjoint(self.ax.get_children())

    def _apply_limits(self) -> None:
        """Those that the user has set."""
        self.ax.set(**{name: value for name, value in self._edits.items() if name.endswith("lim")})

    def _footer_height(self, room: float) -> float:
        n_lines = LINE_HEIGHT * len(self._caption_lines(room))
        if self.legend:
            _, n_columns = self._fit_legend(room)
            n_lines += 1.6 * ceil(len(self.legend) / n_columns)
        return self.small_size * n_lines

    def _remove(self, artists: Iterable[Artist]) -> None:
        """Those that the user has not removed already."""
        for artist in set(artists).intersection(self.ax.get_children()):
            artist.remove()

    def _labels_and_limits(self) -> dict[str, Any]:
        return {
            "xlabel": self.ax.get_xlabel(),
            "ylabel": self.ax.get_ylabel(),
            "xlim": self.ax.get_xlim(),
            "ylim": self.ax.get_ylim(),
        }

    def _record_edits(self) -> None:
        now = self._labels_and_limits()
        self._edits |= {name: now[name] for name, was in self._as_drawn.items() if now[name] != was}
        self._as_drawn = {}

    def _tight_bbox(self) -> Bbox:
        return self.ax.get_tightbbox(for_layout_only=True) or self.ax.bbox

    def _label_axes(self) -> None:
        height = self._data_height
        if not self.sets_height:
            height = min(height, self.spare_height)
        self._set_label("xlabel", self.width)
        self._set_label("ylabel", height)

    def _set_label(self, name: str, room: float) -> None:
        label = self.ax.xaxis.label if name == "xlabel" else self.ax.yaxis.label
        if name in self._edits:  # the user's own, which may well be mathematics
            label.set(text=self._edits[name], parse_math=True)
        else:
            (text,) = _style.fit_names([getattr(self, name)], room, self.font_size, max_lines=3)
            label.set(text=text, fontsize=self.font_size, **INERT)

    def _place_axes(self) -> None:
        """Make room for the labels now, since marks and ticks are sized by what is left."""
        figure, ax = self.ax.figure.figure, self.ax
        engine, cell = figure.get_layout_engine(), grid_cell(ax)
        if engine and len(figure.axes) > 1:
            engine.execute(figure)
            return
        if cell is ax.bbox:  # placed by hand
            return
        # For one Axes, running the engine here would make a chart a tenth slower, and it has the
        # last word anyway when the figure is drawn. Without an engine, a wider margin allows for
        # text that is wider at another resolution.
        cell, whole = cell.padded(-(3 if engine else 7) * self._pixels_per_pt), self._tight_bbox()
        lower, upper = cell.p0 + (ax.bbox.p0 - whole.p0), cell.p1 - (whole.p1 - ax.bbox.p1)
        if not engine:  # the user's placing stands, as far as the labels allow
            lower, upper = np.maximum(ax.bbox.p0, lower), np.minimum(ax.bbox.p1, upper)
        if (lower < upper).all():
            adjust_subplots([ax], lower, upper)
            ax.set_position(Bbox([lower, upper]).transformed(ax.figure.transSubfigure.inverted()))
            ax.set_in_layout(True)

    def _add_footer(self) -> None:
        """The legend and the caption belong to the Axes, so they also work in a grid."""
        ax, pixels, whole = self.ax, self._pixels_per_pt, self._tight_bbox()
        # The x label is centred on the data, and must not reach past the labels on either side.
        middle, label_before = ax.bbox.x0 + ax.bbox.width / 2, ax.get_xlabel()
        self._set_label("xlabel", 1.9 * min(middle - whole.x0, whole.x1 - middle) / pixels)
        if ax.get_xlabel() != label_before:
            whole = self._tight_bbox()
        left, top = (whole.p0 - ax.bbox.p0) / pixels
        depth = self._write_footer(left, top, 0.96 * whole.width / pixels)
        self.full_height = self._data_height + (whole.y1 - ax.bbox.y1) / pixels + depth + 8

    def _write_footer(self, left: float, top: float, room: float) -> float:
        """Start at this offset from the data's lower left corner, and return the depth reached."""
        ax, pixels = self.ax, self._pixels_per_pt
        if self.legend:
            legend = self._add_legend(left, top - _GAP_PT, room)
            _fonts.keep_width(legend)
            top -= legend.get_window_extent().height / pixels + _GAP_PT
            self._footer.append(legend)
        if lines := self._caption_lines(room):
            caption = ax.annotate(
                "\n".join(lines),
                xy=(0, 0),
                xycoords="axes fraction",
                xytext=(left, top - _GAP_PT),
                textcoords="offset points",
                verticalalignment="top",
                fontsize=self.small_size,
                color=_style.ink(0.7),
                gid="caption",
                **INERT,
            )
            _fonts.keep_width(caption)
            top -= caption.get_window_extent().height / pixels + _GAP_PT
            self._footer.append(caption)
        return -top

    def _caption_lines(self, room: float) -> list[str]:
        text = " ".join(filter(None, self.caption))
        return _style.wrap(text, room, self.small_size) if text and self.shows_caption else []

    def _add_legend(self, left: float, top: float, room: float) -> Legend:
        labels, n_columns = self._fit_legend(room)
        order = np.concatenate(self._legend_columns(n_columns))
        shift = ScaledTranslation(left / 72, top / 72, self.ax.figure.dpi_scale_trans)
        legend = self.ax.legend(
            [self.legend[index][0] for index in order],
            ["label"] * len(labels),  # it would parse the real ones, and skip those with a "_"
            loc="upper left",
            bbox_to_anchor=(0, 0),
            bbox_transform=self.ax.transAxes + shift,
            ncols=n_columns,
            fontsize=self.small_size,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            handlelength=2,
            handletextpad=0.5,
            columnspacing=1.2,
            labelspacing=0.4,
        )
        for text, index in zip(legend.get_texts(), order, strict=True):
            text.set(text=labels[index], **INERT)
        return legend

    def _fit_legend(self, room: float) -> tuple[list[str], int]:
        """The legend's labels, and the most columns that they fit into."""
        size, names = self.small_size, [name for _, name in self.legend]
        handle_width, number_width = 3.7 * size, 2 * size if self.numbered_legend else 0
        column_width, max_lines = (room / 2, 1) if len(names) > 12 else (room, 2)
        label_width = column_width - handle_width - number_width
        labels = _style.fit_names(names, label_width, size, max_lines=max_lines)
        if self.numbered_legend:
            labels = [f"{number}  {label}" for number, label in enumerate(labels, 1)]
        widths = np.array([_style.text_width(label, size) + handle_width for label in labels])
        for n_columns in range(min(len(labels), 8), 1, -1):
            total = sum(widths[column].max() for column in self._legend_columns(n_columns))
            if total <= room + size:
                return labels, n_columns
        return labels, 1

    def _legend_columns(self, n_columns: int) -> list[Any]:
        """The entries of each column. A short legend reads across, and a long one down."""
        entries = np.arange(len(self.legend))
        if len(entries) > 8:
            return np.array_split(entries, n_columns)
        return [entries[first::n_columns] for first in range(n_columns)]
