"""The output and error files of a provider's batch API. Their rows are a layout of a table."""

from evalframe._io.cases.envelopes import is_batch_output
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.formats import table
from evalframe._io.logs.log import Log


def _read(contents: LogInput) -> Log | None:
    if not contents.table.rows or not is_batch_output(contents.table):
        return None
    log = table.read_table(contents)
    log.holds_leftovers = all(logged.trial.status != "ok" for logged in log.trials)
    return log


READER = Reader(_read, tabular=True)
