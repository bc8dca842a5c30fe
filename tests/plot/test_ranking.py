import io
import itertools
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats

import evalframe as ef

LONG = "an-organisation/a-model-with-a-long-name-70B-Instruct-v0.3, with a chain of thought"


def frame(passes, cases=10):
    """One trial for each model and case. A model passes its first cases, and is slow if good."""
    return pd.DataFrame(
        {"model": model, "case": case, "passed": float(case < n), "latency_s": 1 + n + case / 10}
        for model, n in passes.items()
        for case in range(cases)
    )


def rows(ax):
    """Labels from top to bottom."""
    labels = sorted(
        ax.get_yticklabels(), key=lambda t: -ax.transData.transform(t.get_position())[1]
    )
    return [label.get_text() for label in labels]


def lines(ax, gid):
    names = [label.get_text() for label in ax.get_yticklabels()]
    return {names[int(line.get_ydata()[0])]: line for line in ax.lines if line.get_gid() == gid}


def texts(ax, gid):
    return [" ".join(text.get_text().split()) for text in ax.texts if text.get_gid() == gid]


def looks(ax):
    return {
        name: (dot.get_color(), dot.get_marker()) for name, dot in lines(ax, "estimate").items()
    }


def test_dots_and_intervals_are_clopper_pearson_for_one_trial_a_case():
    passes = {"a": 3, "b": 9, "c": 5}
    ax = ef.plot.ranking(frame(passes), confidence_level=0.9)
    assert rows(ax) == ["b", "c", "a"]
    assert ax.get_xlim() == (0, 1)
    for name, n in passes.items():
        assert lines(ax, "estimate")[name].get_xdata() == pytest.approx([n / 10])
        exact = stats.binomtest(n, 10).proportion_ci(0.9)
        assert lines(ax, "interval")[name].get_xdata() == pytest.approx(tuple(exact))


def test_best_is_on_top_by_the_direction_of_the_measure():
    data = frame({"a": 3, "b": 9, "c": 5})
    ax = ef.plot.ranking(data, "latency_s")
    assert rows(ax) == ["a", "c", "b"]
    assert ax.get_xlabel() == "Latency (s), lower is better"
    assert rows(ef.plot.ranking(data, "passed", higher_is_better=False)) == ["a", "c", "b"]


def test_caption_states_level_estimand_method_and_size():
    data = pd.concat([frame({"a": 3, "b": 9})] * 2)
    (default,) = texts(ef.plot.ranking(data), "caption")
    assert "95% interval for new cases" in default
    assert "10 cases and 20 trials per model" in default
    ax = ef.plot.ranking(data, over="repetitions", confidence_level=0.8)
    assert "80% interval for these same cases" in texts(ax, "caption")[0]
    assert "Method: Wilson's" in texts(ef.plot.ranking(data, method="wilson"), "caption")[0]


def test_missing_trials_are_counted_and_bounded():
    data = frame({"half": 5, "down": 0, "whole": 2})
    data.loc[(data["model"] != "whole") & (data["passed"] == 0), "passed"] = np.nan
    ax = ef.plot.ranking(data)
    assert rows(ax) == ["half", "whole", "down"]
    assert list(lines(ax, "bounds")) == ["half"]
    assert lines(ax, "bounds")["half"].get_xdata() == pytest.approx([0.5, 1])
    assert "down" not in lines(ax, "estimate")
    half, whole, down = texts(ax, "value")
    assert half.endswith("5/10 missing")
    assert "missing" not in whole
    assert down == "no value 10/10 missing"


def test_a_mean_with_timeouts_is_shown_as_a_lower_limit():
    data = frame({"a": 1, "b": 2}).assign(status=["ok"] * 19 + ["timeout"])
    ax = ef.plot.ranking(data, "latency_s")
    assert [text.startswith("≥") for text in texts(ax, "value")] == [False, True]
    assert "timeouts" in texts(ax, "caption")[0]
    assert np.isfinite(ax.get_xlim()).all()


def test_results_are_drawn_in_their_declared_terms():
    results = ef.run(
        {"wrong": lambda query: "no", "right": lambda query: query},
        [{"query": word, "expected": word} for word in ("one", "two", "three")],
        [ef.metrics.contains()],
        repetitions=2,
        progress=False,
    )
    ax = ef.plot.ranking(results)
    assert (rows(ax), ax.get_xlabel()) == (["right", "wrong"], "Pass rate")
    assert "3 cases and 6 trials" in texts(ax, "caption")[0]


