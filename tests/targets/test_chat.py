import itertools
import json
import socket
import time
from email.utils import formatdate
from uuid import uuid4

import httpx2
import numpy as np
import openai
import pandas as pd
import pytest
from openai import OpenAI

import evalframe as ef
from tests.support.endpoint import Answer, in_turn, too_long
from tests.support.mishaps import OUTAGES
from tests.support.quick import chat, only, run

pytestmark = pytest.mark.filterwarnings("ignore:No trial of")

BUSY = Answer(status=429, headers={"Retry-After": "0"})


@pytest.fixture(params=["direct", "async client", "sync client"])
def model(request, endpoint):
    """Makes a chat target in each of the ways that it can reach a server."""
    kind = {"async client": openai.AsyncOpenAI, "sync client": openai.OpenAI}.get(request.param)

    def make(name="simulated", **options):
        if kind is None:
            return chat(endpoint, name, **options)
        return ef.chat(name, client=kind(base_url=endpoint.url, api_key="key-for-tests"), **options)

    return make


def test_a_streamed_answer_is_timed_counted_and_priced(model, endpoint):
    answer = Answer("one two", delay=0.05, gap=0.05, usage=(1000, 100), model="gpt-4o-2024-08-06")
    endpoint.script = in_turn(answer)
    results = run(model("my-deployment", system="Be brief.", temperature=0.5), ["héllo"], seed=1)
    trial = only(results.trials)
    assert (trial.model, trial.response, trial.input_tokens) == ("my-deployment", "one two", 1000)
    assert trial.cost_usd == pytest.approx(1000 * 2.5e-6 + 100 * 10e-6)  # OpenAI's list price
    assert 0.05 <= trial.ttft_s < trial.latency_s
    assert trial.latency_s >= 0.1
    assert results.provenance["models"]["my-deployment"]["served"] == ["gpt-4o-2024-08-06"]
    request = endpoint.requests[0]
    assert [message["content"] for message in request["messages"]] == ["Be brief.", "héllo"]
    assert (request["temperature"], type(request["seed"])) == (0.5, int)
    assert endpoint.headers[0]["Authorization"] == "Bearer key-for-tests"


def test_a_conversation_sends_its_history(model, endpoint):
    run(model(), [{"turns": ["a", "b", {"reset": True}, "c"]}])
    sent = [[message["content"] for message in body["messages"]] for body in endpoint.requests]
    assert sent == [["a"], ["a", "echo: a", "b"], ["c"]]


def test_waits_are_not_latency(model, endpoint):
    busy = Answer(status=429, headers={"Retry-After": "0.4"})
    endpoint.script = in_turn(busy, busy, "fine")
    trial = only(run(model()).trials)
    assert (trial.status, trial.attempts, len(endpoint.requests)) == ("ok", 3, 3)
    assert min(np.diff(endpoint.times)) >= 0.4
    assert trial.latency_s < endpoint.times[2] - endpoint.times[0]


@pytest.mark.parametrize(
    "outage",
    [
        Answer(status=503),
        Answer("half an", finish=None),
        Answer("half an", drop=True),
        Answer("half an", error={"message": "overloaded", "type": "server_error"}),
        Answer(raw=b"data: {broken\n\n"),
        Answer(raw=b'data: {"choices": 3}\n\n'),
        Answer(raw=b'{"choices": []}'),
        Answer(raw=b""),
    ],
)
def test_an_outage_is_never_scored(model, endpoint, outage):
    endpoint.script = in_turn(outage)
    results = run(model(), [{"query": "q", "expected": "a"}], [ef.metrics.contains], retries=0)
    trial = only(results.trials)
    assert trial.status == "unavailable"
    assert trial[["response", "passed", "contains", "latency_s", "cost_usd"]].isna().all()
    assert len(endpoint.requests) == 1  # the SDK's own retries are off


def test_a_kept_connection_that_the_server_has_closed_is_no_outage(endpoint, monkeypatch):
    monkeypatch.setattr("evalframe._targets.endpoint._STALE_S", 30)  # for a busy machine
    endpoint.script = in_turn("Hello", OUTAGES["dropped at once"], "Paris")
    trial = only(run(chat(endpoint, stream=False), [{"turns": ["a", "b"]}], retries=0).trials)
    assert (trial.response, trial.attempts, len(endpoint.requests)) == ("Paris", 1, 3)


def test_a_hang_up_on_a_new_connection_is_never_sent_again_uncounted(model, endpoint, monkeypatch):
    monkeypatch.setattr("evalframe._targets.endpoint._STALE_S", 30)
    endpoint.script = in_turn(OUTAGES["dropped at once"], "Paris")
    trial = only(run(model(), retries=0).trials)
    assert (trial.status, len(endpoint.requests)) == ("unavailable", 1)


