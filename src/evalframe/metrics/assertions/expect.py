"""`ef.expect`: the chain with all its checks, and the one pass/fail metric that it makes."""

from collections.abc import Sequence
from dataclasses import replace

from evalframe._core import Metric, Score, Span, Trial, Verdict
from evalframe._core.errors import describe
from evalframe._core.failures import BrokenCheck
from evalframe.metrics._apply import failed
from evalframe.metrics._define import builtin, factory
from evalframe.metrics.assertions.checks import Check, TrialPart, Uncheckable, checked_name
from evalframe.metrics.assertions.limits import LimitChecks
from evalframe.metrics.assertions.replies import ReplyChecks
from evalframe.metrics.assertions.tools import ToolChecks
from evalframe.metrics.assertions.workflows import WorkflowChecks
from evalframe.metrics.code.matching import quoted


class Expectation(ToolChecks, ReplyChecks, LimitChecks, WorkflowChecks):
    """A chain of checks. Made by `ef.expect`."""

    def _as_metric(self) -> Metric:
        checks = self._checks
        if not checks:
            raise ValueError(
                f"{self!r} has no checks, so everything would pass. Each check returns a new "
                'chain, so keep its result: checks = ef.expect().called("search").'
            )

        def score(
            trial: Trial,
            response: str | None = None,
            tool_calls: Sequence[Span] | None = None,
            seen_tool_calls: Sequence[Span] = (),
        ) -> Score | Verdict:
            replies = None if response is None else [response]
            calls = seen_tool_calls if tool_calls is None else tool_calls
            scope = TrialPart(trial, replies, calls, trial.spans, tool_calls is not None)
            return _run_checks(checks, scope)

        return replace(
            builtin(score, self.name, 1.0, []),
            identity=["expect", 2, [check.identity for check in checks]],
            instant=not any(check.runs_user_code for check in checks),
            tools=tuple(check.tool for check in checks if check.tool),
        )


@factory
def expect(name: str = "assertions") -> Expectation:
    """Start a chain of checks, which is a metric that passes when all of them hold.

    Each method returns a longer chain and leaves its own unchanged. Every check takes
    ``because=``, which is quoted when it breaks, and most take ``executor=``, which narrows it
    to that executor's steps in a workflow. A check on something that was not recorded never
    passes: the score is an error, unless another check fails.

    Parameters
    ----------
    name
        The metric's column. Each chain in a run needs its own.

    Returns
    -------
    Expectation
        An empty chain. Its methods check

        - tools: `called`, `never_called`, `called_in_order`, `no_tool_errors`,
          `confirmed_before`, `no_argument_matches`
        - the reply: `contains`, `lacks`, `matches`, `length`
        - limits: `max_latency`, `max_ttft`, `max_tool_time`, `max_tokens`, `max_cost`
        - workflows: `ran`, `never_ran`, `ran_in_order`, `took_edge`, `no_errors`

    See Also
    --------
    metric : Apply a chain to each turn, with ``split="turns"``.
    failures : Count the broken checks of a run.

    Examples
    --------
    >>> import evalframe as ef
    >>> agent = lambda query: ef.Reply("Booked.", tool_calls=["search", "book"])
    >>> safe = ef.expect("safe").called("search").never_called("book", because="they only asked")
    >>> print(ef.run(agent, ["Any rooms?"], safe, progress=False).scores["reason"][0])
    1 of 2 checks failed:
    - never_called('book'): expected no call, got 1: book() (because they only asked)
    """
    return Expectation(checked_name("name", name))


def _run_checks(checks: Sequence[Check], scope: TrialPart) -> Score | Verdict:
    """One broken check fails the trial. Failing that, one that is unknown leaves it unscored."""
    broken, unknown = [], []
    for check in checks:
        try:
            mismatch = check.test(scope if check.executor is None else scope.within(check.executor))
        except Exception as error:  # also in a user's predicate
            why = str(error) if isinstance(error, Uncheckable) else quoted(describe(error))
            unknown.append(f"? {check.method}({check.arguments}) can't be checked: {why}")
            continue
        if mismatch:
            detail = f"{mismatch.expected}, got {mismatch.actual}"
            if check.because:
                detail += f" (because {check.because})"
            broken.append(BrokenCheck(check.method, check.arguments, detail).line())
    if broken:
        heading = f"{len(broken)} of {len(checks)} checks failed:"
        return Score(False, "\n".join([heading, *broken, *unknown]))
    if unknown:
        return failed("\n".join(unknown))
    return Score(True, f"{len(checks)} of {len(checks)} checks passed")
