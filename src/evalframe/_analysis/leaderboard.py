"""Quality, steadiness, speed and cost side by side."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale, alpha_of, column
from evalframe._analysis.comparisons import without_unrun
from evalframe._analysis.estimates import quantiles_of
from evalframe._analysis.judges.comparisons import read_models_and_labels
from evalframe._analysis.keys import resolved
from evalframe._analysis.rank import ranking
from evalframe._analysis.reading import (
    Data,
    frame_of,
    measures_of,
    read_sample,
)
from evalframe._analysis.reliability import chance_of
from evalframe._analysis.sample import Sample, most_known
from evalframe._analysis.selection import selected_scores
from evalframe._analysis.tables import RowNotes, notes_of, records_level, reorder, table
from evalframe._core import near_matches, wording
from evalframe._core.errors import whole_number
from evalframe._core.suite import refusing_pass_rate
from evalframe._stats.cases import Codes, Floats, Mask
from evalframe._stats.paired import ROUNDING

# In the combined score, a smaller time or cost counts as this, so that "free" is not infinite.
_FLOOR = 1e-6
_SELECTED = ("selected_estimate", "selected_ci_low", "selected_ci_high")


@records_level
def leaderboard(
    data: Data,
    value: str = "passed",
    *,
    weights: Mapping[str, float] | None = None,
    k: int | None = None,
    label: str | None = None,
    latency: str = "latency_s",
    ttft: str = "ttft_s",
    cost: str = "cost_usd",
    model: str = "model",
    case: str | None = "case",
    by: By = None,
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    rng: Rng = 0,
) -> pd.DataFrame:
    """One row per model: its `rank` on `value`, and how steady, fast and costly it is.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure of quality, by which the models are ranked.
    weights
        Adds ``combined_score`` and sorts by it. The keys are measures, whose means are used, or
        ``"latency_p90_s"`` and ``"ttft_p90_s"``. The score is a weighted geometric mean, with
        times and costs inverted: at equal weights, half the cost makes up for half the quality.
        It rests on a model's own trials alone, so adding a model never reorders the others.
        Missing scores count at their worst, a time or cost under 0.000001 counts as that, and an
        unknown one leaves no score.
    k
        The number of runs in ``pass_all``. By default, as many as every model has.
    label
        Rank by the rates that labels imply, as in `rank`. ``pass_all`` and ``selected_estimate``
        are then missing.
    latency, ttft, cost
        The columns that hold these, in seconds and US dollars. The defaults may be absent.
    model, case, by, over, scale, kind, higher_is_better, confidence_level, rng
        As in `rank`.
    clustered_by, missing
        As in `rank`.

    Returns
    -------
    DataFrame
        The columns of `rank`, and ``winner`` (shown to beat every other model on `value`, so
        often no one), ``pass_all`` (pass^k), ``k``, ``latency_p90_s``, ``ttft_p90_s``,
        ``cost_usd`` (per trial) and ``pareto``. That is False if another model's estimates of
        quality, cost and P90 latency are all as good and one is better, and missing where it
        hangs on something unknown. ``cost_usd`` is missing if over a tenth of the trials lack it.
        ``pass_all`` is missing if over a tenth of the cases lack `k` trials, or if leaving those
        out would put it above the pass rate.

        The leader of many has usually been lucky too. ``selected_estimate`` is its score without
        that luck, by picking on bootstrap samples of the cases and scoring on those left out, and
        ``selected_ci_low`` and ``selected_ci_high`` allow for the pick. Only rank 1 has them, and
        only the models in `data` are allowed for, so pass all that you tried.

    See Also
    --------
    rank : The ranks alone.
    evalframe.plot.tradeoff : Quality against cost or speed.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"model": model, "case": case, "passed": case < n, "cost_usd": cost}
    ...     for model, n, cost in [("big", 38, 0.02), ("small", 20, 0.001), ("old", 18, 0.01)]
    ...     for case in range(40)
    ... )
    >>> ef.leaderboard(trials)[["model", "estimate", "winner", "cost_usd", "pareto"]]
       model  estimate  winner  cost_usd  pareto
    0    big      0.95    True     0.020    True
    1  small      0.50   False     0.001    True
    2    old      0.45   False     0.010   False
    """
    alpha, frame = alpha_of(confidence_level), frame_of(data)
    k = None if k is None else whole_number("k", k)
    quality, labelled = read_models_and_labels(
        data,
        value,
        label,
        model=model,
        by=by,
        case=case,
        scale=scale,
        kind=kind,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
    )
    quality = without_unrun(quality)
    ranked, comparison = ranking(quality, labelled, over, alpha, rng)
    if labelled:
        quality = without_unrun(labelled.at_rates(over))
    beside = _Columns(ranked[list(quality.keys.columns)], RowNotes.of(notes_of(ranked)))
    del ranked["note"]

    def read(name: str, argument: str = "weights", default: str | None = None) -> Sample | None:
        name = resolved(frame, name)
        if name == default and name not in frame.columns:
            return None
        column(frame, name, argument)
        if name == quality.name:
            return quality
        spent = argument in ("latency", "ttft", "cost")
        sample = read_sample(
            data,
            name,
            by=list(beside.keys.columns),
            case=case,
            scale=(0, np.inf) if spent else None,
            higher_is_better=False if spent else None,
            missing="ignore",  # only their estimates are shown
        )
        return without_unrun(sample)

    times = {
        "latency_p90_s": read(latency, "latency", "latency_s"),
        "ttft_p90_s": read(ttft, "ttft", "ttft_s"),
    }
    p90s = {name: beside.p90(sample) for name, sample in times.items()}
    costs = beside.mean_cost(read(cost, "cost", "cost_usd"))
    passes: Sample | None = quality
    if labelled:
        passes = None
    elif not _is_pass_fail(quality):
        misleads = refusing_pass_rate(measures_of(data))
        passes = None if misleads else read("passed", "value", "passed")
    merit = ranked["estimate"].to_numpy() * (1 if quality.higher_is_better else -1)
    merit = np.where(beside.align(quality, _settled(quality)) == 1, merit, np.nan)
    axes = [merit, -costs, -p90s["latency_p90_s"][1]]
    measured = [True, *(np.isfinite(each).any() for each in axes[1:])]

    alone = np.bincount(comparison)[comparison] == 1
    further = {
        "winner": ranked["rank_high"].eq(1).fillna(False).to_numpy(dtype=bool) & ~alone,
        **beside.pass_all(passes, k),
        **{name: shown for name, (shown, _) in p90s.items()},
        "cost_usd": costs,
        "pareto": pareto(np.stack(axes, axis=1)[:, measured], comparison),
    }
    leads = ranked["rank"].eq(1).fillna(False).to_numpy(dtype=bool)
    stopped = beside.align(quality, quality.stopped) == 1
    selects = leads & ~stopped & (labelled is None)
    further |= beside.selected(quality, ranked["estimate"].to_numpy(), selects, over, alpha, rng)
    why = wording.SELECTED_WITH_LABELS if labelled else wording.SELECTED_AFTER_STOP
    beside.notes.add(leads & ~selects, why)
    has_winner = np.bincount(comparison, further["winner"])[comparison] > 0
    is_open = leads & ~has_winner & ~alone
    beside.notes.add(is_open & ~stopped, wording.NO_WINNER)
    beside.notes.add(is_open & stopped, wording.NO_WINNER_AFTER_STOP)
    order = np.arange(len(ranked))
    if weights is not None:
        sure_p90s = {name: sure for name, (_, sure) in p90s.items()}
        _check_weights(weights, [*sure_p90s, *frame.columns])
        further["combined_score"] = beside.combined(weights, sure_p90s, read)
        order = np.lexsort((-further["combined_score"], comparison))
    ending = {name: ranked.pop(name) for name in ("over", "method")}
    rows = table(ranked, {**further, **ending, "note": beside.notes})
    return reorder(rows, order)


class _Columns:
    """Lines up other measures with the ranked models, and notes what limits them."""

    def __init__(self, keys: pd.DataFrame, notes: RowNotes) -> None:
        self.keys, self.notes = keys, notes
        self.unknown = np.full(len(keys), np.nan)

    def align(self, sample: Sample, values: Any) -> Floats:
        """One value per group of `sample`, as one per row. NaN for a model that it lacks."""
        at = pd.MultiIndex.from_frame(sample.keys).get_indexer(pd.MultiIndex.from_frame(self.keys))
        return np.append(values, np.nan)[at]

    def selected(
        self, sample: Sample, estimates: Floats, leads: Mask, over: Over, alpha: float, rng: Rng
    ) -> dict[str, Floats]:
        """The leaders' scores without their luck. `sample` is the one that was ranked."""
        if not leads.any():
            return dict.fromkeys(_SELECTED, self.unknown)
        group = self.align(sample, np.arange(sample.n_groups)).astype(np.intp)
        by_group, leaders = np.full(sample.n_groups, np.nan), np.zeros(sample.n_groups, bool)
        by_group[group], leaders[group] = estimates, leads
        found = selected_scores(sample, by_group, leaders, over, alpha, rng)
        return dict(zip(_SELECTED, found[:, group], strict=True))

    def p90(self, sample: Sample | None) -> tuple[Floats, Floats]:
        """The P90 to show, and the same with NaN where the true one may be far higher."""
        if sample is None:
            return self.unknown, self.unknown
        (found,) = quantiles_of(sample, [0.9], None, 0.05)
        shown, cut = self.align(sample, found.value), self.align(sample, found.censored) == 1
        known = self.align(sample, most_known(sample.cases.runs, sample.n_missing)) == 1
        self.notes.add(cut, wording.P90_TIMED_OUT, metric=sample.name)
        self._note_gaps(sample)
        return shown, np.where(known & ~cut, shown, np.nan)

    def mean_cost(self, sample: Sample | None) -> Floats:
        if sample is None:
            return self.unknown
        self._note_gaps(sample)
        costs = self.align(sample, np.where(_settled(sample), sample.cases.estimate, np.nan))
        self.notes.add(np.isnan(costs) & np.isfinite(costs).any(), wording.COST_UNKNOWN)
        return costs

    def pass_all(self, sample: Sample | None, k: int | None) -> dict[str, Any]:
        if sample is None or not _is_pass_fail(sample) or not len(sample.runs.value):
            return {"pass_all": self.unknown, "k": pd.Series(self.unknown, dtype="Int64")}
        cases = sample.unclustered.cases
        usual = int(pd.Series(cases.count).groupby(cases.group).median().min())
        ks = np.array([k]) if k else np.arange(1, usual + 1)
        chance, n = chance_of(replace(sample, missing_rule="ignore"), ks, "cases", 0.05, every=True)
        values = chance.value.reshape(-1, len(ks))
        short = sample.cases.n[:, None] - n.reshape(-1, len(ks))
        # It stands beside the pass rate, so it must rest on much the same cases.
        comparable = (10 * short <= sample.cases.n[:, None]) & ~(
            values > sample.cases.estimate[:, None] + ROUNDING
        )
        at = max(np.flatnonzero(comparable.all(axis=0)), default=0)
        k, shown = int(ks[at]), self.align(sample, comparable[:, at])
        left_out = _counts(self.align(sample, short[:, at]))
        self.notes.add((left_out > 0) & (shown == 1), wording.PASS_ALL_LEAVES_OUT, n=left_out, k=k)
        self.notes.add(shown == 0, wording.PASS_ALL_UNKNOWN, k=k)
        return {
            "pass_all": np.where(shown == 1, self.align(sample, values[:, at]), np.nan),
            "k": pd.array([k] * len(shown), dtype="Int64"),
        }

    def combined(
        self,
        weights: Mapping[str, float],
        p90s: Mapping[str, Floats],
        read: Callable[[str], Sample | None],
    ) -> Floats:
        score = np.ones(len(self.keys))
        for name, weight in weights.items():
            if weight:
                sample = None if name in p90s else read(name)
                if sample is None:
                    merit = 1 / np.maximum(p90s[name], _FLOOR)
                else:
                    merit = self.align(sample, _merit(sample))
                self.notes.add(np.isnan(merit), wording.NO_COMBINED_SCORE, metric=name)
                score *= merit ** (weight / sum(weights.values()))
        return score

    def _note_gaps(self, sample: Sample) -> None:
        known, missing = (self.align(sample, n) for n in (sample.cases.runs, sample.n_missing))
        partly = (known > 0) & (missing > 0)
        self.notes.add(
            partly, wording.MEASURE_MISSING_TRIALS, metric=sample.name, n=_counts(missing)
        )


