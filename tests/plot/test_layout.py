import numpy as np
import pytest
from matplotlib import pyplot as plt

import evalframe as ef
from tests.plot.charts import LONG, assert_legible, drawn, key, rows, simulated


def as_ratings(trials):
    items = trials.assign(item=trials["case"] * 10 + trials["repetition"])
    items = items.assign(label=items.groupby("item")["passed"].transform("last"))
    return items.rename(columns={"model": "judge"})[["judge", "item", "passed", "score", "label"]]


CHARTS = {
    "ranks": ef.plot.ranks,
    "differences": ef.plot.differences,
    "pass_k": ef.plot.pass_k,
    "heatmap": ef.plot.heatmap,
    "latency": ef.plot.latency,
    "tradeoff": ef.plot.tradeoff,
    "distribution": lambda trials, **ax: ef.plot.distribution(trials, "score", **ax),
    "debias": lambda trials, **ax: ef.plot.debias(
        trials.assign(label=trials.passed), "score", **ax
    ),
    "agreement": lambda trials, **ax: ef.plot.agreement(as_ratings(trials), "passed", **ax),
    "calibration": lambda trials, **ax: ef.plot.calibration(as_ratings(trials), **ax),
    "power": lambda trials, **ax: ef.plot.power(trials, difference=0.1, **ax),
}


@pytest.mark.parametrize("name", CHARTS)
def test_three_long_names_on_screen_and_in_one_column(name, printed):
    ax = CHARTS[name](simulated(3, LONG))
    assert_legible(ax.figure)
    assert_legible(printed(ax, width="single"))


@pytest.mark.parametrize("name", [name for name in CHARTS if name != "differences"])
def test_one_model_in_a_figure_with_no_layout_engine(name):
    figure, ax = plt.subplots(figsize=(4, 3.2))
    assert CHARTS[name](simulated(1), ax=ax) is ax
    assert_legible(figure)


@pytest.mark.parametrize("name", ["differences", "pass_k", "latency", "tradeoff"])
def test_forty_models_in_one_column_keep_names_that_differ(name, printed):
    figure = printed(CHARTS[name](simulated(40, "provider/a-model-{}B-instruct")), width="single")
    assert_legible(figure)
    names = " ".join((key if name == "tradeoff" else rows)(figure.axes[0]))
    assert all(f"{number}B" in names for number in range(40))


def test_a_grid_of_charts(printed):
    figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    for ax, name in zip(axes.flat, ["tradeoff", "heatmap"], strict=True):
        CHARTS[name](simulated(3, "provider/model-{}"), ax=ax)
        ax.set_title(name)
    assert_legible(figure)
    assert_legible(printed(figure, width="double"))


def test_workflows_and_trials(triage, printed):
    for ax in (ef.plot.workflow(triage), ef.plot.timeline(triage, case="2")):
        assert_legible(ax.figure)
        assert_legible(printed(ax, width="nature"))


def test_thousands_of_cases_stay_small_and_lose_no_crash(tmp_path):
    trials = simulated(1, cases=5000, repetitions=2).assign(status="ok")
    trials.loc[4321, "status"] = "error"
    ax = ef.plot.heatmap(trials)
    assert_legible(ax.figure)
    assert len(drawn(ax, "error or timeout")[0].get_xdata()) == 1
    for chart in (ax, ef.plot.latency(trials)):
        assert ef.plot.save(chart, tmp_path / "chart.svg").stat().st_size < 200_000


@pytest.mark.parametrize("name", list(CHARTS)[:7])
def test_no_value_at_all_is_drawn_as_such(name):
    trials = simulated(2).assign(passed=np.nan, score=np.nan, latency_s=np.nan, cost_usd=np.nan)
    ax = CHARTS[name](trials)
    assert not drawn(ax, "estimate")
    assert any("issing" in text.get_text() for text in ax.figure.findobj(plt.Text))


@pytest.mark.parametrize("name", CHARTS)
def test_bad_arguments_are_named_and_leave_no_figure(name):
    with pytest.raises(TypeError, match="must be a matplotlib Axes"):
        CHARTS[name](simulated(2), ax="left")
    with pytest.raises(TypeError, match="confidence"):
        CHARTS[name](simulated(2), confidence=0.9)
    assert not plt.get_fignums()


def test_a_model_looks_the_same_in_every_chart():
    trials = simulated(3, "same-{}")
    found = [
        {(dot.get_color(), dot.get_marker()) for dot in drawn(CHARTS[name](trials), gid)}
        for name, gid in [
            ("ranks", "estimate"),
            ("pass_k", "pass^k"),
            ("latency", "estimate"),
            ("tradeoff", "estimate"),
            ("debias", "estimate"),
        ]
    ]
    assert len(found[0]) == 3
    assert all(each == found[0] for each in found)
