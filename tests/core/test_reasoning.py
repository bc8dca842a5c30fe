"""Thoughts in a reply's text are `reasoning`, wherever the reply came from."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalframe as ef
from evalframe._core.reasoning import separated
from tests.support.endpoint import in_turn
from tests.support.judge import judge_at, question

THOUGHT = "Lima, or Quito."
REPLY = f"<think>{THOUGHT}</think>Quito"
CASE = {"case": "peru", "query": "Capital of Peru?", "expected": "Lima"}


@pytest.mark.parametrize(
    "text",
    [
        REPLY,
        f"\n<think>\n{THOUGHT}\n</think>\n\nQuito",
        f"{THOUGHT}</think>Quito",
        f"{THOUGHT} </think> Quito",
        f"{THOUGHT}\n</think>\n\nQuito",
        f"<thinking>{THOUGHT}</thinking>Quito",
        f"<reasoning>{THOUGHT}</reasoning>Quito",
        f"[THINK]{THOUGHT}[/THINK]Quito",
        f"◁think▷{THOUGHT}◁/think▷Quito",
        f"<|channel>thought\n{THOUGHT}<channel|>Quito",
        f"<|START_THINKING|>{THOUGHT}<|END_THINKING|><|START_RESPONSE|>Quito<|END_RESPONSE|>",
        f"<|inner_prefix|>{THOUGHT}<|inner_suffix|>Quito",
        f"<mm:think>{THOUGHT}</mm:think>Quito",
        f"<scratchpad>{THOUGHT}</scratchpad>Quito",
        f"analysis{THOUGHT}assistantfinalQuito",
        f"\ufeff<think>{THOUGHT}</think>Quito",
        f"Assistant: <think>{THOUGHT}</think>Quito",
        f"<think>{THOUGHT}</think>Quito</think>",
        f"<think></think><think>{THOUGHT}</think>Quito",
        f"Quito\n<think>{THOUGHT}</think>",
        f"Quito <think>{THOUGHT}</think>",
        f"<reflection>{THOUGHT}</reflection>Quito",
        f"Quito\n<reflection>\n{THOUGHT}\n</reflection>",
        f"<thinking></thinking>\n<reflection>{THOUGHT}</reflection>\nQuito",
        f"Thinking...\n{THOUGHT}\n...done thinking.\n\nQuito",
        f"Thinking...\r\n{THOUGHT}\r\n...done thinking.\r\n\r\nQuito\r\n",
        f'<details type="reasoning" done="true">{THOUGHT}</details>\nQuito',
        f"Here is my thought process:\n{THOUGHT}\nHere is my response:\nQuito",
        f"## Thinking\n{THOUGHT}\n\n## Final Response\nQuito",
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>final"
        "<|message|>Quito<|return|>",
    ],
)
def test_each_spelling_of_thoughts(text):
    assert separated(text) == ("Quito", THOUGHT, False)


@pytest.mark.parametrize(
    "text",
    [
        " Quito \n",
        "Models write <think>...</think> first.",
        "Put them between `<think>` and `</think>`.",
        "The tag </think> ends them.",
        "<think> and </think> are tags.",
        "Like this:\n```xml\n<think>Hm.</think>\n```",
        '{"reason": "It has Hm.</think>Yes", "score": 1}',
        "<result>\n<reasoning>It is so.</reasoning>\n</result>",
        "<glass>\n<reflection>0.5</reflection>\n</glass>",
        "Wrap them in <think>your thoughts</think> tags.",
        "Write `a <think>b</think> c` there.",
        "Use <think> before your thoughts and </think> after them.",
        "R1 writes <think> first, and ends with `</think>`.",
        "Its reply opens with <think>",
        "Thinking...\nIt is Quito.",
        "Thinking it over, I say Quito.",
    ],
)
def test_a_tag_that_is_only_mentioned_stays(text):
    assert separated(text) == (text, None, False)


@pytest.mark.parametrize(
    "thoughts", ["<think> to start, Lima", "```python\nLima\n", '<think>"Lima"']
)
def test_thoughts_may_begin_and_end_with_anything(thoughts):
    assert separated(f'{thoughts}</think>"Quito"').answer == '"Quito"'


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (f"It is <think>{THOUGHT}</think> Quito.", "It is Quito."),
        (f"It is, <think> {THOUGHT} </think>I think, Quito.", "It is, I think, Quito."),
        (f"Answer:[THINK]{THOUGHT}[/THINK]Quito", "Answer: Quito"),
        (f"Well.\n<reasoning>{THOUGHT}</reasoning>\nQuito", "Well.\n\nQuito"),
        ("<reasoning>Hm. <reflection>No.</reflection> Lima?</reasoning>Quito", "Quito"),
        (f"*Thinking...*\n\n> {THOUGHT}\n> Hm.\n\nQuito", "Quito"),
        ("Let me see <think>Lima, or", ""),
        ("<thinking>Hm. <reflection>No.</reflection> Lima, or", ""),
        ("Thinking...\n" + "It may be Lima. " * 20 + "But", ""),
    ],
)
def test_thoughts_inside_a_sentence_inside_others_or_cut_off(text, answer):
    found = separated(text)
    assert (found.answer, found.unfinished) == (answer, not answer)
    assert "Lima" in found.thoughts


@given(st.lists(st.sampled_from(["<think>", "</think>", "Lima", "\n", "Quito."]), max_size=8))
def test_no_text_is_lost(pieces):
    answer, thoughts, _ = separated("".join(pieces))
    assert f"{answer} {thoughts}".count("Lima") == pieces.count("Lima")


def streams(query):
    yield from ("<th", f"ink>{THOUGHT}</thi", "nk>Quito")


def assert_separated(results):
    row = results.trials.iloc[0]
    trial = results.trial(row["model"], row["case"])
    assert (row["response"], row["reasoning"], row["contains"]) == ("Quito", THOUGHT, 0)
    assert "Lima" not in json.dumps(trial.conversation)


def test_every_target_and_its_store(endpoint, tmp_path):
    endpoint.script = in_turn(REPLY)
    chat = ef.chat("m", base_url=endpoint.url, api_key="")
    ollama = f"Thinking...\n{THOUGHT}\n...done thinking.\n\nQuito"
    for at, target in enumerate([lambda query: REPLY, lambda query: ollama, streams, chat]):
        store = tmp_path / f"{at}.db"
        options = {"repetitions": 1, "store": store, "progress": False}
        assert_separated(ef.run(target, [CASE], ef.metrics.contains, **options))
        assert_separated(ef.load(store))


def test_every_table_and_log(tmp_path):
    messages = [{"role": "user", "content": "Peru?"}, {"role": "assistant", "content": REPLY}]
    for row in (CASE | {"response": REPLY}, {"messages": messages, "expected": "Lima"}):
        (path := tmp_path / "log.jsonl").write_text(json.dumps(row))
        for data in ([row], ef.load(path)):
            assert_separated(ef.score(data, ef.metrics.contains, progress=False))


def test_a_store_of_format_1(tmp_path):
    store = shutil.copy(Path(__file__).parents[1] / "store/fixtures/format-1.db", tmp_path)
    before = ef.load(store).trials
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE trials SET response = ? || response", [f"<think>{THOUGHT}</think>"])
    results = ef.load(store)
    after = results.trials
    kept = ["model", "case", "repetition", "status", "response", "latency_s"]
    assert after[kept].equals(before[kept])
    answered = after[after["status"] == "ok"]
    assert set(answered["reasoning"]) == {THOUGHT}
    assert before["passed"].any() and answered["passed"].isna().all()
    assert results.scores["reason"].str.contains("with its thoughts in it was 1").any()


def test_a_later_turn_is_not_sent_the_thoughts():
    def target(messages):
        return REPLY if len(messages) == 1 else messages[1]["content"]

    row = ef.run(target, [{"turns": ["a", "b"]}], repetitions=1, progress=False).trials.iloc[0]
    assert row["response"] == "Quito" and not isinstance(row["reasoning"], str)


def test_a_reply_that_ends_inside_its_thoughts_is_cut_off():
    def target(query):
        return "<think>It is Lima, and"

    results = ef.run(target, [CASE], ef.metrics.contains, repetitions=1, progress=False)
    row = results.trials.iloc[0]
    assert (row["response"], row["finish_reason"], row["contains"]) == ("", "length", 0)
    assert ef.failures(results)["cause"].tolist() == ["cut_off"]


def test_a_judge_sees_no_thoughts_and_its_own_draft_does_not_count(endpoint):
    endpoint.script = in_turn('{"reason": "Draft", "score": 5}</think>{"reason": "No", "score": 1}')
    metric = ef.metrics.relevance(judge_at(endpoint))
    results = ef.score([CASE | {"response": REPLY}], metric, progress=False)
    assert results.trials["relevance"].tolist() == [0] and len(endpoint.requests) == 1
    assert THOUGHT not in question(endpoint.requests[0])
