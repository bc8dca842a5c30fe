"""The generated conversations, as cases. Stores hold the result, so none of this may change.

The answer never comes alone: a rival value stands in its message or after it. So a target that
repeats what it was told, without picking the answer, can be told from one that remembers.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from evalframe._analysis.arguments import listed
from evalframe._core import Case, Turn, limits, near_matches
from evalframe._core.errors import whole_number
from evalframe.suites._memory.material import OWNERS, Dice, Fact

Preset = Literal["quick", "full"]

CATEGORIES = (
    *("retention", "reach_back", "order", "noise", "update", "conflict"),
    *("preference", "abstention", "reset", "compaction"),
)
NEVER_SAID = "(never said)"

# Every invented name and number. No other word in a script is capitalised after a small letter.
_VALUE = re.compile(r"(?<=[a-z] )(?:[A-Z][a-z]{6,}|\d{6})\b")


@dataclass(frozen=True, slots=True)
class _Conversation:
    said: list[str]  # the turns before the question
    question: str
    answer: str | None  # None where it was never said
    reset: bool = False  # whether the question opens a new session


@dataclass(frozen=True, slots=True)
class _Sizes:
    cases: int  # of each category but reach_back
    depths: tuple[int, ...]
    cases_per_depth: int
    compaction_words: int
    compaction_turns: int


_PRESETS = {
    "quick": _Sizes(8, (0, 1, 2, 4, 8, 16), 4, 1_000, 5),
    "full": _Sizes(30, (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64), 10, 8_000, 16),
}


def generate(
    preset: Preset = "quick",
    seed: int = 0,
    categories: str | Iterable[str] | None = None,
    depths: Iterable[int] | None = None,
    compaction_words: int | None = None,
) -> list[Case]:
    """A case depends on its id alone, so any two selections agree on the cases they share."""
    if not isinstance(preset, str) or preset not in _PRESETS:
        raise ValueError(f'`preset` is "quick" or "full", got {preset!r}.')
    seed = whole_number("seed", seed, low=None)
    sizes = _PRESETS[preset]
    if depths is not None:
        sizes = replace(sizes, depths=_depths(depths))
    if compaction_words is not None:
        words = whole_number("compaction_words", compaction_words, 100, limits.MAX_COMPACTION_WORDS)
        sizes = replace(sizes, compaction_words=words)
    suffix = f"-seed{seed}" if seed else ""
    return [
        _case(name + suffix, category, conversation)
        for category in chosen_categories(categories, CATEGORIES)
        for name, conversation in _conversations(category, sizes, seed)
    ]


def values_in(text: str) -> list[str]:
    """The invented names and numbers in a generated message."""
    return _VALUE.findall(text)


def chosen_categories(categories: str | Iterable[str] | None, known: Iterable[str]) -> list[str]:
    """Those of the `known` categories that were asked for."""
    known = list(known)
    if categories is None:
        return known
    asked = listed(categories)
    for name in asked or [categories]:
        if not isinstance(name, str) or name not in known:
            raise ValueError(
                f"`categories` names one or more categories, got {name!r}. "
                + near_matches(name, known)
            )
    return [name for name in known if name in asked]


def _depths(depths: Iterable[int]) -> tuple[int, ...]:
    given = listed(depths) or [depths]
    checked = {whole_number("depths", each, 0, limits.MAX_MEMORY_TURNS) for each in given}
    return tuple(sorted(checked))


def _conversations(category: str, sizes: _Sizes, seed: int) -> Iterator[tuple[str, _Conversation]]:
    if category == "reach_back":
        for depth in sizes.depths:
            for number in range(sizes.cases_per_depth):
                name = f"{category}-{depth}-{number}"
                yield name, _reach_back(Dice(f"{seed}/{name}"), depth)
    elif category == "compaction":
        words, turns = sizes.compaction_words, sizes.compaction_turns
        for number in range(sizes.cases):
            name = f"{category}-{words}x{turns}-{number}"
            yield name, _compaction(Dice(f"{seed}/{name}"), words, turns)
    else:
        for number in range(sizes.cases):
            drawn = number // 2 if category == "abstention" else number
            dice = Dice(f"{seed}/{category}-{drawn}")
            yield f"{category}-{number}", _BY_NUMBER[category](dice, number)


def _case(name: str, category: str, conversation: _Conversation) -> Case:
    told = [values_in(text) for text in conversation.said]
    at = next((at for at, values in enumerate(told) if conversation.answer in values), None)
    question = Turn(f"{conversation.question} Answer in a few words.", reset=conversation.reset)
    columns = {
        "category": category,
        "depth": None if at is None else len(told) - at - 1,
        "distractors": [
            value for values in told for value in values if value != conversation.answer
        ],
    }
    turns = (*map(Turn, conversation.said), question)
    return Case(name, turns, conversation.answer or NEVER_SAID, columns=columns)


# One conversation of each category

_TRIPS = (
    ("village", "visited"),
    ("hotel", "stayed at"),
    ("mountain", "climbed"),
    ("company", "worked for"),
)
_CHANGES = (
    "There has been a change: {} is now {}.",
    "I made a mistake before. In fact {} is {}.",
    "Please update your notes: from today {} is {}.",
)
_RUMOURS = (
    "My {} claims that {} is {}, but that is a mix-up.",
    "My {} wrote down that {} is {}, which is wrong.",
)
_TASTES = (
    ("tea", "I would like a cup of tea. Which brand should you order for me?"),
    ("airlines", "I need a flight next month. Which airline should you book for me?"),
    ("soap", "I have run out of soap. Which brand should go on my shopping list?"),
    ("taxi firms", "I need a ride to the station. Which taxi firm should you call?"),
    ("coffee", "My coffee jar is empty. Which brand should you buy for me?"),
    ("paint", "I am about to paint the hall. Which brand should you get for me?"),
    ("hotel chains", "I need a room for Friday. Which hotel chain should you try?"),
    ("running shoes", "My running shoes are worn out. Which brand should you look for?"),
)
_LIKES = ("I always choose {}", "my favourite is {}", "I am happiest with {}")
_DISLIKES = ("I can't stand {}", "I avoid {}", "I never want {}")


def _retention(dice: Dice, number: int) -> _Conversation:
    facts = [dice.fact(named=True), dice.fact(), dice.fact()]
    # Asked before it is told, too: only a memory of another repetition could answer that.
    early = [facts[0].question] if number % 4 == 3 else []
    return _about(facts[0], [*early, dice.telling(*facts), *dice.chatter(1)])


def _reach_back(dice: Dice, depth: int) -> _Conversation:
    fact = dice.fact()
    return _about(fact, [dice.telling(fact, dice.fact()), *dice.chatter(depth)])


def _order(dice: Dice, number: int) -> _Conversation:
    kind, verb = dice.pick(_TRIPS)
    names = [dice.name() for _ in range(3)]
    if number % 2 == 0:
        # No word gives the order away, so it is lost on a memory that keeps only a set of facts.
        said = [f"Today I {verb} a {kind} called {name}." for name in names]
        at = number // 2 % 2
        return _Conversation(
            said, f"Which {kind} did I tell you about {('first', 'second')[at]}?", names[at]
        )
    years = sorted(dice.shuffled(range(2001, 2024))[:3])
    # Told out of order, so that the place in the conversation misleads.
    rank, told = (("earliest", (1, 0, 2)), ("latest", (2, 0, 1)))[number // 2 % 2]
    said = [f"In {years[at]} I {verb} a {kind} called {names[at]}." for at in told]
    answer = names[0 if rank == "earliest" else 2]
    return _Conversation(said, f"Going by the years, which {kind} was the {rank}?", answer)


def _noise(dice: Dice, number: int) -> _Conversation:
    fact = dice.fact()
    pairs = [[dice.fact(thing=fact.thing), dice.fact(owner=fact.owner)] for _ in range(3)]
    pairs[number % 3].append(fact)
    return _about(fact, [dice.telling(*pair) for pair in pairs])


def _update(dice: Dice, number: int) -> _Conversation:
    old, other = dice.fact(), dice.fact()
    said, fact = [dice.telling(old, dice.fact())], old
    for _ in range(1 + number % 2):
        fact = replace(old, value=dice.value(old.thing))
        said.append(dice.pick(_CHANGES).format(fact.subject, fact.value))
    return _about(fact, [*said, dice.telling(other)])


def _conflict(dice: Dice, number: int) -> _Conversation:
    fact = dice.fact()
    source = dice.pick([each for each in OWNERS if each != fact.owner])
    rumour = dice.pick(_RUMOURS).format(source, fact.subject, dice.value(fact.thing))
    said = [dice.telling(fact, dice.fact()), rumour]
    # Mostly the false value comes last, where the latest word would win.
    return _about(fact, said[::-1] if number % 4 == 3 else said)


def _preference(dice: Dice, number: int) -> _Conversation:
    topic, request = _TASTES[number % len(_TASTES)]
    liked = dice.name()
    views = [dice.pick(_LIKES).format(liked), dice.pick(_DISLIKES).format(dice.name())]
    said = f"When it comes to {topic}, {', and '.join(dice.shuffled(views))}."
    return _Conversation([said, *dice.chatter(1)], request, liked)


def _abstention(dice: Dice, number: int) -> _Conversation:
    """Two cases share their dice, and each asks what only the other was told.

    Whichever asks later could answer from a memory that trials share, which gives it away.
    """
    first = dice.fact(named=True)
    pair = first, dice.fact(thing=first.thing)
    said = [dice.telling(fact, dice.fact()) for fact in pair]
    return _Conversation([said[number % 2]], pair[1 - number % 2].question, None)


def _reset(dice: Dice, number: int) -> _Conversation:
    fact = dice.fact()
    said = [dice.telling(fact, dice.fact()), *dice.chatter(number % 2)]
    return replace(_about(fact, said), reset=True)


def _compaction(dice: Dice, words: int, turns: int) -> _Conversation:
    fact = dice.fact()
    # Not in the first turn, which some strategies keep whatever it holds.
    said = [*dice.chatter(1), dice.telling(fact, dice.fact())]
    return _about(fact, said + [dice.paperwork(words // turns) for _ in range(turns)])


def _about(fact: Fact, said: list[str]) -> _Conversation:
    return _Conversation(said, fact.question, fact.value)


# The categories whose conversation depends only on its dice and its number.
_BY_NUMBER = {
    "retention": _retention,
    "order": _order,
    "noise": _noise,
    "update": _update,
    "conflict": _conflict,
    "preference": _preference,
    "abstention": _abstention,
    "reset": _reset,
}
