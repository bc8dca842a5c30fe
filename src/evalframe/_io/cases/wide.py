"""Tables with a row for each case, and a column for each model.

The user can say which columns those are, by mapping several to one of ours. Otherwise they are
told by their names and their values, but only in a table that has no other sign of its trials.
"""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from evalframe._core import warn
from evalframe._core.cells import cell_text, folded, is_blank, is_unknown
from evalframe._core.passfail import WORDS
from evalframe._io.cases.repeated import with_rows
from evalframe._io.tables.columns import (
    ANSWER_NAMES,
    CASE_NAMES,
    CHAT_NAMES,
    LIKE_AN_ID,
    MARKS,
    SCORES,
    TOTAL,
    TRIAL_NAMES,
    column_for,
    spellings,
)
from evalframe._io.tables.table import Row, Table, refuse_cells

Models = dict[str, dict[str, str]]  # for each model: a column of trials, and the table's column

_OURS = spellings(CASE_NAMES, CHAT_NAMES, ANSWER_NAMES, TRIAL_NAMES)
_SCORES = ("passed", *MARKS, *SCORES)
# The folded names of columns that only a table of trials has, or one of votes.
_OF_TRIALS = {
    *spellings(TRIAL_NAMES, CHAT_NAMES).keys() - {"query", "tools", "tooldefinitions"},
    *_SCORES,
    *(
        "provider",
        "latencyms",
        "ttftms",
        "errormsg",
        "endtoendlatencys",
        "latencyseconds",
        "winner",
    ),
}
_MODEL = re.compile(
    r"(?i)(?<![a-z])(claude|gemini|gemma|(code|tiny)?llama|mi[sx]tral|qwen|qwq|deepseek|grok"
    r"|sonnet|haiku|opus|kimi|olmo|vicuna|chatgpt|openai|anthropic|gpt[-_ ]?(\d|oss)|phi-?\d"
    r"|glm-?\d)|^o\d(-|$)|[-_]\d+(\.\d+)?b(?![a-z])"
    r"|^(gpt|(model|llm|agent|system)[-_ ]?([a-z]|\d+)|baseline|candidate|ours|old|new|v\d+)$"
)
_AFFIX = re.compile(
    r"(?i)(?P<word>{0})[-_ .:]+(?P<model>.+)|(?P<before>.+?)[-_ .:]+(?P<after>{0})".format(
        "|".join(
            ("response", "reply", "completion", "output", "answer", "pred(?:iction)?", *_SCORES)
        )
    )
)
_ABOUT_THE_CASE = re.compile(
    r"(?i)[a-j]|(option|choice|ending|sol|distractor|answer)\W?_?(\w|\d+)"
    r"|(is|has|needs|requires|should)[-_ ].*|.*(^|[-_ ])(id|index|idx|label|letter|key)"
    r"|category|subject|topic|level|difficulty|tags?|type|split|source|notes?|comments?"
)
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?\s*%?")


def is_wide(table: Table) -> bool:
    return bool(_requested(table) or _by_name(table))


def has_alike_columns(table: Table) -> bool:
    return bool(_by_values(table))


def with_a_row_per_model(table: Table) -> Table:
    if models := _requested(table):
        used = {name for columns in models.values() for name in columns.values()}
        table.requested = {
            old: new for old, new in table.requested.items() if _present(table, old) not in used
        }
    elif models := _by_name(table):
        _warn_of_others(table, models)
    else:
        models = _by_values(table)
        warn(
            f"{table.source} is read with a column for each model: {_listed(models)}. If these "
            "are scores of one model, add a column `model` with its name."
        )
    taken = {name for columns in models.values() for name in columns.values()}
    shared = [name for name in table.names() if name not in taken]
    refuse_cells(len(table.rows) * len(models) * (len(shared) + 1), table.source)
    _refuse_other_rows(table, shared)
    id_column = None
    if not any(column_for(table, ours, CASE_NAMES) for ours in ("case", "query", "turns")):
        id_column = next(filter(LIKE_AN_ID.fullmatch, shared), None)
    if id_column is not None:
        table.requested = {id_column: "case", **table.requested}
    # Beside the models' own columns, `answer` can only be the right one.
    answer = _expected(table)
    if answer is not None and answer not in table.requested:
        shared[shared.index(answer)] = "expected"
        for row in table.rows:
            row["expected"] = row.pop(answer, None)

    def rows_of(row: Row) -> list[Row]:
        case = {name: row.get(name) for name in shared}
        return [
            case | {"model": model} | {ours: row.get(name) for ours, name in columns.items()}
            for model, columns in models.items()
        ]

    return with_rows(table, rows_of)


