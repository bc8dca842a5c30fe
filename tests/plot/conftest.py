import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

import evalframe as ef
from tests.plot import flows


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def triage():
    return flows.run()


@pytest.fixture
def printed(monkeypatch, tmp_path):
    """Save a chart, and return the figure that would have gone into the file."""

    def save(chart, **options):
        written = []
        with monkeypatch.context() as patch:
            patch.setattr(Figure, "savefig", lambda figure, *_, **__: written.append(figure))
            ef.plot.save(chart, tmp_path / "chart.png", **options)
        return written[0]

    return save
