"""How each model's values are spread: as a histogram, and as the share at or below each value."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from evalframe._analysis import chart_data
from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale
from evalframe._analysis.estimates import MeanMethod
from evalframe._analysis.quantiles import quantiles
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import notes_of
from evalframe._core import formatting, wording
from evalframe._core.formatting import Row
from evalframe._stats.cases import Floats
from evalframe.plot import _axis, _captions, _groups, _rows
from evalframe.plot._groups import Options
from evalframe.plot._page import Page, chart, draw_chart

_MOST_LEVELS = 12  # distinct values that each get a bar of their own
_N_BINS = 30
_FLOOR, _TALLEST = 0.2, 0.64  # where in its row a histogram stands, and how far it reaches
_MOST_CURVES = 8
_CURVE_HEIGHT = 0.84  # of a curve that has a row to itself
_N_STEPS = 1000  # of a curve, along each axis; finer ones can't be seen, and bloat a PDF


class _Bins(NamedTuple):
    edges: Floats
    lefts: Floats  # of the bars, which may be narrower than their bins
    rights: Floats
    log: bool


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
    ax: Axes | None = None,
) -> Axes:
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
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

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
        "by": by,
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
    table = _groups.labelled(summary(data, sample.name, **options), sample.keys.columns)
    bins = _bins(sample)
    heights = chart_data.histograms(sample, bins.edges)
    table["heights"] = list(heights / (heights.max() or 1))

    caption = []
    if heights.any():
        caption.append(
            "Bars: the share of trials, with cases weighing equally; the tallest is "
            f"{formatting.percent(heights.max(), 0)}."
        )
    per = _groups.group_noun(sample.keys.columns)
    caption.append(_captions.basis(table, confidence_level, per=per))
    if table["censored"].any():
        caption += ["Timeouts stand at their limit.", _captions.HOLLOW_MARKER]
    caption += [_captions.arrows(table), *_captions.notes(table["notes"], table["label"])]

    seen = np.r_[bins.lefts, bins.rights, table["ci_low"], table["ci_high"]]
    low, high = _axis.log_limits(seen) if bins.log else _axis.limits(seen, sample.scale)
    title = _captions.measure_title(sample.name, sample.higher_is_better, log=bins.log)
    ends = min(low, bins.lefts[0]), max(high, bins.rights[-1])
    axis = _ValueAxis(sample.name, title, ends, bins.log)
    table = _groups.best_first(table, sample.higher_is_better)
    return draw_chart(ax, partial(_draw_histograms, table, bins, axis, caption))


def _bins(sample: Sample) -> _Bins:
    levels = np.unique(sample.runs.value if len(sample.runs.value) else [0.0])
    low, high = levels[0], levels[-1]
    if sample.bounded:
        low, high = min(low, sample.scale[0]), max(high, sample.scale[1])
    half = 0.4 * min(np.diff(levels).min(initial=np.inf), (high - low) / 8 or 0.1)
    if len(levels) <= _MOST_LEVELS and half >= (high - low) / 100:
        lefts, rights = levels - half, levels + half
        return _Bins(np.append(lefts, rights[-1]), lefts, rights, log=False)
    log = bool(not sample.bounded and low > 0 and high > 50 * low)
    if log:
        edges = np.geomspace(low, high, _N_BINS + 1)
    elif (levels % 1 == 0).all() and high - low > 1:  # each bin must hold as many whole numbers
        step = np.ceil((high - low + 1) / _N_BINS)
        edges = np.arange(low - 0.5, high + step, step)
    else:
        edges = np.linspace(low, high, _N_BINS + 1)
    return _Bins(edges, edges[:-1], edges[1:], log)


def _draw_histograms(
    table: pd.DataFrame, bins: _Bins, axis: _ValueAxis, caption: list[str], page: Page
) -> None:
    ax, rows = page.ax, table.to_dict("records")
    _axis.set_x(page, axis.ends, log=axis.log)
    page.xlabel, page.caption = axis.title, caption
    texts = _captions.row_texts(rows, axis.column, limits=not page.narrow)
    wanted = float(np.clip(260 / len(rows), 15, 70))
    row_height = _rows.arrange(page, list(table["label"]), texts, least_height=wanted)
    size = _rows.marker_size(page, 0.45 * row_height)
    # A row's bars are one outline, which passes the four corners of each.
    xs = np.c_[bins.lefts, bins.lefts, bins.rights, bins.rights].ravel()
    for y, row in enumerate(rows):
        if row["n_trials"]:
            ys = y + _FLOOR - _TALLEST * np.outer(row["heights"], (0, 1, 1, 0)).ravel()
            ax.fill(xs, ys, color=row["look"].color, alpha=0.5, linewidth=0, gid="histogram")
        _rows.draw_interval(ax, y + _FLOOR + min(0.16, 6 / row_height), row, row["look"], size)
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
    ax: Axes | None = None,
) -> Axes:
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
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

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
        "by": by,
        "case": case,
        "over": over,
        "scale": scale,
        "method": method,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    sample = _groups.read_measure(data, value, options)
    table, columns = quantiles(data, value, q, **options), sample.keys.columns
    as_rows, n_marks = sample.n_groups > _MOST_CURVES, len(table) // sample.n_groups
    marks = table.to_dict("records")
    groups = pd.DataFrame(
        {
            "label": _groups.labels_of(sample.keys),
            "look": _groups.looks_of(sample.keys, distinct=not as_rows),
            "curve": [_thin(*curve) for curve in chart_data.ecdfs(sample)],
            "marks": [marks[first : first + n_marks] for first in range(0, len(marks), n_marks)],
            "estimate": table["estimate"].to_numpy()[::n_marks],
            "n_trials": sample.cases.runs,
            "n_missing": sample.n_missing,
            "n_censored": sample.n_censored,
        }
    )
    names = ", ".join(f"P{formatting.round_numbers([100 * x])[0]}" for x in table["q"][:n_marks])
    per = _groups.group_noun(columns) if sample.n_groups > 1 else ""
    caption = [_captions.basis(table, confidence_level, per=per, what=f"Marks: {names}")]
    if sample.n_censored.any():
        caption.append("Timeouts never arrive, so their curve ends below the top.")
    if table["censored"].any():
        caption.append(_captions.HOLLOW_MARKER)
    caption.append(_captions.arrows(table))
    shown = (wording.TIMED_OUT, wording.NO_UPPER_LIMIT, wording.TIMEOUTS_HIDE_LIMIT)
    caption += _captions.notes(notes_of(table), _groups.labels_of(table[columns]), skip=shown)

    values = sample.runs.value
    seen = np.append(values, table[["ci_low", "ci_high"]].to_numpy())
    if (values > 0).any() and sample.scale[0] >= 0 and not sample.bounded:
        title = _captions.measure_title(sample.name, log=True)
        axis = _ValueAxis(sample.name, title, _axis.log_limits(seen), log=True)
        if (values == 0).any():
            caption.append("Values of 0 stand at the left edge.")
    else:
        title = _captions.measure_title(sample.name)
        axis = _ValueAxis(sample.name, title, _axis.limits(seen, sample.scale), log=False)
    in_order = _groups.best_first(groups, sample.higher_is_better).to_dict("records")
    draw = _draw_curve_rows if as_rows else _draw_curves
    return draw_chart(ax, partial(draw, in_order, axis, caption))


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


def _draw_curves(groups: Sequence[Row], axis: _ValueAxis, caption: list[str], page: Page) -> None:
    ax = page.ax
    _axis.set_x(page, axis.ends, log=axis.log)
    _axis.set_y(page, (0, 1.02))
    _tick_shares(ax, [mark["q"] for mark in groups[0]["marks"]])
    page.xlabel, page.ylabel, page.caption = axis.title, "Share of trials at or below", caption
    for group in groups:
        look, label = group["look"], group["label"]
        if group["n_trials"]:
            ax.step(*_steps(group, ax), where="post", color=look.color, linewidth=1.2, gid="ecdf")
        if remarks := ", ".join(filter(None, _remarks(group))):
            label += f" ({remarks})"
        page.legend.append((look.handle(), label))
    page.arrange(min(0.55 * page.width, 200))
    for group in groups:
        for mark in group["marks"]:
            _rows.draw_interval(ax, mark["q"], mark, group["look"], 0.65 * page.font_size)
            caps = [end for end in (mark["ci_low"], mark["ci_high"]) if 0 < end < np.inf]
            ax.plot(caps, [mark["q"]] * len(caps), "|", color=group["look"].color, markersize=5)
    _axis.fit_ticks(page)


def _tick_shares(ax: Axes, marked: list[float]) -> None:
    """Ticks at the marked quantiles, and at the quarters that they leave room for."""
    ticks: list[float] = []
    for tick in (*marked, 0, 1, 0.25, 0.75, 0.5):
        if all(abs(tick - other) > 0.08 for other in ticks):
            ticks.append(tick)
    ax.set_yticks(sorted(ticks))
    whole = all(round(100 * tick, 6) % 1 == 0 for tick in ticks)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if whole else 1))


def _draw_curve_rows(
    groups: Sequence[Row], axis: _ValueAxis, caption: list[str], page: Page
) -> None:
    ax = page.ax
    _axis.set_x(page, axis.ends, log=axis.log)
    page.xlabel = axis.title
    page.caption = ["Each row rises from none to all of its trials.", *caption]
    digits = _captions.digits([mark for group in groups for mark in group["marks"]], axis.column)
    texts = []
    for group in groups:
        figures = [_captions.estimate(mark, digits, limits=False) for mark in group["marks"]]
        texts.append([" / ".join(figures) if group["n_trials"] else figures[0], *_remarks(group)])
    row_height = _rows.arrange(page, [group["label"] for group in groups], texts, least_height=12)
    size = 0.7 * _rows.marker_size(page, row_height)
    for y, group in enumerate(groups):
        look, floor = group["look"], y + _CURVE_HEIGHT / 2
        if group["n_trials"]:
            xs, shares = _steps(group, ax)
            ys = floor - _CURVE_HEIGHT * shares
            ax.fill_between(xs, floor, ys, step="post", color=look.color, alpha=0.12, linewidth=0)
            ax.step(xs, ys, where="post", color=look.color, linewidth=0.6, gid="ecdf")
        for mark in group["marks"]:
            height = floor - _CURVE_HEIGHT * mark["q"]
            _rows.draw_interval(ax, height, mark, look, size, linewidth=1.3)
    _axis.fit_ticks(page)
