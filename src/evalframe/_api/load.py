"""Opening results that were saved earlier, by us or by another tool."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from evalframe._core import StoreError, Target, warn
from evalframe._core.errors import inform
from evalframe._core.text import printable
from evalframe._io.logs.combine import combine
from evalframe._io.logs.contents import LogInput
from evalframe._io.logs.log import Log, NoLog
from evalframe._io.logs.options import Options
from evalframe._io.logs.readers import read_log, suffixes_of_logs
from evalframe._io.logs.sources import (
    SUFFIXES_OF_STORES,
    LogSource,
    label_sources,
    sources_of,
)
from evalframe._io.logs.stores import log_of, read_store
from evalframe._results import Results
from evalframe._store.file import is_store, store_path


class EvaluationReport(Protocol):
    """What pydantic-evals returns. That package need not be installed."""

    @property
    def cases(self) -> Sequence[Any]: ...


# The dict is what Azure AI's `evaluate()` returns.
Recorded = str | os.PathLike[str] | Results | pd.DataFrame | EvaluationReport | dict[str, Any]

_Opened = list[tuple[LogSource, Log | Results]]


def load(
    path: Recorded | Iterable[Recorded] | Mapping[str, Recorded | Iterable[Recorded]],
    *,
    columns: Mapping[str, str] | None = None,
    runs: str | Sequence[str] | None = None,
) -> Results:
    """Open a store, another tool's log or a table of trials, or several as one comparison.

    The format is told by the content: Inspect, promptfoo, Azure AI evaluation, pydantic-evals,
    tau-bench, tau2-bench, lm-evaluation-harness, DeepEval, OTLP traces, a batch API's output,
    OpenAI-style messages, or a table with a row per trial or a column per model. It may be
    compressed. The cases of several sources are matched by what they ask, since many tools number
    theirs by position.

    Parameters
    ----------
    path
        A file, a folder, a pattern such as ``"logs/*.eval"``, a DataFrame, `Results`, a
        pydantic-evals report, or what Azure's ``evaluate()`` returned. Or a list of these, or a
        mapping from a model's name to them. Sources under one name are pooled as repetitions.
    columns
        Maps a table's column names to ours. Several may map to ``model``, or to ``case``.
    runs
        For one store: a run's name, a list of names, or ``"all"``. Each run then has its own rows,
        oldest first, and no analysis pools them. By default, each model is as its latest run
        asked for it, with any scores that `score` has added since.

    Returns
    -------
    Results
        As from `run`. Its ``trials`` has a row for each trial, with ``model``, ``case``,
        ``repetition``, ``query``, ``expected``, ``response``, ``status``, ``error``, ``passed``,
        the times, tokens and cost, a column for each score, and the source's own columns. What a
        source does not record is missing. So is ``passed`` after an outage or a grader's fault,
        which the tool itself may have counted as a failure.

    See Also
    --------
    score : Apply metrics to what was loaded.
    read_cases : Read cases, as against trials.
    Results.save : Keep what was loaded as a store.

    Notes
    -----
    Each tool is read as follows:

    - Inspect: a sample is a case, and an epoch a repetition, counted from 0. C, P, I and N are 1,
      0.5, 0 and 0. A score has a pass mark if it is such a letter, if the task reports its
      ``accuracy``, or if it is the only one and 0 or 1. A dict gives columns such as
      ``rubric.style``. Epochs are averaged whatever the reducer. Latency, tokens and spans are the
      solver's. A time limit with no answer and no pass is a timeout. Metadata, ``task`` and
      ``limit`` are columns.
    - promptfoo, versions 2 and 3: a test is a case, whose query is made of its variables, and
      ``--repeat`` gives repetitions. The metrics are ``success``, ``score`` and the named ones. A
      test with no assertions passes, as in promptfoo. A cached reply has no latency.
    - Azure AI: ratings lie from 1 to 5. Severities lie from 0 to 7, lower is better, and without a
      threshold they pass up to 3. `columns` renames the inputs. Its ``binary_aggregate`` counts a
      grader's fault as not passed, so it may differ from our figure.
    - pydantic-evals: scores have no pass mark. Labels, attributes and metadata are columns.
    - tau-bench and tau2: the query is the customer's instruction, and ``expected_tools`` has the
      task's actions. tau2's latency, tokens and cost are the agent's alone, and a failure of its
      simulated user is an outage. Of a folder's ``results.json``, only the index is read.
    - lm-evaluation-harness, also what ``simple_evaluate`` returns: a document is one trial, with a
      metric for each filter, such as ``exact_match.strict-match``. The response is the first reply
      or the likeliest choice. Scores of a whole corpus, such as BLEU, are left out with a warning.
    - DeepEval: a metric's verdicts show its direction, and latency is ``completion_time``.
    - Batches: ``custom_id`` is the case. Load the output and the error file together. To score
      them, join the rows with your cases, and pass that frame to `score`.

    In a table, ``passed``, or a ``status`` of pass and fail, is kept as the metric ``outcome``.
    Without it, the first of ``pass``, ``correct``, ``is_correct``, ``resolved``, ``solved``,
    ``success``, ``outcome``, ``verdict``, ``result``, ``reward`` and ``score`` that holds only
    passes and fails decides. ``status`` may also be completed, failed, skipped or cancelled. Scores
    may stand under ``scores`` or ``metrics``, and 50% is 0.5. ``provider``, ``latency_ms``,
    ``ttft_ms``, ``error_code``, ``error_msg``, OpenAI's ``usage`` and LLMPerf's columns are known
    too. Of a response that is an object, a field such as ``text`` is taken, with a warning, and the
    whole is kept as ``whole_output``. A last row of totals is refused.

    When stores or `Results` are combined with other sources, their trials that never ran stand as
    ``"unavailable"``. Within one store, if two models' runs mean different cases by one id, the
    older case is shown as ``id (run)``, so that they are not paired.

    Examples
    --------
    >>> frame = pd.DataFrame({"task": ["a", "a", "b"], "ok": ["yes", "no", "yes"]})
    >>> results = load({"mine": frame}, columns={"task": "case", "ok": "passed"})
    >>> results.trials[["model", "case", "repetition", "passed"]]
      model case  repetition  passed
    0  mine    a           0    True
    1  mine    a           1   False
    2  mine    b           0    True
    """
    columns = {} if columns is None else columns
    if not isinstance(columns, Mapping) or not all(
        isinstance(name, str) for pair in columns.items() for name in pair
    ):
        raise TypeError(
            f"`columns` maps a table's names to ours, as in {{'task': 'case'}}, got {columns!r}."
        )
    if runs is not None:
        return read_store(_one_store(path, columns), _checked_runs(runs))
    return load_with(path, columns, None)


def _one_store(path: object, columns: Mapping[str, str]) -> Path:
    if isinstance(path, str | os.PathLike) and not columns:
        found = store_path(path)
        if not found.exists() or is_store(found):
            return found
    raise ValueError(
        "`runs` goes with the path of one store, and without `columns`. For runs of several, "
        'load each first: ef.load({"a": ef.load("a.db", runs="mon"), "b": ...}).'
    )


def _checked_runs(runs: object) -> str | list[str]:
    if isinstance(runs, str):
        return runs
    names = list(runs) if isinstance(runs, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f'`runs` is the name of a run, a list of names or "all", got {runs!r}.')
    return names


def load_with(path: Any, columns: Mapping[str, str], options: Options | None) -> Results:
    """`load`, which also keeps the columns that a command's `options` name."""
    sources = sources_of(path)
    opened: _Opened = []
    left_out: list[str] = []
    for source in sources:
        try:
            opened.append((source, _open(source, columns, options, several=len(sources) > 1)))
        except NoLog as error:
            if not source.found or len(sources) == 1:
                raise
            left_out.append(f"Left out: {error}")
    opened = _without_summaries(opened, left_out)
    if not opened:
        raise ValueError(f"None of these files holds trials. {' '.join(left_out[:3])}")
    renamed = {name for _, each in opened if isinstance(each, Log) for name in each.renamed}
    for name in columns:
        if name not in renamed:
            raise ValueError(
                f"`columns` names {name!r}, which is a column of no table here. The table's name "
                "comes first, as in columns={'task': 'case'}."
            )
    for message in left_out:
        warn(message)
    return _as_results(opened)


