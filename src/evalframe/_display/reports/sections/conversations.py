"""The section with some whole conversations, for a run with a simulated user or a state."""

from collections.abc import Iterator

from evalframe._core.formatting import counted, line
from evalframe._display.outline import Outline
from evalframe._display.reports.conversations import conversation, outlines
from evalframe._display.reports.document import Block, Facts, Fold, Paragraph, Section
from evalframe._display.reports.report import Report

_LONGEST_TEXT = 2000
_MOST_ROWS = 200  # of one trial's messages, and of its changes


def conversations(report: Report, max_rows: int) -> Iterator[Section]:
    if report.results is None:
        return
    study, trials = report.results._study, report.results.trials.reset_index(drop=True)
    models = [name for name, info in study.models.items() if info.provides]
    rows = trials[trials["model"].isin(models) & (trials["status"] != "unavailable")]
    rows = rows.assign(passed=rows["passed"].fillna(True))
    if report.is_page:
        rows = rows[rows["passed"]]  # the others open from their findings
    if rows.empty:
        return
    # Each model's first failure and first pass, then its second of each, from different cases.
    rows = rows.drop_duplicates(["model", "case", "passed"])
    rows = rows.assign(place=rows.groupby(["model", "passed"]).cumcount())
    chosen = rows.sort_values(["place", "passed"], kind="stable").head(max(2, max_rows // 50))
    examples = [_example(report, each) for each in outlines(report, chosen.index.tolist())]
    which = "none of which failed" if report.is_page else "failing and passing"
    about = f"Here are {len(examples):,} of {counted(len(trials), 'trial')}, {which}."
    yield Section("Conversations", [Paragraph(about), *examples], folded=True)


def _example(report: Report, trial: Outline) -> Block:
    if report.is_page:
        return Fold(line(trial.title, 200), [conversation(trial)], tag=trial.verdict)
    return Facts(line(f"{trial.title}: {trial.verdict}", 200), list(_pairs(trial)))


def _pairs(trial: Outline) -> Iterator[tuple[str, str]]:
    for items, what in ((trial.transcript, "messages"), (trial.state, "changes")):
        for item in items[:_MOST_ROWS]:
            text = f"{item.name}: {item.text}" if item.name else item.text
            label = "Note" if item.role == "reset" else line(item.role, 20).capitalize()
            yield label, line(text, _LONGEST_TEXT) or "(empty)"
        if len(items) > _MOST_ROWS:
            yield "…", f"{len(items) - _MOST_ROWS:,} more {what}"
    yield "Figures", ", ".join(trial.figures)
