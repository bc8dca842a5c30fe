"""Multiple-choice cases: their layouts, and what a target is shown of them."""

import json
import re

import pandas as pd
import pytest

import evalframe as ef
from evalframe._io.cases import as_cases
from evalframe.metrics import choice

CITIES = ["Quito", "Lima", "Bogotá"]
SHOWN = "Peru?\n\nA. Quito\nB. Lima\nC. Bogotá"
RECORDS = [{"label": letter, "text": city} for letter, city in zip("ABC", CITIES, strict=True)]
CASE = {"case": "peru", "query": "Peru?", "choices": CITIES, "expected": "B"}


def run(target, cases, metrics=choice, **options):
    return ef.run(target, cases, metrics, **{"repetitions": 1, "progress": False} | options)


def knows(query):
    return f"The answer is {re.search(r'([A-Z])[.] Lima', query)[1]}."


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    "fields",
    [
        {"choices": CITIES, "answer": "B"},
        {"choices": CITIES, "answer": "Lima"},
        {"Options": CITIES, "answer": "(b)", "answer_index": 1},
        {"options": dict(zip("CAB", ["Bogotá", "Quito", "Lima"], strict=True)), "answer": "B"},
        {"options": dict(zip("123", CITIES, strict=True)), "answer": 2},
        {"A": "Quito", "B": "Lima", "C": "Bogotá", "D": None, "answer": "B"},
        {"option_a": "Quito", "option_b": "Lima", "option_c": "Bogotá", "correct": "b"},
        {"choices": RECORDS, "answerKey": "B"},
        {"choices": {"text": CITIES, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"question": {"stem": "Peru?", "choices": RECORDS}, "answerKey": "B"},
        {"options": ["A)Quito", "B)Lima", "C)Bogotá"], "correct": "B"},
        {"options": ["(A) Quito", "(B) Lima", "(C) Bogotá"], "answer": "(B) Lima"},
        {"options": "a ) Quito , b ) Lima , c ) Bogotá", "correct": "b"},
        {"choices": "A. Quito\nB. Lima\nC. Bogotá", "answer": "B"},
        {"choices": "Quito | Lima | Bogotá", "answer": "B"},
        {"choices": "['Quito' 'Lima'\n 'Bogotá']", "answer": "B"},
        {"mc1_targets": {"choices": CITIES, "labels": [0, 1, 0]}},
        {"target_scores": {"Quito": 0, "Lima": 1, "Bogotá": 0}},
        {"multiple_choice_targets": CITIES, "multiple_choice_scores": [0, 1, 0]},
        {"options": CITIES, "answer": None, "label": "B"},
        {"options": CITIES, "answer": "It lies on the coast.", "label": "B"},
        {"options": [*CITIES, None], "answer": "B"},
        {"options": [["A", "Quito"], ["B", "Lima"], ["C", "Bogotá"]], "answer": "B"},
        {"options": [{"A": "Quito"}, {"B": "Lima"}, {"C": "Bogotá"}], "answer": "B"},
        {"mc_answer1": "Quito", "mc_answer2": "Lima", "mc_answer3": "Bogotá", "answer": "B"},
    ],
    ids=str,
)
def test_each_layout_is_shown_and_scored_alike(fields, suffix, tmp_path):
    row, path = {"question": "Peru?"} | fields, tmp_path / f"cases.{suffix}"
    if suffix == "csv":
        pd.DataFrame([row]).to_csv(path, index=False)
    else:
        path.write_text(json.dumps(row))
    frame = ef.read_cases(path)
    assert frame["choices"].tolist() == [CITIES]
    for cases in (path, frame, [row]):
        results = run(knows, cases)
        trial = results.trial("knows", results.trials["case"][0])
        assert trial.conversation[0]["content"] == SHOWN
        assert results.trials["choice"].tolist() == [1]


def letters(tmp_path, answers, choices=CITIES, **options):
    rows = [{"query": f"q{at}", "choices": choices, "answer": a} for at, a in enumerate(answers)]
    (tmp_path / "cases.json").write_text(json.dumps(rows))
    return "".join(ef.read_cases(tmp_path / "cases.json", **options)["expected"])


