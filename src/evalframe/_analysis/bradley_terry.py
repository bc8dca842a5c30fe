"""Strengths and ranks from votes between two models at a time."""

import re
from math import log
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from evalframe._analysis.arguments import By, alpha_of, column
from evalframe._analysis.keys import read_keys, resolved
from evalframe._analysis.stops import stop_caveats
from evalframe._analysis.tables import RowNotes, records_level, reorder, table
from evalframe._core import limits, wording
from evalframe._core.frames import as_pandas
from evalframe._core.notes import Note, find
from evalframe._stats import bradley_terry as strengths
from evalframe._stats.cases import Codes, Floats, t_quantile
from evalframe._stats.ranks import point_ranks, rank_ranges

# What the first model won, by the winner's spelling in lower case and without punctuation.
_SHARES = {
    **dict.fromkeys(("a", "left", "first", "1"), 1.0),
    **dict.fromkeys(("b", "right", "second", "2"), 0.0),
    **dict.fromkeys(("tie", "tied", "draw", "equal", "same", "both", "neither"), 0.5),
    **dict.fromkeys(("tiebothbad", "tiebothgood", "bothbad", "bothgood"), 0.5),
}
_PLACES = ("rank", "rank_low", "rank_high")
_PREFIX = re.compile(r"^(model|response|answer|output|assistant)(?=[ab12]$)")


