"""Finding the case sets, however the package was installed."""

from pathlib import Path

import pandas as pd

from evalframe._cases import read_cases
from evalframe._records import near_matches


def load(name: str) -> pd.DataFrame:
    """One of the case sets that come with evalframe, ready for `run`.

    ``"basics"`` has 24 short questions of geography, science, arithmetic and language.

    Examples
    --------
    >>> load("basics").shape
    (24, 4)
    """
    files = {file.stem: file for file in sorted(_folder().glob("*.csv"))}
    found = files.get(name.strip().casefold()) if isinstance(name, str) else None
    if found is None:
        raise ValueError(
            f"`name` must be that of a case set, got {name!r}. {near_matches(name, files)} "
            "For a file of your own, use ef.read_cases."
        )
    return read_cases(found)


def _folder() -> Path:
    # Relative to this file, because an editable install also leaves a copy of the data among
    # the installed packages, and that copy goes stale.
    package = Path(__file__).resolve().parents[1]
    shipped = package / "_data"
    return shipped if shipped.is_dir() else package.parents[1] / "datasets"
