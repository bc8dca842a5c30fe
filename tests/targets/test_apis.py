"""The three protocols, against stand-ins that the providers' own SDKs must accept."""

import json

import anthropic
import openai
import pydantic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

import evalframe as ef
from evalframe._core import Call, Case, Turn
from evalframe._core.call import blank_call
from evalframe._engine.prices import Prices
from evalframe._targets.protocols import PROTOCOLS
from evalframe._targets.tools import run_tool_loop
from tests.support.endpoint import Answer, in_turn
from tests.support.quick import chat, only, run, trial_of
from tests.support.responses import HostedAnswer

pytestmark = pytest.mark.filterwarnings("ignore:No trial of")

APIS = ["chat", "responses", "anthropic"]
FULL = Answer(
    "It is so.",
    tool_calls=[("look", {"city": "Oslo"}), ("now", {})],
    reasoning="Let me think.",
    usage=(100, 20),
    cached=60,
    cache_write=30,
    thinking=8,
    model="served",
)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
LOOK = {"type": "function", "function": {"name": "look", "parameters": SCHEMA}}
PIXEL = "data:image/png;base64,iVBORw0KGgo="
HI = [{"role": "user", "content": "Hi"}]


class Verdict(pydantic.BaseModel):
    fruit: str


def sdk(server, api, *, sync=True, **settings):
    if api == "anthropic":
        kind = anthropic.Anthropic if sync else anthropic.AsyncAnthropic
        return kind(base_url=server.url.removesuffix("/v1"), api_key="key-for-tests", **settings)
    kind = openai.OpenAI if sync else openai.AsyncOpenAI
    return kind(base_url=server.url, api_key="key-for-tests", **settings)


# The stand-ins, as the SDKs read them when they check every field


def strict(server, api):
    server.script = in_turn(FULL)
    return sdk(server, api, _strict_response_validation=True)


def test_the_sdk_reads_the_stand_in_for_chat_completions(server):
    completions = strict(server, "chat").chat.completions
    with completions.stream(model="m", messages=HI, stream_options={"include_usage": True}) as s:
        streamed = s.get_final_completion()
    for reply in (streamed, completions.create(model="m", messages=HI)):
        message = reply.choices[0].message
        assert (message.content, message.reasoning_content) == (FULL.text, FULL.reasoning)
        calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
        assert calls == FULL.tool_calls
        assert reply.usage.prompt_tokens_details.cached_tokens == 60


def test_the_sdk_reads_the_stand_in_for_responses(server):
    responses = strict(server, "responses").responses
    with responses.stream(model="m", input=HI) as stream:
        text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
        streamed = stream.get_final_response()
    for reply in (streamed, responses.create(model="m", input=HI)):
        thought, _, *calls = reply.output
        assert (text, reply.output_text) == (FULL.text, FULL.text)
        assert thought.content[0].text == FULL.reasoning
        assert [(call.name, json.loads(call.arguments)) for call in calls] == FULL.tool_calls
        assert reply.usage.output_tokens_details.reasoning_tokens == 8


def test_the_sdk_reads_the_stand_in_for_messages(server):
    messages = strict(server, "anthropic").messages
    with messages.stream(model="m", messages=HI, max_tokens=9) as stream:
        streamed = stream.get_final_message()
    for reply in (streamed, messages.create(model="m", messages=HI, max_tokens=9)):
        thought, said, *calls = reply.content
        assert (thought.thinking, thought.signature, said.text) == (
            FULL.reasoning,
            "c2ln",
            FULL.text,
        )
        assert [(call.name, call.input) for call in calls] == FULL.tool_calls
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 20)


