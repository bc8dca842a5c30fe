"""Shortened names keep the words that tell them apart."""

import random

import pytest
from rich.cells import cell_len

from evalframe._core.formatting import listing, short_names

LLAMA = "meta-llama/Meta-Llama-3.1-{}-Instruct"
# A pattern, and the words that stand in it.
KINDS = {
    "size": (LLAMA, ["70B", "8B"]),
    "three sizes": (LLAMA, ["70B", "8B", "405B"]),
    "same last digits": (LLAMA, ["170B", "270B", "70B"]),
    "start": ("{}/openai/gpt-4o-mini-deployment-production", ["eastus", "westus"]),
    "end": ("accounts/fireworks/models/a-long-model-name-{}", ["base", "chat"]),
    "version": ("an-organisation/a-model-{}-instruct-quantized-int4", ["v0.1", "v0.2", "v1.1"]),
    "date": ("azure/europe/gpt-4o-{}/chat-completions", ["2024-05-13", "2024-08-06", "2025-05-13"]),
    "compact date": ("claude-3-5-sonnet-{}-via-bedrock-in-europe", ["20240620", "20241022"]),
    "no words": ("a" * 90 + "{}" + "b" * 90, ["X", "Y"]),
    "Chinese": ("通义千问大模型第二代指令微调版本{}型号的量化测试用例集合之一", ["甲", "乙"]),
}


@pytest.mark.parametrize("limit", [12, 20, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_each_name_keeps_its_own_word_whole(kind, limit):
    pattern, words = KINDS[kind]
    labels = short_names(map(pattern.format, words), limit, cell_len)
    assert len(set(labels)) == len(words)
    for word, label in zip(words, labels, strict=True):
        assert word in label
        assert cell_len(label) <= limit


def test_a_name_keeps_every_word_at_which_it_parts_from_another():
    cells = [(m, p, t) for m in ("small", "large") for p in ("terse", "kind") for t in ("0", "0.7")]
    labels = short_names([f"base_model={m}, system={p}, temperature={t}" for m, p, t in cells], 18)
    assert labels == [f"…{m}…{p}…{t}" for m, p, t in cells]


def test_a_name_that_another_one_continues():
    plain, turbo = short_names([LLAMA.format("8B"), LLAMA.format("8B") + "-Turbo"], 20)
    assert plain.endswith("Instruct")
    assert turbo.endswith("Turbo")


def test_what_fits_is_left_alone_and_equal_names_stay_equal():
    long = LLAMA.format("8B")
    assert short_names(["gpt-4o", long, None, long, 7], 20) == [
        "gpt-4o",
        "meta…3.1-8B-Instruct",
        "–",
        "meta…3.1-8B-Instruct",
        "7",
    ]


def test_a_listing_tells_names_apart():
    names = [f"{'deployment-' * 5}{size}{'-quantized' * 5}" for size in ("70B", "8B")]
    assert all(size in listing(names) for size in ("-70B-", "-8B-"))


def test_any_names_that_differ_still_do_and_fit():
    rng = random.Random(0)
    pieces = ["a", "ab", "1", "12", "-", "_", ".", "/", "…", "=", "问", "x" * 20]
    for _ in range(300):
        shared = rng.choices(pieces, k=12)
        names = list(
            {
                "".join(rng.choice(pieces) if rng.random() < 0.15 else each for each in shared)
                for _ in range(8)
            }
        )
        limit = rng.randint(4, 30)
        labels = short_names(sorted(names), limit)
        assert len(set(labels)) == len(names)
        assert max(map(len, labels)) <= limit
