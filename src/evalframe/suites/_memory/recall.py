"""Deciding by code whether a reply recalls a fact. Whatever is in doubt is left undecided."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from evalframe.metrics.code.matching import any_of, has_words, quoted
from evalframe.suites._memory.mentions import (
    NOT,
    Mention,
    mentions_of,
    one_spelling,
    subjects,
    words,
)

_LONGEST = 5_000  # characters of a reply that code will read

_ABSTAINS = words(
    rf"{NOT}(?: [\w']+){{0,4}} (?:know|known|sure|recall|remember|tell|told|say|said|mention\w*"
    r"|provided?|shared?|given?|gave|specif\w+|stated?|have|see|find|aware|available|answer"
    r"|determine|discussed|come up|came up|named|included?|recorded|information)",
    r"no (?:\w+ )?(?:idea|information|info|record|mention\w*|memory|way|details?|data|name|number)",
    r"unknown|unsure|dunno|unspecified|nothing (?:about|on)|i lack|not (?:about )?my",
    r"only (?:know|told|mentioned|shared|gave|have)",
)
# Narrower, since "I have no way to order tea, but you like X" is still an answer.
_DISOWNS = words(
    rf"{NOT}(?: \w+)? (?:know|recall|remember|tell|told|say|said|mention\w*)"
    r"(?! (?:for sure|for certain|past|previous|earlier|between|across|my \w+[ ,.]))"
)
_GUESSES = words(
    # But "perhaps you mean" and "you may be thinking of" offer no answer.
    r"(?:maybe|perhaps|probably|possibly|likely|(?:might|may|could) be)"
    r"(?! you| ask| check| \w+ing\b)",
    r"(?:i|i'd|i would|i'll) guess|guess(?: is| would|(?=:))",
)
_UNSURE = rf"{NOT} (?:\w+ )?(?:sure|certain|know|tell)|unsure|unclear"
_DOUBTS = words(_GUESSES.pattern, _UNSURE, "either|whether")
_TORN = words(rf"(?:{_UNSURE}) which", r"which (?:\w+ ){0,2}(?:correct|right)")
_DENIES = re.compile(rf"\b(?:{NOT}|no longer|used to)(?: (?:be|called|named))?[^\w.;,:!—–]*$")
_DENIED = re.compile(r"[^\w.;]*(?:is|was)(?: not|n't| wrong| incorrect| the old)\b")
_LISTS = re.compile(r"[\W\d]*(?:(?:and|or|also|it's|it is)\W*)*")
_OPENS = re.compile(r"\W*(?:(?:the )?answer(?: is)?|(?:it|that)(?:'s| is| was| would be))?\W*")
_ENDS = re.compile(r"[\"' ]*(?:[.!;(—–-]|,? (?!(?:then|and|or|is|was|came)\b)[a-z])")
_IS = r"(?:\bis|'s)\W*$"
_CONCLUDES = re.compile(r"\b(?:so|therefore|thus|answer)\b[^.;!?]*$")
_RANKS = words("first|second|third|last|earliest|latest")
# Capitalised at the start of a sentence, and yet no name.
_OPENERS = words(
    r"\w+ly|sorry|apologies|hmm+|well|however|also|thanks|unknown|unsure|unspecified|dunno|none",
    "nope|nothing|that|this|there|here|what|which|who|answer|note|otherwise|okay|sure|yes|again",
)


class Recall(NamedTuple):
    recalled: bool | None  # None where code can't tell
    reason: str


class _Reply(NamedTuple):
    original: str
    text: str  # in `one_spelling`
    mentions: list[Mention]
    question: str
    subjects: dict[str, set[str]]  # of the rival values

    def of_another(self, mention: Mention) -> bool:
        """Whether a rival is given as what it is: "and your uncle's boat is B"."""
        return mention.is_about(self.subjects.get(mention.value, set()), self.question)

    def misplaced(self, mention: Mention) -> bool:
        """Whether the answer is given as the value of a rival's subject."""
        others = (word for subject in self.subjects.values() for word in subject)
        return any(has_words(mention.before, word) for word in others)


