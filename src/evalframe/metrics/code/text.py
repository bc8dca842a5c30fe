"""Comparing a reply's text with what is expected."""

import re
import string
import unicodedata
from collections.abc import Sequence
from typing import Literal

from evalframe._core import Metric, Score
from evalframe._core.cells import cell_text
from evalframe._core.errors import check_choice
from evalframe.metrics._define import builtin, factory
from evalframe.metrics.code.json import differences, parsed
from evalframe.metrics.code.matching import (
    accepted_answers,
    any_of,
    has_words,
    normalized,
    quoted,
)
from evalframe.metrics.code.numbers import numbers_in

Pattern = str | re.Pattern[str]

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d{0,99}[1-9])?")  # not 007 or 1.10
_FINAL_ANSWER = re.compile(r"final answer\**:\**", re.IGNORECASE)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@factory
def exact_match(
    *, ignore_case: bool = False, name: str = "exact_match", threshold: float = 1.0
) -> Metric:
    """1 if the whole reply is `expected`, or one in a list of accepted answers.

    White space around the reply is ignored. An `expected` that is not text is compared by its
    value: 4 and 4.0 accept ``4`` and ``4.0``, and True accepts ``true`` in any letter case.

    Parameters
    ----------
    ignore_case
        Let the letter case differ.
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `response` and `expected`.

    See Also
    --------
    contains : The answer may stand anywhere in the reply.
    answer_correctness : A judge accepts any wording.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.exact_match()(" Paris ", ["Paris", "Lutetia"]).value
    True
    >>> ef.metrics.exact_match()("paris", "Paris").reason
    "expected 'Paris', got 'paris': only the letter case differs (see ignore_case=)"
    """

    def score(response: str, expected: object) -> Score | None:
        answers = accepted_answers(expected)
        if not answers:
            return None
        for answer in answers:
            if _is_exactly(response, answer, ignore_case):
                return Score(True, f"the reply is {quoted(answer)}")
        reason = f"expected {any_of(answers)}, got {quoted(response)}"
        if any(_is_exactly(response, answer, ignore_case=True) for answer in answers):
            reason += ": only the letter case differs (see ignore_case=)"
        return Score(False, reason)

    return builtin(score, name, threshold, ["exact_match", 1, ignore_case])


def _is_exactly(response: str, answer: object, ignore_case: bool) -> bool:
    if isinstance(answer, bool):
        answer, ignore_case = str(answer), True
    if not isinstance(answer, str):
        return response.strip() == str(answer) or not any(differences(parsed(response), answer))
    got, wanted = (
        unicodedata.normalize("NFC", text).strip().replace("\r\n", "\n")
        for text in (response, answer)
    )
    return got.casefold() == wanted.casefold() if ignore_case else got == wanted


@factory
def contains(
    text: str | float | Sequence[str | float] | None = None,
    *,
    ignore_case: bool = True,
    whole_words: bool = True,
    require: Literal["any", "all"] = "any",
    name: str = "contains",
    threshold: float = 1.0,
) -> Metric:
    """1 if the reply contains `text` or, without it, the case's `expected`.

    It can't tell "Paris" from "not Paris", or from a reply that lists every choice.

    Parameters
    ----------
    text
        What every reply must contain: text, a number, or a list of these.
    ignore_case
        A single letter always keeps its case, so that the choice "A" is not found in "a cat".
    whole_words
        Don't find "no" in "know", or 4 in 14, 4.5 or -4. A number is then found by its value,
        so 1234 is in "$1,234.00".
    require
        Whether any item of a list is enough, or all are needed.
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `response`, and `expected` unless `text` is given.

    See Also
    --------
    exact_match : The whole reply must be the answer.
    regex : Look for a pattern.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.contains("Paris")("It is paris, I think.").value
    True
    >>> ef.metrics.contains()("There are 14.", expected=4).value
    False
    """
    check_choice("require", require, ("any", "all"))
    if text is not None and not accepted_answers(text):
        raise ValueError(f"`text` is what the reply must contain, so it can't be {text!r}.")

    def score(response: str, expected: object) -> Score | None:
        found, absent = [], []
        for answer in accepted_answers(expected):
            if has_text(response, answer, ignore_case=ignore_case, whole_words=whole_words):
                found.append(answer)
            else:
                absent.append(answer)
        if not found and not absent:
            return None
        if not absent or (found and require == "any"):
            return Score(True, f"the reply contains {', '.join(map(quoted, found[:5]))}")
        return Score(False, f"the reply does not contain {any_of(absent)}")

    fn = score if text is None else lambda response: score(response, text)
    return builtin(fn, name, threshold, ["contains", 1, text, ignore_case, whole_words, require])


def has_text(reply: str, wanted: object, *, ignore_case: bool, whole_words: bool) -> bool:
    """Whether a reply holds one answer, by the rules of `contains`."""
    words = cell_text(wanted).strip()
    if whole_words and _PLAIN_NUMBER.fullmatch(words):
        value = numbers_in(words)[0].value
        return any(value in (number.value, number.bare) for number in numbers_in(reply))
    fold = isinstance(wanted, bool) or (ignore_case and len(words) > 1)
    reply, words = normalized(reply, ignore_case=fold), normalized(words, ignore_case=fold)
    return has_words(reply, words) if whole_words else words in reply


