"""What happened in a trial, and when."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.markers import CARETRIGHTBASE
from matplotlib.patches import Patch

from evalframe._core import Span, Trial, formatting
from evalframe._core.formatting import counted
from evalframe._results import Results
from evalframe.plot import _axis, _groups, _rows, _style
from evalframe.plot._names import Labels, Names, read_names
from evalframe.plot._page import Page, chart, draw_chart

_NOUNS = {"model": "model call", "tool": "tool call", "step": "workflow step"}
_COLORS = {"model": "#0072B2", "tool": "#E69F00", "step": "#CFCFCF"}
_FAILED: dict[str, Any] = {"hatch": "//////", "edgecolor": "#222222", "linewidth": 0.5}
_MOST_ROWS = 30  # beyond, calls of one name share a row


class _Lane(NamedTuple):
    """One row of calls."""

    label: str
    spans: list[Span]


@dataclass(frozen=True)
class _Timeline:
    lanes: list[_Lane]
    latency_s: float | None
    ttft_s: float | None
    ending: str
    caption: list[str]


@chart
def timeline(
    results: Results | Trial,
    model: str | None = None,
    case: str | None = None,
    repetition: int | None = 0,
    *,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one trial's model calls, tool calls and steps against the clock.

    Parameters
    ----------
    results
        `Results`, or one trial from its `trial` method.
    model, case
        Which trial to draw. Each may be left out where there is only one.
    repetition
        None gives each repetition a row, with its tool calls in order and how it ended.
    labels
        The text to show for a model, a tool or a step, by its name.
    ax
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file.

    See Also
    --------
    evalframe.Results.trial : The same trial with its texts.
    workflow : The paths of all of a workflow's trials.

    Examples
    --------
    >>> import evalframe as ef
    >>> def agent(query):
    ...     return ef.Reply("Sunny.", tool_calls=["find_city", "get_weather"])
    >>> results = ef.run(agent, ["Weather in Oslo?"], repetitions=1, progress=False)
    >>> [label.get_text() for label in ef.plot.timeline(results).get_yticklabels()]
    ['whole trial', 'find_city', 'get_weather']
    """
    if isinstance(results, Trial):
        return draw_chart(ax, partial(_draw_timeline, _timeline(results, labels)))
    if not isinstance(results, Results):
        raise TypeError(
            f"`results` must be Results or one of its trials, got {type(results).__name__}. "
            "A frame of trials doesn't hold their calls; ef.load(path) reads a store."
        )
    table = results.trials
    model, case = _chosen(table["model"], model), _chosen(table["case"], case)
    if repetition is not None:
        trial = results.trial(model, case, repetition)
        return draw_chart(ax, partial(_draw_timeline, _timeline(trial, labels)))

    numbers = table["repetition"][(table["model"] == model) & (table["case"] == str(case))]
    _groups.check_rows(len(numbers))
    # Where none matches, asking for the first raises the error that names what there is.
    trials = [results.trial(model, case, number) for number in numbers.tolist() or [0]]
    names = _names(trials, labels)
    lanes = [
        _Lane(f"repetition {trial.repetition}", _without_payloads(trial.tool_calls, names))
        for trial in trials
    ]
    caption = [
        formatting.flat(f"{names.text(model)}, case {case}: {counted(len(trials), 'repetition')}."),
        f"{formatting.counted_range((len(lane.spans) for lane in lanes), 'tool call')} each.",
    ]
    return draw_chart(ax, partial(_draw_repetitions, lanes, list(map(_ending, trials)), caption))


def _chosen(column: "pd.Series[str]", given: str | None) -> str:
    if given is not None:
        return given
    if column.nunique() != 1:
        examples = ", ".join(map(repr, column.unique()[:3]))
        raise ValueError(f"`{column.name}` must say which to draw, such as {examples}.")
    return column.iloc[0]


def _names(trials: list[Trial], labels: Labels) -> Names:
    called = {span.name for trial in trials for span in trial.work if span.name}
    return read_names(None, labels, pd.DataFrame({"name": [trials[0].model, *sorted(called)]}))


def _without_payloads(spans: Iterable[Span], names: Names) -> list[Span]:
    """A figure should not carry a call's arguments and results about."""
    return [
        Span(
            span.kind,
            names.text(span.name or _NOUNS[span.kind]),
            start_s=span.start_s,
            end_s=span.end_s,
            error=span.error,
        )
        for span in spans
    ]


def _ending(trial: Trial) -> str:
    return "token limit" if trial.status == "ok" and trial.cut_off else trial.status


def _timeline(trial: Trial, labels: Labels) -> _Timeline:
    names = _names([trial], labels)
    spans = _without_payloads(trial.work, names)
    lanes: dict[object, _Lane] = {}
    for index, span in enumerate(spans):
        label, parent = str(span.name), trial.work[index].parent
        if parent is not None:
            label = f"{spans[parent].name} › {label}"
        key = index if len(spans) <= _MOST_ROWS else (span.kind, label)
        lanes.setdefault(key, _Lane(label, [])).spans.append(span)
    _groups.check_rows(len(lanes))

    kinds: list[str] = [span.kind for span in spans]
    counts = [counted(kinds.count(kind), noun) for kind, noun in _NOUNS.items() if kind in kinds]
    caption = [
        f"One trial, so no interval: {names.text(trial.model)}, case {trial.case}, "
        f"repetition {trial.repetition}, with {formatting.listing(counts) or 'no recorded calls'}."
    ]
    if trial.error:
        caption.append(f"It ended in: {formatting.excerpt(trial.error, 160)}")
    if any(map(_is_unfinished, spans)):
        caption.append("Arrow: still running when the trial ended.")
    caption = list(map(formatting.flat, caption))
    return _Timeline(list(lanes.values()), trial.latency_s, trial.ttft_s, _ending(trial), caption)


