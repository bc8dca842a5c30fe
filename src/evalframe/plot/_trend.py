"""Each run's estimate in order, with the edits and the alarms."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from evalframe._analysis import trend as analysis
from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale
from evalframe._analysis.reading import Data, read_sample
from evalframe._analysis.tables import by_columns, keep_notes
from evalframe._core import formatting, wording
from evalframe._core.frames import as_pandas
from evalframe._stats.cases import Floats, Mask
from evalframe.plot import _axis, _captions, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout, by_with_facet, lay_out, merit_of, names_of
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import CURVES, Drawn, Panels, draw_layout
from evalframe.plot._style import GREY, INERT

_MOST_CURVES = 12
_MOST_EDITS = 4  # that the caption spells out
_MOST_BARS = 20  # runs whose intervals are drawn one by one
_FADED = 0.3


@chart
def trend(
    history: Data,
    value: str = "passed",
    *,
    by: By = "model",
    run: str = "run",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    tolerance: float = 0.01,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw each run's estimate in order, with the edits between runs and any alarm on drift.

    Parameters
    ----------
    history
        Several runs, as from ``ef.load(path, runs="all")``, or a frame of their trials.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    by
        Each group gets a curve, up to twelve in a panel. For more, pass ``facet="model"``.
    run, case, over, scale, kind, higher_is_better, tolerance
        As in `evalframe.trend`.
    clustered_by, missing
        As in `evalframe.trend`.
    confidence_level
        Of the intervals, and of the alarm.
    facet
        A column, each of whose values gets a panel. All have the same runs and the same scale.
    order, labels
        As in `ranking`, for the groups and panels. `labels` also renames runs.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

    See Also
    --------
    evalframe.trend : The table that this draws.
    evalframe.changes : The cases that broke between two runs.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> history = pd.DataFrame({"run": [1, 1, 2, 2], "case": [*"abab"], "passed": [1, 1, 1, 0]})
    >>> ef.plot.trend(history).get_ylabel()
    'Pass rate'
    """
    history = as_pandas(history)
    reading: Options = {"scale": scale, "kind": kind, "higher_is_better": higher_is_better}
    table = analysis.trend(
        history,
        value,
        by=by_with_facet(history, by, facet),
        run=run,
        case=case,
        over=over,
        tolerance=tolerance,
        clustered_by=clustered_by,
        missing=missing,
        confidence_level=confidence_level,
        **reading,
    )
    *columns, run_column = by_columns(table)
    keys, runs = table[columns], _runs_in_order(history, table, run_column)
    names = names_of(keys, [value, *runs], facet, order, labels)
    sample = read_sample(history, value, by=[*columns, run_column], case=None, **reading)
    merit = merit_of(table["estimate"], sample.higher_is_better)
    layout = lay_out(
        keys, merit, table["n_cases"], facet=facet, names=names, most_curves=_MOST_CURVES
    )
    if not layout.as_curves:
        raise ValueError(
            f"This chart shows up to {_MOST_CURVES} curves in a panel, and there are "
            f"{len(layout.labels) - len(layout.headings):,}. Choose some with `order=`, or give "
            "them panels with `facet=`; ef.trend has no such limit."
        )
    xs = runs.get_indexer(pd.Index(table[run_column]))
    points = layout.place(keep_notes(table.drop(columns=run_column).assign(x=xs), table))
    run_names = list(map(names.text, runs))

    about = [run_names[x] for x in points["x"]]
    if len(layout.places) > 1:
        about = [f"{label} in {run}" for label, run in zip(points["label"], about, strict=True)]
    ends = _axis.fitted_limits(points, sample.scale)
    shown = (wording.SEEN_TRIALS, wording.NEW_LEVEL)
    totals = points.groupby("label", sort=False)[["n_missing", "n_trials"]].sum()
    caption = [
        _edits(points, run_names),
        _captions.basis(points, confidence_level, per="point"),
        _axis.part_of_scale(ends, sample.scale),
        _captions.missing_trials(
            totals.index, totals["n_missing"], totals["n_trials"], rows_are="curves"
        ),
        *layout.caption(),
        *_captions.notes(points["notes"], about, skip=shown, rows_are="points"),
    ]
    title = names.measure_title(sample.name, sample.higher_is_better)
    draw = partial(_draw, layout, points, run_names, ends, title, caption)
    return draw_layout(ax, layout, draw, CURVES)


def _runs_in_order(history: Data, table: pd.DataFrame, column: Any) -> "pd.Index[Any]":
    if isinstance(history, pd.DataFrame):
        history = history.dropna(how="all")
    runs = analysis.order_of_runs(history, column)
    return runs[runs.isin(table[column])]


