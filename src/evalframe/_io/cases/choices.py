"""The layouts of multiple-choice benchmarks, as the column `choices` and an `expected` letter.

The columns that the choices came from stay, since a user's function may name them.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from evalframe._core.cells import cell_text, folded, is_blank, shown, unpacked
from evalframe._core.choices import (
    LETTERS,
    LIST_NAMES,
    SINGLE_NAME,
    begin_with_their_letters,
    position_by_letter,
    positions_by_text,
)
from evalframe._core.plain import digest
from evalframe._io.tables.table import Row, Table

# Further folded names of the answer. In a table of replies, the last few may be a grade instead.
_ANSWER_KEYS = (
    *("answerkey", "answerindex", "answeridx", "correctoption", "correctchoice", "cop"),
    *("correctindex", "correctanswernum"),
)
_ANSWER_KEYS_OF_CASES = (*_ANSWER_KEYS, "label", "correct", "solution")
# Not `distractors`, which a metric reads. Showing those beside the answer would give it away.
_DISTRACTOR = re.compile(r"(?:incorrectanswer|wronganswer)[\ds]|distractor\d")
# These may list accepted answers instead, so only a letter or an index into them settles it.
_DOUBTFUL_LISTS = ("answers", "candidates", "expected")
_TEXT_KEYS = ("text", "content", "option", "choice", "choices", "value")
_LABEL_KEYS = ("label", "key", "letter", "id")
_FLAG_KEYS = ("is_correct", "isCorrect", "correct", "labels")
_OWN_LABEL = re.compile(r"\s*\(?(?:([A-Za-z]) ?[.):]|(\d\d?)[.):]\s)\s*(.+)", re.DOTALL)
# What may follow an initial, as in "A. Lincoln", "B. de Witt" and "C. elegans".
_NAME = re.compile(r"[^\W\d_][\w'’.-]*(?:(?: [\w'’.-]+){0,2} [^\W\d_a-z][\w'’.-]*)?")
_QUOTED_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_SEQUENCES = (list(LETTERS), *([str(n) for n in range(first, first + 26)] for first in (0, 1)))


class _Choices(NamedTuple):
    texts: list[str]
    labels: Sequence[str] = ()  # the file's own, by which its answer may go
    flagged: Sequence[int] = ()  # the positions that the cell itself says are right
    had_letters: bool = False  # which were taken off the texts
    with_initials: Sequence[str] = ()  # the texts as written, if those letters may be initials


Reading = Callable[[Any, _Choices], int | None]  # an answer's position, if it can be read so


def add_choices(table: Table, *, replies: bool = False, first_index: int | None = None) -> bool:
    """Fill in `choices` in a table that has our names, and say whether it has any.

    With `replies`, an index that can't be told is left for the metric to refuse, since other
    metrics and scores have no need of it.
    """
    names = table.names()
    keys = _ANSWER_KEYS if replies else _ANSWER_KEYS_OF_CASES
    by_key = {folded(name): name for name in names}
    # A letter comes before a text, which may itself be another choice's letter.
    columns = [by_key[key] for key in ("answerletter", "expected", *keys) if key in by_key]
    read = _source(names) or _doubtful_source(table, columns)
    if read is None:
        return False
    rows = [(row, each) for row, each in zip(table.rows, table.map(read), strict=True) if each]
    rows = _keeping_initials(rows, columns)
    answer = _answer_column(rows, columns)
    answered = [(row[answer], each) for row, each in rows if not is_blank(row.get(answer))]
    # Columns called "options", or "A" and "B", may be anything. An answer among them settles it.
    confirmed = any(_names_a_choice(*pair) for pair in answered) or any(c.flagged for _, c in rows)
    listed = not answered and any(key in by_key for key in LIST_NAMES)
    if not rows or not (confirmed or listed or "choices" in by_key):
        return False

    try:
        readings = _readings(answered, first_index, typed=not table.untyped)
    except ValueError as error:
        if not replies:
            raise ValueError(f"{table.source}: {error}") from None
        readings = []
    for row, each in rows:
        row["choices"] = each.texts
        if not is_blank(row.get(answer)):
            row["expected"] = _expected(row[answer], each, readings)
        elif each.flagged:
            letters = [LETTERS[at] for at in each.flagged]
            row["expected"] = letters if len(letters) > 1 else letters[0]
    return True


def _keeping_initials(
    rows: list[tuple[Row, _Choices]], answers: list[str]
) -> list[tuple[Row, _Choices]]:
    """One row can't tell "A. Lincoln" from "A. Quito". A table that letters all its choices can.

    Otherwise the texts stay as written, unless the answer is one of them without its letter.
    """
    is_lettered = all(each.had_letters for _, each in rows)
    if is_lettered and len({tuple(each.texts) for _, each in rows}) > 1:
        return rows

    def kept(row: Row, choices: _Choices) -> _Choices:
        named = (_by_text(row[name], choices) for name in answers if not is_blank(row.get(name)))
        if not choices.with_initials or any(each is not None for each in named):
            return choices
        return choices._replace(texts=list(choices.with_initials))

    return [(row, kept(row, each)) for row, each in rows]


def _answer_column(rows: list[tuple[Row, _Choices]], columns: list[str]) -> str:
    """The first that names a choice. Another may be empty, or hold a worked solution."""
    for name in columns:
        given = ((row[name], each) for row, each in rows if not is_blank(row.get(name)))
        # Nor is it the column that lists them all.
        if any(_names_a_choice(cell, each) and not _is_all(cell, each) for cell, each in given):
            return name
    if all(each.flagged for _, each in rows):
        return ""  # none: the choices say it themselves
    return next(iter(columns), "expected")


def _is_all(cell: Any, choices: _Choices) -> bool:
    return isinstance(cell, list) and list(map(cell_text, cell)) == choices.texts


# Where the choices are


def _source(names: list[str]) -> Callable[[Row], _Choices | None] | None:
    """How to read a row's choices, in a table with these columns."""
    by_key = {folded(name): name for name in names}
    for key in LIST_NAMES:
        if name := by_key.get(key):
            return lambda row: _with_flags(_in_cell(row.get(name)), row)
    if columns := _single_columns(names):
        return lambda row: _in_columns(row, columns)
    wrong = [name for name in names if _DISTRACTOR.fullmatch(folded(name))]
    if wrong and "expected" in names:
        return lambda row: _among_distractors(row, wrong)
    return None


