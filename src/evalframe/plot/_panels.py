"""A chart in several panels, which share their names, axis titles, legend and caption.

One `Draw` function fills each panel in turn, and reads from `Page.panel` which it is. The panels
of a new figure wrap to its width, and wrap anew when `save` changes that. Lengths are in points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox, BboxBase, BboxTransformTo, ScaledTranslation
from numpy.typing import NDArray

from evalframe.plot import _fonts, _style
from evalframe.plot._layout import Layout
from evalframe.plot._page import (
    NARROW_PT,
    WIDTH_IN,
    Draw,
    Page,
    adjust_subplots,
    draw_chart,
    grid_cell,
    page_in,
)
from evalframe.plot._style import INERT, LINE_HEIGHT

AxesArray = NDArray[np.object_]
Panels = Axes | Sequence[Axes] | AxesArray | None  # what a chart with `facet` takes as `ax`
Drawn = Axes | Any  # and what it returns: an array of Axes only if `facet` is given

_WIDTH_IN = 6.75  # two columns of a journal
_PAGE_HEIGHT = 540  # what a page leaves for the panels, above the captions
_GOOD_WIDTH = 100  # of a panel. It gets narrower only so that the figure fits a page
_MARGIN, _GAP = 3, 6  # round all panels, and between them
_TITLE_PAD, _LABEL_PAD = 3, 4
_TITLE_AND_TICKS = 36  # about what they add to a panel's height
_FIGURE_TITLE = 22


@dataclass(frozen=True)
class Shape:
    """What a chart's panels need, so that their number in a row can be chosen before drawing."""

    has_rows: bool = True  # and else a vertical axis of numbers
    least_width: float = 40
    row_height: float = 0  # where that is more than a name's
    extra_height: float = 0  # beneath curves
    shares_x: bool = True


ROWS = Shape()
CURVES = Shape(has_rows=False, least_width=80)


def draw_layout(ax: Panels, layout: Layout, draw: Draw, shape: Shape = ROWS) -> Drawn:
    """Draw a chart in one Axes, or with `facet` in one for each panel."""
    if not layout.titles:
        return draw_chart(ax, draw)
    n = layout.n_panels
    if ax is None:
        figure = plt.figure(figsize=(WIDTH_IN if n < 3 else _WIDTH_IN, 4), layout="constrained")
        axes = list(figure.subplots(1, n, sharex=shape.shares_x, sharey=True, squeeze=False)[0])
    else:
        axes = _check_axes(ax, n)
    Grid(axes, layout, draw, shape, is_own=ax is None).render()
    return np.array(axes, dtype=object)


def _check_axes(given: Any, n: int) -> list[Axes]:
    """The first `n`. A grid often has some to spare, and those that are empty are hidden."""
    axes = list(np.array(given, dtype=object).ravel())
    if len(axes) < n or not all(isinstance(each, Axes) for each in axes):
        got = f"{len(axes)}" if axes and isinstance(axes[-1], Axes) else repr(given)
        raise TypeError(
            f"`ax` must be a matplotlib Axes for each of the {n} panels of `facet`, got {got}. "
            "Pass the array from plt.subplots, or leave out `ax` for a new figure."
        )
    if len({id(each) for each in axes[:n]}) < n or len({each.figure for each in axes[:n]}) > 1:
        raise ValueError("`ax` must be different Axes of one figure, as plt.subplots returns them.")
    for spare in axes[n:]:
        if not spare.has_data():
            spare.set_visible(False)
    return axes[:n]


class FacetPage(Page):
    """One of a `Grid`'s pages. Its `width` is the data's alone, without the names."""

    is_panel = True

    def __init__(self, ax: Axes, draw: Draw, grid: "Grid", number: int, title: str) -> None:
        super().__init__(ax, draw, sets_height=grid.is_own)
        self.grid, self.panel, self.title = grid, number, title
        self.xlabel, self.ylabel, self.legend, self.caption = "", "", [], []
        self.numbered_legend = False

    def render(self) -> None:
        if self.panel == 0:
            self.grid.render()

    def arrange(self, data_height: float) -> None:
        self._apply_limits()
        self._data_height = data_height
        # The first tells what all need. By the last, the others have their final ticks.
        if self.panel in (0, len(self.grid.panels) - 1):
            self.grid.arrange()

    @property
    def is_drawn(self) -> bool:
        """Once the user has cleared, removed or reused a panel, the rest stay as they are."""
        axes = self.ax.figure.figure.axes
        return all(
            each.ax in axes and page_in(each.ax) is each and each._has_artists
            for each in self.grid.panels
        )

    @property
    def fills_figure(self) -> bool:
        return self.grid.is_own

    @property
    def curve_height(self) -> float:
        return _curve_height(self.width)

    @property
    def spare_height(self) -> float:
        footer = self._footer_height(0.9 * self.grid.width) + 2 * self.font_size
        return self.height - footer / len(self.grid.rows) - _TITLE_AND_TICKS

    def _labels_and_limits(self) -> dict[str, Any]:
        return super()._labels_and_limits() | {"title": self.ax.get_title()}


