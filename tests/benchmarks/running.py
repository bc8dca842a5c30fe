"""The engine's speed beside other tools: `python -m tests.benchmarks.running`.

Every measurement has a process of its own, and follows a short warm-up that does the imports.
"""

import json
import resource
import statistics
import subprocess
import sys
import time

from tests.benchmarks import contenders
from tests.benchmarks.server import serving

ROUNDS = 3
ENDPOINT = {
    "`ef.chat`, with a store": ("evalframe_chat", 2000),
    "Bare openai SDK loop": ("sdk_loop", 2000),
    "pydantic-evals over the SDK": ("pydantic_evals_sdk", 2000),
    "Inspect": ("inspect_endpoint", 2000),
    "evalframe on an agent, with a store": ("evalframe_agent", 2000),
    "Bare `Agent.run` loop": ("agent_loop", 2000),
}
INSTANT = {
    "evalframe, async function, with a store": ("evalframe_async", 10_000),
    "pydantic-evals, async function": ("pydantic_evals_async", 10_000),
    "evalframe, sync function, with a store": ("evalframe_sync", 10_000),
    "pydantic-evals, sync function": ("pydantic_evals_sync", 10_000),
    "Inspect": ("inspect_instant", 1000),
    "evalframe, async, at ten times the size": ("evalframe_async", 100_000),
    "evalframe, sync, at ten times the size": ("evalframe_sync", 100_000),
}


def measure(name, n, url):
    work = getattr(contenders, name)
    work(100, url)
    wall, cpu = time.perf_counter(), time.process_time()
    latencies = list(work(n, url))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return {
        "Trials/s": len(latencies) / wall,
        "Lost": n - len(latencies),
        "Reported P90, ms": statistics.quantiles(latencies, n=10)[-1] * 1000,
        "CPU ms a trial": cpu / n * 1000,
        "Wall ms a trial": wall / n * 1000,
        "Peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def child(*args):
    return json.loads(subprocess.check_output([sys.executable, *map(str, args)]))


def table(rows, columns, url):
    rounds = {label: [] for label in rows}
    for number in range(ROUNDS):  # interleaved, so that a busy spell hits all alike
        for label, (name, n) in rows.items():
            if not (number and name.startswith("inspect")):  # too slow to repeat
                rounds[label].append(child("-m", __spec__.name, name, n, url))
    print(f"| | Trials | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 2)}")
    for label, found in rounds.items():
        medians = (statistics.median(each[column] for each in found) for column in columns)
        cells = " | ".join(f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in medians)
        print(f"| {label} | {rows[label][1]:,} | {cells} |", flush=True)
    print()


def main():
    with serving() as url:
        table(ENDPOINT, ["Trials/s", "Reported P90, ms", "CPU ms a trial", "Lost"], url)
        table(INSTANT, ["CPU ms a trial", "Wall ms a trial", "Peak MB"], url)
    code = "import time; t = time.perf_counter(); import evalframe; print(time.perf_counter() - t)"
    seconds = statistics.median(child("-c", code) for _ in range(9))
    print(f"`import evalframe` takes {seconds * 1000:.1f} ms.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
    else:
        main()
