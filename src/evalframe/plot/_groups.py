"""From a chart's data to its groups: what each is called, how it looks, and their order."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from evalframe._analysis.judges.comparisons import read_models_and_labels
from evalframe._analysis.reading import Data, read_samples
from evalframe._analysis.sample import Sample
from evalframe._core import formatting, limits
from evalframe.plot import _captions, _style

Key = tuple[str, ...]  # a group's cells in the `by` columns
Options = dict[str, Any]  # a chart's keywords, as the analysis that it draws takes them

NO_LABEL = "(no label)"

_FOR_READING = (
    "model",
    "by",
    "case",
    "scale",
    "kind",
    "higher_is_better",
    "clustered_by",
    "missing",
)


def read_measures(data: Data, value: str | Sequence[str] | None, options: Options) -> list[Sample]:
    """The measures named. The default is ``passed``, or else the first that has values."""
    samples = list(read_samples(data, value, **_for_reading(options)))
    if value is None:
        measured = [each for each in samples if not each.missing.all()] or samples
        passed = [each for each in measured if str(each.name).casefold() == "passed"]
        samples = (passed or measured)[:1]
    for sample in samples:
        _check_applies(sample)
    return samples


def read_measure(data: Data, value: str | None, options: Options) -> Sample:
    """The one measure of a chart that has a row or a curve for each group."""
    if pd.api.types.is_list_like(value):
        raise TypeError(f"`value` must be the name of one column, got {value!r}.")
    (sample,) = read_measures(data, value, options)
    return sample


def read_compared(data: Data, value: str, options: Options) -> Sample:
    """The one measure of a chart that compares models."""
    label = options.get("label")
    sample, labelled = read_models_and_labels(data, value, label, **_for_reading(options))
    if labelled:
        sample = labelled.at_rates(options.get("over"))
    _check_applies(sample)
    return sample


def _for_reading(options: Mapping[str, Any]) -> Options:
    return {name: options[name] for name in _FOR_READING if name in options}


def _check_applies(sample: Sample) -> None:
    if not len(sample.rows.value):
        raise ValueError(f"{sample.name!r} applies to no trial, so there is nothing to draw.")


def check_rows(n: int) -> None:
    if n > limits.MAX_CHART_ROWS:
        raise ValueError(
            f"A chart shows up to {limits.MAX_CHART_ROWS} rows, and this one has {n:,}. "
            "Filter the data, or move a column from `by` to `facet`. The tables have no such limit."
        )


def group_noun(by: Iterable[Hashable]) -> str:
    """What one group is, such as "model"."""
    return " and ".join(_captions.measure_name(name, inline=True) for name in by)


def keys_of(columns: pd.DataFrame) -> list[Key]:
    return [
        tuple(NO_LABEL if pd.isna(cell) else str(cell) for cell in row)
        for row in columns.to_numpy(dtype=object)
    ]


def key_index(keys: Iterable[Key]) -> "pd.Index[Any]":
    """An index by which to align two tables of the same groups."""
    return pd.Index(list(keys), tupleize_cols=False)


def label_of(key: Key) -> str:
    return formatting.flat(" · ".join(key)) if key else "all trials"


def labels_of(columns: pd.DataFrame) -> list[str]:
    return [label_of(key) for key in keys_of(columns)]


def looks_of(columns: pd.DataFrame) -> list[_style.Look]:
    """Each row's look: its model's, or without a column of models, that of its last name."""
    by = [str(name).casefold() for name in columns.columns]
    position = by.index("model") if "model" in by else -1
    return _style.looks(key[position] if key else "" for key in keys_of(columns))
