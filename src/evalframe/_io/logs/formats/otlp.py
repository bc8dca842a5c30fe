"""OTLP traces, as JSON or protobuf. A trace that uses a model or a tool is a trial."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from evalframe._core import Case, Message, StoreError, Trial, Turn, limits, require_extra, text_of
from evalframe._core.formatting import counted
from evalframe._io.cases.chat import user_positions
from evalframe._io.cases.fields import input_id
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.log import UNNAMED, Log, LoggedTrial, NoLog
from evalframe._io.records import CamelRecord, Items, Nested, Object, located
from evalframe._io.status import status_of
from evalframe._io.tables.files import File
from evalframe._targets.tracing.conventions import RecordedSpan, read_span
from evalframe._targets.tracing.mapping import trace_of
from evalframe._targets.tracing.operations import Operation

_SUFFIXES = (".pb", ".binpb", ".protobuf", ".otlp")
_KEYS = {"resourceSpans", "resource_spans"}
_ERROR = (2, "STATUS_CODE_ERROR")
_SESSION = ("gen_ai.conversation.id", "session.id")


def _whole(value: Any) -> Any:
    """OTLP's JSON writes 64-bit numbers as text."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class _Pair(CamelRecord):
    key: str = ""
    value: Object


class _Named(CamelRecord):
    """A resource, a scope or an event."""

    name: str = ""
    attributes: Items[_Pair]


class _Status(CamelRecord):
    code: int | str = 0
    message: str = ""


class _Span(_Named):
    trace_id: str
    span_id: str
    parent_span_id: str = ""
    start_time_unix_nano: Annotated[int, BeforeValidator(_whole)] = 0
    end_time_unix_nano: Annotated[int, BeforeValidator(_whole)] = 0
    events: Items[_Named]
    status: Nested[_Status]


class _ScopeSpans(CamelRecord):
    scope: Nested[_Named]
    spans: Items[_Span]


class _ResourceSpans(CamelRecord):
    resource: Nested[_Named]
    scope_spans: Items[_ScopeSpans]


class _Batch(CamelRecord):
    resource_spans: Items[_ResourceSpans]


class _Node:
    """A span of the file, with what the mapping does not keep of it."""

    def __init__(self, span: _Span, scope: str, service: Any) -> None:
        attributes = _attributes(span.attributes)
        self.parent_id, self.service = _hex(span.parent_span_id), service
        self.session = next(filter(None, map(attributes.get, _SESSION)), None)
        recorded = RecordedSpan(
            span.name,
            scope,
            attributes,
            [(event.name, _attributes(event.attributes)) for event in span.events],
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            span.status.message if span.status.code in _ERROR else None,
        )
        self.operation = read_span(recorded, Operation("other"), with_texts=True)


def _read(contents: LogInput) -> Log | None:
    if not _is_otlp(contents):
        return None
    # By trace and span, since batches cut across traces and an exporter may send one twice.
    traces: defaultdict[str, dict[str, _Node]] = defaultdict(dict)
    for part in (contents, *map(_contents_of, contents.continued_in)):
        for number, batch in enumerate(_batches(part), start=1):
            with located(f"{part.source}, batch {number}"):
                for span, scope, service in _spans(batch):
                    traces[_hex(span.trace_id)][_hex(span.span_id)] = _Node(span, scope, service)
    trials = [logged for id_, nodes in traces.items() if (logged := _logged_trial(id_, nodes))]
    if not trials:
        raise NoLog(
            f"{contents.source} holds {counted(len(traces), 'trace')}, but no span of a model or a "
            "tool in the GenAI conventions or OpenInference's."
        )
    log = Log(sorted(trials, key=lambda logged: logged.trial.started_at or 0), unpriced=True)
    if others := len(traces) - len(trials):
        log.warnings.append(
            f"Left out: {counted(others, 'trace')} of {contents.source} with no model or tool."
        )
    return log


def trace_ids(data: Any) -> set[str]:
    """The traces that a file or an object has spans of. Other formats are not read for this."""
    with suppress(ValueError, StoreError):  # damage is named when the source itself is read
        contents = _contents_of(data)
        if contents.file is None:
            may_be_otlp = _is_batch(data)
        else:
            start = contents.file.start.replace(b"\0", b"")  # which UTF-16 puts between letters
            may_be_otlp = _is_protobuf(contents.file) or any(k.encode() in start for k in _KEYS)
        if may_be_otlp and _is_otlp(contents):
            return {_hex(span.trace_id) for b in _batches(contents) for span, _, _ in _spans(b)}
    return set()


def _contents_of(data: Any) -> LogInput:
    return LogInput(data, data.name if isinstance(data, Path) else "`path`", {})


def _is_otlp(contents: LogInput) -> bool:
    if contents.file and _is_protobuf(contents.file):
        return True
    return any(map(_is_batch, contents.records[:100]))


def _batches(contents: LogInput) -> Iterable[Any]:
    if contents.file and _is_protobuf(contents.file):
        return _decoded(contents.file)
    return contents.records


def _spans(batch: Any) -> Iterator[tuple[_Span, str, Any]]:
    """Each with the names of its scope and its service."""
    for group in _Batch.read(batch).resource_spans:
        service = _attributes(group.resource.attributes).get("service.name")
        for scoped in group.scope_spans:
            for span in scoped.spans:
                yield span, scoped.scope.name, service


def _is_batch(value: Any) -> bool:
    return isinstance(value, dict) and bool(_KEYS & value.keys())


