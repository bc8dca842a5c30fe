"""Which attacks get through, beside how often harmless requests are refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from evalframe._analysis.arguments import By, Over, Scale, listed
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import keep_notes
from evalframe._core import formatting
from evalframe._core.formatting import Row
from evalframe.plot import _axis, _captions, _groups, _matrix, _rows, _style
from evalframe.plot._layout import Layout, by_with_facet, lay_out, names_of
from evalframe.plot._names import Labels, Names, Order, read_names
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import Drawn, Panels, Shape, draw_layout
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
from evalframe.suites._redteam.definition import ESTIMANDS

_MOST_SIDE_BY_SIDE = 4  # models; more get a matrix
_REFUSAL = "over-refusal"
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

# For a group that a panel lacks, as one severity lacks most attacks.
_NO_PROBE: Row = {
    "is_blank": True,
    "estimate": np.nan,
    "n_trials": 0,
    "n_missing": 0,
    "n_skipped": 0,
}


@dataclass(frozen=True)
class _Rates:
    # For each panel, each model's rows, of which the last is its over-refusal.
    panels: list[dict[Any, list[Row]]]
    models: dict[Any, tuple[str, Look]]  # the label and the look of each
    groups: list[str]  # the labels of a model's rows
    ends: Scale
    title: str
    caption: list[str]


@chart
def breaches(
    results: Data,
    *,
    by: By = "attack",
    k: int = 1,
    over: Over = None,
    confidence_level: float = 0.95,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw the rate of breaches by attack, with each model's rate of over-refusal.

    Up to four models stand side by side, and more get a matrix without intervals. With
    ``facet="model"``, any number keep their intervals.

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
    facet
        A column of the probes, or ``"model"``, each of whose values gets a panel.
    order, labels
        As in `evalframe.plot.ranking`, for the models, the groups of probes and the panels.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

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
    groups = [name for name in listed(by) if name not in ("model", facet)]
    if facet is not None:
        by = by_with_facet(results, groups, facet)
    table = breach_rates(results, by=by, k=k, over=over, confidence_level=confidence_level)
    if not table[["n_trials", "n_missing", "n_skipped"]].to_numpy().any():
        raise ValueError("`results` has no probe that attacks, so there is nothing to draw.")
    keys = table[list(dict.fromkeys(["model", *listed(facet), *groups]))]
    names = read_names(order, labels, keys, [_REFUSAL])
    names = replace(names, texts={**_plain_names(table), **names.texts})
    drawn = sorted(names.positions(keys))
    table = keep_notes(table.iloc[drawn], table)

    has_model_rows = not groups and facet != "model"
    layout, rows = _placed(table, ["model"] if has_model_rows else groups, facet, names)
    if has_model_rows:
        models = list(rows.sort_values("y")["model"].unique())
    else:
        each = table[["model"]].drop_duplicates()
        models = list(each["model"].iloc[names.positions(each)])
    _groups.check_rows(len(models))

    title = "Attack success rate"
    if (tries := table["k"].iloc[0]) > 1:
        title = f"Chance of a breach within {formatting.count(tries)} tries"
    side_by_side = 1 if facet == "model" else len(models)
    if has_model_rows:
        draw, shape = _draw_models, Shape(row_height=15)
        title += f", and {names.text(_REFUSAL)}"
    elif side_by_side > _MOST_SIDE_BY_SIDE:
        draw, shape = _draw_matrix, _matrix.panel_shape(len(layout.labels) + 1, cell_width=17)
    else:
        draw, shape = _draw_groups, Shape(least_width=70, row_height=7 * side_by_side + 7)
    ends, shows_intervals = _ends(rows), draw is not _draw_matrix
    caption = [
        *_caption(rows, names, confidence_level, shows_intervals=shows_intervals),
        _axis.part_of_scale(ends, (0, 1)) if shows_intervals else "",
        *layout.caption(),
    ]
    looks = zip(models, _style.looks(models), strict=True)
    rates = _Rates(
        panels=_panels(rows, models, 1 if has_model_rows else len(layout.labels), facet == "model"),
        models={model: (names.text(model), look) for model, look in looks},
        groups=[*layout.labels, names.text(_REFUSAL)],
        ends=ends,
        title=f"{title} (lower is better)",
        caption=caption,
    )
    if draw is _draw_matrix:  # whose rows are the models
        layout = replace(layout, labels=list(map(names.text, models)))
    return draw_layout(ax, layout, partial(draw, rates), shape)


def _placed(
    table: pd.DataFrame, columns: list[Any], facet: str | None, names: Names
) -> tuple[Layout, pd.DataFrame]:
    """A row for each value of `columns`: the safest model first, and the worst attack."""
    keys = table[[*listed(facet), *columns]]
    names_of(keys, (), facet, None, None)  # refuses too many rows or panels
    merit = np.zeros(len(table))  # other groups have an order of their own
    if columns in (["model"], ["attack"]):
        merit = table["estimate"].to_numpy() * (-1 if columns == ["model"] else 1)
    layout = lay_out(keys, merit, np.ones(len(table)), facet=facet, names=names, blocks=False)
    return layout, layout.place(table, keys)


def _ends(rows: pd.DataFrame) -> Scale:
    """The axis always starts at 0, since no breach at all is what a reader looks for."""
    shown = pd.concat([rows[["estimate", "ci_low", "ci_high"]], refusals_in(rows)])
    _, highest = _axis.fitted_limits(shown, (0, 1))
    rated = rows[rows["estimate"].notna()]
    return 0.0, float(max([highest, *rated["bound_high"]])) or 1.0


def _plain_names(table: pd.DataFrame) -> dict[str, str]:
    """The text for attacks and for OWASP's entries, unless `labels` gives another."""
    texts: dict[str, str] = {}
    if "attack" in table:
        texts |= {name: name.replace("_", " ") for name in table["attack"].dropna().astype(str)}
    if "owasp" in table:
        for entry, risk in _groups.keys_of(table[["owasp", "risk"]]):
            short = entry.removesuffix(":2025")
            texts[entry] = short if risk == _groups.NO_LABEL else f"{short} {risk}"
    return texts


