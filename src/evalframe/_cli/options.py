"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Data = Annotated[
    Path,
    Argument(
        help="A study file, a store, another tool's log, a folder of logs, or a table of trials.",
        show_default=False,
    ),
]
Store = Annotated[Path | None, Option(help="A store to use in place of the study's own.")]
Reports = Annotated[
    list[Path] | None,
    Option(
        "--report",
        metavar="FILE",
        help="Also write this file: .xml for JUnit, .sarif, .md, .html and more. Repeatable.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of tables.")]
Value = Annotated[str | None, Option(help="The measure.  [default: passed]")]
Baseline = Annotated[str | None, Option(help="The model that the others are compared with.")]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column whose groups get a row each. Repeatable."),
]
Model = Annotated[str | None, Option(help="The column of what is compared.  [default: model]")]
Case = Annotated[
    str | None,
    Option(help='The column that names the case, or "" for independent rows.  [default: case]'),
]
Over = Annotated[
    str | None,
    Option(metavar="cases|repetitions", help="Ask about new cases, or about these run again."),
]
Scale = Annotated[
    tuple[float, float] | None, Option(metavar="LOW HIGH", help="The measure's possible range.")
]
Direction = Annotated[
    bool | None, Option("--higher-is-better/--lower-is-better", help="The measure's direction.")
]
Confidence = Annotated[float | None, Option(help="Of the intervals.  [default: 0.95]")]


def given(**options: Any) -> dict[str, Any]:
    """The keywords that were typed, so that every default is the function's own."""
    typed = {name: value for name, value in options.items() if value not in (None, [])}
    return typed | {"case": None} if typed.get("case") == "" else typed
