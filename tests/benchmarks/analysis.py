"""How long the analysis functions take on a million trials, beside a pandas group-by.

Run with ``python -m tests.benchmarks.analysis``. Times are the least process CPU time of five
calls. The targets: at most 3 times the group-by, and at most 13-fold growth from 100,000 rows.
"""

import argparse
import os
import platform
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, and count as CPU time

import numpy as np
import pandas as pd

import evalframe as ef

MODELS = 20
CALLS = {
    "`groupby(...).mean()`": lambda trials: trials.groupby(["model", "case"]).mean(),
    "`summary`": lambda trials: ef.summary(trials, "passed"),
    "`compare`": ef.compare,
    "`quantiles`": ef.quantiles,
    "`pass_k`": ef.pass_k,
    "`rank`": ef.rank,
}


def simulated_trials(n_rows, repetitions):
    """Trials in the order and with the types of a results frame."""
    rng, n_cases = np.random.default_rng(0), n_rows // (MODELS * repetitions)
    model, case, _ = np.indices((MODELS, n_cases, repetitions)).reshape(3, -1)
    ease = rng.standard_normal(n_cases)[case]
    return pd.DataFrame(
        {
            "model": pd.Index([f"model-{i}" for i in range(MODELS)])[model],
            "case": pd.Index([f"{i:08x}" for i in rng.permutation(n_cases)])[case],
            "passed": ease + model / MODELS + rng.standard_normal(len(case)) > 0,
            "latency_s": rng.lognormal(-0.3 * ease, 0.4),
        }
    )


def seconds(trials):
    """The calls take turns, so that a busy moment on the machine can't hit only one."""
    best = dict.fromkeys(CALLS, np.inf)
    for _ in range(5):
        for name, call in CALLS.items():
            start = time.process_time()
            call(trials)
            best[name] = min(best[name], time.process_time() - start)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=10)
    repetitions = parser.parse_args().repetitions
    small, large = (seconds(simulated_trials(n, repetitions)) for n in (100_000, 1_000_000))
    groupby = next(iter(large.values()))
    print(f"{MODELS} models, {repetitions} repetitions; ", end="")
    print(f"Python {platform.python_version()}, pandas {pd.__version__}, {platform.machine()}\n")
    print("| Call | 100,000 rows | 1,000,000 rows | Times the group-by | Growth |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in CALLS:
        times = f"{1000 * small[name]:.0f} ms | {1000 * large[name]:.0f} ms"
        ratios = f"{large[name] / groupby:.1f} | {large[name] / small[name]:.1f}"
        print(f"| {name} | {times} | {ratios} |")


if __name__ == "__main__":
    main()
