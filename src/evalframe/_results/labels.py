"""Labels: which trials a random draw reaches, which labels count, and keeping them.

A draw is six hex digits, which put each model's trials in a random order that no later trial
disturbs. Labels are handed out from the front of that order, so those of repeated draws stay a
simple random sample, and a trial that was skipped or added since shows as a gap. A sheet's ids
carry the draw, so nothing has to be stored until the labels come back.

A label counts only for the question that it answered: the metric's criteria, and the values of
the columns that it reads. Another judge, or another pass mark, is no other question.
"""

import getpass
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from math import isfinite, nan
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import Scale, check_scale
from evalframe._analysis.judges.ratings import TRIAL as KEY
from evalframe._core import StoreError
from evalframe._core.evaluated import (
    CRASHED,
    GRADE_HIGH,
    GRADE_LOW,
    LABEL,
    PASSED_OVER,
    VOTE,
    VOTE_PASSED,
)
from evalframe._core.formatting import percent
from evalframe._core.plain import digest
from evalframe._results import counting, frames
from evalframe._store.file import open_store
from evalframe._store.labels import Label, TrialLabels, merged, new_rows, of_trials, time_of
from evalframe._store.rows import Key, TrialRow, own_columns
from evalframe._store.study import Study

RATINGS = (1.0, 5.0)  # the scale of a rubric
NO_LABELS = "No label answers these metrics' questions yet. See ef.label and ef.sample."


