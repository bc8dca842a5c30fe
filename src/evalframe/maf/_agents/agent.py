"""An Agent Framework agent as a target."""

import copy
import inspect
from time import perf_counter
from typing import Any

from agent_framework import (
    AgentResponse,
    AgentSession,
    Message,
    RawAgent,
    WorkflowAgent,
    normalize_tools,
)

from evalframe._core import Call, Target, limits
from evalframe._core.errors import refuse_options
from evalframe._core.secrets import without_keys
from evalframe._targets.agents.common import AgentSettings, Approve, Factory, too_many_approvals
from evalframe._targets.protocols.base import json_format
from evalframe.maf._agents.base import BARE_WORKFLOW, FrameworkTarget, note_answer
from evalframe.maf._agents.observer import Observer
from evalframe.maf._describe import describe_part
from evalframe.maf._messages import final_text, is_approval_request, to_framework, tool_exchange
from evalframe.maf._parts import (
    default_options,
    is_agent,
    is_framework,
    is_openai_client,
    is_workflow,
)

# The options that are arguments of `Agent.run`. All others are chat options.
_RUN_ARGUMENTS = ("tools", "middleware", "function_invocation_kwargs", "client_kwargs")
_NOT_OPTIONS = {"options": "Pass each option by its name, as in temperature=0."}


def agent_target(sample: Any, factory: Factory | None, settings: AgentSettings) -> Target:
    refuse_options("ef.agent", settings.options, _NOT_OPTIONS)
    if factory is None and is_workflow(sample):
        raise TypeError(BARE_WORKFLOW)
    if not is_agent(sample):
        raise TypeError(
            f"The factory must return an agent, got {type(sample).__name__}. For a workflow, use "
            "ef.workflow."
        )
    if (
        factory
        and isinstance(sample, WorkflowAgent)
        and sample.workflow is factory.build().workflow
    ):
        raise TypeError(BARE_WORKFLOW)
    options = dict(settings.options)
    return AgentTarget(sample, factory, settings.approve, settings.stream, options)


class AgentTarget(FrameworkTarget):
    def __init__(
        self,
        sample: Any,
        factory: Factory | None,
        approve: Approve,
        stream: bool,
        options: dict[str, Any],
    ) -> None:
        if "tools" in options:
            options["tools"] = normalize_tools(options["tools"])
        super().__init__(sample, factory, approve, options)
        self.name = getattr(sample, "name", None) or self.model or type(sample).__name__
        self.stream = stream
        # A custom agent's `run` may take fewer than `Agent.run` does.
        self.run_parameters = set(inspect.signature(sample.run).parameters)
        self.run_arguments = _as_run_arguments(options)
        if unknown := self.run_arguments.keys() - self.run_parameters:
            raise TypeError(
                f"{type(sample).__name__}.run takes no `{unknown.pop()}`, so ef.agent can't pass "
                f"on {sorted(options)}. Set them where the agent is built."
            )
        defaults = default_options(sample)
        if factory is None and (defaults.get("conversation_id") or defaults.get("conversation")):
            raise ValueError(
                f"The agent {self.name!r} is tied to one conversation on its server, so trials "
                "would see each other. Take `conversation_id` out of its default options."
            )
        # Only where the session holds all of the state can a copy of it undo a failed turn.
        self.restarts = factory is not None or not _keeps_all_in_session(sample)

    def describe_build(self, built: Any) -> dict[str, Any]:
        found = {"kind": "agent", **describe_part(built), "stream": self.stream}
        run_options = {}
        for name, value in self.options.items():
            if name in ("tools", "middleware"):
                run_options[name] = [describe_part(each) for each in value]
            else:
                run_options |= without_keys({name: value})
        return {**found, "run_options": run_options} if self.options else found

    async def answer(self, built: Any, observer: Observer) -> str:
        call = observer.call
        session, prompt = self._session_and_prompt(built, call)
        arguments = self._arguments(built, call, session)
        said: list[Message] = []
        call.started = perf_counter()
        for _ in range(limits.MAX_APPROVAL_ROUNDS):
            response = await _run(built, prompt, arguments, observer)
            said += response.messages
            requests = list(filter(is_approval_request, response.user_input_requests))
            if not requests:
                break
            prompt = [Message("user", [await self.decide(each, observer) for each in requests])]
        else:
            raise too_many_approvals()
        if observer.outage:
            raise observer.outage
        call.ended = perf_counter()
        call.session["session"] = session
        call.produced += tool_exchange(said)
        note_answer(call, said)
        return final_text(said)

    def _session_and_prompt(self, built: Any, call: Call) -> tuple[AgentSession, list[Message]]:
        """The session for this attempt, and the messages that it doesn't hold yet."""
        if "session" not in call.session:
            return built.create_session(), to_framework(call.messages)
        session = call.session["session"]
        if not self.restarts:
            session = copy.deepcopy(session)
        remembers = "session" in self.run_parameters
        return session, to_framework(call.messages[-1:] if remembers else call.messages)

    def _arguments(self, built: Any, call: Call, session: AgentSession) -> dict[str, Any]:
        arguments = dict(self.run_arguments)
        if "stream" in self.run_parameters:
            arguments["stream"] = self.stream
        if "session" in self.run_parameters:
            arguments["session"] = session
        if call.schema is not None and is_openai_client(getattr(built, "client", None)):
            arguments["options"] = {
                **arguments.get("options", {}),
                "response_format": json_format(dict(call.schema), strict=True),
            }
        return arguments


def _as_run_arguments(options: dict[str, Any]) -> dict[str, Any]:
    arguments = {name: value for name, value in options.items() if name in _RUN_ARGUMENTS}
    chat_options = {name: value for name, value in options.items() if name not in _RUN_ARGUMENTS}
    return {**arguments, "options": chat_options} if chat_options else arguments


def _keeps_all_in_session(agent: object) -> bool:
    if not (isinstance(agent, RawAgent) and is_framework(type(agent))):
        return False
    return not (agent.context_providers or agent.middleware)


async def _run(
    agent: Any, prompt: list[Message], arguments: dict[str, Any], observer: Observer
) -> AgentResponse[Any]:
    seen_before = observer.model_calls, len(observer.requests)
    response = await _whole_response(agent.run(prompt, **arguments), observer)
    if not isinstance(response, AgentResponse):
        raise TypeError(f"An agent's run returns an AgentResponse, got {type(response).__name__}.")
    if seen_before == (observer.model_calls, len(observer.requests)):
        observer.note_reported(response, None)
    observer.note_results(response.messages, None)
    return response


async def _whole_response(returned: Any, observer: Observer) -> object:
    """`run` gives a response, a stream or a plain async generator, at once or when awaited."""
    if not hasattr(returned, "__aiter__"):
        returned = await returned
    if hasattr(returned, "get_final_response"):
        async with returned as stream:
            async for update in stream:
                observer.note_update(update)
            return await stream.get_final_response()
    if hasattr(returned, "__aiter__"):
        updates = []
        async for update in returned:
            observer.note_update(update)
            updates.append(update)
        return AgentResponse.from_updates(updates)
    return returned
