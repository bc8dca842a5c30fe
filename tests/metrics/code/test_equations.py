"""The right side of an equation is the answer only where its left side is what was asked for."""

import pytest

import evalframe as ef
from evalframe.metrics import math_match, numeric_match

BOTH = pytest.mark.parametrize("metric", [numeric_match(), math_match()], ids=["numeric", "math"])


@BOTH
@pytest.mark.parametrize(
    "reply",
    [
        *("x^2=4", "x² = 4", "The answer is 2x = 4.", r"\boxed{x + 1 = 4}", r"\boxed{|x| = 4}"),
        *(r"So $\sqrt{x} = 4$.", "2^n = 4", r"\boxed{\frac{y}{2} = 4}", "x(x + 3) = 4"),
        *(r"\boxed{\tan\theta = 4}", r"\boxed{-x = 4}", "x**2 ≈ 4", r"\boxed{a_1^2 = 4}"),
    ],
)
def test_an_unsolved_equation_is_not_its_right_side(metric, reply):
    score = metric(reply, 4, "Solve x^2 - 3 = 1.")
    assert (score.value, score.answer) == (False, None)
    assert "unsolved" in score.reason


@BOTH
@pytest.mark.parametrize(
    "reply",
    [
        *("x = 4", "x = 2 + 2 = 4", "2 x 2 = 4", "2x2 = 4", "f(2) = 4", "Total = 2 * 2 = 4"),
        *(r"\boxed{A = s^2 = 4}", r"\boxed{AB = 4}", r"\boxed{\theta = 4}", r"\boxed{x_1 = 4}"),
        *(r"\boxed{P(X = 1) + 3 = 4}", r"\boxed{\text{Cost of } B = 4}", r"x^2 = \boxed{4}"),
        *(
            r"\boxed{\lim_{x \to 2} x^2 = 4}",
            r"\boxed{2x = 8 \Rightarrow x = 4}",
            "2x = 8, so x = 4",
        ),
        *(r"\boxed{2 \text{ m} \times 2 = 4}", r"\boxed{m\angle B = 4}", "1 km + 3 km = 4 km"),
    ],
)
def test_a_named_or_computed_value_is_one(metric, reply):
    assert metric(reply, 4).value is True


@BOTH
@pytest.mark.parametrize(
    ("query", "reply"),
    [
        ("If x = -2, what is x^2?", "x² = 4"),
        ("Given $a = 1$ and $b = 3$, find $a+b$.", "So a + b = 4."),
        (r"Find $\tan \theta.$", r"\boxed{\tan\theta = 4}"),
    ],
)
def test_the_query_may_ask_for_the_left_side(metric, query, reply):
    rows = [{"query": query, "response": reply, "expected": each} for each in (4, 5)]
    assert ef.score(rows, metric, progress=False).trials[metric.name].tolist() == [1, 0]


@BOTH
def test_a_formula_that_may_have_been_asked_for_has_no_score(metric):
    query = "What is the sum of the two roots?"
    assert metric("x + y = 4", 4, query).value is None
    assert metric("x + y = 4", 5, query).value is False


def test_expressions_and_equations_as_answers():
    assert math_match()(r"\boxed{x^2 = \sqrt{2}}", r"\sqrt2").value is False
    assert math_match()(r"\boxed{2y = x + 1}", "x + 1").value is False
    assert math_match()(r"\boxed{x^2 + 2x + 1 = (x+1)^2}", "(x+1)^2").value is True
    assert math_match()(r"\boxed{x^2 + y^2 = 4}", "y^2 + x^2 = 4").value is True
    with pytest.raises(ValueError, match="no number"):
        numeric_match()("4", "x^2 = 4")
