"""Differences between models, pair by pair."""

from collections.abc import Hashable
from itertools import combinations
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale, alpha_of
from evalframe._analysis.comparisons import (
    Comparison,
    check_models,
    comparisons_of,
    without_unrun,
)
from evalframe._analysis.estimates import comparison_notes
from evalframe._analysis.judges.comparisons import pair_of, read_models_and_labels
from evalframe._analysis.judges.labelled import Labelled
from evalframe._analysis.pairs import Pair
from evalframe._analysis.reading import Data
from evalframe._analysis.tables import RowNotes, records_level, table
from evalframe._core import wording
from evalframe._core.notes import Note
from evalframe._stats.ranks import holm, shown_sides

_VERDICTS = {1: "better", -1: "worse", 0: "inconclusive"}


@records_level
def compare(
    data: Data,
    value: str = "passed",
    *,
    baseline: Hashable | None = None,
    label: str | None = None,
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
) -> pd.DataFrame:
    """Estimate the difference between each two models, paired on the cases they share.

    With one case, or with ``case=None``, runs can't be paired and a two-sample method is used.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure: a metric, or another column of numbers, or of passes and fails.
    baseline
        Compare every other model with this one only, which becomes ``model_b``.
    label
        Compare the pass rates that labels imply, each model's corrected as in `debias`. `value`
        is then the judge's score, and `Results` takes ``label="label"``. In a frame, `scale` is
        that of the labels, if they are grades.
    model
        The column that names what is compared.
    by
        Compare separately within each group. P-values are adjusted within a group.
    case, over, scale, kind
        As in `summary`.
    higher_is_better
        The good end of the scale, which decides between ``better`` and ``worse``.
    clustered_by
        A column that groups the cases. The question is then about new clusters.
    missing
        With ``"bound"``, intervals and verdicts hold however the missing trials would have turned
        out. A case that one model lacks counts as missing. ``"ignore"`` leaves both out.
    confidence_level
        Of each interval, and of all verdicts in a group together.

    Returns
    -------
    DataFrame
        One row per pair. ``estimate`` is a − b on the cases where both have a value. Its interval
        and ``p_value`` hold for that pair alone, and ``p_adjusted`` is Holm's adjustment.
        ``verdict`` says whether a is ``better`` or ``worse``, by ``p_adjusted`` and the measure's
        direction, or else is ``inconclusive``. ``n_unpaired`` counts the cases that one lacks.

        The columns are ``model_a, model_b, metric, estimate, ci_low, ci_high, p_value, p_adjusted,
        verdict, n_cases, n_unpaired, n_missing, over, method, note``.

    See Also
    --------
    rank : All models in order, with rank ranges.
    plan : How much data would show a difference.
    evalframe.plot.differences : The same as a chart.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame(
    ...     {"model": ["new"] * 20 + ["old"] * 20, "case": [*range(20)] * 2}
    ... ).assign(passed=[True] * 28 + [False] * 12)
    >>> ef.compare(trials, baseline="old")[["model_a", "model_b", "estimate", "verdict"]]
      model_a model_b  estimate verdict
    0     new     old       0.6  better
    """
    alpha = alpha_of(confidence_level)
    sample, labelled = read_models_and_labels(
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
    check_models(sample, baseline)
    sample = without_unrun(sample)
    by_model = RowNotes(sample.n_groups) if labelled else comparison_notes(sample)
    rows = [
        row
        for each in comparisons_of(sample, over)
        for row in _rows(each, baseline, alpha, labelled, by_model)
    ]
    keys = sample.keys.iloc[[row.pop("group") for row in rows], :-1]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return table(keys, {**columns, "note": RowNotes.of(columns["note"])})


def _rows(
    comparison: Comparison,
    baseline: Hashable | None,
    alpha: float,
    labelled: Labelled | None,
    by_model: RowNotes,
) -> list[dict[str, Any]]:
    names, models = comparison.names, range(len(comparison.names))
    if baseline is None:
        indices = list(combinations(models, 2))
    else:
        indices = [(a, b) for a in models for b in models if names[b] == baseline and a != b]
    if not indices:
        return [_lone_row(comparison, index, baseline) for index in models]

    pairs = [pair_of(comparison, a, b, alpha, labelled) for a, b in indices]
    adjusted = holm(np.array([pair.p_value for pair in pairs], dtype=float))
    leads = np.array([comparison.sign * pair.observed.estimate for pair in pairs])
    sides = shown_sides(leads, adjusted, alpha).tolist()
    return [
        _lone_row(comparison, pair.a, None)
        | {
            "model_b": comparison.names[pair.b],
            "estimate": float(pair.observed.estimate),
            "ci_low": float(pair.difference.low),
            "ci_high": float(pair.difference.high),
            "p_value": float(pair.p_value),
            "p_adjusted": p_adjusted,
            "verdict": _VERDICTS[side],
            "n_cases": pair.n_cases,
            "n_unpaired": 0 if comparison.independent else pair.n_unpaired,
            "n_missing": pair.n_missing,
            "method": pair.observed.method,
            "note": _notes(pair, side, by_model),
        }
        for pair, p_adjusted, side in zip(pairs, adjusted, sides, strict=True)
    ]


def _lone_row(comparison: Comparison, index: int, baseline: Hashable | None) -> dict[str, Any]:
    """The row of a model that has no rival in its group."""
    name = comparison.names[index]
    return {
        "group": comparison.groups[index],
        "model_a": name,
        "model_b": None if name == baseline else baseline,
        "metric": comparison.sample.name,
        **dict.fromkeys(("estimate", "ci_low", "ci_high", "p_value", "p_adjusted"), nan),
        "verdict": "inconclusive",
        **dict.fromkeys(("n_cases", "n_unpaired", "n_missing"), 0),
        "over": comparison.over,
        "method": "none",
        "note": [wording.NO_RIVAL],
    }


def _notes(pair: Pair, side: int, by_model: RowNotes) -> list[Note]:
    of_a, of_b = (by_model.rows[group] for group in pair.comparison.groups[[pair.a, pair.b]])
    return [*pair.caveats, *pair.notes(), *_verdict_notes(pair, side), *of_a, *of_b]


def _verdict_notes(pair: Pair, side: int) -> list[Note]:
    """Explain a verdict that the figures beside it would not suggest."""
    if side:
        bounded = pair.comparison.sample.bounded
        is_bound = pair.has_gaps and pair.comparison.bounds_missing
        return [wording.VERDICT_HOLDS(bounded=bounded)] if is_bound else []
    if pair.difference.low > 0 or pair.difference.high < 0:
        return [wording.CHANCE_COULD_EXPLAIN]
    if pair.observed.low > 0 or pair.observed.high < 0:
        return [wording.MISSING_COULD_EXPLAIN]
    return []
