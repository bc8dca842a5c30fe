"""Recall by the number of turns between a fact and its question."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import column, listed
from evalframe._analysis.keys import read_keys
from evalframe._analysis.reading import Data, measures_of, rows_of
from evalframe._analysis.stops import stop_caveats
from evalframe._analysis.summary import summary
from evalframe._analysis.tables import notes_of, with_notes
from evalframe._analysis.values import numbers
from evalframe._core import near_matches

_CURVE = "reach_back"  # the category whose cases differ in nothing but depth
_MOST_DEPTHS = 16


def by_depth(
    data: Data, value: str, category: Any, options: Mapping[str, Any], *, each: bool = False
) -> tuple[pd.DataFrame, list[Any], list[Any]]:
    """`summary` with ``depth`` and its name ``depths``, the other `by` columns, and the categories.

    `options` are `summary`'s. A range of depths stands at its least. With `each`, the default is
    every category.
    """
    rows, kind = rows_of(data, value), options.get("kind")
    if measure := measures_of(data).get(value):
        kind = kind or measure.kind
    column(rows, value, "value")
    if "depth" not in rows:
        raise ValueError("`data` has no column 'depth', which the cases of ef.suites.memory have.")
    known = list(rows["category"].dropna().unique()) if "category" in rows else []
    chosen = [_CURVE] if category is None and _CURVE in known and not each else listed(category)
    for name in chosen:
        if name not in known:
            raise ValueError(
                f"`category` is {name!r}, which no case has. {near_matches(name, known)}"
            )
    rows = rows[rows["category"].isin(chosen)] if chosen else rows
    depth = numbers(rows["depth"])
    rows, depth = rows[~np.isnan(depth)], depth[~np.isnan(depth)]
    if rows.empty:
        raise ValueError(f"No case{f' in {chosen}' if chosen else ''} has a depth.")
    if len(wrong := depth[(depth < 0) | np.isinf(depth) | (depth != np.floor(depth))]):
        raise ValueError(f"'depth' must count turns, from 0 on, but holds {wrong[0]:g}.")

    pooled = len(np.unique(depth)) > _MOST_DEPTHS
    if pooled:
        depth = np.minimum(depth, 2 ** np.floor(np.log2(np.maximum(depth, 1))))
    groups = read_keys(rows, options.get("by", "model"), None, given_order=False).groups
    by = [name for name in groups.columns if name != "depth"]
    reading = {"by": [*by, "depth"], "kind": kind, "scale": options.get("scale") or (0, 1)}
    found = summary(rows.assign(depth=depth.astype(int)), value, **{**options, **reading})
    names = [f"{n}–{2 * n - 1}" if pooled and n > 1 else str(n) for n in found["depth"]]
    notes = ([*stop_caveats(data), *own] for own in notes_of(found))
    return with_notes(found.assign(depths=names), notes), by, chosen
