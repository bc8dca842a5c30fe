"""The checks of `ef.expect` on time, tokens and cost. None passes on what was not measured."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, Self

from evalframe._core import Span
from evalframe._core.errors import check_choice
from evalframe.metrics._apply import ROUNDING
from evalframe.metrics.assertions.checks import (
    Chain,
    Mismatch,
    Test,
    TrialPart,
    Uncheckable,
    optional_name,
)
from evalframe.metrics.code.matching import non_negative

Amounts = Sequence[float | None]  # what adds up to a total; None was not measured

_SECONDS = "{:.4g} s"
_TOKEN_FIELDS = {
    "total": ("input_tokens", "output_tokens"),
    "input": ("input_tokens",),
    "output": ("output_tokens",),
}


class LimitChecks(Chain):
    def max_latency(
        self, seconds: float, *, executor: str | None = None, because: str | None = None
    ) -> Self:
        """The trial, or all steps of the executor together, took no longer than this.

        Parameters
        ----------
        seconds
            The limit.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        max_ttft, max_tool_time

        Examples
        --------
        >>> import evalframe as ef
        >>> rows = [{"query": "Hello", "response": "Hi", "latency_s": 7.5}]
        >>> print(ef.score(rows, ef.expect().max_latency(5), progress=False).scores["reason"][0])
        1 of 1 checks failed:
        - max_latency(5): expected at most 5 s, got 7.5 s
        """

        def amounts(scope: TrialPart) -> Amounts:
            if scope.executor is None:
                return [scope.trial.latency_s]
            return _elapsed(scope.steps())

        unmeasured = "the time was not measured"
        test = _at_most(non_negative("seconds", seconds), _SECONDS, amounts, unmeasured)
        return self._add("max_latency", test, [seconds], {"executor": executor}, because)

    def max_ttft(self, seconds: float, *, because: str | None = None) -> Self:
        """The first token came within this time.

        Parameters
        ----------
        seconds
            The limit. Only a target that streams has a time to compare with it.
        because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        max_latency

        Examples
        --------
        >>> import evalframe as ef
        >>> rows = [{"query": "Hello", "response": "Hi", "ttft_s": 0.3}]
        >>> ef.score(rows, ef.expect().max_ttft(0.5), progress=False).scores["reason"][0]
        '1 of 1 checks passed'
        """
        test = _at_most(
            non_negative("seconds", seconds),
            _SECONDS,
            lambda scope: [scope.trial.ttft_s],
            "the time to the first token was not measured, which takes a target that streams",
        )
        return self._add("max_ttft", test, [seconds], {}, because)

    def max_tool_time(
        self,
        seconds: float,
        *,
        tool: str | None = None,
        each: bool = False,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """Tools ran for no longer than this: in all, counting overlaps once, or `each` call.

        Parameters
        ----------
        seconds
            The limit. The calls that a function lists in its `Reply` have no times to compare.
        tool
            Count only the calls of this tool.
        each
            Apply the limit to the longest call, and not to the total.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        max_latency

        Examples
        --------
        >>> import evalframe as ef
        >>> ef.expect().max_tool_time(10).max_tool_time(2, tool="search", each=True)
        expect('assertions').max_tool_time(10).max_tool_time(2, tool='search', each=True)
        """
        tool = optional_name("tool", tool)

        def amounts(scope: TrialPart) -> Amounts:
            if all(span.start_s is None for span in scope.spans):
                return []
            # In a trial that was timed, a failed call with no start was denied or has no such tool.
            calls = [c for c in scope.calls(tool) if c.start_s is not None or not c.error]
            if not each:
                return [0.0, *_elapsed(calls)]
            times = [_elapsed([call])[0] for call in calls]
            longest = max((time for time in times if time is not None), default=0.0)
            return [longest, None] if None in times else [longest]

        unmeasured = "the time of the tool calls was not measured"
        within_limit = _at_most(non_negative("seconds", seconds), _SECONDS, amounts, unmeasured)

        def test(scope: TrialPart) -> Mismatch | None:
            if mismatch := within_limit(scope):
                return mismatch
            scope.require_all_calls(tool)
            return None

        options = {"tool": tool, "each": each or None, "executor": executor}
        return self._add("max_tool_time", test, [seconds], options, because, tool=tool)

    def max_tokens(
        self,
        count: int,
        *,
        kind: Literal["total", "input", "output"] = "total",
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """All model calls together used no more tokens than this.

        Parameters
        ----------
        count
            The limit.
        kind
            Which tokens count.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        max_cost, length

        Examples
        --------
        >>> import evalframe as ef
        >>> rows = [{"query": "Hello", "response": "Hi", "input_tokens": 90, "output_tokens": 20}]
        >>> print(ef.score(rows, ef.expect().max_tokens(100), progress=False).scores["reason"][0])
        1 of 1 checks failed:
        - max_tokens(100): expected at most 100 tokens, got 110 tokens
        """
        check_choice("kind", kind, list(_TOKEN_FIELDS))

        def amounts(scope: TrialPart) -> Amounts:
            return [amount for field in _TOKEN_FIELDS[kind] for amount in _usage(scope, field)]

        unmeasured = "the target reported no token usage"
        test = _at_most(non_negative("count", count), "{:,.0f} tokens", amounts, unmeasured)
        options = {"kind": None if kind == "total" else kind, "executor": executor}
        return self._add("max_tokens", test, [count], options, because)

    def max_cost(
        self, usd: float, *, executor: str | None = None, because: str | None = None
    ) -> Self:
        """All model calls together cost no more than this, in US dollars.

        Parameters
        ----------
        usd
            The limit. A cost is known only from token usage and a price.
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
        >>> rows = [{"query": "Hello", "response": "Hi", "cost_usd": 0.002}]
        >>> ef.score(rows, ef.expect().max_cost(0.01), progress=False).scores["reason"][0]
        '1 of 1 checks passed'
        """
        test = _at_most(
            non_negative("usd", usd),
            "${:.4g}",
            lambda scope: _usage(scope, "cost_usd"),
            "the cost is not known, which takes token usage and a price (see prices=)",
        )
        return self._add("max_cost", test, [usd], {"executor": executor}, because)


def _at_most(
    limit: float, template: str, amounts: Callable[[TrialPart], Amounts], unmeasured: str
) -> Test:
    """The known amounts alone can break the limit, but it holds only if all are known."""

    def test(scope: TrialPart) -> Mismatch | None:
        if scope.executor is not None and not scope.replies:
            raise Uncheckable(f"{scope.executor!r} did not run")
        found = amounts(scope)
        total = math.fsum(amount for amount in found if amount is not None)
        if total > limit * (1 + ROUNDING):
            actual = template.format(total)
            if None in found:
                actual += " or more"
            return Mismatch(f"at most {template.format(limit)}", actual)
        if not found or None in found:
            raise Uncheckable(unmeasured)
        return None

    return test


def _usage(scope: TrialPart, field: str) -> Amounts:
    by_call = [getattr(span, field) for span in scope.spans if span.kind == "model"]
    if scope.executor is not None:
        return by_call
    total = getattr(scope.trial, field)
    return [*by_call, None] if total is None else [total]


def _elapsed(spans: Sequence[Span]) -> Amounts:
    """The time that each span adds, so that what ran side by side counts once."""
    added: list[float | None] = []
    reached = -math.inf
    for span in sorted(spans, key=lambda span: span.start_s or 0):
        if span.start_s is None or span.end_s is None:
            added.append(None)
        else:
            added.append(max(span.end_s - max(span.start_s, reached), 0.0))
            reached = max(reached, span.end_s)
    return added
