"""A judge against labels: whether its scores come true, and the pass rate that the labels imply."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from math import nan
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from evalframe._analysis.arguments import By, Missing, Over, Rng, Scale
from evalframe._analysis.judges import chart_data
from evalframe._analysis.judges.calibration import calibrate
from evalframe._analysis.judges.debias import debias as debias_table
from evalframe._analysis.judges.labelled import Labelled
from evalframe._analysis.judges.ratings import Item, read_ratings
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import by_columns, keep_notes, where
from evalframe._core import formatting, near_matches, wording
from evalframe._core.formatting import Row, counted_range
from evalframe._stats.calibration import FOLDS, CurveMethod
from evalframe.plot import _axis, _captions, _groups, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout, by_with_facet, lay_out, merit_of, names_of
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import Drawn, Panels, Shape, draw_layout
from evalframe.plot._style import GREY

_FLOOR, _TALLEST = -0.2, 0.15  # of the histograms, under the diagram
_BIN_EDGES = np.linspace(-0.025, 1.025, 22)
_MAPS = {"platt": "Platt scaling", "isotonic": "isotonic regression"}
_RAW, _CALIBRATED = _style.nth_look(1), _style.nth_look(0)
_DIAGRAMS = Shape(has_rows=False, least_width=110)


@dataclass(frozen=True)
class _Diagram:
    """One judge against the labels."""

    items: pd.DataFrame  # `chart_data.held_out`'s that have a score
    band: pd.DataFrame | None  # None if no probability could be held out
    brier: Row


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
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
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
    facet
        The column of judges, to give each of them a panel, and last their combination.
    order, labels
        As in `ranking`, for the judges.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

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
    _check_facet(facet, judge, only, order)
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
    briers = where(table, "statistic", "brier")
    judges = list(briers["judge"])  # the last of several is the panel
    if only is not None and only not in judges:
        raise ValueError(f"`only` is {only!r}, which is no judge. {near_matches(only, judges)}")
    ratings = read_ratings(data, value, **reading)
    keys = pd.DataFrame({judge: judges})
    names = names_of(keys, [ratings.name], facet, order, labels)
    if only is not None:
        chosen = [judges.index(only)]
    else:
        chosen = names.positions(keys).tolist() if facet else [len(judges) - 1]
    equal = np.zeros(len(chosen))
    layout = lay_out(keys.iloc[chosen], equal, equal, facet=facet, names=names, most_curves=1)
    numbered = keep_notes(briers.assign(number=range(len(judges))), briers)
    rows = layout.place(numbered, keys).to_dict("records")

    diagrams = []
    for row in rows:
        is_panel = 0 < row["number"] == len(judges) - 1
        items = chart_data.held_out(ratings, None if is_panel else row["number"], **fitting)
        fitted, band = items.dropna(), None
        if len(fitted):
            chances, units = fitted["probability"].to_numpy(), fitted["unit"].to_numpy()
            band = chart_data.consistency_band(chances, units, 1 - confidence_level, rng)
        diagrams.append(_Diagram(items.dropna(subset="score"), band, row))

    title = f"Stated chance of a pass: {names.measure_name(ratings.name)}"
    if facet is None and rows[0]["judge"] != ratings.name:
        is_unnamed_panel = is_panel and str(rows[0]["judge"]) not in names.texts
        title += " by the panel" if is_unnamed_panel else f" by {rows[0]['label']}"
    caption = [
        *_explanation(diagrams, method, confidence_level, in_panels=facet is not None),
        *_captions.notes([row["notes"] for row in rows], [row["label"] for row in rows]),
    ]
    return draw_layout(ax, layout, partial(_draw_calibration, diagrams, title, caption), _DIAGRAMS)


def _check_facet(facet: str | None, judge: str, only: Hashable | None, order: Order) -> None:
    if facet not in (None, judge):
        raise ValueError(
            f"`facet` must be the column of judges, {judge!r}, got {facet!r}. A map is fitted on "
            "all labelled items, so filter the data to see some of them apart."
        )
    if facet is None and order is not None:
        raise ValueError(f"`order` sorts the judges' panels, so it needs facet={judge!r}.")
    if facet is not None and only is not None:
        raise ValueError(f"`only` is {only!r}, one judge. With `facet`, choose judges by `order`.")


def _explanation(
    diagrams: list[_Diagram], method: CurveMethod, confidence_level: float, *, in_panels: bool
) -> list[str]:
    n_labels = counted_range((len(each.items) for each in diagrams), "label")
    n_cases = counted_range((each.items["unit"].nunique() for each in diagrams), "case")
    level = formatting.level(confidence_level)
    sentences = [
        f"Isotonic fits to {n_labels} on {n_cases}; on the diagonal, a figure comes true as often "
        "as it says. Bars: where the items lie."
    ]
    if any(each.band is not None for each in diagrams):
        brier = _captions.estimate(diagrams[0].brier, "number", limits=True)
        sentences += [
            f"Probabilities are held out, by {_MAPS[method]} in {FOLDS} folds. Band: where their "
            f"curve would lie {level} of the time if they were true, point by point.",
            f"Brier scores have {level} intervals." if in_panels else f"Brier score: {brier}.",
        ]
    return sentences


def _draw_calibration(diagrams: list[_Diagram], title: str, caption: list[str], page: Page) -> None:
    ax, diagram = page.ax, diagrams[page.panel]
    items, band = diagram.items, diagram.band
    _axis.set_x(page, (-0.03, 1.03))
    _axis.set_y(page, (_FLOOR, 1.03))
    ax.set_yticks(np.linspace(0, 1, 6))
    ax.plot([0, 1], [0, 1], color=_style.ink(0.5), linewidth=0.7)
    counts = {
        column: np.histogram(items[column].dropna(), _BIN_EDGES)[0]
        for column in ("score", "probability")
    }
    tallest = max(1, *(each.max() for each in counts.values()))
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
    if page.is_panel and band is not None:
        brier = _captions.estimate(diagram.brier, formatting.Digits(2), limits=True)
        ax.text(0, 1.04, f"Brier {brier}", fontsize=page.small_size, color=_style.ink(0.8))
        ax.set_ylim(top=1.15)
    page.arrange(min((1.1 if page.is_panel else 0.85) * page.width, 270))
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
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw each model's pass rate or mean grade by the judge alone, and corrected by labels.

    Parameters
    ----------
    data
        `Results` with labels from `evalframe.sample`, or any frame with one row per trial.
    value
        The judge's verdict or score. Its own mean is drawn only if it is on the labels' scale.
    label
        A frame's column of passes and fails or of grades, on a random draw of each group's rows.
    by
        Each group gets a row.
    scale, case, over, higher_is_better, clustered_by, missing
        As in `evalframe.debias`.
    confidence_level
        Of the intervals.
    facet
        A column, each of whose values gets a panel. Each needs labels of its own.
    order, labels
        As in `ranking`.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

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
        "by": by_with_facet(data, by, facet),
        "case": case,
        "over": over,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    table = debias_table(data, value, **options)
    reading = {name: options[name] for name in ("by", "case", "higher_is_better")}
    scores, trials = chart_data.labelled_trials(data, value, label=label, scale=scale, **reading)
    scale, rising = trials.sample.scale, trials.sample.higher_is_better  # those of the labels
    keys, metric = table[by_columns(table)], trials.sample.name
    names = names_of(keys, [metric], facet, order, labels)
    merit = merit_of(table["estimate"], rising)
    layout = lay_out(keys, merit, table["n_cases"], facet=facet, names=names)
    rows = layout.place(table)

    what = "Corrected mean grade" if trials.graded else "Corrected rate"
    per = _groups.group_noun(layout.columns)
    caption = [_captions.basis(rows, confidence_level, per=per, what=what)]
    if not _is_comparable(scores, trials, rows["judge_estimate"]):
        caption.append("The judge's own mean is on another scale, and is not drawn.")
        rows["judge_estimate"] = nan
    ends = _ends(rows, scale)
    caption += [
        _axis.part_of_scale((max(ends[0], scale[0]), min(ends[1], scale[1])), scale),
        *layout.caption(rows),
        *_captions.notes(rows["notes"], rows["label"], skip=[wording.NO_REPLY_OR_SCORE]),
    ]
    title = f"Pass rate on {names.measure_name(metric)}"
    if trials.graded:
        grades = " to ".join(formatting.round_numbers(scale))
        direction = "" if rising else ", lower is better"
        title = f"Mean grade on {names.measure_name(metric)} ({grades}{direction})"
    elif str(metric).casefold() == "passed":
        title = names.measure_title(metric)
    return draw_layout(ax, layout, partial(_draw_debias, layout, rows, ends, title, caption))


def _is_comparable(scores: Sample, trials: Labelled, means: "pd.Series[float]") -> bool:
    """Whether the judge's own figures can stand on the labels' scale."""
    scale = trials.sample.scale
    if not trials.graded:
        # Without a pass mark, the mean of a score that is better when lower counts the failures.
        is_raw = np.array_equal(trials.verdict, -trials.scores[0], equal_nan=True)
        return bool(means.dropna().between(0, 1).all()) and (scores.higher_is_better or not is_raw)
    if scores.bounded:
        return tuple(scores.scale) == scale
    slack = 0.25 * (scale[1] - scale[0])  # a judge may leave the scale that it was asked to use
    return bool(means.dropna().between(scale[0] - slack, scale[1] + slack).all())


def _ends(rows: pd.DataFrame, scale: Scale) -> Scale:
    """Those that fit the corrected estimates, and the judge's own beside them."""
    raw = rows["judge_estimate"].dropna()
    points = pd.concat([rows[["estimate", "ci_low", "ci_high"]], raw.to_frame("estimate")])
    return _axis.fitted_limits(points, (min([scale[0], *raw]), max([scale[1], *raw])))


