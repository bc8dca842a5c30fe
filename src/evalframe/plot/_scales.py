"""The ends of an axis, and ticks that fit along it."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf, isfinite
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from evalframe._analysis.arguments import Scale
from evalframe.plot import _captions, _style
from evalframe.plot._page import Page


def limits(values: Any, scale: Scale = (-inf, inf)) -> Scale:
    """The whole scale where it has two ends, so that a small gap looks small."""
    if all(map(isfinite, scale)):
        return scale
    seen = np.append(np.asarray(values, dtype=float), scale)
    seen = seen[np.isfinite(seen)]
    low, high = (seen.min(), seen.max()) if seen.size else (0.0, 1.0)
    margin = 0.06 * (high - low) or 1
    return max(low - margin, scale[0]), min(high + margin, scale[1])


def log_limits(values: Any) -> Scale:
    """Ends for a logarithmic axis, round those values that it can show."""
    seen = np.asarray(values, dtype=float)
    seen = seen[np.isfinite(seen) & (seen > 0)]
    low, high = (seen.min(), seen.max()) if seen.size else (1.0, 10.0)
    margin = max((high / low) ** 0.06, 1.15)
    return float(low / margin), float(high * margin)


def plain(value: float, _position: Any = None) -> str:
    """A tick as people write it: 0.001 and 20,000 rather than powers of ten."""
    if value and not 1e-6 <= abs(value) < 1e12:
        return f"{value:.3g}".replace("-", "−")
    return f"{round(value, 12):z,.12f}".rstrip("0").rstrip(".").replace("-", "−")


class _Aligned(FuncFormatter):
    """The ticks of a linear axis, all with the same number of decimals."""

    def format_ticks(self, values: Any) -> list[str]:
        texts = [plain(value) for value in values]
        decimals = max((len(text.partition(".")[2]) for text in texts), default=0)
        if any("e" in text for text in texts):
            return texts
        return [_captions.number(value, decimals) for value in values]


def linear(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], min_n_ticks=2))
    axis.set_major_formatter(_Aligned(plain))


def linear_x(page: Page, ends: Scale) -> None:
    page.ax.set_xlim(ends)
    linear(page.ax.xaxis)


def log_x(page: Page, ends: Scale) -> None:
    """A logarithmic axis. It gets its ticks from `fit_x`, once its length is known."""
    page.ax.set_xscale("log")
    page.ax.set_xlim(ends)
    page.ax.xaxis.set_minor_locator(NullLocator())
    page.ax.set_xticks([ends[0] ** 0.5 * ends[1] ** 0.5], ["0"])


def values_y(page: Page, ends: Scale) -> None:
    """A vertical axis of numbers, where there are no rows."""
    page.ax.set_ylim(ends)
    page.ax.grid(axis="y", color=_style.ink(), alpha=0.12, linewidth=0.6)
    linear(page.ax.yaxis)


def fit_x(page: Page, within: Scale | None = None, extra: Sequence[tuple[float, str]] = ()) -> None:
    """Give a settled axis the densest round ticks that stay apart, besides the `extra` ones."""
    low, high = within or page.ax.get_xlim()
    if page.ax.get_xscale() == "log" and high / low > 6:
        decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
        choices = [np.outer(decades, steps).ravel() for steps in ((1, 2, 5), (1, 3))]
        choices += [decades[1::step] for step in (1, 2, 3, 5, 10)]
    else:
        locators = (MaxNLocator(n, steps=[1, 2, 2.5, 5, 10]) for n in (6, 5, 4, 3, 2, 1))
        choices = [np.asarray(each.tick_values(low, high)) for each in locators]
    slack = 1e-9 * (high - low) * (page.ax.get_xscale() != "log")
    _densest(page, [c[(c >= low - slack) & (c <= high + slack)] for c in choices], extra)


def whole_x(page: Page, first: int, last: int) -> None:
    """The same for an axis of ranks or counts, which always names the first."""
    steps = (step * 10**power for power in range(8) for step in (1, 2, 5))
    choices = [
        np.array([first, *(x for x in range(0, last + 1, step) if x >= first + step / 2)])
        for step in steps
        if last / step <= 40 and step <= 2 * max(last, 1)
    ]
    _densest(page, choices, ())


def named_x(page: Page, ticks: Sequence[tuple[float, str]]) -> None:
    """Give a settled axis as many of these ticks as stay apart, the outer ones first."""
    kept: list[tuple[float, str]] = []
    for tick in dict.fromkeys([ticks[0], ticks[-1], *ticks]):
        kept += [tick] * _apart(page, [*kept, tick])
    page.ax.set_xticks(*zip(*sorted(kept), strict=True))


def _apart(page: Page, ticks: Sequence[tuple[float, str]]) -> bool:
    ax, size = page.ax, page.size - 0.5

    def ends(tick: tuple[float, str]) -> tuple[float, float]:
        middle = ax.transData.transform((tick[0], 1))[0] * 72 / ax.figure.dpi
        half = _style.width_pt(tick[1], size) / 2 + 0.35 * size
        return middle - half, middle + half

    return all(a[1] <= b[0] for a, b in pairwise(sorted(map(ends, ticks))))


def _densest(page: Page, choices: Sequence[Any], extra: Sequence[tuple[float, str]]) -> None:
    ax = page.ax
    ticks: list[tuple[float, str]] = []
    for choice in filter(len, choices):
        log = ax.get_xscale() == "log"
        texts = map(plain, choice) if log else _Aligned(plain).format_ticks(choice)
        ticks = [tick for tick in zip(choice, texts, strict=True) if _apart(page, [tick, *extra])]
        if _apart(page, ticks):
            break
    ticks = sorted([*(ticks if _apart(page, ticks) else ticks[:1]), *extra])
    ax.set_xticks([x for x, _ in ticks], [text for _, text in ticks])
