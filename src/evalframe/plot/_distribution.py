"""How each model's values are spread: as a histogram, and as the share at or below each value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from evalframe._analysis import chart_data
from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale
from evalframe._analysis.estimates import MeanMethod
from evalframe._analysis.quantiles import quantiles
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._analysis.summary import summary
from evalframe._core import formatting, wording
from evalframe._core.formatting import Digits, Quantity, Row
from evalframe._stats.cases import Floats
from evalframe.plot import _axis, _captions, _groups, _layout, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import CURVES, Drawn, Panels, Shape, draw_layout

_MOST_LEVELS = 12  # distinct values that each get a bar of their own
_N_BINS = 30
_FLOOR, _TALLEST = 0.2, 0.64  # where in its row a histogram stands, and how far it reaches
_MOST_CURVES = 8
_LANE_PT, _PANEL_LANE_PT = 4.5, 3.2  # the height of an interval's lane beneath the curves
_CURVE_HEIGHT = 0.84  # of a curve that has a row to itself
_ROW_HEIGHT_PT = 12  # the least for such a row
_N_STEPS = 1000  # of a curve, along each axis; finer ones can't be seen, and bloat a PDF


class _Bins(NamedTuple):
    edges: Floats
    lefts: Floats  # of the bars, which may be narrower than their bins
    rights: Floats
    log: bool
    has_zeros: bool = False  # in a first bar of their own, since a log scale has no place for them


class _ValueAxis(NamedTuple):
    column: object
    title: str
    ends: Scale
    log: bool


@chart
def distribution(
    data: Data,
    value: str | None = None,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    method: MeanMethod = "auto",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    n_resamples: int = 9999,
    rng: Rng = 0,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw each model's histogram above its mean and interval.

    Cases weigh equally in the bars, as they do in the mean.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure. The default is ``passed``, or else the first that has values.
    by
        Each group gets a row.
    case, over, scale, kind, method, n_resamples, rng
        As in `evalframe.summary`.
    higher_is_better
        The good end of the scale, which decides the order.
    clustered_by, missing
        As in `evalframe.summary`.
    confidence_level
        Of the intervals.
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
    evalframe.summary : The means and their intervals.
    latency : The spread as a curve, with quantiles.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> ratings = pd.DataFrame({"model": "mine", "stars": [1, 4, 4, 5, 5, 5, 5]})
    >>> ef.plot.distribution(ratings, "stars", scale=(1, 5)).get_xlabel()
    'Stars (higher is better)'
    """
    options: Options = {
        "by": _layout.by_with_facet(data, by, facet),
        "case": case,
        "over": over,
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "method": method,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
        "n_resamples": n_resamples,
        "rng": rng,
    }
    sample = _groups.read_measure(data, value, options)
    names = _layout.names_of(sample.keys, [sample.name], facet, order, labels)
    layout = _layout.lay_out_means(sample, facet, names)
    table = layout.place(summary(data, sample.name, **options))
    bins = _bins(sample)
    heights = chart_data.histograms(sample, bins.edges)[table.index]
    table["heights"] = list(heights / (heights.max() or 1))

    caption = []
    if heights.any():
        caption.append(
            "Bars: the share of trials, with cases weighing equally; the tallest is "
            f"{formatting.percent(heights.max(), 0)}."
        )
    if bins.has_zeros:
        caption.append("The bar that stands apart at the left holds the values of 0.")
    per = _groups.group_noun(sample.keys.columns)
    caption.append(_captions.basis(table, confidence_level, per=per))
    if table["censored"].any():
        caption += ["Timeouts stand at their limit.", _captions.HOLLOW_MARKER]

    seen = np.r_[bins.lefts, bins.rights, table["ci_low"], table["ci_high"]]
    low, high = _axis.log_limits(seen) if bins.log else _axis.limits(seen, sample.scale)
    if sample.bounded and _is_clustered(sample):
        low, high = np.clip(_axis.limits(seen), *sample.scale)
        caption.append(_axis.part_of_scale((low, high), sample.scale))
    caption += [
        _captions.arrows(table),
        *layout.caption(table),
        *_captions.notes(table["notes"], table["label"]),
    ]
    title = names.measure_title(sample.name, sample.higher_is_better, log=bins.log)
    ends = min(low, bins.lefts[0]), max(high, bins.rights[-1])
    axis = _ValueAxis(sample.name, title, ends, bins.log)
    draw = partial(_draw_histograms, layout, table, bins, axis, caption)
    return draw_layout(ax, layout, draw, Shape(row_height=_histogram_height(layout)))


def _is_clustered(sample: Sample) -> bool:
    """Whether many distinct values lie in so small a part of the scale that a few bars hold all."""
    levels = np.unique(sample.runs.value)
    return len(levels) > _MOST_LEVELS and bool(np.ptp(levels) < 0.5 * np.ptp(sample.scale))


