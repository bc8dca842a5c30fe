"""Comparing the number that a reply gives with the expected one."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

from evalframe._core import Case, Metric, Score, Verdict
from evalframe._core.errors import check_choice
from evalframe.metrics._define import builtin, factory
from evalframe.metrics.code.equations import open_equation, score_answer
from evalframe.metrics.code.expressions import (
    expressions_in,
    number_of,
    read_expression,
    stated_expression,
)
from evalframe.metrics.code.marks import Reading, scored
from evalframe.metrics.code.matching import accepted_answers, non_negative, quoted
from evalframe.metrics.code.numbers import Number, exactly


@factory
def numeric_match(
    *,
    abs_tol: float = 0.0,
    rel_tol: float = 0.0,
    pick: Literal["answer", "first", "last"] = "answer",
    name: str = "numeric_match",
    threshold: float = 1.0,
) -> Metric:
    r"""1 if the reply's number equals `expected`, or one in a list of accepted numbers.

    Signs, currency, thousands separators, fractions and exponents are understood, and ``50%``
    equals both 50 and 0.5. A piece of an expression is no number, so ``\sqrt{13}`` is not 13.
    Nor is ``x^2 = 4`` 4, unless the query asks for ``x^2``.

    It reads ``-$1,234.50``, ``1.234,5``, ``70 000``, ``1 1/2``, ``\frac{1}{4}``, ``1e-3`` and
    ``1.2 million``, but not numbers in words. ``1,234`` is over a thousand, ``1.234`` under two.

    Parameters
    ----------
    abs_tol, rel_tol
        The difference allowed, as such or as a share of the expected number. The larger counts.
    pick
        Which number of the reply counts. ``"answer"`` takes the one marked with ``####``,
        ``\boxed{}`` or "the answer is", else the one in bold, and else the last.
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `response`, `expected` and `query`, and refuses an `expected` that is no number.
        The number that it read is in the trials' column ``numeric_match.answer``.

    See Also
    --------
    math_match : The answer may be any expression.
    contains : The number may stand anywhere in the reply.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.numeric_match()("The answer is $1,234.00 for 3 boxes.", 1234)
    Score(value=True, reason="expected 1234; the reply's stated answer is 1,234.00", answer='1234')
    """
    check_choice("pick", pick, ("answer", "first", "last"))
    abs_tol, rel_tol = non_negative("abs_tol", abs_tol), non_negative("rel_tol", rel_tol)
    absolute, relative = exactly(abs_tol).value, exactly(rel_tol).value

    def score(response: str, expected: object, query: str | None = None) -> Score | Verdict | None:
        wanted = _expected_numbers(expected)
        if not wanted:
            return None
        aim = " or ".join(number.text for number in wanted)
        reading = _picked(response, pick)
        if reading is None:
            return Score(False, f"no answer: expected {aim}, but the reply has no number in digits")
        return score_answer(reading, query, partial(compare, wanted, aim), aim)

    def compare(wanted: list[Number], aim: str, reading: Reading) -> Score:
        said = f"expected {aim}; the reply's {reading.place} is"
        got = number_of(reading.text)
        if got is None:
            return scored(False, f"{said} {quoted(reading.text)}, which is no number", reading)
        right = any(got.equals(number, absolute, relative) for number in wanted)
        return scored(right, f"{said} {got.text}", reading, str(got))

    def check(case: Case) -> None:
        for expected in case.all_expected:
            _expected_numbers(expected)

    made = builtin(score, name, threshold, ["numeric_match", 2, abs_tol, rel_tol, pick])
    return replace(made, check=check, reads_answer=True)


def _picked(reply: str, pick: str) -> Reading | None:
    if pick == "answer":
        return read_expression(reply)
    found = expressions_in(reply)
    return Reading(found[0 if pick == "first" else -1], f"{pick} number") if found else None


def _expected_numbers(expected: object) -> list[Number]:
    """Those of the accepted answers that are numbers. Unless there is no answer, one must be."""
    answers = accepted_answers(expected)
    numbers = [number for each in answers if (number := _expected_number(each))]
    if answers and not numbers:
        raise ValueError(
            f"`expected` is {quoted(expected)}, which is no number. For expressions, use "
            "ef.metrics.math_match; for text, exact_match, or leave such cases out. If it holds "
            "several numbers, give the answer alone, or end the text with #### and the answer."
        )
    return numbers


def _expected_number(answer: object) -> Number | None:
    if isinstance(answer, int | float) and not isinstance(answer, bool):
        return None if answer in (math.inf, -math.inf) else exactly(answer)
    if not isinstance(answer, str):
        return None
    if number := _value_of(answer):
        return number
    if stated := stated_expression(answer):
        return _value_of(stated.text)
    numbers = [_value_of(each) for each in expressions_in(answer)]
    return numbers[0] if len({each.value if each else None for each in numbers}) == 1 else None


def _value_of(expression: str) -> Number | None:
    return None if open_equation(expression) else number_of(expression)
