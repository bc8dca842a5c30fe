"""A real workflow with a branch, a loop, parallel steps and an edge that is never taken."""

import asyncio

from agent_framework import FunctionExecutor, WorkflowBuilder, WorkflowContext

import evalframe as ef


def step(name, change=lambda text: text):
    async def work(text: str, ctx: WorkflowContext[str]) -> None:
        await asyncio.sleep(0.004)
        await ctx.send_message(change(text))

    return FunctionExecutor(work, id=name)


def triage():
    async def merge(texts: list[str], ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(texts[0])

    async def answer(text: str, ctx: WorkflowContext[str, str]) -> None:
        if "crash" in text:
            raise ValueError("no answer to $x^$")
        await ctx.yield_output(text)

    plan, search, recall, human = map(step, ["plan", "search", "recall", "ask_$x^$"])
    joined, done = FunctionExecutor(merge, id="review"), FunctionExecutor(answer, id="answer")
    revise = step("revise", lambda text: text.replace("hard", "easy"))
    builder = WorkflowBuilder(start_executor=plan)
    builder.add_fan_out_edges(plan, [search, recall]).add_fan_in_edges([search, recall], joined)
    builder.add_edge(joined, revise, condition=lambda text: "hard" in text).add_edge(revise, plan)
    builder.add_edge(joined, done, condition=lambda text: "hard" not in text)
    return builder.add_edge(joined, human, condition=lambda text: False).build()


def run():
    queries = ["hard 0", "hard 1", "crash 2", *(f"easy {i}" for i in range(3, 8))]
    cases = [{"case": str(i), "query": query} for i, query in enumerate(queries)]
    return ef.run({"triage": ef.workflow(triage)}, cases, repetitions=1, progress=False)
