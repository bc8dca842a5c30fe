"""A chart as a file, at the width that it will be printed at."""

import io
import os
import pickle
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from types import FunctionType
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray

from evalframe.plot import _fonts
from evalframe.plot._page import grid_cell, pages_of

_WIDTHS_IN = {
    "single": 3.25,
    "double": 6.75,
    "icml": 3.25,
    "icml-double": 6.75,
    "nature": 89 / 25.4,
    "nature-double": 183 / 25.4,
    "neurips": 5.5,
    "iclr": 5.5,
}
_NATURE_TEXT_PT = 7  # the largest that it allows
# Without the date, the same chart gives the same file.
_METADATA: dict[str, Any] = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}, ".png": {}}
_SETTINGS: Any = {
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "evalframe",
    "savefig.bbox": "standard",  # "tight" would change the width
}


def save(
    ax_or_figure: Axes | Figure | SubFigure | Sequence[Axes] | NDArray[np.object_],
    path: str | os.PathLike[str],
    *,
    width: str | float | None = None,
    height: float | None = None,
    caption: bool = True,
    dpi: float = 300,
) -> Path:
    """Write a chart's whole figure as PDF, SVG or PNG, with text that stays editable.

    A copy is laid out anew for the width, so text keeps a printable size. Titles, axis labels,
    limits and marks that you added are kept, and the figure itself is not changed.

    Parameters
    ----------
    ax_or_figure
        What a chart returned, or any matplotlib figure.
    path
        The file to write. Its suffix chooses the format, and missing folders are made.
    width
        Inches, or ``"single"`` (3.25), ``"double"`` (6.75), ``"icml"``, ``"icml-double"``,
        ``"neurips"``, ``"iclr"``, ``"nature"`` or ``"nature-double"``. By default, the figure's.
    height
        Inches. By default, what the charts need.
    caption
        False leaves out the small print, for a paper whose own caption says the same.
    dpi
        For PNG, and for the picture in a large heatmap.

    Returns
    -------
    Path
        The file that was written.

    See Also
    --------
    evalframe.export : A whole report, with its charts.

    Examples
    --------
    >>> import tempfile
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> ax = ef.plot.ranking(pd.DataFrame({"model": "mine", "passed": [1, 1, 0, 1]}))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ef.plot.save(ax, f"{folder}/ranking.pdf", width="icml").name
    'ranking.pdf'
    """
    figure, path = _figure_of(ax_or_figure), Path(path).expanduser()
    if (suffix := path.suffix.lower()) not in _METADATA:
        raise ValueError(f"`path` must end in .pdf, .svg or .png, got {str(path)!r}.")
    name = width.strip().lower() if isinstance(width, str) else ""
    by_name = f", or one of {', '.join(map(repr, _WIDTHS_IN))}"
    inches = _inches("width", _WIDTHS_IN.get(name, width), 2, by_name)
    height = _inches("height", height, 1)
    if not isinstance(dpi, Real) or not 30 <= dpi <= 1200:
        raise ValueError(f"`dpi` must be from 30 to 1200, got {dpi!r}.")

    copy = _copy(figure)
    pages = pages_of(copy)
    for page in pages:
        page.shows_caption = caption
        if name.startswith("nature"):
            page.largest_font_size = _NATURE_TEXT_PT
    path.parent.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context((pages[0].theme if pages else {}) | _SETTINGS):
        _fonts.add_glyphs(copy)  # for the texts that the user has added
        if inches or height or not caption:
            lay_out_anew(copy, inches or figure.get_figwidth(), height)
        copy.savefig(path, format=suffix[1:], dpi=dpi, metadata=_METADATA[suffix])
    return path


def _figure_of(given: Any) -> Figure:
    first = given
    if isinstance(given, list | tuple | np.ndarray) and len(given):
        first = np.ravel(np.array(given, dtype=object))[0]
    if not isinstance(first, Axes | Figure | SubFigure):
        raise TypeError(
            "`ax_or_figure` must be what a chart returns, or a matplotlib Figure, got "
            f"{type(given).__name__}. Use ef.plot.save(ef.plot.ranking(results), path)."
        )
    return first.figure.figure


def _inches(argument: str, value: Any, least: float, alternative: str = "") -> float | None:
    if value is not None and not (isinstance(value, Real) and least <= float(value) <= 50):
        raise ValueError(f"`{argument}` must be {least} to 50 inches{alternative}, got {value!r}.")
    return None if value is None else float(value)


def _copy(figure: Figure) -> Figure:
    """A copy that pyplot does not know of, so that no notebook shows it.

    Not `deepcopy`: its artists would remove themselves from the original.
    """
    functions: list[FunctionType] = []  # shared, since a user's lambda can't be pickled

    class Writer(pickle.Pickler):
        def persistent_id(self, thing: Any) -> int | None:
            if not isinstance(thing, FunctionType):
                return None
            functions.append(thing)
            return len(functions) - 1

        def reducer_override(self, thing: Any) -> Any:
            if thing is not figure:
                return NotImplemented
            state: Any = thing.__getstate__()
            state.pop("_restore_to_pylab", None)
            return object.__new__, (type(thing),), state

    class Reader(pickle.Unpickler):
        def persistent_load(self, number: int) -> FunctionType:
            return functions[number]

    buffer = io.BytesIO()
    Writer(buffer).dump(figure)
    copy: Figure = Reader(io.BytesIO(buffer.getvalue())).load()
    FigureCanvasAgg(copy)
    return copy


def lay_out_anew(figure: Figure, width: float, height: float | None) -> None:
    pages = pages_of(figure)
    in_proportion = figure.get_figheight() * width / figure.get_figwidth()
    if not any(ax.get_label() == "<colorbar>" for ax in figure.axes):  # which pins the engine
        figure.set_layout_engine("constrained")
    for page in pages:
        page.erase()
    if height is None and pages:
        # First in ample room, to learn what each chart needs.
        figure.set_size_inches(width, 40)
        for page in pages:
            page.sets_height = page.fills_figure
            page.render()
        if pages[0].sets_height:
            return
        height = 0.1 + max(
            page.full_height / 72 * figure.bbox.height / grid_cell(page.ax).height for page in pages
        )
        if figure.get_suptitle():
            height += 0.3
        if len(pages) < len(figure.axes):  # the user's own Axes should not get flatter
            height = max(height, in_proportion)
    figure.set_size_inches(width, height or in_proportion)
    for page in pages:
        page.sets_height = False
        page.render()
