"""`facet`, `order` and `labels` on the charts of judges, categories, histories and suites."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score, confusion_matrix

import evalframe as ef
from evalframe._core import Span, Trial
from tests.plot.charts import assert_legible, by_row, caption, drawn, key, rows, simulated, texts
from tests.plot.test_suites import attacked, windows


def titles(axes):
    return [ax.get_title() for ax in axes]


def columns(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def cells(ax):
    """The first line of each cell, by its row and column."""
    places = ((cell.get_position(), cell.get_text().split()[0]) for cell in drawn(ax, "cell"))
    return {(y, x - 1): float(text.replace("−", "-")) for (x, y), text in places}


def ratings():
    rng = np.random.default_rng(0)
    label, topic = rng.random(120) < 0.6, np.repeat(["x", "y"], 60)
    return pd.concat(
        pd.DataFrame({"item": range(120), "topic": topic, "judge": name, "label": label}).assign(
            score=label ^ (rng.random(120) < np.where(topic == "x", errs, 0.45))
        )
        for name, errs in {"a": 0.05, "b": 0.2, "c": 0.3}.items()
    )


def test_each_triangle_holds_its_own_items_in_the_order_given():
    data = ratings()
    axes = ef.plot.agreement(
        data, statistic="cohen_kappa", facet="topic", order=["c", "a"], labels={"a": "Ann"}
    )
    assert (titles(axes), rows(axes[0])) == (["x", "y"], ["c", "Ann", "labels"])
    for ax, (_, own) in zip(axes, data.groupby("topic"), strict=True):
        wide = own.pivot(index="item", columns="judge", values="score")
        said = [wide["c"], wide["a"], own.groupby("item")["label"].first()]
        expected = {
            (y, x): cohen_kappa_score(said[y], said[x]) for y, x in [(1, 0), (2, 0), (2, 1)]
        }
        assert cells(ax) == pytest.approx(expected, abs=0.005)
    assert_legible(axes[0].figure)


def test_pairs_that_are_shown_alike_keep_their_rows():
    ax = ef.plot.agreement(ratings(), by="topic", pairwise=True, labels={"b": "B", "c": "B"})
    assert (rows(ax).count("a · B"), len(drawn(ax, "estimate"))) == (4, 6)


def test_one_judge_makes_no_triangle():
    with pytest.raises(ValueError, match="no two judges"):
        ef.plot.agreement(ratings(), label=None, order=["a"])


def test_agreement_near_zero_has_plain_limits():
    title = ef.plot.agreement(ef.datasets.load("judges-run"), "correct").get_xlabel()
    assert " ".join(title.split()).endswith("All judges: 0.00 [−0.03, 1.00]")


def test_a_panel_of_calibration_is_that_judges_own_chart():
    data = ratings().query("item < 40")
    axes = ef.plot.calibration(data, facet="judge", order=["b", "a"], labels={"a": "Ann"})
    assert titles(axes) == ["b", "Ann"]
    alone = ef.plot.calibration(data, only="a", labels={"a": "Ann"})
    assert alone.get_xlabel().endswith("by Ann")
    for gid in ("score", "probability"):
        assert (drawn(axes[1], gid)[0].get_xydata() == drawn(alone, gid)[0].get_xydata()).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"facet": "topic"}, "`facet` must be the column of judges"),
        ({"order": ["a"]}, "needs facet='judge'"),
        ({"facet": "judge", "only": "a"}, "choose judges by `order`"),
    ],
)
def test_calibration_has_panels_only_for_judges(options, message):
    with pytest.raises(ValueError, match=message):
        ef.plot.calibration(ratings(), **options)


def graded():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"model": np.repeat(["low", "high"], 160), "case": np.arange(320) % 160})
    grade = np.clip(rng.normal(np.where(trials["model"] == "low", 2, 4), 0.6), 1, 5)
    return trials.assign(
        topic=np.where(trials["case"] % 2, "x", "y"),
        stars=np.clip(grade + 0.5, 1, 5),
        label=np.where(trials["case"] < 80, grade, np.nan),
    )


def test_corrected_grades_are_called_grades_and_sorted_by_their_direction():
    trials = graded()
    ax = ef.plot.debias(trials, "stars", scale=(1, 5), higher_is_better=False)
    assert rows(ax) == ["low", "high"]
    assert ax.get_xlabel() == "Mean grade on stars (1 to 5, lower is better)"
    assert caption(ax).startswith("Corrected mean grade")
    assert by_row(ax, "raw")["low"] == pytest.approx([trials["stars"][:160].mean()])


def test_grades_between_0_and_1_are_no_pass_rate():
    trials = graded()
    ax = ef.plot.debias(trials.assign(label=trials["label"] / 5), "stars", scale=(0, 1))
    assert ax.get_xlabel().startswith("Mean grade")
    assert "on another scale" in caption(ax)


def test_a_rate_of_failures_is_not_drawn_beside_a_pass_rate():
    trials = pd.DataFrame(
        {"case": range(80), "toxic": [1, 0, 0, 0] * 20, "label": [0, 1, 1, 1] * 20}
    )
    ax = ef.plot.debias(trials, "toxic", higher_is_better=False)
    assert np.isnan(by_row(ax, "raw")["all trials"]).all()


def test_panels_of_debias_draw_its_table():
    axes = ef.plot.debias(graded(), "stars", scale=(1, 5), facet="topic", order=["low", "high"])
    table = ef.debias(graded(), "stars", scale=(1, 5), by=["topic", "model"])
    estimates = table.set_index(["topic", "model"])["estimate"]
    for ax in axes:
        found = [dot.get_xdata()[0] for dot in drawn(ax, "estimate")]
        assert found == [estimates[ax.get_title(), model] for model in ("low", "high")]


def answers():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"model": np.repeat(["poor", "good"], 90), "case": np.arange(180) % 90})
    expected = np.array(list("ABC"))[trials["case"] % 3]
    errs = rng.random(180) < np.where(trials["model"] == "poor", 0.8, 0.2)
    response = np.where(errs, rng.choice(list("ABC"), 180), expected)
    category = np.where(trials["case"] < 45, "law", "math")
    return trials.assign(expected=expected, response=response, category=category)


def shares(trials):
    return 100 * confusion_matrix(trials["expected"], trials["response"], normalize="true")


def test_confusion_has_a_panel_for_each_of_the_cases_categories():
    trials = answers().query("model == 'poor'")
    axes = ef.plot.confusion(trials, facet="category", order=["math", "law"])
    assert titles(axes) == ["math", "law"]
    for ax in axes:
        expected = dict(np.ndenumerate(shares(trials[trials["category"] == ax.get_title()])))
        assert cells(ax) == pytest.approx(expected, abs=0.51)


def test_categories_that_are_left_out_count_as_other():
    ax = ef.plot.confusion(answers(), order=["C", "A"], labels={"A": "first"})
    assert rows(ax) == ["good", "C", "first", "poor", "C", "first"]
    assert columns(ax) == ["C", "first", "other"]
    expected = shares(answers().query("model == 'poor'"))[2, [2, 0, 1]]
    assert [cells(ax)[4, x] for x in range(3)] == pytest.approx(expected, abs=0.51)
    assert texts(ax, "value") == ["n = 30"] * 4


def test_a_history_of_many_models_gets_panels_on_one_scale():
    trials = simulated(13, repetitions=2).dropna()
    axes = ef.plot.trend(
        trials, run="repetition", facet="model", order=["m7", "m3"], labels={0: "first"}
    )
    table = ef.trend(trials, run="repetition")
    assert (titles(axes), columns(axes[0])) == (["m7", "m3"], ["first", "1"])
    assert axes[0].get_ylim() == axes[1].get_ylim()
    for ax in axes:
        expected = table.loc[table["model"] == ax.get_title(), "estimate"]
        assert drawn(ax, "curve")[0].get_ydata().tolist() == expected.tolist()


def test_the_axis_of_a_history_fits_close_estimates():
    trials = pd.DataFrame({"run": np.arange(4000) % 2, "case": np.arange(4000) // 2})
    ax = ef.plot.trend(trials.assign(passed=trials["case"] >= 100 + 40 * trials["run"]))
    assert 0.9 < ax.get_ylim()[0] < 0.92
    assert "only part of the scale" in caption(ax)


def test_the_recorded_week_quotes_no_none():
    assert "template: unset is now" in caption(ef.plot.trend(ef.datasets.load("week-run")))


def test_a_race_is_told_in_the_names_given():
    results = ef.datasets.load("race-run")
    best, *_, worst = results.decisions["model"]
    ax = ef.plot.race(results, order=[worst, best], labels={best: "Ours"})
    assert key(ax)[:2] == [worst, "Ours"]
    assert caption(ax).startswith("Ours is the best of 4 models on pass rate")
    assert len(drawn(ax, "curve")) == 2


def test_effects_in_the_order_and_words_given():
    results = ef.datasets.load("grid-run")
    ax = ef.plot.effects(results, order=["temperature", ...], labels={"template": "prompt"})
    shown = [" ".join(row.split()) for row in rows(ax)]
    assert shown[:3] == ["temperature: 0.0", "temperature: 1.5", "prompt: plain"]
    assert shown[4] == "prompt: plain × temperature: 0.0"
    estimates = [dot.get_xdata()[0] for dot in drawn(ax, "estimate")]
    assert estimates[:4] == ef.effects(results)["estimate"].iloc[[2, 3, 0, 1]].tolist()


def test_many_models_keep_their_intervals_in_panels_of_breaches():
    trials, attack = attacked(5), "some_kind_of_attack_7"
    axes = ef.plot.breaches(trials, facet="model", order=["m4", "m2", attack], labels={attack: "A"})
    table = ef.suites.breaches(trials).set_index(["model", "attack"])
    assert (titles(axes), rows(axes[0])) == (["m4", "m2"], ["A", "over-refusal"])
    for ax in axes:
        row = table.loc[ax.get_title(), attack]
        assert list(drawn(ax, "interval")[0].get_xdata()) == [row["ci_low"], row["ci_high"]]
        assert drawn(ax, "refusal")[0].get_xdata()[0] == row["over_refused"]


def test_the_safest_model_comes_first():
    trials = attacked(5)
    table = ef.suites.breaches(trials, by=None).set_index("model")["estimate"].sort_values()
    ax = ef.plot.breaches(trials, by=None)
    assert rows(ax) == list(table.index)
    assert {name: x[0] for name, x in by_row(ax, "estimate").items()} == table.to_dict()


def test_recall_has_a_panel_for_each_category():
    axes = ef.plot.recall(windows(2), facet="category", order=["m1"], labels={"m1": "Ours"})
    curves = {ax.get_title(): drawn(ax, "recall")[0].get_ydata().tolist() for ax in axes}
    assert curves == {"noise": [0] * 6, "reach back": [1, 1, 1, 0, 0, 0]}
    assert key(axes[0]) == ["Ours"]


def test_executors_and_tools_can_be_renamed(triage):
    nodes = texts(ef.plot.workflow(triage, labels={"plan": "Planner"}), "node")
    assert "Planner ran in 100%" in nodes
    axes = ef.plot.workflow(triage, facet="case", over="repetitions", order=["0", "3"])
    at = rows(axes[0]).index("review → revise")
    assert [drawn(ax, "estimate")[at].get_xdata()[0] for ax in axes] == [1, 0]
    trial = Trial("m", "c", 0, latency_s=1, spans=[Span("tool", "get_x", start_s=0, end_s=1)])
    assert rows(ef.plot.timeline(trial, labels={"get_x": "Look up"})) == ["whole trial", "Look up"]
