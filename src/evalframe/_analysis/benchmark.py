"""What many models' results say of a benchmark's cases: which few to run, and which to review."""

from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import (
    By,
    Missing,
    Rng,
    Scale,
    alpha_of,
    check_missing,
    column,
    listed,
)
from evalframe._analysis.keys import resolved
from evalframe._analysis.reading import Data, frame_of, is_results, read_sample, rows_of
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import records_level, table
from evalframe._analysis.values import measured_columns
from evalframe._core import TRIAL_COLUMNS, wording
from evalframe._core.errors import whole_number
from evalframe._core.evaluated import Recorded
from evalframe._core.formatting import counted
from evalframe._stats import suspects
from evalframe._stats.assisted import FEWEST_ROWS, assisted_mean, stratified_sample
from evalframe._stats.cases import Floats

_FEWEST_MODELS = 3  # for a correlation to say anything
_FEW_PASS = 0.2
_ROUNDING = 0.005  # of `inclusion`, as a spreadsheet may have saved it


def subset(
    earlier: Data,
    n: int,
    *,
    value: str = "passed",
    by: By = "model",
    case: str = "case",
    scale: Scale | None = None,
    rng: Rng = 0,
) -> pd.DataFrame:
    """Draw a few cases from which `extrapolate` can tell a new model's score on all of them.

    The cases are sorted by how earlier models did, and one is drawn from each of `n` bands.

    Parameters
    ----------
    earlier
        `Results` or a frame, with one or more models on the whole benchmark.
    n
        How many cases to draw.
    value, by, case, scale
        As in `summary`. The measure needs two ends.
    rng
        A seed or a generator.

    Returns
    -------
    DataFrame
        ``case``, ``inclusion`` (its chance of being drawn) and the case's own columns where
        `earlier` has them. Pass it to `run` as the cases.

    See Also
    --------
    extrapolate : The score from trials of these cases.

    Examples
    --------
    >>> import evalframe as ef
    >>> cases = ef.subset(ef.datasets.load("basics-run"), 8)
    >>> len(cases), round((1 / cases["inclusion"]).sum())
    (8, 24)
    """
    scores = _scores(read_sample(earlier, value, by=by, case=case, scale=scale), "earlier")
    n = whole_number("n", n, FEWEST_ROWS, max(len(scores.cases), FEWEST_ROWS))
    if len(scores.cases) < FEWEST_ROWS:
        raise ValueError(f"`earlier` has only {counted(len(scores.cases), 'case')}. Run them all.")
    rows, inclusion = stratified_sample(scores.filled(), n, np.random.default_rng(rng))
    order = np.argsort(rows)
    drawn = pd.DataFrame({"case": scores.cases[rows[order]], "inclusion": inclusion[order]})
    known = _case_columns(earlier, drawn["case"], case, [value, *listed(by)])
    return pd.concat([drawn, known.drop(columns=list(drawn), errors="ignore")], axis=1)


