"""The scenario of `setup=` and `user=`: a state for each trial, and who speaks for the user."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evalframe._core import Case, Target, Trial, Unavailable, near_matches, warn
from evalframe._core.case import own_column_names
from evalframe._core.errors import describe
from evalframe._core.scenario import AskOwnTarget, Dialogue, ScriptedDialogue, TeardownFailed
from evalframe._core.state import (
    KeyPath,
    NotData,
    as_json,
    changeable_parts,
    changes_between,
    spelled,
)
from evalframe._core.target import ANSWERS, refuse_answers
from evalframe._core.trial import Change
from evalframe._engine.setup import LiveState, Setup
from evalframe._engine.user import NAME, SimulatedDialogue, user
from evalframe._targets import Targets, with_own_memory


class World:
    """Either part may be absent: then there is no state, or the user says the case's turns."""

    def __init__(self, setup: Callable[..., Any] | None, who: user | None) -> None:
        if not isinstance(who, user | None):
            raise TypeError(
                f"`user` must come from ef.user(model), got {type(who).__name__}. For turns that "
                "are the same whatever the replies, give the cases a column `turns`."
            )
        self.setup = None if setup is None else Setup(setup)
        self.user = who
        self.restarts = self.setup is not None
        self.targets: dict[str, Target] = {NAME: with_own_memory(NAME, who.model)} if who else {}
        self._sharing = _Sharing()

    # Before the run

    @property
    def provides(self) -> set[str]:
        """The arguments of `run` that were given."""
        return {name for name in ("setup", "user") if getattr(self, name)}

    @property
    def needs(self) -> set[str]:
        """The case columns that decide a trial, beside those that its target reads."""
        return {name for part in (self.setup, self.user) if part for name in part.needs}

    @property
    def takes_seed(self) -> bool:
        return any(each.takes_seed for each in (self.setup, *self.targets.values()) if each)

    def describe(self) -> dict[str, Any]:
        """What it adds to each target's description, and so to its fingerprint."""
        return {name: getattr(self, name).describe() for name in sorted(self.provides)}

    def check(self, cases: Sequence[Case]) -> None:
        columns = own_column_names(cases)
        wanted = {"`setup`": self.setup.requires if self.setup else frozenset()}
        if self.user:
            # A function may name the state, but a template's fields are all columns.
            given = {"state"} if self.setup and "state" in self.user.model.requires else set()
            wanted["The simulated user"] = frozenset(self.user.requires - given)
            _check_goals(cases)
        for who, names in wanted.items():
            for name in sorted(names):
                if not any(case.has(name) for case in cases):
                    raise ValueError(
                        f"{who} needs `{name}`, and no case has it. "
                        + near_matches(name, {"query", *columns} - {name})
                    )
        if self.setup and "state" in columns:
            warn(
                "The cases have a column `state`, so a parameter of that name gets the column, "
                "and not what `setup` makes. If that is not meant, rename the column."
            )

    def check_targets(self, targets: Mapping[str, Target]) -> None:
        if self.setup:
            for name, target in targets.items():
                refuse_answers(name, target.needs, ANSWERS | {"expected_state"})

    async def with_sample_state(self, targets: Targets, cases: Sequence[Case]) -> Targets:
        """The targets, after those that can't be built without a state have been shown one."""
        names = list(targets) if isinstance(targets, Mapping) else None
        things: list[Any] = [targets]
        if isinstance(targets, Mapping | list | tuple):
            things = list(targets.values() if isinstance(targets, Mapping) else targets)
        things += self.targets.values()
        waiting = [at for at, t in enumerate(things) if isinstance(t, Target) and t._awaits_state()]
        in_cases = next((case for case in cases if case.has("state")), None)
        if not waiting or not (self.setup or in_cases):
            return targets
        sample = partial(_sample_state, self.setup, in_cases or cases[0])
        async with sample() as state:
            for at in waiting:
                things[at] = things[at]._with_state(state, sample)
        if self.user:
            self.targets[NAME] = things.pop()
        return things if names is None else dict(zip(names, things, strict=True))

    # A trial

    @asynccontextmanager
    async def start(
        self, case: Case, trial: Trial, ask: AskOwnTarget, seed: int | None
    ) -> AsyncIterator[Dialogue]:
        async with AsyncExitStack() as stack:
            state = None
            if self.setup:
                live = await stack.enter_async_context(
                    self.setup.fresh(case, trial.repetition, seed)
                )
                await stack.enter_async_context(self._recording(live, trial))
                state = live.state
            if self.user:
                dialogue = SimulatedDialogue(self.user, case, trial, ask, state)
                stack.callback(lambda: trial.spans.extend(dialogue.spans))
                yield dialogue
            else:
                yield ScriptedDialogue(case, trial, state)

    @asynccontextmanager
    async def _recording(self, live: LiveState, trial: Trial) -> AsyncIterator[None]:
        """Put the end state on the trial, with how it differs from that at the start."""
        before = await _first_snapshot(live)
        use = self._sharing.begin(live.state, before)
        try:
            yield
            try:
                trial.state = await live.snapshot()
            except Exception as error:  # the reply is paid for, and other metrics can score it
                trial.state_error = describe(error)
            else:
                trial.state_changes = use.changes = list(changes_between(before, trial.state))
        finally:
            self._sharing.end(use)
        _refuse_changes_under(use.shared, use.changes)


