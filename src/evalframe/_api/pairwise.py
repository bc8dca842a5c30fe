"""Judging the replies of two models against each other, through the engine and its store."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, groupby
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from evalframe._analysis.compare import compare
from evalframe._analysis.stops import stop_caveats, with_stop_column
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import keep_notes, notes_of, records_level, with_notes
from evalframe._api.load import load
from evalframe._api.run import StrPath
from evalframe._core import RunStopped, StoreError, Trial, limits, near_matches
from evalframe._core.errors import whole_number
from evalframe._core.evaluated import STOP_COLUMN
from evalframe._core.notes import Note
from evalframe._core.score import SKIPPED
from evalframe._core.wording import ONLY_OPEN_VOTES
from evalframe._engine.execute import score_study
from evalframe._engine.loop import block_on
from evalframe._engine.settings import Settings
from evalframe._io.trials import as_responses
from evalframe._results import Results
from evalframe._store.file import is_store, open_store, store_path
from evalframe._store.study import Study, study_of
from evalframe.metrics.judged.panel import JudgeLike, as_panel
from evalframe.metrics.judged.preference import NAME, pair_trial, preference

_KEY = ["model_a", "model_b", "case", "repetition"]
_WINNERS = {1.0: "a", 0.5: "tie", 0.0: "b"}  # by the share of the vote that goes to `model_a`
_BIAS_COLUMNS = [
    *("judge", "statistic", "estimate", "ci_low", "ci_high"),
    *("n_cases", "n_pairs", "over", "method", "note"),
]


class _Pair(NamedTuple):
    """Two models' trials of one case and repetition."""

    model_a: str
    model_b: str
    case: str
    repetition: int
    # The two are judged as one trial of this "model". It has them in the order of their names,
    # so that another `baseline` finds what was paid for.
    model: str
    swapped: bool  # whether that order puts `model_b` first
    winner: str | None  # where no judge is needed
    status: str


