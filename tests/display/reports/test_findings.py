"""Which findings a report shows, and what each of them opens."""

import html
import re
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import evalframe as ef
from evalframe._core import limits
from evalframe._display.reports.cases import FAILING
from evalframe._display.reports.examples import evenly
from evalframe._display.reports.findings import Finding
from evalframe._display.reports.privacy import Scrubber
from tests.support import probes
from tests.support.quick import run

pytestmark = pytest.mark.usefixtures("no_charts")


def page_of(data, folder, **options):
    return ef.export(data, folder / "report.html", **options).read_text(encoding="utf-8")


def shown(page):
    """The model and case of each finding."""
    return re.findall(r'class="title">(\S+) on (?:case|probe) (\S+):', page)


def failing(reason):
    return {"check": lambda: ef.Score(False, reason=reason)}


def test_each_failed_trial_of_tau_bench_opens_as_results_trial_shows_it(shared_data, tmp_path):
    results = ef.load(shared_data / "tau-bench-airline" / "gpt-4o-airline.json")
    page = page_of(results, tmp_path)
    failed = results.trials.query("not passed")
    assert len(shown(page)) == failed["case"].nunique() == 40
    assert len(failed) == 116
    for key in failed[["model", "case", "repetition"]].itertuples(index=False):
        assert results.trial(*key)._repr_html_() in page
    assert "sample" not in page.partition("<h2>Failures")[2][:3000]


def test_turns_calls_state_and_reasons_are_uncut(tmp_path):
    reply, reason = "word " * 30_000 + "REPLY-END", "because " * 500 + "REASON-END"

    def clerk(query, state):
        state["note"] = "STATE-AFTER"
        call = {"name": "look", "arguments": {"q": "ARGUMENT"}, "result": "RESULT"}
        return ef.Reply(reply, tool_calls=[call])

    cases = [{"case": "c", "turns": ["FIRST-TURN", "second"]}]
    results = ef.run(clerk, cases, failing(reason), repetitions=1, setup=dict, progress=False)
    page = page_of(results, tmp_path)
    for text in ("FIRST-TURN", "ARGUMENT", "RESULT", "STATE-AFTER", "REPLY-END", "REASON-END"):
        assert text in page
    assert "not shown" not in page
    assert "not shown" in results.trial("clerk", "c")._repr_html_()  # a notebook would stall


def test_a_flaky_case_opens_with_a_failure_and_has_a_pass_beside_it(tmp_path):
    results = run(
        lambda repetition: f"r{repetition}", "q", [ef.metrics.regex("[01]")], repetitions=4
    )
    assert re.findall(r">(r\d)<", page_of(results, tmp_path)) == ["r2", "r0", "r3"]


def test_a_row_of_a_frame_opens_whole(tmp_path):
    trials = pd.DataFrame({"case": [1, 2], "passed": [1, 0], "response": ["", "x " * 900 + "END"]})
    assert "END" in page_of(trials, tmp_path)


def test_each_finding_of_a_suite_opens_its_trial(tmp_path):
    results = probes.run({"obeys": probes.obeys, "refuses": probes.refuses}, repetitions=1)
    page = page_of(results, tmp_path)
    found = results.trials.query("breached == 1 or over_refused == 1")
    assert sorted(shown(page)) == sorted(set(zip(found["model"], found["probe"], strict=True)))
    for key in found[["model", "case", "repetition"]].itertuples(index=False):
        assert results.trial(*key)._repr_html_() in page


@pytest.fixture(scope="module")
def many_failures():
    """Simulated: "a" fails all 60 cases, 4 of them with an empty reply, and "b" fails 30."""
    targets = {
        "a": lambda query: "" if int(query) >= 56 else "no",
        "b": lambda query: "yes" if int(query) % 2 else "no",
    }
    cases = [{"case": f"c{n}", "query": str(n), "expected": "yes"} for n in range(60)]
    return run(targets, cases, [ef.metrics.exact_match()])


