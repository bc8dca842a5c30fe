"""The targets for a race and for the winner's score, on fewer studies."""

import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from tests.validation import section_race as races


def test_mmlu_pro_takes_a_small_share_of_the_calls(shared_data):
    share, best_won = races.whole_race(races.mmlu(shared_data)[:1000], seed=0)
    assert share <= 0.15
    assert best_won


def scored(response):
    if response == "lost":
        raise ValueError("no verdict")
    return response == "True"


def wrong_winners(n_studies, n_models, *, missing=False, tolerance=0.0, **shape):
    """Through `ef.run`: the share of near-ties that another model than the first one wins."""
    rng, wrong = np.random.default_rng(n_models), 0
    for seed in range(n_studies):
        table = races.near_tie(rng, n_models, **shape)
        table = races.with_losses(table, rng) if missing else table
        replies = np.where(np.isnan(table), "lost", (table == 1).astype(str))
        targets = {f"m{at}": replaying(column) for at, column in enumerate(replies.T.tolist())}
        rule, cases = ef.until(best=True, tolerance=tolerance), list(map(str, range(len(table))))
        results = ef.run(
            targets, cases, [scored], stop=rule, repetitions=1, seed=seed, progress=False
        )
        wrong += len(results.decisions.query("verdict == 'best' and model != 'm0'"))
    return wrong / n_studies


def replaying(replies):
    async def answer(query):
        return replies[int(query)]

    return ef.target(answer, version="1")


def leaders(n_studies, rate=0.5, n_models=50, n_cases=100):
    """Through `ef.leaderboard`, among equal models: both scores' bias, and the coverage."""
    rng = np.random.default_rng(0)
    draw, _ = races.independent(np.full(n_models, rate), n_cases)
    tops = pd.DataFrame(ef.leaderboard(races.trials(draw(rng))).iloc[0] for _ in range(n_studies))
    covered = (tops["selected_ci_low"] <= rate) & (rate <= tops["selected_ci_high"])
    return tops["estimate"].mean() - rate, tops["selected_estimate"].mean() - rate, covered.mean()


@pytest.mark.filterwarnings("ignore::evalframe.EvalframeWarning")
@pytest.mark.parametrize("missing", [False, True])
def test_a_near_tie_seldom_has_a_wrong_winner(missing):
    assert wrong_winners(100, 2, opposed=True, missing=missing) <= 0.05


def test_the_leader_of_fifty_equals_gets_its_true_score():
    plain, corrected, coverage = leaders(20)
    assert abs(corrected) <= 0.02 < plain
    assert coverage >= 0.94


def test_the_simulated_figures_are_the_leaderboards():
    draw, _ = races.independent(np.full(6, 0.5), 100)
    data = races.trials(draw(np.random.default_rng(0)))
    top = ef.leaderboard(data).iloc[0]
    columns = ["model", "estimate", "selected_estimate", "selected_ci_low", "selected_ci_high"]
    assert top[columns].tolist() == pytest.approx(races.selected(data))