class Pairwise:
    """The votes of `pairwise`, each judge's single judgments, and its position bias."""

    def __init__(
        self,
        pairs: list[_Pair],
        case_columns: pd.DataFrame,
        judged: Results,
        caveats: Sequence[Note],
    ) -> None:
        self._pairs, self._case_columns, self._judged = pairs, case_columns, judged
        self._caveats = caveats  # of the run whose replies are judged

    @cached_property
    def votes(self) -> pd.DataFrame:
        """One row per pair of trials, for `bradley_terry`, with the cases' own columns.

        Returns
        -------
        DataFrame
            ``model_a, model_b, case, repetition, winner, status``. ``winner`` is ``a``, ``b``,
            ``tie`` or missing, and ``status`` says why: ``judged``, ``identical`` replies, a
            ``forfeit`` by a crash or timeout, an ``unavailable`` trial, a judge's ``error``, or
            ``pending`` if judging stopped early. If a rule or a race stopped the run, a column
            ``run_stopped_early`` tells `bradley_terry` that its intervals would not hold.

        See Also
        --------
        evalframe.bradley_terry : Turn the votes into ratings.

        Examples
        --------
        >>> import evalframe as ef
        >>> rows = [{"model": model, "query": "Why?", "response": "Because."} for model in "xy"]
        >>> unused = lambda query: {"reason": "Alike.", "winner": "tie"}  # a simulated judge
        >>> ef.pairwise(rows, unused, progress=False).votes[["winner", "status"]]
          winner     status
        0    tie  identical
        """
        votes = pd.DataFrame(map(self._with_vote, self._pairs))
        votes = votes[[*_KEY, "winner", "status"]].join(self._case_columns, on="case")
        return with_stop_column(votes, self._caveats)

    def _with_vote(self, pair: _Pair) -> _Pair:
        study = self._judged._study
        row = study.trials.get((pair.model, pair.case, pair.repetition))
        if row is None:
            return pair
        score = study.scores[NAME].get(row.id)
        if score is None:
            return pair._replace(winner=None, status="pending")
        if score.value is None:
            return pair._replace(winner=None, status="error")
        share = 1 - score.value if pair.swapped else score.value
        return pair._replace(winner=_WINNERS[share], status="judged")

    @cached_property
    def judgments(self) -> pd.DataFrame:
        """One row per pair, judge and order. In its ``reason``, "A" is what was shown ``first``.

        Returns
        -------
        DataFrame
            ``model_a, model_b, case, repetition, judge, judge_repetition, first, winner, status,
            reason, cost_usd``.

        See Also
        --------
        votes : What the judgments of each pair come to.

        Examples
        --------
        >>> import evalframe as ef
        >>> rows = [{"model": model, "query": "Who?", "response": model} for model in "xy"]
        >>> biased = lambda query: {"reason": "It came first.", "winner": "A"}  # a simulated judge
        >>> ef.pairwise(rows, biased, progress=False).judgments[["first", "winner"]]
          first winner
        0     a      a
        1     b      b
        """
        pairs = pd.DataFrame(self._pairs).drop(columns=["winner", "status"])
        rows = pairs.merge(self._judged.scores, on=["model", "case", "repetition"])
        b_was_first = rows["turn"].mask(rows["swapped"], 1 - rows["turn"])
        share = rows["score"].mask(rows["swapped"], 1 - rows["score"])
        rows = rows.assign(first=b_was_first.map({0: "a", 1: "b"}), winner=share.map(_WINNERS))
        columns = ["judge", "judge_repetition", "first", "winner", "status", "reason", "cost_usd"]
        return rows[_KEY + columns]

    @records_level
    def position_bias(self, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """For each judge, two statistics with their intervals over cases.

        ``position_bias`` is the share of verdicts for the reply shown first, less the share for
        the one shown second: 0 is none, and 1 is always the first. ``consistency`` is the share
        of pairs with the same verdict in both orders.

        Parameters
        ----------
        confidence_level
            That of each interval.

        Returns
        -------
        DataFrame
            ``judge, statistic, estimate, ci_low, ci_high, n_cases, n_pairs, over, method, note``.

        See Also
        --------
        judgments : The verdicts that it counts.

        Examples
        --------
        >>> import evalframe as ef
        >>> rows = [{"model": m, "query": q, "response": m} for m in "xy" for q in ("Who?", "Why?")]
        >>> biased = lambda query: {"reason": "It came first.", "winner": "A"}  # a simulated judge
        >>> ef.pairwise(rows, biased, progress=False).position_bias()[["statistic", "estimate"]]
               statistic  estimate
        0  position_bias       1.0
        1    consistency       0.0
        """
        rows = self.judgments
        if rows.empty:
            return pd.DataFrame(columns=_BIAS_COLUMNS)
        both = _both_orders(rows)
        options: dict[str, Any] = {
            "by": "judge",
            "scale": (0, 1),
            "kind": "binary",
            "confidence_level": confidence_level,
        }
        summarised = summary(both, "consistency", **options)
        consistency = summarised.rename(columns={"n_trials": "n_pairs"})
        # The bias equals what a reply gains by coming first, which is a paired difference.
        positions = both.melt(["judge", "case"], ["first", "second"], "model", "wins")
        bias = compare(positions, "wins", baseline="second", **options)
        bias = bias[["judge", "estimate", "ci_low", "ci_high", "over", "method"]]
        bias = bias.merge(consistency[["judge", "n_cases", "n_pairs", "note"]], on="judge")
        table = pd.concat(
            [bias.assign(statistic="position_bias"), consistency.assign(statistic="consistency")],
            ignore_index=True,
        )
        table = keep_notes(table[_BIAS_COLUMNS], summarised)
        ever_skipped = set(rows.loc[rows["reason"] == SKIPPED, "judge"])
        notes = [
            (ONLY_OPEN_VOTES, *own) if judge in ever_skipped else own
            for judge, own in zip(table["judge"], notes_of(table), strict=True)
        ]
        return with_notes(table, ((*self._caveats, *own) for own in notes))

    def __repr__(self) -> str:
        statuses = self.votes["status"].value_counts()
        counts = ", ".join(f"{n:,} {status}" for status, n in statuses.items())
        return f"Pairwise({counts}; see .votes, .judgments and .position_bias())"


def _both_orders(judgments: pd.DataFrame) -> pd.DataFrame:
    """For each pair and judge, `model_a`'s share when it was shown `first` and `second`.

    Both are missing unless the judge answered in both orders.
    """
    shares = {winner: share for share, winner in _WINNERS.items()}
    rows = judgments.assign(share=judgments["winner"].map(shares).astype(float))
    a_first, b_first = rows[rows["first"] == "a"], rows[rows["first"] == "b"]
    both = a_first.merge(b_first, on=[*_KEY, "judge", "judge_repetition"])
    first, second = both["share_x"], both["share_y"]
    complete = first.notna() & second.notna()
    return both.assign(
        first=first.where(complete),
        second=second.where(complete),
        consistency=(first == second).astype(float).where(complete),
    )


def pairwise(
    data: Results | pd.DataFrame | Iterable[Mapping[str, object]] | StrPath,
    judge: JudgeLike,
    *,
    criteria: str | None = None,
    models: Sequence[str] | None = None,
    baseline: str | None = None,
    repetitions: int | None = None,
    concurrency: int = 8,
    timeout: float | None = 120,
    retries: int = 4,
    requests_per_minute: float | None = None,
    max_cost_usd: float | None = None,
    prices: Mapping[str, tuple[float, float] | Mapping[str, float]] | None = None,
    seed: int | None = None,
    store: StrPath | None = None,
    progress: bool = True,
) -> Pairwise:
    """Ask a judge or a panel which of two models' replies is better, in both orders.

    Trials are paired by case and repetition. The judge sees each whole conversation, and the
    case's `expected` and `context`, but no model's name. Its vote is a tie unless it picks the
    same reply in both orders.

    Parameters
    ----------
    data
        Whatever `score` takes, with at least two models.
    judge
        Anything that can be a target, or a `panel` of several.
    criteria
        What makes a reply better. By default it does what was asked, correctly, safely and clearly.
    models, baseline
        The models to compare, each with each or only with the `baseline`, which is `model_b`.
    repetitions
        Judge only this many repetitions of each case.
    store
        A file of its own for the verdicts, so that judging can be resumed.
    concurrency, timeout, retries, requests_per_minute, max_cost_usd, prices, seed, progress
        As in `run`, for the judges' calls.

    Returns
    -------
    Pairwise
        With `votes` for ``bradley_terry(votes, case="case")``, each judge's `judgments`, and
        `position_bias()`.

    See Also
    --------
    bradley_terry : Turn the votes into ratings.
    compare : Compare models by their scores.

    Examples
    --------
    >>> import evalframe as ef
    >>> def judge(query):  # simulated: it prefers the reply that says Lima
    ...     first = query.index("Lima") < query.index("Quito")
    ...     return {"reason": "It is right.", "winner": "A" if first else "B"}
    >>> targets = {"old": lambda query: "Quito", "new": lambda query: "Lima"}
    >>> results = ef.run(targets, ["Capital of Peru?"], repetitions=1, progress=False)
    >>> ef.pairwise(results, judge, progress=False).votes[["model_a", "model_b", "winner"]]
      model_a model_b winner
    0     old     new      b
    """
    settings = Settings(
        concurrency=concurrency,
        timeout=timeout,
        retries=retries,
        requests_per_minute=requests_per_minute,
        max_cost_usd=max_cost_usd,
        seed=seed,
        progress=progress,
    )
    if criteria is not None and not (isinstance(criteria, str) and criteria.strip()):
        raise ValueError(f"`criteria` must be text, got {criteria!r}.")
    if repetitions is not None:
        repetitions = whole_number("repetitions", repetitions)
    metric = preference(as_panel(judge), criteria)
    if isinstance(data, str | os.PathLike) and is_store(store_path(data)):
        data = load(data)
    study = data._study if isinstance(data, Results) else study_of(*as_responses(data))
    caveats = stop_caveats(data if isinstance(data, Results) else Results(study))
    pairs, trials = _pairs(study, _model_pairs(list(study.models), models, baseline), repetitions)
    case_columns = pd.DataFrame(
        [case.columns for case in study.cases.values()], index=list(study.cases)
    ).drop(columns=[*_KEY, "winner", "status", STOP_COLUMN], errors="ignore")
    # Without the user's columns, which could shadow the metric's inputs.
    cases = [replace(case, columns={}) for case in study.cases.values()]
    path = None if store is None else _own_store(store)
    try:
        judged = block_on(
            score_study(study_of(cases, trials), [metric], settings, prices=prices, path=path)
        )
    except RunStopped as error:
        error.results = Pairwise(pairs, case_columns, error.results, caveats)
        raise
    return Pairwise(pairs, case_columns, judged, caveats)


def _own_store(store: StrPath) -> Path:
    path = store_path(store)
    if path.exists() and is_store(path):
        with open_store(path) as opened:
            runs = opened.catalog().runs
        if runs and {name for run in runs for name in run.contents.metrics} != {NAME}:
            raise StoreError(
                f"{path} holds a study's trials, and the pairs would mix with them. Give "
                "`store=` another path."
            )
    return path


def _model_pairs(
    known: list[str], models: Sequence[str] | None, baseline: str | None
) -> list[tuple[str, str]]:
    if isinstance(models, str):
        models = [models]
    chosen = list(dict.fromkeys(known if models is None else models))
    if baseline is not None and baseline not in chosen:
        chosen.append(baseline)
    for name in chosen:
        if name not in known:
            raise ValueError(f"There is no model {name!r}. {near_matches(name, known)}")
    if len(chosen) < 2:
        raise ValueError(f"Pairwise judging needs at least two models, got {chosen}.")
    if baseline is None:
        return list(combinations(chosen, 2))
    return [(name, baseline) for name in chosen if name != baseline]


def _pairs(
    study: Study, model_pairs: list[tuple[str, str]], repetitions: int | None
) -> tuple[list[_Pair], list[Trial]]:
    """Every pair, and a trial for each of those that need a judge."""
    by_model = {name: list(rows) for name, rows in groupby(study.ordered(), lambda r: r.model)}
    keys = [
        (a, b, row.case, row.repetition)
        for a, b in model_pairs
        for row in by_model.get(a, ())
        if (b, row.case, row.repetition) in study.trials
        and (repetitions is None or row.repetition < repetitions)
    ]
    if not keys:
        raise ValueError("No two of these models have a trial of the same case and repetition.")
    if len(keys) > limits.MAX_TRIALS:
        raise ValueError(
            f"That is {len(keys):,} pairs, and at most {limits.MAX_TRIALS:,} can be judged. "
            "Narrow them with `models=`, `baseline=` or `repetitions=`."
        )
    pairs, trials = [], []
    for a, b, case, repetition in keys:
        of_a, of_b = (study.trial_of(study.trials[model, case, repetition]) for model in (a, b))
        swapped = a > b
        first, second = (of_b, of_a) if swapped else (of_a, of_b)
        name = f"{first.model!r} vs {second.model!r}"
        if of_a.status != "ok" or of_b.status != "ok":
            winner, status = _without_reply(of_a, of_b)
        elif trial := pair_trial(name, first, second):
            winner, status = None, "pending"
            trials.append(trial)
        else:
            winner, status = "tie", "identical"
        pairs.append(_Pair(a, b, case, repetition, name, swapped, winner, status))
    return pairs, trials


def _without_reply(of_a: Trial, of_b: Trial) -> tuple[str | None, str]:
    """The winner and the status of a pair in which a trial has no reply."""
    if "unavailable" in (of_a.status, of_b.status):
        return None, "unavailable"
    # Leaving a crash out would raise the rating of the model that crashed.
    if of_a.status == "ok":
        return "a", "forfeit"
    if of_b.status == "ok":
        return "b", "forfeit"
    return "tie", "forfeit"
