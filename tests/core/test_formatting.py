"""The one way in which numbers and names are written."""

import re
from math import inf, nan

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalframe as ef
from evalframe._core import formatting as f

WRITERS = [f.number, f.percent, f.seconds, f.dollars, f.unit_cost, f.p_value, f.count, f.line]
SHARES = st.floats(1e-9, 1 - 1e-9)


def row(estimate, low=nan, high=nan, **more):
    return {"estimate": estimate, "ci_low": low, "ci_high": high, **more}


def read(text):
    return float(re.sub(r"[,%$]", "", text).replace("−", "-"))


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("unknown", [None, nan, np.float32("nan"), pd.NA, pd.NaT])
def test_what_is_unknown_is_a_dash(write, unknown):
    assert write(unknown) == "–"


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (f.number, 0, "0.000"),
        (f.number, -0.0, "0.000"),
        (f.number, 1, "1.00"),
        (f.number, 9.996, "10.0"),
        (f.number, 99.96, "100"),
        (f.number, 0.0042, "0.0042"),
        (f.number, -0.99999, "−0.99999"),
        (f.number, np.int64(1_234_567), "1,234,567"),
        (f.number, 3e-14, "3e−14"),
        (f.number, 2e300, "2e+300"),
        (f.number, -inf, "−∞"),
        (f.percent, 1 - 1e-16, "100%"),
        (f.percent, 1 / 2500, "0.04%"),
        (f.percent, -0.052, "−5.2%"),
        (f.seconds, 0, "0 s"),
        (f.seconds, 9e-06, "9 µs"),
        (f.seconds, 0.0009996, "1 ms"),
        (f.seconds, 0.9996, "1 s"),
        (f.seconds, -0.25, "−250 ms"),
        (f.seconds, inf, "∞"),
        (f.dollars, 2.5e-05, "$0.000025"),
        (f.dollars, 0.999, "$1.00"),
        (f.dollars, -3, "−$3.00"),
        (f.unit_cost, 0, "$0.00"),
        (f.unit_cost, 2.5e-05, "$0.025 per 1,000"),
        (f.unit_cost, 4e-08, "$0.04 per 1,000,000"),
        (f.p_value, 0.0004, "<0.001"),
        (f.p_value, 0.0312, "0.031"),
        (f.level, 0.999, "99.9%"),
    ],
)
def test_a_value_alone(write, value, text):
    assert write(value) == text


@given(SHARES)
def test_only_none_and_all_read_as_such(share):
    assert 0 < read(f.number(share)) < 1
    assert 0 < read(f.percent(share)) < 100
    assert read(f.number(share)) == pytest.approx(share, rel=0.05)


def test_one_failure_in_2500_has_the_same_digits_everywhere_and_is_never_one():
    trials = pd.DataFrame({"case": range(2500), "passed": [False] + [True] * 2499})
    (found,) = ef.summary(trials).to_dict("records")
    assert f.number(found["estimate"]) == f.estimate(found, limits=False) == "0.9996"
    assert f.estimate(found) == "0.9996 [0.9978, >0.9999]"
    assert f.percent(found["estimate"]) == f.estimate(found, "share", limits=False) == "99.96%"


@pytest.mark.parametrize(
    ("found", "quantity", "text"),
    [
        (row(0.8231, 0.7123, 0.9049), "number", "0.82 [0.71, 0.90]"),
        (row(0.8231, 0.7123, 0.9049), "share", "82% [71%, 90%]"),
        (row(0.8231, 0.8101, 0.8356), "number", "0.823 [0.810, 0.836]"),
        (row(1, 0.6915, 1), "number", "1.00 [0.69, 1.00]"),
        (row(0.998, 0.7, 0.99999), "number", "0.998 [0.700, >0.999]"),
        (row(0.0001, -0.12, 0.12), "number", "0.00 [−0.12, 0.12]"),
        (row(0.1, 0.002, 0.2), "number", "0.100 [0.002, 0.200]"),
        (row(-0.1, -0.2, -0.002), "number", "−0.100 [−0.200, −0.002]"),
        (row(1234.5, 1100.2, 1400.9), "number", "1,234 [1,100, 1,401]"),
        (row(0.4321), "number", "0.432"),
        (row(nan), "number", "–"),
        (row(0.4321, pd.NA, None, censored=pd.NA), "number", "0.432"),
        (row(2.345, -inf, inf), "number", "2.35 [−∞, ∞]"),
        (row(9e-06, 8.1e-06, 1.2e-05), "seconds", "9.0 µs [8.1 µs, 12.0 µs]"),
        (row(2e-05, -1.5, 1.5), "seconds", "0.0 s [−1.5 s, 1.5 s]"),
        (row(0, -0.004, 0.004), "seconds", "0.0 ms [−4.0 ms, 4.0 ms]"),
        (row(0.95, 0.8, 1.4), "seconds", "0.95 s [0.80 s, 1.40 s]"),
        (row(1e-07, -0.02, 0.02), "unit_cost", "$0.000 [−$0.020, $0.020]"),
        (row(0, -0.01, 1), "number", "0.00 [−0.01, 1.00]"),
        (row(2.5e-05, 2e-05, 3.1e-05), "unit_cost", "$0.025 [$0.020, $0.031] per 1,000"),
    ],
)
def test_an_estimate_has_the_digits_that_its_interval_supports(found, quantity, text):
    assert f.estimate(found, quantity) == text


