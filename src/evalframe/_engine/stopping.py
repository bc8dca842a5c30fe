"""End a run as soon as its question is decided."""

import asyncio
import inspect
import math
import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from evalframe._core import Case, Decision, Measure, Metric, near_matches, warn
from evalframe._core.plain import digest, plain
from evalframe._engine.race import RaceMonitor
from evalframe._engine.samplers import DECLARE_SCALE, Outcomes, Sampler, mean_bounds, scale_needed
from evalframe._engine.settings import Settings
from evalframe._results.outcomes import measures
from evalframe._stats.sequential import log_growth, side_shown
from evalframe._store.rows import Key
from evalframe._store.study import Study


def until(
    value: str = "passed",
    *,
    at_least: float | None = None,
    between: Sequence[str] | None = None,
    best: bool = False,
    tolerance: float = 0.0,
    over: Literal["cases", "repetitions"] | None = None,
    confidence_level: float = 0.95,
) -> "Until":
    """A rule for ``ef.run(..., stop=...)`` that ends the run once its question is decided.

    The test is anytime-valid: however early it stops, each wrong verdict has a chance of at most
    ``(1 - confidence_level) / 2``, and a race's wrong winner one of ``1 - confidence_level``.
    Missing trials count against every verdict.

    Parameters
    ----------
    value
        ``"passed"``, a metric with a bounded scale, or a key of its dict, as ``"name.key"``.
        A race takes a metric with no `scale` only if it returns True or False.
    at_least
        Decide whether the mean is above this. Each model is decided, and stops, on its own.
    between
        Decide which of these two models is better. Any others run for as long as these do.
    best
        Race all the models, and drop each once it is shown not to be the one that the full run
        would put first. This answers for these cases, not for new ones, so it takes no `over`.
    tolerance
        For a race: settle for a model that is at most this far behind the best, in the units of
        `value`. It saves calls where the leaders are close.
    over
        ``"cases"`` asks about new cases like these, and one observation is a case with all its
        repetitions. ``"repetitions"`` asks about these same cases, and suits one or a few. It is
        the default where there is only one.
    confidence_level
        How sure a verdict must be. A higher level takes more trials.

    Returns
    -------
    Until
        The rule. The run's verdicts are in ``results.decisions``: ``"pass"`` or ``"fail"`` for
        each model, ``"better"`` or ``"worse"`` for the first of a pair, or ``"inconclusive"`` if
        the trials ran out. After an early end, ``results.stopped`` is ``"decided"``. A race's
        verdicts are a frame, with ``"best"``, ``"dropped"`` or ``"undecided"`` for each model.

    See Also
    --------
    run : Takes the rule as `stop`.
    gate, compare : The same questions, for a run of fixed size.
    evalframe.plot.race : The chart of a race.
    plan : How many trials a run of fixed size needs.

    Examples
    --------
    >>> import evalframe as ef
    >>> cases = [{"query": f"q{n}", "expected": f"Q{n}"} for n in range(500)]
    >>> rule = ef.until(at_least=0.9)
    >>> metrics = [ef.metrics.exact_match()]
    >>> results = ef.run(str.upper, cases, metrics, repetitions=1, stop=rule, progress=False)
    >>> [(each.verdict, each.n_observations) for each in results.decisions]
    [('pass', 59)]
    >>> targets, rule = {"echo": str.upper, "mute": lambda query: ""}, ef.until(best=True)
    >>> ef.run(targets, cases, metrics, stop=rule, progress=False).decisions[["model", "verdict"]]
      model  verdict
    0  echo     best
    1  mute  dropped
    """
    if not isinstance(value, str):
        raise TypeError(f"`value` must be the name of a metric, or 'passed', got {value!r}.")
    _check_race(best, tolerance, at_least=at_least, between=between, over=over)
    if not best and (at_least is None) == (between is None):
        raise ValueError(
            f"Give either `at_least` or `between`, got at_least={at_least!r} and "
            f"between={between!r}. For example: until(at_least=0.9) or until(between=('a', 'b')). "
            "Or race all the models, with until(best=True)."
        )
    if at_least is not None and not (isinstance(at_least, Real) and math.isfinite(at_least)):
        raise ValueError(f"`at_least` must be a number, such as 0.9, got {at_least!r}.")
    pair = None if between is None else (between,) if isinstance(between, str) else tuple(between)
    if pair is not None and (len(pair) != 2 or pair[0] == pair[1]):
        raise ValueError(f"`between` must name two different models, got {between!r}.")
    if over not in (None, "cases", "repetitions"):
        raise ValueError(f"`over` must be 'cases' or 'repetitions', got {over!r}.")
    if not (isinstance(confidence_level, Real) and 0 < confidence_level < 1):
        raise ValueError(
            f"`confidence_level` must lie between 0 and 1, such as 0.95, got {confidence_level!r}."
        )
    return Until(value, at_least, pair, over, confidence_level, bool(best), tolerance)


