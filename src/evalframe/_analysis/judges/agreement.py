"""How far judges agree with each other, and with themselves."""

from collections.abc import Iterator
from itertools import combinations
from math import isnan
from typing import Any, Literal

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, alpha_of, check_choice
from evalframe._analysis.intake import Data
from evalframe._analysis.judges.ratings import Item, Ratings, read_ratings, split
from evalframe._analysis.judges.verdicts import Categories, categories_of
from evalframe._analysis.tables import counted, table
from evalframe._stats import agreement as stats
from evalframe._stats.agreement import UNDEFINED, Coefficient, Panel
from evalframe._stats.cases import Codes, renumber

Level = Literal["nominal", "ordinal", "interval"]
_KAPPAS = ("fleiss_kappa", "cohen_kappa", "gwet_ac1")
_ICCS = ("icc_1_1", "icc_2_1")
_STATISTICS = ("krippendorff_alpha", *_KAPPAS, *_ICCS, "percent", "effective_judges")
_METHODS = {"percent": "pseudo-case", "effective_judges": "Kish, from alpha"}
_MAX_CELLS = 50_000_000  # cases × categories
_MAX_PAIRED_JUDGES = 200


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
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate how far judges agree. That is not how right they are: see `calibrate`.

    Parameters
    ----------
    data
        `Results`, where `value` names a metric and an item is a trial (or its turn or executor).
        Or a frame with one row per item and judge. Ratings may be missing.
    item
        The column, or columns, that name what is rated.
    level
        How two ratings differ, for alpha. The default is ``"nominal"`` for booleans and text,
        and ``"interval"`` for other numbers.
    pairwise
        Give each two judges their own rows, and each repeated judge rows with itself.
    case
        The sampling unit of the intervals. None means that items are independent.

    Returns
    -------
    DataFrame
        One row per ``statistic``: ``krippendorff_alpha, fleiss_kappa, cohen_kappa, gwet_ac1,
        icc_1_1, icc_2_1, percent`` (the share of pairs of ratings that are equal) and, unless
        `pairwise`, ``effective_judges``. One that the ratings don't define is missing, with a note.
        A lone judge that was repeated is compared with itself.

    Examples
    --------
    >>> ratings = pd.DataFrame(
    ...     {"item": item, "judge": judge, "score": item < passes}
    ...     for judge, passes in {"lenient": 30, "strict": 24}.items()
    ...     for item in range(40)
    ... )
    >>> found = agreement(ratings).set_index("statistic")["estimate"]
    >>> found[["cohen_kappa", "percent"]].round(2).tolist()
    [0.67, 0.85]
    """
    alpha = alpha_of(confidence_level)
    check_choice("level", level, ("nominal", "ordinal", "interval", None))
    check_choice("pairwise", pairwise, (True, False))
    ratings = read_ratings(data, value, item=item, judge=judge, case=case, by=by)
    ratings.refuse_skipped()
    if len(ratings.judges) < 2 and not ratings.repetition.any():
        raise ValueError(
            f"Agreement needs two judges, or one that was repeated, and {ratings.name!r} has one "
            "rating per item. Score with ef.panel(...), or name a frame's judges with `judge=`."
        )
    if pairwise and len(ratings.judges) > _MAX_PAIRED_JUDGES:
        raise ValueError(
            f"`pairwise` takes at most {_MAX_PAIRED_JUDGES} judges, got {len(ratings.judges):,}."
        )
    categories = categories_of(ratings.value)
    level = _level(ratings, categories, level)

    rows, groups = [], []
    for group, rated in enumerate(ratings.groups(categories.codes >= 0)):
        for names, at, raters, note in _comparisons(ratings, rated, pairwise):
            items, item_codes = renumber(ratings.item[at], len(ratings.items))
            units, over = ratings.units(items)
            panel = stats.panel_of(
                item_codes, raters, categories.codes[at], units, categories.values
            )
            if lone := len(items) - len(panel.case):
                note += f" Left out: {counted(lone, 'item')} with one rating."
            for row in _rows(panel, level, categories.kind, alpha)[: -1 if pairwise else None]:
                row |= {"over": over, "note": f"{row['note']} {note.strip()}".strip()}
                rows.append({**names, "metric": ratings.name, **row})
                groups.append(group)
    return table(ratings.keys.groups.iloc[groups], {n: [row[n] for row in rows] for n in rows[0]})


def _level(ratings: Ratings, categories: Categories, level: Level | None) -> Level:
    if level is None:
        binary = ratings.measure is not None and ratings.measure.kind == "binary"
        return "interval" if categories.kind == "number" and not binary else "nominal"
    if level != "nominal" and categories.kind == "text":
        raise ValueError(
            f"`level` is {level!r}, and {ratings.name!r} holds words with no order, such as "
            f"{categories.names[0]!r}. Map them to numbers, or make an ordered pd.Categorical."
        )
    return level


def _comparisons(
    ratings: Ratings, rated: Codes, pairwise: bool
) -> Iterator[tuple[dict[str, Any], Codes, Codes, str]]:
    """Each set of ratings to compare: its labels, its rows, the rows' raters, and a note."""
    judges, repetition = ratings.judges, ratings.repetition
    first, note, itself = rated, "", "The judge is compared with itself, when asked again."
    if repetition[rated].any():
        # A judge's agreement with itself would flatter the agreement between judges.
        order = rated[np.argsort(repetition[rated], kind="stable")]
        cell = ratings.item[order] * len(judges) + ratings.judge[order]
        first = order[np.unique(cell, return_index=True)[1]]
        note = "Each judge's first rating counts; pairwise=True compares a judge with itself."
    if not pairwise:
        if len(judges) == 1:
            yield {}, rated, repetition[rated], itself
        else:
            yield {}, first, ratings.judge[first], note
        return

    def by_judge(rows: Codes) -> list[Codes]:
        every = np.ones(len(rows), dtype=bool)
        return [rows[at] for at in split(ratings.judge[rows], len(judges), every)]

    own = by_judge(first)
    for a, b in combinations(range(len(judges)), 2):
        at = np.concatenate([own[a], own[b]])
        yield {"judge_a": judges[a], "judge_b": judges[b]}, at, ratings.judge[at], ""
    for name, at in zip(judges, by_judge(rated), strict=True):
        if repetition[at].any() or len(judges) == 1:
            yield {"judge_a": name, "judge_b": name}, at, repetition[at], itself


