"""What each factor of a grid does to a score."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis.arguments import Missing, Scale
from evalframe._analysis.effects import TIMES
from evalframe._analysis.effects import effects as effects_table
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import notes_of
from evalframe._core import formatting
from evalframe._core.formatting import counted
from evalframe.plot import _captions, _groups, _style
from evalframe.plot._differences import draw_differences
from evalframe.plot._names import Labels, Names, Order, read_names
from evalframe.plot._page import Page, chart, draw_chart

_MOST_ROWS_WITH_ALL_INTERACTIONS = 12


@chart
def effects(
    data: Data,
    value: str = "passed",
    *,
    factors: str | Sequence[str] | None = None,
    case: str = "case",
    scale: Scale | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    order: Order = None,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each level's effect with its interval, and the interactions that the data shows.

    Parameters
    ----------
    data
        `Results` of a grid, or a frame with a column for each factor.
    value, factors, case, scale, higher_is_better, clustered_by, missing
        As in `evalframe.effects`.
    confidence_level
        With which all the intervals hold together.
    order, labels
        As in `ranking`, for the factors and their levels.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

    See Also
    --------
    evalframe.effects : The table that this draws, with every interaction.
    ranking : Each combination's own score.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> cells = [(prompt, t, prompt == "kind") for prompt in ("kind", "terse") for t in (0, 1)]
    >>> rows = [(case, *cell) for case in range(20) for cell in cells]
    >>> trials = pd.DataFrame(rows, columns=["case", "prompt", "temperature", "passed"])
    >>> ef.plot.effects(trials, factors=["prompt", "temperature"]).get_yticklabels()[0].get_text()
    'prompt: kind'
    """
    table = effects_table(
        data,
        value,
        factors=factors,
        case=case,
        scale=scale,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
        confidence_level=confidence_level,
    )
    notes = notes_of(table)[:1]  # every row has the same
    keys = table[["factor", "level"]]
    names = read_names(order, labels, keys, [value])
    table = table.iloc[names.positions(keys)]
    is_interaction = table["factor"].str.contains(TIMES, regex=False)
    hidden = is_interaction & (table["verdict"] == "inconclusive")
    hidden &= len(table) > _MOST_ROWS_WITH_ALL_INTERACTIONS
    table = table[~hidden]
    _groups.check_rows(len(table))
    texts = [_label(row["factor"], row["level"], names) for row in table.to_dict("records")]
    looks = pd.Series(_style.looks(table["factor"]), index=table.index, dtype=object)
    cases = counted(table["n_cases"].iloc[0], "case")
    level = formatting.level(confidence_level)
    caption = [
        f"Each level against the mean of its factor, on {cases}. The {level} intervals hold "
        "together, for new cases like these. Filled marker: shown to be better or worse."
    ]
    if hidden.any():
        caption.append(f"Not drawn: {counted(hidden.sum(), 'inconclusive interaction')}.")
    caption += [names.left_out, *_captions.notes(notes, ["all"])]
    rows = table.assign(label=texts, look=looks)
    title = names.measure_title(value, opening="Effect on")
    return draw_chart(ax, partial(_draw, rows, value, title, caption))


def _label(factor: str, level: str, names: Names) -> str:
    """Such as "prompt: kind", or for an interaction "prompt: kind × temperature: 0"."""
    factors, levels = factor.split(TIMES), level.split(TIMES)
    if len(factors) != len(levels):  # a name has the sign in it
        factors, levels = [factor], [level]
    pairs = zip(map(names.measure_name, factors), map(names.text, levels), strict=True)
    space = "\N{NO-BREAK SPACE}" if len(factors) > 1 else " "  # so that a line breaks at the sign
    return TIMES.join(f"{name}:{space}{value}" for name, value in pairs)


def _draw(table: pd.DataFrame, value: str, title: str, caption: list[str], page: Page) -> None:
    draw_differences(table, value, title, caption, page)
    for y, (above, factor) in enumerate(pairwise(table["factor"]), 1):
        if factor != above:
            page.ax.axhline(y - 0.5, color=_style.ink(0.3), linewidth=0.6)
