"""Every trial as a cell, so that steady, flaky and hopeless cases stand apart."""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from evalframe._analysis import chart_data
from evalframe._analysis.arguments import By, Scale
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._core import formatting
from evalframe._stats.cases import Codes, Floats, Mask, ratio
from evalframe.plot import _axis, _captions, _groups, _matrix, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._page import Page, chart, draw_chart

_MOST_CELLS = 20_000_000
_MOST_COLUMNS = 500  # beyond, neighbours are averaged
_MOST_NAMED = 60  # cases that share one order, and are named if there is room
_MOST_SWATCHES = 5
_LEAST_OUTLINED_PT = 3.5  # smaller cells have no outline, and are saved as a picture
_COLORS = mpl.colors.LinearSegmentedColormap.from_list("", ["#FBE3B8", "#7FB2C9", "#08558A"])
_EMPTY = "#FFFFFF"
_CRASHED: dict[str, Any] = {"marker": "x", "color": "#B33000", "linestyle": ""}
_MISSING: dict[str, Any] = {"marker": "o", "color": "#444444", "linestyle": "", "mfc": _EMPTY}


@dataclass(frozen=True)
class _Blocks:
    """The cells of each labelled row, as blocks × lines × columns."""

    value: Floats
    crashed: Mask
    missing: Mask
    labels: list[str]
    texts: _rows.RowTexts
    columns: list[str] | None  # their names, if all blocks have the same
    title: str


class _Mark(NamedTuple):
    """What stands on the cells of trials that went wrong."""

    meaning: str
    cells: Mask
    style: dict[str, Any]


@chart
def heatmap(
    data: Data,
    value: str | None = "passed",
    *,
    by: By = "model",
    case: str | None = "case",
    repetition: str = "repetition",
    scale: Scale | None = None,
    higher_is_better: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each trial's value by case and repetition, with a block for each model.

    Cases are sorted by their mean, so that the flaky ones form a band. Errors and missing trials
    are marked.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure. None takes ``passed``, or else the first that has values.
    by
        Each group gets a block.
    case
        The column that names the cases.
    repetition
        The column that numbers a case's trials. Without one, they count in the order of the rows.
    scale
        The lowest and highest possible value, which the colours span.
    higher_is_better
        The good end of the scale, which decides the order.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

    See Also
    --------
    evalframe.flaky : The cases that pass only sometimes, as a table.
    pass_k : What they do to the chance of passing every time.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"case": ["hard", "flaky", "easy"] * 3, "passed": [0, 1, 1, 0, 0, 1, 0, 1, 1]}
    ... )
    >>> [label.get_text() for label in ef.plot.heatmap(trials).get_xticklabels()]
    ['easy', 'flaky', 'hard']
    """
    options: Options = {
        "by": by,
        "case": case,
        "scale": scale,
        "higher_is_better": higher_is_better,
    }
    whole = _groups.read_measure(data, value, options)
    sample = whole.unclustered
    grid = chart_data.grid(data, sample, repetition, _MOST_CELLS)
    n_groups, n_cases, n_repetitions = grid.value.shape
    few_cases = n_cases < n_repetitions and (n_cases == 1 or n_groups * n_cases <= 24)
    if few_cases:
        blocks = _by_repetition(grid, sample)
    else:
        blocks = _by_case(grid, sample, whole.cases.estimate)

    has_lines = not few_cases and n_repetitions > 1
    sizes = pd.DataFrame({"n_cases": sample.rows.cases.n, "n_trials": sample.rows.cases.runs})
    per = _groups.group_noun(sample.keys.columns) if n_groups > 1 else ""
    caption = [
        "A cell is one trial, a line one repetition." if has_lines else "A cell is one trial.",
        _captions.sample_size(sizes, per=per),
        "Figures are means, with no interval.",
    ]
    if whole.variants is not None and not few_cases:
        caption.append("In them, a cluster of variants is one case.")
    if not grid.present.all():
        caption.append("Blank: no such trial, or the metric does not apply.")
    ends = _color_range(sample)
    return draw_chart(ax, partial(_draw, blocks, ends, _swatches(sample, ends), caption))


def _color_range(sample: Sample) -> Scale:
    seen = sample.runs.value
    if sample.bounded:
        return sample.scale
    return (seen.min(), seen.max()) if len(seen) and np.ptp(seen) else _axis.limits(seen)


def _swatches(sample: Sample, ends: Scale) -> dict[float, str]:
    """The values whose colours the legend shows, with their labels."""
    levels = np.unique(np.r_[sample.runs.value, ends])
    if len(levels) > _MOST_SWATCHES:
        levels = np.linspace(*ends, _MOST_SWATCHES)
    write = formatting.count if (levels % 1 == 0).all() else _digits(sample, levels)
    labels = list(map(write, levels))
    if str(sample.name).casefold() == "passed" and list(levels) == [0, 1]:
        return {0: "fail", 1: "pass"}
    n_named, name = 2 if len(levels) == 2 else 1, _captions.measure_title(sample.name)
    labels[:n_named] = [f"{name} = {each}" for each in labels[:n_named]]
    return dict(zip(levels, labels, strict=True))


def _digits(sample: Sample, values: Floats) -> formatting.Digits:
    """One way to write values that have no interval: as suits the largest."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    return formatting.digits_for([{"estimate": largest}], formatting.quantity_of(sample.name))


