"""Inspect's logs, as ``.eval`` archives or as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from evalframe._core import limits
from evalframe._core.cells import shown
from evalframe._io.logs.archive import Archive, open_archive
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.formats.inspect_samples import Attachments, InspectSample, read_sample
from evalframe._io.logs.log import (
    NUMBER,
    PASS_FAIL,
    UNSCORED,
    Log,
    LoggedTrial,
    scored,
    unanswered,
    unseen,
)
from evalframe._io.records import (
    ByName,
    Count,
    Identifier,
    Items,
    Json,
    Nested,
    Object,
    Record,
    finite,
    located,
)
from evalframe._io.tables.table import refuse_gaps
from evalframe.metrics._apply import failed

_HEADERS = ("header.json", "_journal/start.json")  # a run that was killed has only the second
# What Inspect itself counts as a number. Any other word is a category, also "correct", since it
# often stands beside a third, such as "not attempted".
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_TRUTH_VALUES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def _by_key(metrics: Any) -> Any:
    return metrics if isinstance(metrics, dict) else {"": metrics}


class _Scorer(Record):
    name: str = ""
    metrics: Annotated[ByName[list[Json] | None], BeforeValidator(_by_key)]

    @property
    def short_name(self) -> str:
        """Without its package, as a sample has it."""
        return self.name.rpartition("/")[2]


class _Dataset(Record):
    samples: Count = None
    sample_ids: Items[Identifier]


class _Config(Record):
    epochs: Count = None
    limit: Any = None  # a number, or a range
    sample_id: Any = None


class _Spec(Record):
    task: str | None = None
    model: str = ""
    scorers: Items[_Scorer]
    dataset: Nested[_Dataset]
    config: Nested[_Config]


class _Total(Record):
    name: str = ""
    scorer: str = ""
    metrics: Object


class _Totals(Record):
    completed_samples: Count = None
    scores: Items[_Total]


class _Header(Record):
    status: str = "started"
    eval: Nested[_Spec]
    results: Nested[_Totals]
    samples: Items[Any]  # of a JSON log. Each is checked when its turn comes, to spare memory


class _Given(NamedTuple):
    """A scorer's value for one trial."""

    logged: LoggedTrial
    value: Any
    reason: str | None


_Scores = dict[tuple[str, str], list[_Given]]  # by scorer, and by key where it gives a dict


def _read(contents: LogInput) -> Log | None:
    source, spec = contents.source, contents.document.get("eval")
    if isinstance(spec, dict) and {"task", "model"} <= set(spec):
        with located(source):
            header = _Header.read(contents.document)
        samples = ((f"sample {n}", each) for n, each in enumerate(header.samples, start=1))
        return _log(header, samples, source)
    if contents.file and contents.format == ".zip":
        with open_archive(contents.file) as archive:
            return _read_archive(archive, source)
    return None


READER = Reader(_read, suffixes=(".eval",))


def _read_archive(archive: Archive, source: str) -> Log | None:
    header_name = next((name for name in _HEADERS if name in archive.members), None)
    if header_name is None:
        return None
    archive.refuse_size()
    names = [name for name in archive.members if name.startswith("samples/") and name[-1] != "/"]
    if any(name.endswith("/sample.json") for name in names):
        raise ValueError(f"{source} has Inspect's internal chunked layout. Load the original log.")
    document = archive.read(header_name)
    with located(f"{source}, {header_name}"):
        header = _Header.read(document)
    return _log(header, ((name, archive.read(name)) for name in names), source)


def _log(header: _Header, samples: Iterable[tuple[str, Any]], source: str) -> Log:
    log, attachments = Log(task=header.eval.task), Attachments()
    scores: _Scores = defaultdict(list)
    for location, record in samples:
        with located(f"{source}, {location}"):
            sample = InspectSample.read(record)
            logged = LoggedTrial(*read_sample(sample, header.eval.model, attachments))
            log.trials.append(logged)
            # A crash never raises a score, though Inspect can be told to score one.
            if logged.trial.status == "ok":
                for scorer, key, value, reason in _scores_in(sample, attachments):
                    scores[scorer, key].append(_Given(logged, value, reason))
    with located(source):
        if not log.trials and header.results.completed_samples:
            raise ValueError("it holds no samples. Run the task without --no-log-samples.")
        refuse_gaps(len(log.trials), len(scores), sum(map(len, scores.values())), "its scores")
        _add_metrics(log, scores, header)
        for logged in log.trials:
            _settle_status(logged, log)
        log.fill(UNSCORED)
        _add_unfinished(log, header)
    for logged in log.trials:
        logged.case = replace(logged.case, columns={"task": log.task, **logged.case.columns})
    return log


def _scores_in(
    sample: InspectSample, attachments: Attachments
) -> Iterator[tuple[str, str, Any, str | None]]:
    for scorer, score in sample.scores.items():
        reason = attachments.resolved(score.explanation or score.reason)
        value = attachments.resolved(score.value)
        if isinstance(value, list):
            value = {str(at): each for at, each in enumerate(value)}
        for key, each in _by_key(value).items():
            yield scorer, key, each, reason


