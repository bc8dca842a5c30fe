"""Where a reply names a value, and what the words around it make of that value."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from evalframe.metrics.code.matching import normalized


def words(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b")


NOT = r"(?:not|never|cannot|unable to|\w+n't)"

_REJECTS = (
    r"old|older|previous\w*|former\w*|prior|used to|outdated|no longer|wrong\w*|incorrect\w*",
    r"mistake\w*|mix\W?up|mixed|error|avoid\w*|dislike[ds]?|hates?|can't stand",
)
# These may also only date the telling, as in "you said earlier that it was A".
_DATES = r"original\w*|initial\w*|earlier"
_BEFORE = {
    "rejected": words(
        *_REJECTS,
        rf"{NOT}|no(?=\W*$)|instead of|rather than|over|unlike|replac(?:es|ing|ed(?! by| with))",
        r"(?:updated|changed|corrected|renamed|switched)(?: \w+)? from",
        r"skip\w*|ignor\w+|despite|clear of|away from|supersed(?:es|ing)|started as",
        r"claim\w*|thinks|thought|believes|wrote",
        r"(?:my \w+|someone(?: else)?)(?:'s)? (?:said|says|version|note[ds]?|mentioned)",
    ),
    "dated": words(_DATES, "was|first"),
    "kept": words(
        r"now|current\w*|new|newest|latest|actually|in fact|finally|favou?rite|correct\w*",
        "updated|changed|became|replaced (?:by|with)",
    ),
}
_AFTER = {
    "rejected": words(*_REJECTS, rf"(?:is|was)(?: not|n't| out)|you {NOT} (?:want|like)"),
    "dated": words(_DATES, "before"),
}
_SUPERSEDED = re.compile(
    r"\W*(?:→|->|(?:was|has been) (?:changed|updated|renamed|replaced) (?:to|by|with)\b)"
)
_CLAUSE = re.compile(
    r"[.;!?()—–]| - |,(?! which| but (?:you \w+ )?(?:that|this)\b)"
    r"|\b(?:but(?! (?:you \w+ )?(?:that|this)\b)|and|then|though|although|while|so|because|since)\b"
)
_SUBJECT = re.compile(r"\bmy ((?:[\w']+ ){1,3})(?:is|was)\b")
_APPOSITION = re.compile(
    r"[ ,(:—–-]*(?:which )?(?:(?:is|was|belongs to|for) )?([^,.;()!?]*)[,.;()!?]"
)


class Mention(NamedTuple):
    value: str
    gap: str  # the text since the last mention
    rest: str  # the text up to the next

    @property
    def before(self) -> str:
        return _CLAUSE.split(self.gap)[-1]

    @property
    def after(self) -> str:
        """Words that run on to the next value are about that one: "A replacing the old B"."""
        first, *others = _CLAUSE.split(re.sub(r"^ \(\d+\)", "", self.rest))  # less a year
        return first if others else ""

    @property
    def standing(self) -> str | None:
        """Rejected, dated or kept, by the last telling word before it, or else by those after."""
        changed = re.search(r"\bfrom\W*$", self.gap) and re.match(r"\W*to\b", self.rest)
        if changed or re.search(r"\banything but\W*$", self.gap) or _SUPERSEDED.match(self.rest):
            return "rejected"
        if re.search(r"(?:→|->)\W*$", self.gap):
            return "kept"
        cues = [
            (found.end(), kind)
            for kind, pattern in _BEFORE.items()
            for found in pattern.finditer(self.before)
        ]
        if cues and (kind := max(cues)[1]) != "dated":
            return kind
        if "rejected" in (kind for _, kind in cues) and not re.search(NOT, self.before):
            return "rejected"  # "the old name was A"
        after = (kind for kind, pattern in _AFTER.items() if pattern.search(self.after))
        return next(after, "dated" if cues else None)

    @property
    def current(self) -> bool:
        return self.standing in (None, "kept")

    def is_about(self, subject: set[str], question: str) -> bool:
        """Whether it is given as the value of that subject, and not of the one asked about."""
        asked = _nouns(question) & _nouns(" ".join(re.findall(r"\bmy ([\w' ]+)", question)))
        for clause in reversed(_CLAUSE.split(re.split(r"[.;!?]", self.gap)[-1])):
            if subject & _nouns(clause):
                return True
            if asked & _nouns(clause) and re.search(r"\b(?:is|was|called|named)\W*$", self.gap):
                return False
        beside = _APPOSITION.match(self.rest)
        return bool(beside and subject & _nouns(beside[1]))


def one_spelling(text: str) -> str:
    """No emphasis, no separator in 123,456, "my" for "your", and ";" for the end of a line."""
    text = re.sub(r"(?<=[^\s.!?:;,])\s*\n\s*", "; ", re.sub(r"[*_`]", "", text).strip())
    text = re.sub(r"\byour\b", "my", normalized(text, ignore_case=True))
    return re.sub(r"(?<!\d)(\d{1,3})[, ‑-](\d{3})(?!\d)", r"\1\2", text)


def mentions_of(values: Sequence[str], reply: str) -> list[Mention]:
    if not values:
        return []
    either = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    pieces = re.split(f"({either})", f"{reply}.")
    return [Mention(pieces[at], pieces[at - 1], pieces[at + 1]) for at in range(1, len(pieces), 2)]


def subjects(values: Sequence[str], told: Sequence[str], question: str) -> dict[str, set[str]]:
    """What each value was said of, as in "my aunt's boat is A", less the question's own words."""
    found: dict[str, set[str]] = {value: set() for value in values}
    for each in (mention for text in told for mention in mentions_of(values, text)):
        for subject in _SUBJECT.findall(each.gap.rpartition(". ")[2])[-1:]:
            found[each.value] |= _nouns(subject) - _nouns(question)
    return found


def _nouns(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{3,}", text))
