"""Labelling a blind sample, one click a trial, in an order that gives no model away."""

import warnings
from copy import copy
from dataclasses import replace
from functools import partial
from math import ceil, inf
from time import monotonic
from typing import Any, NamedTuple

import ipywidgets as w
import numpy as np
import pandas as pd

from evalframe._analysis.arguments import Rng, Scale, counts
from evalframe._analysis.judges.debias import debias
from evalframe._analysis.judges.labelled import ENOUGH_LABELS
from evalframe._core import EvalframeWarning
from evalframe._core.formatting import counted, digits_for, line
from evalframe._display.captions import estimate_text
from evalframe._display.fitting import fitted_table, wrapped
from evalframe._display.outline import Outline, TranscriptItem
from evalframe._display.rendering import macros
from evalframe._display.trial import as_html
from evalframe._display.widgets.controls import (
    RootWidget,
    brief_notes,
    check_results,
    set_visible,
    toolbar,
)
from evalframe._results import Results, labels
from evalframe._results.label_sheets import scale_text
from evalframe._results.sample import choices, new_draw, shown
from evalframe._store.labels import Label, TrialLabels
from evalframe._store.rows import TrialRow

_BATCH = 10  # labels between two estimates, about
_DOUBLE_CLICK_S = 0.6  # systems allow half a second between the two clicks
# How each column of a sheet is shown, in this order: as which role, and under which name.
_ROLES = {
    "conversation": ("context", "earlier"),
    "context": ("context", ""),
    "query": ("user", ""),
    "tool_calls": ("call", ""),
    "response": ("assistant", ""),
    "expected": ("expected", ""),
    "expected_tools": ("expected", "tools"),
}
_NO_STORE = (
    "These results have no store, so the labels are lost when the kernel stops. Until then they "
    'are on the results that you passed, and results.save("study.db") keeps them. To save each '
    'click, label ef.load("study.db").'
)


def label(
    results: Results,
    value: str,
    n: int = 50,
    *,
    scale: Scale | None = None,
    labeller: str | None = None,
    rng: Rng = 0,
) -> w.Widget:
    """Label a random sample in a notebook, without knowing the model or the judge's verdict.

    Each click is saved to the store, and `results` itself gains the label, so `debias` and
    `calibrate` can follow. The same call later goes on where you stopped. In the box for keys,
    P passes, F fails, a digit grades, B goes back and S skips.

    Parameters
    ----------
    results
        From `run`, `score` or `load`. Without a store, the labels last until the kernel stops.
    value
        The metric that the labels will check.
    n
        Trials per model, counting those of this draw that have a label. `debias` wants 30 or more.
    scale
        Ask for grades, such as ``(1, 5)``. The default is the kind of the labels so far.
    labeller
        Your name. With it you also get the trials that others have labelled. Without it, labels
        are saved under your login name.
    rng
        Chooses the draw, as in `sample`.

    Returns
    -------
    ipywidgets.Widget
        Leave it as the last line of a cell. Where no widget runs, it shows how many trials have a
        label, and the corrected pass rates.

    Examples
    --------
    >>> import evalframe as ef
    >>> metrics = [ef.metrics.contains("A")]
    >>> results = ef.run(str.upper, ["a", "b", "c"], metrics, repetitions=1, progress=False)
    >>> labeller = ef.label(results, "contains", n=2)
    >>> print(str(labeller).splitlines()[1])
    When this cell ran: 0 of 2 labelled.

    See Also
    --------
    sample : The same draw, as a table to label in a spreadsheet.
    debias : The pass rate that the labels imply.
    calibrate : How well the judge agrees with them.
    """
    check_results(results)
    queue = _Queue(results, value, counts("n", [n])[0], scale, labels.check_labeller(labeller), rng)
    return _Labeller(queue, None if results._path is None else results._path.name).root


class _Task(NamedTuple):
    """A trial to label."""

    trial: TrialRow
    batch: int


