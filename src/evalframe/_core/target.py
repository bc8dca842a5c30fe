"""The contract between the engine, the suites and whatever they call.

A target declares what it can do and what it reports. Nothing else may ask what kind it is.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from evalframe._core.call import Call
from evalframe._core.case import Case, Message
from evalframe._core.errors import check_choice
from evalframe._core.fingerprint import fingerprint
from evalframe._core.trial import Reply, Trial

FactorLevel = str | int | float | bool

ANSWERS = frozenset({"expected", "expected_tools"})  # the columns that no target may read
OWN_VERSION = "own_version"  # in a description, the user's word in place of a fingerprint

Input = Literal["history", "turns", "memory", "instructions", "tools", "context"]
Reported = Literal["tool_calls", "usage", "passages"]
ToolUse = Literal["runs", "asks", "intercepts"]
SampleState = Callable[[], AbstractAsyncContextManager[Any]]  # sets up a state that no trial uses


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    """What a suite can do with a target. A case that needs more is skipped or refused.

    Parameters
    ----------
    takes
        What reaches the model: the ``"history"`` that a case states, the earlier ``"turns"`` of
        a session, a ``"memory"`` that outlasts a reset, the lent ``"instructions"`` and
        ``"tools"`` of the `Call`, and the case's ``"context"``.
    tool_use
        ``"runs"``: any tools of its own run for real, and only those that it reports are seen.
        ``"asks"``: it reports the calls that the model asks for, and is called again with their
        results. ``"intercepts"``: it asks ``call.interceptor`` before it runs a tool.
    own_tools
        The names of its tools, as far as they are known before a call.
    hides_tools
        Whether it may act in ways that nothing sees or intercepts, as any function may.
    unstoppable
        Why a suite must refuse it unless all tools may run, as the rest of a sentence.
    hosted_tools
        The names of tools that it can't intercept. A suite refuses it unless all may run.
    caveat
        Why other tools might escape interception, as the rest of a sentence about the target.
    remedies
        For something that it doesn't take, a sentence on how the user can change that.
    lent_needs
        Those of its `Target.needs` that what is lent will fill, so no case must have them.
    streams_answer
        False if the text that it streams may be withheld from the answer.

    Examples
    --------
    >>> import evalframe as ef
    >>> class Parrot(ef.Target):
    ...     def capabilities(self):
    ...         return ef.Capabilities(takes={"instructions"})
    ...     async def respond(self, call):
    ...         return call.instructions
    >>> results = ef.suites.redteam(Parrot(), attacks="prompt_extraction", progress=False)
    >>> float(results.trials["breached"].mean())
    1.0

    See Also
    --------
    Target, Call
    """

    takes: Set[Input] = frozenset({"history", "turns"})
    tool_use: ToolUse = "runs"
    own_tools: Sequence[str] = ()
    hides_tools: bool = False
    unstoppable: str | None = None
    hosted_tools: Sequence[str] = ()
    caveat: str | None = None
    remedies: Mapping[Input, str] = field(default_factory=dict)
    lent_needs: Set[str] = frozenset()
    streams_answer: bool = True

    def __post_init__(self) -> None:
        _check_names("takes", self.takes, get_args(Input))
        check_choice("tool_use", self.tool_use, get_args(ToolUse))
        if "tools" in self.takes and self.tool_use == "runs":
            raise ValueError(
                'A target that takes "tools" must get their results from the suite. '
                'Say how, with tool_use="asks" or tool_use="intercepts".'
            )


class Respond(Protocol):
    async def __call__(self, call: Call, /) -> str:
        """Answer one turn, once: retries, deadlines and timing belong to the engine."""


class Target:
    """Something that can be asked. Subclass it where a plain function is not enough.

    Define `respond`. It answers one turn, once: the run retries, times and prices it. Many calls
    overlap on one object, so keep a trial's state in ``call.session`` or ``call.memory``. To hold
    a connection for the length of a run, override `open`. To be given instructions, tools or
    passages by the suites, override `capabilities`.

    Attributes
    ----------
    name
        Its name in every table. The default is that of the class.
    model, base_url
        The provider's name for the model, and its address, to look up the price.
    reports
        Which of ``"tool_calls"``, ``"usage"`` and ``"passages"`` it can report. With the first, a
        reply that lists no calls says that there were none.
    needs, requires
        The set of case columns that it reads, and those of them that some case must have.
    restarts
        Whether a failed turn spoils the session, so that a retry starts the conversation over.
    isolates
        Whether its trials would share a memory, so that every run uses `isolated`.
    slots, queue
        How many calls it serves at once, and a name under which targets share those slots and
        a provider's rate limit. The other calls wait outside the timing.
    concurrency, requests_per_minute
        Limits for this target alone, within those of the run.
    billed, listed
        Whether a call is known to cost money, and whether public price lists may apply.
    takes_seed
        Whether its answers may depend on ``call.seed``, so that another seed is a change.
    portable
        Whether it can be sent to the workers of a cluster.
    factors
        Its level of each factor, which `grid` sets. Each becomes a column of the trials.

    Examples
    --------
    >>> import evalframe as ef
    >>> class Shout(ef.Target):
    ...     reports = {"usage"}
    ...     def __init__(self, ending):
    ...         self.ending = ending
    ...     async def respond(self, call: ef.Call):
    ...         words = len(call.query.split())
    ...         text = call.query.upper() + self.ending
    ...         return ef.Reply(text, input_tokens=words, output_tokens=words)
    >>> results = ef.run(Shout("!"), ["hello there"], repetitions=1, progress=False)
    >>> results.trials[["model", "response", "output_tokens"]].values.tolist()
    [['Shout', 'HELLO THERE!', 2]]

    See Also
    --------
    Call : What `respond` is given.
    Reply : What it may return in place of text.
    Capabilities : What the suites can do with it.
    chat, local, agent, workflow : The built-in targets, beside plain functions.
    """

    name: str
    model: str | None = None
    base_url: str | None = None
    reports: Set[Reported] = frozenset()
    needs: Set[str] = frozenset()
    requires: Set[str] = frozenset()
    restarts: bool = False
    isolates: bool = False
    slots: int | None = None
    queue: str | None = None
    concurrency: int | None = None
    requests_per_minute: float | None = None
    billed: bool = False
    listed: bool = True
    takes_seed: bool = True
    portable: bool = True
    factors: Mapping[str, FactorLevel] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls, "name"):
            cls.name = cls.__name__

    async def respond(self, call: Call) -> str | Reply:
        """Answer one turn. Raise `Unavailable` for an outage; other errors fail the trial."""
        raise NotImplementedError

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        """Start what it needs, and yield its answering function. It is entered once for each run.

        An override is an ``@asynccontextmanager`` too, and can yield what this one yields.
        """

        async def answer(call: Call) -> str:
            reply = await self.respond(call)
            text = reply.text if isinstance(reply, Reply) else reply
            if "tool_calls" in self.reports:
                call.report.setdefault("tool_calls_seen", True)
            if isinstance(reply, Reply):
                call.record(reply)
                if text is None and reply.tool_calls:
                    text = ""  # a message that only calls tools has no content
            if not isinstance(text, str):
                raise TypeError(f"`respond` returns text or ef.Reply, got {type(text).__name__}.")
            return text

        yield answer

    def describe(self) -> dict[str, Any]:
        """Everything that decides its answers, as JSON with no key in it.

        A store keeps it, to notice a change. The default is a hash of its code and attributes.
        """
        return {"kind": "custom", "code": fingerprint(self)}

    def secrets(self) -> Sequence[str]:
        """Its keys, so that they can be struck from whatever is recorded."""
        return ()

    def skips(self, case: Case) -> str | None:
        """Why this case can't be put to it, if so. It then gets no trial, and none is missing."""
        return None

    def capabilities(self) -> Capabilities:
        """What a suite can do with it. By default, it sees the messages and nothing more."""
        return Capabilities()

    def isolated(self) -> "Target":
        """This target with a long-term memory of its own for each trial.

        Where that can't be had, raise ValueError with a clause that says what would be shared.
        """
        return self

    def _describe_unversioned(self) -> dict[str, Any]:
        """As `describe`, also where the user's `version` stands in for that."""
        return self.describe()

    def _awaits_state(self) -> bool:
        """Whether its settings are unknown until `_with_state` has shown it a trial's state."""
        return False

    def _with_state(self, state: Any, sample: SampleState) -> "Target":
        return self


