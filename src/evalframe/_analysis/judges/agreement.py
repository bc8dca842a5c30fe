"""How far judges agree with each other, and with themselves."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Over, alpha_of
from evalframe._analysis.judges.ratings import TRIAL, Item, Ratings, read_ratings
from evalframe._analysis.reading import Data, unit_of
from evalframe._analysis.stops import caveats_by_group, stop_caveats
from evalframe._analysis.tables import RowNotes, interleave, records_level, stack, table
from evalframe._analysis.values import Categories, categories_of
from evalframe._core import limits, wording
from evalframe._core.errors import check_choice
from evalframe._core.evaluated import KeepsLabels
from evalframe._core.notes import Note
from evalframe._stats import agreement as stats
from evalframe._stats.agreement import RatedItems
from evalframe._stats.cases import Codes, Floats, renumber, split

Level = Literal["nominal", "ordinal", "interval"]
_KAPPAS = ("fleiss_kappa", "cohen_kappa", "gwet_ac1")
_ICCS = ("icc_1_1", "icc_2_1")
_STATISTICS = ("krippendorff_alpha", *_KAPPAS, *_ICCS, "percent", "effective_judges")
_METHODS = {"percent": "pseudo-case", "effective_judges": "Kish, from alpha"}
_BATCH = 100_000  # ratings


@records_level
def agreement(
    data: Data,
    value: str = "score",
    *,
    item: Item = "item",
    judge: str = "judge",
    level: Level | None = None,
    pairwise: bool = False,
    case: str | None = "case",
    by: By = None,
    over: Over = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate how far judges agree. That is not how right they are: see `calibrate`.

    Parameters
    ----------
    data
        `Results`, where `value` names a metric and an item is a trial (or its turn or executor).
        Or a frame with one row per item and judge. Ratings may be missing.
    value
        The metric, or the frame's column of ratings.
    item
        The column, or columns, that name what is rated.
    judge
        The column that names who rated.
    level
        How two ratings differ, for alpha. The default is ``"nominal"`` for booleans and text,
        and ``"interval"`` for other numbers.
    pairwise
        Give each two judges their own rows, and each repeated judge rows with itself.
    case
        The sampling unit of the intervals. None means that items are independent.
    by
        Each group gets its own rows.
    over
        ``"repetitions"`` asks about these same cases run again, and makes the trial the unit.
        It is the default where there is only one case.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per ``statistic``: ``krippendorff_alpha, fleiss_kappa, cohen_kappa, gwet_ac1,
        icc_1_1, icc_2_1, percent`` (the share of pairs of ratings that are equal) and, unless
        `pairwise`, ``effective_judges``. One that the ratings don't define is missing, with a note.
        A lone judge that was repeated is compared with itself. Where `Results` have trials with
        several labellers, their rows follow, and a first column ``raters`` tells them apart. In a
        repeated panel, each judge's first rating counts.

        The columns are ``metric, statistic, estimate, ci_low, ci_high, n_items, n_cases, n_judges,
        level, over, method, note``, and with `pairwise` ``judge_a, judge_b``.

    See Also
    --------
    calibrate : How right each judge is, against labels.
    consensus : The items that the judges dispute.
    evalframe.plot.agreement : Each two judges, as a chart.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> ratings = pd.DataFrame(
    ...     {"item": item, "judge": judge, "score": item < passes}
    ...     for judge, passes in {"lenient": 30, "strict": 24}.items()
    ...     for item in range(40)
    ... )
    >>> found = ef.agreement(ratings).set_index("statistic")["estimate"]
    >>> found[["cohen_kappa", "percent"]].round(2).tolist()
    [0.67, 0.85]
    """
    alpha = alpha_of(confidence_level)
    ratings = read_ratings(data, value, item=item, judge=judge, case=case, by=by, over=over)
    people = _labellers(data, ratings.name, case, by, over)
    if people is None:
        return agreement_of(ratings, level, pairwise, alpha)
    raters = {"labellers": people}
    if len(ratings.judges) > 1 or ratings.repetition.any():
        raters = {"judges": ratings, **raters}
    tables = [agreement_of(each, level, pairwise, alpha) for each in raters.values()]
    found = stack(tables)
    found.insert(0, "raters", np.repeat(list(raters), list(map(len, tables))))
    return found


def _labellers(data: Data, metric: Any, case: str | None, by: By, over: Over) -> Ratings | None:
    """The labels of `Results` as ratings, if any trial has those of two people."""
    if not isinstance(data, KeepsLabels):
        return None
    frame = data._labeller_ratings(metric)
    item = [*TRIAL, "run"] if frame["run"].nunique() > 1 else TRIAL
    if not frame.duplicated(item).any():
        return None
    case = (unit_of(data) or case) if case == "case" else case
    found = read_ratings(frame, "score", item=item, judge="judge", case=case, by=by, over=over)
    return replace(found, name=metric, caveats=tuple(stop_caveats(data)))


