"""A plain table with one row per trial, which may be a log of chat messages.

Its rows become trials as they do for `score`. Before that, other programs' names and words are
rewritten as ours, and the columns of scores are taken out.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from evalframe._core import Trial
from evalframe._core.cells import cell_text, folded, is_blank
from evalframe._core.passfail import WORDS
from evalframe._core.trial import MEASURES
from evalframe._io.cases.layouts import Caller, in_our_layout
from evalframe._io.logs.contents import LogInput, Reader
from evalframe._io.logs.formats.table_scores import ScoreColumns, measured_names, numbers_in
from evalframe._io.logs.log import UNNAMED, UNSCORED, Log, LoggedTrial, NoLog
from evalframe._io.logs.options import Cells, Options
from evalframe._io.status import translate_status
from evalframe._io.tables.columns import CHAT_NAMES, LIKE_AN_ID, TOTAL, rename
from evalframe._io.tables.numbers import name_by_units
from evalframe._io.tables.table import Row, Table
from evalframe._io.trials import NAMES, number_in, own_names, trials_in, write_plain_numbers

_IN_MS = {name: f"{name.removesuffix('_s')}_ms" for name in MEASURES if name.endswith("_s")}
_NAMES = {
    **NAMES,
    "passed": (),
    "error_code": ("status_code",),
    **dict.fromkeys(_IN_MS.values(), ()),
}
# These count only where the column has no other name.
_WEAK_NAMES = {
    "model": ("provider",),
    "error": ("error_msg",),
    "latency_s": ("end_to_end_latency_s", "latency_seconds"),
    "input_tokens": ("number_input_tokens",),
    "output_tokens": ("number_output_tokens",),
}
_USAGE = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")
_OF_TRIALS = {"response", "status", "error", *_IN_MS, *_IN_MS.values()}  # which no case has


def read_table(contents: LogInput) -> Log:
    options = contents.options or Options()
    had = {folded(name) for name in contents.table.names()}
    caller: Caller = "load"
    if contents.options:
        caller = "options" if options.groups or options.values else "command"
    table = in_our_layout(contents.table, caller, contents.columns)
    if not table.rows:
        raise NoLog(f"{table.source} holds no trials.")
    table.refuse_gaps()
    headings, named = table.names(), options.cells_in(table)
    renamed = with_our_names(table, table.requested) & set(contents.columns)
    renamed |= {old for old in contents.columns if folded(old) in had}  # some by a layout
    _refuse_totals(table)
    _spread_scores(table)
    own = own_columns(table)
    if set(options.labels) & set(own):  # rows that these tell apart may state one repetition
        for row in table.rows:
            row.pop("repetition", None)

    candidates = [name for name in measured_names(own) if name not in options.labels]
    scores = ScoreColumns(table, candidates)
    names = set(table.names())
    surely_trials = bool(
        scores.has_named_score
        or names & _OF_TRIALS
        or options.values
        or (scores.cells and (contents.options or names & {"model", "repetition"}))
    )
    log = read_rows(table, scores.answered) if surely_trials or "query" in names else Log()
    if not surely_trials and not any(t.trial.response or t.trial.spans for t in log.trials):
        raise NoLog(
            f"{table.source} has no column of responses, scores or times among "
            f"{', '.join(map(repr, headings[:30]))}. Say which is which, as in "
            "columns={'its name': 'passed'}; with a column for each model, map each of them. A "
            "file of cases is read by ef.read_cases."
        )
    log.renamed = renamed
    scores.add_to(log, headings)
    log.fill(UNSCORED)
    if options.case == "case":
        log.warnings += warnings_about_cases(table, log, set(candidates) - set(scores.cells))
    log.warnings += warnings_about_copies(table, log)
    log.warnings += scores.warnings_about_errors(log)
    if contents.options:
        options.refuse_guesses(table, log)
        options.keep_labels(log, named)
        _keep_values(log, {name: named[name] for name in options.values if name in named})
    return log


READER = Reader(read_table, tabular=True)


def _keep_values(log: Log, named: Cells) -> None:
    """A measure that was asked for, but is a metric under another name or none, stays a column."""
    for name, cells in named.items():
        if name not in log.metrics or name in log.maybe_levels:
            for logged, value in zip(log.trials, numbers_in(name, cells) or cells, strict=True):
                logged.trial.columns[name] = value


# Other programs' names and words


def with_our_names(
    table: Table, columns: Mapping[str, str], defaults: Mapping[str, str] | None = None
) -> set[str]:
    """Rename the columns, and return the keys of `columns` that the table has.

    `defaults` are a format's own names, which hold where `columns` says nothing else.
    """
    present = {folded(name): name for name in table.names()}
    requested = {old: new for old, new in columns.items() if folded(old) in present}
    mapping = dict(requested)
    for key in ("model", "case"):
        olds = [old for old, new in requested.items() if new == key]
        if len(olds) > 1:
            _join_columns(table, [present[folded(old)] for old in olds], key)
            mapping = {old: new for old, new in mapping.items() if new != key}
    for old, new in (defaults or {}).items():
        if old in present.values() and old not in requested and new not in requested.values():
            mapping[old] = new
    for row in table.rows:
        if isinstance(usage := row.get("usage"), dict):  # as OpenAI's API reports it
            row |= {name: usage[name] for name in usage if name in _USAGE and name not in row}
    chats = [present[name] for name in CHAT_NAMES["query"] if name in present]
    has_chats = any(_may_be_messages(cell) for name in chats for cell in table.column(name))
    # Otherwise `messages` may be a count.
    rename(table, mapping, _NAMES, _WEAK_NAMES, CHAT_NAMES if has_chats else {})
    name_by_units(table)
    return set(requested)


def own_columns(table: Table) -> list[str]:
    return own_names(table, _NAMES)


def _join_columns(table: Table, names: list[str], new: str) -> None:
    for row in table.rows:
        parts = [row.pop(name, None) for name in names]
        row[new] = " / ".join(cell_text(part) for part in parts if not is_blank(part))


def _may_be_messages(cell: object) -> bool:
    return isinstance(cell, list | dict) or (isinstance(cell, str) and "role" in cell)


def _spread_scores(table: Table) -> None:
    """Scores in an object, and verdicts under `status`, as columns of their own."""
    states = [cell_text(cell).strip().casefold() for cell in table.column("status")]
    graded = bool({"pass", "passed", "fail"} & set(states))  # "failed" alone may mean an error
    for row, state in zip(table.rows, states, strict=True):
        if graded and state in WORDS:
            row.setdefault("passed", WORDS[state])
            row["status"] = None
        for holder in ("scores", "metrics"):
            if isinstance(inner := row.get(holder), dict) and not inner.keys() & row.keys():
                row |= {str(name): value for name, value in row.pop(holder).items()}


def read_rows(table: Table, scored: Sequence[bool] | None) -> Log:
    """A trial for each row of a table that has our names.

    A row that is `scored` was answered, though it shows no response. Pass None for rows that we
    wrote ourselves, whose statuses need no translation.
    """
    own = own_columns(table)
    has_replies = "response" in table.names() or any(
        _may_be_messages(query) and (not isinstance(query, str) or "assistant" in query)
        for query in table.column("query")
    )
    if scored is not None:
        for name in set(_IN_MS.values()) & set(table.names()):
            write_plain_numbers(table, name)
        is_scored = iter(scored)
        table.map(lambda row: _translate(row, answered=next(is_scored) or not has_replies))
    cases, trials = trials_in(table, own)
    by_id, log = {case.id: case for case in cases}, Log()
    for row, trial in zip(table.rows, trials, strict=True):
        case = by_id[trial.case]
        if "model" not in row:
            trial.model = UNNAMED
        if not has_replies:
            trial.response = None
        if "response" not in row and len(case.turns) > 1 and not is_blank(row.get("case")):
            log.improvised.add(case.id)
        log.trials.append(LoggedTrial(case, trial))
    return log


def _translate(row: Row, *, answered: bool) -> None:
    for name, in_ms in _IN_MS.items():
        if name not in row and in_ms in row and (time := number_in(row, in_ms)) is not None:
            row[name] = time / 1000
    translate_status(row, answered=answered)


# Signs that the rows are not the trials that they seem to be


def _refuse_totals(table: Table) -> None:
    """The last row of a sheet often sums up the others."""
    *others, last = table.rows
    if not others or not table.untyped or last.get("query") or last.get("response"):
        return
    first = next((name for name, cell in last.items() if not is_blank(cell)), None)
    says_so = first and TOTAL.fullmatch(last[first]) and last[first] != others[-1][first]
    lacks_an_id = is_blank(last.get("case")) and all(row.get("case") for row in others)
    if says_so or lacks_an_id:
        raise ValueError(
            f"{table.location(len(others))} looks like a row of totals, which would count as a "
            "trial. Remove it or, if it is a trial, move it up."
        )


def warnings_about_cases(table: Table, log: Log, texts: Collection[str]) -> Iterator[str]:
    """Of cases that may be split, or of models that may be pooled by one of the columns `texts`."""
    names = table.names()
    if log.is_anonymous:
        if name := next(filter(LIKE_AN_ID.fullmatch, names), None):
            yield (
                f"{table.source} names no cases, so each row is a case of its own. If {name!r} "
                f"names them, pass columns={{{name!r}: 'case'}}."
            )
    elif "repetition" not in names:
        trials = [logged.trial for logged in log.trials]
        if name := next((n for n in names if n in texts and _is_factor(n, trials)), None):
            yield (
                f"{table.source} has a row for each {name!r} of a case, and these count as "
                f"repetitions. To keep them apart, map {name!r} to 'model' or 'case' in "
                "`columns`, together with the column that has that role now."
            )


def _is_factor(name: str, trials: list[Trial]) -> bool:
    """Whether a column has the same several values in nearly every case, as a strategy would."""
    by_model: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        if name in trial.columns:
            by_model[trial.model][trial.case].append(cell_text(trial.columns[name]))
    for cases in by_model.values():
        ((values, count),) = Counter(tuple(sorted(v)) for v in cases.values()).most_common(1)
        if len(set(values)) > 1 and count >= max(2, 0.8 * len(cases)):
            return True
    return False


def warnings_about_copies(table: Table, log: Log) -> Iterator[str]:
    trials = (logged.trial for logged in log.trials)
    keys = [(t.model, t.case, t.started_at, t.latency_s) for t in trials]
    timed = [key for key in keys if None not in key]
    if n_copies := len(timed) - len(set(timed)):
        yield (
            f"{n_copies:,} of the rows of {table.source} repeat another's model, case, start and "
            "latency. If they are copies, remove them: they count as repetitions."
        )
