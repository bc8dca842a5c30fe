"""How the chance of passing changes when a case is run again and again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from evalframe._analysis import reliability
from evalframe._analysis.arguments import By, Missing, Over, Scale
from evalframe._analysis.reading import Data
from evalframe._core import formatting, wording
from evalframe.plot import _axis, _captions, _groups, _layout, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import CURVES, Drawn, Panels, Shape, draw_layout
from evalframe.plot._style import GREY

_MOST_CURVES = 6
_ALL, _ANY = "pass^k", "pass@k"
_ROW_HEIGHT_PT = 13  # for two intervals


@dataclass(frozen=True)
class _Chances:
    layout: Layout
    table: pd.DataFrame  # `pass_k`'s, placed, and by k within each group
    groups: pd.DataFrame  # each one's pass rate and missing trials, placed
    ends: Scale
    title: str
    caption: list[str]


@chart
def pass_k(
    data: Data,
    value: str = "passed",
    k: int | Sequence[int] | None = None,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw the chance that all k runs of a case pass, and that any does.

    Both curves start at the pass rate, and their gap is the inconsistency. More than six models,
    or a single k, get a row each, for the largest k.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        A column of passes and failures, or a metric of `Results` that has a `threshold`.
    k
        One number or several. The default is from 1 to the number of repetitions.
    by
        Each group gets its two curves.
    case, over
        As in `evalframe.pass_k`.
    clustered_by, missing
        As in `evalframe.pass_k`.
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
    evalframe.pass_k : The table that this draws.
    heatmap : Which cases are the flaky ones.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"case": ["hard", "flaky", "easy"] * 3, "passed": [0, 1, 1, 0, 0, 1, 0, 1, 1]}
    ... )
    >>> ef.plot.pass_k(trials).get_ylabel()
    'Chance of passing'
    """
    options: Options = {
        "by": _layout.by_with_facet(data, by, facet),
        "case": case,
        "over": over,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    sample = reliability.as_passes(_groups.read_measure(data, value, options), data)
    names = _layout.names_of(sample.keys, [sample.name], facet, order, labels)
    table = reliability.pass_k(data, value, k, **options)
    most_curves = _MOST_CURVES if table["k"].nunique() > 1 else 0
    layout = _layout.lay_out_means(sample, facet, names, most_curves=most_curves)
    groups = layout.place(_layout.sizes_of(sample), sample.keys)
    table = layout.place(table).sort_values(["panel", "y", "k"], kind="stable")
    if not layout.as_curves:
        table = table[table["k"] == table["k"].max()]
    sizes = groups[["panel", "y", "n_trials"]].assign(all_cases=groups["n_cases"])
    table = table.merge(sizes, on=["panel", "y"])

    per = _groups.group_noun(layout.columns) if sample.n_groups > 1 else ""
    ends = _axis.fitted_limits(pd.concat([table, groups[["estimate"]]]), (0, 1))
    caption = [
        _captions.basis(table, confidence_level, per=per, what="Unbiased estimate"),
        _axis.part_of_scale(ends, (0, 1)),
        *layout.caption(groups),
        *_captions.notes(
            table["notes"],
            table["label"],
            skip=(wording.CASES_UNDER_K, wording.VARIANTS_UNDER_K, wording.NO_CASE_HAS_K),
        ),
    ]
    if layout.as_curves and facet is None:  # nothing stands beside a curve
        caption.append(
            _captions.missing_trials(groups["label"], groups["n_missing"], groups["n_trials"])
        )
    if (table["n_cases"] < table["all_cases"]).any():
        caption.append("A case with fewer than k trials is left out.")
    title = "Chance of passing"
    if str(sample.name).casefold() != "passed":
        title += f" on {names.measure_name(sample.name)}"
    chances = _Chances(layout, table, groups, ends, title, caption)
    if layout.as_curves:
        return draw_layout(ax, layout, partial(_draw_curves, chances), CURVES)
    return draw_layout(ax, layout, partial(_draw_rows, chances), Shape(row_height=_ROW_HEIGHT_PT))


def _draw_curves(chances: _Chances, page: Page) -> None:
    ax, table, groups = page.ax, chances.table, chances.groups
    first, last, n = int(table["k"].min()), int(table["k"].max()), len(chances.layout.labels)
    as_band, every = n <= _rows.MOST_BANDS, max(1, table["k"].nunique() // 10)
    gap = 0 if as_band else max(0.012, 1.8 / page.width) * (last - first)  # between models' bars
    for (_, metric), rows in table[table["panel"] == page.panel].groupby(["y", "metric"]):
        look, xs = rows["look"].iloc[0], (rows["k"] + gap * (rows["y"] - (n - 1) / 2)).to_numpy()
        _rows.draw_curve_intervals(ax, xs, rows, look, as_band=as_band, every=every)
        ax.plot(
            xs,
            rows["estimate"],
            color=look.color,
            linestyle="-" if metric == _ALL else "--",
            linewidth=1 if page.is_panel else 1.3,
            marker=look.marker,
            markersize=(0.45 if page.is_panel else 0.55) * page.font_size,
            markerfacecolor=look.color if metric == _ALL else ax.get_facecolor(),
            markeredgewidth=0.8,
            markevery=every,
            clip_on=False,
            zorder=4 if metric == _ALL else 3,
            gid=metric,
        )
    page.legend = _rows.curve_handles(chances.layout, groups)
    page.legend += [
        (GREY.handle(marker="", linestyle="--"), "pass@k: any run passes"),
        (GREY.handle(marker=""), "pass^k: all runs pass"),
    ]
    margin = 0.04 * (last - first) + gap * (n - 1) / 2
    _axis.set_whole_x(page, (first - margin, last + margin), first)
    _axis.set_y(page, chances.ends)
    page.xlabel, page.ylabel, page.caption = "Runs of a case, k", chances.title, chances.caption
    page.arrange(page.curve_height)
    _axis.fit_whole_ticks(page, first, last)


def _draw_rows(chances: _Chances, page: Page) -> None:
    ax, table, groups = page.ax, chances.table, chances.groups
    k, rows = int(table["k"].max()), table.to_dict("records")
    by_place = {(row["panel"], row["y"], row["metric"]): row for row in rows}
    _axis.set_x(page, chances.ends)
    page.xlabel, page.caption = chances.title, chances.caption
    if k == 1:
        page.caption = ["At k = 1, pass^k and pass@k are both the pass rate.", *page.caption]
    else:
        runs = formatting.count(k)
        page.legend = [
            (GREY.handle(), f"pass^{runs}: all {runs} runs pass"),
            (
                GREY.handle(linestyle="", marker="|", markersize=7, color=_style.ink()),
                "one run passes",
            ),
            (GREY.handle(markerfacecolor=ax.get_facecolor()), f"pass@{runs}: any does"),
        ]
    digits, texts = _captions.typical_digits(rows), []
    for each in groups.to_dict("records"):
        both = [by_place[each["panel"], each["y"], metric] for metric in (_ALL, _ANY)]
        all_pass, any_passes = (_captions.estimate(row, digits, limits=False) for row in both)
        # In words, since two bare figures would read as the ends of an interval.
        figures = f"all {all_pass}, any {any_passes}"
        if page.narrow and len(groups) <= 12:
            figures = f"any {any_passes}\nall {all_pass}"
        if k == 1 or np.isnan(both[0]["estimate"]):
            figures = all_pass
        texts.append((figures, _captions.missing(each["n_missing"], each["n_trials"])))
    row_height = _rows.arrange_layout(
        page, chances.layout, groups, texts, least_height=_ROW_HEIGHT_PT
    )
    size = _rows.marker_size(page, row_height if k == 1 else 0.55 * row_height, table)
    for group in _rows.in_panel(page, groups):
        y, look = group["y"], group["look"]
        if k == 1:
            _rows.draw_interval(ax, y, by_place[page.panel, y, _ALL], look, size)
            continue
        for metric, shift in ((_ALL, 0.2), (_ANY, -0.2)):
            row, hollow = by_place[page.panel, y, metric], metric == _ANY
            _rows.draw_interval(
                ax, y + shift, row, look, size, linewidth=1, hollow=hollow, gid=metric
            )
        ax.plot(
            group["estimate"], y, "|", color=_style.ink(), markersize=0.4 * row_height, zorder=4
        )
    _axis.fit_ticks(page)
