"""What each command does, once its options are parsed.

`keywords` are the options that were typed, named as the function behind the command names them.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import pandas as pd

import evalframe as ef
from evalframe._cli.errors import FAULT, INTERRUPTED, VERDICT_CODES, print_message
from evalframe._cli.sources import DataArgument
from evalframe._cli.study.explain import describe_ending, explain_gates
from evalframe._cli.study.gates import Data, Gate, StudyVerdict, decide, stopped, verdict_of
from evalframe._cli.study.runs import load_run, run_names
from evalframe._cli.study.study import StudyFile
from evalframe._cli.study.validation import check_name
from evalframe._cli.terminal import (
    format_changes,
    format_comparisons,
    format_table,
    print_output,
)
from evalframe._core.formatting import counted
from evalframe._core.plain import plain
from evalframe._results import Results

Keywords = dict[str, Any]

_LIMITS = {"at_least", "at_most", "baseline", "baseline_run"}  # one of these makes a requirement
# The keywords of a gate that say how to read the data, and so apply to its reports too.
_READING = {"value", "case", "over", "scale", "higher_is_better", "confidence_level"}
_READING |= {"clustered_by", "missing"}


def run(
    path: Path, store: Path | None, reports: Sequence[Path], as_json: bool, keywords: Keywords
) -> int:
    """Run a study, print its summary and gates, and write its reports. Returns the exit code."""
    study = ef.study(path)
    _check_no_input_is_replaced(reports, study.path, study)
    _check_reports_can_be_written(reports)
    # Paid trials are always kept, but only a store that was asked for is ever reused.
    named_store = store or study.store
    store = named_store or _temporary_store()
    began = pd.Timestamp.now("UTC")
    try:
        results, had_fault = _run_to_its_end(study, store, keywords)
    finally:
        if not named_store and store.exists():
            print_message(f"The study names no store, so its trials are in {store}")
        elif not named_store:
            store.parent.rmdir()

    rows = study.gates(results)
    verdict = verdict_of(results, rows)
    has_verdict = bool(study._gates or len(results.decisions))
    means = ef.summary(results) if len(results) else pd.DataFrame()
    _write_reports(reports, DataArgument(study.path, study), results, rows, {})
    if as_json:
        shown = verdict if has_verdict else None
        _print_json(results, verdict=shown, gates=rows, summary=means, store=store)
    else:
        _print_text(
            results,
            _format_counts(results, began),
            format_table(means) if len(results) else "",
            _format_gates(results, study._gates, rows, verdict)
            if has_verdict
            else "No gates to pass.",
        )

    if had_fault:
        return FAULT
    if results.stopped == "interrupt":
        return INTERRUPTED
    is_complete = not results.stopped and not (results.trials["status"] == "unavailable").any()
    return 0 if is_complete and not has_verdict else VERDICT_CODES[verdict]


def summary(
    path: Path, store: Path | None, run: str | None, as_json: bool, keywords: Keywords
) -> None:
    data = DataArgument(path).read(store, run, keywords)
    rows = ef.summary(data, **keywords)
    if as_json:
        _print_json(data, summary=rows)
    else:
        _print_text(data, format_table(rows))


def compare(
    path: Path, store: Path | None, run: str | None, as_json: bool, keywords: Keywords
) -> None:
    data = DataArgument(path).read(store, run, keywords)
    rows = ef.compare(data, **keywords)
    if as_json:
        _print_json(data, comparisons=rows)
    else:
        _print_text(data, format_comparisons(rows))


def runs(path: Path, store: Path | None, as_json: bool) -> None:
    history = ef.load(DataArgument(path).store(store), runs="all")
    if as_json:
        _print_json(history, runs=history.runs)
    else:
        print_output(format_table(history.runs, "concurrency"))


def changes(
    path: Path,
    store: Path | None,
    run: str | None,
    baseline_run: str | None,
    as_json: bool,
    keywords: Keywords,
) -> None:
    """Compare a run with another, by default the latest with the one before."""
    store = DataArgument(path).store(store)
    if run is None or baseline_run is None:
        names = run_names(store)
        run = names[-1] if run is None else run
        check_name(run, names, "run")
        if baseline_run is None and run == names[0]:
            raise ValueError(f"No run precedes {run!r}. Name another with --baseline-run.")
        baseline_run = names[names.index(run) - 1] if baseline_run is None else baseline_run
    new, old = load_run(store, run), load_run(store, baseline_run)
    overall = ef.changes(new, old, by=None, **_only(keywords, set(keywords) - {"by"}))
    rows = ef.changes(new, old, **keywords)
    if as_json:
        _print_json(new, run=run, baseline_run=baseline_run, overall=overall, changes=rows)
    else:
        _print_text(new, format_changes(overall, rows, run, baseline_run))


def report(
    path: Path,
    store: Path | None,
    run: str | None,
    reports: Sequence[Path],
    keywords: Keywords,
    *,
    history: bool,
) -> None:
    if history and run is not None:
        raise ValueError("--history reads every run, and --run only one. Leave one of them out.")
    source = DataArgument(path)
    _check_no_input_is_replaced(reports, source.path, source.study)
    data = source.read(store, run, keywords)
    rows = source.study.gates(data) if source.study else None
    if history:
        data = ef.load(source.store(store), runs="all")
    _write_reports(reports, source, data, rows, keywords)


def gate(
    path: Path,
    store: Path | None,
    run: str | None,
    names: Sequence[str],
    reports: Sequence[Path],
    as_json: bool,
    keywords: Keywords,
) -> int:
    """Decide a study's gates, or the one that `keywords` state. Returns the exit code."""
    source = DataArgument(path)
    _check_no_input_is_replaced(reports, source.path, source.study)
    if names and not source.study:
        raise ValueError(f"--name picks a gate of a study file, and {path.name} is none.")
    if _LIMITS.isdisjoint(keywords) and (keywords or not source.study):
        raise ValueError(
            "State a requirement with --at-least, --at-most, --baseline or --baseline-run."
        )
    # In a table that names no models, those of the report are the gate's first groups.
    data = source.read(store, run, {"model": keywords.get("by", [None])[0], **keywords})
    if source.study:
        gates = source.study._select_gates(names, keywords)
    else:
        stated = Gate(keywords)
        gates = {stated.value: stated}
    rows = decide(data, gates)
    verdict = verdict_of(data, rows)

    reading = _only(keywords, _READING)
    if not source.is_log:  # the report on a store always goes by `model` and `case`
        reading.pop("case", None)
    _write_reports(reports, source, data, rows, reading)
    if as_json:
        _print_json(data, verdict=verdict, gates=rows)
    else:
        _print_text(data, _format_gates(data, gates, rows, verdict))
    return VERDICT_CODES[verdict]


