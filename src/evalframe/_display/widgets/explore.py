"""From the ranking to a case, and on to its repetitions or to two sides' conversations."""

from typing import NamedTuple

import ipywidgets as w
import pandas as pd

from evalframe._analysis.tables import notes_of
from evalframe._core import near_matches, wording
from evalframe._core.formatting import (
    UNKNOWN,
    Row,
    column_digits,
    counted,
    quantity_of,
    short_names,
)
from evalframe._core.notes import find
from evalframe._core.suite import suites_in
from evalframe._display import captions, fitting
from evalframe._display.rendering import macros
from evalframe._display.widgets.case_lists import AllCases, CaseList, DifferingCases
from evalframe._display.widgets.case_view import CaseView, legend
from evalframe._display.widgets.controls import (
    ANY,
    LinkRow,
    Links,
    Pager,
    RootWidget,
    brief_notes,
    check_results,
    dropdown,
    set_visible,
    toolbar,
)
from evalframe._display.widgets.filters import Filters
from evalframe._display.widgets.selection import ORDERS, PAIR_ORDERS, axis_of
from evalframe._display.widgets.sides import Analyses, find_pair, latest_change, sides_of
from evalframe._results import Results

_PAGE = 10  # models or cases


def explore(
    results: Results, value: str | None = None, *, compare: tuple[str, str] | None = None
) -> w.Widget:
    """Browse results in a notebook: the ranking, the cases that fail or differ, and their trials.

    Parameters
    ----------
    results
        From `run`, `score` or `load`. Any column of their cases can serve as a filter. If they
        hold several runs, each is ranked apart.
    value
        The metric to start with, or a measure such as ``"latency_s"``. The default is
        ``"passed"``. Without a pass rate, it is a suite's headline or else the first metric.
    compare
        Start with two models or two runs side by side, as in ``("new", "old")``. One model of a
        run is ``"model (run)"``. Results of several runs start with the latest change.

    Returns
    -------
    ipywidgets.Widget
        Leave it as the last line of a cell. Where no widget runs, as on GitHub, in a terminal or
        without a kernel, it shows its first page as tables.

    Examples
    --------
    >>> import evalframe as ef
    >>> explorer = ef.explore(ef.datasets.load("week-run"), compare=("fri", "thu"))
    >>> print(str(explorer).splitlines()[0])
    Each run by passed (higher is better)

    See Also
    --------
    rank : The ranking as a DataFrame.
    compare : The difference between two models.
    changes : The cases that changed between two runs.
    Results.trial : One trial, without a widget.
    """
    check_results(results)
    return _Explorer(results, value, compare).root


class _StaticTable(NamedTuple):
    title: str
    answer: str
    header: list[str]
    rows: list[list[str]]
    sentences: list[str]


