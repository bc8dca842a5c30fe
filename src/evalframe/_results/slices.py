"""`filter`, `assign` and `rename`: other studies of the same trials, with their scores and labels.

Each works on the studies of all the runs of some results at once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from evalframe._core import near_matches
from evalframe._core.cells import clean
from evalframe._core.plain import digest
from evalframe._core.trial import TRIAL_COLUMNS
from evalframe._results.tables import Tables
from evalframe._store.labels import of_trials
from evalframe._store.rows import Key, ScoreRow, TrialRow, own_columns, pack_columns
from evalframe._store.runs import RunRecord, restricted
from evalframe._store.study import Gap, Study

Condition: TypeAlias = str | Callable[[pd.DataFrame], ArrayLike] | ArrayLike

_RESERVED = (*TRIAL_COLUMNS, "run", "context", "expected_tools", "conversation", "trial")


class Source(NamedTuple):
    """One run's study, with its frame of trials as the user sees it."""

    study: Study
    tables: Tables
    trials: pd.DataFrame


class _Rows:
    """The trials of some runs, and after them those that have not run, which a slice keeps too."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.gaps = [list(_gaps(source)) for source in sources]
        frames = [source.trials for source in sources]
        self.n_done = sum(map(len, frames))
        for source, gaps in zip(sources, self.gaps, strict=True):
            if gaps:
                unrun = source.tables.table_of(gaps).frame("all")
                frames.append(unrun.reindex(columns=source.trials.columns))
        self.frame = pd.concat(frames, ignore_index=True)

    def split(self, values: Any) -> Iterator[tuple[Any, Any]]:
        """For each run, the values of its trials and those of its gaps."""
        done, unrun = 0, self.n_done
        for source, gaps in zip(self._sources, self.gaps, strict=True):
            n_done, n_unrun = len(source.trials), sum(len(gap.repetitions) for gap in gaps)
            yield values[done : done + n_done], values[unrun : unrun + n_unrun]
            done, unrun = done + n_done, unrun + n_unrun

    def per_trial(self, values: Any, argument: str) -> "pd.Series[Any]":
        """Values that were made from `trials`, and so say nothing of the trials yet to run."""
        index = pd.RangeIndex(self.n_done)
        series = values if isinstance(values, pd.Series) else pd.Series(list(values))
        if len(series) != self.n_done or not series.index.sort_values().equals(index):
            raise ValueError(
                f"`{argument}` needs one value for each of the {self.n_done:,} trials, with the "
                f"index of `trials`, got {len(series):,}."
            )
        return series.reindex(index)


def _gaps(source: Source) -> Iterator[Gap]:
    for gap in source.tables.unrun.gaps():
        # There may be millions that a decision made needless. One keeps its case in the study.
        yield gap._replace(repetitions=gap.repetitions[:1]) if gap.reason == "decided" else gap
    for model, case, _ in source.study.skipped():
        yield Gap(model, case, np.zeros(1, np.int64), "skipped")


def _rows_in_frame(source: Source) -> list[TrialRow]:
    """The user may have sorted `trials` in place."""
    frame, trials = source.trials, source.study.trials
    if frame.index.equals(pd.RangeIndex(len(trials))) and len(frame) == len(trials):
        keys = zip(*(frame[n].tolist() for n in ("model", "case", "repetition")), strict=True)
        return [trials.get(key) or row for key, row in zip(keys, source.tables.rows, strict=True)]
    raise ValueError("`trials` was changed in place, so its rows are not known. Load it again.")


# filter


def filtered(
    sources: Sequence[Source], condition: Condition, variables: Mapping[str, Any]
) -> list[Study]:
    """`variables` are those that the text may name with ``@``."""
    rows = _Rows(sources)
    if isinstance(condition, str):
        mask = _mask(_evaluated(rows.frame, condition, variables), len(rows.frame), condition)
    elif callable(condition):
        mask = _mask(condition(rows.frame), len(rows.frame), condition)
    elif pd.api.types.is_list_like(condition):
        mask = _mask(rows.per_trial(condition, "condition"), rows.n_done, "these values")
        mask = np.append(mask, _unrun_that_may_belong(rows, mask))
    else:
        raise TypeError(
            f"`condition` is text such as \"topic == 'refund'\", a function of the trials, or "
            f"True and False for each trial, got {condition!r}."
        )
    return [
        _kept(source, gaps, done, unrun)
        for source, gaps, (done, unrun) in zip(sources, rows.gaps, rows.split(mask), strict=True)
    ]


def _evaluated(frame: pd.DataFrame, text: str, variables: Mapping[str, Any]) -> Any:
    try:
        return frame.eval(text, engine="python", local_dict=dict(variables))
    except (NameError, SyntaxError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"`condition` can't be read as in DataFrame.query, got {text!r} ({error}). The columns "
            f"are {', '.join(map(repr, frame.columns))}."
        ) from error


def _mask(values: Any, n: int, condition: object) -> NDArray[np.bool_]:
    """What is unknown does not meet a condition."""
    if pd.api.types.is_list_like(values) and not isinstance(values, pd.DataFrame):
        series = pd.Series(values)
        kind = pd.api.types.infer_dtype(series)
        if len(series) == n and kind in ("boolean", "empty"):
            return series.astype("boolean").to_numpy(dtype=bool, na_value=False)
    raise ValueError(f"`condition` must give True or False for each trial, got {condition!r}.")


def _unrun_that_may_belong(rows: _Rows, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """All but those of a model, a case or a run that the mask leaves out whole."""
    done, unrun = rows.frame[: rows.n_done], rows.frame[rows.n_done :]
    belongs = np.ones(len(unrun), bool)
    for name in ("model", "case", "run"):
        dropped = set(done[name]) - set(done.loc[mask, name])
        belongs &= ~unrun[name].isin(dropped).to_numpy()
    return belongs


def _kept(source: Source, gaps: list[Gap], done: Any, unrun: Any) -> Study:
    study = source.study
    rows = [row for row, is_kept in zip(_rows_in_frame(source), done, strict=True) if is_kept]
    owed: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
    pairs, start = {(row.model, row.case) for row in rows}, 0
    for gap in gaps:
        repetitions = gap.repetitions[unrun[start : start + len(gap.repetitions)]].tolist()
        start += len(gap.repetitions)
        if repetitions:
            pairs.add((gap.model, gap.case))
            owed[gap.model][gap.case] = repetitions
    models, cases = {m: m for m, _ in pairs}, {c: c for _, c in pairs}

    def record(run: RunRecord) -> RunRecord:
        run = restricted(run, models, cases)
        if "models" in run and run["stopped"] != "decided":
            run["unrun"] = dict(owed)
        for model, reasons in run.get("skipped", {}).items():
            run["skipped"][model] = {c: why for c, why in reasons.items() if (model, c) in pairs}
        return run

    ids = {row.id for row in rows}
    return replace(
        study,
        models={name: info for name, info in study.models.items() if name in models},
        cases={id_: case for id_, case in study.cases.items() if id_ in cases},
        trials={(row.model, row.case, row.repetition): row for row in rows},
        scores={name: _scores_of(own, ids) for name, own in study.scores.items()},
        labels=of_trials(study.labels, ids),
        runs=list(map(record, study.runs)),
    )


def _scores_of(scores: Mapping[int, ScoreRow], trials: set[int]) -> dict[int, ScoreRow]:
    return {trial: score for trial, score in scores.items() if trial in trials}


# assign


def assigned(sources: Sequence[Source], columns: Mapping[str, Any]) -> list[Study]:
    rows, studies = _Rows(sources), [source.study for source in sources]
    keys = [[(r.model, r.case, r.repetition) for r in _rows_in_frame(each)] for each in sources]
    for name, given in columns.items():
        _check_own_name(name, studies)
        if callable(given):
            rows.frame = rows.frame.assign(**{name: given})
        elif pd.api.types.is_list_like(given):
            rows.frame[name] = rows.per_trial(given, name).astype(object)
        else:
            rows.frame[name] = given
        values = [clean(each) for each in rows.frame[name].tolist()]
        knows_unrun = callable(given) or not pd.api.types.is_list_like(given)
        for at, (done, unrun) in enumerate(rows.split(values)):
            cases = [gap.case for gap in rows.gaps[at] for _ in gap.repetitions]
            of_unrun = list(zip(cases, unrun, strict=True)) if knows_unrun else []
            of_trials = dict(zip(keys[at], done, strict=True))
            studies[at] = _with_column(studies[at], name, of_trials, of_unrun)
    return studies


def _check_own_name(name: str, studies: Sequence[Study]) -> None:
    if name in _RESERVED or any(name in study.metrics for study in studies):
        raise ValueError(
            f"{name!r} is a column that evalframe fills, so it can't be given other values. "
            "Choose another name, or change a copy of `results.trials`."
        )


def _with_column(
    study: Study, name: str, values: dict[Key, Any], of_unrun: list[tuple[str, Any]]
) -> Study:
    """It belongs to the cases if it is the same for all trials of each, and else to the trials."""
    of_case: dict[str, Any] = {}
    pairs = [*((key[1], value) for key, value in values.items()), *of_unrun]
    varies = not all(_is_same(of_case.setdefault(case, value), value) for case, value in pairs)
    study = _without_column(study, name)
    if varies:
        trials = {
            key: _with_own(row, own_columns(row) | {name: values[key]})
            for key, row in study.trials.items()
        }
        return replace(study, trials=trials)
    cases = {
        id_: replace(case, columns={**case.columns, name: of_case.get(id_)})
        for id_, case in study.cases.items()
    }
    return replace(study, cases=cases)


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (one == other) is True  # an array's answer is an array


def _without_column(study: Study, name: str) -> Study:
    # The scores of a metric that read it stay, but `score` must not take them for up to date.
    metrics = {
        each: replace(info, identity=digest([info.identity, name])) if name in info.needs else info
        for each, info in study.metrics.items()
    }
    return _with_names(replace(study, metrics=metrics), {name: None})


def _with_own(row: TrialRow, columns: dict[str, Any]) -> TrialRow:
    return row._replace(columns=pack_columns(columns), has_columns=bool(columns))


def _with_names(study: Study, names: Mapping[str, str | None]) -> Study:
    """With some of the user's columns under other names, or for None without them."""

    def renamed(columns: Mapping[str, Any]) -> dict[str, Any]:
        pairs = ((names.get(name, name), value) for name, value in columns.items())
        return {name: value for name, value in pairs if name is not None}

    cases = {
        id_: replace(case, columns=renamed(case.columns), approximate=renamed(case.approximate))
        for id_, case in study.cases.items()
    }
    trials = {
        key: _with_own(row, renamed(own_columns(row))) if row.has_columns else row
        for key, row in study.trials.items()
    }
    return replace(study, cases=cases, trials=trials, edited=True)


