"""No chart shows a column's name, a method's code or a piece of a program."""

import re
from inspect import signature

import numpy as np
import pytest
from matplotlib.text import Text

import evalframe as ef
from evalframe._core import notes, wording
from evalframe.plot import _captions
from tests.plot.charts import caption, simulated
from tests.plot.test_layout import as_ratings
from tests.plot.test_suites import attacked, windows

CODE = re.compile(
    r"\w_\w|`|\w=|\bef\.|\bpassed\b|\bNone\b|\bnan\b|pseudo|\bbinary\b|\bgraded\b|\bsmooth\b|platt"
    r"|padded|wilson|newcombe|\bnone\."
)


def trials():
    found = simulated(3)
    return found.assign(ttft_s=found["latency_s"] / 4, input_tokens=100.0 + found["case"])


def one_case():
    return simulated(2, cases=1, repetitions=12)


def categories():
    return trials().assign(expected=np.resize(["spam", "ham"], 108), response="ham")


def grid():
    found = simulated(4).dropna()
    return found.assign(base_model=found["model"] < "m2", top_p=found["model"].isin(["m0", "m2"]))


# For each chart, calls that between them reach its forms, its methods and its notes.
CALLS = {
    "agreement": [
        lambda: (as_ratings(trials()), "passed"),
        lambda: (as_ratings(trials()).assign(sub_set="a"), "passed", {"by": "sub_set"}),
    ],
    "breaches": [lambda: (attacked(1),), lambda: (attacked(5),)],
    "calibration": [lambda: (as_ratings(trials()).rename(columns={"score": "a_b"}), "a_b")],
    "confusion": [lambda: (categories(),)],
    "debias": [lambda: (trials().assign(label=trials()["passed"]), "passed")],
    "differences": [
        lambda: (trials(),),
        lambda: (trials(), "cost_usd", {"baseline": "m0"}),
        lambda: (one_case(), {"over": "cases"}),
    ],
    "distribution": [lambda: (trials(), "ttft_s")],
    "effects": [lambda: (grid(), {"factors": ["base_model", "top_p"]})],
    "heatmap": [lambda: (trials(),), lambda: (trials(), "latency_s")],
    "latency": [lambda: (trials(), "ttft_s")],
    "pass_k": [lambda: (trials(),)],
    "power": [lambda: (trials(), {"difference": 0.1})],
    "race": [lambda: (ef.datasets.load("race-run"),)],
    "ranking": [
        lambda: (trials(), ["passed", "cost_usd", "input_tokens"]),
        lambda: (trials().drop(columns="case"), "score", {"method": "strict"}),
        lambda: (one_case(), {"over": "cases"}),
    ],
    "ranks": [lambda: (trials(), "latency_s")],
    "recall": [lambda: (windows(2),)],
    "timeline": [lambda: (ef.Trial("m", "c", 0, latency_s=1, ttft_s=0.2),)],
    "tradeoff": [lambda: (trials(),), lambda: (trials(), "passed", "ttft_s")],
    "trend": [lambda: (trials(), {"run": "repetition"})],
}
THE_USERS_OWN = re.compile(r"\w+=[\w.]+")  # in the names of the race's models


def words_of(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def test_every_chart_is_walked():
    assert set(ef.plot.__all__) == CALLS.keys() | {"workflow", "save"}


@pytest.mark.parametrize("name", CALLS)
def test_a_chart_shows_no_code(name):
    for call in CALLS[name]:
        arguments = list(call())
        keywords = arguments.pop() if isinstance(arguments[-1], dict) else {}
        ax = np.ravel(getattr(ef.plot, name)(*arguments, **keywords))[0]
        words = words_of(ax.figure)
        assert not CODE.findall(THE_USERS_OWN.sub("", words) if name == "race" else words), words


def test_a_workflow_shows_no_code(triage):
    assert not CODE.findall(words_of(ef.plot.workflow(triage).figure))


@pytest.mark.parametrize(
    ("column", "higher_is_better", "title"),
    [
        ("passed", True, "Pass rate"),
        ("Passed", False, "Pass rate (lower is better)"),
        ("cost_usd", None, "Cost per trial (USD)"),
        ("ttft_s", False, "Time to first token (s), lower is better"),
        ("task_time_s", None, "Task time (s)"),
        ("wait_ms", None, "Wait (ms)"),
        ("words_per_s", None, "Words (per s)"),
        ("token_f1", True, "Token f1 (higher is better)"),
        ("rubric.tone_of_voice", None, "Rubric: tone of voice"),
        ("top_0.5", None, "Top 0.5"),
        ("nDCG@10", None, "nDCG@10"),
        ("ROUGE_L", None, "ROUGE L"),
        ("正确率", None, "正确率"),
        ("_s", None, "_s"),
        (3, None, "3"),
    ],
)
def test_titles(column, higher_is_better, title):
    assert _captions.measure_title(column, higher_is_better) == title


def test_the_caption_names_the_method_in_words():
    said = caption(
        ef.plot.ranking(trials().assign(topic=lambda t: t.case % 4), clustered_by="topic")
    )
    assert "Method: small-sample interval for a rate, allowing for clusters of cases." in said


def test_a_note_without_code_takes_the_parameters_of_the_note():
    kinds = [each for each in vars(wording).values() if isinstance(each, notes.NoteKind)]
    for kind in kinds:
        if write := _captions._WITHOUT_CODE.get(kind.code):
            names = signature(kind.write).parameters if hasattr(kind, "write") else ()
            assert signature(write).bind(**dict.fromkeys(names)) is not None
