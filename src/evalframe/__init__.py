"""How good, how steady and how fast your AI agents are, and how sure you may be of it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalframe import datasets as datasets
    from evalframe import maf as maf
    from evalframe import metrics as metrics
    from evalframe import plot as plot
    from evalframe import suites as suites
    from evalframe._analysis.bradley_terry import bradley_terry as bradley_terry
    from evalframe._analysis.compare import compare as compare
    from evalframe._analysis.failures import failures as failures
    from evalframe._analysis.gate import gate as gate
    from evalframe._analysis.judges.agreement import agreement as agreement
    from evalframe._analysis.judges.calibration import Calibration as Calibration
    from evalframe._analysis.judges.calibration import calibrate as calibrate
    from evalframe._analysis.judges.consensus import consensus as consensus
    from evalframe._analysis.judges.debias import debias as debias
    from evalframe._analysis.leaderboard import leaderboard as leaderboard
    from evalframe._analysis.plan import plan as plan
    from evalframe._analysis.quantiles import quantiles as quantiles
    from evalframe._analysis.rank import rank as rank
    from evalframe._analysis.reliability import flaky as flaky
    from evalframe._analysis.reliability import pass_k as pass_k
    from evalframe._analysis.reliability import variance as variance
    from evalframe._analysis.summary import summary as summary
    from evalframe._analysis.workflows import edges as edges
    from evalframe._analysis.workflows import paths as paths
    from evalframe._analysis.workflows import steps as steps
    from evalframe._api import arun as arun
    from evalframe._api import run as run
    from evalframe._api import score as score
    from evalframe._cases import read_cases as read_cases
    from evalframe._engine.stopping import until as until
    from evalframe._importers import load as load
    from evalframe._pairwise import pairwise as pairwise
    from evalframe._records import Reply as Reply
    from evalframe._records import RunStopped as RunStopped
    from evalframe._records import Score as Score
    from evalframe._records import Unavailable as Unavailable
    from evalframe._reports.export import export as export
    from evalframe._results import Results as Results
    from evalframe._results.sample import sample as sample
    from evalframe._study.study import study as study
    from evalframe._targets.agents.agent import agent as agent
    from evalframe._targets.agents.workflow import workflow as workflow
    from evalframe._targets.chat import chat as chat
    from evalframe._targets.local import local as local
    from evalframe._widgets.explore import explore as explore
    from evalframe._widgets.label import label as label
    from evalframe.metrics._define import metric as metric
    from evalframe.metrics._expect import expect as expect
    from evalframe.metrics._panel import panel as panel

__version__ = "0.1.0"

_MODULES = ("datasets", "maf", "metrics", "plot", "suites")
_NAMES = {
    "_analysis.bradley_terry": ("bradley_terry",),
    "_analysis.compare": ("compare",),
    "_analysis.failures": ("failures",),
    "_analysis.gate": ("gate",),
    "_analysis.judges.agreement": ("agreement",),
    "_analysis.judges.calibration": ("Calibration", "calibrate"),
    "_analysis.judges.consensus": ("consensus",),
    "_analysis.judges.debias": ("debias",),
    "_analysis.leaderboard": ("leaderboard",),
    "_analysis.plan": ("plan",),
    "_analysis.quantiles": ("quantiles",),
    "_analysis.rank": ("rank",),
    "_analysis.reliability": ("flaky", "pass_k", "variance"),
    "_analysis.summary": ("summary",),
    "_analysis.workflows": ("edges", "paths", "steps"),
    "_api": ("arun", "run", "score"),
    "_cases": ("read_cases",),
    "_engine.stopping": ("until",),
    "_importers": ("load",),
    "_pairwise": ("pairwise",),
    "_records": ("Reply", "RunStopped", "Score", "Unavailable"),
    "_reports.export": ("export",),
    "_results": ("Results",),
    "_results.sample": ("sample",),
    "_study.study": ("study",),
    "_targets.agents.agent": ("agent",),
    "_targets.agents.workflow": ("workflow",),
    "_targets.chat": ("chat",),
    "_targets.local": ("local",),
    "_widgets.explore": ("explore",),
    "_widgets.label": ("label",),
    "metrics._define": ("metric",),
    "metrics._expect": ("expect",),
    "metrics._panel": ("panel",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted([*_MODULES, *_HOMES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
