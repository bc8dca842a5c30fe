"""Charts. Each takes the arguments of the function that it draws and `ax=`, and returns Axes."""

from evalframe.plot._ranking import ranking

__all__ = ["ranking"]
