"""Coverage of `summary` and `quantiles` on real latencies."""

from pathlib import Path

import numpy as np
import pandas as pd

import evalframe as ef
from tests.validation import studies as sim
from tests.validation.page import markdown_table

ORDER = 13
DATA = Path(__file__).parents[3] / "shared" / "data"
STUDIES, SIZES, QS = 1000, (10, 30, 100), (0.5, 0.9)


def populations(data):
    """Series of real times. Failed requests are left out."""
    requests = pd.read_csv(data / "llmperf-70b" / "requests.csv")
    for _, own in requests[requests["error_code"].isna()].groupby("provider"):
        yield own["ttft_s"].to_numpy()
        yield own["end_to_end_latency_s"].to_numpy()
    agents = pd.read_csv(data / "humaneval-agents" / "trials.csv")
    for _, own in agents.groupby(["strategy", "model"]):
        yield own["task_time_s"].dropna().to_numpy()


def resampled(values, n):
    drawn = sim.seeded("real latency", n, len(values)).choice(values, STUDIES * n)
    trials = sim.frame_of(np.ones((STUDIES, n), dtype=int), "latency_s", drawn)
    means = ef.summary(trials, "latency_s", by="study")
    found = {"mean": sim.covered(sim.limits_of(means), values.mean()).mean()}
    table = ef.quantiles(trials, q=QS, by="study")
    for q in QS:
        truth = np.quantile(values, q, method="inverted_cdf")
        found[q] = sim.covered(sim.limits_of(table[table["q"] == q]), truth).mean()
    return found


def render():
    real, rows = list(populations(DATA)), []
    for n in SIZES:
        results = sim.run(resampled, [(values, n) for values in real])
        rows.append([n, *(sim.worst_and_mean(results[name]) for name in results)])
    return f"""\
## Real latencies

Real latencies have rare spikes, so their means do worse than simulated ones. Each of {len(real)}
real series, from Anyscale's LLMPerf and the HumanEval agents of Kapoor et al., is sampled
{STUDIES:,} times.

{markdown_table(["Cases", "Mean", "P50", "P90"], rows)}

That is why a mean time or cost is labelled approximate, and its spread gets no interval.
"""
