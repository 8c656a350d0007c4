"""Worker processes on this machine leave Ctrl-C to their parent, and never outlive it."""

import os
import signal
import threading
import time


def cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def follow_parent(parent: int) -> None:
    """Make this process ignore Ctrl-C, and end as soon as the process `parent` does, even by a kill."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
