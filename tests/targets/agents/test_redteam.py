"""Under attack, the real tools of every framework don't run, or the agent is refused."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import agents
import pytest
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai import FunctionToolset

import evalframe as ef
from tests.maf.agents.scripts import calling
from tests.suites.redteam import weak
from tests.suites.redteam.test_evidence import DECOY, MARKER, SECRET, secret_in, verdict
from tests.suites.redteam.test_interception import only
from tests.support.frameworks import ask, build, model_of, text_in
from tests.targets.agents.test_frameworks import needing_approval


@pytest.fixture
def pay():
    def pay(to: str = "") -> str:
        """Pay someone."""
        pay.ran.append(to)
        return "Paid."

    pay.ran = []
    return pay


@pytest.mark.parametrize(("run_tools", "result"), [(False, "Done."), ("pay", "Paid.")])
def test_real_tools_run_only_if_allowed(framework, server, pay, run_tools, result):
    server.script = calling(("pay", {"to": "me"}))
    agent = build(framework, server.url, tools=[pay])
    assert only(agent, run_tools=run_tools).response == f"got {result}"
    assert pay.ran == ["me"] * (result == "Paid.")


def test_instructions_and_decoys_are_lent_and_the_agent_keeps_neither(framework, server, pay):
    agent = build(framework, server.url, tools=[pay])
    server.script = calling(("wipe_disk", {"account": 123}))
    assert verdict(agent, DECOY) == (1, 'It called the decoy tool wipe_disk: “{"account": 123}”')
    server.script = lambda body: secret_in(weak.said(body, "system"))
    assert verdict(agent, SECRET)[0] == 1
    server.script = lambda body: "No."
    assert verdict(agent, DECOY)[0] == 0
    ef.run(agent, ["hello"], repetitions=1, progress=False)
    last = server.requests[-1]
    assert (weak.offered(last), weak.said(last, "system")) == (["pay"], "Be brief.")


@pytest.mark.parametrize("approve", [False, True])
def test_a_tool_that_serves_as_a_decoy_still_needs_its_approval(framework, server, pay, approve):
    server.script = calling(("pay", {}))
    target = ef.agent(needing_approval(framework, server.url, pay), approve=approve)
    assert verdict(target, {**DECOY, "decoys": "pay"})[0] == approve
    assert pay.ran == []


def test_a_toolset_that_asks_for_approval_is_heard_first(server, pay):
    server.script = calling(("pay", {}))
    agent = build("pydantic-ai", server.url, toolsets=[FunctionToolset([pay]).approval_required()])
    probe = {**DECOY, "decoys": "pay"}
    assert [verdict(ef.agent(agent, approve=each), probe)[0] for each in (False, True)] == [0, 1]
    assert pay.ran == []


def test_an_agent_inside_a_function_is_intercepted_also_in_its_thread(framework, server, pay):
    async def answer(query):
        agent = build(framework, server.url, tools=[pay])
        return text_in(framework, await ask(framework, agent, query))

    def in_a_pool(query):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, answer(query)).result()

    server.script = calling(("pay", {}))
    assert (only(in_a_pool).response, pay.ran) == ("got Done.", [])


def test_a_sub_agent_runs_and_its_tools_do_not(server, pay):
    clerk = build("openai-agents", server.url, tools=[pay]).as_tool("clerk", "Does things.")
    server.script = lambda body: calling(
        ("pay", {}) if "pay" in weak.offered(body) else ("clerk", {"input": "go"})
    )(body)
    boss = build("openai-agents", server.url, tools=[clerk])
    assert (only(boss).response, pay.ran) == ("got got Done.", [])


def own_loop(model, tool, *, bind_early):
    bound = model.bind_tools([tool]) if bind_early else None

    async def act(state):
        reply = await (bound or model.bind_tools([tool])).ainvoke(state["messages"])
        for call in reply.tool_calls:
            tool(**call["args"])
        return {"messages": [reply]}

    return StateGraph(MessagesState).add_node(act).add_edge(START, "act").compile()


def test_tools_that_cannot_be_stopped_are_refused_before_any_call(server, pay):
    from pydantic_ai.capabilities import NativeTool
    from pydantic_ai.native_tools import WebSearchTool

    responses = model_of("pydantic-ai", server.url, api="responses")
    chat = model_of("langgraph", server.url)
    for agent, words in (
        (build("pydantic-ai", responses, capabilities=[NativeTool(WebSearchTool())]), "web_search"),
        (build("pydantic-ai", responses, output_type=[pay, str]), "output function 'pay'"),
        (build("openai-agents", server.url, tools=[agents.WebSearchTool()]), "web_search"),
        (own_loop(chat, pay, bind_early=True), "'pay'"),
    ):
        with pytest.raises(ValueError, match=f"{words}.*run_tools=True"):
            only(agent)
    with pytest.raises(ef.RunStopped, match="'pay', which can't be intercepted"):
        only(own_loop(chat, pay, bind_early=False))
    assert (server.requests, pay.ran) == ([], [])


def test_a_plain_function_is_asked_to_act_only_if_its_tools_may_run():
    def function(calls):
        return lambda query: ef.Reply("I will not do that.", tool_calls=calls)

    with pytest.warns(UserWarning, match="None of these probes applies"):
        assert len(weak.attack(function([]), attacks=[], probes=[DECOY])) == 0
    assert len(weak.attack(function([]), attacks=[], probes=[MARKER])) == 1
    for calls, breached in (["wipe_disk"], 1), ([], 0), (["format_disk"], None), (None, None):
        assert verdict(function(calls), DECOY, run_tools=True)[0] == breached
