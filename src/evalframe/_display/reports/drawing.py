"""Charts as a report holds them, drawn without touching the user's own figures or theme."""

import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from evalframe._display.reports.document import Chart, Font
from evalframe._display.reports.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PHONE_INCHES = 2.9
_MARGIN_INCHES = 0.08  # on either side, for the label of a tick at the end of an axis
_MOST_CHARACTERS = 600_000  # of a chart's outlines
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# Text as outlines looks the same everywhere, and a fixed salt gives the same file each time.
# Without hinting, text is as wide in the file as it was when the chart was laid out.
_SVG: Any = {"svg.fonttype": "path", "svg.hashsalt": "evalframe", "text.hinting": "no_hinting"}
_DEFAULT_FONT = "DejaVu Sans"


def charts_of(report: Report, drawn: "Iterable[tuple[str, Axes]]") -> list[Chart]:
    """`drawn` is a generator of descriptions and charts, so that it draws in the report's style."""
    if not report.with_charts:
        return []
    # Here, since they are slow to import and most formats have no charts.
    import matplotlib as mpl
    from matplotlib import pyplot as plt

    from evalframe.plot import _fonts

    before = set(plt.get_fignums())
    current = plt.gcf() if before else None
    try:
        # The first figure starts a notebook's backend, whose settings the contexts would undo.
        plt.figure()
        settings = _SVG | _fonts.settings()
        with plt.ioff(), plt.style.context("default"), mpl.rc_context(settings):
            return [_chart(report, description, ax) for description, ax in drawn]
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
        if current is not None:
            plt.figure(current)


def _chart(report: Report, description: str, ax: "Axes") -> Chart:
    from evalframe.plot._save import lay_out_anew

    figure = ax.figure.figure
    svg, inches = _svg(ax), figure.get_figwidth()
    if not report.is_page:
        return Chart(description, svg, inches)
    # Shrunk to a phone's width, its text would be too small to read.
    lay_out_anew(figure, _PHONE_INCHES, None)
    return Chart(description, svg, inches, _svg(ax))


def _svg(ax: "Axes") -> str:
    from evalframe.plot._page import pages_of

    out, figure = io.StringIO(), ax.figure.figure
    if any(page.fills_figure for page in pages_of(figure)):
        # The chart has placed its own Axes. Laying it out again would triple the time.
        figure.set_layout_engine(None)
    box = figure.bbox_inches.padded(_MARGIN_INCHES, 0)
    figure.savefig(out, format="svg", metadata=_NO_METADATA, dpi=200, bbox_inches=box)
    if out.tell() > _MOST_CHARACTERS and len(figure.axes) == 1 and not ax.get_rasterized():
        ax.set_rasterized(True)
        return _svg(ax)
    return out.getvalue()[out.getvalue().index("<svg") :]


def chosen_fonts() -> list[Font]:
    """Those of the user's ``font.family`` that are installed, unless it is matplotlib's default."""
    import matplotlib as mpl
    from matplotlib import font_manager

    from evalframe.plot._fonts import file_of

    paths = filter(None, map(file_of, mpl.rcParams["font.family"]))
    fonts = [Font(font_manager.get_font(path).family_name, str(path)) for path in paths]
    return [] if [font.name for font in fonts] == [_DEFAULT_FONT] else fonts
