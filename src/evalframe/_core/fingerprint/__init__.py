"""Knowing whether a target or metric has changed since its results were stored.

`fingerprint` hashes the user's code and the values and environment variables that it reaches.
`tracing` gathers the named parts of those hashes, and `FilesRead` the files that trials open.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from evalframe._core.fingerprint import graph
from evalframe._core.fingerprint.files import FileEvent, FilesRead, changed_files, file_digests
from evalframe._core.fingerprint.graph import Dependency, Node
from evalframe._core.fingerprint.named_files import named_files
from evalframe._core.fingerprint.reach import Reach
from evalframe._core.text import printable

__all__ = [
    "Dependencies",
    "Dependency",
    "FileEvent",
    "FilesRead",
    "changed_files",
    "differences",
    "file_digests",
    "fingerprint",
    "reachable",
    "tracing",
]

_WORDS_AROUND = 4  # a difference, when it is shown
_LONGEST_EXCERPT = 120


@dataclass
class Dependencies:
    """What went into the fingerprints of one target or metric."""

    parts: dict[str, Dependency] = field(default_factory=dict)
    strings: set[str] = field(default_factory=set)  # for `FilesRead`
    files: list[FileEvent] = field(default_factory=list)  # likewise
    names: set[str] = field(default_factory=set)  # that the user's code mentions
    too_large: str | None = None  # a variable past the limits, so that no two fingerprints match
    _graphs: list[tuple[Any, Node]] = field(default_factory=list)

    def settle(self) -> None:
        """Call when the run has ended, however it did. What it changed is then no edit."""
        if not self.too_large:
            for thing, before in self._graphs:
                graph.remember_run(before, Reach(thing).root)


_tracing: ContextVar[Dependencies | None] = ContextVar("dependencies", default=None)


@contextmanager
def tracing() -> Iterator[Dependencies]:
    """Gather the parts of every fingerprint that is taken inside, as by `Target.describe`."""
    found = Dependencies()
    token = _tracing.set(found)
    try:
        yield found
    finally:
        _tracing.reset(token)


def fingerprint(thing: Any) -> str:
    """A hash of all that a function or object of the user's depends on, apart from files.

    It is the same in every process and on every version of Python, as long as the source of the
    running code can be read. Comments, keys and the state of a run are left out.
    """
    reach = Reach(thing)
    graph.undo_runs(reach.root)
    if found := _tracing.get():
        files, outdated = named_files(reach)
        # Its replies are not those that a new process would give with the edited file.
        reach.root.edges.update({phrase: ((0, phrase), Node()) for phrase in outdated})
        found.files += files
        earlier = len(found._graphs)
        for name, part in graph.parts_of(reach.root).items():
            is_taken = found.parts.get(name, part) != part
            found.parts[f"{name} ({earlier + 1})" if is_taken else name] = part
        found.strings |= reach.strings
        found.names |= reach.names
        found.too_large = found.too_large or reach.too_large
        found._graphs.append((thing, reach.root))
    return graph.digest_of(reach.root)


def reachable(thing: Any) -> list[Any]:
    """Every object that a fingerprint of `thing` covers, such as its tools and its clients."""
    return Reach(thing).objects()


def differences(old: Mapping[str, Dependency], new: Mapping[str, Dependency]) -> list[str]:
    """A phrase for each part that differs, edits first, such as ``LIMIT: '3' is now '5'``."""
    edited = [name for name in new if name in old and old[name].digest != new[name].digest]
    found = []
    for name in edited:
        before, after = old[name].text, new[name].text
        if before is None or after is None or before == after:
            found.append(name)
        else:
            found.append(f"{name}: {_excerpts(before, after)}")
    found += [f"{name} is new" for name in new if name not in old]
    found += [f"{name} is gone" for name in old if name not in new]
    return list(map(printable, found))


def _excerpts(before: str, after: str) -> str:
    old, new = before.split(), after.split()
    if old == new:
        return "its spaces or line breaks" if before and after else "whether it is set"
    steps = SequenceMatcher(None, old, new).get_opcodes()
    _, old_start, old_end, new_start, new_end = next(s for s in steps if s[0] != "equal")

    def excerpt(words: list[str], start: int, end: int) -> str:
        if not words:
            return "unset"
        start, end = max(start - _WORDS_AROUND, 0), end + _WORDS_AROUND
        text = " ".join(words[start:end])
        is_cut = end < len(words) or len(text) > _LONGEST_EXCERPT
        return repr(f"{'… ' if start else ''}{text[:_LONGEST_EXCERPT]}{' …' if is_cut else ''}")

    return f"{excerpt(old, old_start, old_end)} is now {excerpt(new, new_start, new_end)}"
