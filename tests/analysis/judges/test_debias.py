import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evalframe as ef
from tests.support.judges import filled, judge, model, study

FIGURES = ["estimate", "ci_low", "ci_high"]


def trials(rate=0.6, errors=0.05, cases=400, labels=60, seed=0):
    rng = np.random.default_rng(seed)
    passed = rng.random(cases) < rate
    score = (passed != (rng.random(cases) < errors)) * 1.0
    label = np.where(np.arange(cases) < labels, passed, np.nan)
    return pd.DataFrame({"case": range(cases), "score": score, "label": label})


def debias(frame, **options):
    return ef.debias(frame, "score", **options).iloc[0]


def test_the_estimate_is_the_regression_estimator():
    frame = trials(errors=0.2)
    known = frame.dropna()
    line = np.polyfit(known["score"], known["label"], 1)
    assert debias(frame)["estimate"] == pytest.approx(np.polyval(line, frame["score"].mean()))


def test_a_good_judge_narrows_the_interval_and_a_useless_one_leaves_the_labels():
    good, useless = debias(trials(errors=0.01)), debias(trials().assign(score=1.0))
    assert good["ci_high"] - good["ci_low"] < 0.7 * (useless["ci_high"] - useless["ci_low"])
    assert useless["estimate"] == pytest.approx(trials()["label"].mean())
    assert useless["judge_estimate"] == 1


def test_the_scale_and_direction_of_the_scores_change_nothing():
    frame = trials()
    expected = pytest.approx(debias(frame)[FIGURES].tolist())
    assert debias(frame.assign(score=1 + 4 * frame["score"]))[FIGURES].tolist() == expected
    flipped = frame.assign(score=1 - frame["score"])
    assert debias(flipped, higher_is_better=False)[FIGURES].tolist() == expected
    assert "run against the judge" in debias(flipped)["note"]


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.astype({"score": bool, "label": "boolean"}),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: f.assign(
            label=f["label"].map({1: "Pass", 0: "no"}).fillna("").astype("category")
        ),
        lambda f: f.sample(frac=1, random_state=0).set_axis([0] * len(f)),
        lambda f: f.reindex(range(-2, len(f))),
        lambda f: f.rename(columns={"label": "Label"}).set_index("case"),
        lambda f: f.drop(columns="case"),
    ],
)
def test_any_frame(change):
    changed = change(trials())
    before = changed.copy()
    assert debias(changed)[FIGURES].tolist() == pytest.approx(debias(trials())[FIGURES].tolist())
    pd.testing.assert_frame_equal(changed, before)


def test_labels_on_identical_repetitions_count_as_their_cases():
    frame = pd.concat([trials(cases=10).assign(score=[0, 1] * 5, label=[0, 1] * 5)] * 10)
    found = debias(frame)
    assert found["ci_low"] < 0.19
    assert found["ci_high"] > 0.81
    assert debias(frame, over="repetitions")["ci_low"] > 0.35


def test_cases_weigh_equally_and_one_case_is_its_repetitions():
    frame = pd.DataFrame({"case": [0] * 90 + [1] * 10, "score": 0.5, "label": [0] * 90 + [1] * 10})
    assert debias(frame)["estimate"] == pytest.approx(0.5)
    one, independent = debias(trials().assign(case="only")), debias(trials())
    assert one["over"] == "repetitions"
    assert one[FIGURES].tolist() == pytest.approx(independent[FIGURES].tolist(), abs=1e-3)


def test_a_model_borrows_no_labels_and_one_label_says_nothing():
    frames = {"a": trials(), "b": trials(labels=0), "c": trials(labels=1)}
    frame = pd.concat(frames, names=["model"])
    with pytest.warns(UserWarning, match="1 label,"):
        found = ef.debias(frame, "score").set_index("model")
    assert found.loc["b", FIGURES].isna().all()
    assert found.loc["b", "note"] == "No trial has a label."
    assert found.loc["c", ["ci_low", "ci_high"]].tolist() == [0, 1]


