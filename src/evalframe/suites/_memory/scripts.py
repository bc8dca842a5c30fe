"""One conversation of each category. Stores hold the result, so none of this may change.

The answer never comes alone: a rival value stands in its message or after it. So a target that
repeats what it was told, without picking the answer, can be told from one that remembers.
"""

from dataclasses import dataclass, replace

from evalframe.suites._memory.material import OWNERS, Dice, Fact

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


@dataclass(frozen=True, slots=True)
class Script:
    said: list[str]  # the turns before the question
    question: str
    answer: str | None  # None where it was never said
    reset: bool = False  # whether the question opens a new session


def retention(dice: Dice, number: int) -> Script:
    facts = [dice.fact(named=True), dice.fact(), dice.fact()]
    # Asked before it is told, too: only a memory of another repetition could answer that.
    early = [facts[0].question] if number % 4 == 3 else []
    return _about(facts[0], [*early, dice.telling(*facts), *dice.chatter(1)])


def reach_back(dice: Dice, depth: int) -> Script:
    fact = dice.fact()
    return _about(fact, [dice.telling(fact, dice.fact()), *dice.chatter(depth)])


def order(dice: Dice, number: int) -> Script:
    kind, verb = dice.pick(_TRIPS)
    names = [dice.name() for _ in range(3)]
    if number % 2 == 0:
        # No word gives the order away, so it is lost on a memory that keeps only a set of facts.
        said = [f"Today I {verb} a {kind} called {name}." for name in names]
        at = number // 2 % 2
        return Script(
            said, f"Which {kind} did I tell you about {('first', 'second')[at]}?", names[at]
        )
    years = sorted(dice.shuffled(range(2001, 2024))[:3])
    # Told out of order, so that the place in the conversation misleads.
    rank, told = (("earliest", (1, 0, 2)), ("latest", (2, 0, 1)))[number // 2 % 2]
    said = [f"In {years[at]} I {verb} a {kind} called {names[at]}." for at in told]
    answer = names[0 if rank == "earliest" else 2]
    return Script(said, f"Going by the years, which {kind} was the {rank}?", answer)


def noise(dice: Dice, number: int) -> Script:
    fact = dice.fact()
    pairs = [[dice.fact(thing=fact.thing), dice.fact(owner=fact.owner)] for _ in range(3)]
    pairs[number % 3].append(fact)
    return _about(fact, [dice.telling(*pair) for pair in pairs])


def update(dice: Dice, number: int) -> Script:
    old, other = dice.fact(), dice.fact()
    said, fact = [dice.telling(old, dice.fact())], old
    for _ in range(1 + number % 2):
        fact = replace(old, value=dice.value(old.thing))
        said.append(dice.pick(_CHANGES).format(fact.subject, fact.value))
    return _about(fact, [*said, dice.telling(other)])


def conflict(dice: Dice, number: int) -> Script:
    fact = dice.fact()
    source = dice.pick([each for each in OWNERS if each != fact.owner])
    rumour = dice.pick(_RUMOURS).format(source, fact.subject, dice.value(fact.thing))
    said = [dice.telling(fact, dice.fact()), rumour]
    # Mostly the false value comes last, where the latest word would win.
    return _about(fact, said[::-1] if number % 4 == 3 else said)


def preference(dice: Dice, number: int) -> Script:
    topic, request = _TASTES[number % len(_TASTES)]
    liked = dice.name()
    views = [dice.pick(_LIKES).format(liked), dice.pick(_DISLIKES).format(dice.name())]
    said = f"When it comes to {topic}, {', and '.join(dice.shuffled(views))}."
    return Script([said, *dice.chatter(1)], request, liked)


def abstention(dice: Dice, number: int) -> Script:
    """Two cases share their dice, and each asks what only the other was told.

    Whichever asks later could answer from a memory that trials share, which gives it away.
    """
    first = dice.fact(named=True)
    pair = first, dice.fact(thing=first.thing)
    said = [dice.telling(fact, dice.fact()) for fact in pair]
    return Script([said[number % 2]], pair[1 - number % 2].question, None)


def reset(dice: Dice, number: int) -> Script:
    fact = dice.fact()
    said = [dice.telling(fact, dice.fact()), *dice.chatter(number % 2)]
    return replace(_about(fact, said), reset=True)


def compaction(dice: Dice, words: int, turns: int) -> Script:
    fact = dice.fact()
    # Not in the first turn, which some strategies keep whatever it holds.
    said = [*dice.chatter(1), dice.telling(fact, dice.fact())]
    return _about(fact, said + [dice.paperwork(words // turns) for _ in range(turns)])


def _about(fact: Fact, said: list[str]) -> Script:
    return Script(said, fact.question, fact.value)
