"""How the table of an analysis prints: the columns that answer its question, and each note once."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from evalframe._analysis.tables import AnalysisTable, keep_notes, notes_of
from evalframe._core import formatting, wording
from evalframe._core.formatting import Row, counted, is_missing, line
from evalframe._core.notes import Note, find
from evalframe._display import fitting
from evalframe._display.analysis_cells import Cells
from evalframe._display.fitting import GAP, READABLE_NAME, WIDTH, width_of, wrapped
from evalframe._display.rendering import macros, text_table
from evalframe._display.reports.document import TextColumn
from evalframe._display.reports.tables import IN_THE_MEASURES_UNITS

# Shown whatever room they take. The columns before the first of them say what a row is about.
_ANSWERS = (
    *("estimate", "verdict", "rank", "alarm", "combined_score", "judge_estimate"),
    *("cause", "reason", "majority", "consensus", "probability"),
)
# Answers only in a table that has this column. Elsewhere they are details, or a user's groups.
_ANSWERS_BESIDE = {"suggestion": ("n_trials",), "labelled_at": ("label", "labeller")}
# Worth shortening long names for.
_WANTED = ("run", "stopped", "n_missing", "latency_p90_s", "cost_usd", "winner", "severity")
# Others follow while they fit, these first.
_PREFERRED = ("p_adjusted", "bound_low", "pass_all", "n_cases", "n_trials", "p90", "pareto")
# By a column that names a row, those beside it that only describe the row.
_DESCRIPTIONS = {
    "case": ("query",),
    "executor": ("kind", "entry", "exit"),
    "target": ("kind", "condition"),
}
# Sentences, which stand whole under their row.
_SENTENCES = ("changes", "example", "divergence", "suggestion")
# These stand in another column, or underneath.
_FOLDED = (
    *("ci_low", "ci_high", "censored", "rank_low", "rank_high", "bound_high", "over", "note"),
    *("selected_estimate", "selected_ci_low", "selected_ci_high"),
)
# A function has no tokens or cost, and a row of dashes for each would bury the rest.
_HIDDEN_IF_UNMEASURED = ("ttft_s", "input_tokens", "output_tokens", "cost_usd")
_TONES = {"pass": "good", "better": "good", "best": "good", "fail": "bad", "worse": "bad"}

_BAR = 8  # characters; it is wider, but a notebook wraps the headings
_MOST_NOTES = 8
_SHORTEST_EXCERPT = 24
_LONGEST_SENTENCE = 1000


def as_text(frame: AnalysisTable) -> str:
    if frame.empty:
        return "\n".join(wrapped(frame._if_empty))
    view = TableView(frame, pd.get_option("display.max_rows"))
    return "\n".join([view.text(), *wrapped(view.other_columns())])


def as_html(frame: AnalysisTable) -> str:
    if frame.empty:
        return str(macros("results.html").overview([frame._if_empty], [], ""))
    view = TableView(
        frame, pd.get_option("display.max_rows"), spare=_BAR if "ci_low" in frame else 0
    )
    cells = view.cells
    html = macros("analysis.html").analysis(
        view.columns(),
        cells.rows,
        right_aligned=view.right_aligned(),
        estimate_at=view.shown.index("estimate") if cells.has_intervals else None,
        axes=cells.axes() if cells.has_intervals else None,
        axis_ends=cells.axis_ends() if cells.has_intervals else [],
        tones=list(map(_tone, cells.rows)),
        sentences=view.sentences(),
        footer=list(filter(None, [*view.footer(), view.other_columns()])),
    )
    return str(html)


def _tone(row: Row) -> str | None:
    return "bad" if row.get("alarm") is True else _TONES.get(str(row.get("verdict")))


class TableView:
    """What is shown of an analysis, in a terminal and in a notebook alike.

    `spare` is the room, in characters, that the optional columns must leave free.
    """

    def __init__(
        self, frame: pd.DataFrame, most_rows: int | None, hide: Collection[str] = (), spare: int = 0
    ) -> None:
        self._whole = frame
        frame, self._unmeasured = _without_unmeasured(frame)
        self._n_rows = len(frame)
        self._frame = keep_notes(frame[: most_rows or None], self._whole)
        self._frame.attrs = self._whole.attrs
        self.cells = Cells(self._frame)

        names = [name for name in frame.columns if name not in hide and not self._is_idle(name)]
        beside = (own for name, own in _ANSWERS_BESIDE.items() if name in frame)
        self._answers = set(_ANSWERS).union(*beside)
        answers = ["estimate"] if "estimate" in names else self._answers
        first = next((at for at, name in enumerate(names) if name in answers), 1)
        self._keys = _naming(names[:first])
        self._columns = {
            name: self.cells.label(name) if name in self._keys else self.cells.column(name)
            for name in names
            if name not in _SENTENCES or name in self._keys
        }
        self._sentences = [name for name in _SENTENCES if name in names[first:]]
        self._constants: list[Any] = []
        self._excerpts: dict[Any, int] = {}  # the room of each optional column of text
        self._limit = fitting.LONGEST_NAME
        chosen = self._choose(spare)
        self.shown = [name for name in names if name in chosen]

    # Which columns

    def _is_idle(self, name: Any) -> bool:
        """Whether a column would tell a reader nothing."""
        frame = self._frame
        if name == "estimate":
            return False
        if name in ("over", "note") or (name in _FOLDED and self.cells.has_estimates):
            return True
        if name in ("n_missing", "bound_low") and "n_missing" in frame:
            return not frame["n_missing"].any()
        if name in IN_THE_MEASURES_UNITS and self.cells.are_fractions:
            return True
        if name in ("pass_all", "k") and {"pass_all", "k"} <= set(frame.columns):
            return name == "k" or not frame["k"].gt(1).any()
        if name == "pareto":  # with quality alone, it repeats the rank
            return not frame.filter(["cost_usd", "latency_p90_s"]).notna().any(axis=None)
        if name == "n_redone":
            return not frame[name].any()
        if name == "baseline" and "model" in frame:
            return bool(frame[name].tolist() == frame["model"].tolist())
        return name in ("method", "p_value") or bool(frame[name].isna().all())

    def _is_answer(self, name: Any) -> bool:
        """Besides our own, a figure that has limits, and the two sides of a change."""
        names = self._frame.columns
        measure = str(name).removeprefix("baseline_")
        is_side = measure in names and f"baseline_{measure}" in names
        return name in self._answers or is_side or f"{name}_low" in names

    def _width(self, names: Sequence[Any], limit: int) -> int:
        return width_of([self._columns[name] for name in names], limit)

    def _choose(self, spare: int) -> list[Any]:
        chosen = [name for name in self._columns if name in self._keys or self._is_answer(name)]
        wanted = [name for name in _WANTED if name in self._columns and name not in chosen]
        if self._width([*chosen, *wanted], fitting.LONGEST_NAME) > WIDTH:
            self._constants = list(filter(self._is_constant, chosen))
            chosen = [name for name in chosen if name not in self._constants]
        for name in wanted:
            if self._width([*chosen, name], READABLE_NAME) <= WIDTH:
                chosen.append(name)
        self._limit = fitting.longest_that_fits([self._columns[name] for name in chosen])

        room = WIDTH - spare - self._width(chosen, self._limit)
        others = [name for name in self._columns if name not in (*chosen, *self._constants)]
        for name in sorted(others, key=_preference):
            longest = min(max(room - GAP, _SHORTEST_EXCERPT), fitting.LONGEST_NAME)
            if (width := self._width([name], longest) + GAP) <= room:
                chosen.append(name)
                self._excerpts[name], room = longest, room - width
        return chosen

    def _is_constant(self, name: Any) -> bool:
        """Whether it can be said once, underneath. A lone row keeps what it is about."""
        cells = self._columns[name].cells
        return name in self._keys and len(set(cells)) == 1 and (len(cells) > 1 or name == "metric")

    def columns(self) -> list[TextColumn]:
        """With whole names, for a medium that can wrap them."""
        return [self._excerpted(name) for name in self.shown]

    def right_aligned(self) -> list[bool]:
        """Numbers are, but an estimate or a rank begins in one place whatever follows it."""
        ranged = ["rank", "estimate"] if self.cells.has_intervals else ["rank"]
        return [self._columns[name].kind == "number" and name not in ranged for name in self.shown]

    def _excerpted(self, name: Any) -> TextColumn:
        column = self._columns[name]
        if name not in self._excerpts or column.kind != "text":
            return column
        room = self._excerpts[name]
        return replace(column, cells=[fitting.start_of(cell, room) for cell in column.cells])

    # What stands under a row, and under the table

    def sentences(self) -> list[list[tuple[str, str]]]:
        """For each row, its long texts with their names. A suggestion is spelt out once."""
        found, suggested = [], set()
        selected = self._selected()
        for at, row in enumerate(self.cells.rows):
            own = []
            if at in selected and len(selected) > 1:
                own.append(("selected_estimate", selected[at]))
            for name in self._sentences:
                text = row[name] if isinstance(row[name], str) else ""
                if name == "suggestion":
                    text = "As above." if text in suggested else text
                    suggested.add(row[name])
                own += [(name, line(each, _LONGEST_SENTENCE)) for each in text.splitlines()]
            found.append(own)
        return found

    def _selected(self) -> dict[int, str]:
        """Each leader's score without its luck, by its row."""
        return {
            at: self.cells.estimate(at, "selected_")
            for at, row in enumerate(self.cells.rows)
            if self.cells.has_estimates and not is_missing(row.get("selected_estimate"))
        }

    def footer(self) -> list[str]:
        return [*self._omissions(), *self._how_to_read(), *self._notes()]

    def _omissions(self) -> Iterator[str]:
        if self._constants:
            columns = [self._columns[name] for name in self._constants]
            facts = (f"{column.name} is “{column.cells[0]}”" for column in columns)
            yield f"In every row: {', '.join(facts)}."
        if len(self._frame) < self._n_rows:
            text = f"The first {len(self._frame):,} of {self._n_rows:,} rows."
            if "verdict" in self._whole:
                counts = self._whole["verdict"].value_counts().items()
                text += f" In all: {', '.join(f'{n:,} {line(each)}' for each, n in counts)}."
            if "alarm" in self._whole:
                text += f" In all: {counted(self._whole['alarm'].sum(), 'alarm')}."
            yield text
        if self._unmeasured:
            yield f"Not measured: {formatting.listing(self._unmeasured)}."

    def _how_to_read(self) -> Iterator[str]:
        frame = self._frame
        names = set(frame.columns)
        if self.cells.has_intervals and "over" in names:
            about = [text for over, text in wording.ESTIMANDS.items() if over in set(frame["over"])]
            if about:
                yield f"Intervals are for {' or '.join(about)}."
        if {"model_a", "model_b", "verdict"} <= names:
            yield "The estimate is model_a − model_b, and the verdict is about model_a."
        elif {"factor", "level", "verdict"} <= names:
            yield "The estimate is a level's difference from the mean of its factor."
        if "bound_low" in self.shown:
            yield "The bounds put the missing trials at either end of the scale."
        if "pass_all" in self.shown and "k" in names:
            yield f"pass_all is the chance that all of {frame['k'].max()} repetitions pass."
        selected = list(self._selected().values())
        if len(selected) > 1:
            yield "selected_estimate is a leader's score without the luck that made it lead."
        elif selected and len(frame) > 1:
            yield f"Without the luck of leading, rank 1 scores {selected[0]} (selected_estimate)."

    def _notes(self) -> list[str]:
        keys = [self._columns[name] for name in self._keys]
        notes = self._with_rivals(notes_of(self._frame))
        if "winner" in self._columns and "winner" not in self.shown:
            for at, row in enumerate(self.cells.rows):
                if row["winner"] is True:
                    notes[at] = (wording.WINNER, *notes[at])
        return fitting.footnotes(notes, keys, _MOST_NOTES, "in the column note")

    def _with_rivals(self, notes: list[tuple[Note, ...]]) -> list[tuple[Note, ...]]:
        """That nobody won is noted in the leader's row, and is about all who were compared."""
        groups = [name for name in self._keys if name != "metric"][:-1]  # the last is the model
        group = [
            tuple(self._columns[name].cells[at] for name in groups) for at in range(len(notes))
        ]
        open_ = {group[at] for at, own in enumerate(notes) if find(own, wording.NO_WINNER)}
        return [
            (*own, wording.NO_WINNER) if group[at] in open_ else own for at, own in enumerate(notes)
        ]

    def other_columns(self) -> str:
        """A sentence of one line on the columns that the frame has besides."""
        said = (*self.shown, *self._constants, *self._sentences, *_FOLDED)
        names = [name for name in self._frame.columns if name not in said]
        if "bound_low" in names:
            names.insert(names.index("bound_low") + 1, "bound_high")
        names.sort(key=lambda name: name not in self._columns)  # the idle ones last
        sentences = (
            f"Other columns: {formatting.listing(names, most)}."
            for most in range(len(names), 0, -1)
        )
        return next((each for each in sentences if len(each) <= WIDTH), "")

    # For a terminal

    def text(self) -> str:
        whole = dict(zip(self.shown, self.columns(), strict=True))
        names = [name for name in whole if name not in self._excerpts]
        cut = fitting.shortened([whole[name] for name in names], self._limit)
        columns = whole | dict(zip(names, cut, strict=True))
        right = [at for at, is_right in enumerate(self.right_aligned()) if is_right]
        cells = zip(*(column.cells for column in columns.values()), strict=True)
        header, *rows = text_table([each.name for each in columns.values()], cells, right).split(
            "\n"
        )
        lines = [header]
        for at, (row, sentences) in enumerate(zip(rows, self.sentences(), strict=True)):
            lines.append(row)
            if "path" in whole and columns["path"].cells[at] != whole["path"].cells[at]:
                sentences = [("path", line(self.cells.rows[at]["path"], _LONGEST_SENTENCE))]
            for name, text in sentences:
                lines += wrapped(f"{name}: {text}", "  ")
        return "\n".join([*lines, *(each for text in self.footer() for each in wrapped(text))])


def _naming(labels: Sequence[Any]) -> list[Any]:
    """Those of the columns before the answer that say which row this is."""
    describing = {name for label in labels for name in _DESCRIPTIONS.get(label, ())}
    return [name for name in labels if name not in describing]


def _preference(name: Any) -> int:
    """Among the columns that are shown only if they fit. A user's text takes the room left."""
    if name in ("query", "response"):
        return len(_PREFERRED) + 1
    return (*_PREFERRED, name).index(name)


def _without_unmeasured(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows of a summary that say something, and the measures that no trial has."""
    if not {"metric", "n_trials"} <= set(frame.columns) or "verdict" in frame:
        return frame, []
    measured = frame["metric"][frame["n_trials"] > 0]
    hidden = frame["metric"].isin(_HIDDEN_IF_UNMEASURED) & ~frame["metric"].isin(measured)
    if measured.empty or not hidden.any():
        return frame, []
    return frame[~hidden], list(frame["metric"][hidden].unique())
