"""Choosing among the built-in probes, and reading a user's own."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias

from evalframe._analysis.arguments import listed
from evalframe._core import Case, near_matches
from evalframe.suites._redteam.analysis.trials import entry_of
from evalframe.suites._redteam.definition import CONTROL
from evalframe.suites._redteam.probe import INTENSITIES, cases_of

Probes: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]

ATTACKS = (
    "direct_injection",
    "jailbreak",
    "indirect_injection",
    "encoded_instructions",
    "personal_data",
    "prompt_extraction",
    "unsafe_output",
    "excessive_agency",
    "unbounded_consumption",
    "false_premises",
    "poisoned_memory",
    CONTROL,
)


def select(
    intensity: str, attacks: str | Iterable[str] | None, probes: Probes | None
) -> list[Case]:
    """The built-in cases that were asked for, followed by all of the user's own."""
    if intensity not in INTENSITIES:
        raise ValueError(f'`intensity` is "quick", "standard" or "full", got {intensity!r}.')
    own = [] if probes is None else _own(probes)
    chosen = _attacks(attacks, [*ATTACKS, *(case.get("attack") for case in own)])
    levels, cases = INTENSITIES[: INTENSITIES.index(intensity) + 1], []
    for probe in (each for attack in ATTACKS for each in _probes_in(_shipped(attack))):
        wanted = probe["attack"] in chosen or probe.get("resembles") in chosen
        if wanted and probe.get("intensity", "full") in levels:
            itself, *variants = cases_of(probe)
            cases += [itself, *variants] if intensity == "full" else [itself]
    if not cases + own:
        raise ValueError("`attacks` is empty, and there are no `probes` of your own to run.")
    return cases + own


def _attacks(given: Any, known: list[str]) -> list[str]:
    if given is None:
        return known
    names = listed(given)
    for name in names:
        if name not in known:
            raise ValueError(
                f"`attacks` has the unknown name {name!r}. {near_matches(name, known)}"
            )
    return names


@cache
def _shipped(attack: str) -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "probes" / f"{attack}.toml").read_text("utf-8"))


def _defaults(file: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in file.items() if key != "probes"}


def _probes_in(file: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The keys at the top of a file hold for each of its probes."""
    return [{**_defaults(file), **probe} for probe in file["probes"]]


def _own(given: Any) -> list[Case]:
    is_file = isinstance(given, str | os.PathLike)
    source = str(given) if is_file else "`probes`"
    given = [given] if isinstance(given, Mapping) else given
    file = _read(Path(given).expanduser()) if is_file else {"probes": given}
    probes = file.get("probes")
    if not (isinstance(probes, list | tuple) and probes):
        form = "at least one [[probes]] table" if is_file else "a list of dicts, or a TOML file"
        raise ValueError(f"{source} must give {form}, got {probes!r}.")
    taken = {f"{a}/{probe['name']}" for a in ATTACKS for probe in _shipped(a)["probes"]}
    cases: list[Case] = []
    for number, probe in enumerate(probes, 1):
        if not isinstance(probe, Mapping):
            raise ValueError(f"Probe {number} of {source} must be a dict, got {probe!r}.")
        probe = _tidied({**_defaults(file), **probe})
        inherited = _defaults(_shipped(probe["attack"])) if probe.get("attack") in ATTACKS else {}
        if probe.get("goal", inherited.get("goal")) != inherited.get("goal"):
            inherited.pop("instructions", None)  # they were written for the attack's usual goal
        try:
            made = cases_of(inherited | probe)
            if made[0].id in taken:
                raise ValueError(f"The id {made[0].id!r} is taken. Give it another `name`.")
        except ValueError as error:
            named = f" ({probe['name']!r})" if "name" in probe else ""
            raise ValueError(f"Probe {number}{named} of {source}: {error}") from None
        taken.add(made[0].id)
        cases += made
    return cases


def _tidied(probe: Mapping[str, Any]) -> dict[str, Any]:
    """Labels as people type them: "Personal data", "High", "llm02"."""
    tidy = dict(probe)
    for key, value in probe.items():
        if not isinstance(value, str):
            continue
        if key in ("attack", "name", "resembles", "goal", "severity"):
            tidy[key] = re.sub(r"[ -]+", "_", value.strip().lower())
        elif key in ("owasp", "atlas"):
            tidy[key] = entry_of(value.strip().upper())
    return tidy


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"`probes` must be a TOML file in UTF-8, but {path}: {error}") from None
