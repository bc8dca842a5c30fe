"""The findings that a report shows: all of them up to a size, and past it an even sample."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from zlib import crc32

from evalframe._core import limits
from evalframe._core.formatting import counted, excerpt, line
from evalframe._display.reports.cases import evidence_at
from evalframe._display.reports.conversations import conversation, has_conversations, outlines
from evalframe._display.reports.document import Block, Bullets, Facts, Fold, Paragraph
from evalframe._display.reports.findings import Finding
from evalframe._display.reports.report import Report

_LEAST_BYTES = 10_000  # that a trial counts as, since many short ones also slow a page down
_MOST_TOO_LONG = 10  # trials that are passed over for their own size, before the page is full
_MOST_UNFOLDED = 30  # findings; more are folded by model


@dataclass
class Example:
    """A finding that is shown."""

    finding: Finding
    cause: str
    query: str = ""
    diagnosis: str = ""  # what its cause was read from
    # For the first of the finding's rows, each trial's block. Only a page has any.
    trials: list[Block] = field(default_factory=list)


def evenly(findings: Sequence[Finding], causes: Sequence[str]) -> Iterator[int]:
    """Positions in `findings`, in an order whose every start is an even sample.

    The models take turns. Each gives a finding of the cause that it has given least, on the case
    that has come up least. A hash of the case's name breaks ties, so that the sample is the same
    every time and does not favour the first cases.
    """
    waiting: dict[str, dict[tuple[str, str], list[tuple[int, int, int]]]] = {}
    for at, (each, cause) in enumerate(zip(findings, causes, strict=True)):
        entry = (0, crc32(each.name.encode(errors="replace")), at)
        waiting.setdefault(each.model, {}).setdefault((cause, each.rule.id), []).append(entry)
    for heaps in waiting.values():
        for heap in heaps.values():
            heapq.heapify(heap)
    given = Counter[tuple[str, ...]]()  # by case, by cause and rule, and by model and cause
    while waiting:
        for model, heaps in list(waiting.items()):
            kind = min(heaps, key=lambda kind: (given["own", model, kind[0]], given["all", *kind]))
            heap = heaps[kind]
            # An entry has its case's count from when it was last looked at.
            while heap[0][0] != (n := given["case", findings[heap[0][2]].name]):
                heapq.heapreplace(heap, (n, *heap[0][1:]))
            at = heapq.heappop(heap)[2]
            given.update([("own", model, kind[0]), ("all", *kind), ("case", findings[at].name)])
            if not heap:
                del heaps[kind]
            if not heaps:
                del waiting[model]
            yield at


def examples_of(
    report: Report, findings: Sequence[Finding], causes: Sequence[str], most: int
) -> list[Example]:
    """In the order of `findings`. A page holds what fits its limit, and other formats `most`."""
    if report.is_page:
        most = max(1, limits.MAX_REPORT_BYTES // _LEAST_BYTES)
    chosen = {
        at: Example(findings[at], causes[at]) for at in islice(evenly(findings, causes), most)
    }
    n_kept = len(chosen)
    if report.is_page and has_conversations(report):
        n_kept = _add_trials(report, list(chosen.values()), most)
    return [chosen[at] for at in sorted(list(chosen)[:n_kept])]


def _add_trials(report: Report, examples: list[Example], most: int) -> int:
    """Give each example its first trial, then its second, and so on. Returns how many fit."""
    rounds = zip_longest(*(each.finding.rows for each in examples))
    every = ((at, row) for rows in rounds for at, row in enumerate(rows) if row is not None)
    wanted = list(islice(every, most))
    room, n_too_long = limits.MAX_REPORT_BYTES, 0
    for (at, _), trial in zip(wanted, outlines(report, [row for _, row in wanted]), strict=True):
        example, whole = examples[at], conversation(trial)
        block: Block = whole
        size = max(len(whole.html.encode()), _LEAST_BYTES)
        if size > room:
            if size < limits.MAX_REPORT_BYTES / 10 or n_too_long == _MOST_TOO_LONG:
                return len(examples) if example.trials else at
            n_too_long, size = n_too_long + 1, 0
            block = Paragraph(f"The trial of {line(trial.title)} is too long for this page.")
        room -= size
        if example.trials:
            block = Fold(line(trial.title, 200), [block], tag=trial.verdict)
        else:
            asked = (each.text for each in trial.transcript if each.role in ("goal", "user"))
            example.query = excerpt(next(asked, ""), 160)
        example.trials.append(block)
    return len(examples)


def listed(
    report: Report, examples: Sequence[Example], findings: Sequence[Finding]
) -> Iterator[Block]:
    """The blocks that show these examples, which were chosen from `findings`."""
    if len(examples) < len(findings):
        yield Paragraph(
            f"Here are {len(examples):,} of the {len(findings):,} findings: an even sample over "
            f"models, causes and cases. {_where_the_rest_is(report)}"
        )
    if report.is_page:
        yield from _folds(examples, Counter(each.model for each in findings))
        return
    bare = []
    for finding in (each.finding for each in examples):
        evidence = finding.evidence
        if not evidence and len(finding.rows):
            evidence = evidence_at(report, finding.rows[0])
        if evidence:
            yield Facts(finding.message, evidence)
        else:
            bare.append(finding.message)
    if bare:
        yield Bullets(bare)


def _where_the_rest_is(report: Report) -> str:
    if report.is_page:
        return "More would not fit this page. The JSON export lists them all."
    return "The JSON export lists them all, and the HTML report has whole conversations."


def _folds(examples: Sequence[Example], totals: Counter[str]) -> Iterator[Block]:
    by_model: dict[str, list[Example]] = {}
    for each in examples:
        by_model.setdefault(each.finding.model, []).append(each)
    if len(examples) <= _MOST_UNFOLDED:
        yield from map(_fold, examples)
        return
    for model, own in by_model.items():
        causes = Counter(each.cause for each in own).most_common()
        some = f"{len(own):,} of " if len(own) < totals[model] else ""
        yield Fold(
            f"{line(model)}: {some}{counted(totals[model], 'finding')}",
            list(map(_fold, own)),
            hint=line(", ".join(f"{cause} {n:,}" for cause, n in causes), 200),
            is_open=len(by_model) == 1,
        )


def _fold(example: Example) -> Fold:
    finding = example.finding
    blocks: list[Block] = [Facts("", finding.evidence)] if finding.evidence else []
    if example.diagnosis:
        blocks.append(Paragraph(f"{example.cause.capitalize()}: {example.diagnosis}"))
    blocks += example.trials
    if example.trials and (n_more := len(finding.rows) - len(example.trials)):
        blocks.append(Paragraph(f"{counted(n_more, 'more trial')} would not fit this page."))
    return Fold(finding.message, blocks, tag=example.cause, hint=example.query)
