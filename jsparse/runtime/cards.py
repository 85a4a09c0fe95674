"""The GPUs of this machine, and the code that each needs from a toolkit. Imports no Jittor.

A capability is written as nvcc does: 86 for 8.6, and 120 for 12.0.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

Version = tuple[int, int]

TIERS = (75, 80, 90)  # the sets of instructions that the kernels are written for
OLDEST_TOOLKIT = (11, 7)  # for `__grid_constant__`
HOPPER_TOOLKIT = (12, 0)  # for sm_90a

# The first toolkit that compiles for each capability, among those that JSparse accepts.
_SINCE = {
    **dict.fromkeys((75, 80, 86, 87), OLDEST_TOOLKIT),
    **dict.fromkeys((89, 90), (11, 8)),
    **dict.fromkeys((100, 120), (12, 8)),
    **dict.fromkeys((103, 121), (12, 9)),
    110: (13, 0),
}
_JITTORS_NEWEST = 90  # it builds for this in place of any later card, and embeds no PTX

# Prints the driver's CUDA version, and then each card's capability. Attributes 75 and 76 are its two parts.
_ASK_DRIVER = """
import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
def ask(function, *arguments):
    answer = ctypes.c_int()
    return 0 if function(ctypes.byref(answer), *arguments) else answer.value
count = 0 if cuda.cuInit(0) else ask(cuda.cuDeviceGetCount)
print(ask(cuda.cuDriverGetVersion))
for device in [ask(cuda.cuDeviceGet, ordinal) for ordinal in range(count)]:
    print(10 * ask(cuda.cuDeviceGetAttribute, 75, device) + ask(cuda.cuDeviceGetAttribute, 76, device))
"""


class Driver(NamedTuple):
    version: Version  # the newest CUDA that it knows
    capabilities: tuple[int, ...]  # one for each card


@cache
def _ask_driver(visible_devices: str | None) -> Driver:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Driver((0, 0), ())
    probe = subprocess.run([sys.executable, "-I", "-S", "-c", _ASK_DRIVER], capture_output=True, text=True)
    version, *capabilities = map(int, probe.stdout.split() if probe.returncode == 0 else "0")
    return Driver((version // 1000, version % 1000 // 10), tuple(capabilities))


def driver() -> Driver:
    """Asks in a subprocess, so that this process stays safe to fork."""
    return _ask_driver(os.environ.get("CUDA_VISIBLE_DEVICES"))


def describe(capabilities: Collection[int]) -> str:
    return ", ".join(f"sm_{capability}" for capability in sorted(set(capabilities)))


def code_for(card: int, toolkit: Version) -> str:
    """A card's own code, or if the toolkit doesn't know it the PTX of the newest one before it.

    >>> code_for(120, (12, 8)), code_for(120, (12, 4))
    ('sm_120', 'compute_90')
    """
    nearest = max(capability for capability, since in _SINCE.items() if since <= toolkit and capability <= card)
    return f"{'sm' if nearest == card else 'compute'}_{nearest}"


def gencode(code: str) -> str:
    return f"-gencode=arch=compute_{code.partition('_')[2]},code={code}"


def code_flags(capabilities: Collection[int], toolkit: Version) -> list[str]:
    """The flags that nvcc needs beside Jittor's own, so that Jittor's kernels have code that these cards can launch.

    >>> code_flags([86, 120], (12, 8)), code_flags([120], (12, 4))
    (['-gencode=arch=compute_120,code=sm_120'], ['-gencode=arch=compute_90,code=compute_90'])
    """
    known = [capability for capability, since in _SINCE.items() if since <= toolkit]
    newer = [card for card in sorted(capabilities) if known and card > min(_JITTORS_NEWEST, max(known))]
    return list(dict.fromkeys(gencode(code_for(card, toolkit)) for card in newer))


def tiers(capabilities: Collection[int], toolkit: Version) -> list[int]:
    """The tiers that run on all these cards. Hopper's instructions exist on no later card.

    >>> tiers([90], (12, 0)), tiers([90], (11, 8)), tiers([120], (13, 0))
    ([75, 80, 90], [75, 80], [75, 80])
    """
    hopper = set(capabilities) == {90} and toolkit >= HOPPER_TOOLKIT
    return [tier for tier in TIERS if tier <= min(capabilities) and (tier < 90 or hopper)]