def test_a_system_message_may_be_content_parts(endpoint):
    parts = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    assert only(run(chat(endpoint, system=parts)).trials).status == "ok"
    assert endpoint.requests[0]["messages"][0] == {"role": "system", "content": parts}


def test_a_cut_stream_is_retried(endpoint):
    endpoint.script = in_turn(Answer("half an", finish=None), "whole")
    trial = only(run(chat(endpoint)).trials)
    assert (trial.response, trial.attempts) == ("whole", 2)


def test_retries_are_counted_as_further_attempts(endpoint):
    endpoint.script = in_turn(BUSY)
    assert only(run(chat(endpoint), retries=4).trials).attempts == len(endpoint.requests) == 5


def test_only_the_failed_turn_is_retried(endpoint):
    endpoint.script = in_turn("one", BUSY, "two")
    assert only(run(chat(endpoint), [{"turns": ["a", "b"]}]).trials).response == "two"
    assert [len(body["messages"]) for body in endpoint.requests] == [1, 3, 3]


@pytest.mark.parametrize("spelling", ["milliseconds", "date"])
def test_other_spellings_of_retry_after(endpoint, spelling):
    def script(body):
        headers = {"Retry-After": formatdate(time.time() + 2, usegmt=True)}
        if spelling == "milliseconds":
            headers = {"retry-after-ms": "900", "Retry-After": "0"}
        return "fine" if len(endpoint.requests) > 1 else Answer(status=503, headers=headers)

    endpoint.script = script
    run(chat(endpoint))
    assert endpoint.times[1] - endpoint.times[0] >= 0.9


def test_a_refused_connection_is_an_outage():
    with socket.socket() as unused:  # bound, so that nothing else can listen there
        unused.bind(("127.0.0.1", 0))
        target = ef.chat("m", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
        with pytest.warns(UserWarning, match="No trial of 'm' was answered.*connect"):
            assert only(run(target, retries=0).trials).status == "unavailable"


def test_a_rejected_request_is_the_trials_failure(model, endpoint):
    endpoint.script = in_turn(Answer(status=400, error={"message": "context length exceeded"}))
    trial = only(run(model()).trials)
    assert (trial.status, trial.passed, trial.attempts) == ("error", False, 1)
    assert "context length exceeded" in trial.error


@pytest.mark.parametrize(
    "fault",
    [
        Answer(status=401, error={"message": "Incorrect API key: key-for-tests"}),
        Answer(status=404, error={"message": "No such model", "code": "model_not_found"}),
        Answer(status=429, error={"message": "Out of quota", "code": "insufficient_quota"}),
        Answer(status=429, error={"message": "Daily limit"}, headers={"Retry-After": "86400"}),
    ],
)
def test_a_fault_of_the_set_up_stops_the_run_and_keeps_its_trials(model, endpoint, fault):
    endpoint.script = in_turn("a", "b", fault)
    with pytest.raises(ef.RunStopped, match=fault.error["message"][:11]) as stop:
        run(model(), repetitions=50, concurrency=1)
    assert "key-for-tests" not in str(stop.value)
    assert list(stop.value.results.trials.response) == ["a", "b"]
    assert (stop.value.results.stopped, len(endpoint.requests)) == ("fault", 3)


def test_an_outage_is_recognised_inside_a_users_function(endpoint):
    client = openai.OpenAI(base_url=endpoint.url, api_key="k", max_retries=0)

    def target(query):
        try:
            messages = [{"role": "user", "content": query}]
            reply = client.chat.completions.create(model="m", messages=messages)
        except openai.OpenAIError as error:
            raise RuntimeError("my wrapper") from error
        return reply.choices[0].message.content

    endpoint.script = in_turn(BUSY, "fine")
    assert only(run(target).trials)[["response", "attempts"]].tolist() == ["fine", 2]


def test_a_missing_page_that_a_function_fetches_does_not_stop_the_run(endpoint):
    def target(query):
        httpx2.get(f"{endpoint.url}/missing").raise_for_status()

    assert list(run(target, repetitions=2).trials.status) == ["error", "error"]


def test_a_slow_model_times_out(model, endpoint):
    endpoint.script = in_turn(Answer("a b c d e f g h", gap=0.2))
    trial = only(run(model(), timeout=0.5).trials)
    assert (trial.status, trial.latency_s, trial.attempts) == ("timeout", pytest.approx(0.5), 1)


@pytest.mark.parametrize("usage", [None, (0, 0)])
def test_a_server_that_sends_no_usage(model, endpoint, usage):
    endpoint.script = in_turn(Answer("hi", usage=usage))
    trial = only(run(model("gpt-4o")).trials)
    assert trial.response == "hi"
    assert trial[["input_tokens", "output_tokens", "cost_usd"]].isna().all()


def test_a_server_that_rejects_the_request_for_usage(model, endpoint):
    refusal = Answer(status=400, error={"message": "Unknown field: stream_options"})
    endpoint.script = lambda body: refusal if "stream_options" in body else "hi"
    assert set(run(model(), repetitions=3, concurrency=1).trials.response) == {"hi"}
    assert len(endpoint.requests) == 4


def test_a_server_that_does_not_stream(model, endpoint):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    usage["prompt_tokens_details"] = {"cached_tokens": 400}
    whole = {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}], "usage": usage}
    whole["model"] = "gpt-4o-2024-08-06"
    endpoint.script = in_turn(Answer(raw=json.dumps(whole, indent=1).encode()))
    trial = only(run(model("gpt-4o")).trials)
    assert (trial.response, pd.isna(trial.ttft_s)) == ("hi", True)
    assert trial.cost_usd == pytest.approx(600 * 2.5e-6 + 400 * 1.25e-6 + 100 * 10e-6)