@records_level
def extrapolate(
    data: Data,
    earlier: Data,
    value: str = "passed",
    *,
    by: By = "model",
    case: str = "case",
    scale: Scale | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate each model's score on a whole benchmark from its trials on a `subset`.

    Earlier models' results narrow the interval as far as they predict the new ones. It is
    approximate, and about this benchmark: it says nothing of new cases.

    Parameters
    ----------
    data
        Trials of the cases that `subset` drew, with its column ``inclusion``.
    earlier
        What `subset` was given.
    value, by, case, scale
        As in `summary`, for both. The cases of `data` may also be in ``case``.
    missing
        With ``"bound"``, the interval holds whatever the trials with no value would have scored.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per model: ``metric, estimate, ci_low, ci_high, n_cases, n_trials, n_missing,
        n_benchmark_cases, over, method, note``.

    See Also
    --------
    subset : Draw the cases.
    summary : The mean of the cases that ran, with an interval for new cases.

    Examples
    --------
    >>> import evalframe as ef
    >>> earlier = ef.datasets.load("basics-run")
    >>> cases = ef.subset(earlier, 12)
    >>> new = ef.run(lambda query: "?", cases, [ef.metrics.contains], progress=False)
    >>> ef.extrapolate(new, earlier)[["estimate", "n_cases", "n_benchmark_cases"]].values.tolist()
    [[0.0, 12.0, 24.0]]
    """
    alpha = alpha_of(confidence_level)
    check_missing(missing)
    known = _scores(
        read_sample(earlier, value, by=_of(earlier, by), case=case, scale=scale), "earlier"
    )
    trials = frame_of(data)
    if case not in [*trials.columns, *trials.index.names] and "case" in trials:
        case = "case"  # which is what `subset` calls the column
    sample = read_sample(data, value, by=by, case=case, scale=scale).unclustered
    if not sample.scale_known and scale is None:  # a few cases may not reach the scale's ends
        sample = read_sample(data, value, by=by, case=case, scale=known.scale).unclustered
    new, predictors = _scores(sample, "data"), known.filled()
    rows = _as_text(known.cases).get_indexer(_as_text(new.cases))
    if (rows < 0).any():
        raise ValueError(
            f"`data` has the case {new.cases[rows < 0][0]!r}, which `earlier` lacks. Pass the "
            "results that ef.subset was given."
        )
    inclusion = _inclusion(data, value, case, sample, new.cases, len(predictors))
    worst, best = (_scores(sample.filled(end), "data").matrix for end in sample.scale)

    found = np.full((sample.n_groups, 3), np.nan)
    for group in range(sample.n_groups):
        drawn = ~np.isnan(inclusion[:, group])
        seen = drawn & ~np.isnan(new.matrix[:, group])
        if seen.sum() < FEWEST_ROWS:
            continue
        binary = sample.kinds[group] == "binary"
        # The cases with a value stand in for those without.
        chances = inclusion[seen, group] * (1 / inclusion[seen, group]).sum() / len(predictors)
        found[group] = assisted_mean(
            new.matrix[seen, group], rows[seen], chances, predictors, alpha, binary=binary
        )
        if missing == "bound" and (sample.n_missing[group] or (seen != drawn).any()):
            rest = (rows[drawn], inclusion[drawn, group], predictors, alpha)
            low = assisted_mean(np.nan_to_num(worst[drawn, group], nan=0), *rest, binary=binary)[1]
            high = assisted_mean(np.nan_to_num(best[drawn, group], nan=1), *rest, binary=binary)[2]
            found[group, 1:] = min(low, found[group, 1]), max(high, found[group, 2])

    low, high = sample.scale
    estimate, ci_low, ci_high = low + found.T * (high - low)
    notes = sample.notes()
    absent = (~np.isnan(inclusion) & np.isnan(worst)).sum(axis=0)
    notes.add(absent > 0, wording.DRAWN_CASES_ABSENT, n=absent)
    notes.add(np.isnan(estimate) & (sample.cases.n > 0), wording.TOO_FEW_DRAWN, least=FEWEST_ROWS)
    columns = {"metric": sample.name, "estimate": estimate, "ci_low": ci_low, "ci_high": ci_high}
    columns |= sample.sizes() | {"n_missing": sample.n_missing + absent}
    columns |= {"n_benchmark_cases": len(predictors), "over": "benchmark"}
    return table(sample.keys, columns | {"method": "regression on earlier models", "note": notes})


def suspect_cases(
    data: Data,
    value: str = "passed",
    *,
    by: By = "model",
    case: str = "case",
    scale: Scale | None = None,
) -> pd.DataFrame:
    """List the cases in the order in which to review them for a wrong expected answer.

    A wrong key makes every model fail, or the better ones more often. So does a case that is only
    hard: this is no verdict. It works best with a dozen or more models of varied skill.

    Parameters
    ----------
    data
        `Results` or a frame, with at least three models.
    value, by, case, scale
        As in `summary`. The measure needs two ends.

    Returns
    -------
    DataFrame
        Every case that has a value, most suspect first: ``case, reason, mean, correlation,
        n_models``. ``reason`` is "no model passes", "better models do worse", "few models pass" or
        empty, and ``correlation`` is that of the case's results with the models' means.

    See Also
    --------
    flaky : The cases on which one model disagrees with itself.
    failures : Why trials failed.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> right = [(m, c, (m > c) != (c == 2)) for m in range(6) for c in range(-3, 4)]
    >>> trials = pd.DataFrame(right, columns=["model", "case", "passed"])
    >>> ef.suspect_cases(trials).loc[0, ["case", "reason"]].tolist()
    [np.int64(2), 'better models do worse']
    """
    sample = read_sample(data, value, by=by, case=case, scale=scale)
    scores = _scores(sample, "data")
    has_value = ~np.isnan(scores.matrix)
    kept = np.flatnonzero(has_value.any(axis=1))
    cases, matrix = scores.cases[kept], scores.matrix[kept][:, has_value.any(axis=0)]
    if matrix.shape[1] < _FEWEST_MODELS:
        raise ValueError(
            f"`data` has values for {counted(matrix.shape[1], 'model')}, and cases are told apart "
            f"by how at least {_FEWEST_MODELS} do on them. For one model's, use ef.failures."
        )
    merit = matrix if sample.higher_is_better else 1 - matrix
    share, correlation = np.nanmean(merit, axis=1), suspects.correlation_with_skill(merit)
    low, high = sample.scale
    found = pd.DataFrame(
        {
            "case": cases,
            "reason": np.select(
                [share == 0, correlation < 0, share <= _FEW_PASS],
                ["no model passes", "better models do worse", "few models pass"],
                "",
            ),
            "mean": low + np.nanmean(matrix, axis=1) * (high - low),
            "correlation": correlation,
            "n_models": (~np.isnan(matrix)).sum(axis=1),
        }
    )
    found = found.take(np.lexsort((-suspects.suspicion(merit), found["reason"] == "")))
    return table(found[["case"]], {str(name): found[name].to_numpy() for name in list(found)[1:]})


class _Scores(NamedTuple):
    cases: "pd.Index[Any]"
    matrix: Floats  # cases × models: each mean scaled to [0, 1], or NaN
    scale: Scale

    def filled(self) -> Floats:
        """With each gap guessed from its case and its model. A poor guess only costs width."""
        matrix = self.matrix[:, ~np.isnan(self.matrix).all(axis=0)]
        if not matrix.size:
            raise ValueError("`earlier` has no values, so it can't tell the cases apart.")
        seen, skill = ~np.isnan(matrix), np.nanmean(matrix, axis=0)
        ease = np.nansum(matrix - skill, axis=1) / np.maximum(seen.sum(axis=1), 1)
        return np.where(seen, matrix, (skill + ease[:, None]).clip(0, 1))


def _scores(sample: Sample, argument: str) -> _Scores:
    sample = sample.unclustered
    if sample.case_labels is None:
        raise ValueError(f"`{argument}` has no column of cases. Name it with `case=`.")
    if not sample.bounded:
        raise ValueError(
            f"`value` is {sample.name!r}, and this needs a score between two ends. Pass "
            "`scale=(lowest, highest)` if it has them."
        )
    low, high = sample.scale
    return _Scores(sample.case_labels, (sample.case_means() - low) / (high - low), sample.scale)


def _of(earlier: Data, by: By) -> By:
    """`by`, or the models where the earlier results lack the new ones' columns."""
    trials = frame_of(earlier)
    return by if all(resolved(trials, name) in trials for name in listed(by)) else "model"


def _as_text(cases: "pd.Index[Any]") -> "pd.Index[str]":
    """A run makes text of ids, and a gap in a frame makes floats of them."""
    whole = (int(each) if isinstance(each, float) and each % 1 == 0 else each for each in cases)
    return pd.Index([str(each) for each in whole])


def _inclusion(
    data: Data, value: str, case: str, sample: Sample, cases: "pd.Index[Any]", size: int
) -> Floats:
    """Cases × models: the chance of the draw, or NaN where a case was not drawn for that model."""
    trials = rows_of(data, value)
    if resolved(trials, "inclusion") not in trials:
        raise ValueError(
            "`data` has no column 'inclusion'. Run the cases that ef.subset gives, since cases "
            "that were picked another way say nothing of the rest."
        )
    given = pd.to_numeric(trials[resolved(trials, "inclusion")], errors="coerce").to_numpy(float)
    if not ((given > 0) & (given <= 1)).all():
        raise ValueError("The column 'inclusion' must be above 0 and at most 1 in every row.")
    rows = sample.rows
    if len(given) != len(rows.case):
        raise ValueError(f"The column {case!r} is empty in some rows. Fill it in, or drop them.")
    found = np.full((len(cases), sample.n_groups), np.nan)
    found[rows.case, rows.group] = given
    # A model that lacks some cases of a draw that others ran has them as missing.
    shared = np.fmax.reduce(found, axis=1)
    for group in range(sample.n_groups):
        total = np.nansum(1 / found[:, group])
        if abs(total / size - 1) > _ROUNDING:
            if abs(np.nansum(1 / shared) / size - 1) > _ROUNDING:
                raise ValueError(
                    f"By their 'inclusion', the trials stand for {total:,.0f} cases, and `earlier` "
                    f"has {size:,}. Pass all the cases of one ef.subset, with the results that it "
                    "was given."
                )
            found[:, group] = shared
    return found


def _case_columns(data: Data, ids: "pd.Series[Any]", case: str, others: list[Any]) -> pd.DataFrame:
    """What is known of these cases, in the columns that `run` reads."""
    if is_results(data) and case == "case":
        cases = cast(Recorded, data)._cases()
        return pd.DataFrame([cases[each].as_row() for each in ids])
    trials = frame_of(data)
    keys = column(trials, resolved(trials, case), "case")
    of_trials = {*TRIAL_COLUMNS, *measured_columns(trials, []), *others, keys.name}
    of_trials -= {"query", "expected"}
    rows = trials[keys.isin(ids).to_numpy()]
    keys = keys[keys.isin(ids)]
    own = rows[[name for name in rows if name not in of_trials]]
    varies = own.astype(str).groupby(keys.to_numpy()).nunique().gt(1).any()
    first = own.loc[:, ~varies.to_numpy()][~keys.duplicated().to_numpy()]
    return first.take(pd.Index(keys.drop_duplicates()).get_indexer(ids)).reset_index(drop=True)
