"""The charts of models show the right numbers."""

import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from tests.plot.charts import by_row, caption, drawn, key, rows, simulated, texts


def passing(passes, cases=40, **columns):
    """Each model passes its first cases."""
    return pd.DataFrame(
        {"model": model, "case": case, "passed": float(case < n)}
        | {name: values[model] for name, values in columns.items()}
        for model, n in passes.items()
        for case in range(cases)
    )


def test_ranks_span_what_is_open():
    ax = ef.plot.ranks(passing({"c": 10, "a": 36, "b": 35}))
    assert {name: list(x) for name, x in by_row(ax, "interval").items()} == {
        "a": [1, 2],
        "b": [1, 2],
        "c": [3, 3],
    }
    assert texts(ax, "value") == ["1–2", "1–2", "3"]
    assert "all models at once" in caption(ax)


def test_the_matrix_is_row_minus_column_with_best_first():
    ax = ef.plot.differences(passing({"c": 10, "a": 36, "b": 34}))
    cells = {cell.get_position(): cell.get_text().split("\n") for cell in drawn(ax, "cell")}
    assert rows(ax) == ["a", "b", "c"]
    assert cells[3, 0][::3] == ["▲ +0.65", "26 / 14 / 0"]
    assert cells[1, 2][::3] == ["▼ −0.65", "0 / 14 / 26"]
    assert cells[2, 0][::3] == ["+0.05", "2 / 38 / 0"]


def test_a_difference_that_timeouts_leave_open_has_an_arrow():
    trials = simulated(3)
    ax = ef.plot.differences(trials, "latency_s", baseline="m2")
    assert by_row(ax, "open") == {"m1": pytest.approx([ax.get_xlim()[1]])}
    means = trials.groupby("model")["latency_s"].mean()
    assert by_row(ax, "estimate")["m1"] == pytest.approx([means["m1"] - means["m2"]])


def test_pass_k_matches_tau_bench(shared_data):
    trials = pd.read_csv(shared_data / "tau-bench-airline" / "trials.csv")
    ax = ef.plot.pass_k(trials, "reward", case="task_id")
    assert drawn(ax, "pass^k")[0].get_ydata() == pytest.approx([0.42, 0.273, 0.22, 0.2], abs=5e-4)
    any_passed = trials.groupby("task_id")["reward"].max().mean()
    assert drawn(ax, "pass@k")[0].get_ydata()[[0, -1]] == pytest.approx([0.42, any_passed])
    assert "50 cases and 200 trials" in caption(ax)


def test_heatmap_sorts_cases_and_tells_crashes_from_gaps():
    trials = pd.DataFrame(
        [
            ("never", 1, 0, "error"),
            ("never", 0, 0, "ok"),
            ("flaky", 1, 1, "ok"),
            ("flaky", 0, 0, "ok"),
            ("always", 1, 1, "ok"),
            ("always", 0, np.nan, "unavailable"),
        ],
        columns=["case", "repetition", "passed", "status"],
    )
    ax = ef.plot.heatmap(trials)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["always", "flaky", "never"]
    assert drawn(ax, "trials")[0].get_array().tolist() == [[None, 0, 0], [1, 1, 0]]
    ((crash_x, crash_y),) = drawn(ax, "error or timeout")[0].get_xydata()
    ((gap_x, gap_y),) = drawn(ax, "missing")[0].get_xydata()
    assert (crash_x, gap_x) == (3, 1)
    assert gap_y < 0 < crash_y


def test_one_query_run_many_times_is_a_row_in_order():
    ax = ef.plot.heatmap(pd.DataFrame({"case": "hello", "passed": [1, 0, 1, 1]}))
    assert drawn(ax, "trials")[0].get_array().tolist() == [[1, 0, 1, 1]]


def test_timeouts_keep_the_latency_curve_down_and_errors_are_left_out():
    status = ["ok"] * 8 + ["timeout"] * 2 + ["error"]
    ax = ef.plot.latency(pd.DataFrame({"latency_s": [*range(1, 9), 20, 20, 0.1], "status": status}))
    xs, ys = drawn(ax, "ecdf")[0].get_data()
    assert xs[1:-1] == pytest.approx(range(1, 9))
    assert ys == pytest.approx([*np.arange(9) / 10, 0.8])
    median, p90 = drawn(ax, "estimate")
    assert median.get_xydata().tolist() == [[5.5, 0.5]]
    assert p90.get_markerfacecolor() == ax.get_facecolor()
    assert key(ax) == ["all trials (2 timed out, 1/11 missing)"]


