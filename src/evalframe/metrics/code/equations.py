"""Telling an answer such as ``x = 4`` from an equation that is still open, such as ``x^2 = 4``.

The right side of the second is the answer only if the question asks for its left side.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from evalframe._core import Score, Verdict
from evalframe.metrics._apply import inconclusive
from evalframe.metrics.code.expressions import (
    FUNCTIONS,
    OUTER_COMMA,
    RELATION,
    SHORT_UNITS,
    bare,
    scan,
)
from evalframe.metrics.code.marks import WINDOW, Reading, scored
from evalframe.metrics.code.matching import quoted

_QUESTION = 5000  # characters that are read, from the end of a query
_BRACKET_OR_EQUALS = re.compile(rf"[(\[{{]|[)\]}}]|(?P<equals>{RELATION.pattern})")
_THEREFORE = re.compile(r"\\(?:Rightarrow|Longrightarrow|implies|iff|therefore)|[⇒⟹∴]")
_GREEK = "alpha|beta|gamma|delta|epsilon|theta|lambda|mu|rho|sigma|tau|phi|varphi|psi|omega"
_UNKNOWN = re.compile(
    rf"(?:\\(?:{_GREEK})(?![a-z])|[A-Za-zα-ορ-ω])(?:_\{{[^{{}}]*\}}|_\w|[₀-₉]+)?'*"
)
# These bind their variable, or measure one object, so that the left side is one quantity.
_ONE_QUANTITY = re.compile(
    r"\\(?:lim|int|sum|prod|max|min|det|angle|Delta)|[∫∑∠Δ]|\\frac\{d|\bd\w?/d\w|\\partial"
)
# What holds letters, and no unknown.
_KNOWN = re.compile(
    rf"""
      \\(?!(?:{_GREEK})(?![a-z]))[A-Za-z]+ | {FUNCTIONS}
    | (?<![A-Za-z]) ([A-Za-z]) '* [(\[] (?: (?!\1) [^()\[\]] )* [)\]]  # f(3), but not x(x + 1)
    | (?<![A-Za-z\d\\]) [A-Za-z]{{3,}} | (?<![A-Za-z]) [a-z]?[A-Z]{{2,}}  # a word, or a segment
    | \b (?:of|to|by|pH) \b
    | (?<=[\d)%]) [ ][xX][ ] (?=[\d(.]) | (?<=\d) [xXCP] (?=\d) | [CP]_  # times, and choose
    | (?<=\d) (?: [ ]?(?:{SHORT_UNITS}) | [ ][mgshlL] ) \b
    | (?<![A-Za-z\\_]) [ei] (?![A-Za-z_])
    """,
    re.VERBOSE,
)
_NOT_SPELLING = re.compile(r"[\s{}()*·×?]|\\(?:cdot|times)|\\d?(?=frac)|\\")


class OpenEquation(NamedTuple):
    left: str
    right: str
    is_unsolved: bool  # it has one unknown, and a next step would have been to solve for that


def open_equation(expression: str) -> OpenEquation | None:
    """The equation, if its left side is a formula in unknowns, and not the name of a quantity.

    Examples
    --------
    >>> open_equation("x^2 = 4"), open_equation("x = 2 + 2 = 4"), open_equation("f(2) = 4")
    (OpenEquation(left='x^2', right='4', is_unsolved=True), None, None)
    """
    if len(expression) > WINDOW or not RELATION.search(expression):
        return None
    items = OUTER_COMMA.split(_THEREFORE.split(bare(expression))[-1])
    every = [_sides(item) for item in items]
    for sides in every:
        *lefts, right = sides
        if not lefts or any(map(_is_name, lefts)) or _ONE_QUANTITY.search(lefts[0]):
            continue
        # With the same unknowns on both sides, it only rewrites an expression.
        if unknowns := _unknowns(lefts[0]) - _unknowns(right):
            is_unsolved = len(unknowns) == len(lefts) == len(items) == 1
            return OpenEquation(lefts[0], ", ".join(each[-1] for each in every), is_unsolved)
    return None


def _sides(text: str) -> list[str]:
    """Split at each equals sign outside brackets, which leaves P(X = 3) whole."""
    sides, start, depth = [], 0, 0
    for token in _BRACKET_OR_EQUALS.finditer(text):
        if not token["equals"]:
            depth += 1 if token[0] in "([{" else -1
        elif depth <= 0:
            sides.append(text[start : token.start()].strip())
            start = token.end()
    return [*sides, text[start:].strip()]


def _unknowns(side: str) -> set[str]:
    return set(_UNKNOWN.findall(_KNOWN.sub(" ", side)))


def _is_name(side: str) -> bool:
    """Whether it is one symbol, which words such as "Cost of" may go with."""
    without_words = re.sub(rf"(?<![\\\w])(?!(?:{FUNCTIONS})\b)(?:[A-Za-z]{{3,}}|of)\b", "", side)
    return _UNKNOWN.fullmatch(without_words.strip(" :")) is not None


def _asks_for(query: str, left: str) -> bool:
    """Whether the question holds the left side as an expression of its own."""
    found = (each for each, _, _ in scan(query[-_QUESTION:]) if len(each) <= WINDOW)
    return _spelling(left) in {_spelling(bare(each)) for each in found}


def _spelling(expression: str) -> str:
    plain = unicodedata.normalize("NFKC", expression).replace("^", "")
    return _NOT_SPELLING.sub("", plain).rstrip("=.,")


def score_answer(
    reading: Reading, query: str | None, compare: Callable[[Reading], Score], aim: str
) -> Score | Verdict:
    """The score that `compare` gives, unless it would take an open equation for its right side."""
    equation = open_equation(reading.text)
    if equation is None:
        return compare(reading)
    said = f"expected {aim}; the reply gives {quoted(reading.text)}"
    is_asked = _asks_for(query or "", equation.left)
    if equation.is_unsolved and not is_asked:
        return scored(False, f"{said}, an equation that it leaves unsolved", reading)
    score = compare(replace(reading, text=equation.right))
    if score.value and not is_asked:
        return inconclusive(f"{said}, which is right only if {equation.left} was asked for.")
    return score
