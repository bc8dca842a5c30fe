"""Recording a run's trials and scores, in the study and in its store."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from evalframe._core import Part, StoreError, Trial, Verdict
from evalframe._core.secrets import Redactor
from evalframe._core.trial import n_answered
from evalframe._engine.conversation import note_lost_turns
from evalframe._engine.tracking import Tracker, is_any_call_under_way
from evalframe._store.contents import Writes, new_file_rows
from evalframe._store.figures import BlockLayout
from evalframe._store.file import Store
from evalframe._store.reuse import Plan
from evalframe._store.rows import TrialRow, pack_score, pack_trial, unpack_trial
from evalframe._store.runs import Contents, models_of
from evalframe._store.spill import Spiller
from evalframe._store.writer import Batch, Writer

_GATHER_S = 0.002  # for rows that a trial waits for
_LINGER_S = 0.05  # for the rest, which mostly go with the next of those
_MOST_ROWS = 500  # in one commit, where rows come with no pause for the timer


class Journal:
    """Adds rows to the study at once, and to the store in groups. No key gets past it.

    A group is committed once `concurrency` trials wait for it, or else in a moment. The long
    text of new rows is moved out of memory, with or without a store.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store | None,
        tracker: Tracker,
        redactor: Redactor,
        concurrency: int,
        on_failure: Callable[[StoreError], None],
    ) -> None:
        self._plan, self._study, self._run = plan, plan.study, plan.record["id"]
        self._tracker, self._redactor, self._concurrency = tracker, redactor, concurrency
        # Its own copies, since the study that a run starts from may be someone's results.
        self._trials = dict(self._study.trials.items())
        self._scores = {name: dict(own.items()) for name, own in self._study.scores.items()}
        self._study.trials, self._study.scores = self._trials, {**self._scores}
        self._lost = dict(plan.lost.items())
        self._trial_ids, self._score_ids = count(self._run + 1), count(self._run + 1)
        self._spiller, self._batch = Spiller(), Batch()
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.Handle | None = None
        self._contents: Contents | None = None
        self._loop = asyncio.get_running_loop()
        self.failure: StoreError | None = None  # once it is closed, why the store lacks rows
        self._writer: Writer | None = None
        if store:
            layout = BlockLayout(self._study.models, self._study.cases, self._study.metrics)
            self._batch.others["definitions"] += layout.definitions
            new_files = partial(tracker.new_files, self._study)
            self._writer = Writer(store, layout, new_files, partial(self._on_loop, on_failure))

    async def begin(self) -> None:
        """Commit the run's record, with the trials and scores that it has from the start."""
        plan, study, writes = self._plan, self._study, Writes()
        if plan.cases is None:
            return
        models = models_of(plan.record)
        metrics = study.metrics if models else plan.record["metrics"]
        self._contents = replace(
            writes.contents(study, plan.cases, models, metrics, of_all_models=True),
            holds_own=True,
            amends=[run["id"] for run in study.runs[:-1] if models_of(run)],
            judges=plan.judges,
        )
        for record, contents in plan.renamed:
            writes.add(record, contents)
        infos = [*study.models.values(), *study.metrics.values()]
        self._batch.others["files_read"] += new_file_rows(infos, {})
        self._add_record(writes)
        self.flush()
        await self.commit()

    def add_trial(self, trial: Trial) -> None:
        key, case = (trial.model, trial.case, trial.repetition), self._study.cases[trial.case]
        redone = key in self._plan.redo
        if not redone and (lost := self._lost.get(key)):
            trial = _with_attempts_of(unpack_trial(lost, case), trial)
        row = pack_trial(trial, case, next(self._trial_ids), self._run, redone=redone)
        detail = self._redactor.text(row.detail)
        self.put_row(row if detail == row.detail else row._replace(detail=detail))

    def put_row(self, row: TrialRow) -> None:
        """Add a packed trial, or replace the one with its id."""
        key = row.model, row.case, row.repetition
        self._trials[key] = row
        self._spiller.offer(self._trials, key, row)
        self._write_later(self._batch.trials, row)

    def add_score(self, trial: TrialRow, metric: str, verdict: Verdict) -> None:
        parts = tuple(map(self._redacted, verdict.parts))
        if parts != verdict.parts:
            verdict = replace(verdict, parts=parts)
        row = pack_score(verdict, trial.id, metric, next(self._score_ids), self._run)
        scores = self._scores[metric]
        scores[trial.id] = row
        self._spiller.offer(scores, trial.id, row)
        self._write_later(self._batch.scores, row)

    def drop_scores(self, trial: TrialRow, metrics: Iterable[str]) -> None:
        """Before `begin`, so that the run does not have them."""
        for metric in metrics:
            self._scores[metric].pop(trial.id, None)

    def add_answer(self, trial: int, question: str, body: str) -> None:
        if self._writer:
            row = trial, question, self._redactor.text(body)
            self._write_later(self._batch.others["answers"], row)

    async def stored_answer(self, trial: int, question: str) -> dict[str, Any] | None:
        if self._writer is None:
            return None
        read: asyncio.Future[Any] = self._loop.create_future()
        self._writer.read_answer(trial, question, partial(self._on_loop, _settle, [read]))
        answer: dict[str, Any] | StoreError | None = await read
        if isinstance(answer, StoreError):
            raise answer
        return answer

    async def commit(self) -> None:
        """Return once every row added so far is on disk."""
        if self._writer is None:
            return
        self._waiting.append(committed := self._loop.create_future())
        if len(self._waiting) >= self._concurrency or self._timer is None:
            self.flush()
        elif len(self._waiting) == 1:
            self._timer.cancel()
            self._timer = self._loop.call_later(_GATHER_S, self.flush)
        await committed

    def flush(self) -> None:
        """Start to commit the rows so far."""
        if self._timer is not None:
            self._timer.cancel()
        batch, waiting = self._batch, self._waiting
        self._batch, self._waiting, self._timer = Batch(), [], None
        if self._writer is None or not (batch or waiting):
            return
        # With no call to delay, a commit may as well save the trip to the thread and back.
        if not is_any_call_under_way() and self._writer.try_at_once(batch):
            _settle(waiting, None)
        else:
            done = partial(self._on_loop, _settle, waiting, None) if waiting else None
            self._writer.write(batch, done)

    def close(self) -> None:
        """Write the run's record as it stands now, and wait for every row."""
        if self._writer:
            self._add_record(Writes())
            self.flush()
            self._writer.close(self._run)
            self.failure, self._writer = self._writer.failure, None
        self._tracker.new_files(self._study)  # results without a store may be saved to one
        self._spiller.flush()

    def _add_record(self, writes: Writes) -> None:
        writes.add(self._plan.record, self._contents)
        for table, rows in writes.rows().items():
            self._batch.others[table] += rows

    def _write_later(self, rows: list[Any], row: Any) -> None:
        if self._writer is None:
            return
        rows.append(row)
        if len(rows) >= _MOST_ROWS:
            self.flush()
        elif self._timer is None:
            self._timer = self._loop.call_later(_LINGER_S, self.flush)

    def _on_loop(self, callback: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _redacted(self, part: Part) -> Part:
        redact = self._redactor.error if part.status == "error" else self._redactor.text
        reason = part.reason and redact(part.reason)
        return part if reason == part.reason else replace(part, reason=reason)


def _with_attempts_of(lost: Trial, trial: Trial) -> Trial:
    """Reusing a run's answers without its failed requests would flatter the provider."""
    failed = [span for span in lost.spans if span.is_runs_attempt]
    untimed = [replace(span, start_s=None, end_s=None) for span in failed]
    if untimed:
        note_lost_turns(untimed[-1], n_answered(lost), lost.spans)
    own = [span for span in trial.spans if span.is_runs_attempt]
    others = [span for span in trial.spans if not span.is_runs_attempt]
    attempts = (lost.attempts or 0) + (trial.attempts or 0)
    return replace(trial, spans=[*others, *untimed, *own], attempts=attempts)


def _settle(futures: list["asyncio.Future[Any]"], result: Any) -> None:
    for future in futures:
        if not future.done():
            future.set_result(result)
