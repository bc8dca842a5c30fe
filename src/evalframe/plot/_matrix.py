"""A table of coloured cells, each with as many of its figures as fit."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Patch, Rectangle

from evalframe.plot import _captions, _rows, _scales, _style
from evalframe.plot._page import Page
from evalframe.plot._style import INERT, LINE

# Blue against orange, which colour-blind readers tell apart.
_DIVERGING = mpl.colors.LinearSegmentedColormap.from_list("", ["#B34A00", "#F7F7F7", "#005A8F"])
_MOST_WRITTEN = 14  # columns


class Cell(NamedTuple):
    shade: float  # from -1 to 1
    lines: Sequence[str]  # the most important first
    strong: bool = False
    marker: str = ""  # what stands for the figures where none fit


def swatch(shade: float) -> Patch:
    return Patch(facecolor=_color(shade), edgecolor=_style.ink(0.2), linewidth=0.4)


def _color(shade: float) -> Any:
    return _DIVERGING(0.5 + shade / 2)


def lines_that_fit(
    page: Page, cells: Mapping[Any, Cell], labels: Sequence[str], n: int, beside: float = 0
) -> int:
    """How many lines of figures a cell can hold, with `n` columns and points `beside` them."""
    if n > _MOST_WRITTEN:
        return 0
    names = max(_style.width_pt(f"00  {label}", page.size) for label in labels)
    width = (page.width - min(names, 0.36 * page.width) - beside - 14) / n - 2
    most = max((len(cell.lines) for cell in cells.values()), default=0)
    if not page.free:  # the caption is yet to be written
        most = min(most, int(((page.spare - 40) / len(labels) - 2) / (LINE * page.small)))
    for i in range(most):
        texts = {line for cell in cells.values() for line in cell.lines[i : i + 1]}
        if max(_style.width_pt(text, page.small) for text in texts) > width:
            return i
    return max(most, 0)


def rates(
    page: Page,
    labels: Sequence[str],
    columns: Sequence[str],
    shares: Any,
    sign: int,
    unclear: Any = False,
) -> None:
    """Shares as rows × columns, where `sign` is 1 if high is good. A gap is "×", or "?"."""
    shares = np.asarray(shares, dtype=float)
    unclear, cells = np.broadcast_to(unclear, shares.shape), {}
    for (row, column), share in np.ndenumerate(shares):
        if np.isnan(share):
            text, marker = ("?", "$?$") if unclear[row, column] else ("×", "x")
            cells[row, column] = Cell(0, [text], marker=marker)
        else:  # a rate of 0 has a tint, so that it stands apart from a gap
            text = _captions.percent(share).removesuffix("%")
            cells[row, column] = Cell(sign * (0.08 + 0.92 * share), [text], strong=True)
    if lines := lines_that_fit(page, cells, labels, len(columns)):
        page.said = ["Figures are percentages.", *page.said]
    else:
        page.key = [(swatch(sign * (0.08 + 0.92 * x)), f"{x:.0%}") for x in (0, 0.25, 0.5, 0.75, 1)]
    draw(page, labels, len(columns), cells, lines, columns=columns)


def draw(
    page: Page,
    labels: Sequence[str],
    n: int,
    cells: Mapping[tuple[int, int], Cell],
    lines: int,
    values: Sequence[Sequence[str]] = (),
    columns: Sequence[str] = (),
) -> None:
    """Rows by `labels`, and the first `n` of them as columns, by number if names don't fit.

    Columns that are no rows are named by `columns`.
    """
    ax = page.ax
    ax.grid(visible=False)
    ax.spines["bottom"].set_visible(False)
    ax.tick_params(axis="x", length=0)
    ax.set_xlim(0.5, n + 0.5)
    room = (0.45 if values else 0.56) * page.width / n
    by_name = all(_style.width_pt(label, page.size - 0.5) <= room for label in labels[:n])
    if columns:
        by_name, size = True, min(page.size - 0.5, 0.85 * room)
        level = all(_style.width_pt(name, size) <= room for name in columns)
        names = columns if level else _style.fitted(columns, 0.34 * page.width, size, 1)
        ax.set_xticks(range(1, n + 1), names, **INERT)
        ax.tick_params(axis="x", labelsize=size, labelrotation=0 if level else 90)
    elif by_name:
        ax.set_xticks(range(1, n + 1), labels[:n], **INERT)
    else:
        ax.set_xticks([1], ["1"])
    pitch = 8 + LINE * page.small * lines if lines else 0
    pitch = _rows.lay_out(page, labels, values, pitch=pitch, numbered=not by_name)
    if not by_name:
        _scales.whole_x(page, 1, n)
    side = min(pitch, page.area[0] / n)
    boxes = PatchCollection(
        [Rectangle((column + 0.5, row - 0.5), 1, 1) for row, column in cells],
        facecolors=[_color(cell.shade) for cell in cells.values()],
        edgecolors=ax.get_facecolor(),
        linewidths=min(1.5, side / 12),
        gid="cells",
    )
    ax.add_collection(boxes, autolim=False)
    marks: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for (row, column), cell in cells.items():
        color = _style.text_on(_color(cell.shade))
        if lines:
            ax.text(
                column + 1,
                row,
                "\n".join(cell.lines[:lines]),
                horizontalalignment="center",
                verticalalignment="center",
                fontsize=page.small,
                color=color if cell.strong else "#555555" if color == "black" else color,
                gid="cell",
                **INERT,
            )
        elif cell.marker:
            marks.setdefault((cell.marker, color), []).append((column + 1, row))
    for (marker, color), places in marks.items():
        xs, ys = zip(*places, strict=True)
        size = min(4.5, 0.6 * side)
        style: dict[str, Any] = {"marker": marker, "markersize": size, "markeredgewidth": 0.3}
        ax.plot(xs, ys, color=color, linestyle="", gid="mark", **style)
