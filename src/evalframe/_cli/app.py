"""The `evalframe` command and its options.

Each command imports its work only when it runs, so that help is quick.
"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer, echo

import evalframe as ef
from evalframe._cli.errors import errors_as_messages

_EXIT_CODES = "Exit codes: 0 pass, 1 fail, 2 misuse, 3 inconclusive, 4 fault, 130 interrupted."

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they can show local variables, and so a key
    context_settings={"help_option_names": ["-h", "--help"]},
)

# The arguments and options that several commands share.
Data = Annotated[
    Path,
    Argument(
        help="A study file, a store, another tool's log, a folder of logs, or a table of trials.",
        show_default=False,
    ),
]
History = Annotated[
    Path, Argument(help="A store, or a study file that names one.", show_default=False)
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
Run = Annotated[
    str | None, Option(metavar="NAME", help="The run of the store to read.  [default: the latest]")
]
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
ClusteredBy = Annotated[
    str | None, Option(metavar="COLUMN", help="A column that groups cases, such as a passage.")
]
Missing = Annotated[
    str | None,
    Option(metavar="bound|ignore", help="Whether intervals span missing trials.  [default: bound]"),
]
Confidence = Annotated[float | None, Option(help="Of the intervals.  [default: 0.95]")]


def _show_version(asked: bool) -> None:
    if asked:
        echo(f"evalframe {ef.__version__}")
        raise Exit


@app.callback()
def _main(
    version: Annotated[
        bool,
        Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """How good, how steady and how fast your AI agents are, and how sure you may be of it."""


@app.command(epilog=_EXIT_CODES)
def run(
    study: Annotated[Path, Argument(help="A study file, in TOML or YAML.", show_default=False)],
    store: Store = None,
    name: Annotated[str | None, Option(help="This run's name in the store.")] = None,
    reuse: Annotated[
        bool | None, Option(help="Take other runs' trials that still hold.  [default: reuse]")
    ] = None,
    redo: Annotated[
        list[str] | None,
        Option(metavar="timeout|error", help="Ask stored trials that ended so again. Repeatable."),
    ] = None,
    repetitions: Annotated[int | None, Option(help="Trials per model and case.")] = None,
    max_cost_usd: Annotated[float | None, Option(help="The most that this run may spend.")] = None,
    on_change: Annotated[
        str | None,
        Option(metavar="raise|rerun|keep", help="What to do if a stored target or case changed."),
    ] = None,
    progress: Annotated[bool | None, Option(help="Show a progress bar.")] = None,
    reports: Reports = None,
    as_json: Json = False,
    cluster: Annotated[int | None, Option(help="Start this many local Dask workers.")] = None,
) -> None:
    """Run a study and decide its gates.

    With a store, running again does only the missing work. Options win over the study file's.
    """
    keywords = _given(
        name=name,
        reuse=reuse,
        redo=redo,
        repetitions=repetitions,
        max_cost_usd=max_cost_usd,
        on_change=on_change,
        progress=progress,
        cluster=cluster,
    )
    with errors_as_messages():
        from evalframe._cli import commands

        raise Exit(commands.run(study, store, reports or [], as_json, keywords))


@app.command()
def summary(
    data: Data,
    value: Annotated[
        list[str] | None, Option(help="A measure. Repeatable.  [default: all]")
    ] = None,
    by: By = None,
    case: Case = None,
    over: Over = None,
    scale: Scale = None,
    clustered_by: ClusteredBy = None,
    missing: Missing = None,
    confidence_level: Confidence = None,
    store: Store = None,
    run: Run = None,
    as_json: Json = False,
) -> None:
    """Show each measure's mean and interval, by model."""
    keywords = _given(
        value=value,
        by=by,
        case=case,
        over=over,
        scale=scale,
        clustered_by=clustered_by,
        missing=missing,
        confidence_level=confidence_level,
    )
    with errors_as_messages():
        from evalframe._cli import commands

        commands.summary(data, store, run, as_json, keywords)


@app.command()
def compare(
    data: Data,
    value: Value = None,
    baseline: Baseline = None,
    model: Model = None,
    by: By = None,
    case: Case = None,
    over: Over = None,
    scale: Scale = None,
    higher_is_better: Direction = None,
    clustered_by: ClusteredBy = None,
    missing: Missing = None,
    confidence_level: Confidence = None,
    store: Store = None,
    run: Run = None,
    as_json: Json = False,
) -> None:
    """Compare models case by case."""
    keywords = _given(
        value=value,
        baseline=baseline,
        model=model,
        by=by,
        case=case,
        over=over,
        scale=scale,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
        confidence_level=confidence_level,
    )
    with errors_as_messages():
        from evalframe._cli import commands

        commands.compare(data, store, run, as_json, keywords)


