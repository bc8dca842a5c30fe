"""Charts write numbers as the rest of the package does, and choose notes by their codes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import evalframe as ef
from evalframe._core import formatting, wording
from evalframe._core.notes import Note
from evalframe.plot import _captions
from tests.plot.charts import assert_legible, caption, simulated, texts


def test_one_failure_in_many_is_never_shown_as_all_passing():
    trials = pd.DataFrame({"case": range(2500), "passed": [0] + [1] * 2499})
    assert texts(ef.plot.ranking(trials), "value") == ["0.9996 [0.9978, >0.9999]"]
    assert texts(ef.plot.heatmap(trials), "value") == ["0.9996"]


@pytest.mark.parametrize(("column", "factor"), [("latency_s", 1e-3), ("cost_usd", 1e-2)])
def test_times_and_costs_have_their_units(column, factor):
    trials = simulated(3).query("model == 'm2'")
    trials = trials.assign(**{column: factor * trials[column]})
    (row,) = ef.summary(trials, column).to_dict("records")
    expected = formatting.estimate(row, formatting.quantity_of(column))
    assert texts(ef.plot.ranking(trials, column), "value") == [expected]


def test_notes_are_skipped_by_code_and_kept_whole():
    lookalike = Note("other", "No value in this. It has two sentences.")
    rows = [(wording.MISSING_TRIALS(n=1, total=9), lookalike), (wording.TIMED_OUT(n=2),)]
    assert _captions.notes(rows, ["a", "b"], skip=[wording.TIMED_OUT]) == [
        "No value in this. It has two sentences (a)."
    ]


def test_a_name_with_a_full_stop_does_not_split_a_note():
    trials = simulated(3, "v{}. final").query("not (model == 'v2. final' and case == 0)")
    said = caption(ef.plot.differences(trials))
    assert "Counted as missing: 1 case that 'v2. final' lacks (" in said
    assert "has no value in" not in said


@pytest.mark.parametrize("chart", [ef.plot.ranking, ef.plot.latency])
def test_ticks_follow_limits_that_the_user_sets(chart):
    ax = chart(simulated(3), "latency_s")
    ax.set_xlim(100, 1000)
    assert sum(100 <= tick <= 1000 for tick in ax.get_xticks()) >= 2


@pytest.mark.parametrize("ends", [(1e-9, 1e-8), (1e-7, 1e7), (1e6, 1e6 + 0.01), (1e9, 5e12)])
def test_ticks_differ_and_stay_apart_at_any_magnitude(ends, printed):
    ax = ef.plot.latency(pd.DataFrame({"size": np.geomspace(*ends, 50)}), "size", scale=(0, np.inf))
    figure = printed(ax, width="single")
    assert_legible(figure)
    (ax,) = figure.axes
    low, high = ax.get_xlim()
    shown = [each for each in ax.get_xticklabels() if low <= each.get_position()[0] <= high]
    assert shown
    for label in shown:
        written = float(label.get_text().replace(",", ""))
        assert written == pytest.approx(label.get_position()[0], rel=1e-9, abs=0)


def test_too_many_rows_warn_at_the_users_line():
    _, ax = plt.subplots(figsize=(4, 1.5))
    with pytest.warns(ef.EvalframeWarning, match="rows don't fit") as caught:
        ef.plot.ranking(simulated(12), ax=ax)
    assert [each.filename for each in caught if each.category is ef.EvalframeWarning] == [__file__]


def test_a_narrow_cell_drops_a_digit_before_it_drops_its_figure():
    trials = simulated(9, "an-organisation/a-long-model-name-{}", cases=400).dropna()
    cells = texts(ef.plot.differences(trials), "cell")
    assert len(cells) == 9 * 8
    means = trials.groupby(["model", "case"])["passed"].mean().groupby("model").mean()
    largest = max(float(cell.split()[0].lstrip("<>").replace("−", "-")) for cell in cells)
    assert largest == pytest.approx(means.max() - means.min(), abs=0.01)


def test_trials_are_counted_only_where_they_are_not_the_cases():
    trials = pd.DataFrame({"case": [0, 1, 2], "passed": [1, 0, 1]})
    assert " 3 cases." in caption(ef.plot.ranking(trials))
    assert " 3 cases and 6 trials." in caption(ef.plot.ranking(pd.concat([trials, trials])))
