"""The one path from a table's rows to cases and trials, for `score` and for `load`."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import pandas as pd

from evalframe._core import TRIAL_COLUMNS, Case, Message, Trial, Turn, warn
from evalframe._core.cells import (
    cell_text,
    folded,
    is_blank,
    is_unknown,
    json_text,
    shown,
    unpacked,
)
from evalframe._core.choices import choices_of
from evalframe._core.formatting import counted
from evalframe._core.passfail import WORDS
from evalframe._core.plain import digest
from evalframe._core.trial import MEASUREMENTS, Column, Dtype
from evalframe._io.cases.build import refuse_clashes
from evalframe._io.cases.chat import (
    EmptyQuery,
    Script,
    final_text,
    last_asked,
    messages_in,
    user_positions,
)
from evalframe._io.cases.choices import add_choices
from evalframe._io.cases.fields import (
    calls_listed,
    calls_made,
    case_of,
    from_repr,
    input_id,
    passages_in,
    script_of,
)
from evalframe._io.cases.layouts import in_our_layout
from evalframe._io.cases.repeated import TurnReplies
from evalframe._io.status import error_in, status_in
from evalframe._io.tables.columns import CASE_NAMES, CHAT_NAMES, TRIAL_NAMES, rename
from evalframe._io.tables.files import table_of
from evalframe._io.tables.numbers import name_by_units, plain_numbers
from evalframe._io.tables.table import Row, Table, restore_types

NAMES = {**CASE_NAMES, **TRIAL_NAMES}
_OF_RESULTS = {"model", "case", "repetition", "status"}  # the sign of our own `trials`
_NO_QUERY: Script = ((), (Turn(""),))


def as_responses(
    data: Any, *, columns: Mapping[str, str] | None = None, metrics: Collection[str] = ()
) -> tuple[list[Case], list[Trial]]:
    """The `data` of `ef.score`: a frame, a list of dicts or a file, with one row per trial."""
    table = in_our_layout(table_of(data, "data", columns), "score", columns)
    if not table.rows:
        raise ValueError(f"{table.source} holds no responses.")
    rename(table, table.requested, NAMES, CHAT_NAMES)
    name_by_units(table)
    _refuse_objects(table)
    names = table.names()
    own = own_names(table, NAMES)
    if set(names) >= _OF_RESULTS:  # scores by these `metrics`, and so `passed`, are worked out anew
        own = [name for name in own if name not in ("passed", *metrics)]
        own = [name for name in own if not name.startswith(tuple(f"{m}." for m in metrics))]
    refuse_clashes(table, own, (*TRIAL_COLUMNS, "conversation", "trial"))
    cases, trials = trials_in(table, own)
    if "response" not in names and all(trial.response is None for trial in trials):
        raise ValueError(_no_response(table, own))
    return cases, trials


def own_names(table: Table, ours: Container[str]) -> list[str]:
    """The user's own columns: those that have none of these names, and are no measurement."""
    measured = {column.name for column in _measurements_in(table)}
    return [name for name in table.names() if name not in ours and name not in measured]


def _measurements_in(table: Table) -> list[Column]:
    names = set(table.names())
    present = [column for column in MEASUREMENTS if column.name in names]
    return [column for column in present if not column.yields or _fits(table, column)]


def _fits(table: Table, column: Column) -> bool:
    """Whether the cells can be this measurement. A column `reasoning` may well hold scores."""
    cells = [cell for cell in table.column(column.name) if not is_blank(cell)]
    if column.dtype == "str":
        is_text = all(isinstance(cell, str) for cell in cells)
        return not cells or (is_text and not all(map(_is_score, cells)))
    try:
        for cell in plain_numbers(table, column.name, whole=column.dtype == "Int64"):
            _CELL_READERS[column.dtype]({column.name: cell}, column.name)
    except ValueError:
        return False
    return True


def _is_score(cell: str) -> bool:
    return cell.strip().casefold() in WORDS or not any(map(str.isalpha, cell))


def _no_response(table: Table, own: list[str]) -> str:
    answer = next((name for name in own if folded(name) in ("answer", "answers")), None)
    hint = f" {answer!r} is never guessed, as it can also mean the right answer." if answer else ""
    return (
        f"{table.source} has no column for the response among "
        f"{', '.join(map(repr, table.names()))}.{hint} Say which it is, as in "
        f"columns={{{answer or 'its name'!r}: 'response'}}. With a column for each model, map "
        "each of them to 'response'."
    )


def _is_object(response: Any) -> bool:
    """Whether a response is neither text nor messages."""
    if isinstance(response, TurnReplies):
        return any(isinstance(reply, list | dict) for reply in response)
    return isinstance(response, list | dict) and not messages_in(response)


def _first_object(table: Table) -> int | None:
    found = table.map(lambda row: _is_object(row.get("response")))
    return found.index(True) if any(found) else None


