"""What a chart says about its own numbers: axis titles, the figures beside rows, and captions.

A function that has nothing to say returns empty text, which a page leaves out.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from evalframe._core import formatting, wording
from evalframe._core.formatting import Digits, Quantity, Row, count, counted
from evalframe._core.notes import Note, NoteKind, grouped

HOLLOW_MARKER = "Hollow marker: a lower limit, because of timeouts."

_MOST_NOTES = 3
# Every chart counts the missing trials itself.
_ALWAYS_SHOWN = (wording.MISSING_TRIALS, wording.NO_VALUE, wording.NO_RANK)
_IDENTIFIER = re.compile(r"[^\W_]+(?:[_.][^\W_]+)*")
_UNITS = {"_per_s": "per s", "_per_usd": "per USD", "_s": "s", "_ms": "ms", "_usd": "USD"}

# The notes whose own text names an argument, a function or a column. That helps whoever reads the
# table, but a chart is printed for people who never see the code. Each takes the note's parameters.
_WITHOUT_CODE: dict[str, Callable[..., str]] = {
    wording.NO_CASE_COLUMN.code: lambda: "Each trial counts as an independent case.",
    wording.ONE_CASE.code: lambda unit: f"One {unit} says little about new {unit}s.",
    wording.ONE_SHARED_CASE.code: lambda: "One case says little about new cases.",
    wording.SCALE_GUESSED.code: lambda: "The scale is not declared, and is taken to be unbounded.",
    wording.NO_PASS_MARK.code: lambda: "No metric has a pass mark.",
    wording.REDONE.code: lambda n: (
        f"{counted(n, 'trial was', 'trials were')} asked again after failing, which flatters a "
        "model."
    ),
    wording.CRASHES.code: lambda **_: (
        "A few scores lie far from the rest, and such scores may be more common than seen here."
    ),
    wording.TIGHT_SCORES.code: lambda **_: (
        "The scores cluster tightly, and the interval assumes that none ever lies far off."
    ),
    wording.SLOW_CASES.code: lambda: (
        "A few cases are far slower than the rest, so the true figure may lie above the interval."
    ),
    wording.NEVER_DIFFER.code: lambda: (
        "The models never differ, and the interval can't allow for a rare difference."
    ),
    wording.FIRST_RATING.code: lambda: "Each judge's first rating counts.",
    wording.KAPPA_NEEDS_TWO.code: lambda: "Cohen's κ is for two judges.",
    wording.DRAW_LACKS_LABELS.code: lambda n, is_ignored: (
        f"The draw lacks {counted(n, 'label')}, and the interval "
        f"{'ignores' if is_ignored else 'allows for any answer to'} those."
    ),
    wording.APPLIES_TO_SOME.code: lambda metric, counts: wording.APPLIES_TO_SOME.write(
        measure_name(metric), counts
    ),
    wording.INFINITE_VALUES.code: lambda n, metric: (
        f"Counted as missing: {counted(n, 'infinite value')}."
    ),
    wording.ABOUT_MODEL.code: lambda model, notes: (
        f"For {model}: {' '.join(map(_note_text, notes))}"
    ),
}


def measure_name(column: object, *, inline: bool = False) -> str:
    """What a reader calls a column, without its unit. `inline` is for the middle of a sentence.

    Examples
    --------
    >>> [measure_name(each) for each in ("passed", "task_time_s", "exact_match", "nDCG@10")]
    ['Pass rate', 'Task time', 'Exact match', 'nDCG@10']
    """
    name = formatting.reader_name(column)
    if name == formatting.line(column):  # it is not one of ours
        ending, _ = _unit_of(column)
        name = name[: len(name) - len(ending)]
        if _IDENTIFIER.fullmatch(name):
            name = re.sub(r"\.(?!\d)", ": ", name.replace("_", " "))  # a dict's key follows a dot
        if not name.islower():  # its capitals are the user's own
            return name
    return (name[0].lower() if inline else name[0].upper()) + name[1:]


def _unit_of(column: object) -> tuple[str, str]:
    """The ending by which a column's name gives its unit, and that unit."""
    name = str(column).casefold()
    for ending, unit in _UNITS.items():
        if name.endswith(ending) and name != ending:
            return ending, unit
    return "", ""


def measure_title(
    column: object, higher_is_better: bool | None = None, *, opening: str = "", log: bool = False
) -> str:
    """The title of an axis: a measure with its unit, after an `opening` such as "Difference in".

    Examples
    --------
    >>> measure_title("cost_usd", log=True), measure_title("stars", True, opening="Effect on")
    ('Cost per trial (USD), log scale', 'Effect on stars (higher is better)')
    """
    title = f"{opening} {measure_name(column, inline=bool(opening))}".strip()
    remarks = []
    goes_without_saying = higher_is_better and str(column).casefold() == "passed"
    if higher_is_better is not None and not goes_without_saying:
        remarks.append(f"{'higher' if higher_is_better else 'lower'} is better")
    if log:
        remarks.append("log scale")
    if unit := _unit_of(column)[1]:
        return ", ".join([f"{title} ({unit})", *remarks])
    return f"{title} ({', '.join(remarks)})" if remarks else title


def method(table: pd.DataFrame) -> str:
    """How the table's intervals were computed."""
    words = wording.methods_in_words(table["method"].unique())
    return f"Method: {words}." if words else ""


