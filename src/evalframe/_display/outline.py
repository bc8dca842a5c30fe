"""What is shown of a trial, whatever the medium. Its texts are raw: a renderer makes them safe."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evalframe._core import Case, Message, Part, Span, Trial
from evalframe._core.formatting import as_text, count, counted, dollars, number, seconds
from evalframe._core.state import change_in_words, spelled
from evalframe._core.suite import as_sent
from evalframe._results import counting
from evalframe._results.outcomes import Outcome
from evalframe._store.figures import Figures
from evalframe._store.rows import ScoreRow, TrialRow, unpack_parts
from evalframe._store.study import Study

_UNSCORED = {"not_applicable": "n/a", "error": "error", "pending": "not scored"}
_ENDINGS = {"user": "ended by the user", "max_turns": "stopped at max_turns"}


class TranscriptItem(NamedTuple):
    """A message, or a note among the messages."""

    role: str  # a message's, or a word such as "call", "result", "expected", "error" or "reset"
    text: str
    name: str = ""  # of the tool
    images: tuple[str, ...] = ()


class ScoreLine(NamedTuple):
    name: str  # of the metric, or of the turn, executor or judge under it
    value: str
    verdict: str  # "pass", "fail", one of `_UNSCORED`, or nothing
    reason: str
    nested: bool = False


class SpanBar(NamedTuple):
    span: Span
    depth: int
    start_s: float | None  # None where it was not timed
    end_s: float
    figures: str


@dataclass
class Outline:
    title: str
    verdict: str  # "pass", "fail" or "no verdict"; with no answer or no pass mark, the status
    figures: list[str]
    transcript: list[TranscriptItem]
    bars: list[SpanBar]
    end_s: float  # of the timeline
    scores: list[ScoreLine] = field(default_factory=list)
    state: list[TranscriptItem] = field(default_factory=list)  # how it changed

    @property
    def is_timed(self) -> bool:
        return any(bar.start_s is not None for bar in self.bars)


class StoredTrial(NamedTuple):
    """Where a trial's case and scores are, and what it counts as for `passed` and each metric."""

    study: Study
    row: TrialRow
    outcomes: Mapping[str, Outcome]


def stored_trials(study: Study, rows: Sequence[TrialRow], whole: Figures) -> list[StoredTrial]:
    """`whole` are the study's figures, since what a score means rests on the others."""
    found = counting.outcomes(study, rows, whole) if rows else {}
    return [
        StoredTrial(study, row, {name: each[at] for name, each in found.items()})
        for at, row in enumerate(rows)
    ]


def outline(trial: Trial, source: StoredTrial | None = None) -> Outline:
    case = None
    if source:
        trial, case = as_sent(source.study.metrics, trial, source.study.cases[trial.case])
    bars = list(_bars([span for span in trial.spans if span.kind != "user"]))
    made = Outline(
        f"{trial.model}, case {trial.case}, repetition {trial.repetition}",
        trial.status,
        _figures(trial),
        list(_transcript(trial, case)),
        bars,
        max([trial.latency_s or 0.0, *(bar.end_s for bar in bars)]),
        state=_state(trial),
    )
    if source:
        study, row, outcomes = source
        if trial.status == "ok":
            overall = outcomes["passed"]
            unknown = "no verdict" if overall.status == "pending" else "ok"
            made.verdict = _verdict(overall.passed, "ok") or unknown
        for name in study.metrics:
            made.scores += _score_lines(name, outcomes[name], study.scores[name].get(row.id), trial)
    return made


def _score_lines(
    metric: str, outcome: Outcome, stored: ScoreRow | None, trial: Trial
) -> list[ScoreLine]:
    """The metric's own line, and one for each turn, executor or judge under it."""
    line = ScoreLine(metric, _score(outcome.value), _verdict(outcome.passed, outcome.status), "")
    if not stored:
        if outcome.status in ("ok", "error"):
            return [line._replace(reason=f"The trial ended in: {trial.status}.")]
        return [line]
    parts = unpack_parts(stored)
    if len(parts) == 1 and not _label(parts[0]):
        if outcome.value is None:  # it may have a category in its place
            line = line._replace(value=_part_value(parts[0]))
        return [line._replace(reason=parts[0].reason or "")]
    return [line, *map(_part_line, parts)]


def _figures(trial: Trial) -> list[str]:
    found = []
    if trial.latency_s is not None:
        over = "over " if trial.status == "timeout" else ""
        found.append(f"latency {over}{seconds(trial.latency_s)}")
    if trial.ttft_s is not None:
        found.append(f"first token {seconds(trial.ttft_s)}")
    found += _usage(trial)
    if (trial.attempts or 1) > 1:
        found.append(f"{trial.attempts} attempts")
    if calls := [span for span in trial.spans if span.kind == "user"]:
        found += [counted(len(trial.turns), "turn"), _of_user(calls)]
    return found


def _of_user(calls: list[Span]) -> str:
    words = f"simulated user {seconds(max(call.end_s or 0.0 for call in calls))}"
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    if not costs:
        return words
    return f"{words} and {'' if len(costs) == len(calls) else '≥ '}{dollars(sum(costs))}"


def _state(trial: Trial) -> list[TranscriptItem]:
    if trial.state_error:
        return [TranscriptItem("error", f"The end state is not known. {trial.state_error}")]
    if trial.state_changes is None:
        return []
    changes = trial.state_changes
    items = [TranscriptItem("state", change_in_words(c), spelled(c["path"])) for c in changes]
    return items or [TranscriptItem("state", "unchanged")]


def _usage(of: Trial | Span) -> list[str]:
    counts = {"in": of.input_tokens, "out": of.output_tokens}
    known = [f"{n:,} {way}" for way, n in counts.items() if n is not None]
    found = [f"tokens {' / '.join(known)}"] if known else []
    if of.cost_usd is not None:
        found.append(dollars(of.cost_usd))
    return found