@given(st.lists(SHARES, min_size=3, max_size=3).map(sorted))
def test_an_estimate_and_its_limits_have_even_digits_and_keep_their_order(ends):
    low, value, high = ends
    figures = re.findall(r"\d+(?:\.\d+)?", f.estimate(row(value, low, high)))
    assert len({len(each.partition(".")[2]) for each in figures}) == 1
    value, low, high = map(float, figures)
    assert 0 < low <= value <= high < 1


def test_a_column_shares_its_unit_and_its_digits():
    rows = [row(0.05, 0.04, 0.07), row(2.5, 2.1, 3.3), row(nan)]
    digits = f.digits_for(rows, "seconds")
    texts = [f.estimate(each, digits, limits=False) for each in rows]
    assert texts == ["0.050 s", "2.500 s", "–"]
    assert f.estimate(row(0.2, 0.1, 0.3), signed=True) == "+0.20 [0.10, 0.30]"


@pytest.mark.parametrize(
    ("rows", "quantity", "texts"),
    [
        (
            [row(0.815, 0.803, 0.828), row(2.35, 2.27, 2.44), row(15.6, 13.7, 18.1)],
            "seconds",
            ["0.81 s", "2.35 s", "15.60 s"],
        ),
        ([row(9e-6, 8e-6, 1e-5), row(2.5, 2.1, 3.3)], "seconds", ["9.0 µs", "2.5 s"]),
        (
            [row(0.027, 0.014, 0.053), row(0.012, 0.011, 0.013), row(3.3e-4, 3.1e-4, 3.6e-4)],
            "unit_cost",
            ["$27.00 per 1,000", "$12.00 per 1,000", "$0.33 per 1,000"],
        ),
        ([row(2.5e-5, 2e-5, 3e-5), row(3, 2, 4)], "unit_cost", ["$0.025 per 1,000", "$3.00"]),
        (
            [row(0.5, 0.3, 0.7), row(0.4, 0.2, 0.6), row(0.9996, 0.9978, 0.99999), row(nan)],
            "number",
            ["0.5000", "0.4000", "0.9996", "–"],
        ),
    ],
)
def test_a_tables_column_has_even_digits_unless_it_spans_many_powers_of_ten(rows, quantity, texts):
    found = zip(rows, f.column_digits(rows, quantity), strict=True)
    assert [f.estimate(each, digits, limits=False) for each, digits in found] == texts


@pytest.mark.parametrize(
    ("values", "quantity", "texts"),
    [
        ([0.5, 1, 0], "number", ["0.500", "1.000", "0.000"]),
        ([0.5, 1 - 1e-9], "number", ["0.500000", ">0.999999"]),
        ([1172.3, 846.1, inf], "number", ["1,172", "846", "∞"]),
        ([9e-6, 2.5], "seconds", ["9 µs", "2.5 s"]),
        ([2.5e-5, 2.5e-5], "unit_cost", ["$0.025 per 1,000"] * 2),
        ([364.091, 0], "dollars", ["$364.09", "$0.00"]),
        ([nan, pd.NA], "seconds", ["–", "–"]),
    ],
)
def test_a_column_of_plain_values(values, quantity, texts):
    assert f.amounts(values, quantity) == texts


@pytest.mark.parametrize("shorten", [f.line, f.excerpt])
@given(text=st.text(st.characters(codec=None) | st.sampled_from("\n\x1b\u202e\ud800 ")))
def test_any_text_becomes_one_short_inert_line(shorten, text):
    found = shorten(text * 20, 30)
    assert len(found) <= 30
    assert not re.search("[\x00-\x1f\x7f-\x9f\u202e\ud800-\udfff]", found)


def test_long_names_are_told_apart_and_a_cut_is_marked():
    names = [f"meta-llama/Meta-Llama-3.1-{size}-Instruct" for size in ("70B", "8B")]
    assert len({f.line(name, 28) for name in names}) == 2
    assert f.excerpt("a" + " " * 999 + "b", 20) == "a..."
    assert f.counted_range([18, 20], "trial") == "18–20 trials"
    assert [f.listing(names) for names in ([], ["a"], "abcd")] == ["", "a", "a, b, c and d"]