def _counts(aligned: Floats) -> Codes:
    return np.nan_to_num(aligned).astype(np.intp)


def _is_pass_fail(sample: Sample) -> bool:
    return sample.higher_is_better and bool(sample.pass_fail.all())


def _settled(sample: Sample) -> Mask:
    """Whether a group's mean can stand for all its trials."""
    return np.asarray(most_known(sample.cases.runs, sample.n_missing) & (sample.n_censored == 0))


def _merit(sample: Sample) -> Floats:
    """Each group's mean as a factor of the combined score: at least 0, and higher is better."""
    if sample.bounded:
        mean = sample.filled(sample.worst).cases.estimate
        share = np.abs(mean - sample.worst) / abs(sample.best - sample.worst)
        return np.where(sample.cases.runs > 0, share, np.nan)
    if not isfinite(sample.scale[0]):
        raise ValueError(
            f"`weights` names {sample.name!r}, which has negative values, so it has no ratios. "
            "Shift it so that 0 is its lowest possible value."
        )
    mean = np.where(_settled(sample), sample.cases.estimate - sample.scale[0], np.nan)
    return mean if sample.higher_is_better else 1 / np.maximum(mean, _FLOOR)


def _check_weights(weights: Mapping[str, float], known: list[Any]) -> None:
    numbers = list(weights.values()) if isinstance(weights, Mapping) else []
    if not all(isinstance(each, Real) and 0 <= each < np.inf for each in numbers) or not any(
        numbers
    ):
        raise ValueError(
            f"`weights` must map measures to weights of at least 0, not all 0, got {weights!r}. "
            "Times and costs are inverted for you, as in {'passed': 3, 'cost_usd': 1}."
        )
    for name in weights:
        if name not in known:
            raise ValueError(
                f"`weights` names {name!r}, which is no measure. {near_matches(name, known)}"
            )


def pareto(merits: Floats, comparison: Codes) -> Any:
    """Whether no rival is as good on every axis and better on one. Quality is the first axis.

    An unknown value never helps a model to beat another. If its own place hangs on one, it is NA.
    """
    worst, best = (np.where(np.isnan(merits), end, merits) for end in (-np.inf, np.inf))
    slack = ROUNDING * np.abs(np.nan_to_num(merits))
    front = pd.array([pd.NA] * len(merits), dtype="boolean")
    for row in np.flatnonzero(~np.isnan(merits[:, 0])).tolist():
        rivals = worst[comparison == comparison[row]]
        beaten_at_worst, beaten_at_best = (
            ((rivals >= own - slack[row]).all(axis=1) & (rivals > own + slack[row]).any(axis=1))
            for own in (worst[row], best[row])
        )
        if beaten_at_worst.any() == beaten_at_best.any():
            front[row] = not beaten_at_best.any()
    return front
