"""Whole trials for a report: fit to be shared, and as many as its size allows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from evalframe._core import Span, Trial
from evalframe._core.formatting import as_text, is_missing
from evalframe._core.secrets import keys_in_data, keys_in_text
from evalframe._display.outline import Outline, TranscriptItem, outline, stored_trials
from evalframe._display.rendering import macros
from evalframe._display.reports.document import Conversation
from evalframe._display.reports.privacy import Scrubber
from evalframe._display.reports.report import Report
from evalframe._results import Results
from evalframe._store.rows import unpack_trial

# What people and models say. The rest comes from programs, which may quote a request with its key.
_SPOKEN = ("user", "assistant", "goal", "context", "expected", "reset")
# The columns of a frame that make a conversation, with their roles.
_ROLES = {"query": "user", "response": "assistant", "error": "error", "expected": "expected"}


def has_conversations(report: Report) -> bool:
    return report.results is not None or not _ROLES.keys().isdisjoint(report.trials.columns)


def outlines(report: Report, rows: Sequence[int]) -> Iterator[Outline]:
    """The trials at these positions of `report.trials`. Each is read only when it is asked for."""
    if report.results is not None:
        return _of_results(report.results, rows, report.scrub)
    records = report.trials.iloc[list(rows)].to_dict("records")
    return (_scrubbed(_of_row(row), report.scrub) for row in records)


def conversation(trial: Outline) -> Conversation:
    return Conversation(macros("report_trial.html").whole_trial(trial))


def _of_results(results: Results, rows: Sequence[int], scrub: Scrubber) -> Iterator[Outline]:
    study = results._study
    keys = results.trials[["model", "case", "repetition"]].iloc[list(rows)]
    stored = [study.trials[key] for key in keys.itertuples(index=False, name=None)]
    for source in stored_trials(study, stored, results._tables.stored_figures):
        trial = unpack_trial(source.row, study.cases[source.row.case])
        keys_used = _keys_used(trial)
        clean = Scrubber(keys_used) if keys_used else scrub
        yield _scrubbed(outline(trial, source), clean)


def _keys_used(trial: Trial) -> list[str]:
    """A tool may be given a key that is in no variable, and that only its name gives away."""
    used = [trial.state, *([span.arguments, span.result] for span in trial.spans)]
    for change in trial.state_changes or ():
        names = [step for step in change["path"] if isinstance(step, str)] or [""]
        used += [{names[-1]: change.get(side)} for side in ("before", "after")]
    return [*keys_in_data(used), *keys_in_text(as_text(used))]


def _of_row(row: dict[Any, Any]) -> Outline:
    def known(names: Any) -> list[Any]:
        return [name for name in names if not is_missing(row.get(name))]

    title = [str(row["model"]), *(f"{name} {row[name]}" for name in known(("case", "repetition")))]
    said = [TranscriptItem(_ROLES[name], as_text(row[name])) for name in known(_ROLES)]
    return Outline(", ".join(title), "", [], said, [], 0)


def _scrubbed(trial: Outline, scrub: Scrubber) -> Outline:
    def item(each: TranscriptItem) -> TranscriptItem:
        clean = scrub.text if each.role in _SPOKEN else scrub.strictly
        # A picture's own bytes hold no text, and a signed address does.
        images = (url if url.startswith("data:") else scrub.strictly(url) for url in each.images)
        return each._replace(
            text=clean(each.text), name=scrub.text(each.name), images=tuple(images)
        )

    def span(each: Span) -> Span:
        texts: dict[str, Any] = {
            name: scrub.strictly(as_text(scrub.value(value, strictly=True)))
            for name in ("name", "arguments", "result", "error")
            if (value := getattr(each, name)) is not None
        }
        return replace(each, **texts)

    scores = [
        each._replace(
            name=scrub.text(each.name),
            value=scrub.text(each.value),
            reason=scrub.strictly(each.reason),
        )
        for each in trial.scores
    ]
    return replace(
        trial,
        title=scrub.text(trial.title),
        transcript=list(map(item, trial.transcript)),
        state=list(map(item, trial.state)),
        scores=scores,
        bars=[bar._replace(span=span(bar.span)) for bar in trial.bars],
    )