def agreement_of(
    ratings: Ratings, level: Level | None, pairwise: bool, alpha: float
) -> pd.DataFrame:
    """The table of `agreement` for one kind of rater."""
    check_choice("level", level, ("nominal", "ordinal", "interval", None))
    check_choice("pairwise", pairwise, (True, False))
    ratings.require_panel()
    if pairwise and len(ratings.judges) > limits.MAX_PAIRED_JUDGES:
        raise ValueError(
            f"`pairwise` takes at most {limits.MAX_PAIRED_JUDGES} judges, got "
            f"{len(ratings.judges):,}."
        )
    categories = categories_of(ratings.value)
    level = _level(ratings, categories, level)

    sets = (
        _RatingSet(group, *each)
        for group, rated in enumerate(ratings.groups(categories.codes >= 0))
        for each in _rating_sets(ratings, rated, pairwise)
    )
    tables = [
        _table(ratings, categories, batch, level, pairwise, alpha) for batch in _batches(sets)
    ]
    return stack(tables)


class _RatingSet(NamedTuple):
    """A set of ratings that gets its own rows."""

    group: int
    names: tuple[Any, ...]  # of a pair of judges
    rows: Codes
    raters: Codes  # of those rows: their judges, or the repetitions of one
    notes: tuple[Note, ...]


def _batches(sets: Iterator[_RatingSet]) -> Iterator[list[_RatingSet]]:
    """Many small comparisons are computed together, and large ones never held all at once."""
    batch: list[_RatingSet] = []
    size = 0
    for each in sets:
        if size > _BATCH:
            yield batch
            batch, size = [], 0
        batch.append(each)
        size += len(each.rows)
    yield batch


def _level(ratings: Ratings, categories: Categories, level: Level | None) -> Level:
    if level is None:
        binary = ratings.measure is not None and ratings.measure.kind == "binary"
        # A panel's vote may be pass or fail where its judges' ratings are graded.
        binary = binary and set(categories.names) <= {0, 1}
        return "interval" if categories.kind == "number" and not binary else "nominal"
    if level != "nominal" and categories.kind == "text":
        raise ValueError(
            f"`level` is {level!r}, and {ratings.name!r} holds words with no order, such as "
            f"{categories.names[0]!r}. Map them to numbers, or make an ordered pd.Categorical."
        )
    return level


def _rating_sets(
    ratings: Ratings, rated: Codes, pairwise: bool
) -> Iterator[tuple[tuple[Any, ...], Codes, Codes, tuple[Note, ...]]]:
    """Each set of ratings to compare: all fields of a `_RatingSet` but its group."""
    judges, repetition = ratings.judges, ratings.repetition
    first, itself = rated, (wording.JUDGE_WITH_ITSELF,)
    notes: tuple[Note, ...] = ()
    if repetition[rated].any():
        # A judge's agreement with itself would flatter the agreement between judges.
        order = rated[np.argsort(repetition[rated], kind="stable")]
        cell = ratings.item[order] * len(judges) + ratings.judge[order]
        first = order[np.unique(cell, return_index=True)[1]]
        notes = (wording.FIRST_RATING,)
    if not pairwise:
        if len(judges) == 1:
            yield (), rated, repetition[rated], itself
        else:
            yield (), first, ratings.judge[first], notes
        return

    def by_judge(rows: Codes) -> list[Codes]:
        return [rows[at] for at in split(ratings.judge[rows], len(judges))]

    own = by_judge(first)
    for a, b in combinations(range(len(judges)), 2):
        at = np.concatenate([own[a], own[b]])
        yield (judges[a], judges[b]), at, ratings.judge[at], ()
    for name, at in zip(judges, by_judge(rated), strict=True):
        if repetition[at].any() or len(judges) == 1:
            yield (name, name), at, repetition[at], itself


