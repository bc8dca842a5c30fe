"""What a target returns, and what is recorded of one trial."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from math import inf
from typing import Any, Literal, NotRequired, Protocol, TypedDict, TypeVar

from evalframe._core.case import Message
from evalframe._core.evaluated import Measure

Number = TypeVar("Number", int, float)
Status = Literal["ok", "error", "timeout", "unavailable"]

# As pandas names them. A "datetime" is seconds since the epoch in a record, and UTC in a frame.
Dtype = Literal["str", "object", "bool", "boolean", "int64", "Int64", "float64", "datetime"]


@dataclass(frozen=True, slots=True)
class Column:
    """One of our own columns of `Results.trials`."""

    name: str
    dtype: Dtype
    measure: Measure | None = None  # if set, summaries list it and a metric can name it
    yields: bool = False  # whether a metric, or a column of the user's, may take its name


FAULT = "fault"  # the finish reason of a failed attempt that the run has recorded

_SPENT = Measure((0, inf), higher_is_better=False)
_GAINED = Measure((0, inf))


def _column(
    dtype: Dtype, measure: Measure | None = None, *, yields: bool = False
) -> dict[str, Any]:
    """The metadata that makes a field of `Trial` a column: see `MEASUREMENTS`."""
    return {"dtype": dtype, "measure": measure, "yields": yields}


class Change(TypedDict):
    """A value in a state that was edited, added (no `before`) or removed (no `after`)."""

    path: list[str | int]
    before: NotRequired[Any]
    after: NotRequired[Any]


class DumpsToDict(Protocol):
    """A pydantic model, as the objects of providers' SDKs are."""

    def model_dump(self) -> dict[str, Any]: ...


@dataclass(slots=True)
class Reply:
    """A function's answer, with what it knows about how the answer came about.

    Parameters
    ----------
    text
        The answer. It may be None where there are tool calls.
    tool_calls
        Names, an SDK's tool calls, or mappings with ``name`` and optionally ``arguments``,
        ``result`` and ``error``. An empty list says that there were none. Without it they are
        unknown, and a check on them has no verdict.
    context
        The passages that the function retrieved, best first.
    input_tokens, output_tokens
        What the answer used, over all of its model calls. Leave out what is not known.
    model
        The provider's name for the model that used the tokens, to look up their price.
    cost_usd
        What the answer cost, in place of the listed price of its tokens.

    Examples
    --------
    >>> import evalframe as ef
    >>> def librarian(query):
    ...     return ef.Reply("Shelf 4.", tool_calls=["search"], input_tokens=120, output_tokens=3)
    >>> results = ef.run(librarian, ["Where is Emma?"], repetitions=1, progress=False)
    >>> results.trials[["response", "input_tokens"]].values.tolist()
    [['Shelf 4.', 120]]

    See Also
    --------
    Trial : What is recorded of it.
    Unavailable : What to raise in an outage.
    """

    text: str | None
    _: KW_ONLY
    tool_calls: Sequence[str | Mapping[str, Any] | DumpsToDict] | None = None
    context: str | Sequence[str] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    model: str | None = None
    cost_usd: float | None = None


@dataclass(slots=True)
class Span:
    """One model call, tool call or workflow step. Times count from the trial's start.

    An attempt that met an outage or a rejection is one too, named after its fault. Attempts come
    last, and their times count from the start of the first, with the waits. Just before them
    come the calls of a simulated user, whose times count only that user's own.
    """

    kind: Literal["model", "tool", "step", "user", "attempt"]
    name: str | None
    _: KW_ONLY
    parent: int | None = None  # the position of the enclosing span in the trial's spans
    turn: int = 0
    start_s: float | None = None
    end_s: float | None = None
    arguments: Any = None
    result: Any = None
    error: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None  # the part of `input_tokens` read from a prompt cache
    cost_usd: float | None = None
    finish_reason: str | None = None
    cache_write_tokens: int | None = None  # the part of `input_tokens` written to a prompt cache
    long_cache_write_tokens: int | None = None  # the part of those that is kept for an hour
    reasoning_tokens: int | None = None  # a part of `output_tokens`
    billed_tools: dict[str, int] | None = None  # calls of hosted tools that have a fee, by tool
    service_tier: str | None = None
    origin: str | None = None  # the scheme and host that it went to, as an agent may have several
    stream_s: float | None = None  # the time over which `tokens_per_second` was measured
    tokens_per_second: float | None = None
    max_gap_s: float | None = None
    turns_lost: int | None = None  # of an attempt: answered turns that had to be done again

    @property
    def is_runs_attempt(self) -> bool:
        """Whether the run made this attempt, and not an agent's own retry, named by its model."""
        return self.kind == "attempt" and self.finish_reason == FAULT


