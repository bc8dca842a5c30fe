"""`ef.table`: the table of a paper."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import pandas as pd

from evalframe._analysis.arguments import Missing, Scale, listed
from evalframe._analysis.rank import rank
from evalframe._analysis.reading import Data, read_sample
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import notes_of, stack
from evalframe._core import formatting
from evalframe._core.formatting import UNKNOWN, counted_range, line, reader_name
from evalframe._core.plain import digest
from evalframe._core.wording import ESTIMANDS
from evalframe._display import fitting
from evalframe._display.rendering import macros, text_table
from evalframe._display.reports.document import TextColumn, TextTable
from evalframe._display.reports.markdown import block_as_markdown
from evalframe._display.reports.renderers import table_as_latex

_BEST = "† "
_ALL = "All"
_MOST_NOTES = 4
_LONGEST_NAME = 120
# Characters that stay legible across a page, in a table that LaTeX shrinks to fit.
_PAGE_WIDTH = 135


class PaperTable:
    """Estimates with their intervals, laid out for a reader. Made by `table`."""

    def __init__(self, estimates: pd.DataFrame, title: str, content: TextTable) -> None:
        self.estimates = estimates
        self._title, self._content = title, content

    def to_latex(self, *, label: str | None = None) -> str:
        """A `table` environment, which needs the packages booktabs and graphicx.

        `label` follows "tab:". The default differs between tables that differ. Columns that a
        page has no room for continue in further environments.
        """
        if label is not None and not re.fullmatch(r"[A-Za-z0-9:.]+(-[A-Za-z0-9:.]+)*", label):
            raise ValueError(f"`label` takes letters, digits and single hyphens, got {label!r}.")
        label = label or self._content.label
        first, *others = _parts(self._content.columns, _PAGE_WIDTH, fitting.LONGEST_NAME)
        tables = [table_as_latex(replace(self._content, columns=first, label=label), self._title)]
        for number, columns in enumerate(others, 2):
            part = TextTable(columns, label=f"{label}-part{number}")
            tables.append(table_as_latex(part, f"{self._title}, continued"))
        return "\n".join(tables)

    def to_markdown(self) -> str:
        """A table in GitHub's Markdown, with its caption underneath."""
        return block_as_markdown(replace(self._content, caption=self._footer()[0])) + "\n"

    def _footer(self) -> list[str]:
        return [f"{self._title}. {self._content.caption}", *self._content.notes]

    def __repr__(self) -> str:
        names, *numbers = self._content.columns
        headings = formatting.short_names([each.name for each in numbers], fitting.LONGEST_NAME)
        numbers = [replace(each, name=name) for each, name in zip(numbers, headings, strict=True)]
        parts = _parts([names, *numbers], fitting.WIDTH, fitting.READABLE_NAME)
        limit = min(map(fitting.longest_that_fits, parts))
        grids = []
        for columns in parts:
            rows = TextTable(fitting.shortened(columns, limit)).rows
            grids.append(text_table([each.name for each in columns], rows, range(1, len(columns))))
        footer = (each for text in self._footer() for each in fitting.wrapped(text))
        return "\n".join(["\n\n".join(grids), *footer])

    def _repr_html_(self) -> str:
        parts = _parts(self._content.columns, fitting.WIDTH, fitting.READABLE_NAME)
        return str(macros("analysis.html").paper(parts, _BEST, self._footer()))


def _parts(columns: Sequence[TextColumn], width: int, limit: int) -> list[list[TextColumn]]:
    """The fewest tables of about equal size that fit, each with the names cut to `limit`."""
    names, *numbers = columns
    parts = [list(columns)]
    for n_parts in range(1, len(numbers) + 1):
        size = ceil(len(numbers) / n_parts)
        parts = [[names, *numbers[at : at + size]] for at in range(0, len(numbers), size)]
        if all(fitting.width_of(part, limit) <= width for part in parts):
            break
    return parts


@dataclass(frozen=True)
class _Measured:
    """One measure for each of the entries that are compared, over all cases or in each slice."""

    value: str
    estimates: pd.DataFrame
    is_best: list[bool]
    higher_is_better: bool


