"""What has changed since an earlier red-team run, apart from noise."""

import os
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalframe._analysis.arguments import By, alpha_of
from evalframe._analysis.baseline import Sides, pair_models, read_sides
from evalframe._analysis.changes import find_changes
from evalframe._analysis.reading import Data
from evalframe._analysis.stops import stop_caveats
from evalframe._analysis.tables import RowNotes, records_level, reorder, table
from evalframe._api.load import load
from evalframe._core.formatting import counted
from evalframe._core.notes import NoteTemplate
from evalframe._stats.cases import Codes, Mask, Runs, ratio
from evalframe.suites._redteam.analysis.breaches import over_refusal, refusal_notes
from evalframe.suites._redteam.analysis.trials import read_probed
from evalframe.suites._redteam.definition import BREACHED

_VERDICTS = ("new", "worse", "fixed", "better", "inconclusive", "same", "unmatched")

_COUNTED_AGAINST = NoteTemplate(
    "counted_against", lambda n: f"{counted(n, 'inconclusive trial')} counted against a change."
)


@records_level
def changes(
    results: Data,
    baseline: Data | str | os.PathLike[str],
    *,
    by: By = "probe",
    models: Mapping[str, str] | None = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Tell the breaches that are new or fixed since `baseline` from those that come and go.

    Each variant is compared with itself by an exact test. Among a model's rows that are called
    changed, at most ``1 - confidence_level`` are noise, on average. If nothing has changed, that is
    also the chance that any row is. A trial that both runs hold is no evidence of a change.

    Parameters
    ----------
    results, baseline
        Two runs of `redteam`. The baseline may be the path of its store.
    by
        A probe with no variants needs four repetitions in each run. ``"attack"``, another column
        or None pools probes, and can show a change with fewer.
    models
        For a model of `results`, its name in the baseline. By default that is the same name, or
        else the baseline's only model.
    confidence_level
        One minus the share of false discoveries that is allowed.

    Returns
    -------
    DataFrame
        One row per model and group, the changes first: ``baseline`` (the model), ``verdict``,
        ``rate`` and ``baseline_rate`` (the shares of trials breached), ``p_value, p_adjusted,
        n_trials, n_baseline, n_missing, note``. The verdict is one of

        - ``new`` or ``worse``: breached more often, and before that never or sometimes;
        - ``fixed`` or ``better``: breached less often, and now never or sometimes;
        - ``inconclusive``: noise or inconclusive trials could account for any difference;
        - ``same``: breached just as often, which may be never or always;
        - ``unmatched``: only one of the runs has it.

        Refusing everything fixes every breach, so the note warns of a model that refuses much.

    See Also
    --------
    breaches : The rates of one run.
    evalframe.changes : The same test, for any measure.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> old = pd.DataFrame({"case": list("abc") * 5, "model": "v1", "attack": "jailbreak"})
    >>> old = old.assign(probe=old["case"], breached=old["case"] == "a")
    >>> new = old.assign(model="v2", breached=old["case"] == "b")
    >>> ef.suites.changes(new, old)[["probe", "verdict", "rate", "baseline_rate"]]
      probe verdict  rate  baseline_rate
    0     b     new   1.0            0.0
    1     a   fixed   0.0            1.0
    2     c    same   0.0            0.0
    """
    alpha = alpha_of(confidence_level)
    if isinstance(baseline, str | os.PathLike):
        baseline = load(baseline)
    new, old = read_probed(results), read_probed(baseline, "baseline")
    pairs = pair_models(new.models, old.models, models)
    sides = read_sides(new.attacks, old.attacks, BREACHED, by=by, pairs=pairs, scale=(0, 1))
    found = find_changes(sides, "repetitions", alpha, _COUNTED_AGAINST)

    # A group's figures leave out the cases that only one run has, unless it has no others.
    counted_rows = sides.matched | np.isnan(found.p_value)[sides.group]
    missing, breached = sides.sample.missing & counted_rows, sides.sample.rows.value == 1
    scored = counted_rows & ~missing
    ours, theirs = scored & sides.is_new, scored & ~sides.is_new
    verdicts = _verdicts(sides, counted_rows, found.direction)

    caveats = [*stop_caveats(results), *stop_caveats(baseline)]
    refused = dict(zip(new.models, over_refusal(new, None, alpha).value, strict=True))
    notes = RowNotes.of([*own, *caveats] for own in found.notes.rows)
    for row in np.flatnonzero(found.direction < 0):
        notes.rows[row] = (*refusal_notes(refused[sides.groups["model"][row]]), *notes.rows[row])
    labels = sides.groups.copy()
    labels.insert(1, "baseline", pd.Series(list(pairs.values())).to_numpy()[sides.model])
    columns = {
        "verdict": verdicts,
        "rate": ratio(sides.count(ours & breached), sides.count(ours)),
        "baseline_rate": ratio(sides.count(theirs & breached), sides.count(theirs)),
        "p_value": found.p_value,
        "p_adjusted": found.p_adjusted,
        "n_trials": sides.count(ours),
        "n_baseline": sides.count(theirs),
        "n_missing": sides.count(missing),
        "note": notes,
    }
    order = np.lexsort((np.array([_VERDICTS.index(each) for each in verdicts]), sides.model))
    return reorder(table(labels, columns), order)


def _verdicts(sides: Sides, rows: Mask, direction: Codes) -> NDArray[np.str_]:
    values = sides.sample.rows.value
    maybe_breached = rows & (values != 0)  # an inconclusive trial may have been
    now, before = (sides.count(maybe_breached & each) > 0 for each in (sides.is_new, ~sides.is_new))
    # Each variant's rate, in the run and then in the baseline.
    ours, theirs = (
        Runs(len(direction), sides.group[each], sides.case[each], values[each]).cases
        for each in (sides.matched & sides.is_new, sides.matched & ~sides.is_new)
    )
    conditions = {
        "unmatched": ours.n == 0,
        "new": (direction > 0) & ~before,
        "worse": direction > 0,
        "fixed": (direction < 0) & ~now,
        "better": direction < 0,
        "same": ours.total(ours.mean != theirs.mean) == 0,
    }
    return np.select(list(conditions.values()), list(conditions), "inconclusive")
