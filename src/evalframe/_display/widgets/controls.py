"""The controls that the widgets share."""

import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import ipywidgets as w
import pandas as pd
from IPython.display import display
from markupsafe import Markup

from evalframe._analysis.tables import notes_of
from evalframe._core.errors import describe
from evalframe._core.formatting import line, short_names
from evalframe._display.fitting import footnotes
from evalframe._display.rendering import macros
from evalframe._display.reports.document import TextColumn
from evalframe._results import Results

ANY = object()  # a dropdown's "all" or "none"; with None it would show no choice at all
_MOST_NOTES = 5
_LONGEST_OPTION = 60  # characters


def check_results(results: object) -> None:
    if not isinstance(results, Results):
        raise TypeError(
            f"`results` must be Results, got {type(results).__name__}. Use ef.load(path) for a "
            "store, or ef.score(frame, metrics) for a frame of replies."
        )
    if not len(results):
        raise ValueError("`results` has no trials, so there is nothing to show.")


class RootWidget(w.VBox):  # type: ignore[misc]
    """A widget that shows its own errors, and is still text and HTML where no widget runs."""

    def __init__(self, static: Callable[[], tuple[str, str]]) -> None:
        super().__init__(layout={"width": "100%"})
        self._static, self._message = static, w.HTML()
        self.add_class("evalframe")

    def _fill(self, controls: Sequence[Any], content: Sequence[Any]) -> None:
        """Messages come below the controls, which then never move from under the pointer."""
        style = w.HTML(macros("controls.html").stylesheet(self.model_id))
        set_visible(style, False)
        self.children = [style, *controls, self._message, *content]

    def _warn(self, text: str) -> None:
        self._message.value = macros("controls.html").warning(text)

    def _guarded(self, action: Callable[[], None]) -> Callable[..., None]:
        """A callback. Jupyter would send its exception to a log that nobody has open."""

        def callback(*_: Any) -> None:
            self._message.value = ""
            try:
                action()
            except Exception as error:
                trace = traceback.format_exc()
                self._message.value = macros("controls.html").error(describe(error), trace)

        return callback

    def _button(self, text: str, action: Callable[[], None], **layout: str) -> Any:
        button = w.Button(description=text, layout={"width": "auto", "flex": "none", **layout})
        button.on_click(self._guarded(action))
        return button

    def _watched(self, control: Any, action: Callable[[], None]) -> Any:
        control.observe(self._guarded(action), "value")
        return control

    def __repr__(self) -> str:
        return self._static()[0]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        text, html = self._static()
        return {**super()._repr_mimebundle_(**options), "text/plain": text, "text/html": html}

    def _ipython_display_(self) -> None:
        """Two outputs, of which the widget's stylesheet hides the second.

        Without a kernel JupyterLab shows an error for a widget, and no other form of that output.
        """
        text, html = self._static()
        fallback = macros("controls.html").fallback(self.model_id, Markup(html))
        widget = {**super()._repr_mimebundle_(), "text/plain": ""}
        for bundle in (widget, {"text/plain": text, "text/html": str(fallback)}):
            display(bundle, raw=True)  # type: ignore[no-untyped-call]


def dropdown(title: str, options: Sequence[tuple[str, Any]], **traits: Any) -> Any:
    """`title` is typeset, so it must be our own words. Options are shown as plain text."""
    texts = short_names((text for text, _ in options), _LONGEST_OPTION)
    listed = [(text, value) for text, (_, value) in zip(texts, options, strict=True)]
    layout = {"width": "auto", "margin": "2px 12px 2px 2px"}
    return w.Dropdown(description=title, options=listed, layout=layout, **traits)


def toolbar(*children: Any) -> Any:
    return w.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def set_visible(widget: Any, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


class Pager:
    """Steps through a list, `size` items at a time."""

    def __init__(self, root: RootWidget, noun: str, size: int, draw: Callable[[], None]) -> None:
        self.size, self._draw, self._start, self._total = size, draw, 0, 0
        self._noun = noun
        self._where = w.HTML(layout={"margin": "0 8px"})
        self._back = root._button("‹", lambda: self._turn(-1), width="36px")
        self._on = root._button("›", lambda: self._turn(1), width="36px")
        self._back.tooltip, self._on.tooltip = f"Previous {noun}", f"Next {noun}"
        self.box = w.HBox([self._back, self._where, self._on], layout={"margin": "0 0 0 auto"})

    @property
    def page(self) -> slice:
        return slice(self._start, min(self._start + self.size, self._total))

    def go(self, item: int, total: int) -> None:
        """Draw the page that holds this item, of so many."""
        self._total = total
        self._start = max(min(item, total - 1), 0) // self.size * self.size
        first, last = self._start + 1, self.page.stop
        shown = f"{first:,}–{last:,}" if last > first else f"{first:,}"
        self._where.value = f"{self._noun} {shown} of {total:,}"
        self._back.disabled, self._on.disabled = first == 1, last >= total
        set_visible(self.box, total > self.size)
        self._draw()

    def _turn(self, pages: int) -> None:
        self.go(self._start + pages * self.size, self._total)
        pressed, other = (self._on, self._back) if pages > 0 else (self._back, self._on)
        if pressed.disabled:  # it can't keep the keyboard's focus
            other.focus()


class LinkRow(NamedTuple):
    name: str
    cells: Sequence[str]  # text, or HTML from a macro
    chosen: bool = False


class Links:
    """One page of a table whose first column is clicked. Its few rows are reused."""

    def __init__(self, root: RootWidget, size: int, pick: Callable[[int], None]) -> None:
        self._header = w.HBox([w.HTML()]).add_class("evalframe-row")
        self._rows = []
        for at in range(size):
            link = root._button("", partial(pick, at)).add_class("evalframe-link")
            self._rows.append(w.HBox([link, w.HTML()]).add_class("evalframe-row"))
        self.box = w.VBox([self._header, *self._rows])

    def fill(self, layout: str, rows: Sequence[LinkRow]) -> None:
        """The first of `rows` is the header. `layout` names their grid in the stylesheet."""
        set_visible(self.box, len(rows) > 1)
        if len(rows) < 2:
            return
        (header, *items), html = rows, macros("controls.html")
        self.box._dom_classes = (f"evalframe-{layout}",)
        self._header.children[0].value = html.link_header(header.name, header.cells)
        for at, row in enumerate(self._rows):
            set_visible(row, at < len(items))
            if at < len(items):
                link, rest = row.children
                with link.hold_sync():
                    link.description = link.tooltip = line(items[at].name, 200)
                rest.value = html.link_cells(items[at].cells)
                if items[at].chosen:
                    row.add_class("evalframe-chosen")
                else:
                    row.remove_class("evalframe-chosen")

    def focus(self, row: int) -> None:
        self._rows[row].children[0].focus()


def brief_notes(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The most widespread notes of a table whose rows have these names."""
    keys = [TextColumn("model", [line(name, 1000) for name in names])]
    return footnotes(notes_of(table), keys, _MOST_NOTES, "not shown")