def _check_race(best: bool, tolerance: float, **others: object) -> None:
    if not isinstance(best, bool | np.bool_):
        raise TypeError(f"`best` must be True or False, got {best!r}. A race has one winner.")
    is_number = isinstance(tolerance, Real) and not isinstance(tolerance, bool)
    if not (is_number and 0 <= tolerance < math.inf):
        raise ValueError(
            f"`tolerance` must be a number of at least 0, such as 0.02, got {tolerance!r}."
        )
    if tolerance and not best:
        raise ValueError(
            f"`tolerance` is for a race, got {tolerance!r} without one. Add best=True."
        )
    for name, given in others.items():
        if best and given is not None:
            raise ValueError(
                f"best=True takes no `{name}`, got {given!r}. A race asks which of all the models "
                "is best on these cases. Leave one of the two out."
            )


@dataclass(frozen=True, slots=True)
class Until:
    """A question that ends a run when it is decided. Made by `ef.until`."""

    value: str
    at_least: float | None
    between: tuple[str, ...] | None
    over: str | None
    confidence_level: float
    best: bool
    tolerance: float

    def sampler(self, study: Study, settings: Settings, metrics: Sequence[Metric]) -> Sampler:
        """Check the rule against a run that is about to begin, and make that run's sampler."""
        models, cases = list(study.models), study.cases
        start = self.start_race if self.best else self.start
        known = measures(study.metrics, self.value)
        monitor = start(models, len(cases), settings.repetitions, known, cases.values())
        # Numbers that have stayed between 0 and 1 so far need not do so, and a model that has
        # been dropped by then gets no chance to show it.
        pass_fail = self.best and known[self.value].scale is None
        if pass_fail:
            self._refuse_numbers(known[self.value], metrics)
        return Sequential(monitor, self.value, models, list(cases), settings, pass_fail=pass_fail)

    def _refuse_numbers(self, measure: Measure, metrics: Sequence[Metric]) -> None:
        """Raise if it is known before any call that a metric with no scale gives numbers."""
        if measure.threshold is not None:
            raise ValueError(scale_needed(self.value, "it has a `threshold`"))
        for metric in metrics:
            returned = getattr(metric.fn, "__annotations__", {}).get("return")
            kind = inspect.formatannotation(returned).strip("'").removesuffix(" | None")
            if metric.name == self.value and kind in ("float", "int"):
                raise ValueError(scale_needed(self.value, f"it is annotated `-> {kind}`"))

    def start_race(
        self,
        models: Sequence[str],
        n_cases: int,
        repetitions: int,
        measures: Mapping[str, Measure],
        cases: Iterable[Case] = (),
    ) -> RaceMonitor:
        """As `start`, for ``best=True``."""
        self._scale(measures)
        measure = measures[self.value]
        return RaceMonitor(
            self.value,
            measure,
            models,
            _units(n_cases, cases, measure.unit),
            repetitions,
            tolerance=self.tolerance,
            confidence_level=self.confidence_level,
        )

    def start(
        self,
        models: Sequence[str],
        n_cases: int,
        repetitions: int,
        measures: Mapping[str, Measure],
        cases: Iterable[Case] = (),
    ) -> "Monitor":
        """Check the rule against a run of this shape, and start to weigh the evidence.

        `cases` tell which are variants of one, if the measure has a `unit`.
        """
        low, high = self._scale(measures)
        for model in self.between or ():
            if model not in models:
                raise ValueError(
                    f"`between` names {model!r}, which is not a model of this run. "
                    + near_matches(model, models)
                )
        if self.at_least is not None and not low < self.at_least < high:
            way_out = "No sample can show that a mean lies at the very end of its scale."
            if measures[self.value].scale is None and self.at_least not in (low, high):
                way_out = DECLARE_SCALE
            raise ValueError(
                f"`at_least` must lie strictly between {low:g} and {high:g}, the scale of "
                f"{self.value!r}, got {self.at_least!r}. {way_out}"
            )
        units = _units(n_cases, cases, measures[self.value].unit)
        if self.over == "cases" and len(units) < 2:
            raise ValueError(
                "over='cases' asks about new cases, which one case can't answer. "
                "Use over='repetitions'."
            )
        return Monitor(self, models, units, repetitions, measures[self.value])

    def _scale(self, measures: Mapping[str, Measure]) -> tuple[float, float]:
        """The two ends of the watched value, which must have both."""
        if self.value not in measures:
            raise ValueError(
                f"`stop` watches {self.value!r}, which this run does not measure. "
                + near_matches(self.value, measures)
            )
        low, high = measures[self.value].scale or (0, 1)
        if not math.isfinite(high - low):
            raise ValueError(
                f"`stop` needs a bounded value, and {self.value!r} has no bound: one extreme trial "
                "could overturn any verdict. Watch a pass/fail metric of it instead, such as "
                "whether it stays under a limit."
            )
        return low, high


