"""Finding sections, and keeping each in its own part of the page."""

import re
import tempfile
import textwrap
from pathlib import Path

from filelock import FileLock

PAGE = Path(__file__).parents[2] / "docs" / "validation.md"
INTRODUCTION = """\
# Validation

This page shows how often evalframe's 95% intervals hold the truth in seeded simulations, and how
its estimates compare with published figures. [Methods](methods.md) explains the intervals. They do
worst on [real latencies](#real-latencies) and [rare events](#where-the-intervals-fail).
`python -m tests.validation [SECTION]` writes the page, and each section's code has its full design.

*Coverage* is the share of simulated studies whose interval holds the truth. A pair such as
0.94 (0.98) is the worst scenario's coverage, then the mean over scenarios. The worst reads 0.01 to
0.02 low, because it also picks out the unluckiest simulation. *Width* is the median ratio of
evalframe's interval to the first rival's. *CLT* is the textbook normal interval over cases, and
*bootstrap* resamples cases. A target for coverage is for the worst scenario, and a missed target is
in bold.
"""
_MARK = re.compile(r"^<!-- section (\w+), order (\S+) -->\n", re.MULTILINE)


def section_names():
    files = Path(__file__).parent.glob("section_*.py")
    return sorted(file.stem.removeprefix("section_") for file in files)


def write_section(name, order, text, page=PAGE):
    """Replace one section, and drop those whose module is gone. Safe for several runs at once."""
    with FileLock(Path(tempfile.gettempdir()) / "evalframe-validation.lock"):
        parts = _MARK.split(page.read_text(encoding="utf-8"))[1:] if page.exists() else []
        sections = {
            old: (float(place), body)
            for old, place, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
            if old in section_names()
        }
        sections[name] = (order, _wrapped(text))
        blocks = [
            f"<!-- section {each}, order {place:g} -->\n{body.strip()}\n"
            for each, (place, body) in sorted(sections.items(), key=lambda s: (s[1][0], s[0]))
        ]
        draft = page.with_suffix(".draft")
        draft.write_text("\n".join([INTRODUCTION, *blocks]), encoding="utf-8")
        draft.replace(page)


def _wrapped(text):
    """Paragraphs are filled again, since a figure is shorter than the code that it replaces."""
    wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
    blocks = text.strip().split("\n\n")
    return "\n\n".join(each if each.startswith("|") else wrapper.fill(each) for each in blocks)


def markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
