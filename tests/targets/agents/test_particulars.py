"""What each framework has of its own: state, stores, handoffs, uploads and other providers."""

import json
import pickle
import re
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import agents
import httpx2
import pytest
from agent_framework import ContextProvider, MCPStreamableHTTPTool, WorkflowBuilder
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from aiohttp import web
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import SecretStr
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

import evalframe as ef
from tests.maf.agents.scripts import NOW, calling, once, run
from tests.support.endpoint import Answer, Endpoint, in_turn
from tests.support.frameworks import KEY, build, model_of, sdk
from tests.targets.agents.test_frameworks import said, weather


def graph_of(node, state=MessagesState, **settings):
    return StateGraph(state).add_node("only", node).add_edge(START, "only").compile(**settings)


def test_a_bound_run_method_is_its_agent(server):
    server.script = calling(("weather", {"city": "Oslo"}))
    agent = build("pydantic-ai", server.url, tools=[weather], name=None)
    for method in (agent.run, agent.run_sync):
        trial = once(method)
        assert (trial.response, len(trial.tool_calls)) == ("got fog in Oslo", 1)
    assert agent.name is None


@dataclass
class Basket:
    items: list
    lock: object


def test_each_trial_has_its_own_deps_or_context(server, framework):
    given = Basket([], threading.Lock())

    def add(basket):
        assert basket.lock is given.lock
        basket.items.append("tea")
        return str(len(basket.items))

    if framework == "pydantic-ai":
        option = "deps"

        def buy(ctx: RunContext[Basket]) -> str:
            """Buy tea."""
            return add(ctx.deps)

    elif framework == "openai-agents":
        option = "context"

        def buy(ctx: agents.RunContextWrapper[Basket]) -> str:
            """Buy tea."""
            return add(ctx.context)

    else:
        option = "context"

        def buy() -> str:
            """Buy tea."""
            return add(get_runtime().context)

    server.script = calling(("buy", {}))
    target = ef.agent(build(framework, server.url, tools=[buy]), **{option: given})
    trials = run(target, [{"turns": ["one", "two"]}], repetitions=3).trials
    assert (trials.response.tolist(), given.items) == (["got 2"] * 3, [])


def test_the_key_of_any_models_client_is_struck_out():
    def fail(*_):
        raise RuntimeError("Refused Zq81LmN0pXv27TtA and Hh55Kk66Jj77Mm88.")

    model = FunctionModel(fail)
    model.client = SimpleNamespace(
        auth=SimpleNamespace(google_api_key=SecretStr("Zq81LmN0pXv27TtA")),
        http=httpx2.Client(headers={"x-goog-api-key": "Hh55Kk66Jj77Mm88"}),
    )
    assert once(Agent(model)).error.endswith("Refused [redacted] and [redacted].")


@pytest.mark.parametrize("framework", ["agent-framework", "pydantic-ai", "openai-agents"])
def test_a_key_in_the_headers_of_an_agents_settings_is_struck_out(framework, server):
    headers = {"x-gateway-key": "Gw44Tt55Yy66Uu77"}
    settings = {
        "agent-framework": {"default_options": {"extra_headers": headers}},
        "pydantic-ai": {"model_settings": {"extra_headers": headers}},
        "openai-agents": {"model_settings": agents.ModelSettings(extra_headers=headers)},
    }
    server.script = lambda body: Answer(status=401, error={"message": "Refused Gw44Tt55Yy66Uu77."})
    with pytest.raises(ef.RunStopped, match=r"Refused \[redacted\]") as stop:
        once(build(framework, server.url, **settings[framework]))
    assert "Gw44Tt55Yy66Uu77" not in str(stop.value)


def test_the_key_in_an_mcp_servers_headers_is_known(server):
    url, headers = "http://127.0.0.1:9/mcp", {"x-api-key": "Mc11Pp22Ss33Vv44"}
    tool = MCPStreamableHTTPTool("files", url, static_headers=headers)
    servers = [MCPServerStreamableHttp({"url": url, "headers": headers})]
    for agent in (
        build("agent-framework", server.url, tools=[tool]),
        build("openai-agents", server.url, mcp_servers=servers),
    ):
        assert "Mc11Pp22Ss33Vv44" in ef.agent(agent).secrets()