def _refuse_other_rows(table: Table, shared: list[str]) -> None:
    """A row of totals or of units would count as a case of every model."""
    if not shared or len(table.rows) < 2:
        return
    for position, row in enumerate(table.rows):
        first = next((row[name] for name in shared if not is_blank(row.get(name))), None)
        is_last = position == len(table.rows) - 1
        is_nameless = first is None and table.untyped and (is_last or position == 0)
        if is_nameless or (is_last and TOTAL.fullmatch(str(first))):
            raise ValueError(
                f"{table.location(position)} looks like a row of totals or units, which would "
                "count as a case. Remove it or, if it is a case, give it an id."
            )


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, list(names)[:10])) + (", ..." if len(names) > 10 else "")


def _present(table: Table, name: str) -> str | None:
    names = table.names()
    return name if name in names else next((n for n in names if folded(n) == folded(name)), None)


def _requested(table: Table) -> Models:
    """From ``columns={"gpt": "response", "claude": "response"}``."""
    for ours in ("response", "passed", "score"):
        olds = [old for old, new in table.requested.items() if new == ours]
        names = [name for old in olds if (name := _present(table, old))] if len(olds) > 1 else []
        # Rows that each have just one of them merely call the column by different names.
        in_one_row = any(sum(name in row for name in names) > 1 for row in table.rows)
        if len(names) > 1 and in_one_row and column_for(table, "model", TRIAL_NAMES) is None:
            return {name: {ours: name} for name in names}
    return {}


def _candidates(table: Table) -> list[str]:
    """The columns that may be models'. None where the rows already look like trials or votes."""
    names = [name for name in table.names() if name not in table.requested]
    if _OF_TRIALS & set(map(folded, [*names, *table.requested.values()])):
        return []
    query = column_for(table, "query", CASE_NAMES)
    if query and any(
        "assistant" in str(cell) and "role" in str(cell) for cell in table.column(query)
    ):
        return []  # whole chats
    requested = {folded(old) for old in table.requested}
    return [
        name
        for name in table.names()
        if folded(name) not in _OURS and folded(name) not in requested
    ]


def _by_name(table: Table) -> Models:
    candidates = _candidates(table)
    if models := _with_affixes(table, candidates):
        return models
    named = [name for name in candidates if _MODEL.search(name)]
    kinds = [_kind(table, name) for name in named]
    if not named or "models" in kinds:
        return {}
    # Those that we don't know by name stand among them or after them, and hold the same.
    later = candidates[candidates.index(named[0]) :]
    last = later.index(named[-1])
    if "text" in kinds:  # then numbers are about the replies, as in `gpt-4o seconds`
        named = [name for name in named if _kind(table, name) in ("text", None)]
        kinds = ["text"]
    names = []
    for at, name in enumerate(later):
        if name in named:
            names.append(name)
        elif not _ABOUT_THE_CASE.fullmatch(name):
            kind = _kind(table, name)
            if _gives_answers(table, name) or (
                kind and kind in kinds and (at < last or kind == "verdict")
            ):
                names.append(name)
    return _one_column_each(table, names)


def _by_values(table: Table) -> Models:
    """Columns that hold the expected answer now and then, or nothing but passes and fails."""
    candidates = [name for name in _candidates(table) if not _ABOUT_THE_CASE.fullmatch(name)]
    answering = [name for name in candidates if _gives_answers(table, name)]
    if len(answering) > 1:
        return _one_column_each(table, answering)
    return _one_column_each(table, [n for n in candidates if _kind(table, n) == "verdict"])