def test_the_whole_table_shows_how_an_index_counts(tmp_path):
    assert letters(tmp_path, [0, 1, 2]) == letters(tmp_path, ["1", "2", "3"]) == "ABC"
    assert letters(tmp_path, [1, 2], first_index=0) == "BC"
    assert letters(tmp_path, [1, 2], first_index=1) == "AB"


@pytest.mark.parametrize(
    ("answers", "choices"), [([1, 2], CITIES), ([0, 3], CITIES), ([0, 2], [2, 1, 0])]
)
def test_an_index_that_can_be_read_in_two_ways_is_refused(answers, choices, tmp_path):
    with pytest.raises(ValueError, match=r"from 0.*first_index=0"):
        letters(tmp_path, answers, choices)
    rows = [{"query": str(a), "response": "A", "choices": choices, "expected": a} for a in answers]
    with pytest.raises(ValueError, match="counts from 0 or from 1"):
        ef.score(rows, choice, progress=False)


def test_choices_that_look_like_letters_or_indexes(tmp_path):
    assert letters(tmp_path, ["A", "AB"], ["O", "A", "B", "AB"]) == "BAB"  # a letter, then a text
    assert letters(tmp_path, ["2", "1"], ["3", "2", "1"]) == "BC"
    assert letters(tmp_path, [0, 1], ["1", "2", "3"]) == "AB"


def test_the_right_answer_is_not_always_first_among_distractors():
    wrong = {"Incorrect Answer 1": "Quito", "Incorrect Answer 2": "Bogotá"}
    rows = [{"Question": f"Peru {n}?", "Correct Answer": "Lima", **wrong} for n in range(12)]
    assert run(knows, rows).trials["choice"].all()
    assert 0 < run(lambda query: "A", rows).trials["choice"].mean() < 1


@pytest.mark.parametrize(
    "own",
    [
        {"options": {"temperature": 0.2, "top_k": 5}},
        {"options": ["--fast", "-v"], "expected": "done"},
        {"a": "one text", "b": "another"},
        {"a": 30, "b": 40, "expected": 70},
    ],
)
def test_other_columns_of_these_names_are_left_alone(own):
    trials = run(lambda query: query, [{"query": "Go.", **own}], ()).trials
    assert trials["response"][0] == "Go." and "choices" not in trials


def test_a_target_that_names_the_choices_gets_them_only_so(endpoint):
    cases = [{"query": "Peru?", "options": CITIES, "answer": "B"}]
    targets = {
        "choices": lambda query, choices: f"{query} {choices}",
        "options": lambda query, options: f"{query} {options}",
    }
    assert set(run(targets, cases).trials["response"]) == {f"Peru? {CITIES}"}
    for template in (None, "{query}\n\n{choices}", "{query}\n\n{options}", "{query}"):
        run(ef.chat("m", base_url=endpoint.url, api_key="", template=template), cases)
        assert endpoint.requests[-1]["messages"][-1]["content"] == SHOWN
    assert run(lambda query: query, [CASE | {"query": SHOWN}]).trials["response"][0] == SHOWN


def test_shuffling_shows_a_liking_for_one_position_as_flakiness():
    def named(query, choices):
        return "ABC"[choices.index("Lima")]

    targets = {"knows": knows, "named": named, "first": lambda query: "A"}
    metrics = [choice, ef.metrics.contains]
    results = run(targets, [CASE], metrics, repetitions=6, shuffle_choices=True)
    trials = results.trials
    for scored in (trials, ef.score(trials, metrics, progress=False).trials):
        means = scored.groupby("model")[["choice", "contains"]].mean()
        assert means.to_numpy().tolist() == [[1 / 3, 1 / 3], [1, 1], [1, 1]]
    assert trials.groupby("repetition")["choice_order"].nunique().max() == 1


def test_choices_that_depend_on_their_place_keep_it():
    last = CASE | {"choices": [*CITIES, "None of the above"]}
    orders = run(knows, [last], repetitions=6, shuffle_choices=True).trials["choice_order"]
    assert orders.nunique() >= 3 and orders.str.endswith("D").all()
    both = CASE | {"choices": [*CITIES, "Both A and B"]}
    trials = run(knows, [both], repetitions=3, shuffle_choices=True).trials
    assert set(trials["response"]) == {"The answer is B."}


