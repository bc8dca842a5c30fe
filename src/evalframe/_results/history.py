"""Results of several runs, in which each run has its own rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from evalframe._analysis.tables import saying_if_empty
from evalframe._core import Case, Measure, Trial, near_matches
from evalframe._core.evaluated import EarlyStops
from evalframe._results import runs
from evalframe._results.labels import NO_LABELS
from evalframe._results.results import Results
from evalframe._store.study import Study


def results_of(studies: Sequence[Study], path: Path | None) -> Results:
    """From a study for each run. Those that a filter has emptied are left out."""
    kept = [study for study in studies if study.models] or studies[:1]
    parts = [Results(study, path) for study in kept]
    return parts[0] if len(parts) == 1 else History(parts)


class History(Results):
    """One key may stand for several trials here, so whatever looks a trial up needs one run."""

    def __init__(self, parts: list[Results]) -> None:
        self._each_run, self._path = parts, parts[0]._path
        self._names = [run_name(part._study) for part in parts]

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self._stacked(lambda part: part.trials)

    @cached_property
    def scores(self) -> pd.DataFrame:
        return self._stacked(lambda part: part.scores)

    @cached_property
    def spans(self) -> pd.DataFrame:
        return self._stacked(lambda part: part.spans)

    @property
    def labels(self) -> pd.DataFrame:
        return saying_if_empty(self._stacked(lambda part: part.labels), NO_LABELS)

    @property
    def stopped(self) -> str | None:
        reasons = [part.stopped for part in self._each_run]
        return "decided" if "decided" in reasons else next(filter(None, reasons[::-1]), None)

    @property
    def provenance(self) -> dict[str, Any]:
        by_run = {name: part.provenance["models"] for name, part in self._by_run().items()}
        return {
            "models": {name: info for models in by_run.values() for name, info in models.items()},
            "models_by_run": by_run,
            "runs": runs.public_records(runs.listed_runs(self._studies())),
        }

    def trial(self, model: str, case: str, repetition: int = 0, *, run: str | None = None) -> Trial:
        if run is None:
            self._refuse()
        if run not in self._names:
            raise KeyError(f"There is no run {run!r}. {near_matches(run, self._names)}")
        return self._by_run()[run].trial(model, case, repetition)

    def __len__(self) -> int:
        return sum(map(len, self._each_run))

    def __getattr__(self, name: str) -> Any:
        if name in ("_study", "_tables"):
            self._refuse()
        return super().__getattr__(name)  # type: ignore[misc]

    def _refuse(self) -> NoReturn:
        last = self._names[-1]
        raise ValueError(
            f"These results hold {len(self._names)} runs, and this takes one at a time. Choose it, "
            f'as in results.filter("run == {last!r}") or ef.load(path, runs={last!r}).'
        )

    def _by_run(self) -> dict[str, Results]:
        return dict(zip(self._names, self._each_run, strict=True))

    def _parts(self) -> list[Results]:
        return self._each_run

    def _each_trial(self) -> Iterator[Trial]:
        return (trial for part in self._each_run for trial in part._each_trial())

    def _like(self, studies: Sequence[Study]) -> Results:
        return results_of(studies, self._path)

    def _figures(self, columns: Iterable[object]) -> Results:
        named = list(columns)
        if "trials" in vars(self):
            return self
        view = copy(self)
        view._each_run = [part._figures(named) for part in self._each_run]
        return view

    def _measures(self) -> Mapping[str, Measure]:
        found: dict[str, Measure] = {}
        for part in self._each_run[::-1]:
            for name, measure in part._measures().items():
                newer = found.setdefault(name, measure)
                if (newer.scale, newer.kind) != (measure.scale, measure.kind):
                    found[name] = replace(newer, scale=None, kind=None)
        columns = self.trials.columns
        # As in one run: the pass rate, the metrics, and then what they took.
        is_spent = {name: all(name not in s.metrics for s in self._studies()) for name in found}
        order = sorted(found, key=lambda n: (n != "passed", is_spent[n], columns.get_loc(n)))
        return {name: found[name] for name in order}

    def _rows(self, value: str) -> pd.DataFrame:
        """A run that did not have a metric has no rows for it."""
        found, start = {}, 0
        for name, part in self._by_run().items():
            view, stop = copy(part), start + len(part)
            # With any column that the user has added to `trials`.
            view.trials = self.trials[start:stop].reset_index(drop=True)
            if value in part._measures():
                found[name] = view._rows(value)
            start = stop
        return _stack(found) if found else self.trials

    def _skipped(self) -> pd.DataFrame:
        return self._stacked(lambda part: part._skipped())

    def _cases(self) -> Mapping[str, Case]:
        """Each as the last run had it."""
        return {id_: case for part in self._each_run for id_, case in part._cases().items()}

    def _early_stops(self) -> EarlyStops:
        parts = self._by_run().items()
        return {name: over for name, part in parts for over in part._early_stops().values()}

    def _n_redone(self) -> int:
        return max(part._n_redone() for part in self._each_run)

    def _stacked(self, frame_of: Callable[[Results], pd.DataFrame]) -> pd.DataFrame:
        return _stack({name: frame_of(part) for name, part in self._by_run().items()})


def run_name(study: Study) -> str:
    """Of one part of a `History`."""
    return str(next(iter(study.run_of_each_model().values()))["name"])


def _stack(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    named = [frame.assign(run=name) for name, frame in frames.items()]
    return pd.concat([frame for frame in named if len(frame)] or named[:1], ignore_index=True)
