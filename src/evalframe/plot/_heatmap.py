"""Every trial as a cell, so that steady, flaky and hopeless cases stand apart."""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from evalframe._analysis import chart_data
from evalframe._analysis.arguments import By, Scale
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._core import formatting
from evalframe._stats.cases import Codes, Floats, Mask, ratio
from evalframe.plot import _axis, _captions, _groups, _layout, _matrix, _rows
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout
from evalframe.plot._names import Labels, Names, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import Drawn, Panels, Shape, draw_layout

_MOST_CELLS = 20_000_000
_MOST_COLUMNS = 500  # beyond, neighbours are averaged
_MOST_NAMED = 60  # cases that share one order, and are named if there is room
_MOST_SWATCHES = 5
_LEAST_OUTLINED_PT = 3.5  # smaller cells have no outline, and are saved as a picture
_COLORS = mpl.colors.LinearSegmentedColormap.from_list("", ["#FBE3B8", "#7FB2C9", "#08558A"])
_EMPTY = "#FFFFFF"
_CASE = " case "  # names a column of keys, and so must differ from any in `by`
_CRASHED: dict[str, Any] = {"marker": "x", "color": "#B33000", "linestyle": ""}
_MISSING: dict[str, Any] = {"marker": "o", "color": "#444444", "linestyle": "", "mfc": _EMPTY}


@dataclass(frozen=True)
class _Blocks:
    """The cells of one panel's rows, as blocks × lines × columns."""

    value: Floats
    crashed: Mask
    missing: Mask
    columns: list[str] | None = None  # their names, if all blocks have the same


@dataclass(frozen=True)
class _Cells:
    layout: Layout
    rows: pd.DataFrame  # placed: each block's mean, and its trials with and without a value
    panels: list[_Blocks]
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
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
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
    facet, order, labels
        As in `ranking`: a panel for each value of a column, the names to draw, and their texts.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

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
        "by": _layout.by_with_facet(data, by, facet),
        "case": case,
        "scale": scale,
        "higher_is_better": higher_is_better,
    }
    whole = _groups.read_measure(data, value, options)
    sample = whole.unclustered
    names = _layout.names_of(sample.keys, [sample.name], facet, order, labels)
    grid = chart_data.grid(data, sample, repetition, _MOST_CELLS)
    n_groups, n_cases, n_repetitions = grid.value.shape
    layout = _layout.lay_out_means(whole, facet, names)
    few_cases = n_cases < n_repetitions and (n_cases == 1 or len(layout.labels) * n_cases <= 24)
    if few_cases:
        cells = _by_repetition(grid, sample, facet, names)
    else:
        cells = _by_case(grid, sample, layout, layout.place(_layout.sizes_of(whole), whole.keys))

    has_lines = not few_cases and n_repetitions > 1
    sizes = pd.DataFrame({"n_cases": sample.rows.cases.n, "n_trials": sample.rows.cases.runs})
    per = _groups.group_noun(sample.keys.columns) if n_groups > 1 else ""
    caption = [
        "A cell is one trial, a line one repetition." if has_lines else "A cell is one trial.",
        _captions.sample_size(layout.place(sizes, sample.keys), per=per),
        *layout.caption(),
    ]
    if any((np.isnan(each.value) & ~each.missing).any() for each in cells.panels):
        caption.append("Blank: no such trial, or the metric does not apply.")
    on_figures = ["Figures are means, with no interval."]
    if whole.variants is not None and not few_cases:
        on_figures.append("In them, a cluster of variants is one case.")
    ends, digits = _color_range(sample), _digits(sample, cells.rows["estimate"].to_numpy())
    texts = [
        (
            _captions.estimate(row, digits, limits=False),
            _captions.missing(row["n_missing"], row["n_trials"]),
        )
        for row in cells.rows.to_dict("records")
    ]
    if facet is None:
        caption += on_figures
    else:  # the cells need all of a panel's width
        texts = []
    draw = partial(_draw, cells, texts, ends, _swatches(sample, ends, names), caption)
    shape = Shape(row_height=_block_height(cells), shares_x=False)
    return draw_layout(ax, cells.layout, draw, shape)


def _color_range(sample: Sample) -> Scale:
    seen = sample.runs.value
    if sample.bounded:
        return sample.scale
    return (seen.min(), seen.max()) if len(seen) and np.ptp(seen) else _axis.limits(seen)


