"""The files of the LongMemEval benchmark: dated chat sessions, and a question about them."""

import re
from datetime import datetime
from typing import Any

from evalframe._core.cells import cell_text, folded, is_blank, shown, unpacked
from evalframe._io.tables.table import Row, Table

_FIELDS = (
    *("question_id", "question_type", "question", "answer", "question_date"),
    *("haystack_sessions", "haystack_dates", "haystack_session_ids", "answer_session_ids"),
)
# A frame from `read_cases` has our names for three of them.
_NAMES = {folded(name): name for name in _FIELDS} | {
    "case": "question_id",
    "query": "question",
    "expected": "answer",
}
_DATE = re.compile(
    r"(\d{4})[/.-](\d\d?)[/.-](\d\d?)(?:\D+(\d\d?):(\d\d)(?::(\d\d))?\S*)?(?: \(\w+\))?"
)


def has_sessions(table: Table) -> bool:
    return any(folded(name) == "haystacksessions" for row in table.rows[:1] for name in row)


def with_sessions(table: Table) -> Table:
    """A LongMemEval table as cases with a history."""
    table.rows = table.map(lambda row: _case({_NAMES.get(folded(k), k): v for k, v in row.items()}))
    return table


def _case(row: Row) -> Row:
    for name in ("question_id", "question_type", "question", "answer"):
        if is_blank(row.get(name)):
            raise ValueError(f"a LongMemEval question needs `{name}`. Fill it in, or remove it.")
    history: list[dict[str, str]] = []
    lengths, evidence = [], []
    for date, session in _sessions(row):
        said = [each for each in map(_checked, session) if not is_blank(each["content"])]
        for at, message in enumerate(said):
            if str(message.get("has_answer")).casefold() in ("true", "1"):
                evidence.append(len(history))
            # In the message itself, since many chat templates allow only one system message.
            heading = "" if at else f"[Conversation of {date}]\n"
            history.append({"role": message["role"], "content": heading + message["content"]})
        lengths += [len(said)] if said else []
    name, kind = cell_text(row["question_id"]).strip(), cell_text(row["question_type"]).strip()
    today, abstains = row.get("question_date"), name.casefold().endswith("_abs")
    question = ("" if is_blank(today) else f"[Today is {today}]\n") + cell_text(row["question"])
    later = history[evidence[0] + 1 :] if evidence and not abstains else None
    return {
        "case": name,
        "query": [*history, {"role": "user", "content": question}],
        "expected": row["answer"] if isinstance(row["answer"], list) else cell_text(row["answer"]),
        "category": "abstention" if abstains else kind,
        "depth": None if later is None else sum(each["role"] == "user" for each in later),
        "question_type": kind,
        "session_lengths": lengths,
    } | {name: value for name, value in row.items() if name not in _FIELDS}


def _sessions(row: Row) -> list[tuple[str, list[Any]]]:
    """With their dates, oldest first. The oracle file lists them in any order."""
    sessions, dates = unpacked(row.get("haystack_sessions")), unpacked(row.get("haystack_dates"))
    if not isinstance(sessions, list) or not all(isinstance(each, list) for each in sessions):
        raise ValueError(
            f"`haystack_sessions` is a list of sessions, each a list of messages, got "
            f"{shown(sessions)}."
        )
    if not isinstance(dates, list) or len(dates) != len(sessions):
        raise ValueError(
            f"`haystack_dates` must list a date for each of the {len(sessions)} sessions, got "
            f"{shown(dates)}."
        )
    return sorted(zip(dates, sessions, strict=True), key=lambda pair: _moment(pair[0]))


def _moment(date: Any) -> datetime:
    try:
        if found := _DATE.fullmatch(str(date).strip()):
            year, month, day, hour, minute, second = map(int, found.groups("0"))
            return datetime(year, month, day, hour, minute, second)
    except ValueError:
        pass
    raise ValueError(
        f"a session's date has the year first, as in '2023/05/20 (Sat) 02:21', got {shown(date)}."
    )


def _checked(message: Any) -> dict[str, Any]:
    fields = message if isinstance(message, dict) else {}
    role, content = str(fields.get("role")).strip().casefold(), fields.get("content")
    if (
        role not in ("user", "assistant")
        or "content" not in fields
        or isinstance(content, list | dict)
    ):
        raise ValueError(
            'a message of a session is {"role": "user" or "assistant", "content": text}, '
            f"got {shown(message)}."
        )
    return fields | {"role": role, "content": None if content is None else cell_text(content)}
