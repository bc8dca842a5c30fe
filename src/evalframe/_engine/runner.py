"""A run's main loop: take trials from the sampler, have them run and scored, and record them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from evalframe._core import Case, Event, Fatal, Span, Trial, Verdict
from evalframe._core.call import EventKind
from evalframe._core.plain import private
from evalframe._core.secrets import Redactor
from evalframe._core.trial import MEASURES
from evalframe._engine.budget import Budget
from evalframe._engine.conversation import derived_seed
from evalframe._engine.dispatch import Dispatcher, Shared, TrialPermits, Work
from evalframe._engine.executor import Callee, Executor, ScoreJob, Workload
from evalframe._engine.journal import Journal
from evalframe._engine.limiter import Limiter
from evalframe._engine.permits import RunState, TrialJob
from evalframe._engine.progress import Events, MakeDisplay, Progress
from evalframe._engine.redaction import redacted, without_pieces_of_keys
from evalframe._engine.samplers import Outcomes, Sampler
from evalframe._engine.settings import Settings
from evalframe._results.outcomes import FAILED
from evalframe._store.rows import Key, TrialRow, pack_trial, unpack_trial
from evalframe._store.study import Study
from evalframe.metrics._apply import Scorer, inconclusive

# How long calls in flight, which are already paid for, get to finish when a run halts.
_GRACE_S = {"interrupt": 0.3, "fault": 1.0}
_SAME_FAULTS = 10  # a metric that begins with so many is broken, and no more calls are paid for

_MOST_SET_ASIDE = 100_000  # trials by which other models may get ahead of one that must wait
_WITHOUT_TEXT = {"model", "case", "repetition", *MEASURES}  # inputs that no redaction changes
_REDACTED = "a key was struck out of this trial when it was stored, so what was said is not known."


class Runner:
    """Does the missing work of a study."""

    def __init__(
        self,
        study: Study,
        workload: Workload,
        settings: Settings,
        *,
        sampler: Sampler,
        executor: Executor,
        journal: Journal,
        state: RunState,
        redactor: Redactor,
    ) -> None:
        self.study, self.workload, self.settings = study, workload, settings
        self.sampler, self.executor, self.journal, self.state = sampler, executor, journal, state
        self.budget = Budget(settings.max_cost_usd)
        self.events = Events(settings.on_event) if settings.on_event else None
        # The cases that can't be put to a model, with the reasons.
        self.skipped = {
            name: {id_: why for id_, case in study.cases.items() if (why := target.skips(case))}
            for name, target in workload.targets.items()
        }
        self._first_verdicts: defaultdict[str, list[Verdict]] = defaultdict(list)  # by metric
        self._broken: str | None = None  # the message about a metric that fails on everything
        self.shared = Shared(state, Limiter(workload.callees(), settings), self.budget, journal)
        self.as_said: dict[Key, TrialRow] = {}  # the new trials in which a key was struck out
        self._redactor = redactor
        self._outcomes = Outcomes(study, self.skipped)
        # Metrics that take batches wait for the last call, unless the sampler needs their scores.
        self._deferred = [
            scorer
            for scorer in workload.scorers
            if scorer.metric.batch_size and not sampler.adaptive
        ]
        self._immediate = [scorer for scorer in workload.scorers if scorer not in self._deferred]

    async def run(self, display: MakeDisplay | None) -> None:
        """Work until all is done, or until shortly after a halt."""
        async with AsyncExitStack() as stack:
            work = asyncio.create_task(self._work(display, stack))
            halted = asyncio.create_task(self.state.halted.wait())
            try:
                await asyncio.wait([work, halted], return_when=asyncio.FIRST_COMPLETED)
                self.shared.limiter.close()
                if not work.done():
                    await asyncio.wait([work], timeout=_GRACE_S[self.state.stopped or "fault"])
            finally:
                self.state.halted.set()
                self.shared.limiter.close()
                work.cancel()
                await asyncio.wait([work], timeout=1)
                self.journal.flush()
                self._note_why_stopped()
            if work.done() and not work.cancelled():
                work.result()

    def _note_why_stopped(self) -> None:
        shared, state = self.shared, self.state
        if shared.limiter.stops and (shared.n_dropped or self._all_stopped()):
            state.fault = "\n".join(filter(None, [state.fault, *shared.limiter.stops]))
            state.stopped = state.stopped or "fault"
        if shared.capped:
            state.stopped = state.stopped or "cost_cap"

    async def _work(self, display: MakeDisplay | None, stack: AsyncExitStack) -> None:
        answered = [row for key, row in self.study.trials.items() if not self._needs_call(key)]
        needed = self._needed_callees(answered)
        slow = [scorer for scorer in self.workload.scorers if not scorer.metric.instant]
        if needed or any(self._due(row, slow) for row in answered):
            try:
                await self.executor.open(needed, stack)
            except Fatal as error:
                self.state.halt("fault", str(error))
        if self.state.stopped:
            return

        progress = self._show_progress(answered, display, stack)
        self._learn_from(answered, progress)
        n_kinds = len(self.workload.targets or self.study.models)
        await self._dispatch(self._trials(progress), self.budget, n_kinds)
        for scorer in self._deferred:
            # A metric without judges is free, so it is still applied when the cap is spent.
            budget = self.budget if scorer.metric.judges else Budget(None)
            await self._dispatch(self._batches(scorer), budget, n_kinds=1)
        if self.events and self.events.pending:
            await asyncio.wait(self.events.pending, timeout=self.settings.timeout)

    def _learn_from(self, answered: list[TrialRow], progress: Progress) -> None:
        """Tell the limits how much is left to do, and what has been answered before."""
        shared, workload = self.shared, self.workload
        shared.limiter.expect(progress.n_left // max(len(workload.targets), 1))
        examples = {row.model: row for row in answered if row.status == "ok"}
        for name in examples.keys() & workload.targets.keys():
            key = _, case, repetition = _key(examples[name])
            seed = derived_seed(self.settings.seed, *key)
            job = TrialJob(name, _for_one_trial(self.study.cases[case]), repetition, seed)
            shared.answered[id(workload.targets[name]), name] = job
        for metric in (scorer.metric for scorer in workload.scorers if scorer.metric.judges):
            if any(score.status == "ok" for score in self.study.scores[metric.name].values()):
                for name, judge in metric.judges.items():
                    shared.answered.setdefault((id(judge), name), None)

    def _needs_call(self, key: Key) -> bool:
        row = self.study.trials.get(key)
        return key[0] in self.workload.targets and (row is None or row.status == "unavailable")

    def _due(self, row: TrialRow, scorers: Sequence[Scorer]) -> list[Scorer]:
        """The metrics that have yet to score this trial. One that failed is tried again."""
        if row.status != "ok":
            scorers = [s for s in scorers if s.metric.reads_failures and row.status in FAILED]
        scores = self.study.scores
        return [
            scorer
            for scorer in scorers
            if (found := scores[scorer.metric.name].get(row.id)) is None or found.status == "error"
        ]

    def n_planned(self, model: str) -> int:
        return (len(self.study.cases) - len(self.skipped[model])) * self.settings.repetitions

    def _needed_callees(self, answered: list[TrialRow]) -> list[Callee]:
        """The targets and judges that have work to do. Starting one may be slow."""
        workload = self.workload
        n_answered = Counter(row.model for row in answered)
        targets = [
            (name, target)
            for name, target in workload.targets.items()
            if n_answered[name] < self.n_planned(name)
        ]
        if targets:
            return [*targets, *workload.judges(), *workload.scenario.targets.items()]
        judged = [scorer for scorer in workload.scorers if scorer.metric.judges]
        return workload.judges() if any(self._due(row, judged) for row in answered) else []

    def _show_progress(
        self, answered: list[TrialRow], make_display: MakeDisplay | None, stack: AsyncExitStack
    ) -> Progress:
        if self.workload.targets:
            total = sum(map(self.n_planned, self.workload.targets))
        else:
            total = len(self.study.trials)
        done = [row for row in answered if not self._due(row, self._immediate)]
        show = self.settings.progress
        progress = Progress(total, len(done), self.shared, self._has_failed, show=show)
        stack.callback(progress.close)
        if make_display and len(done) < total:
            deferred = [scorer.metric.name for scorer in self._deferred]
            display = progress.display = make_display(self.study, total, deferred)
            for row in done:  # before any call is timed
                display.add(row)
            stack.callback(display.close)
            stack.callback(asyncio.create_task(display.watch()).cancel)
        stack.callback(asyncio.create_task(progress.tick()).cancel)
        return progress

    def _has_failed(self, row: TrialRow) -> bool:
        scores = (self.study.scores[scorer.metric.name].get(row.id) for scorer in self._immediate)
        return any(score and score.passed is False for score in scores)

    async def _dispatch(self, works: AsyncIterator[Work], budget: Budget, n_kinds: int) -> None:
        concurrency = self.settings.concurrency
        # An adaptive sampler may not want what it has named, once it has heard more outcomes.
        most = concurrency if self.sampler.adaptive else _MOST_SET_ASIDE
        await Dispatcher(
            self.shared, budget, concurrency, n_kinds=n_kinds, most_set_aside=most
        ).run(works)

    async def _trials(self, progress: Progress) -> AsyncIterator[Work]:
        """The work that the sampler's trials lack."""
        targets = self.workload.targets
        while not self._all_stopped() and (key := await self.sampler.next_trial()):
            model, case, _ = key
            observe = partial(self.sampler.observe, key, self._outcomes)
            needs_call = self._needs_call(key)
            if case in self.skipped.get(model, ()):
                observe()
            elif needs_call or self._due(self.study.trials[key], self._immediate):
                if self._broken and (needs_call or self.workload.judges()):
                    self.state.halt("fault", self._broken)
                    return
                do = partial(self._complete, key, needs_call, progress)
                target = targets[model] if needs_call else None
                yield Work((model, needs_call), target, do, self._is_undecided, observe)
            else:
                observe()

    def _is_undecided(self) -> bool:
        return not self.sampler.decided

    def _all_stopped(self) -> bool:
        """Whether no conversation can be held any more."""
        limiter, workload = self.shared.limiter, self.workload
        if not limiter.stops:
            return False
        models = [limiter.lane(target).stopped for target in workload.targets.values()]
        users = (limiter.lane(target).stopped for target in workload.scenario.targets.values())
        return any(users) or (bool(models) and all(models))

    async def _complete(
        self, key: Key, needs_call: bool, progress: Progress, permits: TrialPermits
    ) -> None:
        """Do what a trial lacks: the conversation, which is committed first, and the scores."""
        model, case_id, repetition = key
        case = self.study.cases[case_id]
        trial: Trial | None = None
        if needs_call:
            job = TrialJob(
                model, _for_one_trial(case), repetition, derived_seed(self.settings.seed, *key)
            )
            notify = partial(self._notify, key) if self.events else None
            trial = await self.executor.converse(job, permits, notify)
            stored = redacted(trial, case, self._redactor)
            self.journal.add_trial(stored)
            if stored.redacted:
                self.as_said[key] = pack_trial(trial, case)
            await self.journal.commit()

        row = self.study.trials[key]
        slow = []
        for scorer in self._due(row, self._immediate):
            if scorer.metric.instant and trial:  # one of ours, which won't change the trial
                trial.spans = trial.work
                self._record(scorer, [row], await scorer.score([(case, trial)]))
            elif scorer.metric.instant:
                self._record(scorer, [row], await self._verdicts(scorer, [row], permits))
            else:
                slow.append(scorer)
        try:
            if slow:
                await _all([self._score(scorer, [row], permits) for scorer in slow])
        finally:
            if not self.state.halted.is_set():  # a judge that has stopped doesn't undo the trial
                self._announce(row, progress)
        if not slow and not needs_call:
            await asyncio.sleep(0)  # nothing above has let the loop hear of an interrupt

    def _announce(self, row: TrialRow, progress: Progress) -> None:
        progress.advance(row)
        if self.events:
            trial = self.study.trial_of(row)
            self.events.emit(Event("trial_end", *_key(row), row.latency_s, trial=trial))

    async def _batches(self, scorer: Scorer) -> AsyncIterator[Work]:
        rows = [row for row in self.study.ordered() if self._due(row, [scorer])]
        size = scorer.metric.batch_size or 1
        for at in range(0, len(rows), size):
            do = partial(self._score, scorer, rows[at : at + size])
            yield Work(scorer.metric.name, None, do, lambda: True, lambda: None)

    async def _score(self, scorer: Scorer, rows: list[TrialRow], permits: TrialPermits) -> None:
        self._record(scorer, rows, await self._verdicts(scorer, rows, permits))
        await self.journal.commit()

    async def _verdicts(
        self, scorer: Scorer, rows: list[TrialRow], permits: TrialPermits
    ) -> list[Verdict]:
        """Each metric gets its own copy of a trial, so that it can't change what the others see.

        The copy has what was said, and no failed attempts, since an outage never lowers a score.
        """
        items, is_scored = [], []
        for row in rows:
            case = self.study.cases[row.case]
            trial = unpack_trial(self.as_said.get(_key(row), row), case)
            trial.spans = trial.work
            is_scored.append(not trial.redacted or set(scorer.needs) <= _WITHOUT_TEXT)
            if is_scored[-1]:
                items.append((case, trial))
        if scorer.metric.instant or not items:
            found = iter(await scorer.score(items))
        else:
            job = ScoreJob(scorer.metric.name, items, rows[0].id)
            found = iter(await self.executor.score(job, permits))
        return [next(found) if each else inconclusive(_REDACTED) for each in is_scored]

    def _record(self, scorer: Scorer, rows: list[TrialRow], verdicts: list[Verdict]) -> None:
        for row, verdict in zip(rows, verdicts, strict=True):
            # Of a trial that crashed or timed out, only a failing verdict stands.
            if row.status == "ok" or verdict.passed is False:
                if self.as_said and _key(row) in self.as_said:
                    verdict = without_pieces_of_keys(verdict, self._redactor)
                self.journal.add_score(row, scorer.metric.name, verdict)
            if row.status == "ok":
                self._watch(scorer.metric.name, verdict)

    def _watch(self, metric: str, verdict: Verdict) -> None:
        first = self._first_verdicts[metric]
        if len(first) == _SAME_FAULTS or verdict.status == "not_applicable":
            return
        first.append(verdict)
        alike = verdict.fault and all(each.fault == verdict.fault for each in first)
        # On a resume, the trials that it failed on come first, however well it does on the rest.
        stored = self.study.scores[metric].values()
        if len(first) == _SAME_FAULTS and alike and all(each.status != "ok" for each in stored):
            reason = next(part.reason for part in verdict.parts if part.status == "error")
            self._broken = (
                f"The metric {metric!r} failed in the same way on its first {_SAME_FAULTS} trials. "
                f"Correct it, or have it return None where it does not apply. The last: {reason}"
            )

    def _notify(self, key: Key, kind: EventKind, at: float, span: Span | None) -> None:
        if self.events:
            self.events.emit(Event(kind, *key, at, span and copy(span)))


def _for_one_trial(case: Case) -> Case:
    """A target that changes a set or a frame from its case must not change the next trial's."""
    return replace(case, columns=private(dict(case.columns))) if case.columns else case


def _key(row: TrialRow) -> Key:
    return row.model, row.case, row.repetition


async def _all(jobs: Sequence[Coroutine[Any, Any, None]]) -> None:
    """Raise only once all have ended, since the others' calls are paid for too."""
    if len(jobs) == 1:
        await jobs[0]
        return
    for error in await asyncio.gather(*jobs, return_exceptions=True):
        if error is not None:
            raise error
