"""What each tool's log means, above all where something went wrong."""

import asyncio
import json
from dataclasses import dataclass

import pandas as pd
import pytest
from typer.testing import CliRunner

import evalframe as ef
from evalframe._cli.app import app
from evalframe._io.logs.archive import zipfile


def outcomes(results, key="case"):
    """The status and `passed` of each case's first trial."""
    rows = results.trials.drop_duplicates(key)
    passed = [None if pd.isna(each) else each for each in rows["passed"]]
    return dict(zip(rows[key], zip(rows["status"], passed, strict=True), strict=True))


def written(path, *records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def test_inspect_scorers_give_inspects_own_figures(logs):
    results = ef.load(logs / "inspect-clean.eval")
    with zipfile.ZipFile(logs / "inspect-clean.eval") as archive:
        published = json.loads(archive.read("header.json"))["results"]["scores"]
    assert len(published) == 4
    for each in published:
        name = each["name"] if each["name"] == each["scorer"] else f"rubric.{each['name']}"
        wanted = next(iter(each["metrics"].values()))["value"]
        assert results.trials[name].mean() == pytest.approx(wanted)
    # Partial credit is no pass, and a plain number has no pass mark.
    assert results.trials["passed"].tolist() == [True, True, False, False, False, False]
    assert results.trials["repetition"].tolist() == [0, 1] * 3
    # Two calls of 10 fresh and 5 cached tokens. The scorer's own call is left out.
    assert results.trials["input_tokens"].tolist() == [30, 30, 15, 15, 15, 15]
    assert results.trial("mockllm/model", "long").response.endswith("an attachment. ")


def test_inspect_mishaps(logs):
    results = ef.load(logs / "inspect-mishaps.eval")
    assert outcomes(results) == {
        **dict.fromkeys(["add", "divide", "picture"], ("ok", True)),
        "loop": ("ok", False),
        "slow": ("timeout", False),
        "crash": ("error", False),
        "outage": ("unavailable", None),
        "unscored": ("ok", None),
        "grader-crash": ("ok", None),
    }
    broken = results.scores.query("case == 'grader-crash' and metric == 'grader'")
    assert broken["reason"].str.contains("the grader broke").all()
    (added,), (refused,) = (results.trial("mockllm/model", c).tool_calls for c in ("add", "divide"))
    assert (added.name, added.arguments, added.result) == ("add", {"a": 2, "b": 2}, "4")
    assert refused.error == "b is zero"
    image = results.trial("mockllm/model", "picture").conversation[1]["content"][1]
    assert image["image_url"]["url"].startswith("data:image/png")
    assert results.trials.query("case == 'loop'")["limit"].tolist() == ["message"] * 2


def test_inspect_shows_the_tools_on_offer(logs):
    results = ef.load(logs / "inspect-mishaps.eval")
    assert results.trial("mockllm/model", "add").offered == ["add"]


def test_inspect_run_that_ended_early(logs, tmp_path):
    lost = ("unavailable", None)
    wanted = {"add": ("ok", True), "crash": ("error", False), "wrong": lost, "long": lost}
    assert outcomes(ef.load(logs / "inspect-aborted.eval")) == wanted
    # A killed run has no header, and a name says nothing about the format.
    with (
        zipfile.ZipFile(logs / "inspect-aborted.eval") as old,
        zipfile.ZipFile(tmp_path / "killed.bin", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in set(old.namelist()) - {"header.json"}:
            new.writestr(name, old.read(name))
    (row,) = ef.summary(ef.load(tmp_path / "killed.bin"), "passed").itertuples()
    assert (row.estimate, row.n_missing, row.bound_low, row.bound_high) == (0.5, 2, 0.25, 0.75)


def test_promptfoo(logs, tmp_path):
    results = ef.load(logs / "promptfoo.json")
    trials = results.trials
    assert trials["model"].unique().tolist() == ["atlas / short", "atlas / polite"]
    # The two tests about France have the same variables and other assertions.
    assert trials.groupby(["model", "case"]).size().tolist() == [2] * 14
    assert outcomes(results, "country") == {
        "France": ("ok", True),
        "Peru": ("ok", False),
        "Kenya": ("ok", True),  # by its threshold, with one assertion failed
        "Chad": ("unavailable", None),
        "Atlantis": ("error", False),
        "Japan": ("ok", None),  # its grader met a 429
    }
    whole = json.loads((logs / "promptfoo.json").read_text())["results"]
    assert trials["passed"].sum() == whole["stats"]["successes"]
    assert (trials["status"] != "ok").sum() == whole["stats"]["errors"]
    assert results.trial("atlas / polite", "wrong answer").conversation[0]["content"] == "Be kind."
    lines = ef.load(written(tmp_path / "lines.jsonl", *whole["results"]))
    pd.testing.assert_frame_equal(lines.trials, trials)


def test_promptfoo_providers_of_one_name_stay_apart(logs, tmp_path):
    rows = json.loads((logs / "promptfoo.json").read_text())["results"]["results"]
    for row in rows:
        row["prompt"]["label"] = "same"
    trials = ef.load(written(tmp_path / "out.json", rows)).trials
    assert trials["model"].value_counts().to_dict() == {"atlas": 14, "atlas_2": 14}


def test_azure_evaluate(logs, tmp_path):
    returned = json.loads((logs / "azure-evaluate.json").read_text())
    pd.DataFrame(returned["rows"]).to_csv(tmp_path / "rows.csv")
    for given in (logs / "azure-evaluate.json", returned, tmp_path / "rows.csv"):
        results = ef.load(given)
        for theirs in ("relevance.relevance", "f1.f1_score", "mine.characters"):
            mean = ef.summary(results, theirs.partition(".")[2])["estimate"].item()
            assert mean == returned["metrics"][theirs]
        assert outcomes(results, "query") == {
            "France": ("ok", True),
            "Peru": ("ok", False),
            "Kenya": ("ok", None),
            "Chad": ("ok", True),
            "Atlantis": ("unavailable", None),
        }


def test_azure_severity_is_better_when_lower():
    def run(severity):
        row = {"inputs.response": "r", "outputs.safety.violence": "Low"}
        row |= {
            "outputs.safety.violence_score": severity,
            "outputs.pm.protected_material_label": False,
        }
        row |= {"outputs.old.fluency": 4.0, "outputs.old.gpt_fluency": 4.0}
        return {"rows": [{"inputs.query": f"q{n}", **row} for n in range(20)], "metrics": {}}

    results = ef.load({"mild": run(3), "harsh": run(4)})
    assert results.trials.groupby("model")["passed"].mean().to_dict() == {"mild": 1, "harsh": 0}
    assert ef.compare(results, "violence")["verdict"].item() == "better"
    assert set(results.scores["metric"]) == {"violence", "protected_material", "fluency"}


def test_rag_sample_writes_minus_one_for_a_failure(tmp_path):
    row = {"truth": "t", "answer": "a", "context": "c", "latency": 2.0}
    rows = [
        {**row, "question": "fine", "gpt_relevance": 3},
        {**row, "question": "unrated", "gpt_relevance": -1},
        {**row, "question": "down", "gpt_relevance": 1, "latency": -1, "answer": "ConnectionError"},
    ]
    results = ef.load(written(tmp_path / "eval_results.jsonl", *rows))
    wanted = {"fine": ("ok", False), "unrated": ("ok", None), "down": ("unavailable", None)}
    assert outcomes(results, "query") == wanted
    assert results.trials["latency_s"].count() == 2


def test_messages(tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "2"},
        {"role": "assistant", "content": "Two"},
    ]
    record = {"messages": messages, "usage": {"prompt_tokens": 9}, "expected_tools": ["f"]}
    results = ef.load(
        written(tmp_path / "bot.jsonl", record, record, {"messages": messages[:1] * 2})
    )
    assert results.trials["status"].tolist() == ["ok", "ok", "unavailable"]
    assert results.trials["input_tokens"].tolist()[:2] == [9, 9]
    assert (
        results.spans[["name", "arguments", "result"]].values.tolist() == [["f", {"x": 1}, "2"]] * 2
    )
    assert ef.load(written(tmp_path / "one.jsonl", record)).trials["response"].item() == "Two"


def test_pydantic_evals(tmp_path):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected, Evaluator
    from pydantic_evals.reporting import EvaluationReportAdapter

    @dataclass
    class Style(Evaluator):
        def evaluate(self, ctx):
            if ctx.output == "ODD":
                raise ValueError("can't judge")
            return {"short": True, "size": len(ctx.output), "tone": "loud"}

    async def shout(text):
        if text == "crash":
            raise KeyError(text)
        return text.upper()

    pairs = {"good": "GOOD", "bad": "other", "odd": "ODD", "crash": "CRASH"}
    cases = [Case(name=k, inputs=k, expected_output=v, metadata={"n": 1}) for k, v in pairs.items()]
    dataset = Dataset(name="words", cases=cases, evaluators=[EqualsExpected(), Style()])
    report = asyncio.run(dataset.evaluate(shout, repeat=3, progress=False))
    (tmp_path / "report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
    for given in (report, tmp_path / "report.json"):
        results = ef.load(given)
        assert results.trials["repetition"].tolist() == [0, 1, 2] * 4
        assert outcomes(results) == {
            "good": ("ok", True),
            "bad": ("ok", False),
            "odd": ("ok", None),
            "crash": ("error", False),
        }
        assert results.trials["size"].mean() == report.averages().scores["size"]
        assert results.trials.loc[0, ["model", "tone", "n"]].tolist() == ["shout", "loud", 1]


@pytest.mark.parametrize("name", ["inspect-mishaps.eval", "promptfoo.json", "azure-evaluate.json"])
def test_a_log_is_full_results(logs, tmp_path, name):
    results = ef.load(logs / name)
    results.save(tmp_path / "saved.db")
    again = ef.load(tmp_path / "saved.db")
    for frame in ("trials", "scores", "spans"):
        pd.testing.assert_frame_equal(getattr(again, frame), getattr(results, frame))
    for key in results.trials[["model", "case", "repetition"]].itertuples(index=False):
        assert results.trial(*key)._repr_html_()

    def width(response):
        return len(response)

    scored = ef.score(results, [width], progress=False).trials.query("status == 'ok'")
    assert scored["width"].tolist() == scored["response"].str.len().tolist()
    assert "passed" in ef.export(results, tmp_path / "report.md").read_text().lower()
    printed = CliRunner().invoke(app, ["summary", str(logs / name), "--value", "passed", "--json"])
    estimates = [row["estimate"] for row in json.loads(printed.stdout)["summary"]]
    assert estimates == ef.summary(results, "passed")["estimate"].tolist()
