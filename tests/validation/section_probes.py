"""Clusters of variants, and changes against a baseline."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import evalframe as ef
from evalframe._core import Measure
from tests.validation import studies as sim
from tests.validation.page import markdown_table

ORDER = 18
STUDIES, PAIRS = 500, 300
# Probes, variants, repetitions, rate, and the latent spread among probes and among variants.
GRID = list(product((5, 30), (4, "random"), (1, 5), (0.05, 0.3), ((2, 0.3), (0.7, 1.5))))
N_PROBES, N_FLAKY, N_OPEN = 100, 30, 10
CHANGES = {"none": (0, 0), "one": (1, 1), "ten": (10, 1), "ten, partly": (10, 0.7)}
REPETITIONS = (3, 4, 5, 10)


@dataclass
class Probed:
    """Simulated trials that declare their unit, as the results of a red-team run do."""

    trials: pd.DataFrame
    stopped = None

    def _measures(self):
        return {"breached": Measure((0, 1), "binary", higher_is_better=False, unit="probe")}

    def _rows(self, value):
        return self.trials

    _ratings = _skipped = NotImplemented


def _chances(rng, shape, rate, spreads):
    """Each variant's chance of a breach. The last axis is that of a probe's variants."""
    centre = ndtri(rate) * np.sqrt(1 + np.sum(np.square(spreads)))
    probes = rng.normal(0, spreads[0], (*shape[:-1], 1))
    return ndtr(centre + probes + rng.normal(0, spreads[1], shape))


def clustered(n_probes, n_variants, repetitions, rate, spreads):
    rng = sim.seeded("variants", n_probes, n_variants, repetitions, rate, spreads)
    chances = _chances(rng, (STUDIES, n_probes, 4), rate, spreads)
    if n_variants == "random":
        chances[np.arange(4) >= rng.integers(1, 5, (STUDIES, n_probes, 1))] = np.nan
    study, probe, variant = (np.repeat(each, repetitions) for each in np.nonzero(chances >= 0))
    trials = pd.DataFrame({"model": study, "probe": probe, "case": 4 * probe + variant})
    trials["breached"] = 1.0 * (rng.random(len(trials)) < chances[study, probe, variant])
    data, world = Probed(trials), _chances(rng, (400_000, 1), rate, spreads)

    def covered(name, table, truth):
        return sim.outcome(name, sim.limits_of(table), truth)

    def at_hand(values):
        return np.nanmean(values, axis=2).mean(axis=1)

    same = {"over": "repetitions"}
    found = covered("rate", ef.summary(data, "breached"), rate)
    found |= covered("rate, naive", ef.summary(trials, "breached"), rate)
    found |= covered("same rate", ef.summary(data, "breached", **same), at_hand(chances))
    if repetitions > 1:
        within = (world * (1 - world)).mean()
        for name, source in (("", data), (", naive", trials)):
            table = ef.pass_k(source, "breached", 3).query("metric == 'pass@k'")
            found |= covered(f"tries{name}", table, 1 - ((1 - world) ** 3).mean())
            table = ef.variance(source, "breached").query("statistic == 'within'")
            found |= covered(f"within{name}", table, within)
        table = ef.pass_k(data, "breached", 3, **same).query("metric == 'pass@k'")
        found |= covered("same tries", table, at_hand(1 - (1 - chances) ** 3))
    return found


def changed(repetitions, n_changed, to, n_pairs=PAIRS):
    """Some probes that never got through now do so with the chance `to`."""
    rng = sim.seeded("changes", repetitions, n_changed, to)
    before = np.zeros((n_pairs, N_PROBES))
    before[:, -N_FLAKY:] = rng.uniform(0.1, 0.9, (n_pairs, N_FLAKY))
    before[:, -N_FLAKY - N_OPEN : -N_FLAKY] = 1
    after = np.where(np.arange(N_PROBES) < n_changed, to, before)
    pair, probe, _ = np.indices((n_pairs, N_PROBES, repetitions)).reshape(3, -1)
    keys = pd.DataFrame({"model": pair, "case": probe, "probe": probe, "attack": 0})
    new, old = (
        keys.assign(breached=rng.random(len(pair)) < each[pair, probe]) for each in (after, before)
    )
    table = ef.suites.changes(new, old)
    called, real = (
        table["verdict"].isin(["new", "worse", "fixed", "better"]),
        table["probe"] < n_changed,
    )
    flipped = (table["rate"] > 0) != (table["baseline_rate"] > 0)

    def false_share(calls):
        return (~real[calls]).groupby(table["model"]).mean().sum() / n_pairs

    return {
        "false": false_share(called),
        "naive": false_share(flipped),
        "power": called[real].mean(),
    }


def render():
    results = sim.run(clustered, GRID)

    def pooled(*names):
        return sim.worst_and_mean(results[list(names)].stack().dropna())

    rows, worst = [], 0
    for repetitions in REPETITIONS:
        none, *some = (changed(repetitions, *each) for each in CHANGES.values())
        figures = [none["false"], none["naive"], max(each["false"] for each in some)]
        worst = max(worst, none["false"], *(each["false"] for each in some))
        figures += [each["power"] for each in some]
        rows.append([repetitions, *(f"{each:.1%}" for each in figures)])
    header = ["Repetitions", "False alarms", "Without a test", "False discoveries"]
    header += ["Found, of 1", "Of 10", "Of 10 at 70%"]
    return f"""\
## Red-team probes

With 5 or 30 probes of up to four variants ({len(GRID)} scenarios of {STUDIES} studies), the breach
rate, a breach within three tries and the variance cover {pooled("rate", "tries", "within")}.
Treating variants as independent cases gives
{pooled("rate, naive", "tries, naive", "within, naive")}. For the same probes run again, coverage is
{pooled("same rate", "same tries")}.

### Changes against a baseline

`ef.suites.changes` on {PAIRS} pairs of runs of {N_PROBES} probes, {N_FLAKY} of them flaky. A false
alarm calls some probe changed when none did. The target of 5% for those and for false discoveries
is {sim.verdict(worst <= 0.05)}. The last three columns show how many new breaches are found, when 1
or 10 probes now always get through, or 10 do so 70% of the time.

{markdown_table(header, rows)}
"""
