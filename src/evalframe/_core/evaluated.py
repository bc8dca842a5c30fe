"""What analysis may know about `Results`, which lives in a higher layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

if TYPE_CHECKING:
    import pandas as pd

    from evalframe._core.case import Case
    from evalframe._core.trial import Trial

# The columns that `_rows` and `_ratings` add for a metric that has labels.
# In `_rows`, the mean of a trial's labels from a random draw. In `_ratings`, 1 or 0 by the majority
# of all its labellers.
LABEL = "_label"
GRADE_LOW, GRADE_HIGH = "_grade_low", "_grade_high"  # its scale, if the labels are grades
PASSED_OVER = "_passed_over"  # a draw reached this trial, and it has no label from one
CRASHED = "_crashed"  # no reply, so its score is no judge's
VOTE = "_vote"  # the metric's value for the trial
VOTE_PASSED = "_vote_passed"

# The columns that `_rows` adds where some values can't be taken as they stand.
SET_ASIDE = "_set_aside"  # true if the value is certain, but would bias the estimate
ALTERNATIVE = "_alternative"  # what a doubtful value may have been instead; empty for the others

# By the name of each run that a rule or a race stopped, or None for all rows: whether the number of
# "cases" or of "repetitions" followed from the outcomes.
EarlyStops = Mapping[str | None, str]
# The column in which an export, or any other frame, says the same. Files hold these words.
STOP_COLUMN = "run_stopped_early"
STOP_MARKS = {"cases": "over cases", "repetitions": "over repetitions"}


def marked_stop(cells: "pd.Series[Any]") -> str | None:
    """What the cells of a `STOP_COLUMN` say, as in `EarlyStops`."""
    return next((over for over, mark in STOP_MARKS.items() if cells.isin([mark]).any()), None)


@dataclass(frozen=True, slots=True)
class Measure:
    """What is declared about a numeric column. None leaves it to be inferred."""

    scale: tuple[float, float] | None = None  # (0, inf) for latency, tokens and cost
    kind: Literal["binary", "graded", "smooth"] | None = None
    higher_is_better: bool = True
    threshold: float | None = None
    unit: str | None = None  # the column of the sampling unit, where cases are variants of one
    suite: str | None = None  # the recorded name of the suite whose metric it is
    audits_user: bool = False  # as `Metric.audits_user`


@dataclass(frozen=True, slots=True)
class Decision:
    """The outcome of `ef.until`, which holds at its confidence level despite the early stop."""

    value: str
    verdict: str  # "pass" or "fail"; "better" or "worse" for the first model; "inconclusive"
    at_least: float | None
    models: tuple[str, ...]
    over: str
    confidence_level: float
    n_observations: int


@runtime_checkable
class Evaluated(Protocol):
    """Trials together with what is declared about them."""

    @property
    def trials(self) -> "pd.DataFrame":
        """One row per model, case and repetition."""

    @property
    def stopped(self) -> str | None:
        """Why trials were left out: "decided", "interrupt", "cost_cap" or "fault".

        After "decided" the sample size depends on the data, so the usual intervals don't hold.
        """

    def _measures(self) -> Mapping[str, Measure]:
        """Every measured column of `trials`, in the order that a summary lists them."""

    def _rows(self, value: str) -> "pd.DataFrame":
        """The trials that `value` is about, so that each empty cell in it is a missing value.

        It leaves out trials that a metric does not apply to, and adds those not yet run, whose
        `status` is missing. It has the columns of `trials`, and must not be changed.

        A metric with labels also gets the columns `LABEL` to `VOTE_PASSED`. Any measure may
        get `SET_ASIDE` and `ALTERNATIVE`.
        """

    def _skipped(self) -> "pd.DataFrame":
        """The cases that can't be put to a model: ``model, case, reason`` and their own columns."""

    def _ratings(self, value: str) -> "pd.DataFrame":
        """The rows of `scores` for one metric, with the other columns of `trials` added.

        It always has the added columns of `_rows`, and here hand-picked labels count too.
        """


@runtime_checkable
class Sampled(Protocol):
    """Results that know whether earlier outcomes chose which trials they have."""

    def _early_stops(self) -> EarlyStops: ...

    def _n_redone(self) -> int:
        """The number of trials that were asked again because they had failed."""


@runtime_checkable
class KeepsLabels(Protocol):
    """Results whose store may have gained labels since they were read."""

    def _sync_labels(self) -> None:
        """Take those in, so that `_rows` has them."""

    def _labeller_ratings(self, value: str) -> "pd.DataFrame":
        """A row per trial and labeller: the columns of `trials`, with ``judge`` and ``score``."""


class Recorded(Evaluated, Protocol):
    """Results that also have each trial's whole record, and say what their targets were."""

    @property
    def scores(self) -> "pd.DataFrame": ...

    @property
    def provenance(self) -> Mapping[str, Any]: ...

    def trial(self, model: str, case: str, repetition: int = 0) -> "Trial": ...

    def _each_trial(self) -> "Iterator[Trial]": ...

    def _cases(self) -> "Mapping[str, Case]":
        """The cases by their ids."""
