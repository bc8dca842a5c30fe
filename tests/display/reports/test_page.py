"""The HTML report in a real browser, opened as a file on a desktop and on phones."""

import base64
import re

import matplotlib as mpl
import pandas as pd
import pypdf
import pytest
from playwright.sync_api import sync_playwright

import evalframe as ef
from tests.support.programs import program
from tests.support.quick import run

pytestmark = pytest.mark.xdist_group("report-page")

FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
UNBROKEN = "W" * 300
HOSTILE = '<img src="http://127.0.0.1:9/a.png" onerror="window.hacked=1"></details></main>'
# Of what is in view: what reaches past the screen's edge, and the smallest text.
MEASURE = """() => {
    const inView = [...document.querySelectorAll("main *")].filter(
        each => each.checkVisibility() && !each.closest("thead"));
    const withText = inView.filter(each => [...each.childNodes].some(node => node.nodeType === 3));
    return {
        width: document.documentElement.scrollWidth,
        outside: inView.filter(each => each.getBoundingClientRect().right > innerWidth
            && !each.closest(".scroll")).map(each => each.outerHTML.slice(0, 100)),
        scrolling: inView.filter(each => each.matches(".scroll")
            && each.scrollWidth > each.clientWidth).length,
        smallest: Math.min(...withText.map(each => parseFloat(getComputedStyle(each).fontSize))),
        zooms: [...document.querySelectorAll("figure img")].map(
            each => each.getBoundingClientRect().width / each.naturalWidth),
    };
}"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    def agent(query):
        call = {"name": UNBROKEN, "arguments": {"url": UNBROKEN}, "result": HOSTILE}
        return ef.Reply(f"{HOSTILE} {UNBROKEN} THE-END", tool_calls=[call])

    cases = [{"query": f"q{n}", "expected": f"q{n}", "category": "ab"[n % 2]} for n in range(4)]
    targets = {"meta-llama/Meta-Llama-3.1-70B-Instruct-Turbo": agent, "echo": lambda query: query}
    results = run(targets, cases, [ef.metrics.exact_match()], repetitions=2)
    path = tmp_path_factory.mktemp("page") / "report.html"
    return ef.export(results, path, by="category", gates=ef.gate(results, at_least=0.5))


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield opened
        opened.close()


@pytest.mark.parametrize("width", [360, 390, 1280])
def test_the_page_fits_the_screen_and_fetches_nothing(browser, report, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    finding = page.locator("details", has_text="all 2 trials failed").first
    ending = finding.get_by_text("THE-END").first
    assert not ending.is_visible()
    finding.locator("summary").first.press("Enter")
    assert ending.is_visible()

    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    found = page.evaluate(MEASURE)
    assert (found["width"], found["outside"]) == (width, [])
    assert not found["scrolling"] or width == 1280
    assert found["smallest"] >= 11.5
    assert len(found["zooms"]) >= 5
    assert min(found["zooms"]) >= 1  # a chart's text is never smaller than in print
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.evaluate("window.hacked") is None
    page.close()


def test_the_users_font_is_that_of_the_charts_and_the_text(tmp_path):
    trials = pd.DataFrame({"model": "mine", "case": range(4), "passed": [1, 1, 0, 1]})
    with mpl.rc_context({"font.family": ["STIXGeneral"], "axes.facecolor": "#123456"}):
        page = ef.export(trials, tmp_path / "r.html").read_text(encoding="utf-8")
        pdf = pypdf.PdfReader(ef.export(trials, tmp_path / "r.pdf"))
    assert "font-family:'STIXGeneral',system-ui" in page
    for svg in map(base64.b64decode, re.findall(r'svg\+xml;base64,([^"]+)', page)):
        assert b"STIXGeneral" in svg
        assert b"DejaVuSans" not in svg
        assert b"#123456" not in svg  # the rest of a theme stays out
    fonts = pdf.pages[0]["/Resources"]["/Font"].values()
    assert any("STIXGeneral" in font.get_object()["/BaseFont"] for font in fonts)
