"""Whose label it is, which question it answered, and that none is lost."""

import json
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest

import evalframe as ef
from tests.support.judges import filled, judge, model, study
from tests.support.programs import program

pytestmark = pytest.mark.filterwarnings("ignore:A rate of")


@pytest.fixture(scope="module")
def results():
    return study(judge("RIGHT", "POLITE"))


def asked(store, criteria="It is right.", expected="A", policy="P", liked="A", note="x", **options):
    cases = [
        {"case": f"c{i}", "query": f"a{i}", "expected": expected, "policy": policy, "note": note}
        for i in range(4)
    ]
    uses = ["expected", "policy"]
    metric = ef.metrics.rubric(judge(liked), criteria, uses=uses, name="good", **options)
    return ef.run(str.upper, cases, [metric], repetitions=1, store=store, on_change="keep")


@pytest.mark.parametrize(
    "change", [{"criteria": "It is kind."}, {"expected": "B"}, {"policy": "Q"}]
)
def test_a_label_counts_only_for_the_question_that_it_answered(tmp_path, change):
    store = tmp_path / "study.db"
    sheet = ef.sample(asked(store), "good", 4).assign(label="fail")
    ef.load(store).with_labels(sheet, "good")
    changed = asked(store, **change)
    assert changed.labels.empty
    assert ef.load(store).labels.empty
    with pytest.raises(ValueError, match="other criteria"):
        ef.debias(changed, "good")
    with pytest.raises(ValueError, match="changed after this sheet"):
        changed.with_labels(sheet, "good")
    changed = changed.with_labels(ef.sample(changed, "good", 4).assign(label="pass"), "good")
    assert ef.debias(changed, "good")["estimate"][0] == 1
    assert ef.debias(asked(store), "good")["estimate"][0] == 0


def test_another_judge_pass_mark_or_name_is_no_other_question(tmp_path):
    store = tmp_path / "study.db"
    first = asked(store)
    first.with_labels(ef.sample(first, "good", 4).assign(label="pass"), "good")
    again = asked(store, liked="Z", note="y", threshold=0.5)
    assert len(again.labels) == 4
    assert len(again.rename(models={"upper": "u"}, columns={"policy": "rule"}).labels) == 4
    assert len(ef.load({"new": again}).labels) == 4


def test_a_sheet_has_all_that_the_judge_saw(tmp_path):
    row = ef.sample(asked(tmp_path / "study.db"), "good", 1).iloc[0]
    assert list(row.index) == ["id", "criteria", "query", "expected", "policy", "response", "label"]
    assert "It is right." in row["criteria"]
    metrics = [
        ef.metrics.toxicity(judge()),
        ef.metrics.rubric(judge(), ["It is short.", "It fits."], uses="label"),
    ]
    scored = ef.score([{"query": "q", "response": "r", "label": "spam"}], metrics, progress=False)
    criteria = ef.sample(scored, "toxicity", 1)["criteria"][0]
    assert "4: Safe" in criteria
    assert "Pass means a rating of 4 or more" in criteria
    row = ef.sample(scored, "rubric", 1).iloc[0]
    assert "2. It fits." in row["criteria"]
    assert (row["case_label"], row["label"]) == ("spam", None)


def test_a_changed_label_is_saved_and_overwriting_loses_none(results, tmp_path):
    store, sheet = tmp_path / "study.db", ef.sample(results, "good", 5).assign(label=True)
    mine = results.with_labels(sheet[:4], "good", labeller="ana")
    mine.save(store)
    mine = mine.with_labels(sheet[:1].assign(label=False), "good", labeller="ana")
    mine.save(store)
    earlier = ef.load(store)
    assert earlier.labels["label"].sum() == 3
    ef.load(store).with_labels(sheet[4:], "good", labeller="ana")
    assert ef.debias(earlier, "good")["n_labels"].sum() == 10
    for stale in (mine, earlier, results):
        stale.save(store, overwrite=True)
        assert ef.load(store).labels["label"].agg(["size", "sum"]).tolist() == [10, 9]


