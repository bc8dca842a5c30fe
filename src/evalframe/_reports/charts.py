"""The charts of a report, drawn without touching the user's own figures or theme."""

import io
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
from matplotlib import pyplot as plt

from evalframe import plot
from evalframe._reports.document import Chart
from evalframe._reports.subject import Subject

_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# Text as outlines looks the same everywhere, and a fixed salt gives the same file each time.
_SVG = {"svg.fonttype": "path", "svg.hashsalt": "evalframe"}


def charts_of(subject: Subject) -> list[Chart]:
    before = set(plt.get_fignums())
    current = plt.gcf() if before else None
    try:
        # The first figure starts a notebook's backend, whose settings the contexts would undo.
        plt.figure()
        with plt.ioff(), plt.style.context("default"), mpl.rc_context(_SVG):
            return [Chart(description, _svg(ax)) for description, ax in _drawn(subject)]
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
        if current is not None:
            plt.figure(current)


def _drawn(subject: Subject) -> Iterator[tuple[str, Any]]:
    data, value = subject.data, subject.value
    yield f"Each model's {subject.label}", plot.ranking(data, value, **subject.keywords)


def _svg(ax: Any) -> str:
    out = io.StringIO()
    ax.figure.savefig(out, format="svg", metadata=_NO_METADATA, dpi=150)
    return out.getvalue()[out.getvalue().index("<svg") :]