def _with_flags(choices: _Choices | None, row: Row) -> _Choices | None:
    """BIG-bench has the scores of the choices in a column beside them."""
    flags = unpacked(row.get("multiple_choice_scores"))
    if choices is None or not isinstance(flags, list):
        return choices
    return choices._replace(flagged=_flagged(flags, choices.texts))


def _flagged(flags: Sequence[Any], texts: list[str]) -> list[int]:
    return [at for at, flag in enumerate(flags[: len(texts)]) if flag == 1]


def _doubtful_source(table: Table, keys: list[str]) -> Callable[[Row], _Choices | None] | None:
    names = (name for name in table.names() if folded(name) in _DOUBTFUL_LISTS)
    found = next((n for n in names if all(_lists_choices(row, n, keys) for row in table.rows)), "")
    return (lambda row: _in_cell(row.get(found))) if found else None


def _lists_choices(row: Row, name: str, keys: list[str]) -> bool:
    choices = _in_cell(row[name]) if isinstance(row.get(name), list | dict) else None
    if choices is None:
        return False
    if isinstance(row[name], list) and choices.flagged:
        return True
    answers = [row[key] for key in keys if key != name and type(row.get(key)) in (str, int)]
    return any(
        _names_a_choice(each, choices) and _by_text(each, choices) is None for each in answers
    )


def _single_columns(names: list[str]) -> dict[str, str]:
    """Columns such as A to D, or option1 and option2, each with its label."""
    families: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := SINGLE_NAME.fullmatch(folded(name)):
            families[match["prefix"] or ""][match["label"].upper()] = name
    for family in families.values():
        for sequence in _SEQUENCES:
            count = next((at for at, label in enumerate(sequence) if label not in family), 26)
            if count >= 2:
                # The numbers in the names say nothing of how the answer counts.
                return {family[label]: LETTERS[at] for at, label in enumerate(sequence[:count])}
    return {}


