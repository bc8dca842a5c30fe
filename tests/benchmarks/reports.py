"""How long a report of 100 models takes, and what a trial costs in Excel.

Run with ``python -m tests.benchmarks.reports``. The models are simulated, and times are process
CPU time with freshly loaded results. The targets: under 10 s, and under 0.3 ms a trial.
"""

import os
import platform
import time
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, and count as CPU time

import numpy as np

import evalframe as ef

MODELS, CASES, REPETITIONS = 100, 50, 3


def simulated_study():
    """Half of the trials fail, and each has a time, a cost and a reply of its own."""
    rng = np.random.default_rng(0)
    ease = rng.standard_normal(CASES)
    rows = []
    for model, case, repetition in np.ndindex(MODELS, CASES, REPETITIONS):
        is_right = ease[case] + 2 * model / MODELS - 1 + rng.standard_normal() > 0
        answer = 2 * case + (0 if is_right else rng.integers(1, 9))
        rows.append(
            {
                "model": f"model-{model}",
                "case": f"sum-{case}",
                "repetition": repetition,
                "category": f"topic-{case % 5}",
                "query": f"What is {case} plus {case}?",
                "expected": f"= {2 * case}.",
                "response": f"I have worked it out (note {len(rows)}): {case} + {case} = {answer}.",
                "latency_s": rng.lognormal(model / MODELS, 0.4),
                "cost_usd": rng.lognormal(model / 30 - 8, 0.2),
            }
        )
    return ef.score(rows, [ef.metrics.contains()], progress=False)


def main():
    print(f"{MODELS} models, {CASES} cases, {REPETITIONS} repetitions; ", end="")
    print(f"Python {platform.python_version()}, {platform.machine()}\n")
    print("| Export | Time | For each trial | Size |")
    print("| --- | ---: | ---: | ---: |")
    with TemporaryDirectory() as folder:
        store = Path(folder, "study.db")
        simulated_study().save(store)
        for name in ("report.html", "report.pdf", "report.md", "data.xlsx", "data.json"):
            results = ef.load(store)
            start = time.process_time()
            path = ef.export(results, Path(folder, name))
            took = time.process_time() - start
            each, size = 1000 * took / len(results), path.stat().st_size / 1e6
            print(f"| `{name}` | {took:.1f} s | {each:.2f} ms | {size:.1f} MB |", flush=True)


if __name__ == "__main__":
    main()
