"""How far each two judges agree, and each judge with the labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Over, Scale, listed
from evalframe._analysis.judges import chart_data
from evalframe._analysis.judges.agreement import Level
from evalframe._analysis.judges.ratings import Item, Ratings, read_ratings
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import by_columns, keep_notes, notes_of, stack, where
from evalframe._core import formatting, wording
from evalframe._core.errors import check_choice
from evalframe._core.formatting import Row
from evalframe.plot import _axis, _captions, _groups, _matrix, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout, by_with_facet, lay_out, names_of
from evalframe.plot._names import Labels, Names, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import Drawn, Panels, draw_layout

_TITLES = {
    "krippendorff_alpha": "Krippendorff's α",
    "fleiss_kappa": "Fleiss' κ",
    "cohen_kappa": "Cohen's κ",
    "gwet_ac1": "Gwet's AC1",
    "icc_1_1": "ICC(1,1)",
    "icc_2_1": "ICC(2,1)",
    "percent": "Share of equal ratings",
}
_CELL_DIGITS = formatting.Digits(2)  # as agreement is usually reported


_LEVELS = {"nominal": "nominal", "ordinal": "ordinal", "interval": "interval scale"}
_NO_BREAK = "\N{NO-BREAK SPACE}"


@dataclass(frozen=True)
class _Triangles:
    """One for each panel."""

    cells: list[_matrix.Cells]
    overall: list[str]  # the agreement of all judges, where there are more than two
    labels: list[str]  # of the judges, and last of any labels
    texts: _rows.RowTexts
    title: str
    basis: str
    basis_without_intervals: str
    remarks: list[str]  # the rest of the caption


@chart
def agreement(
    data: Data,
    value: str = "score",
    *,
    statistic: str = "krippendorff_alpha",
    label: str | None = "label",
    item: Item = "item",
    judge: str = "judge",
    level: Level | None = None,
    pairwise: bool = False,
    case: str | None = "case",
    by: By = None,
    over: Over = None,
    confidence_level: float = 0.95,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw the agreement of each two judges as a triangle.

    Parameters
    ----------
    data
        `Results`, or a frame with one row per item and judge.
    value
        The metric, or the frame's column of ratings.
    statistic
        One of those in the table of `evalframe.agreement`, such as ``"cohen_kappa"``.
    label
        The column of labels. Where there are any, they are a last row, held against each judge's
        passes and fails. None leaves them out.
    by
        In place of the triangle, give each group a row with the agreement of all its judges.
    pairwise
        With `by`, give each two judges of a group a row. The triangle always shows pairs.
    item, judge, level, case, over
        As in `evalframe.agreement`.
    confidence_level
        Of the intervals.
    facet
        A column, each of whose values gets a panel: a triangle, or with `by` its rows.
    order, labels
        As in `ranking`: for the judges of a triangle, the groups of `by`, and the panels.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

    See Also
    --------
    evalframe.agreement : The table that this draws.
    calibration : How right the judges are.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> verdicts = pd.DataFrame({"strict": [1, 0, 0, 0] * 10, "lenient": [1, 1, 0, 0] * 10})
    >>> ratings = verdicts.reset_index(names="item").melt("item", var_name="judge")
    >>> ef.plot.agreement(ratings, "value", statistic="cohen_kappa").get_xlabel()
    "Cohen's κ (nominal)"
    """
    check_choice("statistic", statistic, list(_TITLES))
    options: Options = {
        "item": item,
        "judge": judge,
        "level": level,
        "case": case,
        "by": by_with_facet(data, by, facet),
        "over": over,
        "confidence_level": confidence_level,
    }
    if not listed(by):
        reading = {name: options[name] for name in ("item", "judge", "case", "by")}
        ratings = read_ratings(data, value, **reading)
        judges = pd.DataFrame({"judge": ratings.judges})
        keys = judges if facet is None else ratings.keys.groups.merge(judges, how="cross")
        equal, names = np.zeros(len(keys)), names_of(keys, (), facet, order, labels)
        layout = lay_out(keys, equal, equal, facet=facet, names=names)
        triangles = _triangles(data, value, ratings, layout, statistic, label, options)
        shape = _matrix.panel_shape(len(triangles.labels) - 1, cell_width=25)
        return draw_layout(ax, layout, partial(_draw_triangle, triangles), shape)

    table = chart_data.judges_agreement(data, value, pairwise=pairwise, **options)
    table = where(table, "statistic", statistic)
    keys = table[by_columns(table)]
    if pairwise:
        keys, names = _with_pairs(keys, facet, order, labels)
    else:
        names = names_of(keys, (), facet, order, labels)
    layout = lay_out(keys, table["estimate"], table["n_items"], facet=facet, names=names)
    rows = layout.place(table, keys)
    # Below 0 is worse than chance, which is rare, so the scale reaches there only if the data does.
    lowest = float(np.fmin(rows["estimate"].min(), rows["ci_low"].min()))
    scale = 1.06 * lowest - 0.02 if lowest < 0 else 0.0, 1.0
    ends = _axis.fitted_limits(rows, scale)
    per = _groups.group_noun(layout.columns)
    caption = [
        _captions.basis(rows, confidence_level, per=per, what="Estimate"),
        _axis.part_of_scale(ends, scale),
        *layout.caption(),
        *_captions.notes(rows["notes"], rows["label"]),
    ]
    title = _title(statistic, rows["level"].iloc[0])
    return draw_layout(ax, layout, partial(_draw_rows, layout, rows, ends, title, caption))


