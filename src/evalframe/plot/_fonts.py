"""Fonts for the characters that the user's own font lacks, such as those of a Chinese name.

matplotlib takes each glyph from the first font in a text's list of families that has it. So the
user's ``font.family`` always comes first, and installed fonts are added behind it as needed.
"""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, FontProperties, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.legend import Legend
from matplotlib.text import Annotation, Text

from evalframe._core import warn
from evalframe._core.formatting import line

_GENERIC = ("serif", "sans-serif", "cursive", "fantasy", "monospace")
# matplotlib's placeholders, from its version 3.11 on. Unless a text asks for them by name, each
# comes with a warning at every drawing.
_PLACEHOLDERS = "Last Resort High-Efficiency"
_MISSING_GLYPH = "Glyph .* missing from|Matplotlib currently does not support"
_REGULAR, _BOLD = 400, 700
# Of a file that is gone or broken, or that holds only pictures, as a font of coloured emoji does.
_UNUSABLE = (OSError, RuntimeError, ValueError)

# Searching opens every installed font, so what it has found is tried first.
_found: list[str] = []
_in_no_font: set[str] = set()
_warned_of: set[str] = set()


class _Unhinted:
    """Hinting rounds every letter to whole pixels, which makes a line up to a tenth wider."""

    def draw(self, renderer: Any) -> None:
        with mpl.rc_context({"text.hinting": "none"}):
            super().draw(renderer)  # type: ignore[misc]

    def get_window_extent(self, renderer: Any = None) -> Any:
        with mpl.rc_context({"text.hinting": "none"}):
            return super().get_window_extent(renderer)  # type: ignore[misc]


class _Caption(_Unhinted, Annotation):  # type: ignore[misc]
    pass


class _Legend(_Unhinted, Legend):
    def get_tightbbox(self, renderer: Any = None) -> Any:
        return self.get_window_extent(renderer)


def keep_width(artist: Annotation | Legend) -> None:
    """Let text that was wrapped to the figure's width have that width at every resolution."""
    # The class is changed afterwards, since only the Axes' own methods attach these to it.
    artist.__class__ = _Legend if isinstance(artist, Legend) else _Caption


def settings() -> dict[Any, Any]:
    """The ``rcParams`` by which the user has chosen a font."""
    names: list[Any] = [f"font.{name}" for name in ("family", *_GENERIC)]
    return {name: mpl.rcParams[name] for name in names}


def families_for(text: str) -> list[str]:
    """The user's families, followed by any others that `text` needs."""
    own = list(mpl.rcParams["font.family"])
    return [*own, *_fallbacks(_lacking(text, own))]


def draw_with_glyphs(figure: Figure, draw: Callable[[], None]) -> None:
    """Call `draw`. If that leaves a text without glyphs, call it again with fonts that have them.

    Twice, since only drawing shows which texts there are, and their layout depends on their fonts.
    """
    _find_chosen_fonts()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        draw()
        if add_glyphs(figure):
            with mpl.rc_context({"font.family": families_for(_all_text(figure))}):
                draw()
            add_glyphs(figure)


def add_glyphs(figure: Figure) -> bool:
    """Give a figure's texts the fonts that they need, and tell whether they needed any."""
    texts, lacking = figure.findobj(Text), set[str]()
    for text in texts:
        lacking |= _lacking(text.get_text(), text.get_fontfamily())
    fallbacks = _fallbacks(lacking)
    if fallbacks:
        # All of them, since an axis hands its ticks' labels from one text to another.
        for text in texts:
            own = [name for name in text.get_fontfamily() if name not in fallbacks]
            families = sorted([*own, *fallbacks], key=lambda name: name == _PLACEHOLDERS)
            text.set_fontfamily(families)
    _warn_once(lacking & _in_no_font, [text.get_text() for text in texts])
    return bool(fallbacks)


def _all_text(figure: Figure) -> str:
    return "".join(text.get_text() for text in figure.findobj(Text))


def _warn_once(characters: set[str], texts: list[str]) -> None:
    is_news = characters and characters.isdisjoint(_warned_of)
    _warned_of.update(characters)
    if is_news:
        example = min((text for text in texts if not characters.isdisjoint(text)), key=len)
        warn(
            f"No installed font has all the characters of {line(example, 60)!r}, so charts show "
            "boxes for some. Install one that does, such as the Noto font of that script or the "
            "uncoloured Noto Emoji, and start Python again."
        )


