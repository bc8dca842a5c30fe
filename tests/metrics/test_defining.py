"""What is refused as a metric, before any call."""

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
def test_a_metric_that_names_nothing_is_refused(metric):
    calls = []
    with pytest.raises(TypeError, match=r"would be given nothing.*functools\.wraps"):
        run(lambda query: calls.append(query), metrics=[metric])
    assert calls == []


def test_the_way_out_works():
    wrapped = functools.wraps(short)(lambda *args, **kwargs: short(*args, **kwargs))
    assert run(str.upper, metrics=[wrapped]).trials["short"].tolist() == [1]


def test_a_count_from_numpy_makes_the_same_metric():
    assert ef.metrics.recall_at_k(np.int64(2)).identity == ef.metrics.recall_at_k(2).identity
