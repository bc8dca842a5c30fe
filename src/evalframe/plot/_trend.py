"""Each run's estimate in order, with the edits and the alarms."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis import trend as analysis
from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale
from evalframe._analysis.reading import Data, read_sample
from evalframe._analysis.tables import notes_of
from evalframe._core import formatting, wording
from evalframe._core.frames import as_pandas
from evalframe._stats.cases import Floats, Mask
from evalframe.plot import _axis, _captions, _groups, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._page import Page, chart, draw_chart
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
    ax: Axes | None = None,
) -> Axes:
    """Draw each run's estimate in order, with the edits between runs and any alarm on drift.

    Parameters
    ----------
    history
        Several runs, as from ``ef.load(path, runs="all")``, or a frame of their trials.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    by
        Each group gets a curve, up to twelve.
    run, case, over, scale, kind, higher_is_better, tolerance
        As in `evalframe.trend`.
    clustered_by, missing
        As in `evalframe.trend`.
    confidence_level
        Of the intervals, and of the alarm.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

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
        by=by,
        run=run,
        case=case,
        over=over,
        tolerance=tolerance,
        clustered_by=clustered_by,
        missing=missing,
        confidence_level=confidence_level,
        **reading,
    )
    *by_columns, run_column = _groups.by_columns(table)
    keys = table[by_columns]
    labels = _groups.labels_of(keys)
    if len(set(labels)) > _MOST_CURVES:
        raise ValueError(
            f"This chart shows up to {_MOST_CURVES} curves, and there are {len(set(labels)):,}. "
            "Filter the data or coarsen `by`; ef.trend has no such limit."
        )
    sample = read_sample(history, value, by=[*by_columns, run_column], case=None, **reading)
    if isinstance(history, pd.DataFrame):
        history = history.dropna(how="all")
    order = analysis.order_of_runs(history, run_column)
    order = order[order.isin(table[run_column])]
    names = [_style.one_line(name) for name in order.astype(str)]
    points = table.drop(columns=[*by_columns, run_column]).assign(
        label=labels, x=order.get_indexer(pd.Index(table[run_column]))
    )
    firsts = points.drop_duplicates("label")
    looks = _groups.looks_of(keys.loc[firsts.index], distinct=True)

    about = [names[x] for x in points["x"]]
    if len(firsts) > 1:
        about = [f"{label} in {name}" for label, name in zip(labels, about, strict=True)]
    caption = [
        _edits(points, names),
        _captions.basis(points, confidence_level, per="run"),
        _captions.missing_trials(about, points["n_missing"], points["n_trials"]),
        *_captions.notes(
            notes_of(table), about, skip=(wording.SEEN_TRIALS, wording.NEW_LEVEL), rows_are="points"
        ),
    ]
    ends = _axis.limits(points[["estimate", "ci_low", "ci_high"]], sample.scale)
    title = _captions.measure_title(sample.name, sample.higher_is_better)
    curves = dict(zip(firsts["label"], looks, strict=True))
    return draw_chart(ax, partial(_draw, points, curves, names, ends, title, caption))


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
    return _style.one_line(" ".join(texts))


def _draw(
    points: pd.DataFrame,
    curves: dict[str, _style.Look],
    names: list[str],
    ends: Scale,
    title: str,
    caption: list[str],
    page: Page,
) -> None:
    ax = page.ax
    ax.grid(axis="x", visible=False)
    gap = min(0.08, 0.5 / len(curves))  # between the curves' bars
    as_band = len(names) > _MOST_BARS and len(curves) <= _rows.MOST_BANDS
    size = (0.4 if len(names) > _MOST_BARS else 0.6) * page.font_size
    for position, (label, look) in enumerate(curves.items()):
        rows = points[points["label"] == label]
        xs = rows["x"].to_numpy() + gap * (position - (len(curves) - 1) / 2)
        within = rows[["ci_low", "ci_high"]].clip(*ends)
        _rows.draw_curve_intervals(ax, xs, within, look, as_band=as_band)
        _draw_curve(ax, xs, rows, look, size)
        if len(curves) > 1 or label != _groups.label_of(()):
            page.legend.append((look.handle(), label))

    edited = np.unique(points.loc[points["changes"] != "", "x"])
    for x in edited:
        ax.axvline(x - 0.5, color=_style.ink(0.5), linewidth=0.8, linestyle=":", gid="edit")
    if len(edited):
        page.legend.append((GREY.handle(marker="", linestyle=":"), "an edit"))
    if _is_reused(points).any():
        page.legend.append((GREY.handle(linestyle="", alpha=_FADED), "no new trials"))
    if points["alarm"].any():
        ring = GREY.handle(linestyle="", color=_style.ink(), markersize=8, markerfacecolor="none")
        page.legend.append((ring, "alarm: worse than its past"))

    _axis.set_whole_x(page, (-0.5, len(names) - 0.5), 0)
    _axis.set_y(page, ends)
    page.xlabel, page.ylabel, page.caption = "Run", title, caption
    height = min(0.5 * page.width, 190)
    room = max(0.75 * page.width / len(names), 9 * page.tick_size)
    labels = _style.fit_names(names, room, page.tick_size, max_lines=1)
    # Where not every run can be named, those with an alarm or an edit come first.
    wanted = [0, *points.loc[points["alarm"], "x"], *edited, *range(len(names))]
    ticks = [(x, labels[x]) for x in wanted]
    # The outer names may reach past the axis and take room from it, so they are placed first.
    outer = sorted({0, len(names) - 1})
    ax.set_xticks(outer, [labels[x] for x in outer], **INERT)
    page.arrange(height)
    _axis.fit_named_ticks(page, ticks)
    for text in ax.get_xticklabels():
        text.set(**INERT)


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
