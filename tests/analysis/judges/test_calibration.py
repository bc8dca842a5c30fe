import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import evalframe as ef
from tests.support.judges import filled, judge, study


def scored(n=200, seed=0):
    rng = np.random.default_rng(seed)
    label = rng.random(n) < 0.6
    scores = {
        "sharp": special.expit(3 * label - 1 + rng.standard_normal(n)),
        "coin": rng.random(n),
        "other coin": rng.random(n),
    }
    wide = pd.DataFrame({"item": range(n), "label": label, **scores})
    return wide.melt(["item", "label"], var_name="judge", value_name="score")


def figures(calibration):
    return calibration.table.set_index(["judge", "statistic"])


def test_rates_are_counts_with_clopper_pearson_limits():
    rows = scored().query("judge == 'sharp'")
    found, right = figures(ef.calibrate(rows)), (rows["score"] >= 0.5) == rows["label"]
    among = {
        "accuracy": right,
        "sensitivity": right[rows["label"]],
        "specificity": right[~rows["label"]],
    }
    for name, hits in among.items():
        expected = [hits.mean(), *stats.binomtest(hits.sum(), len(hits)).proportion_ci()]
        row = found.loc["sharp", name]
        assert row[["estimate", "ci_low", "ci_high"]].tolist() == pytest.approx(expected)


def test_the_maps_match_scikit_learn():
    rows = scored().query("judge == 'sharp'")
    x, y = rows["score"].to_numpy(), rows["label"].to_numpy()
    isotonic = ef.calibrate(rows, method="isotonic").apply(rows)["probability"]
    np.testing.assert_allclose(isotonic, IsotonicRegression().fit_transform(x, y), atol=1e-6)

    target = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / ((~y).sum() + 2))
    odds = special.logit(x.clip(0.02, 0.98))[:, None]
    platt = LogisticRegression(C=1e9, tol=1e-9).fit(
        np.r_[odds, odds], np.repeat([1, 0], len(x)), np.r_[target, 1 - target]
    )
    found = ef.calibrate(rows).apply(rows)["probability"]
    np.testing.assert_allclose(found, platt.predict_proba(odds)[:, 1], atol=1e-5)


def test_the_brier_score_is_not_flattered_by_labels_or_cases_it_was_fitted_on():
    rng = np.random.default_rng(1)
    noise = pd.DataFrame(
        {"case": range(12), "score": rng.random(12), "label": rng.random(12) < 0.5}
    )
    copies = pd.concat([noise] * 10, ignore_index=True)
    fitted = ef.calibrate(copies, method="isotonic")
    in_sample = ((fitted.apply(copies)["probability"] - copies["label"]) ** 2).mean()
    assert fitted.table["estimate"].iloc[-1] > in_sample + 0.04


@pytest.mark.parametrize("method", ["platt", "isotonic"])
def test_a_panel_follows_its_good_judge_also_after_saving(method, tmp_path):
    fitted, new = ef.calibrate(scored(), method=method), scored(2000, seed=1)
    fitted.save(tmp_path / "map.json")
    assert json.loads((tmp_path / "map.json").read_text())["version"] == 1
    loaded = ef.Calibration.load(tmp_path / "map.json")
    pd.testing.assert_frame_equal(loaded.table, fitted.table)
    pd.testing.assert_frame_equal(loaded.apply(new.drop(columns="label")), fitted.apply(new))

    def brier(**options):
        return ((loaded.apply(new, **options)["probability"] - new["label"][:2000]) ** 2).mean()

    assert brier() < brier(only="sharp") + 0.01 < 0.08
    assert brier(only="coin") > 0.23
    assert figures(fitted).loc[("panel", "brier"), "estimate"] == pytest.approx(brier(), abs=0.03)


def test_gaps_and_unknown_judges():
    fitted, new = ef.calibrate(scored()), scored(3)
    new.loc[(new["item"] == 0) | ((new["item"] == 1) & (new["judge"] != "sharp")), "score"] = np.nan
    found = fitted.apply(new)
    assert found["n_judges"].tolist() == [0, 1, 3]
    assert np.isnan(found["probability"][0])
    assert found["probability"][1] == fitted.apply(new, only="sharp")["probability"][1]
    with pytest.raises(ValueError, match="Did you mean 'sharp'"):
        fitted.apply(new.replace({"sharp": "sharp2"}))


def test_a_rating_scale_its_pass_mark_and_its_direction():
    rows = pd.DataFrame(
        {"score": [1, 2, 3, 4, 5] * 8, "label": ["no", "no", "no", "yes", "yes"] * 8}
    )
    with pytest.raises(ValueError, match=r"scale=\(1, 5\)"):
        ef.calibrate(rows)
    assert ef.calibrate(rows, scale=(1, 5)).table["estimate"][0] == 0.8
    assert ef.calibrate(rows, scale=(1, 5), threshold=4).table["estimate"][0] == 1
    flipped = rows.assign(score=6 - rows["score"])
    found = ef.calibrate(flipped, scale=(1, 5), threshold=2, higher_is_better=False)
    assert found.table["estimate"][0] == 1


def test_labels_of_one_kind_or_one_item_give_notes():
    found = ef.calibrate(pd.DataFrame({"score": [1.0, 0.0], "label": [True, None]}))
    assert found.table["estimate"].isna().tolist() == [False, False, True, True]
    assert (found.table["note"][2:] != "").all()
    assert "No item with a score is labelled as a fail." in repr(found)


def test_bad_labels_and_files_are_explained(tmp_path):
    rows = scored(10)
    with pytest.raises(ValueError, match="both pass and fail"):
        ef.calibrate(rows.assign(label=rows["judge"] == "coin"))
    with pytest.raises(ValueError, match="Cut ratings"):
        ef.calibrate(rows.assign(label=4))
    with pytest.raises(ValueError, match="No item has both"):
        ef.calibrate(rows.assign(label=None))
    for text in ("", "[]", '{"format": "evalframe calibration", "version": 2}'):
        (tmp_path / "map.json").write_text(text)
        with pytest.raises(ValueError, match="not a calibration"):
            ef.Calibration.load(tmp_path / "map.json")


def test_a_judge_s_name_stays_text_in_a_notebook():
    assert "<b>" not in ef.calibrate(scored(20).replace({"coin": "<b>"}), "score")._repr_html_()


def test_results_are_measured_by_their_pass_mark_and_a_new_run_is_mapped():
    panel = ef.panel({"fair": judge("RIGHT"), "soft": judge("RIGHT", "POLITE")}, vote="unanimous")
    results = study(panel, cases=20)
    with pytest.raises(ValueError, match=r"ef\.sample"):
        ef.calibrate(results)
    fitted = ef.calibrate(results.with_labels(filled(ef.sample(results, "good", 20)), "good"))
    accuracy = fitted.table.query("statistic == 'accuracy'").set_index("judge")["estimate"]
    assert accuracy.to_dict() == {"fair": 1, "soft": 0.8, "panel": 1}
    later = study(panel, cases=10)
    both = fitted.apply(later).merge(later.trials)
    assert ((both["probability"] > 0.5) == both["response"].str.contains("RIGHT")).all()


def test_another_metric_can_be_the_oracle():
    def lenient(response) -> bool:
        return "RUDE" not in response

    def oracle(response) -> bool:
        return "RIGHT" in response

    results = ef.score(study(judge("RIGHT"), cases=10), [lenient, oracle], progress=False)
    assert ef.calibrate(results, "lenient", label="oracle").table["estimate"][0] == 0.8