class _Explorer:
    _analyses: Analyses
    _list: CaseList

    def __init__(self, results: Results, value: str | None, compare: object) -> None:
        self._measures, self._sides = results._measures(), sides_of(results)
        self._html = macros("explore.html")
        every = captions.in_display_order(self._measures)
        names = [name for name in every if results.trials[name].notna().any()]
        if value is not None and not (isinstance(value, str) and value in self._measures):
            hint = near_matches(value, self._measures)
            raise ValueError(f"`value` must name one metric or measure, got {value!r}. {hint}")
        value = value or (names or every)[0]
        pair = latest_change(self._sides) if compare is None else find_pair(self._sides, compare)
        side, baseline = pair or (ANY, ANY)

        self.root = root = RootWidget(self._static)
        metrics = [(name, name) for name in every if name in (*names, value)]
        sides = [(each.name, at) for at, each in enumerate(self._sides)]
        self._value = root._watched(dropdown("Metric", metrics, value=value), self._select)
        self._side = dropdown("Model", [("all", ANY), *sides], value=side)
        self._baseline = dropdown("Compare with", [("none", ANY), *sides], value=baseline)
        root._watched(self._side, self._side_changed)
        root._watched(self._baseline, self._baseline_changed)
        set_visible(self._baseline, len(sides) > 1)
        self._filters = Filters(root, results, self._select)
        self._order, self._pair_order = (
            root._watched(dropdown("Order", [(each, each) for each in orders]), self._sort)
            for orders in (ORDERS, PAIR_ORDERS)
        )
        self._lay_out()
        self._select()

    def _lay_out(self) -> None:
        root = self.root
        self._title, self._explanation = w.HTML(), w.HTML()
        self._model_pages = Pager(root, "models", _PAGE, self._draw_ranking)
        self._model_links = Links(root, _PAGE, self._pick_model)
        ranking = [
            toolbar(self._title, self._model_pages.box),
            self._model_links.box,
            self._explanation,
        ]
        self._list_title, self._legend = w.HTML(), w.HTML()
        self._case_pages = Pager(root, "cases", _PAGE, self._draw_cases)
        self._case_links = Links(root, _PAGE, self._pick_case)
        self._order_slot = w.HBox()
        orders = toolbar(self._order_slot, self._case_pages.box)
        self._cases = w.VBox(
            [self._list_title, orders, self._case_links.box, self._legend],
            layout={"margin": "12px 0 0 0"},
        )
        self._overview = w.VBox([*ranking, self._cases])
        self._steps = Pager(root, "case", 1, self._draw_case)
        self._detail = CaseView(root, self._sides, self._close_case, self._steps)
        controls = toolbar(self._value, self._side, self._baseline, self._filters.box)
        controls.layout.margin = "0 0 8px 0"
        root._fill([controls], [self._overview, self._detail.box])

    @property
    def _ranking(self) -> pd.DataFrame:
        return self._analyses.ranking

    @property
    def _pair(self) -> tuple[int, int] | None:
        side, baseline = self._side.value, self._baseline.value
        return None if ANY in (side, baseline) or side == baseline else (side, baseline)

    def _hide_numbers(self) -> None:
        """If what follows fails, no earlier number may stay on screen under the new choice."""
        set_visible(self._overview, False)
        set_visible(self._detail.box, False)

    def _select(self) -> None:
        self._hide_numbers()
        value = self._value.value
        self._analyses = Analyses(self._sides, value, self._measures[value], self._filters.mask)
        self._title.value = self._html.title(self._heading())
        self._explanation.value = self._html.explanation(self._caption())
        self._list_cases()

    def _side_changed(self) -> None:
        if self._side.value is ANY and self._baseline.value is not ANY:
            self._baseline.value = ANY  # which lists the cases
        else:
            self._list_cases()

    def _baseline_changed(self) -> None:
        others = [side for side in self._ranking["side"] if side != self._baseline.value]
        if self._side.value is ANY and self._baseline.value is not ANY and others:
            self._side.value = others[0]  # which lists the cases
        else:
            self._list_cases()

    def _list_cases(self) -> None:
        self._hide_numbers()
        ranked, side = list(self._ranking["side"]), self._side.value
        at = ranked.index(side) if side in ranked else self._model_pages.page.start
        self._model_pages.go(at, len(ranked))
        if self._pair:
            self._list = DifferingCases(self._analyses, self._sides, *self._pair)
        else:
            only = None if side is ANY else side
            self._list = AllCases(self._analyses.selection, self._sides, only)
        self._sort()

    def _sort(self) -> None:
        shown = self._list
        shown.sort(self._order_in_use.value)
        self._order_slot.children = [self._order_in_use]
        set_visible(self._order_slot, len(shown.cases) > 0)
        self._list_title.value = self._html.list_title(shown.title, shown.answer, shown.sentences)
        self._case_pages.go(0, len(shown.cases))
        self._view(detail=False)

    @property
    def _order_in_use(self) -> w.Dropdown:
        return self._pair_order if self._pair else self._order

    def _view(self, *, detail: bool) -> None:
        set_visible(self._overview, not detail)
        set_visible(self._cases, not self._ranking.empty)
        set_visible(self._detail.box, detail)

    def _heading(self) -> str:
        value = self._value.value
        better = "higher" if self._measures[value].higher_is_better else "lower"
        start = "Ranking" if self._sides[0].run is None else "Each run"
        heading, filters = f"{start} by {value} ({better} is better)", self._filters.words()
        return f"{heading}, where {' and '.join(filters)}" if filters else heading

    def _has_ranks(self) -> bool:
        """Whether any run has two models to rank."""
        return len(self._sides) > len({side.run for side in self._sides})

    def _caption(self) -> list[str]:
        if self._ranking.empty:
            return ["No trial that this metric applies to meets these filters."]
        measure = self._measures[self._value.value]
        sentences = [captions.means_caption(self._ranking["over"].iloc[0], measure.unit)]
        if self._has_ranks():
            models = "models" if self._sides[0].run is None else "models of a run"
            sentences.append(f"The rank ranges hold for all {models} at once.")
        for suite in suites_in(self._measures):
            if suite.name == measure.suite and suite.guidance:
                sentences.append(suite.guidance)
        names = [self._sides[side].name for side in self._ranking["side"]]
        return [*sentences, *brief_notes(self._ranking, names)]

    def _draw_ranking(self) -> None:
        if self._ranking.empty:
            self._model_links.fill("ranking", [])
            return
        common, page = macros("common.html"), self._model_pages.page
        axis = axis_of(self._ranking, self._measures[self._value.value])
        ends = common.axis_ends(axis, quantity_of(self._value.value))
        links = [LinkRow("model", ["rank" if self._has_ranks() else "", ends, "mean", "from"])]
        rows = self._ranking[page].to_dict("records")
        for row, (name, ranks, mean, size) in zip(rows, self._ranking_texts()[page], strict=True):
            is_chosen = row["side"] in (self._side.value, self._baseline.value)
            cells = [ranks, common.interval_bar(row, axis), mean, size]
            links.append(LinkRow(name, cells, is_chosen))
        self._model_links.fill("ranking" if self._has_ranks() else "unranked", links)

    def _ranking_texts(self) -> list[list[str]]:
        """For each row: the side, its ranks, its mean, and what that rests on."""
        value, rows = self._value.value, self._ranking.to_dict("records")
        names, texts = short_names(side.name for side in self._sides), []
        digits = column_digits(rows, quantity_of(value))
        for row, notes, own in zip(rows, notes_of(self._ranking), digits, strict=True):
            # The ranking has no column that says when timeouts make a mean a lower limit.
            censored = find(notes, wording.TIMED_OUT) is not None
            mean = captions.estimate_text({**row, "censored": censored}, own)
            units = counted(row["n_cases"], self._measures[value].unit or "case")
            size = captions.with_missing(f"{units}, {counted(row['n_trials'], 'trial')}", row)
            ranks = _rank_range(row) if self._has_ranks() else ""
            texts.append([names[row["side"]], ranks, mean, size])
        return texts

    def _pick_model(self, row: int) -> None:
        side = int(self._ranking["side"].iloc[self._model_pages.page.start + row])
        self._side.value = ANY if side == self._side.value else side

    def _draw_cases(self) -> None:
        shown, hints = self._list, []
        self._case_links.fill(shown.layout, shown.links(self._case_pages.page))
        if len(shown.cases):
            what = "both conversations" if self._pair else "its repetitions"
            hints += [f"Open a case to see {what} side by side.", legend(self._analyses.selection)]
        if self._baseline.value is not ANY and not self._pair:
            hints.append("To compare, choose two different models.")
        self._legend.value = self._html.explanation(hints)

    def _pick_case(self, row: int) -> None:
        self._steps.go(self._case_pages.page.start + row, len(self._list.cases))
        self._detail.back.focus()

    def _draw_case(self) -> None:
        row = self._list.cases.iloc[self._steps.page.start]
        baseline = self._baseline.value if self._pair else None
        self._detail.open(self._analyses.selection, row["case"], int(row["side"]), baseline)
        self._view(detail=True)

    def _close_case(self) -> None:
        at = self._steps.page.start
        self._case_pages.go(at, len(self._list.cases))
        self._view(detail=False)
        self._case_links.focus(at % _PAGE)

    def _static(self) -> tuple[str, str]:
        header = ["model", "rank" if self._has_ranks() else "", "mean", "from"]
        shown, cases = self._list, self._list.texts(slice(_PAGE))
        sentences = [*shown.sentences, "Run this cell in Jupyter to filter, and to open a case."]
        title = shown.title
        if cases:
            title += f", {self._order_in_use.value.lower()}: {len(cases)} of {len(shown.cases):,}"
        tables = [
            _StaticTable(self._heading(), "", header, self._ranking_texts(), self._caption()),
            _StaticTable(title, shown.answer, shown.header, cases, sentences),
        ]
        return "\n\n".join(map(_as_text, tables)), str(self._html.static(tables))


def _as_text(table: _StaticTable) -> str:
    lines = [*fitting.wrapped(table.title), *fitting.wrapped(table.answer)]
    if table.rows:
        lines.append(fitting.fitted_table(table.header, table.rows))
    return "\n".join([*lines, *fitting.wrapped(" ".join(table.sentences))])


def _rank_range(row: Row) -> str:
    low, high = row["rank_low"], row["rank_high"]
    if pd.isna(low):
        return UNKNOWN
    return f"{low}" if low == high else f"{low}–{high}"
