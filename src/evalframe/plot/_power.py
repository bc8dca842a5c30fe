"""The chance of detecting a difference, by the size of the study."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Over, Scale
from evalframe._analysis.comparisons import Comparison, comparisons_of, without_unrun
from evalframe._analysis.keys import spelled
from evalframe._analysis.plan import plan, power_curve
from evalframe._analysis.reading import Data, frame_of
from evalframe._core import formatting
from evalframe._core.formatting import Row, counted
from evalframe.plot import _axis, _captions, _groups, _layout, _style
from evalframe.plot._groups import Options
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import CURVES, Drawn, Panels, draw_layout

_MOST_CURVES = 12
# By what a larger study has more of: the column of `plan` that counts it, and the axis's title.
_SIZE_COLUMNS = {"case": "n_cases", "trial": "n_cases", "repetition": "repetitions"}
_TITLES = {"case": "Cases", "trial": "Trials per model", "repetition": "Repetitions of each case"}


class _Design(NamedTuple):
    curve: pd.DataFrame  # ``power`` and ``size``
    planned_size: int
    panel: int
    number: int  # which of a panel's curves it is
    label: str


@chart
def power(
    data: Data,
    value: str = "passed",
    *,
    difference: float,
    power: float = 0.8,
    repetitions: int | Sequence[int] | None = None,
    baseline: Hashable | None = None,
    cost: str = "cost_usd",
    model: str = "model",
    case: str | None = "case",
    by: By = None,
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    confidence_level: float = 0.95,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw the chance that `compare` detects `difference`, by the size of the study.

    Each design of `evalframe.plan` is a curve, and its marker is the plan.

    Parameters
    ----------
    data
        The pilot: `Results`, or any frame with one row per trial.
    value
        The measure to compare.
    difference
        The smallest difference worth finding, in the value's own units: 0.05 for five points.
    power
        The chance of finding it that the markers are planned for.
    repetitions
        The designs to draw. There may be up to twelve curves in a panel.
    baseline, cost, model, case, by, over, scale, kind, higher_is_better, confidence_level
        As in `evalframe.plan`.
    clustered_by
        Plan for whole clusters of cases.
    facet, order, labels
        As in `ranking`: a panel for each value of a column, the groups to draw, and their texts.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

    See Also
    --------
    evalframe.plan : The table of the markers.
    differences : The comparison that is planned for.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"model": model, "case": case, "passed": case < n_passed}
    ...     for model, n_passed in [("small", 22), ("large", 35)]
    ...     for case in range(40)
    ... )
    >>> ef.plot.power(trials, difference=0.1).get_xlabel()
    'Cases (log scale)'
    """
    options: Options = {
        "difference": difference,
        "power": power,
        "repetitions": repetitions,
        "baseline": baseline,
        "cost": cost,
        "model": model,
        "case": case,
        "by": _layout.by_with_facet(data, by, facet, model=model),
        "over": over,
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "confidence_level": confidence_level,
    }
    table = plan(data, value, **options)
    if model == "model" and spelled(frame_of(data), "model") is None:
        data = frame_of(data).assign(model="pilot")
    sample = _groups.read_compared(data, value, options)
    columns = list(sample.keys.columns[:-1])
    names = _layout.names_of(table[columns], [sample.name], facet, order, labels)
    # Each group has the same designs in the same order, so their number names them in all panels.
    groups = _groups.keys_of(table[columns])
    numbers = pd.Series(groups).groupby(pd.factorize(pd.Series(groups))[0]).cumcount()
    design_keys, alike = table[columns].assign(repetitions=numbers), np.ones(len(table))
    layout = _layout.lay_out(design_keys, alike, alike, facet=facet, names=names, blocks=False)
    if len(layout.labels) > _MOST_CURVES:
        raise ValueError(
            f"A power chart shows up to {_MOST_CURVES} designs, and this one has "
            f"{len(layout.labels)}. Choose some with `repetitions=`, or move `by` to `facet`."
        )
    table = layout.place(table, design_keys).assign(key=pd.Series(groups))
    comparisons = comparisons_of(without_unrun(sample), over)
    unit = _unit(comparisons)
    keys = _groups.keys_of(sample.keys[columns])
    by_key = {keys[comparison.groups[0]]: comparison for comparison in comparisons}

    designs = []
    for row in table.to_dict("records"):
        if pd.isna(row["n_trials"]):
            continue
        curve = power_curve(
            by_key[row["key"]],
            row["repetitions"],
            alpha=1 - confidence_level,
            difference=difference,
            baseline=baseline,
        )
        size = row[_SIZE_COLUMNS[unit]]
        planned = pd.DataFrame({"power": [power], "size": [size]})
        curve = pd.concat([curve[curve["power"] != power], planned]).sort_values("power")
        if facet is None:
            label = names.label_of((*row["key"], _planned(row, unit)))
        else:  # the panels share a legend, and each has a plan of its own
            design = counted(row["repetitions"], "repetition") if unit == "case" else "the plan"
            label = names.label_of((*row["key"][1:], design))
        designs.append(_Design(curve, size, row["panel"], row["y"], label))

    pilot = pd.DataFrame({"n_cases": sample.cases.n, "n_trials": sample.cases.runs})
    models = names.labels_of(sample.keys)
    caption = [
        f"The chance of detecting a difference of {formatting.round_numbers([abs(difference)])[0]} "
        f"{names.measure_title(value, opening='in')} at the "
        f"{formatting.level(confidence_level)} level, for "
        f"{_captions.estimand(table)}. It is for the noisiest pair, with Holm's adjustment, and "
        f"has no interval. Pilot: {_captions.sample_size(pilot, per='model')}",
        _captions.missing_trials(models, sample.n_missing, sample.cases.runs),
        *layout.caption(),
        *_captions.notes(table["notes"], list(map(names.label_of, table["key"]))),
    ]
    return draw_layout(ax, layout, partial(_draw, designs, power, _TITLES[unit], caption), CURVES)


