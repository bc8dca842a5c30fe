"""The charts of a report, drawn without touching the user's own figures or theme."""

import io
from collections.abc import Iterator
from typing import Any

from evalframe import plot
from evalframe._display.reports.document import Chart, Section
from evalframe._display.reports.report import Report

_MOST_GRIDS = 12  # models, in the chart of every trial
_MOST_CHARACTERS = 300_000  # of a chart's outlines
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# Text as outlines looks the same everywhere, and a fixed salt gives the same file each time.
_SVG: Any = {"svg.fonttype": "path", "svg.hashsalt": "evalframe"}


def charts(report: Report, max_rows: int) -> Iterator[Section]:
    if report.with_charts and report.has_values and (drawn := _charts(report)):
        yield Section("Charts", drawn)


def _charts(report: Report) -> list[Chart]:
    # Here, since they are slow to import and most formats have no charts.
    import matplotlib as mpl
    from matplotlib import pyplot as plt

    from evalframe.plot import _fonts

    before = set(plt.get_fignums())
    current = plt.gcf() if before else None
    try:
        # The first figure starts a notebook's backend, whose settings the contexts would undo.
        plt.figure()
        settings = _SVG | _fonts.settings()
        with plt.ioff(), plt.style.context("default"), mpl.rc_context(settings):
            return [Chart(description, _svg(ax)) for description, ax in _drawn(report)]
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
        if current is not None:
            plt.figure(current)


def _drawn(report: Report) -> Iterator[tuple[str, Any]]:
    data, value = report.data, report.value
    keywords, board = report.keywords_for_value, report.leaderboard
    if report.is_ranked:
        yield f"Each model's {report.label}", plot.ranking(data, value, **keywords)
    for suite in report.suites:
        yield from suite.charts()
    if not report.is_ranked:
        return
    if len(board) > 1 and board["estimate"].notna().all():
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
    if value != "cost_usd" and (board["cost_usd"] > 0).sum() > 1:
        yield "Quality against cost", plot.tradeoff(data, value, **keywords)


def _svg(ax: Any) -> str:
    out = io.StringIO()
    ax.figure.savefig(out, format="svg", metadata=_NO_METADATA, dpi=200)
    if out.tell() > _MOST_CHARACTERS and not ax.get_rasterized():
        ax.set_rasterized(True)
        return _svg(ax)
    return out.getvalue()[out.getvalue().index("<svg") :]
