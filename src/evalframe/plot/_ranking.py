"""Models in order of merit, each with its interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from evalframe._analysis.arguments import listed
from evalframe._analysis.intake import Data, Sample, take_each
from evalframe._analysis.summary import summary
from evalframe._records import near_matches
from evalframe.plot import _captions, _style

_MOST_ROWS = 200
_LABEL_PT = 8.5
_LINE = 1.25  # the height of a line of text, in font sizes


@dataclass(frozen=True)
class _Panel:
    sample: Sample
    table: pd.DataFrame  # `summary`'s, indexed by each row's labels
    caption: str


@overload
def ranking(
    data: Data, value: str | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes: ...
@overload
def ranking(
    data: Data, value: list[str] | tuple[str, ...], *, ax: Any = None, **options: Any
) -> NDArray[np.object_]: ...
def ranking(data: Data, value: Any = None, *, ax: Any = None, **options: Any) -> Any:
    """Draw each model's mean and interval, with the best on top.

    Parameters
    ----------
    data
        `Results`, or any frame with one row per trial.
    value
        The measure. The default is ``passed``, or else the first that has values. A list gives
        a panel for each, on shared rows that the first one sorts.
    ax
        Where to draw: one Axes for each measure.
    **options
        Those of `summary`: `by`, `case`, `over`, `scale`, `kind`, `higher_is_better`, `method`,
        `confidence_level`, `n_resamples` and `rng`.

    Returns
    -------
    Axes
        Or an array of them, for a list of measures. Intervals that overlap don't show that two
        models are alike: `compare` tests that, case by case.
    """
    panels = _panels(data, value, options)
    keys = list(dict.fromkeys(key for panel in panels for key in _best_first(panel)))
    if len(keys) > _MOST_ROWS:
        raise ValueError(
            f"A ranking shows up to {_MOST_ROWS} rows, and this one has {len(keys):,}. "
            "Filter the data or coarsen `by`; ef.summary has no such limit."
        )
    axes = _new_axes(len(panels)) if ax is None else _given_axes(ax, len(panels))
    keys = _shared_order(axes[0], keys)
    width, height = _style.room(axes[0])
    captions = [  # only the first can also use the room under the row labels
        _style.wrapped(panel.caption, (0.76 if i else 0.94) * width, _style.CAPTION_PT)
        for i, panel in enumerate(panels)
    ]
    below = 42 + _LINE * _style.CAPTION_PT * max(map(len, captions))

    # A figure of our own grows to fit its labels. In the user's, the labels shrink.
    pitch = 3 * _LINE * _LABEL_PT if ax is None else (height - below) / len(keys)
    size = float(np.clip(pitch / _LINE, 4, _LABEL_PT))
    max_lines = int(np.clip(pitch / (_LINE * size), 1, 3))
    labels = _style.fitted([_label(key) for key in keys], 0.36 * width, size, max_lines)
    if ax is None:
        pitch = 7 + _LINE * size * max(label.count("\n") + 1 for label in labels)
        pitch = max(pitch, 24 if any(p.table["n_missing"].any() for p in panels) else 0)
        pitch = max(pitch, min(26, 200 / len(keys)))
        axes[0].figure.set_figheight((below + pitch * (len(keys) + 0.2)) / 72)

    looks = _looks(panels[0].sample, keys)
    for each, panel, caption in zip(axes, panels, captions, strict=True):
        rows = panel.table.reindex(pd.Index(keys, tupleize_cols=False))
        _draw(each, panel.sample, rows, looks, min(6.5, 0.6 * pitch))
        _write_values(each, rows, size, max_lines > 1, in_full=width >= 330)
        each.set_yticks(range(len(keys)), labels, fontsize=size, **_style.INERT)
        each.set_ylim(len(keys) - 0.4, -0.6)
        each.tick_params(labelleft=each is axes[0])
        each._evalframe_rows = keys
        _style.caption(each, caption)
        _style.keep_inside(each)
    return axes if pd.api.types.is_list_like(value) else axes[0]


def _panels(data: Data, value: Any, options: dict[str, Any]) -> list[_Panel]:
    known = summary.__kwdefaults__ or {}
    for name in options.keys() - known:
        raise TypeError(f"ranking takes no `{name}`. {near_matches(name, [*known, 'ax'])}")
    options = known | options
    reading = {k: options[k] for k in ("by", "case", "scale", "kind", "higher_is_better")}
    samples = list(take_each(data, value, **reading))
    if value is None:
        samples = [min(samples, key=lambda s: (bool(s.missing.all()), s.name != "passed"))]
    panels = []
    for sample in samples:
        if not sample.n_groups:
            raise ValueError(f"{sample.name!r} applies to no trial, so there is nothing to draw.")
        table = summary(data, sample.name, **options)
        by = list(sample.keys.columns)
        keys = [tuple(map(_key, row)) for row in table[by].to_numpy(dtype=object)]
        table.index = pd.Index(keys, tupleize_cols=False)
        row = " and ".join(map(_style.printable, by))
        said = [
            _captions.basis(table, options["confidence_level"], row),
            *_legend(table),
            *_captions.notes(table, [_label(key) for key in keys]),
        ]
        panels.append(_Panel(sample, table, " ".join(said)))
    return panels


def _key(label: Any) -> str:
    return "(no label)" if pd.isna(label) else str(label)


def _label(key: tuple[str, ...]) -> str:
    return _style.printable(" · ".join(key)) if key else "all trials"


def _legend(table: pd.DataFrame) -> list[str]:
    marks = {
        "Pale band: the mean with all missing trials at their worst, and at their best.": (
            table["n_missing"].gt(0) & table["estimate"].notna()
        ),
        "Hollow marker: a lower limit, because of timeouts.": table["censored"],
        "Arrow: no limit on that side.": np.isinf(table[["ci_low", "ci_high"]]).any(axis=1),
    }
    return [text for text, shown in marks.items() if shown.any()]


def _best_first(panel: _Panel) -> list[tuple[str, ...]]:
    ascending = not panel.sample.higher_is_better
    return list(panel.table["estimate"].sort_values(ascending=ascending, kind="stable").index)


def _looks(sample: Sample, keys: Sequence[tuple[str, ...]]) -> list[_style.Look]:
    by = [str(name).casefold() for name in sample.keys.columns]
    position = by.index("model") if "model" in by else 0
    return _style.looks(key[position] if key else "" for key in keys)


def _new_axes(n: int) -> NDArray[np.object_]:
    size = (max(_style.WIDTH_IN, 0.8 + 2.9 * n), 3)
    _, axes = plt.subplots(1, n, figsize=size, layout="constrained", sharey=True, squeeze=False)
    return np.ravel(axes)


def _given_axes(ax: Any, n: int) -> NDArray[np.object_]:
    axes = np.array(listed(ax), dtype=object).ravel()
    if len(axes) != n or not all(isinstance(each, Axes) for each in axes):
        wanted = "a matplotlib Axes" if n == 1 else f"{n} matplotlib Axes, one for each measure"
        raise TypeError(f"`ax` must be {wanted}, got {ax!r}.")
    return axes


def _shared_order(ax: Axes, keys: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Keep the rows of a ranking that shares this y axis, which would otherwise be mislabelled."""
    for other in ax.get_shared_y_axes().get_siblings(ax):
        if other is not ax and other.has_data() and (rows := getattr(other, "_evalframe_rows", [])):
            if not set(keys) <= set(rows):
                raise ValueError(
                    "`ax` shares its y axis with a ranking of other rows. Use sharey=False."
                )
            return list(rows)
    return keys


