"""Where each group of an analysis stands in a chart: its panel, its row, its label and its look.

`facet` is one more column of the analysis's `by`, so a panel's numbers are those of its table.
All panels have the same rows, in one order.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from evalframe._analysis.arguments import By, column, listed
from evalframe._analysis.keys import default_by, resolved
from evalframe._analysis.reading import Data, frame_of
from evalframe._analysis.sample import Sample
from evalframe._core import limits
from evalframe._stats.cases import Floats
from evalframe.plot import _captions, _groups, _style
from evalframe.plot._groups import Key
from evalframe.plot._names import Labels, Names, Order, read_names
from evalframe.plot._style import Look


class Place(NamedTuple):
    panel: int
    y: int  # its row, or which of the curves it is
    label: str  # that tells it from the groups of all panels, for a caption
    look: Look


@dataclass(frozen=True)
class Layout:
    """The panels of a chart, and the rows or curves that each of them has."""

    columns: list[Any]  # that name the groups
    places: Mapping[Key, Place]  # of the groups that are drawn
    titles: list[str]  # of the panels. A chart without `facet` has none
    labels: list[str]  # of the rows, from the top
    headings: list[int]  # the rows that only name the block beneath them
    as_curves: bool
    names: Names

    @property
    def n_panels(self) -> int:
        return len(self.titles) or 1

    def place(self, table: pd.DataFrame, keys: pd.DataFrame | None = None) -> pd.DataFrame:
        """The rows of a table that are drawn, in order, with ``notes`` and the fields of `Place`.

        These replace the columns that name its groups, unless `keys` holds those.
        """
        notes = self.names.notes_of(table)
        if keys is None:
            keys, table = table[self.columns], table.drop(columns=self.columns)
        places = [self.places.get(key) for key in _groups.keys_of(keys)]
        table = table.assign(notes=pd.Series(notes, index=table.index, dtype=object))
        table = table[np.array([place is not None for place in places], dtype=bool)]
        found = pd.DataFrame(list(filter(None, places)), table.index, list(Place._fields))
        return table.assign(**{name: found[name] for name in Place._fields}).sort_values(
            ["panel", "y"], kind="stable"
        )

    def caption(self, rows: pd.DataFrame | None = None) -> list[str]:
        """What `order` leaves out, and what panels have no room to say beside the `rows`."""
        if rows is None or not self.titles:
            return [self.names.left_out]
        missing = _captions.missing_trials(rows["label"], rows["n_missing"], rows["n_trials"])
        n_rows = self.n_panels * (len(self.labels) - len(self.headings))
        has_gaps = rows["estimate"].count() < n_rows and not self.as_curves
        return [missing, "An empty row has no value." if has_gaps else "", self.names.left_out]


def by_with_facet(data: Data, by: By, facet: str | None, *, model: str | None = None) -> By:
    """The `by` of the analysis behind a chart. `model` is the column of the models it compares."""
    if facet is None:
        return by
    frame = frame_of(data)
    column(frame, facet, "facet")
    if model is not None and facet == resolved(frame, model):
        raise ValueError(
            f"`facet` is {facet!r}, the column of the models that each panel compares. Name a "
            "column that splits the cases, such as their category."
        )
    columns = default_by(frame) if isinstance(by, str) and by == "model" else listed(by)
    return [facet, *(name for name in columns if name != facet)]


def names_of(
    keys: pd.DataFrame, measures: Iterable[object], facet: str | None, order: Order, labels: Labels
) -> Names:
    """Check `order` and `labels`, and refuse too large a chart before its analysis is run."""
    names = read_names(order, labels, keys, measures)
    shown = keys.iloc[names.positions(keys)]
    if facet is not None:
        _check_panels(shown[facet].nunique(dropna=False), facet)
        shown = shown.drop(columns=[facet])
    _groups.check_rows(len(set(_groups.keys_of(shown))))
    return names


def lay_out(
    keys: pd.DataFrame,
    merit: ArrayLike,
    weights: ArrayLike,
    *,
    facet: str | None,
    names: Names,
    model: Hashable | None = None,
    most_curves: int = 0,
    blocks: bool = True,
) -> Layout:
    """Place the groups that `keys` names, with those of the highest `merit` first.

    Parameters
    ----------
    merit, weights
        For each group. A row's merit is the weighted mean over its panels.
    model
        The column of the models, in a chart that compares them. Its other columns name separate
        comparisons, which keep their order.
    most_curves
        Up to so many groups of a panel are drawn as curves, and more as rows.
    blocks
        Whether rows that are named by several columns stand in blocks, under headings.
    """
    keys = keys.reset_index(drop=True)
    row_columns = [name for name in keys.columns if name != facet]
    panel_keys = _groups.keys_of(keys[[] if facet is None else [facet]])
    row_keys = _groups.keys_of(keys[row_columns])
    shown = sorted(names.positions(keys).tolist())
    n_rows = len({row_keys[group] for group in shown})
    _groups.check_rows(n_rows)
    as_curves = n_rows <= most_curves
    n_blocks = len({row_keys[group][:-1] for group in shown})
    # Where no last name repeats, as with a provider and its model, the columns make up one name.
    repeats = len({row_keys[group][-1:] for group in shown}) < n_rows
    in_blocks = (
        blocks and not as_curves and 1 < n_blocks < n_rows and (repeats or model is not None)
    )

    best_first = np.argsort(-_pooled(row_keys, merit, weights), kind="stable")
    if model is not None or in_blocks:
        block_keys = [key[:-1] for key in row_keys]
        turn = pd.factorize(pd.Series(block_keys))[0]
        sort_by = [turn] if model is not None else [turn, -_pooled(block_keys, merit, weights)]
        best_first = best_first[np.lexsort([each[best_first] for each in sort_by])]
    rows = _in_order(keys[row_columns].iloc[best_first], names, {row_keys[i] for i in shown})
    panels: list[Key] = [()]
    if facet is not None:
        panels = _in_order(keys[[facet]], names, {panel_keys[group] for group in shown})

    labels, headings, ys = _row_labels(rows, names, in_blocks=in_blocks)
    drawn = keys.iloc[shown]
    looks = _looks(drawn, row_columns, model, as_curves=as_curves)
    places = {
        key: Place(panels.index(panel_keys[group]), ys[row_keys[group]], names.label_of(key), look)
        for group, key, look in zip(shown, _groups.keys_of(drawn), looks, strict=True)
    }
    titles = [] if facet is None else _titles(panels, keys[facet], names)
    return Layout(list(keys.columns), places, titles, labels, headings, as_curves, names)


def lay_out_means(
    sample: Sample,
    facet: str | None,
    names: Names,
    *,
    model: Hashable | None = None,
    most_curves: int = 0,
) -> Layout:
    """`lay_out` a sample's groups, with the best mean first."""
    keys, merit = sample.keys, merit_of(sample.cases.estimate, sample.higher_is_better)
    return lay_out(
        keys, merit, sample.cases.n, facet=facet, names=names, model=model, most_curves=most_curves
    )


