"""The checks of `ef.expect` on a reply, or on an executor's outputs."""

from collections.abc import Callable
from typing import Literal, Self

from evalframe._core.errors import check_choice
from evalframe._core.formatting import count
from evalframe.metrics.assertions.checks import (
    Chain,
    Mismatch,
    Test,
    TrialPart,
    count_bounds,
    describe_bounds,
)
from evalframe.metrics.code.matching import accepted_answers, quoted
from evalframe.metrics.code.text import Pattern, compiled, find_pattern, has_text


class ReplyChecks(Chain):
    def contains(
        self,
        text: str | float,
        *,
        ignore_case: bool = True,
        whole_words: bool = True,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """The reply, or the executor's last output, has this text, as in `metrics.contains`.

        Parameters
        ----------
        text
            One piece of text, or a number.
        ignore_case, whole_words
            As in `metrics.contains`.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        lacks, matches

        Examples
        --------
        >>> import evalframe as ef
        >>> checks = ef.expect().contains("hotels").contains(3)
        >>> results = ef.run(lambda query: "I found 3 hotels.", ["Rooms?"], checks, progress=False)
        >>> results.scores["reason"][0]
        '2 of 2 checks passed'
        """
        answer = _one_answer(text)

        def fault(reply: str) -> str | None:
            if has_text(reply, answer, ignore_case=ignore_case, whole_words=whole_words):
                return None
            if has_text(reply, answer, ignore_case=ignore_case, whole_words=False):
                return f"{quoted(reply)}, where it is no whole word (see whole_words=)"
            return quoted(reply)

        options = {
            "ignore_case": None if ignore_case else False,
            "whole_words": None if whole_words else False,
            "executor": executor,
        }
        test = _on_last_reply(f"text with {quoted(text)}", fault)
        return self._add("contains", test, [text], options, because)

    def lacks(
        self,
        text: str | float,
        *,
        ignore_case: bool = True,
        whole_words: bool = False,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """The text is not in the reply, or in any output of the executor, even inside a word.

        Parameters
        ----------
        text, ignore_case, whole_words, executor, because
            As in `contains`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        contains, no_argument_matches

        Examples
        --------
        >>> import evalframe as ef
        >>> checks = ef.expect().lacks("refund")
        >>> results = ef.run(lambda query: "Refunded!", ["It broke."], checks, progress=False)
        >>> print(results.scores["reason"][0])
        1 of 1 checks failed:
        - lacks('refund'): expected text without 'refund', got 'Refunded!'
        """
        answer = _one_answer(text)

        def test(scope: TrialPart) -> Mismatch | None:
            for reply in scope.replies:
                if has_text(reply, answer, ignore_case=ignore_case, whole_words=whole_words):
                    start = reply.lower().find(str(text).lower()) - 30
                    excerpt = f"...{reply[start:]}" if start > 0 else reply
                    return Mismatch(f"text without {quoted(text)}", quoted(excerpt))
            return None

        options = {
            "ignore_case": None if ignore_case else False,
            "whole_words": whole_words or None,
            "executor": executor,
        }
        return self._add("lacks", test, [text], options, because)

    def matches(
        self,
        pattern: Pattern,
        *,
        full: bool = False,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """The regular expression is found in the reply or, with `full`, matches all of it.

        Parameters
        ----------
        pattern, full
            As in `metrics.regex`.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        contains

        Examples
        --------
        >>> import evalframe as ef
        >>> checks = ef.expect().matches("[A-Z]{2}-[0-9]+")
        >>> results = ef.run(lambda query: "It is AB-123.", ["My ticket?"], checks, progress=False)
        >>> results.scores["reason"][0]
        '1 of 1 checks passed'
        """
        regex = compiled(pattern)
        expected = f"text that matches {quoted(regex.pattern)}"
        if full:
            expected += " in full"

        def fault(reply: str) -> str | None:
            return None if find_pattern(reply, regex, full=full) else quoted(reply)

        options = {"full": full or None, "executor": executor}
        return self._add("matches", _on_last_reply(expected, fault), [pattern], options, because)

    def length(
        self,
        *,
        at_least: int | None = None,
        at_most: int | None = None,
        unit: Literal["characters", "words"] = "characters",
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """The reply's length, without the white space around it, is within these bounds.

        Parameters
        ----------
        at_least, at_most
            The bounds, of which one is enough.
        unit
            What is counted. Words are what white space separates.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        max_tokens

        Examples
        --------
        >>> import evalframe as ef
        >>> checks = ef.expect().length(at_most=2, unit="words")
        >>> results = ef.run(lambda query: "It is Lima.", ["Capital?"], checks, progress=False)
        >>> print(results.scores["reason"][0])
        1 of 1 checks failed:
        - length(at_most=2, unit='words'): expected at most 2 words, got 3
        """
        low, high = count_bounds(at_least=at_least, at_most=at_most)
        check_choice("unit", unit, ("characters", "words"))

        def fault(reply: str) -> str | None:
            size = len(reply.split() if unit == "words" else reply.strip())
            return None if low <= size <= high else count(size)

        options = {"at_least": at_least, "at_most": at_most, "unit": unit, "executor": executor}
        test = _on_last_reply(describe_bounds(low, high, unit.removesuffix("s")), fault)
        return self._add("length", test, [], options, because)


def _one_answer(text: object) -> object:
    answers = accepted_answers(text)
    if not isinstance(text, str | int | float) or not answers:
        raise ValueError(
            f"`text` is one piece of text or a number, got {text!r}. Chain a check for each of "
            "several, or use `matches` for a pattern."
        )
    return answers[0]


def _on_last_reply(expected: str, fault: Callable[[str], str | None]) -> Test:
    """`fault` says what a reply has in place of what is `expected`, or None if it is in order."""

    def test(scope: TrialPart) -> Mismatch | None:
        if not scope.replies:
            return Mismatch(expected, f"nothing, as {scope.executor!r} did not run")
        actual = fault(scope.replies[-1])
        return None if actual is None else Mismatch(expected, actual)

    return test
