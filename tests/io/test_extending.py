"""A new format is one module and one line in a list. These two are added from outside."""

import json

import pytest

import evalframe as ef
from evalframe._core import Case, Trial, Turn
from evalframe._io.cases import layouts
from evalframe._io.logs.contents import Reader
from evalframe._io.logs.log import PASS_FAIL, UNNAMED, Log, LoggedTrial, exchange, scored
from evalframe._io.logs.readers import READERS
from evalframe._io.records import Amount, Record, located

KEY = "abc123def456ghi789jkl"


class Attempt(Record):
    asked: str
    said: str
    right: bool
    seconds: Amount = None


def read_quiz(contents):
    """A first line of QUIZ, which no other format has, and then JSON Lines."""
    if contents.file is None or not contents.file.start.startswith(b"QUIZ\n"):
        return None
    log = Log(metrics={"right": PASS_FAIL})
    for number, line in enumerate(contents.file.text().splitlines()[1:], start=2):
        with located(f"{contents.source}, line {number}"):
            attempt = Attempt.read(json.loads(line))
        case = Case(f"line-{number}", (Turn(attempt.asked),))
        trial = Trial(UNNAMED, case.id, 0, response=attempt.said, latency_s=attempt.seconds)
        trial.conversation = exchange(attempt.asked, attempt.said)
        log.trials.append(LoggedTrial(case, trial, {"right": scored(attempt.right, PASS_FAIL)}))
    return log


@pytest.fixture
def quiz(tmp_path):
    def write(name, *attempts):
        (tmp_path / name).write_text("\n".join(["QUIZ", *map(json.dumps, attempts)]))
        return tmp_path / name

    READERS.insert(0, Reader(read_quiz, suffixes=(".quiz",)))
    yield write
    del READERS[0]


def test_a_new_reader_is_found_aligned_and_kept_free_of_keys(quiz, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    quiz("new.quiz", *({"asked": q, "said": KEY, "right": True} for q in "ab"))
    quiz("old.quiz", *({"asked": q, "said": "?", "right": q == "a"} for q in "ba"))
    results = ef.load(tmp_path)
    assert results.trials[["model", "query", "response", "passed"]].values.tolist() == [
        ["new", "a", "[redacted]", True],
        ["new", "b", "[redacted]", True],
        ["old", "a", "?", True],
        ["old", "b", "?", False],
    ]
    assert results.trials["case"].nunique() == 2


def test_a_new_reader_names_the_line_and_the_field(quiz):
    path = quiz("a.quiz", {"asked": "a", "said": "b", "right": True, "seconds": -1})
    with pytest.raises(ValueError, match=r"a\.quiz, line 2: 'seconds' must be a number from 0"):
        ef.load(path)


def test_a_new_layout_serves_every_function(tmp_path, monkeypatch):
    def unnested(table):
        for row in table.rows:
            row["query"] = row.pop("item")["stem"]
        return table

    layout = layouts.CaseLayout(lambda table: "item" in table.names(), unnested)
    monkeypatch.setattr(layouts, "LAYOUTS", (*layouts.LAYOUTS, layout))
    cases, trials = tmp_path / "cases.jsonl", tmp_path / "trials.jsonl"
    cases.write_text('{"id": 1, "item": {"stem": "Why?"}}')
    trials.write_text('{"item": {"stem": "Why?"}, "response": "So."}')
    for frame in (
        ef.read_cases(cases),
        ef.run(lambda query: "So.", cases, repetitions=1, progress=False).trials,
        ef.score(trials, [], progress=False).trials,
        ef.load(trials).trials,
    ):
        assert frame["query"].tolist() == ["Why?"]
