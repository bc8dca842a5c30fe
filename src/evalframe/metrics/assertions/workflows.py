"""The checks of `ef.expect` on the route through a workflow."""

from collections.abc import Sequence, Set
from typing import Self

from evalframe._core import Span
from evalframe.metrics._define import factory
from evalframe.metrics.assertions.checks import (
    Chain,
    Mismatch,
    Test,
    TrialPart,
    checked_name,
    joined,
    order_mismatch,
    order_stages,
)
from evalframe.metrics.code.matching import quoted


class WorkflowChecks(Chain):
    def ran(self, *executors: str, because: str | None = None) -> Self:
        """Each of these executors took a step.

        Parameters
        ----------
        *executors
            Their ids in the workflow.
        because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        never_ran, ran_in_order

        Examples
        --------
        >>> import evalframe as ef
        >>> ef.expect("reviewed").ran("writer", "reviewer")
        expect('reviewed').ran('writer', 'reviewer')
        """
        return self._add("ran", _ran(executors, wanted=True), executors, {}, because)

    def never_ran(self, *executors: str, because: str | None = None) -> Self:
        """None of these executors took a step.

        Parameters
        ----------
        *executors
            Their ids. One that the workflow doesn't have makes the score an error.
        because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        ran, never_called

        Examples
        --------
        >>> import evalframe as ef
        >>> ef.expect("handled").never_ran("escalate")
        expect('handled').never_ran('escalate')
        """
        return self._add("never_ran", _ran(executors, wanted=False), executors, {}, because)

    def ran_in_order(
        self, *executors: str | Set[str], strict: bool = False, because: str | None = None
    ) -> Self:
        """The executors started in this order, with no other steps if `strict`.

        Parameters
        ----------
        *executors
            Their ids. Give branches that run side by side as a set. A nested workflow is one
            step, unless the order names executors inside it.
        strict
            Allow no other steps, not even a builder's own, such as ``input-conversation``.
        because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        took_edge, called_in_order

        Examples
        --------
        >>> import evalframe as ef
        >>> ef.expect("route").ran_in_order("plan", {"flights", "hotels"}, "answer")
        expect('route').ran_in_order('plan', {'flights', 'hotels'}, 'answer')
        """
        stages = order_stages("executors", executors, strict)
        names = {name for stage in stages for name in stage}

        def test(scope: TrialPart) -> Mismatch | None:
            def enclosing(step: Span) -> str | None:
                return None if step.parent is None else scope.trial.spans[step.parent].name

            steps = scope.steps()
            # Only steps beside the named ones count, or else those of the outermost workflow.
            levels = {enclosing(step) for step in steps if step.name in names} or {None}
            found = [str(step.name) for step in steps if enclosing(step) in levels]
            return order_mismatch(stages, found, strict)

        return self._add("ran_in_order", test, executors, {"strict": strict or None}, because)

    def took_edge(self, source: str, target: str, *, because: str | None = None) -> Self:
        """A message from `source` set `target` going.

        Parameters
        ----------
        source, target
            The ids of the executors at the two ends of the edge.
        because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        ran_in_order
        evalframe.edges : How often each edge was taken.

        Examples
        --------
        >>> import evalframe as ef
        >>> ef.expect("routed").took_edge("triage", "billing")
        expect('routed').took_edge('triage', 'billing')
        """
        edge = checked_name("source", source), checked_name("target", target)

        def test(scope: TrialPart) -> Mismatch | None:
            scope.require_workflow()
            taken = [tuple(each) for turn in scope.trial.turns for each in turn.get("edges", ())]
            if edge in taken:
                return None
            actual = joined(" → ".join(each) for each in dict.fromkeys(taken))
            return Mismatch(f"{source} → {target}", actual)

        return self._add("took_edge", test, edge, {}, because)

    @factory
    def no_errors(self, *, executor: str | None = None, because: str | None = None) -> Self:
        """No step, model call or tool call ended in an error, even one that was got over.

        Parameters
        ----------
        executor, because
            As described under `expect`.

        Returns
        -------
        Expectation
            The chain with this check added.

        See Also
        --------
        no_tool_errors

        Examples
        --------
        >>> import evalframe as ef
        >>> ef.expect("smooth").no_errors(executor="writer")
        expect('smooth').no_errors(executor='writer')
        """

        def test(scope: TrialPart) -> Mismatch | None:
            # An attempt that was retried is the provider's failure.
            failed = [span for span in scope.spans if span.error and span.kind != "attempt"]
            errors = [f"{span.kind} {span.name!r}: {quoted(span.error)}" for span in failed]
            if errors:
                return Mismatch("no error", joined(errors))
            scope.require_all_calls()
            return None

        return self._add("no_errors", test, [], {"executor": executor}, because)


def _ran(executors: Sequence[str], *, wanted: bool) -> Test:
    if not executors:
        raise ValueError('Name at least one executor, as in ran("writer").')
    for name in executors:
        checked_name("executors", name)

    def test(scope: TrialPart) -> Mismatch | None:
        names = [step.name for step in scope.steps()]
        if wrong := [name for name in executors if (name in names) != wanted]:
            expected = f"{'a' if wanted else 'no'} step of {joined(map(repr, wrong))}"
            return Mismatch(expected, joined(names, " → "))
        for name in executors:
            scope.require_executor(name)
        return None

    return test