def _check_goals(cases: Sequence[Case]) -> None:
    for case in cases:
        if len(case.turns) > 1 or not isinstance(case.turns[0].content, str):
            got = "several turns" if len(case.turns) > 1 else "an image in its query"
            raise ValueError(
                f"With `user=`, a case's query is the user's goal in words, and the case "
                f"{case.id!r} has {got}. Give it a goal, or run it without `user=`."
            )


async def _first_snapshot(live: LiveState) -> Any:
    if live.state is None:
        raise TypeError(
            "`setup` gave None. It must return or yield the trial's state, which may be {}."
        )
    try:
        return await live.snapshot()
    except NotData as error:
        raise TypeError(
            f"The state from `setup` can't be stored, since {error}. Use dicts, lists, text and "
            "numbers, or an object whose method `snapshot()` returns these."
        ) from None
    except Exception as error:
        raise Unavailable(f"The `snapshot()` of a new state failed: {describe(error)}") from error


@asynccontextmanager
async def _sample_state(setup: Setup | None, case: Case) -> AsyncIterator[Any]:
    """A state that no trial uses. The case's own column of that name wins, as it does in one."""
    if setup is None or "state" in case.columns:
        yield as_json(case.get("state"))
        return
    with suppress(TeardownFailed):  # those of the trials will be reported
        try:
            async with setup.fresh(case) as live:
                await _first_snapshot(live)
                yield live.state
        except Unavailable as error:
            raise ValueError(f"On the case {case.id!r}, {error}") from error.__cause__


@dataclass(eq=False)
class _Use:
    """One trial's use of its state."""

    parts: dict[int, tuple[KeyPath, object]]  # by id; each is kept alive, so no id comes again
    shared: set[KeyPath] = field(default_factory=set)  # also in a trial that overlapped it
    changes: list[Change] = field(default_factory=list)


class _Sharing:
    """Notices a setup that hands several trials the same object, if one of them changes it.

    What is only read may be shared, and trials that follow each other may use what is reset.
    """

    def __init__(self) -> None:
        self._under_way: list[_Use] = []
        self._last = _Use({})

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Sharing, ()  # a worker has states of its own

    def begin(self, state: Any, first_snapshot: Any) -> _Use:
        use = _Use({id(part): (path, part) for path, part in changeable_parts(state)})
        for other in self._under_way:
            for same in use.parts.keys() & other.parts.keys():
                use.shared.add(use.parts[same][0])
                other.shared.add(other.parts[same][0])
        if () in use.shared:
            raise _shared(())
        used_before = {use.parts[same][0] for same in use.parts.keys() & self._last.parts.keys()}
        left_over = [each for each in self._last.changes if _has_lasted(each, first_snapshot)]
        _refuse_changes_under(used_before, left_over)
        self._under_way.append(use)
        return use

    def end(self, use: _Use) -> None:
        self._under_way.remove(use)
        self._last = use


def _has_lasted(change: Change, state: Any) -> bool:
    try:
        for key in change["path"]:
            state = state[key]
    except (LookupError, TypeError):
        return "after" not in change
    return "after" in change and state == change["after"]


def _refuse_changes_under(shared: set[KeyPath], changes: list[Change]) -> None:
    for change in changes:
        for depth in range(len(change["path"]) + 1):
            if (path := tuple(change["path"][:depth])) in shared:
                raise _shared(path)


def _shared(path: KeyPath) -> ValueError:
    return ValueError(
        f"`setup` gives several trials the same object as `{spelled(path)}`, so they would see "
        "each other's changes. Make it inside the function, or use copy.deepcopy."
    )