def _edits(points: pd.DataFrame, names: list[str]) -> str:
    edited = points[points["changes"] != ""].drop_duplicates("x").sort_values("x")
    if edited.empty:
        return ""
    latest = edited.tail(_MOST_EDITS)
    texts = [
        f"Before {formatting.line(names[x], 30)}: {formatting.line(what, 140)}."
        for x, what in zip(latest["x"], latest["changes"], strict=True)
    ]
    if len(latest) < len(edited):
        texts.append("The table has the earlier edits.")
    return formatting.flat(" ".join(texts))


def _draw(
    layout: Layout,
    points: pd.DataFrame,
    runs: list[str],
    ends: Scale,
    title: str,
    caption: list[str],
    page: Page,
) -> None:
    ax, own, n_curves = page.ax, points[points["panel"] == page.panel], len(layout.labels)
    ax.grid(axis="x", visible=False)
    gap = min(0.08, 0.5 / n_curves)  # between the curves' bars
    as_band = len(runs) > _MOST_BARS and n_curves <= _rows.MOST_BANDS
    is_crowded = len(runs) > _MOST_BARS or page.is_panel
    size = (0.4 if is_crowded else 0.6) * page.font_size
    for y in own["y"].unique():
        rows = own[own["y"] == y]
        xs, look = rows["x"].to_numpy() + gap * (y - (n_curves - 1) / 2), rows["look"].iloc[0]
        within = rows[["ci_low", "ci_high"]].clip(*ends)
        _rows.draw_curve_intervals(ax, xs, within, look, as_band=as_band)
        _draw_curve(ax, xs, rows, look, size)
    for x in _edited(own):
        ax.axvline(x - 0.5, color=_style.ink(0.5), linewidth=0.8, linestyle=":", gid="edit")

    page.legend = _legend(layout, points)
    page.xlabel, page.ylabel, page.caption = "Run", title, caption
    _axis.set_y(page, ends)
    _axis.set_whole_x(page, (-0.5, len(runs) - 0.5), 0)
    room = max(0.75 * page.width / len(runs), min(9 * page.tick_size, 0.45 * page.width))
    labels = _style.fit_names(runs, room, page.tick_size, max_lines=1)
    # The outer names may reach past the axis and take room from it, so they are placed first.
    outer = sorted({0, len(runs) - 1})
    ax.set_xticks(outer, [labels[x] for x in outer], **INERT)
    page.arrange(page.curve_height)
    # Where not every run can be named, those with an alarm or an edit come first.
    wanted = [0, *points.loc[points["alarm"], "x"], *_edited(points), *range(len(runs))]
    _axis.fit_named_ticks(page, [(x, labels[x]) for x in wanted])
    for text in ax.get_xticklabels():
        text.set(**INERT)


def _edited(points: pd.DataFrame) -> list[int]:
    """The runs that follow an edit."""
    return sorted(set(points.loc[points["changes"] != "", "x"]))


def _legend(layout: Layout, points: pd.DataFrame) -> list[tuple[Artist, str]]:
    legend = _rows.curve_handles(layout, points)
    if _edited(points):
        legend.append((GREY.handle(marker="", linestyle=":"), "an edit"))
    if _is_reused(points).any():
        legend.append((GREY.handle(linestyle="", alpha=_FADED), "no new trials"))
    if points["alarm"].any():
        ring = GREY.handle(linestyle="", color=_style.ink(), markersize=8, markerfacecolor="none")
        legend.append((ring, "alarm: worse than its past"))
    return legend


def _draw_curve(ax: Axes, xs: Floats, rows: pd.DataFrame, look: _style.Look, size: float) -> None:
    ys, reused, alarm = rows["estimate"].to_numpy(), _is_reused(rows), rows["alarm"].to_numpy()
    ax.plot(xs, ys, color=look.color, linewidth=1.3, clip_on=False, gid="curve")
    marks: Options = {"linestyle": "", "clip_on": False, "zorder": 4}
    own: Options = {"marker": look.marker, "markersize": size, "color": look.color, **marks}
    ax.plot(xs[~reused], ys[~reused], gid="estimate", **own)
    if reused.any():
        ax.plot(xs[reused], ys[reused], alpha=_FADED, gid="reused", **own)
    if alarm.any():
        ring: Options = {"marker": "o", "markersize": size + 7, "markerfacecolor": "none"}
        ax.plot(xs[alarm], ys[alarm], color=_style.ink(), gid="alarm", **ring, **marks)


def _is_reused(points: pd.DataFrame) -> Mask:
    return np.asarray((points["n_new"] == 0) & (points["n_trials"] > 0))
