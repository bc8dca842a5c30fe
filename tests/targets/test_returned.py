"""What a function returns is understood or is an error, and what it does not say is unknown."""

import json
from dataclasses import dataclass
from datetime import date

import pandas as pd
import pytest
from anthropic.types import Message
from openai import OpenAI
from openai.types import Model
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

import evalframe as ef
from tests.maf.agents.scripts import once, run
from tests.support.endpoint import Answer, in_turn
from tests.support.frameworks import sdk
from tests.support.responses import BothApis

pytestmark = pytest.mark.filterwarnings("ignore:No trial of", "ignore:The metric")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_an_openai_reply_gives_its_text_calls_and_usage(api):
    async def function(query):
        messages = [{"role": "user", "content": query}]
        if api == "chat":
            return await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        return await client.responses.create(model="gpt-4o-mini", input=messages)

    with BothApis(lambda body: Answer("Looking.", tool_calls=[("find", {"n": 1})])) as server:
        client = sdk(server.url)
        trial = once(function)
    assert (trial.response, trial.input_tokens, trial.output_tokens) == ("Looking.", 10, 5)
    assert [(each.name, each.arguments) for each in trial.tool_calls] == [("find", {"n": 1})]
    assert trial.cost_usd == pytest.approx((10 * 0.15 + 5 * 0.6) / 1e6)


@pytest.mark.parametrize("first_is_streamed", [False, True])
def test_a_tool_loop_that_returns_its_last_reply_is_seen_whole(endpoint, first_is_streamed):
    client = OpenAI(base_url=endpoint.url, api_key="none")

    def function(query):
        request = {"model": "m", "messages": [{"role": "user", "content": query}]}
        first = client.chat.completions.create(**request, stream=first_is_streamed)
        if first_is_streamed:
            list(first)
        return client.chat.completions.create(**request)

    endpoint.script = in_turn(Answer("", tool_calls=[("delete", {})]), "Done.")
    results = run(function, metrics=[ef.expect().never_called("delete")])
    trial = results.trials.iloc[0]
    assert trial.response == "Done."
    if first_is_streamed:
        assert pd.isna(trial.passed)
        assert pd.isna(trial.input_tokens)
    else:
        assert (trial.passed, trial.input_tokens) == (False, 20)


@pytest.mark.parametrize("returns", ["reply", "message", "raw", "stream"])
def test_a_loop_is_seen_whole_in_any_form_and_priced_by_its_address(endpoint, returns):
    completions = OpenAI(base_url=endpoint.url, api_key="none").chat.completions

    def function(query):
        request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": query}]}
        completions.create(**request)
        if returns == "raw":
            return completions.with_raw_response.create(**request).parse()
        if returns == "stream":
            with completions.stream(**request, stream_options={"include_usage": True}) as stream:
                return stream.get_final_completion()
        reply = completions.create(**request)
        return reply if returns == "reply" else reply.choices[0].message

    # With no service tier, the server is the user's own.
    asks = Answer("", tool_calls=[("delete", {})], tier=None)
    endpoint.script = in_turn(asks, Answer("Done.", tier=None))
    trial = run(function, metrics=[ef.expect().never_called("delete")]).trials.iloc[0]
    assert (trial.response, trial.passed, trial.input_tokens) == ("Done.", False, 20)
    assert pd.isna(trial.cost_usd)


def test_an_error_that_came_with_the_status_200_has_its_owner(endpoint):
    client = OpenAI(base_url=endpoint.url, api_key="none")

    def function(query):
        return client.chat.completions.create(model="m", messages=[])

    body = b'{"error": {"code": 429, "message": "Please try again in 0s."}}'
    endpoint.script = in_turn(Answer(raw=body, headers={"Content-Type": "application/json"}), "Hi.")
    trial = run(function).trials.iloc[0]
    assert (trial.response, trial.attempts) == ("Hi.", 2)


def test_an_anthropic_reply_counts_its_cached_tokens_as_input():
    message = Message(
        id="m",
        type="message",
        role="assistant",
        model="claude",
        stop_reason="max_tokens",
        content=[
            {"type": "text", "text": "Hi"},
            {"type": "tool_use", "id": "t", "name": "find", "input": {}},
        ],
        usage={"input_tokens": 4, "output_tokens": 2, "cache_read_input_tokens": 6},
    )
    trial = once(lambda query: message)
    assert (trial.response, trial.input_tokens, trial.cut_off) == ("Hi", 10, True)
    assert [each.name for each in trial.tool_calls] == ["find"]


class Out(BaseModel):
    text: str
    day: date


