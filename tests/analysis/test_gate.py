import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from tests.analysis.contest_frames import frame, only, passing

NAN = np.nan


def verdict(trials, value="passed", **options):
    return only(ef.gate(trials, value, **options))["verdict"]


def test_a_perfect_record_needs_36_cases_for_90_percent():
    # 0.025 ** (1 / n) crosses 0.9 between these, however often the cases are repeated.
    assert verdict(frame(a=np.ones((35, 10))), at_least=0.9) == "inconclusive"
    assert verdict(frame(a=np.ones(36)), at_least=0.9) == "pass"
    assert verdict(frame(a=np.ones((1, 36))), at_least=0.9) == "pass"


def test_limits_on_either_side():
    trials = frame(a=passing(50, 100))
    assert verdict(trials, at_least=0.9) == verdict(trials, at_most=0.2) == "fail"
    assert verdict(trials, at_least=0.3, at_most=0.7) == "pass"
    assert verdict(trials, at_least=0.3, at_most=0.55) == "inconclusive"


def test_missing_trials_count_against_a_pass_and_against_a_fail():
    row = only(ef.gate(frame(a=[1, NAN] * 100), at_least=0.9))
    assert row[["estimate", "bound_low", "bound_high"]].tolist() == [1, 0.5, 1]
    assert row["verdict"] == "inconclusive" and "missing trials could change" in row["note"]
    assert verdict(frame(a=[0, NAN] * 100), at_least=0.4) == "inconclusive"
    assert verdict(frame(a=[0, NAN] * 100), at_least=0.9) == "fail"
    assert verdict(frame(a=[1] * 199 + [NAN]), at_least=0.9) == "pass"


@pytest.mark.parametrize(
    ("value", "options"),
    [
        ("passed", {"at_least": 0}),
        ("passed", {"at_most": 1}),
        ("cost_usd", {"at_most": 100}),
        ("latency_s", {"at_most": 100, "q": 0.5}),
        ("latency_s", {"at_least": 0, "q": 0.5}),
        ("passed", {"baseline": "b", "margin": 0.9}),
        ("latency_s", {"baseline": "b", "margin": 100, "q": 0.5}),
    ],
)
def test_nothing_measured_never_passes(value, options):
    table = ef.gate(frame(value, a=[NAN] * 50, b=np.linspace(0, 1, 50)), value, **options)
    assert table["verdict"][0] == "inconclusive"


def test_no_rows_and_only_errors_never_pass():
    with pytest.raises(ValueError, match="no rows"):
        ef.gate(frame(a=[1]).iloc[:0], at_least=0.5)
    errors = frame("latency_s", a=np.linspace(0.01, 0.02, 50)).assign(status="error")
    assert verdict(errors, "latency_s", at_most=5) == "inconclusive"


def test_a_quantile_passes_only_once_it_has_an_upper_limit():
    def p90(n):
        return verdict(frame("latency_s", a=np.linspace(1, 2, n)), "latency_s", q=0.9, at_most=3)

    assert (p90(35), p90(36)) == ("inconclusive", "pass")


@pytest.mark.parametrize("status", ["timeout", "unavailable"])
def test_a_quantile_can_stand_a_few_unknown_latencies_but_a_mean_cannot(status):
    trials = frame("latency_s", a=np.linspace(1, 2, 200)).assign(status="ok")
    trials.loc[:2, "status"] = status
    assert verdict(trials, "latency_s", q=0.9, at_most=3) == "pass"
    assert verdict(trials, "latency_s", at_most=3) == "inconclusive"
    assert verdict(trials, "latency_s", at_most=0.5) == "fail"
    trials.loc[:30, "status"] = status
    assert verdict(trials, "latency_s", q=0.9, at_most=3) == "inconclusive"


def test_against_a_baseline():
    old = passing(160, 200)
    trials = frame(old=old, same=old, close=passing(152, 200), bad=passing(100, 200))
    table = ef.gate(trials, baseline="old", margin=0.05).set_index("model")
    assert table["verdict"].to_dict() == {"bad": "fail", "close": "inconclusive", "same": "pass"}
    assert table["ci_low"].tolist() == ef.compare(trials, baseline="old")["ci_low"].tolist()
    assert table["requirement"].iloc[0] == "mean - mean of 'old' >= -0.05"


@pytest.mark.parametrize("gappy", ["new", "old"])
def test_missing_trials_on_either_side_count_against_a_pass(gappy):
    values = {"new": np.tile([1.0, 0], 100), "old": np.tile([1.0, 0], 100)}
    values[gappy][:40] = NAN
    assert verdict(frame(**values), baseline="old", margin=0.05) == "inconclusive"


@pytest.mark.parametrize("q", [None, 0.9])
def test_a_baseline_for_latency_under_other_names(q):
    old = np.random.default_rng(0).lognormal(0, 0.2, 300)
    trials = frame("latency_s", old=old, quick=old - 0.1, slow=old + 2)
    trials = pd.concat([trials.assign(region=each) for each in "xy"]).rename(
        columns={"model": "llm"}
    )
    table = ef.gate(trials, "latency_s", baseline="old", margin=0.5, q=q, by=["llm", "region"])
    assert table["verdict"].tolist() == ["pass", "fail"] * 2
    assert table["estimate"].tolist() == pytest.approx([-0.1, 2] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs either a limit"),
        ({"at_least": 0.5, "baseline": "b"}, "needs either a limit"),
        ({"at_most": 90}, "0.9 for 90%"),
        ({"at_least": NAN}, "finite number"),
        ({"at_least": 0.9, "at_most": 0.1}, "Swap them"),
        ({"at_least": 0.5, "q": 90}, "0.9 for P90"),
        ({"at_least": 0.5, "margin": 0.1}, "`margin` is how much"),
        ({"baseline": "b", "margin": 5}, "anything would pass"),
        ({"baseline": "c"}, "no such model"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ef.gate(frame(a=[1, 0], b=[0, 0]).astype({"passed": bool}), **options)


def test_a_requirement_keeps_all_of_its_digits():
    trials = pd.DataFrame({"case": range(5), "passed": True})
    assert ef.gate(trials, at_least=0.9999999)["requirement"].tolist() == ["mean >= 0.9999999"]
