"""What a run returns."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from evalframe._analysis.arguments import Scale
from evalframe._analysis.judges.ratings import TRIAL, metric_named
from evalframe._analysis.tables import saying_if_empty
from evalframe._core import Case, Decision, Measure, Trial, near_matches
from evalframe._core.evaluated import SET_ASIDE, EarlyStops
from evalframe._core.registry import display
from evalframe._results import counting, frames, labels, runs, slices
from evalframe._results.label_sheets import LabelSource, read_labels, read_removals
from evalframe._results.labels import Labellable
from evalframe._results.outcomes import has_pass_rate, measures
from evalframe._results.race import Race, race_of
from evalframe._results.slices import Condition
from evalframe._results.tables import Tables
from evalframe._results.trials import Extent
from evalframe._store.figures import UNAVAILABLE
from evalframe._store.file import store_path
from evalframe._store.runs import RunRecord
from evalframe._store.saving import save
from evalframe._store.study import Study, Unrun

_HOW_TO_USE = (
    "Its frames are .trials, .scores and .spans, and analysis is by functions, such as "
    "ef.summary(results)."
)


class Results:
    """The trials of a study, as three plain DataFrames. Made by `run`, `score` and `load`.

    They display as an overview. Analysis is by functions, such as `summary`, which also know the
    trials that are missing and what each metric declares. So pass those the results, not a frame.

    Attributes
    ----------
    trials : DataFrame
        One row per trial.
    scores : DataFrame
        One row per score, with its reason.
    spans : DataFrame
        One row per model call, tool call and workflow step.
    runs : DataFrame
        One row per run of their store, with what changed.
    labels : DataFrame
        One row per label.

    See Also
    --------
    summary : Each measure's mean, with its interval.
    explore : Browse the trials in a notebook.
    export : Write a report.

    Examples
    --------
    >>> import evalframe as ef
    >>> cases = [{"case": "greeting", "query": "hello", "expected": "HELLO"}]
    >>> results = ef.run(str.upper, cases, [ef.metrics.exact_match()], progress=False)
    >>> results.trials[["model", "repetition", "response", "passed"]].head(2)
       model  repetition response  passed
    0  upper           0    HELLO    True
    1  upper           1    HELLO    True
    """

    def __init__(self, study: Study, path: Path | None = None) -> None:
        self._study, self._path = study, path
        self._tables = Tables(study)
        self._extent: Extent = "all"  # of the frame `trials`

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per model, case and repetition.

        After ``model, case, repetition, query, expected, response, status, error, passed`` come
        the measurements, such as ``latency_s`` and ``cost_usd``, then ``run``, ``version`` and
        ``reused``, a column for each metric, any ``context``, and the cases' own columns. What is
        unknown is missing.
        """
        return self._tables.done.frame(self._extent)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row per score: of a trial, or of each of its turns, executors and judges.

        The columns are ``model, case, repetition, metric, turn, executor, judge,
        judge_repetition, score, passed, status, reason, cost_usd, answer``.
        """
        found = {name: counting.as_outcomes(each) for name, each in self._tables.outcomes.items()}
        return frames.scores_frame(self._tables.study, self._tables.rows, found)

    @cached_property
    def spans(self) -> pd.DataFrame:
        """One row per model call, tool call and workflow step.

        The columns are ``model, case, repetition, span, parent, turn, kind, name, start_s, end_s,
        arguments, result, error, input_tokens, output_tokens, cost_usd``.
        """
        return frames.spans_frame(self._tables.rows)

    @property
    def runs(self) -> pd.DataFrame:
        """One row per run of their store, oldest first, or per run that `load` was asked for.

        The columns are ``run, started_at, n_new, n_reused, cost_usd, concurrency, changes,
        n_redone, stopped``. ``cost_usd`` is what the run itself spent, with its judges, and
        ``changes`` says in words how its targets, cases and metrics differ from the last.
        """
        found = runs.runs_frame(runs.listed_runs(self._studies()))
        return saying_if_empty(found, "These results record no run.")

    @property
    def labels(self) -> pd.DataFrame:
        """One row per trial, metric and labeller, if the label answers today's question.

        The columns are ``model, case, repetition, metric, label, labeller, labelled_at`` and
        ``drawn``, which is false for a hand-picked trial. Among grades, a pass is 1.
        """
        self._sync_labels()
        known = [name for name in self._study.labels if name in self._tables.study.metrics]
        found = labels.labels_frame(self._study, list(map(self._tables.labellable, known)))
        return saying_if_empty(found, labels.NO_LABELS)

    @property
    def stopped(self) -> str | None:
        """Why trials or scores are left undone: "decided", "interrupt", "cost_cap" or "fault"."""
        reasons, race = set(self._unrun.reasons), self._race
        if race and race.ending == "unfinished":  # though it may have dropped some models
            reasons.discard("decided")
        # A filter may have kept none of the trials not run, and an export has none.
        if self._is_part_of_decided_run() or self._tables.imported_stop:
            reasons.add("decided")
        return (
            "decided" if "decided" in reasons else min(reasons, default=None) or self._cut_short()
        )

    @property
    def decisions(self) -> list[Decision] | pd.DataFrame:
        """The verdicts of the last run's `stop=` rule.

        A race gives a frame of ``model, verdict, n_observations, note``, with the best first.
        """
        return self._race.frame() if self._race else self._decisions

    @property
    def provenance(self) -> dict[str, Any]:
        """How the results came about: the targets' settings, the runs' versions and prices.

        A target that runs your own code has ``parts``: the source and the values that it had.
        """
        names, models = frames.served(self._tables.rows), {}
        for name, info in self._study.models.items():
            models[name] = {**info.description, "served": names.get(name, [])}
            if info.factors:
                models[name]["factors"] = dict(info.factors)
            if info.parts:
                models[name]["parts"] = {part: text for part, (_, text) in info.parts.items()}
        return {"models": models, "runs": runs.public_records(runs.listed_runs([self._study]))}

    def trial(self, model: str, case: str, repetition: int = 0, *, run: str | None = None) -> Trial:
        """One trial with its whole conversation and its spans. It displays with its scores.

        Parameters
        ----------
        model, case, repetition
            As in the columns of `trials`. Repetitions count from 0.
        run
            Needed where the results hold several.

        Returns
        -------
        Trial
            With its ``conversation``, ``spans`` and measurements.

        See Also
        --------
        failures : Names an example for each cause of failure.

        Examples
        --------
        >>> import evalframe as ef
        >>> cases = [{"case": "greeting", "query": "hello", "expected": "HELLO"}]
        >>> results = ef.run(str.upper, cases, [ef.metrics.exact_match()], progress=False)
        >>> results.trial("upper", "greeting").response
        'HELLO'
        """
        study, case = self._study, str(case)
        for kind, name, known in (("model", model, study.models), ("case", case, study.cases)):
            if name not in known:
                raise KeyError(f"There is no {kind} {name!r}. {near_matches(name, known)}")
        if run is not None and run != study.run_of_each_model().get(model, {}).get("name"):
            raise KeyError(f"These results have no run {run!r} of {model!r}.")
        if (model, case, repetition) not in study.trials:
            had = sorted(key[2] for key in study.trials if key[:2] == (model, case))
            raise KeyError(f"There is no repetition {repetition!r} of that case, only {had}.")
        shown: Trial = display("trial")(study, study.trials[model, case, repetition], self._tables)
        return shown

    def filter(self, condition: "Condition") -> "Results":
        """The trials that meet a condition, with their scores, spans and labels.

        Trials that are yet to run stay missing if they meet it too. Scores and labels that are
        added to the slice still go to its store.

        Parameters
        ----------
        condition
            Text as in ``DataFrame.query``, a function of the frame `trials`, or True and False for
            each of its rows. A trial for which it is unknown is left out.

        Returns
        -------
        Results
            New results, on which every analysis, report and widget works.

        See Also
        --------
        assign : Add a column to filter or group by.

        Examples
        --------
        >>> import evalframe as ef
        >>> cases = [{"query": "hi", "topic": "chat"}, {"query": "pay", "topic": "refund"}]
        >>> results = ef.run(str.upper, cases, repetitions=2, progress=False)
        >>> results.filter("topic == 'refund'").trials["response"].tolist()
        ['PAY', 'PAY']
        """
        caller = sys._getframe(1)
        variables = {**caller.f_globals, **caller.f_locals}
        return self._like(slices.filtered(self._sources(), condition, variables))

    def assign(self, **columns: Any) -> "Results":
        """These results with more columns of your own, or other values in them.

        Parameters
        ----------
        **columns
            As in ``DataFrame.assign``: a function of the frame `trials`, one value, or a value
            for each of its rows. Metrics may name the new columns.

        Returns
        -------
        Results
            New results. The store, if there is one, keeps its cases as they were.

        See Also
        --------
        filter : Keep some of the trials.
        score : Add a column with a pass mark and reasons.

        Examples
        --------
        >>> import evalframe as ef
        >>> results = ef.run(str.upper, ["hi", "good morning"], repetitions=1, progress=False)
        >>> results.assign(long=lambda t: t["query"].str.len() > 5).trials["long"].tolist()
        [False, True]
        """
        return self._like(slices.assigned(self._sources(), columns))

    def rename(
        self, *, models: Mapping[str, str] | None = None, columns: Mapping[str, str] | None = None
    ) -> "Results":
        """These results with other names, as for a report.

        Parameters
        ----------
        models, columns
            From old names to new ones. Only your own columns can be renamed.

        Returns
        -------
        Results
            New results. The store, if there is one, keeps the old names.

        See Also
        --------
        load : Name whole sources, as in ``ef.load({"before": a, "after": b})``.

        Examples
        --------
        >>> import evalframe as ef
        >>> results = ef.run(str.upper, ["hi"], repetitions=1, progress=False)
        >>> results.rename(models={"upper": "Loud"}).trials["model"].tolist()
        ['Loud']
        """
        return self._like(slices.renamed(self._studies(), models or {}, columns or {}))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a store, or add to one. Only `overwrite=True` replaces trials that it holds.

        Parameters
        ----------
        path
            The store, which is made if it does not exist.
        overwrite
            Replace all that the store holds, apart from its labels of these same trials.

        See Also
        --------
        load : Open it again.
        export : Write a report or a table for other programs.

        Examples
        --------
        >>> import evalframe as ef
        >>> from tempfile import TemporaryDirectory
        >>> cases = [{"case": "greeting", "query": "hello", "expected": "HELLO"}]
        >>> results = ef.run(str.upper, cases, [ef.metrics.exact_match()], progress=False)
        >>> with TemporaryDirectory() as folder:
        ...     results.save(f"{folder}/study.db")
        ...     len(ef.load(f"{folder}/study.db"))
        10
        """
        self._sync_labels()
        save(store_path(path), self._studies(), overwrite=overwrite)

    def with_labels(
        self,
        frame: LabelSource,
        value: str,
        *,
        labeller: str | None = None,
        scale: Scale | None = None,
    ) -> "Results":
        """These results with labels for the metric `value`, which are saved if there is a store.

        A label is pass or fail (yes/no, true/false, 1/0) or a grade, and replaces the same
        labeller's earlier one. An empty cell changes nothing.

        Parameters
        ----------
        frame
            A draw from `sample` with ``label`` filled in, or the path of its spreadsheet.
            Hand-picked trials come as the columns ``model, case, repetition, label``; they serve
            `calibrate` but not `debias`.
        value
            The metric that the labels check.
        labeller
            Who gave them. The default is a column ``labeller``, or else the file's name, or else
            your login name.
        scale
            The lowest and highest grade, unless they are the sheet's, the rubric's or the metric's.

        Returns
        -------
        Results
            New results. All results of one store share its labels.

        See Also
        --------
        sample : Draw the trials to label.
        calibrate : How right the judges are.
        debias : The pass rate that the labels imply.

        Examples
        --------
        >>> import evalframe as ef
        >>> cases = [{"case": "greeting", "query": "hello", "expected": "HELLO"}]
        >>> results = ef.run(str.upper, cases, [ef.metrics.exact_match()], progress=False)
        >>> sheet = ef.sample(results, "exact_match", 5).assign(label="pass")
        >>> labelled = results.with_labels(sheet, "exact_match")
        >>> ef.calibrate(labelled).table["n_labels"].tolist()[0]
        5
        """
        metric = self._labellable(value)
        new = read_labels(metric, self._study, frame, labels.check_labeller(labeller), scale)
        return Results(labels.labelled(self._study, self._path, metric.metric, new), self._path)

    def without_labels(self, frame: LabelSource, value: str) -> "Results":
        """These results with some labels removed, also from the store if there is one.

        Parameters
        ----------
        frame
            Rows of `labels`, or of a sheet. Without a ``labeller``, all of a trial's labels go.
        value
            The metric that the labels check.

        Returns
        -------
        Results
            New results. `sample` hands those trials out again.

        See Also
        --------
        with_labels : Add or correct labels.

        Examples
        --------
        >>> import evalframe as ef
        >>> results = ef.run(str.upper, ["hi"], [ef.metrics.contains("H")], progress=False)
        >>> sheet = ef.sample(results, "contains", 5).assign(label="pass")
        >>> results = results.with_labels(sheet, "contains")
        >>> len(results.without_labels(results.labels.head(2), "contains").labels)
        3
        """
        metric = self._labellable(value)
        marks = read_removals(metric, self._study, frame)
        return Results(labels.labelled(self._study, self._path, metric.metric, marks), self._path)

    def __len__(self) -> int:
        return len(self._study.trials)

    def __repr__(self) -> str:
        return str(display("results_text")(self))

    def _repr_html_(self) -> str:
        return str(display("results_html")(self))

    if not TYPE_CHECKING:  # or a type checker would allow any attribute

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # raises the original error
            raise AttributeError(f"Results has no {name!r}. {_HOW_TO_USE}")

    def _parts(self) -> list["Results"]:
        """The results of each run that has its own rows."""
        return [self]

    def _studies(self) -> list[Study]:
        return [part._study for part in self._parts()]

    def _sources(self) -> list[slices.Source]:
        return [slices.Source(part._study, part._tables, part.trials) for part in self._parts()]

    def _like(self, studies: Sequence[Study]) -> "Results":
        """Results of these studies, one for each of `_parts`, with the same store."""
        return Results(studies[0], self._path)

    def _last_request(self) -> RunRecord:
        """The record of the last run that called targets. Empty if there was none."""
        asked = [run for run in self._parts()[-1]._study.runs if "models" in run]
        return asked[-1] if asked else {}

    @property
    def _decisions(self) -> list[Decision]:
        """Those of a rule that is no race."""
        found = self._last_request().get("decisions", ())
        return [Decision(**{**each, "models": tuple(each["models"])}) for each in found]

    @property
    def _race(self) -> Race | None:
        return race_of(self._last_request())

    @property
    def _was_raced(self) -> bool:
        """Whether a race chose which trials there are. Neither a filter nor a cap undoes that."""
        races = (race_of(run) for study in self._studies() for run in study.runs)
        return any(race and race.left_trials_out for race in races)

    def _early_stops(self) -> EarlyStops:
        stopped, decisions = self.stopped, self._decisions
        # A rule may have stopped some models before the cost cap or an interrupt stopped the rest.
        is_decided = any(each.verdict != "inconclusive" for each in decisions)
        if stopped != "decided" and not (stopped and is_decided) and not self._was_raced:
            return {}
        over = decisions[0].over if decisions else self._tables.imported_stop
        return {None: over or "cases"}

    def _is_part_of_decided_run(self) -> bool:
        counts = self._last_request().get("counts", {}).values()
        is_part = len(self) < sum(each["new"] + each["reused"] for each in counts)
        return is_part and any(each.verdict != "inconclusive" for each in self._decisions)

    def _cut_short(self) -> str | None:
        """Every trial may be there although a run was stopped, while it scored or retried."""
        for at, run in enumerate(run for run in self._study.runs[::-1] if "stopped" in run):
            if (reason := run["stopped"]) not in (None, "decided"):
                # A later `score` retries no trial, and applies only the metrics that it is given.
                had_outage = (self._tables.figures.trials["status"] == UNAVAILABLE).any()
                if not at or self._tables.unscored or ("models" in run and had_outage):
                    return str(reason)
            if "models" in run:
                break
        return None

    def _n_redone(self) -> int:
        return int(self._tables.figures.trials["redone"].sum())

    def _figures(self, columns: Iterable[object]) -> "Results":
        """These results for an analysis of these columns, with no text that it can spare."""
        if "trials" in vars(self) and self._extent == "all":
            return self
        extent = self._tables.extent_for(columns)
        if extent == self._extent:
            return self
        view = copy(self)
        view._extent = extent
        for name in ("trials", "_missing"):
            vars(view).pop(name, None)
        return view

    def _each_trial(self) -> Iterator[Trial]:
        return map(self._study.trial_of, self._tables.rows)

    def _measures(self) -> Mapping[str, Measure]:
        infos = self._tables.infos
        found = measures(infos)
        if not has_pass_rate(infos):
            del found["passed"]
        return {name: each for name, each in found.items() if name not in self._tables.unmeasured}

    def _rows(self, value: str) -> pd.DataFrame:
        done = self.trials
        if (aside := self._tables.done.set_aside.get(value)) is not None:
            # By the index, since the user may have sorted the frame or dropped rows in place.
            done = done.assign(**{SET_ASIDE: done.index.isin(aside.nonzero()[0])})
        parts = [(done, self._tables.done.skips)]
        if self._missing is not None and self._tables.missing:
            parts.append((self._missing, self._tables.missing.skips))
        if value == "passed" and value not in self._measures():
            kept = [frame for frame, _ in parts]
        else:
            kept = [
                frame[~frame.index.isin(skips[value])] if len(skips.get(value, ())) else frame
                for frame, skips in parts
            ]
        rows = kept[0] if len(kept) == 1 else pd.concat(kept, ignore_index=True)
        if value in self._study.labels and value in self._tables.infos:
            return self._with_labels(rows, value, only_drawn=True)
        return rows

    def _cases(self) -> Mapping[str, Case]:
        return self._study.cases

    def _skipped(self) -> pd.DataFrame:
        cases = self._study.cases
        rows = [
            {**cases[case].columns, "model": model, "case": case, "reason": reason}
            for model, case, reason in self._study.skipped()
        ]
        own = self._study.case_columns()
        return pd.DataFrame(rows, columns=list(dict.fromkeys(["model", "case", "reason", *own])))

    def _ratings(self, value: str) -> pd.DataFrame:
        self._sync_labels()
        scores = self.scores
        columns = [name for name in self.trials.columns if name not in scores.columns]
        rows = scores[scores["metric"] == value].merge(self.trials[TRIAL + columns], on=TRIAL)
        known = value in self._tables.infos
        return self._with_labels(rows, value, only_drawn=False) if known else rows

    def _with_labels(self, rows: pd.DataFrame, metric: str, *, only_drawn: bool) -> pd.DataFrame:
        return self._tables.labellable(metric).attached(rows, self._study, only_drawn=only_drawn)

    def _labellable(self, value: str) -> Labellable:
        """The metric that `value` names, with the labels brought up to date."""
        self._sync_labels()
        return self._tables.labellable(metric_named(self, value))

    def _sync_labels(self) -> None:
        for part in self._parts():
            part._study = labels.synced(part._study, part._path)

    def _labeller_ratings(self, value: str) -> pd.DataFrame:
        given = self.labels
        key = [*TRIAL, "run"] if "run" in given else TRIAL
        given = given[given["metric"] == value].sort_values("labelled_at", na_position="first")
        given = given.drop_duplicates([*key, "labeller"], keep="last")
        found = given[key].assign(judge=given["labeller"].fillna("unnamed"), score=given["label"])
        return self.trials.drop(columns=["judge", "score"], errors="ignore").merge(found, on=key)

    @property
    def _unrun(self) -> Unrun:
        return self._tables.unrun

    @cached_property
    def _missing(self) -> pd.DataFrame | None:
        """The trials that are yet to be run."""
        return self._tables.missing.frame(self._extent) if self._tables.missing else None