def _is_unfinished(span: Span) -> bool:
    return span.start_s is not None and span.end_s is None


def _trial_texts(timeline: _Timeline) -> list[str]:
    time = "not timed"
    if timeline.latency_s is not None:
        time = formatting.seconds(timeline.latency_s)
        if timeline.ending == "timeout":
            time = f"≥ {time}"
    return [time] if timeline.ending == "ok" else [time, timeline.ending]


def _lane_texts(spans: list[Span]) -> list[str]:
    durations = [
        span.end_s - span.start_s
        for span in spans
        if span.start_s is not None and span.end_s is not None
    ]
    unfinished, n_failed = any(map(_is_unfinished, spans)), sum(bool(span.error) for span in spans)
    if unfinished:
        texts = ["unfinished"]
    else:
        texts = [formatting.seconds(sum(durations)) if durations else "not timed"]
    if len(spans) > 1:
        texts.append(counted(len(spans), "time"))
        if n_failed:
            texts.append(f"{formatting.count(n_failed)} failed")
    elif n_failed and not unfinished:
        texts.append("failed")
    return texts


def _draw_timeline(timeline: _Timeline, page: Page) -> None:
    ax, lanes = page.ax, timeline.lanes
    timed = [span for lane in lanes for span in lane.spans if span.start_s is not None]
    end = max([timeline.latency_s or 0, *(span.end_s or span.start_s or 0 for span in timed)]) or 1
    _axis.set_x(page, (0, 1.04 * end))
    page.xlabel, page.caption = "Seconds since the trial began", timeline.caption
    for kind, noun in _NOUNS.items():
        if any(span.kind == kind for span in timed):
            page.legend.append((Patch(color=_COLORS[kind]), noun))
    if any(span.error for span in timed):
        page.legend.append((Patch(facecolor="none", **_FAILED), "failed"))
    if timeline.ttft_s is not None:
        ink = _style.ink()
        (mark,) = ax.plot(timeline.ttft_s, 0, "d", markersize=4, color=ink, gid="first token")
        page.legend.append((mark, "first token"))

    texts = [_trial_texts(timeline), *(_lane_texts(lane.spans) for lane in lanes)]
    _rows.arrange(page, ["whole trial", *(lane.label for lane in lanes)], texts)
    if timeline.latency_s is not None:
        ax.plot([0, timeline.latency_s], [0, 0], color=_style.ink(0.7), linewidth=1.2, gid="trial")
    for y, lane in enumerate(lanes, 1):
        _draw_lane(page, y, lane.spans, end)
    _axis.fit_ticks(page)


def _draw_lane(page: Page, y: int, spans: list[Span], end: float) -> None:
    least = 2 * end / page.data_size[0]  # two points wide, so that the briefest call still shows
    succeeded: list[tuple[float, float]] = []
    failed: list[tuple[float, float]] = []
    for span in spans:
        if span.start_s is not None:
            duration = (end if span.end_s is None else span.end_s) - span.start_s
            (failed if span.error else succeeded).append((span.start_s, max(duration, least)))
    plain: dict[str, Any] = {"linewidth": 0.4, "edgecolor": _style.ink(0.6)}
    for bars, edge in ((succeeded, plain), (failed, _FAILED)):
        if bars:
            color = _COLORS[spans[0].kind]
            page.ax.broken_barh(bars, (y - 0.28, 0.56), facecolor=color, gid="span", **edge)
    if any(map(_is_unfinished, spans)):
        page.ax.plot(end, y, marker=CARETRIGHTBASE, color=_style.ink(), clip_on=False, gid="open")


def _draw_repetitions(
    lanes: list[_Lane], endings: list[str], caption: list[str], page: Page
) -> None:
    ax, longest = page.ax, max(1, *(len(lane.spans) for lane in lanes))
    places: dict[str, list[tuple[int, int]]] = {}  # by tool
    failed = []
    for y, lane in enumerate(lanes):
        for x, call in enumerate(lane.spans, 1):
            places.setdefault(str(call.name), []).append((x, y))
            if call.error:
                failed.append((x, y))
    looks = {name: _style.nth_look(number) for number, name in enumerate(places)}
    page.legend = [(look.handle(linestyle=""), name) for name, look in looks.items()]
    page.xlabel = "Tool calls, in order"
    page.caption = [*caption, "Ringed: the call failed."] if failed else caption
    _axis.set_whole_x(page, (0.4, longest + 0.6))
    row_height = _rows.arrange(page, [lane.label for lane in lanes], [[end] for end in endings])
    size = max(2, min(_rows.marker_size(page, row_height), 0.8 * page.data_size[0] / longest))
    for name, look in looks.items():
        xs, ys = zip(*places[name], strict=True)
        ax.plot(xs, ys, look.marker, color=look.color, markersize=size, gid="call")
    for x, y in failed:
        ax.plot(x, y, "o", color=_style.ink(), fillstyle="none", markersize=1.8 * size, mew=0.7)
    _axis.fit_whole_ticks(page, 1, longest)
