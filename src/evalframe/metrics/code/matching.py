"""What metrics share to match a reply with what is expected, and to quote both in a reason."""

import math
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, TypeVar

from evalframe._core.cells import shown
from evalframe._core.plain import plain

Wanted = TypeVar("Wanted")
Found = TypeVar("Found")

# Chinese, Japanese and the scripts of South-East Asia put no spaces between words, and Korean
# joins particles to them.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W_{_UNSPACED}]"
_IS_LETTER = re.compile(_LETTER)
_QUOTES = str.maketrans("‘’“”", "''\"\"")


def accepted_answers(expected: object) -> list[Any]:
    """The answers that count as right. Empty text is no answer, as it would match any reply."""
    if isinstance(expected, set | frozenset):
        expected = sorted(expected, key=repr)
    answers = expected if isinstance(expected, list | tuple) else [expected]
    return [
        answer
        for answer in map(plain, answers)
        if answer is not None and answer == answer and str(answer).strip()  # NaN is not itself
    ]


def non_negative(argument: str, value: object) -> float:
    """A tolerance or a limit, as a float."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"`{argument}` must be a finite number of at least 0, got {value!r}.")
    return float(value)


def quoted(value: object) -> str:
    """A value for a reason, cut short."""
    return shown(value[:100] if isinstance(value, str) else value)


def any_of(values: Sequence[object]) -> str:
    """Alternatives for a reason, such as "'Paris' or 'Lutetia'"."""
    text = " or ".join(map(quoted, values[:5]))
    return f"{text} or ..." if len(values) > 5 else text


def normalized(text: str, *, ignore_case: bool) -> str:
    """Text without the differences that a reader would not notice."""
    text = " ".join(unicodedata.normalize("NFC", text).translate(_QUOTES).split())
    return text.casefold() if ignore_case else text


def has_words(text: str, words: str) -> bool:
    """Whether `words` stand in `text`, and not as a part of a longer word or number."""
    if words not in text:
        return False
    pattern = re.escape(words)
    if _IS_LETTER.match(words[0]):
        pattern = f"(?<!{_LETTER}){pattern}"
    if _IS_LETTER.match(words[-1]):
        pattern = f"{pattern}(?!{_LETTER})"
    if words[0].isdigit():
        pattern = rf"(?<!\d[.,]){pattern}"
    if words[-1].isdigit():
        pattern = rf"{pattern}(?![.,]\d)"
    return re.search(pattern, text) is not None


def same_scalar(got: object, wanted: object) -> bool:
    """Equal as in JSON, where 1 is 1.0 but is not true."""
    return bool(got == wanted) and isinstance(got, bool) == isinstance(wanted, bool)


def matched_pairs(
    wanted: Sequence[Wanted], found: Sequence[Found], fits: Callable[[Wanted, Found], bool]
) -> dict[int, int]:
    """As many one-to-one pairs as possible, from positions in `wanted` to positions in `found`.

    Taking the first fit would not do: a lenient item could use up the only partner of a strict
    one. This is the augmenting path method. SciPy has it too, but takes far longer to import
    and to call than a handful of tool calls take to match.
    """
    options = [[at for at, item in enumerate(found) if fits(each, item)] for each in wanted]
    pairs: dict[int, int] = {}
    owners: dict[int, int] = {}  # the same pairs, from `found` to `wanted`
    for start in range(len(wanted)):
        reached_from: dict[int, int] = {}
        queue = deque([start])
        free = None
        while queue and free is None:
            asking = queue.popleft()
            fresh = [at for at in options[asking] if at not in reached_from]
            reached_from.update(dict.fromkeys(fresh, asking))
            free = next((at for at in fresh if at not in owners), None)
            queue.extend(owners[at] for at in fresh if at in owners)
        while free is not None:  # each item on the path moves over to its next partner
            owner = reached_from[free]
            given_up = pairs.get(owner)
            pairs[owner], owners[free] = free, owner
            free = given_up
    return pairs
