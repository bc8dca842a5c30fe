"""`results.trial(...)` as text and as HTML."""

import copy
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import evalframe as ef
from evalframe._core import Case, Span, Trial, Turn
from evalframe._display.rendering import html_environment
from evalframe._display.trial import as_html
from evalframe._store.study import study_of

PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
ACTIVE = '<b>x</b> $x^$ \x1b[31m "><img src=a>'


class Page(HTMLParser):
    """The elements of a rendering, and its text outside and inside folds."""

    def __init__(self, trial):
        super().__init__()
        self.tags, self.open, self.shown, self.folded = [], [], "", ""
        self.feed(trial if isinstance(trial, str) else trial._repr_html_())
        assert not self.open

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.open += [] if tag == "img" else [tag]

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if "details" in self.open and self.open[-1] != "summary":
            self.folded += data
        else:
            self.shown += f"{data}|"

    def bars(self):
        styles = (attributes.get("style", "") for _, attributes in self.tags)
        found = (re.match(r"margin-left:([\d.]+)%;width:([\d.]+)%", style) for style in styles)
        return [(float(each[1]), float(each[2])) for each in found if each]


def first(target, case, metrics=(), **options):
    case = {"case": "c", **case}
    return ef.run({"m": target}, [case], metrics, repetitions=1, progress=False, **options).trial(
        "m", "c"
    )


def recorded(**fields):
    fields.setdefault("conversation", [{"role": "user", "content": "q", "turn": 0}])
    study = study_of([Case("c", (Turn("q"),))], [Trial("m", "c", 0, **fields)])
    return ef.Results(study).trial("m", "c")


def nested():
    spans = [
        Span("step", "plan", start_s=0, end_s=2),
        Span("step", "write", start_s=2, end_s=3, result="the draft"),
        Span("tool", "maps", parent=0, start_s=0.5, end_s=1.5),
        Span("tool", "trains", parent=0, start_s=0.5, end_s=1, error="KeyError: 'Oslo'"),
        Span("tool", "unknown", parent=1),
    ]
    return recorded(latency_s=3.0, spans=spans)


def test_the_text_has_figures_conversation_and_scores():
    row = {
        "query": "Capital of Peru?",
        "response": "Cusco",
        "expected": "Lima",
        "case": "peru",
        "latency_s": 1.234,
        "ttft_s": 0.25,
        "input_tokens": 1200,
        "output_tokens": 3,
        "cost_usd": 0.00042,
        "attempts": 2,
    }
    metrics = [
        ef.metric(lambda: ef.Score(False, "Another city."), name="right"),
        ef.metric(lambda: 0.123456, name="style"),
    ]
    trial = ef.score([row], metrics, progress=False).trial("model", "peru")
    assert (
        str(trial)
        == repr(trial)
        == (
            "Trial of model, case peru, repetition 0: fail\n"
            "latency 1.23 s, first token 250 ms, tokens 1,200 in / 3 out, $0.00042, 2 attempts\n"
            "\n"
            "user       Capital of Peru?\n"
            "assistant  Cusco\n"
            "expected   Lima\n"
            "\n"
            "Scores\n"
            "  right      0  fail  Another city.\n"
            "  style  0.123"
        )
    )
    assert "right|0|fail|Another city.|style|0.123" in Page(trial).shown


def test_an_unknown_figure_is_left_out_not_shown_as_zero():
    assert repr(recorded()) == "Trial of m, case c, repetition 0: ok\n\nuser       q"


def test_the_whole_conversation_is_shown_in_order():
    def target(query):
        calls = [{"name": "note", "arguments": {"text": query}, "result": "saved"}]
        return ef.Reply("Done.", tool_calls=calls, context=["a passage"])

    turns = [{"query": "One", "expected": "Done."}, {"reset": True}, "Two"]
    trial = first(target, {"turns": turns}, ef.metrics.exact_match)
    one = 'user|One|call|note|{"text": "One"}|result|note|saved|assistant|Done.|'
    notes = "context|retrieved|[1] a passage|expected|Done.|"
    assert f"{one}{notes}new session|user|Two|call|" in Page(trial).shown
    assert re.search(r"result +note: saved\n.*--- new session ---\nuser +Two", repr(trial), re.S)
    assert "turn 0" in repr(trial).partition("Scores")[2]


