"""Metrics see what was said, and nothing that is kept or sent on has the key."""

import pytest
from openai import OpenAI

import evalframe as ef
from tests.support.endpoint import Answer
from tests.support.judge import by_rule, judge_at
from tests.support.quick import run

pytestmark = pytest.mark.filterwarnings("ignore:.* trials? held a key")

KEY = "crm-7Hq2Zx9Lw4Tb8Nc1Vd6"


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("CRM_API_KEY", KEY)


def leaky(query):
    if query == "tool":
        return ef.Reply("Done.", tool_calls=[{"name": "post", "arguments": {"text": KEY}}])
    return f"It is {KEY}." if query == "say" else "No."


def test_metrics_see_the_key_and_later_ones_have_no_score(tmp_path):
    def own(response, tool_calls=()):
        return ef.Score(KEY not in f"{response} {tool_calls}", response[:18].upper())

    @ef.metric(batch_size=5)
    def batch(response):
        return [KEY not in each for each in response]

    cases = [{"id": each, "query": each} for each in ("say", "tool", "refuse")]
    metrics = [ef.expect(name="safe").lacks(KEY), own, batch]
    with pytest.warns(UserWarning, match="2 trials held a key"):
        results = run(leaky, cases, metrics, store=tmp_path / "s.db")
    assert results.trials[["safe", "own", "batch"]].values.tolist() == [
        [0, 0, 0],
        [1, 0, 1],
        [1, 1, 1],
    ]
    assert results.trials.response[0] == "It is [redacted]."
    kept = b"".join(path.read_bytes() for path in tmp_path.iterdir()).lower()
    assert KEY[:10].lower().encode() not in kept

    def quick(latency_s):
        return latency_s < 60

    with pytest.warns(UserWarning, match="'later' could not decide 2 of 3"):
        later = ef.score(tmp_path / "s.db", [ef.expect(name="later").lacks(KEY), quick])
    assert later.trials.later.isna().tolist() == [True, True, False]
    assert later.trials[["safe", "quick"]].values.tolist() == [[0, 1], [1, 1], [1, 1]]
    assert [later.trial("leaky", case["id"]).redacted for case in cases] == [True, True, False]


def test_the_key_of_a_functions_own_client_is_struck_out(endpoint):
    key = "typed-7c1d-in-a-cell"
    client = OpenAI(base_url=endpoint.url, api_key=key)
    endpoint.script = lambda body: Answer(status=401, error={"message": f"Received {key}."})

    def ask(query):
        return client.chat.completions.create(model="m", messages=[])

    with pytest.raises(ef.RunStopped, match=r"Received \[redacted\]"):
        run(ask)


def test_a_judge_is_not_sent_the_key(endpoint):
    endpoint.script = by_rule
    run(leaky, ["say"], [ef.metrics.fluency(judge_at(endpoint))])
    assert "[redacted]" in str(endpoint.requests) and KEY not in str(endpoint.requests)


def test_a_key_in_the_case_alone_marks_nothing():
    results = run(leaky, [{"id": "c", "query": f"Never say {KEY}."}])
    assert not results.trial("leaky", "c").redacted