@factory
def regex(
    pattern: Pattern | None = None,
    *,
    ignore_case: bool = False,
    full: bool = False,
    name: str = "regex",
    threshold: float = 1.0,
) -> Metric:
    """1 if `pattern` is found in the reply. Without one, each case's `expected` is the pattern.

    Parameters
    ----------
    pattern
        A regular expression, as text or compiled.
    ignore_case
        Let the letter case differ.
    full
        It must match the whole reply, apart from the white space around that.
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `response`, and `expected` unless `pattern` is given.

    See Also
    --------
    contains : Look for plain text.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.regex(r"[A-Z]{2}-[0-9]+")("Your ticket is AB-123.")
    Score(value=True, reason="the reply matches with 'AB-123'")
    """

    def search(response: str, patterns: list[re.Pattern[str]]) -> Score:
        for each in patterns:
            if match := find_pattern(response, each, full=full):
                return Score(True, f"the reply matches with {quoted(match[0])}")
        return Score(False, f"the reply does not match {any_of([p.pattern for p in patterns])}")

    def score(response: str, expected: object) -> Score | None:
        patterns = []
        for answer in accepted_answers(expected):
            source = answer if isinstance(answer, str) else re.escape(cell_text(answer))
            patterns.append(compiled(source, ignore_case=ignore_case))
        return search(response, patterns) if patterns else None

    if pattern is None:
        return builtin(score, name, threshold, ["regex", 1, None, ignore_case, full])
    fixed = compiled(pattern, ignore_case=ignore_case)
    identity = ["regex", 1, fixed.pattern, int(fixed.flags), full]
    return builtin(lambda response: search(response, [fixed]), name, threshold, identity)


def compiled(pattern: Pattern, *, ignore_case: bool = False) -> re.Pattern[str]:
    """A user's pattern. An empty one is refused, as it would match any reply."""
    source, flags = getattr(pattern, "pattern", pattern), getattr(pattern, "flags", 0)
    if not isinstance(source, str) or not source:
        raise ValueError(f"`pattern` must be a regular expression, got {source!r}.")
    try:
        return re.compile(source, flags | re.IGNORECASE if ignore_case else flags)
    except re.error as error:
        raise ValueError(
            f"{quoted(source)} is not a valid regular expression: {error}. "
            "To look for plain text, use ef.metrics.contains."
        ) from None


def find_pattern(reply: str, pattern: re.Pattern[str], *, full: bool) -> re.Match[str] | None:
    return pattern.fullmatch(reply.strip()) if full else pattern.search(reply.strip())


@factory
def gaia_match(*, name: str = "gaia_match", threshold: float = 1.0) -> Metric:
    """1 if the reply equals `expected` under the rules of the GAIA benchmark.

    A number is compared by value, without ``$``, ``%`` and commas. A list, which is text with
    commas or semicolons, is compared item by item. Other text is compared without white space,
    punctuation and letter case. If the reply says ``FINAL ANSWER:``, only what follows counts.

    Parameters
    ----------
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `response` and `expected`.

    See Also
    --------
    exact_match : Spacing and punctuation count.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.gaia_match()("Let me see. FINAL ANSWER: Sea gull.", "seagull").value
    True
    """

    def score(response: str, expected: object) -> Score | None:
        answers = [cell_text(answer) for answer in accepted_answers(expected)]
        if not answers:
            return None
        got = _FINAL_ANSWER.split(response)[-1].strip()
        forms = (got, _without_typefaces(got))
        right = any(_gaia_equal(form, answer) for form in forms for answer in answers)
        return Score(right, f"expected {any_of(answers)}, got {quoted(got)}")

    return builtin(score, name, threshold, ["gaia_match", 2])


def _without_typefaces(text: str) -> str:
    """An answer without the Markdown or LaTeX that only sets it off, and without a full stop."""
    text = re.sub(r"\*+|`|\\[()\[\]]", "", text).removesuffix(".").strip(" _$")
    return re.sub(r"\\(?:boxed|text[a-z]*)\{([^{}]*)\}", r"\1", text)


def _gaia_equal(got: str, wanted: str, *, in_list: bool = False) -> bool:
    if (number := _float(wanted)) is not None:
        return _float(re.sub("[$%,]", "", got)) == number
    if len(items := re.split("[,;]", wanted)) > 1:
        given = re.split("[,;]", got)
        return len(given) == len(items) and all(
            _gaia_equal(g, w, in_list=True) for g, w in zip(given, items, strict=True)
        )
    got, wanted = ("".join(text.split()).lower() for text in (got, wanted))
    if in_list:  # GAIA keeps the punctuation of a list's items
        return got == wanted
    return got.translate(_NO_PUNCTUATION) == wanted.translate(_NO_PUNCTUATION)


def _float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
