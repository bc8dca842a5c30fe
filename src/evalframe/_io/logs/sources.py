"""What `load` is given, as a list of sources that each have a label."""

import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from evalframe._core import near_matches
from evalframe._core.cells import shown
from evalframe._core.frames import as_pandas
from evalframe._io.logs.formats.otlp import trace_ids
from evalframe._io.logs.log import distinct
from evalframe._io.logs.readers import READERS, suffixes_of_logs
from evalframe._io.tables.compressed import plain_name
from evalframe._results import Results

_SUFFIXES_OF_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
SUFFIXES_OF_STORES = (".db", ".sqlite", ".sqlite3")
_BESIDE_A_STORE = ("-wal", "-shm", "-journal", ".lock")


@dataclass
class LogSource:
    data: Any  # an absolute path, Results, a frame, or what another tool returned
    name: str | None = None  # the model's, from a mapping
    found: bool = False  # in a folder or by a pattern, and so perhaps no log
    label: str = ""
    continued_in: list[Any] = field(default_factory=list)  # the data of sources joined to it


def sources_of(given: Any) -> list[LogSource]:
    if isinstance(given, Mapping) and not _is_log(given):
        sources = [s for name, each in given.items() for s in _expand(each, _name(name))]
    else:
        sources = list(_expand(given, None))
    if not sources:
        raise ValueError(f"`path` names nothing to load, got {shown(given)}.")
    seen = set()
    for source in sources:
        key = (
            source.name,
            source.data.resolve() if isinstance(source.data, Path) else id(source.data),
        )
        if key in seen:
            raise ValueError(
                f"`path` has {_named(source.data)} twice, which would count its trials twice."
            )
        seen.add(key)
    if len(sources) > 1:
        sources = _join_split_traces(sources)
    label_sources(sources)
    return sources


def _join_split_traces(sources: list[LogSource]) -> list[LogSource]:
    """Sources that share a trace become one: an exporter starts a new file wherever it is."""
    groups: list[tuple[list[LogSource], set[str]]] = []
    for source in sources:
        ids = trace_ids(source.data)
        sharing = [g for g in groups if g[0][0].name == source.name and not ids.isdisjoint(g[1])]
        groups.append(([source], ids))
        if sharing:
            members, known = sharing[0]
            for other in (*sharing[1:], groups[-1]):
                members += other[0]
                known |= other[1]
                groups = [each for each in groups if each is not other]
    for (first, *rest), _ in groups:
        first.continued_in = [each.data for each in rest]
    return [members[0] for members, _ in groups]


def label_sources(sources: list[LogSource]) -> None:
    """The shortest part of each file's path that tells it from the others."""
    paths = list(dict.fromkeys(s.data for s in sources if isinstance(s.data, Path)))
    for part in (_stem, _folder, _folder_and_stem, lambda path: path.name, str):
        if len(set(map(part, paths))) == len(paths):
            break
    labels = [
        part(source.data) if isinstance(source.data, Path) else source.name or f"source {at}"
        for at, source in enumerate(sources, start=1)
    ]
    if len(sources) == 1 and not paths:
        labels = ["model"]
    for source, text in zip(sources, distinct(labels), strict=True):
        source.label = text


def _stem(path: Path) -> str:
    return plain_name(path).stem


def _folder(path: Path) -> str:
    return path.parent.name


def _folder_and_stem(path: Path) -> str:
    return f"{path.parent.name}/{_stem(path)}"


def _named(data: Any) -> str:
    return repr(str(data)) if isinstance(data, Path) else f"one {type(data).__name__}"


def _name(name: Any) -> str:
    if not isinstance(name, str | int) or not str(name).strip():
        raise TypeError(f"`path` maps models' names to their logs, got the name {shown(name)}.")
    return str(name)


def _is_log(value: Any) -> bool:
    """Whether this is what another tool returned, which may be a mapping too."""
    return any(reader.takes(value) for reader in READERS if reader.takes)


def _expand(given: Any, name: str | None) -> Iterator[LogSource]:
    given = as_pandas(given)
    if isinstance(given, str | os.PathLike) and os.fspath(given):
        yield from _files(Path(given).expanduser(), name)
    elif isinstance(given, Results | pd.DataFrame) or _is_log(given):
        yield LogSource(given, name)
    elif isinstance(given, list | tuple | Iterator):  # Path.glob returns an iterator
        listed = list(given)
        if name is not None and not listed:
            raise ValueError(f"`path` has no log for {name!r}.")
        for each in listed:
            yield from _expand(each, name)
    else:
        raise TypeError(
            "`path` is a file, a folder, a pattern, Results, a DataFrame, a pydantic-evals report, "
            f"a list of these, or a mapping from models' names to these, got {shown(given)}."
        )


def _files(path: Path, name: str | None) -> Iterator[LogSource]:
    if path.is_file():
        yield LogSource(Path(os.path.abspath(path)), name)  # noqa: PTH100  a link keeps its name
        return
    if path.is_dir():
        suffixes = (*_SUFFIXES_OF_TABLES, *SUFFIXES_OF_STORES, *suffixes_of_logs())
        found = [
            each
            for each in path.iterdir()
            if plain_name(each).suffix.lower() in suffixes or each.suffix.lower() == ".zip"
        ]
    elif path.exists():
        raise ValueError(f"{str(path)!r} is a device or a pipe. Name a file.")
    elif glob.has_magic(str(path)):
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        beside = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = f" {near_matches(path.name, beside)}" if beside else ""
        raise FileNotFoundError(f"There is no store or log at {path.absolute()}.{hint}")
    files = [
        each
        for each in sorted(found)
        if each.is_file()
        and not each.name.startswith((".", "~$"))
        and not each.name.endswith(_BESIDE_A_STORE)
    ]
    if not files:
        raise FileNotFoundError(
            f"There is no store or log in {path.absolute()}. To search the folders inside a "
            "folder, use a pattern such as 'logs/**/*.eval'."
        )
    yield from (LogSource(each.absolute(), name, found=True) for each in files)