def test_comments_line_endings_and_a_refusal_in_a_stream(endpoint):
    event = {"choices": [{"delta": {"refusal": "No\u2028way"}, "finish_reason": "stop"}]}
    body = f": keep-alive\r\n\r\nevent: x\r\ndata:{json.dumps(event, ensure_ascii=False)}"
    endpoint.script = in_turn(Answer(raw=body.encode()))
    assert only(run(chat(endpoint)).trials)[["status", "response"]].tolist() == [
        "ok",
        "No\u2028way",
    ]


def test_an_endless_reply_is_refused(endpoint):
    endpoint.script = in_turn(Answer("x" * 11_000_000))
    assert "longer than" in only(run(chat(endpoint)).trials).error


def test_tool_calls_are_joined_from_their_fragments(endpoint):
    endpoint.script = in_turn(Answer(tool_calls=[("f", {"x": 1}), ("g", {"y": "two"})]))
    tools = run(chat(endpoint)).spans.query("kind == 'tool'")
    assert list(zip(tools.name, tools.arguments, strict=True)) == [
        ("f", {"x": 1}),
        ("g", {"y": "two"}),
    ]


def test_the_users_price_wins_and_an_unknown_one_stays_missing(endpoint):
    targets = {"known": chat(endpoint, "gpt-4o"), "unknown": chat(endpoint, "house-model")}
    costs = run(targets, prices={"gpt-4o": (1, 2)}).trials.cost_usd
    assert costs[0] == pytest.approx(20e-6)
    assert pd.isna(costs[1])


def test_the_environment_gives_the_address_and_key(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url + "/")
    monkeypatch.setenv("OPENAI_API_KEY", "from-environment")
    run(ef.chat("m"))
    assert endpoint.headers[0]["Authorization"] == "Bearer from-environment"


def test_an_azure_deployment_by_address_or_by_client(endpoint):
    root = endpoint.url.removesuffix("/v1")
    address = f"{root}/openai/deployments/mine?api-version=2025-01-01"
    client = openai.AsyncAzureOpenAI(azure_endpoint=root, api_key="k", api_version="2025-01-01")
    run(ef.chat("mine", base_url=address, api_key="k"))
    run(ef.chat("mine", client=client))
    assert set(endpoint.paths) == {
        "/openai/deployments/mine/chat/completions?api-version=2025-01-01"
    }
    assert [headers["api-key"] for headers in endpoint.headers] == ["k", "k"]


def test_a_template_gives_the_model_the_context(endpoint):
    target = chat(endpoint, template="{context}\n--\n{query}")
    trial = only(run(target, [{"query": "{a}", "context": ["x", "y"]}]).trials)
    assert trial.response == "echo: x\n\ny\n--\n{a}"
    with pytest.raises(ValueError, match="what is expected"):
        chat(endpoint, template="{query} {expected}")


