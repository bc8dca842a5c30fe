"""Charts with a row for each model: names to the left, intervals, and figures to the right."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.markers import CARETLEFT, CARETRIGHT

from evalframe.plot import _style
from evalframe.plot._page import Page
from evalframe.plot._style import INERT, LINE, Look

_SMALLEST_PT = 4
_FOOTNOTES = "*†‡§"


def lay_out(
    page: Page,
    labels: Sequence[str],
    values: Sequence[Sequence[str]] = (),
    *,
    pitch: float = 0,
    padding: float = 0.1,
    numbered: bool = False,
) -> float:
    """Label rows 0, 1, … from the top, settle the page, and return the height of a row.

    A row's `values` are a figure and remarks on it. `pitch` is the least height that a row would
    like. A figure of our own grows to fit its labels; in the user's, the labels shrink.
    """
    ax, n, size = page.ax, len(labels), page.size
    max_lines = 3 if n <= 12 else 2 if n <= 20 else 1
    if not page.free:
        given = max(page.spare, 1) / (n + 2 * padding)
        size = float(np.clip(given / LINE, _SMALLEST_PT, size))
        max_lines = int(np.clip(given / (LINE * size), 1, max_lines))
        if given < _SMALLEST_PT:
            warnings.warn(
                f"{n} rows don't fit into this Axes. Make the figure taller, or leave out `ax`.",
                stacklevel=2,
            )
    room = (0.42 if max_lines == 1 and not page.narrow else 0.36) * page.width
    names = _style.fitted(labels, room - 2.5 * size * numbered, size, max_lines)
    if max_lines == 1 and page.narrow:  # beside the figures, remarks would leave the data no room
        remarks = {y: ", ".join(filter(None, parts[1:])) for y, parts in enumerate(values)}
        remarks = {y: remark for y, remark in remarks.items() if remark}
        if len(remarks) <= len(_FOOTNOTES):
            signs = dict(zip(remarks, _FOOTNOTES, strict=False))
            values = [[f"{parts[0]} {signs.get(y, '')}".strip()] for y, parts in enumerate(values)]
            page.said = [*page.said, *(f"{signs[y]} {remarks[y]}." for y in remarks)]
        elif page.free:
            max_lines = 2
    if numbered:
        names = [f"{name} ({y + 1})" for y, name in enumerate(names)]
    texts = [_joined(parts, 0.2 * page.width, 0.88 * size, max_lines) for parts in values]
    ax.set_yticks(range(n), names, fontsize=size, **INERT)
    ax.set_ylim(n - 0.5 + padding, -0.5 - padding)
    for y, text in enumerate(texts):
        ax.annotate(
            text,
            xy=(1, y),
            xycoords=ax.get_yaxis_transform(),
            xytext=(9, 0),
            textcoords="offset points",
            verticalalignment="center",
            fontsize=0.88 * size,
            color=_style.ink(0.8),
            gid="value",
            **INERT,
        )
    lines = max(text.count("\n") + 1 for text in (*names, *texts))
    air = 7 if n <= 20 else 2
    pitch = max(pitch, air + LINE * page.size * lines, min(3 * page.size, 200 / n))
    page.settle(pitch * (n + 2 * padding))
    return page.area[1] / (n + 2 * padding)


def _joined(parts: Sequence[str], room: float, size: float, max_lines: int) -> str:
    first, *rest = [part for part in parts if part] or [""]
    if max_lines == 1 or not rest:
        return ", ".join([first, *rest])
    remarks = ", ".join(rest)
    if max_lines > 2 and _style.width_pt(remarks, size) > room:
        remarks = f"{rest[0]}\n{', '.join(rest[1:])}".strip()
    return f"{first}\n{remarks}"


def marker_pt(page: Page, pitch: float) -> float:
    return min(0.76 * page.size, 0.6 * pitch)


def band(ax: Axes, y: float, row: Mapping[Any, Any], look: Look, width: float) -> None:
    """How far a row's missing trials could move its estimate."""
    if row["n_missing"] and not np.isnan(row["estimate"]):
        bounds = np.clip([row["bound_low"], row["bound_high"]], *ax.get_xlim())
        pale: dict[str, Any] = {"color": look.color, "alpha": 0.22, "solid_capstyle": "butt"}
        ax.plot(bounds, [y, y], linewidth=width, gid="bounds", **pale)


def interval(
    ax: Axes,
    y: float,
    row: Mapping[Any, Any],
    look: Look,
    size: float,
    *,
    linewidth: float = 1.6,
    within: tuple[float, float] | None = None,
    **dot: Any,
) -> None:
    """An estimate on its interval, within limits that are already set.

    An end at infinity is an arrow, and an estimate that is only a lower limit is hollow.
    """
    if np.isnan(row["estimate"]):
        return
    low, high = within or ax.get_xlim()
    line: dict[str, Any] = {"color": look.color, "solid_capstyle": "butt"}
    ends = np.array([row["ci_low"], row["ci_high"]], dtype=float)
    ax.plot(np.clip(ends, low, high), [y, y], linewidth=linewidth, gid="interval", **line)
    for end, edge, arrow in zip(ends, (low, high), (CARETLEFT, CARETRIGHT), strict=True):
        if np.isinf(end):
            ax.plot(edge, y, marker=arrow, markersize=size, clip_on=False, gid="open", **line)
    style: dict[str, Any] = {
        "marker": look.marker,
        "markersize": size,
        "markerfacecolor": ax.get_facecolor() if row.get("censored") is True else look.color,
        "markeredgewidth": 0.8,
        "clip_on": False,
        "zorder": 3,
        "gid": "estimate",
    }
    ax.plot(max(row["estimate"], low), y, **(line | style | dot))
