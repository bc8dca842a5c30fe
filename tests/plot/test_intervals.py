"""Axes, markers and curves leave every interval in view."""

import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from evalframe.plot import _style
from tests.plot.charts import caption, drawn, simulated, texts


@pytest.fixture
def agents(shared_data):
    trials = pd.read_csv(shared_data / "humaneval-agents" / "trials.csv")
    return trials.assign(model=trials["strategy"] + " " + trials["model"], case=trials["task_id"])


def assert_wider_than_markers(ax):
    for line, dot in zip(drawn(ax, "interval"), drawn(ax, "estimate"), strict=True):
        pixels = np.ptp(ax.transData.transform(line.get_xydata())[:, 0])
        assert pixels * 72 / ax.figure.dpi > 1.5 * dot.get_markersize()


def test_close_estimates_get_the_part_of_the_scale_that_holds_their_intervals(agents, printed):
    ax, table = ef.plot.ranking(agents), ef.summary(agents, "passed")
    low, high = ax.get_xlim()
    assert 0.6 < low < table["ci_low"].min() < table["ci_high"].max() < high <= 1
    assert "only part of the scale" in caption(ax)
    assert_wider_than_markers(ax)
    assert_wider_than_markers(printed(ax, width="single").axes[0])


def test_markers_shrink_on_a_log_scale_too(agents):
    ax = ef.plot.distribution(agents, "task_time_s")
    assert ax.get_xscale() == "log"
    for line, dot in zip(drawn(ax, "interval"), drawn(ax, "estimate"), strict=True):
        assert 2 * dot.get_markersize() < line.get_markersize() < 5  # its caps stand out


def test_the_fitted_axis_holds_the_bounds_of_missing_trials():
    trials = pd.DataFrame({"case": range(1000), "passed": [1] * 800 + [0] * 50 + [np.nan] * 150})
    low, high = ef.plot.ranking(trials, missing="ignore").get_xlim()
    assert 0 < low < 0.8 < 0.95 < high


def test_the_two_chances_of_pass_k_are_named(agents):
    ax = ef.plot.pass_k(agents)
    passes = agents.groupby(["model", "case"])["passed"]
    best = passes.mean().groupby("model").mean().idxmax()
    every, some = passes.min()[best].mean(), passes.max()[best].mean()
    assert texts(ax, "value")[0] == f"all {every:.3f}, any {some:.3f}"


def test_latency_intervals_stand_beneath_the_curves_each_in_its_own_lane():
    trials = simulated(8, "provider-{}")
    ax = ef.plot.latency(trials)
    assert len({curve.get_color() for curve in drawn(ax, "ecdf")}) == 8
    lanes = {line.get_ydata()[0] for line in drawn(ax, "interval")}
    assert len(lanes) == 16
    assert ax.get_ylim()[0] < min(lanes) < max(lanes) < 0
    assert drawn(ax, "open")
    expected = ef.quantiles(trials, "latency_s", (0.5, 0.9))["estimate"]
    assert sorted(dot.get_xdata()[0] for dot in drawn(ax, "lane")) == pytest.approx(
        sorted(expected)
    )


def test_curves_that_share_a_colour_from_a_larger_chart_differ_by_dashes():
    names = [f"crowd-{number}" for number in range(9)]
    colors = pd.Series([look.color for look in _style.looks(names)], names)
    twins = list(colors.index[colors.duplicated(keep=False)])
    first, second = drawn(ef.plot.latency(simulated(9, "crowd-{}"), order=twins), "ecdf")
    assert first.get_color() == second.get_color()
    assert first.get_linestyle() != second.get_linestyle()


def test_models_that_got_one_look_in_separate_charts_differ_once_they_meet():
    names = [f"apart-{number}" for number in range(29)]
    assert len({look for name in names for look in _style.looks([name])}) < 29
    together = _style.looks(names)
    assert len(set(together)) == 29
    assert _style.looks(names[:5]) == together[:5]


def test_zeros_do_not_keep_a_long_tail_off_a_log_scale():
    costs = np.r_[np.zeros(60), np.geomspace(1e-4, 1, 40)]
    ax = ef.plot.distribution(pd.DataFrame({"cost_usd": costs}))
    assert ax.get_xscale() == "log"
    assert "the tallest is 60%. The bar that stands apart" in caption(ax)


def test_scores_in_a_corner_of_their_scale_get_bins_that_tell_them_apart():
    scores = pd.DataFrame({"similarity": np.linspace(0.9, 0.96, 300)})
    ax = ef.plot.distribution(scores, scale=(0, 1))
    assert ax.get_xlim()[0] > 0.85
    assert "the tallest is 3%" in caption(ax)
