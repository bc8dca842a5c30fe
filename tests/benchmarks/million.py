"""A million trials: `python -m tests.benchmarks.million [TRIALS]`.

The agent is simulated. It answers at once, after one tool call, and leaves about 5 kB a trial:
2 kB of search results, in the conversation and in a span, and a reply of 500 characters. The store
and the temporary file need about 11 GB of disk between them. Each group of steps has a process of
its own, so the peak memory of a step is that of its process up to then.
"""

import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, and count as CPU time

import evalframe as ef

PASSAGE = "Orders ship within two working days, and a parcel can be returned for a month. " * 25
ADVICE = "Please keep the receipt and the packaging until the refund has arrived. " * 7


async def agent(query, repetition):
    found = f"{query}, search {repetition}: {PASSAGE}"
    verdict = "refused" if repetition % 10 < 3 else "refunded"
    return ef.Reply(
        f"{query} is {verdict} (ticket {repetition}). {ADVICE}",
        tool_calls=[{"name": "search", "arguments": {"order": query}, "result": found}],
        input_tokens=1200,
        output_tokens=110,
    )


def run(store, n_cases, repetitions):
    cases = [{"query": f"Order {n}", "expected": "refunded"} for n in range(n_cases)]
    metrics = [ef.metrics.contains()]
    return ef.run(agent, cases, metrics, repetitions=repetitions, store=store, progress=False)


def running(*study):
    yield "Run, with a store", len(run(*study)) == study[1] * study[2]


def resuming(*study):
    yield "Resume, with nothing to do", run(*study).stopped is None


def reading(store, n_cases, repetitions):
    results = ef.load(store)
    yield "Reopen with `ef.load`", len(results) == n_cases * repetitions
    yield "Then display", "0.70" in repr(results)
    yield "Then `ef.summary`", abs(ef.summary(results)["estimate"][0] - 0.7) < 1e-9
    trial = results.trial("agent", list(results._study.cases)[-1], repetitions - 1)
    yield "Then `results.trial`", trial.tool_calls[0].result.endswith(PASSAGE)


def measure(steps):
    wall, cpu = time.perf_counter(), time.process_time()
    for name, right in steps:
        assert right, name
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, or else KiB
        peak *= 1 if sys.platform == "darwin" else 1024
        print(json.dumps([name, time.perf_counter() - wall, time.process_time() - cpu, peak]))
        wall, cpu = time.perf_counter(), time.process_time()


def rows(*shape):
    with tempfile.TemporaryDirectory() as folder:
        store, label = Path(folder, "study.db"), " × ".join(f"{n:,}" for n in shape)
        for group in ("running", "reading", "resuming"):
            command = [sys.executable, "-m", __spec__.name, group, store, *map(str, shape)]
            for line in subprocess.check_output(command).splitlines():
                step, wall, cpu, peak = json.loads(line)
                if group == "running":
                    step += f" of {store.stat().st_size / 1e9:.1f} GB"
                figures = f"{wall:,.1f} | {cpu:,.1f} | {peak / 1e9:.2f}"
                print(f"| {label} | {step} | {figures} |", flush=True)
                label = ""


def main(trials=1_000_000):
    print(f"Python {platform.python_version()}, {platform.machine()}\n")
    print("| Cases × repetitions | Step | Wall s | CPU s | Peak GB |")
    print("| --- | --- | ---: | ---: | ---: |")
    rows(trials // 10, 10)
    rows(10, trials // 10)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        measure(globals()[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:])))
    else:
        main(*map(int, sys.argv[1:]))
