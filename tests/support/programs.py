"""The programs that some tests need. Without one they skip, but in CI they fail."""

import os
import shutil

import pytest


def lacking(what):
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    stop(f"There is no {what}.")


def program(*names):
    """The path of the first of these that is on the PATH."""
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"{names[0]} on the PATH")
