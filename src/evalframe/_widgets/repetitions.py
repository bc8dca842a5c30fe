"""The repetitions of one case: as a strip of marks, and side by side."""

from collections.abc import Callable
from math import isnan

import ipywidgets as w
import numpy as np

from evalframe._results import Results
from evalframe._results.trial import as_html, outline
from evalframe._widgets import markup
from evalframe._widgets.controls import Pager, Panel, bar, dropdown
from evalframe._widgets.selection import Selection

_ABREAST = 3
_MOST_MARKS = 10
_GLYPHS = {"error": "!", "timeout": "T"}
KEY = "✓ pass, ✗ fail, ! error, T timeout, ? no value."


def strip(trials: Selection, ends: markup.Axis, most: int = _MOST_MARKS) -> str:
    """A mark for each repetition. A glyph or a height carries what its colour says."""
    rows, measure, marks = trials.trials.sort_values("repetition"), trials.measure, []
    values = rows[trials.value].to_numpy(dtype=float, na_value=np.nan)
    pass_fail = measure.scale == (0, 1) and bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
    for number, status, value in zip(
        rows["repetition"][:most], rows["status"], values, strict=False
    ):
        glyph, tone = _GLYPHS.get(status, ""), markup.RED
        if not glyph and isnan(value):
            glyph, tone = "?", markup.GREY
        elif not glyph and pass_fail:
            good = bool(value) == measure.higher_is_better
            glyph, tone = ("✓", markup.GREEN) if good else ("✗", markup.RED)
        fill = f"rgba({tone},.3)"
        if not glyph:
            height = np.clip(100 * (value - ends[0]) / ((ends[1] - ends[0]) or 1), 6, 100)
            rest = f"rgba({markup.GREY},.18)"
            fill = f"linear-gradient(0deg,rgb({markup.BLUE}) {height:.0f}%,{rest} {height:.0f}%)"
        size = "flex:none;width:14px;height:16px;line-height:16px;font-size:11px;"
        marks.append(
            f'<div title="repetition {number}: {markup.number(value)}" '
            f'style="{size}text-align:center;background:{fill};">{glyph}</div>'
        )
    if len(rows) > most:
        marks.append(markup.div(f"{markup.FAINT}font-size:11px;", f"+{len(rows) - most:,}"))
    return markup.div("display:flex;flex-wrap:wrap;gap:1px;align-items:center;", "".join(marks))


def value_ends(trials: Selection) -> markup.Axis:
    """The range that the marks of a strip stand on."""
    values = trials.trials[trials.value].to_numpy(dtype=float, na_value=np.nan)
    return markup.span(values, trials.measure.scale)


class Repetitions:
    """One case on one model, a few repetitions at a time, on one time axis."""

    def __init__(self, panel: Panel, results: Results, back: Callable[[], None], *extra: object):
        self._results, self._numbers = results, list[int]()
        self._case: Selection | None = None
        models = [(name, name) for name in results._study.models]
        self._model = panel._watched(dropdown("On model", models), self._choose)
        self._pager = Pager(panel, "repetitions", _ABREAST, self._draw)
        self._title, self._trials = w.HTML(), w.HTML()
        self.box = w.VBox(
            [
                bar(panel._button("← All cases", back), *extra),
                self._title,
                bar(self._model, self._pager.box),
                self._trials,
            ]
        )

    def open(self, case: Selection, model: str) -> None:
        """`case` holds the trials of one case on every model."""
        self._case = None
        self._model.value = model
        self._case = case
        self._choose()

    def _choose(self) -> None:
        if self._case is None:
            return
        study, model, case = (
            self._results._study,
            self._model.value,
            self._case.trials["case"].iloc[0],
        )
        own = self._case.only((self._case.trials["model"] == model).to_numpy())
        ran = own.only(own.trials["status"].notna().to_numpy())
        # What differs between a bad run and a good one is what one comes to see.
        merit = ran.merit.mask(ran.trials["status"].isin(_GLYPHS).to_numpy(), -np.inf).dropna()
        extremes = [merit.idxmin(), merit.idxmax()] if merit.nunique() > 1 else []
        numbers = ran.trials["repetition"].tolist()
        self._numbers = list(
            dict.fromkeys([*(numbers[int(at)] for at in extremes), *sorted(numbers)])
        )
        self._title.value = markup.inert(
            markup.heading(f"Case {case}"),
            markup.div(
                f"{markup.TEXT}margin:.2em 0 .4em;",
                markup.safe(markup.line(study.cases[case].query, 400)),
            ),
            strip(own, value_ends(self._case), 200),
            markup.caption(
                f"{own.value} in each repetition." if numbers else "",
                "Below, the worst and the best come first." if extremes else "",
            ),
        )
        self._pager.go(0, len(self._numbers))

    def _draw(self) -> None:
        assert self._case is not None
        results, model, case = self._results, self._model.value, self._case.trials["case"].iloc[0]
        study = results._study
        outlines = [
            outline(results.trial(model, case, number), (study, study.trials[model, case, number]))
            for number in self._numbers[self._pager.page]
        ]
        end_s = max((each.end_s for each in outlines), default=0)
        card = (
            f"min-width:0;padding:.6em;border:1px solid rgba({markup.GREY},.35);border-radius:4px;"
        )
        for each in outlines:
            each.title = f"Repetition {each.title.rpartition(' ')[2]}"
        cards = "".join(markup.div(card, as_html(each, end_s=end_s)) for each in outlines)
        columns = f"repeat({min(len(self._numbers), _ABREAST)},minmax(17em,1fr))"
        self._trials.value = markup.inert(
            markup.div(
                f"display:grid;grid-template-columns:{columns};gap:.6em;overflow-x:auto;", cards
            )
            if outlines
            else markup.notice("This model has no trial of this case that the metric applies to.")
        )