def _unit(comparisons: Sequence[Comparison]) -> str:
    """What a larger study has more of."""
    if len({comparison.fixed for comparison in comparisons}) > 1:
        raise ValueError("Some groups have one case and some more. Choose a question with `over=`.")
    if comparisons[0].independent:
        return "trial"
    return "repetition" if comparisons[0].fixed else "case"


def _planned(row: Row, unit: str) -> str:
    if unit == "trial":
        design = f"{counted(row['n_cases'], 'trial')} per model"
    else:
        design = f"{counted(row['n_cases'], 'case')} × {counted(row['repetitions'], 'repetition')}"
    total = f"{counted(row['n_trials'], 'trial')} in all"
    if not np.isnan(row["cost_usd"]):
        total += f", {formatting.dollars(row['cost_usd'])}"
    return f"{design} ({total})"


def _draw(designs: list[_Design], power: float, title: str, caption: list[str], page: Page) -> None:
    ax = page.ax
    sizes = [size for design in designs for size in design.curve["size"]]
    _axis.set_x(page, _axis.log_limits(sizes), log=True)
    _axis.set_y(page, (0, 1), percent=True)
    ax.axhline(power, color=_style.ink(0.5), linewidth=0.7)
    entries = {}
    for curve, planned_size, panel, number, label in designs:
        look, dashes = _style.nth_look(number), _style.DASHES[number % len(_style.DASHES)]
        entries[number] = look.handle(linestyle=dashes), label
        if panel == page.panel:
            color, size = look.color, 0.6 * page.font_size
            ax.plot(curve["size"], curve["power"], dashes, color=color, linewidth=1.2, gid="power")
            ax.plot(
                planned_size, power, color=color, marker=look.marker, markersize=size, gid="plan"
            )
    page.legend = [entries[number] for number in sorted(entries)]
    page.xlabel, page.ylabel, page.caption = f"{title} (log scale)", "Power", caption
    page.arrange(page.curve_height)
    _axis.fit_ticks(page)