def _in_columns(row: Row, columns: dict[str, str]) -> _Choices | None:
    filled = {label: row[name] for name, label in columns.items() if not is_blank(row.get(name))}
    return _labelled(list(filled.values()), list(filled))


def _among_distractors(row: Row, wrong: list[str]) -> _Choices | None:
    """In an order that is fixed by the texts, or the right answer would always come first."""
    if is_blank(row.get("expected")):
        return None
    texts = [row["expected"]]
    for name in wrong:
        cell = row.get(name) if name[-1].isdigit() else unpacked(row.get(name))
        if not name[-1].isdigit() and not isinstance(cell, list):
            return None  # several in one text, with who knows what between them
        texts += [text for text in _each(cell) if not is_blank(text)]
    return _labelled(sorted(texts, key=lambda text: digest([row.get("query"), cell_text(text)])))


def _in_cell(cell: Any) -> _Choices | None:
    value = _items_of_text(cell) if isinstance(cell, str) else cell
    if isinstance(cell, str) and cell.startswith("A. ") and not re.search("[|;]", cell):
        # A list that is written out as a question shows it has labels, and no initials.
        written_out = _in_cell(value)
        return written_out._replace(with_initials=()) if written_out else None
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        merged = {key: text for item in value for key, text in item.items()}
        if len(merged) == len(value) == sum(map(len, value)):  # [{"A": ...}, {"B": ...}]
            value = merged
        else:
            value = {key: [item.get(key) for item in value] for key in merged}
    elif isinstance(value, list) and all(isinstance(i, list) and len(i) == 2 for i in value):
        value = {cell_text(label): text for label, text in value}
    if isinstance(value, list):
        filled_up = value[-1] is None  # to the length of the longest list
        return (
            _in_cell(value[:-1]) if filled_up and len(value) <= len(LETTERS) else _labelled(value)
        )
    if not isinstance(value, dict):
        return None
    lists = {key: items for key, items in value.items() if isinstance(items, list)}
    if texts := next((lists[key] for key in _TEXT_KEYS if key in lists), None):
        labels = next((lists[key] for key in _LABEL_KEYS if key in lists), [])
        flags = next((lists[key] for key in _FLAG_KEYS if key in lists), [])
        return _labelled(texts, labels, flags)
    # A Parquet file gives every row all the keys.
    filled = {cell_text(key).strip(" ().").upper(): v for key, v in value.items() if v is not None}
    for sequence in _SEQUENCES:
        labels = sequence[: len(filled)]
        if set(filled) == set(labels) and not _are_flags(list(filled.values()), sequence):
            return _labelled([filled[label] for label in labels], labels)
    if _are_flags(list(value.values())):  # each text with its score
        return _labelled(list(value), [], list(value.values()))
    return None


def _are_flags(values: list[Any], labels: Sequence[str] = ()) -> bool:
    if labels and labels[0] == "A":  # {"A": 0, "B": 1} offers two numbers
        return False
    return all(type(each) in (int, float) and each in (0, 1) for each in values) and 1 in values


def _items_of_text(cell: str) -> Any:
    """A list as a spreadsheet holds it: as JSON, as NumPy prints it, or with separators."""
    value = unpacked(cell)
    if cell.startswith("[") and (not isinstance(value, list) or len(value) == 1):
        with suppress(ValueError, SyntaxError):  # no commas, so Python joins the texts
            quoted = [ast.literal_eval(item) for item in _QUOTED_ITEM.findall(cell)]
            return quoted or cell.strip("[]").split()
    if not isinstance(value, str):
        return value
    for separator in (r"\n", r"\|", ";", r",?\s+(?=\(?[A-Ja-j] ?\)|[A-J][.:] )"):
        if len(items := [item.strip() for item in re.split(separator, cell.strip())]) > 1:
            return [item for item in items if item]
    return None


