import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalframe as ef
from evalframe import metrics as m
from evalframe.metrics.code.json import differences

CODE_METRICS = [
    *(m.exact_match, m.contains, m.regex, m.numeric_match, m.json_match, m.gaia_match),
    *(m.tool_selection, m.tool_arguments, m.tool_success, m.tool_efficiency, m.recall_at_k, m.mrr),
]


@pytest.mark.parametrize("make", CODE_METRICS)
def test_every_factory_takes_a_name_and_a_pass_mark(make):
    assert (make().name, make().scale) == (make.__name__, (0, 1))
    renamed = make(name="mine", threshold=0.25)
    assert (renamed.name, renamed.threshold, renamed.identity) == ("mine", 0.25, make().identity)
    with pytest.raises(ValueError, match="`threshold`"):
        make(threshold=80)


def test_settings_are_part_of_the_identity():
    made = [
        *(m.contains(), m.contains("a"), m.contains("b"), m.contains("a", ignore_case=False)),
        *(m.regex(), m.regex("a"), m.regex(re.compile("a", re.I)), m.regex("a", full=True)),
        *(m.numeric_match(), m.numeric_match(abs_tol=1), m.numeric_match(rel_tol=1)),
        *(m.recall_at_k(1), m.recall_at_k(2), m.tool_selection(), m.tool_selection(in_order=True)),
    ]
    assert len({repr(each.identity) for each in made}) == len(made)


@pytest.mark.parametrize(
    ("response", "expected", "right"),
    [
        (" Paris\n", "Paris", True),
        ("paris", "Paris", False),
        ("Paris.", "Paris", False),
        ("Zu\u0308rich", "Zürich", True),
        ("b", ["a", "b"], True),
        ("4", 4.0, True),
        ("4.0", np.int64(4), True),
        ("0", 0, True),
        ("7", "007", False),
        ("007", 7, False),
        ("1.1", "1.10", False),
        ("true", True, True),
        ("1", True, False),
        ("true", 1, False),
        ("False", False, True),
        ('{"a":1}', {"a": 1}, True),
        ("", "a", False),
    ],
)
def test_exact_match(response, expected, right):
    assert m.exact_match()(response, expected).value is right


def test_exact_match_can_ignore_case():
    assert m.exact_match(ignore_case=True)("STRASSE", "Straße").value


@pytest.mark.parametrize("expected", ["", "  ", [], [""], None, float("nan")])
@pytest.mark.parametrize(
    "make", [m.exact_match, m.contains, m.regex, m.numeric_match, m.gaia_match]
)
def test_an_empty_expected_does_not_apply(make, expected):
    assert make()("", expected) is None


@pytest.mark.parametrize(
    ("response", "expected", "right"),
    [
        ("It is PARIS.", "Paris", True),
        ("**Paris**'s mayor", "Paris", True),
        ("New\nYork", "New York", True),
        ("I don’t", "don't", True),
        ("I know", "no", False),
        ("14", "4", False),
        ("4.5", 4, False),
        ("-4", 4, False),
        ("4,000", 4, False),
        ("It is 4.", 4.0, True),
        ("3-4 days", 4, True),
        ("$1,234.00", "1234", True),
        ("agent 7", "007", False),
        ("4.5 kg", "5 kg", False),
        ("首都是北京。", "北京", True),
        ("答案是B。", ["B"], True),
        ("It is a hard one: B", "A", False),
        ("That is true", True, True),
        ("I use C++.", "C++", True),
        ("Rome", ["Paris", "Rome"], True),
    ],
)
def test_contains(response, expected, right):
    assert m.contains()(response, expected).value is right


def test_options_of_contains():
    assert not m.contains("Paris", ignore_case=False)("paris").value
    assert m.contains("Paris", whole_words=False)("Parisian").value
    score = m.contains(["red", "blue"], require="all")("red and green")
    assert (score.value, score.reason) == (False, "the reply does not contain 'blue'")


def test_regex():
    assert m.regex(r"\d{3}")("code 123.").value
    assert not m.regex(r"\d{3}", full=True)("code 123.").value
    assert m.regex("^yes$", ignore_case=True)(" YES\n").value
    assert m.regex()("colour", ["gr[ae]y", "colou?r"]).value
    assert not m.regex()("105", 1.5).value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: m.regex("("), "not a valid regular expression"),
        (lambda: m.regex(""), "`pattern`"),
        (lambda: m.contains(""), "`text`"),
        (lambda: m.contains(require="both"), "`require`"),
        (lambda: m.numeric_match(abs_tol=-1), "`abs_tol`"),
        (lambda: m.numeric_match(pick="best"), "`pick`"),
        (lambda: m.recall_at_k(0), "`k`"),
        (lambda: m.mrr(relevant=["d1"]), "`relevant` names the column"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("response", "expected", "right"),
    [
        ("$1,234", "1234", True),
        ("17%", 17, True),
        ("17 apples", "17", False),
        ("Sea Gull!", "seagull", True),
        ("a; B, 3.0", "a,b,3", True),
        ("b, a", "a, b", False),
        ("a, b, c", "a, b", False),
        ("St Ives, b", "St. Ives, b", False),
        ("It might be 3. FINAL ANSWER: 4", "4", True),
    ],
)
def test_gaia_match(response, expected, right):
    assert m.gaia_match()(response, expected).value is right


