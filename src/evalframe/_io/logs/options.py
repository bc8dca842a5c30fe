"""A table's columns under the names that the command line's options give them.

In Python, `columns=` renames a table's columns and the analysis then uses our names. A command has
one set of options for both steps, so a column that they name also stays under that name.
"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from evalframe._analysis.keys import default_by, default_case
from evalframe._core import TRIAL_COLUMNS
from evalframe._core.cells import cell_text, folded, is_blank
from evalframe._io.logs.log import UNNAMED, Log
from evalframe._io.tables.columns import CASE_NAMES, spellings
from evalframe._io.tables.table import Table

Cells = dict[str, list[Any]]  # by the name of their column

_CASE = spellings({"case": CASE_NAMES["case"]})


@dataclass(frozen=True)
class Options:
    model: str | None = None
    by: tuple[str, ...] = ()
    case: str | None = "case"  # None if the rows are said to be independent
    values: tuple[str, ...] = ()

    @property
    def groups(self) -> tuple[str, ...]:
        return self.by if self.model is None else (self.model, *self.by)

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns that tell rows apart, and so hold no scores."""
        return self.groups if self.case is None else (*self.groups, self.case)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.labels, *self.values)

    def cells_in(self, table: Table) -> Cells:
        """The named columns, before the table is given our names. Ours need no copy."""
        present = set(table.names()) - set(TRIAL_COLUMNS)
        return {name: table.column(name) for name in self.names if name in present}

    def keep_labels(self, log: Log, cells: Cells) -> None:
        """As text, like the names that --baseline is given."""
        for name in (name for name in self.labels if name in cells):
            for logged, cell in zip(log.trials, cells[name], strict=True):
                logged.trial.columns[name] = None if is_blank(cell) else cell_text(cell)
        for trial in (logged.trial for logged in log.trials):
            if self.model and trial.model == UNNAMED:
                trial.model = trial.columns.get(self.model) or UNNAMED

    def keep_case(self, log: Log) -> None:
        """A log's own word for its cases, such as `task_id`, names them too."""
        name = self.case
        if name is not None and name != "case" and folded(name) in _CASE:
            for logged in log.trials:
                if name not in logged.case.columns:
                    logged.trial.columns.setdefault(name, logged.case.id)

    def refuse_guesses(self, table: Table, log: Log) -> None:
        """Refuse where `load` only warns that it may be pooling models or splitting cases.

        In CI nobody reads a warning, and the exit code would rest on the guess.
        """
        guesses_model = not self.groups and "model" not in table.names()
        guesses_case = self.case == "case" and log.is_anonymous
        if not (guesses_model or guesses_case):
            return
        frame = pd.DataFrame(table.rows)
        by = [name for name in self.groups if name in frame] or default_by(frame)
        if guesses_case:
            default_case(frame, by, [])
