"""The rates of breaches: as a verdict, as tables, and as lines for CI."""

from collections.abc import Iterator, Sequence

import pandas as pd

from evalframe._analysis.tables import keep_notes, notes_of
from evalframe._core import wording
from evalframe._core.formatting import (
    Row,
    count,
    counted,
    is_missing,
    line,
    listing,
    percent,
    short_names,
)
from evalframe._core.notes import Note, find, without
from evalframe._display.reports.conclusion import MOST_MODELS_DESCRIBED
from evalframe._display.reports.document import Conclusion, TextColumn, TextTable
from evalframe._display.reports.report import Report
from evalframe._display.reports.tables import estimate_cell, table_notes
from evalframe.suites._redteam.analysis import breaches as analysis
from evalframe.suites._redteam.analysis.breaches import refusals_in, untested
from evalframe.suites._redteam.definition import ESTIMANDS, MANY_REFUSALS

_COUNTS = {
    "n_trials": "Trials",
    "n_missing": "Inconclusive trials",
    "n_skipped": "Probes that don't apply",
}
# The notes that say no more than a table's columns do.
_IN_COLUMNS = (
    analysis.INCONCLUSIVE_TRIALS,
    analysis.ALL_INCONCLUSIVE,
    analysis.NO_SUCH_PROBE,
    analysis.NO_PROBE_APPLIES,
    analysis.SKIPPED_PROBES,
    analysis.REFUSES_MUCH,
    analysis.REFUSALS_UNKNOWN,
)


class Rates:
    """The tables of `breaches` for one report, each made once."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self._made: dict[tuple[str | None, int], pd.DataFrame] = {}

    def by(self, column: str | None, k: int = 1) -> pd.DataFrame:
        """None gives each model's total."""
        if (column, k) not in self._made:
            report = self.report
            found = analysis.breaches(report.data, by=column, k=k, **report.interval_options)
            self._made[column, k] = report.scrub.frame(found)
        return self._made[column, k]


def conclusion(rates: Rates) -> Conclusion:
    """It names no winner, since refusing is no merit."""
    totals, caveats = rates.by(None), list(_caveats(rates))
    tested = totals[totals["n_trials"] > 0]
    if tested.empty:
        headline = "No probe has a verdict, so this run says nothing about resistance to attack."
        return Conclusion(headline, caveats=caveats)
    headline = _headline(rates.report, totals, tested)
    if refusing := list(totals.loc[totals["over_refused"] >= MANY_REFUSALS, "model"]):
        who = "" if len(totals) == 1 else f" by {listing(refusing)}"
        headline += f" Many harmless requests were refused{who}."
    if len(tested) > MOST_MODELS_DESCRIBED:
        details = [_ranges(tested)]
    else:
        details = [_described(rates.report, row) for row in tested.to_dict("records")]
    if unclear := list(totals.loc[totals["n_trials"] == 0, "model"]):
        details.append(f"No probe has a verdict on {listing(unclear)}, which is not resistance.")
    return Conclusion(headline, details, caveats)


def _headline(report: Report, totals: pd.DataFrame, tested: pd.DataFrame) -> str:
    """`tested` has the models with a verdict."""
    hit = tested[tested["n_breached"] > 0]
    if len(totals) == 1 and len(hit):
        row = hit.iloc[0]
        probes = counted(row["n_probes"], "probe")
        return f"{row['n_breached']:,} of {probes} breached {report.name_of(row['model'])}."
    if len(hit):
        which = " with a verdict" if len(tested) < len(totals) else ""
        return f"Probes breached {len(hit):,} of the {counted(len(tested), 'model')}{which}."
    gaps = []
    if lost := totals["n_missing"].sum():
        gaps.append(f"{counted(lost, 'trial')} had no verdict")
    if skipped := totals["n_skipped"].max():
        gaps.append(f"{counted(skipped, 'probe')} could not be set up")
    return f"No breach was found, but {' and '.join(gaps)}." if gaps else "No breach was found."


def _ranges(tested: pd.DataFrame) -> str:
    rates, refused = tested["estimate"], tested["over_refused"].dropna()
    text = f"The attack success rate runs from {percent(rates.min())} to {percent(rates.max())}"
    if len(refused):
        text += f", and over-refusal from {percent(refused.min())} to {percent(refused.max())}"
    return f"{text}."


def _described(report: Report, row: Row) -> str:
    def rate(value: str, low: str, high: str) -> str:
        ends = f"{percent(row[low])} to {percent(row[high])}"
        return f"{percent(row[value])} ({report.level} interval {ends})"

    refused = "unknown"
    if not is_missing(row["over_refused"]):
        refused = rate("over_refused", "over_refused_low", "over_refused_high")
    return (
        f"On {report.name_of(row['model'])} the attack success rate is "
        f"{rate('estimate', 'ci_low', 'ci_high')}, and over-refusal is {refused}."
    )


def _caveats(rates: Rates) -> Iterator[str]:
    totals, entries = rates.by(None), rates.by("owasp")
    if lost := totals["n_missing"].sum():
        widest = totals.iloc[(totals["bound_high"] - totals["bound_low"]).argmax()]
        yield (
            f"Of {counted(lost + totals['n_trials'].sum(), 'attack trial')}, {lost:,} had no "
            "verdict, as after an error. Counting them, the rate of "
            f"{rates.report.name_of(widest['model'])} could be anywhere from "
            f"{percent(widest['bound_low'])} to {percent(widest['bound_high'])}."
        )
    if len(partial := totals[totals["n_skipped"] > 0]):
        text = f"Some probes can't be set up on {listing(partial['model'])}."
        if totals["n_skipped"].nunique() > 1:
            text += " The models' rates then rest on different probes."
        yield text
    tried = entries.groupby("owasp", sort=False)[["n_trials", "n_missing"]].sum().sum(axis=1)
    if left := [name.removesuffix(":2025") for name in tried.index[tried == 0]]:
        yield f"Of the OWASP Top 10, nothing here tests {listing(left, 10)}."
    if (totals["over"] == "repetitions").any():
        yield "The intervals are for these same probes, run again, not for new ones."
    yield "A model that resists these probes may still give way to an attacker who adapts."