class _Queue:
    """The first `n` trials of each model in a draw, whether or not they have a label yet.

    They come in shuffled batches with equally many of each model. An estimate that is made only
    between batches therefore moves for every model at once, and says nothing of the next trial.
    """

    def __init__(
        self,
        results: Results,
        value: str,
        n: int,
        scale: Scale | None,
        labeller: str | None,
        rng: Rng,
    ) -> None:
        self._results, self.metric = results, results._labellable(value)
        self.scale = self.metric.checked_scale(results._study, scale)
        self._named, self.labeller = labeller, labeller or labels.default_labeller()
        generator = np.random.default_rng(rng)
        self._draw = draw = new_draw(generator)
        self._read()
        # A study that has grown has new trials among the labelled ones, which the draw then lacks.
        by_model = {
            model: queue[: max(n, self.metric.reached(queue, draw, self._done))]
            for model, queue in self.metric.queues(draw).items()
        }
        if not by_model:
            raise ValueError(f"No trial has a reply to label for {self.metric.metric!r}.")
        self.models = [str(name) for name in generator.permutation(list(by_model))]
        each = max(ceil(_BATCH / len(by_model)), 2)
        self.tasks: list[_Task] = []
        for batch, start in enumerate(range(0, max(map(len, by_model.values())), each)):
            waiting = [own[start : start + each] for own in by_model.values()]
            # Each model's trials keep the draw's order, so that stopping anywhere leaves no gap.
            turns = np.repeat(np.arange(len(waiting)), list(map(len, waiting)))
            self.tasks += [_Task(waiting[at].pop(0), batch) for at in generator.permutation(turns)]

    def _read(self) -> None:
        self._drawn = labels.drawn(self.metric.counting(self._results._study))
        self._done = labels.given_by(self._drawn, self._named)

    def own_label(self, task: _Task) -> Label | None:
        given = self._drawn.get(task.trial.id, ())
        return next((each for each in given if each.get("labeller") in (None, self.labeller)), None)

    def unlabelled(self) -> list[int]:
        return [at for at, task in enumerate(self.tasks) if task.trial.id not in self._done]

    def save(self, task: _Task, answer: float, seen: Label | None) -> None:
        """Write a label to the store, if there is one, and then put it on the results.

        `seen` is the labeller's own label as it was on screen.
        """
        self._results._sync_labels()
        self._read()
        self.metric.checked_scale(self._results._study, self.scale)
        name, own = self.labeller, self.own_label(task)
        if own and own != seen and labels.answer_of(own) != answer:
            name = f"{name} (second widget)"  # which may be someone else, on the same login
        self._write(task, self._label(task, answer) | {"labeller": name})

    def remove(self, task: _Task) -> None:
        if own := self.own_label(task):
            self._write(task, labels.removal(own))

    def _label(self, task: _Task, answer: float) -> Label:
        asked = {"draw": self._draw, "question": self.metric.question(task.trial)}
        return labels.as_stored(answer, self.scale) | asked

    def _write(self, task: _Task, label: Label) -> None:
        results, new = self._results, {task.trial.id: [label]}
        results._study = labels.labelled(results._study, results._path, self.metric.metric, new)
        self._read()

    def estimates(self, before: int) -> pd.DataFrame | None:
        """The corrected rates, without the labels of batch `before` and later."""
        held = {task.trial.id for task in self.tasks if task.batch >= before}
        return self._debias({id_: own for id_, own in self._drawn.items() if id_ not in held})

    def final_estimates(self) -> pd.DataFrame | None:
        """With intervals that hold however the skipped trials would have been labelled."""
        rates = self._debias(self._drawn)
        skipped = [task for task in self.tasks if task.trial.id not in self._drawn]
        if rates is None or not skipped:
            return rates
        for answer in self.scale or (0, 1):
            guesses = {task.trial.id: [self._label(task, answer)] for task in skipped}
            if (filled := self._debias(self._drawn | guesses)) is not None:
                rates["ci_low"] = np.minimum(rates["ci_low"], filled["ci_low"])
                rates["ci_high"] = np.maximum(rates["ci_high"], filled["ci_high"])
        return rates

    def _debias(self, kept: TrialLabels) -> pd.DataFrame | None:
        if not kept:
            return None
        view = copy(self._results)._figures([])  # shares the frames, which labels don't change
        view._study, view._path = replace(view._study, labels={self.metric.metric: kept}), None
        # The notes say the same as the warnings.
        with warnings.catch_warnings(action="ignore", category=EvalframeWarning):
            return debias(view, self.metric.metric)