def default_labeller() -> str:
    """The name under which the user is logged in."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        return "unnamed"


def check_labeller(labeller: object) -> str | None:
    if labeller is None:
        return None
    if not isinstance(labeller, str) or not labeller.strip():
        raise ValueError(f"`labeller` must be a name, such as 'ana', got {labeller!r}.")
    return labeller.strip()


def answer_of(label: Label) -> float:
    """Its grade, or 1 for a pass and 0 for a fail."""
    return float(label["grade"] if "grade" in label else label["passed"])


def as_stored(answer: float, scale: Scale | None) -> Label:
    return {"grade": float(answer), "scale": list(scale)} if scale else {"passed": bool(answer)}


def scale_of(labels: TrialLabels) -> Scale | None:
    """That of labels that count, if they are grades."""
    scale = next(iter(labels.values()))[0].get("scale") if labels else None
    return (scale[0], scale[1]) if scale else None


def drawn(labels: TrialLabels) -> TrialLabels:
    """Those from a random draw. A hand-picked one was given with model and verdict in view."""
    found = {trial: [each for each in own if "draw" in each] for trial, own in labels.items()}
    return {trial: own for trial, own in found.items() if own}


def given_by(labels: TrialLabels, labeller: str | None) -> TrialLabels:
    """That labeller's, or everyone's for None."""
    found = {
        trial: [each for each in own if labeller in (None, each.get("labeller"))]
        for trial, own in labels.items()
    }
    return {trial: own for trial, own in found.items() if own}


class Labellable:
    """The trials of a study as one metric's labels see them, kept from one label to the next."""

    def __init__(self, study: Study, rows: list[TrialRow], metric: str) -> None:
        self.study, self.metric, self.info = study, metric, study.metrics[metric]
        self.rows = {row.id: row for row in rows}
        self._queues: dict[str, dict[str, list[TrialRow]]] = {}
        self._questions: dict[int, str] = {}

    # The question

    def columns_read(self, row: TrialRow) -> dict[str, Any]:
        """What the metric reads of a trial's case, besides the conversation."""
        case, own, question = self.study.cases[row.case], own_columns(row), self.info.question
        names = [*(question["uses"] if question else ()), *self.info.needs]
        if not self.info.judges:  # then people go by the expected answer, whatever the code reads
            names.append("expected")
        found = {name: own.get(name, case.get(name)) for name in names}
        if "expected" in found:
            earlier = [turn.expected for turn in case.turns[:-1]]
            if any(each is not None for each in earlier):
                found["expected"] = [*earlier, found["expected"]]
        return {n: v for n, v in found.items() if v is not None and n not in ("query", "case")}

    def question(self, row: TrialRow) -> str:
        """A hash of the criteria, if they are known, and one of the columns' values."""
        if row.id not in self._questions:
            criteria = digest(self.info.question["text"])[:12] if self.info.question else ""
            # Without their names, which `rename` may change.
            values = sorted(digest([value]) for value in self.columns_read(row).values())
            self._questions[row.id] = f"{criteria}:{digest(values)[:12]}"
        return self._questions[row.id]

    def answers(self, label: Label, trial: int) -> bool:
        """What an earlier release did not record can't be held against a label."""
        then, now = label.get("question", ""), self.question(self.rows[trial])
        parts = zip(then.split(":"), now.split(":"), strict=False)
        return all(old == new for old, new in parts if old and new)

    def counting(self, study: Study) -> TrialLabels:
        """The labels of `study` that answer today's question, all of one kind."""
        found: TrialLabels = {}
        for trial, given in study.labels.get(self.metric, {}).items():
            own: dict[tuple[str | None, bool], Label] = {}
            for label in given if trial in self.rows else ():
                if self.answers(label, trial):
                    own.pop((None, "draw" in label), None)  # one with no name is anyone's to mend
                    own[label.get("labeller"), "draw" in label] = label
            found[trial] = [label for label in own.values() if "removed" not in label]
        # Two kinds meet only where stores were merged.
        newest = max((each for own in found.values() for each in own), key=time_of, default={})
        alike = {
            trial: [each for each in given if each.get("scale") == newest.get("scale")]
            for trial, given in found.items()
        }
        return {trial: given for trial, given in alike.items() if given}

    def checked_scale(self, study: Study, scale: Scale | None) -> Scale | None:
        """The scale of new labels: the one given, which must be that of the labels so far."""
        known = self.counting(study)
        if scale is None:
            return scale_of(known)
        scale = check_scale(scale)
        if not all(map(isfinite, scale)):
            raise ValueError(f"Grades need a `scale` with two finite ends, got {scale}.")
        if known and (used := scale_of(known)) != scale:
            kind = f"grades from {used[0]:g} to {used[1]:g}" if used else "passes and fails"
            raise ValueError(
                f"The labels of {self.metric!r} are {kind}, and these would be grades from "
                f"{scale[0]:g} to {scale[1]:g}. Keep to one kind, or first remove the others "
                f"with results.without_labels(results.labels, {self.metric!r})."
            )
        return scale

    def instructions(self, scale: Scale | None) -> str:
        """What the judges were asked, and what a pass means. Empty for a metric of plain code."""
        question, mark = self.info.question, self.info.threshold
        if question is None:
            return ""
        if scale or mark is None:
            return question["text"]
        if question["rated"]:
            lowest = int(np.ceil(1 + 4 * mark - 1e-9))
            return f"{question['text']}\nPass means a rating of {lowest} or more."
        return f"{question['text']}\nPass means a share of at least {percent(mark, 0)}."

    def reported_scale(self, scale: Scale) -> Scale:
        """Grades are reported on the metric's own scale, where it has one."""
        own = self.info.scale
        return (own[0], own[1]) if own and all(map(isfinite, own)) else scale

    # The draw

    def sheet_id(self, draw: str, row: TrialRow) -> str:
        """It tells nothing of the trial, and fits no other reply.

        It starts with a letter, so that no spreadsheet takes it for a number or a date.
        """
        return f"t{draw}{self.question_id(row)}-{self.reply_id(draw, row)}"

    def question_id(self, row: TrialRow) -> str:
        """Four digits for the metric's name, and six for what it asks."""
        return digest(self.metric)[:4] + digest(self.question(row))[:6]

    def reply_id(self, draw: str, row: TrialRow) -> str:
        return digest(["id", draw, *self._drawn_as(row), row.response])[:12]

    def _drawn_as(self, row: TrialRow) -> Key:
        """Renaming a model must not reorder a draw, or its labels would seem to have gaps."""
        return self.study.models[row.model].drawn_as or row.model, row.case, row.repetition

    def queues(self, draw: str) -> dict[str, list[TrialRow]]:
        """Each model's trials that can be labelled, in the draw's order. The judge has no say."""
        if draw not in self._queues:
            scores, found = self.study.scores[self.metric], defaultdict(list)
            for row in self.rows.values():
                score = scores.get(row.id)
                if row.status == "ok" and (score is None or score.status != "not_applicable"):
                    found[row.model].append(row)
            for rows in found.values():
                rows.sort(key=lambda row: digest(["place", draw, *self._drawn_as(row)]))
            self._queues[draw] = found
        return self._queues[draw]

    def reached(self, queue: list[TrialRow], draw: str, known: TrialLabels) -> int:
        """How far down a queue the drawn labels of that draw go."""
        ends = (
            at
            for at, row in enumerate(queue, 1)
            if row.id in known and any(each["draw"] == draw for each in known[row.id])
        )
        return max(ends, default=0)

    def _passed_over(self, known: TrialLabels) -> list[int]:
        found = []
        for draw in {each["draw"] for own in known.values() for each in own}:
            for queue in self.queues(draw).values():
                front = queue[: self.reached(queue, draw, known)]
                found += [row.id for row in front if row.id not in known]
        return found

    # For analysis

    def attached(self, frame: pd.DataFrame, study: Study, *, only_drawn: bool) -> pd.DataFrame:
        """A frame about trials, with the columns that hold the metric to the labels of `study`."""
        labels, columns = self.counting(study), self._columns.copy()
        scale, gaps = scale_of(labels), []
        if only_drawn:
            labels = drawn(labels)
            given = {trial: fmean(map(self._reported, own)) for trial, own in labels.items()}
            gaps = self._passed_over(labels)
        else:
            given = {trial: self._majority(own) for trial, own in labels.items()}
        columns[LABEL] = pd.Series(given, dtype=float).reindex(columns.index)
        ends = self.reported_scale(scale) if scale else (nan, nan)
        columns[GRADE_LOW], columns[GRADE_HIGH] = ends
        columns[PASSED_OVER] = columns.index.isin(gaps).astype(float)
        return frame.merge(columns.astype(frame[KEY].dtypes.to_dict()), how="left", on=KEY)

    def _reported(self, label: Label) -> float:
        if "grade" not in label:
            return answer_of(label)
        return float(np.interp(label["grade"], label["scale"], self.reported_scale(label["scale"])))

    def _passes(self, label: Label) -> bool:
        """A grade passes at the metric's pass mark, or without one at the middle of its scale."""
        if "grade" not in label:
            return bool(label["passed"])
        mark = self.info.threshold
        if mark is None:
            mark = fmean(self.reported_scale(label["scale"]))
        lead = self._reported(label) - mark
        return bool((lead if self.info.higher_is_better else -lead) > -1e-9)

    def _majority(self, labels: list[Label]) -> float:
        share = fmean(map(self._passes, last_words(labels)))
        return nan if share == 0.5 else float(share > 0.5)

    @cached_property
    def _columns(self) -> pd.DataFrame:
        """By trial id, without those that depend on labels."""
        rows = list(self.rows.values())
        outcomes = counting.outcomes(self.study, rows)[self.metric]
        figures: dict[str, Any] = {
            CRASHED: [row.status != "ok" for row in rows],
            VOTE: [each.value for each in outcomes],
            VOTE_PASSED: [each.passed for each in outcomes],
        }
        keys = pd.DataFrame([(row.model, row.case, row.repetition) for row in rows], columns=KEY)
        found = keys.assign(**{n: pd.Series(each, dtype=float) for n, each in figures.items()})
        return found.set_axis(np.array([row.id for row in rows], dtype=np.int64))