def test_bad_input_is_explained():
    with pytest.raises(ValueError, match="Did you mean 'label'"):
        debias(trials(), label="lable")
    with pytest.raises(ValueError, match="empty in every row"):
        debias(trials(labels=0))
    two = pd.concat(trials().assign(item=range(400), judge=name) for name in "ab")
    with pytest.raises(ValueError, match="row per item and judge"):
        debias(two)
    assert len(ef.debias(two, "score", by="judge")) == 2
    with pytest.raises(TypeError, match="Results or a DataFrame"):
        ef.debias([1], "score")


def test_labels_overturn_a_ranking_that_flattery_won():
    def flatterer(query, repetition):
        return model(3)(query, repetition).replace("RUDE", "POLITE")

    def honest(query, repetition):
        return model(7)(query, repetition).replace("POLITE", "RUDE")

    results = study(judge("RIGHT", "POLITE"), {"flatterer": flatterer, "honest": honest}, cases=100)
    assert ef.compare(results, "good")["verdict"][0] == "better"
    results = results.with_labels(filled(ef.sample(results, "good", 50)), "good")
    pair, rates = ef.compare(results, label="label").iloc[0], ef.debias(results, "good")
    assert pair["verdict"] == "worse"
    assert pair["ci_low"] < -0.4 < pair["ci_high"] < 0
    assert pair["estimate"] == pytest.approx(-rates["estimate"].diff()[1])
    ranks = ef.rank(results, "good", label="label")
    assert ranks[["model", "rank_low", "rank_high"]].iloc[0].tolist() == ["honest", 1, 1]
    assert ranks["p_best"][0] > 0.99
    assert ranks["ci_low"].tolist() == rates["ci_low"][::-1].tolist()
    with pytest.raises(ValueError, match="each model apart"):
        ef.debias(results, "good", by="topic")
    with pytest.raises(ValueError, match="stored labels"):
        ef.rank(results, "good", label="topic")


def test_comparisons_allow_for_unshared_cases_lost_trials_and_unlabelled_models():
    frames = {"a": trials(0.8), "b": trials(0.5, seed=1)[:300], "c": trials(labels=0)}
    frame = pd.concat(frames, names=["model"]).reset_index("model").assign(status="ok")
    pairs = ef.compare(frame, "score", label="label", baseline="b")
    assert pairs["verdict"].tolist() == ["better", "inconclusive"]
    assert pairs[["n_cases", "n_unpaired"]].iloc[0].tolist() == [300, 100]
    assert "No trial has a label" in pairs["note"][1]
    ranks = ef.rank(frame, "score", label="label")
    assert ranks["rank_high"].tolist() == [2, 3, pd.NA]
    assert ef.compare(frame, "score", label="label", case=None)["verdict"][0] == "better"

    lost = frames["a"].assign(model="a", score=np.nan, label=np.nan, status="unavailable")
    pair = ef.compare(pd.concat([frame, lost]), "score", label="label").iloc[0]
    assert pair["verdict"] == "inconclusive"
    assert "missing trials could account" in pair["note"]


def two_models(a, b):
    frame = pd.concat({"a": a, "b": b}, names=["model"]).reset_index("model")
    return frame.assign(status="ok").reset_index(drop=True)


def with_outages(frame, lost):
    blank = frame[["score", "label"]].mask(lost, axis=0)
    return frame.assign(**blank, status=np.where(lost, "unavailable", "ok"))


@pytest.mark.parametrize("options", [{}, {"missing": "ignore"}, {"clustered_by": "passage"}])
def test_a_model_has_one_corrected_figure_whatever_its_rivals_lack(options):
    frame = two_models(trials(0.8), trials(0.5, seed=1)[20:300])
    frame = with_outages(frame, frame["case"] >= 380).assign(passage=frame["case"] % 10)
    own = ef.debias(frame, "score", **options)[FIGURES]
    assert own["estimate"][0] == debias(trials(0.8)[:380])["estimate"]
    for table in (
        ef.rank(frame, "score", label="label", **options),
        ef.leaderboard(frame, "score", label="label", **options),
        ef.gate(frame, "score", label="label", at_least=0.5, **options),
    ):
        pd.testing.assert_frame_equal(table[FIGURES], own)