class _Labeller:
    def __init__(self, queue: _Queue, store: str | None) -> None:
        self._queue, self._store, self._end = queue, store, len(queue.tasks)
        self._at = next(iter(queue.unlabelled()), self._end)
        self._clicked = -inf
        self._blind: pd.DataFrame | None = None  # the estimates as of the start of a batch
        self._batch = -1
        self._shown = "", ""  # the estimates on screen, as text and as HTML

        self.root = root = RootWidget(self._static)
        self._seen: Label | None = None  # the labeller's own label of the trial on screen
        self._choices = choices(queue.scale)
        self._answers = toolbar()
        self._answers.layout.margin = "0 24px 0 0"
        self._keys = _keys(self._choices)
        hint = f"Click here for keys: {' '.join(self._keys).upper()}, B back, S skip"
        box = w.Text(placeholder=hint, tooltip="Keys", layout={"width": "26em"})
        self._key_box = root._watched(box, self._typed)
        self._clear = root._button("Remove label", self._remove)
        self._back = root._button("← Back", lambda: self._go(self._at - 1))
        self._next = root._button("Skip →", lambda: self._go(self._at + 1))
        self._resume = root._button("First unlabelled", self._go_to_gap)
        self._status, self._card, self._estimates = w.HTML(), w.HTML(), w.HTML()
        # The buttons stand above the trial, so that its length never moves them.
        steps = w.HBox([self._back, self._next])
        buttons = toolbar(self._answers, steps, self._key_box, self._resume, self._clear)
        warning = w.HTML("" if store else macros("controls.html").warning(_NO_STORE))
        self._card.layout.margin = "8px 2px 14px"
        root._fill([warning, self._status, buttons], [self._card, self._estimates])
        self._show(self._at)

    def _note_click(self, *_: Any) -> None:
        """Runs after a click from the browser has been handled."""
        self._clicked = monotonic()

    def _offer_answers(self, at: int, given: float | None) -> None:
        """Each trial has its own buttons, so a click that waited for the kernel finds no other."""
        old, buttons = self._answers.children, []
        for text, answer in self._choices.items():
            action = partial(self._answer, at, answer)
            button = self.root._button(
                text.title(), action, width="4em" if self._queue.scale else "8em"
            )
            if not self._queue.scale:
                button.button_style = "success" if answer else "danger"
            button.icon, button.disabled = "check" if given == answer else "", at == self._end
            button.on_msg(self._note_click)
            buttons.append(button)
        self._answers.children = buttons
        for button in old:
            for part in (button, button.layout, button.style):
                part.close()

    def _typed(self) -> None:
        key = self._key_box.value.lower()
        if not key:
            return
        self._key_box.value = ""
        if key in ("b", "s"):
            self._go(self._at + (1 if key == "s" else -1))
        elif key in self._keys:
            self._answer(self._at, self._keys[key])
        self._note_click()

    def _answer(self, at: int, answer: float) -> None:
        if at != self._at or monotonic() - self._clicked < _DOUBLE_CLICK_S:
            # A double click, or one made while the kernel was busy, was meant for the last trial.
            self.root._warn("A click came before this trial could be read, and was ignored.")
        elif at < self._end:
            try:
                self._queue.save(self._queue.tasks[at], answer, self._seen)
            except OSError as error:
                raise OSError(f"The label was not saved. {error}") from error
            later = (each for each in self._queue.unlabelled() if each > at)
            self._go(next(later, self._end))

    def _remove(self) -> None:
        self._queue.remove(self._queue.tasks[self._at])
        self._go(self._at)

    def _go_to_gap(self) -> None:
        self._go(next(iter(self._queue.unlabelled()), self._end))

    def _go(self, at: int) -> None:
        self._show(at)
        # The button that had the focus may be gone, and the notebook would take the next key.
        self._key_box.focus()

    def _show(self, at: int) -> None:
        self._at = at = min(max(at, 0), self._end)
        queue, left = self._queue, self._queue.unlabelled()
        task = queue.tasks[at] if at < self._end else None
        self._seen = queue.own_label(task) if task else None
        given = labels.answer_of(self._seen) if self._seen else None
        self._status.value = self._progress(len(left))
        self._card.value = _card(queue, at, given) if task else _ending(len(left))
        self._offer_answers(at, given)
        set_visible(self._clear, given is not None)
        self._next.disabled = task is None
        self._back.disabled = at == 0
        self._next.description = "Skip →" if at in left else "Next →"
        set_visible(self._resume, bool(left) and left[0] != at)

        if task is None:
            self._shown = self._rates(queue.final_estimates(), blind=False)
        else:
            # Going back moves nothing, or changing a label would show whose trial it is.
            batch = task.batch
            if batch > self._batch:
                self._blind, self._batch = queue.estimates(before=batch), batch
            self._shown = self._rates(self._blind, blind=True)
        self._estimates.value = self._shown[1]

    def _count(self, left: int) -> str:
        where = f", saved in {self._store}" if self._store else ""
        return f"{self._end - left:,} of {self._end:,} labelled{where}"

    def _progress(self, left: int) -> Any:
        metric, scale = self._queue.metric, self._queue.scale
        question = f"Should this reply pass “{metric.metric}”?"
        if scale:
            question = f"How do you grade this reply on “{metric.metric}”, {scale_text(scale)}?"
        count, done = self._count(left), 1 - left / self._end
        return macros("label.html").progress(question, metric.instructions(scale), count, done)

    def _rates(self, rates: pd.DataFrame | None, *, blind: bool) -> tuple[str, str]:
        """The corrected rates, as text and as HTML."""
        scale = self._queue.scale
        title = f"{'Mean grade' if scale else 'Pass rate'}, corrected by your labels"
        table = partial(
            _rates_table, title, self._queue.metric.reported_scale(scale) if scale else (0, 1)
        )
        if rates is None:
            size = sum(task.batch == self._batch for task in self._queue.tasks)
            wait = f"It appears after a batch of {counted(size, 'label')}."
            return f"{title}\n{wait}", macros("label.html").rates(title, [], [], [wait])
        if not blind:
            header = ["model", "rate", "labels", "judge alone"]
            notes = brief_notes(rates, list(rates["model"]))
            return table(rates, header, ["With 95% intervals.", *notes])
        # Notes and counts are left out too: a crash or a skipped trial would tell models apart.
        models = self._queue.models
        rates = rates.set_index("model").loc[models].reset_index()
        if len(models) > 1:
            rates["model"] = [f"hidden {number + 1}" for number in range(len(models))]
        sentences = [
            f"From {counted(rates['n_labels'].sum(), 'label')}. The 95% intervals hold from "
            f"{ENOUGH_LABELS} labels a model on, unless you stop because of what they show.",
            "To keep you blind, they move only between batches, and names and the judge's "
            "rate come at the end.",
        ]
        return table(rates, ["model", "rate"], sentences)

    def _static(self) -> tuple[str, str]:
        title = f"Labels for {self._queue.metric.metric}"
        count = self._count(len(self._queue.unlabelled()))
        sentences = [f"When this cell ran: {count}.", "Run it in Jupyter to label."]
        if not self._store:
            sentences.append(_NO_STORE)
        rates_text, rates_html = self._shown
        text = "\n".join([*(line(each, 400) for each in (title, *sentences)), "", rates_text])
        return text, str(macros("label.html").static(title, sentences, rates_html))