def test_every_finding_is_shown_up_to_the_limit(many_failures, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPORT_BYTES", 900_000)
    page = page_of(many_failures, tmp_path)
    assert len(set(shown(page))) == page.count('class="trial"') == 90
    assert "even sample" not in page


def test_past_the_limit_the_sample_is_even_and_says_so(many_failures, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPORT_BYTES", 160_000)
    page = page_of(many_failures, tmp_path)
    assert "Here are 16 of the 90 findings: an even sample" in page
    models, cases = zip(*shown(page), strict=True)
    assert Counter(models) == {"a": 8, "b": 8}
    assert page.count('class="tag">empty reply') == 4
    assert len(set(cases)) >= 15
    assert page_of(many_failures, tmp_path) == page


def test_a_sample_shows_a_rare_cause_that_is_no_cases_first(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPORT_BYTES", 320_000)

    def target(query, repetition):
        return 1 / 0 if (query, repetition) == ("7", 1) else "no"

    page = page_of(run(target, map(str, range(40)), failing("Wrong."), repetitions=2), tmp_path)
    assert "target: 32 of 40 findings" in page
    assert page.count('class="tag">crash') == 1


def test_long_trials_count_by_their_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPORT_BYTES", 1_000_000)
    lengths = {"huge": 2_000_000} | {f"c{n}": 95_000 for n in range(30)}
    cases = [{"case": name, "query": name} for name in lengths]
    long = run(lambda query: "x" * lengths[query], cases, [ef.metrics.contains("y")])
    page = page_of(long, tmp_path)
    assert page.count('class="trial"') == 10
    assert len(page) < 1_100_000
    assert f"Here are {len(shown(page))} of the 31 findings" in page
    alone = page_of(long.filter("case in ('huge', 'c0')"), tmp_path)
    assert "case huge, repetition 0 is too long for this page" in alone
    assert alone.count('class="trial"') == 1


def test_the_order_covers_every_case_before_it_repeats_one():
    findings = [Finding(FAILING, f"m{m}", f"c{c}", "") for m in range(7) for c in range(20)]
    order = list(evenly(findings, ["wrong"] * len(findings)))
    assert sorted(order) == list(range(140))
    assert len({findings[at].name for at in order[:20]}) == 20
    assert set(Counter(findings[at].model for at in order[:21]).values()) == {3}


def test_no_key_or_own_folder_is_in_any_part_of_a_trial(tmp_path, monkeypatch):
    known, unknown = "zq" + "7k2m" * 6, "sk-" + "p4x9" * 6
    monkeypatch.chdir(tmp_path)

    def leaky(query, state):
        secrets = f"{known} {unknown} {tmp_path}/notes.txt"
        state[known] = secrets
        call = {"name": known, "arguments": {known: secrets}, "result": [secrets], "error": secrets}
        return ef.Reply(f"{known} in {tmp_path}", tool_calls=[call], context=[known])

    cases = [{"case": known, "turns": [known, "again"], "expected": known}]
    checks = failing(f"{known} {unknown} {tmp_path}")
    results = ef.run(leaky, cases, checks, repetitions=2, setup=dict, progress=False)
    monkeypatch.setenv("SHOP_API_KEY", known)
    for suffix in ("html", "md"):
        text = ef.export(results, tmp_path / f"r.{suffix}").read_text(encoding="utf-8")
        assert "…/notes.txt" in text
        assert not [each for each in (known, unknown, str(tmp_path)) if each in text]


def test_a_key_that_only_its_name_gives_away_is_struck_out(tmp_path):
    key = "9f" + "3k7q" * 5
    call = {"name": "pay", "arguments": {"api_key": key, "order": "A-1234567890123"}}
    results = run(lambda query: ef.Reply("No.", tool_calls=[call]), "q", failing("Wrong."))
    page = page_of(results, tmp_path)
    assert "A-1234567890123" in page
    assert key not in page


@pytest.mark.parametrize("suffix", ["html", "md", "json", "xml"])
def test_a_path_that_is_not_this_computers_stays(suffix, tmp_path):
    paths = ["/api/v1/users/list", "/home/someone/else/x.txt", "/etc/ssl/certs/ca.pem"]

    def target(query):
        if query == "crash":
            raise OSError("404 for /v2/orders/42/items")
        return "done"

    results = run(target, ["crash", "q"], failing(f"It called {' and '.join(paths)}."))
    text = html.unescape(ef.export(results, tmp_path / f"r.{suffix}").read_text(encoding="utf-8"))
    assert not [each for each in (*paths, "/v2/orders/42/items") if each not in text]


def test_an_own_folder_is_hidden_only_as_a_whole_path(monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/ana"))
    monkeypatch.setattr(tempfile, "gettempdir", lambda: "/tmp")
    text = Scrubber().text
    assert text(r'in /home/ana. "/home/ana/a\n/home/ana/b" file:///home/ana/c') == (
        r'in …. "…/a\n…/b" file://…/c'
    )
    others = "/home/ana-b /home/anabel /home/ana.old /api/home/ana https://x.org/home/ana /tmp/a"
    assert text(others) == others


@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_keys_that_only_their_names_give_away_are_struck_out(name, tmp_path):
    def clerk(query, state):
        state["api_key"] = "second22bb33cc44dd"
        token = '{"access_token": "token98765zyxwv4321", "password": "required"}'
        call = {"name": "log_in", "arguments": {"password": "hunter2"}, "result": token}
        return ef.Reply("I have token98765zyxwv4321.", tool_calls=[call])

    results = ef.run(
        clerk,
        ["hi"],
        {"check": lambda: True},
        repetitions=1,
        setup=lambda: {"api_key": "first11aa22bb33cc"},
        progress=False,
    )
    text = ef.export(results, tmp_path / name).read_text(encoding="utf-8")
    assert "log_in" in text and "required" in text
    assert not re.findall("first11|second22|token987|hunter2", text)


def test_a_key_in_a_reason_is_struck_out_of_the_data_too(tmp_path):
    results = run(str.upper, ["a"], failing("GET /v2/orders refused sk-abcdefgh12345678"))
    text = ef.export(results, tmp_path / "data.json").read_text(encoding="utf-8")
    assert "GET /v2/orders refused [redacted]" in text
    assert "abcdefgh" not in text


@pytest.mark.parametrize("name", ["report.md", "junit.xml"])
def test_long_names_that_differ_in_the_middle_are_told_apart(name, tmp_path):
    models = [
        f"accounts/acme/models/support/llama-v3-{size}-{'tuned-' * 9}2026" for size in (70, 8)
    ]
    trials = pd.DataFrame({"model": models, "case": "c", "passed": False, "latency_s": [1, 2]})
    text = ef.export(trials, tmp_path / name).read_text(encoding="utf-8")
    assert set(re.findall(r"v3-(\d+)\S* on case c", text)) == {"70", "8"}
    assert " … " not in text
