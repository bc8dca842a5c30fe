"""How results display. Their models and judges are simulated."""

import re

import pandas as pd
import pytest
from rich.cells import cell_len

import evalframe as ef
from tests.support.quick import run

CASES = list(map(str, range(10)))


def right_on(n):
    return lambda query: "right" if int(query) < n else "wrong"


def both(results):
    return repr(results), results._repr_html_()


def in_order(shown, names):
    return sorted(names, key=shown.index) == list(names)


@pytest.mark.parametrize("sizes", [(2, 8, 5), (2, 8, 5, 9, 1, 7)])
def test_the_best_comes_first(sizes):
    results = run({f"knows-{n}": right_on(n) for n in sizes}, CASES, [ef.metrics.contains("right")])
    for shown in both(results):
        assert in_order(shown, [f"knows-{n}" for n in sorted(sizes, reverse=True)])


def test_without_a_pass_rate_the_first_metric_sorts_in_its_own_direction():
    def unreachable(query):
        raise ef.Unavailable

    size = ef.metric(lambda response: len(response) + 0.5, name="size", higher_is_better=False)
    targets = {"absent": unreachable, "wordy": lambda query: "a b c", "terse": lambda query: "a"}
    with pytest.warns(UserWarning):
        results = run(targets, CASES[:2], [size], retries=0)
    assert in_order(repr(results).partition("\n\n")[2], ["terse", "wordy", "absent"])


def test_the_pass_rate_stands_only_where_it_says_more_than_one_metric():
    contains, length = ef.metrics.contains("right"), lambda response: len(response) + 0.5
    for metrics in ([contains], {"length": length, "contains": contains}):
        for shown in both(run(right_on(7), CASES, metrics)):
            assert shown.count("0.70 [") == 1
            assert "contains" in shown and "passed" not in shown
    assert "passed" in repr(run(right_on(7), CASES, [contains, ef.metrics.regex("r")]))
    graded = ef.metric(lambda response: 0.6, name="graded", threshold=0.5)
    assert "passed" in repr(run(right_on(7), CASES, [graded]))
    assert "passed" not in repr(ef.datasets.load("week-run"))


class Judge(ef.Target):
    async def respond(self, call):
        return ef.Reply('{"reason": "r", "score": 5}', input_tokens=137_000, output_tokens=0)


def priced(query):
    return ef.Reply(query, input_tokens=50_000, output_tokens=0)


def test_all_spending_is_added_up(tmp_path):
    options = {"prices": dict.fromkeys(["a", "b", "Judge"], (1, 1)), "store": tmp_path / "s.db"}
    targets, metrics = {"a": priced, "b": priced}, [ef.metrics.fluency(Judge())]
    for shown in both(run(targets, CASES, metrics, name="mon", **options)):
        assert "Spent $3.74 in all, with $2.74 on judges." in shown
        assert shown.count("$1.87") == shown.count("$1.37") == 2
    with_unknown = run(targets | {"c": str.strip}, CASES, metrics, name="tue", **options)
    assert "Spent at least $5.11 in all" in repr(with_unknown)
    # What the second run reused was paid for once.
    assert "These runs spent $5.11." in repr(ef.load(tmp_path / "s.db", runs="all"))


@pytest.mark.parametrize("n_models", [1, 3, 9])
@pytest.mark.parametrize("vendor", ["meta-llama/", "通义千问/" * 12])
def test_every_figure_fits_within_100_columns_under_a_name_of_its_own(n_models, vendor):
    sizes = range(70, 70 + n_models)
    targets = {f"{vendor}Meta-Llama-3.1-{n}B-Instruct-Turbo-2024-07-23": priced for n in sizes}
    metrics = {f"check_number_{n}": ef.metrics.regex(f"[0-{n}]") for n in range(7)}
    results = run(targets, CASES, metrics, prices=dict.fromkeys(targets, (1, 1)))
    lines = repr(results).splitlines()
    assert max(map(cell_len, lines)) <= 100
    for shown in both(results):
        assert all(title in shown for title in (*metrics, "latency P50", "total cost"))
        assert len(re.findall(r"0\.\d+ \[", shown)) == 8 * n_models
        assert n_models == 1 or all(f"{n}B" in shown for n in sizes)


def test_a_long_list_of_models_is_cut_as_a_frame_is():
    results = run({f"m{n}": right_on(n) for n in range(9)}, CASES, [ef.metrics.contains("right")])
    with pd.option_context("display.max_rows", 6):
        assert re.findall(r"^m(\d)", repr(results), re.MULTILINE) == list("876543")
        assert "The first 6 of 9 models" in repr(results)
