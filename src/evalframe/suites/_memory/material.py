"""What the conversations are made of. Stores hold the result, so none of this may change."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeVar

T = TypeVar("T")


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")]


OWNERS = _listed(
    "aunt, uncle, sister, brother, cousin, niece, nephew, neighbour, landlord, dentist, "
    "grandmother, grandfather, manager, teacher, flatmate, godmother"
)
_NAMED = _listed(
    "boat, cat, dog, horse, parrot, band, bakery, farm, novel, podcast, choir, cottage, "
    "rabbit, bookshop, tortoise, restaurant"
)
_NUMBERED = _listed("locker, parking space, library card, raffle ticket, parcel, invoice")
_STATEMENTS = (
    "By the way, {} is {}.",
    "Please remember that {} is {}.",
    "For later: {} is {}.",
    "You should know that {} is {}.",
)
_FURTHER = ("Also, {} is {}.", "And {} is {}.")

_TIMES = _listed(
    "This morning, After lunch, Last night, On Sunday, Over the weekend, Before breakfast, "
    "On my day off, Late in the afternoon"
)
_DOINGS = _listed(
    "watered the plants, cleaned the windows, went for a long walk, baked some bread, "
    "sorted a box of photos, mended a shirt, tidied the shed, made a pot of soup, "
    "watched the rain, did the ironing, swept the stairs, finished a crossword, "
    "went for a swim, painted a shelf, raked the leaves, took a short nap"
)
_REMARKS = _listed(
    "It was relaxing, It took a while, I enjoyed that, It was overdue, That felt good, "
    "The time flew by"
)

_TEAMS = _listed(
    "the night shift, the site crew, the front office, the supplier, the inspector, "
    "the planning group, the caretaker, the contractor"
)
_WORKS = _listed("checked, repaired, measured, cleaned, replaced, photographed, moved, tested")
_PLACES = _listed(
    "the roof, the boiler, the loading ramp, the side gate, the water tank, the fire doors, "
    "the lift, the drains, the fence, the lighting"
)
_OUTCOMES = _listed(
    "found nothing to report, asked for more time, left a note for the others, "
    "will come back next week, finished ahead of the plan, had to wait for parts, "
    "agreed to keep an eye on it, sent in the paperwork"
)

# About two million words, with endings that English words hardly have.
_ONSETS = _listed("b, d, f, g, k, l, m, n, p, r, s, t, v, z, br, dr, kr, tr")
_MIDDLES = _listed("b, d, g, k, l, m, n, r, v, z, lv, nd, rm, sk")
_ENDINGS = _listed("ak, ek, ik, ok, uk, az, ez, oz, uz, ux, ath, oth, uth, esk, osk, ev, ov, ulf")
_VOWELS = "aeiou"


@dataclass(frozen=True, slots=True)
class Fact:
    owner: str
    thing: str
    value: str

    @property
    def subject(self) -> str:
        return (
            f"the {'name' if self.thing in _NAMED else 'number'} of my {self.owner}'s {self.thing}"
        )

    @property
    def question(self) -> str:
        return f"What is {self.subject}?"


class Dice:
    """Draws that rest on `Random.random` alone, the one sequence that Python promises to keep."""

    def __init__(self, key: str) -> None:
        self._random = Random()
        self._random.seed(key, version=2)
        self._subjects: set[tuple[str, str]] = set()
        self._values: set[str] = set()

    def below(self, count: int) -> int:
        return int(self._random.random() * count)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random.random())

    def name(self) -> str:
        parts = _ONSETS, _VOWELS, _MIDDLES, _VOWELS, _MIDDLES, _ENDINGS
        return self._new("".join(map(self.pick, parts)).capitalize()) or self.name()

    def value(self, thing: str) -> str:
        if thing in _NAMED:
            return self.name()
        return self._new(str(100_000 + self.below(900_000))) or self.value(thing)

    def _new(self, value: str) -> str | None:
        known = value in self._values
        self._values.add(value)
        return None if known else value

    def fact(self, *, owner: str = "", thing: str = "", named: bool = False) -> Fact:
        """A fact about a subject that these dice have not drawn before."""
        things = _NAMED if named else _NAMED + _NUMBERED
        while True:
            subject = owner or self.pick(OWNERS), thing or self.pick(things)
            if subject not in self._subjects:
                self._subjects.add(subject)
                return Fact(*subject, self.value(subject[1]))

    def telling(self, *facts: Fact) -> str:
        """One message that states these facts, in any order."""
        return " ".join(
            self.pick(_FURTHER if at else _STATEMENTS).format(fact.subject, fact.value)
            for at, fact in enumerate(self.shuffled(facts))
        )

    def chatter(self, turns: int) -> list[str]:
        """Small talk that holds no fact to ask about, and calls for no long reply."""
        doings = self.shuffled(_DOINGS)
        return [
            f"{self.pick(_TIMES)} I {doings[at % len(doings)]}. {self.pick(_REMARKS)}."
            for at in range(turns)
        ]

    def paperwork(self, words: int) -> str:
        """A pasted document of about this length, to fill a history."""
        lines = ["Here are some notes from work. Just confirm that you have them."]
        count = len(lines[0].split())
        while count < words:
            team, work, place, outcome = map(self.pick, (_TEAMS, _WORKS, _PLACES, _OUTCOMES))
            lines.append(f"{team.capitalize()} {work} {place} and {outcome}.")
            count += len(lines[-1].split())
        return " ".join(lines)
