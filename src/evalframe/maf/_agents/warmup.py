"""A rehearsal in memory, once per process, before the first trial.

The SDK and the framework import modules and build their types on first use, which takes several
times as long as a fast model's answer and must not count as latency. The rehearsal also shows,
before any paid call, whether the installed framework lets us see what an agent or a workflow does.
"""

from collections.abc import Iterable
from typing import Any

from agent_framework import Agent, Executor, FunctionExecutor, WorkflowBuilder, WorkflowContext

from evalframe._core.call import blank_call
from evalframe._targets.agents.rehearsal import canned_client, ready
from evalframe.maf import _internals as internals
from evalframe.maf._agents.hooks import hooked
from evalframe.maf._agents.observer import Observer, observing
from evalframe.maf._parts import is_a, is_openai_client

_rehearsed: set[str] = set()


async def rehearse(parts: Iterable[Any]) -> None:
    """Run a tool loop on canned replies, through each of OpenAI's APIs that these parts use."""
    for client in filter(is_openai_client, parts):
        api = "chat" if is_a(client, "RawOpenAIChatCompletionClient") else "responses"
        if api in _rehearsed:
            continue
        call = blank_call()
        observer = Observer(call, {}, {})
        with hooked(), observing(observer):
            await _run_tool_loop(api)
        timed = [span.kind for span in call.spans if span.end_s is not None]
        if timed != ["model", "tool", "model"] or not observer.tool_copies:
            raise internals.unsupported("an agent's model calls and tool calls can't all be seen")
        _rehearsed.add(api)


async def rehearse_workflow() -> None:
    """Run a workflow of two steps."""
    if "workflow" in _rehearsed:
        return

    async def first(text: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(text)

    def second(text: str) -> None: ...

    async def around(
        executor: Executor, handler: internals.Handler, message: Any, context: Any
    ) -> None:
        seen.append((executor.id, internals.superstep_of(workflow)))
        await handler(message, context)

    seen: list[tuple[str, int]] = []
    start, end = FunctionExecutor(first), FunctionExecutor(second)
    workflow = WorkflowBuilder(start_executor=start).add_edge(start, end).build()
    internals.intercept_steps(workflow, around)
    await workflow.run("")
    if seen != [("first", 0), ("second", 1)]:
        raise internals.unsupported("a workflow's steps can't be followed")
    _rehearsed.add("workflow")


async def _run_tool_loop(api: str) -> None:
    from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

    async with canned_client(api) as sdk:
        kind: Any = OpenAIChatCompletionClient if api == "chat" else OpenAIChatClient
        agent = Agent(kind(model="m", async_client=sdk), "warm-up", tools=[ready])
        await agent.run("", stream=True, session=agent.create_session()).get_final_response()
