"""The ends of an axis, and ticks that fit along it.

matplotlib's locators place the ticks. They guess how wide a label is, so for a horizontal axis we
measure the labels, and take the densest locator whose labels stay apart.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf, isfinite
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.ticker import (
    Formatter,
    Locator,
    LogLocator,
    MaxNLocator,
    NullLocator,
    PercentFormatter,
)
from numpy.typing import ArrayLike

from evalframe._analysis.arguments import Scale
from evalframe._core import formatting
from evalframe.plot import _style
from evalframe.plot._page import Page

Tick = tuple[float, str]  # its place and its label

_ROUND_STEPS = [1, 2, 2.5, 5, 10]


def limits(values: ArrayLike, scale: Scale = (-inf, inf)) -> Scale:
    """The whole scale where it has two ends, so that a small gap looks small."""
    if all(map(isfinite, scale)):
        return scale
    seen = np.append(np.asarray(values, dtype=float), scale)
    seen = seen[np.isfinite(seen)]
    low, high = (seen.min(), seen.max()) if seen.size else (0.0, 1.0)
    margin = 0.06 * (high - low) or 1
    return max(low - margin, scale[0]), min(high + margin, scale[1])


def fitted_limits(table: pd.DataFrame, scale: Scale) -> Scale:
    """Ends for estimates with intervals: only part of the scale, where the whole would hide them.

    The intervals stay in view, so a gap still looks as small as it is beside them.
    """
    columns = table.columns.intersection(["estimate", "ci_low", "ci_high"])
    drawn = table[columns].to_numpy(dtype=float).ravel()
    if "bound_low" in table:
        bounded = table[table["estimate"].notna()]
        drawn = np.append(drawn, bounded[["bound_low", "bound_high"]].to_numpy(dtype=float))
    widths, whole = (table["ci_high"] - table["ci_low"]).dropna(), scale[1] - scale[0]
    if not isfinite(whole) or not widths.any():
        return limits(drawn, scale)
    low, high = limits(drawn)
    typical = widths.median() / whole
    if typical > 0.3 or (typical > 0.1 and high - low > 0.75 * whole):
        return scale
    near = 0.15 * (high - low)  # an end of the scale is worth so much empty room
    return scale[0] if low - near < scale[0] else low, scale[1] if high + near > scale[1] else high


def part_of_scale(ends: Scale, scale: Scale) -> str:
    """For the caption, if `fitted_limits` has left out an end that the reader would expect."""
    is_cut = all(map(isfinite, scale)) and tuple(ends) != tuple(scale)
    return "The axis shows only part of the scale." if is_cut else ""


def log_limits(values: ArrayLike) -> Scale:
    """Ends for a logarithmic axis, round those values that it can show."""
    seen = np.asarray(values, dtype=float)
    seen = seen[np.isfinite(seen) & (seen > 0)]
    low, high = (seen.min(), seen.max()) if seen.size else (1.0, 10.0)
    margin = max((high / low) ** 0.06, 1.15)
    return float(low / margin), float(high * margin)


class _TickFormatter(Formatter):
    """Ticks as people write them: 0.001 and 20,000 rather than powers of ten."""

    def __init__(self, *, aligned: bool) -> None:
        self.aligned = aligned  # all with the same decimals, as suits a linear axis

    def __call__(self, x: float, pos: int | None = None) -> str:
        return formatting.round_numbers([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        return formatting.round_numbers(values) if self.aligned else list(map(self, values))


def set_x(page: Page, ends: Scale, *, log: bool = False) -> None:
    """A horizontal axis of numbers. Call `fit_ticks` once the page is arranged."""
    ax = page.ax
    if log:
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())
        ax.set_xticks([ends[0] ** 0.5 * ends[1] ** 0.5], ["0"])  # keeps a line free for the ticks
    else:
        _set_linear_ticks(ax.xaxis)
    ax.set_xlim(ends)


def set_whole_x(page: Page, ends: Scale, first: int = 1) -> None:
    """A horizontal axis of ranks or counts. Call `fit_whole_ticks` once the page is arranged."""
    page.ax.set_xticks([first], [formatting.count(first)])
    page.ax.set_xlim(ends)


def set_y(page: Page, ends: Scale, *, percent: bool = False) -> None:
    """A vertical axis of numbers, where there are no rows."""
    page.ax.set_ylim(ends)
    _style.add_grid(page.ax, "y")
    _set_linear_ticks(page.ax.yaxis)
    if percent:
        page.ax.yaxis.set_major_formatter(PercentFormatter(1, 0))


def _set_linear_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", steps=_ROUND_STEPS))
    axis.set_major_formatter(_TickFormatter(aligned=True))


def fit_ticks(page: Page) -> None:
    """Give an arranged axis the densest round ticks that stay apart."""
    locator, formatter, _ = _densest(page, page.ax.get_xlim())
    page.ax.xaxis.set_major_locator(locator)
    page.ax.xaxis.set_major_formatter(formatter)


def fit_ticks_beside(page: Page, within: Scale | None, words: Sequence[Tick]) -> None:
    """The same for an axis that has `words` at some places, and numbers only `within` a range."""
    numbers = _densest(page, within, words)[2] if within else []
    _set_ticks(page, [*numbers, *words])


def fit_whole_ticks(page: Page, first: int, last: int) -> None:
    """The same for ranks or counts, where the first is always named."""
    for n_steps in (40, 20, 10, 6, 4, 2, 1):
        locator = MaxNLocator(n_steps, integer=True, steps=[1, 2, 5, 10])
        places = np.asarray(locator.tick_values(first, max(last, first + 1)))
        half_step = (places[1] - places[0]) / 2
        kept = [first, *places[(places >= first + half_step) & (places <= last)]]
        ticks = [(place, formatting.count(place)) for place in kept]
        if len(ticks) > 1 and _stay_apart(page, ticks):
            _set_ticks(page, ticks)
            return
    fit_named_ticks(page, [(place, formatting.count(place)) for place in (first, last)])


def fit_named_ticks(page: Page, ticks: Sequence[Tick]) -> None:
    """Give an arranged axis as many of these ticks as stay apart, the outer ones first."""
    kept: list[Tick] = []
    for tick in dict.fromkeys([ticks[0], ticks[-1], *ticks]):
        if _stay_apart(page, [*kept, tick]):
            kept.append(tick)
    _set_ticks(page, kept)


def _densest(
    page: Page, ends: Scale, words: Sequence[Tick] = ()
) -> tuple[Locator, Formatter, list[Tick]]:
    """The first locator whose labels stay apart, and those of its ticks that leave `words` free."""
    (low, high), log = ends, page.ax.get_xscale() == "log"
    locators: list[Any] = [MaxNLocator(n, steps=_ROUND_STEPS) for n in (8, 6, 5, 4, 3, 2)]
    locators.append(MaxNLocator(1, steps=_ROUND_STEPS, min_n_ticks=1))
    if log and high / low > 6:
        locators = [LogLocator(subs=subs, numticks=99) for subs in ((1, 2, 5), (1, 3), (1,))]
        locators += [LogLocator(numticks=n) for n in (9, 6, 4, 3, 2)]
    # Between narrow panels, "0" and "1" take less room than "0.0" and "1.0".
    formatter = _TickFormatter(aligned=not log and page.width > 80)
    rounding_error = 0 if log else 1e-9 * (high - low)
    for locator in locators:
        places = locator.tick_values(low, high)
        ticks = [
            (place, label)
            for place, label in zip(places, formatter.format_ticks(places), strict=True)
            if low - rounding_error <= place <= high + rounding_error
            and _stay_apart(page, [(place, label), *words])
        ]
        if _stay_apart(page, ticks):
            return locator, formatter, ticks
    return locator, formatter, ticks[:1]


def _stay_apart(page: Page, ticks: Sequence[Tick]) -> bool:
    if len(ticks) < 2:
        return True
    extents = []
    for place, label in ticks:
        middle = page.ax.transData.transform((place, 1))[0] * 72 / page.ax.figure.dpi
        half = _style.text_width(label, page.tick_size) / 2 + 0.35 * page.tick_size
        extents.append((middle - half, middle + half))
    return all(left[1] <= right[0] for left, right in pairwise(sorted(extents)))


def _set_ticks(page: Page, ticks: Iterable[Tick]) -> None:
    in_order = sorted(ticks)
    page.ax.set_xticks([place for place, _ in in_order], [label for _, label in in_order])
