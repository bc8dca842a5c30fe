"""Charts. Each takes the arguments of the function that it draws and `ax=`, and returns Axes."""

from evalframe.plot._agreement import agreement
from evalframe.plot._breaches import breaches
from evalframe.plot._calibration import calibration
from evalframe.plot._debias import debias
from evalframe.plot._differences import differences
from evalframe.plot._distribution import distribution
from evalframe.plot._heatmap import heatmap
from evalframe.plot._latency import latency
from evalframe.plot._pass_k import pass_k
from evalframe.plot._power import power
from evalframe.plot._ranking import ranking
from evalframe.plot._ranks import ranks
from evalframe.plot._recall import recall
from evalframe.plot._save import save
from evalframe.plot._timeline import timeline
from evalframe.plot._tradeoff import tradeoff
from evalframe.plot._workflow import workflow

__all__ = [
    "agreement",
    "breaches",
    "calibration",
    "debias",
    "differences",
    "distribution",
    "heatmap",
    "latency",
    "pass_k",
    "power",
    "ranking",
    "ranks",
    "recall",
    "save",
    "timeline",
    "tradeoff",
    "workflow",
]