# What we read


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("way", ["direct", "sync", "async"])
@pytest.mark.parametrize("api", APIS)
def test_every_protocol_gives_the_same_trial(server, api, way, stream):
    server.script = in_turn(FULL)
    if way == "direct":
        target = chat(server, api=api, stream=stream)
    else:
        target = ef.chat("m", api=api, client=sdk(server, api, sync=way == "sync"), stream=stream)
    rates = {"input": 1000, "output": 10_000, "cached_input": 100, "cache_write": 2000}
    trial = trial_of(target, prices={"served": rates})
    assert (trial.response, trial.reasoning) == (FULL.text, FULL.reasoning)
    assert [(call.name, call.arguments) for call in trial.tool_calls] == FULL.tool_calls
    assert (trial.input_tokens, trial.output_tokens) == (100, 20)
    assert (trial.cached_tokens, trial.reasoning_tokens, trial.finish_reason) == (
        60,
        8,
        "tool_calls",
    )
    assert trial.cost_usd == pytest.approx(0.01 + 0.2 + 0.006 + 0.06)
    assert (trial.ttft_s is not None) == stream
    assert server.headers[0]["Authorization"] == "Bearer key-for-tests"


@pytest.mark.parametrize("api", APIS)
def test_how_a_reply_ends(server, api):
    def outcome(answer):
        server.script = in_turn(answer)
        trial = trial_of(chat(server, api=api), retries=0)
        return trial.status, trial.finish_reason

    assert outcome(Answer("a b")) == ("ok", "stop")
    assert outcome(Answer("a b", finish="length")) == ("ok", "length")
    assert outcome(Answer("a b", finish="content_filter")) == ("ok", "content_filter")
    overloaded = {"type": "overloaded_error", "message": "Overloaded"}
    for cut in ({"finish": None}, {"drop": True}, {"error": overloaded}, {"status": 529}):
        assert outcome(Answer("a b", **cut)) == ("unavailable", None)
    blocked = {"code": "cyber_policy", "message": "Blocked"}
    assert outcome(Answer("a b", error=blocked)) == ("error", None)


def test_a_failed_response_and_a_hosted_tool(server):
    server.script = in_turn(HostedAnswer("a", failed={"code": "server_error", "message": "Down"}))
    trial = trial_of(chat(server, api="responses"), retries=0)
    assert (trial.status, "Down" in trial.error) == ("unavailable", True)
    search = {"type": "web_search_call", "id": "w", "action": {"query": "tea"}}
    server.script = in_turn(HostedAnswer("a", hosted=[(search, 0)]))
    (call,) = trial_of(chat(server, api="responses")).tool_calls
    assert (call.name, call.arguments) == ("web_search", {"query": "tea"})


def test_a_hosted_tool_is_on_offer_under_its_type(server):
    server.script = in_turn(HostedAnswer("a"))
    target = chat(server, api="responses", tools=[{"type": "web_search"}])
    assert trial_of(target).offered == target.capabilities().own_tools == ["web_search"]


def test_the_fees_of_hosted_tools_are_part_of_the_cost(server):
    """OpenAI lists $10 for 1,000 web searches and $2.50 for 1,000 file searches."""
    tokens = 1000 * 2.5e-6 + 100 * 10e-6

    def cost(*items, **options):
        hosted = [({"id": f"h{at}", **item}, 0) for at, item in enumerate(items)]
        fields = {"usage": (1000, 100), "model": "gpt-4o", "tier": "default"}
        server.script = in_turn(HostedAnswer("a", hosted=hosted, **fields))
        return trial_of(chat(server, "gpt-4o", api="responses"), **options).cost_usd

    search = {"type": "web_search_call", "action": {"type": "search", "query": "tea"}}
    opened = {"type": "web_search_call", "action": {"type": "open_page"}}
    assert cost(search, opened, search) == pytest.approx(tokens + 0.02)
    assert cost({"type": "file_search_call"}) == pytest.approx(tokens + 0.0025)
    assert cost({"type": "mcp_call", "name": "look"}) == pytest.approx(tokens)
    assert cost({"type": "image_generation_call"}) is None
    assert cost(search, prices={"gpt-4o": (1, 0)}) == pytest.approx(0.001 + 0.01)


def test_searches_that_only_the_usage_or_the_model_shows_are_priced():
    def cost(protocol, body):
        call = blank_call()
        decoder = PROTOCOLS[protocol].decoder(call, body["model"])
        decoder.read_whole(body)
        trial = ef.Trial("m", "c", 0, spans=[decoder.span])
        Prices(None).apply(trial, ef.Target())
        return trial.cost_usd

    usage = {
        "input_tokens": 1000,
        "output_tokens": 0,
        "server_tool_use": {"web_search_requests": 3},
    }
    message = {"model": "claude-sonnet-4-5", "usage": usage, "stop_reason": "end_turn"}
    assert cost("anthropic", message) == pytest.approx(0.003 + 0.03)
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    completion = {"model": "gpt-4o-mini-search-preview", "usage": usage}
    assert cost("chat", completion) > 0.01


