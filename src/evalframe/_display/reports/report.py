"""What is reported on: the data, and the tables that analysis makes of it, each made once."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import pandas as pd

from evalframe._analysis import values
from evalframe._analysis.arguments import Missing, column
from evalframe._analysis.availability import availability
from evalframe._analysis.effects import effects
from evalframe._analysis.keys import ColumnNeeded, default_by, default_case, has_several_runs
from evalframe._analysis.leaderboard import leaderboard
from evalframe._analysis.reading import read_sample, read_samples
from evalframe._analysis.sample import Sample
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import AnalysisTable, keep_notes, stack
from evalframe._analysis.trend import trend
from evalframe._core import limits
from evalframe._core.formatting import (
    Quantity,
    amount,
    level,
    line,
    quantity_of,
    reader_name,
    short_names,
)
from evalframe._core.suite import Suite, suites_in
from evalframe._core.wording import ESTIMANDS
from evalframe._display.reports.history import latest_results, latest_rows, with_edits_unquoted
from evalframe._display.reports.privacy import Scrubber
from evalframe._display.reports.suite_report import SuiteReport
from evalframe._results import Results

_ONLY_IN_TABLES = {"ci_low", "n_cases", "n_trials", "n_items"}
# A frame's own column `model`, where another names what is compared. A grid calls it so too.
_OWN_MODEL = "base_model"


@dataclass(kw_only=True)
class Report:
    """What `export` was given. Sections and suites read the data and its analyses from here."""

    given: Results | pd.DataFrame
    named_value: str | None  # the headline measure, if the user named one
    title: str | None
    model: str
    case: str | None
    interval_options: dict[str, Any]  # `over` and `confidence_level`
    scale_options: dict[str, Any]  # `scale` and `higher_is_better`, of the headline measure alone
    named_by: list[Any]  # the columns whose groups get a section
    clustered_by: str | None
    missing: Missing
    suffix: str  # of the format
    gates: pd.DataFrame | None = None
    scrub: Scrubber = field(default_factory=Scrubber)

    @property
    def is_page(self) -> bool:
        return self.suffix == ".html"

    @property
    def with_charts(self) -> bool:
        return self.suffix in (".html", ".pdf")

    @cached_property
    def results(self) -> Results | None:
        """Of each model's latest run."""
        return latest_results(self.given) if isinstance(self.given, Results) else None

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The rows as they were given, fit to be shared. A named index becomes columns."""
        frame = self.given.trials if isinstance(self.given, Results) else self.given
        if frame.columns.nlevels > 1:
            frame = frame.set_axis([" ".join(map(str, c)).strip() for c in frame.columns], axis=1)
        labels = [name for name in frame.index.names if name not in (None, *frame.columns)]
        if labels or (frame.index.dtype.kind == "O" and frame.index.name is None):
            frame = frame.reset_index(labels or None, allow_duplicates=True)
        frame = frame.reset_index(drop=True)
        if isinstance(self.given, AnalysisTable):
            frame = keep_notes(frame, self.given)
        return self.scrub.frame(frame)

    @cached_property
    def is_table(self) -> bool:
        """Whether the rows are to be shown as they are, rather than analysed as trials."""
        if self.results is not None or self.named_value is not None:
            return False
        frame = self.frame
        if frame.empty or _ONLY_IN_TABLES & set(frame.columns):
            return True
        return "passed" not in frame and not values.measured_columns(frame, [self.model, self.case])

    @cached_property
    def suites(self) -> list[SuiteReport]:
        """The parts of the run's suites. A bare frame records no suite."""
        if self.results is None:
            return []
        found = []
        for suite in suites_in(self.results._measures()):
            report_class = suite.report_class() or SuiteReport
            found.append(report_class(suite, self))
        return [each for each in found if each.applies()]

    @property
    def main_suite(self) -> SuiteReport:
        """The one that may replace general parts. Without a suite, one that replaces none."""
        return self.suites[0] if self.suites else SuiteReport(Suite(), self)

    @property
    def _suite_of_value(self) -> Suite:
        """The suite whose headline is that of the report, or else one that declares nothing."""
        suites = (each.suite for each in self.suites)
        return next((suite for suite in suites if suite.headline == self.value), Suite())

    @property
    def is_ranked(self) -> bool:
        """Whether there are values, and they are fit to rank the models by."""
        return self.has_values and self._suite_of_value.names_winner

    @cached_property
    def data(self) -> Results | pd.DataFrame:
        """What analysis is given: each model's latest run."""
        return latest_rows(self._keyed) if self.results is None else self.results

    @cached_property
    def _keyed(self) -> pd.DataFrame:
        """The frame, with our names for its `model` and `case` columns."""
        frame = self.frame.dropna(how="all").reset_index(drop=True)
        if frame.empty:
            raise ValueError("`data` has no rows, so there is nothing to estimate.")
        try:
            by = default_by(frame) if self.model == "model" else [self.model]
        except ColumnNeeded as error:
            raise ValueError(
                f"The data has no column 'model'. Pass model={error.candidate!r} to compare by "
                "that column, or add a column 'model' with one name to pool all rows."
            ) from None
        keys = {"model": column(frame, by[0], "model") if by else "all trials"}
        case = default_case(frame, by, []) if self.case == "case" else self.case
        if case is not None:
            keys["case"] = column(frame, case, "case")
        if by != ["model"] and "model" in (*self.named_by, self.clustered_by) and "model" in frame:
            keys[_OWN_MODEL] = frame["model"]
        # Those that stood for them stay only if an argument names them.
        spare = [each for each in (*by, case) if each not in (*self.named_by, self.clustered_by)]
        return frame.drop(columns=[*spare, "case"], errors="ignore").assign(**keys)

    def _in_data(self, name: Any) -> Any:
        """What `data` calls a column that the user has named."""
        is_replaced = name == "model" and self.model != "model" and _OWN_MODEL in self.trials
        return _OWN_MODEL if is_replaced else name

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Those of `data`, fit to be shared."""
        if isinstance(self.data, pd.DataFrame):
            return self.data
        return self.frame if self.data is self.given else self.scrub.frame(self.data.trials)

    @cached_property
    def _model_names(self) -> dict[str, str]:
        models = (
            self.trials["model"].unique() if self.results is None else self.results._study.models
        )
        names = [self.scrub.text(str(model)) for model in models]
        return dict(zip(names, short_names(names), strict=True))

    def name_of(self, model: Any) -> str:
        """A model's name in a sentence. A long one keeps what sets it apart from the others."""
        return self._model_names.get(str(model)) or line(model, 60)

    @cached_property
    def by(self) -> list[Any]:
        """The columns of `data` that group its cases. Each model has its own rows anyway."""
        names = (self._in_data(name) for name in self.named_by if name != self.model)
        return list(dict.fromkeys(names))

    @property
    def reading_options(self) -> dict[str, Any]:
        """The keywords that say what the rows of any measure stand for."""
        return {
            "case": "case" if "case" in self.trials else None,
            "clustered_by": self._in_data(self.clustered_by),
            "missing": self.missing,
        }

    @property
    def keywords_for_any(self) -> dict[str, Any]:
        """The keywords for an analysis of any measure."""
        return self.reading_options | self.interval_options

    @property
    def keywords_for_value(self) -> dict[str, Any]:
        """The keywords for an analysis of the headline measure."""
        return self.keywords_for_any | self.scale_options

    @cached_property
    def measures(self) -> list[Any]:
        """Every measure that has a value: quality first, then time and money."""
        if self.trials.empty:
            return []
        names: list[Any]
        if self.results is not None:
            names = list(self.results._measures())
        else:
            labels = ["model", "case", *self.named_by, self.clustered_by]
            names = values.measured_columns(self.trials, labels)
            names += [
                n for n in ("passed", self.named_value) if n in self.trials and n not in names
            ]
            spent = {n: values.is_resource(column(self.trials, n, "value")) for n in names}
            names.sort(key=lambda name: (spent[name], name != "passed"))
        samples = read_samples(self.data, names, case=self.keywords_for_any["case"])
        return [sample.name for sample in samples if not sample.missing.all()]

    @cached_property
    def value(self) -> str:
        """The headline measure. A pass rate with no values stays it, so that the gap shows."""
        if self.named_value is not None:
            return self.named_value
        if self.suites:
            return self.main_suite.suite.headline
        if self.results is None:
            has_pass_rate = "passed" in self.measures
        else:
            declared = "passed" in self.results._measures()
            has_pass_rate = declared and not self.results._rows("passed").empty
        return "passed" if has_pass_rate or not self.measures else str(self.measures[0])

    @cached_property
    def sample(self) -> Sample:
        sample = read_sample(self.data, self.value, **self.reading_options, **self.scale_options)
        if sample.n_groups > limits.MAX_REPORT_MODELS:
            raise ValueError(
                f"A report compares up to {limits.MAX_REPORT_MODELS} models, and the data has "
                f"{sample.n_groups:,}. Filter it, or export ef.summary(data) instead."
            )
        return sample

    @property
    def is_rate(self) -> bool:
        """Whether the headline measure is a share of trials."""
        return self.sample.scale == (0, 1) and bool(self.sample.pass_fail.all())

    @property
    def quantity(self) -> Quantity:
        return "share" if self.is_rate else quantity_of(self.value)

    def format_value(self, value: Any) -> str:
        """A value of the headline measure."""
        return amount(value, self.quantity)

    @property
    def label(self) -> str:
        """The headline measure in words."""
        if self.value == "passed" and self.is_rate:
            return "pass rate"
        if label := self._suite_of_value.label:
            return label
        name = line(self.value, 60)
        if self.quantity in ("seconds", "unit_cost"):
            name = reader_name(self.value).lower()
        return f"{name} rate" if self.is_rate else f"mean {name}"

    @property
    def level(self) -> str:
        return level(self.interval_options["confidence_level"])

    @property
    def estimate_title(self) -> str:
        """Of a column with the headline measure's estimates."""
        return f"{self.label[0].upper()}{self.label[1:]} [{self.level} interval]"

    @property
    def assumptions(self) -> list[str]:
        """What the user has said about the sample, which bears on every interval."""
        found = []
        if self.clustered_by is not None:
            name = line(self.clustered_by, 60)
            found.append(f"Cases are clustered by {name}, so the intervals are for new clusters.")
        if self.missing == "ignore":
            found.append("Trials with no value are taken to be like the others.")
        return found

    def about_intervals(self, rows: pd.DataFrame) -> str:
        """For the caption of these rows of an analysis."""
        over = " or ".join(ESTIMANDS[each] for each in rows["over"].dropna().unique())
        return " ".join([f"The {self.level} intervals are for {over}.", *self.assumptions])

    @property
    def has_values(self) -> bool:
        """Whether any trial has a value of the headline measure."""
        return not self.trials.empty and not self.sample.missing.all()

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """The leaderboard. Needs `has_values`."""
        return self.scrub.frame(leaderboard(self.data, self.value, **self.keywords_for_value))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Every measure's mean for every model. Needs a measure with a value."""
        tables = []
        for name in self.measures:
            keywords = self.keywords_for_value if name == self.value else self.keywords_for_any
            tables.append(summary(self.data, name, **keywords))
        return self.scrub.frame(stack(tables))

    @cached_property
    def groups(self) -> pd.DataFrame:
        """The headline measure for each model and group. Needs `has_values` and `by`."""
        by = ["model", *self.by]
        return self.scrub.frame(summary(self.data, self.value, by=by, **self.keywords_for_value))

    @cached_property
    def history(self) -> Results | pd.DataFrame | None:
        """All the runs, if a model has several."""
        if not isinstance(self.given, Results):
            return self._keyed if has_several_runs(self._keyed) else None
        has_several = len(self.given._parts()) > 1 and has_several_runs(self.given.trials)
        return with_edits_unquoted(self.given) if has_several else None

    @cached_property
    def trend(self) -> pd.DataFrame | None:
        if self.history is None or not self.has_values:
            return None
        return self.scrub.frame(trend(self.history, self.value, **self.keywords_for_value))

    @cached_property
    def runs(self) -> pd.DataFrame | None:
        """Those of the store, if it has several."""
        if not isinstance(self.given, Results):
            return None
        runs = self.given.runs
        if (runs["n_new"] + runs["n_reused"] > 0).sum() < 2:  # the others only scored
            return None
        return self.scrub.frame(with_edits_unquoted(self.given).runs)

    @property
    def keywords_for_effects(self) -> dict[str, Any]:
        return {name: each for name, each in self.keywords_for_value.items() if name != "over"}

    @cached_property
    def effects(self) -> pd.DataFrame | str | None:
        """Those of a grid's factors, or why they can't be estimated."""
        if self.results is None or not self.has_values:
            return None
        settings = [info.factors for info in self.results._study.models.values() if info.factors]
        if all(each == settings[0] for each in settings):
            return None
        try:
            return self.scrub.frame(effects(self.data, self.value, **self.keywords_for_effects))
        except ValueError as error:  # a filter or a stopped run may have left gaps in the grid
            return self.scrub.text(str(error))

    @cached_property
    def availability(self) -> pd.DataFrame | None:
        """What became of the requests, if any of them failed."""
        trials, level = self.trials, self.interval_options["confidence_level"]
        attempts = pd.to_numeric(trials.get("attempts", pd.Series([1])), errors="coerce")
        was_retried = bool((attempts > 1).any())
        if not was_retried and (self.statuses == "ok").all():
            return None
        if self.results is not None:
            return self.scrub.frame(availability(self.results, confidence_level=level))
        if was_retried:  # a frame's rows are then no longer its requests
            return None
        return availability(trials.assign(status=self.statuses), confidence_level=level)

    @cached_property
    def statuses(self) -> "pd.Series[Any]":
        """Each trial's status. Only our own words for a fault count as one."""
        return statuses_of(self.trials)

    @property
    def started(self) -> datetime:
        """When the last run began, or else now."""
        runs = [] if self.results is None else self.results._study.runs
        known = [run["started_at"] for run in runs if "started_at" in run]
        return datetime.fromisoformat(known[-1]) if known else datetime.now(UTC)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        if self.results is None:
            return {}
        found = self.results.provenance
        for model in found["models"].values():
            model.pop("parts", None)  # the user's source and values stay in the store
        metrics = {
            name: {key: getattr(info, key) for key in ("threshold", "scale", "judges")}
            | {"higher_is_better": info.higher_is_better}
            for name, info in self.results._study.metrics.items()
        }
        return dict(self.scrub.value({**found, "metrics": metrics}, strictly=True))


def statuses_of(rows: pd.DataFrame) -> "pd.Series[Any]":
    if "status" not in rows:
        return pd.Series("ok", index=rows.index)
    statuses = rows["status"].astype(str).str.strip().str.casefold()
    return statuses.where(statuses.isin(("error", "timeout", "unavailable")), "ok")
