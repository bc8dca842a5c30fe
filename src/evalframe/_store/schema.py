"""The tables of a store, and the check that a file has just these."""

import re
import sqlite3

TABLES = {
    # The last body of a kind and name is the current one.
    "definitions": "(kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL)",
    "runs": "(id INTEGER PRIMARY KEY, body TEXT NOT NULL)",
    "trials": """(
        id INTEGER PRIMARY KEY, model TEXT NOT NULL, case_id TEXT NOT NULL,
        repetition INTEGER NOT NULL, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
        response TEXT, error TEXT, latency_s REAL, ttft_s REAL, input_tokens INTEGER,
        output_tokens INTEGER, cost_usd REAL, attempts INTEGER, started_at REAL,
        detail TEXT NOT NULL, UNIQUE (repetition, model, case_id, fingerprint))""",
    "scores": """(
        trial INTEGER, metric TEXT, fingerprint TEXT, value REAL, passed INTEGER,
        status TEXT NOT NULL, parts TEXT NOT NULL,
        PRIMARY KEY (trial, metric, fingerprint)) WITHOUT ROWID""",
    # What judges have replied, by a hash of the question.
    "answers": """(
        trial INTEGER, question TEXT, body TEXT NOT NULL,
        PRIMARY KEY (trial, question)) WITHOUT ROWID""",
    "labels": """(
        trial INTEGER, metric TEXT, body TEXT NOT NULL,
        PRIMARY KEY (trial, metric)) WITHOUT ROWID""",
}


def _typed(kinds: str, *columns: str) -> str:
    listed = ", ".join(map(repr, kinds.split()))
    return " AND ".join(f"typeof({column}) IN ({listed})" for column in columns)


# Whether a row's values are of the right kind, since SQLite lets any column hold anything.
SOUND_TRIAL = f"""
    {_typed("text", "model", "case_id", "fingerprint", "detail")}
    AND {_typed("text null", "response", "error")}
    AND {_typed("real null", "latency_s", "ttft_s", "cost_usd", "started_at")}
    AND {_typed("integer null", "input_tokens", "output_tokens", "attempts")}
    AND {_typed("integer", "repetition")}
    AND status IN ('ok', 'error', 'timeout', 'unavailable')"""
SOUND_SCORE = f"""
    {_typed("integer", "trial")} AND {_typed("text", "metric", "fingerprint", "parts")}
    AND {_typed("real null", "value")} AND ifnull(passed, 0) IN (0, 1)
    AND status IN ('ok', 'not_applicable', 'error')"""

_PLAIN_INDEX = re.compile(r'CREATE INDEX [\w"`\[\] -]+\([\w"`\[\], ]+\)')


def check_schema(connection: sqlite3.Connection) -> None:
    """Refuse whatever would make reading or writing our tables run the file's own SQL.

    A view, table or plain index that someone added for their own queries does no harm.
    """
    missing = {
        f"CREATE TABLE {name} {' '.join(body.split())}": name for name, body in TABLES.items()
    }
    for kind, name, table, sql in connection.execute(
        "SELECT type, name, tbl_name, sql FROM sqlite_master WHERE sql NOT NULL"
    ):
        text = " ".join(str(sql).split())
        if missing.pop(text, None) or _PLAIN_INDEX.fullmatch(text):
            continue
        if str(table).lower() in TABLES or str(kind).lower() not in ("table", "view", "index"):
            raise ValueError(f"its {kind} {name} is not one that evalframe made")
    if missing:
        raise ValueError(f"it lacks the table {next(iter(missing.values()))}")


def check_pages(connection: sqlite3.Connection, table: str) -> None:
    """Pages that point at each other could make a small file read as an endless one."""
    (found,) = connection.execute(f"PRAGMA quick_check({table})").fetchone()
    if found != "ok":
        raise ValueError(f"its table {table} is broken")