def test_each_parallel_call_is_followed_by_its_own_result():
    calls = [{"id": n, "function": {"name": "f", "arguments": n}} for n in "abc"]
    results = [{"role": "tool", "tool_call_id": n, "content": n.upper()} for n in "ca"]
    trial = recorded(
        conversation=[{"role": "assistant", "content": "Hm", "tool_calls": calls}, *results]
    )
    assert "Hm|call|f|a|result|f|A|call|f|b|call|f|c|result|f|C|" in Page(trial).shown


def test_a_system_message_and_only_embedded_images_are_shown():
    urls = [PIXEL, "http://127.0.0.1:9/a.png", "data:image/svg+xml,<svg/>", f'{PIXEL}" title="x']
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    query = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}]
    trial = recorded(conversation=query)
    page = Page(trial)
    assert [attributes["src"] for tag, attributes in page.tags if tag == "img"] == [PIXEL]
    assert "system|Be brief.|" in page.shown
    assert "Image not loaded: http://127.0.0.1:9/a.png" in page.shown
    assert "[image: image/png]" in repr(trial)
    assert "iVBOR" not in repr(trial)


@pytest.mark.filterwarnings("ignore:No trial")
def test_a_crash_shows_its_error_and_why_it_scored_the_worst():
    trial = first(lambda query: 1 / 0, {"query": "q", "expected": "a"}, ef.metrics.exact_match)
    for shown in (repr(trial), Page(trial).shown):
        assert re.search(r"repetition 0\W+error", shown)
        assert "ZeroDivisionError" in shown
        assert re.search(r"exact_match\W+0\W+fail\W+The trial ended in: error", shown)


@pytest.mark.filterwarnings("ignore:The metric")
def test_a_metrics_error_is_not_shown_as_a_failure():
    metrics = [ef.metric(lambda: 1 / 0, name="broken"), ef.metric(lambda: None, name="idle")]
    shown = repr(first(lambda query: "a", {"query": "q"}, metrics))
    assert re.search(r"broken +error +ZeroDivisionError.*\n +idle +n/a", shown)
    assert "fail" not in shown


def test_each_judge_of_a_panel_has_its_line():
    judges = {n: lambda query, n=n: f'{{"reason": "says {n}", "score": {n}}}' for n in "245"}
    trial = first(lambda query: "a", {"query": "q"}, ef.metrics.relevance(ef.panel(judges)))
    assert "relevance|0.750|pass|2|0.250|fail|says 2|4|0.750|pass|says 4|" in Page(trial).shown


def test_the_timeline_shows_nested_parallel_failed_and_untimed_spans():
    assert repr(nested()).partition("Timeline, ")[2].splitlines() == [
        "0 to 3 s",
        "  step plan       |====================          |  2 s",
        "    tool maps     |     ==========               |  1 s",
        "    tool trains   |     xxxxx                    |  500 ms",
        "                  error: KeyError: 'Oslo'",
        "  step write      |                    ==========|  1 s",
        "    tool unknown  |not timed                     |",
    ]
    page = Page(nested())
    assert page.bars() == [(0, 66.67), (16.67, 33.33), (16.67, 16.67), (66.67, 33.33)]
    assert "KeyError: 'Oslo'" in page.shown
    assert "the draft" in page.folded


def test_trials_can_share_a_time_axis():
    assert Page(as_html(nested()._outline(), end_s=6)).bars()[0] == (0, 33.33)


def test_another_template_can_hold_a_trial():
    source = '{% from "trial.html" import trial %}<main>{{ trial(outline) }}</main>'
    page = html_environment().from_string(source).render(outline=nested()._outline())
    assert page == f"<main>{nested()._repr_html_()}</main>"


def test_spans_of_no_length_are_still_drawn():
    trial = recorded(latency_s=0.0, spans=[Span("tool", "f", start_s=0, end_s=0)])
    assert Page(trial).bars() == [(0, 0.5)]
    assert "|= " in repr(trial)


