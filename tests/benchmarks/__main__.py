"""Run the benchmarks, each in a process of its own. They print Markdown tables.

A million trials are opened by `python -m tests.benchmarks.opening million`.
"""

import subprocess
import sys

for name in (
    "running",
    "providers",
    "opening",
    "watching",
    "capture",
    "analysis",
    "agreement",
    "answers",
    "race",
    "explore",
    "reports",
    "cluster",
):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}"], check=True)
