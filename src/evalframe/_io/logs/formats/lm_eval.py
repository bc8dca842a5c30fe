"""The samples of lm-evaluation-harness, which have a row for each document and filter."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from evalframe._core import Case, Trial, Turn
from evalframe._core.cells import cell_text, clean, folded, shown
from evalframe._core.plain import digest
from evalframe._io.cases.fields import from_repr
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.log import (
    NUMBER,
    PASS_FAIL,
    UNNAMED,
    Log,
    LoggedTrial,
    NoLog,
    exchange,
    scored,
)
from evalframe._io.records import Identifier, Items, Json, Object, Record, finite, located, spelt
from evalframe._io.tables.columns import CASE_NAMES, spellings
from evalframe.metrics._apply import inapplicable

_FILE_NAME = re.compile(r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d-]+(\.\d+)?)\..*")
_QUERY = spellings({"query": CASE_NAMES["query"]})
_HASHES = ("doc_hash", "prompt_hash", "target_hash")
_RENAMED = {"perplexity": "log_likelihood"}  # what it holds for one sample


def _as_lists(arguments: Any) -> Any:
    """Files have ``{"gen_args_0": {"arg_0": ...}}``, where older ones and objects have lists."""
    if not isinstance(arguments, dict):
        return arguments
    return [list(each.values()) if isinstance(each, dict) else each for each in arguments.values()]


class _Sample(Record):
    doc_id: Identifier
    doc: Object
    target: Any = None
    # For each request: its prompt with a continuation or with settings, and its repeated replies.
    arguments: Annotated[Items[list[Any]], BeforeValidator(_as_lists)]
    resps: Items[Any]
    filtered_resps: Items[Any]
    filter: str | None = None
    metrics: list[str] | None = None


@dataclass
class _Document:
    """One trial, with the row of each filter."""

    logged: LoggedTrial
    scores: dict[str, Json] = field(default_factory=dict)  # by filter


def _is_sample(record: Any) -> bool:
    is_row = isinstance(record, dict) and "doc_id" in record
    return is_row and ("filtered_resps" in record or "resps" in record)


def _is_returned(value: Any) -> bool:
    """Whether this is what `simple_evaluate` returns, or the file of totals."""
    return isinstance(value, dict) and {"results", "configs", "versions"} <= set(value)


def _read(contents: LogInput) -> Log | None:
    source, document = contents.source, contents.document
    by_task: dict[str | None, Any]
    if _is_returned(document):
        if not isinstance(document.get("samples"), dict):
            raise NoLog(
                f"{source} holds only totals. Run the harness with --log_samples, and load the "
                "samples_*.jsonl that it writes."
            )
        by_task, model = document["samples"], _model_in(document)
    elif any(map(_is_sample, contents.records)):
        task, model = _task_and_model(contents.file.path) if contents.file else (None, UNNAMED)
        by_task = {task: contents.records}
    else:
        return None

    log = Log(task=next(iter(by_task)) if len(by_task) == 1 else None)
    found = []
    for task, records in by_task.items():
        if not isinstance(records, list):
            raise ValueError(f"{source}: the samples of {task!r} must be a list.")
        prefix = f"{task}/" if len(by_task) > 1 else ""
        found.append(_documents(records, model, task, prefix, source))
    log.trials = [each.logged for documents in found for each in documents]
    # Matched by id: tasks share questions, and a prompt has the model's own template and examples.
    log.improvised = {
        logged.case.id
        for logged in log.trials
        if None not in by_task or logged.case.query == logged.trial.conversation[0]["content"]
    }
    _add_scores(log, found, source)
    log.refuse_gaps(source)
    log.fill(inapplicable("The sample has no such score."))
    return log


READER = Reader(_read, takes=_is_returned)


def _task_and_model(path: Path) -> tuple[str | None, str]:
    """No row names either. The harness names the file for one, and its folder for the other."""
    name, folder = _FILE_NAME.fullmatch(path.name), path.parent
    if name is None:
        return None, UNNAMED
    is_its_folder = "__" in folder.name or (folder / f"results_{name['date']}.json").exists()
    return name["task"], folder.name.replace("__", "/") if is_its_folder else UNNAMED


def _model_in(document: Json) -> str:
    config = document.get("config")
    config = config if isinstance(config, dict) else {}
    arguments = config.get("model_args")
    if isinstance(arguments, str):
        arguments = dict(pair.strip().partition("=")[::2] for pair in arguments.split(","))
    arguments = arguments if isinstance(arguments, dict) else {}
    names = (document.get("model_name"), arguments.get("pretrained"), arguments.get("model"))
    return next((name for name in names if name and isinstance(name, str)), UNNAMED)


def _documents(
    records: list[Any], model: str, task: str | None, prefix: str, source: str
) -> list[_Document]:
    documents: dict[tuple[str, int], _Document] = {}
    first_with_id: dict[str, str] = {}
    seen = Counter[tuple[str, str | None]]()
    for number, record in enumerate(records, start=1):
        with located(f"{source}, sample {number}"):
            record = clean(record)
            sample = _Sample.read(record)
            id_, content = prefix + sample.doc_id, digest(sample.doc)
            if first_with_id.setdefault(id_, content) != content:  # files of tasks were joined
                id_ = f"{id_}-{content[:8]}"
            count = seen[id_, sample.filter]
            seen[id_, sample.filter] += 1
            # Older versions don't name the filter. One that comes again is of another run.
            name = sample.filter or f"filter_{count + 1}"
            key = id_, count if sample.filter else 0
            if key not in documents:
                documents[key] = _Document(_logged_trial(sample, model, task, *key))
        documents[key].scores[name] = _scores_in(record, sample)
        read = sample.filtered_resps
        if name != "none" and len(read) == 1 and isinstance(read[0], str):
            documents[key].logged.trial.columns[f"filtered.{name}"] = read[0]
    return list(documents.values())


def _scores_in(record: Json, sample: _Sample) -> Json:
    names = sample.metrics
    if names is None:
        names = [name for name in record if name not in (*_Sample.model_fields, *_HASHES)]
    return {_RENAMED.get(name, name): record.get(name) for name in names if name != "bypass"}


def _logged_trial(
    sample: _Sample, model: str, task: str | None, id_: str, repetition: int
) -> LoggedTrial:
    prompt = (
        (spelt(sample.arguments[0][0]) or "") if sample.arguments and sample.arguments[0] else ""
    )
    doc = dict(sample.doc)
    asking = next((key for key in doc if folded(key) in _QUERY and isinstance(doc[key], str)), None)
    query = doc.pop(asking) if asking else prompt
    columns = {key: value for key, value in doc.items() if not isinstance(value, list | dict)}
    columns |= {name: doc[name] for name in ("choices", "options") if name in doc}
    if task:
        columns["task"] = task

    expected, response = from_repr(sample.target), None  # it writes every target as text
    replies = sample.resps or sample.filtered_resps
    first = replies[0] if replies else None
    first = first[0] if isinstance(first, list) and first and sample.resps else first
    if isinstance(first, str):
        response = first
    elif len(replies) > 1 and len(sample.arguments) == len(replies):
        response, expected = _likeliest(sample)
    case = Case(id_, (Turn(query),), expected=expected, columns=columns)
    conversation = exchange(prompt or query, response)
    return LoggedTrial(
        case, Trial(model, id_, repetition, response=response, conversation=conversation)
    )


def _likeliest(sample: _Sample) -> tuple[str | None, str | None]:
    """The choice that the model finds likeliest, and the right one."""
    if any(len(request) != 2 for request in sample.arguments):
        raise ValueError(f"each choice needs a prompt and a text, got {shown(sample.arguments)}.")
    requests = [(cell_text(prompt), cell_text(text).strip()) for prompt, text in sample.arguments]
    if len({text for _, text in requests}) == 1:  # the prompts differ, as in WinoGrande
        return None, None
    # For mutual information, each choice is asked again with no prompt.
    choices = [text for prompt, text in requests if prompt == requests[0][0]]
    likelihoods = list(map(_likelihood, (sample.resps or sample.filtered_resps)[: len(choices)]))
    target = cell_text(sample.target).strip()
    # As text, the target 2 may be an index or a choice.
    meant = {target} & set(choices)
    if target.isdecimal() and int(target) < len(choices):
        meant.add(choices[int(target)])
    return choices[likelihoods.index(max(likelihoods))], meant.pop() if len(meant) == 1 else None


def _likelihood(reply: Any) -> float:
    while isinstance(reply, list) and reply:
        reply = reply[0]
    try:
        return float(reply)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"a choice's log-likelihood is a number, got {shown(reply)}.") from None


def _add_scores(log: Log, by_task: list[list[_Document]], source: str) -> None:
    """A task's first pass/fail score decides `passed`. The others are rival readings of it."""
    values: dict[str, list[tuple[LoggedTrial, float | None]]] = {}
    deciding: set[str] = set()
    unusable: set[str] = set()
    for documents in by_task:
        several = len({name for each in documents for name in each.scores}) > 1
        own: dict[str, list[tuple[LoggedTrial, float | None]]] = {}
        for each in documents:
            for filter_name, scores in each.scores.items():
                for metric, value in scores.items():
                    name = f"{metric}.{filter_name}" if several else metric
                    if isinstance(value, list | dict | str):
                        unusable.add(name)
                    else:
                        own.setdefault(name, []).append((each.logged, finite(value)))
        binary = [name for name in own if {value for _, value in own[name]} <= {0, 1, None}]
        deciding.update(binary[:1])
        for name, given in own.items():
            values.setdefault(name, []).extend(given)

    for name, given in values.items():
        numbers = {value for _, value in given if value is not None}
        info = NUMBER
        if name in deciding and numbers <= {0, 1}:
            info = PASS_FAIL
        elif all(0 <= number <= 1 for number in numbers):
            info = replace(NUMBER, scale=[0, 1])
        log.metrics[name] = info
        for logged, value in given:
            logged.verdicts[name] = scored(value, info)
    if unusable:
        names = ", ".join(map(repr, sorted(unusable)))
        log.warnings.append(
            f"{source} has no number for each sample under {names}, which the harness works out "
            "over all samples. So these are left out."
        )
