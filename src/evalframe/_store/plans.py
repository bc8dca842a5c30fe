"""What the runs of a study asked for, and which of it is still missing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Key = tuple[str, str, int]  # model, case, repetition
Run = dict[str, Any]


def asked(
    runs: Sequence[Run], models: Collection[str], cases: Collection[str]
) -> Iterator[tuple[str, list[str], Run]]:
    """For each model, each run with the cases that it was the latest to put to that model."""
    plans = {(tuple(r["models"]), tuple(r["cases"])): r for r in runs if "models" in r}
    latest = set(map(id, plans.values()))
    of_model = defaultdict(list)
    for run in (run for run in runs[::-1] if id(run) in latest):
        known = [case for case in dict.fromkeys(run["cases"]) if case in cases]
        for model in dict.fromkeys(run["models"]):
            of_model[model].append((known, run))
    for model in models:
        covered: set[str] = set()
        for known, run in of_model[model]:
            yield model, [case for case in known if case not in covered] if covered else known, run
            if run is not of_model[model][-1][1]:
                covered.update(known)


class Gap(NamedTuple):
    model: str
    case: str
    asked: int  # repetitions
    done: list[int]
    reason: str

    def repetitions(self) -> NDArray[np.int64]:
        return np.delete(np.arange(self.asked), np.array(self.done, dtype=int))


class Unrun:
    """Each trial that the latest run of its model and case asked for in vain, and why.

    They are counted without being listed, since a run that stopped early may have left millions.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        models: Collection[str],
        cases: Collection[str],
        trials: Iterable[Key],
    ) -> None:
        self._plan = runs, models, cases
        done: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(_by_case)
        for model, case, repetition in trials:
            done[model][case].append(repetition)
        self._done = done
        self.reasons: Counter[str] = Counter()  # how many trials each has left out
        for model, listed, n, reason in self._wanted():
            own = done[model]
            had = sum(0 <= each < n for case in own.keys() & listed for each in own[case])
            if left := len(listed) * n - had:
                self.reasons[reason] += left

    def __len__(self) -> int:
        return self.reasons.total()

    @property
    def owed(self) -> int:
        """How many a resumed run would make. The others were not needed for a decision."""
        return len(self) - self.reasons["decided"]

    def gaps(self) -> Iterator[Gap]:
        for model, listed, n, reason in self._wanted() if self else ():
            for case in listed:
                done = [each for each in self._done[model].get(case, ()) if 0 <= each < n]
                if len(done) < n:
                    yield Gap(model, case, n, done, reason)

    def items(self) -> Iterator[tuple[Key, str]]:
        for gap in self.gaps():
            for repetition in gap.repetitions().tolist():
                yield (gap.model, gap.case, repetition), gap.reason

    __iter__ = items

    def _wanted(self) -> Iterator[tuple[str, list[str], int, str]]:
        for model, listed, run in asked(*self._plan):
            if skipped := run.get("skipped", {}).get(model):
                listed = [case for case in listed if case not in skipped]
            yield model, listed, run["repetitions"], run["stopped"] or "interrupt"


def _by_case() -> defaultdict[str, list[int]]:
    return defaultdict(list)
