"""Answers as categories: how often each is right, and how often repetitions give the same one."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Missing, alpha_of, check_missing, column, listed
from evalframe._analysis.keys import resolved, spelled
from evalframe._analysis.reading import Data
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import RowNotes, interleave, notes_of, records_level, stack, table
from evalframe._analysis.trial_groups import TrialGroups, read_trial_groups
from evalframe._analysis.values import status_test
from evalframe._core import limits, wording
from evalframe._core.cells import unpacked
from evalframe._core.choices import position_by_letter
from evalframe._core.notes import without
from evalframe._stats import classification as stats
from evalframe._stats import jackknife
from evalframe._stats.cases import Codes, Floats, Mask, ratio, sums

_AROUND = " \t\r\n.*\"'`"  # what a model puts around a label
_AS_NUMBERS = {"true": "1", "false": "0"}
_READ_BY_METRIC = ".answer"  # ends the name of the column in which a metric keeps what it read


@dataclass(frozen=True)
class Answers:
    """Arrays have an entry for each trial. Codes count the actual categories first."""

    trials: TrialGroups
    given: Codes  # -1 where a trial gave no answer
    meant: Codes  # the same, in the spelling of `actual` where a metric has matched the two
    actual: Codes  # -1 where the case has none
    missing: Mask
    categories: list[Any]

    @property
    def predicted(self) -> Codes:
        return np.where(self.meant < len(self.categories), self.meant, stats.OTHER)

    def weights(self, rows: Codes) -> Floats:
        """So that each case weighs the same, however often it ran."""
        _, case, count = np.unique(
            self.trials.variant[rows], return_inverse=True, return_counts=True
        )
        return np.asarray(1 / count[case])


def read_answers(trials: TrialGroups, given: tuple[str, str], actual: str | None) -> Answers:
    """`given` is an argument's name and the column that it names."""
    (argument, name), frame = given, trials.frame
    cells, wanted = column(frame, resolved(frame, name), argument), np.full(len(frame), -1)
    # Only a status tells a trial that gave no answer from one whose answer is unknown.
    missing = trials.missing | (cells.isna().to_numpy() & (spelled(frame, "status") is None))
    metric = _metric_that_read(frame, name) if actual == "expected" else None
    if metric is not None and "choices" in frame:
        cells = _choices_as_expected(cells, frame["expected"], frame["choices"])

    codes: dict[str, int] = {}
    spellings: list[Any] = []
    if actual is not None:
        keys = column(frame, resolved(frame, actual), "actual")
        wanted, spellings = _coded(keys, "actual", codes)
    answers, _ = _coded(cells, argument, codes)
    answers[status_test(frame)("error", "timeout")] = -1
    meant = answers
    if metric is not None:
        meant = _matched(answers, wanted, (frame[metric] == 1).to_numpy(bool, na_value=False))
    return Answers(trials, answers, meant, wanted, missing, spellings)


def _metric_that_read(frame: pd.DataFrame, name: Any) -> str | None:
    """The metric whose answers a column holds. Its verdicts say which of them are right."""
    metric = str(name).removesuffix(_READ_BY_METRIC)
    return metric if metric != str(name) and metric in frame and "expected" in frame else None


def _choices_as_expected(
    letters: "pd.Series[Any]", expected: "pd.Series[Any]", choices: "pd.Series[Any]"
) -> "pd.Series[Any]":
    """Each letter as its choice's text, in the cases whose `expected` is a text too."""
    found = letters.tolist()
    for row, (key, texts) in enumerate(zip(expected, map(unpacked, choices), strict=True)):
        texts = listed(texts)
        if isinstance(found[row], str) and position_by_letter(key, texts) is None:
            position = position_by_letter(found[row], texts)
            found[row] = found[row] if position is None else texts[position]
    return pd.Series(found, name=letters.name, dtype=object)


def _matched(answers: Codes, wanted: Codes, is_right: Mask) -> Codes:
    """An answer that was once right for "1,000", such as "1000", means that wherever it stands."""
    is_right = is_right & (answers >= 0) & (wanted >= 0)
    meaning = np.append(np.arange(answers.max(initial=0) + 1), -1)
    meaning[answers[is_right]] = wanted[is_right]
    return np.where(is_right, wanted, meaning[answers])


