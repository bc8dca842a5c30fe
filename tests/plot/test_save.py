import pickle
import re
from xml.etree import ElementTree

import matplotlib as mpl
import pytest
from matplotlib import pyplot as plt

import evalframe as ef
from tests.plot.charts import assert_legible, drawn, simulated


@pytest.fixture
def ax():
    return ef.plot.pass_k(simulated(2, "_$x^$ <{}>"))


def test_widths_are_exact_and_text_stays_text(ax, tmp_path):
    with mpl.rc_context({"savefig.bbox": "tight"}):
        pdf = ef.plot.save(ax, tmp_path / "new" / "a.PDF", width="Nature").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(89 / 25.4 * 72)
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    svg = ElementTree.parse(ef.plot.save(ax, tmp_path / "a.svg", width=4, height=3)).getroot()
    assert (svg.get("width"), svg.get("height")) == ("288pt", "216pt")
    assert "_$x^$ <0>" in set(svg.itertext())
    assert plt.imread(ef.plot.save(ax, tmp_path / "a.png", width="icml")).shape[1] == 975


def test_the_figure_and_matplotlib_stay_as_they_were(ax, tmp_path):
    def pixels():
        ax.figure.canvas.draw()
        return bytes(ax.figure.canvas.buffer_rgba())

    ax.figure.set_layout_engine("none")  # which would move by a hair at each drawing
    before, settings = pixels(), dict(mpl.rcParams)
    first, second = (ef.plot.save(ax, tmp_path / n, width="single") for n in ("a.pdf", "b.pdf"))
    assert first.read_bytes() == second.read_bytes()
    assert (pixels(), dict(mpl.rcParams)) == (before, settings)
    assert plt.get_fignums() == [ax.figure.number]
    assert pickle.loads(pickle.dumps(ax.figure)).axes


def test_what_the_user_added_is_kept_and_nothing_is_doubled(ax, printed):
    ax.set(title="Mine", ylabel="$p^k$", ylim=(0.1, 0.9))
    ax.axhline(0.5, gid="mine")
    ax.format_coord = lambda x, y: "a function that can't be pickled"
    (saved,) = printed(ax, width="nature", caption=False).axes
    assert (saved.get_title(), saved.get_ylabel()) == ("Mine", "$p^k$")
    assert saved.get_ylim() == (0.1, 0.9)
    assert [len(drawn(saved, gid)) for gid in ("mine", "pass^k", "caption")] == [1, 2, 0]
    assert max(text.get_fontsize() for text in saved.get_xticklabels()) <= 7
    assert_legible(saved.figure)


def test_the_style_that_a_chart_was_drawn_in_is_kept(printed):
    with mpl.rc_context({"font.family": "serif", "text.color": "white"}):
        ax = ef.plot.ranks(simulated(1))
    (caption,) = drawn(printed(ax, width="single").axes[0], "caption")
    assert (caption.get_fontfamily(), caption.get_color()[:3]) == (["serif"], (1, 1, 1))


def test_panels_and_other_figures(printed):
    assert_legible(printed(ef.plot.ranking(simulated(3), ["passed", "score"]), width="neurips"))
    ax = ef.plot.ranks(simulated(2))
    ax.clear()
    ax.figure.set_size_inches(8, 4)
    ax.plot([1, 2])
    figure = printed(ax.figure, width=4)
    assert (*figure.get_size_inches(), len(figure.axes[0].lines)) == (4, 2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "a.jpg"}, r"\.pdf, \.svg or \.png"),
        ({"width": 89}, "2 to 50 inches"),
        ({"width": "science"}, "'nature'"),
        ({"dpi": 0}, "`dpi`"),
        ({"ax_or_figure": "ranking"}, "what a chart returns"),
    ],
)
def test_bad_arguments_write_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((TypeError, ValueError), match=message):
        ef.plot.save(**{"ax_or_figure": plt.figure(), "path": "a.pdf", **arguments})
    assert not list(tmp_path.iterdir())