@dataclass(slots=True)
class Trial:
    """One repetition of one case on one model.

    `Results.trial` gives one, and so does a metric's parameter ``trial``. None means unknown.

    Attributes
    ----------
    model, case, repetition
        Which trial it is.
    status
        ``"ok"``; ``"error"`` or ``"timeout"``, which count against the model; or
        ``"unavailable"``, an outage, which leaves its scores missing.
    response, error
        The last reply, or why there is none.
    latency_s, ttft_s
        Seconds spent on all of its turns, and until the first token of the first. Neither
        includes waiting or failed attempts.
    input_tokens, output_tokens, cost_usd
        Totals over its model calls.
    cached_tokens, reasoning_tokens
        The parts of `input_tokens` read from a prompt cache, and of `output_tokens` spent thinking.
    reasoning, finish_reason
        What the model thought in the last turn, and why its last call ended: ``"stop"``,
        ``"length"``, ``"tool_calls"``, ``"content_filter"`` or the provider's own word.
    tokens_per_second, max_gap_s
        The pace from the first streamed token to the last, and the longest wait between two
        chunks. Tokens that were not streamed, and the time between model calls, are left out.
    n_turns, ended
        The number of user messages, and what ended the conversation: the simulated ``"user"``,
        its ``"max_turns"``, or the end of the case's ``"script"``. After a failure, nothing did.
    state, state_changes, state_error
        With ``setup=``, the end state as JSON, and dicts with the ``path``, ``before`` and
        ``after`` of each value that changed; or else why the state is not known.
    user_instructions
        With ``user=``, what the simulated user was told.
    attempts, started_at
        One more than its retries, and its start in seconds since the epoch.
    conversation
        Every message of every session, in OpenAI's format. Each turn's user message has the key
        ``"turn"``, its number.
    spans, tool_calls
        Its model calls, tool calls, workflow steps and failed attempts, and the tool calls alone.
        Each has ``kind``, ``name``, ``arguments``, ``result``, ``error``, ``start_s`` and
        ``end_s``. Metrics are given neither failed attempts nor a simulated user's calls.
        There may have been other tool calls, unless ``sees_tool_calls()`` is true.
    turns
        For each turn, a dict of what the target reported: ``"context"`` (the passages that it
        retrieved), ``"tools"`` (the definitions on offer), ``"tool_calls_seen"`` and ``"refusal"``.
        The first has its own instructions as ``"system"``, and earlier ones their ``"reasoning"``.
    columns
        Your own columns that differ between the trials of a case, in a frame given to `score`.
    redacted
        Whether a key was struck out of what the target said. The run's own metrics saw the key,
        and a score that is added later is missing.

    Examples
    --------
    >>> import evalframe as ef
    >>> def searched(trial: ef.Trial) -> bool:
    ...     return any(call.name == "search" for call in trial.tool_calls)
    >>> target = lambda query: ef.Reply("Shelf 4.", tool_calls=["search"])
    >>> results = ef.run(target, ["Where is Emma?"], [searched], repetitions=1, progress=False)
    >>> results.trials["searched"].tolist()
    [1.0]

    See Also
    --------
    Results.trials : The same trials as a frame.
    Event : Carries each trial as it ends.
    """

    model: str
    case: str
    repetition: int
    _: KW_ONLY
    status: Status = "ok"
    response: str | None = None
    error: str | None = None
    latency_s: float | None = field(default=None, metadata=_column("float64", _SPENT))
    ttft_s: float | None = field(default=None, metadata=_column("float64", _SPENT))
    input_tokens: int | None = field(default=None, metadata=_column("Int64", _SPENT))
    output_tokens: int | None = field(default=None, metadata=_column("Int64", _SPENT))
    cost_usd: float | None = field(default=None, metadata=_column("float64", _SPENT))
    attempts: int | None = field(default=None, metadata=_column("Int64"))
    started_at: float | None = field(default=None, metadata=_column("datetime"))
    reasoning: str | None = field(default=None, metadata=_column("str", yields=True))
    finish_reason: str | None = field(default=None, metadata=_column("str", yields=True))
    cached_tokens: int | None = field(default=None, metadata=_column("Int64", _GAINED, yields=True))
    reasoning_tokens: int | None = field(
        default=None, metadata=_column("Int64", _SPENT, yields=True)
    )
    tokens_per_second: float | None = field(
        default=None, metadata=_column("float64", _GAINED, yields=True)
    )
    max_gap_s: float | None = field(default=None, metadata=_column("float64", _SPENT, yields=True))
    n_turns: int | None = field(default=None, metadata=_column("Int64", yields=True))
    ended: str | None = field(default=None, metadata=_column("str", yields=True))
    conversation: list[Message] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    turns: list[dict[str, Any]] = field(default_factory=list)  # plain JSON
    columns: dict[str, Any] = field(default_factory=dict)
    redacted: bool = False
    state: Any = None
    state_changes: list[Change] | None = None
    state_error: str | None = None
    user_instructions: str | None = None

    @property
    def tool_calls(self) -> list[Span]:
        return [span for span in self.spans if span.kind == "tool"]

    def sees_tool_calls(self, turn: int | None = None) -> bool:
        """Whether `tool_calls` is known to hold all those of this turn, or of every turn."""
        reports = self.turns or [{}]
        # Where the target does not say, a call shows that it reports them. So does a span that
        # we timed ourselves, since we then read the model's reply.
        timed = (s for s in self.spans if s.kind in ("model", "step") and s.start_s is not None)
        shown = {span.turn for span in (*self.tool_calls, *timed)}
        return all(
            report.get("tool_calls_seen", number in shown)
            for number, report in enumerate(reports)
            if turn in (None, number)
        )

    @property
    def work(self) -> list[Span]:
        """The spans of the attempt that counts, without failed ones and a simulated user's."""
        return [span for span in self.spans if not span.is_runs_attempt and span.kind != "user"]

    @property
    def offered(self) -> list[str]:
        """The names of the tools on offer in any turn. Empty where they are not known."""
        return tool_names(tool for report in self.turns for tool in report.get("tools") or ())

    @property
    def cut_off(self) -> bool:
        """Whether the last model call ended at its token limit, or inside its thoughts."""
        reasons = [span.finish_reason for span in self.spans if span.kind == "model"]
        return reasons[-1:] == ["length"] or self.finish_reason == "length"

    def spans_under(self, position: int) -> list[Span]:
        """The spans inside the one at this position, at any depth."""
        inside = {position}
        for at, span in enumerate(self.spans):
            if span.parent in inside:
                inside.add(at)
        return [self.spans[at] for at in sorted(inside - {position})]