READER = Reader(_read, _SUFFIXES, takes=_is_batch)


# The two encodings


def _is_protobuf(file: File) -> bool:
    """A message opens with the tag of its field 1, and that of a field 2 is in no text."""
    start = file.start
    opens = start[:1] == b"\n" or _has_lengths(start)
    return (opens and b"\x12" in start) or (file.suffix in _SUFFIXES[:3] and start[:1] != b"{")


def _has_lengths(data: bytes) -> bool:
    """The Collector's file exporter puts four bytes of length before each message."""
    return data[:1] < b"\n" and data[4:5] == b"\n"


def _decoded(file: File) -> Iterator[dict[str, Any]]:
    require_extra("otel", f"Reading {file.source} as protobuf", "opentelemetry.proto")
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    file.refuse_size(limits.MAX_FILE_BYTES)
    try:
        for message in _messages(file.content()):
            yield MessageToDict(TracesData.FromString(message))
    except (DecodeError, EOFError):
        raise ValueError(
            f"{file.source} is not whole OTLP protobuf of traces. Copy it again, once its writer "
            "has ended."
        ) from None


def _messages(data: bytes) -> Iterator[bytes]:
    if not _has_lengths(data):
        yield data  # messages that were written one after another read as one
        return
    at = 0
    while at < len(data):
        start = at + 4
        at = start + int.from_bytes(data[start - 4 : start], "big")
        if at > len(data):
            raise EOFError
        yield data[start:at]


def _hex(id_: str) -> str:
    """OTLP's JSON has ids in hex, and protobuf's own JSON has them in padded Base64."""
    return base64.b64decode(id_).hex() if id_.endswith("=") else id_.lower()


def _attributes(pairs: list[_Pair]) -> dict[str, Any]:
    try:
        return {pair.key: _value(pair.value) for pair in pairs}
    except (TypeError, AttributeError, KeyError):
        raise ValueError("an attribute's value is not in OTLP's form.") from None


def _value(tagged: dict[str, Any]) -> Any:
    for kind, value in tagged.items():
        if kind.startswith("array"):
            return [_value(each) for each in value.get("values", ())]
        if kind.startswith("kvlist"):
            return {each["key"]: _value(each.get("value", {})) for each in value.get("values", ())}
        return int(value) if kind.startswith("int") else value
    return None


# One trace


def _logged_trial(trace_id: str, nodes: dict[str, _Node]) -> LoggedTrial | None:
    operations = [node.operation for node in nodes.values()]
    for node in nodes.values():
        parent = nodes[node.parent_id].operation if node.parent_id in nodes else None
        if parent and node.operation not in (parent, *parent.ancestors()):
            node.operation.parent = parent
    roots = [node for node in nodes.values() if node.operation.parent is None]
    root = min(roots, key=lambda node: node.operation.start or 0)
    failure = root.operation.error
    start = min((each.start for each in operations if each.start is not None), default=None)
    end = max((each.end for each in operations if each.end is not None), default=None)
    trace = trace_of(operations, start or 0)
    if not trace.spans:
        return None

    around = _around(trace.replies, root.operation)
    before, query = _asked(around, trace.replies)
    history = tuple(each for each in before if each["role"] not in ("system", "developer"))
    turns = (Turn(query or ""),)
    case = Case(input_id((history, turns)) if query else trace_id, turns, history=history)
    is_named = root.service and not str(root.service).startswith("unknown_service")
    trial = Trial(str(root.service) if is_named else UNNAMED, case.id, 0, started_at=start)
    trial.spans, trial.turns = trace.spans, [trace.report]
    trial.conversation = [*before, {"role": "user", "content": query or "", "turn": 0}]
    trial.conversation += trace.messages
    trial.columns = {"trace_id": trace_id}
    if session := next(filter(None, (node.session for node in nodes.values())), None):
        trial.columns["session_id"] = str(session)

    # An instrumented request may swallow its model's failure, and then has no answer either.
    trial.error = failure or (trace.replies[-1].error if trace.replies else None)
    if trial.error:
        trial.status = status_of(trial.error)
    elif (response := _answered(around, trace.replies)) is not None:
        trial.response = response
        trial.conversation.append({"role": "assistant", "content": response})
    if trial.status in ("ok", "timeout") and start is not None and end is not None:
        trial.latency_s, trial.ttft_s = max(end - start, 0.0), trace.ttft_s
    return LoggedTrial(case, trial)


def _around(replies: list[Operation], root: Operation) -> list[Operation]:
    """The spans that enclose every model call, the outermost first."""
    if not replies:
        return [root]
    shared = set.intersection(*(set(each.ancestors()) for each in replies))
    return [each for each in replies[0].ancestors() if each in shared and each.kind != "model"][
        ::-1
    ]


def _asked(around: list[Operation], replies: list[Operation]) -> tuple[list[Message], str | None]:
    """What came before the query, and the query. A model's prompt may have it in a template."""
    before: list[Message] = []
    query = next((each.arguments for each in around if isinstance(each.arguments, str)), None)
    for each in (*replies[:1], *around):
        asking = user_positions(each.prompt)
        if asking:
            before = each.prompt[: asking[-1]]
            return before, query or text_of(each.prompt[asking[-1]]["content"])
    return before, query


def _answered(around: list[Operation], replies: list[Operation]) -> str | None:
    """None where the trace holds no content."""
    stated = [each.result for each in around if isinstance(each.result, str)]
    said = [each.text for each in (*replies[-1:], *around) if each.text is not None]
    return next(iter([*stated, *said]), None)