def _about_object(table: Table, position: int) -> str:
    response = table.rows[position]["response"]
    return (
        f"{table.location(position)}: the response is no text, but {shown(response)}. To take a "
        "field of it, name that after its column, as in columns={'output.text': 'response'}. If "
        "its JSON is the reply, write it as text, with json.dumps."
    )


def _refuse_objects(table: Table) -> None:
    """An object may only wrap the reply, unless objects are what is expected."""
    expected = (cell if isinstance(cell, list) else [cell] for cell in table.column("expected"))
    if any(isinstance(item, list | dict) for items in expected for item in items):
        return
    if (position := _first_object(table)) is not None:
        raise ValueError(_about_object(table, position))


def _warn_of_structures(table: Table) -> None:
    if (position := _first_object(table)) is not None:
        warn(f"{_about_object(table, position)} It is read as JSON text meanwhile.")
    elif table.untyped and all(_is_saved_structure(row) for row in table.rows):
        warn(
            f"Each response in {table.source} is an object or a list as pandas saves one, such as "
            f"{shown(table.rows[0]['response'])}, and is read as one text. To read its fields or "
            "items, save the table as JSON Lines or Parquet."
        )


def _is_saved_structure(row: Row) -> bool:
    response, expected = row.get("response"), row.get("expected")
    if not isinstance(response, str) or not response.startswith(("['", '["', "{'", "[{'")):
        return False
    is_saved = isinstance(unpacked(response), list | dict) and not messages_in(response)
    return is_saved and not isinstance(unpacked(expected), list | dict)


@dataclass(slots=True)
class _Reading:
    """One row, before it is compared with the others."""

    case: Case  # as this row states it
    trial: Trial
    repetition: int | None  # if the row states it
    is_named: bool  # whether the row gives its case an id
    is_chat: bool  # whether the row is a whole conversation, with the replies


def trials_in(table: Table, own: list[str]) -> tuple[list[Case], list[Trial]]:
    """The cases of a table that has our names, and a trial for each row, with the columns `own`."""
    if add_choices(table, replies=True) and "choices" not in own:
        own = [*own, "choices"]
    names = set(table.names())
    measured = _measurements_in(table)
    if "repetition" in names:
        write_plain_numbers(table, "repetition", whole=True)
    for column in measured:
        if column.dtype in ("float64", "Int64"):
            write_plain_numbers(table, column.name, whole=column.dtype == "Int64")
    restore_types(table, own)
    _warn_of_structures(table)
    readings = table.map(lambda row: _read_row(row, names, own, measured))
    if not any(isinstance(row.get("response"), TurnReplies) for row in table.rows):
        _expect_only_last_replies(readings)
    _check_spellings(table, readings)
    _name_cases(readings)
    _number_repetitions(table, readings)
    return _merge_cases(table, readings, own), [each.trial for each in readings]


# One row


def _read_row(row: Row, names: set[str], own: list[str], measured: list[Column]) -> _Reading:
    if "response" in names:
        row.setdefault("response", None)
    if names >= _OF_RESULTS:
        row["expected"] = from_repr(row.get("expected"))
    chat = None
    if "response" not in row and is_blank(row.get("turns")):
        chat = messages_in(row.get("query"))
    script, conversation = _whole_chat(chat) if chat else _query_and_response(row)

    is_named = not is_blank(row.get("case"))
    if not is_named and script == _NO_QUERY and ("query" in names or "turns" in names):
        raise EmptyQuery
    case = case_of(row, script, own, default_id="")
    trial = _trial(row, conversation)
    # Chat messages show what the model asked for, and a bare text does not.
    if chat or "tool_calls" in names or messages_in(row.get("response")):
        for report in trial.turns:
            report["tool_calls_seen"] = True
    for column in measured:
        setattr(trial, column.name, _CELL_READERS[column.dtype](row, column.name))
    return _Reading(case, trial, _whole_number(row, "repetition"), is_named, bool(chat))


def _whole_chat(messages: list[Message]) -> tuple[Script, list[Message]]:
    """What was asked, and the conversation with each of the user's messages marked as a turn."""
    last_asked(messages)  # refuses a chat without one
    asked = user_positions(messages)
    for turn, at in enumerate(asked):
        messages[at]["turn"] = turn
    turns = tuple(Turn(messages[at]["content"] or "") for at in asked)
    return (tuple(messages[: asked[0]]), turns), messages


