"""Models in order of merit: by their means, and by the ranks that the data leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale, listed
from evalframe._analysis.estimates import MeanMethod
from evalframe._analysis.rank import rank
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import notes_of
from evalframe._core import formatting, wording
from evalframe._core.formatting import Row
from evalframe.plot import _axis, _captions, _groups, _rows, _style
from evalframe.plot._groups import Key, Options
from evalframe.plot._page import Page, chart, draw_chart, draw_panels
from evalframe.plot._style import Look

AxesArray = NDArray[np.object_]


@dataclass(frozen=True)
class _Means:
    """One measure of a ranking."""

    table: pd.DataFrame  # `summary`'s, best first, indexed by each row's key
    name: Any
    scale: Scale
    title: str
    caption: list[str]


@overload
def ranking(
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
) -> Axes: ...
@overload
def ranking(
    data: Data,
    value: list[str] | tuple[str, ...],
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
    ax: Axes | Sequence[Axes] | AxesArray | None = None,
) -> AxesArray: ...
@chart
def ranking(
    data: Data,
    value: str | Sequence[str] | None = None,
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
    ax: Axes | Sequence[Axes] | AxesArray | None = None,
) -> Axes | AxesArray:
    """Draw each model's mean and interval, with the best on top.

    Intervals that overlap don't show that two models are alike: `differences` tests that.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure. The default is ``passed``, or else the first that has values. A list gives
        a panel for each, on shared rows that the first one sorts.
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
        Where to draw: one Axes for each measure. The default is a new figure.

    Returns
    -------
    Axes
        Or an array of them, for a list of measures.

    See Also
    --------
    evalframe.summary : The table that this draws.
    ranks : The ranks that the data leaves open.
    save : Write a chart at a paper's width.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"model": model, "case": case, "passed": case < n_passed}
    ...     for model, n_passed in [("small", 22), ("large", 35)]
    ...     for case in range(40)
    ... )
    >>> ax = ef.plot.ranking(trials)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['large', 'small']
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
    samples = _groups.read_measures(data, value, options)
    measures = [_means(data, sample, options) for sample in samples]
    keys = list(dict.fromkeys(key for means in measures for key in means.table.index))
    _groups.check_rows(len(keys))
    given = None if ax is None else list(np.array(listed(ax), dtype=object).ravel())
    if given and isinstance(given[0], Axes):
        keys = _shared_order(given[0], keys)
    looks = _groups.looks_of(pd.DataFrame(keys, columns=samples[0].keys.columns))
    draws = [
        partial(_draw_means, means, keys, looks, names_rows=means is measures[0])
        for means in measures
    ]
    axes = draw_panels(given, draws)
    return np.array(axes, dtype=object) if pd.api.types.is_list_like(value) else axes[0]


def _means(data: Data, sample: Sample, options: Options) -> _Means:
    table, by = summary(data, sample.name, **options), list(sample.keys.columns)
    caption = [_captions.basis(table, options["confidence_level"], per=_groups.group_noun(by))]
    if (table["n_missing"].gt(0) & table["estimate"].notna()).any():
        caption.append(
            "Pale band: the mean with all missing trials at their worst, and at their best."
        )
    if table["censored"].any():
        caption.append(_captions.HOLLOW_MARKER)
    caption.append(_captions.arrows(table))
    caption += _captions.notes(notes_of(table), _groups.labels_of(table[by]))
    table.index = _groups.key_index(_groups.keys_of(table[by]))
    table = _groups.best_first(table, sample.higher_is_better)
    title = _captions.measure_title(sample.name, sample.higher_is_better)
    return _Means(table, sample.name, sample.scale, title, caption)


def _shared_order(ax: Axes, keys: list[Key]) -> list[Key]:
    """Keep the rows of a ranking that shares this y axis, which would otherwise be mislabelled."""
    for other in ax.get_shared_y_axes().get_siblings(ax):
        if other is not ax and other.has_data() and (rows := getattr(other, "_evalframe_rows", [])):
            if not set(keys) <= set(rows):
                raise ValueError(
                    "`ax` shares its y axis with a ranking of other rows. Use sharey=False."
                )
            return list(rows)
    return keys


def _draw_means(
    means: _Means, keys: list[Key], looks: list[Look], page: Page, *, names_rows: bool
) -> None:
    ax, table = page.ax, means.table.reindex(_groups.key_index(keys))
    drawn = table[["estimate", "ci_low", "ci_high", "bound_low", "bound_high"]]
    _axis.set_x(page, _axis.limits(drawn, means.scale))
    page.xlabel, page.caption = means.title, means.caption
    if not names_rows:
        ax.tick_params(labelleft=False)
    rows = table.to_dict("records")
    texts = _captions.row_texts(rows, means.name, limits=not page.narrow)
    size = _rows.marker_size(page, _rows.arrange(page, list(map(_groups.label_of, keys)), texts))
    for y, (row, look) in enumerate(zip(rows, looks, strict=True)):
        _rows.draw_bounds(ax, y, row, look, 1.5 * size)
        _rows.draw_interval(ax, y, row, look, size)
    _axis.fit_ticks(page)
    ax._evalframe_rows = keys  # type: ignore[attr-defined]


