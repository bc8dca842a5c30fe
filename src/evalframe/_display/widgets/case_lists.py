"""The explorer's two lists: every case of each side, or those on which two sides differ."""

from collections.abc import Sequence
from typing import Any, Protocol

import pandas as pd

from evalframe._core import wording
from evalframe._core.formatting import (
    UNKNOWN,
    Row,
    amounts,
    counted,
    estimate,
    is_missing,
    p_value,
    quantity_of,
    short_names,
)
from evalframe._display.rendering import macros
from evalframe._display.widgets.case_view import query_of, strip
from evalframe._display.widgets.controls import LinkRow, brief_notes
from evalframe._display.widgets.selection import Selection
from evalframe._display.widgets.sides import Analyses, Side

_QUERY = 200  # characters
_NAME = 40
_NAME_ABOVE = 27  # a column of numbers
_MOST_CASES_TESTED = 2000  # more would take seconds at each click


class CaseList(Protocol):
    layout: str  # of its rows, as `Links` takes it
    title: str
    answer: str  # what the cases add up to
    sentences: list[str]
    header: list[str]  # of `texts`
    cases: pd.DataFrame  # in their order, with ``case`` and ``side``

    def sort(self, order: str) -> None: ...

    def texts(self, page: slice) -> list[list[str]]: ...

    def links(self, page: slice) -> list[LinkRow]:
        """The header, and then the rows."""


class AllCases:
    layout, title, answer = "cases", "Cases", ""

    def __init__(self, chosen: Selection, sides: Sequence[Side], side: int | None) -> None:
        self._chosen, self._sides, self._side = chosen, sides, side
        self._names = short_names((each.name for each in sides), _NAME)
        self.header, self.cases = ["case", "model", "query", "mean"], pd.DataFrame()
        self.sentences: list[str] = []

    def sort(self, order: str) -> None:
        self.cases = self._chosen.cases(order, self._side)
        self.sentences = [] if len(self.cases) else ["This model has no trial here."]

    def texts(self, page: slice) -> list[list[str]]:
        rows = self.cases[page]
        means = _means(rows["mean"], rows["censored"], self._chosen.value)
        return [
            [case, self._names[side], query_of(self._sides[side], case, _QUERY), mean]
            for case, side, mean in zip(rows["case"], rows["side"], means, strict=True)
        ]

    def links(self, page: slice) -> list[LinkRow]:
        links = [LinkRow("case", [*self.header[1:], "repetitions"])]
        for texts, cell in zip(self.texts(page), self.cases["cell"][page], strict=True):
            case, model, query, mean = texts
            cells = [model, _cropped(query), mean, _marks(self._chosen, cell)]
            links.append(LinkRow(case, cells))
        return links


class DifferingCases:
    layout = "differences"

    def __init__(self, analyses: Analyses, sides: Sequence[Side], side: int, baseline: int) -> None:
        self._chosen, self._side = analyses.selection, sides[side]
        ours, theirs = sides[side].name, sides[baseline].name
        self.title, self.cases = f"{ours} against {theirs}", pd.DataFrame()
        self.header = ["case", "query", *short_names([ours, theirs], _NAME_ABOVE), "difference"]
        self._paired = paired = self._chosen.paired(side, baseline)
        self._verdicts: dict[str, str] = {}
        self.sentences: list[str] = []
        if paired["difference"].isna().all():
            self.answer = "No case has a value on both sides."
            return
        try:
            table = analyses.difference(side, baseline)
        except ValueError as error:  # such as a metric whose scale differs between the runs
            self.answer, self._paired = str(error), paired[:0]
            return
        (row,) = table.to_dict("records")
        self.answer = _answer(row, ours, theirs, self._chosen.value)
        is_change = sides[side].run != sides[baseline].run
        source = "ef.changes" if is_change else "ef.compare with this baseline"
        self.sentences = [
            f"From {source}, about {wording.ESTIMANDS[row['over']]}.",
            *brief_notes(table, [ours]),
            self._counts(ours),
        ]
        if is_change and len(paired) <= _MOST_CASES_TESTED:
            by_case = analyses.changes(side, baseline, by="case")
            found = by_case[by_case["verdict"] != "inconclusive"]
            self._verdicts = dict(zip(found["case"], found["verdict"], strict=True))
        if self._verdicts:
            self.sentences.append("Only a case marked worse or better has changed beyond chance.")
        elif (paired["difference"].abs() > 0).any():
            self.sentences.append("Any one case may differ by chance.")

    def _counts(self, name: str) -> str:
        gain = self._chosen.sign * self._paired["difference"]
        text = (
            f"Of {counted(gain.count(), 'case')}, {name} does better on {(gain > 0).sum():,}, "
            f"worse on {(gain < 0).sum():,} and the same on {(gain == 0).sum():,}."
        )
        if n_unpaired := gain.isna().sum():
            text += f" Another {counted(n_unpaired, 'case lacks', 'cases lack')} a value on a side."
        return text

    def sort(self, order: str) -> None:
        self.cases = self._chosen.differing(self._paired, order)

    def texts(self, page: slice) -> list[list[str]]:
        rows, value = self.cases[page], self._chosen.value
        ours = _means(rows["mean"], rows["censored"], value)
        theirs = _means(rows["mean_baseline"], rows["censored_baseline"], value)
        sizes = amounts(rows["difference"].abs(), quantity_of(value))
        texts = []
        for row, *means, size in zip(rows.to_dict("records"), ours, theirs, sizes, strict=True):
            case = row["case"]
            difference = f"{_signed(row, size)} {self._verdicts.get(case, '')}".rstrip()
            texts.append([case, query_of(self._side, case, _QUERY), *means, difference])
        return texts

    def links(self, page: slice) -> list[LinkRow]:
        html, links = macros("explore.html"), [LinkRow("case", self.header[1:])]
        for texts, row in zip(self.texts(page), self.cases[page].itertuples(), strict=True):
            case, query, ours, theirs, difference = texts
            cells = [
                _cropped(query),
                html.mean_with_marks(ours, _marks(self._chosen, row.cell)),
                html.mean_with_marks(theirs, _marks(self._chosen, row.cell_baseline)),
                difference,
            ]
            links.append(LinkRow(case, cells))
        return links


def _answer(row: Row, ours: str, theirs: str, value: str) -> str:
    figures = estimate(row, quantity_of(value), signed=True)
    if is_missing(row.get("ci_low")) and not is_missing(row["p_adjusted"]):
        figures += f", p-value {p_value(row['p_adjusted'])}"
    verdict = f"{ours} is {row['verdict']} than {theirs}"
    if row["verdict"] == "inconclusive":
        verdict = "The data does not show which is better"
    return f"Paired difference in {value}: {figures}. {verdict}."


def _means(means: Any, censored: Any, value: str) -> list[str]:
    """A timeout makes a mean time a lower limit."""
    texts = zip(amounts(means, quantity_of(value)), censored, strict=True)
    return [f"≥ {text}" if is_limit else text for text, is_limit in texts]


def _signed(row: Row, size: str) -> str:
    """A case's difference, as far as timeouts leave it known."""
    if row["censored"] and row["censored_baseline"]:
        return UNKNOWN
    bound = "≥ " if row["censored"] else "≤ " if row["censored_baseline"] else ""
    return f"{bound}{'+' if row['difference'] > 0 else '−'}{size}"


def _cropped(text: str) -> Any:
    return macros("explore.html").cropped(text)


def _marks(among: Selection, cell: Any) -> Any:
    return strip(among.only(among.cell == cell), among)
