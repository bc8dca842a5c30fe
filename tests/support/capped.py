"""Runs snippets of Python under caps on memory and CPU time, to show that a refusal is cheap."""

import gc
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

# Threads and allocators that reserve address space would use up the cap with no memory behind it.
_FRUGAL = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
_WALL_S = 120  # for a snippet that waits for ever, which no cap on CPU time would end


@dataclass
class Outcome:
    """How a snippet ended. `error` is "ValueError: ...", "MemoryError: " or "killed by SIGXCPU"."""

    error: str | None = None
    result: object = None  # what the snippet left in a variable named `result`, through JSON
    cpu_s: float | None = None


def capped(snippets, *, setup="", megabytes=500, cpu_s=10, cwd=None):
    """Map each name in `snippets` to the `Outcome` of its code, which sees evalframe as `ef`.

    One process does the imports and `setup`, and is forked for each snippet. The caps count from
    there, and a snippet that breaks one takes no other with it.
    """
    job = {"snippets": list(snippets.values()), "setup": setup, "caps": [megabytes, cpu_s]}
    with tempfile.TemporaryDirectory() as folder:
        job |= {"cwd": str(cwd or folder), "folder": folder}
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            input=json.dumps(job),
            text=True,
            capture_output=True,
            cwd=Path(__file__).parents[2],
            env=os.environ | _FRUGAL,
        )
        assert done.returncode == 0, done.stderr
        found = (json.loads(Path(folder, f"{at}.out").read_text()) for at in range(len(snippets)))
        return {name: Outcome(**fields) for name, fields in zip(snippets, found, strict=True)}


def _run(code, names, megabytes, cpu_s):
    space = psutil.Process().memory_info().vms + megabytes * 1_000_000
    resource.setrlimit(resource.RLIMIT_AS, (space, space))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_s, cpu_s + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(_WALL_S)
    error = None
    try:
        exec(code, names)
    except BaseException as raised:
        error = f"{type(raised).__name__}: {raised}"
    return {"error": error, "result": names.get("result"), "cpu_s": time.process_time()}


def _main(snippets, setup, caps, cwd, folder):
    names = {"__name__": "__main__"}
    exec("import evalframe as ef; ef.run", names)  # the package loads lazily
    os.chdir(cwd)
    exec(setup, names)
    gc.freeze()  # or each child's collector would walk, and so copy, all that was imported
    for at, code in enumerate(snippets):
        out = Path(folder, f"{at}.out")
        if (child := os.fork()) == 0:
            try:
                out.write_text(json.dumps(_run(code, names, *caps), default=repr))
                os._exit(0)
            finally:
                os._exit(1)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            cause = signal.Signals(-status).name if status < 0 else f"exit code {status}"
            out.write_text(json.dumps({"error": f"killed by {cause}"}))


if __name__ == "__main__":
    _main(**json.load(sys.stdin))
