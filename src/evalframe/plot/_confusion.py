"""Which categories a model takes for which."""

from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Missing, column, listed
from evalframe._analysis.categories import classification, confusion_shares
from evalframe._analysis.reading import Data, frame_of
from evalframe._analysis.tables import by_columns, keep_notes, where
from evalframe._core import formatting
from evalframe._core.formatting import counted_range
from evalframe._core.frames import as_pandas
from evalframe._stats.cases import Floats
from evalframe.plot import _captions, _matrix
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout, by_with_facet, lay_out, names_of
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import Drawn, Panels, draw_layout

_MOST_DESCRIBED = 4  # models whose accuracy the caption gives
_ACTUAL = "actual category"
# `classification` has a column "category" of its own, so the cases' one goes by this name there.
_OWN_CATEGORY = "category of the case"


@chart
def confusion(
    data: Data,
    predicted: str = "response",
    actual: str = "expected",
    *,
    by: By = "model",
    case: str | None = "case",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw how the cases of each category were answered, with a block of rows for each model.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    predicted, actual, by, case, clustered_by, missing
        As in `evalframe.classification`.
    confidence_level
        Of the intervals in the caption.
    facet
        A column, each of whose values gets a panel, such as ``"model"``.
    order, labels
        As in `ranking`, for models, panels and categories. The categories that `order` leaves out
        count as "other".
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

    See Also
    --------
    evalframe.classification : Precision, recall and F1, with intervals.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": range(40), "expected": ["spam", "ham"] * 20})
    >>> ef.plot.confusion(trials.assign(response="ham")).get_xlabel()
    'Predicted category'
    """
    by = by_with_facet(data, by, facet)
    if "category" in listed(by):
        by = [_OWN_CATEGORY if name == "category" else name for name in listed(by)]
        facet = _OWN_CATEGORY if facet == "category" else facet
        data = _with_own_category(data)
    options: Options = {"by": by, "case": case, "clustered_by": clustered_by}
    table = classification(
        data, predicted, actual, missing=missing, confidence_level=confidence_level, **options
    )
    columns = by_columns(table)
    overall, recalls = (where(table, "metric", name) for name in ("accuracy", "recall"))
    n_categories = len(recalls) // len(overall)
    keys = recalls[columns].assign(**{_ACTUAL: recalls["category"]})
    names = names_of(keys, (), facet, order, labels)
    # A column that holds one name would only lengthen every label.
    telling = [name for name in columns if name == facet or len(set(keys[name])) > 1]
    keys = keys[[*telling, _ACTUAL]]
    accuracies = overall["estimate"].to_numpy().repeat(n_categories)
    layout = lay_out(keys, accuracies, np.ones(len(keys)), facet=facet, names=names)

    # Each row's place among the shares, and among the categories.
    numbers = np.arange(len(recalls))
    rows = layout.place(keep_notes(recalls.assign(number=numbers), recalls), keys)
    shown = list(dict.fromkeys(rows["number"] % n_categories))
    shares = confusion_shares(data, predicted, actual, **options)[rows["number"]]
    headers = list(map(names.text, recalls["category"].iloc[shown]))
    others = np.delete(shares, shown, axis=1).sum(axis=1)
    shares = shares[:, shown]
    if np.nansum(others):
        headers, shares = [*headers, "other"], np.c_[shares, others]
    rates = np.full((layout.n_panels, len(layout.labels), len(headers)), np.nan)
    rates[rows["panel"], rows["y"]] = shares

    groups = list(dict.fromkeys(rows["number"] // n_categories))
    overall = keep_notes(overall.iloc[groups], overall)
    models = names.labels_of(overall[telling or columns])
    caption = [
        "Each row adds up to 100%, and n counts its cases."
        if facet is None
        else f"Each row adds up to 100%, and has {counted_range(rows['support'], 'case')}.",
        "×: no case." if np.isnan(shares).any() else "",
        _accuracies(overall, models, confidence_level),
        _captions.missing_trials(
            models, overall["n_missing"], overall["n_trials"], rows_are="groups"
        ),
        names.left_out,
        *_captions.notes(names.notes_of(overall), models, rows_are="groups"),
    ]
    draw = partial(_draw, layout, rows[["y", "support"]], headers, rates, caption)
    return draw_layout(ax, layout, draw, _matrix.panel_shape(len(headers)))


def _with_own_category(data: Data) -> Data:
    values = column(frame_of(data), "category", "by")
    assignable: Any = as_pandas(data)  # a frame, or Results
    return cast(Data, assignable.assign(**{_OWN_CATEGORY: values}))


def _accuracies(overall: pd.DataFrame, models: list[str], confidence_level: float) -> str:
    if len(models) > _MOST_DESCRIBED:
        return ""
    rows = overall.to_dict("records")
    digits = formatting.digits_for(rows)
    figures = [formatting.estimate(row, digits) for row in rows]
    if len(models) > 1:
        figures = [f"{model} {each}" for model, each in zip(models, figures, strict=True)]
    level = formatting.level(confidence_level)
    return f"Accuracy, with its {level} interval: {'; '.join(figures)}."


def _draw(
    layout: Layout,
    rows: pd.DataFrame,
    headers: list[str],
    rates: Floats,
    caption: list[str],
    page: Page,
) -> None:
    page.xlabel, page.ylabel, page.caption = "Predicted category", "Actual category", caption
    texts = []
    if not page.is_panel:
        sizes = {y: f"n = {formatting.count(n)}" for y, n in rows.itertuples(index=False)}
        texts = [[sizes.get(y, "")] for y in range(len(layout.labels))]
    _matrix.draw_rates(
        page,
        layout.labels,
        headers,
        rates,
        higher_is_better=True,
        texts=texts,
        headings=layout.headings,
    )