def _coded(
    values: "pd.Series[Any]", argument: str, codes: dict[str, int]
) -> tuple[Codes, list[Any]]:
    """Each cell's code, adding to `codes`, and the first spelling of each that is new."""
    try:
        positions, cells = pd.factorize(values)
    except TypeError:
        raise TypeError(
            f"`{argument}` is {values.name!r}, which holds lists or objects. A category is one "
            "value."
        ) from None
    found, new = np.full(len(cells) + 1, -1), []
    words = [_plain(cell) for cell in cells.tolist()]
    for at in sorted(range(len(words)), key=lambda at: _in_order(words[at])):
        if words[at] and words[at] not in codes:
            codes[words[at]] = len(codes)
            new.append(cells[at].strip() if isinstance(cells[at], str) else cells[at])
        found[at] = codes.get(words[at], -1)
    return found[positions], new


def _plain(cell: Any) -> str:
    """ "Spam." is "spam", "4" is 4.0, and True is 1."""
    if isinstance(cell, Real) and not isinstance(cell, bool):
        return str(cell).removesuffix(".0")
    text = " ".join(str(cell).split()).casefold()
    text = text.rstrip(_AROUND).lstrip(_AROUND.replace(".", "")) or text
    if text[:-2].lstrip("-").isdigit():
        return text.removesuffix(".0")
    return _AS_NUMBERS.get(text, text)


def _in_order(word: str) -> tuple[int, str]:
    return (len(word) if word.isdigit() else 1_000, word)


