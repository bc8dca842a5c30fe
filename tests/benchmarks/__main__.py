"""Run every benchmark, each in a process of its own. They print Markdown tables."""

import subprocess
import sys

for name in ("running", "watching", "analysis", "agreement", "explore"):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}"], check=True)