def _means(values: Floats, axis: int) -> Floats:
    return ratio(np.nansum(values, axis=axis), (~np.isnan(values)).sum(axis=axis))


def _best_first(sample: Sample, means: Floats, *tie_breakers: NDArray[Any]) -> Codes:
    """Positions from best to worst along the last axis."""
    # With fewer digits, means that differ only by rounding error tie.
    merit = means.astype(np.float32) * (1 if sample.higher_is_better else -1)
    return np.asarray(np.lexsort((*tie_breakers, -merit)))


def _row_texts(sample: Sample, means: Floats, missing: Mask, value: Floats) -> _rows.RowTexts:
    digits = _digits(sample, means)
    return [
        (
            _captions.estimate({"estimate": mean}, digits, limits=False),
            _captions.missing(gaps.sum(), np.isfinite(cells).sum()),
        )
        for mean, gaps, cells in zip(means, missing, value, strict=True)
    ]


def _case_names(sample: Sample) -> list[str]:
    return [] if sample.case_labels is None else list(map(_style.one_line, sample.case_labels))


def _by_case(grid: chart_data.TrialGrid, sample: Sample, estimates: Floats) -> _Blocks:
    """A block for each model, with a column for each case and a line for each repetition."""
    missing, means = grid.present & np.isnan(grid.value), _means(grid.value, 2)
    groups, names = _best_first(sample, estimates), _case_names(sample)
    order = _best_first(sample, means, missing.sum(axis=2), grid.crashed.sum(axis=2))
    title, columns = "Cases, best first", None
    if 0 < len(names) <= _MOST_NAMED:
        order[:] = _best_first(sample, _means(means, 0))
        columns = [names[case] for case in order[0]]
    elif len(groups) > 1:
        title += " within each block"

    def as_blocks(cells: NDArray[Any]) -> NDArray[Any]:
        return np.take_along_axis(cells, order[:, :, None], axis=1)[groups].transpose(0, 2, 1)

    value, crashed, missing = as_blocks(grid.value), as_blocks(grid.crashed), as_blocks(missing)
    labels = _groups.labels_of(sample.keys.iloc[groups])
    texts = _row_texts(sample, estimates[groups], missing, value)
    return _Blocks(value, crashed, missing, labels, texts, columns, title)


def _by_repetition(grid: chart_data.TrialGrid, sample: Sample) -> _Blocks:
    """A row for each model and case, where a few cases were run many times."""
    means, names, keys = _means(grid.value, 2), _case_names(sample), _groups.keys_of(sample.keys)
    places = [
        (group, case)
        for group in _best_first(sample, sample.cases.estimate)
        for case in _best_first(sample, _means(means, 0))
        if grid.present[group, case].any()
    ]
    labels = [
        _groups.label_of((*keys[group], names[case]) if len(names) > 1 else keys[group])
        for group, case in places
    ]
    index = tuple(np.transpose(places))
    value, crashed = grid.value[index][:, None], grid.crashed[index][:, None]
    missing = grid.present[index][:, None] & np.isnan(value)
    texts = _row_texts(sample, means[index], missing, value)
    return _Blocks(value, crashed, missing, labels, texts, None, "Repetitions, in order")


