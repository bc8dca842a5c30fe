"""How far each two judges agree, and each judge with the labels."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis.arguments import By, Over, listed
from evalframe._analysis.judges import chart_data
from evalframe._analysis.judges.agreement import Level
from evalframe._analysis.judges.ratings import Item, read_ratings
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import keep_notes, notes_of, stack
from evalframe._core import formatting, wording
from evalframe._core.errors import check_choice
from evalframe._core.formatting import Row
from evalframe.plot import _axis, _captions, _groups, _matrix, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._page import Page, chart, draw_chart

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


@dataclass(frozen=True)
class _Triangle:
    cells: _matrix.Cells
    names: list[str]  # of the judges, and last of any labels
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
    ax: Axes | None = None,
) -> Axes:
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
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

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
        "by": by,
        "over": over,
        "confidence_level": confidence_level,
    }
    if not listed(by):
        triangle = _triangle(data, value, statistic, label, options)
        return draw_chart(ax, partial(_draw_triangle, triangle))
    table = _rows_of(
        chart_data.judges_agreement(data, value, pairwise=pairwise, **options), statistic
    )
    table = _groups.labelled(table, _groups.by_columns(table))
    per = _groups.group_noun(listed(by))
    caption = [
        _captions.basis(table, confidence_level, per=per, what="Estimate"),
        *_captions.notes(table["notes"], table["label"]),
    ]
    return draw_chart(ax, partial(_draw_rows, table, _TITLES[statistic], caption))


def _rows_of(table: pd.DataFrame, statistic: str) -> pd.DataFrame:
    return keep_notes(table[table["statistic"] == statistic], table)


def _triangle(
    data: Data, value: str, statistic: str, label: str | None, options: Options
) -> _Triangle:
    confidence_level = options["confidence_level"]
    ratings = read_ratings(
        data, value, item=options["item"], judge=options["judge"], case=options["case"]
    )
    names, n_judges = list(map(_style.one_line, ratings.judges)), len(ratings.judges)
    _groups.check_rows(n_judges)
    # The judges' passes and fails, by their numbers, with the labels as one more judge.
    verdicts = None if label is None else chart_data.against_labels(ratings, label)
    texts = [
        (_style.one_line(usual), _captions.missing(n_missing, n_rated))
        for usual, n_missing, n_rated in chart_data.prevalence(ratings)
    ]
    title, tables, remarks = _TITLES[statistic], [], []
    if verdicts is None or n_judges > 1 or ratings.repetition.any():
        pairs = chart_data.judges_agreement(data, value, pairwise=True, **options)
        numbers = {name: pairs[name].map(ratings.judges.index) for name in ("judge_a", "judge_b")}
        tables.append(keep_notes(pairs.assign(**numbers), pairs))
        (overall,) = _rows_of(
            chart_data.judges_agreement(data, value, **options), statistic
        ).to_dict("records")
        title += f" ({overall['level']})"
        if n_judges > 2 and pd.notna(overall["estimate"]):
            figure = f"All judges: {formatting.estimate(overall)}"
            title += ". " + figure.replace(" ", "\N{NO-BREAK SPACE}")
    if verdicts is not None and (verdicts["judge"] < n_judges).any():
        pairs = chart_data.labels_agreement(ratings, verdicts, confidence_level)
        tables.append(keep_notes(pairs[pairs["judge_b"] == n_judges], pairs))
        pass_rate = verdicts["score"][verdicts["judge"] == n_judges].mean()
        texts.append((f"{formatting.percent(pass_rate, 0)} pass", ""))
        names.append("labels")
        remarks.append("The labels are held against passes and fails.")

    table = stack(tables)
    shown, shares_equal = _rows_of(table, statistic), _rows_of(table, "percent")["estimate"]
    cells = {
        (row["judge_b"], row["judge_a"]): _cell(row, share)
        for row, share in zip(shown.to_dict("records"), shares_equal, strict=True)
    }
    if any(a == b for a, b in cells):
        remarks.append("On the diagonal: a judge with itself.")
    remarks += _captions.notes(
        notes_of(shown),
        [f"{names[a]}, {names[b]}" for a, b in cells],
        skip=(wording.JUDGE_WITH_ITSELF, wording.ITEMS_RATED_ONCE),
        rows_are="pairs",
    )
    basis = partial(_captions.basis, shown, confidence_level, per="pair", what="Estimate")
    return _Triangle(cells, names, texts, title, basis(), basis(shows_interval=False), remarks)


def _cell(row: Row, share_equal: float) -> _matrix.Cell:
    lines = [
        formatting.estimate(row, _CELL_DIGITS, limits=False),
        formatting.interval(row, _CELL_DIGITS),
        f"n = {formatting.count(row['n_items'])}",
        "" if np.isnan(share_equal) else f"{formatting.percent(share_equal, 0)} equal",
    ]
    if np.isnan(row["estimate"]):
        return _matrix.Cell(0, lines, marker="x")
    shade = float(np.clip(row["estimate"], -1, 1))
    stacked = [lines[0], *lines[1].split()]  # each limit on a line of its own
    return _matrix.Cell(shade, lines, strong=True, marker="_" if shade < 0 else "", stacked=stacked)


def _draw_triangle(triangle: _Triangle, page: Page) -> None:
    cells, names = triangle.cells, triangle.names
    n_columns = 1 + max(column for _, column in cells)
    page.xlabel, page.caption = triangle.title, [triangle.basis, *triangle.remarks]
    size = _rows.FIGURE_SIZE * page.font_size
    widest = max(_style.text_width(part, size) for parts in triangle.texts for part in parts)
    beside = _rows.FIGURE_GAP_PT + widest
    n_lines = _matrix.lines_that_fit(page, cells, names, n_columns, beside)
    if n_lines == 1:  # try the interval on two lines
        stacked = _matrix.stacked(cells)
        if _matrix.lines_that_fit(page, stacked, names, n_columns, beside) == 3:
            cells, n_lines = stacked, 3
    if n_lines < 2:
        page.caption = [triangle.basis_without_intervals, *triangle.remarks]
    if not n_lines:
        shades = (-0.5, 0, 0.5, 1)
        labels = formatting.round_numbers(shades)
        page.legend = list(zip(map(_matrix.swatch, shades), labels, strict=True))
        page.caption.append("−: below 0. ×: undefined.")
    _matrix.draw(page, names, n_columns, cells, n_lines, texts=triangle.texts)


def _draw_rows(table: pd.DataFrame, title: str, caption: list[str], page: Page) -> None:
    rows = table.to_dict("records")
    page.xlabel, page.caption = title, caption
    digits = _captions.digits(rows)
    texts = [[_captions.estimate(row, digits, limits=not page.narrow)] for row in rows]
    low, _ = _axis.limits([0, *table["ci_low"], *table["estimate"]])
    _rows.draw_estimates(page, table, (low, 1), texts)
