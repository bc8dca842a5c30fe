import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from tests.support.quick import only, run
from tests.validation import section_subsets as study

TABLE = study.simulated(np.random.default_rng(0), 2.5, cases=200, models=9)
EARLIER, NEW = study.trials(TABLE[:, 1:]), study.trials(TABLE[:, :1])


def drawn(n=50):
    return NEW.merge(ef.subset(EARLIER, n))


def test_a_subset_stands_for_every_case_and_follows_its_seed():
    cases = ef.subset(EARLIER, 30)
    assert list(cases) == ["case", "inclusion"]
    assert cases["case"].is_unique
    assert (1 / cases["inclusion"]).sum() == pytest.approx(200)
    assert cases.equals(ef.subset(EARLIER, 30))
    assert not cases.equals(ef.subset(EARLIER, 30, rng=1))


def test_all_cases_give_the_score_itself():
    row = only(ef.extrapolate(drawn(200), EARLIER))
    assert [row.estimate, row.ci_low, row.ci_high] == pytest.approx([TABLE[:, 0].mean()] * 3)


def test_the_interval_covers_and_is_narrower_than_a_random_subsets(shared_data):
    coverage, gain = study.subset_study(study.llmbar(shared_data), 100, 40)
    assert coverage.mean() > 0.92
    assert gain > 1.5


def test_a_subset_of_results_runs_as_the_same_cases():
    system = {"role": "system", "content": "Be brief."}
    cases = [
        {"query": "a", "expected": "A", "topic": "x"},
        {"query": [system, {"role": "user", "content": "b"}], "expected": "B"},
        {"turns": ["c", {"reset": True}, {"query": "d", "expected": "D"}], "context": ["p"]},
        {"query": "e", "expected": "?", "expected_tools": ["find"]},
    ]
    earlier = run(str.upper, cases, [ef.metrics.exact_match])
    again = run(str.upper, ef.subset(earlier, 4).to_dict("records"), [ef.metrics.exact_match])
    assert only(ef.extrapolate(again, earlier)).estimate == 0.75
    for case in earlier.trials["case"]:
        old, new = (each.trial("upper", case).conversation for each in (earlier, again))
        assert old == new


def test_a_frames_own_case_columns_come_along():
    earlier = EARLIER.assign(query=[f"q{case}" for case in EARLIER["case"]], response="r")
    cases = ef.subset(earlier.assign(remark=earlier["model"].astype(str)), 5)
    assert list(cases) == ["case", "inclusion", "query"]
    assert cases["query"].tolist() == [f"q{case}" for case in cases["case"]]


def test_missing_trials_widen_the_interval_whether_empty_or_absent():
    whole = drawn()
    failures = whole.index[whole["passed"] == 0][:12]
    empty = whole.assign(passed=whole["passed"].mask(whole.index.isin(failures)))
    full, bound = (only(ef.extrapolate(each, EARLIER)) for each in (whole, empty))
    assert (bound.n_missing, bound.ci_low) == (12, pytest.approx(full.ci_low))
    assert only(ef.extrapolate(empty, EARLIER, missing="ignore")).ci_low > full.ci_low
    beside = pd.concat([whole.drop(failures), whole.assign(model=1)])
    assert ef.extrapolate(beside, EARLIER).loc[0, "ci_low"] == pytest.approx(bound.ci_low)


def test_a_rating_keeps_its_scale():
    def rated(frame):
        return frame.assign(stars=1 + 4 * frame["passed"])

    share = only(ef.extrapolate(drawn(), EARLIER))
    stars = only(ef.extrapolate(rated(drawn()), rated(EARLIER), "stars", scale=(1, 5)))
    assert stars.estimate == pytest.approx(1 + 4 * share.estimate)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ef.subset(EARLIER, 201), "from 3 to 200"),
        (lambda: ef.subset(EARLIER.assign(latency_s=2.5), 9, value="latency_s"), "two ends"),
        (lambda: ef.extrapolate(NEW, EARLIER), "no column 'inclusion'"),
        (lambda: ef.extrapolate(drawn()[:30], EARLIER), "stand for 120 cases"),
        (lambda: ef.extrapolate(drawn(), EARLIER[EARLIER["case"] < 99]), "`earlier` lacks"),
        (lambda: ef.suspect_cases(NEW), "at least 3"),
    ],
)
def test_what_would_mislead_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_planted_wrong_keys_come_first(shared_data):
    assert study.found_in_first_tenth(study.flipped(study.llmbar(shared_data)), 12, 30) >= 0.7


def test_suspects_have_reasons_in_either_direction_and_with_gaps():
    table = TABLE[:, np.argsort(TABLE.mean(axis=0))].copy()
    table[:3] = [[0] * 9, [1, 1, 1, 0, 0, 0, 0, 0, np.nan], [1] * 9]
    found = ef.suspect_cases(study.trials(table)).set_index("case")
    assert found.loc[[0, 1, 2], "reason"].tolist() == [
        "no model passes",
        "better models do worse",
        "",
    ]
    skill = np.nanmean(table, axis=0)[:8]
    assert found.loc[1, "correlation"] == pytest.approx(np.corrcoef(table[1, :8], skill)[0, 1])


def test_the_earlier_results_may_call_their_cases_something_else():
    earlier = EARLIER.rename(columns={"case": "question_id"})
    new = NEW.merge(ef.subset(earlier, 50, case="question_id"))
    assert ef.extrapolate(new, earlier, case="question_id").equals(ef.extrapolate(drawn(), EARLIER))