def _query_and_response(row: Row) -> tuple[Script, list[Message]]:
    unasked = is_blank(row.get("query")) and is_blank(row.get("turns"))
    history, turns = _NO_QUERY if unasked else script_of(row)
    response = row.get("response")
    if not isinstance(response, TurnReplies):
        replies = [*[None] * (len(turns) - 1), response]
    else:
        replies = response
        if unasked:
            turns = (Turn(""),) * max(len(replies), 1)
        if len(replies) != len(turns):
            raise ValueError(
                f"it has {counted(len(turns), 'turn')} and "
                f"{counted(len(replies), 'reply', 'replies')}. List one for each turn or, "
                "for several repetitions, a list of such lists."
            )
    conversation = [each.copy() for each in history]
    for at, (turn, reply) in enumerate(zip(turns, replies, strict=True)):
        conversation += [{"role": "user", "content": turn.content, "turn": at}, *_reply(reply)]
    return (history, turns), conversation


def _reply(value: Any) -> list[Message]:
    if value is None:
        return []
    if messages := messages_in(value):
        repeats_the_query = any(message["role"] == "user" for message in messages)
        return messages[last_asked(messages) + 1 :] if repeats_the_query else messages
    text = json_text(value) if isinstance(value, list | dict) else cell_text(value)
    return [{"role": "assistant", "content": text}]


def _trial(row: Row, conversation: list[Message]) -> Trial:
    """Without its case, its repetition, its measurements and the user's own columns."""
    model = row.get("model", "model")
    if is_blank(model) or isinstance(model, list | dict):
        raise ValueError(f"`model` must be a name, got {shown(model)}. Fill it in.")
    starts = [at for at, message in enumerate(conversation) if "turn" in message]
    after_history = conversation[starts[0] :]
    spans = calls_listed(row.get("tool_calls"), len(starts) - 1) or calls_made(after_history)
    answered = bool(spans) or any(message["role"] == "assistant" for message in after_history)
    if isinstance(row.get("response"), TurnReplies) and None in row["response"]:
        answered = False
    response = final_text(conversation[starts[-1] :])
    error = error_in(row.get("error"))
    status = status_in(row.get("status"), error, answered=answered)
    if status == "ok":
        response = response or ""  # a file can't tell an empty answer from none; the status does
    elif error is None and is_blank(row.get("status")):
        error = "The data holds no response."
    tools = unpacked(row.get("tools"))
    return Trial(
        cell_text(model).strip(),
        "",
        0,
        status=status,
        response=response,
        error=error,
        conversation=conversation,
        spans=spans,
        turns=[{"tools": tools} if isinstance(tools, list) else {} for _ in starts],
    )


# One cell


def write_plain_numbers(table: Table, name: str, *, whole: bool = False) -> None:
    for row, cell in zip(table.rows, plain_numbers(table, name, whole=whole), strict=True):
        if cell is not None:
            row[name] = cell


def number_in(row: Row, name: str) -> float | None:
    """A time, a count or a price."""
    value: Any = row.get(name)
    if is_unknown(value):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < math.inf:
        raise ValueError(
            f"`{name}` must be a number of at least 0, got {shown(value)}. Write it with a "
            "decimal point and no thousands separator, or leave it empty."
        )
    return number


def _whole_number(row: Row, name: str) -> int | None:
    number = number_in(row, name)
    if number is None:
        return None
    # 1.000 is a thousand in much of the world.
    if not number.is_integer() or str(row[name]).endswith(".000"):
        raise ValueError(
            f"`{name}` must be a whole number with no thousands separator, got {shown(row[name])}."
        )
    return int(number)


def _moment(row: Row, name: str) -> float | None:
    """Seconds since the epoch. A time with no zone is taken as UTC."""
    value = row.get(name)
    if isinstance(value, str) and not is_unknown(value) and not value.replace(".", "", 1).isdigit():
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise ValueError(
                f"`{name}` must be written as in 2025-01-31 14:30:00, got {shown(value)}. "
                "Change it, or drop the column."
            ) from None
    if isinstance(value, datetime):
        return pd.Timestamp(value).timestamp()
    seconds = number_in(row, name)
    if seconds is not None and seconds > 1e11:  # pandas' JSON has milliseconds
        return seconds / 1000
    return seconds


def _text(row: Row, name: str) -> str | None:
    return None if is_blank(row.get(name)) else cell_text(row[name])


# For each type that a measurement may have.
_CELL_READERS: dict[Dtype, Callable[[Row, str], Any]] = {
    "float64": number_in,
    "Int64": _whole_number,
    "datetime": _moment,
    "str": _text,
}


# All rows together


def _expect_only_last_replies(readings: list[_Reading]) -> None:
    """An earlier turn whose reply was not kept would otherwise be scored as an empty one."""
    for each in readings:
        *earlier, last = each.case.turns
        if any(turn.expected is not None for turn in earlier):
            turns = (*(replace(turn, expected=None) for turn in earlier), last)
            each.case = replace(each.case, turns=turns)


