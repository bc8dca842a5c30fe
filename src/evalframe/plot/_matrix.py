"""A table of coloured cells, each with as many of its figures as fit."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Patch, Rectangle
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from evalframe._core import formatting
from evalframe.plot import _axis, _rows, _style
from evalframe.plot._page import Page
from evalframe.plot._panels import Shape
from evalframe.plot._style import INERT, LINE_HEIGHT

# Blue against orange, which colour-blind readers tell apart.
_DIVERGING = mpl.colors.LinearSegmentedColormap.from_list("", ["#B34A00", "#F7F7F7", "#005A8F"])
_MOST_COLUMNS_WITH_FIGURES = 14
# Percentages where there is no room for their sign.
BARE_PERCENT = formatting.Digits(0, factor=100)


class Cell(NamedTuple):
    shade: float  # from -1 to 1
    lines: Sequence[str]  # the most important first
    strong: bool = False  # else its text is pale
    marker: str = ""  # what stands for the figures where none fit
    stacked: Sequence[str] = ()  # the first figures on shorter lines, for a narrow cell


Cells = Mapping[tuple[int, int], Cell]  # by row and column


def swatch(shade: float) -> Patch:
    """A sample for the legend."""
    return Patch(facecolor=_color(shade), edgecolor=_style.ink(0.2), linewidth=0.4)


def _color(shade: float) -> ColorType:
    return _DIVERGING(0.5 + shade / 2)


def stacked(cells: Cells) -> Cells:
    """The cells in their narrow form."""
    return {at: cell._replace(lines=cell.stacked or cell.lines[:1]) for at, cell in cells.items()}


def lines_that_fit(
    page: Page,
    cells: Cells | Sequence[Cell],
    labels: Sequence[str],
    n_columns: int,
    beside: float = 0,
) -> int:
    """How many lines of figures a cell can hold, where text takes so many points `beside` them."""
    if n_columns > _MOST_COLUMNS_WITH_FIGURES:
        return 0
    every = list(cells.values()) if isinstance(cells, Mapping) else cells
    room = page.width
    if not page.is_panel:  # whose width is that of the cells alone
        # The zeros keep room for a row's number.
        label_width = max(_style.text_width(f"00  {label}", page.font_size) for label in labels)
        room -= min(label_width, 0.36 * page.width) + beside + 14
    width = room / n_columns - 2
    most = max((len(cell.lines) for cell in every), default=0)
    if not page.sets_height:
        height = (page.spare_height - 40) / len(labels) - 2  # the caption is yet to be finished
        most = min(most, int(height / (LINE_HEIGHT * page.small_size)))
    for index in range(most):
        texts = {cell.lines[index] for cell in every if index < len(cell.lines)}
        if max(_style.text_width(text, page.small_size) for text in texts) > width:
            return index
    return max(most, 0)


def draw_rates(
    page: Page,
    labels: Sequence[str],
    columns: Sequence[str],
    rates: ArrayLike,
    *,
    higher_is_better: bool,
    unclear: ArrayLike = False,
    texts: _rows.RowTexts = (),
    headings: Collection[int] = (),
) -> None:
    """Rates as panels × rows × columns. A missing one is "×", or "?" where it is `unclear`."""
    rates = np.asarray(rates, dtype=float)
    unclear = np.broadcast_to(unclear, rates.shape)

    def shade(rate: float) -> float:
        strength = 0.08 + 0.92 * rate  # a rate of 0 has a tint, so that it stands apart from a gap
        return strength if higher_is_better else -strength

    def cell(rate: float, is_unclear: bool) -> Cell:
        if not np.isnan(rate):
            return Cell(shade(rate), [BARE_PERCENT(rate)], strong=True)
        return Cell(0, ["?"], marker="$?$") if is_unclear else Cell(0, ["×"], marker="x")

    panels = [
        {at: cell(rate, flags[at]) for at, rate in np.ndenumerate(own) if at[0] not in headings}
        for own, flags in zip(rates, unclear, strict=True)
    ]
    every = [each for cells in panels for each in cells.values()]
    if n_lines := lines_that_fit(page, every, labels, len(columns), width_beside(page, texts)):
        page.caption = ["Figures are percentages.", *page.caption]
    else:
        samples = (0, 0.25, 0.5, 0.75, 1)
        page.legend = [(swatch(shade(rate)), formatting.percent(rate, 0)) for rate in samples]
    cells = panels[page.panel]
    draw(
        page, labels, len(columns), cells, n_lines, texts=texts, columns=columns, headings=headings
    )


def width_beside(page: Page, texts: _rows.RowTexts) -> float:
    """The room that these texts take to the right of the cells."""
    size = _rows.FIGURE_SIZE * page.font_size
    widths = [_style.text_width(part, size) for parts in texts for part in parts]
    return _rows.FIGURE_GAP_PT + max(widths) if widths else 0


def panel_shape(n_columns: int, cell_width: float = 14) -> Shape:
    """Panels that are wide enough for figures, where so few columns can have any."""
    if n_columns > _MOST_COLUMNS_WITH_FIGURES:
        cell_width = 7
    return Shape(least_width=max(60, n_columns * cell_width), row_height=13)


def draw(
    page: Page,
    labels: Sequence[str],
    n_columns: int,
    cells: Cells,
    n_lines: int,
    *,
    texts: _rows.RowTexts = (),
    columns: Sequence[str] = (),
    headings: Collection[int] = (),
) -> None:
    """Draw the cells, with `n_lines` of their figures.

    Unless `columns` names others, the columns are the first rows, by number if names don't fit.
    """
    ax = page.ax
    ax.grid(visible=False)
    ax.spines["bottom"].set_visible(False)
    ax.tick_params(axis="x", length=0)
    _axis.set_whole_x(page, (0.5, n_columns + 0.5))
    share = 0.92 if page.is_panel else 0.45 if texts else 0.56  # of the width, for the cells
    room = share * page.width / n_columns
    numbered = False
    if columns:
        size = min(page.tick_size, 0.85 * room)
        name_columns(page, columns, size, room, upright_room=0.34 * page.full_width)
    elif all(_style.text_width(label, page.tick_size) <= room for label in labels[:n_columns]):
        ax.set_xticks(range(1, n_columns + 1), labels[:n_columns], **INERT)
    else:
        numbered = True
    text_height = (
        (4 if page.is_panel else 8) + LINE_HEIGHT * page.small_size * n_lines if n_lines else 0
    )
    row_height = _rows.arrange(
        page, labels, texts, least_height=text_height, numbered=numbered, headings=headings
    )
    if numbered:
        _axis.fit_whole_ticks(page, 1, n_columns)

    side = min(row_height, page.data_size[0] / n_columns)
    boxes = PatchCollection(
        [Rectangle((column + 0.5, row - 0.5), 1, 1) for row, column in cells],
        facecolors=[_color(cell.shade) for cell in cells.values()],
        edgecolors=ax.get_facecolor(),
        linewidths=min(1.5, side / 12),
        gid="cells",
    )
    ax.add_collection(boxes, autolim=False)
    if n_lines:
        _write_figures(page, cells, n_lines)
    else:
        _draw_markers(page, cells, size=min(4.5, 0.6 * side))


def name_columns(
    page: Page, names: Sequence[str], size: float, room: float, *, upright_room: float
) -> None:
    """Name columns 1, 2, …. The names stand upright if one is wider than `room`."""
    upright = any(_style.text_width(name, size) > room for name in names)
    if upright:
        names = _style.fit_names(names, upright_room, size, max_lines=1)
    page.ax.set_xticks(range(1, len(names) + 1), names, **INERT)
    page.ax.tick_params(axis="x", labelsize=size, labelrotation=90 if upright else 0, length=0)


def _write_figures(page: Page, cells: Cells, n_lines: int) -> None:
    for (row, column), cell in cells.items():
        dark = "black" if cell.strong else "#555555"
        page.ax.text(
            column + 1,
            row,
            "\n".join(cell.lines[:n_lines]),
            horizontalalignment="center",
            verticalalignment="center",
            fontsize=page.small_size,
            color=dark if _style.is_light(_color(cell.shade)) else "white",
            gid="cell",
            **INERT,
        )


def _draw_markers(page: Page, cells: Cells, size: float) -> None:
    # One line for each kind of marker, since a large matrix has thousands.
    places: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for (row, column), cell in cells.items():
        if cell.marker:
            color = "black" if _style.is_light(_color(cell.shade)) else "white"
            places.setdefault((cell.marker, color), []).append((column + 1, row))
    for (marker, color), points in places.items():
        xs, ys = zip(*points, strict=True)
        page.ax.plot(
            xs,
            ys,
            color=color,
            linestyle="",
            marker=marker,
            markersize=size,
            markeredgewidth=0.3,
            gid="mark",
        )