def table(
    data: Data,
    value: str | Sequence[str] = "passed",
    *,
    rows: str = "model",
    columns: str | None = None,
    case: str | None = "case",
    scale: Scale | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> PaperTable:
    """Lay out models by metrics or by categories, with the best marked only where it is shown.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        A measure, or several, which are then the columns.
    rows
        The column that names the rows. They are sorted by the first measure, best first.
    columns
        A column, such as a category, whose values are the columns beside one for all cases. With
        ``"model"`` the table is turned, and the best is marked within each row.
    scale, higher_is_better
        The range and the direction of a frame's measure, as in `rank`. They hold for each `value`.
    case, clustered_by, missing, confidence_level
        As in `summary`.

    Returns
    -------
    PaperTable
        It displays itself, and has ``to_latex()`` and ``to_markdown()``. Its ``estimates`` are the
        unrounded rows of `summary`. A dagger marks an entry that `rank` puts first for certain. A
        table that is too wide for a screen or a page comes in several parts.

    See Also
    --------
    summary : The same figures as a frame.
    export : A whole report.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"model": ["a", "b"] * 20, "case": sorted([*range(20)] * 2)})
    >>> print(ef.table(trials.assign(passed=trials["model"] == "b")).to_markdown().split("\\n")[2])
    | b | † 1.00 [0.83, 1.00] |
    """
    values = listed(value)
    if not values or (columns is not None and len(values) > 1):
        raise ValueError(
            "The columns are several measures, or one measure by `columns`. "
            f"Got value={value!r} and columns={columns!r}."
        )
    if rows == columns:
        raise ValueError(f"`rows` and `columns` must differ, got {rows!r} for both.")
    options: dict[str, Any] = {"case": case, "clustered_by": clustered_by, "missing": missing}
    options |= {"scale": scale, "higher_is_better": higher_is_better}
    options["confidence_level"] = confidence_level
    is_turned = columns == "model"
    entry, slices = ("model", rows) if is_turned else (rows, columns)
    # No analysis pools runs.
    whole = [] if slices == "run" else [_measure(data, each, [entry], options) for each in values]
    sliced = [] if slices is None else [_measure(data, values[0], [slices, entry], options)]
    measured = [*whole, *sliced]

    order = _best_first(measured[0], entry)
    shown = [TextColumn(_capitalised(entry), formatting.short_names(order, _LONGEST_NAME))]
    for each in measured:
        shown += _columns(each, entry, order, slices)
    if is_turned:
        shown = _turned(shown, _capitalised(rows))

    estimates = stack([each.estimates for each in measured])
    caption = [
        _basis(whole, sliced, slices, confidence_level),
        *_directions(measured),
        *_marks(measured, len(order), line(entry), "row" if is_turned else "column"),
    ]
    title = _title(values, rows, columns)
    label = "-".join([*re.findall(r"[a-z0-9]+", title.lower()), digest(shown)[:4]])
    notes = _notes(estimates, entry, slices, sum(len(each.estimates) for each in whole))
    content = TextTable(shown, " ".join(caption), notes, label)
    return PaperTable(estimates, title, content)


def _measure(data: Data, value: str, by: list[str], options: dict[str, Any]) -> _Measured:
    """The last of `by` names the entries that are compared."""
    *slices, entry = by
    found = summary(data, value, by=by, **options)
    if found.empty:
        raise ValueError("`data` has no trials, so there is nothing to lay out.")
    if found.duplicated(by).any():
        raise ValueError('The data has several runs. Pick one, or pass columns="run".')
    winners = set()
    if found[entry].nunique() > 1:
        ranked = rank(data, value, model=entry, by=slices or None, **options)
        ranked = ranked.dropna(subset="estimate")
        has_rival = ranked.duplicated(slices, keep=False) if slices else len(ranked) > 1
        winners = set(_keys(ranked[ranked["rank_high"].eq(1).fillna(False) & has_rival], by))
    reading = {name: options[name] for name in ("case", "higher_is_better")}
    higher_is_better = read_sample(data, value, by=by, **reading).higher_is_better
    return _Measured(value, found, [key in winners for key in _keys(found, by)], higher_is_better)


def _keys(frame: pd.DataFrame, names: Sequence[str]) -> list[tuple[Any, ...]]:
    """Each row's labels, with None for a missing one, which as NaN would not equal itself."""
    rows = frame[list(names)].itertuples(index=False, name=None)
    return [tuple(None if formatting.is_missing(each) else each for each in row) for row in rows]


def _best_first(measured: _Measured, entry: str) -> list[Any]:
    groups = measured.estimates.groupby(entry, sort=False, dropna=False, observed=True)
    means = groups["estimate"].mean()
    means = means.sort_values(ascending=not measured.higher_is_better, kind="stable")
    return [None if formatting.is_missing(name) else name for name in means.index]


def _columns(
    measured: _Measured, entry: str, order: list[Any], slices: str | None
) -> list[TextColumn]:
    """One column, or one for each slice. They share their digits."""
    records = measured.estimates.to_dict("records")
    digits = formatting.column_digits(records, formatting.quantity_of(measured.value))
    title = _ALL if slices else reader_name(measured.value)
    if measured.value == "cost_usd" and not slices and any(each.per for each in digits):
        title = "Cost"
        if len(set(digits)) == 1:  # so the unit stands once
            title = f"Cost{digits[0].per} trials"
            digits = [replace(each, per="") for each in digits]
    is_sliced = slices is not None and slices in measured.estimates
    keys = _keys(measured.estimates, [slices, entry] if slices and is_sliced else [entry])
    cells: dict[Any, dict[Any, str]] = {}
    for key, row, own, is_best in zip(keys, records, digits, measured.is_best, strict=True):
        text = formatting.table_cell(row, own)
        column = cells.setdefault(key[0] if is_sliced else title, {})
        column[key[-1]] = _BEST + text if is_best else text
    titles = formatting.short_names(cells, _LONGEST_NAME)
    return [
        TextColumn(title, [column.get(name, UNKNOWN) for name in order], "number")
        for title, column in zip(titles, cells.values(), strict=True)
    ]


def _turned(columns: Sequence[TextColumn], heading: str) -> list[TextColumn]:
    turned = [TextColumn(heading, [column.name for column in columns[1:]])]
    for name, *cells in TextTable(columns).rows:
        turned.append(TextColumn(name, cells, "number"))
    return turned


# The words around it


def _capitalised(name: str) -> str:
    text = line(name, 30)
    return text[:1].upper() + text[1:]


def _in_a_sentence(value: str) -> str:
    """A reader's name for a measure, where it does not open a sentence."""
    name = reader_name(value)
    return name if name == line(value) else name[0].lower() + name[1:]


def _title(values: Sequence[str], rows: str, columns: str | None) -> str:
    measures = [reader_name(values[0]), *map(_in_a_sentence, values[1:])]
    title = f"{formatting.listing(measures, 8)} by {line(rows)}"
    return title if columns is None else f"{title} and {line(columns)}"


def _basis(
    whole: list[_Measured], sliced: list[_Measured], slices: str | None, confidence_level: float
) -> str:
    """The level of the intervals, what they are for, and the sizes of the samples."""

    def sizes(measured: list[_Measured]) -> str:
        rows = pd.concat([each.estimates[["n_cases", "n_trials"]] for each in measured])
        rows = rows[rows["n_cases"] > 0] if rows["n_cases"].any() else rows
        cases, trials = rows["n_cases"], rows["n_trials"]
        return f"{counted_range(cases, 'case')} and {counted_range(trials, 'trial')}"

    overs = {over for each in (*whole, *sliced) for over in each.estimates["over"]}
    about = " or ".join(text for over, text in ESTIMANDS.items() if over in overs)
    basis = f"Each rests on {sizes(whole or sliced)}"
    if whole and sliced:
        basis += f" in all, and on {sizes(sliced)} within one {line(slices)}"
    return f"Means with {formatting.level(confidence_level)} intervals for {about}. {basis}."


def _directions(measured: list[_Measured]) -> list[str]:
    falling = dict.fromkeys(each.value for each in measured if not each.higher_is_better)
    if not falling:
        return []
    if all(each.value in falling for each in measured):
        return ["Lower is better."]
    return [f"Lower is better for {formatting.listing(map(_in_a_sentence, falling), 8)}."]


def _marks(measured: list[_Measured], n_entries: int, entry: str, direction: str) -> list[str]:
    if not any(any(each.is_best) for each in measured):
        return [f"No {entry} is shown to beat all others."] if n_entries > 1 else []
    text = f"A dagger marks the {entry} that paired tests show to beat all others"
    if sum(len(each.estimates) for each in measured) > n_entries:
        text += f", with each {direction} tested on its own"
    return [f"{text}."]


def _notes(estimates: pd.DataFrame, entry: str, slices: str | None, n_whole: int) -> list[str]:
    """The first `n_whole` rows are about all cases."""
    keys = [TextColumn(entry, [line(name) for name in estimates[entry]])]
    if slices is None:
        keys.append(TextColumn("metric", [_in_a_sentence(each) for each in estimates["metric"]]))
    else:
        names = [line(name) for name in estimates[slices].iloc[n_whole:]]
        keys.append(TextColumn(slices, [_ALL] * n_whole + names))
    return fitting.footnotes(notes_of(estimates), keys, _MOST_NOTES, "in its estimates")
