"""Named gates: their checks before a run, their rows after it, and the one verdict."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BeforeValidator, model_validator

import evalframe as ef
from evalframe._analysis.arguments import listed
from evalframe._analysis.gate import check_requirement
from evalframe._analysis.gate import gate as gate_function
from evalframe._analysis.tables import RowNotes, by_columns, keep_notes, notes_of, with_notes
from evalframe._cli.study.runs import load_run, run_names
from evalframe._cli.study.validation import UNSET, Location, Spec, as_table, with_arguments_of
from evalframe._core import near_matches
from evalframe._core.wording import RUN_STOPPED
from evalframe._results import Results

Data = Results | pd.DataFrame
StudyVerdict = Literal["pass", "fail", "inconclusive"]

# What the decisions of a `stop` rule count as.
_DECISIONS = {"pass": "pass", "better": "pass", "fail": "fail", "worse": "fail"}


@dataclass(frozen=True)
class Gate:
    """The keywords of `ef.gate`, in which ``baseline_run`` may name a stored run as the baseline.

    One from a file has its location, and may be for some models.
    """

    keywords: Mapping[str, Any]
    location: Location | None = None
    models: Collection[str] = ()

    @property
    def value(self) -> str:
        return str(self.keywords.get("value", "passed"))

    @property
    def baseline_run(self) -> str | None:
        return self.keywords.get("baseline_run")

    def against(self, baseline: Results) -> "Gate":
        """The same gate, with these results in place of its ``baseline_run``."""
        keywords = {key: each for key, each in self.keywords.items() if key != "baseline_run"}
        return replace(self, keywords={**keywords, "baseline": baseline})

    def with_baseline(self, data: Data) -> "Gate":
        """The same gate, with any ``baseline_run`` read from the store that `data` came from."""
        if self.baseline_run is None:
            return self
        _check_one_baseline(self.keywords)
        if not isinstance(data, Results) or data._path is None:
            raise ValueError(
                f"`baseline_run` is {self.baseline_run!r}, but these results are from no store "
                "that could hold that run."
            )
        return self.against(load_run(data._path, self.baseline_run))

    def rows(self, data: Data, **defaults: Any) -> pd.DataFrame:
        if self.location is None:
            return ef.gate(data, **{**defaults, **self.with_baseline(data).keywords})
        with self.location.in_errors():
            rows = ef.gate(data, **{**defaults, **self.with_baseline(data).keywords})
        if not self.models:
            return rows
        present = list(rows.get("model", ()))
        for name in self.models:  # a model with no row would pass unseen
            (self.location / "models").check_name(name, present, "row for the model")
        return keep_notes(rows[rows["model"].isin(self.models)], rows)


def _check_one_baseline(keywords: Mapping[str, Any]) -> None:
    if keywords.get("baseline") is not None and keywords.get("baseline_run") is not None:
        raise ValueError(
            "A gate has one baseline: `baseline` for a model, or `baseline_run` for an earlier run."
        )


@with_arguments_of(gate_function, without=["data", "label"])
class GateSpec(Spec):
    """One table of ``gates``."""

    models: Annotated[list[Any], BeforeValidator(listed)] = []  # noqa: RUF012, pydantic copies it
    baseline_run: str = UNSET

    @model_validator(mode="after")
    def _check_requirement(self) -> Self:
        given = self.keywords()
        _check_one_baseline(given)
        limits = {key: given.get(key) for key in ("at_least", "at_most", "q")}
        limits["baseline"] = given.get("baseline", given.get("baseline_run"))
        check_requirement(**limits, margin=given.get("margin", 0))
        return self

    def check_models(self, targets: Collection[str], location: Location) -> None:
        """Refuse the name of a model that is no target of the file."""
        for model in self.models:
            (location / "models").check_name(model, targets, "target")
        given = self.keywords()
        if "baseline" in given and "model" in listed(given.get("by", "model")):
            (location / "baseline").check_name(given["baseline"], targets, "target")

    def build(self, location: Location) -> Gate:
        return Gate(self.keywords("models"), location, self.models)


GateSection = Annotated[
    dict[str, GateSpec],
    BeforeValidator(lambda section: as_table(section, "[gates.quality] at_least = 0.9")),
]


def check_before_run(
    gates: Mapping[str, Gate], empty: Results, store: Path | None, run: object, location: Location
) -> None:
    """Decide each gate on a study with no trials yet, to meet its errors while they are free."""
    measures = empty._measures()
    for name, gate in gates.items():
        if gate.value == "passed" and "passed" not in measures:
            raise (location / name).error(
                "no metric has a pass mark, so `passed` is never measured. Add a metric, or "
                "give the gate another `value`."
            )
        (location / name / "value").check_name(gate.value, measures, "measure")
        if gate.baseline_run is not None:
            at = location / name / "baseline_run"
            # A run that is itself the baseline has yet to be stored.
            is_itself = store is not None and run == gate.baseline_run
            gate = gate.against(empty if is_itself else _stored_run(store, gate.baseline_run, at))
        if measures[gate.value].scale is None and "kind" not in gate.keywords:
            # With no values to go by, the measure would be taken for a share.
            gate.rows(empty, scale=(-inf, inf))
        else:
            gate.rows(empty)


def _stored_run(store: Path | None, name: str, location: Location) -> Results:
    names = run_names(store) if store and store.exists() else []
    if store is None or name not in names:
        raise location.error(
            f"the study has no store with a run {name!r}. "
            + (near_matches(name, names) + " " if names else "")
            + "Name a `store`, and record the baseline with `evalframe run --name`."
        )
    return load_run(store, name)


def stopped(data: Data) -> str | None:
    """Why the run ended early. A frame does not say."""
    return data.stopped if isinstance(data, Results) else None


def decide(data: Data, gates: Mapping[str, Gate]) -> pd.DataFrame:
    """Every gate's rows, with its name in ``gate``. A run that was stopped passes none."""
    tables = {name: gate.rows(data) for name, gate in gates.items()}
    if not tables:
        return pd.DataFrame(columns=["gate", "model", "metric", "requirement", "verdict"])
    rows = pd.concat([each.assign(gate=name) for name, each in tables.items()], ignore_index=True)
    labels = [name for each in tables.values() for name in by_columns(each)]
    rows = keep_notes(rows[list(dict.fromkeys(["gate", *labels, *rows.columns]))], *tables.values())
    if why := stopped(data):
        # A run that stopped at its own question is judged by that question alone.
        void = rows["verdict"].isin(["pass", "fail"] if why == "decided" else ["pass"])
        rows.loc[void, "verdict"] = "inconclusive"
        notes = RowNotes(len(rows))
        notes.add(void, RUN_STOPPED)
        notes.extend(RowNotes.of(notes_of(rows)))
        return with_notes(rows, notes.rows)
    return rows


def verdict_of(data: Data, rows: pd.DataFrame) -> StudyVerdict:
    """The worst of the gates' verdicts or, with no gates, of those of the run's `stop` rule."""
    verdicts = set(rows["verdict"])
    if not verdicts and isinstance(data, Results):
        verdicts = {_DECISIONS.get(each.verdict, "inconclusive") for each in data._decisions}
        if data._race:
            verdicts = {"pass" if data._race.ending == "won" else "inconclusive"}
        if data.stopped not in (None, "decided"):
            verdicts.add("inconclusive")
    if "fail" in verdicts:
        return "fail"
    return "pass" if verdicts == {"pass"} else "inconclusive"