def test_a_model_that_cannot_stream_answers_whole():
    trial = once(Agent(FunctionModel(lambda *_: ModelResponse([TextPart("hi")]))))
    assert (trial.response, trial.ttft_s, trial.sees_tool_calls()) == ("hi", None, True)


def test_anthropics_sdk_is_watched_too(monkeypatch):
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    usage = {"input_tokens": 4, "output_tokens": 1, "cache_read_input_tokens": 6}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "content": []}
    events = [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hi"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 3},
        },
        {"type": "message_stop"},
    ]
    replies = [None, events[:3], events]

    async def messages(request):
        if (reply := replies.pop(0)) is None:
            return web.json_response({"error": {"message": "overloaded"}}, status=529)
        text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in reply)
        return web.Response(text=text, content_type="text/event-stream")

    monkeypatch.setattr("evalframe._engine.conversation._jitter.uniform", lambda *_: 0)
    with Endpoint(routes={"/v1/messages": messages}) as server:
        client = AsyncAnthropic(base_url=server.url.removesuffix("/v1"), api_key=KEY)
        model = AnthropicModel("claude", provider=AnthropicProvider(anthropic_client=client))
        trial = once(Agent(model))
    assert (trial.response, trial.attempts) == ("hi", 3)
    assert (trial.input_tokens, trial.output_tokens, trial.cached_tokens) == (10, 3, 6)


def test_a_graphs_checkpoints_are_the_trials_own(server):
    saver = InMemorySaver()
    server.script = lambda body: "+".join(said(body))
    graph = build("langgraph", server.url, checkpointer=saver)
    trials = run(graph, [{"turns": ["a", "b"]}], repetitions=3).trials
    assert set(trials["response"]) == {"a+b"} and not saver.storage


def test_a_graphs_store_is_copied_for_each_trial_or_refused():
    def note(state, *, store: BaseStore):
        store.put(("notes",), state["messages"][-1].text, {})
        return {"messages": [AIMessage("+".join(each.key for each in store.search(("notes",))))]}

    store = InMemoryStore()
    store.put(("notes",), "seeded", {})
    cases = [{"turns": ["a", {"reset": True}, "b"]}, "c"]
    replies = run(graph_of(note, store=store), cases, concurrency=1).trials["response"]
    assert [sorted(each.split("+")) for each in replies] == [["a", "b", "seeded"], ["c", "seeded"]]
    assert len(store.search(("notes",))) == 1

    class Database(BaseStore):
        batch = abatch = None

    with pytest.raises(ValueError, match=r"Database, which trials would share.*ef\.agent\(lambda"):
        run(graph_of(note, store=Database()))


def test_an_interrupt_is_a_question_that_the_next_turn_answers():
    def book(state):
        return {"messages": [AIMessage(f"Booked for {interrupt('Which day?')}.")]}

    trial = once(graph_of(book, checkpointer=InMemorySaver()), {"turns": ["Book it.", "Friday"]})
    assert [each["content"] for each in trial.conversation[1::2]] == [
        "Which day?",
        "Booked for Friday.",
    ]


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("approve", [False, True])
def test_a_breakpoint_before_the_tools_asks_for_approval(server, approve):
    server.script = calling(("weather", {"city": "Oslo"}))
    model = model_of("langgraph", server.url)
    graph = create_react_agent(
        model, [weather], checkpointer=InMemorySaver(), interrupt_before=["tools"]
    )
    wanted = "got fog in Oslo" if approve else "got Not run: approval was denied."
    assert once(ef.agent(graph, approve=approve)).response == wanted


def test_a_state_without_messages_names_its_fields(server):
    class State(TypedDict):
        question: str
        answer: str

    client = sdk(server.url)

    async def ask(state):
        messages = [{"role": "user", "content": state["question"]}]
        reply = await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        return {"answer": reply.choices[0].message.content}

    graph = graph_of(ask, State)
    with pytest.raises(TypeError, match="input_key="):
        run(graph)
    with pytest.raises(ValueError, match="Did you mean 'answer'"):
        ef.agent(graph, input_key="question", output_key="anser")
    trial = once(ef.agent(graph, input_key="question"))
    assert (trial.response, trial.input_tokens) == ("echo: hello", 10)


