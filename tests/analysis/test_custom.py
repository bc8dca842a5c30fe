import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import evalframe as ef
from tests.support.quick import only, run
from tests.validation import section_statistics as study

RNG = np.random.default_rng(0)
TRIALS = pd.DataFrame(
    {
        "case": np.arange(40).repeat(2),
        "passed": RNG.random(80) < 0.7,
        "latency_s": RNG.lognormal(size=80),
        "cost_usd": RNG.lognormal(size=80),
    }
)


def test_a_mean_gets_the_t_interval_of_its_cases_with_one_more_extreme():
    means = TRIALS.groupby("case")["latency_s"].mean().to_numpy()
    row = only(ef.estimate(TRIALS, lambda trials: trials["latency_s"].mean()))
    more = np.append(means, means.max())
    high = more.mean() + stats.t.ppf(0.975, 39) * stats.sem(more)
    assert [row.estimate, row.ci_high] == pytest.approx([means.mean(), high])


def test_all_passes_leave_room_for_a_failure():
    row = only(ef.estimate(TRIALS.assign(passed=True), lambda t: t["passed"].mean(), scale=(0, 1)))
    assert (row.ci_low, row.ci_high) == (pytest.approx(1 - 3 / 41, abs=0.005), 1)


def test_a_difference_is_paired_on_the_shared_cases():
    slower = TRIALS.assign(model="b", latency_s=TRIALS["latency_s"] + 0.5)
    both = pd.concat([TRIALS.assign(model="a"), slower[4:]]).sample(frac=1, random_state=0)
    row = only(ef.estimate(both, lambda trials: trials["latency_s"].mean(), baseline="a"))
    assert (row.model, row.baseline, row.n_cases) == ("b", "a", 38)
    assert row.estimate == pytest.approx(0.5)
    assert "2 cases" in row.note


def test_a_statistic_may_group_by_case_or_come_from_scikit_learn():
    def vote(trials):
        return (trials.groupby("case")["passed"].mean() > 0.5).mean()

    def f1(trials):
        return f1_score(trials["latency_s"] < 2, trials["passed"])

    for statistic in (vote, f1):
        row = only(ef.estimate(TRIALS, statistic))
        assert row.metric == statistic.__name__
        assert row.ci_low < row.estimate == statistic(TRIALS) < row.ci_high


@pytest.mark.parametrize("name", ["median", "max"])
def test_a_statistic_that_jumps_gets_no_interval(name):
    row = only(ef.estimate(TRIALS, lambda trials: trials["latency_s"].agg(name)))
    assert row.estimate == TRIALS["latency_s"].agg(name)
    assert np.isnan([row.ci_low, row.ci_high]).all()
    assert "ef.quantiles" in row.note


def test_a_share_of_slow_trials_does_not_count_as_jumping():
    assert only(ef.estimate(TRIALS, lambda trials: (trials["latency_s"] > 2).mean())).ci_low > 0


def test_a_statistic_that_rests_on_one_case_gets_no_interval():
    row = only(ef.estimate(TRIALS.assign(passed=TRIALS["case"] == 0), study.cost_per_success))
    assert np.isfinite(row.estimate)
    assert np.isnan(row.ci_low)


def test_many_cases_are_left_out_in_groups():
    values, calls = np.random.default_rng(1).normal(size=5000), []
    trials = pd.DataFrame({"case": range(5000), "x": values})
    row = only(ef.estimate(trials, lambda t: calls.append(1) or t["x"].mean()))
    assert len(calls) < 140
    assert row.ci_high - row.ci_low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.2)


def test_clusters_are_left_out_whole():
    trials = TRIALS.assign(passage=TRIALS["case"] // 4)
    found = ef.estimate(trials, study.cost_per_success, clustered_by="passage")
    same = ef.estimate(trials.drop(columns="case"), study.cost_per_success, case="passage")
    assert only(found).n_cases == 40
    assert only(found).ci_high == pytest.approx(only(same).ci_high, rel=0.2)


def test_outages_are_missing_and_never_reach_the_statistic():
    def target(query):
        if query == "a":
            raise ef.Unavailable("down")
        return query

    results = run(target, "abcd", [ef.metrics.regex("[bc]")], retries=0)
    row = only(ef.estimate(results, lambda trials: trials["passed"].mean(skipna=False)))
    assert (row.estimate, row.n_missing) == (pytest.approx(2 / 3), 1)


def test_cost_per_success_is_covered(shared_data):
    trials = study.agents(shared_data)
    assert (
        study.estimate_coverage(trials[trials["model"] == 7], study.cost_per_success, 20, 50)
        >= 0.86
    )


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        ("passed", {}, "ef.summary"),
        (lambda trials: trials["passed"], {}, "one number"),
        (len, {"baseline": "b"}, "no such model"),
    ],
)
def test_misuse_is_named(statistic, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ef.estimate(TRIALS.assign(model="a"), statistic, **options)


def test_the_interval_allows_for_failures_that_an_outage_hid():
    trials = pd.DataFrame({"case": range(200), "passed": [1.0, 0.0] * 100, "status": "ok"})
    trials.loc[1:121:2, ["passed", "status"]] = [np.nan, "unavailable"]

    def pass_rate(trials):
        return trials["passed"].mean()

    bound, plain = ef.estimate(trials, pass_rate).iloc[0], ef.summary(trials).iloc[0]
    assert [bound.ci_low, bound.ci_high] == pytest.approx([plain.ci_low, plain.ci_high], abs=0.03)
    assert bound.ci_low < 0.5 < ef.estimate(trials, pass_rate, missing="ignore")["ci_low"][0]


def test_a_judge_that_fails_on_half_does_not_bias_a_statistic_of_passes():
    def judge(query):
        if int(query) % 2:
            raise RuntimeError("unreadable")
        return True

    def bot(query):
        return "y" if int(query) // 2 % 5 else "n"

    cases = [{"query": str(n), "expected": "y"} for n in range(40)]
    results = ef.run(bot, cases, [ef.metrics.exact_match(), judge], repetitions=1, progress=False)
    for data in (results, results.trials):
        row = ef.estimate(data, lambda trials: len(trials) / trials["passed"].sum()).iloc[0]
        assert (row.estimate, row.n_missing) == (1.25, 20)
    row = ef.estimate(results, lambda trials: trials["exact_match"].mean()).iloc[0]
    assert (row.estimate, row.n_missing) == (0.8, 0)