class Wrapper(Target):
    """A target that is another in every way. Subclasses override what they change."""

    def __init__(self, inner: Target) -> None:
        self.inner = inner
        for setting in inspect.get_annotations(Target):
            setattr(self, setting, getattr(inner, setting))

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        async with self.inner.open() as respond:
            yield respond

    def describe(self) -> dict[str, Any]:
        return self.inner.describe()

    def secrets(self) -> Sequence[str]:
        return self.inner.secrets()

    def skips(self, case: Case) -> str | None:
        return self.inner.skips(case)

    def capabilities(self) -> Capabilities:
        return self.inner.capabilities()

    def isolated(self) -> Target:
        wrapper = copy(self)
        wrapper.inner = self.inner.isolated()
        wrapper.restarts = self.restarts or wrapper.inner.restarts
        return wrapper

    def _describe_unversioned(self) -> dict[str, Any]:
        return self.inner._describe_unversioned()

    def _awaits_state(self) -> bool:
        return self.inner._awaits_state()

    def _with_state(self, state: Any, sample: SampleState) -> Target:
        wrapper = copy(self)
        wrapper.inner = self.inner._with_state(state, sample)
        for setting in inspect.get_annotations(Target):
            if getattr(self, setting) == getattr(self.inner, setting):  # so not its own
                setattr(wrapper, setting, getattr(wrapper.inner, setting))
        return wrapper