def digits(rows: Iterable[Row], column: object = None) -> Digits | Quantity:
    """How to write the estimates of a column, so that they line up."""
    quantity = formatting.quantity_of(column)
    if quantity == "seconds":  # they span milliseconds to minutes, so each gets its own unit
        return quantity
    if quantity == "unit_cost":  # the cheapest model's digits would leave the data no room
        return typical_digits(rows, quantity)
    return formatting.digits_for(rows, quantity)


def typical_digits(rows: Iterable[Row], quantity: Quantity = "number") -> Digits:
    """The digits of the median row, so that one tight interval does not lengthen every figure."""
    known = [row for row in rows if not formatting.is_missing(row["estimate"])]
    each = [formatting.digits_for([row], quantity) for row in known]
    each.sort(key=lambda digits: digits.factor * 10**digits.decimals)
    return each[len(each) // 2] if each else Digits(2)


def estimate(row: Row, digits: Digits | Quantity, *, limits: bool, signed: bool = False) -> str:
    """An estimate in figures. Leave out its `limits` where there is no room for them."""
    if formatting.is_missing(row["estimate"]):
        return "no value"
    return formatting.estimate(row, digits, signed=signed, limits=limits)


def missing(n_missing: float, n_trials: float) -> str:
    """What stands beside a row that lacks trials. `n_trials` counts those with a value."""
    return f"{count(n_missing)}/{count(n_missing + n_trials)} missing" if n_missing > 0 else ""


def row_texts(rows: Sequence[Row], column: object = None, *, limits: bool) -> list[tuple[str, str]]:
    """What stands beside each row: its estimate, and its missing trials."""
    shared = digits(rows, column)
    return [
        (estimate(row, shared, limits=limits), missing(row["n_missing"], row["n_trials"]))
        for row in rows
    ]


def basis(
    table: pd.DataFrame,
    confidence_level: float,
    *,
    per: str,
    what: str = "Mean",
    shows_interval: bool = True,
) -> str:
    """The level, estimand, method and sample size. `per` is what a row is, such as "model"."""
    rows = table[table["estimate"].notna()]
    if rows.empty:
        return wording.NO_VALUE.text
    if rows["ci_low"].isna().all():
        return f"{what}, with no interval. {sample_size(rows, per=per if len(table) > 1 else '')}"
    opening = f"{what} and" if shows_interval else f"{what}, with no room for its"
    sentences = [
        f"{opening} {formatting.level(confidence_level)} interval for {estimand(rows)}.",
        method(rows),
        sample_size(rows, per=per if len(table) > 1 else ""),
    ]
    return " ".join(filter(None, sentences))


def estimand(table: pd.DataFrame, words: Mapping[str, str] = wording.ESTIMANDS) -> str:
    """What the table's intervals are for."""
    return " or ".join(words.get(over, f"new {over}") for over in table["over"].unique())


def sample_size(table: pd.DataFrame, *, per: str) -> str:
    """Such as "10 cases and 18–20 trials per model."."""
    nouns = [noun for noun in ("case", "trial", "item", "label") if f"n_{noun}s" in table]
    if {"case", "trial"} <= set(nouns) and (table["n_cases"] == table["n_trials"]).all():
        nouns.remove("trial")
    sizes = formatting.listing(formatting.counted_range(table[f"n_{n}s"], n) for n in nouns)
    return f"{sizes} per {per}." if per else f"{sizes}."


def arrows(table: pd.DataFrame) -> str:
    """What the arrow at the end of an interval means, if some row has one."""
    has_arrow = np.isinf(table[["ci_low", "ci_high"]].to_numpy(dtype=float)).any()
    return "Arrow: no limit on that side." if has_arrow else ""


def missing_trials(
    labels: Collection[str],
    n_missing: Iterable[int],
    n_trials: Iterable[int],
    *,
    what: str = "Missing trials",
    rows_are: str = "rows",
) -> str:
    """The missing trials, for a chart that has no place for them beside each model."""
    totals = list(zip(labels, n_missing, n_trials, strict=True))
    lacking = [f"{label} {count(n)} of {count(n + rest)}" for label, n, rest in totals if n]
    if not lacking:
        return ""
    text = "; ".join(lacking)
    if len(text) > 120:
        absent, present = sum(n for _, n, _ in totals), sum(rest for _, _, rest in totals)
        rows = f"{count(len(lacking))} of {count(len(labels))} {rows_are}"
        text = f"{count(absent)} of {count(absent + present)}, in {rows}"
    return f"{what}: {text}."


def notes(
    row_notes: Iterable[Iterable[Note]],
    labels: Collection[str],
    *,
    skip: Iterable[NoteKind] = (),
    rows_are: str = "rows",
) -> list[str]:
    """The rows' notes, each once, with the rows that it is about.

    `skip` has those that the chart shows in another way.
    """
    n_rows, sentences = len(set(labels)), []
    for note, about in grouped(row_notes, labels, skip=(*_ALWAYS_SHOWN, *skip)).items():
        text = formatting.flat(_note_text(note))
        if len(about) < n_rows:
            which = ", ".join(about)
            if len(which) > 40:
                which = f"{count(len(about))} of {count(n_rows)} {rows_are}"
            text = f"{text.removesuffix('.')} ({which})."
        sentences.append(text)
    if len(sentences) > _MOST_NOTES:
        return [*sentences[:_MOST_NOTES], "The table has more notes."]
    return sentences


def _note_text(note: Note) -> str:
    write = _WITHOUT_CODE.get(note.code)
    return note.text if write is None else write(**note.parameters)