def _one_column_each(table: Table, names: list[str]) -> Models:
    if len(names) < 2:
        return {}
    kinds, expected = {_kind(table, name) for name in names} - {None}, _expected(table)
    if not kinds:
        return {}
    if kinds == {"verdict"}:  # unless the questions are answered with yes or no
        ours = "response" if expected and _kind(table, expected) == "verdict" else "passed"
    elif "text" in kinds or any(_gives_answers(table, name) for name in names):
        ours = "response"
    else:
        ours = "score"
    return {name: {ours: name} for name in names}


def _with_affixes(table: Table, candidates: list[str]) -> Models:
    """``response_a`` and ``response_b``, or ``gpt-4o score``, with the models' other columns."""
    by_word: dict[str, dict[str, str]] = {}
    for name in candidates:
        if (found := _AFFIX.fullmatch(name)) and not _ABOUT_THE_CASE.fullmatch(name):
            word = (found["word"] or found["after"]).lower()
            by_word.setdefault(word, {})[found["model"] or found["before"]] = name
    for word, columns in by_word.items():
        if word in ("response", "reply", "completion"):
            columns = {m: name for m, name in columns.items() if _kind(table, name) != "number"}
        elif not any(_MODEL.search(model) or len(model) == 1 for model in columns):
            continue  # as with `short_answer` and `long_answer`
        if len(columns) > 1:
            return _columns_of(list(columns), table.names())
    return {}


def _columns_of(models: list[str], names: list[str]) -> Models:
    found: Models = {model: {} for model in models}
    for name in names:
        # The longest first, since one model's name may begin with another's.
        for model in sorted(models, key=len, reverse=True):
            spelt = re.escape(model)
            if parts := re.fullmatch(rf"{spelt}[-_ .:]+(.+)|(.+?)[-_ .:]+{spelt}", name):
                field = parts[1] or parts[2]
                found[model]["response" if field.lower() in ("answer", "pred") else field] = name
                break
    return found


def _warn_of_others(table: Table, models: Models) -> None:
    taken = [name for columns in models.values() for name in columns.values()]
    candidates = _candidates(table)
    first = min(candidates.index(name) for name in taken if name in candidates)
    others = [n for n in candidates[first:] if n not in taken and not _ABOUT_THE_CASE.fullmatch(n)]
    if others:
        warn(
            f"{table.source} is read with a column for each model: {_listed(models)}, but not "
            f"{_listed(others)}. To choose, map each model's column to 'response', 'passed' or "
            "'score' in `columns`."
        )


def _expected(table: Table) -> str | None:
    return column_for(table, "expected", CASE_NAMES, ANSWER_NAMES)


def _word(cell: Any) -> str:
    return cell_text(cell).strip().casefold()


def _kind(table: Table, name: str) -> str | None:
    """What most of a column holds: "verdict", "number", names of "models", "text" or nothing."""
    cells = [cell for cell in table.column(name) if not is_unknown(cell)]
    if not cells:
        return None
    words = Counter(map(_word, cells))
    numbers = {word for word in words if _NUMBER.fullmatch(word)}
    verdicts = {word for word in words if word in WORDS or word in ("0", "1", "0.0", "1.0")}
    # A stray cell doesn't make text of scores, so that it is refused with its row.
    if 2 * sum(words[word] for word in numbers | verdicts) > len(cells):
        return "verdict" if numbers <= verdicts else "number"
    are_names = all(len(str(cell).split()) == 1 for cell in cells)
    return "models" if are_names and any(_MODEL.search(str(cell)) for cell in cells) else "text"


def _gives_answers(table: Table, name: str) -> bool:
    """Whether the column has the expected answer in at least one row in twenty."""
    expected = _expected(table)
    if expected is None:
        return False
    if _kind(table, name) == "verdict" and _kind(table, expected) != "verdict":
        return False  # a pass is 1, and so are some answers
    pairs = zip(table.column(name), table.column(expected), strict=True)
    hits = sum(not is_blank(cell) and _word(cell) == _word(wanted) for cell, wanted in pairs)
    return 20 * hits >= len(table.rows)