@app.command()
def runs(data: History, store: Store = None, as_json: Json = False) -> None:
    """List a store's runs in order, with what changed from each to the next."""
    with errors_as_messages():
        from evalframe._cli import commands

        commands.runs(data, store, as_json)


@app.command()
def changes(
    data: History,
    run: Run = None,
    baseline_run: Annotated[
        str | None,
        Option(metavar="NAME", help="The run to compare it with.  [default: the one before]"),
    ] = None,
    value: Value = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Test this column's groups. Repeatable.  [default: case]"),
    ] = None,
    over: Over = None,
    scale: Scale = None,
    higher_is_better: Direction = None,
    confidence_level: Confidence = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Compare two runs: as a whole, and by the cases that broke or got fixed."""
    keywords = _given(
        value=value,
        by=by,
        over=over,
        scale=scale,
        higher_is_better=higher_is_better,
        confidence_level=confidence_level,
    )
    with errors_as_messages():
        from evalframe._cli import commands

        commands.changes(data, store, run, baseline_run, as_json, keywords)


@app.command()
def report(
    data: Data,
    files: Annotated[
        list[Path],
        Argument(
            help="What to write, by suffix: .html, .pdf, .md, .tex, .json, .csv, .xlsx, .parquet, "
            ".xml (JUnit) or .sarif.",
            show_default=False,
        ),
    ],
    value: Value = None,
    title: Annotated[str | None, Option(help="The report's heading.")] = None,
    by: By = None,
    model: Model = None,
    case: Case = None,
    over: Over = None,
    scale: Scale = None,
    higher_is_better: Direction = None,
    clustered_by: ClusteredBy = None,
    missing: Missing = None,
    confidence_level: Confidence = None,
    store: Store = None,
    run: Run = None,
    history: Annotated[
        bool, Option("--history", help="Add the trend over all the runs of the store.")
    ] = False,
) -> None:
    """Write reports. A study's gates are in them, but don't set the exit code."""
    keywords = _given(
        value=value,
        title=title,
        by=by,
        model=model,
        case=case,
        over=over,
        scale=scale,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
        confidence_level=confidence_level,
    )
    with errors_as_messages():
        from evalframe._cli import commands

        commands.report(data, store, run, files, keywords, history=history)


@app.command(epilog=_EXIT_CODES)
def gate(
    data: Data,
    names: Annotated[
        list[str] | None, Option("--name", help="Only this gate of the study. Repeatable.")
    ] = None,
    value: Value = None,
    at_least: Annotated[float | None, Option(help="The lowest mean that is allowed.")] = None,
    at_most: Annotated[float | None, Option(help="The highest mean that is allowed.")] = None,
    q: Annotated[float | None, Option(help="Limit this quantile, such as 0.9, instead.")] = None,
    baseline: Baseline = None,
    baseline_run: Annotated[
        str | None, Option(metavar="NAME", help="The earlier run that each model is held to.")
    ] = None,
    margin: Annotated[
        float | None, Option(help="How much worse than the baseline is allowed.")
    ] = None,
    by: By = None,
    case: Case = None,
    over: Over = None,
    scale: Scale = None,
    higher_is_better: Direction = None,
    clustered_by: ClusteredBy = None,
    missing: Missing = None,
    confidence_level: Confidence = None,
    store: Store = None,
    run: Run = None,
    reports: Reports = None,
    as_json: Json = False,
) -> None:
    """Decide whether stored results meet their requirements.

    These are the study's gates or, in their place, the one that the options state.
    """
    keywords = _given(
        value=value,
        at_least=at_least,
        at_most=at_most,
        q=q,
        baseline=baseline,
        baseline_run=baseline_run,
        margin=margin,
        by=by,
        case=case,
        over=over,
        scale=scale,
        higher_is_better=higher_is_better,
        clustered_by=clustered_by,
        missing=missing,
        confidence_level=confidence_level,
    )
    with errors_as_messages():
        from evalframe._cli import commands

        raise Exit(commands.gate(data, store, run, names or [], reports or [], as_json, keywords))


@app.command()
def demo(
    folder: Annotated[Path, Argument(help="Where to save the results.")] = Path("evalframe-demo"),
    repetitions: Annotated[int, Option(min=1, help="How often to ask each question.")] = 2,
) -> None:
    """Evaluate small open models on this computer, and draw their ranking.

    The first run downloads 1 GB. Running it again does only the trials that are missing.
    """
    with errors_as_messages():
        from evalframe._cli.demo import run_demo

        raise Exit(run_demo(folder.expanduser(), repetitions))


def _given(**options: Any) -> dict[str, Any]:
    """The options that were typed, so that every default is the function's own."""
    typed = {name: value for name, value in options.items() if value not in (None, [])}
    if typed.get("case") == "":
        typed["case"] = None
    return typed
