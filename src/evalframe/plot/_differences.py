"""Models against each other, pair by pair."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from math import nan

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evalframe._analysis import chart_data
from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale
from evalframe._analysis.compare import compare
from evalframe._analysis.comparisons import comparisons_of
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import notes_of
from evalframe._core import formatting, wording
from evalframe._core.formatting import Digits, Row
from evalframe.plot import _axis, _captions, _groups, _matrix, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._page import Draw, Page, chart, draw_chart

_SIGNS = {"better": "▲", "worse": "▼"}
_MARKERS = {"better": "^", "worse": "v"}
_REVERSED = {"better": "worse", "worse": "better", "inconclusive": "inconclusive"}
_INCONCLUSIVE_STRENGTH = 0.15  # of a cell's colour


@dataclass(frozen=True)
class _PairMatrix:
    cells: _matrix.Cells
    labels: list[str]
    line_meanings: list[str]  # what each line of a cell holds
    shades: list[tuple[float, str]]  # with the difference that each stands for
    title: str
    test: str  # such as "95% test for new cases like these"
    caption: list[str]


@chart
def differences(
    data: Data,
    value: str = "passed",
    *,
    baseline: Hashable | None = None,
    label: str | None = None,
    model: str = "model",
    case: str | None = "case",
    by: By = None,
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the paired differences between models.

    Three or more models make a matrix of row minus column, best first. Two models, a `baseline`
    or `by` make a row for each pair, with its interval.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure to compare.
    baseline
        Compare every other model with this one only.
    by
        Compare separately within each group.
    label, model, case, over, scale, kind, higher_is_better
        As in `evalframe.compare`.
    clustered_by, missing
        As in `evalframe.compare`.
    confidence_level
        Of each interval, and of all verdicts in a group together.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

    See Also
    --------
    evalframe.compare : The table that this draws.
    power : How large a study must be to show a difference.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"model": model, "case": case, "passed": case < n_passed}
    ...     for model, n_passed in [("small", 22), ("large", 35)]
    ...     for case in range(40)
    ... )
    >>> ax = ef.plot.differences(trials, baseline="small")
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['large']
    """
    options: Options = {
        "baseline": baseline,
        "label": label,
        "model": model,
        "case": case,
        "by": by,
        "over": over,
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    sample = _groups.read_compared(data, value, options)
    _groups.check_rows(sample.n_groups)
    table = compare(data, value, **options)
    caption = [_method_and_size(table, sample)]
    if sample.missing.any() and missing == "bound":
        caption.append("A verdict holds if every missing trial had gone against the leader.")
    caption += _captions.notes(
        notes_of(table),
        _groups.labels_of(table[["model_a", "model_b"]]),
        skip=(wording.MODEL_MISSING_TRIALS, wording.VERDICT_HOLDS),
        rows_are="pairs",
    )
    level = formatting.level(confidence_level)
    if len(table) > 1 and baseline is None and sample.keys.shape[1] == 1:
        # Labels on a few trials can't say who won each case.
        has_tally = label is None and sample.case_labels is not None
        matrix = _pair_matrix(table, sample, level, caption, has_tally)
        return draw_chart(ax, partial(_draw_matrix, matrix))
    _groups.check_rows(len(table))
    return draw_chart(ax, _pair_rows(table, sample, baseline, level, caption))


def _method_and_size(table: pd.DataFrame, sample: Sample) -> str:
    pairs = table[table["estimate"].notna()]
    if pairs.empty:
        return "No pair has a value on the same case."
    unit = "trial" if sample.case_labels is None else "case"
    size = formatting.counted_range(pairs["n_cases"], unit)
    if len(table) > 1:
        size += " per pair"
    return f"{_captions.method(pairs)} {size}.".lstrip()


def _pair_rows(
    table: pd.DataFrame, sample: Sample, baseline: Hashable | None, level: str, caption: list[str]
) -> Draw:
    by = list(sample.keys.columns[:-1])
    if baseline is not None and not by:
        table = _groups.best_first(table, sample.higher_is_better)
    pairs = _groups.keys_of(table[["model_a", "model_b"]])
    labels = [
        _groups.label_of((*group, f"{a} − {b}" if baseline is None else a))
        for group, (a, b) in zip(_groups.keys_of(table[by]), pairs, strict=True)
    ]
    opening = "Difference in"
    if baseline is not None:
        opening = f"Difference from {_style.one_line(baseline)} in"
    title = _captions.measure_title(sample.name, sample.higher_is_better, opening=opening)
    caption = [
        f"Mean difference and {level} interval for {_captions.estimand(table)}, for each pair "
        "alone. Filled marker: shown to be better or worse, after Holm's adjustment.",
        _captions.arrows(table),
        *caption,
    ]
    looks = pd.Series(_groups.looks_of(table[["model_a"]]), index=table.index, dtype=object)
    return partial(
        draw_differences, table.assign(label=labels, look=looks), sample.name, title, caption
    )


def draw_differences(
    table: pd.DataFrame, column: object, title: str, caption: list[str], page: Page
) -> None:
    ax, rows = page.ax, table.to_dict("records")
    drawn = table[["estimate", "ci_low", "ci_high"]].to_numpy(dtype=float)
    _axis.set_x(page, _axis.limits([0, *drawn.ravel()]))
    page.xlabel, page.caption = title, caption
    digits = _captions.digits(rows, column)
    texts = [
        (
            _captions.estimate(row, digits, limits=not page.narrow, signed=True),
            "" if row["verdict"] == "inconclusive" else row["verdict"],
            f"{formatting.count(row['n_missing'])} missing" if row["n_missing"] else "",
        )
        for row in rows
    ]
    size = _rows.marker_size(page, _rows.arrange(page, list(table["label"]), texts))
    ax.axvline(0, color=_style.ink(0.6), linewidth=0.8)
    for y, row in enumerate(rows):
        _rows.draw_interval(ax, y, row, row["look"], size, hollow=row["verdict"] == "inconclusive")
    _axis.fit_ticks(page)


def _pair_matrix(
    table: pd.DataFrame, sample: Sample, level: str, caption: list[str], has_tally: bool
) -> _PairMatrix:
    (comparison,) = comparisons_of(sample, None)
    order = np.argsort(-comparison.sign * sample.cases.estimate[comparison.groups], kind="stable")
    place = {comparison.names[index]: position for position, index in enumerate(order)}
    rows = table.to_dict("records")
    digits = _captions.typical_digits(rows)
    # The difference that gets the strongest blue.
    best = comparison.sign * (float(np.nan_to_num(table["estimate"].abs().max())) or 1)
    cells = {}
    for row in rows:
        a, b = place[row["model_a"]], place[row["model_b"]]
        tally = chart_data.wins(comparison, order[a], order[b]) if has_tally else ()
        cells[a, b] = _cell(row, tally, digits, best)
        cells[b, a] = _cell(_reversed(row), tally[::-1], digits, best)

    groups, estimand = comparison.groups[order], _captions.estimand(table)
    labels = _groups.labels_of(sample.keys.iloc[groups])
    meanings = ["the mean difference", f"its {level} interval for {estimand}", "Holm's adjusted p"]
    if has_tally:
        meanings.append("cases won / tied / lost")
    missing = _captions.missing_trials(labels, sample.n_missing[groups], sample.cases.runs[groups])
    opening = "Row minus column in"
    return _PairMatrix(
        cells,
        labels,
        meanings,
        shades=[(shade, digits(shade * best, signed=True)) for shade in (1, 0.5, -0.5, -1)],
        title=_captions.measure_title(sample.name, sample.higher_is_better, opening=opening),
        test=f"{level} test for {estimand}",
        caption=[missing, *caption],
    )


def _reversed(row: Row) -> Row:
    """The same pair, as b minus a."""
    return {
        **row,
        "estimate": -row["estimate"],
        "ci_low": -row["ci_high"],
        "ci_high": -row["ci_low"],
        "verdict": _REVERSED[row["verdict"]],
    }


def _cell(row: Row, tally: tuple[int, ...], digits: Digits, best: float) -> _matrix.Cell:
    if np.isnan(row["estimate"]):
        return _matrix.Cell(0, [formatting.UNKNOWN], marker="x")
    figure = formatting.estimate(row, digits, signed=True, limits=False)
    details = [formatting.interval(row, digits), _p_value(row.get("p_adjusted", nan))]
    if tally:
        details.append(" / ".join(map(formatting.count, tally)))
    # Where a cell is narrow, a figure with one digit less is better than none.
    fewer = Digits(digits.decimals - 1) if digits.decimals > 2 else digits
    short = formatting.estimate(row, fewer, signed=True, limits=False)
    shade, verdict = row["estimate"] / best, row["verdict"]
    if verdict == "inconclusive":
        return _matrix.Cell(_INCONCLUSIVE_STRENGTH * shade, [figure, *details], stacked=[short])
    return _matrix.Cell(
        shade,
        [f"{_SIGNS[verdict]} {figure}", *details],
        strong=True,
        marker=_MARKERS[verdict],
        stacked=[short, _SIGNS[verdict]],
    )


def _p_value(p: float) -> str:
    if np.isnan(p):
        return ""
    figure = formatting.p_value(p)
    return f"p = {figure}" if figure[0].isdigit() else f"p {figure}"


def _draw_matrix(matrix: _PairMatrix, page: Page) -> None:
    cells, labels = matrix.cells, matrix.labels
    page.xlabel, page.caption = matrix.title, matrix.caption
    n_lines = _matrix.lines_that_fit(page, cells, labels, len(labels))
    meanings = matrix.line_meanings[:n_lines]
    if not n_lines:  # try the verdict's sign under the figure
        cells = _matrix.stacked(cells)
        needed = max(len(cell.lines) for cell in cells.values())
        if _matrix.lines_that_fit(page, cells, labels, len(labels)) == needed:
            n_lines, meanings = needed, matrix.line_meanings[:1]

    explanation = [f"In each cell: {'; '.join(meanings)}."] if n_lines else []
    verdicts = "▲ the row is shown to be better, ▼ worse, after Holm's adjustment"
    if len(meanings) < 2:  # no interval, whose meaning would give the level
        verdicts += f" of each pair's {matrix.test}"
    explanation.append(f"{verdicts}. Pale: inconclusive, which does not mean equal.")
    if not n_lines:
        page.legend = [(_matrix.swatch(shade), text) for shade, text in matrix.shades]
        if any(cell.marker == "x" for cell in cells.values()):
            explanation.append("×: no case in common.")
    page.caption = [*explanation, *matrix.caption]
    _matrix.draw(page, labels, len(labels), cells, n_lines)
