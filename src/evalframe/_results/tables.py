"""What is worked out once from a study's trials and scores. Labels change none of it."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from evalframe._core import limits
from evalframe._core.evaluated import STOP_COLUMN, marked_stop
from evalframe._core.registry import suites_with_columns
from evalframe._core.trial import MEASURES, YIELDING
from evalframe._results import counting, labels
from evalframe._results.fields import with_keys_apart
from evalframe._results.trials import Extent, TrialTable
from evalframe._store import figures
from evalframe._store.figures import NONE, OK, Columns, Figures
from evalframe._store.rows import MetricInfo, TrialRow
from evalframe._store.study import Gap, Study, Unrun


class Tables:
    def __init__(self, study: Study) -> None:
        self._stored = study
        self._labellable: dict[str, labels.Labellable] = {}

    @cached_property
    def study(self) -> Study:
        """With a metric for each key of a dict."""
        return with_keys_apart(self._stored, self.stored_figures)

    @cached_property
    def stored_figures(self) -> Figures:
        return self._stored.figures()

    @cached_property
    def figures(self) -> Figures:
        return self.stored_figures if self.study is self._stored else self.study.figures()

    @cached_property
    def rows(self) -> list[TrialRow]:
        return self.study.ordered()

    @cached_property
    def infos(self) -> dict[str, MetricInfo]:
        return counting.observed_metrics(self.study, self.figures)

    @cached_property
    def outcomes(self) -> dict[str, Columns]:
        return counting.outcome_columns(self.study, self.infos, self.figures, self.figures)

    @cached_property
    def unrun(self) -> Unrun:
        return self.study.unrun(self.figures.trials)

    @cached_property
    def done(self) -> TrialTable:
        return TrialTable(self.study, self.figures.trials, self.outcomes, have_run=True)

    @cached_property
    def missing(self) -> TrialTable | None:
        """The trials that are yet to be run."""
        if self.unrun.owed > limits.MAX_TRIALS:
            raise ValueError(
                f"{self.unrun.owed:,} trials of these results were asked for and not run, and "
                f"at most {limits.MAX_TRIALS:,} can be counted as missing. Analyse "
                "`results.trials`."
            )
        if not self.unrun.owed:
            return None
        return self.table_of([gap for gap in self.unrun.gaps() if gap.reason != "decided"])

    def table_of(self, gaps: list[Gap]) -> TrialTable:
        study, sizes = self.study, [len(gap.repetitions) for gap in gaps]
        models, cases = figures.positions(study.models), figures.positions(study.cases)
        trials = figures.no_trials(sum(sizes)) | {
            "model": np.repeat([models[gap.model] for gap in gaps], sizes),
            "case": np.repeat([cases[gap.case] for gap in gaps], sizes),
            "repetition": np.concatenate([gap.repetitions for gap in gaps]),
        }
        some = Figures(trials, dict.fromkeys(study.metrics, figures.no_scores(sum(sizes))))
        outcomes = counting.outcome_columns(study, self.infos, self.figures, some)
        return TrialTable(study, trials, outcomes, have_run=False)

    @cached_property
    def own_names(self) -> set[str]:
        """Of the user's columns, without reading a case."""
        if self.figures.trials["has_columns"].any():
            return set(self.done.own)
        return set(self.study.case_columns())

    @cached_property
    def imported_stop(self) -> str | None:
        """What trials from an export say of an early stop. A new run on their cases is its own."""
        is_imported = np.array([not info.identity for info in self.study.models.values()], bool)
        if not is_imported.any() or STOP_COLUMN not in self.own_names:
            return None
        return marked_stop(self.done.own[STOP_COLUMN][is_imported[self.figures.trials["model"]]])

    @cached_property
    def unmeasured(self) -> set[str]:
        """Those of our optional measures that no trial has, or whose name a case has taken."""
        return {
            name
            for name in YIELDING.intersection(MEASURES).difference(self.study.metrics)
            if name in self.own_names or np.isnan(self.figures.trials[name]).all()
        }

    @cached_property
    def unscored(self) -> bool:
        """Whether any reply lacks one of its scores."""
        answered = self.figures.trials["status"] == OK
        return any(
            (each["status"][answered] == NONE).any() for each in self.figures.scores.values()
        )

    def extent_for(self, columns: Iterable[object]) -> Extent:
        """The least of the frame of trials that serves an analysis of these columns."""
        named = [name for name in columns if name is not None]
        if not all(isinstance(name, str) for name in named):
            return "all"
        infos = self.study.metrics
        # A suite's analyses and a sampling unit read columns that nobody names.
        reads_own = any(info.suite or info.unit for info in infos.values())
        reads_own = reads_own or bool(suites_with_columns({*infos, *self.own_names}))
        extents: list[Extent] = ["own columns"]
        if not reads_own and self.own_names.isdisjoint(YIELDING):
            extents.insert(0, "figures")
        return next((e for e in extents if set(named) <= set(self.done.frame(e).columns)), "all")

    def labellable(self, metric: str) -> labels.Labellable:
        if metric not in self._labellable:
            self._labellable[metric] = labels.Labellable(self.study, self.rows, metric)
        return self._labellable[metric]
