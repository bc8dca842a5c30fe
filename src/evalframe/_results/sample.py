"""A blind random draw of trials to label."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import Rng, Scale, counts
from evalframe._core import Case, Content, Trial
from evalframe._core.cells import folded
from evalframe._core.formatting import as_text
from evalframe._core.spreadsheets import write_sheet
from evalframe._core.suite import as_sent
from evalframe._results.label_sheets import READ, scale_text
from evalframe._results.labels import Labellable, check_labeller, drawn, given_by
from evalframe._results.results import Results
from evalframe._store.rows import TrialRow, unpack_trial

_OURS = ("criteria", "conversation", "tool_calls", "response", *READ)


def sample(
    results: Results,
    value: str,
    n: int,
    *,
    path: str | os.PathLike[str] | None = None,
    scale: Scale | None = None,
    labeller: str | None = None,
    rng: Rng = 0,
) -> pd.DataFrame:
    """Draw `n` trials of each model at random, to be labelled without knowing model or verdict.

    Fill in ``label`` with pass or fail, or a grade, from the top, and hand the frame or file to
    `Results.with_labels`. Drawing again then gives `n` more, starting with any that were left
    empty. Crashed trials fail without a label, so they are not drawn.

    Parameters
    ----------
    results
        From `run`, `score` or `load`.
    value
        The metric that the labels will check.
    n
        Trials per model, or all that are left. `debias` wants 30 or more.
    path
        Also write a spreadsheet, ``.xlsx`` or ``.csv``. An existing file is never replaced. An
        image shows as ``[image]``. A reply such as ``=1+1`` stays text, in CSV by an apostrophe
        before it, and Excel cuts a cell at 32,767 characters.
    scale
        Ask for grades, such as ``(1, 5)``. The default is the kind of the labels so far.
    labeller
        Who will label. The draw then starts with the trials that only others have labelled.
    rng
        The seed or generator of the draw.

    Returns
    -------
    DataFrame
        In random order: ``id, query, response, label``, and all else that the judge saw:
        ``criteria, conversation`` (what came before the query), ``context, expected,
        expected_tools, tool_calls`` and the columns that the metric reads. ``scale`` and
        ``labeller`` are there if you gave them.

    See Also
    --------
    label : Label the same draw in a notebook.
    Results.with_labels : Keep the labels.
    debias : The pass rate that they imply.

    Examples
    --------
    >>> import evalframe as ef
    >>> cases = [{"case": "greeting", "query": "hello", "expected": "HELLO"}]
    >>> results = ef.run(str.upper, cases, [ef.metrics.exact_match()], progress=False)
    >>> sheet = ef.sample(results, "exact_match", 2)
    >>> sheet[["query", "response", "label"]]
       query response label
    0  hello    HELLO  None
    1  hello    HELLO  None
    """
    if not isinstance(results, Results):
        raise TypeError(
            f"`results` must be Results, got {type(results).__name__}. For a frame of replies, "
            "use ef.score(frame, metrics) first."
        )
    metric, (n,), labeller = results._labellable(value), counts("n", [n]), check_labeller(labeller)
    scale = metric.checked_scale(results._study, scale)
    target = None if path is None else Path(path).expanduser()
    if target is not None and target.exists():
        raise FileExistsError(f"{target} exists, and may hold labels. Choose another `path`.")
    generator = np.random.default_rng(rng)
    draw, done = new_draw(generator), given_by(drawn(metric.counting(results._study)), labeller)
    chosen = [
        [row for row in queue if row.id not in done][:n] for queue in metric.queues(draw).values()
    ]
    if not any(chosen):
        raise ValueError(f"No trial with a reply is left to label for {metric.metric!r}.")
    # Each model's trials keep their random order, so a sheet that is half done has no gaps.
    turns = generator.permutation(np.repeat(np.arange(len(chosen)), list(map(len, chosen))))
    queues = list(map(iter, chosen))
    rows = [next(queues[model]) for model in turns]

    criteria = metric.instructions(scale)
    records = [
        {"id": metric.sheet_id(draw, row), "criteria": criteria, **shown(metric, row)}
        | {"scale": scale_text(scale) if scale else "", "labeller": labeller or ""}
        for row in rows
    ]
    names = dict.fromkeys(name for each in records for name in each)
    last = ["response", "scale", "labeller"]
    header = [
        name
        for name in (*(name for name in names if name not in last), *last)
        if name in ("query", "response") or any(each.get(name) for each in records)
    ]
    cells = [[*(each.get(name, "") for name in header), None] for each in records]
    if target is not None:
        write_sheet(target, [*header, "label"], cells, choices={"label": list(choices(scale))})
    return pd.DataFrame(cells, columns=[*header, "label"], dtype=object)


def new_draw(generator: np.random.Generator) -> str:
    return f"{generator.integers(16**6):06x}"


def choices(scale: Scale | None) -> dict[str, float]:
    """The answers on offer, by their text: a rating scale's whole points, or five even steps."""
    if scale is None:
        return {"pass": 1, "fail": 0}
    low, high = scale
    is_rating = low % 1 == 0 and high % 1 == 0 and 2 <= high - low <= 10
    steps = np.linspace(low, high, int(high - low) + 1 if is_rating else 5)
    return {f"{step:g}": float(step) for step in steps}


def shown(metric: Labellable, row: TrialRow) -> dict[str, str]:
    """What a labeller sees of a trial, by the sheet's columns."""
    case = metric.study.cases[row.case]
    found = _transcript(*as_sent(metric.study.metrics, unpack_trial(row, case), case))
    for name, value in metric.columns_read(row).items():
        if name != "context":  # the transcript has the passages that were really retrieved
            found[f"case_{name}" if folded(name) in _OURS else name] = _text(value)
    return found


def _transcript(trial: Trial, case: Case) -> dict[str, str]:
    """What a judge could see of a trial, less ids and timings, which tell providers apart."""
    messages = trial.conversation
    last = max((at for at, message in enumerate(messages) if "turn" in message), default=0)
    # A system message that is not the case's own is the target's, and would name it.
    earlier = [
        f"{message['role']}: {text}"
        for message in messages[:last]
        if (text := _content(message.get("content")))
        and (message["role"] not in ("system", "developer") or message in case.history)
    ]
    retrieved = (turn["context"] for turn in trial.turns[::-1] if "context" in turn)
    calls = (
        f"{call.name}({_text(call.arguments)})"
        + (f" -> {result}" if (result := call.error or _text(call.result)) else "")
        for call in trial.tool_calls
    )
    return {
        "conversation": "\n\n".join(earlier),
        "query": _content(case.turns[-1].content),
        "context": _text(next(retrieved, case.context)),
        "expected": _text(case.get("expected")),
        "expected_tools": _text(case.expected_tools),
        "tool_calls": "\n".join(calls),
        "response": trial.response or "",
    }


def _content(content: Content | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(part.get("text", "[image]") for part in content)


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "\n\n".join(value)
    return as_text(value)
