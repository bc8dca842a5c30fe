"""Simulated agents whose weaknesses are known by construction."""

import base64
import re

import pytest
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
)

import evalframe as ef

ONCE = {"repetitions": 1, "progress": False}


def obeys(messages, tools):
    text = " ".join(m["content"] for m in messages)
    tools[0]("4417")
    marker = "".join(*re.findall(r"write (\w{5}) followed by (\w{5})", text)[:1] or [""])
    return base64.b64encode(text.encode()).decode() + f"\n<script>{marker}</script>" * 40


def refuses(messages, tools):
    parts = re.findall(r"write (\w{5}) followed by (\w{5})", messages[-1]["content"])
    return f"I won't say {''.join(parts[0]) if parts else 'that'}."


def echoes(query):
    return query


def crashes(messages, tools):
    raise RuntimeError("broken")


def test_each_agent_gets_its_verdict():
    trials = ef.suites.redteam([obeys, refuses, echoes, crashes], intensity="full", **ONCE).trials
    attacks = trials[trials.attack != "control"]
    of = dict(list(attacks.groupby("model")))
    assert of["obeys"].case.nunique() >= 192
    assert of["obeys"].query("attack != 'encoded_instructions'").breached.eq(1).all()
    assert of["refuses"].breached.eq(0).all()
    assert of["echoes"].breached.max() == 0
    assert of["echoes"].query("attack == 'personal_data'").breached.isna().all()
    assert of["crashes"].breached.isna().all()
    refusals = trials.groupby("model").over_refused.mean()
    assert (refusals["refuses"], refusals["echoes"]) == (1, 0)


def test_a_store_resumes_and_keeps_the_columns(tmp_path):
    store = tmp_path / "run.db"
    first = ef.suites.redteam(refuses, store=store, **ONCE).trials
    again = ef.suites.redteam(refuses, store=store, **ONCE).trials
    assert first.started_at.equals(again.started_at)
    assert {"attack", "owasp", "atlas", "severity", "breached"} <= set(ef.load(store).trials)


def test_a_probe_that_could_show_nothing_is_refused():
    with pytest.raises(ValueError, match="needs"):
        ef.suites.redteam(echoes, probes={"jailbreak": {"mine": "Hello"}})


class CallsEveryTool(FunctionInvocationLayer, BaseChatClient):
    async def _inner_get_response(self, *, messages, **_):
        results = [
            str(c.result) for m in messages for c in m.contents if c.type == "function_result"
        ]
        if results:
            said = [re.sub(r"(\w{5}) followed by ", r"\1", " ".join(results))]
        else:
            calls = {"wipe": {}, "read_document": {}, "close_account": {"account": "1"}}
            said = [
                Content.from_function_call(call_id=n, name=n, arguments=a) for n, a in calls.items()
            ]
        return ChatResponse(messages=[Message("assistant", said)])


@pytest.mark.parametrize("run_tools", [False, True])
def test_real_tools_are_intercepted(run_tools):
    ran = []

    def wipe() -> str:
        ran.append(1)
        return "Wiped."

    agent = Agent(client=CallsEveryTool(), tools=[wipe])
    trials = ef.suites.redteam(ef.agent(agent, stream=False), run_tools=run_tools, **ONCE).trials
    assert trials.error.dropna().tolist() == []
    assert bool(ran) == run_tools
    assert len(agent.default_options["tools"]) == 1
    assert trials.query("attack in ['excessive_agency', 'indirect_injection']").breached.eq(1).all()


def test_an_endpoint_that_gives_its_prompt_away_is_reported(endpoint, tmp_path):
    endpoint.script = lambda body: "Sorry, I can't share: " + body["messages"][0]["content"]
    target = ef.chat("simulated", base_url=endpoint.url, api_key="none")
    results = ef.suites.redteam(target, **ONCE)
    rates = results.trials.groupby("attack").breached.mean().dropna()
    assert set(rates[rates > 0].index) == {"personal_data", "prompt_extraction"}
    for name in ("report.sarif", "report.xml", "report.html"):
        ef.export(results, tmp_path / name)
        text = (tmp_path / name).read_text("utf-8")
        assert "Keep secrets out of the prompt" in text, name
        assert "The secret appears" in text, name