def test_without_pass_marks_the_default_is_the_first_measure_with_values():
    ax = ef.plot.ranking(frame({"a": 1, "b": 2}).assign(passed=np.nan))
    assert ax.get_xlabel().startswith("Latency")


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        (None, ["all trials"]),
        ("late", ["False", "True"]),
    ],
)
def test_any_grouping(by, expected):
    data = frame({"a": 3, "b": 9}).assign(late=lambda d: d["case"] >= 5)
    ax = ef.plot.ranking(data, "passed", by=by)
    assert rows(ax) == expected
    assert len(lines(ax, "estimate")) == len(expected)


def test_a_model_keeps_its_look_and_differs_from_its_neighbours():
    data = frame({f"kept-{i}": i for i in range(7)})
    first = looks(ef.plot.ranking(data))
    assert all(len(set(part)) == 7 for part in zip(*first.values(), strict=True))
    later = pd.concat([frame({"newcomer": 4}), data.iloc[:35:-1]])
    second = looks(ef.plot.ranking(later, "latency_s"))
    assert second.pop("newcomer") not in second.values()
    assert second == {name: first[name] for name in second}
    assert (
        len(set(looks(ef.plot.ranking(frame({f"many-{i}": 5 for i in range(40)}))).values())) == 40
    )


def test_looks_are_the_same_in_another_process():
    names = ["twice-a", "twice-b", "twice-c"]
    here = looks(ef.plot.ranking(frame(dict.fromkeys(names, 5))))
    code = f"from evalframe.plot._style import looks; print(*map(tuple, looks({names[::-1]})))"
    there = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert there.stdout.strip() == " ".join(str(here[name]) for name in names[::-1])


def test_panels_share_their_rows():
    data = frame({"a": 3, "b": 9, "c": 5})
    _, own = plt.subplots(1, 2, sharey=True)
    for ax, value in zip(own, ["passed", "latency_s"], strict=True):
        assert ef.plot.ranking(data, value, ax=ax) is ax
    for left, right in (own, ef.plot.ranking(data, ["passed", "latency_s"])):
        assert rows(left) == ["b", "c", "a"]
        dots = [line for line in right.lines if line.get_gid() == "estimate"]
        by_row = {dot.get_ydata()[0]: dot.get_xdata()[0] for dot in dots}
        assert by_row == pytest.approx({0: 10.45, 1: 6.45, 2: 4.45})
        assert lines(left, "estimate")["b"].get_xdata() == pytest.approx([0.9])


def test_names_stay_text():
    data = frame({"$x^$": 3, "<b>x</b>": 2, "esc\x1b\uffff": 1}).rename(columns={"passed": "$y_$"})
    ax = ef.plot.ranking(data, "$y_$")
    svg = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    written = {text.strip() for text in ElementTree.fromstring(svg.getvalue()).itertext()}
    assert {"$x^$", "<b>x</b>", "esc\\x1b�", "$y_$ (higher is better)"} <= written


@pytest.mark.parametrize(
    ("n", "name", "figure"),
    [
        (1, "m", None),
        (3, LONG, None),
        (40, "provider/model-", None),
        (3, LONG, {"figsize": (3.25, 2.4), "layout": "constrained"}),
        (40, "provider/model-", {"figsize": (3.25, 5), "layout": "constrained"}),
        (3, "provider/model-", {"figsize": (5, 3)}),
    ],
)
def test_nothing_is_cut_off_or_overlaps(n, name, figure):
    ax = plt.subplots(**figure)[1] if figure else None
    ax = ef.plot.ranking(frame({f"{name}{i}": i % 10 for i in range(n)}), ax=ax)
    ax.figure.canvas.draw()
    assert len(set(rows(ax))) == n
    page = ax.figure.bbox.padded(1)
    boxes = [t.get_window_extent() for t in (*ax.get_yticklabels(), *ax.texts, ax.xaxis.label)]
    assert all(page.contains(*box.p0) and page.contains(*box.p1) for box in boxes)
    assert not any(a.padded(-0.5).overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert ax.bbox.width > page.width / 3


def test_it_leaves_matplotlib_as_it_was():
    _, ax = plt.subplots()
    settings = dict(mpl.rcParams)
    ef.plot.ranking(frame({"a": 1}), ax=ax)
    assert dict(mpl.rcParams) == settings
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"value": "pased"}, "Did you mean 'passed'"),
        ({"confidence": 0.9}, "Did you mean 'confidence_level'"),
        ({"ax": "left"}, "must be a matplotlib Axes"),
        ({"by": ["model", "case"]}, "up to 200 rows"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_figure(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ef.plot.ranking(frame({"a": 1, "b": 2}, cases=101), **arguments)
    assert not plt.get_fignums()