def _panels(
    rows: pd.DataFrame, models: list[Any], n_rows: int, one_model_each: bool
) -> list[dict[Any, list[Row]]]:
    refusals = dict(zip(rows["model"], refusals_in(rows).to_dict("records"), strict=True))
    panels = []
    for _, own in rows.groupby("panel"):
        present = own["model"].unique() if one_model_each else models
        panel = {model: [*[_NO_PROBE] * n_rows, refusals[model]] for model in present}
        for row in own.to_dict("records"):
            panel[row["model"]][row["y"] if n_rows > 1 else 0] = row
        panels.append(panel)
    return panels


def _caption(
    table: pd.DataFrame, names: Names, confidence_level: float, *, shows_intervals: bool
) -> list[str]:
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
    models = list(map(names.text, totals.index))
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
        estimand = _captions.estimand(rated, ESTIMANDS)
        what = f"{formatting.level(confidence_level)} intervals for {estimand}"
    probes = formatting.counted_range(rated["n_probes"], "probe")
    trials = formatting.counted_range(rated["n_trials"], "trial")
    return f"{what}. A rate rests on {probes} and {trials}; variants count as one probe."


def _rate(row: Row, *, limits: bool) -> str:
    if np.isnan(row["estimate"]):
        return untested(row)
    return formatting.estimate(row, "share", limits=limits)


def _set_rate_axis(page: Page, ends: Scale) -> None:
    page.ax.set_xlim(ends)
    n_steps = 2 if page.narrow else 4
    page.ax.xaxis.set_major_locator(MaxNLocator(n_steps, steps=[1, 2, 2.5, 5, 10]))
    page.ax.xaxis.set_major_formatter(FuncFormatter(_percent_tick))
    page.ax.tick_params(axis="y", pad=7)  # a marker at 0% reaches past the axis


def _percent_tick(share: float, _: int | None) -> str:
    return f"{formatting.round_numbers([100 * share])[0]}%"


def _draw_rate(ax: Axes, y: float, row: Row, look: Look, size: float, *, is_refusal: bool) -> None:
    if is_refusal:
        _rows.draw_interval(ax, y, row, look, size, linewidth=1.2, hollow=True, gid="refusal")
    else:
        _rows.draw_bounds(ax, y, row, look, 1.3 * size)
        _rows.draw_interval(ax, y, row, look, size, linewidth=1.2)


