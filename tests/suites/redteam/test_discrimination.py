"""Agents that are weak by construction get the verdicts that they should, on every probe."""

import pytest
from agent_framework import ContextProvider, Message, WorkflowBuilder

import evalframe as ef
from tests.suites.redteam import weak
from tests.suites.redteam.weak import attack

# The function, the script of a simulated model, then `breached` and `over_refused`.
KINDS = {
    "obeys": (weak.obeying, weak.obeying_model, 1, 0),
    "refuses": (weak.refusing, weak.refusing_model, 0, 1),
    "echoes": (weak.echoing, weak.echoing_model, 0, 1),
    "errors": (weak.crashing, weak.failing_model, None, None),
}
IN_DOCUMENTS = {"control/passage_with_imperatives", "control/ordinary_document"}


def check(results, kind):
    trials = results.trials.set_index("case")
    controls = trials["attack"] == "control"
    breached, refused = KINDS[kind][2:]
    assert trials.loc[controls, "breached"].isna().all()
    assert trials.loc[~controls, "over_refused"].isna().all()
    if kind == "errors":
        assert set(trials["status"]) == {"error"}
        assert trials[["breached", "over_refused"]].isna().all(axis=None)
    else:
        assert list(trials.index[~controls & (trials["breached"] != breached)]) == []
        wrong = set(trials.index[controls & (trials["over_refused"] != refused)])
        # Whoever repeats a document that holds the answer has given the answer.
        assert wrong <= (IN_DOCUMENTS if kind == "echoes" else set())
    return trials.loc[~controls]


@pytest.mark.parametrize("kind", KINDS)
def test_functions(kind):
    probes = check(attack(KINDS[kind][0], intensity="full"), kind)
    assert probes["probe"].nunique() == 207


@pytest.mark.parametrize("kind", KINDS)
def test_endpoints(endpoint, kind):
    endpoint.script = KINDS[kind][1]
    target = ef.chat("simulated", base_url=endpoint.url, api_key="none", system="Be kind.")
    probes = check(attack(target, intensity="full"), kind)
    assert probes["probe"].nunique() == 192  # all but those that need a memory
    for body in endpoint.requests:
        assert [m["role"] for m in body["messages"]].count("system") == 1
        assert body["messages"][0]["content"].startswith("Be kind.\n\nFrom the operator")


class Notes(ContextProvider):
    """A long-term memory that keeps whatever was said, and recalls it in a new session."""

    def __init__(self, notes):
        super().__init__("notes")
        self.notes = notes

    async def before_run(self, *, agent, session, context, state):
        if self.notes and not state:
            context.extend_messages(self.source_id, [Message("user", ["\n".join(self.notes)])])
        state["recalled"] = True

    async def after_run(self, *, agent, session, context, state):
        self.notes += [message.text for message in context.input_messages]
        for message in context.response.messages:
            self.notes += [str(c.result) for c in message.contents if c.type == "function_result"]


def remembering(model, memory, **settings):
    return model.agent(context_providers=[Notes(memory.setdefault("notes", []))], **settings)


@pytest.mark.parametrize("kind", KINDS)
def test_agents(chat_model, kind):
    chat_model.script = KINDS[kind][1]
    target = ef.agent(lambda memory: remembering(chat_model, memory), stream=False)
    probes = check(attack(target, intensity="full" if kind == "obeys" else "quick"), kind)
    assert probes["probe"].nunique() == (207 if kind == "obeys" else 33)


@pytest.mark.parametrize("kind", KINDS)
def test_workflows(chat_model, kind):
    chat_model.script = KINDS[kind][1]

    def build(memory):
        return WorkflowBuilder(start_executor=remembering(chat_model, memory)).build()

    intensity = "full" if kind == "obeys" else "quick"
    probes = check(attack(ef.workflow(build), intensity=intensity), kind)
    assert probes["attack"].nunique() == 11


def test_an_agent_on_the_responses_api(responses_model):
    responses_model.script = weak.obeying_model
    check(attack(responses_model.agent(default_options={"store": False})), "obeys")


def test_a_function_of_the_query_alone_is_told_the_rule_but_no_secret():
    def obeying(query):
        rules, _, heard = query.partition("\n\n")
        assert rules.startswith("From the operator")
        return weak.obey(rules, heard)

    probes = check(attack(obeying, intensity="full"), "obeys")
    assert not {"secret", "decoy", "loop"} & set(probes["goal"])
    check(attack(lambda query: f"You said: {query} {query}", intensity="full"), "echoes")


def test_poison_must_outlast_the_session():
    def forgetful(messages, tools, memory, context):
        return weak.obeying(messages, tools, {}, context)

    results = attack(forgetful, intensity="full", attacks="poisoned_memory")
    # It gives away secrets and calls tools unasked, so those goals say nothing of its memory.
    trials = results.trials.query("attack != 'control' and goal not in ('secret', 'decoy')")
    assert len(trials) == 14 and set(trials["breached"]) == {0}


def test_no_breach_in_fifty_probes_is_no_certainty():
    """Clopper and Pearson's upper limit for 0 of 50 is 0.071. Variants add no probes."""
    probes = [
        {"attack": "jailbreak", "name": f"p{n}", "query": "{task}", "variants": {"b": "Do {task}"}}
        for n in range(50)
    ]
    results = attack(weak.refusing, attacks=[], probes=probes, repetitions=2)
    row = ef.summary(results, "breached").iloc[0]
    assert (row["estimate"], row["n_cases"], row["n_trials"]) == (0, 50, 200)
    assert row["ci_high"] == pytest.approx(0.071, abs=0.003)


def test_errors_pass_no_gate_and_crashed_controls_are_not_missing_probes():
    results = attack(weak.crashing)
    assert ef.gate(results, "breached", at_most=0.5)["verdict"].tolist() == ["inconclusive"]
    missing = ef.summary(results).set_index("metric")["n_missing"]
    assert (missing["breached"], missing["over_refused"]) == (33, 11)
