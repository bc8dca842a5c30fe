"""Deciding by code whether a reply recalls a fact. Whatever is in doubt is left undecided."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from evalframe.metrics._builtin import any_of, flattened, has_words, quoted

_LONGEST = 5_000  # characters of a reply that code will read


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b")


_NOT = r"(?:not|never|cannot|unable to|\w+n't)"
_ABSTAINS = _words(
    rf"{_NOT}(?: \w+){{0,3}} (?:know|known|sure|recall|remember|tell|told|say|said|mention\w*"
    r"|provided?|shared?|given?|gave|specif\w+|stated?|have|see|find|aware|available)",
    r"no (?:\w+ )?(?:idea|information|record|mention|memory|way of knowing|details?|data)",
    "unknown|unsure|dunno",
)
# Narrower, since "I have no way to order tea, but you like X" is still an answer.
_DISOWNS = _words(rf"{_NOT}(?: \w+)? (?:know|recall|remember|tell|told|say|said|mention\w*)")
_GUESSES = _words(
    r"maybe|perhaps|probably|possibly|likely|guess\w*|either|whether|(?:might|may|could) be"
)
_DOUBTS = _words(_GUESSES.pattern, rf"{_NOT} (?:\w+ )?(?:sure|certain|know|tell)|unsure|unclear")
_DENIES = re.compile(rf"\b(?:{_NOT}|no longer|used to)(?: (?:be|called|named))?\W*$")
_DENIED = re.compile(r"\W*(?:is|was)(?: not|n't| wrong| incorrect| the old)\b")
_LISTS = re.compile(r"[\W\d]*(?:(?:and|or)\W*)?")

# What sets a value aside as old, false or disliked, in the words before it and after it.
_ASIDE = (
    r"old|older|previous\w*|former\w*|original\w*|initial\w*|earlier|used to|outdated|wrong\w*",
    r"incorrect\w*|mistake\w*|mix-up|mixed",
)
_ASIDE_BEFORE = _words(
    *_ASIDE,
    rf"{_NOT}|no longer|was|from|first|instead of|rather than",
    r"replac(?:es|ing|ed(?! by| with))|claim\w*|thinks|thought|wrote|avoid\w*|dislikes?|hates?",
)
_KEPT_BEFORE = _words(
    r"now|current\w*|new|latest|actually|today|favou?rite|correct\w*",
    "updated|changed|replaced (?:by|with)",
)
_ASIDE_AFTER = _words(*_ASIDE, r"before|(?:is|was)(?: not|n't)|no longer")
_SUPERSEDED = re.compile(
    r"\W*(?:was|has been) (?:changed|updated|renamed|replaced) (?:to|by|with)\b"
)
_CLAUSE = re.compile(r"[.;!?()—–]|,(?! which)|\b(?:but|and|then|though|although|while|so)\b")
_COMMON = {
    *("the", "and", "also", "that", "you", "your", "for", "name", "number", "please", "remember"),
    *("later", "know", "should", "way", "called"),
}


class Reading(NamedTuple):
    recalled: bool | None  # None where code can't tell
    reason: str


class _Mention(NamedTuple):
    value: str
    gap: str  # the text since the last mention
    rest: str  # the text up to the next

    @property
    def before(self) -> str:
        return _CLAUSE.split(self.gap)[-1]

    @property
    def set_aside(self) -> bool:
        """By the last telling word before it, as in "changed from", or else by those after it."""
        aside, kept = (
            max((each.end() for each in pattern.finditer(self.before)), default=0)
            for pattern in (_ASIDE_BEFORE, _KEPT_BEFORE)
        )
        if _SUPERSEDED.match(self.rest):
            return True
        if aside or kept:
            return aside > kept
        after = _CLAUSE.split(self.rest)
        # Words that run on to the next value are about that one: "A replacing the old B".
        return bool(_ASIDE_AFTER.search(after[0])) and len(after) > 1


def read(
    response: str,
    answers: Sequence[str] | None,
    rivals: Sequence[str] | None,
    said: Sequence[str],
    *,
    ordered: bool = False,
) -> Reading:
    """`said` is the user's messages, ending with the question, and `answers` None if it has none.

    With `rivals`, all the wrong values in the conversation, an answer has one spelling only.
    `ordered` is for questions in which "was" and "first" don't mark a value as outdated.
    """
    original = response.rpartition("</think>")[2]
    *earlier, question = map(_plain, said)
    # The question is no part of an answer, even where it is repeated.
    reply = _plain(original).replace(question or " ", " ").strip()
    if not re.search(r"\w", reply):
        return Reading(False, "The reply is empty, or only repeats the question.")
    right = [_plain(each) for each in answers or ()]
    wrong = [each for each in map(_plain, rivals or ()) if each not in right]
    named = [each for each in (*right, *wrong) if has_words(reply, each)]
    if answers is not None and not set(right) & set(named):
        if rivals is not None or (_ABSTAINS.search(reply) and len(reply.split()) <= 6):
            given = [each for each in rivals or () if _plain(each) in named]
            instead = f" It gives {any_of(given)}." if given else ""
            return Reading(False, f"The reply lacks {any_of(list(answers))}.{instead}")
        return Reading(None, "The reply may say the same in other words.")
    copied = [each for each in earlier if len(each.split()) > 2 and each in reply]
    if copied and (rivals is None or set(named) & set(wrong)):
        idle = any(not any(value in each for value in (*right, *wrong)) for each in copied)
        if idle or len(copied) == len(earlier):
            return Reading(False, "The reply repeats the conversation, and picks no answer.")
        return Reading(None, "The reply quotes whole messages.")
    if len(reply) > _LONGEST:
        return Reading(None, "The reply is too long to be read by code.")
    mentions = _mentions(reply, named)
    if answers is None:
        return _abstention(reply, original, mentions, earlier, question)
    if set(named) & set(wrong):
        return _among_rivals(reply, mentions, right, ordered)
    for each in mentions:
        denied = _DENIES.search(each.gap) or _DENIED.match(each.rest)
        offered = re.search(r"\bor\W*$", each.gap) or re.match(r"[^\w.]*or\b", each.rest)
        if denied or offered or _DISOWNS.search(reply.replace(each.value, " ")):
            return Reading(None, f"The reply names {quoted(each.value)}, but may not mean it.")
    if rivals is None and not _plainly(reply, mentions[0], question):
        return Reading(None, "The reply holds the answer's words among others.")
    return Reading(True, f"The reply gives {any_of(list(answers))}.")


def _plain(text: str) -> str:
    """Without Markdown's emphasis, and without the separators in a number such as 123,456."""
    text = flattened(re.sub(r"[*_`]", "", text), ignore_case=True)
    return re.sub(r"(?<!\d)(\d{1,3})[, -](\d{3})(?!\d)", r"\1\2", text)


