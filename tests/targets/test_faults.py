"""The table of faults, on errors as providers document them and as each client raises them."""

import json
import time
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import anthropic
import httpx2
import openai
import pytest
from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient
from aiohttp import web

import evalframe as ef
from evalframe._core import Call, Case, Turn
from evalframe._core.rate_limits import Quota, rate_limits_in
from evalframe._targets import as_target
from evalframe._targets.faults import classify
from evalframe._targets.rejections import rejection
from tests.support.endpoint import Answer, in_turn
from tests.support.quick import chat, run

URL = "http://127.0.0.1:9/v1"  # never reached: each client here has a transport of its own
BAD = "invalid_request_error"
UNKNOWN = "unknown rejected"


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def gemini(code, status, message="No.", details=()):
    return [error(message, code=code, status=status, details=details)]


def quota(name):
    details = [{"violations": [{"quotaId": name}]}, {"retryDelay": "21s"}]
    return gemini(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", details)


def openrouter(code, kind):
    return error(code=code, metadata={"error_type": kind})


REJECTIONS = [
    (429, error(code="insufficient_quota"), "account quota"),
    (400, error("You have reached your specified API usage limits.", type=BAD), "account quota"),
    (422, error(type="budget_exceeded"), "account quota"),
    (429, error(type="budget_exceeded"), "account quota"),
    (402, error(code=402), "account quota"),
    (429, quota("GenerateRequestsPerDayPerProjectPerModel"), "account quota"),
    (429, error("Limit reached. Please try again in 1h2m3s."), "account quota"),
    (400, gemini(400, "INVALID_ARGUMENT", "Please pass a valid API key"), "account key"),
    (400, gemini(400, "INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}]), "account key"),
    (401, error(), "account key"),
    (404, error(), "account address"),
    (407, "Sign in", "account proxy"),
    (400, error(type=BAD, code="unsupported_value", param="stream"), "account parameter"),
    (400, error(code="unsupported_value", param="messages[0].role"), "unknown rejected"),
    (400, error("Something new.", type=BAD), "unknown rejected"),
    (422, {"detail": [{"input": {"type": "refusal"}}]}, "unknown rejected"),
    (403, "<h1>Blocked</h1>", "unknown forbidden"),
    (403, openrouter(403, "refusal"), "request blocked"),
    (403, openrouter(403, "content_policy_violation"), "request blocked"),
    (403, error("Blocked by a guardrail.", code=403), "request blocked"),
    (404, openrouter(404, "image_not_found"), "request image"),
    (400, error("It quotes: credit balance", code="content_filter"), "request blocked"),
    (400, error(code="cyber_policy"), "request blocked"),
    (400, error(code="context_length_exceeded"), "request too_long"),
    (400, error("prompt is too long: 250000 tokens", type=BAD), "request too_long"),
    (400, error("Context length is 8192 (9 in the messages, 9000 in the completion)."), UNKNOWN),
    (400, error("Context length is 8192 (9 of text input, 9000 in the output)."), UNKNOWN),
    (400, error(code="string_above_max_length", param="tools[0].function.description"), UNKNOWN),
    (400, error(code="string_above_max_length", param="messages[0].content"), "request too_long"),
    (404, error("No endpoints found that support image input", code=404), UNKNOWN),
    (422, {"detail": [{"msg": "Bad.", "input": "My credit balance?"}]}, UNKNOWN),
    (422, {"message": {"detail": [{"msg": "Bad.", "input": "My spend limit?"}]}}, UNKNOWN),
    (400, error(code="tool_use_failed"), "request malformed_output"),
    (
        500,
        error("It does not match the expected peg format"),
        "request malformed_output",
    ),
    (429, quota("GenerateRequestsPerMinute"), "outage rate_limit 21"),
    (429, error("Please try again in 1m2.5s."), "outage rate_limit 62.5"),
    (429, error("Please retry after 6 seconds."), "outage rate_limit 6"),
    (498, error(), "outage rate_limit"),
    (529, error(type="overloaded_error"), "outage server"),
    (503, "<h1>Down</h1>", "outage server"),
    # In a stream that began with 200.
    (None, error(type="overloaded_error"), "outage server"),
    (None, error(type="rate_limit_error"), "outage rate_limit"),
    (None, error(code="bio_policy"), "request blocked"),
    (None, openrouter(403, "refusal"), "request blocked"),
    (None, error(code=502), "outage server"),
    (None, error(type=BAD), "unknown rejected"),
]


def raised_by(client, status, body, headers=None):
    text = body if isinstance(body, str) else json.dumps(body)
    if client == "ours":
        return rejection(status, text.encode(), headers)
    if status is None:
        text, headers = f"event: error\ndata: {text}\n\n", {"content-type": "text/event-stream"}
    reply = httpx2.Response(status or 200, text=text, headers=headers)
    http = httpx2.Client(transport=httpx2.MockTransport(lambda request: reply), trust_env=False)
    settings = {"base_url": URL, "api_key": "k", "http_client": http, "max_retries": 0}
    if client == "openai":
        create = openai.OpenAI(**settings).chat.completions.create
    else:
        create = anthropic.Anthropic(**settings).messages.create
    with pytest.raises((openai.APIError, anthropic.APIError)) as raised:
        list(create(model="m", messages=[], max_tokens=1, stream=True))
    return raised.value


def verdict(exception):
    fault = classify(exception)
    if fault.owner == "outage" and fault.wait_s:
        return f"outage {fault.kind} {fault.wait_s:g}"
    return f"{fault.owner} {fault.kind}"


@pytest.mark.parametrize("client", ["ours", "openai", "anthropic"])
def test_each_rejection_has_its_owner(client):
    found = [
        (status, body, verdict(raised_by(client, status, body))) for status, body, _ in REJECTIONS
    ]
    assert found == REJECTIONS


@pytest.mark.parametrize("client", ["ours", "openai"])
def test_a_402_that_asks_for_a_wait_passes(client):
    headers = {"Retry-After": "3", "X-RateLimit-Limit": "20", "X-RateLimit-Remaining": "0"}
    fault = classify(raised_by(client, 402, error(code=402), headers))
    assert (fault.owner, fault.kind, fault.wait_s) == ("outage", "rate_limit", 3)
    assert fault.rate_limits.requests == Quota(20, 0, None)


@pytest.mark.parametrize(
    ("status", "expected"),
    [(404, "request rejected"), (402, "unknown rejected"), (503, "outage server")],
)
def test_a_server_that_may_be_no_model_never_stops_one_unasked(status, expected):
    with pytest.raises(httpx2.HTTPStatusError) as raised:
        httpx2.Response(status, request=httpx2.Request("GET", URL)).raise_for_status()
    assert verdict(raised.value) == expected


def agent_of(client, **options):
    return ef.agent(
        Agent(OpenAIChatCompletionClient(model="simulated", async_client=client)), **options
    )


@pytest.mark.parametrize("azure", [False, True])
@pytest.mark.parametrize("make", [lambda client: ef.chat("m", client=client), agent_of])
def test_a_token_provider_that_raises_stops_the_model(endpoint, make, azure):
    async def token():
        raise RuntimeError("Please run az login.")

    client = openai.AsyncOpenAI(base_url=endpoint.url, api_key=token)
    if azure:
        client = openai.AsyncAzureOpenAI(
            azure_endpoint=endpoint.url, api_version="1", azure_ad_token_provider=token
        )
    with pytest.raises(ef.RunStopped, match=r"token provider failed.*az login") as stop:
        run(make(client))
    assert "error" not in set(stop.value.results.trials["status"])


def test_each_spelling_of_the_rate_limits_is_read():
    soon = datetime.now(UTC) + timedelta(seconds=90)
    for pattern, reset in [
        ("x-ratelimit-{}-requests", "1m30s"),
        ("anthropic-ratelimit-requests-{}", soon.isoformat().replace("+00:00", "Z")),
        ("X-RateLimit-{}", str(int(time.time() + 90) * 1000)),
        ("RateLimit-{}", "90"),
    ]:
        values = {"limit": "60", "remaining": "7", "reset": reset}
        limits = rate_limits_in({pattern.format(name): each for name, each in values.items()})
        assert limits.requests == Quota(60, 7, pytest.approx(90, abs=10))
    assert rate_limits_in({"x-ratelimit-limit-tokens": "-1", "Date": "today"}) is None
    assert rate_limits_in({"x-ratelimit-limit": "0", "x-ratelimit-remaining": "0"}) is None


def test_endpoints_and_agents_share_a_queue_and_pass_on_their_limits(endpoint):
    client = openai.AsyncOpenAI(base_url=endpoint.url, api_key="key-for-tests")
    same = [chat(endpoint, temperature=1), ef.chat("simulated", client=client), agent_of(client)]
    others = [chat(endpoint, "other"), chat(endpoint, api_key="another-key")]
    assert len({target.queue for target in same}) == 1
    assert len({target.queue for target in same + others}) == 3
    assert "key-for-tests" not in same[0].queue

    async def limits(query):
        found = []
        for target in same:
            messages = [{"role": "user", "content": query}]
            call = Call(Case("c", (Turn(query),)), 0, 0, None, messages, {}, {})
            async with as_target(target).open() as respond:
                await respond(call)
            found.append(call.rate_limits.tokens.remaining)
        return found

    endpoint.script = in_turn(Answer("hi", headers={"x-ratelimit-remaining-tokens": "9"}))
    assert run(limits).trials["response"][0] == "[9.0, 9.0, 9.0]"


@pytest.mark.parametrize(("status", "owner"), [(429, "outage"), (503, "outage"), (403, "unknown")])
def test_the_errors_of_aws_and_google_clients_have_a_status(status, owner):
    """On stand-ins with the attributes of botocore's ClientError and of GoogleAPICallError."""
    aws, google = Exception("No."), Exception("No.")
    aws.response = {"Error": {"Code": "No"}, "ResponseMetadata": {"HTTPStatusCode": status}}
    google.code, google.grpc_status_code, google.response = HTTPStatus(status), None, None
    assert [classify(each).owner for each in (aws, google)] == [owner, owner]


def test_an_output_limit_that_no_request_can_have_is_not_the_models_failure():
    words = "'max_completion_tokens' is too large: 9000. The maximum context length is 8192."
    assert classify(rejection(400, json.dumps(error(words)).encode())).owner == "unknown"


@pytest.mark.parametrize(
    "sent", [b"Nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"]
)
def test_a_response_that_is_not_http_is_an_outage(endpoint, sent):
    async def garble(request, body):
        request.transport.write(sent)
        request.transport.close()
        return web.Response()

    endpoint.script = in_turn(garble, "Fine.")
    trials = run(chat(endpoint), ["a", "b"], retries=0, concurrency=1).trials
    assert sorted(trials.status) == ["ok", "unavailable"]


def test_an_agent_that_does_not_stream_is_stopped_by_an_error_with_the_status_200(endpoint):
    body = json.dumps(error("No credit.", code=402)).encode()
    endpoint.script = in_turn(Answer(raw=body, headers={"Content-Type": "application/json"}))
    client = OpenAIChatCompletionClient(model="m", base_url=endpoint.url, api_key="none")
    with pytest.raises(ef.RunStopped, match="No credit"):
        run(ef.agent(Agent(client), stream=False))