def _units(n_cases: int, cases: Iterable[Case], unit: str | None) -> list[list[int]]:
    """The positions of the cases that count as one. A case that names no unit stands alone."""
    if unit is None:
        return [[at] for at in range(n_cases)]
    found: dict[object, list[int]] = {}
    for at, case in enumerate(cases):
        found.setdefault(at if case.get(unit) is None else str(case.get(unit)), []).append(at)
    return list(found.values())


@dataclass(slots=True)
class _Question:
    """The evidence so far on one model against a threshold, or on one pair."""

    models: tuple[str, ...]
    log_wealth: NDArray[np.float64] = field(default_factory=lambda: np.zeros((2, 1)))
    n_observations: int = 0
    side: int = 0


class Monitor:
    """Orders a run's trials, and takes in their values in that order until it has a verdict."""

    def __init__(
        self,
        rule: Until,
        models: Sequence[str],
        units: list[list[int]],
        repetitions: int,
        measure: Measure,
    ) -> None:
        self._rule, self._measure = rule, measure
        self._units, self._n_cases, self._repetitions = units, len(units), repetitions
        self._over = rule.over or ("cases" if len(units) > 1 else "repetitions")
        self._alpha = 1 - rule.confidence_level
        scale: tuple[float, float] = measure.scale or (0, 1)
        self._low, self._high = scale
        self._threshold = 0.5 if rule.at_least is None else self._to_unit(rule.at_least)
        groups = [rule.between] if rule.between else [(model,) for model in models]
        self._questions = [_Question(group) for group in groups]
        self._n_blocks = 0
        self._warn_if_hopeless()

    def blocks(self, rng: random.Random) -> Iterator[list[tuple[int, int]]]:
        """Yield the (case index, repetition) pairs of each observation, in launch order."""
        units = self._units
        if self._over == "cases":
            for unit in rng.sample(units, len(units)):
                yield [(case, each) for each in range(self._repetitions) for case in unit]
        else:
            for repetition in range(self._repetitions):
                for unit in rng.sample(units, len(units)):
                    yield [(case, repetition) for case in unit]

    def observe(self, values: Mapping[str, Sequence[float | None]]) -> None:
        """Take each wanted model's values for the next block. None is a missing value.

        Blocks must come in launch order, since the order of finishing can depend on the outcome.
        """
        self._n_blocks += 1
        # Runs of one fixed case are not draws around the mean of all cases, but a whole round is
        # a fair bet: the cases' expected gains multiply to at most that of their mean (AM-GM).
        may_decide = self._over == "cases" or self._n_blocks % self._n_cases == 0
        for question in self._questions:
            if question.side:
                continue
            blocks = [values[model] for model in question.models]
            if all(len(block) for block in blocks):
                scale = self._low, self._high
                (low, high), *rival = (mean_bounds(b, self._rule.value, scale) for b in blocks)
                if rival:
                    low, high = (low - rival[0][1] + 1) / 2, (high - rival[0][0] + 1) / 2
                question.log_wealth = question.log_wealth + log_growth(low, high, self._threshold)
                question.n_observations += 1
            if may_decide:
                question.side = side_shown(question.log_wealth, self._alpha)

    def wants(self, model: str) -> bool:
        """Whether further trials of `model` should be launched."""
        if self._rule.between:
            return not self.done
        return any(model in each.models and not each.side for each in self._questions)

    @property
    def done(self) -> bool:
        """Whether every question has its verdict."""
        return all(question.side for question in self._questions)

    def decisions(self) -> list[Decision]:
        """The verdicts so far: one per model for a threshold, and one for a pair."""
        rule = self._rule
        above, below = "pass", "fail"
        if rule.between:
            higher = self._measure.higher_is_better
            above, below = ("better", "worse") if higher else ("worse", "better")
        return [
            Decision(
                value=rule.value,
                verdict={1: above, -1: below, 0: "inconclusive"}[question.side],
                at_least=rule.at_least,
                models=question.models,
                over=self._over,
                confidence_level=rule.confidence_level,
                n_observations=question.n_observations,
            )
            for question in self._questions
        ]

    def record(self) -> dict[str, Any]:
        return {"decisions": plain(self.decisions())}

    def _to_unit(self, value: float) -> float:
        return (value - self._low) / (self._high - self._low)

    def _warn_if_hopeless(self) -> None:
        by_case = self._over == "cases"
        most = self._n_cases * (1 if by_case else self._repetitions)
        extremes = (most * log_growth(end, end, self._threshold) for end in (0, 1))
        if not any(side_shown(wealth, self._alpha) for wealth in extremes):
            way_out = "Add cases, or use over='repetitions'." if by_case else "Add repetitions."
            warn(
                f"`stop` can't reach a verdict from {most} {'cases' if by_case else 'trials'}, "
                f"whatever their outcomes, so the run will go to its end. {way_out}"
            )


