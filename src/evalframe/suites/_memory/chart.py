"""How far back a model remembers."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale
from evalframe._analysis.estimates import MeanMethod
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import notes_of
from evalframe.plot import _axis, _captions, _groups, _matrix, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._page import Page, chart, draw_chart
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
    ax: Axes | None = None,
) -> Axes:
    """Draw recall against the column ``depth``, with a line for each model.

    More than 16 depths are pooled into ranges that double.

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
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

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
    table, columns, categories = by_depth(data, value, category, options)
    keys = table[columns].drop_duplicates() if columns else pd.DataFrame(index=table.index[:1])
    _groups.check_rows(len(keys))
    table["label"] = _groups.labels_of(table[columns])
    labels, as_matrix = _groups.labels_of(keys), len(keys) > _MOST_CURVES

    if as_matrix:
        caption = [f"Estimates alone, from {_captions.sample_size(table, per='cell')}"]
    else:
        caption = [_captions.basis(table, confidence_level, per="point")]
    if categories:
        names = [_captions.measure_name(each, inline=True) for each in categories]
        caption.append(f"Category: {', '.join(names)}.")
    totals = table.groupby("label", sort=False)[["n_missing", "n_trials"]].sum()
    caption.append(_captions.missing_trials(totals.index, totals["n_missing"], totals["n_trials"]))
    caption += _captions.notes(notes_of(table), table["label"], rows_are="models")

    name = "Recall" if value == "recalled" else _captions.measure_name(value)
    if as_matrix:
        return draw_chart(ax, partial(_draw_matrix, table, labels, name, caption))
    looks = dict(zip(labels, _groups.looks_of(keys, distinct=True), strict=True))
    return draw_chart(ax, partial(_draw_curves, table, looks, name, caption))


def _depth_names(table: pd.DataFrame) -> "pd.Series[str]":
    """The name of each depth or range of depths, by its least."""
    return table.drop_duplicates("depth").set_index("depth")["depths"].sort_index()


def _draw_curves(
    table: pd.DataFrame, looks: dict[str, _style.Look], name: str, caption: list[str], page: Page
) -> None:
    ax, names = page.ax, _depth_names(table)
    page.xlabel, page.ylabel, page.caption = _DEPTH, name, caption
    places = names.index.to_numpy(float)
    if len(set(np.diff(places))) > 1:  # as depths that double are, which may begin at 0
        places = np.log2(1 + places)
        page.xlabel += " (log scale)"
    width = np.ptp(places) or 1
    gap = min(0.012 * width, np.diff(places).min(initial=np.inf) / (2 * len(looks)))
    as_band = len(looks) <= _rows.MOST_BANDS and len(names) > 1
    for position, (label, look) in enumerate(looks.items()):
        rows = table[table["label"] == label].sort_values("depth")
        shift = gap * (position - (len(looks) - 1) / 2)
        xs = places[names.index.get_indexer(pd.Index(rows["depth"]))] + shift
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
        if label != _groups.label_of(()):
            page.legend.append((look.handle(), label))
    ax.set_xlim(places[0] - 0.06 * width, places[-1] + 0.06 * width)
    ax.set_xticks(places[:1], names[:1])  # keeps a line free for the ticks
    _axis.set_y(page, (-0.03, 1.03), percent=True)
    page.arrange(min(0.55 * page.width, 200))
    _axis.fit_named_ticks(page, list(zip(places, names, strict=True)))


def _draw_matrix(
    table: pd.DataFrame, labels: list[str], name: str, caption: list[str], page: Page
) -> None:
    names = _depth_names(table)
    rates = table.pivot_table("estimate", "label", "depth").reindex(labels, columns=names.index)
    rates = rates.loc[rates.mean(axis=1).sort_values(ascending=False, kind="stable").index]
    page.xlabel = f"{name}, by {_DEPTH.lower()}"
    page.caption = [*caption, "×: no value."] if rates.isna().any(axis=None) else caption
    _matrix.draw_rates(page, list(rates.index), list(names), rates, higher_is_better=True)
