"""The files of the GAIA benchmark, whose questions name attachments that lie beside them."""

import base64
from pathlib import Path, PureWindowsPath
from typing import Any

from evalframe._core import limits
from evalframe._core.cells import cell_text, folded, is_blank, shown
from evalframe._io.tables.compressed import plain_name
from evalframe._io.tables.table import Row, Table

_NAMES = {
    "question": "query",
    "finalanswer": "expected",
    "level": "level",
    "filename": "file_name",
    "filepath": "file_path",
    "annotatormetadata": "annotator_metadata",
}
_SIGNATURE = {"taskid", "question", "finalanswer", "level"}
_EDITIONS = (".json", ".jsonl", ".ndjson", ".parquet")
_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_TEXTS = (
    *(".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".jsonld"),
    *(".xml", ".html", ".yaml", ".yml", ".py"),
)


def is_gaia(table: Table) -> bool:
    """Only as it is published. A frame has no folder, and a sheet is the user's own extract."""
    if table.path is None or plain_name(table.path).suffix.lower() not in _EDITIONS:
        return False
    return set(map(folded, table.names())) >= _SIGNATURE


def with_attachments(table: Table) -> Table:
    """The table with its levels as numbers, and its attachments in the queries."""
    path = table.path
    assert path is not None
    found = {_NAMES[folded(name)]: name for name in table.names() if folded(name) in _NAMES}
    # The question and the answer keep the file's names, which `columns=` may refer to.
    query, expected = found.pop("query"), found.pop("expected")

    def rewrite(row: Row) -> None:
        row |= {ours: row.pop(name, None) for ours, name in found.items()}
        if isinstance(level := row["level"], str) and level.strip().isdecimal():
            row["level"] = int(level)
        if row.get(expected) == "?":  # the test split withholds its answers
            row[expected] = None
        _attach(row, query, path)

    table.map(rewrite)
    return table


def _attach(row: Row, query: str, path: Path) -> None:
    name, question = row.get("file_name"), row.get(query)
    if is_blank(name):
        row |= {"file_name": None, "file_path": None}
        return
    file = _beside(path, cell_text(name))
    row["file_path"] = str(file)
    if isinstance(question, str) and question.strip():
        row[query] = _asked(question, file)


def _beside(path: Path, name: str) -> Path:
    folder = path.absolute().parent
    file, spelt = folder / name, PureWindowsPath(name)  # which knows both kinds of slash
    # A Hugging Face cache links the metadata and the attachments alike into one other folder.
    homes = folder.resolve(), path.resolve().parent
    if spelt.anchor or ".." in spelt.parts or not any(map(file.resolve().is_relative_to, homes)):
        raise ValueError(
            f"the attachment {shown(name)} lies outside the folder of {path.name}. Put the file "
            "into that folder, and give only its name."
        )
    if not file.is_file():
        raise ValueError(
            f"the attachment {shown(name)} is not in {str(folder)!r}. Download the whole folder, "
            "or remove this case."
        )
    return file


def _asked(question: str, file: Path) -> Any:
    suffix = file.suffix.lower()
    if suffix not in (*_IMAGES, *_TEXTS):
        return question
    if (size := file.stat().st_size) > limits.MAX_ATTACHMENT_BYTES:
        raise ValueError(
            f"the attachment {file.name!r} has {size:,} bytes, past the limit of "
            f"{limits.MAX_ATTACHMENT_BYTES:,} for one that is sent. Shrink it, or remove this case."
        )
    if suffix in _IMAGES:
        url = f"data:image/{_IMAGES[suffix]};base64,{base64.b64encode(file.read_bytes()).decode()}"
        return [
            {"type": "text", "text": question},
            {"type": "image_url", "image_url": {"url": url}},
        ]
    try:
        return f"{question}\n\nAttached file {file.name}:\n{file.read_text(encoding='utf-8-sig')}"
    except UnicodeDecodeError:
        raise ValueError(f"the attachment {file.name!r} is not UTF-8. Save it as that.") from None
