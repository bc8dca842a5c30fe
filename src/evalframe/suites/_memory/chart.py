"""How far back a model remembers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale
from evalframe._analysis.estimates import MeanMethod
from evalframe._analysis.reading import Data
from evalframe.plot import _axis, _captions, _groups, _matrix, _rows
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout, by_with_facet, lay_out, names_of
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import CURVES, Drawn, Panels, draw_layout
from evalframe.suites._memory.analysis import by_depth

_MOST_CURVES = 6
_DEPTH = "Turns between the fact and the question"


@chart
def recall(
    data: Data,
    value: str = "recalled",
    *,
    category: str | Sequence[str] | None = None,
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
    """Draw recall against the column ``depth``, with a line for each model.

    The axis is log(1 + depth), or linear if the depths are evenly spaced. More than 16 depths are
    pooled into ranges that double.

    Parameters
    ----------
    data
        The `Results` of `evalframe.suites.memory`, or any frame of trials with a ``depth``.
    value
        The measure, from 0 to 1.
    category
        The categories of cases to use. The default is ``"reach_back"``, whose cases differ in
        nothing but depth, or else every case that has a depth.
    by
        Each group gets a line. More than six get a matrix without intervals.
    case, over, scale, kind, higher_is_better, method, n_resamples, rng
        As in `evalframe.summary`.
    clustered_by, missing
        As in `evalframe.summary`.
    confidence_level
        Of the intervals.
    facet
        A column, each of whose values gets a panel. ``"category"`` draws every one with a depth.
    order, labels
        As in `evalframe.plot.ranking`.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

    See Also
    --------
    evalframe.suites.memory : Run the conversations.
    evalframe.summary : With ``by=["model", "depth"]``, such figures as a table.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"model": "mine", "case": range(40), "depth": [1, 2, 4, 8] * 10})
    >>> ax = ef.plot.recall(trials.assign(recalled=trials["depth"] < 8))
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['1', '2', '4', '8']
    """
    options: Options = {
        "by": by_with_facet(data, by, facet),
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
    if facet == "depth":
        raise ValueError("`facet` is 'depth', which each panel has along its axis. Name another.")
    table, columns, categories = by_depth(data, value, category, options, each=facet == "category")
    keys = table[columns]
    names = names_of(keys, [value], facet, order, labels)
    if "category" in columns:
        plain = {str(each): _category_name(each) for each in keys["category"].dropna()}
        names = replace(names, texts={**plain, **names.texts})
    # A matrix has the best on top, while curves keep the order of the table.
    n_groups = len(set(_groups.keys_of(keys[[name for name in columns if name != facet]])))
    layout = lay_out(
        keys,
        table["estimate"] if n_groups > _MOST_CURVES else np.zeros(len(table)),
        np.ones(len(table)),
        facet=facet,
        names=names,
        most_curves=_MOST_CURVES,
        blocks=False,
    )
    points = layout.place(table)

    if layout.as_curves:
        ends = _axis.fitted_limits(points, (0, 1))
        caption = [
            _captions.basis(points, confidence_level, per="point"),
            _axis.part_of_scale(ends, (0, 1)),
        ]
    else:
        caption = [f"Estimates alone, from {_captions.sample_size(points, per='cell')}"]
    if categories and facet != "category":
        caption.append(f"Category: {', '.join(map(_category_name, categories))}.")
    totals = points.groupby("label", sort=False)[["n_missing", "n_trials"]].sum()
    caption += [
        _captions.missing_trials(totals.index, totals["n_missing"], totals["n_trials"]),
        *layout.caption(),
        *_captions.notes(points["notes"], points["label"], rows_are="models"),
    ]
    name = names.measure_title(value)
    if value == "recalled" and value not in names.texts:
        name = "Recall"
    if layout.as_curves:
        draw = partial(_draw_curves, layout, points, ends, name, caption)
        return draw_layout(ax, layout, draw, CURVES)
    shape = _matrix.panel_shape(points["depth"].nunique(), cell_width=17)
    return draw_layout(ax, layout, partial(_draw_matrix, layout, points, name, caption), shape)


def _category_name(category: object) -> str:
    return _captions.measure_name(category, inline=True)


def _depth_names(points: pd.DataFrame) -> "pd.Series[str]":
    """The name of each depth or range of depths, by its least."""
    return points.drop_duplicates("depth").set_index("depth")["depths"].sort_index()


def _draw_curves(
    layout: Layout, points: pd.DataFrame, ends: Scale, name: str, caption: list[str], page: Page
) -> None:
    ax, depths, n_curves = page.ax, _depth_names(points), len(layout.labels)
    page.xlabel, page.ylabel, page.caption = _DEPTH, name, caption
    places = depths.index.to_numpy(float)
    if len(set(np.diff(places))) > 1:  # as depths that double are, which may begin at 0
        places = np.log2(1 + places)
        page.xlabel += " (log scale)"
    width = np.ptp(places) or 1
    gap = min(0.012 * width, np.diff(places).min(initial=np.inf) / (2 * n_curves))
    own = points[points["panel"] == page.panel]
    for y in own["y"].unique():
        rows = own[own["y"] == y].sort_values("depth")
        look, shift = rows["look"].iloc[0], gap * (y - (n_curves - 1) / 2)
        xs = places[depths.index.get_indexer(pd.Index(rows["depth"]))] + shift
        as_band = n_curves <= _rows.MOST_BANDS and len(rows) > 1
        _rows.draw_curve_intervals(ax, xs, rows, look, as_band=as_band)
        ax.plot(
            xs,
            rows["estimate"],
            color=look.color,
            linewidth=1.3,
            marker=look.marker,
            markersize=0.55 * page.font_size,
            zorder=3,
            gid="recall",
        )
    page.legend = _rows.curve_handles(layout, points)
    ax.set_xlim(places[0] - 0.06 * width, places[-1] + 0.06 * width)
    ax.set_xticks(places[:1], depths[:1])  # keeps a line free for the ticks
    margin = 0.03 * (ends[1] - ends[0])
    _axis.set_y(page, (ends[0] - margin, ends[1] + margin), percent=True)
    page.arrange(page.curve_height)
    _axis.fit_named_ticks(page, list(zip(places, depths, strict=True)))


def _draw_matrix(
    layout: Layout, points: pd.DataFrame, name: str, caption: list[str], page: Page
) -> None:
    depths = _depth_names(points)
    rates = np.full((layout.n_panels, len(layout.labels), len(depths)), np.nan)
    columns = depths.index.get_indexer(pd.Index(points["depth"]))
    rates[points["panel"], points["y"], columns] = points["estimate"]
    page.xlabel = f"{name}, by {_DEPTH.lower()}"
    page.caption = [*caption, "×: no value."] if np.isnan(rates).any() else caption
    _matrix.draw_rates(page, layout.labels, list(depths), rates, higher_is_better=True)