@dataclass(slots=True)
class _Block:
    """The trials of one observation."""

    keys: list[Key]
    n_unfinished: int


class Sequential:
    """The sampler of a stopping rule: it launches the monitor's blocks, and feeds them to it.

    They are fed in the order of launch. The order of finishing can depend on the outcome, and
    would bias the rule. A value that the rule can't take voids its verdicts and ends the run, once
    the calls in flight, which are paid for, have been recorded.
    """

    adaptive = True

    def __init__(
        self,
        monitor: Monitor | RaceMonitor,
        measure: str,
        models: Sequence[str],
        cases: Sequence[str],
        settings: Settings,
        *,
        pass_fail: bool = False,
    ) -> None:
        self._monitor, self._measure, self._concurrency = monitor, measure, settings.concurrency
        # The same for the same study, so that a resumed run continues the same sequence.
        self._keys = self._launch(models, cases, random.Random(digest([settings.seed, cases])))
        self._blocks: deque[_Block] = deque()  # launched, and not yet fed to the monitor
        self._block_of: dict[Key, _Block] = {}
        self._n_ahead = 0  # trials that have finished behind an unfinished block
        self._advanced = asyncio.Event()
        self._pass_fail, self._no_verdicts = pass_fail, monitor.record()
        self._n_running = 0
        self._fault: ValueError | None = None

    async def next_trial(self) -> Key | None:
        # Wait while one slow trial holds up the verdict on many, which may not be needed.
        while self._is_far_ahead():
            self._advanced.clear()
            await self._advanced.wait()
        key = None if self.decided or self._fault else next(self._keys, None)
        if key is not None:
            self._n_running += 1
        return key

    def observe(self, key: Key, outcomes: Outcomes) -> None:
        self._block_of.pop(key).n_unfinished -= 1
        self._n_running -= 1
        self._n_ahead += 1
        while self._blocks and not self._blocks[0].n_unfinished:
            keys = self._blocks.popleft().keys
            self._n_ahead -= len(keys)
            self._advanced.set()
            if not (self.decided or self._fault):
                self._feed(keys, outcomes)
        if self._fault and not self._n_running:
            raise self._fault

    def record(self) -> dict[str, Any]:
        return self._no_verdicts if self._fault else self._monitor.record()

    @property
    def decided(self) -> bool:
        return self._monitor.done

    def _feed(self, keys: list[Key], outcomes: Outcomes) -> None:
        try:
            self._monitor.observe(outcomes.values(self._measure, keys, pass_fail=self._pass_fail))
        except ValueError as error:
            self._fault = error

    def _is_far_ahead(self) -> bool:
        return bool(self._blocks) and self._n_ahead > self._concurrency + len(self._blocks[0].keys)

    def _launch(
        self, models: Sequence[str], cases: Sequence[str], order: random.Random
    ) -> Iterator[Key]:
        # Apart from `order`, whose draws must not depend on which models are still wanted.
        side_by_side = random.Random()
        for pairs in self._monitor.blocks(order):
            wanted = [model for model in models if self._monitor.wants(model)]
            keys = [
                (model, cases[at], repetition)
                for at, repetition in pairs
                for model in side_by_side.sample(wanted, len(wanted))
            ]
            self._blocks.append(block := _Block(keys, len(keys)))
            self._block_of.update(dict.fromkeys(keys, block))
            yield from keys