def test_with_every_trial_labelled_the_interval_spans_the_exact_ones_of_both_ends():
    frame = pd.DataFrame({"case": range(100), "label": [1.0] * 60 + [0.0] * 40})
    frame = with_outages(frame.assign(score=frame["label"]), frame["case"] >= 80)
    low, high = (stats.binomtest(n, 100).proportion_ci() for n in (60, 80))
    row = debias(frame)
    assert row.estimate == pytest.approx(0.75)
    assert (
        0 <= round(low.low - row.ci_low, 9) < 0.01 and 0 <= round(row.ci_high - high.high, 9) < 0.01
    )
    assert debias(frame, missing="ignore")["ci_low"] > 0.63
    row = ef.gate(frame, "score", label="label", at_least=0.6).iloc[0]
    assert (row.bound_low, row.bound_high) == pytest.approx((0.6, 0.8))
    assert row.verdict == "inconclusive" and "could change the verdict" in row.note


def test_losing_the_rows_of_its_failures_wins_a_model_nothing():
    frame = two_models(trials(0.5, labels=200), trials(0.5, labels=200, seed=1))
    lost = (frame["model"] == "a") & (frame["score"] == 0) & (frame["case"] % 4 > 0)
    absent, blank = frame[~lost], with_outages(frame, lost)
    pairs = [ef.compare(each, "score", label="label") for each in (absent, blank)]
    pd.testing.assert_frame_equal(*(each[[*FIGURES, "p_value"]] for each in pairs))
    assert pairs[0]["ci_low"][0] < 0 and pairs[0]["verdict"][0] == "inconclusive"
    assert ef.rank(absent, "score", label="label")["rank_high"].tolist() == [2, 2]
    assert ef.gate(absent, "score", label="label", baseline="b")["verdict"][0] == "inconclusive"
    ignoring = {"label": "label", "missing": "ignore"}
    assert ef.compare(absent, "score", **ignoring)["verdict"][0] == "better"
    assert ef.rank(absent, "score", **ignoring)["rank_high"].tolist() == [1, 2]
    inapplicable = blank.replace({"status": {"unavailable": "not_applicable"}})
    assert ef.compare(inapplicable, "score", label="label")["verdict"][0] == "better"


def test_a_corrected_interval_leaves_out_zero_exactly_when_there_is_a_verdict():
    studies = [
        two_models(trials(0.8, cases=80, seed=n), trials(0.45, cases=80, seed=n + 99))
        for n in range(40)
    ]
    frame = pd.concat(studies, keys=range(40), names=["study"]).reset_index("study")
    frame = with_outages(frame.reset_index(drop=True), pd.Series(range(len(frame))) % 17 == 0)
    table = ef.compare(frame.sample(frac=0.97, random_state=0), "score", label="label", by="study")
    decided = table["verdict"] != "inconclusive"
    assert 0.1 < decided.mean() < 0.9
    assert (decided == ((table["ci_low"] > 0) | (table["ci_high"] < 0))).all()


def test_clusters_widen_corrected_rates_and_differences():
    def passing(n_passages):
        passed = np.arange(200) % 10 < n_passages
        label = np.where(np.arange(200) < 100, passed, np.nan)
        return pd.DataFrame({"case": range(200), "score": passed * 1.0, "label": label})

    frame = two_models(passing(8), passing(5))
    frame["passage"] = frame["case"] % 10
    for function in (ef.debias, ef.compare, ef.rank):
        plain, found = (
            function(frame, "score", label="label", clustered_by=by) for by in (None, "passage")
        )
        assert found["estimate"].tolist() == plain["estimate"].tolist()
        assert (found["ci_low"] < plain["ci_low"] - 0.1).all()
        lone = function(frame.assign(passage=1), "score", label="label", clustered_by="passage")
        assert lone["ci_low"].isna().all() and "two clusters" in lone["note"][0]
    assert plain["rank_high"].tolist() == [1, 2] and found["rank_high"].tolist() == [2, 2]