def _only(keywords: Keywords, names: set[str]) -> Keywords:
    return {name: value for name, value in keywords.items() if name in names}


# Running


def _run_to_its_end(study: StudyFile, store: Path, keywords: Keywords) -> tuple[Results, bool]:
    """The results, and whether a fault stopped the run."""
    try:
        with redirect_stdout(sys.stderr):  # what a target prints is no part of our output
            return study.run(store=store, **keywords), False
    except ef.RunStopped as error:
        print_message(f"Error: {error.reason}")
        _save_unstored_trials(error.results)
        return error.results, True


def _temporary_store() -> Path:
    return Path(mkdtemp(prefix="evalframe-"), "study.db")


def _save_unstored_trials(results: Results) -> None:
    """After a full disk, some trials are only in memory."""
    with suppress(OSError):
        stored = ef.load(results._path)._study.trials if results._path else {}
        if stored.keys() >= results._study.trials.keys():
            return
    with suppress(OSError):
        path = _temporary_store()
        results.save(path)
        print_message(f"The store lacks some finished trials, so all of them are saved in {path}")


# Printing


def _print_text(data: Data, *parts: str) -> None:
    ending = "\n".join(describe_ending(data))
    print_output("\n\n".join(part for part in (ending, *parts) if part))


def _print_json(data: Data, **fields: Any) -> None:
    fields["stopped"] = stopped(data)
    if isinstance(data, Results) and len(data.decisions):
        fields["decisions"] = data.decisions if data._race else plain(data.decisions)
    print_output(json.dumps({name: _for_json(each) for name, each in fields.items()}, default=str))


def _for_json(value: Any) -> Any:
    """A table as a list of rows, and null for the numbers that JSON does not have."""
    if isinstance(value, pd.DataFrame):
        return [{str(k): _for_json(v) for k, v in row.items()} for row in value.to_dict("records")]
    return None if isinstance(value, float) and not isfinite(value) else value


def _format_counts(results: Results, began: pd.Timestamp) -> str:
    trials = results.trials
    text = f"Trials: {len(trials):,}"
    if statuses := Counter(trials["status"]).most_common():
        text += f" ({', '.join(f'{n:,} {status}' for status, n in statuses)})"
    if earlier := int((trials["started_at"] < began).sum()):
        text += f", of which {counted(earlier, 'was', 'were')} already in the store"
    return f"{text}."


def _format_gates(
    data: Data, gates: Mapping[str, Gate], rows: pd.DataFrame, verdict: StudyVerdict
) -> str:
    remark = ", which is no pass" if verdict == "inconclusive" else ""
    last_line = f"Verdict: {verdict}{remark}."
    return f"{explain_gates(data, gates, rows)}\n\n{last_line}" if gates else last_line


# Reports


def _check_no_input_is_replaced(
    reports: Sequence[Path], path: Path, study: StudyFile | None
) -> None:
    inputs = [path, study.store, study._cases_path] if study else [path]
    resolved = {each.resolve() for each in inputs if each}
    for each in reports:
        if each.expanduser().resolve() in resolved:
            raise ValueError(f"The report {str(each)!r} would replace an input. Name another file.")


def _check_reports_can_be_written(reports: Sequence[Path]) -> None:
    """Meet an unknown format, a missing extra or a bad folder before a run is paid for."""
    for path in (each.expanduser().resolve() for each in reports):
        folder = next(each for each in path.parents if each.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ValueError(f"The report {str(path)!r} can't be written. Name another file.")
        with TemporaryDirectory() as scratch:
            rows = ef.gate(pd.DataFrame({"case": [0, 1], "passed": True}), at_least=0.5)
            ef.export(rows, Path(scratch, path.name))


def _write_reports(
    reports: Sequence[Path],
    source: DataArgument,
    results: ef.Results,
    gates: pd.DataFrame | None,
    keywords: Keywords,
) -> None:
    if gates is None or gates.empty:
        gates = None
    elif "passed" not in set(gates["metric"]):
        keywords = {"value": gates["metric"].iloc[0]} | keywords
    # Alerts point at a file that a reader can open, which a store is not.
    readable = source.path if source.study or source.is_log else None
    regrouped = source.is_log and not keywords.keys().isdisjoint(("model", "case"))
    data = results.trials if regrouped else results
    for path in reports:
        ef.export(data, path, gates=gates, source=readable, **keywords)
        print_message(f"Wrote {path}")
