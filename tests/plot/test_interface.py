"""Each chart has its analysis's keywords, hands them on, and documents them."""

import inspect
import re
import sys
from typing import Any

import pytest

import evalframe as ef
from evalframe._analysis.judges.chart_data import judges_agreement
from tests.plot.charts import simulated

# Each chart, and the analysis that it draws.
ANALYSES = {
    "agreement": ef.agreement,
    "breaches": ef.suites.breaches,
    "calibration": ef.calibrate,
    "confusion": ef.classification,
    "debias": ef.debias,
    "differences": ef.compare,
    "distribution": ef.summary,
    "effects": ef.effects,
    "latency": ef.quantiles,
    "pass_k": ef.pass_k,
    "power": ef.plan,
    "ranking": ef.summary,
    "ranks": ef.rank,
    "recall": ef.summary,
    "tradeoff": ef.rank,
    "trend": ef.trend,
    "workflow": ef.edges,
}
WITHOUT_ANALYSIS = {"heatmap", "race", "timeline", "save"}
# Imported now, so that none is first imported while its analysis is replaced.
CHARTS = {name: getattr(ef.plot, name) for name in ANALYSES}

# For every keyword, a value that is not its default.
UNUSUAL = {
    "baseline": "m1",
    "by": ["topic"],
    "case": "task",
    "clustered_by": "topic",
    "confidence_level": 0.9,
    "cost": "price",
    "difference": 0.1,
    "factors": ["topic"],
    "higher_is_better": False,
    "item": "thing",
    "judge": "rater",
    "k": 2,
    "kind": "binary",
    "label": "truth",
    "level": "ordinal",
    "method": "strict",
    "missing": "ignore",
    "model": "system",
    "n_resamples": 99,
    "over": "repetitions",
    "pairwise": True,
    "power": 0.7,
    "repetitions": 4,
    "rng": 7,
    "run": "day",
    "scale": (0, 2),
    "threshold": 0.3,
    "tolerance": 0.02,
}


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}


def test_every_chart_is_listed_here():
    assert set(ef.plot.__all__) == ANALYSES.keys() | WITHOUT_ANALYSIS


@pytest.mark.parametrize("name", ANALYSES)
def test_a_chart_has_the_keywords_and_defaults_of_its_analysis(name):
    assert keywords(ANALYSES[name]).items() <= keywords(getattr(ef.plot, name)).items()


@pytest.mark.parametrize("name", ANALYSES)
def test_every_keyword_reaches_the_analysis(name, monkeypatch):
    class Reached(Exception):
        pass

    def stand_in(*_, **given):
        raise Reached(given)

    # That chart leaves the labellers' rows out.
    analysis = judges_agreement if name == "agreement" else ANALYSES[name]
    for module in [each for path, each in sys.modules.items() if path.startswith("evalframe.")]:
        for attribute, member in list(vars(module).items()):
            if member is analysis:
                monkeypatch.setattr(module, attribute, stand_in)

    trials = simulated(2).rename(columns={"model": "system", "case": "task"})
    given = {keyword: UNUSUAL[keyword] for keyword in keywords(ANALYSES[name])}
    value = [] if name in ("breaches", "workflow") else ["passed"]
    with pytest.raises(Reached) as reached:
        CHARTS[name](trials.assign(topic="a", depth=1, truth=True), *value, **given)
    if name == "recall":
        given["by"] = ["topic", "depth"]
    assert reached.value.args[0] == given


@pytest.mark.parametrize("name", ef.plot.__all__)
def test_every_parameter_is_typed_and_explained(name):
    chart = getattr(ef.plot, name)
    _, *sections = re.split(r"\n(\w[\w ]+)\n-+\n", inspect.getdoc(chart))
    assert sections[::2] == ["Parameters", "Returns", "See Also", "Examples"]
    explained = ", ".join(re.findall(r"^\S.*", sections[1], re.MULTILINE)).split(", ")
    parameters = inspect.signature(chart).parameters
    assert sorted(explained) == sorted(parameters)
    for each in parameters.values():
        assert each.kind != each.VAR_KEYWORD
        assert each.annotation not in (each.empty, Any)