def _draw_debias(
    layout: Layout, table: pd.DataFrame, ends: Scale, title: str, caption: list[str], page: Page
) -> None:
    ax = page.ax
    cross: dict[str, Any] = {"marker": "x", "color": _style.ink(0.85), "linestyle": ""}
    _axis.set_x(page, ends)
    ax.tick_params(axis="y", pad=7)  # a mark at the scale's end reaches past the axis
    page.xlabel, page.caption = title, caption
    if table["judge_estimate"].notna().any():
        page.legend.append((GREY.handle(**cross), "the judge alone"))
    page.legend.append((GREY.handle(), "corrected with labels"))
    texts = _debias_texts(table, limits=page.shows_limits)
    size = _rows.marker_size(page, _rows.arrange_layout(page, layout, table, texts), table)
    cross_size = 0.85 * max(size, 0.5 * page.font_size)
    for row in _rows.in_panel(page, table):
        raw, y = row["judge_estimate"], row["y"]
        ax.plot([raw, row["estimate"]], [y, y], ":", color=_style.ink(0.5), linewidth=0.8)
        ax.plot(raw, y, markersize=cross_size, zorder=4, clip_on=False, gid="raw", **cross)
        _rows.draw_interval(ax, y, row, row["look"], size)
    _axis.fit_ticks(page)


def _debias_texts(table: pd.DataFrame, *, limits: bool) -> _rows.RowTexts:
    rows = table.to_dict("records")
    # Without any label there is no interval, and the judge's own rates decide the digits.
    known = [row for row in rows if pd.notna(row["estimate"])]
    digits = formatting.digits_for(known or [{"estimate": table["judge_estimate"].max()}])
    texts = []
    for row in rows:
        figure = "no labels"
        if pd.notna(row["estimate"]):
            figure = formatting.estimate(row, digits, limits=limits)
        if pd.notna(row["judge_estimate"]):
            figure = f"{digits(row['judge_estimate'])} → {figure}"
        texts.append((figure, _captions.missing(row["n_missing"], row["n_trials"])))
    return texts
