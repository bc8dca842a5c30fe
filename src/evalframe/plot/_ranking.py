"""Models in order of merit: by their means, and by the ranks that the data leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale, listed
from evalframe._analysis.estimates import MeanMethod
from evalframe._analysis.rank import rank
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._analysis.summary import summary
from evalframe._core import formatting, wording
from evalframe._core.formatting import Row
from evalframe._stats.cases import Codes
from evalframe.plot import _axis, _captions, _groups, _layout, _rows
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout
from evalframe.plot._names import Labels, Names, Order
from evalframe.plot._page import Page, chart, draw_side_by_side
from evalframe.plot._panels import AxesArray, Drawn, Panels, draw_layout


@dataclass(frozen=True)
class _Means:
    """One measure of a ranking."""

    table: pd.DataFrame  # `summary`'s, placed
    name: Any
    ends: Scale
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
    facet: None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes: ...
@overload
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
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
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
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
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
        Each group gets a row. With ``["category", "model"]``, each category is a block of rows.
    case, over, scale, kind, method, n_resamples, rng
        As in `evalframe.summary`.
    higher_is_better
        The good end of the scale, which decides the order.
    clustered_by, missing
        As in `evalframe.summary`.
    confidence_level
        Of the intervals.
    facet
        A column, such as ``"category"``, whose values each get a panel. The panels have one scale
        and one order of rows, and the numbers of ``by=[facet, "model"]``.
    order
        The names to draw, from the top: models, values of `facet` or of `by`, or some of each.
        Those that the list leaves out are not drawn, unless it has ``...`` in their place.
    labels
        The text to show for a name or a measure, as in ``{"gpt-4o": "GPT-4o", "passed":
        "Accuracy"}``. Two names with one text stay two rows.
    ax
        Where to draw: one Axes for each measure or panel. The default is a new figure.

    Returns
    -------
    Axes
        Or a flat array of them, for a list of measures or with `facet`.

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
    >>> trials["half"] = ["first" if case < 20 else "second" for case in trials["case"]]
    >>> panels = ef.plot.ranking(trials, facet="half", order=["small", ...], labels={"small": "S"})
    >>> [ax.get_title() for ax in panels]
    ['first', 'second']
    >>> [label.get_text() for label in panels[0].get_yticklabels()]
    ['S', 'large']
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
    samples = _groups.read_measures(data, value, options)
    if facet is not None and len(samples) > 1:
        raise ValueError(
            f"`facet` takes one measure, since its panels share a scale, and `value` is {value!r}. "
            "Draw a chart for each."
        )
    keys = pd.concat([sample.keys for sample in samples], ignore_index=True)
    names = _layout.names_of(keys, [sample.name for sample in samples], facet, order, labels)
    # The first measure sorts the rows, and groups that only the others have come last.
    first, n_others = samples[0], len(keys) - samples[0].n_groups
    estimates = np.append(first.cases.estimate, np.full(n_others, np.nan))
    merit = _layout.merit_of(estimates, first.higher_is_better)
    weights = np.append(first.cases.n, np.zeros(n_others))
    layout = _layout.lay_out(keys, merit, weights, facet=facet, names=names)
    if facet is not None:
        return draw_layout(
            ax, layout, partial(_draw_means, layout, _means(data, first, layout, options))
        )

    given = None if ax is None else list(np.array(listed(ax), dtype=object).ravel())
    if given and isinstance(given[0], Axes):
        layout = _shared_layout(given[0], layout)
    draws = [
        partial(
            _draw_means, layout, _means(data, sample, layout, options), names_rows=sample is first
        )
        for sample in samples
    ]
    axes = draw_side_by_side(given, draws)
    for each in axes:
        each._evalframe_ranking = layout  # type: ignore[attr-defined]
    return np.array(axes, dtype=object) if pd.api.types.is_list_like(value) else axes[0]


def _means(data: Data, sample: Sample, layout: Layout, options: Options) -> _Means:
    table = layout.place(summary(data, sample.name, **options))
    per = _groups.group_noun(layout.columns)
    caption = [_captions.basis(table, options["confidence_level"], per=per)]
    if (table["n_missing"].gt(0) & table["estimate"].notna()).any():
        caption.append(
            "Pale band: the mean with all missing trials at their worst, and at their best."
        )
    if table["censored"].any():
        caption.append(_captions.HOLLOW_MARKER)
    ends = _axis.fitted_limits(table, sample.scale)
    caption += [
        _captions.arrows(table),
        _axis.part_of_scale(ends, sample.scale),
        *layout.caption(table),
        *_captions.notes(table["notes"], table["label"]),
    ]
    title = layout.names.measure_title(sample.name, sample.higher_is_better)
    return _Means(table, sample.name, ends, title, caption)


def _shared_layout(ax: Axes, layout: Layout) -> Layout:
    """Keep the rows of a ranking that shares this y axis, which would otherwise be mislabelled."""
    for other in ax.get_shared_y_axes().get_siblings(ax):
        earlier: Layout | None = getattr(other, "_evalframe_ranking", None)
        if other is not ax and other.has_data() and earlier:
            is_reordered = bool(layout.names.order) and layout.labels != earlier.labels
            if is_reordered or not layout.places.keys() <= earlier.places.keys():
                raise ValueError(
                    "`ax` shares its y axis with a ranking of other rows. Use sharey=False, or "
                    "give both the same `order` and `labels`."
                )
            return replace(earlier, columns=layout.columns, names=layout.names)
    return layout


def _draw_means(layout: Layout, means: _Means, page: Page, *, names_rows: bool = True) -> None:
    ax, table = page.ax, means.table
    _axis.set_x(page, means.ends)
    page.xlabel, page.caption = means.title, means.caption
    if not names_rows:
        ax.tick_params(labelleft=False)
    texts = _captions.row_texts(table.to_dict("records"), means.name, limits=page.shows_limits)
    row_height = _rows.arrange_layout(page, layout, table, texts)
    size = _rows.marker_size(page, row_height, table)
    for row in _rows.in_panel(page, table):
        _rows.draw_bounds(ax, row["y"], row, row["look"], 1.5 * _rows.marker_size(page, row_height))
        _rows.draw_interval(ax, row["y"], row, row["look"], size)
    _axis.fit_ticks(page)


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
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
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
    sample = _groups.read_compared(data, value, options)
    names = _layout.names_of(sample.keys, [sample.name], facet, order, labels)
    whole = rank(data, value, **options)
    layout = lay_out_ranks(whole, sample, facet, names)
    table = layout.place(whole)
    caption = [
        *_ranks_basis(table, layout.columns, confidence_level, missing),
        *layout.caption(table),
        *_captions.notes(
            table["notes"],
            table["label"],
            skip=(wording.RANK_ALLOWS_FOR_MISSING, wording.P_BEST_UNKNOWN),
        ),
    ]
    title = f"Rank on {names.measure_name(sample.name)} (1 is best)"
    last = int(np.bincount(comparison_numbers(whole, layout)).max())
    return draw_layout(ax, layout, partial(_draw_ranks, layout, table, last, title, caption))


def lay_out_ranks(
    table: pd.DataFrame, sample: Sample, facet: str | None, names: Names, *, blocks: bool = True
) -> Layout:
    """The layout of `rank`'s table."""
    keys = table[sample.keys.columns]
    merit = _layout.merit_of(table["estimate"], sample.higher_is_better)
    weights, model = table["n_cases"], keys.columns[-1]
    return _layout.lay_out(
        keys, merit, weights, facet=facet, names=names, model=model, blocks=blocks
    )