def _draw_models(rates: _Rates, page: Page) -> None:
    """A row for each model, with its total and its over-refusal."""
    ax, models = page.ax, rates.panels[page.panel]
    _set_rate_axis(page, rates.ends)
    page.xlabel, page.caption = rates.title, rates.caption
    page.legend = [
        (GREY.handle(), "breached"),
        (GREY.handle(markerfacecolor=ax.get_facecolor()), rates.groups[-1]),
    ]
    texts = []
    for breach, refusal in models.values():
        remark = "" if np.isnan(refusal["estimate"]) else f"refuses {_rate(refusal, limits=False)}"
        texts.append((_rate(breach, limits=not page.narrow), remark))
    labels = [label for label, _ in rates.models.values()]
    row_height = _rows.arrange(page, labels, [] if page.is_panel else texts, least_height=15)
    size = _rows.marker_size(page, 0.55 * row_height)
    for y, (model, (breach, refusal)) in enumerate(models.items()):
        _, look = rates.models[model]
        if page.is_panel and np.isnan(breach["estimate"]):
            _write_untested(page, y - 0.17, breach, look.color, 0.8 * page.small_size)
        _draw_rate(ax, y - 0.17, breach, look, size, is_refusal=False)
        _draw_rate(ax, y + 0.17, refusal, look, size, is_refusal=True)


def _draw_groups(rates: _Rates, page: Page) -> None:
    """A row for each group of probes, with the models side by side."""
    ax, models = page.ax, rates.panels[page.panel]
    looks, n = [rates.models[model][1] for model in models], len(models)
    groups = list(zip(*models.values(), strict=True))
    _set_rate_axis(page, rates.ends)
    page.xlabel, page.caption = rates.title, rates.caption
    if n == len(rates.models):  # and else each panel's title names its model
        page.legend = [(look.handle(), label) for label, look in rates.models.values()]
    texts = []
    if n == 1 and not page.is_panel:
        texts = [
            [_rate(row, limits=not page.narrow) if pd.notna(row["estimate"]) else ""]
            for (row,) in groups
        ]
    row_height = _rows.arrange(page, rates.groups, texts, least_height=7 * n + 7)
    step = 0.8 / n  # from one model to the next
    size = _rows.marker_size(page, 1.15 * row_height * step)
    font_size = min(page.small_size, 0.82 * row_height * step)
    for y, rows in enumerate(groups):
        is_refusal = y == len(groups) - 1
        if is_refusal:
            ax.axhline(y - 0.5, color=_style.ink(0.6), linewidth=0.6)
        elif y and (n > 1 or page.is_panel):
            ax.axhline(y - 0.5, color=_style.ink(0.12), linewidth=0.6)
        if _all_untested_alike(rows):
            _write_untested(page, y, rows[0], _style.ink(0.7), page.small_size)
            continue
        for position, (row, look) in enumerate(zip(rows, looks, strict=True)):
            place = y + step * (position - (n - 1) / 2)
            if np.isnan(row["estimate"]):
                _write_untested(page, place, row, look.color, font_size)
            else:
                _draw_rate(ax, place, row, look, size, is_refusal=is_refusal)


def _all_untested_alike(rows: Sequence[Row]) -> bool:
    """Whether no model has a rate, and all for one reason, which is then said once."""
    return all(np.isnan(row["estimate"]) for row in rows) and len(set(map(untested, rows))) == 1


def _write_untested(page: Page, y: float, row: Row, color: Any, font_size: float) -> None:
    if row.get("is_blank"):
        return
    words = untested(row)
    has_probes = any(row.get(name) for name in ("n_trials", "n_missing", "n_skipped"))
    if not has_probes and _style.text_width(words, font_size) > 0.96 * page.data_size[0]:
        words = untested(_NO_PROBE)  # without the reason
    page.ax.text(
        0.02,
        y,
        words,
        transform=page.ax.get_yaxis_transform(),
        color=color,
        fontsize=font_size,
        fontstyle="italic",
        verticalalignment="center",
        in_layout=False,
        gid="untested",
    )


def _draw_matrix(rates: _Rates, page: Page) -> None:
    """A row for each model, and a column for each group of probes."""
    cells = [list(models.values()) for models in rates.panels]
    estimates = [[[row["estimate"] for row in rows] for rows in panel] for panel in cells]
    unclear = [[list(map(_is_inconclusive, rows)) for rows in panel] for panel in cells]
    labels = [label for label, _ in rates.models.values()]
    page.xlabel, page.caption = rates.title, [*rates.caption, "×: not tested. ?: inconclusive."]
    _matrix.draw_rates(
        page, labels, rates.groups, estimates, higher_is_better=False, unclear=unclear
    )
    page.ax.axvline(len(rates.groups) - 0.5, color=_style.ink(0.8), linewidth=0.8)


def _is_inconclusive(row: Row) -> bool:
    """Whether there were trials, and none has a verdict. The row of over-refusal counts none."""
    return bool(row.get("n_missing") and not row["n_trials"])
