"""A trial as HTML.

Styles are inline, which even an untrusted notebook keeps. Text takes the page's own colour and
every fill is translucent or a middle tone, so one rendering suits light and dark themes.
"""

import html
import re

from evalframe._records.text import printable
from evalframe._results.trial.outline import Bar, Entry, Outline, ScoreLine, seconds, written

_FOLD_CHARS, _FOLD_LINES = 500, 8
_MAX_CHARS = 100_000  # of one text; more would stall the notebook
_ROWS = 40  # of one section, before the rest is folded
_EMBEDDED = re.compile(r"data:image/(png|jpe?g|gif|webp);base64,[A-Za-z0-9+/=\s]+")

_BLUE, _GREEN, _ORANGE, _RED, _GREY = (
    "60,140,215",
    "0,158,115",
    "220,150,0",
    "225,75,60",
    "128,128,128",
)
_TONES = {
    **dict.fromkeys(("user", "model"), _BLUE),
    **dict.fromkeys(("assistant", "pass"), _GREEN),
    **dict.fromkeys(("call", "result", "tool", "unavailable"), _ORANGE),
    **dict.fromkeys(("error", "fail", "timeout"), _RED),
}
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere;min-width:0;"
_MONO = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:.92em;"
_FAINT = "opacity:.72;"
_ROW = "display:flex;flex-wrap:wrap;column-gap:.7em;"
_RULE = f"border-top:1px solid rgba({_GREY},.25);"
_REASON = "flex:1 1 14em;min-width:0;padding-left:2.4em;"  # indented, for when it wraps below
_SPAN_LABEL = "flex:0 0 32%;min-width:0;box-sizing:border-box;"


def as_html(trial: Outline, *, end_s: float | None = None) -> str:
    """A self-contained block that fits its container.

    `end_s` is where the timeline ends, so that trials side by side can share one axis.
    """
    head = _div(
        f"{_ROW}align-items:baseline;",
        _div(f"{_TEXT}font-weight:600;font-size:1.1em;", _safe(trial.title))
        + _badge(trial.verdict),
    )
    body = [
        head,
        _div(_FAINT, _safe(" · ".join(trial.figures))),
        _section("Conversation", list(map(_entry, trial.entries))),
        _section("Scores", list(map(_score, trial.scores))),
        _timeline(trial.bars, max(trial.end_s, end_s or 0)),
    ]
    style = "max-width:62em;line-height:1.45;text-align:left;"
    # The classes keep MathJax from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(body)}</div>'


def _div(style: str, inner: str = "") -> str:
    return f'<div style="{style}">{inner}</div>'


def _safe(text: str) -> str:
    return html.escape(printable(text.replace("\r\n", "\n")))


def _tone(word: str, alpha: float) -> str:
    return f"rgba({_TONES.get(word, _GREY)},{alpha})"


def _badge(word: str) -> str:
    style = f"background:{_tone(word, 0.28)};border-radius:.8em;padding:0 .6em;white-space:nowrap;"
    return f'<span style="{style}">{_safe(word)}</span>' if word else ""


def _details(summary: str, inner: str) -> str:
    return f'<details><summary style="{_FAINT}cursor:pointer;">{summary}</summary>{inner}</details>'


def _folded(text: str, style: str = "") -> str:
    start = "\n".join(text[:_FOLD_CHARS].split("\n")[:_FOLD_LINES])
    rest = text[len(start) :]
    if len(rest) < 80 and rest.count("\n") < 3:  # less than the fold's own label is worth
        return _div(_TEXT + style, _safe(text))
    if not rest.startswith("\n") and (space := start.rfind(" ", -30)) > 0:
        start, rest = text[:space], text[space:]
    inner = _div(_TEXT + style, _safe(rest[:_MAX_CHARS].removeprefix("\n").removeprefix(" ")))
    if len(rest) > _MAX_CHARS:
        inner += _div(_FAINT, f"{len(rest) - _MAX_CHARS:,} further characters are not shown.")
    return _div(_TEXT + style, _safe(start)) + _details(f"{len(rest):,} more characters", inner)


def _section(title: str, rows: list[str], top: str = "") -> str:
    if not rows:
        return ""
    if len(rows) > _ROWS + 10:
        middle = rows[_ROWS - 10 : -10]
        rows = [
            *rows[: _ROWS - 10],
            _details(f"{len(middle):,} more", "".join(middle)),
            *rows[-10:],
        ]
    return _div("font-weight:600;margin:1em 0 .3em;", title) + top + "".join(rows)


