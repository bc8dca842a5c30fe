"""Keeping keys and this computer's folders out of files that are meant to be shared."""

import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from evalframe._analysis.tables import AnalysisTable, keep_notes
from evalframe._core.plain import plain
from evalframe._core.secrets import Redactor, without_named_keys


class Scrubber:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        """`keys` are struck out beside those in the environment."""
        self._keys = Redactor(keys)
        own = (Path.cwd(), Path.home(), Path(sys.prefix), Path(tempfile.gettempdir()))
        # A folder such as /app is on every computer, and may well be what a reply is about.
        names = sorted((str(each) for each in own if len(each.parts) > 2), key=len, reverse=True)
        # JSON and Python double a backslash.
        spelt = "|".join(re.escape(name).replace(r"\\", r"\\+") for name in names) or "(?!)"
        # Only at the start of a path, which may follow a spelt-out line break, and as a whole.
        self._own = re.compile(rf"(?:(?<![\w.~-])|(?<=\\[nrt]))(?:{spelt})(?![\w-]|\.\w)")
        self._names = [Path(name).name for name in names]

    def text(self, text: str) -> str:
        """Without the keys in the environment, and the user's own folders.

        Any other path stays. It may be a route of an API, or the very thing that a metric checks.
        """
        return self._without_folders(self._keys.text(text))

    def strictly(self, text: str) -> str:
        """Also without whatever looks like a key. For errors, reasons, tool calls and settings."""
        return self._without_folders(without_named_keys(self._keys.strictly(text)))

    def excerpts(self, text: str) -> str:
        """As `strictly`, for a short text whose quotations may have cut a key in two."""
        return self.strictly(self._keys.pieces(text) if self._keys.has_keys else text)

    def _without_folders(self, text: str) -> str:
        for name in self._names:
            if name in text:  # many times faster than the pattern
                return self._own.sub("…", text)
        return text

    def value(self, value: Any, *, strictly: bool = False) -> Any:
        """The same for every text in a nested value."""
        if isinstance(value, str):
            return self.strictly(value) if strictly else self.text(value)
        if isinstance(value, dict):
            return {self.value(k): self.value(v, strictly=strictly) for k, v in value.items()}
        if isinstance(value, list):
            return [self.value(each, strictly=strictly) for each in value]
        if pd.api.types.is_scalar(value) and not isinstance(value, bytes):
            return value
        return self.value(plain(value), strictly=strictly)

    def frame(self, given: pd.DataFrame) -> pd.DataFrame:
        """A clean copy. A note that had to change is known only by its new text."""
        frame = given.copy()
        for at, (name, cells) in enumerate(frame.items()):
            if cells.dtype.kind in "OU":
                clean: Any = self._column(cells, strictly=name in ("error", "reason"))
                frame.isetitem(at, clean)
        return keep_notes(frame, given) if isinstance(given, AnalysisTable) else frame

    def _column(self, cells: "pd.Series[Any]", *, strictly: bool) -> "pd.Series[Any]":
        if isinstance(cells.dtype, pd.StringDtype):
            # Most texts repeat, and hardly any changes.
            clean = self.strictly if strictly else self.text
            texts = cells.dropna().unique().tolist()
            changed = {text: new for text in texts if (new := clean(text)) != text}
            return cells.mask(cells.isin(changed), cells.map(changed)) if changed else cells
        values = [self.value(cell, strictly=strictly) for cell in cells.tolist()]
        if isinstance(cells.dtype, pd.CategoricalDtype) and values == cells.tolist():
            return cells  # its order is that of the groups
        return pd.Series(values, cells.index, object)
