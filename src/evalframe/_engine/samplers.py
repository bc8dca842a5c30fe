"""Samplers decide which trials a run does, and in what order. `stopping` has another."""

import math
import random
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Any, Protocol

from evalframe._core import warn
from evalframe._results.fields import score_of_key
from evalframe._results.outcomes import as_observed, dict_key, has_pass_rate, outcome, overall
from evalframe._store.rows import Key, ScoreRow, unpack_parts
from evalframe._store.study import Study

DECLARE_SCALE = "Declare its range with ef.metric(fn, scale=(low, high))."
_ENOUGH_SCORES = 5


class Outcomes:
    """What the finished trials of a study count as."""

    def __init__(self, study: Study, skipped: Mapping[str, Container[str]]) -> None:
        self._study, self._skipped = study, skipped
        self._checked: set[str] = set()

    def _check_keys(self, measure: str, metric: str, key: str | None) -> None:
        """Warn, once there are scores, if they show that the measure will never have a value."""
        stored = self._study.scores[metric].values() if metric in self._study.metrics else ()
        scores: list[ScoreRow] = [each for each in islice(stored, 100) if each.status == "ok"]
        if len(scores) < _ENOUGH_SCORES:
            return
        self._checked.add(measure)
        parts = (part for score in scores for part in unpack_parts(score))
        keys = dict.fromkeys(part.key for part in parts if part.score is not None)
        if keys and key not in keys:
            names = ", ".join(repr(metric if each is None else f"{metric}.{each}") for each in keys)
            warn(
                f"`stop` watches {measure!r}, which has had no value so far, so the run may go to "
                f"its end. The metric gives {names}."
            )

    def values(
        self, measure: str, keys: Sequence[Key], *, pass_fail: bool = False
    ) -> dict[str, list[float | None]]:
        """The values of a metric, or of "passed", on these trials, by model.

        None is a missing value. A trial that was skipped, or that the measure does not apply
        to, has no entry. With `pass_fail`, a score that is a number is an error.
        """
        study = self._study
        infos = {
            name: as_observed(info, islice(study.scores[name].values(), 100))
            for name, info in study.metrics.items()
        }
        keyed = dict_key(measure, infos)
        if measure not in self._checked:
            self._check_keys(measure, *(keyed or (measure, None)))
        values: dict[str, list[float | None]] = {model: [] for model, _, _ in keys}
        # With no pass mark only crashes would have a value, and the rate would read 0.
        if measure == "passed" and not has_pass_rate(infos):
            return values
        for key in keys:
            if (row := study.trials.get(key)) is None:
                model, case_id, _ = key
                if case_id not in self._skipped.get(model, ()):  # then its model has stopped
                    values[model].append(None)
                continue
            case = study.cases[row.case]
            found = {
                name: outcome(info, case, row.status, study.scores[name].get(row.id))
                for name, info in infos.items()
            }
            found["passed"] = overall(row.status, zip(infos.values(), found.values(), strict=True))
            if keyed:
                score = study.scores[keyed[0]].get(row.id)
                score = score and score_of_key(score, unpack_parts(score), keyed[1], measure)
                found[measure] = outcome(infos[keyed[0]], case, row.status, score)
            own = found[measure]
            if pass_fail and own.value is not None and own.passed is None:
                raise ValueError(scale_needed(measure, f"it gave {own.value:g}"))
            if own.status != "not_applicable":
                values[row.model].append(own.value)
        return values


def scale_needed(measure: str, sign: str) -> str:
    """Why a race refuses a metric, given the `sign` that it is no pass or fail."""
    return (
        f"A race needs a bounded value, and {measure!r} is a number with no scale ({sign}): one "
        f"extreme trial could overturn any verdict. {DECLARE_SCALE} Or have it return True or "
        "False."
    )


def mean_bounds(
    block: Sequence[float | None], name: str, scale: tuple[float, float]
) -> tuple[float, float]:
    """A block's mean on [0, 1] with its missing values at the bottom, and at the top."""
    low, high = scale
    known = [value for value in block if value is not None and not math.isnan(value)]
    for value in known:
        if not low <= value <= high:
            raise ValueError(
                f"`stop` needs {name!r} to lie between {low:g} and {high:g}, got {value!r}. "
                + DECLARE_SCALE
            )
    unit = [(value - low) / (high - low) for value in known]
    unknown = len(block) - len(known)
    return fmean(unit + [0.0] * unknown), fmean(unit + [1.0] * unknown)


class Sampler(Protocol):
    """Is asked for the next trials, and told their outcomes.

    It knows nothing of the store: it names a stored trial like any other, and hears of its
    outcome at once. So the same seed takes a resumed run through the same sequence.
    """

    @property
    def adaptive(self) -> bool:
        """Whether it reads outcomes, so that no metric may be put off until the last call."""

    async def next_trial(self) -> Key | None:
        """A trial to start, or None if there is no more. It may first wait for outcomes."""

    def observe(self, key: Key, outcomes: Outcomes) -> None:
        """A trial that it named is finished and scored, or skipped, or will never be run."""

    def record(self) -> dict[str, Any]:
        """Its verdicts so far, as fields of the run's record."""

    @property
    def decided(self) -> bool:
        """Whether it has the answer to its question."""


class FixedOrder:
    """Names trials in an order that no outcome changes."""

    adaptive = False
    decided = False

    def __init__(self, keys: Iterable[Key]) -> None:
        self._keys = iter(keys)

    async def next_trial(self) -> Key | None:
        return next(self._keys, None)

    def observe(self, key: Key, outcomes: Outcomes) -> None:
        pass

    def record(self) -> dict[str, Any]:
        return {}


class Rounds(FixedOrder):
    """Round after round over every case, each on all models side by side, in shuffled order."""

    def __init__(
        self, models: Iterable[str], cases: Iterable[str], repetitions: int, seed: int | None
    ) -> None:
        super().__init__(_rounds(list(models), list(cases), repetitions, random.Random(seed)))


def _rounds(
    models: list[str], cases: list[str], repetitions: int, rng: random.Random
) -> Iterator[Key]:
    for repetition in range(repetitions):
        rng.shuffle(cases)
        for case in cases:
            rng.shuffle(models)
            for model in models:
                yield model, case, repetition
