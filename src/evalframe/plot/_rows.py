"""Rows with names to the left and figures to the right, and the marks for estimates."""

from collections.abc import Collection, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.markers import CARETLEFT, CARETRIGHT
from numpy.typing import NDArray

from evalframe._analysis.arguments import Scale
from evalframe._core import warn
from evalframe._core.formatting import Row
from evalframe.plot import _axis, _style
from evalframe.plot._groups import label_of
from evalframe.plot._layout import Layout
from evalframe.plot._page import Page
from evalframe.plot._style import INERT, LINE_HEIGHT, Look

# What stands beside each row: a figure, and then remarks on it. Empty ones are left out.
RowTexts = Sequence[Sequence[str]]

FIGURE_SIZE = 0.88  # of the figures beside the rows, as a share of the names' font size
FIGURE_GAP_PT = 9  # between the data and these figures
MOST_BANDS = 2  # round curves; more would hide each other

_SMALLEST_FONT_PT = 4
_FOOTNOTE_SIGNS = "*†‡§"


def draw_estimates(
    page: Page, layout: Layout, table: pd.DataFrame, ends: Scale, texts: RowTexts
) -> None:
    """The plainest chart: a row with its interval for each row of a `Layout.place` table."""
    _axis.set_x(page, ends)
    size = marker_size(page, arrange_layout(page, layout, table, texts), table)
    for row in in_panel(page, table):
        draw_interval(page.ax, row["y"], row, row["look"], size)
    _axis.fit_ticks(page)


def in_panel(page: Page, table: pd.DataFrame) -> list[Row]:
    """Those rows of a `Layout.place` table that this page draws."""
    return list(table[table["panel"] == page.panel].to_dict("records"))


def arrange_layout(
    page: Page,
    layout: Layout,
    table: pd.DataFrame,
    texts: RowTexts,
    *,
    least_height: float = 0,
    padding: float = 0.1,
    stripes: bool = True,
) -> float:
    """`arrange` the rows of a layout. `texts` has an entry for each row of the placed `table`.

    Panels leave remarks to the caption, and keep their figures only if all have room for them.
    """
    if page.is_panel and texts:
        texts = [parts[:1] for parts in texts]
        size = FIGURE_SIZE * page.font_size
        widest = max(_style.text_width(figure, size) for (figure,) in texts)
        if widest + FIGURE_GAP_PT > 0.3 * page.width or page.width < 90:
            texts = []
    absent = "" if page.is_panel else "no value"
    beside: list[Sequence[str]] = [[absent]] * len(layout.labels) if texts else []
    for panel, y, parts in zip(table["panel"], table["y"], texts, strict=False):
        if panel == page.panel:
            beside[y] = parts
    height = arrange(
        page,
        layout.labels,
        beside,
        least_height=least_height,
        padding=padding,
        headings=layout.headings,
    )
    if stripes and not layout.headings and len(layout.labels) > (3 if page.is_panel else 12):
        _draw_stripes(page.ax, len(layout.labels))
    return height


def _draw_stripes(ax: Axes, n: int) -> None:
    """Behind every other row, to lead the eye from its name across the chart."""
    boxes = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in range(0, n, 2)]
    style: dict[str, Any] = {"facecolor": _style.ink(0.045), "linewidth": 0, "zorder": 0}
    stripes = PolyCollection(boxes, transform=ax.get_yaxis_transform(), gid="stripes", **style)
    ax.add_collection(stripes, autolim=False)