def _lacking(text: str, families: Iterable[str]) -> set[str]:
    """The characters of `text` that none of these families has."""
    if text.isascii():
        return set()
    lacking = {character for character in text if not character.isascii()}
    for family in families:
        if family == _PLACEHOLDERS:
            lacking -= _in_no_font
        elif path := file_of(family):
            lacking -= _characters_of(path)
    return lacking


def file_of(family: str) -> str | None:
    try:
        return fontManager.findfont(FontProperties(family=[family]), fallback_to_default=False)
    except ValueError:
        return None


@cache
def _characters_of(path: str) -> frozenset[str]:
    return frozenset(map(chr, font_manager.get_font(path).get_charmap()))


def _fallbacks(characters: set[str]) -> list[str]:
    """Installed families that together have these characters."""
    if not characters:
        return []
    if unknown := _lacking("".join(characters - _in_no_font), _found):
        _search(unknown)
    families, left = [], characters
    for family in _found:
        if (rest := _lacking("".join(left), [family])) != left:
            families.append(family)
            left = rest
    if left and _PLACEHOLDERS in fontManager.get_font_names():
        families.append(_PLACEHOLDERS)
    return families


def _search(characters: set[str]) -> None:
    """Add fonts that have these characters to those found, and remember what no font has."""
    if left := _choose(characters):
        _add_new_system_fonts()
        _in_no_font.update(_choose(left))


def _choose(characters: set[str]) -> set[str]:
    """Take the font that has most of them, so that a name stays in one hand, and so on."""
    by_file: dict[str, FontEntry] = {}
    for font in fontManager.ttflist:
        if font.name != _PLACEHOLDERS:
            by_file.setdefault(font.fname, font)
    fonts = sorted(by_file.values(), key=_plainest_first)
    drawn = [(font, _drawn_by(font.fname, characters)) for font in fonts]
    while drawn := [(font, own & characters) for font, own in drawn if own & characters]:
        font, _ = drawn.pop(max(range(len(drawn)), key=lambda at: len(drawn[at][1])))
        if font.name not in _found:
            _register_weights(font)
            _found.append(font.name)
            characters = _lacking("".join(characters), [font.name])
    return characters


def _plainest_first(font: FontEntry) -> tuple[Any, ...]:
    return (
        font.style != "normal",
        abs(_weight_of(font) - _REGULAR),
        font.name != "DejaVu Sans",  # matplotlib's own, which looks the same everywhere
        font.fname.lower().endswith(".otf"),  # which matplotlib embeds in a PDF as the wrong type
        "Mono" in font.name,
        "Sans" not in font.name,
        font.name,
    )


def _weight_of(font: FontEntry) -> int:
    return font_manager.weight_dict[font.weight] if isinstance(font.weight, str) else font.weight


def _drawn_by(path: str, characters: set[str]) -> set[str]:
    """Those with an outline in this file. A font of coloured emoji may list them and have none."""
    with suppress(*_UNUSABLE):
        font = FT2Font(path)
        font.set_size(10, 72)
        listed = {each for each in characters if font.get_char_index(ord(each))}
        return {each for each in listed if not each.isprintable() or _has_ink(font, each)}
    return set()


def _has_ink(font: FT2Font, character: str) -> bool:
    font.load_char(ord(character))
    return len(font.get_path()[0]) > 0


def _register_weights(font: FontEntry) -> None:
    """Let it stand in for weights that its family lacks, or matplotlib logs that for each size."""
    own = set(map(_weight_of, _fonts_named(font.name)))
    for weight in (_REGULAR, _BOLD):
        if weight not in own:
            fontManager.ttflist.append(replace(font, weight=weight))


def _fonts_named(name: str) -> list[FontEntry]:
    return [font for font in fontManager.ttflist if font.name.casefold() == name.casefold()]


def _find_chosen_fonts() -> None:
    """The user may have installed a font since matplotlib listed them."""
    chosen = settings()
    for family in chosen["font.family"]:
        first_choice = next(iter(chosen.get(f"font.{family}", ())), family)
        if not _fonts_named(first_choice):
            _add_new_system_fonts()


@cache
def _add_new_system_fonts() -> None:
    """matplotlib lists the system's fonts once, and never sees those installed after that."""
    known = {font.fname for font in fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - known):
        with suppress(*_UNUSABLE):
            fontManager.addfont(path)