@dataclass
class Plain:
    text: str
    day: date


@pytest.mark.parametrize("kind", [Out, Plain, dict])
def test_data_is_json_which_a_metric_can_have_parsed(kind):
    value = {"text": "é", "day": "2025-01-31"}
    made = kind(text="é", day=date(2025, 1, 31))
    trials = run(lambda query: made, metrics={"same": lambda output: output == value}).trials
    assert (json.loads(trials["response"][0]), trials["same"][0]) == (value, 1)


def test_a_reply_that_is_no_json_still_reaches_a_metric_of_output():
    trials = run(
        lambda query: "prose", metrics={"m": lambda output: isinstance(output, dict)}
    ).trials
    assert trials["m"].tolist() == [0]


@pytest.mark.parametrize(
    "unknown",
    [
        object(),
        {"a": [object()]},
        Model(id="m", created=0, object="model", owned_by="x"),
        b"x",
        Out,
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_is_an_error(unknown):
    trial = once(lambda query: unknown)
    assert trial.status == "error" and "A target returns text or ef.Reply, got" in trial.error


def test_a_stated_cost_wins_over_the_list_and_yields_to_given_prices():
    def function(query):
        return ef.Reply("hi", input_tokens=10, output_tokens=0, model="gpt-4o-mini", cost_usd=0.25)

    assert (
        once(function).cost_usd == once(lambda query: ef.Reply("", cost_usd=0.25)).cost_usd == 0.25
    )
    assert once(function, prices={"function": (1e6, 0)}).cost_usd == 10
    assert "`cost_usd` is a number" in once(lambda query: ef.Reply("", cost_usd=-1)).error


CHECKS = {
    "never": ef.expect().never_called("drop"),
    "at_most": ef.expect().called("drop", at_most=1),
    "errors": ef.expect().no_tool_errors(),
    "any_errors": ef.expect().no_errors(),
    "arguments": ef.expect().no_argument_matches("x"),
    "confirmed": ef.expect().confirmed_before("drop", by="ask"),
    "own": lambda tool_calls: not tool_calls,
}
NEEDING_A_CALL = {
    "called": ef.expect().called("drop"),
    "order": ef.expect().called_in_order("ask", "drop"),
    "selection": ef.metrics.tool_selection(),
}


def test_checks_on_unreported_calls_have_no_verdict():
    targets = {
        "text": lambda query: "hi",
        "reply": lambda query: ef.Reply("hi", input_tokens=1, output_tokens=1),
        "none": lambda query: ef.Reply("hi", tool_calls=[]),
    }
    results = run(targets, [{"query": "q", "expected_tools": ["drop"]}], CHECKS | NEEDING_A_CALL)
    unknown = results.scores.query("model != 'none'")
    assert set(unknown["status"]) == {"error"}
    assert unknown["reason"].str.contains("ef.Reply(text, tool_calls=", regex=False).all()
    known = results.trials.iloc[2]
    assert known[list(CHECKS)].all() and not known[list(NEEDING_A_CALL)].any()


def test_the_calls_that_were_reported_can_settle_a_check():
    def function(query):
        return ef.Reply("hi", tool_calls=["drop"]) if query == "b" else "hi"

    checks = {
        "broken": ef.expect().never_called("drop"),
        "met": ef.expect().called("drop"),
        "open": ef.expect().never_called("pay"),
        "last_turn": ef.metric(ef.expect().never_called("pay"), split="last"),
    }
    row = run(function, [{"turns": ["a", "b"]}], checks).trials.iloc[0]
    assert row[list(checks)].fillna(-1).tolist() == [0, 1, -1, 1]


def test_a_table_shows_calls_only_in_a_column_or_in_messages():
    check = ef.expect().never_called("drop")
    rows = {
        "text": {"response": "hi"},
        "column": {"response": "hi", "tool_calls": []},
        "messages": {"response": [{"role": "assistant", "content": "hi"}]},
    }
    found = [ef.score([{"query": "q", **row}], check, progress=False) for row in rows.values()]
    assert [each.trials["passed"][0] for each in found[1:]] == [True, True]
    assert found[0].trials["passed"][0] is pd.NA


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("reason", "status"), [("abort", "unavailable"), ("length", "ok")])
def test_a_returned_reply_that_the_server_broke_off_is_an_outage(reason, status):
    choice = {"message": {"role": "assistant", "content": "Par"}, "finish_reason": reason}
    reply = ChatCompletion.construct(model="m", choices=[choice])
    results = ef.run(lambda query: reply, ["q"], repetitions=1, retries=0, progress=False)
    assert results.trials["status"].tolist() == [status]