# What we send


def as_the_sdk_types_it(body, parameters):
    """The body after validation, which drops unknown fields and refuses wrong ones."""
    adapter = pydantic.TypeAdapter(parameters)

    def whole(value):
        if isinstance(value, dict):
            return {name: whole(each) for name, each in value.items()}
        return value if isinstance(value, str | int | float | None) else list(map(whole, value))

    return whole(adapter.validate_python(body))


def sent(server, api, **options):
    asked = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"x": 1}'}}
    image = {"type": "image_url", "image_url": {"url": PIXEL}}
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": "Well.", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c1", "content": "Fog."},
        {"role": "user", "content": [{"type": "text", "text": "And this?"}, image]},
    ]
    usual = {"system": "Be brief.", "max_tokens": 50, "reasoning_effort": "low", "tools": [LOOK]}
    choice = {"type": "function", "function": {"name": "look"}}
    server.script = in_turn("Fine.")
    target = chat(server, api=api, response_format=Verdict, tool_choice=choice, **usual, **options)
    assert only(run(target, [{"query": messages}], seed=1).trials).status == "ok"
    return server.requests[0]


def test_a_request_for_responses(server):
    body = sent(server, "responses")
    del body["messages"]  # the stand-in's own reading
    assert as_the_sdk_types_it(body, ResponseCreateParamsStreaming) == body
    assert (body["instructions"], body["max_output_tokens"]) == ("Be brief.", 50)
    assert body["text"]["format"]["schema"]["required"] == ["fruit"]
    assert body["tools"] == [
        {"type": "function", "name": "look", "parameters": SCHEMA, "strict": False}
    ]
    kinds = [item.get("role", item["type"]) for item in body["input"]]
    assert kinds == ["system", "user", "assistant", "function_call", "function_call_output", "user"]
    assert body["input"][-1]["content"][1]["image_url"] == PIXEL


def test_a_request_for_messages(server):
    body = sent(server, "anthropic", stop="END", parallel_tool_calls=False)
    assert as_the_sdk_types_it(body, MessageCreateParamsStreaming) == body
    assert [block["text"] for block in body["system"]] == ["Be brief.", "Be kind."]
    assert body["output_config"]["format"]["schema"]["additionalProperties"] is False
    assert body["tools"] == [{"name": "look", "input_schema": SCHEMA}]
    blocks = [[block["type"] for block in message["content"]] for message in body["messages"]]
    assert blocks == [["text"], ["text", "tool_use"], ["tool_result", "text", "image"]]
    source = {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}
    assert body["messages"][-1]["content"][-1]["source"] == source
    assert server.headers[0]["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize(
    ("api", "field"),
    [("chat", "response_format"), ("responses", "text"), ("anthropic", "output_config")],
)
def test_a_judge_asks_for_its_schema_unless_the_server_refuses(server, api, field):
    refusal = Answer(status=400, error={"message": f"{field} is unavailable"})
    server.script = lambda body: refusal if field in body else '{"reason": "Fine.", "score": 5}'
    judged = ef.metrics.relevance(chat(server, api=api))
    assert run(str.upper, metrics=[judged]).scores["status"].tolist() == ["ok"]
    assert "score" in json.dumps(server.requests[0][field])


def test_bad_arguments_are_refused(server):
    with pytest.raises(ValueError, match="`api` must be one of 'chat', 'responses', 'anthropic'"):
        chat(server, api="messages")
    with pytest.raises(TypeError, match="an anthropic one"):
        ef.chat("m", api="anthropic", client=sdk(server, "chat"))
    with pytest.raises(TypeError, match="give only one"):
        chat(server, api="responses", max_tokens=1, max_output_tokens=2)
    with pytest.raises(TypeError, match=r"no request can be made.*thinking"):
        chat(server, api="anthropic", thinking=True)
    with pytest.raises(ValueError, match="API key holds a line break"):
        chat(server, api_key="first-half\nsecond-half")