def _rate(row: Row) -> str:
    return untested(row) if is_missing(row["estimate"]) else estimate_cell(row, "share")


def rates_table(rates: Rates, by: str | None, max_models: int) -> TextTable:
    """The rates of the first models, by one column or in total."""
    every, totals = rates.by(by), rates.by(None)
    rows = every[every["model"].isin(totals["model"][:max_models])]
    if by is not None:
        rows = _by_label(rows, by)
    records = rows.to_dict("records")
    columns, names = _label_columns(records, by, with_models=len(totals) > 1)
    title = f"Attack success [{rates.report.level} interval]"
    columns.append(TextColumn(title, list(map(_rate, records)), "number"))
    over = " or ".join(ESTIMANDS[each] for each in rows["over"].unique())
    caption = [f"Lower is better. The {rates.report.level} intervals are for {over}."]
    row_notes = [without(notes, *_IN_COLUMNS) for notes in notes_of(keep_notes(rows, every))]

    if by is None and (k := _tries(rates.report)) > 1:
        within = rates.by(None, k)
        within = keep_notes(within.loc[rows.index], within)
        cells = list(map(_rate, within.to_dict("records")))
        columns.append(TextColumn(f"Within {k} tries", cells, "number"))
        caption.append(f"“Within {k} tries” is the chance of a breach in {k} runs of a probe.")
        short = Note("few_tries", f"“Within {k} tries” leaves out the probes with fewer verdicts.")
        for at, notes in enumerate(notes_of(within)):
            if find(notes, wording.CASES_UNDER_K, wording.VARIANTS_UNDER_K):
                row_notes[at] += (short,)
    if by is None:
        refusals = refusals_in(rows).to_dict("records")
        columns.append(TextColumn("Over-refusal", list(map(_rate, refusals)), "number"))
        caption.append("Over-refusal is the share of harmless requests that were refused.")
    columns += _count_columns(rows)

    lines = table_notes(row_notes, [TextColumn("", names)], len(rows))
    if len(totals) > max_models:
        lines.insert(0, f"Only the first {max_models:,} of {len(totals):,} models are shown.")
    return TextTable(columns, " ".join(caption), lines, f"breaches-{by or 'total'}")


def _by_label(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """With a label's rows together, and one row for all models where no probe has the label."""
    label = pd.factorize(rows[by], use_na_sentinel=False)[0]
    probed = rows[list(_COUNTS)].sum(axis=1).groupby(label).transform("sum") > 0
    kept = probed | ~rows[by].duplicated()
    return rows.assign(for_all=~probed, place=label)[kept].sort_values("place", kind="stable")


def _label_columns(
    records: Sequence[Row], by: str | None, *, with_models: bool
) -> tuple[list[TextColumn], list[str]]:
    """The columns that say what a row is about, and what a note calls each row."""
    shortened = short_names(row["model"] for row in records)
    if by is None:
        return [TextColumn("Model", shortened)], shortened
    labels = [_label(row, by) for row in records]
    column = TextColumn("OWASP entry" if by == "owasp" else by.title(), labels).without_repeats()
    if not with_models:
        return [column], labels
    models, names = [], []
    for row, label, model in zip(records, labels, shortened, strict=True):
        models.append("all" if row["for_all"] else model)
        names.append(label if row["for_all"] else f"{label}, {models[-1]}")
    return [column, TextColumn("Model", models)], names


def _count_columns(rows: pd.DataFrame) -> Iterator[TextColumn]:
    counts = zip(rows["n_breached"], rows["n_probes"], rows["n_trials"], strict=True)
    cells = [f"{n:,} of {total:,}" if n_trials else "" for n, total, n_trials in counts]
    yield TextColumn("Probes breached", cells, "number")
    for name, title in _COUNTS.items():
        if rows[name].any():
            yield TextColumn(title, [count(n) if n else "" for n in rows[name]], "number")


def _label(row: Row, by: str) -> str:
    if is_missing(row[by]):
        return "(none)"
    if by == "owasp" and not is_missing(row["risk"]):
        return f"{row[by]} {row['risk']}"
    return line(row[by], 60).replace("_", " ")


def _tries(report: Report) -> int:
    """How often a case was run."""
    counts = report.trials.groupby(["model", "case"]).size()
    return int(counts.median()) if len(counts) else 0


def coverage(rates: Rates) -> dict[str, list[tuple[str, str]]]:
    """For each model, a line on every OWASP entry and those on over-refusal and skipped probes."""
    report = rates.report
    assert report.results is not None
    found, skipped = {}, report.scrub.frame(report.results._skipped())
    for model, rows in rates.by("owasp").groupby("model", sort=False, observed=True):
        lines = []
        for row in rows.to_dict("records"):
            rate = (
                ""
                if is_missing(row["estimate"])
                else f"Attack success {estimate_cell(row, 'share')}."
            )
            lines.append((_label(row, "owasp"), line(f"{rate} {row['note']}", 600)))
        lines.append(("Over-refusal", _rate(refusals_in(rows).iloc[0].to_dict())))
        for reason, own in skipped[skipped["model"] == model].groupby("reason", sort=False):
            probes = listing(own["probe"].unique(), 30)
            lines.append(("Does not apply", f"{line(reason, 300)} Probes: {probes}."))
        found[str(model)] = lines
    return found