def _bins(sample: Sample) -> _Bins:
    levels = np.unique(sample.runs.value if len(sample.runs.value) else [0.0])
    low, high = levels[0], levels[-1]
    if sample.bounded and not _is_clustered(sample):
        low, high = min(low, sample.scale[0]), max(high, sample.scale[1])
    half = 0.4 * min(np.diff(levels).min(initial=np.inf), (high - low) / 8 or 0.1)
    if len(levels) <= _MOST_LEVELS and half >= (high - low) / 100:
        lefts, rights = levels - half, levels + half
        return _Bins(np.append(lefts, rights[-1]), lefts, rights, log=False)
    positive = sample.runs.value[sample.runs.value > 0]
    if not sample.bounded and low == 0 and high > 20 * np.median(positive):
        edges = np.geomspace(positive.min(), high, _N_BINS + 1)
        step = edges[1] / edges[0]
        lefts, rights = np.r_[edges[0] / step**3, edges[:-1]], np.r_[edges[0] / step**2, edges[1:]]
        return _Bins(np.r_[0, edges], lefts, rights, log=True, has_zeros=True)
    log = bool(not sample.bounded and low > 0 and high > 50 * low)
    if log:
        edges = np.geomspace(low, high, _N_BINS + 1)
    elif (levels % 1 == 0).all() and high - low > 1:  # each bin must hold as many whole numbers
        step = np.ceil((high - low + 1) / _N_BINS)
        edges = np.arange(low - 0.5, high + step, step)
    else:
        edges = np.linspace(low, high, _N_BINS + 1)
    return _Bins(edges, edges[:-1], edges[1:], log)


def _histogram_height(layout: Layout) -> float:
    """Of a row, in points."""
    in_all, least, most = (130, 13, 50) if layout.titles else (260, 15, 70)
    return float(np.clip(in_all / len(layout.labels), least, most))


def _draw_histograms(
    layout: Layout,
    table: pd.DataFrame,
    bins: _Bins,
    axis: _ValueAxis,
    caption: list[str],
    page: Page,
) -> None:
    ax = page.ax
    _axis.set_x(page, axis.ends, log=axis.log)
    page.xlabel, page.caption = axis.title, caption
    texts = _captions.row_texts(table.to_dict("records"), axis.column, limits=page.shows_limits)
    row_height = _rows.arrange_layout(
        page, layout, table, texts, least_height=_histogram_height(layout)
    )
    size = _rows.marker_size(page, 0.45 * row_height, table)
    # A row's bars are one outline, which passes the four corners of each.
    xs = np.c_[bins.lefts, bins.lefts, bins.rights, bins.rights].ravel()
    for row in _rows.in_panel(page, table):
        floor = row["y"] + _FLOOR
        if row["n_trials"]:
            ys = floor - _TALLEST * np.outer(row["heights"], (0, 1, 1, 0)).ravel()
            ax.fill(xs, ys, color=row["look"].color, alpha=0.5, linewidth=0, gid="histogram")
        _rows.draw_interval(ax, floor + min(0.16, 6 / row_height), row, row["look"], size)
    _axis.fit_ticks(page)


