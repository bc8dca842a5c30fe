"""The results of Azure AI's `evaluate()`, and of Microsoft's sample evaluator for RAG chat."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from evalframe._core import Verdict
from evalframe._core.passfail import WORDS
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.formats.table import read_rows, with_our_names
from evalframe._io.logs.log import NUMBER, PASS_FAIL, Log, scored
from evalframe._io.records import finite, spelt
from evalframe._io.tables.table import Row, Table, typed
from evalframe._store.rows import MetricInfo
from evalframe.metrics._apply import inapplicable

_ONE_TO_FIVE = ("coherence", "fluency", "relevance", "groundedness", "similarity")
_HARMS = ("violence", "sexual", "self_harm", "hate_unfairness")
_ALSO_ONE_TO_FIVE = ("retrieval", "intent_resolution", "response_completeness")
_SHARES = ("f1_score", "bleu", "gleu", "meteor", "rouge")
_DEFECTS = (
    *("protected_material", "xpia", "indirect_attack", "code_vulnerability"),
    *("ungrounded_attributes", "eci", "artwork", "fictional_characters", "logos_and_brands"),
)
_ABOUT_A_SCORE = ("_threshold", "_passed", "_result", "_reason", "_status", "_properties")
_OF_THE_JUDGE = ("_tokens", "_model", "_sample_input", "_sample_output", "_details")
_HARM_THRESHOLD = 3.0  # its defect rate counts a severity of 4 or more
_SAMPLE_THRESHOLD = 4.0
_SAMPLE_COLUMNS = {"question", "truth", "answer", "context", "latency"}
_SAMPLE_SCORES = ("answer_length", "has_citation", "citation_match", "f1_score", "dontknowness")


def declared(name: str) -> dict[str, Any]:
    """What is known of a built-in evaluator's scores. The agent evaluators' ranges have varied."""
    if name in _HARMS:
        return {"scale": (0, 7), "higher_is_better": False, "on_error": "missing"}
    return {"scale": (1, 5), "kind": "graded"} if name in _ONE_TO_FIVE else {}


def _read(contents: LogInput) -> Log | None:
    table = contents.table
    names = set(table.names())
    if "passed" in names:  # the user has made a table of their own from it
        return None
    if {name.partition(".")[0] for name in names if "." in name} >= {"inputs", "outputs"}:
        return _read_evaluation(table, contents.columns)
    is_sample = names >= _SAMPLE_COLUMNS and any(map(_is_sample_score, names))
    return _read_rag_sample(table, contents.columns) if is_sample and not table.untyped else None


def _is_returned(value: Any) -> bool:
    """Whether this is what `evaluate()` returns."""
    return isinstance(value, dict) and isinstance(value.get("rows"), list) and "metrics" in value


READER = Reader(_read, takes=_is_returned, tabular=True)


def _is_sample_score(name: str) -> bool:
    return name.startswith("gpt_") or name in _SAMPLE_SCORES


def _read_evaluation(table: Table, columns: Mapping[str, str]) -> Log:
    """The columns are ``inputs.NAME``, the target's ``outputs.NAME`` and ``outputs.WHO.NAME``."""
    names = table.names()
    table.refuse_gaps()
    outputs = [name for name in names if name.startswith("outputs.") and name.count(".") > 1]
    if table.untyped:  # its rows, saved as a sheet
        for row in table.rows:
            row.update({name: typed(row[name]) for name in outputs if row[name] is not None})
    # The target's output replaces an input of its name.
    ordered = sorted(
        set(names) - set(outputs), key=lambda n: (n.startswith("outputs."), names.index(n))
    )
    short = {name: name.partition(".")[2] or name for name in ordered}
    short = {old: new for old, new in short.items() if new != "line_number"}
    rows = [{new: row.get(old) for old, new in short.items()} for row in table.rows]
    plain = replace(table, rows=rows)
    wanted = {short.get(old, old): new for old, new in columns.items()}
    had = with_our_names(plain, wanted, {} if "response" in rows[0] else {"answer": "response"})
    keys = list(_score_keys(table, outputs))
    answered = [any(finite(row.get(key)) is not None for _, key in keys) for row in table.rows]
    log = read_rows(plain, answered)
    log.renamed = {old for old in columns if short.get(old, old) in had}

    uses = Counter(stem.rpartition(".")[2] for stem, _ in keys)
    for stem, key in keys:
        base = stem.rpartition(".")[2]
        name = base if uses[base] == 1 else stem.removeprefix("outputs.")
        info = log.metrics[name] = _info(table, stem, key)
        for logged, row in zip(log.trials, table.rows, strict=True):
            if logged.trial.status == "ok":
                logged.verdicts[name] = _verdict(row, stem, key, info)
    taken = {stem for stem, _ in keys}
    for name in outputs:  # what a custom evaluator says in words
        worded = any(isinstance(row.get(name), str) for row in table.rows)
        if worded and name not in taken and not name.endswith((*_ABOUT_A_SCORE, *_OF_THE_JUDGE)):
            for logged, row in zip(log.trials, table.rows, strict=True):
                logged.trial.columns[name.removeprefix("outputs.")] = row.get(name)
    return log


