"""Gives Ctrl-C back to Python. Jittor's handler ends the process without running `except` or `finally`."""

from __future__ import annotations

import multiprocessing
import signal
from contextlib import suppress
from multiprocessing import util

from jsparse.runtime import jittor_internals


def restore() -> None:
    """Installs again the handler that Python believes it has. Only the main thread may."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is not None:
        with suppress(ValueError):
            signal.signal(signal.SIGINT, handler)


def _watch_worker(_: object) -> None:
    """Jittor's workers leave Ctrl-C to their parent, and end with it.

    A worker of a `Dataset` that fails sends its parent a SIGINT and exits. The parent is then waiting for it in C++,
    where Python's handler never gets to run. Stopping the queues wakes it.
    """
    process = multiprocessing.current_process()
    if jittor_internals.is_compile_worker(process):
        signal.signal(signal.SIGINT, lambda *_: None)  # the compilers would inherit SIG_IGN
    elif jittor_internals.is_dataset_worker(process):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for queue in jittor_internals.dataset_queues(process):
            util.Finalize(None, queue.stop, exitpriority=0)


util.register_after_fork(_watch_worker, _watch_worker)
