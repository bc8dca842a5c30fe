import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evalframe as ef


def latencies(values):
    """Trials from an array with a row per case."""
    values = np.asarray(values, dtype=float)
    return pd.DataFrame({"case": np.indices(values.shape)[0].ravel(), "latency_s": values.ravel()})


@pytest.mark.parametrize("n", [6, 36, 50, 400])
@pytest.mark.parametrize("shape", [(-1, 1), (1, -1)], ids=["many cases", "one query"])
def test_independent_runs_give_the_exact_interval(n, shape):
    values = np.random.default_rng(n).lognormal(size=n)
    for row in ef.quantiles(latencies(values.reshape(shape)), q=(0.1, 0.5, 0.9, 0.99)).itertuples():
        low, high = stats.quantile_test(values, p=row.q).confidence_interval()
        assert row.estimate == pytest.approx(np.quantile(values, row.q))
        assert row.ci_low == (0 if np.isnan(low) else low)
        assert row.ci_high == (np.inf if np.isnan(high) else high)


def test_too_few_runs_give_no_upper_limit_and_say_what_it_takes():
    (row,) = ef.quantiles(latencies(np.arange(35).reshape(-1, 1)), q=0.9).itertuples()
    assert row.ci_high == np.inf
    assert "needs about 36 independent runs, and these count as 35" in row.note


def test_copies_of_a_run_are_no_further_evidence():
    values = np.random.default_rng(0).lognormal(size=(40, 1))
    once, copied = ef.quantiles(latencies(values)), ef.quantiles(latencies(values.repeat(20, 1)))
    pd.testing.assert_frame_equal(once[["ci_low", "ci_high"]], copied[["ci_low", "ci_high"]])


def test_unrelated_repetitions_are_further_evidence_unless_strict():
    trials = latencies(np.random.default_rng(0).lognormal(size=(20, 20)))
    assert np.isfinite(ef.quantiles(trials, q=0.9)["ci_high"].item())
    assert ef.quantiles(trials, q=0.9, method="strict")["ci_high"].item() == np.inf


def test_a_case_that_ran_more_often_weighs_no_more():
    trials = pd.concat([latencies([[1], [2], [3], [4]]), latencies([[9] * 400]).assign(case=4)])
    assert ef.quantiles(trials, q=0.5)["estimate"].item() == 3


def test_timeouts_are_censored():
    values = np.arange(1.0, 101)
    trials = latencies(values.clip(max=80.5)[:, None])
    trials["status"] = np.where(values > 80.5, "timeout", "ok")
    table = ef.quantiles(trials, q=(0.5, 0.75, 0.9))
    assert table["estimate"].tolist() == [50.5, 75.25, 80.5]
    assert table["censored"].tolist() == [False, False, True]
    assert np.isinf(table["ci_high"]).tolist() == [False, True, True]
    assert ["imeouts" in note for note in table["note"]] == [False, True, True]


def test_a_first_token_before_a_timeout_was_timed_exactly():
    trials = pd.DataFrame({"case": range(9), "status": "timeout", "ttft_s": range(9)})
    table = ef.quantiles(trials, "ttft_s", 0.5)
    assert (table["censored"].item(), table["ci_high"].item()) == (False, 7)


def test_a_few_slow_cases_get_a_note():
    values = np.random.default_rng(0).lognormal(0, 0.2, (50, 5))
    assert ef.quantiles(latencies(values), q=0.9)["note"].item() == ""
    values[:2] *= 4
    assert "far slower" in ef.quantiles(latencies(values), q=0.9)["note"].item()


@pytest.mark.parametrize("q", [90, 0, 1, "p90", [], None, [0.5, np.nan]])
def test_a_bad_share_is_refused(q):
    with pytest.raises(ValueError, match=r"Use 0\.9"):
        ef.quantiles(latencies([[1, 2]]), q=q)
