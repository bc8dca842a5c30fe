"""Names beside their points, clear of each other and of all points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evalframe.plot import _style
from evalframe.plot._page import Page

_DISTANCES_PT = (4.5, 8, 13, 19, 26, 34, 44, 56, 70, 90)
# Corners first, since a point's own intervals run level and upright.
_ANGLES = np.radians([45, 135, -45, -135, 20, 160, -20, -160, 70, 110, -70, -110, 0, 180, 90, -90])
_NEAR_PT = 9  # a name that is further off gets a line to its point


def place(page: Page, points: Any, names: Sequence[str], *, within_pt: float) -> Any:
    """An offset to the middle of each name, or None if some name finds no place in reach."""
    ax, area = page.ax, np.array(page.area)
    spots = (ax.transData.transform(points) - ax.bbox.p0) * 72 / ax.figure.dpi
    middles, halves = list(spots), [np.full(2, 3.0)] * len(spots)
    ways = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]
    distances = np.repeat([d for d in _DISTANCES_PT if d <= within_pt], len(ways))
    ways = np.resize(ways, (len(distances), 2))
    offsets = np.zeros_like(spots)
    crowd = (np.linalg.norm(spots[:, None] - spots, axis=2) < 25).sum(axis=1)
    for at in np.argsort(-crowd, kind="stable"):
        half = _half_size(page, names[at])
        tried = spots[at] + ways * distances[:, None] + np.sign(ways.round(6)) * half
        gaps = np.abs(tried[:, None] - np.array(middles)) - (half + np.array(halves))
        free = (gaps.max(axis=2) >= 0).all(axis=1)
        free &= ((tried >= half) & (tried <= area - half + (0, 3))).all(axis=1)
        if not free.any():
            return None
        # Best is a place that is near, and clearly nearer than to any other point.
        away = np.linalg.norm(np.maximum(np.abs(tried[:, None] - spots) - half, 0), axis=2)
        others = np.delete(away, at, axis=1).min(axis=1, initial=np.inf)
        cost = distances + np.clip(away[:, at] + 8 - others, 0, 12)
        middles.append(tried[np.argmin(np.where(free, cost, np.inf))])
        halves.append(half)
        offsets[at] = middles[-1] - spots[at]
    return offsets


def write(page: Page, point: Any, name: str, offset: Any, color: Any) -> None:
    gap = np.linalg.norm(np.maximum(np.abs(offset) - _half_size(page, name), 0))
    line = {"arrowstyle": "-", "color": _style.ink(0.45), "lw": 0.4, "shrinkA": 0, "shrinkB": 2}
    tag = page.ax.annotate(
        name,
        xy=tuple(point),
        xytext=tuple(offset),
        textcoords="offset points",
        horizontalalignment="center",
        verticalalignment="center",
        fontsize=page.small,
        color=color,
        bbox={"facecolor": page.ax.get_facecolor(), "alpha": 0.7, "linewidth": 0, "pad": 0.3},
        arrowprops=line if gap > _NEAR_PT - 2 else None,
        zorder=4,
        gid="tag",
        **_style.INERT,
    )
    tag.set_in_layout(False)


def _half_size(page: Page, name: str) -> Any:
    height = _style.LINE * page.small * (name.count("\n") + 1)
    return np.array([1.03 * _style.width_pt(name, page.small) + 2, height + 0.5]) / 2
