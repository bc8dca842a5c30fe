from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evalframe as ef
from tests.analysis.test_summary import trials_of

LIMITS = ["estimate", "ci_low", "ci_high"]


def test_nine_passes_in_ten_give_even_odds_of_five_in_a_row():
    row = ef.pass_k(trials_of([[True] * 9 + [False]]), k=5).iloc[0]
    exact = np.array(stats.binomtest(9, 10).proportion_ci())
    assert (row["metric"], row["over"]) == ("pass^k", "repetitions")
    assert row[LIMITS].tolist() == pytest.approx([0.5, *exact**5])


def test_pass_k_equals_a_count_over_all_subsets():
    rng = np.random.default_rng(0)
    cases = [rng.random(size) < 0.6 for size in (4, 5, 6, 7, 4, 4)]
    table = ef.pass_k(trials_of(cases))
    assert table["k"].tolist() == [1, 2, 3, 4] * 2
    for row in table.itertuples():
        outcome = all if row.metric == "pass^k" else any
        shares = [np.mean([outcome(s) for s in combinations(runs, row.k)]) for runs in cases]
        assert row.estimate == pytest.approx(np.mean(shares))


@pytest.mark.parametrize("over", ["cases", "repetitions"])
def test_one_try_is_the_pass_rate(over):
    trials = trials_of([[1, 0, 1], [1, 1, 1, 1], [0, 0], [1, 1, 0, 1, 1]] * 5)
    rate = ef.summary(trials, over=over)[LIMITS].to_numpy()
    np.testing.assert_allclose(ef.pass_k(trials, k=1, over=over)[LIMITS], rate.repeat(2, axis=0))


def test_a_k_beyond_the_repetitions_is_missing_with_a_note():
    table = ef.pass_k(trials_of([[1, 1, 1], [1, 0]]), k=[3, 10**9]).iloc[:2]
    assert table["note"].tolist() == [
        "Leaves out 1 case with under 3 trials.",
        "No case has 1000000000 trials.",
    ]
    assert table["n_cases"].tolist() == [1, 0]
    assert table[LIMITS].iloc[1].isna().all()


def test_thousands_of_repetitions_do_not_overflow():
    table = ef.pass_k(trials_of([[True] * 1999 + [False]]), k=1000)
    assert table["estimate"].tolist() == pytest.approx([0.5, 1])


def test_pass_k_refuses_scores_and_a_bad_k():
    with pytest.raises(ValueError, match="pass mark"):
        ef.pass_k(trials_of([[0.5, 1]], "score"), "score")
    for k in (0, 1.5, "3"):
        with pytest.raises(ValueError, match="whole number"):
            ef.pass_k(trials_of([[1, 1]]), k=k)


def test_components_equal_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 1)) + rng.normal(size=(12, 5))
    found = ef.variance(trials_of(values, "x"), "x").set_index("statistic")["estimate"]
    f, within = stats.f_oneway(*values).statistic, values.var(axis=1, ddof=1).mean()
    expected = [values.std(ddof=1), within * (f - 1) / 5, within, (f - 1) / (f + 4)]
    assert found.to_dict() == pytest.approx(
        dict(zip(["std", "between", "within", "icc"], expected, strict=True))
    )


def test_the_icc_of_shrout_and_fleiss(shared_data):
    ratings = pd.read_csv(shared_data / "textbook-agreement" / "shrout_fleiss_1979.csv")
    table = ef.variance(trials_of(ratings.iloc[:, -4:].to_numpy(), "rating"), "rating")
    assert round(table["estimate"].iloc[-1], 2) == 0.17


@pytest.mark.parametrize(
    ("values", "undefined", "reason"),
    [
        ([[0.2, 0.4, 0.9]], ["between", "icc"], "two cases"),
        ([[0.2], [0.4], [0.9]], ["between", "within", "icc"], "repeated"),
        ([[0.1] * 3] * 3, ["icc"], "do not vary"),
    ],
)
def test_what_the_design_cannot_show_is_missing_with_a_note(values, undefined, reason):
    table = ef.variance(trials_of(values, "x"), "x")
    missing = table[table["estimate"].isna()]
    assert missing["statistic"].tolist() == undefined
    assert missing["note"].str.contains(reason).all()


def test_passing_every_time_does_not_prove_steadiness():
    std = ef.variance(trials_of([[True] * 5] * 10)).iloc[0]
    assert std[LIMITS].tolist() == pytest.approx([0, 0, (0.025**0.1 * (1 - 0.025**0.1)) ** 0.5])


def test_flaky_lists_the_most_divided_cases_first():
    trials = trials_of([[1, 1, 1, 1], [1, 1, 1, 0], [0, 0, 0, 0], [1, 0, 1, 0], [0, 0, 1, 0]])
    trials["query"] = "query " + trials["case"].astype(str)
    both = pd.concat([trials.assign(model="a"), trials.assign(model="b", passed=1)])
    table = ef.flaky(both)
    assert table[["model", "case", "query", "estimate"]].to_numpy().tolist() == [
        ["a", 3, "query 3", 0.5],
        ["a", 1, "query 1", 0.75],
        ["a", 4, "query 4", 0.25],
    ]
    assert table[LIMITS[1:]].iloc[0].tolist() == pytest.approx(
        stats.binomtest(2, 4).proportion_ci()
    )
    assert ef.flaky(both, n=1)["case"].tolist() == [3]
    assert ef.flaky(both[both["model"] == "b"]).columns.equals(table.columns)


def test_flaky_needs_repetitions():
    with pytest.raises(ValueError, match="No case is repeated"):
        ef.flaky(trials_of([[1], [0]]))