def _draw(
    blocks: _Blocks, ends: Scale, swatches: dict[float, str], caption: list[str], page: Page
) -> None:
    ax, (_, n_lines, n_columns) = page.ax, blocks.value.shape
    norm = mpl.colors.Normalize(*ends)
    marks = [
        _Mark("error or timeout", blocks.crashed, _CRASHED),
        _Mark("missing", blocks.missing & ~blocks.crashed, _MISSING),
    ]
    page.legend = [(Patch(color=_COLORS(norm(level))), text) for level, text in swatches.items()]
    for mark in marks:
        if mark.cells.any():
            handle = Line2D([], [], markersize=4, markeredgewidth=0.8, **mark.style)
            page.legend.append((handle, f"{mark.meaning} ({formatting.count(mark.cells.sum())})"))
    per_column = ceil(n_columns / _MOST_COLUMNS)
    # A mark is wider than so many cells, and one for each would overstate their share.
    per_mark = max(1, round(3 * n_columns / page.width))
    page.xlabel, page.caption = blocks.title, list(caption)
    if per_column > 1:
        page.caption.append(f"A column averages {formatting.counted(per_column, 'neighbour')}.")
    if per_mark > 1 and any(mark.cells.any() for mark in marks):
        page.caption.append(f"A mark stands for up to {formatting.counted(per_mark, 'trial')}.")
    block_height = _arrange(blocks, page)

    xlim, ylim = ax.get_xlim(), ax.get_ylim()
    half = 0.5 - min(0.12, 2.5 / block_height)  # of a block, less the gap to the next
    line_height = 2 * half / n_lines
    side = min(page.data_size[0] / n_columns, line_height * block_height)  # of a cell, in points
    for y, cells in enumerate(_average_neighbours(blocks.value, per_column)):
        ax.pcolormesh(
            np.minimum(np.arange(cells.shape[1] + 1) * per_column, n_columns) + 0.5,
            np.linspace(y - half, y + half, n_lines + 1),
            cells,
            cmap=_COLORS.with_extremes(bad=_EMPTY),
            norm=norm,
            edgecolors=_EMPTY if side >= _LEAST_OUTLINED_PT else "none",
            linewidth=0.3,
            rasterized=side < _LEAST_OUTLINED_PT,
            gid="trials",
        )
    size = float(np.clip(0.6 * side, 1.8, 5))
    for mark in marks:
        is_drawn = mark.cells & ((mark.cells.cumsum(axis=2) - 1) % per_mark == 0)
        block, line, column = np.nonzero(is_drawn)
        xs, ys = column + 1, block - half + (line + 0.5) * line_height
        ax.plot(xs, ys, markersize=size, markeredgewidth=size / 5, gid=mark.meaning, **mark.style)
    ax.set(xlim=xlim, ylim=ylim)


def _arrange(blocks: _Blocks, page: Page) -> float:
    """Label the blocks and the columns, and return the height of a block."""
    ax, (n_blocks, n_lines, n_columns) = page.ax, blocks.value.shape
    ax.grid(visible=False)
    ax.spines["bottom"].set_visible(False)
    _axis.set_whole_x(page, (0.5, n_columns + 0.5))
    wanted = min(9 * n_lines + 5, 70, 520 / n_blocks)
    height = _rows.arrange(page, blocks.labels, blocks.texts, least_height=wanted, padding=0)
    width = page.data_size[0] / n_columns
    if blocks.columns and width >= 5.4:
        size = min(page.small_size, width / 1.08)
        _matrix.name_columns(page, blocks.columns, size, width - 2, upright_room=60)
        page.arrange(height * n_blocks)  # again, to make room for the names
        return page.data_size[1] / len(blocks.labels)
    ax.tick_params(axis="x", labelrotation=0)
    _axis.fit_whole_ticks(page, 1, n_columns)
    return height


def _average_neighbours(value: Floats, n: int) -> Floats:
    """The blocks with each `n` columns as one."""
    n_blocks, n_lines, n_columns = value.shape
    padded = np.pad(value, ((0, 0), (0, 0), (0, -n_columns % n)), constant_values=np.nan)
    return _means(padded.reshape(n_blocks, n_lines, -1, n), 3)
