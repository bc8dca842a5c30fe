"""The section with the charts of the whole study."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from evalframe import plot
from evalframe._display.reports.document import Block, Paragraph, Section
from evalframe._display.reports.drawing import charts_of
from evalframe._display.reports.history import of_models
from evalframe._display.reports.report import Report
from evalframe._results import Results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GRIDS = 12  # models, in the chart of every trial
# With more models than this, only the ranking can be read with all of them in it.
_MOST_MODELS = 40
_N_BEST = 12


def charts(report: Report, max_rows: int) -> Iterator[Section]:
    blocks: list[Block] = [*charts_of(report, _drawn(report))] if report.has_values else []
    if len(blocks) > 1 and report.is_ranked and len(report.leaderboard) > _MOST_MODELS:
        which = (
            f"The ranking has all {len(report.leaderboard):,} models. The other charts have the "
            f"best {_N_BEST}."
        )
        if _has_costs(report):
            which += " That of cost also has those that are cheaper than every better model."
        blocks.insert(0, Paragraph(which))
    if blocks:
        yield Section("Charts", blocks)


def _drawn(report: Report) -> "Iterator[tuple[str, Axes]]":
    data, value = report.data, report.value
    keywords, board = report.keywords_for_value, report.leaderboard
    if report.is_ranked:
        yield f"Each model's {report.label}", plot.ranking(data, value, **keywords)
    for suite in report.suites:
        yield from suite.charts()
    if not report.is_ranked:
        return
    if len(board) > _MOST_MODELS:
        data = _of_rows(report, board[:_N_BEST])
    elif len(board) > 1 and board["estimate"].notna().all():
        yield "Differences between the models", plot.differences(data, value, **keywords)
    if report.is_rate and report.sample.higher_is_better and board["k"].min() > 1:
        yield "Passing k times in a row", plot.pass_k(data, value, **report.keywords_for_any)
    if len(board) <= _MOST_GRIDS and (board["n_trials"] > board["n_cases"]).any():
        yield (
            "Every trial",
            plot.heatmap(data, value, case=keywords["case"], **report.scale_options),
        )
    if "latency_s" in report.measures:
        yield "Latency", plot.latency(data, **report.keywords_for_any)
    if _has_costs(report):
        if len(board) > _MOST_MODELS:
            # The rows run from best to worst, so these are cheaper than all that are better.
            is_cheapest = board["cost_usd"] == board["cost_usd"].cummin()
            data = _of_rows(report, board[is_cheapest | (board.index < _N_BEST)])
        yield "Quality against cost", plot.tradeoff(data, value, **keywords)


def _has_costs(report: Report) -> bool:
    return report.value != "cost_usd" and bool((report.leaderboard["cost_usd"] > 0).sum() > 1)


def _of_rows(report: Report, board: pd.DataFrame) -> Results | pd.DataFrame:
    """The data of the models in these rows of the leaderboard."""
    if isinstance(report.data, pd.DataFrame):
        return report.data[report.data["model"].isin(board["model"])]
    named = set(board["model"])
    models = [name for name in report.data._study.models if report.scrub.text(name) in named]
    return of_models(report.data, models)
