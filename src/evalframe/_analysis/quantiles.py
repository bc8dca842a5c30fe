"""Percentiles of latency, cost or any other measure, with their intervals."""

from collections.abc import Sequence
from numbers import Real
from typing import Literal

import pandas as pd

from evalframe._analysis.arguments import By, Missing, Over, Scale, alpha_of, listed
from evalframe._analysis.estimates import estimate_table, quantiles_of
from evalframe._analysis.reading import Data, read_samples
from evalframe._analysis.tables import interleave, records_level, stack
from evalframe._core.errors import check_choice


@records_level
def quantiles(
    data: Data,
    value: str | Sequence[str] = "latency_s",
    q: float | Sequence[float] = (0.5, 0.9, 0.99),
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    method: Literal["auto", "strict"] = "auto",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate quantiles, with intervals that allow for the likeness of a case's repetitions.

    Errors and outages are left out of a latency, and a timeout counts as "at least its limit".

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        One column or several.
    q
        One share or several, such as 0.9 for the 90th percentile.
    by, case, over, scale
        As in `summary`.
    method
        ``"strict"`` counts a case as one run however often it ran, which allows for a few
        cases that are far slower than the rest.
    clustered_by, missing
        As in `summary`.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per measure, group and quantile: ``metric, q, estimate, ci_low, ci_high, n_cases,
        n_trials, n_missing, censored, over, method, note``. ``ci_high`` is infinite where the
        data can't bound it: at 95%, P90 needs 36 independent runs and P99 needs 368.
        ``censored`` says that timeouts make the estimate a lower limit.

    See Also
    --------
    summary : Means.
    gate : Whether a quantile stays under a limit.
    evalframe.plot.latency : The whole distribution.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": "hello", "latency_s": range(1, 51)})
    >>> ef.quantiles(trials)[["q", "estimate", "ci_low", "ci_high"]]
          q  estimate  ci_low  ci_high
    0  0.50     25.50    18.0     33.0
    1  0.90     45.10    41.0     50.0
    2  0.99     49.51    48.0      inf
    """
    alpha, shares = alpha_of(confidence_level), listed(q)
    check_choice("method", method, ("auto", "strict"))
    if not shares or not all(isinstance(each, Real) and 0 < float(each) < 1 for each in shares):
        raise ValueError(
            f"`q` must lie strictly between 0 and 1, got {q!r}. Use 0.9 for the 90th percentile."
        )
    shares = [float(each) for each in shares]
    tables = []
    for sample in read_samples(
        data, value, by=by, case=case, scale=scale, clustered_by=clustered_by, missing=missing
    ):
        estimates = quantiles_of(sample, shares, over, alpha, strict=method == "strict")
        rows = []
        for share, each in zip(shares, estimates, strict=True):
            labels = {"metric": sample.name, "q": share}
            further = {**sample.sizes(), "censored": each.censored}
            rows.append(estimate_table(sample, each, labels, **further))
        tables.append(interleave(rows))
    return stack(tables)