def test_cases_weigh_equally_in_curves_and_histograms():
    trials = pd.DataFrame({"case": list("aaab"), "latency_s": [1, 1, 1, 2]})
    assert drawn(ef.plot.latency(trials), "ecdf")[0].get_ydata() == pytest.approx([0, 0.5, 1, 1])
    assert "the tallest is 50%" in caption(ef.plot.distribution(trials))


def test_each_rating_has_a_bar_of_its_own():
    ax = ef.plot.distribution(pd.DataFrame({"stars": [1, 5, 5, 5, 5, 4, 4]}), scale=(1, 5))
    bars = drawn(ax, "histogram")[0].get_xy()[:12].reshape(3, 4, 2)
    assert bars[:, :, 0].mean(axis=1) == pytest.approx([1, 4, 5])
    heights = np.ptp(bars[:, :, 1], axis=1)
    assert heights / heights[0] == pytest.approx([1, 2, 4])


def test_an_unknown_cost_is_never_cheap_and_beats_no_one():
    costs = {"big": 0.02, "small": 0.001, "old": 0.01, "secret": np.nan, "free": 0}
    passes = {"big": 36, "small": 20, "old": 16, "secret": 40, "free": 4}
    ax = ef.plot.tradeoff(passing(passes, cost_usd=costs))
    names = [tag.get_text() for tag in drawn(ax, "tag")]
    dots = dict(zip(names, drawn(ax, "estimate"), strict=True))
    x = {name: dot.get_xdata()[0] for name, dot in dots.items()}
    assert sorted(x, key=x.get) == ["free", "small", "old", "big", "secret"]
    assert x["big"] == pytest.approx(0.02)
    assert [label.get_text() for label in ax.get_xticklabels()][-1] == "unknown"
    assert [name for name, dot in dots.items() if dot.get_alpha() < 1] == ["old"]
    assert drawn(ax, "front")[0].get_ydata() == pytest.approx([0.1, 0.5, 0.9])


def test_without_prices_the_tradeoff_is_with_p90_latency():
    trials = simulated(3).query("model == 'm2'").assign(cost_usd=np.nan)
    (dot,) = drawn(ef.plot.tradeoff(trials), "estimate")
    assert dot.get_xydata()[0] == pytest.approx(
        [trials.latency_s.quantile(0.9), trials.passed.mean()]
    )


def test_power_curves_pass_through_the_plan():
    trials = simulated(2, cases=40)
    ax = ef.plot.power(trials, difference=0.1, repetitions=[1, 5])
    for power in (0.6, 0.8, 0.95):
        planned = ef.plan(trials, difference=0.1, repetitions=[1, 5], power=power)["n_cases"]
        sizes = [dict(line.get_xydata()[:, ::-1])[power] for line in drawn(ax, "power")]
        assert sizes == list(planned)


def test_results_are_drawn_with_their_outages():
    def agent(query, repetition):
        if query == "a" and repetition:
            raise ef.Unavailable("down")
        return ef.Reply(query, input_tokens=10, output_tokens=10, tool_calls=["find"] * repetition)

    results = ef.run(
        {"patchy": agent, "wrong": lambda query: "no"},
        [{"case": word, "query": word, "expected": word} for word in "abcdef"],
        [ef.metrics.exact_match()],
        repetitions=2,
        retries=0,
        prices={"patchy": (1, 2)},
        progress=False,
    )
    for chart in ("ranks", "heatmap", "distribution"):
        assert "1/12 missing" in " ".join(texts(getattr(ef.plot, chart)(results), "value"))
    for chart in ("pass_k", "tradeoff"):
        assert "patchy 1 of 12" in (said := caption(getattr(ef.plot, chart)(results)))
    assert f"Prices as of {results.trials['started_at'].min():%Y-%m-%d}" in said
    ax = ef.plot.timeline(results, "patchy", "b", None)
    assert drawn(ax, "call")[0].get_xydata().tolist() == [[1, 1]]
    assert (
        texts(ef.plot.timeline(results.trial("patchy", "b", 1)), "value")[1:] == ["not timed"] * 2
    )


@pytest.mark.parametrize("name", ["ranking", "differences", "ranks", "tradeoff", "power"])
def test_a_metric_that_applied_to_no_trial_is_refused(name):
    def unused(response):
        return None

    replies = pd.DataFrame({"model": ["a", "b"], "query": "q", "response": "r", "latency_s": 1.0})
    with pytest.warns(UserWarning, match="applied to no trial"):
        results = ef.score(replies, [unused], progress=False)
    options = {"difference": 0.1} if name == "power" else {}
    with pytest.raises(ValueError, match="'unused' applies to no trial"):
        getattr(ef.plot, name)(results, "unused", **options)