def arrange(
    page: Page,
    labels: Sequence[str],
    texts: RowTexts = (),
    *,
    least_height: float = 0,
    padding: float = 0.1,
    numbered: bool = False,
    headings: Collection[int] = (),
) -> float:
    """Label rows 0, 1, … from the top, arrange the page, and return the height of a row.

    A figure of our own grows to fit its labels, and gives each row at least `least_height`. In the
    user's, the labels shrink. `padding` is the room above and below all rows, in rows.
    """
    ax, n = page.ax, len(labels)
    size, max_lines = _label_format(page, n, padding)
    room = (0.42 if max_lines == 1 and not page.narrow else 0.36) * page.full_width
    if numbered:
        room -= 2.5 * size
    names = _style.fit_names(labels, room, size, max_lines=max_lines)
    if numbered:
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    if max_lines == 1 and page.narrow:  # beside the figures, remarks would leave the data no room
        if sum(any(parts[1:]) for parts in texts) <= len(_FOOTNOTE_SIGNS):
            texts, footnotes = _as_footnotes(texts)
            page.caption = [*page.caption, *footnotes]
        elif page.sets_height:
            max_lines = 2
    figures = [_join(parts, 0.2 * page.width, FIGURE_SIZE * size, max_lines) for parts in texts]

    ax.set_yticks(range(n), names, fontsize=size, **INERT)
    ax.tick_params(axis="y", pad=5)  # clear of a marker at the axis's end
    for y, label in enumerate(ax.get_yticklabels()):
        label.set_fontweight("bold" if y in headings else mpl.rcParams["font.weight"])
    for y in headings:
        ax.axhline(y, color=_style.ink(0.3), linewidth=0.6, gid="heading")
    ax.set_ylim(n - 0.5 + padding, -0.5 - padding)
    for y, text in enumerate(figures):
        if y in headings:
            continue
        ax.annotate(
            text,
            xy=(1, y),
            xycoords=ax.get_yaxis_transform(),
            xytext=(FIGURE_GAP_PT, 0),
            textcoords="offset points",
            verticalalignment="center",
            fontsize=FIGURE_SIZE * size,
            color=_style.ink(0.8),
            gid="value",
            **INERT,
        )
    text_height = LINE_HEIGHT * page.font_size * max(map(_lines_per_row, (names, figures)))
    if page.is_panel:  # several rows of panels have to fit a page
        height = max(least_height, text_height + (3 if n <= 20 else 0), min(20, 70 / n))
    else:
        text_height += 5 if n <= 20 else 2
        height = max(least_height, text_height, min(3 * page.font_size, 200 / n))
    page.arrange(height * (n + 2 * padding))
    return page.data_size[1] / (n + 2 * padding)


def _lines_per_row(texts: Sequence[str]) -> float:
    """The lines that each row needs, where a long text may reach into its neighbours' room."""
    lines = np.array([text.count("\n") + 1 for text in texts] or [1])
    between = (lines[1:] + lines[:-1]) / 2
    return float(max(lines[0], lines[-1], between.max(initial=1)))


def _label_format(page: Page, n: int, padding: float) -> tuple[float, int]:
    """The font size of `n` rows' labels, and the most lines that each may take."""
    max_lines = 3 if n <= 12 else 2 if n <= 20 else 1
    if page.sets_height:
        return page.font_size, max_lines
    height = max(page.spare_height, 1) / (n + 2 * padding)
    if height < _SMALLEST_FONT_PT:
        warn(f"{n} rows don't fit into this Axes. Make the figure taller, or leave out `ax`.")
    size = float(np.clip(height / LINE_HEIGHT, _SMALLEST_FONT_PT, page.font_size))
    return size, int(np.clip(height / (LINE_HEIGHT * size), 1, max_lines))


def _as_footnotes(texts: RowTexts) -> tuple[RowTexts, list[str]]:
    """Each row's figure with a sign in place of its remarks, and the footnotes."""
    figures, footnotes = [], list[str]()
    for figure, *remarks in texts:
        if any(remarks):
            sign = _FOOTNOTE_SIGNS[len(footnotes)]
            footnotes.append(f"{sign} {', '.join(filter(None, remarks))}.")
            figure = f"{figure} {sign}"
        figures.append([figure])
    return figures, footnotes


def _join(parts: Sequence[str], room: float, size: float, max_lines: int) -> str:
    figure, *remarks = [part for part in parts if part] or [""]
    if max_lines == 1 or not remarks:
        return ", ".join([figure, *remarks])
    below = ", ".join(remarks)
    if max_lines > 2 and len(remarks) > 1 and _style.text_width(below, size) > room:
        below = f"{remarks[0]}\n{', '.join(remarks[1:])}"
    return f"{figure}\n{below}"


def marker_size(
    page: Page, row_height: float, table: pd.DataFrame | None = None, *, least: float = 2.2
) -> float:
    """One size for all markers, at which they leave the narrowest interval of `table` in view."""
    size = min(0.76 * page.font_size, 0.6 * row_height)
    if table is None:
        return size
    ends = table[["ci_low", "ci_high"]].to_numpy(dtype=float)
    ends = np.clip(ends[np.isfinite(ends).all(axis=1)], *page.ax.get_xlim())
    along = page.ax.xaxis.get_transform()
    lows, highs = along.transform(ends[:, 0]), along.transform(ends[:, 1])
    share = (highs - lows) / np.ptp(along.transform(page.ax.get_xlim()))
    narrowest = page.data_size[0] * share[share > 0].min(initial=1)
    return min(size, max(0.5 * narrowest, least))