# rename


def renamed(
    studies: Sequence[Study], models: Mapping[str, str], columns: Mapping[str, str]
) -> list[Study]:
    known = dict.fromkeys(name for study in studies for name in study.models)
    own = dict.fromkeys(n for s in studies for n in (*s.case_columns(), *sorted(s.trial_columns())))
    if "run" in own and "case_run" not in own and isinstance(columns, Mapping):
        columns = {"run" if old == "case_run" else old: new for old, new in columns.items()}
    _check_renaming("models", models, known)
    _check_renaming("columns", columns, own)
    for name in columns.values():
        _check_own_name(name, studies)
    return [_with_models(_with_columns(study, columns), models) for study in studies]


def _check_renaming(argument: str, names: Mapping[str, str], known: Mapping[str, None]) -> None:
    if not isinstance(names, Mapping) or not all(
        isinstance(new, str) and new.strip() for new in names.values()
    ):
        raise TypeError(f"`{argument}` maps old names to new, as in {{'a': 'b'}}, got {names!r}.")
    for old in names:
        if old not in known:
            raise ValueError(
                f"`{argument}` names {old!r}, which is none of them. {near_matches(old, known)}"
            )
    after = [names.get(name, name) for name in known]
    if twice := next((name for name in after if after.count(name) > 1), None):
        raise ValueError(f"`{argument}` would give two of them the name {twice!r}. Choose another.")


def _with_columns(study: Study, names: Mapping[str, str]) -> Study:
    if not names:
        return study

    def new(listed: list[str]) -> list[str]:
        return [names.get(name, name) for name in listed]

    metrics = {
        name: replace(
            info,
            needs=new(info.needs),
            requires=new(info.requires),
            unit=info.unit and names.get(info.unit, info.unit),
        )
        for name, info in study.metrics.items()
    }
    return _with_names(replace(study, metrics=metrics), names)


def _with_models(study: Study, given: Mapping[str, str]) -> Study:
    if not given:
        return study
    names = {name: given.get(name, name) for name in study.models}
    rows = (row._replace(model=names[row.model]) for row in study.trials.values())
    return replace(
        study,
        models={
            names[name]: replace(info, drawn_as=info.drawn_as or name)
            for name, info in study.models.items()
        },
        trials={(row.model, row.case, row.repetition): row for row in rows},
        runs=[restricted(run, names) for run in study.runs],
        edited=True,
    )
