"""`facet=`, `order=` and `labels=` change where things stand and what they say, and no number."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import evalframe as ef
from tests.plot.charts import assert_legible, by_row, drawn, key, rows, simulated, texts

CHARTS = {
    "ranking": ef.plot.ranking,
    "ranks": ef.plot.ranks,
    "differences": ef.plot.differences,
    "pass_k": ef.plot.pass_k,
    "heatmap": ef.plot.heatmap,
    "latency": ef.plot.latency,
    "tradeoff": ef.plot.tradeoff,
    "distribution": partial(ef.plot.distribution, value="score"),
}
WITH_LEGEND = ("pass_k", "latency", "tradeoff")


def topical(n=3, topics="xy", **options):
    trials = simulated(n, **options)
    return trials.assign(topic=[topics[case % len(topics)] for case in trials["case"]])


def said(axes):
    (caption,) = [text for ax in axes for text in texts(ax, "caption")]
    return caption


def drawn_values(axes, gid):
    """The x values of these lines, by their panel's title and their row's name."""
    names = rows(axes[0])
    return {
        (ax.get_title(), names[round(line.get_ydata()[0])]): list(line.get_xdata())
        for ax in axes
        for line in drawn(ax, gid)
    }


def assert_same(found, table, columns, model="model"):
    expected = table.set_index(["topic", model])[columns].astype(float)
    assert sorted(found) == sorted(expected.index)
    assert np.array(list(found.values())) == pytest.approx(expected.loc[list(found)].to_numpy())


def test_panels_hold_the_numbers_of_the_analysis_with_by():
    trials, limits = topical(), ["ci_low", "ci_high"]
    table = ef.summary(trials, "passed", by=["topic", "model"])
    axes = ef.plot.ranking(trials, facet="topic")
    assert_same(drawn_values(axes, "estimate"), table, ["estimate"])
    assert_same(drawn_values(axes, "interval"), table, limits)

    axes = ef.plot.ranks(trials, facet="topic")
    assert_same(
        drawn_values(axes, "interval"), ef.rank(trials, by="topic"), ["rank_low", "rank_high"]
    )

    axes = ef.plot.differences(trials, baseline="m2", facet="topic")
    table = ef.compare(trials, baseline="m2", by="topic")
    assert_same(drawn_values(axes, "interval"), table, limits, model="model_a")

    table = ef.pass_k(trials, k=3, by=["topic", "model"]).query("metric == 'pass^k'")
    axes = ef.plot.pass_k(trials, k=3, facet="topic")
    assert_same(drawn_values(axes, "pass^k"), table, ["estimate"])


def test_curves_points_and_cells_are_those_of_their_panel():
    trials = topical().query("model == 'm2'")
    charts = [CHARTS[name](trials, facet="topic") for name in ("latency", "tradeoff", "heatmap")]
    for curve, point, cells in zip(*charts, strict=True):
        own = trials[trials["topic"] == curve.get_title()]
        assert drawn(curve, "ecdf")[0].get_xdata()[1:-1] == pytest.approx(sorted(own["latency_s"]))
        means = own[["cost_usd", "passed"]].mean().to_numpy()
        assert drawn(point, "estimate")[0].get_xydata()[0] == pytest.approx(means)
        shown = drawn(cells, "trials")[0].get_array()
        assert (shown.size, shown.sum()) == (len(own), own["passed"].sum())


def test_a_matrix_in_each_panel_is_row_minus_column():
    trials = topical().dropna()
    for ax in ef.plot.differences(trials, facet="topic", order=["m2", "m0", "m1"]):
        own = trials[trials["topic"] == ax.get_title()]
        means = own.groupby(["model", "case"])["passed"].mean().groupby("model").mean()
        cells = {cell.get_position(): cell.get_text().split("\n")[0] for cell in drawn(ax, "cell")}
        figure = float(cells[3, 0].split()[-1].replace("−", "-"))
        assert figure == pytest.approx(means["m2"] - means["m1"], abs=0.005)


def test_power_panels_mark_their_own_plans():
    trials = topical(2, cases=40)
    plans = ef.plan(trials, difference=0.1, repetitions=[1, 5], by="topic")
    axes = ef.plot.power(trials, difference=0.1, repetitions=[1, 5], facet="topic")
    assert [dot.get_xdata()[0] for ax in axes for dot in drawn(ax, "plan")] == list(
        plans["n_cases"]
    )
    assert key(axes[0]) == ["1 repetition", "5 repetitions"]


@pytest.mark.parametrize("name", CHARTS)
def test_panels_share_their_scale_names_and_small_print(name):
    trials = topical(topics="xyz").query("not (model == 'm2' and topic == 'x')")
    labels = {"m2": "_$x^$", "m0": "twin", "m1": "twin", "z": "$z_$"}
    axes = CHARTS[name](trials, facet="topic", order=["m2", "m0", "m1"], labels=labels)
    assert [ax.get_title() for ax in axes] == ["x", "y", "$z_$"]
    assert len({(ax.get_xlim(), ax.get_ylim()) for ax in axes}) == 1
    names = key(axes[0]) if name in WITH_LEGEND else rows(axes[0])
    assert all(text in shown for text, shown in zip(["_$x^$", "twin", "twin"], names, strict=False))
    assert len(names) >= 3
    assert not rows(axes[1])
    assert sum(bool(ax.get_xlabel()) for ax in axes) == 1
    assert sum(ax.get_legend() is not None for ax in axes) <= 1
    assert not any(model in said(axes) for model in ("m0", "m1", "m2"))
    assert "issing" in said(axes) + " ".join(key(axes[0]) if axes[0].get_legend() else [])
    assert_legible(axes[0].figure)


def test_a_model_has_one_row_and_one_look_in_all_panels():
    trials = topical(5)
    axes = ef.plot.ranking(trials, facet="topic")
    overall = ef.summary(trials, "passed").sort_values("estimate", ascending=False, kind="stable")
    assert rows(axes[0]) == list(overall["model"])
    looks = [
        [(dot.get_ydata()[0], dot.get_color(), dot.get_marker()) for dot in drawn(ax, "estimate")]
        for ax in axes
    ]
    assert looks[0] == looks[1]


def test_a_model_that_is_left_out_is_still_compared():
    trials = simulated(5, cases=30)
    whole = by_row(ef.plot.ranks(trials), "interval")
    last, first = list(whole)[-1], next(iter(whole))
    ax = ef.plot.ranks(trials, order=[last, first])
    assert rows(ax) == [last, first]
    assert all(list(x) == list(whole[name]) for name, x in by_row(ax, "interval").items())
    assert "Shown: 2 of 5 models" in said([ax])

    (pair,) = ef.compare(trials).query("model_a == 'm2' and model_b == 'm3'").to_dict("records")
    ax = ef.plot.differences(trials, order=["m3", "m2"])
    expected = [-pair["ci_high"], -pair["ci_low"]]
    assert by_row(ax, "interval") == {"m3 − m2": pytest.approx(expected)}

    fronts = [ef.plot.tradeoff(trials, order=order) for order in (None, [last])]
    assert len({str(drawn(ax, "front")[0].get_xydata()) for ax in fronts}) == 1


def test_order_also_picks_the_panels_and_labels_the_measure():
    trials = topical(topics=[0, 1, 2])
    axes = ef.plot.ranking(
        trials, facet="topic", order=[2, 0], labels={"passed": "Accuracy", 0: "o"}
    )
    assert [ax.get_title() for ax in axes] == ["Topic: 2", "o"]
    assert axes[0].get_xlabel() == "Accuracy"


def test_several_columns_stand_in_blocks_with_the_best_first():
    trials = pd.DataFrame(
        {"model": model, "topic": topic, "case": f"{topic}{case}", "passed": case < n}
        for (topic, model), n in {"xa": 2, "xb": 6, "ya": 9, "yb": 4}.items()
        for case in range(10)
    )
    ax = ef.plot.ranking(trials, by=["topic", "model"])
    assert rows(ax) == ["y", "a", "b", "x", "b", "a"]
    dots = [tuple(dot.get_xydata()[0]) for dot in drawn(ax, "estimate")]
    assert dots == [(0.9, 1), (0.4, 2), (0.6, 4), (0.2, 5)]
    apart = trials.assign(model=trials["topic"] + trials["model"])
    assert rows(ef.plot.ranking(apart, by=["topic", "model"])) == [
        "y · ya",
        "x · xb",
        "y · yb",
        "x · xa",
    ]


def test_results_take_a_facet_from_their_cases_and_keep_those_without_one():
    cases = [{"query": "q", "expected": "q", "case": n, "topic": t} for n, t in enumerate("xxy")]
    cases.append({"query": "q", "expected": "q", "case": 3})
    results = ef.run({"echo": lambda query: query}, cases, [ef.metrics.contains()], progress=False)
    axes = ef.plot.ranking(results, facet="topic")
    assert [ax.get_title() for ax in axes] == ["x", "y", "(no label)"]


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_the_users_own_grid(layout, printed):
    figure, grid = plt.subplots(2, 2, figsize=(6, 4), layout=layout)
    axes = ef.plot.ranking(topical(topics="xyz"), facet="topic", ax=grid)
    assert list(axes) == list(grid.flat)[:3]
    assert [len(rows(ax)) for ax in axes] == [3, 0, 3]
    assert not grid[1, 1].get_visible()
    assert_legible(figure)
    assert_legible(printed(axes, width="double"))


@pytest.mark.parametrize(("n", "facet"), [(1, None), (2, "topic")])
def test_a_later_tight_layout_keeps_names_and_caption_on_the_page(n, facet):
    figure, ax = plt.subplots(1, n, figsize=(7, 3.5))
    ef.plot.ranking(topical(name="provider/a-model-{}"), facet=facet, ax=ax)
    figure.tight_layout()
    assert_legible(figure)


def test_panels_wrap_anew_when_saved_and_keep_the_users_edits(printed):
    axes = ef.plot.ranking(topical(2, topics="wxyz"), facet="topic")
    axes[0].set_xlim(0.1, 0.9)
    axes[1].set(title="Mine", xlabel="My axis")
    axes[0].figure.suptitle("Above")
    figure = printed(axes, width=2.5, caption=False)
    assert {ax.get_xlim() for ax in figure.axes} == {(0.1, 0.9)}
    assert [ax.get_title() for ax in figure.axes] == ["w", "Mine", "y", "z"]
    assert [ax.get_xlabel() for ax in figure.axes if ax.get_xlabel()] == ["My axis"]
    assert [len(rows(ax)) for ax in figure.axes] == [2, 2, 2, 2]
    assert not figure.findobj(lambda artist: artist.get_gid() == "caption")
    assert_legible(figure)
    assert len(pickle.loads(pickle.dumps(axes[0].figure)).axes) == 4


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("ranking", {"facet": "topik"}, "`facet` is 'topik'.*Did you mean 'topic'"),
        ("ranking", {"facet": ["topic"]}, "`facet` must be the name of one column"),
        ("ranking", {"facet": "score"}, "up to 60 panels"),
        ("ranking", {"facet": "topic", "value": ["passed", "score"]}, "takes one measure"),
        ("ranking", {"facet": "topic", "ax": "left"}, "for each of the 2 panels"),
        ("ranks", {"facet": "model"}, "the models that each panel compares"),
        ("pass_k", {"order": ["m7"]}, "`order` holds 'm7'"),
        ("differences", {"order": ["m1"]}, "leaves no pair"),
        ("differences", {"order": ["m1"], "baseline": "m1"}, "leaves no pair"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_figure(name, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CHARTS[name](topical(), **arguments)
    assert not plt.get_fignums()


def test_29_models_in_14_categories_fit_a_page(shared_data):
    picks = pd.read_csv(shared_data / "mmlu-pro" / "picks.csv")
    trials = picks.melt(["question_id", "category", "answer"], var_name="model")
    trials["passed"] = trials["value"] == trials["answer"]
    axes = ef.plot.ranking(trials, "passed", case="question_id", facet="category")
    assert [len(rows(ax)) for ax in axes] == [29, 0, 0, 0, 0, 0, 0] * 2
    assert rows(axes[0])[0] == "gemini-1.5-pro-002"
    assert len({(dot.get_color(), dot.get_marker()) for dot in drawn(axes[0], "estimate")}) == 29
    assert (axes[0].figure.get_size_inches() <= (6.75, 9)).all()
