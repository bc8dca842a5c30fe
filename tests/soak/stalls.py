"""Evidence that the machine held a process up, which can make a sound reply time out."""

import threading
import time
from contextlib import contextmanager

_TICK_S, _LATE_S = 0.05, 0.2


@contextmanager
def noting_stalls(folder):
    """A thread notes when it wakes late. It is not late for a call that hangs."""
    done = threading.Event()

    def watch(before):
        while not done.wait(_TICK_S):
            now = time.monotonic()
            if now - before > _LATE_S:
                with (folder / "stalls.txt").open("a") as file:
                    file.write(f"{now} {now - before}\n")
            before = now

    thread = threading.Thread(target=watch, args=(time.monotonic(),), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def most_lost(folder, within_s):
    """The most seconds that stalls took from any stretch of this length."""
    path = folder / "stalls.txt"
    lines = path.read_text().splitlines() if path.exists() else []
    stalls = [tuple(map(float, line.split())) for line in lines]
    sums = (sum(lost for at, lost in stalls if 0 <= end - at < within_s) for end, _ in stalls)
    return max(sums, default=0)
