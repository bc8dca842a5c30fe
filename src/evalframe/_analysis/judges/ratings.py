"""`Results` or anyone's frame, as one row per item and judge, and as each judge's scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Over, Scale, check_over, column, listed
from evalframe._analysis.keys import Keys, factorise, read_keys, spelled
from evalframe._analysis.reading import Data, frame_of, is_results, measures_of, unit_of
from evalframe._analysis.stops import stop_caveats
from evalframe._analysis.values import labels_of, numbers
from evalframe._core import Evaluated, Measure, near_matches
from evalframe._core.evaluated import CRASHED, LABEL, VOTE, VOTE_PASSED
from evalframe._core.formatting import counted
from evalframe._core.frames import as_pandas
from evalframe._core.notes import Note
from evalframe._core.score import SKIPPED
from evalframe._core.trial import MEASURES
from evalframe._stats.cases import Codes, Floats, Mask, ratio, renumber, split, sums

Item = str | Sequence[str]
TRIAL = ["model", "case", "repetition"]
PANEL = "panel"  # the judges together
_PARTS = ["turn", "executor"]


@dataclass(frozen=True)
class Ratings:
    """Codes for each row of `frame`. Rows that name no judge are left out."""

    name: Any  # of the metric or column
    frame: pd.DataFrame
    value: "pd.Series[Any]"
    item: Codes
    judge: Codes
    repetition: Codes  # of the judge on this item
    judges: list[Any]
    items: pd.DataFrame  # one row per item, with the columns that name it
    keys: Keys  # each item's group and case
    measure: Measure | None  # None for a plain frame
    over: Over
    caveats: tuple[Note, ...]  # as `Sample.caveats`

    @cached_property
    def skipped(self) -> int:
        """The number of ratings that a panel left out because its vote was decided."""
        if "reason" not in self.frame.columns:
            return 0
        return int(column(self.frame, "reason", "reason").eq(SKIPPED).sum())

    def refuse_skipped(self) -> None:
        if self.skipped:
            raise ValueError(
                f"The panel skipped {counted(self.skipped, 'rating')} of {self.name!r} once its "
                "vote was decided. Its later judges saw only disputed trials, so their ratings "
                "would mislead. Score again with a panel that asks every judge."
            )

    def require_panel(self) -> None:
        """Raise unless there are ratings to hold against each other, and none was skipped."""
        self.refuse_skipped()
        if len(self.judges) < 2 and not self.repetition.any():
            raise ValueError(
                f"This needs two judges, or one that was repeated, and {self.name!r} has one "
                "rating per item. Score with ef.panel(...), or name a frame's judges with `judge=`."
            )

    def groups(self, rows: Mask) -> list[Codes]:
        """For each `by` group, the positions of its rows among those of a mask."""
        return split(self.keys.group[self.item], len(self.keys.groups), rows)

    def units(self, items: Codes, group: Codes, n_groups: int) -> tuple[Codes, Mask]:
        """Each item's sampling unit, and the groups whose units are repetitions.

        Pooled over fixed cases, trials vary more than a rerun would, so they err on the safe side.
        """
        case, some = self.keys.case[items], np.zeros(n_groups, dtype=np.intp)
        some[group] = case
        one_case = np.bincount(group[case != some[group]], minlength=n_groups) == 0
        one_case &= (np.bincount(group, minlength=n_groups) > 0) & (self.keys.cases is not None)
        if self.over == "cases" and one_case.any():
            raise ValueError(
                "over='cases' asks about new cases, which the ratings of one case can't answer. "
                "Use over='repetitions', or leave it out."
            )
        fixed = one_case | (self.over == "repetitions")
        if fixed.any():
            case = np.where(fixed[group], self._trial[items], case)
        return case, fixed

    @cached_property
    def _trial(self) -> Codes:
        if not set(TRIAL) <= set(self.items.columns):
            return np.arange(len(self.items))
        return read_keys(self.items, TRIAL, None, given_order=True).group


def _is_ours(name: str, measure: Measure) -> bool:
    """Whether it is a measurement of the trials. A metric may have taken the name of one."""
    return name in MEASURES and replace(measure, unit=None) == MEASURES[name]


def metric_named(results: Evaluated, value: Any, default: str = "score") -> str:
    """The metric that `value` names. The default stands for the only one there is."""
    frame_of(results)  # refuses what is neither results nor a frame
    measures = measures_of(results)
    metrics = [name for name in measures if name != "passed" and not _is_ours(name, measures[name])]
    if isinstance(value, str) and value in metrics:
        return value
    if isinstance(value, str) and value == default and len(metrics) == 1:
        return metrics[0]
    raise ValueError(f"`value` must name one metric, got {value!r}. {near_matches(value, metrics)}")


def read_ratings(
    data: Data,
    value: Any,
    *,
    item: Item,
    judge: Any,
    case: str | None,
    by: By = None,
    over: Over = None,
) -> Ratings:
    """Read the ratings of one metric or column. With no column of judges, there is one judge."""
    check_over(over)
    data = as_pandas(data)
    frame, groups, measure = frame_of(data), listed(by), None
    if isinstance(data, pd.DataFrame):
        value = (spelled(frame, value) if value == "score" else None) or value
        name = value
        column(frame, value, "value")
        refuse_pooling(frame, groups + listed(item))
    else:
        name, value = metric_named(data, value), "score"
        frame, measure = data._ratings(name), data._measures()[name]
        frame = frame[frame[CRASHED] == 0]

    if isinstance(judge, str) and judge == "judge":
        judge = spelled(frame, judge)
    judges = None if judge is None else column(frame, judge, "judge")
    if judges is not None and (named := judges.notna()).any():
        if not named.all():
            _refuse_gaps(frame[~named.to_numpy()], value, "judge", judge)
            frame, judges = frame[named.to_numpy()], judges[named.to_numpy()]
        judge_codes, labels = factorise(judges, sort=measure is None)
        names = labels.tolist()
    else:
        judge_codes, names = np.zeros(len(frame), dtype=np.intp), [name]
    if frame.empty:
        raise ValueError(f"No trial has a score for {name!r} yet.")

    columns = _item_columns(frame, item, alone=len(names) == 1)
    for each in columns:
        if each not in _PARTS and (gaps := column(frame, each, "item").isna().to_numpy()).any():
            _refuse_gaps(frame[gaps], value, "item", each)
            frame, judge_codes = frame[~gaps], judge_codes[~gaps]
    if columns:
        coded = read_keys(frame, [*groups, *columns], None, given_order=measure is not None)
        codes, items = coded.group, coded.groups
    else:
        codes, items = np.arange(len(frame)), pd.DataFrame({"item": frame.index})
    first = np.empty(len(items), dtype=np.intp)
    first[codes] = np.arange(len(codes))
    keys = _item_keys(data, frame, first, columns, groups, case)

    repetition = np.zeros(len(frame), dtype=np.intp)
    if (repeats := spelled(frame, "judge_repetition")) is not None:
        repetition = factorise(column(frame, repeats, "judge"), sort=True)[0].clip(0)
    series = column(frame, value, "value")
    found = Ratings(
        name,
        frame,
        series,
        codes,
        judge_codes,
        repetition,
        names,
        items,
        keys,
        measure,
        over,
        tuple(stop_caveats(data)),
    )
    _refuse_repeats(found)
    return found


def _is_scores(frame: pd.DataFrame) -> bool:
    """Whether this is `Results.scores`, or some of its rows."""
    return {*TRIAL, "metric", "status"} <= set(frame.columns)


def _item_columns(frame: pd.DataFrame, item: Item, *, alone: bool) -> list[Any]:
    if not (isinstance(item, str) and item == "item"):
        return listed(item)
    if _is_scores(frame):
        return TRIAL + [name for name in _PARTS if name in frame and frame[name].notna().any()]
    if (name := spelled(frame, item)) is not None:
        return [name]
    if set(TRIAL) <= set(frame.columns):
        return TRIAL
    return [] if alone else [item]


def _item_keys(
    data: Data,
    frame: pd.DataFrame,
    first: Codes,
    columns: list[Any],
    by: list[Any],
    case: str | None,
) -> Keys:
    if case == "case" and spelled(frame, "case") is None:
        # The items' own names would be taken for a column of cases under another name.
        frame = frame.reset_index() if any(frame.index.names) else frame
        frame = frame.drop(columns=[name for name in columns if name not in by])
    given_order = is_results(data)
    return read_keys(frame.take(first), by, case, given_order=given_order, unit=unit_of(data))


def refuse_pooling(frame: pd.DataFrame, keys: list[Any]) -> None:
    if "metric" in frame.columns and "metric" not in keys:
        metrics = column(frame, "metric", "by").dropna().unique().tolist()
        if len(metrics) > 1:
            raise ValueError(
                f"The data holds several metrics, such as {metrics[0]!r} and {metrics[1]!r}, and "
                f"they never pool. Keep one, as in data[data['metric'] == {metrics[0]!r}]."
            )


def _refuse_gaps(rows: pd.DataFrame, value: Any, argument: str, name: Any) -> None:
    """Raise if any of these rows, which lack a key, has a rating. A crash has no judge to name."""
    if not _is_scores(rows) and (rated := int(column(rows, value, "value").notna().sum())):
        raise ValueError(
            f"The `{argument}` column {name!r} is empty for {counted(rated, 'rating')}. Fill it "
            f"in, or drop them with data.dropna(subset=[{name!r}])."
        )


def _refuse_repeats(ratings: Ratings) -> None:
    n_judges, depth = len(ratings.judges), int(ratings.repetition.max(initial=0)) + 1
    cell = (ratings.item * n_judges + ratings.judge) * depth + ratings.repetition
    used, at = renumber(cell, len(ratings.items) * n_judges * depth)
    if len(used) < len(cell):
        row = int(np.argmax(np.bincount(at)[at] > 1))
        item = ratings.items.iloc[[ratings.item[row]]].to_dict("records")[0]
        raise ValueError(
            f"The judge {ratings.judges[ratings.judge[row]]!r} rates {item} more than once. Name "
            "the column of judges in `judge=`, and all that tell items apart in `item=[...]`. If "
            "a judge was asked again, number its ratings in a column 'judge_repetition'."
        )


@dataclass(frozen=True)
class ItemScores:
    """Each judge's one score of each item, which is what a label can be held against.

    From `Results` an item is the trial, whatever its turns.
    """

    ratings: Ratings

    @property
    def only_vote(self) -> bool:
        """Whether the vote stands in for judges who, being skipped, saw only disputed trials."""
        return self.ratings.measure is not None and self.ratings.skipped > 0

    @property
    def judges(self) -> list[Any]:
        return [PANEL] if self.only_vote else self.ratings.judges

    @cached_property
    def _grouped(self) -> tuple[pd.DataFrame, Codes]:
        parts = self.ratings.items
        if self.ratings.measure is None:
            return parts, np.arange(len(parts))
        keys = read_keys(parts, TRIAL, None, given_order=True)
        return keys.groups, keys.group

    @property
    def items(self) -> pd.DataFrame:
        return self._grouped[0]

    @cached_property
    def item(self) -> Codes:
        """For each row of the ratings."""
        return self._grouped[1][self.ratings.item]

    def units(self, items: Codes) -> tuple[Codes, str]:
        """The sampling unit of each of these items, and `over`."""
        part = np.empty(len(self.items), dtype=np.intp)
        part[self._grouped[1]] = np.arange(len(self.ratings.items))
        units, fixed = self.ratings.units(part[items], 0 * items, 1)
        return units, "repetitions" if fixed[0] else "cases"

    def by_judge(self, per_row: Floats) -> Floats:
        """Each judge's mean for each item, as judges × items."""
        known, shape = ~np.isnan(per_row), (len(self.judges), len(self.items))
        cell = (self.ratings.judge * (not self.only_vote) * shape[1] + self.item)[known]
        size = shape[0] * shape[1]
        return ratio(sums(cell, per_row[known], size), np.bincount(cell, minlength=size)).reshape(
            shape
        )

    def by_item(self, per_row: Floats) -> Floats:
        """The mean of each item's rows."""
        known, n = ~np.isnan(per_row), len(self.items)
        return ratio(sums(self.item[known], per_row[known], n), sums(self.item, known, n))

    @cached_property
    def raw(self) -> Floats:
        """Each row's score, in its own units."""
        ratings = self.ratings
        if ratings.measure is None:
            ratings.refuse_skipped()
        found = numbers(ratings.frame[VOTE] if self.only_vote else ratings.value)
        return np.where(np.isfinite(found), found, np.nan)

    def scaled(self, scale: Scale, higher_is_better: bool) -> Floats:
        """Each row's score in [0, 1], where 1 speaks for a pass."""
        (low, high), raw = scale, self.raw
        share = (raw - low) / (high - low)
        if (outside := (share < -1e-9) | (share > 1 + 1e-9)).any():
            raise ValueError(
                f"{self.ratings.name!r} has {counted(outside.sum(), 'value')} outside the scale of "
                f"{low:g} to {high:g}, such as {raw[outside][0]:g}. Calibrate with a `scale` that "
                "holds them, such as scale=(1, 5), or set them to missing."
            )
        return np.clip(share if higher_is_better else 1 - share, 0, 1)

    def marks(self) -> tuple[Floats, Floats] | None:
        """By a metric's own pass mark: each judge's share of passes, and the panel's vote."""
        ratings, frame = self.ratings, self.ratings.frame
        if ratings.measure is None or not frame["passed"].notna().any():
            return None
        vote = numbers(frame[VOTE_PASSED])
        passed = pd.Series(vote if self.only_vote else numbers(frame["passed"]))
        # In each of a judge's readings of a trial, all turns must pass.
        reading = passed.groupby([self.item, ratings.judge, ratings.repetition]).transform("min")
        return self.by_judge(reading.to_numpy()), self.by_item(vote)

    def labels(self, label: Any) -> Floats:
        """Each item's label. It may stand in any of the item's rows."""
        frame, default = self.ratings.frame, isinstance(label, str) and label == "label"
        if default and self.ratings.measure is not None:
            # A case's own column of that name is about the case, and is no verdict on a reply.
            label = LABEL
            if frame[LABEL].isna().all():
                raise ValueError(
                    f"{self.ratings.name!r} has no labels yet, or only tied ones. Fill in a draw "
                    "from ef.sample and keep what results.with_labels returns, or name another "
                    "column with `label=`."
                )
        elif default:
            label = spelled(frame, label) or label
        found = self.by_item(labels_of(column(frame, label, "label")))
        if (mixed := found % 1 > 0).any():
            item = self.items[mixed].iloc[:1].to_dict("records")[0]
            raise ValueError(f"{item} is labelled both pass and fail. Give each item one label.")
        return found
