"""One trial, shown as text and in a notebook."""

import math
from collections.abc import Iterator
from dataclasses import fields

from evalframe._core import Trial
from evalframe._core.formatting import seconds
from evalframe._core.text import printable
from evalframe._display.fitting import WIDTH, wrapped_to
from evalframe._display.outline import Outline, SpanBar, TranscriptItem, outline, stored_trials
from evalframe._display.rendering import macros
from evalframe._results.tables import Tables
from evalframe._store.rows import TrialRow, unpack_trial
from evalframe._store.study import Study

_FIELDS = tuple(field.name for field in fields(Trial))

# In a terminal
_LINES = 6  # of one text
_ROWS = 60  # of one section
_TRACK = 30  # characters, of the timeline
_LABEL = 28  # characters, of the name of a score or span


class ShownTrial(Trial):
    """A trial that displays itself, with its case and its scores."""

    _source: tuple[Study, TrialRow, Tables] | None = None

    def _outline(self) -> Outline:
        if self._source is None:
            return outline(self)
        study, row, tables = self._source
        return outline(self, *stored_trials(study, [row], tables.stored_figures))

    def __repr__(self) -> str:
        return as_text(self._outline())

    def _repr_html_(self) -> str:
        return as_html(self._outline())

    def __eq__(self, other: object) -> bool:
        same = (getattr(self, name) == getattr(other, name) for name in _FIELDS)
        return isinstance(other, Trial) and all(same)


def shown_trial(study: Study, row: TrialRow, tables: Tables) -> ShownTrial:
    trial = unpack_trial(row, study.cases[row.case])
    shown = ShownTrial(**{name: getattr(trial, name) for name in _FIELDS})
    shown._source = study, row, tables  # read only on display
    return shown


def as_html(trial: Outline, *, end_s: float = 0, unfolded: bool = False) -> str:
    """See the macro, which other templates import."""
    return str(macros("trial.html").trial(trial, end_s, unfolded))


def as_text(trial: Outline) -> str:
    head = f"Trial of {_line(trial.title, 200)}: {trial.verdict}"
    sections = [
        [head, *filter(None, [", ".join(trial.figures)])],
        _shortened(list(map(_message, trial.transcript)), "messages", "`.conversation`"),
        _shortened(list(map(_message, trial.state)), "changes", "`.state_changes`"),
        _scores(trial),
        _timeline(trial),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _line(text: str, width: int) -> str:
    text = " ".join(printable(text[: width + 1]).splitlines()).expandtabs(1)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _beside(label: str, text: str) -> str:
    """Every line of the text is indented, so that none can pass for a label."""
    room = max(WIDTH - len(label), 40)
    start = text[: room * _LINES]
    lines = [
        line
        for paragraph in printable(start.replace("\r\n", "\n")).splitlines()
        for line in wrapped_to(paragraph, room) or [""]
    ]
    if len(lines) > _LINES or len(start) < len(text):
        lines[_LINES - 1 :] = [f"... ({len(text):,} characters in all)"]
    return (label + f"\n{' ' * len(label)}".join(lines)).rstrip()


def _shortened(rows: list[str], what: str, where: str) -> list[str]:
    if len(rows) <= _ROWS:
        return rows
    half = _ROWS // 2
    return [*rows[:half], f"... {len(rows) - _ROWS:,} more {what} in {where}", *rows[-half:]]


def _message(item: TranscriptItem) -> str:
    if item.role == "reset":
        return f"--- {item.text} ---"
    kinds = (url.partition(";")[0].removeprefix("data:") for url in item.images)
    images = [f"[image: {_line(kind, 70)}]" for kind in kinds]
    text = "\n".join(filter(None, [*images, item.text])) or "(empty)"
    return _beside(f"{_line(item.role, 9):<11}", f"{item.name}: {text}" if item.name else text)


def _scores(trial: Outline) -> list[str]:
    if not trial.scores:
        return []
    names = [_line(f"  {s.name}" if s.nested else s.name, _LABEL) for s in trial.scores]
    name_width = max(map(len, names))
    value_width = max(len(score.value) for score in trial.scores)
    verdict_width = max(len(score.verdict) for score in trial.scores)
    rows = []
    for name, score in zip(names, trial.scores, strict=True):
        cells = f"{name:<{name_width}}  {score.value:>{value_width}}"
        rows.append(_beside(f"  {cells}  {score.verdict:<{verdict_width}}  ", score.reason))
    return ["Scores", *_shortened(rows, "scores", "`results.scores`")]


def _timeline(trial: Outline) -> list[str]:
    labels = [
        _line(f"{'  ' * min(bar.depth, 6)}{bar.span.kind} {bar.span.name or ''}", _LABEL)
        for bar in trial.bars
    ]
    width = max(map(len, labels), default=0)
    rows = [
        "\n".join(_span(bar, f"  {label:<{width}}  ", trial.end_s if trial.is_timed else None))
        for label, bar in zip(labels, trial.bars, strict=True)
    ]
    title = f"Timeline, 0 to {seconds(trial.end_s)}" if trial.is_timed else "Spans, not timed"
    return [title, *_shortened(rows, "spans", "`.spans`")] if rows else []


def _span(bar: SpanBar, label: str, end_s: float | None) -> Iterator[str]:
    track = "not timed"
    if bar.start_s is not None:
        per_second = _TRACK / end_s if end_s else 0
        left = min(math.floor(bar.start_s * per_second + 0.5), _TRACK - 1)
        length = max(math.floor(bar.end_s * per_second + 0.5) - left, 1)
        track = " " * left + ("x" if bar.span.error else "=") * length
    yield (label + ("" if end_s is None else f"|{track:<{_TRACK}}|  ") + bar.figures).rstrip()
    if bar.span.error:
        yield _beside(f"{' ' * len(label)}error: ", bar.span.error)
