"""`export`: one call for every format."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from evalframe._analysis.arguments import (
    By,
    Missing,
    Over,
    Scale,
    alpha_of,
    check_missing,
    check_over,
    column,
    listed,
)
from evalframe._core import require_extra
from evalframe._core.frames import as_pandas
from evalframe._display.reports import ci, markdown
from evalframe._display.reports import data as files
from evalframe._display.reports.drawing import chosen_fonts
from evalframe._display.reports.gates import holds_gates, named_gates
from evalframe._display.reports.renderers import as_html, as_latex, as_pdf
from evalframe._display.reports.report import Report
from evalframe._display.reports.sections import document_of
from evalframe._display.reports.source import SourceFile
from evalframe._results import Results

SUFFIXES = (".html", ".pdf", ".md", ".tex", ".json", ".csv", ".xlsx", ".parquet", ".xml", ".sarif")
_OTHER_SPELLINGS = {".htm": ".html", ".markdown": ".md"}


def export(
    data: Results | pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    value: str | None = None,
    gates: pd.DataFrame | None = None,
    source: str | os.PathLike[str] | None = None,
    title: str | None = None,
    model: str = "model",
    case: str | None = "case",
    over: Over = None,
    scale: Scale | None = None,
    higher_is_better: bool | None = None,
    confidence_level: float = 0.95,
    by: By = None,
    clustered_by: str | None = None,
    missing: Missing = "bound",
) -> Path:
    """Write a report or a data file, in the format that the suffix of `path` names.

    Parameters
    ----------
    data
        `Results`, a frame with one row per trial, or a table from analysis, such as a summary.
        Of several runs, the report is about each model's latest, and adds their history.
    path
        Ends in ``.html``, ``.pdf`` or ``.md`` for a report; ``.tex`` for its tables; ``.json``,
        ``.csv``, ``.xlsx`` or ``.parquet`` for the data; ``.xml`` for JUnit; or ``.sarif``.
        An existing file is replaced only once the new one is complete.
    value
        The headline measure. The default is ``passed``, or else the first measure with values.
        In the run of a suite, it is the suite's own.
    gates
        Rows from `gate`, with each gate's name in a further column ``gate``. They lead the
        verdict, and JUnit and SARIF then report them in place of the cases.
    source
        The cases or study file that SARIF's alerts point at. The default is the running script.
    title
        The report's heading, or the caption of a single LaTeX table.
    model, case
        The columns of a frame that name each trial's model and case. With ``case=None``, all rows
        count as independent.
    over
        What the intervals are for: new ``"cases"`` like these, or more ``"repetitions"`` of these.
    scale, higher_is_better
        The range and the direction of the headline measure, as in `leaderboard`.
    confidence_level
        Of every interval but those of `gates` or of a table, which have their own.
    by
        A column or several, such as ``"category"``. Reports and LaTeX then also give each model's
        headline measure in each group, as JSON and Excel do under the name ``groups``.
    clustered_by, missing
        As in `summary`.

    Returns
    -------
    Path
        The file that was written. Keys and your own folders are struck out of it, but queries and
        replies are included.

    Examples
    --------
    >>> import tempfile
    >>> import evalframe as ef
    >>> results = ef.run(str.upper, ["a", "b"], [ef.metrics.contains("A")], progress=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = ef.export(results, f"{folder}/report.md", title="Shouting")
    ...     print(path.read_text(encoding="utf-8").splitlines()[0])
    ## Shouting

    See Also
    --------
    leaderboard : The table that a report leads with.
    gate : Requirements that pass or fail a build.
    Results.save : Write a store, from which a run can go on.
    """
    data, gates = as_pandas(data), as_pandas(gates)
    if not isinstance(data, Results | pd.DataFrame):
        raise TypeError(
            f"`data` must be Results or a DataFrame, got {type(data).__name__}. The data "
            "comes first and the path second, as in ef.export(ef.load('study.db'), 'report.html')."
        )
    target = Path(path).expanduser()
    suffix = _suffix(target)
    alpha_of(confidence_level)
    check_over(over)
    check_missing(missing)
    if isinstance(data, Results) and (model, case) != ("model", "case"):
        raise ValueError(
            f"`model` and `case` name the columns of a frame, got {model!r} and {case!r} with "
            "Results. Pass results.trials to group its rows in another way."
        )
    report = Report(
        given=data,
        named_value=value,
        title=title,
        model=model,
        case=case,
        interval_options={"over": over, "confidence_level": confidence_level},
        scale_options={"scale": scale, "higher_is_better": higher_is_better},
        named_by=listed(by),
        clustered_by=clustered_by,
        missing=missing,
        suffix=suffix,
    )
    if gates is None and isinstance(data, pd.DataFrame) and holds_gates(data):
        gates = data
    if gates is not None and not (isinstance(gates, pd.DataFrame) and gates.empty):
        report.gates = report.scrub.frame(named_gates(gates))
    _check_columns(report)

    def text(render: Callable[[], str]) -> Callable[[Path], object]:
        return lambda file: file.write_text(render(), encoding="utf-8", newline="\n")

    writers: dict[str, Callable[[Path], object]] = {
        ".html": text(lambda: as_html(document_of(report), chosen_fonts())),
        ".pdf": lambda file: file.write_bytes(as_pdf(document_of(report), chosen_fonts())),
        ".md": text(lambda: _comment(report)),
        ".tex": text(lambda: as_latex(document_of(report), target, captioned=title is not None)),
        ".json": text(lambda: files.as_json(report)),
        ".csv": lambda file: files.write_csv(report, file),
        ".xlsx": lambda file: files.write_excel(report, file),
        ".parquet": lambda file: files.write_parquet(report, file),
        ".xml": text(lambda: ci.as_junit(report)),
        ".sarif": text(lambda: ci.as_sarif(report, SourceFile.at(source, target))),
    }
    if suffix == ".pdf":
        require_extra("pdf", "Writing a PDF", "typst")
    _write_atomically(target, suffix, writers[suffix])
    return target


def _check_columns(report: Report) -> None:
    """A mistyped name is refused in every format, also in those that would not read it."""
    named = [("by", name) for name in report.named_by]
    if report.clustered_by is not None:
        named.append(("clustered_by", report.clustered_by))
    if report.is_table and (named or report.missing != "bound"):
        raise ValueError(
            f"`{named[0][0] if named else 'missing'}` is about trials, and `data` is a table that "
            "is written as it stands. Pass it to the analysis that makes the table."
        )
    if report.frame.empty:
        return
    for argument, name in named:
        if name != report.model:  # which a frame of one model may lack
            column(report.frame, name, argument)
    if report.named_value is not None:
        report.sample  # noqa: B018


def _suffix(path: Path) -> str:
    """The format that a file's name asks for."""
    suffix = ".sarif" if path.name.lower().endswith(".sarif.json") else path.suffix.lower()
    suffix = _OTHER_SPELLINGS.get(suffix, suffix)
    if suffix not in SUFFIXES:
        raise ValueError(
            f"`path` must end in one of {', '.join(SUFFIXES)}, got {path.name!r}. "
            "Use .xml for JUnit, and results.save for a store."
        )
    if path.is_dir():
        raise IsADirectoryError(f"`path` is a folder, {str(path)!r}. Name a file.")
    return suffix


def _comment(report: Report) -> str:
    """Markdown with as many rows as fit in a comment."""
    for max_rows in (200, 50, 10, 2):
        text = markdown.as_markdown(document_of(report, max_rows))
        if len(text) <= markdown.MOST_CHARACTERS:
            break
    return text


def _write_atomically(path: Path, suffix: str, write: Callable[[Path], object]) -> None:
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".evalframe-") as folder:
        unfinished = Path(folder, f"unfinished{suffix}")
        write(unfinished)
        unfinished.replace(path)
