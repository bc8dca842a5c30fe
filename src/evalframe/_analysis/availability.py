"""What became of a model's requests, counting those that a retry has hidden."""

from collections import Counter
from typing import cast

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, alpha_of, column
from evalframe._analysis.keys import read_keys
from evalframe._analysis.reading import Data, frame_of, is_results
from evalframe._analysis.stops import caveats_by_group, stop_caveats
from evalframe._analysis.tables import records_level, table
from evalframe._core import Trial, wording
from evalframe._core.evaluated import Recorded
from evalframe._core.formatting import counted
from evalframe._core.trial import n_answered
from evalframe._stats.cases import ratio
from evalframe._stats.means import beta_limits


@records_level
def availability(
    data: Data, outcome: str = "status", *, by: By = "model", confidence_level: float = 0.95
) -> pd.DataFrame:
    """Estimate the share of requests that are answered, and that of each way to fail.

    Every attempt at a turn is a request, so a trial that was answered at the third try counts as
    two failures and one answer. The intervals are Clopper-Pearson's, made wider where the requests
    of one trial are more alike than others. They describe the time of the run: outages come in
    spells, so repeat a run to speak of other times.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per request.
    outcome
        For a frame, the column that has ``"ok"`` for an answer, and otherwise the kind of failure.
    by
        As in `summary`.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per group and outcome: ``outcome, estimate, ci_low, ci_high, n, n_requests, note``.
        Every group has the row ``"ok"``, and one for each outcome that any group has met. Outages
        are ``"rate_limit"``, ``"server"``, ``"connection"`` and ``"broken_reply"``, or
        ``"unavailable"`` where the kind was not recorded. ``"retried"`` is a call that a traced
        agent's own retry or fallback replaced. Other outcomes, such as ``"timeout"``, ``"error"``,
        ``"rejected"``, ``"blocked"`` and ``"too_long"``, count against the model.

    See Also
    --------
    Results.spans : Has each failed attempt, with its error.
    quantiles : The latency of the requests that were answered.

    Examples
    --------
    >>> import evalframe as ef
    >>> outages = [ef.Unavailable("Too many requests.", retry_after=0)] * 2
    >>> def target(query):
    ...     if outages:
    ...         raise outages.pop()
    ...     return "Hello."
    >>> results = ef.run(target, ["Hi"], repetitions=8, concurrency=1, progress=False)
    >>> ef.availability(results)[["outcome", "estimate", "n"]].values.tolist()
    [['ok', 0.8, 8], ['rate_limit', 0.2, 2]]
    """
    alpha, frame = alpha_of(confidence_level), frame_of(data)
    keys = read_keys(frame, by, None, given_order=is_results(data))
    if is_results(data):
        requests = list(map(_requests_of, cast(Recorded, data)._each_trial()))
    else:
        outcomes = column(frame, outcome, "outcome")
        requests = _one_each(outcomes if keys.kept is None else outcomes[keys.kept])
    totals = Counter[str]()
    for each in requests:
        totals.update(each)
    names = ["ok", *(name for name, _ in totals.most_common() if name != "ok")]
    counts = np.array([[each[name] for name in names] for each in requests], dtype=float)
    counts = counts.reshape(len(requests), len(names))

    def by_group(of_trials: np.ndarray) -> np.ndarray:
        summed = np.zeros((len(keys.groups), of_trials.shape[1]))
        np.add.at(summed, keys.group, of_trials)
        return summed

    sent = counts.sum(axis=1, keepdims=True)
    n, n_requests = by_group(counts), by_group(sent)
    share = ratio(n, n_requests)
    # Kish's design effect, with a trial as the cluster and the variance of a ratio.
    scatter = by_group((counts - share[keys.group] * sent) ** 2)
    effect = np.fmax(ratio(scatter, n * (1 - share)), 1)
    size = np.where(n_requests > 0, n_requests / effect, np.nan)
    low, high = beta_limits(size, share, size * share * (1 - share), alpha)

    group = np.repeat(np.arange(len(keys.groups)), len(names))
    notes = caveats_by_group((*stop_caveats(data), *keys.notes), keys.groups).take(group)
    notes.add(n_requests[group, 0] == 0, wording.NO_REQUESTS)
    columns = {
        "outcome": np.tile(names, len(keys.groups)),
        "estimate": share.ravel(),
        "ci_low": np.minimum(low, share).ravel(),
        "ci_high": np.maximum(high, share).ravel(),
        "n": n.ravel().astype(int),
        "n_requests": n_requests[group, 0].astype(int),
        "note": notes,
    }
    return table(keys.groups.take(group), columns)


def _requests_of(trial: Trial) -> Counter[str]:
    found = Counter(str(span.name) for span in trial.spans if span.is_runs_attempt)
    has_failed = trial.status != "ok"
    n_retries = 0 if trial.attempts is None else trial.attempts - 1  # -1 if nothing was sent
    # A crash or a timeout has no span. Nor has anything in older stores and other tools' logs.
    n_unnamed = n_retries + has_failed - found.total()
    if has_failed and n_unnamed > 0:
        found[trial.status] += 1
        n_unnamed -= 1
    found["unavailable"] += max(n_unnamed, 0)
    found["retried"] = sum(span.kind == "attempt" for span in trial.work)
    found["ok"] = n_answered(trial) if has_failed else max(n_answered(trial), 1)
    found["ok"] += sum(span.turns_lost or 0 for span in trial.spans)
    return +found


def _one_each(outcomes: "pd.Series[str]") -> list[Counter[str]]:
    if n_empty := int(outcomes.isna().sum()):
        raise ValueError(
            f"The `outcome` column {outcomes.name!r} is empty in {counted(n_empty, 'row')}. If "
            f'those were answered, fill them in first: data.fillna({{{outcomes.name!r}: "ok"}}).'
        )
    words = outcomes.astype(str).str.strip()
    is_ok = words.str.lower() == "ok"
    if not is_ok.any() and not words.isin(("error", "timeout", "unavailable")).all():
        raise ValueError(
            f'The `outcome` column {outcomes.name!r} must say "ok" for an answer, and has only '
            f"{', '.join(map(repr, words.unique()[:5]))}. Map its values first."
        )
    return [Counter([word]) for word in words.mask(is_ok, "ok")]