def comparison_numbers(table: pd.DataFrame, layout: Layout) -> Codes:
    """For each row of `rank`'s table, the number of the comparison that it is ranked in."""
    return pd.factorize(pd.Series(_groups.keys_of(table[layout.columns[:-1]])))[0]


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


def _draw_ranks(
    layout: Layout, table: pd.DataFrame, last: int, title: str, caption: list[str], page: Page
) -> None:
    margin = max(0.5, 0.04 * last)
    _axis.set_whole_x(page, (1 - margin, last + margin))
    page.xlabel, page.caption = title, caption
    texts = [
        (_range(row), _captions.missing(row["n_missing"], row["n_trials"]))
        for row in table.to_dict("records")
    ]
    row_height = _rows.arrange_layout(page, layout, table, texts)
    one_rank = pd.DataFrame({"ci_low": [1], "ci_high": [2]})
    size = _rows.marker_size(page, row_height, one_rank)
    for row in _rows.in_panel(page, table):
        if pd.notna(row["rank"]):
            ranks = {
                "estimate": row["rank"],
                "ci_low": row["rank_low"],
                "ci_high": row["rank_high"],
            }
            _rows.draw_interval(page.ax, row["y"], ranks, row["look"], size)
    _axis.fit_whole_ticks(page, 1, last)


def _range(row: Row) -> str:
    if pd.isna(row["rank"]):
        return "no rank"
    low, high = formatting.count(row["rank_low"]), formatting.count(row["rank_high"])
    return low if low == high else f"{low}–{high}"
