"""Rows whose response is a list: of repetitions, or of the replies to a conversation's turns."""

import re
from collections.abc import Callable
from typing import Any

from evalframe._core.cells import cell_text, folded, shown, unpacked
from evalframe._core.trial import MEASUREMENTS
from evalframe._io.tables.columns import (
    ANSWER_NAMES,
    CASE_NAMES,
    CHAT_NAMES,
    TRIAL_NAMES,
    column_for,
    spellings,
)
from evalframe._io.tables.table import Row, Table, refuse_rows

_OF_CASES = spellings(CASE_NAMES, CHAT_NAMES, ANSWER_NAMES)
_OF_TRIALS = spellings({name: TRIAL_NAMES[name] for name in TRIAL_NAMES if "tool" not in name})
_AMOUNTS = {column.name for column in MEASUREMENTS if column.dtype in ("float64", "Int64")}
_VERDICT = re.compile(r"pass(ed)?|(is)?correct(ness)?|success|solved|resolved|scores?|rewards?")
_ABOUT_A_REPLY = re.compile(
    r"preds?|finishreasons?|reasoning|.*(scores?|rewards?|tokens|latencyms)"
)


class TurnReplies(list[Any]):
    """A response with the reply to each turn of one conversation."""


def has_lists(table: Table) -> bool:
    name = column_for(table, "response", TRIAL_NAMES)
    return name is not None and any(map(_is_list_of_replies, table.column(name)))


def with_a_row_per_reply(table: Table) -> Table:
    name = column_for(table, "response", TRIAL_NAMES)
    assert name is not None
    turns = column_for(table, "turns", CASE_NAMES)
    has_query = column_for(table, "query", CASE_NAMES, CHAT_NAMES) is not None
    _refuse_listed_answers(table, name)

    def rows_of(row: Row) -> list[Row]:
        replies = row.get(name)
        if not _is_list_of_replies(replies):
            return [row]
        assert isinstance(replies, list)
        script = unpacked(row.get(turns)) if turns else None
        n_turns = len(script) if isinstance(script, list) else 1
        if not any(isinstance(reply, list) for reply in replies) and replies and n_turns > 1:
            return [row | {name: TurnReplies(replies)}]
        if n_turns > 1 or not has_query:
            replies = [TurnReplies(each) if _are_texts(each) else each for each in replies]
        return _repetitions(row, name, replies, table)

    return with_rows(table, rows_of)


def with_rows(table: Table, rows_of: Callable[[Row], list[Row]]) -> Table:
    """The table with several rows in place of each, which stay trials of one case."""
    names = ("case", "query", "turns")
    is_anonymous = not any(column_for(table, name, CASE_NAMES, CHAT_NAMES) for name in names)
    groups = table.map(rows_of)
    refuse_rows(sum(map(len, groups)), table.source)
    if is_anonymous:
        for position, rows in enumerate(groups):
            for row in rows:
                row["case"] = f"row-{position}"
    table.numbers = [n for n, rows in zip(table.numbers, groups, strict=True) for _ in rows]
    table.rows = [row for rows in groups for row in rows]
    return table


def _are_texts(cell: Any) -> bool:
    return isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell)


def _is_list_of_replies(cell: Any) -> bool:
    """Each is text, or a list of messages or of turns. A list of objects is one reply."""
    return isinstance(cell, list) and not any(isinstance(item, dict) for item in cell)


def _refuse_listed_answers(table: Table, name: str) -> None:
    """Where the task is to name several things, the list is one answer."""
    expected = column_for(table, "expected", CASE_NAMES)
    if expected is None:
        return
    pairs = [
        (at, row[name], row[expected])
        for at, row in enumerate(table.rows)
        if _are_texts(row.get(name)) and _are_texts(row.get(expected))
    ]
    is_ragged = len({len(replies) for _, replies, _ in pairs} - {0}) > 1
    for at, replies, wanted in pairs:
        same = sorted(map(cell_text, replies)) == sorted(map(cell_text, wanted))
        if len(replies) > 1 and (is_ragged or same):
            raise ValueError(
                f"{table.location(at)}: {name!r} is {shown(replies)}, which could be several "
                f"replies, or one that lists things as {expected!r} does. Give each reply a row, "
                f"as with frame.explode({name!r}), or write the one as text, with json.dumps."
            )


def _repetitions(row: Row, name: str, replies: list[Any], table: Table) -> list[Row]:
    rows = [row | {name: reply} for reply in replies or [None]]
    for key, cell in row.items():
        known_as = folded(table.requested.get(key, key))
        if key == name or known_as in _OF_CASES or cell is None:
            continue
        ours = _OF_TRIALS.get(known_as)
        is_verdict = _VERDICT.fullmatch(known_as)
        if isinstance(cell, list):
            are_flags = bool(cell) and all(isinstance(item, bool) for item in cell)
            if not (ours or is_verdict or are_flags or _ABOUT_A_REPLY.fullmatch(known_as)):
                continue  # such as tags or choices, which may be as many by chance
            if len(cell) == len(rows):
                for each, value in zip(rows, cell, strict=True):
                    each[key] = value
            elif ours or is_verdict:
                raise ValueError(f"{name!r} has {len(replies)} replies, and {key!r} {len(cell)}.")
        elif len(rows) > 1 and is_verdict:
            raise ValueError(
                f"{name!r} has {len(rows)} replies, and {key!r} is one value, {shown(cell)}. List "
                f"one for each, or rename it, as in columns={{{key!r}: 'overall'}}."
            )
        elif len(rows) > 1 and _is_of_the_request(known_as):
            for each in rows:
                each[key] = None
    return rows


def _is_of_the_request(name: str) -> bool:
    """One figure for all the replies together says nothing of each, and must not count again."""
    if _OF_TRIALS.get(name) in (*_AMOUNTS, "repetition"):
        return True
    return name in ("usage", "latencyms", "ttftms") or name.endswith("tokens")