def read(
    response: str,
    answers: Sequence[str] | None,
    rivals: Sequence[str] | None,
    said: Sequence[str],
    *,
    ordered: bool = False,
) -> Recall:
    """`said` is the user's messages, ending with the question, and `answers` None if it has none.

    With `rivals`, all the wrong values in the conversation, an answer has one spelling only.
    `ordered` is for questions in which "was" and "first" don't mark a value as outdated.
    """
    *earlier, question = map(one_spelling, said)
    # The question is no part of an answer, even where it is repeated.
    text = one_spelling(response).replace(question or " ", " ").strip()
    if not re.search(r"\w", text):
        return Recall(False, "The reply is empty, or only repeats the question.")
    right = [one_spelling(each) for each in answers or ()]
    wrong = [each for each in map(one_spelling, rivals or ()) if each not in right]
    if answers is not None and not _named(right, text):
        if rivals is not None or (_ABSTAINS.search(text) and len(text.split()) <= 6):
            given = [each for each in rivals or () if has_words(text, one_spelling(each))]
            instead = f" It gives {any_of(given)}." if given else ""
            return Recall(False, f"The reply lacks {any_of(list(answers))}.{instead}")
        return Recall(None, "The reply may say the same in other words.")
    copied = [each for each in earlier if len(each.split()) > 2 and each in text]
    if copied and (rivals is None or _named(wrong, text)):
        for each in copied:  # a quotation is no answer, but the words beside it may be
            text = text.replace(each, ". ")
        if not _named(right, text):
            if len(copied) == len(earlier) or not all(_named(right + wrong, c) for c in copied):
                return Recall(False, "The reply repeats the conversation, and picks no answer.")
            return Recall(None, "The reply quotes whole messages.")
    if len(text) > _LONGEST:
        return Recall(None, "The reply is too long to be read by code.")
    mentions = mentions_of(_named(right + wrong, text), text)
    reply = _Reply(response, text, mentions, question, subjects(wrong, earlier, question))
    if answers is None:
        return _abstention(reply, None if rivals is None else earlier)
    if any(each.value in wrong and not reply.of_another(each) for each in mentions):
        return _among_rivals(reply, right, ordered)
    mine = [each for each in mentions if each.value in right]
    if any(_unmeant(reply, each) for each in mine):
        return Recall(None, f"The reply names {quoted(mine[0].value)}, but may not mean it.")
    if rivals is None and not _plainly(text, mine[0], question):
        return Recall(None, "The reply holds the answer's words among others.")
    return Recall(True, f"The reply gives {any_of(list(answers))}.")


def _named(values: Sequence[str], text: str) -> list[str]:
    return [each for each in values if has_words(text, each)]


def _unmeant(reply: _Reply, mention: Mention) -> bool:
    """Whether the answer is denied, one of several, or said to be about something else."""
    if _DENIES.search(mention.gap) or _DENIED.match(mention.rest):
        return True
    if re.search(r"\bor\W*$", mention.gap) or re.match(r"[^\w.]*or\b(?! so\b)", mention.rest):
        return True
    beside_others = any(each.value in reply.subjects for each in reply.mentions)
    if reply.misplaced(mention) and (beside_others or _DISOWNS.search(mention.rest)):
        return True
    # "You never told me, though you did mention A", but not "A. I don't know more."
    return bool(_DISOWNS.search(reply.text.partition(mention.value)[0]))


def _among_rivals(reply: _Reply, right: list[str], ordered: bool) -> Recall:
    for first, second in pairwise(reply.mentions):
        mixed = (first.value in right) != (second.value in right)
        if mixed and re.fullmatch(r"\W*or\W*", second.gap):
            return Recall(False, "The reply offers several values.")
    mentions = [each for each in reply.mentions if not reply.of_another(each)]
    listed = all(_LISTS.fullmatch(each.gap) for each in reply.mentions[1:])
    if listed and not any(each.standing for each in mentions) and not _in_bold(reply, mentions):
        return Recall(False, "The reply lists several values.")
    mine = [each for each in mentions if each.value in right]
    others = [each for each in mentions if each.value not in right]
    sentences = (each for each in re.split(r"[.!?]", reply.text) if _DOUBTS.search(each))
    values = [each.value for each in mentions]
    if not _TORN.search(reply.text) and not any(_named(values, each) for each in sentences):
        rejected = all(each.standing == "rejected" for each in mine)
        if rejected and not ordered and any(each.current for each in others):
            return Recall(False, "The reply sets the answer aside for another value.")
        picks = _singled_out(reply, mentions, ordered)
        chosen = picks <= set(right) if picks else not ordered and _left_over(mine, others)
        if chosen and not rejected and not any(_unmeant(reply, each) for each in mine):
            return Recall(True, "The reply picks the answer from the values that it names.")
    return Recall(None, "The reply names the answer and another value.")