def _swatches(sample: Sample, ends: Scale, names: Names) -> dict[float, str]:
    """The values whose colours the legend shows, with their labels."""
    levels = np.unique(np.r_[sample.runs.value, ends])
    if len(levels) > _MOST_SWATCHES:
        levels = np.linspace(*ends, _MOST_SWATCHES)
    write = formatting.count if (levels % 1 == 0).all() else _digits(sample, levels)
    labels = list(map(write, levels))
    if str(sample.name).casefold() == "passed" and list(levels) == [0, 1]:
        return {0: "fail", 1: "pass"}
    n_named, name = 2 if len(levels) == 2 else 1, names.measure_title(sample.name)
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
    merit = _layout.merit_of(means, sample.higher_is_better).astype(np.float32)
    return np.asarray(np.lexsort((*tie_breakers, -merit)))


def _case_names(sample: Sample) -> list[str]:
    return [] if sample.case_labels is None else list(map(formatting.flat, sample.case_labels))


def _by_case(
    grid: chart_data.TrialGrid, sample: Sample, layout: Layout, rows: pd.DataFrame
) -> _Cells:
    """A block for each model, with a column for each case and a line for each repetition."""
    groups = [own.index.to_numpy() for _, own in rows.groupby("panel")]
    # A panel has only its own cases, and at least one column.
    tried = [grid.present[each].any(axis=(0, 2)) for each in groups]
    cases = [np.flatnonzero(each) if each.any() else np.array([0]) for each in tried]
    case_names = _case_names(sample) if max(map(len, cases)) <= _MOST_NAMED else []
    panels = [
        _sorted_blocks(grid, sample, *each, case_names) for each in zip(groups, cases, strict=True)
    ]
    title = "Cases, best first"
    if not case_names and len(layout.labels) > 1:
        title += " within each block"
    return _Cells(layout, rows, panels, title)


def _sorted_blocks(
    grid: chart_data.TrialGrid, sample: Sample, groups: Codes, cases: Codes, case_names: list[str]
) -> _Blocks:
    """Cases that are named have one order in all blocks, and the others one in each."""
    at = np.ix_(groups, cases)
    value, crashed = grid.value[at], grid.crashed[at]
    missing, means = grid.present[at] & np.isnan(value), _means(value, 2)
    order, columns = _best_first(sample, means, missing.sum(axis=2), crashed.sum(axis=2)), None
    if case_names:
        order[:] = _best_first(sample, _means(means, 0))
        columns = [case_names[case] for case in cases[order[0]]]

    def as_blocks(cells: NDArray[Any]) -> NDArray[Any]:
        return np.take_along_axis(cells, order[:, :, None], axis=1).transpose(0, 2, 1)

    return _Blocks(as_blocks(value), as_blocks(crashed), as_blocks(missing), columns)


def _by_repetition(
    grid: chart_data.TrialGrid, sample: Sample, facet: str | None, names: Names
) -> _Cells:
    """A row for each model and case, where a few cases were run many times."""
    group, case = np.nonzero(grid.present.any(axis=2))
    value, crashed = grid.value[group, case], grid.crashed[group, case]
    missing = grid.present[group, case] & np.isnan(value)
    keys, case_names = sample.keys.iloc[group], _case_names(sample)
    if len(case_names) > 1:
        keys = keys.assign(**{_CASE: [case_names[each] for each in case]})
    rows = pd.DataFrame(
        {
            "estimate": _means(value, 1),
            "n_missing": missing.sum(axis=1),
            "n_trials": np.isfinite(value).sum(axis=1),
        }
    )
    merit = _layout.merit_of(rows["estimate"], sample.higher_is_better)
    layout = _layout.lay_out(keys, merit, np.ones(len(keys)), facet=facet, names=names)
    rows = layout.place(rows, keys)
    own = [each.index.to_numpy() for _, each in rows.groupby("panel")]
    panels = [_Blocks(value[at, None], crashed[at, None], missing[at, None]) for at in own]
    return _Cells(layout, rows, panels, "Repetitions, in order")


def _block_height(cells: _Cells) -> float:
    """In points, where there is room."""
    n_lines, n_blocks = cells.panels[0].value.shape[1], len(cells.layout.labels)
    if cells.layout.titles:
        return min(4 * n_lines + 5, 50, 220 / n_blocks)
    return min(9 * n_lines + 5, 70, 520 / n_blocks)


