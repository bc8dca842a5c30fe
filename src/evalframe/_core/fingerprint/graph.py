"""What a function reaches, as a graph of hashes that keeps none of the user's objects alive."""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from evalframe._core.plain import digest

Slot = tuple[int, str]  # the `id` of what holds a value, and the value's name there

_MOST_PARTS = 500  # that are named; the rest count towards the part that holds them
_MOST_REMEMBERED = 100_000


class Dependency(NamedTuple):
    """One named thing that a target or metric depends on."""

    digest: str
    text: str | None = None  # for showing a change, where that is safe. It has no key in it.


@dataclass(eq=False, slots=True)
class Node:
    digest: str = ""  # of the value itself, without what it holds
    text: str | None = None
    title: str | None = None  # a function or class has a name of its own
    hidden: bool = False  # a library's workings, whose names would tell the user nothing
    edges: dict[str, tuple[Slot, "Node"]] = field(default_factory=dict)


# For each slot that a run has changed: the hash of what the run left there, and what it found.
_changed_by_runs: dict[Slot, tuple[str, Node | None]] = {}


def undo_runs(root: Node) -> None:
    """Wherever a value is just as a run left it, put back what was there before that run."""
    if not _changed_by_runs:
        return
    restored: list[tuple[Node, str, Slot, Node | None]] = []
    for _, node, _, first in _breadth_first(root):
        for name, (slot, child) in node.edges.items() if first is None else ():
            left, before = _changed_by_runs.get(slot, (None, None))
            if left is not None and left == digest_of(child):
                restored.append((node, name, slot, before))
    for node, name, slot, before in restored:
        if before is None:
            del node.edges[name]
        else:
            node.edges[name] = (slot, before)


def remember_run(before: Node, after: Node) -> None:
    """Note the differences as the run's own doing: a counter, a cache or a connection."""
    pairs, seen = [(before, after)], set()
    while pairs:
        old, new = pairs.pop()
        if (id(old), id(new)) in seen:
            continue
        seen.add((id(old), id(new)))
        for name, (slot, child) in new.edges.items():
            was = old.edges[name][1] if name in old.edges else None
            _changed_by_runs.pop(slot, None)
            if was and was.digest == child.digest and was.edges.keys() <= child.edges.keys():
                pairs.append((was, child))
            else:
                _changed_by_runs[slot] = (digest_of(child), was)
    while len(_changed_by_runs) > _MOST_REMEMBERED:
        del _changed_by_runs[next(iter(_changed_by_runs))]


def digest_of(root: Node) -> str:
    hashed = hashlib.sha256()
    for path, node, _, first in _breadth_first(root):
        hashed.update(f"{path}\0{node.digest}\0{first}\0".encode(errors="backslashreplace"))
    return hashed.hexdigest()[:16]


def parts_of(root: Node) -> dict[str, Dependency]:
    """The graph by the names that the user knows, such as ``bot.config.system``."""
    lines: dict[str, list[str]] = {}
    texts: dict[str, str | None] = {}
    holders: dict[str | None, str] = {}  # for each path, the part that it counts towards
    for path, node, parent, first in _breadth_first(root):
        is_named = first is None and not node.hidden and len(lines) < _MOST_PARTS
        if is_named or parent is None:
            holders[path], texts[path] = path, node.text
            lines.setdefault(path, []).append(node.digest)
        else:
            holders.setdefault(path, holders[parent])
            lines[holders[parent]].append(f"{path} {node.digest}")
    return {path: Dependency(digest(each), texts[path]) for path, each in lines.items()}


def _breadth_first(root: Node) -> Iterator[tuple[str, Node, str | None, str | None]]:
    """Each edge's path and node, its parent's path, and the node's first path if it has had one."""
    paths: dict[int, str] = {}
    taken: dict[str, int] = {}
    queue: deque[tuple[str, Node, str | None]] = deque([("the function", root, None)])
    while queue:
        path, node, parent = queue.popleft()
        if id(node) in paths:
            yield path, node, parent, paths[id(node)]
            continue
        if parent is not None:
            path = node.title or path
        if len(path) > 300:
            path = f"{path[:100]}…{path[-100:]}"
        taken[path] = taken.get(path, 0) + 1
        if taken[path] > 1:
            path = f"{path} ({taken[path]})"
        paths[id(node)] = path
        yield path, node, parent, None
        for name, (_, child) in node.edges.items():
            # A variable stands alone, and an attribute or item follows what holds it.
            holder = "self" if parent is None and node.title is None else path
            step = holder + name if name[0] in ".[" else name
            queue.append(("self" if step == "self.self" else step, child, path))