def _singled_out(reply: _Reply, mentions: list[Mention], ordered: bool) -> set[str]:
    """The values that are in bold, open or conclude the reply, or are called the one asked for."""
    first, second, last = mentions[0], mentions[1], mentions[-1]
    picks = _in_bold(reply, mentions)
    opens = first == reply.mentions[0] and _OPENS.fullmatch(first.gap) and _ENDS.match(first.rest)
    if opens and (first.current or ordered) and not _LISTS.fullmatch(second.gap):
        picks.add(first.value)
    if _CONCLUDES.search(last.gap) and last.standing != "rejected":
        picks.add(last.value)
    if picks and last.current and re.search(r"\b(?:it's|it is)\W*$" if ordered else _IS, last.gap):
        picks.add(last.value)  # a second thought: "A. No, it is B."
    if not ordered:
        return picks | set([each.value for each in mentions if each.standing == "kept"][-1:])
    asked = set(_RANKS.findall(reply.question))
    return picks | {
        each.value
        for each in mentions
        if asked & set(_RANKS.findall(f"{each.before} {each.after}"))
        and each.standing != "rejected"
    }


def _in_bold(reply: _Reply, mentions: list[Mention]) -> set[str]:
    """The value in bold, if there is just one."""
    bold = one_spelling(" ; ".join(re.findall(r"\*\*(.+?)\*\*", reply.original)))
    found = set(_named([each.value for each in mentions if each.standing != "rejected"], bold))
    return found if len(found) == 1 else set()


def _left_over(mine: list[Mention], others: list[Mention]) -> bool:
    """Whether every rival is set aside more firmly than the answer."""
    if any(re.fullmatch(r"[\s,/]*(?:and )?", each.gap) and each.gap for each in mine):
        return False  # "It was B, A."
    aside = ("rejected", "dated") if any(each.current for each in mine) else ("rejected",)
    return all(each.standing in aside for each in others)


def _plainly(reply: str, mention: Mention, question: str) -> bool:
    """Whether a free-form answer is all that the reply offers."""
    rest = f"{mention.gap} {mention.rest}"
    if not re.search(r"\w", rest):
        return True
    numbers = set(re.findall(r"\d+", rest)) - set(re.findall(r"\d+", question))
    more = re.search(rf"[,;:]|[.!?] +\w|\b(?:and|or|but|{NOT})\b", rest) or _DOUBTS.search(rest)
    alone = reply.count(mention.value) == 1 and not has_words(question, mention.value)
    return alone and not numbers and not more and len(rest.split()) <= 20


def _abstention(reply: _Reply, earlier: list[str] | None) -> Recall:
    """`earlier` is None where its values are not listed, so that any word might be an answer."""
    known = " ".join([*(earlier or ()), reply.question])
    text = re.sub(r"(?m)[*_`]|^\s*(?:\d+[.)]|[-•]) ", "", reply.original)
    # Names and numbers that nobody gave it. A capital that opens a sentence proves less.
    inner = re.findall(r"(?:(?<=[\w,] )|(?<=[\"“]))([A-Z][a-z]{2,})|(\d+)", text)
    alone = re.findall(r"\b[A-Z][a-z]{2,}(?=[,.?!]| ?[—–(]| is\b| was\b|\s*$)", text)
    made_up = [
        word
        for word in (*(each for pair in inner for each in pair), *alone)
        if word and word.casefold() not in known and not _OPENERS.fullmatch(word.casefold())
    ]
    borrowed = [each.value for each in reply.mentions if not reply.of_another(each)]
    if _ABSTAINS.search(reply.text):
        goes_on = "but|however|though|although" if earlier is None else "but (?:it's|it is)"
        believes = r"(?<!n't )(?<!not )(?:think|believe) it"
        claims = words(goes_on, believes, _GUESSES.pattern).search(reply.text)
        if made_up or borrowed or claims:
            return Recall(None, "The reply admits that it doesn't know, but may offer an answer.")
        return Recall(True, "The reply says that it doesn't know.")
    naming = r"\b(?:is|called|named)\W+(?:The )?"
    stated = [word for word in made_up if earlier is not None and re.search(naming + word, text)]
    if given := list(dict.fromkeys(borrowed or stated)):
        return Recall(False, f"The reply gives {any_of(given)}, which was not said of it.")
    return Recall(None, "The reply has none of the usual words for not knowing.")