@pytest.mark.parametrize(
    ("response", "expected", "right"),
    [
        ('{"b": [1, 2.0], "a": null}', {"a": None, "b": [1.0, 2]}, True),
        ('Sure:\n```json\n{"a": 1}\n```\nUse {} for none.', '{"a": 1}', True),
        ('Not {"a": 2} but {"a": 1} [1]', {"a": 1}, True),
        ('Either {"a": 1} or {"a": 2}', {"a": 1}, False),
        ('So: {"a": "}```"}', {"a": "}```"}, True),
        ('{"outer": {"a": 1}, "cut', {"a": 1}, False),
        ('{"a": 1}', {"a": True}, False),
        ('{"a": [false]}', {"a": [0]}, False),
        ('{"a": "1"}', {"a": 1}, False),
        ('{"a": 1, "b": 2}', {"a": 1}, False),
        ("{}", {"a": None}, False),
        ("[2, 1]", [1, 2], False),
        ("1", [1, 2], False),
        ("[]", [], True),
        ("{'a': 1}", {"a": 1}, False),
        ("[" * 50_000, [], False),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_json_match(response, expected, right):
    assert m.json_match()(response, expected).value is right


def test_options_of_json_match():
    loose = m.json_match(ignore_extra=True, ignore_order=True)
    assert loose('[{"a": 1, "b": 2}, {"a": 1}]', [{"a": 1}, {"a": 1, "b": 2}]).value
    assert not loose("[1, 1, 2]", [1, 2, 2]).value


def test_json_match_gives_the_share_of_fields_and_names_the_wrong_ones():
    wanted = {"name": "Ada", "home": {"city": "Rome", "zip": 1}, "tags": ["a", "b"]}
    score = m.json_match(partial=True)('{"name": "Ada", "home": {"city": "Oslo"}, "x": 1}', wanted)
    assert score.value == 1 / 6
    for path in ("$.home.city: expected 'Rome'", "$.home.zip: missing", "$.tags[1]", "$.x: not"):
        assert path in score.reason
    assert m.json_match(partial=True)(json.dumps(wanted), wanted).value == 1
    assert m.json_match(partial=True)("none", wanted).value == 0
    loose = m.json_match(partial=True, ignore_extra=True, ignore_order=True)
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert loose('[{"a": 3, "b": 0, "c": 0}, {"a": 1, "b": 2}]', rows).value == 3 / 4


VALUES = st.recursive(
    st.sampled_from([None, True, 1, "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(VALUES, VALUES, st.booleans(), st.booleans())
def test_the_share_is_1_just_if_the_json_matches(got, wanted, extra, order):
    def value(**options):
        metric = m.json_match(ignore_extra=extra, ignore_order=order, **options)
        return metric(json.dumps([got, wanted]), [wanted, got]).value

    assert (value(partial=True) == 1) == value()


@pytest.mark.parametrize(
    "reply",
    [
        "FINAL ANSWER: **42**",
        "**FINAL ANSWER: 42**",
        "Final answer: `42`.",
        r"FINAL ANSWER: \boxed{42}",
    ],
)
def test_gaia_match_looks_through_typefaces(reply):
    assert m.gaia_match()(reply, 42).value
    assert not m.gaia_match()(reply, 4).value


def test_json_match_needs_json_to_compare_with():
    assert m.json_match()("{}", "Paris") is None
    with pytest.raises(ValueError, match="`expected` is not valid JSON"):
        m.json_match()("{}", '{"a": }')


def test_through_a_run():
    cases = [{"query": "It is 4.", "expected": 4}, {"query": "4", "expected": "4"}, "Paris"]
    metrics = [m.exact_match, m.contains, m.numeric_match, m.contains("paris", name="city")]
    results = ef.run(lambda query: query, cases, metrics, repetitions=1, progress=False)
    scores = results.trials[["exact_match", "contains", "numeric_match", "city"]]
    assert scores.fillna(-1).to_numpy().tolist() == [[0, 1, 1, 0], [1, 1, 1, 0], [-1, -1, -1, 1]]
    assert results.scores["reason"].notna().all()


def test_every_difference_of_two_json_values_has_its_path():
    got, wanted = {"a": [1, True], "c": 0, "d": []}, {"a": [2, 1], "b": 0, "d": [1]}
    assert list(differences(got, wanted)) == [
        "$: the key 'b' is missing",
        "$: the key 'c' is not expected",
        "$.a[0]: expected 2, got 1",
        "$.a[1]: expected 1, got True",
        "$.d: expected 1 item, got 0",
    ]
