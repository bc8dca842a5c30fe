"""Every Python example in the README and the docs runs, and their outputs, links and names hold.

A `text` block directly after a `python` block is that example's output, as in a notebook: what it
prints, and then the `repr` of its last expression unless that is None. The two must be equal,
except that `...` stands for any part of one line, such as a timing. A value belongs in such a block
and not in a comment, where nothing checks it.

`python -m tests.test_docs [PAGE ...]` replaces wrong outputs with the real ones. Read the diff. To
add an output, write an empty `text` block and run that.
"""

import json
import re
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests import api_reference
from tests.support import examples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [page for page in PAGES if examples.EXAMPLE.search(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run_and_give_the_outputs_shown(page):
    for output in examples.run_page(page):
        if not output.is_right:
            assert output.shown == output.actual, f"Run: python -m tests.test_docs {page.name}"


def page_with(folder, *pairs):
    page = folder / "page.md"
    blocks = (f"```python\n{code}\n```\n\n```text\n{shown}```\n" for code, shown in pairs)
    page.write_text("\n".join(blocks))
    return page


def test_a_wrong_output_is_noticed(tmp_path):
    right = [
        ("x = 1\nprint('sum')\nx + 1", "sum\n2\n"),
        ("print('took 0.31 s')", "took ... s\n"),
        ("import asyncio\nawait asyncio.sleep(0, 'done')", "'done'\n"),
    ]
    wrong = [
        ("x + 1", "3\n"),
        ("0.25", "0.2\n"),
        ("x", ""),
        ("y = 1", "1\n"),
        ("print('a  b')", "a b\n"),
        ("print('took 0.31 ms')", "took ... s\n"),
        ("print('a\\nb')", "a...\n"),
    ]
    outputs = examples.run_page(page_with(tmp_path, *right, *wrong))
    assert [output.is_right for output in outputs] == [True] * len(right) + [False] * len(wrong)


def test_wrong_outputs_are_rewritten_and_keep_their_ellipses(tmp_path):
    timed = "print('took 0.31 s\\npassed 3')"
    page = page_with(tmp_path, (timed, "took ... s\npassed 2\n"), ("1", "1\n"), ("2", ""))
    assert len(examples.rewrite(page)) == 2
    rewritten = page.read_text()
    page_with(tmp_path, (timed, "took ... s\npassed 3\n"), ("1", "1\n"), ("2", "2\n"))
    assert rewritten == page.read_text()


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


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES) <= 42_000


if __name__ == "__main__":
    import tests.conftest  # noqa: F401  (for its settings: no chart window and no trace upload)

    names = {Path(name).name for name in sys.argv[1:]}
    if unknown := names - {page.name for page in WITH_EXAMPLES}:
        sys.exit(f"No page with examples is called {', '.join(sorted(unknown))}.")
    for page in WITH_EXAMPLES:
        if page.name in names or not names:
            for output in examples.rewrite(page):
                lost = output.rewritten().count("...") < output.shown.count("...")
                advice = " Put its `...` back by hand." if lost else ""
                print(f"Rewrote an output in {page.name}.{advice}")