def _entry(entry: Entry) -> str:
    if entry.role == "reset":
        line = _div(f"flex:1;border-top:1px dashed {_tone('', 0.8)};")
        return _div(f"{_ROW}{_FAINT}align-items:center;margin:.5em 0;", line + entry.text + line)
    code = entry.role in ("call", "result")
    name = _div(f"{_TEXT}font-weight:600;", _safe(entry.name)) if entry.name else ""
    inner = ""
    if entry.text:
        inner += _folded(entry.text, _MONO if code else "")
    elif not entry.images:
        inner += _div(f"{_FAINT}font-style:italic;", "empty")
    inner += "".join(map(_image, entry.images))
    note = entry.role in ("expected", "context")
    fill = "" if note else f"background:{_tone(entry.role, 0.1)};"
    edge = f"border-left:3px {'dotted' if note else 'solid'} {_tone(entry.role, 0.9)};"
    return _div(
        f"{_ROW}{fill}{edge}align-items:baseline;padding:.25em .6em;margin:3px 0;",
        _div(f"{_TEXT}{_FAINT}flex:0 0 5.2em;", _safe(entry.role))
        + name
        + _div("flex:1 1 12em;min-width:0;", inner),
    )


def _image(url: str) -> str:
    """Only what the message itself holds. Showing a remote image would contact its host."""
    if _EMBEDDED.fullmatch(url):
        style = "display:block;max-width:100%;max-height:16em;margin:.3em 0;"
        return f'<img alt="An image in the conversation" style="{style}" src="{url}">'
    named = url.partition(",")[0] if url.startswith("data:") else url
    return _div(_TEXT + _FAINT, f"Image not loaded: {_safe(named[:200])}")


def _score(line: ScoreLine) -> str:
    indent = f"padding-left:1.2em;{_FAINT}" if line.nested else ""
    cells = [
        _div(f"{_TEXT}{indent}flex:0 0 11em;box-sizing:border-box;", _safe(line.name)),
        _div("flex:0 0 3.6em;text-align:right;", line.value),
        _div("min-width:3.4em;", _badge(line.verdict)),
        _div(_REASON, _folded(line.reason)) if line.reason else "",
    ]
    return _div(f"{_ROW}{'' if line.nested else _RULE}padding:.2em 0;", "".join(cells))


def _timeline(bars: list[Bar], end_s: float) -> str:
    axis = ""
    if any(bar.start_s is not None for bar in bars):
        ticks = "".join(_div("", seconds(end_s * share)) for share in (0, 0.5, 1))
        scale = _div("flex:1;display:flex;justify-content:space-between;font-size:.9em;", ticks)
        axis = _div(f"display:flex;{_FAINT}", _div(_SPAN_LABEL) + scale)
    return _section("Timeline", [_bar(bar, end_s) for bar in bars], axis)


def _bar(bar: Bar, end_s: float) -> str:
    span = bar.span
    indent = f"padding-left:{min(bar.depth, 6)}em;"
    name = f'<span style="{_FAINT}">{_safe(span.kind)}</span> {_safe((span.name or "")[:200])}'
    if bar.start_s is None:
        track = _div(f"{_FAINT}font-style:italic;", "not timed")
    else:
        left, right = (100 * at / end_s if end_s else 0 for at in (bar.start_s, bar.end_s))
        place = f"margin-left:{min(left, 99.5):.2f}%;width:{max(right - left, 0.5):.2f}%;"
        colour = _tone("error" if span.error else span.kind, 1)
        fill = f"height:.7em;border-radius:2px;background:{colour};"
        track = _div(f"background:{_tone('', 0.12)};margin-top:.4em;", _div(place + fill))
    given = {"input": span.arguments, "output": span.result}
    facts = "".join(
        _div(_FAINT, label) + _folded(written(value), _MONO)
        for label, value in given.items()
        if value is not None
    )
    if facts:
        below = _details(_safe(bar.figures) or "details", facts)
    else:
        below = _div(_FAINT, _safe(bar.figures))
    if span.error:
        edge = f"background:{_tone('error', 0.14)};border-left:3px solid {_tone('error', 0.9)};"
        below += _div(f"{edge}padding:.1em .5em;", _folded(span.error))
    return _div(
        f"display:flex;{_RULE}padding:.15em 0;",
        _div(f"{_SPAN_LABEL}{_TEXT}{indent}padding-right:.5em;", name)
        + _div("flex:1;min-width:0;", track + _div("font-size:.9em;", below)),
    )
