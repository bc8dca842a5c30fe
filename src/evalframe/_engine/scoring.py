"""Scoring trials, and asking judges on a metric's behalf."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from evalframe._engine.budget import Bill
from evalframe._engine.calls import Caller
from evalframe._engine.journal import Journal
from evalframe._engine.loop import Expired, contain
from evalframe._engine.schedule import derived_seed
from evalframe._records import Case, Message, Target, Trial, Turn, Verdict
from evalframe._records.errors import describe
from evalframe._records.plain import digest
from evalframe._results.outcomes import FAILED
from evalframe._store.rows import TrialRow, pack_score, pack_trial, to_json, unpack_trial
from evalframe._store.study import Study
from evalframe.metrics._apply import Scorer, failed


class Scoring:
    def __init__(
        self, study: Study, scorers: Sequence[Scorer], caller: Caller, journal: Journal
    ) -> None:
        self.study, self.scorers, self.caller, self.journal = study, scorers, caller, journal
        names = [scorer.metric.name for scorer in scorers]
        self._marks = {name: study.metrics[name].fingerprints(study.cases) for name in names}
        self.judges = {
            id(judge): (name, judge, digest(judge.describe()))
            for scorer in scorers
            for name, judge in scorer.metric.judges.items()
        }
        self._schemaless: set[int] = set()  # judges that reject structured output

    def due(self, row: TrialRow, scorers: Sequence[Scorer]) -> list[Scorer]:
        """The metrics that have yet to score this trial. One that failed is tried again."""
        if row.status != "ok":
            scorers = [s for s in scorers if s.metric.reads_failures and row.status in FAILED]
        scores = self.study.scores
        return [
            scorer
            for scorer in scorers
            if (found := scores[scorer.metric.name].get(row.id)) is None or found.status == "error"
        ]

    async def score(
        self, scorer: Scorer, rows: Sequence[TrialRow], bill: Bill, trial: Trial | None = None
    ) -> None:
        """Score a trial, or a batch. `trial` spares unpacking a row that was only just packed."""
        metric, cases = scorer.metric, self.study.cases
        # A user's function gets its own copy, so that it can't change what other metrics see.
        items = [
            (
                cases[row.case],
                trial if trial and metric.instant else unpack_trial(row, cases[row.case]),
            )
            for row in rows
        ]
        if metric.instant:
            verdicts = await scorer.score(items)
        else:
            ask = partial(self._ask, rows[0], bill, metric.judges)
            verdicts = await self._contained(scorer, items, ask)
        for row, verdict in zip(rows, verdicts, strict=True):
            if row.status != "ok" and verdict.passed is not False:
                continue
            mark = self._marks[metric.name][row.case]
            score = pack_score(self._clean(verdict), row.id, metric.name, mark)
            self.study.scores[metric.name][row.id] = score
            self.journal.note("scores", score)
        if not metric.instant:
            await self.journal.commit()

    async def _contained(
        self, scorer: Scorer, items: list[tuple[Case, Trial]], ask: Any
    ) -> list[Verdict]:
        # A judge's calls have their own deadlines, and a batch takes as long as its size needs.
        metric, timeout = scorer.metric, self.caller.settings.timeout
        limit = None if metric.judges or timeout is None else timeout * len(items)
        verdicts, error = await contain(partial(scorer.score, items, ask), limit)
        if error is None:
            return verdicts or []
        if isinstance(error, KeyboardInterrupt):
            self.caller.halt("interrupt", "")
        if self.caller.halted:
            raise asyncio.CancelledError
        late = isinstance(error, Expired)
        return [failed(f"No score within {limit:g} s." if late else describe(error))] * len(items)

    def _clean(self, verdict: Verdict) -> Verdict:
        redactor, parts = self.caller.redactor, []
        for part in verdict.parts:
            clean = redactor.error if part.status == "error" else redactor.text
            reason = part.reason and clean(part.reason)
            parts.append(part if reason == part.reason else replace(part, reason=reason))
        return replace(verdict, parts=tuple(parts)) if parts != list(verdict.parts) else verdict

    async def _ask(
        self,
        about: TrialRow,
        bill: Bill,
        judges: Mapping[str, Target],
        judge: Target,
        messages: Sequence[Message],
        *,
        schema: Mapping[str, Any] | None = None,
        repetition: int = 0,
        accept: Callable[[str], bool] | None = None,
    ) -> Trial:
        # Another metric may know the same judge by another name.
        name = next(name for name, each in judges.items() if each is judge)
        identity = self.judges[id(judge)][-1]
        question = digest([name, identity, messages, schema, repetition])
        case = Case(question, (Turn(messages[-1]["content"]),), history=tuple(messages[:-1]))
        store = self.journal.store
        if store and (known := store.answer(about.id, question)):
            answer = unpack_trial(TrialRow(**known), case)
            if accept is None or accept(answer.response or ""):
                return answer

        key = about.model, about.case, about.repetition, question
        seed = derived_seed(self.caller.settings.seed, *key)
        converse = partial(self.caller.converse, name, judge, case, repetition, bill, seed=seed)
        schema = None if id(judge) in self._schemaless else schema
        answer = await converse(schema=schema)
        # Some servers meet a schema with a 500, as if it were an outage.
        rejected = answer.status == "error" or "response_format" in (answer.error or "")
        if rejected and schema is not None and judge.model is not None:
            answer = await converse(schema=None)
            if answer.status == "ok":
                self._schemaless.add(id(judge))
        whole = answer.status == "ok" and not answer.cut_off
        if whole and (accept is None or accept(answer.response or "")):
            # Not the question: it can be made again, and would multiply the store's size.
            row = pack_trial(replace(answer, conversation=[]), case, about.id, identity)
            body = self.caller.redactor.text(to_json(row._asdict()))
            self.journal.note("answers", (about.id, question, body))
            await self.journal.commit()
        return answer
