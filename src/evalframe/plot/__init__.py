"""Charts. Each takes the arguments of the function that it draws and `ax=`, and returns Axes."""

from evalframe.plot._differences import differences
from evalframe.plot._heatmap import heatmap
from evalframe.plot._latency import latency
from evalframe.plot._pass_k import pass_k
from evalframe.plot._ranking import ranking
from evalframe.plot._ranks import ranks
from evalframe.plot._save import save
from evalframe.plot._tradeoff import tradeoff

__all__ = [
    "differences",
    "heatmap",
    "latency",
    "pass_k",
    "ranking",
    "ranks",
    "save",
    "tradeoff",
]
