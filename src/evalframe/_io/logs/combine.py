"""One log or several as `Results`: their metrics, their columns and their runs, side by side."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from evalframe._core import TRIAL_COLUMNS, Case, warn
from evalframe._core.cells import cell_text
from evalframe._io.cases.fields import passages_in
from evalframe._io.logs.align import Alignment, Renaming, align
from evalframe._io.logs.log import IMPORTED, Log, LoggedTrial
from evalframe._io.tables.table import refuse_gaps, refuse_rows
from evalframe._results import Results
from evalframe._store.rows import MetricInfo, ScoreRow, pack_score
from evalframe._store.runs import first_id, new_id, restricted
from evalframe._store.study import Study, study_of
from evalframe.metrics._apply import inapplicable

_OURS = (*TRIAL_COLUMNS, "context", "expected_tools", "conversation", "trial")


def combine(logs: Sequence[Log], argument: str = "`path`") -> Results:
    """Align the logs' trials, and warn of what was kept apart. The logs are used up.

    `argument` is what the user gave them as, for a message about a limit.
    """
    trials = [logged for log in logs for logged in log.trials]
    refuse_rows(len(trials), argument)
    warnings = [warning for log in logs for warning in log.warnings]
    alignment = align(logs, warnings)
    cases = alignment.cases
    _settle_levels(logs)
    metrics = _merge_metrics(logs, warnings, argument)
    _place_columns(cases, trials, {*_OURS, *metrics}, argument)
    _place_context(cases, trials)

    study = study_of(list(cases.values()), [logged.trial for logged in trials])
    _keep_targets(study, logs, alignment.model_names)
    study.runs = _runs(logs, alignment)
    study.metrics = metrics
    _add_scores(study, trials, alignment.model_names)
    for warning in warnings:
        warn(warning)
    return Results(study)


def _add_scores(study: Study, trials: list[LoggedTrial], model_names: list[Renaming]) -> None:
    n_sources = Counter(new for names in model_names for new in set(names.values()))
    scores: dict[str, dict[int, ScoreRow]] = {name: {} for name in study.metrics}
    study.scores, ids = {**scores}, count(new_id())
    for logged in trials:
        trial = logged.trial
        id_ = study.trials[trial.model, trial.case, trial.repetition].id
        for name, verdict in logged.verdicts.items():
            scores[name][id_] = pack_score(verdict, id_, name, next(ids))
        for name, given in logged.labels.items():
            # A random draw from a part of a model's trials is none from the whole.
            if n_sources[trial.model] > 1:
                given = [{k: v for k, v in label.items() if k != "draw"} for label in given]
            study.labels.setdefault(name, {})[id_] = list(given)


def _unused(name: str, taken: Container[str], prefix: str) -> str:
    while name in taken or not name:
        name = f"{prefix}_{name}"
    return name


def _settle_levels(logs: Sequence[Log]) -> None:
    """Whole numbers that are the same in a case's every row describe it. Others are scores."""
    for name in {name for log in logs for name in log.maybe_levels}:
        having = [log for log in logs if name in log.maybe_levels]
        trials = [logged for log in having for logged in log.trials]
        values = [each.trial.columns.get(name, each.case.columns.get(name)) for each in trials]
        by_case = defaultdict(list)
        for logged, value in zip(trials, values, strict=True):
            by_case[logged.trial.case].append(cell_text(value))
        is_level = (
            all(name in log.maybe_levels for log in logs if name in log.metrics)
            and all(len(set(each)) == 1 for each in by_case.values())
            and 2 * sum(len(each) > 1 for each in by_case.values()) >= len(by_case)
        )
        if not is_level:
            _drop_column(name, trials)
            continue
        for logged, value in zip(trials, values, strict=True):
            logged.verdicts.pop(name, None)
            if len(having) < len(logs):  # it may yet be a score, which no other source may inherit
                logged.trial.columns[name] = value
        for log in having:
            del log.metrics[name]


def _drop_column(name: str, trials: list[LoggedTrial]) -> None:
    for logged in trials:
        logged.trial.columns.pop(name, None)
        if name in logged.case.columns:
            kept = {key: value for key, value in logged.case.columns.items() if key != name}
            logged.case = replace(logged.case, columns=kept)


def _merge_metrics(
    logs: Sequence[Log], warnings: list[str], argument: str
) -> dict[str, MetricInfo]:
    """One column for each name, unless its scores are on different scales."""
    columns: dict[str, list[MetricInfo]] = {}  # what each log declares of each
    for log in logs:
        _rename_metrics(log, columns, warnings)
        for name, info in log.metrics.items():
            columns.setdefault(name, []).append(info)
    filled = sum(len(log.trials) * len(log.metrics) for log in logs)
    refuse_gaps(sum(len(log.trials) for log in logs), len(columns), filled, argument)
    for log in logs:
        absent = inapplicable(f"{log.label} has no such score.")
        lacking = {name: absent for name in columns if name not in log.metrics}
        for logged in log.trials:
            logged.verdicts |= lacking
    _warn_of_other_marks(logs, warnings)
    return {name: _joined(name, infos, len(logs), warnings) for name, infos in columns.items()}