def _rows(panel: Panel, level: Level, kind: str, alpha: float) -> list[dict[str, Any]]:
    found: dict[str, Coefficient] = {}
    notes = dict.fromkeys(_STATISTICS, "No item has two ratings.")
    basis = dict.fromkeys(_STATISTICS, panel)
    if len(panel.case):
        notes = dict.fromkeys(_STATISTICS, "")
        found = _coefficients(panel, level, kind, alpha, notes, basis)
    levels = dict.fromkeys((*_KAPPAS, "percent"), "nominal") | dict.fromkeys(_ICCS, "interval")
    rows = []
    for name in _STATISTICS:
        estimate, low, high = found.get(name, UNDEFINED)
        if isnan(estimate) and not notes[name]:
            same = len(basis[name].values) == 1
            notes[name] = "Undefined: " + (
                "every rating is the same." if same else "too few items."
            )
        rows.append(
            {
                "statistic": name,
                "estimate": float(estimate),
                "ci_low": float(low),
                "ci_high": float(high),
                "n_items": len(basis[name].case),
                "n_cases": basis[name].n_cases,
                "n_judges": panel.n_judges,
                "level": levels.get(name, level),
                "over": "",
                "method": _METHODS.get(name, "jackknife, pseudo-case"),
                "note": notes[name],
            }
        )
    return rows


def _coefficients(
    panel: Panel,
    level: Level,
    kind: str,
    alpha: float,
    notes: dict[str, str],
    basis: dict[str, Panel],
) -> dict[str, Coefficient]:
    """What the ratings define. `notes` gets the reasons, and `basis` any smaller set of items."""
    width = len(panel.values)
    found = {"percent": stats.pooled_share(panel.case, 1 - panel.discord, alpha)}
    if level != "nominal" and width > stats.SCALE_POINTS:
        why = f"The scores take {width:,} values, which are no categories. Cut them first."
        notes |= dict.fromkeys(_KAPPAS, why)
    elif width * panel.n_cases > _MAX_CELLS:
        raise ValueError(
            f"{width:,} categories on {panel.n_cases:,} cases are past the limit of "
            f"{_MAX_CELLS:,} for their product. Merge categories, or pass another `level`."
        )
    else:
        found |= stats.categorical(panel, alpha)
        if panel.n_judges > 2:
            notes["cohen_kappa"] = "Cohen's kappa is for two judges; pass pairwise=True."
    if level != "nominal":
        found["krippendorff_alpha"] = stats.ordered_alpha(panel, alpha, ranks=level == "ordinal")

    if level == "nominal" and (kind == "text" or width > 2):
        notes |= dict.fromkeys(_ICCS, "An ICC needs ratings on a scale, not categories.")
    else:
        found["icc_1_1"] = stats.icc_one_way(panel, alpha)
        if not (complete := panel.size == panel.n_judges).all():
            basis["icc_2_1"] = panel.only(complete)
            notes["icc_2_1"] = f"Needs items that every judge rated, and has {complete.sum():,}."
        found["icc_2_1"] = stats.icc_two_way(basis["icc_2_1"], alpha)

    # Judges who have never differed count as one, until items that could part them are seen.
    overall = found["krippendorff_alpha"] if width > 1 else Coefficient(1, 0, 1)
    found["effective_judges"] = stats.effective_size(float(panel.size.mean()), overall)
    return found
