"""What many trials count as, worked out on columns. `outcomes` says it for one trial."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evalframe._analysis.partly_scored import thinned_crashes
from evalframe._results.outcomes import FAILED, Outcome, as_seen, without_score
from evalframe._store.figures import NONE, OK, SCORE_STATUSES, STATUSES, Columns, Figures
from evalframe._store.rows import NOT_ASKED, MetricInfo, TrialRow
from evalframe._store.study import Study

# A metric's outcomes are columns: `value`, `passed` as 1, 0 or `NONE`, and `status` among these.
_STATUSES = (*SCORE_STATUSES, "pending")
_SCORED, NOT_APPLICABLE, _ERROR, _PENDING = map(
    _STATUSES.index, ("ok", "not_applicable", "error", "pending")
)
_FAILED = [at for at, status in enumerate(STATUSES) if status in FAILED]


def observed_metrics(study: Study, whole: Figures | None = None) -> dict[str, MetricInfo]:
    """The metrics, with what their scores show of them. `whole` are the study's figures."""
    found = {}
    for name, scores in (whole or study.figures()).scores.items():
        scored = scores["status"] == _SCORED
        value = scores["value"][scored]
        kinds = 2 * (scores["passed"][scored] != NONE) + ((value == 0) | (value == 1))
        seen = {(kind >= 2, kind % 2 == 1) for kind in np.flatnonzero(np.bincount(kinds)).tolist()}
        found[name] = as_seen(study.metrics[name], seen)
    return found


def outcomes(
    study: Study, rows: Sequence[TrialRow], whole: Figures | None = None
) -> dict[str, list[Outcome]]:
    """For `passed` and each metric, what each of these trials counts as."""
    whole = whole or study.figures()
    found = outcome_columns(study, observed_metrics(study, whole), whole, study.figures(rows))
    return {name: as_outcomes(columns) for name, columns in found.items()}


def as_outcomes(columns: Columns) -> list[Outcome]:
    cells = zip(*(columns[name].tolist() for name in Outcome._fields), strict=True)
    return [
        Outcome(None if value != value else value, (False, True, None)[passed], _STATUSES[status])
        for value, passed, status in cells
    ]


def outcome_columns(
    study: Study, infos: dict[str, MetricInfo], whole: Figures, some: Figures
) -> dict[str, Columns]:
    """For `passed` and each metric, what `some` trials count as, whether or not they have run."""
    found = {name: _of_metric(study, name, info, whole, some) for name, info in infos.items()}
    return {"passed": _overall(some, infos, found), **found}


def _of_metric(study: Study, name: str, info: MetricInfo, whole: Figures, some: Figures) -> Columns:
    trials, scores = some.trials, some.scores[name]
    found = {field: scores[field] for field in Outcome._fields}
    unscored = np.flatnonzero(scores["status"] == NONE)
    if not len(unscored):
        return found
    found = {field: values.copy() for field, values in found.items()}
    status = trials["status"][unscored]
    applies = _has_inputs(study, info, whole, name, trials["case"][unscored])
    applies &= (status == OK) | _applies_to_its_like(study, whole, name, trials, unscored)
    failed = np.isin(status, _FAILED)
    for rows, each in (
        (applies & failed, without_score(info, FAILED[0])),
        (applies & ~failed, without_score(info, None)),
        (~applies, Outcome(None, None, "not_applicable")),
    ):
        found["value"][unscored[rows]] = each.value
        found["passed"][unscored[rows]] = NONE if each.passed is None else each.passed
        found["status"][unscored[rows]] = _STATUSES.index(each.status)
    return found


def _has_inputs(
    study: Study, info: MetricInfo, whole: Figures, name: str, cases: NDArray[np.int32]
) -> NDArray[np.bool_]:
    """A case that has a score has them, and so need not be read."""
    has = np.full(len(study.cases), not info.requires)
    has[whole.trials["case"][whole.scores[name]["status"] == _SCORED]] = True
    ids = list(study.cases)
    for at in np.unique(cases[~has[cases]]).tolist():
        has[at] = all(map(study.cases[ids[at]].has, info.requires))
    return has[cases]


def _applies_to_its_like(
    study: Study, whole: Figures, name: str, trials: Columns, rows: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Whether a metric would have applied to a trial with no reply, as its like show."""
    status, applies = whole.scores[name]["status"], np.ones(len(rows), bool)
    if not (status == NOT_APPLICABLE).any():
        return applies
    for width in (0, len(study.cases)):  # its model's trials, and then those of its case among them
        theirs, ours = (_cells(each, width) for each in (whole.trials, trials))
        is_known = np.isin(ours[rows], theirs[status != NONE])
        applied = theirs[(status != NONE) & (status != NOT_APPLICABLE)]
        applies[is_known] = np.isin(ours[rows][is_known], applied)
    return applies


def _cells(trials: Columns, n_cases: int) -> NDArray[np.int64]:
    model = trials["model"].astype(np.int64)
    return np.asarray(model * n_cases + trials["case"]) if n_cases else model


def _overall(some: Figures, infos: dict[str, MetricInfo], found: dict[str, Columns]) -> Columns:
    """As `outcomes.overall`: one failed metric settles it, whatever became of the others."""
    crashed = np.isin(some.trials["status"], _FAILED)
    failed, is_open, passed = crashed.copy(), np.zeros_like(crashed), np.zeros_like(crashed)
    for name, each in found.items():
        failed |= each["passed"] == 0
        passed |= each["passed"] == 1
        if infos[name].marked:
            is_open |= (each["passed"] == NONE) & (each["status"] >= _ERROR)
    verdict = np.full(len(crashed), NONE, np.int8)
    verdict[passed & ~is_open] = 1
    verdict[failed] = 0
    status = np.full(len(crashed), NOT_APPLICABLE, np.int8)
    status[is_open] = _PENDING
    status[verdict != NONE] = _SCORED
    # Only its crashes would count for a model whose run had no pass mark, and the rate would be 0.
    unasked = [some.scores[name]["id"] == NOT_ASKED for name, info in infos.items() if info.marked]
    if unasked:
        status[np.all(unasked, axis=0)] = NOT_APPLICABLE
    return {
        "value": np.where(verdict == NONE, np.nan, verdict),
        "passed": verdict,
        "status": status,
        "is_open": is_open,  # a metric with a pass mark has no score
    }


def set_aside(trials: Columns, found: dict[str, Columns], name: str) -> NDArray[np.bool_]:
    """The failures that an estimate of this measure must leave out: see `partly_scored`."""
    own = found[name]
    applies = own["status"] != NOT_APPLICABLE
    replied = (trials["status"] == OK) & applies
    is_open = replied & own.get("is_open", own["status"] >= _ERROR)
    aside = is_open & (own["status"] == _SCORED)
    crashed = np.isin(trials["status"], _FAILED) & (own["status"] == _SCORED)
    return np.asarray(aside | thinned_crashes(trials["model"], crashed, replied, is_open))