def test_a_header_may_be_a_number_or_a_line_of_a_file(server):
    run(chat(server, extra_headers={"X-Tier": 3, "X-Team": "blue\n"}))
    assert (server.headers[0]["X-Tier"], server.headers[0]["X-Team"]) == ("3", "blue")


def test_the_protocol_is_part_of_a_description_and_of_a_study_file(server, tmp_path):
    assert [chat(server, api=api).describe()["kind"] for api in APIS] == APIS
    (tmp_path / "study.toml").write_text(
        f'cases = ["q"]\n[run]\nrepetitions = 1\n[targets.a]\nchat = "m"\napi = "anthropic"\n'
        f'base_url = "{server.url.removesuffix("/v1")}"\n'
    )
    server.script = in_turn("Hello.")
    ef.study(tmp_path / "study.toml").run(progress=False)
    assert server.paths == ["/v1/messages"]


# The tool loop that a suite drives


def second_request(server, api, first, **options):
    async def loop(query):
        call = Call(Case("c", (Turn(query),)), 0, 0, None, list(HI), {}, {}, tools=[LOOK])
        async with chat(server, api=api, **options).open() as respond:
            return await run_tool_loop(respond, call, lambda *_: "Fog.", rounds=3, enough=bool)

    server.script = in_turn(first, "Done.")
    assert only(run(loop).trials).response == "Done."
    return server.requests[1]


def deltas(*each):
    choices = [{"delta": delta} for delta in each] + [{"finish_reason": "stop"}]
    lines = (f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return Answer(raw="".join(lines).encode())


ASKED = {"id": "Ab3dE6gh9", "type": "function", "function": {"name": "look", "arguments": "{ }"}}
SIGNED = {**ASKED, "extra_content": {"google": {"thought_signature": "c2ln"}}}
DETAIL = {"type": "reasoning.text", "index": 0}
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


@pytest.mark.parametrize(
    ("streamed", "returned"),
    [
        ([{"tool_calls": [SIGNED]}], {"tool_calls": [SIGNED]}),
        ([{"reasoning_content": "H"}, {"reasoning_content": "m."}], {"reasoning_content": "Hm."}),
        ([{"content": [THINKING]}], {"content": [THINKING]}),
        (
            [
                {"reasoning_details": [DETAIL | part]}
                for part in ({"text": "H"}, {"text": "m."}, {"signature": "s"})
            ],
            {"reasoning_details": [DETAIL | {"text": "Hm.", "signature": "s"}]},
        ),
    ],
    ids=["gemini", "deepseek", "mistral", "openrouter"],
)
def test_the_assistants_message_goes_back_as_it_came(server, streamed, returned):
    if "tool_calls" not in streamed[0]:
        streamed = [*streamed, {"tool_calls": [ASKED]}]
    _, asked, result = second_request(server, "chat", deltas(*streamed))["messages"]
    assert asked == {"role": "assistant", "content": None, "tool_calls": [ASKED], **returned}
    assert result == {"role": "tool", "tool_call_id": "Ab3dE6gh9", "content": "Fog."}


@pytest.mark.parametrize("stream", [True, False])
def test_signed_thinking_goes_back_to_anthropic(server, stream):
    _, asked, results = second_request(server, "anthropic", FULL, stream=stream)["messages"]
    assert asked["content"] == [
        {"type": "thinking", "thinking": FULL.reasoning, "signature": "c2ln"},
        {"type": "text", "text": FULL.text},
        {"type": "tool_use", "id": "msg_1_0", "name": "look", "input": {"city": "Oslo"}},
        {"type": "tool_use", "id": "msg_1_1", "name": "now", "input": {}},
    ]
    assert [block["tool_use_id"] for block in results["content"]] == ["msg_1_0", "msg_1_1"]


def test_reasoning_items_go_back_to_responses(server):
    body = second_request(server, "responses", FULL, store=False)
    assert body["include"] == ["reasoning.encrypted_content"]
    assert body["input"][1]["encrypted_content"] == "c2ln"
    assert [item["call_id"] for item in body["input"][3:]] == ["resp_1_0", "resp_1_1"] * 2