@chart
def ranks(
    data: Data,
    value: str = "passed",
    *,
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
    ax: Axes | None = None,
) -> Axes:
    """Draw each model's rank and the range that the data leaves open.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure to rank by.
    by
        Rank separately within each group.
    label, model, case, over, scale, kind, higher_is_better, rng
        As in `evalframe.rank`.
    clustered_by, missing
        As in `evalframe.rank`.
    confidence_level
        Of all the ranges in a group together.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

    See Also
    --------
    evalframe.rank : The table that this draws.
    differences : The paired differences that the ranges come from.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"model": model, "case": case, "passed": case < n_passed}
    ...     for model, n_passed in [("small", 22), ("large", 35)]
    ...     for case in range(40)
    ... )
    >>> ef.plot.ranks(trials).get_xlabel()
    'Rank on pass rate (1 is best)'
    """
    options: Options = {
        "label": label,
        "model": model,
        "case": case,
        "by": by,
        "over": over,
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
        "rng": rng,
    }
    name = _groups.read_compared(data, value, options).name
    table, columns = labelled_ranks(rank(data, value, **options))
    caption = [
        *_ranks_basis(table, columns, confidence_level, missing),
        *_captions.notes(
            table["notes"],
            table["label"],
            skip=(wording.RANK_ALLOWS_FOR_MISSING, wording.P_BEST_UNKNOWN),
        ),
    ]
    title = f"Rank on {_captions.measure_name(name, inline=True)} (1 is best)"
    return draw_chart(ax, partial(_draw_ranks, table, title, caption))


def labelled_ranks(table: pd.DataFrame) -> tuple[pd.DataFrame, list[Any]]:
    """`rank`'s table as `_groups.labelled`, and the columns that named its rows.

    Each row also gets its ``key``, and the number of the ``comparison`` that it is ranked in.
    """
    columns = _groups.by_columns(table)
    *by, model = columns
    looks = _groups.looks_of(table[[model]])
    labelled = _groups.labelled(table, columns).assign(
        look=pd.Series(looks, dtype=object),
        comparison=pd.factorize(pd.Series(_groups.keys_of(table[by])))[0],
        key=pd.Series(_groups.keys_of(table[columns])),
    )
    return labelled, columns


def _ranks_basis(
    table: pd.DataFrame, columns: list[Any], confidence_level: float, missing: Missing
) -> list[str]:
    ranked = table[table["rank"].notna()]
    if ranked.empty:
        return ["No model has a rank."]
    hold_for = "all models of a group at once" if len(columns) > 1 else "all models at once"
    if table["n_missing"].any() and missing == "bound":
        hold_for += ", however the missing trials had turned out"
    return [
        f"Rank by the mean, and {formatting.level(confidence_level)} range for "
        f"{_captions.estimand(ranked)}. The ranges come from paired differences, and hold for "
        f"{hold_for}.",
        _captions.sample_size(ranked, per=_groups.group_noun(columns) if len(table) > 1 else ""),
    ]


def _draw_ranks(table: pd.DataFrame, title: str, caption: list[str], page: Page) -> None:
    ax, rows = page.ax, table.to_dict("records")
    last = int(table["comparison"].value_counts().max())
    _axis.set_whole_x(page, (0.5, last + 0.5))
    page.xlabel, page.caption = title, caption
    texts = [(_range(row), _captions.missing(row["n_missing"], row["n_trials"])) for row in rows]
    size = _rows.marker_size(page, _rows.arrange(page, list(table["label"]), texts))
    for y, row in enumerate(rows):
        if pd.notna(row["rank"]):
            low, high, look = row["rank_low"], row["rank_high"], row["look"]
            as_estimate = {"estimate": row["rank"], "ci_low": low, "ci_high": high}
            _rows.draw_interval(ax, y, as_estimate, look, size)
            ax.plot([low, high], [y, y], "|", color=look.color, markersize=size)
        if y and row["comparison"] != rows[y - 1]["comparison"]:
            ax.axhline(y - 0.5, color=_style.ink(0.3), linewidth=0.6)
    _axis.fit_whole_ticks(page, 1, last)


def _range(row: Row) -> str:
    if pd.isna(row["rank"]):
        return "no rank"
    low, high = formatting.count(row["rank_low"]), formatting.count(row["rank_high"])
    return low if low == high else f"{low}–{high}"