def _rename_metrics(log: Log, earlier: dict[str, list[MetricInfo]], warnings: list[str]) -> None:
    """Give a metric the spelling that an earlier log has, or a new name where its own is taken."""
    spellings = {name.casefold(): name for name in earlier if name not in log.metrics}
    renamed: Renaming = {}
    taken = set(TRIAL_COLUMNS)
    for name, info in log.metrics.items():
        new = name if name in earlier else spellings.pop(name.casefold(), name)
        new = _unused(new, taken, "score")
        if not all(info.is_comparable(other) for other in earlier.get(new, ())):
            new = _unused(f"{name} ({log.label})", {*earlier, *log.metrics, *taken}, "score")
            warnings.append(f"{name!r} has another scale in {log.label}, so there it is {new!r}.")
        renamed[name] = new
        taken.add(new)
    if all(old == new for old, new in renamed.items()):
        return
    log.metrics = {renamed[name]: info for name, info in log.metrics.items()}
    for logged in log.trials:
        logged.verdicts = {renamed[name]: each for name, each in logged.verdicts.items()}
        logged.labels = {renamed[name]: each for name, each in logged.labels.items()}


def _joined(name: str, infos: list[MetricInfo], n_logs: int, warnings: list[str]) -> MetricInfo:
    identities = {info.identity for info in infos}
    if len(identities - {IMPORTED}) > 1:
        warnings.append(
            f"The metric {name!r} had other code or settings in some sources. To compare like "
            "with like, apply it again with ef.score."
        )
    changes: dict[str, Any] = {"marked": any(each.marked for each in infos)}
    for field in ("scale", "kind", "threshold"):
        if any(getattr(each, field) != getattr(infos[0], field) for each in infos):
            changes[field] = None
    # With its own identity, `score` would take the metric as applied to every trial already.
    if len(identities) > 1 or len(infos) < n_logs:
        changes["identity"] = IMPORTED
    return replace(infos[0], **changes)


def _warn_of_other_marks(logs: Sequence[Log], warnings: list[str]) -> None:
    """`passed` means that every metric with a pass mark passed, and sources may have others."""
    first: dict[str, int] = {}
    marks = [
        {
            name: float(info.higher_is_better) if info.threshold is None else info.threshold
            for name, info in log.metrics.items()
            if info.marked
        }
        for log in logs
    ]
    for at, log in enumerate(logs):
        for other in {first.setdefault(logged.trial.case, at) for logged in log.trials}:
            if marks[other] != marks[at]:
                one, two = (", ".join(marks[each]) or "no metric" for each in (other, at))
                warnings.append(
                    f"`passed` rests on {one} in {logs[other].label}, but on {two} in {log.label}"
                    f"{', at other thresholds' if one == two else ''}. To compare like with like, "
                    "name a metric that both have, or add one with ef.score."
                )
                return


def _place_columns(
    cases: dict[str, Case], trials: list[LoggedTrial], taken: set[str], argument: str
) -> None:
    """The user's columns belong to the case, but those that differ within one to its trials."""
    of_case: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    varying = {name for logged in trials for name in logged.trial.columns}
    for logged in trials:
        own = of_case[logged.trial.case]
        for name, value in logged.case.columns.items():
            if own.get(name) is None:
                own[name] = value
            elif value is not None and value != own[name]:
                varying.add(name)
    names = dict.fromkeys([*(name for own in of_case.values() for name in own), *sorted(varying)])
    filled = sum(len(logged.case.columns) + len(logged.trial.columns) for logged in trials)
    refuse_gaps(len(trials), len(names), filled, argument)
    busy = {*taken, *names}
    new = {name: _unused(name, busy, "case") if name in taken else name for name in names}
    for logged in trials:
        own = {name: value for name, value in logged.case.columns.items() if name in varying}
        logged.trial.columns = {new[name]: v for name, v in (own | logged.trial.columns).items()}
    for id_, case in cases.items():
        kept = {new[name]: value for name, value in of_case[id_].items() if name not in varying}
        cases[id_] = replace(case, columns=kept)


def _place_context(cases: dict[str, Case], trials: list[LoggedTrial]) -> None:
    """Passages that differ between sources were retrieved, and belong to each trial."""
    retrieved = {
        logged.trial.case
        for logged in trials
        if logged.case.context not in (None, cases[logged.trial.case].context)
    }
    for logged in trials:
        trial, context = logged.trial, logged.case.context
        if trial.case in retrieved and context is not None:
            trial.turns = trial.turns or [{} for each in trial.conversation if "turn" in each]
            for report in trial.turns[-1:]:
                report.setdefault("context", passages_in(context))
    for id_ in retrieved:
        cases[id_] = replace(cases[id_], context=None)


def _keep_targets(study: Study, logs: Sequence[Log], names: list[Renaming]) -> None:
    """A model that we ran keeps its description, if all its trials are of that one target."""
    infos = defaultdict(list)
    for log, renamed in zip(logs, names, strict=True):
        for old, new in renamed.items():
            infos[new].append(log.models.get(old))
    ours = {
        name: first
        for name, (first, *rest) in infos.items()
        if first and all(each == first for each in rest)
    }
    study.models |= ours


def _runs(logs: Sequence[Log], alignment: Alignment) -> list[dict[str, Any]]:
    """The stores' records of their runs, which say among other things whether one stopped early."""
    runs = []
    for log, models, cases in zip(logs, alignment.model_names, alignment.case_ids, strict=True):
        runs += [(id(log), restricted(run, models, cases)) for run in log.runs]
    # They get new ids, since a store that knows the old ones has other trials under them.
    firsts: dict[tuple[int, int], int] = {}
    for log_id, run in sorted(runs, key=lambda pair: pair[1]["id"]):
        key, run["id"] = (log_id, first_id(run)), new_id()
        run["resumes"] = firsts.setdefault(key, run["id"])
        run.pop("format_1", None)
    return sorted((run for _, run in runs), key=lambda run: run["id"])
