"""`evalframe demo`: a whole study on real models, with no key."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import evalframe as ef
from evalframe._cli.errors import INTERRUPTED, VERDICTS, as_messages

if TYPE_CHECKING:
    import pandas as pd

_MAX_TOKENS = 16  # small models ramble, and the demo should take a minute or two


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to save the results.")] = Path(
        "evalframe-demo"
    ),
    repetitions: Annotated[int, typer.Option(min=1, help="How often to ask each question.")] = 2,
) -> None:
    """Evaluate small open models on this computer, and draw their ranking.

    The first run downloads 1 GB. Running it again does only the trials that are missing.
    """
    with as_messages():
        targets, cases, folder = _targets(), ef.datasets.load("basics"), folder.expanduser()
        if folder.is_file():
            raise ValueError(f"{str(folder)!r} is a file. Name a folder for the demo's results.")
        folder.mkdir(parents=True, exist_ok=True)
        store, chart = folder / "demo.db", folder / "ranking.png"
        typer.echo(
            f"{len(targets)} models × {len(cases)} questions × {repetitions} "
            f"repetition{'s' * (repetitions > 1)}, on this computer."
        )
        results = ef.run(
            targets,
            cases,
            [ef.metrics.contains()],
            repetitions=repetitions,
            store=store,
            on_change="rerun",  # a new release may have changed the demo
        )
        if len(results.trials):
            typer.echo(f"\n{_report(results)}\n")
            _save_chart(results, chart)
            report = ef.export(results, folder / "report.html", title="The evalframe demo")
            typer.echo(f"Chart: {chart}\nReport: {report}\nStore: {store} (open it with ef.load)")
    if results.stopped:
        typer.echo("Stopped early. Run the same command again to go on.", err=True)
        raise typer.Exit(
            INTERRUPTED if results.stopped == "interrupt" else VERDICTS["inconclusive"]
        )


def _targets() -> dict[str, Any]:
    brief: dict[str, Any] = {"system": "Answer briefly.", "max_tokens": _MAX_TOKENS}
    return {
        "SmolLM2-135M": ef.local("SmolLM2-135M", temperature=1, **brief),
        "SmolLM2-135M greedy": ef.local("SmolLM2-135M", temperature=0, **brief),
        "SmolLM2-360M": ef.local("SmolLM2-360M", temperature=1, **brief),
    }


def _report(results: "ef.Results") -> str:
    passed = ef.summary(results, "passed").sort_values("estimate", ascending=False)
    latency = ef.summary(results, "latency_s").set_index("model")
    width = passed["model"].str.len().max()
    lines = [f"{'model':<{width}}  passed  95% interval  trials  missing  median time  P90 time"]
    for row in passed.to_dict("records"):
        times = latency.loc[row["model"]]
        interval = f"{_shown(row['ci_low'], '.0%')} to {_shown(row['ci_high'], '.0%')}"
        lines.append(
            f"{row['model']:<{width}}  {_shown(row['estimate'], '.0%'):>6}  {interval:>12}  "
            f"{row['n_trials']:>6}  {row['n_missing']:>7}  "
            f"{_shown(times['median'], '.2f'):>9} s  {_shown(times['p90'], '.2f'):>6} s"
        )
    lines += ["", f"A reply passes if the answer is in its first {_MAX_TOKENS} tokens."]
    if (passed["over"] == "cases").all():
        lines.append("The intervals are for new questions like these.")
    return "\n".join([*lines, *_notes(passed)])


def _shown(value: Any, spec: str) -> str:
    return format(value, spec) if math.isfinite(value) else "-"


def _notes(table: "pd.DataFrame") -> list[str]:
    noted = zip(table["model"], table["note"], strict=True)
    return [f"{model}: {note}" for model, note in noted if note]


def _save_chart(results: "ef.Results", path: Path) -> None:
    from matplotlib import pyplot as plt

    plt.switch_backend("agg")  # a file needs no window
    ef.plot.ranking(results)
    plt.savefig(path, dpi=200)
    plt.close()