def _table(
    ratings: Ratings,
    categories: Categories,
    batch: list[_RatingSet],
    level: Level,
    pairwise: bool,
    alpha: float,
) -> pd.DataFrame:
    groups, names, rows, raters, remarks = zip(*batch, strict=True)
    n, at, n_items = len(batch), np.concatenate(rows), len(ratings.items)
    number = np.repeat(np.arange(n), list(map(len, rows)))
    cells, item = renumber(number * n_items + ratings.item[at], n * n_items)
    number, items = np.divmod(cells, n_items)
    units, fixed = ratings.units(items, number, n)
    panel = stats.rated_items(
        number, units, item, np.concatenate(raters), categories.codes[at], categories.values
    )
    lone = np.bincount(number, minlength=n) - _placed(panel, panel.n_items, n)
    keys = ratings.keys.groups.iloc[list(groups)]
    pair = dict(zip(("judge_a", "judge_b"), map(list, zip(*names, strict=True)), strict=False))
    levels = dict.fromkeys((*_KAPPAS, "percent"), "nominal") | dict.fromkeys(_ICCS, "interval")

    tables, found = [], {}
    for name in _STATISTICS[: -1 if pairwise else None]:
        basis, notes = _basis(panel, name, level, categories, n)
        found[name] = figures = np.full((3, n), np.nan)
        if name == "effective_judges":
            # Judges who all gave one rating count as one, though other items might part them.
            overall = found["krippendorff_alpha"][:, panel.ids]
            overall = np.where(panel.categories.n > 1, overall, [[1], [0], [1]])
            figures[:, panel.ids] = stats.effective_size(panel.mean_size, overall)
        elif len(basis.ids):
            figures[:, basis.ids] = _figures(basis, name, level, alpha)
        same, undefined = _placed(basis, basis.categories.n, n) == 1, np.isnan(figures[0])
        notes.add(undefined & same, wording.RATINGS_ALL_SAME)
        notes.add(undefined & [not row for row in notes.rows], wording.UNDEFINED)
        notes.add(lone > 0, wording.ITEMS_RATED_ONCE, n=lone)
        notes.extend(RowNotes.of(remarks))
        notes.extend(caveats_by_group(ratings.caveats, keys))
        notes.add(keys.isna().any(axis=1), wording.NO_GROUP_LABEL)
        counts = basis if name == "icc_2_1" else panel
        columns = {
            **pair,
            **({} if "metric" in keys else {"metric": ratings.name}),
            "statistic": name,
            **dict(zip(("estimate", "ci_low", "ci_high"), figures, strict=True)),
            "n_items": _placed(counts, counts.n_items, n),
            "n_cases": _placed(counts, counts.cases.n, n),
            "n_judges": _placed(panel, panel.judges.n, n),
            "level": levels.get(name, level),
            "over": np.where(fixed, "repetitions", "cases"),
            "method": _METHODS.get(name, "jackknife, pseudo-case"),
            "note": notes,
        }
        tables.append(table(keys, columns))
    return interleave(tables)


def _placed(panel: RatedItems, per_group: Any, n: int) -> Codes:
    """A count for each of `n` comparisons, with 0 for those that the panel lacks."""
    placed = np.zeros(n, dtype=np.intp)
    placed[panel.ids] = per_group
    return placed


def _basis(
    panel: RatedItems, name: str, level: Level, categories: Categories, n: int
) -> tuple[RatedItems, RowNotes]:
    """The items on which a statistic is defined, and why any others are not."""
    notes, width, judges = RowNotes(n), panel.categories.n, panel.judges.n
    notes.add(_placed(panel, 1, n) == 0, wording.NO_ITEM_RATED_TWICE)
    barred: dict[Note, Any] = {}
    if name in _KAPPAS and level != "nominal":
        barred[wording.NOT_CATEGORIES(most=stats.SCALE_POINTS)] = width > stats.SCALE_POINTS
    if name == "cohen_kappa":
        barred[wording.KAPPA_NEEDS_TWO] = judges > 2
    if name in _ICCS and level == "nominal":
        unordered = len(categories.names) > 2 or categories.kind == "text"
        barred[wording.ICC_NEEDS_SCALE] = np.full(len(width), unordered)
    kept = np.ones(len(panel.group), dtype=bool)
    for reason, where in barred.items():
        notes.add(_placed(panel, where, n) > 0, reason)
        kept &= ~where[panel.group]
    if name == "icc_2_1":
        partial = kept & (panel.rows.size < judges[panel.group])
        some = np.isin(np.arange(n), panel.ids[panel.group[partial]])
        notes.add(some, wording.ONLY_COMPLETE_ITEMS)
        kept &= ~partial
    return panel.only(kept), notes


def _figures(panel: RatedItems, name: str, level: Level, alpha: float) -> Floats:
    if name == "percent":
        alike = 1 - panel.rows.discord
        return stats.pooled_share(panel.group, panel.case, alike, len(panel.ids), alpha)
    if name in _ICCS:
        return (stats.icc_one_way if name == "icc_1_1" else stats.icc_two_way)(panel, alpha)
    if name == "krippendorff_alpha" and level != "nominal":
        return stats.ordered_alpha(panel, alpha, ranks=level == "ordinal")
    if (width := panel.categories.n.max()) * len(panel.group) > limits.MAX_AGREEMENT_CELLS:
        raise ValueError(
            f"{width:,} categories on {len(panel.group):,} items are past the limit of "
            f"{limits.MAX_AGREEMENT_CELLS:,} for their product. Merge categories, or pass another "
            "`level`."
        )
    return stats.categorical(panel, name, alpha)