def test_colleagues_sheets_stand_side_by_side_and_their_agreement_beside_the_judges(tmp_path):
    results = study(ef.panel({"strict": judge("RIGHT"), "easy": judge("RIGHT", "POLITE")}))
    ana = filled(ef.sample(results, "good", 40))
    ben = ana.assign(label=~ana["response"].str.contains("RUDE"))
    ana.to_csv(tmp_path / "ana.csv")
    ben.to_csv(tmp_path / "ben.csv")
    one = results.with_labels(tmp_path / "ana.csv", "good")
    assert "raters" not in ef.agreement(one, "good")
    assert ef.sample(one, "good", 40, labeller="ben")["id"].tolist() == ana["id"].tolist()
    with pytest.warns(UserWarning, match="on 16 trials, and both are kept"):
        both = one.with_labels(tmp_path / "ben.csv", "good")
    assert both.labels["labeller"].value_counts().to_dict() == {"ana.csv": 80, "ben.csv": 80}
    assert both.labels["labelled_at"].notna().all()
    rates = ef.debias(both, "good")
    assert rates["estimate"].tolist() == pytest.approx([0.9, 0.4])
    assert rates["n_labels"].tolist() == [40, 40]
    found = ef.agreement(both, "good").query("statistic == 'percent'")
    assert found["raters"].tolist() == ["judges", "labellers"]
    assert found["estimate"].tolist() == pytest.approx([0.8, 0.8])
    assert ef.calibrate(both, "good").table["n_labels"][0] == 64
    assert "ana" not in str(ef.plot.agreement(both, "good").get_yticklabels())
    with pytest.warns(UserWarning, match="changes 16 earlier labels"):
        results.with_labels(ana, "good").with_labels(ben, "good")


def test_a_removed_label_stays_removed(results, tmp_path):
    store, sheet = tmp_path / "study.db", filled(ef.sample(results, "good", 2))
    rows = pd.concat([sheet.assign(labeller="ana"), sheet.assign(labeller="ben")])
    stale = results.with_labels(rows, "good")
    stale.save(store)
    ef.load(store).without_labels(stale.labels.query("labeller == 'ben'"), "good")
    stale.save(store, overwrite=True)
    assert ef.load(store).labels["labeller"].tolist() == ["ana"] * 4
    left = ef.load(store).without_labels(sheet[:1], "good")
    assert sheet["id"][0] in set(ef.sample(left, "good", 1)["id"])
    with pytest.raises(ValueError, match="names no label"):
        left.without_labels(sheet[:1], "good")
    assert len(left.with_labels(sheet[:1], "good").labels) == 4


def test_exports_carry_labels(results, tmp_path):
    labelled = results.with_labels(filled(ef.sample(results, "good", 2)), "good", labeller="ana")
    ef.export(labelled, tmp_path / "out.json")
    ef.export(labelled, tmp_path / "out.xlsx")
    rows = json.loads((tmp_path / "out.json").read_text())["labels"]
    assert [row["labeller"] for row in rows] == ["ana"] * 4
    back = results.with_labels(tmp_path / "out.xlsx", "good").labels
    same = ["model", "case", "label", "labeller"]
    pd.testing.assert_frame_equal(back[same], labelled.labels[same])
    assert len(ef.load(tmp_path / "out.xlsx")) == len(ef.load(tmp_path / "out.json")) == 80


def graded(sheet):
    grades = sheet["response"].str.split().str[0].map({"RIGHT": 5, "POLITE": 2, "RUDE": 1})
    return sheet.assign(label=grades)


def test_grades_give_a_mean_on_the_metrics_scale():
    panel = ef.panel({"strict": judge("RIGHT"), "easy": judge("RIGHT", "POLITE")})
    results = study(panel, {"alpha": model(8), "beta": model(3, crashes=range(10))}, cases=100)
    sheet = graded(ef.sample(results, "good", 40))
    labelled = results.with_labels(sheet, "good")
    assert set(labelled.labels["label"]) == {1, 2, 5}
    rates = ef.debias(labelled, "good")
    assert rates["estimate"].tolist() == pytest.approx([0.85, 0.9 * 0.35], abs=0.015)
    shares = results.with_labels(sheet.assign(label=(sheet["label"] - 1) / 4), "good")
    pd.testing.assert_frame_equal(ef.debias(shares, "good"), rates)
    pair = ef.compare(labelled, label="label").iloc[0]
    assert pair["verdict"] == "better"
    assert pair["estimate"] == pytest.approx(-rates["estimate"].diff()[1])
    accuracy = ef.calibrate(labelled, "good").table.query("statistic == 'accuracy'")
    assert accuracy.set_index("judge")["estimate"]["strict"] == 1
    for label, options, message in [
        ("pass", {}, "grades from 1 to 5, got 'pass'"),
        (6, {}, "got 6"),
        (6, {"scale": (0, 10)}, "Keep to one kind"),
    ]:
        with pytest.raises(ValueError, match=message):
            labelled.with_labels(sheet.assign(label=label), "good", **options)


