"""A suite: what a ready-made kind of study adds to the general analyses, displays and reports.

A metric carries its suite, and a run records the suite's name with the metric. So whatever is
scored with a suite's metrics is a run of that suite, also once it is loaded from a store.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from evalframe._core import registry
from evalframe._core.case import Case
from evalframe._core.failures import Diagnosis, FailedScore
from evalframe._core.notes import Note
from evalframe._core.trial import Trial

if TYPE_CHECKING:
    import pandas as pd

    from evalframe._core.evaluated import Evaluated
    from evalframe._display.reports.suite_report import SuiteReport


class Suite:
    """Subclass it, set `name` and `headline`, and give an instance to each metric's `suite`.

    Everything else is optional. Defining the class makes its name known, so a store that records
    the name finds the suite once its module is imported. A suite holds no state.
    """

    name: ClassVar[str]  # what a run records; never rename it
    headline: ClassVar[str]  # the metric that a report leads with, and a display after `passed`
    title: ClassVar[str] = "Evaluation"  # of its report
    label: ClassVar[str | None] = None  # the headline in a reader's words
    # The sampling unit: a column whose value the variants of one case share.
    unit: ClassVar[str | None] = None
    # Why `passed` misleads here, to follow "'passed', which". The run then has no pass rate.
    pass_rate_fault: ClassVar[str | None] = None
    names_winner: ClassVar[bool] = True  # whether a report may rank the models on the headline
    guidance: ClassVar[str] = ""  # how to read the suite's metrics, wherever they are shown
    analysis: ClassVar[str] = "ef.summary"  # the function that tells more
    # By metric: what `ef.failures` suggests for a wrong answer.
    suggestions: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            if not hasattr(cls, "headline"):
                raise TypeError(f"The suite {cls.name!r} needs a `headline`: its main metric.")
            registry.add_suite(cls)

    def caveats(self, data: "pd.DataFrame | Evaluated", value: str) -> Sequence[Note]:
        """What must stand beside every estimate of the column `value`.

        The trials of `data` may lack their long texts. It is a frame only for one of our own
        suites, whose columns `registry.SUITES` knows.
        """
        return ()

    def diagnose(self, trial: Mapping[str, Any], scores: Sequence[FailedScore]) -> Diagnosis | None:
        """Why a row of `trials` failed, or None to leave it to the usual causes.

        `scores` are those of the suite's own metrics that failed or, if the trial has no verdict,
        that ended in an error. There is at least one.
        """
        return None

    def query(self, trial: Trial) -> str | None:
        """What was asked, where the case's `query` does not tell."""
        return None

    def case_as_sent(self, trial: Trial, case: Case) -> Case:
        """The case as the target got it in this trial, if its texts are only templates."""
        return case

    def report_class(self) -> "type[SuiteReport] | None":
        """The class with its charts, sections, tables, conclusion and findings, if it has any.

        Import it here, so that a run need not load what only a report needs.
        """
        return None


class OfSuite(Protocol):
    """A `Measure`, or a metric as a store describes it."""

    @property
    def suite(self) -> str | None: ...


def suites_in(metrics: Mapping[str, OfSuite]) -> list[Suite]:
    """The suites that these metrics make a run of. The first one gives the run its headline.

    A suite counts only with its headline metric, under that name.
    """
    recorded = dict.fromkeys(each.suite for each in metrics.values() if each.suite)
    found = []
    for name in recorded:
        kind = registry.suite_class(name)
        if kind and kind.headline in metrics and metrics[kind.headline].suite == name:
            found.append(kind())
    # A headline that replaces a misleading pass rate matters more than any other.
    return sorted(found, key=lambda suite: suite.pass_rate_fault is None)


def as_sent(metrics: Mapping[str, OfSuite], trial: Trial, case: Case) -> tuple[Trial, Case]:
    """A trial and its case for a reader, with the texts that the run's suites filled in."""
    sent = case
    for suite in suites_in(metrics):
        sent = suite.case_as_sent(trial, sent)
    if sent is case:
        return trial, case
    rest = trial.conversation[len(case.history) :]
    return replace(trial, conversation=[*sent.history, *rest]), sent


def refusing_pass_rate(metrics: Mapping[str, OfSuite]) -> Suite | None:
    """The suite, if there is one, in whose runs `passed` would mislead."""
    return next((suite for suite in suites_in(metrics) if suite.pass_rate_fault), None)


def check_pass_rate(metrics: Mapping[str, OfSuite], argument: str) -> None:
    """Raise where `passed` would mislead. `argument` is how it was asked for: "`value` is"."""
    if suite := refusing_pass_rate(metrics):
        own = " and then ".join(repr(n) for n, each in metrics.items() if each.suite == suite.name)
        raise ValueError(
            f"{argument} 'passed', which {suite.pass_rate_fault}. Name {own}, or see "
            f"{suite.analysis}(results)."
        )