def _with_pairs(
    keys: pd.DataFrame, facet: str | None, order: Order, labels: Labels
) -> tuple[pd.DataFrame, Names]:
    """The keys with each two judges as one name, which is shown as their two `labels`."""
    judges, others = keys[["judge_a", "judge_b"]], keys.drop(columns=["judge_a", "judge_b"])
    names = names_of(others, judges.to_numpy().ravel(), facet, order, labels)
    pairs = _groups.labels_of(judges)
    texts = dict(zip(pairs, names.labels_of(judges), strict=True))
    return others.assign(pair=pairs), replace(names, texts={**names.texts, **texts})


def _title(statistic: str, level: str) -> str:
    return f"{_TITLES[statistic]} ({_LEVELS[level]})"


def _triangles(
    data: Data,
    value: str,
    ratings: Ratings,
    layout: Layout,
    statistic: str,
    label: str | None,
    options: Options,
) -> _Triangles:
    confidence_level, facets = options["confidence_level"], layout.columns[:-1]
    labels, texts = list(layout.labels), _tendencies(ratings, layout)
    # The judges' passes and fails, by their numbers, with the labels as one more judge.
    verdicts = None if label is None else chart_data.against_labels(ratings, label)
    n_judges = len(ratings.judges)
    title, overall = _TITLES[statistic], [""] * layout.n_panels
    tables, remarks = [], []
    if verdicts is None or n_judges > 1 or ratings.repetition.any():
        pairs = chart_data.judges_agreement(data, value, pairwise=True, **options)
        a, b = _rows_of(pairs["judge_a"], layout), _rows_of(pairs["judge_b"], layout)
        tables.append(_placed(pairs, _panels_of(pairs[facets], layout), a, b))
        every = where(chart_data.judges_agreement(data, value, **options), "statistic", statistic)
        title = _title(statistic, every["level"].iloc[0])
        if n_judges > 2:
            overall = _overall(every, layout)
    if verdicts is not None and (verdicts["judge"] < n_judges).any():
        pairs = chart_data.labels_agreement(ratings, verdicts, confidence_level)
        pairs = where(pairs, "judge_b", n_judges)
        panels = _panels_of(ratings.keys.groups[facets].iloc[pairs["group"]], layout)
        a = _rows_of((ratings.judges[number] for number in pairs["judge_a"]), layout)
        tables.append(_placed(pairs, panels, a, [len(labels)] * len(a)))
        pass_rate = verdicts["score"][verdicts["judge"] == n_judges].mean()
        texts.append((f"{formatting.percent(pass_rate, 0)} pass", ""))
        labels.append("labels")
        remarks.append("The labels are held against passes and fails.")

    table = stack(tables)
    shown, shares_equal = (where(table, "statistic", name) for name in (statistic, "percent"))
    if shown.empty:
        raise ValueError("`order` leaves no two judges to compare. Name more, or add `...`.")
    cells: list[dict[tuple[int, int], _matrix.Cell]] = [{} for _ in range(layout.n_panels)]
    pair_names = []
    for row, share in zip(shown.to_dict("records"), shares_equal["estimate"], strict=True):
        panel, y, x = int(row["_panel"]), int(row["_y"]), int(row["_x"])
        cells[panel][y, x] = _cell(row, share)
        pair_names.append(", ".join([*layout.titles[panel : panel + 1], labels[y], labels[x]]))
    if (shown["_y"] == shown["_x"]).any():
        remarks.append("On the diagonal: a judge with itself.")
    skipped = (wording.JUDGE_WITH_ITSELF, wording.ITEMS_RATED_ONCE)
    remarks += layout.caption()
    remarks += _captions.notes(notes_of(shown), pair_names, skip=skipped, rows_are="pairs")
    basis = partial(_captions.basis, shown, confidence_level, per="pair", what="Estimate")
    return _Triangles(
        list(cells), overall, labels, texts, title, basis(), basis(shows_interval=False), remarks
    )


def _rows_of(judges: Iterable[object], layout: Layout) -> list[float]:
    """NaN for a judge that is not drawn."""
    ys = {key[-1]: place.y for key, place in layout.places.items()}
    return [ys.get(str(judge), np.nan) for judge in judges]


def _panels_of(keys: pd.DataFrame, layout: Layout) -> list[float]:
    """NaN for a panel that is not drawn."""
    panels = {key[:-1]: place.panel for key, place in layout.places.items()}
    return [panels.get(key, np.nan) for key in _groups.keys_of(keys)]