@chart
def latency(
    data: Data,
    value: str = "latency_s",
    q: float | Sequence[float] = (0.5, 0.9),
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    method: Literal["auto", "strict"] = "auto",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw the share of trials at or below each latency, and mark the quantiles `q`.

    Timeouts stay in the denominator, so they keep a curve below 100%.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The column, such as ``"ttft_s"`` for the time to the first token.
    q
        The quantiles to mark, each with its interval. The first one orders the models.
    by
        Each group gets a curve. More than eight get a row each.
    case, over, scale, method
        As in `evalframe.quantiles`.
    clustered_by, missing
        As in `evalframe.quantiles`.
    confidence_level
        Of the intervals.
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
    evalframe.quantiles : The table of the marks.
    tradeoff : Quality against latency.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"model": "mine", "latency_s": [0.8, 0.9, 1.1, 1.4, 2.0, 6.5]})
    >>> ef.plot.latency(trials, q=0.5).get_xlabel()
    'Latency (s), log scale'
    """
    options: Options = {
        "by": _layout.by_with_facet(data, by, facet),
        "case": case,
        "over": over,
        "scale": scale,
        "method": method,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    sample = _groups.read_measure(data, value, options)
    names = _layout.names_of(sample.keys, [sample.name], facet, order, labels)
    whole = quantiles(data, value, q, **options)
    n_marks = len(whole) // sample.n_groups
    estimates, marks = whole["estimate"].to_numpy()[::n_marks], whole.to_dict("records")
    merit = _layout.merit_of(estimates, sample.higher_is_better)
    layout = _layout.lay_out(
        sample.keys, merit, sample.cases.n, facet=facet, names=names, most_curves=_MOST_CURVES
    )
    table = layout.place(whole)
    groups = _layout.sizes_of(sample).assign(
        curve=pd.Series([_thin(*curve) for curve in chart_data.ecdfs(sample)], dtype=object),
        marks=pd.Series([marks[at : at + n_marks] for at in range(0, len(marks), n_marks)]),
        n_censored=sample.n_censored,
    )
    groups = layout.place(groups, sample.keys)

    marked = ", ".join(map(_quantile_name, whole["q"][:n_marks]))
    per = _groups.group_noun(layout.columns) if sample.n_groups > 1 else ""
    caption = [_captions.basis(table, confidence_level, per=per, what=f"Quantile ({marked})")]
    if groups["n_censored"].any():
        caption.append("Timeouts never arrive, so their curve ends below the top.")
    if table["censored"].any():
        caption.append(_captions.HOLLOW_MARKER)
    shown = (wording.TIMED_OUT, wording.NO_UPPER_LIMIT, wording.TIMEOUTS_HIDE_LIMIT)
    caption += [
        _captions.arrows(table),
        *layout.caption(groups),
        *_captions.notes(table["notes"], table["label"], skip=shown, rows_are="curves"),
    ]

    values = sample.runs.value[np.isin(sample.runs.group, groups.index)]
    seen = np.append(values, table[["ci_low", "ci_high"]].to_numpy())
    log = bool((values > 0).any() and sample.scale[0] >= 0 and not sample.bounded)
    if log and (values == 0).any():
        caption.append("Values of 0 stand at the left edge.")
    ends = _axis.log_limits(seen) if log else _axis.limits(seen, sample.scale)
    axis = _ValueAxis(sample.name, names.measure_title(sample.name, log=log), ends, log)
    if layout.as_curves:
        shape = replace(CURVES, extra_height=_PANEL_LANE_PT * n_marks * len(layout.labels))
        return draw_layout(ax, layout, partial(_draw_curves, layout, groups, axis, caption), shape)
    draw = partial(_draw_curve_rows, layout, groups, axis, caption)
    return draw_layout(ax, layout, draw, Shape(least_width=60, row_height=_ROW_HEIGHT_PT))


def _quantile_name(q: float) -> str:
    return f"P{formatting.round_numbers([100 * q])[0]}"


def _thin(values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """A curve without the steps that are too small to see."""
    if len(values) <= 2 * _N_STEPS:
        return values, shares
    xs = np.log(np.maximum(values, values[values > 0][0])) if values[0] >= 0 else values
    moves_right = np.diff(np.floor(_N_STEPS * (xs - xs[0]) / np.ptp(xs)), append=np.inf) > 0
    moves_up = np.diff(np.floor(_N_STEPS * shares), append=np.inf) > 0
    return values[moves_right | moves_up], shares[moves_right | moves_up]


def _steps(group: Row, ax: Axes) -> tuple[Floats, Floats]:
    """A group's curve from one edge to the other."""
    (values, shares), (low, high) = group["curve"], ax.get_xlim()
    shares = np.r_[0, shares]
    return np.r_[low, np.clip(values, low, high), high], np.r_[shares, shares[-1]]


def _remarks(group: Row) -> list[str]:
    timeouts = f"{formatting.count(group['n_censored'])} timed out" if group["n_censored"] else ""
    return [timeouts, _captions.missing(group["n_missing"], group["n_trials"])]


def _draw_curves(
    layout: Layout, groups: pd.DataFrame, axis: _ValueAxis, caption: list[str], page: Page
) -> None:
    ax, n = page.ax, len(layout.labels)
    marked = [mark["q"] for mark in groups["marks"].iloc[0]]
    _axis.set_x(page, axis.ends, log=axis.log)
    page.xlabel, page.ylabel, page.caption = axis.title, "Share of trials at or below", caption
    # At one height the intervals of several curves would cross them all, and cover each other. So
    # each gets a lane beneath the curves, in a band for its quantile.
    lane_pt = _PANEL_LANE_PT if page.is_panel else _LANE_PT
    per_band = max(n + 1.5, 2.4 * page.tick_size / lane_pt)  # lanes, with room for its name
    n_lanes = len(marked) * per_band if n > 1 else 0
    lane = lane_pt / page.curve_height  # as a share
    _axis.set_y(page, (-n_lanes * lane, 1.02))
    _tick_shares(ax, marked, least_gap=max(0.08, 1.1 * page.tick_size / page.curve_height))
    bands = -lane * per_band * np.arange(len(marked), dtype=float)  # their upper edges
    if n_lanes:
        _name_bands(page, marked, bands, lane * per_band)
        page.caption = [*caption[:1], "The intervals stand beneath the curves.", *caption[1:]]

    dashes = _add_legend(page, layout, groups)
    page.arrange(page.curve_height + n_lanes * lane_pt)
    size = (0.5 if page.is_panel else 0.6) * page.font_size
    for group in _rows.in_panel(page, groups):
        look, y = group["look"], group["y"]
        if group["n_trials"]:
            style = {
                "color": look.color,
                "linestyle": dashes[y],
                "linewidth": 0.14 * page.font_size,
            }
            ax.step(*_steps(group, ax), where="post", gid="ecdf", **style)
        for mark, band in zip(group["marks"], bands, strict=True):
            if n_lanes:
                _rows.draw_marker(ax, mark["q"], mark, look, size)
                height = band - lane * (y + (per_band - n + 1) / 2)
                _rows.draw_interval(ax, height, mark, look, 0.7 * lane_pt, gid="lane")
            else:
                _rows.draw_interval(ax, mark["q"], mark, look, size)
    _axis.fit_ticks(page)


