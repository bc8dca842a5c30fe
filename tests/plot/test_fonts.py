"""Names in any script are drawn with an installed font, and the user's own font comes first."""

import os
import re
import warnings
from base64 import b64decode
from pathlib import Path

import matplotlib as mpl
import pytest
from matplotlib import font_manager
from matplotlib.font_manager import FontProperties

import evalframe as ef
from evalframe.plot import _fonts
from tests.plot.charts import assert_legible, drawn, simulated

UNASSIGNED = "\U0003fff0"  # no font has it


@pytest.fixture(scope="module")
def chinese_font():
    if not any("wqy-microhei" in path for path in font_manager.findSystemFonts()):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("The font WenQuanYi Micro Hei (fonts-wqy-microhei) is not installed.")
    return "WenQuanYi Micro Hei"


@pytest.fixture
def complaints(caplog):
    """A function that gives the warnings and the log messages so far."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # from other tests' garbage
        yield lambda: [str(each.message) for each in caught] + caplog.messages


def has_glyphs(text):
    fonts = [font_manager.findfont(FontProperties(family=[name])) for name in text.get_fontfamily()]
    known = {
        chr(code)
        for path in fonts
        if "LastResort" not in path
        for code in font_manager.get_font(path).get_charmap()
    }
    return set(text.get_text()) - {"\n"} <= known


def test_names_in_other_scripts_are_drawn_and_saved(chinese_font, complaints, tmp_path):
    names = {"m0": "通义千问", "m1": "さくら 하이퍼클로바", "m2": "جيس 😀"}
    settings = dict(mpl.rcParams)
    ax = ef.plot.ranking(simulated(3).replace({"model": names}))
    assert_legible(ax.figure)
    assert all(map(has_glyphs, ax.get_yticklabels()))
    assert {label.get_fontfamily()[0] for label in ax.get_yticklabels()} == {"sans-serif"}
    for suffix in ("png", "pdf", "svg"):
        path = ef.plot.save(ax, tmp_path / f"chart.{suffix}", width="single")
    assert "通义千问" in path.read_text("utf-8")
    assert complaints() == []
    assert dict(mpl.rcParams) == settings


@pytest.mark.parametrize("dpi", [72, 90, 110])
def test_small_print_keeps_its_width_at_any_resolution(dpi):
    ax = ef.plot.pass_k(simulated(3))
    small_print = [*drawn(ax, "caption"), ax.get_legend()]
    before = [each.get_window_extent().width / ax.figure.dpi for each in small_print]
    ax.figure.set_dpi(dpi)
    assert_legible(ax.figure)
    after = [each.get_window_extent().width / dpi for each in small_print]
    assert after == pytest.approx(before, rel=0.02)


def test_legends_captions_and_the_users_own_title(chinese_font, complaints, printed):
    ax = ef.plot.pass_k(simulated(2, "通义{}"))
    assert "通义0" in drawn(ax, "caption")[0].get_text()
    assert all(map(has_glyphs, [*ax.get_legend().get_texts(), *drawn(ax, "caption")]))
    plain = ef.plot.ranks(simulated(1))
    plain.set_title("排名")
    assert has_glyphs(printed(plain).axes[0].title)
    assert complaints() == []


def test_a_font_installed_after_matplotlib_listed_them(chinese_font, complaints, monkeypatch):
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [f for f in manager.ttflist if "wqy" not in f.fname])
    manager._findfont_cached.cache_clear()
    _fonts._add_new_system_fonts.cache_clear()
    with mpl.rc_context({"font.family": chinese_font}):
        ax = ef.plot.ranks(simulated(1, "通义千问"))
    _fonts._add_new_system_fonts.cache_clear()
    ax.figure.draw_without_rendering()
    (label,) = ax.get_yticklabels()
    assert Path(font_manager.findfont(label.get_fontproperties())).name == "wqy-microhei.ttc"
    assert complaints() == []


@pytest.mark.skipif(mpl.__version_info__ < (3, 11), reason="Earlier ones warn of each glyph.")
def test_one_warning_where_no_font_has_a_character(complaints, tmp_path):
    trials = simulated(2, UNASSIGNED + "{}")
    ax = ef.plot.ranking(trials)
    ax.figure.savefig(tmp_path / "own.png")
    ef.plot.save(ax, tmp_path / "chart.pdf", width="single")
    ef.plot.ranks(trials)
    (message,) = complaints()
    assert message.startswith(r"No installed font has all the characters of '\U0003fff0")


def test_a_report_has_the_users_font_and_the_glyphs(chinese_font, complaints, tmp_path):
    trials = simulated(1, "通义千问", repetitions=1)[["model", "case", "passed"]]
    with mpl.rc_context({"font.family": "serif", "font.serif": ["STIXGeneral"]}):
        ef.export(trials, tmp_path / "report.html")
    pictures = re.findall(
        r"svg\+xml;base64,([^\"]+)", (tmp_path / "report.html").read_text("utf-8")
    )
    page = "".join(b64decode(each).decode() for each in pictures)
    fonts = set(re.findall(r'<path id="[^"]*?([A-Za-z]+)(?:-Regular)?-[0-9a-f]+"', page))
    assert "STIXGeneral" in fonts
    assert len(fonts - {"STIXGeneral", "DejaVuSans"}) == 1
    assert "LastResort" not in page
    assert complaints() == []
