"""Makes sure that no process trains on after the one that started it is gone."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable

import psutil


def exit_with(pid: int, leave: Callable[[], object]) -> None:
    def watch() -> None:
        try:
            process = psutil.Process(pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        except psutil.NoSuchProcess:
            pass
        leave()

    threading.Thread(target=watch, daemon=True).start()


def dvc_process() -> int | None:
    """The id of the DVC that has this process run a stage."""
    if "DVC_STAGE" not in os.environ or not (parent := psutil.Process().parent()):
        return None
    # DVC runs the command in a shell, which may or may not have stayed between us.
    return parent.ppid() if any("byzlab stage" in word for word in parent.cmdline()) else parent.pid


def unwind_on_sigterm() -> None:
    """As on Ctrl-C."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))


def stop_cleanly() -> None:
    """On SIGTERM, and on the death of DVC, which does not pass signals on to a stage."""
    unwind_on_sigterm()
    if dvc := dvc_process():
        exit_with(dvc, lambda: os.kill(os.getpid(), signal.SIGTERM))
