"""What a reader is given: one source, in whichever form the reader asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from evalframe._core import StoreError, limits
from evalframe._core.cells import folded
from evalframe._io.logs.archive import json_values_in, open_archive
from evalframe._io.logs.log import Log, NoLog
from evalframe._io.logs.options import Options
from evalframe._io.records import Json
from evalframe._io.tables.columns import TRIAL_NAMES, header_names, spellings
from evalframe._io.tables.delimited import Grid
from evalframe._io.tables.documents import from_document
from evalframe._io.tables.files import FORMATS, File
from evalframe._io.tables.table import Table, from_frame, from_records

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SCORE_NAMES = ("passed", "score", "reward", "success", "correct")


@dataclass(frozen=True)
class Reader:
    """A format of log. `readers.READERS` lists them."""

    # Returns None for contents of another format, and raises for damaged ones of its own.
    read: Callable[["LogInput"], Log | None]
    suffixes: tuple[str, ...] = ()  # those to look for in a folder, beside a table's
    takes: Callable[[Any], bool] | None = None  # whether an object in memory is one of its logs
    tabular: bool = False  # whether its logs are tables, which `score` reads as any other


class LogInput:
    """A file, a frame or a tool's own object. Each form of it is made once, when first asked for.

    A file's format is told by its first bytes, and by its suffix only where those say nothing. No
    other file is ever opened.
    """

    def __init__(
        self, data: Any, source: str, columns: Mapping[str, str], options: Options | None = None
    ) -> None:
        self.data = data  # as the user gave it
        self.source = source  # its name in messages
        self.columns = columns  # the user's `columns=`
        self.options = options
        self.continued_in: list[Any] = []  # other files or objects that hold the rest of its traces
        self.file = File(data, source) if isinstance(data, Path) else None

    @cached_property
    def format(self) -> str | None:
        """Of a file: ".zip", ".parquet", ".json", ".csv" or None. The last two name families."""
        if self.file is None:
            return None
        start, suffix = self.file.start, self.file.suffix
        if start.startswith(b"PK\x03\x04"):
            return ".zip"
        if start.startswith(b"PAR1"):
            return ".parquet"
        if suffix in (".csv", ".tsv"):
            return ".csv"
        if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
            return ".json"
        if suffix == ".txt":
            return ".csv"
        return ".json" if suffix in JSON_SUFFIXES else None

    @property
    def document(self) -> Json:
        """The one JSON object that this is, or else an empty one."""
        values, _ = self._json
        return values[0] if len(values) == 1 and isinstance(values[0], dict) else {}

    @property
    def records(self) -> list[Any]:
        """The lines of JSON Lines, which may be one, or the items of a JSON list."""
        values, _ = self._json
        return values[0] if len(values) == 1 and isinstance(values[0], list) else values

    @cached_property
    def sheets(self) -> dict[str, Grid]:
        """The visible sheets of a workbook, by their titles. Anything else has none."""
        if self.file is None or self.format != ".zip":
            return {}
        with open_archive(self.file) as archive:
            if "[Content_Types].xml" not in archive.members:
                raise NoLog(
                    f"{self.source} is an archive, but no known log or workbook. Unpack it."
                )
        return self.file.sheets

    @cached_property
    def header_names(self) -> set[str]:
        named = self.options.names if self.options else ()
        return header_names([*spellings(TRIAL_NAMES), *_SCORE_NAMES, *self.columns, *named])

    @cached_property
    def table(self) -> Table:
        """The rows, for a reader to change as it likes once it knows that they are its own."""
        if isinstance(self.data, pd.DataFrame):
            return from_frame(self.data, self.source)
        if self.file is None or self.format == ".json":
            return self._json_table()
        if self.format is None:
            raise StoreError(
                f"{self.file.path} is not an evalframe store, a log or a table. Logs are read as "
                "JSON, JSON Lines or Inspect's .eval, and tables also as .csv, .tsv, .xlsx or "
                ".parquet."
            )
        if self.format != ".zip":
            self.file.refuse_size(limits.MAX_FILE_BYTES)
            return FORMATS[self.format](self.file, self.header_names)
        if not self.sheets:
            raise NoLog(f"{self.source} holds no trials.")
        return FORMATS[".xlsx"](self.file, self.header_names)

    @cached_property
    def _json(self) -> tuple[list[Any], list[int]]:
        """The JSON values, each with its line."""
        if isinstance(self.data, dict):
            return [self.data], [1]
        if self.file is None or self.format != ".json":
            return [], []
        way_out = "Split it or, if it is from Inspect, use `inspect log convert --to eval`."
        self.file.refuse_size(limits.MAX_FILE_BYTES, way_out)
        return json_values_in(self.file.text(), self.source)

    def _json_table(self) -> Table:
        values, lines = self._json
        if len(values) != 1 or isinstance(self.document.get("messages"), list):
            return from_records(values, self.source, "line", lines)
        (value,), known = values, self.header_names
        if isinstance(value, list) and any(isinstance(each, dict) for each in value):
            return from_document(value, known, self.source)
        if not isinstance(value, dict):
            raise NoLog(f"{self.source} holds no trials.")
        only_sections = all(isinstance(v, dict) and "passed" not in v for v in value.values())
        if only_sections and not any(folded(name) in known for name in value):
            raise NoLog(f"{self.source} holds no list of trials.")  # a summary, or a folder's index
        try:
            return from_document(value, known, self.source)
        except ValueError as error:  # in no shape that a table has, as with a file of settings
            raise NoLog(str(error)) from None
