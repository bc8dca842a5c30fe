"""Every Python example in the README and the docs runs, and their links and names hold."""

import ast
import asyncio
import inspect
import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import matplotlib.pyplot as plt
import pytest
from markdown_it import MarkdownIt

from tests import api_reference
from tests.support.endpoint import echo
from tests.support.judge import by_rule, question

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-tests")
    endpoint.script = lambda body: (by_rule if "real tags" in question(body) else echo)(body)
    scope = {"__name__": "example"}
    with asyncio.Runner() as runner:  # for examples that await, as a notebook's cell may
        for example in examples(page):
            code = compile(example, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(result := eval(code, scope)):
                runner.run(result)
    plt.close("all")


def prose(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
    return MarkdownIt("commonmark").enable("table").parse(text)


def links(path):
    inline = (child for token in prose(path) for child in token.children or ())
    return [link for each in inline if (link := each.attrGet("href") or each.attrGet("src"))]


def anchors(path):
    """The ids that GitHub gives to the headings, with repeats numbered."""
    seen = Counter()
    for opening, heading in pairwise(prose(path)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (
            target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))
        ):
            yield link


def test_links_and_anchors_lead_somewhere():
    pages = [*PAGES, ROOT / "datasets" / "README.md", *ROOT.glob("notebooks/*.ipynb")]
    assert [(page.name, link) for page in pages for link in broken_links(page)] == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# `pass_k`, again\n# X\n# X\n```\n# code\n```\n[a](#pass_k-again) [b](a.md#x-1) "
        "[c](https://example.com/#z) [d](#code) [e](a.md#y) ![f](b.png) `[g](no.md)`"
    )
    assert list(broken_links(page)) == ["#code", "a.md#y", "b.png"]


def test_the_api_reference_is_current():
    written = api_reference.PAGE.read_text(encoding="utf-8")
    assert written == api_reference.render(), "Run: python -m tests.api_reference"


def test_every_public_name_has_a_purpose_and_stands_on_its_page():
    faults = []
    for page, entries in api_reference.by_page().items():
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        for name, member in entries:
            if not (member.__doc__ and api_reference.purpose(member).endswith((".", "?"))):
                faults.append(f"The docstring of {name} must open with a line of whole sentences.")
            if not re.search(rf"\b{name.rpartition('.')[2]}\b", text):
                faults.append(f"{page} does not mention {name}.")
    assert faults == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
