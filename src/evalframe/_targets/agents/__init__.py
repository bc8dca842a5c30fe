"""Agents of any framework as targets.

`common` holds what all adapters need. The adapters beside them turn a framework's
own hooks into operations for `tracing`, through `traced` and `watch`. Agent Framework's is
in `maf`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

from evalframe._core import Target
from evalframe._core.errors import refuse_options
from evalframe._targets.adapters import find_agent
from evalframe._targets.agents.common import AgentSettings, Approve, Factory
from evalframe._targets.agents.stateful import built_from


class _Runs(Protocol):
    @property
    def run(self) -> Callable[..., Any]: ...


class _Graph(Protocol):
    @property
    def astream(self) -> Callable[..., Any]: ...


class _HandsOff(Protocol):
    @property
    def handoffs(self) -> list[Any]: ...


# An agent of a framework that has an adapter. None of them need be installed.
Agent: TypeAlias = _Runs | _Graph | _HandsOff

_OWN_HISTORY = "Each trial gets a conversation of its own."
_NOT_OPTIONS = {
    "timeout": "Pass `timeout=` to ef.run.",
    "max_retries": "Pass `retries=` to ef.run.",
    **dict.fromkeys(("session", "conversation", "conversation_id", "thread_id"), _OWN_HISTORY),
    **dict.fromkeys(("message_history", "previous_response_id"), _OWN_HISTORY),
}


def agent(
    agent_or_factory: Agent | Callable[..., Agent],
    /,
    *,
    approve: Approve = False,
    stream: bool = True,
    **options: object,
) -> Target:
    """An agent with settings of its own. Without any, pass the agent as it is.

    Parameters
    ----------
    agent_or_factory
        An agent of Agent Framework, pydantic-ai, LangGraph or the OpenAI Agents SDK, or a
        function that builds one. A factory is called for each trial, outside the timing, which
        keeps apart the trials of an agent whose tools hold state. It may take `memory`, a dict
        that lasts for the trial, and the `state` from ``setup=``.
    approve
        The answer to tools that need approval: False, True, the names of those to approve, or
        a function of ``(name, arguments)`` that returns a bool.
    stream
        False for a model that can't stream. There is then no time to first token.
    **options
        Arguments for each run, as the framework names them.

        - Agent Framework: chat options such as ``temperature``, and ``tools``, ``middleware``,
          ``function_invocation_kwargs`` and ``client_kwargs``.
        - pydantic-ai: those of ``Agent.run``, such as ``deps`` or ``model_settings``.
        - LangGraph: ``config`` and ``context``. For a state without ``messages``, ``input_key``
          and ``output_key`` name the fields that take the query and hold the answer.
        - OpenAI Agents SDK: those of ``Runner.run``, such as ``context``, ``max_turns``,
          ``hooks``, ``run_config`` or ``error_handlers``.

        Each trial has its own copy of the collections and your own objects in ``deps`` or
        ``context``. A library's objects in them, such as a client, are shared.

    Returns
    -------
    Target
        For `ef.run`, a suite or a judged metric, under the agent's name. Each trial has its own
        history. Its model calls and tool calls, also those of sub-agents, are in
        ``results.spans``.

    See Also
    --------
    workflow : Several agents or executors of Agent Framework in a graph.
    chat : A model with no agent around it.

    Notes
    -----
    All trials share the objects in `options`. A factory that names ``state`` is also built before
    the first trial, on states that no trial uses. In LangGraph, `approve` answers
    ``HumanInTheLoopMiddleware`` and a breakpoint before tool calls. Agent Framework's
    ``max_invocations`` counts for each trial.

    Each sync tool gets a thread at once. MCP servers are connected before the timing, except those
    inside a factory of pydantic-ai. A tool call has no times if it was denied, unknown or answered
    by middleware, and no end if a timeout cut it off. A hosted tool has times only in Agent
    Framework.

    ``results.trial(...).turns`` has each turn's ``tools`` on offer and its ``approvals``. Agent
    Framework adds ``first_text_s``, and ``forced_answer`` if it ended the tool loop at its limit.

    Examples
    --------
    An agent whose basket must be empty in each trial. It is simulated, so that this runs as it is:

    >>> import evalframe as ef
    >>> from agent_framework import AgentResponse, BaseAgent, Message
    >>> class Shopper(BaseAgent):
    ...     bought = 0
    ...     async def run(self, messages, *, stream=False, session=None):
    ...         self.bought += 1
    ...         return AgentResponse(messages=[Message("assistant", [f"{self.bought} bought"])])
    >>> target = ef.agent(lambda: Shopper(name="shopper"))
    >>> ef.run(target, ["Buy tea."], repetitions=2, progress=False).trials["response"].tolist()
    ['1 bought', '1 bought']

    A real agent, with chat options and a rule for approvals:

    >>> from agent_framework import Agent
    >>> from agent_framework.openai import OpenAIChatCompletionClient
    >>> client = OpenAIChatCompletionClient(
    ...     model="llama3.2", base_url="http://127.0.0.1:11434/v1", api_key="none"
    ... )
    >>> ef.agent(
    ...     Agent(client, "Shop for the user.", name="shopper"),
    ...     approve=lambda name, arguments: arguments["price"] < 20,
    ...     temperature=0,
    ... )
    agent('shopper')
    """
    refuse_options("ef.agent", options, _NOT_OPTIONS)
    settings = AgentSettings(approve, stream, options)
    if found := find_agent(agent_or_factory):
        adapter, sample = found
        return adapter.target(sample, None, settings)
    if not callable(agent_or_factory):
        raise TypeError(
            "ef.agent takes an agent or a function that builds one, got "
            f"{type(agent_or_factory).__name__}. It knows the agents of Agent Framework, "
            "pydantic-ai, LangGraph and the OpenAI Agents SDK."
        )
    factory = Factory(agent_or_factory, _require_agent)
    return built_from(factory, partial(_target_of, settings), settings)


def _target_of(settings: AgentSettings, factory: Factory) -> Target:
    found = find_agent(factory.build())
    assert found is not None
    adapter, sample = found
    if factory.build() is sample:
        raise ValueError(
            "The factory returned the same agent twice, so trials would share its state. "
            "Build the agent inside the factory, or pass the agent itself."
        )
    return adapter.target(sample, factory, settings)


def _require_agent(built: object) -> object:
    if (found := find_agent(built)) is None:
        raise TypeError(f"The factory must return an agent, got {type(built).__name__}.")
    return found[1]
