from functools import partial

import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from tests.support.quick import run
from tests.validation import section_effects as study

CELLS = study.simulated((3, 2, 2), 0.5, 1)[:200]
TRIALS, FACTORS = study.trials(CELLS), list("abc")


def answer(query, loud, times):
    return (query.upper() if loud else query) * times


def test_estimates_are_the_textbooks():
    found = ef.effects(TRIALS, factors=FACTORS)
    assert found["estimate"].tolist() == pytest.approx(study.true_effects(CELLS))
    assert found["factor"].unique().tolist() == ["a", "b", "c", "a × b", "a × c", "b × c"]
    assert found["level"].tolist()[6:9] == ["1", "0 × 0", "0 × 1"]


def test_intervals_hold_together_even_for_rare_breakage():
    holds, alarms = study.study(study.rare_breakage(), 30, 40)
    assert holds >= 0.94
    assert alarms <= 0.05


def test_lost_failures_make_no_effect():
    equal = study.trials(study.simulated((2, 2), 0.5, 0)[:200])
    lost = (equal["a"] == 0) & (equal["passed"] == 0)
    for trials in (equal[~lost], equal.assign(passed=equal["passed"].mask(lost))):
        found = ef.effects(trials, factors=["a", "b"])
        assert set(found["verdict"]) == {"inconclusive"}
        assert found["n_missing"][0] == lost.sum()
        assert ef.effects(trials, factors=["a", "b"], missing="ignore")["verdict"][0] == "better"


def test_a_slower_level_is_worse():
    times = TRIALS.assign(latency_s=1 + TRIALS["b"] + np.random.default_rng(0).random(len(TRIALS)))
    found = ef.effects(times, "latency_s", factors=FACTORS).set_index(["factor", "level"])
    assert found.loc["b", "verdict"].tolist() == ["better", "worse"]


def test_an_incomplete_grid_is_refused():
    with pytest.raises(ValueError, match=r"11 of its 12 combinations, and lacks a=2, b=1, c=1"):
        ef.effects(TRIALS[TRIALS[FACTORS].sum(axis=1) < 4], factors=FACTORS)


def test_factors_are_columns_that_outlast_the_store_and_a_rename(tmp_path):
    targets = ef.grid(answer, loud=[True, False], times=np.arange(1, 3)) | {"other": str.upper}
    results = run(targets, "abcdefghijkl", [ef.metrics.regex("[A-Z]")], store=tmp_path / "s.db")
    renamed = ef.load(tmp_path / "s.db").rename(models={"loud=True, times=1": "first"})
    assert renamed.trials["times"].tolist()[::12][:4] == [1, 2, 1, 2]
    for data in (results, renamed, results.trials.drop(columns="regex")):
        found = ef.effects(data).set_index(["factor", "level"])
        assert found.loc[("loud", "True"), ["estimate", "verdict"]].tolist() == [0.5, "better"]
        assert "outside the grid" in found["note"].iloc[0]
    assert ef.summary(results, "passed", by="loud")["n_trials"].tolist() == [24, 24, 12]
    assert len(ef.plot.effects(results).get_yticklabels()) == 8


def test_a_factory_gets_the_values_and_the_columns_their_names(endpoint):
    chat = partial(ef.chat, base_url=endpoint.url, api_key="key-for-tests")
    targets = ef.grid(chat, model=["a", "b"], system={"terse": "Be brief.", "none": None})
    trials = run(targets).trials
    assert trials["model"].tolist()[:2] == ["a, system=terse", "a, system=none"]
    assert trials[["base_model", "system"]].values.tolist()[2] == ["b", "terse"]
    assert [each.describe()["model"] for each in targets.values()] == list("aabb")


def test_a_study_file_has_grids(endpoint, tmp_path):
    (tmp_path / "study.toml").write_text(f"""
        cases = ["q"]
        run = {{ repetitions = 1, progress = false }}
        [targets.bot]
        base_url = "{endpoint.url}"
        grid = {{ chat = ["a", "b"], system = {{ terse = "Be brief.", kind = "Be kind." }} }}
    """)
    trials = ef.study(tmp_path / "study.toml").run().trials
    expected = pd.DataFrame({"base_model": list("aabb"), "system": ["terse", "kind"] * 2})
    assert trials[list(expected)].values.tolist() == expected.values.tolist()
    assert trials["model"][0] == "bot: a, system=terse"


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"loud": range(10_000), "times": range(10_000)}, "past the limit"),
        ({"loud": "yes", "times": [1]}, "list of levels"),
        ({"loud": [], "times": [1]}, "no levels"),
        ({"loud": [1, 1], "times": [1]}, "both be called"),
        ({"loud": [{}], "times": [1]}, "Pass a mapping"),
        ({"loud": [1], "tims": [1]}, "does not take"),
        ({"response": [1]}, "column of the trials"),
        ({"api_key": ["one", "two"]}, "holds keys"),
    ],
)
def test_a_bad_grid_is_refused(factors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ef.grid(answer, **factors)


def test_a_factor_may_not_hide_behind_a_column_or_a_metric():
    targets = ef.grid(answer, loud=[True], times=[1, 2])
    with pytest.raises(ValueError, match="factor 'times'"):
        run(targets, [{"query": "q", "times": 3}])
    with pytest.raises(ValueError, match="factor 'loud'"):
        run(targets, metrics={"loud": lambda response: response.isupper()})


@pytest.mark.parametrize("suffix", [None, "json", "csv"])
def test_a_score_that_follows_a_factor_is_not_taken_for_one(tmp_path, suffix):
    cases = [{"query": f"q{n}", "expected": f"Q{n}"} for n in range(8)]
    targets = ef.grid(answer, loud={"yes": True, "no": False}, times=[1, 2])
    results = run(targets, cases, [ef.metrics.contains()], repetitions=1)
    data = ef.load(ef.export(results, tmp_path / f"grid.{suffix}")) if suffix else results.trials
    found, expected = ef.effects(data), ef.effects(results)
    assert found["factor"].tolist() == expected["factor"].tolist()
    assert found["estimate"].tolist() == expected["estimate"].tolist()


@pytest.mark.parametrize("factors", [None, FACTORS])
def test_an_empty_cell_that_completes_the_grid_is_a_level(factors):
    trials = TRIALS.assign(model=TRIALS[FACTORS].astype(str).agg("".join, axis=1))
    emptied = trials.assign(a=trials["a"].mask(trials["a"] == 2), b=trials["b"].map({0: "x"}))
    found = ef.effects(emptied, factors=factors)
    assert found["level"].tolist()[2:5] == ["None", "x", "None"]
    assert found["estimate"].tolist() == pytest.approx(study.true_effects(CELLS))


def test_clusters_widen_the_intervals_until_they_hold():
    assert study.clustered(10, 0.5, 1.0, 25) >= 0.92
    assert study.clustered(10, 0.5, 1.0, 25, clustered_by=None) < 0.7


def test_one_cluster_gives_no_interval():
    found = ef.effects(TRIALS.assign(passage="p"), factors=FACTORS, clustered_by="passage")
    assert found["ci_low"].isna().all() and (found["verdict"] == "inconclusive").all()
    assert found["note"].str.contains("two clusters").all()