def _marks(blocks: _Blocks) -> list[_Mark]:
    return [
        _Mark("error or timeout", blocks.crashed, _CRASHED),
        _Mark("missing", blocks.missing & ~blocks.crashed, _MISSING),
    ]


def _draw(
    cells: _Cells,
    texts: _rows.RowTexts,
    ends: Scale,
    swatches: dict[float, str],
    caption: list[str],
    page: Page,
) -> None:
    ax, blocks, norm = page.ax, cells.panels[page.panel], mpl.colors.Normalize(*ends)
    _, n_lines, n_columns = blocks.value.shape
    page.legend = [(Patch(color=_COLORS(norm(level))), text) for level, text in swatches.items()]
    marks = _marks(blocks)
    totals = np.sum([[mark.cells.sum() for mark in _marks(each)] for each in cells.panels], axis=0)
    for mark, total in zip(marks, totals, strict=True):
        if total:
            handle = Line2D([], [], markersize=4, markeredgewidth=0.8, **mark.style)
            page.legend.append((handle, f"{mark.meaning} ({formatting.count(total)})"))
    most_columns = max(each.value.shape[2] for each in cells.panels)
    per_column = ceil(n_columns / _MOST_COLUMNS)
    # A mark is wider than so many cells, and one for each would overstate their share.
    per_mark, most_per_mark = (max(1, round(3 * n / page.width)) for n in (n_columns, most_columns))
    page.xlabel, page.caption = cells.title, list(caption)
    if most_columns > _MOST_COLUMNS:
        neighbours = formatting.counted(ceil(most_columns / _MOST_COLUMNS), "neighbour")
        page.caption.append(f"A column averages up to {neighbours}.")
    if most_per_mark > 1 and totals.any():
        trials = formatting.counted(most_per_mark, "trial")
        page.caption.append(f"A mark stands for up to {trials}.")
    block_height = _arrange(cells, texts, page, most_columns)

    places = cells.rows.loc[cells.rows["panel"] == page.panel, "y"].to_numpy()
    xlim, ylim = ax.get_xlim(), ax.get_ylim()
    half = 0.5 - min(0.12, 2.5 / block_height)  # of a block, less the gap to the next
    line_height = 2 * half / n_lines
    side = min(page.data_size[0] / n_columns, line_height * block_height)  # of a cell, in points
    for y, block in zip(places, _average_neighbours(blocks.value, per_column), strict=True):
        ax.pcolormesh(
            np.minimum(np.arange(block.shape[1] + 1) * per_column, n_columns) + 0.5,
            np.linspace(y - half, y + half, n_lines + 1),
            block,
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
        xs, ys = column + 1, places[block] - half + (line + 0.5) * line_height
        ax.plot(xs, ys, markersize=size, markeredgewidth=size / 5, gid=mark.meaning, **mark.style)
    ax.set(xlim=xlim, ylim=ylim)


def _arrange(cells: _Cells, texts: _rows.RowTexts, page: Page, most_columns: int) -> float:
    """Label the blocks and the columns, and return the height of a block."""
    ax, blocks, n_blocks = page.ax, cells.panels[page.panel], len(cells.layout.labels)
    n_columns = blocks.value.shape[2]
    ax.grid(visible=False)
    ax.spines["bottom"].set_visible(False)
    _axis.set_whole_x(page, (0.5, n_columns + 0.5))
    height = _rows.arrange_layout(
        page,
        cells.layout,
        cells.rows,
        texts,
        least_height=_block_height(cells),
        padding=0,
        stripes=False,
    )
    width = page.data_size[0] / most_columns
    if blocks.columns and width >= 5.4:
        size = min(page.small_size, width / 1.08)
        _matrix.name_columns(page, blocks.columns, size, width - 2, upright_room=60)
        page.arrange(height * n_blocks)  # again, to make room for the names
        return page.data_size[1] / n_blocks
    ax.tick_params(axis="x", labelrotation=0)
    _axis.fit_whole_ticks(page, 1, n_columns)
    return height


def _average_neighbours(value: Floats, n: int) -> Floats:
    """The blocks with each `n` columns as one."""
    n_blocks, n_lines, n_columns = value.shape
    padded = np.pad(value, ((0, 0), (0, 0), (0, -n_columns % n)), constant_values=np.nan)
    return _means(padded.reshape(n_blocks, n_lines, -1, n), 3)
