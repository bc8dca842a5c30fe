"""The failures that an estimate must leave out, because the passes beside them went missing.

Where a metric gives no score, a pass goes missing, while a trial that fails another metric keeps
its verdict. So only fully scored replies are a fair sample.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalframe._analysis.keys import group_numbers, has_several_runs
from evalframe._analysis.values import is_numeric, status_test
from evalframe._core.trial import COLUMNS
from evalframe._stats.cases import Floats, Mask

_OWN_COLUMNS = frozenset(column.name for column in COLUMNS)


def thinned_crashes(
    model: NDArray[np.integer[Any]], crashed: Mask, replied: Mask, unscored: Mask
) -> Mask:
    """A crash needs no score, so each model loses the same share of them as of its replies."""
    aside = np.zeros(len(crashed), dtype=bool)
    for each in np.unique(model[unscored]) if crashed.any() else ():
        its = model == each
        rows = np.flatnonzero(crashed & its)
        due = np.arange(len(rows) + 1) * (unscored & its).sum() // (replied & its).sum()
        aside[rows[np.diff(due) > 0]] = True
    return aside


def set_aside_in_frame(trials: pd.DataFrame, passed: Floats) -> Mask | None:
    """Those failures of ``passed``, as far as a frame like `Results.trials` shows them.

    A frame does not say which columns are metrics. But a reply with no verdict lacks a score that
    a pass needs, and so does a failure that lacks all the same numbers. If a pass lacks them too,
    the metric may just not apply, so nothing is set aside.
    """
    is_ours = trials.columns.is_unique and {"model", "repetition", "status"} <= set(trials.columns)
    if not is_ours or not np.isnan(passed).any():
        return None
    names = [name for name in trials if name not in _OWN_COLUMNS and is_numeric(trials[name])]
    has_status, empty = status_test(trials, absent=""), trials[names].isna().to_numpy(dtype=bool)
    replied = has_status("ok")
    unscored = replied & np.isnan(passed)
    if not names or not unscored.any():
        return None

    # Some metric has failed such a reply, so it has at least one score.
    failed, aside = replied & (passed == 0) & ~empty.all(axis=1), np.zeros(len(trials), dtype=bool)
    for lacking in np.unique(empty[unscored], axis=0):
        alike = empty[:, lacking].all(axis=1)
        if lacking.any() and not (alike & (passed == 1)).any():
            aside |= alike & failed
    keys = ["model", "run"] if has_several_runs(trials) else ["model"]
    groups = group_numbers(trials[keys])
    crashed = has_status("error", "timeout") & (passed == 0)
    aside |= thinned_crashes(groups, crashed, replied, unscored | aside)
    return aside if aside.any() else None
