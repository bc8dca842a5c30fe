"""Models against each other, pair by pair."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from math import nan

import numpy as np
import pandas as pd

from evalframe._analysis import chart_data
from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale, listed
from evalframe._analysis.compare import compare
from evalframe._analysis.comparisons import comparisons_of
from evalframe._analysis.reading import Data
from evalframe._analysis.sample import Sample
from evalframe._core import formatting, wording
from evalframe._core.formatting import Digits, Row
from evalframe._core.notes import NoteKind
from evalframe.plot import _axis, _captions, _groups, _layout, _matrix, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout
from evalframe.plot._names import Labels, Names, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import Drawn, Panels, Shape, draw_layout

_SIGNS = {"better": "▲", "worse": "▼"}
_MARKERS = {"better": "^", "worse": "v"}
_REVERSED = {"better": "worse", "worse": "better", "inconclusive": "inconclusive"}
_NO_RIVAL = "no rival"  # the other half of the pair, for a model that is alone in its group
_INCONCLUSIVE_STRENGTH = 0.15  # of a cell's colour


@dataclass(frozen=True)
class _PairMatrix:
    panels: list[_matrix.Cells]
    labels: list[str]
    line_meanings: list[str]  # what each line of a cell holds
    shades: list[tuple[float, str]]  # with the difference that each stands for
    title: str
    test: str  # such as "95% test for new cases like these"
    caption: list[str]
    notes: list[str]
    notes_without_intervals: list[str]  # for cells that have no room for them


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
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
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
    facet, order, labels
        As in `ranking`. Each panel is a separate comparison, as with `by`. A model that `order`
        leaves out is still compared, so the numbers stay the same.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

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
        "by": _layout.by_with_facet(data, by, facet, model=model),
        "over": over,
        "scale": scale,
        "kind": kind,
        "higher_is_better": higher_is_better,
        "clustered_by": clustered_by,
        "missing": missing,
        "confidence_level": confidence_level,
    }
    sample = _groups.read_compared(data, value, options)
    names = _layout.names_of(sample.keys, [sample.name], facet, order, labels)
    *by_columns, model = sample.keys.columns
    _groups.check_rows(sample.keys[model].nunique())  # all are compared, whether drawn or not
    whole = compare(data, value, **options)
    if baseline is not None and str(baseline) not in names.order.get(model, [str(baseline)]):
        # It is part of every row, so the caption must not count it as left out.
        names = _layout.names_of(
            sample.keys, [sample.name], facet, [*listed(order), baseline], labels
        )
    models = _layout.lay_out_means(sample, facet, names, model=model)
    table = _drawn_pairs(whole, sample, models, baseline)

    caption = [_method_and_size(table, sample)]
    if sample.missing.any() and missing == "bound":
        caption.append("A verdict holds if every missing trial had gone against the leader.")
    if facet is not None:
        caption.append("Each panel is a separate comparison.")
    groups = models.place(_layout.sizes_of(sample), sample.keys)
    caption += models.caption(groups)
    level, n_models = formatting.level(confidence_level), len(models.labels)
    if n_models > 2 and baseline is None and by_columns in ([], [facet]):
        if facet is None:  # the caption of panels has them already
            sizes = groups["label"], groups["n_missing"], groups["n_trials"]
            caption.insert(0, _captions.missing_trials(*sizes))
        # Labels on a few trials can't say who won each case.
        has_tally = label is None and sample.case_labels is not None
        matrix = _pair_matrix(table, sample, models, level, caption, has_tally=has_tally)
        shape = Shape(least_width=min(max(100, 4.5 * n_models), 200))
        return draw_layout(ax, models, partial(_draw_matrix, matrix), shape)

    layout, rows = _pair_rows(table, sample, facet, names, baseline)
    opening = "Difference in" if baseline is None else f"Difference from {names.text(baseline)} in"
    title = names.measure_title(sample.name, sample.higher_is_better, opening=opening)
    caption = [
        f"Mean difference and {level} interval for {_captions.estimand(rows)}, for each pair "
        "alone. Filled marker: shown to be better or worse, after Holm's adjustment.",
        _captions.arrows(rows),
        *caption,
        *_notes(table, names),
    ]
    return draw_layout(ax, layout, partial(_draw_rows, layout, rows, sample.name, title, caption))


def _drawn_pairs(
    table: pd.DataFrame, sample: Sample, models: Layout, baseline: Hashable | None
) -> pd.DataFrame:
    """The rows of `compare` whose models are drawn.

    Each gets its ``notes``, the key of its ``group``, and its models' names as text: ``a``, ``b``.
    """
    *by, model = models.columns
    # By value, since whole numbers turn into floats in a column that has a gap.
    as_text = {name: str(name) for name in sample.keys[model].dropna().tolist()}
    notes = models.names.notes_of(table)
    pairs = table.drop(columns=by).assign(
        group=pd.Series(_groups.keys_of(table[by])),
        a=[as_text[name] for name in table["model_a"]],
        b=[as_text.get(name, _NO_RIVAL) for name in table["model_b"]],
        notes=pd.Series(notes, dtype=object),
    )
    is_drawn = [
        (*group, a) in models.places
        and (baseline is not None or b == _NO_RIVAL or (*group, b) in models.places)
        for group, a, b in zip(pairs["group"], pairs["a"], pairs["b"], strict=True)
    ]
    if not any(is_drawn):
        raise ValueError(
            "`order` leaves no pair of models to draw. Name another, or add `...` for all the rest."
        )
    return pairs[is_drawn]


def _notes(table: pd.DataFrame, names: Names, *, shows_intervals: bool = True) -> list[str]:
    pairs = zip(table["group"], table["a"], table["b"], strict=True)
    labels = [names.label_of((*group, a, b)) for group, a, b in pairs]
    skip: list[NoteKind] = [wording.MODEL_MISSING_TRIALS, wording.VERDICT_HOLDS]
    if not shows_intervals:
        skip.append(wording.CHANCE_COULD_EXPLAIN)
    return _captions.notes(table["notes"], labels, skip=skip, rows_are="pairs")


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
    table: pd.DataFrame, sample: Sample, facet: str | None, names: Names, baseline: Hashable | None
) -> tuple[Layout, pd.DataFrame]:
    """A row for each pair, which a `baseline` lets the other model name."""
    *by, model = sample.keys.columns
    if baseline is None:
        table = _in_order(table, sample, names)
        row_names, merit = list(table["a"] + " − " + table["b"]), np.zeros(len(table))
        texts = {
            name: f"{names.text(a)} − {names.text(b)}"
            for name, a, b in zip(row_names, table["a"], table["b"], strict=True)
        }
        order = {column: listed for column, listed in names.order.items() if column != model}
        names = replace(names, order=order, texts={**names.texts, **texts})
    else:
        row_names = list(table["a"])
        merit = _layout.merit_of(table["estimate"], sample.higher_is_better)
    # The sample's own keys, whose types say how a panel is titled.
    firsts = {key: row for row, key in enumerate(_groups.keys_of(sample.keys[by]))}
    keys = sample.keys.iloc[[firsts[group] for group in table["group"]]].copy()
    keys[model] = row_names
    layout = _layout.lay_out(keys, merit, table["n_cases"], facet=facet, names=names, model=model)
    rows = layout.place(table, keys)
    return layout, rows.assign(look=pd.Series(_style.looks(rows["a"]), rows.index, dtype=object))


def _in_order(table: pd.DataFrame, sample: Sample, names: Names) -> pd.DataFrame:
    """With an `order` of the models, each pair is the earlier minus the later."""
    models = sample.keys.iloc[:, -1:].drop_duplicates()
    if models.columns[0] not in names.order:
        return table
    in_order = _groups.keys_of(models.iloc[names.positions(models)])
    place = {name: index for index, (name,) in enumerate(in_order)} | {_NO_RIVAL: len(in_order)}
    turn = {group: index for index, group in enumerate(dict.fromkeys(table["group"]))}
    rows = [
        _reversed(row) if place[row["a"]] > place[row["b"]] else row
        for row in table.to_dict("records")
    ]
    rows.sort(key=lambda row: (turn[row["group"]], place[row["a"]], place[row["b"]]))
    return pd.DataFrame(rows)


def draw_differences(
    table: pd.DataFrame, column: object, title: str, caption: list[str], page: Page
) -> None:
    """Any differences with their verdicts: a row for each, with its ``label`` and ``look``."""
    layout = Layout([], {}, [], list(table["label"]), [], as_curves=False, names=Names())
    _draw_rows(layout, table.assign(panel=0, y=range(len(table))), column, title, caption, page)


def _draw_rows(
    layout: Layout, table: pd.DataFrame, column: object, title: str, caption: list[str], page: Page
) -> None:
    ax, rows = page.ax, table.to_dict("records")
    drawn = table[["estimate", "ci_low", "ci_high"]].to_numpy(dtype=float)
    _axis.set_x(page, _axis.limits([0, *drawn.ravel()]))
    page.xlabel, page.caption = title, caption
    digits = _captions.digits(rows, column)
    texts = [
        (
            _captions.estimate(row, digits, limits=page.shows_limits, signed=True),
            "" if row["verdict"] == "inconclusive" else row["verdict"],
            f"{formatting.count(row['n_missing'])} missing" if row["n_missing"] else "",
        )
        for row in rows
    ]
    row_height = _rows.arrange_layout(page, layout, table, texts)
    size = _rows.marker_size(page, row_height, table, least=3.2)  # a smaller one can't look hollow
    ax.axvline(0, color=_style.ink(0.6), linewidth=0.8)
    for row in _rows.in_panel(page, table):
        hollow = row["verdict"] == "inconclusive"
        _rows.draw_interval(ax, row["y"], row, row["look"], size, hollow=hollow)
    _axis.fit_ticks(page)


def _pair_matrix(
    table: pd.DataFrame,
    sample: Sample,
    models: Layout,
    level: str,
    caption: list[str],
    *,
    has_tally: bool,
) -> _PairMatrix:
    # Where each model stands among the members of its comparison.
    keys = _groups.keys_of(sample.keys)
    members = {
        keys[group]: (comparison, index)
        for comparison in comparisons_of(sample, None)
        for index, group in enumerate(comparison.groups)
    }
    rows = table[table["b"] != _NO_RIVAL].to_dict("records")
    digits = _captions.typical_digits(rows)
    # The difference that gets the strongest blue.
    best = float(np.nan_to_num(table["estimate"].abs().max())) or 1
    best *= 1 if sample.higher_is_better else -1
    panels: list[dict[tuple[int, int], _matrix.Cell]] = [{} for _ in range(models.n_panels)]
    for row in rows:
        first, second = (*row["group"], row["a"]), (*row["group"], row["b"])
        (comparison, of_a), (_, of_b) = members[first], members[second]
        tally = chart_data.wins(comparison, of_a, of_b) if has_tally else ()
        a, b = models.places[first], models.places[second]
        panels[a.panel][a.y, b.y] = _cell(row, tally, digits, best)
        panels[a.panel][b.y, a.y] = _cell(_reversed(row), tally[::-1], digits, best)

    estimand = _captions.estimand(table)
    meanings = ["the mean difference", f"its {level} interval for {estimand}", "Holm's adjusted p"]
    if has_tally:
        meanings.append("cases won / tied / lost")
    opening = "Row minus column in"
    return _PairMatrix(
        list(panels),
        models.labels,
        meanings,
        shades=[(shade, digits(shade * best, signed=True)) for shade in (1, 0.5, -0.5, -1)],
        title=models.names.measure_title(sample.name, sample.higher_is_better, opening=opening),
        test=f"{level} test for {estimand}",
        caption=caption,
        notes=_notes(table, models.names),
        notes_without_intervals=_notes(table, models.names, shows_intervals=False),
    )


def _reversed(row: Row) -> Row:
    """The same pair, as b minus a."""
    return {
        **row,
        "a": row["b"],
        "b": row["a"],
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


def _lines_that_fit(page: Page, panels: list[_matrix.Cells], labels: list[str]) -> int:
    """In the cells of all panels, whose width leaves out that of the names."""
    beside = [""] * len(labels) if page.is_panel else labels
    filled = [cells for cells in panels if cells]
    return min(
        (_matrix.lines_that_fit(page, cells, beside, len(labels)) for cells in filled), default=0
    )


def _draw_matrix(matrix: _PairMatrix, page: Page) -> None:
    panels, labels = matrix.panels, matrix.labels
    page.xlabel, page.caption = matrix.title, [*matrix.caption, *matrix.notes]
    n_lines = _lines_that_fit(page, panels, labels)
    meanings = matrix.line_meanings[:n_lines]
    if not n_lines:  # try the verdict's sign under the figure
        panels = list(map(_matrix.stacked, panels))
        needed = [max((len(cell.lines) for cell in each.values()), default=0) for each in panels]
        if all(
            _lines_that_fit(page, [each], labels) == n
            for each, n in zip(panels, needed, strict=True)
        ):
            n_lines, meanings = max(needed), matrix.line_meanings[:1]

    explanation = [f"In each cell: {'; '.join(meanings)}."] if n_lines else []
    verdicts = "▲ the row is shown to be better, ▼ worse, after Holm's adjustment"
    if len(meanings) < 2:  # no interval, whose meaning would give the level
        verdicts += f" of each pair's {matrix.test}"
    explanation.append(f"{verdicts}. Pale: inconclusive, which does not mean equal.")
    if not n_lines:
        page.legend = [(_matrix.swatch(shade), text) for shade, text in matrix.shades]
        if any(cell.marker == "x" for cells in panels for cell in cells.values()):
            explanation.append("×: no case in common.")
    notes = matrix.notes if len(meanings) > 1 else matrix.notes_without_intervals
    page.caption = [*explanation, *matrix.caption, *notes]
    _matrix.draw(page, labels, len(labels), panels[page.panel], n_lines)
