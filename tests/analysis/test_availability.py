import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import evalframe as ef
from evalframe._analysis.availability import _requests_of
from tests.support.endpoint import Answer, in_turn, too_long
from tests.support.quick import chat, run

NOW = {"Retry-After": "0"}


def test_requests_that_a_retry_hides_are_counted(endpoint):
    replies = [Answer(status=503, headers=NOW), "a", "b"] * 3
    endpoint.script = in_turn(*replies, Answer(status=429, headers=NOW), too_long(), "c")
    results = run(chat(endpoint), [{"turns": ["one", "two"]}], repetitions=4, concurrency=1)
    found = ef.availability(results).set_index("outcome")
    assert found.n.to_dict() == {"ok": 6, "server": 3, "rate_limit": 1, "too_long": 1}
    assert set(found.n_requests) == {len(endpoint.requests)}
    assert found.estimate.sum() == pytest.approx(1)


def test_each_run_of_a_store_has_its_own_rows(endpoint, tmp_path):
    endpoint.script = in_turn("a", "b", Answer(status=503, headers=NOW), "c")
    for name in ("mon", "tue"):
        run(chat(endpoint), ["x", "y"], store=tmp_path / "s.db", name=name, reuse=False)
    found = ef.availability(ef.load(tmp_path / "s.db", runs="all")).query("outcome == 'server'")
    assert found[["run", "n", "n_requests"]].values.tolist() == [["mon", 0, 2], ["tue", 1, 3]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [None, "same"])
def test_a_resumed_run_keeps_the_requests_that_outages_took(endpoint, tmp_path, name):
    down = Answer(status=503, headers=NOW)
    endpoint.script = in_turn("a", down, down, down, down, down, "b")
    options = {"store": tmp_path / "s.db", "name": name, "retries": 1, "concurrency": 1}
    for _ in range(4):
        results = run(chat(endpoint), ["x", "y"], **options)
    for each in (results, ef.load(tmp_path / "s.db")):
        assert ef.availability(each).set_index("outcome").n.to_dict() == {"ok": 2, "server": 5}
        assert sorted(each.trials.attempts) == [1, 6]
    assert len(endpoint.requests) == 7


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["restart", "resume"])
def test_turns_that_are_done_again_are_counted_and_paid_for(endpoint, tmp_path, way):
    endpoint.script = in_turn(*"abcde", Answer(status=503, headers=NOW), "f")
    options = {"store": tmp_path / "s.db", "concurrency": 1, "prices": {"simulated": (1e5, 0)}}
    options |= {"setup": dict} if way == "restart" else {"retries": 0}
    for _ in range(2):
        results = run(chat(endpoint), [{"turns": [*"123"]}], repetitions=2, **options)
    assert len(endpoint.requests) == 9
    assert ef.availability(results).set_index("outcome").n.to_dict() == {"ok": 8, "server": 1}
    assert "$8.00" in repr(results)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_said", [0, 2])
def test_a_simulated_users_outage_is_not_the_targets(n_said):
    def customer(messages):
        if len(messages) > 2 * n_said:
            raise ef.Unavailable("Down.", retry_after=0)
        return "More."

    found = ef.availability(run(str.upper, user=ef.user(customer), retries=0))
    assert found[["outcome", "n", "n_requests"]].values.tolist() == [["ok", n_said, n_said]]


@pytest.mark.filterwarnings("ignore")
def test_a_run_that_gave_no_answer_is_no_part_of_the_next(endpoint, tmp_path):
    endpoint.script = in_turn(Answer(status=503, headers=NOW), "a")
    for _ in range(2):
        results = run(chat(endpoint), ["x"], store=tmp_path / "s.db", retries=0)
    assert ef.availability(results).n.tolist() == [1]


@pytest.mark.parametrize(
    ("status", "attempts", "expected"),
    [
        ("ok", 3, {"ok": 1, "unavailable": 2}),
        ("ok", None, {"ok": 1}),
        ("timeout", 2, {"timeout": 1, "unavailable": 1}),
        ("error", 1, {"error": 1}),
        ("unavailable", 5, {"unavailable": 5}),
        ("unavailable", 0, {}),
    ],
)
def test_trials_without_attempt_spans(status, attempts, expected):
    assert _requests_of(ef.Trial("m", "c", 0, status=status, attempts=attempts)) == expected


def test_real_requests_match_the_published_errors_and_scipy(shared_data):
    requests = pd.read_csv(shared_data / "llmperf-70b/requests.csv")
    requests["status"] = np.where(requests.error_code.isna(), "ok", "failed")
    found = ef.availability(requests, by="provider").query("outcome == 'failed'")
    published = pd.read_csv(shared_data / "llmperf-70b/published.csv")
    assert found.n.tolist() == published.groupby("provider").n_errors.first().tolist()
    for row in found.itertuples():
        exact = binomtest(row.n, row.n_requests).proportion_ci()
        assert (row.ci_low, row.ci_high) == pytest.approx(tuple(exact), abs=1e-9)


@pytest.mark.parametrize("alike", [False, True])
def test_intervals_cover_also_where_a_trials_requests_are_alike(alike):
    """400 models of 60 trials, with 4 retries. Where alike, a tenth of the trials always fail."""
    rng, shape = np.random.default_rng(0), (400, 60)
    failures = np.where(rng.random(shape) < 0.1, 5, 0) if alike else rng.geometric(0.7, shape) - 1
    truth = 0.9 / (0.9 + 0.1 * 5) if alike else 0.7
    results = run(str.upper)
    trials = [
        ef.Trial("m", "c", 0, status="ok" if n < 5 else "unavailable", attempts=min(n + 1, 5))
        for n in failures.ravel()
    ]

    class Simulated:
        stopped = _measures = _rows = _skipped = _ratings = results._measures

        def _each_trial(self):
            return trials

    Simulated.trials = pd.DataFrame({"model": np.arange(400).repeat(60)})
    ok = ef.availability(Simulated()).query("outcome == 'ok'")
    assert 0.92 <= ((ok.ci_low <= truth) & (truth <= ok.ci_high)).mean() <= 0.995


@pytest.mark.parametrize(
    ("values", "message"), [([None, 429], "is empty in 1 row"), ([200, 429], 'must say "ok"')]
)
def test_a_column_that_does_not_say_what_was_answered_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        ef.availability(pd.DataFrame({"code": values}), "code")