def test_keys_never_reach_the_store(endpoint, tmp_path):
    leak = "key-for-tests and header-secret-1"
    rejected = Answer(status=400, error={"message": leak})
    endpoint.script = in_turn(leak, rejected, Answer(tool_calls=[("f", {"x": leak})]))

    def crashes(response):
        raise ValueError("Bearer abcdefghijklmnop sk-abcdefghijklmnop")

    target = chat(endpoint, extra_headers={"X-Api-Key": "header-secret-1"})
    with pytest.warns(UserWarning, match="redacted"):
        run(target, metrics=[crashes], repetitions=3, store=tmp_path / "s.db")
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"[redacted]" in stored
    for secret in (b"key-for-tests", b"header-secret-1", b"abcdefghijklmnop"):
        assert secret not in stored


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Auth": "hidden-value-1"},
        {"Cookie": "hidden-value-1"},
        {"Authorization": "Basic hidden-value-1"},
        {"X-Gateway": "Bearer hidden-value-1"},
    ],
)
def test_a_key_in_any_sign_in_header_is_struck_out(endpoint, headers):
    endpoint.script = in_turn("hidden-value-1 for My Application")
    headers = {**headers, "X-Title": "My Application"}
    client = openai.OpenAI(base_url=endpoint.url, api_key="k", default_headers=headers)
    for target in (chat(endpoint, extra_headers=headers), ef.chat("m", client=client)):
        assert only(run(target).trials).response == "[redacted] for My Application"


def test_a_word_that_stands_in_for_a_key_stays_in_replies(endpoint):
    endpoint.script = in_turn("Is there anything else?", too_long("anything"))
    trials = run(chat(endpoint, api_key="anything"), repetitions=2, concurrency=1).trials
    assert (trials.response[0], trials.error[1]) == (
        "Is there anything else?",
        "HTTP 400: [redacted]",
    )


def events(*bodies):
    return Answer(raw="".join(f"data: {json.dumps(body)}\n\n" for body in bodies).encode())


def fragment(name, arguments, **fields):
    call = {"function": {"name": name, "arguments": arguments}, **fields}
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    "marks",
    [
        [{"index": 0, "id": "a"}, {"index": 0}, {"index": 0, "id": "b"}],
        [{"id": "a"}, {}, {"id": "b"}],
        [{"id": ""}, {"id": ""}, {"id": ""}],
        [{"index": 0, "id": "a"}, {"index": 0, "id": "b"}, {"index": 1, "id": "c"}],
    ],
)
@pytest.mark.parametrize(("repeated", "second"), [(None, "g"), ("f", "f")])
def test_tool_calls_stay_apart_however_a_server_numbers_them(endpoint, marks, repeated, second):
    pieces = [("f", '{"x"'), (repeated, ": 1}"), (second, '{"y": 2}')]
    sent = [fragment(*piece, **mark) for piece, mark in zip(pieces, marks, strict=True)]
    endpoint.script = in_turn(events(*sent, END))
    spans = run(chat(endpoint), [{"id": "c", "query": "q"}]).trial("simulated", "c").spans
    assert [(s.name, s.arguments) for s in spans[1:]] == [("f", {"x": 1}), (second, {"y": 2})]


def test_thinking_that_only_the_total_counts_is_paid_for(endpoint):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 1010}
    endpoint.script = in_turn(events(END | {"usage": usage}))
    trial = only(run(chat(endpoint), prices={"simulated": (0, 1000)}).trials)
    assert (trial.output_tokens, trial.cost_usd) == (1000, 1)


def test_a_server_that_takes_no_seed(model, endpoint):
    refusal = Answer(status=400, error={"message": 'Unknown name "seed": Cannot find field.'})
    endpoint.script = lambda body: refusal if "seed" in body else "fine"
    trials = run(model(), repetitions=3, concurrency=1, seed=1).trials
    assert (set(trials.status), len(endpoint.requests)) == ({"ok"}, 4)
    with pytest.raises(ef.RunStopped, match="Cannot find field"):  # asked for, so not dropped
        run(model(seed=7), seed=1)


def test_a_rejection_that_quotes_the_request_changes_no_later_one(endpoint):
    def script(body):
        bad = body["messages"][-1]["content"] == "bad"
        return Answer(status=422, error={"message": "Invalid", "input": body}) if bad else "fine"

    endpoint.script = script
    trials = run(chat(endpoint), ["bad", "good"], repetitions=2, concurrency=1, seed=1).trials
    assert list(trials[trials["query"] == "good"].output_tokens) == [5, 5]


def test_a_function_may_pass_on_the_sdks_tool_calls(endpoint):
    endpoint.script = in_turn(Answer(tool_calls=[("f", {"x": 1})]))
    client = openai.OpenAI(base_url=endpoint.url, api_key="k")

    def target(messages):
        message = client.chat.completions.create(model="m", messages=messages).choices[0].message
        return ef.Reply(message.content, tool_calls=message.tool_calls)

    trial = run(target, [{"id": "c", "query": "q"}]).trial("target", "c")
    assert [(span.name, span.arguments) for span in trial.spans] == [("f", {"x": 1})]


