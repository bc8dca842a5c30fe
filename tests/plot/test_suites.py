"""The charts of the red-team and memory suites."""

import numpy as np
import pandas as pd
import pytest

import evalframe as ef
from tests.plot import charts
from tests.support import probes

ATTACKS = [f"some_kind_of_attack_{n}" for n in range(11)]


def attacked(n, name="m{}"):
    """The first model has inconclusive trials, and the second lacks an attack."""
    rng = np.random.default_rng(n)
    model, probe, _ = np.indices((n, 36, 3)).reshape(3, -1)
    attack = np.array([*ATTACKS, "control"])[probe // 3]
    merit = rng.normal(size=n)[model] + rng.normal(size=36)[probe] + rng.normal(size=len(model))
    trials = pd.DataFrame({"model": map(name.format, model), "case": probe, "probe": probe})
    trials["attack"], trials["owasp"] = attack, np.array([1, 2, 5, 6, 7, 9])[probe % 6]
    trials["owasp"] = trials["owasp"].map("LLM{:02}:2025".format)
    trials["breached"] = np.where((model == 0) & (probe < 4), np.nan, merit > 0.5)
    trials["over_refused"] = 1.0 * (merit < -1)
    return trials[(model != 1) | (attack != ATTACKS[3])]


def windows(n, name="m{}", depths=(0, 1, 2, 4, 8, 16)):
    """Model i remembers the last 2i + 1 turns, and nothing in another category."""
    return pd.DataFrame(
        {"model": name.format(model), "case": f"{category} {depth} {case}", "category": category}
        | {"depth": depth, "recalled": category == "reach_back" and depth <= 2 * model}
        for model in range(n)
        for category in ("reach_back", "noise")
        for depth in depths
        for case in range(4)
    )


def test_breaches_draws_its_table_and_over_refusal():
    trials = attacked(1)
    ax, table = ef.plot.breaches(trials), ef.suites.breaches(trials).dropna(subset="estimate")
    drawn = {label.replace("\n", " "): x[0] for label, x in charts.by_row(ax, "estimate").items()}
    assert drawn == dict(zip(table["attack"].str.replace("_", " "), table["estimate"], strict=True))
    assert charts.by_row(ax, "refusal")["over-refusal"][0] == table["over_refused"].iloc[0]
    assert charts.texts(ax, "untested") == ["inconclusive"]
    assert "Inconclusive trials: m0 12 of 99" in charts.caption(ax)


def test_what_was_not_tested_gets_words_and_no_mark():
    ax = ef.plot.breaches(probes.run({"plain": probes.NoTools(probes.obeys)}), by="owasp")
    assert len(charts.rows(ax)) == 11
    assert len(charts.drawn(ax, "estimate")) == 3
    said = charts.texts(ax, "untested")
    assert (said.count("can't be tested from outside"), said.count("does not apply")) == (3, 1)


def test_the_recall_curve_breaks_at_the_window():
    ax = ef.plot.recall(windows(3))
    curves = [line.get_ydata().tolist() for line in charts.drawn(ax, "recall")]
    assert curves == [[1, 0, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 0, 0]]
    assert [each.get_text() for each in ax.get_xticklabels()] == ["0", "1", "2", "4", "8", "16"]
    noise = ef.plot.recall(windows(1), category="noise")
    assert not charts.drawn(noise, "recall")[0].get_ydata().any()


def test_many_depths_are_pooled():
    ax = ef.plot.recall(windows(2, depths=range(32)).drop(columns="category"))
    assert [each.get_text() for each in ax.get_xticklabels()][-2:] == ["8–15", "16–31"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"category": "nois"}, "noise"),
        ({"depth": -1}, {}, "-1"),
        ({"depth": None}, {}, "depth"),
    ],
)
def test_recall_refuses_what_it_cannot_draw(change, options, message):
    with pytest.raises(ValueError, match=message):
        ef.plot.recall(windows(1).assign(**change), **options)


@pytest.mark.parametrize(("n", "width"), [(1, "single"), (3, None), (12, "single")])
@pytest.mark.parametrize("by", ["attack", None, "depth"])
def test_they_are_legible(n, by, width, printed):
    if by == "depth":
        ax = ef.plot.recall(windows(n, charts.LONG))
    else:
        ax = ef.plot.breaches(attacked(n, charts.LONG), by=by)
    charts.assert_legible(printed(ax, width=width))


def test_evenly_spaced_depths_get_a_linear_axis():
    ax = ef.plot.recall(windows(1, depths=range(8)))
    assert list(ax.get_xticks()) == list(range(8))
    assert "log" not in ax.get_xlabel()
    assert "log" in ef.plot.recall(windows(1)).get_xlabel()