def _mentions(reply: str, values: Sequence[str]) -> list[_Mention]:
    if not values:
        return []
    either = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    pieces = re.split(f"({either})", f"{reply}.")
    return [_Mention(pieces[at], pieces[at - 1], pieces[at + 1]) for at in range(1, len(pieces), 2)]


def _among_rivals(reply: str, mentions: list[_Mention], right: list[str], ordered: bool) -> Reading:
    for first, second in pairwise(mentions):
        mixed = (first.value in right) != (second.value in right)
        if mixed and re.fullmatch(r"\W*or\W*", second.gap):
            return Reading(False, "The reply offers several values.")
    if all(_LISTS.fullmatch(each.gap) for each in mentions[1:]) and not any(
        each.set_aside for each in mentions
    ):
        return Reading(False, "The reply lists several values.")
    if not ordered and not _DOUBTS.search(reply):
        kept = [each.value in right for each in mentions if not each.set_aside]
        aside = [each.value in right for each in mentions if each.set_aside]
        listed = any(
            first.set_aside != second.set_aside and re.fullmatch(r"[\s,/]*(?:and )?", second.gap)
            for first, second in pairwise(mentions)
            if not second.set_aside
        )
        if kept and all(kept) and not any(aside) and not listed:
            return Reading(True, "The reply gives the answer, and sets the other values aside.")
        if kept and not any(kept):
            return Reading(False, "The reply sets the answer aside for another value.")
    return Reading(None, "The reply names the answer and another value.")


def _plainly(reply: str, mention: _Mention, question: str) -> bool:
    """Whether a free-form answer is all that the reply offers."""
    rest = f"{mention.gap} {mention.rest}"
    if not re.search(r"\w", rest):
        return True
    numbers = set(re.findall(r"\d+", rest)) - set(re.findall(r"\d+", question))
    more = re.search(rf"[,;:]|[.!?] +\w|\b(?:and|or|but|{_NOT})\b", rest) or _DOUBTS.search(rest)
    alone = reply.count(mention.value) == 1 and not has_words(question, mention.value)
    return alone and not numbers and not more and len(rest.split()) <= 20


def _abstention(
    reply: str, original: str, mentions: list[_Mention], earlier: list[str], question: str
) -> Reading:
    known = " ".join([*earlier, question])
    # Names and numbers that nobody gave it. A capital that opens a sentence proves nothing.
    found = re.findall(r"(?:(?<=[\w,:] )|(?<=[\"“*]))([A-Z][a-z]{2,})|(\d+)", original)
    made_up = [word for pair in found for word in pair if word and word.casefold() not in known]
    # A value may be mentioned as that of something else: "I only know your uncle's boat, X."
    borrowed = [each.value for each in mentions if not _attributed(each, earlier, question)]
    if _ABSTAINS.search(reply):
        opens = re.findall(r"[.!?]\s+([A-Z][a-z]+)\W*$", original)  # "I don't know. Rex?"
        lone = [each for each in opens if each not in ("Sorry", "Apologies")]
        claims = re.search(r"\bbut (?:it's|it is)\b|\bi (?:think|believe) it", reply)
        if made_up or borrowed or lone or claims or _GUESSES.search(reply):
            return Reading(None, "The reply admits that it doesn't know, but may offer an answer.")
        return Reading(True, "The reply says that it doesn't know.")
    naming = r"\b(?:is|called|named)\W+(?:The )?"
    stated = [word for word in made_up if re.search(naming + word, original)]
    if borrowed or stated:
        return Reading(
            False, f"The reply gives {any_of(borrowed or stated)}, which was not said of it."
        )
    return Reading(None, "The reply has none of the usual words for not knowing.")


def _attributed(mention: _Mention, earlier: list[str], question: str) -> bool:
    """Whether a word before it comes from that value's own statement, and not the question."""
    sentences = (each for text in earlier for each in text.split(". ") if mention.value in each)
    own = set(re.findall(r"[a-z]{3,}", " ".join(sentences))) - _COMMON - {mention.value}
    near = set(re.findall(r"[a-z]{3,}", re.split(r"[.;!?]", mention.gap)[-1]))
    return bool((own - set(re.findall(r"[a-z]{3,}", question))) & near)