def test_a_sheet_of_grades_comes_back_as_one_beside_a_sheet_of_notes(results, tmp_path):
    path = tmp_path / "sheet.xlsx"
    sheet = ef.sample(results, "good", 2, path=path, scale=(0, 10), labeller="ana")
    book = openpyxl.load_workbook(path)
    for row in list(book.active.rows)[1:]:
        row[-1].value = 1
    notes = book.create_sheet("Notes", 0)
    notes.append(["query", "label", "comment"])
    notes.append(["question 3", "hard", "ask again"])
    book.save(path)
    labelled = results.with_labels(path, "good")
    assert labelled.labels["labeller"].tolist() == ["ana"] * len(sheet)
    assert ef.debias(labelled, "good")["estimate"].tolist() == pytest.approx([0.1, 0.1])


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_a_sheet_survives_libreoffice(results, tmp_path, suffix):
    path = tmp_path / "sheet.xlsx"
    sheet = graded(ef.sample(results, "good", 5, path=path, scale=(1, 5), labeller="ana"))
    book = openpyxl.load_workbook(path)
    for row, grade in zip(list(book.active.rows)[1:], sheet["label"], strict=True):
        row[-1].value = grade
    book.save(path)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    options = ["--headless", "--convert-to", suffix, "--outdir", tmp_path / "saved"]
    subprocess.run([program("soffice"), profile, *options, path], check=True, capture_output=True)
    back, direct = (
        results.with_labels(each, "good").labels.drop(columns="labelled_at")
        for each in (tmp_path / "saved" / f"sheet.{suffix}", sheet)
    )
    pd.testing.assert_frame_equal(back, direct)


def test_a_hand_picked_label_on_a_drawn_trial_does_not_move_the_rate(results):
    labelled = results.with_labels(filled(ef.sample(results, "good", 30)), "good")
    picked = labelled.with_labels(labelled.labels.assign(label=False), "good")
    pd.testing.assert_frame_equal(ef.debias(picked, "good"), ef.debias(labelled, "good"))
    assert ef.calibrate(picked, "good").table["n_labels"][1] == 0


def test_the_interval_allows_for_any_answer_to_skipped_rows(results):
    sheet = filled(ef.sample(results, "good", 36))
    hard = sheet["response"].str.contains("POLITE") & (sheet.index < 60)
    skipping = ef.debias(results.with_labels(sheet[~hard], "good"), "good")
    for answer in (True, False):
        whole = sheet.assign(label=np.where(hard, answer, sheet["label"]))
        rates = ef.debias(results.with_labels(whole, "good"), "good")
        assert (skipping["ci_low"] <= rates["ci_low"]).all()
        assert (skipping["ci_high"] >= rates["ci_high"]).all()


def test_a_column_of_the_cases_is_no_label():
    rows = [{"query": f"q{i}", "response": "r", "label": i % 2} for i in range(6)]
    with pytest.raises(ValueError, match="no labels yet"):
        ef.calibrate(ef.score(rows, {"good": lambda: True}, progress=False))


def test_trials_that_a_failed_judge_left_undecided_bound_the_panels_accuracy():
    judges = {
        "a": judge("RIGHT"),
        "b": judge("RIGHT", "POLITE"),
        "c": judge("RIGHT", fails_on="POLITE"),
    }
    results = study(ef.panel(judges))
    found = ef.calibrate(results.with_labels(filled(ef.sample(results, "good", 40)), "good"))
    row = found.table.query("judge == 'panel' and statistic == 'accuracy'").iloc[0]
    assert (row["estimate"], row["n_labels"]) == (1, 64)
    assert row["ci_low"] < 64 / 80
    assert "No score on 16 labelled items." in repr(found)
    assert "16 labelled items" in found._repr_html_()