def _score_keys(table: Table, outputs: list[str]) -> Iterator[tuple[str, str]]:
    """For each score, the stem of the columns about it, and the column with its value."""

    def numeric(name: str) -> bool:
        cells = table.column(name)
        return any(finite(c) is not None for c in cells) or not any(c is not None for c in cells)

    keys = {n: None for n in outputs if not n.endswith((*_ABOUT_A_SCORE, *_OF_THE_JUDGE))}
    keys = {name: None for name in keys if numeric(name)}
    for key in keys:
        who, _, last = key.rpartition(".")
        # One score stands under up to three names: x, x_score and gpt_x.
        stem = key if last == "f1_score" else key.removesuffix("_score").removesuffix("_label")
        if last.startswith("gpt_") and f"{who}.{last[4:]}" in keys:
            continue
        if stem == key or stem not in keys:
            yield stem if f"{stem}_result" in outputs or _is_known(stem) else key, key


def _is_known(stem: str) -> bool:
    return stem.rpartition(".")[2] in (*_HARMS, *_ONE_TO_FIVE, *_SHARES, *_DEFECTS)


def _info(table: Table, stem: str, key: str) -> MetricInfo:
    base = stem.rpartition(".")[2].removeprefix("gpt_")
    if base in _DEFECTS:
        return replace(PASS_FAIL, higher_is_better=False, on_error="missing")
    values = list(map(finite, table.column(key)))
    marks = [_mark(row, stem, key) for row in table.rows]
    passes = [x for x, mark in zip(values, marks, strict=True) if x is not None and mark is True]
    fails = [x for x, mark in zip(values, marks, strict=True) if x is not None and mark is False]
    known = _known_of(base, [x for x in values if x is not None])
    if not known and passes and fails:
        known = {"higher_is_better": max(passes) >= min(fails)}
    thresholds = {finite(_about(row, stem, key, "threshold")) for row in table.rows} - {None}
    if not thresholds and base in _HARMS:
        thresholds = {_HARM_THRESHOLD}
    threshold = thresholds.pop() if len(thresholds) == 1 else None
    marked = threshold is not None or bool(passes or fails)
    return replace(NUMBER, threshold=threshold, marked=marked, **known)


def _known_of(name: str, values: list[float]) -> dict[str, Any]:
    """As `declared`, but here the values can show whether this is the built-in evaluator."""
    known = declared("relevance" if name in _ALSO_ONE_TO_FIVE else name)
    if name.startswith(_SHARES):
        known = {"scale": (0, 1)}
    if not known:
        return {}
    low, high = known["scale"]
    if name not in _HARMS and not all(low <= value <= high for value in values):
        return {}  # the user's own evaluator of that name
    return known | {"scale": [low, high]}


def _about(row: Row, stem: str, key: str, what: str) -> Any:
    """Older versions write ``f1_result`` for ``f1_score``."""
    return row.get(f"{stem}_{what}", row.get(f"{key.removesuffix('_score')}_{what}"))


def _mark(row: Row, stem: str, key: str) -> bool | None:
    return WORDS.get(str(_about(row, stem, key, "result")))


def _verdict(row: Row, stem: str, key: str, info: MetricInfo) -> Verdict:
    reason, value = spelt(_about(row, stem, key, "reason")), row.get(key)
    told = {str(each).replace("_", " ") for each in (value, row.get(f"{stem}_result"))}
    if "not applicable" in told or row.get(f"{stem}_status") == "skipped":
        return inapplicable(reason)
    if row.get(f"{stem}_status") == "error":
        value = None
    return scored(finite(value), info, reason, _mark(row, stem, key))


def _read_rag_sample(table: Table, columns: Mapping[str, str]) -> Log:
    """Its judges' ratings pass from 4, and -1 stands for a rating or a request that failed."""
    had = with_our_names(table, columns, {"answer": "response", "latency": "latency_s"})
    names = list(filter(_is_sample_score, table.names()))
    cells = [{name: finite(row.pop(name, None)) for name in names} for row in table.rows]
    for row in table.rows:
        if row.get("latency_s") == -1:  # the answer and the context are the exception's text
            row |= {"error": row.get("response") or "The request failed.", "response": None}
            row |= {"latency_s": None, "context": None}
    log = read_rows(table, [True] * len(cells))
    log.renamed = had
    rating = replace(NUMBER, threshold=_SAMPLE_THRESHOLD, scale=[1, 5], kind="graded", marked=True)
    log.metrics = {name: rating if name.startswith("gpt_") else NUMBER for name in names}
    for logged, scores in zip(log.trials, cells, strict=True):
        if logged.trial.status == "ok":
            for name, value in scores.items():
                logged.verdicts[name] = scored(None if value == -1 else value, log.metrics[name])
    return log
