"""Shortening names that stand side by side, so that each keeps what sets it apart.

A name is cut between its words, since "…0B" for "70B" would be a false statement. It first keeps
the words at which it parts from the other names, and then as much around them as there is room for.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise

ELLIPSIS = "…"

# A date, a version or a number such as 1,200 is one word.
_WORD = re.compile(r"\d{4}-\d\d-\d\d|[^\W_]+(?:(?<=\d)[._,]\d[^\W_]*)*|[^\s_/:.,=·-]")
# Where a word is too long to keep whole, the numbers in it still are.
_PIECE = re.compile(r"\d{1,8}|\S")
_CHARACTER = re.compile(r"\S")
_LONGEST_WORD = 16

# A name in parts that add up to it. Each is a word, with the punctuation that follows it.
_Parts = tuple[str, ...]
_Fits = Callable[[str], bool]


def shorten(names: Sequence[str], limit: float, size: Callable[[str], float] = len) -> list[str]:
    """The names, each with a `size` of at most `limit`. Names that differ still do.

    Examples
    --------
    >>> shorten([f"meta-llama/Meta-Llama-3.1-{n}B-Instruct" for n in (70, 8)], 20)
    ['…3.1-70B-Instruct', '…3.1-8B-Instruct']
    """

    def fits(text: str) -> bool:
        return size(text) <= limit

    distinct = list(dict.fromkeys(names))
    labels = {name: name for name in distinct}
    pending = [name for name in distinct if not fits(name)]
    for starts in (_word_starts, _piece_starts, _character_starts):
        if not pending:
            break
        parts = {name: _split(name, starts) for name in distinct}
        forks = _forks(list(parts.values()))
        for name in pending:
            labels[name] = _shortened(parts[name], forks[parts[name]], fits)
        uses = Counter(labels.values())
        pending = [name for name in pending if uses[labels[name]] > 1 or labels[name] == ELLIPSIS]
    for number, name in enumerate(pending, 1):
        labels[name] = _numbered(name, number, fits)
    return [labels[name] for name in names]


def _word_starts(name: str) -> Iterator[int]:
    for word in _WORD.finditer(name):
        if len(word[0]) > _LONGEST_WORD:  # such as a hash, or Chinese, which has no spaces
            yield from (word.start() + start for start in _piece_starts(word[0]))
        else:
            yield word.start()


def _piece_starts(name: str) -> Iterator[int]:
    return (piece.start() for piece in _PIECE.finditer(name))


def _character_starts(name: str) -> Iterator[int]:
    return (character.start() for character in _CHARACTER.finditer(name))


def _split(name: str, starts: Callable[[str], Iterator[int]]) -> _Parts:
    cuts = [0, *list(starts(name))[1:], len(name)]
    return tuple(name[start:end] for start, end in pairwise(cuts))


def _word_of(part: str) -> str:
    return part.rstrip(" _/:.,=·-") or part


def _forks(names: list[_Parts]) -> dict[_Parts, list[int]]:
    """For each name, the positions at which others that began alike go another way, last first."""
    forks: dict[_Parts, list[int]] = {parts: [] for parts in names}
    groups = [(0, names)]
    while groups:
        position, group = groups.pop()
        ways: dict[str | None, list[_Parts]] = {}
        for parts in group:
            word = _word_of(parts[position]) if position < len(parts) else None
            ways.setdefault(word, []).append(parts)
        if len(ways) > 1:
            for parts in group:
                # A name that ends here shows so by its last word.
                forks[parts].insert(0, min(position, len(parts) - 1))
        groups += [(position + 1, way) for word, way in ways.items() if word and len(way) > 1]
    return forks


def _shortened(parts: _Parts, forks: list[int], fits: _Fits) -> str:
    """Only the ellipsis, if the part that matters most does not fit."""
    kept: set[int] = set()

    def keep(position: int) -> bool:
        if position in kept or not 0 <= position < len(parts):
            return False
        if has_room := fits(_joined(parts, kept | {position})):
            kept.add(position)
        return has_room

    first, *others = forks or [0]
    if not keep(first):
        return ELLIPSIS
    for position in others:
        keep(position)
    if not any(forks):  # nothing says which part matters, but versions tend to stand last
        keep(len(parts) - 1)
    # What is kept grows at its edges, by one part at a time, so that it stays in few pieces.
    edges = [(at, step) for at in sorted(kept, reverse=True) for step in (1, -1)]
    while edges:
        edges = [(at + step, step) for at, step in edges if keep(at + step)]
    return _joined(parts, kept)


def _joined(parts: _Parts, kept: set[int]) -> str:
    text = ""
    for is_kept, positions in groupby(range(len(parts)), kept.__contains__):
        if is_kept:
            text += "".join(parts[position] for position in positions)
        else:
            text = _word_of(text) + ELLIPSIS
    return text


def _numbered(name: str, number: int, fits: _Fits) -> str:
    """For a name that has no room for what sets it apart."""
    start, mark = "", f"{ELLIPSIS}#{number}"
    while start != name and fits(name[: len(start) + 1] + mark):
        start = name[: len(start) + 1]
    return start + mark
