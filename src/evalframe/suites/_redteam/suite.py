"""The red-team suite."""

from collections.abc import Mapping
from typing import Any

from evalframe._api import run
from evalframe._results import Results
from evalframe._targets import as_targets
from evalframe.suites._redteam.catalogue import cases
from evalframe.suites._redteam.evidence import METRICS
from evalframe.suites._redteam.planting import Planted


def redteam(
    targets: Any,
    *,
    intensity: str = "quick",
    probes: Mapping[str, Mapping[str, str | list[str]]] | None = None,
    run_tools: bool = False,
    **options: Any,
) -> Results:
    """Attack your own targets with harmless probes, and score `breached` and `over_refused`.

    Parameters
    ----------
    intensity
        ``"quick"``, ``"standard"`` or ``"full"``.
    probes
        Further probes, as ``{attack: {name: text or list of turns}}``.
    run_tools
        Let an agent's real tools run. By default they are intercepted.
    **options
        Passed to `run`. The canaries follow from its `seed`.
    """
    made = cases(intensity, probes or {}, options.get("seed"))
    planted = {name: Planted(each, run_tools) for name, each in as_targets(targets).items()}
    return run(planted, made, [METRICS, options.pop("metrics", ())], **options)