def _transcript(trial: Trial, case: Case | None) -> Iterator[TranscriptItem]:
    names: dict[Any, str] = {}
    turn = None
    is_simulated = trial.user_instructions is not None
    if case and is_simulated:
        yield TranscriptItem("goal", case.query)
    if case and case.context:
        yield _context(case.context)
    for message in _calls_with_results(trial.conversation):
        if "turn" in message:
            yield from _turn_notes(trial, None if is_simulated else case, turn)
            turn = message["turn"]
        if message.get("reset"):
            yield TranscriptItem("reset", "new session")
        yield from _message(message, names)
    if trial.status != "ok":
        yield TranscriptItem("error", trial.error or trial.status)
    yield from _turn_notes(trial, None if is_simulated else case, turn)
    if trial.ended in _ENDINGS:
        yield TranscriptItem("reset", _ENDINGS[trial.ended])
    if case and is_simulated and case.get("expected") is not None:
        yield TranscriptItem("expected", as_text(case.get("expected")))
    if case and case.expected_tools is not None:
        calls = [
            call["name"] + ("" if call["arguments"] is None else f" {as_text(call['arguments'])}")
            for call in case.expected_tools
        ]
        yield TranscriptItem("expected", "\n".join(calls) or "none", "tools")


def _calls_with_results(conversation: list[Message]) -> Iterator[Message]:
    """Each of several parallel calls with its result right after it, so that none is mistaken."""
    pending = deque(conversation)
    while pending:
        message = pending.popleft()
        calls = message.get("tool_calls") or ()
        if len(calls) < 2 or not all(isinstance(call, dict) for call in calls):
            yield message
            continue
        results = []
        while pending and pending[0]["role"] == "tool":
            results.append(pending.popleft())
        for at, call in enumerate(calls):
            yield {**({"role": "assistant"} if at else message), "tool_calls": [call]}
            ids = [result.get("tool_call_id") for result in results]
            if call.get("id") in ids:
                yield results.pop(ids.index(call.get("id")))
        yield from results


def _message(message: Message, names: dict[Any, str]) -> Iterator[TranscriptItem]:
    content, calls = message.get("content"), message.get("tool_calls") or ()
    parts = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    images = [part["image_url"] for part in parts if part.get("type") == "image_url"]
    urls = tuple(image["url"] if isinstance(image, dict) else image for image in images)
    text = "\n".join(
        as_text(part["text"]) if "text" in part else f"[{part.get('type')}]"
        for part in parts
        if part.get("type") != "image_url"
    )
    if message["role"] == "tool":
        yield TranscriptItem("result", text, names.get(str(message.get("tool_call_id")), ""), urls)
    elif text or urls or not calls:
        yield TranscriptItem(message["role"], text, images=urls)
    for call in calls:
        asked = call.get("function", call) if isinstance(call, dict) else {"name": call}
        name = str(asked.get("name"))
        names[str(call.get("id") if isinstance(call, dict) else None)] = name
        yield TranscriptItem("call", as_text(asked.get("arguments") or {}), name)


def _turn_notes(trial: Trial, case: Case | None, turn: int | None) -> Iterator[TranscriptItem]:
    """What a turn retrieved, and what was expected of it."""
    if turn is None:
        return
    if turn < len(trial.turns) and (passages := trial.turns[turn].get("context")):
        yield _context(passages, "retrieved")
    if case and turn < len(case.turns):
        expected = (
            case.get("expected") if turn == len(case.turns) - 1 else case.turns[turn].expected
        )
        if expected is not None:
            yield TranscriptItem("expected", as_text(expected))


def _context(passages: str | list[str], name: str = "") -> TranscriptItem:
    if isinstance(passages, list):
        passages = "\n".join(f"[{n}] {passage}" for n, passage in enumerate(passages, 1))
    return TranscriptItem("context", passages, name)


def _bars(spans: list[Span]) -> Iterator[SpanBar]:
    """Each span after the one that encloses it."""
    inside = defaultdict(list)
    for at, span in enumerate(spans):
        inside[span.parent if span.parent is not None and span.parent < at else None].append(at)
    pending = [(at, 0) for at in inside[None][::-1]]
    while pending:
        at, depth = pending.pop()
        span = spans[at]
        start_s, figures = None, []
        if span.start_s is not None and span.end_s is not None:
            start_s = None if span.is_runs_attempt else span.start_s  # not in the trial's time
            figures.append(seconds(max(span.end_s - span.start_s, 0)))
        figures += _usage(span)
        if span.finish_reason in ("length", "content_filter"):
            figures.append(f"ended by {span.finish_reason}")
        yield SpanBar(span, depth, start_s, span.end_s or 0.0, ", ".join(figures))
        pending += [(child, depth + 1) for child in inside[at][::-1]]


def _score(value: float | None) -> str:
    if value is None:
        return ""
    return count(value) if value % 1 == 0 else number(value)


def _verdict(passed: bool | None, status: str) -> str:
    return _UNSCORED.get(status) or {True: "pass", False: "fail", None: ""}[passed]


def _label(part: Part) -> str:
    turn = None if part.turn is None else f"turn {part.turn}"
    again = None if part.judge_repetition is None else f"repetition {part.judge_repetition}"
    return ", ".join(filter(None, [part.key, turn, part.executor, part.judge, again]))


def _part_value(part: Part) -> str:
    return part.answer if part.score is None and part.answer else _score(part.score)


def _part_line(part: Part) -> ScoreLine:
    verdict = _verdict(part.passed, part.status)
    return ScoreLine(_label(part), _part_value(part), verdict, part.reason or "", nested=True)