@records_level
def classification(
    data: Data,
    predicted: str = "response",
    actual: str = "expected",
    *,
    by: By = "model",
    case: str | None = "case",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate accuracy and macro F1, and each category's precision, recall and F1.

    The categories are the values of `actual`. Letter case, quotes and a full stop are ignored. Any
    other reply, and a crash, is a miss and no category of its own. Each case weighs the same.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    predicted, actual
        The columns of the model's answer, such as ``"choice.answer"``, and of the right one.
        An answer that a metric read is right wherever that metric found it to match ``expected``.
    by, case, clustered_by, missing
        As in `summary`.
    confidence_level
        Of each interval, which is for new cases like these.

    Returns
    -------
    DataFrame
        For each model: ``metric`` (accuracy, macro_f1, precision, recall, f1), ``category,
        estimate, ci_low, ci_high, support, n_cases, n_trials, n_missing, over, method, note``.
        ``support`` counts the cases of the category. One that is never predicted has no precision.

    See Also
    --------
    evalframe.plot.confusion : Which categories are taken for which.
    estimate : Any other statistic.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": range(40), "expected": ["spam", "ham"] * 20})
    >>> trials["response"] = ["Spam.", "ham", "ham", "ham"] * 10
    >>> ef.classification(trials)[["metric", "estimate"]][:2].round(2).values.tolist()
    [['accuracy', 0.75], ['macro_f1', 0.73]]
    """
    alpha = alpha_of(confidence_level)
    check_missing(missing)
    trials = read_trial_groups(data, by, case, clustered_by)
    answers = read_categories(trials, predicted, actual)
    groups = range(len(trials.keys))
    return stack([_classified(answers, group, missing == "bound", alpha) for group in groups])


def read_categories(trials: TrialGroups, predicted: str, actual: str) -> Answers:
    answers = read_answers(trials, ("predicted", predicted), actual)
    if not 0 < len(answers.categories) <= limits.MAX_CATEGORIES:
        raise ValueError(
            f"`actual` is {actual!r}, which has {len(answers.categories):,} different values, and "
            f"this takes 1 to {limits.MAX_CATEGORIES:,} categories. For free-form answers, use "
            "ef.summary."
        )
    return answers


def confusion_shares(
    data: Data, predicted: str, actual: str, *, by: By, case: str | None, clustered_by: str | None
) -> Floats:
    """For each group and actual category, the share of each prediction, and last of any other."""
    trials = read_trial_groups(data, by, case, clustered_by)
    answers = read_categories(trials, predicted, actual)
    size = len(answers.categories)
    counts = np.zeros((len(trials.keys), size, size + 1))
    for group, block in enumerate(counts):
        rows = trials.rows_of(group)
        rows = rows[(answers.actual[rows] >= 0) & ~answers.missing[rows]]
        np.add.at(block, (answers.actual[rows], answers.predicted[rows]), answers.weights(rows))
    return ratio(counts, counts.sum(axis=2, keepdims=True)).reshape(-1, size + 1)


def _classified(answers: Answers, group: int, bound: bool, alpha: float) -> pd.DataFrame:
    trials, size = answers.trials, len(answers.categories)
    rows = trials.rows_of(group)
    rows = rows[answers.actual[rows] >= 0]
    seen, lost = rows[~answers.missing[rows]], rows[answers.missing[rows]]
    predicted, actual, weight = answers.predicted[seen], answers.actual[seen], answers.weights(seen)
    units, unit = np.unique(trials.unit[seen], return_inverse=True)
    total = stats.counts_of(predicted, actual, weight, size)
    value = low = high = np.full(2 + 3 * size, np.nan)
    if len(units):
        value = stats.measures(total)
    if len(units) > 1:
        low, high = stats.limits(unit, predicted, actual, weight, size, alpha)
    if bound and len(lost) and len(seen):
        shares, is_lost = answers.weights(rows), answers.missing[rows]
        known = stats.counts_of(predicted, actual, shares[~is_lost], size)
        worst, best = stats.bounds(known, sums(answers.actual[lost], shares[is_lost], size))
        low, high = low - np.maximum(value - worst, 0), high + np.maximum(best - value, 0)

    notes = trials.notes([group] * len(value))
    notes.add(not len(seen), wording.NO_VALUE)
    notes.add(len(units) == 1, trials.needs_two)
    notes.add(bool(len(lost) and len(seen)), wording.MISSING_TRIALS, n=len(lost), total=len(rows))
    strays = int((predicted == stats.OTHER).sum())
    notes.add(strays > 0, wording.NO_CATEGORY, n=strays, total=len(seen))
    names = [None, None, *(each for each in answers.categories for _ in range(3))]
    columns = {
        "metric": ["accuracy", "macro_f1", *["precision", "recall", "f1"] * size],
        "category": pd.Series(names, dtype=object),
        "estimate": value,
        "ci_low": np.minimum(low, value).clip(0, 1),
        "ci_high": np.maximum(high, value).clip(0, 1),
        "support": np.round([*[weight.sum()] * 2, *total.actual.repeat(3)]).astype(int),
        "n_cases": trials.n_cases(seen),
        "n_trials": len(seen),
        "n_missing": len(lost),
        "over": "cases",
        "method": trials.method(jackknife.METHOD),
        "note": notes,
    }
    return table(trials.keys.take([group] * len(value)), columns)


@records_level
def consistency(
    data: Data,
    value: str = "response",
    *,
    actual: str | None = None,
    by: By = "model",
    case: str = "case",
    clustered_by: str | None = None,
    missing: Missing = "bound",
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate how often two repetitions give the same answer, and how good their vote is.

    Letter case, quotes and a full stop are ignored. A trial with no answer agrees with none, and
    has no vote. A tie earns the share of the tied answers that is right.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial and several for a case.
    value
        The column of answers, such as ``"numeric_match.answer"``.
    actual
        The column of right answers, such as ``"expected"``, for the accuracy of the vote. An
        answer that a metric read is right wherever that metric found it to match ``expected``.
    by, case, clustered_by, missing
        As in `summary`.
    confidence_level
        Of each interval, which is for new cases like these, run as often.

    Returns
    -------
    DataFrame
        For each model: ``metric`` (agreement, and majority_accuracy with `actual`), ``estimate,
        ci_low, ci_high, n_cases, n_trials, n_missing, over, method, note``.

    See Also
    --------
    pass_k : How often every repetition passes.
    flaky : The cases whose repetitions disagree.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": [1, 1, 1, 2, 2, 2], "response": list("aabccc")})
    >>> found = ef.consistency(trials.assign(expected="a"), actual="expected")
    >>> found[["metric", "estimate"]].round(2).values.tolist()
    [['agreement', 0.67], ['majority_accuracy', 0.5]]
    """
    check_missing(missing)
    trials = read_trial_groups(data, by, case, clustered_by)
    votes = _votes(read_answers(trials, ("value", value), actual))
    if not (votes["asked"] > 1).any():
        raise ValueError("No case is repeated, so no answers can agree. Run with `repetitions=`.")
    tables = [_mean(trials, votes[votes["asked"] > 1], "agreement", missing, confidence_level)]
    if actual is not None:
        keyed = votes[votes["has_actual"]]
        if keyed.empty:
            raise ValueError(f"`actual` is {actual!r}, which is empty in every row.")
        tables.append(_mean(trials, keyed, "majority_accuracy", missing, confidence_level))
    return interleave(tables) if len(set(map(len, tables))) == 1 else stack(tables)


def _votes(answers: Answers) -> pd.DataFrame:
    """One row for each group and case, with each figure also at its ``_low`` and ``_high``."""
    trials, key = answers.trials, ["group", "case"]
    rows = pd.DataFrame({"group": trials.group, "case": trials.variant, "unit": trials.unit})
    rows = rows.assign(given=answers.given, seen=~answers.missing, has_actual=answers.actual >= 0)
    rows["right"] = answers.meant == answers.actual
    cases = rows.groupby(key).agg(
        unit=("unit", "first"),
        asked=("seen", "size"),
        seen=("seen", "sum"),
        has_actual=("has_actual", "any"),
    )
    cast = rows[rows["seen"] & (rows["given"] >= 0)].groupby([*key, "given"])["right"]
    count, right = cast.size(), cast.mean()
    pairs = (count * (count - 1)).groupby(key).sum().reindex(cases.index, fill_value=0)
    winners = right[count == count.groupby(key).transform("max")]
    won = winners.groupby(key).mean().reindex(cases.index, fill_value=0)
    seen = cases["seen"]
    cases["agreement"] = pairs / (seen * (seen - 1)).where(seen > 1)
    cases["majority_accuracy"] = won.where(seen > 0)

    def most_votes(among: "pd.Series[Any]") -> "pd.Series[Any]":
        return among.groupby(key).max().reindex(cases.index, fill_value=0)

    # At worst the lost trials agree with none, or all join the strongest wrong answer.
    lost, all_pairs = cases["asked"] - seen, cases["asked"] * (cases["asked"] - 1)
    cases["agreement_low"] = pairs / all_pairs
    cases["agreement_high"] = (pairs + lost * (2 * most_votes(count) + lost - 1)) / all_pairs
    lead = most_votes(count.where(right > 0, 0)) - most_votes(count.where(right == 0, 0))
    cases["majority_accuracy_low"] = won.where(lost == 0, (lead > lost).astype(float))
    cases["majority_accuracy_high"] = won.where(lost == 0, (lead >= -lost).astype(float))
    return cases.reset_index()


def _mean(
    trials: TrialGroups, votes: pd.DataFrame, name: str, missing: Missing, level: float
) -> pd.DataFrame:
    def mean(of: str) -> pd.DataFrame:
        return summary(
            votes,
            of,
            by=["group"],
            case="case" if trials.clustered else "unit",
            clustered_by="unit" if trials.clustered else None,
            over="cases",
            scale=(0, 1),
            missing="ignore",
            confidence_level=level,
        )

    found = mean(name)
    low, high = found["ci_low"].to_numpy(), found["ci_high"].to_numpy()
    if missing == "bound" and (votes["seen"] < votes["asked"]).any():
        low = np.minimum(low, mean(f"{name}_low")["ci_low"].to_numpy())
        high = np.maximum(high, mean(f"{name}_high")["ci_high"].to_numpy())
    sizes = votes.groupby("group")[["asked", "seen"]].sum().to_numpy()
    lost = sizes[:, 0] - sizes[:, 1]
    notes = trials.notes(found["group"].tolist())
    notes.extend(RowNotes.of(without(each, wording.MISSING_TRIALS) for each in notes_of(found)))
    notes.add(lost > 0, wording.MISSING_TRIALS, n=lost, total=sizes[:, 0])
    columns = {
        "metric": name,
        "estimate": found["estimate"].to_numpy(),
        "ci_low": low,
        "ci_high": high,
        "n_cases": found["n_cases"].to_numpy(),
        "n_trials": sizes[:, 1],
        "n_missing": lost,
        "over": "cases",
        "method": found["method"].to_numpy(),
        "note": notes,
    }
    return table(trials.keys.take(found["group"].tolist()), columns)
