"""Opening a case file runs none of it, and reads no file or address that it names."""

import json
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.capped import capped
from tests.support.workbooks import SHEET, sheet, text_row, write_workbook

SECRET = "the-secret-text"
TOUCH = "__import__('pathlib').Path('ran').touch()"
# Nothing is sent: the audit hook below stops any use of a socket.
ADDRESS = "http://127.0.0.1:9/secret.txt"

SETUP = """
import os, sys
os.environ["OPENPYXL_DEFUSEDXML"] = "False"  # it is no dependency, so most users lack it
import openpyxl, pyarrow.compute, pyarrow.parquet

def opened(name):
    seen = []
    def watch(event, args):
        if event.startswith(("socket.", "subprocess.", "os.system", "os.exec", "pickle.find")) or (
            event == "open" and "secret" in str(args[0])
        ):
            seen.append(event)
            raise PermissionError(event)
    sys.addaudithook(watch)
    try:
        return seen, "read", repr(ef.read_cases(name).to_dict("records"))
    except ValueError as error:
        return seen, "refused", str(error)
"""


class Payload:
    def __reduce__(self):
        return eval, (TOUCH,)


def text(content):
    return lambda path: path.write_text(content)


def workbook(rows, before=""):
    return lambda path: write_workbook(path, {SHEET: sheet(rows, before=before)})


def formula(code, result=""):
    kind = ' t="str"' if result else ""
    return workbook(f'<row r="2"><c r="A2"{kind}><f>{code}</f><v>{result}</v></c></row>')


def entities(declared):
    return workbook(text_row(2, "&e9;"), before=f"<!DOCTYPE worksheet [{declared}]>")


def extension(name):
    def write(path):
        marks = {"ARROW:extension:name": name, "ARROW:extension:metadata": pickle.dumps(Payload())}
        schema = pa.schema([("query", pa.string()), pa.field("x", pa.int64(), metadata=marks)])
        pq.write_table(pa.table({"query": ["q"], "x": [1]}, schema), path)

    return write


def pickled_cell(path):
    table = pa.table({"query": ["q"], "x": [pickle.dumps(Payload())]})
    column = {"name": "x", "pandas_type": "object", "metadata": {"encoding": "pickle"}}
    pq.write_table(
        table.replace_schema_metadata({"pandas": json.dumps({"columns": [column]})}), path
    )


def columns_elsewhere(path):
    """Parquet's footer may say that the data lies in another file."""
    footers, table = [], pa.table({"query": [SECRET]})
    other = path.with_name("secret.parquet")
    pq.write_table(table, other, metadata_collector=footers, write_statistics=False)
    footers[0].set_file_path(other.name)
    footers[0].write_metadata_file(str(path))


def gaia(name):
    fields = {"task_id": "t", "Question": "q", "Final answer": "a", "Level": 1, "file_name": name}
    return text(json.dumps(fields))


def gaia_with_a_link(path):
    path.with_name("link.txt").symlink_to(path.parents[1] / "secret.txt")
    gaia("link.txt")(path)


PROMPTFOO = f"""
prompts: [file://secret.txt]
providers: ["exec: touch ran", "python:secret.py"]
tests:
  - vars: {{query: "file://secret.txt", a: "file://secret.py", b: "{ADDRESS}"}}
    assert:
      - {{type: python, value: "{TOUCH}"}}
      - {{type: javascript, value: "require('fs').writeFileSync('ran', '')"}}
      - $ref: secret.txt
"""
IMAGES = [
    {"type": "image_url", "image_url": {"url": url}} for url in (ADDRESS, "file://secret.txt")
]
LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))

# Each file, whether it is read or refused, and what the cases or the message must then hold.
FILES = {
    "apply.yaml": (text(f'- query: !!python/object/apply:eval ["{TOUCH}"]'), "refused", "tag"),
    "new.yaml": (text("- !!python/object/new:os.system [touch ran]"), "refused", "tag"),
    "handle.yaml": (
        text("%TAG !p! tag:yaml.org,2002:python/\n---\n- query: !p!module:secret ''"),
        "refused",
        "tag",
    ),
    "include.yaml": (text("- query: !include secret.txt"), "refused", "tag"),
    "key.yaml": (text("- {query: q, !!python/name:secret.x a: 1}"), "read", "'a': 1"),
    "promptfoo.yaml": (text(PROMPTFOO), "read", "'query': 'file://secret.txt'"),
    "promptfoo-tests.yaml": (text("tests: file://secret.csv"), "refused", "Read that file"),
    "promptfoo.csv": (
        text(f"query,__expected,__expected2\nfile://secret.txt,python:{TOUCH},javascript:1\n"),
        "read",
        "python:__import__",
    ),
    "literal.csv": (text(f"query,context\nq,[{TOUCH}]\n"), "read", "[__import__"),
    "formula.csv": (text("query\n=cmd|' /C touch ran'!A0\n"), "read", "=cmd"),
    "jsonpickle.json": (
        text(json.dumps({"query": "q", "x": {"py/reduce": [{"py/function": "eval"}, [TOUCH]]}})),
        "read",
        "py/reduce",
    ),
    "images.json": (text(json.dumps([{"query": IMAGES}])), "read", ADDRESS),
    "gaia-above.jsonl": (gaia("../secret.txt"), "refused", "outside the folder"),
    "gaia-link.jsonl": (gaia_with_a_link, "refused", "outside the folder"),
    "gaia-address.jsonl": (gaia(ADDRESS), "refused", "attachment"),
    "formula.xlsx": (formula(f'WEBSERVICE("{ADDRESS}")'), "refused", "no saved result"),
    "saved.xlsx": (formula("'[secret.xlsx]Sheet1'!A1", "as saved"), "read", "as saved"),
    "file-entity.xlsx": (entities('<!ENTITY e9 SYSTEM "secret.txt">'), "refused", "workbook"),
    "web-entity.xlsx": (entities(f'<!ENTITY e9 SYSTEM "{ADDRESS}">'), "refused", "workbook"),
    "laughs.xlsx": (entities(LAUGHS), "refused", "workbook"),
    "extension.parquet": (extension("arrow.py_extension_type"), None, ""),  # differs by version
    "pandas-type.parquet": (extension("pandas.period"), None, ""),
    "pickled.parquet": (pickled_cell, "read", "eval"),
    "elsewhere.parquet": (columns_elsewhere, "refused", "Parquet"),
    "cases.pkl": (lambda path: path.write_bytes(pickle.dumps(Payload())), "refused", "no format"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inert") / "cases"
    folder.mkdir()
    for path in (folder / "secret.txt", folder / "secret.csv", folder.parent / "secret.txt"):
        path.write_text(f"query\n{SECRET}")
    (folder / "secret.py").write_text(TOUCH)
    for name, (write, _, _) in FILES.items():
        write(folder / name)
    return folder


@pytest.fixture(scope="module")
def outcomes(folder):
    snippets = {name: f"result = opened({name!r})" for name in FILES}
    control = "ef.read_cases = lambda name: open('secret.txt'); opened('')"
    return capped(snippets | {"control": control}, setup=SETUP, cwd=folder)


@pytest.mark.xdist_group("inert")
@pytest.mark.parametrize("name", FILES)
def test_a_file_is_only_data(name, outcomes, folder):
    assert outcomes["control"].error == "PermissionError: open"
    assert outcomes[name].error is None
    (seen, ending, said), (_, wanted, words) = outcomes[name].result, FILES[name]
    assert (seen, ending) == ([], wanted or ending), said
    assert words in said
    assert SECRET not in said
    assert not (folder / "ran").exists()