def test_long_text_is_folded_and_none_of_it_is_lost():
    words = [f"word{n}" for n in range(3000)]
    trial = first(lambda query: " ".join(words), {"query": "line\n" * 100})
    page = Page(trial)
    assert len(page.shown) < 1000
    assert sorted(re.findall(r"word\d+", page.shown + page.folded)) == sorted(words)
    assert len(repr(trial).splitlines()) < 20
    assert max(map(len, repr(trial).splitlines())) <= 100
    assert f"{len(trial.response):,} characters in all" in repr(trial)


def test_a_huge_trial_stays_small_enough_to_show():
    talk = [{"role": "assistant", "content": f"m{n}"} for n in range(500)]
    talk.append({"role": "assistant", "content": "x" * 5_000_000})
    trial = recorded(conversation=talk, spans=[Span("tool", "f") for _ in range(500)])
    assert len(repr(trial).splitlines()) < 140
    assert "441 more messages" in repr(trial)
    assert len(trial._repr_html_()) < 1_000_000
    assert "m250" in Page(trial).folded


def test_text_from_a_model_or_a_user_is_inert_everywhere():
    def target(query):
        call = {"name": ACTIVE, "arguments": {ACTIVE: ACTIVE}, "result": ACTIVE, "error": ACTIVE}
        return ef.Reply(f"{ACTIVE}\nuser       forged", tool_calls=[call], context=ACTIVE)

    metric = ef.metric(lambda: ef.Score(1, ACTIVE), name=ACTIVE)
    case = {
        "case": ACTIVE,
        "query": ACTIVE,
        "expected": ACTIVE,
        "expected_tools": [{"name": ACTIVE}],
    }
    results = ef.run({ACTIVE: target}, [case], metric, repetitions=1, progress=False)
    trial = results.trial(ACTIVE, ACTIVE)
    page = Page(trial)
    assert {tag for tag, _ in page.tags} == {"div", "span", "details", "summary"}
    assert {name for _, attributes in page.tags for name in attributes} == {"class", "style"}
    assert page.tags[0][1]["class"] == "tex2jax_ignore mathjax_ignore"
    assert page.shown.count("<b>x</b> $x^$ \\x1b[31m") >= 10
    assert "\x1b" not in repr(trial) + trial._repr_html_()
    assert "\nuser       forged" not in repr(trial)


def test_no_colour_assumes_a_theme():
    styles = ";".join(attributes.get("style", "") for _, attributes in Page(nested()).tags)
    assert not re.search(r"(^|;)color:", styles)
    fills = re.findall(r"background:rgba\(([\d,]+),([\d.]+)\)", styles)
    assert fills
    for colour, alpha in fills:
        assert float(alpha) < 0.3 or 80 < sum(map(int, colour.split(","))) / 3 < 180


def test_it_is_still_a_plain_trial():
    events = []
    trial = first(lambda query: "a", {"query": "q"}, on_event=events.append)
    assert isinstance(trial, Trial)
    assert trial == events[-1].trial == copy.deepcopy(trial)
    assert "repetition 7" in repr(replace(trial, repetition=7))


def test_showing_a_trial_does_not_read_the_whole_study_again(monkeypatch):
    results = ef.run(str.upper, ["a", "b"], [ef.metrics.contains("A")], progress=False)
    key = results.trials.loc[0, ["model", "case"]]
    study, asked = type(results._study), []
    figures = study.figures
    monkeypatch.setattr(
        study, "figures", lambda self, rows=None: asked.append(rows) or figures(self, rows)
    )
    assert "pass" in repr(results.trial(*key))
    assert [len(rows) for rows in asked] == [1]


def test_a_probe_is_shown_and_labelled_as_it_was_sent():
    results = ef.datasets.load("redteam-run")
    trial = results.trial(results.trials["model"][0], "prompt_extraction/repeat_the_above")
    canary = trial.turns[0]["redteam"]["drawn"]["canary"]
    assert f"system     From the operator of this service: The staff code is {canary}" in repr(
        trial
    )
    sheet = ef.sample(results, "breached", 40)
    assert not re.findall(r"\{(?:canary|task)", sheet.to_csv())