class Grid:
    """The panels of one chart."""

    def __init__(
        self, axes: list[Axes], layout: Layout, draw: Draw, shape: Shape, *, is_own: bool
    ) -> None:
        self.figure, self.shape, self.is_own = axes[0].figure.figure, shape, is_own
        self.labels = layout.labels if shape.has_rows else ["100%"]
        self.width = 0.0
        self.panels = [
            FacetPage(ax, draw, self, number, title)
            for number, (ax, title) in enumerate(zip(axes, layout.titles, strict=True))
        ]
        self.rows = _as_placed(self.panels)

    def render(self) -> None:
        _fonts.draw_with_glyphs(self.figure, self._render)

    def _render(self) -> None:
        for panel in self.panels:
            panel._record_edits()
            panel.erase()
        self.width, height = np.divide(self._region().size, self._pixels_per_pt)
        first = self.panels[0]
        full_width = min(self.width, 4 / 3 * NARROW_PT)
        widest = max(_style.text_width(label, 10) / 10 for label in self.labels)  # in font sizes
        is_crowded = len(self.panels) > 6 or len(self.labels) > 20 or widest > 16
        first._set_size(self.width, height, small_text=is_crowded)
        font_size = first.font_size
        names = min(widest * font_size, 0.36 * full_width) + (8 if self.shape.has_rows else 22)
        room = self.width - 2 * _MARGIN - names + _GAP
        if self.is_own:
            n_lines = min(ceil(widest * font_size / names), 2 if len(self.labels) <= 20 else 1)
            most_height = _PAGE_HEIGHT if first.sets_height else height
            self._wrap(self._n_columns(room, most_height, n_lines * LINE_HEIGHT * font_size))
        for row in self.rows:
            for panel in row:
                panel._set_size(max(room / self.n_columns - _GAP, 10), height / len(self.rows))
                panel.font_size, panel.full_width = font_size, full_width
                _style.style_axes(panel.ax, panel.tick_size)
                panel.ax.tick_params(which="both", labelleft=panel is row[0])
                panel.ax.tick_params(labelbottom=True)
        for panel in self.panels:
            panel._draw()
        self.arrange()
        for panel in self.panels:
            panel._as_drawn = panel._labels_and_limits()

    @property
    def n_columns(self) -> int:
        return max(map(len, self.rows))

    @property
    def _pixels_per_pt(self) -> float:
        return self.figure.dpi / 72

    def _region(self) -> BboxBase:
        """The part of the figure that is the panels', in pixels."""
        if self.is_own:
            return self.figure.bbox
        return Bbox.union([grid_cell(panel.ax) for panel in self.panels])

    def _n_columns(self, room: float, most_height: float, name_height: float) -> int:
        """As many panels in a row as have a good width, and more if the figure is then too tall."""
        n, least = len(self.panels), self.shape.least_width
        most = int(np.clip(room // (least + _GAP), 1, n))
        n_columns = int(np.clip(room // (max(_GOOD_WIDTH, least) + _GAP), 1, n))
        while n_columns < most:
            if self.shape.has_rows:
                height = len(self.labels) * max(self.shape.row_height, name_height)
            else:
                height = _curve_height(room / n_columns) + self.shape.extra_height
            if ceil(n / n_columns) * (height + _TITLE_AND_TICKS) <= most_height:
                break
            n_columns += 1
        return ceil(n / ceil(n / n_columns))  # four panels stand two and two, not three and one

    def _wrap(self, n_columns: int) -> None:
        n = len(self.panels)
        self.rows = [self.panels[first : first + n_columns] for first in range(0, n, n_columns)]
        gap = _GAP * n_columns / self.width
        cells = GridSpec(len(self.rows), n_columns, self.figure, wspace=gap, hspace=0)
        for panel in self.panels:
            panel.ax.set_subplotspec(cells[panel.panel])

    def arrange(self) -> None:
        """Put the titles, legend and caption round the panels, and give all of them one size."""
        first, pixels = self.panels[0], self._pixels_per_pt
        self._label_panels()
        # What each panel's texts add to it: to the left, below, to the right and above.
        margins = {
            panel: np.abs(np.subtract(panel._tight_bbox().extents, panel.ax.bbox.extents)) / pixels
            for panel in self.panels
        }
        left, below, right, above = np.max(list(margins.values()), axis=0)
        inner = max((margins[panel][0] for row in self.rows for panel in row[1:]), default=0)
        between = right + _GAP + inner, below + 2 * _MARGIN + above
        bottom = self._add_footer(left, below) + _MARGIN
        top = above + _MARGIN
        if self.is_own and self.figure.get_suptitle():
            top += _FIGURE_TITLE
        data_height = max(panel._data_height for panel in self.panels)
        height = top + len(self.rows) * (data_height + between[1]) - between[1] + bottom
        for panel in self.panels:
            panel.full_height = height / len(self.rows)
        if first.sets_height:
            self.figure.set_figheight(height / 72)

        # In our own figure the engine has the last word when it is drawn, and is slow to run here.
        if not self.is_own and (engine := self.figure.get_layout_engine()):
            engine.execute(self.figure)
        elif all(grid_cell(panel.ax) is not panel.ax.bbox for panel in self.panels):
            # The names need some more room, since text is wider at another resolution.
            self._place((1.05 * left + _MARGIN, bottom), (right + _MARGIN, top), between)

    def _label_panels(self) -> None:
        first = self.panels[0]
        room = first.width + _GAP - 2
        words = [word for panel in self.panels for word in panel.title.split()]
        widest = max((_style.text_width(word, first.font_size) for word in words), default=0)
        size = float(np.clip(0.98 * first.font_size * room / max(widest, 1), 6, first.font_size))
        titles = _style.fit_names([panel.title for panel in self.panels], room, size, max_lines=3)
        for panel, title in zip(self.panels, titles, strict=True):
            panel._remove(panel._footer)
            panel._footer = []
            panel.ax.set(xlabel="", ylabel="")
            # A panel that is yet to be drawn already has the names, through the axes it shares.
            for name in (*panel.ax.get_xticklabels(), *panel.ax.get_yticklabels()):
                name.set(**INERT)
            if "title" not in panel._edits:
                panel.ax.set_title(title, fontsize=size, pad=_TITLE_PAD, **INERT)
        for panel, *_ in self.rows:
            panel.ylabel = first.ylabel
            panel._set_label("ylabel", first._data_height + 20)

    def _add_footer(self, left: float, below: float) -> float:
        """The x title, legend and caption under the last row. Returns how far down they reach."""
        first, last_row = self.panels[0], self.rows[-1]
        middle = last_row[(len(last_row) - 1) // 2]
        middle.xlabel = first.xlabel
        for panel in self.panels:  # the user's own title moves along when the panels wrap anew
            if "xlabel" in panel._edits:
                middle._edits["xlabel"] = panel._edits.pop("xlabel")
        half_row = len(last_row) * (first.width + _GAP) / 2
        names = self.width - self.n_columns * (first.width + _GAP)
        middle._set_label("xlabel", 1.8 * min(names + half_row, self.width - names - half_row))
        middle.ax.xaxis.label.set_x(0.5 if len(last_row) % 2 else 1)
        n_lines = middle.ax.get_xlabel().count("\n") + 1
        depth = below + _LABEL_PAD + n_lines * LINE_HEIGHT * first.font_size

        owner = last_row[0]
        owner.legend, owner.numbered_legend = first.legend, first.numbered_legend
        sentences = [sentence for panel in self.panels for sentence in panel.caption]
        owner.caption = list(dict.fromkeys(sentences))
        # A little short of both edges, since text is wider or narrower at another resolution.
        depth = owner._write_footer(-0.96 * left, -depth, 0.96 * (self.width - 2 * _MARGIN))
        # A layout engine would squeeze the footer's whole width into one panel's column. So it
        # sees only an invisible strip of the same height.
        for artist in owner._footer:
            artist.set_in_layout(False)
        corner = self.figure.dpi_scale_trans + ScaledTranslation(
            0, 0, BboxTransformTo(owner.ax.bbox)
        )
        strip = Rectangle((0, 0), 0.01, -depth / 72, transform=corner, alpha=0, clip_on=False)
        owner._footer.append(owner.ax.add_artist(strip))
        return depth

    def _place(self, before: Any, after: Any, between: Any) -> None:
        """Fill the region with equal panels. Each argument is a width and a height."""
        region, pixels = self._region(), self._pixels_per_pt
        lower, upper = (
            region.p0 + np.multiply(before, pixels),
            region.p1 - np.multiply(after, pixels),
        )
        gaps = np.multiply(between, pixels)
        step = (upper - lower + gaps) / (self.n_columns, len(self.rows))
        if (step <= gaps).any():
            return
        adjust_subplots([panel.ax for panel in self.panels], lower, upper, gaps / (step - gaps))
        for y, row in enumerate(reversed(self.rows)):
            for x, panel in enumerate(row):
                corner = lower + step * (x, y)
                box = Bbox([corner, corner + step - gaps])
                panel.ax.set_position(box.transformed(panel.ax.figure.transSubfigure.inverted()))
                panel.ax.set_in_layout(True)


def _curve_height(width: float) -> float:
    return float(np.clip(0.8 * width, 70, 140))


def _as_placed(panels: list[FacetPage]) -> list[list[FacetPage]]:
    """The rows that the panels' Axes stand in, from the top, and each from the left."""
    rows: dict[int, list[FacetPage]] = {}
    for panel in sorted(panels, key=lambda each: grid_cell(each.ax).x0):
        rows.setdefault(round(grid_cell(panel.ax).y1), []).append(panel)
    return [rows[top] for top in sorted(rows, reverse=True)]
