"""What a race found, from the record of its run."""

from dataclasses import dataclass, fields
from typing import Literal

import pandas as pd

from evalframe._analysis.tables import RowNotes, table
from evalframe._core import wording
from evalframe._core.formatting import count, counted, level, line, listing, percent
from evalframe._store.runs import RunRecord

_ORDER = {"best": 0, "undecided": 1, "dropped": 2}


@dataclass(frozen=True)
class Standing:
    model: str
    verdict: Literal["best", "undecided", "dropped"]
    n_observations: int  # those with a value that the race read
    means: list[list[float]]  # pairs of a count of observations and its mean by then


@dataclass(frozen=True)
class Race:
    """The counts are the whole race's, even where a filter has left only some standings."""

    value: str
    tolerance: float
    confidence_level: float
    ending: Literal["won", "tied", "unknown", "unfinished"]
    n_models: int
    n_cases: int
    n_trials: int
    n_planned: int  # the trials of the full run
    standings: list[Standing]  # the best first, and the first to be dropped last

    @property
    def left_trials_out(self) -> bool:
        return self.n_trials < self.n_planned

    def frame(self) -> pd.DataFrame:
        """What `Results.decisions` gives."""
        verdicts = pd.Series([each.verdict for each in self.standings], dtype=str)
        notes = RowNotes(len(verdicts), [wording.THESE_CASES_ONLY])
        notes.add(verdicts == "undecided", wording.WHY_UNDECIDED[self.ending])
        columns = {
            "verdict": verdicts,
            "n_observations": [each.n_observations for each in self.standings],
            "note": notes,
        }
        return table(pd.DataFrame({"model": [each.model for each in self.standings]}), columns)

    def sentences(self) -> list[str]:
        """The outcome, what it is about, and what it took."""
        share = percent(self.n_trials / max(self.n_planned, 1), 0)
        return [
            self._outcome(),
            f"The race answers for these {counted(self.n_cases, 'case')}, not for new ones."
            if self.n_cases > 1
            else "The race answers for this case, not for new ones.",
            f"It took {count(self.n_trials)} of the full run's {count(self.n_planned)} trials "
            f"({share}).",
        ]

    def _outcome(self) -> str:
        verdict = "best" if self.ending == "won" else "undecided"
        names = listing(each.model for each in self.standings if each.verdict == verdict)
        field = f"{self.n_models:,} models on {line(self.value)}"
        sure = f"with {level(self.confidence_level)} confidence"
        if not names:
            return f"These are some of a race of {field}."
        if self.ending == "won" and self.tolerance:
            return f"{names} is within {self.tolerance:g} of the best of {field}, {sure}."
        return {
            "won": f"{names} is the best of {field}, {sure}.",
            "tied": f"{names} tie for the best of {field}, {sure}.",
            "unknown": f"Missing values leave the best of {field} open between {names}.",
            "unfinished": f"The race of {field} is unfinished, with {names} still in it.",
        }[self.ending]


def race_of(run: RunRecord) -> Race | None:
    """None for a run that was no race."""
    if "race" not in run:
        return None
    race = run["race"]
    standings = [
        Standing(model, each["verdict"], each["n_observations"], each["means"])
        for model, each in race["standings"].items()
    ]
    standings.sort(key=lambda each: (_ORDER[each.verdict], -each.n_observations))
    known = {each.name: race[each.name] for each in fields(Race)}
    known["standings"] = standings
    return Race(**known)
