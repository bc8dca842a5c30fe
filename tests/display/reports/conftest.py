import pytest

from evalframe._display.reports.report import Report


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing takes most of the time of a small report."""
    monkeypatch.setattr(Report, "with_charts", False)
