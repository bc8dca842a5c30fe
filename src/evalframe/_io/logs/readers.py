"""The list of the formats that `load` reads.

To add one, write a module in `formats` with a `Reader`, and add a line to `READERS`. A table whose
rows only need rewriting is a layout instead (`cases.layouts`), which `score` then reads too.
"""

import os
from pathlib import Path

from evalframe._io.logs.contents import JSON_SUFFIXES, LogInput
from evalframe._io.logs.formats import (
    azure,
    batch,
    deepeval,
    exports,
    inspect,
    lm_eval,
    otlp,
    promptfoo,
    pydantic_evals,
    table,
    tau2,
    tau_bench,
)
from evalframe._io.logs.log import Log, NoLog, strike_keys
from evalframe._io.tables.compressed import plain_name

# The first that knows the contents reads them. Those that look at `LogInput.table` come last, since
# making one refuses whatever is no table.
READERS = [
    otlp.READER,  # first, since protobuf may open as JSON does
    inspect.READER,
    promptfoo.READER,
    pydantic_evals.READER,
    tau_bench.READER,
    tau2.READER,
    lm_eval.READER,
    deepeval.READER,
    exports.READER,
    azure.READER,
    batch.READER,
    table.READER,
]


def suffixes_of_logs() -> list[str]:
    return [*JSON_SUFFIXES, *(suffix for reader in READERS for suffix in reader.suffixes)]


def log_in(name: str | os.PathLike[str]) -> Log | None:
    """The trials in a file, if it is a tool's log and no table."""
    path = Path(name).expanduser().absolute()
    if not os.path.isfile(path):  # noqa: PTH113  `is_file` raises for a query that is long
        return None
    contents = LogInput(path, path.name, {})
    if contents.file is None or contents.file.suffix not in suffixes_of_logs():
        return None
    logs = (reader.read(contents) for reader in READERS if not reader.tabular)
    log = next(filter(None, logs), None)
    if log is None or not log.trials:
        return None
    log.label = plain_name(path).stem
    strike_keys(log)
    return log


def read_log(contents: LogInput) -> Log:
    """The trials, without the keys that the log holds. Raises `NoLog` if there are none."""
    log = next(filter(None, (reader.read(contents) for reader in READERS)), None)
    if log is None or not log.trials:
        raise NoLog(f"{contents.source} holds no trials.")
    if contents.options:
        contents.options.keep_case(log)
    strike_keys(log)
    return log