def test_a_leaderboard_with_labels_has_no_figure_of_the_judge_in_its_scores():
    frame = two_models(trials(0.4).assign(score=1.0), trials(0.8, seed=1)).assign(cost_usd=1.0)
    board = ef.leaderboard(frame, "score", label="label", weights={"score": 1})
    assert board[["model", "winner", "pareto"]].iloc[0].tolist() == ["b", True, True]
    assert board["combined_score"].tolist() == pytest.approx(board["estimate"].tolist())
    assert board[["pass_all", "selected_estimate"]].isna().all(axis=None)
    with pytest.raises(ValueError, match="mean of one run"):
        ef.gate(frame, "score", label="label", baseline=frame)


def stories(labelled=60, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    quality = rng.normal(3 + shift, 0.8, 300)
    views = np.clip(quality + rng.normal(0, 0.4, (4, 300)), 1, 5).round()
    views[2:, labelled:] = np.nan
    columns = dict(zip(("score", "other", "ana", "ben"), views, strict=True))
    return pd.DataFrame({"case": range(300), **columns})


def test_grades_are_narrowed_by_each_judge_and_with_all_labelled_are_their_mean():
    frame, options = stories(), {"label": ["ana", "ben"], "scale": (1, 5)}
    found = [
        ef.debias(frame.assign(flat=3), value, **options).iloc[0]
        for value in ("flat", "score", ["score", "other"])
    ]
    widths = [row["ci_high"] - row["ci_low"] for row in found]
    assert widths == sorted(widths, reverse=True)
    assert found[0]["estimate"] == pytest.approx(frame[["ana", "ben"]].mean(axis=None))
    whole = stories(labelled=300)
    assert debias(whole, **options)["estimate"] == pytest.approx(
        whole[["ana", "ben"]].mean(axis=None)
    )


def test_grades_in_any_layout_units_and_direction():
    frame = stories()
    expected = debias(frame, label=["ana", "ben"], scale=(1, 5))[FIGURES].astype(float)
    long = frame.melt(["case", "score"], ["ana", "ben"], "labeller", "label").assign(repetition=0)
    found = debias(long, scale=(1, 5))
    assert found[FIGURES].tolist() == pytest.approx(expected.tolist())
    assert found[["n_labels", "n_trials"]].tolist() == [60, 300]
    shares = long.assign(label=((long["label"] - 1) / 4).astype(str).str.replace(".", ","))
    assert debias(shares)[FIGURES].tolist() == pytest.approx(((expected - 1) / 4).tolist())
    flipped = long.assign(score=6 - long["score"], label=6 - long["label"])
    found = debias(flipped, scale=(1, 5), higher_is_better=False)
    assert found[["estimate", "ci_high", "ci_low"]].tolist() == pytest.approx(
        (6 - expected).tolist()
    )


def test_differences_of_grades_are_in_their_units():
    frame = pd.concat({"a": stories(shift=0.8), "b": stories(seed=1)}, names=["model"])
    gap = -ef.debias(frame, "score", label="ana", scale=(1, 5))["estimate"].diff()[1]
    for higher, verdict in ((True, "better"), (False, "worse")):
        pair = ef.compare(frame, "score", label="ana", scale=(1, 5), higher_is_better=higher).iloc[
            0
        ]
        assert (pair["verdict"], pair["estimate"]) == (verdict, pytest.approx(gap))
        assert 0 < pair["ci_low"] < gap < pair["ci_high"]


def test_the_judge_need_not_share_the_scale_of_the_grades():
    frame = pd.concat({"a": stories(shift=0.8), "b": stories(seed=1)}, names=["model"])
    frame, options = frame.assign(score=20 * frame["score"]), {"label": "ana", "scale": (1, 5)}
    expected = ef.debias(frame, "score", **options)[FIGURES]
    pd.testing.assert_frame_equal(ef.rank(frame, "score", **options)[FIGURES], expected)


def test_bad_grades_are_explained():
    with pytest.raises(ValueError, match=r"scale=\(1, 5\)"):
        debias(stories(), label="ana")
    with pytest.raises(ValueError, match="from 1 to 3, got"):
        debias(stories(), label="ana", scale=(1, 3))
    with pytest.raises(ValueError, match="Use one kind"):
        debias(stories().assign(ben="pass"), label=["ana", "ben"], scale=(1, 5))