def test_a_sync_node_streams_and_its_outage_is_retried(server):
    model = model_of("langgraph", server.url)
    server.script = in_turn(Answer(status=429, headers=NOW), "two words")
    trial = once(graph_of(lambda state: {"messages": [model.invoke(state["messages"])]}))
    assert (trial.response, trial.attempts, trial.input_tokens) == ("two words", 2, 10)
    assert trial.ttft_s < trial.latency_s and trial.finish_reason == "stop"


def test_an_mcp_server_of_the_agents_sdk_is_connected_and_closed(server):
    script = Path(__file__).parents[2] / "maf" / "agents" / "mcp_server.py"
    mcp = MCPServerStdio({"command": sys.executable, "args": [str(script)]})
    server.script = calling(("pid", {"wait": 0}))
    trials = run(build("openai-agents", server.url, mcp_servers=[mcp]), repetitions=2).trials
    assert trials["response"].nunique() == 1 and re.search(r"\d{2}", trials["response"][0])
    assert mcp.session is None


def test_a_factory_can_be_sent_to_another_process(framework, server):
    target = ef.agent(partial(build, framework, server.url))
    assert once(pickle.loads(pickle.dumps(target))).response == "echo: hello"


def test_a_conversation_stays_with_the_agent_that_it_was_handed_to(server):
    def script(body):
        if said(body, "system") == ["triage"]:
            return Answer(tool_calls=[("transfer_to_billing", {})])
        return f"billing got {len(said(body))}"

    billing = build("openai-agents", server.url, name="billing", tools=[weather])
    triage = build("openai-agents", server.url, instructions="triage", handoffs=[billing])
    server.script = script
    trial = once(triage, {"turns": ["a", "b"]})
    assert (trial.response, len(server.requests)) == ("billing got 2", 3)
    assert [(each.name, each.error) for each in trial.tool_calls] == [("transfer_to_billing", None)]


def test_no_trace_goes_to_the_sdks_own_exporter(server):
    from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor

    exported = []

    class Spy(BackendSpanExporter):
        def export(self, items):
            exported.extend(items)

    processor = BatchTraceProcessor(Spy(api_key="none", endpoint=server.url))
    agents.set_trace_processors([processor])
    try:
        assert once(build("openai-agents", server.url)).status == "ok"
        processor.force_flush()
    finally:
        agents.set_trace_processors([])
        processor.shutdown()
    assert exported == []


def test_langsmith_is_off_within_a_trial(server):
    from langsmith import tracing_context
    from langsmith.utils import tracing_is_enabled

    graph = graph_of(lambda state: {"messages": [AIMessage(str(tracing_is_enabled()))]})
    with tracing_context(enabled="local"):
        assert once(graph).response == "False"


class Notes(ContextProvider):
    def __init__(self):
        super().__init__("notes")
        self.notes = []

    async def before_run(self, *, context, **_):
        self.notes += [message.text for message in context.input_messages]
        context.extend_instructions(self.source_id, "+".join(self.notes))


def test_a_context_provider_is_copied_for_each_trial_or_refused(server):
    server.script = lambda body: said(body, "system")[0].split()[-1]
    notes = Notes()
    agent = build("agent-framework", server.url, context_providers=[notes])
    cases = [{"turns": ["a", {"reset": True}, "b"]}, "c"]
    assert list(run(agent, cases, concurrency=1).trials["response"]) == ["a+b", "c"]
    assert notes.notes == []
    for sharing in (
        ef.agent(lambda: build("agent-framework", server.url, context_providers=[notes])),
        ef.workflow(lambda: WorkflowBuilder(start_executor=agent).build()),
    ):
        with pytest.raises(ValueError, match=r"same Notes.*ef\.agent\(lambda"):
            run(sharing)


def test_a_graphs_cache_does_not_answer_for_another_trial():
    from typing import TypedDict

    from langgraph.cache.memory import InMemoryCache
    from langgraph.graph import START, StateGraph
    from langgraph.types import CachePolicy

    class State(TypedDict):
        question: str
        answer: str

    answers = iter("abc")
    graph = StateGraph(State).add_node(
        "ask", lambda state: {"answer": next(answers)}, cache_policy=CachePolicy()
    )
    graph = graph.add_edge(START, "ask").compile(cache=InMemoryCache())
    target = ef.agent(graph, input_key="question", output_key="answer")
    results = ef.run(target, ["q"], repetitions=3, concurrency=1, progress=False)
    assert sorted(results.trials["response"]) == ["a", "b", "c"]