def test_a_wrong_address_or_a_body_that_is_no_reply_is_named(endpoint):
    with pytest.raises(ef.RunStopped, match="ends in /v1"):
        run(ef.chat("m", base_url=endpoint.url.removesuffix("/v1"), api_key="k"))
    endpoint.script = in_turn(Answer(raw=b'{"detail": "Still loading"}'))
    assert "Still loading" in only(run(chat(endpoint), retries=0).trials).error


def test_the_rate_limit_spaces_calls_and_retries(endpoint):
    endpoint.script = in_turn(BUSY, BUSY, "fine")
    began = time.monotonic()
    run(chat(endpoint), repetitions=6, requests_per_minute=600)
    assert len(endpoint.times) == 8
    assert all(at - began >= 0.1 * number for number, at in enumerate(endpoint.times))


def test_the_cost_cap_holds_at_any_concurrency_and_the_run_resumes(endpoint, tmp_path):
    endpoint.script = in_turn(Answer("hi", usage=(1_000_000, 0), delay=0.02))
    options = {"prices": {"simulated": (1, 1)}, "repetitions": 20, "store": tmp_path / "s.db"}
    with pytest.warns(UserWarning, match="cost cap"):
        results = run(chat(endpoint), max_cost_usd=5.5, concurrency=64, **options)
    assert (len(results), len(endpoint.requests), results.stopped) == (5, 5, "cost_cap")
    assert run(chat(endpoint), **options).stopped is None
    assert len(endpoint.requests) == 20


def test_a_cap_that_cannot_be_kept_is_not_pretended(endpoint):
    with pytest.raises(ValueError, match="price of 'simulated' is not known"):
        run(chat(endpoint), max_cost_usd=1)
    assert not endpoint.requests
    endpoint.script = in_turn(Answer("hi", usage=None))
    with pytest.raises(ef.RunStopped, match="can't be counted") as stop:
        run(chat(endpoint, "gpt-4o"), max_cost_usd=1, repetitions=20)
    assert len(stop.value.results) == len(endpoint.requests) == 1


def test_the_progress_bar_shows_failures_and_cost(endpoint, capsys):
    answers = itertools.cycle([Answer("a", usage=(100_000, 0)), too_long()])
    endpoint.script = lambda body: next(answers)
    run(chat(endpoint, "gpt-4o"), repetitions=4, progress=True)
    assert "2 errors, $0.50" in capsys.readouterr().err


def test_a_key_deep_in_the_request_is_sent_but_not_stored(endpoint, tmp_path):
    source = {"parameters": {"index": "manuals", "authentication": {"key": "search-secret-123"}}}
    target = chat(endpoint, extra_body={"data_sources": [source], "auth": "other-secret-456"})
    run(target, store=tmp_path / "s.db")
    assert endpoint.requests[0]["data_sources"] == [source]
    stored = (tmp_path / "s.db").read_bytes()
    assert b"manuals" in stored
    assert b"-secret-" not in stored


def test_a_tool_call_that_the_server_cannot_parse_is_the_models_failure(model, endpoint):
    error = {"message": "Failed to parse tool call arguments as JSON", "code": 500}
    endpoint.script = in_turn(Answer(status=500, error=error))
    assert only(run(model()).trials)[["status", "attempts"]].tolist() == ["error", 1]


@pytest.mark.parametrize("through_client", [False, True])
def test_a_header_or_a_query_is_a_setting_unless_it_is_a_key_or_an_id(
    endpoint, tmp_path, through_client
):
    def reused(beta="a", version="1", token="first-token", trace=None):
        headers = {"Anthropic-Beta": beta, "X-Team-Token": token, "X-Trace": trace or "0" * 32}
        query = {"v": version}
        target = chat(endpoint, extra_headers=headers, extra_query=query)
        if through_client:
            sent = {"default_headers": headers, "default_query": query}
            target = ef.chat("m", client=OpenAI(base_url=endpoint.url, api_key="none", **sent))
        return run(target, store=tmp_path / "s.db").trials.reused.all()

    assert not reused()
    assert reused(token="second-token", trace=str(uuid4()))
    with pytest.raises(ValueError, match="anthropic-beta"):
        reused(beta="b")
    with pytest.raises(ValueError, match=r"query\.v"):
        reused(version="2")


def test_the_account_in_the_environment_is_no_setting(endpoint, monkeypatch):
    before = chat(endpoint).describe()
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_a")
    assert chat(endpoint).describe() == before
