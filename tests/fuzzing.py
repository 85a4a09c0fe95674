"""Mangling files, and reading them under a cap on time and memory."""

import resource
import signal
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

from hypothesis import strategies as st

PIECES = st.one_of(
    st.binary(max_size=4),
    st.sampled_from([bytes([byte]) for byte in b' \t\r\n,;"#/\\-.0']),
    st.sampled_from([b"", b"-1", b"nan", b"1e999", b"999999999", b"9" * 18, b"9" * 30, b"\xff\xff\xff\x7f"]),
    st.sampled_from([b" 1" * 600, b"(" * 3000, b"1" * 6000, "\u00b2".encode()]),
)
EDITS = st.lists(st.tuples(st.integers(0, 400), st.sampled_from([0, 1, 1, 2, 4, 12, 10**6]), PIECES), max_size=4)


def mangled(original, edits):
    raw = bytearray(original)
    for place, removed, piece in edits:
        place %= len(raw) + 1
        raw[place : place + removed] = piece
    return bytes(raw)


def _interrupt(*_):
    raise SystemExit("the reader hangs")


@contextmanager
def capped():
    """The block must take under 2 s and 16 MiB. One that runs away is stopped at 20 s, or at 1 GiB."""
    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, _interrupt)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    if limits[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, 20)
    start = time.thread_time()
    tracemalloc.start()
    try:
        yield
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert peak < 2**24 and time.thread_time() - start < 2