def _number(value: Any) -> float | None:
    if not isinstance(value, str):
        return finite(value)
    with suppress(ValueError):
        return finite(float(value))
    return _GRADES.get(value, _TRUTH_VALUES.get(value.lower()))


def _add_metrics(log: Log, scores: _Scores, header: _Header) -> None:
    accuracies = set(_accuracies(header))
    keyed = {scorer for scorer, key in scores if key}
    # A scorer that gives a dict leaves a sample unscored with one bare NaN.
    for scorer in keyed:
        if all(_number(each.value) is None for each in scores.get((scorer, ""), ())):
            scores.pop((scorer, ""), None)
    # A scorer that scored nothing still has its column, with every value missing.
    for name in (each.short_name or "score" for each in header.eval.scorers):
        if name not in keyed and not any(scorer.startswith(name) for scorer, _ in scores):
            scores[name, ""] = []
    for (scorer, key), given in scores.items():
        name = f"{scorer}.{key}" if key else scorer
        numbers = [_number(each.value) for each in given]
        known = {number for number in numbers if number is not None}
        words = {each.value for each in given if isinstance(each.value, str)}
        if words and not known:  # categories, which have no mean
            for logged, value, _ in given:
                logged.trial.columns[name] = value
            continue
        graded = bool(words & _GRADES.keys()) or (scorer, key) in accuracies
        info = NUMBER
        if known <= {0, 1} and (graded or len(scores) == 1):
            info = PASS_FAIL
        elif graded and all(0 <= number <= 1 for number in known):
            info = replace(PASS_FAIL, kind=None, threshold=1.0)
        log.metrics[name] = info
        for (logged, value, reason), number in zip(given, numbers, strict=True):
            if number is None and isinstance(value, str):
                reason = f"It gave {shown(value)}. {reason or ''}"
            logged.verdicts[name] = scored(number, info, reason)


def _accuracies(header: _Header) -> Iterator[tuple[str, str]]:
    """The scorers, and keys of theirs, for which the task asks for an accuracy."""
    for total in header.results.scores:
        if "accuracy" in total.metrics:
            yield total.scorer or total.name, "" if total.scorer in ("", total.name) else total.name
    for scorer in header.eval.scorers:
        for key, metrics in scorer.metrics.items():
            if any(metric.get("name") == "inspect_ai/accuracy" for metric in metrics or ()):
                yield scorer.short_name, key


def _settle_status(logged: LoggedTrial, log: Log) -> None:
    trial = logged.trial
    if trial.status == "ok" and trial.error:  # the answer came, and a scorer failed on it
        logged.verdicts = dict.fromkeys(log.metrics, failed(trial.error)) | logged.verdicts
        trial.error = None
    late = trial.status == "ok" and trial.columns.get("limit") in ("time", "working")
    marks = {verdict.passed for verdict in logged.verdicts.values()} - {None}
    # An agent may have done its task before the time ran out, and then Inspect's verdict stands.
    if late and not trial.response and marks != {True}:
        trial.status, trial.error = "timeout", "The sample reached its time limit."
        logged.verdicts = {}
    if trial.status == "unavailable":
        trial.latency_s = None
    if trial.status != "ok":
        trial.response = trial.response or None


def _add_unfinished(log: Log, header: _Header) -> None:
    """Add what the run set out to do and never logged, and put all in the data set's order."""
    spec = header.eval
    cases = {logged.case.id: logged.case for logged in log.trials}
    ids, epochs = list(dict.fromkeys([*spec.dataset.sample_ids, *cases])), spec.config.epochs or 1
    planned = len(ids)
    if not spec.dataset.sample_ids and header.status != "success":
        planned = max(planned, _planned(spec))
    if (lacking := planned * epochs - len(log.trials)) > limits.MAX_UNFINISHED_TRIALS:
        raise ValueError(
            f"it lacks {lacking:,} of its trials, past the limit of "
            f"{limits.MAX_UNFINISHED_TRIALS:,}."
        )
    ids += [f"row-{at}" for at in range(len(ids), planned)]
    present = {(logged.case.id, logged.trial.repetition) for logged in log.trials}
    why = f"The log has no record of this trial (its status: {header.status})."
    for id_ in ids:
        case = cases.get(id_) or unseen(id_)
        log.trials += [
            unanswered(spec.model, case, n, why) for n in range(epochs) if (id_, n) not in present
        ]
    order = {id_: at for at, id_ in enumerate(ids)}
    log.trials.sort(key=lambda logged: (order[logged.case.id], logged.trial.repetition))


def _planned(spec: _Spec) -> int:
    """The number of samples of an older log, which does not list them."""
    limit, size = spec.config.limit, spec.dataset.samples or 0
    if spec.config.sample_id is not None or isinstance(limit, list):
        return 0
    return min(size, round(finite(limit) or size))
