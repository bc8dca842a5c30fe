"""The steps of one turn through a workflow: their spans, their route, and what they pass on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agent_framework import (
    AgentExecutor,
    AgentExecutorRequest,
    AgentExecutorResponse,
    AgentResponse,
    AgentResponseUpdate,
    Content,
    Executor,
    Message,
    Workflow,
    WorkflowContext,
)

from evalframe._core import Call, Span
from evalframe._core.formatting import as_text
from evalframe._core.plain import plain
from evalframe._targets.tracing.mapping import CANCELLED
from evalframe.maf import _internals as internals
from evalframe.maf._agents.graph import OPTIONAL_EDGES, all_workflows, edges_of
from evalframe.maf._agents.observer import Observer, Scope, current_scope, error_text, inside
from evalframe.maf._messages import final_text
from evalframe.maf._parts import is_a


@dataclass(slots=True)
class Step:
    executor: Executor
    index: int  # of its span
    span: Span
    superstep: int  # steps with one parent and one superstep run side by side
    outputs: list[Any] = field(default_factory=list)  # what it gave as the workflow's output
    targets: list[str] = field(default_factory=list)  # the executors that it set going
    routed: bool = False  # whether its choice among edges is in the report


Supersteps = dict[int | None, dict[int, list[Step]]]  # by parent, then by superstep


class _Wiring:
    """The outer workflow or one nested in it, with what its steps need to know of its graph."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.output_executors = {executor.id for executor in workflow.get_output_executors()}
        self.choices: dict[str, list[str]] = defaultdict(list)  # by source
        for edge in edges_of(workflow):
            if edge["kind"] in OPTIONAL_EDGES:
                self.choices[edge["source"]].append(edge["target"])


class StepTracer:
    """Records the steps of one built workflow, a turn at a time."""

    def __init__(self, workflow: Workflow) -> None:
        self.steps: list[Step] = []
        self._executor_ids: set[str] = set()
        self._last_heard: dict[int, str] = {}  # by executor, the last update of its history
        for each, _ in all_workflows(workflow):
            self._executor_ids.update(each.executors)
            internals.intercept_steps(each, partial(self._run_step, _Wiring(each)))

    def begin_turn(self, call: Call) -> None:
        self.steps = []
        executors = sorted(self._executor_ids)
        call.report.update(executors=executors, edges=[], routes=[], parallel=[], path="")

    def outputs(self) -> list[Any]:
        """The final outputs: of the steps that ended a branch, or else the last there were.

        By default every agent's text counts as an output, the early steps of a chain too.
        """
        outer = [step for step in self.steps if step.span.parent is None]
        outer.sort(key=lambda step: (step.superstep, step.executor.id))
        with_output = [step for step in outer if step.outputs]
        final = [step for step in with_output if not step.targets]
        if not final:
            final = [step for step in with_output if step.superstep == with_output[-1].superstep]
        if len(final) == 1 and _is_closing_notice(final[0]):
            spoken = [step for step in outer if step.executor is not final[0].executor]
            return [spoken[-1].span.result] if spoken else []
        return [output for step in final for output in step.outputs]

    async def _run_step(
        self,
        wiring: _Wiring,
        executor: Executor,
        handler: internals.Handler,
        message: Any,
        context: WorkflowContext[Any, Any],
    ) -> None:
        scope = current_scope()
        if scope is None or _only_updates_history(message):
            if text := payload_text(message):
                self._last_heard[id(executor)] = text
            await handler(message, context)
            return
        observer = scope.observer
        step = self._start(wiring.workflow, scope, executor, message, context.source_executor_ids)
        try:
            with inside(Scope(observer, step.index)):
                await handler(message, context)
        except Exception as error:
            if not observer.ended:
                step.span.end_s, step.span.error = observer.call.elapsed(), error_text(error)
            raise
        if not observer.ended:
            step.span.end_s, step.span.error = observer.call.elapsed(), None
            _finish(step, wiring, observer, context)

    def _start(
        self, workflow: Workflow, scope: Scope, executor: Executor, message: Any, sources: list[str]
    ) -> Step:
        call = scope.observer.call
        siblings = [step for step in self.steps if step.span.parent == scope.parent]
        senders = [source for source in sources if source in workflow.executors]
        paused = [step for step in siblings if step.executor is executor]
        if paused and not senders:  # it has the approval that it asked for, and goes on
            paused[-1].span.end_s, paused[-1].span.error = None, CANCELLED
            return paused[-1]
        text = payload_text(message) or self._last_heard.get(id(executor), "")
        span = Span("step", executor.id, parent=scope.parent, arguments=text, error=CANCELLED)
        step = Step(executor, scope.observer.add_span(span), span, internals.superstep_of(workflow))
        self.steps.append(step)
        earlier = {each.executor.id: each for each in siblings if each.superstep < step.superstep}
        for sender in senders:
            call.report["edges"].append([sender, executor.id])
            if sender in earlier:
                earlier[sender].targets.append(executor.id)
        self._report_route(call)
        span.start_s = call.elapsed()
        return step

    def _report_route(self, call: Call) -> None:
        """At each step, so that a trial that times out has its route so far."""
        supersteps: Supersteps = defaultdict(lambda: defaultdict(list))
        for step in self.steps:
            supersteps[step.span.parent][step.superstep].append(step)
        call.report["path"] = _path(supersteps, None)
        call.report["parallel"] = [
            sorted(step.executor.id for step in side_by_side)
            for of_parent in supersteps.values()
            for side_by_side in of_parent.values()
            if len(side_by_side) > 1
        ]


