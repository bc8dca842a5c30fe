"""The words that stand with estimates, alike in the display of results, widgets and reports."""

from collections.abc import Mapping

from evalframe._core import Measure
from evalframe._core.formatting import Digits, Quantity, Row, estimate, is_missing
from evalframe._core.suite import suites_in


def in_display_order(measures: Mapping[str, Measure]) -> list[str]:
    """The pass rate if there is one, then the headlines of the run's suites, and then the rest."""
    first = ["passed", *(suite.headline for suite in suites_in(measures))]
    return [name for name in dict.fromkeys([*first, *measures]) if name in measures]


def metric_title(name: str, measure: Measure) -> str:
    """A metric's name, with a warning where a high figure is bad."""
    return name if measure.higher_is_better else f"{name} (lower is better)"


def estimate_text(row: Row, digits: Digits | Quantity = "number") -> str:
    return "no value" if is_missing(row["estimate"]) else estimate(row, digits)


def with_missing(text: str, row: Row) -> str:
    """`text`, followed by the number of a row's trials that have no value, if there are any."""
    return f"{text}, {row['n_missing']:,} missing" if row["n_missing"] else text


def means_caption(over: str, unit: str | None) -> str:
    noun = unit or "case"
    about = f"new {noun}s like these" if over == "cases" else f"this {noun} run again"
    return f"Means with 95% intervals for {about}."
