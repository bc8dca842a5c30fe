"""How the chance of passing changes when a case is run again and again."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis import reliability
from evalframe._analysis.arguments import By, Missing, Over
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import notes_of
from evalframe._core import formatting, wording
from evalframe.plot import _axis, _captions, _groups, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._page import Page, chart, draw_chart
from evalframe.plot._style import GREY

_MOST_CURVES = 6
_ALL, _ANY = "pass^k", "pass@k"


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
    ax: Axes | None = None,
) -> Axes:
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
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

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
        "by": by,
        "case": case,
        "over": over,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    sample = reliability.as_passes(_groups.read_measure(data, value, options), data)
    table = reliability.pass_k(data, value, k, **options)
    as_rows = sample.n_groups > _MOST_CURVES or table["k"].nunique() == 1
    groups = pd.DataFrame(
        {
            "label": _groups.labels_of(sample.keys),
            "look": _groups.looks_of(sample.keys, distinct=not as_rows),
            "estimate": sample.cases.estimate,
            "n_trials": sample.cases.runs,
            "n_missing": sample.n_missing,
        }
    )
    group = np.arange(len(table)) // (len(table) // sample.n_groups)
    notes = pd.Series(notes_of(table), dtype=object)
    table = table.drop(columns=sample.keys.columns)
    table = table.assign(group=group, n_trials=sample.cases.runs[group], notes=notes)
    table = table.sort_values("k", kind="stable")
    if as_rows:
        table = table[table["k"] == table["k"].max()]

    per = _groups.group_noun(sample.keys.columns) if sample.n_groups > 1 else ""
    caption = [
        _captions.basis(table, confidence_level, per=per, what="Unbiased estimate"),
        *_captions.notes(
            table["notes"],
            groups["label"][table["group"]],
            skip=(wording.CASES_UNDER_K, wording.VARIANTS_UNDER_K, wording.NO_CASE_HAS_K),
        ),
    ]
    if (table["n_cases"] < sample.cases.n[table["group"]]).any():
        caption.append("A case with fewer than k trials is left out.")
    title = "Chance of passing"
    if str(sample.name).casefold() != "passed":
        title += f" on {_captions.measure_name(sample.name, inline=True)}"
    draw = _draw_rows if as_rows else _draw_curves
    return draw_chart(ax, partial(draw, table, _groups.best_first(groups), title, caption))


def _draw_curves(
    table: pd.DataFrame, groups: pd.DataFrame, title: str, caption: list[str], page: Page
) -> None:
    ax, first, last = page.ax, int(table["k"].min()), int(table["k"].max())
    as_band, every = len(groups) <= _rows.MOST_BANDS, max(1, table["k"].nunique() // 10)
    gap = 0 if as_band else 0.012 * (last - first)  # between the models' bars
    for position, (number, group) in enumerate(groups.iterrows()):
        look, shift = group["look"], gap * (position - (len(groups) - 1) / 2)
        for metric in (_ALL, _ANY):
            rows = table[(table["group"] == number) & (table["metric"] == metric)]
            xs = rows["k"].to_numpy() + shift
            _rows.draw_curve_intervals(ax, xs, rows, look, as_band=as_band, every=every)
            ax.plot(
                xs,
                rows["estimate"],
                color=look.color,
                linestyle="-" if metric == _ALL else "--",
                linewidth=1.3,
                marker=look.marker,
                markersize=0.55 * page.font_size,
                markerfacecolor=look.color if metric == _ALL else ax.get_facecolor(),
                markevery=every,
                clip_on=False,
                zorder=4 if metric == _ALL else 3,
                gid=metric,
            )
        if len(groups) > 1 or group["label"] != _groups.label_of(()):
            page.legend.append((look.handle(), group["label"]))
    page.legend += [
        (GREY.handle(marker="", linestyle="--"), "pass@k: any run passes"),
        (GREY.handle(marker=""), "pass^k: all runs pass"),
    ]
    margin = 0.04 * (last - first)
    _axis.set_whole_x(page, (first - margin, last + margin), first)
    _axis.set_y(page, (0, 1))
    missing = _captions.missing_trials(groups["label"], groups["n_missing"], groups["n_trials"])
    page.xlabel, page.ylabel, page.caption = "Runs of a case, k", title, [*caption, missing]
    page.arrange(min(0.55 * page.width, 200))
    _axis.fit_whole_ticks(page, first, last)


def _draw_rows(
    table: pd.DataFrame, groups: pd.DataFrame, title: str, caption: list[str], page: Page
) -> None:
    ax, k = page.ax, int(table["k"].max())
    rows = {(row["group"], row["metric"]): row for row in table.to_dict("records")}
    _axis.set_x(page, (0, 1))
    page.xlabel, page.caption = title, caption
    if k == 1:
        page.caption = ["At k = 1, pass^k and pass@k are both the pass rate.", *caption]
    else:
        runs = formatting.count(k)
        page.legend = [
            (GREY.handle(), f"pass^{runs}: all {runs} runs pass"),
            (GREY.handle(linestyle="", marker="|", markersize=7), "one run passes"),
            (GREY.handle(markerfacecolor=ax.get_facecolor()), f"pass@{runs}: any does"),
        ]
    digits, texts = _captions.typical_digits(rows.values()), []
    for number, group in groups.iterrows():
        low = _captions.estimate(rows[number, _ALL], digits, limits=False)
        high = _captions.estimate(rows[number, _ANY], digits, limits=False)
        missing = _captions.missing(group["n_missing"], group["n_trials"])
        texts.append((low if low == high else f"{low} – {high}", missing))
    row_height = _rows.arrange(page, list(groups["label"]), texts, least_height=13)
    size = _rows.marker_size(page, row_height)
    for y, (number, group) in enumerate(groups.iterrows()):
        if k == 1:
            _rows.draw_interval(ax, y, rows[number, _ALL], group["look"], size)
            continue
        for metric, shift in ((_ALL, 0.17), (_ANY, -0.17)):
            _rows.draw_interval(
                ax,
                y + shift,
                rows[number, metric],
                group["look"],
                0.8 * size,
                linewidth=1,
                hollow=metric == _ANY,
                gid=metric,
            )
        ax.plot(group["estimate"], y, "|", color=_style.ink(), markersize=size, zorder=4)
    _axis.fit_ticks(page)
