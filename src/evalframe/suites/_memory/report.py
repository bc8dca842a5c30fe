"""What a report adds for a memory run."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from evalframe import plot
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import keep_notes
from evalframe._core.formatting import counted
from evalframe._display.reports.document import Section
from evalframe._display.reports.sections.groups import groups_table
from evalframe._display.reports.suite_report import SuiteReport
from evalframe.suites._memory.definition import RECALLED

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MemoryReport(SuiteReport):
    def applies(self) -> bool:
        """All of it is about recall, on cases that have categories."""
        return self.report.named_value in (None, RECALLED) and "category" in self.report.trials

    def sections(self, max_rows: int) -> Iterator[Section]:
        if self._shows_recall and self.report.by != ["category"]:  # which has the same section
            rows = self._categories
            rows = keep_notes(rows.assign(category=rows["category"].map(_in_words)), rows)
            table = groups_table(self.report, rows, ["category"], max_rows, "categories")
            yield Section("By category", [table])

    def charts(self) -> "Iterator[tuple[str, Axes]]":
        report = self.report
        if self._shows_recall and "depth" in report.trials:
            with suppress(ValueError):  # the user's own cases may have no depths that can be drawn
                yield "Recall by depth", plot.recall(report.data, **report.keywords_for_any)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"categories": self._categories} if self._shows_recall else {}

    def caveats(self) -> Iterator[str]:
        """Without a judge, a reply that code could not score has no recall."""
        results = self.report.results
        assert results is not None
        if self.report.value != RECALLED or results._study.metrics[RECALLED].judges:
            return
        scores = results.scores
        n_undecided = (scores.loc[scores["metric"] == "decided_by_code", "score"] == 0).sum()
        if n_undecided:
            replies = counted(n_undecided, "reply is", "replies are")
            yield f"{replies} undecided for want of a judge, so the recall has only bounds."

    @property
    def _shows_recall(self) -> bool:
        """Another of the run's suites may have given the report its headline."""
        return self.report.value == RECALLED and self.report.has_values

    @cached_property
    def _categories(self) -> pd.DataFrame:
        report = self.report
        found = summary(
            report.data, RECALLED, by=["model", "category"], **report.keywords_for_value
        )
        return report.scrub.frame(found)


def _in_words(category: object) -> object:
    return category.replace("_", " ") if isinstance(category, str) else category