def _draw(
    ax: Axes, sample: Sample, rows: pd.DataFrame, looks: Sequence[_style.Look], marker_pt: float
) -> None:
    low, high = _limits(sample, rows)
    for y, (row, look) in enumerate(zip(rows.to_dict("records"), looks, strict=True)):
        if np.isnan(row["estimate"]):
            continue
        line: dict[str, Any] = {"color": look.color, "solid_capstyle": "butt"}
        if row["n_missing"]:
            bounds = np.clip([row["bound_low"], row["bound_high"]], low, high)
            ax.plot(bounds, [y, y], linewidth=1.5 * marker_pt, alpha=0.22, gid="bounds", **line)
        ends = np.array([row["ci_low"], row["ci_high"]])
        ax.plot(np.clip(ends, low, high), [y, y], linewidth=1.6, gid="interval", **line)
        for end, edge, arrow in zip(ends, (low, high), (8, 9), strict=True):  # caret markers
            if np.isinf(end):
                ax.plot(edge, y, marker=arrow, markersize=marker_pt, clip_on=False, **line)
        ax.plot(
            row["estimate"],
            y,
            marker=look.marker,
            markersize=marker_pt,
            markerfacecolor=ax.get_facecolor() if row["censored"] else look.color,
            markeredgewidth=0.8,
            clip_on=False,
            zorder=3,
            gid="estimate",
            **line,
        )
    _style.tidy(ax)
    ax.set_xlim(low, high)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    better = "higher" if sample.higher_is_better else "lower"
    title = f"{_style.printable(sample.name)} ({better} is better)"
    ax.set_xlabel(title, fontsize=9, **_style.INERT)


def _limits(sample: Sample, rows: pd.DataFrame) -> tuple[float, float]:
    """The whole scale where it has two ends, so that a small gap looks small."""
    if sample.bounded:
        return sample.scale
    drawn = rows[["estimate", "ci_low", "ci_high", "bound_low", "bound_high"]]
    values = np.append(drawn.to_numpy(float), sample.scale)
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0.0, 1.0)
    margin = 0.06 * (high - low) or 1
    return max(low - margin, sample.scale[0]), min(high + margin, sample.scale[1])


def _write_values(ax: Axes, rows: pd.DataFrame, size: float, tall: bool, *, in_full: bool) -> None:
    """A column of figures to the right of the rows, with the count of missing trials."""
    largest = rows["estimate"].abs().max()
    digits = int(np.clip(1 - np.floor(np.log10(largest)), 0, 12)) if 0 < largest < 1 else 2
    digits = 0 if largest >= 100 else digits
    for y, row in enumerate(rows.to_dict("records")):
        estimate, low, high = (
            f"{row[name]:z,.{digits}f}".replace("inf", "∞").replace("-", "−")
            for name in ("estimate", "ci_low", "ci_high")
        )
        text = f"≥ {estimate}" if row["censored"] is True else estimate
        if np.isnan(row["estimate"]):
            text = "no value"
        elif in_full and not np.isnan(row["ci_low"]):
            text += f"  [{low}, {high}]"
        if row["n_missing"] > 0:
            total = row["n_missing"] + row["n_trials"]
            text += ("\n" if tall else ", ") + f"{row['n_missing']:,.0f}/{total:,.0f} missing"
        ax.annotate(
            text,
            xy=(1, y),
            xycoords=ax.get_yaxis_transform(),
            xytext=(9, 0),
            textcoords="offset points",
            verticalalignment="center",
            fontsize=0.88 * size,
            color=_style.ink(0.8),
            gid="value",
            **_style.INERT,
        )
