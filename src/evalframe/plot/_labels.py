"""A judge against labels: whether its scores come true, and the pass rate that the labels imply."""

from collections.abc import Hashable
from functools import partial
from math import nan
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from evalframe._analysis.arguments import By, Missing, Over, Rng, Scale
from evalframe._analysis.judges import chart_data
from evalframe._analysis.judges.calibration import calibrate
from evalframe._analysis.judges.debias import debias as debias_table
from evalframe._analysis.judges.ratings import Item, read_ratings
from evalframe._analysis.reading import Data
from evalframe._core import formatting, near_matches, wording
from evalframe._core.formatting import counted
from evalframe._stats.calibration import FOLDS, CurveMethod
from evalframe.plot import _axis, _captions, _groups, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._page import Page, chart, draw_chart
from evalframe.plot._style import GREY

_FLOOR, _TALLEST = -0.2, 0.15  # of the histograms, under the diagram
_BIN_EDGES = np.linspace(-0.025, 1.025, 22)
_MAPS = {"platt": "Platt scaling", "isotonic": "isotonic regression"}
_RAW, _CALIBRATED = _style.nth_look(1), _style.nth_look(0)


@chart
def calibration(
    data: Data,
    value: str = "score",
    *,
    only: Hashable | None = None,
    label: str = "label",
    item: Item = "item",
    judge: str = "judge",
    method: CurveMethod = "platt",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    threshold: float | None = None,
    higher_is_better: bool | None = None,
    confidence_level: float = 0.95,
    rng: Rng = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often labelled items pass, by their raw score and their calibrated probability.

    Each probability comes from a map that never saw the item's case. On the diagonal, a judge's
    "80%" comes true eight times in ten.

    Parameters
    ----------
    data
        `Results` with labels, or a frame with one row per item and judge.
    value
        The metric, or the frame's column of scores.
    only
        The one judge to draw, in place of the panel.
    label, item, judge, method, case, over, scale, threshold, higher_is_better, rng
        As in `evalframe.calibrate`.
    confidence_level
        Of the band, and of the Brier score's interval.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

    See Also
    --------
    evalframe.calibrate : The judges' accuracy, and the maps.
    debias : The pass rate that the labels imply.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> ratings = pd.DataFrame({"score": [0.9] * 30 + [0.2] * 10, "label": [1] * 24 + [0] * 16})
    >>> ef.plot.calibration(ratings).get_ylabel()
    'Share labelled as a pass'
    """
    reading: Options = {"item": item, "judge": judge, "case": case}
    fitting: Options = {
        "label": label,
        "method": method,
        "scale": scale,
        "higher_is_better": higher_is_better,
        "rng": rng,
    }
    table = calibrate(
        data,
        value,
        over=over,
        threshold=threshold,
        confidence_level=confidence_level,
        **reading,
        **fitting,
    ).table
    briers = table[table["statistic"] == "brier"].to_dict("records")
    names = [row["judge"] for row in briers]  # the last of several is the panel
    if only is not None and only not in names:
        raise ValueError(f"`only` is {only!r}, which is no judge. {near_matches(only, names)}")
    index = len(names) - 1 if only is None else names.index(only)
    is_panel = len(names) > 1 and index == len(names) - 1
    ratings, brier = read_ratings(data, value, **reading), briers[index]
    items = chart_data.held_out(ratings, None if is_panel else index, **fitting)
    scored, fitted, band = items.dropna(subset="score"), items.dropna(), None

    caption = [
        f"Isotonic fits to {counted(len(scored), 'label')} on "
        f"{counted(scored['unit'].nunique(), 'case')}; on the diagonal, a figure comes true as "
        "often as it says. Bars: where the items lie."
    ]
    if len(fitted):
        chances, units = fitted["probability"].to_numpy(), fitted["unit"].to_numpy()
        band = chart_data.consistency_band(chances, units, 1 - confidence_level, rng)
        caption.append(
            f"Probabilities are held out, by {_MAPS[method]} in {FOLDS} folds. Band: where "
            f"their curve would lie {formatting.level(confidence_level)} of the time if they were "
            f"true, point by point. "
            f"Brier score: {_captions.estimate(brier, 'number', limits=True)}."
        )
    caption.append(brier["note"])
    title = f"Stated chance of a pass: {_captions.measure_name(ratings.name, inline=True)}"
    if names[index] != ratings.name:
        title += " by the panel" if is_panel else f" by {_style.one_line(names[index])}"
    return draw_chart(ax, partial(_draw_calibration, scored, band, title, caption))


def _draw_calibration(
    items: pd.DataFrame, band: pd.DataFrame | None, title: str, caption: list[str], page: Page
) -> None:
    ax = page.ax
    _axis.set_x(page, (-0.03, 1.03))
    _axis.set_y(page, (_FLOOR, 1.03))
    ax.set_yticks(np.linspace(0, 1, 6))
    ax.plot([0, 1], [0, 1], color=_style.ink(0.5), linewidth=0.7)
    counts = {
        column: np.histogram(items[column].dropna(), _BIN_EDGES)[0]
        for column in ("score", "probability")
    }
    tallest = max(each.max() for each in counts.values())
    for column, label, look, dashes, bar_offset, bar_color in (
        ("score", "raw score", _RAW, "--", 0.015, "none"),
        ("probability", "calibrated", _CALIBRATED, "-", 0.035, _CALIBRATED.color),
    ):
        known = items.dropna(subset=column)
        if known.empty:
            continue
        xs, ys = chart_data.reliability_curve(known[column].to_numpy(), known["label"].to_numpy())
        line: dict[str, Any] = {"color": look.color, "linestyle": dashes, "marker": look.marker}
        ax.plot(xs, ys, linewidth=1.3, markersize=2.8, gid=column, **line)
        page.legend.append((look.handle(linestyle=dashes), label))
        filled = counts[column] > 0
        ax.bar(
            _BIN_EDGES[:-1][filled] + bar_offset,
            _TALLEST * counts[column][filled] / tallest,
            width=0.018,
            bottom=_FLOOR,
            facecolor=bar_color,
            edgecolor=look.color,
            linewidth=0.6,
        )
    if band is not None:
        shade: dict[str, Any] = {"color": _CALIBRATED.color, "alpha": 0.15, "linewidth": 0}
        ax.fill_between(band["x"], band["low"], band["high"], gid="band", **shade)
        page.legend.append((Patch(**shade), "if calibrated"))
    page.xlabel, page.ylabel, page.caption = title, "Share labelled as a pass", caption
    page.arrange(min(0.85 * page.width, 270))
    _axis.fit_ticks(page)


@chart
def debias(
    data: Data,
    value: str,
    *,
    label: str = "label",
    scale: Scale | None = None,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw each model's rate by the judge alone, and corrected by labels.

    Parameters
    ----------
    data
        `Results` with labels from `evalframe.sample`, or any frame with one row per trial.
    value
        The judge's verdict or score. Its own mean is drawn only if it lies between 0 and 1.
    label
        A frame's column of passes and fails, on a random draw of each group's rows.
    by
        Each group gets a row.
    scale, case, over, higher_is_better, clustered_by, missing
        As in `evalframe.debias`.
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
    evalframe.debias : The table that this draws.
    calibration : Where the judge goes wrong.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": range(400), "judged": [1, 1, 1, 0] * 100})
    >>> trials["label"] = pd.Series([1, 1, 0, 0] * 10)  # on the first 40 trials
    >>> ef.plot.debias(trials, "judged").get_xlabel()
    'Pass rate on judged'
    """
    options: Options = {
        "label": label,
        "scale": scale,
        "by": by,
        "case": case,
        "over": over,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    table = debias_table(data, value, **options)
    columns = _groups.by_columns(table)
    table = _groups.best_first(_groups.labelled(table, columns))
    per = _groups.group_noun(columns)
    caption = [_captions.basis(table, confidence_level, per=per, what="Corrected rate")]
    if _are_rates(table) and not table["judge_estimate"].dropna().between(0, 1).all():
        caption.append("The judge's mean is no rate, and is not drawn; give it a pass mark.")
        table["judge_estimate"] = nan
    caption += _captions.notes(table["notes"], table["label"], skip=[wording.NO_REPLY_OR_SCORE])
    measure = "Pass rate" if _are_rates(table) else "Mean grade"
    title = f"{measure} on {_captions.measure_name(table['metric'].iloc[0], inline=True)}"
    return draw_chart(ax, partial(_draw_debias, table, title, caption))


def _are_rates(table: pd.DataFrame) -> bool:
    return bool(table["estimate"].dropna().between(0, 1).all())


def _draw_debias(table: pd.DataFrame, title: str, caption: list[str], page: Page) -> None:
    ax, rows = page.ax, table.to_dict("records")
    cross: dict[str, Any] = {"marker": "x", "color": _style.ink(0.85), "linestyle": ""}
    drawn = table[["estimate", "ci_low", "ci_high", "judge_estimate"]].to_numpy(dtype=float)
    _axis.set_x(page, (0, 1) if _are_rates(table) else _axis.limits(list(drawn.ravel())))
    page.xlabel, page.caption = title, caption
    if table["judge_estimate"].notna().any():
        page.legend.append((GREY.handle(**cross), "the judge alone"))
    page.legend.append((GREY.handle(), "corrected with labels"))
    # Without any label there is no interval, and the judge's own rates decide the digits.
    known = [row for row in rows if pd.notna(row["estimate"])]
    digits = formatting.digits_for(known or [{"estimate": table["judge_estimate"].max()}])
    texts = []
    for row in rows:
        figure = "no labels"
        if pd.notna(row["estimate"]):
            figure = formatting.estimate(row, digits, limits=not page.narrow)
        if pd.notna(row["judge_estimate"]):
            figure = f"{digits(row['judge_estimate'])} → {figure}"
        texts.append((figure, _captions.missing(row["n_missing"], row["n_trials"])))
    size = _rows.marker_size(page, _rows.arrange(page, list(table["label"]), texts))
    for y, row in enumerate(rows):
        raw = row["judge_estimate"]
        ax.plot([raw, row["estimate"]], [y, y], ":", color=_style.ink(0.5), linewidth=0.8)
        ax.plot(raw, y, markersize=0.85 * size, zorder=4, clip_on=False, gid="raw", **cross)
        _rows.draw_interval(ax, y, row, row["look"], size)
    _axis.fit_ticks(page)
