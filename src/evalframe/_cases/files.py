"""Opening a file by its suffix, within stated limits."""

import os
from collections.abc import Mapping
from pathlib import Path

from evalframe._cases.delimited import read_delimited
from evalframe._cases.documents import read_json
from evalframe._cases.names import (
    ANSWER_NAMES,
    CASE_NAMES,
    CHAT_NAMES,
    TRIAL_NAMES,
    folded,
    spellings,
)
from evalframe._cases.table import Table
from evalframe._records import near_matches

MAX_BYTES = 1_000_000_000

_TEXT_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
}
SUFFIXES = (*_TEXT_READERS,)
_KNOWN = set(spellings(CASE_NAMES, CHAT_NAMES, ANSWER_NAMES, {"response": TRIAL_NAMES["response"]}))


def read_table(name: str | os.PathLike[str], columns: Mapping[str, str] | None) -> Table:
    path = Path(name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}. {near_matches(path.name, [])}")
    known = _KNOWN | {folded(str(name)) for name in columns or ()}
    return _TEXT_READERS[path.suffix.lower()](
        path.read_text(encoding="utf-8-sig"), known, path.name
    )