def _check_spellings(table: Table, readings: list[_Reading]) -> None:
    """Of names such as alpha and ALPHA. With no case in common, they are likely one model."""
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for model in dict.fromkeys(each.trial.model for each in readings):
        spellings[" ".join(model.casefold().split())].append(model)
    for names in (names for names in spellings.values() if len(names) > 1):
        cases = [
            {each.case.id or each.case.query for each in readings if each.trial.model == name}
            for name in names
        ]
        told = (
            f"{table.source} has the models {' and '.join(map(repr, names))}, which differ only "
            "in letter case or spaces"
        )
        way_out = "If they are one model, spell it one way. If not, rename one."
        if sum(map(len, cases)) == len(set().union(*cases)):
            raise ValueError(f"{told}, and share no case. {way_out}")
        warn(f"{told}, and are kept apart. {way_out}")


def _name_cases(readings: list[_Reading]) -> None:
    """Without an id, a case is its query. One query with other expected answers is several."""
    ids: dict[int, str] = {}
    references = defaultdict(set)
    for position, each in enumerate(readings):
        if not each.is_named:
            script = each.case.history, each.case.turns
            # Not of the context, which the trial may have retrieved.
            ids[position] = f"row-{position}" if script == _NO_QUERY else input_id(script)
            references[ids[position]].add(repr(_reference(each.case)))
    for position, id_ in ids.items():
        case = readings[position].case
        if len(references[id_]) > 1:
            id_ = f"{id_}-{digest(_reference(case))[:8]}"
        readings[position].case = replace(case, id=id_)
    for each in readings:
        each.trial.case = each.case.id


def _reference(case: Case) -> list[Any]:
    reference = [None if case.expected is None else cell_text(case.expected), case.expected_tools]
    choices = choices_of(case)  # "Which is true?" is another case with other choices
    return [*reference, sorted(choices)] if choices else reference


def _number_repetitions(table: Table, readings: list[_Reading]) -> None:
    """As stated, or else the next one free, in row order."""
    taken: dict[tuple[str, str, int], int] = {}
    for position, each in enumerate(readings):
        if each.repetition is None:
            continue
        trial = each.trial
        trial.repetition = each.repetition
        first = taken.setdefault((trial.model, trial.case, trial.repetition), position)
        if first != position:
            raise ValueError(
                f"{table.location(first, position)}: both are repetition {trial.repetition} of "
                f"the case {trial.case!r} on {trial.model!r}. Remove one, tell them apart by "
                "`model` or `case`, or drop the repetition column to have the rows numbered."
            )
    give_free_repetitions((each.trial for each in readings if each.repetition is None), taken)


def give_free_repetitions(trials: Iterable[Trial], taken: Container[tuple[str, str, int]]) -> None:
    following: Counter[tuple[str, str]] = Counter()
    for trial in trials:
        key = trial.model, trial.case
        while (*key, following[key]) in taken:
            following[key] += 1
        trial.repetition = following[key]
        following[key] += 1


def _merge_cases(table: Table, readings: list[_Reading], own: list[str]) -> list[Case]:
    """One case for each id. What differs between its rows goes to the trials."""
    # In chats the user, real or simulated, takes a different course each time.
    any_query = any(each.is_chat for each in readings)
    longest: dict[str, int] = {}  # the position of the row with the most turns, for each id
    retrieved = False
    varying: set[str] = set()
    for position, case in enumerate(each.case for each in readings):
        at = longest.setdefault(case.id, position)
        if at == position:
            continue
        other = readings[at].case
        if name := _difference(other, case, any_query=any_query):
            raise ValueError(
                f"{table.location(at, position)}: the case {case.id!r} differs in `{name}`: "
                f"{shown(other.get(name))} and {shown(case.get(name))}. Make them agree, or give "
                "them different ids."
            )
        retrieved = retrieved or case.context != other.context
        varying.update(name for name in own if not _equal(case.columns[name], other.columns[name]))
        if len(case.turns) > len(other.turns):
            longest[case.id] = position

    for each in readings:
        each.trial.columns = {name: each.case.columns[name] for name in own if name in varying}
        if retrieved and (context := each.case.context) is not None:
            each.trial.turns[-1]["context"] = passages_in(context)
    return [
        replace(
            case,
            context=None if retrieved else case.context,
            columns={name: value for name, value in case.columns.items() if name not in varying},
        )
        for case in (readings[at].case for at in longest.values())
    ]


def _difference(one: Case, other: Case, *, any_query: bool) -> str | None:
    """The first column in which two rows of one case must agree, and don't."""
    if not any_query and (one.history, one.turns) != (other.history, other.turns):
        return "query"
    if _reference(one)[0] != _reference(other)[0]:
        return "expected"
    return "expected_tools" if one.expected_tools != other.expected_tools else None


def _equal(one: Any, other: Any) -> bool:
    return one is other or (one == other) is True  # an array's answer is an array