def _open(
    source: LogSource, columns: Mapping[str, str], options: Options | None, *, several: bool
) -> Log | Results:
    def read(name: str) -> Log:
        contents = LogInput(data, name, columns, options)
        contents.continued_in = source.continued_in
        return read_log(contents)

    data = source.data
    if isinstance(data, Results):
        return data
    if not isinstance(data, Path):
        return read(source.label if several else "`path`")
    suffix = data.suffix.lower()
    if (suffix in SUFFIXES_OF_STORES and not source.found) or is_store(store_path(data)):
        results = read_store(store_path(data))
        if results._study.left_out:
            inform(f"{data.name}: {printable(results._study.left_out)}")
        return results
    name = f"{data.parent.name}/{data.name}" if several else data.name
    try:
        return read(name)
    except StoreError as error:  # in no known format, as is a README that a pattern caught
        if source.found and suffix not in suffixes_of_logs():
            raise NoLog(str(error)) from None
        raise


def _without_summaries(opened: _Opened, left_out: list[str]) -> _Opened:
    """A folder's settings and totals look like trials, but name no cases as the logs there do."""
    anonymous = [isinstance(each, Log) and each.is_anonymous for _, each in opened]
    kept = []
    for (source, each), is_anonymous in zip(opened, anonymous, strict=True):
        if isinstance(each, Log) and is_anonymous and source.found and len(opened) > 1:
            row_per_model = len({logged.trial.model for logged in each.trials}) == len(each.trials)
            if row_per_model or not all(anonymous):
                left_out.append(
                    f"Left out: {source.data.name} names no cases, and may be a summary. If it "
                    "holds trials, name it in a list."
                )
                continue
        kept.append((source, each))
    return kept


def _as_results(opened: _Opened) -> Results:
    (first_source, first), *others = opened
    if isinstance(first, Results) and not others and first_source.name is None:
        return first  # as it is, so that labels and scores still go to its store
    label_sources([source for source, _ in opened])  # without the files that were left out
    logs = []
    for source, each in opened:
        log = log_of(each) if isinstance(each, Results) else each
        log.label, log.name = source.label, source.name
        logs.append(priced(log))
    return combine(logs)


def priced(log: Log) -> Log:
    """With totals for a log that has only model calls, by the listed prices of their models."""
    if log.unpriced:
        from evalframe._engine.prices import Prices  # no other log needs the engine

        prices, any_target = Prices(None), Target()
        for logged in log.trials:
            prices.apply(logged.trial, any_target)
    return log
