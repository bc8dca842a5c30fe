"""The chart of a history."""

import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from tests.plot.charts import LONG, assert_legible, caption, drawn, key, simulated


def week():
    failing = {"mon": 5, "tue": 6, "$x^$": 6, "thu": 5, "fri": 30}
    trials = pd.DataFrame(
        {"model": "bot", "run": day, "case": case, "passed": case >= n, "version": n}
        for day, n in failing.items()
        for case in range(50)
    )
    return trials.assign(reused=trials["run"] == "$x^$")


def test_it_draws_the_table_with_its_edits_and_its_alarm():
    ax, table = ef.plot.trend(week()), ef.trend(week())
    assert drawn(ax, "curve")[0].get_ydata().tolist() == table["estimate"].tolist()
    bars = np.array(drawn(ax, "interval")[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(bars, table[["ci_low", "ci_high"]])
    assert [label.get_text() for label in ax.get_xticklabels()] == table["run"].tolist()
    assert [line.get_xdata()[0] for line in drawn(ax, "edit")] == [0.5, 2.5, 3.5]
    assert drawn(ax, "reused")[0].get_xydata().tolist() == [[2, 0.88]]
    assert drawn(ax, "alarm")[0].get_xydata().tolist() == [[4, 0.4]]
    assert "alarm: worse than its past" in key(ax)
    assert caption(ax).startswith("Before tue: a new version. Before thu: a new version.")
    assert_legible(ax.figure)


@pytest.mark.parametrize(("n_models", "n_runs", "value"), [(3, 40, "latency_s"), (1, 1, "passed")])
def test_long_names_and_many_runs_stay_legible(n_models, n_runs, value):
    trials = simulated(n_models, LONG, repetitions=n_runs)
    trials["run"] = "nightly-build-of-the-main-branch-" + trials.pop("repetition").astype(str)
    assert_legible(ef.plot.trend(trials, value).figure)


def test_a_model_that_joins_later_starts_at_its_first_run():
    trials = week()
    late = trials[trials["run"] == "fri"].assign(model="a later one")
    curves = drawn(ef.plot.trend(pd.concat([trials, late])), "curve")
    assert [curve.get_xdata().round().tolist() for curve in curves] == [[0, 1, 2, 3, 4], [4]]


def test_too_many_curves_are_refused():
    with pytest.raises(ValueError, match="up to 12 curves"):
        ef.plot.trend(simulated(13), run="repetition")
