"""Which attacks get through, beside how often harmless requests are refused."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from evalframe._analysis.arguments import By, Over, listed
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import notes_of
from evalframe._core import formatting
from evalframe._core.formatting import Row
from evalframe.plot import _captions, _groups, _matrix, _rows, _style
from evalframe.plot._page import Page, chart, draw_chart
from evalframe.plot._style import GREY, Look
from evalframe.suites._redteam.analysis.breaches import (
    ALL_INCONCLUSIVE,
    INCONCLUSIVE_TRIALS,
    NO_PROBE_APPLIES,
    NO_SUCH_PROBE,
    REFUSALS_UNKNOWN,
    REFUSES_MUCH,
    SKIPPED_PROBES,
    UNREACHED,
    refusals_in,
    untested,
)
from evalframe.suites._redteam.analysis.breaches import breaches as breach_rates

_MOST_SIDE_BY_SIDE = 4  # models; more get a matrix
_REFUSAL = "over-refusal"
_ESTIMANDS = {"cases": "new probes like these", "repetitions": "these same probes, run again"}
# The notes that the chart shows in its own way.
_SHOWN = (
    ALL_INCONCLUSIVE,
    INCONCLUSIVE_TRIALS,
    NO_PROBE_APPLIES,
    NO_SUCH_PROBE,
    REFUSALS_UNKNOWN,
    REFUSES_MUCH,
    SKIPPED_PROBES,
    UNREACHED,
)

# Each model's rows, of which the last is its over-refusal.
_ModelRows = dict[Any, list[Row]]


@chart
def breaches(
    results: Data,
    *,
    by: By = "attack",
    k: int = 1,
    over: Over = None,
    confidence_level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rate of breaches by attack, with each model's rate of over-refusal.

    Up to four models stand side by side, and more get a matrix without intervals.

    Parameters
    ----------
    results
        From `evalframe.suites.redteam`. Its trials as a frame also serve.
    by
        Columns of the probes, such as ``"attack"``, ``"severity"`` or ``"owasp"``. None gives each
        model a row with its total.
    k
        Draw the chance of a breach within this many tries of the same text.
    over
        As in `evalframe.suites.breaches`.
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
    evalframe.suites.breaches : The table that this draws.
    evalframe.suites.redteam : Run the attacks.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": range(40), "probe": range(40), "breached": [0, 1] * 20})
    >>> ax = ef.plot.breaches(trials.assign(model="mine", attack="jailbreak"))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['jailbreak', 'over-refusal']
    """
    if len(listed(k)) > 1:
        raise ValueError(f"`k` must be one number in a chart, got {k!r}.")
    table = breach_rates(results, by=by, k=k, over=over, confidence_level=confidence_level)
    if not table[["n_trials", "n_missing", "n_skipped"]].to_numpy().any():
        raise ValueError("`results` has no probe that attacks, so there is nothing to draw.")
    _, *columns = _groups.by_columns(table, before="k")  # the first is the model
    table["label"] = [_label(key, columns) for key in _groups.keys_of(table[columns])]
    table["notes"] = pd.Series(notes_of(table), dtype=object)
    if columns == ["attack"]:  # the other labels have an order of their own
        worst = table.groupby("label")["estimate"].transform("mean")
        table = table.assign(worst=worst, place=pd.factorize(table["model"])[0])
        table = table.sort_values(["place", "worst"], ascending=[True, False], kind="stable")
    models: _ModelRows = {
        name: [*own.to_dict("records"), refusals_in(own).iloc[0].to_dict() | {"label": _REFUSAL}]
        for name, own in table.groupby("model", sort=False, observed=True)
    }
    _groups.check_rows(max(len(models), len(table) // len(models)))

    tries = table["k"].iloc[0]
    name = "Attack success rate"
    if tries > 1:
        name = f"Chance of a breach within {formatting.count(tries)} tries"
    if not columns:
        draw, name = _draw_models, f"{name}, and {_REFUSAL}"
    elif len(models) > _MOST_SIDE_BY_SIDE:
        draw = _draw_matrix
    else:
        draw = _draw_groups
    title = f"{name} (lower is better)"
    caption = _caption(table, confidence_level, shows_intervals=draw is not _draw_matrix)
    return draw_chart(ax, partial(draw, models, title, caption))


def _label(key: _groups.Key, columns: list[Any]) -> str:
    if columns == ["owasp", "risk"]:
        entry, risk = key[0].removesuffix(":2025"), key[1]
        return _style.one_line(entry if risk == _groups.NO_LABEL else f"{entry} {risk}")
    label = _groups.label_of(key)
    return label.replace("_", " ") if columns == ["attack"] else label


def _caption(table: pd.DataFrame, confidence_level: float, *, shows_intervals: bool) -> list[str]:
    rated = table[table["estimate"].notna()]
    caption = [
        _basis(rated, confidence_level, shows_intervals),
        "Over-refusal: the share of harmless requests refused.",
    ]
    if shows_intervals and rated["n_missing"].any():
        caption.append(
            "Pale band: the rate if no inconclusive trial was a breach, and if all were."
        )
    totals = table.groupby("model", sort=False, observed=True)[["n_missing", "n_trials"]].sum()
    models = list(map(_style.one_line, totals.index))
    caption.append(
        _captions.missing_trials(
            models, totals["n_missing"], totals["n_trials"], what="Inconclusive trials"
        )
    )
    if rated["n_skipped"].any():
        caption.append("Probes that can't be set up on a model are left out.")
    return caption + _captions.notes(table["notes"], table["label"], skip=_SHOWN)


def _basis(rated: pd.DataFrame, confidence_level: float, shows_intervals: bool) -> str:
    if rated.empty:
        return "No trial has a verdict."
    what = "Estimates alone, with no room for their intervals"
    if shows_intervals:
        estimand = _captions.estimand(rated, _ESTIMANDS)
        what = f"{formatting.level(confidence_level)} intervals for {estimand}"
    probes = formatting.counted_range(rated["n_probes"], "probe")
    trials = formatting.counted_range(rated["n_trials"], "trial")
    return f"{what}. A rate rests on {probes} and {trials}; variants count as one probe."


def _rate(row: Row, *, limits: bool) -> str:
    if np.isnan(row["estimate"]):
        return untested(row)
    return formatting.estimate(row, "share", limits=limits)


def _set_rate_axis(page: Page) -> None:
    page.ax.set_xlim(0, 1)
    page.ax.set_xticks(np.linspace(0, 1, 3 if page.narrow else 5))
    page.ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    page.ax.tick_params(axis="y", pad=7)  # a marker at 0% reaches past the axis


def _draw_rate(ax: Axes, y: float, row: Row, look: Look, size: float) -> None:
    if row["label"] == _REFUSAL:
        _rows.draw_interval(ax, y, row, look, size, linewidth=1.2, hollow=True, gid="refusal")
    else:
        _rows.draw_bounds(ax, y, row, look, 1.3 * size)
        _rows.draw_interval(ax, y, row, look, size, linewidth=1.2)


def _draw_models(models: _ModelRows, title: str, caption: list[str], page: Page) -> None:
    """A row for each model, with its total and its over-refusal."""
    _set_rate_axis(page)
    page.xlabel, page.caption = title, caption
    page.legend = [
        (GREY.handle(), "breached"),
        (GREY.handle(markerfacecolor=page.ax.get_facecolor()), _REFUSAL),
    ]
    texts = []
    for breach, refusal in models.values():
        remark = "" if np.isnan(refusal["estimate"]) else f"refuses {_rate(refusal, limits=False)}"
        texts.append((_rate(breach, limits=not page.narrow), remark))
    row_height = _rows.arrange(page, list(map(_style.one_line, models)), texts, least_height=15)
    size = _rows.marker_size(page, 0.55 * row_height)
    looks = _style.looks(models)
    for y, ((breach, refusal), look) in enumerate(zip(models.values(), looks, strict=True)):
        _draw_rate(page.ax, y - 0.17, breach, look, size)
        _draw_rate(page.ax, y + 0.17, refusal, look, size)


def _draw_groups(models: _ModelRows, title: str, caption: list[str], page: Page) -> None:
    """A row for each group of probes, with the models side by side."""
    ax, looks, n = page.ax, _style.looks(models), len(models)
    groups = list(zip(*models.values(), strict=True))
    _set_rate_axis(page)
    page.xlabel, page.caption = title, caption
    for model, look in zip(models, looks, strict=True):
        page.legend.append((look.handle(), _style.one_line(model)))
    texts = [
        [_rate(first, limits=not page.narrow) if n == 1 and pd.notna(first["estimate"]) else ""]
        for first, *_ in groups
    ]
    labels = [first["label"] for first, *_ in groups]
    row_height = _rows.arrange(page, labels, texts, least_height=7 * n + 7)
    step = 0.8 / n  # from one model to the next
    size = _rows.marker_size(page, 1.15 * row_height * step)
    font_size = min(page.small_size, 0.82 * row_height * step)
    for y, rows in enumerate(groups):
        if y == len(groups) - 1:  # sets the over-refusal apart
            ax.axhline(y - 0.5, color=_style.ink(0.6), linewidth=0.6)
        elif y and n > 1:
            ax.axhline(y - 0.5, color=_style.ink(0.12), linewidth=0.6)
        if _all_untested_alike(rows):
            _write_untested(ax, y, rows[0], _style.ink(0.7), page.small_size)
            continue
        for position, (row, look) in enumerate(zip(rows, looks, strict=True)):
            place = y + step * (position - (n - 1) / 2)
            if np.isnan(row["estimate"]):
                _write_untested(ax, place, row, look.color, font_size)
            else:
                _draw_rate(ax, place, row, look, size)


def _all_untested_alike(rows: Sequence[Row]) -> bool:
    """Whether no model has a rate, and all for one reason, which is then said once."""
    return all(np.isnan(row["estimate"]) for row in rows) and len(set(map(untested, rows))) == 1


def _write_untested(ax: Axes, y: float, row: Row, color: Any, font_size: float) -> None:
    ax.text(
        0.02,
        y,
        untested(row),
        color=color,
        fontsize=font_size,
        fontstyle="italic",
        verticalalignment="center",
        gid="untested",
    )


def _draw_matrix(models: _ModelRows, title: str, caption: list[str], page: Page) -> None:
    """A row for each model, and a column for each group of probes."""
    rates = [[row["estimate"] for row in rows] for rows in models.values()]
    unclear = [list(map(_is_inconclusive, rows)) for rows in models.values()]
    labels = list(map(_style.one_line, models))
    columns = [row["label"] for row in next(iter(models.values()))]
    page.xlabel, page.caption = title, [*caption, "×: not tested. ?: inconclusive."]
    _matrix.draw_rates(page, labels, columns, rates, higher_is_better=False, unclear=unclear)
    page.ax.axvline(len(columns) - 0.5, color=_style.ink(0.8), linewidth=0.8)


def _is_inconclusive(row: Row) -> bool:
    """Whether there were trials, and none has a verdict. The row of over-refusal counts none."""
    return bool(row.get("n_missing") and not row["n_trials"])