def last_words(labels: list[Label]) -> list[Label]:
    """Each labeller's latest, whether it was drawn or hand-picked."""
    return list({each.get("labeller"): each for each in sorted(labels, key=time_of)}.values())


def labels_frame(study: Study, metrics: list[Labellable]) -> pd.DataFrame:
    """The frame `Results.labels`."""
    found = [(each, each.counting(study)) for each in metrics]

    def records() -> Iterator[tuple[Any, ...]]:
        for metric, labels in found:
            for row in (row for id_, row in metric.rows.items() if id_ in labels):
                for label in labels[row.id]:
                    key = row.model, row.case, row.repetition, metric.metric
                    who, when = label.get("labeller"), time_of(label) or None
                    yield *key, answer_of(label), who, when, "draw" in label

    dtypes = {
        "model": "str",
        "case": "str",
        "repetition": "int64",
        "metric": "str",
        "label": "float64" if any(scale_of(labels) for _, labels in found) else "boolean",
        "labeller": "str",
        "labelled_at": "datetime",
        "drawn": "bool",
    }
    return frames.frame_of_records(records(), dtypes)


def synced(study: Study, path: Path | None) -> Study:
    """The study with the labels that its store has gained since it was read."""
    if path is None:
        return study
    # Results outlive a store that is moved or overwritten.
    with suppress(OSError, StoreError), open_store(path) as store:
        if stored := store.labels():
            return replace(study, labels=merged(study.labels, of_trials(stored, study.trial_ids())))
    return study


def labelled(study: Study, path: Path | None, metric: str, new: TrialLabels) -> Study:
    """The study with these labels, given now. They are saved first if it has a store."""
    old, now = study.labels.get(metric, {}), datetime.now(UTC).timestamp()
    stamped = {}
    for trial, given in new.items():
        # A correction must come later than what it corrects, whatever another clock said.
        after = max([now, *(time_of(each) + 1e-3 for each in old.get(trial, ()))])
        when = datetime.fromtimestamp(after, UTC).isoformat()
        stamped[trial] = [label | {"labelled_at": when} for label in given]
    if path is not None:
        if not path.exists():
            raise StoreError(f"The store {path} is gone. Save the results again, and load them.")
        with open_store(path, write=True) as store:
            if not store.holds(new):
                raise StoreError(f"The store {path} no longer holds these trials. Load it again.")
            store.write({"labels": list(new_rows({metric: stamped}, {}))})
    return replace(study, labels=merged(study.labels, {metric: stamped}))


def removal(label: Label) -> Label:
    """The mark that takes its place, so that older results can't bring it back."""
    return {key: label[key] for key in ("labeller", "question", "draw") if key in label} | {
        "removed": True
    }