def draw_bounds(ax: Axes, y: float, row: Row, look: Look, width: float) -> None:
    """A pale band for how far a row's missing trials could move its estimate."""
    if row["n_missing"] and not np.isnan(row["estimate"]):
        ax.plot(
            np.clip([row["bound_low"], row["bound_high"]], *ax.get_xlim()),
            [y, y],
            color=look.color,
            alpha=0.22,
            linewidth=width,
            solid_capstyle="butt",
            gid="bounds",
        )


def draw_interval(
    ax: Axes,
    y: float,
    row: Row,
    look: Look,
    size: float,
    *,
    linewidth: float = 1.6,
    within: Scale | None = None,
    hollow: bool = False,
    gid: str = "estimate",
) -> None:
    """An estimate on its interval, cut off at the ends of the axis or `within` narrower ones.

    An end has a cap, which shows even beside a marker that is as wide as the interval. An end at
    infinity is an arrow, and an estimate that is only a lower limit is hollow.
    """
    if np.isnan(row["estimate"]):
        return
    _draw_limits(ax, y, row, look, size, linewidth=linewidth, within=within)
    draw_marker(ax, y, row, look, size, hollow=hollow, gid=gid)


def draw_marker(
    ax: Axes,
    y: float,
    row: Row,
    look: Look,
    size: float,
    *,
    hollow: bool = False,
    gid: str = "estimate",
) -> None:
    """The marker of `draw_interval` alone. A 0 stands at the edge of a logarithmic axis."""
    if np.isnan(row["estimate"]):
        return
    ax.plot(
        row["estimate"] if row["estimate"] or ax.get_xscale() != "log" else ax.get_xlim()[0],
        y,
        marker=look.marker,
        markersize=size,
        markerfacecolor=ax.get_facecolor() if hollow or row.get("censored") is True else look.color,
        markeredgewidth=min(0.8, 0.16 * size),
        clip_on=False,
        zorder=3,
        color=look.color,
        gid=gid,
    )


def _draw_limits(
    ax: Axes,
    y: float,
    row: Row,
    look: Look,
    size: float,
    *,
    linewidth: float = 1.6,
    within: Scale | None = None,
) -> None:
    """The interval of `draw_interval`, without the estimate's marker."""
    low, high = within or ax.get_xlim()
    ends = np.array([row["ci_low"], row["ci_high"]], dtype=float)
    shown, linewidth = np.clip(ends, low, high), min(linewidth, max(0.3 * size, 0.7))
    ax.plot(
        shown,
        [y, y],
        color=look.color,
        linewidth=linewidth,
        solid_capstyle="butt",
        marker="|",
        markevery=list(shown == ends),
        markersize=max(0.8 * size, min(2.1 * size, 4.8)),
        markeredgewidth=0.7 * linewidth,
        gid="interval",
    )
    for end, edge, arrow in zip(ends, (low, high), (CARETLEFT, CARETRIGHT), strict=True):
        if np.isinf(end):
            style: dict[str, Any] = {"marker": arrow, "markersize": max(size, 4), "clip_on": False}
            ax.plot(edge, y, color=look.color, gid="open", **style)


def draw_curve_intervals(
    ax: Axes, xs: NDArray[Any], rows: pd.DataFrame, look: Look, *, as_band: bool, every: int = 1
) -> None:
    """The intervals of a curve's points: a band, or a bar at `every` so many."""
    low, high = rows["ci_low"].to_numpy(), rows["ci_high"].to_numpy()
    if as_band:
        ax.fill_between(xs, low, high, color=look.color, alpha=0.11, linewidth=0, gid="interval")
    else:
        bars = xs[::every], low[::every], high[::every]
        ax.vlines(*bars, color=look.color, alpha=0.45, linewidth=0.8, gid="interval")


def curve_handles(layout: Layout, table: pd.DataFrame) -> list[tuple[Artist, str]]:
    """The curves' entries in a legend. One curve of all trials needs none."""
    if layout.labels == [label_of(())]:
        return []
    return [(look.handle(), label) for _, look, label in curve_legend(layout, table)]


def curve_legend(layout: Layout, table: pd.DataFrame) -> list[tuple[int, Look, str]]:
    """The number, look and name of each curve that any panel of a placed table has."""
    looks = dict(zip(table["y"], table["look"], strict=True))
    return [(y, looks[y], layout.labels[y]) for y in sorted(looks)]
