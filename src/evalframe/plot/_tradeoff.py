"""Quality against what it costs, in money or in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale, column
from evalframe._analysis.keys import resolved
from evalframe._analysis.leaderboard import pareto
from evalframe._analysis.quantiles import quantiles
from evalframe._analysis.rank import rank
from evalframe._analysis.reading import Data, frame_of, is_results
from evalframe._analysis.sample import most_known
from evalframe._analysis.summary import summary
from evalframe._core import formatting, wording
from evalframe._core.formatting import Row
from evalframe._core.shortening import ELLIPSIS
from evalframe._stats.cases import Floats
from evalframe.plot import _axis, _captions, _groups, _layout, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import Drawn, Panels, Shape, draw_layout
from evalframe.plot._ranking import comparison_numbers, lay_out_ranks
from evalframe.plot._style import Look

_FIGURES = ["estimate", "ci_low", "ci_high"]
_STRIP = 0.17  # the width of the strips for "0" and "unknown", as a share of the scale between
_MOST_NAMED = 14  # points; more get numbers
# The places that are tried for a point's tag. Corners come first, since the point's own intervals
# run level and upright.
_DISTANCES_PT = (4.5, 8, 13, 19, 26, 34, 44, 56, 70, 90)
_ANGLES = np.radians([45, 135, -45, -135, 20, 160, -20, -160, 70, 110, -70, -110, 0, 180, 90, -90])
_NEAR_PT = 7  # a tag that is further off gets a line to its point


@dataclass(frozen=True)
class _Points:
    layout: Layout
    quality: pd.DataFrame  # `rank`'s, placed, with ``beaten``, ``front`` and ``comparison``
    spent: pd.DataFrame  # on the same rows; the estimate is missing where it is unknown
    # All unbeaten models, drawn or not: ``spent``, ``estimate`` and ``comparison``.
    front: pd.DataFrame
    ends: Scale  # of the quality
    xlabel: str
    ylabel: str
    caption: list[str]


@chart
def tradeoff(
    data: Data,
    value: str = "passed",
    against: str | None = None,
    *,
    cost: str = "cost_usd",
    latency: str = "latency_s",
    label: str | None = None,
    model: str = "model",
    case: str | None = "case",
    by: By = None,
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    rng: Rng = 0,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw each model's quality against its mean cost or its P90 latency.

    A line joins the best estimates within each budget, and the models that it beats are pale.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure of quality.
    against
        ``"cost"``, ``"latency"``, or any column of which less is better. The default is cost if
        any trial has one, and else latency. A model that lacks it in over a tenth of its trials
        stands apart, under "unknown".
    cost, latency
        The columns that hold these, as in `evalframe.leaderboard`.
    by
        Each group gets its own points and line.
    label, model, case, over, scale, kind, higher_is_better, rng
        As in `evalframe.rank`.
    clustered_by, missing
        As in `evalframe.rank`.
    confidence_level
        Of the intervals, along both axes.
    facet, order, labels
        As in `ranking`. Each panel is a separate comparison, as with `by`. A model that `order`
        leaves out is still compared, so the numbers stay the same.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

    See Also
    --------
    evalframe.leaderboard : Quality, cost and latency in one table.
    latency : The whole spread of the latencies.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"model": model, "case": case, "passed": case < n_passed}
    ...     for model, n_passed in [("small", 22), ("large", 35)]
    ...     for case in range(40)
    ... )
    >>> trials["cost_usd"] = trials["model"].map({"small": 0.001, "large": 0.02})
    >>> ef.plot.tradeoff(trials).get_xlabel()
    'Cost per trial (USD), log scale'
    """
    options: Options = {
        "label": label,
        "model": model,
        "case": case,
        "by": _layout.by_with_facet(data, by, facet, model=model),
        "over": over,
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
        "rng": rng,
    }
    frame = frame_of(data)
    cost, latency = resolved(frame, cost), resolved(frame, latency)
    name = _spent_column(frame, against, cost, latency)
    is_time = name == latency or _sounds_like_time(name)

    sample = _groups.read_compared(data, value, options)
    names = _layout.names_of(sample.keys, [sample.name, name], facet, order, labels)
    quality, columns = rank(data, value, **options), list(sample.keys.columns)
    layout = lay_out_ranks(quality, sample, facet, names, blocks=False)
    shared: Options = {
        "case": case,
        "over": over,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    if is_time:
        spent = quantiles(data, name, 0.9, by=columns, scale=(0, inf), **shared)
        xlabel = names.measure_title(name, opening="P90 of", log=True)
    else:
        spent = summary(data, name, by=columns, scale=(0, inf), **shared)
        xlabel = names.measure_title(name, opening="" if name == "cost_usd" else "Mean", log=True)
    spent.index = _groups.key_index(_groups.keys_of(spent[columns]))
    spent = spent.reindex(_groups.key_index(_groups.keys_of(quality[columns]))).reset_index(
        drop=True
    )
    spent["estimate"] = _where_known(spent)

    merit = _layout.merit_of(_where_known(quality), sample.higher_is_better)
    exact = spent["estimate"].where(spent["censored"].ne(True))  # a lower limit beats no one
    comparison = comparison_numbers(quality, layout)
    unbeaten = pd.Series(pareto(np.c_[merit, -exact], comparison))
    on_front = unbeaten.fillna(False) & exact.notna()
    front = pd.DataFrame(
        {"spent": exact, "estimate": quality["estimate"], "comparison": comparison}
    )
    quality = layout.place(quality)
    quality["beaten"], quality["front"] = (~unbeaten).fillna(False), on_front
    quality["comparison"], spent = front["comparison"], spent.loc[quality.index]

    per = _groups.group_noun(columns)
    caption = [
        _captions.basis(quality, confidence_level, per=per, what="Estimate"),
        *_explanations(quality, spent, names.measure_name(name)),
        *layout.caption(),
    ]
    if name == "cost_usd" and is_results(data):
        caption.append(_price_date(frame))
    ylabel = names.measure_title(value, sample.higher_is_better)
    bottom, top = _axis.limits(quality[_FIGURES])
    ends = max(bottom, sample.scale[0]), min(top, sample.scale[1])
    points = _Points(layout, quality, spent, front[on_front], ends, xlabel, ylabel, caption)
    return draw_layout(ax, layout, partial(_draw, points), Shape(has_rows=False, least_width=110))


def _spent_column(frame: pd.DataFrame, against: str | None, cost: str, latency: str) -> str:
    if against is None:
        # A column that the user named must exist, so it is chosen even if it does not.
        priced = frame[cost].notna().any() if cost in frame.columns else cost != "cost_usd"
        against = "cost" if priced or latency not in frame.columns else "latency"
    name = {"cost": cost, "latency": latency}.get(against, against)
    if name not in frame.columns and against in frame.columns:
        name = against
    column(frame, name, "against")
    return name


def _sounds_like_time(name: object) -> bool:
    text = str(name)
    return text.endswith(("_s", "_ms")) or "latency" in text.casefold() or "ttft" in text.casefold()


def _where_known(table: pd.DataFrame) -> "pd.Series[float]":
    """The estimates that rest on most of their trials."""
    return table["estimate"].where(most_known(table["n_trials"], table["n_missing"]))


def _explanations(quality: pd.DataFrame, spent: pd.DataFrame, name: str) -> list[str]:
    labels, known = quality["label"], spent[spent["estimate"].notna()]
    caption = []
    if quality["front"].sum() > 1:
        caption.append("Line: the best estimate within each budget.")
    if quality["beaten"].any():
        caption.append(
            "Pale: another model's estimates are as good on both axes, and better on one."
        )
    if len(known) < len(spent):
        caption.append(f"Unknown: no {name} in over a tenth of the trials.")
    if known["censored"].any():
        caption.append(_captions.HOLLOW_MARKER)
    if absent := list(labels[quality["estimate"].isna()]):
        caption.append(f"No value, so not drawn: {formatting.listing(absent, most=5)}.")
    caption.append(_captions.arrows(known))
    caption.append(_captions.missing_trials(labels, quality["n_missing"], quality["n_trials"]))
    if n_missing := known["n_missing"].sum():
        trials = formatting.counted(n_missing, "trial")
        caption.append(f"The estimates of {name} leave out {trials} without it.")
    about_ranks = (wording.RANK_ALLOWS_FOR_MISSING, wording.P_BEST_UNKNOWN, wording.UNRANKED_RIVAL)
    return caption + _captions.notes(quality["notes"], labels, skip=about_ranks)


def _price_date(trials: pd.DataFrame) -> str:
    started = trials["started_at"].dropna()
    if started.empty:
        return ""
    first, last = f"{started.min():%Y-%m-%d}", f"{started.max():%Y-%m-%d}"
    return f"Prices as of {first}." if first == last else f"Prices as of {first} to {last}."


def _draw(points: _Points, page: Page) -> None:
    ax, has_value = page.ax, points.quality["estimate"].notna()
    quality, spent = points.quality[has_value], points.spent[has_value]
    on_scale = spent["estimate"] > 0
    ends = _axis.log_limits(spent.loc[on_scale, _FIGURES])
    xs, words = _set_spent_axis(page, spent["estimate"], quality["panel"] == page.panel, ends)
    _axis.set_y(page, points.ends)
    page.xlabel, page.ylabel, page.caption = points.xlabel, points.ylabel, points.caption

    legend = _rows.curve_legend(points.layout, quality)
    here = quality["panel"] == page.panel
    quality, spent, xs = quality[here], spent[here], xs[here]
    places = np.c_[xs, quality["estimate"]]
    tags, offsets = _arrange(page, legend, list(quality["y"]), places)
    if words:
        _axis.fit_ticks_beside(page, ends if on_scale.any() else None, words)
    elif on_scale.any():
        _axis.fit_ticks(page)
    else:
        ax.set_xticks([])

    fronts = points.front[points.front["comparison"].isin(quality["comparison"])]
    # A model that is not drawn still belongs to the line, which may then leave the axis.
    unseen = fronts["spent"].where(fronts["spent"] > 0, ax.get_xlim()[0])
    fronts = fronts.assign(x=xs.reindex(fronts.index).fillna(unseen))
    for _, front in fronts.groupby("comparison"):
        front = front.sort_values("spent")
        style: dict[str, Any] = {"color": _style.ink(0.5), "linewidth": 0.8, "linestyle": "--"}
        ax.step(front["x"], front["estimate"], where="post", gid="front", **style)
    size = _marker_size(page, points.quality)
    models = zip(quality.to_dict("records"), spent.to_dict("records"), xs, strict=True)
    for index, (row, spent_row, x) in enumerate(models):
        _draw_point(page, x, row, spent_row, ends, size)
        if offsets is not None:
            _write_tag(page, places[index], tags[index], offsets[index], pale=row["beaten"])


def _set_spent_axis(
    page: Page, spent: "pd.Series[float]", here: "pd.Series[bool]", ends: Scale
) -> tuple["pd.Series[float]", list[_axis.Tick]]:
    """A log axis, with strips at its ends for 0 and for what is unknown.

    Returns the places of the points that are `here` in this panel, and the strips' own ticks.
    """
    low, high = ends
    width = (high / low) ** (_STRIP * (1.6 if page.narrow else 1))  # as a factor
    free, unknown = spent.eq(0), spent.isna()
    left = low / width**0.5 if free.any() else low
    right = high * width if unknown.any() else high
    _axis.set_x(page, (left, right), log=True)
    xs, words = spent.copy(), []
    for rows, start, end, word in ((free, left, low, "0"), (unknown, high, right, "unknown")):
        if rows.any():
            xs[rows & here] = np.geomspace(start, end, (rows & here).sum() + 2)[1:-1]
            page.ax.axvspan(start, end, color=_style.ink(0.06), linewidth=0, gid=word)
            words.append(((start * end) ** 0.5, word))
    return xs, words


def _arrange(
    page: Page, legend: list[tuple[int, Look, str]], drawn: list[int], places: Floats
) -> tuple[list[str], Floats | None]:
    """Arrange the page, and return each point's tag and its offset, if all find room.

    The tags are the names where these fit beside their points, and else numbers with a legend.
    Panels always have numbers, which are the same in all of them. `drawn` has each point's ``y``.
    """
    height = 1.2 * page.curve_height if page.is_panel else min(0.68 * page.width, 230)
    if len(legend) > _MOST_NAMED:
        height *= 1.25
    elif not page.is_panel:
        labels = [label for _, _, label in legend]
        names = _style.fit_names(labels, 0.3 * page.width, page.small_size, max_lines=2)
        if not any(ELLIPSIS in name for name in names):
            page.arrange(height)
            if (offsets := _place_tags(page, places, names, reach=13)) is not None:
                return names, offsets
    page.legend = [(look.handle(linestyle=""), label) for _, look, label in legend]
    page.numbered_legend = True
    page.arrange(height)
    numbers = {y: str(number) for number, (y, _, _) in enumerate(legend, 1)}
    tags = [numbers[y] for y in drawn]
    return tags, _place_tags(page, places, tags, reach=inf)


def _marker_size(page: Page, quality: pd.DataFrame) -> float:
    """At which the narrowest interval of the quality stays in view."""
    widths = (quality["ci_high"] - quality["ci_low"]).to_numpy(dtype=float)
    share = widths[widths > 0].min(initial=inf) / np.ptp(page.ax.get_ylim())
    largest = (0.5 if page.is_panel else 0.62) * page.font_size
    return float(np.clip(0.45 * share * page.data_size[1], 3, largest))


def _draw_point(page: Page, x: float, quality: Row, spent: Row, ends: Scale, size: float) -> None:
    ax, look, n_lines_before = page.ax, quality["look"], len(page.ax.lines)
    ys = np.clip([quality["ci_low"], quality["ci_high"]], *ax.get_ylim())
    ax.plot([x, x], ys, color=look.color, linewidth=0.9, gid="quality")
    y = quality["estimate"]
    if spent["estimate"] > 0:
        _rows.draw_interval(ax, y, spent, look, size, linewidth=0.9, within=ends)
    else:  # in a strip, which has no scale for an interval
        _rows.draw_marker(ax, y, {"estimate": x}, look, size)
    dot_alpha, line_alpha = (0.45, 0.22) if quality["beaten"] else (1, 0.8)
    for line in ax.lines[n_lines_before:]:
        line.set_alpha(dot_alpha if line.get_gid() == "estimate" else line_alpha)


def _place_tags(page: Page, places: Floats, tags: Sequence[str], *, reach: float) -> Floats | None:
    """The offset from each point to the middle of its tag, clear of all points and other tags.

    Lengths are in points. Returns None if some tag finds no such place within `reach`.
    """
    ax, area = page.ax, np.array(page.data_size)
    points = (ax.transData.transform(places) - ax.bbox.p0) * 72 / ax.figure.dpi
    distances = np.repeat([each for each in _DISTANCES_PT if each <= reach], len(_ANGLES))
    directions = np.resize(np.c_[np.cos(_ANGLES), np.sin(_ANGLES)], (len(distances), 2))
    # The boxes that are taken, by their middles and half their sizes.
    middles, halves = list(points), [np.full(2, 3.0)] * len(points)
    offsets: Floats = np.zeros_like(points)
    n_neighbours = (np.linalg.norm(points[:, None] - points, axis=2) < 25).sum(axis=1)
    for index in np.argsort(-n_neighbours, kind="stable"):  # the most crowded choose first
        half = _half_size(page, tags[index])
        candidates = points[index] + directions * distances[:, None]
        candidates += np.sign(directions.round(6)) * half
        gaps = np.abs(candidates[:, None] - np.array(middles)) - (half + np.array(halves))
        free = (gaps.max(axis=2) >= 0).all(axis=1)
        free &= ((candidates >= half) & (candidates <= area - half + (0, 3))).all(axis=1)
        if not free.any():
            return None
        # Best is a place that is near, and clearly nearer than to any other point.
        away = np.linalg.norm(np.maximum(np.abs(candidates[:, None] - points) - half, 0), axis=2)
        from_others = np.delete(away, index, axis=1).min(axis=1, initial=np.inf)
        penalty = distances + np.clip(away[:, index] + 8 - from_others, 0, 12)
        best = candidates[np.argmin(np.where(free, penalty, np.inf))]
        middles.append(best)
        halves.append(half)
        offsets[index] = best - points[index]
    return offsets


def _write_tag(page: Page, place: Floats, tag: str, offset: Floats, *, pale: bool) -> None:
    gap = np.linalg.norm(np.maximum(np.abs(offset) - _half_size(page, tag), 0))
    line = {"arrowstyle": "-", "color": _style.ink(0.45), "lw": 0.4, "shrinkA": 0, "shrinkB": 2}
    page.ax.annotate(
        tag,
        xy=tuple(place),
        xytext=tuple(offset),
        textcoords="offset points",
        horizontalalignment="center",
        verticalalignment="center",
        fontsize=page.small_size,
        color=_style.ink(0.62 if pale else 1),
        bbox={"facecolor": page.ax.get_facecolor(), "alpha": 0.7, "linewidth": 0, "pad": 0.3},
        arrowprops=line if gap > _NEAR_PT else None,
        zorder=4,
        in_layout=False,
        gid="tag",
        **_style.INERT,
    )


def _half_size(page: Page, tag: str) -> Floats:
    width = 1.03 * _style.text_width(tag, page.small_size) + 2
    height = _style.LINE_HEIGHT * page.small_size * (tag.count("\n") + 1) + 0.5
    return np.array([width / 2, height / 2])
