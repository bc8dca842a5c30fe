"""The mean of each measure, with its interval."""

from collections.abc import Sequence
from math import isfinite
from typing import get_args

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Missing, Over, Rng, Scale, alpha_of
from evalframe._analysis.estimates import MeanMethod, estimate_table, mean_of
from evalframe._analysis.reading import Data, read_samples
from evalframe._analysis.sample import Sample
from evalframe._analysis.tables import records_level, stack
from evalframe._core.errors import check_choice, whole_number
from evalframe._stats.cases import Floats
from evalframe._stats.components import standard_deviation
from evalframe._stats.quantiles import Distribution


@records_level
def summary(
    data: Data,
    value: str | Sequence[str] | None = None,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    kind: Kind | None = None,
    higher_is_better: bool | None = None,
    method: MeanMethod = "auto",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
    n_resamples: int = 9999,
    rng: Rng = 0,
) -> pd.DataFrame:
    """Estimate the mean of each measure, with an interval that holds for few cases too.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        One column or several. The default is every measure.
    by
        Each group gets its own rows. ``by=["model", "case"]`` describes each case.
    case
        The sampling unit. Cases weigh equally; None means that rows are independent.
    over
        ``"cases"`` asks about new cases like these, and ``"repetitions"`` about these same
        cases run again. The default is the former, unless there is only one case.
    scale
        The lowest and highest possible value, such as ``(1, 5)`` for a rating.
    kind
        ``"binary"``, ``"graded"`` or ``"smooth"``; inferred unless the metric declares it.
    higher_is_better
        The good end of the scale. It changes no number here, only which crashes are noted.
    method
        ``"strict"`` treats any score as binary, which allows for rare crashes. ``"t"``,
        ``"wilson"`` and ``"bootstrap"`` are the textbook's, which ignore missing trials.
    clustered_by
        A column that groups the cases, such as the passage that several questions share. The
        interval is then for new clusters. Cases still weigh equally.
    missing
        With ``"bound"``, the interval holds however the trials with no value would have turned
        out. ``"ignore"`` takes them to be like the others. Trials not yet run are always left out.
    confidence_level
        Of the intervals.
    n_resamples, rng
        The bootstrap's number of draws, and their seed or generator.

    Returns
    -------
    DataFrame
        One row per measure and group: ``metric, estimate, ci_low, ci_high, std, median, p90,
        n_cases, n_trials, n_missing, bound_low, bound_high, censored, over, method, note``.
        The bounds are the estimate if every missing trial had been at either end of the scale.
        ``censored`` says that timeouts make the estimate a lower limit.

    See Also
    --------
    quantiles : Percentiles, as of latency.
    compare : Whether two models differ.
    gate : Whether a model meets a requirement.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": list(range(10)) * 10, "passed": [True, False] * 50})
    >>> ef.summary(trials)[["metric", "estimate", "ci_low", "ci_high", "n_cases"]].round(2)
       metric  estimate  ci_low  ci_high  n_cases
    0  passed       0.5    0.19     0.81       10
    """
    alpha = alpha_of(confidence_level)
    check_choice("method", method, get_args(MeanMethod))
    whole_number("n_resamples", n_resamples)
    samples = read_samples(
        data,
        value,
        by=by,
        case=case,
        scale=scale,
        kind=kind,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
    )
    tables = []
    for sample in samples:
        cases, spread = sample.cases, Distribution(sample.runs)
        mean = mean_of(
            sample, over, alpha, method=method, spread=spread, n_resamples=n_resamples, rng=rng
        )
        found = estimate_table(
            sample,
            mean,
            {"metric": sample.name},
            std=standard_deviation(cases),
            median=spread.quantile(0.5),
            p90=spread.quantile(0.9),
            **sample.sizes(),
            bound_low=_bound(sample, sample.scale[0]),
            bound_high=np.where(mean.censored, np.inf, _bound(sample, sample.scale[1])),
            censored=mean.censored,
        )
        tables.append(found)
    # A metric that applies to no trial has no rows, and must not blur the others' types.
    return stack([each for each in tables if len(each)] or tables)


def _bound(sample: Sample, end: float) -> Floats:
    """The estimate if every missing trial had been at this end of the scale."""
    if isfinite(end):
        return sample.filled(end).cases.estimate
    return np.where(sample.n_missing > 0, end, sample.cases.estimate)
