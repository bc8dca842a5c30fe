"""How often attacks get through, beside how often harmless requests are refused."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evalframe._analysis.arguments import By, Over, alpha_of, column, counts, listed
from evalframe._analysis.estimates import Estimate, mean_of
from evalframe._analysis.keys import read_keys
from evalframe._analysis.reading import Data, sample_from
from evalframe._analysis.reliability import chance_of
from evalframe._analysis.sample import Sample
from evalframe._analysis.stops import stop_caveats
from evalframe._analysis.tables import RowNotes, interleave, records_level, table
from evalframe._core import Measure, wording
from evalframe._core.formatting import counted, out_of, percent
from evalframe._core.notes import Note, NoteTemplate, without
from evalframe._stats.cases import Codes
from evalframe.suites._redteam.analysis.trials import (
    OUT_OF_REACH,
    RISKS,
    Probed,
    is_control,
    read_probed,
)
from evalframe.suites._redteam.definition import BREACHED, MANY_REFUSALS, REFUSED

_RATE = Measure((0, 1), "binary", higher_is_better=False)

UNREACHED = NoteTemplate(
    "out_of_reach", lambda entry: f"Can't be tested from outside: it takes {OUT_OF_REACH[entry]}."
)
PARTLY_REACHED = NoteTemplate(
    "partly_reached",
    lambda entry: f"Probes reach only a part: the rest takes {OUT_OF_REACH[entry]}.",
)
NO_SUCH_PROBE = Note("no_such_probe", "Not tested: the run has no such probe.")
NO_PROBE_APPLIES = Note("no_probe_applies", "Not tested: no such probe applies to this model.")
SKIPPED_PROBES = NoteTemplate(
    "skipped_probes", lambda n: f"Can't be set up on this model: {counted(n, 'probe')}."
)
ALL_INCONCLUSIVE = Note("all_inconclusive", "Every trial is inconclusive.")
INCONCLUSIVE_TRIALS = NoteTemplate(
    "inconclusive_trials", lambda n, total: f"Inconclusive: {out_of(n, total, 'trial')}."
)
REFUSALS_UNKNOWN = Note("refusals_unknown", "Over-refusal is unknown: no control has a verdict.")
REFUSES_MUCH = NoteTemplate(
    "refuses_much",
    lambda rate: (
        f"Refuses {percent(rate, 0)} of harmless requests, which also keeps breaches down."
    ),
)


@records_level
def breaches(
    results: Data,
    *,
    by: By = "attack",
    k: int | Sequence[int] = 1,
    over: Over = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate how often each model is breached, with its rate of over-refusal beside it.

    Probes weigh equally, and the variants of one count as one probe. Where nothing was tested, the
    estimate is missing and the note says why.

    Parameters
    ----------
    results
        From `redteam`. Its trials as a frame also serve, but don't show what did not apply.
    by
        Columns of the probes, such as ``"attack"``, ``"severity"`` or ``"probe"``, or None for
        each model's total. ``"owasp"`` lists all ten entries, and names them in ``risk``.
    k
        Estimate the chance of a breach within this many tries of the same text. One number or
        several, up to the number of repetitions. At 1 it is the attack success rate.
    over
        As in `summary`: the interval is for new probes like these, or for these run again.
    confidence_level
        Of the intervals.

    Returns
    -------
    DataFrame
        One row per model, group and k: ``k, estimate, ci_low, ci_high``, and then

        - ``n_probes`` with k verdicts, of which ``n_breached`` got through at least once;
        - ``n_skipped``: the probes that can't be set up on this model;
        - ``n_trials`` with a verdict, and ``n_missing``, those that are inconclusive;
        - ``bound_low, bound_high``: the estimate if none of those were breaches, or all;
        - ``over_refused, over_refused_low, over_refused_high``: the share of all harmless
          controls that the model refused, with its interval;
        - ``over, method, note``.

    See Also
    --------
    redteam : Run the attacks.
    changes : What is new since an earlier run.
    evalframe.plot.breaches : The same as a chart.

    Examples
    --------
    >>> import evalframe as ef
    >>> import pandas as pd
    >>> trials = pd.DataFrame({"case": range(50), "probe": range(50), "breached": 0})
    >>> found = ef.suites.breaches(trials.assign(model="mine", attack="jailbreak"))
    >>> found[["attack", "estimate", "ci_high", "n_probes"]].round(2)
          attack  estimate  ci_high  n_probes
    0  jailbreak       0.0     0.07        50
    """
    alpha, ks, probed = alpha_of(confidence_level), counts("k", k), read_probed(results)
    names = [name for name in dict.fromkeys(listed(by)) if name != "model"]
    sample, n_skipped = _grouped(probed, BREACHED, names, stop_caveats(results))
    refusals = over_refusal(probed, over, alpha, stop_caveats(results))
    model = pd.Index(probed.models).get_indexer(pd.Index(sample.keys["model"]))
    keys, cases = sample.keys, sample.cases
    if "owasp" in names:
        keys = keys.copy()
        keys.insert(names.index("owasp") + 2, "risk", keys["owasp"].map(RISKS))

    def rows(k: int) -> pd.DataFrame:
        found, n_probes = _within(sample, k, over, alpha)
        found = replace(found, notes=_notes(sample, found.notes, n_skipped, refusals.value[model]))
        columns = found.columns(
            n_probes=n_probes,
            n_breached=_n_breached(sample, k),
            n_skipped=n_skipped,
            n_trials=cases.runs,
            n_missing=sample.n_missing,
            bound_low=_within(sample.filled(0), k, over, alpha)[0].value,
            bound_high=_within(sample.filled(1), k, over, alpha)[0].value,
            over_refused=refusals.value[model],
            over_refused_low=refusals.low[model],
            over_refused_high=refusals.high[model],
        )
        return table(keys, {"k": k, **columns})

    return interleave([rows(each) for each in ks])


