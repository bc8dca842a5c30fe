"""The choices of a multiple-choice case: their letters, their order, and how they are shown."""

import random
import re
import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from evalframe._core.case import Case, Content
from evalframe._core.cells import cell_text, folded

LETTERS = string.ascii_uppercase

# The folded names of a column that lists all the choices, and of a column that holds one.
LIST_NAMES = (
    *("choices", "options", "answerchoices", "answeroptions"),
    *("endings", "mc1targets", "targetscores", "multiplechoicetargets"),
)
SINGLE_NAME = re.compile(
    r"(?P<prefix>option|opt|op|choice|(?:mc)?answer|ending|sol)?(?P<label>[a-z]|(?<=[a-z])\d\d?)"
)

# The trials' column with the case's letters in the order shown, as in "CADB", if it was shuffled.
ORDER = "choice_order"

_LETTER = re.compile(r"[(\[]?([A-Za-z])[)\].]?")
_ABOUT_POSITION = re.compile(r"\b(?:above|below|preceding|foregoing|of these)\W*$", re.IGNORECASE)
_ABOUT_LETTERS = re.compile(
    r"^(?i:both |either |neither |only |options? |choices? )?\(?[A-Ea-e]\)?"
    r"(?:(?:,|,? and|,? or| nor| &) \(?[A-Ea-e]\)?)+(?i: only| are \w+)?\W*$"
)


def choices_of(case: Case) -> list[str] | None:
    found = case.columns.get("choices")
    if isinstance(found, list) and 2 <= len(found) <= len(LETTERS):
        return found if all(isinstance(each, str) for each in found) else None
    return None


def position_by_letter(answer: object, choices: Sequence[str]) -> int | None:
    """The position that an answer such as "B", "(b)" or "B. Lima" names."""
    text = cell_text(answer).strip()
    letter, _, rest = text.partition(" ")
    if not (match := _LETTER.fullmatch(letter)):
        return None
    position = LETTERS.index(match[1].upper())
    if position >= len(choices) or (rest and rest.strip() != choices[position].strip()):
        return None
    return position


def positions_by_text(answer: object, choices: Sequence[str]) -> list[int]:
    """The choices with this text. Letter case counts only where it tells two apart."""
    text = cell_text(answer).strip()
    exact = [at for at, each in enumerate(choices) if each.strip() == text]
    return exact or [at for at, each in enumerate(choices) if each.strip().lower() == text.lower()]


def positions_of(answer: object, choices: Sequence[str]) -> list[int]:
    """The choices that an `expected` names, by letter or else by text."""
    position = position_by_letter(answer, choices)
    return positions_by_text(answer, choices) if position is None else [position]


def begin_with_their_letters(choices: Sequence[str]) -> bool:
    """As "A. Lincoln" and "B. Franklin" do, where a letter may be a label or an initial."""
    return all(text.startswith(f"{at}. ") for at, text in zip(LETTERS, choices, strict=False))


def lettered(choices: Sequence[str]) -> str:
    if begin_with_their_letters(choices):
        return "\n".join(choices)
    return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, choices, strict=False))


def choice_columns(case: Case, names: Collection[str]) -> list[str]:
    """Those of the names that are columns of the case with one or all of its choices."""
    choices = choices_of(case) or []

    def holds_choices(name: str) -> bool:
        if folded(name) in LIST_NAMES:
            return True
        if single := SINGLE_NAME.fullmatch(folded(name)):
            label = single["label"]
            at = int(label) if label.isdigit() else LETTERS.index(label.upper())
            return cell_text(case.columns[name]).endswith(tuple(choices[max(at - 1, 0) : at + 1]))
        return False

    return [name for name in names if choices and name in case.columns and holds_choices(name)]


def lists_choices(query: str, choices: Sequence[str]) -> bool:
    """Whether a query already shows each choice after its letter."""
    if begin_with_their_letters(choices):
        return all(text in query for text in choices)
    return all(
        text in query and re.search(rf"\b(?i:{letter})[.):\]]\s*{re.escape(text)}", query)
        for letter, text in zip(LETTERS, choices, strict=False)
    )


def with_choices_shown(case: Case, needs: Collection[str]) -> Case:
    """The case with its choices under its last query, unless the target `needs` them by name."""
    choices = choices_of(case)
    if not choices or choice_columns(case, needs) or lists_choices(case.query, choices):
        return case
    last = case.turns[-1]
    content: Content
    if isinstance(last.content, str):
        content = f"{last.content.rstrip()}\n\n{lettered(choices)}"
    else:
        content = [*last.content, {"type": "text", "text": lettered(choices)}]
    return replace(case, turns=(*case.turns[:-1], replace(last, content=content)))


def shuffled_order(case: Case, repetition: int) -> str | None:
    """The case's letters, in the order in which this repetition shows them.

    A random order is rotated, so that in as many repetitions as there are choices, each stands in
    each place once. Every model gets the same orders, which keeps comparisons paired. "None of
    the above" stays where it is, and choices such as "both A and B" leave the case as it is.
    """
    choices = choices_of(case)
    if not choices or any(_ABOUT_LETTERS.search(each) for each in choices):
        return None
    if begin_with_their_letters(choices):  # moved, each would seem to have two letters
        return None
    free = [at for at, text in enumerate(choices) if not _ABOUT_POSITION.search(text)]
    if len(free) < 2:
        return None
    cycle, shift = divmod(repetition, len(free))
    generator = random.Random(f"{case.id}/{cycle}")
    drawn = sorted(free, key=lambda _: generator.random())  # `shuffle` may change between versions
    moved = dict(zip(free, drawn[shift:] + drawn[:shift], strict=True))
    return "".join(LETTERS[moved.get(at, at)] for at in range(len(choices)))


def reordered(case: Case, order: object) -> Case:
    """The case with its choices in this order, and the letter of its answer moved with them."""
    choices = choices_of(case)
    if not choices or not isinstance(order, str) or sorted(order) != list(LETTERS[: len(choices)]):
        return case

    def moved(answer: object) -> object:
        if isinstance(answer, list):
            return [moved(each) for each in answer]
        position = None if answer is None else position_by_letter(answer, choices)
        return answer if position is None else LETTERS[order.index(LETTERS[position])]

    columns = {**case.columns, "choices": [choices[LETTERS.index(each)] for each in order]}
    return replace(case, columns=columns, expected=moved(case.get("expected")))


def check_shuffling(cases: Sequence[Case], needs: Mapping[str, Collection[str]]) -> None:
    """Refuse to shuffle where a model, by what it `needs`, would still see the case's own order."""
    listed = [(case, choices) for case in cases if (choices := choices_of(case))]
    if not listed:
        raise ValueError("`shuffle_choices` is set, and no case has `choices`.")
    for case, choices in listed:
        if lists_choices(case.query, choices):
            raise ValueError(
                f"The query of the case {case.id!r} lists its choices, so they can't be shuffled. "
                "Leave them out of the query, and they are added to it."
            )
        for model, names in needs.items():
            if others := sorted(set(choice_columns(case, names)) - {"choices"}):
                raise ValueError(
                    f"The target {model!r} reads the choices from `{others[0]}`, which "
                    "`shuffle_choices` leaves as it is. Have it name `choices` instead."
                )
