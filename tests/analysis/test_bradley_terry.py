import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pandas.testing import assert_frame_equal

import evalframe as ef
from tests.validation.section_comparing_ranks import llmfao, simulated_votes


@pytest.fixture
def votes():
    found = simulated_votes(np.random.default_rng(0), 1, np.array([1.0, 0, -1]), 200, 20, 1)
    names = np.array(["x", "y", "z"])
    return found.assign(model_a=names[found["model_a"]], model_b=names[found["model_b"]])


def test_it_agrees_with_a_clustered_logistic_regression(votes):
    sides = pd.get_dummies(votes["model_a"]) * 1.0 - pd.get_dummies(votes["model_b"])
    design = sides[["x", "y"]].sub(sides["z"], axis=0)  # the strengths sum to 0
    share = votes["winner"].map({"a": 1, "b": 0, "tie": 0.5})
    fit = sm.GLM(share, design, sm.families.Binomial()).fit(
        cov_type="cluster", cov_kwds={"groups": votes["case"]}
    )
    table = ef.bradley_terry(votes, case="case")
    assert table["estimate"][:2].tolist() == pytest.approx(fit.params.tolist())
    half = (table["ci_high"] - table["ci_low"])[:2] / 2
    assert half.tolist() == pytest.approx((1.972 * fit.bse).tolist(), rel=0.005)
    assert table["rank_low"].tolist() == table["rank_high"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "words",
    [
        ("model_a", "model_b", "tie (bothbad)"),
        (" Left", "RIGHT", "Draw"),
        ("Model A", "Response B", "both bad"),
        (1.0, 2.0, "tie"),
    ],
)
def test_spellings_of_the_winner(votes, words):
    respelled = votes["winner"].map(dict(zip(("a", "b", "tie"), words, strict=True)))
    assert_frame_equal(ef.bradley_terry(votes.assign(winner=respelled)), ef.bradley_terry(votes))


def test_the_winners_name_and_the_order_of_rows_and_sides(votes):
    chosen = [votes["winner"] == side for side in "ab"]
    named = votes.assign(winner=np.select(chosen, [votes["model_a"], votes["model_b"]], "tie"))
    named = named.sample(frac=1, random_state=0).astype("category").set_axis([0] * len(votes))
    assert_frame_equal(ef.bradley_terry(named, a="model_b", b="model_a"), ef.bradley_terry(votes))


def test_empty_votes_are_counted_and_unreadable_ones_refused(votes):
    votes.loc[:2, "winner"] = [None, " ", None]
    assert "Left out: 3 votes" in ef.bradley_terry(votes)["note"][0]
    for unreadable in ("maybe", 0, -1, 0.5):
        with pytest.raises(ValueError, match=f"holds {unreadable!r}"):
            ef.bradley_terry(votes.assign(winner=[unreadable, *votes["winner"][1:]]))


def test_an_unbeaten_model_stays_finite_with_an_open_interval():
    table = ef.bradley_terry(pd.DataFrame({"model_a": "x", "model_b": "y", "winner": ["a"] * 20}))
    assert table["estimate"][0] == pytest.approx(np.log(20.5 / 0.5) / 2)
    assert table["ci_high"][0] == np.inf


def test_one_case_has_no_interval(votes):
    table = ef.bradley_terry(votes.assign(case=0), case="case")
    assert table["ci_low"].isna().all() and (table["rank_high"] == 3).all()


def test_models_that_never_meet_are_refused():
    votes = pd.DataFrame({"model_a": ["w", "y"], "model_b": ["x", "z"], "winner": "a"})
    with pytest.raises(ValueError, match="nothing links 'w' to 'y'"):
        ef.bradley_terry(votes)


@pytest.mark.parametrize("judge", ["crowd", "gpt4", "gpt3"])
def test_llmfaos_published_ranks(shared_data, judge):
    table = llmfao(shared_data, judge)
    assert len(table) == 59
    assert table["rank"].tolist() == table["rank_published"].tolist()
