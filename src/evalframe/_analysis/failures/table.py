"""Failed trials, grouped by their cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By
from evalframe._analysis.failures.actions import Actions
from evalframe._analysis.failures.causes import diagnose
from evalframe._analysis.failures.divergence import divergence
from evalframe._analysis.judges.ratings import TRIAL
from evalframe._analysis.keys import read_keys
from evalframe._analysis.tables import saying_if_empty, table
from evalframe._core import Evaluated, Measure, Trial
from evalframe._core.evaluated import Recorded
from evalframe._core.failures import SEVERITIES, Diagnosis, FailedScore
from evalframe._core.formatting import counted, excerpt
from evalframe._core.suite import suites_in
from evalframe._core.text import printable
from evalframe._stats.cases import Mask

_COLUMNS = {
    "cause": None,
    "severity": None,
    "n_trials": "int64",
    "n_cases": "int64",
    "example": None,
    "suggestion": None,
    "n_always": "int64",
    "n_flaky": "int64",
    "divergence": None,
    "example_model": None,
    "example_case": None,
    "example_repetition": "int64",
}
_MOST_COMPARED = 100  # failing repetitions of a case, and passing ones
_MOST_PASSING = 1000  # trials that show which departures from the expected calls are harmless
_MOST_SUGGESTED = 3

_Key = tuple[str, str, int]


class _Failure(NamedTuple):
    row: int  # in `trials`
    key: _Key
    cell: int  # its model and case
    diagnosis: Diagnosis


@dataclass(frozen=True, eq=False)
class _Row(Mapping[str, Any]):
    """A row of a frame. Only the columns that a suite asks for are read."""

    names: "pd.Index[str]"
    cells: Callable[[str], list[Any]]
    at: int

    def __getitem__(self, name: str) -> Any:
        return self.cells(name)[self.at]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def failures(results: Recorded, *, by: By = "model") -> pd.DataFrame:
    """Group the trials that failed, or that got no verdict, by their primary cause.

    Each such trial counts once. Outages and errors of judges or metrics are listed with the
    severity ``low``: they leave a trial without a verdict, and never make a case flaky.

    Parameters
    ----------
    results
        From `run`, `score` or `load`. A frame lacks the scores and spans that a cause is read from.
    by
        Columns of ``results.trials`` whose groups get their own rows, or None.
        ``["model", "case"]`` gives each flaky case its own `divergence`.

    Returns
    -------
    DataFrame
        One row per group and cause, the gravest first: ``cause, severity, n_trials, n_cases,
        example, suggestion``, and then

        - ``n_always``: the cases that failed in every repetition with a verdict, of at least two;
        - ``n_flaky``: the cases that also passed. Both count a case once for each model;
        - ``divergence``: where the example's case, if it is flaky, first goes wrong;
        - ``example_model, example_case, example_repetition``, for ``results.trial``.

    See Also
    --------
    flaky : The cases whose repetitions disagree most.
    Results.trial : One trial with its whole conversation.

    Examples
    --------
    >>> import evalframe as ef
    >>> cases = [{"query": "Capital of Peru?", "expected": "Lima"}]
    >>> results = ef.run(lambda query: "", cases, [ef.metrics.contains()], progress=False)
    >>> ef.failures(results)[["cause", "severity", "n_trials"]]
             cause severity  n_trials
    0  empty_reply     high        10
    """
    if not isinstance(results, Evaluated):
        raise TypeError(
            f"`results` is what ef.run, ef.score or ef.load returns, got {type(results).__name__}. "
            "A cause is read from a trial's scores and spans. For a frame of responses, use "
            "ef.failures(ef.score(frame, metrics))."
        )
    return failures_table(results, diagnosed(results), by)


def failures_table(
    results: Recorded, diagnoses: Iterable[tuple[int, _Key, Diagnosis]], by: By
) -> pd.DataFrame:
    """The table of `failures`, from what `diagnosed` has found."""
    trials = results.trials
    keys = read_keys(trials, by, "case", given_order=True)
    passed, failed = _passed_and_failed(trials)
    cells = trials.groupby(["model", "case"], sort=False).ngroup().to_numpy()
    n_passed, n_failed = (np.bincount(cells, weights=each) for each in (passed, failed))
    repetitions = trials["repetition"].to_numpy()
    suites, queries = suites_in(results._measures()), trials["query"].array

    @cache
    def passing(cell: int) -> list[int]:
        found: list[int] = repetitions[passed & (cells == cell)][:_MOST_COMPARED].tolist()
        return found

    def described(cause: str, members: list[_Failure]) -> dict[str, Any]:
        decided = Counter(each.cell for each in members if failed[each.row])
        flaky = {cell: n for cell, n in decided.items() if n_passed[cell]}
        advice = _by_weight(members)
        # A flaky case makes the best example, since it has passing repetitions to compare with.
        example = max(advice[0], key=lambda each: (-_gravity(each), flaky.get(each.cell, 0)))
        model, case, repetition = example.key
        parting, trial = None, results.trial(*example.key)
        asked = (suite.query(trial) for suite in suites)
        query = next((each for each in asked if each is not None), queries[example.row])
        if example.cell in flaky:
            bad = [each.key for each in members if each.cell == example.cell][:_MOST_COMPARED]
            good = [results.trial(model, case, each) for each in passing(example.cell)]
            parting = printable(divergence([results.trial(*key) for key in bad], good))
        return {
            "cause": cause,
            "severity": example.diagnosis.severity,
            "n_trials": len(members),
            "n_cases": len({each.key[1] for each in members}),
            "example": _example(query, trial, example.diagnosis),
            "suggestion": _suggestion(advice),
            "n_always": sum(cell not in flaky and n_failed[cell] > 1 for cell in decided),
            "n_flaky": len(flaky),
            "divergence": parting,
            "example_model": model,
            "example_case": case,
            "example_repetition": repetition,
        }

    grouped: dict[tuple[int, str], list[_Failure]] = defaultdict(list)
    for row, key, diagnosis in diagnoses:
        grouped[keys.group[row], diagnosis.cause].append(_Failure(row, key, cells[row], diagnosis))
    rows = [(group, described(cause, members)) for (group, cause), members in grouped.items()]
    rows.sort(key=lambda r: (r[0], SEVERITIES.index(r[1]["severity"]), -r[1]["n_trials"]))
    columns = {
        name: pd.Series([row[name] for _, row in rows], dtype=dtype)
        for name, dtype in _COLUMNS.items()
    }
    nothing = f"No failure among {counted(len(trials), 'trial')}."
    if n_unmarked := np.count_nonzero(~passed):
        nothing += f" No pass mark applies to {n_unmarked:,} of them."
    return saying_if_empty(table(keys.groups.iloc[[group for group, _ in rows]], columns), nothing)


def _passed_and_failed(trials: pd.DataFrame) -> tuple[Mask, Mask]:
    verdicts = trials["passed"]
    return verdicts.fillna(False).to_numpy(bool), ~verdicts.fillna(True).to_numpy(bool)


def diagnosed(results: Recorded) -> Iterator[tuple[int, _Key, Diagnosis]]:
    """The row, key and cause of each trial that failed or got no verdict.

    Only these trials are unpacked, so that those that passed cost next to nothing.
    """
    suites = suites_in(results._measures())
    passed, failed = _passed_and_failed(results.trials)
    rows, measures = results.trials[~passed], results._measures()
    answered = (rows["status"] == "ok").to_numpy()
    scored = rows if suites else rows[answered]  # a suite may find evidence from before a crash
    by_trial = _failed_scores(results.scores, scored, measures) if len(scored) else {}
    cells: Callable[[str], list[Any]] = cache(lambda name: list(rows[name].array))
    suggestions = {name: text for suite in suites for name, text in suite.suggestions.items()}

    def by_suite(at: int, scores: list[FailedScore]) -> Diagnosis | None:
        for suite in suites:
            own = [score for score in scores if measures[score.metric].suite == suite.name]
            if own and (found := suite.diagnose(_Row(rows.columns, cells, at), own)):
                return found
        return None

    cases = results._cases().values()
    expected = {each.id: each.expected_tools for each in cases if each.expected_tools is not None}

    @cache
    def actions() -> Actions:
        sample = results.trials.loc[passed & results.trials["case"].isin(expected), TRIAL]
        step = len(sample) // _MOST_PASSING + 1
        trials = (results.trial(*key) for key in sample[::step].itertuples(index=False))
        return Actions(expected.values(), ((each, expected[each.case]) for each in trials))

    def wrong_action(trial: Trial) -> Diagnosis | None:
        return actions().diagnose(trial, expected[trial.case]) if trial.case in expected else None

    keys = zip(*(rows[name].tolist() for name in TRIAL), strict=True)
    for at, (row, key) in enumerate(zip(np.flatnonzero(~passed).tolist(), keys, strict=True)):
        scores = [score for score in by_trial.get(key, ()) if score.errored != failed[row]]
        if scores or failed[row] or not answered[at]:
            found = by_suite(at, scores)
            yield (
                row,
                key,
                found or diagnose(results.trial(*key), scores, suggestions, wrong_action),
            )


def _failed_scores(
    scores: pd.DataFrame, trials: pd.DataFrame, measures: Mapping[str, Measure]
) -> dict[_Key, list[FailedScore]]:
    """For each of these trials, the rows of the metrics that failed it or could not score it."""
    bad = scores[(scores["status"] == "error") | ~scores["passed"].fillna(True)]
    bad = bad.merge(trials[TRIAL].assign(at=np.arange(len(trials))), on=TRIAL)
    values = {name: trials[name].to_numpy() for name in bad["metric"].unique()}
    by_trial: dict[_Key, list[FailedScore]] = defaultdict(list)
    for row in bad.astype(object).where(bad.notna(), None).to_dict("records"):
        value, errored = values[row["metric"]][row["at"]], row["status"] == "error"
        measure = measures[row["metric"]]
        if errored and not np.isnan(value):
            continue  # the rest of a panel gave the verdict
        whole = row["turn"] is None and row["executor"] is None
        if whole and row["judge"] is not None and _meets(value, measure):
            continue  # a judge that was outvoted
        where = row["turn"], row["executor"], row["judge"]
        score = FailedScore(row["metric"], row["reason"] or "", errored, *where)
        by_trial[row["model"], row["case"], row["repetition"]].append(score)
    return by_trial


def _meets(value: float, measure: Measure) -> bool:
    if measure.threshold is None:
        return False
    return value >= measure.threshold if measure.higher_is_better else value <= measure.threshold


def _by_weight(members: list[_Failure]) -> list[list[_Failure]]:
    """The failures that share a suggestion: the gravest first, then the most frequent."""
    alike: dict[str, list[_Failure]] = defaultdict(list)
    for each in members:
        alike[each.diagnosis.suggestion].append(each)
    return sorted(alike.values(), key=lambda same: (min(map(_gravity, same)), -len(same)))


def _gravity(failure: _Failure) -> int:
    return SEVERITIES.index(failure.diagnosis.severity)


def _suggestion(advice: list[list[_Failure]]) -> str:
    if len(advice) == 1:
        return printable(advice[0][0].diagnosis.suggestion)
    shown, rest = advice[:_MOST_SUGGESTED], advice[_MOST_SUGGESTED:]
    lines = [f"{counted(len(same), 'trial')}: {same[0].diagnosis.suggestion}" for same in shown]
    if rest:
        lines.append(f"{counted(sum(map(len, rest)), 'trial')}: other faults of this kind.")
    return printable("\n".join(lines))


def _example(query: Any, trial: Trial, diagnosis: Diagnosis) -> str:
    reply = "no reply" if trial.response is None else f'"{excerpt(trial.response, 120)}"'
    evidence = f" ({printable(diagnosis.evidence)})" if diagnosis.evidence else ""
    return f'"{excerpt(query, 120)}" → {reply}{evidence}'