@records_level
def bradley_terry(
    votes: pd.DataFrame,
    *,
    a: str = "model_a",
    b: str = "model_b",
    winner: str = "winner",
    case: str | None = None,
    by: By = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Rate and rank models from pairwise votes. A tie is half a win for each.

    Parameters
    ----------
    votes
        One row per vote.
    a, b
        The columns that name the two models.
    winner
        The column that holds ``a``, ``b`` or ``tie``, a common spelling such as ``left``,
        ``model_b`` or ``draw``, or the winning model's name. Empty votes are left out.
    case
        The prompt that a vote is about. Give it wherever prompts repeat: their votes are alike,
        and intervals that take them as independent are too narrow.
    by
        Rate the models separately within each group.
    confidence_level
        Of each interval, and of all rank ranges in a group together.

    Returns
    -------
    DataFrame
        One row per model, best first. ``estimate`` is in log-odds and averages 0, and ``rating``
        is the same on the Elo scale, around 1000. The rank ranges hold for all models at once.

        The columns are ``model, estimate, ci_low, ci_high, rating, rank, rank_low, rank_high,
        n_cases, n_votes, over, method, note``.

    See Also
    --------
    pairwise : Have a judge cast the votes.
    rank : Ranks from scores.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> votes = pd.DataFrame({"model_a": "x", "model_b": "y", "winner": ["a"] * 30 + ["b"] * 10})
    >>> ef.bradley_terry(votes)[["model", "rating", "rank_low", "rank_high"]].round()
      model  rating  rank_low  rank_high
    0     x  1095.0         1          1
    1     y   905.0         2          2
    """
    alpha = alpha_of(confidence_level)
    votes = as_pandas(votes)
    if not isinstance(votes, pd.DataFrame):
        raise TypeError(f"`votes` must be a DataFrame, got {type(votes).__name__}.")
    a, b, winner = (resolved(votes, name) for name in (a, b, winner))
    given = {"a": a, "b": b, "winner": winner} | ({} if case is None else {"case": case})
    for argument, name in given.items():
        column(votes, name, argument)
    votes = votes[votes.notna().any(axis=1)]
    if votes.empty:
        raise ValueError("`votes` has no rows, so there is nothing to estimate.")
    sides = pd.concat([column(votes, name, "a").astype(object) for name in (a, b)])
    codes, names = pd.factorize(sides, sort=True)
    first, second = codes.reshape(2, -1)
    share, caveats = _shares(column(votes, winner, "winner"), first, second, names, (a, b))
    usable = ~np.isnan(share) & (first >= 0) & (second >= 0) & (first != second)
    keys = read_keys(votes, by, case, given_order=False)
    caveats += stop_caveats(votes)
    if case is None:
        caveats.append(wording.VOTES_INDEPENDENT)

    parts = []
    for group in range(len(keys.groups)):
        own = keys.group == group
        used, notes = own & usable, list(caveats)
        if left_out := np.count_nonzero(own & ~usable):
            notes.append(wording.UNUSABLE_VOTES(n=int(left_out)))
        found = _rate(first[used], second[used], share[used], keys.case[used], names, alpha, notes)
        parts.append(found)
    groups = np.repeat(np.arange(len(parts)), [len(each["model"]) for each in parts])
    columns = {name: [cell for each in parts for cell in each[name]] for name in parts[0]}
    places = {name: pd.array(columns[name], dtype="Int64") for name in _PLACES}
    notes_column = {"note": RowNotes.of(columns["note"])}
    rows = table(keys.groups.iloc[groups], {**columns, **places, **notes_column})
    return reorder(rows, np.lexsort((columns["rank"], groups)))


def _shares(
    winners: "pd.Series[Any]", first: Codes, second: Codes, names: Any, columns: tuple[str, str]
) -> tuple[Floats, list[Note]]:
    """What the first model won of each vote, with NaN for an empty one, and any doubt about it."""

    def plain(text: object) -> str:
        whole = int(text) if isinstance(text, float) and text.is_integer() else text
        return _PREFIX.sub("", re.sub(r"(?<=\D)[\W_]+|[^\w.-]|_", "", str(whole).casefold()))

    codes, spellings = pd.factorize(winners.astype(object))
    words = [plain(each) for each in spellings]
    known = {plain(columns[0]): 1.0, plain(columns[1]): 0.0} | _SHARES
    by_side = np.array([*(known.get(word, np.nan) for word in words), np.nan])[codes]
    empty = np.array([*(not str(each).strip() for each in spellings), True])[codes]
    named = np.append(pd.Index(names).get_indexer(spellings), -1)[codes]
    is_side = [(named == side) & (named >= 0) for side in (first, second)]
    by_name = np.select([*is_side, by_side == 0.5], [1, 0, 0.5], np.nan)

    unread_sides, unread_names = np.isnan(by_side) & ~empty, np.isnan(by_name) & ~empty
    if not unread_sides.any():
        if unread_names.any() or np.array_equal(by_side, by_name, equal_nan=True):
            return by_side, []
        return by_side, [wording.WINNERS_READ_AS_SIDES]
    if not unread_names.any():
        return by_name, []
    unread = min(unread_sides, unread_names, key=np.count_nonzero)
    examples = ", ".join(map(repr, winners[unread].drop_duplicates().tolist()[:5]))
    raise ValueError(
        f"The `winner` column {winners.name!r} holds {examples}, which names neither side of its "
        "vote. Map its values to 'a', 'b' and 'tie', or to the winner's name throughout."
    )


def _rate(
    a: Codes, b: Codes, share: Floats, case: Codes, names: Any, alpha: float, caveats: list[Note]
) -> dict[str, Any]:
    models, codes = np.unique(np.r_[a, b], return_inverse=True)
    (a, b), k, names = codes.reshape(2, -1), len(models), names[models]
    _check_graph(a, b, names)
    cases, case = np.unique(case, return_inverse=True)
    strength, centre, covariance = strengths.fit(a, b, share, case, k)

    # A model's strength rests on the cases that it appears in, which may be only a few of all.
    seen = np.unique(codes * len(cases) + np.r_[case, case]) // len(cases)
    n_cases, variance = np.bincount(seen, minlength=k), np.diag(covariance)
    half = t_quantile(n_cases - 1, alpha) * np.sqrt(variance)
    i, j = np.triu_indices(k, 1)
    leads, se = centre[i] - centre[j], np.sqrt(variance[i] + variance[j] - 2 * covariance[i, j])
    p_values = 2 * special.stdtr(np.minimum(n_cases[i], n_cases[j]) - 1, -np.abs(leads) / se)
    if find(caveats, wording.STOPPED_EARLY):
        p_values[:] = np.nan
    low, high = rank_ranges(k, leads, p_values, alpha)
    place = point_ranks(strength.round(9)).astype(int)

    notes, n_votes = RowNotes(k, caveats), np.bincount(codes)
    won = np.bincount(codes, np.r_[share, 1 - share])
    notes.add(n_cases < 2, wording.VOTES_ON_ONE_CASE)
    notes.add((n_cases > 1) & (n_cases < 10), wording.VOTES_ON_FEW_CASES)
    notes.add(won == n_votes, wording.WON_EVERY_VOTE)
    notes.add(won == 0, wording.LOST_EVERY_VOTE)
    return {
        "model": names,
        "estimate": strength,
        "ci_low": np.where(won == 0, -np.inf, np.minimum(centre - half, strength)),
        "ci_high": np.where(won == n_votes, np.inf, np.maximum(centre + half, strength)),
        "rating": 1000 + 400 / log(10) * strength,
        "rank": place,
        "rank_low": np.minimum(low, place),
        "rank_high": np.maximum(high, place),
        "n_cases": n_cases,
        "n_votes": n_votes,
        "over": ["cases"] * k,
        "method": ["bradley-terry"] * k,
        "note": notes.rows,
    }


def _check_graph(a: Codes, b: Codes, names: Any) -> None:
    if not len(a):
        raise ValueError("`votes`, or a group of them, has no vote with two models and a winner.")
    if len(names) > limits.MAX_BRADLEY_TERRY_MODELS:
        raise ValueError(
            f"`a` and `b` name {len(names):,} models, and the limit is "
            f"{limits.MAX_BRADLEY_TERRY_MODELS:,}. "
            "Check that those columns hold models, not their answers."
        )
    graph = sparse.csr_array((np.ones(len(a)), (a, b)), shape=(len(names),) * 2)
    n_parts, part = sparse.csgraph.connected_components(graph, directed=False)
    if n_parts > 1:
        one, other = (names[part == each][0] for each in (0, 1))
        raise ValueError(
            f"The votes fall into {n_parts} sets of models that never meet: nothing links "
            f"{one!r} to {other!r}. Add votes between the sets, or rate each on its own."
        )