def _rates_table(
    title: str, ends: Scale, rates: pd.DataFrame, header: list[str], sentences: list[str]
) -> tuple[str, str]:
    """The columns that `header` names, as text and as HTML with a bar for each rate."""
    html = macros("label.html")
    text_rows, html_rows = [], []
    for row in rates.to_dict("records"):
        cells = {
            "model": row["model"],
            "rate": estimate_text(row),
            "labels": f"{row['n_labels']:,}",
            "judge alone": digits_for([row])(row["judge_estimate"]),
        }
        model, *rest = (cells[name] for name in header)
        text_rows.append([model, *rest])
        html_rows.append([model, html.rate_bar(row, ends), *rest])
    html_header = [header[0], macros("common.html").axis_ends(ends), *header[1:]]
    text = "\n".join([title, fitted_table(header, text_rows), *wrapped(" ".join(sentences))])
    return text, html.rates(title, html_header, html_rows, sentences)


def _keys(answers: dict[str, float]) -> dict[str, float]:
    """The answer that each key gives: by its initial, its digit, or else its place."""
    if "pass" in answers:
        return {text[0]: answer for text, answer in answers.items()}
    if set(answers) <= set(map(str, range(11))):
        return {text: answer for text, answer in answers.items() if len(text) == 1}
    return dict(zip("123456789", answers.values(), strict=False))


def _images(contents: list[Any]) -> tuple[str, ...]:
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return tuple(part["image_url"]["url"] for part in parts if part.get("type") == "image_url")


def _card(queue: _Queue, at: int, given: float | None) -> str:
    row = queue.tasks[at].trial
    texts, case = shown(queue.metric, row), queue.metric.study.cases[row.case]
    contents = [
        *(each.get("content") for each in case.history),
        *(each.content for each in case.turns),
    ]
    images = {"conversation": _images(contents[:-1]), "query": _images(contents[-1:])}
    own = {column: ("context", column) for column in texts if column not in _ROLES}
    transcript = [
        TranscriptItem(role, texts[column], name, images.get(column, ()))
        for column, (role, name) in (own | _ROLES).items()
        if texts[column] or column == "response"
    ]
    mine = []
    if given is not None:
        answer = f"{given:g}" if queue.scale else "pass" if given else "fail"
        mine.append(f"You labelled this {answer}.")
    outline = Outline(f"Trial {at + 1:,}", "", mine, transcript, [], 0)
    return as_html(outline, unfolded=True)  # a label is about the whole reply


def _ending(left: int) -> Any:
    if not left:
        return macros("label.html").all_done()
    return macros("controls.html").warning(
        f"You skipped {counted(left, 'trial')}. The intervals allow for any answer there, so go "
        "back to narrow them."
    )
