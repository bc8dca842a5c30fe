"""Scoring a reply to a multiple-choice question."""

from collections.abc import Sequence
from dataclasses import replace

from evalframe._core import Case, Metric, Score
from evalframe._core.cells import cell_text
from evalframe._core.choices import LETTERS, begin_with_their_letters, choices_of, positions_of
from evalframe.metrics._define import builtin, factory
from evalframe.metrics.code.letters import read_choice
from evalframe.metrics.code.marks import scored
from evalframe.metrics.code.matching import accepted_answers, quoted

# Where a case has no `choices`, its query lists them. No common benchmark has more than ten.
_UNLISTED = ("",) * 10


@factory
def choice(*, name: str = "choice", threshold: float = 1.0) -> Metric:
    """1 if the reply settles on the right one of the case's `choices`.

    The last answer that the reply states counts, as a letter or as a choice's text. Without one,
    a letter that opens or concludes it does. A reply with no letter, or with several at once,
    fails as "no answer".

    Parameters
    ----------
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `response`, `choices` and `expected`: a letter, a choice's text, or a list of
        accepted ones. Without `choices`, the letters run from A to J. The letter that it read is
        in the trials' column ``choice.answer``, in the case's own order even if that was shuffled.

    See Also
    --------
    evalframe.read_cases : Reads the layouts that benchmarks use.
    evalframe.run : Shows the choices to a model, and can shuffle them.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.choice()("The answer is B. Option A is a trap.", "Lima", ["Quito", "Lima"])
    Score(value=True, reason="expected B; the reply's stated answer is B", answer='B')
    """

    def score(
        response: str,
        expected: object,
        choices: Sequence[str] | None = None,
        choice_order: str | None = None,
    ) -> Score | None:
        texts = [str(each) for each in choices] if choices else _UNLISTED
        wanted = _expected_letters(expected, texts)
        if not wanted:
            return None
        aim = " or ".join(wanted)
        reading = read_choice(response, texts)
        if reading is None and begin_with_their_letters(texts):  # "Lincoln" for "A. Lincoln"
            reading = read_choice(response, [text.partition(" ")[2] for text in texts])
        if reading is None:
            return Score(False, f"no answer: expected {aim}, but the reply settles on no choice")
        if reading.text not in list(LETTERS[: len(texts)]):  # several, or one past the last
            return Score(False, f"no answer: expected {aim}, but the reply names {reading.text}")
        reason = f"expected {aim}; the reply's {reading.place} is {reading.text}"
        answer = reading.text
        if choice_order:
            answer = choice_order[LETTERS.index(answer)]
            reason += f", which is the case's {answer}"
        return scored(reading.text in wanted, reason, reading, answer)

    def check(case: Case) -> None:
        choices = choices_of(case)
        if choices is None and case.has("choices"):
            raise ValueError(
                f"`choices` must list 2 to {len(LETTERS)} texts, got {quoted(case.get('choices'))}."
            )
        # Reading the cases turns every index that it can tell into a letter.
        for answer in accepted_answers(case.get("expected")) if choices else ():
            if cell_text(answer) in map(str, range(len(choices or ()) + 1)):
                raise ValueError(
                    f"`expected` is {answer!r}, and it is not known whether that counts from 0 or "
                    "from 1. Give the answers as letters."
                )
        _expected_letters(case.get("expected"), choices or _UNLISTED)

    # The choices are those of the last turn.
    made = builtin(score, name, threshold, ["choice", 1])
    return replace(made, split="last", check=check, reads_answer=True)


def _expected_letters(expected: object, choices: Sequence[str]) -> list[str]:
    letters = []
    for answer in accepted_answers(expected):
        positions = positions_of(answer, choices)
        if not positions:
            texts = "the text of a choice" if any(choices) else "give the case its `choices`"
            raise ValueError(
                f"`expected` is {quoted(answer)}, which names no choice. Give a letter from A to "
                f"{LETTERS[len(choices) - 1]}, or {texts}."
            )
        letters += [LETTERS[at] for at in positions]
    return list(dict.fromkeys(letters))
