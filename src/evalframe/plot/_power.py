"""The chance of detecting a difference, by the size of the study."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis.arguments import By, Kind, Over, Scale
from evalframe._analysis.comparisons import Comparison, comparisons_of, without_unrun
from evalframe._analysis.keys import spelled
from evalframe._analysis.plan import plan, power_curve
from evalframe._analysis.reading import Data, frame_of
from evalframe._analysis.tables import notes_of
from evalframe._core import formatting
from evalframe._core.formatting import Row, counted
from evalframe.plot import _axis, _captions, _groups, _style
from evalframe.plot._groups import Key, Options
from evalframe.plot._page import Page, chart, draw_chart

_MOST_CURVES = 12
_DASHES = ("-", "--", "-.", ":")
# By what a larger study has more of: the column of `plan` that counts it, and the axis's title.
_SIZE_COLUMNS = {"case": "n_cases", "trial": "n_cases", "repetition": "repetitions"}
_TITLES = {"case": "Cases", "trial": "Trials per model", "repetition": "Repetitions of each case"}


class _Design(NamedTuple):
    curve: pd.DataFrame  # ``power`` and ``size``
    planned_size: int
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
    ax: Axes | None = None,
) -> Axes:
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
        The designs to draw. There may be up to twelve curves in all.
    baseline, cost, model, case, by, over, scale, kind, higher_is_better, confidence_level
        As in `evalframe.plan`.
    clustered_by
        Plan for whole clusters of cases.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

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
        "by": by,
        "over": over,
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "confidence_level": confidence_level,
    }
    table = plan(data, value, **options)
    if len(table) > _MOST_CURVES:
        raise ValueError(
            f"A power chart shows up to {_MOST_CURVES} designs, and this one has {len(table)}. "
            "Choose some with `repetitions=`, or coarsen `by`."
        )
    if model == "model" and spelled(frame_of(data), "model") is None:
        data = frame_of(data).assign(model="pilot")
    sample = _groups.read_compared(data, value, options)
    columns = list(sample.keys.columns[:-1])
    comparisons = comparisons_of(without_unrun(sample), over)
    unit = _unit(comparisons)
    keys = _groups.keys_of(sample.keys[columns])
    by_key = {keys[comparison.groups[0]]: comparison for comparison in comparisons}

    designs = []
    for key, row in zip(_groups.keys_of(table[columns]), table.to_dict("records"), strict=True):
        if pd.isna(row["n_trials"]):
            continue
        curve = power_curve(
            by_key[key],
            row["repetitions"],
            alpha=1 - confidence_level,
            difference=difference,
            baseline=baseline,
        )
        size = row[_SIZE_COLUMNS[unit]]
        planned = pd.DataFrame({"power": [power], "size": [size]})
        curve = pd.concat([curve[curve["power"] != power], planned]).sort_values("power")
        designs.append(_Design(curve, size, _label(key, row, unit)))

    pilot = pd.DataFrame({"n_cases": sample.cases.n, "n_trials": sample.cases.runs})
    models = _groups.labels_of(sample.keys)
    caption = [
        f"The chance of detecting a difference of {formatting.round_numbers([abs(difference)])[0]} "
        f"{_captions.measure_title(value, opening='in')} at the "
        f"{formatting.level(confidence_level)} level, for "
        f"{_captions.estimand(table)}. It is for the noisiest pair, with Holm's adjustment, and "
        f"has no interval. Pilot: {_captions.sample_size(pilot, per='model')}",
        _captions.missing_trials(models, sample.n_missing, sample.cases.runs),
        *_captions.notes(notes_of(table), _groups.labels_of(table[columns])),
    ]
    return draw_chart(ax, partial(_draw, designs, power, _TITLES[unit], caption))


def _unit(comparisons: Sequence[Comparison]) -> str:
    """What a larger study has more of."""
    if len({comparison.fixed for comparison in comparisons}) > 1:
        raise ValueError("Some groups have one case and some more. Choose a question with `over=`.")
    if comparisons[0].independent:
        return "trial"
    return "repetition" if comparisons[0].fixed else "case"


def _label(key: Key, row: Row, unit: str) -> str:
    if unit == "trial":
        design = f"{counted(row['n_cases'], 'trial')} per model"
    else:
        design = f"{counted(row['n_cases'], 'case')} × {counted(row['repetitions'], 'repetition')}"
    total = f"{counted(row['n_trials'], 'trial')} in all"
    if not np.isnan(row["cost_usd"]):
        total += f", {formatting.dollars(row['cost_usd'])}"
    return _groups.label_of((*key, f"{design} ({total})"))


def _draw(designs: list[_Design], power: float, title: str, caption: list[str], page: Page) -> None:
    ax = page.ax
    sizes = [size for design in designs for size in design.curve["size"]]
    _axis.set_x(page, _axis.log_limits(sizes), log=True)
    _axis.set_y(page, (0, 1), percent=True)
    ax.axhline(power, color=_style.ink(0.5), linewidth=0.7)
    for number, (curve, planned_size, label) in enumerate(designs):
        look, dashes = _style.nth_look(number), _DASHES[number % len(_DASHES)]
        color, size = look.color, 0.6 * page.font_size
        ax.plot(curve["size"], curve["power"], dashes, color=color, linewidth=1.2, gid="power")
        ax.plot(planned_size, power, color=color, marker=look.marker, markersize=size, gid="plan")
        page.legend.append((look.handle(linestyle=dashes), label))
    page.xlabel, page.ylabel, page.caption = f"{title} (log scale)", "Power", caption
    page.arrange(min(0.55 * page.width, 190))
    _axis.fit_ticks(page)
