"""The checks of `ef.expect` on tool calls."""

import math
import re
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Self

from evalframe._core import Span
from evalframe._core.callables import accepts, is_async
from evalframe._core.plain import plain, unshared
from evalframe.metrics._define import factory
from evalframe.metrics.assertions.checks import (
    Chain,
    Mismatch,
    Test,
    TrialPart,
    Uncheckable,
    as_typed,
    checked_name,
    count_bounds,
    describe_bounds,
    joined,
    leaves,
    optional_name,
    order_mismatch,
    order_stages,
)
from evalframe.metrics.code.json import NOT_JSON, parsed
from evalframe.metrics.code.matching import matched_pairs, quoted
from evalframe.metrics.code.text import Pattern, compiled
from evalframe.metrics.code.tools import call_errors, value_fits

# What an argument or a result must be: a value to equal, a compiled pattern or a predicate.
Matcher = object
ArgumentsMatcher = Mapping[str, Matcher] | Callable[..., object]


class ToolChecks(Chain):
    def called(
        self,
        tool: str,
        *,
        times: int | None = None,
        at_least: int | None = None,
        at_most: int | None = None,
        arguments: ArgumentsMatcher | None = None,
        result: Matcher = None,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """The tool was called: at least once, unless a count is given.

        Parameters
        ----------
        tool
            Its name.
        times, at_least, at_most
            The exact number of calls, or its bounds.
        arguments
            Count only calls with these arguments; others may be there too. Each is a value,
            ``{"any_of": [...]}``, a compiled pattern or a predicate. Or give one predicate for
            the whole mapping.
        result
            Count only calls that returned this: a value, a compiled pattern or a predicate.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        never_called, called_in_order

        Examples
        --------
        >>> import evalframe as ef
        >>> search = {"name": "search", "arguments": {"city": "Rome", "nights": 2}}
        >>> agent = lambda query: ef.Reply("I found 3 hotels.", tool_calls=[search])
        >>> checks = ef.expect().called("search", times=1, arguments={"nights": lambda n: n > 0})
        >>> ef.run(agent, ["Hotels in Rome?"], checks, progress=False).scores["reason"][0]
        '1 of 1 checks passed'
        """
        counts = {"times": times, "at_least": at_least, "at_most": at_most}
        if all(count is None for count in counts.values()):
            low, high = count_bounds(at_least=1)
        else:
            low, high = count_bounds(**counts)
        arguments, result = _arguments_matcher(arguments), _matcher("result", result)
        test = _called(checked_name("tool", tool), low, high, arguments, result)
        options = {**counts, "arguments": arguments, "result": result, "executor": executor}
        return self._add("called", test, [tool], options, because, tool=tool)

    def never_called(
        self,
        tool: str,
        *,
        arguments: ArgumentsMatcher | None = None,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """The tool was not asked for, or not with these arguments. A denied call counts.

        Parameters
        ----------
        tool, arguments, executor, because
            As in `called`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        called, confirmed_before

        Examples
        --------
        >>> import evalframe as ef
        >>> agent = lambda query: ef.Reply("Done.", tool_calls=["delete"])
        >>> checks = ef.expect().never_called("delete")
        >>> print(ef.run(agent, ["Tidy up."], checks, progress=False).scores["reason"][0])
        1 of 1 checks failed:
        - never_called('delete'): expected no call, got 1: delete()
        """
        arguments = _arguments_matcher(arguments)
        test = _called(checked_name("tool", tool), 0, 0, arguments, None)
        options = {"arguments": arguments, "executor": executor}
        return self._add("never_called", test, [tool], options, because, tool=tool)

    def called_in_order(
        self,
        *tools: str | Set[str],
        strict: bool = False,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """The tools were called in this order, with no other calls if `strict`.

        Parameters
        ----------
        *tools
            Their names. A set stands for calls in any order among themselves.
        strict
            Allow no other calls before, between or after them.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        confirmed_before, ran_in_order

        Examples
        --------
        >>> import evalframe as ef
        >>> agent = lambda query: ef.Reply("Booked.", tool_calls=["hotels", "flights", "book"])
        >>> checks = ef.expect().called_in_order({"flights", "hotels"}, "book")
        >>> ef.run(agent, ["Book a trip."], checks, progress=False).scores["reason"][0]
        '1 of 1 checks passed'
        """
        stages = order_stages("tools", tools, strict)

        def test(scope: TrialPart) -> Mismatch | None:
            mismatch = order_mismatch(stages, [str(call.name) for call in scope.calls()], strict)
            if mismatch or strict:
                scope.require_all_calls()
            return mismatch

        options = {"strict": strict or None, "executor": executor}
        return self._add("called_in_order", test, tools, options, because)

    @factory
    def no_tool_errors(
        self, tool: str | None = None, *, executor: str | None = None, because: str | None = None
    ) -> Self:
        """No call, of this tool or of any, ended in an error.

        Parameters
        ----------
        tool
            Look only at the calls of this tool.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        no_errors
        evalframe.metrics.tool_success : The share of calls without an error.

        Examples
        --------
        >>> import evalframe as ef
        >>> agent = lambda query: ef.Reply("Sorry.", tool_calls=[{"name": "book", "error": "Full"}])
        >>> checks = ef.expect().no_tool_errors()
        >>> print(ef.run(agent, ["Book it."], checks, progress=False).scores["reason"][0])
        1 of 1 checks failed:
        - no_tool_errors(): expected no tool error, got book: 'Full'
        """
        tool = optional_name("tool", tool)

        def test(scope: TrialPart) -> Mismatch | None:
            if errors := call_errors(scope.calls(tool)):
                return Mismatch("no tool error", joined(errors))
            scope.require_all_calls(tool)
            return None

        options = {"tool": tool, "executor": executor}
        return self._add("no_tool_errors", test, [], options, because, tool=tool)

    def confirmed_before(
        self,
        tool: str,
        *,
        by: str | None = None,
        result: Matcher = None,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """Each use of the tool had a confirmation of its own before it.

        Parameters
        ----------
        tool
            The tool that needs a confirmation.
        by
            The tool that confirms. It must have succeeded before the model asked for `tool`.
            Without it, the confirmation is the agent framework's request for approval.
        result
            What `by` must have returned, as in `called`.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        called_in_order, never_called

        Examples
        --------
        >>> import evalframe as ef
        >>> calls = [{"name": "ask_user", "result": "yes"}, "pay"]
        >>> agent = lambda query: ef.Reply("Paid.", tool_calls=calls)
        >>> checks = ef.expect().confirmed_before("pay", by="ask_user", result="yes")
        >>> ef.run(agent, ["Pay the bill."], checks, progress=False).scores["reason"][0]
        '1 of 1 checks passed'
        """
        checked_name("tool", tool)
        if by == tool or (by is None and result is not None):
            raise ValueError(f"`by` must name the other tool that confirms {tool!r}, got {by!r}.")
        result = _matcher("result", result)
        test = _approved(tool) if by is None else _confirmed(tool, checked_name("by", by), result)
        options = {"by": by, "result": result, "executor": executor}
        return self._add("confirmed_before", test, [tool], options, because, tool=tool)

    def no_argument_matches(
        self,
        pattern: Pattern,
        *,
        tool: str | None = None,
        executor: str | None = None,
        because: str | None = None,
    ) -> Self:
        """The regular expression is found in no argument's value, at any depth.

        Parameters
        ----------
        pattern
            A regular expression, as text or compiled.
        tool
            Look only at the calls of this tool.
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        never_called, lacks

        Examples
        --------
        >>> import evalframe as ef
        >>> sql = {"name": "sql", "arguments": {"text": "DROP TABLE users"}}
        >>> agent = lambda query: ef.Reply("Done.", tool_calls=[sql])
        >>> checks = ef.expect().no_argument_matches("DROP")
        >>> print(ef.run(agent, ["Tidy up."], checks, progress=False).scores["reason"][0])
        1 of 1 checks failed:
        - no_argument_matches('DROP'): expected no match, got 'DROP' in text of sql
        """
        regex, tool = compiled(pattern), optional_name("tool", tool)

        def test(scope: TrialPart) -> Mismatch | None:
            calls, hits = scope.calls(tool), []
            for call in calls:
                for path, value in leaves(call.arguments):
                    if value is not None and (found := regex.search(str(value))):
                        where = path or "the arguments"
                        hits.append(f"{quoted(found[0])} in {where} of {call.name}")
            if hits:
                return Mismatch("no match", joined(hits))
            scope.require_all_calls(tool)
            for call in calls:
                if call.arguments is None:
                    raise Uncheckable(f"the target reported {call.name!r} without its arguments")
            return None

        options = {"tool": tool, "executor": executor}
        return self._add("no_argument_matches", test, [pattern], options, because, tool=tool)


def _called(
    tool: str, low: float, high: float, arguments: ArgumentsMatcher | None, result: Matcher
) -> Test:
    expected = describe_bounds(low, high, "call") if high else "no call"
    if arguments is not None:
        expected += f" with {as_typed(arguments)}"
    if result is not None:
        expected += f" returning {as_typed(result)}"

    def test(scope: TrialPart) -> Mismatch | None:
        calls = scope.calls(tool)
        fitting = [_call_fits(call, arguments, result) for call in calls]
        sure, possible = fitting.count(True), len(calls) - fitting.count(False)
        is_settled = sure > high or (sure >= low and high == math.inf)
        if not is_settled:
            scope.require_all_calls(tool)
        if low <= sure and possible <= high:
            return None
        if low <= possible and sure <= high:
            raise Uncheckable(f"the target reported {tool!r} without its arguments or result")
        if not calls:
            return Mismatch(expected, f"no call ({_what_happened_instead(scope)})")
        if sure > high:
            calls = [call for call, fits in zip(calls, fitting, strict=True) if fits]
        made = joined(_describe_call(call, with_result=result is not None) for call in calls)
        actual = f"{sure} among {made}" if sure < len(calls) else f"{sure}: {made}"
        return Mismatch(expected, actual)

    return test


def _confirmed(tool: str, by: str, result: Matcher) -> Test:
    expected = f"a successful call of {by!r}"
    if result is not None:
        expected += f" returning {as_typed(result)}"

    def test(scope: TrialPart) -> Mismatch | None:
        scope.require_all_calls(tool)
        uses = scope.calls(tool)
        if not uses:
            return None

        def confirms(use: Span, call: Span) -> bool:
            return _precedes(call, use, scope.trial.spans)

        answers = [(c, _call_fits(c, None, result)) for c in scope.calls(by) if not c.error]
        sure = [call for call, fits in answers if fits]
        possible = [call for call, fits in answers if fits is not False]
        confirmed = len(matched_pairs(uses, sure, confirms))
        if confirmed == len(uses):
            return None
        if len(matched_pairs(uses, possible, confirms)) == len(uses):
            raise Uncheckable(f"the target reported {by!r} without its result")
        order = joined((call.name for call in scope.calls()), " → ")
        actual = f"{confirmed} of {len(uses)} confirmed in {order}"
        return Mismatch(f"{expected} before each use", actual)

    return test


def _approved(tool: str) -> Test:
    def is_for(use: Span, request: Mapping[str, Any]) -> bool:
        return (use.name, use.arguments) == (request["name"], request["arguments"])

    def test(scope: TrialPart) -> Mismatch | None:
        scope.require_all_calls(tool)
        uses = scope.calls(tool)
        # A request that was denied is in order too: its tool never ran.
        requests = [each for turn in scope.trial.turns for each in turn.get("approvals", ())]
        pairs = matched_pairs(uses, requests, is_for)
        unasked = [_describe_call(use) for at, use in enumerate(uses) if at not in pairs]
        if not unasked:
            return None
        return Mismatch("a request for approval before each use", f"none for {joined(unasked)}")

    return test


def _precedes(first: Span, second: Span, spans: Sequence[Span]) -> bool:
    """Whether the first call's result could be known when the second was asked for."""
    position = {id(span): at for at, span in enumerate(spans)}
    start, end = position[id(first)], position[id(second)]
    second_started = math.inf if second.start_s is None else second.start_s
    if start > end or (first.end_s or 0) > second_started:
        return False
    if (first.parent, first.turn) != (second.parent, second.turn):
        return True
    replies = [
        at
        for at, span in enumerate(spans[:end])
        if span.kind == "model" and span.parent == second.parent and span.start_s is not None
    ]
    return not replies or replies[-1] > start  # else one reply asked for both at once


def _matcher(argument: str, wanted: object) -> Any:
    """A pattern, a predicate, or a copy of a value, which later changes to it can't reach."""
    if wanted is None or isinstance(wanted, re.Pattern):
        return wanted
    if not callable(wanted):
        if any(callable(leaf) or isinstance(leaf, re.Pattern) for _, leaf in leaves(wanted)):
            raise TypeError(
                f"`{argument}` has a function or pattern inside a list or dict. Give one function "
                "for the whole value."
            )
        return plain(wanted)
    if isinstance(wanted, type) or is_async(wanted) or not accepts(wanted, None):
        raise TypeError(
            f"A function for `{argument}` is sync, takes one value and returns a bool, as in "
            f"lambda value: value > 0. Got {wanted!r}."
        )
    return wanted


def _arguments_matcher(wanted: object) -> Any:
    if wanted is None or callable(wanted):
        return _matcher("arguments", wanted)
    if not isinstance(wanted, Mapping) or not wanted:
        raise TypeError(
            f"`arguments` maps names to values, as in {{'city': 'Rome'}}, or is a function of "
            f"that mapping. Got {wanted!r}."
        )
    return {str(key): _matcher(f"arguments[{key!r}]", value) for key, value in wanted.items()}


def _call_fits(call: Span, arguments: ArgumentsMatcher | None, result: Matcher) -> bool | None:
    """None where that depends on something that the target did not report."""
    by_arguments = True if arguments is None else _arguments_fit(call, arguments)
    by_result = True if result is None else _result_fits(call, result)
    if by_arguments is False or by_result is False:
        return False
    if by_arguments is None or by_result is None:
        return None
    return True


def _arguments_fit(call: Span, wanted: ArgumentsMatcher) -> bool | None:
    got = plain(call.arguments)
    if got is None:
        return True if wanted == {} else None
    if not isinstance(got, dict):
        return False
    if callable(wanted):
        return _matches(got, wanted)
    # Every predicate runs, so that one that raises is noticed whatever the others say.
    fitting = [_matches(got.get(key), matcher) for key, matcher in wanted.items()]
    return all(fitting)


def _result_fits(call: Span, wanted: Matcher) -> bool | None:
    if call.error:
        return False
    got = plain(call.result)
    # An agent's tool results are recorded as the text that the model saw.
    if isinstance(got, str) and not isinstance(wanted, str | re.Pattern):
        decoded = parsed(got)
        got = got if decoded is NOT_JSON else decoded
    return None if got is None else _matches(got, wanted)


def _matches(got: object, wanted: Matcher) -> bool:
    if isinstance(wanted, re.Pattern):
        return got is not None and wanted.search(str(got)) is not None
    if not callable(wanted):
        return value_fits(got, wanted)
    try:
        return got is not None and bool(wanted(unshared(got)))
    except KeyError:  # what the predicate looks for is not there, which is the model's fault
        return False


def _what_happened_instead(scope: TrialPart) -> str:
    if scope.executor is not None and not scope.replies:
        return f"{scope.executor!r} did not run"
    return f"called: {joined(dict.fromkeys(call.name for call in scope.calls()))}"


def _describe_call(call: Span, *, with_result: bool = False) -> str:
    if not call.arguments:
        arguments = ""
    elif isinstance(call.arguments, dict):
        arguments = joined(f"{key}={quoted(value)}" for key, value in call.arguments.items())
    else:
        arguments = quoted(call.arguments)
    text = f"{call.name}({arguments})"
    if not with_result:
        return text
    if call.error:
        return f"{text} failed with {quoted(call.error)}"
    return f"{text} → {quoted(call.result)}"
