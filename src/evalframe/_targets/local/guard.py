"""A script that runs a command for only as long as the process that started it lives.

A process that is killed outright can't stop its children, but its end of a pipe closes.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading


def _die_with_guard() -> None:
    """Cover the case that the guard is killed outright too, where the system can."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def main(command: list[str]) -> int:
    parent = os.getppid()
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        preexec_fn=_die_with_guard if os.name == "posix" else None,
    )
    signal.signal(signal.SIGTERM, lambda *_: child.kill())

    def await_dismissal() -> None:
        os.read(0, 1)
        child.kill()

    threading.Thread(target=await_dismissal, daemon=True).start()
    while True:
        try:
            status = child.wait(0.5)
        except subprocess.TimeoutExpired:
            if os.getppid() != parent:  # a fork of the parent may hold the pipe open
                child.kill()
        else:
            return status if status >= 0 else 128 - status  # a signal, as shells report it


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