def sizes_of(sample: Sample) -> pd.DataFrame:
    """Each group's mean, and what it rests on, to be placed by the sample's keys."""
    return pd.DataFrame({"estimate": sample.cases.estimate, **sample.sizes()})


def merit_of(estimates: ArrayLike, higher_is_better: bool) -> Floats:
    return np.asarray(np.multiply(estimates, 1 if higher_is_better else -1), dtype=float)


def _pooled(keys: list[Key], merit: ArrayLike, weights: ArrayLike) -> Floats:
    """For each group, the mean merit of all groups with its key, or NaN if none has any."""
    codes, values = pd.factorize(pd.Series(keys))[0], np.asarray(merit, dtype=float)
    counted = np.where(np.isnan(values), 0, np.maximum(np.asarray(weights, dtype=float), 1))
    totals = np.bincount(codes, counted)
    means = np.bincount(codes, np.nan_to_num(values) * counted / np.maximum(totals, 1)[codes])
    return np.asarray(np.where(totals > 0, means, np.nan)[codes])


def _in_order(keys: pd.DataFrame, names: Names, shown: set[Key]) -> list[Key]:
    """The distinct keys that are shown: in the user's order, and else in that of the rows."""
    in_order = _groups.keys_of(keys.iloc[names.positions(keys)])
    return [key for key in dict.fromkeys(in_order) if key in shown]


def _check_panels(n: int, facet: str) -> None:
    if n > limits.MAX_CHART_PANELS:
        raise ValueError(
            f"A chart shows up to {limits.MAX_CHART_PANELS} panels, and `facet` is {facet!r}, "
            f"which has {n:,} values. Choose some with `order=`, or name a coarser column."
        )


def _row_labels(
    rows: list[Key], names: Names, *, in_blocks: bool
) -> tuple[list[str], list[int], dict[Key, int]]:
    """The labels from the top, which of them are headings, and where each of the `rows` stands."""
    labels, headings, ys = list[str](), [], {}
    for index, key in enumerate(rows):
        if in_blocks and (index == 0 or key[:-1] != rows[index - 1][:-1]):
            headings.append(len(labels))
            labels.append(names.label_of(key[:-1]))
        ys[key] = len(labels)
        labels.append(names.label_of(key[-1:] if in_blocks else key))
    return labels, headings, ys


def _looks(
    keys: pd.DataFrame, row_columns: list[Any], model: Hashable | None, *, as_curves: bool
) -> list[Look]:
    """Each group's look is its model's, unless two curves of one panel would then be alike."""
    looks = _groups.looks_of(keys if model is None else keys[[model]])
    rows = _groups.keys_of(keys[row_columns])
    # The panels share one legend, so a curve must also look the same in all of them.
    is_one_to_one = len(set(zip(rows, looks, strict=True))) == len(set(rows)) == len(set(looks))
    if as_curves and row_columns and not is_one_to_one:
        return _style.looks(map(_groups.label_of, rows))
    return looks


def _titles(panels: list[Key], values: "pd.Series[Any]", names: Names) -> list[str]:
    """A bare number or "True" would not say what a panel holds, so it follows its column's name."""
    if pd.api.types.is_numeric_dtype(values.dropna().infer_objects()):
        noun = _captions.measure_title(values.name)
        return [names.text(key) if key in names.texts else f"{noun}: {key}" for (key,) in panels]
    return list(map(names.label_of, panels))