def _finish(
    step: Step, wiring: _Wiring, observer: Observer, context: WorkflowContext[Any, Any]
) -> None:
    sent = [each for each in context.get_sent_messages() if not _only_updates_history(each)]
    outputs = context.get_yielded_outputs()
    if isinstance(step.executor, AgentExecutor):
        # An agent's whole response is in the message that it sends, except in a handoff.
        outputs = responses_in(sent)[-1:] or _with_updates_joined(outputs)
        seen = any(span.parent == step.index for span in observer.call.spans)
        for response in responses_in(outputs):
            if not seen:
                observer.note_reported(response, step.index)
            observer.note_results(response.messages, step.index)
        outputs = outputs[-1:]
    else:
        outputs = _with_updates_joined(outputs)
    step.span.result = joined_text(outputs or sent)
    step.outputs = outputs if step.executor.id in wiring.output_executors else []
    if not step.routed and (options := wiring.choices.get(step.executor.id)):
        step.routed = True
        # `chosen` fills as the next steps start.
        route = {"source": step.executor.id, "options": options, "chosen": step.targets}
        observer.call.report["routes"].append(route)


def _is_closing_notice(step: Step) -> bool:
    """Whether a group chat's output only says why it ended."""
    names = ("MAX_ROUNDS_MET_MESSAGE", "TERMINATION_CONDITION_MET_MESSAGE")
    notices = [getattr(step.executor, name, None) for name in names]
    return is_a(step.executor, "BaseGroupChatOrchestrator") and step.span.result in notices


def _path(supersteps: Supersteps, parent: int | None) -> str:
    """The route as text that doesn't depend on which parallel branch was quicker."""
    parts = []
    for steps in supersteps[parent].values():
        names = sorted(
            step.executor.id
            + (f"[{_path(supersteps, step.index)}]" if step.index in supersteps else "")
            for step in steps
        )
        parts.append(names[0] if len(names) == 1 else f"({' + '.join(names)})")
    return " → ".join(parts)


# Payloads: what executors send to each other, or give as output


def responses_in(payloads: Sequence[Any]) -> list[AgentResponse[Any]]:
    """The agents' responses among these payloads."""
    unwrapped = (getattr(each, "agent_response", each) for each in payloads)
    return [each for each in unwrapped if isinstance(each, AgentResponse)]


def joined_text(payloads: Sequence[Any]) -> str:
    return "\n\n".join(filter(None, map(payload_text, payloads)))


def payload_text(payload: Any) -> str:
    if payload is None or isinstance(payload, str):
        return payload or ""
    if responses := responses_in([payload]):
        return final_text(responses[0].messages)
    if isinstance(payload, AgentExecutorRequest) or is_a(payload, "GroupChatParticipantMessage"):
        return payload_text(payload.messages) if payload.messages else ""
    if isinstance(payload, Message | Content):
        return payload.text or ""
    if is_a(payload, "GroupChatResponseMessage"):
        return payload_text(payload.message)
    if isinstance(payload, list) and payload:
        if all(isinstance(each, Message) for each in payload):
            # Of a conversation, only the last message is new.
            is_conversation = any(each.role != "assistant" for each in payload)
            return joined_text(payload[-1:] if is_conversation else payload)
        if all(isinstance(each, AgentExecutorResponse | AgentResponse) for each in payload):
            return joined_text(payload)
    return as_text(plain(payload))


def _only_updates_history(message: Any) -> bool:
    """Whether a message only keeps a participant up to date, and asks for nothing."""
    if isinstance(message, AgentExecutorRequest):
        return not message.should_respond
    return is_a(message, "GroupChatParticipantMessage")


def _with_updates_joined(payloads: Sequence[Any]) -> list[Any]:
    """The payloads, with an agent's streamed updates joined into its response."""
    updates = [each for each in payloads if isinstance(each, AgentResponseUpdate)]
    others = [each for each in payloads if not isinstance(each, AgentResponseUpdate)]
    return [*others, AgentResponse.from_updates(updates)] if updates else others
