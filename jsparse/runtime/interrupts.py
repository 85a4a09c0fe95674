"""Gives Ctrl-C back to Python. Jittor's handler ends the process without running `except` or `finally`."""

from __future__ import annotations

import multiprocessing
import signal
from contextlib import suppress
from multiprocessing import util
from typing import Any


def restore() -> None:
    """Installs again the handler that Python believes it has. Only the main thread may."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is not None:
        with suppress(ValueError):
            signal.signal(signal.SIGINT, handler)


def is_jittors_worker(process: Any) -> bool:
    return getattr(getattr(process, "_target", None), "__name__", "") == "_worker_main"


def _compiles_for_jittor(process: Any) -> bool:
    return any(getattr(argument, "__module__", "") == "jittor_utils" for argument in getattr(process, "_args", ()))


def _watch_worker(_: object) -> None:
    """Jittor's workers leave Ctrl-C to their parent, and end with it.

    A worker of a `Dataset` that fails sends its parent a SIGINT and exits. The parent is then waiting for it in C++,
    where Python's handler never gets to run. Stopping the queues wakes it.
    """
    process: Any = multiprocessing.current_process()
    if _compiles_for_jittor(process):
        signal.signal(signal.SIGINT, lambda *_: None)  # the compilers would inherit SIG_IGN
    elif is_jittors_worker(process):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for queue in (process._target.__self__.idqueue, process._args[1]):
            util.Finalize(None, queue.stop, exitpriority=0)


util.register_after_fork(_watch_worker, _watch_worker)