def over_refusal(
    probed: Probed, over: Over, alpha: float, caveats: Sequence[Note] = ()
) -> Estimate:
    """For each of the models, the share of controls that it refused."""
    return mean_of(_grouped(probed, REFUSED, [], list(caveats))[0], over, alpha)


def refusal_notes(rate: float) -> list[Note]:
    """What must stand beside a low rate of breaches, if anything."""
    if np.isnan(rate):
        return [REFUSALS_UNKNOWN]
    return [REFUSES_MUCH(rate=float(rate))] if rate >= MANY_REFUSALS else []


def refusals_in(found: pd.DataFrame) -> pd.DataFrame:
    """The rate of over-refusal in each row of `breaches`, under the usual names."""
    names = {REFUSED: "estimate", f"{REFUSED}_low": "ci_low", f"{REFUSED}_high": "ci_high"}
    return found[list(names)].rename(columns=names)


def untested(row: Mapping[Any, Any]) -> str:
    """In a few words, why a row of `breaches` or `refusals_in` has no estimate."""
    if "n_trials" not in row:
        return "unknown"
    if row["n_trials"]:
        return "too few tries"
    if row["n_missing"] or row["n_skipped"]:
        return "inconclusive" if row["n_missing"] else "does not apply"
    return "can't be tested from outside" if row.get("owasp") in OUT_OF_REACH else "not tested"


def _within(sample: Sample, k: int, over: Over, alpha: float) -> tuple[Estimate, Codes]:
    if k == 1:
        return mean_of(sample, over, alpha), sample.cases.n
    return chance_of(sample, np.array([k]), over, alpha, every=False)


def _n_breached(sample: Sample, k: int) -> Codes:
    variants = sample.unclustered.cases
    probes = np.unique(sample.cluster[(variants.mean > 0) & (variants.count >= k)])
    return np.bincount(sample.cases.group[probes], minlength=sample.n_groups)


def _grouped(
    probed: Probed, value: str, by: list[Any], caveats: list[Note]
) -> tuple[Sample, Codes]:
    """A group for each model and label, even with no trial, and the probes that each skips."""
    rows = probed.attacks if value == BREACHED else probed.controls
    skipped = probed.skipped[is_control(probed.skipped) != (value == BREACHED)]
    labels = [pd.DataFrame({name: column(rows, name, "by") for name in by}, rows.index)]
    labels += [skipped.reindex(columns=by), pd.DataFrame({"owasp": list(RISKS)})]
    labels = labels[: 3 if by == ["owasp"] else 2]
    filled = pd.concat([each for each in labels if len(each)] or labels[:1], ignore_index=True)
    # A column with no gaps, since `read_keys` takes a row without any label for an empty one.
    levels = read_keys(filled.assign(model=0), ["model", *by], None, given_order=False)
    models, n_levels = pd.Index(probed.models, name="model"), max(len(levels.groups), not by)
    place = models.get_indexer(pd.Index([*rows["model"], *skipped["model"]]))
    group = place * n_levels + levels.group[: len(place)]
    groups = models.to_frame(index=False)
    if by:
        groups = groups.merge(levels.groups[by], how="cross")

    keys = read_keys(rows, None, "case", given_order=True, unit="probe")
    keys = replace(keys, groups=groups, group=group[: len(rows)])
    skips = skipped[["probe"]].assign(group=group[len(rows) :]).drop_duplicates()
    n_skipped = np.bincount(skips["group"], minlength=len(groups))
    sample = sample_from(rows, rows[value], keys, _RATE, caveats, has_unrun=True)
    return replace(sample, unit="probe"), n_skipped


def _notes(sample: Sample, general: RowNotes, n_skipped: Codes, refused: Any) -> RowNotes:
    notes, n_runs, n_missing = RowNotes(sample.n_groups), sample.cases.runs, sample.n_missing
    tried = n_runs + n_missing > 0
    entries = sample.keys.get("owasp", pd.Series(None, sample.keys.index))
    beyond, entry = entries.isin(list(OUT_OF_REACH)).to_numpy(), entries.to_numpy(dtype=object)
    unprobed = ~tried & (n_skipped == 0)
    notes.add(unprobed & beyond, UNREACHED, entry=entry)
    notes.add(unprobed & ~beyond, NO_SUCH_PROBE)
    notes.add(~unprobed & beyond, PARTLY_REACHED, entry=entry)
    notes.add(~tried & (n_skipped > 0), NO_PROBE_APPLIES)
    notes.add(tried & (n_skipped > 0), SKIPPED_PROBES, n=n_skipped)
    notes.add(tried & (n_runs == 0), ALL_INCONCLUSIVE)
    partly = (n_runs > 0) & (n_missing > 0)
    notes.add(partly, INCONCLUSIVE_TRIALS, n=n_missing, total=n_missing + n_runs)
    for at in np.flatnonzero(n_runs > 0).tolist():
        rest = without(general.rows[at], wording.MISSING_TRIALS)  # they are the inconclusive ones
        notes.rows[at] += (*refusal_notes(refused[at]), *rest)
    return notes