def tokens_used(spans: Iterable[Span]) -> int:
    """All the tokens that the model calls among these spans are known to have used."""
    calls = (span for span in spans if span.kind == "model")
    return sum((span.input_tokens or 0) + (span.output_tokens or 0) for span in calls)


def n_answered(trial: Trial) -> int:
    """The turns that the target answered."""
    n_turns = len(trial.turns)
    user_failed = sum(span.kind == "user" for span in trial.spans) > n_turns
    return n_turns if trial.status == "ok" or user_failed else max(n_turns - 1, 0)


def cost_with_attempts(trial: Trial) -> float | None:
    """Its cost, with what its failed attempts are known to have cost."""
    if trial.cost_usd is None:
        return None
    return trial.cost_usd + sum(span.cost_usd or 0 for span in trial.spans if span.is_runs_attempt)


def total_of(values: Sequence[Number | None]) -> Number | None:
    """Missing if any part is, since a partial sum would pass for the whole."""
    found = [value for value in values if value is not None]
    return sum(found) if found and len(found) == len(values) else None


def tool_name(definition: Mapping[str, Any]) -> str:
    """The name in a tool's definition, of any provider. A hosted one may have only a type."""
    spec = definition.get("function", definition)
    return str(spec.get("name") or spec.get("server_label") or spec.get("type"))


def tool_names(definitions: Iterable[Any]) -> list[str]:
    """The distinct names in tools' definitions."""
    return list(dict.fromkeys(tool_name(each) for each in definitions if isinstance(each, dict)))


# What is measured of each trial, and may be missing. To add a column, declare its field in `Trial`
# with `_column`, and set it where it is measured. Frames, stores and readers follow this table.
MEASUREMENTS = tuple(Column(each.name, **each.metadata) for each in fields(Trial) if each.metadata)

# The columns of `Results.trials`, in order. `query` and `expected` come from the case, and
# `passed` from the scores. The last three are `HISTORY`, and the others attributes of `Trial`.
COLUMNS = (
    Column("model", "str"),
    Column("case", "str"),
    Column("repetition", "int64"),
    Column("query", "str"),
    Column("expected", "object"),
    Column("response", "str"),
    Column("status", "str"),
    Column("error", "str"),
    Column("passed", "boolean"),
    *MEASUREMENTS,
    Column("run", "str", yields=True),  # only to a metric: the user's own becomes `case_run`
    Column("version", "str", yields=True),
    Column("reused", "bool", yields=True),
)
HISTORY = ("run", "version", "reused")  # which come from the run that a trial is shown under

# The names that no metric or case column may take, and those that it takes over from us.
TRIAL_COLUMNS = tuple(column.name for column in COLUMNS if not column.yields)
YIELDING = frozenset(column.name for column in COLUMNS if column.yields)

# The measurements that analyses summarise, beside the metrics.
MEASURES = {column.name: column.measure for column in MEASUREMENTS if column.measure}