def _labelled(
    items: list[Any], labels: Sequence[Any] = (), flags: Sequence[Any] = ()
) -> _Choices | None:
    """The choices, without the letters that their texts may carry. None if these are no choices."""
    if not 2 <= len(items) <= len(LETTERS):
        return None
    if any(item is None or isinstance(item, list | dict) for item in items):
        return None
    texts = [cell_text(item) for item in items]
    matches = [match for text in texts if (match := _OWN_LABEL.fullmatch(text))]
    carried = [(match[1] or match[2]).upper() for match in matches]
    had_letters = any(carried == sequence[: len(texts)] for sequence in _SEQUENCES)
    with_initials = []
    if had_letters:
        if begin_with_their_letters(texts) and all(_NAME.fullmatch(each[3]) for each in matches):
            with_initials = texts
        texts, labels = [match[3] for match in matches], labels or carried
    own = [cell_text(label).upper() for label in labels[: len(texts)]]
    return _Choices(texts, own, _flagged(flags, texts), had_letters, with_initials)


# Which of them is right


def _by_label(answer: Any, choices: _Choices) -> int | None:
    label = cell_text(answer).strip(" ().").upper()
    if label in choices.labels:
        return choices.labels.index(label)
    return position_by_letter(answer, choices.texts)


def _by_text(answer: Any, choices: _Choices) -> int | None:
    return next(iter(positions_by_text(answer, choices.texts)), None)


def _from_0(answer: Any, choices: _Choices) -> int | None:
    index = _index(answer)
    return index if index is not None and index < len(choices.texts) else None


def _from_1(answer: Any, choices: _Choices) -> int | None:
    index = _index(answer)
    return index - 1 if index and index <= len(choices.texts) else None


def _index(answer: Any) -> int | None:
    text = cell_text(answer).strip().removesuffix(".0")
    return int(text) if re.fullmatch(r"[0-9]{1,2}", text) else None


def _each(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer]


def _names_a_choice(answer: Any, choices: _Choices) -> bool:
    readings = (_by_label, _by_text, _from_0, _from_1)
    return any(read(each, choices) is not None for each in _each(answer) for read in readings)


def _readings(
    answered: list[tuple[Any, _Choices]], first_index: int | None, *, typed: bool
) -> list[Reading]:
    """The ways to read this table's answers, in the order to try them.

    One answer can't tell a letter from a choice's text, or how an index counts. All together can.
    """
    pairs = [(each, choices) for answer, choices in answered for each in _each(answer)]

    def fits(read: Reading, some: list[tuple[Any, _Choices]]) -> bool:
        return all(read(*pair) is not None for pair in some)

    if first_index is not None:
        return [(_from_0, _from_1)[first_index], _by_label, _by_text]
    if fits(_by_label, pairs):
        return [_by_label]
    numbers = [pair for pair in pairs if _index(pair[0]) is not None and _by_label(*pair) is None]
    written_as_text = typed and all(isinstance(answer, str) for answer, _ in numbers)
    if fits(_by_text, pairs) and (written_as_text or len(numbers) < len(pairs)):
        return [_by_text]
    possible = [read for read in (_by_text, _from_0, _from_1) if fits(read, numbers)]
    if len({tuple(read(*pair) for pair in numbers) for read in possible}) == 1:
        return [_by_label, possible[0], _by_text]
    if not possible and not any(_from_0(*pair) or _from_1(*pair) for pair in numbers):
        return [_by_label, _by_text]  # they name no choice, which is for the metric to say
    words = {_by_text: "the text of a choice", _from_0: "counted from 0", _from_1: "counted from 1"}
    fault = (
        f"could be {' or '.join(words[read] for read in possible)}"
        if possible
        else "are neither all counted from 0, nor all from 1"
    )
    raise ValueError(
        f"the answers, such as {shown(numbers[0][0])}, {fault}. Say how they count, with "
        "ef.read_cases(path, first_index=0) or first_index=1, or give them as letters."
    )


def _expected(answer: Any, choices: _Choices, readings: list[Reading]) -> Any:
    """The answer as a letter, unless it is a choice's text, and can be nothing else."""
    if isinstance(answer, list):
        return [_expected(each, choices, readings) for each in answer]
    for read in readings:
        if (position := read(answer, choices)) is None:
            continue
        rivals = (_by_label, _from_0, _from_1)
        if read is _by_text and all(other(answer, choices) is None for other in rivals):
            return answer
        return LETTERS[position]
    return answer
