"""Each model's mean as a race went on, and where it dropped out."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis.arguments import Scale
from evalframe._core import Measure, formatting
from evalframe._results import Results
from evalframe._results.race import Standing
from evalframe.plot import _axis, _style
from evalframe.plot._groups import Options
from evalframe.plot._names import Labels, Order, read_names
from evalframe.plot._page import Page, chart, draw_chart
from evalframe.plot._style import GREY, Look

_MOST_NAMED = 7  # no more than there are colours
_MARKERS = {"best": "*", "undecided": "o", "dropped": "x"}
_FIRST_SHOWN = 5  # the means of fewer observations leap across the whole scale


@chart
def race(
    results: Results, *, order: Order = None, labels: Labels = None, ax: Axes | None = None
) -> Axes:
    """Draw each model's mean as the race went on, up to where it was dropped.

    The seven that lasted longest are named. There are no intervals, since a model that is dropped
    for doing badly tends to have been unlucky too.

    Parameters
    ----------
    results
        Of a run with ``stop=ef.until(best=True)``.
    order, labels
        As in `ranking`. The first seven of `order` are the ones that are named.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

    See Also
    --------
    evalframe.until : Runs the race.

    Examples
    --------
    >>> import evalframe as ef
    >>> cases = [{"query": f"q{n}", "expected": f"Q{n}"} for n in range(50)]
    >>> targets, metrics = [str.upper, str.lower], [ef.metrics.exact_match(ignore_case=False)]
    >>> results = ef.run(targets, cases, metrics, stop=ef.until(best=True), progress=False)
    >>> ef.plot.race(results).get_xlabel()
    'Trials of each model (log scale)'
    """
    found = results._race if isinstance(results, Results) else None
    if found is None:
        raise ValueError(
            "`results` must be those of a race, as from ef.run(..., stop=ef.until(best=True)). "
            "ef.plot.ranking draws any others."
        )
    standings = [each for each in found.standings if each.means]
    if not standings:
        raise ValueError(f"The race has no value of {found.value!r} yet, so nothing can be drawn.")
    measure = results._measures().get(found.value, Measure())
    keys = pd.DataFrame({"model": [each.model for each in standings]})
    names = read_names(order, labels, keys, [found.value])
    standings = [standings[position] for position in names.positions(keys)]
    looks = _style.looks(each.model for each in standings[:_MOST_NAMED])

    def renamed(standings: list[Standing]) -> list[Standing]:
        return [replace(each, model=names.text(each.model)) for each in standings]

    first = min(_FIRST_SHOWN, *(each.means[-1][0] for each in standings))
    means = [mean for each in standings for n, mean in each.means if n >= first]
    scale = measure.scale or (0, 1)
    low, high = _axis.limits(means)
    ends = max(low, scale[0]), min(high, scale[1])
    in_words = replace(
        found, value=names.measure_name(found.value), standings=renamed(found.standings)
    )
    caption = [
        *map(formatting.flat, in_words.sentences()),
        "The mean at which a model was dropped tends to understate it.",
        _axis.part_of_scale(ends, scale),
        names.left_out,
    ]
    title = names.measure_title(found.value, measure.higher_is_better, opening="Running")
    unit = "Trials" if measure.unit is None else "Observations"
    draw = partial(_draw, renamed(standings), looks, first, ends, unit, title, caption)
    return draw_chart(ax, draw)


def _draw(
    standings: list[Standing],
    looks: list[Look],
    first: float,
    ends: Scale,
    unit: str,
    title: str,
    caption: list[str],
    page: Page,
) -> None:
    lengths = [each.means[-1][0] for each in standings]
    for place, standing in enumerate(standings):
        named = place < len(looks)
        look = looks[place] if named else GREY
        _draw_model(page, standing, look, first, named=named)
        if named:
            page.legend.append((look.handle(marker=""), standing.model))
    if others := len(standings) - len(looks):
        label = formatting.counted(others, "other model")
        page.legend.append((GREY.handle(marker="", alpha=0.4), label))
    for verdict, marker in _MARKERS.items():
        if any(each.verdict == verdict for each in standings):
            page.legend.append((GREY.handle(linestyle="", marker=marker, markersize=6), verdict))

    _axis.set_x(page, (first, 1.1 * max(*lengths, first + 1)), log=True)
    _axis.set_y(page, ends)
    page.xlabel, page.caption = f"{unit} of each model (log scale)", caption
    page.ylabel = title
    page.arrange(page.curve_height)
    _axis.fit_ticks(page)


def _draw_model(page: Page, standing: Standing, look: Look, first: float, *, named: bool) -> None:
    xs, ys = np.array([point for point in standing.means if point[0] >= first]).T
    is_best = standing.verdict == "best"
    style: Options = {
        "color": look.color,
        "alpha": 1 if named else 0.4,
        "zorder": 2 + named + is_best,
        "clip_on": False,
    }
    width = 2 if is_best else 1.1 if named else 0.6
    page.ax.plot(xs, ys, linewidth=width, gid="curve", **style)
    size = (1.3 if is_best else 0.7) * page.font_size
    marker = _MARKERS[standing.verdict]
    page.ax.plot(xs[-1], ys[-1], marker=marker, markersize=size, gid=standing.verdict, **style)