def _add_legend(page: Page, layout: Layout, groups: pd.DataFrame) -> list[str]:
    """Name the curves, and return their dashes.

    A model keeps its colour, so curves that got the same one in a larger chart differ by dashes.
    """
    dashes, colors = [], list[str]()
    totals = groups.groupby("y")[["n_trials", "n_missing", "n_censored"]].sum()
    for y, look, label in _rows.curve_legend(layout, groups):
        dashes.append(_style.DASHES[colors.count(look.color) % len(_style.DASHES)])
        colors.append(look.color)
        if remarks := ", ".join(filter(None, _remarks(totals.loc[y].to_dict()))):
            label += f" ({remarks})"
        if not page.is_panel or label != _groups.label_of(()):
            page.legend.append((look.handle(linestyle=dashes[-1]), label))
    return dashes


def _name_bands(page: Page, marked: list[float], tops: NDArray[Any], height: float) -> None:
    ax = page.ax
    ax.set_yticks(tops - height / 2, list(map(_quantile_name, marked)), minor=True)
    ax.tick_params(axis="y", which="minor", length=0, labelsize=page.tick_size)
    for top in tops:
        ax.axhline(top, color=_style.ink(0.35), linewidth=0.5, gid="band")


def _tick_shares(ax: Axes, marked: list[float], least_gap: float) -> None:
    """Ticks at the marked quantiles, and at the quarters that they leave room for."""
    ticks: list[float] = []
    for tick in (*marked, 0, 1, 0.25, 0.75, 0.5):
        if all(abs(tick - other) > least_gap for other in ticks):
            ticks.append(tick)
    ax.set_yticks(sorted(ticks))
    whole = all(round(100 * tick, 6) % 1 == 0 for tick in ticks)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if whole else 1))


def _quantile_figures(marks: Sequence[Row], digits: Digits | Quantity) -> str:
    """With their names, since two bare figures would read as the ends of an interval."""
    figures = [_captions.estimate(mark, digits, limits=False) for mark in marks]
    if np.isnan(marks[0]["estimate"]):
        return figures[0]
    pairs = zip(marks, figures, strict=True)
    return ", ".join(f"{_quantile_name(mark['q'])} {figure}" for mark, figure in pairs)


def _draw_curve_rows(
    layout: Layout, groups: pd.DataFrame, axis: _ValueAxis, caption: list[str], page: Page
) -> None:
    ax = page.ax
    _axis.set_x(page, axis.ends, log=axis.log)
    page.xlabel = axis.title
    page.caption = [*caption[:1], "Each curve rises from none to all of its trials.", *caption[1:]]
    marks = [mark for each in groups["marks"] for mark in each]
    digits = _captions.digits(marks, axis.column)
    n_shown = 1 if page.narrow else None
    texts = [
        [_quantile_figures(each["marks"][:n_shown], digits), *_remarks(each)]
        for each in groups.to_dict("records")
    ]
    row_height = _rows.arrange_layout(
        page, layout, groups, texts, least_height=_ROW_HEIGHT_PT, stripes=False
    )
    size = _rows.marker_size(page, 0.6 * row_height, pd.DataFrame(marks))
    for group in _rows.in_panel(page, groups):
        look, floor = group["look"], group["y"] + _CURVE_HEIGHT / 2
        if group["n_trials"]:
            xs, shares = _steps(group, ax)
            ys = floor - _CURVE_HEIGHT * shares
            ax.fill_between(xs, floor, ys, step="post", color=look.color, alpha=0.12, linewidth=0)
            ax.step(xs, ys, where="post", color=look.color, linewidth=0.6, gid="ecdf")
        for mark in group["marks"]:
            height = floor - _CURVE_HEIGHT * mark["q"]
            _rows.draw_interval(ax, height, mark, look, size, linewidth=1.3)
    _axis.fit_ticks(page)
