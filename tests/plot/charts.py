"""Simulated trials, and ways to read a chart."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.text import Text

LONG = "an-organisation/a-model-with-a-long-name-{}B-Instruct-v0.3, with $x^$ in its name"


def simulated(n, name="m{}", cases=12, repetitions=3):
    """The first model has outages, and the second timeouts."""
    rng = np.random.default_rng(n)
    model, case, repetition = np.indices((n, cases, repetitions)).reshape(3, -1)
    skill = rng.normal(0.5, 0.8, n)[model]
    merit = rng.normal(size=cases)[case] + skill + rng.normal(size=len(case))
    trials = pd.DataFrame(
        {
            "model": [name.format(each) for each in model],
            "case": case,
            "repetition": repetition,
            "status": "ok",
            "passed": 1.0 * (merit > 0),
            "score": 1 / (1 + np.exp(-merit)),
            "latency_s": rng.lognormal(skill, 0.5),
            "cost_usd": rng.lognormal(skill + rng.normal(size=n)[model], 0.3) / 500,
        }
    )
    rare = trials.index % 13 == 1
    trials.loc[rare & (model == 0), "status":] = ["unavailable", *[np.nan] * 4]
    trials.loc[rare & (model == 1), "status":] = ["timeout", 0, 0, 30, np.nan]
    return trials


def drawn(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def texts(ax, gid):
    return [" ".join(text.get_text().split()) for text in drawn(ax, gid)]


def caption(ax):
    return texts(ax, "caption")[0]


def key(ax):
    return [" ".join(text.get_text().split()) for text in ax.get_legend().get_texts()]


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def by_row(ax, gid):
    """The x values of these lines, by the name of their row."""
    return {rows(ax)[round(line.get_ydata()[0])]: line.get_xdata() for line in drawn(ax, gid)}


def assert_legible(figure):
    """Every text that is drawn lies on the page, and clear of every other."""
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            boxes[id(text)] = text.get_text(), Text.get_window_extent(text, renderer)

    Text.draw = record
    try:
        figure.draw_without_rendering()
    finally:
        Text.draw = draw
    page = figure.bbox.padded(1)
    assert boxes
    assert not [t for t, b in boxes.values() if not (page.contains(*b.p0) and page.contains(*b.p1))]
    inner = [(text, box.padded(-0.5).extents) for text, box in boxes.values()]
    assert not [
        (one, other)
        for (one, a), (other, b) in combinations(inner, 2)
        if a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
    ]
    assert sum(ax.bbox.width for ax in figure.axes) > page.width / 4
