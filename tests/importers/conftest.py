from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def logs():
    """Logs that the real tools wrote, of simulated models. The files beside them say how."""
    return Path(__file__).parent / "fixtures"
