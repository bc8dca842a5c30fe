import pandas as pd
import pytest

from evalframe._cli.terminal import format_table, one_line


def table(names, **columns):
    frame = pd.DataFrame({"model": names, "n_cases": 1000, **columns})
    return format_table(frame).split("\n")


@pytest.mark.parametrize(
    "name",
    ["[bold red]x[/]", "[/nothing]", "[link=http://a]b", ":thumbs_up:", "a\\[b]", "<b>x</b>"],
)
def test_markup_stays_text(name):
    assert table([name])[1] == f"{name:<5}    1,000"
    frame = pd.DataFrame({name: ["x"]})
    assert format_table(frame).split("\n") == [name, "x"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\x1b[2J\x07b", r"a\x1b[2J\x07b"),
        ("a\r\n\tb\u202e", "a b\ufffd"),
        ("::error::x", ": :error::x"),
        ("a ##[error] ##vso[task.complete]", "a ## [error] ## vso[task.complete]"),
        ("## Title, std::string", "## Title, std::string"),
    ],
)
def test_nothing_steers_a_terminal_or_a_ci_runner(text, shown):
    assert one_line(text) == shown
    assert table([text])[1].startswith(shown)


def test_wide_and_combining_characters_line_up():
    assert table(["通义千问", "cafe\u0301"]) == [
        "model     n_cases",
        "通义千问    1,000",
        "cafe\u0301        1,000",
    ]


def test_the_real_terminal_changes_nothing(monkeypatch):
    names = ["a" * 50 + " b", "c"]
    plain = table(names)
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    assert table(names) == plain
    assert plain[1] == f"{names[0]}    1,000"


def test_each_note_stands_once_below_the_table():
    assert table(list("abc"), note=["Few cases.", "", "Few cases."]) == [
        "model  n_cases",
        "a        1,000",
        "b        1,000",
        "c        1,000",
        "a; c: Few cases.",
    ]


@pytest.mark.parametrize(
    ("metric", "numbers", "shown"),
    [
        ("passed", (0.9996, 0.99777, 0.99999), "0.9996 [0.9978, >0.9999]"),
        ("latency_s", (9e-6, 8e-6, 1e-5), "9.0 µs [8.0 µs, 10.0 µs]"),
        ("cost_usd", (2.5e-5, 2e-5, 3e-5), "$0.025 [$0.020, $0.030] per 1,000"),
        ("passed", (float("nan"), 0, 1), "–"),
    ],
)
def test_numbers_are_written_in_the_units_of_their_metric(metric, numbers, shown):
    frame = pd.DataFrame([numbers], columns=["estimate", "ci_low", "ci_high"]).assign(metric=metric)
    assert format_table(frame, "metric").split("\n")[1] == shown


def test_a_long_table_says_what_it_leaves_out():
    lines = table(range(203))
    assert (len(lines), lines[-1]) == (202, "The first 200 of 203 rows.")


def test_a_wrapped_note_does_not_open_a_line_with_a_command():
    lines = table(["a"], note=["word " * 19 + "last ::error::x"])
    assert lines[-1] == "  : :error::x"
