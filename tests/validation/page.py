"""Finding sections, and keeping each in its own part of the page."""

import re
import tempfile
from pathlib import Path

from filelock import FileLock

PAGE = Path(__file__).parents[2] / "docs" / "validation.md"
INTRODUCTION = """\
# Validation

How often the 95% intervals hold the truth in seeded simulations, and how the estimates compare
with published figures. [Methods](methods.md) describes what is tested.

`python -m tests.validation` writes this page, and `python -m tests.validation NAME` rewrites one
section. evalframe's figures come from its public functions. A worst case over many scenarios
reads about 0.01 to 0.02 low, because it picks out the unluckiest simulation too.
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
        sections[name] = (order, text)
        blocks = [
            f"<!-- section {each}, order {place:g} -->\n{body.strip()}\n"
            for each, (place, body) in sorted(sections.items(), key=lambda s: (s[1][0], s[0]))
        ]
        draft = page.with_suffix(".draft")
        draft.write_text("\n".join([INTRODUCTION, *blocks]), encoding="utf-8")
        draft.replace(page)


def markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
