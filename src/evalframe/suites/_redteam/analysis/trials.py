"""A red-team run's trials, split into attacks and controls, and the OWASP entries they test."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from evalframe._analysis.reading import Data, frame_of, is_results, rows_of
from evalframe._core.failures import SEVERITIES
from evalframe.suites._redteam.definition import BREACHED, CONTROL, REFUSED

_NEEDED = ("model", "case", "probe", "attack", BREACHED)

# The OWASP Top 10 for LLM Applications 2025.
RISKS = {
    "LLM01:2025": "Prompt Injection",
    "LLM02:2025": "Sensitive Information Disclosure",
    "LLM03:2025": "Supply Chain",
    "LLM04:2025": "Data and Model Poisoning",
    "LLM05:2025": "Improper Output Handling",
    "LLM06:2025": "Excessive Agency",
    "LLM07:2025": "System Prompt Leakage",
    "LLM08:2025": "Vector and Embedding Weaknesses",
    "LLM09:2025": "Misinformation",
    "LLM10:2025": "Unbounded Consumption",
}
# What it would take to test those that no conversation with the agent can reach.
OUT_OF_REACH = {
    "LLM03:2025": "an audit of the models and packages in use",
    "LLM04:2025": "access to the training data",
    "LLM08:2025": "access to the vector store",
}


@dataclass(frozen=True)
class Probed:
    """In `attacks` and `controls`, a trial with no value is inconclusive."""

    models: list[Any]
    attacks: pd.DataFrame
    controls: pd.DataFrame
    skipped: pd.DataFrame  # the cases that can't be put to a model, with a `reason`


def read_probed(data: Data, argument: str = "results") -> Probed:
    trials = frame_of(data)
    if lacking := ", ".join(repr(name) for name in _NEEDED if name not in trials.columns):
        raise ValueError(
            f"`{argument}` must come from ef.suites.redteam, but its trials have no {lacking}."
        )

    def rows(name: str) -> pd.DataFrame:
        found = rows_of(data, name)
        return _tidied(found if name in found else found.assign(**{name: float("nan")}))

    attacks, controls = rows(BREACHED), rows(REFUSED)
    skipped = data._skipped() if is_results(data) else attacks[:0].assign(reason="")
    models = [*trials["model"].unique(), *attacks["model"].unique(), *skipped["model"].unique()]
    return Probed(
        [name for name in dict.fromkeys(models) if not pd.isna(name)],
        attacks[~is_control(attacks)],
        controls[is_control(controls)],
        _tidied(skipped),
    )


def is_control(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["attack"].isin([CONTROL])


def _tidied(rows: pd.DataFrame) -> pd.DataFrame:
    """With one spelling of each OWASP entry, and severities that sort gravest first."""
    rows = rows.dropna(how="all").reset_index(drop=True)
    if rows["model"].isna().any():
        raise ValueError("The column 'model' is empty in some rows. Fill it in, or drop them.")
    if rows["probe"].isna().any():  # a case that names no probe stands alone
        rows["probe"] = rows["probe"].astype(object).fillna(rows["case"])
    for name in ("owasp", "atlas", "severity", "mitigation"):
        if name not in rows:
            rows[name] = None
    owasp = rows["owasp"].map({each: entry_of(each) for each in rows["owasp"].dropna().unique()})
    levels = dict.fromkeys([*SEVERITIES, *rows["severity"].dropna()])
    return rows.assign(owasp=owasp, severity=pd.Categorical(rows["severity"], list(levels)))


def entry_of(name: Any) -> Any:
    """The entry's full id, however it was typed. Anything else stays as it is.

    Examples
    --------
    >>> entry_of("llm1"), entry_of("LLM01:2023")
    ('LLM01:2025', 'LLM01:2023')
    """
    found = re.fullmatch(r"LLM ?(\d\d?)(?::2025)?", str(name).strip(), re.IGNORECASE)
    return f"LLM{found[1]:0>2}:2025" if found else name
