"""An Agent Framework workflow as a target."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from agent_framework import (
    AgentExecutorRequest,
    AgentResponseUpdate,
    FunctionExecutor,
    Message,
    Workflow,
    WorkflowAgent,
    WorkflowEvent,
    WorkflowMessage,
)

from evalframe._core import Call, Target, limits
from evalframe._core.call import tool_messages
from evalframe._core.callables import name_of
from evalframe._targets.agents.common import Approve, Factory, too_many_approvals
from evalframe._targets.agents.stateful import built_from
from evalframe.maf._agents.base import BARE_WORKFLOW, FrameworkTarget, note_answer
from evalframe.maf._agents.graph import all_workflows, graph_of
from evalframe.maf._agents.observer import Observer
from evalframe.maf._agents.steps import StepTracer, joined_text, responses_in
from evalframe.maf._agents.warmup import rehearse_workflow
from evalframe.maf._describe import RANDOM_ID, describe_part
from evalframe.maf._messages import is_approval_request, to_framework
from evalframe.maf._parts import is_agent, is_workflow

InputRequest = WorkflowEvent[Any]  # of the type "request_info": for an approval, or for other input


def workflow(
    factory: Callable[..., Workflow | WorkflowAgent], /, *, approve: Approve = False
) -> Target:
    """An Agent Framework workflow, built afresh for each trial and outside its timing.

    Parameters
    ----------
    factory
        A function that makes a new builder and new executors, and returns the built workflow.
        Builds may share agents and ``@executor`` functions. It may take `memory`, a dict that
        lasts for the trial, also over a reset, and the `state` from ``setup=``.
    approve
        The answer to tools that need approval, as in `agent`.

    Returns
    -------
    Target
        For `ef.run` or a suite, under the name of the workflow or else of the factory. The
        response is the workflow's final output. Each step is a span in ``results.spans``, and
        the parent of its model calls and tool calls.

    See Also
    --------
    agent : A single agent.
    paths, edges, steps : The routes that trials took, and how each executor did.
    metric : Its `executor` scores the output of one step.

    Notes
    -----
    Where no step that ended a branch gave an output, the response is the last output. A group chat
    that ends with a fixed notice gives its last speaker's answer. Turns go to the same workflow
    until a reset builds a new one.

    Each entry of ``results.trial(...).turns`` has these keys, also after a failure:

    - ``executors``: the ids of all executors, whether or not they ran.
    - ``path``: the route, as in `paths`.
    - ``edges``: the hops taken, in order, as ``[source, target]``. Those into a fan-in count only
      once all of them have arrived.
    - ``routes``: each routing decision, with its ``source``, its ``options`` and those ``chosen``.
    - ``parallel``: each group of steps that ran side by side.

    The graph is ``results.provenance["models"][name]["graph"]``, with ``nodes``, ``edges``,
    ``entry`` and ``exits``.

    Examples
    --------
    >>> import evalframe as ef
    >>> from typing import Never
    >>> from agent_framework import WorkflowBuilder, WorkflowContext, executor
    >>> @executor
    ... async def tidy(text: str, ctx: WorkflowContext[str]):
    ...     await ctx.send_message(text.strip("?"))
    >>> @executor
    ... async def shout(text: str, ctx: WorkflowContext[Never, str]):
    ...     await ctx.yield_output(text.upper())
    >>> def herald():
    ...     return WorkflowBuilder(start_executor=tidy).add_edge(tidy, shout).build()
    >>> results = ef.run(ef.workflow(herald), ["news?"], repetitions=1, progress=False)
    >>> results.trials["response"].tolist(), results.spans["name"].tolist()
    (['NEWS'], ['tidy', 'shout'])
    """
    if is_workflow(factory):
        raise TypeError(BARE_WORKFLOW)
    if not callable(factory):
        raise TypeError(
            f"ef.workflow takes a function that builds a workflow, got {type(factory).__name__}."
        )
    return built_from(Factory(factory, _require_workflow), partial(_target_of, approve), approve)


def _target_of(approve: Approve, checked: Factory) -> Target:
    sample = checked.build()
    _require_separate(sample, checked.build())
    if _as_input(sample, [Message("user", ["query"])]) is None:
        start = sample.get_start_executor()
        raise TypeError(
            f"The workflow starts at {start.id!r}, which takes {start.input_types}, but a query is "
            "text or messages. Start with an executor that takes `str` and sends that type on."
        )
    return WorkflowTarget(sample, checked, approve)


def _require_workflow(built: object) -> Workflow:
    if isinstance(built, WorkflowAgent):
        return built.workflow
    if isinstance(built, Workflow):
        return built
    if "Functional" in type(built).__name__:
        hint = "A functional workflow has no graph: give ef.agent a factory of its `as_agent()`."
    elif is_agent(built):
        hint = "Use ef.agent for an agent."
    else:
        hint = "End it with `.build()`."
    raise TypeError(f"The factory must return a Workflow, got {type(built).__name__}. {hint}")


def _require_separate(first: Workflow, second: Workflow) -> None:
    """Two builds must share nothing that holds state, and must name their executors alike."""
    of_second = {id(part) for part in _stateful_parts(second)}
    for part in _stateful_parts(first):
        if id(part) in of_second:
            what = "workflow" if isinstance(part, Workflow) else f"executor {part.id!r}"
            raise ValueError(
                f"Two calls of the factory gave the same {what}, so trials would share its history "
                "and queue for it. Create the builder and its executors inside the factory."
            )
        if not isinstance(part, Workflow) and RANDOM_ID.fullmatch(part.id):
            raise ValueError(
                "An agent in the workflow has no name, so its steps would have a random id and "
                'could not be compared across trials. Name it: Agent(..., name="writer").'
            )


def _stateful_parts(built: Workflow) -> list[Any]:
    parts = [part for each, _ in all_workflows(built) for part in (each, *each.executors.values())]
    return [part for part in parts if not isinstance(part, FunctionExecutor)]


class WorkflowTarget(FrameworkTarget):
    restarts = True  # a failed run leaves messages behind in the workflow
    rebuilds_at_reset = True  # its agents' sessions are inside it

    def __init__(self, sample: Workflow, factory: Factory, approve: Approve) -> None:
        super().__init__(sample, factory, approve, {})
        if sample.name and not RANDOM_ID.search(sample.name):
            self.name = sample.name
        else:
            self.name = name_of(factory.function).replace("lambda", "workflow")

    def __repr__(self) -> str:
        return f"workflow({self.name!r})"

    def describe_build(self, built: Workflow) -> dict[str, Any]:
        return {"kind": "workflow", "graph": graph_of(built), **describe_part(built)}

    async def warm_up(self, parts: list[Any]) -> None:
        await super().warm_up(parts)
        await rehearse_workflow()

    async def answer(self, built: Workflow, observer: Observer) -> str:
        call = observer.call
        arguments = _run_arguments(built, call)
        if "tracer" not in call.session:
            call.session["tracer"] = StepTracer(built)
        tracer: StepTracer = call.session["tracer"]
        tracer.begin_turn(call)
        call.started = perf_counter()
        waiting = await self._run_with_approvals(built, arguments, observer)
        call.ended = perf_counter()
        questions = [each for each in waiting if each.response_type in (str, list[Message])]
        call.session["questions"] = questions
        # Where it stops to ask the user something, that question is its reply.
        outputs = [each.data for each in questions] or tracer.outputs()
        if not outputs:
            last = tracer.steps[-1].executor.id
            why = "waits for input that a case can't give" if waiting else "came to a dead end"
            raise RuntimeError(f"The workflow {why} after {last!r}, with no output.")
        observer.close()  # so that every tool span has its outcome
        call.produced += tool_messages(call.spans, call.turn)
        for response in responses_in(outputs):
            note_answer(call, response.messages)
        return joined_text(outputs)

    async def _run_with_approvals(
        self, built: Workflow, arguments: dict[str, Any], observer: Observer
    ) -> list[InputRequest]:
        """Run until no approval is asked for, and return the other requests for input."""
        waiting = []
        for _ in range(limits.MAX_APPROVAL_ROUNDS):
            answers = {}
            for request in await _run_until_idle(built, arguments, observer):
                if is_approval_request(request.data):
                    answers[request.request_id] = await self.decide(request.data, observer)
                else:
                    waiting.append(request)
            if not answers:
                return waiting
            arguments = {"responses": answers}
        raise too_many_approvals()


def _run_arguments(built: Workflow, call: Call) -> dict[str, Any]:
    """The arguments of the run that takes this turn: a reply to its question, or a new message."""
    messages = to_framework(call.messages[-1:] if "tracer" in call.session else call.messages)
    if questions := call.session.get("questions"):
        replies = {
            each.request_id: joined_text(messages) if each.response_type is str else messages
            for each in questions
        }
        return {"responses": replies}
    if (message := _as_input(built, messages)) is None:
        raise ValueError(
            f"The workflow starts at {built.start_executor_id!r}, which can't take this case's "
            "images or earlier messages. Give it a handler for list[Message]."
        )
    return {"message": message}


def _as_input(built: Workflow, messages: list[Message]) -> Any:
    """The messages in the simplest form that the first executor takes, or None."""
    forms: list[Any] = []
    if len(messages) == 1:
        if all(content.type == "text" for content in messages[0].contents):
            forms.append(messages[0].text)
        forms.append(messages[0])
    forms += [messages, AgentExecutorRequest(messages)]
    start = built.get_start_executor()
    return next((form for form in forms if start.can_handle(WorkflowMessage(form, "query"))), None)


async def _run_until_idle(
    built: Workflow, arguments: dict[str, Any], observer: Observer
) -> list[InputRequest]:
    requests = []
    async with built.run(stream=True, **arguments) as events:
        async for event in events:
            if event.type == "request_info":
                requests.append(event)
            elif isinstance(event.data, AgentResponseUpdate):
                observer.note_update(event.data)
    return requests