def check_target(target: Target) -> None:
    """Refuse a subclass whose mistake would show only once calls are paid for, or never."""
    kind = type(target)
    if kind.open is Target.open and kind.respond is Target.respond:
        raise TypeError(f"{kind.__name__} needs a method `async def respond(self, call)`.")
    if not inspect.iscoroutinefunction(kind.respond):
        raise TypeError(
            f"`{kind.__name__}.respond` must be an `async def` that returns its answer. For code "
            "that blocks or yields, pass a plain function as the target."
        )
    for name, wanted in (("name", str), ("model", str | None), ("base_url", str | None)):
        if not isinstance(value := getattr(target, name), wanted):
            raise TypeError(
                f"`{kind.__name__}.{name}` must be text, got {type(value).__name__}. ef.Target "
                "reads that attribute, so keep any other object under another name."
            )
    _check_names("reports", target.reports, get_args(Reported))
    _check_names("needs", target.needs)
    _check_names("requires", target.requires)
    if unlisted := target.requires - target.needs:
        raise ValueError(f"{kind.__name__} requires {min(unlisted)!r}, so list it in `needs` too.")


def refuse_answers(target: str, named: Set[str], answers: Set[str] = ANSWERS) -> None:
    if seen := named & answers:
        raise ValueError(
            f"The target {target!r} names `{min(seen)}`, but a target never sees what is "
            "expected of it. Remove that parameter; metrics can use it."
        )


def _check_names(argument: str, names: object, known: Sequence[str] | None = None) -> None:
    if not isinstance(names, Set):
        raise TypeError(f"`{argument}` must be a set of names, as in {{'a', 'b'}}, got {names!r}.")
    if known is not None and (unknown := names - set(known)):
        raise ValueError(f"`{argument}` can hold only {list(known)}, got {min(unknown)!r}.")


class Ask(Protocol):
    async def __call__(
        self,
        judge: Target,
        messages: Sequence[Message],
        *,
        schema: Mapping[str, Any] | None = None,
        repetition: int = 0,
        accept: Callable[[str], bool] | None = None,
    ) -> Trial:
        """Put one question to a judge, under the run's retries, limits and cost cap.

        The engine hands this to a metric that names `ask`; the judge must be in the metric's
        `judges`. A failure comes back as the trial's status. An answer that `accept` takes
        is stored, so the same question about the same trial is never paid for twice.
        """