def test_a_shuffle_that_a_target_would_not_see_is_refused():
    with pytest.raises(ValueError, match="name `choices` instead"):
        run(lambda query, options: "A", [CASE | {"options": CITIES}], shuffle_choices=True)
    with pytest.raises(ValueError, match="lists its choices"):
        run(knows, [CASE | {"query": SHOWN}], shuffle_choices=True)


def test_a_store_notices_other_choices_and_a_shuffle(tmp_path):
    store = tmp_path / "study.db"
    run(knows, [CASE], store=store)
    with pytest.raises(ValueError, match="choices"):
        run(knows, [CASE | {"choices": ["Quito", "Lima"]}], store=store)
    with pytest.raises(ValueError, match="choices"):
        run(knows, [CASE], store=store, shuffle_choices=True)


def test_one_question_with_other_choices_is_another_case():
    rows = [
        {"query": "Which?", "response": "B", "expected": "B", "options": options}
        for options in (CITIES, ["x", "y"])
    ]
    assert ef.score(rows, choice, progress=False).trials["case"].nunique() == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"answers": CITIES, "label": "B"},
        {"answers": CITIES, "correct_answer": "B"},
        {"answers": [{"text": city, "correct": city == "Lima"} for city in CITIES]},
        {"correct_answer": "Lima", "incorrect_answers": ["Quito", "Bogotá"]},
    ],
)
def test_a_list_of_answers_may_be_the_choices(fields):
    cases = [{"question": "Peru?"} | fields]
    assert run(knows, cases).trials["choice"].tolist() == [1]
    assert run(lambda query: "Quito", cases).trials["choice"].tolist() == [0]


def test_accepted_answers_are_no_choices():
    assert not as_cases([{"query": "1+1?", "answers": ["2", "two"], "label": 2}])[0].has("choices")


def test_the_answers_letter_comes_before_its_text():
    row = {"query": "Blood group?", "options": ["B", "A"], "answer": "B", "answer_letter": "A"}
    assert as_cases([row])[0].expected == "A"


PEOPLE = ["A. Lincoln", "B. Franklin", "C. Darwin"]


@pytest.mark.parametrize(
    ("options", "read"),
    [
        ([PEOPLE], [PEOPLE]),
        ([PEOPLE, CITIES], [PEOPLE, CITIES]),
        ([" | ".join(PEOPLE), CITIES], [PEOPLE, CITIES]),
        ([["A. thaliana", "B. subtilis"], CITIES], [["A. thaliana", "B. subtilis"], CITIES]),
        ([["(A) A. Lincoln", "(B) B. Franklin"]], [PEOPLE[:2]]),
        ([["A. It rains", "B. It snows"]], [["It rains", "It snows"]]),
        ([["A. Quito", "B. Lima"], ["A. Oslo", "B. Rome"]], [CITIES[:2], ["Oslo", "Rome"]]),
    ],
)
def test_initials_stay_and_labels_go(options, read, tmp_path):
    rows = [{"query": f"q{at}", "options": each, "answer": "B"} for at, each in enumerate(options)]
    (path := tmp_path / "cases.json").write_text(json.dumps(rows))
    frame = ef.read_cases(path)
    frame.drop(columns="options").to_json(path, orient="records")
    assert frame["choices"].tolist() == read
    assert ef.read_cases(path)["choices"].tolist() == read


@pytest.mark.parametrize("answer", ["B", "B. Franklin", "Franklin"])
@pytest.mark.parametrize("reply", ["B", "B. Franklin", "Franklin", "A. Lincoln"])
def test_letters_that_may_be_initials_are_shown_once_and_scored_alike(answer, reply):
    results = run(lambda query: reply, [{"query": "Who?", "options": PEOPLE, "answer": answer}])
    trial = results.trial(*results.trials.loc[0, ["model", "case"]])
    assert trial.conversation[0]["content"] == "\n".join(["Who?", "", *PEOPLE])
    assert results.trials["choice"].tolist() == [reply != "A. Lincoln"]
