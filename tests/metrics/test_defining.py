"""What is said of a metric before any call."""

import functools

import numpy as np
import pytest

import evalframe as ef
from tests.support.quick import run


def short(response):
    return len(response) < 5


def hidden(*args, **kwargs):
    return short(*args, **kwargs)


@pytest.mark.parametrize("metric", [hidden, lambda **kwargs: kwargs["response"] == "q"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_metric_that_names_nothing_is_warned_of_before_any_call(metric):
    calls = []
    with pytest.raises(UserWarning, match=r"is given nothing.*functools\.wraps"):
        run(lambda query: calls.append(query), metrics=[metric])
    assert calls == []


def test_a_metric_that_needs_nothing_still_scores():
    with pytest.warns(UserWarning, match="is given nothing"):
        results = run(str.upper, metrics=[lambda **kwargs: True])
    assert results.trials["lambda"].tolist() == [1]


def test_the_way_out_works():
    wrapped = functools.wraps(short)(lambda *args, **kwargs: short(*args, **kwargs))
    assert run(str.upper, metrics=[wrapped]).trials["short"].tolist() == [1]


def test_a_count_from_numpy_makes_the_same_metric():
    assert ef.metrics.recall_at_k(np.int64(2)).identity == ef.metrics.recall_at_k(2).identity