def _placed(
    pairs: pd.DataFrame, panels: list[float], a: list[float], b: list[float]
) -> pd.DataFrame:
    """The pairs that are drawn, each below the diagonal. `a` and `b` are their judges' rows."""
    found = pairs.assign(_panel=panels, _y=np.maximum(a, b), _x=np.minimum(a, b))
    return keep_notes(found.dropna(subset=["_panel", "_y"]), pairs)


def _tendencies(ratings: Ratings, layout: Layout) -> list[tuple[str, str]]:
    """What stands beside each judge: what it tends to say, and its missing ratings."""
    texts = [("", "")] * len(layout.labels)
    judges = zip(_rows_of(ratings.judges, layout), chart_data.prevalence(ratings), strict=True)
    for y, (usual, n_missing, n_rated) in judges:
        if not np.isnan(y):
            texts[int(y)] = formatting.flat(usual), _captions.missing(n_missing, n_rated)
    return texts


def _overall(table: pd.DataFrame, layout: Layout) -> list[str]:
    """For each panel, the agreement of all judges, which may break only at its colon."""
    texts = [""] * layout.n_panels
    panels = _panels_of(table[layout.columns[:-1]], layout)
    for panel, row in zip(panels, table.to_dict("records"), strict=True):
        if pd.notna(row["estimate"]) and not np.isnan(panel):
            figure = formatting.estimate(row, _CELL_DIGITS).replace(" ", _NO_BREAK)
            texts[int(panel)] = f"All{_NO_BREAK}judges: {figure}"
    return texts


def _cell(row: Row, share_equal: float) -> _matrix.Cell:
    lines = [
        formatting.estimate(row, _CELL_DIGITS, limits=False),
        formatting.interval(row, _CELL_DIGITS),
        f"n = {formatting.count(row['n_items'])}",
        "" if np.isnan(share_equal) else f"{formatting.percent(share_equal, 0)} equal",
    ]
    if np.isnan(row["estimate"]):
        return _matrix.Cell(0, ["×", *lines[1:]], marker="x")
    shade = float(np.clip(row["estimate"], -1, 1))
    stacked = [lines[0], *lines[1].split()]  # each limit on a line of its own
    return _matrix.Cell(shade, lines, strong=True, marker="_" if shade < 0 else "", stacked=stacked)


def _draw_triangle(triangles: _Triangles, page: Page) -> None:
    labels, overall, panels = triangles.labels, triangles.overall[page.panel], triangles.cells
    n_columns = 1 + max(column for cells in panels for _, column in cells)
    texts = [] if page.is_panel else triangles.texts
    beside = _matrix.width_beside(page, texts)

    def lines_that_fit(panels: list[_matrix.Cells]) -> int:
        every = [cell for cells in panels for cell in cells.values()]
        return _matrix.lines_that_fit(page, every, labels, n_columns, beside)

    n_lines = lines_that_fit(panels)
    if page.is_panel:  # several rows of panels have to fit a page
        n_lines = min(n_lines, 2)
    elif n_lines == 1 and lines_that_fit(stacked := list(map(_matrix.stacked, panels))) == 3:
        panels, n_lines = stacked, 3  # with the interval on two lines
    basis = triangles.basis if n_lines >= 2 else triangles.basis_without_intervals
    page.xlabel, page.caption = triangles.title, [basis, *triangles.remarks]
    if texts:
        page.caption.append("On the right: what each one says overall.")
    if not n_lines:
        shades = (-0.5, 0, 0.5, 1)
        figures = formatting.round_numbers(shades)
        page.legend = list(zip(map(_matrix.swatch, shades), figures, strict=True))
        page.caption.append("−: below 0.")
    if any(cell.marker == "x" for cells in panels for cell in cells.values()):
        page.caption.append("×: undefined.")
    if overall and not page.is_panel:
        page.xlabel += ". " + overall.replace(" ", _NO_BREAK)
    _matrix.draw(page, labels, n_columns, panels[page.panel], n_lines, texts=texts)
    if overall and page.is_panel:  # in the corner that the triangle leaves free
        lines = _style.wrap(overall, 0.9 * page.width * (1 - 1 / n_columns), page.small_size)
        corner: Options = {"horizontalalignment": "right", "verticalalignment": "top"}
        text = "\n".join(lines)
        page.ax.text(n_columns + 0.5, -0.4, text, fontsize=page.small_size, gid="overall", **corner)


def _draw_rows(
    layout: Layout, table: pd.DataFrame, ends: Scale, title: str, caption: list[str], page: Page
) -> None:
    page.xlabel, page.caption = title, caption
    limits = page.shows_limits
    texts = [
        [_captions.estimate(row, _CELL_DIGITS, limits=limits)] for row in table.to_dict("records")
    ]
    _rows.draw_estimates(page, layout, table, ends, texts)
